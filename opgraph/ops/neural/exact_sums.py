"""Finds how much of an integer convolution float32 can sum without rounding.

ConvInteger and QLinearConv decompose into a float32 Conv, as Conv takes only floats. float32 holds every
integer up to 2**24, so that Conv is exact as long as no partial sum can be larger. If one can, the input channels are
split into ranges. Each range gets a Conv of its own, and their results are added in int32.

For example, with uint8 data and a 3x3 kernel whose weights are all 200, one channel adds at most `255 * 200 * 9`, or
459,000, to a sum. 36 channels fit into 2**24, so a filter with 64 is split into `range(0, 36)` and `range(36, 64)`.
"""

import math

import numpy as np

from opgraph.graph import Value
from opgraph.graph.inference.context import FLOAT32_EXACT_LIMIT
from opgraph.ops.common.arrays import finite_range
from opgraph.types import Array


def exact_channel_ranges(
    x: Value, x_zero: Value | None, w: Value, w_zero: Value | None, bias: Value | None
) -> list[range] | None:
    """Split a filter's input channels into ranges whose sums stay exact in float32, for any data and in any order.

    Args:
        x: The quantised input.
        x_zero: Its zero point, if it has one.
        w: The quantised weights. If they are constant, their actual values give a tighter bound than their type.
        w_zero: Their zero point, if they have one.
        bias: A bias for which each range must leave room, or None.

    Returns:
        The ranges, of which most layers need just one. None if even a single channel is too much, if a filter's shape
        is not static, or if the operands are not integers.
    """
    filter_shape = [dim.value for dim in w.tensor_type.dims[1:]]
    if None in filter_shape or not (x.dtype.is_integer and w.dtype.is_integer):
        return None
    channels, *kernel = (size for size in filter_shape if size is not None)
    limit: float = FLOAT32_EXACT_LIMIT
    if bias is not None:
        limit -= max(abs(bound) for bound in _centered_bounds(bias, None))

    positive_weights, negative_weights = _weight_sums(w, w_zero, channels, math.prod(kernel))
    least, greatest = _centered_bounds(x, x_zero)
    positive_data, negative_data = max(greatest, 0), max(-least, 0)
    # These are the most that each channel can add to each filter's sum, and the most that it can take away.
    most_added = positive_data * positive_weights + negative_data * negative_weights
    most_subtracted = positive_data * negative_weights + negative_data * positive_weights
    extremes_by_channel = np.concatenate([most_added, most_subtracted]).T  # This is `[channels, 2*filters]`.

    # Fill each range greedily, until one more channel could take the sum of some filter past the limit.
    starts = [0]
    totals = np.zeros(extremes_by_channel.shape[1])
    for channel, extremes in enumerate(extremes_by_channel):
        if extremes.max(initial=0) > limit:
            return None
        totals += extremes
        if totals.max(initial=0) > limit:
            starts.append(channel)
            totals = extremes.copy()
    return [range(start, end) for start, end in zip(starts, [*starts[1:], channels])]


def _centered_bounds(x: Value, zero: Value | None) -> tuple[float, float]:
    """Return bounds on the elements of `x - zero`, from their values if they are constant, or else from their type."""
    if x.tensor is None:
        least, greatest = map(float, finite_range(x.dtype.numpy))
    else:
        elements = x.tensor.read()
        least, greatest = (float(elements.min()), float(elements.max())) if elements.size else (0, 0)
    least_zero, greatest_zero = (0, 0) if zero is None else _centered_bounds(zero, None)
    return least - greatest_zero, greatest - least_zero


def _weight_sums(w: Value, zero: Value | None, channels: int, kernel_size: int) -> tuple[Array, Array]:
    """Return upper bounds on two sums over each kernel: of its positive weights, and of its negative ones negated.

    Both are `[filters, channels]`. If the weights are not constant, one row stands for all filters.
    """
    if w.tensor is None or (zero is not None and zero.tensor is None):
        least, greatest = _centered_bounds(w, zero)
        positive, negative = kernel_size * max(greatest, 0.0), kernel_size * max(-least, 0.0)
        return np.full((1, channels), float(positive)), np.full((1, channels), negative)
    weights = w.tensor.read().astype(np.float64).reshape(w.tensor.shape[0], channels, kernel_size)
    if zero is not None and zero.tensor is not None:
        weights -= zero.tensor.read().reshape(-1, 1, 1)
    return np.maximum(weights, 0).sum(2), np.maximum(-weights, 0).sum(2)
