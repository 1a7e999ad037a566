"""Simplifications that come from reasoning about remainders.

There are three, each with one entry point:

- `simplify_with_congruences` uses a known remainder: `8*(H//8)` is `H` if `H % 8 == 0`.
- `merge_divisions` turns a sum of quotients into one: `H//4 - H//8` is `(H + 4)//8`.
- `split_by_remainders` splits an equation of products: `H*W == 64*(H//8)*(W//8)` needs both remainders to be 0.

An atom is a variable of a dim's polynomial: a symbol, or a function such as `H//8`.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from opgraph.dims.atoms import INF, Atom, Interval, Origin, Symbol
from opgraph.dims.conditions import Condition, all_of, any_of, equal
from opgraph.dims.expr import (
    CACHE_SIZE,
    ONE,
    Dim,
    FloorDiv,
    evaluate_dim,
    from_atom,
    from_terms,
    map_atoms,
    product,
    replace_symbols,
    total,
)
from opgraph.dims.polynomial import Monomial, atom_order, atoms_in, count_variable_terms, degree

_MAX_PERIOD = 1024  # `merge_divisions` evaluates the dim at every size of one period.
_TEMPORARY_SERIAL = -1  # No symbol outside this module has this serial.


class Congruence(NamedTuple):
    """The knowledge that a symbol satisfies `symbol % period == remainder`."""

    period: int
    remainder: int


def _temporary_symbol(name: str) -> Symbol:
    """Return a non-negative symbol for use within one calculation. It must not appear in a result."""
    return Symbol(name, 0, INF, Origin.UNKNOWN, _TEMPORARY_SERIAL)


def simplify_with_congruences(dim: Dim, congruences: Mapping[Symbol, Congruence]) -> Dim:
    """Return a shorter formula that equals `dim` wherever the congruences hold, or `dim` if none is found.

    Each symbol is written as `period*k + remainder`, which lets divisions come out even, and `k` is then written in
    terms of the symbol again. If `H % 8 == 0`, `4*((H + 3)//4)` becomes `8*k`, and that becomes `H`.
    """
    symbols = sorted(dim.variables & congruences.keys(), key=atom_order)
    symbol_of: dict[Atom, Symbol] = {}  # The symbol that each `k` counts the periods of.
    to_counts: dict[Symbol, Dim] = {}
    from_counts: dict[Symbol, Dim] = {}
    for index, symbol in enumerate(symbols):
        count = _temporary_symbol(f"cycles{index}")
        period, remainder = congruences[symbol]
        symbol_of[count] = symbol
        to_counts[symbol] = from_atom(count) * period + remainder
        from_counts[count] = from_atom(symbol) // period

    def restore_term(atoms: Monomial, coeff: int) -> Dim:
        # If the remainder is 0, `k` is exactly `symbol/period`, so the period can cancel against the coefficient.
        exact_counts = [atom for atom in atoms if atom in symbol_of and not congruences[symbol_of[atom]].remainder]
        multiples = [symbol_of[count] for count in exact_counts]
        period = math.prod(congruences[symbol].period for symbol in multiples)
        others = product(replace_symbols(from_atom(atom), from_counts) for atom in atoms if atom not in exact_counts)
        if coeff % period == 0:
            return product(map(from_atom, multiples)) * others * (coeff // period)
        if len(multiples) == 1:
            gcd = math.gcd(coeff, period)
            return from_atom(multiples[0]) // (period // gcd) * others * (coeff // gcd)
        return replace_symbols(from_terms({atoms: coeff}), from_counts)

    in_counts = replace_symbols(dim, to_counts)
    restored = total(restore_term(atoms, coeff) for atoms, coeff in in_counts.terms.items())
    return restored if restored.complexity < dim.complexity and restored.variables <= dim.variables else dim


@lru_cache(CACHE_SIZE)
def merge_divisions(dim: Dim) -> Dim:
    """Return a sum of quotients of one symbol as a single quotient if that is shorter, and otherwise `dim`.

    `H//4 - H//8` becomes `(H + 4)//8`. Interval arithmetic finds good bounds for the latter, but not for the former.
    """
    period = _period_of_linear_quotients(dim)
    if period is None:
        return dim
    # The dim rises by the same amount in every period. So if it equals `(rise*symbol + offset)//period` throughout the
    # first period, it does so everywhere. The offset is the least one that keeps the quotient from being too small.
    (symbol,) = dim.variables
    values = [evaluate_dim(dim, {symbol: size}) for size in range(period + 1)]
    rise = values[-1] - values[0]
    offset = max(value * period - rise * size for size, value in enumerate(values))
    if any((rise * size + offset) // period != value for size, value in enumerate(values)):
        return dim
    merged = (from_atom(symbol) * rise + offset) // period
    return merged if merged.complexity < dim.complexity else dim


def _period_of_linear_quotients(dim: Dim) -> int | None:
    """Return the lcm of the divisors in a sum such as `H + (2*H + 1)//3 - H//4`, or None for any other kind of dim."""
    if len(dim.variables) != 1 or count_variable_terms(dim.terms) < 2:
        return None
    if dim.is_clamped or dim._depth != 1 or degree(dim.terms) > 1:
        return None
    period = 1
    for atom in atoms_in(dim.terms):
        if isinstance(atom, FloorDiv):
            numerator, denominator = atom.operands
            if not denominator.value or degree(numerator.terms) > 1:
                return None
            period = math.lcm(period, denominator.value)
    return period if period <= _MAX_PERIOD else None


class _DivisionPair(NamedTuple):
    """Two atoms that divide the same size by different amounts, such as `H//2` and `H//8`.

    Attributes:
        fine: The quotient with the smaller divisor, or the undivided size.
        coarse: The quotient with the larger divisor.
        ratio: The larger divisor over the smaller, which is a whole number.
        min_gap: The least value of `gap`.
        max_gap: The greatest value of `gap`.
    """

    fine: Atom
    coarse: Atom
    ratio: int
    min_gap: int
    max_gap: int

    @property
    def gap(self) -> Dim:
        """The part of `fine` that `coarse` rounds away."""
        return from_atom(self.fine) - from_atom(self.coarse) * self.ratio


def _match_pair(fine: Atom, coarse: Atom) -> _DivisionPair | None:
    """Return the pair if the atoms are `x//a` and `(x + offset)//b`, where `b` is a larger multiple of `a`."""
    if not isinstance(coarse, FloorDiv):
        return None
    fine_numerator, fine_denominator = fine.operands if isinstance(fine, FloorDiv) else (from_atom(fine), ONE)
    coarse_numerator, coarse_denominator = coarse.operands
    offset = (coarse_numerator - fine_numerator).value
    small, large = fine_denominator.value, coarse_denominator.value
    if offset is None or not small or not large or large % small or large == small:
        return None
    return _DivisionPair(fine, coarse, large // small, -offset // small, (large - 1 - offset) // small)


def split_by_remainders(dim: Dim, atom_bounds: Callable[[Atom], Interval]) -> Condition | None:
    """Return `dim == 0` as several simpler conditions that must all hold, or None if this method does not apply.

    The dim is rewritten in quantities that are never negative, such as quotients and remainders. If all the terms then
    have the same sign, the sum is 0 only where each of them is. For example, with `H = 8*h + r` and `W = 8*w + s`, the
    dim `H*W - 64*(H//8)*(W//8)` is `8*h*s + 8*w*r + r*s`. If `H` and `W` are at least 8, that needs `r == s == 0`.
    """
    atoms = sorted(atoms_in(dim.terms), key=atom_order)
    matches = itertools.starmap(_match_pair, itertools.permutations(atoms, 2))
    pairs = [pair for pair in matches if pair is not None]
    paired_atoms = {pair.fine for pair in pairs} | {pair.coarse for pair in pairs}
    pairs_overlap = len(paired_atoms) < 2 * len(pairs)
    if not pairs or pairs_overlap or any(atom_bounds(atom)[0] < 0 for atom in atoms):
        return None

    quantities: dict[Atom, Dim] = {}  # What each temporary symbol stands for.

    def name_quantity(non_negative: Dim) -> Dim:
        symbol = _temporary_symbol(f"part{len(quantities)}")
        quantities[symbol] = non_negative
        return from_atom(symbol)

    # Every atom is its lower bound plus something that is not negative.
    shifted: dict[Atom, Dim] = {}
    for atom in atoms:
        lower = int(atom_bounds(atom)[0])
        shifted[atom] = name_quantity(from_atom(atom) - lower) + lower

    # For sizes that are rounded down, each fine atom is written as its coarse one plus a remainder.
    rounded_down = dict(shifted)
    for pair in pairs:
        remainder = name_quantity(pair.gap - pair.min_gap)
        rounded_down[pair.fine] = shifted[pair.coarse] * pair.ratio + pair.min_gap + remainder
    rewritings = [map_atoms(dim, rounded_down.__getitem__)]

    # For sizes that are rounded up, each coarse atom is written as its fine one plus a padding. That formula stands for
    # `ratio*coarse`, so the terms without the coarse atom are scaled to match, which only works if there are no powers.
    has_powers = any(len(set(factors)) < len(factors) for factors in dim.terms)
    if not has_powers:
        rounded_up = dict(shifted)
        for pair in pairs:
            padding = name_quantity(pair.max_gap - pair.gap)
            rounded_up[pair.coarse] = shifted[pair.fine] - pair.max_gap + padding
        scaled = {
            factors: coeff * math.prod(pair.ratio for pair in pairs if pair.coarse not in factors)
            for factors, coeff in dim.terms.items()
        }
        rewritings.append(map_atoms(from_terms(scaled), lambda atom: rounded_up.get(atom, from_atom(atom))))

    for rewritten in rewritings:
        has_one_sign = len({coeff > 0 for coeff in rewritten.terms.values()}) == 1
        # A rewriting that grew too complex has an unknown symbol in it.
        if has_one_sign and rewritten.variables <= quantities.keys():
            return all_of(any_of(equal(quantities[atom], 0) for atom in factors) for factors in rewritten.terms)
    return None
