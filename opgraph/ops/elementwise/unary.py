"""Elementwise functions of one number: trigonometry, exponentials, rounding and signs.

Each op inherits its shape rule and its kernel from `Unary`, and takes floats unless it sets `element_types`. A few say
more:

- `decompose` builds the op from others, for a format or an opset that lacks it.
- `_propagate_dims` and `_propagate_ratios` apply it to a symbolic size, held in an integer or a float; see `base`.
- `element_bounds` limits the integers that it gives, with which `valid_sizes` proves that indices are in range.
"""

from collections.abc import Sequence

import numpy as np

from opgraph.dims import Dim
from opgraph.dims.expr import ZERO
from opgraph.dims.facts import Facts
from opgraph.dims.ratio import FloatFormat, Ratio
from opgraph.graph import Context, Value
from opgraph.ops.common.arrays import erf, has_nan
from opgraph.ops.common.value_ranges import InputBounds
from opgraph.ops.elementwise.base import Unary
from opgraph.ops.elementwise.logic import Equal, IsInf, Where
from opgraph.types import Tensor, TensorType
from opgraph.types.element_type import NUMBERS
from opgraph.types.value_types import ValueRange


class Acos(Unary):
    """Computes the inverse cosine of each element, in radians."""

    _function = np.arccos


class Acosh(Unary):
    """Computes the inverse hyperbolic cosine of each element."""

    _function = np.arccosh


class Asin(Unary):
    """Computes the inverse sine of each element, in radians."""

    _function = np.arcsin


class Asinh(Unary):
    """Computes the inverse hyperbolic sine of each element."""

    _function = np.arcsinh


class Atan(Unary):
    """Computes the inverse tangent of each element, in radians."""

    _function = np.arctan


class Atanh(Unary):
    """Computes the inverse hyperbolic tangent of each element."""

    _function = np.arctanh


class Cos(Unary):
    """Computes the cosine of each element, an angle in radians."""

    _function = np.cos


class Cosh(Unary):
    """Computes the hyperbolic cosine of each element."""

    _function = np.cosh


class Sin(Unary):
    """Computes the sine of each element, an angle in radians."""

    _function = np.sin


class Sinh(Unary):
    """Computes the hyperbolic sine of each element."""

    _function = np.sinh


class Tan(Unary):
    """Computes the tangent of each element, an angle in radians."""

    _function = np.tan


class Tanh(Unary):
    """Computes the hyperbolic tangent of each element."""

    _function = np.tanh


class Exp(Unary):
    """Computes `e**x` for each element."""

    _function = np.exp


class Expm1(Unary):
    """Computes `e**x - 1` for each element, accurately even where `x` is near 0."""

    _function = np.expm1

    def decompose(self, x: Value) -> Value:
        # This product equals `Exp(x) - 1`, but unlike the difference it keeps the digits of a small result.
        return Tanh()(x * 0.5) * (Exp()(x) + 1)


class Log(Unary):
    """Computes the natural logarithm of each element."""

    _function = np.log


class Log1p(Unary):
    """Computes `log(1 + x)` for each element, accurately even where `x` is near 0."""

    _function = np.log1p

    def decompose(self, x: Value) -> Value:
        # Adding 1 rounds `x` to `total - 1`, so the logarithm is corrected by the ratio of the two. That ratio is
        # undefined if `x` is tiny or +inf, and in both cases `x` itself is the answer.
        total = x + 1
        result_is_x = Equal()(total, 1) | IsInf(detect_negative=False)(x)
        corrected = Log()(total) * (x / (total - 1))
        return Where()(result_is_x, x, corrected)


class Sqrt(Unary):
    """Computes the square root of each element."""

    _function = np.sqrt


class Reciprocal(Unary):
    """Computes `1/x` for each element."""

    _function = np.reciprocal

    def decompose(self, x: Value) -> Value:
        return 1 / x


class Round(Unary):
    """Rounds each element to the nearest whole number. Halves go to the even one."""

    _function = np.rint

    def decompose(self, x: Value) -> Value:
        floor = Floor()(x)
        fraction = x - floor
        is_odd = floor > Floor()(floor * 0.5) * 2
        # The opsets that lack Round also lack GreaterOrEqual and an Equal for floats, so `>=` is written as `not <`.
        rounds_up = (fraction > 0.5) | (is_odd & ~(fraction < 0.5))
        return Where()(rounds_up, floor + 1, floor)


class Sign(Unary):
    """Gives -1 for each negative element, 1 for each positive one, and 0 for zero."""

    element_types = NUMBERS
    _function = np.sign

    def can_fold(self, x: Tensor) -> bool:
        return not has_nan(x)  # ONNX Runtime gives 0 for a NaN in float16, and NaN in other types.


class Erf(Unary):
    """Computes the error function of each element."""

    element_types = NUMBERS
    _function = erf


class Abs(Unary):
    """Computes the absolute value of each element."""

    element_types = NUMBERS
    _function = np.abs

    def _propagate_dims(self, ctx: Context, x: Dim) -> Dim:
        return ctx.maximum(x, -x)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        (x,) = bounds
        return None if x is None else ValueRange(ZERO, facts.maximum(x.high, -x.low))


class Neg(Unary):
    """Negates each element."""

    element_types = NUMBERS
    _function = np.negative

    def _propagate_dims(self, ctx: Context, x: Dim) -> Dim:
        return -x

    def _propagate_ratios(self, ctx: Context, float_format: FloatFormat, x: Ratio) -> Ratio:
        return x.negated()

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        (x,) = bounds
        return None if x is None else ValueRange(-x.high, -x.low)


class Floor(Unary):
    """Rounds each element down to a whole number."""

    _function = np.floor

    def _propagate_ratios(self, ctx: Context, float_format: FloatFormat, x: Ratio) -> Ratio:
        return Ratio(x.floor())


class Ceil(Unary):
    """Rounds each element up to a whole number."""

    _function = np.ceil

    def _propagate_ratios(self, ctx: Context, float_format: FloatFormat, x: Ratio) -> Ratio:
        return Ratio(x.ceil())
