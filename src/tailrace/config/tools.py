"""The `[tools.NAME]` tables."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    PositiveInt,
    ValidationInfo,
    model_validator,
)
from yarl import URL

from tailrace.config.section import Fillable, Mistake, Section, Text, parse_template, suggest
from tailrace.config.template import Slot, Template
from tailrace.jsontext import Json, plain

URL_RULE = "It must start with https:// or http://, and a host."
_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def http_url(text: str) -> URL | None:
    try:
        url = URL(text)
    except ValueError:
        return None
    return url if url.scheme in ("http", "https") and url.host else None


def _json_schema(table: Json) -> Json:
    """A whole JSON Schema as it is, or one made from a table of required arguments."""
    from jsonschema import Draft202012Validator, SchemaError

    schema: Json = plain(table)
    inner = schema.get("properties")
    if isinstance(inner, dict) and all(isinstance(each, dict) for each in inner.values()):
        schema["type"] = "object"
    if schema.get("type") != "object":
        properties = {name: _property(name, kind) for name, kind in schema.items()}
        schema = {"type": "object", "properties": properties, "required": [*properties]}
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        where = ".".join(map(str, error.path))
        raise ValueError(
            f"This is not a valid JSON Schema at `{where}`: {error.message}."
        ) from None
    return {"properties": {}} | schema


def _property(name: str, kind: object) -> object:
    if isinstance(kind, dict):
        return kind
    if kind not in _TYPES:
        raise Mistake(
            name,
            f"{kind!r} is not a type. {suggest(str(kind), _TYPES)} "
            'A whole JSON Schema needs type = "object".',
        )
    # OpenAI refuses an array that has no `items`.
    return {"type": kind, "items": {}} if kind == "array" else {"type": kind}


def _with_templates(value: object, info: ValidationInfo) -> object:
    if isinstance(value, dict):
        return {key: _with_templates(item, info) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_templates(item, info) for item in value]
    return parse_template(value, info) if isinstance(value, str) else plain(value)


def _templates_in(key: str, value: object) -> Iterator[tuple[str, Template]]:
    if isinstance(value, Template):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _templates_in(f"{key}.{name}", item)
    elif isinstance(value, list):
        for item in value:
            yield from _templates_in(key, item)


def _some_tools(value: object) -> object:
    names = isinstance(value, list) and all(isinstance(name, str) for name in value)
    if not (names or isinstance(value, bool)):
        raise ValueError("It must be true, false, or a list of the server's tools.")
    return value


SomeTools = Annotated[bool | list[str], PlainValidator(_some_tools)]


class _ToolConfig(Section):
    url: Fillable | None = None
    headers: dict[str, Fillable] = Field(default_factory=dict)

    def templates(self) -> Iterator[tuple[str, Template]]:
        """The tool's templates, each with its key."""
        for key, value in self:
            yield from _templates_in(key, value)

    def slots(self, kind: str) -> list[Slot]:
        return [slot for _, template in self.templates() for slot in template.slots(kind)]

    @model_validator(mode="after")
    def _has_a_fixed_host(self) -> Self:
        for name in self.headers:
            if not _HEADER_NAME.fullmatch(name):
                raise Mistake("headers", f"{name!r} cannot be a header's name.")
        if self.url is None:
            return self
        origin, _ = self.url.split_url()
        if origin.slots("argument"):
            raise Mistake("url", "The model may not choose the host. Put `/` before the argument.")
        first = next(iter(origin.parts), "")
        if isinstance(first, Slot) and first.kind == "variable":
            return self
        # Any digit can stand for a variable, in a host or in a port.
        if not http_url(re.sub(r"\{\{.*?\}\}", "1", origin.text)):
            raise Mistake("url", URL_RULE)
        return self


class HttpToolConfig(_ToolConfig):
    type: Literal["http"]
    description: Text = ""
    method: Annotated[
        Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"],
        BeforeValidator(lambda method: str(method).upper()),
    ] = "GET"
    url: Fillable
    parameters: Annotated[Json, AfterValidator(_json_schema)] = Field(
        default_factory=lambda: {"type": "object", "properties": {}}
    )
    body: Annotated[dict[str, Any], AfterValidator(_with_templates)] | None = None
    approval: bool = False
    idempotent: bool | None = None
    timeout_seconds: Seconds = 30

    @property
    def is_idempotent(self) -> bool:
        return self.method == "GET" if self.idempotent is None else self.idempotent

    @model_validator(mode="after")
    def _declares_its_arguments(self) -> Self:
        for key, template in self.templates():
            for slot in template.slots("argument"):
                if slot.name not in self.parameters["properties"]:
                    raise Mistake(
                        key,
                        f"{{{slot.name}}} is not in `parameters`. Add it there, "
                        f"or write {{{{{slot.name}}}}} for a variable.",
                    )
        return self


class McpToolConfig(_ToolConfig):
    type: Literal["mcp"]
    description: Text = ""
    command: list[Fillable] = Field(default_factory=list)
    env: dict[str, Fillable] = Field(default_factory=dict)
    only: list[str] | None = None
    prefix: str = ""
    approval: SomeTools = False
    idempotent: SomeTools = False
    timeout_seconds: Seconds = 120
    connect_seconds: Seconds = 10
    max_sessions: PositiveInt | None = None

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if (self.url is None) == (not self.command):
            raise Mistake("url", "Give either `url`, or `command` for a server on stdio.")
        if self.command and self.headers:
            raise Mistake("headers", "A server on stdio gets no headers. Use `env`.")
        if self.url and self.env:
            raise Mistake("env", "A server at a URL gets no environment. Use `headers`.")
        for key, template in self.templates():
            if key != "command" and (slots := template.slots("argument")):
                raise Mistake(key, f"Write a variable as {{{{{slots[0].name}}}}}.")
        return self


ToolConfig = Annotated[HttpToolConfig | McpToolConfig, Field(discriminator="type")]
