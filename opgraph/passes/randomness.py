"""Tells whether a node draws random numbers.

The two questions here are not each other's opposites. `is_deterministic` is quick and cautious, for code that wants to
fold or merge a node. `is_random` searches everything that the node runs, for code that must know whether two runs of
a model can be compared. For an unknown op, both return False.

Both build on what an op says of itself. Its flag `deterministic` is False if it may draw random numbers, or is unknown.
Its method `is_deterministic_for` also checks the decomposition that an op may be defined by, for given input types.
"""

from collections.abc import Sequence

from opgraph import ops
from opgraph.graph import Graph, Node
from opgraph.graph.decompose import decomposition_graph
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.session import MAX_NESTING
from opgraph.ops.foreign import Call
from opgraph.types import ValueType


def is_deterministic(node: Node) -> bool:
    """Return whether the node's op is sure to give the same outputs in each run.

    The answer is False for every Dropout and every unknown op.
    """
    return node.op.is_deterministic_for(None if value is None else value.local_type for value in node.inputs)


def is_random(node: Node) -> bool:
    """Return whether the node may give other outputs in each run, for the same inputs.

    A Dropout is random, in both its outputs, unless it is known not to train or to have a ratio of 0. A node is also
    random if a node in its subgraphs, its function or its decomposition is. An unknown op does not count as random;
    ask `Op.is_registered` about that.
    """
    # Each entry has a node, the types of its graph if they are at hand, and how deeply that graph is nested.
    pending: list[tuple[Node, Inference | None, int]] = [(node, None, 0)]
    visited: set[Graph | Inference] = set()
    while pending:
        current, types, depth = pending.pop()
        if depth > MAX_NESTING:  # An op that decomposes into itself cannot be shown to be deterministic.
            return True
        op = current.op
        operand_types = _operand_types(current, types)
        if isinstance(op, ops.Dropout):
            if op.may_drop(*operand_types):
                return True
            continue

        bodies = _bodies(current, operand_types, types)
        is_decided_by_body = isinstance(op, Call) and bool(bodies)
        if not op.deterministic and not isinstance(op, ops.Opaque) and not is_decided_by_body:
            return True
        for body, body_types in bodies:
            # One function may be random for some arguments only, so it is searched once for each set of types.
            key = body if body_types is None else body_types
            if key not in visited:
                visited.add(key)
                pending += [(inner, body_types, depth + 1) for inner in body.nodes if not inner.op.is_a(ops.Constant)]
    return False


def _operand_types(node: Node, types: Inference | None) -> Sequence[ValueType | None]:
    """Return the types of the node's operands: from `types` if given, and otherwise from the values themselves."""
    if types is not None:
        return types.operand_types(node)
    return [None if value is None else value.local_type for value in node.operands]


def _bodies(
    node: Node, operand_types: Sequence[ValueType | None], types: Inference | None
) -> list[tuple[Graph, Inference | None]]:
    """Return the graphs that the node runs, each with its types for this node's inputs where those are at hand.

    They are the node's subgraphs and its function body. An op's decomposition is included only if the op calls itself
    deterministic while `is_deterministic_for` cannot confirm that.
    """
    op = node.op
    subgraphs = [(graph, None if types is None else types.body(node, graph)) for graph in node.subgraphs]
    needs_body = isinstance(op, Call) or (op.deterministic and not op.is_deterministic_for(operand_types))
    if not needs_body:
        return subgraphs

    if types is None and node.graph is not None:
        types = node.graph.infer()
    callee = None if types is None else types.callee(node)
    if callee is not None:
        return [*subgraphs, (callee.graph, callee)]
    body = op.body(operand_types) if isinstance(op, Call) else decomposition_graph(op, operand_types)
    return subgraphs if body is None else [*subgraphs, (body, None)]
