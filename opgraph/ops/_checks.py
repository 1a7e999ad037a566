"""Checks that many ops make of their attributes and inputs."""

from ..dims import Dim
from ..errors import InvalidAttributeError, ShapeError
from ..graph import Context, Op
from ..types import TensorType


def check_choice(op: Op, name: str, *choices: object) -> None:
    if (value := getattr(op, name)) not in choices:
        raise InvalidAttributeError(f"{name} must be one of {', '.join(map(repr, choices))}, found {value!r}")


def check_positive(op: Op, *names: str) -> None:
    for name in names:
        if (value := getattr(op, name)) is not None and not value > 0:
            raise InvalidAttributeError(f"{name} must be positive, found {value}")


def dims_from_rank(x: TensorType, least: int, what: str = "the input") -> tuple[Dim, ...]:
    if x.rank < least:
        raise ShapeError(f"{what} must have rank {least} or more, found rank {x.rank}")
    return x.dims


def scalar(ctx: Context, x: TensorType, what: str) -> Dim | None:
    """The only element of an integer tensor, if it is known."""
    if x.known_dims is not None:
        ctx.same(x.size, 1, f"the number of elements in {what} and 1")
    return ctx.integers(x)[0] if x.elements else None


def unknown_dims(ctx: Context, rank: int, reason: str) -> list[Dim]:
    return [ctx.unknown(reason) for _ in range(rank)]


def known_axes(ctx: Context, axes: TensorType, rank: int) -> list[int] | None:
    ctx.integers(axes)
    return None if axes.values is None else ctx.axes(axes.values, rank)
