"""Array helpers that several kernels share."""

import importlib
import math

import numpy as np

from opgraph.types import Array, Tensor
from opgraph.types.element_type import element_type_of

# erf(x) = tanh(x * P(x*x)) to within 8e-8: a minimax fit on [0, 4], beyond which both sides round to 1.
_ERF = (1.511886467e-07, -5.83738684e-06, 8.870090917e-05, -6.226418754e-04, -1.886271732e-04, 0.1027678522, 1.12837933)
_BLOCK = 1 << 15  # elements that stay in cache through a chain of ufuncs


def widen_floats(x: Array) -> Array:
    """Floats narrower than 32 bits as float32, in which numpy is both accurate and fast."""
    return x.astype(np.float32) if x.dtype.itemsize < 4 and element_type_of(x.dtype).is_float else x


def cast_like(result: Array, x: Array) -> Array:
    return np.asarray(result).astype(x.dtype, copy=False)


def finite_range(dtype: np.dtype[np.generic]) -> tuple[float, float]:
    if dtype == np.bool_:
        return False, True
    library = np if dtype.isbuiltin == 1 else importlib.import_module("ml_dtypes")
    info = library.iinfo(dtype) if element_type_of(dtype).is_integer else library.finfo(dtype)
    return info.min, info.max


def full_range(dtype: np.dtype[np.generic]) -> tuple[float, float]:
    """The identities of max and min."""
    return (-np.inf, np.inf) if element_type_of(dtype).is_float else finite_range(dtype)


def has_nan(*tensors: Tensor) -> bool:
    return any(x.dtype.is_float and np.isnan(widen_floats(x.read())).any() for x in tensors)


def is_finite(x: Tensor) -> bool:
    return bool(np.isfinite(widen_floats(x.read())).all())


def is_above_lowest(x: Tensor) -> bool:
    """Without NaN and -inf. ONNX Runtime's max poolings start from the least finite float."""
    return not x.dtype.is_float or bool((widen_floats(x.read()) > -np.inf).all())


def align_to_axis(vector: Array, axis: int, rank: int) -> Array:
    """A vector shaped to broadcast along one axis."""
    return np.reshape(vector, (-1,) + (1,) * (rank - 1 - axis % rank))


def erf(x: Array) -> Array:
    if x.dtype != np.float32:
        return np.vectorize(math.erf, otypes=[np.float64])(x)
    flat = x.reshape(-1)
    result = np.empty_like(flat)
    for start in range(0, flat.size, _BLOCK):
        block = flat[start : start + _BLOCK]
        square = block * block
        total = square * _ERF[0]
        for coefficient in _ERF[1:-1]:
            total += coefficient
            total *= square
        total += _ERF[-1]
        total *= block
        np.tanh(total, out=result[start : start + _BLOCK])
    return result.reshape(x.shape)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def softmax(x: Array, axis: int) -> Array:
    result = x - x.max(axis, keepdims=True, initial=-np.inf)
    np.exp(result, out=result)
    result /= result.sum(axis, keepdims=True)
    return result
