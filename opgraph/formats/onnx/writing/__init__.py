"""Writes a `Graph` as an ONNX model.

Writing has two stages. First `opset_selection` chooses the opset and has the legalizer rewrite each node that the
opset cannot express. `target` tells the legalizer which nodes those are, by the `onnx` package's schemas and by the
known gaps in ONNX Runtime that `runtime_workarounds` lists. Then `exporter` builds the ModelProto: `node_exporter`
writes the nodes, and `declarations` writes the types of the inputs, the outputs and the `value_info`, except for the
shapes that `hidden_shapes` holds back.

Whatever has not been edited since it was read is copied from the protobuf message that it came from, so a round trip
also keeps the fields that opgraph does not interpret.
"""
