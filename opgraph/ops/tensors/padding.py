"""Ops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.dims import at_least
from opgraph.dims.expr import ZERO
from opgraph.dims.facts import Facts
from opgraph.graph import Context, Link, Op, Reach
from opgraph.graph.axes import identity_links, identity_links_except
from opgraph.ops.common.attributes import check_choice
from opgraph.ops.common.checks import expect_nonempty, read_axes, require_min_rank, require_scalar, unknown_dims
from opgraph.ops.common.value_ranges import InputBounds
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.value_types import ValueRange, covering_range


class Pad(Op):
    """Pads, or with negative amounts crops. `pads` lists all the begins, then all the ends."""

    input_dtypes = (0, ElementType.INT64, 0, ElementType.INT64)
    list_inputs = slice(3, None)
    converts_scalars = True
    moved_inputs = slice(0, 3, 2)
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
        if value is not None and value.static_shape != (0,):
            require_scalar(ctx, value, "the value")
        padded = read_axes(ctx, axes, x.rank) if axes else range(x.rank)
        if padded is None or pads.static_shape is None:
            return x.like(unknown_dims(ctx, x.rank, "the pads are not known"))
        amounts, dims = ctx.integers(pads), list(x.dims)
        ctx.require(len(amounts) == 2 * len(padded), f"expected {2 * len(padded)} pads, found {len(amounts)}")
        for axis, before, after in zip(padded, amounts, amounts[len(padded) :]):
            if before is None or after is None:
                dims[axis] = ctx.unknown("the pads are not known")
            elif before != 0 or after != 0:
                kept = dims[axis] + ctx.minimum(before, 0) + ctx.minimum(after, 0)
                dims[axis] += before + after
                ctx.require(at_least(dims[axis], 0), f"axis {axis} is cropped to less than nothing")
                if self.mode != "constant":
                    most = ctx.maximum(before, after)
                    enough = at_least(kept, most + 1 if self.mode == "reflect" else 1) | at_least(0, most)
                    ctx.require(enough, f"axis {axis} of size {kept} is too small for a {self.mode} pad of {most}")
                    expect_nonempty(ctx, [kept], f"what is left of axis {axis}")
        return x.like(dims)

    def compute(self, x: Array, pads: Array, value: Array | None = None, axes: Array | None = None) -> Array:
        amounts = np.zeros((x.ndim, 2), np.int64)
        amounts[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
        if not x.ndim:
            return x
        if self.mode != "constant":
            mode: Any = self.mode
            return np.pad(_cropped(x, amounts), np.maximum(amounts, 0), mode)
        fill = value.reshape(()) if value is not None and value.size else np.zeros((), x.dtype)
        result = np.full(x.shape + amounts.sum(1), fill, x.dtype)
        kept = _cropped(x, amounts)
        if kept.size:
            result[tuple(slice(before, before + size) for before, size in zip(amounts[:, 0].clip(0), kept.shape))] = (
                kept
            )
        return result

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        has_value = len(inputs) > 2 and inputs[2] is not None
        return covering_range(facts, [bounds[0], bounds[2] if has_value else ValueRange(ZERO, ZERO)])

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x, amounts = inputs[0], inputs[1].elements
        padded = inputs[3].values if len(inputs) > 3 and inputs[3] else range(x.rank)
        if padded is None:
            return []
        links = identity_links_except(x, *padded)
        for axis, before, after in zip(padded, amounts or (), (amounts or ())[len(padded) :]):
            if before == 0 and after == 0:
                links += identity_links(0, [axis % x.rank])
            elif isinstance(before, int) and isinstance(after, int) and self._is_local(before, after):
                links.append(Link(0, axis % x.rank, axis % x.rank, Reach(1, -before, -before, border=self.mode)))
        return links

    def _is_local(self, before: int, after: int) -> bool:
        """Whether what is added comes from the nearest border of the input."""
        return self.mode == "constant" or (self.mode != "wrap" and min(before, after) >= 0)


def _cropped(x: Array, amounts: Array) -> Array:
    return x[
        tuple(slice(max(-before, 0), max(size + min(after, 0), 0)) for (before, after), size in zip(amounts, x.shape))
    ]


class Trilu(Op):
    """The upper or lower triangle of each matrix, from diagonal `k` on."""

    input_dtypes = (None, ElementType.INT64)
    data_inputs = slice(None)
    upper: bool = True

    def infer(self, ctx: Context, x: TensorType, k: TensorType | None = None) -> TensorType:
        if k is not None:
            require_scalar(ctx, k, "k")
        return x.like(require_min_rank(x, 2))

    def compute(self, x: Array, k: Array | None = None) -> Array:
        return (np.triu if self.upper else np.tril)(x, 0 if k is None else k.item())

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0], -1, -2)
