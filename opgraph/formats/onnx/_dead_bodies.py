"""Shapes that must not be written. A runtime loads a faulty branch that is never taken only while it cannot see the
fault, and the shapes of what the branch captures would show it."""

from ...dims import NO_FACTS, interval
from ...errors import OpgraphError
from ...graph import Context, Graph, Node, Value, ancestors, declaration
from ...types import ValueType, map_dims


def telltale_values(graph: Graph) -> set[Value]:
    """The values from which a runtime could work out that a subgraph is at fault."""
    holders = [node for node in graph.nodes if _holds_a_fault(node)]
    captured = [value.node for node in holders for inner in node.subgraphs for value in inner.captures]
    return {value for node in ancestors(captured) for value in node.outputs}


def _holds_a_fault(node: Node) -> bool:
    for inner in node.subgraphs if node.op.is_understood else ():
        if node.graph.infer().body(node, inner) is None:
            if _fails_plainly(inner):
                return True
        elif any(map(_holds_a_fault, inner.nodes)):
            return True
    return False


def _fails_plainly(body: Graph) -> bool:
    types = [declaration(value).type for value in body.inputs] + [_as_written(value) for value in body.captures]
    try:
        Context(NO_FACTS, 1, None).infer_graph(body, types)
    except OpgraphError:
        return True
    return False


def _as_written(value: Value) -> ValueType:
    if value.tensor is not None:
        return value.tensor.type
    return map_dims(value.type, lambda dim: dim if dim.is_static else interval())
