"""Tools that the client runs. A call pauses the run until the client sends its result."""

from collections.abc import Sequence

from tailrace.config.section import NAME, NAME_RULE
from tailrace.errors import InvalidRequest
from tailrace.jsontext import Json
from tailrace.tools.tool import Tool

MAX_CLIENT_TOOLS = 128


def client_tools(declared: Sequence[Json]) -> list[Tool]:
    if len(declared) > MAX_CLIENT_TOOLS:
        raise InvalidRequest(f"Send at most {MAX_CLIENT_TOOLS} tools.")
    return [_tool(each) for each in declared]


def _tool(declared: Json) -> Tool:
    name, parameters = declared.get("name"), declared.get("parameters") or {}
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise InvalidRequest(f"A tool cannot be called {str(name)[:80]!r}. {NAME_RULE}")
    if not isinstance(parameters, dict) or parameters.get("type", "object") != "object":
        raise InvalidRequest(f"The parameters of {name!r} must be the JSON Schema of an object.")

    schema = {"type": "object", "properties": {}} | parameters
    return Tool(name, str(declared.get("description") or name), schema, run=None)
