"""Tracks sizes that a model takes through floating point.

Exporters often compute a size as `Cast(Floor(Cast(H, float) / 2), int64)`. To give that the formula `H//2`, inference
represents the float in between as a `Ratio` of two dims. This is right only as long as rounding cannot change the final
integer. `FloatFormat` checks that at each step, for sizes up to an assumed limit, and records the limit that it relied
on. An operation whose result cannot be vouched for returns None, and the size becomes unknown.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from opgraph.dims.atoms import Bound
from opgraph.dims.expr import ONE, Dim, as_dim, from_terms
from opgraph.dims.magnitude import INT64_SIZES, NARROW_SIZE, USUAL_SIZE, SizeLimits, magnitude
from opgraph.dims.polynomial import floor_coefficients

_MAX_DENOMINATOR = 1024  # A constant counts as a simple fraction only up to this denominator.
_LEAST_HOP = 16  # A size that is scaled up by this much is taken to count frames.
_FLOAT32_BITS = 24  # These are the widths of the significands.
_FLOAT64_BITS = 53


class Ratio(NamedTuple):
    """A float that stands for the fraction `numerator / denominator`.

    The methods do exact arithmetic. Whether a float can hold their result is for `FloatFormat.holds` to say.

    Attributes:
        numerator: The dim that is divided.
        denominator: The dim that it is divided by, which is positive.
        rounded: Whether the float is only near the fraction. It still has the same floor and ceiling, but multiplying
            or dividing it again could magnify the error.
        is_nearest: Whether a rounded float was rounded only once, and so is the nearest one to the fraction.
    """

    numerator: Dim
    denominator: Dim = ONE
    rounded: bool = False
    is_nearest: bool = False

    def floor(self) -> Dim:
        """Return the fraction rounded down."""
        return self.numerator // self.denominator

    def ceil(self) -> Dim:
        """Return the fraction rounded up."""
        return (self.numerator + self.denominator - 1) // self.denominator

    def negated(self) -> Ratio:
        """Return `-self`, which adds no rounding error."""
        return self._replace(numerator=-self.numerator)

    def times(self, other: Ratio) -> Ratio | None:
        """Return `self * other`, or None if either is rounded."""
        if self.rounded or other.rounded:
            return None
        return Ratio(self.numerator * other.numerator, self.denominator * other.denominator)

    def divided_by(self, other: Ratio) -> Ratio | None:
        """Return `self / other` for a positive `other`, or None if either is rounded."""
        if self.rounded or other.rounded:
            return None
        denominator = self.denominator * other.numerator
        is_power_of_two = denominator.value is not None and denominator.value.bit_count() == 1
        rounded = not is_power_of_two
        return Ratio(self.numerator * other.denominator, denominator, rounded=rounded, is_nearest=rounded)


def exact_ratio(number: float) -> Ratio | None:
    """Return a float as a ratio if it is a whole number up to 2**24, or exactly a simple fraction such as 0.75."""
    if not abs(number) <= 2**_FLOAT32_BITS:  # NaN fails this test too.
        return None
    numerator, denominator = number.as_integer_ratio()
    if denominator == 1 or max(abs(numerator), denominator) <= _MAX_DENOMINATOR:
        return Ratio(as_dim(numerator), as_dim(denominator))
    return None


class FloatFormat(NamedTuple):
    """Arithmetic on ratios as float32 or float64 would do it.

    Attributes:
        scalar: `np.float32` or `np.float64`.
        limits: What may be assumed about the sizes that pass through float32.
        assume: Called as `assume(dim, limit)` whenever an answer relies on `abs(dim) <= limit`.
        is_data_size: Tells whether a dim is a size that depends on the data.
    """

    scalar: type[np.floating]
    limits: SizeLimits
    assume: Callable[[Dim, int], None]
    is_data_size: Callable[[Dim], bool] = lambda dim: False

    @property
    def _exact_up_to(self) -> int:
        """The number up to which this format holds every integer."""
        return 1 << (_FLOAT32_BITS if self.scalar is np.float32 else _FLOAT64_BITS)

    def _magnitude(self, dim: Dim, size: int = NARROW_SIZE) -> Bound:
        """Return a bound on the dim's absolute value. For float32, small sizes are taken to be at most `size`."""
        return self.limits.magnitude(dim, size) if self.scalar is np.float32 else magnitude(dim, INT64_SIZES)

    def _try_assume_at_most(self, dim: Dim, limit: int, size: int = NARROW_SIZE) -> bool:
        """Return whether `abs(dim) <= limit` holds at the assumed sizes, and if so, record that it is relied on."""
        is_small = self._magnitude(dim, size) <= limit
        if not is_small and self.scalar is np.float32 and self.is_data_size(dim):
            is_small = self.limits.may_limit_data_size(dim, limit)
        if not is_small:
            return False
        self.assume(dim, limit)
        return True

    def holds(self, ratio: Ratio) -> bool:
        """Return whether a result that is computed in this format is what the ratio says, at all the assumed sizes."""
        if ratio.rounded or ratio.denominator.value is None:
            # A quotient that is no integer is at least 1/denominator from one, which exceeds its rounding error.
            return self._try_assume_at_most(ratio.numerator, self._exact_up_to - 1)
        # The float must be exact. Factors of two go into its exponent, so only the rest has to fit the significand.
        gcd = math.gcd(*ratio.numerator.terms.values()) or 1
        power_of_two = gcd & -gcd
        if power_of_two > 2**_FLOAT32_BITS:
            return False
        significand = from_terms(floor_coefficients(ratio.numerator.terms, power_of_two))
        is_whole_number = power_of_two % ratio.denominator.value == 0
        return self._try_assume_at_most(significand, self._exact_up_to, USUAL_SIZE if is_whole_number else NARROW_SIZE)

    def holds_upsampled(self, size: Dim, factor: int) -> bool:
        """Return whether `size * factor` is exact, if a factor such as 300 shows that the size counts frames."""
        significand = size * (factor // (factor & -factor))
        if factor < _LEAST_HOP or not self.limits.may_limit_frames(significand, self._exact_up_to):
            return False
        self.assume(significand, self._exact_up_to)
        return True

    def plus(self, a: Ratio, b: Ratio) -> Ratio | None:
        """Return `a + b`, or None if rounding might change its floor or its ceiling."""
        if b.rounded:
            a, b = b, a
        if not a.rounded:
            return Ratio(a.numerator * b.denominator + b.numerator * a.denominator, a.denominator * b.denominator)
        # The only inexact sum that is tracked is a quotient plus a whole number, as in `(H - k)/stride + 1`.
        if not a.is_nearest or b.rounded or b.denominator != 1:
            return None
        result = Ratio(a.numerator + b.numerator * a.denominator, a.denominator, rounded=True)
        numerator_bound = self._magnitude(a.numerator)
        slack = self._exact_up_to - 1 - numerator_bound - self._magnitude(result.numerator)
        if slack >= 0:
            # The two rounding errors together are too small to reach an integer. Each limit gets half of the slack.
            numerator_limit = math.floor(numerator_bound + slack / 2)
            self.assume(a.numerator, numerator_limit)
            self.assume(result.numerator, self._exact_up_to - 1 - numerator_limit)
            return result
        # Failing that, a constant divisor and a constant addend can be tried out.
        if a.denominator.value is None or b.numerator.value is None or self.scalar is not np.float32:
            return None
        if numerator_bound >= self._exact_up_to:
            return None
        if not _sum_rounds_safely(a.denominator.value, b.numerator.value, int(numerator_bound)):
            return None
        self.assume(a.numerator, int(numerator_bound))
        return result

    def scaled(self, size: Dim, scale: float) -> Ratio | None:
        """Return `size * scale`, or None if it cannot be tracked. This format must hold `size` exactly."""
        exact_scale = exact_ratio(scale)
        if exact_scale is not None:
            return Ratio(size * exact_scale.numerator, exact_scale.denominator)
        if not 0 < scale < _MAX_DENOMINATOR:
            return None
        fraction = Fraction(scale).limit_denominator(_MAX_DENOMINATOR)
        if fraction == 0:
            return None
        # If the scale is this near a simple fraction, as the float for 1/3 is, then a product that ought to be an
        # integer rounds to that integer.
        relative_error = abs(Fraction(scale) / fraction - 1)
        if relative_error > Fraction(1, 2 * self._exact_up_to):
            return None
        # Any other product is at least 1/denominator away from an integer. The scale's error and the product's rounding
        # come to a relative 1.5/exact_up_to, which is less than that gap as long as the numerator is below this limit.
        numerator = size * fraction.numerator
        if not self._try_assume_at_most(numerator, (2 * self._exact_up_to - 1) // 3):
            return None
        return Ratio(numerator, as_dim(fraction.denominator), rounded=True)


@lru_cache(256)
def _sum_rounds_safely(divisor: int, addend: int, limit: int) -> bool:
    """Return whether `n/divisor + addend` in float32 has the right floor and ceiling for all `abs(n) <= limit`.

    The precision changes only where the quotient or the sum passes a power of two, and an error matters most next to an
    integer. So it is enough to try the numerators that are one away from a multiple of the divisor near those places.
    """
    powers = [2**exponent for exponent in range(_FLOAT32_BITS + 1)]
    quotients: set[int] = set()
    for boundary in (0, *powers, *(-power for power in powers)):
        for center in boundary, boundary - addend:
            quotients.update((center - 1, center, center + 1))
    numerators = np.array([quotient * divisor + step for quotient in quotients for step in (1, -1)])
    numerators = numerators[np.abs(numerators) <= limit]
    sums = numerators.astype(np.float32) / np.float32(divisor) + np.float32(addend)
    has_right_floor = np.array_equal(np.floor(sums), numerators // divisor + addend)
    is_never_whole = np.all(sums != np.floor(sums))
    return bool(has_right_floor and is_never_whole)
