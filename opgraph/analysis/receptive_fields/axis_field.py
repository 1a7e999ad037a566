"""Defines `AxisField` and `FieldPart`, which describe the receptive field along one axis of a tensor."""

from __future__ import annotations

from fractions import Fraction

import attrs

from opgraph.graph import Node


@attrs.frozen
class AxisField:
    """What the positions along one axis of a tensor read of one input, away from the borders.

    Position `i` reads at most `size` positions of `input_axis`, none before `offset + i*stride`. If no such window
    describes the axis, `size` and the other figures are None, `cause` is the node that makes it so, and either:

    - `parts` gives the fields of the maps that were flattened or concatenated into the axis;
    - or there are no parts, and `tensors` names the tensors to ask about instead;
    - or there is neither, and each position may read all of the input.
    """

    axis: int
    """The axis of the tensor."""
    input: str
    """The name of the model's input."""
    cause: Node | None = None
    """The node that keeps the axis from having one bounded window, or None if it has one."""
    input_axis: int | None = None
    """The axis of the input along which the field lies."""
    size: int | None = None
    """The most input positions that one position spans."""
    stride: Fraction | None = None
    """How far the field moves from one position to the next. It is below 1 after upsampling."""
    offset: int | None = None
    """Where the field of position 0 starts. Padding makes it negative."""
    halo: tuple[int, int] | None = None
    """How far position `i` reads before `i*stride`, and past `(i + 1)*stride - 1`. The second is its look-ahead.

    It is None for an axis that runs backward, and for a part that starts in the middle of its map.
    """
    grid: int | None = None
    """Shifting the input by a multiple of this only shifts the output. None if there is no such number."""

    parts: tuple[FieldPart, ...] = ()
    """The runs of positions that have fields of their own, in order. Positions in no part do not read this input."""
    tensors: tuple[str, ...] = ()
    """If the axis has no single field, the names of the tensors that `cause` makes it from."""

    @property
    def reads_all(self) -> bool:
        """Whether each position may read all of the input."""
        return self.size is None and not self.parts and not self.tensors

    @property
    def is_causal(self) -> bool:
        """Whether no position reads a later input than its own."""
        return self.halo is not None and self.halo[1] == 0

    def __str__(self) -> str:
        if self.reads_all:
            return f"axis {self.axis}: all of {self.input}, from {self.cause}"
        if self.size is None:
            heading = f"axis {self.axis}: no single field in {self.input}, because of {self.cause}"
            if not self.parts:
                return f"{heading}; ask about {', '.join(map(repr, self.tensors))}"
            return "\n  ".join([heading, *(line for part in self.parts for line in str(part).split("\n"))])
        figures = f"size {self.size}, stride {self.stride}, offset {self.offset}"
        if self.size != 1 and self.halo is not None:
            figures += ", causal" if self.is_causal else f", look-ahead {self.halo[1]}"
        return f"axis {self.axis}: {figures}, along axis {self.input_axis} of {self.input}"


@attrs.frozen
class FieldPart:
    """A run of positions along an axis that has a field of its own, such as one of a detector's flattened maps."""

    positions: range
    """The positions along the tensor's axis."""
    shape: tuple[int, ...]
    """The shape of the map that these positions are in row-major order, or just their number if they are no map."""
    tensors: tuple[str, ...]
    """The names of the tensors that the part is made from."""
    axes: tuple[AxisField, ...]
    """The field along each axis of `shape`. Its positions are counted from the start of the part."""

    def __str__(self) -> str:
        heading = f"positions {self.positions[0]} to {self.positions[-1]}, of shape {list(self.shape)}"
        return "\n  ".join([heading, *map(str, self.axes)])
