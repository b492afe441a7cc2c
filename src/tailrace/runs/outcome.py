"""The ways in which a run can end."""

from dataclasses import dataclass

from msgspec.structs import replace

from tailrace.events import Failure, Outcome


@dataclass(frozen=True)
class Ending:
    status: Outcome
    error: Failure | None = None
    rolls_back: bool = False  # the thread is left as if the run had never been
    recovers: bool = False  # another run should go on with the turn
    asks_again: bool = False  # its answer is withdrawn, and the question before it waits again

    @property
    def needs_repair(self) -> bool:
        return self.status in ("failed", "stopped") and not self.undoes

    @property
    def undoes(self) -> bool:
        """Whether the run before it is its thread's last again."""
        return self.rolls_back or self.asks_again


def failed(error: Failure) -> Ending:
    return Ending("failed", error)


def asking_again(error: Failure) -> Ending:
    message = f"{error.message} The question is waiting for an answer again."
    return Ending("failed", replace(error, message=message), asks_again=True)


def silent_for(seconds: float) -> Ending:
    message = f"The model's provider sent nothing for {seconds:g} s. Try again."
    return failed(Failure("provider_silent", message))


COMPLETED = Ending("completed")
WAITING = Ending("waiting", Failure("approval_required", "The run is waiting for an approval."))
STOPPED = Ending("stopped", Failure("stopped", "The run was stopped."))
ROLLED_BACK = Ending("stopped", STOPPED.error, rolls_back=True)
UNREAD = Ending("stopped", Failure("stopped", "The run was stopped because nobody was reading it."))
DELETED = Ending("stopped", Failure("stopped", "The conversation was deleted."))
AGENT_GONE = failed(Failure("interrupted", "The server restarted without this run's agent."))
INTERRUPTED = Ending(
    "failed",
    Failure(
        "interrupted",
        "The server stopped during this run. Send the same request again for the whole answer.",
    ),
    recovers=True,
)
