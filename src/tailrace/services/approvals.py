"""Goes on with a turn that waits for decisions, as a new run in the background."""

from collections.abc import Mapping
from typing import NamedTuple

from langgraph.types import Command
from msgspec.structs import replace

from tailrace import interrupts
from tailrace.access.policy import Policy
from tailrace.access.principal import Principal
from tailrace.agents.agent import Secrets
from tailrace.db.checkpoints.unpacker import load_value
from tailrace.db.tables import runs
from tailrace.errors import Conflict, Unprocessable
from tailrace.interrupts import ALREADY_DECIDED
from tailrace.jsontext import Json
from tailrace.records import Run
from tailrace.runs.engine import Engine
from tailrace.runs.request import RunExtras, RunOptions, RunRequest
from tailrace.services.runs import RunService
from tailrace.services.service import Service


class Resent(NamedTuple):
    """What a decision brings again, because its turn's secrets were not stored."""

    overrides: Mapping[str, str]
    config: Json
    context: Json | None


class ApprovalService(Service):
    def __init__(self, policy: Policy, engine: Engine, run_service: RunService) -> None:
        super().__init__(policy, engine)
        self._runs = run_service

    async def decide(
        self,
        principal: Principal,
        run: Run,
        decisions: Json,
        others: bool | None,
        resent: Resent,
        extras: RunExtras,
    ) -> Run:
        """Answer what any run of a turn waits for, and return the run that goes on with it.

        `decisions` are by call id or interrupt id. `others` decides whatever else `run` asked.
        """
        await self._authorize_run(principal, "resume", run)
        if not decisions and others is None:
            raise Unprocessable('Send {"approve": true}, or {"decisions": {"CALL_ID": true}}.')
        if run.live:
            raise Conflict("This run is not waiting for an approval: it has not finished.")
        while True:
            waiting = await self._waiting_run(run, decisions)
            answers = _answers(run, waiting, decisions, others)
            request = _resumption(principal, waiting, answers, resent)
            extras.add_to(request)
            try:
                reader = await self._runs.start(request)
            except Conflict:
                last = await self._database.read(runs.last, run.thread)
                if last is None or last.id == waiting.id:
                    raise
                continue  # another decision came first, perhaps on another call
            reader.close()
            return reader.run

    async def _waiting_run(self, run: Run, decisions: Json) -> Run:
        """Find the turn's last run, once any earlier decision has been carried out."""
        asked = {i.id for i in run.interrupts if not decisions or i.names & decisions.keys()}
        while (last := await self._database.read(runs.last, run.thread)) and last.turn == run.turn:
            if last.status == "waiting" and not RunOptions.of(last).stateless:
                return last
            if not last.live:
                break
            sent = await self._database.read(load_value, last.thread, last.input)
            answered = sent.resume if isinstance(sent, Command) else None
            if asked and isinstance(answered, dict) and asked <= answered.keys():
                break
            await self._engine.finished(last)
        if RunOptions.of(run).stateless:
            raise Conflict(
                "This run kept no conversation, so it cannot go on. Give it a thread id."
            )
        raise Conflict(
            ALREADY_DECIDED if run.status == "waiting" else "This run is not waiting for anything."
        )


def _answers(run: Run, waiting: Run, decisions: Json, others: bool | None) -> Json:
    """The answers, by interrupt id. There are none for a graph that paused at a breakpoint."""
    pending = waiting.interrupts
    answers = interrupts.answers_from_decisions(run.interrupts, pending, decisions, others)
    if not answers and (pending or waiting.id != run.id):
        raise Conflict(ALREADY_DECIDED)
    if not answers and not others:
        raise Conflict("A breakpoint cannot be denied. Approve it, or send a new message.")
    return answers


def _resumption(principal: Principal, waiting: Run, answers: Json, resent: Resent) -> RunRequest:
    began = RunOptions.of(waiting)
    agent = began.agent.with_config(resent.config, resent.context)
    return RunRequest(
        principal=principal,
        agent=waiting.agent,
        protocol=waiting.protocol,
        thread_id=waiting.thread_id,
        input=Command(resume=answers) if answers else None,
        options=replace(began, agent=agent, on_disconnect="continue", fork_from=None),
        secrets=Secrets(environment=resent.overrides),
        metadata=waiting.metadata,
        resumes=waiting,
    )
