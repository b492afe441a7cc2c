"""What every model API has in common."""

import secrets
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, ClassVar

import msgspec

from tailrace.testing.catalog import Model
from tailrace.testing.refusal import Refusal
from tailrace.testing.replies import Fault, Reply, ToolRequest, words
from tailrace.testing.seen import Json, Seen, Service

# Each frame comes with whether it carries a token.
Frames = Iterator[tuple[bytes, bool]]

IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
ATTACHMENT_TOKENS = 800
HOLE = "\0"

dumps = msgspec.json.Encoder().encode


class Memory:
    """Counts things across requests, such as attempts and cached prompts. It forgets the oldest."""

    def __init__(self) -> None:
        self._counts: OrderedDict[int, int] = OrderedDict()

    def count(self, *key: Hashable) -> int:
        total = self._counts[hash(key)] = self._counts.pop(hash(key), 0) + 1
        if len(self._counts) > 100_000:
            self._counts.popitem(last=False)
        return total

    def knows(self, *key: Hashable) -> bool:
        return hash(key) in self._counts


class Dialect(ABC):
    """One request to a model API, and the reply to it."""

    service: ClassVar[Service]
    content_type: ClassVar[str] = "text/event-stream; charset=utf-8"
    model: Model
    reply = Reply()  # until the request has been accepted
    # Set for a request that is accepted, only to fail inside its stream.
    late_fault: Fault | None = None

    def __init__(self, seen: Seen, memory: Memory) -> None:
        self.seen = seen
        self.body = seen.body
        self.memory = memory
        self.attachments = 0
        self.input_tokens = 0
        self.output_characters = 0

    def admit(self, window: int | None) -> None:
        """Fill in `seen`, or raise the `Refusal` that the real service would give."""
        seen, malformed = self.seen, None
        try:
            self.read()
        except (AttributeError, LookupError, TypeError) as error:
            malformed = error
        if seen.has_bad_key or (not seen.key and self.needs_key):
            raise self.refusal_for(Fault(status=401))
        try:
            if malformed:
                raise malformed
            self.check()
        except KeyError as error:
            raise Refusal(f"Missing required parameter: {error}.") from None
        except (AttributeError, LookupError, TypeError) as error:
            raise Refusal(f"The request has a value of the wrong type: {error}") from None
        size = len(seen.system) + len(dumps(self.body.get("tools") or []))
        size += sum(len(turn.text) + 12 for turn in seen.turns)
        size += sum(len(dumps(call)) for turn in seen.turns for call in turn.calls)
        self.input_tokens = size // 4 + self.attachments * ATTACHMENT_TOKENS
        if self.input_tokens > (limit := window or self.model.window):
            self.overflow(limit)

    @property
    def needs_key(self) -> bool:
        return True

    @property
    def streams(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def output_tokens(self) -> int:
        return self.output_characters // 4 + 1

    def deltas(self, frame: bytes, pieces: Iterable[str], said: list[str]) -> Frames:
        """Repeat `frame` with each piece in its `HOLE`. A token costs one string's encoding."""
        head, _, tail = frame.rpartition(dumps(HOLE))
        for piece in pieces:
            said.append(piece)
            self.output_characters += len(piece)
            yield head + dumps(piece) + tail, True

    @abstractmethod
    def read(self) -> None:
        """Record the system prompt, history and tools, whether or not they are valid."""

    @abstractmethod
    def check(self) -> None:
        """Set `model`, and refuse parameters or a history that it does not accept."""

    @abstractmethod
    def overflow(self, limit: int) -> None:
        """Refuse a prompt that is over `limit`."""

    @abstractmethod
    def refusal_for(self, fault: Fault) -> Refusal: ...

    @abstractmethod
    def error_body(self, refusal: Refusal) -> Json: ...

    @abstractmethod
    def error_frames(self, refusal: Refusal) -> bytes: ...

    @abstractmethod
    def opening(self) -> bytes: ...

    @abstractmethod
    def frames(self, reply: Reply) -> Frames: ...

    @abstractmethod
    def closing(self) -> bytes: ...

    @abstractmethod
    def whole(self) -> Json:
        """The body for a request that does not stream, once `frames` is exhausted."""


def new_id(prefix: str, length: int = 24) -> str:
    return prefix + secrets.token_hex(length // 2)


def event(kind: str, /, **fields: Any) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), dumps({"type": kind, **fields}))


def argument_pieces(call: ToolRequest, reply: Reply) -> list[str]:
    text = dumps(call.arguments).decode()
    text = text[: len(text) - reply.cut_arguments]
    size = max(8, len(text) // 32)
    return [text[start : start + size] for start in range(0, len(text), size)]


def reasoning_pieces(reply: Reply) -> list[str]:
    return words(reply.reasoning or "")


def has_text(reply: Reply) -> bool:
    return next(reply.pieces(), None) is not None


def blocks_of(content: Any, kind: str = "text") -> list[Json]:
    """Content as a list of blocks, since every API also takes a bare string."""
    return [{"type": kind, "text": content}] if isinstance(content, str) else list(content or [])


def texts_of(content: Any) -> list[str]:
    kinds = ("text", "input_text", "output_text")
    return [block["text"] for block in blocks_of(content) if block.get("type") in kinds]


def parse_arguments(text: str) -> Json:
    try:
        return msgspec.json.decode(text, type=Json)
    except msgspec.DecodeError:
        return {}
