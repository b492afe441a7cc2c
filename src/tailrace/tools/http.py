"""A tool that is one HTTP request."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from urllib.parse import parse_qs, urlsplit

import aiohttp
from yarl import URL

from tailrace.config.tools import HttpToolConfig
from tailrace.errors import ToolError
from tailrace.jsontext import Json, dumps
from tailrace.proxies import proxy_for
from tailrace.tools.filling import Values, as_text, escaped
from tailrace.tools.outgoing import Outgoing, read_up_to
from tailrace.tools.tool import MAY_HAVE_HAPPENED, Tool

MAX_RESPONSE_BYTES = 2**20
_WITH_BODY = ("POST", "PUT", "PATCH")


class HttpTool:
    def __init__(self, name: str, config: HttpToolConfig, outgoing: Outgoing) -> None:
        from jsonschema import Draft202012Validator

        self.name = name
        self.config = config
        self._outgoing = outgoing
        self._validator = Draft202012Validator(config.parameters)
        self._placed = {slot.name for slot in config.slots("argument")}

    def bound_to(self, values: Values) -> Tool:
        config = self.config
        return Tool(
            self.name,
            config.description or self.name,
            config.parameters,
            partial(self._call, values),
            idempotent=config.is_idempotent,
            approval=config.approval,
        )

    async def knock(self, stored: Mapping[str, str]) -> None:
        """Connect to the host, or its proxy, and send nothing: a request might have an effect."""
        origin = URL(Values(stored).url(self.config.url.split_url()[0])).origin()
        url = URL(proxy_for(origin) or origin)
        try:
            _, writer = await asyncio.open_connection(url.host, url.port, ssl=url.scheme == "https")
        except OSError as error:
            raise ToolError(
                f"{url.host}:{url.port} cannot be reached ({type(error).__name__}). Check `url`."
            ) from None
        writer.close()

    async def _call(self, values: Values, arguments: Json) -> str:
        config, values = self.config, replace(values, arguments=self._checked(arguments))
        url, headers = values.url(config.url), values.headers(config.headers)
        rest = {name: value for name, value in values.arguments.items() if name not in self._placed}
        if config.body is None and config.method in _WITH_BODY:
            return await self._send(url, headers, dumps(rest))
        body = None if config.body is None else dumps(values.json(config.body))
        return await self._send(_with_query(url, rest), headers, body)

    def _checked(self, arguments: Json) -> Json:
        """The arguments that the tool declares. Models write null for one that they leave out."""
        schema = self.config.parameters
        declared, required = schema["properties"], schema.get("required", ())
        given = {
            name: value
            for name, value in arguments.items()
            if (name in declared or schema.get("additionalProperties"))
            and (value is not None or name in required)
        }
        if error := next(self._validator.iter_errors(given), None):
            where = f" at `{'.'.join(map(str, error.path))}`" if error.path else ""
            raise ToolError(f"The arguments are wrong{where}: {error.message}.")
        return given

    async def _send(self, address: str, headers: dict[str, str], body: bytes | None) -> str:
        config, url = self.config, URL(address, encoded=True)
        caution = "" if config.is_idempotent else f" {MAY_HAVE_HAPPENED}"
        try:
            async with self._outgoing.session(idempotent=config.is_idempotent).request(
                config.method,
                url,
                headers=headers,
                data=body and aiohttp.BytesPayload(body, content_type="application/json"),
                allow_redirects=False,  # a redirect would take the headers to another host
                proxy=proxy_for(url.origin()),
                timeout=aiohttp.ClientTimeout(total=config.timeout_seconds),
            ) as response:
                data = await read_up_to(response, MAX_RESPONSE_BYTES)
        except TimeoutError:
            seconds = config.timeout_seconds
            raise ToolError(f"The service did not answer within {seconds:g} s.{caution}") from None
        except aiohttp.ClientConnectorError as error:
            raise ToolError(f"The service cannot be reached ({type(error).__name__}).") from None
        except aiohttp.ClientError as error:
            raise ToolError(f"The request broke off ({type(error).__name__}).{caution}") from None
        return _result(response, data)


def _with_query(url: str, arguments: Mapping[str, object]) -> str:
    """A name that the tool's own query has stays as the operator set it."""
    taken = parse_qs(urlsplit(url).query, keep_blank_values=True)
    query = "&".join(
        f"{escaped(name)}={escaped(as_text(item))}"
        for name, value in arguments.items()
        if name not in taken
        for item in (value if isinstance(value, list) else [value])
    )
    if not query:
        return url
    separator = "&" if "?" in url else "?"
    return url + separator + query


def _result(response: aiohttp.ClientResponse, data: bytearray) -> str:
    try:
        text = data.decode(response.charset or "utf-8", errors="replace")
    except LookupError:
        text = data.decode(errors="replace")
    if "\0" in text:
        text = f"[The answer is {response.content_type}, not text.]"
    if response.status < 300:
        return text or f"The service answered {response.status}, with no content."
    if response.status < 400:
        raise ToolError(f"The service answered {response.status}. Redirects are not followed.")
    raise ToolError(f"The service answered {response.status}: {text}")
