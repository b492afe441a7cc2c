"""Tailrace puts a LangGraph agent behind a streaming API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tailrace.config import Settings
    from tailrace.web.app import create_app

__all__ = ["Settings", "create_app"]
_MODULES = {"Settings": "tailrace.config", "create_app": "tailrace.web.app"}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `tailrace --help` does not wait for LangChain."""
    if name not in _MODULES:
        raise AttributeError(f"module 'tailrace' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
