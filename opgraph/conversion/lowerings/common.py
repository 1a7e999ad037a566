"""The table of the lowerings that serve every format, and the helpers that several of them use.

A *lowering* is another way to compute an op, besides the op's own `decompose`. It is a function that takes the op and
the node's input values, and builds new nodes on those values. It returns the values that replace the node's outputs,
or None if it does not apply. It may return only the leading outputs, and is then skipped if a later one is in use.

A lowering knows nothing of the format. The legalizer tries those of an op in the order in which they were registered,
and keeps the first whose nodes can all be written, if need be after lowering them in turn. So a lowering:

- may return the op unchanged, or undo what another lowering does, because the legalizer detects cycles;
- may call `len(x.shape)` without a check, because the error for an unknown rank only means that it does not apply.

Python's operators on values build nodes. As in ONNX, `/` on integers rounds toward zero; `//` and `%` follow Python.
"""

import functools
from collections.abc import Callable, Sequence

from opgraph import ops
from opgraph.dims import Dim, symbol
from opgraph.graph import Target, Value
from opgraph.graph.op_table import OpTable
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.formulas import BASELINE_OPSET, FormulaBuilder
from opgraph.ops.building.helpers import arange, cast_to
from opgraph.types import ElementType

Outputs = Value | Sequence[Value]
"""What calling an op returns: its only output, or all of them."""

Lowering = Callable[..., Outputs | None]

COMMON_LOWERINGS: OpTable[Lowering] = OpTable()

INT64_MAX = 2**63 - 1
INT64_MIN = -(2**63)


def wrap_negative(indices: Value, size: Value) -> Value:
    """Return the indices as int64, with `size` added to the negative ones, so that all count from the front."""
    indices = cast_to(indices, ElementType.INT64)
    return ops.Where()(indices < 0, indices + size, indices)


def multiply_sizes(sizes: Sequence[Value]) -> Value:
    """Return the product of int64 scalars, which is 1 if there are none."""
    return functools.reduce(ops.Mul(), sizes) if sizes else int64_constant(1)


def axis_mask(axes: Value, rank: int) -> Value:
    """Return a boolean vector of length `rank` that is true at `axes`, which may be known only at run time.

    For example, the axes `[0, -1]` and the rank 3 give `[True, False, True]`.
    """
    column = ops.Reshape()(axes, [-1, 1])
    matches_from_front = ops.Equal()(column, arange(int64_constant(rank)))
    matches_from_end = ops.Equal()(column + rank, arange(int64_constant(rank)))
    matches = matches_from_front | matches_from_end
    return ops.ReduceSum(keepdims=False)(matches.astype("int32"), [0]) > 0


class SizeFormulas:
    """A way to do arithmetic on an image's sizes symbolically, and then build the nodes that compute the results.

    Each size that is not static gets a symbol of its own, whatever inference knows about it. So any formula of those
    symbols can be computed from the image's own shape. With `sizes = SizeFormulas(x, 4)`, the number of pixels of `x`
    is the value `sizes.scalar(sizes.dims[2] * sizes.dims[3])`.

    Attributes:
        dims: The sizes `[batch, channels, *spatial]`. Spatial sizes are taken to be at least 1.
    """

    def __init__(self, x: Value, rank: int) -> None:
        dims = []
        for axis, dim in enumerate(x.shape.known_dims or [None] * rank):
            if dim is not None and dim.is_static:
                dims.append(dim)
            else:
                lower_bound = 1 if axis >= 2 else 0
                dims.append(symbol(f"d{axis}", lower_bound))
        self.dims = tuple(dims)
        self._builder = FormulaBuilder(Target({"": BASELINE_OPSET}))
        self._builder.offer(x, self.dims)

    def scalar(self, formula: Dim | int) -> Value:
        """Return an int64 scalar that computes a formula of `dims`."""
        return self._builder.tensor([formula], ())

    def vector(self, formulas: Sequence[Dim | int]) -> Value:
        """Return an int64 vector that computes several formulas of `dims`."""
        return self._builder.vector(formulas)
