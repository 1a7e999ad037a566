"""Ops that cut, join and pad along axes."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from opgraph.dims import Dim, at_least, divisible
from opgraph.dims.atoms import INF
from opgraph.dims.expr import ONE, ZERO, total
from opgraph.dims.facts import Facts
from opgraph.dims.simplify import choose
from opgraph.errors import ShapeError
from opgraph.graph import Context, Link, Op, Reach, Value
from opgraph.graph.axes import identity_links_except
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.attributes import check_positive
from opgraph.ops.common.checks import ONE_OR_MORE, read_axes, unknown_dims
from opgraph.ops.common.value_ranges import value_range_of, with_value_range
from opgraph.types import Array, ElementType, TensorType

# Exporters write these for "to the end". Symbolic sizes are taken to be smaller.
END_OF_AXIS = 2**31 - 1
_MAX_PARTS = 1 << 16
_SENTINELS = (END_OF_AXIS, 2**63 - 1)


class Slice(Op):
    """`x[starts:ends:steps]` on the given axes."""

    input_dtypes = (None, ElementType.INT64, 1)
    list_inputs = slice(1, None)
    moved_inputs = slice(1)

    def infer(
        self,
        ctx: Context,
        x: TensorType,
        starts: TensorType,
        ends: TensorType,
        axes: TensorType | None = None,
        steps: TensorType | None = None,
    ) -> TensorType:
        dims = list(x.dims)
        if starts.static_shape is None or ends.static_shape is None or (axes and axes.values is None):
            maybe = ctx.axes(axes.values, x.rank) if axes and axes.values is not None else range(x.rank)
            return x.like(ctx.data_size("slice", dim) if axis in maybe else dim for axis, dim in enumerate(dims))
        firsts, lasts = ctx.integers(starts), ctx.integers(ends)
        cut = ctx.axes(range(len(firsts)), x.rank) if axes is None else read_axes(ctx, axes, x.rank)
        assert cut is not None
        strides = ctx.integers(steps) if steps else [ONE] * len(firsts)
        if not len(firsts) == len(lasts) == len(cut) == len(strides):
            raise ShapeError("starts, ends, axes and steps must have one length")
        for axis, start, end, step in zip(cut, firsts, lasts, strides):
            ctx.require(step != 0, "a step must not be 0")
            if start is None or end is None or step is None or not step.is_static:
                dims[axis] = ctx.data_size("slice", dims[axis])
            elif int(step) < 0 and end in _SENTINELS:
                ctx.dispute("going backward to the greatest integer, ONNX Runtime takes all and the spec nothing")
                dims[axis] = ctx.unknown("runtimes differ on a backward slice to the greatest integer")
            else:
                dims[axis] = _length(ctx, dims[axis], start, end, int(step))
        return with_value_range(x.like(dims), value_range_of(x) if x.value_ranges and tuple(dims) == x.dims else None)

    def compute(
        self, x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
    ) -> Array:
        index: list[slice] = [slice(None)] * x.ndim
        for at, (start, end) in enumerate(zip(starts.ravel().tolist(), ends.ravel().tolist(), strict=True)):
            axis, step = at if axes is None else axes.item(at), 1 if steps is None else steps.item(at)
            index[axis] = _python_slice(x.shape[axis], start, end, step)
        return x[tuple(index)].copy()

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x, starts, _, axes, steps = (*inputs, None, None)[:5]
        assert x is not None and starts is not None
        cut = axes.values if axes else starts.static_shape and range(int(starts.size))
        if cut is None:
            return []
        links = identity_links_except(x, *cut)
        for axis, start, step in zip(cut, starts.values or (), (steps.values or ()) if steps else [1] * len(cut)):
            if (size := x.dims[axis].value) is not None:
                first = _python_slice(size, start, 0, step).indices(size)[0]
                links.append(Link(0, axis % x.rank, axis % x.rank, Reach(step, first, first)))
        return links


def _python_slice(size: int, start: int, end: int, step: int) -> slice:
    if step > 0:
        return slice(start, end, step)
    # Going backward, ONNX clamps the start into the axis, and ONNX Runtime reads the greatest integer as "to the end".
    return slice(max(start, -size), None if end in _SENTINELS else end, step)


def _length(ctx: Context, size: Dim, start: Dim, end: Dim, step: int) -> Dim:
    if size.value is not None and start.value is not None and end.value is not None:
        return ZERO + len(range(size.value)[_python_slice(size.value, start.value, end.value, step)])

    def by_sign(facts: Facts, index: Dim, length: Callable[[Facts, Dim], Dim]) -> Dim:
        """A length, from the position that an index stands for."""
        if index.value is not None and abs(index.value) >= END_OF_AXIS and size.value is None:
            longest = abs(index.value) - (index.value < 0 and step < 0)
            ctx.assume_range(size, -INF, longest, f"the index {index} is taken to lie outside the axis")
            return length(facts, size if index.value > 0 else ZERO - 1)
        from_end = facts.reduce(at_least(-1, index))
        if not from_end.variables:
            return length(facts, index + size if from_end else index)
        lengths = length(facts.learn(from_end), index + size), length(facts.learn(~from_end), index)
        return choose(facts, from_end, *lengths)

    def between(facts: Facts, first: Dim, last: Dim) -> Dim:
        if step > 0:
            reach = facts.minimum(last - first, last, size - first, size)
        else:
            reach = facts.minimum(facts.maximum(first, 0), size - 1) - facts.maximum(last, -1)
        return facts.maximum((reach + abs(step) - 1) // abs(step), 0)

    def up_to_the_end(facts: Facts, first: Dim) -> Dim:
        return by_sign(facts, end, lambda given, last: between(given, first, last))

    return by_sign(ctx.facts, start, up_to_the_end)


class Concat(Op):
    """Joins tensors along an axis."""

    input_dtypes = (0,)
    moved_inputs = slice(None)
    axis: int

    def infer(self, ctx: Context, first: TensorType, *others: TensorType) -> TensorType:
        if not others and first.known_dims is not None:
            ctx.axis(self.axis, first.rank)
            return first
        parts = (first, *others)
        dtype = ctx.same_dtype(*parts)
        rank = next((x for x in parts if x.known_dims is not None), first).rank
        axis = ctx.axis(self.axis, rank)
        shapes = [ctx.dims(x, rank, "each input") for x in parts]
        dims = list(shapes[0])
        for shape in shapes[1:]:
            for at, size in enumerate(shape):
                if at != axis and size is not dims[at]:
                    dims[at] = ctx.same(dims[at], size, f"the sizes on axis {at}")
        dims[axis] = total(shape[axis] for shape in shapes)
        result = first.like(dims, dtype)
        if first.value_ranges and axis == rank - 1 and all(shape[axis] == 1 for shape in shapes):
            columns = tuple(filter(None, map(value_range_of, parts)))
            return result.with_elements(value_ranges=columns if len(columns) == len(parts) else None)
        return result

    def compute(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        axis, links, start = self.axis % outputs[0].rank, [], ZERO
        for at, x in enumerate(inputs):
            links += identity_links_except(x, axis, input=at)
            if start.value is not None:
                links.append(Link(at, axis, axis, Reach(1, -start.value, -start.value)))
            start += x.dims[axis]
        return links


class Split(Op):
    """Cuts an axis into the given sizes, or into `num_outputs` parts of which the last may be smaller.

    With `even`, as in ONNX before opset 18, the parts must all be equal.
    """

    input_dtypes = (None, ElementType.INT64)
    list_inputs = slice(1, None)
    outputs = ONE_OR_MORE
    moved_inputs = slice(1)
    axis: int = 0
    num_outputs: int | None = None
    even: bool = False

    def validate(self) -> None:
        check_positive(self, "num_outputs")

    def default_output_count(self) -> int:
        return self.num_outputs or 1

    def specialize_for_inputs(self, inputs: Sequence[Value | None]) -> tuple[Self, int]:
        sizes = inputs[1].tensor_type.static_shape if len(inputs) > 1 and inputs[1] is not None else None
        return self, sizes[0] if sizes and 0 < sizes[0] <= _MAX_PARTS else self.default_output_count()

    def infer(self, ctx: Context, x: TensorType, split: TensorType | None = None) -> list[TensorType]:
        axis, count = ctx.axis(self.axis, x.rank), ctx.output_count
        size = x.dims[axis]
        if split is not None:
            known = split.static_shape is not None and (count <= 64 or split.elements)
            sizes = ctx.sizes(split, "a part's size") if known else unknown_dims(ctx, count, "the sizes are not known")
            ctx.require(len(sizes) == count, f"expected {count} sizes, one for each output, found {len(sizes)}")
            ctx.same(total(sizes), size, "the sum of the parts and the axis")
        else:
            ctx.require(self.num_outputs == count, f"num_outputs must be {count} when no sizes are given")
            part = size // count if self.even else (size + count - 1) // count
            sizes = [part] * (count - 1) + [part if self.even else size - part * (count - 1)]
            fits = divisible(size, count) if self.even else at_least(sizes[-1], 0)
            ctx.require(fits, f"cannot split {size} into {count} parts")
            if not self.even:
                ctx.expect(at_least(size, count), f"cannot split {size} into {count} parts", Strength.MAYBE)
        return [x.like([*x.dims[:axis], part, *x.dims[axis + 1 :]]) for part in sizes]

    def compute(self, x: Array, split: Array | None = None) -> tuple[Array, ...]:
        size, count = x.shape[self.axis], self.num_outputs or 1
        if (split is not None and split.sum() != size) or (split is None and self.even and size % count):
            raise ValueError("the parts do not add up to the axis")
        cuts = np.cumsum(split)[:-1] if split is not None else -(-size // count) * np.arange(1, count)
        return tuple(part.copy() for part in np.split(x, cuts, self.axis))

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        axis, links, start = self.axis % inputs[0].rank, identity_links_except(inputs[0], self.axis), ZERO
        for at, y in enumerate(outputs):
            if start.value is not None:
                links.append(Link(0, axis, axis, Reach(1, start.value, start.value), output=at))
            start += y.dims[axis]
        return links
