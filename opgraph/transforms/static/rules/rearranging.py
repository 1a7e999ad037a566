"""Rules for the ops that repeat or reorder elements, and for Trilu, which compares their positions."""

from opgraph import ops
from opgraph.conversion.lowerings.shapes import depth_to_space_as_transpose, space_to_depth_as_transpose
from opgraph.graph import Node
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.padded import Padded, axis_layout, capacity
from opgraph.transforms.static.rules.tables import RULES, register_lowering

register_lowering(ops.DepthToSpace, depth_to_space_as_transpose)
register_lowering(ops.SpaceToDepth, space_to_depth_as_transpose)


@RULES.register(ops.Tile)
def _tile(builder: Builder, node: Node, x: Padded, _repeats: Padded) -> Padded | None:
    """Repeat the padding too. The repeats become an outer extent of each axis, so nothing has to move."""
    repeats = builder.sizes.elements_of(node.inputs[1])
    if repeats is None:
        return None
    outer = list(map(builder.sizes.layout_for, repeats))
    layout = tuple(axis_layout([*copies, *inner]) for copies, inner in zip(outer, x.layout))
    fill = x.fill if all(count.is_static for count in repeats) else None
    return Padded(node.op(x.value, list(map(capacity, outer))), layout, fill)


@RULES.register(ops.Trilu)
def _trilu(builder: Builder, node: Node, x: Padded, k: Padded | None = None) -> Padded:
    """Diagonals are counted from the first row and column, so padding at the ends does not change them."""
    x = builder.compact(x, [x.rank - 2, x.rank - 1])
    fill = x.fill if x.fill is not None and x.fill.number == 0 else None
    return Padded(node.op(x.value, None if k is None else k.value), x.layout, fill)


@RULES.register(ops.ReverseSequence)
def _reverse_sequence(builder: Builder, node: Node, x: Padded, lengths: Padded) -> Padded:
    """The lengths lie within the real sequence, so its padding stays where it is."""
    assert isinstance(node.op, ops.ReverseSequence)
    time_axis = node.op.time_axis % x.rank
    x = builder.compact(x, [time_axis])
    lengths = builder.relayout(lengths, 0, x.layout[node.op.batch_axis])
    lengths = builder.mask(lengths, [0], min(x.shape[time_axis], 1))
    return Padded(node.op(x.value, lengths.value), x.layout)
