"""How the axes of an op's outputs depend on those of its inputs."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opgraph.graph.window import Window
from opgraph.types import TensorType


class Reach(NamedTuple):
    """Output `i` reads the inputs from `(i*stride + first) // divisor` to `(i*stride + last) // divisor`.

    `border` says what stands for a position outside the input: a `"constant"`, the `"edge"`, or by `"reflect"`.
    Outputs that are `divisor` apart are computed alike, unless `is_regular` is false. With a `dilation`, it reads only
    those inputs `j` for which `i*stride + last - j*divisor` is a multiple of that.
    """

    stride: int
    first: int
    last: int
    divisor: int = 1
    border: str = "constant"
    is_regular: bool = True
    dilation: int = 1

    def of(self, outputs: range) -> range:
        """The inputs that some outputs read, those past the borders included."""
        ends = sorted([outputs[0] * self.stride, outputs[-1] * self.stride])
        return range((ends[0] + self.first) // self.divisor, (ends[1] + self.last) // self.divisor + 1)


class Link(NamedTuple):
    """An axis of an input that runs along an axis of the outputs, or of the one `output`.

    Without a `reach`, each position comes from the same position of the input, and all are computed alike. If it
    `broadcasts`, an input of size 1 serves them all. An axis that has no link is read whole.
    """

    input: int
    axis: int
    output_axis: int
    reach: Reach | None = None
    broadcasts: bool = False
    output: int | None = None


def identity_links(input: int, axes: Iterable[int]) -> list[Link]:
    """Links of some axes to the output axes of the same numbers."""
    return [Link(input, axis, axis) for axis in axes]


def identity_links_except(x: TensorType, *axes: int, input: int = 0) -> list[Link]:
    """Links of all axes but these."""
    left_out = {axis % max(x.rank, 1) for axis in axes}
    return identity_links(input, (axis for axis in range(x.rank) if axis not in left_out))


def broadcast_links(inputs: Sequence[TensorType | None], rank: int, but_last: int = 0) -> list[Link]:
    """Links of axes that line up from the end with those of an output of this rank."""
    return [
        Link(at, axis, axis + rank - x.rank, broadcasts=True)
        for at, x in enumerate(inputs)
        if x is not None
        for axis in range(x.rank - but_last)
    ]


def window_links(window: Window, x: TensorType) -> list[Link]:
    """Links of the spatial axes of a first input, over which a window slides."""
    sides = zip(window.strides, window.extents, window.dilations, window.pads(x.dims[2:])[0])
    return [
        Link(0, axis, axis, Reach(stride, -before.value, extent - 1 - before.value, dilation=dilation))
        for axis, (stride, extent, dilation, before) in enumerate(sides, 2)
        if before.value is not None
    ]
