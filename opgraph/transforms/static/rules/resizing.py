"""The rule for Resize.

If an output lies at the same place in the input whatever the real size is, as it does at a scale of 2, the Resize is
kept and runs on the stored tensor. Otherwise the places are computed at run time from the real sizes, and their
neighbours are gathered. That arithmetic is in float32 and in ONNX Runtime's order, since the last bit of a position can
decide which input is the nearest.
"""

import math
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings import resize as lowering
from opgraph.dims import Dim, maximum
from opgraph.dims.expr import total
from opgraph.errors import AdaptationError
from opgraph.graph import Node, Value, constant
from opgraph.ops.building.helpers import cast_to, upcast_floats
from opgraph.transforms.static.builder import Builder, along_axis
from opgraph.transforms.static.padded import Extent, Padded, capacity
from opgraph.transforms.static.rules.tables import RULES, output_dims
from opgraph.transforms.static.sizes import RealSizes
from opgraph.types import ElementType

_FLOAT32 = ElementType.FLOAT32
_CROP = "tf_crop_and_resize"
_POSITION_ERROR = 2.0**-21  # This bounds the relative error of a position that is computed in float32.


class _Axis(NamedTuple):
    """An axis that a Resize may change.

    Attributes:
        axis: The axis of the tensor.
        entry: Its index in the op's `scales` or `sizes`.
        old: Its real size in the input.
        new: Its real size in the output.
        scale: Its entry of `scales`, if the op has that input and the entry is a known number.
    """

    axis: int
    entry: int
    old: Dim
    new: Dim
    scale: float | None

    @property
    def change(self) -> Dim:
        """By how much the size grows or shrinks."""
        return maximum(self.new - self.old, self.old - self.new)


@RULES.register(ops.Resize)
def _resize(
    builder: Builder,
    node: Node,
    x: Padded,
    roi: Padded | None = None,
    scales: Padded | None = None,
    sizes: Padded | None = None,
) -> Padded | None:
    op = node.op
    assert isinstance(op, ops.Resize)
    by_sizes = sizes is not None and sizes.shape != (0,)
    if by_sizes and op.keep_aspect_ratio_policy != "stretch":
        return None  # The new sizes are known only if the listed axes have no padding.
    dims = output_dims(builder, node)
    if 0 in dims:
        return None
    listed = [axis % x.rank for axis in op.axes or range(x.rank)]
    known_scales = None if by_sizes else getattr(node.inputs[2].type, "elements", None)
    axes = []
    for entry, axis in enumerate(listed):
        scale = known_scales[entry] if known_scales and isinstance(known_scales[entry], float) else None
        if scale != 1 and not (by_sizes and builder.sizes.are_equal(x.dims[axis], dims[axis])):
            axes.append(_Axis(axis, entry, x.dims[axis], dims[axis], scale))
    if not axes:
        return x

    x = builder.compact(x, [axis.axis for axis in axes])
    region = None if roi is None else roi.value
    if all(_has_fixed_positions(builder.sizes, op, x, axis, by_sizes) for axis in axes):
        return _resize_stored(builder, op, x, region, axes, by_sizes)
    return _resize_by_gathering(builder, op, x, region, None if by_sizes or scales is None else scales.value, axes)


# A Resize of the stored tensor.


def _stored_size(x: Padded, axis: _Axis, sizes: RealSizes) -> int:
    """Return the size to which the stored axis is resized."""
    if axis.scale is not None:
        return int(np.float32(axis.scale) * np.float32(x.shape[axis.axis]))
    return sizes.greatest(axis.new)


def _has_fixed_positions(sizes: RealSizes, op: ops.Resize, x: Padded, axis: _Axis, by_sizes: bool) -> bool:
    """Return whether resizing the stored axis samples each real output where the original does, and as it does."""
    if not by_sizes and axis.scale is None:
        return False
    if axis.old.is_static and axis.new.is_static:
        return True
    stored, new_stored = x.shape[axis.axis], _stored_size(x, axis, sizes)
    if by_sizes and not sizes.are_equal(axis.new * stored, axis.old * new_stored):
        return False
    if axis.scale is not None and 1 < axis.scale < 1.5 and not sizes.is_at_least(axis.new, axis.old + 1):
        return False  # If no size changes, the input is copied.
    if op.mode != "nearest" and (op.exclude_outside or op.antialias):
        return False  # The weights depend on where the input ends.
    match op.coordinate_transformation_mode:
        case "asymmetric" | "half_pixel" | "tf_half_pixel_for_nn":
            return True
        case "pytorch_half_pixel":  # A single output lies at 0, which matters unless there is only a single input.
            return new_stored >= stored or sizes.is_at_least(axis.new, 2)
    return False


def _may_read_past_end(op: ops.Resize, scale: float, stored: int) -> bool:
    """Return whether the last real output may read an input after the last real one."""
    # With `n` real inputs, the last output lies at `n + offset` or before.
    offsets = {"asymmetric": -1 / scale, "tf_half_pixel_for_nn": -0.5 / scale}
    offset = offsets.get(op.coordinate_transformation_mode, -0.5 / scale - 0.5)
    reach: float = lowering.filter_radius(op)
    if op.mode == "nearest":
        reach = {"floor": 0, "simple": int(scale < 1), "ceil": 1}.get(op.nearest_mode, 0.5)
    return offset + reach + stored * _POSITION_ERROR + op.tie_tolerance >= 0


def _resize_stored(
    builder: Builder, op: ops.Resize, x: Padded, roi: Value | None, axes: list[_Axis], by_sizes: bool
) -> Padded:
    """Keep the Resize. Where it reads past the real end, it finds the last real input, as it would at a border."""
    layout, scales = list(x.layout), np.ones(x.rank, np.float32)
    for axis in axes:
        stored, new_stored = x.shape[axis.axis], _stored_size(x, axis, builder.sizes)
        scales[axis.axis] = scale = axis.scale or new_stored / stored
        layout[axis.axis] = (Extent(axis.new, new_stored),)
        if axis.axis in x.padded_axes and _may_read_past_end(op, scale, stored):
            x = builder.repeat_last(x, axis.axis, x.layout[axis.axis])
    if op.mode != "nearest":
        # ONNX Runtime interpolates even along an axis whose scale is 1, and a weight of 0 does not get rid of a NaN.
        # It spares only the batch and the channels of an image or a volume.
        interpolated = set(range(2 if x.rank > 3 else 0, x.rank))
        x = builder.mask(x, interpolated - {axis.axis for axis in axes}, 0)

    listed = list(op.axes or range(x.rank))
    if by_sizes:
        return Padded(op(x.value, roi, None, [capacity(layout[axis]) for axis in listed]), tuple(layout))
    return Padded(op(x.value, roi, constant(scales[listed])), tuple(layout))


# Gathering at computed positions.


def _resize_by_gathering(
    builder: Builder, op: ops.Resize, x: Padded, roi: Value | None, scales: Value | None, axes: list[_Axis]
) -> Padded:
    """Resize one axis after another, reading only real inputs. `scales` is None if the op is given the new sizes."""
    dtype, sizes = x.value.dtype, builder.sizes
    if op.mode != "nearest" and not dtype.is_float:
        raise AdaptationError("runtimes round interpolated integers differently, so no other ops can stand in for it")
    is_crop = op.coordinate_transformation_mode == _CROP
    if is_crop and roi is None:
        raise AdaptationError("the mode tf_crop_and_resize needs the input roi, which is missing")

    value, layout, inside_masks = x.value if op.mode == "nearest" else upcast_floats(x.value), list(x.layout), []
    for axis in axes:
        layout[axis.axis] = sizes.layout_for(axis.new)
        # An empty axis counts as one of size 1, which keeps all positions finite.
        size, new_size = sizes.vector(maximum(axis.old, 1)), sizes.vector(maximum(axis.new, 1))
        if scales is None:
            scale = lowering.ExactDiv()(cast_to(new_size, _FLOAT32), cast_to(size, _FLOAT32))
        else:
            scale = scales[axis.entry] if axis.scale is None else constant(axis.scale, _FLOAT32)
        outputs = constant(np.arange(capacity(layout[axis.axis]), dtype=np.float32))
        crop = None
        if is_crop and roi is not None:
            start, end = roi[axis.entry], roi[int(roi.shape[0]) // 2 + axis.entry]
            crop = cast_to(start, _FLOAT32), cast_to(end, _FLOAT32)
        positions = lowering.source_positions(op, size, new_size, scale, crop, outputs)
        is_sampled = _is_sampled(sizes, op, axis, axes, None if scales is None else scale)
        if is_sampled is not None:
            positions = ops.Where()(is_sampled, positions, outputs)
        if is_crop:
            inside_masks.append(along_axis(lowering.is_inside_axis(positions, size), axis.axis, x.rank))
        if op.mode == "nearest":
            value = ops.Gather(axis=axis.axis)(value, lowering.clamp_to_axis(_nearest(op, positions, scale), size))
        else:
            radius = _greatest_radius(sizes, op, axis)
            offsets = constant(np.arange(1 - radius, radius + 1, dtype=np.float32))
            value = lowering.interpolate(op, value, axis.axis, size, positions, scale, offsets)
    for is_inside in inside_masks:
        value = ops.Where()(is_inside, value, cast_to(constant(op.extrapolation_value, _FLOAT32), value.dtype))
    return Padded(cast_to(value, dtype), tuple(layout))


def _is_sampled(sizes: RealSizes, op: ops.Resize, axis: _Axis, axes: list[_Axis], scale: Value | None) -> Value | None:
    """Return whether ONNX Runtime samples an axis rather than copying it, or None if sampling is always right.

    It copies an axis whose scale is 1, and all axes if no size changes. When interpolating with `antialias`, it copies
    each axis whose own size stays. `scale` is None if the op is given the new sizes.
    """
    if sizes.is_at_least(axis.change, 1):
        return None
    if scale is None and op.coordinate_transformation_mode in ("asymmetric", "half_pixel", "pytorch_half_pixel"):
        return None  # At a scale of 1, these put each output exactly on its input.
    if scale is None or (op.antialias and op.mode != "nearest"):
        return sizes.vector(axis.change) > 0
    return (scale != 1) & (sizes.vector(total(other.change for other in axes)) > 0)


def _nearest(op: ops.Resize, positions: Value, scale: Value) -> Value:
    """Return the int64 index that `"nearest"` mode reads for each position."""
    if not op.nearest_mode.startswith("round"):
        return cast_to(lowering.round_to_nearest(op, positions, scale), ElementType.INT64)
    below = ops.Floor()(positions)
    past_middle = positions - below - 0.5
    if op.nearest_mode == "round_prefer_floor":
        rounds_up = past_middle > op.tie_tolerance
    else:
        rounds_up = ~(past_middle < -op.tie_tolerance)
    return cast_to(below, ElementType.INT64) + cast_to(rounds_up, ElementType.INT64)


def _greatest_radius(sizes: RealSizes, op: ops.Resize, axis: _Axis) -> int:
    """Return a number of taps on each side of a position that is enough at all sizes."""
    radius = lowering.filter_radius(op)
    if not op.antialias:
        return radius
    if axis.scale is not None:
        return math.ceil(radius / min(axis.scale, 1))
    shrinkage = -(-axis.old // maximum(axis.new, 1))
    return radius * max(min(sizes.greatest(shrinkage), sizes.greatest(axis.old)), 1)
