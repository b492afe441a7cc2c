"""The models that each provider serves, and what they accept, as of January 2027."""

import re
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Model:
    window: int
    max_output: int = 128_000
    efforts: tuple[str, ...] = ()
    images: bool = True
    truncates: bool = False  # it drops what exceeds its window, and does not say so
    # Anthropic
    prefill: bool = False
    bound_thinking: bool = False
    always_thinks: bool = False
    cache_minimum: int = 512
    # OpenAI
    default_effort: str = "medium"
    chat_tools_with_effort: bool = False


_HIGH = ("low", "medium", "high")
_XHIGH = (*_HIGH, "xhigh")
_MAX = (*_XHIGH, "max")


def _table(*rows: tuple[str, Model]) -> dict[str, Model]:
    return {name: model for names, model in rows for name in names.split()}


ANTHROPIC = _table(
    (
        "claude-opus-5-6 claude-sonnet-5-6",
        Model(1_000_000, efforts=_MAX, bound_thinking=True, always_thinks=True),
    ),
    (
        "claude-haiku-5-5 claude-sonnet-5-5 claude-opus-5-5 claude-fable-5-1 claude-fable-5-2 "
        "claude-mythos-5-1 claude-mythos-5-2",
        Model(1_000_000, efforts=_MAX, bound_thinking=True),
    ),
    (
        "claude-sonnet-5 claude-opus-5 claude-fable-5 claude-mythos-5 claude-opus-4-8 "
        "claude-opus-4-7",
        Model(1_000_000, efforts=_MAX),
    ),
    ("claude-opus-4-6 claude-sonnet-4-6", Model(1_000_000, efforts=(*_HIGH, "max"))),
    ("claude-opus-4-5 claude-opus-4-5-20251101", Model(200_000, 64_000, _HIGH, prefill=True)),
    ("claude-sonnet-4-5 claude-sonnet-4-5-20250929", Model(200_000, 64_000, prefill=True)),
    (
        "claude-haiku-4-5 claude-haiku-4-5-20251001",
        Model(200_000, 64_000, prefill=True, cache_minimum=4096),
    ),
)

_OPENAI = _table(
    (
        "gpt-6-astra gpt-6.2-astra gpt-6.3-astra gpt-6.1-sol gpt-6.2-sol",
        Model(1_050_000, efforts=_MAX),
    ),
    (
        "gpt-6-sol gpt-6-luna gpt-6.1-terra gpt-5.6 gpt-5.6-sol gpt-5.6-terra gpt-5.6-luna",
        Model(1_050_000, efforts=("none", *_MAX)),
    ),
    ("gpt-5.5 gpt-5.5-pro gpt-5.4-pro", Model(1_050_000, efforts=("none", *_XHIGH))),
    ("gpt-5.4", Model(1_050_000, efforts=("none", *_XHIGH), default_effort="none")),
    ("gpt-5.4-mini gpt-5.4-nano", Model(400_000, efforts=("none", *_XHIGH), default_effort="none")),
    (
        "gpt-5.2",
        Model(
            272_000, efforts=("none", *_XHIGH), default_effort="none", chat_tools_with_effort=True
        ),
    ),
    (
        "gpt-5.1",
        Model(
            272_000, efforts=("none", *_HIGH), default_effort="none", chat_tools_with_effort=True
        ),
    ),
    ("gpt-4.1 gpt-4.1-mini", Model(1_047_576, 32_768, default_effort="none")),
    ("gpt-4o gpt-4o-mini", Model(128_000, 16_384, default_effort="none")),
)

GROQ = _table(
    (
        "openai/gpt-oss-120b openai/gpt-oss-20b openai/gpt-oss-safeguard-20b",
        Model(131_072, 65_536, _HIGH, images=False),
    ),
    ("qwen/qwen3.8-27b", Model(131_072, 16_384, ("none", "default", *_HIGH))),
    ("qwen/qwen3.6-27b", Model(131_072, 16_384, ("none", "default"))),
    ("llama-3.1-8b-instant llama-3.3-70b-versatile", Model(131_072, 32_768, images=False)),
)


def local_model(name: str) -> Model:
    return Model(4096, truncates=True) if name.endswith("-4k") else Model(1_000_000)


def openai_model(name: str) -> Model | None:
    """An OpenAI model, by its name or that of a dated snapshot."""
    return _OPENAI.get(re.sub(r"-\d{4}-\d\d-\d\d$", "", name))
