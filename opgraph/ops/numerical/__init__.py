"""The ops that combine many elements into each result.

Their kernels compute floats of under 32 bits in float32, and round once at the end. Each op says through `axis_links`
which axes it combines and which it merely carries along; that is all that batching and tiling need to know of it. The
matrix products also count their multiply-accumulates, in `macs`, for the cost report.

    reductions   The Reduce ops, ArgMax and ArgMin, CumSum and CumProd.
    softmax      Softmax, LogSoftmax and Hardmax.
    products     MatMul, Gemm, Einsum and Det.
    fourier      DFT and STFT.
"""
