"""DeepSeek, through its Chat Completions."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage
from langchain_deepseek import ChatDeepSeek

from tailrace.jsontext import Json
from tailrace.models.openai import ChatCompletionsModel


class DeepSeekModel(ChatCompletionsModel, ChatDeepSeek):
    def edit_request(self, arguments: Json, messages: Sequence[BaseMessage]) -> Json:
        """DeepSeek refuses a call without reasoning, even one that another model made."""
        for sent in arguments.get("messages", ()):
            if sent.get("tool_calls"):
                sent["reasoning_content"] = " "
        return super().edit_request(arguments, messages)
