"""Ops that give a tensor's sizes."""

import numpy as np

from opgraph.dims.expr import unwrap_static
from opgraph.graph import Context, Op, Value
from opgraph.ops.numerical.reductions import ReduceProd
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.value_types import tensor_type


class Shape(Op):
    """The dims from `start` to `end`."""

    data_inputs = slice(1)
    start: int = 0
    end: int | None = None

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        if x.known_dims is None:
            return tensor_type(ElementType.INT64, [ctx.unknown("the input has unknown rank")])
        dims = x.dims[self.start : self.end]
        return tensor_type(ElementType.INT64, [len(dims)], unwrap_static(map(ctx.facts.simplify, dims)))

    def compute(self, x: Array) -> Array:
        return np.array(x.shape[self.start : self.end], np.int64)


class Size(Op):
    """The number of elements."""

    data_inputs = slice(1)

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        known = x.known_dims is not None and (x.size.value or 0) < 2**63
        return tensor_type(ElementType.INT64, [], unwrap_static([x.size]) if known else None)

    def compute(self, x: Array) -> Array:
        return np.array(x.size, np.int64)

    def decompose(self, x: Value) -> Value:
        return ReduceProd(keepdims=False)(Shape()(x))
