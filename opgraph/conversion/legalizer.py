"""Rewrites a graph until a format can write every node."""

import contextlib
from collections.abc import Collection, Container, Hashable, Iterator, Sequence
from itertools import permutations

import numpy as np

from opgraph import ops
from opgraph.conversion.casting import with_casts
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Lowering, Outputs
from opgraph.conversion.target import ConversionTarget, Illegality, IllegalNodesError
from opgraph.errors import FormatError, OpgraphError
from opgraph.graph import Graph, Node, Op, Value, constant
from opgraph.graph.adoption import copy_node
from opgraph.graph.editing.rewriting import propagate_metadata, remove_dead_nodes, substitute
from opgraph.graph.execution.interpreter import Interpreter
from opgraph.graph.execution.kernels import folding
from opgraph.graph.inference.cache import rewrite_limits
from opgraph.graph.inference.session import MAX_NESTING
from opgraph.graph.leaves import Sizes
from opgraph.graph.transformer import MAX_DECOMPOSITION_DEPTH, build_decomposition
from opgraph.graph.traversal import detached_nodes, nodes_upstream
from opgraph.graph.value import as_values
from opgraph.passes.pinning import may_contain_pooling
from opgraph.passes.randomness import is_deterministic
from opgraph.types import Tensor, TensorType
from opgraph.types.value_types import without_sizes

_SMALL = 4096  # elements of a constant that a lowering's nodes are folded to as a matter of course
_LARGE = 1 << 28  # and of one that is computed because there is no other way

# A graph puts other nodes in the place of the first, and the users of the second may do without it.
_LEFT_FOR_LATER = (Sizes, ops.SplitToSequence)

_Outputs = dict[int, Value]  # by position, what stands for the outputs that are needed


def legalize(graph: Graph, dialect: ConversionTarget) -> Graph:
    """The graph itself if all its nodes can be written, otherwise a rewritten copy; or a `IllegalNodesError`."""
    with rewrite_limits(graph):
        return _legalised(graph, dialect)


def _legalised(graph: Graph, dialect: ConversionTarget) -> Graph:
    if not any(dialect.why_illegal(node) for inner in graph.walk() for node in inner.nodes):
        return graph
    graph = graph.clone()
    with _without_declared_sizes(graph):
        for _ in range(MAX_NESTING):
            for inner in reversed(list(graph.walk())):
                remove_dead_nodes(inner)
            graph.infer()
            plans, blocked = _plan(graph, dialect)
            if blocked and not plans:  # otherwise what uses them may yet go away
                raise IllegalNodesError(blocked)
            is_final = not blocked and not any(
                _waits(node) for _, outputs in plans for node in detached_nodes(outputs.values())
            )
            # Backward, so that each replacement finds the inputs that it was built on.
            for node, outputs in reversed(plans):
                _replace(node, outputs)
            if is_final:
                return graph
    raise FormatError("its subgraphs are nested too deeply to be converted")


def can_legalize(node: Node, dialect: ConversionTarget) -> bool:
    return _Search(dialect).legal(node, _used(node)) is not None


def legalize_value(value: Value, dialect: ConversionTarget, given: Container[Value]) -> Value:
    """An equal value, for a loose one that is computed from those `given`, whose nodes can all be written."""
    found = _Search(dialect).all_legal({0: value}, given)
    if found is None:
        raise FormatError("what it needs of its inputs cannot be written")
    return found[0]


@contextlib.contextmanager
def _without_declared_sizes(graph: Graph) -> Iterator[None]:
    """What a file says of an unknown op's sizes may be stale, so only element types and ranks are relied on."""
    unknown = (node for inner in graph.walk() for node in inner.nodes if node.op.reads_hints)
    hints = {value: value.hint for node in unknown for value in node.outputs if value.hint is not None}
    for value, hint in hints.items():
        value.hint = without_sizes(hint)
    yield
    for value, hint in hints.items():
        value.hint = hint


def _used(node: Node) -> list[int]:
    return [value.index for value in node.outputs if value.is_used]


def _only_branch(node: Node, dialect: ConversionTarget) -> Graph | None:
    """Nothing is known of the types in a branch that is never taken, or that would fail, so it cannot be converted."""
    if not node.op.is_a(ops.If) or node.graph is None:
        return None
    if known := node.inputs[0].tensor_type.values:
        return node.subgraphs[0 if known[0] else 1]
    for branch, other in permutations(node.subgraphs):
        is_dead = node.graph.infer().body(node, branch) is None and not may_contain_pooling(branch)
        if is_dead and any(dialect.why_illegal(each) for inner in branch.walk() for each in inner.nodes):
            return other
    return None


def _plan(graph: Graph, dialect: ConversionTarget) -> tuple[list[tuple[Node, _Outputs]], list[tuple[Node, str]]]:
    """Replacements, each built on the unchanged graph. The subgraphs of a node that is replaced wait for a round."""
    search, plans, graphs = _Search(dialect), [], [graph]
    blocked = []
    while graphs:
        for node in graphs.pop().nodes:
            why_illegal = dialect.why_illegal(node)
            outputs = search.without_dead_branch(node) or (
                why_illegal and search.lowered(node, why_illegal, _used(node))
            )
            if outputs:
                plans.append((node, outputs))
                continue
            graphs += node.subgraphs
            if why_illegal is not None:
                blocked.append((node, why_illegal.reason))
    return plans, blocked


def _waits(node: Node) -> bool:
    """Whether a new node, or what it holds, is left for the next round."""
    return bool(node.subgraphs) or node.op.is_a(_LEFT_FOR_LATER)


def _replace(node: Node, outputs: _Outputs) -> None:
    pairs = [(node.outputs[at], new) for at, new in outputs.items() if node.outputs[at].is_used]
    for old, new in pairs:
        if new.node.graph is None:
            new.source, new.aliases = old.source, old.aliases
    if pairs:  # otherwise what used it has been replaced by something that does not
        olds, news = zip(*pairs)
        propagate_metadata([node], news)
        substitute(olds, news)


def _as_constant(value: Value | None) -> Value | None:
    if value is None or value.tensor is not None or not value.tensor_type.is_constant:
        return value
    return constant(Tensor.of_type(value.tensor_type))


def _computed(node: Node, most: int) -> list[Value] | None:
    """The outputs as constants, if the inputs are constants and the outputs have at most so many elements."""
    types = [value.tensor_type for value in node.outputs]
    if not node.operands or node.subgraphs or not node.op.has_kernel or not is_deterministic(node):
        return None
    if all(kind.is_constant for kind in types):
        return [constant(Tensor.of_type(kind)) for kind in types]
    if any(x is not None and x.tensor is None for x in node.inputs):
        return None
    if any(kind.static_shape is None or int(kind.size) > most for kind in types):
        return None
    try:
        with folding():
            arrays = Interpreter({x: x.constant for x in node.inputs if x is not None}).run([node])
    except OpgraphError:
        return None
    return [constant(Tensor.sharing(np.asarray(arrays[value]))) for value in node.outputs]


def _unpacks_weights(node: Node) -> bool:
    kind = node.inputs[0].tensor_type if node.inputs and node.inputs[0] else TensorType()
    return kind.dtype.bits < node.outputs[0].dtype.bits <= 32 and kind.static_shape is not None and kind.size != 1


class _Search:
    """Tries a node's lowerings depth first, on loose nodes, until one has only nodes that can be written."""

    def __init__(self, dialect: ConversionTarget) -> None:
        self._dialect = dialect
        self._open: list[Hashable] = []

    def legal(self, node: Node, needed: Collection[int]) -> _Outputs | None:
        if (node.graph is None and node.op.is_a(_LEFT_FOR_LATER)) or (
            why_illegal := self._dialect.why_illegal(node)
        ) is None:
            return dict(enumerate(node.outputs))
        return self.lowered(node, why_illegal, needed)

    def without_dead_branch(self, node: Node) -> _Outputs | None:
        if (branch := _only_branch(node, self._dialect)) is None:
            return None
        values = as_values(branch())
        return self.all_legal({at: values[at] for at in _used(node)}, set(node.operands))

    def lowered(self, node: Node, why_illegal: Illegality, needed: Collection[int]) -> _Outputs | None:
        if why_illegal.is_final:
            return None
        operands = [*map(_as_constant, node.inputs), *node.operands[len(node.inputs) :]]
        if operands != list(node.operands) and not node.subgraphs:
            copy = _nameless_copy(node, operands)
            still = self._dialect.why_illegal(copy)
            return dict(enumerate(copy.outputs)) if still is None else self.lowered(copy, still, needed)
        form = (node.op, *(x and x.local_type for x in operands))
        if form in self._open or len(self._open) >= MAX_DECOMPOSITION_DEPTH:
            return None
        self._open.append(form)
        try:
            for made in self._candidates(node, why_illegal):
                values = as_values(made)
                if max(needed, default=0) >= len(values):
                    continue
                if (found := self.all_legal({at: values[at] for at in needed}, set(node.operands))) is not None:
                    return found
            return None
        finally:
            self._open.pop()

    def _candidates(self, node: Node, why_illegal: Illegality) -> Iterator[Outputs | None]:
        def casts(op: Op, *inputs: Value | None) -> Outputs | None:
            return with_casts(node, why_illegal)

        op = node.op
        lowerings: list[Lowering] = [*COMMON_LOWERINGS.matching(op), build_decomposition]
        if op.is_builtin and why_illegal.inputs:
            # Wider floats keep the op whole. For integers a decomposition is likelier to be exact and quick.
            is_of_floats = all(node.inputs[at].dtype.is_float for at in why_illegal.inputs)
            lowerings.insert(0 if is_of_floats else len(lowerings), casts)
        for lowering in (*self._dialect.lowerings.matching(op), *lowerings):
            try:
                yield lowering(op, *(node.operands if op.is_builtin and op.is_registered else node.inputs))
            except OpgraphError:  # such as for an unknown rank
                if not op.is_builtin:
                    raise
        yield _computed(node, _LARGE)

    def all_legal(self, outputs: _Outputs, given: Container[Value | None]) -> _Outputs | None:
        def is_new(value: Value) -> bool:
            return value.node.graph is None and value not in given

        nodes = nodes_upstream(outputs.values(), is_new)
        needed = {*outputs.values(), *(x for node in nodes for x in node.operands)}
        stand_ins: dict[Value | None, Value] = {}
        for node in nodes:
            operands = [stand_ins.get(x, x) for x in node.operands]
            current = node if operands == list(node.operands) else _nameless_copy(node, operands)
            folded = None if _unpacks_weights(current) else _computed(current, _SMALL)
            wanted = [value.index for value in node.outputs if value in needed]
            found = self.legal(current, wanted) if folded is None else self._legal_constants(folded)
            if found is None:
                return None
            stand_ins.update((node.outputs[at], found[at]) for at in wanted)
        return {at: stand_ins.get(value, value) for at, value in outputs.items()}

    def _legal_constants(self, constants: Sequence[Value]) -> _Outputs | None:
        if any(self._dialect.why_illegal(value.node) for value in constants):
            return None
        return dict(enumerate(constants))


def _nameless_copy(node: Node, operands: Sequence[Value | None]) -> Node:
    copy = copy_node(node, operands)
    copy.name, copy.source = "", None
    for value in copy.outputs:
        value.name = ""
    return copy
