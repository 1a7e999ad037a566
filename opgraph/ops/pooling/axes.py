"""What the windows of a pooling read along its spatial axes, in the forms that the numpy and numba kernels share."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from opgraph.graph.window import Taps, WindowAxis
from opgraph.types import Array

_Function = TypeVar("_Function", bound=Callable[..., object])

_MAX_CACHED_OUTPUTS = 1 << 16


class Bins(NamedTuple):
    """An axis of an adaptive pooling, which divides `size` inputs into `outputs` bins. `AdaptivePool` has the rule."""

    size: int
    outputs: int

    def taps(self, with_pads: bool = False) -> Taps:
        """Return the start and the length of every bin. There are no pads, so `with_pads` makes no difference."""
        scaled_edges = np.arange(self.outputs + 1) * self.size  # These are `outputs` times the true, fractional edges.
        starts = scaled_edges[:-1] // self.outputs
        ends = -(-scaled_edges[1:] // self.outputs)  # This rounds up.
        return Taps(starts, ends - starts)


Axes = tuple[WindowAxis | Bins, ...]
"""What the outputs read along each spatial axis: a sliding window, or the irregular bins of an adaptive pooling."""


def cache_if_small(function: _Function) -> _Function:
    """Cache a pure function whose first argument is `Axes`. Callers must not write to the arrays that it returns.

    Working out the windows can take longer than pooling a small input. For a large one it does not matter, and the
    arrays would hold on to much memory, so they are not kept.
    """
    cached = functools.lru_cache(32)(function)

    @functools.wraps(function)
    def call(axes: Axes, *arguments: Any) -> object:
        is_small = math.prod([axis.outputs for axis in axes]) <= _MAX_CACHED_OUTPUTS
        return (cached if is_small else function)(axes, *arguments)

    return cast(_Function, call)


def _window_sizes(taps: list[Taps]) -> Array:
    """Return the number of elements in each window, as an array of the output's spatial shape."""
    return functools.reduce(np.multiply.outer, [axis.counts for axis in taps])


@cache_if_small
def mean_divisors(axes: Axes, with_pads: bool, least: int, dtype: np.dtype[np.generic]) -> Array:
    """Return the number of elements in each window, but at least `least`, as an array of the output's spatial shape."""
    return np.maximum(_window_sizes([axis.taps(with_pads) for axis in axes]), least).astype(dtype)


@cache_if_small
def empty_windows(axes: Axes) -> Array | None:
    """Return a mask of the windows that hold only pads, of the output's spatial shape, or None if there are none."""
    taps = [axis.taps() for axis in axes]
    return None if all(axis.counts.all() for axis in taps) else _window_sizes(taps) == 0
