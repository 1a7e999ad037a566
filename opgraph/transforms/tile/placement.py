"""Chooses where tiles of a given length start along one symbol.

Tiles start on the grid, each as late as leaves no gap in any output. If their length differs from that of the whole by
a multiple of the grid, the last one ends exactly at the border. Otherwise it ends before the border or after it.
For example, a Conv of kernel 4 and stride 2 without padding has a grid of 2:

    Whole   Tile   Starts     The last tile
    16      10     0, 6       ends at the border
    17      10     0, 6       ends before position 16, which no output reads
    16      11     0, 6       is padded by 1, which no output reads

A whole that is shorter than a tile is padded at its end. If the outputs near that end depend on where it is, a second
tile is padded at its start instead, and so has a negative start. In all cases `valid_regions` tells which outputs are
right, and the tiles are used only if those cover everything.
"""

import bisect
import functools
from collections.abc import Callable

from opgraph.analysis.axis_flow import AxisFlow
from opgraph.transforms.tile.checker import TileChecker
from opgraph.transforms.tile.plan import Cut, OutputPart
from opgraph.transforms.tile.valid_regions import TiledAxis

_CACHED_STARTS = 64  # The search for the next start asks about the same few starts repeatedly.


def find_first(candidates: range, test: Callable[[int], bool]) -> int:
    """Bisect for the index of the first candidate that passes the test, or return their number if none does.

    The candidates that fail must all come before those that pass.
    """
    return bisect.bisect(candidates, False, key=test)


def place_tiles(
    whole: AxisFlow, checker: TileChecker, symbol: str, grid: int, max_tiles: int | None = None
) -> list[Cut] | None:
    """Return the cuts along a symbol for the checker's tile, or None if such tiles cannot cover the outputs.

    With `max_tiles`, the search stops early.
    """
    start_at_border = whole.sizes[symbol] - checker.tile.sizes[symbol]
    before, after = start_at_border // grid * grid, -(-start_at_border // grid) * grid
    if start_at_border < 0:
        for starts in [0], [after], [0, after]:
            if cuts := _TilePlacer(whole, checker, symbol).place_at(starts):
                return cuts
        return None
    for last_start in dict.fromkeys([before, after]):
        if cuts := _TilePlacer(whole, checker, symbol).place_up_to(last_start, grid, max_tiles):
            return cuts
    return None


class _TilePlacer:
    """Lays tiles of one length along one symbol from left to right, and tracks how much of each output they cover."""

    def __init__(self, whole: AxisFlow, checker: TileChecker, symbol: str) -> None:
        self._length = checker.tile.sizes[symbol]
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

    def place_at(self, starts: list[int]) -> list[Cut] | None:
        """Return the cuts of tiles with these starts, or None if they do not cover the outputs."""
        cuts = []
        for start in starts:
            if self.leaves_gap(start):
                return None
            cuts.append(self.add_tile(start))
        return cuts if self.is_complete else None

    def place_up_to(self, last_start: int, grid: int, max_tiles: int | None) -> list[Cut] | None:
        """Return the fewest cuts that start from 0 to `last_start`, or None if no such cuts cover the outputs."""
        cuts: list[Cut] = []
        start = step = 0
        while not self.leaves_gap(start):
            cuts.append(self.add_tile(start))
            if start == last_start:
                return cuts if self.is_complete else None
            if len(cuts) == max_tiles:
                return cuts
            # Away from the borders the best step stays the same, so try the previous one before searching.
            step_still_works = step > 0 and start + step < last_start and not self.leaves_gap(start + step)
            step_is_still_longest = step_still_works and self.leaves_gap(start + step + grid)
            if not step_is_still_longest:
                later_starts = range(start + grid, last_start + 1, grid)
                step = find_first(later_starts, self.leaves_gap) * grid
            if step == 0:
                return None
            start += step
        return None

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
