"""Attention and rotary position embedding.

Both ops take tensors in either of two layouts: `[batch, heads, steps, head_size]`, or with the heads merged into
`[batch, steps, heads*head_size]`. They compute in the first, and give the result in the layout of the first input.

The shape rules *require* what the spec does. What only ONNX Runtime asks for is *expected* or *doubted*: the node is
valid without it, but `valid_sizes` does not promise that it runs.

A number in `input_dtypes` or `output_dtypes` stands for the element type of the input with that index. `Prefer` allows
any type, and only chooses one for Python numbers. `opgraph.graph.traits` explains these and the other class flags.
"""

from collections.abc import Sequence

import numpy as np

from opgraph.dims import Dim, at_least, divisible, equal
from opgraph.dims.expr import as_dim
from opgraph.errors import InvalidAttributeError
from opgraph.graph import Context, Link, Op, Value, constant
from opgraph.graph.axes import AxisLinks, Factor, opaque, opaque_in_place, reduction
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

_MASK_INDEX = 3  # The position of the mask among Attention's inputs.
_PAST_KEY_INDEX = 4
_SCORES_INDEX = 3  # The position of the scores among its outputs.
_MASKED_SCORES_MODE = 2  # The `qk_matmul_output_mode` that gives the scores after the mask is added.


class Attention(Op):
    """Computes scaled dot-product attention, `softmax(q @ k.T * scale + mask) @ v`, for each head. Further outputs are
    the keys and the values joined to the past ones, and the scores.

    Inputs:
        q, k, v: The queries, keys and values, `[batch, heads, steps, head_size]` or `[batch, steps, heads*head_size]`.
            There may be fewer key and value heads than query heads; each then serves a group of query heads.
        mask: Booleans that are True where a query may see a key, or numbers to add to the scores.
        past_key, past_value: A cache of rank 4, to which `k` and `v` are appended.
        lengths: The number of keys of each sample that are not padding. ONNX calls it `nonpad_kv_seqlen`.

    Attributes:
        q_num_heads, kv_num_heads: The numbers of heads, which inputs of rank 3 need.
        scale: The factor for the scores. The default is `1 / sqrt(head_size)`.
        softcap: If positive, the scores become `softcap * tanh(scores / softcap)`.
        is_causal: Whether a query sees no key that comes after it.
        left_window_size, right_window_size: How many keys before and after itself a query sees, or -1 for all.
        qk_matmul_output_mode: Which scores the last output holds: 0 for the plain ones, 1 for those after `softcap`,
            2 for those after the mask, and 3 for those after the softmax.
        softmax_precision: The element type in which a runtime is to compute the softmax. The kernel here ignores it.
        pad_mask: Whether a mask whose last axis is shorter than the keys hides the remaining keys. If False, as in
            ONNX's opset 23, that axis is broadcast like the others.

    Example:
        >>> q = og.parameter("q", "float32", ["B", 8, "T", 64])
        >>> kv = og.parameter("kv", "float32", ["B", 2, "S", 64])
        >>> print(ops.Attention(is_causal=True)(q, kv, kv).shape)
        [B, 8, T, 64]
    """

    input_dtypes = (0, 0, Prefer(0), Prefer(0), 0, 2, ElementType.INT64)
    element_types = FLOATS
    outputs = (1, 4)
    output_dtypes = (0, 0, 2, 0)
    data_inputs = slice(_MASK_INDEX, _MASK_INDEX + 1)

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
        mask: TensorType | None = None,
        past_key: TensorType | None = None,
        past_value: TensorType | None = None,
        lengths: TensorType | None = None,
    ) -> list[TensorType]:
        batch, heads, steps, head_size = head_dims(ctx, q, self.q_num_heads)
        key_dims, value_dims = head_dims(ctx, k, self.kv_num_heads), head_dims(ctx, v, self.kv_num_heads)
        key_batch, _, new_keys, key_size = key_dims
        value_size = value_dims[3]
        _, kv_heads, key_count = ctx.same_dims(key_dims[:3], value_dims[:3], "keys and values")
        batch, head_size = ctx.same_dims(
            [batch, head_size], [key_batch, key_size], "batch and head size of queries and keys"
        )
        for count, declared in (heads, self.q_num_heads), (kv_heads, self.kv_num_heads):
            if declared is not None:  # The spec ignores the attribute for inputs of rank 4.
                ctx.expect(equal(count, declared), f"ONNX Runtime wants the declared {declared} heads", Strength.MAYBE)
        ctx.require(at_least(kv_heads, 1), "there must be a key head")
        ctx.require(divisible(heads, kv_heads), f"{heads} query heads cannot share {kv_heads} key heads")

        if past_key is not None and past_value is not None:
            past = ctx.same_dims(ctx.dims(past_key, 4)[:3], ctx.dims(past_value, 4)[:3], "past keys and values")
            ctx.same_dims(past[:2], [batch, kv_heads], "past and new keys")
            ctx.same_dims([past_key.dims[3], past_value.dims[3]], [head_size, value_size], "past and new head sizes")
            key_count += past[2]
        if lengths is not None:
            require_shape(ctx, lengths, [batch], "the lengths")
            ctx.require_range(lengths, 0, key_count, "the lengths")
        if mask is not None and mask.known_dims is not None:
            self._check_mask(ctx, mask, [batch, heads, steps, key_count])
        expect_nonempty(ctx, [batch, heads, steps, head_size, new_keys, value_size], "queries, keys and values")
        return [
            q.like([batch, steps, heads * value_size] if q.rank == 3 else [batch, heads, steps, value_size]),
            k.like([batch, kv_heads, key_count, head_size]),
            v.like([batch, kv_heads, key_count, value_size]),
            q.like([batch, heads, steps, key_count]),
        ]

    def _check_mask(self, ctx: Context, mask: TensorType, score_dims: Sequence[Dim]) -> None:
        """Require a mask of known rank to fit the scores. ONNX Runtime broadcasts neither of its last two axes."""
        batch, heads, steps, key_count = score_dims
        if mask.rank > 0:
            ctx.broadcast_to(mask.dims[:-1], [batch, heads, steps], "the mask")
            if self.pad_mask:
                ctx.require(at_least(key_count, mask.dims[-1]), f"the mask is longer than the {key_count} keys")
            else:
                ctx.broadcast_to(mask.dims[-1:], [key_count], "the mask")
            ctx.expect(equal(mask.dims[-1], key_count), "ONNX Runtime wants a column for each key", Strength.MAYBE)
        if mask.rank > 1:
            ctx.expect(equal(mask.dims[-2], steps), "ONNX Runtime wants a row for each query", Strength.MAYBE)
        else:
            ctx.doubt("ONNX Runtime wants a mask of rank 2 or more")

    def compute(
        self,
        q: Array,
        k: Array,
        v: Array,
        mask: Array | None = None,
        past_key: Array | None = None,
        past_value: Array | None = None,
        lengths: Array | None = None,
    ) -> tuple[Array, ...]:
        queries = widen_floats(_split_array_heads(q, self.q_num_heads))
        k, v = _split_array_heads(k, self.kv_num_heads), _split_array_heads(v, self.kv_num_heads)
        past_steps = 0
        if past_key is not None:
            k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
            past_steps = past_key.shape[2]
        _, heads, steps, head_size = queries.shape
        # Repeat each key and value head for the query heads that share it.
        keys, values = (widen_floats(x).repeat(heads // x.shape[1], 1) for x in (k, v))

        scale = head_size**-0.5 if self.scale is None else self.scale
        scores = queries @ keys.swapaxes(2, 3) * scale
        capped = np.tanh(scores / self.softcap) * self.softcap if self.softcap > 0 else scores
        bias = cast_like(self._compute_bias(steps, k.shape[2], mask, past_steps, lengths), scores)
        biased = capped + bias
        # The softmax would give NaN for a query that sees no key at all.
        sees_nothing = np.isneginf(bias).all(-1, keepdims=True)
        weights = np.where(sees_nothing, 0, softmax(biased, -1))

        result = _merge_array_heads(weights @ values, q.ndim)
        output_scores = (scores, capped, biased, weights)[self.qk_matmul_output_mode]
        return cast_like(result, q), k, v, cast_like(output_scores, q)

    def _compute_bias(
        self, steps: int, key_count: int, mask: Array | None, past_steps: int, lengths: Array | None
    ) -> Array:
        """Return what to add to the scores: the numbers of the mask, and -inf where a query may not see a key."""
        key_positions = np.arange(key_count)
        first_query_position: Array | int
        if lengths is None:
            is_visible = np.ones(key_count, bool)
            first_query_position = past_steps
        else:  # The queries line up with the last keys that are not padding.
            is_visible = key_positions < lengths.reshape(-1, 1, 1, 1)
            first_query_position = lengths.reshape(-1, 1, 1, 1) - steps
        query_positions = np.arange(steps)[:, None] + first_query_position
        distance_ahead = key_positions - query_positions
        if self.is_causal or self.right_window_size >= 0:
            is_visible = is_visible & (distance_ahead <= (0 if self.is_causal else self.right_window_size))
        if self.left_window_size >= 0:
            is_visible = is_visible & (-distance_ahead <= self.left_window_size)

        mask_bias: Array | int = 0
        if mask is not None:
            mask_bias = np.where(mask, 0.0, -np.inf) if mask.dtype == bool else mask.astype(np.float64)
            if self.pad_mask and mask.ndim:
                pads = [(0, 0)] * (mask.ndim - 1) + [(0, key_count - mask.shape[-1])]
                mask_bias = np.pad(mask_bias, pads, constant_values=-np.inf)
        return np.where(is_visible, mask_bias, -np.inf)

    def can_fold(self, *inputs: Tensor | None) -> bool:
        # ONNX Runtime gives a masked score as the least float, and the spec as -inf.
        return self.qk_matmul_output_mode != _MASKED_SCORES_MODE

    def decompose(
        self,
        q: Value,
        k: Value,
        v: Value,
        mask: Value | None = None,
        past_key: Value | None = None,
        past_value: Value | None = None,
        lengths: Value | None = None,
    ) -> tuple[Value, ...]:
        queries = upcast_floats(split_heads(q, self.q_num_heads))
        k, v = split_heads(k, self.kv_num_heads), split_heads(v, self.kv_num_heads)
        if past_key is not None and past_value is not None:
            k, v = Concat(axis=2)(past_key, k), Concat(axis=2)(past_value, v)
        keys, values = cast_to(k, queries.dtype), cast_to(v, queries.dtype)
        may_share_heads = keys.shape[1] != queries.shape[1] or not keys.shape[1].is_known
        if may_share_heads:
            keys, values = (repeat_to_size(x, 1, size_of(queries, 1)) for x in (keys, values))

        scale = 1 / Sqrt()(size_of(queries, 3).astype(queries.dtype)) if self.scale is None else self.scale
        scores = queries * scale @ keys.transpose(0, 1, 3, 2)
        capped = Tanh()(scores / self.softcap) * self.softcap if self.softcap > 0 else scores
        bias = self._build_bias(scores, mask, past_key, lengths)
        biased = capped if bias is None else capped + bias
        weights = Softmax()(biased)
        may_hide_all_keys = mask is not None or lengths is not None or self.left_window_size >= 0
        if bias is not None and may_hide_all_keys:
            is_hidden = IsInf(detect_positive=False)(bias)
            sees_nothing = ReduceMin()(is_hidden.astype(bias.dtype), [-1]) > 0 if len(bias.shape) else is_hidden
            weights = Where()(sees_nothing, 0, weights)

        result = merge_heads(weights @ values, len(q.shape))
        output_scores = (scores, capped, biased, weights)[self.qk_matmul_output_mode]
        return cast_to(result, q.dtype), k, v, cast_to(output_scores, q.dtype)

    def _build_bias(
        self, scores: Value, mask: Value | None, past_key: Value | None, lengths: Value | None
    ) -> Value | None:
        """Build the nodes for what `_compute_bias` computes. Return None if nothing is masked."""
        steps, key_count = size_of(scores, 2), size_of(scores, 3)
        key_positions = arange(key_count)
        query_positions = unsqueeze_to_axis(arange(steps), 0, 2)
        visibility_masks = []
        if lengths is not None:
            visibility_masks.append(key_positions < unsqueeze_to_axis(lengths, 0, 4))
            query_positions += unsqueeze_to_axis(lengths, 0, 4) - steps
        elif past_key is not None:
            query_positions += size_of(past_key, 2)
        if self.is_causal:
            visibility_masks.append(key_positions <= query_positions)
        elif self.right_window_size >= 0:
            visibility_masks.append(key_positions <= query_positions + self.right_window_size)
        if self.left_window_size >= 0:
            visibility_masks.append(key_positions >= query_positions - self.left_window_size)

        zero = constant(0, scores.dtype)
        bias = None
        if mask is not None:
            bias = Where()(mask, zero, -np.inf) if mask.dtype is ElementType.BOOL else cast_to(mask, scores.dtype)
            if self.pad_mask and len(mask.shape):
                covers_all_keys = scores.shape[-1].is_known and is_same_size(mask.shape[-1], scores.shape[-1])
                if not covers_all_keys:
                    bias = Pad()(bias, stack_sizes([0, key_count - size_of(mask, -1)]), -np.inf, [-1])
        for is_visible in visibility_masks:
            bias = Where()(is_visible, zero if bias is None else bias, -np.inf)
        return bias

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        past_key = inputs[_PAST_KEY_INDEX] if len(inputs) > _PAST_KEY_INDEX else None
        key_count = inputs[1].dims[-2] + (0 if past_key is None else past_key.dims[2])
        # Each element of the queries is multiplied once for each key, and each element of the result sums as many.
        return (inputs[0].size + outputs[0].size) * key_count

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        links = []
        for index, x in enumerate(inputs):
            is_mask = index == _MASK_INDEX
            if x is not None and (not is_mask or x.rank == 4):  # A mask of a lower rank has no batch axis.
                links.append(Link(input=index, axis=0, output_axis=0, broadcasts=is_mask))
        q, k, v = inputs[:3]
        mask, past_key = (*inputs[_MASK_INDEX:], None, None)[:2]
        described: list[Link | Factor] = [*links, *self._query_links(q, mask, len(outputs))]
        if q.rank == 4:
            described.append(opaque([(0, 1)], [(0, 1)]))
        if len(outputs) == 1:  # The further outputs would keep the keys and their features apart.
            keys = [(1, k.rank - 2), (2, v.rank - 2)]
            if past_key is not None:
                described.append(reduction([(_PAST_KEY_INDEX, 2), (_PAST_KEY_INDEX + 1, 2)], neutral=None))
            elif mask is not None and mask.dims[-1:] == (k.dims[-2],):
                keys.append((_MASK_INDEX, mask.rank - 1))
            described.append(reduction(keys, neutral=None))
        return described

    def _query_links(self, q: TensorType, mask: TensorType | None, output_count: int) -> AxisLinks:
        """Describe the axis of the queries, which the mask, the result and the scores have too."""
        input_axes = [(0, q.rank - 2)]
        if mask is not None and mask.rank > 1 and (mask.dims[-2] != 1 or q.dims[-2] == 1):
            input_axes.append((_MASK_INDEX, mask.rank - 2))
        output_axes = [(0, q.rank - 2), (_SCORES_INDEX, 2)] if output_count > _SCORES_INDEX else [(0, q.rank - 2)]
        depends_on_position = self.is_causal or self.left_window_size >= 0 or self.right_window_size >= 0
        mask_may_broadcast = len(input_axes) > 1 and mask is not None and mask.dims[-2] != q.dims[-2]
        if depends_on_position or mask_may_broadcast:
            return [opaque(input_axes, output_axes)]
        return [Link(index, axis, to, output=output) for index, axis in input_axes for output, to in output_axes]


class RotaryEmbedding(Op):
    """Rotates pairs of each head's features by angles that depend on the position in the sequence.

    Inputs:
        x: `[batch, heads, steps, head_size]` or `[batch, steps, heads*head_size]`.
        cos, sin: The cosine and the sine of each pair's angle, `[batch, steps, pairs]`. With `positions` they are
            tables, `[rows, pairs]`.
        positions: The row of the tables for each step, `[batch, steps]`.

    Attributes:
        interleaved: Whether a pair is two neighbouring features, rather than one from each half.
        num_heads: The number of heads, which an input of rank 3 needs.
        rotary_embedding_dim: How many of each head's first features are rotated, or 0 for all.
    """

    input_dtypes = (0, 0, 0, ElementType.INT64)
    element_types = FLOATS

    interleaved: bool = False
    num_heads: int | None = None
    rotary_embedding_dim: int = 0

    def infer(
        self, ctx: Context, x: TensorType, cos: TensorType, sin: TensorType, positions: TensorType | None = None
    ) -> TensorType:
        batch, _, steps, head_size = head_dims(ctx, x, self.num_heads)
        rotated = as_dim(self.rotary_embedding_dim or head_size)
        ctx.require(at_least(head_size, rotated), f"cannot rotate {rotated} of {head_size} features")
        ctx.require(divisible(rotated, 2), f"cannot rotate {rotated} features in pairs")
        leading_dims = [batch, steps] if positions is None else ctx.dims(cos, 2, "the tables")[:1]
        for table in cos, sin:
            require_shape(ctx, table, [*leading_dims, rotated // 2], "the tables")
        if positions is not None:
            (rows,) = leading_dims
            require_shape(ctx, positions, [batch, steps], "the positions")
            ctx.require_range(positions, 0, rows - 1, "the positions")
            # A runtime may want a row for each step, whatever the positions are.
            ctx.expect(at_least(rows, steps), f"the tables have only {rows} rows", Strength.MAYBE)
        return x.like()

    def compute(self, x: Array, cos: Array, sin: Array, positions: Array | None = None) -> Array:
        result = widen_floats(_split_array_heads(x, self.num_heads)).copy()
        pairs = (self.rotary_embedding_dim or result.shape[3]) // 2
        if positions is not None:
            cos, sin = cos[positions], sin[positions]
        cos, sin = (widen_floats(table)[:, None, :, :pairs] for table in (cos, sin))  # The new axis is for the heads.
        if self.interleaved:
            first, second = result[..., 0 : 2 * pairs : 2], result[..., 1 : 2 * pairs : 2]
        else:
            first, second = result[..., :pairs], result[..., pairs : 2 * pairs]
        # The two are views, so this writes into `result`.
        first[...], second[...] = first * cos - second * sin, first * sin + second * cos
        return cast_like(_merge_array_heads(result, x.ndim), x)

    def decompose(self, x: Value, cos: Value, sin: Value, positions: Value | None = None) -> Value:
        def for_each_head(table: Value) -> Value:
            return Unsqueeze()(table if positions is None else Gather()(table, positions), [1])

        heads = split_heads(x, self.num_heads)
        cos, sin = for_each_head(cos), for_each_head(sin)
        features = heads[..., : self.rotary_embedding_dim] if self.rotary_embedding_dim else heads
        pairs = size_of(features, 3) / 2
        if self.interleaved:
            first, second = features[..., ::2], features[..., 1::2]
        else:
            first, second = features[..., :pairs], features[..., pairs:]
        rotated = first * cos - second * sin, first * sin + second * cos
        if self.interleaved:
            side_by_side = Concat(axis=4)(*(Unsqueeze()(part, [4]) for part in rotated))
            result = reshape_to_sizes(side_by_side, sizes_of(features))
        else:
            result = Concat(axis=3)(*rotated)
        if self.rotary_embedding_dim:
            result = Concat(axis=3)(result, heads[..., self.rotary_embedding_dim :])
        return merge_heads(result, len(x.shape))

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        x = inputs[0]
        step_axis = x.rank - 2
        described: list[Link | Factor]
        if len(inputs) > 3 and inputs[3] is not None:
            # All samples share the tables. A runtime may want a row of them for each step, so the steps get no link.
            described = [Link(0, 0, 0), Link(3, 0, 0), opaque([(0, step_axis), (3, 1)], [(0, step_axis)])]
        else:
            described = [Link(index, 0, 0) for index in range(3)]
            described += [Link(0, step_axis, step_axis), Link(1, 1, step_axis), Link(2, 1, step_axis)]
        return [*described, *opaque_in_place(axis for axis in range(1, x.rank) if axis != step_axis)]


# Going between the two layouts: for types, for values in a graph, and for arrays.


def head_dims(ctx: Context, x: TensorType, heads: int | None) -> tuple[Dim, ...]:
    """Return `(batch, heads, steps, head_size)` for an input in either layout. Only rank 3 needs `heads`."""
    if x.rank != 3:
        return ctx.dims(x, 4)
    if not heads:
        raise InvalidAttributeError("an input of rank 3 needs the number of heads")
    batch, steps, width = x.dims
    ctx.require(divisible(width, heads), f"cannot split {width} features into {heads} heads")
    return batch, as_dim(heads), steps, width // heads


def split_heads(x: Value, heads: int | None) -> Value:
    """Build `[batch, heads, steps, head_size]` from a value of rank 3. Return any other value as it is."""
    if len(x.shape) != 3 or not heads:
        return x
    return Reshape()(x, stack_sizes([0, 0, heads, size_of(x, 2) / heads])).transpose(0, 2, 1, 3)


def merge_heads(x: Value, rank: int) -> Value:
    """Undo `split_heads` for a value that had this rank before."""
    if rank != 3:
        return x
    return Reshape()(x.transpose(0, 2, 1, 3), stack_sizes([0, 0, size_of(x, 1) * size_of(x, 3)]))


def _split_array_heads(x: Array, heads: int | None) -> Array:
    if x.ndim != 3 or not heads:
        return x
    batch, steps, width = x.shape
    return x.reshape(batch, steps, heads, width // heads).swapaxes(1, 2)


def _merge_array_heads(x: Array, rank: int) -> Array:
    batch, heads, steps, head_size = x.shape
    return x.swapaxes(1, 2).reshape(batch, steps, heads * head_size) if rank == 3 else x
