"""Graph ops with exact symbolic shapes, folded and evaluated on the host."""

__version__ = "0.1.0"

from . import analysis, builders, dims, errors, formats, nn, ops, passes
from .analysis import cost, explain, valid_sizes
from .dims import Condition, Dim, dim, interval, symbol
from .errors import OpgraphError
from .formats import draw, load, save, to_onnx
from .graph import AttributeVisitor, Context, Graph, Node, Op, Value, constant, evaluate, parameter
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
