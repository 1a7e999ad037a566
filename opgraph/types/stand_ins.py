"""Reads the arrays that onnx 1.18 makes for element types that numpy lacks.

Its `numpy_helper.to_array` returns the bits of a bfloat16 tensor as uint16, in a dtype that has one field with the name
of the real type. numpy treats such an array as plain integers, so 1.0 would be read as 16256.
"""

from typing import Any

from numpy.typing import NDArray

from opgraph.types.element_type import STAND_IN_TYPES


def without_stand_in(array: NDArray[Any]) -> NDArray[Any]:
    """Return the array with its real element type, if it has one of these dtypes. Return any other as it is."""
    names = array.dtype.names
    if names not in STAND_IN_TYPES:
        return array
    dtype = STAND_IN_TYPES[names]
    bits = array.view(f"u{array.itemsize}")
    if dtype.bits < 8:  # A negative int4 has its sign in the high bits too, which `ml_dtypes` leaves clear.
        bits = bits.copy()
        bits &= 2**dtype.bits - 1
    return bits.view(dtype.numpy)
