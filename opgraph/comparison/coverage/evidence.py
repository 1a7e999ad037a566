"""Whether the values that an output took in the runs could have shown a difference between two models."""

from collections.abc import Hashable

import numpy as np

from opgraph.comparison.differences import Result
from opgraph.types import Array

_MAX_NAN_SHARE = 0.1
_MAX_NON_FINITE_SHARE = 0.5  # infinities are usual in masked scores


class _Positions:
    """What each position of an output held, over the runs in which the output had one shape."""

    def __init__(self, size: int) -> None:
        self.always_nan = np.ones(size, bool)
        self.never_finite = np.ones(size, bool)
        # A run allows an interval around each value. Two of these are disjoint if these bounds have crossed.
        self._greatest_lower_bound = np.full(size, -np.inf)
        self._least_upper_bound = np.full(size, np.inf)

    def add(self, numbers: Array, allowed: Array) -> None:
        is_finite = np.isfinite(numbers)
        self.always_nan &= np.isnan(numbers)
        self.never_finite &= ~is_finite
        with np.errstate(all="ignore"):
            known = np.where(is_finite, numbers.real, np.nan)
            self._greatest_lower_bound = np.fmax(self._greatest_lower_bound, known - allowed)
            self._least_upper_bound = np.fmin(self._least_upper_bound, known + allowed)

    @property
    def has_varied(self) -> bool:
        return bool((self._greatest_lower_bound > self._least_upper_bound).any())


class Evidence:
    """The first model's results for one output, in the runs in which the second model agreed.

    Agreement means something only if the output was mostly finite, and changed with the inputs by more than the
    tolerance. Otherwise almost any two models would have agreed.
    """

    def __init__(self) -> None:
        self._positions: dict[Hashable, dict[Hashable, dict[str, _Positions]]] = {}  # by flags, input sizes and form
        self.is_discrete = False
        self.element_count = 0
        self.has_varied = False

    def add(self, flags: Hashable, sizes: Hashable, result: Result, allowed: Array) -> None:
        by_form = self._positions.setdefault(flags, {}).setdefault(sizes, {})
        if result.form not in by_form:
            by_form[result.form] = _Positions(result.elements.size)
        by_form[result.form].add(result.numbers(), allowed)
        self.is_discrete |= not result.is_float
        self.element_count += result.elements.size
        self.has_varied |= len(by_form) > 1 or by_form[result.form].has_varied

    @property
    def is_mostly_finite(self) -> bool:
        """Whether, in each branch that the flags choose, some runs left few positions without a finite number."""
        for by_sizes in self._positions.values():
            filled = [each for by_form in by_sizes.values() for each in by_form.values() if each.always_nan.size]
            if filled and not any(
                each.always_nan.mean() <= _MAX_NAN_SHARE and each.never_finite.mean() <= _MAX_NON_FINITE_SHARE
                for each in filled
            ):
                return False
        return True

    @property
    def has_finite_elements(self) -> bool:
        groups = (by_form for by_sizes in self._positions.values() for by_form in by_sizes.values())
        return any(not each.never_finite.all() for by_form in groups for each in by_form.values())

    def shortcoming(self) -> str | None:
        """Why the runs show nothing, as the rest of a sentence about the output; None if they do show something."""
        if not self._positions:
            return "was too sensitive to rounding to be compared"
        if not self.element_count:
            return "was always empty"
        if not self.has_finite_elements:
            return "was always NaN or infinite"
        if not self.is_mostly_finite:
            return "was always NaN or infinite in many of its elements"
        return None if self.has_varied else "did not vary by more than the tolerance"
