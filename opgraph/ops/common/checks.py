"""Checks that many ops make of their attributes and inputs."""

from collections.abc import Iterable, Sequence

from opgraph.dims import Condition, Dim, at_least
from opgraph.dims.conditions import FALSE, all_of
from opgraph.errors import ShapeError
from opgraph.graph import Context
from opgraph.graph.inference.session import Strength
from opgraph.graph.signatures import UNLIMITED
from opgraph.types import TensorType
from opgraph.types.shape import format_dims


def is_same_size(a: Dim, b: Dim | int) -> bool:
    """Return True only if the sizes are equal whatever their symbols stand for."""
    return (a - b).value == 0


def require_min_rank(x: TensorType, least: int, what: str = "the input") -> tuple[Dim, ...]:
    if x.rank < least:
        raise ShapeError(f"{what} must have rank {least} or more, found rank {x.rank}")
    return x.dims


def require_scalar(ctx: Context, x: TensorType, what: str) -> None:
    """The spec asks for rank 0; runtimes take a vector of one element too."""
    if x.known_dims is not None and x.static_shape != ():
        ctx.same(x.size, 1, f"the number of elements in {what} and 1")
        if x.rank > 1:
            ctx.doubt(f"{what} is no scalar")


def read_scalar(ctx: Context, x: TensorType, what: str) -> Dim | None:
    """The only element of an integer tensor, if it is known."""
    require_scalar(ctx, x, what)
    return ctx.integers(x)[0] if x.elements else None


def unknown_dims(ctx: Context, rank: int, reason: str) -> list[Dim]:
    return [ctx.unknown(reason) for _ in range(rank)]


def read_axes(ctx: Context, axes: TensorType, rank: int, may_repeat: bool = False) -> list[int] | None:
    ctx.integers(axes)
    if axes.values is None:
        return None
    if axes.rank != 1:
        ctx.doubt("the axes are no vector")
    found = [ctx.axis(axis, rank) for axis in axes.values]
    if may_repeat and len(set(found)) < len(found):
        ctx.dispute("an axis is repeated, which only ONNX Runtime allows")
        return sorted(set(found))
    return ctx.axes(found, rank)


def require_shape(ctx: Context, x: TensorType | None, dims: Sequence[Dim | int], what: str) -> None:
    """Require an input, unless it is left out, to have these dims."""
    if x is not None:
        ctx.same_dims(ctx.dims(x, len(dims), what), dims, f"{what} and {format_dims(dims)}")


def expect_nonempty(ctx: Context, sizes: Iterable[Dim], what: str, unless: Condition = FALSE) -> None:
    """Sizes that the spec allows to be 0, but ONNX Runtime does not."""
    filled = all_of(at_least(size, 1) for size in sizes if size.lower < 1)
    ctx.expect(filled | unless, f"{what} must not be empty", Strength.MAYBE)


ONE_OR_MORE = (1, UNLIMITED)
