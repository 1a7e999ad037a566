"""What the model's `rt_info` holds for us: the metadata, the defaults of inputs, and ONNX's annotations."""

import base64
import json
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement

from opgraph.dims import Dim, symbol
from opgraph.dims.atoms import Symbol
from opgraph.dims.parser import parse_formula
from opgraph.errors import FormatError
from opgraph.graph import Graph, Value
from opgraph.graph.node import parameter_op
from opgraph.graph.value import Annotations
from opgraph.types import TensorType
from opgraph.types.value_types import dims_in

_METADATA = "framework"  # the section in which OpenVINO itself puts an ONNX model's metadata
_DEFAULTS = "opgraph_defaults"  # its value is JSON: for the name of each Const layer, the input's shape
_ANNOTATIONS = "opgraph_annotations"  # JSON too: under "onnx", a GraphProto without nodes in base64


def set_entry(net: Element, tag: str, value: Mapping[str, object]) -> None:
    """Store a mapping as JSON in the model's `rt_info`, or remove the entry if the mapping is empty."""
    for info in net.iterfind("rt_info"):
        for stale in info.findall(tag):
            info.remove(stale)
    if value:
        SubElement(_child(net, "rt_info"), tag, value=json.dumps(value))


def get_entry(net: Element, tag: str) -> dict[str, object]:
    """The mapping that `set_entry` stored."""
    found = net.find(f"rt_info/{tag}")
    text = "{}" if found is None else found.get("value", "")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise FormatError(f"<{tag}> must hold a JSON object, found {text[:80]!r}")
    return value


def _child(parent: Element, tag: str) -> Element:
    found = parent.find(tag)
    return SubElement(parent, tag) if found is None else found


def _key(entry: Element) -> str:
    return entry.get("name", entry.tag) if entry.tag == "info" else entry.tag


def read_metadata(net: Element) -> dict[str, str]:
    entries = net.iterfind(f"rt_info/{_METADATA}/*[@value]")
    return {_key(entry): entry.attrib["value"] for entry in entries}


def write_metadata(net: Element, metadata: Mapping[str, str]) -> None:
    for section in net.iterfind(f"rt_info/{_METADATA}"):
        for stale in section.findall("*[@value]"):
            section.remove(stale)
    for key, value in metadata.items():
        section = _child(_child(net, "rt_info"), _METADATA)
        if key.isascii() and key.isidentifier():
            SubElement(section, key, value=value)
        else:
            SubElement(section, "info", name=key, value=value)


def read_defaults(net: Element) -> dict[Element, str]:
    """The Const layers that stand for inputs, each with the shape that its input declares."""
    shapes = get_entry(net, _DEFAULTS)
    constants = net.iterfind("layers/layer[@type='Const']")
    return {layer: str(shapes[layer.attrib["name"]]) for layer in constants if layer.get("name") in shapes}


def write_defaults(net: Element, shapes: Mapping[str, str]) -> None:
    set_entry(net, _DEFAULTS, shapes)


def _values(graph: Graph) -> list[Value]:
    return list(dict.fromkeys([*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]))


def _serialized(values: Sequence[Value]) -> bytes:
    if not any(isinstance(value.source, Annotations) for value in values):
        return b""
    from opgraph.formats.onnx.annotations import serialize_annotations  # only now, as it loads the onnx package

    return serialize_annotations(values)


def _is_quantized(value: Value) -> bool:
    from opgraph.formats.onnx.annotations import annotations_of

    return bool(annotations_of(value).quantization)


def write_annotations(net: Element, graph: Graph) -> None:
    """Keep what ONNX said about the tensors. They are found again by name, which a tensor in a body does not have."""
    for body in (inner for inner in graph.walk() if inner is not graph):
        for value in _values(body):
            if isinstance(value.source, Annotations) and _is_quantized(value):
                raise FormatError(
                    f"OpenVINO IR cannot hold the quantization annotation of {value.name!r} in a subgraph"
                )
    data = _serialized(_values(graph))
    set_entry(net, _ANNOTATIONS, {"onnx": base64.b64encode(data).decode()} if data else {})


def read_annotations(net: Element, graph: Graph) -> None:
    if (text := get_entry(net, _ANNOTATIONS).get("onnx")) is None:
        return
    from opgraph.formats.onnx.annotations import restore_annotations

    try:
        data = base64.b64decode(str(text), validate=True)
    except ValueError:
        raise FormatError(f"<{_ANNOTATIONS}> must hold base64, found {str(text)[:80]!r}") from None
    restore_annotations(data, {name: value for value in _values(graph) for name in value.aliases})


# The names of the inputs' dims. IR has only intervals, so the names go into the model's `rt_info`.


_TAG = "opgraph_dims"  # its value is JSON: for each input, a formula or null for each dim
Labels = dict[str, list[str | None]]


def _label(dim: Dim) -> str | None:
    if dim.is_static or not dim.is_known:
        return None
    atom = dim.as_atom()
    return repr(atom.name) if isinstance(atom, Symbol) and not atom.name.isidentifier() else str(dim)


def write_labels(net: Element, inputs: Sequence[Value]) -> None:
    labels = {value.name: list(map(_label, dims_in(parameter_op(value).type))) for value in inputs}
    set_entry(net, _TAG, {name: texts for name, texts in labels.items() if any(texts)})


def read_labels(net: Element) -> Labels:
    labels = {}
    for name, texts in get_entry(net, _TAG).items():
        if not isinstance(texts, list) or not all(isinstance(text, str | None) for text in texts):
            raise FormatError(f"<{_TAG}> must hold a list of labels for each input, found {texts!r:.80}")
        labels[name] = texts
    return labels


def labelled(types: dict[str, TensorType], labels: Labels) -> dict[str, TensorType]:
    """The inputs' types with their names back. Where OpenVINO has since fixed a size or changed a rank, that holds."""
    formulas: dict[tuple[str, int], Dim] = {}
    symbols: dict[str, Dim] = {}
    for name, kind in types.items():
        texts = labels.get(name, [])
        for axis, (dim, text) in enumerate(zip(kind.dims, texts) if kind.shape.rank == len(texts) else ()):
            if text is not None and not dim.is_static and (formula := parse_formula(text)) is not None:
                formulas[name, axis] = formula
                if isinstance(atom := formula.as_atom(), Symbol):
                    symbols.setdefault(atom.name, symbol(atom.name, dim.bounds[0] or 0, dim.bounds[1]))

    def named(name: str, axis: int, dim: Dim) -> Dim:
        formula = formulas.get((name, axis))
        if formula is None:
            return dim
        found = formula.substitute({key: symbols[key] for key in formula.symbols if key in symbols})
        return dim if isinstance(formula.as_atom(), Symbol) and found.bounds != dim.bounds else found

    changed = {name for name, _ in formulas}
    return {name: types[name].like([named(name, *each) for each in enumerate(types[name].dims)]) for name in changed}
