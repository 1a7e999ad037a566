"""What depends on the elements of a model's inputs."""

from opgraph import ops
from opgraph.graph import Graph, Value
from opgraph.graph.traversal import ancestors
from opgraph.passes.randomness import is_random

_OPS_THAT_READ_ONLY_SIZES = (ops.Shape, ops.Size, ops.EyeLike, ops.RandomNormalLike, ops.RandomUniformLike)
# For each op, the inputs whose elements can make its result, or its work, as large as they like.
_SIZE_INPUTS = {
    ops.ConstantOfShape: slice(0, 1),
    ops.Expand: slice(1, 2),
    ops.Loop: slice(0, 1),
    ops.OneHot: slice(1, 2),
    ops.Pad: slice(1, 2),
    ops.Range: slice(0, 3),
    ops.Resize: slice(2, 4),
    ops.Tile: slice(1, 2),
}


def dependent_on_data(graph: Graph) -> set[Value]:
    """The tensors that depend on the inputs' elements. The others follow from constants and sizes alone."""
    dependent, symbols = set(graph.required_inputs), set(graph.symbols)
    for node in graph.nodes:
        if not node.op.is_a(_OPS_THAT_READ_ONLY_SIZES):
            is_dependent = any(value in dependent for value in node.operands)
        else:
            source = node.inputs[0]
            sizes = source.tensor_type.known_dims
            is_dependent = source in dependent and (
                sizes is None or not all(size.is_known and size.symbols <= symbols for size in sizes)
            )
        if is_dependent and node.op.is_a(ops.Dropout) and not is_random(node):
            dependent.add(node.outputs[0])  # its mask is all true
        elif is_dependent:
            # Inference knows the elements of some tensors, such as the length of a sequence.
            dependent.update(value for value in node.outputs if value.tensor_type.values is None)
    return dependent


def sources_of_sizes(graph: Graph) -> set[Value]:
    """The tensors whose elements decide how large others are, such as a speech model's factor for the durations."""

    def passes_elements_on(value: Value) -> bool:
        return not value.made_by(_OPS_THAT_READ_ONLY_SIZES)

    found = set[Value]()
    for inner in reversed(list(graph.walk())):  # subgraphs come before the graphs that they capture values from
        found.update(
            x for node in inner.nodes for x in node.inputs[_SIZE_INPUTS.get(type(node.op), slice(0))] if x is not None
        )
        roots = [node for node in inner.nodes if any(x in found and passes_elements_on(x) for x in node.outputs)]
        found.update(x for node in ancestors(roots, passes_elements_on) for x in node.operands if x is not None)
        found.update(outer for leaf, outer in zip(inner.placeholders, inner.captures) if leaf in found)
    return found
