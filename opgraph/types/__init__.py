"""Element types, shapes, the types of values, and constant tensors."""

from ._element import ElementType
from ._shape import PartialShape
from ._tensor import Array, Tensor
from ._value_types import MapSequenceType, MapType, OptionalType, SequenceType, TensorType, ValueType

# Not public: what the layers above need of this one.
# isort: off
from ._element import (
    ALL_TYPES as ALL_TYPES,
    BOOLS as BOOLS,
    DTypeLike as DTypeLike,
    FLOATS as FLOATS,
    INTEGERS as INTEGERS,
    NUMBERS as NUMBERS,
    SHORT_NAMES as SHORT_NAMES,
    element_type_of as element_type_of,
)
from ._shape import (
    MAX_RANK as MAX_RANK,
    ShapeLike as ShapeLike,
    UnknownRankError as UnknownRankError,
    aligned as aligned,
    dims_text as dims_text,
    limited_shape as limited_shape,
)
from ._tensor import Datum as Datum
from ._value_types import (
    Elements as Elements,
    MAX_CONTENTS as MAX_CONTENTS,
    Span as Span,
    UNKNOWN_TYPE as UNKNOWN_TYPE,
    dims_in as dims_in,
    hull as hull,
    is_all_zeros_or_ones as is_all_zeros_or_ones,
    map_dims as map_dims,
    spans_of as spans_of,
    tensor_inside as tensor_inside,
    tensor_type as tensor_type,
    fits_numpy as fits_numpy,
    tracks_contents as tracks_contents,
    type_of as type_of,
    without_elements as without_elements,
    without_shape as without_shape,
    without_sizes as without_sizes,
)
# isort: on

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
