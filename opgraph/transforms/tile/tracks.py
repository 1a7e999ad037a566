"""Where in the whole tensor a tile's tensor lies along one tiled axis, and which of its positions are right."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from opgraph.graph import Reach

_SAME, _FAR = Reach(1, 0, 0), 2**62
Pair = tuple[int, int]  # in a run on the whole, and in one on a tile


class Track(NamedTuple):
    """An axis of a tensor, seen as `[outer, size, rest]`, and the line that its middle factor is."""

    axis: int
    outer: Pair
    line: int


class _Source(NamedTuple):
    line: int
    whole: Reach
    tile: Reach


class _Line(NamedTuple):
    size: Pair
    rate: Fraction  # how far it moves when the tile moves by 1
    sources: Sequence[_Source]  # none for an input


class Stretch(NamedTuple):
    """Position 0 of a tile is `offset` of the whole. Those from `start` to before `stop` equal the whole's."""

    offset: int
    start: int
    stop: int


class Lines:
    """The tiled axis in each tensor that changes it, and how each follows from earlier ones."""

    def __init__(self) -> None:
        self._lines: list[_Line] = []

    def size(self, line: int) -> Pair:
        return self._lines[line].size

    def rate(self, line: int) -> Fraction:
        return self._lines[line].rate

    @property
    def grid(self) -> int:
        """Tiles must start at multiples of this."""
        return math.lcm(*(line.rate.denominator for line in self._lines))

    def of_input(self, size: Pair, rate: Fraction) -> int:
        self._lines.append(_Line(size, rate, ()))
        return len(self._lines) - 1

    def windowed(self, line: int, size: Pair, whole: Reach, tile: Reach) -> int:
        rate = self.rate(line) * Fraction(whole.divisor, whole.stride)
        self._lines.append(_Line(size, rate, [_Source(line, whole, tile)]))
        return len(self._lines) - 1

    def joined(self, lines: Sequence[int]) -> int:
        """Of lines that have one size and one rate."""
        first, *others = dict.fromkeys(lines)
        if not others:
            return first
        sources = [_Source(line, _SAME, _SAME) for line in (first, *others)]
        self._lines.append(self._lines[first]._replace(sources=sources))
        return len(self._lines) - 1

    def at(self, start: int) -> list[Stretch] | None:
        """Each line, for a tile that starts here; None if its positions fall between those of the whole."""
        found: list[Stretch] = []
        for line in self._lines:
            parts = [self._through(source, found[source.line]) for source in line.sources]
            if not parts and (moved := line.rate * start).denominator == 1:
                parts = [Stretch(int(moved), 0, line.size[1])]
            stretches = [part for part in parts if part is not None]
            if len(stretches) < len(parts) or len({part.offset for part in stretches}) != 1:
                return None
            offset = stretches[0].offset
            first = max(0, -offset, *(part.start for part in stretches))
            stop = min(line.size[1], line.size[0] - offset, *(part.stop for part in stretches))
            found.append(Stretch(offset, first, max(stop, first)))
        return found

    def _through(self, source: _Source, read: Stretch) -> Stretch | None:
        (whole, size), reach = self.size(source.line), source.tile
        offset, remainder = divmod(reach.first - source.whole.first + read.offset * reach.divisor, reach.stride)
        if remainder:
            return None
        if read.start >= read.stop:
            return Stretch(offset, 0, 0)
        # Past a border of the whole, the tile has the model's own padding. A mirror must show right positions too.
        mirrored = -reach.first if reach.border == "reflect" else 0
        has_start = read.offset == 0 == read.start and mirrored < read.stop
        has_end = read.offset + size == whole and read.stop == size
        start = 0 if has_start else -((reach.first - read.start * reach.divisor) // reach.stride)
        stop = (read.stop * reach.divisor - 1 - reach.last) // reach.stride + 1
        if has_end:
            stop = stop + size - 1 - read.start if reach.border == "reflect" else _FAR
        return Stretch(offset, start, stop)
