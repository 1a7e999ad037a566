"""Rules that find a standard op written out as arithmetic, where the model's opset has that op."""

import math
from typing import Any

import numpy as np

from .. import ops
from ..graph import Value, constant
from ..types import ElementType
from ._no_ops import keeps_shape, uniform
from ._rewriter import Const, Match, Pattern, Rule, rule
from ._support import dims_of

_FLOATS = (ElementType.FLOAT32, ElementType.FLOAT16)


def _near(m: Match, **numbers: float) -> bool:
    found = ((uniform(m[name]), wanted) for name, wanted in numbers.items())
    return all(
        x is not None and math.isclose(x, wanted, rel_tol=1e-6 if m["x"].dtype == "float32" else 1e-3)
        for x, wanted in found
    )


def _last_axes(mean: Value) -> int | None:
    """The first of the axes that a ReduceMean keeps and reduces, if they are the last ones."""
    node, dims = mean.node, dims_of(mean)
    axes = node.inputs[1]._type.values
    if not dims or not axes or not node.attributes["keepdims"]:
        return None
    return -len(axes) if sorted(axis % len(dims) for axis in axes) == list(range(len(dims)))[-len(axes) :] else None


def _deviation(of: str) -> list[Pattern]:
    squares = Pattern(ops.Pow, of, Const("two")), Pattern(ops.Mul, of, of)
    means = (Pattern(ops.ReduceMean, square, Const("axes"), bind="variance") for square in squares)
    return [Pattern(ops.Sqrt, Pattern(ops.Add, mean, Const("epsilon"))) for mean in means]


def _normalised_axis(m: Match) -> int | None:
    squared = "two" not in m._bound or _near(m, two=2)
    fits = squared and m["x"].dtype in _FLOATS and uniform(m["epsilon"]) is not None and keeps_shape(m, m["x"])
    return _last_axes(m["variance"]) if fits else None


def _ones(m: Match, axis: int) -> Value | None:
    sizes = [dim.value for dim in dims_of(m["x"])[axis:]]
    return None if None in sizes else constant(np.ones(sizes), m["x"].dtype)


def _layer_norm(m: Match) -> Any:
    axis = _normalised_axis(m) if m.opset >= 17 else None
    if axis is None or axis != _last_axes(m["mean"]) or (scale := _ones(m, axis)) is None:
        return None
    return ops.LayerNormalization(axis=axis, epsilon=uniform(m["epsilon"]))(m["x"], scale)


def _rms_norm(m: Match) -> Any:
    axis = _normalised_axis(m) if m.opset >= 23 else None
    if axis is None or (scale := _ones(m, axis)) is None:
        return None
    return ops.RMSNormalization(axis=axis, epsilon=uniform(m["epsilon"]))(m["x"], scale)


@rule(
    Pattern(
        (ops.Mul, ops.Add), Pattern((ops.LayerNormalization, ops.RMSNormalization), "x", "scale", bind="y"), Const("c")
    )
)
def affine_into_norm(m: Match) -> Any:
    node = m["y"].node
    if len(node.inputs) > 2 or dims_of(m["c"]) != dims_of(m["scale"]) or m["c"].dtype is not m["scale"].dtype:
        return None
    if type(m.op) is ops.Mul:
        return node._op(m["x"], m["c"]) if uniform(m["scale"]) == 1 else None
    return node._op(m["x"], m["scale"], m["c"]) if type(node._op) is ops.LayerNormalization else None


def _gelu(m: Match) -> Any:
    if m.opset < 20 or m["x"].dtype not in _FLOATS or not keeps_shape(m, m["x"]) or not _near(m, half=0.5, one=1):
        return None
    if "root" in m._bound:
        root = math.sqrt(2) if type(m["scaled"].node._op) is ops.Div else math.sqrt(0.5)
        return ops.Gelu()(m["x"]) if _near(m, root=root) else None
    if _near(m, three=3, cubic=0.044715, slope=math.sqrt(2 / math.pi)):
        return ops.Gelu(approximate="tanh")(m["x"])
    return None


def _gelu_patterns() -> list[Pattern]:
    cubic = Pattern(ops.Add, "x", Pattern(ops.Mul, Pattern(ops.Pow, "x", Const("three")), Const("cubic")))
    curves = (
        Pattern(ops.Erf, Pattern((ops.Div, ops.Mul), "x", Const("root"), bind="scaled")),
        Pattern(ops.Tanh, Pattern(ops.Mul, cubic, Const("slope"))),
    )
    found = []
    for curve in curves:
        gate, half = Pattern(ops.Add, curve, Const("one")), Const("half")
        for a, b, c in ("x", gate, half), ("x", half, gate), (gate, half, "x"):
            found.append(Pattern(ops.Mul, Pattern(ops.Mul, a, b), c))
    return found


@rule(Pattern(ops.Mul, "x", Pattern(ops.HardSigmoid, "x", bind="gate")))
def hard_swish(m: Match) -> Any:
    gate = m["gate"].node.attributes
    fits = (
        m.opset >= 14
        and m["x"].dtype in _FLOATS
        and math.isclose(gate["alpha"], 1 / 6, rel_tol=1e-6)
        and gate["beta"] == 0.5
    )
    return ops.HardSwish()(m["x"]) if fits else None


@rule(Pattern(ops.Mul, "x", Pattern((ops.Reciprocal, ops.Div), bind="inverse")))
def times_reciprocal(m: Match) -> Any:
    *numerator, divisor = m["inverse"].node.inputs
    is_inverse = not numerator or (uniform(numerator[0]) == 1 and not dims_of(numerator[0]))
    return m["x"] / divisor if is_inverse and type(divisor.node._op) is ops.Sqrt and m["x"].dtype == "float32" else None


_CENTRED = Pattern(ops.Sub, "x", Pattern(ops.ReduceMean, "x", Const("over"), bind="mean"), bind="centred", shared=True)
RULES = [
    *(Rule(Pattern(ops.Div, _CENTRED, deviation), _layer_norm) for deviation in _deviation("centred")),
    *(Rule(Pattern(ops.Div, "x", deviation), _rms_norm) for deviation in _deviation("x")),
    *(Rule(pattern, _gelu) for pattern in _gelu_patterns()),
    affine_into_norm,
    hard_swish,
    times_reciprocal,
]
