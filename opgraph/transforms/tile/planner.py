"""Chooses the size of the tiles and where they start."""

import bisect
import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import islice

from opgraph.analysis import Cost, ValidSizes
from opgraph.analysis.axis_flow import Wiring, checked_sizes
from opgraph.analysis.costs.memory import parse_bytes
from opgraph.analysis.sizes.requirements import with_named_inputs
from opgraph.errors import AdaptationError, ShapeError, UsageError
from opgraph.graph import Graph
from opgraph.transforms.tile.checker import Match
from opgraph.transforms.tile.plan import Cut, Tiling
from opgraph.types.value_types import dims_in, without_elements

_MAX_TRIES = 16  # sizes of a tile that are tried in turn
_MAX_STEPS = 4096  # of the grid, in which a size is looked for that the model accepts
_MANY_PERIODS = 720720  # over which an input's size is measured against a symbol


class _Planner:
    """All tiles have one size, which is the whole's less a multiple of the grid. So the last one ends at the border."""

    def __init__(self, graph: Graph, sizes: Mapping[str, int], approximate: bool) -> None:
        self._graph, self._valid, self._approximate = graph, ValidSizes(graph), approximate
        for limit in self._valid.exceeded(checked_sizes(graph, sizes))[:1]:
            raise ShapeError(f"the whole input is too large to plan tiles for: {limit}")
        for broken in self._valid.violations(sizes)[:1]:
            raise ShapeError(f"the model does not accept the whole input, as {broken}; `accept_any_size` may help")
        self.whole = Wiring(graph, sizes)
        self.sizes = self.whole.sizes
        self.grid = functools.cache(self._grid)
        self._matches = functools.cache(self._match)

    def _rates(self, symbol: str) -> dict[tuple[str, int], Fraction]:
        further = self.sizes | {symbol: self.sizes[symbol] + _MANY_PERIODS}
        return {
            (value.name, axis): Fraction((dim.evaluate(further) or 0) - (dim.evaluate(self.sizes) or 0), _MANY_PERIODS)
            for value in self._graph.required_inputs
            for axis, dim in enumerate(dims_in(value.local_type))
            if symbol in dim.symbols
        }

    def _grid(self, symbol: str) -> int:
        return Match(self.whole, self.whole, {symbol: self._rates(symbol)}).lines[symbol].grid

    def _match(self, tile: tuple[tuple[str, int], ...]) -> tuple[Wiring, Match]:
        wiring = Wiring(self._graph, self.sizes | dict(tile))
        return wiring, Match(self.whole, wiring, {symbol: self._rates(symbol) for symbol, _ in tile})

    def match(self, tile: Mapping[str, int]) -> tuple[Wiring, Match]:
        wiring, match = self._matches(tuple(tile.items()))
        if match.obstacles and not self._approximate:
            error = match.obstacles[0]
            refusal = AdaptationError(f"tiles cannot be exact: {error}; `approximate` goes ahead all the same")
            refusal.node = error.node
            raise refusal
        for value, tensor in zip(self._graph.outputs, self.whole.outputs):
            if not match.is_sliced(tensor) or (match.obstacles and not match.tracks(tensor)):
                raise value.node.attach_location(
                    AdaptationError(f"the output {value.name!r} of a tile is no slice of the whole one")
                )
        return wiring, match

    def _lengths(self, symbol: str, start: int, way: int) -> Iterator[int]:
        """Those that the model accepts, from `start` on, up or down. The whole's own is not among them."""
        size, grid = self.sizes[symbol], self.grid(symbol)
        first = start + way * ((way * (size - start)) % grid)
        for length in range(first, size if way > 0 else 0, way * grid)[:_MAX_STEPS]:
            if length < size and not self._valid.violations(self.sizes | {symbol: length}):
                yield length

    def _cuts_at(self, symbol: str, length: int) -> list[Cut] | None:
        return self.cuts(symbol, length, self.match({symbol: length})[1])

    def length(self, symbol: str, most: int) -> int:
        """The least that takes no more tiles than the greatest does."""
        refusal, size = None, self.sizes[symbol]
        for length in islice(self._lengths(symbol, most, -1), _MAX_TRIES):
            try:
                cuts = self._cuts_at(symbol, length)
            except AdaptationError as error:
                refusal = refusal or error
                continue
            if cuts is not None:
                step = cuts[1].span.start
                spare = (step * (len(cuts) - 1) - (size - length)) // len(cuts)
                if len(cuts) == 2:
                    spare = self._spare_of_two(symbol, length)
                shorter = islice(self._lengths(symbol, length - spare, 1), _MAX_TRIES)
                return next((x for x in shorter if x < length and self._count(symbol, x) == len(cuts)), length)
        if refusal is not None:
            raise refusal
        if (nearest := self._valid.neighbours(self.sizes, symbol)[0]) is not None and not self._approximate:
            self.match({symbol: next(self._lengths(symbol, size, -1), nearest)})  # which may show a better reason
        least = self._least(symbol, most)
        raise AdaptationError(f"a tile of {symbol}={most} is too small; the least that works is {symbol}={least}")

    def _spare_of_two(self, symbol: str, length: int) -> int:
        """The second of two tiles starts where the border puts it, which does not tell how far it could."""
        lengths = range(length, self.sizes[symbol] // 2 - 1, -self.grid(symbol))
        return length - lengths[max(bisect.bisect(lengths, False, key=lambda x: self._count(symbol, x) != 2) - 1, 0)]

    def _count(self, symbol: str, length: int) -> int:
        """Of the tiles; 0 if this length will not do."""
        try:
            is_valid = not self._valid.violations(self.sizes | {symbol: length})
            return len(self._cuts_at(symbol, length) or ()) if is_valid else 0
        except AdaptationError:
            return 0

    def _least(self, symbol: str, most: int) -> int:
        size = self.sizes[symbol]

        def next_from(start: int) -> int:
            return next(self._lengths(symbol, start, 1), size)

        def works(start: int) -> bool:
            length = next_from(start)
            return length == size or self.cuts(symbol, length, self.match({symbol: length})[1], only=2) is not None

        starts = range(most + 1, size + 1)
        return next_from(starts[min(bisect.bisect(starts, False, key=works), len(starts) - 1)])

    def cuts(self, symbol: str, length: int, match: Match, only: int | None = None) -> list[Cut] | None:
        """Each tile starts as late as leaves no gap in any output. None if there is no such start."""
        lines, grid, last = match.lines[symbol], self.grid(symbol), self.sizes[symbol] - length
        outputs = {at: match.tracks(x)[symbol] for at, x in enumerate(self.whole.outputs) if symbol in match.tracks(x)}
        inputs = {name: match.tracks(x)[symbol] for name, x in self.whole.inputs.items() if symbol in match.tracks(x)}
        done, stretches_at = dict.fromkeys(outputs, 0), functools.lru_cache(64)(lines.at)

        def leaves_gap(start: int) -> bool:
            found = stretches_at(start)
            if found is None:
                return True
            parts = ((found[track.line], done[at]) for at, track in outputs.items())
            return any(part.offset + part.start > end or part.start == part.stop for part, end in parts)

        cuts: list[Cut] = []
        start = step = 0
        while (found := stretches_at(start)) is not None and not leaves_gap(start):
            added = {}
            for at, track in outputs.items():
                offset, _, stop = found[track.line]
                place = range(done[at], max(offset + stop, done[at]))
                added[at], done[at] = (track.axis, range(place.start - offset, place.stop - offset), place), place.stop
            read = {
                name: (x.axis, range(found[x.line].offset, found[x.line].offset + lines.size(x.line)[1]))
                for name, x in inputs.items()
            }
            cuts.append(Cut(range(start, start + length), read, added))
            if start == last:
                return cuts if all(done[at] == lines.size(track.line)[0] for at, track in outputs.items()) else None
            if only is not None and len(cuts) > only:
                return cuts
            if not (step and start + step < last and not leaves_gap(start + step) and leaves_gap(start + step + grid)):
                later = range(start + grid, last + 1, grid)
                step = bisect.bisect(later, False, key=leaves_gap) * grid
            if not step:
                return None
            start += step
        return None


def _within(graph: Graph, sizes: Mapping[str, int], most: Mapping[str, int], limit: int) -> dict[str, int]:
    """The largest tile, no longer along one symbol than along another, whose weights and peak fit so many bytes."""
    cost = Cost(graph)

    def tile(edge: int) -> dict[str, int]:
        return {name: min(edge, size) for name, size in most.items()}

    def needs(edge: int) -> int:
        peak = cost.at({**sizes, **tile(edge)})["peak_bytes"]
        if peak is None:
            raise ShapeError("some sizes are unknown or depend on the data, so the memory needed is not known")
        return peak + cost.parameter_bytes

    edge = bisect.bisect(range(1, max(most.values()) + 1), limit, key=needs)
    if not edge:
        raise AdaptationError(f"no tile fits in {limit:,} bytes; the weights alone take {cost.parameter_bytes:,}")
    return tile(edge)


def _spatial(graph: Graph) -> Sequence[str]:
    batches = {
        name for value in graph.required_inputs for dim in [*dims_in(value.local_type)][:1] for name in dim.symbols
    }
    return [name for name in graph.symbols if name not in batches] or graph.symbols


def tiling(
    graph: Graph,
    sizes: Mapping[str, int],
    tile: Mapping[str, int] | None = None,
    *,
    memory: str | int | None = None,
    approximate: bool = False,
) -> Tiling:
    """A plan for running an input of these `sizes` in tiles, whose result equals that of one run, with no blending.

    `tile` has the largest size of a tile for each symbol to cut along. With `memory`, such as `"2GiB"`, tiles are also
    small enough for that; without `tile`, it cuts along all symbols but the batch. Where tiles cannot be exact, an
    `AdaptationError` names the node, unless `approximate` is set, which makes it a warning.
    """
    graph = with_named_inputs(graph)
    if not graph.symbols:
        raise UsageError(
            "the model's sizes are fixed; declare those to cut along as symbols, with `reshape` or --input"
        )
    if not tile and memory is None:
        raise UsageError("give the size of a tile, or an amount of memory")
    planner = _Planner(graph, sizes, approximate)
    most = checked_sizes(graph, tile) if tile else {name: planner.sizes[name] for name in _spatial(graph)}
    if memory is not None:
        most = _within(graph, planner.sizes, most, parse_bytes(str(memory)))
    lengths = {name: planner.length(name, size) for name, size in most.items() if size < planner.sizes[name]}
    wiring, match = planner.match(lengths)
    cuts = {name: planner.cuts(name, length, match) or () for name, length in lengths.items()}
    if not all(cuts.values()):
        raise AdaptationError(f"tiles work along each of {', '.join(lengths)}, but not along all at once")
    if match.obstacles:
        more = f", and {len(match.obstacles) - 1} more" if len(match.obstacles) > 1 else ""
        warnings.warn(f"the tiles are not exact: {match.obstacles[0]}{more}", stacklevel=2)
    whole, grid = planner.whole, {name: planner.grid(name) for name in lengths}
    inputs = {name: without_elements(whole.types[x]) for name, x in whole.inputs.items()}
    outputs = {value.name: without_elements(whole.types[x]) for value, x in zip(graph.outputs, whole.outputs)}
    shapes = tuple(map(wiring.shape, wiring.outputs))
    return Tiling(whole.sizes, wiring.sizes, grid, inputs, outputs, not match.obstacles, cuts, shapes)  # type: ignore[arg-type]
