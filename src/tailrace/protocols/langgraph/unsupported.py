"""The parts of LangGraph's API that Tailrace does not have, each with what to do instead."""

from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Response

from tailrace.errors import InvalidRequest
from tailrace.protocols.langgraph.shapes import THREAD


class NotSupported(InvalidRequest):
    """A 400, because the JS client retries a 501 and takes some 404s for an empty answer."""

    code = "not_supported"

    def __init__(self, what: str, instead: str) -> None:
        super().__init__(f"{what} not supported by Tailrace. {instead}")


_ANY = "GET POST PUT PATCH DELETE"
_MISSING = {
    (
        "The v2 thread streams are",
        "Use `runs.stream`, or `useStream` from `@langchain/langgraph-sdk/react`.",
    ): {f"{THREAD}/commands": "POST", f"{THREAD}/stream/events": "GET POST"},
    ("Following a whole thread is", "Join one run with `runs.join_stream`."): {
        "/threads/{thread_id}/stream": "GET"
    },
    ("The store API is", "Compile your graph with a store of its own."): {
        "/store/{rest:path}": _ANY
    },
    ("Crons are", "Call `runs.create` from a scheduler."): {
        "/runs/crons{rest:path}": _ANY,
        f"{THREAD}/runs/crons": "POST",
    },
    ("Changing or versioning assistants is", "Define agents in tailrace.toml."): {
        "/assistants": "POST",
        "/assistants/{assistant_id}": "PATCH DELETE",
        "/assistants/{assistant_id}/versions": "POST",
        "/assistants/{assistant_id}/latest": "POST",
    },
    ("Deleting one run is", "Delete its thread."): {f"{THREAD}/runs/{{run_id}}": "DELETE"},
    ("Pruning threads is", "Delete each with `threads.delete`."): {"/threads/prune": "POST"},
    ("Copying a thread is", "Create one, and give it the values with `threads.update_state`."): {
        f"{THREAD}/copy": "POST"
    },
    ("Creating runs in a batch is", "Call `runs.create` for each."): {"/runs/batch": "POST"},
}


def add_routes(router: APIRouter) -> None:
    for (what, instead), paths in _MISSING.items():
        refuse = _refusal(what, instead)
        for path, methods in paths.items():
            router.add_route(path, refuse, methods.split(), include_in_schema=False)


def _refusal(what: str, instead: str) -> Callable[[object], Awaitable[Response]]:
    async def refuse(_: object) -> Response:
        raise NotSupported(what, instead)

    return refuse
