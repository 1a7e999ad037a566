"""What the built-in passes share."""

from collections.abc import Mapping, Sequence

from .. import ops
from ..dims import NO_FACTS, Condition, Dim, Facts, equal
from ..graph import (
    Graph,
    Inference,
    Node,
    Op,
    Target,
    Value,
    pass_on_notes,
    restate,
    rewriting,
    substitute,
    working_types,
)
from ..types import ElementType
from ._manager import Pass

_MAX_UNIFORM = 4096  # a larger constant is not read just to see whether its elements are equal


class Scope:
    """One graph or subgraph, with what holds whenever it runs."""

    def __init__(self, graph: Graph, types: Inference, target: Target, outer: Facts) -> None:
        self.graph, self.types, self.target = graph, types, target
        self.facts = outer
        for value in graph.outputs:
            self.facts = self.facts.merge(value.facts)
        self.changed = False

    def proves(self, condition: Condition) -> bool:
        return self.facts.decide(condition) is True

    def is_near_a_dispute(self, node: Node) -> bool:
        """Whether runtimes disagree on what the node, or one that feeds it, computes."""
        nodes = (node, *(value.node for value in node.inputs if value is not None and value.tensor is None))
        return any(self.types.of(each).is_disputed for each in nodes)

    def dims(self, value: Value) -> tuple[Dim, ...]:
        """A tensor's dims in their simplest form. An `UnknownRankError` if there are none to rely on."""
        return tuple(map(self.facts.simplify, value.tensor_type.dims))

    def same_dims(self, a: Sequence[Dim], b: Sequence[Dim]) -> bool:
        simplest = self.facts.simplify
        return len(a) == len(b) and all(x == y or self.proves(equal(simplest(x), simplest(y))) for x, y in zip(a, b))

    def replace(self, old: Value, new: Value) -> None:
        """Swap in an equal value."""
        self.replace_all({old: new}, [old.node])

    def replace_all(self, pairs: Mapping[Value, Value], matched: Sequence[Node]) -> None:
        """Swap in equal values, whose new nodes stand for the matched ones."""
        pass_on_notes(matched, list(pairs.values())[::-1])
        for old, new in pairs.items():
            if old.node.graph is not None:  # it may have been needed only by one that has gone
                substitute([old], [new])
        self.changed = True

    def restate(self, node: Node, op: Op, inputs: Sequence[Value | None]) -> None:
        """Give a node an op and inputs that compute the same."""
        restate(node, op, inputs)
        self.changed = True


class ScopedPass(Pass):
    """Works on the graph and on each subgraph that can run, with only the types that a rewrite may rest on."""

    def run(self, graph: Graph) -> bool:
        with rewriting(graph) as is_outermost:
            types = graph.infer() if is_outermost else working_types(graph)
            return self._run_from(Scope(graph, types, graph.target, NO_FACTS))

    def _run_from(self, scope: Scope) -> bool:
        self._run(scope)
        changed = scope.changed
        for node in scope.graph.nodes:
            for inner in node.subgraphs if node.op.is_understood else ():
                if (types := scope.types.body(node, inner)) is not None:
                    changed |= self._run_from(Scope(inner, types, scope.target, scope.facts))
                elif not node.op.types_subgraphs and not inner.captures:  # a graph by itself, in a user's op
                    changed |= self.run(inner)
        return changed

    def _run(self, scope: Scope) -> None:
        raise NotImplementedError


def uniform(value: Value | None) -> float | None:
    """The number that fills a tensor, if one is known to."""
    if value is None:
        return None
    if filled := value.made_by(ops.ConstantOfShape):
        return filled.value.numpy().item() if filled.value else 0.0
    tensor = value.tensor
    if tensor is None or not 0 < tensor.size <= _MAX_UNIFORM or tensor.dtype is ElementType.STRING:
        return None
    items = tensor.type.values or tensor.numpy().ravel().tolist()
    return items[0] if all(repr(item) == repr(items[0]) for item in items) else None
