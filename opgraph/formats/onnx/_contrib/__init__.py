"""The ops that ONNX Runtime's optimisers, quantisers and model builder write."""

from . import (
    _activations,
    _attention,
    _blocked,
    _experts,
    _group_query,
    _norms,
    _packed,
    _products,
    _quantised,
    _recurrent,
)
from ._op import ContribOp
from ._registry import ENTRIES, Attributes, call

__all__ = ["ENTRIES", "Attributes", "ContribOp", "call"]

# Importing each family is what registers it.
del _activations, _attention, _blocked, _experts, _group_query, _norms, _packed, _products, _quantised, _recurrent
