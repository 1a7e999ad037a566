"""IR files to Graph."""

import graphlib
import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, tostring

from defusedxml import DefusedXmlException, ElementTree

from ... import ops
from ...errors import ArityError, FormatError, GraphError, LimitError, OpgraphError, UsageError
from ...graph import Graph, Namer, Node, Value, constant_op, declaration, raw_graph, raw_node
from ...types import ElementType, PartialShape, Tensor, TensorType, tensor_inside
from .._files import SideFile, from_bytes
from ._importers import Layer, Made, UnsupportedError, import_layer, make
from ._sources import LayerSource, NetSource, PortSource, UnknownLayer
from ._table import BY_PRECISION

_MAX_DEPTH = 100
_SHAPE = re.compile(r"[\d\s,.?\[\]-]*", re.ASCII)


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


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.replace("\\,", ",") for name in re.split(r"(?<!\\),", text) if name)


def _shape(text: str) -> PartialShape:
    if not _SHAPE.fullmatch(text):
        raise FormatError(f"cannot read the shape {text!r}")
    return PartialShape(text)


def _port_type(port: Element) -> TensorType:
    dims = ",".join((dim.text or "").strip() for dim in port.findall("dim"))
    return TensorType(BY_PRECISION.get(port.get("precision", ""), ElementType.DYNAMIC), _shape(dims))


def _declared_dtype(value: Value) -> ElementType:
    return tensor_inside(declaration(value).type).dtype if value.tensor is None else value.tensor.dtype


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._weights: SideFile | None = None

    def graph(self, net: Element) -> Graph:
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
        ports: dict[tuple[str | None, str | None], tuple[Value, TensorType]] = {}
        made: dict[str | None, list[Value]] = {}
        for at in filter(layers.__contains__, order):
            layer = layers[at]
            try:
                if not all(feed in ports for feed in feeds[at]):
                    raise GraphError("an input is not connected to any layer's output")
                made[at] = self._layer(layer, [ports[feed] for feed in feeds[at]])
                for port, value in zip(layer.iterfind("output/port"), made[at]):
                    kind = _port_type(port)
                    if layer.get("type") in ("Const", "Parameter"):  # whose ports may name no precision
                        kind = kind.like(dtype=_declared_dtype(value))
                    ports[at, port.get("id")] = value, kind
            except OpgraphError as error:
                raise error.at(f"{layer.get('type')} {layer.get('name')!r}") from None
        return self._assemble(net, [(layer, made[at]) for at, layer in layers.items()])

    @staticmethod
    def _assemble(net: Element, layers: list[tuple[Element, list[Value]]]) -> Graph:
        inputs = [values[0] for layer, values in layers if layer.get("type") == "Parameter"]
        outputs: list[Value] = []
        results = {}
        for layer, (value, *_) in (entry for entry in layers if entry[0].get("type") == "Result"):
            wanted = _names(layer.get("output_names", ""))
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
        return graph

    def _layer(self, element: Element, feeds: list[tuple[Value, TensorType]]) -> list[Value]:
        kind, name, outputs = element.get("type", ""), element.get("name", ""), element.findall("output/port")
        data = dict(found.attrib) if (found := element.find("data")) is not None else {}
        version = re.fullmatch(r"opset([0-9]{1,3})", element.get("version", ""))
        layer = Layer(
            kind, int(version[1]) if version else 0, data, [v for v, _ in feeds], [t for _, t in feeds], len(outputs)
        )
        if kind == "Result":
            if len(feeds) != 1:
                raise ArityError(f"expected 1 input, found {len(feeds)}")
            return layer.inputs
        try:
            made = self._known(layer)
        except UnsupportedError:
            bodies = (inner.find("data") for inner in element.iterfind(".//layer[@type='Const']"))
            payload = UnknownLayer(
                _xml(element), tuple(self._tensor(body.attrib) for body in bodies if body is not None)
            )
            made = raw_node(
                ops.Opaque(op_type=kind, op_domain="openvino", payload=payload), list(layer.inputs), len(outputs)
            ).outputs
            for value, port in zip(made, outputs):
                value.hint = _port_type(port)
        except (IndexError, ValueError, TypeError, OverflowError) as error:
            if isinstance(error, OpgraphError):
                raise
            raise ArityError(f"its {len(feeds)} inputs are not those that such a layer takes") from None
        values = [made] if isinstance(made, Value) else list(made)
        if not outputs or len(outputs) > len(values):
            if isinstance(made, tuple) and not made:
                raise FormatError("a layer without outputs, as stateful models have, is not supported")
            raise ArityError(f"expected {len(values)} outputs, found {len(outputs)}")
        node: Node = values[0].node
        node.name, node.source = name, LayerSource(_xml(element.find("rt_info")))
        for at, (value, port) in enumerate(zip(values, outputs)):
            names = _names(port.get("names", ""))
            value.aliases = names
            value.source = PortSource(names, _xml(port.find("rt_info")))
            value.name = name if name in names else names[0] if names else f"{name}.{at}" if at else name
        return values

    def _known(self, layer: Layer) -> Made:
        if layer.type == "Parameter":
            return make(ops.Parameter(type=TensorType(layer.get("element_type"), _shape(layer.get("shape")))))
        if layer.type == "Const":
            return make(constant_op(self._tensor(layer.data)))
        return import_layer(layer)

    def _tensor(self, data: dict[str, str]) -> Tensor:
        described = Layer("Const", 1, data, [], [], 1)
        kind = TensorType(described.get("element_type"), _shape(described.get("shape")))
        if (
            kind.static_shape is None
            or kind.dtype in ("string", "dynamic")
            or math.prod(filter(None, kind.static_shape)) >= 2**58
        ):
            raise FormatError(f"a constant of type {kind} is not supported")
        shape, size, needed = kind.static_shape, described.get("size", "int"), -(-int(kind.size) * kind.dtype.bits // 8)
        if needed and size != needed:
            raise FormatError(f"a constant of type {kind} needs {needed} bytes, found {size}")
        if self._weights is None:
            names = [self._path.with_suffix(suffix) for suffix in (".bin", ".BIN")]
            self._weights = SideFile(self._path, next((name for name in names if name.exists()), names[0]).name)
        region = self._weights.region(described.get("offset", "int"), needed)
        return Tensor.lazy(kind.dtype, shape, lambda: from_bytes(region(), kind.dtype, shape))
