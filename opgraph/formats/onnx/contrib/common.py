"""Checks and graph builders that several families of contrib ops share.

The `expect_*` functions state what ONNX Runtime's documentation asks of an input. The runtime does not always check
that, so a mismatch is not an error but a *doubt*: opgraph goes on, and does not promise that the model runs.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from opgraph.dims import Dim, equal
from opgraph.dims.conditions import all_of
from opgraph.errors import ArityError
from opgraph.graph import Context, Value
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.checks import require_min_rank
from opgraph.types import Array, TensorType
from opgraph.types.shape import format_dims

# An input that a node may leave out, as a shape rule, a decomposition and a kernel see it.
MaybeType = TensorType | None
MaybeValue = Value | None
MaybeArray = Array | None

_T = TypeVar("_T")
_Size = TypeVar("_Size", int, Dim)


def require_input(value: _T | None, what: str) -> _T:
    """Return an input, or raise `ArityError` if it is absent. `what` names it in the message."""
    if value is None:
        raise ArityError(f"{what} is required, but is absent")
    return value


def pad_inputs(inputs: Sequence[_T | None], count: int) -> list[_T | None]:
    """Return the first `count` inputs, with None for those that the node does not have."""
    return [*inputs[:count], *[None] * (count - len(inputs))]


def expect_present(ctx: Context, *inputs: MaybeType) -> None:
    """Expect inputs that have an obvious default, but that the runtime does not let a node leave out."""
    if any(x is None for x in inputs):
        ctx.doubt("it lacks an input that ONNX Runtime needs")


def expect_rank(ctx: Context, x: TensorType, *ranks: int) -> None:
    """Expect an input to have one of these ranks."""
    if x.rank not in ranks:
        ctx.doubt(f"an input must have rank {' or '.join(map(str, ranks))}, found {x.rank}")


def expect_shape(ctx: Context, x: MaybeType, *dims: Dim | int) -> None:
    """Expect an input to have these dims, if it is present."""
    if x is None:
        return
    if x.rank != len(dims):
        ctx.doubt(f"an input must have rank {len(dims)}, found {x.rank}")
        return
    has_shape = all_of(map(equal, x.dims, dims))
    # MAYBE says that the node may fail, rather than must, at sizes for which the condition is false.
    ctx.expect(has_shape, f"an input must have the shape {format_dims(dims)}", Strength.MAYBE)


def expect_scalars(ctx: Context, *inputs: MaybeType) -> None:
    """Expect each input that is present to be a scalar, or a vector of one element."""
    for x in inputs:
        if x is not None and x.rank > 0:
            expect_shape(ctx, x, 1)


def expect_per_tensor_or_channel(ctx: Context, channels: Dim, scale: TensorType, zero_point: MaybeType) -> None:
    """Expect either one scale and zero point for a whole tensor, or one of each for every channel."""
    if scale.size == 1:
        expect_scalars(ctx, scale, zero_point)
    else:
        expect_shape(ctx, scale, channels)
        expect_shape(ctx, zero_point, channels)


def infer_in_layout(channels_last: bool, x: TensorType, infer: Callable[[TensorType], TensorType]) -> TensorType:
    """Apply a shape rule that is written for channels first (NCHW) to a type that may have them last (NHWC)."""
    if not channels_last:
        return infer(x)
    batch, *sizes, channels = require_min_rank(x, 2)
    y = infer(x.like([batch, channels, *sizes]))
    return y.like([y.dims[0], *y.dims[2:], y.dims[1]])


def build_in_layout(channels_last: bool, x: Value, build: Callable[[Value], Value]) -> Value:
    """Apply `build`, which takes and gives channels first, between two transposes if `x` has its channels last."""
    if not channels_last:
        return build(x)
    rank = len(x.shape)
    y = build(x.transpose(0, rank - 1, *range(1, rank - 1)))
    return y.transpose(0, *range(2, rank), 1)


def dequantize_sums(sums: Value, x_scale: Value, w_scale: Value) -> Value:
    """Scale the sums of an integer product. The result is float32, since unscaled sums overflow float16."""
    return sums.astype("float32") * (x_scale.astype("float32") * w_scale.astype("float32"))


def add_optional(x: Value, *addends: MaybeValue) -> Value:
    """Add to `x` those of the addends that are present."""
    for addend in addends:
        if addend is not None:
            x = x + addend
    return x


def ceil_div(size: _Size, divisor: int) -> _Size:
    """Divide an integer or a dim by a positive integer, rounding up."""
    return (size + divisor - 1) // divisor
