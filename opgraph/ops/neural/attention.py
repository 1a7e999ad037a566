"""Attention and rotary position embedding."""

from collections.abc import Sequence

import numpy as np

from opgraph.dims import Dim, at_least, divisible, equal
from opgraph.dims.expr import as_dim
from opgraph.errors import InvalidAttributeError
from opgraph.graph import Context, Link, Op, Value, constant
from opgraph.graph.inference.session import Strength
from opgraph.graph.traits import Prefer
from opgraph.ops.building.helpers import (
    arange,
    cast_to,
    repeat_to_size,
    reshape_to_sizes,
    size_of,
    sizes_of,
    stack_sizes,
    unsqueeze_to_axis,
    upcast_floats,
)
from opgraph.ops.common.arrays import cast_like, softmax, widen_floats
from opgraph.ops.common.attributes import check_choice, check_positive
from opgraph.ops.common.checks import expect_nonempty, is_same_size, require_shape
from opgraph.ops.elementwise.logic import IsInf, Where
from opgraph.ops.elementwise.unary import Sqrt, Tanh
from opgraph.ops.numerical.reductions import ReduceMin
from opgraph.ops.numerical.softmax import Softmax
from opgraph.ops.tensors.indexing import Gather
from opgraph.ops.tensors.padding import Pad
from opgraph.ops.tensors.reshaping import Reshape, Unsqueeze
from opgraph.ops.tensors.slicing import Concat
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import FLOATS

_Maybe = TensorType | None


def head_dims(ctx: Context, x: TensorType, heads: int | None) -> tuple[Dim, ...]:
    """`[batch, heads, steps, size]`, from that or from `[batch, steps, heads*size]`."""
    if x.rank != 3:
        return ctx.dims(x, 4)
    if not heads:
        raise InvalidAttributeError("an input of rank 3 needs the number of heads")
    batch, steps, width = x.dims
    ctx.require(divisible(width, heads), f"cannot split {width} features into {heads} heads")
    return batch, as_dim(heads), steps, width // heads


def _split_heads(x: Array, heads: int | None) -> Array:
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2) if heads and x.ndim == 3 else x


def _join_heads(x: Array, rank: int) -> Array:
    batch, heads, steps, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, steps, heads * size) if rank == 3 else x


def split_heads(x: Value, heads: int | None) -> Value:
    """As `_split_heads`, in nodes."""
    if len(x.shape) != 3 or not heads:
        return x
    return Reshape()(x, stack_sizes([0, 0, heads, size_of(x, 2) / heads])).transpose(0, 2, 1, 3)


def merge_heads(x: Value, rank: int) -> Value:
    return Reshape()(x.transpose(0, 2, 1, 3), stack_sizes([0, 0, size_of(x, 1) * size_of(x, 3)])) if rank == 3 else x


class Attention(Op):
    """Scaled dot-product attention. Also gives the keys and values after the past ones, and the scores.

    With `pad_mask`, a mask whose last axis is shorter than the keys hides the remaining keys. Without it, as in
    ONNX's opset 23, that axis is broadcast like the others.
    """

    input_dtypes = (0, 0, Prefer(0), Prefer(0), 0, 2, ElementType.INT64)
    element_types = FLOATS
    outputs = (1, 4)
    output_dtypes = (0, 0, 2, 0)
    data_inputs = slice(3, 4)
    q_num_heads: int | None = None
    kv_num_heads: int | None = None
    scale: float | None = None
    softcap: float = 0.0
    is_causal: bool = False
    left_window_size: int = -1
    right_window_size: int = -1
    qk_matmul_output_mode: int = 0
    softmax_precision: ElementType | None = None
    pad_mask: bool = True

    def validate(self) -> None:
        check_positive(self, "q_num_heads", "kv_num_heads")
        check_choice(self, "qk_matmul_output_mode", 0, 1, 2, 3)

    def infer(
        self,
        ctx: Context,
        q: TensorType,
        k: TensorType,
        v: TensorType,
        mask: _Maybe = None,
        past_key: _Maybe = None,
        past_value: _Maybe = None,
        lengths: _Maybe = None,
    ) -> list[TensorType]:
        batch, heads, steps, size = head_dims(ctx, q, self.q_num_heads)
        keys, values = head_dims(ctx, k, self.kv_num_heads), head_dims(ctx, v, self.kv_num_heads)
        _, groups, total = ctx.same_dims(keys[:3], values[:3], "keys and values")
        batch, size = ctx.same_dims([batch, size], [keys[0], keys[3]], "batch and head size of queries and keys")
        for count, declared in (heads, self.q_num_heads), (groups, self.kv_num_heads):
            if declared is not None:  # which the spec ignores at rank 4
                ctx.expect(equal(count, declared), f"ONNX Runtime wants the declared {declared} heads", Strength.MAYBE)
        ctx.require(at_least(groups, 1), "there must be a key head")
        ctx.require(divisible(heads, groups), f"{heads} query heads cannot share {groups} key heads")
        if past_key is not None and past_value is not None:
            past = ctx.same_dims(ctx.dims(past_key, 4)[:3], ctx.dims(past_value, 4)[:3], "past keys and values")
            ctx.same_dims(past[:2], [batch, groups], "past and new keys")
            ctx.same_dims([past_key.dims[3], past_value.dims[3]], [size, values[3]], "past and new head sizes")
            total += past[2]
        if lengths is not None:
            require_shape(ctx, lengths, [batch], "the lengths")
            ctx.require_range(lengths, 0, total, "the lengths")
        if mask is not None and mask.known_dims:
            ctx.broadcast_to(mask.dims[:-1], [batch, heads, steps], "the mask")
            if self.pad_mask:
                ctx.require(at_least(total, mask.dims[-1]), f"the mask is longer than the {total} keys")
            else:
                ctx.broadcast_to(mask.dims[-1:], [total], "the mask")
            ctx.expect(equal(mask.dims[-1], total), "ONNX Runtime wants a column for each key", Strength.MAYBE)
            if mask.rank > 1:
                ctx.expect(equal(mask.dims[-2], steps), "ONNX Runtime wants a row for each query", Strength.MAYBE)
        if mask is not None and mask.known_dims is not None and mask.rank < 2:
            ctx.doubt("ONNX Runtime wants a mask of rank 2 or more")
        expect_nonempty(ctx, [batch, heads, steps, size, keys[2], values[3]], "queries, keys and values")
        return [
            q.like([batch, steps, heads * values[3]] if q.rank == 3 else [batch, heads, steps, values[3]]),
            k.like([batch, groups, total, size]),
            v.like([batch, groups, total, values[3]]),
            q.like([batch, heads, steps, total]),
        ]

    def can_fold(self, *inputs: Tensor | None) -> bool:
        return self.qk_matmul_output_mode != 2  # ONNX Runtime shows a masked score as the least float, not as -inf

    def _bias(self, steps: int, total: int, mask: Array | None, past: int | None, lengths: Array | None) -> Array:
        key = np.arange(total)
        allowed = np.ones(total, bool) if lengths is None else key < lengths.reshape(-1, 1, 1, 1)
        offset = (past or 0) if lengths is None else lengths.reshape(-1, 1, 1, 1) - steps
        behind = np.arange(steps)[:, None] + offset - key
        if self.is_causal or self.right_window_size >= 0:
            allowed = allowed & (-behind <= (0 if self.is_causal else self.right_window_size))
        if self.left_window_size >= 0:
            allowed = allowed & (behind <= self.left_window_size)
        added: Array | int = 0
        if mask is not None:
            added = np.where(mask, 0.0, -np.inf) if mask.dtype == bool else mask.astype(np.float64)
            if self.pad_mask and mask.ndim:
                amounts = [(0, 0)] * (mask.ndim - 1) + [(0, total - mask.shape[-1])]
                added = np.pad(added, amounts, constant_values=-np.inf)
        return np.where(allowed, added, -np.inf)

    def compute(self, q: Array, k: Array, v: Array, *optional: Array | None) -> tuple[Array, ...]:
        mask, past_key, past_value, lengths = (*optional, *[None] * 4)[:4]
        queries, k, v = (
            widen_floats(_split_heads(q, self.q_num_heads)),
            *(_split_heads(x, self.kv_num_heads) for x in (k, v)),
        )
        if past_key is not None:
            k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
        keys, values = (widen_floats(x).repeat(queries.shape[1] // x.shape[1], 1) for x in (k, v))
        scores = queries @ keys.swapaxes(2, 3) * (queries.shape[3] ** -0.5 if self.scale is None else self.scale)
        capped = np.tanh(scores / self.softcap) * self.softcap if self.softcap > 0 else scores
        past = None if past_key is None else past_key.shape[2]
        bias = cast_like(self._bias(queries.shape[2], k.shape[2], mask, past, lengths), scores)
        masked = np.isneginf(bias).all(-1, keepdims=True)
        weights = np.where(masked, 0, softmax(capped + bias, -1))
        shown = (scores, capped, capped + bias, weights)[self.qk_matmul_output_mode]
        return cast_like(_join_heads(weights @ values, q.ndim), q), k, v, cast_like(shown, q)

    def _bias_nodes(
        self, scores: Value, mask: Value | None, past_key: Value | None, lengths: Value | None
    ) -> Value | None:
        """As `_bias`; None where nothing is masked."""
        steps, total = size_of(scores, 2), size_of(scores, 3)
        key, query, limits = arange(total), unsqueeze_to_axis(arange(steps), 0, 2), []
        if lengths is not None:
            limits.append(key < unsqueeze_to_axis(lengths, 0, 4))
            query += unsqueeze_to_axis(lengths, 0, 4) - steps
        elif past_key is not None:
            query += size_of(past_key, 2)
        if self.is_causal or self.right_window_size >= 0:
            limits.append(key <= (query if self.is_causal else query + self.right_window_size))
        if self.left_window_size >= 0:
            limits.append(key >= query - self.left_window_size)
        bias, zero = None, constant(0, scores.dtype)
        if mask is not None:
            bias = Where()(mask, zero, -np.inf) if mask.dtype is ElementType.BOOL else cast_to(mask, scores.dtype)
            keys = scores.shape[-1]
            if self.pad_mask and len(mask.shape) and not (keys.is_known and is_same_size(mask.shape[-1], keys)):
                bias = Pad()(bias, stack_sizes([0, total - size_of(mask, -1)]), -np.inf, [-1])
        for allowed in limits:
            bias = Where()(allowed, zero if bias is None else bias, -np.inf)
        return bias

    def decompose(self, q: Value, k: Value, v: Value, *optional: Value | None) -> tuple[Value, ...]:
        mask, past_key, past_value, lengths = (*optional, None, None, None, None)[:4]
        queries = upcast_floats(split_heads(q, self.q_num_heads))
        k, v = split_heads(k, self.kv_num_heads), split_heads(v, self.kv_num_heads)
        if past_key is not None and past_value is not None:
            k, v = Concat(axis=2)(past_key, k), Concat(axis=2)(past_value, v)
        keys, values = cast_to(k, queries.dtype), cast_to(v, queries.dtype)
        if keys.shape[1] != queries.shape[1] or not keys.shape[1].is_known:
            keys, values = (repeat_to_size(x, 1, size_of(queries, 1)) for x in (keys, values))
        scale = 1 / Sqrt()(size_of(queries, 3).astype(queries.dtype)) if self.scale is None else self.scale
        scores = queries * scale @ keys.transpose(0, 1, 3, 2)
        capped = Tanh()(scores / self.softcap) * self.softcap if self.softcap > 0 else scores
        bias = self._bias_nodes(scores, mask, past_key, lengths)
        biased = capped if bias is None else capped + bias
        weights = Softmax()(biased)
        if bias is not None and (mask is not None or lengths is not None or self.left_window_size >= 0):
            is_hidden = IsInf(detect_positive=False)(bias)
            sees_nothing = ReduceMin()(is_hidden.astype(bias.dtype), [-1]) > 0 if len(bias.shape) else is_hidden
            weights = Where()(sees_nothing, 0, weights)
        shown = (scores, capped, biased, weights)[self.qk_matmul_output_mode]
        return cast_to(merge_heads(weights @ values, len(q.shape)), q.dtype), k, v, cast_to(shown, q.dtype)

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        past = inputs[4].dims[2] if len(inputs) > 4 and inputs[4] else 0
        return (inputs[0].size + outputs[0].size) * (inputs[1].dims[-2] + past)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return [
            Link(at, 0, 0, broadcasts=at == 3)
            for at, x in enumerate(inputs)
            if x is not None and (at != 3 or x.rank == 4)  # a mask of a lower rank has no batch
        ]


class RotaryEmbedding(Op):
    """Rotates pairs of features by angles that depend on the position."""

    input_dtypes = (0, 0, 0, ElementType.INT64)
    element_types = FLOATS
    interleaved: bool = False
    num_heads: int | None = None
    rotary_embedding_dim: int = 0

    def infer(
        self, ctx: Context, x: TensorType, cos: TensorType, sin: TensorType, positions: _Maybe = None
    ) -> TensorType:
        batch, _, steps, size = head_dims(ctx, x, self.num_heads)
        rotated = as_dim(self.rotary_embedding_dim or size)
        ctx.require(at_least(size, rotated), f"cannot rotate {rotated} of {size} features")
        ctx.require(divisible(rotated, 2), f"cannot rotate {rotated} features in pairs")
        rows = [batch, steps] if positions is None else ctx.dims(cos, 2, "the tables")[:1]
        for table in cos, sin:
            require_shape(ctx, table, [*rows, rotated // 2], "the tables")
        if positions is not None:
            require_shape(ctx, positions, [batch, steps], "the positions")
            ctx.require_range(positions, 0, rows[0] - 1, "the positions")
            ctx.expect(at_least(rows[0], steps), f"the tables have only {rows[0]} rows", Strength.MAYBE)
        return x.like()

    def compute(self, x: Array, cos: Array, sin: Array, positions: Array | None = None) -> Array:
        result = widen_floats(_split_heads(x, self.num_heads)).copy()
        half = (self.rotary_embedding_dim or result.shape[3]) // 2
        cos, sin = (widen_floats(t if positions is None else t[positions])[:, None, :, :half] for t in (cos, sin))
        pairs = (
            (slice(0, 2 * half, 2), slice(1, 2 * half, 2)) if self.interleaved else (slice(half), slice(half, 2 * half))
        )
        a, b = (result[..., part] for part in pairs)
        a[...], b[...] = a * cos - b * sin, a * sin + b * cos
        return cast_like(_join_heads(result, x.ndim), x)

    def decompose(self, x: Value, cos: Value, sin: Value, positions: Value | None = None) -> Value:
        heads = split_heads(x, self.num_heads)
        cos, sin = (Unsqueeze()(t if positions is None else Gather()(t, positions), [1]) for t in (cos, sin))
        turned = heads[..., : self.rotary_embedding_dim] if self.rotary_embedding_dim else heads
        half = size_of(turned, 3) / 2
        a, b = (turned[..., ::2], turned[..., 1::2]) if self.interleaved else (turned[..., :half], turned[..., half:])
        parts = a * cos - b * sin, a * sin + b * cos
        if self.interleaved:
            result = reshape_to_sizes(Concat(axis=4)(*(Unsqueeze()(part, [4]) for part in parts)), sizes_of(turned))
        else:
            result = Concat(axis=3)(*parts)
        if self.rotary_embedding_dim:
            result = Concat(axis=3)(result, heads[..., self.rotary_embedding_dim :])
        return merge_heads(result, len(x.shape))

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        has_positions = len(inputs) > 3 and inputs[3] is not None
        return [Link(at, 0, 0) for at in ((0, 3) if has_positions else (0, 1, 2))]
