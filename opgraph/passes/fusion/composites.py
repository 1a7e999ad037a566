"""Rules that find a standard op written out as arithmetic, where the target has that op."""

import math

import numpy as np

from opgraph import ops
from opgraph.graph import Op, Value, constant
from opgraph.passes.fusion.runtime_patterns import GELU
from opgraph.passes.rewrite.patterns import AnyOf, Const, Pattern, PatternLike
from opgraph.passes.rewrite.rules import Match, Rule, rule
from opgraph.passes.scope import uniform_value
from opgraph.types import ElementType

_FLOATS = (ElementType.FLOAT32, ElementType.FLOAT16)  # runtimes have the fused ops for these
_MAX_SCALE = 1 << 18  # elements of the scale of ones that a fused normalisation needs


def _can_fuse_into(m: Match, op: Op) -> bool:
    return m["x"].dtype in _FLOATS and m.target.has(op, m["x"].dtype)


def _near(m: Match, numbers: dict[str, float]) -> bool:
    tolerance = 1e-6 if m["x"].dtype is ElementType.FLOAT32 else 1e-3
    found = ((uniform_value(m[name]), wanted) for name, wanted in numbers.items() if name in m)
    return all(x is not None and math.isclose(x, wanted, rel_tol=tolerance) for x, wanted in found)


def _last_axes(m: Match, mean: Value) -> int | None:
    """The first of the axes that a ReduceMean reduces, if they are the last ones."""
    rank, axes = len(m.dims(mean)), mean.node.inputs[1].tensor_type.values
    if not rank or not axes:
        return None
    return -len(axes) if sorted(axis % rank for axis in axes) == list(range(rank))[-len(axes) :] else None


def _deviation(of: str) -> Pattern:
    square = Pattern(ops.Pow, of, 2) | Pattern(ops.Mul, of, of)
    variance = Pattern(ops.ReduceMean, square, Const("axes"), bind="variance", keepdims=True)
    return Pattern(ops.Sqrt, Pattern(ops.Add, variance, Const("epsilon")))


def _normalised(m: Match, kind: type[Op]) -> Value | None:
    epsilon = uniform_value(m["epsilon"])
    if epsilon is None or not _can_fuse_into(m, kind()):
        return None
    axis = _last_axes(m, m["variance"])
    if axis is None or ("mean" in m and axis != _last_axes(m, m["mean"])) or not m.keeps_shape(m["x"]):
        return None
    sizes = m.dims(m["x"])[axis:]
    if not all(size.is_static for size in sizes) or not 0 < math.prod(map(int, sizes)) <= _MAX_SCALE:
        return None
    return kind(axis=axis, epsilon=epsilon)(m["x"], constant(np.ones(list(map(int, sizes))), m["x"].dtype))


_MEAN = Pattern(ops.ReduceMean, "x", Const("over"), bind="mean", keepdims=True)


@rule(Pattern(ops.Div, Pattern(ops.Sub, "x", _MEAN, bind="centred", shared=True), _deviation("centred")))
def layer_norm(m: Match) -> Value | None:
    return _normalised(m, ops.LayerNormalization)


@rule(Pattern(ops.Div, "x", _deviation("x")))
def rms_norm(m: Match) -> Value | None:
    return _normalised(m, ops.RMSNormalization)


def _fits_the_scale(m: Match) -> bool:
    return m.dims(m["c"]) == m.dims(m["scale"]) and m["c"].dtype is m["scale"].dtype


_NORMS = (ops.LayerNormalization, ops.RMSNormalization)


@rule(Pattern(ops.Mul, Pattern(_NORMS, "x", "scale", None, bind="y"), Const("c")))
def scale_into_norm(m: Match) -> Value | None:
    return m["y"].node.op(m["x"], m["c"]) if _fits_the_scale(m) and uniform_value(m["scale"]) == 1 else None


@rule(Pattern(ops.Add, Pattern(ops.LayerNormalization, "x", "scale", None, bind="y"), Const("c")))
def bias_into_norm(m: Match) -> Value | None:
    return m["y"].node.op(m["x"], m["scale"], m["c"]) if _fits_the_scale(m) else None


_GELU_NUMBERS = {"divisor": math.sqrt(2), "factor": math.sqrt(0.5), "cubic": 0.044715, "slope": math.sqrt(2 / math.pi)}


def gelu(m: Match) -> Value | None:
    op = ops.Gelu(approximate="tanh" if "slope" in m else "none")
    return op(m["x"]) if _can_fuse_into(m, op) and m.keeps_shape(m["x"]) and _near(m, _GELU_NUMBERS) else None


def _number(m: Match, name: str) -> float | None:
    """A constant that acts on `x` as one number."""
    return (
        uniform_value(m[name])
        if len(m.dims(m[name])) <= len(m.dims(m["x"])) and m[name].tensor_type.size == 1
        else None
    )


def _at_least(x: PatternLike) -> AnyOf:
    return Pattern(ops.Max, x, Const("low"), None) | Pattern(ops.Max, Const("low"), x, None)


def _at_most(x: PatternLike) -> AnyOf:
    return Pattern(ops.Min, x, Const("high"), None) | Pattern(ops.Min, Const("high"), x, None)


@rule(_at_most(_at_least("x")) | _at_least(_at_most("x")))
def limits_into_clip(m: Match) -> Value | None:
    low, high = _number(m, "low"), _number(m, "high")
    if low is None or high is None or not low <= high or not _can_fuse_into(m, ops.Clip()):
        return None
    # Before opset 12 the runtime clips only float32, and an infinite limit there becomes the greatest float.
    is_plain = math.isfinite(low) and math.isfinite(high) and (m.opset >= 12 or m["x"].dtype is ElementType.FLOAT32)
    return ops.Clip()(m["x"], low, high) if is_plain else None


_SLOPED = Pattern((ops.Mul, ops.Div), "x", Const("slope"), bind="sloped", optional=True)
_RAMP = Pattern(ops.Clip, Pattern(ops.Add, _SLOPED, Const("offset")), 0, Const("top"))


def _factor(m: Match, result: str, name: str) -> float | None:
    """What a Mul or a Div by a constant multiplies by; 1 if there is none."""
    if name not in m:
        return 1.0
    if not (number := _number(m, name)):
        return None
    return 1 / number if m[result].made_by(ops.Div) else number


def _ramp(m: Match) -> Value | None:
    """`Clip(slope*x + offset, 0, top) / top`, as a HardSigmoid."""
    slope, scale = _factor(m, "sloped", "slope"), _factor(m, "scaled", "scale")
    offset, top = _number(m, "offset"), _number(m, "top")
    if slope is None or scale is None or offset is None or top is None or m["x"].dtype is not ElementType.FLOAT32:
        return None
    if not (2**-10 <= top <= 2**10 and math.isclose(top * scale, 1, rel_tol=1e-7) and abs(offset) <= top):
        return None
    op = ops.HardSigmoid(alpha=slope / top, beta=offset / top)
    return op(m["x"]) if 2**-10 <= abs(slope) <= 2**10 and _can_fuse_into(m, op) else None


@rule(Pattern((ops.Div, ops.Mul), _RAMP, Const("scale"), bind="scaled", optional=True))
def hard_sigmoid(m: Match) -> Value | None:
    return _ramp(m)


@rule(Pattern((ops.Div, ops.Mul), Pattern(ops.Mul, "y", _RAMP), Const("scale"), bind="scaled"))
def gated_by_hard_sigmoid(m: Match) -> Value | None:
    gate = _ramp(m) if m["y"].dtype is ElementType.FLOAT32 else None
    return None if gate is None else m["y"] * gate


_HARD_GATE = Pattern(ops.HardSigmoid, "x", alpha=lambda alpha: math.isclose(alpha, 1 / 6, rel_tol=1e-6), beta=0.5)


@rule(Pattern(ops.Mul, "x", _HARD_GATE))
def hard_swish(m: Match) -> Value | None:
    return ops.HardSwish()(m["x"]) if _can_fuse_into(m, ops.HardSwish()) else None


_ROOT = Pattern(ops.Sqrt, bind="root", shared=True)


@rule(Pattern(ops.Mul, "x", Pattern(ops.Reciprocal, _ROOT) | Pattern(ops.Div, 1, _ROOT)))
def times_reciprocal(m: Match) -> Value | None:
    return m["x"] / m["root"] if m["x"].dtype is ElementType.FLOAT32 else None


RULES = [
    layer_norm,
    rms_norm,
    *(Rule(pattern, gelu) for pattern in GELU),
    scale_into_norm,
    bias_into_norm,
    limits_into_clip,
    hard_sigmoid,
    gated_by_hard_sigmoid,
    hard_swish,
    times_reciprocal,
]
