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

Failed searches take most of the time, and they meet the same few goals again and again, under different facts too. So
equal goals are one object, and whatever is derived from a goal is memoized on it. A step counts against the limit
whether or not it is memoized, so the outcome never depends on earlier proofs.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from opgraph.dims.atoms import INF, Atom, Interval
from opgraph.dims.expr import CACHE_SIZE, FloorDiv, Function, Max, Min
from opgraph.dims.polynomial import (
    Term,
    Terms,
    atoms_in,
    coefficient_gcd,
    floor_coefficients,
    multiply,
    negate,
    polynomial_bounds,
    split_on_atom,
    term_order,
    weighted_sum,
)

_MAX_STEPS = 120  # A proof that needs more goals than this is given up.


class Goal:
    """A polynomial that is to be proved, or is known, never to be negative. Make one with `as_goal`.

    Attributes:
        terms: The polynomial.
        monomials: The products of atoms that it has a term for.
    """

    __slots__ = ("monomials", "terms")

    def __init__(self, terms: frozenset[Term]) -> None:
        self.terms: Terms = dict(terms)
        self.monomials = self.terms.keys() - {()}


_shared_goal = lru_cache(CACHE_SIZE)(Goal)


def as_goal(terms: Terms) -> Goal:
    """Return the goal `terms >= 0`. Equal polynomials usually give the same object."""
    return _shared_goal(frozenset(terms.items()))


class Prover:
    """One attempt at a proof, with a limited number of steps.

    Args:
        facts: Polynomials that are known never to be negative.
        atom_bounds: Returns the interval that an atom is known to lie in, which must be the same on each call.
    """

    def __init__(self, facts: Sequence[Goal], atom_bounds: Callable[[Atom], Interval]) -> None:
        self._facts = facts
        self._atom_bounds = atom_bounds
        self._steps_left = _MAX_STEPS

    def proves_non_negative(self, goal: Goal, used_facts: frozenset[int] = frozenset()) -> bool:
        """Return True if `goal >= 0` is proved, and False if no proof is found.

        `used_facts` has the indices of the facts that were subtracted on the way to this goal. Each is used only once.
        """
        low, high = _goal_bounds(goal, self._atom_bounds)
        self._steps_left -= 1
        if low >= 0:
            return True
        if high < 0 or self._steps_left < 0:
            return False
        goal = _without_common_factor(goal)

        for index, fact in enumerate(self._facts):
            if index not in used_facts and not goal.monomials.isdisjoint(fact.monomials):
                for smaller_goal in _subtract_fact(goal, fact):
                    if self.proves_non_negative(smaller_goal, used_facts | {index}):
                        return True
        return self._proves_by_bounding_an_atom(goal, used_facts)

    def _proves_by_bounding_an_atom(self, goal: Goal, used_facts: frozenset[int]) -> bool:
        """Eliminate the first atom in which the goal is monotonic, and try to prove what is left."""
        for atom in _atoms_to_eliminate(goal):
            factor, negated_factor = _factor_of(goal, atom)
            if self.proves_non_negative(factor, used_facts):
                rises_with_atom = True
            elif self.proves_non_negative(negated_factor, used_facts):
                rises_with_atom = False
            else:
                continue
            for candidates, scale in _bounds_of(atom, rises_with_atom, self._atom_bounds):
                new_goals = (_substitute_bound(goal, atom, bound, scale) for bound in candidates)
                if all(self.proves_non_negative(new_goal, used_facts) for new_goal in new_goals):
                    return True
            return False
        return False


@lru_cache(CACHE_SIZE)
def _goal_bounds(goal: Goal, atom_bounds: Callable[[Atom], Interval]) -> Interval:
    return polynomial_bounds(goal.terms, atom_bounds)


@lru_cache(CACHE_SIZE)
def _without_common_factor(goal: Goal) -> Goal:
    """Return an equivalent goal with coprime coefficients: `2*H - 7 >= 0` is `H - 4 >= 0`."""
    gcd = coefficient_gcd(goal.terms)
    return as_goal(floor_coefficients(goal.terms, gcd)) if gcd > 1 else goal


@lru_cache(CACHE_SIZE)
def _atoms_to_eliminate(goal: Goal) -> list[Atom]:
    """Return the goal's atoms, the most deeply nested first, since their bounds may cancel the others."""
    return sorted(atoms_in(goal.terms), key=lambda atom: (-atom.depth, atom.order))


@lru_cache(CACHE_SIZE)
def _factor_of(goal: Goal, atom: Atom) -> tuple[Goal, Goal]:
    """Return the polynomial by which an atom is multiplied in the goal, and its negation."""
    factor, _ = split_on_atom(goal.terms, atom)
    return as_goal(factor), as_goal(negate(factor))


@lru_cache(CACHE_SIZE)
def _bounds_of(atom: Atom, lower: bool, atom_bounds: Callable[[Atom], Interval]) -> list[tuple[list[Goal], int]]:
    """Return the ways to bound an atom from below, or from above, each as `(candidates, scale)`.

    At any sizes, at least one of the candidates is a bound on `scale*atom`. Which one may depend on the sizes, so the
    goal must be proved for all of them.
    """
    ways: list[tuple[list[Terms], int]] = []
    if isinstance(atom, FloorDiv):
        numerator, denominator = atom.operands
        if denominator.value:
            # numerator - (denominator - 1) <= denominator*(numerator//denominator) <= numerator
            rounding = denominator.value - 1 if lower else 0
            ways.append(([weighted_sum(numerator.terms, 1, {(): rounding}, -1)], denominator.value))
        elif not lower and all(polynomial_bounds(dim.terms, atom_bounds)[0] >= 0 for dim in atom.operands):
            ways.append(([numerator.terms], 1))  # Without a negative operand, the quotient is at most the numerator.
    elif isinstance(atom, Max if lower else Min):
        # Every operand is a lower bound of a max, and an upper bound of a min.
        ways += [([operand.terms], 1) for operand in atom.operands]
    elif isinstance(atom, Function):
        ways.append(([operand.terms for operand in atom.operands], 1))  # The atom equals one of its operands.
    low, high = atom_bounds(atom)
    constant_bound = low if lower else high
    if abs(constant_bound) != INF:
        ways.append(([{(): int(constant_bound)}], 1))
    return [(list(map(as_goal, candidates)), scale) for candidates, scale in ways]


@lru_cache(CACHE_SIZE)
def _subtract_fact(goal: Goal, fact: Goal) -> list[Goal]:
    """Return each `a*goal - b*fact`, for positive `a` and `b`, in which a term cancels."""
    scales: dict[tuple[int, int], None] = {}
    for atoms in sorted(goal.monomials & fact.monomials, key=term_order):
        goal_coeff, fact_coeff = goal.terms[atoms], fact.terms[atoms]
        if fact_coeff * goal_coeff > 0:
            gcd = math.gcd(fact_coeff, goal_coeff)
            scales[abs(fact_coeff) // gcd, abs(goal_coeff) // gcd] = None
    return [as_goal(weighted_sum(goal.terms, a, fact.terms, -b)) for a, b in scales]


@lru_cache(CACHE_SIZE)
def _substitute_bound(goal: Goal, atom: Atom, bound: Goal, scale: int) -> Goal:
    """Return the goal that results when `scale*atom` is replaced by `bound`."""
    factor, rest = split_on_atom(goal.terms, atom)
    scaled_goal = weighted_sum(multiply(factor, bound.terms), 1, rest, scale)
    # For an integer p, p >= 0 exactly when scale*p + scale - 1 >= 0.
    return as_goal(weighted_sum(scaled_goal, 1, {(): scale - 1}, 1))
