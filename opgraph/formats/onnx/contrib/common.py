"""What several families share."""

from collections.abc import Callable, Sequence

from opgraph import ops
from opgraph.dims import Dim, equal
from opgraph.dims.conditions import all_of
from opgraph.graph import Context, Op, Value
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.checks import dims_from_rank
from opgraph.types import TensorType
from opgraph.types.shape import format_dims

MaybeType = TensorType | None
MaybeValue = Value | None

_ACTIVATIONS: dict[str, tuple[type[Op], tuple[str, ...]]] = {
    "Relu": (ops.Relu, ()),
    "Tanh": (ops.Tanh, ()),
    "Sigmoid": (ops.Sigmoid, ()),
    "Softplus": (ops.Softplus, ()),
    "Softsign": (ops.Softsign, ()),
    "HardSwish": (ops.HardSwish, ()),
    "LeakyRelu": (ops.LeakyRelu, ("alpha",)),
    "Elu": (ops.Elu, ("alpha",)),
    "ThresholdedRelu": (ops.ThresholdedRelu, ("alpha",)),
    "HardSigmoid": (ops.HardSigmoid, ("alpha", "beta")),
    "Selu": (ops.Selu, ("alpha", "gamma")),
}


def activation_settings(name: str) -> tuple[str, ...]:
    return _ACTIVATIONS[name][1] if name in _ACTIVATIONS else ()


def activated(x: Value, name: str, settings: Sequence[float]) -> Value | None:
    """A fused activation; None if it is not known."""
    if name in ("", "Identity"):
        return x
    if name == "Clip" and len(settings) == 2:
        return ops.Clip()(x, *settings)
    if name not in _ACTIVATIONS:
        return None
    kind, fields = _ACTIVATIONS[name]
    return kind(**dict(zip(fields, settings)))(x)


def expect_shape(ctx: Context, x: MaybeType, *dims: Dim | int) -> None:
    """The shape that the runtime's documents ask for. It may let others through."""
    if x is not None and x.rank != len(dims):
        ctx.doubt(f"an input must have rank {len(dims)}, found {x.rank}")
    elif x is not None:
        ctx.expect(
            all_of(map(equal, x.dims, dims)), f"an input must have the shape {format_dims(dims)}", Strength.MAYBE
        )


def expect_rank(ctx: Context, x: TensorType, *ranks: int) -> None:
    if x.rank not in ranks:
        ctx.doubt(f"an input must have rank {' or '.join(map(str, ranks))}, found {x.rank}")


def expect_present(ctx: Context, inputs: Sequence[MaybeType], *places: int) -> None:
    """Inputs that have an obvious default, but that the runtime does not let a node leave out."""
    if any(at >= len(inputs) or inputs[at] is None for at in places):
        ctx.doubt("it lacks an input that ONNX Runtime needs")


def expect_single(ctx: Context, *inputs: MaybeType) -> None:
    for x in filter(None, inputs):
        expect_shape(ctx, x, *[1] * min(x.rank, 1))


def expect_single_or(ctx: Context, count: Dim, scale: TensorType, zero: MaybeType) -> None:
    """One scale and zero point, or so many."""
    if scale.size == 1:
        expect_single(ctx, scale, zero)
    else:
        expect_shape(ctx, scale, count)
        expect_shape(ctx, zero, count)


def type_in_layout(channels_last: bool, x: TensorType, infer: Callable[[TensorType], TensorType]) -> TensorType:
    """`infer` takes and gives the channels first."""
    if not channels_last:
        return infer(x)
    batch, *sizes, channels = dims_from_rank(x, 2)
    y = infer(x.like([batch, channels, *sizes]))
    return y.like([y.dims[0], *y.dims[2:], y.dims[1]])


def in_layout(channels_last: bool, x: Value, build: Callable[[Value], Value]) -> Value:
    if not channels_last:
        return build(x)
    rank = len(x.shape)
    return build(x.transpose(0, rank - 1, *range(1, rank - 1))).transpose(0, *range(2, rank), 1)


def scaled(sums: Value, x_scale: Value, w_scale: Value) -> Value:
    """Sums of integer products as float32, since they overflow float16 before they are scaled."""
    return sums.astype("float32") * (x_scale.astype("float32") * w_scale.astype("float32"))


def plus(x: Value, *others: MaybeValue) -> Value:
    for other in filter(None, others):
        x = x + other
    return x
