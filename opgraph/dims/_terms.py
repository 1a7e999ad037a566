"""A dim's polynomial as a table of coefficients, for division and proofs, where sympy's routines take milliseconds."""

import math
from collections.abc import Callable, Iterable
from operator import attrgetter

from ._atoms import Atom, Bound

Monomial = tuple[Atom, ...]  # sorted; a power repeats its atom; () is the constant term
Terms = dict[Monomial, int]
Interval = tuple[Bound, Bound]

atom_order = attrgetter("order")


def monomial(atoms: Iterable[Atom]) -> Monomial:
    return tuple(sorted(atoms, key=atom_order))


def term_order(atoms: Monomial) -> tuple[int, list[tuple[int, str, int]]]:
    """Graded order: highest degree first, the constant last."""
    return -len(atoms), [atom.order for atom in atoms]


def combine(a: Terms, scale_a: int, b: Terms, scale_b: int) -> Terms:
    """`scale_a*a + scale_b*b`."""
    total = {atoms: scale_a * c for atoms, c in a.items()}
    for atoms, c in b.items():
        total[atoms] = total.get(atoms, 0) + scale_b * c
    return {atoms: c for atoms, c in total.items() if c}


def negate(a: Terms) -> Terms:
    return {atoms: -c for atoms, c in a.items()}


def multiply(a: Terms, b: Terms) -> Terms:
    total: Terms = {}
    for left, c in a.items():
        for right, d in b.items():
            atoms = monomial(left + right) if left and right else left or right
            total[atoms] = total.get(atoms, 0) + c * d
    return {atoms: c for atoms, c in total.items() if c}


def without(atoms: Monomial, factors: Iterable[Atom]) -> Monomial | None:
    """The quotient of two monomials, if there is one."""
    rest = list(atoms)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def split(terms: Terms, atom: Atom) -> tuple[Terms, Terms]:
    """`(a, b)` with `terms == a*atom + b`."""
    factor: Terms = {}
    rest: Terms = {}
    for atoms, c in terms.items():
        if atom in atoms:
            at = atoms.index(atom)
            factor[atoms[:at] + atoms[at + 1 :]] = c
        else:
            rest[atoms] = c
    return factor, rest


def common_atom(*polynomials: Terms) -> Atom | None:
    """An atom that is a factor of every term."""
    first, *others = [atoms for terms in polynomials for atoms in terms]
    return next((atom for atom in first if all(atom in atoms for atoms in others)), None)


def content(terms: Terms) -> int:
    """The gcd of the coefficients, the constant term aside."""
    return math.gcd(*(c for atoms, c in terms.items() if atoms))


def leading(terms: Terms) -> int:
    return terms[min(terms, key=term_order)]


def divide_exactly(a: Terms, b: Terms) -> Terms | None:
    """`a / b` by long division, if it leaves no remainder."""
    head = min(b, key=term_order)
    quotient: Terms = {}
    while a:
        top = min(a, key=term_order)
        atoms = without(top, head)
        if atoms is None or a[top] % b[head]:
            return None
        quotient[atoms] = a[top] // b[head]
        a = combine(a, 1, multiply({atoms: quotient[atoms]}, b), -1)
    return quotient


def interval(terms: Terms, bounds: Callable[[Atom], Interval]) -> Interval:
    lowest: Bound = 0
    highest: Bound = 0
    for atoms, c in terms.items():
        low: Bound = c
        high: Bound = c
        for atom in atoms:
            least, most = bounds(atom)
            if least >= 0 and most and (low > 0 or high < 0):  # the usual case, without 0 times infinity
                low, high = (low * least, high * most) if low > 0 else (low * most, high * least)
            else:
                corners = [x * y if x and y else 0 for x in (low, high) for y in (least, most)]
                low, high = min(corners), max(corners)
        lowest += low
        highest += high
    return lowest, highest
