"""Activation functions."""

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


class Relu(Unary):
    """`max(x, 0)`."""

    element_types = NUMBERS

    def _apply(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def _propagate_dims(self, ctx: Context, x: Dim) -> Dim:
        return ctx.maximum(x, 0)

    def decompose(self, x: Value) -> Value:
        return Max()(x, 0)


class Sigmoid(Unary):
    """`1/(1 + e**-x)`."""

    _function = sigmoid


class LeakyRelu(Unary):
    """`alpha*x` below zero, `x` above."""

    alpha: float = 0.01

    def _apply(self, x: Array) -> Array:
        return np.where(x < 0, x * self.alpha, x)

    def decompose(self, x: Value) -> Value:
        return PRelu()(x, constant([self.alpha], x.dtype))


class ThresholdedRelu(Unary):
    """`x` above `alpha`, 0 elsewhere."""

    alpha: float = 1.0

    def _apply(self, x: Array) -> Array:
        return np.where(x > self.alpha, x, 0)

    def decompose(self, x: Value) -> Value:
        return Where()(x > self.alpha, x, 0)


class Elu(Unary):
    """`alpha*(e**x - 1)` below zero, `x` above."""

    alpha: float = 1.0

    def _apply(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(x), x)


class Selu(Unary):
    """`gamma` times Elu."""

    alpha: float = 1.67326319217681884765625
    gamma: float = 1.05070102214813232421875

    def _apply(self, x: Array) -> Array:
        return self.gamma * np.where(x < 0, self.alpha * np.expm1(x), x)


class HardSigmoid(Unary):
    """`alpha*x + beta`, clipped to [0, 1]."""

    alpha: float = 0.2
    beta: float = 0.5

    def _apply(self, x: Array) -> Array:
        return np.clip(self.alpha * x + self.beta, 0, 1)

    def decompose(self, x: Value) -> Value:
        return Clip()(x * self.alpha + self.beta, constant(0, x.dtype), constant(1, x.dtype))


class HardSwish(Unary):
    """`x` times `x/6 + 1/2` clipped to [0, 1]."""

    def _apply(self, x: Array) -> Array:
        return x * np.clip(x / 6 + 0.5, 0, 1)

    def decompose(self, x: Value) -> Value:
        return x * HardSigmoid(alpha=1 / 6)(x)


class Softplus(Unary):
    """`log(1 + e**x)`."""

    def _apply(self, x: Array) -> Array:
        return np.logaddexp(x, 0)


class Softsign(Unary):
    """`x/(1 + |x|)`."""

    def _apply(self, x: Array) -> Array:
        return x / (1 + np.abs(x))


class Gelu(Unary):
    """`x` times the normal distribution function, or its `"tanh"` approximation."""

    approximate: str = "none"

    def validate(self) -> None:
        check_choice(self, "approximate", "none", "tanh")

    def _apply(self, x: Array) -> Array:
        if self.approximate == "tanh":
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))

    def decompose(self, x: Value) -> Value:
        """As PyTorch exports it, which is what runtimes know how to fuse."""
        if self.approximate == "tanh":
            return x * (Tanh()((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
        return x * (Erf()(x / math.sqrt(2)) + 1) * 0.5


class Shrink(Unary):
    """0 from `-lambd` to `lambd`; elsewhere `x`, moved toward 0 by `bias`."""

    element_types = NUMBERS
    bias: float = 0.0
    lambd: float = 0.5

    def _apply(self, x: Array) -> Array:
        return np.where(x < -self.lambd, x + self.bias, np.where(x > self.lambd, x - self.bias, 0))

    def can_fold(self, x: Tensor) -> bool:
        return x.dtype.is_float  # for integers ONNX's function body rounds the attributes, and its text does not

    def decompose(self, x: Value) -> Value | None:
        if not x.dtype.is_float:
            return None
        return Where()(x < -self.lambd, x + self.bias, Where()(x > self.lambd, x - self.bias, 0))


class PRelu(Op):
    """`slope*x` below zero, `x` above."""

    input_dtypes = (0,)
    element_types = NUMBERS
    data_inputs = slice(None)

    def infer(self, ctx: Context, x: TensorType, slope: TensorType) -> TensorType:
        return x.like(ctx.broadcast(x.dims, slope.dims), ctx.same_dtype(x, slope))

    def compute(self, x: Array, slope: Array) -> Array:
        return np.where(x < 0, x * slope, x)

    def decompose(self, x: Value, slope: Value) -> Value:
        return Where()(x < 0, x * slope, x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return [link._replace(broadcasts=link.input == 1) for link in broadcast_links(inputs, outputs[0].rank)]
