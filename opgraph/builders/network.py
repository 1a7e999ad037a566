"""`Network`, which collects layers and the connections between them, and turns them into a `Graph`."""

import graphlib
import numbers
import operator
from collections.abc import Container, Iterable, Set

import attrs

from opgraph.arguments import check_kind, check_list, wrong_kind_error
from opgraph.builders.base import BUILDER_CLASSES, LayerBuilder
from opgraph.builders.generic import Layer
from opgraph.errors import GraphError, UsageError, unknown_name_error
from opgraph.graph import Graph, Value

_ADD_CALL = 'layer_id = network.add_layer(ReLULayer("relu"), [source_id])'
_CONNECT_CALL = "network.connect(source_id, target_id), or network.connect(source_id, PortInfo(target_id, 2))"
_ID = "the id that add_layer returned"


def _as_integer(value: object, name: str, expected: str, call: str) -> int:
    """Return the id of a layer or the number of a port. The other arguments word the error for anything else."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise wrong_kind_error(value, name, expected, call)
    return operator.index(value)


def _to_layer_id(layer_id: int) -> int:
    return _as_integer(layer_id, "layer_id", _ID, "PortInfo(layer_id, 2)")


def _to_port_id(port_id: int) -> int:
    return _as_integer(port_id, "port_id", "an integer", "PortInfo(layer_id, 2)")


@attrs.frozen
class PortInfo:
    """One port of a layer in a `Network`: its output if it is the source of a connection, and otherwise an input.

    Args:
        layer_id: The id that `add_layer` returned.
        port_id: The number of the port.
    """

    layer_id: int = attrs.field(converter=_to_layer_id)
    port_id: int = attrs.field(default=0, converter=_to_port_id)


class Network:
    """A list of layers and their connections, from which `build` makes a `Graph`.

    A layer is known by its id, the number that `add_layer` returns. It has one output, and numbered input ports. Layers
    may be added and connected in any order; whether their parameters and shapes fit is checked by `build`.

    Args:
        name: The name of the graph.

    Example:
        >>> from opgraph.builders import InputLayer, Network, OutputLayer, Port, ReLULayer
        >>> network = Network()
        >>> x = network.add_layer(InputLayer("x").set_port(Port(["N", 3])))
        >>> relu = network.add_layer(ReLULayer("relu"), [x])
        >>> y = network.add_layer(OutputLayer("y"), [relu])
        >>> print(network.build().outputs[0].type)
        float32[N, 3]
    """

    def __init__(self, name: str = "network") -> None:
        check_kind(name, str, "name", "text", 'Network("AlexNet"), and then call add_layer')
        self.name = name
        self._layers: list[Layer] = []
        self._sources: list[dict[int, int]] = []  # For each layer, the id of the layer that feeds each input port.

    def add_layer(self, layer: Layer | LayerBuilder, inputs: Iterable[int | PortInfo] = ()) -> int:
        """Add a copy of a layer, and return its id.

        Args:
            layer: A builder, or a generic `Layer` of a type that has a builder.
            inputs: The ids of the layers that feed its input ports, in order. `connect` can add more.

        Raises:
            UsageError: If no builder has the layer's type, or an argument is of the wrong kind.
            GraphError: If an id is unknown.
            InvalidAttributeError: If the builder's `to_layer` refuses its parameters.
        """
        check_kind(layer, Layer | LayerBuilder, "layer", "a builder or a Layer", _ADD_CALL)
        if isinstance(inputs, Set):  # C++'s `{a, b}` is a set in Python, which has no order.
            raise wrong_kind_error(inputs, "inputs", "a list of ids", _ADD_CALL)
        items = check_list(inputs, object, "inputs", "a list of ids", _ADD_CALL)
        sources = {port: self._source_id(item, "each input", _ADD_CALL) for port, item in enumerate(items)}
        copy = layer.to_layer() if isinstance(layer, LayerBuilder) else layer._copy()
        _builder_class(copy)  # This refuses an unknown type.
        self._layers.append(copy)
        self._sources.append(sources)
        return len(self._layers) - 1

    def get_layer(self, layer: int) -> Layer:
        """Return the network's own generic `Layer` for an id. Change it in place, or through a builder's `wrap`."""
        return self._layers[self._check_id(layer, "layer", "network.get_layer(layer_id)")]

    def get_layers(self) -> list[Layer]:
        """Return the network's own generic `Layer`s. The position of each in the list is its id."""
        return list(self._layers)

    def connect(self, source: int | PortInfo, target: int | PortInfo, port: int | None = None) -> None:
        """Feed the output of one layer to an input port of another.

        Args:
            source: The id of the layer whose output is used.
            target: The id of the layer that takes it, or a `PortInfo` with that id and the number of the port.
            port: The number of the target's input port, unless `target` has it; by default, the lowest that is free.

        Raises:
            GraphError: If an id is unknown, or the port is negative or connected already.
            UsageError: If the port is given twice, or an argument is of the wrong kind.
        """
        source_id = self._source_id(source, "source", _CONNECT_CALL)
        if isinstance(target, PortInfo):
            if port is not None:
                raise UsageError(f"the target's port is given twice; write {_CONNECT_CALL}")
            port = target.port_id
            target = target.layer_id
        target_id = self._check_id(target, "target", _CONNECT_CALL)
        layer, sources = self._layers[target_id], self._sources[target_id]
        port = _first_free_port(sources) if port is None else _as_integer(port, "port", "an integer", _CONNECT_CALL)
        if port < 0:
            raise GraphError(f"{layer}: there is no input port {port}")
        if port in sources:
            raise GraphError(f"{layer}: input port {port} is connected already")
        sources[port] = source_id

    def build(self) -> Graph:
        """Return a new graph of the layers. Its inputs and outputs are in the order in which their layers were added.

        The ports of the network's layers get the types that are inferred. Those do not count as declared, so the
        network may be changed and built again.

        Raises:
            GraphError: If the layers form a cycle, skip an input port that they need, or include no `OutputLayer`.
            OpgraphError: If a layer's parameters are wrong, or a declared port differs from what is inferred.
        """
        values: dict[int, Value] = {}
        arguments: dict[int, list[Value | None]] = {}
        for layer_id in self._topological_order():
            layer, sources = self._layers[layer_id], self._sources[layer_id]
            builder = _builder_class(layer)(layer)
            port_count = max(sources, default=-1) + 1
            free_port = _first_free_port({*sources, *builder._skippable_ports})
            if free_port < port_count:  # A later port is connected, so this one was skipped.
                raise GraphError(f"{layer}: input port {free_port} is not connected")
            arguments[layer_id] = [values[sources[port]] if port in sources else None for port in range(port_count)]
            values[layer_id] = builder._build_checked(arguments[layer_id])
            values[layer_id].name = layer.name

        inputs = [values[layer_id] for layer_id in self._ids_of_type("input")]
        outputs = [values[layer_id] for layer_id in self._ids_of_type("output")]
        if not outputs:
            raise GraphError('the network has no output layer; write network.add_layer(OutputLayer("y"), [source_id])')
        graph = Graph(inputs, outputs, self.name)
        for layer_id, layer in enumerate(self._layers):
            layer._fill_ports(arguments[layer_id], values[layer_id])
        return graph

    def _check_id(self, layer_id: object, name: str, call: str) -> int:
        """Return the id, or raise an error if it is not that of a layer. `name` and `call` word the error."""
        checked_id = _as_integer(layer_id, name, _ID, call)
        if checked_id not in range(len(self._layers)):
            raise GraphError(f"there is no layer {checked_id}")
        return checked_id

    def _source_id(self, source: object, name: str, call: str) -> int:
        """Return the id of the layer at which a connection starts, which is given as an id or as a `PortInfo`."""
        if not isinstance(source, PortInfo):
            return self._check_id(source, name, call)
        layer_id = self._check_id(source.layer_id, name, call)
        if source.port_id != 0:
            raise GraphError(f"{self._layers[layer_id]}: there is no output port {source.port_id}, only port 0")
        return layer_id

    def _ids_of_type(self, layer_type: str) -> list[int]:
        return [layer_id for layer_id, layer in enumerate(self._layers) if layer.type.lower() == layer_type]

    def _topological_order(self) -> list[int]:
        """Return the ids of all the layers, each after those that feed it."""
        predecessors = {layer_id: sources.values() for layer_id, sources in enumerate(self._sources)}
        try:
            return list(graphlib.TopologicalSorter(predecessors).static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1]
            raise GraphError(f"{self._layers[cycle[0]]} is part of a cycle") from None

    def __repr__(self) -> str:
        return f"Network({self.name!r}: {', '.join(map(str, self._layers)) or 'no layers'})"


def _builder_class(layer: Layer) -> type[LayerBuilder]:
    """Return the builder for a layer's type, or raise `UsageError` if there is none."""
    if layer.type.lower() not in BUILDER_CLASSES:
        known_types = (builder_class._layer_type for builder_class in BUILDER_CLASSES.values())
        raise unknown_name_error("layer type", layer.type, known_types)
    return BUILDER_CLASSES[layer.type.lower()]


def _first_free_port(connected: Container[int]) -> int:
    """Return the lowest input port that is not connected."""
    port = 0
    while port in connected:
        port += 1
    return port
