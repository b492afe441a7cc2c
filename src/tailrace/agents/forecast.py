"""Forecasts which of a graph's model calls will be its answer, and so are worth streaming.

The signs are the graph's shape, the call's prompt, and what became of such calls in earlier runs.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from langgraph.pregel import Pregel

from tailrace.errors import ConfigError
from tailrace.events import Place

Path = tuple[str, ...]  # a node's name, after those of the nodes that it is nested in
# "conversation": the prompt goes on from the thread's messages. "template": it does not.
CallKind = Literal["conversation", "template", "structured"]
# A draft that is streamed and then rewritten is read twice, which is worse than a wait.
KEPT_FOR_EACH_LOST = 10
# A guard refuses some answers. A node whose messages are nearly all replaced writes drafts.
REPLACED_FOR_EACH_KEPT = 5
# "replaced": it was written to the conversation, and then changed or removed. "lost": it never was.
Fate = Literal["kept", "replaced", "lost"]


class CallSite(NamedTuple):
    path: Path
    kind: CallKind
    number: int  # how many calls of this kind its node had finished before it


class Forecaster:
    """One for each agent. What it learns lasts as long as the process."""

    def __init__(
        self, graph: Pregel[Any, Any, Any, Any] | None = None, answer_nodes: Collection[str] = ()
    ) -> None:
        self.answer_nodes = frozenset(answer_nodes)
        self.direct_tools: set[str] = set()  # those with `return_direct`
        self.writes_replies = False  # a run has put an assistant's answer in `messages`
        self._paths: set[Path] = set()
        self._private_graphs: set[Path] = set()  # they cannot write their parent's `messages`
        self._redacted_graphs: set[Path] = set()
        self._fates: Counter[tuple[CallSite, Fate]] = Counter()
        if graph is not None:
            self._survey(graph, ())
            self._check_answer_nodes()

    @property
    def has_one_node(self) -> bool:
        return len(self._paths) == 1

    def expects_answer(self, site: CallSite) -> bool:
        if self.answer_nodes:
            if self.answer_nodes.isdisjoint(site.path):
                return False
            if site.kind != "structured":
                return True
        kept, lost = self._fates[site, "kept"], self._fates[site, "lost"]
        replaced = self._fates[site, "replaced"]
        if site.kind == "conversation" and not self.is_private(site.path[:-1]):
            return kept >= lost and replaced < (kept + 1) * REPLACED_FOR_EACH_KEPT
        return kept > (lost + replaced) * KEPT_FOR_EACH_LOST

    def learn(self, site: CallSite, fate: Fate) -> None:
        """Note whether all that a run's calls from here said was in its answer, word for word."""
        self._fates[site, fate] += 1

    def is_private(self, graph: Path) -> bool:
        return any(outer in self._private_graphs for outer in _prefixes(graph))

    def is_redacted_later(self, path: Path) -> bool:
        """Whether `PIIMiddleware` checks this node's text. Early versions let it stream first."""
        return path[-1] == "model" and path[:-1] in self._redacted_graphs

    def _survey(self, graph: Pregel[Any, Any, Any, Any], at: Path) -> None:
        if at and "messages" not in graph.output_channels:
            self._private_graphs.add(at)
        for name, node in graph.nodes.items():
            if name == "__start__":
                continue
            self._paths.add((*at, name))
            tools = getattr(node.bound, "tools_by_name", {})
            self.direct_tools.update(name for name, tool in tools.items() if tool.return_direct)
            middleware = getattr(getattr(node.bound, "func", None), "__self__", None)
            if getattr(middleware, "apply_to_output", False):
                self._redacted_graphs.add(at)
            for inner in node.subgraphs:
                if isinstance(inner, Pregel):
                    self._survey(inner, (*at, name))

    def _check_answer_nodes(self) -> None:
        names = {path[-1] for path in self._paths}
        for unknown in sorted(self.answer_nodes - names):
            raise ConfigError(
                f"`answer_nodes` names {unknown!r}, and the graph has no such node. "
                f"It has: {', '.join(sorted(names))}."
            )


def path_to(place: Place) -> Path:
    """A namespace also holds the ids of tasks, and a number for a node's second subgraph."""
    outer = (part.partition(":")[0] for part in place.namespace if not part.isdigit())
    return *outer, place.node


def _prefixes(path: Path) -> Iterator[Path]:
    return (path[:length] for length in range(1, len(path) + 1))
