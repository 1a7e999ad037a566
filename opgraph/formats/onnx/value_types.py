"""Types to and from protobuf."""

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
from opgraph.formats.onnx.tensors import CODES, dtype_of
from opgraph.graph import Graph
from opgraph.graph.node import parameter_op
from opgraph.types import MapSequenceType, MapType, OptionalType, SequenceType, TensorType, ValueType
from opgraph.types.value_types import UNKNOWN_TYPE, map_dims, tensor_type

_NEGATIVE_OR_INTERVAL = re.compile(r"\s*(-\d+|\d*\s*\.\.\s*\d*)\s*")


def is_anonymous(label: str) -> bool:
    """Whether a `dim_param` names no size, so that each dim which has it is an unknown size of its own."""
    return is_placeholder(label) or _NEGATIVE_OR_INTERVAL.fullmatch(label) is not None


def _read_dim(proto: TensorShapeProto.Dimension, names: Container[str]) -> Dim:
    if proto.HasField("dim_value"):
        return static_dim(proto.dim_value) if proto.dim_value >= 0 else interval()
    text = str(proto.dim_param)
    if is_anonymous(text):
        return interval()
    if text in names:
        return symbol(text)
    try:
        return dim(text)
    except UsageError:
        return symbol(text)


def read_type(proto: TypeProto, names: Container[str] = ()) -> ValueType:
    """`names` are the labels that are not to be read as formulas."""
    match proto.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type" as field:
            tensor = getattr(proto, field)
            dims = [_read_dim(size, names) for size in tensor.shape.dim] if tensor.HasField("shape") else None
            return tensor_type(dtype_of(tensor.elem_type), dims)
        case "sequence_type" if isinstance(item := read_type(proto.sequence_type.elem_type), TensorType):
            # Exporters give a name to a size that differs from item to item.
            return SequenceType(map_dims(item, lambda size: size if size.is_static else interval()))
        case "sequence_type" if isinstance(item := read_type(proto.sequence_type.elem_type), MapType):
            return MapSequenceType(item)
        case "map_type" if proto.map_type.value_type.HasField("tensor_type"):
            return MapType(dtype_of(proto.map_type.key_type), dtype_of(proto.map_type.value_type.tensor_type.elem_type))
        case "optional_type":
            inner = read_type(proto.optional_type.elem_type, names)
            return UNKNOWN_TYPE if isinstance(inner, OptionalType) else OptionalType(inner)
    return UNKNOWN_TYPE  # deeper nestings, such as a sequence of sequences


@lru_cache(2048)
def write_type(kind: ValueType) -> TypeProto:
    """Shared between callers, which copy it."""
    proto = TypeProto()
    if isinstance(kind, SequenceType | MapSequenceType):
        proto.sequence_type.elem_type.CopyFrom(write_type(kind.element))
    elif isinstance(kind, MapType):
        proto.map_type.key_type = CODES[kind.key]
        proto.map_type.value_type.tensor_type.elem_type = CODES[kind.value]
    elif isinstance(kind, OptionalType):
        proto.optional_type.elem_type.CopyFrom(write_type(kind.element))
    else:
        proto.tensor_type.elem_type = CODES[kind.dtype]
        if kind.known_dims is not None:
            shape = proto.tensor_type.shape
            shape.SetInParent()
            for size in kind.known_dims:
                if size.value is not None and size.value < 2**63:
                    shape.dim.add().dim_value = size.value
                elif size.is_known:
                    shape.dim.add().dim_param = str(size)
                else:
                    shape.dim.add()
    return proto


# What the labels of a model's input dims mean. Each is a name, unless the file says that it is a formula.
# Exporters write labels that only look like formulas: `past_sequence_length + 1` on a mask that has `past + seq` places.


FORMULAS_KEY = "opgraph.formulas"  # in a model's metadata: the labels that are formulas, as a JSON list
PRODUCER = "opgraph"


def read_plain_labels(model: ModelProto) -> frozenset[str]:
    """The labels on the model's inputs that each stand for one symbol, whatever they look like."""
    labels = frozenset(str(dim.dim_param) for info in model.graph.input for dim in _dims_of(info.type))
    listed = [entry.value for entry in model.metadata_props if entry.key == FORMULAS_KEY]
    if not listed:
        return frozenset() if model.producer_name == PRODUCER else labels
    try:
        formulas = json.loads(listed[-1])
    except (ValueError, RecursionError):
        formulas = None
    if not isinstance(formulas, list) or not all(isinstance(text, str) for text in formulas):
        raise FormatError(f"the metadata {FORMULAS_KEY!r} must be a JSON list of labels, found {listed[-1][:80]!r}")
    return labels.difference(formulas)


def mark_formulas(graph: Graph, model: ModelProto) -> None:
    """See to it that the model's labels are read back as what they are in the graph."""
    labelled = list(_labelled(graph, model))
    formulas = {str(proto.dim_param) for size, proto in labelled if not isinstance(size.as_atom(), Symbol)}
    names = set()
    for size, proto in labelled:
        if isinstance(atom := size.as_atom(), Symbol) and not atom.name.isidentifier():
            if proto.dim_param in formulas or proto.dim_param == repr(atom.name):
                proto.dim_param = repr(atom.name)  # in quotes, it is a formula that is nothing but this name
                formulas.add(proto.dim_param)
            elif parse_formula(atom.name) is not None:
                names.add(atom.name)
    stale = [entry for entry in model.metadata_props if entry.key == FORMULAS_KEY]
    for entry in stale:
        model.metadata_props.remove(entry)
    needs_list = names if model.producer_name == PRODUCER else formulas
    if needs_list:
        model.metadata_props.add(key=FORMULAS_KEY, value=json.dumps(sorted(formulas)))


def _labelled(graph: Graph, model: ModelProto) -> Iterator[tuple[Dim, TensorShapeProto.Dimension]]:
    infos = {info.name: info for info in model.graph.input}
    for value in graph.inputs:
        kind = parameter_op(value).type
        kind = kind.element if isinstance(kind, OptionalType) else kind
        if isinstance(kind, TensorType) and value.name in infos:
            pairs = zip(kind.known_dims or (), _dims_of(infos[value.name].type))
            yield from ((size, proto) for size, proto in pairs if proto.dim_param and size.is_known)


def _dims_of(kind: TypeProto) -> Iterable[TensorShapeProto.Dimension]:
    if kind.HasField("optional_type"):
        kind = kind.optional_type.elem_type
    return (*kind.tensor_type.shape.dim, *kind.sparse_tensor_type.shape.dim)
