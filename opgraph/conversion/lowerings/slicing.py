"""Lowerings of the ops that cut and pad."""

from collections.abc import Sequence

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs
from opgraph.conversion.lowerings.indexing import wrap_negative
from opgraph.graph import Value, constant
from opgraph.ops.building.constants import ints
from opgraph.ops.building.helpers import arange, as_scalar, converted, laid_along, positions, size_of, sizes_of, stacked
from opgraph.ops.tensors.slicing import FAR
from opgraph.types import ElementType

_INT64 = ElementType.INT64


def _count(vector: Value) -> int:
    return int(vector.shape[0].value or 0)


def _within(x: Value, low: Value | int, high: Value) -> Value:
    return ops.Min()(ops.Max()(x, low), high)


@COMMON_LOWERINGS.register(ops.Slice)
def slice_without_steps(
    op: ops.Slice, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value | None:
    if steps is not None and set(steps.tensor_type.values or [None]) != {1}:
        return None
    if axes is None:
        return op(x, starts, ends)
    given = axes.tensor_type.values
    if given and min(given) < 0:
        axes = constant([axis % len(x.shape) for axis in given], axes.dtype)
    return op(x, starts, ends, axes)


@COMMON_LOWERINGS.register(ops.Slice)
def slice_by_gathering(
    op: ops.Slice, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value | None:
    cut = range(_count(starts)) if axes is None else axes.tensor_type.values
    if not cut:
        return None
    for at, axis in enumerate(cut):
        size = size_of(x, axis)
        start, end, step = (ints(1) if v is None else converted(v, _INT64)[at] for v in (starts, ends, steps))
        first, last = (ops.Where()(index < 0, index + size, index) for index in (start, end))
        if (step.tensor_type.values or (0,))[0] > 0:
            first, last = _within(first, 0, size), _within(last, 0, size)
        else:
            back = (step < 0).astype(_INT64)
            is_to_the_end = (step < 0) & (ops.Equal()(end, FAR) | ops.Equal()(end, 2**63 - 1))  # as in ONNX Runtime
            first, last = _within(first, 0, size - back), _within(ops.Where()(is_to_the_end, -1, last), -back, size)
        x = ops.Gather(axis=axis)(x, ops.Range()(first, last, _within(step, -size - 1, size + 1)))
    return x


@COMMON_LOWERINGS.register(ops.Split)
def split_in_the_other_form(op: ops.Split, x: Value, sizes: Value | None = None) -> Outputs | None:
    count = op.num_outputs or 0
    if sizes is not None:
        return ops.Split(axis=op.axis)(x, sizes)
    if op.even:
        return op.evolve(even=False)(x)
    size = size_of(x, op.axis)
    part = (size + (count - 1)) / count
    return ops.Split(axis=op.axis)(x, stacked([*[part] * (count - 1), size - part * (count - 1)]))


@COMMON_LOWERINGS.register(ops.Split)
def split_by_slicing(op: ops.Split, x: Value, sizes: Value | None = None) -> Outputs | None:
    if sizes is None:
        return None
    parts, start = [], ints([0])
    for at in range(_count(sizes)):
        end = start + ops.Gather()(sizes, [at])
        parts.append(ops.Slice()(x, start, end, [op.axis]))
        start = end
    return parts


def _fill(x: Value, value: Value | None) -> Value | None:
    """Old opsets gave the value as float32, whatever the data's type."""
    return None if value is None or value.tensor_type.size == 0 else as_scalar(converted(value, x.dtype))


@COMMON_LOWERINGS.register(ops.Pad)
def pad_every_axis(op: ops.Pad, x: Value, pads: Value, value: Value | None = None, axes: Value | None = None) -> Value:
    if axes is not None:
        rank = len(x.shape)
        places = wrap_negative(axes, ints(rank))
        pads = ops.ScatterElements()(ints([0] * 2 * rank), ops.Concat(axis=0)(places, places + rank), pads)
    fill = _fill(x, value) if op.mode == "constant" else None
    return op(x, pads) if fill is None else op(x, pads, fill)


@COMMON_LOWERINGS.register(ops.Pad)
def _pad_by_gathering(
    op: ops.Pad, x: Value, pads: Value, value: Value | None = None, axes: Value | None = None
) -> Value | None:
    if axes is not None:
        return None
    rank = len(x.shape)
    return pad_by_gathering(op.mode, x, [(pads[axis], pads[rank + axis]) for axis in range(rank)], _fill(x, value))


def pad_by_gathering(mode: str, x: Value, amounts: Sequence[tuple[Value, Value]], fill: Value | None) -> Value:
    """Crops, then pads, by an index for each axis. `mode` is one of Pad's, or numpy's `"symmetric"`."""
    for axis, (before, after) in enumerate(amounts):
        if before.tensor_type.values == after.tensor_type.values == (0,):
            continue
        size, skipped = size_of(x, axis), ops.Max()(-before, 0)
        kept = size - skipped - ops.Max()(-after, 0)
        at = ops.Range()(-before, size + after, 1) - skipped
        if mode == "constant":
            slab = stacked([1 if other == axis else each for other, each in enumerate(sizes_of(x))])
            x = ops.Concat(axis=axis)(x, ops.Expand()(fill or constant(0, x.dtype), slab))
            index = ops.Where()((at < 0) | (at >= kept), size, at + skipped)
        else:
            index = _folded_into(mode, at, kept) + skipped
        x = ops.Gather(axis=axis)(x, index)
    return x


def _folded_into(mode: str, at: Value, size: Value) -> Value:
    if mode == "edge":
        return _within(at, 0, size - 1)
    period = ops.Max()({"wrap": size, "reflect": size * 2 - 2, "symmetric": size * 2}[mode], 1)
    place = at % period
    if mode == "wrap":
        return place
    return ops.Min()(place, period - place - int(mode == "symmetric"))


@COMMON_LOWERINGS.register(ops.Trilu)
def triangle_from_positions(op: ops.Trilu, x: Value, k: Value | None = None) -> Value:
    rows, columns = ops.Unsqueeze()(arange(size_of(x, -2)), [1]), arange(size_of(x, -1))
    offsets, diagonal = columns - rows, 0 if k is None else as_scalar(k)
    return ops.Where()(offsets < diagonal if op.upper else offsets > diagonal, constant(0, x.dtype), x)


@COMMON_LOWERINGS.register(ops.ReverseSequence)
def reverse_by_gathering(op: ops.ReverseSequence, x: Value, lengths: Value) -> Value:
    time, ends = positions(x, op.time_axis), laid_along(lengths, op.batch_axis, len(x.shape))
    index = ops.Expand()(ops.Where()(time < ends, ends - 1 - time, time), ops.Shape()(x))
    return ops.GatherElements(axis=op.time_axis)(x, index)
