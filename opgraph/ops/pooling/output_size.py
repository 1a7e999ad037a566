"""The forms in which code may give the output size of an adaptive pooling or an unpooling.

A node takes such a size as one integer vector. In code it may also be written as a list with an entry for each axis, or
as a single entry for all of them. An *entry* is a number, a dim, a sympy expression, a value of one element, or None,
which leaves the size of that axis to the op. `parse_output_size` checks all of these forms, and `size_vector` builds
the vector from a list of entries.
"""

import operator
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, TypeAlias

import numpy as np
import sympy

from opgraph.dims import Dim, dim
from opgraph.errors import InvalidAttributeError
from opgraph.graph import Node, Value
from opgraph.graph.node import as_value
from opgraph.graph.value import as_operand, type_or_none
from opgraph.ops.building.helpers import cast_to
from opgraph.types import ElementType, Tensor, TensorType

Entry: TypeAlias = int | Dim | Value | None
"""The size of one axis. A `Dim` here is never static."""

ParsedSize: TypeAlias = Entry | tuple[Entry, ...]
"""An entry for each axis, one entry for all of them, or a value that holds all the sizes."""


def parse_output_size(size: Any, name: str = "output_size") -> ParsedSize:
    """Return a size with its lists and arrays as tuples, its sympy expressions as dims, and its static dims as numbers.

    Args:
        size: The size, in any of the forms that the module describes.
        name: What the caller calls it, for the error message.

    Raises:
        InvalidAttributeError: If it has none of those forms.
    """
    if isinstance(size, Tensor):
        size = size.numpy()
    if isinstance(size, np.ndarray) and size.ndim <= 1:
        size = size.tolist()
    size = as_operand(size)
    is_list = isinstance(size, Iterable) and not isinstance(size, str | bytes | Mapping | Set | Value | Node)
    try:
        return tuple(map(_parse_entry, size)) if is_list else _parse_entry(size)
    except TypeError:
        forms = "an integer, a dim, an integer tensor or a list of them"
        examples = f"{name}=[7, 7], {name}=x.shape[2:] or {name}=[og.dim('H') // 2, None]"
        raise InvalidAttributeError(f"{name} must be {forms}, as in {examples}; found {reprlib.repr(size)}") from None


def _parse_entry(entry: Any) -> Entry:
    """Return one entry in its plain form, or raise `TypeError`."""
    entry = as_operand(entry)
    if entry is None:
        return None
    if isinstance(entry, Value | Node):
        value = as_value(entry)
        value_type = type_or_none(value)  # A node that is being edited may have an error upstream.
        if value_type is not None and not (isinstance(value_type, TensorType) and _may_hold_integers(value)):
            raise TypeError
        return value
    if isinstance(entry, sympy.Expr) and not entry.is_number:
        entry = dim(entry)
    if isinstance(entry, Dim) and entry.value is None:
        return entry
    if isinstance(entry, bool):
        raise TypeError
    return operator.index(entry)


def _may_hold_integers(value: Value) -> bool:
    return value.dtype.is_integer or value.dtype is ElementType.DYNAMIC


def known_dims_of(value: Value) -> tuple[Dim, ...] | None:
    """Return the dims of a value, or None if its rank is unknown or there is an error upstream."""
    value_type = type_or_none(value)
    return value_type.known_dims if isinstance(value_type, TensorType) else None


def is_vector(size: ParsedSize) -> bool:
    """Return whether a size is a value that holds the sizes of all the axes, rather than a scalar for each of them."""
    return isinstance(size, Value) and known_dims_of(size) != ()


def vector_length(size: Value) -> int | None:
    """Return the number of elements in a vector, or None if that is not static or the value is no vector."""
    dims = known_dims_of(size)
    return dims[0].value if dims is not None and len(dims) == 1 else None


def size_vector(entries: Sequence[Entry], default: Callable[[int], Value]) -> Value:
    """Build the int64 vector of some entries. `default` builds the scalar for a None, given its place in the list."""
    # A value that serves several axes is cast only once, so that inference sees that their sizes are equal.
    casts = {entry: cast_to(entry, ElementType.INT64) for entry in entries if isinstance(entry, Value)}
    items: list[Entry] = []
    for index, entry in enumerate(entries):
        if entry is None:
            items.append(default(index))
        else:
            items.append(casts[entry] if isinstance(entry, Value) else entry)
    return as_value(items, ElementType.INT64)
