"""The ops of the domain `com.microsoft.nchwc`, which ONNX Runtime writes when it optimises for one processor.

Their tensors have the shape `[N, C, H, W]`, but the elements lie in the order `[N, C/block, H, W, block]`, so that a
block of channels fills a SIMD register. ReorderInput and ReorderOutput convert to and from this *blocked* layout.

The block is 8 or 16 channels, as the processor has it, and the file does not say which. So the runtime runs such a
model only on the kind of processor that wrote it, and the kernels here use this processor's block too. Each kernel
unblocks its inputs, runs the standard op, and blocks the result.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.dims import Dim, at_least, divisible
from opgraph.errors import EvaluationError, InvalidAttributeError
from opgraph.formats.onnx.contrib.attributes import Flag, Ints, PositiveInt, String
from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.contrib.common import MaybeArray, MaybeType, ceil_div, expect_rank, expect_shape
from opgraph.formats.onnx.contrib.convolution import ConvBase, PoolBase
from opgraph.graph import Context, Graph, Value, constant, evaluate
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.checks import require_min_rank
from opgraph.types import Array, Tensor, TensorType

_SMALL_BLOCK = 8
_LARGE_BLOCK = 16


@cache
def _block_size() -> int:
    """Return the number of channels in a block on this processor."""
    extensions = np.show_config("dicts")["SIMD Extensions"]
    available = {*extensions["baseline"], *extensions.get("found", ())}
    return _LARGE_BLOCK if available & {"AVX512F", "X86_V4", "ASIMD"} else _SMALL_BLOCK


def _from_blocked(x: Array) -> Array:
    """Reorder the elements from the blocked layout to plain NCHW. The shape stays the same."""
    batch, channels, *sizes = x.shape
    block = _block_size()
    return np.moveaxis(x.reshape(batch, channels // block, *sizes, block), -1, 2).reshape(x.shape)


def _to_blocked(x: Array) -> Array:
    """Reorder the elements from plain NCHW to the blocked layout. The shape stays the same."""
    batch, channels, *sizes = x.shape
    block = _block_size()
    return np.moveaxis(x.reshape(batch, channels // block, block, *sizes), 2, -1).reshape(x.shape)


def _expect_whole_blocks(ctx: Context, x: TensorType) -> None:
    """Expect an image whose channels fill blocks of the smaller size. The shapes do not tell which size applies."""
    expect_rank(ctx, x, 4)
    channels = require_min_rank(x, 2)[1]
    ctx.expect(divisible(channels, _SMALL_BLOCK), "the channels must fill their blocks", Strength.MAYBE)


class ReorderInput(ContribOp):
    """Converts an NCHW or NHWC image to the blocked layout, and pads its channels with zeros to whole blocks."""

    channels_last = Flag()

    def infer_outputs(self, ctx: Context, x: TensorType, *_: MaybeType) -> TensorType:
        batch, *sizes = require_min_rank(x, 2)
        channels = sizes.pop(-1 if self.channels_last else 0)
        ctx.expect(divisible(channels, 4), "the channels must be a multiple of 4", Strength.MAYBE)
        in_small_blocks = ceil_div(channels, _SMALL_BLOCK) * _SMALL_BLOCK
        in_large_blocks = ceil_div(channels, _LARGE_BLOCK) * _LARGE_BLOCK
        padded = in_small_blocks if in_small_blocks == in_large_blocks else ctx.unknown("it depends on the processor")
        return x.like([batch, padded, *sizes])

    def compute_outputs(self, x: Array, *_: MaybeArray) -> Array:
        if self.channels_last:
            x = np.moveaxis(x, -1, 1)
        pads = [(0, 0)] * x.ndim
        pads[1] = (0, -x.shape[1] % _block_size())
        return _to_blocked(np.pad(x, pads))


class ReorderOutput(ContribOp):
    """Converts a blocked image to NCHW or NHWC, and keeps its first `channels` channels."""

    channels = PositiveInt()
    channels_last = Flag()

    def infer_outputs(self, ctx: Context, x: TensorType, *_: MaybeType) -> TensorType:
        batch, padded_channels, *sizes = require_min_rank(x, 2)
        channels = self.channels
        ctx.require(at_least(padded_channels, channels), f"there are fewer than {channels} channels")
        return x.like([batch, *sizes, channels] if self.channels_last else [batch, channels, *sizes])

    def compute_outputs(self, x: Array, *_: MaybeArray) -> Array:
        y = _from_blocked(x)[:, : self.channels]
        return np.ascontiguousarray(np.moveaxis(y, 1, -1) if self.channels_last else y)


class Conv(ConvBase):
    """`activation(conv(x, w, bias) + addend)` on blocked images, with blocked weights."""

    group = PositiveInt(1)

    def infer_outputs(
        self,
        ctx: Context,
        x: TensorType,
        w: TensorType,
        bias: MaybeType = None,
        addend: MaybeType = None,
        *_: MaybeType,
    ) -> TensorType:
        y = self.infer_conv(ctx, x, w, addend)
        _expect_whole_blocks(ctx, y)
        expect_shape(ctx, bias, y.dims[1])
        return y

    def compute_outputs(
        self, x: Array, w: Array, bias: MaybeArray = None, addend: MaybeArray = None, *_: MaybeArray
    ) -> Array:
        filters, channels, *window = w.shape
        block = _block_size()
        if channels < block:
            # Only the filters are blocked. This is a depthwise convolution, or a first layer, whose input is plain.
            if self.group > 1:
                x = _from_blocked(x)
            w = _from_blocked(w.reshape(1, *w.shape))[0]
        else:
            # Both the filters and the channels are blocked, with a block of filters innermost.
            tiles = w.reshape(filters // block, channels // block, *window, block, block)
            x = _from_blocked(x)
            w = np.moveaxis(tiles, [-1, -2], [1, 3]).reshape(w.shape)
        y = self.build_conv(
            _as_constant(x),
            _as_constant(w),
            None if bias is None else _as_constant(bias),
            None if addend is None else _as_constant(_from_blocked(addend)),
        )
        if y is None:
            raise EvaluationError(f"the activation {self.activation!r} is not known")
        (result,) = evaluate(Graph([], [y])).values()
        return _to_blocked(result)

    def macs(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> Dim:
        return self.standard_conv().macs(inputs[:2], outputs)


def _as_constant(array: Array) -> Value:
    return constant(Tensor.sharing(array))


class _BlockedPool(PoolBase):
    """A pooling of a blocked image."""

    def infer_outputs(self, ctx: Context, x: TensorType, *_: MaybeType) -> TensorType:
        _expect_whole_blocks(ctx, x)
        return self.infer_pool(ctx, x)

    def compute_outputs(self, x: Array, *_: MaybeArray) -> Array:
        if self.departs_from_spec:
            raise EvaluationError("SAME padding is not defined with dilations, or with a stride above the kernel")
        return _to_blocked(self.standard_pool().compute(_from_blocked(x)))


class MaxPool(_BlockedPool):
    """MaxPool of a blocked image."""

    pool_class = ops.MaxPool


class AveragePool(_BlockedPool):
    """AveragePool of a blocked image."""

    pool_class = ops.AvgPool


class GlobalMaxPool(_BlockedPool):
    """GlobalMaxPool of a blocked image."""

    pool_class = ops.GlobalMaxPool


class GlobalAveragePool(_BlockedPool):
    """GlobalAveragePool of a blocked image."""

    pool_class = ops.GlobalAveragePool


class Upsample(ContribOp):
    """Enlarges a blocked image by an integer factor along each axis."""

    scales = Ints()
    mode = String("nearest")
    coordinate_transformation_mode = String("asymmetric")

    def infer_outputs(self, ctx: Context, x: TensorType, *_: MaybeType) -> TensorType:
        scales = self.scales
        if len(scales) != 4 or min(scales) < 1:
            raise InvalidAttributeError(f"scales must be 4 positive integers, found {list(scales)}")
        _expect_whole_blocks(ctx, x)
        return x.like([size * scale for size, scale in zip(ctx.dims(x, rank=4), scales)])

    def compute_outputs(self, x: Array, *_: MaybeArray) -> Array:
        resize = ops.Resize(
            coordinate_transformation_mode=self.coordinate_transformation_mode, mode=self.mode, nearest_mode="floor"
        )
        return _to_blocked(resize.compute(_from_blocked(x), None, np.array(self.scales, np.float32)))
