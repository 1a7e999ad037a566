"""Layers that cut and pad."""

import functools
from collections.abc import Sequence

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.slicing import pad_by_gathering
from opgraph.formats.openvino.layers.export_support import Spec, exports, lacks
from opgraph.formats.openvino.layers.import_support import Layer, Made, UnsupportedError, imports, make, need
from opgraph.graph import Op, Value, constant
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import as_scalar, cast_to
from opgraph.ops.tensors.slicing import END_OF_AXIS
from opgraph.types import Array, ElementType

_LAST, _FIRST = 2**63 - 1, -(2**63)


def _ends_in_the_axis(layer: Layer, ends: Value, steps_at: int) -> Value:
    """Going backward to the greatest integer, OpenVINO takes nothing, and ONNX Runtime all."""
    steps = layer.array(steps_at) if len(layer.inputs) > steps_at else np.ones(1)
    if steps is not None and steps.min(initial=1) > 0:
        return ends
    if (known := ends.constant) is not None:
        return int64_constant(
            np.minimum(known, END_OF_AXIS - 1)
            if steps is None
            else np.where(steps < 0, np.minimum(known, END_OF_AXIS - 1), known)
        )
    return make(ops.Min(), ends, int64_constant(END_OF_AXIS - 1))


@imports("Slice")
def _read_slice(layer: Layer) -> Made:
    axes = layer.vector(4) if len(layer.inputs) > 4 else None
    ends = _ends_in_the_axis(layer, layer.vector(2), 3)
    return make(ops.Slice(), layer.inputs[0], layer.vector(1), ends, axes, layer.vector(3))


@exports(ops.Slice)
def _write_slice(
    op: Op, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Spec:
    steps = steps or ops.Expand()(constant(1, starts.dtype), ops.Shape()(starts))
    if (known := steps.tensor_type.values) and min(
        known
    ) <= -END_OF_AXIS:  # OpenVINO overflows when it negates such a step
        steps = constant([max(step, 1 - END_OF_AXIS) for step in known], steps.dtype)
    is_forward = min(steps.tensor_type.values or [-1]) > 0
    if not is_forward and not all(end < END_OF_AXIS for end in ends.tensor_type.values or [END_OF_AXIS]):
        starts, ends, steps = (cast_to(each, ElementType.INT64) for each in (starts, ends, steps))
        ends = ops.Where()((steps < 0) & (ops.Equal()(ends, END_OF_AXIS) | ops.Equal()(ends, _LAST)), _FIRST, ends)
    return Spec("Slice", 8, [x, starts, ends, steps, *([axes] if axes else [])])


def _mask(layer: Layer, name: str, count: int) -> Array:
    return np.array([*layer.get(f"{name}_mask", "ints", [0]), *[0] * count][:count], bool)


def _picked(vector: Value, places: Sequence[int], count: int) -> Value:
    if len(places) == count:
        return vector
    known = vector.constant
    return make(ops.Gather(), vector, int64_constant(places)) if known is None else int64_constant(known[list(places)])


def _masked(vector: Value, mask: Array, instead: Array) -> Value:
    if not mask.any():
        return vector
    known = vector.constant
    if known is None:
        return make(ops.Where(), constant(mask), int64_constant(instead), vector)
    return int64_constant(np.where(mask, instead, known))


@imports("StridedSlice")
def _read_strided_slice(layer: Layer) -> Made:
    """numpy's basic indexing. Behind an ellipsis, axes count from the end."""
    count = layer.shaped(1).size.value
    if count is None:
        raise UnsupportedError
    steps = np.array(layer.numbers(3) if len(layer.inputs) > 3 else [1] * count)
    is_gap = _mask(layer, "ellipsis", count)
    is_new = _mask(layer, "new_axis", count) & ~is_gap
    is_dropped = _mask(layer, "shrink_axis", count) & ~is_gap & ~is_new
    is_cut = ~is_gap & ~is_new & ~is_dropped
    need(is_gap.sum() <= 1)
    is_behind = np.cumsum(is_gap) > 0

    def numbered(counts: Array) -> Array:
        return np.cumsum(counts) - 1 - np.where(is_behind, counts.sum(), 0)

    axes, backward = numbered(is_cut | is_dropped), (steps < 0) & is_cut
    starts = _masked(layer.vector(1), _mask(layer, "begin", count), np.where(backward, -1, 0))
    ends = _masked(
        _ends_in_the_axis(layer, layer.vector(2), 3), _mask(layer, "end", count), np.where(backward, _FIRST, _LAST)
    )
    x = layer.inputs[0]
    if cut := np.flatnonzero(is_cut).tolist():
        x = make(
            ops.Slice(),
            x,
            _picked(starts, cut, count),
            _picked(ends, cut, count),
            int64_constant(axes[cut]),
            int64_constant(steps[cut]),
        )
    # In this order, no axis moves before its turn.
    for at in sorted(np.flatnonzero(is_dropped), key=lambda at: -abs(axes[at])):
        x = make(ops.Gather(axis=int(axes[at])), x, make(ops.Gather(), starts, int64_constant(at)))
    if is_new.any():
        x = make(ops.Unsqueeze(), x, int64_constant(numbered(is_cut | is_new)[is_new]))
    return make(ops.Identity(), x) if x is layer.inputs[0] else x


@imports("Split", "VariadicSplit")
def _read_split(layer: Layer) -> Made:
    (axis,), x, count = layer.numbers(1), layer.inputs[0], len(layer.results)
    if len(layer.inputs) == 2:
        return make(ops.Split(axis=axis, num_outputs=count, even=True), x, outputs=count)
    sizes = layer.vector(2)
    if sizes.constant is None or -1 in sizes.constant:  # -1 takes what is left
        size = make(ops.Gather(), make(ops.Shape(), x), int64_constant([axis]))
        rest = make(ops.Sub(), make(ops.Sub(), size, int64_constant([1])), make(ops.ReduceSum(), sizes))
        sizes = make(ops.Where(), make(ops.Equal(), sizes, int64_constant([-1])), rest, sizes)
    return make(ops.Split(axis=axis), x, sizes, outputs=count)


@exports(ops.Split)
def _write_split(op: ops.Split, x: Value, sizes: Value | None = None) -> Spec:
    if sizes is not None:
        return Spec("VariadicSplit", 1, [x, int64_constant(op.axis), sizes])
    if not op.even:
        raise lacks("Split with a smaller last part")
    return Spec("Split", 1, [x, int64_constant(op.axis)], {"num_splits": op.num_outputs})


class SymmetricPad(Op):
    """Mirrors about the edges, which are thus repeated. The amounts are not negative."""

    def decompose(self, x: Value, before: Value, after: Value) -> Value:
        amounts = [(before[axis], after[axis]) for axis in range(len(x.shape))]
        return ops.Identity()(pad_by_gathering("symmetric", x, amounts, None))


@exports(SymmetricPad)
def _write_symmetric_pad(op: Op, *inputs: Value) -> Spec:
    return Spec("Pad", 12, inputs, {"pad_mode": "symmetric"})


def _limited(vector: Value, op: ops.Max | ops.Min) -> Value:
    known = vector.constant
    return make(op, vector, int64_constant(0)) if known is None else int64_constant(op.compute(known, np.int64(0)))


def _joined(before: Value, after: Value) -> Value:
    if before.constant is None or after.constant is None:
        return make(ops.Concat(axis=0), before, after)
    return int64_constant([*before.constant, *after.constant])


@imports("Pad")
def _read_pad(layer: Layer) -> Made:
    """OpenVINO pads and then crops, where ONNX crops and then pads."""
    x, sides, mode = layer.inputs[0], (layer.vector(1), layer.vector(2)), layer.get("pad_mode")
    if mode == "constant":
        return make(ops.Pad(), x, _joined(*sides), *layer.inputs[3:])
    may_crop = layer.opset >= 12 and any(side.constant is None or side.constant.min(initial=0) < 0 for side in sides)
    added = [_limited(side, ops.Max()) for side in sides] if may_crop else sides
    x = make(SymmetricPad(), x, *added) if mode == "symmetric" else make(ops.Pad(mode=mode), x, _joined(*added))
    return make(ops.Pad(), x, _limited(_joined(*sides), ops.Min())) if may_crop else x


@exports(ops.Pad)
def _write_pad(op: ops.Pad, x: Value, pads: Value, value: Value | None = None, axes: Value | None = None) -> Spec:
    if op.mode == "wrap" or axes is not None:
        raise lacks("wrap padding" if axes is None else "Pad of some axes")
    split = functools.partial(ops.Split(num_outputs=2, even=True), outputs=2)
    if op.mode == "constant":
        has_value = value is not None and value.tensor_type.size != 0
        fill = [as_scalar(cast_to(value, x.dtype))] if value is not None and has_value else []
        if (amounts := pads.tensor_type.values) and min(amounts) < 0 < max(amounts):
            # OpenVINO crashes where it crops more than the data has, although there is padding to crop.
            x, pads = (
                ops.Pad()(x, int64_constant(np.maximum(amounts, 0)), *fill),
                int64_constant(np.minimum(amounts, 0)),
            )
        return Spec("Pad", 12, [x, *split(pads), *fill], {"pad_mode": op.mode})
    if min(pads.tensor_type.values or [-1]) < 0:
        x, pads = ops.Pad()(x, ops.Min()(pads, 0)), ops.Max()(pads, 0)
    return Spec("Pad", 12, [x, *split(pads)], {"pad_mode": op.mode})


@imports("ReverseSequence")
def _read_reverse_sequence(layer: Layer) -> Made:
    axes = layer.get("batch_axis", "int", 0) % layer.rank(), layer.get("seq_axis", "int", 1) % layer.rank()
    need(sorted(axes) == [0, 1])
    return make(ops.ReverseSequence(batch_axis=axes[0], time_axis=axes[1]), layer.inputs[0], layer.integers(1))


@exports(ops.ReverseSequence)
def _write_reverse_sequence(op: ops.ReverseSequence, x: Value, lengths: Value) -> Spec:
    return Spec("ReverseSequence", 1, [x, lengths], {"batch_axis": op.batch_axis, "seq_axis": op.time_axis})
