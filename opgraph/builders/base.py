"""Generic layers, and the base of the builders that give them typed access."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from opgraph.errors import ArityError, InputTypeError, InvalidAttributeError, OpgraphError, ShapeError
from opgraph.graph import Value, parameter
from opgraph.types import ElementType, PartialShape


@attrs.frozen
class Port:
    """What a layer declares of one input or output. A shape of None declares nothing."""

    shape: PartialShape = attrs.field(default=None, converter=PartialShape)
    dtype: ElementType = attrs.field(default=ElementType.DYNAMIC, converter=ElementType)


@attrs.define
class Layer:
    """A layer of any kind: a type, a name, parameters and ports."""

    type: str
    name: str = ""
    parameters: dict[str, Any] = attrs.Factory(dict)
    input_ports: list[Port] = attrs.Factory(list)
    output_ports: list[Port] = attrs.Factory(list)

    def _copy(self) -> Layer:
        return Layer(self.type, self.name, dict(self.parameters), list(self.input_ports), list(self.output_ports))

    def __str__(self) -> str:
        return f"{self.type} layer {self.name!r}"


BUILDERS: dict[str, type[LayerBuilder]] = {}


class LayerBuilder:
    """Takes a name, or a generic `Layer` to copy; `wrap` takes one to edit. Setters return the builder."""

    _type: ClassVar[str]
    _defaults: ClassVar[dict[str, object]] = {}
    _inputs: ClassVar[tuple[int, int]] = (1, 1)

    def __init_subclass__(cls) -> None:
        if "_type" in vars(cls):
            BUILDERS[cls._type.lower()] = cls

    def __init__(self, name: str | Layer | LayerBuilder = "") -> None:
        source = name.to_layer() if isinstance(name, LayerBuilder) else name
        self._work_on(source._copy() if isinstance(source, Layer) else Layer(self._type, _checked_name(source)))

    @classmethod
    def wrap(cls, layer: Layer) -> Self:
        """A builder that works on this very layer, so that its setters change the layer."""
        if not isinstance(layer, Layer):
            raise InputTypeError(f"expected a Layer, found {type(layer).__name__}")
        builder = cls()
        builder._work_on(layer)
        return builder

    def _work_on(self, layer: Layer) -> None:
        if layer.type.lower() != self._type.lower():
            raise InvalidAttributeError(f"expected a layer of type {self._type}, found {layer}")
        layer.parameters = self._defaults | layer.parameters
        layer.input_ports += [Port()] * (self._inputs[0] - len(layer.input_ports))
        layer.output_ports = layer.output_ports or [Port()]
        self._layer = layer

    def __repr__(self) -> str:
        settings = [
            f"{name}={np.asarray(value).dtype}{list(np.shape(value))}" if name == "data" else f"{name}={value!r}"
            for name, value in self._layer.parameters.items()
            if value is not self._defaults.get(name)
        ]
        return f"{type(self).__name__}({', '.join([repr(self._layer.name), *settings])})"

    def to_layer(self) -> Layer:
        """A generic copy."""
        return self._layer._copy()

    @classmethod
    def validate(cls, layer: Layer | LayerBuilder) -> None:
        """Raise if the layer's parameters are wrong, or do not fit its declared ports."""
        builder = cls(layer)
        ports = builder._layer.input_ports
        builder._checked([parameter(f"input{at}", port.dtype, port.shape) for at, port in enumerate(ports)])

    def _build(self, *inputs: Any, **_: Any) -> Value:
        raise NotImplementedError

    def _checked(self, inputs: Sequence[Value]) -> Value:
        layer, (least, most) = self._layer, self._inputs
        try:
            if not least <= len(inputs) <= most:
                raise ArityError(
                    f"expected {least if least == most else f'at least {least}'} inputs, found {len(inputs)}"
                )
            for at, (port, value) in enumerate(zip(layer.input_ports, inputs)):
                _check_port(f"input port {at}", port, value)
            result: Value = self._build(*inputs)
            _check_port("the output port", layer.output_ports[0], result)
        except OpgraphError as error:
            raise error.add_location(layer) from None
        return result

    def _set(self, name: str, value: object) -> Self:
        self._layer.parameters[name] = value
        return self

    def _get(self, name: str) -> Any:
        return self._layer.parameters[name]

    def _sizes(self, name: str) -> list[int]:
        """A list parameter, which a generic layer may also hold as text such as `3,3`."""
        value = self._get(name)
        try:
            return [int(item) for item in value.split(",") if item] if isinstance(value, str) else list(value)
        except (TypeError, ValueError):
            raise InvalidAttributeError(f"{name} must be a list of integers, found {value!r}") from None

    def get_name(self) -> str:
        """The layer's name."""
        return self._layer.name

    def set_name(self, name: str) -> Self:
        """Set the layer's name."""
        self._layer.name = _checked_name(name)
        return self

    def get_input_port(self) -> Port:
        """The first input's declaration."""
        return next(iter(self._layer.input_ports), Port())

    def set_input_port(self, port: Port) -> Self:
        """Declare the first input."""
        self._layer.input_ports[:1] = [port]
        return self

    def get_output_port(self) -> Port:
        """The output's declaration."""
        return self._layer.output_ports[0]

    def set_output_port(self, port: Port) -> Self:
        """Declare the output."""
        self._layer.output_ports = [port]
        return self


def _checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise InputTypeError(f"a layer's name must be text, found {type(name).__name__}; a `Network` connects layers")
    return name


def _check_port(what: str, port: Port, value: Value) -> None:
    if not port.shape.compatible(value.shape):
        raise ShapeError(f"{what} declares the shape {port.shape}, but it is {value.shape}")
    if ElementType.DYNAMIC not in (port.dtype, value.dtype) and port.dtype is not value.dtype:
        raise InputTypeError(f"{what} declares {port.dtype}, but it is {value.dtype}")


class WindowedBuilder(LayerBuilder):
    _defaults = {"kernel": (), "strides": (), "pads_begin": (), "pads_end": ()}

    def _window(self) -> dict[str, Any]:
        return {name: self._sizes(name) for name in WindowedBuilder._defaults}

    def get_kernel(self) -> list[int]:
        """The window's size."""
        return self._sizes("kernel")

    def set_kernel(self, kernel: Sequence[int]) -> Self:
        """Set the window's size."""
        return self._set("kernel", list(kernel))

    def get_strides(self) -> list[int]:
        """The steps between windows."""
        return self._sizes("strides")

    def set_strides(self, strides: Sequence[int]) -> Self:
        """Set the steps between windows."""
        return self._set("strides", list(strides))

    def get_paddings_begin(self) -> list[int]:
        """The pads before each axis."""
        return self._sizes("pads_begin")

    def set_paddings_begin(self, paddings: Sequence[int]) -> Self:
        """Set the pads before each axis."""
        return self._set("pads_begin", list(paddings))

    def get_paddings_end(self) -> list[int]:
        """The pads after each axis."""
        return self._sizes("pads_end")

    def set_paddings_end(self, paddings: Sequence[int]) -> Self:
        """Set the pads after each axis."""
        return self._set("pads_end", list(paddings))
