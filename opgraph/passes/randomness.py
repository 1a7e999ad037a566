"""Tells whether a node draws random numbers."""

from collections.abc import Sequence

from opgraph import ops
from opgraph.graph import Graph, Node
from opgraph.graph.decompose import decomposition_graph
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.session import MAX_NESTING
from opgraph.ops.foreign import Call
from opgraph.types import ValueType


def is_deterministic(node: Node) -> bool:
    """Whether the node's op is sure to give the same outputs in each run. False for any Dropout or unknown op."""
    return node.op.is_deterministic_for(x and x.local_type for x in node.inputs)


def is_random(node: Node) -> bool:
    """Whether the node may give other outputs in each run, for the same inputs.

    A Dropout is random, in both its outputs, unless it is known not to train or to have a ratio of 0. A node is also
    random if a node in its subgraphs, its function or its decomposition is. An unknown op does not count as random;
    ask `Op.is_registered` about that.
    """
    pending: list[tuple[Node, Inference | None, int]] = [(node, None, 0)]
    seen: set[Graph | Inference] = set()
    while pending:
        current, types, depth = pending.pop()
        if depth > MAX_NESTING:  # an op that decomposes into itself cannot be shown to be deterministic
            return True
        operands = types.operand_types(current) if types else [x and x.local_type for x in current.operands]
        op = current.op
        if isinstance(op, ops.Dropout):
            if op.may_drop(*operands):
                return True
            continue
        bodies = _bodies(current, operands, types)
        if not op.deterministic and not isinstance(op, ops.Opaque) and not (bodies and isinstance(op, Call)):
            return True
        for graph, inner_types in bodies:
            if (inner_types or graph) not in seen:
                seen.add(inner_types or graph)
                pending += [(inner, inner_types, depth + 1) for inner in graph.nodes if not inner.op.is_a(ops.Constant)]
    return False


def _bodies(
    node: Node, operands: Sequence[ValueType | None], types: Inference | None
) -> list[tuple[Graph, Inference | None]]:
    """The graphs that the node runs. Each comes with its types for this node's inputs, where those are at hand."""
    op = node.op
    bodies = [(graph, types and types.body(node, graph)) for graph in node.subgraphs]
    if not isinstance(op, Call) and (not op.deterministic or op.is_deterministic_for(operands)):
        return bodies
    if types is None and node.graph is not None:
        types = node.graph.infer()
    if types is not None and (called := types.callee(node)) is not None:
        return [*bodies, (called.graph, called)]
    body = op.body(operands) if isinstance(op, Call) else decomposition_graph(op, operands)
    return bodies if body is None else [*bodies, (body, None)]
