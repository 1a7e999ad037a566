"""Proves that a polynomial is never negative, by replacing one atom at a time with a bound on it.

An atom is a variable of the polynomial: a symbol, or a floor division, min, max or broadcast. Each step of a proof
turns the goal `p >= 0` into a simpler goal that implies it. The steps are tried in this order:

1. Interval arithmetic. If the atoms' bounds show that `p >= 0`, the goal is proved.
2. Subtract a multiple of a known inequality, so that a term cancels.
3. Write `p` as `factor*atom + rest`. If `factor` is never negative, `p` rises with the atom, so it is enough to prove
   the goal with a lower bound in the atom's place. If `factor` is never positive, an upper bound is used.

For example, to prove `W//2 - H//2 >= 0` from the fact `W - H >= 0`:

    W//2 - H//2 >= 0        Intervals only give -inf..inf, and the fact has no term in common with this.
    2*(W//2) - H + 1 >= 0   The goal falls with H//2, which is at most H/2. Doubling keeps the coefficients whole,
                            and allows adding 1, since for an integer p, `p >= 0` is the same as `2*p + 1 >= 0`.
    2*(W//2) - W + 1 >= 0   The fact is subtracted, which cancels H.
    1 >= 0                  The goal rises with W//2, which is at least (W - 1)/2. The scaling is as before.

The method is sound but incomplete: a failed proof says nothing about whether the claim is true.
"""

import math
from collections.abc import Callable, Iterator, Sequence

from opgraph.dims.atoms import INF, Atom, Interval
from opgraph.dims.expr import Broadcast, FloorDiv, Max, Min
from opgraph.dims.polynomial import (
    Terms,
    atoms_in,
    coefficient_gcd,
    floor_coefficients,
    multiply,
    negate,
    polynomial_bounds,
    split_on_atom,
    weighted_sum,
)

_MAX_STEPS = 120  # A proof that needs more goals than this is given up.


class Prover:
    """One attempt at a proof, with a limited number of steps.

    Args:
        facts: Polynomials that are known never to be negative.
        atom_bounds: Returns the interval that an atom is known to lie in.
    """

    def __init__(self, facts: Sequence[Terms], atom_bounds: Callable[[Atom], Interval]) -> None:
        self._facts = facts
        self._atom_bounds = atom_bounds
        self._steps_left = _MAX_STEPS

    def proves_non_negative(self, goal: Terms, used_facts: frozenset[int] = frozenset()) -> bool:
        """Return True if `goal >= 0` is proved, and False if no proof is found.

        `used_facts` has the indices of the facts that were subtracted on the way to this goal. Each is used only once.
        """
        low, high = polynomial_bounds(goal, self._atom_bounds)
        self._steps_left -= 1
        if low >= 0:
            return True
        if high < 0 or self._steps_left < 0:
            return False
        gcd = coefficient_gcd(goal)
        if gcd > 1:
            goal = floor_coefficients(goal, gcd)

        monomials = goal.keys() - {()}
        for index, fact in enumerate(self._facts):
            if index not in used_facts and not monomials.isdisjoint(fact):
                for smaller_goal in _subtract_fact(goal, fact):
                    if self.proves_non_negative(smaller_goal, used_facts | {index}):
                        return True
        return self._proves_by_bounding_an_atom(goal, used_facts)

    def _proves_by_bounding_an_atom(self, goal: Terms, used_facts: frozenset[int]) -> bool:
        """Eliminate the first atom in which the goal is monotonic, and try to prove what is left."""
        # The most deeply nested atoms go first, since their bounds are formulas of the others and may cancel them.
        for atom in sorted(atoms_in(goal), key=lambda atom: (-atom.depth, atom.order)):
            factor, rest = split_on_atom(goal, atom)
            if self.proves_non_negative(factor, used_facts):
                rises_with_atom = True
            elif self.proves_non_negative(negate(factor), used_facts):
                rises_with_atom = False
            else:
                continue
            for candidates, scale in self._bounds_of(atom, lower=rises_with_atom):
                new_goals = (_substitute_bound(factor, rest, bound, scale) for bound in candidates)
                if all(self.proves_non_negative(new_goal, used_facts) for new_goal in new_goals):
                    return True
            return False
        return False

    def _bounds_of(self, atom: Atom, lower: bool) -> Iterator[tuple[list[Terms], int]]:
        """Yield the ways to bound an atom from below, or from above, each as `(candidates, scale)`.

        At any sizes, at least one of the candidates is a bound on `scale*atom`. Which one may depend on the sizes, so
        the goal must be proved for all of them.
        """
        if isinstance(atom, FloorDiv):
            numerator, denominator = atom.operands
            if denominator.value:
                # numerator - (denominator - 1) <= denominator*(numerator//denominator) <= numerator
                rounding = denominator.value - 1 if lower else 0
                yield [weighted_sum(numerator.terms, 1, {(): rounding}, -1)], denominator.value
            elif not lower and all(polynomial_bounds(dim.terms, self._atom_bounds)[0] >= 0 for dim in atom.operands):
                yield [numerator.terms], 1  # If neither operand is negative, the quotient is at most the numerator.
        elif isinstance(atom, Min | Max | Broadcast):
            operands = [operand.terms for operand in atom.operands]
            if isinstance(atom, Max if lower else Min):
                # Every operand is a lower bound of a max, and an upper bound of a min.
                for operand in operands:
                    yield [operand], 1
            else:
                yield operands, 1  # The atom equals one of its operands.
        low, high = self._atom_bounds(atom)
        constant_bound = low if lower else high
        if abs(constant_bound) != INF:
            yield [{(): int(constant_bound)}], 1


def _subtract_fact(goal: Terms, fact: Terms) -> Iterator[Terms]:
    """Yield each `a*goal - b*fact`, for positive `a` and `b`, in which a term cancels."""
    seen_scales = set()
    for atoms, fact_coeff in fact.items():
        goal_coeff = goal.get(atoms, 0)
        if atoms and fact_coeff * goal_coeff > 0:
            gcd = math.gcd(fact_coeff, goal_coeff)
            goal_scale, fact_scale = abs(fact_coeff) // gcd, abs(goal_coeff) // gcd
            if (goal_scale, fact_scale) not in seen_scales:
                seen_scales.add((goal_scale, fact_scale))
                yield weighted_sum(goal, goal_scale, fact, -fact_scale)


def _substitute_bound(factor: Terms, rest: Terms, bound: Terms, scale: int) -> Terms:
    """Return the goal that results from `factor*atom + rest` when `scale*atom` is replaced by `bound`."""
    scaled_goal = weighted_sum(multiply(factor, bound), 1, rest, scale)
    # For an integer p, p >= 0 exactly when scale*p + scale - 1 >= 0.
    return weighted_sum(scaled_goal, 1, {(): scale - 1}, 1)
