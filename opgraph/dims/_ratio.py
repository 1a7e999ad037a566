"""Sizes that an exporter has taken through floats, tracked only where rounding cannot change the result."""

from __future__ import annotations

from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ._dim import ONE, Dim, wrap

_MAX_DENOMINATOR = 1024
_VERIFIED_SIZES = 1 << 20


class Ratio(NamedTuple):
    """`top / bottom`, with `bottom` positive.

    If `rounded`, the float is only near that, but has the same floor and ceiling, and may not be scaled again.
    """

    top: Dim
    bottom: Dim = ONE
    rounded: bool = False

    def floor(self) -> Dim:
        return self.top // self.bottom

    def ceil(self) -> Dim:
        return (self.top + self.bottom - 1) // self.bottom

    def negated(self) -> Ratio:
        return self._replace(top=-self.top)

    def plus(self, other: Ratio) -> Ratio | None:
        if (self.rounded and other.bottom != 1) or (other.rounded and self.bottom != 1):
            return None
        top = self.top * other.bottom + other.top * self.bottom
        return Ratio(top, self.bottom * other.bottom, self.rounded or other.rounded)

    def times(self, other: Ratio) -> Ratio | None:
        return None if self.rounded or other.rounded else Ratio(self.top * other.top, self.bottom * other.bottom)

    def over(self, other: Ratio) -> Ratio | None:
        """The quotient, for a positive divisor."""
        if self.rounded or other.rounded:
            return None
        bottom = self.bottom * other.top
        return Ratio(self.top * other.bottom, bottom, bottom.value is None or bottom.value.bit_count() != 1)


def exact_ratio(number: float) -> Ratio | None:
    """A float with few enough bits that arithmetic with sizes does not round."""
    if not abs(number) <= 1 << 24:
        return None
    top, bottom = number.as_integer_ratio()
    return Ratio(wrap(top), wrap(bottom)) if bottom == 1 or max(abs(top), bottom) <= _MAX_DENOMINATOR else None


def scaled(size: Dim, scale: float, dtype: DTypeLike) -> Ratio | None:
    """`size * scale` as `dtype` computes it."""
    if (ratio := exact_ratio(scale)) is not None:
        return Ratio(size).times(ratio)
    fraction = _equivalent_fraction(scale, np.dtype(dtype))
    return None if fraction is None else Ratio(size * fraction.numerator, wrap(fraction.denominator), True)


@lru_cache(256)
def _equivalent_fraction(scale: float, dtype: np.dtype[np.floating]) -> Fraction | None:
    """The simple fraction behind a float such as 1/3, if every product rounds to the same integers as it does."""
    if not 0 < scale < _MAX_DENOMINATOR:
        return None
    fraction = Fraction(scale).limit_denominator(_MAX_DENOMINATOR)
    sizes = np.arange(_VERIFIED_SIZES)
    products, exact = sizes.astype(dtype) * dtype.type(scale), sizes * fraction.numerator
    floors = np.array_equal(np.floor(products), exact // fraction.denominator)
    return fraction if floors and np.array_equal(np.ceil(products), -(-exact // fraction.denominator)) else None
