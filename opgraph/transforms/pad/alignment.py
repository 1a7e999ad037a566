"""Finds the output axes whose positions line up with those of a padded input axis.

Only such an axis may be cropped, because only there does the padding end up at the end. An `AxisTracker` follows each
padded axis forward through the model, and the payload of its tracks is an `Alignment`, which says what input positions
they stand for. For example, with a padded axis T of 8 positions:

    Tensor                  Shape       Tracks of the last axis
    x                       [3, 8]      8 positions with a stride of 1
    y = x[:, ::2]           [3, 4]      4 positions with a stride of 2: position i stands for input 2*i
    z = Reshape(y, [12])    [12]        the same 4 positions, after an outer size of 3
    Reshape(z, [3, 4])      [3, 4]      as for y
    x[:, ::-1]              [3, 8]      8 positions in an unknown order

The last axis of y can be cropped. That of z cannot, because it has padding after each of its three rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from opgraph.analysis.axis_flow import AxisFlow, AxisTracker, FlowStep, Track, Tracks, unordered
from opgraph.graph import Reach
from opgraph.graph.axis_map import Passage
from opgraph.graph.sub_axes import SubAxis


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


def find_aligned_axes(flow: AxisFlow, inputs: Mapping[tuple[str, int], Alignment | None]) -> list[dict[int, Alignment]]:
    """Return, for each output, the axes on which every position is computed from the input position it stands for.

    Args:
        flow: The model at sizes that need no padding.
        inputs: The alignment of each padded axis, by the input's name and the axis. None if it has no simple one.
    """
    tracker = _AlignmentTracker(flow)
    for name, tensor in flow.inputs.items():
        for axis, size in enumerate(flow.shape(tensor)):
            if (name, axis) in inputs:
                tracker.seed(tensor, SubAxis(axis, 1, size), inputs[name, axis])
    tracker.run()

    outputs = []
    for tensor in flow.outputs:
        aligned = {}
        for axis, (tracks, size) in enumerate(zip(tracker.tracks.get(tensor, ()), flow.shape(tensor))):
            alignment = _whole_axis_alignment(tracks, size)
            if alignment is not None and alignment.stays_in_place:
                aligned[axis] = alignment
        outputs.append(aligned)
    return outputs


class _AlignmentTracker(AxisTracker[Alignment]):
    """Follows the padded positions through the steps of a flow."""

    def __init__(self, flow: AxisFlow) -> None:
        super().__init__(flow)
        # For a tensor, the earliest one that has the same elements in the same order. A reshape is applied to that
        # one's tracks, so that no alignment is lost if one reshape cuts a track unevenly and a later one undoes it.
        self._origins: dict[int, int] = {}

    def follow(self, step: FlowStep) -> None:
        sources, output = self.tracked_inputs(step), step.outputs[0]
        first = next(iter(sources.values()))
        is_reshape = step.is_view and list(sources) == [0]
        is_pointwise = step.op.is_elementwise and bool(step.links) and len(set(sources.values())) == 1
        keeps_element_order = is_reshape or (is_pointwise and self.flow.shape(first) == self.flow.shape(output))
        if keeps_element_order and len(step.outputs) == 1:
            origin = self._origins[output] = self._origins.get(first, first)
            self.tracks[output] = self.reshape(step, origin, output)
            return
        super().follow(step)
        for index, output in enumerate(step.outputs):
            for selected in self._selected_tracks(step, index) if output in self.tracks else ():
                axes = self.tracks[output]
                self.tracks[output] = [[_after_selection(track, selected) for track in tracks] for tracks in axes]

    def _selected_tracks(self, step: FlowStep, output_index: int) -> Iterator[Track[Alignment]]:
        """Yield the tracks of each input axis from which the op selects positions that may not include the first."""
        if step.op.moved_inputs is None:  # The op computes, and does not merely move elements as Slice and Gather do.
            return
        shape = self.flow.shape(step.outputs[output_index])
        for input_index, source in self.tracked_inputs(step).items():
            links = {link.axis: link for link in step.links_between(input_index, output_index)}
            for axis, (tracks, size) in enumerate(zip(self.tracks[source], self.flow.shape(source))):
                link = links.get(axis)
                if link is None or (link.reach and link.reach.first > 0 and shape[link.output_axis] < size):
                    yield from tracks

    def payload_of_piece(self, payload: Alignment, whole: SubAxis[int], piece: SubAxis[int]) -> Alignment:
        stride = payload.stride
        if piece.outer != whole.outer:  # The piece gives the position within a block of the piece before it.
            payload = Alignment(payload.symbols, stride, low=Fraction(0), high=stride)
        block_size = whole.outer * whole.size // (piece.outer * piece.size)
        return payload._replace(stride=stride * block_size, high=payload.high + stride * (block_size - 1))

    def through_window(self, tracks: Tracks[Alignment], size: int, passage: Passage[int]) -> Alignment | None:
        assert passage.link and passage.link.reach and passage.end
        source, reach, output_size = _whole_axis_alignment(tracks, size), passage.link.reach, passage.end.size
        if source is None or reach.stride <= 0 or output_size == 0:
            return None
        if reach.is_regular:
            return _after_window(source, reach)
        return _after_drifting_window(source, reach, size, output_size)

    def common_payload(self, payloads: Sequence[Alignment | None]) -> Alignment | None:
        """Return the alignment of positions that read all of these, or None unless they agree in stride and in roll."""
        known = [alignment for alignment in payloads if alignment is not None]
        if len(known) < len(payloads) or len({(alignment.stride, alignment.roll) for alignment in known}) > 1:
            return None
        return known[0]._replace(
            symbols=frozenset(name for alignment in known for name in alignment.symbols),
            low=min(alignment.low for alignment in known),
            high=max(alignment.high for alignment in known),
            max_first_read=min(alignment.max_first_read for alignment in known),
        )

    def merge(self, step: FlowStep, axis: SubAxis[int], arrivals: Sequence[Tracks[Alignment]]) -> Tracks[Alignment]:
        # Only a concatenation has several shifted links to one axis. Each shift is minus the start of its piece.
        starts = [-link.reach.first for link in step.links if link.reach and link.output_axis == axis.axis]
        if len(starts) < 2 and all(tracks == arrivals[0] for tracks in arrivals):
            return arrivals[0]
        wholes = [_whole_axis_alignment(tracks, axis.size) for tracks in arrivals]
        known = [alignment for alignment in wholes if alignment is not None]
        if len(known) < len(wholes):
            return unordered(axis.axis, axis.size) if len(starts) > 1 else super().merge(step, axis, arrivals)
        alignment = self._concatenate(known, starts, axis.size) if len(starts) > 1 else self.common_payload(known)
        return [Track(axis, alignment)]

    def _concatenate(self, pieces: Sequence[Alignment], starts: Sequence[int], size: int) -> Alignment | None:
        """Return the alignment of an axis of pieces that begin at `starts`. Each is already shifted to its place."""
        are_in_order = max(piece.low for piece in pieces) <= min(piece.high for piece in pieces)
        if are_in_order:
            # Each position comes from just one of the pieces, which may be the one that reads latest.
            combined, latest = self.common_payload(pieces), max(piece.max_first_read for piece in pieces)
            return None if combined is None else combined._replace(max_first_read=latest)

        # Two pieces that are a whole axis apart are a roll. It is followed further, as a later roll may undo it. In
        # `Concat(x[3:], x[:3])` on 8 positions, they are shifted by 3 and by -5, and the second starts at 5. That is a
        # roll by 3.
        first, extent = pieces[0], pieces[0].stride * size
        if len(starts) != 2 or list(pieces[1:]) != [first.shift(-extent)]:
            return None
        amount = extent - first.stride * starts[1]
        return first.shift(-amount)._replace(roll=(first.roll + amount) % extent)


def _whole_axis_alignment(tracks: Tracks[Alignment], size: int) -> Alignment | None:
    """Return the alignment of a whole axis, or None unless it runs through the input positions once and in order."""
    if not tracks or tracks[0].part.outer != 1 or size == 0:
        return None
    merged, end = tracks[0].payload, tracks[0].part.size
    for part, inner in tracks[1:]:
        # Each further track must directly follow the last, and subdivide its positions, as minutes do hours.
        if merged is None or inner is None or inner.roll or part.outer != end:
            return None
        if merged.stride != inner.stride * part.size or merged.symbols.isdisjoint(inner.symbols):
            return None
        merged = merged._replace(
            stride=inner.stride,
            low=merged.low + inner.low,
            high=merged.high + inner.high - merged.stride,
            max_first_read=merged.max_first_read + inner.max_first_read,
        )
        end *= part.size
    if merged is None:
        return None
    # What is left of the axis gives each position several values in a row, as the channels do in a pixel shuffle.
    stride = merged.stride * Fraction(end, size)
    return merged._replace(stride=stride, low=merged.low - (merged.stride - stride))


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


def _after_selection(track: Track[Alignment], selected: Track[Alignment]) -> Track[Alignment]:
    """Return a track of an op's output, given that the op has kept only some positions of the track `selected`.

    That matters if `selected` subdivides the track's positions. In `x.reshape(-1, 2)[:, 1]`, row `i` stands for the
    inputs `2*i` and `2*i + 1`, but keeps only the second. So its first read may be as late as the end of its range.
    """
    outer, inner = track.payload, selected.payload
    if outer is None or (inner is not None and inner.symbols.isdisjoint(outer.symbols)):
        return track
    inner_stride = 1 if inner is None else inner.stride
    if selected.part.size * inner_stride > outer.stride:
        return track
    return track._replace(payload=outer._replace(max_first_read=outer.high))
