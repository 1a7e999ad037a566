"""Stores what OpenVINO IR has no place for in the model's `<rt_info>`, its section of free-form metadata.

OpenVINO carries these entries along without interpreting them, so a model that goes from ONNX to IR and back keeps:

    <rt_info>
      <framework><author value="..."/></framework>            the model's metadata
      <opgraph_dims value='{"x": ["N", null]}'/>              the names of the inputs' dims
      <opgraph_defaults value='{"w": "?,3"}'/>                which Const layers are inputs with a default
      <opgraph_annotations value='{"onnx": "..."}'/>          ONNX's denotations and quantization annotations
    </rt_info>

Each entry has a pair of functions that read and write it. They take `net`, the root element of the XML file.
"""

import base64
import json
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement

from opgraph.dims import Dim, symbol
from opgraph.dims.atoms import Symbol
from opgraph.dims.parser import parse_formula
from opgraph.errors import FormatError
from opgraph.formats.assumptions import describe_assumptions, restore_assumptions
from opgraph.graph import Graph, Value
from opgraph.graph.node import parameter_op
from opgraph.graph.value import Annotations
from opgraph.types import TensorType
from opgraph.types.value_types import dims_in

_METADATA_TAG = "framework"  # OpenVINO's own converter puts an ONNX model's metadata here too.
_DIMS_TAG = "opgraph_dims"
_ASSUMPTIONS_TAG = "opgraph_assumptions"
_DEFAULTS_TAG = "opgraph_defaults"
_ANNOTATIONS_TAG = "opgraph_annotations"

DimLabels = dict[str, list[str | None]]
"""For each input's name, the formula of each dim as text, or None for a dim that is static or unknown."""


def _write_json_entry(net: Element, tag: str, mapping: Mapping[str, object]) -> None:
    """Store a mapping as JSON in the model's `rt_info`, or remove the entry if the mapping is empty."""
    for rt_info in net.iterfind("rt_info"):
        for stale in rt_info.findall(tag):
            rt_info.remove(stale)
    if mapping:
        SubElement(_find_or_add(net, "rt_info"), tag, value=json.dumps(mapping))


def _read_json_entry(net: Element, tag: str) -> dict[str, object]:
    """Return the mapping that `_write_json_entry` stored, which is empty if there is no such entry."""
    entry = net.find(f"rt_info/{tag}")
    text = "{}" if entry is None else entry.get("value", "")
    try:
        mapping = json.loads(text)
    except (ValueError, RecursionError):
        mapping = None
    if not isinstance(mapping, dict):
        raise FormatError(f"<{tag}> must hold a JSON object, found {text[:80]!r}")
    return mapping


def _find_or_add(parent: Element, tag: str) -> Element:
    child = parent.find(tag)
    return SubElement(parent, tag) if child is None else child


# Metadata. A key is the tag of its element, unless it could not be a tag: then the element is `<info name="key">`.


def read_metadata(net: Element) -> dict[str, str]:
    """Return the model's metadata."""
    metadata = {}
    for entry in net.iterfind(f"rt_info/{_METADATA_TAG}/*[@value]"):
        key = entry.get("name", entry.tag) if entry.tag == "info" else entry.tag
        metadata[key] = entry.attrib["value"]
    return metadata


def write_metadata(net: Element, metadata: Mapping[str, str]) -> None:
    """Store the model's metadata in place of any that `net` has."""
    for section in net.iterfind(f"rt_info/{_METADATA_TAG}"):
        for stale in section.findall("*[@value]"):
            section.remove(stale)
    for key, value in metadata.items():
        section = _find_or_add(_find_or_add(net, "rt_info"), _METADATA_TAG)
        if key.isascii() and key.isidentifier():
            SubElement(section, key, value=value)
        else:
            SubElement(section, "info", name=key, value=value)


# Defaults. An ONNX input may have an initializer as its default. OpenVINO has no optional inputs, so such an input is
# written as a Const layer, and this entry lets the importer make an input of it again.


def read_inputs_with_defaults(net: Element) -> dict[Element, str]:
    """Return the Const layers that stand for inputs, each with the shape that its input declares."""
    shapes = _read_json_entry(net, _DEFAULTS_TAG)
    constants = net.iterfind("layers/layer[@type='Const']")
    return {layer: str(shapes[layer.attrib["name"]]) for layer in constants if layer.get("name") in shapes}


def write_inputs_with_defaults(net: Element, shapes: Mapping[str, str]) -> None:
    """Record the Const layers that stand for inputs. `shapes` maps the name of each layer to its input's shape."""
    _write_json_entry(net, _DEFAULTS_TAG, shapes)


# ONNX's annotations of tensors. The entry holds a GraphProto without nodes, in base64. The ONNX module is imported only
# when a model has annotations, because it loads the `onnx` package.


def write_annotations(net: Element, graph: Graph) -> None:
    """Store the ONNX annotations of the graph's values.

    Raises:
        FormatError: If a value in a subgraph has a quantization annotation. Annotations are matched to tensors by name,
            and tensors in subgraphs are written without names.
    """
    for subgraph in graph.walk():
        if subgraph is graph:
            continue
        for value in _all_values(subgraph):
            if _has_quantization_annotation(value):
                raise FormatError(
                    f"OpenVINO IR cannot hold the quantization annotation of {value.name!r} in a subgraph"
                )
    data = _serialize_annotations(_all_values(graph))
    _write_json_entry(net, _ANNOTATIONS_TAG, {"onnx": base64.b64encode(data).decode()} if data else {})


def read_annotations(net: Element, graph: Graph) -> None:
    """Attach the stored ONNX annotations to the graph's values, which are found by their tensor names."""
    text = _read_json_entry(net, _ANNOTATIONS_TAG).get("onnx")
    if text is None:
        return
    from opgraph.formats.onnx.annotations import restore_annotations

    try:
        data = base64.b64decode(str(text), validate=True)
    except ValueError:
        raise FormatError(f"<{_ANNOTATIONS_TAG}> must hold base64, found {str(text)[:80]!r}") from None
    restore_annotations(data, {name: value for value in _all_values(graph) for name in value.aliases})


def _all_values(graph: Graph) -> list[Value]:
    """Return the graph's inputs and its nodes' outputs, each once, without those of subgraphs."""
    node_outputs = [value for node in graph.nodes for value in node.outputs]
    return list(dict.fromkeys([*graph.inputs, *node_outputs]))


def _serialize_annotations(values: Sequence[Value]) -> bytes:
    if not any(isinstance(value.source, Annotations) for value in values):
        return b""
    from opgraph.formats.onnx.annotations import serialize_annotations

    return serialize_annotations(values)


def _has_quantization_annotation(value: Value) -> bool:
    if not isinstance(value.source, Annotations):
        return False
    from opgraph.formats.onnx.annotations import annotations_of

    return bool(annotations_of(value).quantization)


# Labels of dims. IR describes a dynamic dim only by an interval such as `1..8`, and has no names like ONNX's "N".


def write_dim_labels(net: Element, inputs: Sequence[Value]) -> None:
    """Store the formulas of the dims of each input that has a symbolic one."""
    labels: DimLabels = {}
    for value in inputs:
        labels[value.name] = [_dim_label(dim) for dim in dims_in(parameter_op(value).type)]
    _write_json_entry(net, _DIMS_TAG, {name: texts for name, texts in labels.items() if any(texts)})


def _dim_label(dim: Dim) -> str | None:
    """Return the dim as text that `parse_formula` reads, or None if it is static or unknown."""
    if dim.is_static or not dim.is_known:
        return None
    atom = dim.as_atom()
    if isinstance(atom, Symbol) and not atom.name.isidentifier():
        return repr(atom.name)  # A name such as 'batch size' needs quotes.
    return str(dim)


def read_dim_labels(net: Element) -> DimLabels:
    """Return the labels that `write_dim_labels` stored."""
    labels = {}
    for name, texts in _read_json_entry(net, _DIMS_TAG).items():
        if not isinstance(texts, list) or not all(isinstance(text, str | None) for text in texts):
            raise FormatError(f"<{_DIMS_TAG}> must hold a list of labels for each input, found {texts!r:.80}")
        labels[name] = texts
    return labels


def apply_dim_labels(input_types: dict[str, TensorType], labels: DimLabels) -> dict[str, TensorType]:
    """Return the new type of each input whose dynamic dims get their formulas back.

    The model may have been reshaped in OpenVINO since the labels were written. So the types in the file prevail: a
    label is ignored if its dim has become static or its input has another rank. A symbol takes its bounds from the
    first dim that it labels, so `[1..8, ?]` with the labels "N" and "2*N" becomes `[N, 2*N]` with N from 1 to 8.
    """
    formulas: dict[tuple[str, int], Dim] = {}  # The keys are an input's name and an axis.
    bounded_symbols: dict[str, Dim] = {}
    for name, input_type in input_types.items():
        texts = labels.get(name, [])
        if input_type.shape.rank != len(texts):
            continue
        for axis, (dim, text) in enumerate(zip(input_type.dims, texts)):
            formula = None if text is None or dim.is_static else parse_formula(text)
            if formula is None:
                continue
            formulas[name, axis] = formula
            atom = formula.as_atom()
            if isinstance(atom, Symbol):
                lower, upper = dim.bounds
                bounded_symbols.setdefault(atom.name, symbol(atom.name, lower or 0, upper))

    def labeled_dim(name: str, axis: int, dim: Dim) -> Dim:
        formula = formulas.get((name, axis))
        if formula is None:
            return dim
        bounded = formula.substitute({key: bounded_symbols[key] for key in formula.symbols if key in bounded_symbols})
        # Two dims of one name that have different intervals cannot be the same symbol.
        has_other_bounds = isinstance(formula.as_atom(), Symbol) and bounded.bounds != dim.bounds
        return dim if has_other_bounds else bounded

    new_types = {}
    for name in {name for name, _ in formulas}:
        dims = [labeled_dim(name, axis, dim) for axis, dim in enumerate(input_types[name].dims)]
        new_types[name] = input_types[name].like(dims)
    return new_types


# Conditions on the input sizes. The bounds of symbols need no entry, as they are the intervals of the inputs' dims.


def write_assumptions(net: Element, graph: Graph) -> None:
    """Store the conditions that the graph assumes."""
    _write_json_entry(net, _ASSUMPTIONS_TAG, describe_assumptions(graph, with_bounds=False))


def read_assumptions(net: Element, graph: Graph) -> None:
    """Give the graph the conditions that `write_assumptions` stored."""
    record = _read_json_entry(net, _ASSUMPTIONS_TAG)
    if record:
        restore_assumptions(graph, record, f"<{_ASSUMPTIONS_TAG}>")
