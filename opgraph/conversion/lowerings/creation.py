"""Lowerings of the ops that create a tensor: Range, EyeLike and the random generators.

Each registered function takes an op and its inputs, and returns an equal value built from other nodes, or None if it
does not apply. The legalizer tries them from top to bottom on a node that a format cannot write. For a random op,
"equal" means that the distribution is the same.
"""

import math

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS
from opgraph.graph import Value
from opgraph.ops.building.helpers import arange, as_scalar, cast_to, full, size_of
from opgraph.types import ElementType


@COMMON_LOWERINGS.register(ops.Range)
def range_of_scalars(op: ops.Range, *inputs: Value) -> Value | None:
    """Reshape the inputs of a Range to scalars, if some are tensors of one element."""
    if not any(x.shape.rank for x in inputs):
        return None
    return op(*map(as_scalar, inputs))


@COMMON_LOWERINGS.register(ops.Range)
def range_in_stash_type(op: ops.Range, *inputs: Value) -> Value | None:
    """Compute a range of narrow floats in `stash_type`, and drop that attribute from one of another type."""
    dtype = inputs[0].dtype
    if dtype.is_float and dtype.bits < 32:
        return cast_to(ops.Range()(*(cast_to(x, op.stash_type) for x in inputs)), dtype)
    return None if op.stash_type is ElementType.FLOAT32 else ops.Range()(*inputs)


@COMMON_LOWERINGS.register(ops.Range)
def range_from_nonzero(op: ops.Range, *inputs: Value) -> Value:
    """Replace Range with `[0, 1, ..., count - 1] * delta + start`, where `count` is `ceil((limit - start) / delta)`.

    Without Range, the way to count is to ask NonZero for the indices of a vector of ones.
    """
    start, limit, delta = map(as_scalar, inputs)
    if start.dtype.is_float:
        count = ops.Ceil()((limit - start).astype("float64") / delta.astype("float64")).astype("int64")
    else:
        # Integer division rounds toward zero, so adding one less than a whole step rounds a positive count up.
        step = cast_to(delta, ElementType.INT64)
        count = (cast_to(limit - start, ElementType.INT64) + step - ops.Sign()(step)) / step
    shape = ops.Unsqueeze()(ops.Max()(count, 0), [0])
    ones = ops.ConstantOfShape(value=np.ones(1, np.float32))(shape)
    indices = ops.Squeeze()(ops.NonZero()(ones), [0])
    return cast_to(indices, start.dtype) * delta + start


@COMMON_LOWERINGS.register(ops.EyeLike)
def eye_by_comparing(op: ops.EyeLike, x: Value) -> Value:
    """Replace EyeLike with the comparison `row + k == column`, cast to the output's type."""
    rows = ops.Unsqueeze()(arange(size_of(x, 0)), [1])
    is_on_diagonal = ops.Equal()(rows + op.k, arange(size_of(x, 1)))
    return is_on_diagonal.astype(op.dtype or x.dtype)


@COMMON_LOWERINGS.register(ops.RandomUniform, ops.RandomNormal)
def random_as_random_like(op: ops.RandomUniform | ops.RandomNormal) -> Value:
    """Replace a random op that has a `shape` attribute with its `...Like` form, applied to zeros of that shape."""
    fields = {name: value for name, value in op.field_values().items() if name != "shape"}
    op_class = ops.RandomUniformLike if isinstance(op, ops.RandomUniform) else ops.RandomNormalLike
    return op_class(**fields)(full(op.shape, 0, ElementType.FLOAT32))


@COMMON_LOWERINGS.register(ops.RandomNormalLike)
def normal_from_uniform(op: ops.RandomNormalLike, x: Value) -> Value:
    """Draw normal numbers from two uniform ones, by the Box-Muller transform."""
    # With the same seed, the two draws would not be independent.
    seeds = (None, None) if op.seed is None else (op.seed, op.seed + 1)
    first, second = (ops.RandomUniformLike(dtype="float32", seed=seed)(x) for seed in seeds)
    radius = ops.Sqrt()(ops.Log()(1 - first) * -2)  # A draw may be 0, but never 1.
    normal = radius * ops.Cos()(second * (2 * math.pi))
    return cast_to(normal * op.scale + op.mean, op.dtype or x.dtype)
