"""The ops that fill part of their output with something other than the input: Pad and Trilu.

Besides a shape rule (`infer`) and a kernel (`compute`), each has `axis_links`, which tells batching and tiling which
axes of the input run along which axes of the output. On a padded axis the link has a `Reach`, which gives the offset
between the two, and says what lies past the input's border. An axis that has no link is taken to be read whole.

Class attributes without an annotation are traits (see `graph.traits`), and a `slice` there selects inputs by position.
`moved_inputs` are those whose elements are only copied, and `data_inputs` those that may hold any integers. In
`input_dtypes`, None allows any type and a number `i` means "the type of input `i`".
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.dims import Dim, at_least
from opgraph.dims.expr import ZERO
from opgraph.dims.facts import Facts
from opgraph.graph import Context, Link, Op, Reach
from opgraph.graph.axes import AxisLinks, identity_links, identity_links_except, opaque_in_place
from opgraph.ops.common.attributes import check_choice
from opgraph.ops.common.checks import expect_nonempty, read_axes, require_min_rank, require_scalar, unknown_dims
from opgraph.ops.common.value_ranges import InputBounds
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.value_types import ValueRange, covering_range


class Pad(Op):
    """Adds elements before and after each axis, or removes them where an amount is negative. `pads` lists the amounts
    before all the axes, and then those after them.

    The optional scalar `value`, which is ONNX's `constant_value`, is 0 by default. With `axes`, the pads are for those
    axes only. Elements are removed before any are added.

    Attributes:
        mode: What the new elements are. `"constant"` gives `value`, `"edge"` repeats the outermost element, `"reflect"`
            mirrors the axis around that element, and `"wrap"` continues from the other end.

    Example:
        >>> print(ops.Pad()(og.parameter("x", "float32", ["N", "W"]), [0, 1, 0, 2]).shape)
        [N, W + 3]
    """

    input_dtypes = (0, ElementType.INT64, 0, ElementType.INT64)
    list_inputs = slice(3, None)
    converts_scalars = True
    moved_inputs = slice(0, 3, 2)  # These are `x` and `value`.
    axis_inputs = (3,)
    size_inputs = (1, 3)
    mode: str = "constant"

    def validate(self) -> None:
        check_choice(self, "mode", "constant", "reflect", "edge", "wrap")

    def infer(
        self,
        ctx: Context,
        x: TensorType,
        pads: TensorType,
        value: TensorType | None = None,
        axes: TensorType | None = None,
    ) -> TensorType:
        if value is not None and value.static_shape != (0,):  # An empty value counts as one that is left out.
            require_scalar(ctx, value, "the value")
        padded_axes = range(x.rank) if axes is None else read_axes(ctx, axes, x.rank)
        if padded_axes is None or pads.static_shape is None:
            return x.like(unknown_dims(ctx, x.rank, "the pads are not known"))
        amounts = ctx.integers(pads)
        count = len(padded_axes)
        ctx.require(len(amounts) == 2 * count, f"expected {2 * count} pads, found {len(amounts)}")
        dims = list(x.dims)
        for axis, before, after in zip(padded_axes, amounts[:count], amounts[count:]):
            if before is None or after is None:
                dims[axis] = ctx.unknown("the pads are not known")
            elif before != 0 or after != 0:
                dims[axis] = self._padded_size(ctx, axis, dims[axis], before, after)
        return x.like(dims)

    def _padded_size(self, ctx: Context, axis: int, size: Dim, before: Dim, after: Dim) -> Dim:
        """Return the output's size on one axis, and require the input to be long enough for these pads."""
        cropped_size = size + ctx.minimum(before, 0) + ctx.minimum(after, 0)
        padded_size = size + (before + after)
        ctx.require(at_least(padded_size, 0), f"axis {axis} is cropped to less than nothing")
        if self.mode != "constant":
            # The new elements are copies, so there must be something to copy. A reflection leaves out the outermost
            # element, and so needs one more than it adds.
            largest_pad = ctx.maximum(before, after)
            min_size = largest_pad + 1 if self.mode == "reflect" else 1
            ctx.require(
                at_least(cropped_size, min_size) | at_least(0, largest_pad),
                f"axis {axis} of size {cropped_size} is too small for a {self.mode} pad of {largest_pad}",
            )
            expect_nonempty(ctx, [cropped_size], f"what is left of axis {axis}")
        return padded_size

    def compute(self, x: Array, pads: Array, value: Array | None = None, axes: Array | None = None) -> Array:
        amounts = np.zeros((x.ndim, 2), np.int64)  # Each axis has a row of (before, after).
        amounts[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
        if not x.ndim:
            return x
        cropped = _crop(x, amounts)
        added = np.maximum(amounts, 0)
        if self.mode != "constant":
            mode: Any = self.mode  # numpy has the same names for the modes.
            return np.pad(cropped, added, mode)
        # `np.pad` would give too long an axis where one side removes more than the input has and the other side adds.
        fill = value.reshape(()) if value is not None and value.size else np.zeros((), x.dtype)
        result = np.full(x.shape + amounts.sum(1), fill, x.dtype)
        if cropped.size:
            interior = [slice(before, before + size) for before, size in zip(added[:, 0], cropped.shape)]
            result[tuple(interior)] = cropped
        return result

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        has_value = len(inputs) > 2 and inputs[2] is not None
        fill_bounds = bounds[2] if has_value else ValueRange(ZERO, ZERO)
        return covering_range(facts, [bounds[0], fill_bounds])

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x = inputs[0]
        amounts = inputs[1].elements or ()
        axes = inputs[3] if len(inputs) > 3 else None
        padded_axes = range(x.rank) if axes is None else axes.values
        if padded_axes is None:
            return []
        links = identity_links_except(x, *padded_axes)
        count = len(padded_axes)
        for axis, before, after in zip(padded_axes, amounts[:count], amounts[count:]):
            if before == 0 and after == 0:
                links += identity_links(0, [axis % x.rank])
            elif isinstance(before, int) and self._pads_from_nearest_border(before, after):
                reach = Reach(stride=1, first=-before, last=-before, border=self.mode, fill=self._fill(inputs))
                links.append(Link(0, axis % x.rank, axis % x.rank, reach))
        return links

    def _pads_from_nearest_border(self, before: int, after: object) -> bool:
        """Return whether the new elements are constants, or come from the nearest border of the uncropped input."""
        return self.mode == "constant" or (self.mode != "wrap" and isinstance(after, int) and min(before, after) >= 0)

    def _fill(self, inputs: Sequence[TensorType]) -> float | None:
        """Return the number that the new elements hold, or None if they do not all hold one known number."""
        if self.mode != "constant" or inputs[0].dtype is ElementType.STRING:
            return None
        value = inputs[2] if len(inputs) > 2 else None
        numbers = (0,) if value is None else value.values
        return numbers[0] if numbers else None


def _crop(x: Array, amounts: Array) -> Array:
    """Return what is left of an array after the negative ones among its `(before, after)` amounts are removed."""
    slices = []
    for (before, after), size in zip(amounts, x.shape):
        start = max(-before, 0)
        stop = max(size + min(after, 0), 0)
        slices.append(slice(start, stop))
    return x[tuple(slices)]


class Trilu(Op):
    """Keeps the upper or the lower triangle of each matrix in the last two axes, and sets the other elements to 0.

    The optional scalar `k` is the diagonal at which the triangle begins. It is 0 for the main diagonal, which is the
    default, and positive for those above it.
    """

    input_dtypes = (None, ElementType.INT64)
    data_inputs = slice(None)  # Any `k` is allowed, even one that lies outside the matrix.
    upper: bool = True

    def infer(self, ctx: Context, x: TensorType, k: TensorType | None = None) -> TensorType:
        if k is not None:
            require_scalar(ctx, k, "k")
        return x.like(require_min_rank(x, 2))

    def compute(self, x: Array, k: Array | None = None) -> Array:
        diagonal = 0 if k is None else k.item()
        return np.triu(x, diagonal) if self.upper else np.tril(x, diagonal)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        x = inputs[0]
        return [*identity_links_except(x, -1, -2), *opaque_in_place(range(x.rank)[-2:])]
