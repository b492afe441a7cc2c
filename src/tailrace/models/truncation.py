"""Notices that a server has silently dropped a part of the prompt, as Ollama does."""

import re
from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from tailrace.errors import ModelError

SMALLEST_WINDOW = 1024  # a lower count is more likely a server that does not count
# No tokenizer makes much fewer tokens of a text than it has of these.
_WORD = re.compile(r"\w{1,12}")
_MARGIN = 1.25


class PromptTruncated(ModelError):
    code = "context_overflow"

    def __init__(self, counted: int) -> None:
        super().__init__(
            f"The model's server read only {counted:,} tokens of the conversation and dropped the "
            "rest. Give the model a larger context window, or send less."
        )
        # Windows are powers of two as a rule, and Ollama keeps between half of one and all of it.
        self.window = 1 << (counted - 1).bit_length()


def check_count(prompt: Sequence[BaseMessage], counted: int) -> None:
    """Raise if the server counted fewer tokens than the prompt can possibly have."""
    if counted < SMALLEST_WINDOW:
        return
    texts = [message.text for message in prompt]
    if sum(map(len, texts)) < counted * 5:  # an ordinary ratio, which spares counting the words
        return
    if sum(len(_WORD.findall(text)) for text in texts) > counted * _MARGIN:
        raise PromptTruncated(counted)
