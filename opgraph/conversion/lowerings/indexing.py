"""Lowerings of gathers and scatters, and of OneHot, Compress and TopK.

Each registered function takes an op and its inputs, and returns equal outputs built from other nodes, or None if it
does not apply. The legalizer tries them from top to bottom on a node that a format cannot write. The usual method is
to merge several axes of the data into one, and to compute a row-major index into that axis.
"""

from collections.abc import Sequence

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs, multiply_sizes, wrap_negative
from opgraph.dims import at_least
from opgraph.graph import Value
from opgraph.ops.building.helpers import (
    arange,
    as_scalar,
    cast_to,
    full,
    positions_along,
    reshape_to_sizes,
    size_of,
    sizes_of,
    stack_sizes,
    unsqueeze_to_axis,
)
from opgraph.types import ElementType


def _flat_index(coordinates: Sequence[Value], sizes: Sequence[Value]) -> Value:
    """Return the row-major index for coordinates along the leading axes of a tensor with these sizes."""
    index = coordinates[0]
    for coordinate, size in zip(coordinates[1:], sizes[1:]):
        index = index * size + coordinate
    return index


@COMMON_LOWERINGS.register(ops.GatherElements)
def gather_elements_as_gather(op: ops.GatherElements, x: Value, indices: Value) -> Value:
    """Replace GatherElements with a Gather from the flattened input.

    Each output element is read at its own coordinates, except along `axis`, where `indices` gives the coordinate.
    """
    sizes = sizes_of(x)
    coordinates = [positions_along(indices, axis) for axis in range(len(sizes))]
    coordinates[op.axis] = wrap_negative(indices, sizes[op.axis])
    return ops.Gather()(ops.Reshape()(x, [-1]), _flat_index(coordinates, sizes))


def _merge_indexed_axes(x: Value, indices: Value, batch_dims: int) -> tuple[Value, Value] | None:
    """Return `x` with the axes that N-D indices address merged into axis 0, and the indices into that axis.

    The last axis of `indices` holds the coordinates. For an `x` of shape `[4, 5, 6]`, the index `[i, j]` becomes
    `5 * i + j`, into the shape `[20, 6]`. The result is None if the number of coordinates is unknown or 0.
    """
    coordinate_count, sizes = indices.shape[-1].value, sizes_of(x)
    if not coordinate_count:
        return None
    indexed = [wrap_negative(indices[..., column], sizes[batch_dims + column]) for column in range(coordinate_count)]
    batch_coordinates = [positions_along(indexed[0], axis) for axis in range(batch_dims)]
    merged_count = batch_dims + coordinate_count
    rows = reshape_to_sizes(x, [multiply_sizes(sizes[:merged_count]), *sizes[merged_count:]])
    return rows, _flat_index(batch_coordinates + indexed, sizes)


@COMMON_LOWERINGS.register(ops.GatherND)
def gather_nd_as_gather(op: ops.GatherND, x: Value, indices: Value) -> Value | None:
    """Replace GatherND with a Gather of rows, once the indexed axes are merged into one."""
    merged = _merge_indexed_axes(x, indices, op.batch_dims)
    if merged is None:
        return None
    rows, row_indices = merged
    return ops.Gather()(rows, row_indices)


@COMMON_LOWERINGS.register(ops.ScatterND)
def scatter_nd_as_scatter_elements(op: ops.ScatterND, x: Value, indices: Value, updates: Value) -> Value | None:
    """Replace ScatterND with a ScatterElements of rows, once the indexed axes are merged into one."""
    merged = _merge_indexed_axes(x, indices, 0)
    if merged is None:
        return None
    rows, row_indices = merged
    updates = reshape_to_sizes(updates, [multiply_sizes(sizes_of(row_indices)), *sizes_of(rows)[1:]])
    # ScatterElements needs an index for every element, so each row's index is repeated across the row.
    row_indices = unsqueeze_to_axis(ops.Reshape()(row_indices, [-1]), 0, len(rows.shape))
    element_indices = ops.Expand()(row_indices, ops.Shape()(updates))
    scattered = ops.ScatterElements(reduction=op.reduction)(rows, element_indices, updates)
    return reshape_to_sizes(scattered, sizes_of(x))


@COMMON_LOWERINGS.register(ops.ScatterElements)
def scatter_mean_as_sums(op: ops.ScatterElements, x: Value, indices: Value, updates: Value) -> Value | None:
    """Replace a scatter that averages floats with two that add: one sums the values, and the other counts them."""
    if op.reduction != "mean" or not x.dtype.is_float:
        return None
    scatter_add = op.evolve(reduction="add")
    ones_like_x = full(sizes_of(x), 1, x.dtype)
    ones_like_updates = full(sizes_of(updates), 1, x.dtype)
    return scatter_add(x, indices, updates) / scatter_add(ones_like_x, indices, ones_like_updates)


@COMMON_LOWERINGS.register(ops.TensorScatter)
def tensor_scatter_as_scatter_elements(
    op: ops.TensorScatter, cache: Value, update: Value, write_indices: Value | None = None
) -> Value:
    """Replace TensorScatter with a ScatterElements that writes step `i` of sample `b` at `write_indices[b] + i`."""
    indices = positions_along(update, op.axis)
    if write_indices is not None:
        indices += unsqueeze_to_axis(write_indices, 0, len(cache.shape))
    if op.mode == "circular":
        indices %= size_of(cache, op.axis)
    return ops.ScatterElements(axis=op.axis)(cache, ops.Expand()(indices, ops.Shape()(update)), update)


@COMMON_LOWERINGS.register(ops.OneHot)
def one_hot_by_comparing(op: ops.OneHot, indices: Value, depth: Value, values: Value) -> Value:
    """Replace OneHot with a comparison of each index to `0, ..., depth - 1`, which picks one of the two `values`."""
    size = cast_to(as_scalar(depth), ElementType.INT64)
    hot_indices = ops.Unsqueeze()(wrap_negative(indices, size), [op.axis])
    is_hot = ops.Equal()(hot_indices, unsqueeze_to_axis(arange(size), op.axis, len(hot_indices.shape)))
    return ops.Gather()(values, is_hot.astype("int64"))


@COMMON_LOWERINGS.register(ops.Compress)
def compress_as_gather(op: ops.Compress, x: Value, condition: Value) -> Value:
    """Replace Compress with a Gather at the indices where the condition is true."""
    data, axis = (ops.Reshape()(x, [-1]), 0) if op.axis is None else (x, op.axis)
    if not _condition_fits(data, axis, condition):
        # ONNX Runtime ignores the flags past the end of the axis, but Gather would fail on their indices.
        condition = ops.Slice()(condition, [0], stack_sizes([size_of(data, axis)]))
    return ops.Gather(axis=axis)(data, ops.Squeeze()(ops.NonZero()(condition), [0]))


def _condition_fits(x: Value, axis: int, condition: Value) -> bool:
    """Return whether the vector `condition` is provably no longer than this axis of `x`."""
    if x.shape.rank is None or condition.shape.rank is None:
        return False
    facts = x.facts.merge(condition.facts)  # These are what is known about the symbols in the two shapes.
    return bool(facts.decide(at_least(x.shape[axis], condition.shape[0])))


@COMMON_LOWERINGS.register(ops.TopK)
def top_k_of_largest_floats(op: ops.TopK, x: Value, k: Value) -> Outputs | None:
    """Rewrite a TopK in its oldest form, which finds the largest floats and sorts them.

    The smallest elements are the largest of `-x`. Integers go through float64, so this does not apply to those of
    more than 32 bits, which float64 cannot hold exactly.
    """
    if not x.dtype.is_float and x.dtype.bits > 32:
        return None
    data = x if x.dtype.is_float else x.astype("float64")
    values, indices = ops.TopK(axis=op.axis)(data if op.largest else -data, k)
    return cast_to(values if op.largest else -values, x.dtype), indices
