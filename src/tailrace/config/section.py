"""What the tables of `tailrace.toml` have in common."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from tailrace.config.template import Template, expand

# What every provider accepts as a tool's name. An agent may be offered as a tool.
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}")
NAME_RULE = "Use 1 to 64 letters, digits, `_` and `-`."


class Mistake(ValueError):
    """Found by a table, in one of its keys."""

    def __init__(self, key: str, text: str) -> None:
        super().__init__(text)
        self.key = key


class Section(BaseModel):
    """Validated with the environment's variables as its context."""

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _has_only_known_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key == "default_agent" and key not in cls.model_fields:
                raise Mistake(key, "Move it above the first [heading] of the file.")
            if key not in cls.model_fields:
                raise Mistake(key, f"There is no such key. {suggest(key, cls.model_fields)}")
        return table


def suggest(wrong: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if close := get_close_matches(wrong.lower(), choices, n=1, cutoff=0.7):
        return f"Did you mean `{close[0]}`?"
    return f"Use one of: {', '.join(choices)}."


def _expanded(text: str, info: ValidationInfo) -> str:
    return expand(text, info.context or {})


def parse_template(value: object, info: ValidationInfo) -> Template:
    if isinstance(value, bool):
        value = str(value).lower()
    if not isinstance(value, str | int | float):
        raise ValueError("It must be text, in quotes.")
    return Template.parse(str(value), info.context or {})


Text = Annotated[str, AfterValidator(_expanded)]
Fillable = Annotated[Template, PlainValidator(parse_template)]
