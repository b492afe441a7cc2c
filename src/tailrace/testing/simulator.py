"""The server: its thread, its routes and its record of requests."""

import asyncio
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Self, TypeVar

import msgspec
from aiohttp import web

from tailrace.testing import tavily
from tailrace.testing.dialects import DIALECTS
from tailrace.testing.dialects.base import Dialect, Memory, dumps
from tailrace.testing.gates import Gates
from tailrace.testing.playback import Playback
from tailrace.testing.refusal import Refusal
from tailrace.testing.replies import Fault, Reply, read_script
from tailrace.testing.responders import Responder, plain_responder
from tailrace.testing.seen import Json, Seen, Service, spellings

T = TypeVar("T")


class Simulator:
    """Model providers and Tavily on a loopback port, served from a thread of its own.

    `context_window` replaces every model's own limit, in tokens. `responder` answers the messages
    that carry no script. `keep` is how many requests are remembered.
    """

    def __init__(
        self,
        *,
        port: int = 0,
        context_window: int | None = None,
        responder: Responder | None = None,
        keep: int = 5000,
    ) -> None:
        self.port = port
        self.context_window = context_window
        self.responder = responder or plain_responder
        self._requests: deque[Seen] = deque(maxlen=keep)
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self._gates, self._memory = Gates(), Memory()
        ready: Future[None] = Future()
        self._thread = threading.Thread(
            target=self._run, args=(listener, ready), name="tailrace-simulator", daemon=True
        )
        self._thread.start()
        ready.result()
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def environment(self) -> dict[str, str]:
        """The variables that point Tailrace, LangChain and the model SDKs at this simulator."""
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "GROQ_BASE_URL": self.url,
            "TAVILY_BASE_URL": self.url,
            "COMPATIBLE_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_API_KEY": "sk-ant-simulated",
            "OPENAI_API_KEY": "sk-simulated",
            "GROQ_API_KEY": "gsk_simulated",
            "TAVILY_API_KEY": "tvly-simulated",
        }

    def further_environment(self) -> dict[str, str]:
        """The same for Azure OpenAI and the providers that come with an extra."""
        return {
            "AZURE_OPENAI_ENDPOINT": self.url,
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url,
            "DEEPSEEK_API_BASE": f"{self.url}/v1",
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "MISTRAL_BASE_URL": f"{self.url}/v1",
            "OLLAMA_HOST": self.url,
            "OPENROUTER_API_BASE": f"{self.url}/v1",
            "XAI_API_BASE": f"{self.url}/v1",
            "AZURE_OPENAI_API_KEY": "azure-simulated",
            "AWS_ACCESS_KEY_ID": "simulated",  # boto3 sends an API key only over TLS
            "AWS_SECRET_ACCESS_KEY": "simulated",
            "DEEPSEEK_API_KEY": "deepseek-simulated",
            "GOOGLE_API_KEY": "google-simulated",
            "MISTRAL_API_KEY": "mistral-simulated",
            "OPENROUTER_API_KEY": "openrouter-simulated",
            "XAI_API_KEY": "xai-simulated",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",  # or boto3 would look there for credentials
        }

    @property
    def requests(self) -> list[Seen]:
        """The requests so far, oldest first."""
        with self._lock:
            return list(self._requests)

    def seen(self, text: str = "", *, service: Service | None = None) -> list[Seen]:
        """The requests whose body contains `text`."""
        forms = spellings(text)
        return [
            seen
            for seen in self.requests
            if service in (None, seen.service) and any(form in seen.raw for form in forms)
        ]

    def release(self, gate: str) -> None:
        """Open a gate for good. Any thread may call this."""
        self._loop.call_soon_threadsafe(self._gates.open, gate)

    def wait_for(self, condition: Callable[[], T], timeout: float = 10) -> T:
        """Block until `condition` gives something true, and return that."""
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"The condition was still false after {timeout:g} s")
            time.sleep(0.005)
        return result

    def _run(self, listener: socket.socket, ready: Future[None]) -> None:
        try:
            asyncio.run(self._serve(listener, ready))
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(error)

    async def _serve(self, listener: socket.socket, ready: Future[None]) -> None:
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application(client_max_size=2**28)
        for path, dialect in DIALECTS.items():
            app.router.add_post(path, partial(self._handle, dialect))
        for path in tavily.PATHS:
            app.router.add_post(path, partial(self._handle, None))
        app.router.add_get("/usage", partial(self._handle, None))
        # Cancellation is how a silent or gated reply learns that its client has left.
        runner = web.AppRunner(
            app, handler_cancellation=True, access_log=None, shutdown_timeout=0.05
        )
        await runner.setup()
        await web.SockSite(runner, listener, backlog=4096).start()
        ready.set_result(None)
        await self._stopping.wait()
        await runner.cleanup()

    async def _handle(self, kind: type[Dialect] | None, request: web.Request) -> web.StreamResponse:
        seen = await _read(request, kind.service if kind else "tavily")
        dialect = kind(seen, self._memory) if kind else None
        try:
            try:
                if dialect:
                    dialect.admit(self.context_window)
            finally:
                # Published only now, so that another thread never sees a half-read history.
                with self._lock:
                    self._requests.append(seen)
            if dialect:
                return await Playback(request, dialect, *self._choose(dialect), self._gates).run()
            return _respond(seen, 200, await tavily.answer(seen, self._gates), {})
        except Refusal as refusal:
            seen.error = refusal.message
            body = dialect.error_body(refusal) if dialect else tavily.error_body(refusal)
            if dialect and "errors_in_list" in dialect.reply.quirks:
                return _respond(seen, refusal.status, [body], refusal.headers)
            return _respond(seen, refusal.status, body, refusal.headers)
        except asyncio.CancelledError:
            seen.disconnected = not self._stopping.is_set()
            raise
        except ConnectionError:
            seen.disconnected = True
            raise asyncio.CancelledError from None
        finally:
            seen.ended = seen.ended or time.monotonic()

    def _choose(self, dialect: Dialect) -> tuple[Reply, Fault | None]:
        if dialect.late_fault:
            return Reply(), dialect.late_fault
        seen = dialect.seen
        step, message = seen.step, seen.question.text
        for block in reversed(seen.question.blocks):
            if replies := read_script(block):
                reply = replies[step] if step < len(replies) else replies[-1].without_calls()
                message = block
                break
        else:
            reply = self.responder(seen)
        if not seen.tools or seen.body.get("tool_choice") in ("none", {"type": "none"}):
            reply = reply.without_calls()
        fault = reply.fault
        if fault and fault.times is not None and self._memory.count(message, step) > fault.times:
            fault = None
        return reply, fault


async def _read(request: web.Request, service: Service) -> Seen:
    headers = request.headers
    key = headers.get("Authorization", "").removeprefix("Bearer").strip()
    key = headers.get("X-Api-Key" if service == "anthropic" else "Api-Key") or key
    key = headers.get("X-Goog-Api-Key") or key
    seen = Seen(service, request.path, key or None, headers, await request.read())
    seen.query = dict(request.query)
    try:
        seen.body = msgspec.json.decode(seen.raw, type=Json)
    except (msgspec.DecodeError, UnicodeError):
        seen.body = {}  # Each service then refuses it, for lack of a required field.
    if deployment := request.match_info.get("deployment"):
        seen.body["model"] = seen.body.get("model") or deployment
    return seen


def _respond(seen: Seen, status: int, body: object, headers: dict[str, str]) -> web.Response:
    seen.status = status
    return web.Response(
        status=status, body=dumps(body), headers=headers, content_type="application/json"
    )
