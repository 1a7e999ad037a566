"""The pooling ops, and the `Window` that they share with convolutions.

A pooling reduces each channel of a `[batch, channels, *spatial]` tensor window by window. Each op is written once, with
its attributes, a shape rule and a kernel. The poolings of ONNX, OpenVINO, Inference Engine and Paddle all map onto
these ops, and `opgraph.graph.window` does the arithmetic of sizes and pads for all of them.

    sliding               MaxPool, AvgPool and LpPool. Start here.
    adaptive              poolings to a given output size, and global poolings
    unpool                MaxUnpool
    output_size           the forms in which code may give the output size of those two
    sparse                max pooling of a sparse grid, for `opgraph.nn.sparse`
    ngraph                nGraph's node classes, which `ops.v1`, `v8`, `v14` and `v16` export
    ngraph_adaptive       nGraph's node classes for adaptive pooling
    axes                  what the windows read, as the kernels see it
    kernels               the computation in numpy
    numba_dispatch        when and how a large job goes to numba and to threads
    numba_kernels         the computation in numba, plane by plane
    numba_vector_kernels  the same for many planes at once, and global poolings
    numba_vectors         the SIMD operations that those need
"""

from opgraph.graph.window import PadType, RoundingType, Window
from opgraph.ops.pooling.adaptive import (
    AdaptiveAvgPool,
    AdaptiveMaxPool,
    GlobalAveragePool,
    GlobalLpPool,
    GlobalMaxPool,
)
from opgraph.ops.pooling.sliding import AvgPool, LpPool, MaxPool
from opgraph.ops.pooling.unpool import MaxUnpool

__all__ = [
    "AdaptiveAvgPool",
    "AdaptiveMaxPool",
    "AvgPool",
    "GlobalAveragePool",
    "GlobalLpPool",
    "GlobalMaxPool",
    "LpPool",
    "MaxPool",
    "MaxUnpool",
    "PadType",
    "RoundingType",
    "Window",
]
