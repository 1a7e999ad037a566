"""Rounds wide numbers to the narrow floats of `ml_dtypes`, such as bfloat16, alike in every version of that package.

Before version 0.7 it converts a float64 or an integer to float32 first. Rounding twice is wrong for a number that is
just past the middle of two narrow floats: the first step takes it to the middle, and the second to the even one of the
two. That cannot happen if the first step *rounds to odd*: it truncates, and sets the last bit if anything was lost.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from opgraph.types.element_type import FLOATS, ElementType

_Data = TypeVar("_Data")

_NOT_IN_NUMPY = FLOATS - {ElementType.FLOAT16, ElementType.FLOAT32, ElementType.FLOAT64}
_LARGEST_EXACT_INTEGER = 2**53  # In a float64.
_BITS_PAST_FLOAT64 = 2**11 - 1  # The low bits of a 64-bit integer for which a float64 may have no room.


def prepare_rounding(data: _Data, to: ElementType) -> _Data | NDArray[np.float32]:
    """Return the data, or a stand-in for it, such that numpy's conversion to `to` gives the nearest numbers.

    Example:
        >>> bfloat16 = og.ElementType.BFLOAT16
        >>> prepare_rounding(np.array([1 + 2**-8 + 2**-40]), bfloat16).astype(bfloat16.numpy).tolist()
        [1.0078125]
    """
    if to not in _NOT_IN_NUMPY:
        return data
    x = np.asarray(data)
    is_wide = x.dtype.kind in "iuf" and x.dtype.itemsize >= 4 and x.dtype != np.float32
    return _to_odd_float32(x.reshape(-1)).reshape(x.shape) if is_wide else data


def _to_odd_float32(x: NDArray[Any]) -> NDArray[np.float32]:
    """Return a vector of integers or wide floats as float32, rounded to odd."""
    if x.dtype.kind != "f":
        lost = x & _BITS_PAST_FLOAT64
        odd = np.where(lost, (x - lost) | (_BITS_PAST_FLOAT64 + 1), x)
        wide = x.astype(np.float64)
        x = np.where(np.abs(wide) < _LARGEST_EXACT_INTEGER, wide, odd)
    with np.errstate(over="ignore", under="ignore"):
        rounded = x.astype(np.float32)
    is_too_large, is_too_small = np.abs(rounded) > np.abs(x), np.abs(rounded) < np.abs(x)
    bits = rounded.view(np.uint32)
    bits -= is_too_large  # This is the next float toward zero.
    bits |= is_too_large | is_too_small
    return rounded
