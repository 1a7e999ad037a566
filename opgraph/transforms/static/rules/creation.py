"""Rules for the ops that make values from sizes, and those that make a tensor of a given shape."""

import numpy as np

from opgraph import ops
from opgraph.graph import Node, constant
from opgraph.graph.leaves import Sizes
from opgraph.ops.building.helpers import as_scalar, cast_to
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.padded import Padded, capacity, unpadded_axis
from opgraph.transforms.static.reshaping import reshape
from opgraph.transforms.static.rules.tables import RULES, output_dims


@RULES.register(ops.Shape, ops.Size, Sizes)
def _real_sizes(builder: Builder, node: Node, *_inputs: Padded) -> Padded | None:
    """Compute the sizes from the model's size inputs."""
    (output,) = node.outputs
    sizes, shape = builder.sizes.elements_of(output), output.tensor_type.static_shape
    if sizes is None or shape is None:
        return None
    return Padded.whole(cast_to(builder.sizes.tensor(sizes, shape), output.dtype))


@RULES.register(ops.Range)
def _range(builder: Builder, node: Node, start: Padded, _limit: Padded, delta: Padded) -> Padded:
    """Count on to the capacity. The limit matters only to the real size."""
    layout = builder.sizes.layout_for(output_dims(builder, node)[0])
    steps = constant(np.arange(capacity(layout)).astype(start.value.dtype.numpy))
    return Padded(steps * as_scalar(delta.value) + as_scalar(start.value), (layout,))


@RULES.register(ops.ConstantOfShape)
def _constant_of_shape(builder: Builder, node: Node, _shape: Padded) -> Padded:
    layout = tuple(map(builder.sizes.layout_for, output_dims(builder, node)))
    return Padded(node.op(list(map(capacity, layout))), layout)


@RULES.register(ops.Expand)
def _expand(builder: Builder, node: Node, x: Padded, _shape: Padded) -> Padded:
    dims = output_dims(builder, node)
    x = reshape(builder, x, [*[unpadded_axis(1)[0].size] * (len(dims) - x.rank), *x.dims]) if x.rank < len(dims) else x
    layouts = []
    for axis, size in enumerate(dims):
        if x.layout[axis] == unpadded_axis(1):
            layouts.append(builder.sizes.layout_for(size))
            continue
        if not builder.sizes.are_equal(x.dims[axis], size):  # The real size is then 1 at some sizes of the inputs.
            x = builder.repeat_last(x, axis, builder.sizes.layout_for(size))
        layouts.append(x.layout[axis])
    return Padded(ops.Expand()(x.value, list(map(capacity, layouts))), tuple(layouts))
