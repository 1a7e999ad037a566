"""Finds concrete sizes that satisfy some conditions.

Every search starts from a `SizeSet` for each symbol, whose members are the sizes that the symbol may take on its own,
and from conditions that tie symbols together. No search is exhaustive, so finding nothing does not prove that nothing
fits.

Where any sizes will do, they are chosen one symbol at a time, depth first. `sample_points` does that cheaply, to give
the prover counterexamples, and `find_small_sizes` does it thoroughly, to give sizes at which a rewrite can be tested.

Where the sizes should be close to given ones, as in a suggestion to the user, the first fit is not good enough.
`NearestSearch` starts from the given sizes instead, and repairs each broken condition with the smallest change.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from opgraph.dims.atoms import INF, Atom, Symbol
from opgraph.dims.conditions import FALSE, Condition, ConditionKind, evaluate_condition
from opgraph.dims.expr import Dim, Function, Numbers
from opgraph.dims.solver import SizeSet

_MAX_DEPTH_FIRST_STEPS = 20_000
_MAX_SIZES_ABOVE_TARGET = 64
_SAMPLE_SPACING = 97  # The distance between the sizes of a sample. As a prime, it is a multiple of no usual stride.

# How many sizes a repair tries for each symbol, by the number of symbols that it changes at once.
_SIZES_TO_TRY = {1: 8192, 2: 400, 3: 48}
_MAX_REPAIR_COMBINATIONS = 12
# A repair costs the distance that it moves the sizes. Moving one that the caller did not give is almost free, and
# making one 0 is a last resort.
_FREE_SYMBOL_WEIGHT = 1e-6
_ZERO_SIZE_COST = 1e12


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

    def members_near(self, name: str, size: int, count: int) -> list[int]:
        """Return about `count` members of a symbol's set, nearest first. The greater wins a tie, and 0 comes last."""
        members = sorted(self.sets[name].near(size, count // 2 + 1), reverse=True)  # This order breaks the ties.
        members.sort(key=lambda member: abs(member - size) if member else INF)
        return members

    def snap_to_sets(self, given: Mapping[str, int]) -> dict[str, int]:
        """Return, for every symbol, the member of its set that is nearest to its given size, which defaults to 1.

        The conditions are not consulted. A symbol whose set is empty gets 0.
        """
        sizes = {}
        for name in self._symbols:
            members = self.members_near(name, given.get(name, 1), 2)
            sizes[name] = members[0] if members else 0
        return sizes

    def find(self, given: Mapping[str, int], fixed: set[str]) -> dict[str, int] | None:
        """Return a size for every symbol such that all the conditions hold, or None if none are found.

        Args:
            given: The sizes to stay near. Symbols may be left out.
            fixed: The symbols that must keep exactly their given sizes.
        """
        sizes = self.snap_to_sets(given) | {name: given[name] for name in fixed}
        if any(not self._symbols[name].lower <= sizes[name] <= self._symbols[name].upper for name in fixed):
            return None
        for index, condition in enumerate(self._conditions):
            if not condition.evaluate(sizes):
                # The symbols without a given size are tried first.
                movable = sorted(condition.symbols - fixed, key=lambda name: (name in given, name))
                changes = self._repair(sizes, movable, self._conditions[: index + 1], given)
                if changes is None:
                    return None
                sizes |= changes
        return sizes

    def neighbors(self, given: Mapping[str, int], name: str) -> tuple[int | None, int | None]:
        """Return the nearest valid sizes of one symbol below and above its given size, with None where none is found.

        The other symbols stay at the members of their sets that are nearest to their given sizes. Conditions that
        involve a symbol without a given size are ignored.
        """
        candidates = np.array(self.members_near(name, given[name], _SIZES_TO_TRY[1]), np.int64)
        relevant = [
            condition
            for condition in self._conditions
            if name in condition.symbols and condition.symbols <= given.keys()
        ]
        is_valid = self._valid_mask(relevant, {**self.snap_to_sets(given), name: candidates}, candidates.shape)
        valid = candidates[is_valid].tolist()
        below = max((size for size in valid if size < given[name]), default=None)
        above = min((size for size in valid if size > given[name]), default=None)
        return below, above

    def _repair(
        self, sizes: dict[str, int], movable: list[str], conditions: Sequence[Condition], given: Mapping[str, int]
    ) -> dict[str, int] | None:
        """Return the cheapest change that makes the conditions hold, among those that move the fewest symbols."""
        for symbol_count in _SIZES_TO_TRY:
            groups = itertools.islice(itertools.combinations(movable, symbol_count), _MAX_REPAIR_COMBINATIONS)
            attempts = [self._cheapest_change(sizes, names, conditions, given) for names in groups]
            repairs = [attempt for attempt in attempts if attempt is not None]
            if repairs:
                _, changes = min(repairs, key=lambda repair: repair[0])
                return changes
        return None

    def _cheapest_change(
        self, sizes: dict[str, int], names: tuple[str, ...], conditions: Sequence[Condition], given: Mapping[str, int]
    ) -> tuple[float, dict[str, int]] | None:
        """Try a grid of nearby sizes for the named symbols, and return the cost and sizes of the best valid point."""
        size_count = _SIZES_TO_TRY[len(names)]
        axes = [np.array(self.members_near(name, sizes[name], size_count), np.int64) for name in names]
        grids = dict(zip(names, np.meshgrid(*axes, indexing="ij")))
        shape = tuple(map(len, axes))
        is_valid = self._valid_mask(conditions, {**sizes, **grids}, shape)
        if not is_valid.any():
            return None
        costs = np.zeros(shape)
        for name, grid in grids.items():
            weight = 1 if name in given else _FREE_SYMBOL_WEIGHT
            costs += abs(grid - sizes[name]) * weight + np.where(grid == 0, _ZERO_SIZE_COST, 0)
        best = np.where(is_valid, costs, np.inf).argmin()
        return float(costs.flat[best]), {name: int(grid.flat[best]) for name, grid in grids.items()}

    def _valid_mask(
        self, conditions: Iterable[Condition], sizes: Mapping[str, Numbers], shape: tuple[int, ...]
    ) -> NDArray[np.bool_]:
        """Return where all the conditions hold. Each size is an integer, or an array of this shape."""
        values = {self._symbols[name]: size for name, size in sizes.items()}
        is_valid = np.ones(shape, bool)
        for condition in conditions:
            is_valid &= evaluate_condition(condition, values)
        return is_valid
