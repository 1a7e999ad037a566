"""Constant data, such as a weight, which may stay in its file until it is needed."""

from __future__ import annotations

import math
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from opgraph.arguments import check_ints, check_kind, describe, wrong_kind_error
from opgraph.errors import UsageError
from opgraph.types.element_type import NUMPY_TYPES, DTypeLike, ElementType, element_type, element_type_from_numpy
from opgraph.types.rounding import prepare_rounding
from opgraph.types.stand_ins import without_stand_in
from opgraph.types.value_types import TensorType, has_tracked_elements, static_type, type_of_array

# Many of numpy's functions are annotated to return Any. With Any in this union, mypy accepts their results as arrays.
Array: TypeAlias = NDArray[Any] | Any
"""A numpy array. Use it to annotate the inputs and the result of a kernel."""
# What a graph value holds at run time: a tensor, a sequence of tensors, or None for an empty optional.
Datum: TypeAlias = Array | list[Array] | None
_CHUNK_LENGTH = 1 << 18  # Tensors are compared in chunks of this many elements, to stop early and to use little memory.
_MAX_PRINTED_ELEMENTS = 8
_SHORT_REPR = reprlib.Repr()
_SHORT_REPR.maxlist = _SHORT_REPR.maxlevel = _MAX_PRINTED_ELEMENTS

_IS_NUMPY_1 = np.__version__.startswith("1.")


class PartialLoader(ABC):
    """A `load` function for `Tensor.lazy` that can also read a part of the data, and that can be pickled."""

    __slots__ = ()

    @abstractmethod
    def __call__(self) -> Array:
        """Return all the data."""

    @abstractmethod
    def read_flat(self, start: int, stop: int) -> Array:
        """Return a range of the elements in row-major order. `start` is a multiple of 8, and so begins a byte."""


def _check_python_integers(data: object, dtype: ElementType) -> None:
    """Raise `OverflowError` if a Python number does not fit an integer type, as numpy 2 does. numpy 1 wraps it."""
    if not (_IS_NUMPY_1 and dtype.is_integer and dtype in NUMPY_TYPES) or hasattr(data, "dtype"):
        return
    limits = np.iinfo(dtype.value)
    for item in np.array(data, object).flat:
        if isinstance(item, int | float) and not limits.min <= int(item) <= limits.max:
            raise OverflowError(f"Python integer {int(item)} out of bounds for {dtype}")


@final
class Tensor:
    """An immutable array: the data of a constant, or the value of a tensor attribute.

    A tensor that was read from a file knows its element type and shape at once, and reads its elements on first use.

    Args:
        data: Anything that `numpy.array` takes. It is copied.
        dtype: The element type, if it should differ from the one that numpy chooses.

    Raises:
        UsageError: If `data` is not an array of numbers or strings.

    Attributes:
        dtype: The element type.
        shape: The dims, as integers.
        source: The format's record of how a file stored the tensor, or None. With it, the tensor can be written back
            without being decoded.

    Example:
        >>> og.Tensor([1, 2], "int32")
        int32[2] [1, 2]
    """

    __slots__ = ("_array", "_load", "_type", "dtype", "shape", "source")
    dtype: ElementType
    shape: tuple[int, ...]
    _array: Array | None
    _load: Callable[[], Array] | None
    _type: TensorType | None
    source: object

    def __init__(self, data: object, dtype: DTypeLike | None = None) -> None:
        if isinstance(data, np.ndarray):
            data = without_stand_in(data)
        try:
            if dtype is None:
                array = np.array(data, order="C")
            else:
                dtype = element_type(dtype)
                _check_python_integers(data, dtype)
                array = np.array(prepare_rounding(data, dtype), dtype.numpy, order="C")
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"cannot make a tensor of {describe(data)}: {error}") from None
        if array.dtype.kind == "O" and not all(isinstance(x, str | bytes) for x in array.flat):
            raise UsageError(f"cannot make a tensor of {describe(data)}: expected numbers or strings")
        self._set_array(array)

    def _set_array(self, array: Array) -> Tensor:
        """Initialize the tensor with a read-only view of the array, and return the tensor."""
        self.dtype, self.shape = element_type_from_numpy(array.dtype), array.shape
        self._array = array.astype(self.dtype.numpy, copy=False).view()
        self._array.flags.writeable = False
        self._load = self.source = self._type = None
        return self

    @classmethod
    def sharing(cls, array: Array) -> Tensor:
        """Return a tensor that shares the array's memory. The caller must ensure that nothing changes the array."""
        shared = without_stand_in(np.asarray(array))
        if shared is not array and shared.dtype.kind == "O":
            return cls(array)  # The constructor tells strings from the other objects that numpy wraps.
        return cls.__new__(cls)._set_array(shared)

    @classmethod
    def lazy(
        cls, dtype: ElementType, shape: tuple[int, ...], load: Callable[[], Array], source: object = None
    ) -> Tensor:
        """Return a tensor that calls `load` for its data when that is first needed."""
        if type(dtype) is not ElementType or type(shape) is not tuple or not callable(load):
            call = "Tensor.lazy('float32', (2, 3), lambda: array)"
            check_kind(load, Callable, "load", "a function", call)  # type: ignore[arg-type]
            dtype = element_type(dtype)
            shape = check_ints(shape, "shape", call)
        tensor = cls.__new__(cls)
        tensor.dtype, tensor.shape, tensor._load, tensor.source = dtype, shape, load, source
        tensor._array = tensor._type = None
        return tensor

    @classmethod
    def of_type(cls, tensor_type: TensorType) -> Tensor:
        """Return the tensor whose elements a type holds, as that of a small constant does. All must be numbers."""
        if type(tensor_type) is not TensorType or not tensor_type.is_constant:
            expected = "a TensorType whose elements are all known"
            raise wrong_kind_error(tensor_type, "tensor_type", expected, "Tensor.of_type(og.constant([1, 2]).type)")
        tensor = cls.sharing(tensor_type.to_array())
        tensor._type = tensor_type
        return tensor

    @property
    def is_loaded(self) -> bool:
        """Whether the data is in memory."""
        return self._array is not None

    def numpy(self) -> Array:
        """Return the data as a read-only array. It is loaded if need be, and then stays in memory."""
        if self._array is None:
            array = self.read()
            array.flags.writeable = False
            self._array = array
        return self._array

    def read(self) -> Array:
        """Return the data without caching it, so that a pass over huge weights holds one tensor at a time."""
        if self._array is None and self._load is not None:
            return self._load()
        return self._array

    def read_chunks(self, length: int = _CHUNK_LENGTH) -> Iterator[Array]:
        """Yield the elements in row-major order as flat arrays, reading no more of a file than each one needs.

        Args:
            length: The number of elements in each array but the last. It must be a positive multiple of 8.

        Raises:
            UsageError: If `length` is not such a number.

        Example:
            >>> [chunk.tolist() for chunk in og.Tensor(range(10)).read_chunks(8)]
            [[0, 1, 2, 3, 4, 5, 6, 7], [8, 9]]
        """
        if type(length) is not int or length <= 0 or length % 8:
            raise wrong_kind_error(length, "length", "a positive multiple of 8", "tensor.read_chunks(1024)")
        size, load = self.size, self._load
        starts = range(0, size, length)
        if self._array is None and isinstance(load, PartialLoader):
            return (load.read_flat(start, min(start + length, size)) for start in starts)
        flat = self.read().reshape(-1)
        return (flat[start : start + length] for start in starts)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The number of bytes that the elements take in a file, where types of fewer than 8 bits are packed."""
        return (self.size * self.dtype.bits + 7) // 8

    @property
    def type(self) -> TensorType:
        """The type of the tensor: its element type and shape and, if it is small, its elements."""
        if self._type is None:
            is_small = has_tracked_elements(self.dtype, self.size)
            self._type = type_of_array(self.numpy()) if is_small else static_type(self.dtype, self.shape)
        return self._type

    def __array__(self, dtype: np.dtype[np.generic] | None = None, copy: bool | None = None) -> Array:
        if copy is None:  # numpy 1 never passes `copy`, and `np.array` does not take None for it there.
            return np.asarray(self.numpy(), dtype)
        return np.array(self.numpy(), dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        """Compare two tensors bit for bit, so that -0.0 differs from 0.0 and a NaN equals itself.

        A tensor never equals a numpy array. The answer is then a plain False, and not numpy's array of answers.
        """
        if not isinstance(other, Tensor | np.ndarray | np.generic):
            return NotImplemented  # If the other operand is a graph value, it builds an Equal node.
        if self is other:
            return True
        if not isinstance(other, Tensor) or (self.dtype, self.shape) != (other.dtype, other.shape):
            return False
        if self.dtype is ElementType.STRING:
            return bool(np.array_equal(self.read(), other.read()))
        for a, b in zip(self.read_chunks(), other.read_chunks()):
            if a.tobytes() != b.tobytes():
                return False
        return True

    def __hash__(self) -> int:
        return hash(self.type)

    def __reduce__(self) -> tuple[object, ...]:
        if isinstance(self._load, PartialLoader):  # Other records of the file in a pickled graph may need the source.
            return Tensor.lazy, (self.dtype, self.shape, self._load, self.source)
        return Tensor.sharing, (np.asarray(self.read()),)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self

    def __repr__(self) -> str:
        header = f"{self.dtype}{list(self.shape)}"
        # Zeros are left out of the product, as an empty tensor of shape [1000, 0] would print a thousand empty lists.
        if math.prod(filter(None, self.shape)) > _MAX_PRINTED_ELEMENTS:
            return header
        array = self.numpy()
        if self.dtype.is_float:
            array = np.array([float(f"{item:.6g}") for item in array.ravel().tolist()]).reshape(self.shape)
        return f"{header} {_SHORT_REPR.repr(array.tolist())}"
