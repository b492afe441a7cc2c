"""Grok, through xAI's Chat Completions."""

from langchain_xai import ChatXAI

from tailrace.jsontext import Json
from tailrace.models.base import Tuning
from tailrace.models.openai import ChatCompletionsModel


class Grok(ChatCompletionsModel, ChatXAI):
    def call_options(self, tuning: Tuning) -> Json:
        effort = self.accepted_effort(tuning)
        return {"reasoning_effort": effort} if effort else {}
