"""Removes a symbol from conditions, while keeping exactly what they say of the other symbols.

`H == 4*W` says of `H` alone that `H % 4 == 0`. To find that, a formula of the other symbols, here `H//4`, is put in the
place of `W`. Wherever the result holds, some `W` meets the conditions. The reverse is true too in two cases:

- An equation leaves the symbol only a few such formulas, and the result is that the conditions hold for one of them.
- The conditions prove the result. For this, the sizes at which a comparison turns from true to false are tried.
"""

from collections.abc import Iterator, Sequence

from opgraph.dims.atoms import INF, Atom, Symbol
from opgraph.dims.conditions import (
    FALSE,
    Condition,
    ConditionKind,
    all_of,
    any_of,
    at_least,
    compared_dims,
    conjuncts,
    substitute,
)
from opgraph.dims.expr import ZERO, Dim, FloorDiv, as_dim, from_atom, maximum
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.fixed_point import solve_conditions
from opgraph.errors import ShapeError

_MAX_SOLUTIONS = 64


def eliminate(conditions: Sequence[Condition], variable: Symbol) -> list[Condition] | None:
    """Return conditions that hold just where some size of a symbol meets the given ones, or None if none are found.

    Example:
        >>> W = og.symbol("W").as_atom()
        >>> eliminate([og.condition("H == 4*W"), og.condition("W <= 8")], W)
        [H % 4 == 0, H <= 35]
    """
    others = [part for part in conditions if variable not in part.variables]
    related = [part for part in conditions if variable in part.variables]
    if all(part.variables == {variable} for part in related):
        return others

    def holds_at(size: Dim) -> Condition:
        try:
            results = all_of([at_least(size, 0), *(substitute(part, {variable: size}) for part in related)])
        except ShapeError:  # The size is 0, and a divisor.
            return FALSE
        return all_of(NO_FACTS.reduce(part) for part in conjuncts(results))

    solutions = min(filter(None, (_solutions(part, variable) for part in related)), key=len, default=[])
    if len(solutions) != 1:
        facts = solve_conditions(conditions)
        for result in map(holds_at, _guesses(related, variable, facts)):
            if all(part in conditions or facts.decide(part) for part in conjuncts(result)):
                return [*others, *conjuncts(result)]
    return [*others, *conjuncts(any_of(map(holds_at, solutions)))] if solutions else None


def _solutions(condition: Condition, variable: Symbol) -> list[Dim]:
    """Return all that an equation such as `A == 2*K` or `A == (K + 1)//2` allows `K` to be, or else nothing."""
    solved = _isolate(variable, condition.dim, ZERO) if condition.kind is ConditionKind.EQ else None
    if solved is None:
        return []
    atom, value = solved
    if atom is variable:
        return [value]
    if isinstance(atom, FloorDiv):
        rest, divisor = atom.operands[0] - from_atom(variable), atom.operands[1].value
        if variable not in rest.variables and divisor is not None and 0 < divisor <= _MAX_SOLUTIONS:
            return [value * divisor - rest + remainder for remainder in range(divisor)]
    return []


def _guesses(conditions: Sequence[Condition], variable: Symbol, facts: Facts) -> Iterator[Dim]:
    """Yield formulas of the other symbols that may be a size of this one at which the conditions hold."""
    sizes = facts.sizes(variable)
    yield from (as_dim(int(bound)) for bound in (sizes.lower, sizes.upper) if bound < INF)
    least = 0 if sizes.is_empty else int(sizes.lower)
    for compared in (dim for part in conditions for dim in compared_dims(part)):
        root = _solve_for(variable, compared, ZERO)
        if root is not None and not root.is_static:
            next_allowed = root + (least - root) % sizes.period
            yield from dict.fromkeys([root, root + 1, maximum(root, least), maximum(next_allowed, least)])


def _solve_for(variable: Symbol, dim: Dim, target: Dim) -> Dim | None:
    """Return a size of a symbol, rounded down, at which a dim is `target`. None if it is not linear in the symbol."""
    atom, value = _isolate(variable, dim, target) or (None, ZERO)
    if isinstance(atom, FloorDiv) and atom.operands[1].is_static:
        return _solve_for(variable, atom.operands[0], value * atom.operands[1])
    return value if atom is variable else None


def _isolate(variable: Symbol, dim: Dim, target: Dim) -> tuple[Atom, Dim] | None:
    """If a symbol is in just one term of a dim, a multiple of an atom, return that atom and its value at `target`."""
    terms = [(atoms, factor) for atoms, factor in dim.terms.items() if any(variable in x.symbols for x in atoms)]
    if len(terms) != 1 or len(terms[0][0]) != 1:
        return None
    (((atom,), factor),) = terms
    return atom, (target - dim + factor * from_atom(atom)) // factor
