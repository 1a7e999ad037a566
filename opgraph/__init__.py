"""Graph ops with exact symbolic shapes, folded and evaluated on the host.

Build a graph from `parameter` and the classes in `ops`, or `load` an ONNX or OpenVINO model. Every value then has a
shape whose dims are formulas of the input sizes:

    >>> x = og.parameter("x", "float32", ["N", 3, "H", "W"])
    >>> y = ops.MaxPool(kernel=[2, 2], strides=[2, 2])(x)
    >>> y.shape
    [N, 3, H//2, W//2]
    >>> graph = og.Graph([x], [y])

From there, `valid_sizes`, `cost` and `explain` answer questions about a graph; `simplify`, `make_batched` and
`accept_any_size` change it; and `evaluate` and `save` run it and write it. docs/architecture.md maps the source.
"""

__version__ = "0.3.0"

import typing as _typing

from opgraph import errors, lazy as _lazy
from opgraph.errors import OpgraphError

if _typing.TYPE_CHECKING:
    from opgraph import analysis, builders, comparison, dims, formats, nn, ops, passes, precision, transforms
    from opgraph.analysis import cost, explain, receptive_field, valid_sizes
    from opgraph.comparison import compare
    from opgraph.dims import Condition, Dim, condition, dim, interval, symbol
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
    from opgraph.precision import to_float16
    from opgraph.transforms import accept_any_size, make_batched, make_static, make_streaming, tiling
    from opgraph.types import (
        Array,
        ElementType,
        MapSequenceType,
        MapType,
        OptionalType,
        PartialShape,
        SequenceType,
        Tensor,
        TensorType,
    )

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
    "condition",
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
    "make_static",
    "make_streaming",
    "nn",
    "ops",
    "parameter",
    "passes",
    "precision",
    "receptive_field",
    "save",
    "simplify",
    "symbol",
    "tiling",
    "to_float16",
    "to_onnx",
    "transforms",
    "valid_sizes",
]


# Each subpackage is imported when one of its names is first used, so that the command line starts quickly.
_NAMES_BY_SUBPACKAGE = {
    "analysis": ("cost", "explain", "receptive_field", "valid_sizes"),
    "builders": (),
    "comparison": ("compare",),
    "dims": ("Condition", "Dim", "condition", "dim", "interval", "symbol"),
    "formats": ("draw", "load", "save", "to_onnx"),
    "graph": (
        *("AttributeVisitor", "Context", "Graph", "Link", "Node", "Op", "Operand", "Reach", "Value"),
        *("constant", "evaluate", "parameter"),
    ),
    "nn": (),
    "ops": (),
    "passes": ("Pass", "PassManager", "fold_constants", "infer_shapes", "simplify"),
    "precision": ("to_float16",),
    "transforms": ("accept_any_size", "make_batched", "make_static", "make_streaming", "tiling"),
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


if not _typing.TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any misspelt name.
    __dir__ = _lazy.list_public_names(__name__)
    __getattr__ = _lazy.import_on_first_use(__name__, _NAMES_BY_SUBPACKAGE)
