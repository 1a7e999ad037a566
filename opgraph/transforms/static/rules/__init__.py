"""The rules for ops whose result depends on a real size or a real position, by family. `tables` explains their form."""

import importlib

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


def load_contrib_rules() -> None:
    """Add the rules for ONNX Runtime's contrib ops. They import the `onnx` package, which `import opgraph` must not."""
    for name in "contrib", "group_query":
        importlib.import_module(f"{__name__}.{name}")
