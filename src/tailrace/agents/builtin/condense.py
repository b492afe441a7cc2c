"""Summarises a text of any length, all of it, with a model of any context window."""

import asyncio
from dataclasses import dataclass

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.constants import TAG_NOSTREAM

from tailrace.agents.builtin import prompts
from tailrace.errors import ModelError
from tailrace.jsontext import well_formed
from tailrace.models import failures
from tailrace.models.base import ProviderModel, Tuning
from tailrace.models.endings import ending_of

LONGEST_PIECE = 200_000
SHORTEST_PIECE = 500
CALLS_AT_ONCE = 4


@dataclass
class Condenser:
    model: ProviderModel
    context_window: int
    provider: str

    async def condense(self, instructions: str, text: str) -> str:
        # At worst a character is a token, and the answer needs room too.
        size = min(LONGEST_PIECE, self.context_window // 2)
        return await self._condense(instructions, text, size, asyncio.Semaphore(CALLS_AT_ONCE))

    async def _condense(
        self, instructions: str, text: str, size: int, slots: asyncio.Semaphore
    ) -> str:
        if len(text) <= size:
            try:
                async with slots:
                    return await self._ask(instructions, text)
            except ModelError as error:
                if error.code != "context_overflow" or len(text) < SHORTEST_PIECE:
                    raise
            size = len(text) // 2 + 1
        pieces = (text[start : start + size] for start in range(0, len(text), size))
        tasks = [asyncio.create_task(self._condense(instructions, p, size, slots)) for p in pieces]
        try:
            notes = "\n\n".join(await asyncio.gather(*tasks))
        finally:
            for task in tasks:
                task.cancel()
        # A model that does not shorten its input would never finish.
        if len(notes) > len(text) * 0.9:
            return notes
        return await self._condense(instructions, notes, size, slots)

    async def _ask(self, instructions: str, text: str) -> str:
        answer = await self._call(instructions, text)
        if ending_of(answer) == "cut":
            answer = await self._call(instructions, text)
        notes = well_formed(str(answer.text)).strip()
        if notes and ending_of(answer) == "complete":
            return notes
        # Failing here would block a long thread for good, and saying nothing would hide the gap.
        return prompts.NOT_SUMMARISED.format(start=text[:SHORTEST_PIECE])

    async def _call(self, instructions: str, text: str) -> AIMessage:
        prompt = [SystemMessage(instructions), HumanMessage(f"<content>\n{text}\n</content>")]
        options = self.model.call_options(Tuning(reasoning_effort="low", shows_reasoning=False))
        options.pop("cache_control", None)
        try:
            return await self.model.ainvoke(prompt, {"tags": [TAG_NOSTREAM]}, **options)
        except Exception as error:
            raise failures.explain(error, self.provider) from None
