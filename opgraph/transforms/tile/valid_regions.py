"""Works out where a tile's tensors lie in those of the whole input, and which of their positions are right.

Along one tiled symbol, many tensors share the same positions: a Relu or a Transpose does not change them. Such a run of
positions is called a domain. Each input has one, and each op that slides a window, crops or rescales makes a new one.
`Domains` records how each follows from earlier ones. It can then place a tile without looking at the model again.

For example, take a Conv of kernel 3 with a pad of 1, then a MaxPool of kernel 2 and stride 2, on a whole input of 100
and a tile of 20 that starts at 40:

    Domain     Size (whole, tile)   Rate   Offset   Valid positions of the tile
    input      100, 20              1      40       0 to 19
    Conv       100, 20              1      40       1 to 18: the ends have read padding where the whole has data
    MaxPool    50, 10               1/2    20       1 to 8

A tile that started at 41 would pool other pairs than the whole does, so tiles must start on a grid of 2.

A window is given as a `Reach`: output `i` reads the inputs from `(i*stride + first) // divisor` to
`(i*stride + last) // divisor`. So `first` is negative where there is padding, and `divisor` is a factor of upsampling.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from opgraph.graph import Reach
from opgraph.graph.sub_axes import SubAxis
from opgraph.graph.window import ceil_div

SAME_POSITION = Reach(stride=1, first=0, last=0)
"""The window by which each output position reads just the input position of the same number."""

_UNBOUNDED = 2**62  # An end that is later clipped to the size of the domain.


class SizePair(NamedTuple):
    """One size as it is in a run on the whole input, and in a run on a tile."""

    whole: int
    tile: int


class TiledAxis(NamedTuple):
    """Where a tiled symbol runs in one tensor. A reshape may have merged it with other axes.

    Attributes:
        whole: The part of an axis that it is in a run on the whole input.
        tile: The part of the same axis that it is in a run on a tile.
        domain: The number, in the symbol's `Domains`, of the positions that it runs over.
    """

    whole: SubAxis[int]
    tile: SubAxis[int]
    domain: int

    @classmethod
    def filling(cls, axis: int, size: SizePair, domain: int) -> "TiledAxis":
        """Return the record for a symbol that runs along all of an axis of this size."""
        return cls(SubAxis(axis, 1, size.whole), SubAxis(axis, 1, size.tile), domain)

    @property
    def axis(self) -> int:
        """The axis of the tensor."""
        return self.whole.axis

    @property
    def size(self) -> SizePair:
        """The number of positions."""
        return SizePair(self.whole.size, self.tile.size)


class ValidRegion(NamedTuple):
    """Where one tile lies in a domain, and which of its positions equal those of the whole.

    Attributes:
        offset: The position in the whole that corresponds to position 0 of the tile.
        start: The first position of the tile that is right.
        stop: The position after the last that is right. It equals `start` if none is.
    """

    offset: int
    start: int
    stop: int


class _Source(NamedTuple):
    """An earlier domain that a domain reads, and the window by which it does so in the whole and in a tile.

    `pads_like_tile` says that the window reads an input of the model, and pads it with the same values as a tile gets
    where it reaches past that input's end.
    """

    domain: int
    whole_reach: Reach
    tile_reach: Reach
    pads_like_tile: bool = False


class _Domain(NamedTuple):
    """One run of positions along the tiled symbol.

    Attributes:
        size: The number of positions.
        rate: How many positions the tile moves in this domain when its start moves by 1.
        sources: The domains that it is computed from. That of an input has none.
    """

    size: SizePair
    rate: Fraction
    sources: Sequence[_Source]


class Domains:
    """The domains along one tiled symbol, numbered in the order in which the model computes them."""

    def __init__(self) -> None:
        self._domains: list[_Domain] = []

    def size(self, domain: int) -> SizePair:
        """Return the number of positions in a domain."""
        return self._domains[domain].size

    def rate(self, domain: int) -> Fraction:
        """Return how many positions the tile moves in a domain when its start moves by 1."""
        return self._domains[domain].rate

    def is_input(self, domain: int) -> bool:
        """Return whether a domain is that of an input's axis."""
        return not self._domains[domain].sources

    @property
    def grid(self) -> int:
        """The number that a tile's start must be a multiple of, so that it moves by whole positions in each domain."""
        return math.lcm(*(domain.rate.denominator for domain in self._domains))

    def add_input(self, size: SizePair, rate: Fraction) -> int:
        """Add the domain of an input's axis, and return its number."""
        return self._add(_Domain(size, rate, ()))

    def add_window(
        self, source: int, size: SizePair, whole_reach: Reach, tile_reach: Reach, pads_like_tile: bool = False
    ) -> int:
        """Add the domain that results from sliding a window over another, and return its number."""
        rate = self.rate(source) * Fraction(whole_reach.divisor, whole_reach.stride)
        return self._add(_Domain(size, rate, [_Source(source, whole_reach, tile_reach, pads_like_tile)]))

    def join(self, domains: Sequence[int]) -> int:
        """Return the domain of an op that combines these position by position. All must have one size and one rate."""
        distinct = list(dict.fromkeys(domains))
        if len(distinct) == 1:
            return distinct[0]
        sources = [_Source(domain, SAME_POSITION, SAME_POSITION) for domain in distinct]
        return self._add(self._domains[distinct[0]]._replace(sources=sources))

    def valid_regions(self, tile_start: int) -> list[ValidRegion] | None:
        """Return the valid region in each domain, by number, for a tile that starts here.

        The result is None if the tile's positions in some domain fall between those of the whole, or if an op would
        combine positions that have different offsets.
        """
        regions: list[ValidRegion] = []
        for domain in self._domains:
            parts = []
            for source in domain.sources:
                part = self._region_after_window(source, regions[source.domain])
                if part is None:
                    return None
                parts.append(part)
            if not domain.sources:
                input_offset = domain.rate * tile_start
                if input_offset.denominator != 1:
                    return None
                parts.append(ValidRegion(int(input_offset), 0, domain.size.tile))

            offset = parts[0].offset
            if any(part.offset != offset for part in parts):
                return None
            # A position is right if it is right by every source, and exists both in the tile and in the whole.
            start = max(0, -offset, *(part.start for part in parts))
            stop = min(domain.size.tile, domain.size.whole - offset, *(part.stop for part in parts))
            regions.append(ValidRegion(offset, start, max(stop, start)))
        return regions

    def _add(self, domain: _Domain) -> int:
        self._domains.append(domain)
        return len(self._domains) - 1

    def _region_after_window(self, source: _Source, valid_input: ValidRegion) -> ValidRegion | None:
        """Return the outputs of a window that read only valid positions, not yet clipped to the output's size.

        The result is None if the tile's windows do not coincide with windows of the whole.
        """
        size, reach = self.size(source.domain), source.tile_reach
        # The tile's window 0 lies this far past the whole's window 0, which must be a whole number of strides.
        shift = reach.first - source.whole_reach.first + valid_input.offset * reach.divisor
        offset, remainder = divmod(shift, reach.stride)
        if remainder:
            return None
        if valid_input.start >= valid_input.stop:
            return ValidRegion(offset, 0, 0)

        # Where the tile is valid right up to a border of the whole, the padding that it reads there is the model's own.
        # Reflected padding repeats positions further in, so those must be valid too.
        reflects = reach.border == "reflect"
        furthest_mirrored = -reach.first if reflects else 0
        if valid_input.offset == 0 and valid_input.start == 0 and furthest_mirrored < valid_input.stop:
            start = 0
        else:
            start = ceil_div(valid_input.start * reach.divisor - reach.first, reach.stride)

        stop = (valid_input.stop * reach.divisor - 1 - reach.last) // reach.stride + 1
        is_valid_to_far_border = valid_input.offset + size.tile == size.whole and valid_input.stop == size.tile
        if source.pads_like_tile and valid_input.offset + size.tile >= size.whole:
            stop = _UNBOUNDED
        elif is_valid_to_far_border and reflects:
            stop += size.tile - 1 - valid_input.start  # Each valid position but the last has a valid mirror image.
        elif is_valid_to_far_border:
            stop = _UNBOUNDED
        return ValidRegion(offset, start, stop)
