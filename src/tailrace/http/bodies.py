"""Small pieces for reading requests and writing replies."""

from typing import Any

from fastapi import Response
from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator
from starlette.types import Scope

from tailrace.jsontext import dumps, plain

MAX_DEPTH = 100  # LangGraph's serializer gives up at about 250


class Body(BaseModel):
    """A JSON body as people send it: null for an optional field, a number for an id."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if _is_too_deep(data):
            raise ValueError(f"it is nested over {MAX_DEPTH} levels deep")
        return plain({name: value for name, value in data.items() if value is not None})


def _is_too_deep(data: object) -> bool:
    level: list[Any] = [data]
    for _ in range(MAX_DEPTH):
        inner = (v for each in level for v in (each.values() if isinstance(each, dict) else each))
        if not (level := [value for value in inner if isinstance(value, dict | list)]):
            return False
    return True


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Word = BeforeValidator(_word)  # for a `Literal`, so that " Fast" is "fast"


def json_response(value: object, status: int = 200) -> Response:
    return Response(dumps(value), status, media_type="application/json")


def route_path(scope: Scope) -> str:
    """The path within Tailrace, wherever it is mounted."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", "")) or "/"
