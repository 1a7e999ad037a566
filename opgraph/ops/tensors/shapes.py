"""Shape and Size, the ops that turn a tensor's sizes into data.

Their output types carry the sizes as symbolic elements. Inference follows those through ops such as Gather, Mul and
Concat, which is how a Reshape further on gets an exact shape from a computed input.

Both ops list their input in `data_inputs`, which says that they run whatever integers it holds.
"""

import numpy as np

from opgraph.dims.expr import unwrap_static
from opgraph.graph import Context, Op, Value
from opgraph.ops.numerical.reductions import ReduceProd
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.value_types import tensor_type

_INT64_MAX = 2**63 - 1


class Shape(Op):
    """Gives the sizes of the input's axes from `start` up to `end`, as a vector of int64. By default it gives all.

    `start` and `end` work as in a Python slice.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 3, "H", "W"])
        >>> print(*ops.Shape(start=1)(x).type.elements)
        3 H W
    """

    data_inputs = slice(1)
    start: int = 0
    end: int | None = None

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        if x.known_dims is None:
            return tensor_type(ElementType.INT64, [ctx.unknown("the input has unknown rank")])
        dims = x.dims[self.start : self.end]
        elements = unwrap_static(map(ctx.facts.simplify, dims))  # A static size is stored as a plain int.
        return tensor_type(ElementType.INT64, [len(dims)], elements)

    def compute(self, x: Array) -> Array:
        return np.array(x.shape[self.start : self.end], np.int64)


class Size(Op):
    """Gives the number of elements in the input, as an int64 scalar."""

    data_inputs = slice(1)

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        # The result is left unknown if the rank is, or if a static shape has more elements than int64 can count.
        if x.known_dims is None or (x.size.value or 0) > _INT64_MAX:
            return tensor_type(ElementType.INT64, [])
        return tensor_type(ElementType.INT64, [], unwrap_static([x.size]))

    def compute(self, x: Array) -> Array:
        return np.array(x.size, np.int64)

    def decompose(self, x: Value) -> Value:
        return ReduceProd(keepdims=False)(Shape()(x))
