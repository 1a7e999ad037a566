"""The builders."""

import enum
from functools import reduce
from typing import Any, Self, TypeVar

from opgraph import ops
from opgraph.builders.base import LayerBuilder, Port, WindowedBuilder
from opgraph.errors import InvalidAttributeError, MissingAttributeError
from opgraph.graph import Value, constant, parameter
from opgraph.graph.attributes import to_enum
from opgraph.graph.signatures import UNLIMITED
from opgraph.types import ElementType


class PoolingType(enum.IntEnum):
    """What a pooling layer computes."""

    MAX = 1
    AVG = 2


class RoundingType(enum.IntEnum):
    """How a pooling layer's output size is rounded."""

    CEIL = 1
    FLOOR = 2


class EltwiseType(enum.IntEnum):
    """What an eltwise layer computes."""

    SUM = 1
    MAX = 2
    MUL = 3
    SUB = 4
    DIV = 5
    MIN = 6


_E = TypeVar("_E", bound=enum.Enum)


def _member(kind: type[_E], value: object) -> _E:
    try:
        return to_enum(kind, value)
    except ValueError:
        raise InvalidAttributeError(f"expected one of {', '.join(kind.__members__)}, found {value!r}") from None


class PoolingLayer(WindowedBuilder):
    """Max or average pooling. As in Inference Engine, it starts as max pooling with ceil rounding and pads counted."""

    PoolingType = PoolingType
    RoundingType = RoundingType
    MAX, AVG = PoolingType.MAX, PoolingType.AVG
    CEIL, FLOOR = RoundingType.CEIL, RoundingType.FLOOR
    _type = "Pooling"
    _defaults = WindowedBuilder._defaults | {"pool-method": "max", "rounding_type": "ceil", "exclude-pad": False}

    def _build(self, x: Value) -> Value:
        settings: dict[str, Any] = {
            **self._window(),
            "rounding_mode": self.get_rounding_type().name,
            "name": self.get_name(),
        }
        if self.get_pooling_type() is PoolingType.MAX:
            return ops.v1.MaxPool(x, **settings).outputs[0]
        return ops.v1.AvgPool(x, exclude_pad=self.get_exclude_pad(), **settings).outputs[0]

    def get_pooling_type(self) -> enum.IntEnum:
        """A `PoolingType`."""
        return _member(PoolingType, self._get("pool-method"))

    def set_pooling_type(self, pooling_type: enum.Enum | str) -> Self:
        """Set a `PoolingType`, or its name."""
        return self._set("pool-method", _member(PoolingType, pooling_type).name.lower())

    def get_rounding_type(self) -> enum.IntEnum:
        """A `RoundingType`."""
        return _member(RoundingType, self._get("rounding_type"))

    def set_rounding_type(self, rounding_type: enum.Enum | str) -> Self:
        """Set a `RoundingType`, or its name."""
        return self._set("rounding_type", _member(RoundingType, rounding_type).name.lower())

    def get_exclude_pad(self) -> bool:
        """Whether pads are left out of the mean."""
        return str(self._get("exclude-pad")).lower() in ("true", "1")

    def set_exclude_pad(self, exclude_pad: bool) -> Self:
        """Set whether pads are left out of the mean."""
        return self._set("exclude-pad", bool(exclude_pad))


class _OnePort(LayerBuilder):
    def get_port(self) -> Port:
        """The declaration that input and output share."""
        return self.get_output_port()

    def set_port(self, port: Port) -> Self:
        """Declare the layer's tensor."""
        return self.set_output_port(port)


class InputLayer(_OnePort):
    """An input of the network, float32 unless its port says otherwise."""

    _type, _inputs = "Input", (0, 0)

    def _build(self) -> Value:
        port = self.get_port()
        return parameter(self.get_name(), "float32" if port.dtype is ElementType.DYNAMIC else port.dtype, port.shape)


class OutputLayer(_OnePort):
    """An output of the network, which takes this layer's name."""

    _type = "Output"

    def _build(self, x: Value) -> Value:
        return ops.Identity()(x)


class ConstLayer(_OnePort):
    """A constant."""

    _type, _inputs, _defaults = "Const", (0, 0), {"data": None}

    def _build(self) -> Value:
        if self.get_data() is None:
            raise MissingAttributeError("it has no data")
        return constant(self.get_data())

    def get_data(self) -> Any:
        """The array."""
        return self._get("data")

    def set_data(self, data: object) -> Self:
        """Set the array."""
        return self._set("data", data)


class ReLULayer(_OnePort):
    """ReLU; leaky if it has a negative slope."""

    _type, _defaults = "ReLU", {"negative_slope": 0.0}

    def _build(self, x: Value) -> Value:
        slope = self.get_negative_slope()
        return (ops.LeakyRelu(alpha=slope) if slope else ops.Relu())(x, name=self.get_name())

    def get_negative_slope(self) -> float:
        """The factor for negative inputs."""
        return float(self._get("negative_slope"))

    def set_negative_slope(self, slope: float) -> Self:
        """Set the factor for negative inputs."""
        return self._set("negative_slope", slope)


class ConvolutionLayer(WindowedBuilder):
    """A convolution. Its inputs are the data, the weights and optionally a bias."""

    _type, _inputs = "Convolution", (2, 3)
    _defaults = WindowedBuilder._defaults | {"dilations": (), "group": 1}

    def _build(self, *inputs: Value) -> Value:
        op = ops.Conv(**self._window(), dilations=tuple(self.get_dilation()), group=self.get_group())
        return op(*inputs, name=self.get_name())

    def get_dilation(self) -> list[int]:
        """The steps within a window."""
        return self._sizes("dilations")

    def set_dilation(self, dilation: list[int]) -> Self:
        """Set the steps within a window."""
        return self._set("dilations", list(dilation))

    def get_group(self) -> int:
        """The number of channel groups."""
        return int(self._get("group"))

    def set_group(self, group: int) -> Self:
        """Set the number of channel groups."""
        return self._set("group", group)


class FullyConnectedLayer(LayerBuilder):
    """Flattens each sample and multiplies it by weights `[outputs, features]`. A third input is the bias."""

    _type, _inputs = "FullyConnected", (2, 3)

    def _build(self, x: Value, *parameters: Value) -> Value:
        return ops.Gemm(trans_b=True)(x if x.shape.rank == 2 else ops.Flatten()(x), *parameters, name=self.get_name())


class _AlongAxis(LayerBuilder):
    _defaults = {"axis": 1}

    def get_axis(self) -> int:
        """The axis; at first 1."""
        return int(self._get("axis"))

    def set_axis(self, axis: int) -> Self:
        """Set the axis."""
        return self._set("axis", axis)


class ConcatLayer(_AlongAxis):
    """Joins its inputs along an axis."""

    _type, _inputs = "Concat", (1, UNLIMITED)

    def _build(self, *inputs: Value) -> Value:
        return ops.Concat(axis=self.get_axis())(*inputs, name=self.get_name())


class SoftMaxLayer(_AlongAxis):
    """Softmax along an axis."""

    _type = "SoftMax"

    def _build(self, x: Value) -> Value:
        return ops.Softmax(axis=self.get_axis())(x, name=self.get_name())


class EltwiseLayer(LayerBuilder):
    """Combines two or more inputs element by element."""

    _type, _inputs, _defaults = "Eltwise", (2, UNLIMITED), {"operation": "sum"}

    def _build(self, *inputs: Value) -> Value:
        kind = (ops.Add, ops.Max, ops.Mul, ops.Sub, ops.Div, ops.Min)[self.get_eltwise_type() - 1]
        return reduce(kind(), inputs)

    def get_eltwise_type(self) -> EltwiseType:
        """An `EltwiseType`."""
        return _member(EltwiseType, self._get("operation"))

    def set_eltwise_type(self, eltwise_type: EltwiseType | str) -> Self:
        """Set an `EltwiseType`, or its name."""
        return self._set("operation", _member(EltwiseType, eltwise_type).name.lower())
