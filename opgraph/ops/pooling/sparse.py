"""Max pooling over the active sites of a sparse grid."""

import itertools
from collections.abc import Sequence

import numpy as np

from opgraph.dims import Dim
from opgraph.dims.expr import product, unwrap_static
from opgraph.graph import Context
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.value_types import tensor_type


class SparseMaxPool(Pool):
    """Takes and gives `indices [1 + rank, sites]`, `values [sites, channels]` and the dense shape, channels last.

    An output site is active if its window holds an active site. Absent sites take no part, not even as zeros.
    """

    outputs = (3, 3)

    def infer(self, ctx: Context, indices: TensorType, values: TensorType, shape: TensorType) -> list[TensorType]:  # type: ignore[override]
        sites, channels = ctx.dims(values, 2, "the values")
        rank = len(self.kernel)
        ctx.same_dims(ctx.dims(indices, 2, "the indices"), [rank + 1, sites], "the indices and [1 + rank, sites]")
        ctx.same_dims(ctx.dims(shape, 1, "the shape"), [rank + 2], "the shape's length and rank + 2")
        sizes = ctx.sizes(shape.like([rank + 2]) if shape.static_shape is None else shape, "the dense shape")
        dense: list[Dim] = [sizes[0], *self.window.fit(ctx, sizes[1:-1]), channels]
        active = ctx.data_size("sites", sites * product(self.kernel))
        return [
            indices.like([rank + 1, active]),
            values.like([active, channels]),
            tensor_type(ElementType.INT64, [rank + 2], unwrap_static(dense)),
        ]

    def compute(self, indices: Array, values: Array, shape: Array) -> tuple[Array, ...]:
        axes = self.window.axes(shape[1:-1].tolist())
        dense = np.array([shape[0], *(axis.outputs for axis in axes), shape[-1]], np.int64)
        reached = []  # per axis and kernel position: the output that each site falls in, or -1
        for axis, where in zip(axes, indices[1:].astype(np.int64)):
            offsets = where + axis.before - np.arange(axis.kernel)[:, None] * axis.dilation
            output, rest = np.divmod(offsets, axis.stride)
            reached.append(np.where((rest == 0) & (output < axis.outputs), output, -1))
        sources, targets = [], []
        for outputs in itertools.product(*reached):
            coordinates = np.stack([indices[0], *outputs])
            sources.append(np.flatnonzero(coordinates.min(0) >= 0))
            targets.append(np.ravel_multi_index(tuple(coordinates[:, sources[-1]]), dense[:-1]))
        sites = np.unique(np.concatenate(targets))
        places = [np.searchsorted(sites, target) for target in targets]
        result = np.empty((len(sites), values.shape[1]), values.dtype)
        for place, source in zip(places, sources):
            result[place] = values[source]
        for place, source in zip(places, sources):  # within one kernel position, no two sites share an output
            result[place] = np.maximum(result[place], values[source])
        return np.array(np.unravel_index(sites, dense[:-1]), indices.dtype), result, dense

    def sliding_window(self, inputs: Sequence[TensorType]) -> None:
        return None  # the first input is a list of sites
