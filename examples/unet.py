"""Writes unet.onnx: a four-level U-Net with dynamic axes, as the README uses it."""

import numpy as np

import opgraph as og
from opgraph import ops

rng = np.random.default_rng(0)


def conv(x, filters, name):
    weights = rng.standard_normal((filters, int(x.shape[1]), 3, 3), np.float32) / 8
    return ops.Relu()(ops.Conv(pads_begin=(1, 1), pads_end=(1, 1))(x, weights, name=name))


x = image = og.parameter("image", "float32", ["N", 3, "H", "W"])
skips = []
for level in range(1, 5):
    skips.append(x := conv(x, 4, f"down{level}"))
    x = ops.MaxPool(kernel=(2, 2), strides=(2, 2))(x, name=f"pool{level}")
for level in range(4, 0, -1):
    x = ops.ConvTranspose(strides=(2, 2))(x, rng.standard_normal((4, 4, 2, 2), np.float32) / 4, name=f"up{level}")
    x = ops.Concat(axis=1)(skips.pop(), x, name=f"skip{level}")
    x.name = f"joined{level}"
    x = conv(x, 4, f"merge{level}")
x.name = "mask"
og.save(og.Graph([image], [x], "unet"), "unet.onnx")
