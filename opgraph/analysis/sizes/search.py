"""Finds valid sizes near given ones."""

import itertools
from collections.abc import Mapping

import numpy as np

from opgraph.analysis.sizes.constraints import Constraint
from opgraph.dims.atoms import INF, Symbol
from opgraph.dims.conditions import evaluate_condition
from opgraph.dims.solver import SizeSet
from opgraph.types import Array

# How many values near the given ones are tried to satisfy a tie, by the number of symbols changed at once.
_CANDIDATES = {1: 8192, 2: 400, 3: 48}


class Search:
    """Draws each symbol from its set, and then mends the constraints that tie several."""

    def __init__(
        self, symbols: Mapping[str, Symbol], sets: Mapping[str, SizeSet], constraints: list[Constraint]
    ) -> None:
        self.sets, self._symbols, self._constraints = sets, symbols, constraints

    def neighbours(self, given: dict[str, int], symbol: str) -> tuple[int | None, int | None]:
        values = np.array(self.around(symbol, given[symbol], _CANDIDATES[1]), np.int64)
        tied = [c for c in self._constraints if symbol in c.condition.symbols and c.condition.symbols <= given.keys()]
        valid = values[self.passing(tied, self.filled(given) | {symbol: values}, values.shape)].tolist()
        below, above = (
            [size for size in valid if size < given[symbol]],
            [size for size in valid if size > given[symbol]],
        )
        return max(below, default=None), min(above, default=None)

    def around(self, name: str, size: int, count: int) -> list[int]:
        """Members of a symbol's set, nearest first. Ties go up, and 0 comes last."""
        found = sorted(self.sets[name].near(size, count // 2 + 1), reverse=True)
        found.sort(key=lambda value: abs(value - size) if value else INF)
        return found

    def filled(self, given: dict[str, int]) -> dict[str, int]:
        return {name: next(iter(self.around(name, given.get(name, 1), 2)), 0) for name in self._symbols}

    def passing(self, constraints: list[Constraint], sizes: Mapping[str, Array | int], shape: tuple[int, ...]) -> Array:
        values = {self._symbols[name]: size for name, size in sizes.items()}
        passing = np.ones(shape, bool)
        for constraint in constraints:
            passing &= evaluate_condition(constraint.condition, values)
        return passing

    def find(self, given: dict[str, int], fixed: set[str]) -> dict[str, int] | None:
        """Values for all symbols that break no constraint: each one's nearest, then changes that mend the ties."""
        sizes = self.filled(given) | {name: given[name] for name in fixed}
        if any(not self._symbols[name].lower <= sizes[name] <= self._symbols[name].upper for name in fixed):
            return None
        for at, constraint in enumerate(self._constraints):
            if not constraint.condition.evaluate(sizes):
                movable = sorted(constraint.condition.symbols - fixed, key=lambda name: (name in given, name))
                if (mended := self._mend(sizes, movable, self._constraints[: at + 1], given)) is None:
                    return None
                sizes |= mended
        return sizes

    def _mend(
        self, sizes: dict[str, int], movable: list[str], constraints: list[Constraint], given: dict[str, int]
    ) -> dict[str, int] | None:
        for count, width in _CANDIDATES.items():
            options = []
            for names in itertools.islice(itertools.combinations(movable, count), 12):
                grids = np.meshgrid(
                    *(np.array(self.around(n, sizes[n], width), np.int64) for n in names), indexing="ij"
                )
                passing = self.passing(constraints, sizes | dict(zip(names, grids)), grids[0].shape)
                if passing.any():
                    costs = sum(
                        abs(g - sizes[n]) * (1 if n in given else 1e-6) + np.where(g == 0, 1e12, 0)
                        for n, g in zip(names, grids)
                    )
                    best = np.where(passing, costs, np.inf).argmin()
                    options.append(
                        (np.ravel(costs)[best], {name: int(grid.flat[best]) for name, grid in zip(names, grids)})
                    )
            if options:
                return min(options, key=lambda option: option[0])[1]
        return None
