"""Takes each min, max and broadcast case by case, to find a plainer formula or condition.

`min(T, 64) == T or T == 1` holds where `T <= 64`, and fails elsewhere; so that is all that it says.
"""

from collections.abc import Callable, Collection, Iterable
from functools import lru_cache, reduce
from operator import attrgetter
from typing import NamedTuple

from opgraph.dims.atoms import Atom, Broadcast, FloorDiv, Max, Min, Symbol
from opgraph.dims.conditions import (
    FALSE,
    TRUE,
    Condition,
    ConditionKind,
    all_of,
    any_of,
    at_least,
    compared_dims,
    conjuncts,
    equal,
    indicator,
    map_sides,
)
from opgraph.dims.expr import BUILDERS, CACHE_SIZE, ONE, ZERO, Dim, from_atom, map_atoms, static_dim
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.periodicity import zero_by_parts
from opgraph.dims.solver import solve_single_symbol

# Each doubles the work. Past these, a dim or a condition stays as it is.
_MAX_DIM_FORKS = 8
_MAX_CONDITION_FORKS = 24
_MAX_SYMBOLS = 4
_MAX_SIZE = 128  # parts of formulas
_MAX_ROUNDS = 4


class _Fork(NamedTuple):
    """`atom` is `then` where `case` holds, and `otherwise` elsewhere."""

    atom: Atom
    case: Condition
    then: Dim
    otherwise: Dim


class _TooManyCasesError(Exception):
    pass


class _Budget:
    def __init__(self, forks: int) -> None:
        self._left = forks

    def spend(self) -> None:
        self._left -= 1
        if self._left < 0:
            raise _TooManyCasesError


def _fork(facts: Facts, dim: Dim) -> _Fork:
    """The cases of an innermost clamp."""
    atom = next(atom for atoms in dim.terms for atom in atoms if atom.clamped)
    first, second, *others = atom.operands
    if isinstance(atom, Min) and second == 1 and not others:  # an indicator
        inner = first.as_atom()
        tested = inner.operands[0] if isinstance(inner, Max) and inner.operands[1:] == (ZERO,) else first
        if not tested.is_clamped and facts.decide(at_least(first, 0)):
            return _Fork(atom, at_least(tested, 1), ONE, ZERO)
    for operand in atom.operands:
        if operand.is_clamped:
            return _fork(facts, operand)
    rebuilt = BUILDERS[type(atom)]
    if isinstance(atom, Broadcast):
        return _Fork(atom, equal(first, 1), rebuilt(second, *others), first)
    if isinstance(atom, Max) and not others:
        for size, other in (first, second), (second, first):
            copied = other // (1 - size) if size.variables else ZERO  # as where a 0 copies a dim in Reshape
            if other != 0 and copied * (1 - size) == other and facts.decide(at_least(size, 0) & at_least(copied, 0)):
                return _Fork(atom, at_least(size, 1), size, copied)
    first_wins = at_least(first, second) if isinstance(atom, Max) else at_least(second, first)
    return _Fork(atom, first_wins, rebuilt(first, *others), rebuilt(second, *others))


class _Side(NamedTuple):
    """One case of a fork, with all that holds in it."""

    case: Condition
    facts: Facts
    atom: Atom
    value: Dim

    def resolved(self, dim: Dim) -> Dim:
        """With the value in the place of the atom, and a number in that of each atom that the facts pin down."""
        return self.facts.simplify(map_atoms(dim, self._change))

    def _change(self, atom: Atom) -> Dim:
        if atom is self.atom:
            return map_atoms(self.value, self._change)
        low, high = self.facts.atom_bounds(atom)
        if low == high:
            return static_dim(int(low))
        operands = [map_atoms(operand, self._change) for operand in atom.operands]
        return BUILDERS[type(atom)](*operands) if operands else from_atom(atom)


def _sides(facts: Facts, fork: _Fork) -> list[_Side]:
    """The cases that can arise."""
    cases = (fork.case, fork.then), (~fork.case, fork.otherwise)
    return [_Side(case, given, fork.atom, value) for case, value in cases if (given := _assuming(facts, case))]


@lru_cache(CACHE_SIZE)
def _assuming(facts: Facts, case: Condition) -> Facts | None:
    """The facts with one more; None if they contradict it."""
    if facts.decide(case) is False:
        return None
    learnt = facts.learn(case)
    plain = Facts(learnt.sets.items(), tuple(each for each in learnt.relations if not each.parts))
    touched = (each for each in facts.relations if each.variables & case.variables)
    if any(plain.decide(each) is False for each in touched if _is_small(each.variables, _size(each))):
        return None
    return learnt


def simplify_dim(facts: Facts, dim: Dim) -> Dim:
    """The dim in the plainest form that is found, such as `H` for `max(H - 4, 0) + min(H, 4)`."""
    dim = facts.simplify(dim)
    if not dim.is_clamped or not _is_small(dim.variables, dim.complexity):
        return dim
    return _by_cases(facts.about(dim.variables), dim)


def _is_small(variables: Collection[Symbol], size: int) -> bool:
    return len(variables) <= _MAX_SYMBOLS and size <= _MAX_SIZE


@lru_cache(CACHE_SIZE)
def _by_cases(facts: Facts, dim: Dim) -> Dim:
    try:
        return _rejoined(facts, dim, _Budget(_MAX_DIM_FORKS))
    except _TooManyCasesError:
        return dim


def _rejoined(facts: Facts, dim: Dim, budget: _Budget) -> Dim:
    """The dim's value in one case, corrected in the other if need be."""
    if not dim.is_clamped:
        return dim
    budget.spend()
    sides = _sides(facts, _fork(facts, dim))
    values = [_rejoined(side.facts, side.resolved(dim), budget) for side in sides]
    if len(sides) < 2:
        return min([*values, dim], key=_complexity)
    options = [dim]
    for usual, side, value in zip(values, sides[::-1], values[::-1]):
        if not _broadcasts(usual) <= _broadcasts(dim):
            continue  # its sizes need not broadcast in the other case
        if _may_divide_by_zero(side.facts, usual):
            continue
        gap = side.resolved(value - usual)
        if side.facts.decide(equal(gap, 0)):
            options.insert(0, usual)
        else:
            options.append(usual + gap * indicator(side.case))
    return min((option for option in options if option.variables <= dim.variables), key=_complexity)


def _broadcasts(dim: Dim) -> set[Atom]:
    atoms = {atom for factors in dim.terms for atom in factors if atom.clamped}
    inner = (_broadcasts(operand) for atom in atoms for operand in atom.operands)
    return {atom for atom in atoms if isinstance(atom, Broadcast)}.union(*inner)


_complexity = attrgetter("complexity")


def choose(facts: Facts, case: Condition, then: Dim, otherwise: Dim) -> Dim:
    """`then` where the case holds and `otherwise` elsewhere, as one formula."""
    for chosen, other, elsewhere in (then, otherwise, ~case), (otherwise, then, case):
        there = facts.learn(elsewhere)
        if there.decide(at_least(chosen, other) & at_least(other, chosen)) and not _may_divide_by_zero(there, chosen):
            return chosen
    return otherwise + (then - otherwise) * indicator(case)


def choose_between_branches(facts: Facts, case: Condition, then: Dim, otherwise: Dim) -> Dim:
    """As `choose`, for sizes of which only the chosen one is computed. The other's operands need not broadcast."""
    shared = _broadcasts(then) & _broadcasts(otherwise)

    def spelled_out(atom: Atom) -> Dim:
        if not atom.operands or atom in shared:
            return from_atom(atom)
        operands = [map_atoms(operand, spelled_out) for operand in atom.operands]
        if isinstance(atom, Broadcast):
            return reduce(lambda a, b: a + (b - a) * indicator(equal(a, 1)), operands)
        return BUILDERS[type(atom)](*operands)

    return choose(facts, case, map_atoms(then, spelled_out), map_atoms(otherwise, spelled_out))


def _may_be_zero(facts: Facts, divisor: Dim) -> bool:
    return facts.decide(equal(divisor, 0)) is not False


def _may_divide_by_zero(facts: Facts, dim: Dim) -> bool:
    """Nothing may rest on what that gives: `W//H` is 0 there, but becomes 1 once `W` turns out to be `H`."""
    for atom in {atom for factors in dim.terms for atom in factors}:
        if isinstance(atom, FloorDiv) and _may_be_zero(facts, atom.operands[1]):
            return True
        if any(_may_divide_by_zero(facts, operand) for operand in atom.operands):
            return True
    return False


def with_safe_divisors(facts: Facts, dim: Dim) -> Dim:
    """An equal formula in which no divisor is 0 where the facts hold, so that nodes can compute it."""

    def change(atom: Atom) -> Dim:
        if not atom.operands:
            return from_atom(atom)
        operands = [with_safe_divisors(facts, operand) for operand in atom.operands]
        if isinstance(atom, FloorDiv) and _may_be_zero(facts, atom.operands[1]):
            top, bottom = operands
            is_zero = indicator(equal(bottom, 0))
            return top // (bottom + is_zero) * (1 - is_zero)
        return BUILDERS[type(atom)](*operands)

    return map_atoms(dim, change)


def simplify_condition(facts: Facts, condition: Condition) -> Condition:
    """A condition that is equivalent under the facts, in the plainest form that is found."""
    condition = facts.reduce(condition)
    if not condition.variables or (len(condition.variables) == 1 and solve_single_symbol(condition) is not None):
        return condition
    return _simplest(facts, condition)


@lru_cache(CACHE_SIZE)
def _simplest(facts: Facts, condition: Condition) -> Condition:
    if condition.kind is ConditionKind.ALL:
        return all_of(_in_turn(facts, condition.parts, simplify_condition))
    if not _is_small(condition.variables, _size(condition)):
        return condition
    try:
        plain = _without_clamps(facts.about(condition.variables), condition, _Budget(_MAX_CONDITION_FORKS))
    except _TooManyCasesError:
        return condition
    is_solved = all(len(part.variables) == 1 and solve_single_symbol(part) is not None for part in conjuncts(plain))
    return plain if is_solved or _size(plain) <= _size(condition) else condition


def _in_turn(
    facts: Facts, conditions: Iterable[Condition], shorten: Callable[[Facts, Condition], Condition]
) -> list[Condition]:
    """Conditions that all hold, each shortened with the help of the plainer ones. They keep their order."""
    shortened = dict.fromkeys(conditions, TRUE)
    for condition in sorted(shortened, key=lambda each: (len(each.variables) > 1, _size(each))):
        shortened[condition] = shorten(facts, condition)
        facts = facts.learn(shortened[condition])
    return list(shortened.values())


def solve_conditions(conditions: Iterable[Condition], facts: Facts = NO_FACTS) -> Facts:
    """All that these say together. Each is read again in the light of the others, for as long as that helps."""
    pending = list(conditions)
    for _ in range(_MAX_ROUNDS):
        shorter = list(conjuncts(all_of(_in_turn(facts, pending, simplify_condition))))
        if shorter == pending:
            break
        pending = shorter
    for condition in pending:
        facts = facts.learn(condition)
    return facts


def _size(condition: Condition) -> int:
    return sum(dim.complexity for dim in compared_dims(condition))


def _without_clamps(facts: Facts, condition: Condition, budget: _Budget) -> Condition:
    clamped = next((dim for dim in compared_dims(condition) if dim.is_clamped), None)
    if clamped is None:
        return _by_remainders(facts, condition)
    budget.spend()
    fork = _fork(facts, clamped)
    answers = [
        _without_clamps(side.facts, side.facts.reduce(map_sides(condition, side.resolved)), budget)
        for side in _sides(facts, fork)
    ]
    if not answers or answers[0] == answers[-1]:
        return answers[0] if answers else condition
    return facts.reduce(_either(facts, facts.reduce(fork.case), *answers))


def _either(facts: Facts, case: Condition, then: Condition, otherwise: Condition) -> Condition:
    """`then` where the case holds, and `otherwise` elsewhere."""
    sides = (case, then, otherwise), (~case, otherwise, then)
    for here, mine, other in sides:
        if facts.learn(here).reduce(other) == mine:
            return other
    for here, mine, other in sides:
        if mine is TRUE:
            return _or(here, other)
        if mine is FALSE:
            return ~here & other
    return (case & then) | (~case & otherwise)


def _or(case: Condition, other: Condition) -> Condition:
    """`T <= 63 or T == 64` is `T <= 64`."""
    if case.kind is ConditionKind.GE:
        options = other.parts if other.kind is ConditionKind.ANY else (other,)
        if (edge := equal(case.dim, -1)) in options:
            return any_of([at_least(case.dim, -1), *(option for option in options if option != edge)])
    return case | other


def _by_remainders(facts: Facts, condition: Condition) -> Condition:
    if condition.parts:
        join = all_of if condition.kind is ConditionKind.ALL else any_of
        return join(_by_remainders(facts, part) for part in condition.parts)
    if condition.kind is not ConditionKind.EQ or len(condition.variables) < 2:
        return condition
    parts = zero_by_parts(condition.dim, facts.atom_bounds)
    if parts is None:
        return condition
    separate = all_of(_in_turn(facts, conjuncts(parts), Facts.reduce))
    return separate if all(len(part.variables) < 2 for part in conjuncts(separate)) else condition
