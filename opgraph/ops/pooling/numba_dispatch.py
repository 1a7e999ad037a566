"""Decides when a pooling goes to numba, prepares the arguments of its kernels, and spreads the work over threads.

numba comes with the `fast` extra, and is imported only for a job that is large enough to repay it. The input is
`[batch, channels, *spatial]`. A *plane* is one channel of one sample, and planes are pooled independently, so each
thread takes a *share* of them. The numpy kernels use the same threads.

`OPGRAPH_FAST=1` takes numba at any size, and `OPGRAPH_FAST=0` never. `OPGRAPH_NUM_THREADS` sets the number of threads.
"""

import importlib.util
import math
import os
from collections.abc import Callable
from contextvars import copy_context
from functools import cache, lru_cache
from itertools import pairwise
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from opgraph.graph.window import WindowAxis
from opgraph.ops.pooling.axes import Axes, Bins, cache_if_small
from opgraph.types import Array

if TYPE_CHECKING:
    from concurrent.futures import Executor

# Loading numba takes half a second and compiling several more, which only a job with this many reads repays.
_MIN_NUMBA_READS = 1 << 22
_MIN_ELEMENTS_PER_THREAD = 1 << 17
_MAX_BLOCK_BYTES = 1 << 23  # Pooling blocks of planes pays only while its buffers stay in the cache.
_MIN_LONG_ROW = 512
_MAX_ROWS_IN_3D = 32
_CHUNK_ELEMENTS = 1024  # A global pooling sums this many elements in one go, so that rounding errors stay small.
_MAX_WINDOW_ATTRIBUTE = 1 << 12  # The kernels allocate padded rows, so a window, a stride or a pad must not be huge.
_SPATIAL_RANK = 3  # The kernels always see three spatial axes. Any that the input lacks get the size 1.


def should_use_numba(x: Array, axes: Axes) -> bool:
    """Return whether to pool this input with numba. That depends on the call and the settings, not on earlier calls."""
    setting = os.environ.get("OPGRAPH_FAST")
    if setting == "0" or x.size == 0 or (setting != "1" and _read_count(x, axes) < _MIN_NUMBA_READS):
        return False
    if x.dtype not in (np.float32, np.float64) or len(axes) > _SPATIAL_RANK:
        return False
    for axis in axes:
        if not isinstance(axis, WindowAxis):
            continue
        if max(axis.kernel * axis.dilation, axis.stride, axis.before, axis.after) > _MAX_WINDOW_ATTRIBUTE:
            return False
    return _can_numba_compile()


def _read_count(x: Array, axes: Axes) -> int:
    """Estimate the work as the sum of the windows' sizes, or as the size of the input if that is greater."""
    reads = x.size
    for axis in axes:
        if isinstance(axis, WindowAxis):
            reads = reads * min(axis.kernel, axis.size) * axis.outputs // axis.size
    return max(reads, x.size)


@cache
def _can_numba_compile() -> bool:
    """Return False if numba is missing or `NUMBA_DISABLE_JIT` is set, as the kernels cannot run as plain Python."""
    return importlib.util.find_spec("numba") is not None and not importlib.import_module("numba").config.DISABLE_JIT


# Threads.


def run_in_threads(process_share: Callable[[slice], None], planes: Array) -> None:
    """Split the first axis of `planes` into shares, call `process_share` on each in parallel, and wait for all.

    Threads help because both numba's kernels and numpy's release the interpreter lock.
    """
    share_count = min(len(planes), planes.size // _MIN_ELEMENTS_PER_THREAD)
    if share_count > 1:
        share_count = min(share_count, _thread_count())
    if share_count <= 1:
        process_share(slice(0, len(planes)))
        return
    edges = [len(planes) * index // share_count for index in range(share_count + 1)]
    own_share, *other_shares = (slice(start, end) for start, end in pairwise(edges))
    # Each job runs in a copy of the caller's context, which holds numpy's error settings.
    jobs = [_thread_pool(os.getpid()).submit(copy_context().run, process_share, share) for share in other_shares]
    process_share(own_share)
    for job in jobs:
        job.result()


def _thread_count() -> int:
    """Return the number of threads that the user asked for, or else of the cores that this process may use."""
    requested = os.environ.get("OPGRAPH_NUM_THREADS", "")
    if requested.isdecimal():
        return max(int(requested), 1)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@lru_cache(1)
def _thread_pool(process_id: int) -> "Executor":
    """Return the shared pool. It is cached by the id of the process, because threads do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor  # It is slow to import, and only a large job needs it.

    return ThreadPoolExecutor(thread_name_prefix="opgraph")


# Calling the kernels.


@cache
def _load(name: str) -> ModuleType:
    """Import one of the modules that need numba, which is slow to load and optional."""
    return importlib.import_module(f"opgraph.ops.pooling.{name}")


def max_windows(x: Array, axes: Axes) -> Array:
    """Return the greatest element of each window, or -inf for an empty one."""
    return _reduce_windows(x, axes, None, is_max=True)


def sum_windows(x: Array, axes: Axes, divisors: Array | None) -> Array:
    """Return the sum of each window, divided by `divisors`, of the output's spatial shape, if they are given."""
    return _reduce_windows(x, axes, divisors, is_max=False)


def argmax_windows(x: Array, axes: Axes) -> tuple[Array, Array]:
    """Return the greatest element of each window, and its flat position in the plane.

    Both are arbitrary for an empty window.
    """
    kernel, plan = _load("numba_kernels").argmax, _plan(axes, x.shape, x.itemsize)
    planes = _read_only(x, plan.planes_shape)
    result, positions = np.empty(plan.result_shape, x.dtype), np.empty(plan.result_shape, np.int64)
    run_in_threads(lambda share: kernel(planes[share], result[share], positions[share], *plan.tables), planes)
    return result.reshape(plan.output_shape), positions.reshape(plan.output_shape)


def reduce_rows(matrix: Array, is_max: bool, initial: float) -> Array:
    """Return the maximum or the sum of each row, starting from `initial`, which is -inf or a zero of either sign.

    If 0.0 and -0.0 tie for a maximum, either may win.
    """
    module = _load("numba_vector_kernels")
    kernel = module.chunk_maxima if is_max else module.chunk_sums
    rows = _read_only(matrix, matrix.shape)
    chunk_count = -(-rows.shape[1] // _CHUNK_ELEMENTS)
    chunks = np.empty((len(rows), chunk_count), rows.dtype)
    run_in_threads(lambda share: kernel(rows[share], chunks[share], _CHUNK_ELEMENTS, initial), rows)
    return chunks.ravel() if chunk_count == 1 else reduce_rows(chunks, is_max, initial)


def _reduce_windows(x: Array, axes: Axes, divisors: Array | None, is_max: bool) -> Array:
    """Return the maximum or the sum of each window, from the kernel that suits the windows and the planes."""
    plan = _plan(axes, x.shape, x.itemsize)
    if not plan.is_global:
        return _run_window_kernel(x, plan, divisors, is_max)
    matrix = x.reshape(plan.planes_shape[0], -1)
    result = reduce_rows(matrix, is_max, initial=-math.inf if is_max else -0.0).reshape(plan.output_shape)
    if is_max and not result.all():  # A tie of 0.0 and -0.0 must be broken as in any other window.
        return _run_window_kernel(x, plan, divisors, is_max)
    return result if divisors is None else result / divisors


def _run_window_kernel(x: Array, plan: "_Plan", divisors: Array | None, is_max: bool) -> Array:
    """Pool blocks of planes, or plane by plane, as the plan says."""
    planes, result = _read_only(x, plan.planes_shape), np.empty(plan.result_shape, x.dtype)
    # An empty array stands for no divisors, since None would make numba compile the kernel a second time.
    flat_divisors = np.empty(0, x.dtype) if divisors is None else divisors.ravel()

    def process_share(share: slice) -> None:
        arguments = planes[share], result[share], flat_divisors, *plan.tables
        if (buffers := plan.block_buffers) is None:
            module = _load("numba_kernels")
            kernel = module.maxima if is_max else module.sums
            kernel(*arguments, *plan.row_window)
        else:
            module = _load("numba_vector_kernels")
            kernel = module.block_maxima if is_max else module.block_sums
            scratch, row_offsets = np.empty(buffers.scratch, x.dtype), np.empty(buffers.row_offsets, np.int64)
            kernel(*arguments, scratch, row_offsets, buffers.ring, buffers.out_ring, plan.row_window[0])

    run_in_threads(process_share, planes)
    return result.reshape(plan.output_shape)


def _read_only(x: Array, shape: tuple[int, ...]) -> Array:
    """Return `x` as a contiguous, read-only array of this shape.

    numba compiles a kernel once for read-only arrays, such as constants, and once for writable ones. A read-only view
    of every input saves one of the two.
    """
    view = np.ascontiguousarray(x).reshape(shape)
    view.setflags(write=False)
    return view


# The arguments that do not depend on the input's elements.


class _BlockBuffers(NamedTuple):
    """The sizes of the buffers for pooling blocks of planes, which `numba_vector_kernels` explains."""

    ring: int
    out_ring: int
    scratch: int
    row_offsets: int


class _Plan(NamedTuple):
    """How to call the kernels for one pooling of an input of one shape.

    Attributes:
        planes_shape: The input's shape as `[planes, depth, height, width]`.
        result_shape: The same for the output.
        output_shape: The output's shape as `[batch, channels, *spatial]`.
        tables: The tables for depth, height and width.
        row_window: The kernel size, stride, dilation and left pad of the last axis, or zeros if it has irregular bins.
        is_global: Whether there is a single window, which covers the whole plane and no pads.
        block_buffers: The buffers for pooling blocks of planes, or None if it is better to pool plane by plane.
    """

    planes_shape: tuple[int, ...]
    result_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    tables: list[Array]
    row_window: tuple[int, int, int, int]
    is_global: bool
    block_buffers: _BlockBuffers | None


@cache_if_small
def _plan(axes: Axes, shape: tuple[int, ...], itemsize: int) -> _Plan:
    """Return the plan for an input of this shape, whose elements take `itemsize` bytes each."""
    plane_count, missing_axes = shape[0] * shape[1], (1,) * (_SPATIAL_RANK - len(axes))
    output_sizes, last = [axis.outputs for axis in axes], axes[-1]
    return _Plan(
        planes_shape=(plane_count, *missing_axes, *shape[2:]),
        result_shape=(plane_count, *missing_axes, *output_sizes),
        output_shape=(*shape[:2], *output_sizes),
        tables=_tap_tables(axes),
        row_window=(last.kernel, last.stride, last.dilation, last.before) if isinstance(last, WindowAxis) else (0,) * 4,
        is_global=all(map(_is_read_whole, axes)),
        block_buffers=_block_buffers(axes, plane_count, itemsize),
    )


def _tap_tables(axes: Axes) -> list[Array]:
    """Return a `[3, outputs]` table for each of depth, height and width: each output's first input, count and step."""
    single_element = np.array([[0], [1], [1]], np.int64)  # This stands for an axis that the input lacks.
    tables = [single_element] * (_SPATIAL_RANK - len(axes))
    for axis in axes:
        taps = axis.taps()
        tables.append(np.stack([taps.starts, taps.counts, np.full_like(taps.starts, taps.step)]).astype(np.int64))
    return tables


def _is_read_whole(axis: WindowAxis | Bins) -> bool:
    """Return whether the axis has a single window, which covers all of it and no pads."""
    if isinstance(axis, WindowAxis):
        return (axis.outputs, axis.kernel, axis.dilation, axis.before) == (1, axis.size, 1, 0)
    return axis.outputs == 1


def _block_buffers(axes: Axes, plane_count: int, itemsize: int) -> _BlockBuffers | None:
    """Return the buffers for pooling blocks of planes, or None if it is better to pool plane by plane."""
    lanes = _load("numba_vectors").VECTOR_BYTES // itemsize
    *outer_axes, row_axis = axes
    # The ring holds what a window spans along the first axis, and all of the other axes. In 1-D it holds the row.
    live_inputs = _span(axes[0]) * math.prod(axis.size for axis in axes[1:]) if outer_axes else row_axis.size
    # Whole tiles go in and out of the rings, so each needs room for almost one more.
    ring = _next_power_of_two(live_inputs + lanes - 1)
    out_ring = _next_power_of_two(row_axis.outputs + lanes - 1)
    scratch = (ring + out_ring + row_axis.size + 1) * lanes
    # At stride 1 a long row fills vectors by itself, and transposing it would gain nothing.
    is_long_row = isinstance(row_axis, WindowAxis) and row_axis.stride == 1 and row_axis.size >= _MIN_LONG_ROW
    if is_long_row or 2 * plane_count <= lanes or scratch * itemsize > _MAX_BLOCK_BYTES:
        return None
    # A block sums the depth and the height in one go. For a large 3-D window, axis by axis is more accurate.
    row_count = math.prod(map(_span, outer_axes))
    if len(axes) == _SPATIAL_RANK and row_count > _MAX_ROWS_IN_3D:
        return None
    return _BlockBuffers(ring, out_ring, scratch, row_offsets=max(row_count, 3))


def _span(axis: WindowAxis | Bins) -> int:
    """Return the greatest number of inputs that lie from the first to the last position of a window."""
    if isinstance(axis, WindowAxis):
        return min((axis.kernel - 1) * axis.dilation + 1, axis.size)
    return int(axis.taps().counts.max())


def _next_power_of_two(number: int) -> int:
    """Return the least power of two that is not less than `number`."""
    return 1 << (number - 1).bit_length()
