"""Rules for the ops that read an image at positions which they are given: GridSample, RoiAlign and DeformConv.

A runtime turns those positions into indices, so their padding is masked wherever such an op is kept.
"""

import functools
import itertools

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.grid_sampling import affine_grid_as_arithmetic, grid_sample_by_gathering
from opgraph.conversion.lowerings.resize import clamp_to_axis
from opgraph.dims import Dim, maximum
from opgraph.errors import AdaptationError
from opgraph.graph import Node, Value, constant
from opgraph.graph.window import Window
from opgraph.ops.building.helpers import cast_to, upcast_floats
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.padded import Extent, Padded, unpadded_axis
from opgraph.transforms.static.reshaping import reshape_stored
from opgraph.transforms.static.rules.tables import REWRITES, RULES, output_dims
from opgraph.transforms.static.sizes import RealSizes
from opgraph.types import ElementType


def _zeroed(builder: Builder, x: Padded) -> Value:
    return builder.mask(x, x.padded_axes, 0).value


@RULES.register(ops.GridSample)
def _grid_sample(builder: Builder, node: Node, x: Padded, grid: Padded) -> Padded | None:
    """Keep the op if the image has a fixed size, since a grid's coordinates are fractions of that size."""
    if not x.padded_axes <= {0, 1}:
        return None
    grid = builder.relayout(grid, 0, x.layout[0])
    return Padded(node.op(x.value, _zeroed(builder, grid)), (*x.layout[:2], *grid.layout[1:-1]))


@REWRITES.register(ops.GridSample)
def _grid_sample_by_gathering(_sizes: RealSizes, node: Node) -> Value | None:
    assert isinstance(node.op, ops.GridSample)
    return grid_sample_by_gathering(node.op, *node.inputs)


@REWRITES.register(ops.AffineGrid)
def _affine_grid(_sizes: RealSizes, node: Node) -> Value | None:
    assert isinstance(node.op, ops.AffineGrid)
    return affine_grid_as_arithmetic(node.op, *node.inputs)


@RULES.register(ops.RoiAlign)
def _roi_align(builder: Builder, node: Node, x: Padded, regions: Padded, batch_indices: Padded) -> Padded:
    op = node.op
    assert isinstance(op, ops.RoiAlign)
    x = builder.compact(x, [0, 2, 3])
    boxes, images = _zeroed(builder, regions), _zeroed(builder, builder.relayout(batch_indices, 0, regions.layout[0]))
    layout = regions.layout[0], x.layout[1], unpadded_axis(op.output_height), unpadded_axis(op.output_width)
    if x.padded_axes <= {0, 1}:
        return Padded(op(x.value, boxes, images), layout)
    if op.sampling_ratio <= 0:
        raise AdaptationError("in an image of varying size it needs a sampling_ratio, to fix the number of samples")
    return Padded(_roi_align_by_gathering(builder, op, x, upcast_floats(boxes) * op.spatial_scale, images), layout)


def _roi_align_by_gathering(builder: Builder, op: ops.RoiAlign, x: Padded, boxes: Value, images: Value) -> Value:
    """Gather and weigh the four neighbours of each sample, and reduce the samples of each bin."""
    batch, channels, height, width = x.shape
    count, samples = int(boxes.shape[0]), op.sampling_ratio
    pixels = reshape_stored(upcast_floats(x.value).transpose(0, 2, 3, 1), [batch * height * width, channels])
    row_taps = _sample_taps(builder, op, boxes[:, 1:2], boxes[:, 3:4], op.output_height, x.dims[2])
    column_taps = _sample_taps(builder, op, boxes[:, 0:1], boxes[:, 2:3], op.output_width, x.dims[3])
    corners = []  # Each has the shape `[regions, rows of samples, columns of samples, channels]`.
    for (rows, row_weights), (columns, column_weights) in itertools.product(row_taps, column_taps):
        indices = (images[:, None] * height + rows)[:, :, None] * width + columns[:, None, :]
        corners.append(
            ops.Gather()(pixels, indices) * (row_weights[:, :, None] * column_weights[:, None, :])[..., None]
        )
    combine, reduction = (ops.Add(), ops.ReduceMean) if op.mode == "avg" else (ops.Max(), ops.ReduceMax)
    by_bin = [count, op.output_height, samples, op.output_width, samples, channels]
    pooled = reduction(keepdims=False)(reshape_stored(functools.reduce(combine, corners), by_bin), [2, 4])
    return cast_to(pooled.transpose(0, 3, 1, 2), x.value.dtype)


def _sample_taps(
    builder: Builder, op: ops.RoiAlign, start: Value, end: Value, bins: int, size: Dim
) -> list[tuple[Value, Value]]:
    """Return the indices and the weights of each sample's two neighbours along an axis, as `[regions, samples]`."""
    if op.coordinate_transformation_mode == "half_pixel":
        start, end = start - 0.5, end - 0.5
        bin_size = (end - start) / bins
    else:
        bin_size = ops.Max()(end - start, 1) / bins
    bin_numbers, sample_numbers = np.divmod(np.arange(bins * op.sampling_ratio), op.sampling_ratio)
    bin_starts = start + bin_size * constant(bin_numbers, start.dtype)
    positions = bin_starts + bin_size * constant(sample_numbers + 0.5, start.dtype) / op.sampling_ratio

    length = builder.sizes.vector(maximum(size, 1))
    is_outside = (positions < -1) | (positions > cast_to(length, start.dtype))  # Such a sample counts as 0.
    positions = clamp_to_axis(positions, length)
    below = ops.Floor()(positions)
    index, fraction = cast_to(below, ElementType.INT64), positions - below
    taps = (index, 1 - fraction), (index + 1, fraction)
    return [(clamp_to_axis(indices, length), ops.Where()(is_outside, 0, weights)) for indices, weights in taps]


@RULES.register(ops.DeformConv)
def _deformable_convolution(
    builder: Builder,
    node: Node,
    x: Padded,
    w: Padded,
    offset: Padded,
    bias: Padded | None = None,
    mask: Padded | None = None,
) -> Padded | None:
    """Put zeros in the image's padding, which is what the op finds outside an image."""
    op = node.op
    assert isinstance(op, ops.DeformConv)
    if w.padded_axes or 1 in x.padded_axes:
        return None
    x = builder.compact(x, range(2, x.rank))
    pads, spatial_rank = op.pads or (), x.rank - 2
    window = Window(w.shape[2:], op.strides or (), op.dilations or (), pads[:spatial_rank], pads[spatial_rank:])
    sizes = zip(output_dims(builder, node)[2:], window.counts(x.shape[2:]))
    layout = (x.layout[0], w.layout[0], *((Extent(size, stored),) for size, stored in sizes))

    def like_output(per_window: Padded) -> Value:
        for axis in 0, *range(2, x.rank):
            per_window = builder.relayout(per_window, axis, layout[axis])
        return _zeroed(builder, per_window)

    optional = [None if bias is None else bias.value, None if mask is None else like_output(mask)]
    return Padded(op(_zeroed(builder, x), w.value, like_output(offset), *optional), layout)
