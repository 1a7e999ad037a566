"""Random data of a type, and whether two results differ by more than rounding."""

from collections.abc import Callable

import numpy as np

from opgraph.dims import Dim
from opgraph.errors import UsageError
from opgraph.types import ElementType, OptionalType, SequenceType, TensorType, ValueType
from opgraph.types.element_type import element_type_of
from opgraph.types.tensor import Datum

_RELATIVE = 1e-3
_ABSOLUTE = 1e-5  # of a result's largest element


def random_datum(kind: ValueType, size_of: Callable[[Dim], int], rng: np.random.Generator) -> Datum:
    """The tensors in the type must have a known rank and element type."""
    if isinstance(kind, OptionalType | SequenceType):
        item = random_datum(kind.element, size_of, rng)
        return [item] * size_of(kind.length) if isinstance(kind, SequenceType) else item
    if not isinstance(kind, TensorType):
        raise UsageError(f"no random value can be made for {kind}")
    shape = list(map(size_of, kind.dims))
    if kind.dtype is ElementType.STRING:
        return rng.integers(0, 9, shape).astype(str).astype(object)
    # 0 and 1 are valid as token ids, masks and segment ids alike.
    numbers = rng.standard_normal(shape) if kind.dtype.is_float else rng.integers(0, 2, shape)
    return np.asarray(numbers).astype(kind.dtype.numpy)


def differ(a: Datum, b: Datum, absolute: float = _ABSOLUTE) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) != len(b) or any(differ(x, y, absolute) for x, y in zip(a, b))
    if not isinstance(a, np.ndarray) or not isinstance(b, np.ndarray):
        return a is not b
    if a.shape != b.shape or a.dtype != b.dtype or not element_type_of(a.dtype).is_float:
        return a.dtype != b.dtype or not np.array_equal(a, b)
    slack = 1 if a.itemsize > 2 else 100
    a, b = a.astype(np.float64), b.astype(np.float64)
    scale = np.abs(a[np.isfinite(a)]).max(initial=0)
    return not np.allclose(b, a, _RELATIVE * slack, max(absolute, _ABSOLUTE * slack) * scale, equal_nan=True)
