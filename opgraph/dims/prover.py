"""Proves that a polynomial is not negative, by replacing one atom at a time with a bound on it."""

import math
from collections.abc import Callable, Iterator, Sequence

from opgraph.dims import polynomial as _terms
from opgraph.dims.atoms import INF, Atom, Broadcast, FloorDiv, Max, Min
from opgraph.dims.polynomial import Interval, Terms

_STEPS = 120  # a proof that needs more is answered "unknown"


class Prover:
    """One attempt. `known` are polynomials that are not negative; `bounds` gives each atom's interval."""

    def __init__(self, known: Sequence[Terms], bounds: Callable[[Atom], Interval]) -> None:
        self._known, self._bounds, self._steps = known, bounds, _STEPS

    def non_negative(self, terms: Terms, used: frozenset[int] = frozenset()) -> bool:
        low, high = _terms.interval(terms, self._bounds)
        self._steps -= 1
        if low >= 0 or high < 0 or self._steps < 0:
            return low >= 0
        if (gcd := _terms.content(terms)) > 1:
            terms = {atoms: c // gcd for atoms, c in terms.items() if c // gcd}
        products = terms.keys() - {()}
        for at, fact in enumerate(self._known):
            if at not in used and not products.isdisjoint(fact):
                for rest in self._subtract(terms, fact):
                    if self.non_negative(rest, used | {at}):
                        return True
        atoms = {atom for factors in terms for atom in factors}
        for atom in sorted(atoms, key=lambda a: (-a.depth, a.order)):
            factor, rest = _terms.split(terms, atom)
            if self.non_negative(factor, used):
                rising = True
            elif self.non_negative(_terms.negate(factor), used):
                rising = False
            else:
                continue
            return any(
                all(self.non_negative(_replaced(factor, rest, bound, scale), used) for bound in bounds)
                for bounds, scale in self._replacements(atom, rising)
            )
        return False

    def _subtract(self, terms: Terms, fact: Terms) -> Iterator[Terms]:
        """`terms` less a multiple of `fact` that cancels a term they share."""
        seen = set()
        for atoms, c in fact.items():
            if atoms and c * terms.get(atoms, 0) > 0:
                gcd = math.gcd(c, terms[atoms])
                scales = abs(c) // gcd, abs(terms[atoms]) // gcd
                if scales not in seen:
                    seen.add(scales)
                    yield _terms.combine(terms, scales[0], fact, -scales[1])

    def _replacements(self, atom: Atom, lower: bool) -> Iterator[tuple[list[Terms], int]]:
        """Lists of `scale` times a lower (or upper) bound of the atom. At least one in each list is such a bound."""
        operands = [operand.terms for operand in atom.operands]
        if isinstance(atom, FloorDiv):
            if by := atom.operands[1].value:
                yield [_terms.combine(operands[0], 1, {(): by - 1}, -1 if lower else 0)], by
            elif not lower and min(_terms.interval(terms, self._bounds)[0] for terms in operands) >= 0:
                yield operands[:1], 1
        elif isinstance(atom, Max if lower else Min):
            yield from (([operand], 1) for operand in operands)
        elif isinstance(atom, Min | Max | Broadcast):
            yield operands, 1
        least, most = self._bounds(atom)
        edge = least if lower else most
        if abs(edge) != INF:
            yield [{(): int(edge)}], 1


def _replaced(factor: Terms, rest: Terms, bound: Terms, scale: int) -> Terms:
    # For an integer p, p >= 0 exactly when scale*p + scale - 1 >= 0.
    return _terms.combine(_terms.combine(_terms.multiply(factor, bound), 1, rest, scale), 1, {(): scale - 1}, 1)
