"""How a graph acquires its nodes: it adopts those that are *detached* (in no graph), and copies the others.

Each node has at most one owner, so an edit to one graph never shows in another. For example:

    x = parameter("x")
    y = Relu()(x)              # Both nodes are detached.
    first = Graph([x], [y])    # `first` adopts them, and `y` is its output.
    z = Neg()(y)               # This node is detached. `first` is unchanged, and does not count it as a user of `y`.
    second = Graph([x], [z])   # `second` adopts the Neg, copies the other two, and points the Neg at its own Relu.
    second.replace(y, x)       # This replaces the copy of `y` in `second`.

The last line works because a copy shares a token, its *clone origin*, with its original, and each graph indexes its
values by that token. A token refers to nothing, so neither graph keeps the other alive.

Adoption has two phases. An `AdoptionPlan` first finds the nodes without changing anything, so that the caller can
still reject them, and `apply` then moves them in. New graphs and edits both work this way.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from opgraph.dims import Condition
from opgraph.errors import GraphError, OpgraphError
from opgraph.graph.assumed import inherited_conditions, set_assumed
from opgraph.graph.editing import primitives
from opgraph.graph.garbage_collection import gc_paused
from opgraph.graph.inheritance import inherit_fields
from opgraph.graph.leaves import Parameter, Sizes
from opgraph.graph.metadata import Metadata
from opgraph.graph.node import Node, parameter_op, raw_node
from opgraph.graph.size_inputs import SizeSources, materialize_sizes
from opgraph.graph.traversal import LEAF_INDEX, ancestors, cycle_error, nodes_downstream, topological_sort
from opgraph.graph.value import Value
from opgraph.graph.verifier import check_unique_names, stray_parameter_error, unify_symbols
from opgraph.types import ValueType
from opgraph.types.value_types import UNKNOWN_TYPE

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph


# Copies, and finding them from their originals.


def copy_node(node: Node, operands: Sequence[Value | None]) -> Node:
    """Return a detached copy of a node on other operands, with all that it says of itself, and copied subgraphs."""
    inputs = list(operands[: node._arity])
    copy = raw_node(node._op, inputs, len(node.outputs), node.name, type(node))
    if node._op.subgraphs:
        copy._assign(copy._op, inputs, operands[node._arity :])
    copy.source = node.source
    if node._metadata is not None:
        copy._metadata = Metadata(node._metadata)
    for old, new in zip(node.outputs, copy.outputs):
        new._name, new._hint, new.source, new.aliases = old._name, old._hint, old.source, old.aliases
    return copy


def link_clone(original: Value, copy: Value) -> None:
    """Give two values one clone origin, so that the graph of each accepts the other in its place."""
    if original._clone_origin is None:
        original._clone_origin = object()
    copy._clone_origin = original._clone_origin
    for value in original, copy:
        owner = value.node._owner
        if owner is not None:
            owner._by_clone_origin.setdefault(value._clone_origin, value)


def _have_same_origin(first: Value, second: Value) -> bool:
    return first is second or (first._clone_origin is not None and first._clone_origin is second._clone_origin)


def counterpart(graph: Graph, value: Value) -> Value | None:
    """Return what stands for a value in a graph: the value itself, a copy, or the placeholder that captures it."""
    if value.node._owner is graph:
        return value
    if value._clone_origin in graph._by_clone_origin:
        return graph._by_clone_origin[value._clone_origin]
    if not graph._placeholders:
        return None
    outer = value if graph.parent is None else counterpart(graph.parent, value)
    if outer is not None:
        for placeholder, captured in zip(graph._placeholders, graph._captured):
            if _have_same_origin(captured, outer):
                return placeholder
    return None


def locate(graph: Graph, value: Value) -> Value:
    """Return what stands for a value in a graph or one of its subgraphs, and raise `GraphError` if nothing does."""
    owner = value.node._owner
    if owner is not None and graph in owner._self_and_enclosing():
        return value
    for scope in graph.walk():
        own = counterpart(scope, value)
        if own is not None:
            return own
    raise GraphError(f"{value.name or str(value.node)!r} is not part of the graph {graph.name!r}")


def adoptable_parameter(parameter: Value) -> Value:
    """Return a parameter itself if it is detached, and otherwise a detached copy that is linked to it."""
    if parameter.node._owner is None:
        return parameter
    (copy,) = copy_node(parameter.node, []).outputs
    link_clone(parameter, copy)
    return copy


def make_placeholder(outer: Value, value_type: ValueType = UNKNOWN_TYPE) -> Value:
    """Create the parameter that stands for a captured outer value inside a subgraph.

    `value_type` is its type only while the subgraph stands alone. Inside a graph, it gets the type of `outer`.
    """
    placeholder = raw_node(Parameter(type=value_type), []).outputs[0]
    placeholder._name = outer._name
    return placeholder


def make_typed_placeholder(outer: Value) -> Value:
    """Create a placeholder with the present type of `outer`, or with an unknown type if inference of that fails."""
    try:
        return make_placeholder(outer, outer.local_type)
    except OpgraphError:
        return make_placeholder(outer)


class AdoptionPlan:
    """The nodes that a graph must adopt or copy in order to use some values. Making the plan changes no graph.

    The plan walks upstream from the values, and stops at those for which the graph already has a counterpart.

    Args:
        values: The values that the graph is to use. None stands for an omitted input.
        lookup: Returns the existing value that stands for a given one, or None if there is none.
        size_sources: The tensors whose shapes can provide any dims that the new nodes take as inputs. If this is
            None, the caller must pass them to `compute_sizes`.
        edited_graphs: The graphs whose replacements the new nodes follow. If a node was built on `y`, and `y` was then
            replaced in one of these, the node uses the replacement, as it would if it had been in the graph already.
    """

    anchors: dict[Value, None]
    """The existing values, found by `lookup`, that the new nodes or the caller will use."""
    nodes: list[Node]
    """The nodes to adopt or copy, producers first."""
    added: list[Node]
    """The adopted nodes and the copies that `apply` has put into the graph."""
    assumed: Sequence[Condition] = ()
    """In the plan for an edit, the conditions on sizes that come with the nodes."""

    def __init__(
        self,
        values: Sequence[Value | None],
        lookup: Callable[[Value], Value | None],
        size_sources: SizeSources | None,
        edited_graphs: Collection[Graph] = (),
    ) -> None:
        self._requested = values
        self._lookup = lookup
        self._edited_graphs = edited_graphs
        self._materialized: dict[Value, Value] = {}  # This maps the output of each `Sizes` node to what computes it.
        self._original_operands: dict[Node, list[Value | None]] = {}  # `undo` restores these.
        self.added = []
        self.find_nodes()
        if size_sources is not None:
            self.compute_sizes(size_sources)

    def compute_sizes(self, size_sources: SizeSources) -> None:
        """Add to the plan the nodes that compute the dims which are used as inputs."""
        if any(type(node._op) is Sizes for node in self.nodes):
            self._materialized = materialize_sizes(self.nodes, self.anchors, size_sources)
            self.find_nodes()

    def find_nodes(self) -> None:
        """Compute `nodes` and `anchors`. Call this again if the answers of `lookup` have changed."""
        self.anchors = {}
        self._planned_operands: dict[Node, list[Value | None]] = {}
        self._resolved = [None if value is None else self._resolve(value) for value in self._requested]
        self.nodes = topological_sort(self._new_producers(self._resolved), self._plan_node, cycle_error)

    def _resolve(self, value: Value) -> Value:
        """Return the value to use in place of this one, and record it as an anchor if it exists already."""
        value = self._materialized.get(value, value)
        while True:
            existing = self._lookup(value)
            if existing is not None:
                self.anchors[existing] = None
                return existing
            owner = value.node._owner if type(value.node._op) is Parameter else None
            if owner is None or value not in owner._placeholders[: len(owner._captured)]:
                return value
            # The value is another subgraph's placeholder, so try the outer value that it stands for.
            value = owner._captured[owner._placeholders.index(value)]

    def _new_producers(self, values: Sequence[Value | None]) -> list[Node]:
        return [value.node for value in values if value is not None and value not in self.anchors]

    def _plan_node(self, node: Node) -> list[Node]:
        """Decide which operands a new node will have, and return those of their producers that are new too."""
        operands = node._operands
        if self._edited_graphs and node._owner is None and node._replacement_counts is not None:
            counts = dict(node._replacement_counts)
            operands = [
                None if value is None else self._follow_replacements(value, counts.get(value, 0)) for value in operands
            ]
        resolved = [None if value is None else self._resolve(value) for value in operands]
        # Sharing the node's own list, where nothing differs, saves memory.
        self._planned_operands[node] = node._operands if resolved == node._operands else resolved
        return self._new_producers(resolved)

    def _follow_replacements(self, value: Value, skipped: int) -> Value:
        """Return the end of a value's chain of replacements, ignoring its first `skipped` ones."""
        while skipped < len(value._replacements):
            record = value._replacements[skipped]
            if record.graph not in self._edited_graphs:
                break
            value, skipped = record.new_value, record.earlier_count
        return value

    def apply(
        self, graph: Graph, substitutes: dict[Value, Value] | None = None, leaves: Sequence[Node] = ()
    ) -> list[Value | None]:
        """Put the nodes into a graph. The caller must then give them order indices and names.

        Args:
            graph: The graph that becomes their owner.
            substitutes: For a new graph, its own parameter for each of the caller's inputs and captures.
            leaves: For a new graph, the nodes of those parameters, which it adopts too.

        Returns:
            The graph's own value for each value that the plan was made for.
        """
        own = dict(substitutes or {})
        copies_by_origin: dict[object, Node] = {}
        for node in self.nodes:
            operands = [None if value is None else own.get(value, value) for value in self._planned_operands[node]]
            if node._owner is None:
                if operands != node._operands:
                    self._original_operands[node] = node._operands
                    node._assign(node._op, operands[: node._arity], operands[node._arity :])
                self.added.append(node)
                continue
            # Several graphs may each have a copy of one node. Those merge again here, unless one has been edited.
            copy = copies_by_origin.get(node.outputs[0]._clone_origin)
            if copy is None or copy._op is not node._op or copy._operands != operands:
                copy = copy_node(node, operands)
                copy._call = node._call
                self.added.append(copy)
                for old, new in zip(node.outputs, copy.outputs):
                    link_clone(old, new)
                copies_by_origin[node.outputs[0]._clone_origin] = copy
            for old, new in zip(node.outputs, copy.outputs):
                own.setdefault(old, new)
        primitives.adopt_nodes(graph, [*leaves, *self.added])
        return [None if value is None else own.get(value, value) for value in self._resolved]

    def undo(self, graph: Graph) -> None:
        """Reverse `apply`, leaving the adopted nodes detached and with their original operands."""
        for node in reversed(self.added):
            counts = node._replacement_counts
            primitives.remove_node(graph, node)
            node._order_index, node._replacement_counts = LEAF_INDEX, counts  # It counts as never having been added.
        for node, operands in self._original_operands.items():
            node._assign(node._op, operands[: node._arity], operands[node._arity :])
        for node in self.added:
            if node in self._planned_operands:  # The copies are not in there, and are simply dropped.
                node._link()


# Filling a new graph.


@gc_paused()
def build_graph(graph: Graph, inputs: Sequence[Value], outputs: Sequence[Value], captures: Iterable[Value]) -> None:
    """Fill an empty graph with its inputs and all the nodes between them and its outputs, for `Graph.__init__`.

    Every check comes before the first change, so an error leaves the caller's nodes as they were.
    """
    for value in inputs:
        if not isinstance(value, Value) or type(value.node._op) is not Parameter:
            raise GraphError(f"graph inputs must be parameters, found {value!r}")
    placeholders = {outer: make_typed_placeholder(outer) for outer in captures}
    boundary = [*inputs, *placeholders]
    boundary_set = set(boundary)
    boundary_by_origin = {value._clone_origin: value for value in boundary if value._clone_origin is not None}

    def lookup(value: Value) -> Value | None:
        return value if value in boundary_set else boundary_by_origin.get(value._clone_origin)

    plan = AdoptionPlan(outputs, lookup, None)
    inherit_fields(graph, inputs, plan.nodes, outputs)  # This settles the opset, with whose ops sizes are computed.
    plan.compute_sizes(SizeSources(graph.opsets.get("", 1), boundary, lambda: nodes_downstream(boundary)))
    for node in plan.nodes:
        if type(node._op) is Parameter:
            raise stray_parameter_error(node.outputs[0])
    check_unique_names("inputs", inputs)
    check_unique_names("outputs", outputs)
    # This raises if two inputs give a symbol contradictory bounds.
    input_types = unify_symbols({value: parameter_op(value).type for value in (*inputs, *placeholders.values())})
    assumed = inherited_conditions(input_types, plan.nodes)

    own_inputs = {value: adoptable_parameter(value) for value in dict.fromkeys(inputs)}
    graph._inputs = tuple(own_inputs[value] for value in inputs)
    graph._placeholders, graph._captured = tuple(placeholders.values()), list(placeholders)
    leaf_nodes = [value.node for value in (*own_inputs.values(), *placeholders.values())]
    _finish_graph(graph, plan.apply(graph, own_inputs | placeholders, leaf_nodes))
    set_assumed(graph, assumed)


def assemble_graph(
    graph: Graph,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    nodes: Iterable[Node],
    captures: Mapping[Value, Value | None],
    is_in_order: bool = False,
) -> None:
    """Fill an empty graph with detached nodes, keeping their order where possible, even those that no output needs.

    Args:
        graph: The graph to fill.
        inputs: The parameters.
        outputs: The results.
        nodes: The nodes other than parameters.
        captures: The outer value for each placeholder, or None where the future parent node will supply it.
        is_in_order: A promise that the nodes are newly made, complete and sorted, which saves sorting them.
    """
    graph._inputs, graph._placeholders = tuple(inputs), tuple(captures)
    graph._captured = [outer for outer in captures.values() if outer is not None]
    listed = [*(value.node for value in graph.leaves), *nodes]
    if is_in_order:
        primitives.register_nodes(graph, listed)
    else:
        primitives.adopt_nodes(graph, ancestors([*listed, *(value.node for value in outputs)]))
    _finish_graph(graph, outputs)


def _finish_graph(graph: Graph, outputs: Sequence[Value | None]) -> None:
    """Set a new graph's outputs, and number and name its nodes, which were added in topological order."""
    graph._sink._assign(graph._sink._op, outputs)
    primitives.renumber(graph, graph._members)
    primitives.generate_names(graph, graph._members)
    graph._touched.clear()  # No result of inference exists yet that would need to be told.
