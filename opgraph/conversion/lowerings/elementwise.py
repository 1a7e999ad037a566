"""Lowerings of elementwise ops, casts and quantisation."""

import functools

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs
from opgraph.graph import Op, Value, constant
from opgraph.ops.building.helpers import arange, as_scalar, converted, full, repeated, size_of, sizes_of
from opgraph.types import ElementType

_MAX_FACTORS = 8


@COMMON_LOWERINGS.register(ops.Pow)
def power_in_one_float_type(op: ops.Pow, a: Value, b: Value) -> Value | None:
    if a.dtype.is_float:
        if a.dtype is b.dtype:
            return None
        dtype = ElementType.FLOAT64 if ElementType.FLOAT64 in (a.dtype, b.dtype) else ElementType.FLOAT32
        return converted(op(converted(a, dtype), converted(b, dtype)), a.dtype)
    exponent = b.tensor_type.values or ()
    if len(exponent) == 1 and exponent[0] in range(2, _MAX_FACTORS) and len(b.shape) <= len(a.shape):
        return functools.reduce(ops.Mul(), [a] * int(exponent[0]))
    power = op(a.astype("float64"), b.astype("float64"))
    if b.dtype.is_integer:  # a runtime's 3.0 ** 2.0 may be just below 9
        power = ops.Where()(b.astype("float64") < 0, power, ops.Round()(power))
    return power.astype(a.dtype)


@COMMON_LOWERINGS.register(ops.Clip)
def clip_with_typed_bounds(op: ops.Clip, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """Old opsets gave the bounds as float32, whatever the data's type.

    For floats both bounds are spelled out, because what a missing one means depends on the opset and the type.
    """
    if x.dtype.is_float:
        least, greatest = op.default_bounds(x.dtype)
        low, high = low or constant(least), high or constant(greatest)
    bounds = [bound and as_scalar(converted(bound, x.dtype)) for bound in (low, high)]
    while bounds and bounds[-1] is None:
        bounds.pop()
    return ops.Clip()(x, *bounds)


@COMMON_LOWERINGS.register(ops.Where)
def choose_among_long_integers(op: ops.Where, condition: Value, a: Value, b: Value) -> Value | None:
    return op(condition, a.astype("int64"), b.astype("int64")).astype(a.dtype) if a.dtype.is_integer else None


@COMMON_LOWERINGS.register(ops.BitShift)
def shift_by_a_factor(op: ops.BitShift, a: Value, b: Value) -> Value | None:
    if a.dtype.bits > 32:
        return None
    wide, shift = a.astype("int64"), b.astype("int64")
    factor = ops.Gather()(2 ** np.arange(33, dtype=np.int64), ops.Where()((shift < 0) | (shift > 32), 32, shift))
    return (wide * factor if op.direction == "LEFT" else wide // factor).astype(a.dtype)


@COMMON_LOWERINGS.register(ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor)
def bit_by_bit(op: Op, a: Value, b: Value) -> Value:
    """The bits that both have give the other two ops as well: a sum counts them twice."""
    x, y = (converted(each, ElementType.INT64) for each in (a, b))
    powers = 2 ** np.arange(min(a.dtype.bits, 63), dtype=np.int64)
    digits = (x[..., None] // powers % 2) * (y[..., None] // powers % 2)
    both = (digits[..., None, :] @ powers[:, None])[..., 0, 0] + ((x < 0) & (y < 0)).astype("int64") * -(2**63)
    if isinstance(op, ops.BitwiseAnd):
        return converted(both, a.dtype)
    return converted(x + y - (both if isinstance(op, ops.BitwiseOr) else both * 2), a.dtype)


@COMMON_LOWERINGS.register(ops.Cast)
def cast_without_settings(op: ops.Cast, x: Value) -> Value | None:
    """Saturation and rounding are for the 8-bit floats alone."""
    if x.dtype is op.to:
        return x
    if op.to is ElementType.FLOAT8_E8M0FNU:
        return None
    return ops.Cast(to=op.to, saturate=op.saturate or not (op.to.is_float and op.to.bits <= 8))(x)


def _is_per_tensor(scale: Value) -> bool:
    return scale.tensor_type.static_shape is not None and scale.tensor_type.size == 1


@COMMON_LOWERINGS.register(ops.QuantizeLinear)
def plain_quantisation(op: ops.QuantizeLinear, x: Value, scale: Value, zero: Value | None = None) -> Value:
    """Without the attributes that the inputs can say, or that make no difference."""
    if zero is None and op.output_dtype is not None:
        zero = full(sizes_of(scale), 0, op.output_dtype)
    changes: dict[str, object] = {"output_dtype": None}
    if zero is None or zero.dtype.is_integer:
        changes["saturate"] = True
    if op.precision is op.evolve(precision=None).division_type(scale.dtype):
        changes["precision"] = None
    if _is_per_tensor(scale):
        changes |= {"axis": 1, "block_size": 0}
        scale, zero = as_scalar(scale), zero and as_scalar(zero)
    return op.evolve(**changes)(x, scale) if zero is None else op.evolve(**changes)(x, scale, zero)


@COMMON_LOWERINGS.register(ops.QuantizeLinear)
def quantisation_of_float32(op: ops.QuantizeLinear, x: Value, scale: Value, *zero: Value | None) -> Value | None:
    """With both operands in the type of the division, every opset divides alike."""
    if op.division_type(scale.dtype) is not ElementType.FLOAT32:
        return None
    return op.evolve(precision=None)(converted(x, ElementType.FLOAT32), converted(scale, ElementType.FLOAT32), *zero)


@COMMON_LOWERINGS.register(ops.DequantizeLinear)
def plain_dequantisation(op: ops.DequantizeLinear, x: Value, scale: Value, zero: Value | None = None) -> Value:
    """The same, and with 8 bits for integers that have fewer."""
    dtype = op.output_dtype or scale.dtype
    op = op.evolve(output_dtype=None)
    if x.dtype.is_integer and x.dtype.bits < 8:
        x, zero = x.astype("int8"), zero and zero.astype("int8")
    if dtype is not scale.dtype:
        scale = converted(scale, ElementType.FLOAT32)
    if _is_per_tensor(scale):
        op, scale, zero = op.evolve(axis=1, block_size=0), as_scalar(scale), zero and as_scalar(zero)
    return converted(op(x, scale) if zero is None else op(x, scale, zero), dtype)


@COMMON_LOWERINGS.register(ops.GroupNormalization)
def parameters_per_channel(op: ops.GroupNormalization, x: Value, scale: Value, bias: Value) -> Value | None:
    if not op.per_group:
        return None
    return op.evolve(per_group=False)(x, *(repeated(vector, 0, size_of(x, 1)) for vector in (scale, bias)))


@COMMON_LOWERINGS.register(ops.BatchNormalization)
def statistics_of_its_type(op: ops.BatchNormalization, x: Value, *parameters: Value) -> Value | None:
    if op.training_mode or x.dtype.bits < 32:
        return None
    return op(x, *(converted(each, x.dtype) for each in parameters))


@COMMON_LOWERINGS.register(ops.BatchNormalization)
def training_with_three_outputs(op: ops.BatchNormalization, *inputs: Value) -> Outputs | None:
    """Opset 14 dropped the last two of the five outputs that a node must have in training."""
    return op(*inputs, outputs=3) if op.training_mode else None


@COMMON_LOWERINGS.register(ops.Range)
def range_of_scalars(op: ops.Range, *inputs: Value) -> Value | None:
    return op(*map(as_scalar, inputs)) if any(x.shape.rank for x in inputs) else None


@COMMON_LOWERINGS.register(ops.Range)
def range_from_nonzero(op: ops.Range, *inputs: Value) -> Value:
    start, limit, delta = map(as_scalar, inputs)
    if start.dtype.is_float:
        count = ops.Ceil()((limit - start).astype("float64") / delta.astype("float64")).astype("int64")
    else:
        step = converted(delta, ElementType.INT64)
        count = (converted(limit - start, ElementType.INT64) + step - ops.Sign()(step)) / step
    ones = ops.ConstantOfShape(value=np.ones(1, np.float32))(ops.Unsqueeze()(ops.Max()(count, 0), [0]))
    return converted(ops.Squeeze()(ops.NonZero()(ones), [0]), start.dtype) * delta + start


@COMMON_LOWERINGS.register(ops.EyeLike)
def eye_from_positions(op: ops.EyeLike, x: Value) -> Value:
    rows = ops.Unsqueeze()(arange(size_of(x, 0)), [1])
    return ops.Equal()(rows + op.k, arange(size_of(x, 1))).astype(op.dtype or x.dtype)
