"""Shapes that must not be written. A runtime loads a faulty branch that is never taken only while it cannot see the
fault, and the shapes of what the branch captures would show it. Before opset 11, branches that differ are a fault."""

from ...dims import NO_FACTS, interval
from ...errors import OpgraphError
from ...graph import Context, Graph, Node, Value, ancestors, declaration, holders_in, type_or_none
from ...ops import If
from ...types import ValueType, map_dims

_UNEQUAL_BRANCHES = 11  # the opset that allows them


def telltale_values(graph: Graph) -> set[Value]:
    """The values from which a runtime could work out that a subgraph is at fault."""
    if _lies_in_unequal_branch(graph):
        return {value for node in graph.nodes for value in node.outputs}
    holders = [node for node in holders_in(graph) if _holds_a_fault(node)]
    captured = [value.node for node in holders for inner in node.subgraphs for value in inner.captures]
    return {value for node in ancestors(captured) for value in node.outputs}


def _has_unequal_branches(node: Node) -> bool:
    if not node.op.is_a(If) or node.graph.opsets.get("", _UNEQUAL_BRANCHES) >= _UNEQUAL_BRANCHES:
        return False
    then, otherwise = ([type_or_none(value) for value in branch.outputs] for branch in node.subgraphs)
    return then != otherwise


def _lies_in_unequal_branch(graph: Graph) -> bool:
    while graph.parent is not None and graph.opsets.get("", _UNEQUAL_BRANCHES) < _UNEQUAL_BRANCHES:
        if any(graph in node.subgraphs and _has_unequal_branches(node) for node in holders_in(graph.parent)):
            return True
        graph = graph.parent
    return False


def _holds_a_fault(node: Node) -> bool:
    if _has_unequal_branches(node):
        return True
    for inner in node.subgraphs if node.op.is_understood else ():
        if node.graph.infer().body(node, inner) is None:
            if _fails_plainly(inner):
                return True
        elif any(map(_holds_a_fault, holders_in(inner))):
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
