"""Inference of a graph by itself, with what only the whole of it can say."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping

from opgraph.dims import Condition
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.magnitude import SizeLimits, SymbolGroups
from opgraph.graph.garbage_collection import gc_paused
from opgraph.graph.inference.engine import GraphSession, Inference, SourceGraph
from opgraph.graph.inference.limits import image_sides, is_rewriting
from opgraph.graph.inference.session import NodeResult, Strength, depends_only_on_inputs
from opgraph.graph.names import Namer
from opgraph.graph.node import Node
from opgraph.graph.op import Op
from opgraph.graph.traversal import ancestors
from opgraph.graph.value import Value
from opgraph.types import TensorType, ValueType
from opgraph.types.value_types import dims_in, inner_tensor_type

# Tells which nodes compute the same, so that their data-dependent sizes can be one symbol.


class Numbering:
    def __init__(self, type_of: Callable[[Value], ValueType]) -> None:
        self._type_of = type_of
        self._asked: set[Node] = set()
        self._first_with: dict[Op, Node] = {}
        self._first: dict[Node, Node] = {}
        self._by_key: dict[Hashable, Node] = {}

    def first_like(self, node: Node) -> Node:
        """The first node asked about that applies the same op to equal inputs. All upstream must have their types."""
        self._asked.add(node)
        if not self._is_comparable(node) or (earliest := self._first_with.setdefault(node._op, node)) is node:
            return node
        for pending in ancestors([earliest, node], lambda value: value.node not in self._first):
            if pending not in self._first:
                self._first[pending] = self._by_key.setdefault(self._key(pending), pending)
        return self._first[node]

    def _key(self, node: Node) -> Hashable:
        kind = self._type_of(node.outputs[0]) if node not in self._asked and len(node.outputs) == 1 else None
        if isinstance(kind, TensorType) and kind.is_exact:
            return kind
        if not self._is_comparable(node):
            return node
        return node._op, len(node.outputs), *(x and (self._first[x.node], x.index) for x in node._operands)

    def _is_comparable(self, node: Node) -> bool:
        if not node._operands or not node.outputs or node._op.subgraphs:
            return False
        return node._op.is_deterministic_for(x and self._type_of(x) for x in node._operands)

    def __contains__(self, node: Node) -> bool:
        """Whether an answer so far has depended on this node."""
        return node in self._asked or node in self._first

    def __bool__(self) -> bool:
        return bool(self._asked)


class ModelInference(Inference):
    """Starts from the declared inputs. It names the data-dependent sizes, and shares them between equal nodes.

    Both depend on the whole graph. After an edit that may change them, the types stay right, and `settle` makes them
    what they would have been without any history.
    """

    _session: GraphSession

    def __init__(self, graph: SourceGraph, trusts_hints: bool, facts: Facts = NO_FACTS) -> None:
        super().__init__(graph, None, facts, GraphSession(trusts_hints=trusts_hints), 0)

    def canonicalize(self) -> None:
        """Make the result the very one that inference from scratch gives."""
        if self._postponed:
            self._flush_postponed()
        if self._session.is_exact:
            self._update()
        if not self._session.is_exact:
            self._infer_all()

    def try_switch_limits(self) -> bool:
        """Switch between the limits of a report and of a rewrite, to suit the caller. False if types would differ."""
        limits, for_rewrite = self._session.limits, is_rewriting()
        if not limits.purpose_matters:
            limits.for_rewrite = for_rewrite
        return limits.for_rewrite == for_rewrite

    def input_conditions(self) -> list[Condition]:
        """What the outputs need of the inputs' sizes, as far as the spec says."""
        needs = [(node, each.condition) for node, each in self.requirements() if each.strength is not Strength.MAYBE]
        if not needs:
            return []
        live = self.graph.cached(_live_nodes)
        return list(dict.fromkeys(need for node, need in needs if node in live and depends_only_on_inputs(need)))

    @gc_paused()
    def _infer_all(self) -> None:
        self._infer_with_names({})
        if preferred := self._authors_names():
            self._infer_with_names(preferred)

    def _infer_with_names(self, preferred: Mapping[str, str]) -> None:
        session = self._session
        session.symbols = self._source._symbols()
        limits, groups, sides = session.limits, self._groups(), image_sides(self._source._input_types().values())
        if (groups, sides) != (limits.groups, limits.sides):
            session.limits = SizeLimits(limits.for_rewrite, sides, groups)
            session.memo.clear()
        session.namer, session.is_exact = Namer(session.symbols, preferred), True
        self._numbering = Numbering(self._recorded_type)
        self._twins: list[Node] = []
        super()._infer_all()

    def _groups(self) -> SymbolGroups:
        shapes = map(dims_in, self._source._input_types().values())
        return frozenset(frozenset(symbol for dim in dims for symbol in dim.variables) for dims in shapes)

    def _recorded_type(self, value: Value) -> ValueType:
        record = self._records.get(value.node)
        return record.types[value.index] if isinstance(record, NodeResult) else value.local_type  # a constant's

    def _infer_leaves(self) -> None:
        for value, kind in self._source._input_types().items():
            op = value.node._op
            self._infer(value.node, op if kind is op.field_values()["type"] else op.evolve(type=kind))
            if isinstance(record := self._records[value.node], NodeResult):
                self._records[value.node] = record._replace(facts=self._input_facts)

    def _infer_first(self, node: Node) -> None:
        symbols_before = self._session.symbol_count
        self._infer(node)
        if self._session.symbol_count != symbols_before and node in self._questions:
            twin = self._numbering.first_like(node)
            if twin is not node and isinstance(first := self._records[twin], NodeResult):
                question = self._questions[node]
                assumed = tuple(each for each in first.requirements if each.strength is Strength.ASSUMED)
                facts = question.facts.merge(first.facts)
                self._keep(node, first._replace(facts=facts, requirements=assumed, doubts=()))
                self._questions[node] = question
                self._twins.append(node)

    def _authors_names(self) -> dict[str, str]:
        """For each data-dependent symbol that an output has under a name of its own, that name."""
        preferred: dict[str, str] = {}
        for value in self._source.outputs:
            if value._hint is None or not isinstance(record := self._records.get(value.node), NodeResult):
                continue
            found, declared = (inner_tensor_type(t).known_dims or () for t in (record.types[value.index], value._hint))
            for ours, theirs in zip(found, declared) if len(found) == len(declared) else ():
                a, b = ours.as_atom(), theirs.as_atom()
                if not (isinstance(a, Symbol) and isinstance(b, Symbol) and depends_on_data(a)):
                    continue
                if b.origin is Origin.INPUT and b.name not in (*self._session.symbols, *preferred.values()):
                    preferred.setdefault(a.name, b.name)
        return preferred

    def _invalidate(self, nodes: Iterable[Node]) -> None:
        nodes = list(nodes)
        if self._numbering and any(node in self._numbering for node in nodes):
            self._session.is_exact = False
        super()._invalidate(nodes)

    def _infer_again(self, node: Node) -> None:
        before = self._records.get(node)
        super()._infer_again(node)
        if self._records.get(node) != before and (node in self._numbering or self._may_name(node)):
            self._session.is_exact = False

    def _may_name(self, node: Node) -> bool:
        return bool(self._session.symbol_count) and any(value._hint and value.is_output for value in node.outputs)

    def _invalidate_outputs(self) -> None:
        if self._session.symbol_count:
            self._session.is_exact = False

    def _unshare_symbols(self) -> None:
        """Nodes that shared their sizes may no longer compute the same."""
        if not self._session.is_exact:
            twins, self._twins = self._twins, []
            for node in twins:
                self._force_reinfer(node)


def depends_on_data(symbol: Symbol) -> bool:
    return symbol.origin in (Origin.DATA, Origin.VALUE)


def _live_nodes(graph: SourceGraph) -> set[Node]:
    return set(ancestors(value.node for value in graph.outputs))
