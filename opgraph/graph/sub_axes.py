"""Parts of axes, and where they go in a reshape.

A reshape keeps the order of the elements, and only groups them differently. So each axis can be written as a product
of factors that both shapes have in common:

    Shape          As factors
    [N, 6, 4]      [N, 2*3, 4]
    [2*N, 12]      [N*2, 3*4]

A `SubAxis` is one such part of an axis. `locate_sub_axis` finds it again in another shape, `split_sub_axis` does so
even if it is spread over several axes there, and `reshape_factors` lists all the factors of two shapes. Sizes may be
integers or formulas.
"""

import math
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from opgraph.dims import Dim, equal
from opgraph.dims.expr import ONE, as_dim, product
from opgraph.dims.facts import NO_FACTS, Facts

Size = TypeVar("Size", int, Dim)


class SubAxis(NamedTuple, Generic[Size]):
    """The middle part of an axis that is laid out as `[outer, size, rest]`.

    A whole axis has an `outer` of 1, and the axis's own size. After `[4, T]` is flattened, the axis T has become the
    sub-axis with an `outer` of 4 and the size T.

    Attributes:
        axis: The axis of the tensor.
        outer: The product of the sizes that come before this part within the axis.
        size: The size of this part.
    """

    axis: int
    outer: Size
    size: Size

    def position(self: "SubAxis[Any]", shape: Sequence[Size]) -> Size:
        """Return the product of all sizes that come before this part in a tensor. No reshape changes it."""
        outer: Size = self.outer
        return math.prod(shape[: self.axis], start=outer)

    def rest(self: "SubAxis[Any]", shape: Sequence[Size]) -> Size:
        """Return the product of the sizes that come after this part within its axis."""
        covered: Size = self.outer * self.size
        return shape[self.axis] // covered if covered != 0 else covered + 1  # An empty part has a rest of 1.


def _product(sizes: Sequence[Size]) -> Size:
    """Return the product of some sizes. For none it is the integer 1, which works with formulas too."""
    return math.prod(sizes)  # type: ignore[return-value, unused-ignore]


def exact_quotient(dividend: Size, divisor: Size, facts: Facts = NO_FACTS) -> Size | None:
    """Return `dividend / divisor` if that is a whole number wherever the facts hold, and otherwise None."""
    if divisor == 0:
        return None
    result = dividend // divisor
    if result * divisor == dividend:
        return result
    if facts is not NO_FACTS and facts.decide(equal(result * divisor, dividend)):
        return result
    return None


def sub_axis_at(position: Size, size: Size, shape: Sequence[Size], axis: int) -> SubAxis[Size] | None:
    """Return the part of one axis that has this `position` and size, or None if that axis does not hold it whole."""
    outer = exact_quotient(position, _product(shape[:axis]))
    if outer is None or exact_quotient(shape[axis], outer * size) is None:
        return None
    return SubAxis(axis, outer, size)


def _axes_with_elements(shape: Sequence[Size]) -> list[int]:
    """Return the axes whose size is not 0. Every size divides 0, but an empty axis has room for no part."""
    return [axis for axis, size in enumerate(shape) if size != 0]


def find_sub_axis(position: Size, size: Size, shape: Sequence[Size]) -> SubAxis[Size] | None:
    """Return the part that has this `position` and size, or None if no axis holds it whole.

    A part of size 1 may fit in several axes. It goes to one of size 1 if it can, and otherwise to the start of an axis.
    """
    candidates = filter(None, (sub_axis_at(position, size, shape, axis) for axis in _axes_with_elements(shape)))
    if size != 1:
        return next(candidates, None)
    return min(candidates, key=lambda part: (shape[part.axis] != 1, part.outer != 1), default=None)


def locate_sub_axis(part: SubAxis[Size], source: Sequence[Size], target: Sequence[Size]) -> SubAxis[Size] | None:
    """Return where a part of an axis lies after a reshape, or None if the reshape spreads it over several axes.

    Example:
        >>> locate_sub_axis(SubAxis(axis=1, outer=1, size=6), (5, 6, 4), (30, 4))
        SubAxis(axis=0, outer=5, size=6)
    """
    if tuple(source[: part.axis + 1]) == tuple(target[: part.axis + 1]):  # This holds even for an empty tensor.
        return part
    return find_sub_axis(part.position(source), part.size, target)


def split_sub_axis(
    part: SubAxis[Size], source: Sequence[Size], target: Sequence[Size]
) -> list[tuple[SubAxis[Size], SubAxis[Size] | None]]:
    """Cut a part of an axis into the pieces that a reshape puts into different axes.

    Returns:
        Each piece as it lies in `source` and in `target`, outermost first. If the axes of `target` do not divide the
        part evenly, the last piece is what is left of it, and has None for its place there.

    Example:
        >>> for before, after in split_sub_axis(SubAxis(axis=1, outer=1, size=6), (5, 6), (10, 3)):
        ...     print(tuple(before), tuple(after))
        (1, 1, 2) (0, 5, 2)
        (1, 2, 3) (1, 1, 3)
    """
    found = locate_sub_axis(part, source, target)
    if found is not None:
        return [(part, found)]
    pieces: list[tuple[SubAxis[Size], SubAxis[Size] | None]] = []
    remainder, end = part, None
    for axis in _axes_with_elements(target) if part.size != 0 else ():
        position = remainder.position(source)
        end = sub_axis_at(position, remainder.size, target, axis)
        if end is not None:
            break
        # Otherwise the remainder may begin in this axis, and fill what is left of it.
        outer = exact_quotient(position, _product(target[:axis]))
        room = None if outer is None else exact_quotient(target[axis], outer)
        if outer is None or room is None or room == 1:
            continue
        size = exact_quotient(remainder.size, room)
        if size is not None:
            pieces.append((SubAxis(part.axis, remainder.outer, room), SubAxis(axis, outer, room)))
            remainder = SubAxis(part.axis, remainder.outer * room, size)
    pieces.append((remainder, end))
    return pieces


def axes_spanned(position: int, size: int, shape: Sequence[int]) -> list[int]:
    """Return the axes of a shape along which the index into a part changes, even if they do not divide it evenly.

    The part is given by its `position` and size. The shape must have elements.

    Example:
        >>> axes_spanned(position=1, size=2, shape=(3, 2, 5))
        [0, 1]
    """
    axes, end = [], 1
    for axis, axis_size in enumerate(shape):
        start, end = end, end * axis_size
        is_before_part, is_after_part = position % end == 0, start % (position * size) == 0
        if axis_size > 1 and size > 1 and not is_before_part and not is_after_part:
            axes.append(axis)
    return axes


class ReshapeFactor(NamedTuple):
    """A factor that two shapes have in common, or a run of axes for which they have none.

    Attributes:
        size: The size of the factor, or the product of the sizes in the run.
        source: Its parts in the first shape. A common factor has exactly one.
        target: Its parts in the second shape. A common factor has exactly one.
    """

    size: Dim
    source: tuple[SubAxis[Dim], ...]
    target: tuple[SubAxis[Dim], ...]

    @property
    def is_common(self) -> bool:
        """Whether this lies within one axis of each shape, so that its positions stay as they are."""
        if not len(self.source) == len(self.target) == 1:
            return False
        # Only in an empty tensor can the two sizes differ, as when `[0, 2]` becomes `[0, 5]`.
        difference = self.source[0].size - self.target[0].size
        return difference == 0 or not difference.is_static


def reshape_factors(source: Sequence[Dim], target: Sequence[Dim], facts: Facts = NO_FACTS) -> list[ReshapeFactor]:
    """Split two shapes that have equally many elements into their factors, in the order of the elements.

    Axes of size 1 have no factor. Where the shapes have nothing in common, as `[2, 3]` and `[3, 2]`, one entry covers
    all the axes up to the point where both shapes end an axis again.

    Example:
        >>> factors = reshape_factors([og.dim("N"), og.dim(6)], [og.dim("2*N"), og.dim(3)])
        >>> [(str(factor.size), factor.source[0].axis, factor.target[0].axis) for factor in factors]
        [('N', 0, 0), ('2', 1, 0), ('3', 1, 1)]
    """
    left, right = _AxisReader(source), _AxisReader(target)
    factors = []
    while left.has_more and right.has_more:
        size = _common_leading_factor(left.remaining, right.remaining, facts)
        if size is not None:
            factors.append(ReshapeFactor(size, (left.take(size, facts),), (right.take(size, facts),)))
        else:
            factors.append(_take_run(left, right, facts))
    if left.has_more or right.has_more:  # These sizes are formulas that come to 1, or the tensor is empty.
        source_parts, target_parts = left.take_all(), right.take_all()
        size = product(part.size for part in source_parts)
        factors.append(ReshapeFactor(size, source_parts, target_parts))
    return factors


class _AxisReader:
    """Hands out the axes of a shape from left to right, a part at a time, and skips those of size 1."""

    def __init__(self, shape: Sequence[Dim]) -> None:
        self._pending = [SubAxis(axis, ONE, size) for axis, size in enumerate(shape) if size != 1]

    @property
    def has_more(self) -> bool:
        return bool(self._pending)

    @property
    def remaining(self) -> Dim:
        """The size that is left of the current axis."""
        return self._pending[0].size

    def pending_sizes(self) -> list[Dim]:
        return [part.size for part in self._pending]

    def take(self, size: Dim, facts: Facts) -> SubAxis[Dim]:
        """Take a part of this size, which must divide what is left, from the current axis."""
        axis, outer, remaining = self._pending.pop(0)
        rest = ONE if _are_equal(remaining, size, facts) else remaining // size
        if rest != 1:
            self._pending.insert(0, SubAxis(axis, outer * size, rest))
        return SubAxis(axis, outer, size)

    def take_all(self, count: int | None = None) -> tuple[SubAxis[Dim], ...]:
        """Take what is left of the next `count` axes, or of all."""
        taken = tuple(self._pending[:count])
        del self._pending[:count]
        return taken


def _are_equal(a: Dim, b: Dim, facts: Facts) -> bool:
    return a == b or facts.decide(equal(a, b)) is True


def _common_leading_factor(a: Dim, b: Dim, facts: Facts) -> Dim | None:
    """Return a size other than 1 that divides both sizes, or None if none is found."""
    if _are_equal(a, b, facts):
        return a
    if a == 0 or b == 0:  # Every size divides 0, but an empty axis has room for no factor.
        return None
    if exact_quotient(b, a, facts) is not None:
        return a
    if exact_quotient(a, b, facts) is not None:
        return b
    if a.value and b.value and math.gcd(a.value, b.value) > 1:
        return as_dim(math.gcd(a.value, b.value))
    return None


def _take_run(left: _AxisReader, right: _AxisReader, facts: Facts) -> ReshapeFactor:
    """Take the fewest axes from both shapes whose sizes have the same product."""
    source, target = left.pending_sizes(), right.pending_sizes()
    counts = [(i, j) for i in range(1, len(source) + 1) for j in range(1, len(target) + 1)]
    for i, j in sorted(counts, key=sum):
        if _are_equal(product(source[:i]), product(target[:j]), facts):
            return ReshapeFactor(product(source[:i]), left.take_all(i), right.take_all(j))
    return ReshapeFactor(product(source), left.take_all(), right.take_all())
