"""Shortens a long cost formula to the few terms that matter, such as `2.5*H*W`.

The exact cost of a convolutional network is a sum of many products of floor divisions, and nobody can read it. So each
dim is first *smoothed* into a polynomial with real coefficients: `(H + 1)//2` becomes `0.5*H`, and a min, a max or
`broadcast(N, M)`, the size that two axes broadcast to, becomes the operand that it equals at some example sizes. Like
terms then combine, and only those that are largest at the example sizes are shown. The result is an approximation for
people, and nothing else may rest on it.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping

from opgraph.dims import Dim
from opgraph.dims.atoms import Atom, Symbol
from opgraph.dims.expr import FloorDiv, Function, from_atom

_Monomial = tuple[tuple[str, int], ...]
"""A product of symbols, as each name with its exponent, sorted by name. An exponent may be negative."""
_Polynomial = dict[_Monomial, float]
"""The coefficient of each monomial. That of the empty monomial is the constant term."""

_MAX_TERMS = 3
_MIN_SHARE = 0.03  # A term that makes up less of the whole is not shown, unless it has the highest degree.


def format_leading_terms(multiples: Mapping[Dim, int], sizes: Mapping[str, int]) -> str:
    """Return the text of a sum's largest terms, along with one of the highest degree, which shows how it grows.

    Args:
        multiples: The sum, as the number of times that each dim occurs in it.
        sizes: The example sizes. A missing symbol counts as 1. Their order is that of the symbols within each term.
    """
    polynomial = defaultdict[_Monomial, float](float)
    for dim, multiple in multiples.items():
        for monomial, coefficient in _smooth(dim, sizes).items():
            polynomial[monomial] += coefficient * multiple
    magnitudes = {
        monomial: _magnitude(monomial, coefficient, sizes)
        for monomial, coefficient in polynomial.items()
        if coefficient
    }
    if not magnitudes:
        return "0"

    largest_first = sorted(magnitudes, key=lambda monomial: magnitudes[monomial], reverse=True)
    highest_degree_term = max(largest_first, key=_degree)
    min_magnitude = _MIN_SHARE * sum(magnitudes.values())
    others = [monomial for monomial in largest_first if monomial != highest_degree_term]
    significant = [monomial for monomial in others if magnitudes[monomial] >= min_magnitude]
    shown = sorted([highest_degree_term, *significant][:_MAX_TERMS], key=_degree, reverse=True)
    texts = [_format_term(polynomial[monomial], monomial, list(sizes)) for monomial in shown]
    return " + ".join(texts).replace("+ -", "- ")


def _degree(monomial: _Monomial) -> int:
    return sum(exponent for _, exponent in monomial)


def _magnitude(monomial: _Monomial, coefficient: float, sizes: Mapping[str, int]) -> float:
    """Return the absolute value of a term at these sizes. A size of 0 counts as 1, so that it can be divided by."""
    value = 1.0
    for name, exponent in monomial:
        value *= float(max(sizes.get(name, 1), 1)) ** exponent
    return abs(coefficient * value)


def _format_term(coefficient: float, monomial: _Monomial, symbol_order: list[str]) -> str:
    """Return a term as text, with its coefficient rounded to three significant digits."""

    def position(name: str) -> int:
        return symbol_order.index(name) if name in symbol_order else len(symbol_order)

    factors = []
    for name, exponent in sorted(monomial, key=lambda factor: position(factor[0])):
        base = name if name.isidentifier() else repr(name)
        factors.append(base if exponent == 1 else f"{base}**{exponent}")
    rounded = float(f"{coefficient:.3g}")
    if rounded != 1 or not factors:
        factors.insert(0, _format_number(rounded))
    return "*".join(factors)


def _format_number(number: float) -> str:
    """Return a number in plain digits, or in the form `1.5e6` or `1e-05` if it is very large or very small."""
    if 100 <= abs(number) < 1e6:
        return f"{number:.0f}"
    return f"{number:g}".replace("e+0", "e").replace("e+", "e")


def _smooth(dim: Dim, sizes: Mapping[str, int]) -> _Polynomial:
    """Return a polynomial that is close to a dim near these sizes.

    A dim is a sum of products of *atoms*. An atom is a `Symbol`, or a `Function` of other dims such as `min(H, 64)`.
    """
    result = defaultdict[_Monomial, float](float)
    for atoms, integer_coefficient in dim.terms.items():
        term: _Polynomial = {(): float(integer_coefficient)}
        for atom in atoms:
            term = _multiply(term, _smooth_atom(atom, sizes))
        for monomial, coefficient in term.items():
            result[monomial] += coefficient
    return result


def _smooth_atom(atom: Atom, sizes: Mapping[str, int]) -> _Polynomial:
    """Return a polynomial for a symbol, a floor division, a min, a max or a broadcast."""
    if isinstance(atom, Symbol):
        return {((atom.name, 1),): 1.0}
    assert isinstance(atom, Function)
    if isinstance(atom, FloorDiv):
        numerator, denominator = (_smooth(operand, sizes) for operand in atom.operands)
        return _divide(numerator, denominator, sizes)
    all_sizes = {symbol.name: sizes.get(symbol.name, 1) for symbol in atom.symbols}
    value = from_atom(atom).evaluate(all_sizes)
    chosen = next(operand for operand in atom.operands if operand.evaluate(all_sizes) == value)
    return _smooth(chosen, sizes)


def _multiply(left: _Polynomial, right: _Polynomial) -> _Polynomial:
    result = defaultdict[_Monomial, float](float)
    for left_monomial, right_monomial in itertools.product(left, right):
        exponents = defaultdict(int, left_monomial)
        for name, exponent in right_monomial:
            exponents[name] += exponent
        monomial = tuple(sorted((name, exponent) for name, exponent in exponents.items() if exponent))
        result[monomial] += left[left_monomial] * right[right_monomial]
    return result


def _divide(numerator: _Polynomial, denominator: _Polynomial, sizes: Mapping[str, int]) -> _Polynomial:
    """Approximate a quotient, by dividing by the denominator's largest term alone."""
    divisor = max(denominator, key=lambda monomial: _magnitude(monomial, denominator[monomial], sizes))
    coefficient = denominator[divisor]
    reciprocal = {tuple((name, -exponent) for name, exponent in divisor): 1 / coefficient if coefficient else 0.0}
    # A constant that is added before a division, as in `(H + 1)//2`, mostly only says which way it rounds.
    without_constant = {monomial: factor for monomial, factor in numerator.items() if monomial}
    return _multiply(without_constant or numerator, reciprocal)
