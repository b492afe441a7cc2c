"""`POST /stream_agent`."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from langchain_core.messages import HumanMessage
from pydantic import Field

from tailrace.access.principal import Principal
from tailrace.agents.agent import Agent, AgentOptions
from tailrace.config.providers import provider_named
from tailrace.errors import InvalidRequest, ModelError, Unauthorized
from tailrace.http.auth import principal_of
from tailrace.http.bodies import Body, Word
from tailrace.http.headers import KEY_HEADERS, documented, keys_in
from tailrace.http.openapi import replies
from tailrace.http.runs import stream_run
from tailrace.models.catalog import parse
from tailrace.protocols.chatagents.encoder import StreamAgentEncoder
from tailrace.runs.request import RunOptions, RunRequest
from tailrace.services import Services
from tailrace.services.session_format import STREAM_AGENT
from tailrace.tools.web import DEPTHS

_HEADERS = {
    header: f"Falls back to {service.upper()}_API_KEY." for service, header in KEY_HEADERS.items()
}


class StreamAgentRequest(Body):
    input: str = Field(description="The user's message.")
    thread_id: str = Field(description="The conversation. A new id starts a new one.")
    agent_type: Annotated[str, Word] = Field("", description="`fast` or `deep`. Required.")
    llm_provider: Annotated[str, Word] = Field(
        "", description="A provider, such as `claude` or `openai`."
    )
    llm_model: str = Field("", description="An alias such as `sonnet`, or the provider's own id.")


def add_route(router: APIRouter, services: Services) -> None:
    @router.post(
        "/stream_agent",
        summary="Stream an answer",
        response_class=Response,
        responses=replies(
            "`chatbot`, `tool_start`, `tool_end` and `error` events, one on each line.",
            "application/json",
        ),
        openapi_extra=documented(_HEADERS),
    )
    async def stream_agent(request: Request, body: StreamAgentRequest) -> Response:
        """Answer a message, as one JSON event per line."""
        principal = principal_of(request)
        agent = await services.assistants.get_for_chat(principal)
        if body.agent_type not in DEPTHS:
            raise InvalidRequest(f'`agent_type` must be "fast" or "deep", not {body.agent_type!r}.')
        if not body.input.strip():
            raise InvalidRequest("`input` is empty. Send the user's message in it.")
        if agent.uses_web:
            await _check_tavily_key(services, principal, keys_in(request).get("tavily"))
        model = _model(body, agent, services)
        options = AgentOptions(model=model, mode=body.agent_type)
        run = RunRequest(
            principal=principal,
            agent=agent.name,
            protocol=STREAM_AGENT,
            thread_id=body.thread_id,
            input={"messages": [HumanMessage(body.input, id=None)]},
            options=RunOptions(agent=options),
        )
        try:
            return await stream_run(services, request, run, StreamAgentEncoder)
        except ModelError as error:
            header = KEY_HEADERS.get(parse(model or _own_model(agent, services)).provider)
            if error.code == "model_key_missing" and header:
                error.message += f" Or send the key in the {header} header."
            raise


async def _check_tavily_key(services: Services, principal: Principal, sent: str | None) -> None:
    key = sent or services.settings.key_for("tavily")
    if key is None:
        raise InvalidRequest(
            "There is no Tavily API key. Send one in the X-Tavily-Key header, "
            "or set TAVILY_API_KEY on the server.",
            code="tavily_key_missing",
        )
    if await services.assistants.is_search_key_refused(principal, key):
        where = "the X-Tavily-Key header" if sent else "the server's TAVILY_API_KEY"
        raise Unauthorized(f"Tavily refused the API key. Check {where}.", code="tavily_key_refused")


def _model(body: StreamAgentRequest, agent: Agent, services: Services) -> str | None:
    name = body.llm_model.strip()
    if body.llm_provider:
        return f"{provider_named(body.llm_provider)}:{name}"
    if not name:
        return None if _configured_model(agent, services) else "anthropic"
    # The spec's provider is Claude, but a bare name may well be meant for the configured one.
    is_claude = services.assistants.is_model_alias(parse(f"anthropic:{name.lower()}"))
    if is_claude or name.startswith("claude"):
        return f"anthropic:{name}"
    return f"{parse(_own_model(agent, services)).provider}:{name}"


def _configured_model(agent: Agent, services: Services) -> str | None:
    return agent.configured_model or services.settings.model


def _own_model(agent: Agent, services: Services) -> str:
    return _configured_model(agent, services) or "anthropic"
