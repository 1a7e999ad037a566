"""Layers and their connections."""

import graphlib
from collections.abc import Iterable

from opgraph.builders.base import BUILDERS, Layer, LayerBuilder
from opgraph.errors import GraphError, unknown_name_error
from opgraph.graph import Graph, Value


class Network:
    """Collects layers, which are known by the numbers that `add_layer` returns, and builds a `Graph` of them."""

    def __init__(self, name: str = "network") -> None:
        self.name = name
        self._layers: list[Layer] = []
        self._sources: list[dict[int, int]] = []

    def add_layer(self, layer: Layer | LayerBuilder, inputs: Iterable[int] = ()) -> int:
        """Add a copy of a layer, fed by these layers' outputs in order."""
        generic = layer.to_layer() if isinstance(layer, LayerBuilder) else layer._copy()
        if generic.type.lower() not in BUILDERS:
            raise unknown_name_error("layer type", generic.type, (builder._type for builder in BUILDERS.values()))
        sources = {port: self._known(source) for port, source in enumerate(inputs)}
        self._layers.append(generic)
        self._sources.append(sources)
        return len(self._layers) - 1

    def _known(self, layer: int) -> int:
        if layer not in range(len(self._layers)):
            raise GraphError(f"there is no layer {layer!r}")
        return layer

    def get_layer(self, layer: int) -> Layer:
        """The generic layer, which may be changed in place."""
        return self._layers[self._known(layer)]

    def connect(self, source: int, target: int, port: int | None = None) -> None:
        """Feed a layer's output to an input port of another; by default, to its next free one."""
        taken = self._sources[self._known(target)]
        port = min(set(range(len(taken) + 1)) - taken.keys()) if port is None else port
        if port in taken:
            raise GraphError(f"{self._layers[target]}: input port {port} is connected already")
        taken[port] = self._known(source)

    def build(self) -> Graph:
        """The graph, with every declared port checked against the inferred shapes."""
        try:
            order = list(
                graphlib.TopologicalSorter({at: s.values() for at, s in enumerate(self._sources)}).static_order()
            )
        except graphlib.CycleError as error:
            raise GraphError(f"{self._layers[error.args[1][0]]} is part of a cycle") from None
        values: dict[int, Value] = {}
        for at in order:
            layer, sources = self._layers[at], self._sources[at]
            if gaps := set(range(len(sources))) - sources.keys():
                raise GraphError(f"{layer}: input port {min(gaps)} is not connected")
            values[at] = BUILDERS[layer.type.lower()](layer)._checked(
                [values[sources[port]] for port in sorted(sources)]
            )
            values[at].name = layer.name
        inputs, outputs = (
            [values[at] for at, x in enumerate(self._layers) if x.type.lower() == kind] for kind in ("input", "output")
        )
        graph = Graph(inputs, outputs, self.name)
        if not graph.outputs:
            raise GraphError("the network has no output layer")
        return graph

    def __repr__(self) -> str:
        return f"Network({self.name!r}: {', '.join(map(str, self._layers)) or 'no layers'})"
