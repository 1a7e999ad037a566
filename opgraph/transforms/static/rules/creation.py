"""Rules for the ops that make values from sizes, and those that make a tensor of a given shape."""

import math
from collections.abc import Sequence

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.indexing import one_hot_by_comparing
from opgraph.dims.expr import ONE
from opgraph.graph import Node, Value, constant
from opgraph.graph.leaves import Sizes
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import as_scalar, cast_to
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.padded import AxisLayout, Fill, Padded, capacity, unpadded_axis
from opgraph.transforms.static.reshaping import reshape
from opgraph.transforms.static.rules.tables import RULES, output_dims, register_lowering
from opgraph.types import ElementType

register_lowering(ops.OneHot, one_hot_by_comparing)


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
    dtype = working_dtype = start.value.dtype
    if dtype.bits < 32:  # A narrow type may not hold the number of steps.
        working_dtype = ElementType.FLOAT32 if dtype.is_float else ElementType.INT32
    numbers = constant(np.arange(capacity(layout)).astype(working_dtype.numpy))
    if delta.value.tensor_type.values != (1,):
        numbers = numbers * cast_to(as_scalar(delta.value), working_dtype)
    if start.value.tensor_type.values != (0,):
        numbers = numbers + cast_to(as_scalar(start.value), working_dtype)
    return Padded(cast_to(numbers, dtype), (layout,))


@RULES.register(ops.EyeLike)
def _eye_like(builder: Builder, node: Node, x: Padded) -> Padded:
    x = builder.compact(x, [0, 1])
    return Padded(node.op(x.value), x.layout)


@RULES.register(ops.Multinomial)
def _multinomial(builder: Builder, node: Node, x: Padded) -> Padded:
    """Give the classes in the padding a probability of 0, and the rows in the padding valid probabilities."""
    x = builder.mask(builder.compact(x, [1]), [1], -math.inf)
    x = builder.mask(x, [0], 0)
    return Padded(node.op(x.value), (x.layout[0], builder.sizes.layout_for(output_dims(builder, node)[1])))


@RULES.register(ops.ConstantOfShape)
def _constant_of_shape(builder: Builder, node: Node, _shape: Padded) -> Padded:
    assert isinstance(node.op, ops.ConstantOfShape)
    layout = tuple(map(builder.sizes.layout_for, output_dims(builder, node)))
    numbers = (0,) if node.op.value is None else node.op.value.type.values
    return _filled_with(node.op(int64_constant(list(map(capacity, layout)))), layout, numbers)


def _filled_with(value: Value, layout: tuple[AxisLayout, ...], numbers: Sequence[object] | None) -> Padded:
    """Describe a tensor that repeats these elements. If they are one number, its padding holds that number too."""
    if numbers is None or len(numbers) != 1 or not isinstance(numbers[0], int | float):
        return Padded(value, layout)
    return Padded(value, layout, Fill(frozenset(range(len(layout))), numbers[0]))


@RULES.register(ops.Expand)
def _expand(builder: Builder, node: Node, x: Padded, _shape: Padded) -> Padded:
    dims = output_dims(builder, node)
    numbers = x.value.tensor_type.values
    if x.rank < len(dims):
        x = reshape(builder, x, [*[ONE] * (len(dims) - x.rank), *x.dims])
    layouts = []
    for axis, size in enumerate(dims):
        if x.layout[axis] == unpadded_axis(1):
            layouts.append(builder.sizes.layout_for(size))
            continue
        if not builder.sizes.are_equal(x.dims[axis], size):  # The real size is then 1 at some sizes of the inputs.
            x = builder.repeat_last(x, axis, builder.sizes.layout_for(size))
        layouts.append(x.layout[axis])
    value = ops.Expand()(x.value, int64_constant(list(map(capacity, layouts))))
    if x.fill is None:
        return _filled_with(value, tuple(layouts), numbers)
    return Padded(value, tuple(layouts), x.fill._replace(axes=x.fill.axes & x.padded_axes))
