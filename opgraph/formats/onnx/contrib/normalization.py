"""Normalisations, with the sums and embeddings that are fused into them."""

import numpy as np

from opgraph import ops
from opgraph.dims import at_least
from opgraph.formats.onnx.contrib.common import (
    MaybeType,
    MaybeValue,
    expect_present,
    expect_rank,
    expect_shape,
    expect_single,
    in_layout,
    plus,
)
from opgraph.formats.onnx.contrib.registry import Attributes, body, optional, required, rule
from opgraph.graph import Context, Value
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.checks import dims_from_rank, is_same_size
from opgraph.types import ElementType, TensorType

_EPSILON = 1e-12


def _expect_epsilon(ctx: Context, a: Attributes) -> None:
    if a.number("epsilon", _EPSILON) < 0:
        ctx.doubt("epsilon must not be negative")


def _statistics(x: Value, axis: int, epsilon: float, is_centred: bool) -> tuple[Value, Value]:
    """The mean and the inverse deviation. The runtime gives a mean of 0 where it subtracts none."""
    wide, axes = x.astype("float32"), list(range(len(x.shape)))[axis:]
    mean = ops.ReduceMean()(wide, axes)
    spread = wide - mean if is_centred else wide
    if not is_centred:
        mean = ops.Expand()(np.float32(0), ops.Shape()(mean))
    return mean, 1 / ops.Sqrt()(ops.ReduceMean()(spread * spread, axes) + epsilon)


@rule("SimplifiedLayerNormalization", domain="")
def _rms_types(ctx: Context, a: Attributes, x: TensorType, scale: TensorType) -> list[TensorType]:
    axis = ctx.axis(a.integer("axis", -1), x.rank)
    expect_shape(ctx, scale, *x.dims[axis:])
    return [scale.like(x.dims), x.like([*x.dims[:axis], *[1] * (x.rank - axis)], ElementType.FLOAT32)]


@body("SimplifiedLayerNormalization", domain="")
def _rms(a: Attributes, x: Value, scale: Value) -> list[Value]:
    axis, epsilon = a.integer("axis", -1), a.number("epsilon", 1e-5)
    results = [ops.RMSNormalization(axis=axis, epsilon=epsilon)(x, scale)]
    if len(a.wanted) > 1:
        results.append(_statistics(x, axis, epsilon, is_centred=False)[1])
    return results


@rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_types(ctx: Context, a: Attributes, x: TensorType, skip: TensorType, *rest: MaybeType) -> list[TensorType]:
    ctx.broadcast_to(skip.dims[-2:], x.dims, "the skip input")  # the runtime repeats a shorter batch
    _expect_epsilon(ctx, a)
    expect_rank(ctx, x, 2, 3)
    expect_rank(ctx, skip, 2, x.rank)
    expect_shape(ctx, skip.like(skip.dims[-2:]), *x.dims[-2:])
    for vector in rest:
        expect_shape(ctx, vector, *x.dims[-1:])
    return [x.like(), *[x.like([*x.dims[:-1], 1], ElementType.FLOAT32)] * 2, x.like()]


@body("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_norm(a: Attributes, x: Value, skip: Value, scale: Value, third: MaybeValue, last: MaybeValue) -> list[Value]:
    epsilon, is_centred = a.number("epsilon", _EPSILON), a.op_type == "SkipLayerNormalization"
    if (
        len(skip.shape) == len(x.shape) == 3
        and not is_same_size(skip.shape[0], x.shape[0])
        and skip.shape[0].value != 1
    ):
        skip = skip[: x.shape[0]]  # the runtime ignores further samples, and does not broadcast x against them
    summed = plus(x, skip, last if is_centred else third)
    if is_centred:
        y = ops.LayerNormalization(epsilon=epsilon)(summed, scale, third)
    else:
        y = ops.RMSNormalization(epsilon=epsilon)(summed, scale)
    if not any(a.wanted[1:3]):
        return [y, y, y, summed]  # nothing reads the two in between
    return [y, *_statistics(summed, -1, epsilon, is_centred), summed]


@rule("EmbedLayerNormalization", "QEmbedLayerNormalization")
def _embed_types(
    ctx: Context,
    a: Attributes,
    ids: TensorType,
    segments: MaybeType,
    words: TensorType,
    places: TensorType,
    *rest: MaybeType,
) -> list[TensorType]:
    batch, steps = ctx.dims(ids, 2, "the token ids")
    _expect_epsilon(ctx, a)
    expect_present(ctx, rest, 2)
    positions = optional(rest, 4) if words.dtype.is_float else None
    if positions is None:
        rows = dims_from_rank(places, 1, "the position embeddings")[0]
        ctx.require(at_least(rows, steps), f"there are only {rows} position embeddings")
    width = dims_from_rank(words, 2, "the word embeddings")[1]
    for table in filter(None, (words, places, optional(rest, 0))):
        expect_shape(ctx, table, *table.dims[:1], width)
    for indices, rows_of in (ids, words), (segments, optional(rest, 0)), (positions, places):
        if indices is not None and rows_of is not None and rows_of.rank:
            ctx.require_range(indices, 0, rows_of.dims[0] - 1, "the indices", strength=Strength.MAYBE)
    for each in segments, optional(rest, 3), positions and positions.like([batch, *positions.dims[1:]]):
        expect_shape(ctx, each, batch, steps)
    for vector in rest[1:3]:
        expect_shape(ctx, vector, width)
    if not words.dtype.is_float:
        expect_single(ctx, *rest[4:])
        expect_present(ctx, rest, 9, 10, 12, 13, *([] if segments is None else [11]))
    result = words.like([batch, steps, width], None if words.dtype.is_float else ElementType.FLOAT32)
    return [result, ids.like([batch], ElementType.INT32), result]


@body("EmbedLayerNormalization")
def _embed(
    a: Attributes, ids: Value, segments: MaybeValue, words: Value, places: Value, *rest: MaybeValue
) -> list[Value] | None:
    kinds, scale, bias, mask, positions = (optional(rest, at) for at in range(5))
    if (segments is None) != (kinds is None) or scale is None:
        return None
    batch, steps = ids.shape
    summed = ops.Gather()(words, ids) + ops.Gather()(places, positions or ops.Range()(0, steps, 1))
    summed = plus(summed, kinds and segments and ops.Gather()(kinds, segments))
    if mask is None:
        lengths = ops.Expand()(np.int32(0), [batch])
    else:
        lengths = ops.ReduceSum(keepdims=False)(ops.Equal()(mask, 1).astype("int32"), [1])
    return [ops.LayerNormalization(epsilon=a.number("epsilon", _EPSILON))(summed, scale, bias), lengths, summed]


@body("QEmbedLayerNormalization")
def _quantised_embed(a: Attributes, ids: Value, segments: MaybeValue, *rest: MaybeValue) -> list[Value] | None:
    def table(at: int) -> MaybeValue:
        data = optional(rest, at)
        return data and ops.DequantizeLinear()(data, required(rest, at + 6, "a scale"), optional(rest, at + 11))

    words, places, *others = map(table, range(5))
    return words and places and _embed(a, ids, segments, words, places, *others, optional(rest, 5))


@rule("GroupNorm", "SkipGroupNorm")
def _group_types(ctx: Context, a: Attributes, x: TensorType) -> list[TensorType]:
    ctx.dims(x, 4)
    return [x.like(), x.like()]


@body("GroupNorm", "SkipGroupNorm")
def _group_norm(a: Attributes, x: Value, scale: Value, shift: Value, skip: MaybeValue, bias: MaybeValue) -> list[Value]:
    channels_last = a.flag("channels_last", True)
    for addend in filter(None, (skip, bias)):
        if len(addend.shape) < 4:  # one for each channel, and perhaps for each sample
            addend = ops.Unsqueeze()(addend, [-3, -2] if channels_last else [-2, -1])
        x = x + addend
    norm = ops.GroupNormalization(num_groups=a.count("groups"), epsilon=a.number("epsilon", 1e-5))
    y = in_layout(channels_last, x, lambda x: norm(x, scale.astype(x.dtype), shift.astype(x.dtype)))
    return [y * ops.Sigmoid()(y) if a.flag("activation") else y, x]
