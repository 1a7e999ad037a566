"""Rules for Pad and CenterCropPad, whose new elements must follow the real end of an axis, not the stored one.

A constant after the real end is written by a mask. The other modes copy real elements, which a Gather picks. With `.`
for padding, and two elements added at each end of `abc..`:

    constant    00abc00..    A mask gives `abc00`, and a Pad of fixed amounts does the rest.
    reflect     cbabcba..    A Gather reads the positions 2, 1, 0, 1, 2, 1, 0.
"""

from collections.abc import Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.dims import Dim, maximum, minimum
from opgraph.dims.expr import ZERO
from opgraph.graph import Node, Value, constant
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import as_scalar
from opgraph.transforms.static.builder import Builder, along_axis, select
from opgraph.transforms.static.padded import Extent, Fill, Padded, capacity, unpadded_axis
from opgraph.transforms.static.rules.tables import RULES, output_dims


class _Amounts(NamedTuple):
    """How many positions are added at the two ends of one axis, and the real size that results."""

    axis: int
    before: Dim
    after: Dim
    size: Dim


@RULES.register(ops.Pad)
def _pad(
    builder: Builder, node: Node, x: Padded, _pads: Padded, value: Padded | None = None, _axes: Padded | None = None
) -> Padded | None:
    assert isinstance(node.op, ops.Pad)
    pads, axes_input = builder.sizes.elements_of(node.inputs[1]), node.input(3)
    axes = range(x.rank) if axes_input is None else builder.sizes.elements_of(axes_input)
    if pads is None or axes is None:
        return None
    dims = output_dims(builder, node)
    amounts = [
        _Amounts(axis % x.rank, before, after, dims[axis])
        for axis, before, after in zip(map(int, axes), pads, pads[len(axes) :])
        if before != 0 or after != 0
    ]
    if node.op.mode != "constant":
        return _pad_with_copies(builder, x, amounts, node.op.mode)
    return _pad_with_constant(builder, x, amounts, None if value is None or 0 in value.shape else value.value)


@RULES.register(ops.CenterCropPad)
def _center_crop_pad(builder: Builder, node: Node, x: Padded, _shape: Padded) -> Padded:
    """Pad by amounts that may be negative. If a difference is odd, the end of the axis gets the greater half."""
    amounts = []
    for axis, (old, new) in enumerate(zip(x.dims, output_dims(builder, node))):
        if old != new:
            before = builder.sizes.simplify(maximum(new - old, 0) // 2 - maximum(old - new, 0) // 2)
            amounts.append(_Amounts(axis, before, builder.sizes.simplify(new - old - before), new))
    return _pad_with_constant(builder, x, amounts, None)


# Padding with a constant.


def _pad_with_constant(builder: Builder, x: Padded, amounts: Sequence[_Amounts], value: Value | None) -> Padded:
    """Pad with the only element of `value`, or with 0 if that is None."""
    filler = constant(0, x.value.dtype) if value is None else as_scalar(value)
    known = (filler if value is None else value).tensor_type.values
    number = known[0] if known and isinstance(known[0], int | float) else None
    fixed = []
    for entry in amounts:
        if x.shape[entry.axis] == 0:  # There is nothing to move, so all new positions may as well come last.
            fixed.append(entry._replace(before=ZERO, after=entry.size))
        elif number is not None and entry.before.is_static and int(entry.before) >= 0:
            fixed.append(entry)
        else:
            x = _shift(builder, x, entry, filler)
    if not fixed:
        return x

    x = builder.compact(x, [entry.axis for entry in fixed])
    growing = x.padded_axes & {entry.axis for entry in fixed if not builder.sizes.is_at_least(0, entry.after)}
    if number is not None:
        x = builder.mask(x, growing, number)

    layout, pads = list(x.layout), [0] * (2 * x.rank)
    for axis, before, _, size in fixed:
        missing = max(builder.sizes.greatest(size) - x.shape[axis] - int(before), 0)
        pads[axis], pads[x.rank + axis] = int(before), missing
        layout[axis] = (Extent(size, int(before) + x.shape[axis] + missing),)
    padded = ops.Pad()(x.value, pads, None if value is None else filler) if any(pads) else x.value
    if number is None:
        return Padded(padded, tuple(layout))

    filled = frozenset(range(x.rank)) - x.padded_axes
    if x.fill is not None and x.fill.number == number:
        filled |= x.fill.axes
    cropped = {entry.axis for entry in fixed if not builder.sizes.is_at_least(entry.after, 0)}
    return Padded(padded, tuple(layout), Fill(filled - cropped, number))


def _shift(builder: Builder, x: Padded, amounts: _Amounts, filler: Value) -> Padded:
    """Pad one axis with a constant, where that is computed, or the amount before the axis is negative or computed."""
    sizes, axis = builder.sizes, amounts.axis
    layout = sizes.layout_for(amounts.size)
    sources = builder.real_indices(layout) - sizes.vector(amounts.before)
    moved = builder.take(x, axis, sources, layout)
    if sizes.is_at_least(0, amounts.before) and sizes.is_at_least(0, amounts.after):
        return moved
    is_inside = ops.Greater()(sources, int64_constant(-1)) & ops.Less()(sources, sizes.vector(x.dims[axis]))
    return Padded(select(along_axis(is_inside, axis, x.rank), moved.value, filler), moved.layout)


# Padding with copies of real elements.


def _pad_with_copies(builder: Builder, x: Padded, amounts: Sequence[_Amounts], mode: str) -> Padded:
    layout, pads = list(x.layout), [0] * (2 * x.rank)
    for entry in amounts:
        axis, before, after, size = entry
        is_fixed = axis not in x.padded_axes and before.is_static and after.is_static
        if is_fixed and min(int(before), int(after)) >= 0 and mode != "wrap":  # OpenVINO has no Pad that wraps.
            pads[axis], pads[x.rank + axis] = int(before), int(after)
            layout[axis] = unpadded_axis(x.shape[axis] + int(before + after))
        else:
            layout[axis] = builder.sizes.layout_for(size)
            sources = _copied_positions(builder, entry, x.dims[axis], capacity(layout[axis]), mode)
            x = builder.take(x, axis, sources, layout[axis])
    return Padded(ops.Pad(mode=mode)(x.value, pads), tuple(layout)) if any(pads) else x


def _copied_positions(builder: Builder, amounts: _Amounts, size: Dim, count: int, mode: str) -> Value:
    """Return the real index into an axis of this size for each of the first `count` positions of the result."""
    sizes = builder.sizes
    # Negative amounts are removed first. The positions are counted within what is left.
    removed = sizes.simplify(maximum(-amounts.before, 0))
    left = size - removed + minimum(amounts.after, 0)
    positions = int64_constant(list(range(count))) - sizes.vector(maximum(amounts.before, 0))
    if mode == "wrap":
        positions = ops.Mod()(positions, sizes.vector(maximum(left, 1)))
    elif mode == "edge":
        positions = ops.Min()(ops.Max()(positions, int64_constant(0)), sizes.vector(left - 1))
    else:
        last = sizes.vector(left - 1)
        positions = last - ops.Abs()(last - ops.Abs()(positions))
    return positions if removed == 0 else positions + sizes.vector(removed)
