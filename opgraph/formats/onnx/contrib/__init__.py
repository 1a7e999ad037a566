"""The ops that ONNX Runtime's optimisers, quantisers and model builder write."""

from opgraph.formats.onnx.contrib import (
    activations,
    attention,
    experts,
    group_query,
    nchwc,
    normalization,
    packed_weights,
    products,
    quantized,
    recurrent,
)
from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.contrib.registry import ENTRIES, Attributes, call

__all__ = ["ENTRIES", "Attributes", "ContribOp", "call"]

# Importing each family is what registers it.
del activations, attention, nchwc, experts, group_query, normalization, packed_weights, products, quantized, recurrent
