"""`Layer`, which describes a layer of any type as plain data, and `Port`, the type of one of its inputs or outputs.

A port serves two purposes. What the user declares in it is checked when the layer is built, and afterwards it holds the
type that was inferred. An inferred port remembers the declaration that it replaced, and the next build goes by that
alone. So a network can be built again after its input or its parameters have changed.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import attrs

from opgraph.arguments import check_kind, check_list, describe, wrong_kind_error
from opgraph.errors import InputTypeError, ShapeError
from opgraph.graph import Value
from opgraph.types import ElementType, PartialShape
from opgraph.types.element_type import DTypeLike
from opgraph.types.shape import ShapeLike

_PORT_CALL = 'Port([1, 3, 224, 224], "float32")'
_LAYER_CALL = 'Layer("Pooling", "pool", {"kernel": [2, 2]}), or builder.to_layer()'


def _to_shape(shape: ShapeLike) -> PartialShape:
    # C++'s `{1, 3, 224, 224}` is a set in Python, and the name of an element type would pass for that of a symbol.
    if isinstance(shape, Set) or (isinstance(shape, str) and shape in list(ElementType)):
        raise wrong_kind_error(shape, "a port's shape", "a list of dims", _PORT_CALL)
    if not isinstance(shape, str | PartialShape | None):
        shape = check_list(shape, object, "a port's shape", "a list of dims", _PORT_CALL)
    return PartialShape(shape)


def _to_dtype(dtype: DTypeLike) -> ElementType:
    try:
        return ElementType(dtype)  # type: ignore[arg-type]  # The enum also takes numpy's types.
    except ValueError:
        raise wrong_kind_error(dtype, "a port's dtype", "an element type", _PORT_CALL) from None


@attrs.frozen
class Port:
    """The type of one input or output of a layer. A declared type is checked when the layer is built.

    After `Network.build`, the ports of the network's layers hold the types that were inferred.

    Args:
        shape: The shape, such as `[1, 3, "H", "W"]`. With None, any shape will do.
        dtype: The element type or its name. By default, any will do.
    """

    shape: PartialShape = attrs.field(default=None, converter=_to_shape)
    dtype: ElementType = attrs.field(default=ElementType.DYNAMIC, converter=_to_dtype)
    _replaced: Port | None = attrs.field(default=None, init=False, eq=False, repr=False)

    def _declared(self) -> Port:
        """Return what the user declared, which is this port unless it was inferred."""
        return self._replaced or self

    def _inferred_from(self, value: Value) -> Port:
        """Return the port that takes this one's place once the layer is built."""
        port = Port(value.shape.known_dims, value.dtype)
        object.__setattr__(port, "_replaced", self._declared())
        return port

    def _check(self, what: str, value: Value) -> None:
        """Raise an error if a value cannot have the declared type. `what` names the port in the message."""
        port = self._declared()
        if not port.shape.compatible(value.shape):
            raise ShapeError(f"{what} declares the shape {port.shape}, but it is {value.shape}")
        if ElementType.DYNAMIC not in (port.dtype, value.dtype) and port.dtype is not value.dtype:
            raise InputTypeError(f"{what} declares {port.dtype}, but it is {value.dtype}")


def as_declaration(port: Port, setter: str) -> Port:
    """Return a port that is given to the method `setter`. If it was inferred, its type is now declared."""
    check_kind(port, Port, "port", "a Port", f"{setter}(Port([1, 3, 224, 224]))")
    return port if port._replaced is None else Port(port.shape, port.dtype)


def _to_type(layer_type: str) -> str:
    check_kind(layer_type, str, "a layer's type", "text", _LAYER_CALL)
    return layer_type


def _to_name(name: str) -> str:
    if not isinstance(name, str):  # This catches a caller who passes the layer's input in place of its name.
        call = 'network.add_layer(ReLULayer("relu"), [source])'
        raise InputTypeError(f"a layer's name must be text, found {describe(name)}; write {call}")
    return name


def _to_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    check_kind(parameters, Mapping, "a layer's parameters", "a dict", _LAYER_CALL)
    return dict(parameters)


def _to_ports(ports: Iterable[Port]) -> list[Port]:
    ports = check_list(ports, Port, "a layer's ports", "a list of Ports", "[Port([1, 3, 224, 224])]")
    return [as_declaration(port, "Layer") for port in ports]


@attrs.define
class Layer:
    """A layer of any type, as plain data. A builder, such as `PoolingLayer(layer)`, gives typed access to it.

    Attributes:
        type: The type of layer, such as `"Pooling"`. Case is ignored.
        name: The name of the layer, which its output takes.
        parameters: The settings by name. Each may also be given as text, such as `"3,3"` or `"false"`.
        input_ports: The type of each input.
        output_ports: The type of the output, as a list of one.
    """

    type: str = attrs.field(converter=_to_type)
    name: str = attrs.field(default="", converter=_to_name)
    parameters: dict[str, Any] = attrs.field(factory=dict, converter=_to_parameters)
    input_ports: list[Port] = attrs.field(factory=list, converter=_to_ports)
    output_ports: list[Port] = attrs.field(factory=list, converter=_to_ports)

    def _copy(self) -> Layer:
        """Return a copy with its own dict and lists. The parameters' values, such as a constant's data, are shared."""
        copy = attrs.evolve(self)  # This checks the items of the lists, which the user may have changed in place.
        copy.input_ports[:], copy.output_ports[:] = self.input_ports, self.output_ports  # Inferred ports stay so.
        return copy

    def _fill_ports(self, inputs: Sequence[Value | None], output: Value) -> None:
        """Give the ports the types of the values that the layer was built on, and of its result."""
        for ports, values in (self.input_ports, inputs), (self.output_ports, [output]):
            ports.extend([Port()] * (len(values) - len(ports)))
            for index, value in enumerate(values):
                if value is not None:
                    ports[index] = ports[index]._inferred_from(value)

    def __str__(self) -> str:
        return f"{self.type} layer {self.name!r}"
