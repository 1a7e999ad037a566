"""Finds what will keep a runtime from loading an ONNX model, without running one.

The measure is ONNX Runtime, which checks less than the specification asks in some places and more in others. It gives
each node the output types of `onnx`'s own inference, and refuses an element type that the file declares otherwise. A
declared shape that contradicts inference is only a warning there, unless it makes a later node fail.

The checks work on the messages rather than on a `Graph`, for two reasons. The importer stops at the first fault, and
the user needs them all. And opgraph's inference knows more than a runtime's, so it would object to models that load.

- `problems` describes what is found, and `api` has the functions that check a file or a graph.
- `checker` follows the types through graphs, subgraphs and functions. It uses `nodes` for the check of one node,
  `control_flow` for the types that enter and leave a subgraph, and `structure` for names, order and stored tensors.
- `runtime_types` holds types as a runtime sees them.

Whether a runtime has a kernel for a valid node depends on its version and its execution provider, and is not checked.
"""
