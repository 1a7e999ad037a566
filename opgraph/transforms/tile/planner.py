"""Defines `tiling`, which chooses the size of the tiles and where they start.

Each symbol is planned separately, and the combination is checked at the end. Along a symbol, a tile must start at a
multiple of the grid, which is the total stride of the model. All tiles have one length, which differs from that of
the whole input by a multiple of the grid, so that the last tile can end exactly at the border. The range that a tile
covers along one symbol is a `Cut`.

For a given length, a `TileChecker` tells which positions of a tile's outputs are right, and each tile then starts as
late as leaves no gap. The planner takes the longest tile that works, and shortens it as far as that adds no tiles.

For example, take T = 100, a Conv of kernel 11 with pads of 5, and tiles of at most 50. A tile loses 5 outputs at each
inner end, so tiles of 50 start at 0, 40 and 50. Three tiles of 40, at 0, 30 and 60, do the same with less overlap.
"""

import bisect
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import islice

from opgraph.analysis import Cost, ValidSizes
from opgraph.analysis.axis_flow import AxisFlow, validate_sizes
from opgraph.analysis.costs.amounts import parse_bytes
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.dims.keys import SymbolLike, by_name
from opgraph.errors import AdaptationError, ShapeError, UsageError
from opgraph.graph import Graph
from opgraph.graph.argument_checks import check_graph
from opgraph.passes.inliner import with_known_branches_taken
from opgraph.transforms.common import refusal
from opgraph.transforms.tile.checker import InputRates, TileChecker
from opgraph.transforms.tile.plan import Cut, OutputPart, Tiling
from opgraph.transforms.tile.valid_regions import TiledAxis
from opgraph.types.value_types import dims_in, without_elements

_MAX_LENGTHS_TRIED = 16  # How many accepted lengths of a tile are checked in turn.
_MAX_GRID_STEPS = 4096  # How far to search for a length that the model accepts.
_CACHED_STARTS = 64  # The search for the next start asks about the same few starts repeatedly.

# The growth of an input's size is measured over this distance. As a multiple of every number up to 16, it gives an
# exact rate for a size such as `T//3`.
_RATE_DISTANCE = 720720

_LONGER, _SHORTER = 1, -1  # The directions in which to search for a length.


def tiling(
    graph: Graph,
    sizes: Mapping[SymbolLike, int],
    tile: Mapping[SymbolLike, int] | None = None,
    *,
    memory: str | int | None = None,
    approximate: bool = False,
) -> Tiling:
    """Plan how to run a large input in tiles, so that the result equals that of one run, with no blending.

    Args:
        graph: The model, which is not changed. The axes to cut along must have symbolic sizes.
        sizes: The size of every symbol in the whole input.
        tile: The largest size of a tile for each symbol to cut along.
        memory: A number of bytes, or text such as `"2GiB"`, in which the weights and a tile's tensors must fit. Without
            `tile`, the input is then cut along all symbols but the batch.
        approximate: Whether to go ahead with a warning where tiles cannot be exact.

    Returns:
        The plan. Its method `run` carries it out.

    Raises:
        AdaptationError: Tiles cannot be exact, in which case the error names the node, or the tile is too small.
        ShapeError: The model does not accept the whole input.
        UsageError: The model has no symbols, a size is missing or invalid, or neither `tile` nor `memory` is given.

    Example:
        >>> x = og.parameter("x", "float32", [1, 1, "T"])
        >>> y = ops.Conv(pads=[5, 5])(x, np.ones((1, 1, 11), "float32"))
        >>> plan = og.tiling(og.Graph([x], [y]), {"T": 100}, {"T": 50})
        >>> print(plan)
        3 tiles of T=40; the overlap adds 20%
        >>> [tile.inputs["x"][2].start for tile in plan]
        [0, 30, 60]
    """
    check_graph(graph, "og.tiling(GRAPH, sizes, tile)")
    graph = with_known_branches_taken(with_named_dims(graph))
    if not graph.symbols:
        raise UsageError(
            "the model's sizes are fixed; declare those to cut along as symbols, with `reshape` or --input"
        )
    tile = by_name({} if tile is None else tile)
    if not tile and memory is None:
        raise UsageError("give the size of a tile, or an amount of memory")
    planner = _Planner(graph, by_name(sizes), approximate)
    whole = planner.whole

    max_lengths = validate_sizes(graph, tile) if tile else {name: whole.sizes[name] for name in _spatial_symbols(graph)}
    if memory is not None:
        max_lengths = _fit_in_memory(graph, whole.sizes, max_lengths, parse_bytes(str(memory)))
    lengths = {}
    for name, max_length in max_lengths.items():
        if max_length < whole.sizes[name]:
            lengths[name] = planner.choose_length(name, max_length)

    checker = planner.check(lengths)
    cuts: dict[str, Sequence[Cut]] = {
        name: planner.place_tiles(name, length, checker) or () for name, length in lengths.items()
    }
    if not all(cuts.values()):
        raise AdaptationError(f"tiles work along each of {', '.join(lengths)}, but not along all at once")
    if checker.obstacles:
        more = f", and {len(checker.obstacles) - 1} more" if len(checker.obstacles) > 1 else ""
        warnings.warn(f"the tiles are not exact: {checker.obstacles[0]}{more}", stacklevel=2)

    input_types = {name: without_elements(whole.types[tensor]) for name, tensor in whole.inputs.items()}
    output_types = {
        value.name: without_elements(whole.types[tensor]) for value, tensor in zip(graph.outputs, whole.outputs)
    }
    return Tiling(
        sizes=whole.sizes,
        tile=checker.tile.sizes,
        grid={name: planner.grid(name) for name in lengths},
        inputs=input_types,  # type: ignore[arg-type]
        outputs=output_types,  # type: ignore[arg-type]
        is_exact=not checker.obstacles,
        cuts=cuts,
        tile_shapes=tuple(map(checker.tile.shape, checker.tile.outputs)),
    )


def _spatial_symbols(graph: Graph) -> Sequence[str]:
    """Return the symbols other than the batch, which is taken to be on axis 0, or all symbols if that leaves none."""
    batch_symbols: set[str] = set()
    for value in graph.required_inputs:
        first_dim = next(iter(dims_in(value.local_type)), None)
        if first_dim is not None:
            batch_symbols |= first_dim.symbols
    return [name for name in graph.symbols if name not in batch_symbols] or graph.symbols


def _fit_in_memory(
    graph: Graph, sizes: Mapping[str, int], max_lengths: Mapping[str, int], max_bytes: int
) -> dict[str, int]:
    """Return the largest tile whose weights and peak memory fit, by capping all its lengths at one common edge."""
    cost = Cost(graph)

    def tile_with_edge(edge: int) -> dict[str, int]:
        return {name: min(edge, length) for name, length in max_lengths.items()}

    def bytes_needed(edge: int) -> int:
        peak = cost.at({**sizes, **tile_with_edge(edge)}, check=False)["peak_bytes"]
        if peak is None or cost.unsized:
            raise ShapeError("some sizes are unknown or depend on the data, so the memory needed is not known")
        return peak + cost.parameter_bytes

    # The edges start at 1, so the number of those that fit is also the largest that does.
    edge = bisect.bisect(range(1, max(max_lengths.values()) + 1), max_bytes, key=bytes_needed)
    if edge == 0:
        raise AdaptationError(f"no tile fits in {max_bytes:,} bytes; the weights alone take {cost.parameter_bytes:,}")
    return tile_with_edge(edge)


def _find_first(candidates: range, test: Callable[[int], bool]) -> int:
    """Bisect for the index of the first candidate that passes the test, or return their number if none does.

    The candidates that fail must all come before those that pass.
    """
    return bisect.bisect(candidates, False, key=test)


class _Planner:
    """Searches for the lengths and the starts of tiles, for one model and one whole input.

    Attributes:
        whole: The model's steps, with their static shapes and how they read their axes, for the whole input.
        grid: A function that gives the number that tiles must start at a multiple of along a symbol.
    """

    def __init__(self, graph: Graph, sizes: Mapping[str, int], approximate: bool) -> None:
        self._graph = graph
        self._valid_sizes = ValidSizes(graph)
        self._approximate = approximate
        exceeded_limits = self._valid_sizes.exceeded(validate_sizes(graph, sizes))
        if exceeded_limits:
            raise ShapeError(f"the whole input is too large to plan tiles for: {exceeded_limits[0]}")
        violations = self._valid_sizes.violations(sizes)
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
        for length in islice(self._accepted_lengths(symbol, max_length, _SHORTER), _MAX_LENGTHS_TRIED):
            try:
                cuts = self._cuts_for(symbol, length)
            except AdaptationError as error:
                first_error = first_error or error
                continue
            if cuts is not None:
                return self._shorten(symbol, length, cuts)
        if first_error is not None:
            raise first_error

        size = self._sizes[symbol]
        nearest_below, _ = self._valid_sizes.neighbours(self._sizes, symbol)
        if nearest_below is not None and not self._approximate:
            # If even the longest possible tile is refused, that is a better reason to give than the length.
            self.check({symbol: next(self._accepted_lengths(symbol, size, _SHORTER), nearest_below)})
        least = self._least_working_length(symbol, max_length)
        raise AdaptationError(f"a tile of {symbol}={max_length} is too small; the least that works is {symbol}={least}")

    def _accepts(self, symbol: str, length: int) -> bool:
        return not self._valid_sizes.violations(self._sizes | {symbol: length})

    def _accepted_lengths(self, symbol: str, start: int, direction: int) -> Iterator[int]:
        """Yield the lengths from `start` on that the model accepts, and that are whole grid steps below the whole's."""
        size, grid = self._sizes[symbol], self.grid(symbol)
        # This is how far to go from `start`, in the direction of the search, to the first length on the grid.
        distance_to_grid = (direction * (size - start)) % grid
        first = start + direction * distance_to_grid
        end = size if direction == _LONGER else 0
        for length in range(first, end, direction * grid)[:_MAX_GRID_STEPS]:
            if length < size and self._accepts(symbol, length):
                yield length

    def _cuts_for(self, symbol: str, length: int) -> list[Cut] | None:
        return self.place_tiles(symbol, length, self.check({symbol: length}))

    def _count_tiles(self, symbol: str, length: int) -> int:
        """Return how many tiles of this length are needed, or 0 if the length does not work."""
        try:
            return len(self._cuts_for(symbol, length) or ()) if self._accepts(symbol, length) else 0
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
        for shorter in islice(self._accepted_lengths(symbol, estimate, _LONGER), _MAX_LENGTHS_TRIED):
            if shorter < length and self._count_tiles(symbol, shorter) == count:
                return shorter
        return length

    def _shortest_for_two_tiles(self, symbol: str, length: int) -> int:
        """Bisect for the shortest length at which two tiles are enough.

        The second of two tiles starts where the border puts it, which does not tell how late it could start.
        """
        lengths = range(length, self._sizes[symbol] // 2 - 1, -self.grid(symbol))
        first_failure = _find_first(lengths, lambda shorter: self._count_tiles(symbol, shorter) != 2)
        return lengths[max(first_failure - 1, 0)]

    def _least_working_length(self, symbol: str, too_short: int) -> int:
        """Bisect for the least length above `too_short` that works. It may be that of the whole."""
        size = self._sizes[symbol]

        def round_up(length: int) -> int:
            return next(self._accepted_lengths(symbol, length, _LONGER), size)

        def works(lower_bound: int) -> bool:
            length = round_up(lower_bound)
            if length == size:
                return True
            # Three tiles include one with two inner ends, which is the hardest case.
            return self.place_tiles(symbol, length, self.check({symbol: length}), max_tiles=3) is not None

        candidates = range(too_short + 1, size + 1)
        first_success = _find_first(candidates, works)
        return round_up(candidates[min(first_success, len(candidates) - 1)])

    # Choosing the starts.

    def place_tiles(
        self, symbol: str, length: int, checker: TileChecker, max_tiles: int | None = None
    ) -> list[Cut] | None:
        """Return the cuts along a symbol, with each tile starting as late as leaves no gap in any output.

        The result is None if tiles of this length cannot cover the outputs. With `max_tiles`, the search stops early.
        """
        placer = _TilePlacer(self.whole, checker, symbol, length)
        grid, last_start = self.grid(symbol), self._sizes[symbol] - length
        cuts: list[Cut] = []
        start = step = 0
        while not placer.leaves_gap(start):
            cuts.append(placer.add_tile(start))
            if start == last_start:
                return cuts if placer.is_complete else None
            if len(cuts) == max_tiles:
                return cuts
            # Away from the borders the best step stays the same, so try the previous one before searching.
            step_still_works = step > 0 and start + step < last_start and not placer.leaves_gap(start + step)
            step_is_still_longest = step_still_works and placer.leaves_gap(start + step + grid)
            if not step_is_still_longest:
                later_starts = range(start + grid, last_start + 1, grid)
                step = _find_first(later_starts, placer.leaves_gap) * grid
            if step == 0:
                return None
            start += step
        return None


class _TilePlacer:
    """Lays tiles of one length along one symbol from left to right, and tracks how much of each output they cover."""

    def __init__(self, whole: AxisFlow, checker: TileChecker, symbol: str, length: int) -> None:
        self._length = length
        self._valid_regions = functools.lru_cache(_CACHED_STARTS)(checker.domains[symbol].valid_regions)
        # Where the symbol runs in the inputs and the outputs that have it.
        self._inputs: dict[str, TiledAxis] = {}
        for name, tensor in whole.inputs.items():
            if symbol in checker.tiled_axes(tensor):
                self._inputs[name] = checker.tiled_axes(tensor)[symbol]
        self._outputs: dict[int, TiledAxis] = {}
        for index, tensor in enumerate(whole.outputs):
            if symbol in checker.tiled_axes(tensor):
                self._outputs[index] = checker.tiled_axes(tensor)[symbol]
        self._covered = dict.fromkeys(self._outputs, 0)  # How many leading positions of each output are done.

    @property
    def is_complete(self) -> bool:
        """Whether the tiles so far cover all of every output."""
        return all(self._covered[index] == tiled.whole.size for index, tiled in self._outputs.items())

    def leaves_gap(self, start: int) -> bool:
        """Return whether a tile that starts here would fail to continue some output from where it is covered."""
        regions = self._valid_regions(start)
        if regions is None:
            return True
        for index, tiled in self._outputs.items():
            region = regions[tiled.domain]
            if region.offset + region.start > self._covered[index] or region.start == region.stop:
                return True
        return False

    def add_tile(self, start: int) -> Cut:
        """Add a tile that leaves no gap, and return its cut. It contributes only what is not yet covered."""
        regions = self._valid_regions(start)
        assert regions is not None
        inputs = {}
        for name, tiled in self._inputs.items():
            offset = regions[tiled.domain].offset
            inputs[name] = tiled.axis, range(offset, offset + tiled.tile.size)
        outputs = {}
        for index, tiled in self._outputs.items():
            region, covered = regions[tiled.domain], self._covered[index]
            target = range(covered, max(region.offset + region.stop, covered))
            keep = range(target.start - region.offset, target.stop - region.offset)
            outputs[index] = OutputPart(tiled.axis, keep, target)
            self._covered[index] = target.stop
        return Cut(range(start, start + self._length), inputs, outputs)
