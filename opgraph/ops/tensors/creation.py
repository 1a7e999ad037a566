"""Ops that make tensors from shapes and numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.dims import Dim, at_least
from opgraph.dims.expr import as_dim, product
from opgraph.dims.facts import Facts
from opgraph.dims.ratio import Ratio, exact_ratio
from opgraph.graph import Context, Link, Op, Value
from opgraph.ops.common.arrays import align_to_axis, cast_like, widen_floats
from opgraph.ops.common.checks import require_scalar, require_shape
from opgraph.ops.common.value_ranges import (
    InputBounds,
    value_range_of,
    with_fill_value,
    with_value_range,
)
from opgraph.ops.elementwise.base import as_ratio
from opgraph.ops.tensors.rearranging import Expand
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import BOOLS, INTEGERS, NUMBERS
from opgraph.types.value_types import ValueRange, tensor_type


class ConstantOfShape(Op):
    """A tensor filled with one value; by default, float32 zero."""

    input_dtypes = (ElementType.INT64,)
    list_inputs = slice(1)
    element_types = INTEGERS
    value: Tensor | None = None

    def infer(self, ctx: Context, shape: TensorType) -> TensorType:
        ctx.require(self.value is None or self.value.size == 1, "value must have one element")
        dtype = self.value.dtype if self.value else ElementType.FLOAT32
        if shape.known_dims is not None and shape.rank != 1:
            ctx.doubt("the shape is no vector")
        result = tensor_type(dtype, None if shape.static_shape is None else ctx.sizes(shape, "the shape"))
        numbers = self.value.type.values if self.value else (0,)
        return with_fill_value(result, numbers[0]) if numbers and result.static_shape is None else result

    def compute(self, shape: Array) -> Array:
        return np.full(shape.ravel().tolist(), self.value.numpy().reshape(()) if self.value else np.float32(0))

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        return None if self.value is None else value_range_of(self.value.type)

    def decompose(self, shape: Value) -> Value:
        return Expand()(self.value.numpy().reshape(()) if self.value else np.float32(0), shape)


class Range(Op):
    """From `start` up to `limit`, in steps of `delta`."""

    input_dtypes = (0,)
    element_types = NUMBERS
    data_inputs = slice(None)  # a step that may be 0 leaves the size unknown
    stash_type: ElementType = ElementType.FLOAT32

    def infer(self, ctx: Context, start: TensorType, limit: TensorType, delta: TensorType) -> TensorType:
        dtype = ctx.same_dtype(start, limit, delta)
        for x in start, limit, delta:
            require_scalar(ctx, x, "each input")
        items: list[Any] = [x.elements[0] if x.elements else None for x in (start, limit, delta)]
        ctx.require(items[2] != 0, "delta must not be 0")
        if dtype.is_float and all(type(item) is float and math.isfinite(item) for item in items):
            low, high, by = np.array(items, dtype.numpy)
            with np.errstate(all="ignore"):  # the spec does not say in which precision, so all must agree
                counts = {max(np.ceil(n), 0) for n in ((high - low) / by, float(high - low) / float(by))}
            agreed = counts == {length := _count(*items)}
            return tensor_type(dtype, [length if agreed else ctx.unknown("it depends on how a runtime rounds")])
        dims = [_whole(item, dtype) for item in items]
        first, end, step = dims
        if first is None or end is None or step is None:
            return tensor_type(dtype, [ctx.data_size("range")])
        if ctx.decide(at_least(step, 1)):
            count = ctx.maximum((end - first + step - 1) // step, 0)
            span = ValueRange(first, first + (count - 1) * step)
        elif ctx.decide(at_least(-1, step)):
            count = ctx.maximum((first - end - step - 1) // -step, 0)
            span = ValueRange(first + (count - 1) * step, first)
        else:
            return tensor_type(dtype, [ctx.data_size("range")])
        return with_value_range(tensor_type(dtype, [count]), span if dtype.is_integer else None)

    def compute(self, start: Array, limit: Array, delta: Array) -> Array:
        first, end, step = (widen_floats(x).reshape(()) for x in (start, limit, delta))
        return cast_like(
            first + np.arange(_count(first.item(), end.item(), step.item()), dtype=first.dtype) * step, start
        )

    def can_fold(self, start: Tensor, limit: Tensor, delta: Tensor) -> bool:
        """ONNX Runtime adds the step again and again, where the spec multiplies it. Fractions may round otherwise."""
        return not start.dtype.is_float or all(exact_ratio(float(x.read().item())) for x in (start, delta))

    def propagate_data(self, ctx: Context, *inputs: TensorType) -> Array | None:
        first, step = (x.elements[0] if x.elements else None for x in inputs[::2])
        if first is None or step is None or not inputs[0].dtype.is_integer:
            return None
        count = int(self.infer(ctx, *inputs).size)
        return np.fromiter((first + at * step for at in range(count)), object, count)


def _count(first: float, end: float, step: float) -> int:
    return max(int(-((first - end) // step)) if isinstance(step, int) else math.ceil((end - first) / step), 0)


def _whole(item: Dim | Ratio | float | None, dtype: ElementType) -> Dim | None:
    if item is None or not dtype.is_float:
        return as_dim(item) if isinstance(item, Dim | int) else None
    ratio = None if isinstance(item, Dim) else as_ratio(item)
    return ratio.top if ratio is not None and ratio.bottom == 1 and not ratio.rounded else None


class EyeLike(Op):
    """Ones on diagonal `k` of a matrix shaped as the input."""

    element_types = NUMBERS | BOOLS
    data_inputs = slice(1)
    dtype: ElementType | None = None
    k: int = 0

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        return x.like(ctx.dims(x, 2), self.dtype)

    def compute(self, x: Array) -> Array:
        return np.eye(x.shape[0], x.shape[1], self.k, self.dtype.numpy if self.dtype else x.dtype)


class OneHot(Op):
    """`values[1]` at each index along a new axis of size `depth`, `values[0]` elsewhere."""

    element_types = NUMBERS
    output_dtypes = (2,)
    data_inputs = slice(None)  # an index that is out of range is nowhere hot
    axis: int = -1

    def infer(self, ctx: Context, indices: TensorType, depth: TensorType, values: TensorType) -> TensorType:
        axis = ctx.axis(self.axis, indices.rank + 1)
        require_scalar(ctx, depth, "the depth")
        require_shape(ctx, values, [2], "the values")
        if depth.values and math.isfinite(depth.values[0]):
            size = product([int(depth.values[0])])
        else:
            known = depth.dtype.is_integer and depth.elements
            size = ctx.sizes(depth, "the depth")[0] if known else ctx.data_size("depth")
        ctx.require(at_least(size, 1), "the depth must be positive")
        return values.like([*indices.dims[:axis], size, *indices.dims[axis:]])

    def compute(self, indices: Array, depth: Array, values: Array) -> Array:
        size = int(depth.item())
        hot = np.expand_dims(indices.astype(np.int64), self.axis)
        return np.where(
            hot + size * (hot < 0) == align_to_axis(np.arange(size), self.axis, hot.ndim), values[1:], values[:1]
        )

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        axis = self.axis % outputs[0].rank
        return [Link(0, at, at + (at >= axis)) for at in range(inputs[0].rank)]
