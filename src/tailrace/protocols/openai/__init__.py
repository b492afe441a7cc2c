"""OpenAI's Chat Completions API, with one model for each agent: `/v1`."""

import time
from contextlib import closing

from fastapi import APIRouter, Request, Response

from tailrace.agents.agent import Agent
from tailrace.errors import NotFound
from tailrace.http.auth import principal_of
from tailrace.http.bodies import json_response
from tailrace.http.disconnect import unless_client_leaves
from tailrace.http.headers import documented, header_in
from tailrace.http.large_bodies import in_thread_if_large
from tailrace.http.openapi import event_stream
from tailrace.http.protocol import WireProtocol
from tailrace.protocols.openai.encoder import NAME, ChunkEncoder, completion, error_body
from tailrace.protocols.openai.replies import AgentList, ChatCompletion, ListedAgent, OpenAiError
from tailrace.protocols.openai.request import ChatCompletionRequest
from tailrace.protocols.resent import reconcile
from tailrace.protocols.resent.chat import Chat
from tailrace.records import Run
from tailrace.runs.reader import Reader
from tailrace.runs.request import RunOptions
from tailrace.services import Services

THREAD_HEADER = "X-Thread-Id"
OPEN_WEBUI_HEADER = "X-OpenWebUI-Chat-Id"
# Open WebUI asks for titles, tags and follow-ups with the chat's id, in prompts that begin so.
OPEN_WEBUI_TASK = "### Task:"
_HEADERS = {THREAD_HEADER: "Keeps the conversation under this id. Without it, none is kept."}


def routes(services: Services) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["OpenAI"])
    started_at = int(time.time())

    def as_model(agent: Agent) -> ListedAgent:
        return ListedAgent(id=agent.name, created=started_at)

    @router.get("/models", summary="List agents as models")
    async def list_models(request: Request) -> AgentList:
        """The agents that the caller can chat with."""
        agents = await _usable_agents(services, request)
        return AgentList(data=[as_model(agent) for agent in agents])

    @router.get("/models/{model}", summary="Get an agent as a model")
    async def get_model(request: Request, model: str) -> ListedAgent:
        """One agent, as a model."""
        return as_model(await _agent(services, request, model))

    @router.post(
        "/chat/completions",
        summary="Answer a conversation",
        response_model=ChatCompletion,
        responses=event_stream("The completion, or with `stream` its chunks."),
        openapi_extra=documented(_HEADERS),
    )
    async def create_chat_completion(request: Request, body: ChatCompletionRequest) -> Response:
        """Answer a conversation, whole or in chunks."""
        agent = await _agent(services, request, body.model)
        chat = await in_thread_if_large(request, _chat, request, body)
        view = {"include_usage": body.stream_options.include_usage}
        options = RunOptions(on_disconnect="cancel", user=body.user, view=view)
        if body.stream:
            return await reconcile.stream(services, request, agent, chat, options, ChunkEncoder)
        reader, run = await reconcile.start(services, request, agent, chat, options)
        with closing(reader):
            return await unless_client_leaves(request, _whole_answer(reader, run))

    return router


async def _usable_agents(services: Services, request: Request) -> list[Agent]:
    agents = await services.assistants.search(principal_of(request))
    return [agent for agent in agents if agent.chats]


async def _agent(services: Services, request: Request, model: str) -> Agent:
    if model and not services.assistants.is_served(model):
        names = ", ".join(agent.name for agent in await _usable_agents(services, request))
        raise NotFound(
            f"There is no model called {model!r}. Name an agent: {names}.", code="model_not_found"
        )
    return await services.assistants.get_for_chat(principal_of(request), model or None)


def _chat(request: Request, body: ChatCompletionRequest) -> Chat:
    chat = body.chat(header_in(request, THREAD_HEADER) or None)
    is_task = chat.exchanges and chat.exchanges[-1].text.startswith(OPEN_WEBUI_TASK)
    if chat.thread_id is None and not is_task:
        chat.thread_id = header_in(request, OPEN_WEBUI_HEADER) or None
        chat.whole = True
    return chat


async def _whole_answer(reader: Reader, run: Run) -> Response:
    response = json_response(*completion(run, [event async for event in reader.events()]))
    # The SDK would retry a failure twice, and each retry could run the agent's tools again.
    response.headers.update({"X-Run-Id": run.id, "X-Should-Retry": "false"})
    return response


PROTOCOL = WireProtocol(routes, {NAME: ChunkEncoder}, {"/v1/": error_body}, error_model=OpenAiError)
