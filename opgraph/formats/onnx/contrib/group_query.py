"""GroupQueryAttention, whose cache each sample fills to a length of its own."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from opgraph import ops
from opgraph.dims import Dim, at_least, divisible, equal
from opgraph.dims.expr import ZERO, as_dim
from opgraph.errors import EvaluationError
from opgraph.formats.onnx.contrib.common import MaybeType, expect_shape, expect_single
from opgraph.formats.onnx.contrib.registry import Attributes, kernel, macs, required, rule
from opgraph.graph import Context
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.checks import dims_from_rank
from opgraph.types import Array, TensorType

_T = TypeVar("_T")


class _Inputs(NamedTuple, Generic[_T]):
    """Those after the query."""

    key: _T | None = None
    value: _T | None = None
    past_key: _T | None = None
    past_value: _T | None = None
    last_places: _T | None = None
    total_length: _T | None = None
    cos: _T | None = None
    sin: _T | None = None
    positions: _T | None = None
    bias: _T | None = None
    sinks: _T | None = None
    key_scale: _T | None = None
    value_scale: _T | None = None
    query_norm: _T | None = None
    key_norm: _T | None = None


_COUNT = len(_Inputs._fields)


def _is_supported(a: Attributes, rest: Sequence[object]) -> bool:
    given = _Inputs(*rest[:_COUNT])
    unknown = (given.key_scale, given.value_scale, *rest[_COUNT:])
    return all(x is None for x in unknown) and not a.flag("sliding_window_cache")


@rule("GroupQueryAttention")
def _types(ctx: Context, a: Attributes, q: TensorType, *rest: MaybeType) -> list[TensorType]:
    heads, groups, given = a.count("num_heads"), a.count("kv_num_heads"), _Inputs(*rest[:_COUNT])
    batch, steps, width = ctx.dims(q, 3, "the query")
    size = width // (heads if given.key is not None else heads + 2 * groups)
    length = required(rest, 5, "the total length")
    # The cache may be a buffer longer than the sequence so far.
    count = ctx.sizes(length, "the total length")[0] if length.elements else ctx.data_size("total")
    if a.flag("do_rotary") and given.cos is not None and given.cos.known_dims:
        ctx.require(at_least(given.cos.dims[0], count), f"the rotary cache has only {given.cos.dims[0]} rows")
    if _is_supported(a, rest) and all(x is None or x.known_dims is not None for x in rest):
        _expect_the_usual(ctx, a, q, given, size, count)
    else:
        ctx.doubt("it is not known for such inputs")
    if a.flag("sliding_window_cache"):
        count = ctx.unknown("the cache slides")

    def present(past: MaybeType) -> TensorType:
        if past is None:
            return q.like([batch, groups, count, size])
        dims = dims_from_rank(past, 4, "a cache")
        return past.like([batch, groups, ctx.maximum(dims[2], count), dims[3]])

    return [q.like([batch, steps, heads * size]), present(given.past_key), present(given.past_value)]


def _expect_the_usual(
    ctx: Context, a: Attributes, q: TensorType, given: _Inputs[TensorType], size: Dim, count: Dim
) -> None:
    heads, groups, (batch, steps, width) = a.count("num_heads"), a.count("kv_num_heads"), q.dims
    pairs = (given.key, given.value), (given.past_key, given.past_value), (given.cos, given.sin)
    if heads % groups or any((x is None) != (y is None) for x, y in pairs) or given.last_places is None:
        return ctx.doubt("its inputs and numbers of heads do not go together")
    if a.flag("do_rotary") != (given.cos is not None) or given.query_norm or given.key_norm or sum(a.wanted[:3]) < 3:
        return ctx.doubt("its inputs and outputs may not be those that the runtime takes")
    if not a.flag("causal", True) and a.integer("local_window_size", -1) != -1:
        return ctx.doubt("a local window needs causal attention")
    if a.integer("qk_output", 0) or a.integer("kv_cache_bit_width", 0):
        return ctx.doubt("it is not known with qk_output or kv_cache_bit_width")
    a.flag("rotary_interleaved")  # which raises if it is unclear
    parts = heads if given.key is not None else heads + 2 * groups
    past = given.past_key.dims[-2] if given.past_key and given.past_key.rank == 4 else ZERO
    for condition, reason in (
        (divisible(width, 8 * parts), "a head's size must be a multiple of 8"),
        (at_least(count, steps), "the total length must hold the new tokens"),
        (equal(past + steps, count) | at_least(past, count), "the cache must hold the earlier tokens, or all"),
        (equal(steps, 1) | equal(steps, count) | equal(batch, 1), "several tokens after a past need a batch of 1"),
    ):
        ctx.expect(condition, reason, Strength.MAYBE)
    for x in given.key, given.value:
        expect_shape(ctx, x, batch, steps, groups * size)
    for x in given.past_key, given.past_value:
        expect_shape(ctx, x, batch, groups, past, size)
    if given.cos is not None and given.cos.rank:
        rows, half = given.cos.dims[0], given.cos.dims[-1]
        for table in given.cos, given.sin:
            expect_shape(ctx, table, rows, half)
        fits = divisible(size, 16) & divisible(half, 8) & at_least(size, 2 * half) & at_least(half, 1)
        ctx.expect(fits, "the rotated features must be a multiple of 16", Strength.MAYBE)
        if given.positions is not None:
            ctx.require_range(given.positions, 0, rows - 1, "the positions", strength=Strength.MAYBE)
    # Models count these along a mask. That it is set for each new token is up to the caller, as token ids are.
    least = -1 if given.last_places.elements is None else steps - 1
    ctx.require_range(given.last_places, least, count - 1, "the last places", strength=Strength.MAYBE)
    expect_shape(ctx, given.last_places, batch, *[1] * (given.last_places.rank == 2))
    expect_single(ctx, given.total_length)
    expect_shape(ctx, given.positions, batch, steps)
    expect_shape(ctx, given.sinks, heads)
    if given.bias is not None:
        expect_shape(ctx, given.bias, *given.bias.dims[:2], steps, count)
        for have, want in zip(given.bias.dims, (batch, as_dim(heads))):
            ctx.expect(equal(have, want) | equal(have, 1), "the bias must fit the scores", Strength.MAYBE)
    return None


@macs("GroupQueryAttention")
def _macs(a: Attributes, outputs: Sequence[TensorType], q: TensorType, *rest: MaybeType) -> Dim | None:
    length = required(rest, 5, "the total length").elements
    if length and length[0] is not None:
        return 2 * outputs[0].size * length[0]
    return 2 * outputs[0].size * outputs[1].dims[2] if len(outputs) > 1 else None


@kernel("GroupQueryAttention")
def _compute(a: Attributes, query: Array, *rest: Array | None) -> tuple[Array, ...]:
    if not _is_supported(a, rest):
        raise EvaluationError("a cache that is quantised, slides or is padded cannot be evaluated")
    given, (batch, steps, _) = _Inputs(*rest[:_COUNT]), query.shape
    if _length(given.past_key) and sum(a.wanted[:3]) < 3:
        raise EvaluationError("ONNX Runtime does not attend to a past unless both presents are outputs")
    count = int(required(rest, 5, "the total length").item())
    ends = required(rest, 4, "the last places").reshape(batch).astype(np.int64) + 1
    starts = np.zeros_like(ends) if steps == count else ends - steps
    if np.any(starts < 0) or np.any(ends < 1) or np.any(ends > max(count, _length(given.past_key))):
        raise EvaluationError(f"the lengths {ends.tolist()} do not fit {steps} new tokens of {count}")
    places = starts[:, None] + np.arange(steps)
    if 0 <= a.integer("local_window_size", -1) < steps and np.any(ends < steps):
        raise EvaluationError("ONNX Runtime's kernels differ on the padding of a prompt that is longer than the window")
    q, k, v = _heads(a, query, given, places, is_first=steps == count)
    keys, values = (_extended(past, new, starts, count) for past, new in ((given.past_key, k), (given.past_value, v)))
    weights = _weights(a, q, keys, given, places, ends)
    mixed = weights @ values.repeat(q.shape[1] // k.shape[1], 1)
    return tuple(x.astype(query.dtype) for x in (mixed.swapaxes(1, 2).reshape(batch, steps, -1), keys, values))


def _length(cache: Array | None) -> int:
    return 0 if cache is None else cache.shape[2]


def _heads(a: Attributes, query: Array, given: _Inputs[Array], places: Array, is_first: bool) -> list[Array]:
    """Queries, keys and values as `[batch, heads, steps, size]`, normalised and rotated."""
    heads, groups = a.count("num_heads"), a.count("kv_num_heads")
    packed = np.concatenate([x for x in (query, given.key, given.value) if x is not None], -1).astype(np.float32)
    split = packed.reshape(*query.shape[:2], heads + 2 * groups, -1).swapaxes(1, 2)
    q, k, v = np.split(split, [heads, heads + groups], 1)
    if given.query_norm is not None and given.key_norm is not None:
        epsilons = (a.number(f"{x}_norm_epsilon", a.number("qk_norm_epsilon", 1e-6)) for x in "qk")
        norms = (ops.RMSNormalization(epsilon=epsilon) for epsilon in epsilons)
        q, k = (op.compute(x, w.astype(x.dtype)) for op, x, w in zip(norms, (q, k), (given.query_norm, given.key_norm)))
    if a.flag("do_rotary") and given.cos is not None and given.sin is not None:
        if given.positions is not None:
            places = given.positions.ravel()[0] + places if is_first else given.positions
        rotary = ops.RotaryEmbedding(
            interleaved=a.flag("rotary_interleaved"), rotary_embedding_dim=2 * given.cos.shape[1]
        )
        q, k = (rotary.compute(x, given.cos, given.sin, places) for x in (q, k))
    return [q, k, v]


def _extended(past: Array | None, new: Array, starts: Array, count: int) -> Array:
    batch, groups, steps, size = new.shape
    cache = np.zeros((batch, groups, max(count, _length(past)), size), new.dtype)
    for sample, start in enumerate(starts):
        if past is not None:
            cache[sample, :, :start] = past[sample, :, :start]
        cache[sample, :, start : start + steps] = new[sample]
    return cache


def _weights(a: Attributes, q: Array, keys: Array, given: _Inputs[Array], places: Array, ends: Array) -> Array:
    scale = a.number("scale", 0.0) or q.shape[3] ** -0.5
    scores = q @ keys.repeat(q.shape[1] // keys.shape[1], 1).swapaxes(2, 3) * np.float32(scale)
    if (cap := a.number("softcap", 0.0)) > 0:
        scores = np.tanh(scores / cap) * cap
    if given.bias is not None:
        scores[..., : given.bias.shape[3]] += given.bias
    columns = np.arange(keys.shape[2])
    behind, allowed = places[:, None, :, None] - columns, columns < ends[:, None, None, None]
    if a.flag("causal", True):
        allowed = allowed & (behind >= 0)
    if (window := a.integer("local_window_size", -1)) >= 0:
        allowed = allowed & (behind < window)
    # A sink is one more score, whose share goes to no value.
    sink = np.float32(0 if a.integer("smooth_softmax", -1) == 1 else -np.inf)
    sinks = sink if given.sinks is None else given.sinks.astype(np.float32)[:, None, None]
    scores = np.where(allowed, scores, -np.inf)
    top = np.maximum(np.maximum(scores.max(-1, keepdims=True), sinks), np.finfo(np.float32).min)
    shares = np.exp(scores - top)
    return shares / np.maximum(shares.sum(-1, keepdims=True) + np.exp(sinks - top), np.finfo(np.float32).tiny)
