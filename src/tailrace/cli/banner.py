"""What the server says when it has started."""

import json

from tailrace.agents.builtin import BuiltinAgent
from tailrace.errors import ModelError
from tailrace.http.protocol import Server
from tailrace.models.catalog import ModelId


def banner(server: Server, port: int, *, demo: bool) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(server.settings.host, server.settings.host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    lines = [f"Tailrace is listening on {url}"]
    if demo:
        lines.append("This is a demo: its answers are scripted, and no model is called.")
    agent, model = server.agents.get(), None
    if isinstance(agent, BuiltinAgent):
        model = agent.model_id()
        lines += [f"Model: {model}", *_missing_keys(server, agent, model)]
    if agent.chats:
        lines += ["", "Try it:", _curl(server, url, model)]
    return "\n".join(lines)


def _missing_keys(server: Server, agent: BuiltinAgent, model: ModelId) -> list[str]:
    missing = []
    try:
        server.resources.models.key_for(model.provider, {})
    except ModelError as error:
        missing.append(f"{error.message} To try Tailrace without keys, add --demo.")
    if agent.uses_web and not server.settings.key_for("tavily"):
        missing.append(
            "There is no TAVILY_API_KEY: /stream_agent needs the X-Tavily-Key header, "
            "and other routes answer without searching the web."
        )
    return missing


def _curl(server: Server, url: str, model: ModelId | None) -> str:
    body = {"input": "What is LangGraph?", "thread_id": "first", "agent_type": "fast"}
    if model and model.provider != "anthropic":
        body["llm_provider"] = model.provider
    token = "" if server.auth.open_locally else ' -H "Authorization: Bearer $TAILRACE_TOKEN"'
    headers = f"-H 'Content-Type: application/json'{token}"
    return f"  curl -N {url}/stream_agent {headers} -d '{json.dumps(body)}'"
