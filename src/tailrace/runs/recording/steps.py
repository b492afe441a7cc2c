"""Keeps secrets out of the stream modes in which LangGraph describes each step."""

from tailrace.agents.agent import Secrets
from tailrace.credentials import holds_credential
from tailrace.jsontext import Json

STEP_MODES = frozenset({"tasks", "checkpoints", "debug"})


def step_without_secrets(item: Json, secrets: Secrets) -> Json:
    """Such an item has the run's config, and the error of a step that failed."""
    shown = dict(item)
    for key, value in item.items():
        if not value:
            continue
        if key in ("payload", "config", "parent_config"):
            shown[key] = step_without_secrets(value, secrets)
        elif key == "tasks":
            shown[key] = [step_without_secrets(task, secrets) for task in value]
        elif key in ("configurable", "metadata"):
            shown[key] = {k: v for k, v in value.items() if not holds_credential(k, v)}
        elif key == "error":
            shown[key] = secrets.redact(repr(value))
    return shown
