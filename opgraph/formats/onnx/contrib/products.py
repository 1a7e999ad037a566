"""ONNX Runtime's matrix products: float ones with a fused transpose or activation, and ones of 8-bit integers.

An 8-bit tensor `q` stands for the real numbers `(q - zero_point) * scale`. Products whose weights have fewer bits are
in `packed_weights`.
"""

from collections.abc import Sequence
from typing import Any

from opgraph import ops
from opgraph.dims import equal
from opgraph.formats.onnx.contrib.activations import activation_parameter_names, apply_fused_activation
from opgraph.formats.onnx.contrib.attributes import Flag, Float, String
from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.contrib.common import (
    MaybeType,
    MaybeValue,
    add_optional,
    dequantize_sums,
    expect_per_tensor_or_channel,
    expect_present,
    expect_rank,
    expect_scalars,
    expect_shape,
    pad_inputs,
    require_input,
)
from opgraph.formats.onnx.contrib.quantized import quantize
from opgraph.graph import Context, Value
from opgraph.graph.axes import AxisLinks, Link, reduction
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.checks import is_same_size
from opgraph.ops.numerical.products import matmul_dims, matmul_links
from opgraph.types import ElementType, TensorType


class FusedMatMul(ContribOp):
    """`alpha * (a @ b)`, where either operand may be transposed first."""

    alpha = Float(1.0)
    trans_a = Flag(name="transA")
    trans_b = Flag(name="transB")
    trans_batch_a = Flag(name="transBatchA")
    trans_batch_b = Flag(name="transBatchB")

    def infer_outputs(self, ctx: Context, a: TensorType, b: TensorType, *_: MaybeType) -> TensorType:
        a_dims = [a.dims[axis] for axis in _operand_order(a.rank, self.trans_batch_a, self.trans_a)]
        b_dims = [b.dims[axis] for axis in _operand_order(b.rank, self.trans_batch_b, self.trans_b)]
        if (self.trans_batch_a or self.trans_batch_b) and not a.rank == b.rank > 2:
            ctx.doubt("a batch can be transposed only where both inputs have one rank above 2")
        return a.like(matmul_dims(ctx, tuple(a_dims), tuple(b_dims)))

    def decompose(self, a: Value, b: Value, *_: MaybeValue) -> Value | None:
        if self.trans_a and len(a.shape) > 1 and len(b.shape) == 1:
            return None  # Against a vector, the runtime does not compute the transposed product.
        a = a.transpose(_operand_order(len(a.shape), self.trans_batch_a, self.trans_a))
        b = b.transpose(_operand_order(len(b.shape), self.trans_batch_b, self.trans_b))
        return a @ b * self.alpha

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> AxisLinks | None:
        a, b = inputs[:2]
        if min(a.rank, b.rank) < 2 or self.trans_batch_a or self.trans_batch_b:
            return None
        a_order, b_order = _operand_order(a.rank, False, self.trans_a), _operand_order(b.rank, False, self.trans_b)
        orders = a_order, b_order
        operands = [x.like([x.dims[axis] for axis in order]) for x, order in zip((a, b), orders)]
        links = matmul_links(operands[0], operands[1], outputs[0].rank)
        inner = reduction([(0, a_order[-1]), (1, b_order[-2])], neutral=0)
        return [*(link._replace(axis=orders[link.input][link.axis]) for link in links), inner]


class TransposeMatMul(FusedMatMul):
    """The older name of FusedMatMul."""


def _operand_order(rank: int, transposes_batch: bool, transposes_matrix: bool) -> list[int]:
    """Return the permutation that FusedMatMul applies to an operand.

    `transposes_batch` moves the first axis to the last place but one, so `[0, 1, 2, 3]` becomes `[1, 2, 0, 3]`.
    `transposes_matrix` then swaps the last two axes.
    """
    axes = list(range(rank))
    if transposes_batch and rank > 2:
        axes = [*axes[1:-1], 0, axes[-1]]
    if transposes_matrix and rank > 1:
        axes = [*axes[:-2], axes[-1], axes[-2]]
    return axes


class GemmFastGelu(ContribOp):
    """The tanh approximation of GELU, applied to `x @ w + bias`."""

    def infer_outputs(self, ctx: Context, x: TensorType, w: TensorType, *_: MaybeType) -> TensorType:
        return x.like(matmul_dims(ctx, x.dims, w.dims))

    def decompose(self, x: Value, w: Value, bias: MaybeValue = None, *_: MaybeValue) -> Value:
        return ops.Gelu(approximate="tanh")(add_optional(x @ w, bias))


class _Gemm(ContribOp):
    """A product of two matrices that has the attributes `transA` and `transB` of the standard Gemm."""

    def _infer_product(self, ctx: Context, a: TensorType, b: TensorType) -> TensorType:
        if a.known_dims is not None:
            expect_rank(ctx, a, 2)
        gemm = self.node_attributes.to_standard_op(ops.Gemm, "transA", "transB")
        return gemm.infer(ctx, a, b.like(dtype=a.dtype))


class FusedGemm(_Gemm):
    """Gemm followed by an activation, whose parameters are attributes such as `activation_alpha`."""

    activation = String("")

    def infer_outputs(self, ctx: Context, a: TensorType, b: TensorType, *_: MaybeType) -> TensorType:
        if self.activation in ("", "Identity", "HardSwish"):
            ctx.doubt(f"ONNX Runtime has no activation {self.activation!r} for it")
        return self._infer_product(ctx, a, b)

    def decompose(self, a: Value, b: Value, bias: MaybeValue = None, *_: MaybeValue) -> Value | None:
        gemm = self.node_attributes.to_standard_op(ops.Gemm, "transA", "transB", "alpha", "beta")
        product = gemm(a, b, bias)
        names = activation_parameter_names(self.activation)
        parameters = [self.node_attributes.get_float(f"activation_{name}") for name in names]
        return apply_fused_activation(product, self.activation, parameters)


class QGemm(_Gemm):
    """Gemm of 8-bit matrices with an int32 bias. The output is 8-bit if it has a scale, and otherwise float32."""

    alpha = Float(1.0)
    trans_a = Flag(name="transA")
    trans_b = Flag(name="transB")

    @property
    def has_exact_decomposition(self) -> bool:  # type: ignore[override]
        """False if the output is quantised, since the runtime may then round it to a neighbouring integer."""
        output_scale_and_zero_point = self.payload.node.input[7:]
        return not any(output_scale_and_zero_point)

    def infer_outputs(
        self,
        ctx: Context,
        a: TensorType,
        a_scale: MaybeType = None,
        a_zero: MaybeType = None,
        b: MaybeType = None,
        b_scale: MaybeType = None,
        b_zero: MaybeType = None,
        bias: MaybeType = None,
        y_scale: MaybeType = None,
        y_zero: MaybeType = None,
        *extra: MaybeType,
    ) -> TensorType:
        y = self._infer_product(ctx, a, require_input(b, "B"))
        expect_scalars(ctx, a_scale, a_zero, y_scale, y_zero, *extra)
        expect_present(ctx, b_zero)
        b_scale = require_input(b_scale, "B's scale")
        expect_per_tensor_or_channel(ctx, y.dims[-1], b_scale, b_zero)
        expect_shape(ctx, b_zero, *b_scale.dims)
        if bias is not None:
            expect_rank(ctx, bias, 0, 1, 2)
            for bias_size, size in zip(reversed(bias.dims), reversed(y.dims)):
                ctx.expect(equal(bias_size, size) | equal(bias_size, 1), "C must fit the product", Strength.MAYBE)
        if (y_zero is None) != (y_scale is None):
            ctx.doubt("the output's scale and zero point go together")
        return y.like(dtype=ElementType.FLOAT32 if y_zero is None else y_zero.dtype)

    def decompose(
        self,
        a: Value,
        a_scale: MaybeValue = None,
        a_zero: MaybeValue = None,
        b: MaybeValue = None,
        b_scale: MaybeValue = None,
        b_zero: MaybeValue = None,
        bias: MaybeValue = None,
        y_scale: MaybeValue = None,
        y_zero: MaybeValue = None,
        *_: MaybeValue,
    ) -> Value | None:
        a_scale, a_zero = require_input(a_scale, "input 1"), require_input(a_zero, "input 2")
        b, b_scale = require_input(b, "input 3"), require_input(b_scale, "input 4")
        if (y_scale is None) != (y_zero is None):
            return None
        if self.trans_a:
            a = a.T
        if self.trans_b:
            b = b.T
        sums = add_optional(ops.MatMulInteger()(a, b, a_zero, b_zero), bias)
        y = sums.astype("float32") * (a_scale * b_scale * self.alpha)
        return y if y_zero is None else quantize(y, y_scale, y_zero, a.dtype)

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> AxisLinks:
        (bias,) = pad_inputs(inputs[6:], 1)
        rows = [Link(0, int(self.trans_a), 0)]
        return rows if bias is None or bias.rank < 2 else [*rows, Link(6, 0, 0, broadcasts=True)]


class MatMulIntegerToFloat(ContribOp):
    """A product of two 8-bit tensors that is scaled to floats, plus an optional float bias."""

    def infer_outputs(
        self,
        ctx: Context,
        a: TensorType,
        b: TensorType,
        a_scale: MaybeType = None,
        b_scale: MaybeType = None,
        a_zero: MaybeType = None,
        b_zero: MaybeType = None,
        bias: MaybeType = None,
        *_: MaybeType,
    ) -> TensorType:
        y = require_input(a_scale, "a scale").like(matmul_dims(ctx, a.dims, b.dims))
        expect_scalars(ctx, a_scale, a_zero)
        _expect_quantized_weights(ctx, b, require_input(b_scale, "B's scale"), b_zero, bias)
        return y

    def decompose(
        self,
        a: Value,
        b: Value,
        a_scale: MaybeValue = None,
        b_scale: MaybeValue = None,
        a_zero: MaybeValue = None,
        b_zero: MaybeValue = None,
        bias: MaybeValue = None,
        *_: MaybeValue,
    ) -> Value | None:
        a_scale, b_scale = require_input(a_scale, "input 2"), require_input(b_scale, "input 3")
        return _build_scaled_product(a, b, a_scale, b_scale, a_zero, b_zero, bias)


class DynamicQuantizeMatMul(ContribOp):
    """Quantises the float `a` to 8 bits over its own range, and then computes MatMulIntegerToFloat."""

    def infer_outputs(
        self,
        ctx: Context,
        a: TensorType,
        b: TensorType,
        b_scale: MaybeType = None,
        b_zero: MaybeType = None,
        bias: MaybeType = None,
        *_: MaybeType,
    ) -> TensorType:
        b_scale = require_input(b_scale, "a scale")
        y = b_scale.like(matmul_dims(ctx, a.dims, b.dims))
        _expect_quantized_weights(ctx, b, b_scale, b_zero, bias)
        return y

    def decompose(
        self,
        a: Value,
        b: Value,
        b_scale: MaybeValue = None,
        b_zero: MaybeValue = None,
        bias: MaybeValue = None,
        *_: MaybeValue,
    ) -> Value | None:
        b_scale = require_input(b_scale, "input 2")
        quantized_a, a_scale, a_zero = ops.DynamicQuantizeLinear()(a)
        return _build_scaled_product(quantized_a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _expect_quantized_weights(
    ctx: Context, b: TensorType, b_scale: TensorType, b_zero: MaybeType, bias: MaybeType
) -> None:
    """Expect the scale, the zero point and the bias to suit the columns of the right operand `b`."""
    expect_rank(ctx, b, *range(2, 9))
    columns = b.dims[-1]
    expect_per_tensor_or_channel(ctx, columns, b_scale, b_zero)
    if b.rank > 2:
        expect_scalars(ctx, b_zero)
    expect_shape(ctx, bias, columns)


def _build_scaled_product(
    a: Value, b: Value, a_scale: Value, b_scale: Value, a_zero: MaybeValue, b_zero: MaybeValue, bias: MaybeValue
) -> Value | None:
    """Build MatMulIntegerToFloat from standard ops, or return None if the runtime computes something else."""
    if bias is not None and not _is_scaled_before_bias(b, a_scale, b_scale):
        return None
    has_vector_operand = min(len(a.shape), len(b.shape)) < 2
    has_matrix_of_scales = max(len(a_scale.shape), len(b_scale.shape)) > 1
    if has_vector_operand and has_matrix_of_scales:
        return None  # The scales would broadcast against an axis that the product of a vector lacks.
    sums = ops.MatMulInteger()(a, b, a_zero, b_zero)
    return add_optional(dequantize_sums(sums, a_scale, b_scale).astype(a_scale.dtype), bias)


def _is_scaled_before_bias(b: Value, a_scale: Value, b_scale: Value) -> bool:
    """Return True if one scale is a single number, and the other is too or has one for each column of `b`.

    The runtime applies scales of other shapes after the bias, although its documentation says otherwise.
    """
    if _is_single_number(a_scale):
        other = b_scale
    elif _is_single_number(b_scale):
        other = a_scale
    else:
        return False
    if _is_single_number(other) or (len(other.shape) == 1 and len(b.shape) == 2):
        return True
    per_column_dims = [*b.shape[:-2], 1, b.shape[-1]]
    return len(other.shape) == len(b.shape) and all(map(is_same_size, other.shape, per_column_dims))


def _is_single_number(scale: Value) -> bool:
    return len(scale.shape) < 2 and all(size.value == 1 for size in scale.shape)
