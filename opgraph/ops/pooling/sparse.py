"""Max pooling over a sparse grid, such as the voxels of a point cloud.

A *site* is one position of the grid in one sample, and it is *active* if it holds a vector of channels. Only the active
sites are stored, in coordinate (COO) format, and the dense grid is never built. `opgraph.nn.sparse` wraps this op in
Paddle's interface.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from opgraph.dims import Dim
from opgraph.dims.expr import product, unwrap_static
from opgraph.graph import Context
from opgraph.graph.window import WindowAxis
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.value_types import tensor_type


class SparseMaxPool(Pool):
    """Takes the maximum over the active sites in each window. Absent sites take no part, not even as zeros.

    An output site is active if its window holds an active site. With `rank` spatial axes, the three inputs, and
    likewise the three outputs, are:

        indices   [1 + rank, sites]    the sample and the coordinates of each active site
        values    [sites, channels]    what each of them holds
        shape     [rank + 2]           the dense shape, `[batch, *spatial, channels]`
    """

    outputs = (3, 3)

    def infer(self, ctx: Context, indices: TensorType, values: TensorType, shape: TensorType) -> list[TensorType]:  # type: ignore[override]
        rank = len(self.kernel)
        site_count, channels = ctx.dims(values, 2, "the values")
        ctx.same_dims(ctx.dims(indices, 2, "the indices"), [rank + 1, site_count], "the indices and [1 + rank, sites]")
        ctx.same_dims(ctx.dims(shape, 1, "the shape"), [rank + 2], "the shape's length and rank + 2")
        if shape.static_shape is None:
            shape = shape.like([rank + 2])
        batch, *sizes, _ = ctx.sizes(shape, "the dense shape")
        output_shape: list[Dim] = [batch, *self.window.fit(ctx, sizes), channels]
        # The number of output sites depends on the data. An input site lies in at most one window per kernel position.
        output_site_count = ctx.data_size("sites", upper=site_count * product(self.kernel))
        return [
            indices.like([rank + 1, output_site_count]),
            values.like([output_site_count, channels]),
            tensor_type(ElementType.INT64, [rank + 2], unwrap_static(output_shape)),
        ]

    def compute(self, indices: Array, values: Array, shape: Array) -> tuple[Array, ...]:
        """Scatter each input site to the windows that hold it, one kernel position at a time."""
        axes = self.window.axes(shape[1:-1].tolist())
        output_shape = np.array([shape[0], *(axis.outputs for axis in axes), shape[-1]], np.int64)
        output_grid = output_shape[:-1]
        samples, coordinates = indices[0], indices[1:].astype(np.int64)
        windows_by_axis = [_windows_holding(axis, positions) for axis, positions in zip(axes, coordinates)]

        # For each kernel position, find the input sites that some window has there, and the flat index of that window.
        sources, targets = [], []
        for windows in itertools.product(*windows_by_axis):
            output_coordinates = np.stack([samples, *windows])
            source = np.flatnonzero(output_coordinates.min(0) >= 0)
            sources.append(source)
            targets.append(np.ravel_multi_index(tuple(output_coordinates[:, source]), output_grid))

        output_sites = np.unique(np.concatenate(targets))
        target_rows = [np.searchsorted(output_sites, target) for target in targets]
        output_values = np.empty((len(output_sites), values.shape[1]), values.dtype)
        # Each output starts as any one site of its window, so no lowest value is needed for the element type.
        for rows, source in zip(target_rows, sources):
            output_values[rows] = values[source]
        # Within one kernel position no two sites share a window, so `rows` has no duplicates that could lose an update.
        for rows, source in zip(target_rows, sources):
            output_values[rows] = np.maximum(output_values[rows], values[source])
        output_indices = np.array(np.unravel_index(output_sites, output_grid), indices.dtype)
        return output_indices, output_values, output_shape

    def sliding_window(self, inputs: Sequence[TensorType]) -> None:
        """Return None, because the first input is a list of sites, over which nothing slides."""
        return None


def _windows_holding(axis: WindowAxis, positions: Array) -> Array:
    """Return a `[kernel, sites]` table of the window that reads each site at each kernel position along one axis.

    An entry is negative where there is no such window.
    """
    kernel_offsets = np.arange(axis.kernel)[:, None] * axis.dilation
    windows, remainders = np.divmod(positions + axis.before - kernel_offsets, axis.stride)
    return np.where((remainders == 0) & (windows < axis.outputs), windows, -1)
