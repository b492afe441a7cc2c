"""Builds the agents that the configuration describes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dotenv import load_dotenv

from tailrace.agents import langgraph_json
from tailrace.agents.agent import Agent, Agents
from tailrace.agents.builtin.agent import BuiltinAgent, Resources
from tailrace.agents.graph import GraphAgent
from tailrace.agents.imports import import_target
from tailrace.config import Config, check_agent_name
from tailrace.config.file import WEB, AgentConfig

DEFAULT_NAME = "agent"
# The one agent of a server for which none is declared.
_WEB_RESEARCHER = AgentConfig(description="Researches questions on the web.", tools=[WEB])


@dataclass(frozen=True)
class _Wanted:
    source: object  # a graph, or the `file.py:attr` that names one
    folder: Path = Path()
    description: str = ""
    resume_after_crash: bool = False
    shared_state: Sequence[str] = ()
    answer_nodes: Sequence[str] = ()


def load_agents(resources: Resources, graphs: Mapping[str, object] | None = None) -> Agents:
    """`graphs` are added to those of `--graph`. A graph replaces a built-in agent of its name."""
    config = resources.config
    given = {**resources.settings.graphs, **(graphs or {})}
    check_declarations(config, given)
    for project in _projects(config, given):
        langgraph_json.open_project(project)
    wanted = _wanted_graphs(config, given)
    names = agent_names(config, given)
    if any(isinstance(each.source, str) for each in wanted.values()):
        # A graph's own libraries look for their keys in the process's environment.
        load_dotenv(".env", encoding="utf-8-sig")
    agents: dict[str, Agent] = {
        name: _load(name, wanted[name])
        if name in wanted
        else BuiltinAgent(name, config.agents.get(name, _WEB_RESEARCHER), resources)
        for name in names
    }
    return Agents(agents, default_name(config, names))


def agent_names(config: Config, given: Mapping[str, object]) -> list[str]:
    """The agents that are served: those given, then `tailrace.toml`'s, then `langgraph.json`'s."""
    names: list[str] = []
    for name, source in given.items():
        if _names_project(source):
            names += langgraph_json.graphs_in(Path(str(source)))
        else:
            names.append(name)
    names += [*config.agents, *_wanted_graphs(config, given)]
    return [*dict.fromkeys(names)] or [DEFAULT_NAME]


def default_name(config: Config, names: Sequence[str]) -> str:
    if config.default_agent:
        return config.default_agent
    if DEFAULT_NAME in names:
        return DEFAULT_NAME
    return names[0]


def check_declarations(config: Config, given: Mapping[str, object]) -> None:
    """Refuse what cannot be served as it was declared. This imports no graph."""
    config.check_references([*map(check_agent_name, agent_names(config, given))])
    for project in _projects(config, given):
        langgraph_json.refuse_unapplied_protection(project)
    for folder in _folders_of_graphs(config, given):
        if project_file := langgraph_json.nearest(folder):
            langgraph_json.refuse_unapplied_protection(project_file)


def _folders_of_graphs(config: Config, given: Mapping[str, object]) -> Iterator[Path]:
    """Where to look for the project of each graph that is named outside any `langgraph.json`."""
    named = [(source, Path.cwd()) for source in given.values() if not _names_project(source)]
    named += [(each.graph, config.folder) for each in config.agents.values() if each.graph]
    for source, folder in named:
        yield config.folder
        yield folder
        if isinstance(source, str):
            yield (folder / source.rpartition(":")[0]).parent


def _wanted_graphs(config: Config, given: Mapping[str, object]) -> dict[str, _Wanted]:
    """The graphs to serve. `given` wins over `tailrace.toml`, and that over `langgraph.json`."""
    wanted = {
        name: _Wanted(entry.path, project.parent, entry.description or "")
        for project in _projects(config, given)
        for name, entry in langgraph_json.graphs_in(project).items()
    }
    for name, section in config.agents.items():
        if section.graph:
            wanted[name] = _Wanted(
                section.graph,
                config.folder,
                section.description,
                section.resume_after_crash,
                section.shared_state,
                section.answer_nodes,
            )
    for name, source in given.items():
        if not _names_project(source):
            wanted[name] = replace(wanted.get(name, _Wanted(source)), source=source, folder=Path())
    return wanted


def _projects(config: Config, given: Mapping[str, object]) -> Iterator[Path]:
    if config.path.suffix == ".json":
        yield config.path
    elif not given and (found := config.folder / langgraph_json.FILE_NAME).exists():
        yield found
    yield from (Path(str(source)) for source in given.values() if _names_project(source))


def _names_project(source: object) -> bool:
    return isinstance(source, str) and source.endswith(".json") and ":" not in Path(source).name


def _load(name: str, wanted: _Wanted) -> GraphAgent:
    source = wanted.source
    return GraphAgent(
        name,
        import_target(source, wanted.folder) if isinstance(source, str) else source,
        description=wanted.description,
        resume_after_crash=wanted.resume_after_crash,
        shared_state=wanted.shared_state,
        answer_nodes=wanted.answer_nodes,
    )


async def prepare_graphs(agents: Agents, resources: Resources) -> None:
    """Load every graph. This comes before `Agent.prepare`, since one may delegate to another."""
    for agent in agents.by_name.values():
        resources.cleanup.push_async_callback(agent.close)
        await agent.load()
