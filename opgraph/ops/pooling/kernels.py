"""The kernels of the poolings, in numpy. Each hands a large job to `numba_dispatch` instead, if numba is installed.

The input is `[batch, channels, *spatial]`, and a *plane* is one channel of one sample. A *tap* is one position of the
window. Each spatial axis is described in one of two ways. A `WindowAxis` is a sliding window in plain numbers: `size`
inputs, `outputs` windows, and the pads `before` and `after`. `Bins` stands for the irregular bins of an adaptive
pooling.

Maxima and sums are separable, so the kernels reduce one axis at a time: a 3x3 window takes 3 + 3 passes rather than 9.
A pass handles one tap for all outputs at once. With a kernel of 2 and a stride of 2, for example, an axis is reduced by
`np.maximum(x[0::2], x[1::2])`. Pads are not read, as a tap leaves out the outputs for which it falls on one. The
planes are processed a few at a time, so that the work stays in the cache.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from opgraph.graph.window import WindowAxis
from opgraph.ops.common.arrays import cast_like, finite_range, full_range, widen_floats
from opgraph.ops.pooling import numba_dispatch
from opgraph.ops.pooling.axes import Axes, Bins, empty_windows, mean_divisors
from opgraph.types import Array, ElementType

_Read = tuple[slice | Array, slice | Array]
"""What one tap does along an axis: the outputs that it serves, and the input that it reads for each of them."""

_BLOCK_BYTES = 1 << 19  # A block of planes of this size fits in the cache.
_MAX_SHORT_ROW = 256  # Up to this length, numpy's overhead for each row is worth avoiding.
_MAX_EINSUM_ROW = 4096  # `sum_rows` uses einsum on rows of up to this length.
_INTEGER_KINDS = "biu"  # These are numpy's codes for bools, signed integers and unsigned integers.


def max_pool(x: Array, axes: Axes) -> Array:
    """Return the greatest element of each window, or the lowest finite number for a window that holds only pads."""
    data = widen_floats(x)
    if numba_dispatch.should_use_numba(data, axes):
        result = numba_dispatch.max_windows(data, axes)
    else:
        lowest, _ = full_range(x.dtype)  # For floats, this is -inf.
        result = _reduce_windows(data, axes, np.maximum, identity=lowest)
    return _fill_empty_windows(cast_like(result, x), axes)


def max_pool_with_indices(
    x: Array, axes: Axes, index_dtype: ElementType, index_axis: int, column_major: bool = False
) -> tuple[Array, Array]:
    """Return the result of `max_pool`, and the index of the first maximum in each window.

    A window that holds only pads gets the index 0.

    Args:
        x: The input.
        axes: The windows along each spatial axis.
        index_dtype: The element type of the indices.
        index_axis: An index counts through the input flattened from this axis on.
        column_major: Whether an index takes the spatial axes in reverse order.
    """
    data = widen_floats(x)
    output_sizes = [axis.outputs for axis in axes]
    if numba_dispatch.should_use_numba(data, axes):
        values, positions = numba_dispatch.argmax_windows(data, axes)
    else:
        values, positions = _argmax_windows(data, axes, output_sizes)
    output_shape = (*x.shape[:2], *output_sizes)
    indices = _positions_to_indices(positions.reshape(output_shape), x.shape, index_axis, column_major)
    values = _fill_empty_windows(cast_like(values.reshape(output_shape), x), axes)
    return values, _fill_empty_windows(indices.astype(index_dtype.numpy, copy=False), axes, 0)


def average_pool(x: Array, axes: Axes, counted_axes: Axes | None = None) -> Array:
    """Return the mean of each window. For integers it is rounded to the nearest, with halves going to the even one.

    Args:
        x: The input.
        axes: The windows along each spatial axis.
        counted_axes: If given, pads count as zeros, and each sum is divided by the size of its window on these axes,
            pads included. They differ from `axes` at most in their end pads. With None, no pad counts.
    """
    counts_pads = counted_axes is not None
    is_integer = x.dtype.kind in _INTEGER_KINDS
    data = x.astype(np.float64) if is_integer else widen_floats(x)
    least_divisor = 1 if counts_pads or is_integer else 0  # The mean of an empty window is then 0, or else 0/0, or NaN.
    means = _sum_windows(data, axes, mean_divisors(counted_axes or axes, counts_pads, least_divisor, data.dtype))
    return cast_like(np.rint(means) if is_integer else means, x)


def lp_pool(x: Array, axes: Axes, p: float) -> Array:
    """Return the `p`-norm of each window."""
    magnitudes = np.abs(x.astype(np.float64) if x.dtype.kind in _INTEGER_KINDS else widen_floats(x))
    if p == math.inf:
        return cast_like(_reduce_windows(magnitudes, axes, np.maximum, identity=0), x)
    return cast_like(_sum_windows(magnitudes**p, axes) ** (1 / p), x)


# For the global poolings.


def flatten_planes(x: Array) -> Array:
    """Return a matrix with one row for each plane."""
    return x.reshape(math.prod(x.shape[:2]), math.prod(x.shape[2:]))


def sum_rows(matrix: Array) -> Array:
    """Return the sum of each row."""
    if numba_dispatch.should_use_numba(matrix, ()):
        return numba_dispatch.reduce_rows(matrix, is_max=False, initial=0.0)
    # einsum is much faster on short rows. On long ones, the pairwise summation of `sum` is more accurate.
    return np.einsum("ij->i", matrix) if matrix.shape[1] <= _MAX_EINSUM_ROW else matrix.sum(1)


def max_rows(matrix: Array) -> Array:
    """Return the greatest element of each row."""
    if not numba_dispatch.should_use_numba(matrix, ()):
        return matrix.max(1)
    maxima = numba_dispatch.reduce_rows(matrix, is_max=True, initial=-math.inf)
    if np.count_nonzero(maxima) < len(maxima):  # numpy breaks ties of 0.0 and -0.0, so that the two paths agree.
        is_zero = maxima == 0
        maxima[is_zero] = matrix[is_zero].max(1)
    return maxima


# What the windows read.


def _reads(axis: WindowAxis | Bins) -> Iterator[_Read]:
    """Yield, for each tap in order, the outputs that it serves and the input that it reads for each of them."""
    if isinstance(axis, WindowAxis):
        for _, outputs, inputs in axis.slices():
            yield outputs, inputs
        return
    starts, counts, _ = axis.taps()
    for tap in range(counts.max()):
        # Bins differ in length, so the last taps serve only the longer ones.
        bins = slice(None) if tap < counts.min() else np.flatnonzero(counts > tap)
        yield bins, starts[bins] + tap


def _fill_empty_windows(result: Array, axes: Axes, value: float | None = None) -> Array:
    """Set the outputs whose windows hold only pads to `value`, by default the lowest finite number. Return `result`."""
    is_empty = empty_windows(axes)
    if is_empty is not None:
        result[:, :, is_empty] = finite_range(result.dtype)[0] if value is None else value
    return result


# Maxima and sums.


def _run_in_blocks(process_block: Callable[[slice], None], planes: Array) -> None:
    """Call `process_block` on slices of the planes that fit in the cache, from several threads if there are many."""
    plane_bytes = max(planes[:1].nbytes, 1)
    planes_per_block = max(_BLOCK_BYTES // plane_bytes, 1)

    def process_share(share: slice) -> None:
        for start in range(share.start, share.stop, planes_per_block):
            process_block(slice(start, min(start + planes_per_block, share.stop)))

    numba_dispatch.run_in_threads(process_share, planes)


def _sum_windows(x: Array, axes: Axes, divisors: Array | None = None) -> Array:
    """Return the sum of each window, divided by `divisors`, of the output's spatial shape, if they are given."""
    if numba_dispatch.should_use_numba(x, axes):
        return numba_dispatch.sum_windows(x, axes, divisors)
    result = _reduce_windows(x, axes, np.add, identity=0)
    if divisors is not None:
        result /= divisors
    return result


def _reduce_windows(x: Array, axes: Axes, combine: np.ufunc, identity: float) -> Array:
    """Reduce each window with `combine`, which is `np.maximum` or `np.add`. An empty window gives `identity`."""
    output_sizes = [axis.outputs for axis in axes]
    reads = [list(_reads(axis)) for axis in axes]
    last_axis = axes[-1]
    # This is the last axis if `_reduce_short_rows` is to reduce it, and otherwise None.
    short_axis = last_axis if isinstance(last_axis, WindowAxis) and _has_short_rows(last_axis) else None
    planes = x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])
    result = np.empty((len(planes), *output_sizes), x.dtype)

    def process_block(block: slice) -> None:
        partial = planes[block]
        for axis, size in enumerate(output_sizes, start=1):  # Axis 0 counts the planes.
            if axis == len(output_sizes) and short_axis is not None:
                partial = _reduce_short_rows(partial, short_axis, combine, identity)
            else:
                partial = _reduce_axis(partial, axis, size, reads[axis - 1], combine, identity)
        result[block] = partial

    _run_in_blocks(process_block, planes)
    return result.reshape(*x.shape[:2], *output_sizes)


def _reduce_axis(x: Array, axis: int, size: int, reads: list[_Read], combine: np.ufunc, identity: float) -> Array:
    """Reduce one axis of `x` to `size` outputs, in one pass for each of the `reads`."""
    leading = (slice(None),) * axis
    # One or two taps that serve every output can start the result, which saves filling it with the identity.
    first_inputs: list[slice | Array] = []
    later_reads = []
    for outputs, inputs in reads:
        if len(first_inputs) < 2 and isinstance(outputs, slice) and outputs == slice(0, size):
            first_inputs.append(inputs)
        else:
            later_reads.append((outputs, inputs))

    if len(first_inputs) == 2:
        result = combine(x[*leading, first_inputs[0]], x[*leading, first_inputs[1]])
    elif first_inputs:
        result = x[*leading, first_inputs[0]].copy()
    else:
        result = np.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), identity, x.dtype)

    for outputs, inputs in later_reads:
        if isinstance(outputs, slice):  # Only a slice gives a view that can be updated in place.
            view = result[*leading, outputs]
            combine(view, x[*leading, inputs], out=view)
        else:
            result[*leading, outputs] = combine(result[*leading, outputs], x[*leading, inputs])
    return result


def _has_short_rows(axis: WindowAxis) -> bool:
    """Return whether `_reduce_short_rows` suits this last axis: it is short, and several taps slide by 1 along it."""
    return axis.stride == 1 and axis.kernel > 1 and axis.kernel * axis.dilation <= axis.size <= _MAX_SHORT_ROW


def _reduce_short_rows(x: Array, axis: WindowAxis, combine: np.ufunc, identity: float) -> Array:
    """Reduce the last axis at stride 1, with the rows padded and laid end to end as one long vector.

    A tap is then one shift of that vector, which spares numpy an inner loop for each row. The windows that straddle two
    rows are computed too, and are cut off at the end.
    """
    # A padded row must hold both the input and everything that the last window reads.
    padded_width = max(axis.before + axis.size, axis.outputs + (axis.kernel - 1) * axis.dilation)
    length = x.size // axis.size * padded_width
    padded = np.full(length + padded_width, identity, x.dtype)  # The spare row leaves room for the shifts.
    padded_rows = padded[:length].reshape(*x.shape[:-1], padded_width)
    padded_rows[..., axis.before : axis.before + axis.size] = x

    first, second, *others = (padded[tap * axis.dilation :][:length] for tap in range(axis.kernel))
    result = combine(first, second)
    for shifted in others:
        combine(result, shifted, out=result)
    return result.reshape(*x.shape[:-1], padded_width)[..., : axis.outputs]


# The positions of maxima.


def _argmax_windows(x: Array, axes: Axes, output_sizes: list[int]) -> tuple[Array, Array]:
    """Return the maximum of each window and its flat position in the plane, both as `[planes, *output_sizes]`."""
    planes = x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])
    values = np.empty((len(planes), *output_sizes), x.dtype)
    positions = np.empty(values.shape, np.int64)

    def process_block(block: slice) -> None:
        values[block], positions[block] = _argmax_block(planes[block], axes, output_sizes)

    _run_in_blocks(process_block, planes)
    return values, positions


def _argmax_block(planes: Array, axes: Axes, output_sizes: list[int]) -> tuple[Array, Array]:
    """Return the maxima and their positions for a few planes, by carrying the positions along as each axis is reduced.

    The last axis is reduced first, so that ties go to the first position in row-major order.
    """
    plane_size = planes[0].size
    position_dtype = np.min_scalar_type(-plane_size)  # It is signed, because positions are subtracted below.
    positions = np.broadcast_to(np.arange(plane_size, dtype=position_dtype).reshape(planes.shape[1:]), planes.shape)
    values = planes
    lowest, _ = full_range(planes.dtype)
    for axis in range(len(axes), 0, -1):  # Axis 0 counts the planes.
        leading = (slice(None),) * axis
        reads = list(_reads(axes[axis - 1]))
        reduced_shape = (*values.shape[:axis], output_sizes[axis - 1], *values.shape[axis + 1 :])
        maxima = np.full(reduced_shape, lowest, values.dtype)
        for outputs, inputs in reads:
            maxima[*leading, outputs] = np.maximum(maxima[*leading, outputs], values[*leading, inputs])

        # The taps go in reverse, so that the first one that holds the maximum is the last to write its position.
        winners = np.zeros(reduced_shape, position_dtype)
        has_nan = maxima.dtype.kind == "f" and np.isnan(maxima.max())
        for outputs, inputs in reversed(reads):
            candidates, previous = values[*leading, inputs], winners[*leading, outputs]
            is_maximum = candidates == maxima[*leading, outputs]
            if has_nan:  # NaN beats every number, but does not equal itself.
                is_maximum |= np.isnan(candidates)
            # This takes the candidate's position where `is_maximum`, as `np.where` would, but without branching.
            winners[*leading, outputs] = previous + (positions[*leading, inputs] - previous) * is_maximum
        values, positions = maxima, winners
    return values, positions


def _positions_to_indices(positions: Array, shape: tuple[int, ...], index_axis: int, column_major: bool) -> Array:
    """Turn row-major positions within each plane into indices into an input of this shape, flattened from `index_axis`.

    `positions` has the shape of the output, and may be overwritten.
    """
    rank, spatial_shape = len(shape), shape[2:]
    index_axis %= rank
    if column_major and positions.size:
        positions = np.ravel_multi_index(np.unravel_index(positions, spatial_shape), spatial_shape, order="F")
    if index_axis > 2:
        positions %= math.prod(shape[index_axis:])
    if index_axis < 2:  # Add the start of each plane, counted from the start of its sample or of the whole input.
        plane_numbers = np.arange(math.prod(shape[index_axis:2])).reshape(*shape[index_axis:2], *[1] * (rank - 2))
        positions += plane_numbers * math.prod(spatial_shape)
    return positions
