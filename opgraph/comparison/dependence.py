"""Finds out how the tensors of a model depend on its inputs.

`data_dependent_values` finds the tensors that change with the inputs' elements, as opposed to their sizes. Only those
can be expected to vary between runs on random data. `size_determining_values` finds the tensors whose elements decide
how large other tensors are. Random data for those must stay small, or a run could take all the memory there is.
`non_constant_values` finds those that depend on the inputs in any way, and `constant_data` computes any of the rest.
"""

import numpy as np

from opgraph import ops
from opgraph.errors import OpgraphError
from opgraph.graph import Graph, Value, evaluate
from opgraph.graph.traversal import ancestors
from opgraph.passes.randomness import is_random
from opgraph.types import Tensor

_OPS_THAT_READ_ONLY_SIZES = (ops.Shape, ops.Size, ops.EyeLike, ops.RandomNormalLike, ops.RandomUniformLike)

# For each op, the inputs whose elements can make its result, or its work, arbitrarily large.
_SIZE_INPUTS = {
    ops.ConstantOfShape: slice(0, 1),  # shape
    ops.Expand: slice(1, 2),  # shape
    ops.Loop: slice(0, 1),  # trip count
    ops.OneHot: slice(1, 2),  # depth
    ops.Pad: slice(1, 2),  # pads
    ops.Range: slice(0, 3),  # start, limit, delta
    ops.Resize: slice(2, 4),  # scales, sizes
    ops.Tile: slice(1, 2),  # repeats
}


def data_dependent_values(graph: Graph) -> set[Value]:
    """Return the inputs, and the tensors that depend on their elements. Subgraphs are not looked into."""
    dependent = set(graph.required_inputs)
    input_symbols = set(graph.symbols)
    for node in graph.nodes:
        if node.op.is_a(_OPS_THAT_READ_ONLY_SIZES):
            # The sizes themselves may depend on the data, as those of NonZero's result do.
            source = node.inputs[0]
            is_dependent = source in dependent and not _shape_follows_from(source, input_symbols)
        else:
            is_dependent = any(value in dependent for value in node.operands)  # These include subgraphs' captures.
        if not is_dependent:
            continue
        if node.op.is_a(ops.Dropout) and not is_random(node):
            dependent.add(node.outputs[0])  # The other output is the mask, which is all true.
        else:
            # Inference knows the elements of some tensors whatever the data is, such as the length of a sequence.
            # Their types then have `values`.
            dependent.update(value for value in node.outputs if value.tensor_type.values is None)
    return dependent


def _shape_follows_from(value: Value, symbols: set[str]) -> bool:
    """Return whether each dim of the value is a known formula of these symbols."""
    dims = value.tensor_type.known_dims
    return dims is not None and all(dim.is_known and dim.symbols <= symbols for dim in dims)


def size_determining_values(graph: Graph) -> set[Value]:
    """Return the tensors whose elements decide how large others are, such as a speech model's factor for durations.

    These are the `_SIZE_INPUTS` of all nodes, and the tensors whose elements those are computed from.
    """

    def comes_from_elements(value: Value) -> bool:
        """Return whether the search goes on past a value. It stops at a Shape, whose input's elements do not matter."""
        return not value.made_by(_OPS_THAT_READ_ONLY_SIZES)

    values: set[Value] = set()
    # A subgraph is visited before its parent, so that the search can go on from the outer values that it captures.
    for inner in reversed(list(graph.walk())):
        for node in inner.nodes:
            if type(node.op) in _SIZE_INPUTS:
                values.update(value for value in node.inputs[_SIZE_INPUTS[type(node.op)]] if value is not None)
        producers = []
        for node in inner.nodes:
            if any(value in values and comes_from_elements(value) for value in node.outputs):
                producers.append(node)
        for node in ancestors(producers, comes_from_elements):
            values.update(value for value in node.operands if value is not None)
        for placeholder, captured in zip(inner.placeholders, inner.captures):
            if placeholder in values:
                values.add(captured)
    return values


def non_constant_values(graph: Graph) -> set[Value]:
    """Return the inputs, and the tensors that depend on their elements or on their sizes."""
    values = set(graph.required_inputs)
    for node in graph.nodes:
        if any(value in values for value in node.operands):
            values.update(node.outputs)
    return values


def constant_data(value: Value | None) -> Tensor | None:
    """Return a value's data if it depends on no input, and otherwise None.

    Unlike `Value.tensor`, this computes the data where that is needed, as for weights that are yet to be dequantised.
    """
    if value is None:
        return None
    if value.tensor is not None:
        return value.tensor
    graph = value.node.graph
    if graph is None or value in graph.cached(non_constant_values):
        return None
    try:
        data = evaluate(graph, {}, [value])[value.name]
    except OpgraphError:
        return None
    return Tensor.sharing(data) if isinstance(data, np.ndarray) else None
