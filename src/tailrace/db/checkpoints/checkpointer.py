"""LangGraph's checkpointer interface, over one owner's rows."""

import asyncio
import threading
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_serializable_checkpoint_metadata,
)
from langgraph.checkpoint.base import id as ids
from langgraph.checkpoint.serde.types import ERROR

from tailrace.credentials import without_credentials
from tailrace.db import schema
from tailrace.db.checkpoints.compression import compress
from tailrace.db.checkpoints.finished_work import FinishedWork
from tailrace.db.checkpoints.histories import Histories
from tailrace.db.checkpoints.last_text import last_text_in
from tailrace.db.checkpoints.packer import Packer
from tailrace.db.checkpoints.unstorable import naming_unstorable
from tailrace.db.checkpoints.values import SERIALIZER, LongList, Packed, encode
from tailrace.db.database import Database
from tailrace.db.outbox import Outbox, write_rows
from tailrace.db.prepared import Prepared
from tailrace.db.statements import insert_if_absent, insert_or_replace
from tailrace.db.tables import checkpoints, threads
from tailrace.internals import advance_checkpoint_clock
from tailrace.records import ThreadKey

if TYPE_CHECKING:  # early versions of LangGraph have no delta channels
    from langgraph.checkpoint.base import DeltaChannelHistory
T = TypeVar("T")
_PUT_CHECKPOINT = Prepared(insert_or_replace(schema.checkpoints))
_ADD_WRITE = Prepared(insert_if_absent(schema.checkpoint_writes))
_REPLACE_WRITE = Prepared(insert_or_replace(schema.checkpoint_writes))


class Checkpointer(BaseCheckpointSaver[int]):
    """Saves and loads checkpoints for one job, such as a run.

    It caches all that it has stored, without limit, so it must not outlive that job. Rows go to
    `outbox`, and `commit` empties it. With `write_behind`, a put does not wait for the commit; a
    read always does. `finished_work` then says which puts must wait all the same. Give `histories`
    only if the root graph never edits a message in place.

    With `home`, a graph that names any other thread is kept in that one, in namespaces of its own.
    So it is deleted with that thread, and cannot reach another conversation.
    """

    def __init__(
        self,
        database: Database,
        owner: str,
        *,
        outbox: Outbox | None = None,
        commit: Callable[[], Awaitable[None]] | None = None,
        write_behind: bool = False,
        finished_work: FinishedWork | None = None,
        home: str | None = None,
        histories: Histories | None = None,
    ) -> None:
        super().__init__(serde=SERIALIZER)
        self._database = database
        self._owner = owner
        self._outbox = Outbox() if outbox is None else outbox
        self._commit = commit or self._commit_outbox
        self._write_behind = write_behind
        self._histories = histories
        self.redact: Callable[[str], str] = str  # for the error of a step that failed
        self._finished_work = finished_work
        self._home = home
        self._packers: dict[str, Packer] = {}
        self._heads: dict[tuple[str, str], tuple[str, dict[str, Packed]]] = {}
        self._last_texts: dict[tuple[str, str], str | None] = {}  # of those heads
        self._blank: set[str] = set()
        self._without_writes: set[str] = set()
        self._peeked: list[tuple[object, CheckpointTuple]] = []

    def start_blank(self, thread_id: str) -> None:
        """Show no history for the thread until something is put in it."""
        self._blank.add(thread_id)

    def hide_writes(self, checkpoint_id: str) -> None:
        """Show a checkpoint without the results that its tasks had on another branch."""
        self._without_writes.add(checkpoint_id)
        self._peeked.clear()

    def head(self, thread_id: str, namespace: str = "") -> str | None:
        """Return the id of the checkpoint that was last read or put."""
        known = self._heads.get((thread_id, namespace))
        return known[0] if known else None

    def packer(self, thread_id: str) -> Packer:
        if thread_id not in self._packers:
            thread = ThreadKey(self._owner, thread_id)
            self._packers[thread_id] = Packer(thread, self._outbox, self.serde)
        return self._packers[thread_id]

    async def peek(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Read a checkpoint, and cache it for the next read, which is usually LangGraph's."""
        saved = await self.aget_tuple(config)
        if saved:
            self._peeked.append(((*self._locate(config), get_checkpoint_id(config)), saved))
        return saved

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, namespace = self._locate(config)
        if thread.thread_id in self._blank:
            return None
        if self._peeked:
            asked_for, saved = self._peeked.pop()
            if asked_for == (thread, namespace, get_checkpoint_id(config)):
                return saved
        await self._catch_up()
        histories = self._histories_of(namespace)
        known = histories.get(thread) if histories else None
        loaded = await self._database.read(
            checkpoints.get, self.serde, thread, namespace, get_checkpoint_id(config), known
        )
        if loaded is None:
            return None
        keep_ids_above(loaded.saved.checkpoint["id"])
        packer = self.packer(thread.thread_id)
        history = loaded.channels.get("messages")
        packer.build_on(loaded.unpacker, loaded.channels, namespace)
        if histories and isinstance(history, LongList):
            messages = loaded.saved.checkpoint["channel_values"]["messages"]
            packer.assume_unchanging(messages, loaded.unpacker.items(history))
        self._heads[thread.thread_id, namespace] = loaded.saved.checkpoint["id"], loaded.channels
        values = loaded.saved.checkpoint["channel_values"]
        self._last_texts[thread.thread_id, namespace] = last_text_in(values)
        if loaded.saved.checkpoint["id"] in self._without_writes:
            return loaded.saved._replace(pending_writes=[])
        return self._as_addressed(loaded.saved, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        await self._catch_up()
        given = config["configurable"] if config else {}
        names = {"thread_id": "thread_id", "checkpoint_ns": "namespace", "checkpoint_id": "id"}
        columns = {name: str(given[k]) for k, name in names.items() if given.get(k) is not None}
        columns["owner"] = self._owner
        if config and self._is_inner(config):
            thread, columns["namespace"] = self._locate(config)
            columns["thread_id"] = thread.thread_id
        cursor = get_checkpoint_id(before) if before else None
        while limit != 0:
            size = checkpoints.PAGE if limit is None else min(limit, checkpoints.PAGE)
            page = await self._database.read(
                checkpoints.search, self.serde, columns, filter or {}, cursor, size
            )
            for saved in page:
                yield self._as_addressed(saved, config) if config else saved
            if len(page) < size:
                return
            cursor = page[-1].checkpoint["id"]
            if limit is not None:
                limit -= size

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, "DeltaChannelHistory"]:
        """Read the writes that rebuild these channels, without moving this saver's head.

        LangGraph's default walks back with `aget_tuple`, which would move it.
        """
        await self._catch_up()
        thread, namespace = self._locate(config)
        if thread.thread_id in self._blank:
            return {name: {"writes": []} for name in channels}
        where = thread, namespace, get_checkpoint_id(config)
        return await self._database.read(checkpoints.deltas, self.serde, *where, channels)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread, namespace = self._locate(config)
        packer = self.packer(thread.thread_id)
        histories = self._histories_of(namespace)
        values = checkpoint["channel_values"]
        head_id, head = self._heads.get((thread.thread_id, namespace), (None, {}))
        unchanged: set[str] = set()
        if head_id == get_checkpoint_id(config):
            unchanged = head.keys() - new_versions.keys()
        last_text = last_text_in(values)
        if last_text != self._last_texts.get((thread.thread_id, namespace)):
            unchanged.discard("messages")
        self._last_texts[thread.thread_id, namespace] = last_text
        changed = [value for name, value in values.items() if name not in unchanged]
        with naming_unstorable(values.items()):
            async with packer.packed_ahead(changed, once=histories is not None):
                channels = {}
                for name, value in values.items():
                    if name in unchanged:
                        channels[name] = head[name]
                    else:
                        channels[name] = packer.pack_channel(value, name, namespace)
                self._add(config, checkpoint, metadata, channels)
        if histories and isinstance(channels.get("messages"), LongList):
            histories.keep(thread, packer.as_known(values["messages"], "messages", namespace))
        if not self._write_behind:
            await self._commit()
        elif self._finished_work:
            await self._finished_work.after_checkpoint(namespace, checkpoint)
        return _address_beside(config, checkpoint["id"])

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        thread, namespace = self._locate(config)
        writes = [(channel, self._without_secrets(channel, value)) for channel, value in writes]
        packer = self.packer(thread.thread_id)
        task = thread.columns | {
            "namespace": namespace,
            "checkpoint_id": get_checkpoint_id(config),
            "task_id": task_id,
            "task_path": task_path,
        }
        once = self._histories_of(namespace) is not None
        channels = [channel for channel, _ in writes]
        if self._finished_work:
            self._finished_work.before_writes(namespace, channels, task_path)
        with naming_unstorable(writes):
            async with packer.packed_ahead((value for _, value in writes), once=once):
                # All or none, since a task with any result counts as finished.
                values = [encode(packer.pack(value, name, namespace)) for name, value in writes]
                for index, (channel, packed) in enumerate(zip(channels, values, strict=True)):
                    position = WRITES_IDX_MAP.get(channel, index)
                    row = task | {"position": position, "channel": channel, "value": packed}
                    self._outbox.add(_REPLACE_WRITE if position < 0 else _ADD_WRITE, row)
        if not self._write_behind:
            await self._commit()
        elif self._finished_work:
            checkpoint_id = get_checkpoint_id(config)
            await self._finished_work.after_writes(namespace, checkpoint_id, channels, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._catch_up()
        await self._database.write(threads.delete, ThreadKey(self._owner, str(thread_id)))
        self._packers.clear()
        self._heads.clear()

    # A subgraph's `invoke` calls these.

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return _wait_for(self.aget_tuple(config))

    def list(self, config: RunnableConfig | None, **filters: Any) -> Iterator[CheckpointTuple]:
        async def collect() -> Iterator[CheckpointTuple]:
            return iter([saved async for saved in self.alist(config, **filters)])

        return _wait_for(collect())

    def get_delta_channel_history(self, **which: Any) -> Mapping[str, "DeltaChannelHistory"]:
        return _wait_for(self.aget_delta_channel_history(**which))

    def put(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return _wait_for(self.aput(*args, **kwargs))

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        _wait_for(self.aput_writes(config, writes, task_id, task_path))

    def _add(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        channels: dict[str, Packed],
    ) -> None:
        thread, namespace = self._locate(config)
        rest = {k: v for k, v in checkpoint.items() if k not in ("id", "channel_values")}
        described = get_serializable_checkpoint_metadata(without_credentials(config), metadata)
        body = checkpoints.Body(
            channels, self.serde.dumps_typed(rest), self.serde.dumps_typed(described)
        )
        row = {
            "namespace": namespace,
            "id": checkpoint["id"],
            "parent_id": get_checkpoint_id(config),
        }
        self._outbox.add(_PUT_CHECKPOINT, thread.columns | row | {"body": compress(encode(body))})
        self._heads[thread.thread_id, namespace] = checkpoint["id"], channels
        self._blank.discard(thread.thread_id)

    def _without_secrets(self, channel: str, value: Any) -> Any:
        """LangGraph would store an error as its `repr` too."""
        if channel == ERROR and isinstance(value, BaseException):
            return self.redact(repr(value))
        return value

    def _histories_of(self, namespace: str) -> Histories | None:
        return None if namespace else self._histories

    def _locate(self, config: RunnableConfig) -> tuple[ThreadKey, str]:
        given = config["configurable"]
        thread_id, namespace = str(given["thread_id"]), given.get("checkpoint_ns", "")
        if self._home and self._is_inner(config):
            return ThreadKey(self._owner, self._home), f"thread {thread_id!r}|{namespace}"
        return ThreadKey(self._owner, thread_id), namespace

    def _is_inner(self, config: RunnableConfig) -> bool:
        return self._home not in (None, str(config["configurable"].get("thread_id", self._home)))

    def _as_addressed(self, saved: CheckpointTuple, config: RunnableConfig) -> CheckpointTuple:
        """An inner graph's checkpoint, under the thread id by which that graph knows it."""
        if not self._is_inner(config):
            return saved
        parent = saved.parent_config
        return saved._replace(
            config=_address_beside(config, saved.checkpoint["id"]),
            parent_config=parent and _address_beside(config, get_checkpoint_id(parent) or ""),
        )

    async def _catch_up(self) -> None:
        if self._outbox:
            await self._commit()

    async def _commit_outbox(self) -> None:
        rows, receipt = self._outbox.peek()
        await self._database.write_alone(lambda connection: write_rows(connection, rows))
        self._outbox.confirm(receipt)


def _address_beside(config: RunnableConfig, checkpoint_id: str) -> RunnableConfig:
    given = config["configurable"]
    namespace = given.get("checkpoint_ns", "")
    return checkpoints.address(str(given["thread_id"]), namespace, checkpoint_id)


def _wait_for(call: Coroutine[Any, Any, T]) -> T:
    """Run a call on a loop apart: an async node that calls `invoke` blocks the server's own."""
    return asyncio.run_coroutine_threadsafe(call, _loop_for_sync_calls()).result()


@cache
def _loop_for_sync_calls() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="tailrace-checkpoints", daemon=True).start()
    return loop


def keep_ids_above(checkpoint_id: str) -> None:
    """Make LangGraph give new checkpoints greater ids than this one.

    The latest checkpoint is the one with the greatest id, and an id is a time. On a clock that is
    behind the last writer's, a whole turn would sort into the past and be lost.
    """
    with suppress(ValueError):
        if (stored := ids.UUID(checkpoint_id)).version == 6:
            advance_checkpoint_clock(stored.time)
