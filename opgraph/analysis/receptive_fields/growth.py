"""Finds how a receptive field grows, by following one axis of a tensor back to the inputs, ignoring its borders.

The walk starts from a list of positions along the axis. For each tensor upstream it finds the first and the last
position that each of them reads. Take a Conv of kernel 3 and stride 2, followed by a Conv of kernel 3:

    Tensor          Position 0 reads   Position 1 reads   Stride
    the output      0 to 0             1 to 1             1
    between them    0 to 2             1 to 3             1
    the input       0 to 6             2 to 8             2

The walk runs on an `AxisFlow`, which lists the model's nodes as *steps* and numbers its tensors. A `Link` of a step
ties an input axis to an output axis, and its `Reach` gives the window: output `i` reads the inputs from
`(i*stride + first) // divisor` to `(i*stride + last) // divisor`. Where an input has no link to the axis, the positions
are taken to read all of it, and the node is recorded as the cause.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from opgraph.analysis.axis_flow import AxisFlow, FlowStep, StaticShape
from opgraph.graph import Node, Reach
from opgraph.types import Array

# A scale such as 0.7 is a fraction of very large numbers. Past this divisor, products could overflow 64 bits.
_MAX_INT64_DIVISOR = 2**24


class AxisReads(NamedTuple):
    """What the starting positions read of one tensor.

    A reshape may have merged the followed axis with others, so it is the middle factor of an axis that is laid out as
    `[outer, size, rest]`.

    Attributes:
        axis: The axis of the tensor.
        outer: The size that comes before the followed factor within that axis.
        size: The size of the followed factor.
        first: For each starting position, the first position of the factor that it reads. It may lie past a border.
        last: Likewise, the last position that it reads.
        stride: How far the reads move per starting position. None if that differs between paths, or with the sizes.
        path_strides: The strides at all the tensors on the way, this one included.
    """

    axis: int
    outer: int
    size: int
    first: Array
    last: Array
    stride: Fraction | None
    path_strides: frozenset[Fraction]

    def through_window(self, reach: Reach, size: int) -> AxisReads:
        """Turn reads of a sliding window's output into reads of its input, whose axis has this size."""
        dtype = object if reach.divisor > _MAX_INT64_DIVISOR else np.int64
        low, high = self.first.astype(dtype) * reach.stride, self.last.astype(dtype) * reach.stride
        if reach.stride < 0:
            low, high = high, low
        first = ((low + reach.first) // reach.divisor).astype(np.int64)
        last = ((high + reach.last) // reach.divisor).astype(np.int64)
        stride = self.stride * Fraction(reach.stride, reach.divisor) if self.stride and reach.is_regular else None
        path_strides = self.path_strides | {stride or Fraction(1)}  # The 1 is a filler, unused without a stride.
        return self._replace(size=size, first=first, last=last, stride=stride, path_strides=path_strides)

    def on_whole_axis(self, length: int) -> AxisReads | None:
        """Return the reads as positions of the whole axis, which has this length, rather than of one factor of it.

        The result is None if another factor comes first, because the reads are then scattered over the axis.
        """
        if self.outer != 1:
            return None
        rest = length // self.size
        if rest == 1:
            return self
        # Each position of the factor covers `rest` consecutive positions of the axis.
        return self.through_window(Reach(stride=rest, first=0, last=rest - 1), length)


Dependence = AxisReads | Node
"""How the starting positions depend on a tensor: they read parts of one axis, or a node makes them read all of it."""


def follow_axis(flow: AxisFlow, tensor: int, axis: int, positions: Array) -> dict[int, Dependence]:
    """Return how some positions along an axis of a tensor depend on each tensor upstream, by that tensor's number.

    Tensors that do not depend on the elements of the model's inputs, such as weights, are left out.
    """
    one = Fraction(1)
    size = flow.shape(tensor)[axis]
    start = AxisReads(
        axis, outer=1, size=size, first=positions, last=positions, stride=one, path_strides=frozenset([one])
    )
    dependences: dict[int, Dependence] = {tensor: start}
    for step in reversed(flow.steps):
        for output_index, output in enumerate(step.outputs):
            if output not in dependences or step.reads_only_shapes:
                continue
            for source, dependence in _input_dependences(flow, step, output_index, dependences[output]):
                if source in dependences:
                    dependence = _merge(dependences[source], dependence, flow.shape(source), step.node)
                dependences[source] = dependence
    return dependences


def locate_factor(shape: StaticShape, size_before: int, has_size_one: bool) -> tuple[int, int] | None:
    """Find where a factor of an axis starts after a reshape to `shape`.

    Args:
        shape: The new shape.
        size_before: The product of all sizes that come before the factor in the order of the elements.
        has_size_one: Whether the factor has size 1, so that an axis of size 1 can hold it.

    Returns:
        The axis, and the size that comes before the factor within it. None if the reshape cuts across that point.

    Example:
        The last axis of `(2, 3, 4)` has 6 before it. In `(2, 12)` it lies in axis 1, which is laid out as `[3, 4]`.

        >>> locate_factor((2, 12), size_before=6, has_size_one=False)
        (1, 3)
    """
    for axis, size in enumerate(shape):
        outer, remainder = divmod(size_before, math.prod(shape[:axis]) or 1)
        starts_in_axis = outer != 0 and remainder == 0 and size % outer == 0
        if starts_in_axis and (size > outer or (has_size_one and size == 1)):
            return axis, outer
    return None


def _input_dependences(
    flow: AxisFlow, step: FlowStep, output_index: int, dependence: Dependence
) -> Iterator[tuple[int, Dependence]]:
    """Turn the dependence on a step's output into one on each input, except for inputs such as weights and shapes."""
    for input_index, source in enumerate(step.inputs):
        if source is None or not flow.holds_data[source]:
            continue
        if not isinstance(dependence, AxisReads):  # All of the output is read, and so all of the input.
            yield source, dependence
            continue
        reads = _reads_of_input(flow, step, input_index, output_index, dependence)
        if reads is None:
            yield source, _find_cause(flow, step, source, dependence)
        else:
            yield source, reads


def _reads_of_input(
    flow: AxisFlow, step: FlowStep, input_index: int, output_index: int, reads: AxisReads
) -> AxisReads | None:
    """Turn the reads of a step's output into reads of one input. Return None if the axis does not continue there."""
    input_shape, output_shape = flow.shape(step.input_tensor(input_index)), flow.shape(step.outputs[output_index])
    if step.is_view and input_index == 0:
        return _reads_before_reshape(reads, input_shape, output_shape)
    links = step.links_between(input_index, output_index)
    link = next((link for link in links if link.output_axis == reads.axis), None)
    if link is None:
        return None
    if link.reach is None:
        is_broadcast = input_shape[link.axis] != output_shape[reads.axis]
        return None if is_broadcast else reads._replace(axis=link.axis)
    whole = reads.on_whole_axis(output_shape[reads.axis])
    if whole is None:
        return None
    return whole.through_window(link.reach, input_shape[link.axis])._replace(axis=link.axis)


def _reads_before_reshape(reads: AxisReads, input_shape: StaticShape, output_shape: StaticShape) -> AxisReads | None:
    """Turn the reads of a reshape's output into reads of its input. Return None if the factors do not line up."""
    size_before = math.prod(output_shape[: reads.axis]) * reads.outer
    location = locate_factor(input_shape, size_before, has_size_one=reads.size == 1)
    if location is None:
        return None
    axis, outer = location
    moved = reads._replace(axis=axis, outer=outer)
    available = input_shape[axis] // outer
    if available % reads.size == 0:  # The factor fits inside that axis.
        return moved
    if reads.size % available == 0:  # The factor spans several axes. Follow the outermost, which moves more slowly.
        return moved.through_window(Reach(stride=1, first=0, last=0, divisor=reads.size // available), available)
    return None


def _find_cause(flow: AxisFlow, step: FlowStep, source: int, reads: AxisReads) -> Node:
    """Return the node to name when the followed axis does not continue into `source`, an input of the step.

    That is usually the step's own node. But if the step broadcasts the input, as the Mul of a squeeze-and-excitation
    block does, it is more useful to name the node upstream that has pooled the axis away.
    """
    if not any(link.broadcasts and step.inputs[link.input] == source for link in step.links):
        return step.node
    for earlier in reversed(flow.steps):  # Walk up the chain of first inputs.
        first_input = earlier.inputs[0] if earlier.inputs else None
        if source not in earlier.outputs or first_input is None:
            continue
        input_shape = flow.shape(first_input)
        linked_axes = {link.axis for link in earlier.links if link.input == 0}
        pooled_sizes = [size for axis, size in enumerate(input_shape) if axis not in linked_axes]
        # The node has pooled the axis away if it reads an axis of that size whole, and shrinks the tensor by as much.
        if reads.size in pooled_sizes and math.prod(flow.shape(source)) * reads.size <= math.prod(input_shape):
            return earlier.node
        source = first_input
    return step.node


def _merge(a: Dependence, b: Dependence, shape: StaticShape, node: Node) -> Dependence:
    """Combine the dependences on one tensor along two paths. If they are on different axes, `node` is the cause."""
    if not isinstance(a, AxisReads):
        return a
    if not isinstance(b, AxisReads):
        return b
    if a.size != b.size:
        a = a.on_whole_axis(shape[a.axis]) or a
        b = b.on_whole_axis(shape[b.axis]) or b
    if (a.axis, a.outer, a.size) != (b.axis, b.outer, b.size):
        return node
    return a._replace(
        first=np.minimum(a.first, b.first),
        last=np.maximum(a.last, b.last),
        stride=a.stride if a.stride == b.stride else None,
        path_strides=a.path_strides | b.path_strides,
    )
