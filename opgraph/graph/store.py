"""The nodes that a graph owns, their order and their names; and the few steps that every edit is made of."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar, cast

from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.expr import merge_symbols_by_name, replace_symbols
from opgraph.errors import GraphError, ShapeError
from opgraph.graph.attributes import GraphMarker
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.model import ModelInference
from opgraph.graph.inference.session import check_nesting
from opgraph.graph.leaves import Parameter, Result
from opgraph.graph.names import Namer, NameTable
from opgraph.graph.node import REMOVED, Node, Owner, ancestors, raw_node, users_of
from opgraph.graph.ordering import INDEX_GAP, SINK_INDEX, by_order_index, make_room
from opgraph.graph.value import Value
from opgraph.types import ValueType
from opgraph.types.value_types import dims_in, map_dims

_T = TypeVar("_T")
_RESULT = Result()


class Store(Owner, GraphMarker):
    """The lowest part of `Graph`.

    Each node has a rank above those of its inputs; the inputs and placeholders have rank 0. An edit notes the nodes
    that it touches, and ends with `_publish`, which tells each result of inference that is still in use.
    """

    opsets: dict[str, int]
    """The version of each ONNX domain; `""` is the standard one."""

    _is_being_rewritten = False

    def _start(self, name: str) -> Self:
        self.name = name
        self._inputs: tuple[Value, ...] = ()
        self._placeholders: tuple[Value, ...] = ()
        self._captured, self._parent_node = [], None
        self._sink = raw_node(_RESULT, [], 0)  # makes the outputs uses like any other
        self._sink._owner, self._sink._order_index = self, SINK_INDEX
        self._members: dict[Node, None] = {}
        self._nodes_with_subgraphs: dict[Node, None] = {}  # the members that have subgraphs
        self._by_kin: dict[object, Value] = {}
        self._table: NameTable[Value] | None = None  # made when it is first needed
        self._namer = Namer()
        self._order: tuple[Node, ...] | None = None
        self._may_have_cycle = False  # setters may pass through one; the ranks then mean nothing
        self._has_hints = False
        self._revision = 0
        self._redeclared = False
        self._batch_size_changed = False  # than the fixed one that an input was first declared with
        self._touched: list[Node] = []
        self._derived: dict[Hashable, Any] = {}
        self._results: dict[bool, ModelInference] = {}  # with hints, and without
        self._watchers: weakref.WeakSet[Inference] = weakref.WeakSet()
        self._onlookers: weakref.WeakSet[Node] | None = None  # loose nodes whose types rest on ours
        self._loose_namer = Namer(mark="n")
        return self

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The parameters, including those that have a default."""
        return self._inputs

    @property
    def required_inputs(self) -> tuple[Value, ...]:
        """The inputs that have no default."""
        return tuple(value for value in self._inputs if parameter_op(value).default is None)

    @property
    def outputs(self) -> tuple[Value, ...]:
        """The results."""
        return self._sink.inputs

    @property
    def captures(self) -> tuple[Value, ...]:
        """The outer values that this subgraph uses."""
        return tuple(self._captured)

    @property
    def placeholders(self) -> tuple[Value, ...]:
        """The parameters that stand for the captures inside this subgraph."""
        return self._placeholders

    @property
    def leaves(self) -> tuple[Value, ...]:
        """The inputs, then the placeholders."""
        return self._inputs + self._placeholders

    @property
    def parent(self) -> Self | None:
        """The graph that this one is a subgraph of."""
        return cast("Self | None", self._parent_node and self._parent_node._owner)

    @property
    def revision(self) -> int:
        """Grows with each edit to this graph or its subgraphs, and with no other."""
        return self._revision

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Every node but the parameters, producers first. Subgraphs have their own."""
        self.cached(_check_names)
        if self._order is None:
            nodes = []
            for node in self._sorted_nodes():
                if type(node._op) is not Parameter:
                    nodes.append(node)
                elif node._order_index and node.outputs[0]._uses:
                    raise stray(node.outputs[0])
            self._order = tuple(nodes)
        return self._order

    @property
    def symbols(self) -> tuple[str, ...]:
        """Names of the symbols in the inputs' shapes, in order of appearance."""
        return tuple(self._symbols())

    def walk(self) -> Iterator[Self]:
        """This graph, then every subgraph in it, outer ones first."""
        stack = [(self, 0)]
        while stack:
            graph, depth = stack.pop()
            check_nesting(depth)
            yield graph
            holders = sorted(graph._nodes_with_subgraphs, key=by_order_index, reverse=True)
            stack += [(inner, depth + 1) for node in holders for inner in reversed(node._op.subgraphs)]

    def cached(self, make: Callable[[Self], _T]) -> _T:
        """`make(graph)`, kept until the next edit. It must not depend on types, which outer graphs can change."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return self._derived[make]

    def _sorted_nodes(self) -> list[Node]:
        if self._may_have_cycle:
            self._rank_anew(ancestors(sorted(self._members, key=by_order_index)))
            self._may_have_cycle = False
        return sorted(self._members, key=by_order_index)

    def _scopes(self) -> Iterator[Self]:
        """This graph, then each that it lies in."""
        graph: Self | None = self
        while graph is not None:
            yield graph
            graph = graph.parent

    def _is_output(self, value: Value) -> bool:
        if len(value._uses) > len(self._sink._operands):
            return value in self._sink._operands
        return any(node is self._sink for node, _ in value._uses)

    def _position(self, node: Node) -> int:
        return self.cached(_positions)[node]

    def _node_at(self, position: int) -> Node:
        return self.cached(_numbered)[position]

    def _input_types(self) -> dict[Value, ValueType]:
        return with_one_symbol_per_name({value: parameter_op(value).type for value in self.leaves})

    def _symbols(self) -> dict[str, Symbol]:
        types = self._input_types()
        dims = (dim for value in self._inputs for dim in dims_in(types[value]))
        found = (s for dim in dims for s in sorted(dim.variables, key=lambda s: s.name))
        return {s.name: s for s in found if s.origin is not Origin.UNKNOWN}

    # Names.

    def _names(self) -> NameTable[Value]:
        if self._table is None:
            self._table = NameTable()
            for node in self._members:
                for value in node.outputs:
                    self._table.add(value._name, value)
        return self._table

    def _set_name(self, value: Value, name: str) -> None:
        if self._table is not None:
            self._table.remove(value._name, value)
            self._table.add(name, value)
        value._name = name

    def _name_all(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            for value in node.outputs:
                if not value._name and node._owner is self:
                    while (name := self._namer.name(node._op.name.lower())) in self._names():
                        pass
                    self._set_name(value, name)

    def _rename(self, value: Value, name: str) -> None:
        if name != value._name:
            self._set_name(value, name)
            self._name_all([value.node])
            self._count_revision()

    # Steps of an edit.

    def _adopt(self, nodes: Sequence[Node]) -> None:
        """Take over loose nodes whose operands are among them or already ours. They have no ranks yet."""
        self._enrol(nodes)
        for node in nodes:
            node._link()
            for value in node.outputs:
                if self._table is not None:
                    self._table.add(value._name, value)
                if value._kin is not None:
                    self._by_kin.setdefault(value._kin, value)
                for user, at in tuple(value._uses):
                    if user._owner is not self:
                        value._drop_use((user, at))
                        user._link_as_guest(at)
                        user._forget()
        self._touched += nodes

    def _enrol(self, nodes: Sequence[Node]) -> None:
        """All of `_adopt` that a new graph needs, if its nodes are new too and linked to nothing else."""
        for node in nodes:
            node._owner, node._draft = self, None
            self._members[node] = None
            if node._op.subgraphs or node._op.reads_hints:
                self._note_op(node)

    def _note_op(self, node: Node) -> None:
        """Keep track of a member's subgraphs, whose types now come from us, and of whether hints matter."""
        self._nodes_with_subgraphs.pop(node, None)
        for graph in node._op.subgraphs:
            self._nodes_with_subgraphs[node] = None
            graph._results.clear()
            graph._dismiss_onlookers()
        if node._op.reads_hints or any(graph._has_hints for graph in node._op.subgraphs):
            for graph in self._scopes():
                graph._has_hints = True

    def _remove(self, node: Node) -> None:
        """Let go of a node that nothing uses. It keeps its inputs, and can be claimed again."""
        node._unlink()
        node._owner, node._order_index, node._seen = None, REMOVED, None
        del self._members[node]
        self._nodes_with_subgraphs.pop(node, None)
        for value in node.outputs:
            if self._table is not None:
                self._table.remove(value._name, value)
            if self._by_kin.get(value._kin) is value:
                del self._by_kin[value._kin]
        self._touched.append(node)

    def _discard(self, nodes: Iterable[Node]) -> None:
        """Remove those of the nodes that nothing uses, and then whatever only they used."""
        stack = list(nodes)
        while stack:
            node = stack.pop()
            if node._owner is self and node._order_index and not is_needed(node):
                self._remove(node)
                stack += [value.node for value in node._operands if value is not None]

    def _set_operand(self, node: Node, at: int, value: Value) -> None:
        node._set_operand(at, value)
        self._touched.append(node)

    def _recapture(self, pairs: Iterable[tuple[Value, Value]]) -> None:
        """Set the placeholders of a subgraph that a graph holds, each with the outer value that it stands for."""
        holder, parent, captured = self._parent_node, self.parent, dict(pairs)
        assert holder is not None and parent is not None
        self._placeholders, self._captured = tuple(captured), list(captured.values())
        holder._become(holder._op, holder.inputs)
        parent._touched.append(holder)
        self._start_over()

    def _rank_anew(self, nodes: Iterable[Node]) -> None:
        leaves = {value.node for value in self.leaves}
        for at, node in enumerate(nodes, 1):
            node._order_index = 0 if node in leaves else at * INDEX_GAP

    def _place(self, fresh: Sequence[Node], low: int, users: Iterable[Node]) -> dict[Node, int]:
        """Rank new nodes above `low` and below their future users. Returns the old ranks of what had to move."""
        ranks = make_room(fresh, low, users, users_of)
        ranks.pop(self._sink, None)
        moved = {node: node._order_index for node in ranks}
        self._set_ranks(ranks)
        for node in fresh:
            del moved[node]
        return moved

    def _set_ranks(self, ranks: Mapping[Node, int]) -> None:
        for node, rank in ranks.items():
            node._order_index = rank
        self._touched += ranks

    def _publish(self, unaffected: Sequence[Node] = ()) -> None:
        """End an edit: tell the results of inference, here and outside. `unaffected` nodes keep their types."""
        touched, self._touched = dict.fromkeys(self._touched), []
        outputs_changed = self._sink in touched
        for node in self._sink, *unaffected:
            touched.pop(node, None)
        for result in self._watchers:
            if unaffected:
                result._postpone(unaffected)
            result._invalidate(touched)
        if outputs_changed:
            for own in self._results.values():
                own._invalidate_outputs()
        self._order = None
        self._count_revision()
        by_a_pass = self._parent_node is not None and any(graph._is_being_rewritten for graph in self._scopes())
        for graph in self._scopes():
            graph._dismiss_onlookers()
            if graph._parent_node is not None and graph.parent is None:
                graph._parent_node._forget()
            elif graph._parent_node is not None and graph.parent is not None:
                for result in graph.parent._watchers:
                    result._invalidate_subgraph(graph._parent_node, graph, by_a_pass)

    def _count_revision(self) -> None:
        for graph in self._scopes():
            graph._revision += 1
            graph._derived.clear()

    def _start_over(self) -> None:
        """Have every type inferred anew when it is next needed."""
        for result in self._watchers:
            result._is_stale = True

    def _add_watcher(self, result: Inference) -> None:
        self._watchers.add(result)

    def _dismiss_onlookers(self) -> None:
        onlookers, self._onlookers = self._onlookers, None
        if onlookers is not None:
            self._loose_namer = Namer(mark="n")
            for node in onlookers:
                if node._owner is None:
                    node._forget()


def parameter_op(value: Value) -> Parameter:
    """The op of an input or a placeholder."""
    op = value.node._op
    assert isinstance(op, Parameter)
    return op


def is_needed(node: Node) -> bool:
    for value in node.outputs:
        if value._uses:
            return True
    return node._op.has_effects


def nodes_with_subgraphs(graph: Store) -> list[Node]:
    """The nodes that have subgraphs, in order."""
    if graph._may_have_cycle:
        graph._sorted_nodes()
    return sorted(graph._nodes_with_subgraphs, key=by_order_index)


def stray(parameter: Value) -> GraphError:
    return GraphError(f"the graph needs {parameter.name!r}, which is not among its inputs or captures")


def check_names(role: str, values: Iterable[Value]) -> None:
    named: dict[str, Value] = {}
    for value in values:
        if value._name and named.setdefault(value._name, value) is not value:
            raise GraphError(f"two {role} are named {value._name!r}")


def with_one_symbol_per_name(types: dict[Value, ValueType]) -> dict[Value, ValueType]:
    """Input types in which a symbol has the bounds of all its declarations."""
    try:
        merged = merge_symbols_by_name(
            each for kind in types.values() for dim in dims_in(kind) for each in dim.variables
        )
    except ShapeError as error:
        raise GraphError(str(error)) from None
    if not merged:
        return types
    return {value: map_dims(kind, lambda dim: replace_symbols(dim, merged)) for value, kind in types.items()}


def _check_names(graph: Store) -> None:
    check_names("inputs", graph.inputs)
    check_names("outputs", graph.outputs)


def _numbered(graph: Store) -> list[Node]:
    return [*(value.node for value in graph.leaves), *graph.nodes]


def _positions(graph: Store) -> dict[Node, int]:
    return {node: at for at, node in enumerate(_numbered(graph))}
