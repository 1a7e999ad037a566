"""Describes where a batch lies in a tensor, and builds the nodes that move it elsewhere.

A batch need not have an axis of its own. Take samples of shape `[6, 4]`, and a batch of N of them:

    BatchDim             Shape        Order of the elements     Position
    FRONT                [N, 6, 4]    N, 6, 4                   1
    in_axis(0)           [6*N, 4]     N, 6, 4                   1
    in_axis(0, outer=2)  [6*N, 4]     2, N, 3, 4                2
    in_axis(1)           [6, 4*N]     6, N, 4                   6

A batch that is merged into an axis is a `SubAxis`. In the shape of one sample, which is how it is given, it has size 1.

The position of a batch is the product of the sizes that come before it in the order of the elements. Two layouts that
have the same position hold their elements in the same order, so a Reshape turns one into the other. Changing the
position takes a Transpose.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import ONE, product
from opgraph.graph import Value
from opgraph.graph.sub_axes import SubAxis, find_sub_axis

Dims = tuple[Dim, ...]


class _Front:
    """The layout in which the batch has an axis of its own, before the axes of a sample."""

    def position(self, sample_dims: Dims) -> Dim:
        """Return the product of the sizes that come before the batch, as `SubAxis.position` does."""
        return ONE


FRONT = _Front()

BatchDim: TypeAlias = SubAxis[Dim] | _Front
"""The place of the batch in a tensor."""


def in_axis(axis: int, outer: Dim = ONE) -> SubAxis[Dim]:
    """Return the layout in which the batch is merged into an axis of a sample, after a part of size `outer`."""
    return SubAxis(axis, outer, ONE)


def batched_shape(sample_dims: Dims, batch_dim: BatchDim, batch_size: Dim) -> Dims:
    """Return the shape of a tensor that holds `batch_size` samples in a layout."""
    if isinstance(batch_dim, _Front):
        return batch_size, *sample_dims
    return with_dim(sample_dims, batch_dim.axis, sample_dims[batch_dim.axis] * batch_size)


def sample_shape(dims: Dims, batch_dim: BatchDim, batch_size: Dim) -> Dims:
    """Return the shape of one sample, given that of a tensor that holds `batch_size` of them in a layout."""
    if isinstance(batch_dim, _Front):
        return dims[1:]
    return with_dim(dims, batch_dim.axis, dims[batch_dim.axis] // batch_size)


def with_dim(dims: Dims, axis: int, dim: Dim) -> Dims:
    """Return the dims with the one at a non-negative axis replaced."""
    return *dims[:axis], dim, *dims[axis + 1 :]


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
        can_stretch = isinstance(batch_dim, SubAxis) and sample_dims[batch_dim.axis] == 1
        expanded_at = batch_dim if can_stretch else FRONT
        repeats = batched_shape((ONE,) * len(sample_dims), expanded_at, batch_size)
        copies = cls(ops.Expand()(shared, list(repeats)), sample_dims, expanded_at, batch_size)
        return copies.move_batch(batch_dim)

    @property
    def position(self) -> Dim:
        """The product of the sizes that come before the batch in the order of the elements."""
        return self.batch_dim.position(self.sample_dims)

    def reshape(self, sample_dims: Dims, batch_dim: BatchDim | None = None) -> Batched:
        """Reshape each sample, and put the batch at `batch_dim`. By default it keeps its position if it can."""
        if batch_dim is None:
            # This prefers an axis of size 1, which is often the model's original batch axis.
            batch_dim = find_sub_axis(self.position, ONE, sample_dims) or FRONT
        position = batch_dim.position(sample_dims)
        value = self.value if position == self.position else self._transpose_to(position)
        value = reshape_to(value, batched_shape(sample_dims, batch_dim, self.batch_size))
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
        source = self
        if isinstance(self.batch_dim, SubAxis) and repeats[self.batch_dim.axis] != 1:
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
