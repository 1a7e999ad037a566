"""Rules for the reductions that need more than a neutral element, and for what a Softmax leaves in the padding.

The normalisations need no rules of their own. They decompose into means, which divide by the real counts.
"""

import math

from opgraph import ops
from opgraph.conversion.lowerings.products import einsum_as_matmuls
from opgraph.dims import maximum
from opgraph.dims.expr import product
from opgraph.graph import Node, Value
from opgraph.graph.adoption import copy_node
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import cast_to, upcast_floats
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.padded import AxisLayout, Fill, Padded, capacity, unpadded_axis
from opgraph.transforms.static.rules.tables import REWRITES, RULES, output_dims
from opgraph.transforms.static.sizes import RealSizes
from opgraph.types import ElementType


@RULES.register(ops.ReduceMean)
def _mean(builder: Builder, node: Node, x: Padded, axes_input: Padded | None = None) -> Padded | None:
    """Divide the sum by the real count. Both are taken in a wide type, since they may overflow where a mean cannot."""
    op = node.op
    assert isinstance(op, ops.ReduceMean)
    listed = () if axes_input is None or 0 in axes_input.shape else node.inputs[1].tensor_type.values
    if listed is None or not x.padded_axes or (not listed and op.noop_with_empty_axes):
        return None
    axes = sorted({axis % x.rank for axis in listed or range(x.rank)})
    if x.padded_axes.isdisjoint(axes):
        return None

    dtype, terms = x.value.dtype, builder.mask(x, axes, 0).value
    terms = upcast_floats(terms) if dtype.is_float else cast_to(terms, ElementType.INT64)
    total = ops.ReduceSum(keepdims=op.keepdims)(terms, axes)
    count = maximum(product(x.dims[axis] for axis in axes), 1)  # The mean of no elements is 0.
    divisor = builder.real_count(count, total.dtype)
    # An integer mean is rounded towards zero, and runtimes differ in how they round a negative quotient.
    mean = ops.Div()(total, divisor) if dtype.is_float else ops.Div()(ops.Abs()(total), divisor) * ops.Sign()(total)
    return Padded(cast_to(mean, dtype), _reduced_layout(x, axes, op.keepdims))


@RULES.register(ops.ArgMax, ops.ArgMin)
def _last_index(builder: Builder, node: Node, x: Padded) -> Padded | None:
    """With `select_last_index`, repeat the last real element in the padding. A tie with it then only needs clipping."""
    op = node.op
    assert isinstance(op, ops.ArgMax | ops.ArgMin)
    axis = op.axis % x.rank
    if not op.select_last_index or axis not in x.padded_axes:
        return None
    x = builder.repeat_last(x, axis, builder.sizes.layout_for(x.dims[axis]))
    indices = ops.Min()(op(x.value), builder.sizes.tensor([x.dims[axis] - 1], ()))
    return Padded(indices, _reduced_layout(x, [axis], op.keepdims))


def _reduced_layout(x: Padded, axes: list[int], keepdims: bool) -> tuple[AxisLayout, ...]:
    if keepdims:
        return tuple(unpadded_axis(1) if axis in axes else own for axis, own in enumerate(x.layout))
    return tuple(own for axis, own in enumerate(x.layout) if axis not in axes)


@RULES.register(ops.TopK)
def _top_k(builder: Builder, node: Node, x: Padded, _count: Padded) -> list[Padded] | None:
    """Take the greatest count that there can be. The results are in order, so the real ones come first."""
    op = node.op
    assert isinstance(op, ops.TopK)
    axis = op.axis % x.rank
    count = output_dims(builder, node)[axis]
    if not op.sorted:
        return None
    layout = builder.sizes.layout_for(count)
    x = builder.mask(builder.compact(x, [axis]), [axis], -math.inf if op.largest else math.inf)
    if capacity(layout) > x.shape[axis]:
        layout = (layout[0]._replace(capacity=x.shape[axis]),)
    outputs = copy_node(node, [x.value, int64_constant([capacity(layout)])]).outputs
    return [x.with_axis(value, axis, layout)._replace(fill=None) for value in outputs]


@REWRITES.register(ops.Einsum)
def _einsum(_sizes: RealSizes, node: Node) -> Value:
    """Use simpler ops where the description of the axes is not enough, as for an equation that takes a diagonal."""
    assert isinstance(node.op, ops.Einsum)
    return einsum_as_matmuls(node.op, *node.inputs)


@RULES.register(ops.Softmax)
def _softmax(builder: Builder, node: Node, x: Padded) -> Padded | None:
    """Mask with minus infinity, and note that the padding comes out as 0, which spares the next product a mask."""
    assert isinstance(node.op, ops.Softmax)
    first_axis = node.op.axis % x.rank
    axes = range(first_axis, x.rank) if node.op.flatten else [first_axis]
    padded_axes = x.padded_axes.intersection(axes)
    may_be_empty = not all(builder.sizes.is_at_least(x.dims[axis], 1) for axis in axes)
    if len(padded_axes) != 1 or may_be_empty or not _tolerates_nan_rows(node.outputs[0]):
        return None
    (value,) = copy_node(node, [builder.mask(x, padded_axes, -math.inf).value]).outputs
    return Padded(value, x.layout, Fill(padded_axes, 0))


def _tolerates_nan_rows(weights: Value) -> bool:
    """Return whether the output of a Softmax may be taken to have zeros in its padding.

    That is untrue of a row whose real scores are all minus infinity, which is NaN throughout. It makes no difference
    to a product that sums over the row, nor if the NaNs are first replaced by 0, as in PyTorch's attention.
    """
    pending = [weights]
    while pending:
        value = pending.pop()
        if not value.users:  # The users of a value within a decomposition are not recorded.
            return False
        for user in value.users:
            if user.op.is_a((ops.Cast, ops.Identity, ops.Reshape, ops.Transpose)) and user.outputs[0].dtype.is_float:
                pending.append(user.outputs[0])
            elif not user.op.is_a((ops.MatMul, ops.Einsum)) and not _is_part_of_zeroing_nans(user, value):
                return False
    return True


def _is_part_of_zeroing_nans(node: Node, x: Value) -> bool:
    """Return whether a node is one of the two in `Where(IsNaN(x), 0, x)`."""
    selections = node.outputs[0].users if node.op.is_a(ops.IsNaN) else [node]
    for selection in selections:
        if not selection.op.is_a(ops.Where):
            return False
        condition, replacement, otherwise = selection.inputs
        tests_x = condition.made_by(ops.IsNaN) is not None and condition.node.inputs[0] is x
        if not tests_x or otherwise is not x or replacement.tensor is None or replacement.tensor.read().any():
            return False
    return True
