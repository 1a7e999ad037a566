"""Checks that the shape rules of many ops make of their inputs.

These build on `Context`, and use its verbs. To *require* a condition on sizes is to say that the node fails without it.
To *expect* one is to say that the node may fail without it. To *doubt* a node is to say that it may fail for a reason
that no condition captures, so that `valid_sizes` never vouches for it. To *dispute* a node is to say that runtimes and
the spec disagree on it; it is then doubted, and passes leave it alone.

A parameter called `what` names the input in messages, as in "the bias".
"""

from collections.abc import Iterable, Sequence

from opgraph.dims import Condition, Dim, at_least
from opgraph.dims.conditions import FALSE, all_of
from opgraph.errors import ShapeError
from opgraph.graph import Context
from opgraph.graph.inference.session import Strength
from opgraph.graph.signatures import UNLIMITED
from opgraph.types import TensorType
from opgraph.types.shape import format_dims

ONE_OR_MORE = (1, UNLIMITED)
"""The `outputs` of an op that may have any number of them, such as Split."""


def is_same_size(a: Dim, b: Dim | int) -> bool:
    """Return True only if the sizes are equal whatever their symbols stand for."""
    return (a - b).value == 0


def unknown_dims(ctx: Context, rank: int, reason: str) -> list[Dim]:
    """Return a shape of which only the rank is known. `opgraph explain` shows the reason."""
    return [ctx.unknown(reason) for _ in range(rank)]


def require_min_rank(x: TensorType, min_rank: int, what: str = "the input") -> tuple[Dim, ...]:
    """Require an input to have at least this rank, and return its dims."""
    if x.rank < min_rank:
        raise ShapeError(f"{what} must have rank {min_rank} or more, found rank {x.rank}")
    return x.dims


def require_shape(ctx: Context, x: TensorType | None, dims: Sequence[Dim | int], what: str) -> None:
    """Require an input, unless it is left out, to have these dims."""
    if x is not None:
        ctx.same_dims(ctx.dims(x, len(dims), what), dims, f"{what} and {format_dims(dims)}")


def require_scalar(ctx: Context, x: TensorType, what: str) -> None:
    """Require an input to have exactly one element.

    The spec asks for rank 0, but runtimes take a vector of one element too. A higher rank is doubted.
    """
    if x.known_dims is not None and x.static_shape != ():
        ctx.same(x.size, 1, f"the number of elements in {what} and 1")
        if x.rank > 1:
            ctx.doubt(f"{what} is no scalar")


def expect_nonempty(ctx: Context, sizes: Iterable[Dim], what: str, unless: Condition = FALSE) -> None:
    """Record that the node may fail if one of these sizes is 0, except where `unless` holds.

    This is for sizes that the spec allows to be 0, but ONNX Runtime does not.
    """
    is_nonempty = all_of(at_least(size, 1) for size in sizes if size.lower < 1)
    ctx.expect(is_nonempty | unless, f"{what} must not be empty", Strength.MAYBE)


def read_scalar(ctx: Context, x: TensorType, what: str) -> Dim | None:
    """Require an input to hold a single integer, and return that integer, or None if it is not known."""
    require_scalar(ctx, x, what)
    return ctx.integers(x)[0] if x.elements else None


def read_axes(ctx: Context, axes: TensorType, rank: int, may_repeat: bool = False) -> list[int] | None:
    """Return the axes that an input lists, counted from the front, or None unless they are constants.

    Args:
        ctx: The node's inference context.
        axes: The type of the input that holds the axes.
        rank: The rank of the tensor whose axes they are.
        may_repeat: Whether ONNX Runtime lets this op name an axis twice. If that happens the node is disputed, and the
            distinct axes are returned in ascending order.

    Raises:
        ShapeError: If an axis is out of range, or is repeated although it may not be.
    """
    ctx.integers(axes)  # This checks the element type, and marks the input as checked.
    if axes.values is None:
        return None
    if axes.rank != 1:
        ctx.doubt("the axes are no vector")
    normalized = [ctx.axis(axis, rank) for axis in axes.values]
    if may_repeat and len(set(normalized)) < len(normalized):
        ctx.dispute("an axis is repeated, which only ONNX Runtime allows")
        return sorted(set(normalized))
    return ctx.axes(normalized, rank)
