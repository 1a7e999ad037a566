"""The "contrib" ops, which are not in the ONNX standard but which ONNX Runtime's optimisers and quantisers write.

Each op is a subclass of `base.ContribOp`, and `table` tells the importer which class reads which node. A class declares
its attributes with the descriptors in `attributes`, and has a shape rule and, in most cases, a decomposition into
standard ops. Where the runtime's documentation and its CPU kernels disagree, the classes follow the kernels or refuse.

The ops are grouped by family: `activations`, `normalization`, `products` (matrix products), `convolution` (with
pooling), `attention`, `group_query`, `experts`, `recurrent`, `quantized` (8-bit tensors), `packed_weights` (weights of
a few bits) and `nchwc` (a blocked memory layout). `common` has the checks and builders that several of them use.
"""
