"""Helpers that batching, padding and tiling share."""

from opgraph.errors import AdaptationError, OpgraphError
from opgraph.graph import Graph, Node
from opgraph.types.value_types import without_sizes


def refusal(node: Node, reason: str) -> OpgraphError:
    """Return an `AdaptationError` that names the node at which a transform cannot go on, for the caller to raise."""
    return node.attach_location(AdaptationError(reason))


def check_stateless(graph: Graph) -> None:
    """Raise an `AdaptationError` if a node keeps a state between runs, as OpenVINO's variables do."""
    for node in graph.nodes:
        if node.op.has_effects:
            raise refusal(node, "it keeps a state between runs, whose shape would have to change too")


def drop_declared_sizes(graph: Graph) -> None:
    """Forget the sizes in the graph's hints, which go out of date when the shapes of the inputs change.

    A hint is the type that the model's file declares for a value. It is removed, unless the op's shape rule reads it,
    as that of an unknown op does. Such a hint keeps its element type and its rank.
    """
    for subgraph in graph.walk():
        for node in subgraph.nodes:
            for value in node.outputs:
                if value.hint is not None:
                    value.hint = without_sizes(value.hint) if node.op.reads_hints else None
