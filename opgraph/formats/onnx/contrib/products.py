"""Matrix products and convolutions with what is fused into them, and in other layouts."""

from typing import cast

from opgraph import ops
from opgraph.formats.onnx.contrib.common import (
    MaybeType,
    MaybeValue,
    activated,
    activation_settings,
    expect_rank,
    expect_shape,
    in_layout,
    plus,
    type_in_layout,
)
from opgraph.formats.onnx.contrib.registry import WINDOW, Attributes, body, rule
from opgraph.graph import Context, Op, Value
from opgraph.ops.common.checks import dims_from_rank
from opgraph.ops.numerical.products import matmul_dims
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import TensorType

# The activations that the runtime fuses into a convolution, and how many parameters each needs.
_CONV_ACTIVATIONS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "HardSwish": 0, "LeakyRelu": 1, "Clip": 2, "HardSigmoid": 2}


def _arrangement(a: Attributes, rank: int, side: str) -> list[int]:
    axes = list(range(rank))
    if a.flag(f"transBatch{side}") and rank > 2:
        axes = [*axes[1:-1], 0, axes[-1]]
    return [*axes[:-2], axes[-1], axes[-2]] if a.flag(f"trans{side}") and rank > 1 else axes


@rule("FusedMatMul", "TransposeMatMul")
def _matmul_type(ctx: Context, a: Attributes, x: TensorType, y: TensorType) -> TensorType:
    left, right = (tuple(t.dims[axis] for axis in _arrangement(a, t.rank, side)) for t, side in zip((x, y), "AB"))
    if (a.flag("transBatchA") or a.flag("transBatchB")) and not x.rank == y.rank > 2:
        ctx.doubt("a batch can be transposed only where both inputs have one rank above 2")
    return x.like(matmul_dims(ctx, left, right))


@body("FusedMatMul", "TransposeMatMul")
def _matmul(a: Attributes, x: Value, y: Value) -> Value | None:
    if a.flag("transA") and len(x.shape) > 1 and len(y.shape) == 1:
        return None  # against a vector, the runtime does not compute the transposed product
    left, right = (t.transpose(_arrangement(a, len(t.shape), side)) for t, side in zip((x, y), "AB"))
    return left @ right * a.number("alpha", 1.0)


@rule("GemmFastGelu")
def _gelu_product_type(ctx: Context, a: Attributes, x: TensorType, w: TensorType) -> TensorType:
    return x.like(matmul_dims(ctx, x.dims, w.dims))


@body("GemmFastGelu")
def _gelu_product(a: Attributes, x: Value, w: Value, bias: MaybeValue) -> Value:
    return ops.Gelu(approximate="tanh")(plus(x @ w, bias))


def gemm_type(ctx: Context, a: Attributes, x: TensorType, y: TensorType) -> TensorType:
    if x.known_dims is not None:
        expect_rank(ctx, x, 2)
    return a.standard(ops.Gemm, "transA", "transB").infer(ctx, x, y.like(dtype=x.dtype))


@rule("FusedGemm")
def _fused_gemm_type(ctx: Context, a: Attributes, x: TensorType, y: TensorType) -> TensorType:
    if (name := a.text("activation", "")) in ("", "Identity", "HardSwish"):
        ctx.doubt(f"ONNX Runtime has no activation {name!r} for it")
    return gemm_type(ctx, a, x, y)


@body("FusedGemm")
def _gemm(a: Attributes, x: Value, y: Value, bias: MaybeValue) -> Value | None:
    name, product = a.text("activation", ""), a.standard(ops.Gemm, "transA", "transB", "alpha", "beta")(x, y, bias)
    return activated(product, name, [a.number(f"activation_{field}") for field in activation_settings(name)])


def convolution(a: Attributes) -> ops.Conv:
    return a.standard(ops.Conv, *WINDOW, "group")


def is_channels_last(a: Attributes) -> bool:
    return a.op_type.startswith("Nhwc") or a.flag("channels_last")


def expect_plain_padding(ctx: Context, a: Attributes) -> None:
    if _has_same_padding(a) and _is_dilated(a):
        ctx.doubt("ONNX Runtime refuses dilations with SAME padding")


@rule("FusedConv", "NhwcFusedConv", "NhwcConv")
def conv_type(ctx: Context, a: Attributes, x: TensorType, w: TensorType, _: MaybeType, addend: MaybeType) -> TensorType:
    if a.op_type == "NhwcConv":  # whose weights have their channels last too
        filters, *kernel_shape, channels = dims_from_rank(w, 3, "the weights")
        w = w.like([filters, channels, *kernel_shape])
    y = type_in_layout(is_channels_last(a), x, lambda x: convolution(a).infer(ctx, x, w.like(dtype=x.dtype)))
    expect_plain_padding(ctx, a)
    expect_shape(ctx, addend, *y.dims)
    if "activation" in a:
        name, count = a.text("activation"), a.length("activation_params")
        if name not in _CONV_ACTIVATIONS or _CONV_ACTIVATIONS[name] not in (0, count):
            ctx.doubt(f"ONNX Runtime has no activation {name!r} with {count} parameters for it")
    return y


@body("FusedConv", "NhwcFusedConv", "NhwcConv")
def fused_conv(a: Attributes, x: Value, w: Value, bias: MaybeValue, addend: MaybeValue) -> Value | None:
    if a.op_type == "NhwcConv":
        w = w.transpose(0, len(w.shape) - 1, *range(1, len(w.shape) - 1))
    y = in_layout(is_channels_last(a), x, lambda x: convolution(a)(x, w, bias))
    return activated(plus(y, addend), a.text("activation", ""), a.numbers("activation_params"))


def _has_same_padding(a: Attributes) -> bool:
    return a.text("auto_pad", "NOTSET").startswith("SAME")


def _is_dilated(a: Attributes) -> bool:
    return max(a.integers("dilations"), default=1) > 1


def is_pooling_disputed(a: Attributes) -> bool:
    """With SAME padding, the runtime leaves dilations out of the pads, and crops for a stride above the kernel."""
    has_gaps = any(stride > size for stride, size in zip(a.integers("strides"), a.integers("kernel_shape")))
    return _has_same_padding(a) and (has_gaps or _is_dilated(a))


def pooling(a: Attributes) -> Op:
    if "Global" in a.op_type:
        return ops.GlobalMaxPool() if "Max" in a.op_type else ops.GlobalAveragePool()
    op: Pool
    if "Max" in a.op_type:
        op = a.standard(ops.MaxPool, *WINDOW, "ceil_mode")
    else:
        op = a.standard(ops.AvgPool, *WINDOW, "ceil_mode", "count_include_pad")
    if a.overhang and op.rounding_type is ops.RoundingType.FLOOR:
        op = op.evolve(rounding_type=ops.RoundingType.TRUNCATE)
    if a.flag("count_include_pad") and op.rounding_type is not ops.RoundingType.FLOOR:
        op = op.evolve(counted_end="window")  # unlike AveragePool, these divide by the whole kernel even past the pads
    return op


@rule("NhwcMaxPool")
def pool_type(ctx: Context, a: Attributes, x: TensorType) -> TensorType:
    def infer(x: TensorType) -> TensorType:
        found = pooling(a).infer(ctx, x)
        y = found[0] if isinstance(found, list) else cast(TensorType, found)
        if _has_same_padding(a) and _is_dilated(a):
            return y.like([*y.dims[:2], *(ctx.unknown(reason) for _ in y.dims[2:])])
        return y

    reason = "ONNX Runtime departs from the spec in SAME padding with dilations, or with a stride above the kernel"
    if is_pooling_disputed(a):
        ctx.doubt(reason)
    return type_in_layout(is_channels_last(a), x, infer)


@body("NhwcMaxPool")
def _max_pool(a: Attributes, x: Value) -> Value | None:
    return None if is_pooling_disputed(a) else in_layout(True, x, pooling(a))
