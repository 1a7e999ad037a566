"""`Total`, a sum of many symbolic sizes, and its `Summary` for people to read.

A model's total cost cannot be kept as one `Dim`, since the length of a dim's formula is limited. So a total is kept as
multiples of *units*, which are dims whose terms have no common factor. Adding `64*H*W`, `32*H*W` and `10` gives
`{H*W: 96, 1: 10}`. In that form, two totals can also be compared cheaply, unit by unit.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

import sympy

from opgraph.analysis.costs.leading_terms import format_leading_terms
from opgraph.dims import Dim, symbol
from opgraph.dims.expr import CACHE_SIZE, ONE, IntegerLike
from opgraph.dims.keys import NamedSizes
from opgraph.dims.polynomial import Terms
from opgraph.dims.printer import format_terms

_MAX_EXACT_LENGTH = 48  # A formula of more characters is summarised by its leading terms.


@lru_cache(CACHE_SIZE)
def as_multiple(dim: Dim) -> tuple[Dim, int]:
    """Return the unit that a dim is a multiple of, and the factor, which is not negative."""
    if dim.value is not None:
        return ONE if dim.value >= 0 else -ONE, abs(dim.value)
    factor = math.gcd(*dim.terms.values())
    return dim // factor, factor


class Total:
    """A sum of dims that can be added to in place.

    Attributes:
        multiples: How many times each unit occurs in the sum. No entry is 0.
    """

    def __init__(self) -> None:
        self.multiples: dict[Dim, int] = {}

    def add(self, dim: Dim, times: int = 1) -> None:
        """Add a multiple of a dim. With a negative `times`, this subtracts."""
        unit, factor = as_multiple(dim)
        self.add_unit(unit, times * factor)

    def add_unit(self, unit: Dim, times: int) -> None:
        """Do as `add`, for a dim that is known to be a unit."""
        multiple = self.multiples.get(unit, 0) + times
        if multiple:
            self.multiples[unit] = multiple
        else:
            self.multiples.pop(unit, None)

    def copy(self) -> Total:
        duplicate = Total()
        duplicate.multiples = self.multiples.copy()
        return duplicate

    def evaluate(self, sizes: Mapping[str, int]) -> int | None:
        """Return the sum at these sizes, or None if it needs a symbol that they do not have."""
        sizes = NamedSizes(sizes)
        result = 0
        for unit, multiple in self.multiples.items():
            size = unit.evaluate(sizes)
            if size is None:
                return None
            result += size * multiple
        return result

    def evaluate_known_part(self, sizes: Mapping[str, int]) -> int:
        """Return the sum at these sizes, leaving out the units that need a symbol that they do not have."""
        sizes = NamedSizes(sizes)
        return sum((unit.evaluate(sizes) or 0) * multiple for unit, multiple in self.multiples.items())

    def parts_by_symbol(self, sizes: Mapping[str, int]) -> Counter[str]:
        """Return for each symbol how much of the sum depends on it, at these sizes."""
        sizes = NamedSizes(sizes)
        parts = Counter[str]()
        for unit, multiple in self.multiples.items():
            parts.update(dict.fromkeys(unit.symbols, (unit.evaluate(sizes) or 0) * multiple))
        return parts

    def to_sympy(self) -> sympy.Expr:
        return sympy.Add(*(unit.to_sympy() * multiple for unit, multiple in self.multiples.items()))

    def format(self, sizes: Mapping[str, IntegerLike]) -> str:
        """Return the sum as text in the notation of shapes, with these sizes in place of their symbols."""
        sizes = NamedSizes(sizes)
        terms: Terms = {}
        for unit, multiple in self.multiples.items():
            for atoms, coeff in unit.substitute(sizes).terms.items():
                terms[atoms] = terms.get(atoms, 0) + coeff * multiple
                if not terms[atoms]:
                    del terms[atoms]
        return format_terms(terms, in_digits=True)


def can_evaluate(units: Collection[Dim], sizes: Mapping[str, int]) -> bool:
    """Return whether the sizes have every symbol of some units."""
    return all(unit.is_known and unit.symbols <= sizes.keys() for unit in units)


class Summary(NamedTuple):
    """A short form of one of a model's total costs, as `Cost.summary` gives it.

    Attributes:
        text: The formula, or only its leading terms.
        is_exact: Whether `text` is the whole formula.
        figure: The total at the sizes that were asked for.
        is_complete: False if `figure` leaves out some parts, because their sizes are unknown or depend on the data.
    """

    text: str
    is_exact: bool
    figure: int
    is_complete: bool


def summarize(
    total: Total,
    sizes: Mapping[str, int],
    fixed: Mapping[str, int],
    short_names: Mapping[str, str],
    examples: Mapping[str, int],
    rival_units: Collection[Dim] = (),
) -> Summary:
    """Summarise a total, or the greatest of several.

    Args:
        total: The total. Of several, it is the one that is greatest at `sizes`.
        sizes: The sizes at which to give the figure, and to judge which terms lead. They include the `fixed` ones.
        fixed: The sizes to put into the formula in place of their symbols.
        short_names: Other names for symbols, to use in the formula.
        examples: Sizes by which to judge which terms lead, for the symbols that `sizes` lacks.
        rival_units: If there are several totals, the units of them all.
    """
    figure = total.evaluate_known_part(sizes)
    units = rival_units or total.multiples
    if can_evaluate(units, fixed):
        return Summary(str(figure), is_exact=True, figure=figure, is_complete=True)
    is_complete = can_evaluate(units, sizes)

    replacements: dict[str, Dim | int] = NamedSizes({name: symbol(short) for name, short in short_names.items()})
    replacements.update(fixed)
    shown = Total()
    for unit, multiple in total.multiples.items():
        shown.add(unit.substitute(replacements), multiple)

    # The formula is exact only if no other total could be the greatest at other sizes. Counting the terms first avoids
    # printing a formula that is bound to be too long.
    if not rival_units and len({atoms for unit in shown.multiples for atoms in unit.terms}) <= _MAX_EXACT_LENGTH:
        text = shown.format({})
        if len(text) <= _MAX_EXACT_LENGTH:
            return Summary(text, is_exact=True, figure=figure, is_complete=is_complete)
    renamed_sizes = {short_names.get(name, name): size for name, size in sizes.items()}
    renamed_sizes |= {name: size for name, size in sorted(examples.items()) if name not in sizes}
    text = format_leading_terms(shown.multiples, renamed_sizes)
    return Summary(text, is_exact=False, figure=figure, is_complete=is_complete)
