"""Finds concrete sizes that satisfy some conditions.

Every search starts from a `SizeSet` for each symbol, whose members are the sizes that the symbol may take on its own,
and from conditions that tie symbols together. No search is exhaustive, so finding nothing does not prove that nothing
fits.

Where any sizes will do, they are chosen one symbol at a time, depth first. `sample_points` does that cheaply, to give
the prover counterexamples, and `find_small_sizes` does it thoroughly, to give sizes at which a rewrite can be tested.

Where the sizes should be close to given ones, as in a suggestion to the user, the first fit is not good enough.
`NearestSearch` starts from the given sizes instead, and repairs each broken condition with the smallest change.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from opgraph.dims.atoms import INF, Atom, Symbol
from opgraph.dims.conditions import FALSE, Condition, ConditionKind, evaluate_condition
from opgraph.dims.expr import Dim, Function, Numbers
from opgraph.dims.keys import NamedSizes
from opgraph.dims.solver import SizeSet

_MAX_DEPTH_FIRST_STEPS = 20_000
_MAX_SIZES_ABOVE_TARGET = 64
_SAMPLE_SPACING = 97  # The distance between the sizes of a sample. As a prime, it is a multiple of no usual stride.

# How many sizes a repair tries for each symbol, by the number of symbols that it changes at once. If none of
# them works, the repair fails, and `nearest` may return None.
_SIZES_TO_TRY = {1: 8192, 2: 400, 3: 48}
_MAX_REPAIR_COMBINATIONS = 12
# A repair costs the distance that it moves the sizes. Moving one that the caller did not give is almost free, and
# making one 0 is a last resort.
_FREE_SYMBOL_WEIGHT = 1e-6
_ZERO_SIZE_COST = 1e12

Neighbors = tuple[int | None, int | None]
"""The nearest valid sizes of a symbol below and above a given one. Either is None if no such size is found."""


class Point:
    """A size for each symbol, at which dims and conditions can be evaluated.

    Attributes:
        values: The size of each symbol, and the cached value of each function, such as `H//2`, evaluated so far.
    """

    def __init__(self) -> None:
        self.values: dict[Atom, int] = {}

    def value_of(self, dim: Dim) -> int:
        """Return the value of a dim, all of whose symbols must have sizes."""
        values, result = self.values, 0
        for atoms, coeff in dim.terms.items():
            term = coeff
            for atom in atoms:
                if atom not in values:
                    assert isinstance(atom, Function)
                    values[atom] = reduce(atom.apply, map(self.value_of, atom.operands))
                term *= values[atom]
            result += term
        return result

    def satisfies(self, condition: Condition) -> bool:
        """Return whether a condition holds here. All of its symbols must have sizes."""
        if condition.kind is ConditionKind.ALL:
            return all(map(self.satisfies, condition.parts))
        if condition.kind is ConditionKind.ANY:
            return any(map(self.satisfies, condition.parts))
        value = self.value_of(condition.dim)
        if condition.kind is ConditionKind.GE:
            return value >= 0
        return value == 0 if condition.kind is ConditionKind.EQ else value != 0


_Candidates = Callable[[int, SizeSet, list[int]], Iterator[int]]
"""Yields the sizes to try for a symbol, given its target size, its set, and the sizes of the symbols before it."""


class _DepthFirstSearch:
    """Gives sizes to the symbols of `sets`, in order, and checks each condition once all of its symbols have one."""

    def __init__(self, sets: Mapping[Symbol, SizeSet], conditions: Iterable[Condition]) -> None:
        self._sets = list(sets.items())
        positions = {symbol: position for position, symbol in enumerate(sets)}
        self._conditions_by_last_position: defaultdict[int, list[Condition]] = defaultdict(list)
        for condition in conditions:
            if condition.variables:
                last_position = max(map(positions.__getitem__, condition.variables))
                self._conditions_by_last_position[last_position].append(condition)

    def run(self, targets: Sequence[int], candidates: _Candidates, backtrack: bool) -> Point | None:
        """Return the first point that satisfies all the conditions, or None if none is found.

        Args:
            targets: The preferred size of each symbol.
            candidates: Yields the sizes to try for one symbol.
            backtrack: Whether to revise earlier sizes when no candidate fits, rather than give up.
        """
        point = Point()
        chosen: list[int] = []
        # For each symbol reached so far: its untried sizes, and how many values the point had before it.
        stack: list[tuple[Iterator[int], int]] = []
        for _ in range(_MAX_DEPTH_FIRST_STEPS):
            position = len(chosen)
            if position == len(self._sets):
                return point
            symbol, allowed = self._sets[position]
            if position == len(stack):
                stack.append((candidates(targets[position], allowed, chosen), len(point.values)))
            untried, value_count = stack[-1]
            while len(point.values) > value_count:
                point.values.popitem()  # The newest entries are a rejected size and whatever was computed from it.
            size = next(untried, None)
            if size is not None:
                point.values[symbol] = size
                if all(map(point.satisfies, self._conditions_by_last_position.get(position, ()))):
                    chosen.append(size)
            elif backtrack and chosen:
                stack.pop()
                chosen.pop()
            else:
                break
        return None


def sample_points(sets: Mapping[Symbol, SizeSet], conditions: Sequence[Condition]) -> list[Point]:
    """Return up to three varied points that satisfy the conditions, all of whose symbols must be in `sets`.

    As far as the conditions allow, one point has the least sizes, one has rising sizes, and one has falling sizes.
    """
    if FALSE in conditions or any(allowed.is_empty for allowed in sets.values()):
        return []
    count = len(sets)
    all_targets = [[0] * count, [_SAMPLE_SPACING * (position + 1) for position in range(count)]]
    if count > 1:
        all_targets.append([_SAMPLE_SPACING * (count - position) + 1 for position in range(count)])
    search = _DepthFirstSearch(sets, conditions)
    points = [search.run(targets, _likely_sizes, backtrack=False) for targets in all_targets]
    return [point for point in points if point is not None]


def _likely_sizes(target: int, allowed: SizeSet, chosen: list[int]) -> Iterator[int]:
    """Yield a member at or above the target, or else the greatest, and then a few sizes that conditions often need."""
    if target <= allowed.lower:
        yield allowed.lower
    else:
        member = allowed.at_or_above(target)
        yield int(allowed.upper) if member is None else member
    # Conditions mostly need a size to be small, or the same as another, or the sum of two others, or large.
    guesses = (1, 0, 2, *chosen[-3:], sum(chosen[-2:]), _SAMPLE_SPACING**2)
    yield from filter(allowed.has, dict.fromkeys(guesses))


def find_small_sizes(
    sets: Mapping[Symbol, SizeSet], conditions: Iterable[Condition], min_size: int
) -> dict[Symbol, int] | None:
    """Return sizes that satisfy the conditions, all of whose symbols must be in `sets`, or None if none are found.

    As far as the conditions allow, the sizes are `min_size`, `min_size + 1` and so on, so that they all differ.
    """
    targets = range(min_size, min_size + len(sets))
    point = _DepthFirstSearch(sets, conditions).run(targets, _sizes_above_then_below, backtrack=True)
    return None if point is None else {symbol: point.values[symbol] for symbol in sets}


def _sizes_above_then_below(target: int, allowed: SizeSet, chosen: list[int]) -> Iterator[int]:
    """Yield some members from the target upward, and then all the members below it, going down."""
    size = allowed.at_or_above(target)
    for _ in range(_MAX_SIZES_ABOVE_TARGET):
        if size is None:
            break
        yield size
        size = allowed.at_or_above(size + 1)
    yield from filter(allowed.has, reversed(range(target)))


class NearestSearch:
    """Finds valid sizes near given ones. Symbols are referred to by name throughout.

    Args:
        symbols: Every symbol of the conditions.
        sets: The sizes that each symbol is drawn from.
        conditions: What the sizes must satisfy. Broken ones are repaired in this order.
    """

    def __init__(
        self, symbols: Mapping[str, Symbol], sets: Mapping[str, SizeSet], conditions: Sequence[Condition]
    ) -> None:
        self.sets = sets
        self._symbols = symbols
        self._conditions = conditions
        # For each symbol, the positions of the conditions that have it. A change of its size can affect no others.
        self._positions: dict[str, list[int]] = {name: [] for name in symbols}
        for position, condition in enumerate(conditions):
            for symbol in condition.variables:
                self._positions[symbol.name].append(position)

    def snap_to_sets(self, given: Mapping[str, int]) -> dict[str, int]:
        """Return, for every symbol, the member of its set that is nearest to its given size, which defaults to 1.

        The conditions are not consulted. A symbol whose set is empty gets 0.
        """
        return {name: next(self.sets[name].outward_from(given.get(name, 1)), 0) for name in self._symbols}

    def find(self, given: Mapping[str, int], fixed: set[str]) -> dict[str, int] | None:
        """Return a size for every symbol such that all the conditions hold, or None if none are found.

        Args:
            given: The sizes to stay near. Symbols may be left out.
            fixed: The symbols that must keep exactly their given sizes.
        """
        sizes = NamedSizes(self.snap_to_sets(given) | {name: given[name] for name in fixed})
        if any(not self._symbols[name].lower <= sizes[name] <= self._symbols[name].upper for name in fixed):
            return None
        for position, condition in enumerate(self._conditions):
            if not condition.evaluate(sizes):
                # The symbols without a given size are tried first.
                movable = sorted(condition.symbols - fixed, key=lambda name: (name in given, name))
                changes = self._repair(sizes, movable, position, given)
                if changes is None:
                    return None
                sizes |= changes
        return dict(sizes)

    def allows_change(self, sizes: Mapping[str, int], name: str, size: int) -> bool:
        """Return whether valid sizes for all the symbols stay valid if one becomes another member of its set."""
        conditions = (self._conditions[position] for position in self._positions[name])
        return all(_holds_after(condition, sizes, {name: size}) for condition in conditions)

    def neighbors(self, given: Mapping[str, int], names: Iterable[str]) -> dict[str, Neighbors]:
        """Return for each named symbol the nearest valid sizes below and above its given size.

        The other symbols stay at the members of their sets that are nearest to their given sizes. Conditions that
        involve a symbol without a given size are ignored.
        """
        sizes = self.snap_to_sets(given)
        neighbors = {}
        for name in names:
            size = given[name]
            candidates = self.sets[name].near(size, _SIZES_TO_TRY[1] // 2 + 1)
            conditions = (self._conditions[position] for position in self._positions[name])
            relevant = (condition for condition in conditions if condition.symbols <= given.keys())
            valid = candidates[_valid_choices(relevant, sizes, {name: candidates})]
            below, above = valid[valid < size], valid[valid > size]
            neighbors[name] = int(below[-1]) if below.size else None, int(above[0]) if above.size else None
        return neighbors

    def _repair(
        self, sizes: Mapping[str, int], movable: list[str], position: int, given: Mapping[str, int]
    ) -> dict[str, int] | None:
        """Return the cheapest change that makes the conditions up to a position hold. Those before it hold already.

        Only the changes that move the fewest symbols are considered.
        """
        for symbol_count in _SIZES_TO_TRY:
            groups = list(itertools.islice(itertools.combinations(movable, symbol_count), _MAX_REPAIR_COMBINATIONS))
            repairs = {}
            max_cost = INF
            # A symbol that is in many conditions is slow to check. It goes last, when most changes are too costly.
            for names in sorted(groups, key=lambda names: sum(len(self._positions[name]) for name in names)):
                repair = self._cheapest_change(sizes, names, position, given, max_cost)
                if repair is not None:
                    max_cost, changes = repair
                    repairs[max_cost, groups.index(names)] = changes
            if repairs:
                return repairs[min(repairs)]
        return None

    def _cheapest_change(
        self, sizes: Mapping[str, int], names: tuple[str, ...], position: int, given: Mapping[str, int], max_cost: float
    ) -> tuple[float, dict[str, int]] | None:
        """Try a grid of nearby sizes for the named symbols, and return the cost and sizes of the best valid point."""
        axes = [self._members_near(name, sizes[name], _SIZES_TO_TRY[len(names)]) for name in names]
        # The broken condition rules out most of the grid, so only the points that mend it are listed one by one.
        mends = _holds_after(self._conditions[position], sizes, dict(zip(names, np.ix_(*axes))))
        points = {name: axis[indices] for name, axis, indices in zip(names, axes, np.asarray(mends).nonzero())}
        costs = np.zeros(len(points[names[0]]))
        for name, choices in points.items():
            weight = 1 if name in given else _FREE_SYMBOL_WEIGHT
            costs += abs(choices - sizes[name]) * weight + np.where(choices == 0, _ZERO_SIZE_COST, 0)
        affordable = np.flatnonzero(costs <= max_cost)
        affordable_points = {name: choices[affordable] for name, choices in points.items()}
        valid = affordable[_valid_choices(self._conditions_before(position, names), sizes, affordable_points)]
        if not valid.size:
            return None
        best = valid[costs[valid].argmin()]
        return float(costs[best]), {name: int(choices[best]) for name, choices in points.items()}

    def _members_near(self, name: str, size: int, count: int) -> NDArray[np.int64]:
        """Return about `count` members of a symbol's set, nearest first. The greater wins a tie, and 0 comes last."""
        members = self.sets[name].near(size, count // 2 + 1)[::-1]  # This order breaks the ties.
        return members[np.lexsort([abs(members - size), members == 0])]

    def _conditions_before(self, position: int, names: Iterable[str]) -> Iterator[Condition]:
        """Yield the conditions of each named symbol that come before a position, the latest first."""
        for name in names:
            positions = self._positions[name]
            for index in reversed(range(bisect.bisect_left(positions, position))):
                yield self._conditions[positions[index]]


def _valid_choices(
    conditions: Iterable[Condition], sizes: Mapping[str, int], choices: Mapping[str, NDArray[np.int64]]
) -> NDArray[np.intp]:
    """Return the indices of the choices at which all the conditions hold.

    Args:
        conditions: The conditions, each of which has a symbol of `choices`.
        sizes: The sizes of the symbols that stay as they are.
        choices: For each symbol that varies, its size in each choice. The arrays have the same length.
    """
    indices = np.arange(len(next(iter(choices.values()))))
    for condition in conditions:
        if not indices.size:
            break
        remaining = {name: array[indices] for name, array in choices.items()}
        indices = indices[_holds_after(condition, sizes, remaining)]
    return indices


def _holds_after(condition: Condition, sizes: Mapping[str, int], changes: Mapping[str, Numbers]) -> Numbers:
    """Return whether a condition holds once some sizes have changed. Arrays of new sizes give an array of answers."""
    values = {symbol: changes.get(symbol.name, sizes[symbol.name]) for symbol in condition.variables}
    return evaluate_condition(condition, values)
