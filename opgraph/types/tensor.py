"""Constant data, which may stay in its file until it is needed."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from opgraph.errors import UsageError
from opgraph.types.element_type import DTypeLike, ElementType, element_type, element_type_of
from opgraph.types.value_types import TensorType, has_tracked_elements, static_type, type_of_array

# The union tells mypy that numpy's many functions which return Any give arrays.
Array: TypeAlias = NDArray[Any] | Any
Datum: TypeAlias = Array | list[Array] | None  # what a value holds at run time: a tensor, a sequence, or nothing
_MAX_SHOWN = 8  # elements
_BRIEF = reprlib.Repr()
_BRIEF.maxlist = _BRIEF.maxlevel = _MAX_SHOWN


@final
class Tensor:
    """An immutable array."""

    __slots__ = ("_array", "_load", "_type", "dtype", "shape", "source")
    dtype: ElementType
    shape: tuple[int, ...]
    _array: Array | None
    _load: Callable[[], Array] | None
    _type: TensorType | None
    source: object
    """How a file stored it, so that it can be written back without being decoded."""

    def __init__(self, data: object, dtype: DTypeLike | None = None) -> None:
        try:
            array = np.array(data, None if dtype is None else element_type(dtype).numpy, order="C")
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"cannot make a tensor of {type(data).__name__}: {error}") from None
        if array.dtype.kind == "O" and not all(isinstance(x, str | bytes) for x in array.flat):
            raise UsageError(f"cannot make a tensor of {type(data).__name__}: expected numbers or strings")
        self._hold(array)

    def _hold(self, array: Array) -> Tensor:
        self.dtype, self.shape = element_type_of(array.dtype), array.shape
        self._array = array.astype(self.dtype.numpy, copy=False).view()
        self._array.flags.writeable = False
        self._load = self.source = self._type = None
        return self

    @classmethod
    def sharing(cls, array: Array) -> Tensor:
        """Without a copy, for an array that nothing else will change."""
        return cls.__new__(cls)._hold(np.asarray(array))

    @classmethod
    def lazy(
        cls, dtype: ElementType, shape: tuple[int, ...], load: Callable[[], Array], source: object = None
    ) -> Tensor:
        """A tensor whose data is fetched when it is first needed."""
        tensor = cls.__new__(cls)
        tensor.dtype, tensor.shape, tensor._load, tensor.source = dtype, shape, load, source
        tensor._array = tensor._type = None
        return tensor

    @classmethod
    def of_type(cls, kind: TensorType) -> Tensor:
        """The one tensor of a type whose elements are all known numbers."""
        tensor = cls.sharing(kind.to_array())
        tensor._type = kind
        return tensor

    @property
    def is_loaded(self) -> bool:
        """Whether the data is in memory."""
        return self._array is not None

    def numpy(self) -> Array:
        """The data, read-only."""
        if self._array is None:
            array = self.read()
            array.flags.writeable = False
            self._array = array
        return self._array

    def read(self) -> Array:
        """The data, not kept: a pass over huge weights then holds one tensor at a time."""
        return self._load() if self._array is None and self._load else self._array

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Bytes that the elements take in a file."""
        return -(-self.size * self.dtype.bits // 8)

    @property
    def type(self) -> TensorType:
        """Element type and shape."""
        if self._type is None:
            small = has_tracked_elements(self.dtype, self.size)
            self._type = type_of_array(self.numpy()) if small else static_type(self.dtype, self.shape)
        return self._type

    def __array__(self, dtype: np.dtype[np.generic] | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        """Bit for bit, so -0.0 is not 0.0 and a NaN equals itself."""
        if not isinstance(other, Tensor | np.ndarray | np.generic):
            return NotImplemented  # a graph's value builds the comparison
        if self is other or not isinstance(other, Tensor) or (self.dtype, self.shape) != (other.dtype, other.shape):
            return self is other
        if self.dtype is ElementType.STRING:
            return bool(np.array_equal(self.read(), other.read()))
        a, b = (np.ascontiguousarray(t.read()).reshape(-1).view(np.uint8) for t in (self, other))
        step = 1 << 20
        return all(np.array_equal(a[at : at + step], b[at : at + step]) for at in range(0, a.size, step))

    def __hash__(self) -> int:
        return hash(self.type)

    def __reduce__(self) -> tuple[object, ...]:
        return Tensor.sharing, (np.asarray(self.read()),)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self

    def __repr__(self) -> str:
        kind = f"{self.dtype}{list(self.shape)}"
        if math.prod(filter(None, self.shape)) > _MAX_SHOWN:
            return kind
        array = self.numpy()
        if self.dtype.is_float:
            array = np.array([float(f"{item:.6g}") for item in array.ravel().tolist()]).reshape(self.shape)
        return f"{kind} {_BRIEF.repr(array.tolist())}"
