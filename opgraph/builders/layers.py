"""The builder for each type of layer, with the enums that they take.

The classes, methods and parameter names follow Inference Engine, OpenVINO's early interface.

Each builder names its `_layer_type`, lists its parameters in `_defaults`, and turns them into ops in `_build`. Its
getters and setters read and write the `parameters` of a generic `Layer`; see `opgraph.builders.base`. Weights are
inputs like any other, and usually come from a `ConstLayer`.
"""

import enum
from functools import reduce
from typing import Any, Self, TypeVar

from opgraph import ops
from opgraph.builders.base import LayerBuilder, Port, WindowedBuilder
from opgraph.errors import InvalidAttributeError, MissingAttributeError
from opgraph.graph import Op, Value, constant, parameter
from opgraph.graph.attributes import to_enum
from opgraph.graph.signatures import UNLIMITED
from opgraph.types import ElementType


class PoolingType(enum.IntEnum):
    """What a `PoolingLayer` takes of each window: the maximum or the mean."""

    MAX = 1
    AVG = 2


class RoundingType(enum.IntEnum):
    """Whether a `PoolingLayer` keeps (`CEIL`) or drops (`FLOOR`) a last window that reaches past the pads."""

    CEIL = 1
    FLOOR = 2


class EltwiseType(enum.IntEnum):
    """The operation with which an `EltwiseLayer` combines its inputs."""

    SUM = 1
    MAX = 2
    MUL = 3
    SUB = 4
    DIV = 5
    MIN = 6


_Enum = TypeVar("_Enum", bound=enum.Enum)


def _to_member(enum_class: type[_Enum], value: object) -> _Enum:
    """Return the member of an enum that `value` is or names, or raise `InvalidAttributeError`."""
    try:
        return to_enum(enum_class, value)
    except ValueError:
        choices = ", ".join(enum_class.__members__)
        raise InvalidAttributeError(f"expected one of {choices}, found {value!r}") from None


class PoolingLayer(WindowedBuilder):
    """Builds a max or average pooling of one input, `[batch, channels, *spatial]`. The kernel must be set.

    As in Inference Engine, it starts as a max pooling with ceil rounding, and pads count in a mean.

    Example:
        >>> og.builders.PoolingLayer("pool").set_kernel([2, 2]).set_pooling_type("avg")
        PoolingLayer('pool', kernel=[2, 2], pool-method='avg')
    """

    # Inference Engine nests the enums in the class, so `PoolingLayer.PoolingType.MAX` and `PoolingLayer.MAX` work too.
    PoolingType = PoolingType
    RoundingType = RoundingType
    MAX, AVG = PoolingType.MAX, PoolingType.AVG
    CEIL, FLOOR = RoundingType.CEIL, RoundingType.FLOOR

    _layer_type = "Pooling"
    _defaults = WindowedBuilder._defaults | {"pool-method": "max", "rounding_type": "ceil", "exclude-pad": False}

    def _build(self, x: Value) -> Value:
        # The poolings of `ops.v1` follow OpenVINO where it differs from ONNX. Each is a subclass of `Node`, not of
        # `Op`, so its constructor takes the input.
        settings: dict[str, Any] = {
            **self._window_attributes(),
            "rounding_mode": self.get_rounding_type().name,
            "name": self.get_name(),
        }
        if self.get_pooling_type() is PoolingType.MAX:
            return ops.v1.MaxPool(x, **settings).outputs[0]
        return ops.v1.AvgPool(x, exclude_pad=self.get_exclude_pad(), **settings).outputs[0]

    def get_pooling_type(self) -> enum.IntEnum:
        """Return the `PoolingType`: `MAX` or `AVG`."""
        return _to_member(PoolingType, self._get("pool-method"))

    def set_pooling_type(self, pooling_type: enum.Enum | str) -> Self:
        """Choose max or average pooling, by a `PoolingType` or its name, such as `"avg"`."""
        return self._set("pool-method", _to_member(PoolingType, pooling_type).name.lower())

    def get_rounding_type(self) -> enum.IntEnum:
        """Return the `RoundingType`: `CEIL` or `FLOOR`."""
        return _to_member(RoundingType, self._get("rounding_type"))

    def set_rounding_type(self, rounding_type: enum.Enum | str) -> Self:
        """Choose whether a last, partial window is kept, by a `RoundingType` or its name, such as `"floor"`."""
        return self._set("rounding_type", _to_member(RoundingType, rounding_type).name.lower())

    def get_exclude_pad(self) -> bool:
        """Return whether pads are left out of the mean, rather than counted as zeros."""
        return str(self._get("exclude-pad")).lower() in ("true", "1")  # A generic layer may hold it as text.

    def set_exclude_pad(self, exclude_pad: bool) -> Self:
        """Set whether pads are left out of the mean, rather than counted as zeros."""
        return self._set("exclude-pad", bool(exclude_pad))


class _SinglePortBuilder(LayerBuilder):
    """The base of the builders that need only one port, as they have no input, or one of their output's type."""

    def get_port(self) -> Port:
        """Return the declared type of the layer's tensor. This is the output port."""
        return self.get_output_port()

    def set_port(self, port: Port) -> Self:
        """Declare the type of the layer's tensor. This sets the output port."""
        return self.set_output_port(port)


class InputLayer(_SinglePortBuilder):
    """Builds an input of the network, of the type that `set_port` declares. The element type is float32 by default.

    Example:
        >>> image = og.builders.InputLayer("image").set_port(og.builders.Port(["N", 3, 28, 28]))
        >>> print(image.get_port().shape)
        [N, 3, 28, 28]
    """

    _layer_type = "Input"
    _input_counts = (0, 0)

    def _build(self) -> Value:
        port = self.get_port()
        dtype = ElementType.FLOAT32 if port.dtype is ElementType.DYNAMIC else port.dtype
        return parameter(self.get_name(), dtype, port.shape)


class OutputLayer(_SinglePortBuilder):
    """Builds an output of the network, which is the layer's one input under the layer's name."""

    _layer_type = "Output"

    def _build(self, x: Value) -> Value:
        return ops.Identity()(x)  # A new value can take this layer's name, while `x` keeps that of its own layer.


class ConstLayer(_SinglePortBuilder):
    """Builds a constant, such as the weights of another layer. It has no inputs, and its data must be set.

    Example:
        >>> og.builders.ConstLayer("weights").set_data(np.ones((8, 3), np.float32))
        ConstLayer('weights', data=float32[8, 3])
    """

    _layer_type = "Const"
    _input_counts = (0, 0)
    _defaults = {"data": None}

    def _build(self) -> Value:
        if self.get_data() is None:
            raise MissingAttributeError("it has no data")
        return constant(self.get_data())

    def get_data(self) -> Any:
        """Return the data as it was set, or None."""
        return self._get("data")

    def set_data(self, data: object) -> Self:
        """Set the data: an array, or anything else that `opgraph.constant` takes."""
        return self._set("data", data)


class ReLULayer(_SinglePortBuilder):
    """Builds a ReLU of one input, which is leaky if `set_negative_slope` gives it a slope other than 0."""

    _layer_type = "ReLU"
    _defaults = {"negative_slope": 0.0}

    def _build(self, x: Value) -> Value:
        slope = self.get_negative_slope()
        op = ops.LeakyRelu(alpha=slope) if slope else ops.Relu()
        return op(x, name=self.get_name())

    def get_negative_slope(self) -> float:
        """Return the factor by which negative inputs are multiplied."""
        return float(self._get("negative_slope"))

    def set_negative_slope(self, slope: float) -> Self:
        """Set the factor by which negative inputs are multiplied; by default 0."""
        return self._set("negative_slope", slope)


class ConvolutionLayer(WindowedBuilder):
    """Builds a convolution. The kernel need not be set, as it follows from the weights.

    The inputs are the data `[batch, channels, *spatial]`, the weights `[filters, channels/group, *kernel]`, and
    optionally a bias `[filters]`.

    Example:
        >>> og.builders.ConvolutionLayer("conv").set_strides([2, 2]).set_group(4)
        ConvolutionLayer('conv', strides=[2, 2], group=4)
    """

    _layer_type = "Convolution"
    _input_counts = (2, 3)
    _defaults = WindowedBuilder._defaults | {"dilations": (), "group": 1}

    def _build(self, *inputs: Value) -> Value:
        op = ops.Conv(**self._window_attributes(), dilations=tuple(self.get_dilation()), group=self.get_group())
        return op(*inputs, name=self.get_name())

    def get_dilation(self) -> list[int]:
        """Return the distance between the elements that one window reads, along each spatial axis."""
        return self._get_integers("dilations")

    def set_dilation(self, dilation: list[int]) -> Self:
        """Set the distance between the elements that one window reads, along each spatial axis; by default 1."""
        return self._set("dilations", list(dilation))

    def get_group(self) -> int:
        """Return the number of groups into which the channels and the filters are divided."""
        return int(self._get("group"))

    def set_group(self, group: int) -> Self:
        """Set the number of groups into which the channels and the filters are divided; by default 1."""
        return self._set("group", group)


class FullyConnectedLayer(LayerBuilder):
    """Builds a dense layer, which flattens each sample and multiplies it by the weights.

    The inputs are the data `[batch, ...]`, the weights `[outputs, features]`, and optionally a bias `[outputs]`.
    """

    _layer_type = "FullyConnected"
    _input_counts = (2, 3)

    def _build(self, x: Value, *weights_and_bias: Value) -> Value:
        matrix = x if x.shape.rank == 2 else ops.Flatten()(x)
        return ops.Gemm(trans_b=True)(matrix, *weights_and_bias, name=self.get_name())


class _AxisBuilder(LayerBuilder):
    """The base of the builders that work along one axis."""

    _defaults = {"axis": 1}

    def get_axis(self) -> int:
        """Return the axis along which the layer works."""
        return int(self._get("axis"))

    def set_axis(self, axis: int) -> Self:
        """Set the axis along which the layer works; by default 1, the channels."""
        return self._set("axis", axis)


class ConcatLayer(_AxisBuilder):
    """Builds a layer that joins one or more inputs along an axis, which is 1 unless `set_axis` changes it."""

    _layer_type = "Concat"
    _input_counts = (1, UNLIMITED)

    def _build(self, *inputs: Value) -> Value:
        return ops.Concat(axis=self.get_axis())(*inputs, name=self.get_name())


class SoftMaxLayer(_AxisBuilder):
    """Builds a softmax of one input along an axis, which is 1 unless `set_axis` changes it."""

    _layer_type = "SoftMax"

    def _build(self, x: Value) -> Value:
        return ops.Softmax(axis=self.get_axis())(x, name=self.get_name())


_ELTWISE_OPS: dict[EltwiseType, type[Op]] = {
    EltwiseType.SUM: ops.Add,
    EltwiseType.MAX: ops.Max,
    EltwiseType.MUL: ops.Mul,
    EltwiseType.SUB: ops.Sub,
    EltwiseType.DIV: ops.Div,
    EltwiseType.MIN: ops.Min,
}


class EltwiseLayer(LayerBuilder):
    """Builds a layer that combines two or more inputs element by element, from left to right. By default it adds them.

    Example:
        >>> og.builders.EltwiseLayer("gate").set_eltwise_type("mul").get_eltwise_type()
        <EltwiseType.MUL: 3>
    """

    _layer_type = "Eltwise"
    _input_counts = (2, UNLIMITED)
    _defaults = {"operation": "sum"}

    def _build(self, *inputs: Value) -> Value:
        op_class = _ELTWISE_OPS[self.get_eltwise_type()]
        return reduce(op_class(), inputs)

    def get_eltwise_type(self) -> EltwiseType:
        """Return the `EltwiseType`, which says how the inputs are combined."""
        return _to_member(EltwiseType, self._get("operation"))

    def set_eltwise_type(self, eltwise_type: EltwiseType | str) -> Self:
        """Choose how the inputs are combined, by an `EltwiseType` or its name, such as `"mul"`."""
        return self._set("operation", _to_member(EltwiseType, eltwise_type).name.lower())
