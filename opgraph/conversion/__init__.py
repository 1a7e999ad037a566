"""Conversion of a graph to the ops that a file format can write, such as those of an older ONNX opset or of OpenVINO.

The design follows MLIR's dialect conversion. A format provides a *conversion target* (`target`), which says whether
each node is *legal*, meaning that it can be written as it is. Each illegal node is replaced by trying *lowerings*,
which are functions that build equivalent nodes, until one leads to legal nodes only. `search` does that for one node,
and `legalizer` for a whole graph; start reading there. The lowerings that serve every format are in `lowerings`, and
`casting` runs an op in another element type.

This package serves the formats and the transforms, and has no public names.
"""

__all__: list[str] = []
