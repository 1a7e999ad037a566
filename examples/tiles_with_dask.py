"""Runs a model's tiles through dask, which opgraph does not depend on. It needs `pip install "dask[array]"`."""

import numpy as np
from dask.array.core import from_array
from dask.base import compute
from dask.delayed import delayed

import opgraph as og


def tiled(graph, image, tile):
    """The model's first output for an image that is a dask array. Each task reads only its own tile."""
    (x,), y = graph.inputs, graph.outputs[0]
    plan = og.tiling(graph, {str(dim): size for dim, size in zip(x.shape, image.shape) if not dim.is_static}, tile)

    @delayed
    def run(model, part, keep):
        return og.evaluate(model, {x.name: part})[y.name][keep]

    # A graph serves one thread at a time, so each task has a copy. The weights are shared.
    parts = compute(*(run(graph.clone(), image[each.inputs[x.name]], each.keep[0]) for each in plan))
    result = np.empty([int(size) for size in plan.outputs[y.name].shape], y.dtype.numpy)
    for each, part in zip(plan, parts):
        result[each.outputs[0]] = part
    return result


picture = og.parameter("picture", "float32", [1, 1, "H", "W"])
blur = og.Graph([picture], [og.ops.AveragePool(kernel_shape=[9, 9], pads=[4, 4, 4, 4])(picture)])
data = np.random.default_rng(0).random((1, 1, 500, 700), np.float32)
(whole,) = og.evaluate(blur, {"picture": data}).values()
in_tiles = tiled(blur, from_array(data), {"H": 200, "W": 200})
print(f"The greatest difference from one run is {np.abs(in_tiles - whole).max():.1g}.")
