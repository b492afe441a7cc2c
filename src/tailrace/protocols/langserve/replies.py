"""The replies, for OpenAPI."""

from typing import Any

from pydantic import BaseModel, Field

from tailrace.jsontext import Json


class InvokeReply(BaseModel):
    output: Any = Field(description="As the agent's `output_schema` describes it.")
    metadata: Json = Field(description="Has the `run_id`.")


class BatchReply(BaseModel):
    output: list[Any] = Field(description="In the order of the inputs.")
    metadata: Json = Field(description="Has the `run_ids`.")


class Mistake(BaseModel):
    type: str
    loc: list[str | int]
    msg: str


class LangServeError(BaseModel):
    detail: str | list[Mistake] = Field(description="A list with 422, as in LangServe.")
    code: str
    run_id: str | None = Field(None, description="Of a run that failed, was stopped or waits.")
