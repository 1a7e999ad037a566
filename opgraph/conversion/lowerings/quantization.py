"""Lowerings of QuantizeLinear and DequantizeLinear to the forms that older opsets have.

Each registered function takes an op and its inputs, and returns an equal value built from other nodes, or None if it
does not apply. The legalizer tries them from top to bottom on a node that a format cannot write. They all keep the op
itself. If none helps, the legalizer falls back on the op's `decompose`.
"""

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS
from opgraph.graph import Value
from opgraph.ops.building.helpers import as_scalar, cast_to, full, sizes_of
from opgraph.types import ElementType


def _is_per_tensor(scale: Value) -> bool:
    """Return whether one scale serves the whole tensor, in which case `axis` and `block_size` have no effect."""
    return scale.tensor_type.static_shape is not None and scale.tensor_type.size == 1


def _as_scalars(scale: Value, zero_point: Value | None) -> tuple[Value, Value | None]:
    return as_scalar(scale), None if zero_point is None else as_scalar(zero_point)


@COMMON_LOWERINGS.register(ops.QuantizeLinear)
def quantize_with_default_attributes(
    op: ops.QuantizeLinear, x: Value, scale: Value, zero_point: Value | None = None
) -> Value:
    """Reset each attribute of a QuantizeLinear that the inputs can express, or that makes no difference."""
    # The output has the type of the zero point, so a zero point of 0 can stand for `output_dtype`.
    if zero_point is None and op.output_dtype is not None:
        zero_point = full(sizes_of(scale), 0, op.output_dtype)
    changes: dict[str, object] = {"output_dtype": None}
    if zero_point is None or zero_point.dtype.is_integer:
        changes["saturate"] = True  # Integers saturate whatever this says.
    default_precision = op.evolve(precision=None).division_type(scale.dtype)
    if op.precision is default_precision:
        changes["precision"] = None
    if _is_per_tensor(scale):
        changes |= {"axis": 1, "block_size": 0}
        scale, zero_point = _as_scalars(scale, zero_point)
    op = op.evolve(**changes)
    return op(x, scale) if zero_point is None else op(x, scale, zero_point)


@COMMON_LOWERINGS.register(ops.QuantizeLinear)
def quantize_from_float32(op: ops.QuantizeLinear, x: Value, scale: Value, *zero_point: Value | None) -> Value | None:
    """Cast the input and the scale to float32, if that is the type in which the op divides them.

    Opsets differ on the type of the division, but with two float32 operands they all divide alike.
    """
    if op.division_type(scale.dtype) is not ElementType.FLOAT32:
        return None
    x, scale = cast_to(x, ElementType.FLOAT32), cast_to(scale, ElementType.FLOAT32)
    return op.evolve(precision=None)(x, scale, *zero_point)


@COMMON_LOWERINGS.register(ops.DequantizeLinear)
def dequantize_with_default_attributes(
    op: ops.DequantizeLinear, x: Value, scale: Value, zero_point: Value | None = None
) -> Value:
    """Rewrite a DequantizeLinear without `output_dtype`, needless attributes, or integers of fewer than 8 bits.

    Narrow integers become int8, which holds them all. If the output's type is not the scale's, the op computes in
    float32 and a Cast follows.
    """
    output_dtype = op.output_dtype or scale.dtype
    op = op.evolve(output_dtype=None)
    if x.dtype.is_integer and x.dtype.bits < 8:
        x = x.astype("int8")
        if zero_point is not None:
            zero_point = zero_point.astype("int8")
    if output_dtype is not scale.dtype:
        scale = cast_to(scale, ElementType.FLOAT32)
    if _is_per_tensor(scale):
        op = op.evolve(axis=1, block_size=0)
        scale, zero_point = _as_scalars(scale, zero_point)
    y = op(x, scale) if zero_point is None else op(x, scale, zero_point)
    return cast_to(y, output_dtype)
