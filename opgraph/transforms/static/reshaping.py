"""Reshapes a padded tensor.

Merging axes moves nothing, since the merged axis simply keeps the extents of both. Splitting an axis moves nothing if
all but the outermost of the new parts have fixed sizes. Any other split needs a Gather. With T up to 4:

    Real shapes               Stored shapes        Needs
    [2, T, 6] -> [2*T, 6]     [2, 4, 6] -> [8, 6]  only a Reshape: the new axis has the extents 2 and T
    [6*T] -> [T, 6]           [24] -> [4, 6]       only a Reshape
    [6*T] -> [6, T]           [24] -> [6, 4]       a Gather, which puts padding after each of the six rows
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import product
from opgraph.graph import Value
from opgraph.graph.sub_axes import ReshapeFactor, reshape_factors
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.padded import Extent, Fill, Padded, axis_layout, capacity


class _AxisExtent(NamedTuple):
    """An extent, and the axis that it lies in."""

    axis: int
    extent: Extent


class _Group(NamedTuple):
    """Some extents of the input, and the extents of the output that have the same real elements."""

    source: list[_AxisExtent]
    target: list[_AxisExtent]


def reshape(builder: Builder, x: Padded, dims: Sequence[Dim]) -> Padded:
    """Return the tensor with another real shape, which must have as many elements."""
    if 0 in x.shape:
        layout = tuple(map(builder.sizes.layout_for, dims))
        return Padded(reshape_stored(x.value, list(map(capacity, layout))), layout)
    for axis, own in enumerate(x.layout):  # A real size of 1 has no factor, so no group would account for its padding.
        if any(extent.size == 1 and extent.is_padded for extent in own):
            x = builder.relayout(x, axis, builder.sizes.layout_for(x.dims[axis]))
    extents = [_AxisExtent(axis, extent) for axis, layout in enumerate(x.layout) for extent in layout]
    factors = reshape_factors([extent.size for _, extent in extents], dims, builder.sizes.facts)
    groups = [_plan_group(builder, extents, members) for members in _group_by_extent(factors)]

    # Positions are moved in a tensor that has one axis for each group.
    old_layout = tuple(axis_layout(extent for _, extent in group.source) for group in groups)
    new_layout = [axis_layout(extent for _, extent in group.target) for group in groups]
    moved = [index for index, layout in enumerate(new_layout) if not builder.are_alike(old_layout[index], layout)]
    value = x.value
    if moved:
        grouped = Padded(reshape_stored(value, list(map(capacity, old_layout))), old_layout)
        for index in moved:
            grouped = builder.relayout(grouped, index, new_layout[index])
        value = grouped.value

    parts = [part for group in groups for part in group.target]
    layout = tuple(axis_layout(part.extent for part in parts if part.axis == axis) for axis in range(len(dims)))
    fill = None if moved or x.fill is None else _reshaped_fill(x.fill, groups, len(dims))
    return Padded(reshape_stored(value, list(map(capacity, layout))), layout, fill)


def reshape_stored(x: Value, shape: Sequence[int]) -> Value:
    """Reshape a tensor of fixed shape to another, without a node if it has that shape already."""
    if x.tensor_type.static_shape == tuple(shape):
        return x
    return ops.Reshape(allowzero=0 in shape)(x, list(shape))


def _group_by_extent(factors: Sequence[ReshapeFactor]) -> list[list[ReshapeFactor]]:
    """Put neighbouring factors together if they are parts of one extent, which is an axis of their source shape."""
    groups: list[list[ReshapeFactor]] = []
    last_extent = None
    for factor in factors:
        if groups and (not factor.source or factor.source[0].axis == last_extent):
            groups[-1].append(factor)
        else:
            groups.append([factor])
        if factor.source:
            last_extent = factor.source[-1].axis
    return groups


def _plan_group(builder: Builder, extents: Sequence[_AxisExtent], factors: Sequence[ReshapeFactor]) -> _Group:
    """Choose the extents that a group of factors has in the output."""
    source = [extents[index] for index in sorted({part.axis for factor in factors for part in factor.source})]
    parts = [part for factor in factors for part in factor.target]
    target = []
    for axis, members in itertools.groupby(parts, lambda part: part.axis):
        (extent,) = builder.sizes.layout_for(product(part.size for part in members))
        target.append(_AxisExtent(axis, extent))

    # If only the outermost part is padded, it keeps all stored positions, even unneeded ones, so that nothing moves.
    if len(source) == 1 and target and not any(part.extent.is_padded for part in target[1:]):
        inner = math.prod(part.extent.capacity for part in target[1:])
        stored = source[0].extent.capacity
        if stored % inner == 0:
            target[0] = _AxisExtent(target[0].axis, Extent(target[0].extent.size, stored // inner))
    return _Group(source, target)


def _reshaped_fill(fill: Fill, groups: Sequence[_Group], rank: int) -> Fill:
    """Return the fill for the output's axes that get all their padding from the axes whose padding is known."""
    unknown: set[int] = set()
    for group in groups:
        if any(extent.is_padded and axis not in fill.axes for axis, extent in group.source):
            unknown.update(axis for axis, extent in group.target if extent.is_padded)
    return Fill(frozenset(range(rank)) - unknown, fill.number)
