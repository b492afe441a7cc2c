"""`/invoke` and `/batch`: runs that are read to their end before anything is sent."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

from fastapi import Request, Response

from tailrace.errors import TailraceError
from tailrace.events import Detail, InterruptRaised, RunFinished
from tailrace.http.bodies import json_response
from tailrace.http.disconnect import unless_client_leaves
from tailrace.http.runs import complete
from tailrace.jsontext import Json
from tailrace.protocols.langserve.mistakes import failure_body
from tailrace.protocols.langserve.stream import with_text_content
from tailrace.runs.recording.results import OUTPUT
from tailrace.runs.request import RunRequest
from tailrace.services import Services


class Result(NamedTuple):
    run_id: str
    output: Any

    @property
    def metadata(self) -> Json:
        return {"run_id": self.run_id, "feedback_tokens": []}


class _Unfinished(Exception):
    def __init__(self, body: Json) -> None:
        self.response = json_response(body | {"detail": body["message"]}, body["status_code"])
        self.response.headers["X-Run-Id"] = body["run_id"]


async def invoke(services: Services, request: Request, run: RunRequest) -> Response:
    def reply(results: list[Result]) -> Response:
        response = json_response({"output": results[0].output, "metadata": results[0].metadata})
        response.headers["X-Run-Id"] = results[0].run_id
        return response

    complete(request, run)
    return await unless_client_leaves(request, _answer(services, [run], 1, reply))


async def batch(
    services: Services, request: Request, runs: Sequence[RunRequest], concurrency: int
) -> Response:
    def reply(results: list[Result]) -> Response:
        metadata = {
            "run_ids": [result.run_id for result in results],
            "responses": [result.metadata for result in results],
        }
        return json_response({"output": [r.output for r in results], "metadata": metadata})

    for position, run in enumerate(runs):
        complete(request, run)
        await services.runs.check(run)  # all of them, before any starts
        run.same_content_is_retry = False
        run.idempotency_key = run.idempotency_key and f"{run.idempotency_key} {position}"
    return await unless_client_leaves(request, _answer(services, runs, concurrency, reply))


async def _answer(
    services: Services,
    runs: Sequence[RunRequest],
    concurrency: int,
    reply: Callable[[list[Result]], Response],
) -> Response:
    """Reply with every result, or with the first failure, which stops the other runs."""
    slots = asyncio.Semaphore(concurrency)

    async def limited(run: RunRequest) -> Result:
        async with slots:
            return await _result(services, run)

    work = [asyncio.create_task(limited(run)) for run in runs]
    try:
        return reply(await asyncio.gather(*work))
    except _Unfinished as unfinished:
        return unfinished.response
    finally:
        # When `gather` is cancelled, it has cancelled them: twice would cut their clean-up short.
        for task in work:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*work, return_exceptions=True)


async def _result(services: Services, run: RunRequest) -> Result:
    starting = asyncio.create_task(services.runs.start(run))
    try:
        reader = await asyncio.shield(starting)
    except asyncio.CancelledError:
        # A run that is half admitted would be left with no reader to stop it.
        with suppress(TailraceError):
            (await starting).close()
        raise
    output, interrupts = None, []
    with closing(reader):
        async for event in reader.events():
            if type(event) is Detail and event.kind == OUTPUT:
                output = event.data
            elif type(event) is InterruptRaised:
                interrupts.append(event.interrupt)
            elif type(event) is RunFinished and event.error:
                raise _Unfinished(failure_body(reader.run.id, event, interrupts))
    text_only = run.options.view["text_only"]
    return Result(reader.run.id, with_text_content(output) if text_only else output)
