"""The type of a value that may come from either of two places."""

from collections.abc import Callable
from typing import Any

from ..dims import Dim, wrap
from ..errors import InputTypeError
from ..graph import Context
from ..types import UNKNOWN_TYPE, ElementType, OptionalType, SequenceType, TensorType, tensor_type

Differ = Callable[[Dim, Dim], Dim]


def either(ctx: Context, a: Any, b: Any, differ: Differ, contents: bool = False) -> Any:
    """A type that covers both. `differ` gives the size where theirs are not the same."""

    def size(x: Dim, y: Dim) -> Dim:
        return x if x == y else differ(x, y)

    if a == b:
        return a
    if isinstance(a, OptionalType) or isinstance(b, OptionalType):
        a, b = (x.element if isinstance(x, OptionalType) else x for x in (a, b))
        return OptionalType(either(ctx, a, b, differ))
    if UNKNOWN_TYPE in (a, b):
        return UNKNOWN_TYPE
    if type(a) is not type(b):
        raise InputTypeError(f"one value cannot be both {a} and {b}")
    if isinstance(a, SequenceType):
        filled = [x.element for x in (a, b) if x.length != 0]
        return SequenceType(common_item(ctx, filled or [a.element]), size(a.length, b.length))
    dtype = ctx.same_dtype(a, b) if ElementType.DYNAMIC not in (a.dtype, b.dtype) else ElementType.DYNAMIC
    if a.known_dims is None or b.known_dims is None or a.rank != b.rank:
        return tensor_type(dtype, None)
    items = None
    if contents and dtype.is_integer and a.elements and b.elements and a.static_shape == b.static_shape:
        pairs = zip(a.elements, b.elements)
        items = tuple(x if x == y else None if x is None or y is None else differ(wrap(x), wrap(y)) for x, y in pairs)
    return tensor_type(dtype, map(size, a.dims, b.dims), items)


def common_item(ctx: Context, items: list[TensorType]) -> TensorType:
    """A sequence's element type: anonymous where the items differ."""
    result = items[0].like()
    for item in items[1:]:
        result = either(ctx, result, item.like(), lambda a, b: ctx.unknown("the items of the sequence differ"))
    return result
