"""Division, gcd, factoring and linear systems, which `sympy.polys` does for us.

Atoms are numbered before a call, so that all polynomials of one form share a memoised answer. A common factor that is
one term is taken out beforehand, which mostly leaves nothing to ask: sympy takes a millisecond just to set up a ring.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import sympy
from sympy.polys.polyerrors import HeuristicGCDFailed
from sympy.polys.rings import PolyElement, PolyRing
from sympy.polys.solvers import solve_lin_sys

from opgraph.dims.atoms import Atom
from opgraph.dims.polynomial import Terms, common_term, monomial, negate, without_term

# The time for a general gcd or factoring grows steeply. Past these, only divisors and monomials are found.
_MAX_ATOMS = 6
_MAX_TERMS = 16
_MAX_DEGREE = 6

_Form = frozenset[tuple[tuple[int, ...], int]]  # each term's exponents and coefficient


def cancel(top: Terms, bottom: Terms) -> tuple[Terms, Terms]:
    """Two polynomials, each divided by their greatest common divisor."""
    if len(top) == 1 or len(bottom) == 1:
        shared = common_term([*top.items(), *bottom.items()])
        return without_term(top, shared), without_term(bottom, shared)
    atoms = _atoms(top, bottom)
    left, right = _cancel(len(atoms), _form(top, atoms), _form(bottom, atoms))
    return _terms(left, atoms), _terms(right, atoms)


def factors(terms: Terms) -> list[Terms]:
    """The factors that are not numbers. The polynomial is 0 exactly where one of them is."""
    appearances = Counter(atom for atoms in terms for atom in atoms)
    if not appearances or any(count == 1 and (atom,) in terms for atom, count in appearances.items()):
        return [terms]  # with an atom that stands once and alone, it is no product
    shared, sums = factorize(terms)
    singles: list[Terms] = [{(atom,): 1} for atoms in shared for atom in atoms]
    return singles + sums


def factorize(terms: Terms) -> tuple[Terms, list[Terms]]:
    """A monomial, and the sums to multiply it by in order to get the polynomial."""
    if len(terms) == 1:
        return terms, []
    atoms, c = common_term(list(terms.items()))
    rest, known = without_term(terms, (atoms, c)), _atoms(terms)
    if degree(rest) == 1 or len(known) > _MAX_ATOMS or not _is_small(_form(terms, known)):
        return {atoms: c}, [rest]
    form = _form(rest, known)
    if 1 in Counter(atom for factors in rest for atom in factors).values():
        # An atom that stands only once could be in just one factor, and the others would be common to all terms.
        _, leading = max(form)
        return ({atoms: c}, [rest]) if leading > 0 else ({atoms: -c}, [negate(rest)])
    sign, sums = _factored(len(known), form)
    return {atoms: c * sign}, [_terms(factor, known) for factor in sums]


def vanishes(terms: Terms, equations: Sequence[Terms]) -> bool:
    """Whether the polynomial is 0 at every solution of some linear equations, each of which says `... == 0`."""
    atoms = _atoms(terms, *equations)
    if len(atoms) > 2 * _MAX_ATOMS or not _is_small(_form(terms, atoms)):
        return False
    return _vanishes(len(atoms), _form(terms, atoms), tuple(_form(each, atoms) for each in equations))


def degree(terms: Terms) -> int:
    return max(map(len, terms), default=0)


def _atoms(*polynomials: Terms) -> tuple[Atom, ...]:
    return monomial({atom for terms in polynomials for atoms in terms for atom in atoms})


def _form(terms: Terms, atoms: tuple[Atom, ...]) -> _Form:
    powers = ((Counter(factors), c) for factors, c in terms.items())
    return frozenset((tuple(power[atom] for atom in atoms), c) for power, c in powers)


def _terms(polynomial: PolyElement, atoms: tuple[Atom, ...]) -> Terms:
    return {
        tuple(atom for atom, power in zip(atoms, powers) for _ in range(power)): int(c)
        for powers, c in polynomial.items()
    }


def _is_small(form: _Form) -> bool:
    return len(form) <= _MAX_TERMS and all(sum(powers) <= _MAX_DEGREE for powers, _ in form)


@lru_cache(64)
def _ring(count: int, domain: sympy.polys.domains.Domain = sympy.ZZ) -> PolyRing:
    return PolyRing([sympy.Symbol(f"x{at}") for at in range(count)], domain)


@lru_cache(4096)
def _cancel(count: int, top: _Form, bottom: _Form) -> tuple[PolyElement, PolyElement]:
    ring = _ring(count)
    a, b = ring(dict(top)), ring(dict(bottom))
    quotient, remainder = a.div(b)
    if not remainder:
        return quotient, ring.one
    if count <= _MAX_ATOMS and _is_small(top) and _is_small(bottom):
        try:
            _, left, right = a.cofactors(b)
        except HeuristicGCDFailed:
            return a, b
        return left, right
    shared = a.leading_term().gcd(a).gcd(b)
    return a.exquo(shared), b.exquo(shared)


@lru_cache(4096)
def _factored(count: int, form: _Form) -> tuple[int, list[PolyElement]]:
    sign, sums = _ring(count)(dict(form)).factor_list()
    return int(sign), [factor for factor, power in sums for _ in range(power)]


@lru_cache(4096)
def _vanishes(count: int, form: _Form, equations: tuple[_Form, ...]) -> bool:
    ring = _ring(count, sympy.QQ)
    solution = solve_lin_sys([ring(dict(equation)) for equation in equations], ring)
    return bool(solution) and not ring(dict(form)).compose(list(solution.items()))
