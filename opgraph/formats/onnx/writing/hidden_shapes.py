"""Finds the values whose inferred shapes must not be written into a file.

A runtime runs its own shape inference when it loads a model, and starts from the shapes that the file declares. So
declaring a true shape can make it refuse a model that it would otherwise run. That happens in two cases:

- A subgraph has a shape error, but is never run. The runtime loads it only while it cannot see the error, and the
  shapes of the values that the subgraph captures would reveal it.
- `onnx` infers a wrong shape for a node. The runtime loads the model only while too few sizes are known to contradict
  that shape. The nodes that keep those sizes unknown are said to hide sizes (see `nodes_hiding_sizes`).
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
    """Return the values whose shapes, if they were declared, could lead a runtime to refuse the model."""
    if _is_inside_node_hiding_sizes(graph):
        return {value for node in graph.nodes for value in node.outputs}
    captured_nodes = []
    for node in nodes_with_subgraphs(graph):
        if _has_failing_subgraph(node):
            captured_nodes += [value.node for subgraph in node.subgraphs for value in subgraph.captures]
    # A runtime could work out the shape of a captured value from those upstream, so they are hidden as well.
    hidden_nodes = (*ancestors(captured_nodes), *_find_nodes_hiding_sizes(graph))
    return {value for node in hidden_nodes for value in node.outputs}


def _find_nodes_hiding_sizes(graph: Graph) -> set[Node]:
    try:
        inference = graph.infer()
    except OpgraphError:  # A subgraph that cannot run has no types to write.
        return set()
    return nodes_hiding_sizes(inference, graph.target.opsets.get("", 1))


def _is_inside_node_hiding_sizes(graph: Graph) -> bool:
    """Return whether the graph is a subgraph, at any depth, of a node that hides sizes."""
    while graph.parent is not None:
        if any(graph in node.subgraphs for node in _find_nodes_hiding_sizes(graph.parent)):
            return True
        graph = graph.parent
    return False


def _has_failing_subgraph(node: Node) -> bool:
    """Return whether a subgraph of the node, at any depth, has a shape error that a runtime could find."""
    if not node.op.is_registered:
        return False
    for subgraph in node.subgraphs:
        has_no_types = node.graph.infer().body(node, subgraph) is None
        if has_no_types:
            if _fails_on_static_sizes(subgraph):
                return True
        elif any(map(_has_failing_subgraph, nodes_with_subgraphs(subgraph))):
            return True
    return False


def _fails_on_static_sizes(subgraph: Graph) -> bool:
    """Return whether inference fails on just the declared inputs and the static sizes of the captured values."""
    input_types = [parameter_op(value).type for value in subgraph.inputs]
    captured_types = [_static_type(value) for value in subgraph.captures]
    try:
        Context(NO_FACTS, 1, None).infer_graph(subgraph, input_types + captured_types)
    except OpgraphError:
        return True
    return False


def _static_type(value: Value) -> ValueType:
    """Return the value's type as a runtime sees it, which can do nothing with a formula for a size."""
    if value.tensor is not None:
        return value.tensor.type
    return map_dims(value.type, lambda dim: dim if dim.is_static else interval())
