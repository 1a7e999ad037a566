"""Element types, shapes, the types of values, and constant tensors."""

from opgraph.types.element_type import ElementType
from opgraph.types.shape import PartialShape
from opgraph.types.tensor import Array, Tensor
from opgraph.types.value_types import MapSequenceType, MapType, OptionalType, SequenceType, TensorType, ValueType

__all__ = [
    "Array",
    "ElementType",
    "MapSequenceType",
    "MapType",
    "OptionalType",
    "PartialShape",
    "SequenceType",
    "Tensor",
    "TensorType",
    "ValueType",
]
