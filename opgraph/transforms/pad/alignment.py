"""Finds the output axes whose positions line up with those of a padded input axis.

Only such an axis may be cropped, because only there does the padding end up at the end. Each padded axis is followed
forward through the links of the ops, at given sizes. A reshape may split it or merge it with other axes, so an axis is
described by its factors: an axis of size 24 may be 3 channels times 8 positions.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from opgraph import ops
from opgraph.analysis.axis_flow import Shape, Wiring, WiringStep
from opgraph.graph import Link, Reach
from opgraph.ops.elementwise.activations import AlongAxis
from opgraph.ops.neural.recurrent import Recurrent

# These read a whole axis, so they have no link along it, but they give each position of their first input a result
# in the same place.
_IN_PLACE = (
    *(AlongAxis, ops.CumSum, ops.CumProd, ops.Trilu, ops.Attention, ops.RotaryEmbedding),
    *(ops.BatchNormalization, ops.InstanceNormalization, ops.GroupNormalization, ops.LayerNormalization),
    *(ops.RMSNormalization, ops.MeanVarianceNormalization, ops.LpNormalization),
)
# These sum over the axes that they have no link for, as does every op that has `sums_products`.
_CONTRACTIONS = (ops.Einsum, ops.MatMulInteger, ops.QLinearMatMul)


class Alignment(NamedTuple):
    """Position `i` stands for the input positions from `i*step + low` to before `i*step + high`.

    Those are positions along the padded `symbols`. There are several if inputs that have different ones are combined.
    If the axis is `rolled`, each position is that much further on, and those past the end wrap round to the start.

    A position need not read all of that range, but it does read one that is no later than `i*step + start`.
    """

    symbols: frozenset[str]
    step: Fraction
    low: Fraction
    high: Fraction
    rolled: Fraction = Fraction(0)
    start: Fraction = Fraction(0)

    def shifted(self, amount: Fraction) -> "Alignment":
        """The alignment of positions that each stand for input positions so much further on."""
        return self._replace(low=self.low + amount, high=self.high + amount, start=self.start + amount)

    def crop_offset(self) -> Fraction | None:
        """The number such that position `i` comes only from padding if `i*step + offset` reaches the unpadded size.

        None if too little is known to tell where those positions begin.
        """
        early, late = max(self.low, Fraction(0)), max(self.start, Fraction(0))
        for size in range(self.step.numerator):  # the counts of positions repeat from there on
            if math.ceil((size - early) / self.step) != math.ceil((size - late) / self.step):
                return None
        return early


class _Factor(NamedTuple):
    """The middle factor of an axis that is seen as `[outer, length, rest]`.

    Without an `alignment`, it holds padded positions in an order that is not known.
    """

    outer: int
    length: int
    alignment: Alignment | None

    @property
    def end(self) -> int:
        return self.outer * self.length


_Axis = list[_Factor]  # outermost first; empty if the axis has nothing to do with the padded positions


def aligned_axes(wiring: Wiring, steps: Mapping[tuple[str, int], Alignment | None]) -> list[dict[int, Alignment]]:
    """For each output, the axes on which every position is computed from the input position that it stands for.

    Args:
        wiring: The model at sizes that need no padding.
        steps: The alignment of each padded axis, by the input's name and the axis. None if it has no simple one.
    """
    tracker = _Tracker(wiring)
    for name, tensor in wiring.inputs.items():
        tracker.axes[tensor] = [
            [_Factor(1, size, steps[name, axis])] if (name, axis) in steps else []
            for axis, size in enumerate(wiring.shape(tensor))
        ]
    for step in wiring.steps:
        tracker.follow(step)
    found = []
    for tensor in wiring.outputs:
        aligned = {}
        for axis, (factors, size) in enumerate(zip(tracker.axes.get(tensor, ()), wiring.shape(tensor))):
            whole = _merged(factors, size)
            if whole is not None and not whole.rolled and whole.low < whole.step and whole.high > 0:
                aligned[axis] = whole
        found.append(aligned)
    return found


class _Tracker:
    """`axes` has each tensor that holds padded positions. It has no axes for one whose shape is not known."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self.axes: dict[int, list[_Axis]] = {}
        # The earliest tensor that has the same elements in the same order. Reshapes are taken from there, so that
        # one which cuts across an axis does no harm if a later one undoes it.
        self._origins: dict[int, int] = {}

    def follow(self, step: WiringStep) -> None:
        sources = {at: x for at, x in enumerate(step.inputs) if x is not None and x in self.axes}
        if not sources or step.reads_only_shapes:
            return
        shape_of = self._wiring.shape
        first = next(iter(sources.values()))
        is_reshape = step.is_view and list(sources) == [0]
        is_pointwise = step.op.is_elementwise and bool(step.links) and len(set(sources.values())) == 1
        for output, tensor in enumerate(step.outputs):
            if self.axes[first] and (is_reshape or (is_pointwise and shape_of(first) == shape_of(tensor))):
                origin = self._origins[tensor] = self._origins.get(first, first)
                self.axes[tensor] = _reshaped(self.axes[origin], shape_of(origin), shape_of(tensor))
                continue
            axes = self._through_links(step, output, sources)
            for dropped in self._dropped_factors(step, output, sources):
                axes = [[_without_a_start(factor, dropped) for factor in factors] for factors in axes]
            if any(axes) or self._wiring.types[tensor].static_shape is None:
                self.axes[tensor] = axes

    def _dropped_factors(self, step: WiringStep, output: int, sources: Mapping[int, int]) -> Iterator[_Factor]:
        """The factors of each axis from which the op selects positions that may not include the first."""
        if step.op.moved_inputs is None:
            return
        shape = self._wiring.shape(step.outputs[output])
        for at, source in sources.items():
            links = {link.axis: link for link in step.links_of(at, output)}
            for axis, (factors, size) in enumerate(zip(self.axes[source], self._wiring.shape(source))):
                link = links.get(axis)
                if link is None or (link.reach and link.reach.first > 0 and shape[link.output_axis] < size):
                    yield from factors

    def _through_links(self, step: WiringStep, output: int, sources: Mapping[int, int]) -> list[_Axis]:
        shape = self._wiring.shape(step.outputs[output])
        arriving: list[list[_Axis]] = [[] for _ in shape]
        for at, source in sources.items():
            axes, sizes = self.axes[source], self._wiring.shape(source)
            links = [*step.links_of(at, output), *_links_in_place(step, at, output, sizes, shape)]
            for link in links:
                arriving[link.output_axis].append(_along(link, axes[link.axis], sizes[link.axis], shape))
            linked = {link.axis for link in links}
            is_lost = not axes or any(factors for axis, factors in enumerate(axes) if axis not in linked)
            if is_lost and not _mixes_evenly(step):
                for axis in set(range(len(shape))) - {link.output_axis for link in links}:
                    arriving[axis].append(_unordered(shape[axis]))
        axes = []
        for axis, parts in enumerate(arriving):
            starts = [-link.reach.first for link in step.links if link.reach and link.output_axis == axis]
            is_concatenated = len(starts) > 1
            axes.append(_concatenated(parts, starts, shape[axis]) if is_concatenated else _joined(parts, shape[axis]))
        return axes


def _without_a_start(factor: _Factor, dropped: _Factor) -> _Factor:
    """If `dropped` counts the places within each of the factor's positions, those may now hold only a late place."""
    outer, inner = factor.alignment, dropped.alignment
    if outer is None or (inner is not None and inner.symbols.isdisjoint(outer.symbols)):
        return factor
    if dropped.length * (1 if inner is None else inner.step) > outer.step:
        return factor
    return factor._replace(alignment=outer._replace(start=outer.high))


def _mixes_evenly(step: WiringStep) -> bool:
    """Whether the op sums or normalises over an axis that has no link, rather than moving its positions elsewhere."""
    op = step.op
    return bool(step.links) and (op.sums_products or op.is_a((*_CONTRACTIONS, *_IN_PLACE, Recurrent)))


def _links_in_place(step: WiringStep, at: int, output: int, old: Shape, new: Shape) -> list[Link]:
    """Further links, for axes whose positions keep their places although each depends on the others."""
    op = step.op
    if at or output or not old or not new:
        return []
    if isinstance(op, Recurrent) and op.is_builtin:
        return [Link(0, int(op.layout), int(op.layout))]
    if op.is_a(_IN_PLACE):
        return [Link(0, axis, axis) for axis, (before, after) in enumerate(zip(old, new)) if before == after]
    return []


def _unordered(size: int) -> _Axis:
    return [_Factor(1, size, None)] if size > 1 else []


def _along(link: Link, factors: _Axis, size: int, shape: Shape) -> _Axis:
    """What one input axis, of this size, brings to the output axis that it is linked to."""
    length, reach = shape[link.output_axis], link.reach
    if not factors or (size == 1 and link.broadcasts and length != 1):
        return []
    if reach is None or reach[:4] == (1, 0, 0, 1):
        if size == length:
            return factors
        if reach is None:
            return _unordered(length)
    whole = _merged(factors, size)
    if whole is None or reach.stride <= 0 or not length:
        return _unordered(length)
    moved = _through_window(whole, reach) if reach.is_regular else _stretched(whole, reach, size, length)
    return [_Factor(1, length, moved)]


def _through_window(source: Alignment, reach: Reach) -> Alignment:
    # How far before and after `i*stride/divisor` any output `i` reads, once the positions are rounded down.
    unit = math.gcd(reach.stride, reach.divisor)
    first = Fraction(reach.first - reach.first % unit + unit - reach.divisor, reach.divisor)
    last = Fraction(reach.last - reach.last % unit, reach.divisor)
    step = source.step * Fraction(reach.stride, reach.divisor)
    low, high = source.low + source.step * first, source.high + source.step * last
    start = source.start + source.step * Fraction(reach.first - reach.first % unit, reach.divisor)
    return source._replace(step=step, low=low, high=high, start=start)


def _stretched(source: Alignment, reach: Reach, size: int, length: int) -> Alignment | None:
    """For a reach that drifts along the axis, as with `align_corners`.

    The drift is linear. So if the two ends of the output read the two ends of the input, no position is further off.
    """
    ratio = Fraction(size, length)
    slack = math.ceil(ratio) + 1
    for position in 0, length - 1:
        read = reach.of(range(position, position + 1))
        if not read.start - slack <= position * ratio <= read.stop + slack:
            return None
    margin = source.step * max(ratio, Fraction(1))
    start = source.start + margin if ratio > 1 else source.start  # only shrinking skips positions
    return source._replace(step=source.step * ratio, low=source.low - margin, high=source.high + margin, start=start)


def _merged(factors: _Axis, size: int) -> Alignment | None:
    """The alignment of a whole axis, if its positions run through those of the input once and in order."""
    if not factors or factors[0].outer != 1 or not size:
        return None
    whole, end = factors[0].alignment, factors[0].end
    for factor in factors[1:]:
        inner = factor.alignment
        if whole is None or inner is None or inner.rolled or factor.outer != end:
            return None
        if whole.step != inner.step * factor.length or whole.symbols.isdisjoint(inner.symbols):
            return None
        low, high = whole.low + inner.low, whole.high + inner.high - whole.step
        whole, end = whole._replace(step=inner.step, low=low, high=high, start=whole.start + inner.start), factor.end
    if whole is None:
        return None
    # What is left of the axis gives each position several values in a row, as the channels do in a pixel shuffle.
    step = whole.step * Fraction(end, size)
    return whole._replace(step=step, low=whole.low - (whole.step - step))


def _split(factor: _Factor, boundaries: Iterable[int]) -> _Axis | None:
    """The factor, cut wherever the product of the sizes so far reaches a boundary. None if a cut does not divide it."""
    parts = []
    for boundary in sorted(set(boundaries)):
        if factor.outer < boundary < factor.end:
            if boundary % factor.outer or factor.end % boundary:
                return None
            inner, whole = factor.end // boundary, factor.alignment
            major = minor = None
            if whole is not None:
                major = whole._replace(step=whole.step * inner, high=whole.high + whole.step * (inner - 1))
                minor = Alignment(whole.symbols, whole.step, Fraction(0), whole.step)
            parts.append(_Factor(factor.outer, boundary // factor.outer, major))
            factor = _Factor(boundary, inner, minor)
    return [*parts, factor]


def _reshaped(axes: Sequence[_Axis], old: Shape, new: Shape) -> list[_Axis]:
    if old == new:
        return list(axes)
    if 0 in new:
        return [_unordered(size) for size in new]
    boundaries = [math.prod(new[:axis]) for axis in range(len(new) + 1)]
    flat = [
        factor._replace(outer=factor.outer * math.prod(old[:axis]))
        for axis, factors in enumerate(axes)
        for factor in factors
        if factor.length > 1
    ]
    result = []
    for size, start, end in zip(new, boundaries, boundaries[1:]):
        inside: _Axis = []
        for factor in flat:
            if size == 1 or factor.end <= start or factor.outer >= end:
                continue
            parts = [part for part in _split(factor, boundaries) or () if start <= part.outer < end]
            if not parts or parts[0].outer % start or end % parts[0].end:
                inside = _unordered(size)
                break
            inside.append(parts[0]._replace(outer=parts[0].outer // start))
        result.append(inside)
    return result


def _concatenated(parts: Sequence[_Axis], starts: Sequence[int], size: int) -> _Axis:
    """An output axis from pieces that begin at `starts`. Each part is already shifted to its piece's place."""
    wholes = [_merged(part, size) for part in parts if part]
    pieces = [whole for whole in wholes if whole is not None]
    if len(pieces) < len(wholes):
        return _unordered(size)
    if not pieces or max(piece.low for piece in pieces) <= min(piece.high for piece in pieces):
        joined = _joined(parts, size)
        if (whole := _merged(joined, size)) is None or all(piece.start == whole.start for piece in pieces):
            return joined
        # Each position comes from just one of the pieces, which may be the one that starts latest.
        return [_Factor(1, size, whole._replace(start=max(piece.start for piece in pieces)))]
    # The pieces are out of order. A roll is followed further, as a later one may undo it.
    first, extent = pieces[0], pieces[0].step * size
    if len(starts) == 2 and pieces[1:] == [first.shifted(-extent)]:
        shift = extent - first.step * starts[1]
        rolled = first.shifted(-shift)._replace(rolled=(first.rolled + shift) % extent)
        return [_Factor(1, size, rolled)]
    return _unordered(size)


def _joined(parts: Sequence[_Axis], size: int) -> _Axis:
    """An output axis, from what each input brings to it. One input that is out of line is enough to spoil it."""
    parts = [part for part in parts if part]
    if all(part == parts[0] for part in parts):
        return parts[0] if parts else []
    wholes = [_merged(part, size) for part in parts]
    if None not in wholes:
        return [_Factor(1, size, _hull(wholes))]
    boundaries = [edge for part in parts for factor in part for edge in (factor.outer, factor.end)]
    slots: dict[tuple[int, int], list[Alignment | None]] = {}
    for factor in (factor for part in parts for factor in part):
        pieces = _split(factor, boundaries)
        if pieces is None:
            return _unordered(size)
        for piece in pieces:
            slots.setdefault((piece.outer, piece.length), []).append(piece.alignment)
    return [_Factor(*slot, _hull(slots[slot])) for slot in sorted(slots)]


def _hull(alignments: Sequence[Alignment | None]) -> Alignment | None:
    known = [each for each in alignments if each is not None]
    if len(known) < len(alignments) or len({(each.step, each.rolled) for each in known}) > 1:
        return None
    low, high = min(each.low for each in known), max(each.high for each in known)
    symbols = frozenset(name for each in known for name in each.symbols)
    return known[0]._replace(symbols=symbols, low=low, high=high, start=min(each.start for each in known))
