"""Finds how a receptive field grows, by following one axis of a tensor back to the inputs, ignoring its borders.

The walk starts from a list of positions along the axis. For each tensor upstream it finds the first and the last
position that each of them reads. Take a Conv of kernel 3 and stride 2, followed by a Conv of kernel 3:

    Tensor          Position 0 reads   Position 1 reads   Stride
    the output      0 to 0             1 to 1             1
    between them    0 to 2             1 to 3             1
    the input       0 to 6             2 to 8             2

The walk runs on an `AxisFlow`, which lists the model's nodes as *steps* and numbers its tensors. `AxisMap.backward`
takes the axis through each step, and a `Reach` gives the window on the way: output `i` reads the inputs from
`(i*stride + first) // divisor` to `(i*stride + last) // divisor`. Where the axis reaches an input neither position by
position nor through a window, the positions are taken to read all of it, and the node is recorded as the cause.

The walk also notes the places where the axis may stop being one regular window: a Concat along it, and a reshape that
has flattened several axes into it. `parts` decides what to make of them.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from opgraph.analysis.axis_flow import AxisFlow, FlowStep, StaticShape
from opgraph.graph import Node, Reach
from opgraph.graph.axes import FactorKind
from opgraph.graph.axis_map import Passage
from opgraph.graph.sub_axes import SubAxis
from opgraph.types import Array

# A scale such as 0.7 is a fraction of very large numbers. Past this divisor, products could overflow 64 bits.
_MAX_INT64_DIVISOR = 2**24


class AxisReads(NamedTuple):
    """What the starting positions read of one tensor.

    Attributes:
        part: Where the followed axis lies in the tensor. A reshape may have merged it with others.
        first: For each starting position, the first position of the part that it reads. It may lie past a border.
        last: Likewise, the last position that it reads.
        stride: How far the reads move per starting position. None if that differs between paths, or with the sizes.
        path_strides: The strides at all the tensors on the way, this one included.
        route: The edges on the way, as pairs of a step's index and an input's, at steps that have several inputs.
        conflict: The step that combines paths which no single window describes, if there is one.
        is_flat: Whether the walk is to follow one axis of a flattened map, and has not reached that map yet.
    """

    part: SubAxis[int]
    first: Array
    last: Array
    stride: Fraction | None
    path_strides: frozenset[Fraction]
    route: frozenset[tuple[int, int]] = frozenset()
    conflict: FlowStep | None = None
    is_flat: bool = False

    @classmethod
    def start(cls, part: SubAxis[int], positions: Array) -> AxisReads:
        """Return the reads with which a walk starts, in which each position reads itself."""
        return cls(part, positions, positions, Fraction(1), frozenset([Fraction(1)]))

    def through_window(self, reach: Reach, part: SubAxis[int]) -> AxisReads:
        """Turn reads of a sliding window's output into reads of this part of its input."""
        dtype = object if reach.divisor > _MAX_INT64_DIVISOR else np.int64
        low, high = self.first.astype(dtype) * reach.stride, self.last.astype(dtype) * reach.stride
        if reach.stride < 0:
            low, high = high, low
        first = ((low + reach.first) // reach.divisor).astype(np.int64)
        last = ((high + reach.last) // reach.divisor).astype(np.int64)
        stride = self.stride * Fraction(reach.stride, reach.divisor) if self.stride and reach.is_regular else None
        path_strides = self.path_strides | {stride or Fraction(1)}  # The 1 is a filler, unused without a stride.
        return self._replace(part=part, first=first, last=last, stride=stride, path_strides=path_strides)

    def on_whole_axis(self, shape: StaticShape) -> AxisReads | None:
        """Return the reads as positions of the whole axis of a tensor of this shape, rather than of one part of it.

        The result is None if another part comes first, because the reads are then scattered over the axis.
        """
        axis, outer, size = self.part
        if outer != 1:
            return None
        if size == shape[axis]:
            return self
        rest = self.part.rest(shape)  # Each position of the part covers this many consecutive positions of the axis.
        return self.through_window(Reach(stride=rest, first=0, last=rest - 1), SubAxis(axis, 1, shape[axis]))


Dependence = AxisReads | Node
"""How the starting positions depend on a tensor: they read parts of one axis, or a node makes them read all of it."""


class Join(NamedTuple):
    """A step, such as a Concat, that lays its inputs end to end along the followed axis.

    Attributes:
        step_index: The index of the step in the flow.
        sides: For each input of the step by index, where each starting position reads: -1 if only before that input, 1
            if only after it, and 0 if it reads some of it.
    """

    step_index: int
    sides: dict[int, Array]


class Flattening(NamedTuple):
    """A reshape that has merged several axes of its input into the followed one.

    Attributes:
        step_index: The index of the step in the flow.
        parts: Those axes of the input, or the parts of them that are merged, leaving out any of size 1.
        is_aligned: Whether starting position `i` reads just element `i` of those axes.
    """

    step_index: int
    parts: tuple[SubAxis[int], ...]
    is_aligned: bool

    @property
    def shape(self) -> StaticShape:
        """The sizes of the merged axes."""
        return tuple(part.size for part in self.parts)


class AxisWalk:
    """How some positions along an axis of a tensor depend on the model's inputs. The constructor does the walk.

    Args:
        flow: The model's steps.
        tensor: The number of the tensor.
        start: What the positions read of that tensor itself.
        positions: The number by which each of them is counted, which is its distance from the start of its part.
        unread: The edges, as in `AxisReads.route`, to those inputs of joins that the positions are known not to read.
            With None, the positions must all exist, and the walk finds these edges itself.
        map_axis: The shape of a flattened map, and the one of its axes to follow once the walk has reached it.

    Attributes:
        inputs: The dependence on each input that is read, by name.
        joins: The joins on the way, the one that is furthest downstream first.
        flattenings: Likewise, the reshapes that flatten several axes.
        unread: The edges that were not followed.
        first_reshape: The earliest reshape on the way, if any.
    """

    def __init__(
        self,
        flow: AxisFlow,
        tensor: int,
        start: AxisReads,
        positions: Array,
        unread: Collection[tuple[int, int]] | None = (),
        map_axis: tuple[StaticShape, int] | None = None,
    ) -> None:
        self._flow, self._positions, self._map_axis = flow, positions, map_axis
        self._finds_unread = unread is None
        self.unread = set(unread or ())
        self.joins: list[Join] = []
        self.flattenings: list[Flattening] = []
        self.first_reshape: Node | None = None

        dependences: dict[int, Dependence] = {tensor: start._replace(is_flat=map_axis is not None)}
        for index, step in reversed(list(enumerate(flow.steps))):
            for output_index, output in enumerate(step.outputs):
                if output not in dependences or step.reads_only_shapes:
                    continue
                if step.is_view:
                    self.first_reshape = step.node
                for source, dependence in self._input_dependences(index, output_index, dependences.pop(output)):
                    if source in dependences:
                        dependence = self._merge(dependences[source], dependence, source, step)
                    dependences[source] = dependence
        self.inputs = {name: dependences[source] for name, source in flow.inputs.items() if source in dependences}

    def _input_dependences(
        self, index: int, output_index: int, dependence: Dependence
    ) -> Iterator[tuple[int, Dependence]]:
        """Turn the dependence on a step's output into one on each input, except for weights, shapes and the like."""
        flow, step = self._flow, self._flow.steps[index]
        sources = {i: source for i, source in enumerate(step.inputs) if source is not None and flow.holds_data[source]}
        if not isinstance(dependence, AxisReads):  # All of the output is read, and so all of the input.
            yield from ((source, dependence) for source in sources.values())
            return
        if step.is_view:
            dependence = self._note_flattening(index, dependence)
        passages = step.axes.backward(output_index, dependence.part)
        if len(passages) > 1:
            self._note_join(index, step.outputs[output_index], dependence, passages)
        passage_to = {passage.tensor: passage for passage in reversed(passages)}  # Of a reshape's, the outermost.
        # What is known to be unread holds for the flat axis, and not for an axis of the map.
        unread = self.unread if self._map_axis is None or dependence.is_flat else ()
        for input_index, source in sources.items():
            if (index, input_index) in unread:
                continue
            output_shape = flow.shape(step.outputs[output_index])
            reads = _reads_of_input(dependence, passage_to.get(input_index), output_shape, flow.shape(source))
            if reads is None:
                yield source, _find_cause(flow, step, source, dependence)
            elif len(sources) > 1:
                yield source, reads._replace(route=reads.route | {(index, input_index)})
            else:
                yield source, reads

    def _note_join(self, index: int, output: int, reads: AxisReads, passages: Sequence[Passage[int]]) -> None:
        """Record a step if it lays its inputs end to end along the followed axis of an output."""
        flow, step = self._flow, self._flow.steps[index]
        length = flow.shape(output)[reads.part.axis]
        spans = {}
        for link in (passage.link for passage in passages):
            if link is not None and link.reach is not None:
                start = -link.reach.first
                spans[link.input] = range(start, start + flow.shape(step.input_tensor(link.input))[link.axis])
        if len(spans) < 2 or sum(map(len, spans.values())) != length:
            return
        whole = reads.on_whole_axis(flow.shape(output))
        if whole is None:
            return
        # Padding downstream may repeat the ends of the axis, so a read past an end counts as a read of that end.
        first, last = whole.first.clip(0, length - 1), whole.last.clip(0, length - 1)
        sides = {i: (first >= span.stop).astype(np.int8) - (last < span.start) for i, span in spans.items() if span}
        self.joins.append(Join(index, sides))
        if self._finds_unread:
            for input_index in spans:
                if input_index not in sides or abs(int(sides[input_index].sum())) == len(first):
                    self.unread.add((index, input_index))

    def _note_flattening(self, index: int, reads: AxisReads) -> AxisReads:
        """Record a reshape if it flattens several axes. If it is of the map to follow, return the reads of its axis."""
        pieces = [passage.end for passage in self._flow.steps[index].axes.backward(0, reads.part)]
        if len(pieces) < 2 or None in pieces:
            return reads
        is_aligned = reads.stride == 1 and all(np.array_equal(x, self._positions) for x in (reads.first, reads.last))
        if reads.is_flat and self._map_axis is not None:
            map_shape, axis = self._map_axis
            if is_aligned and reads.part.size == math.prod(map_shape):
                part = reads.part._replace(outer=reads.part.outer * math.prod(map_shape[:axis]), size=map_shape[axis])
                return self._note_flattening(index, reads._replace(part=part, is_flat=False))
        flattening = Flattening(index, tuple(filter(None, pieces)), is_aligned)
        # Positions that move by whole rows of the map follow its first axis, just as if it had not been flattened.
        if reads.stride is None or reads.stride % math.prod(flattening.shape[1:]):
            self.flattenings.append(flattening)
        return reads

    def _merge(self, a: Dependence, b: Dependence, tensor: int, step: FlowStep) -> Dependence:
        """Combine the dependences on a tensor along two paths. If they are on different axes, `step` is the cause."""
        if not isinstance(a, AxisReads):
            return a
        if not isinstance(b, AxisReads):
            return b
        if a.part.size != b.part.size:
            shape = self._flow.shape(tensor)
            a = a.on_whole_axis(shape) or a
            b = b.on_whole_axis(shape) or b
        if a.part != b.part:
            return step.node
        return a._replace(
            first=np.minimum(a.first, b.first),
            last=np.maximum(a.last, b.last),
            stride=a.stride if a.stride == b.stride else None,
            path_strides=a.path_strides | b.path_strides,
            route=a.route | b.route,
            conflict=a.conflict or b.conflict or self._find_conflict(a, b, step),
            is_flat=a.is_flat or b.is_flat,
        )

    def _find_conflict(self, a: AxisReads, b: AxisReads, step: FlowStep) -> FlowStep | None:
        """Return the step that combines two paths, if they differ in stride or are different inputs of one join."""
        strides_differ = None not in (a.stride, b.stride) and a.stride != b.stride
        if not strides_differ and not self.joins:
            return None
        forks = {index for index, _ in a.route - b.route} & {index for index, _ in b.route - a.route}
        if not (np.array_equal(a.first, b.first) and np.array_equal(a.last, b.last)):
            for join in self.joins:
                if join.step_index in forks:
                    return self._flow.steps[join.step_index]
        if strides_differ:
            return self._flow.steps[min(forks)] if forks else step
        return None


def _reads_of_input(
    reads: AxisReads, passage: Passage[int] | None, output_shape: StaticShape, input_shape: StaticShape
) -> AxisReads | None:
    """Turn the reads of a step's output into reads of the input that a passage leads to, or None if all is read."""
    if passage is None:
        return None
    link = passage.link
    if link is not None and link.reach is not None:
        whole = reads.on_whole_axis(output_shape)
        return whole and whole.through_window(link.reach, SubAxis(link.axis, 1, input_shape[link.axis]))
    if passage.kind is not FactorKind.POINTWISE or passage.end is None:
        return None
    if passage.start == reads.part:
        return reads if passage.end == reads.part else reads._replace(part=passage.end)
    # A reshape has spread the part over several axes. Follow the outermost, which moves more slowly.
    block = reads.part.size // passage.start.size
    return reads.through_window(Reach(stride=1, first=0, last=0, divisor=block), passage.end)


def _find_reduction(flow: AxisFlow, tensor: int) -> Node | None:
    """Return the node that makes a tensor of one element from a larger one, directly or through other such tensors."""
    for step in reversed(flow.steps):
        sources = [x for x in step.inputs if x is not None and flow.holds_data[x]] if tensor in step.outputs else []
        if sources:
            if any(math.prod(flow.types[x].static_shape or [0]) != 1 for x in sources):
                return step.node
            tensor = sources[0]
    return None


def _find_cause(flow: AxisFlow, step: FlowStep, source: int, reads: AxisReads) -> Node:
    """Return the node to name when the followed axis does not continue into `source`, an input of the step.

    That is usually the step's own node. But if the step broadcasts the input, as the Mul of a squeeze-and-excitation
    block does, it is more useful to name the node upstream that has pooled the axis away. Likewise for a single
    number that is computed from a whole tensor, such as the scale of dynamic quantisation.
    """
    size = reads.part.size
    if size > 1 and flow.types[source].static_shape in ((), (1,)):
        return _find_reduction(flow, source) or step.node
    if not any(link.broadcasts and step.inputs[link.input] == source for link in step.links):
        return step.node
    for earlier in reversed(flow.steps):  # Walk up the chain of first inputs.
        first_input = earlier.inputs[0] if earlier.inputs else None
        if source not in earlier.outputs or first_input is None:
            continue
        if not flow.holds_data[first_input]:  # The data came by another input, so the chain ends here.
            break
        input_shape = flow.shape(first_input)
        linked_axes = {link.axis for link in earlier.links if link.input == 0}
        pooled_sizes = [length for axis, length in enumerate(input_shape) if axis not in linked_axes]
        # The node has pooled the axis away if it reads an axis of that size whole, and shrinks the tensor by as much.
        if size in pooled_sizes and math.prod(flow.shape(source)) * size <= math.prod(input_shape):
            return earlier.node
        source = first_input
    return step.node
