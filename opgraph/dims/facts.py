"""What is known about symbols at some point of a graph, and what follows from it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache

from opgraph.dims import algebra, polynomial as _terms
from opgraph.dims.atoms import INF, Atom, Broadcast, Function, Max, Min, Symbol
from opgraph.dims.conditions import (
    FALSE,
    TRUE,
    Condition,
    ConditionKind,
    all_of,
    any_of,
    at_least,
    compare_to_zero,
    conjuncts,
    connect,
    equal,
    map_sides,
)
from opgraph.dims.expr import BUILDERS, CACHE_SIZE, Dim, broadcast, extreme, from_atom, from_terms, map_atoms
from opgraph.dims.periodicity import Cycle, as_one_division, in_cycles
from opgraph.dims.polynomial import Interval, Terms
from opgraph.dims.prover import Prover
from opgraph.dims.sampling import Point, sample_points
from opgraph.dims.solver import SizeSet, solve_single_symbol

# Forgetting is always sound, and keeps each step's cost bounded.
_MAX_RELATIONS = 24
_MAX_SETS = 64


class Facts:
    """An immutable set of conditions taken as true: exact sets for single symbols, and other relations."""

    __slots__ = ("_cycles", "_known", "_related", "relations", "sets")

    def __init__(self, sets: Iterable[tuple[Symbol, SizeSet]], relations: tuple[Condition, ...]) -> None:
        self.sets, self.relations = dict(sets), relations
        self._related = frozenset([symbol for relation in relations for symbol in relation.variables])
        self._cycles = {s: cycle for s, sizes in self.sets.items() if sizes.period > 1 and (cycle := _cycle(sizes))}
        self._known: list[Terms] = [r.dim.terms for r in relations if r.kind in (ConditionKind.GE, ConditionKind.EQ)]
        self._known += [_terms.negate(r.dim.terms) for r in relations if r.kind is ConditionKind.EQ]

    def __reduce__(self) -> tuple[object, ...]:
        return _facts, (self.sets, self.relations)

    def sizes(self, symbol: Symbol) -> SizeSet:
        return self.sets.get(symbol) or SizeSet(int(max(symbol.lower, 0)), symbol.upper)

    def atom_bounds(self, atom: Atom) -> Interval:
        if atom.operands:
            return _function_bounds(self, atom)
        known = self.sets.get(atom)  # type: ignore[call-overload]  # without operands, it is a symbol
        return known[:2] if known else (atom.lower, atom.upper)

    def bounds(self, dim: Dim) -> Interval:
        return _terms.interval(dim.terms, self.atom_bounds)

    def decide(self, condition: Condition) -> bool | None:
        """True or False where that is provable, otherwise None."""
        return True if condition is TRUE else False if condition is FALSE else _decide(self, condition)

    def reduce(self, condition: Condition) -> Condition:
        """An equivalent condition, without the parts that these facts settle."""
        answer = self.decide(condition)
        if answer is not None:
            return TRUE if answer else FALSE
        if not condition.parts:
            return map_sides(condition, self.simplify)
        return (all_of if condition.kind is ConditionKind.ALL else any_of)(map(self.reduce, condition.parts))

    def learn(self, condition: Condition) -> Facts:
        return self if self.decide(condition) is not None else _learn(self, condition)

    def merge(self, other: Facts) -> Facts:
        if other is self or other is NO_FACTS:
            return self
        return other if self is NO_FACTS else _merge(self, other)

    def contradicts(self, other: Facts) -> bool:
        """Whether it is proved that no sizes satisfy both."""
        common = (sizes.intersect(self.sizes(symbol)) for symbol, sizes in other.sets.items())
        if any(both is not None and both.is_empty for both in common):
            return True
        return any(a.decide(each) is False for a, b in ((self, other), (other, self)) for each in b.relations)

    def about(self, symbols: frozenset[Symbol]) -> Facts:
        """Those that speak of these symbols, and of at most one other each."""
        near = [each for each in self.relations if each.variables & symbols and len(each.variables - symbols) < 2]
        named = symbols.union(*(each.variables for each in near))
        return _facts({symbol: sizes for symbol, sizes in self.sets.items() if symbol in named}, near)

    def simplify(self, dim: Dim) -> Dim:
        """The dim without any min, max, broadcast or rounding that these facts settle."""
        return _simplify(self, dim) if self.may_simplify(dim) else dim

    def may_simplify(self, dim: Dim) -> bool:
        if not dim._depth:
            return False
        return dim.is_clamped or len(dim.terms) - (() in dim.terms) > 1 or not dim.variables.isdisjoint(self._cycles)

    def minimum(self, *operands: Dim | int) -> Dim:
        return extreme(Min, operands, self._never_less)

    def maximum(self, *operands: Dim | int) -> Dim:
        return extreme(Max, operands, self._never_less)

    def broadcast(self, *operands: Dim) -> Dim:
        kept: list[Dim] = []

        def absorbs(a: Dim, b: Dim) -> bool:
            if a != b and self._is_free(a) and self._is_free(b):
                return False
            return bool(self.decide(~equal(a, 1) | equal(b, 1)) or self.decide(equal(a, b)))

        for operand in sorted(operands, key=lambda d: (d.value is None, d.complexity)):
            if not any(absorbs(other, operand) for other in kept):
                kept = [other for other in kept if not absorbs(operand, other)] + [operand]
        return broadcast(*kept)

    def _is_free(self, dim: Dim) -> bool:
        """Whether the dim is a symbol that may or may not be 1, and that no fact ties closely enough to prove more."""
        symbol = dim.as_atom()
        if not isinstance(symbol, Symbol) or symbol in self.sets or not symbol.lower <= 1 < symbol.upper:
            return False
        return symbol not in _closely_related(self)

    def _never_less(self, a: Dim, b: Dim) -> bool:
        return bool(self.decide(at_least(a, b)))

    def _non_negative(self, terms: Terms, offset: int = 0, sign: int = 1) -> bool:
        return Prover(self._known, self.atom_bounds).non_negative(_terms.combine(terms, sign, {(): offset}, 1))

    def _vanishes(self, terms: Terms) -> bool:
        """Whether a product is 0 once the linear equations are solved. The prover sees to sums."""
        if algebra.degree(terms) < 2:
            return False
        equations = [
            r.dim.terms for r in self.relations if r.kind is ConditionKind.EQ and algebra.degree(r.dim.terms) == 1
        ]
        return bool(equations) and algebra.vanishes(terms, equations)

    def _samples(self, dim: Dim) -> list[int]:
        """The dim at a few sizes that fit all that the prover knows. A counterexample spares the search for a proof."""
        provable = _for_prover(self)
        return [point.value_of(dim) for point in _points(provable, dim.variables | provable._related)]


@lru_cache(2048)
def _for_prover(facts: Facts) -> Facts:
    """The facts that the prover can use. It ignores alternatives, and they are dear to find sizes for."""
    return _facts(facts.sets, [each for each in facts.relations if not each.parts])


@lru_cache(2048)
def _closely_related(facts: Facts) -> frozenset[Symbol]:
    """The symbols of the relations with at most two alternatives. That two sizes broadcast has three."""
    return frozenset(symbol for each in facts.relations if len(each.parts) <= 2 for symbol in each.variables)


@lru_cache(2048)
def _cycle(sizes: SizeSet) -> Cycle | None:
    """The step between the members, if it is the same throughout."""
    second = sizes.at_or_above(sizes.lower + 1)
    if second is None or not 1 < (period := second - sizes.lower) <= sizes.period:
        return None
    regular = SizeSet(sizes.lower, sizes.upper, 0, period, 1 << sizes.lower % period)
    return Cycle(period, sizes.lower % period) if regular.equals(sizes) else None


@lru_cache(2048)
def _points(facts: Facts, variables: frozenset[Symbol]) -> list[Point]:
    symbols = sorted(variables, key=_terms.atom_order)
    return sample_points({symbol: facts.sizes(symbol) for symbol in symbols}, facts.relations)


@lru_cache(2048)
def _intern(sets: frozenset[tuple[Symbol, SizeSet]], relations: frozenset[Condition]) -> Facts:
    return Facts(sorted(sets, key=lambda item: item[0].order), tuple(sorted(relations, key=_order)))


@lru_cache(CACHE_SIZE)
def _order(condition: Condition) -> tuple[object, ...]:
    """The same in every process."""
    return condition.kind.value, condition.dim._order(), *map(_order, condition.parts)


NO_FACTS = Facts((), ())


def _facts(sets: dict[Symbol, SizeSet], relations: Iterable[Condition]) -> Facts:
    relations = list(dict.fromkeys(relations))[-_MAX_RELATIONS:]
    if not sets and not relations:
        return NO_FACTS
    return _intern(frozenset(list(sets.items())[-_MAX_SETS:]), frozenset(relations))


@lru_cache(CACHE_SIZE)
def _function_bounds(facts: Facts, atom: Function) -> Interval:
    return atom.interval([facts.bounds(operand) for operand in atom.operands])


def _narrowed(facts: Facts, condition: Condition) -> SizeSet | None:
    """The sizes still open to the condition's only symbol if it holds."""
    if len(condition.variables) != 1 or (sizes := solve_single_symbol(condition)) is None:
        return None
    return sizes.intersect(facts.sizes(*condition.variables))


@lru_cache(4 * CACHE_SIZE)
def _decide(facts: Facts, condition: Condition) -> bool | None:
    kind, terms = condition.kind, condition.dim.terms
    if kind is ConditionKind.NE:
        answer = facts.decide(~condition)
        return None if answer is None else not answer
    if not condition.parts:
        low, high = facts.bounds(condition.dim)
        if high < 0 or (low > 0 and kind is ConditionKind.EQ):
            return False
        if low >= 0 and (kind is ConditionKind.GE or high == 0):
            return True
    if condition in facts.relations:
        return True
    if kind is ConditionKind.ANY and any(
        r.kind is kind and set(r.parts) <= set(condition.parts) for r in facts.relations
    ):
        return True
    if (sizes := _narrowed(facts, condition)) is not None:
        if sizes.is_empty:
            return False
        if sizes.equals(facts.sizes(*condition.variables)):
            return True
        if condition.variables.isdisjoint(facts._related):
            return None
    if condition.parts:
        return connect(kind, map(facts.decide, condition.parts))
    if len(condition.variables) > 1 and not condition.dim.is_clamped and facts.may_simplify(condition.dim):
        shorter = facts.simplify(condition.dim)
        if shorter.complexity < condition.dim.complexity:
            return facts.decide(compare_to_zero(kind, shorter))
    samples = facts._samples(condition.dim)
    least, most = min(samples, default=INF), max(samples, default=-INF)
    if least >= 0 >= most and facts._vanishes(terms):
        return True
    if least >= 0 and facts._non_negative(terms):
        if kind is ConditionKind.GE or (most <= 0 and facts._non_negative(terms, sign=-1)):
            return True
        if least > 0 and facts._non_negative(terms, -1):
            return False
    elif most < 0 and facts._non_negative(terms, -1, sign=-1):
        return False
    return False if facts.relations and ~condition in facts.relations else None


@lru_cache(CACHE_SIZE)
def _learn(facts: Facts, condition: Condition) -> Facts:
    before = facts
    for part in conjuncts(all_of(map(_term_by_term, conjuncts(facts.reduce(condition))))):
        sizes = _narrowed(facts, part)
        terms = part.dim.terms
        if sizes is None and part.kind is ConditionKind.GE and len(part.variables) == 1:
            # A signed symbol gets its set once it is known not to be negative.
            (symbol,) = part.variables
            if terms.keys() <= {(symbol,), ()} and terms[symbol,] > 0 and terms.get((), 0) <= 0:
                lower = max(-terms.get((), 0), facts.sizes(symbol).lower)
                sizes = SizeSet(lower, INF)
        if sizes is not None and not sizes.is_empty:
            facts = _facts({**facts.sets, next(iter(part.variables)): sizes}, facts.relations)
        elif part.variables:
            facts = _facts(facts.sets, (*facts.relations, part))
    return _revisit(facts) if facts.sets != before.sets else facts


def _term_by_term(condition: Condition) -> Condition:
    """A sum of sizes that is not above 0 has only zeros in it."""
    dim = -condition.dim if condition.kind is ConditionKind.GE else condition.dim
    if condition.kind not in (ConditionKind.GE, ConditionKind.EQ) or len(dim.terms) < 2:
        return condition
    if not all(atoms and c > 0 and all(atom.lower >= 0 for atom in atoms) for atoms, c in dim.terms.items()):
        return condition
    return all_of(at_least(0, from_terms({atoms: 1})) for atoms in dim.terms)


def _revisit(facts: Facts) -> Facts:
    """Narrower sets may settle a relation, or leave just one of its alternatives."""
    if not facts.relations:
        return facts
    plain = _facts(facts.sets, ())
    reduced = [(relation, plain.reduce(relation)) for relation in facts.relations]
    facts = _facts(facts.sets, [old for old, new in reduced if new == old])
    for old, new in reduced:
        if new != old:
            facts = facts.learn(new)
    return facts


@lru_cache(CACHE_SIZE)
def _merge(a: Facts, b: Facts) -> Facts:
    sets = dict(a.sets)
    for symbol, sizes in b.sets.items():
        known = sets.setdefault(symbol, sizes)
        if known != sizes and (both := known.intersect(sizes)) is not None and not both.is_empty:
            sets[symbol] = known if both.equals(known) else sizes if both.equals(sizes) else both
    return _revisit(_facts(sets, a.relations + b.relations))


@lru_cache(CACHE_SIZE)
def _simplify(facts: Facts, dim: Dim) -> Dim:
    builders: dict[type, Callable[..., Dim]]
    builders = {**BUILDERS, Min: facts.minimum, Max: facts.maximum, Broadcast: facts.broadcast}

    def change(atom: Atom) -> Dim:
        return builders[type(atom)](*map(facts.simplify, atom.operands)) if atom.operands else from_atom(atom)

    simplified = as_one_division(map_atoms(dim, change))
    if not simplified.variables.isdisjoint(facts._cycles):
        simplified = in_cycles(simplified, facts._cycles)
    return dim if simplified == dim else simplified


def prove(condition: Condition, given: Iterable[Condition] = ()) -> bool | None:
    """True if the condition holds at all sizes that satisfy `given`, False if at none, None if that is unknown."""
    facts = NO_FACTS
    for known in given:
        facts = facts.learn(known)
    return facts.decide(condition)
