"""Describes how the axes of an op's outputs depend on those of its inputs, for `Op.axis_links`.

A `Link` says that an output axis runs along an input axis: output position i reads only input position i, or only a
window that moves with i (a `Reach`). From these links, batching learns where samples stay apart, and tiling and
`receptive_field` learn what each output reads. A 3x3 convolution with pads of 1 on `[N, C, H, W]`, for example, has
these links for its first input:

    Link(input=0, axis=0, output_axis=0)                            sample i comes from sample i
    Link(input=0, axis=2, output_axis=2, reach=Reach(1, -1, 1))     row i comes from rows i - 1 to i + 1
    Link(input=0, axis=3, output_axis=3, reach=Reach(1, -1, 1))     and likewise each column

Its channel axis has no link, which says that every output reads all the channels.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opgraph.graph.window import Window
from opgraph.types import TensorType


class Reach(NamedTuple):
    """The window of input positions that each output position reads along one axis.

    Output `i` reads the inputs from `(i*stride + first) // divisor` to `(i*stride + last) // divisor`, inclusive.

    Attributes:
        stride: How far the window moves from one output to the next.
        first: The offset of the window's first position. It is negative where there is padding.
        last: The offset of its last position.
        divisor: The factor by which the axis is stretched, as in upsampling.
        border: What stands for a position outside the input: `"constant"`, `"edge"` or `"reflect"`.
        is_regular: Whether the same weights and rounding apply all along the axis, so that shifting the input by
            `stride` only shifts the output by `divisor`. That is not so for a Resize with `align_corners`.
        dilation: The spacing of the positions that are read within the window, as in a dilated convolution. Output `i`
            reads only those inputs `j` for which `i*stride + last - j*divisor` is a multiple of this.

    Example:
        >>> Reach(stride=2, first=-1, last=1).of(range(0, 3))
        range(-1, 6)
    """

    stride: int
    first: int
    last: int
    divisor: int = 1
    border: str = "constant"
    is_regular: bool = True
    dilation: int = 1

    def of(self, outputs: range) -> range:
        """Return the input positions that these output positions read, including any past the input's borders."""
        low, high = sorted([outputs[0] * self.stride, outputs[-1] * self.stride])  # The stride may be negative.
        return range((low + self.first) // self.divisor, (high + self.last) // self.divisor + 1)


class Link(NamedTuple):
    """An axis of an input that runs along an axis of the outputs. An input axis that has no link is read whole.

    Attributes:
        input: The index of the input.
        axis: The axis of that input.
        output_axis: The axis of the outputs.
        reach: The window of positions that each output position reads. With None, each comes from the same position of
            the input, by a function that does not depend on the position.
        broadcasts: Whether an input of size 1 on this axis serves every output position.
        output: The index of the one output that the link is for, or None if it is for all.
    """

    input: int
    axis: int
    output_axis: int
    reach: Reach | None = None
    broadcasts: bool = False
    output: int | None = None


def identity_links(input: int, axes: Iterable[int]) -> list[Link]:
    """Link each of these axes of an input, position by position, to the output axis of the same number."""
    return [Link(input, axis, axis) for axis in axes]


def identity_links_except(x: TensorType, *axes: int, input: int = 0) -> list[Link]:
    """Return the `identity_links` for all axes of an input of type `x`, except these, which may be negative."""
    excluded = {axis % max(x.rank, 1) for axis in axes}
    return identity_links(input, (axis for axis in range(x.rank) if axis not in excluded))


def broadcast_links(inputs: Sequence[TensorType | None], rank: int, trailing_unlinked: int = 0) -> list[Link]:
    """Link the axes of all inputs to those of an output of this rank, lined up from the end as in broadcasting.

    `trailing_unlinked` is how many axes at the end of each input get no link, such as 2 for the matrix axes of MatMul.
    """
    links = []
    for index, x in enumerate(inputs):
        if x is not None:
            for axis in range(x.rank - trailing_unlinked):
                links.append(Link(index, axis, axis + rank - x.rank, broadcasts=True))
    return links


def window_links(window: Window, x: TensorType) -> list[Link]:
    """Link the spatial axes of a first input `[N, C, ...]` over which a window slides.

    An axis whose pad at the beginning depends on a symbolic size gets no link.
    """
    pads_begin, _ = window.pads(x.dims[2:])
    spatial_axes = zip(window.strides, window.extents, window.dilations, pads_begin)
    links = []
    for axis, (stride, extent, dilation, pad) in enumerate(spatial_axes, start=2):
        if pad.value is not None:
            links.append(Link(0, axis, axis, Reach(stride, -pad.value, extent - 1 - pad.value, dilation=dilation)))
    return links
