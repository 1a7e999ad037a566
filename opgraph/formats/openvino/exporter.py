"""Writes a `Graph` as OpenVINO IR version 11: an .xml file, with the weights in a .bin file.

The XML lists *layers* (nodes), each with numbered input and output *ports*, and *edges* that join the ports. Inputs,
constants and outputs are layers of the types Parameter, Const and Result. Writing takes three steps:

1. The legalizer (`opgraph.conversion`) rewrites a copy of the graph until each node corresponds to one layer.
2. `_NetWriter` calls each op's *exporter*, a function in the subpackage `layers` that describes the node's layer as a
   `LayerSpec`, and turns that into XML. An exporter may build new nodes for the layer's inputs, such as a constant for
   an axis. These are legalized and written when the layer needs them.
3. Both files are saved, and the Const layers get their offsets in the .bin file.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
from defusedxml.ElementTree import fromstring

from opgraph import ops
from opgraph.conversion.legalizer import legalize, legalize_value
from opgraph.conversion.target import IllegalNodesError
from opgraph.dims import Dim
from opgraph.errors import FormatError, OpgraphError
from opgraph.formats.openvino.attributes import PRECISIONS, SUPPORTED_DTYPES, format_attribute, join_names, split_names
from opgraph.formats.openvino.layers.control_flow import captured_constant
from opgraph.formats.openvino.layers.export_support import BodySpec, LayerSpec, export_node
from opgraph.formats.openvino.model_info import (
    write_annotations,
    write_assumptions,
    write_dim_labels,
    write_inputs_with_defaults,
    write_metadata,
)
from opgraph.formats.openvino.sources import (
    USER_DATA_TAG,
    LayerSource,
    NetSource,
    PortSource,
    UnknownLayer,
    constant_data_elements,
    user_data_entries,
)
from opgraph.formats.openvino.target import OpenVinoTarget
from opgraph.formats.weights import WeightLayout, save_with_side_files
from opgraph.graph import Graph, Node, Value
from opgraph.graph.metadata import has_edited_metadata, metadata_of
from opgraph.graph.names import Namer, name_of
from opgraph.graph.node import parameter_op
from opgraph.graph.traversal import nodes_between
from opgraph.graph.value import Annotations
from opgraph.passes import RemoveDeadNodes
from opgraph.passes.inliner import with_functions_inlined
from opgraph.types import ElementType, Tensor, TensorType

_ILLEGAL_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CANNOT_CONVERT = "the model cannot be converted to OpenVINO IR"
_DEFAULTS_ADVICE = " while its defaults can be overridden (`simplify --freeze-defaults` makes constants of them)"
# OpenVINO needs the offset of even an empty constant to lie inside the .bin file. So empty ones point at these bytes.
_FILLER = Tensor(np.zeros(8, np.uint8))


def write_ir(graph: Graph, path: Path, weight_paths: Sequence[Path]) -> None:
    """Save a graph as IR, without modifying it.

    Args:
        graph: The model.
        path: The .xml file.
        weight_paths: The .bin file. If `path` is a symbolic link, there may be two, beside the link and beside its
            target. Each gets all the weights.

    Raises:
        FormatError: If IR cannot express the model. Nothing is written then.
    """
    graph = graph.clone()
    if not isinstance(graph.source, NetSource):  # A model that came from IR keeps even its unused layers.
        RemoveDeadNodes().run(graph)
    graph.infer()
    weights = _Weights()
    try:
        net = _build_net(legalize(with_functions_inlined(graph), OpenVinoTarget()), weights)
    except IllegalNodesError as error:
        has_defaults = graph.required_inputs != graph.inputs
        raise error.to_format_error(_CANNOT_CONVERT + (_DEFAULTS_ADVICE if has_defaults else "")) from None

    def render(start: int) -> bytes:
        """Return the XML file's contents, for weights that begin at byte `start` of the .bin file.

        `start` is 0 in the end. But while a model is being overwritten, its new weights briefly follow its old ones.
        """
        for data, offset in weights.offsets:
            data.set("offset", str(start + offset))
        text = tostring(net, "unicode")
        _check_characters(text)
        return f'<?xml version="1.0"?>\n{text}\n'.encode()

    save_with_side_files(path, weight_paths, weights.layout, render)


class _Weights:
    """The planned contents of the .bin file.

    Attributes:
        layout: The tensors to write, and their positions.
        offsets: The `<data>` element of each Const layer, with the position of its tensor in the layout.
    """

    def __init__(self) -> None:
        self.layout = WeightLayout()
        self.offsets: list[tuple[Element, int]] = []

    def store(self, data: Element, tensor: Tensor) -> None:
        """Make room for a Const layer's tensor. The `offset` in its `<data>` element is filled in when it is saved."""
        data.attrib.update(offset="0", size=str(tensor.nbytes))
        self.offsets.append((data, self.layout.place(tensor if tensor.nbytes else _FILLER)))


def _build_net(graph: Graph, weights: _Weights) -> Element:
    """Return the root element for a legalized graph, and add the graph's constants to `weights`."""
    net = Element("net", name=graph.name, version="11")
    source = graph.source if isinstance(graph.source, NetSource) else NetSource((), {})
    # The names of the inputs and outputs are reserved from the start, so that no other tensor takes them.
    name_owners = {value.name: value for value in (*graph.outputs, *graph.inputs)}
    writer = _NetWriter(net, weights, name_owners)
    writer.write_graph(graph, graph.inputs)
    for value in graph.outputs:
        # The default is the name that OpenVINO's own converter gives to a Result.
        name, rt_info = source.result_layers.get(value.name, (f"{value.name}/sink_port_0", b""))
        result = writer.write_result(value, name, rt_info)
        result.set("output_names", join_names(writer.output_names(value)))
    for xml in source.extra_elements:
        _append_xml(net, xml)
    write_dim_labels(net, graph.inputs)
    write_assumptions(net, graph)
    write_metadata(net, graph.metadata)
    write_inputs_with_defaults(net, writer.inputs_with_defaults)
    write_annotations(net, graph)
    _check_variables(net)
    indent(net, "\t")
    return net


def _check_variables(net: Element) -> None:
    """Raise if a variable is read but never written, as may happen when a part is cut out of a stateful model."""

    def variables_of(layer_type: str) -> set[str | None]:
        return {data.get("variable_id") for data in net.iterfind(f".//layer[@type='{layer_type}']/data")}

    unwritten = variables_of("ReadValue") - variables_of("Assign")
    if unwritten:
        name = min(map(str, unwritten))
        raise FormatError(f"{_CANNOT_CONVERT}: the variable {name!r} is read, but no Assign writes it")


class _OutputPort(NamedTuple):
    """Where a value was written: the `<layer>` that produces it, and that layer's `<port>`."""

    layer: Element
    port: Element


class _NetWriter:
    """Writes the layers and edges of the main graph, or of one *body*, the subgraph of an If or Loop layer.

    Args:
        net: The element to fill.
        weights: The .bin file, which all the writers of a model share.
        name_owners: The value that has each tensor name, which grows as values are written. It is None for a body,
            whose tensors get no names.

    Attributes:
        default_shapes: For the name of each Const layer that stands for an input with a default, the input's shape.
    """

    def __init__(self, net: Element, weights: _Weights, name_owners: dict[str, Value] | None) -> None:
        self._layers = SubElement(net, "layers")
        self._edges = SubElement(net, "edges")
        self._weights = weights
        self._name_owners = name_owners
        self._written: dict[Value, _OutputPort] = {}
        self._layer_names: set[str] = set()
        self._namer = Namer()
        self.inputs_with_defaults: dict[str, str] = {}

    def write_graph(self, graph: Graph, parameters: Sequence[Value]) -> None:
        """Write a Parameter layer for each of `parameters`, and then the graph's nodes, but not yet its Results."""
        for value in parameters:
            self._write_parameter(value)
        # A placeholder stands for a value of an outer graph. If that is a constant, the body gets a Const of its own.
        for value in graph.placeholders:
            tensor = None if value in self._written else captured_constant(value)
            if tensor is not None:
                self._add_output_ports(self._add_const_layer(value.name, tensor, b""), [value])
        for node in graph.nodes:
            try:
                self._write_node(node)
            except OpgraphError as error:
                raise (error if error.node else node.attach_location(error)) from None

    def write_result(self, value: Value, name: str, rt_info: bytes = b"") -> Element:
        """Write and return the Result layer that marks a value as an output."""
        return self._add_layer(name, LayerSpec("Result", opset=1, inputs=[value]), rt_info)

    def output_names(self, output: Value) -> list[str]:
        """Return an output's own name, followed by those of its aliases that its port was given."""
        port_names = split_names(self._written[output].port.get("names", ""))
        aliases = [name for name in output.aliases if name in port_names]
        return list(dict.fromkeys([output.name, *aliases]))

    def _write_parameter(self, value: Value) -> None:
        """Write an input as a Parameter layer, or as a Const if it has a default: OpenVINO has no optional inputs."""
        node, dims = value.node, _tensor_type(value).known_dims
        if value.dtype not in SUPPORTED_DTYPES:
            raise FormatError(
                f"{_CANNOT_CONVERT}: the input {value.name!r} holds {value.dtype}, which OpenVINO does not have"
            )
        name = name_of(node) or value.name
        shape = "..." if dims is None else ",".join(map(_format_interval, dims))
        is_main_graph = self._name_owners is not None
        default = parameter_op(value).default if is_main_graph else None
        if default is None:
            spec = LayerSpec("Parameter", opset=1, inputs=[], attributes={"shape": shape, "element_type": value.dtype})
            layer = self._add_layer(name, spec, _rt_info(node))
        elif default.dtype is ElementType.STRING:
            raise FormatError(f"{_CANNOT_CONVERT}: the default of the input {value.name!r} holds strings")
        else:
            layer = self._add_const_layer(name, default, _rt_info(node))
            self.inputs_with_defaults[layer.attrib["name"]] = shape
        self._add_output_ports(layer, [value])

    def _write_node(self, node: Node) -> None:
        """Write the layer for a legal node, unless it has been written or needs none."""
        if not node.outputs or node.outputs[0] in self._written:
            return
        op, output = node.op, node.outputs[0]
        name = name_of(node) or output.name or op.name
        if isinstance(op, ops.Opaque) and isinstance(op.payload, UnknownLayer):
            self._write_unknown_layer(node, op.payload)
        elif output.tensor is not None:
            self._add_output_ports(self._add_const_layer(name, output.tensor, _rt_info(node)), [output])
        elif _is_copy(node) and not output.is_output and not isinstance(output.source, Annotations):
            # A port can have several names, so the copy becomes one more name of its input. That would not do for a
            # value with ONNX annotations, which must still be a value of its own when the file is read again.
            self._ensure_written(node.inputs[0])
            self._written[output] = self._written[node.inputs[0]]
            self._add_tensor_names(output)
        else:
            spec = self._copy_spec(node.inputs[0]) if _is_copy(node) else export_node(node)
            layer = self._add_layer(name, spec, _rt_info(node))
            self._add_output_ports(layer, node.outputs, spec.unused_outputs)
            for body in spec.bodies:
                self._write_body(layer, body)

    def _copy_spec(self, x: Value) -> LayerSpec:
        """Return a layer that copies `x`.

        A graph output needs a port of its own, or it would take the place of an input or of another output.
        """
        self._ensure_written(x)
        # Convert is preferred, since older runtimes have no Identity. But OpenVINO mishandles a Convert from a
        # Parameter to the same element type: from the model's second run on, the input's data does not come through.
        if self._written[x].layer.get("type") == "Parameter":
            return LayerSpec("Identity", opset=16, inputs=[x])
        return LayerSpec("Convert", opset=1, inputs=[x], attributes={"destination_type": x.dtype})

    def _write_body(self, layer: Element, body: BodySpec) -> None:
        """Write a subgraph into its layer, with the port map that ties its Parameters and Results to the layer."""
        port_map = SubElement(layer, f"{body.tag_prefix}port_map")
        back_edges = None if body.back_edges is None else SubElement(layer, "back_edges")
        body_writer = _NetWriter(SubElement(layer, f"{body.tag_prefix}body"), self._weights, None)
        body_writer.write_graph(body.graph, [entry.value for entry in body.inputs])
        parameter_ids = [body_writer._written[entry.value].layer.attrib["id"] for entry in body.inputs]
        result_ids = [body_writer.write_result(entry.value, "result").attrib["id"] for entry in body.outputs]

        for entry, layer_id in zip(body.inputs, parameter_ids):
            SubElement(port_map, "input", _format_attributes(entry.attributes), internal_layer_id=layer_id)
        for entry, layer_id in zip(body.outputs, result_ids):
            SubElement(port_map, "output", _format_attributes(entry.attributes), internal_layer_id=layer_id)
        for output_index, input_index in body.back_edges or ():
            assert back_edges is not None
            ends = {"from-layer": result_ids[output_index], "to-layer": parameter_ids[input_index]}
            SubElement(back_edges, "edge", ends)

    def _write_unknown_layer(self, node: Node, payload: UnknownLayer) -> None:
        """Write back a layer that the importer kept as XML, with a new id and new offsets, edges and tensor names."""
        layer = fromstring(payload.xml)
        layer.attrib.update(id=str(len(self._layers)), name=self._unique_layer_name(name_of(node)))
        self._layers.append(layer)
        if has_edited_metadata(node):
            for outdated in layer.findall("rt_info"):
                layer.remove(outdated)
            _append_xml(layer, _rt_info(node))
        for data, tensor in zip(constant_data_elements(layer), payload.tensors):
            self._weights.store(data, tensor)
        for value, port in zip(node.inputs, layer.iterfind("input/port")):
            self._add_edge(value, layer, port)
        for value, port in zip(node.outputs, layer.iterfind("output/port")):
            self._written[value] = _OutputPort(layer, port)
            port.attrib.pop("names", None)
            self._add_tensor_names(value)

    def _ensure_written(self, value: Value) -> None:
        """Legalize and write the nodes behind a value that an exporter has just built. Do nothing for other values."""
        if value not in self._written:
            legal_value = legalize_value(value, OpenVinoTarget(), self._written.keys())
            for node in nodes_between(self._written, [legal_value]):
                self._write_node(node)
            self._written[value] = self._written[legal_value]

    def _add_layer(self, name: str, spec: LayerSpec, rt_info: bytes) -> Element:
        """Add and return a layer with its attributes, input ports and incoming edges, but no output ports yet."""
        for value in spec.inputs:
            self._ensure_written(value)
        layer = SubElement(self._layers, "layer", id=str(len(self._layers)), name=self._unique_layer_name(name))
        layer.attrib.update(type=spec.type, version=f"opset{spec.opset}")
        if spec.attributes:
            SubElement(layer, "data", _format_attributes(spec.attributes))
        _append_xml(layer, rt_info)
        if spec.inputs:
            ports = SubElement(layer, "input")
            for port_id, value in enumerate(spec.inputs):
                self._add_edge(value, layer, _add_port(ports, port_id, value))
        return layer

    def _add_const_layer(self, name: str, tensor: Tensor, rt_info: bytes) -> Element:
        """Add and return a Const layer without its output port, and make room for its tensor in the .bin file."""
        spec = LayerSpec("Const", opset=1, inputs=[], attributes={"element_type": tensor.dtype, "shape": tensor.shape})
        layer = self._add_layer(name, spec, rt_info)
        data = layer[0]  # The `<data>` element is the layer's first child.
        self._weights.store(data, tensor)
        return layer

    def _add_output_ports(self, layer: Element, values: Sequence[Value], unused_precisions: Sequence[str] = ()) -> None:
        """Give a layer an output port for each value.

        A layer may have more outputs than its node. `unused_precisions` has their element types, such as "FP32".
        """
        first_id = len(layer.findall("input/port"))  # A layer's outputs are numbered after its inputs.
        ports = SubElement(layer, "output")
        for port_id, value in enumerate(values, first_id):
            port = _add_port(ports, port_id, value)
            self._written[value] = _OutputPort(layer, port)
            if isinstance(value.source, PortSource):
                _append_xml(port, value.source.rt_info)
            self._add_tensor_names(value)
        for port_id, precision in enumerate(unused_precisions, first_id + len(values)):
            SubElement(ports, "port", id=str(port_id), precision=precision)

    def _add_edge(self, value: Value, layer: Element, port: Element) -> None:
        """Add an edge from the port that produces `value` to an input port of `layer`."""
        producer = self._written[value]
        ends = {
            "from-layer": producer.layer.attrib["id"],
            "from-port": producer.port.attrib["id"],
            "to-layer": layer.attrib["id"],
            "to-port": port.attrib["id"],
        }
        SubElement(self._edges, "edge", ends)

    def _add_tensor_names(self, value: Value) -> None:
        """Add to a value's port its name and the names that it had in an IR file, unless other values own them."""
        if self._name_owners is None:
            return
        port = self._written[value].port
        file_names = value.source.names if isinstance(value.source, PortSource) else ()
        # If the value's port had no names, the importer named it after its layer. That becomes a tensor name only for
        # an input or an output of the graph, which owns the name from the start.
        is_made_up = isinstance(value.source, PortSource) and not file_names
        if is_made_up and self._name_owners.get(value.name) is not value:
            return
        new_names = []
        for name in dict.fromkeys([value.name, *file_names]):
            if name and self._name_owners.setdefault(name, value) is value:
                new_names.append(name)
        if new_names:
            port.set("names", join_names([*split_names(port.get("names", "")), *new_names]))

    def _unique_layer_name(self, name: str) -> str:
        """Reserve and return `name`, or a variant of it if another layer has it."""
        while name in self._layer_names:
            name = self._namer.name(name)
        self._layer_names.add(name)
        return name


def _add_port(parent: Element, port_id: int, value: Value) -> Element:
    """Add and return a port that declares the value's element type and dims, with -1 for each dynamic one."""
    port = SubElement(parent, "port", id=str(port_id), precision=PRECISIONS[value.dtype])
    for dim in _tensor_type(value).known_dims or ():
        SubElement(port, "dim").text = str(-1 if dim.value is None else dim.value)
    return port


def _tensor_type(value: Value) -> TensorType:
    value_type = value.type
    if not isinstance(value_type, TensorType):
        raise FormatError(f"OpenVINO IR has only tensors, found {value_type}")
    return value_type


def _format_interval(dim: Dim) -> str:
    """Return a dim as a Parameter's shape shows it: "3", "1..8", "1.." without an upper bound, or "?" without any."""
    lower, upper = dim.bounds  # Either is None if there is no such bound.
    lower = max(lower or 0, 0)
    if lower == upper:
        return str(lower)
    if upper is not None:
        return f"{lower}..{upper}"
    return f"{lower}.." if lower else "?"


def _format_attributes(attributes: Mapping[str, object]) -> dict[str, str]:
    return {name: format_attribute(value) for name, value in attributes.items()}


def _append_xml(parent: Element, xml: bytes) -> None:
    """Append an element that the importer kept as bytes. Empty bytes stand for no element."""
    if xml:
        parent.append(fromstring(xml))


def _rt_info(node: Node) -> bytes:
    """Return an `<rt_info>` with the node's metadata and all else that its layer had there, or empty bytes."""
    is_from_ir = isinstance(node.source, LayerSource)
    as_read = node.source.rt_info if isinstance(node.source, LayerSource) else b""
    if not (has_edited_metadata(node) if is_from_ir else metadata_of(node)):
        return as_read
    rt_info = fromstring(as_read) if as_read else Element("rt_info")
    for outdated in user_data_entries(rt_info):
        rt_info.remove(outdated)
    for key, value in metadata_of(node).items():
        _check_characters(key + value)
        # OpenVINO writes an empty version too, as its older releases refuse an entry without one.
        SubElement(rt_info, USER_DATA_TAG, name=key, value=value, version="")
    return tostring(rt_info) if len(rt_info) else b""


def _check_characters(text: str) -> None:
    """Raise if the text has a character that XML cannot hold, even when it is escaped."""
    illegal = _ILLEGAL_XML_CHARACTER.search(text)
    if illegal:
        raise FormatError(f"a name or the metadata holds the character {illegal[0]!r}, which XML cannot")


def _is_copy(node: Node) -> bool:
    """Return whether the node is an Identity, or a Cast to the type that its input already has."""
    if node.op.is_a(ops.Cast):
        return node.inputs[0].dtype is node.outputs[0].dtype
    return node.op.is_a(ops.Identity)
