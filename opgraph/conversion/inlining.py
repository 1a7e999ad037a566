"""Puts the bodies of a model's own functions in the place of their calls."""

from opgraph.errors import FormatError
from opgraph.graph import Graph, Node
from opgraph.graph.editing.rewriting import propagate_metadata, substitute
from opgraph.graph.inference.session import MAX_NESTING
from opgraph.graph.value import as_values
from opgraph.ops.foreign import Call


def _calls(graph: Graph) -> list[Node]:
    return [node for inner in graph.walk() for node in inner.nodes if isinstance(node.op, Call) and node.op.is_local]


def without_calls(graph: Graph) -> Graph:
    """The graph itself if it has no functions, otherwise a copy."""
    if not graph.functions and not _calls(graph):
        return graph
    graph = graph.clone()
    for _ in range(MAX_NESTING + 1):  # a round opens one level of calls
        for node in _calls(graph):
            if node.graph is not None:
                _inline(graph, node)
    graph.functions = {}
    return graph


def _inline(model: Graph, node: Node) -> None:
    assert isinstance(node.op, Call)
    body = node.op.body([x and x.local_type for x in node.operands])
    if body is None:
        raise node.attach_location(FormatError("it has no definition for these inputs"))
    for domain, version in body.opsets.items():  # a model need not import what only its functions use
        model.opsets.setdefault(domain, version)
    values = as_values(body(*filter(None, node.operands)))
    propagate_metadata([node], values)
    substitute(node.outputs, values)
