"""Rules that merge arithmetic into convolutions and matrix products, and pads into windows.

New weights are built as nodes, which folding then computes: lazily, if they are large.
"""

from typing import Any

import numpy as np

from .. import ops
from ..dims import at_least
from ..graph import Value, constant
from ..ops import PadType, RoundingType, View
from ..types import ElementType
from ._chains import permutation
from ._no_ops import keeps_shape, uniform
from ._rewriter import Const, Match, Pattern, Rule, rule
from ._support import dims_of, tensor_of, used_once

# In narrower floats, moving a factor changes the result by more than rounding noise.
_WIDE = (ElementType.FLOAT32, ElementType.FLOAT64)
_LINEAR = Pattern((ops.Conv, ops.ConvTranspose, ops.Gemm), "x", Const("w"), bind="y")
_SHARED_WEIGHT_BYTES = 1 << 16  # a larger weight that something else uses is not copied


def _may_scale(weight: Value) -> bool:
    tensor = tensor_of(weight)
    return tensor is not None and tensor.dtype in _WIDE and (used_once(weight) or tensor.nbytes <= _SHARED_WEIGHT_BYTES)


def _affine(m: Match, scale: Any, shift: Any) -> Any:
    """The matched Conv or Gemm, with `scale*y + shift` per channel folded in."""
    node, w = m["y"].node, m["w"]
    op: Any = node._op
    bias, shape = node._padded_inputs(3)[2], w._type.static_shape
    if not _may_scale(w) or (bias is not None and bias.constant is None) or not np.isfinite(scale).all():
        return None
    if type(op) is ops.Gemm:
        if len(dims_of(m["y"])) != 2:
            return None
        factors, bias_factor, op = scale[:, None] if op.trans_b else scale, op.beta, op.evolve(beta=1.0)
    elif type(op) is ops.Conv:
        factors, bias_factor = scale.reshape(-1, *[1] * (len(shape) - 1)), 1
    else:
        factors, bias_factor = np.repeat(scale.reshape(op.group, -1), shape[0] // op.group, 0), 1
        factors = factors.reshape(*shape[:2], *[1] * (len(shape) - 2))
    offset = shift if bias is None or not bias_factor else bias.constant * bias_factor * scale + shift
    weights = w if np.all(scale == 1) else w * constant(factors, w.dtype)
    needed = bias is not None or np.any(offset)
    return op(m["x"], weights, *[constant(offset, w.dtype)] * bool(needed))


def _per_channel(m: Match, value: Value) -> Any:
    """A constant as one float64 for each channel of `y`, if it varies along no other axis."""
    dims, shape = dims_of(m["y"]), value._type.static_shape
    if not dims or len(dims) < 2 or len(shape) > len(dims) or not dims[1].is_static:
        return None
    shape = (1,) * (len(dims) - len(shape)) + shape
    if any(size != 1 for size in shape[:1] + shape[2:]) or shape[1] not in (1, dims[1]):
        return None
    return np.broadcast_to(np.asarray(value.constant, np.float64).ravel(), int(dims[1]))


@rule(Pattern(ops.BatchNormalization, _LINEAR, Const("scale"), Const("bias"), Const("mean"), Const("variance")))
def batch_norm_into_weights(m: Match) -> Any:
    scale, bias, mean, variance = (
        np.asarray(m[name].constant, np.float64) for name in ("scale", "bias", "mean", "variance")
    )
    if m.op.training_mode or scale.ndim != 1 or not dims_of(m["y"]) or np.any(variance + m.op.epsilon <= 0):
        return None
    factor = scale / np.sqrt(variance + m.op.epsilon)
    return _affine(m, factor, bias - mean * factor)


@rule(Pattern((ops.Mul, ops.Div, ops.Add, ops.Sub), _LINEAR, Const("c")))
def arithmetic_into_weights(m: Match) -> Any:
    if m["y"].dtype not in _WIDE or (c := _per_channel(m, m["c"])) is None or (type(m.op) is ops.Div and not c.all()):
        return None
    if type(m.op) in (ops.Mul, ops.Div):
        return _affine(m, c if type(m.op) is ops.Mul else 1 / c, np.zeros_like(c))
    return _affine(m, np.ones_like(c), c if type(m.op) is ops.Add else -c)


@rule(
    Pattern(
        (ops.Mul, ops.Add), Pattern(ops.BatchNormalization, "x", Const("scale"), Const("bias"), bind="y"), Const("c")
    )
)
def arithmetic_into_batch_norm(m: Match) -> Any:
    node, scale, bias = m["y"].node, *(np.asarray(m[name].constant) for name in ("scale", "bias"))
    if (
        m["y"].dtype not in _WIDE
        or np.ndim(scale) != 1
        or (c := _per_channel(m, m["c"])) is None
        or not np.isfinite(c).all()
    ):
        return None
    changed = (scale * c, bias * c) if type(m.op) is ops.Mul else (scale, bias + c)
    made = (constant(part, m["scale"].dtype) for part in changed)
    return None if node._op.training_mode else node._op(m["x"], *made, *node.inputs[3:])  # type: ignore[attr-defined]


@rule(Pattern(ops.Add, Pattern(ops.MatMul, "a", "b", bind="y"), "c"))
def matmul_plus_add(m: Match) -> Any:
    matrices = all(len(dims_of(m[name]) or ()) == 2 for name in "ab")
    if matrices and m["y"].dtype in (*_WIDE, ElementType.FLOAT16) and keeps_shape(m, m["y"]):
        return ops.Gemm()(m["a"], m["b"], m["c"])
    return None


@rule(Pattern(ops.Gemm))
def transpose_into_gemm(m: Match) -> Any:
    inputs = list(m.node.inputs)
    for at, name in enumerate(["trans_a", "trans_b"]):
        if type(inputs[at].node._op) is ops.Transpose and permutation(inputs[at]) == [1, 0]:
            inputs[at] = inputs[at].node.inputs[0]
            return m.op.evolve(**{name: not getattr(m.op, name)})(*inputs)
    return None


def _scaled(value: Value, factor: float, depth: int = 0) -> Any:
    """`factor * value` at no cost, by changing constants upstream of it; None if there are none to change."""
    node, op = value.node, value.node._op
    if tensor_of(value) is not None:
        return value * factor if _may_scale(value) else None
    if not used_once(value) or depth > 6:
        return None
    inputs = list(node.inputs)
    if isinstance(op, View | ops.Transpose):
        order = [0]
    elif type(op) in (ops.MatMul, ops.Mul, ops.Add):
        order = [at for at in (1, 0) if tensor_of(inputs[at]) is not None and _may_scale(inputs[at])][:1]
        if type(op) is ops.Add:
            order = [1 - order[0], order[0]] if order else []
    else:
        return None
    for at in order:
        if (changed := _scaled(inputs[at], factor, depth + 1)) is None:
            return None
        inputs[at] = changed
    return op(*inputs) if order else None


@rule(Pattern((ops.Mul, ops.Div), "x", Const("c")))
def scalar_into_weights(m: Match) -> Any:
    number = uniform(m["c"])
    if m["x"].dtype not in _WIDE or number is None or not 2**-10 <= abs(number) <= 2**10 or tensor_of(m["x"]):
        return None
    # Only ahead of a matrix product, whose own rounding is the greater: exact results such as floor(x*c) must not move.
    if not _from_product(m["x"]) or not keeps_shape(m, m["x"]):
        return None
    return _scaled(m["x"], number if type(m.op) is ops.Mul else 1 / number)


_PRODUCT = Pattern(ops.MatMul, "x", Const("w"))


def _column_scale_into_matmul(m: Match) -> Any:
    weights, scale = m["w"]._type.static_shape, m["c"]._type.static_shape
    if (
        len(weights) != 2
        or scale != weights[1:]
        or not _may_scale(m["w"])
        or not np.isfinite(np.asarray(m["c"].constant)).all()
    ):
        return None
    product = m["x"] @ (m["w"] * m["c"])
    return product + m["bias"] * m["c"] if "bias" in m._bound else product


def _from_product(value: Value) -> bool:
    for _ in range(7):
        op = value.node._op
        if not isinstance(op, View | ops.Transpose | ops.Add | ops.Mul):
            break
        value = value.node.inputs[tensor_of(value.node.inputs[0]) is not None and type(op) in (ops.Add, ops.Mul)]
    return type(value.node._op) is ops.MatMul


@rule(Pattern(ops.MatMul, Pattern(ops.Mul, "x", Const("c")), Const("w")))
def scalar_before_matmul(m: Match) -> Any:
    number = uniform(m["c"])
    if number is None or not 2**-10 <= abs(number) <= 2**10 or m["c"]._type.static_shape not in ((), (1,)):
        return None
    return m["x"] @ (m["w"] * number) if _may_scale(m["w"]) and dims_of(m["x"]) else None


@rule(Pattern((ops.Conv, ops.AvgPool, ops.MaxPool, ops.LpPool), Pattern(ops.Pad, "x", Const("pads"), bind="padded")))
def pad_into_window(m: Match) -> Any:
    op, pad, dims = m.op, m["padded"].node, dims_of(m["x"])
    _, _, filler, axes = pad._padded_inputs(4)
    if not dims or pad._op != ops.Pad() or op.auto_pad not in (PadType.EXPLICIT, PadType.VALID):
        return None
    if axes is not None and not axes._type.values:
        return None
    amounts = np.zeros((2, len(dims)), np.int64)
    amounts[:, list(axes._type.values) if axes else slice(None)] = np.asarray(m["pads"].constant).reshape(2, -1)
    own = (
        [side or (0,) * (len(dims) - 2) for side in (op.pads_begin, op.pads_end)]
        if op.auto_pad is PadType.EXPLICIT
        else 0
    )
    total, value = amounts[:, 2:] + own, 0 if filler is None else uniform(filler)
    # A window may lie over padding alone, but the axis itself must not be empty.
    if (
        amounts.min() < 0
        or amounts[:, :2].any()
        or not all(m._scope.facts.decide(at_least(size, 1)) for size in dims[2:])
    ):
        return None
    changes: dict[str, Any] = {"pads_begin": total[0], "pads_end": total[1], "auto_pad": "explicit"}
    if type(op) is not ops.Conv:
        if op.rounding_type is not RoundingType.FLOOR or np.any(total >= op.kernel) or max(op.window.dilations) > 1:
            return None
        if isinstance(op, ops.AvgPool):
            if (op.exclude_pad and np.any(own)) or op.counted_end != "pads_end":
                return None
            changes["exclude_pad"] = False
    if isinstance(op, ops.MaxPool):
        fits = not op.with_indices and (value == -np.inf or (value == 0 and type(m["x"].node._op) is ops.Relu))
    else:
        fits = value == 0
    return op.evolve(**changes)(m["x"], *m.node.inputs[1:]) if fits else None


RULES = [
    batch_norm_into_weights,
    arithmetic_into_weights,
    arithmetic_into_batch_norm,
    matmul_plus_add,
    transpose_into_gemm,
    scalar_into_weights,
    scalar_before_matmul,
    Rule(Pattern(ops.Mul, _PRODUCT, Const("c")), _column_scale_into_matmul),
    Rule(Pattern(ops.Mul, Pattern(ops.Add, _PRODUCT, Const("bias")), Const("c")), _column_scale_into_matmul),
    pad_into_window,
]
