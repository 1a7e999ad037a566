"""Brings an IR 10 to the interface with which OpenVINO opens it.

OpenVINO gives such a model the element types of its old API, and lets a layer's name stand for an input or an output.
IR 11 does neither, so the conversions are added as layers, and the names as tensor names.
"""

from xml.etree.ElementTree import Element, SubElement

from opgraph.formats.openvino.attributes import BY_PRECISION, PRECISIONS, join_names, split_names, tensor_name
from opgraph.types import ElementType
from opgraph.types.element_type import SHORT_NAMES

_WIDE_INTEGERS = (ElementType.INT32, ElementType.UINT32, ElementType.INT64, ElementType.UINT64)


def upgrade(net: Element) -> dict[Element, str]:
    """Add the conversions to the net. Returns the additional tensor name of each port at its interface."""
    layers = {layer.get("id", ""): layer for layer in net.iterfind("layers/layer")}
    edges = net.findall("edges/edge")
    added_names: dict[Element, str] = {}
    for layer in [layer for layer in layers.values() if layer.get("type") == "Parameter"]:
        data, port = layer.find("data"), layer.find("output/port")
        if data is None or port is None:
            continue  # the reader reports it
        added_names[port] = layer.get("name", "")
        if data.get("element_type", "").lower() in ("f16", "fp16"):
            readers = [edge for edge in edges if edge.get("from-layer") == layer.get("id")]
            _insert_convert(net, layers, layer, port, readers, ElementType.FLOAT16)
            data.set("element_type", "f32")
            port.set("precision", "FP32")
    for edge in edges:
        source, result = layers.get(edge.get("from-layer", "")), layers.get(edge.get("to-layer", ""))
        if source is None or result is None or result.get("type") != "Result":
            continue
        ports = source.findall("output/port")
        for at, port in enumerate(ports):
            if port.get("id") == edge.get("from-port"):
                name = f"{source.get('name', '')}.{at}" if len(ports) > 1 else source.get("name", "")
                added_names.setdefault(_output_port(net, layers, edge, port, at), name)
    return added_names


def _output_port(net: Element, layers: dict[str, Element], edge: Element, port: Element, at: int) -> Element:
    """Convert what an edge brings to a Result from the source's output `at`. Returns the port that then feeds it."""
    source, result = layers[edge.get("from-layer", "")], layers[edge.get("to-layer", "")]
    dtype = BY_PRECISION.get(port.get("precision", ""), ElementType.DYNAMIC)
    wanted = ElementType.INT32 if dtype in _WIDE_INTEGERS else ElementType.FLOAT32
    if dtype in (wanted, ElementType.DYNAMIC):
        return port
    converted = _insert_convert(net, layers, source, port, [edge], wanted)
    if source.get("type") != "Parameter":  # the output's names move to the end
        converted.set("names", port.attrib.pop("names", ""))
        name = tensor_name(source.get("name", ""), at, split_names(converted.attrib["names"]))
        result.attrib.setdefault("output_names", join_names([name]))
    return converted


def _insert_convert(
    net: Element, layers: dict[str, Element], source: Element, port: Element, edges: list[Element], dtype: ElementType
) -> Element:
    """Lead some of the edges that leave a port through a new Convert layer. Returns that layer's output port."""
    number = len(layers)
    while str(number) in layers:
        number += 1
    name = f"{source.get('name', '')}/to_{SHORT_NAMES[dtype]}"
    layer = SubElement(net.findall("layers")[0], "layer", id=str(number), name=name, type="Convert", version="opset1")
    layers[str(number)] = layer
    SubElement(layer, "data", destination_type=SHORT_NAMES[dtype])
    SubElement(SubElement(layer, "input"), "port", id="0")
    output = SubElement(SubElement(layer, "output"), "port", id="1", precision=PRECISIONS[dtype])
    output.extend(port.findall("dim"))
    for edge in edges:
        edge.attrib.update({"from-layer": str(number), "from-port": "1"})
    ends = {
        "from-layer": source.get("id", ""),
        "from-port": port.get("id", ""),
        "to-layer": str(number),
        "to-port": "0",
    }
    SubElement(SubElement(net, "edges"), "edge", ends)
    return output
