"""Sizes that an exporter has taken through floats, tracked only where rounding cannot change the result."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from opgraph.dims.atoms import Bound
from opgraph.dims.expr import ONE, Dim, as_dim, from_terms
from opgraph.dims.magnitude import INT64_SIZES, NARROW_SIZE, USUAL_SIZE, SizeLimits, magnitude

_MAX_DENOMINATOR = 1024


class Ratio(NamedTuple):
    """`top / bottom`, with `bottom` positive.

    If `rounded`, the float is only near that, but has the same floor and ceiling, and may not be scaled again. It
    `is_nearest` if it was rounded only once.
    """

    top: Dim
    bottom: Dim = ONE
    rounded: bool = False
    is_nearest: bool = False

    def floor(self) -> Dim:
        return self.top // self.bottom

    def ceil(self) -> Dim:
        return (self.top + self.bottom - 1) // self.bottom

    def negated(self) -> Ratio:
        return self._replace(top=-self.top)

    def times(self, other: Ratio) -> Ratio | None:
        return None if self.rounded or other.rounded else Ratio(self.top * other.top, self.bottom * other.bottom)

    def over(self, other: Ratio) -> Ratio | None:
        """The quotient, for a positive divisor."""
        if self.rounded or other.rounded:
            return None
        bottom = self.bottom * other.top
        rounded = bottom.value is None or bottom.value.bit_count() != 1
        return Ratio(self.top * other.bottom, bottom, rounded, rounded)


def exact_ratio(number: float) -> Ratio | None:
    """A float that is a simple fraction."""
    if not abs(number) <= 1 << 24:
        return None
    top, bottom = number.as_integer_ratio()
    return Ratio(as_dim(top), as_dim(bottom)) if bottom == 1 or max(abs(top), bottom) <= _MAX_DENOMINATOR else None


class FloatFormat(NamedTuple):
    """float32 or float64. `assume` is called with each dim whose absolute value an answer rests on, and its limit."""

    scalar: type[np.floating]
    limits: SizeLimits
    assume: Callable[[Dim, int], None]

    @property
    def _exact_up_to(self) -> int:
        return 2**24 if self.scalar is np.float32 else 2**53

    def _magnitude(self, dim: Dim, size: int = NARROW_SIZE) -> Bound:
        return self.limits.magnitude(dim, size) if self.scalar is np.float32 else magnitude(dim, INT64_SIZES)

    def _is_at_most(self, dim: Dim, most: int, size: int = NARROW_SIZE) -> bool:
        """Whether the dim's absolute value may be assumed to be at most `most`. If so, that is recorded."""
        if self._magnitude(dim, size) > most:
            return False
        self.assume(dim, most)
        return True

    def holds(self, ratio: Ratio) -> bool:
        """Whether a result computed in this format is what the ratio says, at all the sizes that are assumed."""
        shared = math.gcd(*ratio.top.terms.values()) or 1
        twos = shared & -shared
        if not ratio.rounded and ratio.bottom.value is not None:
            significand = from_terms({atoms: c // twos for atoms, c in ratio.top.terms.items()})
            is_whole = twos % ratio.bottom.value == 0
            size = USUAL_SIZE if is_whole else NARROW_SIZE
            return twos <= 2**24 and self._is_at_most(significand, self._exact_up_to, size)
        # A quotient that is no integer is at least 1/bottom from one, which is more than its rounding error.
        return self._is_at_most(ratio.top, self._exact_up_to - 1)

    def plus(self, a: Ratio, b: Ratio) -> Ratio | None:
        a, b = (b, a) if b.rounded else (a, b)
        if not a.rounded:
            return Ratio(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom)
        if not a.is_nearest or b.rounded or b.bottom != 1:
            return None
        total = Ratio(a.top + b.top * a.bottom, a.bottom, rounded=True)
        reach = self._magnitude(a.top)
        spare = self._exact_up_to - 1 - reach - self._magnitude(total.top)
        if spare >= 0:  # the two rounding errors together are too small to pass an integer
            most = math.floor(reach + spare / 2)
            self.assume(a.top, most)
            self.assume(total.top, self._exact_up_to - 1 - most)
            return total
        if a.bottom.value is None or b.top.value is None or self.scalar is not np.float32:
            return None
        if reach >= self._exact_up_to or not _survives_adding(a.bottom.value, b.top.value, int(reach)):
            return None
        self.assume(a.top, int(reach))
        return total

    def scaled(self, size: Dim, scale: float) -> Ratio | None:
        """`size * scale`, for a whole number that this format holds."""
        if (exact := exact_ratio(scale)) is not None:
            return Ratio(size * exact.top, exact.bottom)
        if not 0 < scale < _MAX_DENOMINATOR or not (fraction := Fraction(scale).limit_denominator(_MAX_DENOMINATOR)):
            return None
        # This near a simple fraction, as 1/3 is, a product that should be an integer rounds to it.
        is_near = abs(Fraction(scale) / fraction - 1) <= Fraction(1, 2 * self._exact_up_to)
        top = size * fraction.numerator
        if not is_near or not self._is_at_most(top, (2 * self._exact_up_to - 1) // 3):
            return None
        return Ratio(top, as_dim(fraction.denominator), rounded=True)


@lru_cache(256)
def _survives_adding(divisor: int, addend: int, reach: int) -> bool:
    """Whether no `n/divisor + addend` in float32 becomes an integer that it is not, for `n` up to `reach`.

    The rounding changes only where the quotient or the sum passes a power of two, and is worst next to an integer.
    """
    edges = [sign * 2**power for power in range(25) for sign in (1, -1)]
    wholes = {edge - shift + step for edge in (0, *edges) for shift in (0, addend) for step in (-1, 0, 1)}
    tops = np.array([whole * divisor + step for whole, step in itertools.product(wholes, (1, -1))])
    tops = tops[np.abs(tops) <= reach]
    sums = tops.astype(np.float32) / np.float32(divisor) + np.float32(addend)
    return bool(np.array_equal(np.floor(sums), tops // divisor + addend) and np.all(sums != np.floor(sums)))
