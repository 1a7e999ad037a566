"""Finds the exact set of sizes at which a condition in one symbol holds.

Past some threshold, the truth of such a condition repeats with a fixed period. So it is enough to find a threshold and
a period, and to evaluate the condition at every size below their sum. Both come from each dim's trend: a straight line,
and a band around it within which the dim wobbles periodically.

For example, take `H % 4 == 0 and min(H, 10) + H//4 >= 9`:

- `H//4` is `H/4` plus a wobble from -3/4 to 0, with period 4.
- `H % 4` is `H - 4*(H//4)`. The slopes cancel, which leaves only a wobble with period 4.
- `min(H, 10)` is the constant 10 from 11 on. There `min(H, 10) + H//4 - 9` is above 0 and rising, so its sign is fixed.

The threshold is 11 and the period is 4. Of the sizes from 0 to 14, the condition holds at 8 and 12. The answer is
therefore 8, and every fourth size from 12 on:

    >>> from opgraph.dims import at_least, divisible, minimum, symbol
    >>> H = symbol("H")
    >>> sizes = solve_single_symbol(divisible(H, 4) & at_least(minimum(H, 10) + H // 4, 9))
    >>> sizes.start, sizes.period, [size for size in range(25) if sizes.has(size)]
    (11, 4, [8, 12, 16, 20, 24])

A dim that does not follow a straight line, such as `H*H`, is beyond this method.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opgraph.dims.atoms import INF, Atom, Bound, Symbol
from opgraph.dims.conditions import Condition, ConditionKind, evaluate_condition
from opgraph.dims.expr import Broadcast, Dim, FloorDiv, Function, Min

# A condition is solved only if its answers repeat with at most this period, from at most this size on. Any other
# condition is shown to the user as it is, and is still checked at each size.
_MAX_PERIOD = 1 << 16
_MAX_THRESHOLD = 1 << 18
_MAX_COEFFICIENT = 1 << 31  # This keeps the evaluation, which uses numpy, within int64.
_MAX_INT64 = 2**63 - 1


class SizeSet(NamedTuple):
    """A set of non-negative integers that is periodic from some point on. The default is the set of all sizes.

    The multiples of 4 from 8 on are `SizeSet(lower=8, period=4, bits=0b0001)`. A set is "tightened" if its `lower` and
    any finite `upper` are members. The sets that the solver returns are tightened.

    Attributes:
        lower: No member is less than this.
        upper: No member is greater than this. It may be infinite.
        start: The size at which the repeating part of `bits` begins.
        period: The length of the repeating part.
        bits: A mask of `start + period` bits, in which bit `n` says whether the size `n` is a member. Greater sizes
            repeat the last `period` bits.
    """

    lower: int = 0
    upper: Bound = INF
    start: int = 0
    period: int = 1
    bits: int = 1

    @property
    def is_empty(self) -> bool:
        """Whether a tightened set has no members."""
        return self.lower > self.upper

    @property
    def _is_range(self) -> bool:
        """Whether the mask excludes nothing, so that the set is all sizes from `lower` to `upper`."""
        return self.period == 1 and self.bits == 1 and self.start == 0

    def has(self, size: int) -> bool:
        """Return whether a size is a member."""
        position = size if size < self.start else self.start + (size - self.start) % self.period
        return self.lower <= size <= self.upper and bool((self.bits >> position) & 1)

    def mask(self, first: int, length: int) -> int:
        """Return the bits of `length` consecutive sizes, with `first` as bit 0. `lower` and `upper` are ignored."""
        if first > self.start:
            first = self.start + (first - self.start) % self.period
        # The repeating part is doubled until it reaches the last size that is asked for.
        repeated, repeated_length = self.bits >> self.start, self.period
        while self.start + repeated_length < first + length:
            repeated |= repeated << repeated_length
            repeated_length *= 2
        unrolled = self.bits | (repeated << self.start)
        return (unrolled >> first) & ((1 << length) - 1)

    def at_or_above(self, size: int) -> int | None:
        """Return the least member that is at least `size`, or None if there is none."""
        size = max(size, self.lower)
        if self._is_range:
            return size if size <= self.upper else None
        bits = self.mask(size, self.start + self.period)
        lowest_bit = bits & -bits
        member = size + lowest_bit.bit_length() - 1
        return member if bits and member <= self.upper else None

    def at_or_below(self, size: int) -> int | None:
        """Return the greatest member that is at most `size`, or None if there is none."""
        size = int(min(size, self.upper))
        if size < self.lower:
            return None
        first = max(size - self.period + 1, 0)
        bits = self.mask(first, size - first + 1)
        if not bits:
            # A whole period has no member, so only the sizes before the repeating part are left.
            first, bits = 0, self.mask(0, min(size + 1, self.start))
        member = first + bits.bit_length() - 1
        return member if bits and member >= self.lower else None

    def outward_from(self, size: int) -> Iterator[int]:
        """Yield the members other than 0, the nearest to `size` first. The greater wins a tie."""
        above, below = self.at_or_above(max(size, 1)), self.at_or_below(size - 1)
        while above or below:
            if above and (not below or above - size <= size - below):
                yield above
                above = self.at_or_above(above + 1)
            elif below:
                yield below
                below = self.at_or_below(below - 1)

    def near(self, size: int, count: int) -> NDArray[np.int64]:
        """Return the nearest `count` members from `size` downward and the nearest `count` from it upward, in order.

        Members that do not fit in int64 are left out.
        """
        # The members of the mask are numbered from 0. Those past the first period follow from their numbers.
        mask_bytes = self.bits.to_bytes((self.start + self.period + 7) // 8, "little")
        leading = np.flatnonzero(np.unpackbits(np.frombuffer(mask_bytes, np.uint8), bitorder="little"))
        per_period = (self.bits >> self.start).bit_count()
        irregular_count = len(leading) - per_period

        def count_below(limit: int) -> int:
            periods = max(limit - self.start, 0) // self.period
            return periods * per_period + int(leading.searchsorted(limit - periods * self.period))

        lowest, end = count_below(self.lower), count_below(int(min(self.upper, _MAX_INT64)) + 1)
        first = max(min(count_below(size + 1), end) - count, lowest)
        stop = min(max(count_below(size), lowest) + count, end)
        if first >= stop:
            return np.empty(0, np.int64)
        numbers = first + np.arange(stop - first, dtype=np.int64)
        periods = np.maximum(numbers - irregular_count, 0) // max(per_period, 1)
        members: NDArray[np.int64] = leading[numbers - periods * per_period] + periods * self.period
        return members

    def intersect(self, other: SizeSet) -> SizeSet | None:
        """Return the tightened set of common members, or None if its period would be too long to store."""
        start, period = max(self.start, other.start), math.lcm(self.period, other.period)
        if period > _MAX_PERIOD:
            return None
        bits = self.mask(0, start + period) & other.mask(0, start + period)
        return SizeSet(max(self.lower, other.lower), min(self.upper, other.upper), start, period, bits).tightened()

    def equals(self, other: SizeSet) -> bool:
        """Return whether two tightened sets have the same members. `==` only compares their fields."""
        if self.lower != other.lower or self.upper != other.upper:
            return False
        if self.is_empty:
            return True
        # Two periodic sequences that agree for the sum of their periods agree forever (Fine and Wilf's theorem).
        enough = max(self.start, other.start) + self.period + other.period
        length = int(min(self.upper - self.lower + 1, enough))
        return self.mask(self.lower, length) == other.mask(self.lower, length)

    def tightened(self) -> SizeSet:
        """Return the same set with its bounds moved in to members, and without a mask if it has no gaps."""
        lower = self.at_or_above(0)
        if lower is None:
            return EMPTY
        has_repeating_members = self.bits >> self.start
        upper: Bound = self.upper if has_repeating_members else min(self.upper, self.start)
        if upper != INF:
            upper = self.at_or_below(int(upper)) or 0
        length = int(min(upper - lower + 1, self.start + self.period))
        if self.mask(lower, length) == (1 << length) - 1:
            return SizeSet(lower, upper)
        return self._replace(lower=lower, upper=upper)


EMPTY = SizeSet(1, 0)


def declared_sizes(symbol: Symbol, least: int = 0) -> SizeSet:
    """Return the sizes from `least` on that a symbol's own bounds and parity allow."""
    lower = int(max(symbol.lower, least))
    if symbol.parity is None:
        return SizeSet(lower, symbol.upper)
    return SizeSet(lower, symbol.upper, period=2, bits=1 << symbol.parity).tightened()


@lru_cache(2048)
def solve_single_symbol(condition: Condition) -> SizeSet | None:
    """Return the sizes that satisfy a condition in exactly one symbol. They are not cut to the symbol's own bounds.

    Return None if the symbol may be negative, if a dim has no linear trend, or if there are too many sizes to try.
    """
    (symbol,) = condition.variables
    if symbol.lower < 0:
        return None
    terms = condition.dim.terms
    if condition.kind in (ConditionKind.GE, ConditionKind.EQ) and terms.keys() <= {(symbol,), ()}:
        # A plain bound needs no trial, however large it is. In normal form, the symbol's coefficient is 1 or -1.
        sign = terms[(symbol,)]
        bound = -terms.get((), 0) * sign
        if condition.kind is ConditionKind.EQ:
            return SizeSet(max(bound, 0), bound)
        return SizeSet(max(bound, 0), INF) if sign > 0 else SizeSet(0, bound)
    try:
        threshold, period = _threshold_and_period(condition)
    except _NoTrendError:
        return None
    if period > _MAX_PERIOD or threshold > _MAX_THRESHOLD:
        return None
    answers = evaluate_condition(condition, {symbol: np.arange(threshold + period)})
    bits = int.from_bytes(np.packbits(answers, bitorder="little").tobytes(), "little")
    return SizeSet(0, INF, threshold, period, bits).tightened()


def is_solvable(condition: Condition) -> bool:
    """Return whether a condition has exactly one symbol, and `solve_single_symbol` finds its sizes."""
    return len(condition.variables) == 1 and solve_single_symbol(condition) is not None


def _threshold_and_period(condition: Condition) -> tuple[int, int]:
    """Return a size from which the condition's truth is periodic, and the period."""
    if condition.parts:
        thresholds, periods = zip(*map(_threshold_and_period, condition.parts))
        return max(thresholds), math.lcm(*periods)
    trend = _dim_trend(condition.dim)
    return _sign_threshold(trend), 1 if trend.slope else trend.period


class Trend(NamedTuple):
    """How a dim behaves for large values of its symbol `x`.

    For `x >= start`, the dim is `slope*x` plus a wobble that lies from `low` to `high` and repeats every `period`.
    """

    slope: Fraction | int
    low: Fraction | int
    high: Fraction | int
    start: int = 0
    period: int = 1

    @property
    def constant(self) -> Fraction | int | None:
        """The value that the dim keeps from `start` on, or None if it may vary."""
        return self.low if not self.slope and self.low == self.high else None


_ZERO_TREND = Trend(0, 0, 0)
_ONE_TREND = Trend(0, 1, 1)
_SYMBOL_TREND = Trend(1, 0, 0)


class _NoTrendError(Exception):
    """A dim has no linear trend that this module can find, or its numbers are too large."""


def trend_of(dim: Dim) -> Trend | None:
    """Return how a dim in one symbol behaves for large sizes, or None if no linear trend is found."""
    try:
        return _dim_trend(dim)
    except _NoTrendError:
        return None


def _sign_threshold(trend: Trend) -> int:
    """Return a size from which the dim's sign is constant or, if the slope is 0, periodic."""
    if not trend.slope:
        return trend.start
    # This is the last size at which the band around the line can touch 0.
    last_crossing = -trend.low // trend.slope if trend.slope > 0 else trend.high // -trend.slope
    return max(trend.start, last_crossing + 1)


def _dim_trend(dim: Dim) -> Trend:
    result = _ZERO_TREND
    for atoms, coeff in dim.terms.items():
        if abs(coeff) > _MAX_COEFFICIENT:
            raise _NoTrendError
        term = reduce(_multiply_trends, map(_atom_trend, atoms)) if atoms else _ONE_TREND
        result = _add_trends(result, term, coeff)
    if not all(-_MAX_COEFFICIENT <= number <= _MAX_COEFFICIENT for number in (result.slope, result.low, result.high)):
        raise _NoTrendError
    return result


def _add_trends(a: Trend, b: Trend, scale: int) -> Trend:
    """Return the trend of `a + scale*b`."""
    low, high = sorted([b.low * scale, b.high * scale])
    return Trend(
        a.slope + b.slope * scale, a.low + low, a.high + high, max(a.start, b.start), math.lcm(a.period, b.period)
    )


def _multiply_trends(a: Trend, b: Trend) -> Trend:
    """Return the trend of `a*b`. One factor must end up as the constant 0 or 1, as `min(x, 1)` does."""
    for switch, other in (a, b), (b, a):
        if switch.constant in (0, 1):
            return _add_trends(Trend(0, 0, 0, switch.start), other, int(switch.low))
    raise _NoTrendError


@lru_cache(4096)
def _atom_trend(atom: Atom) -> Trend:
    if not isinstance(atom, Function):
        return _SYMBOL_TREND
    result, *others = map(_dim_trend, atom.operands)
    if isinstance(atom, FloorDiv):
        return _quotient_trend(result, atom.operands[1].value)
    for other in others:
        if isinstance(atom, Broadcast):
            result = _broadcast_trend(result, other)
        else:
            result = _extreme_trend(result, other, is_min=isinstance(atom, Min))
    return result


def _quotient_trend(numerator: Trend, divisor: int | None) -> Trend:
    """Return the trend of `numerator // divisor`. The divisor is None if it is symbolic."""
    if not divisor:
        raise _NoTrendError
    # The rounding repeats once the numerator has risen by a multiple of the divisor.
    rise_per_period = int(numerator.slope * numerator.period)
    period = numerator.period * divisor // math.gcd(rise_per_period, divisor)
    low, high = Fraction(numerator.low - divisor + 1, divisor), Fraction(numerator.high, divisor)
    return Trend(Fraction(numerator.slope, divisor), low, high, numerator.start, period)


def _broadcast_trend(a: Trend, b: Trend) -> Trend:
    """Return the trend of `broadcast(a, b)`, which is `b` where `a` is 1, and `a` elsewhere."""
    if not a.slope and a.constant is None:
        raise _NoTrendError  # `a` may be 1 again and again.
    start = max(a.start, b.start, _sign_threshold(_add_trends(a, _ONE_TREND, -1)))
    winner = b if a.constant == 1 else a
    return winner._replace(start=start, period=math.lcm(a.period, b.period))


def _extreme_trend(a: Trend, b: Trend, is_min: bool) -> Trend:
    """Return the trend of `min(a, b)`, or of `max(a, b)`."""
    gap = _add_trends(a, b, -1)
    if gap.slope:
        # The lines diverge, so the same operand wins from some size on.
        a_ends_up_lower = gap.slope < 0
        winner = a if a_ends_up_lower == is_min else b
        return winner._replace(start=_sign_threshold(gap))
    pick = min if is_min else max
    return Trend(a.slope, pick(a.low, b.low), pick(a.high, b.high), gap.start, gap.period)
