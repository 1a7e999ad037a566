"""The ONNX format: reading and writing models, checked import of single nodes, and an ONNX backend.

Most users need only `opgraph.load`, `opgraph.save` and `opgraph.to_onnx`, which call into this package. Ops never see
an opset number. The differences between opsets are dealt with here, and nodes are checked against the `onnx` package's
own schemas.

- `reading` turns a ModelProto into a `Graph`, and `writing` turns a `Graph` into a ModelProto.
- `schemas` says what each version of an ONNX op accepts. `op_mapping` pairs ONNX's op types and attributes with
  opgraph's op classes and fields, and `adapters` holds the ops for which that takes more than renaming.
- `installed` says what an older release of `onnx` lacks.
- `tensors`, `value_types` and `annotations` convert the other messages, in both directions.
- `sources` has the records by which a graph remembers its file, so that saving it loses nothing.
- `storage` loads and saves files, with `serialization` for the binary and text encodings and `external_data` for
  weights in other files. `large_tensors` keeps the large weights of a binary file out of protobuf, by means of `wire`.
- `checking` lists what will keep a runtime from loading a model.
- `contrib` defines ONNX Runtime's own ops, and `ml` those of the domain `ai.onnx.ml`.
- `backend_api` implements the interface that ONNX's conformance suite drives.
"""

import sys

from opgraph.formats.onnx.backend_api import Backend as _Backend
from opgraph.formats.onnx.reading.importer import read_node
from opgraph.formats.onnx.schemas import OpSpec, op_spec

__all__ = ["OpSpec", "backend", "op_spec", "read_node"]

# `backend` is a subclass of `onnx.backend.base.Backend`, which a module could not be. But ONNX's backends are usually
# modules, so the class is also registered as one, and `import opgraph.formats.onnx.backend` works.
backend = _Backend
sys.modules[f"{__name__}.backend"] = backend  # type: ignore[assignment]
