"""`environment_overrides`: values for a run's `{{variables}}`, which are never stored."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from tailrace.jsontext import dumps

MAX_OVERRIDES = 100


def _as_texts(sent: object) -> object:
    if not isinstance(sent, dict):
        return sent
    return {
        name: dumps(value).decode() if isinstance(value, int | float) else value
        for name, value in sent.items()
        if value is not None
    }


Overrides = Annotated[
    dict[Annotated[str, Field(max_length=128)], Annotated[str, Field(max_length=16_384)]],
    Field(
        default_factory=dict,
        max_length=MAX_OVERRIDES,
        description="Values for `{{variables}}` in tools. They last for this run only.",
    ),
    BeforeValidator(_as_texts),
]
