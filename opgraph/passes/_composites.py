"""Rules that find a standard op written out as arithmetic, where the target has that op."""

import math

import numpy as np

from .. import ops
from ..graph import Op, Value, constant
from ..types import ElementType
from ._rewriter import Const, Match, Pattern, Rule, rule
from ._support import uniform

_FLOATS = (ElementType.FLOAT32, ElementType.FLOAT16)  # runtimes have the fused ops for these
_MAX_SCALE = 1 << 18  # elements of the scale of ones that a fused normalisation needs


def _can_fuse_into(m: Match, op: Op) -> bool:
    return m["x"].dtype in _FLOATS and m.target.has(op, m["x"].dtype)


def _near(m: Match, **numbers: float) -> bool:
    tolerance = 1e-6 if m["x"].dtype is ElementType.FLOAT32 else 1e-3
    found = ((uniform(m[name]), wanted) for name, wanted in numbers.items())
    return all(x is not None and math.isclose(x, wanted, rel_tol=tolerance) for x, wanted in found)


def _last_axes(m: Match, mean: Value) -> int | None:
    """The first of the axes that a ReduceMean keeps and reduces, if they are the last ones."""
    rank, axes = len(m.dims(mean)), mean.node.inputs[1].tensor_type.values
    if not rank or not axes or not mean.node.attributes["keepdims"]:
        return None
    return -len(axes) if sorted(axis % rank for axis in axes) == list(range(rank))[-len(axes) :] else None


def _deviation(of: str) -> list[Pattern]:
    squares = Pattern(ops.Pow, of, Const("two")), Pattern(ops.Mul, of, of)
    means = (Pattern(ops.ReduceMean, square, Const("axes"), bind="variance") for square in squares)
    return [Pattern(ops.Sqrt, Pattern(ops.Add, mean, Const("epsilon"))) for mean in means]


def _normalised(m: Match, kind: type[Op]) -> Value | None:
    epsilon = uniform(m["epsilon"])
    if epsilon is None or ("two" in m and not _near(m, two=2)) or not _can_fuse_into(m, kind()):
        return None
    axis = _last_axes(m, m["variance"])
    if axis is None or ("mean" in m and axis != _last_axes(m, m["mean"])) or not m.keeps_shape(m["x"]):
        return None
    sizes = m.dims(m["x"])[axis:]
    if not all(size.is_static for size in sizes) or math.prod(map(int, sizes)) > _MAX_SCALE:
        return None
    return kind(axis=axis, epsilon=epsilon)(m["x"], constant(np.ones(list(map(int, sizes))), m["x"].dtype))


def layer_norm(m: Match) -> Value | None:
    return _normalised(m, ops.LayerNormalization)


def rms_norm(m: Match) -> Value | None:
    return _normalised(m, ops.RMSNormalization)


def _fits_the_scale(m: Match) -> bool:
    has_bias = len(m["y"].node.inputs) > 2
    return not has_bias and m.dims(m["c"]) == m.dims(m["scale"]) and m["c"].dtype is m["scale"].dtype


@rule(Pattern(ops.Mul, Pattern((ops.LayerNormalization, ops.RMSNormalization), "x", "scale", bind="y"), Const("c")))
def scale_into_norm(m: Match) -> Value | None:
    return m["y"].node.op(m["x"], m["c"]) if _fits_the_scale(m) and uniform(m["scale"]) == 1 else None


@rule(Pattern(ops.Add, Pattern(ops.LayerNormalization, "x", "scale", bind="y"), Const("c")))
def bias_into_norm(m: Match) -> Value | None:
    return m["y"].node.op(m["x"], m["scale"], m["c"]) if _fits_the_scale(m) else None


def gelu(m: Match) -> Value | None:
    if "divisor" in m:
        op, numbers = ops.Gelu(), {"divisor": math.sqrt(2)}
    elif "factor" in m:
        op, numbers = ops.Gelu(), {"factor": math.sqrt(0.5)}
    else:
        op, numbers = ops.Gelu(approximate="tanh"), {"three": 3, "cubic": 0.044715, "slope": math.sqrt(2 / math.pi)}
    fits = _can_fuse_into(m, op) and m.keeps_shape(m["x"]) and _near(m, half=0.5, one=1, **numbers)
    return op(m["x"]) if fits else None


def _gelu_patterns() -> list[Pattern]:
    cubic = Pattern(ops.Add, "x", Pattern(ops.Mul, Pattern(ops.Pow, "x", Const("three")), Const("cubic")))
    curves = (
        Pattern(ops.Erf, Pattern(ops.Div, "x", Const("divisor"))),
        Pattern(ops.Erf, Pattern(ops.Mul, "x", Const("factor"))),
        Pattern(ops.Tanh, Pattern(ops.Mul, cubic, Const("slope"))),
    )
    found = []
    for curve in curves:
        gate, half = Pattern(ops.Add, curve, Const("one")), Const("half")
        for a, b, c in ("x", gate, half), ("x", half, gate), (gate, half, "x"):
            found.append(Pattern(ops.Mul, Pattern(ops.Mul, a, b), c))
    return found


@rule(Pattern(ops.Mul, "x", Pattern(ops.HardSigmoid, "x", bind="gate")))
def hard_swish(m: Match) -> Value | None:
    gate = m["gate"].node.attributes
    if not math.isclose(gate["alpha"], 1 / 6, rel_tol=1e-6) or gate["beta"] != 0.5:
        return None
    return ops.HardSwish()(m["x"]) if _can_fuse_into(m, ops.HardSwish()) else None


def times_reciprocal(m: Match) -> Value | None:
    if "one" in m and (uniform(m["one"]) != 1 or m.dims(m["one"])):
        return None
    return m["x"] / m["root"] if m["x"].dtype is ElementType.FLOAT32 else None


_CENTRED = Pattern(ops.Sub, "x", Pattern(ops.ReduceMean, "x", Const("over"), bind="mean"), bind="centred", shared=True)
_ROOT = Pattern(ops.Sqrt, bind="root", shared=True)
RULES = [
    *(Rule(Pattern(ops.Div, _CENTRED, deviation), layer_norm) for deviation in _deviation("centred")),
    *(Rule(Pattern(ops.Div, "x", deviation), rms_norm) for deviation in _deviation("x")),
    *(Rule(pattern, gelu) for pattern in _gelu_patterns()),
    scale_into_norm,
    bias_into_norm,
    hard_swish,
    Rule(Pattern(ops.Mul, "x", Pattern(ops.Reciprocal, _ROOT)), times_reciprocal),
    Rule(Pattern(ops.Mul, "x", Pattern(ops.Div, "one", _ROOT)), times_reciprocal),
]
