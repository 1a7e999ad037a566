"""Pooling over a sliding window."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from opgraph.dims import Dim, at_least, equal
from opgraph.dims.conditions import all_of
from opgraph.dims.expr import ZERO, product
from opgraph.dims.facts import Facts
from opgraph.errors import InvalidAttributeError, ShapeError
from opgraph.graph import Context, Link
from opgraph.graph.axes import identity_links, window_links
from opgraph.graph.window import RoundingType, Window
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


class Pool(Windowed):
    """Input and output are `[batch, channels, *spatial]`."""

    attribute_aliases = POOL_ALIASES
    element_types = NUMBERS | BOOLS
    data_inputs = slice(1)
    kernel: tuple[int, ...]
    rounding_type: RoundingType = RoundingType.FLOOR

    @cached_property
    def window(self) -> Window:
        """The sliding window."""
        return self.window_for(self.kernel, self.rounding_type)

    def validate(self) -> None:
        self.window  # noqa: B018 - checks itself

    def infer(self, ctx: Context, x: TensorType) -> Any:
        dims = ctx.dims(x, len(self.kernel) + 2, f"the input of a {len(self.kernel)}-D pooling")
        expect_nonempty(ctx, dims[1:2], "the channels", unless=equal(dims[0], 0))
        try:
            return x.like([*dims[:2], *self._output_sizes(ctx, dims[2:])])
        except ShapeError as error:
            if self.rounding_type is not RoundingType.FLOOR or not self._fits_by_overhanging(ctx, dims[2:]):
                raise
            advice = "to let it overhang, as ONNX Runtime does, pass --overhang, or overhang=True to load"
            raise ShapeError(f"{error}; {advice}") from None

    def _output_sizes(self, ctx: Context, sizes: Sequence[Dim]) -> list[Dim]:
        return self.window.fit_in_onnx(ctx, sizes)

    def _fits_by_overhanging(self, ctx: Context, sizes: Sequence[Dim]) -> bool:
        counts = self.window_for(self.kernel, RoundingType.CEIL).counts(sizes)
        return ctx.decide(all_of(at_least(size, 1) for size in (*sizes, *counts))) is not False

    def sliding_window(self, inputs: Sequence[TensorType]) -> Window | None:
        return self.window

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        if self.sliding_window(inputs) is None:
            return []
        links = [*identity_links(0, [0, 1]), *window_links(self.window, inputs[0])]
        return [link._replace(output=0) for link in links]  # indices tell where in the whole tensor they are


class MaxPool(Pool):
    """The greatest element of each window and, `with_indices`, the position of the first such element.

    A position counts through the input flattened from `axis` on; the spatial axes go in reverse if `column_major`.
    """

    attribute_aliases = {**POOL_ALIASES, "storage_order": alias_for("column_major")}
    outputs = (1, 2)
    with_indices: bool = False
    index_element_type: ElementType = ElementType.INT64
    axis: int = 0
    column_major: bool = False

    def validate(self) -> None:
        super().validate()
        check_choice(self, "index_element_type", "int32", "int64")
        if not -(rank := len(self.kernel) + 2) <= self.axis < rank:
            raise InvalidAttributeError(f"axis {self.axis} is out of range for rank {rank}")

    def default_output_count(self) -> int:
        return 2 if self.with_indices else 1

    def infer(self, ctx: Context, x: TensorType) -> list[TensorType]:
        values = super().infer(ctx, x)
        return [values, values.like(dtype=self.index_element_type)][: self.default_output_count()]

    def can_fold(self, x: Tensor) -> bool:
        return is_above_lowest(x)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        return ValueRange(ZERO, product(inputs[0].dims[self.axis :]) - 1) if output else None

    def compute(self, x: Array) -> Array | tuple[Array, Array]:
        axes = self.window.axes(x.shape[2:])
        if not self.with_indices:
            return kernels.maxima(x, axes)
        return kernels.maxima_with_indices(x, axes, self.index_element_type, self.axis, self.column_major)


class AvgPool(Pool):
    """The mean of each window. Unless `exclude_pad`, pads count as zeros.

    `counted_end` then says how far past the input that goes: as far as `"pads_end"`; as far as `"pads_begin"`, as in
    Paddle; or to the end of the `"window"`, however far ceil rounding takes it.
    """

    attribute_aliases = {**POOL_ALIASES, "count_include_pad": flag_alias_for("exclude_pad", True, False)}
    exclude_pad: bool = True
    counted_end: str = "pads_end"

    def validate(self) -> None:
        super().validate()
        check_choice(self, "counted_end", "pads_end", "pads_begin", "window")

    def can_fold(self, x: Tensor) -> bool:
        """The mean of a window that holds only pads is NaN, but 0 in ONNX Runtime."""
        with np.errstate(all="ignore"):
            return not np.isnan(self.compute(np.ones((1, 1, *x.shape[2:]), np.float32))).any()

    @property
    def counts_overhang(self) -> bool:
        """Whether the zeros count to the end of the window, where ceil rounding takes it past the pads."""
        return self.counted_end == "window"

    def counted_pad(self, before: _Size, after: _Size, stride: int) -> _Size:
        """How far past the end of an axis the zeros count."""
        if self.counts_overhang:
            return after + stride
        return before if self.counted_end == "pads_begin" else after

    def compute(self, x: Array) -> Array:
        axes = self.window.axes(x.shape[2:])
        counted = [axis._replace(after=self.counted_pad(axis.before, axis.after, axis.stride)) for axis in axes]
        return kernels.means(x, axes, None if self.exclude_pad else counted)


class LpPool(Pool):
    """The `p`-norm of each window."""

    p: float = 2.0

    def validate(self) -> None:
        super().validate()
        check_positive(self, "p")

    def compute(self, x: Array) -> Array:
        return kernels.norms(x, self.window.axes(x.shape[2:]), self.p)
