"""`LayerBuilder`, the base of the typed views of a generic `Layer`, and the bases that several builders share.

These follow the builder API of Inference Engine, OpenVINO's early interface, and take their method names from it.

A builder keeps all its state in a `Layer`, whose `parameters` its getters and setters read and write. A setter checks
only the kind of its argument. When the layer is built, `_build` turns the parameters into ops, and the declared ports
are compared with the types that are inferred.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from opgraph.arguments import check_kind
from opgraph.builders.generic import Layer, Port, as_declaration
from opgraph.builders.parameters import INTEGERS, Kind
from opgraph.errors import InvalidAttributeError, OpgraphError, unknown_name_error
from opgraph.graph import Value, parameter
from opgraph.graph.op import wrong_count_error

_T = TypeVar("_T")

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
    _skippable_ports: ClassVar[tuple[int, ...]] = ()  # These inputs may be left out although a later one is given.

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
        source = name._layer if isinstance(name, LayerBuilder) else name
        layer = source._copy() if isinstance(source, Layer) else Layer(self._layer_type, source)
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
        check_kind(layer, Layer, "layer", "a generic Layer", f"{cls.__name__}.wrap(network.get_layer(layer_id))")
        builder = cls()
        builder._attach(layer)
        return builder

    def _attach(self, layer: Layer) -> None:
        """Make this the builder's layer, and fill in the parameters and ports that it lacks."""
        if layer.type.lower() != self._layer_type.lower():
            raise InvalidAttributeError(f"expected a layer of type {self._layer_type}, found {layer}")
        layer.parameters = self._defaults | layer.parameters
        min_count, _ = self._input_counts
        layer.input_ports.extend([Port()] * (min_count - len(layer.input_ports)))
        layer.output_ports.extend([Port()] * (1 - len(layer.output_ports)))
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
        check_kind(layer, Layer | LayerBuilder, "layer", "a builder or a Layer", f"{cls.__name__}.validate(builder)")
        builder = cls(layer)
        ports = builder._layer.input_ports
        inputs = [parameter(f"input{index}", port.dtype, port.shape) for index, port in enumerate(ports)]
        builder._build_checked(inputs)

    def _build(self, *inputs: Any, **_: Any) -> Value:
        """Build the layer's nodes on one `Value` for each input, and return its output.

        The signature is this loose so that type checkers let each subclass name its own inputs.
        """
        raise NotImplementedError

    def _build_checked(self, inputs: Sequence[Value | None]) -> Value:
        """Call `_build`, and check the parameters' names, the inputs and the declared ports. Any error names the layer.

        An input is None if its port is not connected.
        """
        layer = self._layer
        min_count, max_count = self._input_counts
        try:
            for name in layer.parameters:
                if name not in self._defaults:  # Ignoring one, such as `auto_pad`, would give a wrong result.
                    raise unknown_name_error("parameter", name, self._defaults)
            if not min_count <= len(inputs) <= max_count:
                raise wrong_count_error("input", len(inputs), min_count, max_count)
            for index, value in enumerate(inputs):
                if value is not None and index < len(layer.input_ports):
                    layer.input_ports[index]._check(f"input port {index}", value)
            result: Value = self._build(*inputs)
            layer.output_ports[0]._check("the output port", result)
        except OpgraphError as error:
            raise error.add_location(layer) from None
        return result

    def _convert(self, name: str, kind: Kind[_T], value: object, call: str) -> _T:
        """Convert the argument of a setter. An error names the layer, and shows `call` as an example."""
        try:
            return kind.convert(name, value, call)
        except OpgraphError as error:
            raise error.add_location(self._layer) from None

    def _set(self, name: str, kind: Kind[Any], value: object, call: str) -> Self:
        """Set a parameter to the argument of a setter, and return the builder for chaining."""
        converted = self._convert(name, kind, value, call)
        self._layer.parameters[name] = converted.name.lower() if isinstance(converted, enum.Enum) else converted
        return self

    def _get(self, name: str, kind: Kind[_T]) -> _T:
        """Return a parameter, which a generic layer may also hold as text."""
        return kind.convert(name, self._layer.parameters.get(name, self._defaults[name]))

    def get_name(self) -> str:
        """Return the layer's name."""
        return self._layer.name

    def set_name(self, name: str) -> Self:
        """Set the layer's name, which its output takes in the graph."""
        self._layer.name = name
        return self

    def get_input_port(self) -> Port:
        """Return the type of the first input, as it was declared or as `Network.build` inferred it."""
        ports = self._layer.input_ports
        return ports[0] if ports else Port()

    def set_input_port(self, port: Port) -> Self:
        """Declare the type of the first input."""
        self._layer.input_ports[:1] = [as_declaration(port, "set_input_port")]
        return self

    def get_output_port(self) -> Port:
        """Return the type of the output, as it was declared or as `Network.build` inferred it."""
        return self._layer.output_ports[0]

    def set_output_port(self, port: Port) -> Self:
        """Declare the type of the output."""
        self._layer.output_ports = [as_declaration(port, "set_output_port")]
        return self


class SinglePortBuilder(LayerBuilder):
    """The base of the builders that need only one port, as they have no input, or one of their output's type."""

    def get_port(self) -> Port:
        """Return the type of the layer's tensor. This is the output port."""
        return self.get_output_port()

    def set_port(self, port: Port) -> Self:
        """Declare the type of the layer's output, and of its first input if it has any."""
        port = as_declaration(port, "set_port")
        if self._layer.input_ports:
            self.set_input_port(port)
        return self.set_output_port(port)


class WindowedBuilder(LayerBuilder):
    """The base of the builders that slide a window, which are those for pooling and convolution.

    Each list has one number for each spatial axis. Empty strides stand for 1, and empty pads for 0.
    """

    _defaults = {"kernel": (), "strides": (), "pads_begin": (), "pads_end": ()}

    def _window_attributes(self) -> dict[str, Any]:
        """Return the kernel, strides and pads as keyword arguments for an op."""
        return {name: self._get(name, INTEGERS) for name in WindowedBuilder._defaults}

    def get_kernel(self) -> list[int]:
        """Return the size of the window along each spatial axis."""
        return self._get("kernel", INTEGERS)

    def set_kernel(self, kernel: Sequence[int]) -> Self:
        """Set the size of the window along each spatial axis."""
        return self._set("kernel", INTEGERS, kernel, "set_kernel([3, 3])")

    def get_strides(self) -> list[int]:
        """Return the distance from one window to the next, along each spatial axis."""
        return self._get("strides", INTEGERS)

    def set_strides(self, strides: Sequence[int]) -> Self:
        """Set the distance from one window to the next, along each spatial axis; by default 1."""
        return self._set("strides", INTEGERS, strides, "set_strides([2, 2])")

    def get_paddings_begin(self) -> list[int]:
        """Return the pads before each spatial axis."""
        return self._get("pads_begin", INTEGERS)

    def set_paddings_begin(self, paddings: Sequence[int]) -> Self:
        """Set the pads before each spatial axis; by default 0."""
        return self._set("pads_begin", INTEGERS, paddings, "set_paddings_begin([1, 1])")

    def get_paddings_end(self) -> list[int]:
        """Return the pads after each spatial axis."""
        return self._get("pads_end", INTEGERS)

    def set_paddings_end(self, paddings: Sequence[int]) -> Self:
        """Set the pads after each spatial axis; by default 0."""
        return self._set("pads_end", INTEGERS, paddings, "set_paddings_end([1, 1])")
