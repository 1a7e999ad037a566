"""Lowerings of activations to arithmetic, for element types in which a runtime has no kernel for them."""

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS
from opgraph.graph import Value


@COMMON_LOWERINGS.register(ops.Elu, ops.Selu)
def exponential_below_zero(op: ops.Elu | ops.Selu, x: Value) -> Value:
    y = ops.Where()(x < 0, ops.Expm1()(x) * op.alpha, x)
    return y * op.gamma if isinstance(op, ops.Selu) else y


@COMMON_LOWERINGS.register(ops.Softplus)
def softplus_without_overflow(op: ops.Softplus, x: Value) -> Value:
    return ops.Relu()(x) + ops.Log1p()(ops.Exp()(-abs(x)))


@COMMON_LOWERINGS.register(ops.Softsign)
def softsign_as_a_quotient(op: ops.Softsign, x: Value) -> Value:
    return x / (abs(x) + 1)
