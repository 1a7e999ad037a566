"""Gives a model a batch axis, so that one run computes what separate runs on each sample would.

`driver` holds `make_batched`, and `interface` works out which inputs and outputs carry the batch. The driver first
obtains a model for a single sample. If the source was exported for a fixed number of samples, `unbatcher` reduces it to
one. If its batch axis holds a symbol, the symbol is set to 1, and `independence` proves that its samples never meet.
`batcher` then rebuilds the single-sample model node by node for a batch.

Unlike JAX's `vmap`, the batcher keeps each tensor's rank where it can, so that the result is like a model that was
exported with a dynamic batch. The batch therefore usually lies inside an existing axis, which `batch_dim` describes.
`parallel_axes` finds the axes in which an op can carry a batch unchanged, and `rules` rewrites the ops that have none.
"""
