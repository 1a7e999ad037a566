"""Types to and from protobuf."""

import re
from collections.abc import Container
from functools import lru_cache

from onnx import TensorShapeProto, TypeProto

from opgraph.dims import Dim, dim, interval, symbol
from opgraph.dims.expr import static_dim
from opgraph.dims.parser import is_placeholder
from opgraph.errors import UsageError
from opgraph.formats.onnx.tensors import CODES, dtype_of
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
