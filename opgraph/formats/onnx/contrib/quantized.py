"""ONNX Runtime's ops on 8-bit tensors, apart from the matrix products, which are in `products`.

An 8-bit tensor `q` stands for the real numbers `(q - zero_point) * scale`. A "QLinear" op takes a scale and a zero
point for each such input and for its output. Most decompose into three steps: dequantise, apply a standard op, and
quantise again.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from opgraph import ops
from opgraph.formats.onnx.contrib.attributes import Float, Int, Ints
from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.contrib.common import (
    MaybeType,
    MaybeValue,
    build_in_layout,
    expect_present,
    expect_rank,
    expect_scalars,
    pad_inputs,
    require_input,
)
from opgraph.formats.onnx.contrib.convolution import ConvBase, PoolBase
from opgraph.graph import Context, Link, Op, Value, constant
from opgraph.graph.axes import AxisLinks, broadcast_links, identity_links_except, reduction
from opgraph.types import ElementType, Tensor, TensorType


def dequantize(x: MaybeValue, scale: MaybeValue, zero_point: MaybeValue) -> Value:
    """Return the real numbers that an 8-bit tensor stands for. Only the zero point may be absent."""
    return ops.DequantizeLinear()(require_input(x, "a tensor"), require_input(scale, "a scale"), zero_point)


def quantize(y: Value, scale: MaybeValue, zero_point: MaybeValue, dtype: ElementType) -> Value:
    """Quantise an op's float result. If the zero point is absent, it is 0 and the result has the type `dtype`."""
    if zero_point is None:
        zero_point = constant(0, dtype)
    return ops.QuantizeLinear()(y, require_input(scale, "the output's scale"), zero_point)


def _constant_scales(scales: Sequence[MaybeType]) -> list[float]:
    """Return the values of those per-tensor scales that are constants."""
    return [scale.values[0] for scale in scales if scale is not None and scale.values]


def _broadcast_operands(inputs: Sequence[MaybeType], operands: Sequence[int], y: TensorType) -> list[Link]:
    """Link the axes of the inputs at the indices `operands` to the output. The others are scales and zero points."""
    return broadcast_links([x if index in operands else None for index, x in enumerate(inputs)], y.rank)


class QuantizeLinear(ContribOp):
    """The runtime's own version of the standard QuantizeLinear."""

    axis = Int(1)

    def infer_outputs(
        self, ctx: Context, x: TensorType, scale: TensorType, zero_point: MaybeType = None, *_: MaybeType
    ) -> TensorType:
        return ops.QuantizeLinear(axis=self.axis).infer(ctx, x, scale, zero_point)

    def decompose(self, x: Value, scale: Value, zero_point: MaybeValue = None, *_: MaybeValue) -> Value:
        return ops.QuantizeLinear(axis=self.axis)(x, scale, zero_point)


class DequantizeLinear(ContribOp):
    """The runtime's own version of the standard DequantizeLinear."""

    dequantizes = True

    axis = Int(1)

    def infer_outputs(self, ctx: Context, x: TensorType, scale: TensorType, *_: MaybeType) -> TensorType:
        return x.like(dtype=scale.dtype)

    def decompose(self, x: Value, scale: Value, zero_point: MaybeValue = None, *_: MaybeValue) -> Value:
        return ops.DequantizeLinear(axis=self.axis)(x, scale, zero_point)


class _QLinearOp(ContribOp):
    """An op whose output is quantised. The runtime may round it to the integer next to the decomposition's."""

    has_exact_decomposition = False


class _QLinearUnary(_QLinearOp):
    """A standard op of one input. After `x` come the `parameters`: x_scale, x_zero, y_scale and y_zero."""

    def float_op(self) -> Op:
        """Return the standard op that is applied to the dequantised input."""
        raise NotImplementedError

    def infer_outputs(self, ctx: Context, x: TensorType, *parameters: MaybeType) -> TensorType:
        expect_scalars(ctx, *parameters)
        return x.like()

    def decompose(self, x: Value, *parameters: MaybeValue) -> Value:
        x_scale, x_zero, y_scale, y_zero = pad_inputs(parameters, 4)
        y = self.float_op()(dequantize(x, x_scale, x_zero))
        return quantize(y, y_scale, y_zero, x.dtype)

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> AxisLinks:
        return identity_links_except(inputs[0])


class QLinearSigmoid(_QLinearUnary):
    """Sigmoid of an 8-bit tensor."""

    def float_op(self) -> Op:
        return ops.Sigmoid()


class QLinearLeakyRelu(_QLinearUnary):
    """LeakyRelu of an 8-bit tensor."""

    alpha = Float(0.01)

    def float_op(self) -> Op:
        return ops.LeakyRelu(alpha=self.alpha)


class QLinearSoftmax(_QLinearUnary):
    """Softmax of an 8-bit tensor, as the ONNX version in the attribute `opset` defines it."""

    axis = Int(-1)
    opset = Int()

    @property
    def _flattens(self) -> bool:
        """Before opset 13, Softmax normalises over all the axes from `axis` on."""
        return self.opset < 13

    def float_op(self) -> Op:
        return ops.Softmax(flatten=self._flattens, axis=self.axis)

    def infer_outputs(self, ctx: Context, x: TensorType, *parameters: MaybeType) -> TensorType:
        x_scale, _x_zero, _y_scale, y_zero = pad_inputs(parameters, 4)
        expect_scalars(ctx, *parameters)
        expect_present(ctx, y_zero)
        if not all(scale > 0 for scale in _constant_scales([x_scale])):
            ctx.doubt("the input's scale must be positive")
        return x.like()

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> AxisLinks:
        x = inputs[0]
        axis = self.axis % max(x.rank, 1)
        normalized_axes = range(axis, x.rank) if self._flattens else [axis]
        # No quantised number stands for minus infinity, so none is neutral.
        factors = [reduction([(0, axis)], neutral=None, outputs=[(0, axis)]) for axis in normalized_axes]
        return [*identity_links_except(x, *normalized_axes), *factors]


class _QLinearBinary(_QLinearOp):
    """A binary op of 8-bit tensors. The inputs are a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero."""

    float_class: ClassVar[type[Op]]
    """The standard op that is applied to the dequantised inputs."""

    def infer_outputs(
        self,
        ctx: Context,
        a: TensorType,
        a_scale: MaybeType = None,
        a_zero: MaybeType = None,
        b: MaybeType = None,
        *parameters: MaybeType,
    ) -> TensorType:
        expect_scalars(ctx, a_scale, a_zero, *parameters)
        return a.like(ctx.broadcast(a.dims, require_input(b, "B").dims))

    def decompose(self, a: Value, *others: MaybeValue) -> Value:
        a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = pad_inputs(others, 7)
        y = self.float_class()(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
        return quantize(y, y_scale, y_zero, a.dtype)

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> list[Link]:
        return _broadcast_operands(inputs, (0, 3), outputs[0])


class QLinearAdd(_QLinearBinary):
    """The sum of two 8-bit tensors."""

    float_class = ops.Add


class QLinearMul(_QLinearBinary):
    """The elementwise product of two 8-bit tensors."""

    float_class = ops.Mul


class QLinearWhere(_QLinearOp):
    """Takes each element from the 8-bit tensor `x` where the condition holds, and from `y` elsewhere."""

    def infer_outputs(self, ctx: Context, condition: TensorType, x: TensorType, *others: MaybeType) -> TensorType:
        x_scale, x_zero, y, y_scale, y_zero, result_scale, result_zero = pad_inputs(others, 7)
        expect_scalars(ctx, x_scale, x_zero, y_scale, y_zero, result_scale, result_zero, *others[7:])
        expect_present(ctx, x_zero, y_zero, result_zero)
        return x.like(ctx.broadcast(condition.dims, x.dims, require_input(y, "Y").dims))

    def decompose(self, condition: Value, x: Value, *others: MaybeValue) -> Value:
        x_scale, x_zero, y, y_scale, y_zero, result_scale, result_zero = pad_inputs(others, 7)
        result = ops.Where()(condition, dequantize(x, x_scale, x_zero), dequantize(y, y_scale, y_zero))
        return quantize(result, result_scale, result_zero, x.dtype)

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> list[Link]:
        return _broadcast_operands(inputs, (0, 1, 4), outputs[0])


class QLinearConcat(_QLinearOp):
    """Concatenates 8-bit tensors. After the output's scale and zero point, each comes with its own, as a triple."""

    axis = Int()

    def infer_outputs(
        self, ctx: Context, y_scale: MaybeType = None, y_zero: MaybeType = None, *triples: MaybeType
    ) -> TensorType:
        y_zero = require_input(y_zero, "input 1")
        require_input(triples[0] if triples else None, "input 2")
        tensors, scales, zero_points = triples[0::3], triples[1::3], triples[2::3]
        parts = [x.like(dtype=y_zero.dtype) for x in tensors if x is not None]
        if any(0 in (x.known_dims or ()) for x in parts):
            return y_zero.like(None)  # The runtime skips an empty part, whatever its other dims are.
        expect_scalars(ctx, y_scale, y_zero, *scales, *zero_points)
        if len(triples) % 3 or None in triples:
            ctx.doubt("each part needs a scale and a zero point")
        return ops.Concat(axis=self.axis).infer(ctx, *parts)

    def decompose(self, y_scale: MaybeValue = None, y_zero: MaybeValue = None, *triples: MaybeValue) -> Value:
        y_scale, y_zero = require_input(y_scale, "input 0"), require_input(y_zero, "input 1")
        concat = ops.Concat(axis=self.axis)
        parts = [dequantize(*pad_inputs(triples[start:], 3)) for start in range(0, len(triples), 3)]
        return ops.QuantizeLinear()(concat(*parts), y_scale, y_zero)

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> AxisLinks:
        parts = range(2, len(inputs), 3)
        return [link for index in parts for link in identity_links_except(inputs[index], self.axis, input=index)]


class QLinearReduceMean(_QLinearOp):
    """The mean of an 8-bit tensor over some axes."""

    axes = Ints()
    keepdims = Int()

    def infer_outputs(self, ctx: Context, x: TensorType, *_: MaybeType) -> TensorType:
        return ops.ReduceMean(keepdims=bool(self.keepdims)).infer(ctx, x, Tensor(self.axes, "int64").type)

    def decompose(self, x: Value, *parameters: MaybeValue) -> Value:
        x_scale, x_zero, y_scale, y_zero = pad_inputs(parameters, 4)
        reduce_mean = ops.ReduceMean(keepdims=bool(self.keepdims))
        mean = reduce_mean(dequantize(x, x_scale, x_zero), np.array(self.axes, np.int64))
        return quantize(mean, y_scale, y_zero, x.dtype)


class _QLinearPool(PoolBase):
    """An average pooling of an 8-bit image. After `x` come the `parameters`: x_scale, x_zero, y_scale and y_zero."""

    has_exact_decomposition = False
    needs_zero_points: ClassVar[bool] = False

    def infer_outputs(self, ctx: Context, x: TensorType, *parameters: MaybeType) -> TensorType:
        expect_scalars(ctx, *parameters)
        if self.needs_zero_points:
            _x_scale, x_zero, _y_scale, y_zero = pad_inputs(parameters, 4)
            expect_present(ctx, x_zero, y_zero)
        expect_rank(ctx, x, 3, 4, 5)
        scales = _constant_scales(parameters[::2])
        is_ratio_too_large = len(scales) == 2 and scales[0] >= 256 * scales[1]
        if is_ratio_too_large or not all(scale > 0 for scale in scales):
            ctx.doubt("the scales must be positive, and the input's less than 256 times the output's")
        return self.infer_pool(ctx, x)

    def decompose(self, x: Value, *parameters: MaybeValue) -> Value | None:
        if self.departs_from_spec:
            return None
        x_scale, x_zero, y_scale, y_zero = pad_inputs(parameters, 4)
        y = build_in_layout(self.is_channels_last, dequantize(x, x_scale, x_zero), self.standard_pool())
        return quantize(y, y_scale, y_zero, x.dtype)


class QLinearAveragePool(_QLinearPool):
    """AveragePool of an 8-bit image."""

    pool_class = ops.AvgPool

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> AxisLinks:
        channel_axis = inputs[0].rank - 1 if self.is_channels_last else 1
        return [Link(0, 0, 0), Link(0, channel_axis, channel_axis)]


class QLinearGlobalAveragePool(_QLinearPool):
    """GlobalAveragePool of an 8-bit image."""

    pool_class = ops.GlobalAveragePool
    needs_zero_points = True

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> AxisLinks:
        rank = inputs[0].rank
        channel_axis = rank - 1 if self.is_channels_last else 1
        means = [reduction([(0, axis)], neutral=None) for axis in range(1, rank) if axis != channel_axis]
        return [Link(0, 0, 0), Link(0, channel_axis, channel_axis), *means]


class QLinearConv(ConvBase):
    """The standard QLinearConv, with the same inputs, on images that may have their channels last."""

    has_exact_decomposition = False

    def infer_outputs(self, ctx: Context, x: TensorType, *others: MaybeType) -> TensorType:
        _x_scale, _x_zero, w, _w_scale, _w_zero, _y_scale, y_zero = pad_inputs(others, 7)
        y = self.infer_conv(ctx, x, require_input(w, "the weight"))
        return y.like(dtype=require_input(y_zero, "the output's zero point").dtype)

    def decompose(self, x: Value, *others: MaybeValue) -> Value:
        conv: Op = ops.QLinearConv(**self.standard_conv().field_values())
        return build_in_layout(self.is_channels_last, x, lambda image: conv(image, *others))
