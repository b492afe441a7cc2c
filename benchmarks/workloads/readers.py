"""Reading a run: again, by many at once, and as the console's HTML."""

import asyncio
import re

from benchmarks.client import Client, check, frames, read_answer
from benchmarks.meter import Meter
from benchmarks.wires import WIRES, new_id
from tailrace.testing import Call, Reply, script

_MARK = re.compile(r"w\d+[a-e]")
_SECTION = """\
## Part w{n}a

Some **bold w{n}b** text, with `code` and a [link](https://example.com/), that goes on for a while.

- One w{n}c
- Two w{n}d

```python
print("w{n}e")
```

"""


async def replay(client: Client, meter: Meter, tokens: int) -> None:
    reply, run_ids = Reply(tokens=tokens), {}
    async with meter.step(f"stream {tokens:,} tokens, on each protocol"):
        for wire in WIRES:
            run_ids[wire] = (await client.ask(reply, wire=wire)).run_id
    async with meter.step(f"replay {tokens:,} tokens, on each protocol"):
        for wire, run_id in run_ids.items():
            await client.rejoin(run_id, reply, wire)


async def many_readers(client: Client, meter: Meter, count: int) -> None:
    reply = Reply(tokens=100, pace=0.02)
    async with meter.step(f"{count} readers of a live run"), client.asking(reply) as response:
        others = (client.rejoin(response.headers["X-Run-Id"], reply) for _ in range(count - 1))
        await asyncio.gather(read_answer(response, reply), *others)
    reply = Reply(tokens=2000)
    turn = await client.ask(reply)
    async with meter.step(f"{count} readers of a stored run of 2,000 tokens"):
        await asyncio.gather(*(client.rejoin(turn.run_id, reply) for _ in range(count)))


async def console(client: Client, meter: Meter, size: int) -> None:
    await client.text("GET", "/console")
    async with meter.step(f"stream {size} sections of Markdown"):
        await _chat(client, Reply("".join(_SECTION.format(n=n) for n in range(size))))
    code = "".join(f'print("w{n}a", max(1, 2) + 3)\n' for n in range(2 * size))
    async with meter.step(f"stream {2 * size} lines of code"):
        await _chat(client, Reply(f"```python\n{code}```"))
    search = Call("TavilySearch", query=f"size:{size * 1000 // 3}", extra=list(range(10 * size)))
    async with meter.step(f"show a call with a result of {size} kB"):
        await _chat(client, Reply(calls=[search]), Reply("Found w1a."))


async def _chat(client: Client, *replies: Reply) -> None:
    body = {"thread_id": new_id(), "content": script(*replies)}
    async with client.open("POST", "/console/messages", json=body) as response:
        html = "".join([frame[2] async for frame in frames(response) if frame[0] == "draw"])
    check("The console's answer", _MARK.findall(html), _MARK.findall(replies[-1].answer))
