"""Ops that read an image at computed positions: GridSample, AffineGrid and RoiAlign.

A position usually lies between pixels. The kernels find its *taps*, the neighbouring pixels along one axis, and a
weight for each. A sample is then the weighted sum over every combination of one tap from each axis.

A number in `input_dtypes` stands for the element type of the input with that index; see `opgraph.graph.traits`.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.dims import Dim
from opgraph.graph import Context, Link, Op
from opgraph.graph.axes import AxisLinks, identity_links
from opgraph.ops.common.arrays import cast_like, widen_floats
from opgraph.ops.common.attributes import check_choice, check_positive
from opgraph.ops.common.checks import expect_nonempty, require_min_rank
from opgraph.ops.neural.resize import cubic_weights
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import FLOATS

_CUBIC_COEFFICIENT = -0.75  # GridSample has no attribute for this, unlike Resize.
_MAX_FOLDED_SAMPLING_RATIO = 16


class GridSample(Op):
    """Samples an image `[batch, channels, *spatial]` at the positions in a grid, by interpolation.

    The grid is `[batch, *output_sizes, spatial_rank]`. A position runs from -1 to 1 across the image, and lists its
    coordinates with the last axis first, as in `(x, y)`.

    Attributes:
        mode: `"linear"`, `"nearest"` or `"cubic"`.
        padding_mode: What lies outside the image: `"zeros"`, the nearest `"border"` pixel, or a `"reflection"`.
        align_corners: Whether -1 and 1 are the centres of the outermost pixels, rather than their outer edges.
    """

    input_dtypes = (None, ElementType.FLOAT32)
    data_inputs = slice(1)

    mode: str = "linear"
    padding_mode: str = "zeros"
    align_corners: bool = False

    def validate(self) -> None:
        check_choice(self, "mode", "linear", "nearest", "cubic")
        check_choice(self, "padding_mode", "zeros", "border", "reflection")

    def infer(self, ctx: Context, x: TensorType, grid: TensorType) -> TensorType:
        grid_batch, *output_sizes, coordinate_count = require_min_rank(grid, 3, "the grid")
        batch, channels, *image_sizes = ctx.dims(x, grid.rank)
        spatial_rank = len(output_sizes)
        ctx.same(coordinate_count, spatial_rank, "the grid's last size and the number of spatial axes")
        expect_nonempty(ctx, image_sizes, "the image")
        supported_ranks = (2,) if self.mode == "cubic" else (2, 3)
        if spatial_rank not in supported_ranks:
            ctx.doubt(f"ONNX Runtime has no {self.mode} sampling of {spatial_rank} spatial axes")
        return x.like([ctx.same(batch, grid_batch, "the batch sizes"), channels, *output_sizes])

    def compute(self, x: Array, grid: Array) -> Array:
        coordinates_by_axis = np.moveaxis(widen_floats(grid), -1, 0)[::-1]
        taps_by_axis = map(self._taps, coordinates_by_axis, x.shape[2:])
        batch_indices = np.arange(len(x)).reshape(-1, *[1] * (grid.ndim - 2))
        result: Array = 0
        for corner in itertools.product(*taps_by_axis):
            pixels, weights = zip(*corner)
            index: Any = (batch_indices, slice(None), *pixels)  # With this index, numpy puts the channels last.
            result = result + widen_floats(x[index]) * np.prod(weights, 0)[..., None]
        return cast_like(np.moveaxis(result, -1, 1), x)

    def _taps(self, coordinates: Array, size: int) -> list[tuple[Array, Array]]:
        """Return the pixel indices and the weights of each tap along one axis, for coordinates from -1 to 1."""
        shifted = coordinates + 1
        positions = shifted / 2 * (size - 1) if self.align_corners else (shifted * size - 1) / 2
        if self.padding_mode != "zeros" and self.mode != "cubic":  # In cubic mode only the taps are moved, below.
            positions = self._move_inside(positions, size)

        if self.mode == "nearest":
            taps = [(np.rint(positions), np.ones_like(positions))]
        elif self.mode == "linear":
            neighbors = [np.floor(positions), np.floor(positions) + 1]
            taps = [(pixels, 1 - np.abs(pixels - positions)) for pixels in neighbors]
        else:
            neighbors = [np.floor(positions) + offset for offset in range(-1, 3)]
            taps = [(pixels, cubic_weights(pixels - positions, _CUBIC_COEFFICIENT)) for pixels in neighbors]
        if self.padding_mode == "zeros":
            taps = [(pixels, weights * ((pixels >= 0) & (pixels < size))) for pixels, weights in taps]
        return [(np.nan_to_num(self._move_inside(pixels, size)).astype(np.intp), weights) for pixels, weights in taps]

    def _move_inside(self, positions: Array, size: int) -> Array:
        """Bring positions, counted in pixels, into the image: by reflection in that mode, and otherwise by clipping."""
        if self.padding_mode == "reflection":
            start, length = (0, size - 1) if self.align_corners else (-0.5, size)
            positions = start + length - np.abs((positions - start) % max(2 * length, 1) - length)
        return np.clip(positions, 0, size - 1)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        # The output has the channels before the grid's spatial axes, which therefore move back by one.
        grid_links = [Link(input=1, axis=axis, output_axis=axis + 1) for axis in range(1, inputs[1].rank - 1)]
        return [*identity_links(0, [0, 1]), Link(input=1, axis=0, output_axis=0), *grid_links]


class AffineGrid(Op):
    """Makes the grid with which GridSample applies an affine map to each image of a batch.

    Inputs:
        theta: The maps, `[batch, 2, 3]` for images or `[batch, 3, 4]` for volumes.
        size: The shape that GridSample's output is to have, `[batch, channels, *spatial]`.

    Attributes:
        align_corners: As in GridSample.
    """

    input_dtypes = (None, ElementType.INT64)
    element_types = FLOATS
    size_inputs = (1,)

    align_corners: bool = False

    def infer(self, ctx: Context, theta: TensorType, size: TensorType) -> TensorType:
        sizes = ctx.sizes(size, "a size")
        ctx.require(len(sizes) in (4, 5), f"size must have 4 or 5 elements, found {len(sizes)}")
        expect_nonempty(ctx, sizes[2:], "the grid")
        spatial_rank = len(sizes) - 2
        theta_dims: list[Dim | int] = [sizes[0], spatial_rank, spatial_rank + 1]
        batch, _, _ = ctx.same_dims(ctx.dims(theta, 3), theta_dims, "theta and what size calls for")
        return theta.like([batch, *sizes[2:], spatial_rank])

    def compute(self, theta: Array, size: Array) -> Array:
        sizes = size.tolist()[2:]
        coordinates = []
        for count in sizes:
            extent = 1 if self.align_corners else 1 - 1 / max(count, 1)
            # Counting down from 1 puts a single point at the far corner, as in ONNX Runtime.
            coordinates.append(np.linspace(1, -1, count)[::-1] * extent)
        # Each point is `(x, y, 1)` or `(x, y, z, 1)`, so that the last column of a map is its translation.
        points = np.stack([*np.meshgrid(*coordinates, indexing="ij")[::-1], np.ones(sizes)], -1)
        return cast_like(np.einsum("...j,nij->n...i", points, widen_floats(theta)), theta)

    def can_fold(self, theta: Tensor, size: Tensor) -> bool:
        # With aligned corners, a single point along an axis could lie at either corner.
        return not self.align_corners or 1 not in size.read()[2:]


class RoiAlign(Op):
    """Pools each region of interest in an image to a fixed size. A region is divided into bins, and each bin gives the
    mean or the maximum of its bilinear samples.

    Inputs:
        x: The images, `[batch, channels, height, width]`.
        regions: One row `[x1, y1, x2, y2]` for each region. ONNX calls it `rois`.
        batch_indices: The image to which each region belongs.

    Attributes:
        output_height, output_width: The numbers of bins.
        sampling_ratio: The number of samples along each side of a bin, or 0 for about one per pixel.
        spatial_scale: The factor that turns the regions' coordinates into pixels.
        mode: `"avg"` or `"max"`.
        coordinate_transformation_mode: `"half_pixel"` shifts the regions by half a pixel, and `"output_half_pixel"`
            does not.
    """

    input_dtypes = (0, 0, ElementType.INT64)
    element_types = FLOATS

    output_height: int = 1
    output_width: int = 1
    sampling_ratio: int = 0
    spatial_scale: float = 1.0
    mode: str = "avg"
    coordinate_transformation_mode: str = "half_pixel"

    def validate(self) -> None:
        check_positive(self, "output_height", "output_width")
        check_choice(self, "mode", "avg", "max")
        check_choice(self, "coordinate_transformation_mode", "half_pixel", "output_half_pixel")

    def infer(self, ctx: Context, x: TensorType, regions: TensorType, batch_indices: TensorType) -> TensorType:
        (count,) = ctx.dims(batch_indices, 1, "the batch indices")
        count, _ = ctx.same_dims(ctx.dims(regions, 2, "the regions"), [count, 4], "the regions and [count, 4]")
        batch, channels, height, width = ctx.dims(x, 4)
        expect_nonempty(ctx, [height, width], "the image")
        ctx.require_range(batch_indices, 0, batch - 1, "the batch indices")
        return x.like([count, channels, self.output_height, self.output_width])

    def compute(self, x: Array, regions: Array, batch_indices: Array) -> Array:
        result = np.zeros((len(regions), x.shape[1], self.output_height, self.output_width), x.dtype)
        boxes = widen_floats(regions) * self.spatial_scale
        for pooled, (left, top, right, bottom), image in zip(result, boxes, batch_indices):
            row_taps = self._taps(top, bottom, self.output_height, x.shape[2])
            column_taps = self._taps(left, right, self.output_width, x.shape[3])
            weighted_pixels = []
            for (rows, row_weights), (columns, column_weights) in itertools.product(row_taps, column_taps):
                pixels = widen_floats(x[image][:, rows[..., None, None], columns])
                weighted_pixels.append(pixels * np.multiply.outer(row_weights, column_weights))
            # The axes are `[4, channels, output_height, samples, output_width, samples]`.
            corners = np.stack(weighted_pixels)
            if corners.size:
                pooled[...] = corners.sum(0).mean((2, 4)) if self.mode == "avg" else corners.max((0, 3, 5))
        return result

    def _taps(self, start: float, end: float, bins: int, size: int) -> list[tuple[Array, Array]]:
        """Return the pixel indices and the weights of the two taps along one axis, each as `[bins, samples]`."""
        is_half_pixel = self.coordinate_transformation_mode == "half_pixel"
        as_float = type(start)  # numpy 1 would widen a float32 scalar that meets a Python number.
        bin_size = (end - start if is_half_pixel else max(end - start, as_float(1))) / as_float(bins)
        samples = self.sampling_ratio if self.sampling_ratio > 0 else max(math.ceil(bin_size), 0)
        offsets_in_bins = np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / max(samples, 1)
        positions = start - as_float(0.5 if is_half_pixel else 0) + bin_size * offsets_in_bins
        is_near_image = (positions >= -1) & (positions <= size)  # A sample that is further out counts as 0.
        positions = np.clip(positions, 0, size - 1)
        below = positions.astype(np.intp)
        above = np.minimum(below + 1, size - 1)
        return [(below, (1 - positions + below) * is_near_image), (above, (positions - below) * is_near_image)]

    def can_fold(self, x: Tensor, regions: Tensor, batch_indices: Tensor) -> bool:
        """Fold only regions inside the image, with few samples.

        Past the image's edge, rounding decides whether a sample counts, and there is no limit to the number of samples.
        """
        with np.errstate(all="ignore"):
            corners = widen_floats(regions.read()).reshape(-1, 2) * self.spatial_scale
        width_and_height = x.shape[2:][::-1]
        is_inside = np.all((corners >= 0) & (corners <= width_and_height))
        return bool(is_inside) and self.sampling_ratio <= _MAX_FOLDED_SAMPLING_RATIO

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        """Link the channels and the regions. A region may read any part of any image."""
        return [Link(0, 1, 1), Link(1, 0, 0), Link(2, 0, 0)]
