"""Decides when a pooling goes to numba, prepares the arguments of `numba_kernels`, and spreads the work over threads.

numba comes with the `fast` extra, and is imported only for a job that is large enough to repay it. The input is
`[batch, channels, *spatial]`. A *plane* is one channel of one sample, and planes are pooled independently, so each
thread takes a *share* of them. The numpy kernels use the same threads.

`OPGRAPH_FAST=1` takes numba at any size, and `OPGRAPH_FAST=0` never. `OPGRAPH_NUM_THREADS` sets the number of threads.
"""

import importlib.util
import os
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from opgraph.graph.window import Taps, WindowAxis
from opgraph.types import Array

if TYPE_CHECKING:
    from concurrent.futures import Executor

Axes = Sequence[WindowAxis | Taps]
"""What the outputs read along each spatial axis: a sliding window, or the irregular bins of an adaptive pooling."""

# Loading numba takes half a second and compiling several more, which only a large job repays.
_MIN_NUMBA_ELEMENTS = 1 << 22
_MIN_ELEMENTS_PER_THREAD = 1 << 17
_MAX_SMALL_PLANE = 4096  # Planes of up to this many elements may go to the `small_plane_` kernels.
_MAX_WINDOW_ATTRIBUTE = 1 << 12  # The kernels allocate padded rows, so a window, a stride or a pad must not be huge.
_SPATIAL_RANK = 3  # The kernels always see three spatial axes. Any that the input lacks get the size 1.


def should_use_numba(x: Array, axes: Axes) -> bool:
    """Return whether to pool this input with numba. That depends on the call and the settings, not on earlier calls."""
    setting = os.environ.get("OPGRAPH_FAST")
    min_elements = 1 if setting == "1" else _MIN_NUMBA_ELEMENTS
    if setting == "0" or x.size < min_elements:
        return False
    if x.dtype not in (np.float32, np.float64) or not 1 <= x.ndim - 2 <= _SPATIAL_RANK:
        return False
    for axis in axes:
        if not isinstance(axis, WindowAxis):
            continue
        if max(axis.kernel * axis.dilation, axis.stride, axis.before, axis.after) > _MAX_WINDOW_ATTRIBUTE:
            return False
    return _is_numba_installed()


@cache
def _is_numba_installed() -> bool:
    return importlib.util.find_spec("numba") is not None


# Threads.


def run_in_threads(process_share: Callable[[slice], None], planes: Array) -> None:
    """Split the first axis of `planes` into shares, call `process_share` on each in parallel, and wait for all.

    Threads help because both numba's kernels and numpy's release the interpreter lock.
    """
    share_count = max(min(_thread_count(), len(planes), planes.size // _MIN_ELEMENTS_PER_THREAD), 1)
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


# Calling the kernels. `numba_kernels` is imported inside the functions, as it loads numba, which is slow and optional.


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
    from opgraph.ops.pooling import numba_kernels

    planes, tables = _as_planes(x), _tap_tables(axes)
    result = _allocate_result(planes, tables)
    positions = np.empty(result.shape, np.int64)

    def process_share(share: slice) -> None:
        numba_kernels.argmax(planes[share], result[share], positions[share], *tables)

    run_in_threads(process_share, planes)
    return _from_planes(result, x), _from_planes(positions, x)


def _reduce_windows(x: Array, axes: Axes, divisors: Array | None, is_max: bool) -> Array:
    """Return the maximum or the sum of each window, from the kernel that suits the size of the planes."""
    from opgraph.ops.pooling import numba_kernels

    planes, tables = _as_planes(x), _tap_tables(axes)
    result = _allocate_result(planes, tables)
    # An empty array stands for no divisors, since None would make numba compile the kernel a second time.
    flat_divisors = np.ones(0, x.dtype) if divisors is None else divisors.ravel()

    unit_stride_axes = [axis for axis in axes if isinstance(axis, WindowAxis) and axis.stride == 1]
    is_small = max(planes[0].size, result[0].size) <= _MAX_SMALL_PLANE
    kernel: Callable[..., None]
    window_arguments: Sequence[object]
    if len(unit_stride_axes) == len(axes) == 2 and is_small:
        kernel = numba_kernels.small_plane_maxima if is_max else numba_kernels.small_plane_sums
        window_arguments = [(axis.kernel, axis.dilation, axis.before) for axis in unit_stride_axes]
    else:
        kernel = numba_kernels.maxima if is_max else numba_kernels.sums
        window_arguments = [*tables, *_row_window(axes[-1])]

    def process_share(share: slice) -> None:
        kernel(planes[share], result[share], flat_divisors, *window_arguments)

    run_in_threads(process_share, planes)
    return _from_planes(result, x)


def _as_planes(x: Array) -> Array:
    """Return the input as a contiguous, read-only array of the shape `[planes, depth, height, width]`."""
    spatial_shape = x.shape[2:]
    missing_axes = (1,) * (_SPATIAL_RANK - len(spatial_shape))
    planes = np.ascontiguousarray(x).reshape(-1, *missing_axes, *spatial_shape).view()
    # numba compiles a kernel once for read-only arrays, such as constants, and once for writable ones. A read-only
    # view of every input saves one of the two.
    planes.flags.writeable = False
    return planes


def _allocate_result(planes: Array, tables: list[Array]) -> Array:
    """Return an uninitialized `[planes, depth, height, width]` array with one element for each window."""
    output_sizes = [table.shape[1] for table in tables]
    return np.empty((len(planes), *output_sizes), planes.dtype)


def _from_planes(result: Array, x: Array) -> Array:
    """Reshape a kernel's result to `[batch, channels, *spatial]`, with the rank of the input `x`."""
    spatial_rank = x.ndim - 2
    return result.reshape(*x.shape[:2], *result.shape[-spatial_rank:])


def _tap_tables(axes: Axes) -> list[Array]:
    """Return a `[3, outputs]` table for each of depth, height and width: each output's first input, count and step."""
    single_element = np.array([[0], [1], [1]], np.int64)  # This stands for an axis that the input lacks.
    tables = [single_element] * (_SPATIAL_RANK - len(axes))
    for axis in axes:
        taps = axis.taps() if isinstance(axis, WindowAxis) else axis
        tables.append(np.stack([taps.starts, taps.counts, np.full_like(taps.starts, taps.step)]).astype(np.int64))
    return tables


def _row_window(axis: WindowAxis | Taps) -> tuple[int, int, int, int]:
    """Return the kernel size, stride, dilation and left pad of the last axis, or zeros if it has irregular bins."""
    if isinstance(axis, WindowAxis):
        return axis.kernel, axis.stride, axis.dilation, axis.before
    return 0, 0, 0, 0
