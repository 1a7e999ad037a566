"""Element types, shapes, the types of values, and constant tensors."""

from ._element import ElementType
from ._shape import PartialShape
from ._tensor import Array, Tensor
from ._value_types import OptionalType, SequenceType, TensorType, ValueType

__all__ = ["Array", "ElementType", "OptionalType", "PartialShape", "SequenceType", "Tensor", "TensorType", "ValueType"]
