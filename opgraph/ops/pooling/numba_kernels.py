"""The numba kernels that pool plane by plane. `numba_dispatch` prepares their arguments and calls them from threads.

They serve inputs with few or huge planes, and maxima with indices. `numba_vector_kernels` is faster on the rest.

The input `x` is `[planes, depth, height, width]`, where a *plane* is one channel of one sample; a pooling of fewer axes
has a depth or height of 1. The caller allocates `result`, with the same four axes. A *tap* is one position of the
window. The windows along the depth, height and width are given by `z_table`, `y_table` and `x_table`. Each *table* has
three rows, and one column for each output:

    table[START, i]   the first input that output `i` reads, pads left out
    table[COUNT, i]   the number of inputs that it reads
    table[STEP, i]    the distance between them, which is the dilation

Maxima and sums are separable, so the kernels reduce one axis at a time, in long *sweeps* over contiguous memory. The
entry points are at the end of the file; the helpers above them are inlined, with `is_max` as a constant.

The code is tuned for what LLVM can vectorize, so measure before you tidy it: even the names of locals can change the
speed. Inner loops use unsigned offsets into flat arrays, conditions use `&` and `|` so as not to branch, and a sweep
combines two or three taps to save passes.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numba.core import event

from opgraph.types import Array

_Function = TypeVar("_Function", bound=Callable[..., object])
_Index: TypeAlias = np.uint64 | Any  # `Any` lets type checkers accept it in `range`, as numba does.
_u64: Any = np.uint64  # An unsigned index spares numba its check for a negative one.

START, COUNT, STEP = 0, 1, 2  # These are the rows of a table.
_BAND_ELEMENTS = 2048  # `_pool` works on bands of rows of about this size, which stay in the first-level cache.


# Compiling.

_KERNELS: set[object] = set()
"""The Python functions of the entry points, by which `_CompileNotice` tells them from others that numba compiles."""


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the wait for a compilation to someone at a terminal. No event comes if numba's cache has the kernel."""

    def on_start(self, compilation: event.Event) -> None:
        if compilation.data["dispatcher"].py_func in _KERNELS and sys.stderr is not None and sys.stderr.isatty():
            print("opgraph: compiling a pooling kernel, once; OPGRAPH_FAST=0 avoids that", file=sys.stderr)

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def entry_point(function: _Function) -> _Function:
    """Compile an entry point. It is cached on disk, releases the interpreter lock, and divides by 0 as numpy does."""
    _KERNELS.add(function)
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)


def inline(function: _Function) -> _Function:
    """Compile a helper that is inlined into its callers, so that their constant arguments specialize it."""
    return numba.njit(forceinline=True, error_model="numpy")(function)


# Single sweeps.


@inline
def _combine(a: float, b: float, is_max: bool) -> float:
    """Return the maximum, which is NaN if either number is, or the sum."""
    if is_max:
        return a if (a > b) | (a != a) else b
    return a + b


@inline
def _merge_rows(flat: Array, offsets: Array, count: int, out: Array, left: _Index, width: _Index, is_max: bool) -> None:
    """Combine the rows of `flat` that start at `offsets[:count]`, column by column, into `out[left : left + width]`."""
    # The first sweep takes up to three rows.
    a, b, c = offsets[0], offsets[min(1, count - 1)], offsets[min(2, count - 1)]
    if count == 1:
        for i in range(width):
            out[left + i] = flat[a + i]
    elif count == 2:
        for i in range(width):
            out[left + i] = _combine(flat[a + i], flat[b + i], is_max)
    else:
        for i in range(width):
            out[left + i] = _combine(_combine(flat[a + i], flat[b + i], is_max), flat[c + i], is_max)
    # Each further sweep takes two, and one row may be left over.
    for row in range(3, count - 1, 2):
        a, b = offsets[row], offsets[row + 1]
        for i in range(width):
            out[left + i] = _combine(out[left + i], _combine(flat[a + i], flat[b + i], is_max), is_max)
    if count > 3 and count % 2 == 0:
        a = offsets[count - 1]
        for i in range(width):
            out[left + i] = _combine(out[left + i], flat[a + i], is_max)


@inline
def _slide(row: Array, out: Array, length: _Index, kernel: int, stride: _Index, dilation: int, is_max: bool) -> None:
    """Slide a window along `row`, which is already padded, and write the first `length` results to `out`."""
    # The first sweep takes up to three taps.
    one_tap, two_taps = _u64(dilation), _u64(2 * dilation)
    if kernel == 1:
        for i in range(length):
            out[i] = row[i * stride]
    elif kernel == 2:
        for i in range(length):
            out[i] = _combine(row[i * stride], row[i * stride + one_tap], is_max)
    else:
        for i in range(length):
            first = i * stride
            out[i] = _combine(_combine(row[first], row[first + one_tap], is_max), row[first + two_taps], is_max)
    # Each further sweep takes two, and one tap may be left over.
    for tap in range(3, kernel - 1, 2):
        shift = _u64(tap * dilation)
        for i in range(length):
            first = i * stride + shift
            out[i] = _combine(out[i], _combine(row[first], row[first + one_tap], is_max), is_max)
    if kernel > 3 and kernel % 2 == 0:
        shift = _u64((kernel - 1) * dilation)
        for i in range(length):
            out[i] = _combine(out[i], row[i * stride + shift], is_max)


@inline
def _reduce_bins(band: Array, row_start: _Index, out: Array, out_start: _Index, x_table: Array, is_max: bool) -> None:
    """Reduce one row of `band` to the bins of an adaptive pooling, which differ in length but are never empty."""
    for i in range(x_table.shape[1]):
        first = row_start + _u64(x_table[START, i])
        total = band[first]
        for tap in range(_u64(1), _u64(x_table[COUNT, i])):
            total = _combine(total, band[first + tap], is_max)
        out[out_start + _u64(i)] = total


# Whole poolings.


@inline
def _pool(
    x: Array, result: Array, divisors: Array, tables: Sequence[Array], row_window: Sequence[int], is_max: bool
) -> None:
    """Pool planes of any size: first along the depth, and then along height and width, one band of rows at a time.

    For each output row of a band, the input rows under its window are merged into one row of the buffer `merged`, where
    it lies between its pads. One long sweep then slides the window along the whole buffer. With a width of 4, a kernel
    of 3 and pads of 1, and with `.` for a pad, a band of two rows is:

        merged    . a b c d . . e f g h .
        reduced   A B C D ? ? E F G H ? ?      The windows marked `?` straddle two rows, and are not copied out.

    Args:
        x: The input.
        result: The array to write to.
        divisors: What to divide each output of a plane by, as a flat array. If it is empty, nothing is divided.
        tables: The tables for depth, height and width.
        row_window: The kernel size, stride, dilation and left pad along the width. All are 0 for adaptive bins.
        is_max: Whether to take maxima rather than sums.
    """
    z_table, y_table, x_table = tables
    kernel, stride, dilation, pad_left = row_window
    is_adaptive = stride == 0
    flat, out = x.reshape(-1), result.reshape(-1)
    _, depth, height, width = x.shape
    _, _, out_height, out_width = result.shape
    identity = x.dtype.type(-np.inf if is_max else 0)
    # The pitch is the distance between two rows of `merged`. It holds a row and its pads, and is rounded up to a
    # multiple of the stride, so that the long sweep starts a window at the start of each row.
    padded_width = max(pad_left + width, out_width * stride + (kernel - 1) * dilation)
    alignment = max(stride, 1)
    pitch = (padded_width + alignment - 1) // alignment * alignment
    band_height = max(min(_BAND_ELEMENTS // pitch, out_height), 1)
    merged = np.full((band_height + 1) * pitch + kernel * dilation, identity)  # The sweep reads past the last row.
    reduced = np.empty(band_height * pitch, x.dtype)
    merged_layer = np.empty(height * width if depth > 1 else 0, x.dtype)
    offsets = np.empty(max(z_table[COUNT].max(), y_table[COUNT].max()) + 1, np.uint64)
    written = _u64(0)  # This counts the elements of `out` that are done.
    for plane in range(x.shape[0]):
        plane_start = written
        for z in range(result.shape[1]):
            # Reduce the depth. A layer is a `[height, width]` slice, and a single one is read in place.
            layer_count = z_table[COUNT, z]
            input_start = (plane * depth + z_table[START, z]) * height * width
            if layer_count > 1:
                for layer in range(layer_count):
                    offsets[layer] = input_start + layer * z_table[STEP, z] * height * width
                _merge_rows(flat, offsets, layer_count, merged_layer, _u64(0), _u64(height * width), is_max)

            for top in range(0, out_height, band_height):
                # Reduce the height, for the output rows from `top` on.
                row_count = min(band_height, out_height - top)
                for y in range(row_count):
                    tap_count = y_table[COUNT, top + y] if layer_count else 0
                    left = _u64(y * pitch + pad_left)  # The row goes to `merged` from this index on.
                    layer_start = input_start if layer_count == 1 else 0
                    for tap in range(tap_count):
                        offsets[tap] = layer_start + (y_table[START, top + y] + tap * y_table[STEP, 0]) * width
                    if not tap_count:  # The window holds only pads.
                        merged[left : left + _u64(width)] = identity
                    elif layer_count > 1:
                        _merge_rows(merged_layer, offsets, tap_count, merged, left, _u64(width), is_max)
                    else:
                        _merge_rows(flat, offsets, tap_count, merged, left, _u64(width), is_max)

                # Reduce the width. The common strides are spelled out, as a constant compiles to far better code.
                if stride == 1:
                    _slide(merged, reduced, _u64(row_count * pitch), kernel, _u64(1), dilation, is_max)
                elif stride == 2 and dilation == 1:
                    _slide(merged, reduced, _u64(row_count * pitch // 2), kernel, _u64(2), 1, is_max)
                elif not is_adaptive:
                    _slide(merged, reduced, _u64(row_count * pitch // stride), kernel, _u64(stride), dilation, is_max)

                # Copy the rows out. Adaptive bins cannot be swept, so they are reduced here, row by row.
                for y in range(row_count):
                    row_start = _u64(y * (pitch // alignment))
                    if is_adaptive:
                        _reduce_bins(merged, row_start, out, written, x_table, is_max)
                    else:
                        for i in range(_u64(out_width)):
                            out[written + i] = reduced[row_start + i]
                    written += _u64(out_width)
        for i in range(_u64(divisors.size)):
            out[plane_start + i] /= divisors[i]


@inline
def _list_row_offsets(
    offsets: Array, shape: Sequence[int], plane: int, z_table: Array, z: int, y_table: Array, y: int
) -> int:
    """Fill `offsets` with the flat start of each input row that output row `(z, y)` reads, and return their number."""
    count = 0
    for z_tap in range(z_table[COUNT, z]):
        layer = plane * shape[1] + z_table[START, z] + z_tap * z_table[STEP, z]
        for y_tap in range(y_table[COUNT, y]):
            offsets[count] = (layer * shape[2] + y_table[START, y] + y_tap * y_table[STEP, y]) * shape[3]
            count += 1
    return count


# The entry points. Those for maxima take the same arguments as those for sums, and get an empty array of divisors.


@entry_point
def maxima(
    x: Array, result: Array, no_divisors: Array, z_table: Array, y_table: Array, x_table: Array, *row_window: int
) -> None:
    """Write the maximum of each window. See `_pool`."""
    _pool(x, result, no_divisors, (z_table, y_table, x_table), row_window, True)


@entry_point
def sums(
    x: Array, result: Array, divisors: Array, z_table: Array, y_table: Array, x_table: Array, *row_window: int
) -> None:
    """Write the sum or mean of each window. See `_pool`."""
    _pool(x, result, divisors, (z_table, y_table, x_table), row_window, False)


@entry_point
def argmax(x: Array, result: Array, positions: Array, z_table: Array, y_table: Array, x_table: Array) -> None:
    """Write the maximum of each window to `result`, and its flat position in the plane to `positions`.

    For each output row, this first finds the best element of every input column, and then the best column of each
    window. NaN beats every number, and ties go to the least position. An empty window gets arbitrary results, which the
    caller replaces.
    """
    flat, out, out_positions = x.reshape(-1), result.reshape(-1), positions.reshape(-1)
    width, plane_size = _u64(x.shape[3]), x[0].size
    column_maxima, column_positions = np.zeros(x.shape[3], x.dtype), np.zeros(x.shape[3], np.int64)
    offsets = np.empty(z_table[COUNT].max() * y_table[COUNT].max() + 1, np.uint64)
    written = _u64(0)
    for plane in range(x.shape[0]):
        for z in range(result.shape[1]):
            for y in range(result.shape[2]):
                # The rows come in order, so only a strictly better element replaces the one that a column has.
                for row in range(_list_row_offsets(offsets, x.shape, plane, z_table, z, y_table, y)):
                    offset = offsets[row]
                    position = np.int64(offset) - plane * plane_size
                    for column in range(width):
                        new, old = flat[offset + column], column_maxima[column]
                        wins = (row == 0) | (new > old) | ((new != new) & (old == old))  # Only NaN differs from itself.
                        column_maxima[column], column_positions[column] = (
                            new if wins else old,
                            position + np.int64(column) if wins else column_positions[column],
                        )

                # A later column may have its best element in an earlier row, so ties must compare the positions.
                for window in range(result.shape[3]):
                    column = _u64(x_table[START, window] if x_table[COUNT, window] else 0)
                    step = _u64(x_table[STEP, window])
                    best, best_position = column_maxima[column], column_positions[column]
                    for _ in range(1, x_table[COUNT, window]):
                        column += step
                        new, position = column_maxima[column], column_positions[column]
                        is_nan, was_nan = new != new, best != best
                        is_better = (new > best) | (is_nan & (not was_nan))
                        is_tie = (new == best) | (is_nan & was_nan)
                        wins = is_better | (is_tie & (position < best_position))
                        best = new if wins else best
                        best_position += (position - best_position) * wins  # This chooses without a branch.
                    out[written], out_positions[written] = best, best_position
                    written += _u64(1)
