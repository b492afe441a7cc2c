"""Goes on with a turn that waits for decisions, as a new run in the background."""

from collections.abc import Mapping

from fastapi import Request
from langgraph.types import Command
from msgspec.structs import replace

from tailrace import interrupts
from tailrace.agents.agent import Secrets
from tailrace.db.checkpoints.unpacker import load_value
from tailrace.db.tables import runs
from tailrace.errors import Conflict, Unprocessable
from tailrace.http.protocol import Server
from tailrace.jsontext import Json
from tailrace.records import Run
from tailrace.runs.request import RunOptions, RunRequest

_DECIDED = "That has been decided already, or a newer message has denied it."


async def decide(
    server: Server,
    request: Request,
    run: Run,
    decisions: Json,
    others: bool | None = None,
    overrides: Mapping[str, str] | None = None,
) -> Run:
    """`run` may be any run of the turn. `decisions` are by call id or interrupt id.

    `others` covers only what `run` itself asked: a request that is sent twice must not approve a
    later call, which nobody has seen.
    """
    if not decisions and others is None:
        raise Unprocessable('Send {"approve": true}, or {"decisions": {"CALL_ID": true}}.')
    if run.live:
        raise Conflict("This run is not waiting for an approval: it has not finished.")
    while True:
        waiting = await _waiting_run(server, run, decisions)
        answers = _answers(run, waiting, decisions, others)
        try:
            reader = await server.start(request, _resumption(waiting, answers, overrides or {}))
        except Conflict:
            last = await server.database.read(runs.last, run.thread)
            if last is None or last.id == waiting.id:
                raise
            continue  # another decision came first, perhaps on another call
        reader.close()
        return reader.run


async def _waiting_run(server: Server, run: Run, decisions: Json) -> Run:
    """The turn's last run. If an earlier decision is being carried out, that ends first."""
    asked = {i.id for i in run.interrupts if not decisions or i.names & decisions.keys()}
    while (last := await server.database.read(runs.last, run.thread)) and last.turn == run.turn:
        if last.status == "waiting" and not RunOptions.of(last).stateless:
            return last
        if not last.live:
            break
        sent = await server.database.read(load_value, last.thread, last.input)
        answered = sent.resume if isinstance(sent, Command) else None
        if asked and isinstance(answered, dict) and asked <= answered.keys():
            break
        await server.engine.finished(last)
    if RunOptions.of(run).stateless:
        raise Conflict("This run kept no conversation, so it cannot go on. Give it a thread id.")
    raise Conflict(_DECIDED if run.status == "waiting" else "This run is not waiting for anything.")


def _answers(run: Run, waiting: Run, decisions: Json, others: bool | None) -> Json:
    """By interrupt id. There are none for a graph that paused at a breakpoint."""
    pending = waiting.interrupts
    answers = interrupts.answers_from_decisions(run.interrupts, pending, decisions, others)
    if not answers and (pending or waiting.id != run.id):
        raise Conflict(_DECIDED)
    if not answers and not others:
        raise Conflict("A breakpoint cannot be denied. Approve it, or send a new message.")
    return answers


def _resumption(waiting: Run, answers: Json, overrides: Mapping[str, str]) -> RunRequest:
    return RunRequest(
        owner=waiting.owner,
        agent=waiting.agent,
        protocol=waiting.protocol,
        thread_id=waiting.thread_id,
        input=Command(resume=answers) if answers else None,
        options=replace(RunOptions.of(waiting), on_disconnect="continue", fork_from=None),
        secrets=Secrets(environment=overrides),
        metadata=waiting.metadata,
        resumes=waiting,
    )
