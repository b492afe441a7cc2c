"""Small pieces for reading requests and writing replies."""

from contextvars import ContextVar
from typing import Annotated, Any, Self

from fastapi import Response
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    model_validator,
)
from starlette.types import Scope

from tailrace.errors import TooLarge
from tailrace.jsontext import Json, dumps, levels, plain
from tailrace.runs.request import check_metadata

MAX_DEPTH = 100  # LangGraph's serializer gives up at about 250
MAX_MESSAGES = 10_000
MAX_ARGUMENT_VALUES = 200_000
MAX_NAMES = 1000  # in a list of nodes, filters or fields
TOO_DEEP = f"The JSON is nested over {MAX_DEPTH} levels deep"

_inside_a_body = ContextVar("inside_a_body", default=False)


class Body(BaseModel):
    """A JSON body as people send it: null for an optional field, a number for an id."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="wrap")
    @classmethod
    def _tidy(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return validate(data)
        data = {name: value for name, value in data.items() if value is not None}
        if _inside_a_body.get():  # the outermost has gone through all that it holds
            return validate(data)
        if is_too_deep(data):
            raise ValueError(TOO_DEEP)
        _check_messages([each for level in levels(data) for each in level if type(each) is dict])
        token = _inside_a_body.set(True)
        try:
            return validate(plain(data))
        finally:
            _inside_a_body.reset(token)


def is_too_deep(data: object) -> bool:
    return any(depth > MAX_DEPTH for depth, _ in enumerate(levels(data), 1))


def _check_messages(objects: list[Json]) -> None:
    """Every protocol has these two names. The limits hold for a whole batch, too."""
    count = sum(len(sent) for each in objects if isinstance(sent := each.get("messages"), list))
    if count > MAX_MESSAGES:
        raise TooLarge(
            f"A request may have {MAX_MESSAGES:,} messages, not {count:,}. Leave out the oldest."
        )
    # A tool call's arguments are JSON inside a string, which is parsed in its turn.
    texts = (sent for each in objects if isinstance(sent := each.get("arguments"), str))
    if sum(text.count(mark) for text in texts for mark in ",[{") > MAX_ARGUMENT_VALUES:
        raise TooLarge(
            f"The arguments of a request's tool calls may have {MAX_ARGUMENT_VALUES:,} values "
            "in all. Leave out the oldest calls."
        )


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Word = BeforeValidator(_word)  # for a `Literal`, so that " Fast" is "fast"
Names = Annotated[list[str], Field(max_length=MAX_NAMES)]
Metadata = Annotated[Json, AfterValidator(check_metadata)]


HEALTHY = {"message": "Tailrace is running.", "status": "healthy"}  # at `/` and `/health`


def json_response(value: object, status: int = 200) -> Response:
    return Response(dumps(value), status, media_type="application/json")


def route_path(scope: Scope) -> str:
    """The path within Tailrace, wherever it is mounted."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", "")) or "/"
