"""Lowerings of normalizations, Dropout and Attention, whose inputs or outputs changed meaning between ONNX's opsets.

Each registered function takes an op and its inputs, and returns equal outputs built from other nodes, or None if it
does not apply. The legalizer tries them from top to bottom on a node that a format cannot write, and skips a result
that lacks an output which is in use.
"""

import functools

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs
from opgraph.graph import Value, constant
from opgraph.ops.building.helpers import cast_to, repeat_to_size, size_of, stack_sizes
from opgraph.types import ElementType

_SCORES_AFTER_MASK = 2  # With this `qk_matmul_output_mode`, Attention's fourth output includes the mask.


@COMMON_LOWERINGS.register(ops.GroupNormalization)
def group_norm_per_channel(op: ops.GroupNormalization, x: Value, scale: Value, bias: Value) -> Value | None:
    """Turn a scale and a bias for each group, as before opset 21, into ones for each channel, by repeating them."""
    if not op.per_group:
        return None
    scale = repeat_to_size(scale, 0, size_of(x, 1))
    bias = repeat_to_size(bias, 0, size_of(x, 1))
    return op.evolve(per_group=False)(x, scale, bias)


@COMMON_LOWERINGS.register(ops.BatchNormalization)
def batch_norm_in_one_type(op: ops.BatchNormalization, x: Value, *parameters: Value) -> Value | None:
    """Cast the scale, bias, mean and variance to the input's type, as older opsets require.

    This does not apply in training, where the types of the further outputs would change, or to a 16-bit input, for
    which the parameters would lose precision.
    """
    if op.training_mode or x.dtype.bits < 32:
        return None
    return op(x, *(cast_to(parameter, x.dtype) for parameter in parameters))


@COMMON_LOWERINGS.register(ops.BatchNormalization)
def batch_norm_with_three_outputs(op: ops.BatchNormalization, *inputs: Value) -> Outputs | None:
    """Drop the last two of the five outputs that a node has in training, as opset 14 did."""
    return op(*inputs, outputs=3) if op.training_mode else None


@COMMON_LOWERINGS.register(ops.Dropout)
def dropout_without_mask(op: ops.Dropout, x: Value, *ratio_and_mode: Value | None) -> Outputs:
    """Drop the mask output, and with it the attributes that say how the mask differs between opsets."""
    return ops.Dropout(seed=op.seed)(x, *ratio_and_mode)


@COMMON_LOWERINGS.register(ops.Dropout)
def dropout_with_other_mask_type(op: ops.Dropout, x: Value, *ratio_and_mode: Value | None) -> Outputs | None:
    """Switch between the two forms that Dropout has before opset 12, and cast the mask back to its old type.

    The mask has the input's element type (`typed_mask`) before opset 10, and is boolean from then on. In both forms the
    spec leaves its contents open (`undefined_mask`), so no later form can stand for them.
    """
    if not op.undefined_mask:
        return None
    y, mask = op.evolve(typed_mask=not op.typed_mask)(x, *ratio_and_mode, outputs=2)
    return y, mask.astype(x.dtype if op.typed_mask else ElementType.BOOL)


def attention_with_full_mask(
    op: ops.Attention, q: Value, k: Value, v: Value, *optional: Value | None, outputs: int
) -> Outputs | None:
    """Give the mask a row for each query and a column for each key, and flip the attribute `pad_mask`.

    A mask with too few columns is broadcast in opset 23. In later opsets (`pad_mask`) it hides the remaining keys. A
    full mask means the same under both rules. `outputs` is the number of outputs that the new node gets.
    """
    mask, past_key = (*optional, None, None)[:2]
    if mask is None:
        return None
    if past_key is not None and outputs == 1:
        return None  # ONNX Runtime needs the outputs for the updated cache.
    if outputs == 4 and op.qk_matmul_output_mode == _SCORES_AFTER_MASK:
        return None  # Its kernel would show masked scores as finite, unlike the spec.

    query_count, key_count = size_of(q, -2), size_of(k, -2)
    if past_key is not None:
        key_count += size_of(past_key, -2)
    if op.pad_mask and len(mask.shape):
        is_boolean = mask.dtype is ElementType.BOOL
        if not is_boolean and not mask.dtype.is_float:
            mask = cast_to(mask, q.dtype)  # Integers cannot hold the infinity that hides a key.
        hidden = constant(False if is_boolean else -np.inf, mask.dtype)
        mask = ops.Pad()(mask, stack_sizes([0, key_count - size_of(mask, -1)]), hidden, [-1])
    full_mask = ops.Expand()(mask, stack_sizes([query_count, key_count]))
    return op.evolve(pad_mask=not op.pad_mask)(q, k, v, full_mask, *optional[1:], outputs=outputs)


# A lowering is not told which outputs are in use. So there is one for the result alone, one that adds the updated
# cache, and one that adds the scores too. The legalizer takes the first that has enough outputs.
for _count in (1, 3, 4):
    COMMON_LOWERINGS.add([ops.Attention], functools.partial(attention_with_full_mask, outputs=_count))
