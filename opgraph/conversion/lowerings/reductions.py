"""Lowerings of reductions, of ArgMax, ArgMin and Hardmax, and of running sums and products.

Each registered function takes an op and its inputs, and returns an equal value built from other nodes, or None if it
does not apply. The legalizer tries them from top to bottom on a node that a format cannot write. A reduction always
takes its axes as an input here. An exporter turns a constant one into an attribute for the opsets that need that.
"""

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, INT64_MAX, INT64_MIN, axis_mask, wrap_negative
from opgraph.graph import Graph, Value, parameter
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import cast_to, full, positions_along, size_of, sizes_of, upcast_floats
from opgraph.ops.numerical.reductions import Reduction
from opgraph.types import ElementType

# These reduce a single element to itself. The others, such as ReduceL1, change it.
_IDENTITY_ON_ONE_ELEMENT = (
    ops.ReduceSum,
    ops.ReduceProd,
    ops.ReduceMax,
    ops.ReduceMin,
    ops.ReduceMean,
    ops.ReduceLogSumExp,
)


def _reduce_like(op: Reduction, op_class: type[Reduction], x: Value, axes: Value | None, **changes: object) -> Value:
    """Apply a reduction of the class `op_class` that has the attributes of `op`, apart from `changes`."""
    reduction = op_class(**op.field_values()).evolve(**changes)
    return reduction(x) if axes is None else reduction(x, axes)


@COMMON_LOWERINGS.register(Reduction)
def reduce_without_noop_flag(op: Reduction, x: Value, axes: Value | None = None) -> Value | None:
    """Remove `noop_with_empty_axes` and any empty `axes` input, if the number of axes is known.

    The flag matters only if there are no axes. Each element is then reduced alone, which for most reductions gives
    the input.
    """
    axis_count = 0 if axes is None else axes.tensor_type.size.value
    if axis_count is None:
        return None
    if axis_count == 0 and op.noop_with_empty_axes:
        return x if isinstance(op, _IDENTITY_ON_ONE_ELEMENT) else None
    return _reduce_like(op, type(op), x, axes if axis_count else None, noop_with_empty_axes=False)


@COMMON_LOWERINGS.register(ops.ReduceMax, ops.ReduceMin)
def reduce_booleans_as_integers(op: Reduction, x: Value, axes: Value | None = None) -> Value | None:
    """Take the maximum or minimum of booleans as that of the integers 0 and 1."""
    if x.dtype is not ElementType.BOOL:
        return None
    return _reduce_like(op, type(op), x.astype("int32"), axes) > 0


@COMMON_LOWERINGS.register(ops.ReduceL1, ops.ReduceL2, ops.ReduceSumSquare, ops.ReduceLogSum)
def reduce_as_sum(op: Reduction, x: Value, axes: Value | None = None) -> Value:
    """Replace a reduction with its definition in terms of ReduceSum. Narrow floats are summed in float32."""
    terms = upcast_floats(x)
    if isinstance(op, ops.ReduceL1):
        terms = ops.Abs()(terms)
    elif not isinstance(op, ops.ReduceLogSum):
        terms = terms * terms
    result = _reduce_like(op, ops.ReduceSum, terms, axes)
    if isinstance(op, ops.ReduceL2 | ops.ReduceLogSum):
        if not result.dtype.is_float:
            result = result.astype("float64")
        result = ops.Sqrt()(result) if isinstance(op, ops.ReduceL2) else ops.Log()(result)
    return cast_to(result, x.dtype)


@COMMON_LOWERINGS.register(Reduction)
def reduce_over_constant_axes(op: Reduction, x: Value, axes: Value | None = None) -> Value | None:
    """Replace a reduction over axes that are known only at run time with a Reshape and one over constant axes.

    Each axis is split in two: `[1, size]` if it is to be reduced, and `[size, 1]` if not. Then all the odd axes are
    reduced. For example, the shape `[2, 3]` with the axes `[1]` becomes `[2, 1, 1, 3]`, which reduces to `[2, 1]`.
    The rank and the number of axes must be known.
    """
    if axes is None or axes.tensor is not None:  # The axes are absent, or are a constant already.
        return None
    axis_count = axes.tensor_type.size.value
    if axis_count is None or axis_count == 0:
        return None
    rank, shape = len(x.shape), ops.Shape()(x)
    is_reduced = axis_mask(axes, rank)
    even_sizes, odd_sizes = ops.Where()(is_reduced, 1, shape), ops.Where()(is_reduced, shape, 1)
    size_pairs = ops.Concat(axis=1)(ops.Unsqueeze()(even_sizes, [1]), ops.Unsqueeze()(odd_sizes, [1]))
    split = ops.Reshape(allowzero=True)(x, ops.Reshape()(size_pairs, [2 * rank]))
    reduced = type(op)(keepdims=False)(split, int64_constant(range(1, 2 * rank, 2)))
    return reduced if op.keepdims else ops.Squeeze()(reduced, axes)


@COMMON_LOWERINGS.register(ops.ReduceLogSumExp)
def log_sum_exp_as_sum(op: Reduction, x: Value, axes: Value | None = None) -> Value:
    """Replace ReduceLogSumExp with `log(sum(exp(x - max))) + max`, in which the exponential cannot overflow."""
    data = upcast_floats(x) if x.dtype.is_float else x.astype("float64")
    maximum = _reduce_like(op, ops.ReduceMax, data, axes, keepdims=True)
    maximum = ops.Where()(ops.IsInf()(maximum), 0, maximum)  # Subtracting an infinity from itself would give NaN.
    logs = ops.Log()(_reduce_like(op, ops.ReduceSum, ops.Exp()(data - maximum), axes))
    # This sum is over axes of size 1. It only drops them, if the op does.
    return cast_to(logs + _reduce_like(op, ops.ReduceSum, maximum, axes), x.dtype)


@COMMON_LOWERINGS.register(ops.ArgMax, ops.ArgMin)
def last_index_by_reversing(op: ops.ArgMax | ops.ArgMin, x: Value) -> Value | None:
    """Remove `select_last_index`: the last extreme element is the first one of the reversed axis."""
    if not op.select_last_index:
        return None
    reversed_x = ops.Slice()(x, [-1], [INT64_MIN], [op.axis], [-1])
    return size_of(x, op.axis) - 1 - op.evolve(select_last_index=False)(reversed_x)


@COMMON_LOWERINGS.register(ops.ArgMax, ops.ArgMin)
def arg_extreme_as_top_k(op: ops.ArgMax | ops.ArgMin, x: Value) -> Value | None:
    """Replace ArgMax or ArgMin with a TopK of one element. That picks the first of a tie, so the op must too."""
    if op.select_last_index:
        return None
    _, indices = ops.TopK(axis=op.axis, largest=isinstance(op, ops.ArgMax))(x, [1])
    return indices if op.keepdims else ops.Squeeze()(indices, [op.axis])


@COMMON_LOWERINGS.register(ops.Hardmax)
def hardmax_by_comparing(op: ops.Hardmax, x: Value) -> Value | None:
    """Replace a Hardmax along a single axis with a comparison of each index to the ArgMax."""
    if op.flatten:  # Before opset 13, the op treats all axes from `axis` on as one.
        return None
    return ops.Equal()(ops.ArgMax(axis=op.axis)(x), positions_along(x, op.axis)).astype(x.dtype)


@COMMON_LOWERINGS.register(ops.CumSum, ops.CumProd)
def cumulative_as_scan(op: ops.CumSum | ops.CumProd, x: Value, axis_input: Value) -> Value:
    """Replace CumSum or CumProd with a Scan that carries the running total.

    The Scan first reads an added slice of zeros (or ones), so that it is never empty, and so that it gives both forms
    of the result. Summing `[1, 2, 3]` gives `[0, 1, 3, 6]`: the exclusive form drops the last of these, and the
    inclusive form drops the first. With `reverse` it gives `[6, 5, 3, 0]`, so the two ends change roles.
    """
    known_axis = axis_input.tensor_type.values
    if not known_axis:
        return _accumulate_along_middle_axis(op, x, axis_input)
    axis = known_axis[0] % len(x.shape)
    is_sum = isinstance(op, ops.CumSum)
    sizes, data = sizes_of(x), upcast_floats(x)
    neutral_slice = full([*sizes[:axis], 1, *sizes[axis + 1 :]], 0 if is_sum else 1, data.dtype)

    slice_shape = [None] * (len(sizes) - 1)
    total, item = parameter("so_far", data.dtype, slice_shape), parameter("item", data.dtype, slice_shape)
    new_total = total + item if is_sum else total * item
    direction = 1 if op.reverse else 0
    scan = ops.Scan(
        body=Graph([total, item], [new_total, ops.Identity()(new_total)], "running"),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_output_axes=[axis],
        scan_input_directions=[direction],
        scan_output_directions=[direction],
    )
    parts = [data, neutral_slice] if op.reverse else [neutral_slice, data]
    _, totals = scan(ops.Squeeze()(neutral_slice, [axis]), ops.Concat(axis=axis)(*parts))
    drops_last = op.exclusive != op.reverse
    start, end = (0, -1) if drops_last else (1, INT64_MAX)
    return cast_to(ops.Slice()(totals, [start], [end], [axis]), x.dtype)


def _accumulate_along_middle_axis(op: ops.CumSum | ops.CumProd, x: Value, axis: Value) -> Value:
    """Apply the op along an axis that is known only at run time, as axis 1 of the shape `[before, size, after]`."""
    shape = ops.Shape()(x)
    axis = ops.Reshape()(wrap_negative(axis, int64_constant(len(x.shape))), [1])
    next_axis = axis + 1
    before = ops.ReduceProd()(ops.Slice()(shape, [0], axis))
    after = ops.ReduceProd()(ops.Slice()(shape, next_axis, [INT64_MAX]))
    three_axes = ops.Reshape(allowzero=True)(x, ops.Concat(axis=0)(before, ops.Gather()(shape, axis), after))
    return ops.Reshape(allowzero=True)(op(three_axes, 1), shape)
