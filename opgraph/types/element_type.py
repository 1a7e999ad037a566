"""The element types of tensors, and their names and codes in numpy, nGraph and ONNX."""

from __future__ import annotations

import enum
import importlib
import re
from functools import cached_property
from typing import TypeAlias

import numpy as np

from opgraph.arguments import wrong_kind_error
from opgraph.errors import UsageError

_PYTHON_SCALAR_TYPES = (bool, int, float, complex, str, bytes, object)


class ElementType(enum.StrEnum):
    """The type of a tensor's elements. `DYNAMIC` means that it is unknown.

    Each member is a string: the name that numpy or `ml_dtypes` gives the type. Calling the class converts from such a
    name, from nGraph's short name, or from a numpy dtype, and raises `UsageError` for anything else. A member equals
    its name, and numpy's dtype and scalar type for it. It has the hash of its name, so only members and names find it
    in a set or a dict.

    Example:
        >>> og.ElementType("f32") is og.ElementType(np.float32) is og.ElementType.FLOAT32
        True
        >>> og.ElementType.FLOAT32 == np.float32
        True
    """

    DYNAMIC = "dynamic"
    BOOL = "bool"
    STRING = "string"
    INT2 = "int2"
    INT4 = "int4"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT2 = "uint2"
    UINT4 = "uint4"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    FLOAT8_E4M3FN = "float8_e4m3fn"
    FLOAT8_E4M3FNUZ = "float8_e4m3fnuz"
    FLOAT8_E5M2 = "float8_e5m2"
    FLOAT8_E5M2FNUZ = "float8_e5m2fnuz"
    FLOAT8_E8M0FNU = "float8_e8m0fnu"
    FLOAT6_E2M3FN = "float6_e2m3fn"
    FLOAT6_E3M2FN = "float6_e3m2fn"
    FLOAT4_E2M1FN = "float4_e2m1fn"
    COMPLEX64 = "complex64"
    COMPLEX128 = "complex128"

    @classmethod
    def _missing_(cls, value: object) -> ElementType:
        """Convert a value that is not a member's own name. `enum` calls this from the constructor."""
        if isinstance(value, str):
            if (member := _BY_NAME.get(value.lower())) is not None:
                return member
        elif isinstance(value, np.dtype | type):
            dtype = np.dtype(value)
            # numpy has the dtype `object`, which here means strings, for every class that it does not know.
            if dtype.kind != "O" or isinstance(value, np.dtype) or value in (object, np.object_):
                return element_type_from_numpy(dtype)
        raise UsageError(f"unknown element type {value!r}; expected one such as 'float32' or 'int64'")

    # These two cost a Python call, so code that runs for every node compares members with `is`, or looks in a set.

    def __eq__(self, other: object) -> bool:
        if type(other) is ElementType:
            return self is other
        if isinstance(other, str):
            return str.__eq__(self, other)
        if isinstance(other, np.dtype | type):
            return self._equals_numpy_type(other)
        return NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def _equals_numpy_type(self, other: np.dtype[np.generic] | type) -> bool:
        """Return whether a dtype, or a scalar type such as `np.float32` or `bool`, stands for this element type."""
        if isinstance(other, type):
            # `np.dtype` also takes any other class, as `object`, and in some versions an abstract one like `np.number`.
            if other not in _PYTHON_SCALAR_TYPES and other not in np.sctypeDict.values():
                return False
            other = np.dtype(other)
        if self is ElementType.STRING:
            return other.kind in "OSUT"
        return self is not ElementType.DYNAMIC and self.numpy == other

    @cached_property
    def numpy(self) -> np.dtype[np.generic]:
        """The numpy dtype, which is `object` for strings and for the unknown type."""
        if self in ("dynamic", "string"):
            return np.dtype(object)
        if self in NUMPY_TYPES:
            return np.dtype(self.value)
        # Some versions of ml_dtypes are slow to import, so it is imported only when needed.
        scalar_type: type = getattr(importlib.import_module("ml_dtypes"), self.value)
        return np.dtype(scalar_type)

    @cached_property
    def bits(self) -> int:
        """The number of bits that one element takes in a file. For strings and `DYNAMIC` it is that of a pointer."""
        width = re.search(r"\d+", self)
        return int(width[0]) if width else 8 * self.numpy.itemsize

    @cached_property
    def is_integer(self) -> bool:
        """Whether this is a signed or unsigned integer type."""
        return self.startswith(("int", "uint"))

    @cached_property
    def is_float(self) -> bool:
        """Whether this is a real floating-point type."""
        return "float" in self


DTypeLike: TypeAlias = ElementType | str | np.dtype[np.generic] | type

FLOATS = frozenset(member for member in ElementType if member.is_float)
INTEGERS = frozenset(member for member in ElementType if member.is_integer)
NUMBERS = FLOATS | INTEGERS | {ElementType.COMPLEX64, ElementType.COMPLEX128}
BOOLS = frozenset([ElementType.BOOL])
ALL_TYPES = frozenset(ElementType) - {ElementType.DYNAMIC}
NUMPY_TYPES = frozenset(member for member in ElementType if member in ("bool", "string") or hasattr(np, member))
"""The element types that numpy itself has. The others come from `ml_dtypes`."""

ONNX_ELEMENT_TYPES = {
    0: ElementType.DYNAMIC,
    1: ElementType.FLOAT32,
    2: ElementType.UINT8,
    3: ElementType.INT8,
    4: ElementType.UINT16,
    5: ElementType.INT16,
    6: ElementType.INT32,
    7: ElementType.INT64,
    8: ElementType.STRING,
    9: ElementType.BOOL,
    10: ElementType.FLOAT16,
    11: ElementType.FLOAT64,
    12: ElementType.UINT32,
    13: ElementType.UINT64,
    14: ElementType.COMPLEX64,
    15: ElementType.COMPLEX128,
    16: ElementType.BFLOAT16,
    17: ElementType.FLOAT8_E4M3FN,
    18: ElementType.FLOAT8_E4M3FNUZ,
    19: ElementType.FLOAT8_E5M2,
    20: ElementType.FLOAT8_E5M2FNUZ,
    21: ElementType.UINT4,
    22: ElementType.INT4,
    23: ElementType.FLOAT4_E2M1FN,
    24: ElementType.FLOAT8_E8M0FNU,
    25: ElementType.UINT2,
    26: ElementType.INT2,
    27: ElementType.FLOAT6_E2M3FN,
    28: ElementType.FLOAT6_E3M2FN,
}
"""The element type for each code of ONNX's `TensorProto.DataType`, as in `Cast(to=7)`."""


def element_type(dtype: DTypeLike) -> ElementType:
    """Convert to an `ElementType`, with a fast path for what already is one."""
    if type(dtype) is ElementType:
        return dtype
    if isinstance(dtype, np.ndarray):  # `enum` would compare each member with all its elements.
        raise wrong_kind_error(dtype, "dtype", "an element type", "'float32' or array.dtype")
    return ElementType(dtype)  # type: ignore[arg-type]  # `_missing_` also takes numpy's types


# This leaves out the types from ml_dtypes, to avoid importing it. `element_type_from_numpy` finds those by name.
_BY_DTYPE = {member.numpy: member for member in NUMPY_TYPES}

# nGraph's and OpenVINO's names, such as `f32` and `u8`. Most follow from the long name by this pattern.
SHORT_NAMES = {
    member: member.replace("uint", "u").replace("int", "i").replace("float", "f").replace("bool", "boolean")
    for member in ElementType
}
SHORT_NAMES |= {
    ElementType.FLOAT8_E4M3FN: "f8e4m3",
    ElementType.FLOAT8_E5M2: "f8e5m2",
    ElementType.FLOAT8_E8M0FNU: "f8e8m0",
    ElementType.FLOAT4_E2M1FN: "f4e2m1",
}
_BY_NAME = {member.value: member for member in ElementType} | {name: member for member, name in SHORT_NAMES.items()}

# The type for which each dtype of onnx 1.18 stands, by the names of the dtype's fields. See `stand_ins`.
STAND_IN_TYPES: dict[tuple[str, ...] | None, ElementType] = {
    ("bfloat16",): ElementType.BFLOAT16,
    ("e4m3fn",): ElementType.FLOAT8_E4M3FN,
    ("e4m3fnuz",): ElementType.FLOAT8_E4M3FNUZ,
    ("e5m2",): ElementType.FLOAT8_E5M2,
    ("e5m2fnuz",): ElementType.FLOAT8_E5M2FNUZ,
    ("uint4",): ElementType.UINT4,
    ("int4",): ElementType.INT4,
    ("float4e2m1",): ElementType.FLOAT4_E2M1FN,
}


def element_type_from_numpy(dtype: np.dtype[np.generic]) -> ElementType:
    """Return the element type of a numpy dtype. Every kind of numpy string gives `STRING`, as does `object`."""
    if (member := _BY_DTYPE.get(dtype)) is not None:
        return member
    if dtype.kind in "SUT":
        return ElementType.STRING
    return STAND_IN_TYPES.get(dtype.names) or ElementType(dtype.name)
