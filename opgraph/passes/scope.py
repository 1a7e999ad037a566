"""What the built-in passes share."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from opgraph import ops
from opgraph.dims import Condition, Dim, equal
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.graph import Graph, Node, Op, Target, Value
from opgraph.graph.editing.rewriting import modify_in_place, propagate_metadata, substitute
from opgraph.graph.graph import nodes_with_subgraphs
from opgraph.graph.inference.cache import rewriting, working_types
from opgraph.graph.inference.engine import Inference
from opgraph.passes.manager import Pass
from opgraph.passes.pinning import nodes_hiding_sizes, nodes_sharing_overwritten_memory
from opgraph.types import ElementType

_T = TypeVar("_T")
_FILLED = (ops.Constant, ops.ConstantOfShape)
_MAX_UNIFORM = 4096  # a larger constant is not read just to see whether its elements are equal


class OpClassCache(dict[type[Op], _T]):
    """What a function says of each op class, asked once."""

    def __init__(self, ask: Callable[[type[Op]], _T]) -> None:
        self._ask = ask

    def __missing__(self, kind: type[Op]) -> _T:
        self[kind] = answer = self._ask(kind)
        return answer


class Scope:
    """One graph or subgraph, with what holds whenever it runs."""

    def __init__(self, graph: Graph, types: Inference, target: Target, outer: Facts) -> None:
        self.graph, self.types, self.target = graph, types, target
        # The rest of the model may rule out the sizes at which a subgraph runs. Inference does not know that, and
        # would find a fault in a rewrite that rests on it.
        self.facts = NO_FACTS if outer is not NO_FACTS and outer.contradicts(types.output_facts()) else outer
        for value in graph.outputs:
            self.facts = self.facts.merge(value.facts)
        self.changed = False
        opset = target.opsets.get("", 1)
        self.hiding_sizes = nodes_hiding_sizes(types, opset)
        """The pinned nodes whose subgraphs must stay as they are too."""
        self.pinned = self.hiding_sizes | nodes_sharing_overwritten_memory(types, opset)
        """The nodes that may not be folded, merged or removed."""

    def proves(self, condition: Condition) -> bool:
        return self.facts.decide(condition) is True

    def is_near_a_dispute(self, node: Node) -> bool:
        """Whether runtimes disagree on what the node, or one that feeds it, computes."""
        if self.types.result_for(node).is_disputed:
            return True
        feeding = (value.node for value in node.inputs if value is not None and value.tensor is None)
        return self.types.has_disputes and any(self.types.result_for(each).is_disputed for each in feeding)

    def dims(self, value: Value) -> tuple[Dim, ...]:
        """A tensor's dims in their simplest form. An `UnknownRankError` if there are none to rely on."""
        kind = value.tensor_type
        return kind.dims if kind.static_shape is not None else tuple(map(self.facts.simplify, kind.dims))

    def same_dims(self, a: Sequence[Dim], b: Sequence[Dim]) -> bool:
        if len(a) != len(b):
            return False
        for x, y in zip(a, b):
            if x is not y and x != y and not self.proves(equal(self.facts.simplify(x), self.facts.simplify(y))):
                return False
        return True

    def replace(self, old: Value, new: Value) -> None:
        """Swap in an equal value."""
        self.replace_all({old: new}, [old.node])

    def replace_all(self, pairs: Mapping[Value, Value], matched: Sequence[Node]) -> None:
        """Swap in equal values, whose new nodes stand for the matched ones."""
        propagate_metadata(matched, list(pairs.values())[::-1])
        for old, new in pairs.items():
            if old.node.graph is not None:  # it may have been needed only by one that has gone
                substitute([old], [new])
        self.changed = True

    def restate(self, node: Node, op: Op, inputs: Sequence[Value | None]) -> None:
        """Give a node an op and inputs that compute the same."""
        modify_in_place(node, op, inputs)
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
        for node in nodes_with_subgraphs(scope.graph):
            for inner in node.subgraphs if node.op.is_registered and node not in scope.hiding_sizes else ():
                if (types := scope.types.body(node, inner)) is not None and not types.has_errors():
                    changed |= self._run_from(Scope(inner, types, scope.target, scope.facts))
                elif not node.op.infers_subgraphs and not inner.captures:  # a graph by itself, in a user's op
                    changed |= self.run(inner)
        return changed

    def _run(self, scope: Scope) -> None:
        raise NotImplementedError


def may_be_uniform(value: Value) -> bool:
    return isinstance(value.node.op, _FILLED)


def uniform_value(value: Value | None) -> float | None:
    """The number that fills a tensor, if one is known to."""
    if value is None:
        return None
    if filled := value.made_by(ops.ConstantOfShape):
        return filled.value.numpy().item() if filled.value else 0.0
    tensor = value.tensor
    if tensor is None or not 0 < tensor.size <= _MAX_UNIFORM or tensor.dtype is ElementType.STRING:
        return None
    items = tensor.type.values or tensor.numpy().ravel().tolist()
    if len(items) == 1:
        return items[0]
    first = repr(items[0])  # by their text, so that -0.0 is not 0.0, and nan is nan
    return items[0] if all(repr(item) == first for item in items) else None
