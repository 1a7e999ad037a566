"""Quantisation, and products of quantised tensors."""

from collections.abc import Sequence

import numpy as np

from opgraph.dims import Dim, equal
from opgraph.dims.conditions import FALSE
from opgraph.dims.expr import product
from opgraph.graph import Context, Link, Op, Value
from opgraph.graph.axes import identity_links_except
from opgraph.graph.inference.session import Strength
from opgraph.graph.traits import Prefer
from opgraph.ops.building.helpers import arange, as_scalar, cast_to, size_of, unsqueeze_to_axis, upcast_floats
from opgraph.ops.common.arrays import align_to_axis, finite_range, has_nan, is_finite, widen_floats
from opgraph.ops.common.checks import require_scalar, require_shape
from opgraph.ops.elementwise.arithmetic import Clip, Max, Min
from opgraph.ops.elementwise.casts import Cast, cast_array, is_narrowing_well_defined
from opgraph.ops.elementwise.logic import Where
from opgraph.ops.elementwise.unary import Round
from opgraph.ops.neural.convolution import Conv, Convolution
from opgraph.ops.neural.exact_sums import exact_channel_ranges
from opgraph.ops.numerical.products import MatMul, matmul, matmul_dims, matmul_links
from opgraph.ops.numerical.reductions import ReduceMax, ReduceMin
from opgraph.ops.tensors.indexing import Gather
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import FLOATS, INTEGERS, NUMBERS, element_type_from_numpy

_Maybe = TensorType | None
_FLOAT32, _INT32 = ElementType.FLOAT32, ElementType.INT32


def _rounded(x: Array, zero: Array | int, dtype: np.dtype[np.generic]) -> Array:
    shifted = np.rint(x).astype(np.float64) + np.asarray(zero).astype(np.float64)
    return np.clip(shifted, *finite_range(dtype)).astype(np.int64).astype(dtype)


def _quantised(x: Value, zero: Value | None, dtype: ElementType) -> Value:
    """As `_rounded`, in nodes."""
    shifted = Round()(x) if zero is None else Round()(x) + cast_to(zero, x.dtype)
    return Cast(to=dtype)(Clip()(shifted, *map(float, finite_range(dtype.numpy))))


def _lined_up(parameter: Value, axis: int, rank: int) -> Value:
    """As `_on_axis`, in nodes."""
    if parameter.tensor_type.size == 1:
        return as_scalar(parameter)
    return unsqueeze_to_axis(parameter, axis, rank) if len(parameter.shape) == 1 else parameter


def _less_zero(x: Value, zero: Value | None, axis: int, dtype: ElementType) -> Value:
    data = cast_to(x, dtype)
    return data if zero is None else data - _lined_up(cast_to(zero, dtype), axis, len(x.shape))


def _integer_product_links(inputs: Sequence[TensorType], second: int, rank: int) -> list[Link] | None:
    """Along the rows and the batch of the first matrix, if its parameters are not by row."""
    others = [x for at, x in enumerate(inputs) if x is not None and at not in (0, second)]
    by_row = inputs[2:3] if second == 1 else [*inputs[1:3], *inputs[6:]]
    if any(x.rank > 1 for x in others) or any(x is not None and x.size != 1 for x in by_row):
        return None
    links = matmul_links(inputs[0], inputs[second], rank, second)
    return [link for link in links if link.input == 0 or link.broadcasts]


class _Linear(Op):
    element_types = NUMBERS
    data_inputs = slice(None)
    axis: int = 1
    block_size: int = 0
    output_dtype: ElementType | None = None

    def _check(self, ctx: Context, x: TensorType, *parameters: _Maybe) -> None:
        given = [each for each in parameters if each is not None]
        if any(each.known_dims is None for each in (x, *given)):
            return
        if not self.block_size and given[0].size == 1 and given[0].rank < 2:
            for each in given:
                require_scalar(ctx, each, "the zero point")
            return
        axis = ctx.axis(self.axis, x.rank)
        if self.block_size:
            blocks = (x.dims[axis] + self.block_size - 1) // self.block_size
            wanted = [*x.dims[:axis], blocks, *x.dims[axis + 1 :]]
        else:
            wanted = [*ctx.dims(given[0], 1, "the scale")]
            fits = equal(wanted[0], x.dims[axis]) | equal(wanted[0], 1)
            ctx.require(fits, f"{wanted[0]} scales do not fit an axis of size {x.dims[axis]}")
        for each in given:
            require_shape(ctx, each, wanted, "the scale and zero point")

    def _spread(self, parameter: Array, x: Array) -> Array:
        """A scale or zero point, per tensor, per axis or per block, shaped to broadcast against `x`."""
        if parameter.size == 1:
            return parameter.reshape(())
        if not self.block_size:
            return align_to_axis(parameter, self.axis, x.ndim)
        return parameter.take(np.arange(x.shape[self.axis]) // self.block_size, self.axis)

    def _spread_nodes(self, parameter: Value, x: Value) -> Value:
        if parameter.shape.rank is not None and parameter.tensor_type.size == 1:
            return as_scalar(parameter)
        if not self.block_size:
            vector = parameter if parameter.shape.rank == 1 else parameter.reshape(-1)  # it may be a scalar after all
            rank = -self.axis if self.axis < 0 else len(x.shape)  # only the axes after the chosen one matter
            return unsqueeze_to_axis(vector, self.axis, rank)
        return Gather(axis=self.axis)(parameter, arange(size_of(x, self.axis)) / self.block_size)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link] | None:
        if self.block_size:
            return None
        return identity_links_except(inputs[0]) if inputs[1].size == 1 else identity_links_except(inputs[0], self.axis)


class QuantizeLinear(_Linear):
    """`round(x / scale) + zero_point`, saturated to the zero point's type.

    The division is done in the type `precision`. Without one it is done in the scale's type or, with
    `float32_division`, in float32, as ONNX Runtime does before opset 23.
    """

    saturate: bool = True
    precision: ElementType | None = None
    float32_division: bool = False

    def division_type(self, scale: ElementType) -> ElementType:
        """The element type in which the input is divided by a scale of this type."""
        if self.precision is not None:
            return self.precision
        return scale if scale.is_float and scale.bits > 8 and not self.float32_division else _FLOAT32

    @property
    def input_dtypes(self) -> tuple[Prefer | None, ...]:  # type: ignore[override]
        return None, Prefer(0), Prefer(self.output_dtype or ElementType.UINT8)

    def infer(self, ctx: Context, x: TensorType, scale: TensorType, zero_point: _Maybe = None) -> TensorType:
        self._check(ctx, x, scale, zero_point)
        return x.like(dtype=zero_point.dtype if zero_point else self.output_dtype or ElementType.UINT8)

    def can_fold(self, x: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> bool:
        """Which integer a NaN becomes is undefined. ONNX Runtime ignores the zero point of a float type."""
        divisors = widen_floats(scale.read())
        if has_nan(x) or not np.all(np.isfinite(divisors) & (divisors != 0)):
            return False
        to = (self.output_dtype or ElementType.UINT8) if zero_point is None else zero_point.dtype
        if to.is_integer:
            return True
        if zero_point is not None and np.any(widen_floats(zero_point.read())):
            return False
        with np.errstate(all="ignore"):
            return is_narrowing_well_defined(self._scaled(x.read(), scale.read()), to, self.saturate)

    def _scaled(self, x: Array, scale: Array) -> Array:
        working = self.division_type(element_type_from_numpy(scale.dtype)).numpy
        return widen_floats(x.astype(working) / self._spread(scale, x).astype(working))

    def compute(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        to = (
            (self.output_dtype or ElementType.UINT8)
            if zero_point is None
            else element_type_from_numpy(zero_point.dtype)
        )
        scaled = self._scaled(x, scale)
        zero = 0 if zero_point is None else self._spread(zero_point, x).astype(np.float32)
        if to.is_integer:
            return _rounded(scaled, zero, to.numpy)
        return cast_array(np.asarray(scaled + zero if np.any(zero) else scaled), to, self.saturate)

    def decompose(self, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
        to = zero_point.dtype if zero_point else self.output_dtype or ElementType.UINT8
        working = self.division_type(scale.dtype)
        quotient = upcast_floats(cast_to(x, working)) / self._spread_nodes(upcast_floats(cast_to(scale, working)), x)
        scaled = upcast_floats(
            cast_to(quotient, working)
        )  # an explicit rounding, as runtimes divide float16 in float32
        zero = zero_point and self._spread_nodes(cast_to(zero_point, scaled.dtype), x)
        if to.is_integer:
            return _quantised(scaled, zero, to)
        return Cast(to=to, saturate=self.saturate)(scaled if zero is None else scaled + zero)


class DequantizeLinear(_Linear):
    """`(x - zero_point) * scale`."""

    dequantizes = True
    input_dtypes = (0, ElementType.FLOAT32, 0)

    def infer(self, ctx: Context, x: TensorType, scale: TensorType, zero_point: _Maybe = None) -> TensorType:
        self._check(ctx, x, scale, zero_point)
        return x.like(dtype=self.output_dtype or scale.dtype)

    def compute(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        centred = x.astype(np.float32)
        if zero_point is not None:
            centred = centred - self._spread(zero_point, x).astype(np.float32)
        result = centred * self._spread(widen_floats(scale), x)
        return result.astype(self.output_dtype.numpy if self.output_dtype else scale.dtype)

    def decompose(self, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
        centred = cast_to(x, _FLOAT32)
        if zero_point is not None:
            centred -= self._spread_nodes(cast_to(zero_point, _FLOAT32), x)
        return cast_to(centred * self._spread_nodes(cast_to(scale, _FLOAT32), x), self.output_dtype or scale.dtype)


class DynamicQuantizeLinear(Op):
    """Quantises to uint8 over the data's own range, widened to hold 0. Also gives the scale and zero point."""

    element_types = FLOATS
    outputs = (3, 3)

    def infer(self, ctx: Context, x: TensorType) -> list[TensorType]:
        return [x.like(dtype=ElementType.UINT8), x.like([]), x.like([], ElementType.UINT8)]

    def can_fold(self, x: Tensor) -> bool:
        return is_finite(x)  # otherwise the range is undefined

    def compute(self, x: Array) -> tuple[Array, ...]:
        low, high = x.min(initial=0), x.max(initial=0)
        scale = (high - low) / np.float32(255) if high > low else np.float32(1)
        zero = _rounded(-low / scale, 0, np.dtype(np.uint8))
        return _rounded(x / scale, zero, np.dtype(np.uint8)), scale, zero

    def decompose(self, x: Value) -> tuple[Value, Value, Value]:
        low, high = Min()(ReduceMin(keepdims=False)(x), 0), Max()(ReduceMax(keepdims=False)(x), 0)
        scale = Where()(high > low, (high - low) / 255, 1)
        zero = _quantised(-low / scale, None, ElementType.UINT8)
        return QuantizeLinear()(x, scale, zero), scale, zero


def _centred(x: Array, zero: Array | None, axis: int) -> Array:
    """In float64, whose sums of such products are exact and go through BLAS."""
    return x.astype(np.float64) - (0 if zero is None else _on_axis(zero, axis, x.ndim).astype(np.float64))


def _on_axis(parameter: Array, axis: int, rank: int) -> Array:
    if parameter.size == 1:
        return parameter.reshape(())
    return align_to_axis(parameter, axis, rank) if parameter.ndim == 1 else parameter


def _check_parameters(ctx: Context, count: Dim, whole: Sequence[_Maybe], by_channel: Sequence[_Maybe]) -> None:
    """ONNX Runtime takes one scale and zero point for a tensor or, for weights, one for each of `count` channels."""
    for parameter in filter(None, whole):
        if parameter.known_dims is not None:
            one = equal(parameter.size, 1) if parameter.rank < 2 else FALSE
            ctx.expect(one, "ONNX Runtime takes one scale and zero point for an input", Strength.MAYBE)
    for parameter in filter(None, by_channel):
        if parameter.known_dims is not None:
            fits = equal(parameter.size, 1) | equal(parameter.size, count) if parameter.rank < 2 else FALSE
            ctx.expect(fits, f"the weights must have 1 or {count} scales and zero points", Strength.MAYBE)
    shapes = [parameter.dims for parameter in by_channel if parameter is not None and parameter.known_dims]
    if len(shapes) == 2:
        ctx.expect(equal(*map(product, shapes)), "there must be a zero point for each scale", Strength.MAYBE)


class MatMulInteger(Op):
    """The int32 product of 8-bit matrices, less their zero points."""

    input_dtypes = (ElementType.UINT8, ElementType.UINT8, 0, 1)
    element_types = INTEGERS
    output_dtypes = (ElementType.INT32,)
    data_inputs = slice(None)
    macs = MatMul.macs

    def infer(
        self, ctx: Context, a: TensorType, b: TensorType, a_zero: _Maybe = None, b_zero: _Maybe = None
    ) -> TensorType:
        dims = matmul_dims(ctx, a.dims, b.dims)
        _check_parameters(ctx, b.dims[-1], [a_zero], [b_zero])
        return a.like(dims, ElementType.INT32)

    def compute(self, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
        return matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1)).astype(np.int32)

    def decompose(self, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
        return _less_zero(a, a_zero, -2, _INT32) @ _less_zero(b, b_zero, -1, _INT32)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link] | None:
        return _integer_product_links(inputs, 1, outputs[0].rank)


class QLinearMatMul(Op):
    """MatMul on quantised tensors. Takes each operand with its scale and zero point, then the output's."""

    input_dtypes = (0, ElementType.FLOAT32, 0, 3, 1, 3, 1, Prefer(0))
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
        _check_parameters(ctx, b.dims[-1], [a_scale, a_zero, scale, zero], [b_scale, b_zero])
        return zero.like(dims)

    def compute(self, *inputs: Array) -> Array:
        a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
        factor = (
            _on_axis(widen_floats(a_scale), -2, a.ndim)
            * _on_axis(widen_floats(b_scale), -1, b.ndim)
            / widen_floats(scale)
        )
        return _rounded(matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1)) * factor, zero, zero.dtype)

    def decompose(self, *inputs: Value) -> Value:
        a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
        factor = _lined_up(upcast_floats(a_scale), -2, len(a.shape)) * _lined_up(
            upcast_floats(b_scale), -1, len(b.shape)
        )
        sums = MatMulInteger()(a, b, a_zero, b_zero).astype(_FLOAT32)
        return _quantised(sums * (factor / as_scalar(upcast_floats(scale))), as_scalar(zero), zero.dtype)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link] | None:
        return _integer_product_links(inputs, 3, outputs[0].rank)


def _integer_sums(
    op: Convolution, x: Value, x_zero: Value | None, w: Value, w_zero: Value | None, parts: Sequence[range]
) -> Value:
    """The convolution in int32, as the sum of one float32 convolution for each range of input channels."""
    conv = Conv(**op.field_values())
    data = _less_zero(x, x_zero, 1, _FLOAT32)
    if len(parts) == 1:
        return Cast(to=_INT32)(Round()(conv(data, _less_zero(w, w_zero, 0, _FLOAT32))))
    group_starts = np.arange(op.group)[:, None] * parts[-1].stop
    sums = []
    for channels in map(np.asarray, parts):
        some_data = Gather(axis=1)(data, (group_starts + channels).ravel())
        some_weights = _less_zero(Gather(axis=1)(w, channels), w_zero, 0, _FLOAT32)
        sums.append(Cast(to=_INT32)(Round()(conv(some_data, some_weights))))
    return sum(sums[1:], sums[0])


class ConvInteger(Convolution):
    """The int32 convolution of 8-bit tensors, less their zero points."""

    input_dtypes = (ElementType.UINT8, ElementType.UINT8, 0, 1)
    element_types = INTEGERS
    output_dtypes = (ElementType.INT32,)
    has_exact_decomposition = False

    def infer(
        self, ctx: Context, x: TensorType, w: TensorType, x_zero: _Maybe = None, w_zero: _Maybe = None
    ) -> TensorType:
        dims = self._output(ctx, x, w, None)
        _check_parameters(ctx, dims[1], [x_zero, w_zero], [])
        return x.like(dims, ElementType.INT32)

    def compute(self, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None) -> Array:
        return self._convolve(_centred(x, x_zero, 1), _centred(w, w_zero, 0)).astype(np.int32)

    def decompose(self, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None) -> Value | None:
        parts = exact_channel_ranges(x, x_zero, w, w_zero, None)
        return None if parts is None else _integer_sums(self, x, x_zero, w, w_zero, parts)


class QLinearConv(Convolution):
    """Conv on quantised tensors. Takes each operand with its scale and zero point, the output's, then a bias."""

    input_dtypes = (
        0,
        ElementType.FLOAT32,
        0,
        3,
        ElementType.FLOAT32,
        3,
        ElementType.FLOAT32,
        Prefer(0),
        ElementType.INT32,
    )
    _weights_at = 3
    element_types = INTEGERS
    output_dtypes = (7,)
    has_exact_decomposition = False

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
        bias: _Maybe = None,
    ) -> TensorType:
        dims = self._output(ctx, x, w, bias)
        _check_parameters(ctx, dims[1], [x_scale, x_zero, scale, zero], [w_scale, w_zero])
        return zero.like(dims)

    def compute(self, *inputs: Array) -> Array:
        x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
        sums = self._convolve(_centred(x, x_zero, 1), _centred(w, w_zero, 0), *bias)
        return _rounded(sums * (x_scale * _on_axis(w_scale, 1, x.ndim) / scale), zero, zero.dtype)

    def decompose(self, *inputs: Value) -> Value | None:
        x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *rest = inputs
        bias = rest[0] if rest else None
        if len(exact_channel_ranges(x, x_zero, w, w_zero, bias) or ()) == 1:
            centred = _less_zero(x, x_zero, 1, _FLOAT32), _less_zero(w, w_zero, 0, _FLOAT32)
            sums = Conv(**self.field_values())(*centred, *(each.astype(_FLOAT32) for each in filter(None, rest)))
        elif parts := exact_channel_ranges(x, x_zero, w, w_zero, None):
            sums = _integer_sums(self, x, x_zero, w, w_zero, parts)
            sums = (sums if bias is None else sums + unsqueeze_to_axis(bias, 1, len(x.shape))).astype(_FLOAT32)
        else:
            return None
        factor = as_scalar(x_scale) * _lined_up(w_scale, 1, len(x.shape)) / as_scalar(scale)
        return _quantised(sums * factor, as_scalar(zero), zero.dtype)
