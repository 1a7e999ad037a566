"""Lowerings of Slice, Split, Pad, Trilu and ReverseSequence.

Each registered function takes an op and its inputs, and returns equal outputs built from other nodes, or None if it
does not apply. The legalizer tries them from top to bottom on a node that a format cannot write. So for each op, a
simpler form of the op itself comes before a replacement with other ops.
"""

from collections.abc import Sequence

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, INT64_MAX, Outputs, wrap_negative
from opgraph.graph import Value, constant
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import (
    arange,
    as_scalar,
    cast_to,
    positions_along,
    size_of,
    sizes_of,
    stack_sizes,
    unsqueeze_to_axis,
)
from opgraph.types import ElementType

_INT32_MAX = 2**31 - 1


def _static_length(vector: Value) -> int:
    """Return the length of a vector, or 0 if it is not static."""
    return int(vector.shape[0].value or 0)


def _clamp(x: Value, low: Value | int, high: Value) -> Value:
    return ops.Min()(ops.Max()(x, low), high)


@COMMON_LOWERINGS.register(ops.Slice)
def slice_without_steps(
    op: ops.Slice, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value | None:
    """Drop steps that are all 1 and count known axes from the front, as the Slice of the oldest opsets requires."""
    if steps is not None:
        known_steps = steps.tensor_type.values
        if not known_steps or any(step != 1 for step in known_steps):
            return None
    if axes is None:
        return op(x, starts, ends)
    known_axes = axes.tensor_type.values
    if known_axes and min(known_axes) < 0:
        axes = constant([axis % len(x.shape) for axis in known_axes], axes.dtype)
    return op(x, starts, ends, axes)


@COMMON_LOWERINGS.register(ops.Slice)
def slice_as_gathers(
    op: ops.Slice, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value | None:
    """Replace a Slice whose axes are known with one Gather for each axis, at the indices that the Slice selects."""
    known_axes = range(_static_length(starts)) if axes is None else axes.tensor_type.values
    if not known_axes:
        return None
    for index, axis in enumerate(known_axes):
        size = size_of(x, axis)
        start = cast_to(starts, ElementType.INT64)[index]
        end = cast_to(ends, ElementType.INT64)[index]
        step = int64_constant(1) if steps is None else cast_to(steps, ElementType.INT64)[index]
        x = ops.Gather(axis=axis)(x, _slice_indices(start, end, step, size))
    return x


def _slice_indices(start: Value, end: Value, step: Value, size: Value) -> Value:
    """Return the indices that `start:end:step` selects from an axis of this size, clamped by ONNX's rules."""
    first = ops.Where()(start < 0, start + size, start)
    stop = ops.Where()(end < 0, end + size, end)
    known_step = step.tensor_type.values
    if known_step and known_step[0] > 0:
        first, stop = _clamp(first, 0, size), _clamp(stop, 0, size)
    else:
        # Going backward, the first index is at most size - 1, and the stop may be -1.
        one_if_backward = (step < 0).astype(ElementType.INT64)
        # ONNX Runtime takes the greatest int32 or int64 to mean "all the way", even when going backward.
        runs_to_front = (step < 0) & (ops.Equal()(end, _INT32_MAX) | ops.Equal()(end, INT64_MAX))
        first = _clamp(first, 0, size - one_if_backward)
        stop = _clamp(ops.Where()(runs_to_front, -1, stop), -one_if_backward, size)
    # Any step longer than the axis selects the same, and a huge one could overflow in Range.
    return ops.Range()(first, stop, _clamp(step, -size - 1, size + 1))


@COMMON_LOWERINGS.register(ops.Split)
def split_in_other_form(op: ops.Split, x: Value, sizes: Value | None = None) -> Outputs | None:
    """Rewrite a Split so that it gives the sizes of its parts in the way that another opset does.

    With a `sizes` input, the other attributes are dropped. An `even` split, as before opset 18, is a special case of
    one by `num_outputs`. That in turn gets explicit sizes: `ceil(size / count)` each, and the rest for the last part.
    """
    if sizes is not None:
        return ops.Split(axis=op.axis)(x, sizes)
    if op.even:
        return op.evolve(even=False)(x)
    count, size = op.num_outputs or 0, size_of(x, op.axis)
    part_size = (size + (count - 1)) / count
    last_size = size - part_size * (count - 1)
    return ops.Split(axis=op.axis)(x, stack_sizes([part_size] * (count - 1) + [last_size]))


@COMMON_LOWERINGS.register(ops.Split)
def split_as_slices(op: ops.Split, x: Value, sizes: Value | None = None) -> Outputs | None:
    """Replace a Split that has a `sizes` input with one Slice for each part, starting where the one before ends."""
    if sizes is None:
        return None
    parts, start = [], int64_constant([0])
    for index in range(_static_length(sizes)):
        end = start + ops.Gather()(sizes, [index])
        parts.append(ops.Slice()(x, start, end, [op.axis]))
        start = end
    return parts


def _fill_value(x: Value, value: Value | None) -> Value | None:
    """Return Pad's value as a scalar of the input's type, or None if it has none. Old opsets always gave a float32."""
    if value is None or value.tensor_type.size == 0:
        return None
    return as_scalar(cast_to(value, x.dtype))


@COMMON_LOWERINGS.register(ops.Pad)
def pad_without_axes(
    op: ops.Pad, x: Value, pads: Value, value: Value | None = None, axes: Value | None = None
) -> Value:
    """Replace Pad's `axes` input with pads of 0 for the other axes, and keep the value only if the mode uses it."""
    if axes is not None:
        rank = len(x.shape)
        axes = wrap_negative(axes, int64_constant(rank))
        # The pads list all the beginnings and then all the ends.
        pads = ops.ScatterElements()(int64_constant([0] * 2 * rank), ops.Concat(axis=0)(axes, axes + rank), pads)
    fill = _fill_value(x, value) if op.mode == "constant" else None
    return op(x, pads) if fill is None else op(x, pads, fill)


@COMMON_LOWERINGS.register(ops.Pad)
def pad_as_gathers(
    op: ops.Pad, x: Value, pads: Value, value: Value | None = None, axes: Value | None = None
) -> Value | None:
    """Replace a Pad that has no `axes` input with one Gather for each padded axis."""
    if axes is not None:
        return None
    rank = len(x.shape)
    amounts = [(pads[axis], pads[rank + axis]) for axis in range(rank)]
    return pad_by_gathering(op.mode, x, amounts, _fill_value(x, value))


def pad_by_gathering(mode: str, x: Value, amounts: Sequence[tuple[Value, Value]], fill: Value | None) -> Value:
    """Pad a tensor by gathering, along each axis, the input index that every output element comes from.

    For example, to reflect 2 elements before an axis of size 4 is to gather `[2, 1, 0, 1, 2, 3]`.

    Args:
        mode: One of Pad's modes, or numpy's "symmetric".
        x: The tensor to pad.
        amounts: For each axis, the scalar amounts before and after it. A negative one crops, and that happens first.
        fill: The scalar for the mode "constant". None stands for 0.
    """
    for axis, (before, after) in enumerate(amounts):
        if before.tensor_type.values == after.tensor_type.values == (0,):
            continue
        size, cropped_before = size_of(x, axis), ops.Max()(-before, 0)
        cropped_size = size - cropped_before - ops.Max()(-after, 0)
        # These are the positions of the outputs, counted from the start of the cropped input.
        offsets = ops.Range()(-before, size + after, 1) - cropped_before
        if mode == "constant":
            # One slice of the fill value is appended, at the index `size`, for all the pads to read.
            slice_shape = stack_sizes([1 if other == axis else length for other, length in enumerate(sizes_of(x))])
            fill_scalar = constant(0, x.dtype) if fill is None else fill
            x = ops.Concat(axis=axis)(x, ops.Expand()(fill_scalar, slice_shape))
            indices = ops.Where()((offsets < 0) | (offsets >= cropped_size), size, offsets + cropped_before)
        else:
            indices = _map_into_axis(mode, offsets, cropped_size) + cropped_before
        x = ops.Gather(axis=axis)(x, indices)
    return x


def _map_into_axis(mode: str, offsets: Value, size: Value) -> Value:
    """Return the index within an axis that each offset, which may lie outside it, reads in this padding mode."""
    if mode == "edge":
        return _clamp(offsets, 0, size - 1)
    # The other modes are periodic. "symmetric" repeats the element at each border, and "reflect" does not.
    periods = {"wrap": size, "reflect": size * 2 - 2, "symmetric": size * 2}
    period = ops.Max()(periods[mode], 1)
    phase = offsets % period
    if mode == "wrap":
        return phase
    mirrored = period - phase - (1 if mode == "symmetric" else 0)
    return ops.Min()(phase, mirrored)


@COMMON_LOWERINGS.register(ops.Trilu)
def trilu_as_where(op: ops.Trilu, x: Value, k: Value | None = None) -> Value:
    """Replace Trilu with a Where that zeroes each element whose `column - row` is on the wrong side of `k`."""
    rows, columns = ops.Unsqueeze()(arange(size_of(x, -2)), [1]), arange(size_of(x, -1))
    diagonals = columns - rows
    boundary = 0 if k is None else as_scalar(k)
    is_zeroed = diagonals < boundary if op.upper else diagonals > boundary
    return ops.Where()(is_zeroed, constant(0, x.dtype), x)


@COMMON_LOWERINGS.register(ops.ReverseSequence)
def reverse_sequence_as_gather(op: ops.ReverseSequence, x: Value, lengths: Value) -> Value:
    """Replace ReverseSequence with a GatherElements: step `t` reads `length - 1 - t`, or itself if past the length."""
    time = positions_along(x, op.time_axis)
    lengths = unsqueeze_to_axis(lengths, op.batch_axis, len(x.shape))
    source_time = ops.Where()(time < lengths, lengths - 1 - time, time)
    return ops.GatherElements(axis=op.time_axis)(x, ops.Expand()(source_time, ops.Shape()(x)))
