"""The types of graph values: tensors, sequences, optionals and maps."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias, final, overload

import attrs
import numpy as np
from numpy.typing import NDArray

from opgraph.dims import Dim, interval
from opgraph.dims.expr import ONE, ZERO, as_dim, product, static_dim
from opgraph.dims.facts import Facts
from opgraph.errors import LimitError
from opgraph.types.element_type import DTypeLike, ElementType, element_type, element_type_of
from opgraph.types.shape import MAX_RANK, PartialShape, ShapeLike, UnknownRankError

MAX_TRACKED_ELEMENTS = 64
_MAX_FLOAT_CONTENTS = 10  # enough for Resize's scales and region, while most weights stay unread
_TRACKED_FLOATS = frozenset([ElementType.FLOAT16, ElementType.FLOAT32, ElementType.FLOAT64])
_TRACKED = _TRACKED_FLOATS | {ElementType.BOOL} | {t for t in ElementType if t.is_integer and t.bits >= 8}
_VALUE = operator.attrgetter("value")
_PLAIN = frozenset([int, bool, float])


# Flat. Each is a Python number; a Dim, Condition or Ratio for an integer, bool or float; or None if it is unknown.
Elements: TypeAlias = tuple[Any, ...]


class ValueRange(NamedTuple):
    """The least and greatest element of a non-empty tensor."""

    low: Dim
    high: Dim


def covering_range(facts: Facts, value_ranges: Sequence[ValueRange | None]) -> ValueRange | None:
    """The least span that covers some others; None if any is unknown."""
    known = [span for span in value_ranges if span is not None]
    if not known or len(known) < len(value_ranges):
        return None
    return ValueRange(facts.minimum(*(span.low for span in known)), facts.maximum(*(span.high for span in known)))


def fits_numpy(shape: Sequence[int]) -> bool:
    """numpy limits the product of the other dims even in an empty array."""
    return math.prod(filter(None, shape)) < 2**58


def has_tracked_elements(dtype: ElementType, size: int) -> bool:
    return size <= (_MAX_FLOAT_CONTENTS if dtype in _TRACKED_FLOATS else MAX_TRACKED_ELEMENTS) and dtype in _TRACKED


@final
class TensorType:
    """An element type and a shape, and for small tensors what is known of the elements."""

    __slots__ = ("_hash", "_key", "dtype", "elements", "is_constant", "known_dims", "value_ranges", "static_shape")
    dtype: ElementType
    known_dims: tuple[Dim, ...] | None
    """The dims, or None if the rank is unknown."""
    static_shape: tuple[int, ...] | None
    """The dims as integers, if they all are."""
    elements: Elements | None
    """What is known of a small tensor's elements, flat: numbers, dims, conditions, or None for each unknown one."""
    value_ranges: tuple[ValueRange, ...] | None
    """The range of the elements: one for the tensor, or one for each column of its last axis."""
    is_constant: bool
    """Whether the elements are all known numbers."""

    def __init__(self, dtype: DTypeLike = ElementType.DYNAMIC, shape: ShapeLike = None) -> None:
        self._fill(element_type(dtype), PartialShape(shape).known_dims, None, None)

    def _fill(
        self,
        dtype: ElementType,
        dims: tuple[Dim, ...] | None,
        contents: Elements | None,
        value_ranges: tuple[ValueRange, ...] | None,
    ) -> TensorType:
        sizes: Any = None if dims is None else tuple(map(_VALUE, dims))
        if sizes and len(sizes) > MAX_RANK:
            raise LimitError(f"rank {len(sizes)} is past the limit of {MAX_RANK}")
        self.dtype, self.known_dims = dtype, dims
        self.static_shape = None if sizes is None or None in sizes else sizes
        return self._hold(contents, value_ranges)

    def _hold(self, contents: Elements | None, value_ranges: tuple[ValueRange, ...] | None) -> TensorType:
        self.elements, self.value_ranges = contents, value_ranges
        self.is_constant = contents is not None and _PLAIN.issuperset(map(type, contents))
        if contents and self.dtype in _TRACKED_FLOATS:  # -0.0 == 0.0, and nan != nan
            contents = tuple([x.hex() if type(x) is float else x for x in contents])
        self._key = (self.dtype, self.static_shape or self.known_dims, contents, value_ranges)
        self._hash = hash(self._key)
        return self

    @property
    def shape(self) -> PartialShape:
        """The shape, whose rank may be unknown."""
        return PartialShape._of(self.known_dims)

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The dims. If the rank is unknown, a shape rule that asks ends with outputs of unknown rank."""
        if self.known_dims is None:
            raise UnknownRankError("the rank is unknown")
        return self.known_dims

    @property
    def rank(self) -> int:
        """The number of dims; see `dims`."""
        return len(self.dims)

    @property
    def size(self) -> Dim:
        """The number of elements; see `dims`."""
        return product(self.dims)

    @property
    def values(self) -> Elements | None:
        """The elements, flat, if the tensor is small and they are all known numbers."""
        return self.elements if self.is_constant else None

    @property
    def is_exact(self) -> bool:
        """Whether the elements are known so exactly that two tensors of this type are equal."""
        items = self.elements
        return items is not None and not any(x is None or getattr(x, "rounded", False) for x in items)

    def like(self, dims: Iterable[Dim | int] | EllipsisType | None = ..., dtype: DTypeLike | None = None) -> TensorType:
        """A type with this element type and shape unless others are given, and no known elements."""
        own_dtype = self.dtype if dtype is None else element_type(dtype)
        if dims is not ...:
            return tensor_type(own_dtype, dims)
        if own_dtype is self.dtype and self.elements is None and self.value_ranges is None:
            return self
        return _new(TensorType)._fill(own_dtype, self.known_dims, None, None)

    def with_elements(
        self, elements: Elements | None = None, value_ranges: tuple[ValueRange, ...] | None = None
    ) -> TensorType:
        """The same element type and shape, with these known elements or ranges."""
        kind = _new(TensorType)
        kind.dtype, kind.known_dims, kind.static_shape = self.dtype, self.known_dims, self.static_shape
        return kind._hold(elements, value_ranges)

    def to_array(self) -> NDArray[Any]:
        """The elements: a real array if all are known numbers, else an object array."""
        assert self.static_shape is not None
        if self.is_constant:
            return np.array(self.elements, self.dtype.numpy).reshape(self.static_shape)
        return self.to_objects()

    def to_objects(self) -> NDArray[np.object_]:
        """The elements as an object array, with None for those that are unknown."""
        assert self.static_shape is not None
        size = math.prod(self.static_shape)
        return np.fromiter(self.elements or [None] * size, object, size).reshape(self.static_shape)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, TensorType) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        return tensor_type, (self.dtype, self.known_dims, self.elements, self.value_ranges)

    def __repr__(self) -> str:
        return f"{self.dtype}{self.shape}"


_new = object.__new__


def tensor_type(
    dtype: ElementType,
    dims: Iterable[Dim | int] | None,
    contents: Elements | None = None,
    value_ranges: tuple[ValueRange, ...] | None = None,
) -> TensorType:
    return _new(TensorType)._fill(dtype, None if dims is None else tuple(map(as_dim, dims)), contents, value_ranges)


@lru_cache(1024)
def static_type(dtype: ElementType, shape: tuple[int, ...]) -> TensorType:
    """Shared, as a model's constants have few distinct shapes."""
    return tensor_type(dtype, shape)


def value_ranges_of(x: TensorType, column: int | None = None) -> list[ValueRange] | None:
    """Spans that together have the ends of an integer tensor, or of one place of its last axis; None if unknown."""
    if x.elements is not None and x.dtype.is_integer and x.static_shape is not None:
        items = x.elements if column is None else x.elements[column :: x.static_shape[-1]]
        if None in items:
            return None
        numbers = [item for item in items if type(item) is int]
        formulas = [ValueRange(item, item) for item in dict.fromkeys(items) if type(item) is not int]
        return [ValueRange(static_dim(min(numbers)), static_dim(max(numbers))), *formulas] if numbers else formulas
    if x.value_ranges is None or column is None:
        return None if x.value_ranges is None else list(x.value_ranges)
    return [x.value_ranges[column]] if x.dims[-1] == len(x.value_ranges) else None


def is_all_zeros_or_ones(x: TensorType) -> bool:
    """Whether the spans say so. Floats and booleans have spans for nothing else."""
    return x.dtype in _TRACKED and x.value_ranges in ((ValueRange(ZERO, ZERO),), (ValueRange(ONE, ONE),))


def type_of_array(array: NDArray[np.generic]) -> TensorType:
    dtype = element_type_of(array.dtype)
    kind = static_type(dtype, array.shape)
    return kind.with_elements(tuple(array.ravel().tolist())) if has_tracked_elements(dtype, array.size) else kind


UNKNOWN_TYPE = tensor_type(ElementType.DYNAMIC, None)


@attrs.frozen(repr=False)
@final
class SequenceType:
    """A list of tensors. `items` has each one's type where that is known.

    An anonymous dim in `element` may differ from item to item; any other is the same in all.
    """

    element: TensorType
    length: Dim = attrs.field(factory=interval)
    items: tuple[TensorType, ...] | None = None

    def __repr__(self) -> str:
        return f"sequence({self.element}, {self.length})"


@attrs.frozen(repr=False)
@final
class OptionalType:
    """A value that may be absent."""

    element: TensorType | SequenceType | MapType | MapSequenceType

    def __repr__(self) -> str:
        return f"optional({self.element})"


@attrs.frozen(repr=False)
@final
class MapType:
    """A dict from integers or strings to scalars, as the `ai.onnx.ml` ops DictVectorizer and CastMap take it."""

    key: ElementType
    value: ElementType

    @property
    def element(self) -> TensorType:
        """The type of one value in the map."""
        return static_type(self.value, ())

    def __repr__(self) -> str:
        return f"map({self.key}, {self.value})"


@attrs.frozen(repr=False)
@final
class MapSequenceType:
    """A list of dicts, one for each sample, as ZipMap gives it.

    It is no `SequenceType`, because ONNX's sequence ops take only sequences of tensors.
    """

    element: MapType
    length: Dim = attrs.field(factory=interval)

    def __repr__(self) -> str:
        return f"sequence({self.element}, {self.length})"


_Present: TypeAlias = TensorType | SequenceType | MapType | MapSequenceType
ValueType = TensorType | SequenceType | OptionalType | MapType | MapSequenceType


def inner_tensor_type(kind: ValueType) -> TensorType:
    while not isinstance(kind, TensorType):
        kind = kind.element
    return kind


def dims_in(kind: ValueType) -> Iterator[Dim]:
    """Every size that the type speaks of."""
    if isinstance(kind, TensorType):
        yield from kind.known_dims or ()
    else:
        if isinstance(kind, SequenceType | MapSequenceType):
            yield kind.length
        yield from dims_in(kind.element)


@overload
def map_dims(kind: TensorType, change: Callable[[Dim], Dim]) -> TensorType: ...
@overload
def map_dims(kind: TensorType | SequenceType, change: Callable[[Dim], Dim]) -> TensorType | SequenceType: ...
@overload
def map_dims(kind: _Present, change: Callable[[Dim], Dim]) -> _Present: ...
@overload
def map_dims(kind: ValueType, change: Callable[[Dim], Dim]) -> ValueType: ...
def map_dims(kind: ValueType, change: Callable[[Dim], Dim]) -> ValueType:
    """The type with each size changed, and without known elements."""
    if isinstance(kind, TensorType):
        return kind.like(None if kind.known_dims is None else map(change, kind.known_dims))
    if isinstance(kind, OptionalType):
        return OptionalType(map_dims(kind.element, change))
    if isinstance(kind, MapType):
        return kind
    if isinstance(kind, MapSequenceType):
        return MapSequenceType(kind.element, change(kind.length))
    items = kind.items and tuple(map_dims(item, change) for item in kind.items)
    return SequenceType(map_dims(kind.element, change), change(kind.length), items)


def without_elements(kind: ValueType) -> ValueType:
    return map_dims(kind, lambda dim: dim)


def without_sizes(kind: ValueType) -> ValueType:
    """The ranks stay, and every dim is a new unknown one."""
    return map_dims(kind, lambda _: interval())


def without_shape(kind: ValueType) -> ValueType:
    """Only the element type, and whether it is in a sequence or an optional."""
    if isinstance(kind, MapType | MapSequenceType):
        return without_sizes(kind)
    bare: TensorType | SequenceType = inner_tensor_type(kind).like(None)
    if isinstance(kind.element if isinstance(kind, OptionalType) else kind, SequenceType):
        bare = SequenceType(inner_tensor_type(bare))
    return OptionalType(bare) if isinstance(kind, OptionalType) else bare


def _type_of_map(data: dict[Any, Any]) -> MapType:
    """Python's floats have no width, so a map whose values are such floats has an unknown value type."""
    if not data:
        return MapType(ElementType.DYNAMIC, ElementType.DYNAMIC)
    key, value = next(iter(data.items()))
    value_type = ElementType.DYNAMIC if type(value) is float else element_type_of(np.asarray(value).dtype)
    return MapType(ElementType.STRING if isinstance(key, str) else ElementType.INT64, value_type)


def type_of(data: NDArray[np.generic] | list[Any] | dict[Any, Any] | None) -> ValueType:
    """The type of something that the evaluator holds."""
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
