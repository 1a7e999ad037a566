"""The types of graph values: tensors, sequences, optionals and maps.

A tensor's type says more than ONNX's does. Besides the element type and the symbolic dims, it can describe the data in
two ways, which shape rules pass from node to node:

- The *elements* of a small tensor. For an input of shape `[N, 3]`, the output of Shape has the elements `(N, 3)`, so a
  Reshape further on knows its target as formulas.
- The *value ranges* of an integer tensor of any size. The output of `Range(0, N, 1)` lies from 0 to `N - 1`, so a
  Gather further on can require that its table has at least `N` rows.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias, final, overload

import attrs
import numpy as np
import sympy
from numpy.typing import NDArray

from opgraph.arguments import check_kind, check_list
from opgraph.dims import Dim, dim, interval
from opgraph.dims.bounds import resolve_anonymous
from opgraph.dims.expr import ONE, ZERO, as_dim, product, static_dim
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.narrowed import NarrowedDim
from opgraph.errors import LimitError
from opgraph.types.element_type import DTypeLike, ElementType, element_type, element_type_from_numpy
from opgraph.types.shape import MAX_RANK, PartialShape, ShapeLike, UnknownRankError

MAX_TRACKED_ELEMENTS = 64
_MAX_TRACKED_FLOATS = 10  # This is enough for the scales and region of Resize, and leaves most weights unread.
_TRACKED_FLOAT_TYPES = frozenset([ElementType.FLOAT16, ElementType.FLOAT32, ElementType.FLOAT64])
_TRACKED_TYPES = _TRACKED_FLOAT_TYPES | {ElementType.BOOL} | {t for t in ElementType if t.is_integer and t.bits >= 8}
_integer_or_none = operator.attrgetter("value")
_NUMBER_CLASSES = frozenset([int, bool, float])
_PLAIN_DIM_CLASS = frozenset([Dim])


# The elements of a small tensor, in row-major order. Each is a Python number if it is known, and None if it is not. One
# that depends on the input sizes is a formula: a Dim for an integer, a Condition for a bool, and a Ratio for a float.
Elements: TypeAlias = tuple[Any, ...]


class ValueRange(NamedTuple):
    """The least and the greatest element of a tensor, as formulas. It says nothing if the tensor is empty.

    In `Op.element_bounds` the two ends are only bounds, which no element needs to reach.

    Attributes:
        low: The lower end, which is included.
        high: The upper end, which is included.
    """

    low: Dim
    high: Dim


def covering_range(facts: Facts, value_ranges: Sequence[ValueRange | None]) -> ValueRange | None:
    """Return the smallest range that covers all the given ones, or None if there are none or one is unknown."""
    known = [value_range for value_range in value_ranges if value_range is not None]
    if not known or len(known) < len(value_ranges):
        return None
    return ValueRange(
        facts.minimum(*(value_range.low for value_range in known)),
        facts.maximum(*(value_range.high for value_range in known)),
    )


def fits_numpy(shape: Sequence[int]) -> bool:
    """Return whether numpy can make an array of this shape. Even if a dim is 0, it limits the product of the rest."""
    return math.prod(filter(None, shape)) < 2**58


def has_tracked_elements(dtype: ElementType, size: int) -> bool:
    """Return whether a tensor with `size` elements of this type is small enough for its type to hold the elements."""
    return (
        size <= (_MAX_TRACKED_FLOATS if dtype in _TRACKED_FLOAT_TYPES else MAX_TRACKED_ELEMENTS)
        and dtype in _TRACKED_TYPES
    )


@final
class TensorType:
    """The type of a tensor: an element type, a shape and, for a small tensor, what is known of its elements.

    A shape rule receives one of these for each input, and returns one for each output, usually made with `like`.

    Args:
        dtype: The element type. The default means that it is unknown.
        shape: The shape, in any form that `PartialShape` takes. The default means that the rank is unknown.

    Attributes:
        dtype: The element type.
        known_dims: The dims, or None if the rank is unknown.
        static_shape: The dims as integers, or None unless they all are integers.
        elements: The elements of a small tensor in row-major order, or None. Each is a number, a formula such as a
            `Dim`, or None if it is unknown.
        value_ranges: The range of the elements, or None if it is unknown. There is either one range for the whole
            tensor, or one for each position along its last axis, as suits the index tuples of GatherND.
        is_constant: Whether all the elements are known numbers.
        is_small: Whether the shape is static and has at most 64 elements. Only such a type may have `elements`.

    Example:
        >>> x = og.TensorType("float32", ["N", 3])
        >>> x.like([*x.dims, 1], "int64")
        int64[N, 3, 1]
    """

    __slots__ = (
        "_hash",
        "_key",
        "dtype",
        "elements",
        "is_constant",
        "is_small",
        "known_dims",
        "static_shape",
        "value_ranges",
    )
    dtype: ElementType
    known_dims: tuple[Dim, ...] | None
    static_shape: tuple[int, ...] | None
    elements: Elements | None
    value_ranges: tuple[ValueRange, ...] | None
    is_constant: bool
    is_small: bool
    # These two are worked out by `__hash__`, as many types are only a step toward another and are never compared.
    _hash: int | None
    _key: tuple[object, ...]

    def __init__(self, dtype: DTypeLike = ElementType.DYNAMIC, shape: ShapeLike = None) -> None:
        dims = PartialShape(shape).known_dims
        self._initialize(element_type(dtype), None if dims is None else tuple(map(as_dim, dims)), None, None)

    def _initialize(
        self,
        dtype: ElementType,
        dims: tuple[Dim, ...] | None,
        elements: Elements | None,
        value_ranges: tuple[ValueRange, ...] | None,
    ) -> TensorType:
        """Initialize every field and return the type. Types are made often, so most skip `__init__` and call this."""
        self.dtype, self.known_dims, self.static_shape, self.is_small = dtype, dims, None, False
        if dims is not None:
            if len(dims) > MAX_RANK:
                raise LimitError(f"rank {len(dims)} is past the limit of {MAX_RANK}")
            sizes = tuple(map(_integer_or_none, dims))
            if None not in sizes:
                count = math.prod(sizes)
                self.static_shape = sizes
                self.is_small = count <= MAX_TRACKED_ELEMENTS if count else fits_numpy(sizes)
        self.elements, self.value_ranges, self._hash = elements, value_ranges, None
        self.is_constant = elements is not None and _NUMBER_CLASSES.issuperset(map(type, elements))
        return self

    @property
    def shape(self) -> PartialShape:
        """The shape, whose rank may be unknown."""
        return PartialShape._of(self.known_dims)

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The dims.

        Raises:
            ShapeError: If the rank is unknown. A shape rule need not catch it: its outputs then get an unknown
                rank.
        """
        if self.known_dims is None:
            raise UnknownRankError("the rank is unknown")
        return self.known_dims

    @property
    def rank(self) -> int:
        """The number of dims. Raises `ShapeError` if that is unknown."""
        return len(self.known_dims or self.dims)

    @property
    def size(self) -> Dim:
        """The number of elements. Raises `ShapeError` if the rank is unknown."""
        return product(self.dims)

    @property
    def values(self) -> Elements | None:
        """The elements in row-major order if they are all known numbers, and otherwise None."""
        return self.elements if self.is_constant else None

    @property
    def is_exact(self) -> bool:
        """Whether each element is known as a number or an exact formula, so that tensors of this type are equal."""
        if self.elements is None:
            return False
        # A Ratio that is marked as rounded is only close to the float that the model computes.
        return not any(item is None or getattr(item, "rounded", False) for item in self.elements)

    def like(
        self, dims: Iterable[Dim | int | sympy.Expr] | EllipsisType | None = ..., dtype: DTypeLike | None = None
    ) -> TensorType:
        """Return a type like this one, without any knowledge of the elements.

        Args:
            dims: The dims of the result, or None for an unknown rank. By default they are those of this type.
            dtype: The element type of the result. By default it is that of this type.
        """
        result_dtype = self.dtype if dtype is None else element_type(dtype)
        if dims is not ... and dims is not self.known_dims:
            try:
                return tensor_type(result_dtype, dims)
            except TypeError:
                check_list(dims, object, "dims", "a list of dims", "x.like([n, 3], dtype='int64')")
                raise
        if result_dtype is self.dtype and self.elements is None and self.value_ranges is None:
            return self
        return _uninitialized(TensorType)._initialize(result_dtype, self.known_dims, None, None)

    def with_elements(
        self, elements: Elements | None = None, value_ranges: tuple[ValueRange, ...] | None = None
    ) -> TensorType:
        """Return a type with the same element type and shape, and with the given elements and value ranges."""
        result = _uninitialized(TensorType)
        result.dtype, result.known_dims, result.static_shape = self.dtype, self.known_dims, self.static_shape
        result.is_small, result._hash = self.is_small, None
        result.elements, result.value_ranges = elements, value_ranges
        result.is_constant = elements is not None and _NUMBER_CLASSES.issuperset(map(type, elements))
        return result

    def to_array(self) -> NDArray[Any]:
        """Return the elements as a numeric array if all are known numbers, and otherwise as an object array."""
        assert self.static_shape is not None
        if self.is_constant:
            return np.array(self.elements, self.dtype.numpy).reshape(self.static_shape)
        return self.to_objects()

    def to_objects(self) -> NDArray[np.object_]:
        """Return the elements as an object array, with None for those that are unknown. The shape must be static."""
        assert self.static_shape is not None
        size = math.prod(self.static_shape)
        return np.fromiter(self.elements or [None] * size, object, size).reshape(self.static_shape)

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, TensorType):
            return self is other
        if self._hash is None or other._hash is None:
            hash((self, other))  # This makes their keys.
        return self._key == other._key

    def __hash__(self) -> int:
        if self._hash is None:
            elements = self.elements
            if elements and self.dtype in _TRACKED_FLOAT_TYPES:
                # Floats are compared by their text, since Python would take -0.0 for 0.0 and no NaN for itself.
                elements = tuple([x.hex() if type(x) is float else x for x in elements])
            self._key = (self.dtype, self.static_shape or self.known_dims, elements, self.value_ranges)
            self._hash = hash(self._key)
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        return tensor_type, (self.dtype, self.known_dims, self.elements, self.value_ranges)

    def __repr__(self) -> str:
        return f"{self.dtype}{self.shape}"


_uninitialized = object.__new__


def tensor_type(
    dtype: ElementType,
    dims: Iterable[Dim | int | sympy.Expr] | None,
    elements: Elements | None = None,
    value_ranges: tuple[ValueRange, ...] | None = None,
) -> TensorType:
    """Make a `TensorType` from dims and integers. This is faster than the constructor, which also reads text."""
    plain_dims: Any = None if dims is None else tuple(dims)
    if plain_dims and not _PLAIN_DIM_CLASS.issuperset(map(type, plain_dims)):
        plain_dims = tuple(map(as_dim, plain_dims))
    return _uninitialized(TensorType)._initialize(dtype, plain_dims, elements, value_ranges)


@lru_cache(1024)
def static_type(dtype: ElementType, shape: tuple[int, ...]) -> TensorType:
    """Return the type of a tensor of fixed shape. It is cached, since a model's constants have few distinct shapes."""
    return tensor_type(dtype, shape)


def value_ranges_of(x: TensorType, column: int | None = None) -> list[ValueRange] | None:
    """Return ranges that together cover the elements of an integer tensor, or None if they are unknown.

    Several ranges are returned rather than one, because the least of two formulas is often not known.

    Args:
        x: The type of the tensor.
        column: If given, only the elements at this position of the last axis are covered.
    """
    if x.elements is not None and x.dtype.is_integer and x.static_shape is not None:
        items = x.elements if column is None else x.elements[column :: x.static_shape[-1]]
        if None in items:
            return None
        numbers = [item for item in items if type(item) is int]
        formulas = [ValueRange(item, item) for item in dict.fromkeys(items) if type(item) is not int]
        if not numbers:
            return formulas
        return [ValueRange(static_dim(min(numbers)), static_dim(max(numbers))), *formulas]
    if x.value_ranges is None:
        return None
    if column is None:
        return list(x.value_ranges)
    has_one_for_each_column = x.dims[-1] == len(x.value_ranges)
    return [x.value_ranges[column]] if has_one_for_each_column else None


def is_all_zeros_or_ones(x: TensorType) -> bool:
    """Return whether the value ranges say that every element is 0, or that every element is 1.

    These are the only two value ranges that are ever recorded for a tensor of floats or booleans.
    """
    return x.dtype in _TRACKED_TYPES and x.value_ranges in ((ValueRange(ZERO, ZERO),), (ValueRange(ONE, ONE),))


def type_of_array(array: NDArray[np.generic]) -> TensorType:
    """Return the type of an array, which includes the elements if the array is small."""
    if array.size <= MAX_TRACKED_ELEMENTS and array.dtype.kind in "biuf":
        return _type_of_small_array(array.dtype, array.shape, array.tobytes())
    return static_type(element_type_from_numpy(array.dtype), array.shape)


@lru_cache(1024)
def _type_of_small_array(numpy_dtype: np.dtype[np.generic], shape: tuple[int, ...], data: bytes) -> TensorType:
    """Implement `type_of_array`. A model repeats a few small constants, and types that are shared compare at once."""
    dtype = element_type_from_numpy(numpy_dtype)
    value_type = static_type(dtype, shape)
    if not has_tracked_elements(dtype, math.prod(shape)):
        return value_type
    return value_type.with_elements(tuple(np.frombuffer(data, numpy_dtype).tolist()))


UNKNOWN_TYPE = tensor_type(ElementType.DYNAMIC, None)


@attrs.frozen(repr=False)
@final
class SequenceType:
    """The type of a list of tensors.

    Attributes:
        element: A type that fits every item. An anonymous dim in it may differ from item to item; any other dim is the
            same in all.
        length: The number of items.
        items: The type of each item, or None if the items are not known one by one.
    """

    element: TensorType
    length: Dim = attrs.field(factory=interval, converter=dim)
    items: tuple[TensorType, ...] | None = None

    def __attrs_post_init__(self) -> None:
        call = "og.SequenceType(og.TensorType('float32', ['N']))"
        check_kind(self.element, TensorType, "element", "a TensorType", call)
        check_kind(self.items, tuple | None, "items", "a tuple of TensorTypes", call)

    def __repr__(self) -> str:
        return f"sequence({self.element}, {self.length})"


@attrs.frozen(repr=False)
@final
class OptionalType:
    """The type of a value that may be absent.

    Attributes:
        element: The type of the value when it is present.
    """

    element: TensorType | SequenceType | MapType | MapSequenceType

    def __attrs_post_init__(self) -> None:
        call = "og.OptionalType(og.TensorType('float32', ['N']))"
        check_kind(self.element, _NonOptionalType, "element", "the type of a tensor, a sequence or a map", call)

    def __repr__(self) -> str:
        return f"optional({self.element})"


@attrs.frozen(repr=False)
@final
class MapType:
    """The type of a dict from integers or strings to scalars, as the ops DictVectorizer and CastMap take it.

    Attributes:
        key: The element type of the keys.
        value: The element type of the values.
    """

    key: ElementType = attrs.field(converter=element_type)
    value: ElementType = attrs.field(converter=element_type)

    @property
    def element(self) -> TensorType:
        """The type of one value in the map."""
        return static_type(self.value, ())

    def __repr__(self) -> str:
        return f"map({self.key}, {self.value})"


@attrs.frozen(repr=False)
@final
class MapSequenceType:
    """The type of a list of dicts, one for each sample, as ZipMap returns it.

    This is a class apart from `SequenceType`, because ONNX's sequence ops take only sequences of tensors.

    Attributes:
        element: The type of each dict.
        length: The number of dicts.
    """

    element: MapType
    length: Dim = attrs.field(factory=interval, converter=dim)

    def __attrs_post_init__(self) -> None:
        check_kind(self.element, MapType, "element", "a MapType", "og.MapSequenceType(og.MapType('int64', 'float32'))")

    def __repr__(self) -> str:
        return f"sequence({self.element}, {self.length})"


_NonOptionalType: TypeAlias = TensorType | SequenceType | MapType | MapSequenceType
ValueType = TensorType | SequenceType | OptionalType | MapType | MapSequenceType
"""The type of any value in a graph. It is nearly always a `TensorType`."""


def inner_tensor_type(value_type: ValueType) -> TensorType:
    """Return the type itself if it is a tensor type, and otherwise the type of the tensors that it contains."""
    while not isinstance(value_type, TensorType):
        value_type = value_type.element
    return value_type


def dims_in(value_type: ValueType) -> tuple[Dim, ...]:
    """Return every size in the type: the dims of its tensors, and the length of a sequence."""
    if isinstance(value_type, TensorType):
        return value_type.known_dims or ()
    if isinstance(value_type, SequenceType | MapSequenceType):
        return value_type.length, *dims_in(value_type.element)
    return dims_in(value_type.element)


@overload
def map_dims(value_type: TensorType, change: Callable[[Dim], Dim]) -> TensorType: ...
@overload
def map_dims(value_type: TensorType | SequenceType, change: Callable[[Dim], Dim]) -> TensorType | SequenceType: ...
@overload
def map_dims(value_type: _NonOptionalType, change: Callable[[Dim], Dim]) -> _NonOptionalType: ...
@overload
def map_dims(value_type: ValueType, change: Callable[[Dim], Dim]) -> ValueType: ...
def map_dims(value_type: ValueType, change: Callable[[Dim], Dim]) -> ValueType:
    """Return the type with `change` applied to each size, and without any knowledge of the elements."""
    if isinstance(value_type, TensorType):
        return value_type.like(None if value_type.known_dims is None else map(change, value_type.known_dims))
    if isinstance(value_type, OptionalType):
        return OptionalType(map_dims(value_type.element, change))
    if isinstance(value_type, MapType):
        return value_type
    if isinstance(value_type, MapSequenceType):
        return MapSequenceType(value_type.element, change(value_type.length))
    items = None if value_type.items is None else tuple(map_dims(item, change) for item in value_type.items)
    return SequenceType(map_dims(value_type.element, change), change(value_type.length), items)


@lru_cache(1024)
def with_narrowed_dims(value_type: ValueType, facts: Facts, local_type: ValueType | None = None) -> ValueType:
    """Return the type as a value reports it, with dims whose bounds take the facts into account.

    An anonymous size that can have only one value becomes that number.

    Args:
        value_type: A type with plain dims.
        facts: What holds of the sizes wherever the value exists.
        local_type: The type that `value_type` was simplified from, if any. Its dims may show further bounds, as
            `min(T, 64)` does after it has become `T`.
    """
    if isinstance(value_type, OptionalType | SequenceType):
        # An anonymous dim may differ from item to item, and there may be no item, so the facts are not applied.
        element: Any = with_narrowed_dims(value_type.element, NO_FACTS)
        return attrs.evolve(value_type, element=element)
    if not isinstance(value_type, TensorType) or value_type.known_dims is None:
        return value_type
    local_dims = inner_tensor_type(local_type or value_type).known_dims or value_type.known_dims
    dims = []
    for size, local_size in zip(value_type.known_dims, local_dims):
        size = resolve_anonymous(facts, size)
        dims.append(size if size.is_static else NarrowedDim(size, facts, None if local_size is size else local_size))
    narrowed: TensorType = _uninitialized(TensorType)
    return narrowed._initialize(value_type.dtype, tuple(dims), value_type.elements, value_type.value_ranges)


def with_plain_dims(value_type: ValueType) -> ValueType:
    """Return the type with the plain formula of each narrowed dim, so that it can be declared for another value."""
    return map_dims(value_type, as_dim) if NarrowedDim in map(type, dims_in(value_type)) else value_type


def without_elements(value_type: ValueType) -> ValueType:
    """Return the type without its known elements and value ranges."""
    return map_dims(value_type, lambda size: size)


def without_sizes(value_type: ValueType) -> ValueType:
    """Return the type with the same ranks, and with a new anonymous dim in place of each size."""
    return map_dims(value_type, lambda _: interval())


def without_shape(value_type: ValueType) -> ValueType:
    """Return the type with an unknown rank. The element type stays, as does a sequence or optional around it."""
    if isinstance(value_type, MapType | MapSequenceType):
        return without_sizes(value_type)
    bare: TensorType | SequenceType = inner_tensor_type(value_type).like(None)
    when_present = value_type.element if isinstance(value_type, OptionalType) else value_type
    if isinstance(when_present, SequenceType):
        bare = SequenceType(inner_tensor_type(bare))
    return OptionalType(bare) if isinstance(value_type, OptionalType) else bare


def _type_of_map(data: dict[Any, Any]) -> MapType:
    """Return the type of a dict. Python's floats have no stated width, so for them the value type is unknown."""
    if not data:
        return MapType(ElementType.DYNAMIC, ElementType.DYNAMIC)
    key, value = next(iter(data.items()))
    value_type = ElementType.DYNAMIC if type(value) is float else element_type_from_numpy(np.asarray(value).dtype)
    return MapType(ElementType.STRING if isinstance(key, str) else ElementType.INT64, value_type)


def type_of(data: NDArray[np.generic] | list[Any] | dict[Any, Any] | None) -> ValueType:
    """Return the type of run-time data: an array, a list of arrays or dicts, a dict, or None for an empty optional."""
    if data is None:
        return OptionalType(UNKNOWN_TYPE)
    if isinstance(data, dict):
        return _type_of_map(data)
    if isinstance(data, list) and data and isinstance(data[0], dict):
        return MapSequenceType(_type_of_map(data[0]), static_dim(len(data)))
    if isinstance(data, list):
        items = tuple(map(type_of_array, data))
        return SequenceType(items[0].like(None) if items else UNKNOWN_TYPE, static_dim(len(items)), items)
    return type_of_array(data)
