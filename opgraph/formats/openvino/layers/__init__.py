"""The translation between OpenVINO's layers and ops, with one module for each family of layers.

A module keeps together everything about its layers, in up to five kinds of definition:

- An *importer* (`_import_*`) builds the nodes for a layer. `import_support` has what importers work with.
- An *exporter* (`_export_*`) describes the one layer that computes a node. `export_support` has what they work with.
- A *lowering* rewrites a node that no one layer computes into nodes that can be exported.
- A *check* (`_check_*`) refuses a node whose layer OpenVINO would reject, or compute wrongly, for some inputs.
- An op class stands for a layer that means something other than any ONNX op. Its `decompose` gives that meaning in ONNX
  ops, and its exporter writes the same layer back.

A layer means what OpenVINO's CPU plugin computes, and an ONNX op what ONNX Runtime computes. The docstrings say where
the two differ. `direct` covers the layers that do not differ at all, and `integers` wraps the importers of layers that
OpenVINO computes in floats although their inputs are integers.
"""

# Importing these modules registers their importers, exporters, lowerings and checks.
from opgraph.formats.openvino.layers import (  # noqa: F401
    attention,
    casts,
    control_flow,
    convolution,
    direct,
    elementwise,
    indexing,
    interpolation,
    normalization,
    pooling,
    quantization,
    recurrent,
    resampling,
    selection,
    shapes,
    slicing,
)
