"""Graph to IR files."""

import os
import re
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from defusedxml.ElementTree import fromstring

from ... import ops
from ...dims import Dim
from ...errors import FormatError, OpgraphError
from ...graph import Graph, Namer, Node, Value, ancestors
from ...passes import RemoveDeadNodes, lowering
from ...types import Tensor, TensorType
from .._files import Layout, link_side_file, save_pair
from ._exporters import Spec, lowering_for, spec_of
from ._sources import LayerSource, NetSource, PortSource, UnknownLayer
from ._table import PRECISIONS, spell

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_ir(graph: Graph, path: Path) -> None:
    graph = graph.clone()
    graph.freeze_defaults()
    if not isinstance(graph.source, NetSource):
        RemoveDeadNodes().run(graph)
    graph.infer()
    graph = lowering.lowered(graph, lowering_for)
    writer = _Writer(graph)

    def render(start: int) -> bytes:
        for data, offset in writer.offsets:
            data.set("offset", str(start + offset))
        text = tostring(writer.net, "unicode")
        if found := _NOT_XML.search(text):
            raise FormatError(f"a name holds the character {found[0]!r}, which XML cannot")
        return f'<?xml version="1.0"?>\n{text}\n'.encode()

    side = path.with_suffix(".bin")
    link_side_file(path, side, Path(os.path.realpath(path)).with_suffix(".bin"))
    save_pair(path, side, writer.layout, render)


def _interval(dim: Dim) -> str:
    lower, upper = max(dim.bounds[0] or 0, 0), dim.bounds[1]
    if lower == upper:
        return str(lower)
    return f"{lower}..{'' if upper is None else upper}" if lower or upper is not None else "?"


def _append(parent: Element, xml: bytes) -> None:
    if xml:
        parent.append(fromstring(xml))


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.net = Element("net", name=graph.name, version="11")
        self._layers, self._edges = SubElement(self.net, "layers"), SubElement(self.net, "edges")
        self.layout, self.offsets = Layout(), list[tuple[Element, int]]()
        self._ports: dict[Value, tuple[Element, Element]] = {}
        self._layer_names: set[str] = set()
        self._tensor_names = {value.name: value for value in (*graph.outputs, *graph.inputs)}
        self._namer = Namer()
        source = graph.source if isinstance(graph.source, NetSource) else NetSource((), {})
        for node in (*(value.node for value in graph.inputs), *graph.nodes):
            try:
                self._node(node)
            except OpgraphError as error:
                raise (error if error.node else node.blame(error)) from None
        for value in graph.outputs:
            name, rt_info = source.results.get(value.name, (f"{value.name}/sink_port_0", b""))
            layer = self._layer(name, Spec("Result", 1, [value]), rt_info)
            layer.set("output_names", value.name.replace(",", "\\,"))
        for extra in source.extras:
            _append(self.net, extra)
        indent(self.net, "\t")

    def _node(self, node: Node) -> None:
        op, first = node.op, node.outputs[0] if node.outputs else None
        if first is None or first in self._ports:
            return
        rt_info = node.source.rt_info if isinstance(node.source, LayerSource) else b""
        name = node.name or first.name or op.name
        if op.is_a(ops.Identity):  # only another name for its input
            self._need(node.inputs[0])
            self._ports[first] = self._ports[node.inputs[0]]
            return self._name_port(first)
        if isinstance(op, ops.Parameter):
            dims = self._tensor_type(first).known_dims
            shape = "..." if dims is None else ",".join(map(_interval, dims))
            layer = self._layer(name, Spec("Parameter", 1, [], {"shape": shape, "element_type": first.dtype}), rt_info)
        elif type(op) is ops.Constant:
            layer = self._layer(
                name, Spec("Const", 1, [], {"element_type": op.value.dtype, "shape": op.value.shape}), rt_info
            )
            self._store(layer[0], op.value)
        elif isinstance(op, ops.Opaque) and isinstance(op.payload, UnknownLayer):
            return self._unknown(node, op.payload)
        else:
            layer = self._layer(name, spec_of(node), rt_info)
        values, group = list(node.outputs), SubElement(layer, "output")
        start = len(layer.findall("input/port"))
        for at, value in enumerate(values):
            self._ports[value] = layer, (port := self._port(group, start + at, value))
            _append(port, value.source.rt_info if isinstance(value.source, PortSource) else b"")
            self._name_port(value)
        if isinstance(op, ops.AdaptiveMaxPool) and len(values) == 1:
            SubElement(group, "port", id=str(start + 1), precision=PRECISIONS[op.index_element_type])
        return None

    def _need(self, value: Value) -> None:
        """Write the helper nodes that an exporter has just made."""
        if value not in self._ports:
            for node in ancestors([value.node], lambda earlier: earlier not in self._ports):
                if (how := lowering_for(node)) is None:
                    self._node(node)
                else:
                    made = how(node)
                    assert isinstance(made, Value)
                    self._need(made)
                    self._ports[node.outputs[0]] = self._ports[made]

    def _layer(self, name: str, spec: Spec, rt_info: bytes) -> Element:
        for value in spec.inputs:
            self._need(value)
        layer = SubElement(self._layers, "layer", id=str(len(self._layers)), name=self._unique(name))
        layer.attrib.update(type=spec.type, version=f"opset{spec.opset}")
        if spec.data:
            SubElement(layer, "data", {key: spell(value) for key, value in spec.data.items()})
        _append(layer, rt_info)
        if spec.inputs:
            group = SubElement(layer, "input")
            for at, value in enumerate(spec.inputs):
                self._connect(value, layer, self._port(group, at, value))
        return layer

    def _unique(self, name: str) -> str:
        while name in self._layer_names:
            name = self._namer.name(name)
        self._layer_names.add(name)
        return name

    def _unknown(self, node: Node, payload: UnknownLayer) -> None:
        layer = fromstring(payload.xml)
        layer.attrib.update(id=str(len(self._layers)), name=self._unique(node.name))
        self._layers.append(layer)
        for data, tensor in zip(layer.iterfind(".//layer[@type='Const']/data"), payload.tensors):
            self._store(data, tensor)
        for value, port in zip(node.inputs, layer.iterfind("input/port")):
            self._connect(value, layer, port)
        for value, port in zip(node.outputs, layer.iterfind("output/port")):
            self._ports[value] = layer, port
            port.attrib.pop("names", None)
            self._name_port(value)

    def _store(self, data: Element, tensor: Tensor) -> None:
        if tensor.dtype == "string":
            raise FormatError("constants of strings cannot be converted to OpenVINO IR")
        data.attrib.update(offset="0", size=str(tensor.nbytes))
        self.offsets.append((data, self.layout.place(tensor)))

    def _connect(self, value: Value, layer: Element, port: Element) -> None:
        ends = (*self._ports[value], layer, port)
        SubElement(
            self._edges,
            "edge",
            {k: end.attrib["id"] for k, end in zip(("from-layer", "from-port", "to-layer", "to-port"), ends)},
        )

    @staticmethod
    def _tensor_type(value: Value) -> TensorType:
        if not isinstance(kind := value.type, TensorType):
            raise FormatError(f"OpenVINO IR has only tensors, found {kind}")
        return kind

    def _port(self, group: Element, number: int, value: Value) -> Element:
        port = SubElement(group, "port", id=str(number), precision=PRECISIONS[value.dtype])
        for dim in self._tensor_type(value).known_dims or ():
            SubElement(port, "dim").text = str(-1 if dim.value is None else dim.value)
        return port

    def _name_port(self, value: Value) -> None:
        port = self._ports[value][1]
        known = value.source.names if isinstance(value.source, PortSource) else None
        # A name that the reader made up from the layer's is no tensor name.
        own = [value.name] if known is None or known or self._tensor_names.get(value.name) is value else []
        names = [
            name
            for name in dict.fromkeys([*own, *(known or ())])
            if name and self._tensor_names.setdefault(name, value) is value
        ]
        if names:
            port.set(
                "names", ",".join([*filter(None, [port.get("names")]), *(name.replace(",", "\\,") for name in names)])
            )
