"""Rules for convolutions and poolings along time."""

import math
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.graph import Node, Reach, Value
from opgraph.graph.window import PadType, RoundingType, Window
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import cast_to
from opgraph.ops.neural.convolution import Convolution
from opgraph.ops.pooling.ngraph import NGraphPool
from opgraph.ops.pooling.sliding import Pool
from opgraph.transforms.static.builder import along_axis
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
    reach, attributes = _split_window(builder, node, window, x.axis)
    length, ends = real_dims(builder, node.outputs[0])[x.axis], used_ends(builder, node, x.axis)
    windows = read_windows(builder, x, reach, length, fill_of(zero_point), ends)
    return windows.output(op.evolve(**attributes)(windows.value, *parameters), x.axis)


def _split_window(builder: Builder, node: Node, window: Window, axis: int) -> tuple[Reach, dict[str, Any]]:
    """Return the window along time, and the attributes with which the op pads only its other axes."""
    index = axis - 2
    begins, ends = window.pads(real_dims(builder, node.inputs[0])[2:])
    before = fixed_amount(builder, begins[index])
    if before is None:
        raise CannotStream(
            "its SAME padding puts a number of pads at the start that depends on the length of the whole input"
        )
    attributes: dict[str, Any] = {"auto_pad": "explicit"}
    for name, pads in ("pads_begin", begins), ("pads_end", ends):
        amounts = [0 if i == index else builder.timeline.facts.simplify(pad).value for i, pad in enumerate(pads)]
        if None in amounts:
            raise CannotStream("its SAME padding on another axis than time depends on a size that is not fixed")
        attributes[name] = amounts
    return Reach(window.strides[index], -before, window.extents[index] - 1 - before), attributes


# Poolings.


@RULES.register(ops.MaxPool, ops.AvgPool, ops.LpPool)
def _pool(builder: Builder, node: Node, x: Converted) -> list[Converted] | None:
    op = node.op
    assert isinstance(op, Pool)
    if not isinstance(x, Streamed) or x.axis < 2:
        return None
    reach, attributes = _split_window(builder, node, op.window, x.axis)
    if op.window.is_same:
        _check_same_padding(builder, node, op)
        attributes["rounding_type"] = RoundingType.FLOOR
    if isinstance(op, ops.MaxPool):
        op = ops.MaxPool(kernel=op.kernel, strides=op.strides, dilations=op.dilations, rounding_type=op.rounding_type)
    length, ends = real_dims(builder, node.outputs[0])[x.axis], used_ends(builder, node, x.axis)
    windows = read_windows(builder, x, reach, length, -math.inf if isinstance(op, ops.MaxPool) else 0, ends)
    pooled = op.evolve(**attributes)(windows.value)
    if isinstance(op, ops.AvgPool):
        pooled = _correct_means(builder, op, x, reach, windows, pooled)
    indices = CannotStream("its indices count from the start of the whole input")
    return [windows.output(pooled, x.axis), indices][: len(node.outputs)]


def _check_same_padding(builder: Builder, node: Node, op: Pool) -> None:
    """Refuse a pooling whose inputs after the last window ONNX Runtime takes for a negative pad at the start."""
    if isinstance(op, NGraphPool):
        return
    harmless = 1 if op.auto_pad is PadType.SAME_UPPER else 2
    sizes, counts = real_dims(builder, node.inputs[0])[2:], real_dims(builder, node.outputs[0])[2:]
    for size, count, stride, extent in zip(sizes, counts, op.window.strides, op.window.extents):
        unread = builder.timeline.difference_range(size, (count - 1) * stride + extent)
        if (stride - extent if unread is None else unread[1]) > harmless:
            raise CannotStream("runtimes disagree on SAME padding where the stride exceeds the kernel by so much")


def _correct_means(
    builder: Builder, op: ops.AvgPool, x: Streamed, reach: Reach, windows: Windows, means: Value
) -> Value:
    """Turn means over whole windows, with zeros outside the input, into means over the taps that count.

    The window `[4, 8, outside]` first gives 4. Only two of its three taps count, so that is multiplied by 3/2.
    """
    index, before = x.axis - 2, -reach.first
    kernel, dilation = op.kernel[index], op.window.dilations[index]
    reached = overshoot(builder, x, reach, [windows.length])
    after = reached if op.window.is_same else op.window.pads_end[index]
    counted_after = 0 if op.exclude_pad else op.counted_pad(before, after, reach.stride)
    skips_start, skips_end = op.exclude_pad and before > 0, reached > counted_after
    if not skips_start and not skips_end:
        return means
    if not means.dtype.is_float:
        raise CannotStream("the means of integers at the ends of the recording would be rounded twice")
    starts = builder.clock.start(windows.inputs) + int64_constant(np.arange(windows.outputs.count) * reach.stride)

    def taps_before(position: Value | int) -> Value:
        return clamp(ops.Div()(position + (dilation - 1) - starts, dilation), 0, kernel)

    counts = taps_before(builder.clock.length(x.length) + counted_after) if skips_end else kernel
    if skips_start:
        counts = counts - taps_before(0)
    correction = kernel / cast_to(ops.Max()(counts, 1), ElementType.FLOAT32)
    return means * along_axis(cast_to(correction, means.dtype), x.axis, means.ndim)
