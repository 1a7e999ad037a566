"""Lowerings of activations, elementwise arithmetic and Cast.

Each registered function takes an op and its inputs, and returns an equal value built from other nodes, or None if it
does not apply. The legalizer tries them from top to bottom on a node that a format cannot write. Most of those here
serve element types for which an opset or a runtime lacks the op.
"""

import functools

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, INT64_MIN
from opgraph.graph import Op, Value, constant
from opgraph.ops.building.helpers import as_scalar, cast_to
from opgraph.types import ElementType

_UNROLLED_EXPONENTS = range(2, 8)  # An integer power with one of these exponents becomes a chain of Mul nodes.
_MAX_SHIFT = 32


@COMMON_LOWERINGS.register(ops.Elu, ops.Selu)
def elu_as_arithmetic(op: ops.Elu | ops.Selu, x: Value) -> Value:
    """Replace Elu with its definition, `alpha * (exp(x) - 1)` below 0 and `x` elsewhere. Selu is that times `gamma`."""
    y = ops.Where()(x < 0, ops.Expm1()(x) * op.alpha, x)
    return y * op.gamma if isinstance(op, ops.Selu) else y


@COMMON_LOWERINGS.register(ops.Softplus)
def softplus_as_arithmetic(op: ops.Softplus, x: Value) -> Value:
    """Replace Softplus with `max(x, 0) + log(1 + exp(-|x|))`, which equals `log(1 + exp(x))` but cannot overflow."""
    return ops.Relu()(x) + ops.Log1p()(ops.Exp()(-abs(x)))


@COMMON_LOWERINGS.register(ops.Softsign)
def softsign_as_arithmetic(op: ops.Softsign, x: Value) -> Value:
    """Replace Softsign with its definition."""
    return x / (abs(x) + 1)


@COMMON_LOWERINGS.register(ops.Pow)
def pow_in_one_float_type(op: ops.Pow, base: Value, exponent: Value) -> Value | None:
    """Replace a Pow of integers or of mixed types with a Pow of one float type, the only kind before opset 12.

    The result is cast back to the type of the base. An integer base with a small constant exponent is multiplied by
    itself instead, which is exact.
    """
    if base.dtype.is_float:
        if base.dtype is exponent.dtype:
            return None
        dtype = ElementType.FLOAT64 if ElementType.FLOAT64 in (base.dtype, exponent.dtype) else ElementType.FLOAT32
        return cast_to(op(cast_to(base, dtype), cast_to(exponent, dtype)), base.dtype)

    exponents = exponent.tensor_type.values or ()
    is_small_constant = len(exponents) == 1 and exponents[0] in _UNROLLED_EXPONENTS
    # An exponent of higher rank would add axes to the result by broadcasting.
    if is_small_constant and len(exponent.shape) <= len(base.shape):
        return functools.reduce(ops.Mul(), [base] * int(exponents[0]))

    power = op(base.astype("float64"), exponent.astype("float64"))
    if exponent.dtype.is_integer:
        # A runtime's 3.0 ** 2.0 may be just below 9, which the cast would truncate to 8. A negative exponent gives a
        # true fraction, which must be truncated.
        power = ops.Where()(exponent.astype("float64") < 0, power, ops.Round()(power))
    return power.astype(base.dtype)


@COMMON_LOWERINGS.register(ops.Clip)
def clip_with_typed_bounds(op: ops.Clip, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """Rewrite a Clip so that its bounds are scalars of the input's type. Old opsets always gave them as float32.

    For floats both bounds are made explicit, because what a missing one means depends on the opset and the type.
    """
    if x.dtype.is_float:
        default_low, default_high = op.default_bounds(x.dtype)
        low = constant(default_low) if low is None else low
        high = constant(default_high) if high is None else high
    bounds = [None if bound is None else as_scalar(cast_to(bound, x.dtype)) for bound in (low, high)]
    while bounds and bounds[-1] is None:
        bounds.pop()
    return ops.Clip()(x, *bounds)


@COMMON_LOWERINGS.register(ops.Where)
def where_in_int64(op: ops.Where, condition: Value, a: Value, b: Value) -> Value | None:
    """Run a Where of integers in int64. It only copies elements, so the cast back restores even those that wrapped."""
    if not a.dtype.is_integer:
        return None
    return op(condition, a.astype("int64"), b.astype("int64")).astype(a.dtype)


@COMMON_LOWERINGS.register(ops.BitShift)
def shift_as_arithmetic(op: ops.BitShift, x: Value, amount: Value) -> Value | None:
    """Replace a BitShift of up to 32 bits with a multiplication or a floor division by `2 ** amount`, in int64.

    The cast back drops the bits that were shifted out on the left. An amount that is negative or too large is taken
    as 32, which shifts out every bit.
    """
    if x.dtype.bits > _MAX_SHIFT:
        return None
    wide, amount = x.astype("int64"), amount.astype("int64")
    amount = ops.Where()((amount < 0) | (amount > _MAX_SHIFT), _MAX_SHIFT, amount)
    powers_of_two = 2 ** np.arange(_MAX_SHIFT + 1, dtype=np.int64)
    factor = ops.Gather()(powers_of_two, amount)
    shifted = wide * factor if op.direction == "LEFT" else wide // factor
    return shifted.astype(x.dtype)


@COMMON_LOWERINGS.register(ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor)
def bitwise_as_arithmetic(op: Op, a: Value, b: Value) -> Value:
    """Replace a bitwise op with int64 arithmetic on the binary digits, which are laid out along a new last axis.

    `a & b` is the sum of the place values at which both digits are 1. The sum `a + b` counts those bits twice, so
    `a | b` is `a + b - (a & b)`, and `a ^ b` is `a + b - 2 * (a & b)`.
    """
    x, y = cast_to(a, ElementType.INT64), cast_to(b, ElementType.INT64)
    # The place value of bit 63 is negative, so that bit is handled through the signs.
    place_values = 2 ** np.arange(min(a.dtype.bits, 63), dtype=np.int64)
    shared_digits = (x[..., None] // place_values % 2) * (y[..., None] // place_values % 2)
    low_bits = (shared_digits[..., None, :] @ place_values[:, None])[..., 0, 0]
    sign_bit = ((x < 0) & (y < 0)).astype("int64") * INT64_MIN
    shared_bits = low_bits + sign_bit
    if isinstance(op, ops.BitwiseAnd):
        result = shared_bits
    elif isinstance(op, ops.BitwiseOr):
        result = x + y - shared_bits
    else:
        result = x + y - shared_bits * 2
    return cast_to(result, a.dtype)


@COMMON_LOWERINGS.register(ops.Cast)
def cast_with_default_attributes(op: ops.Cast, x: Value) -> Value | None:
    """Drop a Cast to the input's own type, or else reset the attributes that make no difference to it.

    The rounding mode matters only for a cast to float8e8m0, and saturation only for one to a float of at most 8 bits.
    """
    if x.dtype is op.to:
        return x
    if op.to is ElementType.FLOAT8_E8M0FNU:
        return None
    saturation_matters = op.to.is_float and op.to.bits <= 8
    return ops.Cast(to=op.to, saturate=op.saturate if saturation_matters else True)(x)
