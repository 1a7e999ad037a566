"""The ops that cut and join tensors along axes: Slice, Concat and Split.

Their shape rules work on symbolic sizes, and state what they cannot prove as conditions, with `ctx.require`. A size
that depends on data which inference does not know becomes a new symbol, from `ctx.data_size`.

Each op's `axis_links` tells batching and tiling which axes of the inputs run along which axes of the outputs. On the
axis that is cut or joined, the link has a `Reach`: output position `i` reads input position `i*stride + first`.

Class attributes without an annotation are traits (see `graph.traits`), and a `slice` there selects inputs by position.
`moved_inputs` are those whose elements are only copied, and `list_inputs` those where a number stands for a list of
one. In `input_dtypes`, None allows any type, a number `i` means "the type of input `i`", and the last entry repeats.

Of a small input's type, `elements` may hold formulas, whereas `values` is None unless all the elements are numbers.
"""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from opgraph.dims import Dim, at_least, divisible
from opgraph.dims.atoms import INF
from opgraph.dims.expr import ONE, ZERO, as_dim, total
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
from opgraph.types.value_types import MAX_TRACKED_ELEMENTS, Elements

END_OF_AXIS = 2**31 - 1
"""Exporters write this index, or a greater one, for "to the end". Symbolic sizes are assumed not to exceed it."""

_INT32_AND_INT64_MAX = (END_OF_AXIS, 2**63 - 1)
_MAX_SPLIT_OUTPUTS = 1 << 16  # A longer list of sizes does not set a Split's number of outputs.


class Slice(Op):
    """Takes `x[start:end:step]` on each of the given axes, much as in Python.

    `starts`, `ends`, `axes` and `steps` are lists of one length. By default the axes are the first ones, and the steps
    are 1. A negative index counts from the end, and one that is out of range is clamped.

    Example:
        >>> x = og.parameter("x", "float32", ["N", "W"])
        >>> print(ops.Slice()(x, starts=[0], ends=[8], axes=[1]).shape)
        [N, min(W, 8)]
    """

    input_dtypes = (None, ElementType.INT64, 1)
    list_inputs = slice(1, None)
    moved_inputs = slice(1)
    axis_inputs = (3,)
    size_inputs = (1, 2, 3, 4)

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
        has_unknown_axes = axes is not None and axes.values is None
        if starts.static_shape is None or ends.static_shape is None or has_unknown_axes:
            # All that can be said is that no axis grows, and that those which are surely not sliced keep their size.
            maybe_sliced = range(x.rank) if axes is None or axes.values is None else ctx.axes(axes.values, x.rank)
            for axis, dim in enumerate(x.dims):
                if axis in maybe_sliced:
                    dims[axis] = ctx.data_size("slice", upper=dim)
            return x.like(dims)

        start_list, end_list = ctx.integers(starts), ctx.integers(ends)
        axis_list = ctx.axes(range(len(start_list)), x.rank) if axes is None else read_axes(ctx, axes, x.rank)
        assert axis_list is not None
        step_list = [ONE] * len(start_list) if steps is None else ctx.integers(steps)
        if not len(start_list) == len(end_list) == len(axis_list) == len(step_list):
            raise ShapeError("starts, ends, axes and steps must have one length")
        for axis, start, end, step in zip(axis_list, start_list, end_list, step_list):
            ctx.require(step != 0, "a step must not be 0")
            if start is None or end is None or step is None or not step.is_static:
                dims[axis] = ctx.data_size("slice", upper=dims[axis])
            elif int(step) < 0 and end in _INT32_AND_INT64_MAX:
                # A node that is disputed, because runtimes and the spec disagree on it, is never folded or rewritten.
                ctx.dispute("going backward to the greatest integer, ONNX Runtime takes all and the spec nothing")
                dims[axis] = ctx.unknown("runtimes differ on a backward slice to the greatest integer")
            else:
                dims[axis] = _slice_length(ctx, dims[axis], start, end, int(step))
        # The least and the greatest element are sure to remain only if nothing is cut off.
        keeps_range = x.value_ranges and tuple(dims) == x.dims
        return with_value_range(x.like(dims), value_range_of(x) if keeps_range else None)

    def compute(
        self, x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
    ) -> Array:
        slices: list[slice] = [slice(None)] * x.ndim
        for index, (start, end) in enumerate(zip(starts.ravel().tolist(), ends.ravel().tolist(), strict=True)):
            axis = index if axes is None else axes.item(index)
            step = 1 if steps is None else steps.item(index)
            slices[axis] = _python_slice(x.shape[axis], start, end, step)
        return x[tuple(slices)].copy()

    def pick_elements(
        self,
        x: TensorType,
        starts: TensorType,
        ends: TensorType,
        axes: TensorType | None = None,
        steps: TensorType | None = None,
    ) -> Elements | None:
        if x.elements is None or x.rank != 1 or not starts.values or not ends.values:
            return None
        step_list = (1,) if steps is None else steps.values
        if not step_list:
            return None
        return x.elements[_python_slice(len(x.elements), starts.values[0], ends.values[0], step_list[0])]

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x, starts, _ends, axes, steps = (*inputs, None, None)[:5]  # The last two inputs may be missing.
        assert x is not None and starts is not None
        sliced_axes: Sequence[int] | None
        if axes is not None:
            sliced_axes = axes.values
        elif starts.static_shape:
            sliced_axes = range(int(starts.size))
        else:
            sliced_axes = None if starts.static_shape is None else ()
        if sliced_axes is None:
            return []
        links = identity_links_except(x, *sliced_axes)
        # A sliced axis has a link only if its step and its first position are constants.
        step_list = [1] * len(sliced_axes) if steps is None else steps.values
        for axis, start, step in zip(sliced_axes, starts.values or (), step_list or ()):
            size = x.dims[axis].value
            if size is not None:
                first, _, _ = _python_slice(size, start, 0, step).indices(size)
            elif start >= 0 and step > 0:
                first = start  # If the axis is too short to have this position, the output is empty.
            else:
                continue
            links.append(Link(0, axis % x.rank, axis % x.rank, Reach(stride=step, first=first, last=first)))
        return links


def _python_slice(size: int, start: int, end: int, step: int) -> slice:
    """Return the Python slice that takes the same elements as Slice does from an axis of this size."""
    if step > 0:
        return slice(start, end, step)
    # Going backward, ONNX clamps the start into the axis, and ONNX Runtime reads an end of INT_MAX as "to the end".
    return slice(max(start, -size), None if end in _INT32_AND_INT64_MAX else end, step)


def _slice_length(ctx: Context, size: Dim, start: Dim, end: Dim, step: int) -> Dim:
    """Return a formula for the number of elements in `start:end:step`, on an axis of this size.

    An index stands for the position `index + size` if it is negative, and for itself otherwise. If its sign is not
    known, the length is worked out for each sign, with that sign as a further fact, and the two formulas are combined.
    For example, `1:-1` on an axis of size `W` runs from position 1 to position `W - 1`, and has length `max(W - 2, 0)`.
    """
    if size.value is not None and start.value is not None and end.value is not None:
        return as_dim(len(range(size.value)[_python_slice(size.value, start.value, end.value, step)]))

    def split_on_sign(facts: Facts, index: Dim, length_for: Callable[[Facts, Dim], Dim]) -> Dim:
        """Return `length_for(facts, position)` for the position that an index stands for, in one case or in two."""
        if index.value is not None and abs(index.value) >= END_OF_AXIS and size.value is None:
            # Taking a huge index to lie outside the axis keeps `min(W, 2147483647)` out of every later formula.
            max_size = abs(index.value)
            if index.value < 0 and step < 0:  # Going backward, `-size` is still position 0, and so is inside.
                max_size -= 1
            ctx.assume_range(size, -INF, max_size, "its huge index is taken to mean an end of the axis")
            return length_for(facts, size if index.value > 0 else as_dim(-1))
        is_negative = facts.reduce(at_least(-1, index))  # This is the symbolic condition `index <= -1`.
        if not is_negative.variables:  # The facts have reduced it to true or false.
            return length_for(facts, index + size if is_negative else index)
        if_negative = length_for(facts.learn(is_negative), index + size)
        otherwise = length_for(facts.learn(~is_negative), index)
        return choose(facts, is_negative, if_negative, otherwise)

    def length_from(start_facts: Facts, first: Dim) -> Dim:
        """Return the length of the slice that starts at position `first`, for either sign of the end."""
        return split_on_sign(start_facts, end, lambda facts, stop: _length_between(facts, size, first, stop, step))

    # There are up to four cases: two for the sign of the start, and within each, two for the sign of the end.
    return split_on_sign(ctx.facts, start, length_from)


def _length_between(facts: Facts, size: Dim, first: Dim, stop: Dim, step: int) -> Dim:
    """Return the length of the slice from position `first` up to `stop`. Either may lie outside the axis."""
    if step > 0:
        # This is `min(stop, size) - max(first, 0)`, written as a single minimum.
        distance = facts.minimum(stop - first, stop, size - first, size)
    else:
        distance = facts.minimum(facts.maximum(first, 0), size - 1) - facts.maximum(stop, -1)
    return facts.maximum((distance + abs(step) - 1) // abs(step), 0)


class Concat(Op):
    """Joins tensors along `axis`. They must have the same size on every other axis.

    Example:
        >>> a, b = og.parameter("a", "float32", ["N", 3]), og.parameter("b", "float32", ["N", "K"])
        >>> print(ops.Concat(axis=1)(a, b).shape)
        [N, K + 3]
    """

    input_dtypes = (0,)
    moved_inputs = slice(None)
    axis_attributes = ("axis",)
    axis: int

    def infer(self, ctx: Context, first: TensorType, *others: TensorType) -> TensorType:
        if not others and first.known_dims is not None:
            ctx.axis(self.axis, first.rank)
            return first
        parts = (first, *others)
        dtype = ctx.same_dtype(*parts)
        # One input of known rank is enough. If there is none, `first.rank` ends the rule with an unknown rank.
        rank = (first if first.known_dims else next((x for x in parts if x.known_dims is not None), first)).rank
        axis = ctx.axis(self.axis, rank)
        shapes = [ctx.dims(x, rank, "each input") for x in parts]
        dims = list(shapes[0])
        for shape in shapes[1:]:
            for other_axis, size in enumerate(shape):
                if other_axis != axis and size is not dims[other_axis]:
                    dims[other_axis] = ctx.same(dims[other_axis], size, f"the sizes on axis {other_axis}")
        dims[axis] = total([shape[axis] for shape in shapes])
        result = first.like(dims, dtype)

        # Models build the index tuples of GatherND and ScatterND by joining columns. Each column indexes another axis,
        # so each keeps a value range of its own.
        if first.value_ranges and axis == rank - 1 and all(shape[axis] == 1 for shape in shapes):
            column_ranges = tuple(filter(None, map(value_range_of, parts)))
            if len(column_ranges) == len(parts):
                return result.with_elements(value_ranges=column_ranges)
        return result

    def compute(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def pick_elements(self, *inputs: TensorType) -> Elements | None:
        if self.axis % inputs[0].rank:
            return None
        return tuple([element for x in inputs for element in x.elements or ()])

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        axis = self.axis % outputs[0].rank
        links = []
        offset = ZERO  # This is where the next input starts in the output.
        for index, x in enumerate(inputs):
            links += identity_links_except(x, axis, input=index)
            if offset.value is not None:
                links.append(Link(index, axis, axis, Reach(stride=1, first=-offset.value, last=-offset.value)))
            offset += x.dims[axis]
        return links


class Split(Op):
    """Cuts a tensor along `axis` into parts of the sizes that `split` lists, or else into `num_outputs` equal parts, of
    which the last may be smaller.

    Attributes:
        axis: The axis to cut.
        num_outputs: The number of parts. It is needed if there is no input `split`.
        even: Whether the last part, too, must be as large as the others, as in ONNX before opset 18.

    Example:
        >>> a, b = ops.Split(axis=1, num_outputs=2)(og.parameter("x", "float32", ["N", 5]))
        >>> print(a.shape, b.shape)
        [N, 3] [N, 2]
    """

    input_dtypes = (None, ElementType.INT64)
    list_inputs = slice(1, None)
    outputs = ONE_OR_MORE
    moved_inputs = slice(1)
    axis_attributes = ("axis",)
    size_inputs = (1,)
    axis: int = 0
    num_outputs: int | None = None
    even: bool = False

    def validate(self) -> None:
        check_positive(self, "num_outputs")

    def default_output_count(self) -> int:
        return self.num_outputs or 1

    def specialize_for_inputs(self, inputs: Sequence[Value | None]) -> tuple[Self, int]:
        """Give a node that is built in code one output for each size in `split`."""
        split = inputs[1] if len(inputs) > 1 else None
        split_shape = None if split is None else split.tensor_type.static_shape
        if split_shape and 0 < split_shape[0] <= _MAX_SPLIT_OUTPUTS:
            return self, split_shape[0]
        return self, self.default_output_count()

    def infer(self, ctx: Context, x: TensorType, split: TensorType | None = None) -> list[TensorType]:
        axis = ctx.axis(self.axis, x.rank)
        size = x.dims[axis]
        sizes = self._equal_parts(ctx, size) if split is None else self._listed_parts(ctx, size, split)
        return [x.like([*x.dims[:axis], part, *x.dims[axis + 1 :]]) for part in sizes]

    def _listed_parts(self, ctx: Context, size: Dim, split: TensorType) -> list[Dim]:
        """Return the sizes in `split`, and require that there is one for each output and that they add up to `size`."""
        count = ctx.output_count
        if split.static_shape is not None and (count <= MAX_TRACKED_ELEMENTS or split.elements):
            sizes = ctx.sizes(split, "a part's size")
        else:
            sizes = unknown_dims(ctx, count, "the sizes are not known")
        ctx.require(len(sizes) == count, f"expected {count} sizes, one for each output, found {len(sizes)}")
        ctx.same(total(sizes), size, "the sum of the parts and the axis")
        return sizes

    def _equal_parts(self, ctx: Context, size: Dim) -> list[Dim]:
        """Return the sizes of `num_outputs` parts of an axis, and require that such parts exist."""
        count = ctx.output_count
        ctx.require(self.num_outputs == count, f"num_outputs must be {count} when no sizes are given")
        problem = f"cannot split {size} into {count} parts"
        if self.even:
            ctx.require(divisible(size, count), problem)
            return [size // count] * count
        part = (size + count - 1) // count
        last_part = size - part * (count - 1)
        ctx.require(at_least(last_part, 0), problem)  # For instance, 5 cannot be cut into 4 parts: 2, 2, 2 and -1.
        ctx.expect(at_least(size, count), problem, Strength.MAYBE)  # A runtime may refuse more parts than elements.
        return [part] * (count - 1) + [last_part]

    def compute(self, x: Array, split: Array | None = None) -> tuple[Array, ...]:
        size = x.shape[self.axis]
        if split is not None:
            adds_up = split.sum() == size
            cuts = np.cumsum(split)[:-1]
        else:
            count = self.num_outputs or 1
            adds_up = not self.even or size % count == 0
            cuts = (size + count - 1) // count * np.arange(1, count)
        if not adds_up:
            raise ValueError("the parts do not add up to the axis")
        return tuple(part.copy() for part in np.split(x, cuts, self.axis))

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        axis = self.axis % inputs[0].rank
        links = identity_links_except(inputs[0], axis)
        offset = ZERO  # This is where the next output starts in the input.
        for index, y in enumerate(outputs):
            if offset.value is not None:
                shift = Reach(stride=1, first=offset.value, last=offset.value)
                links.append(Link(0, axis, axis, shift, output=index))
            offset += y.dims[axis]
        return links
