"""Who is asking, and what their role grants them."""

from collections.abc import Mapping, Set
from typing import Literal

import msgspec

from tailrace.jsontext import Json
from tailrace.records import DEFAULT_OWNER, Run

USER_OWNER = "user:"  # followed by the id that a host app gave

Role = Literal["local", "shared", "owner", "user", "admin"]
Resource = Literal["assistants", "threads", "runs", "files", "server"]
Action = Literal[
    "create",
    "read",
    "search",
    "update",
    "delete",
    "inspect",  # see how an agent is made, or every step of a run
    "create_run",  # add a turn to a thread, which need not let the caller read it
    "join",  # read a run's stream, by the run's id
    "cancel",
    "roll_back",
    "resume",  # go on with a turn that waits or was cut short
    "instruct",  # give the model instructions that it should trust
    "choose_model",  # beyond those that the agent lists
    "attach",
    "open_console",
    "read_metrics",
]
Grants = Mapping[Resource, Set[Action]]

# A shared token may sit in a web page, so it reads nothing back.
_SHARED: Grants = {
    "assistants": {"read", "search"},
    "threads": {"create", "create_run"},
    "runs": {"join", "cancel"},
    "files": {"create", "attach"},
    "server": {"read"},
}
_OWNER: Grants = {
    "assistants": {*_SHARED["assistants"], "inspect"},
    "threads": {*_SHARED["threads"], "read", "search", "update", "delete"},
    "runs": {
        *_SHARED["runs"],
        *("read", "search", "inspect", "roll_back", "resume", "instruct", "choose_model"),
    },
    "files": {*_SHARED["files"], "read", "search", "delete"},
    "server": {*_SHARED["server"], "open_console"},
}
_OPERATOR: Grants = {**_OWNER, "server": {*_OWNER["server"], "read_metrics"}}
_GRANTS: Mapping[Role, Grants] = {
    "shared": _SHARED,
    "owner": _OWNER,
    "user": _OWNER,
    "local": _OPERATOR,
    "admin": _OPERATOR,
}


class Principal(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True):
    """A caller, without the credential that proved it. Each run stores its own."""

    owner: str
    role: Role
    agents: tuple[str, ...] | None = None  # the only ones that it may use, its default first
    token_id: str | None = None  # of a stored token, which may be revoked or expire

    @staticmethod
    def of(run: Run) -> "Principal":
        return msgspec.convert({"owner": run.owner} | run.principal, Principal)

    def as_stored(self) -> Json:
        stored: Json = msgspec.to_builtins(self)
        return stored

    @property
    def has_token(self) -> bool:
        return self.role not in ("local", "user")

    @property
    def is_admin(self) -> bool:
        return self.role == "admin"

    def may(self, resource: Resource, action: Action) -> bool:
        """Whether its role has this grant. Ask this to shape a reply; `authorize` lets it in."""
        return action in _GRANTS.get(self.role, {}).get(resource, ())


LOCAL = Principal(owner=DEFAULT_OWNER, role="local")
