"""Attention."""

import numpy as np

from opgraph import ops
from opgraph.formats.openvino.layers.elementwise import same
from opgraph.formats.openvino.layers.export_support import LOWERINGS
from opgraph.formats.openvino.layers.import_support import Made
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


def _swapped(x: Value) -> Value:
    return x.transpose(*range(len(x.shape) - 2), -1, -2)


class ScaledDotProductAttention(Op):
    """PyTorch's, over any batch axes. `causal` overrides the mask; a sink is a score that weighs no value."""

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
        if upcast_floats(q) is not q:  # the scores may overflow in float16
            inputs = [None if x is None else upcast_floats(x) for x in (q, k, v, mask, scale, sink)]
            return cast_to(self(*inputs[: sum(x is not None for x in inputs)]), q.dtype)
        factor = 1 / ops.Sqrt()(size_of(q, -1).astype(q.dtype)) if scale is None else as_scalar(scale)
        scores = q * factor @ _swapped(k)
        if self.causal:
            scores = ops.Where()(positions_along(scores, -1) > positions_along(scores, -2), -np.inf, scores)
        elif mask is not None and mask.dtype is ElementType.BOOL:
            scores = ops.Where()(mask, scores, -np.inf)
        elif mask is not None and (mask.shape.rank != 0 or mask.tensor_type.values != (0,)):
            scores += mask
        if sink is None:
            return ops.Softmax()(scores) @ v
        column = ops.Expand()(sink, stack_sizes([*sizes_of(scores)[:-1], 1]))
        return ops.Softmax()(ops.Concat(axis=-1)(scores, column))[..., :-1] @ v


same("ScaledDotProductAttention", 13, ScaledDotProductAttention, causal="causal")


@LOWERINGS.register(ops.Attention)
def _attention(op: ops.Attention, q: Value, k: Value, v: Value, *optional: Value | None) -> Made | None:
    mask, past_key, past_value, lengths = (*optional, None, None, None, None)[:4]
    is_plain = not op.softcap and op.left_window_size < 0 and op.right_window_size < 0 and lengths is None
    if not is_plain or (op.is_causal and (mask or past_key)) or v.dtype is not q.dtype:
        return None
    queries, k, v = split_heads(q, op.q_num_heads), split_heads(k, op.kv_num_heads), split_heads(v, op.kv_num_heads)
    if past_key is not None and past_value is not None:
        k, v = ops.Concat(axis=2)(past_key, k), ops.Concat(axis=2)(past_value, v)
    if mask is not None and not (mask.shape[-1].is_known and mask.shape[-1] == k.shape[2] and len(mask.shape) > 1):
        return None
    shares_heads = k.shape[1] != queries.shape[1] or not k.shape[1].is_known
    inputs = [queries, *(repeat_to_size(x, 1, size_of(queries, 1)) if shares_heads else x for x in (k, v))]
    if mask is not None and mask.dtype is not ElementType.BOOL:
        mask = cast_to(mask, q.dtype)
    if mask is not None or op.scale is not None:
        inputs.append(mask or constant(0, q.dtype))
    if op.scale is not None:
        inputs.append(constant(op.scale, q.dtype))
    result = ScaledDotProductAttention(causal=op.is_causal)(*inputs)
    if mask is not None:  # a query that sees no key gives zeros in ONNX, and NaN in OpenVINO
        sees = mask if mask.dtype is ElementType.BOOL else ~ops.IsInf(detect_positive=False)(mask)
        result = ops.Where()(ops.ReduceMax()(sees, [-1]), result, 0)
    return merge_heads(result, len(q.shape)), k, v
