"""Lowerings of random ops, and of Dropout."""

import math

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs
from opgraph.graph import Value
from opgraph.ops.building.helpers import converted, full
from opgraph.types import ElementType


@COMMON_LOWERINGS.register(ops.RandomUniform, ops.RandomNormal)
def shaped_as_a_tensor(op: ops.RandomUniform | ops.RandomNormal) -> Value:
    fields = {name: value for name, value in op.field_values().items() if name != "shape"}
    like = ops.RandomUniformLike if isinstance(op, ops.RandomUniform) else ops.RandomNormalLike
    return like(**fields)(full(op.shape, 0, ElementType.FLOAT32))


@COMMON_LOWERINGS.register(ops.Dropout)
def without_a_mask(op: ops.Dropout, x: Value, *settings: Value | None) -> Outputs:
    return ops.Dropout(seed=op.seed)(x, *settings)


@COMMON_LOWERINGS.register(ops.Dropout)
def with_the_other_type_of_mask(op: ops.Dropout, x: Value, *settings: Value | None) -> Outputs | None:
    """The mask has the input's element type before opset 10, and is boolean from then on."""
    if not op.undefined_mask:
        return None
    y, mask = op.evolve(typed_mask=not op.typed_mask)(x, *settings, outputs=2)
    return y, mask.astype(x.dtype if op.typed_mask else ElementType.BOOL)


@COMMON_LOWERINGS.register(ops.RandomNormalLike)
def box_muller(op: ops.RandomNormalLike, x: Value) -> Value:
    seeds = (None, None) if op.seed is None else (op.seed, op.seed + 1)
    first, second = (ops.RandomUniformLike(dtype="float32", seed=seed)(x) for seed in seeds)
    normal = ops.Sqrt()(ops.Log()(1 - first) * -2) * ops.Cos()(second * (2 * math.pi))
    return converted(normal * op.scale + op.mean, op.dtype or x.dtype)
