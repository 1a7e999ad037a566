"""Recognizes the first or last few positions of a recording, which a Concat may use as padding.

Such an excerpt does not stream by itself. `Concat(x[:1], x[:1], x)`, however, is a Pad that repeats the edge.
"""

from collections.abc import Sequence

from opgraph import ops
from opgraph.dims import maximum, minimum
from opgraph.dims.expr import ONE
from opgraph.graph import Node, Value
from opgraph.transforms.batch.batch_dim import with_dim
from opgraph.transforms.stream.builder import Builder
from opgraph.transforms.stream.pointwise import real_dims
from opgraph.transforms.stream.rules.sliding import fixed_amount
from opgraph.transforms.stream.rules.tables import RULES
from opgraph.transforms.stream.streamed import CannotStream, Converted, Streamed

_MAX_COPIES = 2**16
_MAX_DEPTH = 4  # This many ops may lie between a recording and an excerpt.
_FAR = 2**30  # Slices are tried on a recording of this length, whose upper half then counts from the end.


class Head(CannotStream):
    """The first `count` positions of the streamed tensor `source`, or all of them if it is shorter.

    A single position may lack the axis of time.
    """

    def __init__(self, source: Streamed, count: int) -> None:
        super().__init__("it keeps only the start of the recording")
        self.source, self.count = source, count


@RULES.register(ops.Gather)
def _first_position(_builder: Builder, node: Node, x: Converted, _indices: Converted) -> Head | None:
    assert isinstance(node.op, ops.Gather)
    if not isinstance(x, Streamed) or node.op.axis % x.value.ndim != x.axis or not x.has_own_axis:
        return None
    indices = node.inputs[1].constant
    return Head(x, 1) if indices is not None and indices.tolist() in (0, [0]) else None


@RULES.register(ops.Unsqueeze, ops.Reshape)
def _restore_time_axis(builder: Builder, node: Node, x: Converted, *_shape: Converted | None) -> Head | None:
    if not isinstance(x, Head) or x.count != 1:
        return None
    restored = with_dim(x.source.value.tensor_type.dims, x.source.axis, ONE)
    return x if real_dims(builder, node.outputs[0]) == restored else None


def copied_positions(
    builder: Builder, parts: Sequence[Value], whole: Value, axis: int, depth: int = 0
) -> list[int] | None:
    """Return which positions of `whole` these values of the old model hold in turn, or None if they hold anything else.

    Positions that count from the end are negative.
    """
    positions: list[int] = []
    for part in parts:
        found = _positions_of(builder, part, whole, axis, depth) if depth < _MAX_DEPTH else None
        if found is None:
            return None
        # A short recording must not give fewer positions, unless it gives none because it is empty.
        size, length = real_dims(builder, part)[axis], real_dims(builder, whole)[axis]
        if fixed_amount(builder, minimum(maximum(size - len(found), len(found) - size), length)) != 0:
            return None
        positions += found
    return positions


def _positions_of(builder: Builder, part: Value, whole: Value, axis: int, depth: int) -> list[int] | None:
    node, dims, whole_dims = part.node, real_dims(builder, part), real_dims(builder, whole)
    if len(dims) != len(whole_dims) or any(dims[i] != whole_dims[i] for i in range(len(dims)) if i != axis):
        return None
    if part.made_by(ops.Concat):
        return copied_positions(builder, node.inputs, whole, axis, depth + 1)
    if part.made_by((ops.Tile, ops.Expand)):
        once = copied_positions(builder, node.inputs[:1], whole, axis, depth + 1)
        sizes = builder.timeline.difference_range(dims[axis], 0)
        return once * (sizes[1] // len(once)) if once and sizes and sizes[1] <= _MAX_COPIES else None
    if part.made_by(ops.Slice):
        source = node.inputs[0]
        listed = range(_FAR) if source is whole else copied_positions(builder, [source], whole, axis, depth + 1)
        bounds = [None if x is None else x.tensor_type.values for x in map(node.input, range(1, 5))]
        starts, ends, axes, steps = bounds
        if listed is None or not starts or not ends or not axes or [a % len(dims) for a in axes] != [axis]:
            return None
        if node.input(4) is not None and not steps:
            return None
        picked = listed[starts[0] : ends[0] : steps[0] if steps else 1]
        return [p if p < _FAR // 2 else p - _FAR for p in picked] if len(picked) <= _MAX_COPIES else None

    # `x[:, :, 0]` loses the axis, which an Unsqueeze or a Reshape then puts back.
    has_lost_axis = node.op.is_view and dims[axis] == 1
    picking = node.inputs[0].node if has_lost_axis else node
    if isinstance(picking.op, ops.Gather) and picking.inputs[0] is whole and picking.op.axis % len(dims) == axis:
        indices = picking.inputs[1].constant
        return None if indices is None else indices.ravel().tolist()
    return None
