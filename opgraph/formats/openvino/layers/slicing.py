"""Importers and exporters for OpenVINO's layers that slice, split, pad and reverse tensors.

The helpers here compute an index vector directly where its inputs are constant, and build nodes only where they are
not. That keeps the bounds of an imported slice or pad constant wherever the file's are. Importers read
`value.constant`, which is the array of a Constant node. Exporters run after inference, and read
`value.tensor_type.values`, which has the elements that inference has worked out. Each is None if there are none.
"""

from collections.abc import Sequence

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import INT64_MAX, INT64_MIN
from opgraph.conversion.lowerings.slicing import pad_by_gathering
from opgraph.conversion.target import Illegality
from opgraph.formats.openvino.layers.export_support import (
    LayerSpec,
    openvino_has_no,
    register_check,
    register_exporter,
)
from opgraph.formats.openvino.layers.import_support import (
    Outputs,
    ParsedLayer,
    apply_op,
    register_importer,
    require_supported,
)
from opgraph.graph import Node, Op, Value, constant
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import (
    as_scalar,
    cast_to,
)
from opgraph.ops.tensors.slicing import END_OF_AXIS
from opgraph.types import Array, ElementType

# Slices. Models write the greatest int32 (`END_OF_AXIS`) or int64 for "to the end". With a negative step, ONNX Runtime
# takes such an end for "all the way back to the first element". OpenVINO clamps it to the axis, and so takes nothing.

# These are positions among the inputs of Slice and StridedSlice. The data comes first, and only Slice has axes.
_STARTS_INPUT = 1
_ENDS_INPUT = 2
_STEPS_INPUT = 3
_AXES_INPUT = 4


def _import_ends(layer: ParsedLayer) -> Value:
    """Return a slice's ends. Where the step may be negative they are capped, so that none means "to the end"."""
    ends = layer.int64_vector(_ENDS_INPUT)
    steps = layer.try_constant(_STEPS_INPUT) if len(layer.inputs) > _STEPS_INPUT else np.ones(1)
    if steps is not None and steps.min(initial=1) > 0:
        return ends
    known_ends = ends.constant
    if known_ends is None:
        return apply_op(ops.Min(), ends, int64_constant(END_OF_AXIS - 1))
    capped = np.minimum(known_ends, END_OF_AXIS - 1)
    return int64_constant(capped if steps is None else np.where(steps < 0, capped, known_ends))


@register_importer("Slice")
def _import_slice(layer: ParsedLayer) -> Outputs:
    """OpenVINO's Slice takes the steps before the optional axes, and ONNX's after them."""
    axes = layer.int64_vector(_AXES_INPUT) if len(layer.inputs) > _AXES_INPUT else None
    ends = _import_ends(layer)
    starts, steps = layer.int64_vector(_STARTS_INPUT), layer.int64_vector(_STEPS_INPUT)
    return apply_op(ops.Slice(), layer.inputs[0], starts, ends, axes, steps)


@register_exporter(ops.Slice)
def _export_slice(
    op: Op, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> LayerSpec:
    """OpenVINO requires the steps. Going backward, "to the end" has to be written as the least integer."""
    if steps is None:
        steps = ops.Expand()(constant(1, starts.dtype), ops.Shape()(starts))
    known_steps = steps.tensor_type.values
    if known_steps and min(known_steps) <= -END_OF_AXIS:  # OpenVINO overflows when it negates such a step.
        steps = constant([max(step, 1 - END_OF_AXIS) for step in known_steps], steps.dtype)

    may_go_backward = not known_steps or min(known_steps) <= 0
    if may_go_backward and _may_mean_to_the_end(ends):
        starts, ends, steps = (cast_to(vector, ElementType.INT64) for vector in (starts, ends, steps))
        is_backward = steps < 0
        is_to_the_end = ops.Equal()(ends, END_OF_AXIS) | ops.Equal()(ends, INT64_MAX)
        ends = ops.Where()(is_backward & is_to_the_end, INT64_MIN, ends)
    inputs = [x, starts, ends, steps]
    return LayerSpec("Slice", 8, inputs if axes is None else [*inputs, axes])


def _may_mean_to_the_end(ends: Value) -> bool:
    known_ends = ends.tensor_type.values
    return not known_ends or max(known_ends) >= END_OF_AXIS


@register_importer("StridedSlice")
def _import_strided_slice(layer: ParsedLayer) -> Outputs:
    """StridedSlice is numpy's basic indexing, which takes a Slice, some Gathers and an Unsqueeze in ONNX.

    The inputs hold a start, an end and a step for each entry of the subscript. Attributes with a flag for each entry,
    the *masks*, say which entries are not ranges, and which ranges leave out their start or end. For example:

        x[1:, None, ..., 2]
        end_mask          1, 0, 0, 0    `1:` becomes a Slice of axis 0.
        new_axis_mask     0, 1, 0, 0    `None` becomes an Unsqueeze of axis 1.
        ellipsis_mask     0, 0, 1, 0    Axes after `...` count from the end, so the rank need not be known.
        shrink_axis_mask  0, 0, 0, 1    `2` becomes a Gather on axis -1.
    """
    count = layer.element_count(_STARTS_INPUT)
    steps = np.array(layer.constant_list(_STEPS_INPUT) if len(layer.inputs) > _STEPS_INPUT else [1] * count)
    is_ellipsis = _read_mask(layer, "ellipsis_mask", count)
    is_new_axis = _read_mask(layer, "new_axis_mask", count) & ~is_ellipsis
    is_index = _read_mask(layer, "shrink_axis_mask", count) & ~is_ellipsis & ~is_new_axis
    is_range = ~is_ellipsis & ~is_new_axis & ~is_index
    require_supported(is_ellipsis.sum() <= 1)
    is_after_ellipsis = np.cumsum(is_ellipsis) > 0

    def assign_axes(has_axis: Array) -> Array:
        """Return the axis for each entry that `has_axis`: 0, 1, ... before the ellipsis, and ..., -2, -1 after it."""
        from_the_front = np.cumsum(has_axis) - 1
        return np.where(is_after_ellipsis, from_the_front - has_axis.sum(), from_the_front)

    input_axes = assign_axes(is_range | is_index)
    is_backward = (steps < 0) & is_range
    default_starts = np.where(is_backward, -1, 0)
    default_ends = np.where(is_backward, INT64_MIN, INT64_MAX)
    starts = _replace_where(layer.int64_vector(_STARTS_INPUT), _read_mask(layer, "begin_mask", count), default_starts)
    ends = _replace_where(_import_ends(layer), _read_mask(layer, "end_mask", count), default_ends)

    x = layer.inputs[0]
    range_entries = np.flatnonzero(is_range).tolist()
    if range_entries:
        range_starts, range_ends = _take(starts, range_entries, count), _take(ends, range_entries, count)
        range_axes, range_steps = int64_constant(input_axes[range_entries]), int64_constant(steps[range_entries])
        x = apply_op(ops.Slice(), x, range_starts, range_ends, range_axes, range_steps)
    # Each Gather removes an axis. Taking axis 2 before 1, and -2 before -1, keeps the remaining axis numbers valid.
    for entry in sorted(np.flatnonzero(is_index), key=lambda entry: -abs(input_axes[entry])):
        index = apply_op(ops.Gather(), starts, int64_constant(entry))
        x = apply_op(ops.Gather(axis=int(input_axes[entry])), x, index)
    if is_new_axis.any():
        output_axes = assign_axes(is_range | is_new_axis)
        x = apply_op(ops.Unsqueeze(), x, int64_constant(output_axes[is_new_axis]))
    # Even a layer that does nothing needs a node, to carry its name.
    return apply_op(ops.Identity(), x) if x is layer.inputs[0] else x


def _read_mask(layer: ParsedLayer, name: str, count: int) -> Array:
    """Return a mask of StridedSlice as exactly `count` booleans. The flags that it leaves out are false."""
    flags = layer.attribute(name, "ints", [0]) + [0] * count
    return np.array(flags[:count], bool)


def _take(vector: Value, indices: Sequence[int], length: int) -> Value:
    """Return the elements at some ascending indices of a vector that has `length` elements."""
    if len(indices) == length:
        return vector
    known = vector.constant
    if known is None:
        return apply_op(ops.Gather(), vector, int64_constant(indices))
    return int64_constant(known[list(indices)])


def _replace_where(vector: Value, mask: Array, replacements: Array) -> Value:
    """Return the vector with the elements of `replacements` wherever the mask is true."""
    if not mask.any():
        return vector
    known = vector.constant
    if known is None:
        return apply_op(ops.Where(), constant(mask), int64_constant(replacements), vector)
    return int64_constant(np.where(mask, replacements, known))


@register_importer("Split", "VariadicSplit")
def _import_split(layer: ParsedLayer) -> Outputs:
    """Both layers take the axis as an input. Split makes equal parts, and VariadicSplit takes their sizes."""
    (axis,) = layer.constant_list(1)
    x, count = layer.inputs[0], len(layer.output_types)
    if len(layer.inputs) == 2:
        return apply_op(ops.Split(axis=axis, num_outputs=count, even=True), x, outputs=count)
    sizes = layer.int64_vector(2)
    # Unlike in ONNX, a size of -1 takes what is left, which is `axis_size - sum(other sizes)`. The sum of all the sizes
    # includes that -1, so this equals `axis_size - 1 - sum(sizes)`.
    if sizes.constant is None or -1 in sizes.constant:
        axis_size = apply_op(ops.Gather(), apply_op(ops.Shape(), x), int64_constant([axis]))
        axis_size_minus_one = apply_op(ops.Sub(), axis_size, int64_constant([1]))
        remainder = apply_op(ops.Sub(), axis_size_minus_one, apply_op(ops.ReduceSum(), sizes))
        sizes = apply_op(ops.Where(), apply_op(ops.Equal(), sizes, int64_constant([-1])), remainder, sizes)
    return apply_op(ops.Split(axis=axis), x, sizes, outputs=count)


@register_exporter(ops.Split)
def _export_split(op: ops.Split, x: Value, sizes: Value | None = None) -> LayerSpec:
    """OpenVINO's Split needs an axis that divides evenly, whereas ONNX's may make the last part smaller."""
    if sizes is not None:
        return LayerSpec("VariadicSplit", 1, [x, int64_constant(op.axis), sizes])
    if not op.even:
        raise openvino_has_no("Split with a smaller last part")
    return LayerSpec("Split", 1, [x, int64_constant(op.axis)], {"num_splits": op.num_outputs})


# Padding. OpenVINO takes the amounts before and after as two inputs, and ONNX as one. A negative amount crops.


class SymmetricPad(Op):
    """OpenVINO's symmetric padding, which ONNX lacks. The amounts must not be negative.

    It mirrors the data like "reflect", but repeats the edge: padding [1, 2, 3] by two in front gives [2, 1, 1, 2, 3].
    """

    def decompose(self, x: Value, before: Value, after: Value) -> Value:
        amounts = [(before[axis], after[axis]) for axis in range(len(x.shape))]
        return ops.Identity()(pad_by_gathering("symmetric", x, amounts, None))


@register_exporter(SymmetricPad)
def _export_symmetric_pad(op: Op, *inputs: Value) -> LayerSpec:
    return LayerSpec("Pad", 12, inputs, {"pad_mode": "symmetric"})


@register_importer("Pad")
def _import_pad(layer: ParsedLayer) -> Outputs:
    """OpenVINO pads and then crops, whereas ONNX crops and then pads. That matters if padding copies the data."""
    x, before, after = layer.inputs[0], layer.int64_vector(1), layer.int64_vector(2)
    mode = layer.attribute("pad_mode")
    if mode == "constant":
        return apply_op(ops.Pad(), x, _join_pads(before, after), *layer.inputs[3:])

    # The layer takes negative amounts from opset 12 on.
    may_crop = layer.opset >= 12 and (_may_be_negative(before) or _may_be_negative(after))
    padding = before, after
    if may_crop:
        padding = _combine_with_zero(ops.Max(), before), _combine_with_zero(ops.Max(), after)
    if mode == "symmetric":
        padded = apply_op(SymmetricPad(), x, *padding)
    else:
        padded = apply_op(ops.Pad(mode=mode), x, _join_pads(*padding))
    if not may_crop:
        return padded
    cropping = _combine_with_zero(ops.Min(), _join_pads(before, after))
    return apply_op(ops.Pad(), padded, cropping)


def _may_be_negative(amounts: Value) -> bool:
    return amounts.constant is None or amounts.constant.min(initial=0) < 0


def _combine_with_zero(op: ops.Max | ops.Min, amounts: Value) -> Value:
    """Return the maximum or the minimum of each amount and 0, which keeps only the padding or only the cropping."""
    known = amounts.constant
    if known is None:
        return apply_op(op, amounts, int64_constant(0))
    return int64_constant(op.compute(known, np.int64(0)))


def _join_pads(before: Value, after: Value) -> Value:
    """Return ONNX's `pads`: all the amounts before, and then all the amounts after."""
    if before.constant is None or after.constant is None:
        return apply_op(ops.Concat(axis=0), before, after)
    return int64_constant([*before.constant, *after.constant])


@register_check(ops.Pad)
def _check_pad(node: Node) -> Illegality | None:
    """Refuse a fill that is not a constant. OpenVINO reads it too early, and pads with 0 or with arbitrary numbers."""
    op, fill = node.op, node.input(2)
    assert isinstance(op, ops.Pad)
    if op.mode == "constant" and fill is not None and fill.tensor is None and fill.tensor_type.size != 0:
        return Illegality("OpenVINO pads with the wrong value unless that value is a constant")
    return None


@register_exporter(ops.Pad)
def _export_pad(op: ops.Pad, x: Value, pads: Value, value: Value | None = None, axes: Value | None = None) -> LayerSpec:
    """OpenVINO has no "wrap" mode and no `axes`. Where the order of padding and cropping matters, each gets a layer."""
    if axes is not None:
        raise openvino_has_no("Pad of some axes")
    if op.mode == "wrap":
        raise openvino_has_no("wrap padding")
    fill = []
    if op.mode == "constant":
        if value is not None and value.tensor_type.size != 0:
            fill.append(as_scalar(cast_to(value, x.dtype)))
        amounts = pads.tensor_type.values
        if amounts and min(amounts) < 0 < max(amounts):
            # OpenVINO crashes if one end crops more elements than the data has, even if the other end pads enough to
            # make up for them. So a layer of its own pads first.
            x = ops.Pad()(x, int64_constant(np.maximum(amounts, 0)), *fill)
            pads = int64_constant(np.minimum(amounts, 0))
    else:
        amounts = pads.tensor_type.values
        if not amounts or min(amounts) < 0:
            # ONNX crops first, so the padding must copy only what remains.
            x = ops.Pad()(x, ops.Min()(pads, 0))
            pads = ops.Max()(pads, 0)
    before, after = ops.Split(num_outputs=2, even=True)(pads, outputs=2)
    return LayerSpec("Pad", 12, [x, before, after, *fill], {"pad_mode": op.mode})


@register_importer("ReverseSequence")
def _import_reverse_sequence(layer: ParsedLayer) -> Outputs:
    """OpenVINO takes any two axes for the batch and the sequence, and ONNX only the first two."""
    batch_axis = layer.attribute("batch_axis", "int", 0) % layer.input_rank()
    time_axis = layer.attribute("seq_axis", "int", 1) % layer.input_rank()
    require_supported({batch_axis, time_axis} == {0, 1})
    op = ops.ReverseSequence(batch_axis=batch_axis, time_axis=time_axis)
    return apply_op(op, layer.inputs[0], layer.input_as(1, ElementType.INT64))


@register_exporter(ops.ReverseSequence)
def _export_reverse_sequence(op: ops.ReverseSequence, x: Value, lengths: Value) -> LayerSpec:
    """Only the name of `time_axis` differs."""
    return LayerSpec("ReverseSequence", 1, [x, lengths], {"batch_axis": op.batch_axis, "seq_axis": op.time_axis})
