"""Where in its thread a run starts, and what it leaves there."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import CONFIG_KEY_CHECKPOINTER, END
from langgraph.types import Command
from sqlalchemy import Connection

from tailrace.agents.agent import Agent
from tailrace.agents.builtin.prompts import DENIED
from tailrace.db.checkpoints.checkpointer import Checkpointer
from tailrace.db.checkpoints.unpacker import load_value
from tailrace.db.tables import checkpoints, turns
from tailrace.db.tables.runs import Run
from tailrace.errors import NotFound, StorageError
from tailrace.events import Place
from tailrace.runs.closing import with_every_call_answered
from tailrace.runs.recording.recorder import Recorder
from tailrace.runs.request import FROM_THE_START, RunOptions, messages_in
from tailrace.runs.writer import RunLost, RunWriter
from tailrace.threads.repair import is_repair_by, repair

UNKNOWN: Any = object()


class Turn:
    """Every checkpoint names the run whose input led to it, its `origin`.

    So a later attempt can tell whether the graph ever got that input.
    """

    def __init__(
        self, run: Run, options: RunOptions, agent: Agent, writer: RunWriter, input: Any = UNKNOWN
    ) -> None:
        self.input = input
        self._run = run
        self._options = options
        self._agent = agent
        self._writer = writer
        self._database = writer.database
        self.saver = Checkpointer(
            writer.database,
            run.owner,
            outbox=writer.outbox,
            commit=writer.commit,
            write_behind=agent.recovery != "checkpoint",
            histories=agent.histories,
        )
        self._messages = messages_in(input) if run.attempt == 1 and input is not UNKNOWN else None
        self._checkpoint_id: str | None = None

    def config(self, origin: str | None = None) -> RunnableConfig:
        configurable: dict[str, Any] = {"thread_id": self._run.thread_id}
        configurable[CONFIG_KEY_CHECKPOINTER] = None if self._options.stateless else self.saver
        if self._checkpoint_id:
            configurable["checkpoint_id"] = self._checkpoint_id
        return {"configurable": configurable, "metadata": {"run_id": origin or self._run.origin}}

    async def messages(self) -> list[BaseMessage]:
        """The turn as it stood before this attempt."""
        if self._messages is None:
            stored = await self._database.read(turns.find, self._run.thread, self._run.turn)
            self._messages = stored.messages if stored else []
        return self._messages

    async def begin(self, recorder: Recorder) -> None:
        """Set `input` and `config` for the graph, and tell the recorder what is already said."""
        run = self._run
        is_retry = run.origin != run.id
        if is_retry:
            await self._undo_repair()
        saved = None if self._options.stateless else await self._locate()
        if saved and saved.metadata.get("run_id") == run.origin:
            self.input = None
        elif self.input is UNKNOWN:
            self.input = await self._database.read(load_value, run.thread, run.input)
        if saved and run.attempt == 1 and _leaves_unanswered(messages_in(self.input), saved):
            saved = await self._deny_pending(saved)
        if saved and _goes_to_end(self.input):
            saved = await self._give_up_pending(saved)
        if isinstance(self.input, Command) and (added := messages_in(self.input.update)):
            self._rewrite(run.turn, _without_repeats([*await self.messages(), *added]))
        history = messages_in(saved.checkpoint["channel_values"]) if saved else []
        if is_retry:
            kept = await self._keep_good_steps(saved)
            recorder.recall(history[: _position_of(kept, history)])
            # Its reader has seen nothing of the turn, or is told to start again.
            recorder.announce(kept, Place())
        else:
            recorder.recall([*history, *await self.messages()])
        recorder.recall(messages_in(self.input))

    async def repair(self, messages: Sequence[BaseMessage]) -> None:
        if self._agent.name != self._run.agent:
            # Its agent is gone. Another graph would drop all the state that it has no key for.
            await self.saver.peek(self.config())
            return
        saved = await self._locate()
        unbegun = saved and saved.metadata.get("run_id") != self._run.origin
        if saved and unbegun and self._run.attempt == 1 and _is_paused(saved):
            await self._deny_pending(saved)
        try:
            await repair(self._agent.graph, self.saver, self.config(), messages)
        except Exception as error:
            if saved is None or isinstance(error, StorageError | RunLost):
                raise
            # A reducer refuses a pending write, and so would fail every later read and turn.
            await self._writer.write(
                checkpoints.drop_writes, self._run.thread, saved.checkpoint["id"]
            )
            await repair(self._agent.graph, self.saver, self.config(), messages)

    async def first_checkpoint(self) -> str | None:
        made = self.saver.alist(self._whole_thread(), filter={"run_id": self._run.origin})
        return min([saved.checkpoint["id"] async for saved in made], default=None)

    def _whole_thread(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self._run.thread_id, "checkpoint_ns": ""}}

    async def _locate(self) -> CheckpointTuple | None:
        """The checkpoint to go on from: the latest, unless the run has yet to fork."""
        self._checkpoint_id = None
        latest = await self.saver.peek(self.config())
        fork_from = self._options.fork_from
        if latest is None and fork_from is None and self._run.turn > 1:
            return await self._take_up_transcript()
        if fork_from is None or (latest and latest.metadata.get("run_id") == self._run.origin):
            return latest
        self._checkpoint_id = fork_from
        if fork_from == FROM_THE_START:
            self.saver.start_blank(self._run.thread_id)
        saved = await self.saver.peek(self.config())
        if saved is None and fork_from != FROM_THE_START:
            raise NotFound(f"This conversation has no checkpoint {fork_from!r}.")
        shown = await self._writer.write(self._switch_branch, fork_from)
        if saved and fork_from not in {turn.checkpoint_id for turn in shown}:
            await self._take_over_turn(saved, shown)
        return saved

    async def _take_over_turn(self, saved: CheckpointTuple, shown: list[turns.Turn]) -> None:
        """A fork from the middle of a turn begins with that turn's earlier messages."""
        values, ids = saved.checkpoint["channel_values"], {m.id for t in shown for m in t.messages}
        state = messages_in(values)
        ends = [i + 1 for i, message in enumerate(state) if message.id in ids]
        # With no input of its own, the run replays the one that the checkpoint was about to take.
        own = await self.messages() or messages_in(values.get("__start__"))
        self._rewrite(self._run.turn, _without_repeats([*state[max(ends, default=0) :], *own]))

    async def _take_up_transcript(self) -> CheckpointTuple | None:
        """An imported thread has turns, but the graph has not seen them."""
        earlier = await self._database.read(self._earlier_turns)
        if messages := [message for turn in earlier for message in turn.messages]:
            await repair(self._agent.graph, self.saver, self.config(origin="import"), messages)
        return await self.saver.peek(self.config())

    def _earlier_turns(self, connection: Connection) -> list[turns.Turn]:
        shown = turns.transcript(connection, self._run.thread)
        return [turn for turn in shown if turn.number < self._run.turn]

    def _switch_branch(self, connection: Connection, checkpoint_id: str) -> list[turns.Turn]:
        thread = self._run.thread
        lineage = checkpoints.lineage(connection, thread, checkpoint_id)
        turns.show_branch(connection, thread, lineage, before=self._run.turn)
        return self._earlier_turns(connection)

    async def _undo_repair(self) -> None:
        oldest = None
        async for saved in self.saver.alist(self._whole_thread(), limit=8):
            if not is_repair_by(saved, self._run.origin):
                break
            oldest = saved.checkpoint["id"]
        if oldest:
            await self._writer.write(checkpoints.remove_from, self._run.thread, oldest)

    async def _keep_good_steps(self, saved: CheckpointTuple | None) -> list[BaseMessage]:
        """Drop from the turn what only its repair had added."""
        good = {message.id for message in messages_in(self.input)}
        if saved:
            state = await self._agent.graph.aget_state(self.config(), subgraphs=True)
            good |= _message_ids(state) | _input_ids(saved)
        self._rewrite(self._run.turn, [m for m in await self.messages() if m.id in good])
        return await self.messages()

    async def _deny_pending(self, saved: CheckpointTuple) -> CheckpointTuple | None:
        """A new message answers "no" to whatever the turn before it was waiting for."""
        paused = (await self._database.read(self._earlier_turns))[-1:]
        messages = with_every_call_answered(paused[0].messages, DENIED) if paused else []
        config = self.config(origin=saved.metadata.get("run_id"))
        await repair(self._agent.graph, self.saver, config, messages)
        if paused:
            self._rewrite(
                paused[0].number, messages, checkpoint_id=self.saver.head(self._run.thread_id)
            )
        self._checkpoint_id = None
        return await self.saver.peek(self.config())

    async def _give_up_pending(self, saved: CheckpointTuple) -> CheckpointTuple | None:
        """LangGraph would run the paused node again, and wait as before."""
        update = self.input.update
        own = await self.messages()
        closed = with_every_call_answered([*own, *messages_in(update)], DENIED)
        config = self.config(origin=saved.metadata.get("run_id"))
        await repair(self._agent.graph, self.saver, config, closed)
        self._rewrite(self._run.turn, closed)
        self.input = Command(update=update) if update else None
        self._checkpoint_id = None
        return await self.saver.peek(self.config())

    def _rewrite(self, number: int, messages: list[BaseMessage], **others: Any) -> None:
        thread = self._run.thread
        if number == self._run.turn:
            self._messages = messages
        contents = turns.contents(self.saver.packer(thread.thread_id), messages)
        self._writer.outbox.add(turns.UPDATE, thread.where(of_number=number, **contents, **others))


def _is_paused(saved: CheckpointTuple) -> bool:
    interrupted = any(channel == "__interrupt__" for _, channel, _ in saved.pending_writes or ())
    last = messages_in(saved.checkpoint["channel_values"])[-1:]
    return interrupted or any(getattr(message, "tool_calls", None) for message in last)


def _goes_to_end(input: object) -> bool:
    return isinstance(input, Command) and input.resume is None and input.goto == [END]


def _leaves_unanswered(input: list[BaseMessage], saved: CheckpointTuple) -> bool:
    """Not if the client has run the pending calls itself, and sends their results."""
    last = messages_in(saved.checkpoint["channel_values"])[-1:]
    calls = {call["id"] for message in last for call in getattr(message, "tool_calls", ())}
    answers_all = calls and calls <= {getattr(message, "tool_call_id", None) for message in input}
    return bool(input) and _is_paused(saved) and not answers_all


def _without_repeats(messages: list[BaseMessage]) -> list[BaseMessage]:
    return [*{message.id: message for message in messages}.values()]


def _message_ids(state: Any) -> set[str | None]:
    """Of a graph's state, and of the subgraphs that it is in the middle of."""
    nested = (_message_ids(task.state) for task in state.tasks if hasattr(task.state, "tasks"))
    return {message.id for message in messages_in(state.values)}.union(*nested)


def _input_ids(saved: CheckpointTuple) -> set[str | None]:
    return {m.id for m in messages_in(saved.checkpoint["channel_values"].get("__start__"))}


def _position_of(turn: Sequence[BaseMessage], history: Sequence[BaseMessage]) -> int:
    ids = {message.id for message in turn}
    return next((i for i, message in enumerate(history) if message.id in ids), len(history))
