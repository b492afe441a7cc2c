"""Local models, through Ollama's own API."""

from typing import ClassVar

import httpx
from langchain_ollama import ChatOllama

from tailrace.jsontext import Json
from tailrace.models.base import CONNECT_SECONDS, ProviderModel
from tailrace.models.lane.pool import Transport


class OllamaModel(ProviderModel, ChatOllama):
    thinks_in_text: ClassVar[bool] = True
    may_truncate: ClassVar[bool] = True

    streaming: bool = True  # ChatOllama has no such field, and only a stream is normalized

    @classmethod
    def connection(cls, key: str | None, base_url: str | None, read_seconds: float) -> Json:
        client: Json = {
            "transport": Transport(),
            "timeout": httpx.Timeout(read_seconds, connect=CONNECT_SECONDS),
        }
        if key:
            client["headers"] = {"Authorization": f"Bearer {key}"}
        return {"base_url": base_url, "client_kwargs": client}
