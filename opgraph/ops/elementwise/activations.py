"""Activation functions that work element by element. Softmax, which does not, is in `ops.numerical.softmax`.

All but PRelu inherit their shape rule from `Unary`, and give their formula as `_apply`, which gets an array of float32
or wider in place of narrow floats. An op's `decompose` builds the same function from other ops, for a format or an
opset that lacks it.
"""

import math
from collections.abc import Sequence

import numpy as np

from opgraph.dims import Dim
from opgraph.graph import Context, Link, Op, Value, constant
from opgraph.graph.axes import broadcast_links
from opgraph.ops.common.arrays import erf, sigmoid
from opgraph.ops.common.attributes import check_choice
from opgraph.ops.elementwise.arithmetic import Clip, Max
from opgraph.ops.elementwise.base import Unary
from opgraph.ops.elementwise.logic import Where
from opgraph.ops.elementwise.unary import Erf, Tanh
from opgraph.types import Array, Tensor, TensorType
from opgraph.types.element_type import NUMBERS

_GELU_CUBIC_COEFFICIENT = 0.044715  # This is part of the definition of Gelu's tanh approximation.


class Relu(Unary):
    """Computes `max(x, 0)` for each element.

    Example:
        >>> ops.Relu().compute(np.array([-1.0, 2.0]))
        array([0., 2.])
    """

    element_types = NUMBERS

    def _apply(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def _propagate_dims(self, ctx: Context, x: Dim) -> Dim:
        return ctx.maximum(x, 0)

    def decompose(self, x: Value) -> Value:
        return Max()(x, 0)


class Sigmoid(Unary):
    """Computes the logistic function `1/(1 + e**-x)` for each element."""

    _function = sigmoid


class LeakyRelu(Unary):
    """Multiplies the negative elements by `alpha`, and keeps the others."""

    alpha: float = 0.01

    def _apply(self, x: Array) -> Array:
        return np.where(x < 0, x * self.alpha, x)

    def decompose(self, x: Value) -> Value:
        return PRelu()(x, constant([self.alpha], x.dtype))


class ThresholdedRelu(Unary):
    """Keeps the elements that are greater than `alpha`, and sets the others to 0."""

    alpha: float = 1.0

    def _apply(self, x: Array) -> Array:
        return np.where(x > self.alpha, x, 0)

    def decompose(self, x: Value) -> Value:
        return Where()(x > self.alpha, x, 0)


class Elu(Unary):
    """Computes `alpha*(e**x - 1)` for the negative elements, and keeps the others."""

    alpha: float = 1.0

    def _apply(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(x), x)


class Selu(Unary):
    """Computes `gamma*alpha*(e**x - 1)` for the negative elements, and `gamma*x` for the others."""

    alpha: float = 1.67326319217681884765625
    gamma: float = 1.05070102214813232421875

    def _apply(self, x: Array) -> Array:
        return self.gamma * np.where(x < 0, self.alpha * np.expm1(x), x)


class HardSigmoid(Unary):
    """Computes `alpha*x + beta` for each element, and clips it to [0, 1]."""

    alpha: float = 0.2
    beta: float = 0.5

    def _apply(self, x: Array) -> Array:
        return np.clip(self.alpha * x + self.beta, 0, 1)

    def decompose(self, x: Value) -> Value:
        return Clip()(x * self.alpha + self.beta, constant(0, x.dtype), constant(1, x.dtype))


class HardSwish(Unary):
    """Computes `x * clip(x/6 + 1/2, 0, 1)` for each element."""

    def _apply(self, x: Array) -> Array:
        return x * np.clip(x / 6 + 0.5, 0, 1)

    def decompose(self, x: Value) -> Value:
        return x * HardSigmoid(alpha=1 / 6)(x)


class Softplus(Unary):
    """Computes `log(1 + e**x)` for each element."""

    def _apply(self, x: Array) -> Array:
        return np.logaddexp(x, 0)


class Softsign(Unary):
    """Computes `x/(1 + abs(x))` for each element."""

    def _apply(self, x: Array) -> Array:
        return x / (1 + np.abs(x))


class Gelu(Unary):
    """Multiplies each element `x` by the probability that a standard normal variable is below `x`.

    Attributes:
        approximate: `"none"` for the exact formula with Erf, or `"tanh"` for the usual approximation with Tanh.
    """

    approximate: str = "none"

    def validate(self) -> None:
        check_choice(self, "approximate", "none", "tanh")

    def _apply(self, x: Array) -> Array:
        if self.approximate == "tanh":
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + _GELU_CUBIC_COEFFICIENT * x * x * x)))
        return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))

    def decompose(self, x: Value) -> Value:
        """Build the formula in the order in which PyTorch exports it, since runtimes know how to fuse that."""
        if self.approximate == "tanh":
            cubic = x + x * x * x * _GELU_CUBIC_COEFFICIENT
            return x * (Tanh()(cubic * math.sqrt(2 / math.pi)) + 1) * 0.5
        return x * (Erf()(x / math.sqrt(2)) + 1) * 0.5


class Shrink(Unary):
    """Sets the elements from `-lambd` to `lambd` to 0, and moves the others toward 0 by `bias`."""

    element_types = NUMBERS
    bias: float = 0.0
    lambd: float = 0.5

    def _apply(self, x: Array) -> Array:
        return np.where(x < -self.lambd, x + self.bias, np.where(x > self.lambd, x - self.bias, 0))

    def can_fold(self, x: Tensor) -> bool:
        # ONNX is ambiguous on integers: its function body rounds the attributes, and its text does not.
        return x.dtype.is_float

    def decompose(self, x: Value) -> Value | None:
        if not x.dtype.is_float:
            return None
        return Where()(x < -self.lambd, x + self.bias, Where()(x > self.lambd, x - self.bias, 0))


class PRelu(Op):
    """Multiplies the negative elements of `x` by `slope`, which is broadcast against it, and keeps the others."""

    input_dtypes = (0,)  # The slope has the element type of input 0.
    element_types = NUMBERS
    data_inputs = slice(None)  # No input is an index, so no element can make the op fail.

    def infer(self, ctx: Context, x: TensorType, slope: TensorType) -> TensorType:
        return x.like(ctx.broadcast(x.dims, slope.dims), ctx.same_dtype(x, slope))

    def compute(self, x: Array, slope: Array) -> Array:
        return np.where(x < 0, x * slope, x)

    def decompose(self, x: Value, slope: Value) -> Value:
        return Where()(x < 0, x * slope, x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        # The spec lets the slope broadcast to `x`, but not `x` to the slope.
        return [link._replace(broadcasts=link.input == 1) for link in broadcast_links(inputs, outputs[0].rank)]
