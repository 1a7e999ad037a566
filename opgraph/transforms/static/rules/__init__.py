"""The rules for ops whose result depends on a real size or a real position, by family. `tables` explains their form."""

from opgraph.transforms.static.rules import (
    control_flow,
    convolution,
    creation,
    fourier,
    indexing,
    padding,
    pooling,
    rearranging,
    recurrent,
    reductions,
    resizing,
    sampling,
    sequences,
    slicing,
)
from opgraph.transforms.static.rules.tables import FLOW_RULES, REWRITES, RULES

__all__ = [
    "FLOW_RULES",
    "REWRITES",
    "RULES",
    "control_flow",
    "convolution",
    "creation",
    "fourier",
    "indexing",
    "padding",
    "pooling",
    "rearranging",
    "recurrent",
    "reductions",
    "resizing",
    "sampling",
    "sequences",
    "slicing",
]
