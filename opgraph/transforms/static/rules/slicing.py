"""Rules for the ops that cut and join tensors along an axis."""

from opgraph import ops
from opgraph.dims.expr import total
from opgraph.graph import Node
from opgraph.ops.building.constants import int64_constant
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.padded import Extent, Padded, has_padding, unpadded_axis
from opgraph.transforms.static.rules.tables import RULES, output_dims


@RULES.register(ops.Concat)
def _concat(builder: Builder, node: Node, *inputs: Padded) -> Padded | None:
    """Join the stored tensors, and then close the gaps that the padding of all but the last one leaves."""
    assert isinstance(node.op, ops.Concat)
    dims = output_dims(builder, node)
    joined_axis = node.op.axis % len(dims)
    if not any(joined_axis in x.padded_axes for x in inputs):
        return None
    parts = [builder.compact(x, [joined_axis]) for x in inputs if x.shape[joined_axis] != 0]
    for axis in range(len(dims)):
        if axis != joined_axis:
            parts = [builder.relayout(x, axis, parts[0].layout[axis]) for x in parts]
    value = ops.Concat(axis=joined_axis)(*(x.value for x in parts))
    stored = sum(x.shape[joined_axis] for x in parts)
    first = parts[0]._replace(fill=None)
    if not any(has_padding(x.layout[joined_axis]) for x in parts[:-1]):
        return first.with_axis(value, joined_axis, (Extent(dims[joined_axis], stored),))

    # A position that lies past the real end of a part is stored further on, by the length of that part's padding.
    layout = builder.sizes.layout_for(dims[joined_axis])
    indices = positions = builder.real_indices(layout)
    for count, x in enumerate(parts[:-1], start=1):
        if has_padding(x.layout[joined_axis]):
            end = builder.sizes.vector(total(part.dims[joined_axis] for part in parts[:count]))
            gap = builder.sizes.vector(x.shape[joined_axis] - x.dims[joined_axis])
            indices = indices + ops.Where()(ops.Less()(positions, end), int64_constant([0]), gap)
    return builder.take(first.with_axis(value, joined_axis, unpadded_axis(stored)), joined_axis, indices, layout)
