"""The prompt, and what each event of a turn looks like."""

import importlib
import sys
import time
from contextlib import closing, suppress

from rich.console import Console
from rich.text import Text

from tailrace.cli.terminal.conversation import ChatError, Conversation, Event
from tailrace.cli.terminal.views import LiveView, PlainView, printable

_FAILED = 1
_INTERRUPTED = 130


class Terminal:
    """A conversation at the terminal. Its methods return the command's exit code."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._console = Console()
        self._notices = Console(stderr=True, soft_wrap=True)

    def converse(self) -> int:
        if not sys.stdin.isatty():
            codes = (self.answer(line.strip()) for line in sys.stdin if line.strip())
            return next((code for code in codes if code), 0)
        with suppress(ImportError):
            importlib.import_module("readline")  # Gives `input` line editing and history.
        thread = self._conversation.thread
        self._notice(f"Thread {thread}. Ctrl-C stops an answer, Ctrl-D exits.", "dim")
        while True:
            try:
                if message := input("> ").strip():
                    self.answer(message)
            except KeyboardInterrupt:
                self._notices.line()
            except EOFError:
                self._notice(f"\nContinue this conversation with --thread {thread}", "dim")
                return 0

    def answer(self, message: str) -> int:
        started: dict[str, float] = {}
        view = LiveView(self._console) if sys.stdout.isatty() else PlainView()
        try:
            with closing(view), closing(self._conversation.ask(message)) as events:
                for event in events:
                    if event.get("type") == "chatbot":
                        view.text(printable(str(event.get("content") or "")))
                    elif event.get("type") in ("tool_start", "tool_end"):
                        view.note(printable(_progress(event, started)))
        except ChatError as error:
            self._notice(f"Error: {error}", "red")
            return _FAILED
        except KeyboardInterrupt:
            self._notice("Stopped.", "yellow")
            return _INTERRUPTED
        return 0

    def _notice(self, text: str, style: str) -> None:
        self._notices.print(Text(printable(text), style))


def _progress(event: Event, started: dict[str, float]) -> str:
    name, index = event.get("tool_name"), str(event.get("operation_index"))
    now = time.monotonic()
    if event["type"] == "tool_end":
        return f"← {name} finished in {now - started.get(index, now):.1f} s"
    started[index] = now
    content = event.get("content") or ""
    values = content.values() if isinstance(content, dict) else [content]
    arguments = " ".join(", ".join(map(str, values)).split())
    return f"→ {name} {arguments[:200]}".rstrip()
