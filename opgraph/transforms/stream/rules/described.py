"""The rule for any op that says which window along time each output reads, such as STFT or an op of the user's."""

from collections.abc import Sequence
from typing import Any

from opgraph.graph import Node
from opgraph.graph.adoption import copy_node
from opgraph.graph.axes import FactorKind
from opgraph.graph.transformer import build_decomposition
from opgraph.transforms.stream.builder import Builder, slice_axis
from opgraph.transforms.stream.pointwise import describe_axes, is_random, real_dims
from opgraph.transforms.stream.rules.sliding import (
    aligned_piece,
    are_fixed,
    overshoot,
    read_windows,
)
from opgraph.transforms.stream.streamed import Converted, Streamed


def run_described_window(builder: Builder, node: Node, inputs: Sequence[Any]) -> list[Converted] | None:
    """Run the op unchanged on a piece of its input, and keep the outputs whose windows lie within that piece."""
    timed = [index for index, x in enumerate(inputs) if not are_fixed((x,))]
    if len(timed) != 1 or is_random(node) or not isinstance(x := inputs[timed[0]], Streamed):
        return None
    axes = describe_axes(builder, node)
    factors = [] if axes is None else axes.factors_of_input(timed[0], x.axis)
    if len(factors) != 1 or factors[0].kind is not FactorKind.WINDOW or len(factors[0].links) != 1:
        return None
    (link,) = factors[0].links
    reach = link.reach
    assert reach is not None
    if not reach.is_regular or reach.stride < 1 or len(factors[0].outputs) != len(node.outputs):
        return None
    length = real_dims(builder, node.outputs[0])[link.output_axis]
    has_pads = reach.first < 0 or overshoot(builder, x, reach, [length]) > 0
    if has_pads and reach.border == "constant" and reach.fill is None:
        return None
    if has_pads and node.op.has_exact_decomposition and build_decomposition(node.op, *node.inputs) is not None:
        return None  # The op would compute outputs for its own pads in every step, which its decomposition need not.
    windows = read_windows(builder, x, reach, length, reach.fill or 0)
    piece, skipped = aligned_piece(windows, reach, x.axis)
    outputs = copy_node(node, [piece if index in timed else value for index, value in enumerate(inputs)]).outputs
    count = windows.outputs.count
    if any((y.tensor_type.dims[link.output_axis].value or 0) < skipped + count for y in outputs):
        return None
    return [windows.output(slice_axis(y, link.output_axis, skipped, count), link.output_axis) for y in outputs]
