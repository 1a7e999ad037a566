"""Ops on 8-bit tensors. Most dequantise, apply a standard op, and quantise again."""

from collections.abc import Sequence

import numpy as np

from opgraph import ops
from opgraph.dims import equal
from opgraph.formats.onnx.contrib.common import (
    MaybeType,
    MaybeValue,
    expect_present,
    expect_rank,
    expect_shape,
    expect_single,
    expect_single_or,
    in_layout,
    plus,
    scaled,
)
from opgraph.formats.onnx.contrib.products import (
    conv_type,
    convolution,
    gemm_type,
    is_channels_last,
    is_pooling_disputed,
    pool_type,
    pooling,
)
from opgraph.formats.onnx.contrib.registry import Attributes, body, links, optional, required, rule
from opgraph.graph import Context, Link, Op, Value, constant
from opgraph.graph.axes import broadcast_links, identity_links_except
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.checks import is_same_size
from opgraph.ops.numerical.products import matmul_dims
from opgraph.types import ElementType, Tensor, TensorType


def _real(inputs: Sequence[MaybeValue], at: int) -> Value:
    """The tensor at this place, by the scale and zero point that follow it."""
    return ops.DequantizeLinear()(
        required(inputs, at, "a tensor"), required(inputs, at + 1, "a scale"), optional(inputs, at + 2)
    )


def _stepped(y: Value, inputs: Sequence[MaybeValue], at: int, dtype: ElementType) -> Value:
    """A result quantised by the scale at this place, and the zero point that follows it."""
    zero = optional(inputs, at + 1) or constant(0, dtype)
    return ops.QuantizeLinear()(y, required(inputs, at, "the output's scale"), zero)


def _known_scales(parameters: Sequence[MaybeType]) -> list[float]:
    """Among scales and zero points that take turns."""
    return [scale.values[0] for scale in parameters[::2] if scale is not None and scale.values]


@rule("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax")
def _unary_type(ctx: Context, a: Attributes, x: TensorType, *parameters: MaybeType) -> TensorType:
    expect_single(ctx, *parameters)
    if a.op_type == "QLinearSoftmax":
        expect_present(ctx, parameters, 3)
    if a.op_type == "QLinearSoftmax" and not all(scale > 0 for scale in _known_scales(parameters[:1])):
        ctx.doubt("the input's scale must be positive")
    return x.like()


@body("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax")
def _unary(a: Attributes, x: Value, *rest: MaybeValue) -> Value:
    op: Op = ops.Sigmoid()
    if a.op_type == "QLinearLeakyRelu":
        op = ops.LeakyRelu(alpha=a.number("alpha", 0.01))
    elif a.op_type == "QLinearSoftmax":
        is_flat = a.integer("opset") < 13
        op = ops.Softmax(axis=a.integer("axis", -1), flatten=is_flat)
    return _stepped(op(_real([x, *rest], 0)), rest, 2, x.dtype)


@links("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax")
def _unary_links(a: Attributes, outputs: Sequence[TensorType], x: TensorType) -> list[Link]:
    if a.op_type != "QLinearSoftmax":
        return identity_links_except(x)
    axis = a.integer("axis", -1) % max(x.rank, 1)
    return identity_links_except(x, *(range(axis, x.rank) if a.integer("opset") < 13 else [axis]))


@links("QLinearAdd", "QLinearMul", "QLinearWhere")
def _broadcast_links(a: Attributes, outputs: Sequence[TensorType], *inputs: MaybeType) -> list[Link]:
    operands = (0, 1, 4) if a.op_type == "QLinearWhere" else (0, 3)  # the others are scales and zero points
    return broadcast_links([x if at in operands else None for at, x in enumerate(inputs)], outputs[0].rank)


@rule("QLinearAdd", "QLinearMul")
def _binary_type(ctx: Context, a: Attributes, x: TensorType, *rest: MaybeType) -> TensorType:
    expect_single(ctx, *rest[:2], *rest[3:])
    return x.like(ctx.broadcast(x.dims, required(rest, 2, "B").dims))


@body("QLinearAdd", "QLinearMul")
def _binary(a: Attributes, x: Value, *rest: MaybeValue) -> Value:
    op = ops.Add() if a.op_type == "QLinearAdd" else ops.Mul()
    return _stepped(op(_real([x, *rest], 0), _real(rest, 2)), rest, 5, x.dtype)


@rule("QLinearWhere")
def _where_type(ctx: Context, a: Attributes, condition: TensorType, x: TensorType, *rest: MaybeType) -> TensorType:
    expect_single(ctx, *rest[:2], *rest[3:])
    expect_present(ctx, rest, 1, 4, 6)
    return x.like(ctx.broadcast(condition.dims, x.dims, required(rest, 2, "Y").dims))


@body("QLinearWhere")
def _where(a: Attributes, condition: Value, x: Value, *rest: MaybeValue) -> Value:
    return _stepped(ops.Where()(condition, _real([x, *rest], 0), _real(rest, 2)), rest, 5, x.dtype)


@rule("QLinearConcat")
def _concat_type(
    ctx: Context, a: Attributes, scale: MaybeType, zero: TensorType, first: TensorType, *rest: MaybeType
) -> TensorType:
    parts = [x.like(dtype=zero.dtype) for x in (first, *rest)[::3] if x]
    if any(0 in (x.known_dims or ()) for x in parts):  # the runtime skips such a part, whatever its other dims are
        return zero.like(None)
    expect_single(ctx, scale, zero, *rest[::3], *rest[1::3])
    if len(rest) % 3 != 2 or None in rest:
        ctx.doubt("each part needs a scale and a zero point")
    return ops.Concat(axis=a.integer("axis")).infer(ctx, *parts)


@body("QLinearConcat")
def _concat(a: Attributes, scale: Value, zero: Value, *rest: MaybeValue) -> Value:
    parts = (_real(rest, at) for at in range(0, len(rest), 3))
    return ops.QuantizeLinear()(ops.Concat(axis=a.integer("axis"))(*parts), scale, zero)


@rule("QLinearAveragePool", "QLinearGlobalAveragePool")
def _pool_type(ctx: Context, a: Attributes, x: TensorType, *parameters: MaybeType) -> TensorType:
    expect_single(ctx, *parameters)
    if "Global" in a.op_type:
        expect_present(ctx, parameters, 1, 3)
    expect_rank(ctx, x, 3, 4, 5)
    scales = _known_scales(parameters)
    if not all(scale > 0 for scale in scales) or (len(scales) == 2 and scales[0] >= 256 * scales[1]):
        ctx.doubt("the scales must be positive, and the input's less than 256 times the output's")
    return pool_type(ctx, a, x)


@body("QLinearAveragePool", "QLinearGlobalAveragePool")
def _pool(a: Attributes, x: Value, *rest: MaybeValue) -> Value | None:
    if is_pooling_disputed(a):
        return None
    return _stepped(in_layout(is_channels_last(a), _real([x, *rest], 0), pooling(a)), rest, 2, x.dtype)


@links("QLinearGlobalAveragePool")
def _global_pool_links(a: Attributes, outputs: Sequence[TensorType], x: TensorType) -> list[Link]:
    channels = x.rank - 1 if is_channels_last(a) else 1
    return [Link(0, 0, 0), Link(0, channels, channels)]


@rule("QLinearReduceMean")
def _mean_type(ctx: Context, a: Attributes, x: TensorType) -> TensorType:
    return ops.ReduceMean(keepdims=bool(a.integer("keepdims"))).infer(ctx, x, Tensor(a.integers("axes"), "int64").type)


@body("QLinearReduceMean")
def _mean(a: Attributes, x: Value, *rest: MaybeValue) -> Value:
    mean = ops.ReduceMean(keepdims=bool(a.integer("keepdims")))(
        _real([x, *rest], 0), np.array(a.integers("axes"), np.int64)
    )
    return _stepped(mean, rest, 2, x.dtype)


@rule("QuantizeLinear")
def _quantise_type(ctx: Context, a: Attributes, x: TensorType, scale: TensorType, zero: MaybeType) -> TensorType:
    return ops.QuantizeLinear(axis=a.integer("axis", 1)).infer(ctx, x, scale, zero)


@rule("DequantizeLinear")
def _dequantise_type(ctx: Context, a: Attributes, x: TensorType, scale: TensorType) -> TensorType:
    return x.like(dtype=scale.dtype)


@body("QuantizeLinear", "DequantizeLinear")
def _convert(a: Attributes, x: Value, scale: Value, zero: MaybeValue) -> Value:
    kind = ops.QuantizeLinear if a.op_type == "QuantizeLinear" else ops.DequantizeLinear
    return kind(axis=a.integer("axis", 1))(x, scale, zero)


@rule("QLinearConv")
def _conv_type(ctx: Context, a: Attributes, x: TensorType, *rest: MaybeType) -> TensorType:
    result = conv_type(ctx, a, x, required(rest, 2, "the weight"), None, None)
    return result.like(dtype=required(rest, 6, "the output's zero point").dtype)


@body("QLinearConv")
def _conv(a: Attributes, x: Value, *rest: MaybeValue) -> Value:
    op: Op = ops.QLinearConv(**convolution(a).field_values())
    return in_layout(is_channels_last(a), x, lambda x: op(x, *rest))


@rule("QGemm")
def _gemm_type(ctx: Context, a: Attributes, x: TensorType, *rest: MaybeType) -> TensorType:
    y, zero = gemm_type(ctx, a, x, required(rest, 2, "B")), optional(rest, 7)
    expect_single(ctx, *rest[:2], *rest[6:])
    expect_present(ctx, rest, 4)
    w_scale, w_zero = required(rest, 3, "B's scale"), optional(rest, 4)
    expect_single_or(ctx, y.dims[-1], w_scale, w_zero)
    expect_shape(ctx, w_zero, *w_scale.dims)
    if (bias := optional(rest, 5)) is not None:
        expect_rank(ctx, bias, 0, 1, 2)
        for have, want in zip(bias.dims[::-1], y.dims[::-1]):
            ctx.expect(equal(have, want) | equal(have, 1), "C must fit the product", Strength.MAYBE)
    if (zero is None) != (optional(rest, 6) is None):
        ctx.doubt("the output's scale and zero point go together")
    return y.like(dtype=zero.dtype if zero else ElementType.FLOAT32)


@body("QGemm")
def _gemm(
    a: Attributes, x: Value, x_scale: Value, x_zero: Value, w: Value, w_scale: Value, *rest: MaybeValue
) -> Value | None:
    if (optional(rest, 2) is None) != (optional(rest, 3) is None):
        return None  # the output's scale and zero point go together
    x, w = (x.T if a.flag("transA") else x), (w.T if a.flag("transB") else w)
    sums = plus(ops.MatMulInteger()(x, w, x_zero, optional(rest, 0)), optional(rest, 1))
    y = sums.astype("float32") * (x_scale * w_scale * a.number("alpha", 1.0))
    return y if optional(rest, 3) is None else _stepped(y, rest, 2, x.dtype)


@rule("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def _float_product_type(ctx: Context, a: Attributes, x: TensorType, w: TensorType, *rest: MaybeType) -> TensorType:
    result = required(rest, 0, "a scale").like(matmul_dims(ctx, x.dims, w.dims))
    if a.op_type == "MatMulIntegerToFloat":
        expect_single(ctx, rest[0], optional(rest, 2))
        rest = required(rest, 1, "B's scale"), *rest[3:]
    expect_rank(ctx, w, *range(2, 9))
    expect_single_or(ctx, w.dims[-1], required(rest, 0, "B's scale"), optional(rest, 1))
    if w.rank > 2:
        expect_single(ctx, optional(rest, 1))
    expect_shape(ctx, optional(rest, 2), w.dims[-1])
    return result


def _is_single(scale: Value) -> bool:
    return len(scale.shape) < 2 and all(size.value == 1 for size in scale.shape)


def _is_scaled_before_the_bias(w: Value, first: Value, second: Value) -> bool:
    """True if one scale is a single number, and the other is too or has one for each column of `w`.

    The runtime applies scales of other shapes after the bias, against its documents.
    """
    if not _is_single(first):
        first, second = second, first
    if not _is_single(first):
        return False
    if _is_single(second) or (len(second.shape), len(w.shape)) == (1, 2):
        return True
    wanted = [*w.shape[:-2], 1, w.shape[-1]]
    return len(second.shape) == len(w.shape) and all(map(is_same_size, second.shape, wanted))


@body("MatMulIntegerToFloat")
def _float_product(
    a: Attributes, x: Value, w: Value, x_scale: Value, w_scale: Value, *rest: MaybeValue
) -> Value | None:
    x_zero, w_zero, bias = (optional(rest, at) for at in range(3))
    if bias is not None and not _is_scaled_before_the_bias(w, x_scale, w_scale):
        return None
    if min(len(x.shape), len(w.shape)) < 2 and max(len(x_scale.shape), len(w_scale.shape)) > 1:
        return None  # the scales would broadcast against an axis that the product of a vector lacks
    return plus(scaled(ops.MatMulInteger()(x, w, x_zero, w_zero), x_scale, w_scale).astype(x_scale.dtype), bias)


@body("DynamicQuantizeMatMul")
def _dynamic_product(
    a: Attributes, x: Value, w: Value, w_scale: Value, w_zero: MaybeValue, bias: MaybeValue
) -> Value | None:
    steps, scale, zero = ops.DynamicQuantizeLinear()(x)
    return _float_product(a, steps, w, scale, w_scale, zero, w_zero, bias)
