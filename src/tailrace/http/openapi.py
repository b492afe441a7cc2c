"""What the OpenAPI document says of replies that FastAPI cannot see: streams and errors."""

from typing import Any

from pydantic import BaseModel, Field

from tailrace.jsontext import Json

Responses = dict[int | str, Json]
SSE = "text/event-stream"


class Error(BaseModel):
    detail: str = Field(description="The cause, and what to do about it.")
    code: str = Field(description="Stable, for programs to compare.")


def replies(description: str, *media_types: str) -> Responses:
    """Describe a route's 200 in these media types, beside any JSON that FastAPI knows of."""
    content: Json = {media_type: {} for media_type in media_types}
    return {200: {"description": description, "content": content}}


def event_stream(description: str) -> Responses:
    run_id = {"description": "The run, to rejoin or stop.", "schema": {"type": "string"}}
    return {200: replies(description, SSE)[200] | {"headers": {"X-Run-Id": run_id}}}


def error_replies(model: Any) -> Responses:
    wait = {"description": "With 429 and 503: the seconds to wait.", "schema": {"type": "integer"}}
    shape = {"model": model, "headers": {"Retry-After": wait}}
    return {
        "4XX": shape | {"description": "The request is malformed, too large or not allowed."},
        "5XX": shape | {"description": "The run failed, or the server cannot take it now."},
    }
