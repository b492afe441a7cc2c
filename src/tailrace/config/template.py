"""Text with places to fill. It is read once, so nothing that fills a place is itself expanded."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

_FROM_ENVIRONMENT = r"(?P<escape>\$?)\$\{(?P<fixed>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}"
_PLACES = re.compile(
    _FROM_ENVIRONMENT + r"|\{\{\s*(?P<variable>[\w.-]+)\s*\}\}|\{(?P<argument>[A-Za-z_][\w-]*)\}"
)


class Slot(NamedTuple):
    """`${fixed}` is from the server's environment, `{{variable}}` from the agent's or the
    request's, and `{argument}` from the model."""

    kind: Literal["fixed", "variable", "argument"]
    name: str
    value: str  # of a fixed one; any other's is its own spelling


@dataclass(frozen=True, repr=False)
class Template:
    source: str
    parts: tuple[str | Slot, ...]

    @classmethod
    def parse(cls, source: str, environ: Mapping[str, str]) -> "Template":
        if "${" in _PLACES.sub("", source):
            raise ValueError("Write a variable as ${NAME} or ${NAME:-default}.")
        return cls(source, tuple(part for part in _parts(source, environ) if part))

    @property
    def text(self) -> str:
        """The template's text, with only its fixed places filled."""
        return "".join(part if isinstance(part, str) else part.value for part in self.parts)

    def slots(self, kind: str) -> list[Slot]:
        return [part for part in self.parts if isinstance(part, Slot) and part.kind == kind]

    def split_url(self) -> tuple["Template", "Template"]:
        """What decides the host, and the path and query that follow."""
        for position, part in enumerate(self.parts):
            if isinstance(part, str):
                host_at = part.index("://") + 3 if "://" in part else 0
                if end := re.compile("[/?]").search(part, host_at):
                    origin = (*self.parts[:position], part[: end.start()])
                    rest = (part[end.start() :], *self.parts[position + 1 :])
                    return Template(self.source, origin), Template(self.source, rest)
        return self, Template(self.source, ())


def expand(text: str, environ: Mapping[str, str]) -> str:
    """`text` with each `${NAME}` filled in, and nothing else."""
    return re.sub(
        _FROM_ENVIRONMENT, lambda m: m[0][1:] if m["escape"] else _lookup(m, environ), text
    )


def _parts(source: str, environ: Mapping[str, str]) -> Iterator[str | Slot]:
    position = 0
    for place in _PLACES.finditer(source):
        yield source[position : place.start()]
        position = place.end()
        if place["escape"]:
            yield place[0][1:]
        elif place["fixed"]:
            yield Slot("fixed", place["fixed"], _lookup(place, environ))
        elif place["variable"]:
            yield Slot("variable", place["variable"], place[0])
        else:
            yield Slot("argument", place["argument"], place[0])
    yield source[position:]


def _lookup(place: re.Match[str], environ: Mapping[str, str]) -> str:
    name = place["fixed"]
    value: str | None = environ.get(name, "").strip() or place["default"]
    if value is None:
        raise ValueError(
            f"{name} is not set. Set it in the environment or in .env, "
            f"or give it a default: ${{{name}:-value}}."
        )
    return value
