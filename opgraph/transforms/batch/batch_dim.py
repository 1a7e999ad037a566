"""Describes where a batch lies in a tensor, and builds the nodes that move it elsewhere.

A batch need not have an axis of its own. Take samples of shape `[6, 4]`, and a batch of N of them:

    BatchDim      Shape        Order of the elements     Position
    FRONT         [N, 6, 4]    N, 6, 4                   1
    (0, outer=1)  [6*N, 4]     N, 6, 4                   1
    (0, outer=2)  [6*N, 4]     2, N, 3, 4                2
    (1, outer=1)  [6, 4*N]     6, N, 4                   6

The position of a batch is the product of the sizes that come before it in the order of the elements. Two layouts that
have the same position hold their elements in the same order, so a Reshape turns one into the other. Changing the
position takes a Transpose.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import ONE, product
from opgraph.graph import Value

Dims = tuple[Dim, ...]


class BatchDim(NamedTuple):
    """The place of the batch in a tensor.

    Attributes:
        axis: The axis of a sample into which the batch is merged, or None if the batch has an extra axis in front.
        outer: The size that comes before the batch within that axis, which is laid out as `[outer, batch, rest]`.
    """

    axis: int | None
    outer: Dim = ONE

    def position(self, dims: Dims) -> Dim:
        """Return the product of the sizes that come before the batch, for samples of these dims."""
        leading_dims = () if self.axis is None else dims[: self.axis]
        return product(leading_dims) * self.outer

    def batched_shape(self, sample_dims: Dims, batch_size: Dim) -> Dims:
        """Return the shape of a tensor that holds `batch_size` samples in this layout."""
        if self.axis is None:
            return batch_size, *sample_dims
        return with_dim(sample_dims, self.axis, sample_dims[self.axis] * batch_size)


FRONT = BatchDim(None)
"""The layout in which the batch has an axis of its own, before the axes of a sample."""


def with_dim(dims: Dims, axis: int, dim: Dim) -> Dims:
    """Return the dims with the one at a non-negative axis replaced."""
    return *dims[:axis], dim, *dims[axis + 1 :]


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """Return `dividend / divisor` if that is a whole number for all values of the symbols, and otherwise None."""
    if divisor == 0:
        return None
    result = dividend // divisor
    return result if result * divisor == dividend else None


def batch_dim_in_axis(axis: int, dims: Dims, position: Dim) -> BatchDim | None:
    """Return the layout that has the batch in this axis and at this position, or None if there is none."""
    outer = exact_quotient(position, product(dims[:axis]))
    if outer is None or exact_quotient(dims[axis], outer) is None:
        return None
    return BatchDim(axis, outer)


def _preferred_batch_dim(dims: Dims, position: Dim) -> BatchDim:
    """Return the layout at this position that later ops are likeliest to accept, or `FRONT` if no axis has one.

    An axis of size 1 is preferred, as it is often the model's original batch axis. Next comes the start of an axis.
    """
    candidates = []
    for axis in range(len(dims)):
        batch_dim = batch_dim_in_axis(axis, dims, position)
        if batch_dim is not None:
            candidates.append(batch_dim)

    def drawbacks(layout: BatchDim) -> tuple[bool, bool]:
        shares_its_axis = dims[layout.axis or 0] != 1
        is_inside_the_axis = layout.outer != 1
        return shares_its_axis, is_inside_the_axis

    return min(candidates, key=drawbacks, default=FRONT)


def reshape_to(x: Value, dims: Sequence[Dim]) -> Value:
    """Return `x` with the given shape, using as few new nodes as possible."""
    if x.tensor_type.known_dims == tuple(dims):
        return x
    if x.node.graph is None and x.made_by(ops.Reshape):
        # That Reshape has only just been built, as it is in no graph yet. Its input serves equally well.
        return reshape_to(x.node.inputs[0], dims)
    target: list[Dim | int] = list(dims)
    symbolic_axes = [axis for axis, dim in enumerate(dims) if not dim.is_static]
    if len(symbolic_axes) == 1 and 0 not in dims:  # Reshape cannot infer a -1 if another size is 0.
        target[symbolic_axes[0]] = -1  # The target is then a constant, and no nodes are needed to compute the size.
    return ops.Reshape()(x, target)


class Batched(NamedTuple):
    """A value of the new model that holds a batch of samples. The methods build nodes and return a new record.

    Attributes:
        value: The tensor that holds all the samples.
        sample_dims: The shape of one sample, which is that of the corresponding value in the single-sample model.
        batch_dim: Where the batch lies in `value`.
        batch_size: The number of samples.
    """

    value: Value
    sample_dims: Dims
    batch_dim: BatchDim
    batch_size: Dim

    @classmethod
    def from_shared(cls, shared: Value, sample_dims: Dims, batch_dim: BatchDim, batch_size: Dim) -> Batched:
        """Return a batch in which every sample is a copy of the tensor `shared`."""
        # Expand can only stretch an axis of size 1 or add one in front. Any other layout is reached from the front.
        can_stretch = batch_dim.axis is not None and sample_dims[batch_dim.axis] == 1
        expanded_at = batch_dim if can_stretch else FRONT
        repeats = expanded_at.batched_shape((ONE,) * len(sample_dims), batch_size)
        copies = cls(ops.Expand()(shared, list(repeats)), sample_dims, expanded_at, batch_size)
        return copies.move_batch(batch_dim)

    @property
    def position(self) -> Dim:
        """The product of the sizes that come before the batch in the order of the elements."""
        return self.batch_dim.position(self.sample_dims)

    def reshape(self, sample_dims: Dims, batch_dim: BatchDim | None = None) -> Batched:
        """Reshape each sample, and put the batch at `batch_dim`. By default it keeps its position if it can."""
        if batch_dim is None:
            batch_dim = _preferred_batch_dim(sample_dims, self.position)
        position = batch_dim.position(sample_dims)
        value = self.value if position == self.position else self._transpose_to(position)
        value = reshape_to(value, batch_dim.batched_shape(sample_dims, self.batch_size))
        return Batched(value, sample_dims, batch_dim, self.batch_size)

    def pad_rank(self, rank: int, batch_dim: BatchDim | None = None) -> Batched:
        """Give each sample leading axes of size 1 until it has at least this rank. `batch_dim` is as for `reshape`."""
        leading_ones = (ONE,) * (rank - len(self.sample_dims))
        return self.reshape(leading_ones + self.sample_dims, batch_dim)

    def move_batch(self, batch_dim: BatchDim) -> Batched:
        """Return the same samples with the batch at `batch_dim`."""
        return self if batch_dim == self.batch_dim else self.reshape(self.sample_dims, batch_dim)

    def expand(self, sample_dims: Dims) -> Batched:
        """Broadcast each sample to a shape of the same rank."""
        repeats = [ONE if old == new else new for old, new in zip(self.sample_dims, sample_dims)]
        if all(count == 1 for count in repeats):
            return self
        source, axis = self, self.batch_dim.axis
        if axis is not None and repeats[axis] != 1:
            source = self.move_batch(FRONT)  # An axis that holds the batch does not have size 1, so cannot broadcast.
        return source._replace(value=ops.Expand()(source.value, repeats), sample_dims=sample_dims)

    def _transpose_to(self, position: Dim) -> Value:
        """Return the elements in the order that they have with the batch at another position, in any shape."""
        value, sample_size = self.value, product(self.sample_dims)
        if self.position != 1:  # Bring the batch to the front.
            value = reshape_to(value, [self.position, self.batch_size, sample_size // self.position]).transpose(1, 0, 2)
        if position != 1:  # Take it from the front to its new position.
            value = reshape_to(value, [self.batch_size, position, sample_size // position]).transpose(1, 0, 2)
        return value
