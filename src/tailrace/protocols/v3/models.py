"""`/v3/agent/models` and `/v3/agent/capabilities`: what a request may ask for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from tailrace.agents.agent import Agent
from tailrace.errors import InvalidRequest, ModelError
from tailrace.http.auth import principal_of
from tailrace.http.headers import keys_in
from tailrace.models.media import IMAGES, PDF
from tailrace.services import Services
from tailrace.services.attachments import MAX_ATTACHMENTS

AgentName = Annotated[str | None, Query(description="For a token with several: the agent to use.")]


class ModelInfo(BaseModel):
    id: str = Field(description="Send this, or an alias, as `model_name`.")
    provider: str
    aliases: list[str]


class ModelList(BaseModel):
    default_model: str | None = Field(description="Null for a graph that picks its own models.")
    models: list[ModelInfo]


class Media(BaseModel):
    supports_images: bool
    supports_documents: bool
    supports_audio: bool
    supports_video: bool


class Capabilities(BaseModel):
    model_name: str | None
    supports_attachments: bool = True
    supported_mime_types: list[str]
    max_attachments: int = MAX_ATTACHMENTS
    max_file_size: int
    max_image_size: int
    max_total_size: int = Field(description="Of all the files of one message.")
    capabilities: Media


def add_routes(router: APIRouter, services: Services) -> None:
    @router.get("/models", summary="List the models to choose from")
    async def list_models(request: Request, agent: AgentName = None) -> ModelList:
        """The agent's own model, and each with an alias and a key if the token may choose."""
        chosen = await services.assistants.get(principal_of(request), agent)
        with model_errors_as_refusals():
            offered = chosen.usable_models(keys_in(request))
        models = [
            ModelInfo(id=str(model), provider=model.provider, aliases=[*map(str, aliases)])
            for model, aliases in offered.items()
        ]
        if not principal_of(request).may("runs", "choose_model"):
            del models[1:]
        return ModelList(default_model=models[0].id if models else None, models=models)

    @router.get("/capabilities", summary="Get what a model can read")
    async def get_capabilities(
        request: Request, model_name: str | None = None, agent: AgentName = None
    ) -> Capabilities:
        """The attachments that the agent's model, or `model_name`, can read."""
        chosen = await services.assistants.get(principal_of(request), agent)
        with model_errors_as_refusals():
            model = chosen_model(request, chosen, model_name)
            intake = await chosen.intake(model, keys_in(request))
        one, total = services.settings.max_file_bytes, services.settings.max_body_bytes
        anything = intake is None
        types = intake.media_types if intake else ("*/*",)
        return Capabilities(
            model_name=str(intake.model) if intake else None,
            supported_mime_types=[*types],
            max_file_size=min(one, intake.max_bytes) if intake else one,
            max_image_size=min(one, intake.max_image_bytes) if intake else one,
            max_total_size=min(total, intake.max_bytes) if intake else total,
            capabilities=Media(
                supports_images=anything or IMAGES[0] in types,
                supports_documents=anything or PDF in types,
                supports_audio=anything,
                supports_video=anything,
            ),
        )


def chosen_model(request: Request, agent: Agent, asked: str | None) -> str | None:
    """The listed model of this name. The token may be public, and the operator pays for it."""
    if not (name := (asked or "").strip().lower()):
        return None
    offered = agent.usable_models(keys_in(request))
    for model, aliases in offered.items():
        if any(name in (str(each).lower(), each.name.lower()) for each in [model, *aliases]):
            return str(model)
    choices = f"Use one of {', '.join(map(str, offered))}." if offered else "It picks its own."
    raise InvalidRequest(
        f"This agent has no model {name[:100]!r}. {choices}", code="model_not_found"
    )


@contextmanager
def model_errors_as_refusals() -> Iterator[None]:
    """A missing key is known before the run starts, and a request can bring its own."""
    try:
        yield
    except ModelError as error:
        raise InvalidRequest(error.message, code=error.code) from None
