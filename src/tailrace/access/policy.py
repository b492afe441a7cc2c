"""The one decision on whether a principal may do something."""

from tailrace.access.principal import Action, Principal, Resource
from tailrace.errors import Forbidden
from tailrace.jsontext import Json
from tailrace.records import UNFILTERED, Filter

_NEEDS_OWNER = "This token may only run its agent. For this, use a token made with --owner."
_REFUSALS: dict[Action, str] = {
    "resume": "This token may not approve or go on with a run. Use a token made with --owner.",
    "debug": (
        "This token may not see how its agent works, pause it or try drafts. "
        "Use one made with --allow debug."
    ),
    "override": (
        "This token may not send `environment_overrides`. Use one made with --allow overrides."
    ),
    "configure": (
        "This token may not send a config, a context, or state beside `messages`. "
        "Use one made with --allow config."
    ),
    "choose_model": (
        "This token may not choose a model or its settings. Use one made with --allow models."
    ),
    "batch": "This token may start one run with each request. Use /invoke for each input.",
    "open_console": (
        "This token may only run its agent. Sign in with one made with --owner or --admin."
    ),
    "read_metrics": "The metrics cover every owner, so they need an admin token.",
}


class Policy:
    async def authorize(
        self, principal: Principal, resource: Resource, action: Action, value: Json
    ) -> Filter:
        """Refuse whatever is not granted, and return how far the grant reaches.

        `value` describes the target, such as its `thread_id`. Roles do not depend on it; a policy
        that does may also narrow the filter by the threads' metadata.
        """
        if not principal.may(resource, action):
            raise Forbidden(_REFUSALS.get(action, _NEEDS_OWNER))
        if principal.is_admin and resource == "runs":
            return UNFILTERED
        return Filter(principal.owner, principal.agents)
