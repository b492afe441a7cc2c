"""`/assistants` and `/info`. Each agent is one assistant, whose id is its name."""

import asyncio
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.pregel import Pregel
from pydantic import BaseModel, Field, create_model

from tailrace.agents.agent import Agent, Graph
from tailrace.errors import InvalidRequest
from tailrace.http.auth import principal_of
from tailrace.http.bodies import Body, Names, json_response
from tailrace.jsontext import Json, contains, plain
from tailrace.protocols.langgraph.replies import AssistantReply
from tailrace.protocols.langgraph.shapes import selected, timestamp
from tailrace.services import Services

ASSISTANT = "/assistants/{assistant_id}"


class AssistantFilter(Body):
    graph_id: str | None = None
    name: str = Field("", description="A part of the name, in any case.")
    metadata: Json = Field({})


class AssistantSearch(AssistantFilter):
    limit: int = Field(10, ge=1, le=1000)
    offset: int = Field(0, ge=0)
    sort_order: Literal["asc", "desc"] = Field("asc", description="By name.")
    select: Names | None = None


def add_routes(router: APIRouter, services: Services) -> None:
    started = timestamp(time.time())
    info = {
        "version": version("tailrace"),
        "langgraph_py_version": version("langgraph"),
        "flags": {"assistants": True, "crons": False, "langsmith": False, "strict_resume": True},
        "host": {"kind": "self-hosted"},
    }

    async def picked(request: Request, assistant_id: str) -> Agent:
        return await services.assistants.get(principal_of(request), assistant_id)

    async def opened(request: Request, assistant_id: str) -> Agent:
        """The agent, to show how it is made. A default in its schemas may be its prompt."""
        await services.runs.require(principal_of(request), "debug")
        return await picked(request, assistant_id)

    async def matching(request: Request, wanted: AssistantFilter) -> list[Json]:
        agents = await services.assistants.search(principal_of(request))
        shapes = (
            _assistant_shape(agent, started)
            for agent in sorted(agents, key=lambda agent: agent.name)
            if wanted.graph_id in (None, agent.name) and wanted.name.lower() in agent.name.lower()
        )
        return [shape for shape in shapes if contains(shape["metadata"], wanted.metadata)]

    @router.get("/info", summary="Get the server's version and features", response_model=Json)
    async def get_server_info(request: Request) -> Response:
        await services.server.require(principal_of(request), "read")
        return json_response(info)

    @router.post("/assistants/search", summary="Find agents", response_model=list[AssistantReply])
    async def search_assistants(request: Request, body: AssistantSearch) -> Response:
        found = await matching(request, body)
        if body.sort_order == "desc":
            found.reverse()
        end = body.offset + body.limit
        response = json_response([selected(a, body.select) for a in found[body.offset : end]])
        if end < len(found):
            response.headers["X-Pagination-Next"] = str(end)
        return response

    @router.post("/assistants/count", summary="Count the agents that match")
    async def count_assistants(request: Request, body: AssistantFilter) -> int:
        return len(await matching(request, body))

    @router.get(ASSISTANT, summary="Get an agent", response_model=AssistantReply)
    async def get_assistant(request: Request, assistant_id: str) -> Response:
        return json_response(_assistant_shape(await picked(request, assistant_id), started))

    @router.get(f"{ASSISTANT}/graph", summary="Get an agent's nodes and edges", response_model=Json)
    async def get_assistant_graph(
        request: Request, assistant_id: str, xray: str = "false"
    ) -> Response:
        """`xray` is true, or the depth to which subgraphs are drawn."""
        depth = int(xray) if xray.isdecimal() and len(xray) < 4 else xray.lower() == "true"
        graph = (await opened(request, assistant_id)).graph
        try:
            drawn = await graph.aget_graph(xray=depth)
        except NotImplementedError:
            raise InvalidRequest("LangGraph cannot draw this graph.") from None
        return json_response(plain(drawn.to_json()))

    @router.get(f"{ASSISTANT}/schemas", summary="Get an agent's schemas", response_model=Json)
    async def get_assistant_schemas(request: Request, assistant_id: str) -> Response:
        """A schema that JSON Schema cannot express is null."""
        agent = await opened(request, assistant_id)
        graph = agent.graph if agent.has_public_state else _chat_graph()
        return json_response(await asyncio.to_thread(_schemas, agent.name, graph))

    @router.get(f"{ASSISTANT}/subgraphs", summary="List an agent's subgraphs", response_model=Json)
    @router.get(
        f"{ASSISTANT}/subgraphs/{{namespace}}",
        summary="List an agent's subgraphs",
        response_model=Json,
    )
    async def get_assistant_subgraphs(
        request: Request, assistant_id: str, namespace: str | None = None, recurse: bool = False
    ) -> Response:
        """Each subgraph's schemas, by its namespace."""
        agent = await opened(request, assistant_id)
        found = agent.graph.get_subgraphs(namespace=namespace, recurse=recurse)
        return json_response(
            {
                name: await asyncio.to_thread(_schemas, agent.name, graph)
                for name, graph in found
                if isinstance(graph, Pregel)
            }
        )


def _assistant_shape(agent: Agent, started: str) -> Json:
    return {
        "assistant_id": agent.name,
        "graph_id": agent.name,
        "name": agent.name,
        "description": agent.description or None,
        "config": {},
        "context": {},
        "metadata": {"created_by": "system"},
        "version": 1,
        "created_at": started,
        "updated_at": started,
    }


def _chat_graph() -> Graph:
    return StateGraph(MessagesState).add_edge(START, END).compile()


def _schemas(graph_id: str, graph: Graph) -> Json:
    context = _if_expressible(graph.get_context_jsonschema)
    return {
        "graph_id": graph_id,
        "input_schema": _if_expressible(graph.get_input_jsonschema),
        "output_schema": _if_expressible(graph.get_output_jsonschema),
        "state_schema": _if_expressible(lambda: _state_schema(graph)),
        "config_schema": context,
        "context_schema": context,
    }


def _state_schema(graph: Graph) -> Json:
    if isinstance(graph.stream_channels_asis, str):  # a function's state is its output
        return graph.get_output_jsonschema()
    channels: Json = graph.channels
    fields: Json = {key: (channels[key].ValueType, None) for key in graph.stream_channels_list}
    model: type[BaseModel] = create_model("State", **fields)
    return model.model_json_schema()


def _if_expressible(schema: Callable[[], Json | None]) -> Any:
    try:
        return plain(schema())
    except Exception:  # a state may hold any class, and pydantic fails on those in many ways
        return None
