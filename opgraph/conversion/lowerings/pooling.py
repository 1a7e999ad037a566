"""Lowerings of the poolings."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs, SizeFormulas
from opgraph.dims import Dim, equal
from opgraph.dims.expr import product
from opgraph.graph import Node, Value, constant
from opgraph.graph.window import RoundingType
from opgraph.ops.building.constants import ints
from opgraph.ops.building.helpers import converted, size_of
from opgraph.ops.common.arrays import finite_range, full_range
from opgraph.ops.pooling.adaptive import AdaptivePool
from opgraph.ops.pooling.ngraph import Versioned
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import ElementType

_Sizes = Sequence[Dim | int]


@COMMON_LOWERINGS.register(Versioned)
def unversioned(op: Versioned, x: Value) -> Outputs | None:
    if _adds_a_window(op):
        return None
    if not isinstance(op, ops.AvgPool):
        return ops.MaxPool(**op.field_values())(x)
    return ops.AvgPool(**op.field_values() | ({"counted_end": "window"} if op.counts_overhang else {}))(x)


def _adds_a_window(op: Pool) -> bool:
    """Whether SAME padding may give more windows than the size over the stride, as it does in OpenVINO under ceil."""
    return op.window.is_same and any(op.window.overhangs())


@COMMON_LOWERINGS.register(ops.MaxPool)
def without_indices(op: ops.MaxPool, x: Value) -> Outputs:
    return op.evolve(with_indices=False, axis=0, index_element_type="int64", column_major=False)(x)


@COMMON_LOWERINGS.register(Pool)
def overhanging_pool(op: Pool, x: Value) -> Outputs | None:
    """A pooling that truncates, as one that rounds down: for static sizes, with pads where the window overhangs."""
    if op.rounding_type is not RoundingType.TRUNCATE:
        return None
    floor = op.evolve(rounding_type="floor")
    window, sizes = floor.window, x.shape.dims[2:]
    lacking = [k - size - a - b for k, size, a, b in zip(window.extents, sizes, window.pads_begin, window.pads_end)]
    more = [x.facts.maximum(gap, 0).value for gap in lacking]
    if window.is_same or not any(amount != 0 for amount in more):
        return floor(x)
    if None in more or (isinstance(op, ops.AvgPool) and not op.exclude_pad):
        return None
    ends = [pad + (amount or 0) for pad, amount in zip(window.pads_end, more)]
    return floor.evolve(auto_pad="explicit", pads_begin=window.pads_begin, pads_end=ends)(x)


def ceil_modes_agree(op: Pool, x: Value) -> bool:
    """Whether no window starts in the end padding, at this input's sizes."""
    plain, torch = (op.window_for(op.kernel, rounding) for rounding in (RoundingType.CEIL, RoundingType.CEIL_TORCH))
    if (dims := x.shape.known_dims) is None:
        return torch.overhangs() == plain.overhangs()
    return all(x.facts.decide(equal(a, b)) for a, b in zip(torch.counts(dims[2:]), plain.counts(dims[2:])))


@COMMON_LOWERINGS.register(Pool)
def with_plainer_rounding(op: Pool, x: Value) -> Outputs | None:
    if op.window.is_same:
        return None if _adds_a_window(op) else op.evolve(rounding_type="floor")(x)
    if op.rounding_type is RoundingType.CEIL and ceil_modes_agree(op, x):
        return op.evolve(rounding_type="ceil_torch")(x)
    return None


@COMMON_LOWERINGS.register(Pool)
def overhang_as_pads(op: Pool, x: Value) -> Outputs | None:
    """Where pads count just as the overhang does, more of them at the end do what rounding up does."""
    window = op.window
    if window.is_same or op.rounding_type not in (RoundingType.CEIL, RoundingType.CEIL_TORCH):
        return None
    ends = [pad + more for pad, more in zip(window.pads_end, window.overhangs())]
    if min(ends) < 0 or (isinstance(op, ops.AvgPool) and not op.exclude_pad and not op.counts_overhang):
        return None
    return op.evolve(rounding_type="floor", auto_pad="explicit", pads_begin=window.pads_begin, pads_end=ends)(x)


@COMMON_LOWERINGS.register(Pool)
def pool_in_floats(op: Pool, x: Value) -> Outputs | None:
    if x.dtype.is_float or x.dtype.bits > 32:
        return None
    values, *rest = Node(op, [converted(x, ElementType.FLOAT32 if x.dtype.bits < 16 else ElementType.FLOAT64)]).outputs
    if isinstance(op, ops.MaxPool):
        values = ops.Max()(values, float(finite_range(x.dtype.numpy)[0]))
    elif isinstance(op, ops.AvgPool):
        values = ops.Round()(ops.Where()(ops.IsNaN()(values), 0, values))
    return [converted(values, x.dtype), *rest]


@COMMON_LOWERINGS.register(ops.MaxPool)
def pool_indices(op: ops.MaxPool, x: Value) -> Outputs | None:
    """Indices from any axis on and of either type, from int64 ones that count through the whole input."""
    if not op.with_indices:
        return None
    rank = len(op.kernel) + 2
    values, places = op.evolve(axis=0, index_element_type="int64")(x)
    if op.axis % rank:
        sizes = SizeFormulas(x, rank)
        places %= sizes.scalar(product(sizes.dims[op.axis :]))
    return values, converted(places, op.index_element_type)


def _own_fields(op: Pool) -> dict[str, Any]:
    """Those that do not concern pads or rounding."""
    return {name: value for name, value in op.field_values().items() if name in ("p", "with_indices", "column_major")}


def _bare(op: Pool, kind: type[Pool] | None = None, **more: Any) -> Pool:
    """The op's window, with no pads or rounding."""
    kind = kind or next(each for each in (ops.MaxPool, ops.AvgPool, ops.LpPool) if isinstance(op, each))
    return kind(kernel=op.kernel, strides=op.window.strides, dilations=op.window.dilations, **more)


@COMMON_LOWERINGS.register(Pool)
def pool_with_explicit_pad(op: Pool, x: Value) -> Outputs | None:
    """Any pooling, as an explicit Pad and a window that needs no more."""
    window = op.window
    is_padded = window.is_same or any((*window.pads_begin, *window.pads_end, *window.overhangs()))
    if op.rounding_type is RoundingType.TRUNCATE or not x.dtype.is_float or op == _bare(op, **_own_fields(op)):
        return None
    if isinstance(op, ops.MaxPool) and op.with_indices and (op.axis or op.index_element_type != "int64"):
        return None
    if not is_padded:
        return _bare(op, **_own_fields(op))(x)
    sizes = SizeFormulas(x, window.rank + 2)
    spatial = sizes.dims[2:]
    before, after = window.pads(spatial)
    beyond = [pad + more for pad, more in zip(after, window.overhangs())]

    def pad(tensor: Value, first: _Sizes, last: _Sizes, value: float = 0) -> Value:
        return ops.Pad()(tensor, sizes.vector([0, 0, *first, 0, 0, *last]), constant(value, tensor.dtype))

    def coverage(dims: _Sizes, first: _Sizes, last: _Sizes) -> Value:
        """For each window, the share of it that lies within `dims`."""
        ones = ops.ConstantOfShape(value=np.ones(1, np.float32))(sizes.vector([1, 1, *dims]))
        return _bare(op, ops.AvgPool)(pad(ones, first, last))

    if isinstance(op, ops.LpPool):
        return _bare(op, p=op.p)(pad(x, before, beyond))
    if isinstance(op, ops.AvgPool):
        means = _bare(op)(pad(x, before, beyond))
        if op.exclude_pad:
            return means / converted(coverage(spatial, before, beyond), x.dtype)
        counted = list(map(op.counted_pad, before, after, window.strides))
        rest = [end - pad for end, pad in zip(beyond, counted)]
        share = coverage([n + a + b for n, a, b in zip(spatial, before, counted)], [0] * window.rank, rest)
        return means / converted(ops.Max()(share, 0.5 / math.prod(op.kernel)), x.dtype)
    assert isinstance(op, ops.MaxPool)
    made = _bare(op, with_indices=op.with_indices)(pad(x, before, beyond, full_range(x.dtype.numpy)[0]))
    values, places = made if op.with_indices else (made, None)
    filled = coverage(spatial, before, beyond) > 0
    values = ops.Where()(filled, values, float(finite_range(x.dtype.numpy)[0]))
    if places is None:
        return values
    position = ints(0)
    strides = [product(spatial[:at] if op.column_major else spatial[at + 1 :]) for at in range(window.rank)]
    for size, first, last, stride in reversed(list(zip(spatial, before, beyond, strides))):
        length = sizes.scalar(size + first + last)
        inside = ops.Max()(places % length - sizes.scalar(first), 0)
        position, places = position + inside * sizes.scalar(stride), places / length
    return values, ops.Where()(filled, position + places * sizes.scalar(product(spatial)), 0)


def may_overhang(op: Pool, x: Value) -> bool:
    """Whether the input may be too short for the window. ONNX Runtime then gives one partial window, or none."""
    if op.window.is_same or isinstance(op, Versioned):
        return False
    sizes = SizeFormulas(x, op.window.rank + 2).dims if x.shape.known_dims is None else x.shape.dims
    return not x.facts.decide(op.window.fits(sizes[2:]))


def _gathered_with_overhang(op: Pool, x: Value) -> Value:
    """As `pool_by_gathering`, but a window may reach past the end of a short input, as it does in ONNX Runtime."""
    window = op.window
    if isinstance(op, ops.LpPool):
        x = ops.Abs()(x) ** op.p
    for axis, (extent, stride, dilation) in enumerate(zip(window.extents, window.strides, window.dilations), 2):
        size = size_of(x, axis)
        count = (size - extent) / stride + 1  # the division rounds toward zero
        starts = ops.Range()(0, count * stride, stride)[:, None]
        places = starts + np.arange(0, extent, dilation)
        is_inside = places < size
        taps = ops.Gather(axis=axis)(x, places * converted(is_inside, ElementType.INT64))
        if isinstance(op, ops.MaxPool):
            # Only the first window can overhang, and it holds position 0 anyway.
            x = ops.ReduceMax(keepdims=False)(taps, [axis + 1])
            continue
        is_inside = is_inside[(..., *[None] * (window.rank + 1 - axis))]
        x = ops.ReduceSum(keepdims=False)(ops.Where()(is_inside, taps, 0), [axis + 1])
        if isinstance(op, ops.AvgPool):
            x = x / ops.ReduceSum(keepdims=False)(converted(is_inside, x.dtype), [1])
    return x ** (1 / op.p) if isinstance(op, ops.LpPool) else x


def dilated_lp_pool_by_gathering(op: ops.LpPool, x: Value) -> Value | None:
    """For a window that may overhang. `lp_pool` would take the mean of fewer elements there than the kernel has."""
    is_dilated = op == _bare(op, p=op.p) and op.p < math.inf and max(op.window.dilations) > 1
    return _gathered_with_overhang(op, x) if is_dilated and x.dtype.is_float and may_overhang(op, x) else None


@COMMON_LOWERINGS.register(ops.AvgPool, ops.MaxPool)
def pool_by_gathering(op: Pool, x: Value) -> Value | None:
    """A window without pads, one axis at a time."""
    if op != _bare(op) or not x.dtype.is_float:
        return None
    if may_overhang(op, x):
        return _gathered_with_overhang(op, x)
    window, reduction = op.window, ops.ReduceMax if isinstance(op, ops.MaxPool) else ops.ReduceMean
    for axis, (extent, stride, dilation) in enumerate(zip(window.extents, window.strides, window.dilations), 2):
        starts = ops.Range()(0, size_of(x, axis) - (extent - 1), stride)
        taps = ops.Gather(axis=axis)(x, starts[:, None] + np.arange(0, extent, dilation))
        x = reduction(keepdims=False)(taps, [axis + 1])
    return x


@COMMON_LOWERINGS.register(ops.LpPool)
def lp_pool(op: ops.LpPool, x: Value) -> Outputs:
    fields = {name: value for name, value in op.field_values().items() if name != "p"}
    sizes = ops.Abs()(x)
    if op.p == math.inf:
        return ops.Relu()(ops.MaxPool(**fields)(sizes))
    powers, window = sizes**op.p, op.window
    if not window.is_same:  # as pads of its own, an overhang counts in the divisor
        beyond = [pad + more for pad, more in zip(window.pads_end, window.overhangs())]
        fields |= {"pads_begin": window.pads_begin, "pads_end": beyond, "auto_pad": "explicit"}
    fields["rounding_type"] = "floor"
    means = ops.AvgPool(**fields, exclude_pad=False)(powers)
    return (means * math.prod(op.kernel)) ** (1 / op.p)


@COMMON_LOWERINGS.register(AdaptivePool)
def adaptive_pool(op: AdaptivePool, x: Value) -> Outputs:
    """Gathers each bin along one axis at a time, repeating its last element up to the widest bin's length."""
    rank = len(op.output_size) + 2
    maximum, sizes = op if isinstance(op, ops.AdaptiveMaxPool) else None, SizeFormulas(x, rank)
    if not maximum and x.dtype.is_integer:
        return converted(ops.Round()(op(converted(x, ElementType.FLOAT64))), x.dtype)
    places: Value | None = None
    if maximum and maximum.with_indices:
        count = ops.Range()(0, sizes.scalar(product(sizes.dims[2:])), 1)
        places = ops.Expand()(ops.Reshape()(count, sizes.vector(sizes.dims[2:])), sizes.vector(sizes.dims))
    elif set(op.output_size) == {1}:
        return (ops.GlobalMaxPool() if maximum else ops.GlobalAveragePool())(x)
    for axis, bins in reversed(list(enumerate(op.output_size, 2))):
        if bins == -1:
            continue
        size, edge = sizes.dims[axis], np.arange(bins + 1)[:, None]
        starts = sizes.scalar(size) * edge[:-1] / bins
        ends = (sizes.scalar(size) * edge[1:] + (bins - 1)) / bins
        reach = starts + ops.Range()(0, sizes.scalar((size + 2 * bins - 2) // bins), 1)
        index = ops.Min()(reach, ends - 1)
        x, inner = ops.Gather(axis=axis)(x, index), ints([axis + 1])
        if places is not None:
            best = ops.GatherElements(axis=axis + 1)(ops.Gather(axis=axis)(places, index), ops.ArgMax(axis=axis + 1)(x))
            places = ops.Squeeze()(best, inner)
        if maximum:
            x = ops.ReduceMax(keepdims=False)(x, inner)
        else:
            trailing = [1] * (rank - axis - 1)
            real = (reach < ends).reshape(bins, -1, *trailing)
            sums = ops.ReduceSum(keepdims=False)(ops.Where()(real, x, 0), inner)
            x = sums / converted((ends - starts).reshape(bins, *trailing), x.dtype)
    return (x, converted(places, maximum.index_element_type)) if maximum and places else x


@COMMON_LOWERINGS.register(ops.MaxUnpool)
def unpool(op: ops.MaxUnpool, x: Value, indices: Value, shape: Value | None = None) -> Outputs:
    sizes = SizeFormulas(x, len(op.kernel) + 2)
    target = shape or sizes.vector([*sizes.dims[:2], *op.output_sizes(sizes.dims[2:])])
    zeros = ops.ConstantOfShape(value=np.zeros(1, x.dtype.numpy))(target)
    flat = map(ops.Flatten(axis=op.axis), (zeros, indices, x))
    return ops.Reshape()(ops.ScatterElements(axis=1)(*flat), target)
