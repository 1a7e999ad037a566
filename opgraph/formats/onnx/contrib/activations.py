"""Activations, some with a bias in front."""

from opgraph import ops
from opgraph.formats.onnx.contrib.common import MaybeType, MaybeValue, expect_present, expect_shape, plus
from opgraph.formats.onnx.contrib.registry import Attributes, body, rule
from opgraph.graph import Context, Value
from opgraph.types import TensorType


@rule("Gelu", "QuickGelu")
def _same(ctx: Context, a: Attributes, x: TensorType) -> TensorType:
    return x.like()


@rule("FastGelu", "BiasGelu", "BiasAdd")
def _biased(ctx: Context, a: Attributes, x: TensorType, bias: MaybeType, skip: MaybeType) -> TensorType:
    if a.op_type != "FastGelu":
        expect_present(ctx, [bias], 0)
    if x.known_dims:
        expect_shape(ctx, bias, x.dims[-1])
        expect_shape(ctx, skip, *x.dims)
    else:
        ctx.doubt("the input must have an axis")
    return x.like()


@body("Gelu", "FastGelu", "BiasGelu")
def _gelu(a: Attributes, x: Value, bias: MaybeValue) -> Value:
    return ops.Gelu(approximate="tanh" if a.op_type == "FastGelu" else "none")(plus(x, bias))


@body("QuickGelu")
def _quick_gelu(a: Attributes, x: Value) -> Value:
    return x * ops.Sigmoid()(x * a.number("alpha", 1.702))


@body("BiasAdd")
def _bias_add(a: Attributes, x: Value, bias: Value, skip: Value) -> Value:
    return x + bias + skip


@rule("BiasSplitGelu")
def _halved(ctx: Context, a: Attributes, x: TensorType, bias: TensorType) -> TensorType:
    batch, steps, width = ctx.dims(x, 3)
    expect_shape(ctx, bias, width)
    return x.like([batch, steps, width // 2])


@body("BiasSplitGelu")
def _bias_split_gelu(a: Attributes, x: Value, bias: Value) -> Value:
    left, right = ops.Split(axis=-1, num_outputs=2, even=True)(x + bias)
    return left * ops.Gelu()(right)
