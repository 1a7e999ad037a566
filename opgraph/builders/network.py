"""`Network`, which collects layers and the connections between them, and turns them into a `Graph`."""

import graphlib
from collections.abc import Iterable

from opgraph.builders.base import BUILDER_CLASSES, Layer, LayerBuilder
from opgraph.errors import GraphError, unknown_name_error
from opgraph.graph import Graph, Value


class Network:
    """A list of layers and their connections, from which `build` makes a `Graph`.

    A layer is known by its id, the number that `add_layer` returns. It has one output, and numbered input ports. Layers
    may be added and connected in any order; their parameters and shapes are checked only by `build`.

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
        self.name = name
        self._layers: list[Layer] = []
        self._sources: list[dict[int, int]] = []  # For each layer, the id of the layer that feeds each input port.

    def add_layer(self, layer: Layer | LayerBuilder, inputs: Iterable[int] = ()) -> int:
        """Add a copy of a layer, and return its id.

        Args:
            layer: A builder, or a generic `Layer` of a type that has a builder.
            inputs: The ids of the layers that feed its input ports, in order. `connect` can add more.
        """
        copy = layer.to_layer() if isinstance(layer, LayerBuilder) else layer._copy()
        if copy.type.lower() not in BUILDER_CLASSES:
            known_types = (builder_class._layer_type for builder_class in BUILDER_CLASSES.values())
            raise unknown_name_error("layer type", copy.type, known_types)
        sources = {port: self._check_id(source) for port, source in enumerate(inputs)}
        self._layers.append(copy)
        self._sources.append(sources)
        return len(self._layers) - 1

    def get_layer(self, layer: int) -> Layer:
        """Return the network's own generic `Layer` for an id. Change it in place, or through a builder's `wrap`."""
        return self._layers[self._check_id(layer)]

    def connect(self, source: int, target: int, port: int | None = None) -> None:
        """Feed the output of one layer to an input port of another.

        Args:
            source: The id of the layer whose output is used.
            target: The id of the layer that takes it.
            port: The number of the target's input port; by default, the lowest that is free.

        Raises:
            GraphError: If an id is unknown, or the port is connected already.
        """
        sources = self._sources[self._check_id(target)]
        if port is None:
            port = _first_free_port(sources)
        if port in sources:
            raise GraphError(f"{self._layers[target]}: input port {port} is connected already")
        sources[port] = self._check_id(source)

    def build(self) -> Graph:
        """Return a new graph of the layers. Its inputs and outputs are in the order in which their layers were added.

        Raises:
            GraphError: If the layers form a cycle, skip an input port, or include no `OutputLayer`.
            OpgraphError: If a layer's parameters are wrong, or a declared port differs from what is inferred.
        """
        values: dict[int, Value] = {}
        for layer_id in self._topological_order():
            layer, sources = self._layers[layer_id], self._sources[layer_id]
            free_port = _first_free_port(sources)
            if free_port < len(sources):  # A later port is connected, so this one was skipped.
                raise GraphError(f"{layer}: input port {free_port} is not connected")
            builder = BUILDER_CLASSES[layer.type.lower()](layer)
            values[layer_id] = builder._build_checked([values[sources[port]] for port in sorted(sources)])
            values[layer_id].name = layer.name

        inputs = [values[layer_id] for layer_id in self._ids_of_type("input")]
        outputs = [values[layer_id] for layer_id in self._ids_of_type("output")]
        graph = Graph(inputs, outputs, self.name)
        if not graph.outputs:
            raise GraphError("the network has no output layer")
        return graph

    def _check_id(self, layer_id: int) -> int:
        """Return the id, or raise `GraphError` if no layer has it."""
        if layer_id not in range(len(self._layers)):
            raise GraphError(f"there is no layer {layer_id!r}")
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


def _first_free_port(sources: dict[int, int]) -> int:
    """Return the lowest input port that is not connected."""
    port = 0
    while port in sources:
        port += 1
    return port
