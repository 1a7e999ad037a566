"""Ops that pick elements by their values, most of them giving a data-dependent size."""

from collections.abc import Sequence

import numpy as np

from opgraph.dims import at_least, equal
from opgraph.dims.expr import ZERO, as_dim
from opgraph.dims.facts import Facts
from opgraph.graph import Context, Link, Op
from opgraph.graph.axes import identity_links_except
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.arrays import has_nan, widen_floats
from opgraph.ops.common.checks import read_scalar
from opgraph.ops.common.value_ranges import InputBounds, value_range_of, with_value_range
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import FLOATS, NUMBERS
from opgraph.types.value_types import ValueRange

_INT64 = ElementType.INT64


class NonZero(Op):
    """The coordinates of the elements that are not zero, one row per axis."""

    data_inputs = slice(1)

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        if x.known_dims is None:
            return x.like([ctx.unknown("the input has unknown rank"), ctx.data_size("nonzero")], _INT64)
        span = value_range_of(x) if x.value_ranges else None
        is_full = span is not None and ctx.decide(at_least(span.low, 1) | at_least(-1, span.high))
        if x.values is not None:
            count = as_dim(np.count_nonzero(x.values))
        elif is_full or span == (ZERO, ZERO):
            count = x.size if is_full else ZERO
        else:
            count = ctx.data_size("nonzero", x.size)
        # For a scalar ONNX says no rows, and ONNX Runtime gives one.
        result = x.like([x.rank or ctx.unknown("runtimes differ on a scalar"), count], _INT64)
        return with_value_range(result, ValueRange(ZERO, count - 1) if is_full and x.rank == 1 else None)

    def compute(self, x: Array) -> Array:
        return np.array(np.nonzero(np.atleast_1d(x)), np.int64)


class Compress(Op):
    """The slices along `axis`, or the flat elements, for which a condition is true."""

    input_dtypes = (None, ElementType.BOOL)
    data_inputs = slice(1)
    axis: int | None = None

    def infer(self, ctx: Context, x: TensorType, condition: TensorType) -> TensorType:
        (length,) = ctx.dims(condition, 1, "the condition")
        if self.axis is None:
            return x.like([ctx.data_size("compress", length)])
        axis = ctx.axis(self.axis, x.rank)
        return x.like([*x.dims[:axis], ctx.data_size("compress", length), *x.dims[axis + 1 :]])

    def can_fold(self, x: Tensor, condition: Tensor) -> bool:
        return condition.size <= (x.size if self.axis is None else x.shape[self.axis])

    def compute(self, x: Array, condition: Array) -> Array:
        return np.compress(condition, x, self.axis)


class Unique(Op):
    """Distinct elements or slices, where each first occurs, the inverse map, and the counts."""

    outputs = (1, 4)
    output_dtypes = (0, _INT64)
    data_inputs = slice(1)
    axis: int | None = None
    sorted: bool = True

    def infer(self, ctx: Context, x: TensorType) -> list[TensorType]:
        dims, axis = ([x.size], 0) if self.axis is None else (list(x.dims), ctx.axis(self.axis, x.rank))
        size = dims[axis]
        dims[axis] = count = ctx.data_size("unique", size)
        return [x.like(dims), *(x.like([length], _INT64) for length in (count, size, count))]

    def can_fold(self, x: Tensor) -> bool:
        return not has_nan(x)

    def compute(self, x: Array) -> tuple[Array, ...]:
        _, first, inverse, counts = np.unique(widen_floats(x), True, True, True, self.axis)
        inverse = inverse.ravel()
        if not self.sorted:
            order = np.argsort(first)
            first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
        return np.take(x, first, self.axis), *(part.astype(np.int64) for part in (first, inverse, counts))


class TopK(Op):
    """The `k` greatest or least elements along an axis, and their positions. Ties go to the first."""

    input_dtypes = (None, ElementType.INT64)
    list_inputs = slice(1, None)
    element_types = NUMBERS
    outputs = (2, 2)
    output_dtypes = (0, _INT64)
    data_inputs = slice(1)
    axis: int = -1
    largest: bool = True
    sorted: bool = True

    def infer(self, ctx: Context, x: TensorType, k: TensorType) -> list[TensorType]:
        axis, dims = ctx.axis(self.axis, x.rank), list(x.dims)
        count = read_scalar(ctx, k, "k")
        if count is None:
            count = ctx.data_size("k", dims[axis])
        ctx.require(at_least(count, 0) & at_least(dims[axis], count), f"cannot take {count} of {dims[axis]} elements")
        dims[axis] = count
        return [x.like(dims), x.like(dims, _INT64)]

    def can_fold(self, x: Tensor, k: Tensor) -> bool:
        return self.sorted and not has_nan(x)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        return ValueRange(ZERO, inputs[0].dims[self.axis] - 1) if output else bounds[0]

    def compute(self, x: Array, k: Array) -> tuple[Array, Array]:
        keys = widen_floats(x)
        if self.largest:
            keys = ~keys if keys.dtype.kind in "iu" else -keys
        order = np.argsort(keys, self.axis, "stable").take(np.arange(k.item()), self.axis).astype(np.int64)
        return np.take_along_axis(x, order, self.axis), order

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0], self.axis)


class NonMaxSuppression(Op):
    """Rows of `[batch, class, box]` for the boxes that no better box overlaps too much."""

    input_dtypes = (ElementType.FLOAT32, ElementType.FLOAT32, ElementType.INT64, ElementType.FLOAT32)
    element_types = FLOATS
    data_inputs = slice(2, 3)
    center_point_box: bool = False

    def infer(
        self,
        ctx: Context,
        boxes: TensorType,
        scores: TensorType,
        limit: TensorType | None = None,
        iou_threshold: TensorType | None = None,
        score_threshold: TensorType | None = None,
    ) -> TensorType:
        batch, classes, count = ctx.dims(scores, 3, "the scores")
        ctx.same_dims(ctx.dims(boxes, 3, "the boxes"), [batch, count, 4], "the boxes and [batch, boxes, 4]")
        for setting in limit, iou_threshold, score_threshold:
            if setting is not None and setting.known_dims is not None:
                ctx.expect(equal(setting.size, 1), "the limit and each threshold must be one number", Strength.MAYBE)
        if iou_threshold is not None and not all(0 <= overlap <= 1 for overlap in iou_threshold.values or ()):
            ctx.doubt("iou_threshold must be from 0 to 1")
        if limit is not None and limit.values:
            count = ctx.minimum(count, max(limit.values[0], 0))
        return boxes.like([ctx.data_size("boxes", batch * classes * count), 3], _INT64)

    def compute(self, boxes: Array, scores: Array, *settings: Array | None) -> Array:
        given = [None if x is None or not x.size else x.ravel()[0] for x in (*settings, None, None, None)]
        limit, overlap, least = given[0] or 0, given[1] or 0, given[2]
        a, b = boxes[..., :2], boxes[..., 2:]
        low, high = (a - b / 2, a + b / 2) if self.center_point_box else (np.minimum(a, b), np.maximum(a, b))
        areas = (high - low).prod(-1)
        chosen = []
        for batch, kind in np.ndindex(scores.shape[:2]):
            left = np.argsort(-scores[batch, kind], kind="stable")
            if least is not None:
                left = left[scores[batch, kind, left] > least]
            for _ in range(min(limit, left.size)):
                if not left.size:
                    break
                best, left = left[0], left[1:]
                chosen.append((batch, kind, best))
                sides = np.minimum(high[batch, left], high[batch, best]) - np.maximum(
                    low[batch, left], low[batch, best]
                )
                common = np.maximum(sides, 0).prod(-1)
                left = left[~(common / (areas[batch, left] + areas[batch, best] - common) > overlap)]
        return np.array(chosen, np.int64).reshape(-1, 3)
