"""Types as a runtime sees them while it loads a model: a dim is a number or is unknown.

Names of dims play no part in whether a model loads. Without them a model has few distinct types, so the conversions
here are memoised.
"""

from functools import lru_cache
from typing import NamedTuple, TypeAlias

from onnx import TensorProto, TypeProto

from opgraph.types.element_type import ONNX_ELEMENT_TYPES

Dims: TypeAlias = tuple[int | None, ...] | None  # None is an unknown dim, or in place of the tuple an unknown rank.

_CODES_BY_ONNX_NAME = {name.lower(): code for name, code in TensorProto.DataType.items()}


class RuntimeType(NamedTuple):
    """The type of a tensor, or of a sequence, an optional or a map that holds tensors."""

    code: int
    """The element type, as in `TensorProto.data_type`."""
    dims: Dims = None
    containers: tuple[str | int, ...] = ()
    """What holds the tensor, from the outside in: "seq", "optional", or for a map the code of its keys."""

    def has_type_of(self, other: "RuntimeType") -> bool:
        """Return whether the two are equal but for their shapes."""
        return self.code == other.code and self.containers == other.containers

    def with_dims(self, dims: Dims) -> "RuntimeType":
        """Return the same type with another shape."""
        return RuntimeType(self.code, dims, self.containers)

    @property
    def name(self) -> str:
        """The type without its shape for a message, such as `float32` or `seq(int64)`."""
        text = _element_name(self.code)
        for container in reversed(self.containers):
            text = f"{container}({text})" if isinstance(container, str) else f"map({_element_name(container)}, {text})"
        return text

    def __str__(self) -> str:
        if self.dims is None:
            return self.name
        return f"{self.name}[{', '.join('?' if dim is None else str(dim) for dim in self.dims)}]"


def _element_name(code: int) -> str:
    return str(ONNX_ELEMENT_TYPES.get(code, f"element type {code}"))


def from_proto(proto: TypeProto) -> RuntimeType | None:
    """Return the type in a message, or None if it has none. The element type may be ONNX's UNDEFINED."""
    return _from_bytes(proto.SerializeToString())


@lru_cache(4096)
def _from_bytes(data: bytes) -> RuntimeType | None:
    proto = TypeProto.FromString(data)
    containers: list[str | int] = []
    while (field := proto.WhichOneof("value")) != "tensor_type":
        if field == "sequence_type":
            containers.append("seq")
            proto = proto.sequence_type.elem_type
        elif field == "optional_type":
            containers.append("optional")
            proto = proto.optional_type.elem_type
        elif field == "map_type":
            containers.append(proto.map_type.key_type)
            proto = proto.map_type.value_type
        else:
            return None
    tensor = proto.tensor_type
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim
    )
    return RuntimeType(tensor.elem_type, dims if tensor.HasField("shape") else None, tuple(containers))


@lru_cache(4096)
def to_proto(runtime_type: RuntimeType) -> TypeProto:
    """Return the message for a type. It is shared, so the caller must not change it."""
    outermost = proto = TypeProto()
    for container in runtime_type.containers:
        if isinstance(container, int):
            proto.map_type.key_type = container
            proto = proto.map_type.value_type
        else:
            proto = proto.sequence_type.elem_type if container == "seq" else proto.optional_type.elem_type
    proto.tensor_type.elem_type = runtime_type.code
    if runtime_type.dims is not None:
        proto.tensor_type.shape.SetInParent()
        for dim in runtime_type.dims:
            proto.tensor_type.shape.dim.add(dim_value=dim)
    return outermost


@lru_cache(1024)
def from_schema_text(text: str) -> RuntimeType:
    """Return the type that a schema writes as `tensor(float)`, `seq(tensor(int64))` or `map(int64, float)`."""
    *outer, element = text.replace(")", "").replace(",", "(").replace(" ", "").split("(")
    containers = tuple(_CODES_BY_ONNX_NAME.get(word, word) for word in outer if word not in ("tensor", "map"))
    return RuntimeType(_CODES_BY_ONNX_NAME.get(element, TensorProto.UNDEFINED), None, containers)


def dims_conflict(first: Dims, second: Dims) -> bool:
    """Return whether two shapes differ in their rank or in a size that both know."""
    if first is None or second is None or first == second:
        return False
    return len(first) != len(second) or any(a != b and a is not None and b is not None for a, b in zip(first, second))


def common_dims(first: Dims, second: Dims) -> Dims:
    """Return what two shapes agree on."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second))


def merge_dims(inferred: Dims, declared: Dims) -> Dims:
    """Return the shape that ONNX Runtime goes on with: all that either knows, or if they conflict, what they share."""
    if inferred is None or declared is None:
        return declared if inferred is None else inferred
    if dims_conflict(inferred, declared):
        return common_dims(inferred, declared)
    return tuple(b if a is None else a for a, b in zip(inferred, declared))
