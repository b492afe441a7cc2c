"""Fills a tool's templates, with each value escaped for where it lands."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from tailrace.config.template import Slot, Template
from tailrace.config.tools import URL_RULE, http_url
from tailrace.errors import ToolError
from tailrace.jsontext import Json, dumps, well_formed

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_URL_SYNTAX = "/?&=:@!$'()*+,;%[]"


@dataclass(frozen=True, repr=False)
class Values:
    """An error names a place, and never what was to fill it."""

    stored: Mapping[str, str]
    overrides: Mapping[str, str] = field(default_factory=dict)
    arguments: Json = field(default_factory=dict)

    def text(self, template: Template) -> str:
        return _join(template, self._value)

    def operators_text(self, template: Template) -> str:
        """Fill in a host or a command, which only the operator may choose."""
        return _join(template, self._stored_value)

    def headers(self, templates: Mapping[str, Template]) -> dict[str, str]:
        """A header is left out if the model left out its argument."""
        return {
            name: _join(template, self._in_header).strip()
            for name, template in templates.items()
            if not self._lacks_argument(template)
        }

    def environment(self, templates: Mapping[str, Template]) -> dict[str, str]:
        filled = {name: self.text(template) for name, template in templates.items()}
        if any("\0" in value for value in filled.values()):
            raise ToolError("A value in the tool's `env` may not contain a NUL character.")
        return filled

    def url(self, template: Template) -> str:
        origin, rest = template.split_url()
        tail = ""
        for part in rest.parts:
            if isinstance(part, str):
                tail += quote(part, safe=_URL_SYNTAX)
            else:
                tail += escaped(self._value(part) if "?" in tail else self._in_path(part))
        path = tail.partition("?")[0]
        if _climbs(unquote(path)):
            raise ToolError("A value in the URL's path may not be `.` or `..`, or contain `../`.")
        return self._origin(origin, before_path=bool(path)) + tail

    def json(self, value: object) -> object:
        """A string that is only `{argument}` stands for that argument, whatever its type."""
        if isinstance(value, dict):
            return {k: self.json(v) for k, v in value.items() if not self._lacks_argument(v)}
        if isinstance(value, list):
            return [self.json(item) for item in value if not self._lacks_argument(item)]
        if not isinstance(value, Template):
            return value
        if len(value.parts) == 1 and (slots := value.slots("argument")):
            return self.arguments[slots[0].name]
        return self.text(value)

    def _origin(self, template: Template, *, before_path: bool) -> str:
        if not (url := http_url(self.operators_text(template))):
            raise ToolError(f"The tool's `url` is wrong. {URL_RULE}")
        return str(url).rstrip("/") if before_path else str(url)

    def _lacks_argument(self, value: object) -> bool:
        slots = value.slots("argument") if isinstance(value, Template) else ()
        return bool(slots) and all(slot.name not in self.arguments for slot in slots)

    def _value(self, slot: Slot) -> str:
        if slot.kind == "fixed":
            return slot.value
        if slot.kind == "argument":
            return as_text(self.arguments.get(slot.name, ""))
        value = self.overrides.get(slot.name, self.stored.get(slot.name))
        if value is None:
            raise ToolError(
                f"{slot.value} has no value. Add it to the agent's `environment`, "
                "or send it in `environment_overrides`.",
                code="variable_missing",
            )
        return well_formed(value)

    def _stored_value(self, slot: Slot) -> str:
        if slot.kind != "variable":
            return slot.value
        if slot.name not in self.stored:
            raise ToolError(f"{slot.value} has no value. Add it to the agent's `environment`.")
        if self._value(slot) != self.stored[slot.name]:
            raise ToolError(f"{slot.value} picks a host or command: a request cannot override it.")
        return self.stored[slot.name]

    def _in_header(self, slot: Slot) -> str:
        if _CONTROL.search(value := self._value(slot)):
            raise ToolError(f"`{slot.name}` goes in a header, so it must be one line of text.")
        return value

    def _in_path(self, slot: Slot) -> str:
        # Without its last part, /orders/{id} would be another resource.
        if not (value := self._value(slot)):
            raise ToolError(f"`{slot.name}` goes in the URL's path, so it may not be empty.")
        return value


def as_text(value: object) -> str:
    return value if isinstance(value, str) else dumps(value).decode()


def escaped(text: str) -> str:
    return quote(text, safe="")


def _join(template: Template, fill: Callable[[Slot], str]) -> str:
    return "".join(part if isinstance(part, str) else fill(part) for part in template.parts)


def _climbs(path: str) -> bool:
    """Some servers decode %2F or %5C, or drop `;parameters`, before they resolve a path."""
    return any(part.partition(";")[0] in (".", "..") for part in re.split(r"[/\\]", path))
