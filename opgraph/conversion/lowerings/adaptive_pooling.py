"""Lowerings of the adaptive poolings, which ONNX lacks, and of MaxUnpool.

Each registered function takes an op and its inputs, and returns equal outputs built from other nodes. The legalizer
calls it on a node that a format cannot write. Inputs are laid out as `[batch, channels, *spatial]`.
"""

import functools

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs, SizeFormulas
from opgraph.dims.expr import product
from opgraph.graph import Value
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import arange, cast_to, unsqueeze_to_axis, upcast_floats
from opgraph.ops.pooling.adaptive import KEEP_SIZE, AdaptivePool
from opgraph.ops.pooling.output_size import vector_length
from opgraph.types import ElementType

# ONNX Runtime has global poolings only for these types.
_GLOBAL_POOL_DTYPES = (ElementType.FLOAT16, ElementType.FLOAT32)
# It lacks ArgMax or ReduceMax for these, which each map to a type that holds all their values.
_DTYPES_FOR_MAXIMUM = {
    ElementType.BOOL: ElementType.INT32,
    ElementType.INT16: ElementType.INT32,
    ElementType.UINT16: ElementType.INT32,
    ElementType.UINT32: ElementType.FLOAT64,
    ElementType.BFLOAT16: ElementType.FLOAT32,
}


@COMMON_LOWERINGS.register(AdaptivePool)
def adaptive_pool_by_gathering(op: AdaptivePool, x: Value, output_size: Value | None = None) -> Outputs:
    """Replace an adaptive pooling with a Gather and a reduction for each spatial axis.

    Bin `i` of `n` covers the inputs from `floor(i * size / n)` up to `ceil((i + 1) * size / n)`. Bins differ in length,
    so each repeats its last index up to a common width. For 5 inputs in 3 bins, the Gather's indices are::

        [[0, 1, 1],
         [1, 2, 3],
         [3, 4, 4]]

    Repeats do not change a maximum, and are masked out of a mean. The indices are computed by integer arithmetic in the
    model, so they are exact whatever the size and the number of bins turn out to be.
    """
    bin_counts = _bin_counts(op, x, output_size)
    sizes = SizeFormulas(x, len(bin_counts) + 2)
    is_max = isinstance(op, ops.AdaptiveMaxPool)
    index_dtype = op.index_element_type if isinstance(op, ops.AdaptiveMaxPool) and op.with_indices else None
    is_global = all(count is not None and count.tensor_type.values == (1,) for count in bin_counts)
    if is_global and index_dtype is None and x.dtype in _GLOBAL_POOL_DTYPES:
        return ops.GlobalMaxPool()(x) if is_max else ops.GlobalAveragePool()(x)

    # The last axis goes first, so that among equal maxima the first in row-major order wins.
    bins = []
    for axis, count in reversed(list(enumerate(bin_counts, start=2))):
        if count is not None:
            bins.append(_Bins(axis, sizes.scalar(sizes.dims[axis]), count))

    if not is_max:
        if x.dtype.is_float:
            return cast_to(_means(upcast_floats(x), bins, len(sizes.dims)), x.dtype)
        return cast_to(ops.Round()(_means(cast_to(x, ElementType.FLOAT64), bins, len(sizes.dims))), x.dtype)
    maxima = cast_to(x, _DTYPES_FOR_MAXIMUM.get(x.dtype, x.dtype))
    if index_dtype is not None:
        maxima, indices = _maxima_with_indices(maxima, bins, sizes)
        return cast_to(maxima, x.dtype), cast_to(indices, index_dtype)
    for axis_bins in bins:
        maxima = ops.ReduceMax(keepdims=False)(axis_bins.gather(maxima), axis_bins.tap_axis)
    return cast_to(maxima, x.dtype)


def _bin_counts(op: AdaptivePool, x: Value, output_size: Value | None) -> list[Value | None]:
    """Return the number of bins along each spatial axis as an int64 scalar, or None if the axis keeps its size."""
    if output_size is None:
        return [None if count == KEEP_SIZE else int64_constant(count) for count in op.output_size]
    spatial_rank = vector_length(output_size) or len(x.shape) - 2
    vector = cast_to(output_size, ElementType.INT64)
    return [ops.Gather()(vector, int64_constant(index)) for index in range(spatial_rank)]


class _Bins:
    """The bins along one axis of `size` inputs. `size` and `count` are int64 scalars.

    Attributes:
        axis: The axis.
        tap_axis: The axis that `gather` adds after it, as a constant vector.
        lengths: The number of inputs in each bin, as a vector.
        is_in_bin: A matrix with a row for each bin, which is false where `gather` only repeats the bin's last input.
    """

    def __init__(self, axis: int, size: Value, count: Value) -> None:
        self.axis = axis
        self.tap_axis = int64_constant([axis + 1])
        divisor = ops.Max()(count, 1)  # There may be no bins at all.
        numbers = arange(count)
        starts = numbers * size / divisor
        ends = ((numbers + 1) * size + (divisor - 1)) / divisor
        # Rounding moves each of a bin's two edges outward by at most (count - 1) / count.
        max_width = (size + (2 * divisor - 2)) / divisor
        taps = ops.Unsqueeze()(starts, [1]) + arange(max_width)
        last_taps = ops.Unsqueeze()(ends - 1, [1])
        self.lengths = ends - starts
        self.is_in_bin = taps <= last_taps
        self._clamped_taps = ops.Min()(taps, last_taps)

    def gather(self, x: Value) -> Value:
        """Return `x` with the axis replaced by two: the bins, and the inputs in each."""
        return ops.Gather(axis=self.axis)(x, self._clamped_taps)


def _means(x: Value, bins: list[_Bins], rank: int) -> Value:
    """Return the mean of each bin. It divides only once, so that a mean of integers that ends in .5 is exact."""
    if not bins:
        return x
    sums = x
    for axis_bins in bins:
        trailing_axes = list(range(2, rank - axis_bins.axis + 1))
        mask = ops.Unsqueeze()(axis_bins.is_in_bin, trailing_axes) if trailing_axes else axis_bins.is_in_bin
        sums = ops.ReduceSum(keepdims=False)(ops.Where()(mask, axis_bins.gather(sums), 0), axis_bins.tap_axis)
    lengths = [unsqueeze_to_axis(axis_bins.lengths, axis_bins.axis, rank) for axis_bins in bins]
    return sums / cast_to(functools.reduce(ops.Mul(), lengths), x.dtype)


def _maxima_with_indices(x: Value, bins: list[_Bins], sizes: SizeFormulas) -> tuple[Value, Value]:
    """Return the maximum of each bin, and its int64 index in its channel. The indices are gathered along with `x`."""
    flat_indices = arange(sizes.scalar(product(sizes.dims[2:])))
    indices = ops.Expand()(ops.Reshape()(flat_indices, sizes.vector(sizes.dims[2:])), sizes.vector(sizes.dims))
    for axis_bins in bins:
        axis, candidates = axis_bins.axis + 1, axis_bins.gather(x)
        winners = ops.GatherElements(axis=axis)(axis_bins.gather(indices), ops.ArgMax(axis=axis)(candidates))
        indices = ops.Squeeze()(winners, axis_bins.tap_axis)
        x = ops.ReduceMax(keepdims=False)(candidates, axis_bins.tap_axis)
    return x, indices


@COMMON_LOWERINGS.register(ops.MaxUnpool)
def unpool_as_scatter(op: ops.MaxUnpool, x: Value, indices: Value, shape: Value | None = None) -> Outputs:
    """Replace MaxUnpool with a ScatterElements into zeros, flattened from `axis` on because the indices count so."""
    sizes = SizeFormulas(x, len(op.kernel) + 2)
    if shape is None:
        shape = sizes.vector([*sizes.dims[:2], *op.output_sizes(sizes.dims[2:])])
    shape = cast_to(shape, ElementType.INT64)
    zeros = ops.ConstantOfShape(value=np.zeros(1, x.dtype.numpy))(shape)
    flatten = ops.Flatten(axis=op.axis)
    scattered = ops.ScatterElements(axis=1)(flatten(zeros), flatten(indices), flatten(x))
    return scattered.reshape(shape)
