"""numpy helpers for the ops' kernels, and checks with which `can_fold` decides whether to fold constant inputs.

Most float kernels have the form `cast_like(function(widen_floats(x)), x)`: they compute in float32 or wider, and round
to the input's element type once, at the end.
"""

import importlib
import math

import numpy as np

from opgraph.types import Array, Tensor
from opgraph.types.element_type import element_type_from_numpy

# The coefficients of a polynomial P, highest power first, such that erf(x) = tanh(x * P(x*x)) to within 8e-8. They are
# a minimax fit on [0, 4], beyond which both sides round to 1.
_ERF_COEFFICIENTS = (
    1.511886467e-07,
    -5.83738684e-06,
    8.870090917e-05,
    -6.226418754e-04,
    -1.886271732e-04,
    0.1027678522,
    1.12837933,
)
_BLOCK_SIZE = 1 << 15  # This many elements stay in the processor's cache through a chain of ufuncs.


# Element types and shapes.


def widen_floats(x: Array) -> Array:
    """Convert floats of under 32 bits to float32, in which numpy is accurate and fast. Leave other arrays alone."""
    return x.astype(np.float32) if x.dtype.itemsize < 4 and element_type_from_numpy(x.dtype).is_float else x


def cast_like(result: Array, x: Array) -> Array:
    """Return `result`, which may be a numpy scalar, as an array with the element type of `x`."""
    return np.asarray(result).astype(x.dtype, copy=False)


def finite_range(dtype: np.dtype[np.generic]) -> tuple[float, float]:
    """Return the least and the greatest finite number that an element type holds."""
    if dtype == np.bool_:
        return False, True
    # numpy does not know the limits of types such as bfloat16 and int4. ml_dtypes does, but is loaded only on demand.
    is_numpy_type = dtype.isbuiltin == 1  # It is 2 for a type that another package adds.
    library = np if is_numpy_type else importlib.import_module("ml_dtypes")
    info = library.iinfo(dtype) if element_type_from_numpy(dtype).is_integer else library.finfo(dtype)
    return info.min, info.max


def full_range(dtype: np.dtype[np.generic]) -> tuple[float, float]:
    """Return `(-inf, inf)` for a float type, and otherwise the `finite_range`. A max and a min start from these."""
    return (-np.inf, np.inf) if element_type_from_numpy(dtype).is_float else finite_range(dtype)


def align_to_axis(vector: Array, axis: int, rank: int) -> Array:
    """Reshape a vector so that, when it is broadcast against an array of this rank, it runs along `axis`.

    Example:
        >>> align_to_axis(np.arange(3), axis=1, rank=4).shape
        (3, 1, 1)
    """
    later_axes = rank - 1 - axis % rank
    return np.reshape(vector, (-1,) + (1,) * later_axes)


# Checks for `can_fold`. Runtimes often differ on NaN and infinities, and then a node must not be folded.


def has_nan(*tensors: Tensor) -> bool:
    """Return whether any element of any of the tensors is NaN."""
    return any(x.dtype.is_float and np.isnan(widen_floats(x.read())).any() for x in tensors)


def is_finite(x: Tensor) -> bool:
    """Return whether no element is NaN or infinite."""
    return bool(np.isfinite(widen_floats(x.read())).all())


def is_above_lowest(x: Tensor) -> bool:
    """Return whether no element is NaN or -inf.

    ONNX Runtime's max poolings start from the least finite float, so they differ from the spec on those two.
    """
    return not x.dtype.is_float or bool((widen_floats(x.read()) > -np.inf).all())


# Functions that numpy lacks.


def erf(x: Array) -> Array:
    """Return the error function of each element: by a fast approximation for float32, and otherwise in float64."""
    if x.dtype != np.float32:
        return np.vectorize(math.erf, otypes=[np.float64])(x)
    flat = x.reshape(-1)
    result = np.empty_like(flat)
    for start in range(0, flat.size, _BLOCK_SIZE):
        block = flat[start : start + _BLOCK_SIZE]
        square = block * block
        # This is Horner's rule, done in place.
        total = square * _ERF_COEFFICIENTS[0]
        for coefficient in _ERF_COEFFICIENTS[1:-1]:
            total += coefficient
            total *= square
        total += _ERF_COEFFICIENTS[-1]
        total *= block
        np.tanh(total, out=result[start : start + _BLOCK_SIZE])
    return result.reshape(x.shape)


def sigmoid(x: Array) -> Array:
    """Return the logistic function of each element."""
    return 1 / (1 + np.exp(-x))


def softmax(x: Array, axis: int) -> Array:
    """Return the softmax along an axis. The maximum is subtracted first, so that no exponential overflows."""
    result = x - x.max(axis, keepdims=True, initial=-np.inf)
    np.exp(result, out=result)
    result /= result.sum(axis, keepdims=True)
    return result
