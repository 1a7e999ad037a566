"""Lowerings of the ops that read a sequence, to ops on the tensors that the sequence was made from.

Each registered function takes an op and its inputs, and returns an equal value built from other nodes, or None if it
does not apply. They look at the node that produces the sequence, and apply in two cases: the sequence was listed item
by item, or it was cut from one tensor by SplitToSequence. Once all its users are lowered the sequence is dead, so the
graph can be written in a format that has no sequences.
"""

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, wrap_negative
from opgraph.graph import Op, Value
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import as_scalar, cast_to, reshape_to_sizes, size_of, sizes_of
from opgraph.types import ElementType


def _listed_items(sequence: Value) -> list[Value] | None:
    """Return the items of a sequence made by SequenceConstruct or SequenceEmpty and any appends, or else None."""
    appended = []
    # A SequenceInsert without a position appends.
    while sequence.made_by(ops.SequenceInsert) and sequence.node.input(2) is None:
        sequence, item = sequence.node.inputs[:2]
        appended.append(item)
    if not sequence.made_by((ops.SequenceConstruct, ops.SequenceEmpty)):
        return None
    return [*sequence.node.inputs, *reversed(appended)]


def _split_boundaries(sequence: Value, op: ops.SplitToSequence) -> Value | None:
    """Return a vector of the offsets at which the parts made by `op` begin, followed by the end of the last part.

    If all parts have one given size, that end may lie past the axis, where Slice clamps it. The result is None for
    one given size without `keepdims`.
    """
    x, split = sequence.node.inputs[0], sequence.node.input(1)
    if split is None:
        return ops.Range()(0, size_of(x, op.axis) + 1, 1)
    split = cast_to(split, ElementType.INT64)
    if len(split.shape):  # Each part has its own size.
        return ops.CumSum()(ops.Concat(axis=0)(int64_constant([0]), split), 0)
    return ops.Range()(0, size_of(x, op.axis) + split, split) if op.keepdims else None


@COMMON_LOWERINGS.register(ops.SequenceLength)
def sequence_length_from_source(op: Op, sequence: Value) -> Value | None:
    """Replace SequenceLength with the number of listed items, or with the number of parts of the split."""
    items = _listed_items(sequence)
    if items is not None:
        return int64_constant(len(items))
    split_op = sequence.made_by(ops.SplitToSequence)
    if split_op is None:
        return None
    boundaries = _split_boundaries(sequence, split_op)
    return None if boundaries is None else size_of(boundaries, 0) - 1


@COMMON_LOWERINGS.register(ops.SequenceAt)
def sequence_at_from_source(op: Op, sequence: Value, position: Value) -> Value | None:
    """Replace SequenceAt with the listed item at a known position, or with a slice of the tensor that was split."""
    items, known_position = _listed_items(sequence), position.tensor_type.values
    if items is not None and known_position:
        return items[known_position[0]]
    split_op = sequence.made_by(ops.SplitToSequence)
    if split_op is None:
        return None
    boundaries = _split_boundaries(sequence, split_op)
    if boundaries is None:
        return None
    x = sequence.node.inputs[0]
    if _drops_axis(sequence, split_op):
        return ops.Gather(axis=split_op.axis)(x, as_scalar(position))
    index = ops.Reshape()(wrap_negative(position, size_of(boundaries, 0) - 1), [1])
    start, end = ops.Gather()(boundaries, index), ops.Gather()(boundaries, index + 1)
    return ops.Slice()(x, start, end, [split_op.axis])


def _drops_axis(sequence: Value, op: ops.SplitToSequence) -> bool:
    """Return whether `op` cuts its input into single slices, and removes the split axis from each."""
    return sequence.node.input(1) is None and not op.keepdims


@COMMON_LOWERINGS.register(ops.ConcatFromSequence)
def concat_from_source(op: ops.ConcatFromSequence, sequence: Value) -> Value | None:
    """Replace ConcatFromSequence with a Concat of the listed items, or with a Transpose of the tensor that was split.

    The second applies if the split dropped its axis. Stacking the slices then only moves that axis, and concatenating
    them also merges it with the next one.
    """
    items = _listed_items(sequence)
    if items:
        if op.new_axis:
            items = [ops.Unsqueeze()(item, [op.axis]) for item in items]
        return ops.Concat(axis=op.axis)(*items)
    split_op = sequence.made_by(ops.SplitToSequence)
    if split_op is None or not _drops_axis(sequence, split_op):
        return None
    x = sequence.node.inputs[0]
    rank = len(x.shape)
    split_axis = split_op.axis % rank
    output_rank = rank if op.new_axis else rank - 1
    concat_axis = op.axis % output_rank
    order = [axis for axis in range(rank) if axis != split_axis]
    order.insert(concat_axis, split_axis)  # The split axis moves to `concat_axis`.
    stack = x.transpose(order)
    if op.new_axis:
        return stack
    sizes = sizes_of(stack)
    merged_size = sizes[concat_axis] * sizes[concat_axis + 1]
    return reshape_to_sizes(stack, [*sizes[:concat_axis], merged_size, *sizes[concat_axis + 2 :]])
