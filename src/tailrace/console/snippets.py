"""A request in each protocol, as a curl line: an example for an agent, or a stored run again."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote
from uuid import uuid4

from langchain_core.messages import BaseMessage, HumanMessage

from tailrace.agents.agent import Agent, AgentOptions
from tailrace.console.formats import indented
from tailrace.http.headers import KEY_HEADERS
from tailrace.jsontext import Json, plain
from tailrace.records import Run, SecretName
from tailrace.runs.request import RunOptions, messages_in

NOT_KEPT = "YOUR MESSAGE"  # a stateless run leaves no record of its input
_ROLES = {"human": "user", "ai": "assistant"}


@dataclass
class Asked:
    agent: str
    thread_id: str | None
    input: Any
    options: RunOptions = field(default_factory=RunOptions)
    metadata: Json = field(default_factory=dict)

    @property
    def wishes(self) -> AgentOptions:
        return self.options.agent

    @property
    def text(self) -> str:
        asked = [message for message in messages_in(self.input) if message.type == "human"]
        return str(asked[-1].text) if asked else ""

    @property
    def chat(self) -> list[Json]:
        said = [message for message in messages_in(self.input) if message.type in _ROLES]
        system = [{"role": "system", "content": self.wishes.instructions}]
        turns = [{"role": _ROLES[message.type], "content": str(message.text)} for message in said]
        return (system if self.wishes.instructions else []) + turns

    @property
    def graph_input(self) -> Any:
        def brief(message: BaseMessage) -> Json:
            return {"type": message.type, "content": message.content}

        messages = messages_in(self.input)
        return plain(self.input | {"messages": [*map(brief, messages)]} if messages else self.input)


Call = tuple[str, Json]  # the path and the body, less its null fields


def _stream_agent(asked: Asked) -> Call:
    provider, _, model = (asked.wishes.model or "").partition(":")
    return "/stream_agent", {
        "input": asked.text,
        "thread_id": asked.thread_id,
        "agent_type": asked.wishes.mode,
        "llm_provider": provider or None,
        "llm_model": model or None,
    }


def _v3(asked: Asked) -> Call:
    wishes = asked.wishes
    return f"/v3/agent/stream?agent={asked.agent}", {
        "user_input": asked.text,
        "conversation_id": asked.thread_id,
        "model_name": wishes.model,
        "reasoning_effort": wishes.reasoning_effort,
        "verbosity": wishes.verbosity,
        "channel": "tester" if wishes.draft_skills else None,
        "debug": asked.options.view.get("debug") or None,
        **asked.metadata,
    }


def _langserve(route: str, asked: Asked) -> Call:
    config = asked.wishes.config
    if asked.thread_id:
        configurable = config.get("configurable", {}) | {"thread_id": asked.thread_id}
        config = config | {"configurable": configurable}
    return f"/{asked.agent}/{route}", {"input": asked.graph_input, "config": config or None}


def _langgraph(asked: Asked) -> Call:
    thread = f"/threads/{quote(asked.thread_id, safe='')}" if asked.thread_id else ""
    return f"{thread}/runs/stream", {
        "assistant_id": asked.agent,
        "input": asked.graph_input,
        "stream_mode": asked.options.view.get("stream_mode") or ["messages-tuple"],
        "config": asked.wishes.config or None,
        "context": asked.wishes.context,
        "metadata": asked.metadata or None,
        "if_not_exists": "create" if thread else None,
    }


def _ag_ui(asked: Asked) -> Call:
    return f"/ag-ui/{asked.agent}", {
        "threadId": asked.thread_id,
        "runId": str(uuid4()),
        "messages": [{"id": str(uuid4())} | message for message in asked.chat],
        "tools": asked.wishes.client_tools or None,
    }


def _ai_sdk(asked: Asked) -> Call:
    messages = [
        {"id": str(uuid4()), "role": m["role"], "parts": [{"type": "text", "text": m["content"]}]}
        for m in asked.chat
    ]
    return f"/ai-sdk/{asked.agent}", {"id": asked.thread_id, "messages": messages}


def _openai(asked: Asked) -> Call:
    return "/v1/chat/completions", {"model": asked.agent, "stream": True, "messages": asked.chat}


def _console(asked: Asked) -> Call:
    return "/console/messages", {
        "agent": asked.agent,
        "thread_id": asked.thread_id,
        "model": asked.wishes.model,
        "mode": asked.wishes.mode,
        "content": asked.text,
    }


class Form(NamedTuple):
    title: str | None  # None if it is not among the examples
    call: Callable[[Asked], Call]
    needs_chat: bool = True


_FORMS = {
    "stream_agent": Form("ChatAgents", _stream_agent),
    "v3": Form("v3", _v3),
    "invoke": Form(None, partial(_langserve, "invoke")),
    "stream": Form(None, partial(_langserve, "stream")),
    "stream_events": Form(None, partial(_langserve, "stream_events")),
    "stream_log": Form("LangServe", partial(_langserve, "stream_log"), needs_chat=False),
    "langgraph": Form("LangGraph SDK", _langgraph, needs_chat=False),
    "ag-ui": Form("AG-UI", _ag_ui),
    "ai-sdk": Form("AI SDK", _ai_sdk),
    "openai": Form("OpenAI", _openai),
    "console": Form(None, _console),
}


def examples(agent: Agent, base_url: str, *, token: bool, is_default: bool) -> dict[str, str]:
    """A curl line for each protocol, by its title. `/stream_agent` serves only the default."""
    input = {"messages": [HumanMessage("Hello")]} if agent.chats else {}
    return {
        form.title: _curl(base_url, form.call(Asked(agent.name, str(uuid4()), input)), token, {})
        for name, form in _FORMS.items()
        if form.title
        and (is_default or name != "stream_agent")
        and (agent.chats or not form.needs_chat)
    }


def of_run(run: Run, input: Any, base_url: str, *, token: bool, chats: bool) -> str | None:
    """A curl line that repeats a run. Keys were never stored, so it takes them from the shell."""
    if (form := _FORMS.get(run.protocol)) is None:
        return None
    options = RunOptions.of(run)
    thread_id = None if options.stateless else run.thread_id
    if options.stateless:
        input = {"messages": [HumanMessage(NOT_KEPT)]} if chats else {}
    call = form.call(Asked(run.agent, thread_id, input, options, run.metadata))
    keys = {
        header: f"${service.upper()}_API_KEY"
        for service, header in KEY_HEADERS.items()
        if SecretName("key", service) in run.brought_secrets
    }
    return _curl(base_url, call, token, keys)


def _curl(base_url: str, call: Call, token: bool, keys: dict[str, str]) -> str:
    path, body = call
    headers = {"Content-Type": "application/json"} | keys
    if token or path.startswith("/v3/"):
        headers["Authorization"] = "Bearer $TAILRACE_TOKEN"
    data = indented({name: value for name, value in body.items() if value is not None})
    data = data.replace("\n", "\n  ")
    lines = [f"curl -N {shlex.quote(base_url + path)}"]
    lines += [f'-H "{name}: {value}"' for name, value in headers.items()]
    return " \\\n  ".join([*lines, f"-d {shlex.quote(data)}"])
