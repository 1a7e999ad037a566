"""Finds the values whose inferred shapes must not be written into a file.

A runtime loads a faulty branch that is never taken only while it cannot see the fault, and the shapes of what the
branch captures would show it. Likewise, it loads a node that `onnx` infers wrongly only while too few sizes are known
to contradict that inference.
"""

from opgraph.dims import interval
from opgraph.dims.facts import NO_FACTS
from opgraph.errors import OpgraphError
from opgraph.graph import Context, Graph, Node, Value
from opgraph.graph.graph import nodes_with_subgraphs
from opgraph.graph.node import parameter_op
from opgraph.graph.traversal import ancestors
from opgraph.passes.pinning import nodes_hiding_sizes
from opgraph.types import ValueType
from opgraph.types.value_types import map_dims


def values_with_hidden_shapes(graph: Graph) -> set[Value]:
    """The values whose shapes would lead a runtime to refuse the model."""
    if _lies_in_a_node_that_hides_sizes(graph):
        return {value for node in graph.nodes for value in node.outputs}
    holders = [node for node in nodes_with_subgraphs(graph) if _holds_a_fault(node)]
    captured = [value.node for node in holders for inner in node.subgraphs for value in inner.captures]
    return {value for node in (*ancestors(captured), *_hiding_sizes(graph)) for value in node.outputs}


def _hiding_sizes(graph: Graph) -> set[Node]:
    try:
        types = graph.infer()
    except OpgraphError:  # a body that cannot run has no types to write
        return set()
    return nodes_hiding_sizes(types, graph.target.opsets.get("", 1))


def _lies_in_a_node_that_hides_sizes(graph: Graph) -> bool:
    while graph.parent is not None:
        if any(graph in node.subgraphs for node in _hiding_sizes(graph.parent)):
            return True
        graph = graph.parent
    return False


def _holds_a_fault(node: Node) -> bool:
    for inner in node.subgraphs if node.op.is_registered else ():
        if node.graph.infer().body(node, inner) is None:
            if _fails_plainly(inner):
                return True
        elif any(map(_holds_a_fault, nodes_with_subgraphs(inner))):
            return True
    return False


def _fails_plainly(body: Graph) -> bool:
    types = [parameter_op(value).type for value in body.inputs] + [_as_written(value) for value in body.captures]
    try:
        Context(NO_FACTS, 1, None).infer_graph(body, types)
    except OpgraphError:
        return True
    return False


def _as_written(value: Value) -> ValueType:
    if value.tensor is not None:
        return value.tensor.type
    return map_dims(value.type, lambda dim: dim if dim.is_static else interval())
