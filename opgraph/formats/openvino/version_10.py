"""Upgrades the XML of an IR version 10 model, so that it has the inputs and outputs with which OpenVINO opens it.

OpenVINO treats such a model as its old API did:

- A float16 input takes float32.
- An output of 32-bit or 64-bit integers gives int32, and any other output gives float32.
- A layer's name can stand for an input or an output, as if it were one of the tensor's names.

IR version 11 does none of this. So the conversions are added to the XML as Convert layers, and the layers' names
become additional tensor names. In the XML, inputs are Parameter layers, outputs are Result layers, and an `<edge>`
leads from an output `<port>` of one layer to an input port of another.
"""

from xml.etree.ElementTree import Element, SubElement

from opgraph.formats.openvino.attributes import (
    DTYPES_BY_PRECISION,
    PRECISIONS,
    choose_value_name,
    join_names,
    split_names,
)
from opgraph.types import ElementType
from opgraph.types.element_type import SHORT_NAMES

_WIDE_INTEGERS = (ElementType.INT32, ElementType.UINT32, ElementType.INT64, ElementType.UINT64)


def upgrade_version_10(net: Element) -> dict[Element, str]:
    """Add the Convert layers to `net` in place, and return the layer name that each input and output port gains."""
    layers = {layer.get("id", ""): layer for layer in net.iterfind("layers/layer")}
    edges = net.findall("edges/edge")
    added_names: dict[Element, str] = {}

    parameters = [layer for layer in layers.values() if layer.get("type") == "Parameter"]
    for layer in parameters:
        data, port = layer.find("data"), layer.find("output/port")
        if data is None or port is None:
            continue  # The importer reports the malformed layer.
        added_names[port] = layer.get("name", "")
        if data.get("element_type", "").lower() in ("f16", "fp16"):
            outgoing_edges = [edge for edge in edges if edge.get("from-layer") == layer.get("id")]
            _insert_convert(net, layers, layer, port, outgoing_edges, ElementType.FLOAT16)
            data.set("element_type", "f32")
            port.set("precision", "FP32")

    for edge in edges:
        producer, result = layers.get(edge.get("from-layer", "")), layers.get(edge.get("to-layer", ""))
        if producer is None or result is None or result.get("type") != "Result":
            continue
        ports = producer.findall("output/port")
        for output_index, port in enumerate(ports):
            if port.get("id") == edge.get("from-port"):
                name = f"{producer.get('name', '')}.{output_index}" if len(ports) > 1 else producer.get("name", "")
                added_names.setdefault(_convert_output(net, layers, edge, port, output_index), name)
    return added_names


def _convert_output(
    net: Element, layers: dict[str, Element], edge: Element, port: Element, output_index: int
) -> Element:
    """Convert one output of the model to int32 or float32 if need be, and return the port that then feeds its Result.

    Args:
        net: The model.
        layers: Its layers by id.
        edge: The edge that leads to the Result.
        port: The output port at which the edge starts.
        output_index: The position of that port among its layer's outputs.
    """
    producer, result = layers[edge.get("from-layer", "")], layers[edge.get("to-layer", "")]
    dtype = DTYPES_BY_PRECISION.get(port.get("precision", ""), ElementType.DYNAMIC)
    output_dtype = ElementType.INT32 if dtype in _WIDE_INTEGERS else ElementType.FLOAT32
    if dtype in (output_dtype, ElementType.DYNAMIC):
        return port
    new_port = _insert_convert(net, layers, producer, port, [edge], output_dtype)
    # The tensor names move to the converted output, unless they also name an input.
    if producer.get("type") != "Parameter":
        new_port.set("names", port.attrib.pop("names", ""))
        name = choose_value_name(producer.get("name", ""), output_index, split_names(new_port.attrib["names"]))
        result.attrib.setdefault("output_names", join_names([name]))
    return new_port


def _insert_convert(
    net: Element, layers: dict[str, Element], producer: Element, port: Element, edges: list[Element], dtype: ElementType
) -> Element:
    """Lead `edges`, which start at the `port` of `producer`, through a new Convert layer, and return its output port.

    The new layer is added to both `net` and `layers`.
    """
    number = len(layers)
    while str(number) in layers:
        number += 1
    layer_id = str(number)
    name = f"{producer.get('name', '')}/to_{SHORT_NAMES[dtype]}"
    layer = SubElement(net.findall("layers")[0], "layer", id=layer_id, name=name, type="Convert", version="opset1")
    layers[layer_id] = layer
    SubElement(layer, "data", destination_type=SHORT_NAMES[dtype])
    SubElement(SubElement(layer, "input"), "port", id="0")
    output_port = SubElement(SubElement(layer, "output"), "port", id="1", precision=PRECISIONS[dtype])
    output_port.extend(port.findall("dim"))

    for edge in edges:
        edge.attrib.update({"from-layer": layer_id, "from-port": "1"})
    edge_to_convert = {
        "from-layer": producer.get("id", ""),
        "from-port": port.get("id", ""),
        "to-layer": layer_id,
        "to-port": "0",
    }
    SubElement(SubElement(net, "edges"), "edge", edge_to_convert)
    return output_port
