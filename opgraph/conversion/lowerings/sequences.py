"""Lowerings of the ops that read a sequence, to ops on the tensors that it was made from."""

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS
from opgraph.conversion.lowerings.indexing import wrap_negative
from opgraph.graph import Op, Value
from opgraph.ops.building.constants import ints
from opgraph.ops.building.helpers import as_scalar, converted, reshaped, size_of, sizes_of
from opgraph.types import ElementType


def _listed(items: Value) -> list[Value] | None:
    """The tensors of a sequence that was put together from them, one after another."""
    appended = []
    while items.made_by(ops.SequenceInsert) and items.node.input(2) is None:
        items, last = items.node.inputs[:2]
        appended.append(last)
    if not items.made_by((ops.SequenceConstruct, ops.SequenceEmpty)):
        return None
    return [*items.node.inputs, *reversed(appended)]


def _edges(items: Value, op: ops.SplitToSequence) -> Value | None:
    """Where each part begins, and where the last one ends."""
    x, split = items.node.inputs[0], items.node.input(1)
    if split is None:
        return ops.Range()(0, size_of(x, op.axis) + 1, 1)
    sizes = converted(split, ElementType.INT64)
    if len(sizes.shape):
        return ops.CumSum()(ops.Concat(axis=0)(ints([0]), sizes), 0)
    return ops.Range()(0, size_of(x, op.axis) + sizes, sizes) if op.keepdims else None


@COMMON_LOWERINGS.register(ops.SequenceLength)
def length_from_the_parts(op: Op, items: Value) -> Value | None:
    if (tensors := _listed(items)) is not None:
        return ints(len(tensors))
    edges = _edges(items, split) if (split := items.made_by(ops.SplitToSequence)) else None
    return None if edges is None else size_of(edges, 0) - 1


@COMMON_LOWERINGS.register(ops.SequenceAt)
def item_from_the_parts(op: Op, items: Value, position: Value) -> Value | None:
    tensors, known = _listed(items), position.tensor_type.values
    if tensors is not None and known:
        return tensors[known[0]]
    split = items.made_by(ops.SplitToSequence)
    if split is None or (edges := _edges(items, split)) is None:
        return None
    x = items.node.inputs[0]
    if items.node.input(1) is None and not split.keepdims:
        return ops.Gather(axis=split.axis)(x, as_scalar(position))
    at = ops.Reshape()(wrap_negative(position, size_of(edges, 0) - 1), [1])
    return ops.Slice()(x, ops.Gather()(edges, at), ops.Gather()(edges, at + 1), [split.axis])


@COMMON_LOWERINGS.register(ops.ConcatFromSequence)
def joined_from_the_parts(op: ops.ConcatFromSequence, items: Value) -> Value | None:
    if tensors := _listed(items):
        return ops.Concat(axis=op.axis)(*(ops.Unsqueeze()(x, [op.axis]) if op.new_axis else x for x in tensors))
    split = items.made_by(ops.SplitToSequence)
    if split is None or split.keepdims or items.node.input(1) is not None:
        return None
    x = items.node.inputs[0]
    order = [axis for axis in range(len(x.shape)) if axis != split.axis % len(x.shape)]
    axis = op.axis % (len(order) + op.new_axis)
    order.insert(axis, split.axis % len(x.shape))
    stack = x.transpose(order)
    if op.new_axis:
        return stack
    sizes = sizes_of(stack)
    return reshaped(stack, [*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]])
