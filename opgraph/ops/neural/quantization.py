"""Ops that convert between real numbers and quantised ones.

A quantised number `q` stands for `(q - zero_point) * scale`. The scale and the zero point are its *parameters*.
A tensor has one pair of them, or one for each position along an axis, or one for each block of positions along it.

The ops that compute on quantised tensors are in `quantized_products`.

A number in `input_dtypes` stands for the element type of the input with that index. `Prefer` allows
any type, and only chooses one for Python numbers. `opgraph.graph.traits` explains these and the other class flags.
"""

from collections.abc import Sequence

import numpy as np

from opgraph.dims import equal
from opgraph.graph import Context, Op, Value
from opgraph.graph.axes import AxisLinks, identity_links_except, opaque_in_place, reduction
from opgraph.graph.traits import Prefer
from opgraph.ops.building.helpers import arange, as_scalar, cast_to, size_of, unsqueeze_to_axis, upcast_floats
from opgraph.ops.common.arrays import align_to_axis, finite_range, has_nan, is_finite, widen_floats
from opgraph.ops.common.checks import require_scalar, require_shape
from opgraph.ops.elementwise.arithmetic import Clip, Max, Min
from opgraph.ops.elementwise.casts import Cast, cast_array, is_narrowing_well_defined
from opgraph.ops.elementwise.logic import Where
from opgraph.ops.elementwise.unary import Round
from opgraph.ops.numerical.reductions import ReduceMax, ReduceMin
from opgraph.ops.tensors.indexing import Gather
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import FLOATS, NUMBERS, element_type_from_numpy

_UINT8_STEPS = 255  # The distance from the least uint8 to the greatest.


class _LinearQuantization(Op):
    """The base class of QuantizeLinear and DequantizeLinear, which lines their parameters up with the data.

    Attributes:
        axis: The axis along which the parameters vary, unless they have just one element.
        block_size: How many neighbours along `axis` share their parameters, which then have the rank of the data.
            With 0, the parameters are scalars or vectors.
        output_dtype: The element type of the output, if it is not to follow from those of the parameters.
    """

    element_types = NUMBERS
    data_inputs = slice(None)
    axis_attributes = ("axis",)

    axis: int = 1
    block_size: int = 0
    output_dtype: ElementType | None = None

    def _check_parameters(self, ctx: Context, x: TensorType, scale: TensorType, zero_point: TensorType | None) -> None:
        """Require the scale and the zero point to have one shape, which is per tensor, per axis or per block."""
        parameters = [scale] if zero_point is None else [scale, zero_point]
        if any(tensor.known_dims is None for tensor in (x, *parameters)):
            return
        is_per_tensor = not self.block_size and scale.size == 1 and scale.rank < 2
        if is_per_tensor:
            for parameter in parameters:
                require_scalar(ctx, parameter, "the zero point")
            return
        axis = ctx.axis(self.axis, x.rank)
        if self.block_size:
            blocks = (x.dims[axis] + self.block_size - 1) // self.block_size
            parameter_dims = [*x.dims[:axis], blocks, *x.dims[axis + 1 :]]
        else:
            (length,) = ctx.dims(scale, 1, "the scale")
            fits = equal(length, x.dims[axis]) | equal(length, 1)
            ctx.require(fits, f"{length} scales do not fit an axis of size {x.dims[axis]}")
            parameter_dims = [length]
        for parameter in parameters:
            require_shape(ctx, parameter, parameter_dims, "the scale and zero point")

    def _align_array(self, parameter: Array, x: Array) -> Array:
        """Return a scale or a zero point shaped to broadcast against `x`."""
        if parameter.size == 1:
            return parameter.reshape(())
        if not self.block_size:
            return align_to_axis(parameter, self.axis, x.ndim)
        return parameter.take(np.arange(x.shape[self.axis]) // self.block_size, self.axis)

    def _align(self, parameter: Value, x: Value) -> Value:
        """Build what `_align_array` computes."""
        if parameter.shape.rank is not None and parameter.tensor_type.size == 1:
            return as_scalar(parameter)
        if not self.block_size:
            # A parameter of unknown rank may be a scalar after all.
            vector = parameter if parameter.shape.rank == 1 else parameter.reshape(-1)
            # Only the axes after `axis` matter, so a negative one does not need the rank of `x`.
            rank = -self.axis if self.axis < 0 else len(x.shape)
            return unsqueeze_to_axis(vector, self.axis, rank)
        return Gather(axis=self.axis)(parameter, arange(size_of(x, self.axis)) / self.block_size)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks | None:
        if self.block_size:
            return None
        x, scale = inputs[:2]
        if scale.size == 1:
            return identity_links_except(x)
        return [*identity_links_except(x, self.axis), *opaque_in_place([self.axis % x.rank] if x.rank else [])]


class QuantizeLinear(_LinearQuantization):
    """Quantises as `round(x / scale) + zero_point`, saturated to the range of the output's element type.

    That type is the zero point's or, without a zero point, `output_dtype` or else uint8. The scale and the zero point
    are for the whole tensor, for each position along `axis`, or for each `block_size` positions along it.

    Attributes:
        saturate: For a float8 output, whether a number that is too large becomes the greatest finite one.
        precision: The element type in which the division is done. By default that is the scale's.
        float32_division: Whether the default is float32 instead, as in ONNX Runtime before opset 23.

    Example:
        >>> ops.QuantizeLinear().compute(np.float32([-1, 0.6, 100]), np.float32(0.25), np.uint8(10))
        array([  6,  12, 255], dtype=uint8)
    """

    saturate: bool = True
    precision: ElementType | None = None
    float32_division: bool = False

    @property
    def input_dtypes(self) -> tuple[Prefer | None, ...]:  # type: ignore[override]
        return None, Prefer(0), Prefer(self._default_dtype)

    @property
    def _default_dtype(self) -> ElementType:
        """The element type of the output if there is no zero point."""
        return self.output_dtype or ElementType.UINT8

    def division_type(self, scale: ElementType) -> ElementType:
        """Return the element type in which the input is divided by a scale of this type."""
        if self.precision is not None:
            return self.precision
        if scale.is_float and scale.bits > 8 and not self.float32_division:
            return scale
        return ElementType.FLOAT32

    def infer(self, ctx: Context, x: TensorType, scale: TensorType, zero_point: TensorType | None = None) -> TensorType:
        self._check_parameters(ctx, x, scale, zero_point)
        return x.like(dtype=self._default_dtype if zero_point is None else zero_point.dtype)

    def compute(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        dtype = self._default_dtype if zero_point is None else element_type_from_numpy(zero_point.dtype)
        scaled = self._divide(x, scale)
        zero = 0 if zero_point is None else self._align_array(zero_point, x).astype(np.float32)
        if dtype.is_integer:
            return round_and_saturate_array(scaled, zero, dtype.numpy)
        shifted = scaled + zero if np.any(zero) else scaled  # Adding 0 would turn -0.0 into 0.0.
        return cast_array(np.asarray(shifted), dtype, self.saturate)

    def _divide(self, x: Array, scale: Array) -> Array:
        """Return `x / scale` as computed in the `division_type`, widened to at least float32."""
        dtype = self.division_type(element_type_from_numpy(scale.dtype)).numpy
        return widen_floats(x.astype(dtype) / self._align_array(scale, x).astype(dtype))

    def can_fold(self, x: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> bool:
        divisors = widen_floats(scale.read())
        if has_nan(x) or not np.all(np.isfinite(divisors) & (divisors != 0)):
            return False  # Which integer a NaN becomes is undefined.
        dtype = self._default_dtype if zero_point is None else zero_point.dtype
        if dtype.is_integer:
            return True
        if zero_point is not None and np.any(widen_floats(zero_point.read())):
            return False  # ONNX Runtime ignores the zero point of a float type.
        with np.errstate(all="ignore"):
            return is_narrowing_well_defined(self._divide(x.read(), scale.read()), dtype, self.saturate)

    def decompose(self, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
        dtype = self._default_dtype if zero_point is None else zero_point.dtype
        division_type = self.division_type(scale.dtype)

        def round_to_precision(value: Value) -> Value:
            # The rounding has to be explicit, as runtimes divide float16 in float32.
            return upcast_floats(cast_to(value, division_type))

        scaled = round_to_precision(round_to_precision(x) / self._align(round_to_precision(scale), x))
        zero = None if zero_point is None else self._align(cast_to(zero_point, scaled.dtype), x)
        if dtype.is_integer:
            return round_and_saturate(scaled, zero, dtype)
        return Cast(to=dtype, saturate=self.saturate)(scaled if zero is None else scaled + zero)


class DequantizeLinear(_LinearQuantization):
    """Gives the real numbers that quantised ones stand for, `(x - zero_point) * scale`.

    The output has the element type `output_dtype` or else the scale's. The scale and the zero point are for the whole
    tensor, for each position along `axis`, or for each `block_size` positions along it.

    Example:
        >>> ops.DequantizeLinear().compute(np.uint8([6, 12]), np.float32(0.25), np.uint8(10)).tolist()
        [-1.0, 0.5]
    """

    dequantizes = True
    input_dtypes = (0, ElementType.FLOAT32, 0)

    def infer(self, ctx: Context, x: TensorType, scale: TensorType, zero_point: TensorType | None = None) -> TensorType:
        self._check_parameters(ctx, x, scale, zero_point)
        return x.like(dtype=self.output_dtype or scale.dtype)

    def compute(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        centered = x.astype(np.float32)
        if zero_point is not None:
            centered = centered - self._align_array(zero_point, x).astype(np.float32)
        result = centered * self._align_array(widen_floats(scale), x)
        return result.astype(self.output_dtype.numpy if self.output_dtype else scale.dtype)

    def decompose(self, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
        centered = cast_to(x, ElementType.FLOAT32)
        if zero_point is not None:
            centered -= self._align(cast_to(zero_point, ElementType.FLOAT32), x)
        result = centered * self._align(cast_to(scale, ElementType.FLOAT32), x)
        return cast_to(result, self.output_dtype or scale.dtype)


class DynamicQuantizeLinear(Op):
    """Quantises to uint8 over the range of the data itself, widened to include 0. The outputs are the quantised tensor,
    its scale and its zero point.
    """

    element_types = FLOATS
    outputs = (3, 3)

    def infer(self, ctx: Context, x: TensorType) -> list[TensorType]:
        return [x.like(dtype=ElementType.UINT8), x.like([]), x.like([], ElementType.UINT8)]

    def compute(self, x: Array) -> tuple[Array, ...]:
        x = widen_floats(x)
        low, high = x.min(initial=0), x.max(initial=0)
        scale = (high - low) / np.float32(_UINT8_STEPS) if high > low else np.float32(1)
        zero = round_and_saturate_array(-low / scale, 0, np.dtype(np.uint8))
        return round_and_saturate_array(x / scale, zero, np.dtype(np.uint8)), scale, zero

    def can_fold(self, x: Tensor) -> bool:
        return is_finite(x)  # Otherwise the range is undefined.

    def decompose(self, x: Value) -> tuple[Value, Value, Value]:
        low = Min()(ReduceMin(keepdims=False)(x), 0)
        high = Max()(ReduceMax(keepdims=False)(x), 0)
        scale = Where()(high > low, (high - low) / _UINT8_STEPS, 1)
        zero = round_and_saturate(-low / scale, None, ElementType.UINT8)
        return QuantizeLinear()(x, scale, zero), scale, zero

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        # The range always includes 0, so further zeros do not widen it.
        return [reduction([(0, axis)], neutral=0, outputs=[(0, axis)]) for axis in range(inputs[0].rank)]


def round_and_saturate_array(x: Array, zero: Array | int, dtype: np.dtype[np.generic]) -> Array:
    """Return `round(x) + zero` in an integer type, clipped to its range. Halves round to the even integer."""
    shifted = np.rint(x).astype(np.float64) + np.asarray(zero).astype(np.float64)
    return np.clip(shifted, *finite_range(dtype)).astype(np.int64).astype(dtype)


def round_and_saturate(x: Value, zero: Value | None, dtype: ElementType) -> Value:
    """Build what `round_and_saturate_array` computes."""
    shifted = Round()(x) if zero is None else Round()(x) + cast_to(zero, x.dtype)
    least, greatest = map(float, finite_range(dtype.numpy))
    return Cast(to=dtype)(Clip()(shifted, least, greatest))
