"""Each agent's routes, under `/NAME` and `/NAME/c/HASH`."""

import asyncio
from typing import Any, cast
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from langchain_core.runnables import RunnableConfig

from tailrace.errors import Unprocessable
from tailrace.http.auth import principal_of
from tailrace.http.bodies import json_response
from tailrace.http.headers import documented
from tailrace.http.large_bodies import in_thread_if_large
from tailrace.http.openapi import event_stream
from tailrace.http.protocol import MakeEncoder
from tailrace.http.runs import stream_run
from tailrace.jsontext import Json
from tailrace.protocols.common.validation import validated
from tailrace.protocols.langserve import calls, invoke
from tailrace.protocols.langserve.bodies import (
    BATCH_CONCURRENCY,
    BatchRequest,
    Config,
    FilteredRequest,
    Filters,
    InvokeRequest,
)
from tailrace.protocols.langserve.calls import Method, Target
from tailrace.protocols.langserve.config_hash import decode_config
from tailrace.protocols.langserve.mistakes import ListsMistakes
from tailrace.protocols.langserve.replies import BatchReply, InvokeReply
from tailrace.protocols.langserve.signature import Part, Signature
from tailrace.protocols.langserve.stream import StreamEncoder
from tailrace.protocols.langserve.stream_events import StreamEventsEncoder
from tailrace.protocols.langserve.stream_log import StreamLogEncoder
from tailrace.services import Services

ENCODERS: dict[str, MakeEncoder] = {
    calls.INVOKE.protocol: StreamEncoder,
    calls.STREAM.protocol: StreamEncoder,
    calls.STREAM_LOG.protocol: StreamLogEncoder,
    calls.STREAM_EVENTS.protocol: StreamEventsEncoder,
}
_SUMMARIES = {
    "invoke": "Run an agent and get its output",
    "batch": "Run an agent on several inputs",
    "stream": "Stream an agent's output",
    "stream_log": "Stream a run's steps as JSON Patches",
    "stream_events": "Stream a run's LangChain events",
    "input_schema": "Get an agent's input schema",
    "output_schema": "Get an agent's output schema",
    "config_schema": "Get an agent's config schema",
}


class Endpoints:
    def __init__(self, services: Services) -> None:
        self._services = services
        # Made at first use: an agent's graph is final only once the server has started.
        self._signatures: dict[str, Signature] = {}

    async def invoke(
        self, request: Request, agent: str, body: InvokeRequest, config_hash: str = ""
    ) -> Response:
        """Run the agent, and return its output."""
        target = await self._target(request, agent, config_hash)
        run = await in_thread_if_large(
            request, target.run_request, calls.INVOKE, body.input, body.config
        )
        return await invoke.invoke(self._services, request, run)

    async def batch(
        self, request: Request, agent: str, body: BatchRequest, config_hash: str = ""
    ) -> Response:
        """Run the agent on several inputs. If one run fails, the whole batch does."""
        target = await self._target(request, agent, config_hash)
        await self._services.runs.require(target.principal, "batch")
        count = len(body.inputs)
        configs = body.config if isinstance(body.config, list) else [body.config] * count
        if len(configs) != count:
            raise Unprocessable(f"There are {count} inputs but {len(configs)} configs.")
        runs = [
            await in_thread_if_large(
                request, target.run_request, calls.INVOKE, input, config, where=("inputs", position)
            )
            for position, (input, config) in enumerate(zip(body.inputs, configs, strict=True))
        ]
        concurrency = min([BATCH_CONCURRENCY, *(config.max_concurrency for config in configs)])
        return await invoke.batch(self._services, request, runs, concurrency)

    async def stream(
        self, request: Request, agent: str, body: InvokeRequest, config_hash: str = ""
    ) -> Response:
        """Stream the agent's output: `metadata`, a `data` for each chunk, then `end` or `error`."""
        return await self._stream(calls.STREAM, request, agent, body, config_hash)

    async def stream_log(
        self, request: Request, agent: str, body: FilteredRequest, config_hash: str = ""
    ) -> Response:
        """Stream the run and its inner steps as JSON Patches in `data`, then `end` or `error`."""
        return await self._stream(calls.STREAM_LOG, request, agent, body, config_hash)

    async def stream_events(
        self, request: Request, agent: str, body: FilteredRequest, config_hash: str = ""
    ) -> Response:
        """Stream the events of LangChain's `astream_events` in `data`, then `end` or `error`."""
        return await self._stream(calls.STREAM_EVENTS, request, agent, body, config_hash)

    async def input_schema(self, request: Request, agent: str, config_hash: str = "") -> Response:
        """The JSON Schema of the agent's input."""
        return await self._schema("input", request, agent, config_hash)

    async def output_schema(self, request: Request, agent: str, config_hash: str = "") -> Response:
        """The JSON Schema of the agent's output."""
        return await self._schema("output", request, agent, config_hash)

    async def config_schema(self, request: Request, agent: str, config_hash: str = "") -> Response:
        """The JSON Schema of the agent's config."""
        await self._services.runs.require(principal_of(request), "debug")  # it has the defaults
        return await self._schema("config", request, agent, config_hash)

    async def playground(self, request: Request, agent: str) -> Response:
        """Go to the agent in the console."""
        target = await self._target(request, agent, "")
        query = urlencode({"agent": target.agent.name})
        return RedirectResponse(f"{request.scope.get('root_path', '')}/console?{query}")

    async def _stream(
        self, method: Method, request: Request, agent: str, body: InvokeRequest, config_hash: str
    ) -> Response:
        filters = body.model_dump(include=set(Filters.model_fields), exclude_none=True)
        target = await self._target(request, agent, config_hash)
        run = await in_thread_if_large(
            request, target.run_request, method, body.input, body.config, filters=filters
        )
        return await stream_run(self._services, request, run, ENCODERS[method.protocol])

    async def _schema(self, part: Part, request: Request, agent: str, config_hash: str) -> Response:
        target = await self._target(request, agent, config_hash)
        config = cast(RunnableConfig, target.config.for_graph())
        return json_response(await asyncio.to_thread(target.signature.schema, part, config))

    async def _target(self, request: Request, name: str, config_hash: str) -> Target:
        principal = principal_of(request)
        agent = await self._services.assistants.get(principal, name)
        config = validated(Config, decode_config(config_hash), ("config",))
        signature = self._signatures.get(agent.name)
        if signature is None or signature.agent is not agent:  # a second start has new agents
            signature = self._signatures[agent.name] = Signature(agent)
        return Target(principal, agent, signature, config)


def routes(services: Services) -> APIRouter:
    router = APIRouter(tags=["LangServe"], route_class=ListsMistakes)
    endpoints = Endpoints(services)

    def add(method: str, endpoint: Any, **options: Any) -> None:
        name = endpoint.__name__
        for path in f"/{{agent}}/{name}", f"/{{agent}}/c/{{config_hash}}/{name}":
            router.add_api_route(
                path, endpoint, methods=[method], summary=_SUMMARIES[name], **options
            )

    for whole, reply in (endpoints.invoke, InvokeReply), (endpoints.batch, BatchReply):
        add("POST", whole, openapi_extra=documented({}), response_model=reply)
    events = event_stream("`data` events, and last `end` or `error`.")
    for streaming in endpoints.stream, endpoints.stream_log, endpoints.stream_events:
        add(
            "POST",
            streaming,
            openapi_extra=documented({}),
            response_class=Response,
            responses=events,
        )
    for schema in endpoints.input_schema, endpoints.output_schema, endpoints.config_schema:
        add("GET", schema, response_model=Json)
    router.add_api_route(
        "/{agent}/playground",
        endpoints.playground,
        summary="Open an agent in the console",
        status_code=307,
        response_class=Response,
    )
    router.add_api_route(
        "/{agent}/c/{config_hash}/playground", endpoints.playground, include_in_schema=False
    )
    return router
