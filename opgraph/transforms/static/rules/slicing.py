"""Rules for the ops that cut and join tensors along an axis.

A slice whose start is a number stays a Slice, which takes as many positions as the result can ever have. Its end
matters only to the real size. A start that depends on a size, as in `x[-2:]`, needs a Gather.
"""

from typing import NamedTuple

from opgraph import ops
from opgraph.dims import Dim, at_least, maximum, minimum
from opgraph.dims.expr import ONE, ZERO, total
from opgraph.dims.simplify import choose
from opgraph.graph import Node
from opgraph.graph.value import as_values
from opgraph.ops.building.constants import int64_constant
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.padded import Extent, Padded, axis_layout, capacity, has_padding, unpadded_axis
from opgraph.transforms.static.rules.tables import RULES, output_dims
from opgraph.transforms.static.sizes import RealSizes


class _Cut(NamedTuple):
    """The `size` real positions `first`, `first + step` and so on of one axis."""

    axis: int
    first: Dim
    step: int
    size: Dim


@RULES.register(ops.Slice)
def _slice(builder: Builder, node: Node, x: Padded, *_bounds: Padded | None) -> Padded | None:
    sizes, dims = builder.sizes, output_dims(builder, node)
    starts = sizes.elements_of(node.inputs[1])
    if starts is None:
        return None
    axes_input, steps_input = node.input(3), node.input(4)
    axes = range(len(starts)) if axes_input is None else sizes.elements_of(axes_input)
    steps = [ONE] * len(starts) if steps_input is None else sizes.elements_of(steps_input)
    if axes is None or steps is None or not all(step.is_static for step in steps):
        return None
    cuts = []
    for axis, start, step in zip(map(int, axes), starts, map(int, steps)):
        first = _first_position(sizes, start, step, x.dims[axis])
        cuts.append(_Cut(axis % x.rank, first, step, dims[axis]))
    for cut in sorted(cuts, key=lambda cut: not cut.first.is_static):  # The Slices leave less for the Gathers to copy.
        x = _apply_cut(builder, x, cut)
    return x


def _first_position(sizes: RealSizes, start: Dim, step: int, size: Dim) -> Dim:
    """Return the position at which a slice begins. It may be any number at the sizes where the slice is empty."""
    limit = sizes.greatest(size)
    if start.is_static:  # This keeps the huge numbers that stand for an end of the axis out of the formulas.
        start = maximum(minimum(start, limit), -limit - 1)
    from_end = maximum(start + size, 0)
    from_start = start if step > 0 else minimum(start, size - 1)
    if sizes.is_at_least(start, 0):
        return sizes.simplify(from_start)
    if sizes.is_at_least(-1, start):
        return sizes.simplify(from_end)
    return sizes.simplify(choose(sizes.facts, at_least(start, 0), from_start, from_end))


def _apply_cut(builder: Builder, x: Padded, cut: _Cut) -> Padded:
    axis, first, step, count = cut
    size, stored = x.dims[axis], x.shape[axis]
    if step == 1 and builder.sizes.are_equal(count, size):
        return x
    layout = builder.sizes.layout_for(count)
    length = capacity(layout)
    if length == 0:
        return x.with_axis(ops.Slice()(x.value, [0], [0], [axis]), axis, layout)
    if length == 1:  # The step has no effect then, and a huge one could overflow.
        step = 1

    if first.is_static and len(x.layout[axis]) == 1:
        start = int(first)
        last = start + (length - 1) * step
        if 0 <= start < stored and 0 <= last < stored:
            end = last + 1 if step > 0 else last - 1 - stored  # As an index, -1 would be the last position.
            value = ops.Slice()(x.value, [start], [end], [axis], None if step == 1 else [step])
            result = x.with_axis(value, axis, layout)
            keeps_padding = step > 0 and x.fill is not None and builder.sizes.is_at_least(first + count * step, size)
            return result._replace(fill=x.fill) if keeps_padding else result
    offsets = int64_constant(list(range(0, length * step, step)))
    return builder.take(x, axis, offsets + builder.sizes.vector(first), layout)


@RULES.register(ops.Split)
def _split(builder: Builder, node: Node, x: Padded, _sizes: Padded | None = None) -> list[Padded]:
    assert isinstance(node.op, ops.Split)
    axis = node.op.axis % x.rank
    counts = [output_dims(builder, node, index)[axis] for index in range(len(node.outputs))]
    if axis not in x.padded_axes and all(count.is_static for count in counts):
        lengths = list(map(int, counts))
        values = as_values(ops.Split(axis=axis)(x.value, lengths))
        return [x.with_axis(value, axis, unpadded_axis(length)) for value, length in zip(values, lengths)]
    parts, first = [], ZERO
    for count in counts:
        parts.append(_apply_cut(builder, x, _Cut(axis, first, 1, count)))
        first = builder.sizes.simplify(first + count)
    return parts


@RULES.register(ops.Concat)
def _concat(builder: Builder, node: Node, *inputs: Padded) -> Padded | None:
    """Join the stored tensors, and then close the gaps that the padding of all but the last one leaves."""
    assert isinstance(node.op, ops.Concat)
    dims = output_dims(builder, node)
    joined_axis = node.op.axis % len(dims)
    if not any(joined_axis in x.padded_axes for x in inputs):
        return None
    parts = [x for x in inputs if x.shape[joined_axis] != 0]
    part_layout = parts[0].layout[joined_axis]
    is_regular = all(builder.are_alike(x.layout[joined_axis], part_layout) for x in parts)
    if not is_regular:
        parts = [builder.compact(x, [joined_axis]) for x in parts]
    for axis in range(len(dims)):
        if axis != joined_axis:
            parts = [builder.relayout(x, axis, parts[0].layout[axis]) for x in parts]
    value = ops.Concat(axis=joined_axis)(*(x.value for x in parts))
    stored = sum(x.shape[joined_axis] for x in parts)
    first = parts[0]._replace(fill=None)
    if is_regular:  # Equal gaps can stay, as a layout describes them.
        return first.with_axis(value, joined_axis, axis_layout([*unpadded_axis(len(parts)), *part_layout]))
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
