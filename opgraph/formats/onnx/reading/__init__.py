"""Reads an ONNX model into a `Graph`.

`importer` walks the model's graphs, resolves the names of tensors, and decides which op each node becomes. Most nodes
have an op class, built-in or custom, and `node_importer` builds the op from the node's attributes. Any other node
becomes a foreign op, which keeps its NodeProto and is written back as it was:

- `functions.FunctionCall` is for a call of one of the model's functions, or a standard op that ONNX defines by a body.
- `delegation.Delegated` is for any other standard op, which the `onnx` package then infers and evaluates.
- `disputes.Disputed` is for a node whose attributes mean one thing to ONNX's spec and another to ONNX Runtime.
- The packages `contrib` and `ml` supply the ops of their domains, and `ops.Opaque` stands for an op that is unknown.

`definitions` lends the first two of these to the rare built-in ops that have no shape rule or kernel of their own.
"""
