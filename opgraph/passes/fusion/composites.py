"""The rules of `fuse-composites`, which find a standard op that is written out as arithmetic and put the op back.

Exporters write such an op out when their opset lacks it. A rule applies only if the model's own opset has the op, and
runtimes have a kernel for its element type. The results are equal up to float rounding.

Each rule's docstring shows what it matches and what that becomes. `RULES`, at the end, gives the order in which they
are tried. In every pattern, "x" is the input of the op that is looked for. A None stands for an input that must be
absent. `optional=True` lets a node be missing, and `shared=True` lets it have users outside the match.
"""

import math

import numpy as np

from opgraph import ops
from opgraph.graph import Op, Value, constant
from opgraph.passes.fusion.runtime_patterns import GELU_PATTERNS
from opgraph.passes.rewrite.patterns import AnyOf, Const, Pattern, PatternLike
from opgraph.passes.rewrite.predicates import uniform_value
from opgraph.passes.rewrite.rules import Match, Rule, rule
from opgraph.types import ElementType

_FUSABLE_TYPES = (ElementType.FLOAT32, ElementType.FLOAT16)  # Runtimes have the fused ops for these.
_MAX_SCALE_SIZE = 1 << 18  # The most elements in the constant of ones that a fused normalization gets as its scale.
_MIN_MODERATE, _MAX_MODERATE = 2**-10, 2**10  # Factors in this range can be combined without overflow or underflow.


def _can_fuse_into(match: Match, op: Op) -> bool:
    """Return whether the model's opset has the op, and runtimes a kernel, for the element type of "x"."""
    dtype = match["x"].dtype
    return dtype in _FUSABLE_TYPES and match.target.has(op, dtype)


def _scalar(match: Match, name: str) -> float | None:
    """Return the number in a bound constant, if it has one element and broadcasting it adds no axis to "x"."""
    value = match[name]
    if len(match.dims(value)) > len(match.dims(match["x"])) or value.tensor_type.size != 1:
        return None
    return uniform_value(value)


# Normalizations.


def _root_mean_square(name: str) -> Pattern:
    """Return a pattern for `sqrt(mean(v**2) + epsilon)`, where `v` is the value of this name."""
    square = Pattern(ops.Pow, name, 2) | Pattern(ops.Mul, name, name)
    variance = Pattern(ops.ReduceMean, square, Const("axes"), bind="variance", keepdims=True)
    return Pattern(ops.Sqrt, Pattern(ops.Add, variance, Const("epsilon")))


_MEAN = Pattern(ops.ReduceMean, "x", Const("mean_axes"), bind="mean", keepdims=True)


@rule(Pattern(ops.Div, Pattern(ops.Sub, "x", _MEAN, bind="centered", shared=True), _root_mean_square("centered")))
def layer_norm(match: Match) -> Value | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x))**2) + epsilon) -> LayerNormalization(x, ones)

    That is the op's definition, if both means are over the same last axes. `scale_into_norm` and `bias_into_norm` then
    take in the Mul and the Add that usually follow.
    """
    return _fused_norm(match, ops.LayerNormalization)


@rule(Pattern(ops.Div, "x", _root_mean_square("x")))
def rms_norm(match: Match) -> Value | None:
    """x / sqrt(mean(x**2) + epsilon) -> RMSNormalization(x, ones), if the mean is over the last axes."""
    return _fused_norm(match, ops.RMSNormalization)


def _fused_norm(match: Match, op_class: type[Op]) -> Value | None:
    """Return the matched normalization as one node with a scale of ones, or None if the op cannot express it."""
    x, epsilon = match["x"], uniform_value(match["epsilon"])
    if epsilon is None or not _can_fuse_into(match, op_class()):
        return None
    axis = _first_of_trailing_axes(match, match["variance"])
    if axis is None or ("mean" in match and axis != _first_of_trailing_axes(match, match["mean"])):
        return None
    if not match.keeps_shape(x):  # An epsilon of higher rank would give the result more axes than x.
        return None
    normalized_dims = match.dims(x)[axis:]
    if not all(dim.is_static for dim in normalized_dims):
        return None
    scale_shape = [int(dim) for dim in normalized_dims]
    if not 0 < math.prod(scale_shape) <= _MAX_SCALE_SIZE:
        return None
    return op_class(axis=axis, epsilon=epsilon)(x, constant(np.ones(scale_shape), x.dtype))


def _first_of_trailing_axes(match: Match, mean: Value) -> int | None:
    """Return -k if the ReduceMean that makes this value reduces exactly the last k axes, and otherwise None."""
    rank, axes = len(match.dims(mean)), mean.node.inputs[1].tensor_type.values
    if not rank or not axes:
        return None
    trailing_axes = list(range(rank))[-len(axes) :]
    return -len(axes) if sorted(axis % rank for axis in axes) == trailing_axes else None


_NORMS = (ops.LayerNormalization, ops.RMSNormalization)


@rule(Pattern(ops.Mul, Pattern(_NORMS, "x", "scale", None, bind="y"), Const("c")))
def scale_into_norm(match: Match) -> Value | None:
    """LayerNormalization(x, ones) * c -> LayerNormalization(x, c), and likewise for RMSNormalization.

    Without a bias, the op's last step is to multiply by its scale.
    """
    if not _is_shaped_like_scale(match) or uniform_value(match["scale"]) != 1:
        return None
    return match["y"].node.op(match["x"], match["c"])


@rule(Pattern(ops.Add, Pattern(ops.LayerNormalization, "x", "scale", None, bind="y"), Const("c")))
def bias_into_norm(match: Match) -> Value | None:
    """LayerNormalization(x, scale) + c -> LayerNormalization(x, scale, c), since the op adds its bias last."""
    if not _is_shaped_like_scale(match):
        return None
    return match["y"].node.op(match["x"], match["scale"], match["c"])


def _is_shaped_like_scale(match: Match) -> bool:
    """Return whether the constant "c" has the shape and the element type of the normalization's scale."""
    c, scale = match["c"], match["scale"]
    return match.dims(c) == match.dims(scale) and c.dtype is scale.dtype


_SQRT = Pattern(ops.Sqrt, bind="root", shared=True)


@rule(Pattern(ops.Mul, "x", Pattern(ops.Reciprocal, _SQRT) | Pattern(ops.Div, 1, _SQRT)))
def times_reciprocal(match: Match) -> Value | None:
    """x * (1 / sqrt(v)) -> x / sqrt(v), in float32. This saves a node, and is the form that the norm rules look for."""
    return match["x"] / match["root"] if match["x"].dtype is ElementType.FLOAT32 else None


# GELU.

# The patterns bind their constants to these names. Each form of GELU has only some of them.
_GELU_CONSTANTS = {
    "divisor": math.sqrt(2),
    "factor": math.sqrt(0.5),
    "cubic": 0.044715,
    "slope": math.sqrt(2 / math.pi),
}


def gelu(match: Match) -> Value | None:
    """0.5 * x * (1 + erf(x / sqrt(2))) -> Gelu(x), and the approximation by tanh -> Gelu(x, approximate="tanh")

    The constants must be those of the definition, to about the precision of the element type.
    """
    x = match["x"]
    op = ops.Gelu(approximate="tanh" if "slope" in match else "none")
    if not _can_fuse_into(match, op) or not match.keeps_shape(x):
        return None
    tolerance = 1e-6 if x.dtype is ElementType.FLOAT32 else 1e-3
    for name, expected in _GELU_CONSTANTS.items():
        if name in match:
            actual = uniform_value(match[name])
            if actual is None or not math.isclose(actual, expected, rel_tol=tolerance):
                return None
    return op(x)


# Clip, and the activations that are made of one.


def _at_least_low(x: PatternLike) -> AnyOf:
    return Pattern(ops.Max, x, Const("low"), None) | Pattern(ops.Max, Const("low"), x, None)


def _at_most_high(x: PatternLike) -> AnyOf:
    return Pattern(ops.Min, x, Const("high"), None) | Pattern(ops.Min, Const("high"), x, None)


@rule(_at_most_high(_at_least_low("x")) | _at_least_low(_at_most_high("x")))
def limits_into_clip(match: Match) -> Value | None:
    """Min(Max(x, low), high) -> Clip(x, low, high). The Min may also come first, which is the same if low <= high."""
    low, high = _scalar(match, "low"), _scalar(match, "high")
    if low is None or high is None or not low <= high or not _can_fuse_into(match, ops.Clip()):
        return None
    # Before opset 12 the runtime clips only float32, and an infinite limit there becomes the greatest float.
    if not math.isfinite(low) or not math.isfinite(high):
        return None
    if match.opset < 12 and match["x"].dtype is not ElementType.FLOAT32:
        return None
    return ops.Clip()(match["x"], low, high)


# A ramp is Clip(slope * x + offset, 0, top), in which the slope may be missing or be written as a division.
_SLOPED = Pattern((ops.Mul, ops.Div), "x", Const("slope"), bind="sloped", optional=True)
_RAMP = Pattern(ops.Clip, Pattern(ops.Add, _SLOPED, Const("offset")), 0, Const("top"))


@rule(Pattern((ops.Div, ops.Mul), _RAMP, Const("scale"), bind="scaled", optional=True))
def hard_sigmoid(match: Match) -> Value | None:
    """Clip(slope * x + offset, 0, top) / top -> HardSigmoid(x, alpha=slope / top, beta=offset / top)

    HardSigmoid is `Clip(alpha * x + beta, 0, 1)`, and a positive divisor can be moved inside a Clip.
    """
    return _ramp_as_hard_sigmoid(match)


@rule(Pattern((ops.Div, ops.Mul), Pattern(ops.Mul, "y", _RAMP), Const("scale"), bind="scaled"))
def gated_by_hard_sigmoid(match: Match) -> Value | None:
    """y * Clip(slope * x + offset, 0, top) / top -> y * HardSigmoid(x), as in `hard_sigmoid` but dividing last."""
    if match["y"].dtype is not ElementType.FLOAT32:
        return None
    gate = _ramp_as_hard_sigmoid(match)
    return None if gate is None else match["y"] * gate


def _ramp_as_hard_sigmoid(match: Match) -> Value | None:
    """Return the matched ramp times its scale as a HardSigmoid, or None unless the scale brings the top to 1."""
    slope, scale = _multiplier(match, "sloped", "slope"), _multiplier(match, "scaled", "scale")
    offset, top = _scalar(match, "offset"), _scalar(match, "top")
    if slope is None or scale is None or offset is None or top is None or match["x"].dtype is not ElementType.FLOAT32:
        return None
    if not math.isclose(top * scale, 1, rel_tol=1e-7):
        return None
    # With extreme numbers, the other order of operations could differ by more than rounding.
    is_moderate = _MIN_MODERATE <= top <= _MAX_MODERATE and _MIN_MODERATE <= abs(slope) <= _MAX_MODERATE
    if not (is_moderate and abs(offset) <= top):
        return None
    op = ops.HardSigmoid(alpha=slope / top, beta=offset / top)
    return op(match["x"]) if _can_fuse_into(match, op) else None


def _multiplier(match: Match, result_name: str, constant_name: str) -> float | None:
    """Return the factor of an optional node: `c` for a Mul by `c`, `1 / c` for a Div, and 1 if the node is missing.

    The two names are those of the node's result and of `c`. The result is None unless `c` is a nonzero scalar.
    """
    if constant_name not in match:
        return 1.0
    number = _scalar(match, constant_name)
    if not number:
        return None
    return 1 / number if match[result_name].made_by(ops.Div) else number


_HARD_SWISH_GATE = Pattern(ops.HardSigmoid, "x", alpha=lambda alpha: math.isclose(alpha, 1 / 6, rel_tol=1e-6), beta=0.5)


@rule(Pattern(ops.Mul, "x", _HARD_SWISH_GATE))
def hard_swish(match: Match) -> Value | None:
    """x * HardSigmoid(x, alpha=1/6, beta=0.5) -> HardSwish(x), which is the op's definition."""
    return ops.HardSwish()(match["x"]) if _can_fuse_into(match, ops.HardSwish()) else None


RULES = [
    layer_norm,
    rms_norm,
    *(Rule(pattern, gelu) for pattern in GELU_PATTERNS),
    scale_into_norm,
    bias_into_norm,
    limits_into_clip,
    hard_sigmoid,
    gated_by_hard_sigmoid,
    hard_swish,
    times_reciprocal,
]
