"""Skills. A version never changes; the published one is whichever was published last."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, delete, insert, select, update

from tailrace.db.schema import skills
from tailrace.errors import NotFound
from tailrace.records import DEFAULT_OWNER

# Like agents, skills are the operator's, and serve every owner.
_OURS = skills.c.owner == DEFAULT_OWNER


class Version(NamedTuple):
    name: str
    version: int
    description: str
    published_at: float | None


class Skill(NamedTuple):
    versions: Sequence[Version]  # oldest first

    @property
    def published(self) -> Version | None:
        published = (version for version in self.versions if version.published_at)
        return max(published, key=lambda version: version.published_at or 0, default=None)

    @property
    def draft(self) -> Version | None:
        return None if self.versions[-1].published_at else self.versions[-1]

    def in_use(self, *, drafts: bool) -> Version | None:
        return (self.draft if drafts else None) or self.published


def find(connection: Connection, names: Collection[str] | None = None) -> dict[str, Skill]:
    query = select(*skills.c[Version._fields]).where(_OURS).order_by("name", "version")
    if names is not None:
        query = query.where(skills.c.name.in_(names))
    found: dict[str, list[Version]] = {}
    for row in connection.execute(query):
        found.setdefault(row.name, []).append(Version(*row))
    return {name: Skill(versions) for name, versions in found.items()}


def get(connection: Connection, name: str) -> Skill:
    if skill := find(connection, [name]).get(name):
        return skill
    raise NotFound(f"There is no skill called {name!r}. `tailrace skill add FOLDER` adds one.")


def files(connection: Connection, version: Version) -> dict[str, str]:
    """Each file's text, by its path in the skill's folder."""
    query = (
        select(skills.c.files).where(_OURS).filter_by(name=version.name, version=version.version)
    )
    if (packed := connection.scalar(query)) is None:
        raise NotFound(f"The skill {version.name!r} has been removed.")
    return msgspec.msgpack.decode(packed, type=dict[str, str])


def add(connection: Connection, name: str, description: str, contents: dict[str, str]) -> Version:
    """A new draft, unless the version that testers get already says the same."""
    skill = find(connection, [name]).get(name)
    last = skill.in_use(drafts=True) if skill else None
    if last and last.description == description and files(connection, last) == contents:
        return last
    added = Version(name, skill.versions[-1].version + 1 if skill else 1, description, None)
    row = {"owner": DEFAULT_OWNER, "files": msgspec.msgpack.encode(contents)}
    connection.execute(insert(skills), added._asdict() | row | {"created_at": time.time()})
    return added


def publish(connection: Connection, name: str, number: int | None = None) -> int:
    """The newest version, if no `number` is given."""
    skill = get(connection, name)
    newest = skill.versions[-1].version
    number = newest if number is None else number
    if not 1 <= number <= newest:
        raise NotFound(f"The skill {name!r} has no version {number}. Its newest is {newest}.")
    # Later than any other, even by a clock that is behind.
    at = max(time.time(), *((version.published_at or 0) + 0.001 for version in skill.versions))
    chosen = update(skills).where(_OURS).filter_by(name=name, version=number)
    connection.execute(chosen.values(published_at=at))
    return number


def remove(connection: Connection, name: str) -> None:
    get(connection, name)
    connection.execute(delete(skills).where(_OURS).filter_by(name=name))
