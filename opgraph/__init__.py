"""Graph ops with exact symbolic shapes, folded and evaluated on the host."""

__version__ = "0.2.0"

import functools as _functools
import importlib as _importlib
import typing as _typing

from . import errors
from .errors import OpgraphError
from .upcalls import Upcalls as _Upcalls

if _typing.TYPE_CHECKING:
    from . import adapting, analysis, builders, comparison, dims, fields, formats, nn, ops, passes
    from .adapting import accept_any_size, make_batched
    from .analysis import cost, explain, valid_sizes
    from .comparison import compare
    from .dims import Condition, Dim, dim, interval, symbol
    from .fields import receptive_field, tiling
    from .formats import draw, load, save, to_onnx
    from .graph import (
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
    from .passes import Pass, PassManager, fold_constants, infer_shapes, simplify
    from .types import Array, ElementType, OptionalType, PartialShape, SequenceType, Tensor, TensorType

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
    "adapting",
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
    "fields",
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
    "valid_sizes",
]


# Each layer is imported when it is first used.
_DEFERRED = {
    "adapting": ("accept_any_size", "make_batched"),
    "analysis": ("cost", "explain", "valid_sizes"),
    "builders": (),
    "comparison": ("compare",),
    "dims": ("Condition", "Dim", "dim", "interval", "symbol"),
    "fields": ("receptive_field", "tiling"),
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

_Upcalls.operation = _functools.cache(lambda name: _deferred("ops").operation(name))
_Upcalls.size_builder = lambda opset: _deferred("ops").SizeBuilder(opset)
_Upcalls.picture = lambda graph: _deferred("formats").notebook_picture(graph)
_Upcalls.onnx_has = lambda op, opset, dtype: _deferred("formats").onnx.has_op(op, opset, dtype)
_Upcalls.onnx_dtype = lambda code: _deferred("formats").onnx.dtype_of(code)
_Upcalls.onnx_inputs = lambda kind: _deferred("formats").onnx.input_names(kind)
_Upcalls.onnx_definition = lambda op, present, outputs: _deferred("formats").onnx.definition_of(op, present, outputs)
