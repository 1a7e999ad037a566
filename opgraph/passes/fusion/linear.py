"""Rules that merge arithmetic into convolutions and matrix products, and pads into windows.

Large weights that are still in their file are scaled by a node, which folding then computes lazily.
"""

from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.dims import at_least
from opgraph.graph import Op, Value, constant
from opgraph.graph.window import PadType, RoundingType, Window
from opgraph.passes.canonicalize.chains import transpose_order
from opgraph.passes.fusion.runtime_patterns import is_in_fusion_pattern
from opgraph.passes.rewrite.patterns import Const, Maybe, Pattern
from opgraph.passes.rewrite.rules import Match, rule
from opgraph.passes.scope import uniform_value
from opgraph.types import Array, ElementType, Tensor

# In narrower floats, moving a factor changes the result by more than rounding noise.
_WIDE = (ElementType.FLOAT32, ElementType.FLOAT64)
_SHARED_WEIGHT_BYTES = 1 << 16  # a larger weight that something else uses is not copied
_LARGE_BYTES = 1 << 20
_MAX_REACH = 6  # nodes that a factor is moved past

_LINEAR = Pattern(
    Op, "x", Const("w"), Maybe(Const("b")), bind="y", only=lambda op: op.weight_factors is not Op.weight_factors
)
_NORMALISED = Pattern(ops.BatchNormalization, "x", Const("scale"), Const("bias"), bind="y", training_mode=False)
_PRODUCT = Pattern(ops.MatMul, "x", Const("w"))


class _Affine(NamedTuple):
    """`scale*y + shift`, with one float64 of each for every channel."""

    scale: Array
    shift: Array


def _floats(value: Value) -> Array:
    return np.asarray(value.constant, np.float64)


def _may_scale(weight: Value) -> bool:
    tensor = weight.tensor
    if tensor is None or tensor.dtype not in _WIDE:
        return False
    return weight.has_one_user or tensor.nbytes <= _SHARED_WEIGHT_BYTES


def _times(weight: Value, factors: Array | float) -> Value | None:
    """A constant times some factors; None if any product would overflow, or all would vanish."""
    tensor = weight.tensor
    assert tensor is not None
    data = tensor.read()
    limits = np.finfo(data.dtype)
    with np.errstate(all="ignore"):
        multiplier = np.asarray(factors, data.dtype)
        peaks = [float(np.maximum(x.max(initial=0), -x.min(initial=0))) for x in (data, np.asarray(factors))]
    peak = peaks[0] * peaks[1]
    if not (peak < float(limits.max) and peaks[1] < float(limits.max)):
        return None
    if all(peaks) and min(peak, peaks[1]) < float(limits.tiny) / float(limits.eps):
        return None
    if tensor.nbytes >= _LARGE_BYTES and not tensor.is_loaded:
        return weight * multiplier
    return constant(Tensor.sharing(data * multiplier))


def _held(array: Array, dtype: ElementType) -> Value | None:
    """The numbers as a constant, if they are all finite in that type."""
    with np.errstate(all="ignore"):
        rounded = array.astype(dtype.numpy)
    return constant(rounded) if np.isfinite(rounded).all() else None


def _into_weights(m: Match, affine: _Affine) -> Value | None:
    """The matched convolution or Gemm, with the change to its channels folded in."""
    op, x, weights, bias = m["y"].node.op, m["x"], m["w"], m.get("b")
    if not _may_scale(weights) or not np.isfinite(affine.scale).all():
        return None
    bias_factor = 1.0
    if gemm := m["y"].made_by(ops.Gemm):
        if len(m.dims(m["y"])) != 2:
            return None
        bias_factor, op = gemm.beta, gemm.evolve(beta=1.0)
    offset = affine.shift
    if bias is not None and bias_factor:
        offset = offset + _floats(bias) * bias_factor * affine.scale
    if not np.all(affine.scale == 1):
        factors = op.weight_factors(affine.scale, tuple(map(int, m.dims(weights))))
        if (scaled := _times(weights, factors)) is None:
            return None
        weights = scaled
    if bias is None and not np.any(offset):
        return op(x, weights)
    new_bias = _held(offset, weights.dtype)
    return None if new_bias is None else op(x, weights, new_bias)


def _matched_arithmetic(m: Match) -> _Affine | None:
    """The outermost node, `y` with a constant `c`, if that varies along no other axis than the channels."""
    dims, shape = m.dims(m["y"]), m.dims(m["c"])
    if m["y"].dtype not in _WIDE or len(dims) < 2 or len(shape) > len(dims) or not dims[1].is_static:
        return None
    first, channels, *rest = (1,) * (len(dims) - len(shape)) + shape
    if any(size != 1 for size in (first, *rest)) or channels not in (1, dims[1]):
        return None
    c = np.broadcast_to(_floats(m["c"]).ravel(), int(dims[1]))
    with np.errstate(all="ignore"):
        result = m.op.compute(np.full_like(c, m.op.right_identity), c)
    # What the op makes of its identity, 0 or 1, is the shift or the scale.
    return _Affine(result, np.zeros_like(c)) if m.op.right_identity else _Affine(np.ones_like(c), result)


@rule(Pattern(ops.BatchNormalization, _LINEAR, Const("scale"), Const("bias"), Const("mean"), Const("variance")))
def batch_norm_into_weights(m: Match) -> Value | None:
    scale, bias, mean, variance = (_floats(m[name]) for name in ("scale", "bias", "mean", "variance"))
    if m.op.training_mode or scale.ndim != 1 or not m.dims(m["y"]) or np.any(variance + m.op.epsilon <= 0):
        return None
    factor = scale / np.sqrt(variance + m.op.epsilon)
    return _into_weights(m, _Affine(factor, bias - mean * factor))


@rule(Pattern((ops.Mul, ops.Div, ops.Add, ops.Sub), _LINEAR, Const("c")))
def arithmetic_into_weights(m: Match) -> Value | None:
    affine = _matched_arithmetic(m)
    return None if affine is None else _into_weights(m, affine)


@rule(Pattern((ops.Mul, ops.Add), _NORMALISED, Const("c")))
def arithmetic_into_batch_norm(m: Match) -> Value | None:
    node, scale, bias = m["y"].node, _floats(m["scale"]), _floats(m["bias"])
    affine = None if scale.ndim != 1 else _matched_arithmetic(m)
    if affine is None or not np.isfinite(affine).all():
        return None
    new_scale = _times(m["scale"], affine.scale) if m["scale"].dtype in _WIDE else None
    new_bias = _held(bias * affine.scale + affine.shift, m["scale"].dtype)
    return None if new_scale is None or new_bias is None else node.op(m["x"], new_scale, new_bias, *node.inputs[3:])


@rule(Pattern(ops.Add, Pattern(ops.MatMul, "a", "b", bind="y"), "c"))
def matmul_plus_add(m: Match) -> Value | None:
    if m["y"].dtype not in (*_WIDE, ElementType.FLOAT16) or not m.keeps_shape(m["y"]):
        return None
    return ops.Gemm()(m["a"], m["b"], m["c"]) if len(m.dims(m["a"])) == len(m.dims(m["b"])) == 2 else None


@rule(Pattern(ops.Gemm))
def transpose_into_gemm(m: Match) -> Value | None:
    inputs = list(m.node.inputs)
    for at, name in enumerate(["trans_a", "trans_b"]):
        if transpose_order(inputs[at]) == [1, 0]:
            inputs[at] = inputs[at].node.inputs[0]
            return m.op.evolve(**{name: not getattr(m.op, name)})(*inputs)
    return None


def _only_rearranges(value: Value) -> bool:
    return value.node.op.is_view or value.made_by(ops.Transpose) is not None


def _scaled(value: Value, factor: float, depth: int = 0) -> Value | None:
    """`factor * value` at no cost, by changing constants upstream of it; None if there are none to change."""
    if value.tensor is not None:
        return _times(value, factor) if _may_scale(value) else None
    if not value.has_one_user or depth > _MAX_REACH or (value.made_by(ops.Mul) and is_in_fusion_pattern(value.node)):
        return None
    inputs = list(value.node.inputs)
    if _only_rearranges(value):
        changed = [0]
    elif value.made_by((ops.MatMul, ops.Mul, ops.Add)) and any(map(_may_scale, inputs)):
        weight = 1 if _may_scale(inputs[1]) else 0
        changed = [0, 1] if value.made_by(ops.Add) else [weight]
    else:
        return None
    for at in changed:
        if (scaled := _scaled(inputs[at], factor, depth + 1)) is None:
            return None
        inputs[at] = scaled
    return value.node.op(*inputs)


def _from_product(value: Value) -> bool:
    for _ in range(_MAX_REACH + 1):
        if _only_rearranges(value):
            value = value.node.inputs[0]
        elif value.made_by((ops.Add, ops.Mul)):
            left, right = value.node.inputs
            value = left if left.tensor is None else right
        else:
            break
    return value.made_by(ops.MatMul) is not None


def _moderate(value: Value) -> float | None:
    """The number that fills a constant, unless activations might overflow or vanish if it is applied elsewhere."""
    number = uniform_value(value)
    return number if number is not None and 2**-10 <= abs(number) <= 2**10 else None


@rule(Pattern((ops.Mul, ops.Div), "x", Const("c")))
def scalar_into_weights(m: Match) -> Value | None:
    if m["x"].dtype not in _WIDE or m["x"].tensor or (number := _moderate(m["c"])) is None:
        return None
    # Only ahead of a matrix product, whose own rounding is the greater: exact results such as floor(x*c) must not move.
    if not _from_product(m["x"]) or not m.keeps_shape(m["x"]):
        return None
    return _scaled(m["x"], float(m.op.compute(np.array(1.0), np.array(number))))


@rule(Pattern(ops.Mul, Pattern(ops.Add, _PRODUCT, Const("bias"), optional=True), Const("c")))
def column_scale_into_matmul(m: Match) -> Value | None:
    weights = m.dims(m["w"])
    if len(weights) != 2 or m.dims(m["c"]) != weights[1:] or not _may_scale(m["w"]):
        return None
    scaled = [_times(m[name], _floats(m["c"])) for name in ("w", "bias") if name in m]
    if (weights_scaled := scaled[0]) is None or None in scaled:
        return None
    return m["x"] @ weights_scaled + scaled[1] if "bias" in m else m["x"] @ weights_scaled


@rule(Pattern((ops.MatMul, ops.Conv), Pattern(ops.Mul, "x", Const("c")), Const("w")))
def scalar_before_product(m: Match) -> Value | None:
    if not _may_scale(m["w"]) or m["c"].tensor_type.static_shape not in ((), (1,)) or not m.dims(m["x"]):
        return None
    number = _moderate(m["c"])
    scaled = None if number is None else _times(m["w"], number)
    return None if scaled is None else m.op(m["x"], scaled, *m.node.inputs[2:])


def _spatial_pads(m: Match) -> Array | None:
    """A constant Pad's amounts as `[begins, ends]`, if it only adds, and only to spatial axes that are not empty."""
    dims = m.dims(m["x"])
    if not (axes := m["axes"].tensor_type.values if "axes" in m else range(len(dims))):
        return None
    amounts = np.zeros((2, len(dims)), np.int64)
    amounts[:, list(axes)] = np.asarray(m["pads"].constant).reshape(2, -1)
    # A window may lie over padding alone, but the axis itself must not be empty.
    if amounts.min() < 0 or amounts[:, :2].any() or not all(m.proves(at_least(size, 1)) for size in dims[2:]):
        return None
    return amounts[:, 2:]


def _filler(m: Match) -> float | None:
    return uniform_value(m["filler"]) if "filler" in m else 0


def _padded_op(m: Match) -> Op | None:
    """The outermost op, with the Pad's amounts added to its own."""
    amounts = _spatial_pads(m)
    if amounts is None or m.op.auto_pad not in (PadType.EXPLICIT, PadType.VALID):
        return None
    if m.op.auto_pad is PadType.EXPLICIT:
        amounts = amounts + np.array([side or (0,) * amounts.shape[1] for side in (m.op.pads_begin, m.op.pads_end)])
    return m.op.evolve(pads_begin=amounts[0], pads_end=amounts[1], auto_pad="explicit")


def _padded_pool(m: Match) -> Op | None:
    """As `_padded_op`, if every window still holds an input, which runtimes ask of a pooling."""
    op = _padded_op(m)
    window = None if op is None else op.sliding_window([m["x"].tensor_type])
    return op if window is not None and _always_meets_the_input(window) else None


def _always_meets_the_input(window: Window) -> bool:
    if window.rounding_type is not RoundingType.FLOOR or max(window.dilations) > 1:
        return False
    return all(max(pads) < size for size, *pads in zip(window.kernel, window.pads_begin, window.pads_end))


_PADDED = Pattern(ops.Pad(), "x", Const("pads"), Maybe("filler"), Maybe("axes"))


@rule(Pattern(ops.Conv, _PADDED))
def pad_into_conv(m: Match) -> Value | None:
    op = _padded_op(m) if _filler(m) == 0 else None
    return None if op is None else op(m["x"], *m.node.inputs[1:])


@rule(Pattern(ops.LpPool, _PADDED))
def pad_into_lp_pool(m: Match) -> Value | None:
    op = _padded_pool(m) if _filler(m) == 0 else None
    return None if op is None else op(m["x"])


@rule(Pattern(ops.AvgPool, _PADDED, counted_end="pads_end"))
def pad_into_average_pool(m: Match) -> Value | None:
    has_pads = any((*m.op.window.pads_begin, *m.op.window.pads_end))
    if _filler(m) != 0 or (m.op.exclude_pad and has_pads):
        return None
    op = _padded_pool(m)
    # Where the window overhangs, ONNX Runtime's divisor depends on whether pads count.
    if op is None or not m.proves(m.op.window.fits(m.dims(m.node.inputs[0])[2:])):
        return None
    return op.evolve(exclude_pad=False)(m["x"])


@rule(Pattern(ops.MaxPool, _PADDED, with_indices=False))
def pad_into_max_pool(m: Match) -> Value | None:
    never_wins = _filler(m) == -np.inf or (_filler(m) == 0 and m["x"].made_by(ops.Relu))
    op = _padded_pool(m) if never_wins else None
    return None if op is None else op(m["x"])


RULES = [
    batch_norm_into_weights,
    arithmetic_into_weights,
    arithmetic_into_batch_norm,
    matmul_plus_add,
    transpose_into_gemm,
    scalar_into_weights,
    scalar_before_product,
    column_scale_into_matmul,
    pad_into_conv,
    pad_into_lp_pool,
    pad_into_average_pool,
    pad_into_max_pool,
]
