"""Finds where in its thread a run starts, and what its graph is given there."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.checkpoint.base import CheckpointTuple, PendingWrite
from langgraph.constants import END
from langgraph.types import Command
from sqlalchemy import Connection

from tailrace.agents.agent import Agent
from tailrace.db.checkpoints.checkpointer import Checkpointer, keep_ids_above
from tailrace.db.checkpoints.finished_work import FinishedWork
from tailrace.db.checkpoints.packer import Packer
from tailrace.db.checkpoints.unpacker import load_value
from tailrace.db.checkpoints.values import encode
from tailrace.db.tables import checkpoints, runs, savepoints, turns
from tailrace.errors import NotFound, StorageError
from tailrace.events import Place
from tailrace.internals import CHECKPOINTER_KEY
from tailrace.records import Run, RunKind, Turn
from tailrace.runs.recording.recorder import Recorder
from tailrace.runs.request import FROM_THE_START, RunOptions, messages_in
from tailrace.runs.writer import RunLost, RunWriter
from tailrace.threads.instructions import with_instructions
from tailrace.threads.repair import is_repair_by, overwrite, repair, with_every_call_answered

UNKNOWN: Any = object()  # an input that is not in memory, and has to be read from the run's record


@dataclass(frozen=True)
class StartingPoint:
    input: Any  # None goes on from the checkpoint
    config: RunnableConfig
    packer: Packer | None  # stores values by reference to the thread's, if there is a thread
    pending_writes: Sequence[PendingWrite]  # what earlier runs did of the step that it starts with


async def prepare(cursor: "ThreadCursor", input: Any, recorder: Recorder) -> StartingPoint:
    """Make the thread ready for the run, and tell the recorder what has been said already."""
    run = cursor.run
    if run.kind.repeats_input:
        await cursor.undo_repair()
    elif run.kind is not RunKind.NEW:
        await cursor.take_savepoint()
    saved = await cursor.locate()
    if saved and (saved.pending_writes or _is_paused(saved)):
        await cursor.take_savepoint()
    if cursor.has_reached(saved):
        input = None
    elif input is UNKNOWN:
        input = await cursor.stored_input()

    if saved and _abandons_pending_calls(messages_in(input), saved):
        saved = await cursor.deny_pending(saved)
    if saved and _goes_to_end(input):
        saved = await cursor.give_up_pending(saved, messages_in(input.update))
        input = Command(update=input.update) if input.update else None
    if isinstance(input, Command):
        await cursor.add_to_turn(messages_in(input.update))

    history = messages_in(saved.checkpoint["channel_values"]) if saved else []
    if run.kind.repeats_input:
        kept = await cursor.keep_good_steps(saved, messages_in(input))
        recorder.recall(history[: _position_of(kept, history)])
        # Its reader has seen nothing of the turn, or is told to start again.
        recorder.announce(kept, Place())
    else:
        recorder.recall([*history, *await cursor.messages()])
    recorder.recall(messages_in(input))
    if messages_in(input):
        input = await cursor.give_instructions(saved, input)
    pending_writes = saved and saved.pending_writes
    return StartingPoint(input, cursor.config(), cursor.packer, pending_writes or ())


class ThreadCursor:
    """A run's place among its thread's checkpoints and turns, through which it changes them.

    Every checkpoint names the run whose input led to it, its `origin`. So a later attempt can
    tell whether the graph ever got that input.
    """

    def __init__(
        self, run: Run, options: RunOptions, agent: Agent, writer: RunWriter, input: Any
    ) -> None:
        self.run = run
        finished_work = None
        if agent.recovery == "none":  # the others have a journal, or commit at every put
            finished_work = FinishedWork(partial(writer.commit, synced=False), agent.pure_nodes)
        self.saver = Checkpointer(
            writer.database,
            run.owner,
            outbox=writer.outbox,
            commit=writer.commit,
            write_behind=agent.recovery != "checkpoint",
            finished_work=finished_work,
            home=run.thread_id,
            histories=agent.histories,
        )
        self.has_savepoint = False
        self._has_thread = options.has_checkpoints
        self._fork_from = options.fork_from
        self._instructions = None if agent.takes_instructions else options.agent.instructions
        self._agent = agent
        self._writer = writer
        self._database = writer.database
        self._checkpoint_id: str | None = None  # None is the latest
        self._messages: list[BaseMessage] | None = None
        self._taken_over: list[BaseMessage] | None = None  # by a fork from the middle of a turn
        if run.kind.opens_turn and input is not UNKNOWN:
            self._messages = messages_in(input)

    @property
    def packer(self) -> Packer | None:
        return self.saver.packer(self.run.thread_id) if self._has_thread else None

    def config(self, origin: str | None = None) -> RunnableConfig:
        configurable: dict[str, Any] = {"thread_id": self.run.thread_id}
        configurable[CHECKPOINTER_KEY] = self.saver if self._has_thread else None
        if self._checkpoint_id:
            configurable["checkpoint_id"] = self._checkpoint_id
        return {"configurable": configurable, "metadata": {"run_id": origin or self.run.origin}}

    def has_reached(self, saved: CheckpointTuple | None) -> bool:
        """Whether the run's input led to this checkpoint."""
        return saved is not None and saved.metadata.get("run_id") == self.run.origin

    async def stored_input(self) -> Any:
        return await self._database.read(load_value, self.run.thread, self.run.input)

    async def messages(self) -> list[BaseMessage]:
        """The turn as it stood before this attempt."""
        if self._messages is None:
            stored = await self._database.read(turns.find, self.run.thread, self.run.turn)
            self._messages = stored.messages if stored else []
        return self._messages

    async def add_to_turn(self, added: list[BaseMessage]) -> None:
        if added:
            self._rewrite(self.run.turn, without_repeats([*await self.messages(), *added]))

    async def locate(self) -> CheckpointTuple | None:
        """Find the checkpoint to go on from: the latest, unless the run has yet to fork."""
        if not self._has_thread:
            return None
        latest = await self._move_to_latest()
        fork_from = self._fork_from
        if latest is None and fork_from is None and self.run.turn > 1:
            return await self._take_up_transcript()
        if fork_from is None or self.has_reached(latest):
            return latest
        self._checkpoint_id = fork_from
        if fork_from == FROM_THE_START:
            self.saver.start_blank(self.run.thread_id)
        saved = await self.saver.peek(self.config())
        if saved is None and fork_from != FROM_THE_START:
            raise NotFound(f"This conversation has no checkpoint {fork_from!r}.")
        shown = await self._writer.write(self._switch_branch, fork_from)
        if saved and fork_from not in {turn.checkpoint_id for turn in shown}:
            await self._take_over_turn(saved, shown)
        return saved

    async def take_savepoint(self, removed_from: str | None = None) -> None:
        """Copy what a rollback must put back, before the run changes more than it adds."""
        if self.has_savepoint or not self._has_thread:
            return
        self.has_savepoint = True
        point = await self._database.read(savepoints.take, self.run, self._fork_from, removed_from)
        keep_ids_above(point.newest)
        await self._writer.write(savepoints.keep, self.run, encode(point))

    async def withdraw_answer(self) -> bool:
        """Make the question wait again that this run failed to answer, if that repeats no work."""
        if self.run.kind is not RunKind.RESUME:
            return False
        asked_by = await self._database.read(runs.previous, self.run)
        if asked_by is None or asked_by.status != "waiting":
            return False
        await self._writer.commit()
        if not await self._writer.write(savepoints.withdraw_answer, self.run):
            return False
        self._messages = None
        return True

    async def finished_among(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        """Those that the turn had before, or that a finished node has put in the state."""
        state = await self._agent.graph.aget_state(self.config(), subgraphs=True)
        finished = _message_ids(state) | {message.id for message in await self.messages()}
        return [message for message in messages if message.id in finished]

    async def undo_repair(self) -> None:
        """Remove what `repair` added, so that the graph goes on from its last good step."""
        oldest = None
        async for saved in self.saver.alist(self._whole_thread(), limit=8):
            if not is_repair_by(saved, self.run.origin):
                break
            oldest = saved.checkpoint["id"]
        await self.take_savepoint(removed_from=oldest)
        if oldest:
            await self._writer.write(checkpoints.remove_from, self.run.thread, oldest)

    async def keep_good_steps(
        self, saved: CheckpointTuple | None, input: list[BaseMessage]
    ) -> list[BaseMessage]:
        """Drop from the turn what only its repair had added."""
        good = {message.id for message in input}
        if saved:
            state = await self._agent.graph.aget_state(self.config(), subgraphs=True)
            good |= _message_ids(state) | _input_ids(saved)
        self._rewrite(self.run.turn, [m for m in await self.messages() if m.id in good])
        return await self.messages()

    async def deny_pending(self, saved: CheckpointTuple) -> CheckpointTuple | None:
        """Answer "no" to whatever the turn before was waiting for, as a new message does."""
        config = self.config(origin=saved.metadata.get("run_id"))
        if self._taken_over is not None:
            # These calls are now in the run's own turn, and may have run on another branch.
            closed = with_every_call_answered(self._taken_over)
            await repair(self._agent.graph, self.saver, config, closed)
            self._rewrite(self.run.turn, without_repeats([*closed, *await self.messages()]))
            return await self._move_to_latest()
        paused = (await self._database.read(self._earlier_turns))[-1:]
        messages = with_every_call_answered(paused[0].messages, denied=True) if paused else []
        await repair(self._agent.graph, self.saver, config, messages)
        if paused:
            self._rewrite(
                paused[0].number, messages, checkpoint_id=self.saver.head(self.run.thread_id)
            )
        return await self._move_to_latest()

    async def give_up_pending(
        self, saved: CheckpointTuple, added: list[BaseMessage]
    ) -> CheckpointTuple | None:
        """End the paused step unanswered. LangGraph would run it again, and wait as before."""
        own = await self.messages()
        closed = with_every_call_answered([*own, *added], denied=True)
        config = self.config(origin=saved.metadata.get("run_id"))
        await repair(self._agent.graph, self.saver, config, closed)
        self._rewrite(self.run.turn, closed)
        return await self._move_to_latest()

    async def give_instructions(self, saved: CheckpointTuple | None, input: Any) -> Any:
        """Bring the client's system message up to date, and return the input to run with."""
        text, graph = self._instructions, self._agent.graph
        if text is None:
            return input
        if saved is None or isinstance(graph.channels["messages"], LastValue):
            messages = input["messages"]
            return input | {"messages": with_instructions(messages, text) or messages}
        messages = with_instructions(saved.checkpoint["channel_values"].get("messages", []), text)
        if messages is not None:
            await self.take_savepoint()
            config = self.config(origin=saved.metadata.get("run_id"))
            await overwrite(graph, self.saver, config, messages)
            await self._move_to_latest()
        return input

    def _rewrite(self, number: int, messages: list[BaseMessage], **others: Any) -> None:
        thread = self.run.thread
        if number == self.run.turn:
            self._messages = messages
        contents = turns.contents(self.saver.packer(thread.thread_id), messages)
        self._writer.outbox.add(turns.UPDATE, thread.where(of_number=number, **contents, **others))

    async def find_place_to_repair(self) -> CheckpointTuple | None:
        """Do what `prepare` would have, for a run that ended before its graph took the input."""
        if self._is_agent_gone:
            return await self.saver.peek(self.config())
        saved = await self.locate()
        if saved is None or self.has_reached(saved):
            return saved
        if self._taken_over is not None:
            self.saver.hide_writes(saved.checkpoint["id"])
        if _is_paused(saved) and messages_in(await self.stored_input()):
            return await self.deny_pending(saved)
        return saved

    async def repair(self, saved: CheckpointTuple | None, messages: Sequence[BaseMessage]) -> None:
        """Leave the state fit for another turn, after a run that did not end by itself."""
        if self._is_agent_gone:  # another graph would drop all the state that it has no key for
            return
        try:
            await repair(self._agent.graph, self.saver, self.config(), messages)
        except (Exception, SystemExit) as error:
            if saved is None or isinstance(error, StorageError | RunLost):
                raise
            # A reducer refuses a pending write, and so would fail every later read and turn.
            await self._writer.write(
                checkpoints.drop_writes, self.run.thread, saved.checkpoint["id"]
            )
            await repair(self._agent.graph, self.saver, self.config(), messages)

    async def first_checkpoint(self) -> str | None:
        made = self.saver.alist(self._whole_thread(), filter={"run_id": self.run.origin})
        return min([saved.checkpoint["id"] async for saved in made], default=None)

    @property
    def _is_agent_gone(self) -> bool:
        return self._agent.name != self.run.agent

    async def _move_to_latest(self) -> CheckpointTuple | None:
        self._checkpoint_id = None
        return await self.saver.peek(self.config())

    def _whole_thread(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self.run.thread_id, "checkpoint_ns": ""}}

    async def _take_over_turn(self, saved: CheckpointTuple, shown: list[Turn]) -> None:
        """Begin a fork from the middle of a turn with that turn's earlier messages."""
        values = saved.checkpoint["channel_values"]
        ids = {message.id for turn in shown for message in turn.messages}
        state = messages_in(values)
        ends = [i + 1 for i, message in enumerate(state) if message.id in ids]
        self._taken_over = state[max(ends, default=0) :]
        input = await self.stored_input()
        if isinstance(input, Command):
            input = input.update
        else:
            self.saver.hide_writes(saved.checkpoint["id"])
        # With no input of its own, the run replays the one that the checkpoint was about to take.
        own = messages_in(input) or messages_in(values.get("__start__"))
        self._rewrite(self.run.turn, without_repeats([*self._taken_over, *own]))

    async def _take_up_transcript(self) -> CheckpointTuple | None:
        """Put an imported thread's turns, which its graph has never seen, into the state."""
        earlier = await self._database.read(self._earlier_turns)
        if messages := [message for turn in earlier for message in turn.messages]:
            await self.take_savepoint()
            await repair(self._agent.graph, self.saver, self.config(origin="import"), messages)
        return await self.saver.peek(self.config())

    def _earlier_turns(self, connection: Connection) -> list[Turn]:
        shown = turns.transcript(connection, self.run.thread)
        return [turn for turn in shown if turn.number < self.run.turn]

    def _switch_branch(self, connection: Connection, checkpoint_id: str) -> list[Turn]:
        thread = self.run.thread
        lineage = checkpoints.lineage(connection, thread, checkpoint_id)
        turns.show_branch(connection, thread, lineage, before=self.run.turn)
        return self._earlier_turns(connection)


def _is_paused(saved: CheckpointTuple) -> bool:
    interrupted = any(channel == "__interrupt__" for _, channel, _ in saved.pending_writes or ())
    last = messages_in(saved.checkpoint["channel_values"])[-1:]
    return interrupted or any(getattr(message, "tool_calls", None) for message in last)


def _goes_to_end(input: object) -> bool:
    return isinstance(input, Command) and input.resume is None and input.goto == [END]


def _abandons_pending_calls(input: list[BaseMessage], saved: CheckpointTuple) -> bool:
    """Whether this input abandons the calls that the thread waits for.

    A client that sends their results does not.
    """
    last = messages_in(saved.checkpoint["channel_values"])[-1:]
    calls = {call["id"] for message in last for call in getattr(message, "tool_calls", ())}
    answers_all = calls and calls <= {getattr(message, "tool_call_id", None) for message in input}
    return bool(input) and _is_paused(saved) and not answers_all


def without_repeats(messages: list[BaseMessage]) -> list[BaseMessage]:
    return [*{message.id: message for message in messages}.values()]


def _message_ids(state: Any) -> set[str | None]:
    """The ids of the messages in a graph's state, and in the subgraphs that it is inside."""
    nested = (_message_ids(task.state) for task in state.tasks if hasattr(task.state, "tasks"))
    return {message.id for message in messages_in(state.values)}.union(*nested)


def _input_ids(saved: CheckpointTuple) -> set[str | None]:
    return {m.id for m in messages_in(saved.checkpoint["channel_values"].get("__start__"))}


def _position_of(turn: Sequence[BaseMessage], history: Sequence[BaseMessage]) -> int:
    ids = {message.id for message in turn}
    return next((i for i, message in enumerate(history) if message.id in ids), len(history))
