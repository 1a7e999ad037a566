"""Lowerings of the adaptive poolings, which ONNX lacks, and of MaxUnpool.

Each registered function takes an op and its inputs, and returns equal outputs built from other nodes. The legalizer
calls it on a node that a format cannot write. Inputs are laid out as `[batch, channels, *spatial]`.
"""

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs, SizeFormulas
from opgraph.dims.expr import product
from opgraph.graph import Value
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import cast_to
from opgraph.ops.pooling.adaptive import AdaptivePool
from opgraph.types import ElementType

_KEEP_SIZE = -1  # An entry of `output_size` that leaves its axis as it is.


@COMMON_LOWERINGS.register(AdaptivePool)
def adaptive_pool_by_gathering(op: AdaptivePool, x: Value) -> Outputs:
    """Replace an adaptive pooling with a Gather and a reduction for each spatial axis.

    Bin `i` of `n` covers the inputs from `floor(i * size / n)` up to `ceil((i + 1) * size / n)`. Bins differ in length,
    so each repeats its last index up to a common width. For 5 inputs in 3 bins, the Gather's indices are::

        [[0, 1, 1],
         [1, 2, 3],
         [3, 4, 4]]

    Repeats do not change a maximum, and are masked out of a mean.
    """
    rank = len(op.output_size) + 2
    sizes = SizeFormulas(x, rank)
    is_max = isinstance(op, ops.AdaptiveMaxPool)
    if not is_max and x.dtype.is_integer:
        return cast_to(ops.Round()(op(cast_to(x, ElementType.FLOAT64))), x.dtype)

    # For each element of `x`, this is its flat index in its channel of the input. It is gathered along with `x`.
    indices: Value | None = None
    if isinstance(op, ops.AdaptiveMaxPool) and op.with_indices:
        flat_indices = ops.Range()(0, sizes.scalar(product(sizes.dims[2:])), 1)
        indices = ops.Expand()(ops.Reshape()(flat_indices, sizes.vector(sizes.dims[2:])), sizes.vector(sizes.dims))
    elif set(op.output_size) == {1}:
        global_pool = ops.GlobalMaxPool() if is_max else ops.GlobalAveragePool()
        return global_pool(x)

    # The last axis goes first, so that among equal maxima the first in row-major order wins.
    for axis, bin_count in reversed(list(enumerate(op.output_size, 2))):
        if bin_count == _KEEP_SIZE:
            continue
        starts, ends, taps = _bins(sizes, axis, bin_count)
        clamped_taps = ops.Min()(taps, ends - 1)
        x = ops.Gather(axis=axis)(x, clamped_taps)  # The axis becomes two: the bins, and the taps in each.
        tap_axis = int64_constant([axis + 1])
        if indices is not None:
            candidates = ops.Gather(axis=axis)(indices, clamped_taps)
            winners = ops.GatherElements(axis=axis + 1)(candidates, ops.ArgMax(axis=axis + 1)(x))
            indices = ops.Squeeze()(winners, tap_axis)
        if is_max:
            x = ops.ReduceMax(keepdims=False)(x, tap_axis)
        else:
            trailing_ones = [1] * (rank - axis - 1)
            is_in_bin = (taps < ends).reshape(bin_count, -1, *trailing_ones)
            sums = ops.ReduceSum(keepdims=False)(ops.Where()(is_in_bin, x, 0), tap_axis)
            x = sums / cast_to((ends - starts).reshape(bin_count, *trailing_ones), x.dtype)

    if isinstance(op, ops.AdaptiveMaxPool) and indices is not None:
        return x, cast_to(indices, op.index_element_type)
    return x


def _bins(sizes: SizeFormulas, axis: int, bin_count: int) -> tuple[Value, Value, Value]:
    """Return the starts and the ends of an axis's bins as columns, and a row of indices that counts on from each start.

    The rows are long enough for the widest bin, so the others run past their ends.
    """
    size, edges = sizes.dims[axis], np.arange(bin_count + 1)[:, None]
    starts = sizes.scalar(size) * edges[:-1] / bin_count
    ends = (sizes.scalar(size) * edges[1:] + (bin_count - 1)) / bin_count
    # Rounding moves each of a bin's two edges outward by at most (bin_count - 1) / bin_count.
    max_width = (size + 2 * bin_count - 2) // bin_count
    return starts, ends, starts + ops.Range()(0, sizes.scalar(max_width), 1)


@COMMON_LOWERINGS.register(ops.MaxUnpool)
def unpool_as_scatter(op: ops.MaxUnpool, x: Value, indices: Value, shape: Value | None = None) -> Outputs:
    """Replace MaxUnpool with a ScatterElements into zeros, flattened from `axis` on because the indices count so."""
    sizes = SizeFormulas(x, len(op.kernel) + 2)
    if shape is None:
        shape = sizes.vector([*sizes.dims[:2], *op.output_sizes(sizes.dims[2:])])
    zeros = ops.ConstantOfShape(value=np.zeros(1, x.dtype.numpy))(shape)
    flatten = ops.Flatten(axis=op.axis)
    scattered = ops.ScatterElements(axis=1)(flatten(zeros), flatten(indices), flatten(x))
    return ops.Reshape()(scattered, shape)
