"""Rules that find a standard op written out as arithmetic, where the target has that op."""

import math

import numpy as np

from .. import ops
from ..graph import Op, Value, constant
from ..types import ElementType
from ._patterns import Const, Input, Pattern
from ._rules import Match, Rule, rule
from ._support import uniform

_FLOATS = (ElementType.FLOAT32, ElementType.FLOAT16)  # runtimes have the fused ops for these
_MAX_SCALE = 1 << 18  # elements of the scale of ones that a fused normalisation needs


def _can_fuse_into(m: Match, op: Op) -> bool:
    return m["x"].dtype in _FLOATS and m.target.has(op, m["x"].dtype)


def _near(m: Match, numbers: dict[str, float]) -> bool:
    tolerance = 1e-6 if m["x"].dtype is ElementType.FLOAT32 else 1e-3
    found = ((uniform(m[name]), wanted) for name, wanted in numbers.items() if name in m)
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
    epsilon = uniform(m["epsilon"])
    if epsilon is None or not _can_fuse_into(m, kind()):
        return None
    axis = _last_axes(m, m["variance"])
    if axis is None or ("mean" in m and axis != _last_axes(m, m["mean"])) or not m.keeps_shape(m["x"]):
        return None
    sizes = m.dims(m["x"])[axis:]
    if not all(size.is_static for size in sizes) or math.prod(map(int, sizes)) > _MAX_SCALE:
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
    return m["y"].node.op(m["x"], m["c"]) if _fits_the_scale(m) and uniform(m["scale"]) == 1 else None


@rule(Pattern(ops.Add, Pattern(ops.LayerNormalization, "x", "scale", None, bind="y"), Const("c")))
def bias_into_norm(m: Match) -> Value | None:
    return m["y"].node.op(m["x"], m["scale"], m["c"]) if _fits_the_scale(m) else None


_CUBIC = Pattern(ops.Add, "x", Pattern(ops.Mul, Pattern(ops.Pow, "x", 3), Const("cubic")))
_ERF = Pattern(ops.Erf, Pattern(ops.Div, "x", Const("divisor")) | Pattern(ops.Mul, "x", Const("factor")))
_GATE = Pattern(ops.Add, _ERF | Pattern(ops.Tanh, Pattern(ops.Mul, _CUBIC, Const("slope"))), 1)
_FACTORS: list[tuple[Input, Input, Input]] = [("x", _GATE, 0.5), ("x", 0.5, _GATE), (_GATE, 0.5, "x")]
_GELU_NUMBERS = {"divisor": math.sqrt(2), "factor": math.sqrt(0.5), "cubic": 0.044715, "slope": math.sqrt(2 / math.pi)}


def gelu(m: Match) -> Value | None:
    op = ops.Gelu(approximate="tanh" if "slope" in m else "none")
    return op(m["x"]) if _can_fuse_into(m, op) and m.keeps_shape(m["x"]) and _near(m, _GELU_NUMBERS) else None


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
    *(Rule(Pattern(ops.Mul, Pattern(ops.Mul, a, b), c), gelu) for a, b, c in _FACTORS),
    scale_into_norm,
    bias_into_norm,
    hard_swish,
    times_reciprocal,
]
