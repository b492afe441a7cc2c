"""Shows when a node has edited the last message in place, which LangGraph does not notice."""

from langchain_core.messages import BaseMessage


def last_text_in(state: object) -> str | None:
    messages = state.get("messages") if isinstance(state, dict) else None
    if isinstance(messages, list) and messages and isinstance(messages[-1], BaseMessage):
        return messages[-1].text
    return None
