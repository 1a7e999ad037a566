"""Attention, with and without its projections, and rotary embedding."""

from collections.abc import Sequence

import numpy as np

from opgraph import ops
from opgraph.dims import Dim, at_least, equal
from opgraph.errors import InvalidAttributeError
from opgraph.formats.onnx.contrib.common import (
    MaybeType,
    MaybeValue,
    expect_rank,
    expect_shape,
    expect_single,
    expect_single_or,
    plus,
    scaled,
)
from opgraph.formats.onnx.contrib.registry import Attributes, body, optional, required, rule
from opgraph.graph import Context, Value, constant
from opgraph.graph.inference.session import Strength
from opgraph.graph.node import as_value
from opgraph.ops.common.checks import dims_from_rank, is_same_size
from opgraph.ops.neural.attention import head_dims
from opgraph.types import ElementType, TensorType

_GREATEST_FLOAT16 = 65504
_LEAST_FLOAT32 = float(np.finfo(np.float32).min)


@rule("RotaryEmbedding")
def _rotary_type(ctx: Context, a: Attributes, x: TensorType, positions: TensorType, cos: TensorType) -> TensorType:
    if cos.known_dims and positions.known_dims is not None:
        rows, steps = cos.dims[0], dims_from_rank(x, 3)[-2]
        if not a.flag("is_packed_batching"):
            ctx.require(at_least(rows, steps), f"the rotary cache has only {rows} rows")
        last = rows - 1 if positions.rank > 1 else rows - steps  # a single position is the first of them
        ctx.require_range(positions, 0, last, "the positions")
    rotated, heads = a.integer("rotary_embedding_dim", 0), a.integer("num_heads", 0)
    if heads < 0 or (rotated and not heads):
        ctx.doubt("num_heads must not be negative, and rotary_embedding_dim needs it")
    elif rotated and cos.known_dims and x.known_dims:
        width, size = cos.dims[-1], x.dims[-1] if x.rank == 4 else x.dims[-1] // heads
        fits = equal(width, rotated // 2) | equal(width, size // 2)
        ctx.expect(fits, "the rotary cache must be half as wide as a head, or as its rotated part", Strength.MAYBE)
    return x.like()


@body("RotaryEmbedding")
def _rotary(a: Attributes, x: Value, positions: Value, cos: Value, sin: Value) -> Value | None:
    if len(x.shape) not in (3, 4) or len(cos.shape) != 2:
        return None
    batch, steps, heads = x.shape[0], x.shape[-2], a.integer("num_heads", 0) or None
    if heads is None and len(x.shape) == 3:
        heads = (x.shape[2] // (2 * cos.shape[1])).value if cos.shape[1] else None
        if not heads:
            return None
    if len(positions.shape) < 2:  # only the first
        positions = ops.Expand()(positions.reshape(1) + ops.Range()(0, steps, 1), [batch, steps])
    rotated = a.integer("rotary_embedding_dim", 0)
    if rotated and cos.shape[1].value != rotated // 2:
        # The tables may be wider, for a whole head. The runtime reads them as if their rows had the narrower width.
        cos, sin = (
            table.reshape(-1)[: cos.shape[0] * (rotated // 2)].reshape(-1, rotated // 2) for table in (cos, sin)
        )
    op = ops.RotaryEmbedding(interleaved=a.flag("interleaved"), num_heads=heads, rotary_embedding_dim=rotated)
    return op(x, cos, sin, positions)


def _expect_masks(ctx: Context, mask: MaybeType, bias: MaybeType, scores: Sequence[Dim | int]) -> None:
    batch, _, steps, keys = scores
    if mask is not None:
        expect_shape(ctx, mask, *{1: [batch], 3: [batch, steps, keys]}.get(mask.rank, [batch, keys]))
    if mask is not None and mask.rank == 1:
        ctx.require_range(mask, 0, keys, "the lengths", strength=Strength.MAYBE)
    if bias is not None:
        expect_shape(ctx, bias, *bias.dims[:2], steps, keys)
        expect_rank(ctx, bias, 4)


def _attend(
    a: Attributes, qkv: Sequence[Value], mask: MaybeValue, bias: MaybeValue, past: Sequence[Value]
) -> tuple[Value, ...] | None:
    """The output, then the keys and values with the past ones. Each of `qkv` has rank 3, or its heads split."""
    heads, dtype, filler = a.count("num_heads"), qkv[0].dtype, a.number("mask_filter_value", -10000.0)
    if mask is not None and dtype is ElementType.FLOAT16 and abs(filler) > _GREATEST_FLOAT16:
        # The runtime adds the mask in float32, where it stays finite.
        wide_qkv, wide_past = ([x.astype("float32") for x in group] for group in (qkv, past))
        results = _attend(a, wide_qkv, mask, bias and bias.astype("float32"), wide_past)
        return results and tuple(x.astype(dtype) for x in results)
    q, k, v = (x if len(x.shape) == 4 else ops.Reshape()(x, [0, 0, heads, -1]).transpose(0, 2, 1, 3) for x in qkv)
    (batch, _, steps, _), count = q.shape, k.shape[2] + (past[0].shape[2] if past else 0)
    is_causal = a.flag("unidirectional")
    if is_causal and not is_same_size(k.shape[2], steps):
        return None
    if mask is not None:
        if (allowed := _allowed(mask, batch, count)) is None:
            return None
        if len(mask.shape) < 3:  # the runtime's standard Attention needs a row for each query
            allowed = ops.Expand()(allowed, [steps, 1])
        penalties = ops.Where()(allowed, constant(0, dtype), constant(filler, dtype))
        if is_causal and filler <= _LEAST_FLOAT32:
            # The runtime gives later keys the least float, so a query whose own keys are all masked attends to them.
            is_earlier = ops.Range()(0, count, 1) <= ops.Range()(count - steps, count, 1)[:, None]
            penalties, is_causal = ops.Where()(is_earlier, penalties, constant(_LEAST_FLOAT32, dtype)), False
        bias = plus(penalties, bias)
    op = ops.Attention(scale=a.number("scale", 0.0) or None, is_causal=is_causal)
    y, keys, values = op(q, k, v, bias, *past, outputs=3)
    return ops.Reshape()(y.transpose(0, 2, 1, 3), [0, 0, -1]), keys, values


def _allowed(mask: Value, batch: Dim, count: Dim) -> Value | None:
    """Which keys count, to broadcast against `[batch, heads, steps, keys]`.

    The mask's size tells its form. Where that size is symbolic, the nodes find the form out when they run.
    """
    rank = len(mask.shape)
    if rank == 1:
        return _between_ends_and_starts(mask.astype("int64"), batch, count)
    if rank == 3:
        return ops.Unsqueeze()(mask > 0, [1])
    if rank != 2:
        return None
    allowed, width = mask > 0, mask.shape[1]
    if not is_same_size(width, count) and width.lower <= 1:  # the runtime ignores a mask of one column
        allowed = ops.Expand()(allowed | ops.Equal()(as_value(width), 1), [1, count])
    return ops.Unsqueeze()(allowed, [1, 2])


def _between_ends_and_starts(mask: Value, batch: Dim, count: Dim) -> Value:
    """A vector begins with the end of each sample's keys. Their starts follow only if it has twice the batch's size."""
    places, length = ops.Range()(0, count, 1), mask.shape[0]
    if is_same_size(length, batch):
        return places < ops.Unsqueeze()(mask, [1, 2, 3])
    starts = ops.Concat(axis=0)(mask, mask)[batch : 2 * batch]  # which has the batch's size in every form
    if not is_same_size(length, 2 * batch):
        starts = ops.Where()(ops.Equal()(as_value(length), as_value(2 * batch)), starts, 0)
    return (places < ops.Unsqueeze()(mask[:batch], [1, 2, 3])) & (places >= ops.Unsqueeze()(starts, [1, 2, 3]))


@rule("Attention")
def _packed_types(ctx: Context, a: Attributes, x: TensorType, w: TensorType, *rest: MaybeType) -> list[TensorType]:
    bias, mask, past, scores_bias = (optional(rest, at) for at in range(4))
    (batch, steps, _), heads, widths = ctx.dims(x, 3), a.count("num_heads"), a.integers("qkv_hidden_sizes")
    if len(widths) not in (0, 3):
        raise InvalidAttributeError(f"qkv_hidden_sizes must have 3 values, found {list(widths)}")
    width = widths[2] if widths else dims_from_rank(w, 2, "the weights")[1] // 3
    count = steps
    if past is not None:
        count = dims_from_rank(past, 5, "the past state")[3] + (0 if a.flag("past_present_share_buffer") else steps)
        expect_shape(ctx, past, 2, batch, heads, past.dims[3], width // heads)
    if bias is None or (past is not None and not any(a.wanted[1:])):
        ctx.doubt("ONNX Runtime needs a bias, and a present state beside a past one")
    if past is not None and scores_bias is not None:
        ctx.doubt("ONNX Runtime takes no attention bias beside a past state")
    if w.known_dims is not None:
        expect_rank(ctx, w, 2)
        expect_shape(ctx, bias, *w.dims[-1:])
    _expect_masks(ctx, mask, scores_bias, [batch, heads, steps, count])
    return [x.like([batch, steps, width]), x.like([2, batch, heads, count, width // heads])]


def _packed(a: Attributes, qkv: Value, mask: MaybeValue, past: MaybeValue, bias: MaybeValue) -> list[Value] | None:
    if a.flag("do_rotary") or a.flag("past_present_share_buffer") or (past is not None and len(past.shape) != 5):
        return None
    if widths := a.integers("qkv_hidden_sizes"):
        parts = ops.Split(axis=-1)(qkv, list(widths))
    else:
        parts = ops.Split(axis=-1, num_outputs=3, even=True)(qkv)
    results = _attend(a, list(parts), mask, bias, [] if past is None else [past[0], past[1]])
    if results is None:
        return None
    y, keys, values = results
    return [y, ops.Concat(axis=0)(keys[None], values[None])] if len(a.wanted) > 1 else [y]


@body("Attention")
def _attention(a: Attributes, x: Value, w: Value, bias: MaybeValue, *rest: MaybeValue) -> list[Value] | None:
    return _packed(a, plus(x @ w, bias), *(optional(rest, at) for at in range(3)))


@rule("QAttention")
def _quantised_types(
    ctx: Context, a: Attributes, x: TensorType, w: TensorType, bias: TensorType, *rest: MaybeType
) -> list[TensorType]:
    x_scale, w_scale, mask, x_zero, w_zero, past = (optional(rest, at) for at in range(6))
    expect_single(ctx, x_scale, x_zero)
    if w_scale is not None and w.known_dims:
        expect_single_or(ctx, w.dims[-1], w_scale, w_zero)
    return _packed_types(ctx, a, x.like(dtype=bias.dtype), w, bias, mask, past)


@body("QAttention")
def _quantised_attention(
    a: Attributes, x: Value, w: Value, bias: Value, x_scale: Value, w_scale: Value, *rest: MaybeValue
) -> list[Value] | None:
    mask, x_zero, w_zero, past = (optional(rest, at) for at in range(4))
    qkv = scaled(ops.MatMulInteger()(x, w, x_zero, w_zero), x_scale, w_scale).astype(bias.dtype)
    return _packed(a, qkv + bias, mask, past, None)


@rule("MultiHeadAttention")
def _multi_head_types(ctx: Context, a: Attributes, q: TensorType, *rest: MaybeType) -> list[TensorType]:
    heads, past, is_shared = a.count("num_heads"), optional(rest, 5), optional(rest, 7) is not None
    batch, steps = dims_from_rank(q, 2, "the query")[:2]
    k = q if q.rank == 5 else required(rest, 0, "the key")
    if k.rank == 5:  # packed as [batch, steps, heads, 2 or 3, size]
        ctx.doubt("ONNX Runtime takes packed inputs only on a GPU")
        return [q.like([batch, steps, heads * k.dims[4]])]
    v = required(rest, 1, "the value")
    keys, values = head_dims(ctx, k, heads), head_dims(ctx, v, heads)
    count = keys[2]
    if past is not None:
        count = dims_from_rank(past, 4, "the past keys")[2] + (0 if is_shared else keys[2])
    expect_rank(ctx, q, 3)
    expect_shape(ctx, v, *(k.dims if k.rank == 4 else [*k.dims[:2], v.dims[-1]]))
    expect_shape(ctx, k.like(keys), batch, heads, keys[2], keys[3])
    expect_shape(ctx, optional(rest, 2), heads * (2 * keys[3] + values[3]))
    if past is not None and (k.rank == 4 or keys[3] != values[3] or sum(a.wanted[1:3]) < 2):
        ctx.doubt("a past needs new keys and values of rank 3 and of one size, and both presents")
    if past is None and any(a.wanted[1:]):
        expect_rank(ctx, k, 3)
    _expect_masks(ctx, optional(rest, 3), optional(rest, 4), [batch, heads, steps, count])
    caches = [q.like([batch, heads, count, dims[3]]) for dims in (keys, values)]
    return [q.like([batch, steps, heads * values[3]]), *caches]


@body("MultiHeadAttention")
def _multi_head(a: Attributes, q: Value, k: MaybeValue, v: MaybeValue, *rest: MaybeValue) -> tuple[Value, ...] | None:
    bias, mask, scores_bias, past_keys, past_values = (optional(rest, at) for at in range(5))
    if k is None and len(q.shape) == 5:
        q, k, v = (ops.Reshape()(q[:, :, :, at], [0, 0, -1]) for at in range(3))
    elif k is not None and len(k.shape) == 5:
        k, v = (ops.Reshape()(k[:, :, :, at], [0, 0, -1]) for at in range(2))
    if k is None or v is None or any(rest[5:]) or (past_keys is None) != (past_values is None):
        return None
    if past_keys is not None and (len(k.shape) == 4 or sum(a.wanted[1:3]) < 2):
        return None  # the runtime then does not attend to the past as its documents say
    if bias is not None:
        width = q.shape[-1]
        q = q + bias[:width]
        if len(k.shape) == 3:  # keys and values that have their heads split have had theirs
            k, v = k + bias[width : 2 * width], v + bias[2 * width :]
    return _attend(a, [q, k, v], mask, scores_bias, list(filter(None, (past_keys, past_values))))
