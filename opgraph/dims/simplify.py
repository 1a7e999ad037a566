"""Simplifies dims and conditions by taking each min, max and broadcast case by case.

Those three functions are called clamps here. A clamp equals one of its operands, and a comparison says which. So a
formula can be split into two cases, simplified in each with that comparison added to the `Facts` (the conditions that
are known to hold), and joined again.

For example, a model that cuts a table of 64 positions down to `A + B` rows, and adds it to that many tokens, needs
`min(A + B, 64) == A + B or A + B == 1`:

    case A + B <= 64:   the min is A + B, which leaves `A + B == A + B or A + B == 1`. That is true.
    case A + B >= 65:   the min is 64, which leaves `64 == A + B or A + B == 1`. That is false in this case.

The condition is therefore just `A + B <= 64`. A dim is treated similarly. For `max(H - 4, 0) + min(H, 4)`:

    case H >= 4:    (H - 4) + 4, which is H.
    case H <= 3:    0 + H, which is H.

One formula serves in both cases, so it is the result. Where they differ, the result is one case's formula plus a
correction that is multiplied by an indicator of the other case, provided that this is shorter than the original.

    >>> from opgraph.dims.facts import NO_FACTS
    >>> length = og.dim("A + B")
    >>> simplify_condition(NO_FACTS, equal(og.dims.minimum(length, 64), length) | equal(length, 1))
    A + B <= 64
    >>> simplify_dim(NO_FACTS, og.dim("max(H - 4, 0) + min(H, 4)"))
    H

`choose` goes the other way: it builds one formula from a condition and a dim for each outcome.
"""

from collections.abc import Callable, Collection, Iterable
from functools import lru_cache, reduce
from operator import attrgetter
from typing import NamedTuple

from opgraph.dims.atoms import INF, Atom, Symbol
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
    disjuncts,
    equal,
    indicator,
    join_conditions,
    map_compared_dims,
)
from opgraph.dims.expr import (
    CACHE_SIZE,
    ONE,
    ZERO,
    Broadcast,
    Dim,
    FloorDiv,
    Function,
    Max,
    Min,
    from_atom,
    map_atoms,
    static_dim,
)
from opgraph.dims.facts import Facts
from opgraph.dims.periodicity import split_by_remainders
from opgraph.dims.polynomial import atoms_in
from opgraph.dims.solver import is_solvable

# The number of cases can double with every clamp. A dim or a condition that exceeds these limits is not split.
_MAX_DIM_SPLITS = 8
_MAX_CONDITION_SPLITS = 24
_MAX_SYMBOLS = 4
_MAX_COMPLEXITY = 128

_complexity = attrgetter("complexity")


def _formula_size(condition: Condition) -> int:
    """Return the total complexity of the dims that a condition compares."""
    return sum(dim.complexity for dim in compared_dims(condition))


def _is_small(symbols: Collection[Symbol], complexity: int) -> bool:
    return len(symbols) <= _MAX_SYMBOLS and complexity <= _MAX_COMPLEXITY


# Splitting into cases.


class _TooManyCasesError(Exception):
    """A simplification has used up its budget of splits."""


class _Budget:
    """The number of splits that one simplification may still make."""

    def __init__(self, splits: int) -> None:
        self._splits_left = splits

    def spend(self) -> None:
        self._splits_left -= 1
        if self._splits_left < 0:
            raise _TooManyCasesError


class _Split(NamedTuple):
    """A way to remove a clamp: `clamp` equals `if_true` where `test` holds, and `if_false` elsewhere."""

    clamp: Atom
    test: Condition
    if_true: Dim
    if_false: Dim


class _Case(NamedTuple):
    """One side of a split: where `condition` holds, `facts` are known, and `clamp` equals `value`."""

    condition: Condition
    facts: Facts
    clamp: Atom
    value: Dim

    def specialize(self, dim: Dim) -> Dim:
        """Return a dim as it is in this case: without the clamp, and with a number for each atom that is constant."""
        return self.facts.simplify(map_atoms(dim, self._specialize_atom))

    def _specialize_atom(self, atom: Atom) -> Dim:
        if atom is self.clamp:
            return map_atoms(self.value, self._specialize_atom)
        low, high = self.facts.atom_bounds(atom)
        if low == high:
            return static_dim(int(low))
        if not isinstance(atom, Function):
            return from_atom(atom)
        return atom.build(*[map_atoms(operand, self._specialize_atom) for operand in atom.operands])


def _find_split(facts: Facts, dim: Dim) -> _Split:
    """Return the split of an innermost clamp of a dim, so that the split's test has no clamp in it."""
    atom = next(atom for atoms in dim.terms for atom in atoms if atom.is_clamped)
    assert isinstance(atom, Function)
    split = _split_indicator(facts, atom)
    if split is not None:
        return split
    for operand in atom.operands:
        if operand.is_clamped:
            return _find_split(facts, operand)
    first, second, *others = atom.operands
    if isinstance(atom, Broadcast):
        return _Split(atom, equal(first, 1), atom.build(second, *others), first)
    split = _split_size_with_fallback(facts, atom)
    if split is not None:
        return split
    first_wins = at_least(first, second) if isinstance(atom, Max) else at_least(second, first)
    return _Split(atom, first_wins, atom.build(first, *others), atom.build(second, *others))


def _split_indicator(facts: Facts, atom: Function) -> _Split | None:
    """Recognize `min(max(x, 0), 1)`, or `min(x, 1)` for a non-negative `x`. It is 1 if `x >= 1`, and otherwise 0."""
    if not isinstance(atom, Min) or atom.operands[1:] != (ONE,):
        return None
    operand = atom.operands[0]
    inner = operand.as_atom()
    tested = inner.operands[0] if isinstance(inner, Max) and inner.operands[1:] == (ZERO,) else operand
    if tested.is_clamped or not facts.decide(at_least(operand, 0)):
        return None
    return _Split(atom, at_least(tested, 1), ONE, ZERO)


def _split_size_with_fallback(facts: Facts, atom: Function) -> _Split | None:
    """Recognize `max(size, fallback*(1 - size))`, which is `size`, or `fallback` where `size` is 0.

    This is the formula for an entry of Reshape's target shape, in which a 0 copies the input's dim.
    """
    if not isinstance(atom, Max) or len(atom.operands) != 2:
        return None
    for size, other in atom.operands, atom.operands[::-1]:
        fallback = other // (1 - size) if size.variables else ZERO
        has_the_form = other != 0 and fallback * (1 - size) == other
        if has_the_form and facts.decide(at_least(size, 0) & at_least(fallback, 0)):
            return _Split(atom, at_least(size, 1), size, fallback)
    return None


def _possible_cases(facts: Facts, split: _Split) -> list[_Case]:
    """Return the sides of a split that the facts do not rule out, with the side where its test holds first."""
    cases = []
    for condition, value in (split.test, split.if_true), (~split.test, split.if_false):
        case_facts = _assume(facts, condition)
        if case_facts is not None:
            cases.append(_Case(condition, case_facts, split.clamp, value))
    return cases


@lru_cache(CACHE_SIZE)
def _assume(facts: Facts, condition: Condition) -> Facts | None:
    """Return the facts with one more condition, or None if that is found to contradict them."""
    if facts.decide(condition) is False:
        return None
    extended = facts.learn(condition)
    # The prover cannot use a fact with an `or` in it to refute the condition, but the condition may refute that fact.
    comparisons = tuple(relation for relation in extended.relations if not relation.parts)
    without_alternatives = Facts(extended.sets.items(), comparisons)
    for relation in facts.relations:
        if not relation.variables & condition.variables or not _is_small(relation.variables, _formula_size(relation)):
            continue
        if without_alternatives.decide(relation) is False:
            return None
    return extended


# Dims.


def simplify_dim(facts: Facts, dim: Dim) -> Dim:
    """Return the simplest formula found that equals the dim wherever the facts hold.

    This is slower and more thorough than `Facts.simplify`, which does not split into cases.
    """
    dim = facts.simplify(dim)
    if not dim.is_clamped or not _is_small(dim.variables, dim.complexity):
        return dim
    return _simplify_clamped_dim(facts.restrict_to(dim.variables), dim)


@lru_cache(CACHE_SIZE)
def _simplify_clamped_dim(facts: Facts, dim: Dim) -> Dim:
    if _is_plain_limit(facts, dim):
        return dim
    try:
        return _dim_by_cases(facts, dim, _Budget(_MAX_DIM_SPLITS))
    except _TooManyCasesError:
        return dim


def _is_plain_limit(facts: Facts, dim: Dim) -> bool:
    """Recognize a multiple of `min(T, 64)` or `max(H//4, 1)`, for a size that has no upper bound and is in no relation.

    `Facts.simplify` decides such a clamp exactly. If it is left, both cases occur, and joining them is never shorter.
    """
    if facts.relations or len(dim.terms) != 1:
        return False
    ((clamp, *other_factors),) = dim.terms
    if other_factors or not isinstance(clamp, (Min, Max)) or len(clamp.operands) != 2:
        return False
    size, limit = clamp.operands
    atom = size.as_atom()
    if isinstance(clamp, Max) and isinstance(atom, FloorDiv) and atom.operands[1].is_static:
        atom = atom.operands[0].as_atom()
    return limit.is_static and isinstance(atom, Symbol) and facts.atom_bounds(atom)[1] == INF


def _dim_by_cases(facts: Facts, dim: Dim, budget: _Budget) -> Dim:
    """Split on one clamp, simplify the dim in each case, and return the shortest formula that covers both."""
    if not dim.is_clamped:
        return dim
    budget.spend()
    cases = _possible_cases(facts, _find_split(facts, dim))
    formulas = [_dim_by_cases(case.facts, case.specialize(dim), budget) for case in cases]
    if len(cases) < 2:
        return min([*formulas, dim], key=_complexity)

    # Each case's formula is tried in the other case. Of equally short options, the first in the list wins.
    options = [dim]
    for formula, other_case, other_formula in zip(formulas, reversed(cases), reversed(formulas)):
        if not _broadcasts_in(formula) <= _broadcasts_in(dim):
            continue  # The formula has a new broadcast, whose operands need not be compatible in the other case.
        if _may_divide_by_zero(other_case.facts, formula):
            continue
        correction = other_case.specialize(other_formula - formula)
        if other_case.facts.decide(equal(correction, 0)):
            options.insert(0, formula)
        else:
            options.append(formula + correction * indicator(other_case.condition))
    # An option that grew too complex has become an unknown symbol, which only looks short.
    return min((option for option in options if option.variables <= dim.variables), key=_complexity)


def _broadcasts_in(dim: Dim) -> set[Atom]:
    """Return the broadcast atoms of a dim, at any depth."""
    broadcasts: set[Atom] = set()
    for atom in atoms_in(dim.terms):
        if atom.is_clamped and isinstance(atom, Function):
            if isinstance(atom, Broadcast):
                broadcasts.add(atom)
            broadcasts.update(*map(_broadcasts_in, atom.operands))
    return broadcasts


def choose(facts: Facts, case: Condition, then: Dim, otherwise: Dim) -> Dim:
    """Return one formula that equals `then` where `case` holds, and `otherwise` elsewhere."""
    # One of the two may happen to be right on the other's side too.
    for candidate, other, other_side in (then, otherwise, ~case), (otherwise, then, case):
        other_facts = facts.learn(other_side)
        agrees = other_facts.decide(at_least(candidate, other) & at_least(other, candidate))
        if agrees and not _may_divide_by_zero(other_facts, candidate):
            return candidate
    return otherwise + (then - otherwise) * indicator(case)


def choose_between_branches(facts: Facts, case: Condition, then: Dim, otherwise: Dim) -> Dim:
    """Do as `choose` does, for the sizes from two branches of which only one runs.

    A broadcast atom is defined only where its operands are compatible, and in the branch that does not run they need
    not be. So a broadcast that only one branch has is written out as arithmetic, which is defined everywhere.
    """
    in_both = _broadcasts_in(then) & _broadcasts_in(otherwise)

    def expand_broadcasts(atom: Atom) -> Dim:
        if not isinstance(atom, Function) or atom in in_both:
            return from_atom(atom)
        operands = [map_atoms(operand, expand_broadcasts) for operand in atom.operands]
        if isinstance(atom, Broadcast):
            return reduce(lambda a, b: a + (b - a) * indicator(equal(a, 1)), operands)
        return atom.build(*operands)

    return choose(facts, case, map_atoms(then, expand_broadcasts), map_atoms(otherwise, expand_broadcasts))


def _may_be_zero(facts: Facts, divisor: Dim) -> bool:
    return facts.decide(equal(divisor, 0)) is not False


def _may_divide_by_zero(facts: Facts, dim: Dim) -> bool:
    """Return whether some divisor in the dim may be 0.

    No simplification may rely on the value there. `W//H` is 0 at `H == 0`, but becomes 1 if `W` is replaced by `H`.
    """
    for atom in atoms_in(dim.terms):
        if isinstance(atom, FloorDiv) and _may_be_zero(facts, atom.operands[1]):
            return True
        if isinstance(atom, Function) and any(_may_divide_by_zero(facts, operand) for operand in atom.operands):
            return True
    return False


def with_safe_divisors(facts: Facts, dim: Dim) -> Dim:
    """Return an equal formula in which no divisor is 0 where the facts hold, so that graph nodes can compute it.

    In a dim, division by 0 gives 0, but in a runtime it is an error.
    """

    def guard_divisions(atom: Atom) -> Dim:
        if not isinstance(atom, Function):
            return from_atom(atom)
        operands = [with_safe_divisors(facts, operand) for operand in atom.operands]
        if isinstance(atom, FloorDiv) and _may_be_zero(facts, atom.operands[1]):
            numerator, denominator = operands
            is_zero = indicator(equal(denominator, 0))
            return numerator // (denominator + is_zero) * (1 - is_zero)
        return atom.build(*operands)

    return map_atoms(dim, guard_divisions)


# Conditions.


def simplify_condition(facts: Facts, condition: Condition) -> Condition:
    """Return the simplest condition found that is equivalent to this one wherever the facts hold.

    This is slower and more thorough than `Facts.reduce`, which does not split into cases.
    """
    condition = facts.reduce(condition)
    if not condition.variables or is_solvable(condition):
        return condition  # Its exact set of sizes is available, so its form does not matter.
    return _simplify_reduced_condition(facts, condition)


@lru_cache(CACHE_SIZE)
def _simplify_reduced_condition(facts: Facts, condition: Condition) -> Condition:
    if condition.kind is ConditionKind.ALL:
        return all_of(simplify_together(facts, condition.parts).values())
    if not _is_small(condition.variables, _formula_size(condition)):
        return condition
    try:
        result = _condition_by_cases(facts.restrict_to(condition.variables), condition, _Budget(_MAX_CONDITION_SPLITS))
    except _TooManyCasesError:
        return condition
    is_better = all(map(is_solvable, conjuncts(result))) or _formula_size(result) <= _formula_size(condition)
    return result if is_better else condition


def simplify_together(
    facts: Facts,
    conditions: Iterable[Condition],
    simplify: Callable[[Facts, Condition], Condition] = simplify_condition,
) -> dict[Condition, Condition]:
    """Simplify conditions that all hold, the simplest first, each with the help of those before it.

    Return the simplified form of each condition, in the order in which they were given.
    """
    results = dict.fromkeys(conditions, TRUE)
    # The conditions in a single symbol go first, and within each group the shortest.
    for condition in sorted(results, key=lambda condition: (len(condition.variables) > 1, _formula_size(condition))):
        results[condition] = simplify(facts, condition)
        facts = facts.learn(results[condition])
    return results


def _condition_by_cases(facts: Facts, condition: Condition, budget: _Budget) -> Condition:
    """Split on one clamp, simplify the condition in each case, and join the results."""
    clamped_dim = next((dim for dim in compared_dims(condition) if dim.is_clamped), None)
    if clamped_dim is None:
        return _separate_symbols(facts, condition)
    budget.spend()
    split = _find_split(facts, clamped_dim)
    results = []
    for case in _possible_cases(facts, split):
        specialized = case.facts.reduce(map_compared_dims(condition, case.specialize))
        results.append(_condition_by_cases(case.facts, specialized, budget))
    if not results:
        return condition
    if len(results) == 1 or results[0] == results[1]:
        return results[0]
    return facts.reduce(_join_cases(facts, facts.reduce(split.test), *results))


def _join_cases(facts: Facts, test: Condition, if_true: Condition, if_false: Condition) -> Condition:
    """Return a short condition that means `if_true` where `test` holds, and `if_false` elsewhere."""
    sides = (test, if_true, if_false), (~test, if_false, if_true)
    for side, result, other_result in sides:
        if facts.learn(side).reduce(other_result) == result:
            return other_result  # It is right on both sides.
    for side, result, other_result in sides:
        if result is TRUE:
            return _or_merging_boundary(side, other_result)
        if result is FALSE:
            return ~side & other_result
    return (test & if_true) | (~test & if_false)


def _or_merging_boundary(first: Condition, second: Condition) -> Condition:
    """Return `first or second`, but write `T <= 63 or T == 64` as `T <= 64`."""
    if first.kind is ConditionKind.GE:
        boundary = equal(first.dim, -1)
        alternatives = disjuncts(second)
        if boundary in alternatives:
            others = [alternative for alternative in alternatives if alternative != boundary]
            return any_of([at_least(first.dim, -1), *others])
    return first | second


def _separate_symbols(facts: Facts, condition: Condition) -> Condition:
    """Replace each equation in several symbols by conditions in one symbol each, where remainders allow that.

    For example, `H*W == 64*(H//8)*(W//8)` becomes `H % 8 == 0 and W % 8 == 0` if both sizes are at least 8.
    """
    if condition.parts:
        return join_conditions(condition.kind, (_separate_symbols(facts, part) for part in condition.parts))
    if condition.kind is not ConditionKind.EQ or len(condition.variables) < 2:
        return condition
    by_remainders = split_by_remainders(condition.dim, facts.atom_bounds)
    if by_remainders is None:
        return condition
    separated = all_of(simplify_together(facts, conjuncts(by_remainders), Facts.reduce).values())
    return separated if all(len(part.variables) < 2 for part in conjuncts(separated)) else condition
