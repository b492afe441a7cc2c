"""A stored conversation, as the chat page shows it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from tailrace.console.cards import Card
from tailrace.records import Run, Turn
from tailrace.threads.messages import reasoning_of

Part = tuple[Literal["prose", "reasoning"], str] | tuple[Literal["card"], Card]


@dataclass
class Exchange:
    """A question and its answer, with the last run that worked on it, if one did."""

    turn: Turn
    run: Run | None

    @property
    def questions(self) -> list[BaseMessage]:
        return [message for message in self.turn.messages if message.type == "human"]

    @property
    def answer(self) -> str:
        said = (str(message.text) for message in self.turn.messages if message.type == "ai")
        return "\n\n".join(filter(None, said))

    def parts(self, sub_agents: Collection[str]) -> list[Part]:
        """The answer, less what a live run's stream will bring and what an approval shows."""
        run = self.run
        if run and run.live and run.kind.repeats_input:  # a retry tells the turn from its start
            return []
        interrupts = run.interrupts if run else []
        asked = [call.call_id for each in interrupts for call in each.calls.values()]
        return [
            part
            for part in _parts(self.turn.messages, sub_agents)
            if not (isinstance(part[1], Card) and part[1].call_id in asked)
        ]


def exchanges_in(transcript: list[tuple[Turn, Run | None]]) -> list[Exchange]:
    """Split turns into exchanges. Only a turn's last one was answered by its run."""
    exchanges = []
    for turn, run in transcript:
        *brought, last = turn.exchanges()
        exchanges += [Exchange(each, None) for each in brought]
        exchanges.append(Exchange(last, run))
    return exchanges


def _parts(messages: list[BaseMessage], sub_agents: Collection[str]) -> Iterator[Part]:
    """Yield an answer's parts. A card is filled in later, so read them all before using any."""
    cards: dict[str, Card] = {}
    for message in messages:
        if isinstance(message, ToolMessage) and message.tool_call_id in cards:
            cards[message.tool_call_id].finish(vars(message))
        elif isinstance(message, AIMessage):
            if reasoning := reasoning_of(message):
                yield "reasoning", reasoning
            if text := str(message.text):
                yield "prose", text
            for call in message.tool_calls:
                name, call_id = call["name"], call["id"] or ""
                cards[call_id] = Card(call_id, name, call["args"], name in sub_agents, "waiting")
                yield "card", cards[call_id]
