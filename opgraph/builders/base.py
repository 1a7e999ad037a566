"""`Layer`, which describes a layer of any type as plain data, and `LayerBuilder`, the base of the typed views of one.

These follow the builder API of Inference Engine, OpenVINO's early interface, and take their method names from it.

A builder keeps all its state in a `Layer`, whose `parameters` its getters and setters read and write. Little is checked
until the layer is built: `_build` then turns the parameters into ops, and the declared ports are compared with the
types that are inferred. The concrete builders, such as `PoolingLayer`, are in `opgraph.builders.layers`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from opgraph.errors import InputTypeError, InvalidAttributeError, OpgraphError, ShapeError
from opgraph.graph import Value, parameter
from opgraph.graph.op import wrong_count_error
from opgraph.types import ElementType, PartialShape


@attrs.frozen
class Port:
    """The declared type of one input or output of a layer, which is checked when the layer is built.

    Args:
        shape: The shape, such as `[1, 3, "H", "W"]`. With None, any shape will do.
        dtype: The element type or its name. By default, any will do.
    """

    shape: PartialShape = attrs.field(default=None, converter=PartialShape)
    dtype: ElementType = attrs.field(default=ElementType.DYNAMIC, converter=ElementType)


@attrs.define
class Layer:
    """A layer of any type, as plain data. A builder, such as `PoolingLayer(layer)`, gives typed access to it.

    Attributes:
        type: The type of layer, such as `"Pooling"`. Case is ignored.
        name: The name of the layer, which its output takes.
        parameters: The settings by name. A list may also be given as text, such as `"3,3"`.
        input_ports: The declared type of each input.
        output_ports: The declared type of the output, as a list of one.
    """

    type: str
    name: str = ""
    parameters: dict[str, Any] = attrs.Factory(dict)
    input_ports: list[Port] = attrs.Factory(list)
    output_ports: list[Port] = attrs.Factory(list)

    def _copy(self) -> Layer:
        """Return a copy with its own dict and lists. The parameters' values, such as a constant's data, are shared."""
        return Layer(self.type, self.name, dict(self.parameters), list(self.input_ports), list(self.output_ports))

    def __str__(self) -> str:
        return f"{self.type} layer {self.name!r}"


BUILDER_CLASSES: dict[str, type[LayerBuilder]] = {}
"""The builder for each type of layer, by the type's name in lower case. Defining a builder adds it."""


class LayerBuilder:
    """The base of the builders, each of which has getters and setters for one type of `Layer`.

    Every setter returns the builder, so calls can be chained.
    """

    # A subclass sets these, and defines `_build`.
    _layer_type: ClassVar[str]  # This is the `type` of its layers.
    _defaults: ClassVar[dict[str, object]] = {}  # These are all its parameters, with their initial values.
    _input_counts: ClassVar[tuple[int, int]] = (1, 1)  # These are the least and the greatest number of inputs.

    def __init_subclass__(cls) -> None:
        if "_layer_type" in vars(cls):
            BUILDER_CLASSES[cls._layer_type.lower()] = cls

    def __init__(self, name: str | Layer | LayerBuilder = "") -> None:
        """Start a new layer with the default parameters, or a copy of an existing one.

        Args:
            name: The name of the new layer; or a `Layer` or builder to copy. To edit a `Layer` itself, use `wrap`.

        Raises:
            InvalidAttributeError: If the layer to copy is of another type.
        """
        source = name.to_layer() if isinstance(name, LayerBuilder) else name
        layer = source._copy() if isinstance(source, Layer) else Layer(self._layer_type, _check_name(source))
        self._attach(layer)

    @classmethod
    def wrap(cls, layer: Layer) -> Self:
        """Return a builder that works on this very layer rather than on a copy, so that its setters change the layer.

        Example:
            >>> layer = og.builders.Layer("ReLU")
            >>> _ = og.builders.ReLULayer.wrap(layer).set_negative_slope(0.1)
            >>> layer.parameters
            {'negative_slope': 0.1}
        """
        if not isinstance(layer, Layer):
            raise InputTypeError(f"expected a Layer, found {type(layer).__name__}")
        builder = cls()
        builder._attach(layer)
        return builder

    def _attach(self, layer: Layer) -> None:
        """Make this the builder's layer, and fill in the parameters and ports that it lacks."""
        if layer.type.lower() != self._layer_type.lower():
            raise InvalidAttributeError(f"expected a layer of type {self._layer_type}, found {layer}")
        layer.parameters = self._defaults | layer.parameters
        min_count, _ = self._input_counts
        missing_ports = min_count - len(layer.input_ports)
        layer.input_ports += [Port()] * missing_ports
        layer.output_ports = layer.output_ports or [Port()]
        self._layer = layer

    def __repr__(self) -> str:
        arguments = [repr(self._layer.name)]
        for name, value in self._layer.parameters.items():
            if value is self._defaults.get(name):  # `==` would compare an array element by element.
                continue
            if name == "data":  # A constant may be huge, so only its type is shown.
                arguments.append(f"{name}={np.asarray(value).dtype}{list(np.shape(value))}")
            else:
                arguments.append(f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def to_layer(self) -> Layer:
        """Return a copy of the layer as a generic `Layer`."""
        return self._layer._copy()

    @classmethod
    def validate(cls, layer: Layer | LayerBuilder) -> None:
        """Check a layer on its own, by building it on inputs of the types that its input ports declare.

        Raises:
            OpgraphError: If the parameters are wrong, or do not fit the declared ports.
        """
        builder = cls(layer)
        ports = builder._layer.input_ports
        inputs = [parameter(f"input{index}", port.dtype, port.shape) for index, port in enumerate(ports)]
        builder._build_checked(inputs)

    def _build(self, *inputs: Any, **_: Any) -> Value:
        """Build the layer's nodes on one `Value` for each input, and return its output.

        The signature is this loose so that type checkers let each subclass name its own inputs.
        """
        raise NotImplementedError

    def _build_checked(self, inputs: Sequence[Value]) -> Value:
        """Call `_build`, and check the number of inputs and the declared ports. Any error names the layer."""
        layer = self._layer
        min_count, max_count = self._input_counts
        try:
            if not min_count <= len(inputs) <= max_count:
                raise wrong_count_error("input", len(inputs), min_count, max_count)
            for index, (port, value) in enumerate(zip(layer.input_ports, inputs)):
                _check_port(f"input port {index}", port, value)
            result: Value = self._build(*inputs)
            _check_port("the output port", layer.output_ports[0], result)
        except OpgraphError as error:
            raise error.add_location(layer) from None
        return result

    def _set(self, name: str, value: object) -> Self:
        """Set a parameter, and return the builder for chaining."""
        self._layer.parameters[name] = value
        return self

    def _get(self, name: str) -> Any:
        return self._layer.parameters[name]

    def _get_integers(self, name: str) -> list[int]:
        """Return a parameter that is a list of integers, which a generic layer may also hold as text such as `3,3`."""
        value = self._get(name)
        try:
            if isinstance(value, str):
                return [int(item) for item in value.split(",") if item]
            return list(value)
        except (TypeError, ValueError):
            raise InvalidAttributeError(f"{name} must be a list of integers, found {value!r}") from None

    def get_name(self) -> str:
        """Return the layer's name."""
        return self._layer.name

    def set_name(self, name: str) -> Self:
        """Set the layer's name, which its output takes in the graph."""
        self._layer.name = _check_name(name)
        return self

    def get_input_port(self) -> Port:
        """Return the declared type of the first input."""
        ports = self._layer.input_ports
        return ports[0] if ports else Port()

    def set_input_port(self, port: Port) -> Self:
        """Declare the type of the first input."""
        self._layer.input_ports[:1] = [port]  # This works on an empty list too.
        return self

    def get_output_port(self) -> Port:
        """Return the declared type of the output."""
        return self._layer.output_ports[0]

    def set_output_port(self, port: Port) -> Self:
        """Declare the type of the output."""
        self._layer.output_ports = [port]
        return self


def _check_name(name: object) -> str:
    """Return the name if it is text. This catches a caller who passes the layer's input in place of its name."""
    if not isinstance(name, str):
        raise InputTypeError(f"a layer's name must be text, found {type(name).__name__}; a `Network` connects layers")
    return name


def _check_port(what: str, port: Port, value: Value) -> None:
    """Raise an error if a value cannot have the type that its port declares. `what` names the port in the message."""
    if not port.shape.compatible(value.shape):
        raise ShapeError(f"{what} declares the shape {port.shape}, but it is {value.shape}")
    if ElementType.DYNAMIC not in (port.dtype, value.dtype) and port.dtype is not value.dtype:
        raise InputTypeError(f"{what} declares {port.dtype}, but it is {value.dtype}")


class WindowedBuilder(LayerBuilder):
    """The base of the builders that slide a window, which are those for pooling and convolution.

    Each list has one number for each spatial axis. Empty strides stand for 1, and empty pads for 0.
    """

    _defaults = {"kernel": (), "strides": (), "pads_begin": (), "pads_end": ()}

    def _window_attributes(self) -> dict[str, Any]:
        """Return the kernel, strides and pads as keyword arguments for an op."""
        return {name: self._get_integers(name) for name in WindowedBuilder._defaults}

    def get_kernel(self) -> list[int]:
        """Return the size of the window along each spatial axis."""
        return self._get_integers("kernel")

    def set_kernel(self, kernel: Sequence[int]) -> Self:
        """Set the size of the window along each spatial axis."""
        return self._set("kernel", list(kernel))

    def get_strides(self) -> list[int]:
        """Return the distance from one window to the next, along each spatial axis."""
        return self._get_integers("strides")

    def set_strides(self, strides: Sequence[int]) -> Self:
        """Set the distance from one window to the next, along each spatial axis; by default 1."""
        return self._set("strides", list(strides))

    def get_paddings_begin(self) -> list[int]:
        """Return the pads before each spatial axis."""
        return self._get_integers("pads_begin")

    def set_paddings_begin(self, paddings: Sequence[int]) -> Self:
        """Set the pads before each spatial axis; by default 0."""
        return self._set("pads_begin", list(paddings))

    def get_paddings_end(self) -> list[int]:
        """Return the pads after each spatial axis."""
        return self._get_integers("pads_end")

    def set_paddings_end(self, paddings: Sequence[int]) -> Self:
        """Set the pads after each spatial axis; by default 0."""
        return self._set("pads_end", list(paddings))
