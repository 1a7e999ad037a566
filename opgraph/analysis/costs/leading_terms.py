"""The few terms that a long formula comes down to."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import product

from opgraph.dims import Dim
from opgraph.dims.atoms import Atom, Symbol
from opgraph.dims.expr import FloorDiv, Function, from_atom

_Powers = tuple[tuple[str, int], ...]
_Smooth = dict[_Powers, float]  # a polynomial without rounding or clamps
_MAX_TERMS = 3
_LEAST_SHARE = 0.03


def leading_terms(total: Mapping[Dim, int], sizes: Mapping[str, int]) -> str:
    """The terms that weigh most at these sizes, and one of the highest degree. Each clamp is taken as it is there."""
    terms = defaultdict[_Powers, float](float)
    for dim, times in total.items():
        for powers, c in _smooth(dim, sizes).items():
            terms[powers] += c * times
    weights = {powers: abs(c * _at(powers, sizes)) for powers, c in terms.items() if c}
    ranked = sorted(weights, key=weights.__getitem__, reverse=True)
    steepest = max(ranked, key=_degree, default=None)
    heavy = [powers for powers in ranked if weights[powers] >= _LEAST_SHARE * sum(weights.values())]
    kept = list(dict.fromkeys([steepest, *heavy]))[:_MAX_TERMS] if steepest is not None else []
    texts = (_text(terms[powers], _in_order(powers, list(sizes))) for powers in sorted(kept, key=_degree, reverse=True))
    return " + ".join(texts).replace("+ -", "- ") or "0"


def _in_order(powers: _Powers, names: list[str]) -> _Powers:
    return tuple(sorted(powers, key=lambda item: names.index(item[0]) if item[0] in names else len(names)))


def _degree(powers: _Powers) -> int:
    return sum(power for _, power in powers)


def _at(powers: _Powers, sizes: Mapping[str, int]) -> float:
    result = 1.0
    for name, power in powers:
        result *= float(max(sizes.get(name, 1), 1)) ** power
    return result


def _text(c: float, powers: _Powers) -> str:
    names = [(name if name.isidentifier() else repr(name), power) for name, power in powers]
    factors = [name if power == 1 else f"{name}**{power}" for name, power in names]
    rounded = float(f"{c:.3g}")
    number = f"{rounded:.0f}" if 100 <= abs(rounded) < 1e6 else f"{rounded:g}".replace("e+0", "e").replace("e+", "e")
    return "*".join(factors if factors and rounded == 1 else [number, *factors])


def _times(a: _Smooth, b: _Smooth) -> _Smooth:
    result = defaultdict[_Powers, float](float)
    for (left, c), (right, d) in product(a.items(), b.items()):
        powers = defaultdict(int, left)
        for name, power in right:
            powers[name] += power
        result[tuple(sorted(item for item in powers.items() if item[1]))] += c * d
    return result


def _smooth(dim: Dim, sizes: Mapping[str, int]) -> _Smooth:
    result = defaultdict[_Powers, float](float)
    for atoms, c in dim.terms.items():
        term: _Smooth = {(): float(c)}
        for atom in atoms:
            term = _times(term, _smooth_atom(atom, sizes))
        for powers, factor in term.items():
            result[powers] += factor
    return result


def _smooth_atom(atom: Atom, sizes: Mapping[str, int]) -> _Smooth:
    if isinstance(atom, Symbol):
        return {((atom.name, 1),): 1.0}
    assert isinstance(atom, Function)
    known = {symbol.name: sizes.get(symbol.name, 1) for symbol in atom.symbols}
    if not isinstance(atom, FloorDiv):
        value = from_atom(atom).evaluate(known)
        return _smooth(next(each for each in atom.operands if each.evaluate(known) == value), sizes)
    top, bottom = (_smooth(operand, sizes) for operand in atom.operands)
    powers, c = max(bottom.items(), key=lambda item: abs(item[1] * _at(item[0], sizes)))
    # What is added ahead of a division mostly only says which way it rounds.
    rising = {each: factor for each, factor in top.items() if each} or top
    return _times(rising, {tuple((name, -power) for name, power in powers): 1 / c if c else 0.0})
