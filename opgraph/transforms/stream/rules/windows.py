"""Rules for convolutions and poolings along time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.dims import minimum
from opgraph.dims.expr import ZERO
from opgraph.graph import Node, Reach, Value, constant
from opgraph.graph.window import PadType, RoundingType, Window
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import cast_to
from opgraph.ops.common.arrays import finite_range
from opgraph.ops.neural.convolution import Convolution
from opgraph.ops.pooling.ngraph import NGraphPool
from opgraph.ops.pooling.sliding import Pool
from opgraph.transforms.static.builder import along_axis, number_as_array, select
from opgraph.transforms.stream.builder import Builder
from opgraph.transforms.stream.clock import clamp
from opgraph.transforms.stream.pointwise import real_dims
from opgraph.transforms.stream.rules.sliding import (
    Windows,
    are_fixed,
    fill_of,
    fixed_amount,
    overshoot,
    read_windows,
    used_ends,
)
from opgraph.transforms.stream.rules.tables import RULES
from opgraph.transforms.stream.streamed import CannotStream, Converted, Streamed
from opgraph.types import ElementType


@RULES.register(ops.Conv, ops.ConvInteger, ops.QLinearConv)
def _convolution(builder: Builder, node: Node, x: Converted, *parameters: Any) -> Streamed | None:
    """Run the op without its pads along time, on the positions that the step's outputs read."""
    op = node.op
    assert isinstance(op, Convolution)
    if not isinstance(x, Streamed) or x.axis < 2 or not are_fixed(parameters):
        return None
    window = op.sliding_window([value.tensor_type for value in node.inputs if value is not None])
    if window is None:
        return None
    zero_point = None if op.is_a(ops.Conv) or len(parameters) < 2 else parameters[1]
    reach, fill = _reach_along_time(builder, node, window, x.axis), fill_of(zero_point)
    length, ends = real_dims(builder, node.outputs[0])[x.axis], used_ends(builder, node, x.axis)
    windows = read_windows(builder, x, reach, length, fill, ends)
    padded, attributes = _pad_other_axes(builder, node, window, windows.value, x.axis, fill)
    return windows.output(op.evolve(**attributes)(padded, *parameters), x.axis)


def _reach_along_time(builder: Builder, node: Node, window: Window, axis: int) -> Reach:
    """Return the window along time, with automatic padding resolved."""
    index = axis - 2
    begins, _ = window.pads(real_dims(builder, node.inputs[0])[2:])
    before = fixed_amount(builder, begins[index])
    if before is None:
        raise CannotStream(
            "its SAME padding puts a number of pads at the start that depends on the length of the whole input"
        )
    if window.is_same and not isinstance(node.op, NGraphPool):
        _check_same_padding(builder, node, window)
    return Reach(window.strides[index], -before, window.extents[index] - 1 - before)


def _pad_other_axes(
    builder: Builder, node: Node, window: Window, x: Value, axis: int, fill: float | Value | None
) -> tuple[Value, dict[str, Any]]:
    """Return the input and the attributes with which the op has its pads on all axes but that of time.

    No attribute can hold SAME pads that depend on a symbolic size, so a Pad adds those. `fill` is None if no number has
    the effect of a pad.
    """
    begins, ends = (
        [ZERO if index == axis else builder.timeline.facts.simplify(pad) for index, pad in enumerate(pads, start=2)]
        for pads in window.pads(real_dims(builder, node.inputs[0])[2:])
    )
    if not all(pad.is_static for pad in (*begins, *ends)):
        if fill is None:
            raise CannotStream("its SAME padding on another axis than time depends on a size that is not fixed")
        filler = fill if isinstance(fill, Value) else constant(number_as_array(fill, x.dtype))
        x = ops.Pad()(x, [0, 0, *begins, 0, 0, *ends], filler)
        begins = ends = [ZERO] * window.rank
    return x, {"auto_pad": "explicit", "pads_begin": list(map(int, begins)), "pads_end": list(map(int, ends))}


def _check_same_padding(builder: Builder, node: Node, window: Window) -> None:
    """Refuse SAME padding if it can leave too many inputs unread after the last window.

    ONNX Runtime then computes a negative pad at the start, which moves all windows, while other runtimes pad nothing.
    """
    harmless = 1 if window.auto_pad is PadType.SAME_UPPER else 2
    sizes, counts = real_dims(builder, node.inputs[0])[2:], real_dims(builder, node.outputs[0])[2:]
    for size, count, stride, extent in zip(sizes, counts, window.strides, window.extents):
        unread = builder.timeline.difference_range(size, (count - 1) * stride + extent)
        if (stride - extent if unread is None else unread[1]) > harmless:
            raise CannotStream("runtimes disagree on SAME padding when the stride is this much greater than the kernel")


# Poolings.


@RULES.register(ops.MaxPool, ops.AvgPool, ops.LpPool)
def _pool(builder: Builder, node: Node, x: Converted) -> list[Converted] | None:
    op = node.op
    assert isinstance(op, Pool)
    if not isinstance(x, Streamed) or x.axis < 2:
        return None
    reach = _reach_along_time(builder, node, op.window, x.axis)
    length, ends = real_dims(builder, node.outputs[0])[x.axis], used_ends(builder, node, x.axis)
    fill = -math.inf if isinstance(op, ops.MaxPool) else 0
    windows = read_windows(builder, x, reach, length, fill, ends)
    excludes_pads = isinstance(op, ops.AvgPool) and op.exclude_pad
    padded, attributes = _pad_other_axes(
        builder, node, op.window, windows.value, x.axis, None if excludes_pads else fill
    )
    attributes |= {"kernel": op.kernel, "strides": op.strides, "dilations": op.dilations}
    attributes["rounding_type"] = RoundingType.FLOOR if op.window.is_same else op.rounding_type
    pooled = (ops.MaxPool(**attributes) if isinstance(op, ops.MaxPool) else op.evolve(**attributes))(padded)
    if isinstance(op, ops.AvgPool):
        pooled = _correct_means(builder, op, x, reach, windows, pooled)
    elif isinstance(op, ops.MaxPool):
        pooled = _fill_empty_windows(builder, op, x, reach, windows, pooled)
    indices = CannotStream("its indices count from the start of the whole input")
    outputs: list[Converted] = [windows.output(pooled, x.axis), indices]
    return outputs[: len(node.outputs)]


def _correct_means(
    builder: Builder, op: ops.AvgPool, x: Streamed, reach: Reach, windows: Windows, means: Value
) -> Value:
    """Turn means over whole windows, with zeros outside the input, into means over the taps that count.

    The window `[4, 8, outside]` first gives 4. Only two of its three taps count, so that is multiplied by 3/2.
    """
    index, before = x.axis - 2, -reach.first
    kernel = op.kernel[index]
    reached = overshoot(builder, x, reach, [windows.length])
    after = reached if op.window.is_same else op.window.pads_end[index]
    counted_after = 0 if op.exclude_pad else op.counted_pad(before, after, reach.stride)
    skips_start, skips_end = op.exclude_pad and before > 0, reached > counted_after
    if not skips_start and not skips_end:
        return means
    if not means.dtype.is_float:
        raise CannotStream("the means of integers at the ends of the recording would be rounded twice")
    taps_before = _tap_counter(builder, op, index, windows)
    counts = taps_before(builder.clock.length(x.length) + counted_after) if skips_end else kernel
    if skips_start:
        counts = counts - taps_before(0)
    correction = kernel / cast_to(ops.Max()(counts, 1), ElementType.FLOAT32)
    return means * along_axis(cast_to(correction, means.dtype), x.axis, means.ndim)


def _fill_empty_windows(
    builder: Builder, op: ops.MaxPool, x: Streamed, reach: Reach, windows: Windows, maxima: Value
) -> Value:
    """Give each window that holds only pads the lowest finite number, as ONNX Runtime does.

    Such a window lies wholly before or after the input, or its dilated taps skip over a short input.
    """
    index, dtype = x.axis - 2, maxima.dtype
    dilation, reached = op.window.dilations[index], overshoot(builder, x, reach, [windows.length])
    may_lie_outside = reach.last < 0 or reached >= op.window.extents[index]
    may_be_short = fixed_amount(builder, minimum(x.length, dilation)) != dilation
    may_skip_input = dilation > 1 and reach.first < 0 and reached > 0 and may_be_short
    if not dtype.is_float or not (may_lie_outside or may_skip_input):
        return maxima
    taps_before = _tap_counter(builder, op, index, windows)
    has_real_tap = ops.Less()(taps_before(0), taps_before(builder.clock.length(x.length)))
    lowest = constant(float(finite_range(dtype.numpy)[0]), dtype)
    return select(along_axis(has_real_tap, x.axis, maxima.ndim), maxima, lowest)


def _tap_counter(builder: Builder, op: Pool, index: int, windows: Windows) -> Callable[[Value | int], Value]:
    """Return a function that counts, for each of the step's windows, the taps before a position of the input.

    `index` says which of the op's spatial axes is time.
    """
    kernel, stride, dilation = op.kernel[index], op.window.strides[index], op.window.dilations[index]
    starts = builder.clock.start(windows.inputs) + int64_constant(np.arange(windows.outputs.count) * stride)
    return lambda position: clamp(ops.Div()(position + (dilation - 1) - starts, dilation), 0, kernel)
