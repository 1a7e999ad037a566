"""Lowerings of reductions, and of running sums and products."""

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS
from opgraph.conversion.lowerings.indexing import wrap_negative
from opgraph.conversion.lowerings.shapes import axis_mask
from opgraph.graph import Graph, Value, parameter
from opgraph.ops.building.constants import ints
from opgraph.ops.building.helpers import converted, full, positions, size_of, sizes_of, widened
from opgraph.ops.numerical.reductions import Reduction
from opgraph.types import ElementType

_LEAVE_ONE_AS_IT_IS = (ops.ReduceSum, ops.ReduceProd, ops.ReduceMax, ops.ReduceMin, ops.ReduceMean, ops.ReduceLogSumExp)


def _reduce(op: Reduction, kind: type[Reduction], x: Value, axes: Value | None, **changes: object) -> Value:
    """Another reduction over the same axes."""
    other = kind(**op.field_values()).evolve(**changes)
    return other(x) if axes is None else other(x, axes)


@COMMON_LOWERINGS.register(Reduction)
def without_empty_axes(op: Reduction, x: Value, axes: Value | None = None) -> Value | None:
    count = 0 if axes is None else axes.tensor_type.size.value
    if count is None:
        return None
    if count == 0 and op.noop_with_empty_axes:
        return x if isinstance(op, _LEAVE_ONE_AS_IT_IS) else None
    return _reduce(op, type(op), x, axes if count else None, noop_with_empty_axes=False)


@COMMON_LOWERINGS.register(ops.ReduceMax, ops.ReduceMin)
def booleans_as_numbers(op: Reduction, x: Value, axes: Value | None = None) -> Value | None:
    return _reduce(op, type(op), x.astype("int32"), axes) > 0 if x.dtype is ElementType.BOOL else None


@COMMON_LOWERINGS.register(ops.ReduceL1, ops.ReduceL2, ops.ReduceSumSquare, ops.ReduceLogSum)
def as_a_sum(op: Reduction, x: Value, axes: Value | None = None) -> Value:
    data = widened(x)
    if isinstance(op, ops.ReduceL1):
        data = ops.Abs()(data)
    elif not isinstance(op, ops.ReduceLogSum):
        data = data * data
    sums = _reduce(op, ops.ReduceSum, data, axes)
    if isinstance(op, ops.ReduceL2 | ops.ReduceLogSum):
        sums = sums if sums.dtype.is_float else sums.astype("float64")
        sums = ops.Sqrt()(sums) if isinstance(op, ops.ReduceL2) else ops.Log()(sums)
    return converted(sums, x.dtype)


@COMMON_LOWERINGS.register(Reduction)
def over_fixed_axes(op: Reduction, x: Value, axes: Value | None = None) -> Value | None:
    """Splits each axis in two, puts its size in the second if it is to be reduced, and reduces all the second ones."""
    if axes is None or axes.tensor is not None or not axes.tensor_type.size.value:
        return None
    rank, shape = len(x.shape), ops.Shape()(x)
    chosen = axis_mask(axes, rank)
    halves = ops.Where()(chosen, 1, shape), ops.Where()(chosen, shape, 1)
    pairs = ops.Reshape()(ops.Concat(axis=1)(*(ops.Unsqueeze()(half, [1]) for half in halves)), [2 * rank])
    kept = type(op)(keepdims=False)(ops.Reshape(allowzero=True)(x, pairs), ints(range(1, 2 * rank, 2)))
    return kept if op.keepdims else ops.Squeeze()(kept, axes)


@COMMON_LOWERINGS.register(ops.ReduceLogSumExp)
def below_the_peak(op: Reduction, x: Value, axes: Value | None = None) -> Value:
    data = widened(x) if x.dtype.is_float else x.astype("float64")
    peak = _reduce(op, ops.ReduceMax, data, axes, keepdims=True)
    peak = ops.Where()(ops.IsInf()(peak), 0, peak)
    sums = _reduce(op, ops.ReduceSum, ops.Exp()(data - peak), axes)
    return converted(ops.Log()(sums) + _reduce(op, ops.ReduceSum, peak, axes), x.dtype)


@COMMON_LOWERINGS.register(ops.ArgMax, ops.ArgMin)
def first_from_the_end(op: ops.ArgMax | ops.ArgMin, x: Value) -> Value | None:
    if not op.select_last_index:
        return None
    backward = ops.Slice()(x, [-1], [-(2**63)], [op.axis], [-1])
    return size_of(x, op.axis) - 1 - op.evolve(select_last_index=False)(backward)


@COMMON_LOWERINGS.register(ops.ArgMax, ops.ArgMin)
def top_one(op: ops.ArgMax | ops.ArgMin, x: Value) -> Value | None:
    if op.select_last_index:
        return None
    _, places = ops.TopK(axis=op.axis, largest=isinstance(op, ops.ArgMax))(x, [1])
    return places if op.keepdims else ops.Squeeze()(places, [op.axis])


@COMMON_LOWERINGS.register(ops.Hardmax)
def one_at_the_maximum(op: ops.Hardmax, x: Value) -> Value | None:
    if op.flatten:
        return None
    return ops.Equal()(ops.ArgMax(axis=op.axis)(x), positions(x, op.axis)).astype(x.dtype)


@COMMON_LOWERINGS.register(ops.CumSum, ops.CumProd)
def running_in_a_scan(op: ops.CumSum | ops.CumProd, x: Value, axis: Value) -> Value:
    """One more slice, which changes nothing, gives the exclusive form too, and keeps the scan from being empty."""
    if not axis.tensor_type.values:
        shape, at = ops.Shape()(x), ops.Reshape()(wrap_negative(axis, ints(len(x.shape))), [1])
        before, after = (ops.ReduceProd()(ops.Slice()(shape, *ends)) for ends in (([0], at), (at + 1, [2**63 - 1])))
        rows = ops.Reshape(allowzero=True)(x, ops.Concat(axis=0)(before, ops.Gather()(shape, at), after))
        return ops.Reshape(allowzero=True)(op(rows, 1), shape)
    at, sizes, is_sum = axis.tensor_type.values[0] % len(x.shape), sizes_of(x), isinstance(op, ops.CumSum)
    data, neutral = widened(x), 0 if is_sum else 1
    slab = full([*sizes[:at], 1, *sizes[at + 1 :]], neutral, data.dtype)
    state, item = (parameter(name, data.dtype, [None] * (len(sizes) - 1)) for name in ("so_far", "item"))
    updated = state + item if is_sum else state * item
    scan = ops.Scan(
        body=Graph([state, item], [updated, ops.Identity()(updated)], "running"),
        num_scan_inputs=1,
        scan_input_axes=[at],
        scan_output_axes=[at],
        scan_input_directions=[int(op.reverse)],
        scan_output_directions=[int(op.reverse)],
    )
    _, running = scan(ops.Squeeze()(slab, [at]), ops.Concat(axis=at)(*([data, slab] if op.reverse else [slab, data])))
    start, end = (0, -1) if op.exclusive != op.reverse else (1, 2**63 - 1)
    return converted(ops.Slice()(running, [start], [end], [at]), x.dtype)
