"""Makes the user's message from what a client sent: text, content parts, file ids and URLs."""

from collections.abc import Sequence
from typing import Any

from fastapi import Request
from langchain_core.messages import HumanMessage

from tailrace.agents.agent import Agent
from tailrace.errors import InvalidRequest
from tailrace.http.auth import principal_of
from tailrace.http.content_parts import Part, parse_parts, parse_url
from tailrace.http.headers import keys_in
from tailrace.services import Services
from tailrace.services.attachments import RequestFiles, Uploaded


def files_of(request: Request) -> RequestFiles:
    """The files that the request's messages have brought so far."""
    found: RequestFiles = request.scope.setdefault("tailrace.files", RequestFiles())
    return found


async def user_message(
    services: Services,
    request: Request,
    agent: Agent,
    content: object,
    *,
    thread_id: str | None,
    model: str | None = None,
    file_ids: Sequence[str] = (),
    urls: Sequence[str] = (),
    message_id: str | None = None,
    where: str = "content",
) -> HumanMessage:
    """Make the message, unless it is empty or has a file that the model could not read.

    `where` is the content's name in the request, for errors.
    """
    parts = [part for part in parse_parts(content, where) if not _is_blank(part)]
    parts += [*map(Uploaded, file_ids), *(parse_url(url, "attachment_urls") for url in urls)]
    if not parts:
        raise InvalidRequest(f"`{where}` is empty. Send the user's message in it.")
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        return HumanMessage("\n\n".join(texts), id=message_id)
    blocks = await services.files.attach(
        principal_of(request),
        [part for part in parts if not isinstance(part, str)],
        intake=await agent.intake(model, keys_in(request)),
        thread_id=thread_id,
        brought=files_of(request),
    )
    in_order = iter(blocks)
    whole: list[Any] = [
        {"type": "text", "text": part} if isinstance(part, str) else next(in_order)
        for part in parts
    ]
    return HumanMessage(whole, id=message_id)


def _is_blank(part: Part) -> bool:
    return isinstance(part, str) and (not part or part.isspace())
