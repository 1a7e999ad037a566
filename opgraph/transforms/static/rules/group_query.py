"""Rewrites ONNX Runtime's GroupQueryAttention as standard ops.

The op cannot simply be run on padded tensors. It reads from the shape of the query how many tokens are new, and so
where in the cache they go. Each sample writes its new keys from a `start` of its own on:

    position in the cache    0 ... start - 1    start ... start + steps - 1    further on
    the present keys         the past keys      the new keys                   zeros
"""

import numpy as np

from opgraph import ops
from opgraph.dims import Dim
from opgraph.formats.onnx.contrib.group_query import GroupQueryAttention, NamedInputs, name_inputs
from opgraph.graph import Node, Value, constant
from opgraph.graph.node import as_value
from opgraph.ops.building.helpers import as_scalar, cast_to, upcast_floats
from opgraph.ops.neural.attention import merge_heads, split_heads
from opgraph.transforms.static.rules.tables import REWRITES
from opgraph.transforms.static.sizes import RealSizes


@REWRITES.register(GroupQueryAttention)
def _group_query_attention(sizes: RealSizes, node: Node) -> list[Value] | None:
    op = node.op
    assert isinstance(op, GroupQueryAttention)
    query, *others = node.inputs
    inputs = name_inputs(others)
    if not op.has_usual_form([None if value is None else value.tensor_type for value in others]):
        return None
    present_dims = sizes.dims_of(node.outputs[1])
    has_sinks = inputs.sinks is not None or op.smooth_softmax == 1
    if present_dims is None or has_sinks or inputs.last_indices is None or inputs.total_length is None:
        return None
    steps, length = query.shape[1], present_dims[2]

    # A first prompt starts at position 0, and a sample may end before the prompt does.
    ends = ops.Reshape()(inputs.last_indices.astype("int64"), [-1, 1]) + 1
    is_first_prompt = ops.Equal()(as_scalar(inputs.total_length).astype("int64"), as_value(steps))
    starts = ops.Where()(is_first_prompt, 0, ends - steps)
    tokens = starts + ops.Range()(0, steps, 1)  # The position of each new token, as [batch, steps].

    queries, new_keys, new_values = _split_into_heads(op, query, inputs)
    if inputs.cos is not None and inputs.sin is not None:
        positions = tokens
        if inputs.positions is not None:  # In a first prompt, all samples count up from the first of them.
            positions = ops.Where()(is_first_prompt, tokens + inputs.positions[0, 0], inputs.positions)
        rotary = ops.RotaryEmbedding(
            interleaved=op.rotary_interleaved, rotary_embedding_dim=2 * int(inputs.cos.shape[1])
        )
        queries, new_keys = (rotary.decompose(x, inputs.cos, inputs.sin, positions) for x in (queries, new_keys))
    keys = _write_to_cache(inputs.past_key, new_keys, starts, length)
    values = _write_to_cache(inputs.past_value, new_values, starts, length)

    is_attended = _attended_keys(op, tokens, ends, length)
    result = _attend(op, queries, keys, values, is_attended, inputs.score_bias)
    return [merge_heads(cast_to(result, query.dtype), rank=3), keys, values]


def _split_into_heads(op: GroupQueryAttention, query: Value, inputs: NamedInputs[Value]) -> list[Value]:
    """Return the queries, the new keys and the new values, each as `[batch, heads, steps, size]`."""
    counts = [op.num_heads, op.kv_num_heads, op.kv_num_heads]
    if inputs.key is None or inputs.value is None:
        return list(ops.Split(axis=1)(split_heads(query, sum(counts)), counts))
    return [split_heads(x, count) for x, count in zip((query, inputs.key, inputs.value), counts)]


def _write_to_cache(past: Value | None, new: Value, starts: Value, length: Dim) -> Value:
    """Return the present keys or values, with `length` positions. `starts` has the shape `[batch, 1]`."""
    batch, heads, steps, size = new.shape
    offsets = ops.Unsqueeze()(ops.Range()(0, length, 1) - starts, [1, 3])
    indices = ops.Expand()(ops.Min()(ops.Max()(offsets, 0), as_value(steps - 1)), [batch, heads, length, size])
    present = ops.Where()(offsets < steps, ops.GatherElements(axis=2)(new, indices), 0)
    if past is None:
        return ops.Where()(offsets < 0, 0, present)
    extended = ops.Pad()(past, [0, 0, 0, 0, 0, 0, length - past.shape[2], 0])
    return ops.Where()(offsets < 0, extended, present)


def _attended_keys(op: GroupQueryAttention, tokens: Value, ends: Value, length: Dim) -> Value:
    """Return which keys each query attends to, as bools that broadcast to `[batch, steps, keys]`."""
    keys, queries = ops.Range()(0, length, 1), ops.Unsqueeze()(tokens, [2])
    is_attended = keys < ops.Unsqueeze()(ends, [2])
    if op.causal:
        is_attended = is_attended & (keys <= queries)
    if op.local_window_size >= 0:
        is_attended = is_attended & (keys > queries - op.local_window_size)
    return is_attended


def _attend(
    op: GroupQueryAttention, queries: Value, keys: Value, values: Value, is_attended: Value, bias: Value | None
) -> Value:
    """Return the result in at least float32, as `[batch, heads, steps, size]`."""
    batch, heads, steps, size = queries.shape
    # The query heads that share a key head get an axis of their own, along which the keys and values broadcast.
    groups = [op.kv_num_heads, op.num_heads // op.kv_num_heads]
    queries = ops.Reshape()(upcast_floats(queries), [batch, *groups, steps, size])
    keys, values = (ops.Unsqueeze()(upcast_floats(x), [2]) for x in (keys, values))
    scores = queries @ keys.transpose(0, 1, 2, 4, 3) * (op.scale or int(size) ** -0.5)
    if op.softcap > 0:
        scores = ops.Tanh()(scores / op.softcap) * op.softcap
    if bias is not None:  # The cache may be longer than the bias.
        bias = ops.Pad()(upcast_floats(bias), [0, 0, 0, 0, 0, 0, 0, keys.shape[3] - bias.shape[3]])
        bias_groups = [1, 1] if bias.shape[1] == 1 else groups
        scores = scores + ops.Reshape()(bias, [bias.shape[0], *bias_groups, steps, keys.shape[3]])

    is_attended = ops.Unsqueeze()(is_attended, [1, 2])
    weights = ops.Softmax()(ops.Where()(is_attended, scores, constant(-np.inf, scores.dtype)))
    if op.local_window_size >= 0:  # A query past its sample's end may attend to no key at all.
        weights = ops.Where()(is_attended, weights, 0)
    return ops.Reshape()(weights @ values, [batch, heads, steps, size])
