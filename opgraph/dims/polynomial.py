"""A polynomial as a table of coefficients, for sums and products, which are too frequent to hand to sympy."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from opgraph.dims.atoms import Atom, Bound

Monomial = tuple[Atom, ...]  # sorted; a power repeats its atom; () is the constant term
Term = tuple[Monomial, int]
Terms = dict[Monomial, int]
Interval = tuple[Bound, Bound]
TermOrder = tuple[int, list[tuple[int, str, int]]]

atom_order = attrgetter("order")


def monomial(atoms: Iterable[Atom]) -> Monomial:
    return tuple(sorted(atoms, key=atom_order))


def term_order(atoms: Monomial) -> TermOrder:
    """Graded order: highest degree first, the constant last."""
    return -len(atoms), [atom.order for atom in atoms]


def combine(a: Terms, scale_a: int, b: Terms, scale_b: int) -> Terms:
    """`scale_a*a + scale_b*b`."""
    total = a.copy() if scale_a == 1 else {atoms: scale_a * c for atoms, c in a.items()}
    for atoms, c in b.items():
        total[atoms] = total.get(atoms, 0) + scale_b * c
    return total if all(total.values()) else {atoms: c for atoms, c in total.items() if c}


def negate(a: Terms) -> Terms:
    return {atoms: -c for atoms, c in a.items()}


def multiply(a: Terms, b: Terms) -> Terms:
    total: Terms = {}
    for left, c in a.items():
        for right, d in b.items():
            atoms = monomial(left + right) if left and right else left or right
            total[atoms] = total.get(atoms, 0) + c * d
    return {atoms: c for atoms, c in total.items() if c}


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


def common_term(terms: Sequence[Term]) -> Term:
    """The greatest one, with a positive coefficient, that divides each of these."""
    shared = Counter(terms[0][0])
    for atoms, _ in terms[1:]:
        shared &= Counter(atoms)
    return tuple(shared.elements()), math.gcd(*[c for _, c in terms])


def without_term(terms: Terms, divisor: Term) -> Terms:
    """Divided by a term that each has in it."""
    quotient = {}
    for atoms, c in terms.items():
        rest = list(atoms)
        for atom in divisor[0]:
            rest.remove(atom)
        quotient[tuple(rest)] = c // divisor[1]
    return quotient


def content(terms: Terms) -> int:
    """The gcd of the coefficients, the constant term aside."""
    return math.gcd(*[c for atoms, c in terms.items() if atoms])


def leading(terms: Terms) -> int:
    return terms[min(terms, key=term_order)]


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
