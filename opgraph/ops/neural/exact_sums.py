"""Finds how much of an integer convolution float32 can sum without rounding."""

import math

import numpy as np

from opgraph.graph import Value
from opgraph.ops.common.arrays import finite_range
from opgraph.types import Array

_GREATEST_EXACT = 2**24


def exact_channel_ranges(
    x: Value, x_zero: Value | None, w: Value, w_zero: Value | None, bias: Value | None
) -> list[range] | None:
    """Split a filter's input channels into ranges whose sums stay exact in float32, for any data and in any order.

    Most layers need just one range. None if even a single channel is too much, or the filter's shape is not known.
    """
    shape = [dim.value for dim in w.tensor_type.dims[1:]]
    if None in shape or not (x.dtype.is_integer and w.dtype.is_integer):
        return None
    channels, *kernel = (size or 0 for size in shape)
    room = _GREATEST_EXACT - (0 if bias is None else max(map(abs, _centred_range(bias, None))))
    positive, negative = _weight_sums(w, w_zero, channels, math.prod(kernel))
    least, greatest = _centred_range(x, x_zero)
    above, below = max(greatest, 0), max(-least, 0)
    # For each channel, the most that it can add to each filter's sum, and the most that it can take away.
    extremes = np.concatenate([above * positive + below * negative, above * negative + below * positive]).T
    starts, total = [0], np.zeros(extremes.shape[1])
    for channel, extreme in enumerate(extremes):
        if extreme.max(initial=0) > room:
            return None
        total += extreme
        if total.max(initial=0) > room:
            starts.append(channel)
            total = extreme.copy()
    return list(map(range, starts, [*starts[1:], channels]))


def _centred_range(x: Value, zero: Value | None) -> tuple[float, float]:
    """Bounds on the elements of an integer tensor, less its zero point."""
    if x.tensor is None:
        least, greatest = map(float, finite_range(x.dtype.numpy))
    else:
        numbers = x.tensor.read()
        least, greatest = (float(numbers.min()), float(numbers.max())) if numbers.size else (0, 0)
    least_zero, greatest_zero = (0, 0) if zero is None else _centred_range(zero, None)
    return least - greatest_zero, greatest - least_zero


def _weight_sums(w: Value, zero: Value | None, channels: int, taps: int) -> tuple[Array, Array]:
    """By filter and channel, bounds on the sum of the positive weights, and on the magnitude of the negative ones."""
    if w.tensor is None or (zero is not None and zero.tensor is None):
        least, greatest = _centred_range(w, zero)
        return np.full((1, channels), float(taps * max(greatest, 0))), np.full((1, channels), taps * max(-least, 0.0))
    weights = w.tensor.read().astype(np.float64).reshape(w.tensor.shape[0], channels, taps)
    if zero is not None and zero.tensor is not None:
        weights -= zero.tensor.read().reshape(-1, 1, 1)
    return np.maximum(weights, 0).sum(2), np.maximum(-weights, 0).sum(2)
