"""Searches for the length of a tile along one symbol, when the caller has given only an upper limit.

The lengths that are tried differ from that of the whole input by a multiple of the grid, so that the last tile ends
exactly at the border. The search takes the longest that works, and shortens it as far as that adds no tiles.

For example, take T = 100, a Conv of kernel 11 with pads of 5, and tiles of at most 50. A tile loses 5 outputs at each
inner end, so tiles of 50 start at 0, 40 and 50. Three tiles of 40, at 0, 30 and 60, do the same with less overlap.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import islice

from opgraph.analysis import ValidSizes
from opgraph.analysis.axis_flow import AxisFlow, validate_sizes
from opgraph.errors import AdaptationError, ShapeError
from opgraph.graph import Graph
from opgraph.transforms.common import refusal
from opgraph.transforms.tile.checker import InputRates, TileChecker
from opgraph.transforms.tile.placement import find_first, place_tiles
from opgraph.transforms.tile.plan import Cut
from opgraph.types.value_types import dims_in

_MAX_LENGTHS_TRIED = 16  # How many accepted lengths of a tile are checked in turn.
_MAX_GRID_STEPS = 4096  # How far to search for a length that the model accepts.

# The growth of an input's size is measured over this distance. As a multiple of every number up to 16, it gives an
# exact rate for a size such as `T//3`.
_RATE_DISTANCE = 720720

LONGER, SHORTER = 1, -1  # The directions in which to search for a length.


class Planner:
    """Searches for the lengths of tiles, for one model and one whole input.

    Attributes:
        whole: The model's steps, with their static shapes and how they read their axes, for the whole input.
        valid_sizes: The sizes that the model accepts.
        grid: A function that gives the number that tiles must start at a multiple of along a symbol.
    """

    def __init__(self, graph: Graph, sizes: Mapping[str, int], approximate: bool) -> None:
        self._graph = graph
        self.valid_sizes = ValidSizes(graph)
        self._approximate = approximate
        exceeded_limits = self.valid_sizes.exceeded(validate_sizes(graph, sizes))
        if exceeded_limits:
            raise ShapeError(f"the whole input is too large to plan tiles for: {exceeded_limits[0]}")
        violations = self.valid_sizes.violations(sizes)
        if violations:
            raise ShapeError(
                f"the model does not accept the whole input, as {violations[0]}; `accept_any_size` may help"
            )
        self.whole = AxisFlow(graph, sizes)
        self._sizes = self.whole.sizes
        self.grid = functools.cache(self._compute_grid)
        self._checker_for = functools.cache(self._build_checker)

    # Checking a tile's shape.

    def check(self, lengths: Mapping[str, int]) -> TileChecker:
        """Compare the whole with a tile of these lengths. Raise an `AdaptationError` if such tiles cannot be used."""
        checker = self._checker_for(tuple(lengths.items()))
        if checker.obstacles and not self._approximate:
            obstacle = checker.obstacles[0]
            error = AdaptationError(f"tiles cannot be exact: {obstacle}; `approximate` goes ahead all the same")
            error.node = obstacle.node
            raise error
        for value, tensor in zip(self._graph.outputs, self.whole.outputs):
            # After an obstacle, an output without a tiled axis has lost it, as after a global pooling.
            has_lost_axis = bool(checker.obstacles) and not checker.tiled_axes(tensor)
            if not checker.is_slice(tensor) or has_lost_axis:
                raise refusal(value.node, f"the output {value.name!r} of a tile is no slice of the whole one")
        return checker

    def _build_checker(self, lengths: tuple[tuple[str, int], ...]) -> TileChecker:
        tile_flow = AxisFlow(self._graph, self._sizes | dict(lengths))
        return TileChecker(self.whole, tile_flow, {symbol: self._input_rates(symbol) for symbol, _ in lengths})

    def _compute_grid(self, symbol: str) -> int:
        """Find the grid by comparing the whole with itself, since no valid length of a tile is known yet."""
        return TileChecker(self.whole, self.whole, {symbol: self._input_rates(symbol)}).domains[symbol].grid

    def _input_rates(self, symbol: str) -> InputRates:
        """Return how much each input axis that has the symbol grows per unit of it. For `2*T` that is 2."""
        larger = self._sizes | {symbol: self._sizes[symbol] + _RATE_DISTANCE}
        rates = {}
        for value in self._graph.required_inputs:
            for axis, dim in enumerate(dims_in(value.local_type)):
                if symbol in dim.symbols:
                    growth = (dim.evaluate(larger) or 0) - (dim.evaluate(self._sizes) or 0)
                    rates[value.name, axis] = Fraction(growth, _RATE_DISTANCE)
        return rates

    # Choosing a tile's length.

    def choose_length(self, symbol: str, max_length: int) -> int:
        """Take the longest length up to `max_length` that works, shorten it while that adds no tiles, and return it."""
        first_error = None
        for length in islice(self.lengths_on_grid(symbol, max_length, SHORTER), _MAX_LENGTHS_TRIED):
            try:
                cuts = self.cuts_for(symbol, length)
            except AdaptationError as error:
                first_error = first_error or error
                continue
            if cuts is not None:
                return self._shorten(symbol, length, cuts)
        if first_error is not None:
            raise first_error

        size = self._sizes[symbol]
        nearest_below, _ = self.valid_sizes.neighbours(self._sizes, symbol)
        if nearest_below is not None and not self._approximate:
            # If even the longest possible tile is refused, that is a better reason to give than the length.
            self.check({symbol: next(self.lengths_on_grid(symbol, size, SHORTER), nearest_below)})
        least = self.least_working_length(symbol, max_length)
        raise AdaptationError(f"a tile of {symbol}={max_length} is too small; the least that works is {symbol}={least}")

    def accepts(self, symbol: str, length: int) -> bool:
        """Return whether the model accepts this length, with the other sizes of the whole."""
        return not self.valid_sizes.violations(self._sizes | {symbol: length})

    def lengths_on_grid(self, symbol: str, start: int, direction: int) -> Iterator[int]:
        """Yield the lengths from `start` on that the model accepts, and that are whole grid steps below the whole's."""
        size, grid = self._sizes[symbol], self.grid(symbol)
        # This is how far to go from `start`, in the direction of the search, to the first length on the grid.
        distance_to_grid = (direction * (size - start)) % grid
        first = start + direction * distance_to_grid
        end = size if direction == LONGER else 0
        for length in range(first, end, direction * grid)[:_MAX_GRID_STEPS]:
            if length < size and self.accepts(symbol, length):
                yield length

    def cuts_for(self, symbol: str, length: int) -> list[Cut] | None:
        """Return the cuts for tiles of this length, or None if they cannot cover the outputs."""
        return place_tiles(self.whole, self.check({symbol: length}), symbol, self.grid(symbol))

    def _count_tiles(self, symbol: str, length: int) -> int:
        """Return how many tiles of this length are needed, or 0 if the length does not work."""
        try:
            return len(self.cuts_for(symbol, length) or ()) if self.accepts(symbol, length) else 0
        except AdaptationError:
            return 0

    def _shorten(self, symbol: str, length: int, cuts: Sequence[Cut]) -> int:
        """Return a shorter length that takes as many tiles as these cuts, or `length` itself if none is found."""
        size, count = self._sizes[symbol], len(cuts)
        if count == 2:
            estimate = self._shortest_for_two_tiles(symbol, length)
        else:
            # At the full step between tiles, the last would overshoot the border. Share that excess among all of them.
            step = cuts[1].extent.start
            excess = step * (count - 1) + length - size
            estimate = length - excess // count
        for shorter in islice(self.lengths_on_grid(symbol, estimate, LONGER), _MAX_LENGTHS_TRIED):
            if shorter < length and self._count_tiles(symbol, shorter) == count:
                return shorter
        return length

    def _shortest_for_two_tiles(self, symbol: str, length: int) -> int:
        """Bisect for the shortest length at which two tiles are enough.

        The second of two tiles starts where the border puts it, which does not tell how late it could start.
        """
        lengths = range(length, self._sizes[symbol] // 2 - 1, -self.grid(symbol))
        first_failure = find_first(lengths, lambda shorter: self._count_tiles(symbol, shorter) != 2)
        return lengths[max(first_failure - 1, 0)]

    def least_working_length(self, symbol: str, too_short: int) -> int:
        """Bisect for the least length above `too_short` that works. It may be that of the whole."""
        size = self._sizes[symbol]

        def round_up(length: int) -> int:
            return next(self.lengths_on_grid(symbol, length, LONGER), size)

        def works(lower_bound: int) -> bool:
            length = round_up(lower_bound)
            if length == size:
                return True
            # Three tiles include one with two inner ends, which is the hardest case.
            checker = self.check({symbol: length})
            return place_tiles(self.whole, checker, symbol, self.grid(symbol), max_tiles=3) is not None

        candidates = range(too_short + 1, size + 1)
        first_success = find_first(candidates, works)
        return round_up(candidates[min(first_success, len(candidates) - 1)])
