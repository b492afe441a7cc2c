"""Tailrace puts a LangGraph agent behind a streaming API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tailrace.config import Settings
    from tailrace.models.standalone import chat_model
    from tailrace.web.app import create_app

__all__ = ["Settings", "chat_model", "create_app"]
_MODULES = {
    "Settings": "tailrace.config",
    "chat_model": "tailrace.models.standalone",
    "create_app": "tailrace.web.app",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `tailrace --help` does not wait for LangChain."""
    if name not in _MODULES:
        raise AttributeError(f"module 'tailrace' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
