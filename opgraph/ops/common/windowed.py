"""The base of the ops that slide a window."""

from collections.abc import Sequence
from functools import lru_cache

from opgraph.graph import Op
from opgraph.graph.window import PadType, RoundingType, Window

_shared = lru_cache(1024)(Window)


class Windowed(Op):
    """The attributes that poolings and convolutions share."""

    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads_begin: tuple[int, ...] = ()
    pads_end: tuple[int, ...] = ()
    auto_pad: PadType = PadType.EXPLICIT

    def window_for(self, kernel: Sequence[int], rounding: RoundingType = RoundingType.FLOOR) -> Window:
        return _shared(
            tuple(kernel), self.strides, self.dilations, self.pads_begin, self.pads_end, self.auto_pad, rounding
        )
