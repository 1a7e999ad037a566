"""Solves many conditions together, by simplifying each in the light of the others until nothing more changes.

One condition often unlocks another. `min(H, 8) == W` ties two symbols together, but once `H >= 8` is known it becomes
`W == 8`, which may in turn simplify a third condition. `_FixedPointSolver` is that loop. It has two users, which keep
what they learn in different forms:

- `solve_conditions` returns `Facts` for inference to use. It has to be quick, and it may forget things.
- `SizeSetSolver` gives each symbol's exact set of sizes, for reports. It forgets nothing, notices when no size works,
  and remembers which conditions led to each set.
"""

import abc
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Generic, TypeVar

from opgraph.dims.atoms import Atom, Symbol
from opgraph.dims.conditions import FALSE, TRUE, Condition, ConditionKind, conjuncts, equal
from opgraph.dims.expr import Dim, from_atom, map_atoms
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.polynomial import atom_order
from opgraph.dims.simplify import simplify_condition, simplify_together
from opgraph.dims.solver import EMPTY, SizeSet, declared_sizes, is_solvable, solve_single_symbol

_MAX_INFERENCE_ROUNDS = 4
_MAX_PRUNED = 48  # Looking for redundant conditions takes quadratic time, so it is limited to this many.

_Source = TypeVar("_Source")
_ConditionIndex = dict[Symbol, list[tuple[int, Condition]]]  # The conditions that have each symbol, with positions.


class _FixedPointSolver(abc.ABC, Generic[_Source]):
    """The loop that simplifies conditions in rounds. Subclasses say what is known in a round, and when to stop.

    Attributes:
        remaining: The conditions that have not been absorbed, in their simplest form so far. Each comes with its
            source, an object of the caller's that says where the condition came from.
    """

    remaining: list[tuple[Condition, _Source]]

    def _solve(self, conditions: Iterable[tuple[Condition, _Source]]) -> None:
        self.remaining = list(conditions)
        while True:
            previous = self.remaining
            simplified = self._simplify([condition for condition, _ in previous])
            unabsorbed: dict[Condition, _Source] = {}
            for parts, (_, source) in zip(simplified, previous):
                for part in parts:
                    if not self._absorb(part, source):
                        unabsorbed.setdefault(part, source)
            self.remaining = list(unabsorbed.items())
            if not self._needs_another_round(conditions_changed=self.remaining != previous):
                return

    @abc.abstractmethod
    def _simplify(self, conditions: list[Condition]) -> list[Sequence[Condition]]:
        """Start a round. Return, for each condition, the simpler ones that together take its place."""

    def _absorb(self, condition: Condition, source: _Source) -> bool:
        """Record a condition in some other form if possible, and return whether it can be dropped as a result."""
        return False

    @abc.abstractmethod
    def _needs_another_round(self, conditions_changed: bool) -> bool:
        """End a round, and return whether to run another."""


class _FactsSolver(_FixedPointSolver[None]):
    """Simplifies each condition under some given facts and all the simpler conditions, for a few rounds."""

    def __init__(self, conditions: Iterable[Condition], given: Facts) -> None:
        self._given = given
        self._rounds_left = _MAX_INFERENCE_ROUNDS
        self._solve((condition, None) for condition in conditions)

    def _simplify(self, conditions: list[Condition]) -> list[Sequence[Condition]]:
        simplified = simplify_together(self._given, conditions)
        if any(result is FALSE for result in simplified.values()):
            return [[FALSE] for _ in conditions]
        return [conjuncts(simplified[condition]) for condition in conditions]

    def _needs_another_round(self, conditions_changed: bool) -> bool:
        self._rounds_left -= 1
        return conditions_changed and self._rounds_left > 0


def solve_conditions(conditions: Iterable[Condition], facts: Facts = NO_FACTS) -> Facts:
    """Return `facts` extended with all that the conditions say together.

    If the conditions are found to be contradictory, `facts` is returned as it is.
    """
    for condition, _ in _FactsSolver(conditions, facts).remaining:
        facts = facts.learn(condition)
    return facts


class SizeSetSolver(_FixedPointSolver[_Source]):
    """Reduces conditions to an exact set of sizes for each symbol, and the conditions that no such set captures.

    Args:
        symbols: The symbols to find sets for.
        conditions: The conditions, each with its source: any hashable object that says where it came from.
        nonempty: Whether to consider only sizes from 1 on. A symbol that is declared to be 0 stays 0.

    Attributes:
        sets: The sizes that each symbol may take.
        initial_sets: The sizes that each symbol could take before any condition was applied.
        remaining: The conditions that must hold besides, each with its source. Most involve several symbols.
    """

    def __init__(
        self, symbols: Iterable[Symbol], conditions: Iterable[tuple[Condition, _Source]], nonempty: bool = False
    ) -> None:
        self.initial_sets: dict[Symbol, SizeSet] = {}
        for symbol in symbols:
            least = 1 if nonempty and symbol.upper >= 1 else 0
            self.initial_sets[symbol] = declared_sizes(symbol, least)
        self.sets = dict(self.initial_sets)
        # For each symbol, the solutions and the source of every condition that made its set smaller.
        self._narrowings: dict[Symbol, list[tuple[SizeSet, _Source]]] = {symbol: [] for symbol in self.sets}
        self._sets_changed = False
        self._solve(conditions)
        self._drop_implied_conditions()
        self._remaining_by_symbol = _index_by_symbol(self.remaining_conditions)

    @property
    def is_empty(self) -> bool:
        """Whether it is proved that no sizes satisfy the conditions."""
        has_empty_set = any(sizes.is_empty for sizes in self.sets.values())
        return has_empty_set or any(condition is FALSE for condition, _ in self.remaining)

    def is_contradictory(self) -> bool:
        """Do as `is_empty`, but also try to refute each remaining condition from the others, which takes longer."""
        if self.is_empty:
            return True
        conditions = self.remaining_conditions
        for candidate in conditions[-_MAX_PRUNED:]:
            if equates_symbols(candidate) and candidate.variables <= self.sets.keys():
                first, second = (self.sets[symbol] for symbol in candidate.variables)
                common = first.intersect(second)
                if common is not None and common.is_empty:
                    return True
            others = [condition for condition in conditions[:_MAX_PRUNED] if condition is not candidate]
            if self._facts_connected_to(candidate, others).decide(candidate) is False:
                return True
        return False

    @property
    def remaining_conditions(self) -> tuple[Condition, ...]:
        """The conditions of `remaining`, without their sources."""
        return tuple(condition for condition, _ in self.remaining)

    def facts_about(self, claim: Condition) -> Facts:
        """Return the sets and the remaining conditions that may help to decide a claim."""
        return self._facts(claim, _connected_conditions(claim, self._remaining_by_symbol))

    def allows(self, symbol: Symbol, size: int) -> bool:
        """Return whether a size satisfies all the conditions that involve only this symbol."""
        conditions = self._remaining_by_symbol.get(symbol, ())
        own_conditions = (condition for _, condition in conditions if len(condition.variables) == 1)
        return self.sets[symbol].has(size) and all(own.evaluate({symbol.name: size}) for own in own_conditions)

    def is_narrowed(self, symbol: Symbol) -> bool:
        """Return whether any condition has made the symbol's set smaller."""
        return bool(self._narrowings[symbol])

    def sources_of(self, symbol: Symbol) -> tuple[_Source, ...]:
        """Return the sources of the conditions that give a symbol's set, without those that the others imply."""
        needed = self._narrowings[symbol][-_MAX_PRUNED:]
        for candidate in list(needed):
            sizes_without = self.initial_sets[symbol]
            for other in needed:
                if other is not candidate:
                    solutions, _ = other
                    sizes_without = sizes_without.intersect(solutions) or EMPTY
            if sizes_without.equals(self.sets[symbol]):
                needed.remove(candidate)
        return tuple(dict.fromkeys(source for _, source in needed))

    def _simplify(self, conditions: list[Condition]) -> list[Sequence[Condition]]:
        self._sets_changed = False
        results: list[Sequence[Condition]] = []
        for condition in conditions:
            if is_solvable(condition):
                results.append([condition])
            else:
                facts = self._facts(condition)
                results.append(conjuncts(simplify_condition(facts, _merge_equal_atoms(facts, condition))))
        return results

    def _absorb(self, condition: Condition, source: _Source) -> bool:
        """Intersect a symbol's set with the solutions of a condition in that symbol alone."""
        if len(condition.variables) != 1:
            return False
        (symbol,) = condition.variables
        solutions = solve_single_symbol(condition) if symbol in self.sets else None
        if solutions is None:
            return False
        narrowed = self.sets[symbol].intersect(solutions)
        if narrowed is None:
            return False
        if not narrowed.equals(self.sets[symbol]):
            self.sets[symbol] = narrowed
            self._narrowings[symbol].append((solutions, source))
            self._sets_changed = True
        return True

    def _needs_another_round(self, conditions_changed: bool) -> bool:
        # A round simplifies under the sets alone, so another can only help if they have changed.
        return self._sets_changed and not self.is_empty

    def _drop_implied_conditions(self) -> None:
        """Remove each remaining condition that follows from the sets and the others, starting with the last."""
        if len(self.remaining) > _MAX_PRUNED:
            return
        for candidate in reversed(self.remaining_conditions):
            others = [(condition, source) for condition, source in self.remaining if condition is not candidate]
            facts = self._facts_connected_to(candidate, [condition for condition, _ in others])
            if simplify_condition(facts, candidate) is TRUE:
                self.remaining = others

    def _facts_connected_to(self, claim: Condition, conditions: Sequence[Condition]) -> Facts:
        """Return as facts those of the conditions that may help to decide a claim."""
        return self._facts(claim, _connected_conditions(claim, _index_by_symbol(conditions)))

    def _facts(self, claim: Condition, relations: tuple[Condition, ...] = ()) -> Facts:
        """Return some relations as facts, with the sets of their symbols and of a claim's. No other set can matter."""
        symbols = sorted(claim.variables.union(*(relation.variables for relation in relations)), key=atom_order)
        return _shared_facts(tuple((symbol, self.sets[symbol]) for symbol in symbols if symbol in self.sets), relations)


@lru_cache(2048)
def _shared_facts(sets: tuple[tuple[Symbol, SizeSet], ...], relations: tuple[Condition, ...]) -> Facts:
    """Return one object for equal facts, so that what was decided under them is not worked out again."""
    return Facts(sets, relations)


def _index_by_symbol(conditions: Iterable[Condition]) -> _ConditionIndex:
    index: _ConditionIndex = {}
    for position, condition in enumerate(conditions):
        for symbol in condition.variables:
            index.setdefault(symbol, []).append((position, condition))
    return index


def _connected_conditions(claim: Condition, index: _ConditionIndex) -> tuple[Condition, ...]:
    """Return the conditions that share a symbol with a claim, directly or through others, in their original order."""
    found: dict[int, Condition] = {}
    reached, unvisited = set(claim.variables), list(claim.variables)
    while unvisited:
        for position, condition in index.get(unvisited.pop(), ()):
            found[position] = condition
            unvisited += condition.variables - reached
            reached |= condition.variables
    return tuple(found[position] for position in sorted(found))


def equates_symbols(condition: Condition) -> bool:
    """Return whether a condition says just that two symbols are equal."""
    if condition.kind is not ConditionKind.EQ or len(condition.variables) != 2:
        return False
    terms = condition.dim.terms
    return terms.keys() == {(symbol,) for symbol in condition.variables} and sorted(terms.values()) == [-1, 1]


def _merge_equal_atoms(facts: Facts, condition: Condition) -> Condition:
    """Return an equation with one atom in place of all those that the facts make equal, so that they can cancel.

    For example, `H//8` and `(H + 4)//8` are equal if `H % 8 == 0`. Any other kind of condition is returned as it is.
    """
    if condition.kind is not ConditionKind.EQ:
        return condition
    representatives: list[Dim] = []

    def representative_of(atom: Atom) -> Dim:
        dim = from_atom(atom)
        for earlier in representatives:
            if earlier.variables == dim.variables and facts.decide(equal(earlier, dim)):
                return earlier
        representatives.append(dim)
        return dim

    return equal(map_atoms(condition.dim, representative_of), 0)
