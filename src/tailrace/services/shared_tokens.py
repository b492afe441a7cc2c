"""The limits on shared tokens, whose holders are strangers who all act as one owner."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from tailrace.errors import InvalidRequest, RateLimited
from tailrace.runs.engine import Engine

SHORTEST_ID = 16  # as long as the ids that the AI SDK makes
SHARE_OF_ONE_OWNER = 1 / 4
SHARE_OF_ALL = 1 / 2


def check_unguessable(name: str, value: str) -> None:
    """Refuse an id that another holder of the token could guess, and so take over."""
    if len(value) < SHORTEST_ID:
        raise InvalidRequest(
            f"With a shared token, {name} must have at least {SHORTEST_ID} characters, so that "
            "nobody else can guess it. Use a random UUID."
        )


class SharedSlots:
    """Keeps part of a process's live runs for callers that have no shared token."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._starting: Counter[str] = Counter()  # by owner

    @contextmanager
    def reserved(self, owner: str) -> Iterator[None]:
        """Hold a slot until the run that is being started counts as live."""
        self._check(owner)
        self._starting[owner] += 1
        try:
            yield
        finally:
            self._starting[owner] -= 1

    def _check(self, owner: str) -> None:
        slots = self._engine.settings.max_live_runs
        runs = (live.run for live in self._engine.live.values())
        taken = self._starting + Counter(
            run.owner for run in runs if run.principal.get("role") == "shared"
        )
        if taken[owner] >= slots * SHARE_OF_ONE_OWNER or taken.total() >= slots * SHARE_OF_ALL:
            raise RateLimited(
                "Shared tokens have as many live runs as they may. Try again.", retry_after=2
            )
