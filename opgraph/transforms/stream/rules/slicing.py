"""Rules for the ops that pick positions along time: Slice, Split, and a Gather that cuts the input into frames."""

from typing import Any

import numpy as np

from opgraph import ops
from opgraph.dims import Dim, maximum
from opgraph.dims.expr import ONE, ZERO, product
from opgraph.graph import Node, Reach, Value
from opgraph.ops.building.constants import int64_constant
from opgraph.transforms.stream.builder import Builder
from opgraph.transforms.stream.pointwise import real_dims
from opgraph.transforms.stream.rules.borders import can_pass_borders, within_borders
from opgraph.transforms.stream.rules.excerpts import Head
from opgraph.transforms.stream.rules.sliding import fixed_amount, integers_of, read_windows, require_own_axis
from opgraph.transforms.stream.rules.tables import RULES
from opgraph.transforms.stream.streamed import CannotStream, Converted, Streamed
from opgraph.types import Array, ElementType


@RULES.register(ops.Slice)
def _slice(builder: Builder, node: Node, x: Converted, *_bounds: Converted | None) -> Converted | None:
    if not isinstance(x, Streamed):
        return None
    rank, axes_input, steps_input = x.value.ndim, node.input(3), node.input(4)
    count = node.inputs[1].tensor_type.size.value or 0
    axes = list(range(count)) if axes_input is None else [int(a) % rank for a in integers_of(builder, axes_input)]
    if x.axis not in axes:
        return None
    starts, ends = integers_of(builder, node.inputs[1]), integers_of(builder, node.inputs[2])
    steps = [ONE] * count if steps_input is None else integers_of(builder, steps_input)
    index, size = axes.index(x.axis), real_dims(builder, node.outputs[0])[x.axis]
    del axes[index]
    start, _, step = starts.pop(index), ends.pop(index), steps.pop(index)

    if axes:
        if any(map(builder.timeline.depends_on_time, [*starts, *ends, *steps])):
            raise CannotStream("it cuts another axis than time at a place that depends on the length of the input")
        x = x if can_pass_borders(x) else builder.delayed(x)
        x = within_borders(x, ops.Slice()(x.value, starts, ends, axes, steps), x.axis)
    if step.value is None or step.value < 0:
        raise CannotStream("it runs backward along time, or in steps of no fixed size, so it needs the whole input")
    if step == 1 and builder.timeline.are_equal(size, real_dims(builder, node.inputs[0])[x.axis]):
        return x
    if fixed_amount(builder, maximum(start + 1, 0)) == 0:  # A negative start counts from the end.
        start = maximum(start + x.length, 0)
    return _cut(builder, x, start, step.value, size)


@RULES.register(ops.Split)
def _split(builder: Builder, node: Node, x: Converted, _sizes: Converted | None = None) -> list[Converted] | None:
    assert isinstance(node.op, ops.Split)
    if not isinstance(x, Streamed) or node.op.axis % x.value.ndim != x.axis:
        return None
    parts, start = [], ZERO
    for output in node.outputs:
        length = real_dims(builder, output)[x.axis]
        parts.append(_cut(builder, x, start, 1, length))
        start += length
    return parts


def _cut(builder: Builder, x: Streamed, start: Dim, step: int, length: Dim) -> Converted:
    """Return the `length` positions `start`, `start + step` and so on."""
    require_own_axis(x)
    first, sizes = fixed_amount(builder, start), builder.timeline.difference_range(length, 0)
    if first is None or first < 0:
        return CannotStream(f"it starts at position {start}, which depends on the length of the whole input")
    if sizes is not None and first == 0 and step == 1:
        return Head(x, sizes[1])
    if builder.timeline.difference_range(length * step, x.length) is None:
        return CannotStream(f"it keeps {length} of {x.length} positions, which is more than a cut at the ends")
    if step == 1:
        return builder.with_border(x, -first, length)
    windows = read_windows(builder, x, Reach(step, first, first), length)
    picked = ops.Slice()(windows.value, [0], [windows.inputs.count], [x.axis], [step])
    return windows.output(picked, x.axis)


# Frames. Exporters write `unfold` as a Gather whose indices are a Range of starts plus fixed offsets.


@RULES.register(ops.Gather)
def _gather_frames(builder: Builder, node: Node, x: Converted, _indices: Any) -> Streamed | None:
    assert isinstance(node.op, ops.Gather)
    if not isinstance(x, Streamed) or node.op.axis % x.value.ndim != x.axis:
        return None
    found = _moving_indices(builder, node.inputs[1])
    if found is None or found[0].size == 0 or found[0].min() < 0 or found[1] < 1:
        return None
    offsets, stride, axis = found
    reach = Reach(stride, int(offsets.min()), int(offsets.max()))
    windows = read_windows(builder, x, reach, real_dims(builder, node.inputs[1])[axis])
    frames = [offsets - reach.first + frame * stride for frame in range(windows.outputs.count)]
    picked = ops.Gather(axis=x.axis)(windows.value, int64_constant(np.concatenate(frames, axis)))
    return windows.output(picked, x.axis + axis)


def _moving_indices(builder: Builder, indices: Value) -> tuple[Array, int, int] | None:
    """Recognize indices that grow by the same amount from each position along one axis to the next.

    Returns:
        The indices at position 0, with a size of 1 on that axis, then the amount, and the axis.
    """
    chain, value = [], indices
    while not value.made_by(ops.Range):
        node = value.node
        varying = [x for x in node.inputs if x is not None and x.constant is None]
        if node.op.is_view or value.made_by((ops.Transpose, ops.Cast)):
            varying = [node.inputs[0]]
        elif not value.made_by((ops.Add, ops.Mul)) or len(varying) != 1:
            return None
        chain.append(node)
        value = varying[0]
    start, _, delta = (x.constant for x in value.node.inputs)
    # In any other type, the indices may be rounded or wrap around.
    dtypes = {value.dtype, *(node.outputs[0].dtype for node in chain)}
    if start is None or delta is None or not dtypes <= {ElementType.INT32, ElementType.INT64}:
        return None

    offsets, stride, axis, dims = start.reshape(1), delta.item(), 0, real_dims(builder, value)
    for node in reversed(chain):
        new_dims = real_dims(builder, node.outputs[0])
        symbolic = [index for index, dim in enumerate(new_dims) if not dim.is_static]
        if len(symbolic) != 1 or new_dims[symbolic[0]] != dims[axis]:
            return None
        if node.op.is_view:
            if product(dims[:axis]) != product(new_dims[: symbolic[0]]):
                return None
            offsets = offsets.reshape([1 if dim.value is None else dim.value for dim in new_dims])
        elif node.op.is_a(ops.Transpose):
            offsets = node.op.compute(offsets)
        elif not node.op.is_a(ops.Cast):
            (operand,) = (x.constant for x in node.inputs if x.constant is not None)
            if node.op.is_a(ops.Add):
                offsets = offsets + operand
            elif operand.size == 1:
                offsets, stride = offsets * operand, stride * operand.item()
            else:
                return None
        axis, dims = symbolic[0], new_dims
    return offsets, stride, axis
