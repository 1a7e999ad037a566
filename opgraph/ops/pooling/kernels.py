"""Pooling in numpy: one axis at a time, over a few planes at a time so that the work stays in cache."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opgraph.graph.window import Taps, WindowAxis
from opgraph.ops.common.arrays import align_to_axis, cast_like, finite_range, full_range, widen_floats
from opgraph.ops.pooling import numba_dispatch
from opgraph.types import Array, ElementType

_BLOCK_BYTES = 1 << 19
Axes = Sequence[WindowAxis | Taps]
_Read = tuple[slice | Array, slice | Array]  # some outputs, and the input that each of them reads


def rows(x: Array) -> Array:
    return x.reshape(math.prod(x.shape[:2]), math.prod(x.shape[2:]))


def row_sums(planes: Array) -> Array:
    # einsum is much faster on short rows; on long ones numpy's pairwise sum is more accurate.
    return np.einsum("ij->i", planes) if planes.shape[1] <= 4096 else planes.sum(1)


def _taps(axes: Axes, with_pads: bool = False) -> list[Taps]:
    return [axis.taps(with_pads) if isinstance(axis, WindowAxis) else axis for axis in axes]


def _reads(axis: WindowAxis | Taps) -> Iterator[_Read]:
    """For each kernel position, some outputs and the input that each of them reads."""
    if isinstance(axis, WindowAxis):
        yield from ((outputs, inputs) for _, outputs, inputs in axis.slices())
        return
    for tap in range(axis.counts.max()):
        outputs = slice(None) if tap < axis.counts.min() else np.flatnonzero(axis.counts > tap)
        yield outputs, axis.starts[outputs] + tap


def _in_blocks(work: Callable[[slice], None], planes: Array) -> None:
    step = max(_BLOCK_BYTES // max(planes[:1].nbytes, 1), 1)

    def share_of(share: slice) -> None:
        for start in range(share.start, share.stop, step):
            work(slice(start, min(start + step, share.stop)))

    numba_dispatch.run_in_threads(share_of, planes)


def _reduce_axis(x: Array, at: int, size: int, reads: list[_Read], combine: np.ufunc, identity: float) -> Array:
    lead = (slice(None),) * at
    # Reads that serve every output can start the result without a fill.
    whole = [read for read in reads if isinstance(read[0], slice) and read[0] == slice(0, size)][:2]
    if len(whole) == 2:
        result = combine(*(x[*lead, source] for _, source in whole))
    elif whole:
        result = x[*lead, whole[0][1]].copy()
    else:
        result = np.full((*x.shape[:at], size, *x.shape[at + 1 :]), identity, x.dtype)
    for target, source in (read for read in reads if not any(read is first for first in whole)):
        if isinstance(target, slice):
            part = result[*lead, target]
            combine(part, x[*lead, source], out=part)
        else:
            result[*lead, target] = combine(result[*lead, target], x[*lead, source])
    return result


def _reduce_short_rows(x: Array, axis: WindowAxis, combine: np.ufunc, identity: float) -> Array:
    """At stride 1 padded rows can be swept as one, which spares numpy a call for each."""
    pitch = max(axis.before + axis.size, axis.outputs + (axis.kernel - 1) * axis.dilation)
    count = x.size // axis.size * pitch
    padded = np.full(count + pitch, identity, x.dtype)
    padded[:count].reshape(*x.shape[:-1], pitch)[..., axis.before : axis.before + axis.size] = x
    first, second, *rest = (padded[tap * axis.dilation :][:count] for tap in range(axis.kernel))
    result = combine(first, second)
    for shifted in rest:
        combine(result, shifted, out=result)
    return result.reshape(*x.shape[:-1], pitch)[..., : axis.outputs]


def _reduce(x: Array, axes: Axes, combine: np.ufunc, identity: float) -> Array:
    sizes = [axis.outputs if isinstance(axis, WindowAxis) else len(axis.starts) for axis in axes]
    reads, last = [list(_reads(axis)) for axis in axes], axes[-1]
    short = isinstance(last, WindowAxis) and last.stride == 1 and 1 < last.kernel * last.dilation <= last.size <= 256
    planes = x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])
    result = np.empty((len(planes), *sizes), x.dtype)

    def work(block: slice) -> None:
        part = planes[block]
        for at, size in enumerate(sizes, 1):
            if at == len(sizes) and short and isinstance(last, WindowAxis) and last.kernel > 1:
                part = _reduce_short_rows(part, last, combine, identity)
            else:
                part = _reduce_axis(part, at, size, reads[at - 1], combine, identity)
        result[block] = part

    _in_blocks(work, planes)
    return result.reshape(*x.shape[:2], *sizes)


def _counts(taps: list[Taps]) -> Array:
    return functools.reduce(np.multiply.outer, [axis.counts for axis in taps])


def _fill_empty_windows(result: Array, taps: list[Taps], value: float) -> Array:
    if not all(axis.counts.all() for axis in taps):
        result[:, :, _counts(taps) == 0] = value
    return result


def maxima(x: Array, axes: Axes) -> Array:
    taps, data = _taps(axes), widen_floats(x)
    if numba_dispatch.should_use_numba(data, axes):
        result = numba_dispatch.maxima(data, axes)
    else:
        result = _reduce(data, axes, np.maximum, full_range(x.dtype)[0])
    return _fill_empty_windows(cast_like(result, x), taps, finite_range(x.dtype)[0])


def _sums(x: Array, axes: Axes, divisors: Array | None = None) -> Array:
    if numba_dispatch.should_use_numba(x, axes):
        return numba_dispatch.sums(x, axes, divisors)
    result = _reduce(x, axes, np.add, 0)
    if divisors is not None:
        result /= divisors
    return result


def means(x: Array, axes: Axes, counted: Sequence[WindowAxis] | None = None) -> Array:
    """Divides by the inputs in each window or, given `counted`, by its inputs and those pads."""
    with_pads, whole = counted is not None, x.dtype.kind in "biu"
    data = x.astype(np.float64) if whole else widen_floats(x)
    counts = _counts(_taps(counted or axes, with_pads))
    result = _sums(data, axes, np.maximum(counts, 1 if with_pads or whole else 0).astype(data.dtype))
    return cast_like(np.rint(result) if whole else result, x)


def norms(x: Array, axes: Axes, p: float) -> Array:
    sizes = np.abs(x.astype(np.float64) if x.dtype.kind in "biu" else widen_floats(x))
    return cast_like(_reduce(sizes, axes, np.maximum, 0) if p == math.inf else _sums(sizes**p, axes) ** (1 / p), x)


def _argmax(planes: Array, axes: Axes, sizes: list[int]) -> tuple[Array, Array]:
    """Maxima, and their flat positions in the plane. The last axis goes first, so ties go to the first position."""
    values = planes
    places = np.broadcast_to(
        np.arange(planes[0].size, dtype=np.min_scalar_type(-planes[0].size)), rows(planes[None]).shape
    )
    places = places.reshape(planes.shape)
    for at in reversed(range(len(axes))):
        lead = (slice(None),) * (at + 1)
        reads = list(_reads(axes[at]))
        best = _reduce_axis(values, at + 1, sizes[at], [], np.maximum, full_range(planes.dtype)[0])
        for target, source in reads:
            best[*lead, target] = np.maximum(best[*lead, target], values[*lead, source])
        found = np.zeros(best.shape, places.dtype)
        has_nan = best.dtype.kind == "f" and np.isnan(best.max())
        for target, source in reversed(reads):
            candidates, known = values[*lead, source], found[*lead, target]
            hit = candidates == best[*lead, target]
            if has_nan:
                hit |= np.isnan(candidates)
            found[*lead, target] = known + (places[*lead, source] - known) * hit
        values, places = best, found
    return values, places


def maxima_with_indices(
    x: Array, axes: Axes, dtype: ElementType, axis: int, column_major: bool = False
) -> tuple[Array, Array]:
    taps, data = _taps(axes), widen_floats(x)
    sizes = [len(tap.starts) for tap in taps]
    if numba_dispatch.should_use_numba(data, axes):
        values, places = numba_dispatch.maxima_with_places(data, axes)
    else:
        planes = data.reshape(x.shape[0] * x.shape[1], *x.shape[2:])
        values, places = (np.empty((len(planes), *sizes), kind) for kind in (data.dtype, np.int64))

        def work(block: slice) -> None:
            values[block], places[block] = _argmax(planes[block], axes, sizes)

        _in_blocks(work, planes)
    values, places = (part.reshape(*x.shape[:2], *sizes) for part in (values, places))
    if column_major and places.size:
        places = np.ravel_multi_index(np.unravel_index(places, x.shape[2:]), x.shape[2:], order="F")
    plane = math.prod(x.shape[2:])
    for outer, stride in (0, plane * x.shape[1]), (1, plane):
        if axis % x.ndim <= outer:
            places += align_to_axis(np.arange(x.shape[outer]) * stride, outer, x.ndim)
    if axis % x.ndim > 2:
        places %= math.prod(x.shape[axis:])
    values = _fill_empty_windows(cast_like(values, x), taps, finite_range(x.dtype)[0])
    return values, _fill_empty_windows(places.astype(dtype.numpy, copy=False), taps, 0)
