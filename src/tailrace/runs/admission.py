"""Decides, in one transaction, whether a request is a new turn, a retry or a replay."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection
from uuid_utils import uuid7

from tailrace.agents.agent import OVERRIDE
from tailrace.db.checkpoints.packer import Packer
from tailrace.db.checkpoints.values import encode
from tailrace.db.outbox import Outbox, write_rows
from tailrace.db.tables import checkpoints, files, runs, threads, turns
from tailrace.db.tables.runs import Run, Stop
from tailrace.errors import Conflict, InvalidRequest, RateLimited
from tailrace.jsontext import plain
from tailrace.runs.request import RunRequest, messages_in

_STOPS: dict[str, Stop] = {"interrupt": "keep", "rollback": "rollback"}


@dataclass
class Admitted:
    run: Run
    is_new: bool  # if not, the request only reads a run that exists
    seems_missed: bool = False  # it is replayed only because no reader is known to have seen it end
    on_new_thread: bool = False
    ahead: list[Run] = field(default_factory=list)  # the live runs before it, as now signalled


def new_id() -> str:
    return str(uuid7())


def next_attempt(earlier: Run, worker: str, *, run_id: str | None = None) -> Run:
    """A run that goes on with what `earlier` left unfinished."""
    same = "owner thread_id turn agent protocol model options metadata input fingerprint origin"
    return Run(
        **{name: getattr(earlier, name) for name in same.split()},
        id=run_id or new_id(),
        attempt=earlier.attempt + 1,
        idempotency_key=earlier.idempotency_key,
        brought_secrets=earlier.brought_secrets,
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
        self._messages = messages_in(request.input)
        self._draft = Run(
            id=run_id,
            origin=run_id,
            owner=request.owner,
            thread_id=request.thread_id or new_id(),
            agent=request.agent,
            protocol=request.protocol,
            model=model,
            options=plain(msgspec.to_builtins(request.options)),
            metadata=plain(request.metadata),
            input=b"",
            fingerprint=request.fingerprint(model),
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
        keyed = self._with_same_key(connection)
        if self._request.options.stateless:
            if keyed:
                return Admitted(keyed, is_new=False)
            # It is no turn of a conversation, though one may begin under its thread id later.
            runs.add(connection, run := replace(self._draft, status="running", turn=0))
            return Admitted(run, is_new=True, on_new_thread=True)
        draft = replace(self._draft, thread_id=keyed.thread_id) if keyed else replace(self._draft)
        created = self._enter_thread(connection, draft)
        last = None if created else runs.last(connection, draft.thread)
        # Another request with this key may have held the thread's lock until now.
        keyed = self._with_same_key(connection)
        earlier = keyed or self._with_same_content(last)
        if earlier is None:
            run = self._with_new_input(connection, draft, last, created)
        elif last and last.id == earlier.id and self._is_unfinished(earlier):
            run = self._retry(earlier)
        else:
            return Admitted(earlier, is_new=False, seems_missed=not (keyed or earlier.live))
        ahead = [] if last is None else self._make_way(connection, run)
        run.status = "queued" if ahead else "running"
        self._store(connection, run)
        return Admitted(run, is_new=True, on_new_thread=created, ahead=ahead)

    def _with_same_key(self, connection: Connection) -> Run | None:
        draft = self._draft
        if draft.idempotency_key is None:
            return None
        if self._request.thread_id is None:
            self._exclude_others(connection)  # there is no thread yet whose lock would do that
        keyed = runs.with_key(connection, draft.owner, draft.idempotency_key)
        # A run that goes on with a turn is stored with that turn's fingerprint.
        goes_on = keyed and self._request.continues and keyed.thread == draft.thread
        if keyed and keyed.fingerprint != draft.fingerprint and not goes_on:
            raise Conflict("This Idempotency-Key was used for a different request. Use a new key.")
        return keyed

    def _with_same_content(self, last: Run | None) -> Run | None:
        request = self._request
        if last is None or request.continues or not request.same_content_is_retry:
            return None
        if last.fingerprint != self._draft.fingerprint and last.id != request.retries:
            return None
        if request.idempotency_key and last.idempotency_key:
            return None  # two keys say that these are two turns
        was_missed = last.log_kept and not last.delivered
        return last if last.live or was_missed or self._is_unfinished(last) else None

    def _is_unfinished(self, run: Run) -> bool:
        stopping = run.live and (run.stop_requested is not None or self._is_stopping(run.id))
        return stopping or run.status in ("failed", "stopped")

    def _enter_thread(self, connection: Connection, run: Run) -> bool:
        """Lock the thread, which is created if need be."""
        asked = next((str(m.text) for m in self._messages if m.type == "human"), "")
        title = threads.title_for(asked)
        new = threads.Thread(**run.thread.columns, agent=run.agent, title=title)
        if threads.create(connection, new):
            return True
        thread = threads.get(connection, run.thread, lock=True)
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

    def _with_new_input(
        self, connection: Connection, run: Run, last: Run | None, created: bool
    ) -> Run:
        request = self._request
        fork_from = request.options.fork_from
        idle = not (last and last.live)
        if fork_from and idle and fork_from == checkpoints.latest_id(connection, run.thread):
            fork_from, run.options = None, run.options | {"fork_from": None}
        if request.resumes and not (
            last and last.id == request.resumes and last.status == "waiting"
        ):
            raise Conflict("This run is not waiting for an approval any more.")
        if last is None or not request.continues or fork_from is not None:
            run.turn = 1 if created else turns.next_number(connection, run.thread)
            return run
        self._require_secrets(last.brought_secrets)
        run.turn, run.attempt, run.resumed_from = last.turn, last.attempt + 1, last.id
        # Sending the turn's message again is still a retry of this turn.
        run.fingerprint = last.fingerprint
        run.idempotency_key = run.idempotency_key or last.idempotency_key
        return run

    def _retry(self, earlier: Run) -> Run:
        # Another key may mend a failure. Other variables would change a turn half way through.
        self._require_secrets(
            [name for name in earlier.brought_secrets if name.startswith(OVERRIDE)]
        )
        draft = self._draft
        run = next_attempt(earlier, self._worker, run_id=draft.id)
        run.protocol, run.metadata, run.model = draft.protocol, draft.metadata, draft.model
        run.options = draft.options | {"fork_from": earlier.options.get("fork_from")}
        run.idempotency_key = draft.idempotency_key or earlier.idempotency_key
        run.brought_secrets = draft.brought_secrets
        return run

    def _require_secrets(self, names: list[str]) -> None:
        if missing := sorted({*names} - {*self._draft.brought_secrets}):
            raise InvalidRequest(
                f"This turn was started with {' and '.join(missing)}, which the server did not "
                "store. Send them again with this request."
            )

    def _make_way(self, connection: Connection, run: Run) -> list[Run]:
        ahead, strategy = runs.live(connection, run.thread), self._request.strategy
        if ahead and strategy == "reject":
            raise Conflict("This conversation is busy with another run.")
        if len(ahead) > self._max_queued:
            raise RateLimited(
                f"{self._max_queued} messages are waiting in this conversation already.",
                retry_after=5,
            )
        for other in ahead if strategy != "enqueue" else ():
            other.superseded = True
            other.stop_requested = other.stop_requested or _STOPS.get(strategy)
            runs.change(connection, other.id, superseded=True, stop_requested=other.stop_requested)
        return ahead

    def _store(self, connection: Connection, run: Run) -> None:
        outbox = Outbox()
        packer = Packer(run.thread, outbox)
        packer.pack_once(self._messages)
        run.input = run.input or encode(packer.pack(self._request.input))
        turn = {"number": run.turn, "hidden": False, "started_at": run.created_at}
        outbox.add(turns.ADD, run.thread.columns | turn | turns.contents(packer, self._messages))
        write_rows(connection, outbox.peek()[0])
        runs.add(connection, run)
        request = self._request
        files.add_to_turn(connection, run.thread, run.turn, request.files, request.file_quota)
