"""Polynomials with integer coefficients, stored as plain dictionaries.

The variables are atoms (symbols, floor divisions and so on), which this module treats as opaque. A polynomial is a
`Terms` dictionary from each product of atoms to its coefficient, so `2*H*W + H - 3` is `{(H, W): 2, (H,): 1, (): -3}`.
No coefficient is 0, and no function here changes its arguments.

Sums and products are far too frequent to hand to sympy, and are computed directly. Exact division, factoring and linear
systems go to `sympy.polys`. As sympy takes a millisecond just to set up a ring, two things keep those calls rare. A
common factor that is a single term is taken out first, which mostly leaves nothing to ask. And atoms are replaced by
numbered variables, so that all polynomials of the same form share one memoized answer.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from operator import attrgetter

import sympy
from sympy.polys.polyerrors import HeuristicGCDFailed
from sympy.polys.rings import PolyElement, PolyRing
from sympy.polys.solvers import solve_lin_sys

from opgraph.dims.atoms import Atom, AtomOrder, Bound, Interval

Monomial = tuple[Atom, ...]
"""A product of atoms, in sorted order. A power repeats its atom, and `()` stands for the constant term."""
Term = tuple[Monomial, int]
"""A monomial and its coefficient."""
Terms = dict[Monomial, int]
"""A polynomial: the coefficient of each monomial."""
TermOrder = tuple[int, list[AtomOrder]]

# A polynomial in numbered variables, as sympy takes it: each term's exponents, and its coefficient.
_Form = frozenset[tuple[tuple[int, ...], int]]

# The time for a general gcd or factoring grows steeply. Past these limits, only exact divisors and common factors that
# are single terms are found.
_MAX_ATOMS = 6
_MAX_TERMS = 16
_MAX_DEGREE = 6

atom_order = attrgetter("order")


def monomial(atoms: Iterable[Atom]) -> Monomial:
    """Return the product of some atoms."""
    return tuple(sorted(atoms, key=atom_order))


def term_order(atoms: Monomial) -> TermOrder:
    """Return a sort key that puts terms of higher degree first, and so the constant last."""
    return -len(atoms), list(map(atom_order, atoms))


def sorted_terms(terms: Collection[Term]) -> Terms:
    """Return the polynomial that has these terms, in `term_order`."""
    result = dict(terms)
    constant = result.pop((), 0)
    if len(result) > 1:  # Otherwise the atoms need not be compared.
        result = {atoms: result[atoms] for atoms in sorted(result, key=term_order)}
    if constant:
        result[()] = constant
    return result


def atoms_in(terms: Terms) -> set[Atom]:
    """Return the atoms of a polynomial, without looking inside them."""
    return {atom for atoms in terms for atom in atoms}


def degree(terms: Terms) -> int:
    """Return the greatest number of atoms that are multiplied in one term."""
    return max(map(len, terms), default=0)


def leading_coefficient(terms: Terms) -> int:
    """Return the coefficient of the first term in `term_order`."""
    variable_terms = [atoms for atoms in terms if atoms] or [()]
    return terms[variable_terms[0] if len(variable_terms) == 1 else min(variable_terms, key=term_order)]


def coefficient_gcd(terms: Terms) -> int:
    """Return the gcd of the coefficients other than the constant term, or 0 if there are none."""
    return math.gcd(*[coeff for atoms, coeff in terms.items() if atoms])


def count_variable_terms(terms: Terms) -> int:
    """Return the number of terms other than the constant."""
    return len(terms) - 1 if () in terms else len(terms)


def weighted_sum(a: Terms, scale_a: int, b: Terms, scale_b: int) -> Terms:
    """Return `scale_a*a + scale_b*b`."""
    result = a.copy() if scale_a == 1 else {atoms: scale_a * coeff for atoms, coeff in a.items()}
    for atoms, coeff in b.items():
        result[atoms] = result.get(atoms, 0) + scale_b * coeff
    if all(result.values()):
        return result
    return {atoms: coeff for atoms, coeff in result.items() if coeff}


def negate(terms: Terms) -> Terms:
    """Return `-terms`."""
    return {atoms: -coeff for atoms, coeff in terms.items()}


def multiply(a: Terms, b: Terms) -> Terms:
    """Return `a*b`, multiplied out."""
    result: Terms = {}
    for left, left_coeff in a.items():
        for right, right_coeff in b.items():
            # A product with the constant term is sorted already.
            atoms = monomial(left + right) if left and right else left + right
            result[atoms] = result.get(atoms, 0) + left_coeff * right_coeff
    return {atoms: coeff for atoms, coeff in result.items() if coeff}


def floor_coefficients(terms: Terms, divisor: int) -> Terms:
    """Return the polynomial with each coefficient divided by `divisor` and rounded down."""
    if divisor == 1:
        return terms
    return {atoms: coeff // divisor for atoms, coeff in terms.items() if coeff // divisor}


def split_on_atom(terms: Terms, atom: Atom) -> tuple[Terms, Terms]:
    """Return `(factor, rest)` such that `terms == factor*atom + rest`, where `rest` has no term with the atom."""
    factor: Terms = {}
    rest: Terms = {}
    for atoms, coeff in terms.items():
        if atom in atoms:
            index = atoms.index(atom)
            factor[atoms[:index] + atoms[index + 1 :]] = coeff
        else:
            rest[atoms] = coeff
    return factor, rest


def polynomial_bounds(terms: Terms, atom_bounds: Callable[[Atom], Interval]) -> Interval:
    """Return bounds on a polynomial by interval arithmetic, given bounds on each of its atoms."""
    total_low: Bound = 0
    total_high: Bound = 0
    for atoms, coeff in terms.items():
        low: Bound = coeff
        high: Bound = coeff
        for atom in atoms:
            atom_low, atom_high = atom_bounds(atom)
            # The first two cases are the usual ones: both signs are known, and 0 is never multiplied by infinity.
            if atom_low >= 0 and atom_high and low > 0:
                low, high = low * atom_low, high * atom_high
            elif atom_low >= 0 and atom_high and high < 0:
                low, high = low * atom_high, high * atom_low
            elif low == high != 0:  # A number times an interval.
                low, high = (low * atom_low, low * atom_high) if low > 0 else (low * atom_high, low * atom_low)
            else:
                corners = [x * y if x and y else 0 for x in (low, high) for y in (atom_low, atom_high)]
                low, high = min(corners), max(corners)
        total_low += low
        total_high += high
    return total_low, total_high


def cancel(numerator: Terms, denominator: Terms) -> tuple[Terms, Terms]:
    """Return the two parts of a fraction, each divided by their greatest common divisor."""
    if len(numerator) == 1 or len(denominator) == 1:
        common = _common_term([*numerator.items(), *denominator.items()])
        return _divide_by_term(numerator, common), _divide_by_term(denominator, common)
    # Mostly the two are the same sum times a single term, as in `(N*A + N*B)//(A + B)`, and then sympy is not needed.
    top, bottom = _common_term(list(numerator.items())), _common_term(list(denominator.items()))
    if _divide_by_term(numerator, top) == _divide_by_term(denominator, bottom):
        return cancel(dict([top]), dict([bottom]))
    variables = _variables(numerator, denominator)
    forms = _to_form(numerator, variables), _to_form(denominator, variables)
    new_numerator, new_denominator = _cancel_forms(len(variables), *forms)
    return _from_ring(new_numerator, variables), _from_ring(new_denominator, variables)


def variable_factors(terms: Terms) -> list[Terms]:
    """Return the factors of a polynomial, without any integer factor. It is 0 exactly where one of them is."""
    if degree(terms) < 2:
        return [terms]
    occurrences = _count_atoms(terms)
    # If an atom occurs only once, and as a term of its own, the polynomial cannot be a product.
    if any(count == 1 and (atom,) in terms for atom, count in occurrences.items()):
        return [terms]
    common, sums = factorize(terms)
    single_atoms: list[Terms] = [{(atom,): 1} for atoms in common for atom in atoms]
    return single_atoms + sums


def factorize(terms: Terms) -> tuple[Terms, list[Terms]]:
    """Return a single term and a list of sums whose product is the polynomial.

    For `2*N*H*H - 2*N`, the term is `2*N`, and the sums are `H - 1` and `H + 1`. A large polynomial only has its common
    term taken out.
    """
    if len(terms) == 1:
        return terms, []
    common_atoms, common_coeff = _common_term(list(terms.items()))
    rest = _divide_by_term(terms, (common_atoms, common_coeff))
    variables = _variables(terms)
    if degree(rest) == 1 or len(variables) > _MAX_ATOMS or not _is_small(_to_form(terms, variables)):
        return {common_atoms: common_coeff}, [rest]
    form = _to_form(rest, variables)
    if 1 in _count_atoms(rest).values():
        # An atom that occurs only once can be in just one factor. Any other factor would divide that atom's term, and
        # so be common to all terms, but those are gone. It remains to choose the sign as sympy would.
        _, leading = max(form)
        if leading > 0:
            return {common_atoms: common_coeff}, [rest]
        return {common_atoms: -common_coeff}, [negate(rest)]
    sign, sums = _factorize_form(len(variables), form)
    return {common_atoms: common_coeff * sign}, [_from_ring(factor, variables) for factor in sums]


def is_zero_given(terms: Terms, equations: Sequence[Terms]) -> bool:
    """Return True if a polynomial is provably 0 wherever all of the linear polynomials in `equations` are 0."""
    variables = _variables(terms, *equations)
    if len(variables) > 2 * _MAX_ATOMS:
        return False
    form = _to_form(terms, variables)
    if not _is_small(form):
        return False
    return _form_is_zero_given(len(variables), form, tuple(_to_form(equation, variables) for equation in equations))


def _count_atoms(terms: Terms) -> Counter[Atom]:
    return Counter(atom for atoms in terms for atom in atoms)


def _common_term(terms: Sequence[Term]) -> Term:
    """Return the greatest term that divides each of these. Its coefficient is positive."""
    common = terms[0][0]
    for atoms, _ in terms[1:]:
        # A power repeats its atom, and each repeat is kept only if the other term has as many.
        common = tuple([atom for index, atom in enumerate(common) if common[:index].count(atom) < atoms.count(atom)])
    return common, math.gcd(*[coeff for _, coeff in terms])


def _divide_by_term(terms: Terms, divisor: Term) -> Terms:
    """Return `terms / divisor`, for a divisor that divides every term exactly."""
    divisor_atoms, divisor_coeff = divisor
    quotient = {}
    for atoms, coeff in terms.items():
        remaining = list(atoms)
        for atom in divisor_atoms:
            remaining.remove(atom)
        quotient[tuple(remaining)] = coeff // divisor_coeff
    return quotient


def _variables(*polynomials: Terms) -> tuple[Atom, ...]:
    """Return the distinct atoms of some polynomials. An atom's position is its number in a `_Form`."""
    return monomial({atom for terms in polynomials for atoms in terms for atom in atoms})


def _to_form(terms: Terms, variables: tuple[Atom, ...]) -> _Form:
    return frozenset((tuple(map(atoms.count, variables)), coeff) for atoms, coeff in terms.items())


def _from_ring(element: PolyElement, variables: tuple[Atom, ...]) -> Terms:
    """Convert one of sympy's results back, with the atoms in place of the numbered variables."""
    terms = {}
    for exponents, coeff in element.items():
        atoms: list[Atom] = []
        for atom, exponent in zip(variables, exponents):
            atoms += [atom] * exponent
        terms[tuple(atoms)] = int(coeff)
    return terms


def _is_small(form: _Form) -> bool:
    return len(form) <= _MAX_TERMS and all(sum(exponents) <= _MAX_DEGREE for exponents, _ in form)


@lru_cache(64)
def _ring(variable_count: int, domain: sympy.polys.domains.Domain = sympy.ZZ) -> PolyRing:
    return PolyRing([sympy.Symbol(f"x{index}") for index in range(variable_count)], domain)


@lru_cache(4096)
def _cancel_forms(
    variable_count: int, numerator_form: _Form, denominator_form: _Form
) -> tuple[PolyElement, PolyElement]:
    """Cancel a fraction. Exact division is tried first, then a general gcd if both parts are small."""
    ring = _ring(variable_count)
    numerator, denominator = ring(dict(numerator_form)), ring(dict(denominator_form))
    quotient, remainder = numerator.div(denominator)
    if not remainder:
        return quotient, ring.one
    if variable_count <= _MAX_ATOMS and _is_small(numerator_form) and _is_small(denominator_form):
        try:
            _, new_numerator, new_denominator = numerator.cofactors(denominator)
        except HeuristicGCDFailed:
            return numerator, denominator
        return new_numerator, new_denominator
    # A gcd with a single term is cheap at any size.
    common = numerator.leading_term().gcd(numerator).gcd(denominator)
    return numerator.exquo(common), denominator.exquo(common)


@lru_cache(4096)
def _factorize_form(variable_count: int, form: _Form) -> tuple[int, list[PolyElement]]:
    """Return the integer factor and the irreducible factors, each repeated as often as it divides."""
    sign, powers = _ring(variable_count)(dict(form)).factor_list()
    return int(sign), [factor for factor, exponent in powers for _ in range(exponent)]


@lru_cache(4096)
def _form_is_zero_given(variable_count: int, form: _Form, equations: tuple[_Form, ...]) -> bool:
    """Solve the linear equations over the rationals, and return whether substituting the solution leaves 0."""
    ring = _ring(variable_count, sympy.QQ)
    solution = solve_lin_sys([ring(dict(equation)) for equation in equations], ring)
    return bool(solution) and not ring(dict(form)).compose(list(solution.items()))
