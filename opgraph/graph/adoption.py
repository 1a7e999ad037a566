"""How a graph comes by its nodes: it takes over loose ones, and copies those that another graph owns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import cast

from opgraph.graph.leaves import Parameter, Sizes
from opgraph.graph.node import Node, cycle_at, raw_node
from opgraph.graph.ordering import topological_sort
from opgraph.graph.size_inputs import Surroundings, computed_sizes
from opgraph.graph.store import Store
from opgraph.graph.value import Value

Lookup = Callable[[Value], Value | None]


def owner_of(value: Value) -> Store | None:
    return cast("Store | None", value.node._owner)


def make_kin(original: Value, copy: Value) -> None:
    """From now on, either value stands for the other as an argument to the other's graph."""
    if original._kin is None:
        original._kin = object()
    copy._kin = original._kin
    for value in original, copy:
        if (graph := owner_of(value)) is not None:
            graph._by_kin.setdefault(value._kin, value)


def are_kin(a: Value, b: Value) -> bool:
    return a is b or (a._kin is not None and a._kin is b._kin)


def counterpart(graph: Store, value: Value) -> Value | None:
    """What stands for a value in this graph: itself, a copy of it, or the placeholder of a capture."""
    if value.node._owner is graph:
        return value
    if value._kin in graph._by_kin:
        return graph._by_kin[value._kin]
    if not graph._placeholders:
        return None
    outer = value if graph.parent is None else counterpart(graph.parent, value)
    pairs = zip(graph._placeholders, graph._captured)
    return outer and next((inner for inner, captured in pairs if are_kin(captured, outer)), None)


def copy_node(node: Node, operands: Sequence[Value | None]) -> Node:
    """A loose copy on other operands, with copies of its subgraphs."""
    copy = raw_node(node._op, list(operands[: node._arity]), len(node.outputs), node.name, type(node))
    if node._op.subgraphs:
        copy._become(copy._op, operands[: node._arity], operands[node._arity :])
    copy.source = node.source
    for old, new in zip(node.outputs, copy.outputs):
        new._name, new._hint, new.source, new.aliases = old._name, old._hint, old.source, old.aliases
    return copy


class Claim:
    """What a graph needs in order to use some values. Making the plan changes nothing.

    `lookup` gives the value that already stands for another, where there is one. A node that was built before one of
    its inputs was replaced in an `edited` graph follows that replacement, as it would have from within the graph.
    """

    anchors: dict[Value, None]
    """The values found by `lookup` that the new nodes, or the caller, will use."""
    nodes: list[Node]
    """The nodes to take over or copy, producers first."""

    def __init__(
        self, values: Sequence[Value | None], lookup: Lookup, around: Surroundings, edited: Collection[object] = ()
    ) -> None:
        self._asked, self._lookup, self._edited = values, lookup, edited
        self._sizes: dict[Value, Value] = {}
        self._rewired: dict[Node, list[Value | None]] = {}
        self.added: list[Node] = []
        self.plan()
        if any(type(node._op) is Sizes for node in self.nodes):
            self._sizes = computed_sizes(self.nodes, self.anchors, around)
            self.plan()

    def plan(self) -> None:
        self.anchors = {}
        self._operands: dict[Node, list[Value | None]] = {}
        self._values = [value and self._resolve(value) for value in self._asked]
        self.nodes = topological_sort(self._producers(self._values), self._before, cycle_at)

    def _resolve(self, value: Value) -> Value:
        value = self._sizes.get(value, value)
        while (found := self._lookup(value)) is None:
            graph = owner_of(value) if type(value.node._op) is Parameter else None
            if graph is None or value not in graph._placeholders[: len(graph._captured)]:
                return value
            value = graph._captured[graph._placeholders.index(value)]  # another subgraph's name for an outer value
        self.anchors[found] = None
        return found

    def _producers(self, values: Sequence[Value | None]) -> list[Node]:
        return [value.node for value in values if value is not None and value not in self.anchors]

    def _before(self, node: Node) -> list[Node]:
        operands = node._operands
        if self._edited and node._owner is None and node._seen is not None:
            seen = dict(node._seen)
            operands = [value and self._latest(value, seen.get(value, 0)) for value in operands]
        resolved = [value and self._resolve(value) for value in operands]
        self._operands[node] = node._operands if resolved == node._operands else resolved  # which saves memory
        return self._producers(resolved)

    def _latest(self, value: Value, seen: int) -> Value:
        while seen < len(value._successors) and value._successors[seen].graph in self._edited:
            value, seen, _ = value._successors[seen]
        return value

    def carry_out(
        self, graph: Store, standing_in: dict[Value, Value] | None = None, leaves: Sequence[Node] = ()
    ) -> list[Value | None]:
        """Add the nodes, still without ranks. Returns the graph's own values for those that were asked for."""
        ours = dict(standing_in or {})
        copies: dict[object, Node] = {}
        for node in self.nodes:
            operands = [value and ours.get(value, value) for value in self._operands[node]]
            if node._owner is None:
                if operands != node._operands:
                    self._rewired[node] = node._operands
                    node._become(node._op, operands[: node._arity], operands[node._arity :])
                self.added.append(node)
                continue
            # Several graphs may each have a copy of one node. It is still one node, unless they have edited it.
            copy = copies.get(node.outputs[0]._kin)
            if copy is None or copy._op is not node._op or copy._operands != operands:
                self.added.append(copy := copy_node(node, operands))
                for old, new in zip(node.outputs, copy.outputs):
                    make_kin(old, new)
                copies[node.outputs[0]._kin] = copy
            for old, new in zip(node.outputs, copy.outputs):
                ours.setdefault(old, new)
        graph._adopt([*leaves, *self.added])
        return [value and ours.get(value, value) for value in self._values]

    def undo(self, graph: Store) -> None:
        for node in reversed(self.added):
            seen = node._seen
            graph._remove(node)
            node._order_index, node._seen = 0, seen
        for node, operands in self._rewired.items():
            node._become(node._op, operands[: node._arity], operands[node._arity :])
        for node in self.added:
            if node in self._operands:
                node._link()
