"""Ops."""

from collections.abc import Sequence

import numpy as np

from opgraph.dims import Dim, divisible
from opgraph.graph import Context, Link, Op, Reach
from opgraph.graph.axes import broadcast_links, identity_links, identity_links_except
from opgraph.ops.common.arrays import align_to_axis
from opgraph.ops.common.attributes import check_choice, check_positive
from opgraph.ops.common.checks import unknown_dims
from opgraph.ops.common.value_ranges import rearranged_type, with_fill_value
from opgraph.types import Array, ElementType, TensorType


class Rearrangement(Op):
    input_dtypes = (None, ElementType.INT64)
    list_inputs = slice(1, None)
    moved_inputs = slice(1)


class Transpose(Rearrangement):
    """Permutes the axes; by default, reverses them."""

    perm: tuple[int, ...] | None = None

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        if self.perm is None:
            return rearranged_type(x, x.dims[::-1])
        dims = ctx.dims(x, len(self.perm))
        return rearranged_type(x, [dims[axis] for axis in ctx.axes(self.perm, len(dims))])

    def compute(self, x: Array) -> Array:
        return x.transpose(self.perm).copy()

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        order = self.perm or range(inputs[0].rank)[::-1]
        return [Link(0, axis % len(order), at) for at, axis in enumerate(order)]


class Expand(Rearrangement):
    """Broadcasts against a shape."""

    def infer(self, ctx: Context, x: TensorType, shape: TensorType) -> TensorType:
        result = rearranged_type(x, ctx.broadcast(x.dims, ctx.sizes(shape, "the target shape")))
        return (
            with_fill_value(result, x.values[0])
            if x.values and len(x.values) == 1 and not result.static_shape
            else result
        )

    def compute(self, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.ravel().tolist()))).copy()

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return broadcast_links(inputs[:1], outputs[0].rank)


class Tile(Rearrangement):
    """Repeats the tensor along each axis."""

    def infer(self, ctx: Context, x: TensorType, repeats: TensorType) -> TensorType:
        if repeats.static_shape is None:
            return x.like(unknown_dims(ctx, x.rank, "the repeats are not known"))
        counts = ctx.sizes(repeats, "the repeats")
        return rearranged_type(x, [dim * count for dim, count in zip(ctx.dims(x, len(counts)), counts)])

    def compute(self, x: Array, repeats: Array) -> Array:
        return np.tile(x, repeats.tolist())

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links(0, (axis for axis, count in enumerate(inputs[1].elements or ()) if count == 1))


class _Blocks(Op):
    data_inputs = slice(1)
    blocksize: int
    mode: str = "DCR"

    def validate(self) -> None:
        check_positive(self, "blocksize")
        check_choice(self, "mode", "DCR", "CRD")

    def _divided(self, ctx: Context, size: Dim, by: int, what: str) -> Dim:
        ctx.require(divisible(size, by), f"the {what} must be a multiple of {by}, found {size}")
        return size // by


class DepthToSpace(_Blocks):
    """Moves channels into square blocks of pixels."""

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        (n, c, h, w), b = ctx.dims(x, 4), self.blocksize
        return x.like([n, self._divided(ctx, c, b * b, "channels"), h * b, w * b])

    def compute(self, x: Array) -> Array:
        (n, c, h, w), b = x.shape, self.blocksize
        if self.mode == "DCR":
            blocks = x.reshape(n, b, b, c // b**2, h, w).transpose(0, 3, 4, 1, 5, 2)
        else:
            blocks = x.reshape(n, c // b**2, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
        return blocks.reshape(n, c // b**2, h * b, w * b)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return [Link(0, 0, 0), *(Link(0, axis, axis, Reach(1, 0, 0, self.blocksize)) for axis in (2, 3))]


class SpaceToDepth(_Blocks):
    """Moves square blocks of pixels into channels."""

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        (n, c, h, w), b = ctx.dims(x, 4), self.blocksize
        return x.like([n, c * b * b, self._divided(ctx, h, b, "height"), self._divided(ctx, w, b, "width")])

    def compute(self, x: Array) -> Array:
        (n, c, h, w), b = x.shape, self.blocksize
        order = (0, 3, 5, 1, 2, 4) if self.mode == "DCR" else (0, 1, 3, 5, 2, 4)
        return x.reshape(n, c, h // b, b, w // b, b).transpose(order).reshape(n, c * b * b, h // b, w // b)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        reach = Reach(self.blocksize, 0, self.blocksize - 1)
        return [Link(0, 0, 0), Link(0, 2, 2, reach), Link(0, 3, 3, reach)]


class ReverseSequence(Op):
    """Reverses the first `lengths[b]` steps of each batch entry."""

    input_dtypes = (None, ElementType.INT64)
    data_inputs = slice(1)
    batch_axis: int = 1
    time_axis: int = 0

    def infer(self, ctx: Context, x: TensorType, lengths: TensorType) -> TensorType:
        batch, time = ctx.axes([self.batch_axis, self.time_axis], x.rank)
        ctx.same(x.dims[batch], ctx.dims(lengths, 1, "the lengths")[0], "the batch sizes")
        ctx.require_range(lengths, 0, x.dims[time], "the lengths")
        return x.like()

    def compute(self, x: Array, lengths: Array) -> Array:
        time = align_to_axis(np.arange(x.shape[self.time_axis]), self.time_axis, x.ndim)
        ends = align_to_axis(lengths, self.batch_axis, x.ndim)
        index = np.where(time < ends, ends - 1 - time, time)
        return np.take_along_axis(x, np.broadcast_to(index, x.shape), self.time_axis)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return [*identity_links_except(inputs[0], self.time_axis), Link(1, 0, self.batch_axis)]
