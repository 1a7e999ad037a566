"""How large a formula can get for the sizes that we assume. See "Assumptions" in docs/limits.md."""

import math
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from . import _terms
from ._atoms import Atom, Bound, FloorDiv, Function, Origin, Symbol
from ._dim import CACHE_SIZE, Dim
from ._terms import Interval, Terms

Groups = frozenset[frozenset[Symbol]]  # for each input of a model, the symbols that its dims are made of
_Majorant = dict[tuple[Symbol, ...], float]  # a polynomial in the symbols' magnitudes


class Assumed(NamedTuple):
    """The greatest size, and the greatest product of different sizes: of any, or only of those in one of `groups`."""

    size: int
    product: int
    groups: Groups | None = None


WIDE = Assumed(2**31 - 2, 2**40)  # for sizes in 64 bits
NARROW_SIZE = 16_700_000  # for sizes in 32 bits; the gap to 2**24 leaves room for adding a pad or a stride


def narrow(groups: Groups, size: int = NARROW_SIZE) -> Assumed:
    return Assumed(size, size, groups)


@lru_cache(CACHE_SIZE)
def stays_within(dim: Dim, low: Bound, high: Bound, assumed: Assumed) -> bool:
    """Whether the dim lies from `low` to `high` at all the sizes that are assumed."""
    least, most = _interval(dim.terms, assumed)
    return (low <= least and most <= high) or magnitude(dim, assumed) <= min(-low, high)


@lru_cache(CACHE_SIZE)
def magnitude(dim: Dim, assumed: Assumed) -> Bound:
    """A bound on the dim's absolute value."""
    least, most = _interval(dim.terms, assumed)
    by_products = sum(c * _product(symbols, assumed) for symbols, c in _majorant(dim.terms).items())
    return min(max(-least, most), by_products)


def _is_size(symbol: Symbol) -> bool:
    return symbol.origin is not Origin.VALUE and symbol.lower >= 0


def _interval(terms: Terms, assumed: Assumed) -> Interval:
    def bounds(atom: Atom) -> Interval:
        if isinstance(atom, Function):
            return atom.interval([_interval(operand.terms, assumed) for operand in atom.operands])
        assert isinstance(atom, Symbol)
        if math.isfinite(atom.lower) and math.isfinite(atom.upper) and atom.origin is not Origin.DATA:
            return atom.lower, atom.upper  # bounds that are declared count for more than an assumption
        if _is_size(atom):
            return atom.lower, min(atom.upper, max(assumed.size, atom.lower))
        if atom.origin is Origin.VALUE:
            return max(atom.lower, -(2**63)), min(atom.upper, 2**63 - 1)
        return atom.lower, atom.upper

    return _terms.interval(terms, bounds)


def _majorant(terms: Terms) -> _Majorant:
    total: _Majorant = {}
    for atoms, c in terms.items():
        product: _Majorant = {(): float(abs(c))}
        for atom in atoms:
            pairs = [(a + b, x * y) for a, x in product.items() for b, y in _atom_majorant(atom).items()]
            product = {}
            for symbols, factor in pairs:
                key = tuple(sorted(symbols, key=_terms.atom_order))
                product[key] = product.get(key, 0) + factor
        for symbols, factor in product.items():
            total[symbols] = total.get(symbols, 0) + factor
    return total


@lru_cache(CACHE_SIZE)
def _atom_majorant(atom: Atom) -> _Majorant:
    if isinstance(atom, Symbol):
        return {(atom,): 1.0}
    if math.isfinite(atom.lower) and math.isfinite(atom.upper):
        return {(): float(max(-atom.lower, atom.upper))}
    if isinstance(atom, FloorDiv):
        top, bottom = atom.operands
        quotient = {symbols: c / abs(bottom.value or 1) for symbols, c in _majorant(top.terms).items()}
        return quotient if atom.lower >= 0 else quotient | {(): quotient.get((), 0) + 1}
    widest: _Majorant = {}
    for operand in atom.operands:
        for symbols, c in _majorant(operand.terms).items():
            widest[symbols] = max(widest.get(symbols, 0), c)
    return widest


def _product(symbols: tuple[Symbol, ...], assumed: Assumed) -> float:
    """A bound on a product, taken in layers that hold each symbol once."""
    result, left = 1.0, Counter(symbols)
    while left:
        sizes = frozenset(filter(_is_size, left))
        shared = sizes
        if assumed.groups is not None:
            shared = max((sizes & group for group in assumed.groups), key=_preference, default=frozenset())
        layer = shared or frozenset([min(left, key=_terms.atom_order)])
        ends = (_interval({(symbol,): 1}, assumed) for symbol in layer)
        bounds = [float(max(-least, most)) for least, most in ends]
        result *= min(math.prod(bounds), max(assumed.product, *bounds)) if shared else bounds[0]
        left -= Counter(layer)
    return result


def _preference(symbols: frozenset[Symbol]) -> tuple[int, list[tuple[int, str, int]]]:
    return len(symbols), sorted(map(_terms.atom_order, symbols))
