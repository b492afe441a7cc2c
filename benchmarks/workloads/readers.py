"""Reading a run: again, by many at once, and as the console's HTML."""

import asyncio
import re

from benchmarks.client import Client, check, frames, read_answer
from benchmarks.meter import Meter
from benchmarks.wires import WIRES, new_id
from tailrace.testing import Reply, script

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


async def console(client: Client, meter: Meter, sections: int) -> None:
    reply = Reply("".join(_SECTION.format(n=n) for n in range(sections)))
    body = {"thread_id": new_id(), "content": script(reply)}
    async with (
        meter.step(f"stream {sections} sections of Markdown"),
        client.open("POST", "/console/messages", json=body) as response,
    ):
        html = "".join([frame[2] async for frame in frames(response) if frame[0] == "draw"])
    marks = re.compile(r"w\d+[a-e]")
    check("The console's answer", marks.findall(html), marks.findall(reply.answer))
