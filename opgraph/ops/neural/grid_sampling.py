"""Ops that read an image at computed positions."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.dims import Dim
from opgraph.graph import Context, Link, Op
from opgraph.graph.axes import identity_links
from opgraph.ops.common.arrays import cast_like, widen_floats
from opgraph.ops.common.attributes import check_choice, check_positive
from opgraph.ops.common.checks import expect_nonempty, require_min_rank
from opgraph.ops.neural.resize import cubic_weights
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import FLOATS

_MAX_FOLDED_SAMPLES = 16


class GridSample(Op):
    """Samples `[batch, channels, *spatial]` at a grid of positions in [-1, 1], given last axis first."""

    input_dtypes = (None, ElementType.FLOAT32)
    data_inputs = slice(1)
    mode: str = "linear"
    padding_mode: str = "zeros"
    align_corners: bool = False

    def validate(self) -> None:
        check_choice(self, "mode", "linear", "nearest", "cubic")
        check_choice(self, "padding_mode", "zeros", "border", "reflection")

    def infer(self, ctx: Context, x: TensorType, grid: TensorType) -> TensorType:
        batch, *sizes, axes = require_min_rank(grid, 3, "the grid")
        dims = ctx.dims(x, grid.rank)
        ctx.same(axes, len(sizes), "the grid's last size and the number of spatial axes")
        expect_nonempty(ctx, dims[2:], "the image")
        if len(sizes) not in ((2,) if self.mode == "cubic" else (2, 3)):
            ctx.doubt(f"ONNX Runtime has no {self.mode} sampling of {len(sizes)} spatial axes")
        return x.like([ctx.same(dims[0], batch, "the batch sizes"), dims[1], *sizes])

    def _inside(self, at: Array, size: int) -> Array:
        if self.padding_mode == "reflection":
            low, length = (0, size - 1) if self.align_corners else (-0.5, size)
            at = low + length - np.abs((at - low) % max(2 * length, 1) - length)
        return np.clip(at, 0, size - 1)

    def _neighbours(self, position: Array, size: int) -> list[tuple[Array, Array]]:
        at = (position + 1) / 2 * (size - 1) if self.align_corners else ((position + 1) * size - 1) / 2
        if self.padding_mode != "zeros" and self.mode != "cubic":
            at = self._inside(at, size)
        if self.mode == "nearest":
            found = [(np.rint(at), np.ones_like(at))]
        elif self.mode == "linear":
            found = [(tap, 1 - np.abs(tap - at)) for tap in (np.floor(at), np.floor(at) + 1)]
        else:
            found = [(tap := np.floor(at) + offset, cubic_weights(tap - at, -0.75)) for offset in range(-1, 3)]
        if self.padding_mode == "zeros":
            found = [(tap, weight * ((tap >= 0) & (tap < size))) for tap, weight in found]
        return [(np.nan_to_num(self._inside(tap, size)).astype(np.intp), weight) for tap, weight in found]

    def compute(self, x: Array, grid: Array) -> Array:
        axes = map(self._neighbours, np.moveaxis(widen_floats(grid), -1, 0)[::-1], x.shape[2:])
        batch = np.arange(len(x)).reshape(-1, *[1] * (grid.ndim - 2))
        result: Array = 0
        for corner in itertools.product(*axes):
            taps, weights = zip(*corner)
            index: Any = (batch, slice(None), *taps)
            result = result + widen_floats(x[index]) * np.prod(weights, 0)[..., None]
        return cast_like(np.moveaxis(result, -1, 1), x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return [
            *identity_links(0, [0, 1]),
            Link(1, 0, 0),
            *(Link(1, at, at + 1) for at in range(1, inputs[1].rank - 1)),
        ]


class AffineGrid(Op):
    """The grid for GridSample that applies affine maps to an image of shape `size`."""

    input_dtypes = (None, ElementType.INT64)
    element_types = FLOATS
    align_corners: bool = False

    def infer(self, ctx: Context, theta: TensorType, size: TensorType) -> TensorType:
        sizes = ctx.sizes(size, "a size")
        ctx.require(len(sizes) in (4, 5), f"size must have 4 or 5 elements, found {len(sizes)}")
        expect_nonempty(ctx, sizes[2:], "the grid")
        rank = len(sizes) - 2
        wanted: list[Dim | int] = [sizes[0], rank, rank + 1]
        return theta.like(
            [ctx.same_dims(ctx.dims(theta, 3), wanted, "theta and what size calls for")[0], *sizes[2:], rank]
        )

    def can_fold(self, theta: Tensor, size: Tensor) -> bool:
        return not self.align_corners or 1 not in size.read()[2:]  # one point may lie at either corner

    def compute(self, theta: Array, size: Array) -> Array:
        sizes = size.tolist()[2:]
        # As in ONNX Runtime, a single point lies at the far corner.
        steps = (np.linspace(1, -1, n)[::-1] * (1 if self.align_corners else 1 - 1 / max(n, 1)) for n in sizes)
        points = np.stack([*np.meshgrid(*steps, indexing="ij")[::-1], np.ones(sizes)], -1)
        return cast_like(np.einsum("...j,nij->n...i", points, widen_floats(theta)), theta)


class RoiAlign(Op):
    """Pools each region `[x1, y1, x2, y2]` to a fixed size, from bilinear samples."""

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
        wanted: list[Dim | int] = [*ctx.dims(batch_indices, 1, "the batch indices"), 4]
        count = ctx.same_dims(ctx.dims(regions, 2, "the regions"), wanted, "the regions and [count, 4]")[0]
        batch, channels, height, width = ctx.dims(x, 4)
        expect_nonempty(ctx, [height, width], "the image")
        ctx.require_range(batch_indices, 0, batch - 1, "the batch indices")
        return x.like([count, channels, self.output_height, self.output_width])

    def can_fold(self, x: Tensor, regions: Tensor, batch_indices: Tensor) -> bool:
        """Past the image's edge a rounding decides whether a sample counts, and their number has no limit."""
        with np.errstate(all="ignore"):
            corners = widen_floats(regions.read()).reshape(-1, 2) * self.spatial_scale
        is_inside = np.all((corners >= 0) & (corners <= x.shape[:1:-1]))
        return bool(is_inside) and self.sampling_ratio <= _MAX_FOLDED_SAMPLES

    def _samples(self, start: float, end: float, bins: int, size: int) -> list[tuple[Array, Array]]:
        """The two neighbours of each sample, `[bins, samples]`, with their weights."""
        centred = self.coordinate_transformation_mode == "half_pixel"
        width = (end - start if centred else max(end - start, 1)) / bins
        count = self.sampling_ratio if self.sampling_ratio > 0 else max(math.ceil(width), 0)
        at = (
            start
            - (0.5 if centred else 0)
            + width * (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / max(count, 1))
        )
        near = (at >= -1) & (at <= size)
        at = np.clip(at, 0, size - 1)
        low = at.astype(np.intp)
        return [(low, (1 - at + low) * near), (np.minimum(low + 1, size - 1), (at - low) * near)]

    def compute(self, x: Array, regions: Array, batch_indices: Array) -> Array:
        result = np.zeros((len(regions), x.shape[1], self.output_height, self.output_width), x.dtype)
        for out, (left, top, right, bottom), batch in zip(
            result, widen_floats(regions) * self.spatial_scale, batch_indices
        ):
            rows = self._samples(top, bottom, self.output_height, x.shape[2])
            columns = self._samples(left, right, self.output_width, x.shape[3])
            corners = np.stack(
                [
                    widen_floats(x[batch][:, row[..., None, None], column]) * np.multiply.outer(down, across)
                    for (row, down), (column, across) in itertools.product(rows, columns)
                ]
            )
            if corners.size:
                out[...] = corners.sum(0).mean((2, 4)) if self.mode == "avg" else corners.max((0, 3, 5))
        return result
