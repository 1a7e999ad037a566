"""Rules for Pad and Concat along time, which give a tensor a `Border`, and for the ops that a border passes through."""

from collections.abc import Callable, Sequence
from typing import Any

from opgraph import ops
from opgraph.dims import Dim, minimum
from opgraph.dims.expr import as_dim
from opgraph.graph import Node, Value, constant
from opgraph.graph.adoption import copy_node
from opgraph.transforms.static.builder import along_axis, number_as_array, select
from opgraph.transforms.stream.builder import Builder
from opgraph.transforms.stream.pointwise import available, real_dims, run_pointwise
from opgraph.transforms.stream.rules.excerpts import Head, copied_positions
from opgraph.transforms.stream.rules.sliding import are_fixed, fill_of, fixed_amount, integers_of, require_own_axis
from opgraph.transforms.stream.rules.tables import RULES
from opgraph.transforms.stream.streamed import CannotStream, Converted, Streamed
from opgraph.types import ElementType

_Fill = float | Value


@RULES.register(ops.Pad)
def _pad(
    builder: Builder, node: Node, x: Converted, _pads: Converted, value: Any = None, _axes: Converted | None = None
) -> Streamed | None:
    op = node.op
    assert isinstance(op, ops.Pad)
    if not isinstance(x, Streamed) or not are_fixed((value,)) or node.inputs[1].tensor_type.elements is None:
        return None
    rank, amounts, axes_input = x.value.ndim, integers_of(builder, node.inputs[1]), node.input(3)
    axes = range(rank) if axes_input is None else [int(axis) % rank for axis in integers_of(builder, axes_input)]
    pads: list[Dim | int] = [0] * (2 * rank)
    for axis, before, after in zip(axes, amounts, amounts[len(axes) :]):
        pads[axis], pads[rank + axis] = before, after
    before_time, after_time = pads[x.axis], pads[rank + x.axis]
    pads[x.axis] = pads[rank + x.axis] = 0
    if any(isinstance(pad, Dim) and builder.timeline.depends_on_time(pad) for pad in pads):
        raise CannotStream("it pads another axis than time by an amount that depends on the length of the whole input")

    fill = fill_of(value)
    if any(pad != 0 for pad in pads):
        fills = [border.fill for border in x.borders if border.mode == "constant" and (border.before or border.after)]
        if not can_pass_borders(x) or (op.mode == "constant" and not all(_are_same(fill, f) for f in fills)):
            x = builder.delayed(x)
        x = within_borders(x, op(x.value, pads, value), x.axis)
    if before_time == 0 and after_time == 0:
        return x

    require_own_axis(x)
    if op.mode == "wrap":
        raise CannotStream("it pads each end of the recording with the other end, so it needs the whole input")
    if x.value.dtype is ElementType.STRING:
        raise CannotStream("strings cannot be padded along time")
    start = fixed_amount(builder, as_dim(before_time))
    if start is None:
        raise CannotStream(f"it pads the start by {before_time}, which depends on the length of the whole input")
    length = real_dims(builder, node.outputs[0])[x.axis]
    return builder.with_border(x, start, length, op.mode, fill)


def _are_same(a: _Fill, b: _Fill) -> bool:
    return a is b if isinstance(a, Value) or isinstance(b, Value) else a == b


# Concat.


@RULES.register(ops.Concat)
def _concat(builder: Builder, node: Node, *inputs: Converted) -> Streamed | None:
    """Join parts of fixed lengths to the two ends of one streamed tensor."""
    assert isinstance(node.op, ops.Concat)
    streams = [(index, x) for index, x in enumerate(inputs) if isinstance(x, Streamed)]
    if not streams or any(x.axis != node.op.axis % x.value.ndim for _, x in streams):
        return None
    if len(streams) > 1:
        raise CannotStream("it joins one whole recording to the end of another")
    ((middle, x),) = streams
    require_own_axis(x)
    whole, axis = node.inputs[middle], x.axis

    def length_with(parts: Sequence[Value], length: Dim) -> Dim:
        return builder.timeline.facts.simplify(sum((real_dims(builder, part)[axis] for part in parts), length))

    for at_start, indices in (True, range(middle)), (False, range(middle + 1, len(inputs))):
        parts = [node.inputs[index] for index in indices]
        positions = copied_positions(builder, parts, whole, axis)
        mode = _copying_mode(positions, at_start) if positions else None
        if positions and mode:
            # Whatever is at the start already does not change what the end copies, and the other way round.
            x = builder.with_border(x, len(positions) * at_start, length_with(parts, x.length), mode)
            continue
        for index in reversed(indices) if at_start else indices:
            x = _join(builder, x, node.inputs[index], inputs[index], at_start)
    return x._replace(length=real_dims(builder, node.outputs[0])[axis])


def _copying_mode(positions: list[int], at_start: bool) -> str | None:
    """Return the mode of a Pad that adds copies of these positions, where -1 is the last one."""
    count = len(positions)
    if positions == [0 if at_start else -1] * count:
        return "edge"
    mirrored = range(count, 0, -1) if at_start else range(-2, -2 - count, -1)
    return "reflect" if positions == list(mirrored) else None


def _join(builder: Builder, x: Streamed, old: Value, part: Converted, at_start: bool) -> Streamed:
    """Add one input of a Concat to an end of the streamed one."""
    size = real_dims(builder, old)[x.axis]
    length = builder.timeline.facts.simplify(x.length + size)
    fill, prefix_size = _uniform_number(old), _full_prefix_size(builder, size, x.length) if at_start else 0
    if fill is not None and prefix_size is not None:
        return builder.with_border(x, prefix_size, length, "constant", fill)
    if isinstance(part, Head) and at_start and prefix_size == part.count:
        return _join_head(builder, x, part, length)
    given, count = available(part), fixed_amount(builder, size)
    if count is None or not isinstance(given, Value):
        raise CannotStream(f"it joins {size} positions to the recording, which is not a fixed number")
    return builder.with_border(x, count * at_start, length, "given", given)


def _full_prefix_size(builder: Builder, size: Dim, rest: Dim) -> int | None:
    """Return the size that a prefix has whenever any of the `rest` follows it, or None if that varies.

    The prefix `x[:2]`, for example, is shorter than 2 only if `x[2:]` is empty.
    """
    sizes = builder.timeline.difference_range(size, 0)
    return sizes[1] if sizes is not None and fixed_amount(builder, minimum(sizes[1] - size, rest)) == 0 else None


def _uniform_number(old: Value) -> float | None:
    """Return the number that all elements of a value of the old model hold, if they are known to hold the same one."""
    while old.made_by((ops.Expand, ops.Tile)):
        old = old.node.inputs[0]
    filled = old.made_by(ops.ConstantOfShape)
    if filled is not None and filled.value is None:
        return 0
    array = old.constant if filled is None or filled.value is None else filled.value.read()
    if array is None or not array.size or old.dtype is ElementType.STRING or (array != array.flat[0]).any():
        return None
    return array.flat[0].item()


def _join_head(builder: Builder, x: Streamed, head: Head, length: Dim) -> Streamed:
    """Put the first positions of another streamed tensor in front, as a pre-emphasis filter does with sample 0."""
    other = head.source
    if (other.per_step, other.axis, other.value.ndim) != (x.per_step, x.axis, x.value.ndim):
        raise head
    shifted = builder.with_border(x, head.count, x.length + head.count)
    delays = [max(y.delay, builder.least_delay(y, x.per_step, length)) for y in (other, shifted)]
    result = Streamed(x.value, x.axis, x.per_step, max(delays), length)
    is_head = ops.Less()(builder.clock.positions(result.newest), [head.count])
    builder.clock.start(result.newest._replace(first=-result.delay - head.count))  # The clock must count past the head.
    chunks = builder.read(other, result.newest), builder.read(shifted, result.newest)
    return result._replace(value=select(along_axis(is_head, x.axis, x.value.ndim), *chunks))


# Ops between a Pad and the op that reads it. They leave the padding for later, since adding it now would add delay.


def can_pass_borders(x: Streamed) -> bool:
    """Return whether an op that moves the elements within each position of `x` may run before its borders are made."""
    return all(border.mode != "given" for border in x.borders)


def within_borders(x: Streamed, value: Value, axis: int, convert: Callable[[_Fill], _Fill] | None = None) -> Streamed:
    """Return `x` with another chunk inside the same borders. `convert` gives the new fill of a constant border."""
    border = x.border
    if border is not None:
        is_filled = border.mode == "constant" and (border.before > 0 or border.after > 0)
        fill = convert(border.fill) if convert and is_filled else border.fill
        border = border._replace(fill=fill, source=within_borders(border.source, value, axis, convert))
    return x._replace(value=value, axis=axis, border=border)


def _is_padded_at_start(x: Streamed) -> bool:
    return any(border.before > 0 for border in x.borders) and can_pass_borders(x)


@RULES.register(ops.Transpose, ops.Reshape, ops.Squeeze, ops.Unsqueeze, ops.Flatten, ops.Identity)
def _move_within_borders(builder: Builder, node: Node, x: Converted, *others: Converted | None) -> Streamed | None:
    if not isinstance(x, Streamed) or not _is_padded_at_start(x) or x.length not in real_dims(builder, node.outputs[0]):
        return None
    chunk = x._replace(border=None, delay=max(builder.timeline.least_delay(x.length), 0))  # This needs no history.
    (moved,) = run_pointwise(builder, node, [chunk, *others])
    if not isinstance(moved, Streamed) or not moved.has_own_axis or moved.newest != chunk.newest:
        return None
    return within_borders(x, moved.value, moved.axis)


@RULES.register(ops.Cast, ops.QuantizeLinear, ops.DequantizeLinear)
def _convert_within_borders(_builder: Builder, node: Node, x: Converted, *scales: Any) -> Streamed | None:
    if not isinstance(x, Streamed) or not _is_padded_at_start(x) or not are_fixed(scales):
        return None
    if any(scale is not None and scale.ndim for scale in scales):
        return None
    dtype = x.value.dtype

    def convert(fill: _Fill) -> Value:
        scalar = fill if isinstance(fill, Value) else constant(number_as_array(fill, dtype))
        return copy_node(node, [scalar, *scales]).outputs[0]

    return within_borders(x, convert(x.value), x.axis, convert)
