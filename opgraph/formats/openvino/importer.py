"""IR files to Graph."""

import graphlib
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, tostring

from defusedxml import DefusedXmlException, ElementTree

from opgraph import ops
from opgraph.errors import ArityError, FormatError, GraphError, LimitError, OpgraphError, UsageError
from opgraph.formats.openvino.attributes import BY_PRECISION, split_names, tensor_name
from opgraph.formats.openvino.layers import import_layer
from opgraph.formats.openvino.layers.import_support import Layer, Made, UnsupportedError, attribute, make
from opgraph.formats.openvino.model_info import labelled, read_annotations, read_defaults, read_labels, read_metadata
from opgraph.formats.openvino.sources import LayerSource, NetSource, PortSource, StateLayer, UnknownLayer
from opgraph.formats.openvino.version_10 import upgrade
from opgraph.formats.side_files import ir_weights_path
from opgraph.formats.weights import SideFile, from_bytes
from opgraph.graph import Graph, Node, Value
from opgraph.graph.garbage_collection import gc_paused
from opgraph.graph.graph import raw_graph
from opgraph.graph.inference.session import check_nesting
from opgraph.graph.leaves import constant_op
from opgraph.graph.names import Namer
from opgraph.graph.node import parameter_op, raw_node
from opgraph.graph.value import as_values
from opgraph.types import Array, ElementType, PartialShape, Tensor, TensorType
from opgraph.types.value_types import inner_tensor_type

_MAX_DEPTH = 100
_STATE_LAYERS = ("ReadValue", "Assign")
_SHAPE = re.compile(r"[\d\s,.?\[\]-]*", re.ASCII)


_Typed = tuple[Value, TensorType]  # with the type that the file declares


@gc_paused()
def read_ir(path: Path) -> Graph:
    try:
        net = ElementTree.parse(path).getroot()
    except DefusedXmlException:
        raise FormatError("XML entities are not allowed in a model") from None
    except (ParseError, ValueError, LookupError) as error:
        raise FormatError(f"not well-formed XML, or truncated ({error})") from None
    if net is None or net.tag != "net" or net.find("layers") is None:
        raise FormatError("not OpenVINO IR: expected <net> with <layers>")
    if net.get("version") not in ("10", "11"):
        raise FormatError(f"expected IR version 10 or 11, found {net.get('version')}")
    level = [net]
    for _ in range(_MAX_DEPTH):
        level = [child for element in level for child in element]
    if level:
        raise LimitError(f"XML is nested deeper than the limit of {_MAX_DEPTH}")
    try:
        return _Reader(path).graph(net)
    except UsageError as error:  # a malformed shape or type is the file's fault here
        raise FormatError(str(error)) from None


def _xml(element: Element | None) -> bytes:
    return b"" if element is None else tostring(element).strip()


def _shape(text: str) -> PartialShape:
    if not _SHAPE.fullmatch(text):
        raise FormatError(f"cannot read the shape {text!r}")
    return PartialShape(text)


def _port_type(port: Element) -> TensorType:
    """A port has no dims for a scalar, and none for an unknown rank either."""
    dims = ",".join((dim.text or "").strip() for dim in port.findall("dim"))
    return TensorType(BY_PRECISION.get(port.get("precision", ""), ElementType.DYNAMIC), _shape(dims) if dims else None)


def _declared_type(value: Value) -> TensorType:
    return inner_tensor_type(parameter_op(value).type) if value.tensor is None else value.tensor.type.like()


def _is_readable(data: Mapping[str, str]) -> bool:
    """Whether a constant has one of our element types, and not strings or one of OpenVINO's own, such as nf4."""
    try:
        return ElementType(attribute(data, "element_type")) not in (ElementType.STRING, ElementType.DYNAMIC)
    except UsageError:
        return False


def _has_state(layer: Element) -> bool:
    return layer.find("output/port") is None or any(x.get("type") in _STATE_LAYERS for x in layer.iter("layer"))


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._weights: SideFile | None = None
        self._depth = 0
        self._added_names: dict[Element, str] = {}  # by port
        self._defaults: dict[Element, str] = {}  # the declared shape, by layer

    def graph(self, net: Element) -> Graph:
        self._added_names = upgrade(net) if net.get("version") == "10" else {}
        self._defaults = read_defaults(net)
        for layer in self._defaults:
            layer.set("type", "Parameter")
        layers = [(layer, [value for value, _ in made]) for layer, made in self._layers(net, {})]
        inputs = {values[0].name: values[0] for layer, values in layers if layer.get("type") == "Parameter"}
        types = {name: _declared_type(value) for name, value in inputs.items()}
        for name, kind in labelled(types, read_labels(net)).items():
            inputs[name].node.op = parameter_op(inputs[name]).evolve(type=kind)
        return self._assemble(net, layers)

    def _body(self, body: Element, parameters: Mapping[str, Value]) -> dict[str, _Typed]:
        if any(layer.get("id") not in parameters for layer in body.iterfind("layers/layer[@type='Parameter']")):
            raise GraphError("a Parameter of its body is not in its port map")
        self._depth += 1
        try:
            check_nesting(self._depth)
            layers = self._layers(body, parameters)
        finally:
            self._depth -= 1
        for layer, made in layers:
            if layer.get("type") not in ("Parameter", "Result"):  # names in a body need not differ from those outside
                for value, _ in made:
                    value.name, value.aliases, value.source = "", (), None
        return {layer.get("id", ""): made[0] for layer, made in layers if layer.get("type") == "Result"}

    def _layers(self, net: Element, given: Mapping[str, Value]) -> list[tuple[Element, list[_Typed]]]:
        """Each layer with its outputs, or for a Result with its input. `given` are values for Parameters."""
        layers = {layer.get("id"): layer for layer in net.iterfind("layers/layer")}
        if len(layers) != len(net.findall("layers/layer")):
            raise GraphError("two layers have the same id")
        edges = {
            (e.get("to-layer"), e.get("to-port")): (e.get("from-layer"), e.get("from-port"))
            for e in net.iterfind("edges/edge")
        }
        feeds = {
            at: [edges.get((at, port.get("id")), (None, None)) for port in x.iterfind("input/port")]
            for at, x in layers.items()
        }
        try:
            order = list(graphlib.TopologicalSorter({at: [s for s, _ in feeds[at]] for at in layers}).static_order())
        except graphlib.CycleError as error:
            raise GraphError(f"layer {layers[error.args[1][0]].get('name')!r} is part of a cycle") from None
        ports: dict[tuple[str | None, str | None], _Typed] = {}
        made: dict[str | None, list[_Typed]] = {}
        for at in filter(layers.__contains__, order):
            layer = layers[at]
            try:
                if not all(feed in ports for feed in feeds[at]):
                    raise GraphError("an input is not connected to any layer's output")
                made[at] = self._typed(layer, [ports[feed] for feed in feeds[at]], given)
            except OpgraphError as error:
                raise error.add_location(f"{layer.get('type')} {layer.get('name')!r}") from None
            ports.update(((at, port.get("id")), each) for port, each in zip(layer.iterfind("output/port"), made[at]))
        return [(layer, made[at]) for at, layer in layers.items()]

    def _typed(self, layer: Element, feeds: list[_Typed], given: Mapping[str, Value]) -> list[_Typed]:
        if layer.get("type") == "Result":
            if len(feeds) != 1:
                raise ArityError(f"expected 1 input, found {len(feeds)}")
            return feeds
        declared = [_port_type(port) for port in layer.iterfind("output/port")]
        values = self._layer(layer, feeds, declared)
        if values and values[0].node.op.is_a((ops.Constant, ops.Parameter)):  # whose ports may say less
            declared = [_declared_type(values[0])]
        if layer.get("type") == "Parameter" and layer.get("id") in given:
            values = [given[layer.get("id", "")]]
        return list(zip(values, [*declared, *[TensorType()] * len(values)]))

    @staticmethod
    def _assemble(net: Element, layers: list[tuple[Element, list[Value]]]) -> Graph:
        inputs = [values[0] for layer, values in layers if layer.get("type") == "Parameter"]
        outputs: list[Value] = []
        results = {}
        for layer, (value, *_) in (entry for entry in layers if entry[0].get("type") == "Result"):
            wanted = split_names(layer.get("output_names", ""))
            if value in outputs or (value in inputs and wanted and value.name not in wanted):
                value = make(ops.Identity(), value)
            if value not in inputs:
                value.name = next((name for name in wanted if name not in results), value.name or layer.get("name", ""))
            outputs.append(value)
            results[value.name] = layer.get("name", ""), _xml(layer.find("rt_info"))
        nodes = [
            values[0].node for layer, values in layers if values and layer.get("type") not in ("Parameter", "Result")
        ]
        taken: dict[str, Value] = {}
        values = [*inputs, *outputs, *(value for node in nodes for value in node.outputs)]
        namer = Namer(value.name for value in values)
        for value in values:  # layers, unlike tensors, may share a name
            if value.name and taken.setdefault(value.name, value) is not value:
                value.name = namer.name(value.name)
        graph = raw_graph(inputs, outputs, net.get("name", "graph"), nodes)
        graph.source = NetSource(tuple(_xml(child) for child in net if child.tag not in ("layers", "edges")), results)
        graph.metadata = read_metadata(net)
        read_annotations(net, graph)
        return graph

    def _layer(self, element: Element, feeds: list[_Typed], results: list[TensorType]) -> list[Value]:
        name, outputs = element.get("name", ""), element.findall("output/port")
        data = dict(found.attrib) if (found := element.find("data")) is not None else {}
        version = re.fullmatch(r"opset([0-9]{1,3})", element.get("version", ""))
        inputs, ports = [value for value, _ in feeds], [kind for _, kind in feeds]
        opset = int(version[1]) if version else 0
        layer = Layer(element.get("type", ""), opset, data, inputs, ports, results, element, self._body)
        try:
            made = self._known(layer)
        except UnsupportedError:
            made = self._unknown(layer).outputs
        except (LookupError, ValueError, TypeError, ArithmeticError) as error:
            if isinstance(error, OpgraphError):
                raise
            raise ArityError(f"its {len(feeds)} inputs are not those that such a layer takes") from None
        values = as_values(made)
        if len(outputs) > len(values):
            raise ArityError(f"expected {len(values)} outputs, found {len(outputs)}")
        node: Node = values[0].node
        node.name, node.source = name, LayerSource(_xml(element.find("rt_info")))
        for at, (value, port) in enumerate(zip(values, outputs)):
            names = split_names(port.get("names", ""))
            value.name = tensor_name(name, at, names)
            if port in self._added_names:
                names = (*names, self._added_names[port])
            value.aliases = names
            value.source = PortSource(names, _xml(port.find("rt_info")))
        return values

    def _known(self, layer: Layer) -> Made:
        if layer.element in self._defaults:
            default = self._tensor(layer.data)
            kind = TensorType(default.dtype, _shape(self._defaults[layer.element]))
            return make(ops.Parameter(type=kind, default=default))
        if layer.type == "Parameter":
            return make(ops.Parameter(type=TensorType(layer.get("element_type"), _shape(layer.get("shape")))))
        if layer.type == "Const" and _is_readable(layer.data):
            return make(constant_op(self._tensor(layer.data)))
        if _has_state(layer.element):
            raise UnsupportedError
        return import_layer(layer)

    def _unknown(self, layer: Layer) -> Node:
        """It has one output at least, as our nodes must."""
        stored = (inner.find("data") for inner in layer.element.iter("layer") if inner.get("type") == "Const")
        tensors = tuple(self._bytes(data.attrib) for data in stored if data is not None)
        kind = StateLayer if _has_state(layer.element) else ops.Opaque
        op = kind(op_type=layer.type, op_domain="openvino", payload=UnknownLayer(_xml(layer.element), tensors))
        node = raw_node(op, list(layer.inputs), max(len(layer.results), 1))
        for value, declared in zip(node.outputs, layer.results):
            value.hint = declared
        return node

    def _tensor(self, data: Mapping[str, str]) -> Tensor:
        kind = TensorType(attribute(data, "element_type"), _shape(attribute(data, "shape")))
        if kind.static_shape is None or math.prod(filter(None, kind.static_shape)) >= 2**58:
            raise FormatError(f"a constant of type {kind} is not supported")
        shape, size, needed = (
            kind.static_shape,
            attribute(data, "size", "int"),
            -(-int(kind.size) * kind.dtype.bits // 8),
        )
        if needed and size != needed:
            raise FormatError(f"a constant of type {kind} needs {needed} bytes, found {size}")
        region = self._region(data, needed)
        return Tensor.lazy(kind.dtype, shape, lambda: from_bytes(region(), kind.dtype, shape))

    def _bytes(self, data: Mapping[str, str]) -> Tensor:
        """A constant as it is stored, whatever its element type."""
        size = attribute(data, "size", "int")
        if size < 0:
            raise FormatError(f"a constant cannot have {size} bytes")
        return Tensor.lazy(ElementType.UINT8, (size,), self._region(data, size))

    def _region(self, data: Mapping[str, str], size: int) -> Callable[[], Array]:
        if self._weights is None:
            self._weights = SideFile(self._path, ir_weights_path(self._path).name)
        return self._weights.region(attribute(data, "offset", "int"), size)
