"""Graph ops with exact symbolic shapes, folded and evaluated on the host."""

__version__ = "0.1.0"

import functools as _functools
import importlib as _importlib
import typing as _typing

from . import dims, errors
from .dims import Condition, Dim, dim, interval, symbol
from .errors import OpgraphError
from .graph import AttributeVisitor, Context, Graph, Node, Op, Upcalls as _Upcalls, Value, constant, evaluate, parameter
from .types import Array, ElementType, OptionalType, PartialShape, SequenceType, Tensor, TensorType

if _typing.TYPE_CHECKING:
    from . import analysis, builders, formats, nn, ops, passes
    from .analysis import cost, explain, valid_sizes
    from .formats import draw, load, save, to_onnx
    from .passes import Pass, PassManager, fold_constants, infer_shapes, simplify

__all__ = [
    "Array",
    "AttributeVisitor",
    "Condition",
    "Context",
    "Dim",
    "ElementType",
    "Graph",
    "Node",
    "Op",
    "OpgraphError",
    "OptionalType",
    "PartialShape",
    "Pass",
    "PassManager",
    "SequenceType",
    "Tensor",
    "TensorType",
    "Value",
    "analysis",
    "builders",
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
    "nn",
    "ops",
    "parameter",
    "passes",
    "save",
    "simplify",
    "symbol",
    "to_onnx",
    "valid_sizes",
]


# The upper layers are imported when they are first used.
_DEFERRED = {
    "analysis": ("cost", "explain", "valid_sizes"),
    "builders": (),
    "formats": ("draw", "load", "save", "to_onnx"),
    "nn": (),
    "ops": (),
    "passes": ("Pass", "PassManager", "fold_constants", "infer_shapes", "simplify"),
}


def __getattr__(name: str) -> _typing.Any:
    for layer, names in _DEFERRED.items():
        if name == layer or name in names:
            module = _importlib.import_module(f"{__name__}.{layer}")
            return globals().setdefault(name, module if name == layer else getattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


_Upcalls.operator = _functools.cache(lambda name: getattr(__getattr__("ops"), name)())
_Upcalls.picture = lambda graph: __getattr__("formats").notebook_picture(graph)
_Upcalls.onnx_has = lambda op, opset, dtype: __getattr__("formats").onnx.has_op(op, opset, dtype)
