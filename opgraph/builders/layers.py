"""The builders of the layers that have no weights, with the enums that they take.

The classes, methods and parameter names follow Inference Engine, OpenVINO's early interface.

Each builder names its `_layer_type`, lists its parameters in `_defaults`, and turns them into ops in `_build`. Its
getters and setters read and write the `parameters` of a generic `Layer`; see `opgraph.builders.base`.
"""

import enum
from functools import reduce
from typing import Any, Self

import numpy as np

from opgraph import ops
from opgraph.arguments import wrong_kind_error
from opgraph.builders.base import LayerBuilder, SinglePortBuilder, WindowedBuilder
from opgraph.builders.generic import Layer
from opgraph.builders.parameters import BOOL, COUNT, INTEGER, NUMBER, Kind, member_of
from opgraph.errors import InvalidAttributeError, MissingAttributeError, OpgraphError, ShapeError
from opgraph.graph import Op, Value, constant, parameter
from opgraph.graph.signatures import UNLIMITED
from opgraph.graph.value import as_tensor
from opgraph.ops.building.helpers import cast_to, upcast_floats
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


class NormType(enum.IntEnum):
    """Whether a `NormLayer` sums over neighbouring positions of one channel, or over neighbouring channels."""

    WITHIN_CHANNEL = 0
    ACROSS_CHANNELS = 1


_POOLING_TYPE = member_of(PoolingType)
_ROUNDING_TYPE = member_of(RoundingType)
_ELTWISE_TYPE = member_of(EltwiseType)
_NORM_TYPE = member_of(NormType)
# The parameter `region` of a Norm layer has other words than the enum.
_REGION = Kind("'across' or 'same'", {"across": NormType.ACROSS_CHANNELS, "same": NormType.WITHIN_CHANNEL}.__getitem__)


class PoolingLayer(WindowedBuilder):
    """Builds a max or average pooling of one input, `[batch, channels, *spatial]`. The kernel must be set.

    As in Inference Engine, it starts as a max pooling with ceil rounding, and pads count in a mean.

    Example:
        >>> og.builders.PoolingLayer("pool").set_kernel([2, 2]).set_pooling_type("avg")
        PoolingLayer('pool', kernel=[2, 2], pool-method='avg')
    """

    PoolingType = PoolingType
    """The enum `builders.PoolingType`, which Inference Engine nests in this class."""
    RoundingType = RoundingType
    """The enum `builders.RoundingType`, which Inference Engine nests in this class."""
    MAX, AVG = PoolingType.MAX, PoolingType.AVG
    """A member of `PoolingType`."""
    CEIL, FLOOR = RoundingType.CEIL, RoundingType.FLOOR
    """A member of `RoundingType`."""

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

    def to_layer(self) -> Layer:
        """Return a copy of the layer as a generic `Layer`, with the default strides and pads filled in.

        Raises:
            InvalidAttributeError: If the kernel is not set or not positive, or the strides or pads have another length.

        Example:
            >>> og.builders.PoolingLayer("pool").set_kernel([3, 3]).to_layer().parameters["strides"]
            [1, 1]
        """
        layer = super().to_layer()
        try:
            window = self._window_attributes()
            kernel = window["kernel"]
            if not kernel:
                raise MissingAttributeError("it has no kernel; write, for example, set_kernel([3, 3])")
            if min(kernel) < 1:
                raise InvalidAttributeError(f"the kernel's sizes must be positive, found {kernel}")
            for name, default in ("strides", 1), ("pads_begin", 0), ("pads_end", 0):
                window[name] = window[name] or [default] * len(kernel)
                if len(window[name]) != len(kernel):
                    raise InvalidAttributeError(f"{name} must be as long as the kernel {kernel}, found {window[name]}")
        except OpgraphError as error:
            raise error.add_location(layer) from None
        layer.parameters.update(window)
        return layer

    def get_pooling_type(self) -> enum.IntEnum:
        """Return the `PoolingType`: `MAX` or `AVG`."""
        return self._get("pool-method", _POOLING_TYPE)

    def set_pooling_type(self, pooling_type: enum.Enum | str) -> Self:
        """Choose max or average pooling, by a `PoolingType` or its name, such as `"avg"`."""
        return self._set("pool-method", _POOLING_TYPE, pooling_type, 'set_pooling_type("avg")')

    def get_rounding_type(self) -> enum.IntEnum:
        """Return the `RoundingType`: `CEIL` or `FLOOR`."""
        return self._get("rounding_type", _ROUNDING_TYPE)

    def set_rounding_type(self, rounding_type: enum.Enum | str) -> Self:
        """Choose whether a last, partial window is kept, by a `RoundingType` or its name, such as `"floor"`."""
        return self._set("rounding_type", _ROUNDING_TYPE, rounding_type, 'set_rounding_type("floor")')

    def get_exclude_pad(self) -> bool:
        """Return whether pads are left out of the mean, rather than counted as zeros."""
        return self._get("exclude-pad", BOOL)

    def set_exclude_pad(self, exclude_pad: bool) -> Self:
        """Set whether pads are left out of the mean, rather than counted as zeros."""
        return self._set("exclude-pad", BOOL, exclude_pad, "set_exclude_pad(True)")


class InputLayer(SinglePortBuilder):
    """Builds an input of the network, of the type that `set_port` declares. The element type is float32 by default.

    Example:
        >>> image = og.builders.InputLayer("image").set_port(og.builders.Port(["N", 3, 28, 28]))
        >>> print(image.get_port().shape)
        [N, 3, 28, 28]
    """

    _layer_type = "Input"
    _input_counts = (0, 0)

    def _build(self) -> Value:
        port = self.get_port()._declared()
        dtype = ElementType.FLOAT32 if port.dtype is ElementType.DYNAMIC else port.dtype
        return parameter(self.get_name(), dtype, port.shape)


class OutputLayer(SinglePortBuilder):
    """Builds an output of the network, which is the layer's one input under the layer's name."""

    _layer_type = "Output"

    def _build(self, x: Value) -> Value:
        return ops.Identity()(x)  # A new value can take this layer's name, while `x` keeps that of its own layer.


class ConstLayer(SinglePortBuilder):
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
            raise MissingAttributeError("it has no data; write set_data(array)")
        return constant(_checked_data(self.get_data()))

    def get_data(self) -> Any:
        """Return the data as it was set, or None."""
        return self._layer.parameters.get("data")

    def set_data(self, data: object) -> Self:
        """Set the data: an array, or anything else that `opgraph.constant` takes."""
        self._layer.parameters["data"] = _checked_data(data)
        return self


def _checked_data(data: object) -> object:
    """Return the data of a constant as it is, or raise an error if no tensor can be made of it."""
    if not isinstance(data, np.ndarray):  # Converting an array would copy it, and weights may be huge.
        try:
            as_tensor(data)
        except (OpgraphError, TypeError, ValueError):
            raise wrong_kind_error(data, "data", "an array", "set_data(np.ones((8, 3), np.float32))") from None
    return data


class ReLULayer(SinglePortBuilder):
    """Builds a ReLU of one input, which is leaky if `set_negative_slope` gives it a slope other than 0."""

    _layer_type = "ReLU"
    _defaults = {"negative_slope": 0.0}

    def _build(self, x: Value) -> Value:
        slope = self.get_negative_slope()
        op = ops.LeakyRelu(alpha=slope) if slope else ops.Relu()
        return op(x, name=self.get_name())

    def get_negative_slope(self) -> float:
        """Return the factor by which negative inputs are multiplied."""
        return self._get("negative_slope", NUMBER)

    def set_negative_slope(self, slope: float) -> Self:
        """Set the factor by which negative inputs are multiplied; by default 0."""
        return self._set("negative_slope", NUMBER, slope, "set_negative_slope(0.1)")


class NormLayer(SinglePortBuilder):
    """Builds a local response normalisation of one input, `[batch, channels, *spatial]`.

    Each element is divided by `(1 + alpha * mean) ** beta`, where `mean` is the mean of the squares in a window around
    it, with zeros beyond the edges. The window spans `size` channels if `set_across_maps(True)` is called. By default,
    as in Inference Engine, it spans `size` positions along each spatial axis of one channel. The size, alpha and beta
    must be set.

    Example:
        >>> og.builders.NormLayer("norm").set_size(5).set_alpha(1e-4).set_beta(0.75).set_across_maps(True)
        NormLayer('norm', local-size=5, alpha=0.0001, beta=0.75, region='across')
    """

    NormType = NormType
    """The enum `builders.NormType`, which Inference Engine nests in this class."""
    WITHIN_CHANNEL, ACROSS_CHANNELS = NormType.WITHIN_CHANNEL, NormType.ACROSS_CHANNELS
    """A member of `NormType`."""

    _layer_type = "Norm"
    _defaults = {"local-size": 0, "alpha": 0.0, "beta": 0.0, "region": "same"}

    def _build(self, x: Value) -> Value:
        size, alpha, beta = self.get_size(), self.get_alpha(), self.get_beta()
        for name, value, example in ("size", size, 5), ("alpha", alpha, 1e-4), ("beta", beta, 0.75):
            if not value > 0:
                call = f"set_{name}({example})"
                raise InvalidAttributeError(f"{name} must be positive, found {value}; write, for example, {call}")
        if size % 2 == 0:  # Such a window has no centre, and runtimes place it differently.
            raise InvalidAttributeError(f"size must be odd, found {size}")
        if self.get_across_maps():
            return ops.LRN(size=size, alpha=alpha, beta=beta)(x, name=self.get_name())

        # ONNX's LRN works only across channels, so the mean comes from a pooling. An unknown rank is that of images.
        spatial_rank = 2 if x.shape.rank is None else x.shape.rank - 2
        if spatial_rank < 1:
            raise ShapeError(f"the input {x.shape} has no spatial axes; for the channels, write set_across_maps(True)")
        pads = (size // 2,) * spatial_rank
        mean = ops.AvgPool(kernel=(size,) * spatial_rank, pads_begin=pads, pads_end=pads, exclude_pad=False)
        data = upcast_floats(x)
        divisor = (mean(data * data) * alpha + 1) ** beta
        return cast_to(ops.Div()(data, divisor, name=self.get_name()), x.dtype)

    def get_size(self) -> int:
        """Return the length of the window."""
        return self._get("local-size", COUNT)

    def set_size(self, size: int) -> Self:
        """Set the length of the window, which must be odd."""
        return self._set("local-size", COUNT, size, "set_size(5)")

    def get_alpha(self) -> float:
        """Return the factor on the mean of the squares."""
        return self._get("alpha", NUMBER)

    def set_alpha(self, alpha: float) -> Self:
        """Set the factor on the mean of the squares, which must be positive."""
        return self._set("alpha", NUMBER, alpha, "set_alpha(1e-4)")

    def get_beta(self) -> float:
        """Return the exponent of the divisor."""
        return self._get("beta", NUMBER)

    def set_beta(self, beta: float) -> Self:
        """Set the exponent of the divisor, which must be positive."""
        return self._set("beta", NUMBER, beta, "set_beta(0.75)")

    def get_across_maps(self) -> bool:
        """Return whether the window spans channels, rather than positions of one channel."""
        return self.get_region() is NormType.ACROSS_CHANNELS

    def set_across_maps(self, across_maps: bool) -> Self:
        """Set whether the window spans channels, rather than positions of one channel; by default False."""
        is_across = self._convert("across_maps", BOOL, across_maps, "set_across_maps(True)")
        self._layer.parameters["region"] = "across" if is_across else "same"
        return self

    def get_region(self) -> enum.IntEnum:
        """Return the `NormType`, which says the same as `get_across_maps`."""
        return self._get("region", _REGION)

    def set_region(self, region: enum.Enum | str) -> Self:
        """Choose what the window spans, by a `NormType` or its name, such as `"across_channels"`."""
        norm_type = self._convert("region", _NORM_TYPE, region, 'set_region("across_channels")')
        return self.set_across_maps(norm_type is NormType.ACROSS_CHANNELS)


class AxisBuilder(LayerBuilder):
    """The base of the builders that work along one axis."""

    _defaults = {"axis": 1}

    def get_axis(self) -> int:
        """Return the axis along which the layer works."""
        return self._get("axis", INTEGER)

    def set_axis(self, axis: int) -> Self:
        """Set the axis along which the layer works; by default 1, the channels."""
        return self._set("axis", INTEGER, axis, "set_axis(1)")


class ConcatLayer(AxisBuilder):
    """Builds a layer that joins one or more inputs along an axis, which is 1 unless `set_axis` changes it."""

    _layer_type = "Concat"
    _input_counts = (1, UNLIMITED)

    def _build(self, *inputs: Value) -> Value:
        return ops.Concat(axis=self.get_axis())(*inputs, name=self.get_name())


class SoftMaxLayer(AxisBuilder):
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
        return self._get("operation", _ELTWISE_TYPE)

    def set_eltwise_type(self, eltwise_type: EltwiseType | str) -> Self:
        """Choose how the inputs are combined, by an `EltwiseType` or its name, such as `"mul"`."""
        return self._set("operation", _ELTWISE_TYPE, eltwise_type, 'set_eltwise_type("mul")')
