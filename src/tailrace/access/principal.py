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
    "debug",  # see a graph and its own run's steps, pause at them, and try drafts of skills
    "override",  # replace the variables of an agent's tools
    "configure",  # give a graph a config, a context, or state beside its messages
    "choose_model",  # among those that the agent lists, and how hard it thinks
    "choose_any_model",
    "batch",  # start many runs with one request
    "attach",
    "open_console",
    "read_metrics",
]
Grants = Mapping[Resource, Set[Action]]

# What `token create --allow NAME` adds to a shared token's grants on runs.
ALLOWANCES: Mapping[str, Action] = {
    "debug": "debug",
    "overrides": "override",
    "models": "choose_model",
    "config": "configure",
}
# A shared token may sit in a web page, so it only chats, and reads nothing back.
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
        *ALLOWANCES.values(),
        *("read", "search", "inspect", "roll_back", "resume", "instruct"),
        *("choose_any_model", "batch"),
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
    allowed: tuple[str, ...] = ()  # names in ALLOWANCES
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

    @property
    def is_shared(self) -> bool:
        return self.role == "shared"

    def may(self, resource: Resource, action: Action) -> bool:
        """Whether it has this grant. Ask this to shape a reply; `authorize` lets it in."""
        if action in _GRANTS.get(self.role, {}).get(resource, ()):
            return True
        return resource == "runs" and action in map(ALLOWANCES.get, self.allowed)


LOCAL = Principal(owner=DEFAULT_OWNER, role="local")
