"""Element types, shapes, the types of values, and constant tensors.

Every value in a graph has a type. Nearly always that is a `TensorType` (in `value_types`), which combines an
`ElementType` (in `element_type`) with symbolic dims. For a small tensor, such as the output of Shape, the type also
holds what is known of the elements, which is how shape arithmetic is followed through a graph. Users see the dims as a
`PartialShape` (in `shape`). A `Tensor` (in `tensor`) is constant data, such as a weight. All of these are immutable.
`rounding` makes conversions to bfloat16 and narrower floats exact.
"""

from opgraph.types.element_type import ElementType
from opgraph.types.shape import PartialShape
from opgraph.types.tensor import Array, Tensor
from opgraph.types.value_types import (
    MapSequenceType,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueRange,
    ValueType,
)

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
    "ValueRange",
    "ValueType",
]
