"""Converts between ONNX's TypeProto and opgraph's value types, including the labels of symbolic dims.

ONNX gives a symbolic dim a label, its `dim_param`, and attaches no meaning to the text. opgraph writes a formula such
as `2*N` there, and reads it back as a formula. But other exporters write labels that only look like formulas, such as
`past_sequence_length + 1` on a mask that really has `past + seq` positions. So a label on a model's input is "plain",
which means that it names one symbol whatever it looks like, unless the file says otherwise:

- If the model's metadata has the key `FORMULAS_KEY`, the labels that it lists are formulas and the others are plain.
- Without that key, every label is a formula if opgraph produced the model, and plain if another program did.
"""

import json
import re
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache

from onnx import ModelProto, TensorShapeProto, TypeProto

from opgraph.dims import Dim, dim, interval, symbol
from opgraph.dims.atoms import Symbol
from opgraph.dims.expr import static_dim
from opgraph.dims.parser import is_placeholder, parse_formula
from opgraph.errors import FormatError, UsageError
from opgraph.formats.assumptions import describe_assumptions, restore_assumptions
from opgraph.formats.onnx.tensors import dtype_code, dtype_from_code
from opgraph.graph import Graph
from opgraph.graph.node import parameter_op
from opgraph.types import MapSequenceType, MapType, OptionalType, SequenceType, TensorType, ValueType
from opgraph.types.value_types import UNKNOWN_TYPE, map_dims, tensor_type

# The key in a model's metadata whose value lists the labels that are formulas, in JSON.
FORMULAS_KEY = "opgraph.formulas"
# The key whose value has the bounds and conditions that the user has stated; see `opgraph.formats.assumptions`.
ASSUMPTIONS_KEY = "opgraph.assumptions"
# The `producer_name` of a model that opgraph has written from scratch.
PRODUCER = "opgraph"

# This matches labels such as `-1` and `1..8`.
_NEGATIVE_OR_INTERVAL = re.compile(r"\s*(-\d+|\d*\s*\.\.\s*\d*)\s*")


def read_type(proto: TypeProto, plain_labels: Container[str] = ()) -> ValueType:
    """Return the value type for a TypeProto. Labels are parsed as formulas, except for those in `plain_labels`.

    A type that opgraph cannot represent, such as a sequence of sequences, is read as unknown.
    """
    match proto.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type" as field:
            tensor = getattr(proto, field)
            dims = [_read_dim(size, plain_labels) for size in tensor.shape.dim] if tensor.HasField("shape") else None
            return tensor_type(dtype_from_code(tensor.elem_type), dims)
        case "sequence_type":
            item_type = read_type(proto.sequence_type.elem_type)
            if isinstance(item_type, TensorType):
                # Exporters give one name to a size that differs from item to item, so only static sizes are kept.
                return SequenceType(map_dims(item_type, lambda size: size if size.is_static else interval()))
            if isinstance(item_type, MapType):
                return MapSequenceType(item_type)
        case "map_type" if proto.map_type.value_type.HasField("tensor_type"):
            return MapType(
                dtype_from_code(proto.map_type.key_type),
                dtype_from_code(proto.map_type.value_type.tensor_type.elem_type),
            )
        case "optional_type":
            element_type = read_type(proto.optional_type.elem_type, plain_labels)
            if not isinstance(element_type, OptionalType):
                return OptionalType(element_type)
    return UNKNOWN_TYPE


def _read_dim(proto: TensorShapeProto.Dimension, plain_labels: Container[str]) -> Dim:
    if proto.HasField("dim_value"):
        return static_dim(proto.dim_value) if proto.dim_value >= 0 else interval()
    label = str(proto.dim_param)
    if is_anonymous(label):
        return interval()
    if label in plain_labels:
        return symbol(label)
    try:
        return dim(label)
    except UsageError:  # The label is not a valid formula, so it can only be a name.
        return symbol(label)


def is_anonymous(label: str) -> bool:
    """Return whether a label such as `?` or `-1` names no size, so that each dim which has it is a separate unknown."""
    return is_placeholder(label) or _NEGATIVE_OR_INTERVAL.fullmatch(label) is not None


@lru_cache(2048)
def write_type(value_type: ValueType) -> TypeProto:
    """Return the TypeProto for a value type. The result is cached, so a caller must copy it rather than change it."""
    proto = TypeProto()
    if isinstance(value_type, SequenceType | MapSequenceType):
        proto.sequence_type.elem_type.CopyFrom(write_type(value_type.element))
    elif isinstance(value_type, MapType):
        proto.map_type.key_type = dtype_code(value_type.key)
        proto.map_type.value_type.tensor_type.elem_type = dtype_code(value_type.value)
    elif isinstance(value_type, OptionalType):
        proto.optional_type.elem_type.CopyFrom(write_type(value_type.element))
    else:
        proto.tensor_type.elem_type = dtype_code(value_type.dtype)
        if value_type.known_dims is not None:
            shape = proto.tensor_type.shape
            shape.SetInParent()  # A scalar needs an empty shape, because a missing one means an unknown rank.
            # Protobuf reads messages that follow each other as one, in which their lists are joined.
            shape.MergeFromString(b"".join(map(_serialize_as_shape, value_type.known_dims)))
    return proto


@lru_cache(2048)
def _serialize_as_shape(size: Dim) -> bytes:
    """Return a serialized TensorShapeProto that has this one dim."""
    shape = TensorShapeProto()
    dim_proto = shape.dim.add()
    if size.value is not None and size.value < 2**63:  # `dim_value` is an int64.
        dim_proto.dim_value = size.value
    elif size.is_known:
        dim_proto.dim_param = str(size)
    return shape.SerializeToString()


def read_plain_labels(model: ModelProto) -> frozenset[str]:
    """Return the labels on the model's inputs that each name one symbol, whatever they look like."""
    labels = frozenset(str(size.dim_param) for info in model.graph.input for size in _dim_protos(info.type))
    listings = [entry.value for entry in model.metadata_props if entry.key == FORMULAS_KEY]
    if not listings:
        return frozenset() if model.producer_name == PRODUCER else labels
    listing = listings[-1]
    try:
        formulas = json.loads(listing)
    except (ValueError, RecursionError):
        formulas = None
    if not isinstance(formulas, list) or not all(isinstance(text, str) for text in formulas):
        raise FormatError(f"the metadata {FORMULAS_KEY!r} must be a JSON list of labels, found {listing[:80]!r}")
    return labels.difference(formulas)


def mark_formulas(graph: Graph, model: ModelProto) -> None:
    """Make sure that the input labels of `model`, which was written from `graph`, will be read back as the same dims.

    The formulas are listed in the model's metadata, but only if the default for its producer would misread a label.
    """
    labeled_dims = list(_labeled_input_dims(graph, model))
    formulas = {str(proto.dim_param) for size, proto in labeled_dims if not isinstance(size.as_atom(), Symbol)}
    has_name_like_formula = False
    for size, proto in labeled_dims:
        atom = size.as_atom()
        if not isinstance(atom, Symbol) or atom.name.isidentifier():
            continue
        # In quotes, a name is a formula that is just that symbol. It needs them if a real formula has its text.
        quoted_name = repr(atom.name)
        if proto.dim_param in formulas or proto.dim_param == quoted_name:
            proto.dim_param = quoted_name
            formulas.add(quoted_name)
        elif parse_formula(atom.name) is not None:
            has_name_like_formula = True

    for stale_entry in [entry for entry in model.metadata_props if entry.key == FORMULAS_KEY]:
        model.metadata_props.remove(stale_entry)
    needs_listing = has_name_like_formula if model.producer_name == PRODUCER else bool(formulas)
    if needs_listing:
        model.metadata_props.add(key=FORMULAS_KEY, value=json.dumps(sorted(formulas)))


def read_assumptions(model: ModelProto, graph: Graph) -> None:
    """Give a graph that was read from `model` the bounds and conditions that `write_assumptions` stored."""
    for entry in model.metadata_props:
        if entry.key == ASSUMPTIONS_KEY:
            try:
                record = json.loads(entry.value)
            except (ValueError, RecursionError):
                record = entry.value
            restore_assumptions(graph, record, f"the metadata {ASSUMPTIONS_KEY!r}")


def write_assumptions(graph: Graph, model: ModelProto) -> None:
    """Store the bounds of the graph's symbols and its assumed conditions in the model's metadata, if it has any."""
    for stale_entry in [entry for entry in model.metadata_props if entry.key == ASSUMPTIONS_KEY]:
        model.metadata_props.remove(stale_entry)
    record = describe_assumptions(graph, with_bounds=True)
    if record:
        model.metadata_props.add(key=ASSUMPTIONS_KEY, value=json.dumps(record))


def _labeled_input_dims(graph: Graph, model: ModelProto) -> Iterator[tuple[Dim, TensorShapeProto.Dimension]]:
    """Yield each symbolic dim of the graph's inputs that has a label in the model, together with its message."""
    infos = {info.name: info for info in model.graph.input}
    for value in graph.inputs:
        input_type = parameter_op(value).type
        if isinstance(input_type, OptionalType):
            input_type = input_type.element
        if isinstance(input_type, TensorType) and value.name in infos:
            for size, proto in zip(input_type.known_dims or (), _dim_protos(infos[value.name].type)):
                if proto.dim_param and size.is_known:
                    yield size, proto


def _dim_protos(proto: TypeProto) -> Iterable[TensorShapeProto.Dimension]:
    """Return the dims of a dense, sparse or optional tensor type. Any other type has none."""
    if proto.HasField("optional_type"):
        proto = proto.optional_type.elem_type
    return (*proto.tensor_type.shape.dim, *proto.sparse_tensor_type.shape.dim)
