"""The rules of `fuse-into-weights` that merge constant arithmetic into convolutions and matrix products.

These ops are linear in their weights, so scaling a channel of the result equals scaling the weights that compute it,
and shifting it equals changing the bias. The results are equal up to float rounding. To keep it so, weights are changed
only in float32 and float64, and never so that they overflow or vanish.

Each rule's docstring shows what it matches and what that becomes. `RULES`, at the end, gives the order in which they
are tried. In the patterns, "y" is the result of the layer, "w" its weights, and "c" the constant to be merged.
"""

from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.graph import Op, Value, constant
from opgraph.passes.canonicalize.chains import transpose_order
from opgraph.passes.fusion.runtime_patterns import is_in_fusion_pattern
from opgraph.passes.rewrite.patterns import Const, MadeBy, Maybe, Pattern, UserOf
from opgraph.passes.rewrite.predicates import uniform_value
from opgraph.passes.rewrite.rules import Match, rule
from opgraph.types import Array, ElementType, Tensor
from opgraph.types.rounding import prepare_rounding

# In narrower floats, moving a factor changes the result by more than rounding noise.
_WIDE_FLOATS = (ElementType.FLOAT32, ElementType.FLOAT64)
_MAX_COPIED_BYTES = 1 << 16  # Larger weights that something else uses too are not copied in order to scale them.
_MIN_LAZY_BYTES = 1 << 20  # Weights of this size that are still in their file are scaled lazily.
_MAX_DISTANCE = 6  # A factor is moved past about this many nodes at most.
_MIN_FACTOR, _MAX_FACTOR = 2**-10, 2**10  # Moving a more extreme factor might make activations overflow or vanish.


# Changing constants safely.


def _as_float64(value: Value) -> Array:
    return np.asarray(value.constant, np.float64)


def _is_scalable(weights: Value) -> bool:
    """Return whether the value is a constant of wide floats that can be scaled without duplicating much data."""
    tensor = weights.tensor
    if tensor is None or tensor.dtype not in _WIDE_FLOATS:
        return False
    return weights.has_one_user or tensor.nbytes <= _MAX_COPIED_BYTES


def _scale_constant(weights: Value, factors: Array | float) -> Value | None:
    """Return a constant times some factors, or None if any product might overflow or all might vanish."""
    tensor = weights.tensor
    assert tensor is not None
    data = tensor.read()
    with np.errstate(all="ignore"):
        multiplier = np.asarray(factors, data.dtype)
        max_weight, max_factor = _max_magnitude(data), _max_magnitude(np.asarray(factors))
    max_product = max_weight * max_factor

    limits = np.finfo(data.dtype)
    if not (max_product < float(limits.max) and max_factor < float(limits.max)):  # This also refuses a NaN.
        return None
    min_precise = float(limits.tiny) / float(limits.eps)  # Below this, a number's last digits are subnormal.
    if max_weight != 0 and max_factor != 0 and min(max_product, max_factor) < min_precise:
        return None
    if tensor.nbytes >= _MIN_LAZY_BYTES and not tensor.is_loaded:
        return weights * multiplier  # Constant folding turns this Mul into a tensor that is computed when it is saved.
    return constant(Tensor.sharing(data * multiplier))


def _max_magnitude(array: Array) -> float:
    """Return the greatest absolute value in the array, without making a copy of it as `abs` would."""
    return float(np.maximum(array.max(initial=0), -array.min(initial=0)))


def _finite_constant(array: Array, dtype: ElementType) -> Value | None:
    """Return the numbers as a constant of this type, or None unless they are all finite in it."""
    with np.errstate(all="ignore"):
        rounded = prepare_rounding(array, dtype).astype(dtype.numpy)
    return constant(rounded) if np.isfinite(rounded).all() else None


# A scale and a shift for each channel, after a layer.

# This matches any op that says how to scale its output channels through its weights, such as Conv and Gemm.
_LAYER = Pattern(
    Op, "x", Const("w"), Maybe(Const("b")), bind="y", only=lambda op: op.weight_factors is not Op.weight_factors
)
_BATCH_NORM = Pattern(ops.BatchNormalization, "x", Const("scale"), Const("bias"), bind="y", training_mode=False)


class _ChannelAffine(NamedTuple):
    """The map `scale * y + shift`. Each of the two arrays has one float64 for each channel of `y`."""

    scale: Array
    shift: Array


@rule(Pattern(ops.BatchNormalization, _LAYER, Const("scale"), Const("bias"), Const("mean"), Const("variance")))
def batch_norm_into_weights(match: Match) -> Value | None:
    """BatchNormalization(Conv(x, w, b)) -> Conv(x, w * factor, (b - mean) * factor + bias). Likewise for Gemm.

    Outside training, the normalization only scales and shifts each channel. Here
    `factor = scale / sqrt(variance + epsilon)`.
    """
    scale, bias, mean, variance = (_as_float64(match[name]) for name in ("scale", "bias", "mean", "variance"))
    if match.op.training_mode or scale.ndim != 1 or not match.dims(match["y"]):
        return None
    if np.any(variance + match.op.epsilon <= 0):
        return None
    factor = scale / np.sqrt(variance + match.op.epsilon)
    return _layer_with_affine(match, _ChannelAffine(factor, bias - mean * factor))


@rule(Pattern((ops.Mul, ops.Div, ops.Add, ops.Sub), _LAYER, Const("c")))
def arithmetic_into_weights(match: Match) -> Value | None:
    """Conv(x, w, b) * c -> Conv(x, w * c, b * c), and Conv(x, w, b) + c -> Conv(x, w, b + c)

    Likewise for Div and Sub, and for Gemm. The constant may vary along the channels only.
    """
    affine = _arithmetic_as_affine(match)
    return None if affine is None else _layer_with_affine(match, affine)


@rule(Pattern((ops.Mul, ops.Add), _BATCH_NORM, Const("c")))
def arithmetic_into_batch_norm(match: Match) -> Value | None:
    """BatchNormalization(x, scale, bias, ...) * c -> BatchNormalization(x, scale * c, bias * c, ...). Likewise for Add.

    The normalization ends by applying its scale and bias. The constant may vary along the channels only.
    """
    batch_norm, scale = match["y"].node, match["scale"]
    if _as_float64(scale).ndim != 1:
        return None
    affine = _arithmetic_as_affine(match)
    if affine is None or not np.isfinite(affine).all() or scale.dtype not in _WIDE_FLOATS:
        return None
    new_scale = _scale_constant(scale, affine.scale)
    new_bias = _finite_constant(_as_float64(match["bias"]) * affine.scale + affine.shift, scale.dtype)
    if new_scale is None or new_bias is None:
        return None
    return batch_norm.op(match["x"], new_scale, new_bias, *batch_norm.inputs[3:])


def _arithmetic_as_affine(match: Match) -> _ChannelAffine | None:
    """Return what the outermost node does to "y" with "c", or None if "c" varies along any axis but the channels."""
    y_dims, c_dims = match.dims(match["y"]), match.dims(match["c"])
    if match["y"].dtype not in _WIDE_FLOATS or len(y_dims) < 2 or len(c_dims) > len(y_dims):
        return None
    channels = y_dims[1]
    c_batch, c_channels, *c_spatial = (1,) * (len(y_dims) - len(c_dims)) + c_dims
    if not channels.is_static or c_channels not in (1, channels) or any(size != 1 for size in (c_batch, *c_spatial)):
        return None
    c = np.broadcast_to(_as_float64(match["c"]).ravel(), int(channels))

    # Applying the op to its identity gives the scale (1 * c or 1 / c) or the shift (0 + c or 0 - c).
    identity = match.op.right_identity
    with np.errstate(all="ignore"):
        result = match.op.compute(np.full_like(c, identity), c)
    if identity == 0:
        return _ChannelAffine(scale=np.ones_like(c), shift=result)
    return _ChannelAffine(scale=result, shift=np.zeros_like(c))


def _layer_with_affine(match: Match, affine: _ChannelAffine) -> Value | None:
    """Return the layer that `_LAYER` has matched, with the map of its channels folded into its weights and bias."""
    op, x, weights, bias = match["y"].node.op, match["x"], match["w"], match.get("b")
    if not _is_scalable(weights) or not np.isfinite(affine.scale).all():
        return None
    bias_factor = 1.0
    gemm = match["y"].made_by(ops.Gemm)
    if gemm is not None:
        if len(match.dims(match["y"])) != 2:  # At any other rank, axis 1 is not the columns of the weights.
            return None
        # Gemm multiplies its bias by beta, but the shift must not be multiplied. So beta goes into the new bias.
        bias_factor, op = gemm.beta, gemm.evolve(beta=1.0)

    offset = affine.shift
    if bias is not None and bias_factor != 0:
        offset = offset + _as_float64(bias) * bias_factor * affine.scale
    if not np.all(affine.scale == 1):
        weights_shape = tuple(int(dim) for dim in match.dims(weights))
        scaled_weights = _scale_constant(weights, op.weight_factors(affine.scale, weights_shape))
        if scaled_weights is None:
            return None
        weights = scaled_weights
    if bias is None and not np.any(offset):
        return op(x, weights)
    new_bias = _finite_constant(offset, weights.dtype)
    return None if new_bias is None else op(x, weights, new_bias)


# Forming a Gemm.


@rule(Pattern(ops.Add, Pattern(ops.MatMul, "a", "b", bind="y"), "c"))
def matmul_plus_add(match: Match) -> Value | None:
    """a @ b + c -> Gemm(a, b, c), for float matrices, if c does not broadcast the product to a larger shape."""
    a, b, product = match["a"], match["b"], match["y"]
    if product.dtype not in (*_WIDE_FLOATS, ElementType.FLOAT16) or not match.keeps_shape(product):
        return None
    are_matrices = len(match.dims(a)) == len(match.dims(b)) == 2
    return ops.Gemm()(a, b, match["c"]) if are_matrices else None


@rule(UserOf(ops.Transpose, only=lambda cls: cls.is_a(ops.Gemm)))
def transpose_into_gemm(match: Match) -> Value | None:
    """Gemm(Transpose(a), b) -> Gemm(a, b, trans_a=True), and likewise for b. A flag that is set already is cleared."""
    inputs = list(match.node.inputs)
    for position, flag in enumerate(["trans_a", "trans_b"]):
        if transpose_order(inputs[position]) == [1, 0]:
            inputs[position] = inputs[position].node.inputs[0]
            flipped = match.op.evolve(**{flag: not getattr(match.op, flag)})
            return flipped(*inputs)
    return None


# Factors around a matrix product.


def _may_take_a_factor(op_class: type[Op]) -> bool:
    return op_class.is_view or op_class.is_a((ops.Transpose, ops.Add, ops.Mul, ops.MatMul))


@rule(Pattern((ops.Mul, ops.Div), MadeBy("x", _may_take_a_factor), Const("c")))
def scalar_into_weights(match: Match) -> Value | None:
    """Reshape(a @ w + bias) * c -> Reshape(a @ (w * c) + bias * c), for a single number c. Likewise for Div.

    A factor can be moved upstream through views, transposes, sums and products. It is moved only if a MatMul lies
    there, whose own rounding is the greater. An exact result, such as `floor(x * c)`, must not change.
    """
    x = match["x"]
    if x.dtype not in _WIDE_FLOATS or not _comes_from_matmul(x):
        return None
    number = _moderate_factor(match["c"])
    if number is None or not match.keeps_shape(x):
        return None
    factor = float(match.op.compute(np.array(1.0), np.array(number)))  # This is c for Mul, and 1 / c for Div.
    return _scale_upstream(x, factor)


def _moderate_factor(value: Value) -> float | None:
    """Return the number that fills a constant, or None if there is none or it is too extreme to be moved."""
    number = uniform_value(value)
    return number if number is not None and _MIN_FACTOR <= abs(number) <= _MAX_FACTOR else None


def _is_rearrangement(value: Value) -> bool:
    """Return whether the node that makes this value only reshapes or transposes its first input."""
    return value.node.op.is_view or value.made_by(ops.Transpose) is not None


def _comes_from_matmul(value: Value) -> bool:
    """Return whether a MatMul lies shortly upstream, with only rearrangements, Add and Mul in between."""
    for _ in range(_MAX_DISTANCE + 1):
        if _is_rearrangement(value):
            value = value.node.inputs[0]
        elif value.made_by((ops.Add, ops.Mul)):
            left, right = value.node.inputs
            value = left if left.tensor is None else right
        else:
            break
    return value.made_by(ops.MatMul) is not None


def _scale_upstream(value: Value, factor: float, distance: int = 0) -> Value | None:
    """Return `factor * value` without an extra node, by scaling constants upstream. Return None if that cannot be done.

    `distance` counts the nodes that the factor has passed so far.
    """
    if value.tensor is not None:
        return _scale_constant(value, factor) if _is_scalable(value) else None
    if not value.has_one_user or distance > _MAX_DISTANCE:
        return None
    if value.made_by(ops.Mul) and is_in_fusion_pattern(value.node):  # A runtime may know the pattern by its constant.
        return None

    inputs = list(value.node.inputs)
    if _is_rearrangement(value):
        positions_to_scale = [0]
    elif not value.made_by((ops.MatMul, ops.Mul, ops.Add)) or not any(map(_is_scalable, inputs)):
        return None
    elif value.made_by(ops.Add):  # A sum needs both of its terms scaled, and a product only one factor.
        positions_to_scale = [0, 1]
    else:
        positions_to_scale = [1] if _is_scalable(inputs[1]) else [0]
    for position in positions_to_scale:
        scaled = _scale_upstream(inputs[position], factor, distance + 1)
        if scaled is None:
            return None
        inputs[position] = scaled
    return value.node.op(*inputs)


@rule(Pattern((ops.MatMul, ops.Conv), Pattern(ops.Mul, "x", Const("c")), Const("w")))
def scalar_before_product(match: Match) -> Value | None:
    """(x * c) @ w -> x @ (w * c), for a single number c. Likewise for Conv, which is linear too."""
    x, c, weights = match["x"], match["c"], match["w"]
    # The Mul must not change the shape of x, as a c of shape [1] would that of a scalar.
    if not _is_scalable(weights) or c.tensor_type.static_shape not in ((), (1,)) or not match.dims(x):
        return None
    number = _moderate_factor(c)
    if number is None:
        return None
    scaled_weights = _scale_constant(weights, number)
    return None if scaled_weights is None else match.op(x, scaled_weights, *match.node.inputs[2:])


_MATMUL_WITH_BIAS = Pattern(ops.Add, Pattern(ops.MatMul, "x", Const("w")), Const("bias"), optional=True)


@rule(Pattern(ops.Mul, _MATMUL_WITH_BIAS, Const("c")))
def column_scale_into_matmul(match: Match) -> Value | None:
    """(x @ w + bias) * c -> x @ (w * c) + bias * c, where c has a factor for each column of w. The bias is optional."""
    weights_dims = match.dims(match["w"])
    if len(weights_dims) != 2 or match.dims(match["c"]) != weights_dims[1:] or not _is_scalable(match["w"]):
        return None
    factors = _as_float64(match["c"])
    scaled_weights = _scale_constant(match["w"], factors)
    if scaled_weights is None:
        return None
    if "bias" not in match:
        return match["x"] @ scaled_weights
    scaled_bias = _scale_constant(match["bias"], factors)
    return None if scaled_bias is None else match["x"] @ scaled_weights + scaled_bias


RULES = [
    batch_norm_into_weights,
    arithmetic_into_weights,
    arithmetic_into_batch_norm,
    matmul_plus_add,
    transpose_into_gemm,
    scalar_into_weights,
    scalar_before_product,
    column_scale_into_matmul,
]
