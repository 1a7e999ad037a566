"""Lines up the windows of an op's outputs with the chunks of its input. All rules for ops with a window use this."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import as_dim
from opgraph.graph import Link, Node, Reach, Value
from opgraph.graph.window import ceil_div
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import as_scalar
from opgraph.transforms.stream.builder import Builder
from opgraph.transforms.stream.clock import Span
from opgraph.transforms.stream.streamed import CannotStream, Converted, Streamed
from opgraph.transforms.stream.timeline import whole_steps


class Windows(NamedTuple):
    """What one step reads and writes along time.

    Attributes:
        value: The positions that the step's outputs read, with the op's padding in those outside the input.
        inputs: Which positions of the input those are.
        outputs: The positions of the output that the step computes.
        length: The length of the whole output.
    """

    value: Value
    inputs: Span
    outputs: Span
    length: Dim

    def output(self, value: Value, axis: int) -> Streamed:
        """Describe a chunk of the output."""
        return Streamed(value, axis, self.outputs.per_step, -self.outputs.first, self.length)


def read_windows(
    builder: Builder, x: Streamed, reach: Reach, length: Dim, fill: float | Value = 0, ends: Sequence[Dim] = ()
) -> Windows:
    """Read the windows of the newest outputs that can be computed.

    Args:
        builder: Builds states and masks.
        x: The input.
        reach: The window of each output.
        length: The length of the output.
        fill: What a constant border holds.
        ends: The result of `used_ends`, if the outputs after those need not be right.
    """
    require_own_axis(x)
    per_step = whole_steps(x.per_step * reach.divisor, reach.stride)
    before = max(-(reach.first // reach.divisor), 0)
    after = overshoot(builder, x, reach, ends or [length])
    padded = builder.with_border(x, before, x.length + before + after, reach.border, fill)

    # The last output of a step is the last one whose window is complete.
    complete_delay = (x.delay * reach.divisor + reach.last) // reach.stride
    delay = max(complete_delay, builder.least_delay(padded, per_step, length))
    read = reach.of(range(-delay, per_step - delay))
    inputs = Span(x.per_step, read.start, len(read))
    extent = (reach.last - reach.first) // reach.divisor + 1
    value = builder.read(padded, inputs._replace(first=inputs.first + before), extent)
    return Windows(value, inputs, Span(per_step, -delay, per_step), length)


def overshoot(builder: Builder, x: Streamed, reach: Reach, ends: Sequence[Dim]) -> int:
    """Return the greatest number of positions past the end of the input that outputs before any of these ends read."""
    greatest = 0
    for end in ends:
        last_read = ((end - 1) * reach.stride + reach.last) // reach.divisor
        excess = builder.timeline.difference_range(last_read, x.length - 1)
        if excess is None:
            raise CannotStream(f"its output, of length {end}, does not keep pace with its input, of length {x.length}")
        greatest = max(greatest, excess[1])
    return greatest


def aligned_piece(windows: Windows, reach: Reach, axis: int, fills_periods: bool = False) -> tuple[Value, int]:
    """Extend a step's windows so that an op, which counts from the start of its input, lays them in the same places.

    The new positions repeat the outermost ones, and are read only by outputs that the step drops.

    Args:
        windows: The step's windows.
        reach: The op's window, which repeats with a period.
        axis: The axis of time in the input.
        fills_periods: Whether the piece must hold a whole number of periods, and at least two.

    Returns:
        The piece of the input, and the number of the op's outputs on it that come before those of the step.
    """
    common = math.gcd(reach.stride, reach.divisor)
    input_period, output_period = reach.stride // common, reach.divisor // common
    inputs, outputs = windows.inputs, windows.outputs
    first_period = min(inputs.first // input_period, outputs.first // output_period)
    end = inputs.end
    if fills_periods or reach.divisor > 1:
        periods = max(ceil_div(end, input_period), ceil_div(outputs.end, output_period))
        end = (max(periods, first_period + 2) if fills_periods and output_period == 1 else periods) * input_period
    indices = np.arange(first_period * input_period, end) - inputs.first
    piece = windows.value
    if len(indices) != inputs.count:
        piece = ops.Gather(axis=axis)(piece, int64_constant(np.clip(indices, 0, inputs.count - 1)))
    return piece, outputs.first - first_period * output_period


def are_fixed(inputs: tuple[Converted | None, ...]) -> bool:
    """Return whether none of these inputs has anything to do with time."""
    return all(x is None or isinstance(x, Value) for x in inputs)


def fill_of(value: Value | None) -> float | Value:
    """Return the only element of an optional input that is 0 by default: as a number if it is known."""
    if value is None or value.tensor_type.static_shape == (0,):
        return 0
    return as_scalar(value) if value.constant is None else value.constant.item()


def require_own_axis(x: Streamed) -> None:
    """Raise `CannotStream` if a reshape has merged time with something else."""
    if not x.has_own_axis:
        raise CannotStream("it works along an axis into which a reshape has merged time with another size")


def fixed_amount(builder: Builder, amount: Dim) -> int | None:
    """Return the number that a formula gives for every accepted length of the recording, or None if it varies."""
    limits = builder.timeline.difference_range(amount, 0)
    return limits[0] if limits is not None and limits[0] == limits[1] else None


def integers_of(builder: Builder, old: Value) -> list[Dim]:
    """Return the elements of a small integer tensor of the old model as formulas, or raise `CannotStream`."""
    elements = old.tensor_type.elements
    if elements is None or not all(isinstance(element, Dim | int) for element in elements):
        raise CannotStream("its sizes, bounds or axes are not known before the model runs")
    return [builder.timeline.facts.simplify(as_dim(element)) for element in elements]


def used_ends(builder: Builder, node: Node, axis: int) -> list[Dim]:
    """Return the positions at which the Slices that use a node's output end, or nothing if it has other users too.

    A causal convolution is often written with pads at both ends, and a Slice that drops the outputs which read those at
    the end. It then needs no mask.
    """
    output = node.outputs[0]
    if node.graph is None or output.is_output:
        return []
    ends = []
    for user, index in output.uses:
        if not user.op.is_a(ops.Slice) or index != 0 or user.outputs[0].tensor_type.known_dims is None:
            return []
        types = [None if x is None else x.tensor_type for x in user.inputs]
        links = user.op.axis_links(types, [user.outputs[0].tensor_type]) or ()
        reach = next((link.reach for link in links if isinstance(link, Link) and link.axis == axis), None)
        if reach is None or reach.stride != 1:
            return []
        ends.append(builder.timeline.facts.simplify(user.outputs[0].tensor_type.dims[axis] + reach.first))
    length = output.tensor_type.dims[axis]
    return ends if all(builder.timeline.difference_range(end, length) for end in ends) else []
