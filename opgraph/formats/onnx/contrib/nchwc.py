"""The NCHWc ops. Their tensors have the shape `[N, C, H, W]`, but hold `[N, C/block, H, W, block]`.

The block is 8 or 16 channels, as the processor has it, and the file does not say which. So the runtime runs such a
model only on the kind of processor that wrote it, and the kernels here take this one's block too.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from opgraph import ops
from opgraph.dims import Dim, at_least, divisible
from opgraph.errors import EvaluationError, InvalidAttributeError
from opgraph.formats.onnx.contrib.common import MaybeType, expect_rank, expect_shape
from opgraph.formats.onnx.contrib.products import (
    conv_type,
    convolution,
    fused_conv,
    is_pooling_disputed,
    pool_type,
    pooling,
)
from opgraph.formats.onnx.contrib.registry import Attributes, call, kernel, macs, rule
from opgraph.graph import Context, Graph, constant, evaluate
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.checks import dims_from_rank
from opgraph.types import Array, Tensor, TensorType

_DOMAIN = "com.microsoft.nchwc"
_POOLS = ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
_BLOCKS = (8, 16)


@cache
def _block() -> int:
    extensions = np.show_config("dicts")["SIMD Extensions"]
    names = {*extensions["baseline"], *extensions.get("found", ())}
    return 16 if names & {"AVX512F", "X86_V4", "ASIMD"} else 8


def _plain(x: Array) -> Array:
    batch, channels, *sizes = x.shape
    return np.moveaxis(x.reshape(batch, channels // _block(), *sizes, _block()), -1, 2).reshape(x.shape)


def _blocked(x: Array) -> Array:
    batch, channels, *sizes = x.shape
    return np.moveaxis(x.reshape(batch, channels // _block(), _block(), *sizes), 2, -1).reshape(x.shape)


def _expect_blocks(ctx: Context, x: TensorType) -> None:
    """Whether the block fits the processor is no matter of sizes."""
    expect_rank(ctx, x, 4)
    ctx.expect(divisible(dims_from_rank(x, 2)[1], min(_BLOCKS)), "the channels must fill their blocks", Strength.MAYBE)


@rule("ReorderInput", domain=_DOMAIN)
def _input_type(ctx: Context, a: Attributes, x: TensorType) -> TensorType:
    batch, *others = dims_from_rank(x, 2)
    channels = others.pop(-1 if a.flag("channels_last") else 0)
    ctx.expect(divisible(channels, 4), "the channels must be a multiple of 4", Strength.MAYBE)
    small, large = ((channels + block - 1) // block * block for block in _BLOCKS)
    return x.like([batch, small if small == large else ctx.unknown("it depends on the processor"), *others])


@kernel("ReorderInput", domain=_DOMAIN)
def _reorder_input(a: Attributes, x: Array) -> Array:
    x = np.moveaxis(x, -1, 1) if a.flag("channels_last") else x
    return _blocked(np.pad(x, [(0, 0), (0, -x.shape[1] % _block()), *[(0, 0)] * (x.ndim - 2)]))


@rule("ReorderOutput", domain=_DOMAIN)
def _output_type(ctx: Context, a: Attributes, x: TensorType) -> TensorType:
    (batch, padded, *sizes), channels = dims_from_rank(x, 2), a.count("channels")
    ctx.require(at_least(padded, channels), f"there are fewer than {channels} channels")
    return x.like([batch, *sizes, channels] if a.flag("channels_last") else [batch, channels, *sizes])


@kernel("ReorderOutput", domain=_DOMAIN)
def _reorder_output(a: Attributes, x: Array) -> Array:
    y = _plain(x)[:, : a.count("channels")]
    return np.ascontiguousarray(np.moveaxis(y, 1, -1) if a.flag("channels_last") else y)


@rule("Conv", domain=_DOMAIN)
def _conv_type(
    ctx: Context, a: Attributes, x: TensorType, w: TensorType, bias: MaybeType, addend: MaybeType
) -> TensorType:
    y = conv_type(ctx, a, x, w, bias, addend)
    _expect_blocks(ctx, y)
    expect_shape(ctx, bias, y.dims[1])
    return y


@macs("Conv", domain=_DOMAIN)
def _conv_macs(a: Attributes, outputs: Sequence[TensorType], x: TensorType, w: TensorType) -> Dim:
    return convolution(a).macs([x, w], outputs)


@kernel("Conv", domain=_DOMAIN)
def _conv(a: Attributes, x: Array, w: Array, bias: Array | None, addend: Array | None) -> Array:
    filters, channels, *window = w.shape
    if channels < _block():  # a first layer, whose input is plain, or a depthwise one
        x, w = _plain(x) if a.count("group", 1) > 1 else x, _plain(w.reshape(1, *w.shape))[0]
    else:
        tiles = w.reshape(filters // _block(), channels // _block(), *window, _block(), _block())
        x, w = _plain(x), np.moveaxis(tiles, [-1, -2], [1, 3]).reshape(w.shape)
    arrays = x, w, bias, None if addend is None else _plain(addend)
    inputs = [None if array is None else constant(Tensor.sharing(array)) for array in arrays]
    if (y := call(fused_conv, [a], inputs)) is None:
        raise EvaluationError(f"the activation {a.text('activation')!r} is not known")
    (result,) = evaluate(Graph([], [y])).values()
    return _blocked(result)


@rule(*_POOLS, domain=_DOMAIN)
def _pool_type(ctx: Context, a: Attributes, x: TensorType) -> TensorType:
    _expect_blocks(ctx, x)
    return pool_type(ctx, a, x)


@kernel(*_POOLS, domain=_DOMAIN)
def _pool(a: Attributes, x: Array) -> Array:
    if is_pooling_disputed(a):
        raise EvaluationError("SAME padding is not defined with dilations, or with a stride above the kernel")
    return _blocked(pooling(a).compute(_plain(x)))


@rule("Upsample", domain=_DOMAIN)
def _upsample_type(ctx: Context, a: Attributes, x: TensorType) -> TensorType:
    if len(scales := a.integers("scales")) != 4 or min(scales) < 1:
        raise InvalidAttributeError(f"scales must be 4 positive integers, found {list(scales)}")
    _expect_blocks(ctx, x)
    return x.like([size * scale for size, scale in zip(ctx.dims(x, 4), scales)])


@kernel("Upsample", domain=_DOMAIN)
def _upsample(a: Attributes, x: Array) -> Array:
    placing = a.text("coordinate_transformation_mode", "asymmetric")
    op = ops.Resize(mode=a.text("mode", "nearest"), coordinate_transformation_mode=placing, nearest_mode="floor")
    return _blocked(op.compute(_plain(x), None, np.array(a.integers("scales"), np.float32)))
