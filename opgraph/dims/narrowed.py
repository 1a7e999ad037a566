"""`NarrowedDim`, the dim that a value reports: a formula, with the bounds that it has wherever the value exists.

After a pooling with a kernel of 3, a size is `H - 2`. As a formula, that can be -2. As the size of this tensor it is at
least 1, because the pooling fails otherwise. The bounds thus belong to the tensor, and not to the formula.

The two must be kept apart. Arithmetic and proofs are memoized by formula, and whatever was worked out from one tensor's
bounds would be handed out for every equal formula. So a narrowed dim equals its formula, but never takes its place:
`as_dim`, through which operands pass, returns the plain formula.
"""

from __future__ import annotations

from opgraph.dims.atoms import Bound, Interval
from opgraph.dims.bounds import size_bounds
from opgraph.dims.expr import Dim, convert_to_dim, format_interval
from opgraph.dims.facts import Facts


class NarrowedDim(Dim):
    """The size of an axis, whose `lower` and `upper` take some facts into account. They are computed when first read.

    Args:
        formula: A plain dim that is not static.
        facts: What holds of the sizes wherever the tensor exists.
        alternative: Another formula for the same size, if there is one. Its bounds apply too.

    Example:
        >>> from opgraph.dims.facts import NO_FACTS
        >>> H = og.symbol("H")
        >>> size = NarrowedDim(H - 2, NO_FACTS.learn(og.dims.at_least(H, 3)))
        >>> size, size.bounds, size == H - 2, (H - 2).bounds
        (H - 2, (1, None), True, (-2, None))
    """

    __slots__ = ("_alternative", "_facts", "_formula", "_interval")

    def __init__(self, formula: Dim, facts: Facts, alternative: Dim | None = None) -> None:
        self.value, self.terms, self.variables = formula.value, formula.terms, formula.variables
        self.is_clamped, self.is_known, self.has_parity = formula.is_clamped, formula.is_known, formula.has_parity
        self.complexity, self._depth, self._hash = formula.complexity, formula._depth, formula._hash
        self._formula, self._facts, self._alternative = formula, facts, alternative
        self._interval: Interval | None = None

    @property
    def lower(self) -> Bound:  # type: ignore[override]
        """A lower bound on the size. It is never negative."""
        return self._narrowed_bounds()[0]

    @property
    def upper(self) -> Bound:  # type: ignore[override]
        """An upper bound on the size, or infinity."""
        return self._narrowed_bounds()[1]

    def _narrowed_bounds(self) -> Interval:
        if self._interval is None:
            low, high = size_bounds(self._facts, self._formula)
            if self._alternative is not None:
                other_low, other_high = size_bounds(self._facts, self._alternative)
                if other_low <= high and low <= other_high:  # Otherwise the model runs at no size.
                    low, high = max(low, other_low), min(high, other_high)
            self._interval = low, high
        return self._interval

    def __repr__(self) -> str:
        return repr(self._formula) if self.is_known else format_interval(self.lower, self.upper)

    def __reduce__(self) -> tuple[object, ...]:
        return NarrowedDim, (self._formula, self._facts, self._alternative)


@convert_to_dim.register(NarrowedDim)
def _plain_formula(size: NarrowedDim) -> Dim:
    return size._formula
