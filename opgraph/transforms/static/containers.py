"""Describes the sequences and optionals of the old model, and picks one of two values at run time.

A static model has only tensors. A sequence becomes as many tensors as it can have items, and an optional becomes its
content and a flag. Control flow computes all its alternatives, and `choose` then picks among them.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from opgraph import ops
from opgraph.dims import Dim
from opgraph.errors import AdaptationError
from opgraph.graph import Value, constant
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.transforms.static.builder import Builder, select
from opgraph.transforms.static.padded import AxisLayout, Padded, capacity
from opgraph.transforms.static.sizes import RealSizes
from opgraph.types import ElementType, OptionalType, SequenceType, ValueType
from opgraph.types.value_types import inner_tensor_type

MAX_UNROLLED = 1024
"""The greatest number of trips of a loop, or of items in a sequence. Each has nodes of its own in the static model."""


class PaddedSequence(NamedTuple):
    """A sequence of the old model.

    Attributes:
        items: As many tensors as it can have. Those past its real length may hold anything.
        length: The real length.
    """

    items: tuple[Padded, ...]
    length: Dim


class PaddedOptional(NamedTuple):
    """An optional of the old model.

    Attributes:
        content: What it holds if it is not empty, or None if it always is.
        is_present: A bool scalar that says whether it holds something.
    """

    content: Padded | PaddedSequence | None
    is_present: Value


StaticValue: TypeAlias = Padded | PaddedSequence | PaddedOptional
"""What a value of the old model becomes."""


def as_optional(x: StaticValue) -> PaddedOptional:
    """Return an optional that holds a value, or the value itself if it is an optional already."""
    return x if isinstance(x, PaddedOptional) else PaddedOptional(x, constant(True))


def real_dims(sizes: RealSizes, value_type: ValueType) -> tuple[Dim, ...]:
    """Return the shape of a tensor or of the items of a sequence. Raise unless it follows from the inputs' sizes."""
    tensor = inner_tensor_type(value_type)
    if tensor.known_dims is None:
        raise AdaptationError("the rank of its result is not known, or is not the same in every run")
    if not all(map(depends_only_on_inputs, tensor.dims)):
        raise AdaptationError(f"the shape {tensor.shape} does not follow from the sizes of the inputs alone")
    return tuple(map(sizes.simplify, tensor.dims))


def real_length(sizes: RealSizes, value_type: ValueType) -> Dim:
    """Return the length of a sequence. Raise an `AdaptationError` unless it follows from the inputs' sizes."""
    if not isinstance(value_type, SequenceType) or not depends_only_on_inputs(value_type.length):
        raise AdaptationError(f"the length of {value_type} does not follow from the sizes of the inputs alone")
    return sizes.simplify(value_type.length)


def zeros(layout: Sequence[AxisLayout], dtype: ElementType) -> Padded:
    """Return a tensor to stand for one that never has a real element."""
    return Padded(ops.Expand()(constant(np.zeros((), dtype.numpy)), list(map(capacity, layout))), tuple(layout))


def with_layout(builder: Builder, x: Padded, layout: Sequence[AxisLayout]) -> Padded:
    """Return the tensor with another layout. It is exact at those sizes at which the two real shapes are the same."""
    if x.rank != len(layout):
        raise AdaptationError("the rank of its result is not the same in every run")
    if 0 in x.shape or 0 in map(capacity, layout):
        return zeros(layout, x.value.dtype)
    for axis, wanted in enumerate(layout):
        x = builder.relayout(x, axis, wanted)
    return Padded(x.value, x.layout)


def choose(builder: Builder, condition: Value, a: StaticValue, b: StaticValue, result_type: ValueType) -> StaticValue:
    """Return `a` if a bool scalar is true, and otherwise `b`. `result_type` is the type of the old model's result."""
    if isinstance(result_type, OptionalType):
        first, second = as_optional(a), as_optional(b)
        content: StaticValue | None = second.content if first.content is None else first.content
        if first.content is not None and second.content is not None:
            content = choose(builder, condition, first.content, second.content, result_type.element)
        assert not isinstance(content, PaddedOptional)
        return PaddedOptional(content, select(condition, first.is_present, second.is_present))
    if isinstance(a, PaddedSequence) and isinstance(b, PaddedSequence):
        return _choose_sequence(builder, condition, a, b, result_type)
    if isinstance(a, Padded) and isinstance(b, Padded):
        return choose_tensor(builder, condition, a, b, real_dims(builder.sizes, result_type))
    raise AdaptationError(f"only tensors, sequences and optionals are supported, found {result_type}")


def choose_tensor(builder: Builder, condition: Value, a: Padded, b: Padded, dims: Sequence[Dim]) -> Padded:
    """Return `a` if a bool scalar is true, and otherwise `b`. `dims` is the real shape of whichever is picked."""
    layout = a.layout if a.layout == b.layout and a.dims == tuple(dims) else tuple(map(builder.sizes.layout_for, dims))
    a, b = with_layout(builder, a, layout), with_layout(builder, b, layout)
    return a if a.value is b.value else Padded(select(condition, a.value, b.value), layout)


def _choose_sequence(
    builder: Builder, condition: Value, a: PaddedSequence, b: PaddedSequence, result_type: ValueType
) -> PaddedSequence:
    """Pick item by item. That needs no node for a loop that only appends, whose trips share all earlier items."""
    length = real_length(builder.sizes, result_type)
    assert isinstance(result_type, SequenceType)
    items = []
    for index, (first, second) in enumerate(itertools.zip_longest(a.items, b.items)):
        if first is None or second is None or first is second:
            items.append(second if first is None else first)
            continue
        item_type = result_type.items[index] if result_type.items else result_type.element
        dims = first.dims if first.dims == second.dims else real_dims(builder.sizes, item_type)
        items.append(choose_tensor(builder, condition, first, second, dims))
    return PaddedSequence(tuple(items), length)
