"""What follows from remainders: `8*(H//8)` is `H` where `H % 8 == 0`, and products are equal where their parts are."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from opgraph.dims.algebra import degree
from opgraph.dims.atoms import INF, Atom, FloorDiv, Origin, Symbol
from opgraph.dims.conditions import Condition, all_of, equal
from opgraph.dims.expr import (
    CACHE_SIZE,
    ONE,
    Dim,
    evaluate_dim,
    from_atom,
    from_terms,
    map_atoms,
    product,
    replace_symbols,
    total,
)
from opgraph.dims.polynomial import Interval, atom_order

_MAX_PERIOD = 1024
_STAND_IN = -1  # the serial of the symbols that are made here, and never leave


class Cycle(NamedTuple):
    """All sizes of a symbol leave one `remainder` when divided by `period`."""

    period: int
    remainder: int


def _stand_in(name: str) -> Symbol:
    return Symbol(name, 0, INF, Origin.UNKNOWN, _STAND_IN)


def in_cycles(dim: Dim, cycles: Mapping[Symbol, Cycle]) -> Dim:
    """The dim, or a shorter formula that is equal to it at such sizes."""
    symbols = sorted(dim.variables & cycles.keys(), key=atom_order)
    stand_ins = {_stand_in(f"cycles{at}"): symbol for at, symbol in enumerate(symbols)}
    counts: dict[Atom, Symbol] = dict(stand_ins.items())
    unrolled = replace_symbols(
        dim, {s: from_atom(k) * cycles[s].period + cycles[s].remainder for k, s in stand_ins.items()}
    )
    quotients = {count: from_atom(symbol) // cycles[symbol].period for count, symbol in stand_ins.items()}

    def rolled(atoms: tuple[Atom, ...], c: int) -> Dim:
        exact = [atom for atom in atoms if atom in counts and not cycles[counts[atom]].remainder]
        whole = [counts[atom] for atom in exact]
        period = math.prod(cycles[symbol].period for symbol in whole)
        others = product(replace_symbols(from_atom(atom), quotients) for atom in atoms if atom not in exact)
        if c % period == 0:
            return product(map(from_atom, whole)) * others * (c // period)
        if len(whole) == 1:
            shared = math.gcd(c, period)
            return from_atom(whole[0]) // (period // shared) * others * (c // shared)
        return replace_symbols(from_terms({atoms: c}), quotients)

    shorter = total(rolled(atoms, c) for atoms, c in unrolled.terms.items())
    return shorter if shorter.complexity < dim.complexity and shorter.variables <= dim.variables else dim


@lru_cache(CACHE_SIZE)
def as_one_division(dim: Dim) -> Dim:
    """`(H + 4)//8` for `H//4 - H//8`. Unlike the difference, it has bounds that are plain to see."""
    quotients = [(atoms[0], c) for atoms, c in dim.terms.items() if len(atoms) == 1 and isinstance(atoms[0], FloorDiv)]
    if len(dim.variables) != 1 or len(dim.terms) - (() in dim.terms) < 2 or not quotients or degree(dim.terms) > 1:
        return dim
    (symbol,) = dim.variables
    divisors = [atom.operands[1].value or 0 for atom, _ in quotients]
    period = math.lcm(*divisors)
    if dim.is_clamped or dim._depth > 1 or not 0 < period <= _MAX_PERIOD:
        return dim
    if any(degree(atom.operands[0].terms) > 1 for atom, _ in quotients):
        return dim
    values = [evaluate_dim(dim, {symbol: size}) for size in range(period + 1)]
    rise = values[-1] - values[0]
    offset = max(value * period - rise * size for size, value in enumerate(values))
    if any((rise * size + offset) // period != value for size, value in enumerate(values)):
        return dim
    return min(dim, (from_atom(symbol) * rise + offset) // period, key=lambda each: each.complexity)


class _Pair(NamedTuple):
    """Two divisions of one size: `fine - ratio*coarse` lies from `least` to `most`."""

    fine: Atom
    coarse: Atom
    ratio: int
    least: int
    most: int

    @property
    def gap(self) -> Dim:
        return from_atom(self.fine) - from_atom(self.coarse) * self.ratio


def _pair(fine: Atom, coarse: Atom) -> _Pair | None:
    if not isinstance(coarse, FloorDiv):
        return None
    top, by = fine.operands if isinstance(fine, FloorDiv) else (from_atom(fine), ONE)
    offset, small, large = (coarse.operands[0] - top).value, by.value, coarse.operands[1].value
    if offset is None or not small or not large or large % small or large == small:
        return None
    return _Pair(fine, coarse, large // small, -offset // small, (large - 1 - offset) // small)


def zero_by_parts(dim: Dim, bounds: Callable[[Atom], Interval]) -> Condition | None:
    """`dim == 0` as a condition for each remainder, as `H % 8 == 0 and W % 8 == 0` for `H*W - 64*(H//8)*(W//8)`.

    Written in quotients and remainders, such a dim is a sum of products that are not negative, so each must be 0.
    """
    atoms = sorted({atom for factors in dim.terms for atom in factors}, key=atom_order)
    pairs = [pair for fine, coarse in itertools.permutations(atoms, 2) if (pair := _pair(fine, coarse))]
    paired = [atom for pair in pairs for atom in pair[:2]]
    if not pairs or len(set(paired)) < len(paired) or any(bounds(atom)[0] < 0 for atom in atoms):
        return None
    meanings: dict[Atom, Dim] = {}

    def stand_in(meaning: Dim) -> Dim:
        meanings[symbol := _stand_in(f"part{len(meanings)}")] = meaning
        return from_atom(symbol)

    parts = {atom: stand_in(from_atom(atom) - int(bounds(atom)[0])) + int(bounds(atom)[0]) for atom in atoms}
    rounded_down = parts | {p.fine: parts[p.coarse] * p.ratio + p.least + stand_in(p.gap - p.least) for p in pairs}
    options = [map_atoms(dim, rounded_down.__getitem__)]
    if all(len(set(factors)) == len(factors) for factors in dim.terms):
        # Each coarse part stands for `ratio` times itself here, so the terms without it are scaled to match.
        rounded_up = parts | {p.coarse: parts[p.fine] - p.most + stand_in(p.most - p.gap) for p in pairs}
        scales = {factors: math.prod(p.ratio for p in pairs if p.coarse not in factors) for factors in dim.terms}
        scaled = from_terms({factors: c * scales[factors] for factors, c in dim.terms.items()})
        options.append(map_atoms(scaled, lambda atom: rounded_up.get(atom, from_atom(atom))))
    for expanded in options:
        if expanded.variables <= meanings.keys() and len({c > 0 for c in expanded.terms.values()}) == 1:
            return all_of(equal(product(meanings[atom] for atom in factors), 0) for factors in expanded.terms)
    return None
