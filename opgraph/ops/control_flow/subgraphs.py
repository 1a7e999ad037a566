"""What the shape rules of ops with subgraphs share: reading a condition, passing on requirements, and joining types.

The *join* of two types is a type that covers both. It describes a value that may come from either of two places, such
as the branches of an If, or the start of a loop and the end of a trip. A *requirement* is a condition on sizes that a
node or a subgraph needs in order to run.
"""

from collections.abc import Callable, Iterable

from opgraph.dims import Condition, Dim, equal
from opgraph.dims.atoms import Origin
from opgraph.dims.expr import as_dim
from opgraph.errors import InputTypeError
from opgraph.graph import Context
from opgraph.graph.inference.session import Requirement
from opgraph.ops.common.checks import require_scalar
from opgraph.ops.elementwise.base import as_condition
from opgraph.types import ElementType, OptionalType, SequenceType, TensorType, ValueType
from opgraph.types.value_types import UNKNOWN_TYPE, tensor_type

JoinDims = Callable[[Dim, Dim], Dim]
"""Gives the dim that stands for either of two dims that are not the same."""


def read_condition(ctx: Context, x: ValueType) -> Condition:
    """Return the condition under which a boolean scalar is true.

    If the scalar is computed from sizes, this is a condition on those, such as `N >= 2`. Otherwise it is `taken == 1`,
    where `taken` is a new symbol that stands for the unknown element.
    """
    if isinstance(x, TensorType):
        require_scalar(ctx, x, "the condition")
        if x.elements and x.elements[0] is not None:
            return ctx.facts.reduce(as_condition(x.elements[0]))
    return equal(ctx.symbol("taken", 0, 1, Origin.VALUE), 1)


def propagate_requirements(ctx: Context, requirements: Iterable[Requirement], unless: Condition) -> None:
    """Record a subgraph's requirements as those of its node. `unless` is true when the subgraph does not run."""
    for condition, reason, strength in requirements:
        ctx.expect(unless | condition, reason, strength)


def join_types(ctx: Context, a: ValueType, b: ValueType, join_dims: JoinDims, join_elements: bool = False) -> ValueType:
    """Return a type that covers both `a` and `b`. Tensors of different ranks give one of unknown rank.

    Args:
        ctx: The node's inference context.
        a: One type.
        b: The other.
        join_dims: Gives the size of an axis, or the length of a sequence, where the two differ.
        join_elements: Whether to join the known elements of integer tensors in the same way, rather than drop them.

    Raises:
        InputTypeError: If the element types differ, or one is a tensor and the other a sequence.
    """
    if a == b:
        return a
    if isinstance(a, OptionalType) or isinstance(b, OptionalType):
        left, right = (x.element if isinstance(x, OptionalType) else x for x in (a, b))
        inner = join_types(ctx, left, right, join_dims)
        return inner if isinstance(inner, OptionalType) else OptionalType(inner)
    if UNKNOWN_TYPE in (a, b):
        return UNKNOWN_TYPE
    if isinstance(a, SequenceType) and isinstance(b, SequenceType):
        # An empty sequence has no items for the join to cover.
        item_types = [x.element for x in (a, b) if x.length != 0]
        item_type = join_item_types(ctx, item_types or [a.element])
        return SequenceType(item_type, a.length if a.length == b.length else join_dims(a.length, b.length))
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        return _join_tensor_types(ctx, a, b, join_dims, join_elements)
    raise InputTypeError(f"one value cannot be both {a} and {b}")


def join_item_types(ctx: Context, items: list[TensorType]) -> TensorType:
    """Return a type that covers all these items of a sequence, with an unknown dim wherever they differ."""
    result = items[0].like()
    for item in items[1:]:
        if UNKNOWN_TYPE in (result, item):
            return UNKNOWN_TYPE
        result = _join_tensor_types(ctx, result, item, lambda a, b: ctx.unknown("the items of the sequence differ"))
    return result


def _join_tensor_types(
    ctx: Context, a: TensorType, b: TensorType, join_dims: JoinDims, join_elements: bool = False
) -> TensorType:
    dtype = ElementType.DYNAMIC if ElementType.DYNAMIC in (a.dtype, b.dtype) else ctx.same_dtype(a, b)
    if a.known_dims is None or b.known_dims is None or a.rank != b.rank:
        return tensor_type(dtype, None)
    elements = None
    if join_elements and dtype.is_integer and a.elements and b.elements and a.static_shape == b.static_shape:
        elements = tuple(_join_element(x, y, join_dims) for x, y in zip(a.elements, b.elements))
    dims = [x if x == y else join_dims(x, y) for x, y in zip(a.dims, b.dims)]
    return tensor_type(dtype, dims, elements)


def _join_element(a: Dim | int | None, b: Dim | int | None, join_dims: JoinDims) -> Dim | int | None:
    if a == b:
        return a
    if a is None or b is None:
        return None
    return join_dims(as_dim(a), as_dim(b))
