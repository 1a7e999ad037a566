"""Finds where the data-dependent symbols of an inference stand: on which axis, or in which element, of which tensor.

A `Place` says that by the names of tensors, so it means the same in two copies of a model that differ in their input
sizes. Reports use places to say where a size comes from, to measure it in a run, and to keep its name.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from opgraph.dims import Condition, Dim
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.expr import as_dim
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.session import NodeResult
from opgraph.graph.leaves import Parameter
from opgraph.graph.node import Node
from opgraph.graph.value import Value
from opgraph.types import TensorType
from opgraph.types.value_types import dims_in

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph

Scope = tuple[tuple[str, int], ...]
"""The way into a nested graph. Each step has the name of a node's first output, and the index of one of its subgraphs.

The index is `CALLEE` for the function body or the decomposition that computes the node.
"""

CALLEE = -1


class PlaceKind(enum.Enum):
    """What the index of a `Place` counts."""

    DIM = enum.auto()  # The sizes of the tensor, as `dims_in` lists them.
    ELEMENT = enum.auto()  # Its elements.
    RUNS = enum.auto()  # The subgraphs of its node. The place holds how often one of them runs.
    CONDITION = enum.auto()  # The same, but the place holds the condition under which it runs.


class Place(NamedTuple):
    """Where a formula stands in a model.

    Attributes:
        scope: The graph that the tensor lies in.
        tensor: The tensor's name.
        kind: What `position` counts.
        position: Which one of those it is.
        length: How many there are. The only element of a tensor does not mean the same as the first of two.
    """

    scope: Scope
    tensor: str
    kind: PlaceKind
    position: int
    length: int


class Occurrence(NamedTuple):
    """A formula at its place.

    Attributes:
        place: Where it stands.
        formula: What stands there.
        value: The tensor that `place` names.
        node: The node to show to a user. That is the tensor's own, unless it is an input of a subgraph or lies in a
            function. Then it is the node that runs the subgraph or calls the function.
        enclosing: The node of each step of the place's scope, outermost first.
    """

    place: Place
    formula: Dim | Condition
    value: Value
    node: Node
    enclosing: tuple[Node, ...]

    @property
    def symbol(self) -> Symbol | None:
        """The data-dependent symbol that stands here by itself, or None if the formula is anything else."""
        atom = self.formula.as_atom() if isinstance(self.formula, Dim) else None
        return atom if isinstance(atom, Symbol) and depends_on_data(atom) else None

    @property
    def is_size(self) -> bool:
        """Whether the formula is a dim or a number of trips."""
        return self.place.kind in (PlaceKind.DIM, PlaceKind.RUNS)


def depends_on_data(symbol: Symbol) -> bool:
    """Return whether a symbol stands for a data-dependent size, or for an unknown element of a tensor."""
    return symbol.origin in (Origin.DATA, Origin.VALUE)


def data_symbols_in(formula: Dim | Condition) -> list[Symbol]:
    """Return the data-dependent symbols of a formula, in the order in which they were made."""
    return sorted(filter(depends_on_data, formula.variables), key=lambda symbol: symbol.serial)


def has_data_sizes(inference: Inference) -> bool:
    """Return whether any dim or number of trips depends on the data. This is much quicker than `occurrences`."""
    if not inference._session.symbol_count:
        return False
    dims: set[Dim] = set()
    pending, seen = [inference], {inference}
    while pending:
        nested = pending.pop()
        for value_type in set(nested.all_types()):
            dims.update(dims_in(value_type))
        for record in nested._records.values():
            if isinstance(record, NodeResult) and record.stated_bodies:
                dims.update(runs.times for runs in record.runs.values())
                bodies = {body for body in record.stated_bodies if isinstance(body, Inference)} - seen
                seen |= bodies
                pending += bodies
    return any(depends_on_data(symbol) for dim in dims for symbol in dim.variables)


def occurrences(
    inference: Inference, nodes: Iterable[Node] | None = None, only_data: bool = True
) -> Iterator[Occurrence]:
    """Yield the formulas of an inference that is up to date, in running order. A node's bodies come before its outputs.

    Args:
        inference: The result for a top-level graph. Nodes that have an error are passed over.
        nodes: The nodes of that graph to look at. By default these are all, and its inputs.
        only_data: Whether to leave out the formulas that have no data-dependent symbol.
    """
    seen: set[Inference] = set()  # Equal calls of a function share one result.

    def is_wanted(formula: Dim | Condition) -> bool:
        return not only_data or any(map(depends_on_data, formula.variables))

    def visit(
        result: Inference, members: Iterable[Node], scope: Scope, enclosing: tuple[Node, ...]
    ) -> Iterator[Occurrence]:
        caller = next((node for node, (_, index) in zip(enclosing, scope) if index == CALLEE), None)
        for node in members:
            record = result._records.get(node)
            if not isinstance(record, NodeResult) or not node.outputs:
                continue
            shown = caller or (enclosing[-1] if enclosing and type(node._op) is Parameter else node)
            for body in record.stated_bodies:
                if isinstance(body, Inference) and body not in seen:
                    seen.add(body)
                    step = node.outputs[0].name, _subgraph_index(node, body.graph)
                    yield from visit(body, _leaves_and_nodes(body.graph), (*scope, step), (*enclosing, node))
            for value, kind, position, length, formula in _formulas(node, record, with_numbers=not only_data):
                if is_wanted(formula):
                    yield Occurrence(Place(scope, value.name, kind, position, length), formula, value, shown, enclosing)

    return visit(inference, _leaves_and_nodes(inference.graph) if nodes is None else nodes, (), ())


def tensors_by_scope(graph: Graph, scope: Scope = ()) -> Iterator[tuple[Scope, str]]:
    """Yield the scope and the name of each tensor of a graph and its subgraphs."""
    for node in _leaves_and_nodes(graph):
        for value in node.outputs:
            yield scope, value.name
        for index, subgraph in enumerate(node.subgraphs if node.outputs else ()):
            yield from tensors_by_scope(subgraph, (*scope, (node.outputs[0].name, index)))


def _formulas(
    node: Node, record: NodeResult, with_numbers: bool
) -> Iterator[tuple[Value, PlaceKind, int, int, Dim | Condition]]:
    """Yield each formula in a node's result, after its tensor and the kind, position and length of its place."""
    for subgraph, runs in record.runs.items():
        index, count = _subgraph_index(node, subgraph), len(node.subgraphs)
        yield node.outputs[0], PlaceKind.RUNS, index, count, runs.times
        yield node.outputs[0], PlaceKind.CONDITION, index, count, runs.when
    for value, value_type in zip(node.outputs, record.types):
        dims = dims_in(value_type)
        for axis, dim in enumerate(dims):
            yield value, PlaceKind.DIM, axis, len(dims), dim
        if isinstance(value_type, TensorType) and value_type.elements:
            for index, element in enumerate(value_type.elements):
                if isinstance(element, Dim) or (type(element) is int and with_numbers):
                    yield value, PlaceKind.ELEMENT, index, len(value_type.elements), as_dim(element)


def _subgraph_index(node: Node, graph: object) -> int:
    return next((index for index, subgraph in enumerate(node.subgraphs) if subgraph is graph), CALLEE)


def _leaves_and_nodes(graph: Graph) -> list[Node]:
    return [*(value.node for value in graph.leaves), *graph.nodes]
