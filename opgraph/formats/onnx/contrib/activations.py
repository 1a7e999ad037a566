"""ONNX Runtime's activation ops, and the activations that it fuses into other ops by name."""

from collections.abc import Sequence
from typing import Any, ClassVar

from opgraph import ops
from opgraph.formats.onnx.contrib.attributes import Float
from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.contrib.common import (
    MaybeType,
    MaybeValue,
    add_optional,
    expect_present,
    expect_shape,
    pad_inputs,
    require_input,
)
from opgraph.graph import Context, Op, Value
from opgraph.graph.axes import AxisLinks, identity_links_except
from opgraph.types import TensorType


class Gelu(ContribOp):
    """The exact GELU activation. It has one input; should a node have a second, that is added as in BiasGelu."""

    def infer_outputs(self, ctx: Context, x: TensorType, *_: MaybeType) -> TensorType:
        return x.like()

    def decompose(self, x: Value, bias: MaybeValue = None, *_: MaybeValue) -> Value:
        return ops.Gelu(approximate="none")(add_optional(x, bias))

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> AxisLinks:
        x, *bias = inputs
        return identity_links_except(x, -1) if bias else identity_links_except(x)


class QuickGelu(ContribOp):
    """`x * sigmoid(alpha * x)`, which approximates GELU."""

    alpha = Float(1.702)

    def infer_outputs(self, ctx: Context, x: TensorType, *_: MaybeType) -> TensorType:
        return x.like()

    def decompose(self, x: Value, *_: MaybeValue) -> Value:
        return x * ops.Sigmoid()(x * self.alpha)

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> AxisLinks:
        return identity_links_except(inputs[0])


class _WithBias(ContribOp):
    """An op that keeps its input's shape, and first adds a bias along the last axis. Only BiasAdd has `skip`."""

    is_bias_optional: ClassVar[bool] = False

    def infer_outputs(
        self, ctx: Context, x: TensorType, bias: MaybeType = None, skip: MaybeType = None, *_: MaybeType
    ) -> TensorType:
        if not self.is_bias_optional:
            expect_present(ctx, bias)
        if x.known_dims:
            expect_shape(ctx, bias, x.dims[-1])
            expect_shape(ctx, skip, *x.dims)
        else:
            ctx.doubt("the input must have an axis")
        return x.like()

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> AxisLinks:
        x, (skip,) = inputs[0], pad_inputs(inputs[2:], 1)
        skip_links = [] if skip is None or skip.dims != x.dims else identity_links_except(skip, -1, input=2)
        return [*identity_links_except(x, -1), *skip_links]


class BiasGelu(_WithBias):
    """The exact GELU of `x + bias`."""

    def decompose(self, x: Value, bias: MaybeValue = None, *_: MaybeValue) -> Value:
        return ops.Gelu(approximate="none")(add_optional(x, bias))


class FastGelu(_WithBias):
    """The tanh approximation of GELU, after an optional bias."""

    is_bias_optional = True

    def decompose(self, x: Value, bias: MaybeValue = None, *_: MaybeValue) -> Value:
        return ops.Gelu(approximate="tanh")(add_optional(x, bias))


class BiasAdd(_WithBias):
    """`x + bias + skip`, where `skip` is a residual connection of the same shape as `x`."""

    def decompose(self, x: Value, bias: MaybeValue = None, skip: MaybeValue = None, *_: MaybeValue) -> Value:
        bias, skip = require_input(bias, "input 1"), require_input(skip, "input 2")
        return x + bias + skip


class BiasSplitGelu(ContribOp):
    """Adds a bias, splits the last axis in halves, and multiplies the left half by the GELU of the right one."""

    def infer_outputs(self, ctx: Context, x: TensorType, bias: TensorType, *_: MaybeType) -> TensorType:
        batch, tokens, width = ctx.dims(x, rank=3)
        expect_shape(ctx, bias, width)
        return x.like([batch, tokens, width // 2])

    def decompose(self, x: Value, bias: Value, *_: MaybeValue) -> Value:
        left, right = ops.Split(axis=-1, num_outputs=2, even=True)(x + bias)
        return left * ops.Gelu()(right)


# For each name in the `activation` attribute of FusedConv or FusedGemm: the op, and the attributes that its parameters
# set, in order.
_FUSED_ACTIVATIONS: dict[str, tuple[type[Op], tuple[str, ...]]] = {
    "Relu": (ops.Relu, ()),
    "Tanh": (ops.Tanh, ()),
    "Sigmoid": (ops.Sigmoid, ()),
    "Softplus": (ops.Softplus, ()),
    "Softsign": (ops.Softsign, ()),
    "HardSwish": (ops.HardSwish, ()),
    "LeakyRelu": (ops.LeakyRelu, ("alpha",)),
    "Elu": (ops.Elu, ("alpha",)),
    "ThresholdedRelu": (ops.ThresholdedRelu, ("alpha",)),
    "HardSigmoid": (ops.HardSigmoid, ("alpha", "beta")),
    "Selu": (ops.Selu, ("alpha", "gamma")),
}


def activation_parameter_names(activation: str) -> tuple[str, ...]:
    """Return the names of a fused activation's parameters, such as `("alpha",)` for LeakyRelu."""
    if activation not in _FUSED_ACTIVATIONS:
        return ()
    _, names = _FUSED_ACTIVATIONS[activation]
    return names


def apply_fused_activation(x: Value, activation: str, parameters: Sequence[float]) -> Value | None:
    """Apply the activation of this name to `x`. Return None if the name is not known."""
    if activation in ("", "Identity"):
        return x
    if activation == "Clip" and len(parameters) == 2:  # Its bounds are inputs, not attributes.
        return ops.Clip()(x, *parameters)
    if activation not in _FUSED_ACTIVATIONS:
        return None
    op_class, names = _FUSED_ACTIVATIONS[activation]
    return op_class(**dict(zip(names, parameters)))(x)
