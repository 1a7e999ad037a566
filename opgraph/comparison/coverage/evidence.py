"""`Evidence`, which says whether the values that an output took could have shown a difference between two models.

Agreement on an output means something only if it was mostly finite, and changed with the inputs by more than the
tolerance. Otherwise almost any two models would have agreed. The results themselves are not kept, only a running
summary for each position in the output.
"""

from collections.abc import Hashable

import numpy as np

from opgraph.comparison.differences import FlatResult
from opgraph.types import Array

# The shares of an output's positions that may be NaN in every run, and that may be finite in none.
_MAX_NAN_SHARE = 0.1
_MAX_NON_FINITE_SHARE = 0.5  # Infinities are usual in masked attention scores.


class _PositionSummary:
    """What each position of an output has held, over runs in which the output had one shape.

    In each run, the tolerance allows an interval around the value at a position. The position has varied if two of its
    intervals are disjoint, for then no constant would have passed both runs. That is so once the greatest of the lower
    bounds exceeds the least of the upper bounds.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.always_nan = np.ones(size, bool)
        self.never_finite = np.ones(size, bool)
        self._greatest_lower_bound = np.full(size, -np.inf)
        self._least_upper_bound = np.full(size, np.inf)

    def add(self, numbers: Array, allowed: Array) -> None:
        """Take in one run's elements, and the error that was allowed in each."""
        is_finite = np.isfinite(numbers)
        self.always_nan &= np.isnan(numbers)
        self.never_finite &= ~is_finite
        with np.errstate(all="ignore"):
            finite_numbers = np.where(is_finite, numbers.real, np.nan)  # `fmax` and `fmin` ignore NaNs.
            self._greatest_lower_bound = np.fmax(self._greatest_lower_bound, finite_numbers - allowed)
            self._least_upper_bound = np.fmin(self._least_upper_bound, finite_numbers + allowed)

    @property
    def has_varied(self) -> bool:
        return bool((self._greatest_lower_bound > self._least_upper_bound).any())

    @property
    def is_mostly_finite(self) -> bool:
        return bool(self.always_nan.mean() <= _MAX_NAN_SHARE and self.never_finite.mean() <= _MAX_NON_FINITE_SHARE)


class Evidence:
    """A summary of the first model's results for one output, over the runs in which the second model agreed.

    Attributes:
        is_discrete: Whether the output holds something other than floats, such as labels or booleans.
        element_count: How many elements have been compared in all.
        has_varied: Whether the output has changed, in shape or by more than the tolerance, between runs that differed
            only in the inputs' elements.
    """

    def __init__(self) -> None:
        # The keys are the flags, then the input sizes, then the type and shape of the result.
        self._summaries: dict[Hashable, dict[Hashable, dict[str, _PositionSummary]]] = {}
        self.is_discrete = False
        self.element_count = 0
        self.has_varied = False

    def add(self, flags: Hashable, sizes: Hashable, result: FlatResult, allowed: Array) -> None:
        """Take in the result of one run.

        Args:
            flags: The values of the inputs that select a branch of an If.
            sizes: The sizes of the symbolic dims.
            result: The first model's result.
            allowed: The error that was allowed in each element.
        """
        by_type = self._summaries.setdefault(flags, {}).setdefault(sizes, {})
        if result.type_text not in by_type:
            by_type[result.type_text] = _PositionSummary(result.elements.size)
        summary = by_type[result.type_text]
        summary.add(result.numbers(), allowed)
        self.is_discrete |= not result.is_float
        self.element_count += result.elements.size
        self.has_varied |= len(by_type) > 1 or summary.has_varied

    def _summaries_for(self, flags: Hashable) -> list[_PositionSummary]:
        return [summary for by_type in self._summaries[flags].values() for summary in by_type.values()]

    @property
    def has_finite_elements(self) -> bool:
        """Whether any element was finite in any run."""
        summaries = (summary for flags in self._summaries for summary in self._summaries_for(flags))
        return any(not summary.never_finite.all() for summary in summaries)

    def _is_mostly_finite(self) -> bool:
        """Return whether, in each branch that the flags select, the output was mostly finite at some sizes."""
        for flags in self._summaries:
            nonempty = [summary for summary in self._summaries_for(flags) if summary.size]
            if nonempty and not any(summary.is_mostly_finite for summary in nonempty):
                return False
        return True

    def why_uninformative(self) -> str | None:
        """Return why the runs show nothing, as the rest of a sentence about the output; or None if they do."""
        if not self._summaries:
            return "was too sensitive to rounding to be compared"
        if not self.element_count:
            return "was always empty"
        if not self.has_finite_elements:
            return "was always NaN or infinite"
        if not self._is_mostly_finite():
            return "was always NaN or infinite in many of its elements"
        return None if self.has_varied else "did not vary by more than the tolerance"
