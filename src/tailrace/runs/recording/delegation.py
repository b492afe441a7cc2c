"""Works out where a callback comes from: which node, and inside which tool call."""

from typing import NamedTuple
from uuid import UUID

from tailrace.events import Namespace, Place, Source
from tailrace.jsontext import Json


class Delegation(NamedTuple):
    """A tool call, as whatever runs inside it sees it."""

    source: Source
    namespace: Namespace  # of the graph that called the tool
    hidden: bool  # the tool has the `nostream` tag, as when middleware is to redact its result


class Delegations:
    """A `span` is a callback's keyword arguments."""

    def __init__(self) -> None:
        self._by_span: dict[UUID | None, Delegation] = {}
        self._by_graph: dict[Namespace, Delegation] = {}

    def around(self, span: Json) -> Delegation | None:
        return self._by_span.get(span.get("parent_run_id"))

    def around_graph(self, namespace: Namespace) -> Delegation | None:
        return self._by_graph.get(namespace)

    def place(self, span: Json) -> Place:
        metadata, around = span.get("metadata") or {}, self.around(span)
        *namespace, _ = metadata.get("langgraph_checkpoint_ns", "").split("|")
        return Place(metadata.get("langgraph_node", ""), tuple(namespace), around and around.source)

    def enter_tool(self, span_id: UUID, delegation: Delegation) -> None:
        self._by_span[span_id] = delegation

    def enter(self, span_id: UUID, span: Json) -> None:
        if around := self.around(span):
            self._by_span[span_id] = around
            if (namespace := self.place(span).namespace) != around.namespace:
                self._by_graph[namespace] = around

    def leave(self, span_id: UUID) -> Delegation | None:
        return self._by_span.pop(span_id, None)
