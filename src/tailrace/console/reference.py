"""`/docs`: the server's OpenAPI document as a page that needs no network."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response

from tailrace.console.formats import indented
from tailrace.console.pages import page
from tailrace.http.auth import principal_of
from tailrace.jsontext import Json
from tailrace.services import Services

_LIMITS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "over {}",
    "maximum": "at most {}",
    "minLength": "length at least {}",
    "maxLength": "length at most {}",
    "minItems": "at least {} long",
    "maxItems": "at most {} long",
    "default": "default {}",
}


class Field(NamedTuple):
    name: str
    schema: Json
    required: bool
    description: str
    place: str = ""

    @property
    def limits(self) -> str:
        stated = [
            text.format(indented(schema[key]).removesuffix(".0"))
            for schema in (self.schema, *self.schema.get("anyOf", ()))
            for key, text in _LIMITS.items()
            if schema.get(key) not in (None, "", [], {})
        ]
        return ", ".join(stated)


class Reference:
    def __init__(self, document: Json) -> None:
        self.info = document["info"]
        self.schemas: Json = document.get("components", {}).get("schemas", {})
        self.sections: dict[str, list[tuple[str, str, Json]]] = defaultdict(list)
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                tag = next(iter(operation.get("tags", ())), "Other")
                self.sections[tag].append((method.upper(), path, operation))

    def parameters(self, operation: Json) -> Iterator[Field]:
        for each in operation.get("parameters", ()):
            required, description = each.get("required", False), each.get("description", "")
            yield Field(each["name"], each.get("schema", {}), required, description, each["in"])

    def fields(self, schema: Json) -> Iterator[Field]:
        schema = self.schemas.get(self.name_of(schema), schema)
        for name, each in schema.get("properties", {}).items():
            each = each if isinstance(each, dict) else {}
            yield Field(name, each, name in schema.get("required", ()), each.get("description", ""))

    def name_of(self, schema: Json) -> str:
        return str(schema.get("$ref", "")).rpartition("/")[2]

    def words(self, schema: Any) -> Iterator[str]:
        """A type, in pieces. One that is the name of a schema can be linked to it."""
        if not isinstance(schema, dict):
            yield "any"
        elif name := self.name_of(schema):
            yield name
        elif options := schema.get("anyOf") or schema.get("oneOf"):
            for position, option in enumerate(options):
                yield from [" | "] if position else ()
                yield from self.words(option)
        elif "enum" in schema or "const" in schema:
            yield " | ".join(map(indented, schema.get("enum") or [schema.get("const")]))
        elif schema.get("type") == "array":
            yield from ("array[", *self.words(schema.get("items")), "]")
        else:
            yield str(schema.get("format") or schema.get("type") or "any")


def add_routes(router: APIRouter, services: Services) -> None:
    @router.get("/docs")
    async def docs(request: Request) -> Response:
        await services.server.require(principal_of(request), "read")
        document = await asyncio.to_thread(request.app.openapi)
        return await page(request, "reference.html", reference=Reference(document))
