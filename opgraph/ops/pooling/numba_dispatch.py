"""Hands large poolings to numba, where the `fast` extra is installed."""

import concurrent.futures
import importlib.util
import os
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import cache, lru_cache

import numpy as np

from opgraph.graph.window import Taps, WindowAxis
from opgraph.types import Array

# Loading numba takes half a second and compiling several more, which only a large job repays.
_SMALLEST = 1 << 22
_SMALLEST_SHARE = 1 << 17  # for a thread
_SMALL_PLANE = 4096
_LARGEST_REACH = 1 << 12  # the kernels keep padded rows


@cache
def _installed() -> bool:
    return importlib.util.find_spec("numba") is not None


def should_use_numba(x: Array, axes: Sequence[WindowAxis | Taps]) -> bool:
    """By the call and the settings alone: `OPGRAPH_FAST=1` takes numba at any size, and `OPGRAPH_FAST=0` never."""
    setting = os.environ.get("OPGRAPH_FAST")
    if setting == "0" or x.size < (1 if setting == "1" else _SMALLEST):
        return False
    if x.dtype not in (np.float32, np.float64) or not 3 <= x.ndim <= 5:
        return False
    reaches = (max(a.kernel * a.dilation, a.stride, a.before, a.after) for a in axes if isinstance(a, WindowAxis))
    return max(reaches, default=0) <= _LARGEST_REACH and _installed()


def _threads() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    wanted = os.environ.get("OPGRAPH_NUM_THREADS", "")
    return max(int(wanted), 1) if wanted.isdecimal() else available


@lru_cache(1)
def _workers(process: int) -> concurrent.futures.Executor:
    """Keyed by the process, as threads do not survive a fork."""
    return concurrent.futures.ThreadPoolExecutor(thread_name_prefix="opgraph")


def run_in_threads(work: Callable[[slice], None], planes: Array) -> None:
    """Split the planes over threads. Both numba's kernels and numpy's release the interpreter."""
    count = max(min(_threads(), len(planes), planes.size // _SMALLEST_SHARE), 1)
    first, *others = (slice(len(planes) * at // count, len(planes) * (at + 1) // count) for at in range(count))
    # The caller's context holds numpy's error settings.
    pending = [_workers(os.getpid()).submit(copy_context().run, work, share) for share in others]
    work(first)
    for job in pending:
        job.result()


def _run(name: str, x: Array, axes: Sequence[WindowAxis | Taps], extra: Array | None) -> tuple[Array, Array]:
    """Run a kernel over shares of the planes. `extra` is the divisors, if any. Also gives the positions, if any."""
    from opgraph.ops.pooling import numba_kernels

    taps = [axis.taps() if isinstance(axis, WindowAxis) else axis for axis in axes]
    spare = 3 - len(taps)
    tables = [np.array([[0], [1], [1]], np.int64)] * spare
    tables += [np.stack([t.starts, t.counts, np.full_like(t.starts, t.step)]).astype(np.int64) for t in taps]
    planes = np.ascontiguousarray(x).reshape(-1, *[1] * spare, *x.shape[2:]).view()
    planes.flags.writeable = False  # one compiled form serves constants and activations
    sizes = [table.shape[1] for table in tables]
    result = np.empty((len(planes), *sizes), x.dtype)
    last = axes[-1]
    regular = (last.kernel, last.stride, last.dilation, last.before) if isinstance(last, WindowAxis) else (0, 0, 0, 0)
    per_plane = name == "argmax"
    divisors = np.ones(0, x.dtype) if extra is None else extra.ravel()
    other = np.empty(result.shape, np.int64) if per_plane else divisors
    geometry: Sequence[object] = [*tables, *regular]
    unit = [
        (axis.kernel, axis.dilation, axis.before) for axis in axes if isinstance(axis, WindowAxis) and axis.stride == 1
    ]
    if len(unit) == len(axes) == 2 and not per_plane and max(planes[0].size, result[0].size) <= _SMALL_PLANE:
        name, geometry = f"dense_{name}", unit

    def work(share: slice) -> None:
        getattr(numba_kernels, name)(planes[share], result[share], other[share] if per_plane else other, *geometry)

    run_in_threads(work, planes)
    return result.reshape(*x.shape[:2], *sizes[spare:]), other


def maxima(x: Array, axes: Sequence[WindowAxis | Taps]) -> Array:
    return _run("maxima", x, axes, None)[0]


def sums(x: Array, axes: Sequence[WindowAxis | Taps], divisors: Array | None) -> Array:
    return _run("sums", x, axes, divisors)[0]


def maxima_with_places(x: Array, axes: Sequence[WindowAxis | Taps]) -> tuple[Array, Array]:
    return _run("argmax", x, axes, None)
