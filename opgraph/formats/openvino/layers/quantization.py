"""FakeQuantize."""

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS
from opgraph.formats.openvino.layers.export_support import BROADCAST, LOWERINGS, Spec, exports
from opgraph.formats.openvino.layers.import_support import Layer, Made, imports, make
from opgraph.graph import Op, Value, constant
from opgraph.ops.building.helpers import cast_to, upcast_floats
from opgraph.ops.common.arrays import finite_range
from opgraph.types import Array, ElementType

_LEVELS = 256
_NEAR = 1e-3  # of a step, within which a zero point is taken for an integer


class FakeQuantize(Op):
    """Rounds to one of `levels` evenly spaced numbers in one range, and maps those onto another range."""

    dequantizes = True
    levels: int

    def decompose(self, x: Value, low: Value, high: Value, output_low: Value, output_high: Value) -> Value:
        dtype, steps = x.dtype, self.levels - 1
        x, low, high, output_low, output_high = map(upcast_floats, (x, low, high, output_low, output_high))
        level = ops.Round()((x - low) / (high - low) * steps)
        inside = level * ((output_high - output_low) / steps) + output_low
        above = ops.Where()(x > ops.Max()(low, high), output_high, inside)
        return cast_to(ops.Where()(x <= ops.Min()(low, high), output_low, above), dtype)


@imports("FakeQuantize")
def _read_fake_quantize(layer: Layer) -> Made:
    return make(FakeQuantize(levels=layer.get("levels", "int")), *layer.inputs)


@exports(FakeQuantize)
def _write_fake_quantize(op: FakeQuantize, *inputs: Value) -> Spec:
    return Spec("FakeQuantize", 1, inputs, BROADCAST | {"levels": op.levels})


def _has_ties(scale: Array, offset: Array) -> bool:
    """Whether halves round otherwise: FakeQuantize adds the zero point before it rounds to even, and ONNX after.

    That takes an odd zero point, and a scale so round that inputs really fall on halves.
    """
    is_round = np.frexp(scale)[0] * 2**12 % 1 == 0
    return bool(np.any(is_round & (offset % 2 == 1)))


def _array(value: Value) -> Array | None:
    """A constant, also one that is stored in float16 and converted."""
    array = (value.node.inputs[0] if value.made_by(ops.Cast) and value.dtype.is_float else value).constant
    return None if array is None else array.astype(np.float64)


def _linear(low: Value, high: Value, rank: int) -> tuple[int, Value, Value] | None:
    """The axis, scale and uint8 zero point for a range, if there are such."""
    first, last = _array(low), _array(high)
    if first is None or last is None or not np.all(last > first):
        return None
    first, last = np.broadcast_arrays(first, last)
    scale = (last - first) / (_LEVELS - 1)
    zero = np.rint(-first / scale)
    axes = [axis + rank - scale.ndim for axis, size in enumerate(scale.shape) if size != 1]
    is_whole = np.all((np.abs(zero + first / scale) < _NEAR) & (zero >= 0) & (zero < _LEVELS))
    if not is_whole or len(axes) > 1 or scale.ndim > rank or _has_ties(scale, zero):
        return None
    shape = (-1,) if axes else ()
    return (axes or [1])[0], constant(scale.reshape(shape), "float32"), constant(zero.reshape(shape), "uint8")


@COMMON_LOWERINGS.register(FakeQuantize)
def _as_a_pair(op: FakeQuantize, x: Value, *limits: Value) -> Value | None:
    inward, outward = _linear(limits[0], limits[1], len(x.shape)), _linear(limits[2], limits[3], len(x.shape))
    if op.levels != _LEVELS or x.dtype is not ElementType.FLOAT32 or inward is None or outward is None:
        return None
    codes = ops.QuantizeLinear(axis=inward[0])(x, *inward[1:])
    return ops.DequantizeLinear(axis=outward[0])(codes, *outward[1:])


@LOWERINGS.register(ops.QuantizeLinear)
def _fake_quantised(op: ops.QuantizeLinear, x: Value, scale: Value, zero: Value | None = None) -> Value | None:
    dtype = zero.dtype if zero else op.output_dtype or ElementType.UINT8
    steps, zeros = scale.constant, np.zeros(()) if zero is None else zero.constant
    is_plain = x.dtype is scale.dtype is ElementType.FLOAT32 and not op.block_size and op.precision is None
    if not is_plain or dtype not in ("int8", "uint8") or steps is None or zeros is None or not np.all(steps > 0):
        return None
    least, most = map(float, finite_range(dtype.numpy))
    steps, zeros = np.ravel(steps), np.ravel(zeros).astype(np.float32)
    if _has_ties(steps, zeros - least):
        return None
    shape = [-1 if axis == op.axis % len(x.shape) else 1 for axis in range(len(x.shape))] if steps.size > 1 else []
    limits = [constant(((end - zeros) * steps).reshape(shape)) for end in (least, most)]
    return FakeQuantize(levels=_LEVELS)(x, *limits, constant(least), constant(most)).astype(dtype)
