"""The ops that pick elements by their values: NonZero, Compress, Unique, TopK and NonMaxSuppression.

How many elements they pick usually depends on the data. Their shape rules then call `ctx.data_size(stem, upper)`, which
gives a new symbol that is known to be at most `upper`. Later nodes compute with it as with any other size.

`can_fold` is False for constant inputs on which runtimes may differ, such as NaN in anything that is sorted.

Class attributes without an annotation are traits (see `graph.traits`), and a `slice` there selects inputs by position.
`data_inputs` are those that may hold any integers, and `outputs` has the least and the greatest number of outputs. In
`input_dtypes` and `output_dtypes`, a number `i` means "the type of input `i`", and the last entry repeats.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.dims import at_least, equal
from opgraph.dims.expr import ZERO, as_dim
from opgraph.dims.facts import Facts
from opgraph.graph import Context, Op
from opgraph.graph.axes import AxisLinks, identity_links_except, reduction
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.arrays import has_nan, widen_floats
from opgraph.ops.common.checks import read_scalar
from opgraph.ops.common.value_ranges import InputBounds, value_range_of, with_value_range
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import FLOATS, NUMBERS
from opgraph.types.value_types import ValueRange


class NonZero(Op):
    """Gives the coordinates of the elements that are not zero, as int64 of shape `[rank, count]`.

    Example:
        >>> ops.NonZero().compute(np.array([0, 5, 0, 7]))
        array([[1, 3]])
    """

    data_inputs = slice(1)
    size_inputs = (0,)

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        if x.known_dims is None:
            return x.like([ctx.unknown("the input has unknown rank"), ctx.data_size("nonzero")], ElementType.INT64)
        # The count is known if the least and greatest elements show that none is zero, or that all are. That matters
        # because older exporters write `arange(n)` as the NonZero of `n` ones.
        x_range = value_range_of(x) if x.value_ranges else None
        has_no_zeros = x_range is not None and ctx.decide(at_least(x_range.low, 1) | at_least(-1, x_range.high))
        if x.values is not None:
            count = as_dim(np.count_nonzero(x.values))
        elif has_no_zeros:
            count = x.size
        elif x_range == ValueRange(ZERO, ZERO):
            count = ZERO
        else:
            count = ctx.data_size("nonzero", upper=x.size)
        # For a scalar ONNX says no rows, and ONNX Runtime gives one.
        rows = x.rank if x.rank > 0 else ctx.unknown("runtimes differ on a scalar")
        result = x.like([rows, count], ElementType.INT64)
        if has_no_zeros and x.rank == 1:
            return with_value_range(result, ValueRange(ZERO, count - 1))
        return result

    def compute(self, x: Array) -> Array:
        return np.array(np.nonzero(np.atleast_1d(x)), np.int64)


class Compress(Op):
    """Keeps the slices along `axis` for which the vector `condition` is true. Without `axis`, it flattens `x` first."""

    input_dtypes = (None, ElementType.BOOL)
    data_inputs = slice(1)
    axis_attributes = ("axis",)
    size_inputs = (1,)
    axis: int | None = None

    def infer(self, ctx: Context, x: TensorType, condition: TensorType) -> TensorType:
        (length,) = ctx.dims(condition, 1, "the condition")
        if self.axis is None:
            return x.like([ctx.data_size("compress", upper=length)])
        axis = ctx.axis(self.axis, x.rank)
        return x.like([*x.dims[:axis], ctx.data_size("compress", upper=length), *x.dims[axis + 1 :]])

    def compute(self, x: Array, condition: Array) -> Array:
        return np.compress(condition, x, self.axis)

    def can_fold(self, x: Tensor, condition: Tensor) -> bool:
        # The spec lets the condition be shorter than the axis, but does not say what a longer one means.
        return condition.size <= (x.size if self.axis is None else x.shape[self.axis])


class Unique(Op):
    """Finds the distinct elements of a tensor, or its distinct slices along `axis`. Further outputs give where each
    first occurs, which of them each one of the input equals, and how often each occurs.

    Attributes:
        axis: The axis whose slices are compared. Without it, the input is flattened.
        sorted: Whether the results are in ascending order, rather than in the order of their first occurrence.
    """

    outputs = (1, 4)
    output_dtypes = (0, ElementType.INT64)
    data_inputs = slice(1)
    axis_attributes = ("axis",)
    size_inputs = (0,)
    axis: int | None = None
    sorted: bool = True

    def infer(self, ctx: Context, x: TensorType) -> list[TensorType]:
        if self.axis is None:
            dims, axis = [x.size], 0
        else:
            dims, axis = list(x.dims), ctx.axis(self.axis, x.rank)
        size = dims[axis]
        count = ctx.data_size("unique", upper=size)
        dims[axis] = count
        per_result = x.like([count], ElementType.INT64)
        per_input = x.like([size], ElementType.INT64)
        return [x.like(dims), per_result, per_input, per_result]

    def compute(self, x: Array) -> tuple[Array, ...]:
        _, first_indices, inverse, counts = np.unique(
            widen_floats(x), return_index=True, return_inverse=True, return_counts=True, axis=self.axis
        )
        inverse = inverse.ravel()
        if not self.sorted:
            order = np.argsort(first_indices)
            first_indices, counts = first_indices[order], counts[order]
            inverse = np.argsort(order)[inverse]
        distinct = np.take(x, first_indices, self.axis)
        return distinct, first_indices.astype(np.int64), inverse.astype(np.int64), counts.astype(np.int64)

    def can_fold(self, x: Tensor) -> bool:
        return not has_nan(x)


class TopK(Op):
    """Gives the `k` greatest or least elements along `axis`, and their indices. Of equal elements, the first wins.

    Attributes:
        axis: The axis to search.
        largest: Whether to take the greatest elements, rather than the least.
        sorted: Whether the results must be in order, the best first. If not, their order is up to the runtime.
    """

    input_dtypes = (None, ElementType.INT64)
    list_inputs = slice(1, None)
    element_types = NUMBERS
    outputs = (2, 2)
    output_dtypes = (0, ElementType.INT64)
    data_inputs = slice(1)
    axis_attributes = ("axis",)
    size_inputs = (1,)
    axis: int = -1
    largest: bool = True
    sorted: bool = True

    def infer(self, ctx: Context, x: TensorType, k: TensorType) -> list[TensorType]:
        axis = ctx.axis(self.axis, x.rank)
        dims = list(x.dims)
        count = read_scalar(ctx, k, "k")
        if count is None:
            count = ctx.data_size("k", upper=dims[axis])
        ctx.require(at_least(count, 0) & at_least(dims[axis], count), f"cannot take {count} of {dims[axis]} elements")
        dims[axis] = count
        return [x.like(dims), x.like(dims, ElementType.INT64)]

    def compute(self, x: Array, k: Array) -> tuple[Array, Array]:
        keys = widen_floats(x)
        if self.largest:
            # Reversing the keys, and not the result, keeps ties in order. `~` reverses integers without overflow.
            keys = ~keys if keys.dtype.kind in "iu" else -keys
        order = np.argsort(keys, self.axis, kind="stable")
        indices = order.take(np.arange(k.item()), self.axis).astype(np.int64)
        return np.take_along_axis(x, indices, self.axis), indices

    def can_fold(self, x: Tensor, k: Tensor) -> bool:
        return self.sorted and not has_nan(x)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        """Bound the values as the input is bounded, and the indices by the size of the axis."""
        return bounds[0] if output == 0 else ValueRange(ZERO, inputs[0].dims[self.axis] - 1)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        x = inputs[0]
        worst = -math.inf if self.largest else math.inf
        neutral = worst if self.sorted else None  # An order that is up to the runtime may depend on the axis's size.
        return [*identity_links_except(x, self.axis), reduction([(0, self.axis % x.rank)], neutral)]


class NonMaxSuppression(Op):
    """Picks boxes in the order of their scores, and skips those that overlap a picked one too much. It gives a row of
    `[batch, class, box]` indices for each pick.

    `boxes` has the shape `[batch, boxes, 4]`, and `scores` has `[batch, classes, boxes]`. Each class is done on its
    own. The other inputs are optional scalars:

    - `limit`, which is ONNX's `max_output_boxes_per_class`, caps the picks in each class. Its default is 0.
    - `iou_threshold` is the greatest intersection over union that two picked boxes may have. Its default is 0.
    - `score_threshold` is a score that a picked box must exceed.

    Attributes:
        center_point_box: Whether a box is given by its centre and its size, rather than by two opposite corners.
    """

    input_dtypes = (ElementType.FLOAT32, ElementType.FLOAT32, ElementType.INT64, ElementType.FLOAT32)
    element_types = FLOATS
    data_inputs = slice(2, 3)  # Any `limit` is allowed.
    size_inputs = (0, 1, 2, 3, 4)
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
        batch, classes, box_count = ctx.dims(scores, 3, "the scores")
        ctx.same_dims(ctx.dims(boxes, 3, "the boxes"), [batch, box_count, 4], "the boxes and [batch, boxes, 4]")
        for setting in limit, iou_threshold, score_threshold:
            if setting is not None and setting.known_dims is not None:
                ctx.expect(equal(setting.size, 1), "the limit and each threshold must be one number", Strength.MAYBE)
        if iou_threshold is not None and not all(0 <= overlap <= 1 for overlap in iou_threshold.values or ()):
            ctx.doubt("iou_threshold must be from 0 to 1")
        max_per_class = box_count
        if limit is not None and limit.values:
            max_per_class = ctx.minimum(box_count, max(limit.values[0], 0))
        return boxes.like([ctx.data_size("boxes", upper=batch * classes * max_per_class), 3], ElementType.INT64)

    def compute(
        self,
        boxes: Array,
        scores: Array,
        limit: Array | None = None,
        iou_threshold: Array | None = None,
        score_threshold: Array | None = None,
    ) -> Array:
        max_per_class = _first_element(limit) or 0
        max_overlap = _first_element(iou_threshold) or 0
        min_score = _first_element(score_threshold)
        low, high = self._corners(boxes)
        areas = (high - low).prod(-1)
        rows = []
        for batch, class_index in np.ndindex(scores.shape[:2]):
            class_scores = scores[batch, class_index]
            candidates = np.argsort(-class_scores, kind="stable")
            if min_score is not None:
                candidates = candidates[class_scores[candidates] > min_score]
            for box in _pick_boxes(low[batch], high[batch], areas[batch], candidates, max_per_class, max_overlap):
                rows.append((batch, class_index, box))
        return np.array(rows, np.int64).reshape(-1, 3)

    def _corners(self, boxes: Array) -> tuple[Array, Array]:
        """Return the least and the greatest corner of each box."""
        if self.center_point_box:
            centers, sizes = boxes[..., :2], boxes[..., 2:]
            return centers - sizes / 2, centers + sizes / 2
        corners, opposite_corners = boxes[..., :2], boxes[..., 2:]
        return np.minimum(corners, opposite_corners), np.maximum(corners, opposite_corners)


def _first_element(setting: Array | None) -> Any:
    """Return the number in an optional scalar input, or None if the input is left out or empty."""
    return None if setting is None or not setting.size else setting.ravel()[0]


def _pick_boxes(low: Array, high: Array, areas: Array, candidates: Array, limit: int, max_overlap: float) -> list[int]:
    """Return the indices of up to `limit` boxes, no two of which overlap by more than `max_overlap`.

    `low`, `high` and `areas` describe all the boxes. `candidates` has the indices to choose from, the best first.
    """
    picked: list[int] = []
    while candidates.size and len(picked) < limit:
        best, candidates = candidates[0], candidates[1:]
        picked.append(best)
        sides = np.minimum(high[candidates], high[best]) - np.maximum(low[candidates], low[best])
        intersections = np.maximum(sides, 0).prod(-1)
        overlaps = intersections / (areas[candidates] + areas[best] - intersections)
        candidates = candidates[~(overlaps > max_overlap)]  # Two empty boxes give NaN, which suppresses nothing.
    return picked
