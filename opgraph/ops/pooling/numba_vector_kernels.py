"""The numba kernels that are written with explicit SIMD vectors: for blocks of planes, and for global poolings.

The rows of a small plane are too short to fill vectors. So `_pool_blocks` takes a *block* of as many planes as a vector
has lanes, and transposes it, so that one vector holds the same position of every plane. Each step then pools all the
planes of the block at once, whatever the stride, the pads or the width.

The layout of the input and the tables are those of `numba_kernels`.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from opgraph.ops.pooling.numba_kernels import COUNT, START, STEP, entry_point, inline
from opgraph.ops.pooling.numba_vectors import (
    align,
    broadcast,
    combine,
    combine_lanes,
    divide,
    keep_rolled,
    lane_count,
    load,
    load_first,
    pointer_to,
    prefetch,
    read_tile,
    store,
    write_tile,
)
from opgraph.types import Array

_Pointer: TypeAlias = Any
_Vector: TypeAlias = Any

_MAX_CACHED_BYTES = 1 << 23  # A larger input probably comes from main memory, and repays more prefetching.
_PREFETCH_TILES = 4  # This is how far ahead of the reads each plane of such an input is prefetched.


@inline
def _merge_rows(
    ring: _Pointer, mask: int, offsets: _Pointer, count: int, merged: _Pointer, length: int, is_max: bool
) -> None:
    """Combine the `count` rows of `ring` that start at `offsets`, each of `length` elements, into `merged`."""
    lanes = lane_count(ring)
    # The first sweep takes up to three rows.
    a, b, c = offsets[0], offsets[1], offsets[2]
    if count == 1:
        for i in range(0, length, lanes):
            keep_rolled()
            store(merged, i, load(ring, (a + i) & mask))
    elif count == 2:
        for i in range(0, length, lanes):
            keep_rolled()
            store(merged, i, combine(load(ring, (a + i) & mask), load(ring, (b + i) & mask), is_max))
    else:
        for i in range(0, length, lanes):
            keep_rolled()
            pair = combine(load(ring, (a + i) & mask), load(ring, (b + i) & mask), is_max)
            store(merged, i, combine(pair, load(ring, (c + i) & mask), is_max))
    # Each further sweep takes two, and one row may be left over.
    for row in range(3, count - 1, 2):
        a, b = offsets[row], offsets[row + 1]
        for i in range(0, length, lanes):
            keep_rolled()
            pair = combine(load(ring, (a + i) & mask), load(ring, (b + i) & mask), is_max)
            store(merged, i, combine(load(merged, i), pair, is_max))
    if count > 3 and count % 2 == 0:
        a = offsets[count - 1]
        for i in range(0, length, lanes):
            keep_rolled()
            store(merged, i, combine(load(merged, i), load(ring, (a + i) & mask), is_max))


@inline
def _reduce_window(row: _Pointer, first: int, count: int, step: int, is_max: bool) -> _Vector:
    """Combine `count` vectors of `row`, at least one, which start at `first` and are `step` elements apart."""
    total = load(row, first)
    if count == 1:
        return total
    total = combine(total, load(row, first + step), is_max)
    if count == 2:
        return total
    total = combine(total, load(row, first + 2 * step), is_max)
    tap = 3
    while tap + 1 < count:
        pair = combine(load(row, first + tap * step), load(row, first + (tap + 1) * step), is_max)
        total = combine(total, pair, is_max)
        tap += 2
        keep_rolled()
    if tap < count:
        total = combine(total, load(row, first + tap * step), is_max)
    return total


@inline
def _pool_blocks(
    x: Array,
    result: Array,
    divisors: Array,
    tables: Sequence[Array],
    scratch: Array,
    row_offsets: Array,
    sizes: Sequence[int],
    is_max: bool,
) -> None:
    """Pool the planes block by block, and each block one output row at a time, so that the work stays in the cache.

    The input is transposed into `ring` just before it is needed. The rows under the window are merged into one, the
    window slides along that, and the results collect in `out_ring` until there are enough to transpose back. Both are
    ring buffers whose size is a power of two, so a position of the plane finds its vector through a bit mask.

    The taps are combined in the order of `numba_kernels`, which decides whether a maximum is 0.0 or -0.0.

    Args:
        x: The input.
        result: The array to write to.
        divisors: What to divide each output of a plane by, as a flat array. If it is empty, nothing is divided.
        tables: The tables for depth, height and width.
        scratch: Room for the vectors of the two rings and of one input row, and for one more to align them.
        row_offsets: Room for a number for each input row that a window covers, and for at least three.
        sizes: The number of vectors in `ring` and in `out_ring`, and the kernel size along the width, or 0 for bins.
        is_max: Whether to take maxima rather than sums.
    """
    z_table, y_table, x_table = tables
    ring_size, out_ring_size, row_kernel = sizes
    planes, depth, height, width = x.shape
    _, out_depth, out_height, out_width = result.shape
    size, out_size = depth * height * width, out_depth * out_height * out_width
    source, out, divisor, offsets = pointer_to(x), pointer_to(result), pointer_to(divisors), pointer_to(row_offsets)
    z_windows, y_windows, x_windows = pointer_to(z_table), pointer_to(y_table), pointer_to(x_table)
    lanes = lane_count(source)
    ring = align(pointer_to(scratch), 0)
    out_ring = align(ring, ring_size * lanes)
    merged = align(out_ring, out_ring_size * lanes)
    mask, out_mask = ring_size * lanes - 1, out_ring_size * lanes - 1
    z_step, y_step, x_step = z_table[STEP, 0], y_table[STEP, 0], x_table[STEP, 0] * lanes
    identity = broadcast(x.dtype.type(-np.inf if is_max else 0))
    is_large = x.nbytes > _MAX_CACHED_BYTES
    for plane in range(0, planes, lanes):
        block_size = min(planes - plane, lanes)
        start, out_start = plane * size, plane * out_size
        read = pooled = written = 0  # These count positions in the plane: one of the input, and two of the output.
        for z in range(out_depth):
            z_start, z_count = z_windows[START * out_depth + z], z_windows[COUNT * out_depth + z]
            for y in range(out_height):
                y_start, y_count = y_windows[START * out_height + y], y_windows[COUNT * out_height + y]

                # List the input rows under the window.
                row_count = end = 0
                for y_tap in range(y_count):
                    for z_tap in range(z_count):
                        keep_rolled()
                        position = ((z_start + z_tap * z_step) * height + y_start + y_tap * y_step) * width
                        offsets[row_count], end = position * lanes, position + width
                        row_count += 1

                # Transpose the input up to the end of the last of them. A full tile is spelled out, to need no mask.
                while read < end:
                    if is_large:
                        for lane in range(lanes):
                            prefetch(source, start + lane * size + read + _PREFETCH_TILES * lanes)
                    if read + lanes <= size:
                        read_tile(source, start + read, size, block_size, lanes, ring, (read * lanes) & mask)
                    else:
                        read_tile(source, start + read, size, block_size, size - read, ring, (read * lanes) & mask)
                    read += lanes

                # Reduce the depth and the height. A single row is used in place, unless it wraps around in the ring.
                row = merged
                if row_count == 1 and (offsets[0] & mask) + width * lanes <= ring_size * lanes:
                    row = align(ring, offsets[0] & mask)
                elif row_count:
                    _merge_rows(ring, mask, offsets, row_count, merged, width * lanes, is_max)

                # Reduce the width. Meanwhile the memory is idle, so the next block is fetched bit by bit.
                for window in range(out_width):
                    first, count = x_windows[START * out_width + window], x_windows[COUNT * out_width + window]
                    total = identity
                    if row_count and count:
                        total = _reduce_window(row, first * lanes, count, x_step, is_max)
                    if not is_max:
                        if count < row_kernel:  # The pads are zeros, which turn a sum of -0.0 into 0.0.
                            total = combine(total, identity, is_max)
                        if divisors.size:
                            total = divide(total, broadcast(divisor[pooled]))
                    store(out_ring, (pooled * lanes) & out_mask, total)
                    prefetch(source, start + (size + pooled) * lanes)
                    prefetch(out, out_start + (out_size + pooled) * lanes)
                    pooled += 1

                while written + lanes <= pooled:
                    tile = (written * lanes) & out_mask
                    write_tile(out, out_start + written, out_size, block_size, lanes, out_ring, tile)
                    written += lanes
        if written < pooled:
            tile = (written * lanes) & out_mask
            write_tile(out, out_start + written, out_size, block_size, pooled - written, out_ring, tile)


@inline
def _reduce_chunks(matrix: Array, result: Array, chunk_size: int, initial: float, is_max: bool) -> None:
    """Cut each row of `matrix` into chunks of `chunk_size` elements, and combine each chunk with `initial`."""
    rows, width = matrix.shape
    source, out = pointer_to(matrix), pointer_to(result)
    lanes = lane_count(source)
    identity = broadcast(matrix.dtype.type(initial))
    position = written = 0
    for row in range(rows):
        row_end = (row + 1) * width
        while position < row_end:
            end = min(position + chunk_size, row_end)
            # The elements that do not fill a vector go first.
            odd_count = (end - position) & (lanes - 1)
            total = load_first(source, position, odd_count, identity)
            position += odd_count
            while position + 4 * lanes <= end:  # Combining four vectors first is both faster and more accurate.
                keep_rolled()
                a = combine(load(source, position), load(source, position + lanes), is_max)
                b = combine(load(source, position + 2 * lanes), load(source, position + 3 * lanes), is_max)
                total = combine(total, combine(a, b, is_max), is_max)
                position += 4 * lanes
            while position < end:
                keep_rolled()
                total = combine(total, load(source, position), is_max)
                position += lanes
            out[written] = combine_lanes(total, is_max)
            written += 1


# The entry points. Those for maxima take the same arguments as those for sums.


@entry_point
def block_maxima(
    x: Array,
    result: Array,
    no_divisors: Array,
    z_table: Array,
    y_table: Array,
    x_table: Array,
    scratch: Array,
    row_offsets: Array,
    *sizes: int,
) -> None:
    """Write the maximum of each window. See `_pool_blocks`."""
    _pool_blocks(x, result, no_divisors, (z_table, y_table, x_table), scratch, row_offsets, sizes, True)


@entry_point
def block_sums(
    x: Array,
    result: Array,
    divisors: Array,
    z_table: Array,
    y_table: Array,
    x_table: Array,
    scratch: Array,
    row_offsets: Array,
    *sizes: int,
) -> None:
    """Write the sum or mean of each window. See `_pool_blocks`."""
    _pool_blocks(x, result, divisors, (z_table, y_table, x_table), scratch, row_offsets, sizes, False)


@entry_point
def chunk_maxima(matrix: Array, result: Array, chunk_size: int, initial: float) -> None:
    """Write the maximum of each chunk of each row. See `_reduce_chunks`."""
    _reduce_chunks(matrix, result, chunk_size, initial, True)


@entry_point
def chunk_sums(matrix: Array, result: Array, chunk_size: int, initial: float) -> None:
    """Write the sum of each chunk of each row. See `_reduce_chunks`."""
    _reduce_chunks(matrix, result, chunk_size, initial, False)
