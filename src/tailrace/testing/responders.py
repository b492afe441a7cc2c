"""What the model says to a message that has no script."""

import re
from collections.abc import Callable

from tailrace.testing.replies import Call, Reply
from tailrace.testing.seen import Seen

Responder = Callable[[Seen], Reply]

_FACT = re.compile(r"(?<![A-Z])[A-Z]+-FACT")
_SOURCE = re.compile(r"https://example\.(?:com|org|net)/[\w/-]+(?![\w./-])")

_DEMO = """\
> **This answer is scripted: no model was called.** For real answers, set `ANTHROPIC_API_KEY`, \
`OPENAI_API_KEY` or `GROQ_API_KEY`, and start the server without `--demo`.

## What just happened

Only the providers are simulated. The rest is what runs in production:

1. Your message was stored, and a **run** began on this thread.
2. {work}
3. Each word goes to the run's log, so you can disconnect now and rejoin without a gap.

| Variable | Gives you |
|---|---|
| `ANTHROPIC_API_KEY` | Claude models |
| `OPENAI_API_KEY` | GPT models |
| `GROQ_API_KEY` | open models on Groq |
| `TAVILY_API_KEY` | web search |

```sh
export ANTHROPIC_API_KEY=...
export TAVILY_API_KEY=...
tailrace serve
```
"""


def plain_responder(seen: Seen) -> Reply:
    """Answer briefly. Without tools, act as a summariser that keeps every `NAME-FACT` marker."""
    if not seen.tools:
        texts = [seen.system, *(turn.text for turn in seen.turns)]
        texts += [str(call.arguments) for turn in seen.turns for call in turn.calls]
        if facts := dict.fromkeys(_FACT.findall("\n".join(texts))):
            return Reply(f"This is a scripted summary. It keeps {', '.join(facts)}.")
    return Reply()


def demo_responder(seen: Seen) -> Reply:
    """Search for the question if a search tool is offered, then answer in Markdown."""
    search = next((name for name in seen.tools if _is_search(name)), None)
    if search and seen.step == 0:
        query = " ".join(seen.question.text.split())[:200] or "Tailrace"
        return Reply(calls=[Call(search, query=query)], pace=0.02)
    searched = bool(seen.turns) and seen.turns[-1].role == "tool"
    work = "searched for your question and read the results" if searched else "called its model"
    text = _DEMO.format(work=f"The agent {work}.")
    if searched and (urls := dict.fromkeys(_SOURCE.findall(seen.turns[-1].text))):
        links = (f"- [{url.removeprefix('https://')}]({url})\n" for url in urls)
        text += "\n### Simulated sources\n\n" + "".join(links)
    return Reply(text, pace=0.02)


def _is_search(name: str) -> bool:
    # A sub-agent called "researcher" takes a task, not a query.
    return "search" in name.lower().replace("research", "")
