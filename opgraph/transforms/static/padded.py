"""Describes a tensor of fixed shape that holds a smaller, real tensor and some padding.

An axis usually has its real positions at the start. After a reshape has merged two padded axes, they lie in runs
instead. Moving them together would cost a Gather, and most ops do not care, so such an axis is described as a product
of several extents. With `R` for a real position and `.` for padding:

    Layout of the axis                         Positions at N = 2 and T = 3
    (Extent(T, 4),)                            RRR.
    (Extent(N, 3), Extent(T, 4))               RRR. RRR. ....
    (Extent(2*T, 8),)                          RRRRRR..
"""

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from opgraph.dims import Dim
from opgraph.dims.expr import ONE, as_dim, product
from opgraph.graph import Value


class Extent(NamedTuple):
    """A number of consecutive positions, of which the first are real and the rest are padding.

    Attributes:
        size: The number of real positions, as a formula of the inputs' sizes.
        capacity: The number of positions that are stored. It is never less than `size`.
    """

    size: Dim
    capacity: int

    @property
    def is_padded(self) -> bool:
        """Whether some positions may be padding."""
        return self.size != self.capacity


AxisLayout: TypeAlias = tuple[Extent, ...]
"""The extents whose product is one axis, outermost first. Build one with `axis_layout`."""


def axis_layout(extents: Iterable[Extent]) -> AxisLayout:
    """Return the shortest layout for these extents. One that has no padding is merged into the one before it."""
    merged: list[Extent] = []
    for extent in extents:
        if merged and (not extent.is_padded or merged[-1] == (ONE, 1)):
            previous = merged.pop()
            extent = Extent(previous.size * extent.size, previous.capacity * extent.capacity)
        merged.append(extent)
    return tuple(merged) or unpadded_axis(1)


def unpadded_axis(size: int) -> AxisLayout:
    """Return the layout of an axis in which every position is real."""
    return (Extent(as_dim(size), size),)


def real_size(layout: AxisLayout) -> Dim:
    """Return the number of real positions in an axis."""
    return product(extent.size for extent in layout)


def capacity(layout: AxisLayout) -> int:
    """Return the number of stored positions in an axis."""
    return math.prod(extent.capacity for extent in layout)


def has_padding(layout: AxisLayout) -> bool:
    """Return whether some positions of an axis may be padding."""
    return any(extent.is_padded for extent in layout)


class Fill(NamedTuple):
    """What the padding along some axes is known to hold.

    Attributes:
        axes: The claim is about each element that is padding along at least one of these axes, and real along all
            other axes. It therefore holds for any subset of the axes too.
        number: The number that those elements hold. An infinity stands for the extreme of an integer type.
    """

    axes: frozenset[int]
    number: float


class Padded(NamedTuple):
    """A value of the new model, and where the elements of the old model's value lie in it.

    Attributes:
        value: The tensor, which has a fixed shape.
        layout: The layout of each axis.
        fill: What its padding holds. With None, that may be anything, even NaN or an index that is out of range.
    """

    value: Value
    layout: tuple[AxisLayout, ...]
    fill: Fill | None = None

    @classmethod
    def whole(cls, value: Value) -> "Padded":
        """Describe a value of fixed shape that has no padding."""
        return cls(value, tuple(unpadded_axis(int(size)) for size in value.tensor_type.dims))

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.layout)

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The real shape, which is that of the old model's value."""
        return tuple(map(real_size, self.layout))

    @property
    def shape(self) -> tuple[int, ...]:
        """The stored shape."""
        return tuple(map(capacity, self.layout))

    @property
    def padded_axes(self) -> frozenset[int]:
        """The axes that may have padding."""
        return frozenset(axis for axis, layout in enumerate(self.layout) if has_padding(layout))

    def with_axis(self, value: Value, axis: int, layout: AxisLayout) -> "Padded":
        """Describe a value whose slices along one axis are picked from this one's, and now have another layout.

        Real positions must be picked from real ones, or else the fill that is kept for the other axes would be untrue.
        """
        fill = None if self.fill is None else self.fill._replace(axes=self.fill.axes - {axis})
        return Padded(value, (*self.layout[:axis], layout, *self.layout[axis + 1 :]), fill)
