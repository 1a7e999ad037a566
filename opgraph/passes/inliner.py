"""Puts a function's body, or the one branch that can run, in the place of its node."""

from opgraph import ops
from opgraph.graph import Graph, Value
from opgraph.graph.editing.rewriting import inline, substitute
from opgraph.graph.inference.engine import Inference
from opgraph.graph.store import nodes_with_subgraphs
from opgraph.ops.foreign import Call
from opgraph.passes.pinning import is_idle_loop
from opgraph.passes.scope import Scope, ScopedPass
from opgraph.types import TensorType


class InlineFunctions(ScopedPass):
    """Replaces calls of a model's own functions by their bodies; with `only_foldable`, where that helps folding."""

    def __init__(self, *, only_foldable: bool = False) -> None:
        self.only_foldable = only_foldable

    def _run(self, scope: Scope) -> None:
        for node in scope.graph.nodes:
            op = node.op
            if not isinstance(op, Call) or not op.is_local or op.graphs or not any(v.is_used for v in node.outputs):
                continue
            body, arguments = scope.types.called(node), [value for value in node.inputs if value is not None]
            if body is not None and (not self.only_foldable or _has_foldable(body, arguments)):
                _import_opsets(scope.graph, body.graph)
                inline(node, body.graph, arguments)
                scope.changed = True


def _import_opsets(graph: Graph, body: Graph) -> None:
    """A model need not import a domain that only its functions use."""
    while graph.parent is not None:
        graph = graph.parent
    for domain, version in body.opsets.items():
        graph.opsets.setdefault(domain, version)


def _has_foldable(body: Inference, arguments: list[Value]) -> bool:
    fixed = {inner for inner, outer in zip(body.graph.inputs, arguments) if outer.tensor}
    return any(
        body.called(node)
        or node.subgraphs
        or all(value is None or value in fixed or value.tensor for value in node.operands)
        or all(isinstance(kind, TensorType) and kind.is_constant for kind in body.of(node).types)
        for node in body.graph.nodes
        if not node.op.is_a(ops.Constant) and node.op.is_deterministic_for(body.operand_types(node))
    )


class TakeKnownBranches(ScopedPass):
    """Replaces an If by the branch that it is known to take, and a Loop that can make no trip by what it is given.

    A body that cannot run must go: once its fault is plain to see, a runtime refuses to load the model.
    """

    def _run(self, scope: Scope) -> None:
        for node in nodes_with_subgraphs(scope.graph):
            if node.graph is None or not node.outputs or node in scope.hiding_sizes:
                continue
            runnable = [inner for inner in node.subgraphs if scope.types.body(node, inner) is not None]
            if node.op.is_a(ops.If) and len(runnable) == 1:
                inline(node, runnable[0], runnable[0].captures)
                scope.changed = True
            elif is_idle_loop(node, scope.types):
                substitute(node.outputs, node.inputs[2:])
                scope.changed = True
