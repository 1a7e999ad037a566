"""ONNX Runtime's multi-head attention ops, and its rotary position embedding.

The attention ops decompose into the standard Attention, once their masks are turned into an additive bias. Throughout,
`steps` is the number of new tokens (the queries), and `key_count` is the number of keys that they attend to. The "past"
is the cache of keys and values from earlier calls, and the "present" is that cache with the new ones appended.
"""

from collections.abc import Sequence

import numpy as np

from opgraph import ops
from opgraph.dims import Dim, at_least, equal
from opgraph.errors import InvalidAttributeError
from opgraph.formats.onnx.contrib.attributes import Flag, Float, Int, Ints, PositiveInt
from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.contrib.common import (
    MaybeType,
    MaybeValue,
    add_optional,
    dequantize_sums,
    expect_per_tensor_or_channel,
    expect_rank,
    expect_scalars,
    expect_shape,
    pad_inputs,
    require_input,
)
from opgraph.graph import Context, Value, constant
from opgraph.graph.inference.session import Strength
from opgraph.graph.node import as_value
from opgraph.ops.common.checks import is_same_size, require_min_rank
from opgraph.ops.neural.attention import head_dims
from opgraph.types import ElementType, TensorType

_GREATEST_FLOAT16 = 65504
_LEAST_FLOAT32 = float(np.finfo(np.float32).min)


class RotaryEmbedding(ContribOp):
    """Rotates pairs of features of each token by angles that depend on its position.

    `x` is `[batch, steps, heads*size]` or `[batch, heads, steps, size]`. The caches `cos` and `sin` have a row for each
    position. `positions` is `[batch, steps]`, or a single number from which the tokens count up.
    """

    num_heads = Int(0)
    rotary_embedding_dim = Int(0)  # The number of features that are rotated in each head, or 0 for all.
    interleaved = Flag()
    is_packed_batching = Flag()

    def infer_outputs(
        self, ctx: Context, x: TensorType, positions: TensorType, cos: TensorType, *_: MaybeType
    ) -> TensorType:
        if cos.known_dims and positions.known_dims is not None:
            rows, steps = cos.dims[0], require_min_rank(x, 3)[-2]
            if not self.is_packed_batching:
                ctx.require(at_least(rows, steps), f"the rotary cache has only {rows} rows")
            greatest_position = rows - 1 if positions.rank > 1 else rows - steps
            ctx.require_range(positions, 0, greatest_position, "the positions")
        rotated, heads = self.rotary_embedding_dim, self.num_heads
        if heads < 0 or (rotated and not heads):
            ctx.doubt("num_heads must not be negative, and rotary_embedding_dim needs it")
        elif rotated and cos.known_dims and x.known_dims:
            head_size = x.dims[-1] if x.rank == 4 else x.dims[-1] // heads
            fits = equal(cos.dims[-1], rotated // 2) | equal(cos.dims[-1], head_size // 2)
            ctx.expect(fits, "the rotary cache must be half as wide as a head, or as its rotated part", Strength.MAYBE)
        return x.like()

    def decompose(self, x: Value, positions: Value, cos: Value, sin: MaybeValue = None, *_: MaybeValue) -> Value | None:
        sin = require_input(sin, "input 3")
        if len(x.shape) not in (3, 4) or len(cos.shape) != 2:
            return None
        batch, steps = x.shape[0], x.shape[-2]
        rows, cache_width = cos.shape
        heads = self.num_heads or None
        if heads is None and len(x.shape) == 3:
            # A head is twice as wide as the cache, which tells how many there are.
            heads = (x.shape[2] // (2 * cache_width)).value if cache_width else None
            if not heads:
                return None
        if len(positions.shape) < 2:
            positions = ops.Expand()(positions.reshape(1) + ops.Range()(0, steps, 1), [batch, steps])
        rotated = self.rotary_embedding_dim
        if rotated and cache_width.value != rotated // 2:
            # The caches may be wide enough for a whole head. The runtime reads them as if their rows were narrower.
            width = rotated // 2
            cos, sin = (cache.reshape(-1)[: rows * width].reshape(-1, width) for cache in (cos, sin))
        rotary = ops.RotaryEmbedding(interleaved=self.interleaved, num_heads=heads, rotary_embedding_dim=rotated)
        return rotary(x, cos, sin, positions)


class _AttentionBase(ContribOp):
    """Scaled dot-product attention with several heads, an optional mask, and an optional bias on the scores."""

    num_heads = PositiveInt()
    scale = Float(0.0)  # 0 stands for 1 / sqrt(head size).
    unidirectional = Flag()  # Whether attention is causal.
    mask_filter_value = Float(-10000.0)  # This is added to the score of a masked key.

    def _build_attention(
        self, qkv: Sequence[Value], mask: MaybeValue, score_bias: MaybeValue, past: Sequence[Value]
    ) -> tuple[Value, ...] | None:
        """Return the output, the present keys and the present values, or None for a form that has no decomposition.

        Args:
            qkv: The queries, keys and values, each as `[batch, steps, heads*size]` or `[batch, heads, steps, size]`.
            mask: The mask, in one of the forms that `_build_key_mask` reads.
            score_bias: A tensor to add to the scores.
            past: The past keys and values, or nothing.
        """
        heads, mask_penalty, dtype = self.num_heads, self.mask_filter_value, qkv[0].dtype
        if mask is not None and dtype is ElementType.FLOAT16 and abs(mask_penalty) > _GREATEST_FLOAT16:
            return self._build_attention_in_float32(qkv, mask, score_bias, past)

        query, key, value = (_split_heads(x, heads) for x in qkv)
        batch, _, steps, _ = query.shape
        key_count = key.shape[2] + (past[0].shape[2] if past else 0)
        is_causal = self.unidirectional
        if is_causal and not is_same_size(key.shape[2], steps):
            return None
        if mask is not None:
            is_attended = _build_key_mask(mask, batch, key_count)
            if is_attended is None:
                return None
            if len(mask.shape) < 3:  # The runtime's kernel for the standard Attention needs a row for each query.
                is_attended = ops.Expand()(is_attended, [steps, 1])
            penalties = ops.Where()(is_attended, constant(0, dtype), constant(mask_penalty, dtype))
            if is_causal and mask_penalty <= _LEAST_FLOAT32:
                # The runtime gives later keys the least float rather than -inf. Here masked keys get no more than
                # that, so a query whose own keys are all masked attends to the later ones too.
                is_earlier = ops.Range()(0, key_count, 1) <= ops.Range()(key_count - steps, key_count, 1)[:, None]
                penalties = ops.Where()(is_earlier, penalties, constant(_LEAST_FLOAT32, dtype))
                is_causal = False
            score_bias = add_optional(penalties, score_bias)

        attention = ops.Attention(scale=self.scale or None, is_causal=is_causal)
        y, present_key, present_value = attention(query, key, value, score_bias, *past, outputs=3)
        return ops.Reshape()(y.transpose(0, 2, 1, 3), [0, 0, -1]), present_key, present_value

    def _build_attention_in_float32(
        self, qkv: Sequence[Value], mask: Value, score_bias: MaybeValue, past: Sequence[Value]
    ) -> tuple[Value, ...] | None:
        """Attend to float16 inputs as the runtime does: in float32, where a large mask penalty stays finite."""
        wide_qkv = [x.astype("float32") for x in qkv]
        wide_past = [x.astype("float32") for x in past]
        wide_bias = None if score_bias is None else score_bias.astype("float32")
        results = self._build_attention(wide_qkv, mask, wide_bias, wide_past)
        if results is None:
            return None
        return tuple(result.astype(qkv[0].dtype) for result in results)


def _split_heads(x: Value, heads: int) -> Value:
    """Turn `[batch, steps, heads*size]` into `[batch, heads, steps, size]`, unless `x` has rank 4 already."""
    if len(x.shape) == 4:
        return x
    return ops.Reshape()(x, [0, 0, heads, -1]).transpose(0, 2, 1, 3)


def _expect_mask_and_bias(
    ctx: Context, mask: MaybeType, score_bias: MaybeType, batch: Dim, steps: Dim, key_count: Dim
) -> None:
    """Expect the mask and the bias to fit scores of the shape `[batch, heads, steps, key_count]`."""
    if mask is not None:
        if mask.rank == 1:
            expect_shape(ctx, mask, batch)
            ctx.require_range(mask, 0, key_count, "the lengths", strength=Strength.MAYBE)
        elif mask.rank == 3:
            expect_shape(ctx, mask, batch, steps, key_count)
        else:
            expect_shape(ctx, mask, batch, key_count)
    if score_bias is not None:
        expect_shape(ctx, score_bias, *score_bias.dims[:2], steps, key_count)
        expect_rank(ctx, score_bias, 4)


def _build_key_mask(mask: Value, batch: Dim, key_count: Dim) -> Value | None:
    """Return which keys are attended to, as bools that broadcast against `[batch, heads, steps, key_count]`.

    The mask's shape tells its form. A vector holds ranges of keys. `[batch, key_count]` and `[batch, steps, key_count]`
    are positive for the keys that count. The result is None for any other rank. Where the form depends on a symbolic
    size, the nodes that are built find it out when they run.
    """
    rank = len(mask.shape)
    if rank == 1:
        return _build_range_mask(mask.astype("int64"), batch, key_count)
    if rank == 3:
        return ops.Unsqueeze()(mask > 0, [1])
    if rank != 2:
        return None
    is_attended, width = mask > 0, mask.shape[1]
    if not is_same_size(width, key_count) and width.lower <= 1:  # The runtime ignores a mask of one column.
        is_attended = ops.Expand()(is_attended | ops.Equal()(as_value(width), 1), [1, key_count])
    return ops.Unsqueeze()(is_attended, [1, 2])


def _build_range_mask(mask: Value, batch: Dim, key_count: Dim) -> Value:
    """Return which keys are attended to, from a vector that begins with the end of each sample's range of keys.

    If the vector is twice as long as the batch, the starts of the ranges follow. Otherwise each range starts at 0.
    """
    key_indices, length = ops.Range()(0, key_count, 1), mask.shape[0]
    if is_same_size(length, batch):
        return key_indices < ops.Unsqueeze()(mask, [1, 2, 3])
    # Doubling the vector gives this slice the batch's size, even if the vector turns out to hold no starts.
    starts = ops.Concat(axis=0)(mask, mask)[batch : 2 * batch]
    if not is_same_size(length, 2 * batch):
        has_starts = ops.Equal()(as_value(length), as_value(2 * batch))
        starts = ops.Where()(has_starts, starts, 0)
    is_before_end = key_indices < ops.Unsqueeze()(mask[:batch], [1, 2, 3])
    return is_before_end & (key_indices >= ops.Unsqueeze()(starts, [1, 2, 3]))


class _SelfAttention(_AttentionBase):
    """Attention that includes its input projection: `x @ w + bias` holds the queries, keys and values side by side.

    The past and the present each stack the keys and the values, as `[2, batch, heads, key_count, size]`.
    """

    qkv_hidden_sizes = Ints()  # The widths of the queries, keys and values, if they differ.
    past_present_share_buffer = Flag()
    do_rotary = Flag()

    def _infer_self_attention(
        self,
        ctx: Context,
        x: TensorType,
        w: TensorType,
        bias: MaybeType,
        mask: MaybeType,
        past: MaybeType,
        score_bias: MaybeType = None,
    ) -> list[TensorType]:
        """Return the types of the output and of the present state."""
        batch, steps, _ = ctx.dims(x, rank=3)
        heads, widths = self.num_heads, self.qkv_hidden_sizes
        if len(widths) not in (0, 3):
            raise InvalidAttributeError(f"qkv_hidden_sizes must have 3 values, found {list(widths)}")
        value_width = widths[2] if widths else require_min_rank(w, 2, "the weights")[1] // 3
        head_size = value_width // heads
        key_count = steps
        if past is not None:
            past_length = require_min_rank(past, 5, "the past state")[3]
            key_count = past_length if self.past_present_share_buffer else past_length + steps
            expect_shape(ctx, past, 2, batch, heads, past_length, head_size)
        if bias is None or (past is not None and not any(self.present_outputs[1:])):
            ctx.doubt("ONNX Runtime needs a bias, and a present state beside a past one")
        if past is not None and score_bias is not None:
            ctx.doubt("ONNX Runtime takes no attention bias beside a past state")
        if w.known_dims is not None:
            expect_rank(ctx, w, 2)
            expect_shape(ctx, bias, *w.dims[-1:])
        _expect_mask_and_bias(ctx, mask, score_bias, batch, steps, key_count)
        return [x.like([batch, steps, value_width]), x.like([2, batch, heads, key_count, head_size])]

    def _build_self_attention(
        self, projected: Value, mask: MaybeValue, past: MaybeValue, score_bias: MaybeValue = None
    ) -> list[Value] | None:
        """Build the output and the present state from the result of the input projection."""
        if self.do_rotary or self.past_present_share_buffer or (past is not None and len(past.shape) != 5):
            return None
        if self.qkv_hidden_sizes:
            qkv = ops.Split(axis=-1)(projected, list(self.qkv_hidden_sizes))
        else:
            qkv = ops.Split(axis=-1, num_outputs=3, even=True)(projected)
        results = self._build_attention(list(qkv), mask, score_bias, [] if past is None else [past[0], past[1]])
        if results is None:
            return None
        y, present_key, present_value = results
        if len(self.present_outputs) <= 1:
            return [y]
        return [y, ops.Concat(axis=0)(present_key[None], present_value[None])]


class Attention(_SelfAttention):
    """Self-attention with a float input projection."""

    def infer_outputs(self, ctx: Context, x: TensorType, w: TensorType, *others: MaybeType) -> list[TensorType]:
        bias, mask, past, score_bias = pad_inputs(others, 4)
        return self._infer_self_attention(ctx, x, w, bias, mask, past, score_bias)

    def decompose(self, x: Value, w: Value, *others: MaybeValue) -> list[Value] | None:
        bias, mask, past, score_bias = pad_inputs(others, 4)
        return self._build_self_attention(add_optional(x @ w, bias), mask, past, score_bias)


class QAttention(_SelfAttention):
    """Self-attention whose input and projection weights have 8 bits. The rest is computed in the bias's float type."""

    def infer_outputs(
        self, ctx: Context, x: TensorType, w: TensorType, bias: TensorType, *others: MaybeType
    ) -> list[TensorType]:
        x_scale, w_scale, mask, x_zero, w_zero, past = pad_inputs(others, 6)
        expect_scalars(ctx, x_scale, x_zero)
        if w_scale is not None and w.known_dims:
            expect_per_tensor_or_channel(ctx, w.dims[-1], w_scale, w_zero)
        return self._infer_self_attention(ctx, x.like(dtype=bias.dtype), w, bias, mask, past)

    def decompose(self, x: Value, w: Value, bias: Value, *others: MaybeValue) -> list[Value] | None:
        x_scale, w_scale, mask, x_zero, w_zero, past = pad_inputs(others, 6)
        x_scale, w_scale = require_input(x_scale, "input 3"), require_input(w_scale, "input 4")
        sums = ops.MatMulInteger()(x, w, x_zero, w_zero)
        projected = dequantize_sums(sums, x_scale, w_scale).astype(bias.dtype) + bias
        return self._build_self_attention(projected, mask, past)


class MultiHeadAttention(_AttentionBase):
    """Attention of queries, keys and values that are already projected, apart from an optional bias.

    The keys and values may have their heads split. They may also be packed into one input of the shape
    `[batch, steps, heads, 2, size]`, or into the query as `[batch, steps, heads, 3, size]`. The outputs are the result,
    the present keys and the present values.
    """

    @property
    def _has_both_presents(self) -> bool:
        return self.present_outputs[1:3] == (True, True)

    def infer_outputs(self, ctx: Context, query: TensorType, *others: MaybeType) -> list[TensorType]:
        key, value, bias, mask, score_bias, past_key, _past_value, used_cache_length = pad_inputs(others, 8)
        heads = self.num_heads
        batch, steps = require_min_rank(query, 2, "the query")[:2]
        key = query if query.rank == 5 else require_input(key, "the key")
        if key.rank == 5:
            ctx.doubt("ONNX Runtime takes packed inputs only on a GPU")
            return [query.like([batch, steps, heads * key.dims[4]])]

        value = require_input(value, "the value")
        key_dims = head_dims(ctx, key, heads)
        _, _, new_key_count, key_size = key_dims
        value_size = head_dims(ctx, value, heads)[3]
        key_count = new_key_count
        if past_key is not None:
            past_length = require_min_rank(past_key, 4, "the past keys")[2]
            # A node that is told how much of the cache is in use writes into that same buffer, which does not grow.
            key_count = past_length + new_key_count if used_cache_length is None else past_length

        expect_rank(ctx, query, 3)
        value_dims = key.dims if key.rank == 4 else [*key.dims[:2], value.dims[-1]]
        expect_shape(ctx, value, *value_dims)
        expect_shape(ctx, key.like(key_dims), batch, heads, new_key_count, key_size)
        expect_shape(ctx, bias, heads * (2 * key_size + value_size))
        if past_key is not None and (key.rank == 4 or key_size != value_size or not self._has_both_presents):
            ctx.doubt("a past needs new keys and values of rank 3 and of one size, and both presents")
        if past_key is None and any(self.present_outputs[1:]):
            expect_rank(ctx, key, 3)
        _expect_mask_and_bias(ctx, mask, score_bias, batch, steps, key_count)
        return [
            query.like([batch, steps, heads * value_size]),
            query.like([batch, heads, key_count, key_size]),
            query.like([batch, heads, key_count, value_size]),
        ]

    def decompose(self, query: Value, *others: MaybeValue) -> tuple[Value, ...] | None:
        key, value, bias, mask, score_bias, past_key, past_value = pad_inputs(others, 7)
        if key is None and len(query.shape) == 5:
            query, key, value = _unpack(query, 3)
        elif key is not None and len(key.shape) == 5:
            key, value = _unpack(key, 2)
        has_further_inputs = any(x is not None for x in others[7:])
        if key is None or value is None or has_further_inputs or (past_key is None) != (past_value is None):
            return None
        if past_key is not None and (len(key.shape) == 4 or not self._has_both_presents):
            return None  # The runtime then does not attend to the past as its documentation says.
        if bias is not None:
            width = query.shape[-1]
            query = query + bias[:width]
            if len(key.shape) == 3:  # Keys and values whose heads are split already include their bias.
                key, value = key + bias[width : 2 * width], value + bias[2 * width :]
        past = [x for x in (past_key, past_value) if x is not None]
        return self._build_attention([query, key, value], mask, score_bias, past)


def _unpack(packed: Value, count: int) -> list[Value]:
    """Split `[batch, steps, heads, count, size]` into `count` tensors of the shape `[batch, steps, heads*size]`."""
    return [ops.Reshape()(packed[:, :, :, index], [0, 0, -1]) for index in range(count)]
