"""OpenVINO's ScaledDotProductAttention layer as an op, and the lowering of ONNX's Attention to it.

The layer is PyTorch's function of that name: `softmax(q @ transpose(k) * scale + mask) @ v`. ONNX's Attention does more
around that core. It splits its inputs into heads, appends to a cache of keys and values, and lets several query heads
share one key head. The lowering, a rewrite that is applied on export, does those steps with separate nodes.
"""

import numpy as np

from opgraph import ops
from opgraph.formats.openvino.layers.direct import map_directly
from opgraph.formats.openvino.layers.export_support import (
    LOWERINGS,
)
from opgraph.formats.openvino.layers.import_support import (
    Outputs,
)
from opgraph.graph import Op, Value, constant
from opgraph.ops.building.helpers import (
    as_scalar,
    cast_to,
    positions_along,
    repeat_to_size,
    size_of,
    sizes_of,
    stack_sizes,
    upcast_floats,
)
from opgraph.ops.neural.attention import merge_heads, split_heads
from opgraph.types import ElementType


class ScaledDotProductAttention(Op):
    """OpenVINO's attention, over any number of batch axes.

    A boolean `mask` is true where a query may see a key, and any other mask is added to the scores. `scale` defaults to
    one over the square root of the head size. `sink` is an extra score that takes part in the softmax but weighs no
    value.

    Attributes:
        causal: Whether each query sees only the keys up to its own position. The mask is then ignored.
    """

    causal: bool = False

    def decompose(
        self,
        q: Value,
        k: Value,
        v: Value,
        mask: Value | None = None,
        scale: Value | None = None,
        sink: Value | None = None,
    ) -> Value:
        if upcast_floats(q) is not q:  # The scores may overflow in float16, so the op is applied in float32.
            inputs = [None if x is None else upcast_floats(x) for x in (q, k, v, mask, scale, sink)]
            input_count = len([x for x in inputs if x is not None])
            return cast_to(self(*inputs[:input_count]), q.dtype)

        factor = 1 / ops.Sqrt()(size_of(q, -1).astype(q.dtype)) if scale is None else as_scalar(scale)
        scores = (q * factor) @ _swap_last_axes(k)
        if self.causal:
            is_future = positions_along(scores, -1) > positions_along(scores, -2)
            scores = ops.Where()(is_future, -np.inf, scores)
        elif mask is not None and mask.dtype is ElementType.BOOL:
            scores = ops.Where()(mask, scores, -np.inf)
        elif mask is not None and not _is_scalar_zero(mask):
            scores += mask

        if sink is None:
            return ops.Softmax()(scores) @ v
        sink_column = ops.Expand()(sink, stack_sizes([*sizes_of(scores)[:-1], 1]))
        weights = ops.Softmax()(ops.Concat(axis=-1)(scores, sink_column))
        return weights[..., :-1] @ v


def _swap_last_axes(x: Value) -> Value:
    return x.transpose(*range(len(x.shape) - 2), -1, -2)


def _is_scalar_zero(mask: Value) -> bool:
    """Return whether this is the 0 that stands for "no mask", as a layer with a scale cannot omit the mask input."""
    return mask.shape.rank == 0 and mask.tensor_type.values == (0,)


map_directly("ScaledDotProductAttention", 13, ScaledDotProductAttention, causal="causal")


@LOWERINGS.register(ops.Attention)
def _attention_as_scaled_dot_product(
    op: ops.Attention,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
) -> Outputs | None:
    """Return Attention's result and its new cache of keys and values, or None if the layer cannot express the node."""
    has_window = op.left_window_size >= 0 or op.right_window_size >= 0
    if op.softcap or has_window or lengths is not None or v.dtype is not q.dtype:
        return None
    # A causal layer ignores its mask, and does not know that the queries come after the cached keys.
    if op.is_causal and (mask is not None or past_key is not None):
        return None

    queries = split_heads(q, op.q_num_heads)
    keys = split_heads(k, op.kv_num_heads)
    values = split_heads(v, op.kv_num_heads)
    if past_key is not None and past_value is not None:
        keys = ops.Concat(axis=2)(past_key, keys)
        values = ops.Concat(axis=2)(past_value, values)
    if mask is not None:
        # ONNX pads a mask that is shorter than the keys, which OpenVINO does not.
        covers_all_keys = mask.shape[-1].is_known and mask.shape[-1] == keys.shape[2]
        if not covers_all_keys or len(mask.shape) < 2:
            return None

    inputs = [queries, keys, values]
    may_share_heads = keys.shape[1] != queries.shape[1] or not keys.shape[1].is_known
    if may_share_heads:
        inputs[1:] = [repeat_to_size(x, 1, size_of(queries, 1)) for x in (keys, values)]
    if mask is not None:
        if mask.dtype is not ElementType.BOOL:
            mask = cast_to(mask, q.dtype)
        inputs.append(mask)
    if op.scale is not None:
        if mask is None:
            inputs.append(constant(0, q.dtype))
        inputs.append(constant(op.scale, q.dtype))
    result = ScaledDotProductAttention(causal=op.is_causal)(*inputs)

    if mask is not None:  # A query that sees no key gives zeros in ONNX, and NaN in OpenVINO.
        is_visible = mask if mask.dtype is ElementType.BOOL else ~ops.IsInf(detect_positive=False)(mask)
        sees_any_key = ops.ReduceMax()(is_visible, [-1])
        result = ops.Where()(sees_any_key, result, 0)
    return merge_heads(result, len(q.shape)), keys, values
