"""ONNX Runtime's GroupQueryAttention, the attention op of exported large language models.

Several query heads share each head of keys and values. The "past" inputs are caches of the keys and values of earlier
tokens, and the "present" outputs are those caches with the `steps` new tokens written in. Each sample fills its cache
to a length of its own, so the op has a numpy kernel here and no decomposition.
"""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from opgraph import ops
from opgraph.dims import Dim, at_least, divisible, equal
from opgraph.dims.expr import ZERO, as_dim
from opgraph.errors import EvaluationError
from opgraph.formats.onnx.contrib.attributes import Flag, Float, Int, PositiveInt
from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.contrib.common import MaybeArray, MaybeType, expect_scalars, expect_shape, require_input
from opgraph.graph import Context
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.checks import require_min_rank
from opgraph.types import Array, TensorType

_T = TypeVar("_T")
_NO_WINDOW = -1


class NamedInputs(NamedTuple, Generic[_T]):
    """The inputs after the query, in order, as types or as arrays."""

    key: _T | None = None  # [batch, steps, kv_heads*size]. If absent, the query holds the keys and values too.
    value: _T | None = None
    past_key: _T | None = None  # [batch, kv_heads, length, size]. It may be a buffer that is only partly filled.
    past_value: _T | None = None
    last_indices: _T | None = None  # Each sample's length with the new tokens, minus 1. The runtime says `seqlens_k`.
    total_length: _T | None = None  # The greatest length with the new tokens.
    cos: _T | None = None  # The caches for rotary embedding, with a row for each position.
    sin: _T | None = None
    positions: _T | None = None  # [batch, steps]. These choose the rows of `cos` and `sin`.
    score_bias: _T | None = None
    sinks: _T | None = None  # For each head, a further score whose share of the softmax goes to no value.
    key_scale: _T | None = None  # The scales of a quantised cache.
    value_scale: _T | None = None
    query_norm: _T | None = None  # The weights of an RMS normalisation of each head.
    key_norm: _T | None = None


_INPUT_COUNT = len(NamedInputs._fields)


def name_inputs(inputs: Sequence[_T | None]) -> NamedInputs[_T]:
    """Give names to the inputs that follow the query."""
    return NamedInputs(*inputs[:_INPUT_COUNT])


class GroupQueryAttention(ContribOp):
    """Attention with `num_heads` query heads and `kv_num_heads` heads of keys and values.

    The query is `[batch, steps, heads*size]`, and `NamedInputs` lists the other inputs. The outputs are the result, the
    present keys and the present values.
    """

    num_heads = PositiveInt()
    kv_num_heads = PositiveInt()
    scale = Float(0.0)  # 0 stands for 1 / sqrt(head size).
    causal = Flag(True)
    local_window_size = Int(_NO_WINDOW)  # How many of the latest keys a query attends to.
    softcap = Float(0.0)  # If positive, the scores are squashed into this range by tanh.
    smooth_softmax = Int(-1)  # 1 gives every head a sink of 0.
    do_rotary = Flag()
    rotary_interleaved = Flag()
    qk_norm_epsilon = Float(1e-6)
    # The forms that these select are not modelled.
    sliding_window_cache = Flag()
    qk_output = Int(0)
    kv_cache_bit_width = Int(0)

    def infer_outputs(self, ctx: Context, query: TensorType, *others: MaybeType) -> list[TensorType]:
        heads, kv_heads = self.num_heads, self.kv_num_heads
        inputs = name_inputs(others)
        batch, steps, width = ctx.dims(query, 3, "the query")
        head_size = width // self._count_heads_in_query(inputs)
        length = require_input(inputs.total_length, "the total length")
        total = ctx.sizes(length, "the total length")[0] if length.elements else ctx.data_size("total")
        if self.do_rotary and inputs.cos is not None and inputs.cos.known_dims:
            rows = inputs.cos.dims[0]
            ctx.require(at_least(rows, total), f"the rotary cache has only {rows} rows")

        if not self._is_supported(others) or any(x is not None and x.known_dims is None for x in others):
            ctx.doubt("it is not known for such inputs")
        elif (problem := self._find_unusual_form(inputs)) is not None:
            ctx.doubt(problem)
        else:
            _ = self.rotary_interleaved  # Reading a flag raises if it is neither 0 nor 1.
            self._expect_cache_sizes(ctx, query, inputs, head_size, total)
            self._expect_rotary_sizes(ctx, inputs, head_size)
            self._expect_other_sizes(ctx, query, inputs, total)
        if self.sliding_window_cache:
            total = ctx.unknown("the cache slides")

        def present_type(past: MaybeType) -> TensorType:
            if past is None:
                return query.like([batch, kv_heads, total, head_size])
            dims = require_min_rank(past, 4, "a cache")
            # The cache may be a buffer that is longer than the sequence so far.
            return past.like([batch, kv_heads, ctx.maximum(dims[2], total), dims[3]])

        y = query.like([batch, steps, heads * head_size])
        return [y, present_type(inputs.past_key), present_type(inputs.past_value)]

    def macs(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> Dim | None:
        """Count two products for each output element and key: one for the scores and one to mix the values."""
        length = require_input(name_inputs(inputs[1:]).total_length, "the total length").elements
        if length and length[0] is not None:
            key_count = length[0]
        elif len(outputs) > 1:
            key_count = outputs[1].dims[2]
        else:
            return None  # Without the present keys, nothing tells how many there are.
        return 2 * outputs[0].size * key_count

    def compute_outputs(self, query: Array, *others: MaybeArray) -> tuple[Array, ...]:
        if not self._is_supported(others):
            raise EvaluationError("a cache that is quantised, slides or is padded cannot be evaluated")
        inputs = name_inputs(others)
        batch, steps, _ = query.shape
        past_length = _cache_length(inputs.past_key)
        if past_length and not self._has_all_outputs:
            raise EvaluationError("ONNX Runtime does not attend to a past unless both presents are outputs")

        # Each sample's new tokens go into its cache from `starts` on, and its keys count up to `ends`. A first prompt
        # starts at 0 and may be padded at its end.
        total = int(require_input(inputs.total_length, "the total length").item())
        ends = require_input(inputs.last_indices, "the last places").reshape(batch).astype(np.int64) + 1
        is_first_prompt = steps == total
        starts = np.zeros_like(ends) if is_first_prompt else ends - steps
        if np.any(starts < 0) or np.any(ends < 1) or np.any(ends > max(total, past_length)):
            raise EvaluationError(f"the lengths {ends.tolist()} do not fit {steps} new tokens of {total}")
        if 0 <= self.local_window_size < steps and np.any(ends < steps):
            raise EvaluationError(
                "ONNX Runtime's kernels differ on the padding of a prompt that is longer than the window"
            )
        token_indices = starts[:, None] + np.arange(steps)

        queries, new_keys, new_values = self._split_heads(query, inputs)
        queries, new_keys = self._normalize_heads(queries, new_keys, inputs)
        queries, new_keys = self._rotate_heads(queries, new_keys, inputs, token_indices, is_first_prompt)
        keys = _write_to_cache(inputs.past_key, new_keys, starts, total)
        values = _write_to_cache(inputs.past_value, new_values, starts, total)

        group_size = self.num_heads // self.kv_num_heads
        scores = self._compute_scores(queries, keys.repeat(group_size, 1), inputs.score_bias)
        is_attended = self._compute_mask(token_indices, ends, keys.shape[2])
        weights = self._softmax(np.where(is_attended, scores, -np.inf), inputs.sinks)
        y = (weights @ values.repeat(group_size, 1)).swapaxes(1, 2).reshape(batch, steps, -1)
        return tuple(x.astype(query.dtype) for x in (y, keys, values))

    def has_usual_form(self, others: Sequence[MaybeType]) -> bool:
        """Return whether the node, with these inputs after the query, is known to compute what the kernel here does."""
        return self._is_supported(others) and self._find_unusual_form(name_inputs(others)) is None

    @property
    def _has_all_outputs(self) -> bool:
        return self.present_outputs[:3] == (True, True, True)

    def _is_supported(self, others: Sequence[object]) -> bool:
        """Return False for a quantised or sliding cache, and for inputs that are newer than `NamedInputs`."""
        inputs = name_inputs(others)
        unsupported = (inputs.key_scale, inputs.value_scale, *others[_INPUT_COUNT:])
        return all(x is None for x in unsupported) and not self.sliding_window_cache

    def _count_heads_in_query(self, inputs: NamedInputs[TensorType]) -> int:
        """Return how many heads the first input holds, with those of any keys and values that are packed into it."""
        return self.num_heads if inputs.key is not None else self.num_heads + 2 * self.kv_num_heads

    # The parts of the shape rule. What they find is a doubt: no error, but no promise that the node runs either.

    def _find_unusual_form(self, inputs: NamedInputs[TensorType]) -> str | None:
        """Return why the runtime may refuse this combination of attributes, inputs and outputs, or None."""
        pairs = (inputs.key, inputs.value), (inputs.past_key, inputs.past_value), (inputs.cos, inputs.sin)
        has_half_a_pair = any((first is None) != (second is None) for first, second in pairs)
        if self.num_heads % self.kv_num_heads or has_half_a_pair or inputs.last_indices is None:
            return "its inputs and numbers of heads do not go together"
        has_norm = inputs.query_norm is not None or inputs.key_norm is not None
        if self.do_rotary != (inputs.cos is not None) or has_norm or not self._has_all_outputs:
            return "its inputs and outputs may not be those that the runtime takes"
        if not self.causal and self.local_window_size != _NO_WINDOW:
            return "a local window needs causal attention"
        if self.qk_output or self.kv_cache_bit_width:
            return "it is not known with qk_output or kv_cache_bit_width"
        return None

    def _expect_cache_sizes(
        self, ctx: Context, query: TensorType, inputs: NamedInputs[TensorType], head_size: Dim, total: Dim
    ) -> None:
        """Expect the new and the past keys and values to fit the query and the total length."""
        batch, steps, width = query.dims
        past = inputs.past_key.dims[2] if inputs.past_key is not None and inputs.past_key.rank == 4 else ZERO
        for condition, reason in (
            (divisible(width, 8 * self._count_heads_in_query(inputs)), "a head's size must be a multiple of 8"),
            (at_least(total, steps), "the total length must hold the new tokens"),
            (equal(past + steps, total) | at_least(past, total), "the cache must fit the past, or all tokens"),
            (equal(steps, 1) | equal(steps, total) | equal(batch, 1), "several tokens after a past need a batch of 1"),
        ):
            ctx.expect(condition, reason, Strength.MAYBE)
        for new in inputs.key, inputs.value:
            expect_shape(ctx, new, batch, steps, self.kv_num_heads * head_size)
        for cache in inputs.past_key, inputs.past_value:
            expect_shape(ctx, cache, batch, self.kv_num_heads, past, head_size)

    def _expect_rotary_sizes(self, ctx: Context, inputs: NamedInputs[TensorType], head_size: Dim) -> None:
        """Expect the rotary caches, which have a column for each pair of rotated features, to fit a head."""
        if inputs.cos is None or inputs.cos.rank == 0:
            return
        rows, pairs = inputs.cos.dims[0], inputs.cos.dims[-1]
        for cache in inputs.cos, inputs.sin:
            expect_shape(ctx, cache, rows, pairs)
        fits = divisible(head_size, 16) & divisible(pairs, 8) & at_least(head_size, 2 * pairs) & at_least(pairs, 1)
        ctx.expect(fits, "the rotated features must be a multiple of 16", Strength.MAYBE)
        if inputs.positions is not None:
            ctx.require_range(inputs.positions, 0, rows - 1, "the positions", strength=Strength.MAYBE)

    def _expect_other_sizes(self, ctx: Context, query: TensorType, inputs: NamedInputs[TensorType], total: Dim) -> None:
        """Expect the lengths, positions, sinks and score bias to fit the query and the total length."""
        batch, steps, _ = query.dims
        last_indices = require_input(inputs.last_indices, "the last places")
        # Models compute the last indices by summing a mask. That the mask is set for each new token is up to the
        # caller, as valid token ids are. So indices that are not known only have to be at least -1.
        least = -1 if last_indices.elements is None else steps - 1
        ctx.require_range(last_indices, least, total - 1, "the last places", strength=Strength.MAYBE)
        if last_indices.rank == 2:
            expect_shape(ctx, last_indices, batch, 1)
        else:
            expect_shape(ctx, last_indices, batch)
        expect_scalars(ctx, inputs.total_length)
        expect_shape(ctx, inputs.positions, batch, steps)
        expect_shape(ctx, inputs.sinks, self.num_heads)
        if (bias := inputs.score_bias) is not None:
            expect_shape(ctx, bias, *bias.dims[:2], steps, total)
            for bias_size, size in zip(bias.dims, (batch, as_dim(self.num_heads))):
                broadcasts = equal(bias_size, size) | equal(bias_size, 1)
                ctx.expect(broadcasts, "the bias must fit the scores", Strength.MAYBE)

    # The parts of the kernel. Queries, keys and values are float32 arrays of the shape [batch, heads, steps, size].

    def _split_heads(self, query: Array, inputs: NamedInputs[Array]) -> list[Array]:
        """Return the queries and the new keys and values, whether they come in one input or in three."""
        heads, kv_heads = self.num_heads, self.kv_num_heads
        parts = [x for x in (query, inputs.key, inputs.value) if x is not None]
        packed = np.concatenate(parts, -1).astype(np.float32)
        all_heads = packed.reshape(*query.shape[:2], heads + 2 * kv_heads, -1).swapaxes(1, 2)
        return np.split(all_heads, [heads, heads + kv_heads], 1)

    def _normalize_heads(self, queries: Array, keys: Array, inputs: NamedInputs[Array]) -> tuple[Array, Array]:
        """Apply RMS normalisation to each head, if the node has weights for it."""
        if inputs.query_norm is None or inputs.key_norm is None:
            return queries, keys

        def normalize(x: Array, weights: Array, epsilon_name: str) -> Array:
            epsilon = self.node_attributes.get_float(epsilon_name, self.qk_norm_epsilon)
            return ops.RMSNormalization(epsilon=epsilon).compute(x, weights.astype(x.dtype))

        return (
            normalize(queries, inputs.query_norm, "q_norm_epsilon"),
            normalize(keys, inputs.key_norm, "k_norm_epsilon"),
        )

    def _rotate_heads(
        self, queries: Array, keys: Array, inputs: NamedInputs[Array], token_indices: Array, is_first_prompt: bool
    ) -> tuple[Array, Array]:
        """Apply the rotary embedding, if the node has one."""
        if not self.do_rotary or inputs.cos is None or inputs.sin is None:
            return queries, keys
        if inputs.positions is None:
            positions = token_indices
        elif is_first_prompt:  # Only the first position is read, and all samples count up from it.
            positions = inputs.positions.ravel()[0] + token_indices
        else:
            positions = inputs.positions
        rotary = ops.RotaryEmbedding(interleaved=self.rotary_interleaved, rotary_embedding_dim=2 * inputs.cos.shape[1])
        return (
            rotary.compute(queries, inputs.cos, inputs.sin, positions),
            rotary.compute(keys, inputs.cos, inputs.sin, positions),
        )

    def _compute_scores(self, queries: Array, keys: Array, bias: MaybeArray) -> Array:
        """Return the score of each query and key, as `[batch, heads, steps, keys]`."""
        scale = self.scale or queries.shape[3] ** -0.5
        scores = queries @ keys.swapaxes(2, 3) * np.float32(scale)
        if self.softcap > 0:
            scores = np.tanh(scores / self.softcap) * self.softcap
        if bias is not None:
            scores[..., : bias.shape[3]] += bias  # The cache may be longer than the bias.
        return scores

    def _compute_mask(self, token_indices: Array, ends: Array, key_count: int) -> Array:
        """Return which keys each query attends to, as bools that broadcast against the scores."""
        key_indices = np.arange(key_count)
        distances = token_indices[:, None, :, None] - key_indices
        is_attended = key_indices < ends[:, None, None, None]
        if self.causal:
            is_attended = is_attended & (distances >= 0)
        if self.local_window_size >= 0:
            is_attended = is_attended & (distances < self.local_window_size)
        return is_attended

    def _softmax(self, scores: Array, sinks: MaybeArray) -> Array:
        """Return the softmax over the keys, in which each head's sink takes a share too."""
        default_sink = np.float32(0 if self.smooth_softmax == 1 else -np.inf)
        sink_scores = default_sink if sinks is None else sinks.astype(np.float32)[:, None, None]
        # The two limits make a query without any keys give zeros rather than NaN.
        limits = np.finfo(np.float32)
        greatest = np.maximum(np.maximum(scores.max(-1, keepdims=True), sink_scores), limits.min)
        powers = np.exp(scores - greatest)
        return powers / np.maximum(powers.sum(-1, keepdims=True) + np.exp(sink_scores - greatest), limits.tiny)


def _cache_length(cache: MaybeArray) -> int:
    return 0 if cache is None else cache.shape[2]


def _write_to_cache(past: MaybeArray, new: Array, starts: Array, total: int) -> Array:
    """Return a cache that holds, for each sample, the past up to its start, then the new entries, then zeros."""
    batch, kv_heads, steps, size = new.shape
    cache = np.zeros((batch, kv_heads, max(total, _cache_length(past)), size), new.dtype)
    for sample, start in enumerate(starts):
        if past is not None:
            cache[sample, :, :start] = past[sample, :, :start]
        cache[sample, :, start : start + steps] = new[sample]
    return cache
