"""Lowerings of Attention."""

import functools

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs
from opgraph.graph import Value, constant
from opgraph.ops.building.helpers import converted, size_of, stacked
from opgraph.types import ElementType


def with_a_full_mask(
    op: ops.Attention, q: Value, k: Value, v: Value, *optional: Value | None, outputs: int
) -> Outputs | None:
    """Gives the mask a row for each query and a column for each key, so that `pad_mask` can have its other value."""
    mask, past_key = (*optional, None, None)[:2]
    if mask is None or (past_key is not None and outputs == 1):  # ONNX Runtime needs outputs for a cache
        return None
    if outputs == 4 and op.qk_matmul_output_mode == 2:  # its kernel would show masked scores as finite, unlike the spec
        return None
    steps, total = size_of(q, -2), size_of(k, -2)
    if past_key is not None:
        total += size_of(past_key, -2)
    if op.pad_mask and len(mask.shape):
        is_boolean = mask.dtype is ElementType.BOOL
        mask = mask if is_boolean or mask.dtype.is_float else converted(mask, q.dtype)
        hidden = constant(False if is_boolean else -np.inf, mask.dtype)
        mask = ops.Pad()(mask, stacked([0, total - size_of(mask, -1)]), hidden, [-1])
    full_mask = ops.Expand()(mask, stacked([steps, total]))
    return op.evolve(pad_mask=not op.pad_mask)(q, k, v, full_mask, *optional[1:], outputs=outputs)


# The legaliser takes the first of these that has all the outputs in use.
for _count in (1, 3, 4):
    COMMON_LOWERINGS.register(ops.Attention)(functools.partial(with_a_full_mask, outputs=_count))
