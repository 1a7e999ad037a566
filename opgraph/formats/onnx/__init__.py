"""ONNX: checked import of single nodes, and a backend for ONNX's conformance suite."""

import sys

from ._backend import Backend as _Backend
from ._dialect import has_op as has_op
from ._preparation import at_opset as at_opset
from ._reader import read_node
from ._specs import OpSpec, op_spec
from ._standard import definition_of as definition_of, input_names as input_names
from ._tensors import dtype_of as dtype_of

__all__ = ["OpSpec", "backend", "op_spec", "read_node"]

backend = _Backend
# ONNX's backends are usually modules, so `import opgraph.formats.onnx.backend` must work as well.
sys.modules[f"{__name__}.backend"] = backend  # type: ignore[assignment]
