"""ONNX: checked import of single nodes, and a backend for ONNX's conformance suite."""

import sys

from opgraph.formats.onnx.backend_api import Backend as _Backend
from opgraph.formats.onnx.reading.importer import read_node
from opgraph.formats.onnx.schemas import OpSpec, op_spec

__all__ = ["OpSpec", "backend", "op_spec", "read_node"]

backend = _Backend
# ONNX's backends are usually modules, so `import opgraph.formats.onnx.backend` must work as well.
sys.modules[f"{__name__}.backend"] = backend  # type: ignore[assignment]
