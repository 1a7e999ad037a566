"""How large a formula can get for the sizes that we assume. See "Assumptions" in docs/limits.md."""

import math
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeVar

from opgraph.dims import polynomial as _terms
from opgraph.dims.atoms import Atom, Bound, FloorDiv, Function, Origin, Symbol
from opgraph.dims.expr import CACHE_SIZE, Dim
from opgraph.dims.polynomial import Interval, Terms

_T = TypeVar("_T")
SymbolGroups = frozenset[frozenset[Symbol]]  # for each input of a model, the symbols that its dims are made of
_Majorant = dict[tuple[Symbol, ...], float]  # a polynomial in the symbols' magnitudes


class AssumedSizes(NamedTuple):
    """The greatest size, and the greatest product of different sizes: of any, or only of those in one of `groups`.

    The symbols that are named in `sides` are at most `side` rather than `size`.
    """

    size: int
    product: Bound
    groups: SymbolGroups | None = None
    sides: frozenset[str] = frozenset()
    side: int = 0


INT64_SIZES = AssumedSizes(2**31 - 2, 2**40)  # for sizes in 64 bits
ANY_SIZE = AssumedSizes(2**63 - 1, math.inf)  # what holds of every size, and so needs no assumption
NARROW_SIZE = 16_700_000  # for sizes in 32 bits; the gap to 2**24 leaves room for adding a pad or a stride
USUAL_SIZE = 2**20  # a whole number that leaves float32's range even at such sizes is not assumed to stay in it
_REWRITE_SIZE = 2_100_000_000  # all that a rewrite may assume of a size that is no side; likewise a little under 2**31


class SizeLimits:
    """How large one inference is willing to assume the sizes that a model takes through 32-bit types.

    A report assumes that every size is small, because the assumption is recorded and can be checked later. Nothing
    checks the inputs of a rewritten model, so `for_rewrite` assumes this only of the `sides` of images and volumes.
    """

    def __init__(
        self, for_rewrite: bool = False, sides: frozenset[str] = frozenset(), groups: SymbolGroups = frozenset()
    ) -> None:
        self.for_rewrite, self.sides, self.groups = for_rewrite, sides, groups
        self.purpose_matters = False
        """Whether any answer so far would have been different with the other value of `for_rewrite`."""

    def magnitude(self, dim: Dim, size: int = NARROW_SIZE) -> Bound:
        """A bound on the dim's absolute value, if sizes are small in the sense of being at most `size`."""
        return self._answer(lambda assumed: magnitude(dim, assumed), size)

    def stays_within(self, dim: Dim, low: int, high: int) -> bool:
        """Whether the dim lies from `low` to `high` at all the sizes that are assumed."""
        return self._answer(lambda assumed: stays_within(dim, low, high, assumed), NARROW_SIZE)

    def _answer(self, question: Callable[[AssumedSizes], _T], size: int) -> _T:
        in_report = question(AssumedSizes(size, size, self.groups))
        in_rewrite = question(rewrite_assumptions(self, size))
        self.purpose_matters |= in_report != in_rewrite
        return in_rewrite if self.for_rewrite else in_report


def rewrite_assumptions(limits: SizeLimits, side: int = USUAL_SIZE) -> AssumedSizes:
    """The sizes in 32 bits that a rewrite rests on, if the sides of images and volumes are at most `side`."""
    return AssumedSizes(_REWRITE_SIZE, _REWRITE_SIZE, limits.groups, limits.sides, side)


@lru_cache(CACHE_SIZE)
def stays_within(dim: Dim, low: Bound, high: Bound, assumed: AssumedSizes) -> bool:
    """Whether the dim lies from `low` to `high` at all the sizes that are assumed."""
    least, most = _interval(dim.terms, assumed)
    return (low <= least and most <= high) or magnitude(dim, assumed) <= min(-low, high)


@lru_cache(CACHE_SIZE)
def magnitude(dim: Dim, assumed: AssumedSizes) -> Bound:
    """A bound on the dim's absolute value."""
    by_products = sum(c * _product(symbols, assumed) for symbols, c in _majorant(dim.terms).items())
    return min(greatest_magnitude(dim, assumed), by_products)


def greatest_magnitude(dim: Dim, assumed: AssumedSizes) -> Bound:
    """A bound on the dim's absolute value from the limit on each size alone, whatever their products are."""
    least, most = _interval(dim.terms, assumed)
    return max(-least, most)


def _is_size(symbol: Symbol) -> bool:
    return symbol.origin is not Origin.VALUE and symbol.lower >= 0


def _interval(terms: Terms, assumed: AssumedSizes) -> Interval:
    def bounds(atom: Atom) -> Interval:
        if isinstance(atom, Function):
            return atom.interval([_interval(operand.terms, assumed) for operand in atom.operands])
        assert isinstance(atom, Symbol)
        if math.isfinite(atom.lower) and math.isfinite(atom.upper) and atom.origin is not Origin.DATA:
            return atom.lower, atom.upper  # bounds that are declared count for more than an assumption
        if _is_size(atom):
            is_side = atom.origin is Origin.INPUT and atom.name in assumed.sides
            return atom.lower, min(atom.upper, max(assumed.side if is_side else assumed.size, atom.lower))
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


def _product(symbols: tuple[Symbol, ...], assumed: AssumedSizes) -> float:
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
