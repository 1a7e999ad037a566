"""Restates a condition in the form that is easiest to read.

Inference keeps a condition as the shape rule wrote it, since the solver does not mind its form. To broadcast `L` with
`min(L, 512)` needs `L == min(L, 512) or L == 1 or min(L, 512) == 1`, which a person would write as `L <= 512`. The
search for such a form is made only when a condition is printed.
"""

from opgraph.dims.atoms import INF
from opgraph.dims.conditions import (
    TRUE,
    Condition,
    at_least,
    compared_dims,
    equal,
    map_compared_dims,
)
from opgraph.dims.expr import Dim, Min, from_atom, map_atoms
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.simplify import simplify_condition
from opgraph.dims.solver import declared_sizes, is_solvable, solve_single_symbol


def readable_condition(condition: Condition, facts: Facts = NO_FACTS) -> Condition:
    """Return the shortest condition found that is equivalent to this one wherever the facts hold.

    The result is never a plain True or False unless the condition was, as that would tell a reader nothing.

    Example:
        >>> readable_condition(og.condition("L == min(L, 512) or L == 1"))
        L <= 512
    """
    if not condition.variables:
        return condition
    simplified = simplify_condition(facts, condition)
    forms = [condition, simplified, *_as_limits(simplified, facts)]
    forms += [_as_range(form) for form in forms]
    return min((form for form in forms if form.variables), key=lambda form: len(str(form)))


def _as_range(condition: Condition) -> Condition:
    """Return a condition in one symbol as bounds, if its sizes have no gaps. Any other is returned as it is."""
    if not is_solvable(condition):
        return condition
    (symbol,) = condition.variables
    solutions = solve_single_symbol(condition)
    sizes = solutions and solutions.intersect(declared_sizes(symbol))
    if sizes is None or sizes.is_empty or (sizes.start, sizes.period) != (0, 1):
        return condition
    size = from_atom(symbol)
    if sizes.lower == sizes.upper:
        return equal(size, sizes.lower)
    return at_least(size, sizes.lower) & (TRUE if sizes.upper == INF else at_least(int(sizes.upper), size))


def _as_limits(condition: Condition, facts: Facts) -> list[Condition]:
    """Return `a <= b` for each `min(a, b)` in the condition for which that is proved to say the same.

    Unlike `_as_range`, this works for several symbols, and for limits that are too high to try each size.
    """
    minima = dict.fromkeys(
        atom
        for dim in compared_dims(condition)
        for atoms in dim.terms
        for atom in atoms
        if isinstance(atom, Min) and len(atom.operands) == 2
    )
    limits = []
    for atom in minima:
        for low, high in atom.operands, atom.operands[::-1]:
            limit = at_least(high, low)
            if not limit.variables:
                continue
            holds_within = facts.learn(limit).decide(_with_operand(condition, atom, low))
            if holds_within and facts.learn(~limit).decide(_with_operand(condition, atom, high)) is False:
                limits.append(limit)
    return limits


def _with_operand(condition: Condition, minimum: Min, operand: Dim) -> Condition:
    """Return the condition with a `min` replaced by one of its operands."""
    return map_compared_dims(
        condition, lambda dim: map_atoms(dim, lambda atom: operand if atom is minimum else from_atom(atom))
    )
