"""What the server says when it has started."""

import json

from tailrace.access.local import is_loopback
from tailrace.agents.agent import Agent
from tailrace.db.tables import tokens
from tailrace.errors import ModelError
from tailrace.jsontext import Json
from tailrace.models.catalog import ModelId
from tailrace.web.server import Server


def banner(server: Server, port: int, *, demo: bool) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(server.settings.host, server.settings.host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    lines = [f"Tailrace is listening on {url}", f"Console: {url}/console"]
    if demo:
        lines.append("This is a demo: its answers are scripted, and no model is called.")
        lines.append(f"Its data is kept apart: give other commands --data {server.settings.data}.")
    agent = server.agents.get()
    model = agent.model_id()
    if len(names := server.agents.by_name) > 1 or agent.name != "agent":
        others = (name for name in names if name != agent.name)
        lines.append(", ".join([f"Agents: {agent.name} (default)", *others]))
    if model:
        lines += [f"Model: {model}", *_missing_keys(server, agent, model)]
    lines += _way_in(server)
    return "\n".join([*lines, "", "Try it:", _curl(server, url, agent, model)])


def _way_in(server: Server) -> list[str]:
    """A server that others can reach needs a token, so it makes the first one itself."""
    if server.local_access.is_open or server.settings.token:
        return []
    with server.database.transaction(write=True) as connection:
        if is_loopback(server.settings.host) or tokens.any_issued(connection):
            return ["Requests need a token. Make one with `tailrace token create`."]
        first = tokens.issue(connection, tokens.Token(kind="admin", name="first start"))
    return [
        "",
        "Requests need a token. This admin token is shown only once:",
        f"  {first}",
    ]


def _missing_keys(server: Server, agent: Agent, model: ModelId) -> list[str]:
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


def _curl(server: Server, url: str, agent: Agent, model: ModelId | None) -> str:
    path = "stream_agent"
    body: Json = {"input": "What is LangGraph?", "thread_id": "first", "agent_type": "fast"}
    if model and model.provider != "anthropic":
        body["llm_provider"] = model.provider
    if not agent.chats:
        path, body = f"{agent.name}/invoke", {"input": {}}
    token = "" if server.local_access.is_open else ' -H "Authorization: Bearer $TAILRACE_TOKEN"'
    headers = f"-H 'Content-Type: application/json'{token}"
    return f"  curl -N {url}/{path} {headers} -d '{json.dumps(body)}'"
