"""Lowerings of gathers and scatters."""

import functools
from collections.abc import Sequence

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs
from opgraph.dims import at_least
from opgraph.graph import Value
from opgraph.ops.building.constants import ints
from opgraph.ops.building.helpers import (
    arange,
    as_scalar,
    converted,
    full,
    laid_along,
    positions,
    reshaped,
    size_of,
    sizes_of,
    stacked,
)
from opgraph.types import ElementType


def wrap_negative(indices: Value, size: Value) -> Value:
    places = converted(indices, ElementType.INT64)
    return ops.Where()(places < 0, places + size, places)


def multiply_sizes(sizes: Sequence[Value]) -> Value:
    return functools.reduce(ops.Mul(), sizes) if sizes else ints(1)


def _flat_index(places: Sequence[Value], sizes: Sequence[Value]) -> Value:
    index = places[0]
    for place, size in zip(places[1:], sizes[1:]):
        index = index * size + place
    return index


@COMMON_LOWERINGS.register(ops.GatherElements)
def gather_elements_from_a_vector(op: ops.GatherElements, x: Value, indices: Value) -> Value:
    sizes = sizes_of(x)
    places = [positions(indices, axis) for axis in range(len(sizes))]
    places[op.axis] = wrap_negative(indices, sizes[op.axis])
    return ops.Gather()(ops.Reshape()(x, [-1]), _flat_index(places, sizes))


def _as_rows(x: Value, indices: Value, skipped: int) -> tuple[Value, Value] | None:
    """`x` with the addressed axes merged into one, and an index into that."""
    width, sizes = indices.shape[-1].value, sizes_of(x)
    if not width:
        return None
    columns = [wrap_negative(indices[..., at], sizes[skipped + at]) for at in range(width)]
    places = [*(positions(columns[0], axis) for axis in range(skipped)), *columns]
    return reshaped(x, [multiply_sizes(sizes[: len(places)]), *sizes[len(places) :]]), _flat_index(places, sizes)


@COMMON_LOWERINGS.register(ops.GatherND)
def gather_rows(op: ops.GatherND, x: Value, indices: Value) -> Value | None:
    found = _as_rows(x, indices, op.batch_dims)
    return None if found is None else ops.Gather()(*found)


@COMMON_LOWERINGS.register(ops.ScatterND)
def scatter_rows(op: ops.ScatterND, x: Value, indices: Value, updates: Value) -> Value | None:
    if (found := _as_rows(x, indices, 0)) is None:
        return None
    rows, index = found
    updates = reshaped(updates, [multiply_sizes(sizes_of(index)), *sizes_of(rows)[1:]])
    places = ops.Expand()(laid_along(ops.Reshape()(index, [-1]), 0, len(rows.shape)), ops.Shape()(updates))
    return reshaped(ops.ScatterElements(reduction=op.reduction)(rows, places, updates), sizes_of(x))


@COMMON_LOWERINGS.register(ops.ScatterElements)
def scatter_means(op: ops.ScatterElements, x: Value, indices: Value, updates: Value) -> Value | None:
    if op.reduction != "mean" or not x.dtype.is_float:
        return None
    add = op.evolve(reduction="add")
    ones = [full(sizes_of(each), 1, x.dtype) for each in (x, updates)]
    return add(x, indices, updates) / add(ones[0], indices, ones[1])


@COMMON_LOWERINGS.register(ops.TensorScatter)
def scatter_into_a_cache(op: ops.TensorScatter, cache: Value, update: Value, at: Value | None = None) -> Value:
    index = positions(update, op.axis)
    if at is not None:
        index += laid_along(at, 0, len(cache.shape))
    if op.mode == "circular":
        index %= size_of(cache, op.axis)
    return ops.ScatterElements(axis=op.axis)(cache, ops.Expand()(index, ops.Shape()(update)), update)


@COMMON_LOWERINGS.register(ops.OneHot)
def one_hot_by_comparing(op: ops.OneHot, indices: Value, depth: Value, values: Value) -> Value:
    size = converted(as_scalar(depth), ElementType.INT64)
    hot = ops.Unsqueeze()(wrap_negative(indices, size), [op.axis])
    is_hot = ops.Equal()(hot, laid_along(arange(size), op.axis, len(hot.shape)))
    return ops.Gather()(values, is_hot.astype("int64"))


@COMMON_LOWERINGS.register(ops.Compress)
def compress_by_gathering(op: ops.Compress, x: Value, condition: Value) -> Value:
    """ONNX Runtime ignores the flags past the end of the axis."""
    data, axis = (ops.Reshape()(x, [-1]), 0) if op.axis is None else (x, op.axis)
    if not _has_as_many(data, axis, condition):
        condition = ops.Slice()(condition, [0], stacked([size_of(data, axis)]))
    return ops.Gather(axis=axis)(data, ops.Squeeze()(ops.NonZero()(condition), [0]))


def _has_as_many(x: Value, axis: int, flags: Value) -> bool:
    if x.shape.rank is None or flags.shape.rank is None:
        return False
    return bool(x.facts.merge(flags.facts).decide(at_least(x.shape[axis], flags.shape[0])))


@COMMON_LOWERINGS.register(ops.TopK)
def greatest_floats_in_order(op: ops.TopK, x: Value, k: Value) -> Outputs | None:
    if not x.dtype.is_float and x.dtype.bits > 32:
        return None
    data = x if x.dtype.is_float else x.astype("float64")
    values, places = ops.TopK(axis=op.axis)(data if op.largest else -data, k)
    return converted(values if op.largest else -values, x.dtype), places
