"""Describes a tensor of the old model that the step sees a chunk at a time."""

from typing import NamedTuple, TypeAlias

from opgraph.dims import Dim
from opgraph.dims.expr import ONE
from opgraph.graph import Node, Value
from opgraph.transforms.stream.clock import Span


class Border(NamedTuple):
    """Padding or cropping at the two ends of a tensor, which is done only when the tensor is read.

    If a Pad in front of a convolution had a chunk of its own, its first positions would delay all that follows.

    Attributes:
        before: The number of positions that are added in front of the tensor. It is negative if some are cut off.
        after: The greatest number of positions that are added behind it, or 0.
        mode: `"constant"`, `"edge"`, `"reflect"`, or `"given"` if `fill` holds the new positions of one end.
        fill: The number or the scalar for a constant border, or the tensor for a given one.
        source: The tensor without this border. It may have a border of its own.
    """

    before: int
    after: int
    mode: str
    fill: float | Value
    source: "Streamed"


class Streamed(NamedTuple):
    """A tensor that runs along time.

    In step `k`, the value holds the `per_step` positions from `k*per_step - delay` on. Those that lie before 0, or at
    `length` and beyond, may hold anything, even NaN.

    Attributes:
        value: The newest chunk. With borders, it is the chunk of the tensor within them all, and `Builder.read`
            gives the true one.
        axis: The axis that holds time.
        per_step: The number of positions in a chunk.
        delay: How many positions the chunk lags behind. It is negative only with a border.
        length: The number of positions in the whole tensor, as a formula of the recording's length.
        outer: The size that a reshape has merged into the axis in front of time, which is laid out as `[outer, time,
            inner]`.
        inner: The size that has been merged in behind time.
        border: Padding that has not been made yet.
    """

    value: Value
    axis: int
    per_step: int
    delay: int
    length: Dim
    outer: Dim = ONE
    inner: Dim = ONE
    border: Border | None = None

    @property
    def has_own_axis(self) -> bool:
        """Whether the axis holds nothing but time."""
        return self.outer == 1 and self.inner == 1

    @property
    def newest(self) -> Span:
        """The positions of the newest chunk."""
        return Span(self.per_step, -self.delay, self.per_step)

    @property
    def borders(self) -> list[Border]:
        """The borders that have not been made yet, outermost first."""
        return [] if self.border is None else [self.border, *self.border.source.borders]


class CannotStream(Exception):
    """Stands for a value that the step cannot have. That is an error only if an output of the model needs it.

    The message says why, as a clause about the node. A value that is made from the recording's length is of this kind,
    which does no harm as long as it only gives other tensors their shapes.

    Attributes:
        node: The model's node at which streaming ends.
    """

    node: Node | None = None


Converted: TypeAlias = Streamed | Value | CannotStream
"""What a value of the old model becomes. A plain `Value` has nothing to do with time."""
