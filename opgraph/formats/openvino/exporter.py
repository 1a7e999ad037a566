"""Graph to IR files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
from defusedxml.ElementTree import fromstring

from opgraph import ops
from opgraph.conversion.legalizer import legalize, legalize_value
from opgraph.conversion.target import IllegalNodesError
from opgraph.dims import Dim
from opgraph.errors import FormatError, OpgraphError
from opgraph.formats.openvino.attributes import DTYPES, PRECISIONS, join_names, spell, split_names
from opgraph.formats.openvino.layers.control_flow import captured_tensor
from opgraph.formats.openvino.layers.export_support import Body, Spec, spec_of
from opgraph.formats.openvino.model_info import write_annotations, write_defaults, write_labels, write_metadata
from opgraph.formats.openvino.sources import LayerSource, NetSource, PortSource, UnknownLayer
from opgraph.formats.openvino.target import IrDialect
from opgraph.formats.weights import WeightLayout, save_with_side_files
from opgraph.graph import Graph, Node, Value
from opgraph.graph.names import Namer
from opgraph.graph.node import parameter_op
from opgraph.graph.traversal import nodes_between
from opgraph.graph.value import Annotations
from opgraph.passes import RemoveDeadNodes
from opgraph.passes.inliner import with_functions_inlined
from opgraph.types import ElementType, Tensor, TensorType

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_REFUSAL = "the model cannot be converted to OpenVINO IR"
_WITH_DEFAULTS = " while its defaults can be overridden (`simplify --freeze-defaults` makes constants of them)"


def write_ir(graph: Graph, path: Path, sides: Sequence[Path]) -> None:
    graph = graph.clone()
    if not isinstance(graph.source, NetSource):
        RemoveDeadNodes().run(graph)
    graph.infer()
    weights = _Weights()
    try:
        net = _model(legalize(with_functions_inlined(graph), IrDialect()), weights)
    except IllegalNodesError as error:
        has_defaults = graph.required_inputs != graph.inputs
        raise error.to_format_error(_REFUSAL + (_WITH_DEFAULTS if has_defaults else "")) from None

    def render(start: int) -> bytes:
        for data, offset in weights.offsets:
            data.set("offset", str(start + offset))
        text = tostring(net, "unicode")
        if found := _NOT_XML.search(text):
            raise FormatError(f"a name or the metadata holds the character {found[0]!r}, which XML cannot")
        return f'<?xml version="1.0"?>\n{text}\n'.encode()

    save_with_side_files(path, sides, weights.layout, render)


class _Weights:
    def __init__(self) -> None:
        self.layout, self.offsets = WeightLayout(), list[tuple[Element, int]]()

    def store(self, data: Element, tensor: Tensor) -> None:
        data.attrib.update(offset="0", size=str(tensor.nbytes))
        # OpenVINO reads no constant, not even an empty one, from past the end of the file.
        self.offsets.append((data, self.layout.place(tensor if tensor.nbytes else _FILLER)))


_FILLER = Tensor(np.zeros(8, np.uint8))


def _model(graph: Graph, weights: _Weights) -> Element:
    net = Element("net", name=graph.name, version="11")
    source = graph.source if isinstance(graph.source, NetSource) else NetSource((), {})
    writer = _Writer(net, weights, {value.name: value for value in (*graph.outputs, *graph.inputs)})
    writer.write_nodes(graph, graph.inputs)
    for value in graph.outputs:
        name, rt_info = source.results.get(value.name, (f"{value.name}/sink_port_0", b""))
        writer.result(value, name, rt_info).set("output_names", join_names(writer.names_of(value)))
    for extra in source.extras:
        _append(net, extra)
    write_labels(net, graph.inputs)
    write_metadata(net, graph.metadata)
    write_defaults(net, writer.defaults)
    write_annotations(net, graph)
    _check_state(net)
    indent(net, "\t")
    return net


def _check_state(net: Element) -> None:
    """A part of a stateful model may have lost the layer that writes a variable."""
    read, written = (
        {data.get("variable_id") for data in net.iterfind(f".//layer[@type='{kind}']/data")}
        for kind in ("ReadValue", "Assign")
    )
    if lost := read - written:
        raise FormatError(f"{_REFUSAL}: the variable {min(map(str, lost))!r} is read, but no Assign writes it")


def _interval(dim: Dim) -> str:
    lower, upper = max(dim.bounds[0] or 0, 0), dim.bounds[1]
    if lower == upper:
        return str(lower)
    return f"{lower}..{'' if upper is None else upper}" if lower or upper is not None else "?"


def _append(parent: Element, xml: bytes) -> None:
    if xml:
        parent.append(fromstring(xml))


def _rt_info(node: Node) -> bytes:
    return node.source.rt_info if isinstance(node.source, LayerSource) else b""


def _is_copy(node: Node) -> bool:
    if node.op.is_a(ops.Cast):
        return node.inputs[0].dtype is node.outputs[0].dtype
    return node.op.is_a(ops.Identity)


def _spelled(data: Mapping[str, object]) -> dict[str, str]:
    return {key: spell(value) for key, value in data.items()}


class _Writer:
    """Fills one net or one body. `tensor_names` has the value that owns each name; a body has no names."""

    def __init__(self, net: Element, weights: _Weights, tensor_names: dict[str, Value] | None) -> None:
        self._layers, self._edges = SubElement(net, "layers"), SubElement(net, "edges")
        self._weights, self._tensor_names = weights, tensor_names
        self._ports: dict[Value, tuple[Element, Element]] = {}
        self._layer_names: set[str] = set()
        self._namer = Namer()
        self.defaults: dict[str, str] = {}
        """For each Const layer that stands for an input with a default, the input's shape."""

    def write_nodes(self, graph: Graph, parameters: Sequence[Value]) -> None:
        for value in parameters:
            self._parameter(value)
        for value in graph.placeholders:
            if value not in self._ports and (tensor := captured_tensor(value)) is not None:
                self._outputs(self._constant(value.name, tensor, b""), [value])
        for node in graph.nodes:
            try:
                self._node(node)
            except OpgraphError as error:
                raise (error if error.node else node.attach_location(error)) from None

    def result(self, value: Value, name: str, rt_info: bytes = b"") -> Element:
        return self._layer(name, Spec("Result", 1, [value]), rt_info)

    def names_of(self, output: Value) -> list[str]:
        """An output's own name, and then the other names that its file gave it."""
        written = split_names(self._ports[output][1].get("names", ""))
        return list(dict.fromkeys([output.name, *(name for name in output.aliases if name in written)]))

    def _parameter(self, value: Value) -> None:
        node, dims = value.node, self._tensor_type(value).known_dims
        if value.dtype not in DTYPES:
            raise FormatError(f"{_REFUSAL}: the input {value.name!r} holds {value.dtype}, which OpenVINO does not have")
        name, shape = node.name or value.name, "..." if dims is None else ",".join(map(_interval, dims))
        default = parameter_op(value).default if self._tensor_names is not None else None
        if default is None:
            spec = Spec("Parameter", 1, [], {"shape": shape, "element_type": value.dtype})
            layer = self._layer(name, spec, _rt_info(node))
        elif default.dtype is ElementType.STRING:
            raise FormatError(f"{_REFUSAL}: the default of the input {value.name!r} holds strings")
        else:  # OpenVINO has no optional inputs
            layer = self._constant(name, default, _rt_info(node))
            self.defaults[layer.attrib["name"]] = shape
        self._outputs(layer, [value])

    def _constant(self, name: str, tensor: Tensor, rt_info: bytes) -> Element:
        layer = self._layer(name, Spec("Const", 1, [], {"element_type": tensor.dtype, "shape": tensor.shape}), rt_info)
        self._weights.store(layer[0], tensor)
        return layer

    def _node(self, node: Node) -> None:
        op, first = node.op, node.outputs[0] if node.outputs else None
        if first is None or first in self._ports:
            return
        name = node.name or first.name or op.name
        if isinstance(op, ops.Opaque) and isinstance(op.payload, UnknownLayer):
            self._unknown(node, op.payload)
        elif first.tensor is not None:
            self._outputs(self._constant(name, first.tensor, _rt_info(node)), [first])
        elif _is_copy(node) and not first.is_output and not isinstance(first.source, Annotations):
            # It is only another name for its input.
            self._need(node.inputs[0])
            self._ports[first] = self._ports[node.inputs[0]]
            self._name_port(first)
        else:
            spec = self._copy(node.inputs[0]) if _is_copy(node) else spec_of(node)
            layer = self._layer(name, spec, _rt_info(node))
            self._outputs(layer, node.outputs, spec.spare_outputs)
            for body in spec.bodies:
                self._body(layer, body)

    def _copy(self, x: Value) -> Spec:
        """An output needs a port of its own, or it would take the place of an input or of another output."""
        self._need(x)
        # Older runtimes know only Convert. But from its second run on, one that changes nothing loses an input's data.
        if self._ports[x][0].get("type") == "Parameter":
            return Spec("Identity", 16, [x])
        return Spec("Convert", 1, [x], {"destination_type": x.dtype})

    def _outputs(self, layer: Element, values: Sequence[Value], spare: Sequence[str] = ()) -> None:
        start, group = len(layer.findall("input/port")), SubElement(layer, "output")
        for at, value in enumerate(values, start):
            self._ports[value] = layer, (port := self._port(group, at, value))
            _append(port, value.source.rt_info if isinstance(value.source, PortSource) else b"")
            self._name_port(value)
        for at, precision in enumerate(spare, start + len(values)):
            SubElement(group, "port", id=str(at), precision=precision)

    def _body(self, layer: Element, body: Body) -> None:
        port_map = SubElement(layer, f"{body.prefix}port_map")
        back_edges = None if body.back_edges is None else SubElement(layer, "back_edges")
        inner = _Writer(SubElement(layer, f"{body.prefix}body"), self._weights, None)
        inner.write_nodes(body.graph, [value for value, _ in body.inputs])
        parameters = [inner._ports[value][0].attrib["id"] for value, _ in body.inputs]
        results = [inner.result(value, "result").attrib["id"] for value, _ in body.outputs]
        for tag, ids, entries in ("input", parameters, body.inputs), ("output", results, body.outputs):
            for inner_id, (_, entry) in zip(ids, entries):
                SubElement(port_map, tag, _spelled(entry), internal_layer_id=inner_id)
        for source, target in body.back_edges or ():
            assert back_edges is not None
            SubElement(back_edges, "edge", {"from-layer": results[source], "to-layer": parameters[target]})

    def _need(self, value: Value) -> None:
        """Write the helper nodes that an exporter has just made."""
        if value not in self._ports:
            legal = legalize_value(value, IrDialect(), self._ports.keys())
            for node in nodes_between(self._ports, [legal]):
                self._node(node)
            self._ports[value] = self._ports[legal]

    def _layer(self, name: str, spec: Spec, rt_info: bytes) -> Element:
        for value in spec.inputs:
            self._need(value)
        layer = SubElement(self._layers, "layer", id=str(len(self._layers)), name=self._unique(name))
        layer.attrib.update(type=spec.type, version=f"opset{spec.opset}")
        if spec.data:
            SubElement(layer, "data", _spelled(spec.data))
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
        stored = (inner.find("data") for inner in layer.iter("layer") if inner.get("type") == "Const")
        for data, tensor in zip((data for data in stored if data is not None), payload.tensors):
            self._weights.store(data, tensor)
        for value, port in zip(node.inputs, layer.iterfind("input/port")):
            self._connect(value, layer, port)
        for value, port in zip(node.outputs, layer.iterfind("output/port")):
            self._ports[value] = layer, port
            port.attrib.pop("names", None)
            self._name_port(value)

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
        if self._tensor_names is None:
            return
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
            port.set("names", join_names([*split_names(port.get("names", "")), *names]))
