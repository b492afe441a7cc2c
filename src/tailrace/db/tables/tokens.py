"""Access tokens. Only a digest is stored, so the database cannot give one away."""

import secrets
import time
from collections.abc import Collection
from hashlib import sha256
from typing import Literal

import msgspec
from sqlalchemy import Connection, bindparam, func, insert, or_, select, update

from tailrace.db.schema import tokens
from tailrace.errors import NotFound
from tailrace.records import DEFAULT_OWNER

PREFIX = "tailrace_"  # tells a token from the dummy key that an SDK insists on sending
SHARED_OWNER = "shared:"  # followed by its agents' names
SHARED_REQUESTS_PER_MINUTE = 120  # unless the token has a limit of its own
Kind = Literal["shared", "owner", "admin"]


class Token(msgspec.Struct, kw_only=True):
    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(6))
    kind: Kind
    owner: str = DEFAULT_OWNER
    agents: tuple[str, ...] = ()  # its default first; none is every agent
    allowed: tuple[str, ...] = ()  # what a shared token may do beyond chatting
    name: str = ""
    requests_per_minute: int | None = None
    created_at: float = msgspec.field(default_factory=time.time)
    expires_at: float | None = None
    revoked_at: float | None = None

    @property
    def rate_limit(self) -> int | None:
        """Requests a minute. A token that may sit in a web page is never without a limit."""
        if self.kind == "shared":
            return self.requests_per_minute or SHARED_REQUESTS_PER_MINUTE
        return self.requests_per_minute

    @property
    def status(self) -> Literal["active", "expired", "revoked"]:
        if self.revoked_at is not None:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= time.time() else "active"


_ALL = select(*(tokens.c[name] for name in Token.__struct_fields__))
_FIND = _ALL.where(tokens.c.digest == bindparam("of_digest"))
_SPENT_UNTIL = select(tokens.c.spent_until).where(tokens.c.id == bindparam("of_token"))


def issue(connection: Connection, token: Token) -> str:
    """Store the token, and give the text that its holder sends."""
    text = f"{PREFIX}{token.id}_{secrets.token_hex(20)}"
    connection.execute(insert(tokens), msgspec.structs.asdict(token) | {"digest": _digest(text)})
    return text


def find(connection: Connection, text: str) -> Token | None:
    row = connection.execute(_FIND, {"of_digest": _digest(text)}).mappings().first()
    return Token(**row) if row else None


def lapsed(connection: Connection, ids: Collection[str]) -> dict[str, Token]:
    """Those of these tokens that are revoked or have expired, by id."""
    is_over = or_(tokens.c.revoked_at.is_not(None), tokens.c.expires_at <= time.time())
    rows = connection.execute(_ALL.where(tokens.c.id.in_(ids), is_over)).mappings()
    return {row["id"]: Token(**row) for row in rows}


def oldest_first(connection: Connection) -> list[Token]:
    rows = connection.execute(_ALL.order_by(tokens.c.created_at)).mappings()
    return [Token(**row) for row in rows]


def any_issued(connection: Connection) -> bool:
    return connection.execute(_ALL.limit(1)).first() is not None


def revoke(connection: Connection, id_or_text: str) -> str:
    """Gives the token's id."""
    named = or_(tokens.c.id == id_or_text, tokens.c.digest == _digest(id_or_text))
    once = func.coalesce(tokens.c.revoked_at, time.time())
    revoked = update(tokens).where(named).values(revoked_at=once).returning(tokens.c.id)
    if token_id := connection.scalar(revoked):
        return str(token_id)
    raise NotFound("There is no such token. `tailrace token list` shows their ids.")


def wait_for_request(connection: Connection, token_id: str, per_minute: int) -> float:
    """Seconds until the token may make a request: 0 if it may now."""
    return _wait(connection.scalar(_SPENT_UNTIL, {"of_token": token_id}), per_minute)


def spend_request(connection: Connection, token_id: str, per_minute: int) -> float:
    """Count a request, unless there is a wait. Each uses up its share of the minute to come."""
    spent_until = connection.scalar(_SPENT_UNTIL.with_for_update(), {"of_token": token_id})
    if not (wait := _wait(spent_until, per_minute)):
        later = max(spent_until or 0, time.time()) + 60 / per_minute
        connection.execute(update(tokens).filter_by(id=token_id).values(spent_until=later))
    return wait


def _wait(spent_until: float | None, per_minute: int) -> float:
    return max((spent_until or 0) + 60 / per_minute - 60 - time.time(), 0)


def _digest(text: str) -> bytes:
    # The text has 160 random bits, so a slow hash would add nothing.
    return sha256(text.encode(errors="replace")).digest()
