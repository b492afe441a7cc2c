"""Makes stored messages of the user's messages that a thread lacks."""

from collections.abc import Iterable

from fastapi import Request
from langchain_core.messages import BaseMessage, HumanMessage

from tailrace.agents.agent import Agent
from tailrace.errors import InvalidRequest
from tailrace.http.user_message import user_message
from tailrace.protocols.resent.alignment import SENT_BY
from tailrace.protocols.resent.chat import Chat, Exchange
from tailrace.runs.request import MAX_ID_LENGTH
from tailrace.services import Services
from tailrace.services.attachments import TooManyFiles

LEFT_OUT = "[The user attached files that could not be read.]"


class Questions:
    def __init__(
        self,
        services: Services,
        request: Request,
        agent: Agent,
        chat: Chat,
        kept: Iterable[BaseMessage],
    ) -> None:
        self._services = services
        self._request = request
        self._agent = agent
        self._chat = chat
        self._taken_ids = {message.id for message in kept}

    async def make(self, exchange: Exchange) -> HumanMessage:
        message = (
            await self._with_files(exchange) if exchange.files else HumanMessage(exchange.text)
        )
        message.response_metadata[SENT_BY] = self._chat.protocol
        # In a graph's state, a message replaces any other that has its id.
        if exchange.id and exchange.id not in self._taken_ids and len(exchange.id) <= MAX_ID_LENGTH:
            self._taken_ids.add(exchange.id)
            message.id = exchange.id
        return message

    async def _with_files(self, exchange: Exchange) -> HumanMessage:
        content, thread_id = [exchange.text, *exchange.files], self._chat.thread_id
        try:
            return await user_message(
                self._services, self._request, self._agent, content, thread_id=thread_id
            )
        except InvalidRequest as error:
            if exchange is self._chat.exchanges[-1] or isinstance(error, TooManyFiles):
                raise
            # A message that was refused stays in the client's history, and must not end the chat.
            text = f"{exchange.text}\n\n{LEFT_OUT}".lstrip()
            return HumanMessage([{"type": "text", "text": text}])
