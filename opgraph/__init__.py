"""Graph ops with exact symbolic shapes, folded and evaluated on the host."""

__version__ = "0.2.0"

import importlib as _importlib
import typing as _typing

from opgraph import errors
from opgraph.errors import OpgraphError

if _typing.TYPE_CHECKING:
    from opgraph import analysis, builders, comparison, dims, formats, nn, ops, passes, transforms
    from opgraph.analysis import cost, explain, receptive_field, valid_sizes
    from opgraph.comparison import compare
    from opgraph.dims import Condition, Dim, dim, interval, symbol
    from opgraph.formats import draw, load, save, to_onnx
    from opgraph.graph import (
        AttributeVisitor,
        Context,
        Graph,
        Link,
        Node,
        Op,
        Operand,
        Reach,
        Value,
        constant,
        evaluate,
        parameter,
    )
    from opgraph.passes import Pass, PassManager, fold_constants, infer_shapes, simplify
    from opgraph.transforms import accept_any_size, make_batched, tiling
    from opgraph.types import Array, ElementType, OptionalType, PartialShape, SequenceType, Tensor, TensorType

__all__ = [
    "Array",
    "AttributeVisitor",
    "Condition",
    "Context",
    "Dim",
    "ElementType",
    "Graph",
    "Link",
    "MapSequenceType",
    "MapType",
    "Node",
    "Op",
    "Operand",
    "OpgraphError",
    "OptionalType",
    "PartialShape",
    "Pass",
    "PassManager",
    "Reach",
    "SequenceType",
    "Tensor",
    "TensorType",
    "Value",
    "accept_any_size",
    "analysis",
    "builders",
    "compare",
    "comparison",
    "constant",
    "cost",
    "dim",
    "dims",
    "draw",
    "errors",
    "evaluate",
    "explain",
    "fold_constants",
    "formats",
    "infer_shapes",
    "interval",
    "load",
    "make_batched",
    "nn",
    "ops",
    "parameter",
    "passes",
    "receptive_field",
    "save",
    "simplify",
    "symbol",
    "tiling",
    "to_onnx",
    "transforms",
    "valid_sizes",
]


# Each layer is imported when it is first used.
_DEFERRED = {
    "transforms": ("accept_any_size", "make_batched", "tiling"),
    "analysis": ("cost", "explain", "receptive_field", "valid_sizes"),
    "builders": (),
    "comparison": ("compare",),
    "dims": ("Condition", "Dim", "dim", "interval", "symbol"),
    "formats": ("draw", "load", "save", "to_onnx"),
    "graph": (
        *("AttributeVisitor", "Context", "Graph", "Link", "Node", "Op", "Operand", "Reach", "Value"),
        *("constant", "evaluate", "parameter"),
    ),
    "nn": (),
    "ops": (),
    "passes": ("Pass", "PassManager", "fold_constants", "infer_shapes", "simplify"),
    "types": (
        "Array",
        "ElementType",
        "MapSequenceType",
        "MapType",
        "OptionalType",
        "PartialShape",
        "SequenceType",
        "Tensor",
        "TensorType",
    ),
}


def _deferred(name: str) -> _typing.Any:
    for layer, names in _DEFERRED.items():
        if name == layer or name in names:
            module = _importlib.import_module(f"{__name__}.{layer}")
            return globals().setdefault(name, module if name == layer else getattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not _typing.TYPE_CHECKING:  # a checker that saw it would pass any misspelt name
    __getattr__ = _deferred
