"""The ops that reorder or repeat a tensor's elements: Transpose, Expand, Tile, DepthToSpace and the like.

Besides a shape rule (`infer`) and a kernel (`compute`), each has `axis_links`, which batching and tiling read. A
`Link(input, axis, output_axis)` says that an axis of an input runs along an axis of the output, position by position.
If it has a `Reach`, the positions correspond as that says. An axis that has no link is taken to be read whole.

`rearranged_type(x, dims)` is the type of `x` with other dims. It keeps what is known of the range of the elements.

Class attributes without an annotation are traits (see `graph.traits`), and a `slice` there selects inputs by position.
`moved_inputs` are those whose elements are only copied, `data_inputs` those that may hold any integers, and
`list_inputs` those where a number stands for a list of one.
"""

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
    """The base class of ops that only copy the first input's elements. Any other input is a list of int64."""

    input_dtypes = (None, ElementType.INT64)
    list_inputs = slice(1, None)
    moved_inputs = slice(1)


class Transpose(Rearrangement):
    """Permutes the axes, so that axis `i` of the output is axis `perm[i]` of the input. By default it reverses them.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 3, "H", "W"])
        >>> print(ops.Transpose(perm=[0, 2, 3, 1])(x).shape)
        [N, H, W, 3]
    """

    axis_attributes = ("perm",)
    perm: tuple[int, ...] | None = None

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        if self.perm is None:
            return rearranged_type(x, x.dims[::-1])
        dims = ctx.dims(x, len(self.perm))
        return rearranged_type(x, [dims[axis] for axis in ctx.axes(self.perm, len(dims))])

    def compute(self, x: Array) -> Array:
        return x.transpose(self.perm).copy()

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        perm = self.perm or range(inputs[0].rank)[::-1]
        return [Link(0, axis % len(perm), output_axis) for output_axis, axis in enumerate(perm)]


class Expand(Rearrangement):
    """Broadcasts a tensor against `shape`. That goes both ways, so a 1 in `shape` keeps the input's size.

    Example:
        >>> print(ops.Expand()(og.parameter("x", "float32", ["N", 1]), [2, 1, 4]).shape)
        [2, N, 4]
    """

    size_inputs = (1,)

    def infer(self, ctx: Context, x: TensorType, shape: TensorType) -> TensorType:
        result = rearranged_type(x, ctx.broadcast(x.dims, ctx.sizes(shape, "the target shape")))
        # The elements of a dynamic result cannot be listed, but if they are all one number, that can be recorded.
        if x.values is not None and len(x.values) == 1 and not result.static_shape:
            return with_fill_value(result, x.values[0])
        return result

    def compute(self, x: Array, shape: Array) -> Array:
        output_shape = np.broadcast_shapes(x.shape, tuple(shape.ravel().tolist()))
        return np.broadcast_to(x, output_shape).copy()

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return broadcast_links(inputs[:1], outputs[0].rank)


class Tile(Rearrangement):
    """Repeats the whole tensor `repeats[i]` times along each axis `i`."""

    size_inputs = (1,)

    def infer(self, ctx: Context, x: TensorType, repeats: TensorType) -> TensorType:
        if repeats.static_shape is None:
            return x.like(unknown_dims(ctx, x.rank, "the repeats are not known"))
        counts = ctx.sizes(repeats, "the repeats")
        dims = ctx.dims(x, len(counts))
        return rearranged_type(x, [dim * count for dim, count in zip(dims, counts)])

    def compute(self, x: Array, repeats: Array) -> Array:
        return np.tile(x, repeats.tolist())

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        counts = inputs[1].elements or ()
        return identity_links(0, [axis for axis, count in enumerate(counts) if count == 1])


class _BlockMove(Op):
    """The base class of DepthToSpace and SpaceToDepth, which are each other's inverse."""

    data_inputs = slice(1)
    blocksize: int
    mode: str = "DCR"

    def validate(self) -> None:
        check_positive(self, "blocksize")
        check_choice(self, "mode", "DCR", "CRD")


def _divide_exactly(ctx: Context, size: Dim, divisor: int, what: str) -> Dim:
    """Require a size to be a multiple of `divisor`, and return the quotient. `what` names the size in the message."""
    ctx.require(divisible(size, divisor), f"the {what} must be a multiple of {divisor}, found {size}")
    return size // divisor


class DepthToSpace(_BlockMove):
    """Moves channels into square blocks of pixels: with `b` as `blocksize`, `[N, C*b*b, H, W]` becomes
    `[N, C, H*b, W*b]`.

    Attributes:
        blocksize: The side of a block.
        mode: The order of the input's channels. With `"DCR"` they are laid out as `[b, b, C]`, and with `"CRD"` as
            `[C, b, b]`, which is the order of PyTorch's `pixel_shuffle`.
    """

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        batch, depth, height, width = ctx.dims(x, 4)
        block = self.blocksize
        channels = _divide_exactly(ctx, depth, block * block, "channels")
        return x.like([batch, channels, height * block, width * block])

    def compute(self, x: Array) -> Array:
        batch, depth, height, width = x.shape
        block = self.blocksize
        channels = depth // (block * block)
        # Either way, `blocks` has the axes [batch, channels, height, block, width, block].
        if self.mode == "DCR":
            blocks = x.reshape(batch, block, block, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
        else:
            blocks = x.reshape(batch, channels, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
        return blocks.reshape(batch, channels, height * block, width * block)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        # Output pixel `i` comes from input pixel `i // blocksize`.
        reach = Reach(stride=1, first=0, last=0, divisor=self.blocksize)
        return [Link(0, 0, 0), Link(0, 2, 2, reach), Link(0, 3, 3, reach)]


class SpaceToDepth(_BlockMove):
    """Moves square blocks of pixels into channels: with `b` as `blocksize`, `[N, C, H*b, W*b]` becomes
    `[N, C*b*b, H, W]`.

    Attributes:
        blocksize: The side of a block.
        mode: The order of the output's channels. With `"DCR"` they are laid out as `[b, b, C]`, and with `"CRD"` as
            `[C, b, b]`.
    """

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        batch, channels, height, width = ctx.dims(x, 4)
        block = self.blocksize
        rows = _divide_exactly(ctx, height, block, "height")
        columns = _divide_exactly(ctx, width, block, "width")
        return x.like([batch, channels * block * block, rows, columns])

    def compute(self, x: Array) -> Array:
        batch, channels, height, width = x.shape
        block = self.blocksize
        rows, columns = height // block, width // block
        blocks = x.reshape(batch, channels, rows, block, columns, block)
        perm = (0, 3, 5, 1, 2, 4) if self.mode == "DCR" else (0, 1, 3, 5, 2, 4)
        return blocks.transpose(perm).reshape(batch, channels * block * block, rows, columns)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        # Output pixel `i` comes from the `blocksize` input pixels that start at `i * blocksize`.
        reach = Reach(stride=self.blocksize, first=0, last=self.blocksize - 1)
        return [Link(0, 0, 0), Link(0, 2, 2, reach), Link(0, 3, 3, reach)]


class ReverseSequence(Op):
    """Reverses the first `lengths[b]` steps along `time_axis`, for each entry `b` along `batch_axis`. Later steps stay
    where they are.

    `lengths` is ONNX's input `sequence_lens`.
    """

    input_dtypes = (None, ElementType.INT64)
    data_inputs = slice(1)
    axis_attributes = ("batch_axis", "time_axis")
    batch_axis: int = 1
    time_axis: int = 0

    def infer(self, ctx: Context, x: TensorType, lengths: TensorType) -> TensorType:
        batch_axis, time_axis = ctx.axes([self.batch_axis, self.time_axis], x.rank)
        (length_count,) = ctx.dims(lengths, 1, "the lengths")
        ctx.same(x.dims[batch_axis], length_count, "the batch sizes")
        ctx.require_range(lengths, 0, x.dims[time_axis], "the lengths")
        return x.like()

    def compute(self, x: Array, lengths: Array) -> Array:
        steps = align_to_axis(np.arange(x.shape[self.time_axis]), self.time_axis, x.ndim)
        ends = align_to_axis(lengths, self.batch_axis, x.ndim)
        source_steps = np.where(steps < ends, ends - 1 - steps, steps)
        return np.take_along_axis(x, np.broadcast_to(source_steps, x.shape), self.time_axis)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return [*identity_links_except(inputs[0], self.time_axis), Link(1, 0, self.batch_axis)]
