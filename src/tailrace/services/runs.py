"""Starts, finds, joins and stops runs."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from langgraph.types import Command
from msgspec.structs import replace

from tailrace import interrupts
from tailrace.access.policy import Policy
from tailrace.access.principal import Action, Principal
from tailrace.agents.agent import Agent
from tailrace.db.tables import runs, threads, turns
from tailrace.errors import Forbidden, InvalidRequest, NotFound
from tailrace.pacing import in_thread_if
from tailrace.records import Filter, Run, Status, Thread
from tailrace.runs.engine import Engine
from tailrace.runs.reader import Reader
from tailrace.runs.recording.spans import SPANS
from tailrace.runs.request import RunRequest
from tailrace.services.service import Service, check_agent, check_thread, thread_key
from tailrace.services.shared_tokens import SHORTEST_ID, SharedSlots, check_unguessable
from tailrace.threads.state import ThreadState


class RunService(Service):
    def __init__(self, policy: Policy, engine: Engine) -> None:
        super().__init__(policy, engine)
        self._shared_slots = SharedSlots(engine)

    async def start(self, request: RunRequest) -> Reader:
        """Return once the run is stored. For a background run, close the reader."""
        await self.check(request)
        if request.options.agent.config or request.options.agent.context:
            await in_thread_if(request.is_large, _withhold_credentials, request)
        if not request.principal.is_shared:
            return await self._engine.start(request)
        with self._shared_slots.reserved(request.owner):
            return await self._engine.start(request)

    async def check(self, request: RunRequest) -> None:
        """Refuse a request that its principal may not make, and hold it to their limits."""
        principal = request.principal
        within = await self._authorize(
            principal,
            "threads",
            "create_run",
            thread_id=request.thread_id,
            assistant_id=request.agent,
            metadata=request.metadata,
        )
        check_agent(within, request.agent)
        agent = self._engine.agents.get(request.agent)
        if request.continues and not _only_declines(request):
            await self._authorize(principal, "runs", "resume", thread_id=request.thread_id)
        _check_messages(request)
        if request.thread_id is not None and not principal.may("threads", "read"):
            _hide_earlier_turns(request, agent)
        for action in _grants_for_options(request, agent):
            await self._authorize(principal, "runs", action)
        if agent.takes_model_choice and not principal.may("runs", "choose_any_model"):
            await self._check_model(request, agent)
        if principal.is_shared:
            await self._check_unguessable(request)
        request.thread_metadata = within.metadata
        request.file_quota = self._settings.max_owner_file_bytes

    async def _check_model(self, request: RunRequest, agent: Agent) -> None:
        """Refuse any model but the agent's own, or a listed one if the caller may choose."""
        model = agent.model_id(request.options.agent.model)
        if model == agent.model_id():
            return
        await self._authorize(request.principal, "runs", "choose_model")
        listed = agent.listed_models()
        if model not in listed:
            raise Forbidden(f"This token may only use {', '.join(map(str, listed))}.")

    async def _check_unguessable(self, request: RunRequest) -> None:
        """Check whichever id leads to the conversation. One that exists keeps its short id."""
        if request.thread_id is None:
            if request.idempotency_key:
                check_unguessable("an Idempotency-Key without a thread", request.idempotency_key)
        elif len(request.thread_id) < SHORTEST_ID:
            key = thread_key(request.principal, request.thread_id)
            if await self._database.read(threads.find, key) is None:
                check_unguessable("a new conversation's id", request.thread_id)

    async def require(self, principal: Principal, action: Action) -> None:
        """Refuse an option of a request, such as a stream mode, that needs a grant of its own."""
        await self._authorize(principal, "runs", action)

    async def get(self, principal: Principal, run_id: str, action: Action = "read") -> Run:
        """Find a run in order to do `action` with it."""
        within = await self._authorize(principal, "runs", action, run_id=run_id)
        run = await self._database.read(runs.get, run_id)
        await self._check_run(within, run)
        return run

    async def last(self, principal: Principal, thread_id: str) -> Run | None:
        within = await self._authorize(principal, "runs", "read", thread_id=thread_id)
        run = await self._database.read(runs.last, thread_key(principal, thread_id))
        if run is None:
            return None
        try:
            await self._check_run(within, run)
        except NotFound:
            return None
        return run

    async def search(
        self,
        principal: Principal,
        columns: Mapping[str, str | None],
        labels: Mapping[str, str],
        *,
        before: float | None,
        limit: int,
        offset: int = 0,
    ) -> list[Run]:
        """The newest runs with these column values (None is any) and these metadata values."""
        within = await self._authorize(principal, "runs", "search")
        return await self._database.read(
            runs.search, within, columns, labels, before=before, limit=limit, offset=offset
        )

    async def of_thread(
        self,
        principal: Principal,
        thread: Thread,
        statuses: Collection[Status] | None,
        *,
        limit: int,
        offset: int,
    ) -> list[Run]:
        check_thread(
            await self._authorize(principal, "runs", "search", thread_id=thread.thread_id), thread
        )
        return await self._database.read(
            runs.of_thread, thread.key, statuses, limit=limit, offset=offset
        )

    async def live(self, principal: Principal, thread_id: str | None) -> list[Run]:
        """The live runs of the principal's own owner, even for an admin."""
        within = await self._authorize(principal, "runs", "search", thread_id=thread_id)
        own = Filter(principal.owner, within.agents, within.metadata)
        return await self._database.read(runs.all_live, own, thread_id)

    async def predecessors(self, principal: Principal, run: Run) -> list[Run]:
        """The runs that this one went on from, latest first."""
        await self._authorize_run(principal, "join", run)
        if run.resumed_from is None:
            return []
        return await self._database.read(runs.predecessors, run)

    async def join(self, principal: Principal, run: Run) -> Reader:
        """Read the run's log from its start."""
        await self._authorize_run(principal, "join", run)
        return self._engine.read(run)

    async def was_missed(self, principal: Principal, run: Run) -> bool:
        """Whether no reader saw this finished run end."""
        await self._authorize_run(principal, "join", run)
        return await self._engine.was_missed(run)

    async def finished(self, principal: Principal, run: Run) -> Run:
        """Wait for the run's end, without counting as its reader."""
        await self._authorize_run(principal, "join", run)
        return await self._engine.finished(run)

    async def cancel(self, principal: Principal, run: Run) -> None:
        """Ask for the run to stop, and keep what it has done."""
        await self._authorize_run(principal, "cancel", run)
        await self._engine.cancel(run, "keep")

    async def roll_back(self, principal: Principal, run: Run) -> None:
        """Ask for the run to stop, and undo what it has done."""
        await self._authorize_run(principal, "roll_back", run)
        if run.live:
            # On record, wherever the run is, so that it is no longer listed.
            await self._database.write(runs.change, run.id, stop_requested="rollback")
            await self._engine.cancel(run, "rollback")

    async def final_values(self, principal: Principal, run: Run) -> Any:
        """The state in which the run's turn ended."""
        await self._authorize_run(principal, "read", run)
        turn = await self._database.read(turns.find, run.thread, run.turn)
        if turn is None:
            return {}
        state = ThreadState(self._database, self._engine.agents.get(run.agent), run.thread)
        return (await state.at(turn.checkpoint_id)).values


def _withhold_credentials(request: RunRequest) -> None:
    """Keep the credentials in a graph's config out of all that is stored with its run."""
    request.secrets, storable = request.secrets.taken_from(request.options.agent)
    request.options = replace(request.options, agent=storable)
    # A client may repeat its config's entries among the run's own metadata.
    taken = {name for entries in request.secrets.config.values() for name in entries}
    request.metadata = {k: v for k, v in request.metadata.items() if k not in taken}


def _only_declines(request: RunRequest) -> bool:
    """Whether a request only denies calls or answers the client's own, which any caller may."""
    command = request.input
    if not (request.resumes and isinstance(command, Command)) or command.update or command.goto:
        return False
    return interrupts.allows_nothing(request.resumes.interrupts, command.resume)


def _check_messages(request: RunRequest) -> None:
    types = {message.type for message in request.new_messages}
    if "remove" in types and not request.principal.may("threads", "update"):
        raise Forbidden("This token may not remove messages. Use a token made with --owner.")
    if "system" in types and not request.principal.may("runs", "instruct"):
        raise Forbidden("This token may not send system messages. Use one made with --owner.")


def _grants_for_options(request: RunRequest, agent: Agent) -> Iterator[Action]:
    """What a request asks for beyond a chat, whichever protocol it came through."""
    options, asked = request.options, request.options.agent
    has_breakpoints = options.interrupt_before or options.interrupt_after
    if SPANS in options.capture or has_breakpoints or asked.draft_skills:
        yield "debug"
    if request.secrets.environment:
        yield "override"
    if asked.config or asked.context or _sets_state(request, agent):
        yield "configure"
    if agent.takes_model_choice and (asked.reasoning_effort or asked.verbosity):
        yield "choose_model"


def _sets_state(request: RunRequest, agent: Agent) -> bool:
    """Whether a chat's input has more than messages. Any other graph's input is all its own."""
    if not (agent.chats and isinstance(request.input, dict)):
        return False
    return any(key != "messages" for key in request.input)


def _hide_earlier_turns(request: RunRequest, agent: Agent) -> None:
    # Messages are shown from the user's last one on, which must not be an earlier turn's.
    asks = any(message.type == "human" for message in request.new_messages)
    if agent.chats and not (asks or request.continues):
        raise InvalidRequest("With this token, a turn needs a message from the user.")
    request.options = replace(request.options, shown_state=agent.shared_keys)
