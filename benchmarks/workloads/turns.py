"""Turns in which one thing is large, or there are many of it."""

import asyncio
import random
from base64 import b64encode

from aiohttp import FormData

from benchmarks.client import Client, check
from benchmarks.meter import Meter
from benchmarks.wires import WIRES, new_id
from tailrace.testing import Call, Reply, script

SHORT = Reply(tokens=10)


def prose(kilobytes: int) -> str:
    """Numbers for words, so that it compresses no better than real text."""
    numbers = random.Random(kilobytes).choices(range(10_000, 100_000), k=kilobytes * 1000 // 6)
    return " ".join(map(str, numbers))


async def on_every_protocol(client: Client, *replies: Reply, text: str | None = None) -> None:
    for wire in WIRES:
        await client.ask(*replies, wire=wire, text=text)


async def tool_results(client: Client, meter: Meter, kilobytes: int) -> None:
    search = Call("TavilySearch", query=f"size:{kilobytes * 1000 // 3}")  # of three pages
    async with meter.step(f"a result of {kilobytes} kB, on each protocol"):
        await on_every_protocol(client, Reply(calls=[search]), SHORT)
    extract = Call("TavilyExtract", urls=[f"https://example.com/size:{kilobytes * 10_000}"])
    async with meter.step(f"summarise a page of {kilobytes * 10:,} kB"):
        await client.ask(Reply(calls=[extract]), SHORT)


async def tool_arguments(client: Client, meter: Meter, kilobytes: int) -> None:
    call = Call("TavilySearch", query=prose(kilobytes))
    async with meter.step(f"{kilobytes} kB, on each protocol"):
        await on_every_protocol(client, Reply(calls=[call]), SHORT)


async def reasoning(client: Client, meter: Meter, tokens: int) -> None:
    reply = Reply(reasoning=Reply(tokens=tokens).answer, tokens=10)
    async with meter.step(f"{tokens:,} tokens, on each protocol"):
        await on_every_protocol(client, reply)


async def sub_agents(client: Client, meter: Meter, count: int) -> None:
    thread, finding = new_id(), Reply(tokens=200, pace=0.005)
    calls = [Call("researcher", task=script(finding, text=new_id())) for _ in range(count)]
    async with meter.step(f"{count} at once, 200 tokens each"):
        await client.ask(Reply(calls=calls), SHORT, wire="v3", thread=thread)
    messages = (await client.json("GET", f"/threads/{thread}/state"))["values"]["messages"]
    results = [message["content"].strip() for message in messages if message["type"] == "tool"]
    check("The sub-agents' results", results, [finding.answer.strip()] * count)


async def attachments(client: Client, meter: Meter, megabytes: int) -> None:
    def document() -> bytes:
        return b"%PDF-1.7\n" + random.randbytes(megabytes * 10**6)

    thread, form = new_id(), FormData()
    form.add_field("file", document(), filename="report.pdf")
    async with meter.step(f"upload {megabytes} MB"):
        upload = await client.json("POST", "/v3/agent/files", data=form)
    async with meter.step(f"two turns about those {megabytes} MB"):
        attached = {"attachment_file_ids": [upload["file_id"]]}
        await client.ask(SHORT, wire="v3", thread=thread, fields=attached)
        await client.ask(SHORT, wire="v3", thread=thread)
    inline = {"attachment_urls": [f"data:application/pdf;base64,{b64encode(document()).decode()}"]}
    async with meter.step(f"a turn with {megabytes} MB in its request"):
        await client.ask(SHORT, wire="v3", fields=inline)


async def keys(client: Client, meter: Meter, count: int) -> None:
    async def user(turns: int) -> None:
        for _ in range(turns):
            names = "X-Claude-Key", "X-OpenAI-Key", "X-Groq-Key", "X-Tavily-Key"
            # Digits only: the simulator refuses a key with "bad" in it.
            await client.ask(SHORT, headers={name: str(random.getrandbits(128)) for name in names})

    async with meter.step(f"{count} turns, each with its own keys"):
        await asyncio.gather(user(count // 2), user(count - count // 2))


async def big_message(client: Client, meter: Meter, kilobytes: int) -> None:
    text = prose(kilobytes)
    async with meter.step(f"{kilobytes:,} kB, on each protocol"):
        await on_every_protocol(client, SHORT, text=text)
