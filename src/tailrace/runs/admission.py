"""Decides what a request is, and stores its run, in one transaction.

| The request | The run that it repeats | It gets |
|---|---|---|
| repeats a run | is its thread's last, and failed or was stopped | a `retry` |
| repeats a run | is live, or has ended in any other way | that run, replayed |
| answers at a checkpoint that had this answer already | | 409 |
| names an earlier checkpoint | | a `fork` |
| has a command or no input, on a thread with a run | | a `resume` |
| is anything else | | a `new` run |

A call without a thread takes the same path, as if on an empty thread that is never stored. With
an `Idempotency-Key`, its input and checkpoints are kept for as long as its log.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from tailrace import interrupts
from tailrace.db.checkpoints.packer import Packer
from tailrace.db.checkpoints.unpacker import load_value
from tailrace.db.checkpoints.values import encode
from tailrace.db.outbox import Outbox, write_rows
from tailrace.db.tables import checkpoints, files, runs, threads, turns
from tailrace.errors import Conflict, InvalidRequest, RateLimited, no_such_thread
from tailrace.jsontext import contains, plain
from tailrace.records import Run, RunKind, SecretName, Stop, Thread
from tailrace.runs.identity import Identity
from tailrace.runs.request import FROM_THE_START, RunOptions, RunRequest, messages_in, new_id

REPLAY_SECONDS = 300  # after a run's end, in which a request without a key may still be its retry
_STOPS: dict[str, Stop] = {"interrupt": "keep", "rollback": "rollback"}


@dataclass
class Admitted:
    run: Run
    is_new: bool  # if not, the request only reads a run that exists
    seems_missed: bool = False  # it is replayed only because no reader is known to have seen it end
    on_new_thread: bool = False
    ahead: list[Run] = field(default_factory=list)  # the live runs before it, as now signalled


def next_attempt(earlier: Run, kind: RunKind, worker: str) -> Run:
    """A run that goes on with the input that `earlier` left unfinished."""
    return Run(
        id=new_id(),
        kind=kind,
        owner=earlier.owner,
        thread_id=earlier.thread_id,
        turn=earlier.turn,
        attempt=earlier.attempt + 1,
        agent=earlier.agent,
        assistant=earlier.assistant,
        principal=earlier.principal,
        protocol=earlier.protocol,
        model=earlier.model,
        options=earlier.options,
        metadata=earlier.metadata,
        input=earlier.input,
        fingerprint=earlier.fingerprint,
        idempotency_key=earlier.idempotency_key,
        brought_secrets=earlier.brought_secrets,
        origin=earlier.origin,
        resumed_from=earlier.id,
        worker=worker,
        created_at=time.time(),
    )


class Admission:
    def __init__(
        self,
        request: RunRequest,
        model: str | None,
        worker: str,
        max_queued: int,
        is_stopping: Callable[[str], bool],
        exclude_others: Callable[[Connection], None],
    ) -> None:
        self._request = request
        self._worker = worker
        self._max_queued = max_queued
        self._is_stopping = is_stopping
        self._exclude_others = exclude_others
        self._decided: Admitted | None = None
        run_id = new_id()
        self._identity = Identity(request, model)
        self._has_thread = not request.options.stateless
        keeps_steps = not self._has_thread and request.idempotency_key is not None
        self._options = replace(request.options, keeps_steps=keeps_steps, answers_at=None)
        self._messages = messages_in(request.input)
        self._draft = Run(
            id=run_id,
            origin=run_id,
            owner=request.owner,
            thread_id=request.thread_id or new_id(),
            agent=request.agent,
            assistant=request.agent,
            principal=request.principal.as_stored(),
            protocol=request.protocol,
            model=model,
            options=plain(msgspec.to_builtins(self._options)),
            metadata=plain(request.metadata),
            input=b"",
            fingerprint=self._identity.fingerprint.as_stored(),
            idempotency_key=request.idempotency_key,
            brought_secrets=request.secrets.names,
            worker=worker,
            created_at=time.time(),
        )
        for message in request.new_messages:
            message.id = message.id or new_id()

    def decide(self, connection: Connection) -> Admitted:
        if self._decided and runs.find(connection, self._draft.id):
            return self._decided  # it was committed, and the connection broke before the reply
        self._decided = self._decide(connection)
        return self._decided

    def _decide(self, connection: Connection) -> Admitted:
        draft = replace(self._draft)
        keyed = self._run_with_same_key(connection)
        if keyed:
            draft.thread_id = keyed.thread_id
        is_empty = self._enter_thread(connection, draft) if self._has_thread else keyed is None
        last = None
        if not is_empty:
            last = runs.last(connection, draft.thread)
            # Another request with this key may have held the thread's lock until now.
            keyed = self._run_with_same_key(connection)

        repeated = keyed
        if repeated is None and last and self._repeats_by_content(connection, last):
            repeated = last
        if repeated is None:
            run = self._with_own_input(connection, draft, last, is_empty)
        elif last and last.id == repeated.id and self._is_unfinished(repeated):
            run = self._retry(connection, repeated)
        else:
            return Admitted(repeated, is_new=False, seems_missed=not (keyed or repeated.live))

        ahead = self._make_way(connection, run) if last else []
        run.status = "queued" if ahead else "running"
        self._store(connection, run)
        return Admitted(run, is_new=True, on_new_thread=is_empty, ahead=ahead)

    def _run_with_same_key(self, connection: Connection) -> Run | None:
        key = self._request.idempotency_key
        if key is None:
            return None
        if self._request.thread_id is None:
            self._exclude_others(connection)  # there is no thread yet whose lock would do that
        keyed = runs.with_key(connection, self._draft.owner, key)
        if keyed and not any(map(self._identity.may_use_key_of, runs.of_turn(connection, keyed))):
            raise Conflict("This Idempotency-Key was used for a different request. Use a new key.")
        return keyed

    def _repeats_by_content(self, connection: Connection, last: Run) -> bool:
        """Whether the request is `last` again. Once its end was seen, the same words are new."""
        identity = self._identity
        if not identity.may_repeat(last):
            return False
        is_named = last.id == self._request.retries
        is_unfinished = self._is_unfinished(last)
        if not (last.live or is_unfinished):
            return _was_cut_off(last) and (is_named or identity.is_that_of(last))
        if is_named:
            return True
        # Until a turn is over, its message stands for the answers that went on with it too.
        attempts = [last] if self._request.continues else runs.of_turn(connection, last)
        if not is_unfinished:
            return any(map(identity.is_that_of, attempts))
        if not self._request.secrets.environment and any(map(identity.has_question_of, attempts)):
            # A retry that forgot its overrides must not do the work again with the server's own.
            self._require_secrets(last.brought_overrides)
        return any(map(identity.takes_up, attempts))

    def _is_unfinished(self, run: Run) -> bool:
        stopping = run.live and (run.stop_requested is not None or self._is_stopping(run.id))
        return stopping or run.status in ("failed", "stopped")

    def _enter_thread(self, connection: Connection, run: Run) -> bool:
        """Lock the thread, or create it. True if nothing can have happened in it yet."""
        asked = next((str(m.text) for m in self._messages if m.type == "human"), "")
        title = threads.title_for(asked)
        metadata = self._request.thread_metadata
        new = Thread(**run.thread.columns, agent=run.agent, title=title, metadata=metadata)
        if threads.create(connection, new):
            return True
        thread = threads.get(connection, run.thread, lock=True)
        if not contains(thread.metadata, metadata):
            raise no_such_thread(run.thread_id)
        if thread.agent not in (None, run.agent):
            raise Conflict(
                f"This conversation belongs to the agent {thread.agent!r}. Use a new id for it."
            )
        if thread.agent is None or (title and thread.title is None):
            # ChatAgents' UI makes a thread in advance, with its id for a title.
            named = thread.title not in (None, thread.thread_id)
            threads.touch(
                connection, run.thread, agent=run.agent, title=thread.title if named else title
            )
        return False

    def _with_own_input(
        self, connection: Connection, run: Run, last: Run | None, is_empty: bool
    ) -> Run:
        """Make the draft a new run, a fork or a resume."""
        request = self._request
        if request.resumes:
            is_waiting = last and last.id == request.resumes.id and last.status == "waiting"
            if not is_waiting:
                raise Conflict("This run is not waiting for an approval any more.")
        if self._forks(connection, run, last):
            run.kind = RunKind.FORK
        elif request.options.fork_from is not None:
            run.options = run.options | {"fork_from": None}
        if request.answer is not None:
            self._place_answer(connection, run)

        if last and request.continues and run.kind is not RunKind.FORK:
            return self._resume(connection, run, last)
        if not self._has_thread:
            run.turn = runs.NO_TURN  # a conversation may still begin under its thread id
        elif not is_empty:
            run.turn = turns.next_number(connection, run.thread)
        return run

    def _forks(self, connection: Connection, run: Run, last: Run | None) -> bool:
        """Whether the request names a checkpoint other than the one it would start at anyway."""
        fork_from = self._request.options.fork_from
        if fork_from is None:
            return False
        if fork_from == FROM_THE_START or (last and last.live):
            return True
        return fork_from != checkpoints.latest_id(connection, run.thread)

    def _place_answer(self, connection: Connection, run: Run) -> None:
        """Record which checkpoint the run answers. A fork may not repeat an answer given there."""
        at = self._request.checkpoint or checkpoints.latest_id(connection, run.thread)
        if at and run.kind is RunKind.FORK:
            for earlier in runs.that_answered(connection, run.thread, at):
                given = load_value(connection, run.thread, earlier.input).resume
                if interrupts.repeats_answer(given, self._request.answer):
                    raise Conflict(
                        "This checkpoint has had this answer already. To ask its question again, "
                        "start a run from the checkpoint before it."
                    )
        run.options = run.options | {"answers_at": at}

    def _resume(self, connection: Connection, run: Run, last: Run) -> Run:
        self._require_secrets(last.brought_secrets)
        run.kind = RunKind.RESUME
        run.turn = last.turn
        run.attempt = turns.next_attempt(connection, last.thread, last.turn)
        run.resumed_from = last.id
        # Sending the turn's message again under its key is still a retry of this turn.
        run.idempotency_key = run.idempotency_key or last.idempotency_key
        return run

    def _retry(self, connection: Connection, earlier: Run) -> Run:
        # A retry may bring another provider key, which may mend the failure. It must bring its
        # overrides again, or the rest of the turn would run with the server's own values.
        self._require_secrets(earlier.brought_overrides)
        draft = self._draft
        return replace(
            next_attempt(earlier, RunKind.RETRY, self._worker),
            id=draft.id,
            attempt=turns.next_attempt(connection, earlier.thread, earlier.turn),
            principal=draft.principal,
            protocol=draft.protocol,
            metadata=draft.metadata,
            model=draft.model,
            options=draft.options | {"fork_from": earlier.options.get("fork_from")},
            fingerprint=draft.fingerprint,
            idempotency_key=draft.idempotency_key or earlier.idempotency_key,
            brought_secrets=draft.brought_secrets,
        )

    def _require_secrets(self, needed: list[SecretName]) -> None:
        missing = [str(name) for name in needed if name not in self._draft.brought_secrets]
        if missing:
            raise InvalidRequest(
                f"This turn was started with {' and '.join(missing)}, which the server did not "
                "store. Send them again with this request."
            )

    def _make_way(self, connection: Connection, run: Run) -> list[Run]:
        """Apply the request's strategy to the thread's live runs, and return them."""
        ahead, strategy = runs.live(connection, run.thread), self._request.strategy
        if ahead and strategy == "reject":
            raise Conflict("This conversation is busy with another run.")
        if len(ahead) > self._max_queued:
            raise RateLimited(
                f"{self._max_queued} messages are waiting in this conversation already.",
                retry_after=5,
            )
        if strategy == "enqueue":
            return ahead
        for other in ahead:
            other.superseded = True
            other.stop_requested = other.stop_requested or _STOPS.get(strategy)
            runs.change(connection, other.id, superseded=True, stop_requested=other.stop_requested)
        return ahead

    def _store(self, connection: Connection, run: Run) -> None:
        if not self._options.has_checkpoints:
            runs.add(connection, run)
            return
        request, outbox = self._request, Outbox()
        packer = Packer(run.thread, outbox)
        packer.pack_once(self._messages)
        if not run.kind.repeats_input:
            run.input = encode(packer.pack(request.input))
        turn = {"number": run.turn, "hidden": not self._has_thread, "started_at": run.created_at}
        outbox.add(turns.ADD, run.thread.columns | turn | turns.contents(packer, self._messages))
        write_rows(connection, outbox.peek()[0])
        runs.add(connection, run)
        if self._has_thread:
            files.add_to_turn(connection, run.thread, run.turn, request.files, request.file_quota)


def _was_cut_off(finished: Run) -> bool:
    """Whether the run has just ended, and the reader that it started with never saw that."""
    if finished.delivered or not finished.log_kept or RunOptions.of(finished).background:
        return False
    return time.time() - (finished.finished_at or 0) < REPLAY_SECONDS
