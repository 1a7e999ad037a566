"""Bounds how large a dim can get, on the assumption that the input sizes are not huge.

A dim is exact, but a model may compute the same size in int32 or float32, where a large value wraps around or is
rounded. A symbol usually has no upper bound, so nothing could ever be proved to fit. Instead, `AssumedSizes` states
general limits, and this module says what they imply for a formula. See "Assumptions" in docs/limits.md.

There is a limit on each size, and a limit on a product of different sizes. The second matters because `N*H*W` counts
the elements of a tensor that has to exist, so it is far less than the product of three separate limits. To use it, a
dim is bounded by a majorant: a polynomial in plain symbols, with positive coefficients, that is at least the dim's
absolute value. For `N*(H//2) - 3` that is `0.5*N*H + 3`.
"""

import math
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeVar

from opgraph.dims.atoms import Atom, AtomOrder, Bound, Interval, Origin, Symbol
from opgraph.dims.expr import CACHE_SIZE, Dim, FloorDiv, Function
from opgraph.dims.polynomial import Terms, atom_order, polynomial_bounds

_T = TypeVar("_T")

SymbolGroups = frozenset[frozenset[Symbol]]
"""For each input of a model, the symbols in its shape."""

_Majorant = dict[tuple[Symbol, ...], float]  # The coefficient of each product of the symbols' absolute values.


class AssumedSizes(NamedTuple):
    """General limits on the sizes that have no declared upper bound.

    Attributes:
        size: The limit on each size.
        product: The limit on a product of different sizes.
        groups: If given, `product` applies only to sizes that are in the same group.
        sides: The names of the symbols that are sides of images or volumes.
        side: The limit on each of those, in place of `size`.
        data_size: If given, the limit on the absolute value of each number that depends on the data.
    """

    size: int
    product: Bound
    groups: SymbolGroups | None = None
    sides: frozenset[str] = frozenset()
    side: int = 0
    data_size: int | None = None


INT64_SIZES = AssumedSizes(size=2**31 - 2, product=2**40)
"""What is assumed where a model computes with sizes in 64 bits."""
ANY_SIZE = AssumedSizes(size=2**63 - 1, product=math.inf)
"""What is true of every size, and so needs no assumption."""
NARROW_SIZE = 16_700_000
"""The limit on a size that passes through 32 bits. The gap to 2**24 leaves room for adding a pad or a stride."""
USUAL_SIZE = 2**20
"""A tighter limit for whole numbers in float32. A formula that is inexact even at this size is not tracked."""
# A formula in sizes that depend on the data is tracked through float32 if it is exact at least up to this size. Such a
# size often counts frames, and is then multiplied by some hundreds to give the length of a signal.
_USUAL_DATA_SIZE = 10_000
# All that a rewrite may assume of a size that is not a side. It leaves a similar gap below 2**31.
_REWRITE_SIZE = 2_100_000_000


class SizeLimits:
    """What one inference is willing to assume about the sizes that a model takes through 32-bit types.

    An inference for a report assumes that every size is small, because the assumption is recorded and can be checked
    later. Nothing checks the inputs of a rewritten model, so an inference for a rewrite assumes that only of the sides
    of images and volumes.

    Attributes:
        for_rewrite: Whether the inference is for a rewrite rather than for a report.
        sides: The names of the symbols that are sides of images or volumes.
        groups: The symbols of each input, whose product is limited as one size is.
        purpose_matters: Whether any answer so far would have been different with the other value of `for_rewrite`.
            While this is False, the same inference can serve both purposes.
    """

    def __init__(
        self, for_rewrite: bool = False, sides: frozenset[str] = frozenset(), groups: SymbolGroups = frozenset()
    ) -> None:
        self.for_rewrite = for_rewrite
        self.sides = sides
        self.groups = groups
        self.purpose_matters = False

    def magnitude(self, dim: Dim, size: int = NARROW_SIZE) -> Bound:
        """Return a bound on the dim's absolute value, if the sizes that are assumed to be small are at most `size`."""
        return self._answer(lambda assumed: magnitude(dim, assumed), size)

    def stays_within(self, dim: Dim, low: int, high: int) -> bool:
        """Return True if the dim provably lies from `low` to `high` at all the assumed sizes."""
        return self._answer(lambda assumed: stays_within(dim, low, high, assumed), NARROW_SIZE)

    def may_limit_data_size(self, size: Dim, limit: int) -> bool:
        """Return whether a size that depends on the data may be assumed to be at most `limit`.

        Nothing bounds such a size, so only a report may assume that, and only if it is true of ordinary data.
        """
        ordinary = AssumedSizes(USUAL_SIZE, USUAL_SIZE, data_size=_USUAL_DATA_SIZE)
        if greatest_magnitude(size, ordinary) > limit:
            return False
        self.purpose_matters = True
        return not self.for_rewrite

    def may_limit_frames(self, size: Dim, limit: int) -> bool:
        """Return whether a multiple of a number of frames, such as `75*T`, may be assumed to be at most `limit`.

        Only a report may assume that, and only if it leaves room for an ordinary number of frames.
        """
        if magnitude(size, AssumedSizes(_USUAL_DATA_SIZE, _USUAL_DATA_SIZE, self.groups)) > limit:
            return False
        self.purpose_matters = True
        return not self.for_rewrite

    def _answer(self, question: Callable[[AssumedSizes], _T], size: int) -> _T:
        """Answer a question for this inference's purpose, and note whether the other purpose's answer differs."""
        for_report = question(AssumedSizes(size, size, self.groups))
        for_rewrite = question(rewrite_assumptions(self, size))
        self.purpose_matters |= for_report != for_rewrite
        return for_rewrite if self.for_rewrite else for_report


def rewrite_assumptions(limits: SizeLimits, side: int = USUAL_SIZE) -> AssumedSizes:
    """Return what a rewrite assumes of sizes in 32 bits, if the sides of images and volumes are at most `side`."""
    return AssumedSizes(_REWRITE_SIZE, _REWRITE_SIZE, limits.groups, limits.sides, side)


@lru_cache(CACHE_SIZE)
def stays_within(dim: Dim, low: Bound, high: Bound, assumed: AssumedSizes) -> bool:
    """Return True if the dim provably lies from `low` to `high` at all the assumed sizes."""
    dim_low, dim_high = _assumed_bounds(dim.terms, assumed)
    return (low <= dim_low and dim_high <= high) or magnitude(dim, assumed) <= min(-low, high)


@lru_cache(CACHE_SIZE)
def magnitude(dim: Dim, assumed: AssumedSizes) -> Bound:
    """Return a bound on the dim's absolute value, using the limits both on single sizes and on their products."""
    by_products = sum(coeff * _product_bound(symbols, assumed) for symbols, coeff in _majorant(dim.terms).items())
    return min(greatest_magnitude(dim, assumed), by_products)


def greatest_magnitude(dim: Dim, assumed: AssumedSizes) -> Bound:
    """Return a bound on the dim's absolute value that uses only the limits on single sizes."""
    low, high = _assumed_bounds(dim.terms, assumed)
    return max(-low, high)


def _is_size(symbol: Symbol) -> bool:
    """Return whether the limits apply to a symbol. They do not apply to the elements of integer tensors."""
    return symbol.origin is not Origin.VALUE and symbol.lower >= 0


def _assumed_bounds(terms: Terms, assumed: AssumedSizes) -> Interval:
    """Return bounds on a polynomial by interval arithmetic, with each size at most its assumed limit."""

    def atom_bounds(atom: Atom) -> Interval:
        if isinstance(atom, Function):
            return atom.result_bounds([_assumed_bounds(operand.terms, assumed) for operand in atom.operands])
        assert isinstance(atom, Symbol)
        if assumed.data_size is not None and atom.origin in (Origin.DATA, Origin.VALUE):
            lower = max(atom.lower, min(-assumed.data_size, atom.upper))
            return lower, min(atom.upper, max(assumed.data_size, lower))
        if math.isfinite(atom.lower) and math.isfinite(atom.upper) and atom.origin is not Origin.DATA:
            return atom.lower, atom.upper  # Declared bounds take precedence over an assumption.
        if _is_size(atom):
            is_side = atom.origin is Origin.INPUT and atom.name in assumed.sides
            limit = assumed.side if is_side else assumed.size
            return atom.lower, min(atom.upper, max(limit, atom.lower))
        if atom.origin is Origin.VALUE:
            return max(atom.lower, -(2**63)), min(atom.upper, 2**63 - 1)
        return atom.lower, atom.upper

    return polynomial_bounds(terms, atom_bounds)


def _majorant(terms: Terms) -> _Majorant:
    """Return a polynomial in the symbols' absolute values that is never less than this one's absolute value."""
    result: _Majorant = {}
    for atoms, coeff in terms.items():
        term: _Majorant = {(): float(abs(coeff))}
        for atom in atoms:
            term = _multiply_majorants(term, _atom_majorant(atom))
        for symbols, term_coeff in term.items():
            result[symbols] = result.get(symbols, 0) + term_coeff
    return result


def _multiply_majorants(a: _Majorant, b: _Majorant) -> _Majorant:
    result: _Majorant = {}
    for a_symbols, a_coeff in a.items():
        for b_symbols, b_coeff in b.items():
            symbols = tuple(sorted(a_symbols + b_symbols, key=atom_order))
            result[symbols] = result.get(symbols, 0) + a_coeff * b_coeff
    return result


@lru_cache(CACHE_SIZE)
def _atom_majorant(atom: Atom) -> _Majorant:
    if isinstance(atom, Symbol):
        return {(atom,): 1.0}
    assert isinstance(atom, Function)
    if math.isfinite(atom.lower) and math.isfinite(atom.upper):
        return {(): float(max(-atom.lower, atom.upper))}
    if isinstance(atom, FloorDiv):
        numerator, denominator = atom.operands
        least_divisor = abs(denominator.value or 1)
        quotient = {symbols: coeff / least_divisor for symbols, coeff in _majorant(numerator.terms).items()}
        if atom.lower < 0:  # A negative quotient is rounded away from 0.
            quotient[()] = quotient.get((), 0) + 1
        return quotient
    # A min, max or broadcast equals one of its operands, so the greatest of each coefficient covers it.
    widest: _Majorant = {}
    for operand in atom.operands:
        for symbols, coeff in _majorant(operand.terms).items():
            widest[symbols] = max(widest.get(symbols, 0), coeff)
    return widest


def _product_bound(symbols: tuple[Symbol, ...], assumed: AssumedSizes) -> float:
    """Return a bound on the absolute value of a product of symbols, which may repeat.

    The limit on products applies only to different sizes of one group. So the product is split into such factors,
    largest first, as in `H*H*W == (H*W) * H`, and each is bounded on its own.
    """
    result = 1.0
    remaining = Counter(symbols)
    while remaining:
        sizes = frozenset(filter(_is_size, remaining))
        if assumed.groups is not None:
            sizes = _largest_part_in_one_group(sizes, assumed.groups)
        factor = sizes or frozenset([min(remaining, key=atom_order)])
        intervals = (_assumed_bounds({(symbol,): 1}, assumed) for symbol in factor)
        bounds = [float(max(-low, high)) for low, high in intervals]
        if sizes:
            # A declared bound may be above the limit on products, and then it takes precedence.
            result *= min(math.prod(bounds), max(assumed.product, *bounds))
        else:
            result *= bounds[0]
        remaining -= Counter(factor)
    return result


def _largest_part_in_one_group(sizes: frozenset[Symbol], groups: SymbolGroups) -> frozenset[Symbol]:
    """Return as many of the sizes as are in one group. A model may have many groups, so few are looked at."""
    groups_of = _groups_by_symbol(groups)
    grouped = sorted(filter(groups_of.__contains__, sizes), key=lambda symbol: len(groups_of[symbol]))
    parts = [frozenset([symbol]) for symbol in grouped]
    # A group with two or more of the sizes is found through either, so the size that is in the most can be skipped.
    parts += [sizes & group for symbol in grouped[:-1] for group in groups_of[symbol]]
    return max(parts, key=_size_then_order, default=frozenset())


@lru_cache(16)
def _groups_by_symbol(groups: SymbolGroups) -> dict[Symbol, list[frozenset[Symbol]]]:
    """Return the groups that each symbol is in."""
    groups_of: dict[Symbol, list[frozenset[Symbol]]] = {}
    for group in groups:
        for symbol in group:
            groups_of.setdefault(symbol, []).append(group)
    return groups_of


def _size_then_order(symbols: frozenset[Symbol]) -> tuple[int, list[AtomOrder]]:
    """Return a key that orders sets by their size, and breaks ties in the same way in every process."""
    return len(symbols), sorted(map(atom_order, symbols))
