"""Lowerings of GridSample and AffineGrid.

Each registered function takes an op and its inputs, and returns an equal value built from other nodes, or None if it
does not apply. The legalizer calls it on a node that a format cannot write.

A grid has the shape `[batch, *spatial, coordinates]`. Its coordinates run from -1 to 1 across the image, and are listed
in the reverse order of the image's axes: x before y.
"""

import functools
import itertools
from typing import NamedTuple

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, multiply_sizes
from opgraph.conversion.lowerings.resize import clamp_to_axis, cubic_weights, is_inside_axis
from opgraph.graph import Value, constant
from opgraph.ops.building.helpers import arange, cast_to, reshape_to_sizes, sizes_of, unsqueeze_to_axis, upcast_floats

_CUBIC_COEFFICIENT = -0.75  # Unlike Resize, GridSample has no attribute for this.


class _Tap(NamedTuple):
    """For every point of a grid, one of its neighbors along one axis: that pixel's position, and its weight."""

    position: Value
    weight: Value


@COMMON_LOWERINGS.register(ops.GridSample)
def grid_sample_by_gathering(op: ops.GridSample, x: Value, grid: Value) -> Value | None:
    """Replace a GridSample of floats with a weighted sum of Gather nodes, one for each neighbor of a point.

    Along each axis a point has 1, 2 or 4 neighbors, by the mode. Every combination of them is a pixel, whose weight is
    the product of theirs. So linear sampling in two dimensions takes four Gather nodes.
    """
    if not x.dtype.is_float:
        return None
    batch, channels, *spatial = sizes_of(x)
    rank, data = len(x.shape), upcast_floats(x)
    points = cast_to(grid, data.dtype)
    # With a row for each pixel, one Gather reads all its channels.
    pixels = reshape_to_sizes(data.transpose(0, *range(2, rank), 1), [multiply_sizes([batch, *spatial]), channels])
    taps_by_axis = [_taps_along_axis(op, points[..., -1 - axis], size) for axis, size in enumerate(spatial)]
    terms = []
    for taps in itertools.product(*taps_by_axis):
        row = unsqueeze_to_axis(arange(batch), 0, rank - 1)
        for tap, size in zip(taps, spatial):
            row = row * size + tap.position
        weight = functools.reduce(ops.Mul(), [tap.weight for tap in taps])
        neighbor = ops.Gather()(pixels, row)
        if len(weight.shape):
            weight = weight[..., None]
        terms.append(neighbor * weight)
    channels_last = functools.reduce(ops.Add(), terms)
    return cast_to(channels_last.transpose(0, rank - 1, *range(1, rank - 1)), x.dtype)


def _taps_along_axis(op: ops.GridSample, coordinate: Value, size: Value) -> list[_Tap]:
    """Return the neighbors of the grid's points along one axis, with int64 positions that lie inside the image."""
    position = _to_pixel_units(op, coordinate, size)
    # In cubic mode the padding rule applies only to the taps, and not to the point itself.
    if op.padding_mode != "zeros" and op.mode != "cubic":
        position = _bring_inside(op, position, size)

    below = ops.Floor()(position)
    if op.mode == "nearest":
        taps = [_Tap(ops.Round()(position), constant(1, position.dtype))]
    elif op.mode == "linear":
        taps = [_Tap(below, 1 - (position - below)), _Tap(below + 1, position - below)]
    else:
        taps = [
            _Tap(below + offset, cubic_weights(below + offset - position, _CUBIC_COEFFICIENT))
            for offset in (-1, 0, 1, 2)
        ]
    if op.padding_mode == "zeros":
        taps = [_Tap(tap.position, ops.Where()(is_inside_axis(tap.position, size), tap.weight, 0)) for tap in taps]
    # Even a tap of weight 0 needs a position that Gather accepts.
    return [_Tap(_bring_inside(op, tap.position, size).astype("int64"), tap.weight) for tap in taps]


def _to_pixel_units(op: ops.GridSample, coordinate: Value, size: Value) -> Value:
    """Return the position along an axis, with the first pixel's center at 0, of a coordinate between -1 and 1."""
    length = size.astype(coordinate.dtype)
    if op.align_corners:
        return (coordinate + 1) / 2 * (length - 1)
    return ((coordinate + 1) * length - 1) / 2


def _bring_inside(op: ops.GridSample, position: Value, size: Value) -> Value:
    """Return positions within the axis: reflected at its borders if that is the padding mode, and then clamped."""
    if op.padding_mode == "reflection":
        # The mirrors are the centers of the outer pixels with `align_corners`, and their outer edges without.
        low, length = (0, size.astype(position.dtype) - 1) if op.align_corners else (-0.5, size.astype(position.dtype))
        period = ops.Max()(length * 2, 1)
        high = length + low
        within_period = position - low - ops.Floor()((position - low) / period) * period
        position = high - abs(within_period - length)
    return clamp_to_axis(position, size)


@COMMON_LOWERINGS.register(ops.AffineGrid)
def affine_grid_as_arithmetic(op: ops.AffineGrid, theta: Value, size: Value) -> Value | None:
    """Replace AffineGrid with its matrix product written out, if the number of spatial axes is known.

    The grid is the last column of `theta`, plus each other column times the coordinates along its axis.
    """
    if size.shape[0].value is None:
        return None
    matrices, spatial_rank = upcast_floats(theta), int(size.shape[0]) - 2

    def column(index: int) -> Value:
        return ops.Unsqueeze()(matrices[:, :, index], list(range(1, spatial_rank + 1)))

    grid = column(spatial_rank)
    for axis in range(spatial_rank):
        count = size[2 + axis].astype(matrices.dtype)
        index = arange(size[2 + axis]).astype(matrices.dtype)
        if op.align_corners:
            # These are counted from the end, so that a single point lies at 1.
            coordinates = 1 - (count - 1 - index) * 2 / ops.Max()(count - 1, 1)
        else:
            coordinates = (index * 2 + 1) / count - 1
        grid += column(spatial_rank - 1 - axis) * unsqueeze_to_axis(coordinates, 1 + axis, spatial_rank + 2)
    return cast_to(grid, theta.dtype)
