"""OpenVINO's FakeQuantize layer as an op, and its translation to and from ONNX's QuantizeLinear and DequantizeLinear.

ONNX describes quantization by a scale and a zero point, and stores integers. FakeQuantize describes it by the range of
numbers that the levels cover, and gives floats. For uint8, a scale of 0.1 and a zero point of 10 are the range from
-1.0 to 24.5 with 256 levels. The two *lowerings* here, which are rewrites applied on export, convert between the forms.
"""

from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS
from opgraph.formats.openvino.layers.export_support import (
    LOWERINGS,
    NUMPY_BROADCAST,
    LayerSpec,
    register_exporter,
)
from opgraph.formats.openvino.layers.import_support import (
    Outputs,
    ParsedLayer,
    apply_op,
    register_importer,
)
from opgraph.graph import Op, Value, constant
from opgraph.ops.building.helpers import (
    cast_to,
    upcast_floats,
)
from opgraph.ops.common.arrays import finite_range
from opgraph.types import Array, ElementType

_BYTE_LEVELS = 256
_ZERO_POINT_TOLERANCE = 1e-3  # A zero point that is this close to an integer is taken for that integer.
_ROUND_SCALE_BITS = 12  # A scale with at most this many significant bits counts as a round number.


class FakeQuantize(Op):
    """Rounds to one of `levels` evenly spaced numbers from `low` to `high`, and maps those onto an output range.

    Inputs outside the first range give the nearer end of the output range.
    """

    dequantizes = True
    levels: int

    def decompose(self, x: Value, low: Value, high: Value, output_low: Value, output_high: Value) -> Value:
        dtype, steps = x.dtype, self.levels - 1
        x, low, high, output_low, output_high = map(upcast_floats, (x, low, high, output_low, output_high))
        level = ops.Round()((x - low) / (high - low) * steps)
        result = level * ((output_high - output_low) / steps) + output_low
        # OpenVINO allows `low` to be above `high`.
        result = ops.Where()(x > ops.Max()(low, high), output_high, result)
        result = ops.Where()(x <= ops.Min()(low, high), output_low, result)
        return cast_to(result, dtype)


@register_importer("FakeQuantize")
def _import_fake_quantize(layer: ParsedLayer) -> Outputs:
    return apply_op(FakeQuantize(levels=layer.attribute("levels", "int")), *layer.inputs)


@register_exporter(FakeQuantize)
def _export_fake_quantize(op: FakeQuantize, *inputs: Value) -> LayerSpec:
    return LayerSpec("FakeQuantize", 1, inputs, NUMPY_BROADCAST | {"levels": op.levels})


def _rounds_ties_differently(scale: Array, zero_level: Array) -> bool:
    """Return whether FakeQuantize and QuantizeLinear would disagree on inputs that lie halfway between two levels.

    Both round to even, but FakeQuantize adds the zero point before it rounds, and ONNX after. That matters if the zero
    point, counted from the lowest level, is odd, and the scale is so round that inputs really fall on halves.
    """
    mantissa, _ = np.frexp(scale)
    is_round = mantissa * 2**_ROUND_SCALE_BITS % 1 == 0
    return bool(np.any(is_round & (zero_level % 2 == 1)))


def _constant_limit(limit: Value) -> Array | None:
    """Return one end of a range in float64 if it is constant. It may be stored in float16, behind a Cast."""
    if limit.made_by(ops.Cast) and limit.dtype.is_float:
        limit = limit.node.inputs[0]
    array = limit.constant
    return None if array is None else array.astype(np.float64)


class _LinearParameters(NamedTuple):
    """The parameters of a QuantizeLinear or DequantizeLinear for uint8.

    Attributes:
        axis: The axis along which they vary. It has no effect if they are scalars.
        scale: The distance between neighboring levels, as a float32 scalar or vector.
        zero_point: The level that stands for 0, in uint8 and of the same shape.
    """

    axis: int
    scale: Value
    zero_point: Value


def _linear_parameters(low: Value, high: Value, rank: int) -> _LinearParameters | None:
    """Return the parameters that spread 256 levels from `low` to `high`, for data of this rank, or None if none do.

    The range must be constant, vary along at most one axis, and have 0 as one of its levels.
    """
    lows, highs = _constant_limit(low), _constant_limit(high)
    if lows is None or highs is None or not np.all(highs > lows):
        return None
    lows, highs = np.broadcast_arrays(lows, highs)
    scale = (highs - lows) / (_BYTE_LEVELS - 1)
    exact_zero_point = -lows / scale
    zero_point = np.rint(exact_zero_point)
    is_whole = np.abs(zero_point - exact_zero_point) < _ZERO_POINT_TOLERANCE
    is_a_level = np.all(is_whole & (zero_point >= 0) & (zero_point < _BYTE_LEVELS))
    # The range is broadcast against the data, so its axes are the data's last.
    varying_axes = [axis + rank - scale.ndim for axis, size in enumerate(scale.shape) if size != 1]
    if not is_a_level or len(varying_axes) > 1 or scale.ndim > rank or _rounds_ties_differently(scale, zero_point):
        return None
    axis = varying_axes[0] if varying_axes else 1
    shape = (-1,) if varying_axes else ()
    return _LinearParameters(
        axis, constant(scale.reshape(shape), "float32"), constant(zero_point.reshape(shape), "uint8")
    )


@COMMON_LOWERINGS.register(FakeQuantize)
def _fake_quantize_as_linear_pair(
    op: FakeQuantize, x: Value, low: Value, high: Value, output_low: Value, output_high: Value
) -> Value | None:
    """For export to ONNX, rewrite a FakeQuantize of 256 levels as a QuantizeLinear and a DequantizeLinear."""
    quantize = _linear_parameters(low, high, len(x.shape))
    dequantize = _linear_parameters(output_low, output_high, len(x.shape))
    if op.levels != _BYTE_LEVELS or x.dtype is not ElementType.FLOAT32 or quantize is None or dequantize is None:
        return None
    levels = ops.QuantizeLinear(axis=quantize.axis)(x, quantize.scale, quantize.zero_point)
    return ops.DequantizeLinear(axis=dequantize.axis)(levels, dequantize.scale, dequantize.zero_point)


@LOWERINGS.register(ops.QuantizeLinear)
def _quantize_linear_as_fake_quantize(
    op: ops.QuantizeLinear, x: Value, scale: Value, zero_point: Value | None = None
) -> Value | None:
    """Rewrite a quantization of float32 to bytes, with constant parameters, as a FakeQuantize and a Cast.

    The output range is that of the integer type, so the FakeQuantize gives the integers themselves, as floats.
    """
    default_dtype = op.output_dtype or ElementType.UINT8
    dtype = default_dtype if zero_point is None else zero_point.dtype
    scales = scale.constant
    zero_points = np.zeros(()) if zero_point is None else zero_point.constant
    is_float32 = x.dtype is scale.dtype is ElementType.FLOAT32 and op.precision is None
    if not is_float32 or op.block_size or dtype not in ("int8", "uint8"):
        return None
    if scales is None or zero_points is None or not np.all(scales > 0):
        return None

    type_min, type_max = map(float, finite_range(dtype.numpy))
    scales, zero_points = np.ravel(scales), np.ravel(zero_points).astype(np.float32)
    if _rounds_ties_differently(scales, zero_points - type_min):
        return None
    shape = []
    if scales.size > 1:  # FakeQuantize has no axis, so the range is shaped to broadcast along it.
        rank = len(x.shape)
        shape = [-1 if axis == op.axis % rank else 1 for axis in range(rank)]
    low = constant(((type_min - zero_points) * scales).reshape(shape))
    high = constant(((type_max - zero_points) * scales).reshape(shape))
    return FakeQuantize(levels=_BYTE_LEVELS)(x, low, high, constant(type_min), constant(type_max)).astype(dtype)
