"""Inference of a whole model from its declared inputs, with the steps that need to see all of it.

Those steps concern *data-dependent sizes*, such as the number of results of NonZero, for which a shape rule makes a new
symbol. Nodes that compute the same thing should get the same symbol, and a symbol that reaches an output should keep
the name that the model file gives it there. `ModelInference` sees to both. If the graph has a reference, the names
come from that; see `stable_names`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING

from opgraph.dims import Condition
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.magnitude import SizeLimits, SymbolGroups
from opgraph.graph.assumed import assumed_facts
from opgraph.graph.garbage_collection import gc_paused
from opgraph.graph.inference.engine import GraphSession, Inference
from opgraph.graph.inference.limits import image_sides, is_rewriting
from opgraph.graph.inference.places import depends_on_data, has_data_sizes
from opgraph.graph.inference.session import NodeResult, Strength, depends_only_on_inputs
from opgraph.graph.inference.stable_names import ReferenceNames, StableNamer
from opgraph.graph.names import Namer
from opgraph.graph.node import Node
from opgraph.graph.op import Op
from opgraph.graph.traversal import ancestors, by_order_index
from opgraph.graph.value import Value
from opgraph.types import TensorType, ValueType
from opgraph.types.value_types import dims_in, inner_tensor_type

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph


class ModelInference(Inference):
    """The inference of a top-level graph. It names the data-dependent sizes, and shares them between equal nodes.

    Both depend on the whole graph, so following an edit node by node may leave other names, or less sharing, than
    inference from scratch would give. The types are then still correct, but the result is not *canonical*, and
    `canonicalize` infers the graph anew. Callers do that only when names matter.

    Args:
        graph: The graph to infer.
        trusts_hints: Whether to use the shapes that the model file declares for the outputs of unknown ops.
        facts: What to take as known of the inputs' sizes, besides what the graph is told to assume.
    """

    _session: GraphSession

    def __init__(self, graph: Graph, trusts_hints: bool, facts: Facts = NO_FACTS) -> None:
        self._given_facts = facts
        super().__init__(graph, None, facts, GraphSession(trusts_hints=trusts_hints), 0)

    def canonicalize(self) -> None:
        """Make the result the very one that inference from scratch gives, whatever edits led to the graph."""
        if self._postponed:
            self._flush_postponed()
        if self._session.is_canonical:
            self._update()  # This may find that it is not canonical after all.
        if not self._session.is_canonical:
            self._infer_all()

    def try_switch_limits(self) -> bool:
        """Make this result serve the caller's purpose, a report or a rewrite, and return whether that was possible.

        A rewrite may assume less of the sizes than a report; see `limits`. If any rule's answer has depended on the
        purpose, the result cannot be switched, and the caller needs a new one.
        """
        limits, for_rewrite = self._session.limits, is_rewriting()
        if not limits.purpose_matters:
            limits.for_rewrite = for_rewrite
        return limits.for_rewrite == for_rewrite

    def input_conditions(self) -> list[Condition]:
        """Return the conditions that the spec puts on the inputs' sizes, from the nodes that the outputs depend on."""
        self._update()
        requirements = [
            (node, item)
            for node in sorted(self._nodes_with_requirements, key=by_order_index)
            for item in self.result_for(node).stated_requirements  # A deferred check finds none of these strengths.
            if item.strength in (Strength.ALWAYS, Strength.SPEC)
        ]
        if not requirements:
            return []
        live_nodes = self.graph.cached(_live_nodes)
        conditions = (item.condition for node, item in requirements if node in live_nodes)
        return list(dict.fromkeys(filter(depends_only_on_inputs, conditions)))

    # Inference from scratch.

    @gc_paused()
    def _infer_all(self) -> None:
        self._input_facts = self._given_facts.merge(assumed_facts(self.graph))
        self._infer_with_declared_names()
        reference = self.graph._inference_cache.reference
        if reference is None or reference.names is not None or not has_data_sizes(self):
            return
        is_plain = self._given_facts is NO_FACTS and self._session.trusts_hints == self.graph._has_hints
        if is_plain and reference.is_same_as(self.graph):
            reference.names = ReferenceNames(self)
        else:
            reference_names(self.graph)
            self._infer_with_declared_names()

    def _infer_with_declared_names(self) -> None:
        # Only a first pass shows which symbols reach the outputs. If the file names those, a second uses its names.
        self._infer_with_names({})
        declared_names = self._declared_names()
        namer = self._session.namer
        if isinstance(namer, StableNamer):
            declared_names = namer.without_reserved(declared_names)
        if declared_names:
            self._infer_with_names(declared_names)

    def _infer_with_names(self, preferred_names: Mapping[str, str]) -> None:
        """Infer every node. A new symbol whose default name is in `preferred_names` gets the name given there."""
        session = self._session
        session.symbols = self.graph._symbols()
        groups = self._symbol_groups()
        sides = image_sides(self.graph._input_types().values())
        if (groups, sides) != (session.limits.groups, session.limits.sides):
            session.limits = SizeLimits(session.limits.for_rewrite, sides, groups)
            session.memo.clear()  # Its entries rest on the old limits.
        reference = self.graph._inference_cache.reference
        if reference is None or reference.names is None:
            session.namer = Namer(session.symbols, preferred_names)
        else:
            session.namer = StableNamer(reference.names, session.symbols, preferred_names)
            session.own_elements = reference.names.own_elements
        session.is_canonical = True
        self._numbering = _ValueNumbering(self._recorded_type)
        self._nodes_sharing_symbols: list[Node] = []
        super()._infer_all()

    def _symbol_groups(self) -> SymbolGroups:
        """Return, for each input, the set of symbols in its shape."""
        groups = []
        for input_type in self.graph._input_types().values():
            groups.append(frozenset(symbol for dim in dims_in(input_type) for symbol in dim.variables))
        return frozenset(groups)

    def _recorded_type(self, value: Value) -> ValueType:
        """Return a value's type while `_infer_all` is under way, when `type` would start it again."""
        record = self._records.get(value.node)
        # A constant has no record.
        return record.types[value.index] if isinstance(record, NodeResult) else value.local_type

    def _infer_leaves(self) -> None:
        for value, input_type in self.graph._input_types().items():
            # The graph makes one symbol of all that have the same name, so this may not be the very type declared.
            op = value.node._op
            if input_type is not op.field_values()["type"]:
                op = op.evolve(type=input_type)
            self._infer(value.node, op)
            self._take_stable_names(value.node, op)
            record = self._records[value.node]
            if isinstance(record, NodeResult):
                self._records[value.node] = record._replace(facts=self._input_facts)

    def _settle_symbols(self, node: Node) -> None:
        self._take_stable_names(node, node._op)
        if node in self._rule_arguments:
            self._share_symbols(node)

    def _take_stable_names(self, node: Node, op: Op) -> None:
        """If the graph has a reference, infer a node again, so that the symbols it has just made get their names."""
        namer = self._session.namer
        if isinstance(namer, StableNamer) and namer.prepare(self, node):
            self._discard(node)
            self._infer(node, op)

    def _share_symbols(self, node: Node) -> None:
        """Give a node that has made new symbols the types of an earlier node that computes the same, if any does."""
        earlier_node = self._numbering.first_equal(node)
        earlier = self._records[earlier_node]
        if earlier_node is node or not isinstance(earlier, NodeResult):
            return
        arguments = self._rule_arguments[node]
        # The earlier node already reports the conditions and doubts. The assumptions go with the types.
        assumptions = tuple(item for item in earlier.stated_requirements if item.strength is Strength.ASSUMED)
        facts = arguments.facts.merge(earlier.facts)
        shared = NodeResult(earlier.types, facts, assumptions, earlier.bodies, (), earlier.is_disputed, earlier.runs)
        self._store(node, shared)
        self._rule_arguments[node] = arguments  # `_store` has discarded them.
        self._nodes_sharing_symbols.append(node)

    def _declared_names(self) -> dict[str, str]:
        """Map the name of each data-dependent symbol in an output's shape to the name that the file has for that dim.

        A name is not used if an input's size has it, or if another symbol has taken it.
        """
        names: dict[str, str] = {}
        for value in self.graph.outputs:
            record = self._records.get(value.node)
            if value._hint is None or not isinstance(record, NodeResult):
                continue
            inferred_dims = inner_tensor_type(record.types[value.index]).known_dims or ()
            declared_dims = inner_tensor_type(value._hint).known_dims or ()
            if len(inferred_dims) != len(declared_dims):
                continue
            for inferred_dim, declared_dim in zip(inferred_dims, declared_dims):
                inferred, declared = inferred_dim.as_atom(), declared_dim.as_atom()
                if not (isinstance(inferred, Symbol) and isinstance(declared, Symbol) and depends_on_data(inferred)):
                    continue
                is_taken = declared.name in self._session.symbols or declared.name in names.values()
                if declared.origin is Origin.INPUT and not is_taken:  # That origin marks a dim that has a name.
                    names.setdefault(inferred.name, declared.name)
        return names

    # Noticing when an edit makes the result non-canonical.

    def _invalidate(self, nodes: Iterable[Node]) -> None:
        nodes = list(nodes)
        if self._numbering.is_used and any(self._numbering.depends_on(node) for node in nodes):
            self._session.is_canonical = False
        super()._invalidate(nodes)

    def _reinfer(self, node: Node) -> None:
        before = self._records.get(node)
        super()._reinfer(node)
        if self._records.get(node) != before and (self._numbering.depends_on(node) or self._may_name_symbols(node)):
            self._session.is_canonical = False

    def _may_name_symbols(self, node: Node) -> bool:
        """Return whether the node gives an output of the graph whose declared type may supply a symbol's name."""
        if not self._session.symbol_count:
            return False
        return any(value._hint is not None and value.is_output for value in node.outputs)

    def _invalidate_outputs(self) -> None:
        """Note that the graph's outputs, or their declared types, have changed, and with them perhaps some names."""
        if self._session.symbol_count:
            self._session.is_canonical = False

    def _unshare_symbols(self) -> None:
        """After an edit that may change what nodes compute, give those that shared symbols their own again."""
        if not self._session.is_canonical:
            nodes, self._nodes_sharing_symbols = self._nodes_sharing_symbols, []
            for node in nodes:
                self._force_reinfer(node)


def reference_names(graph: Graph) -> ReferenceNames | None:
    """Return the names in a graph's reference, which is loaded and inferred if need be, or None if it has none."""
    reference = graph._inference_cache.reference
    if reference is None:
        return None
    if reference.names is None:
        declared = reference.load()
        reference.names = ReferenceNames(ModelInference(declared, declared._has_hints))
    return reference.names


def _live_nodes(graph: Graph) -> set[Node]:
    """Return the nodes that the graph's outputs depend on."""
    live = {value.node for value in graph.outputs}
    for node in reversed(graph._sorted_nodes()):  # Each node comes after all its users.
        if node in live:
            for value in node._operands:
                if value is not None:
                    live.add(value.node)
    return live


class _ValueNumbering:
    """Finds the nodes that compute the same thing, by value numbering as in a compiler.

    Each node gets a *representative*: the first node with the same op whose operands have the same representatives.
    This is done lazily, and only upstream of two nodes that have the same op, so most models pay nothing for it.

    Args:
        type_of: Gives the type of a value that has been inferred.
    """

    def __init__(self, type_of: Callable[[Value], ValueType]) -> None:
        self._type_of = type_of
        self._queried: set[Node] = set()
        self._first_queried_with: dict[Op, Node] = {}
        self._representative: dict[Node, Node] = {}
        self._node_by_key: dict[Hashable, Node] = {}

    @property
    def is_used(self) -> bool:
        """Whether `first_equal` has been called."""
        return bool(self._queried)

    def depends_on(self, node: Node) -> bool:
        """Return whether any answer so far has depended on this node."""
        return node in self._queried or node in self._representative

    def first_equal(self, node: Node) -> Node:
        """Return the first node asked about that applies the same op to equal inputs, which may be this node itself.

        All the nodes upstream must have been inferred.
        """
        self._queried.add(node)
        if not self._is_comparable(node):
            return node
        first_with_op = self._first_queried_with.setdefault(node._op, node)
        if first_with_op is node:
            return node
        for ancestor in ancestors([first_with_op, node], lambda value: value.node not in self._representative):
            if ancestor not in self._representative:
                self._representative[ancestor] = self._node_by_key.setdefault(self._key(ancestor), ancestor)
        return self._representative[node]

    def _key(self, node: Node) -> Hashable:
        """Return a key that is equal for nodes that compute the same. The operands must have representatives."""
        if node not in self._queried and len(node.outputs) == 1:
            output_type = self._type_of(node.outputs[0])
            if isinstance(output_type, TensorType) and output_type.is_exact:
                return output_type  # All its elements are known, so it does not matter how they were computed.
        if not self._is_comparable(node):
            return node
        operands = (None if x is None else (self._representative[x.node], x.index) for x in node._operands)
        return node._op, len(node.outputs), *operands

    def _is_comparable(self, node: Node) -> bool:
        """Return whether another node with the same op and the same operands is sure to give the same outputs."""
        if not node._operands or not node.outputs or node._op.subgraphs:
            return False
        return node._op.is_deterministic_for(None if x is None else self._type_of(x) for x in node._operands)
