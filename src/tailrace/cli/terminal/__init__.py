"""The terminal client behind `tailrace chat`."""

from tailrace.cli.terminal.conversation import Conversation
from tailrace.cli.terminal.prompt import Terminal

__all__ = ["Conversation", "Terminal"]
