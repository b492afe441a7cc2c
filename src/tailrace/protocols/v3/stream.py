"""`POST /v3/agent/stream`."""

import re
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import ConfigDict, Field

from tailrace.agents.agent import AgentOptions, Secrets
from tailrace.http.auth import principal_of
from tailrace.http.bodies import Body, Word
from tailrace.http.headers import KEY_HEADERS, documented
from tailrace.http.openapi import event_stream
from tailrace.http.runs import stream_run
from tailrace.http.user_message import user_message
from tailrace.jsontext import Json
from tailrace.protocols.common.overrides import Overrides
from tailrace.protocols.v3.encoder import NAME, V3Encoder
from tailrace.protocols.v3.models import AgentName, chosen_model, model_errors_as_refusals
from tailrace.runs.request import RunOptions, RunRequest, check_metadata
from tailrace.services import Services

Level = Annotated[Literal["low", "medium", "high"] | None, Word]
_LOOKS_SECRET = re.compile("key|token|secret|password|authorization|override", re.IGNORECASE)
_HEADERS = dict.fromkeys(KEY_HEADERS.values(), "Used instead of the server's key, for this run.")


class SessionMetadata(Body):
    model_config = ConfigDict(extra="allow")

    user_id: str | int | None = None
    user_email_address: str | None = None
    session_id: str | None = None
    device_id: str | None = None
    browser_language: str | None = None
    browser_timezone: str | None = None
    page_url: str | None = None
    referer_url: str | None = None
    geo_location: Any = None
    custom_tags: Json | None = None

    @property
    def user(self) -> str | int | None:
        known = self.user_id, self.user_email_address, self.device_id
        return next((name for name in known if name is not None), None)

    def metadata(self) -> Json:
        """Other plain fields count too, unless one could be a secret in the wrong place."""
        named = {name: getattr(self, name) for name in SessionMetadata.model_fields}
        found = {name: value for name, value in named.items() if value is not None} | {
            name: value
            for name, value in (self.model_extra or {}).items()
            if isinstance(value, str | int | float) and not _LOOKS_SECRET.search(name)
        }
        return check_metadata(found)


class StreamRequest(SessionMetadata):
    """Any other field with a string, number or boolean is stored as metadata."""

    user_input: str | list[Any] = Field(description="The message: text, or content parts.")
    conversation_id: str | None = Field(None, description="A new id, or none, starts a new one.")
    model_name: str | None = Field(None, description="One of `/v3/agent/models`.")
    attachment_file_ids: list[str] = Field(default_factory=list)
    attachment_urls: list[str] = Field(default_factory=list)
    debug: bool = Field(False, description="Keep tool calls, results and reasoning in the stream.")
    reasoning_effort: Level = None
    verbosity: Level = None
    environment_overrides: Overrides
    channel: Annotated[Literal["tester", "previewer"] | None, Word] = Field(
        None, description="Prefer the drafts of skills."
    )


def add_routes(router: APIRouter, services: Services) -> None:
    @router.post(
        "/stream",
        summary="Stream an answer",
        response_class=Response,
        responses=event_stream("Chunks and messages, and last `stream_complete`."),
        openapi_extra=documented(_HEADERS),
    )
    async def stream_v3(request: Request, body: StreamRequest, agent: AgentName = None) -> Response:
        """Answer a message, as server-sent events in LangChain's format."""
        chosen = await services.assistants.get_for_chat(principal_of(request), agent)
        if body.debug:
            await services.runs.require(principal_of(request), "debug")
        metadata = body.metadata()
        with model_errors_as_refusals():
            options = AgentOptions(
                model=chosen_model(request, chosen, body.model_name),
                reasoning_effort=body.reasoning_effort,
                verbosity=body.verbosity,
                draft_skills=body.channel is not None,
            )
            message = await user_message(
                services,
                request,
                chosen,
                body.user_input,
                thread_id=body.conversation_id,
                model=options.model,
                file_ids=body.attachment_file_ids,
                urls=body.attachment_urls,
                where="user_input",
            )
            run = RunRequest(
                principal=principal_of(request),
                agent=chosen.name,
                protocol=NAME,
                thread_id=body.conversation_id,
                input={"messages": [message]},
                options=RunOptions(agent=options, user=body.user, view={"debug": body.debug}),
                secrets=Secrets(environment=body.environment_overrides),
                metadata=metadata,
            )
            return await stream_run(services, request, run, V3Encoder)
