"""Lowerings of random ops, to uniform samples shaped as a tensor."""

import math

from ... import ops
from ...graph import Value
from ...ops import converted, full
from ...types import ElementType
from ._table import COMMON


@COMMON.of(ops.RandomUniform, ops.RandomNormal)
def shaped_as_a_tensor(op: ops.RandomUniform | ops.RandomNormal) -> Value:
    fields = {name: value for name, value in op.field_values().items() if name != "shape"}
    like = ops.RandomUniformLike if isinstance(op, ops.RandomUniform) else ops.RandomNormalLike
    return like(**fields)(full(op.shape, 0, ElementType.FLOAT32))


@COMMON.of(ops.RandomNormalLike)
def box_muller(op: ops.RandomNormalLike, x: Value) -> Value:
    seeds = (None, None) if op.seed is None else (op.seed, op.seed + 1)
    first, second = (ops.RandomUniformLike(dtype="float32", seed=seed)(x) for seed in seeds)
    normal = ops.Sqrt()(ops.Log()(1 - first) * -2) * ops.Cos()(second * (2 * math.pi))
    return converted(normal * op.scale + op.mean, op.dtype or x.dtype)
