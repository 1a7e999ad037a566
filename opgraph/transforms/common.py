"""Helpers that the transforms share."""

from collections.abc import Iterable, Sequence

from opgraph import ops
from opgraph.dims import Condition
from opgraph.errors import AdaptationError, GraphError, OpgraphError
from opgraph.graph import Graph, Node, Value
from opgraph.graph.assumed import set_assumed
from opgraph.graph.editing.interface import name_anonymous_dims
from opgraph.graph.traversal import detached_nodes
from opgraph.passes import simplify
from opgraph.passes.inliner import with_functions_inlined
from opgraph.types.value_types import without_sizes

FUSION_PASSES = ("fuse-composites", "fuse-into-weights")
"""A transform that rebuilds a model simplifies it on the way, but without these passes."""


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


def working_copy(graph: Graph) -> Graph:
    """Return a copy to transform. Its functions are inlined, its anonymous input dims named, and its hints dropped."""
    copy = with_functions_inlined(graph)
    if copy is graph:
        copy = graph.clone()
    name_anonymous_dims(copy)
    drop_declared_sizes(copy)
    return copy


def assemble_model(
    old_model: Graph, inputs: Sequence[Value], outputs: Sequence[Value], assumed: Iterable[Condition]
) -> Graph:
    """Return a simplified graph of new inputs and outputs, with the old model's name, opsets and output names."""
    # Each output gets an Identity to carry its name, as the new value may be an input or stand for several outputs.
    named_outputs: dict[Value, Value] = {}
    for old, new in zip(old_model.outputs, outputs):
        if old not in named_outputs:
            is_same_input = new in inputs and new.name == old.name
            named_outputs[old] = new if is_same_input else ops.Identity()(new)
    # The new nodes have inherited the old names, so those of the outputs must first be freed.
    output_names = {value.name for value in old_model.outputs}
    for node in detached_nodes(outputs):
        for value in node.outputs:
            if value.name in output_names and value not in inputs:
                value.name = ""
    for old, new in named_outputs.items():
        new.name, new.source = old.name, old.source

    try:
        graph = Graph(inputs, [named_outputs[old] for old in old_model.outputs], old_model.name)
    except GraphError as error:
        raise AdaptationError(f"a size that has no formula would be needed: {error}") from None
    graph.opsets = dict(old_model.opsets)
    set_assumed(graph, assumed)
    simplify(graph, skip=FUSION_PASSES)
    return graph
