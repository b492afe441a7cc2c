"""Validates a part of a body late, and reports its mistakes as FastAPI would have."""

from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from tailrace.errors import Unprocessable

Where = tuple[str | int, ...]  # a path into the body


def validated(model: type[BaseModel], sent: Any, where: Where) -> Any:
    try:
        return model.model_validate(sent)
    except ValidationError as error:
        mistakes = [{**m, "loc": ("body", *where, *m["loc"])} for m in error.errors()]
        raise RequestValidationError(mistakes) from None
    except (KeyError, TypeError, AttributeError):  # LangChain's own validators index blindly
        raise Unprocessable(f"`{dotted(where)}` does not fit the input schema.") from None


def dotted(where: Where) -> str:
    return ".".join(map(str, where))
