from langchain_core.messages import AnyMessage

from tailrace.agents.session import Session


async def with_file_contents(messages: list[AnyMessage], session: Session) -> list[AnyMessage]:
    return messages
