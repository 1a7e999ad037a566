"""`Facts`, a set of conditions that are taken as true, and the decision procedure that says what follows from them.

During inference, each value carries the facts that the nodes upstream of it need in order to run. A fact about a single
symbol, such as `H % 32 == 0`, is stored as that symbol's exact set of sizes where possible. Any other fact, such as
`H + W <= 64`, is stored as it is, and is called a relation.

A dim is a polynomial (`Dim.terms`) in *atoms*: symbols, and functions such as `H//2`. It is *clamped* if it contains a
min, max or broadcast. A condition either compares its `dim` with 0, or joins its `parts` by `and` (ALL) or `or` (ANY).

`Facts.decide` tries its methods from the cheapest to the most expensive:

1. Interval arithmetic, with bounds from the sets.
2. Looking the condition up among the relations.
3. Solving it exactly, if it has only one symbol (`opgraph.dims.solver`).
4. Searching for a proof (`opgraph.dims.prover`). A failed search is the slowest outcome, so the condition is first
   evaluated at a few sizes that fit the facts, and no proof is attempted of a claim that fails at one of them.

Facts are immutable, and equal ones are usually the same object. The work is done by module-level functions that are
memoized on that object.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

import sympy

from opgraph.arguments import check_list
from opgraph.dims.atoms import INF, Atom, Interval, Symbol
from opgraph.dims.conditions import (
    FALSE,
    TRUE,
    Condition,
    ConditionKind,
    all_of,
    as_condition,
    at_least,
    combine_answers,
    compare_to_zero,
    conjuncts,
    equal,
    join_conditions,
    map_compared_dims,
    substitute,
)
from opgraph.dims.expr import (
    CACHE_SIZE,
    Broadcast,
    Dim,
    FloorDiv,
    Function,
    Max,
    Min,
    as_dim,
    broadcast,
    from_atom,
    from_terms,
    map_atoms,
    merge_symbols_by_name,
    min_or_max,
)
from opgraph.dims.periodicity import Congruence, merge_divisions, simplify_with_congruences
from opgraph.dims.polynomial import (
    Terms,
    atom_order,
    count_variable_terms,
    degree,
    is_zero_given,
    negate,
    polynomial_bounds,
    weighted_sum,
)
from opgraph.dims.prover import Goal, Prover, as_goal
from opgraph.dims.search import Point, find_small_sizes, sample_points
from opgraph.dims.solver import SizeSet, declared_sizes, solve_single_symbol
from opgraph.errors import ShapeError

# Facts beyond these limits are forgotten. That is always sound, and it bounds the cost of each step.
_MAX_RELATIONS = 24
_MAX_SETS = 64
_MAX_LOOSE_TIES = 4  # See `Facts.restrict_to`.

_MAX_FREE_TERMS = 4  # Looking for a free symbol takes quadratic time, so it is done only in sums this short.


class Facts:
    """An immutable set of conditions that are taken as true. Start from `NO_FACTS`, and add to it with `learn`.

    Attributes:
        sets: The exact set of possible sizes, for each symbol about which more is known than its own bounds.
        relations: The conditions that no one symbol's set captures.

    Example:
        >>> H = og.symbol("H")
        >>> facts = NO_FACTS.learn(at_least(H, 8))
        >>> facts.decide(at_least(H, 4)), facts.decide(at_least(H, 16)), facts.simplify(og.dim("min(H, 4)"))
        (True, None, 4)
    """

    __slots__ = ("_congruences", "_related_symbols", "_relation_set", "relations", "sets")

    def __init__(self, sets: Iterable[tuple[Symbol, SizeSet]], relations: tuple[Condition, ...]) -> None:
        self.sets = dict(sets)
        self.relations = relations
        self._relation_set = frozenset(relations)
        self._related_symbols = frozenset([symbol for relation in relations for symbol in relation.variables])
        self._congruences: dict[Symbol, Congruence] = {}
        for symbol, sizes in self.sets.items():
            if sizes.period > 1 and (congruence := _as_congruence(sizes)):
                self._congruences[symbol] = congruence

    def __reduce__(self) -> tuple[object, ...]:
        return _make_facts, (self.sets, self.relations)

    def sizes(self, symbol: Symbol) -> SizeSet:
        """Return the non-negative values that a symbol may take, without regard to the relations."""
        return self.sets.get(symbol) or declared_sizes(symbol)

    def atom_bounds(self, atom: Atom) -> Interval:
        """Return bounds on a symbol or a function atom, as far as the sets give them."""
        if isinstance(atom, Symbol):
            sizes = self.sets.get(atom)
            return (atom.lower, atom.upper) if sizes is None else (sizes.lower, sizes.upper)
        return _function_bounds(self, atom)

    def bounds(self, dim: Dim) -> Interval:
        """Return bounds on a dim, as far as the sets give them."""
        return polynomial_bounds(dim.terms, self.atom_bounds)

    def decide(self, condition: Condition) -> bool | None:
        """Return True if the condition provably follows from the facts, False if its negation does, or else None."""
        if condition is TRUE:
            return True
        return False if condition is FALSE else _decide(self, condition)

    def reduce(self, condition: Condition) -> Condition:
        """Return a condition that is equivalent under the facts, without the parts that they decide."""
        answer = self.decide(condition)
        if answer is not None:
            return TRUE if answer else FALSE
        return _reduce_undecided(self, condition)

    def learn(self, condition: Condition) -> Facts:
        """Return these facts with one more. A condition that they already prove, or refute, is not added."""
        return self if self.decide(condition) is not None else _learn(self, condition)

    def merge(self, other: Facts) -> Facts:
        """Return what is known where both these facts and the others hold."""
        if other is self or other is NO_FACTS:
            return self
        return other if self is NO_FACTS else _merge(self, other)

    def contradicts(self, other: Facts) -> bool:
        """Return True if it is proved that no sizes satisfy both these facts and the others."""
        for symbol, sizes in other.sets.items():
            common = sizes.intersect(self.sizes(symbol))
            if common is not None and common.is_empty:
                return True
        if any(self.decide(relation) is False for relation in other.relations):
            return True
        return any(other.decide(relation) is False for relation in self.relations)

    def restrict_to(self, symbols: frozenset[Symbol]) -> Facts:
        """Return the facts about some symbols. A relation is kept if it involves them and at most one other symbol.

        A size may be tied to those of many inputs, each of which is in no further relation. Such ties say little but
        slow every proof down, so only the first few are kept.
        """
        relations = [
            relation
            for relation in self.relations
            if relation.variables & symbols and len(relation.variables - symbols) <= 1
        ]
        if len(relations) > _MAX_LOOSE_TIES:
            uses = Counter(other for relation in relations for other in relation.variables - symbols)
            loose_ties = [relation for relation in relations if any(uses[other] == 1 for other in relation.variables)]
            dropped = set(loose_ties[_MAX_LOOSE_TIES:])
            relations = [relation for relation in relations if relation not in dropped]
        involved = symbols.union(*(relation.variables for relation in relations))
        return _make_facts({symbol: sizes for symbol, sizes in self.sets.items() if symbol in involved}, relations)

    def simplify(self, dim: Dim) -> Dim:
        """Return an equal dim without any min, max, broadcast or rounding whose outcome follows from the facts."""
        return _simplify(self, as_dim(dim)) if self.may_simplify(dim) else dim

    def may_simplify(self, dim: Dim) -> bool:
        """Return False if `simplify` is sure to leave the dim as it is. This test is cheap."""
        if not dim._depth:  # The dim contains no function.
            return False
        # A min, max or broadcast may be decided, several quotients may merge, or a known remainder may remove one.
        if dim.is_clamped or dim.has_parity or count_variable_terms(dim.terms) > 1:
            return True
        return not dim.variables.isdisjoint(self._congruences)

    def minimum(self, *operands: Dim | int) -> Dim:
        """Return the least of some dims, without the operands that the facts show to be unneeded."""
        return min_or_max(Min, operands, self._never_less)

    def maximum(self, *operands: Dim | int) -> Dim:
        """Return the greatest of some dims, without the operands that the facts show to be unneeded."""
        return min_or_max(Max, operands, self._never_less)

    def broadcast(self, *operands: Dim) -> Dim:
        """Return the size that some dims broadcast to, without the operands that the facts show to be unneeded."""
        survivors: list[Dim] = []
        # Integers go first, and then the simplest formulas, so that they are the ones to survive a tie.
        for operand in sorted(map(as_dim, operands), key=lambda dim: (dim.value is None, dim.complexity)):
            if not any(self._absorbs(other, operand) for other in survivors):
                survivors = [other for other in survivors if not self._absorbs(operand, other)] + [operand]
        return broadcast(*survivors)

    def _absorbs(self, a: Dim, b: Dim) -> bool:
        """Return True if `broadcast(a, b)` is provably `a`: either `a == 1` implies `b == 1`, or they are equal."""
        if a != b and self._is_unconstrained_symbol(a) and self._is_unconstrained_symbol(b):
            return False  # This saves two proofs that would fail.
        facts, symbols = self, a.variables | b.variables
        if not (a.is_clamped or b.is_clamped) and symbols.isdisjoint(_symbols_in_short_relations(self)):
            facts = _sets_of(self, symbols)  # No relation can help, and without them the answer is mostly memoized.
        return _absorbs(facts, a, b)

    def _is_unconstrained_symbol(self, dim: Dim) -> bool:
        """Return whether the dim is a symbol that may or may not be 1, and that no fact says anything useful about."""
        symbol = dim.as_atom()
        if not isinstance(symbol, Symbol) or symbol in self.sets or not symbol.lower <= 1 < symbol.upper:
            return False
        return symbol not in _symbols_in_short_relations(self)

    def _never_less(self, a: Dim, b: Dim) -> bool:
        return bool(self.decide(at_least(a, b)))

    def proves_at_least(self, terms: Terms, bound: int) -> bool:
        """Return True if the prover shows that a polynomial is never less than `bound`."""
        goal = as_goal(weighted_sum(terms, 1, {(): bound}, -1))
        return Prover(_inequalities(self), _without_relations(self).atom_bounds).proves_non_negative(goal)

    def _proves_zero_by_substitution(self, terms: Terms) -> bool:
        """Return True if solving the linear equations among the facts makes a nonlinear polynomial 0."""
        if degree(terms) < 2:
            return False  # The prover handles linear polynomials.
        equations = [
            relation.dim.terms
            for relation in self.relations
            if relation.kind is ConditionKind.EQ and degree(relation.dim.terms) == 1
        ]
        return bool(equations) and is_zero_given(terms, equations)

    def _sample_values(self, dim: Dim) -> list[int]:
        """Return the dim's values at a few sizes that satisfy all the facts that the prover can use."""
        usable = _without_compound_relations(self)
        return [point.value_of(dim) for point in _cached_sample_points(usable, dim.variables | usable._related_symbols)]


NO_FACTS = Facts((), ())


def prove(condition: Condition | sympy.Basic, given: Iterable[Condition | sympy.Basic] = ()) -> bool | None:
    """Decide whether a condition holds at all sizes.

    Args:
        condition: The claim, as a `Condition` or a sympy relation.
        given: Conditions to assume. Only the sizes that satisfy all of them are considered.

    Returns:
        True if the claim holds at all those sizes, and False if it holds at none. None means that it depends on the
        sizes, or that no proof was found.

    Example:
        >>> from opgraph.dims import at_least, prove, symbol
        >>> H, W = symbol("H"), symbol("W")
        >>> prove(at_least(H * W, W)), prove(at_least(H * W, W), given=[at_least(H, 1)])
        (None, True)
    """
    claim = as_condition(condition)
    given = check_list(given, object, "given", "a list of conditions", "prove(claim, given=[at_least(H, 2)])")
    assumptions = [as_condition(assumption) for assumption in given]
    # A name may be declared as text in one condition, and with bounds or as a sympy symbol in another.
    try:
        merged = merge_symbols_by_name(claim.variables.union(*(known.variables for known in assumptions)))
    except ShapeError:
        merged = {}  # No graph can have both declarations, so they are unrelated, as they are in arithmetic.
    facts = NO_FACTS
    for assumption in assumptions:
        facts = facts.learn(substitute(assumption, merged))
    return facts.decide(substitute(claim, merged))


def find_example(facts: Facts, wanted: Iterable[Symbol], min_size: int) -> dict[Symbol, int] | None:
    """Return small sizes that fit the facts, for the wanted symbols and all that relations connect to them.

    The sizes are at least `min_size`, and all different, where the facts allow. Return None if none are found.
    """
    symbols = set(wanted)
    while True:
        relations = [relation for relation in facts.relations if relation.variables & symbols]
        connected = symbols.union(*(relation.variables for relation in relations))
        if connected == symbols:
            return find_small_sizes(_sets_in_order(facts, symbols), relations, min_size)
        symbols = connected


# Construction.


def _make_facts(sets: dict[Symbol, SizeSet], relations: Iterable[Condition]) -> Facts:
    """Return the shared `Facts` object for these sets and relations. If there are too many, the last ones are kept."""
    relations = list(dict.fromkeys(relations))[-_MAX_RELATIONS:]
    if not sets and not relations:
        return NO_FACTS
    return _intern(frozenset(list(sets.items())[-_MAX_SETS:]), frozenset(relations))


@lru_cache(2048)
def _intern(sets: frozenset[tuple[Symbol, SizeSet]], relations: frozenset[Condition]) -> Facts:
    return Facts(sorted(sets, key=lambda item: item[0].order), tuple(sorted(relations, key=_sort_key)))


@lru_cache(CACHE_SIZE)
def _sort_key(condition: Condition) -> tuple[object, ...]:
    """Return a key that sorts conditions the same way in every process, so that proofs are reproducible."""
    return condition.kind.value, condition.dim._sort_key(), *map(_sort_key, condition.parts)


@lru_cache(2048)
def _as_congruence(sizes: SizeSet) -> Congruence | None:
    """Return the set's step and remainder if its members are evenly spaced, at a step of more than 1."""
    second = sizes.at_or_above(sizes.lower + 1)
    if second is None:
        return None
    step = second - sizes.lower
    if not 1 < step <= sizes.period:
        return None
    remainder = sizes.lower % step
    # This set has every size between the same bounds that leaves this remainder.
    evenly_spaced = SizeSet(sizes.lower, sizes.upper, start=0, period=step, bits=1 << remainder)
    return Congruence(step, remainder) if evenly_spaced.equals(sizes) else None


# Deciding.


@lru_cache(4 * CACHE_SIZE)
def _decide(facts: Facts, condition: Condition) -> bool | None:
    kind, dim = condition.kind, condition.dim
    if kind is ConditionKind.NE:
        is_zero = facts.decide(~condition)
        return None if is_zero is None else not is_zero

    if not condition.parts:
        low, high = facts.bounds(dim)
        if high < 0 or (low > 0 and kind is ConditionKind.EQ):
            return False
        if low >= 0 and (kind is ConditionKind.GE or high == 0):
            return True

    if condition in facts._relation_set:
        return True
    if kind is ConditionKind.ANY and any(map(_part_set(condition).issuperset, _known_alternatives(facts))):
        return True  # A known `a or b` proves `a or b or c`.

    sizes = _remaining_sizes(facts, condition)
    if sizes is not None:
        if sizes.is_empty:
            return False
        if sizes.equals(facts.sizes(*condition.variables)):
            return True
        if condition.variables.isdisjoint(facts._related_symbols):
            return None  # The set is all that is known, and the condition holds for only some of its members.

    if condition.parts:
        return combine_answers(kind, map(facts.decide, condition.parts))
    # A dim with a min, max or broadcast is not simplified here, since simplifying those calls `decide` in turn.
    if len(condition.variables) > 1 and not dim.is_clamped and facts.may_simplify(dim):
        shorter = facts.simplify(dim)
        if shorter.complexity < dim.complexity:
            return facts.decide(compare_to_zero(kind, shorter))
    answer = _search_for_proof(facts, condition)
    if answer is None and facts.relations and ~condition in facts._relation_set:
        return False
    return answer


@lru_cache(2048)
def _known_alternatives(facts: Facts) -> list[frozenset[Condition]]:
    """Return the parts of each relation that is an `or`."""
    return [_part_set(relation) for relation in facts.relations if relation.kind is ConditionKind.ANY]


@lru_cache(CACHE_SIZE)
def _part_set(condition: Condition) -> frozenset[Condition]:
    return frozenset(condition.parts)


@lru_cache(CACHE_SIZE)
def _absorbs(facts: Facts, a: Dim, b: Dim) -> bool:
    return bool(facts.decide(~equal(a, 1) | equal(b, 1)) or facts.decide(equal(a, b)))


@lru_cache(CACHE_SIZE)
def _reduce_undecided(facts: Facts, condition: Condition) -> Condition:
    if not condition.parts:
        return map_compared_dims(condition, facts.simplify)
    return join_conditions(condition.kind, map(facts.reduce, condition.parts))


def _search_for_proof(facts: Facts, comparison: Condition) -> bool | None:
    """Try to prove or refute `dim >= 0` or `dim == 0`, attempting only the proofs that no sample contradicts."""
    if _depends_on_free_symbol(facts, comparison):
        return None
    terms = comparison.dim.terms
    samples = facts._sample_values(comparison.dim)
    lowest, highest = min(samples, default=INF), max(samples, default=-INF)  # Without samples, every proof is tried.
    may_always_be_zero = lowest >= 0 and highest <= 0
    if may_always_be_zero and facts._proves_zero_by_substitution(terms):
        return True
    if lowest >= 0 and facts.proves_at_least(terms, 0):
        if comparison.kind is ConditionKind.GE:
            return True
        if may_always_be_zero and facts.proves_at_least(negate(terms), 0):
            return True  # The dim is both at least 0 and at most 0.
        if lowest > 0 and facts.proves_at_least(terms, 1):
            return False  # The dim is positive, so it is not 0.
    elif highest < 0 and facts.proves_at_least(negate(terms), 1):
        return False  # The dim is negative.
    return None


def _depends_on_free_symbol(facts: Facts, comparison: Condition) -> bool:
    """Return True if a symbol that is in no relation can make a comparison go either way, so that no proof exists.

    That is the usual case when a node first ties an input's size to others, as in `H2//2 == H1//2`. The dim is then at
    most 0 at the symbol's least size, and rises without end. Seeing that is far cheaper than finding sample sizes.
    """
    terms = comparison.dim.terms
    if len(terms) > _MAX_FREE_TERMS:
        return False
    for atoms, coeff in terms.items():
        if len(atoms) != 1 or not _rises_with_one_symbol(atoms[0]):
            continue
        (symbol,) = atoms[0].symbols
        least, greatest = facts.atom_bounds(atoms[0])
        if symbol in facts._related_symbols or least == -INF or greatest != INF:
            continue
        others = {other: factor for other, factor in terms.items() if other != atoms}
        if any(symbol in atom.symbols for other in others for atom in other):
            continue
        low, high = polynomial_bounds(weighted_sum(others, 1, {(): int(least)}, coeff), facts.atom_bounds)
        highest_start = 0 if comparison.kind is ConditionKind.EQ else -1  # A rising `dim >= 0` must start out false.
        if (high <= highest_start) if coeff > 0 else (low >= 0):
            return True
    return False


def _rises_with_one_symbol(atom: Atom) -> bool:
    """Return whether an atom is a symbol, or has the form `(symbol + a)//b` for some integers."""
    if not isinstance(atom, FloorDiv):
        return isinstance(atom, Symbol)
    numerator, denominator = atom.operands
    return denominator.is_static and isinstance((numerator - numerator.terms.get((), 0)).as_atom(), Symbol)


@lru_cache(CACHE_SIZE)
def _remaining_sizes(facts: Facts, condition: Condition) -> SizeSet | None:
    """Return the sizes that a condition's only symbol can still take if it holds, or None if it cannot be solved."""
    if len(condition.variables) != 1:
        return None
    solutions = solve_single_symbol(condition)
    return None if solutions is None else solutions.intersect(facts.sizes(*condition.variables))


@lru_cache(CACHE_SIZE)
def _function_bounds(facts: Facts, atom: Function) -> Interval:
    return atom.result_bounds([facts.bounds(operand) for operand in atom.operands])


@lru_cache(2048)
def _inequalities(facts: Facts) -> list[Goal]:
    """Return the relations as the prover takes them, as polynomials that are never negative. An equation gives two."""
    comparisons = [relation for relation in facts.relations if relation.kind in (ConditionKind.GE, ConditionKind.EQ)]
    negated = [negate(relation.dim.terms) for relation in comparisons if relation.kind is ConditionKind.EQ]
    return [*(as_goal(relation.dim.terms) for relation in comparisons), *map(as_goal, negated)]


@lru_cache(2048)
def _without_relations(facts: Facts) -> Facts:
    """Return the facts with only their sets. Bounds rest on the sets alone, so they are memoized on this object."""
    return _sets_of(facts, facts.sets)


def _sets_of(facts: Facts, symbols: Iterable[Symbol]) -> Facts:
    """Return the facts with only the sets of some symbols. Those stay the same while much else is learned."""
    sets = frozenset([(symbol, facts.sets[symbol]) for symbol in symbols if symbol in facts.sets])
    return _intern(sets, frozenset()) if sets else NO_FACTS


@lru_cache(2048)
def _without_compound_relations(facts: Facts) -> Facts:
    """Return the facts without any `or`. The prover ignores those, and finding sizes that satisfy them is slow."""
    return _make_facts(facts.sets, [relation for relation in facts.relations if not relation.parts])


@lru_cache(2048)
def _symbols_in_short_relations(facts: Facts) -> frozenset[Symbol]:
    """Return the symbols of the relations that have at most two alternatives.

    That leaves out the common relation that two sizes broadcast, `a == b or a == 1 or b == 1`.
    """
    close_relations = [relation for relation in facts.relations if len(relation.parts) <= 2]
    return frozenset(symbol for relation in close_relations for symbol in relation.variables)


@lru_cache(2048)
def _cached_sample_points(facts: Facts, symbols: frozenset[Symbol]) -> list[Point]:
    return sample_points(_sets_in_order(facts, symbols), facts.relations)


def _sets_in_order(facts: Facts, symbols: Iterable[Symbol]) -> dict[Symbol, SizeSet]:
    """Return the possible sizes of each symbol, in an order that is the same in every process."""
    return {symbol: facts.sizes(symbol) for symbol in sorted(symbols, key=atom_order)}


# Learning.


@lru_cache(CACHE_SIZE)
def _learn(facts: Facts, condition: Condition) -> Facts:
    old_sets = facts.sets
    condition = all_of(map(_split_zero_sum, conjuncts(facts.reduce(condition))))
    for part in conjuncts(condition):
        sizes = _remaining_sizes(facts, part)
        if sizes is None:
            sizes = _sizes_of_signed_symbol(facts, part)
        if sizes is not None and not sizes.is_empty:
            (symbol,) = part.variables
            facts = _make_facts({**facts.sets, symbol: sizes}, facts.relations)
        elif part.variables:
            facts = _make_facts(facts.sets, (*facts.relations, part))
    return _reduce_relations(facts) if facts.sets != old_sets else facts


def _sizes_of_signed_symbol(facts: Facts, condition: Condition) -> SizeSet | None:
    """Return the set for `symbol >= n`, where `n` is not negative, or None for any other condition.

    The solver refuses a symbol that may be negative, but such a bound shows that it is not, so it can have a set.
    """
    if condition.kind is not ConditionKind.GE or len(condition.variables) != 1:
        return None
    (symbol,) = condition.variables
    terms = condition.dim.terms
    bound = -terms.get((), 0)
    is_lower_bound = terms.keys() <= {(symbol,), ()} and terms[(symbol,)] > 0  # In normal form the coefficient is 1.
    if is_lower_bound and bound >= 0:
        return SizeSet(max(bound, facts.sizes(symbol).lower), INF)
    return None


def _split_zero_sum(condition: Condition) -> Condition:
    """Turn `a + b <= 0` or `a + b == 0` into `a <= 0 and b <= 0`, if no term can be negative."""
    if condition.kind not in (ConditionKind.GE, ConditionKind.EQ):
        return condition
    dim = -condition.dim if condition.kind is ConditionKind.GE else condition.dim
    if len(dim.terms) < 2:
        return condition
    for atoms, coeff in dim.terms.items():
        if not atoms or coeff < 0 or any(atom.lower < 0 for atom in atoms):
            return condition
    return all_of(at_least(0, from_terms({atoms: 1})) for atoms in dim.terms)


def _reduce_relations(facts: Facts) -> Facts:
    """Check the relations again after a set has shrunk. That may prove one, or leave just one of its alternatives."""
    if not facts.relations:
        return facts
    reduced = [(relation, _sets_of(facts, relation.variables).reduce(relation)) for relation in facts.relations]
    facts = _make_facts(facts.sets, [old for old, new in reduced if new == old])
    for old, new in reduced:
        if new != old:
            facts = facts.learn(new)
    return facts


@lru_cache(CACHE_SIZE)
def _merge(a: Facts, b: Facts) -> Facts:
    sets = dict(a.sets)
    for symbol, b_sizes in b.sets.items():
        a_sizes = sets.setdefault(symbol, b_sizes)
        if a_sizes == b_sizes:
            continue
        common = a_sizes.intersect(b_sizes)
        # An existing set is preferred to an equivalent new one, so that the result can be an existing `Facts`.
        if common is not None and not common.is_empty and not common.equals(a_sizes):
            sets[symbol] = b_sizes if common.equals(b_sizes) else common
    return _reduce_relations(_make_facts(sets, a.relations + b.relations))


# Simplifying.


@lru_cache(CACHE_SIZE)
def _simplify(facts: Facts, dim: Dim) -> Dim:
    def simplify_atom(atom: Atom) -> Dim:
        if not isinstance(atom, Function):
            return from_atom(atom)
        operands = map(facts.simplify, atom.operands)
        if isinstance(atom, Min):
            return facts.minimum(*operands)
        if isinstance(atom, Max):
            return facts.maximum(*operands)
        if isinstance(atom, Broadcast):
            return facts.broadcast(*operands)
        return atom.build(*operands)

    simplified = merge_divisions(map_atoms(dim, simplify_atom))
    congruences = facts._congruences
    if dim.has_parity:
        parities = {symbol: Congruence(2, symbol.parity) for symbol in dim.variables if symbol.parity is not None}
        congruences = parities | congruences
    if not simplified.variables.isdisjoint(congruences):
        simplified = simplify_with_congruences(simplified, congruences)
    return dim if simplified == dim else simplified
