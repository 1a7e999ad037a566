"""Pooling over a sliding window: MaxPool, AvgPool and LpPool.

An op is a frozen class whose annotated fields are its attributes. `validate` checks them, `infer` is the shape rule,
which works on symbolic sizes, and `compute` is the kernel, which works on numpy arrays. Any other member is an optional
trait that a pass or an analysis asks for; `opgraph.graph.traits` explains them all.

`Pool` holds the window and the shape rule, so a new pooling needs only its own attributes and `compute`. `LpPool`, at
the end of this file, is the shortest model to copy.
"""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np

from opgraph.dims import Dim, at_least, equal
from opgraph.dims.conditions import all_of
from opgraph.dims.expr import ZERO, product
from opgraph.dims.facts import Facts
from opgraph.errors import ArityError, InvalidAttributeError, ShapeError
from opgraph.graph import Context, Link
from opgraph.graph.axes import identity_links, window_links
from opgraph.graph.window import RoundingType, Window, WindowAxis
from opgraph.ops.common.arrays import is_above_lowest
from opgraph.ops.common.attributes import (
    POOL_ALIASES,
    Windowed,
    alias_for,
    check_choice,
    check_positive,
    flag_alias_for,
)
from opgraph.ops.common.checks import expect_nonempty
from opgraph.ops.common.value_ranges import InputBounds
from opgraph.ops.pooling import kernels
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import BOOLS, NUMBERS
from opgraph.types.value_types import ValueRange

_Size = TypeVar("_Size", Dim, int)


@lru_cache(64)
def _resolve_axes(window: Window, sizes: tuple[int, ...]) -> tuple[WindowAxis, ...]:
    """Return `window.axes(sizes)`, which takes about as long as pooling a small input."""
    return tuple(window.axes(sizes))


def check_indices_output(ctx: Context, with_indices: bool) -> None:
    """Raise if a max pooling's node has a second output although its op gives no indices."""
    if ctx.output_count > 1 and not with_indices:
        advice = "to get the indices too, set the attribute with_indices=True"
        raise ArityError(f"expected 1 output, found {ctx.output_count}; {advice}")


class Pool(Windowed):
    """The base of the poolings that slide a window over the spatial axes of a `[batch, channels, *spatial]` tensor.

    `Windowed` supplies the attributes `strides`, `dilations`, `pads_begin`, `pads_end` and `auto_pad`. The constructor
    also takes ONNX's `kernel_shape`, `pads` and `ceil_mode`.

    Attributes:
        kernel: The size of the window along each spatial axis.
        rounding_type: What becomes of a last window that reaches past the end of the padded input.
    """

    kernel: tuple[int, ...]
    rounding_type: RoundingType = RoundingType.FLOOR

    attribute_aliases = POOL_ALIASES
    element_types = NUMBERS | BOOLS
    data_inputs = slice(1)  # An integer input is plain data, with no index in it that could be out of range.

    @cached_property
    def window(self) -> Window:
        """The sliding window that the attributes describe."""
        return self.window_for(self.kernel, self.rounding_type)

    def validate(self) -> None:
        self.window  # noqa: B018 - Building the window checks its attributes.

    def infer(self, ctx: Context, x: TensorType) -> Any:
        """Keep the batch and the channels, and count the windows along each spatial axis."""
        spatial_rank = len(self.kernel)
        batch, channels, *sizes = ctx.dims(x, spatial_rank + 2, f"the input of a {spatial_rank}-D pooling")
        expect_nonempty(ctx, [channels], "the channels", unless=equal(batch, 0))
        try:
            return x.like([batch, channels, *self._output_sizes(ctx, sizes)])
        except ShapeError as error:
            if self.rounding_type is RoundingType.FLOOR and self._may_fit_by_overhanging(ctx, sizes):
                advice = "to let it overhang, as ONNX Runtime does, pass --overhang, or overhang=True to load"
                raise ShapeError(f"{error}; {advice}") from None
            raise

    def _output_sizes(self, ctx: Context, sizes: Sequence[Dim]) -> list[Dim]:
        """Return the number of windows along each spatial axis, and tell `ctx` that the window must fit."""
        return self.window.fit_in_onnx(ctx, sizes)

    def _may_fit_by_overhanging(self, ctx: Context, sizes: Sequence[Dim]) -> bool:
        """Return whether the window might fit if it were allowed to reach past the end of the padded input."""
        counts = self.window_for(self.kernel, RoundingType.CEIL).counts(sizes)
        return ctx.decide(all_of(at_least(size, 1) for size in (*sizes, *counts))) is not False

    def sliding_window(self, inputs: Sequence[TensorType]) -> Window | None:
        return self.window

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        """Say that samples and channels are pooled one by one, and that each spatial axis is read through a window."""
        if self.sliding_window(inputs) is None:  # A subclass has another layout.
            return []
        links = [*identity_links(0, [0, 1]), *window_links(self.window, inputs[0], self._fill())]
        # The links hold for the values only. MaxPool's indices depend on where in the whole tensor a window lies.
        return [link._replace(output=0) for link in links]

    def _fill(self) -> float | None:
        """Return the number that has the same effect in a window as a position outside the input, if there is one."""
        return None


class MaxPool(Pool):
    """Takes the greatest element of each window. With `with_indices`, a second output has the position of each.

    Pads take no part. Ties go to the first element, and NaN beats every number. `Window` explains `kernel`, `strides`
    and the other attributes of the window.

    Attributes:
        with_indices: Whether there is a second output.
        index_element_type: The element type of the indices: int32 or int64.
        axis: An index counts through the input flattened from this axis on: 0 as in ONNX, or 2 as in PyTorch.
        column_major: Whether an index takes the spatial axes in reverse order, as with ONNX's `storage_order=1`.

    Example:
        >>> print(ops.MaxPool(kernel=[2], strides=[2])(og.parameter("x", "float32", ["N", 3, "L"])).shape)
        [N, 3, L//2]
    """

    with_indices: bool = False
    index_element_type: ElementType = ElementType.INT64
    axis: int = 0
    column_major: bool = False

    attribute_aliases = {**POOL_ALIASES, "storage_order": alias_for("column_major")}
    outputs = (1, 2)
    axis_attributes = ("axis",)

    def validate(self) -> None:
        super().validate()
        check_choice(self, "index_element_type", "int32", "int64")
        rank = len(self.kernel) + 2
        if not -rank <= self.axis < rank:
            raise InvalidAttributeError(f"axis {self.axis} is out of range for rank {rank}")

    def default_output_count(self) -> int:
        return 2 if self.with_indices else 1

    def infer(self, ctx: Context, x: TensorType) -> list[TensorType]:
        check_indices_output(ctx, self.with_indices)
        values = super().infer(ctx, x)
        return [values, values.like(dtype=self.index_element_type)] if self.with_indices else [values]

    def compute(self, x: Array) -> Array | tuple[Array, Array]:
        axes = _resolve_axes(self.window, x.shape[2:])
        if self.with_indices:
            return kernels.max_pool_with_indices(x, axes, self.index_element_type, self.axis, self.column_major)
        return kernels.max_pool(x, axes)

    def can_fold(self, x: Tensor) -> bool:
        """Refuse to fold NaN and -inf, on which ONNX Runtime differs from the kernel."""
        return is_above_lowest(x)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        """Return the range of the indices, so that an op that uses them can be proved to stay in bounds."""
        return ValueRange(ZERO, product(inputs[0].dims[self.axis :]) - 1) if output == 1 else None

    def _fill(self) -> float:
        return -math.inf


class AvgPool(Pool):
    """Takes the mean of each window. Pads count as zeros unless `exclude_pad` is set, as it is by default.

    The mean of integers is rounded to the nearest, with halves going to the even one. `Window` explains `kernel`,
    `strides` and the other attributes of the window.

    Attributes:
        exclude_pad: Whether pads are left out of the mean. It is the opposite of ONNX's `count_include_pad`.
        counted_end: How many zeros past the end of an axis count, unless `exclude_pad`. `"pads_end"` counts the pads
            that are there. `"pads_begin"` counts as many as there are at the beginning, as Paddle does. `"window"`
            counts to the end of the window, however far ceil rounding takes it.

    Example:
        >>> pool = ops.AvgPool(kernel=[2], pads=[1, 1], exclude_pad=False)
        >>> pool.compute(np.float32([[[2, 4]]])).tolist()
        [[[1.0, 3.0, 2.0]]]
    """

    exclude_pad: bool = True
    counted_end: str = "pads_end"

    attribute_aliases = {**POOL_ALIASES, "count_include_pad": flag_alias_for("exclude_pad", True, False)}

    def validate(self) -> None:
        super().validate()
        check_choice(self, "counted_end", "pads_end", "pads_begin", "window")

    def compute(self, x: Array) -> Array:
        axes = _resolve_axes(self.window, x.shape[2:])
        if self.exclude_pad:
            return kernels.average_pool(x, axes)
        counted_axes = [axis._replace(after=self.counted_pad(axis.before, axis.after, axis.stride)) for axis in axes]
        return kernels.average_pool(x, axes, tuple(counted_axes))

    @property
    def counts_overhang(self) -> bool:
        """Whether the zeros count to the end of the window, where ceil rounding takes it past the pads."""
        return self.counted_end == "window"

    def counted_pad(self, before: _Size, after: _Size, stride: int) -> _Size:
        """Return how many zeros count past the end of an axis that has the pads `before` and `after`."""
        if self.counts_overhang:
            return after + stride  # No window overhangs the pads by as much as a stride.
        return before if self.counted_end == "pads_begin" else after

    def can_fold(self, x: Tensor) -> bool:
        """Refuse to fold if a window holds only excluded pads. Its mean is NaN here, but 0 in ONNX Runtime."""
        ones = np.ones((1, 1, *x.shape[2:]), np.float32)
        with np.errstate(all="ignore"):
            return not np.isnan(self.compute(ones)).any()

    def _fill(self) -> float | None:
        """Return 0 if every window is divided by the size of the whole kernel, whatever the input's size is."""
        window = self.window
        may_overhang = any(overhang > 0 for overhang in window.overhangs())
        has_pads = window.is_same or any(window.pads_begin) or any(window.pads_end)
        if self.exclude_pad or self.counted_end == "pads_begin":
            return None if has_pads or may_overhang else 0
        return None if may_overhang and not self.counts_overhang else 0


class LpPool(Pool):
    """Takes the `p`-norm of each window.

    `Window` explains `kernel`, `strides` and the other attributes of the window.

    Attributes:
        p: The order of the norm, a positive number. Infinity gives the greatest absolute value.
    """

    p: float = 2.0

    def validate(self) -> None:
        super().validate()
        check_positive(self, "p")

    def compute(self, x: Array) -> Array:
        return kernels.lp_pool(x, _resolve_axes(self.window, x.shape[2:]), self.p)

    def _fill(self) -> float:
        return 0
