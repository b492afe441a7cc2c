"""A client for Tavily's API, with one connection pool for every caller's key."""

import asyncio
import time
from functools import cached_property
from hashlib import sha256
from json import loads

import aiohttp
from yarl import URL

from tailrace.errors import ToolError
from tailrace.jsontext import Json, dumps, plain
from tailrace.proxies import certificates, proxy_for
from tailrace.tools.outgoing import read_up_to

TIMEOUT_SECONDS = {"search": 60, "extract": 60, "crawl": 150}
MAX_RESPONSE_BYTES = 32 * 2**20
RETRIES = 2
FIRST_BACKOFF_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 10
KEY_CHECK_SECONDS = 3
# Tavily allows ten checks of a key in ten minutes.
TRUST_SECONDS = 3600
RECHECK_SECONDS = 90
REMEMBERED_KEYS = 10_000


class Tavily:
    def __init__(self, base_url: str | None) -> None:
        self._base_url = (base_url or "https://api.tavily.com").rstrip("/")
        self._verdicts: dict[bytes, tuple[bool, float]] = {}
        self._checks: dict[bytes, asyncio.Task[bool]] = {}

    @cached_property
    def _http(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=certificates()),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=proxy_for(URL(self._base_url).origin()),
        )

    async def call(self, operation: str, body: Json, key: str) -> Json:
        seconds = TIMEOUT_SECONDS[operation]
        try:
            async with asyncio.timeout(seconds):
                response, data = await self._post_with_retries(operation, body, key)
        except TimeoutError:
            raise ToolError(f"Tavily did not answer within {seconds} s.") from None
        except aiohttp.ClientError as error:
            raise ToolError(f"Tavily could not be reached ({type(error).__name__}).") from None
        if len(data) > MAX_RESPONSE_BYTES:
            raise ToolError("Tavily's answer is too large. Ask for fewer pages.")
        if response.status == 401:
            self._remember(_digest(key), refused=True, seconds=RECHECK_SECONDS)
            raise ToolError("Tavily refused the API key.")
        if response.status != 200:
            raise ToolError(
                f"Tavily answered {response.status}: {data[:300].decode(errors='replace')}"
            )
        reply: Json = plain(loads(data))
        return reply

    async def refuses(self, key: str) -> bool:
        """Whether Tavily refuses the key. A check that gets no verdict is not a refusal."""
        digest = _digest(key)
        refused, until = self._verdicts.get(digest, (False, 0))
        if time.monotonic() < until:
            return refused
        if digest not in self._checks:
            self._checks[digest] = asyncio.create_task(self._check(key, digest))
        return await asyncio.shield(self._checks[digest])

    async def close(self) -> None:
        await self._http.close()

    async def _post_with_retries(
        self, operation: str, body: Json, key: str
    ) -> tuple[aiohttp.ClientResponse, bytearray]:
        """Every operation only reads, so it is safe to send twice."""
        for retries in range(RETRIES):
            try:
                response, data = await self._post(operation, body, key)
            except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError):
                wait = FIRST_BACKOFF_SECONDS * retries  # a stale connection needs no wait
            else:
                asked = response.headers.get("Retry-After", "")
                wait = int(asked) if asked.isdecimal() else FIRST_BACKOFF_SECONDS * 2**retries
                if response.status not in (429, 502, 503) or wait > LONGEST_WAIT_SECONDS:
                    return response, data
            await asyncio.sleep(wait)
        return await self._post(operation, body, key)

    async def _post(
        self, operation: str, body: Json, key: str
    ) -> tuple[aiohttp.ClientResponse, bytearray]:
        async with self._http.post(
            f"{self._base_url}/{operation}",
            data=dumps(body),
            headers={"Authorization": f"Bearer {key}", "Content-Type": "application/json"},
        ) as response:
            return response, await read_up_to(response, MAX_RESPONSE_BYTES)

    async def _check(self, key: str, digest: bytes) -> bool:
        try:
            async with self._http.get(
                f"{self._base_url}/usage",
                headers={"Authorization": f"Bearer {key}"},
                timeout=aiohttp.ClientTimeout(total=KEY_CHECK_SECONDS),
            ) as response:
                status = response.status
        except (TimeoutError, aiohttp.ClientError):
            status = None
        finally:
            del self._checks[digest]
        seconds = TRUST_SECONDS if status == 200 else RECHECK_SECONDS
        self._remember(digest, refused=status == 401, seconds=seconds)
        return status == 401

    def _remember(self, digest: bytes, *, refused: bool, seconds: float) -> None:
        self._verdicts.pop(digest, None)
        self._verdicts[digest] = refused, time.monotonic() + seconds
        if len(self._verdicts) > REMEMBERED_KEYS:
            del self._verdicts[next(iter(self._verdicts))]


def _digest(key: str) -> bytes:
    return sha256(key.encode()).digest()
