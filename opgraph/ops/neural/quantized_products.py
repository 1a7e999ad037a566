"""Matrix products and convolutions of quantised tensors.

A quantised integer `q` stands for the real number `(q - zero_point) * scale`. MatMulInteger and ConvInteger subtract
the zero points, and give the sums of products as int32. QLinearMatMul and QLinearConv go on to rescale those sums, and
quantise them with the output's own scale and zero point.

The kernels sum in float64, which is exact for such integers and, unlike int32, goes through BLAS.

A number in `input_dtypes` or `output_dtypes` stands for the element type of the input with that index. `Prefer` allows
any type, and only chooses one for Python numbers. `opgraph.graph.traits` explains these and the other class flags.
"""

from collections.abc import Sequence

import numpy as np

from opgraph.dims import Dim, equal
from opgraph.dims.conditions import FALSE
from opgraph.dims.expr import product
from opgraph.graph import Context, Link, Op, Value
from opgraph.graph.axes import AxisLinks, Factor, opaque
from opgraph.graph.inference.session import Strength
from opgraph.graph.traits import Prefer
from opgraph.ops.building.helpers import as_scalar, cast_to, unsqueeze_to_axis, upcast_floats
from opgraph.ops.common.arrays import align_to_axis, widen_floats
from opgraph.ops.elementwise.casts import Cast
from opgraph.ops.elementwise.unary import Round
from opgraph.ops.neural.convolution import Conv, Convolution
from opgraph.ops.neural.exact_sums import exact_channel_ranges
from opgraph.ops.neural.quantization import round_and_saturate, round_and_saturate_array
from opgraph.ops.numerical.products import MatMul, inner_factor, matmul, matmul_dims, matmul_links
from opgraph.ops.tensors.indexing import Gather
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.element_type import INTEGERS, NUMBERS

_FLOAT32, _INT32 = ElementType.FLOAT32, ElementType.INT32


class MatMulInteger(Op):
    """Multiplies 8-bit matrices as `(a - a_zero) @ (b - b_zero)`, and gives the result in int32.

    The zero points are optional. `a_zero` may have an element for each row, and `b_zero` one for each column.
    """

    input_dtypes = (ElementType.UINT8, ElementType.UINT8, 0, 1)
    element_types = INTEGERS
    output_dtypes = (_INT32,)
    data_inputs = slice(None)
    macs = MatMul.macs

    def infer(
        self,
        ctx: Context,
        a: TensorType,
        b: TensorType,
        a_zero: TensorType | None = None,
        b_zero: TensorType | None = None,
    ) -> TensorType:
        dims = matmul_dims(ctx, a.dims, b.dims)
        _expect_parameter_shapes(ctx, b.dims[-1], per_tensor=[a_zero], per_channel=[b_zero])
        return a.like(dims, _INT32)

    def compute(self, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
        return matmul(_center_array(a, a_zero, -2), _center_array(b, b_zero, -1)).astype(np.int32)

    def decompose(self, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
        return _center(a, a_zero, -2, _INT32) @ _center(b, b_zero, -1, _INT32)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks | None:
        a_zero, b_zero = (*inputs[2:], None, None)[:2]
        neutral = _neutral_operand(a_zero, b_zero)
        return _quantized_matmul_links(inputs, 1, row_parameters=[a_zero], neutral=neutral, rank=outputs[0].rank)


class QLinearMatMul(Op):
    """Multiplies two quantised matrices, and quantises the result. The inputs are each operand with its scale and zero
    point, then the scale and zero point of the output.
    """

    input_dtypes = (0, _FLOAT32, 0, 3, 1, 3, 1, Prefer(0))
    element_types = NUMBERS
    output_dtypes = (7,)
    data_inputs = slice(None)
    macs = MatMul.macs

    def infer(
        self,
        ctx: Context,
        a: TensorType,
        a_scale: TensorType,
        a_zero: TensorType,
        b: TensorType,
        b_scale: TensorType,
        b_zero: TensorType,
        scale: TensorType,
        zero: TensorType,
    ) -> TensorType:
        dims = matmul_dims(ctx, a.dims, b.dims)
        per_tensor = [a_scale, a_zero, scale, zero]
        _expect_parameter_shapes(ctx, b.dims[-1], per_tensor, per_channel=[b_scale, b_zero])
        return zero.like(dims)

    def compute(self, *inputs: Array) -> Array:
        a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
        row_scales = _align_array(widen_floats(a_scale), -2, a.ndim)
        column_scales = _align_array(widen_floats(b_scale), -1, b.ndim)
        factor = row_scales * column_scales / widen_floats(scale)
        sums = matmul(_center_array(a, a_zero, -2), _center_array(b, b_zero, -1))
        return round_and_saturate_array(sums * factor, zero, zero.dtype)

    def decompose(self, *inputs: Value) -> Value:
        a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
        sum_scale = _align(upcast_floats(a_scale), -2, len(a.shape)) * _align(upcast_floats(b_scale), -1, len(b.shape))
        sums = MatMulInteger()(a, b, a_zero, b_zero).astype(_FLOAT32)
        factor = sum_scale / as_scalar(upcast_floats(scale))
        return round_and_saturate(sums * factor, as_scalar(zero), zero.dtype)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks | None:
        _, a_scale, a_zero, _, _, b_zero, scale, zero = inputs
        row_parameters = [a_scale, a_zero, scale, zero]
        return _quantized_matmul_links(inputs, 3, row_parameters, _neutral_operand(a_zero, b_zero), outputs[0].rank)


class ConvInteger(Convolution):
    """Convolves 8-bit tensors after subtracting their optional zero points, and gives the result in int32.

    The shapes and the attributes are those of Conv.
    """

    input_dtypes = (ElementType.UINT8, ElementType.UINT8, 0, 1)
    element_types = INTEGERS
    output_dtypes = (_INT32,)
    has_exact_decomposition = False

    def infer(
        self,
        ctx: Context,
        x: TensorType,
        w: TensorType,
        x_zero: TensorType | None = None,
        w_zero: TensorType | None = None,
    ) -> TensorType:
        dims = self._infer_dims(ctx, x, w, None)
        _expect_parameter_shapes(ctx, dims[1], per_tensor=[x_zero, w_zero], per_channel=[])
        return x.like(dims, _INT32)

    def compute(self, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None) -> Array:
        return self._convolve(_center_array(x, x_zero, 1), _center_array(w, w_zero, 0)).astype(np.int32)

    def decompose(self, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None) -> Value | None:
        """Convolve in float32, in as many parts as it takes to keep the sums exact; see `exact_sums`."""
        channel_ranges = exact_channel_ranges(x, x_zero, w, w_zero, None)
        if channel_ranges is None:
            return None
        return _convolve_in_parts(self, x, x_zero, w, w_zero, channel_ranges)

    def _zero_of(self, inputs: Sequence[TensorType]) -> float | None:
        return _known_zero_point(inputs[2] if len(inputs) > 2 else None)


class QLinearConv(Convolution):
    """Convolves quantised tensors, and quantises the result. The inputs are each operand with its scale and zero point,
    then the scale and zero point of the output, and an optional int32 bias.

    The shapes and the attributes are those of Conv. The weights may have a scale and a zero point for each filter.
    """

    input_dtypes = (0, _FLOAT32, 0, 3, _FLOAT32, 3, _FLOAT32, Prefer(0), _INT32)
    element_types = INTEGERS
    output_dtypes = (7,)
    has_exact_decomposition = False
    _weights_index = 3

    def infer(
        self,
        ctx: Context,
        x: TensorType,
        x_scale: TensorType,
        x_zero: TensorType,
        w: TensorType,
        w_scale: TensorType,
        w_zero: TensorType,
        scale: TensorType,
        zero: TensorType,
        bias: TensorType | None = None,
    ) -> TensorType:
        dims = self._infer_dims(ctx, x, w, bias)
        _expect_parameter_shapes(ctx, dims[1], per_tensor=[x_scale, x_zero, scale, zero], per_channel=[w_scale, w_zero])
        return zero.like(dims)

    def compute(self, *inputs: Array) -> Array:
        x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *optional_bias = inputs
        sums = self._convolve(_center_array(x, x_zero, 1), _center_array(w, w_zero, 0), *optional_bias)
        factor = x_scale * _align_array(w_scale, 1, x.ndim) / scale
        return round_and_saturate_array(sums * factor, zero, zero.dtype)

    def decompose(self, *inputs: Value) -> Value | None:
        """Convolve in float32, in as many parts as it takes to keep the sums exact; see `exact_sums`."""
        x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *optional_bias = inputs
        bias = optional_bias[0] if optional_bias else None
        ranges_with_bias = exact_channel_ranges(x, x_zero, w, w_zero, bias)
        if ranges_with_bias is not None and len(ranges_with_bias) == 1:  # One Conv can do it all, with the bias.
            operands = [_center(x, x_zero, 1, _FLOAT32), _center(w, w_zero, 0, _FLOAT32)]
            if bias is not None:
                operands.append(bias.astype(_FLOAT32))
            sums = Conv(**self.field_values())(*operands)
        else:
            channel_ranges = exact_channel_ranges(x, x_zero, w, w_zero, None)
            if channel_ranges is None:
                return None
            sums = _convolve_in_parts(self, x, x_zero, w, w_zero, channel_ranges)
            if bias is not None:
                sums = sums + unsqueeze_to_axis(bias, 1, len(x.shape))
            sums = sums.astype(_FLOAT32)
        factor = as_scalar(x_scale) * _align(w_scale, 1, len(x.shape)) / as_scalar(scale)
        return round_and_saturate(sums * factor, as_scalar(zero), zero.dtype)

    def _zero_of(self, inputs: Sequence[TensorType]) -> float | None:
        return _known_zero_point(inputs[2])


# Helpers for the shape rules and the axis links. A *parameter* is a scale or a zero point.


def _expect_parameter_shapes(
    ctx: Context, channels: Dim, per_tensor: Sequence[TensorType | None], per_channel: Sequence[TensorType | None]
) -> None:
    """Record the shapes of parameters that ONNX Runtime takes. The spec allows more, so others are no error.

    Args:
        ctx: The node's inference context.
        channels: The number of output channels, or of columns.
        per_tensor: The parameters that must have one element.
        per_channel: Those of the weights, which may also have one for each output channel.
    """
    for parameter in per_tensor:
        if parameter is not None and parameter.known_dims is not None:
            fits = equal(parameter.size, 1) if parameter.rank < 2 else FALSE
            ctx.expect(fits, "ONNX Runtime takes one scale and zero point for an input", Strength.MAYBE)
    for parameter in per_channel:
        if parameter is not None and parameter.known_dims is not None:
            fits = equal(parameter.size, 1) | equal(parameter.size, channels) if parameter.rank < 2 else FALSE
            ctx.expect(fits, f"the weights must have 1 or {channels} scales and zero points", Strength.MAYBE)
    shapes = [parameter.dims for parameter in per_channel if parameter is not None and parameter.known_dims]
    if len(shapes) == 2:
        scale_count, zero_count = map(product, shapes)
        ctx.expect(equal(scale_count, zero_count), "there must be a zero point for each scale", Strength.MAYBE)


def _known_zero_point(zero: TensorType | None) -> float | None:
    """Return the number that all elements of a zero point are known to hold, or None. One that is left out is 0."""
    numbers = {0} if zero is None else set(zero.values or ())
    return numbers.pop() if len(numbers) == 1 else None


def _neutral_operand(a_zero: TensorType | None, b_zero: TensorType | None) -> float | None:
    """Return a number whose product with itself adds nothing to a sum. Either operand's zero point is one."""
    known = [zero for zero in map(_known_zero_point, (a_zero, b_zero)) if zero is not None]
    # One operand may be signed and the other not, and both must be able to hold the number.
    return min((zero for zero in known if 0 <= zero <= np.iinfo(np.int8).max), default=None)


def _quantized_matmul_links(
    inputs: Sequence[TensorType],
    b_index: int,
    row_parameters: Sequence[TensorType | None],
    neutral: float | None,
    rank: int,
) -> AxisLinks | None:
    """Link the batch axes of both matrices and the rows of the first, unless a parameter varies along them.

    Args:
        inputs: The types of all inputs. The first matrix is the first of them.
        b_index: The position of the second matrix.
        row_parameters: The parameters that might have an element for each row.
        neutral: The neutral element of the inner axis.
        rank: The rank of the output.
    """
    parameters = [x for index, x in enumerate(inputs) if x is not None and index not in (0, b_index)]
    if any(x.rank > 1 for x in parameters) or any(x is not None and x.size != 1 for x in row_parameters):
        return None
    a, b = inputs[0], inputs[b_index]
    described: list[Link | Factor] = [inner_factor(a, b, b_index, neutral)]
    for link in matmul_links(a, b, rank, b_index):
        is_columns = link.input == b_index and not link.broadcasts  # These may each have their own parameters.
        described.append(opaque([(b_index, link.axis)], [(0, link.output_axis)]) if is_columns else link)
    return described


# Helpers for the kernels.


def _align_array(parameter: Array, axis: int, rank: int) -> Array:
    """Return a scale or zero point shaped to broadcast against a tensor of this rank. A vector goes along `axis`."""
    if parameter.size == 1:
        return parameter.reshape(())
    return align_to_axis(parameter, axis, rank) if parameter.ndim == 1 else parameter


def _center_array(x: Array, zero: Array | None, axis: int) -> Array:
    """Return `x - zero` in float64. A vector of zero points goes along `axis`."""
    offset = 0 if zero is None else _align_array(zero, axis, x.ndim).astype(np.float64)
    return x.astype(np.float64) - offset


# Helpers for the decompositions.


def _align(parameter: Value, axis: int, rank: int) -> Value:
    """Build what `_align_array` computes."""
    if parameter.tensor_type.size == 1:
        return as_scalar(parameter)
    return unsqueeze_to_axis(parameter, axis, rank) if len(parameter.shape) == 1 else parameter


def _center(x: Value, zero: Value | None, axis: int, dtype: ElementType) -> Value:
    """Build `x - zero` in this element type. A vector of zero points goes along `axis`."""
    data = cast_to(x, dtype)
    return data if zero is None else data - _align(cast_to(zero, dtype), axis, len(x.shape))


def _convolve_in_parts(
    op: Convolution, x: Value, x_zero: Value | None, w: Value, w_zero: Value | None, channel_ranges: Sequence[range]
) -> Value:
    """Build the convolution in int32, as the sum of one float32 Conv for each range of a filter's input channels."""
    conv = Conv(**op.field_values())
    data = _center(x, x_zero, 1, _FLOAT32)
    if len(channel_ranges) == 1:
        return Cast(to=_INT32)(Round()(conv(data, _center(w, w_zero, 0, _FLOAT32))))
    channels_per_group = channel_ranges[-1].stop
    group_starts = np.arange(op.group)[:, None] * channels_per_group
    partial_sums = []
    for channels in map(np.asarray, channel_ranges):
        data_part = Gather(axis=1)(data, (group_starts + channels).ravel())  # Take those channels from every group.
        weights_part = _center(Gather(axis=1)(w, channels), w_zero, 0, _FLOAT32)
        partial_sums.append(Cast(to=_INT32)(Round()(conv(data_part, weights_part))))
    return sum(partial_sums[1:], partial_sums[0])
