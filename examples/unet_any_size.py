"""A U-Net for images of any size from 8 on: each level resizes to the dims of its skip, with no Shape node to write."""

import numpy as np

import opgraph as og
from opgraph import ops

rng = np.random.default_rng(0)


def conv(x: og.Value, filters: int) -> og.Value:
    weights = rng.standard_normal((filters, int(x.shape[1]), 3, 3), np.float32) / 8
    return ops.Mish()(ops.Conv(pads=[1, 1, 1, 1])(x, weights))


def unet(x: og.Value, filters: int, levels: int) -> og.Value:
    skip = conv(x, filters)
    if not levels:
        return skip
    deeper = unet(ops.AveragePool(kernel_shape=[2, 2], strides=[2, 2])(skip), 2 * filters, levels - 1)
    enlarged = ops.Resize(mode="linear")(deeper, sizes=[*deeper.shape[:2], *skip.shape[2:]])
    return conv(ops.Concat(axis=1)(skip, enlarged), filters)


image = og.parameter("image", "float32", ["N", 3, "H", "W"])
graph = og.Graph([image], [ops.Sigmoid()(unet(image / 255, 4, 3)[:, 0])], "unet")
graph.rename(graph.outputs[0], "mask")
print(graph.outputs[0].shape, "for", og.valid_sizes(graph))
