"""Lowerings of MaxPool, AvgPool and LpPool.

Each registered function takes an op and its input `[batch, channels, *spatial]`, and returns equal outputs built from
other nodes, or None if it does not apply. The legalizer tries them from top to bottom on a node that a format cannot
write, so the mildest come first: other attributes, then an explicit Pad, and at last a Gather in place of the pooling.

A window *overhangs* if it reaches past the end of the padded input. The rounding type says when that is allowed:

- `FLOOR` drops a last, partial window. ONNX Runtime does not check that the input is long enough for one whole window,
  though, and may then let the first one overhang.
- `TRUNCATE` makes that explicit. It drops a partial window unless it is the only one.
- `CEIL` keeps a partial window.
- `CEIL_TORCH`, which is ONNX's `ceil_mode`, keeps it unless it starts in the end padding.

`Window.overhangs()` is the end padding to add so that `FLOOR` gives the same number of windows. A window's *extent* is
its length with dilation, and its *taps* are the positions that it reads.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs, SizeFormulas
from opgraph.dims import Dim, equal
from opgraph.dims.expr import product
from opgraph.graph import Node, Value, constant
from opgraph.graph.window import RoundingType, Window
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import cast_to, size_of
from opgraph.ops.common.arrays import finite_range, full_range
from opgraph.ops.pooling.ngraph import NGraphPool
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import ElementType

_Sizes = Sequence[Dim | int]


# Lowerings to a pooling with other attributes.


@COMMON_LOWERINGS.register(NGraphPool)
def ngraph_pool_as_plain_pool(op: NGraphPool, x: Value) -> Outputs | None:
    """Replace one of nGraph's versions of a pooling with the plain op of the same attributes."""
    if _same_padding_adds_window(op):
        return None
    fields = op.field_values()
    if not isinstance(op, ops.AvgPool):
        return ops.MaxPool(**fields)(x)
    if op.counts_overhang:
        fields = fields | {"counted_end": "window"}
    return ops.AvgPool(**fields)(x)


def _same_padding_adds_window(op: Pool) -> bool:
    """Return whether SAME padding may give more than `ceil(size / stride)` windows, as OpenVINO's does under CEIL."""
    return op.window.is_same and any(op.window.overhangs())


def _pads_end_with_overhang(window: Window) -> list[int]:
    """Return the end pads with which rounding down gives as many windows as this window's own rounding does."""
    return [pad + overhang for pad, overhang in zip(window.pads_end, window.overhangs())]


@COMMON_LOWERINGS.register(ops.MaxPool)
def max_pool_without_indices(op: ops.MaxPool, x: Value) -> Outputs:
    """Drop the indices output and the attributes that describe it. The legalizer skips this if the indices are used."""
    return op.evolve(with_indices=False, axis=0, index_element_type="int64", column_major=False)(x)


@COMMON_LOWERINGS.register(Pool)
def truncate_as_floor(op: Pool, x: Value) -> Outputs | None:
    """Replace TRUNCATE rounding with FLOOR, adding end pads along the axes that are shorter than one window.

    This applies if the missing length is a known number, and if added pads would not count in a mean.
    """
    if op.rounding_type is not RoundingType.TRUNCATE:
        return None
    floor_op = op.evolve(rounding_type="floor")
    window = floor_op.window
    shortfalls = []  # An entry is None if it depends on a size that is not static.
    for extent, size, begin, end in zip(window.extents, x.shape.dims[2:], window.pads_begin, window.pads_end):
        shortfalls.append(x.facts.maximum(extent - size - begin - end, 0).value)
    if window.is_same or all(shortfall == 0 for shortfall in shortfalls):
        return floor_op(x)
    if None in shortfalls or (isinstance(op, ops.AvgPool) and not op.exclude_pad):
        return None
    pads_end = [pad + (shortfall or 0) for pad, shortfall in zip(window.pads_end, shortfalls)]
    return floor_op.evolve(auto_pad="explicit", pads_begin=window.pads_begin, pads_end=pads_end)(x)


def ceil_modes_agree(op: Pool, x: Value) -> bool:
    """Return whether CEIL and CEIL_TORCH provably give the same windows, as none starts in the end padding."""
    ceil = op.window_for(op.kernel, RoundingType.CEIL)
    ceil_torch = op.window_for(op.kernel, RoundingType.CEIL_TORCH)
    dims = x.shape.known_dims
    if dims is None:
        return ceil_torch.overhangs() == ceil.overhangs()
    return all(x.facts.decide(equal(a, b)) for a, b in zip(ceil_torch.counts(dims[2:]), ceil.counts(dims[2:])))


@COMMON_LOWERINGS.register(Pool)
def pool_with_equivalent_rounding(op: Pool, x: Value) -> Outputs | None:
    """Switch to a rounding type that ONNX has, if that gives the same windows.

    SAME padding fixes the number of windows, so FLOOR serves there. CEIL becomes CEIL_TORCH where the two agree.
    """
    if op.window.is_same:
        return None if _same_padding_adds_window(op) else op.evolve(rounding_type="floor")(x)
    if op.rounding_type is RoundingType.CEIL and ceil_modes_agree(op, x):
        return op.evolve(rounding_type="ceil_torch")(x)
    return None


@COMMON_LOWERINGS.register(Pool)
def overhang_as_pads(op: Pool, x: Value) -> Outputs | None:
    """Replace rounding up with rounding down and larger end pads, which complete the partial window.

    This does not apply to an AvgPool that counts pads in its divisor but not the overhang, as the divisor would grow.
    """
    window = op.window
    if window.is_same or op.rounding_type not in (RoundingType.CEIL, RoundingType.CEIL_TORCH):
        return None
    pads_end = _pads_end_with_overhang(window)
    changes_divisor = isinstance(op, ops.AvgPool) and not op.exclude_pad and not op.counts_overhang
    if min(pads_end) < 0 or changes_divisor:
        return None
    return op.evolve(rounding_type="floor", auto_pad="explicit", pads_begin=window.pads_begin, pads_end=pads_end)(x)


@COMMON_LOWERINGS.register(Pool)
def pool_in_floats(op: Pool, x: Value) -> Outputs | None:
    """Run a pooling of integers of up to 32 bits in a float type that holds them exactly, and cast the result back."""
    if x.dtype.is_float or x.dtype.bits > 32:
        return None
    float_type = ElementType.FLOAT32 if x.dtype.bits < 16 else ElementType.FLOAT64
    values, *indices = Node(op, [cast_to(x, float_type)]).outputs
    # A window that holds only pads gives the lowest float or NaN, which the integer type lacks.
    if isinstance(op, ops.MaxPool):
        values = ops.Max()(values, float(finite_range(x.dtype.numpy)[0]))
    elif isinstance(op, ops.AvgPool):
        values = ops.Round()(ops.Where()(ops.IsNaN()(values), 0, values))
    return [cast_to(values, x.dtype), *indices]


@COMMON_LOWERINGS.register(ops.MaxPool)
def max_pool_with_onnx_indices(op: ops.MaxPool, x: Value) -> Outputs | None:
    """Compute a MaxPool's indices from those that ONNX has, which are int64 and count through the whole input.

    An index that counts only from `axis` on is the remainder of that one by the number of elements from `axis` on.
    """
    if not op.with_indices:
        return None
    rank = len(op.kernel) + 2
    values, indices = op.evolve(axis=0, index_element_type="int64")(x)
    if op.axis % rank:
        sizes = SizeFormulas(x, rank)
        indices %= sizes.scalar(product(sizes.dims[op.axis :]))
    return values, cast_to(indices, op.index_element_type)


# The lowering to a Pad node and a pooling without pads.


def _unpadded(op: Pool, op_class: type[Pool] | None = None, **fields: Any) -> Pool:
    """Return a pooling with the op's kernel, strides and dilations, these `fields`, and defaults for the rest.

    So it has no pads and rounds down. Unless `op_class` is given, it is the same kind of pooling as the op.
    """
    if op_class is None:
        op_class = next(base for base in (ops.MaxPool, ops.AvgPool, ops.LpPool) if isinstance(op, base))
    return op_class(kernel=op.kernel, strides=op.window.strides, dilations=op.window.dilations, **fields)


@COMMON_LOWERINGS.register(Pool)
def pool_with_explicit_pad(op: Pool, x: Value) -> Outputs | None:
    """Replace a pooling of floats with a Pad node and a pooling that has no pads and rounds down.

    The Pad adds both the op's pads and its overhang, so the windows are the same. `_ExplicitPadding` then keeps the
    added elements from affecting the results.
    """
    window = op.window
    if op.rounding_type is RoundingType.TRUNCATE or not x.dtype.is_float:
        return None
    fields = {name: value for name, value in op.field_values().items() if name in ("p", "with_indices", "column_major")}
    unpadded_op = _unpadded(op, **fields)
    if op == unpadded_op:
        return None
    if isinstance(op, ops.MaxPool) and op.with_indices and (op.axis or op.index_element_type != "int64"):
        return None  # `max_pool_with_onnx_indices` has to come first.
    if not window.is_same and not any((*window.pads_begin, *window.pads_end, *window.overhangs())):
        return unpadded_op(x)

    padding = _ExplicitPadding(op, x)
    if isinstance(op, ops.LpPool):
        return _unpadded(op, p=op.p)(padding.padded_input())  # Zeros add nothing to a norm.
    if isinstance(op, ops.AvgPool):
        return padding.average_pool(op)
    assert isinstance(op, ops.MaxPool)
    return padding.max_pool(op)


class _ExplicitPadding:
    """The padding of one pooling's input, with the corrections that AvgPool and MaxPool need after a Pad node.

    Attributes:
        spatial: The spatial sizes of the input.
        before: The op's pads at the start of each spatial axis, with SAME padding resolved.
        after: The same for the end of each axis.
        after_with_overhang: What the Pad node adds at the end of each axis.
    """

    def __init__(self, op: Pool, x: Value) -> None:
        self._op, self._x = op, x
        self._sizes = SizeFormulas(x, op.window.rank + 2)
        self.spatial = self._sizes.dims[2:]
        self.before, self.after = op.window.pads(self.spatial)
        self.after_with_overhang = [pad + overhang for pad, overhang in zip(self.after, op.window.overhangs())]

    def padded_input(self, fill: float = 0) -> Value:
        return self._pad(self._x, self.before, self.after_with_overhang, fill)

    def average_pool(self, op: ops.AvgPool) -> Value:
        """Return the means of the zero-padded input, each divided by the share of its window that should count.

        For example, the window `[pad, 4, 8]` has the mean 4. If pads are excluded, 2/3 of it counts, which gives 6.
        """
        means = _unpadded(op)(self.padded_input())
        if op.exclude_pad:
            share = self._coverage(self.spatial, self.before, self.after_with_overhang)
            return means / cast_to(share, self._x.dtype)
        counted_after = list(map(op.counted_pad, self.before, self.after, op.window.strides))
        uncounted = [added - counted for added, counted in zip(self.after_with_overhang, counted_after)]
        counted_sizes = [size + begin + end for size, begin, end in zip(self.spatial, self.before, counted_after)]
        share = self._coverage(counted_sizes, [0] * op.window.rank, uncounted)
        # A window in which nothing counts must give 0, not 0 / 0. Any other share is at least twice this bound.
        least_share = 0.5 / math.prod(op.kernel)
        return means / cast_to(ops.Max()(share, least_share), self._x.dtype)

    def max_pool(self, op: ops.MaxPool) -> Outputs:
        """Return the maxima, and the indices if the op has them, of the input padded with its type's lowest value.

        A window that holds only pads gives the lowest finite number and the index 0, as the op's own kernel does.
        """
        dtype = self._x.dtype.numpy
        outputs = _unpadded(op, with_indices=op.with_indices)(self.padded_input(full_range(dtype)[0]))
        values, padded_indices = outputs if op.with_indices else (outputs, None)
        touches_input = self._coverage(self.spatial, self.before, self.after_with_overhang) > 0
        values = ops.Where()(touches_input, values, float(finite_range(dtype)[0]))
        if padded_indices is None:
            return values
        return values, ops.Where()(touches_input, self._unpad_indices(padded_indices, op.column_major), 0)

    def _unpad_indices(self, padded_indices: Value, column_major: bool) -> Value:
        """Convert flat row-major indices into the padded input to flat indices into the input itself."""
        spatial, scalar = self.spatial, self._sizes.scalar
        offset, remaining = int64_constant(0), padded_indices
        # Each step splits off the coordinate along the last remaining axis.
        for axis in reversed(range(len(spatial))):
            padded_size = scalar(spatial[axis] + self.before[axis] + self.after_with_overhang[axis])
            coordinate = ops.Max()(remaining % padded_size - scalar(self.before[axis]), 0)
            stride = product(spatial[:axis] if column_major else spatial[axis + 1 :])
            offset = offset + coordinate * scalar(stride)
            remaining = remaining / padded_size
        # What remains is the number of the image, counted over batch and channels.
        return offset + remaining * scalar(product(spatial))

    def _pad(self, tensor: Value, before: _Sizes, after: _Sizes, fill: float = 0) -> Value:
        pads = self._sizes.vector([0, 0, *before, 0, 0, *after])
        return ops.Pad()(tensor, pads, constant(fill, tensor.dtype))

    def _coverage(self, region: _Sizes, before: _Sizes, after: _Sizes) -> Value:
        """Return the share of each window that lies in a region of these sizes, with these pads around the region."""
        ones = ops.ConstantOfShape(value=np.ones(1, np.float32))(self._sizes.vector([1, 1, *region]))
        return _unpadded(self._op, ops.AvgPool)(self._pad(ones, before, after))


# Lowerings to other ops.


def may_overhang(op: Pool, x: Value) -> bool:
    """Return whether the input may be too short for one window. ONNX Runtime then gives a partial window, or none."""
    if op.window.is_same or isinstance(op, NGraphPool):
        return False
    dims = SizeFormulas(x, op.window.rank + 2).dims if x.shape.known_dims is None else x.shape.dims
    return not x.facts.decide(op.window.fits(dims[2:]))


@COMMON_LOWERINGS.register(ops.AvgPool, ops.MaxPool)
def pool_by_gathering(op: Pool, x: Value) -> Value | None:
    """Replace a pooling of floats that has no pads with a Gather and a reduction for each spatial axis.

    The Gather turns the axis into two, `[windows, taps]`, and the reduction removes the second. A maximum or a mean
    over a box can be taken one axis at a time.
    """
    if op != _unpadded(op) or not x.dtype.is_float:
        return None
    if may_overhang(op, x):
        return _gather_with_overhang(op, x)
    window = op.window
    reduction = ops.ReduceMax if isinstance(op, ops.MaxPool) else ops.ReduceMean
    for axis, (extent, stride, dilation) in enumerate(zip(window.extents, window.strides, window.dilations), 2):
        starts = ops.Range()(0, size_of(x, axis) - (extent - 1), stride)
        windows = ops.Gather(axis=axis)(x, starts[:, None] + np.arange(0, extent, dilation))
        x = reduction(keepdims=False)(windows, [axis + 1])
    return x


def _gather_with_overhang(op: Pool, x: Value) -> Value:
    """Pool as `pool_by_gathering` does, but let a window reach past the end of a short input, as ONNX Runtime does."""
    window = op.window
    if isinstance(op, ops.LpPool):
        x = ops.Abs()(x) ** op.p
    for axis, (extent, stride, dilation) in enumerate(zip(window.extents, window.strides, window.dilations), 2):
        size = size_of(x, axis)
        # The division rounds toward zero, so an input that is short by less than a stride still gets one window.
        window_count = (size - extent) / stride + 1
        starts = ops.Range()(0, window_count * stride, stride)[:, None]
        taps = starts + np.arange(0, extent, dilation)
        is_inside = taps < size
        windows = ops.Gather(axis=axis)(x, taps * cast_to(is_inside, ElementType.INT64))  # Taps outside read index 0.
        if isinstance(op, ops.MaxPool):
            # No mask is needed: only the first window can overhang, and it holds index 0 anyway.
            x = ops.ReduceMax(keepdims=False)(windows, [axis + 1])
            continue
        trailing_axes = [None] * (window.rank + 1 - axis)
        is_inside = is_inside[(..., *trailing_axes)]
        x = ops.ReduceSum(keepdims=False)(ops.Where()(is_inside, windows, 0), [axis + 1])
        if isinstance(op, ops.AvgPool):
            x = x / ops.ReduceSum(keepdims=False)(cast_to(is_inside, x.dtype), [1])
    return x ** (1 / op.p) if isinstance(op, ops.LpPool) else x


def dilated_lp_pool_by_gathering(op: ops.LpPool, x: Value) -> Value | None:
    """Replace a dilated LpPool without pads with Gather nodes, if its window may overhang.

    `lp_pool_as_average` would be wrong there, as ONNX Runtime takes the mean of fewer elements than the kernel has.
    Only the ONNX target registers this lowering.
    """
    is_unpadded_and_dilated = op == _unpadded(op, p=op.p) and max(op.window.dilations) > 1
    if is_unpadded_and_dilated and op.p < math.inf and x.dtype.is_float and may_overhang(op, x):
        return _gather_with_overhang(op, x)
    return None


@COMMON_LOWERINGS.register(ops.LpPool)
def lp_pool_as_average(op: ops.LpPool, x: Value) -> Outputs:
    """Replace LpPool with `(AvgPool(|x| ** p) * kernel size) ** (1 / p)`, or with `MaxPool(|x|)` if `p` is infinite."""
    fields = {name: value for name, value in op.field_values().items() if name != "p"}
    magnitudes = ops.Abs()(x)
    if op.p == math.inf:
        return ops.Relu()(ops.MaxPool(**fields)(magnitudes))  # Relu gives 0 for a window that holds only pads.
    powers, window = magnitudes**op.p, op.window
    if not window.is_same:
        # Every mean must be over the whole kernel. An overhang counts in the divisor only if it is made of pads.
        fields |= {"pads_begin": window.pads_begin, "pads_end": _pads_end_with_overhang(window), "auto_pad": "explicit"}
    fields["rounding_type"] = "floor"
    means = ops.AvgPool(**fields, exclude_pad=False)(powers)
    return (means * math.prod(op.kernel)) ** (1 / op.p)
