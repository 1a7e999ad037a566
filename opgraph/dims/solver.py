"""The exact set of sizes at which a condition in one symbol holds.

Beyond a threshold such a condition is periodic, so trying each size up to threshold plus period settles it.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from opgraph.dims.atoms import INF, Atom, Bound, Broadcast, FloorDiv, Min, Symbol
from opgraph.dims.conditions import Condition, ConditionKind, evaluate_condition
from opgraph.dims.expr import Dim

MAX_PERIOD = 1 << 16
MAX_THRESHOLD = 1 << 18
_MAX_COEFFICIENT = 1 << 31  # keeps the trial within int64


class SizeSet(NamedTuple):
    """The sizes from `lower` to `upper` whose bit is set. Bits from `start` on repeat every `period`."""

    lower: int = 0
    upper: Bound = INF
    start: int = 0
    period: int = 1
    bits: int = 1

    @property
    def is_empty(self) -> bool:
        return self.lower > self.upper

    @property
    def _is_range(self) -> bool:
        return self.period == self.bits == 1 and not self.start

    def has(self, size: int) -> bool:
        at = size if size < self.start else self.start + (size - self.start) % self.period
        return self.lower <= size <= self.upper and bool(self.bits >> at & 1)

    def window(self, first: int, length: int) -> int:
        """Bits for the `length` sizes from `first` on, ignoring `lower` and `upper`."""
        if first > self.start:
            first = self.start + (first - self.start) % self.period
        cycle, span = self.bits >> self.start, self.period
        while self.start + span < first + length:
            cycle, span = cycle | cycle << span, 2 * span
        return (self.bits | cycle << self.start) >> first & (1 << length) - 1

    def at_or_above(self, size: int) -> int | None:
        size = max(size, self.lower)
        if self._is_range:
            return size if size <= self.upper else None
        bits = self.window(size, self.start + self.period)
        found = size + (bits & -bits).bit_length() - 1
        return found if bits and found <= self.upper else None

    def at_or_below(self, size: int) -> int | None:
        size = int(min(size, self.upper))
        if size < self.lower:
            return None
        first = max(size - self.period + 1, 0)
        if not (bits := self.window(first, size - first + 1)):
            first, bits = 0, self.window(0, min(size + 1, self.start))
        found = first + bits.bit_length() - 1
        return found if bits and found >= self.lower else None

    def near(self, size: int, count: int) -> set[int]:
        """Up to `count` members from this size upward, and as many downward."""
        if self._is_range:
            above, below = max(size, self.lower), int(min(size, self.upper))
            upward = range(above, int(min(above + count, self.upper + 1)))
            return {*upward, *range(max(below - count + 1, self.lower), below + 1)}
        found = set()
        for step, sign in (self.at_or_above, 1), (self.at_or_below, -1):
            at = size
            for _ in range(count):
                if (member := step(at)) is None:
                    break
                found.add(member)
                at = member + sign
        return found

    def intersect(self, other: SizeSet) -> SizeSet | None:
        """The common sizes; None if their period is past the limit."""
        start, period = max(self.start, other.start), math.lcm(self.period, other.period)
        if period > MAX_PERIOD:
            return None
        bits = self.window(0, start + period) & other.window(0, start + period)
        return SizeSet(max(self.lower, other.lower), min(self.upper, other.upper), start, period, bits).tightened()

    def equals(self, other: SizeSet) -> bool:
        """Whether two tightened sets have the same members."""
        if self[:2] != other[:2] or self.is_empty:
            return self[:2] == other[:2]
        length = int(min(self.upper - self.lower + 1, max(self.start, other.start) + self.period + other.period))
        return self.window(self.lower, length) == other.window(self.lower, length)

    def tightened(self) -> SizeSet:
        """The same set, with `lower` and `upper` among its members."""
        lower = self.at_or_above(0)
        if lower is None:
            return EMPTY
        upper: Bound = self.upper if self.bits >> self.start else min(self.upper, self.start)
        if upper != INF:
            upper = self.at_or_below(int(upper)) or 0
        length = int(min(upper - lower + 1, self.start + self.period))
        if self.window(lower, length) == (1 << length) - 1:
            return SizeSet(lower, upper)
        return self._replace(lower=lower, upper=upper)


EMPTY = SizeSet(1, 0)


class _Trend(NamedTuple):
    """From `start` on, a dim is `slope*x` plus something that has this `period` and lies in `[low, high]`."""

    slope: Fraction | int
    low: Fraction | int
    high: Fraction | int
    start: int = 0
    period: int = 1


class _UnsolvableError(Exception):
    pass


def _trend(dim: Dim) -> _Trend:
    result = _Trend(0, 0, 0)
    for atoms, c in dim.terms.items():
        if abs(c) > _MAX_COEFFICIENT:
            raise _UnsolvableError
        result = _add(result, reduce(_times, map(_atom_trend, atoms)) if atoms else _Trend(0, 1, 1), c)
    if not all(-_MAX_COEFFICIENT <= part <= _MAX_COEFFICIENT for part in (result.slope, result.low, result.high)):
        raise _UnsolvableError
    return result


def _add(a: _Trend, b: _Trend, scale: int) -> _Trend:
    low, high = sorted([b.low * scale, b.high * scale])
    return _Trend(
        a.slope + b.slope * scale, a.low + low, a.high + high, max(a.start, b.start), math.lcm(a.period, b.period)
    )


def _times(a: _Trend, b: _Trend) -> _Trend:
    """One factor must end up as 0 or 1, as an indicator does."""
    for flag, other in (a, b), (b, a):
        if not flag.slope and flag.low == flag.high and flag.low in (0, 1):
            return _add(_Trend(0, 0, 0, flag.start), other, int(flag.low))
    raise _UnsolvableError


def _settles(trend: _Trend) -> int:
    """The size from which the dim's sign is constant, or periodic."""
    if not trend.slope:
        return trend.start
    return max(trend.start, (-trend.low // trend.slope if trend.slope > 0 else trend.high // -trend.slope) + 1)


@lru_cache(4096)
def _atom_trend(atom: Atom) -> _Trend:
    if isinstance(atom, Symbol):
        return _Trend(1, 0, 0)
    a, *others = map(_trend, atom.operands)
    if isinstance(atom, FloorDiv):
        if not (by := atom.operands[1].value):
            raise _UnsolvableError
        period = a.period * by // math.gcd(int(a.slope * a.period), by)
        return _Trend(Fraction(a.slope, by), Fraction(a.low - by + 1, by), Fraction(a.high, by), a.start, period)
    for b in others:
        gap = _add(a, b, -1)
        if isinstance(atom, Broadcast):
            if not a.slope and not a.low == a.high:
                raise _UnsolvableError
            start = max(gap.start, _settles(_add(a, _Trend(0, 1, 1), -1)))
            a = (b if a[:3] == (0, 1, 1) else a)._replace(start=start, period=gap.period)
        elif gap.slope:
            a = (a if (gap.slope < 0) == isinstance(atom, Min) else b)._replace(start=_settles(gap))
        else:
            pick = min if isinstance(atom, Min) else max
            a = _Trend(a.slope, pick(a.low, b.low), pick(a.high, b.high), gap.start, gap.period)
    return a


def _pattern(condition: Condition) -> tuple[int, int]:
    if condition.parts:
        starts, periods = zip(*map(_pattern, condition.parts))
        return max(starts), math.lcm(*periods)
    trend = _trend(condition.dim)
    return _settles(trend), 1 if trend.slope else trend.period


@lru_cache(2048)
def solve_single_symbol(condition: Condition) -> SizeSet | None:
    """The sizes that satisfy a condition in one non-negative symbol; None if it is beyond this method."""
    (symbol,) = condition.variables
    if symbol.lower < 0:
        return None
    terms = condition.dim.terms
    if condition.kind in (ConditionKind.GE, ConditionKind.EQ) and terms.keys() <= {(symbol,), ()}:
        edge = -terms.get((), 0) * terms[symbol,]
        lower, upper = (
            (edge, edge) if condition.kind is ConditionKind.EQ else (edge, INF) if terms[symbol,] > 0 else (0, edge)
        )
        return SizeSet(max(lower, 0), upper)
    try:
        start, period = _pattern(condition)
    except _UnsolvableError:
        return None
    if period > MAX_PERIOD or start > MAX_THRESHOLD:
        return None
    answers = evaluate_condition(condition, {symbol: np.arange(start + period)})
    bits = int.from_bytes(np.packbits(answers, bitorder="little").tobytes(), "little")
    return SizeSet(0, INF, start, period, bits).tightened()
