"""Pooling layers with the names, arguments and behavior of those in PaddlePaddle's `paddle.nn`.

A layer is built from the ops in `opgraph.ops`. Called on a `Value`, it adds nodes; called on an array, it computes the
result at once:

    >>> from opgraph import nn
    >>> pool = nn.MaxPool1D(2)
    >>> print(pool(og.parameter("x", "float32", ["N", 3, "L"])).shape)
    [N, 3, L//2]
    >>> pool(np.float32([[[1, 4, 3, 2]]])).tolist()
    [[[4.0, 3.0]]]

A layer keeps its arguments as attributes, which may be changed. They are checked when it is called. To write a
layer of your own, subclass `Layer`.

    pooling     the public layers, each with its constructor
    families    the code that the 1-D, 2-D and 3-D forms of a layer share
    base        the base class of those layers, which handles calls and channels-last layouts
    layer       `Layer`, the base class of every layer, with its sublayers
    arguments   Paddle's forms of sizes and padding
    sparse      `paddle.sparse.nn.MaxPool3D`, and the sparse tensor that it takes
"""

from opgraph.nn import sparse
from opgraph.nn.layer import Layer
from opgraph.nn.pooling import (
    AdaptiveAvgPool1D,
    AdaptiveAvgPool2D,
    AdaptiveAvgPool3D,
    AdaptiveMaxPool1D,
    AdaptiveMaxPool2D,
    AdaptiveMaxPool3D,
    AvgPool1D,
    AvgPool2D,
    AvgPool3D,
    LPPool1D,
    LPPool2D,
    MaxPool1D,
    MaxPool2D,
    MaxPool3D,
    MaxUnPool1D,
    MaxUnPool2D,
    MaxUnPool3D,
)
from opgraph.nn.sparse import SparseCooTensor

__all__ = [
    "AdaptiveAvgPool1D",
    "AdaptiveAvgPool2D",
    "AdaptiveAvgPool3D",
    "AdaptiveMaxPool1D",
    "AdaptiveMaxPool2D",
    "AdaptiveMaxPool3D",
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "LPPool1D",
    "LPPool2D",
    "Layer",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "MaxUnPool1D",
    "MaxUnPool2D",
    "MaxUnPool3D",
    "SparseCooTensor",
    "sparse",
]
