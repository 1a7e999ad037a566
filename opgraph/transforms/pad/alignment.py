"""Finds the output axes whose positions line up with those of a padded input axis.

Only such an axis may be cropped, because only there does the padding end up at the end. Each padded axis is followed
forward through the model's `AxisFlow`, which lists its steps at fixed sizes. A step's links say which output axis each
input axis runs along, and by what window (a `Reach`) it is read.

A reshape may split a padded axis or merge it with others, so an axis is described by its factors. For example, with a
padded axis T of 8 positions:

    Tensor                  Shape       Padded factors of the last axis
    x                       [3, 8]      8 positions with a stride of 1
    y = x[:, ::2]           [3, 4]      4 positions with a stride of 2: position i stands for input 2*i
    z = Reshape(y, [12])    [12]        the same 4 positions, after an outer size of 3
    Reshape(z, [3, 4])      [3, 4]      as for y
    x[:, ::-1]              [3, 8]      8 positions in an unknown order

The last axis of y can be cropped. That of z cannot, because it has padding after each of its three rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from opgraph import ops
from opgraph.analysis.axis_flow import AxisFlow, FlowStep, StaticShape
from opgraph.graph import Link, Reach
from opgraph.ops.neural.recurrent import Recurrent
from opgraph.ops.numerical.softmax import SoftmaxLike

# These read a whole axis, so they have no link along it, but they give each position of their first input a result
# in the same place.
_POSITION_PRESERVING_OPS = (
    SoftmaxLike,
    ops.CumSum,
    ops.CumProd,
    ops.Trilu,
    ops.Attention,
    ops.RotaryEmbedding,
    ops.BatchNormalization,
    ops.InstanceNormalization,
    ops.GroupNormalization,
    ops.LayerNormalization,
    ops.RMSNormalization,
    ops.MeanVarianceNormalization,
    ops.LpNormalization,
)
# These sum over the axes that they have no link for, as does every op that has `sums_products`.
_CONTRACTIONS = (ops.Einsum, ops.MatMulInteger, ops.QLinearMatMul)


class Alignment(NamedTuple):
    """Says that position `i` of an axis stands for the input positions in `[i*stride + low, i*stride + high)`.

    The input itself has stride 1, low 0 and high 1. `x[1::2]` has stride 2, low 1 and high 2. A convolution with a
    kernel of 3 and pads of 1 has stride 1, low -1 and high 2.

    Attributes:
        symbols: The padded symbols along which those input positions run. There are several if inputs that have
            different ones are combined.
        stride: How many input positions lie between one position and the next.
        low: Where the range of position 0 begins.
        high: Where the range of position 0 ends.
        roll: If the axis has been rolled, each position is this much further on, and those past the end wrap round to
            the start.
        max_first_read: A position need not read all of its range, but the first input that it reads is at most
            `i*stride + max_first_read`.
    """

    symbols: frozenset[str]
    stride: Fraction
    low: Fraction
    high: Fraction
    roll: Fraction = Fraction(0)
    max_first_read: Fraction = Fraction(0)

    @property
    def stays_in_place(self) -> bool:
        """Whether the axis is not rolled, and the range of each position `i` overlaps `[i*stride, (i + 1)*stride)`."""
        return not self.roll and self.low < self.stride and self.high > 0

    def shift(self, amount: Fraction) -> Alignment:
        """Return the alignment of positions that each stand for input positions so much further on."""
        return self._replace(
            low=self.low + amount, high=self.high + amount, max_first_read=self.max_first_read + amount
        )

    def crop_offset(self) -> Fraction | None:
        """Return the offset such that position `i` is only padding once `i*stride + offset` reaches the unpadded size.

        The true offset lies between `low` and `max_first_read`. The result is None if it matters which of them it is.
        """
        earliest, latest = max(self.low, Fraction(0)), max(self.max_first_read, Fraction(0))
        # An input of `size` leaves `ceil((size - offset) / stride)` positions. Both offsets must give the same count at
        # every size, and their difference repeats with the period `stride.numerator`.
        for size in range(self.stride.numerator):
            if math.ceil((size - earliest) / self.stride) != math.ceil((size - latest) / self.stride):
                return None
        return earliest


class _Factor(NamedTuple):
    """A part of an axis that holds padded positions: the middle axis if it were reshaped to `[outer, length, -1]`.

    A factor that makes up a whole axis has an `outer` of 1, and the axis's size as its `length`.

    Attributes:
        outer: The product of the sizes that were merged into the axis ahead of this factor.
        length: The number of its positions.
        alignment: What those positions stand for, or None if their order is not known.
    """

    outer: int
    length: int
    alignment: Alignment | None

    @property
    def end(self) -> int:
        """The product of the sizes up to and including this factor, which is the `outer` of one that follows it."""
        return self.outer * self.length


_Axis = list[_Factor]  # The factors of an axis, outermost first. It has none if it holds no padded positions.


def find_aligned_axes(flow: AxisFlow, inputs: Mapping[tuple[str, int], Alignment | None]) -> list[dict[int, Alignment]]:
    """Return, for each output, the axes on which every position is computed from the input position it stands for.

    Args:
        flow: The model at sizes that need no padding.
        inputs: The alignment of each padded axis, by the input's name and the axis. None if it has no simple one.
    """
    tracker = _AlignmentTracker(flow)
    for name, tensor in flow.inputs.items():
        tracker.axes[tensor] = [
            [_Factor(outer=1, length=size, alignment=inputs[name, axis])] if (name, axis) in inputs else []
            for axis, size in enumerate(flow.shape(tensor))
        ]
    for step in flow.steps:
        tracker.follow(step)

    outputs = []
    for tensor in flow.outputs:
        aligned = {}
        for axis, (factors, size) in enumerate(zip(tracker.axes.get(tensor, ()), flow.shape(tensor))):
            alignment = _whole_axis_alignment(factors, size)
            if alignment is not None and alignment.stays_in_place:
                aligned[axis] = alignment
        outputs.append(aligned)
    return outputs


class _AlignmentTracker:
    """Follows the padded positions through the steps of a flow.

    A flow identifies each tensor by an integer id. The methods take `sources`, which maps the index of each of a step's
    inputs that holds padded positions to its id.

    Attributes:
        axes: The axes of each tensor that holds padded positions, by its id. The list is empty for a tensor whose
            shape is not known.
    """

    def __init__(self, flow: AxisFlow) -> None:
        self._flow = flow
        self.axes: dict[int, list[_Axis]] = {}
        # For a tensor, the earliest one that has the same elements in the same order. A reshape is applied to that
        # one's axes, so that no alignment is lost if one reshape cuts across a factor and a later one undoes it.
        self._origins: dict[int, int] = {}

    def follow(self, step: FlowStep) -> None:
        """Record the axes of those outputs of a step that hold padded positions."""
        sources = {
            index: tensor for index, tensor in enumerate(step.inputs) if tensor is not None and tensor in self.axes
        }
        if not sources or step.reads_only_shapes:
            return
        shape_of = self._flow.shape
        first = next(iter(sources.values()))
        is_reshape = step.is_view and list(sources) == [0]
        is_pointwise = step.op.is_elementwise and bool(step.links) and len(set(sources.values())) == 1
        for output_index, tensor in enumerate(step.outputs):
            keeps_element_order = is_reshape or (is_pointwise and shape_of(first) == shape_of(tensor))
            if self.axes[first] and keeps_element_order:
                origin = self._origins[tensor] = self._origins.get(first, first)
                self.axes[tensor] = _reshape_axes(self.axes[origin], shape_of(origin), shape_of(tensor))
                continue
            axes = self._follow_links(step, output_index, sources)
            for selected in self._selected_factors(step, output_index, sources):
                axes = [[_after_selection(factor, selected) for factor in factors] for factors in axes]
            if any(axes) or self._flow.types[tensor].static_shape is None:
                self.axes[tensor] = axes

    def _follow_links(self, step: FlowStep, output_index: int, sources: Mapping[int, int]) -> list[_Axis]:
        """Return the axes of one output, by combining what each input brings to them."""
        shape = self._flow.shape(step.outputs[output_index])
        contributions: list[list[_Axis]] = [[] for _ in shape]
        for input_index, source in sources.items():
            input_axes, input_shape = self.axes[source], self._flow.shape(source)
            links = step.links_between(input_index, output_index)
            if input_index == 0 and output_index == 0:
                links += _position_preserving_links(step, input_shape, shape)
            for link in links:
                factors = _follow_link(link, input_axes[link.axis], input_shape[link.axis], shape[link.output_axis])
                contributions[link.output_axis].append(factors)

            # Padded positions on an axis without a link may turn up on any output axis that has no link either.
            linked_axes = {link.axis for link in links}
            has_unlinked_padding = any(factors for axis, factors in enumerate(input_axes) if axis not in linked_axes)
            if (not input_axes or has_unlinked_padding) and not _sums_over_unlinked_axes(step):
                for axis in set(range(len(shape))) - {link.output_axis for link in links}:
                    contributions[axis].append(_unordered(shape[axis]))

        axes = []
        for axis, (parts, size) in enumerate(zip(contributions, shape)):
            # Only a concatenation has several shifted links to one axis. Each shift is minus the start of its piece.
            starts = [-link.reach.first for link in step.links if link.reach and link.output_axis == axis]
            axes.append(_concatenate(parts, starts, size) if len(starts) > 1 else _combine(parts, size))
        return axes

    def _selected_factors(self, step: FlowStep, output_index: int, sources: Mapping[int, int]) -> Iterator[_Factor]:
        """Yield the factors of each input axis from which the op selects positions that may not include the first."""
        if step.op.moved_inputs is None:  # The op computes, and does not merely move elements as Slice and Gather do.
            return
        shape = self._flow.shape(step.outputs[output_index])
        for input_index, source in sources.items():
            links = {link.axis: link for link in step.links_between(input_index, output_index)}
            for axis, (factors, size) in enumerate(zip(self.axes[source], self._flow.shape(source))):
                link = links.get(axis)
                if link is None or (link.reach and link.reach.first > 0 and shape[link.output_axis] < size):
                    yield from factors


def _unordered(size: int) -> _Axis:
    """Return an axis that holds padded positions in an unknown order."""
    return [_Factor(outer=1, length=size, alignment=None)] if size > 1 else []


def _whole_axis_alignment(factors: _Axis, size: int) -> Alignment | None:
    """Return the alignment of a whole axis, or None unless it runs through the input positions once and in order."""
    if not factors or factors[0].outer != 1 or size == 0:
        return None
    merged, end = factors[0].alignment, factors[0].end
    for factor in factors[1:]:
        # Each further factor must directly follow the last, and subdivide its positions, as minutes do hours.
        inner = factor.alignment
        if merged is None or inner is None or inner.roll or factor.outer != end:
            return None
        if merged.stride != inner.stride * factor.length or merged.symbols.isdisjoint(inner.symbols):
            return None
        merged = merged._replace(
            stride=inner.stride,
            low=merged.low + inner.low,
            high=merged.high + inner.high - merged.stride,
            max_first_read=merged.max_first_read + inner.max_first_read,
        )
        end = factor.end
    if merged is None:
        return None
    # What is left of the axis gives each position several values in a row, as the channels do in a pixel shuffle.
    stride = merged.stride * Fraction(end, size)
    return merged._replace(stride=stride, low=merged.low - (merged.stride - stride))


# Following one axis through an op.


def _sums_over_unlinked_axes(step: FlowStep) -> bool:
    """Return whether the op sums or normalizes over the axes that have no link, rather than moving their positions."""
    op = step.op
    return bool(step.links) and (op.sums_products or op.is_a((*_CONTRACTIONS, *_POSITION_PRESERVING_OPS, Recurrent)))


def _position_preserving_links(step: FlowStep, input_shape: StaticShape, output_shape: StaticShape) -> list[Link]:
    """Return extra links from the first input to the first output, for axes whose positions keep their places.

    The op itself gives no link for such an axis, because each position depends on the others, as in a Softmax.
    """
    op = step.op
    if not input_shape or not output_shape:
        return []
    if isinstance(op, Recurrent) and op.is_builtin:
        time_axis = int(op.layout)
        return [Link(0, time_axis, time_axis)]
    if op.is_a(_POSITION_PRESERVING_OPS):
        return [Link(0, axis, axis) for axis, (old, new) in enumerate(zip(input_shape, output_shape)) if old == new]
    return []


def _follow_link(link: Link, factors: _Axis, input_size: int, output_size: int) -> _Axis:
    """Return what an input axis with these factors brings to the output axis that it is linked to."""
    reach = link.reach
    is_broadcast = link.broadcasts and input_size == 1 and output_size != 1
    if not factors or is_broadcast:
        return []
    if reach is None:
        return factors if input_size == output_size else _unordered(output_size)
    reads_same_position = reach.stride == reach.divisor == 1 and reach.first == reach.last == 0
    if reads_same_position and input_size == output_size:
        return factors

    source = _whole_axis_alignment(factors, input_size)
    if source is None or reach.stride <= 0 or output_size == 0:
        return _unordered(output_size)
    if reach.is_regular:
        return [_Factor(outer=1, length=output_size, alignment=_after_window(source, reach))]
    drifted = _after_drifting_window(source, reach, input_size, output_size)
    return [_Factor(outer=1, length=output_size, alignment=drifted)]


def _after_window(source: Alignment, reach: Reach) -> Alignment:
    """Return the alignment after a window, by which output `i` reads from `(i*stride + first) // divisor` on."""
    # `i*stride` is always a multiple of `unit`, which limits how much the division can round down.
    unit = math.gcd(reach.stride, reach.divisor)
    first = reach.first - reach.first % unit
    last = reach.last - reach.last % unit
    # Relative to `i*stride/divisor`, these bound where the reads of any output begin, and where they end.
    earliest_start = Fraction(first - (reach.divisor - unit), reach.divisor)
    latest_start = Fraction(first, reach.divisor)
    latest_end = Fraction(last, reach.divisor)
    return source._replace(
        stride=source.stride * Fraction(reach.stride, reach.divisor),
        low=source.low + source.stride * earliest_start,
        high=source.high + source.stride * latest_end,
        max_first_read=source.max_first_read + source.stride * latest_start,
    )


def _after_drifting_window(source: Alignment, reach: Reach, input_size: int, output_size: int) -> Alignment | None:
    """Return the alignment after a window that drifts along the axis, as with `align_corners`.

    The result is None unless the two ends of the output read near the two ends of the input. The drift is linear, so no
    position between them is further off.
    """
    ratio = Fraction(input_size, output_size)
    slack = math.ceil(ratio) + 1
    for position in 0, output_size - 1:
        read = reach.of(range(position, position + 1))
        if not read.start - slack <= position * ratio <= read.stop + slack:
            return None
    margin = source.stride * max(ratio, Fraction(1))
    skips_positions = ratio > 1  # Only shrinking does.
    return source._replace(
        stride=source.stride * ratio,
        low=source.low - margin,
        high=source.high + margin,
        max_first_read=source.max_first_read + margin if skips_positions else source.max_first_read,
    )


def _after_selection(factor: _Factor, selected: _Factor) -> _Factor:
    """Return a factor of an op's output, given that the op has kept only some positions of the factor `selected`.

    That matters if `selected` subdivides the factor's positions. In `x.reshape(-1, 2)[:, 1]`, row `i` stands for the
    inputs `2*i` and `2*i + 1`, but keeps only the second. So its first read may be as late as the end of its range.
    """
    outer, inner = factor.alignment, selected.alignment
    if outer is None or (inner is not None and inner.symbols.isdisjoint(outer.symbols)):
        return factor
    inner_stride = 1 if inner is None else inner.stride
    if selected.length * inner_stride > outer.stride:
        return factor
    return factor._replace(alignment=outer._replace(max_first_read=outer.high))


# Reshapes. A boundary is the product of all sizes before some point in the order of the elements, as `outer` is.


def _split_factor(factor: _Factor, boundaries: Iterable[int]) -> list[_Factor] | None:
    """Cut a factor at each boundary that lies inside it. Return None if a cut does not divide it evenly."""
    parts = []
    for boundary in sorted(set(boundaries)):
        if not factor.outer < boundary < factor.end:
            continue
        if boundary % factor.outer or factor.end % boundary:
            return None
        # The first part counts blocks of `block_size` positions, and the second is the position within a block.
        block_size, alignment = factor.end // boundary, factor.alignment
        of_blocks = within_block = None
        if alignment is not None:
            stride = alignment.stride
            of_blocks = alignment._replace(stride=stride * block_size, high=alignment.high + stride * (block_size - 1))
            within_block = Alignment(alignment.symbols, stride, low=Fraction(0), high=stride)
        parts.append(_Factor(factor.outer, boundary // factor.outer, of_blocks))
        factor = _Factor(boundary, block_size, within_block)
    return [*parts, factor]


def _reshape_axes(axes: Sequence[_Axis], old_shape: StaticShape, new_shape: StaticShape) -> list[_Axis]:
    """Return the axes of a tensor after a reshape, by flattening its factors and assigning them to the new axes."""
    if old_shape == new_shape:
        return list(axes)
    if 0 in new_shape:
        return [_unordered(size) for size in new_shape]
    flat_factors = []
    for axis, factors in enumerate(axes):
        size_before = math.prod(old_shape[:axis])
        flat_factors += [factor._replace(outer=factor.outer * size_before) for factor in factors if factor.length > 1]
    boundaries = [math.prod(new_shape[:axis]) for axis in range(len(new_shape) + 1)]
    return [_factors_in_axis(flat_factors, boundaries, axis) for axis in range(len(new_shape))]


def _factors_in_axis(flat_factors: Sequence[_Factor], boundaries: Sequence[int], axis: int) -> _Axis:
    """Return the parts of a flattened tensor's factors that lie in one axis, given the boundaries of all axes."""
    start, end = boundaries[axis], boundaries[axis + 1]
    size = end // start
    inside: _Axis = []
    for factor in flat_factors:
        if size == 1 or factor.end <= start or factor.outer >= end:
            continue
        parts = _split_factor(factor, boundaries) or ()
        part = next((part for part in parts if start <= part.outer < end), None)
        if part is None or part.outer % start or end % part.end:
            return _unordered(size)
        inside.append(part._replace(outer=part.outer // start))
    return inside


# Axes to which several inputs contribute.


def _concatenate(parts: Sequence[_Axis], starts: Sequence[int], size: int) -> _Axis:
    """Return an output axis of pieces that begin at `starts`. Each part is already shifted to its piece's place."""
    alignments = [_whole_axis_alignment(part, size) for part in parts if part]
    pieces = [alignment for alignment in alignments if alignment is not None]
    if len(pieces) < len(alignments):
        return _unordered(size)

    are_in_order = not pieces or max(piece.low for piece in pieces) <= min(piece.high for piece in pieces)
    if are_in_order:
        combined = _combine(parts, size)
        alignment = _whole_axis_alignment(combined, size)
        if alignment is None or all(piece.max_first_read == alignment.max_first_read for piece in pieces):
            return combined
        # Each position comes from just one of the pieces, which may be the one that reads latest.
        latest = max(piece.max_first_read for piece in pieces)
        return [_Factor(outer=1, length=size, alignment=alignment._replace(max_first_read=latest))]

    # Two pieces that are a whole axis apart are a roll. It is followed further, as a later roll may undo it. In
    # `Concat(x[3:], x[:3])` on 8 positions, they are shifted by 3 and by -5, and the second starts at 5: a roll by 3.
    first, extent = pieces[0], pieces[0].stride * size
    if len(starts) == 2 and pieces[1:] == [first.shift(-extent)]:
        amount = extent - first.stride * starts[1]
        rolled = first.shift(-amount)._replace(roll=(first.roll + amount) % extent)
        return [_Factor(outer=1, length=size, alignment=rolled)]
    return _unordered(size)


def _combine(parts: Sequence[_Axis], size: int) -> _Axis:
    """Return an output axis on which each position reads all the parts. Its order is unknown if they disagree."""
    parts = [part for part in parts if part]
    if not parts:
        return []
    if all(part == parts[0] for part in parts):
        return parts[0]
    alignments = [_whole_axis_alignment(part, size) for part in parts]
    if None not in alignments:
        return [_Factor(outer=1, length=size, alignment=_covering_alignment(alignments))]

    # Cut all factors at each other's edges, and combine the pieces that then coincide.
    factors = [factor for part in parts for factor in part]
    boundaries = [edge for factor in factors for edge in (factor.outer, factor.end)]
    coinciding: dict[tuple[int, int], list[Alignment | None]] = {}
    for factor in factors:
        pieces = _split_factor(factor, boundaries)
        if pieces is None:
            return _unordered(size)
        for piece in pieces:
            coinciding.setdefault((piece.outer, piece.length), []).append(piece.alignment)
    return [
        _Factor(outer, length, _covering_alignment(coinciding[outer, length])) for outer, length in sorted(coinciding)
    ]


def _covering_alignment(alignments: Sequence[Alignment | None]) -> Alignment | None:
    """Return the alignment of positions that read all of these, or None unless they agree in stride and in roll."""
    known = [alignment for alignment in alignments if alignment is not None]
    if len(known) < len(alignments) or len({(alignment.stride, alignment.roll) for alignment in known}) > 1:
        return None
    return known[0]._replace(
        symbols=frozenset(name for alignment in known for name in alignment.symbols),
        low=min(alignment.low for alignment in known),
        high=max(alignment.high for alignment in known),
        max_first_read=min(alignment.max_first_read for alignment in known),
    )
