"""Functions of one number."""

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
    """Inverse cosine."""

    _function = np.arccos


class Acosh(Unary):
    """Inverse hyperbolic cosine."""

    _function = np.arccosh


class Asin(Unary):
    """Inverse sine."""

    _function = np.arcsin


class Asinh(Unary):
    """Inverse hyperbolic sine."""

    _function = np.arcsinh


class Atan(Unary):
    """Inverse tangent."""

    _function = np.arctan


class Atanh(Unary):
    """Inverse hyperbolic tangent."""

    _function = np.arctanh


class Cos(Unary):
    """Cosine."""

    _function = np.cos


class Cosh(Unary):
    """Hyperbolic cosine."""

    _function = np.cosh


class Sin(Unary):
    """Sine."""

    _function = np.sin


class Sinh(Unary):
    """Hyperbolic sine."""

    _function = np.sinh


class Tan(Unary):
    """Tangent."""

    _function = np.tan


class Tanh(Unary):
    """Hyperbolic tangent."""

    _function = np.tanh


class Exp(Unary):
    """`e**x`."""

    _function = np.exp


class Expm1(Unary):
    """`e**x - 1`."""

    _function = np.expm1

    def decompose(self, x: Value) -> Value:
        return Tanh()(x * 0.5) * (Exp()(x) + 1)  # which, unlike a difference, keeps the digits of a small result


class Log(Unary):
    """Natural logarithm."""

    _function = np.log


class Log1p(Unary):
    """`log(1 + x)`."""

    _function = np.log1p

    def decompose(self, x: Value) -> Value:
        """The logarithm of the sum, corrected for what rounding has made of `x` in it."""
        total = x + 1
        return Where()(Equal()(total, 1) | IsInf(detect_negative=False)(x), x, Log()(total) * (x / (total - 1)))


class Sqrt(Unary):
    """Square root."""

    _function = np.sqrt


class Reciprocal(Unary):
    """`1/x`."""

    _function = np.reciprocal

    def decompose(self, x: Value) -> Value:
        return 1 / x


class Round(Unary):
    """Rounds halves to even."""

    _function = np.rint

    def decompose(self, x: Value) -> Value:
        below = Floor()(x)
        rest, is_odd = x - below, below > Floor()(below * 0.5) * 2
        return Where()((rest > 0.5) | (is_odd & ~(rest < 0.5)), below + 1, below)


class Sign(Unary):
    """-1, 0 or 1."""

    element_types = NUMBERS
    _function = np.sign

    def can_fold(self, x: Tensor) -> bool:
        return not has_nan(x)  # ONNX Runtime gives 0 for a NaN in float16, and NaN in other types


class Erf(Unary):
    """The error function."""

    element_types = NUMBERS
    _function = erf


class Abs(Unary):
    """Absolute value."""

    element_types = NUMBERS
    _function = np.abs

    def _propagate_dims(self, ctx: Context, x: Dim) -> Dim:
        return ctx.maximum(x, -x)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        (x,) = bounds
        return x and ValueRange(ZERO, facts.maximum(x.high, -x.low))


class Neg(Unary):
    """`-x`."""

    element_types = NUMBERS
    _function = np.negative

    def _propagate_dims(self, ctx: Context, x: Dim) -> Dim:
        return -x

    def _propagate_ratios(self, ctx: Context, floats: FloatFormat, x: Ratio) -> Ratio:
        return x.negated()

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        (x,) = bounds
        return x and ValueRange(-x.high, -x.low)


class Floor(Unary):
    """Rounds down."""

    _function = np.floor

    def _propagate_ratios(self, ctx: Context, floats: FloatFormat, x: Ratio) -> Ratio:
        return Ratio(x.floor())


class Ceil(Unary):
    """Rounds up."""

    _function = np.ceil

    def _propagate_ratios(self, ctx: Context, floats: FloatFormat, x: Ratio) -> Ratio:
        return Ratio(x.ceil())
