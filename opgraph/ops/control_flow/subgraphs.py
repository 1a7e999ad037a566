"""The type of a value that may come from either of two places."""

from collections.abc import Callable

from opgraph.dims import Dim
from opgraph.dims.expr import as_dim
from opgraph.errors import InputTypeError
from opgraph.graph import Context
from opgraph.types import ElementType, OptionalType, SequenceType, TensorType, ValueType
from opgraph.types.value_types import UNKNOWN_TYPE, tensor_type

Differ = Callable[[Dim, Dim], Dim]


def join_types(ctx: Context, a: ValueType, b: ValueType, differ: Differ, contents: bool = False) -> ValueType:
    """A type that covers both. `differ` gives the size where theirs are not the same."""
    if a == b:
        return a
    if isinstance(a, OptionalType) or isinstance(b, OptionalType):
        left, right = (x.element if isinstance(x, OptionalType) else x for x in (a, b))
        inner = join_types(ctx, left, right, differ)
        return inner if isinstance(inner, OptionalType) else OptionalType(inner)
    if UNKNOWN_TYPE in (a, b):
        return UNKNOWN_TYPE
    if isinstance(a, SequenceType) and isinstance(b, SequenceType):
        filled = [x.element for x in (a, b) if x.length != 0]
        item = join_item_types(ctx, filled or [a.element])
        return SequenceType(item, a.length if a.length == b.length else differ(a.length, b.length))
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        return _either_tensor(ctx, a, b, differ, contents)
    raise InputTypeError(f"one value cannot be both {a} and {b}")


def _either_tensor(ctx: Context, a: TensorType, b: TensorType, differ: Differ, contents: bool = False) -> TensorType:
    dtype = ctx.same_dtype(a, b) if ElementType.DYNAMIC not in (a.dtype, b.dtype) else ElementType.DYNAMIC
    if a.known_dims is None or b.known_dims is None or a.rank != b.rank:
        return tensor_type(dtype, None)
    items = None
    if contents and dtype.is_integer and a.elements and b.elements and a.static_shape == b.static_shape:
        pairs = zip(a.elements, b.elements)
        items = tuple(
            x if x == y else None if x is None or y is None else differ(as_dim(x), as_dim(y)) for x, y in pairs
        )
    return tensor_type(dtype, (x if x == y else differ(x, y) for x, y in zip(a.dims, b.dims)), items)


def join_item_types(ctx: Context, items: list[TensorType]) -> TensorType:
    """A sequence's element type: anonymous where the items differ."""
    result = items[0].like()
    for item in items[1:]:
        if UNKNOWN_TYPE in (result, item):
            return UNKNOWN_TYPE
        result = _either_tensor(ctx, result, item, lambda a, b: ctx.unknown("the items of the sequence differ"))
    return result
