"""Reads an OpenVINO IR model, an .xml file with its weights in a .bin file, into a `Graph`.

The XML lists *layers* (nodes), each with numbered input and output *ports*, and *edges* that join the ports. Inputs,
constants and outputs are layers of the types Parameter, Const and Result. Reading takes three steps:

1. The layers are sorted so that each comes after those that feed it.
2. Each layer becomes a few nodes. Parameter, Const and Result are handled here, and the rest by the importers that the
   subpackage `layers` registers. A layer that none supports becomes an `Opaque` node that keeps its XML.
3. The nodes are assembled into a graph, and the values get unique names.

The weights are not read until someone needs them.
"""

import graphlib
import math
import re
from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, tostring

from defusedxml import DefusedXmlException, ElementTree

from opgraph import ops
from opgraph.errors import ArityError, FormatError, GraphError, LimitError, OpgraphError, UsageError
from opgraph.formats.openvino.attributes import DTYPES_BY_PRECISION, choose_value_name, read_attribute, split_names
from opgraph.formats.openvino.layers.import_support import (
    Outputs,
    ParsedLayer,
    TypedValue,
    UnsupportedLayerError,
    apply_op,
    find_importer,
)
from opgraph.formats.openvino.layers.integers import import_integer_layer
from opgraph.formats.openvino.model_info import (
    apply_dim_labels,
    read_annotations,
    read_assumptions,
    read_dim_labels,
    read_inputs_with_defaults,
    read_metadata,
)
from opgraph.formats.openvino.sources import (
    LayerSource,
    NetSource,
    PortSource,
    StateLayer,
    UnknownLayer,
    constant_data_elements,
)
from opgraph.formats.openvino.version_10 import upgrade_version_10
from opgraph.formats.side_files import ir_weights_path
from opgraph.formats.weights import RegionLoader, SideFile
from opgraph.graph import Graph, Node, Value
from opgraph.graph.garbage_collection import gc_paused
from opgraph.graph.graph import raw_graph
from opgraph.graph.inference.session import check_nesting
from opgraph.graph.leaves import constant_op
from opgraph.graph.names import Namer
from opgraph.graph.node import parameter_op, raw_node
from opgraph.graph.value import as_values
from opgraph.types import ElementType, PartialShape, Tensor, TensorType
from opgraph.types.value_types import inner_tensor_type

_MAX_XML_DEPTH = 100
_MAX_ELEMENTS = 2**58  # With fewer elements than this, a constant's size in bytes fits into int64.
_STATE_LAYERS = ("ReadValue", "Assign")  # These read and write a variable that persists between runs.
# A shape in IR has numbers, "?" and intervals. `PartialShape` would also accept formulas, which this keeps out.
_SHAPE_TEXT = re.compile(r"[\d\s,.?\[\]-]*", re.ASCII)

_PortKey = tuple[str | None, str | None]
"""The id of a layer and the id of one of its ports. A malformed file may lack either."""


@gc_paused()
def read_ir(path: Path) -> Graph:
    """Return the graph of the .xml file at `path`.

    Raises:
        OpgraphError: If the file is malformed. The subclass, such as `FormatError` or `GraphError`, says in what way.
    """
    net = _parse_xml(path)
    try:
        return _NetReader(path).read_graph(net)
    except UsageError as error:  # A malformed shape or type is the file's fault here, not the caller's.
        raise FormatError(str(error)) from None


def _parse_xml(path: Path) -> Element:
    """Return the root element `<net>`, after checking that the file is IR of a supported version."""
    try:
        net: Element | None = ElementTree.parse(path).getroot()
    except DefusedXmlException:
        raise FormatError("XML entities are not allowed in a model") from None
    except (ParseError, ValueError, LookupError) as error:
        raise FormatError(f"not well-formed XML, or truncated ({error})") from None
    if net is None or net.tag != "net" or net.find("layers") is None:
        raise FormatError("not OpenVINO IR: expected <net> with <layers>")
    if net.get("version") not in ("10", "11"):
        raise FormatError(f"expected IR version 10 or 11, found {net.get('version')}")
    # Serializing an element recurses, so deep nesting would overflow the stack later.
    level = [net]
    for _ in range(_MAX_XML_DEPTH):
        level = [child for element in level for child in element]
    if level:
        raise LimitError(f"XML is nested deeper than the limit of {_MAX_XML_DEPTH}")
    return net


def import_layer(layer: ParsedLayer) -> Outputs:
    """Build the nodes for a layer with its registered importer, and return the layer's outputs.

    Raises:
        UnsupportedLayerError: If there is no importer, or it does not support this form of the layer.
    """
    canonical_type, importer = find_importer(layer)
    layer = layer._replace(type=canonical_type)
    if layer.input_types and layer.input_types[0].dtype.is_integer:
        # OpenVINO computes some layers in floats even for integer inputs, and so rounds differently from ONNX.
        return import_integer_layer(layer, importer)
    return importer(layer)


class _NetReader:
    """Converts the layers of one file, including those in *bodies*, the subgraphs of If and Loop layers."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._weights: SideFile | None = None  # The .bin file is looked for only once a constant needs it.
        self._body_depth = 0
        # In version 10, a layer's name is one more tensor name of its port, if that is an input or output of the model.
        self._added_names: dict[Element, str] = {}
        # An ONNX input with a default is saved as a Const layer. This maps each such layer to the shape of its input.
        self._inputs_with_defaults: dict[Element, str] = {}

    def read_graph(self, net: Element) -> Graph:
        """Return the main graph. This modifies `net`."""
        self._added_names = upgrade_version_10(net) if net.get("version") == "10" else {}
        self._inputs_with_defaults = read_inputs_with_defaults(net)
        for layer in self._inputs_with_defaults:
            layer.set("type", "Parameter")  # From here on, the layer counts as one of the inputs.

        layer_values = {}
        for layer, outputs in self._read_layers(net, {}).items():
            layer_values[layer] = [value for value, _ in outputs]

        # IR has no names for dims. If opgraph wrote the file, the metadata has those of the inputs, such as "N".
        inputs = {value.name: value for value in _graph_inputs(layer_values)}
        input_types = {name: _parameter_or_constant_type(value) for name, value in inputs.items()}
        for name, labeled_type in apply_dim_labels(input_types, read_dim_labels(net)).items():
            inputs[name].node.op = parameter_op(inputs[name]).evolve(type=labeled_type)
        return _assemble_graph(net, layer_values)

    def _read_body(self, body: Element, parameters: Mapping[str, Value]) -> dict[str, TypedValue]:
        """Build a body's nodes, and return the value that each Result layer receives, by layer id.

        `parameters` has the value that each Parameter layer stands for, by layer id. It comes from the *port map*, the
        element of an If or Loop layer that ties the layer's ports to its body's Parameters and Results.
        """
        if any(layer.get("id") not in parameters for layer in body.iterfind("layers/layer[@type='Parameter']")):
            raise GraphError("a Parameter of its body is not in its port map")
        self._body_depth += 1
        try:
            check_nesting(self._body_depth)
            layers = self._read_layers(body, parameters)
        finally:
            self._body_depth -= 1

        results = {}
        for layer, outputs in layers.items():
            if layer.get("type") == "Result":
                results[layer.get("id", "")] = outputs[0]
            elif layer.get("type") != "Parameter":
                # IR lets the names in a body clash with those outside it, so they are dropped.
                for value, _ in outputs:
                    value.name, value.aliases, value.source = "", (), None
        return results

    def _read_layers(self, net: Element, parameters: Mapping[str, Value]) -> dict[Element, list[TypedValue]]:
        """Build the nodes for all the layers of a net or a body.

        Args:
            net: The element that holds `<layers>` and `<edges>`.
            parameters: In a body, the existing value that each Parameter layer stands for, by layer id.

        Returns:
            The outputs of each layer, or for a Result its input, in the order of the file.
        """
        layers = {layer.get("id"): layer for layer in net.iterfind("layers/layer")}
        if len(layers) != len(net.findall("layers/layer")):
            raise GraphError("two layers have the same id")
        feeding_ports = _find_feeding_ports(net, layers)

        port_values: dict[_PortKey, TypedValue] = {}
        outputs: dict[str | None, list[TypedValue]] = {}
        for layer_id in _sort_layers(layers, feeding_ports):
            layer = layers[layer_id]
            try:
                if not all(key in port_values for key in feeding_ports[layer_id]):
                    raise GraphError("an input is not connected to any layer's output")
                inputs = [port_values[key] for key in feeding_ports[layer_id]]
                outputs[layer_id] = self._read_layer(layer, inputs, parameters)
            except OpgraphError as error:
                raise error.add_location(f"{layer.get('type')} {layer.get('name')!r}") from None
            for port, output in zip(layer.iterfind("output/port"), outputs[layer_id]):
                port_values[layer_id, port.get("id")] = output
        return {layer: outputs[layer_id] for layer_id, layer in layers.items()}

    def _read_layer(
        self, layer: Element, inputs: list[TypedValue], parameters: Mapping[str, Value]
    ) -> list[TypedValue]:
        """Return one layer's outputs with their declared types, or for a Result its input."""
        if layer.get("type") == "Result":
            if len(inputs) != 1:
                raise ArityError(f"expected 1 input, found {len(inputs)}")
            return inputs
        output_types = [_port_type(port) for port in layer.iterfind("output/port")]
        values = self._build_nodes(layer, inputs, output_types)
        self._record_source(layer, values)
        if values and values[0].node.op.is_a((ops.Constant, ops.Parameter)):
            # Their own types may say more than their ports, which cannot show intervals or that a tensor is a scalar.
            output_types = [_parameter_or_constant_type(values[0])]
        if layer.get("type") == "Parameter" and layer.get("id") in parameters:
            # In a body, the caller has supplied the value. The node that was just built served only to read the type.
            values = [parameters[layer.get("id", "")]]
        # A file may declare fewer ports than the layer has outputs. Nothing is known about the rest.
        unknown_types = [TensorType()] * len(values)
        return list(zip(values, output_types + unknown_types))

    def _build_nodes(self, element: Element, inputs: list[TypedValue], output_types: list[TensorType]) -> list[Value]:
        """Build the nodes for one layer, or an opaque node if it is not supported, and return its outputs."""
        data = element.find("data")
        version = re.fullmatch(r"opset([0-9]{1,3})", element.get("version", ""))
        layer = ParsedLayer(
            type=element.get("type", ""),
            opset=int(version[1]) if version else 0,
            attributes={} if data is None else dict(data.attrib),
            inputs=[value for value, _ in inputs],
            input_types=[input_type for _, input_type in inputs],
            output_types=output_types,
            element=element,
            read_body=self._read_body,
        )
        try:
            outputs = self._build_supported(layer)
        except UnsupportedLayerError:
            outputs = self._build_opaque(layer).outputs
        except (LookupError, ValueError, TypeError, ArithmeticError) as error:
            # Importers index and unpack their inputs without checking them, so this is how a malformed layer shows.
            if isinstance(error, OpgraphError):
                raise
            raise ArityError(f"its {len(inputs)} inputs are not those that such a layer takes") from None
        values = as_values(outputs)
        if len(output_types) > len(values):
            raise ArityError(f"expected {len(values)} outputs, found {len(output_types)}")
        return values

    def _record_source(self, layer: Element, values: list[Value]) -> None:
        """Give the layer's name and metadata to the node of its first output, and those of its ports to the values."""
        layer_name, node = layer.get("name", ""), values[0].node
        node.name = layer_name
        node.source = LayerSource(_to_bytes(layer.find("rt_info")))
        for index, (value, port) in enumerate(zip(values, layer.findall("output/port"))):
            names = split_names(port.get("names", ""))
            value.name = choose_value_name(layer_name, index, names)
            if port in self._added_names:
                names = (*names, self._added_names[port])
            value.aliases = names
            value.source = PortSource(names, _to_bytes(port.find("rt_info")))

    def _build_supported(self, layer: ParsedLayer) -> Outputs:
        """Translate a layer into ops of known meaning, or raise an `UnsupportedLayerError`."""
        if layer.element in self._inputs_with_defaults:
            default = self._read_tensor(layer.attributes)
            input_type = TensorType(default.dtype, _parse_shape(self._inputs_with_defaults[layer.element]))
            return apply_op(ops.Parameter(type=input_type, default=default))
        if layer.type == "Parameter":
            input_type = TensorType(layer.attribute("element_type"), _parse_shape(layer.attribute("shape")))
            return apply_op(ops.Parameter(type=input_type))
        if layer.type == "Const" and _has_readable_dtype(layer.attributes):
            return apply_op(constant_op(self._read_tensor(layer.attributes)))
        if _has_state(layer.element):
            raise UnsupportedLayerError
        return import_layer(layer)

    def _build_opaque(self, layer: ParsedLayer) -> Node:
        """Return a node that keeps the layer's XML and constants, so that it can be written back."""
        tensors = tuple(self._read_bytes(data.attrib) for data in constant_data_elements(layer.element))
        op_class = StateLayer if _has_state(layer.element) else ops.Opaque
        op = op_class(op_type=layer.type, op_domain="openvino", payload=UnknownLayer(_to_bytes(layer.element), tensors))
        output_count = max(len(layer.output_types), 1)  # Every node needs an output, although a layer may have none.
        node = raw_node(op, list(layer.inputs), output_count)
        for value, declared_type in zip(node.outputs, layer.output_types):
            value.hint = declared_type  # Inference cannot tell the type, so it falls back on what the file says.
        return node

    def _read_tensor(self, attributes: Mapping[str, str]) -> Tensor:
        """Return the tensor that a Const layer's attributes describe. Its bytes are loaded on first use."""
        tensor_type = TensorType(
            read_attribute(attributes, "element_type"), _parse_shape(read_attribute(attributes, "shape"))
        )
        dtype, shape = tensor_type.dtype, tensor_type.static_shape
        # Sizes of 0 are left out, since numpy refuses a huge shape even for an empty array.
        if shape is None or math.prod(size for size in shape if size) >= _MAX_ELEMENTS:
            raise FormatError(f"a constant of type {tensor_type} is not supported")
        stored_bytes = read_attribute(attributes, "size", "int")
        needed_bytes = (int(tensor_type.size) * dtype.bits + 7) // 8
        if needed_bytes and stored_bytes != needed_bytes:
            raise FormatError(f"a constant of type {tensor_type} needs {needed_bytes} bytes, found {stored_bytes}")
        return self._lazy_tensor(attributes, dtype, shape, needed_bytes)

    def _read_bytes(self, attributes: Mapping[str, str]) -> Tensor:
        """Return a Const layer's data as a vector of bytes, whatever its element type."""
        size = read_attribute(attributes, "size", "int")
        if size < 0:
            raise FormatError(f"a constant cannot have {size} bytes")
        return self._lazy_tensor(attributes, ElementType.UINT8, (size,), size)

    def _lazy_tensor(
        self, attributes: Mapping[str, str], dtype: ElementType, shape: tuple[int, ...], size: int
    ) -> Tensor:
        """Return a tensor that reads `size` bytes from the .bin file, at a Const layer's offset."""
        if self._weights is None:
            self._weights = SideFile(self._path, ir_weights_path(self._path).name)
        region = self._weights.region(read_attribute(attributes, "offset", "int"), size)
        return Tensor.lazy(dtype, shape, RegionLoader(region, dtype, shape))


def _find_feeding_ports(net: Element, layers: Mapping[str | None, Element]) -> dict[str | None, list[_PortKey]]:
    """Return, for each layer id, the output port that feeds each input. It is (None, None) if there is no edge."""
    edges = {
        (edge.get("to-layer"), edge.get("to-port")): (edge.get("from-layer"), edge.get("from-port"))
        for edge in net.iterfind("edges/edge")
    }
    feeding_ports = {}
    for layer_id, layer in layers.items():
        input_ports = layer.iterfind("input/port")
        feeding_ports[layer_id] = [edges.get((layer_id, port.get("id")), (None, None)) for port in input_ports]
    return feeding_ports


def _sort_layers(
    layers: Mapping[str | None, Element], feeding_ports: Mapping[str | None, list[_PortKey]]
) -> list[str | None]:
    """Return the layer ids in topological order."""
    producers = {}
    for layer_id, ports in feeding_ports.items():
        producers[layer_id] = [producer_id for producer_id, _ in ports]
    try:
        order = list(graphlib.TopologicalSorter(producers).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise GraphError(f"layer {layers[cycle[0]].get('name')!r} is part of a cycle") from None
    # An edge may start at a layer that does not exist. The caller reports that at the layer where the edge ends.
    return [layer_id for layer_id in order if layer_id in layers]


def _graph_inputs(layer_values: Mapping[Element, list[Value]]) -> list[Value]:
    return [values[0] for layer, values in layer_values.items() if layer.get("type") == "Parameter"]


def _assemble_graph(net: Element, layer_values: Mapping[Element, list[Value]]) -> Graph:
    """Return the graph of the nodes that were built. `layer_values` has each layer's outputs, or a Result's input."""
    inputs = _graph_inputs(layer_values)
    outputs: list[Value] = []
    nodes: list[Node] = []
    result_layers: dict[str, tuple[str, bytes]] = {}
    for layer, values in layer_values.items():
        if layer.get("type") == "Result":
            value, output_names = values[0], split_names(layer.get("output_names", ""))
            # A value has only one name, so an Identity is needed wherever the file gives it a second one.
            is_renamed_input = value in inputs and bool(output_names) and value.name not in output_names
            if value in outputs or is_renamed_input:
                value = apply_op(ops.Identity(), value)
            if value not in inputs:
                free_names = [name for name in output_names if name not in result_layers]
                if free_names:
                    value.name = free_names[0]
                elif not value.name:
                    value.name = layer.get("name", "")
            outputs.append(value)
            result_layers[value.name] = layer.get("name", ""), _to_bytes(layer.find("rt_info"))
        elif values and layer.get("type") != "Parameter":
            nodes.append(values[0].node)

    node_outputs = [value for node in nodes for value in node.outputs]
    _make_names_unique([*inputs, *outputs, *node_outputs])
    graph = raw_graph(inputs, outputs, net.get("name", "graph"), nodes)
    extra_elements = tuple(_to_bytes(child) for child in net if child.tag not in ("layers", "edges"))
    graph.source = NetSource(extra_elements, result_layers)
    graph.metadata = read_metadata(net)
    read_annotations(net, graph)
    read_assumptions(net, graph)
    return graph


def _make_names_unique(values: list[Value]) -> None:
    """Rename each value whose name an earlier one has. Values may be named after layers, and layers may share names."""
    owners: dict[str, Value] = {}
    namer = Namer(value.name for value in values)
    for value in values:
        if value.name and owners.setdefault(value.name, value) is not value:
            value.name = namer.name(value.name)


def _to_bytes(element: Element | None) -> bytes:
    return b"" if element is None else tostring(element).strip()


def _parse_shape(text: str) -> PartialShape:
    """Return the shape for text such as "1..8,3,?"."""
    if not _SHAPE_TEXT.fullmatch(text):
        raise FormatError(f"cannot read the shape {text!r}")
    return PartialShape(text)


def _port_type(port: Element) -> TensorType:
    """Return the type that a port declares. One without dims gets an unknown rank, though it may be a scalar."""
    dtype = DTYPES_BY_PRECISION.get(port.get("precision", ""), ElementType.DYNAMIC)
    dims = ",".join((dim.text or "").strip() for dim in port.findall("dim"))
    return TensorType(dtype, _parse_shape(dims) if dims else None)


def _parameter_or_constant_type(value: Value) -> TensorType:
    """Return the element type and shape of a parameter or a constant, without running inference."""
    if value.tensor is None:
        return inner_tensor_type(parameter_op(value).type)
    return value.tensor.type.like()  # This drops what the type knows about the elements.


def _has_readable_dtype(attributes: Mapping[str, str]) -> bool:
    """Return whether a Const can be decoded. Strings cannot, nor can types that only OpenVINO has, such as nf4."""
    try:
        dtype = ElementType(read_attribute(attributes, "element_type"))
    except UsageError:
        return False
    return dtype not in (ElementType.STRING, ElementType.DYNAMIC)


def _has_state(layer: Element) -> bool:
    """Return whether a layer or its bodies may use a variable that persists between runs."""
    if layer.find("output/port") is None:
        return True  # A layer without outputs can only be there for a side effect.
    return any(inner.get("type") in _STATE_LAYERS for inner in layer.iter("layer"))
