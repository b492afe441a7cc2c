"""Threads that are long, and threads that are many."""

import asyncio
from contextlib import AsyncExitStack

from benchmarks.client import Client, check, read_answer
from benchmarks.meter import Meter
from benchmarks.wires import Json, new_id
from benchmarks.workloads.turns import SHORT, prose
from tailrace.testing import Reply, script

LATE_TURNS = 5


async def long_thread(client: Client, meter: Meter, turns: int) -> None:
    thread, reply = new_id(), Reply(tokens=50)
    for _ in range(turns - LATE_TURNS):
        await client.ask(reply, wire="v3", thread=thread)
    async with meter.step(f"the last {LATE_TURNS} of {turns:,} turns"):
        for _ in range(LATE_TURNS):
            await client.ask(reply, thread=thread)
    async with meter.step(f"/api/sessions/ID, {turns:,} turns"):
        session = await client.json("GET", f"/api/sessions/{thread}")
    answers = [m["content"] for m in session["messages"] if m["role"] == "assistant"]
    check("The session", answers, [reply.answer] * turns)
    async with meter.step(f"/threads/ID/history, {turns:,} turns"):
        states = await client.json("POST", f"/threads/{thread}/history", json={"limit": 10})
    check("The number of messages", len(states[0]["values"]["messages"]), 2 * turns)
    async with meter.step(f"the console's page, {turns:,} turns"):
        page = await client.text("GET", "/console", params={"thread": thread})
    check("Whether the page has the answer", reply.answer.strip() in page, True)
    async with meter.step(f"delete {turns:,} turns"):
        await _delete(client, thread)


async def resent_history(client: Client, meter: Meter, turns: int) -> None:
    """A client that keeps the conversation, and sends all of it each time."""
    thread, history = new_id(), list[Json]()
    for number in range(turns):
        history.append({"role": "user", "content": f"Question {number}"})
        history.append({"role": "assistant", "content": Reply(tokens=50).answer})
    for label in "the first time", "again":
        history.append({"role": "user", "content": script(SHORT, text=new_id())})
        async with meter.step(f"{turns:,} turns in one request, {label}"):
            await client.ask(SHORT, wire="openai", thread=thread, fields={"messages": history})
        history.append({"role": "assistant", "content": SHORT.answer})


async def delete_thread(client: Client, meter: Meter, turns: int) -> None:
    thread, reply = new_id(), Reply(prose(20))
    for _ in range(turns):
        await client.ask(reply, thread=thread)
    async with meter.step(f"{turns} turns of 40 kB"):
        await _delete(client, thread)


async def _delete(client: Client, thread: str) -> None:
    await client.json("DELETE", f"/api/sessions/{thread}")
    left = await client.json("GET", "/api/runs", params={"thread_id": thread})
    check("The runs that are left", left["runs"], [])


async def thread_list(client: Client, meter: Meter, count: int) -> None:
    for _ in range(count - await client.json("POST", "/threads/count", json={})):
        await client.ask(SHORT, wire="v3")
    async with meter.step(f"/api/sessions, {count:,} threads"):
        listed = await client.json("GET", "/api/sessions")
    check("The number of sessions", len(listed["sessions"]), count)
    async with meter.step(f"/threads/search, all {count:,} with their state"):
        found = await client.json("POST", "/threads/search", json={"limit": count})
    check("The number of threads", len(found), count)
    async with meter.step(f"/threads/search, 10 of {count:,}"):
        found = await client.json("POST", "/threads/search", json={"limit": 10})
    check("The number of threads", len(found), 10)


async def list_while_streaming(client: Client, meter: Meter, streams: int) -> None:
    reply = Reply(tokens=20 + streams // 2, pace=0.05)
    async with AsyncExitStack() as stack:
        responses = [await stack.enter_async_context(client.asking(reply)) for _ in range(streams)]
        answers = asyncio.gather(*(read_answer(response, reply) for response in responses))
        async with meter.step(f"/api/sessions, with {streams} streams open"):
            listed = await client.json("GET", "/api/sessions")
        check("Whether all are listed", len(listed["sessions"]) >= streams, True)
        await answers
