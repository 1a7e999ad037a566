"""Rules for the gathers and the scatters.

An index into a padded axis is translated: a negative one counts from the real end, and the result is clamped, since
the padding of the indices may hold anything. A scatter must also not write the padding of its updates. The indexed axis
therefore gets one spare position, to which all those updates go, and which is cut off again.
"""

from collections.abc import Sequence

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.indexing import tensor_scatter_as_scatter_elements
from opgraph.graph import Node, Value, constant
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import cast_to
from opgraph.ops.common.value_ranges import value_range_of
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.padded import AxisLayout, Extent, Fill, Padded, capacity, has_padding, real_size
from opgraph.transforms.static.rules.tables import RULES, output_dims, register_lowering
from opgraph.types import ElementType

register_lowering(ops.TensorScatter, tensor_scatter_as_scatter_elements)


@RULES.register(ops.Gather, ops.GatherElements, ops.GatherND)
def _gather_from_nothing(builder: Builder, node: Node, x: Padded, _indices: Padded) -> Padded | None:
    """If the data is empty at every size, then no index is valid, and the result can have nothing but padding."""
    if 0 not in x.shape:
        return None
    layout = tuple(map(builder.sizes.layout_for, output_dims(builder, node)))
    return Padded(constant(np.zeros(list(map(capacity, layout)), x.value.dtype.numpy)), layout)


@RULES.register(ops.Gather)
def _gather(builder: Builder, node: Node, x: Padded, indices: Padded) -> Padded:
    assert isinstance(node.op, ops.Gather)
    axis = node.op.axis % x.rank
    value = node.op(x.value, _stored_indices(builder, node, indices, x.layout[axis]))
    layout = (*x.layout[:axis], *indices.layout, *x.layout[axis + 1 :])
    if x.fill is None:
        return Padded(value, layout)
    filled = frozenset(other if other < axis else other + indices.rank - 1 for other in x.fill.axes - {axis})
    return Padded(value, layout, Fill(filled, x.fill.number))


@RULES.register(ops.GatherElements)
def _gather_elements(builder: Builder, node: Node, x: Padded, indices: Padded) -> Padded:
    assert isinstance(node.op, ops.GatherElements)
    axis = node.op.axis % x.rank
    x, indices = _align_other_axes(builder, x, indices, axis)
    return Padded(node.op(x.value, _stored_indices(builder, node, indices, x.layout[axis])), indices.layout)


@RULES.register(ops.GatherND)
def _gather_nd(builder: Builder, node: Node, x: Padded, indices: Padded) -> Padded | None:
    assert isinstance(node.op, ops.GatherND)
    batch_rank = node.op.batch_dims
    if not all(map(builder.sizes.are_equal, x.dims[:batch_rank], indices.dims)):
        return None
    for axis in range(batch_rank):
        indices = builder.relayout(indices, axis, x.layout[axis])
    end = batch_rank + indices.shape[-1]
    x = builder.compact(x, range(batch_rank, end))
    tuples = _stored_tuples(builder, node, indices, x.layout[batch_rank:end])
    return Padded(node.op(x.value, tuples), (*indices.layout[:-1], *x.layout[end:]))


@RULES.register(ops.ScatterElements, ops.ScatterND)
def _scatter_of_nothing(_builder: Builder, _node: Node, x: Padded, _indices: Padded, updates: Padded) -> Padded | None:
    """Leave out a scatter whose data or updates are empty at every size. OpenVINO cannot read its empty constants."""
    return x if 0 in (*x.shape, *updates.shape) else None


@RULES.register(ops.ScatterElements)
def _scatter_elements(builder: Builder, node: Node, x: Padded, indices: Padded, updates: Padded) -> Padded:
    assert isinstance(node.op, ops.ScatterElements)
    axis = node.op.axis % x.rank
    x, indices = _align_other_axes(builder, x, indices, axis)
    updates = _with_layout(builder, updates, indices.layout)
    stored = _stored_indices(builder, node, indices, x.layout[axis])
    # Along an axis that the indices share with the data, their padding writes only to its padding.
    leaking = [other for other in indices.padded_axes if other == axis or indices.layout[other] != x.layout[other]]
    if not leaking:
        return Padded(node.op(x.value, stored, updates.value), x.layout)
    stored = ops.Where()(builder.real_elements(indices, leaking), stored, int64_constant(x.shape[axis]))
    return _scatter_with_spare_position(node, x, axis, stored, updates.value)


@RULES.register(ops.ScatterND)
def _scatter_nd(builder: Builder, node: Node, x: Padded, indices: Padded, updates: Padded) -> Padded | None:
    length = indices.shape[-1]
    if length == 0 or indices.rank - 1 in indices.padded_axes:
        return None
    x = builder.compact(x, range(length))
    updates = _with_layout(builder, updates, (*indices.layout[:-1], *x.layout[length:]))
    tuples = _stored_tuples(builder, node, indices, x.layout[:length])
    if not indices.padded_axes:
        return Padded(node.op(x.value, tuples, updates.value), x.layout)
    spare = int64_constant([x.shape[0], *[0] * (length - 1)])
    tuples = ops.Where()(builder.real_elements(indices, indices.padded_axes), tuples, spare)
    return _scatter_with_spare_position(node, x, 0, tuples, updates.value)


def _scatter_with_spare_position(node: Node, x: Padded, axis: int, indices: Value, updates: Value) -> Padded:
    """Run a scatter whose indices may point one past the stored end of an axis. What is written there is dropped."""
    longer = ops.Concat(axis=axis)(x.value, ops.Slice()(x.value, [0], [1], [axis]))
    return Padded(ops.Slice()(node.op(longer, indices, updates), [0], [x.shape[axis]], [axis]), x.layout)


# Layouts.


def _with_layout(builder: Builder, x: Padded, layout: Sequence[AxisLayout]) -> Padded:
    for axis, wanted in enumerate(layout):
        x = builder.relayout(x, axis, wanted)
    return x


def _align_other_axes(builder: Builder, x: Padded, indices: Padded, indexed_axis: int) -> tuple[Padded, Padded]:
    """Store each real position of the indices where the data has it, on all axes but one. The data may be longer."""
    for axis in range(x.rank):
        if axis == indexed_axis:
            continue
        if builder.sizes.are_equal(x.dims[axis], indices.dims[axis]):
            indices = builder.relayout(indices, axis, x.layout[axis])
            continue
        x, indices = builder.compact(x, [axis]), builder.compact(indices, [axis])
        if indices.shape[axis] > x.shape[axis]:
            indices = builder.relayout(indices, axis, (Extent(indices.dims[axis], x.shape[axis]),))
    return x, indices


# Indices. In each of these ops they are input 1.


def _stored_indices(builder: Builder, node: Node, indices: Padded, layout: AxisLayout) -> Value:
    """Translate indices into an axis of this layout. All of the int64 results are within the stored axis."""
    if _need_no_translation(builder, node, [layout]):
        return _with_zeros_in_padding(builder, indices)
    return builder.stored_indices(layout, _counted_from_start(builder, node, indices, [layout]))


def _stored_tuples(builder: Builder, node: Node, indices: Padded, layouts: Sequence[AxisLayout]) -> Value:
    """Translate index tuples into axes of these layouts, each of which has its padding at the end."""
    if _need_no_translation(builder, node, layouts):
        return _with_zeros_in_padding(builder, indices)
    positions = ops.Max()(_counted_from_start(builder, node, indices, layouts), int64_constant(0))
    return ops.Min()(positions, int64_constant([extent.capacity - 1 for (extent,) in layouts]))


def _need_no_translation(builder: Builder, node: Node, layouts: Sequence[AxisLayout]) -> bool:
    """Return whether each real index means the same position in the stored axis as in the real one."""
    if not any(map(has_padding, layouts)):
        return True
    return all(len(layout) == 1 for layout in layouts) and _is_never_negative(builder, node.inputs[1])


def _with_zeros_in_padding(builder: Builder, indices: Padded) -> Value:
    return cast_to(builder.mask(indices, indices.padded_axes, 0).value, ElementType.INT64)


def _counted_from_start(builder: Builder, node: Node, indices: Padded, layouts: Sequence[AxisLayout]) -> Value:
    """Add the real size to each negative index. With several layouts, the last axis has one index for each."""
    positions = cast_to(indices.value, ElementType.INT64)
    if _is_never_negative(builder, node.inputs[1]):
        return positions
    sizes = builder.sizes.tensor(list(map(real_size, layouts)), (len(layouts),) if len(layouts) > 1 else ())
    return ops.Where()(ops.Less()(positions, int64_constant(0)), positions + sizes, positions)


def _is_never_negative(builder: Builder, old_indices: Value) -> bool:
    bounds = value_range_of(old_indices.tensor_type)
    return bounds is not None and depends_only_on_inputs(bounds[0]) and builder.sizes.is_at_least(bounds[0], 0)
