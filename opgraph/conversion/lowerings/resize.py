"""Lowerings of Resize.

Each registered function takes the op and its inputs, and returns an equal value built from other nodes, or None if it
does not apply. The legalizer tries them from top to bottom on a node that a format cannot write. The first three keep
the Resize, in a form that an older opset has. The last one, `resize_by_gathering`, does without it.

The arithmetic on coordinates is in float32 and in the same order as in Resize's kernel, because a difference in the
last bit can select another pixel. The *taps* of an output are the input positions that it is interpolated from.
"""

from collections.abc import Sequence

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS
from opgraph.dims import Dim
from opgraph.graph import Value, constant
from opgraph.ops.building.helpers import arange, cast_to, size_of, stack_sizes, unsqueeze_to_axis, upcast_floats
from opgraph.types import ElementType

_FLOAT32 = ElementType.FLOAT32
_CROP = "tf_crop_and_resize"
_LEAST_GROWING_SCALE = 1.5  # From this scale on, every size of 2 or more grows.


def _none_if_empty(x: Value | None) -> Value | None:
    """Return None for an empty vector, which is how some opsets leave out `scales` or `sizes`."""
    return None if x is None or x.tensor_type.static_shape == (0,) else x


def may_keep_size(size: Dim, scale: float) -> bool:
    """Return whether a scale above 1 may leave this size as it is, because the new size is rounded down.

    That matters because ONNX Runtime may then copy the axis instead of sampling it. A size of 1 does not count, as any
    sampling copies it.
    """
    if not 1 < scale < _LEAST_GROWING_SCALE or size.upper <= 1:
        return False
    least_size = max(size.bounds[0] or 0, 2)
    return int(np.float32(scale) * np.float32(least_size)) == least_size


def _may_keep_any_size(op: ops.Resize, x: Value, scales: Sequence[float]) -> bool:
    """Return whether `may_keep_size` holds for some resized axis."""
    dims = x.shape.known_dims
    axes_and_scales = zip(op.axes or range(len(scales)), scales)
    if not dims:
        return any(1 < scale < _LEAST_GROWING_SCALE for _, scale in axes_and_scales)
    return any(may_keep_size(dims[axis], scale) for axis, scale in axes_and_scales)


# Lowerings to another form of Resize.


@COMMON_LOWERINGS.register(ops.Resize)
def resize_with_default_attributes(
    op: ops.Resize, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value | None:
    """Drop the attributes and inputs of a Resize that make no difference, and replace `axes` with full-rank inputs."""
    scales, sizes = _none_if_empty(scales), _none_if_empty(sizes)
    is_crop = op.coordinate_transformation_mode == _CROP
    changes = _simplify_sampling_attributes(op, x, None if scales is None else scales.tensor_type.values)
    if not is_crop:
        roi = None
        changes["extrapolation_value"] = 0.0
    if sizes is None:
        changes["keep_aspect_ratio_policy"] = "stretch"
    # A crop and a kept aspect ratio both depend on which axes are listed.
    if op.axes and not is_crop and (sizes is None or op.keep_aspect_ratio_policy == "stretch"):
        rank = len(x.shape)
        axes = [axis % rank for axis in op.axes]
        changes["axes"] = None
        if scales is not None:
            scales = _fill_other_axes(axes, rank, constant(np.ones(rank, np.float32)), scales)
        if sizes is not None:
            sizes = _fill_other_axes(axes, rank, ops.Shape()(x), sizes)
    op = op.evolve(**changes)
    return op(x, roi, scales) if sizes is None else op(x, roi, None, sizes)


def _simplify_sampling_attributes(op: ops.Resize, x: Value, scales: Sequence[float] | None) -> dict[str, object]:
    """Return more common values for the attributes that say how to sample, where those give the same result.

    `scales` is None unless the op resizes by scales that are known.
    """
    defaults = ops.Resize()
    changes: dict[str, object] = {}
    if op.mode != "nearest":
        changes["nearest_mode"] = defaults.nearest_mode
    elif op.nearest_mode == "simple" and scales and (min(scales) >= 1 or max(scales) <= 1):
        # "simple", the rule of opset 10, rounds down along an axis that grows and up along one that shrinks.
        changes["nearest_mode"] = "floor" if min(scales) >= 1 else "ceil"
    elif (op.coordinate_transformation_mode, op.nearest_mode) == ("tf_half_pixel_for_nn", "floor"):
        # "half_pixel" gives a coordinate that is less by 0.5, which "round_prefer_ceil" adds before rounding down.
        changes |= {"coordinate_transformation_mode": "half_pixel", "nearest_mode": "round_prefer_ceil"}
    if op.mode != "cubic":
        changes["cubic_coeff_a"] = defaults.cubic_coeff_a
    # Antialiasing affects only interpolation, and only along an axis that shrinks, or that keeps its size although
    # its scale is above 1.
    if op.mode == "nearest" or (scales and min(scales) >= 1 and not _may_keep_any_size(op, x, scales)):
        changes["antialias"] = False
    return changes


def _fill_other_axes(axes: list[int], rank: int, defaults: Value, values: Value) -> Value:
    """Return a vector of length `rank` that holds `values` at `axes`, and the entries of `defaults` elsewhere."""
    # The two vectors are joined end to end, so the entries of `values` start at the index `rank`.
    indices = [rank + axes.index(axis) if axis in axes else axis for axis in range(rank)]
    return ops.Gather()(ops.Concat(axis=0)(defaults, values), indices)


@COMMON_LOWERINGS.register(ops.Resize)
def resize_with_empty_inputs(
    op: ops.Resize, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value | None:
    """Pass an empty tensor for a missing `roi` or `scales`, as opset 11 requires both inputs."""
    if roi is None and op.coordinate_transformation_mode == _CROP:
        return None  # A crop would try to read the empty tensor.
    if roi is not None and scales is not None:
        return None
    empty = constant(np.zeros(0, np.float32))
    roi = empty if roi is None else roi
    scales = empty if scales is None else scales
    return op(x, roi, scales) if sizes is None else op(x, roi, scales, sizes)


@COMMON_LOWERINGS.register(ops.Resize)
def resize_as_upsample(
    op: ops.Resize, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value | None:
    """Rewrite a nearest-neighbor enlargement by known scales in the oldest form, which reads `floor(index / scale)`.

    This applies if the op already samples that way. It also applies if the op rounds half-pixel coordinates and the
    scales are whole numbers, since both rules then repeat each input `scale` times.
    """
    if op.axes or op.mode != "nearest" or _none_if_empty(scales) is None or _none_if_empty(sizes) is not None:
        return None
    assert scales is not None
    known_scales = scales.tensor_type.values
    if not known_scales or min(known_scales) < 1:
        return None
    coordinates, rounding = op.coordinate_transformation_mode, op.nearest_mode
    if (coordinates, rounding) != ("asymmetric", "floor"):
        is_centered = coordinates in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
        if not is_centered or not all(scale.is_integer() for scale in known_scales):
            return None
    return ops.Resize(coordinate_transformation_mode="asymmetric", nearest_mode="simple")(x, None, scales)


# The lowering to Gather nodes.


@COMMON_LOWERINGS.register(ops.Resize)
def resize_by_gathering(
    op: ops.Resize, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value | None:
    """Replace Resize with nodes that compute where each output lies in the input, and gather and weigh its taps.

    Every mode is separable, so the axes are resized one after another. This does not apply to the interpolation of
    integers, or to a crop without `roi` and `sizes`, because runtimes differ on those.
    """
    rank, is_crop = len(x.shape), op.coordinate_transformation_mode == _CROP
    scales, sizes = _none_if_empty(scales), _none_if_empty(sizes)
    if op.mode != "nearest" and not x.dtype.is_float:
        return None
    if is_crop and (roi is None or sizes is None):
        return None
    axes = [axis % rank for axis in op.axes or range(rank)]
    all_scales, new_sizes = _scales_and_new_sizes(op, x, scales, sizes)
    requested_dims = None  # What inference knows of the entries of `sizes`, if those are the output's sizes.
    if sizes is not None and op.keep_aspect_ratio_policy == "stretch":
        requested_dims = sizes.tensor_type.elements
    is_sampled = _is_sampled(op, stack_sizes([size_of(x, axis) for axis in axes]), all_scales, new_sizes)

    result, outside_masks = upcast_floats(x), []
    for index, axis in enumerate(axes):
        size, scale, new_size = size_of(x, axis), all_scales[index], new_sizes[index]
        # An axis that provably stays as it is needs no nodes. ONNX Runtime then ignores a crop of it too.
        if scale.tensor_type.values == (1,):
            continue
        if requested_dims and x.shape[axis].is_known and requested_dims[index] == x.shape[axis]:
            continue
        crop = None
        if is_crop and roi is not None:
            crop = cast_to(roi[index], _FLOAT32), cast_to(roi[len(axes) + index], _FLOAT32)
        positions = source_positions(op, size, new_size, scale, crop)
        positions = ops.Where()(is_sampled[index], positions, arange(new_size).astype(_FLOAT32))
        if is_crop:
            outside_masks.append(unsqueeze_to_axis(~is_inside_axis(positions, size), axis, rank))
        result = sample_along_axis(op, result, axis, positions, scale)
    for is_outside in outside_masks:
        result = ops.Where()(is_outside, constant(op.extrapolation_value).astype(result.dtype), result)
    return cast_to(result, x.dtype)


class ExactDiv(ops.Div):
    """A Div whose last bit matters, so that a target must not let it become a product with the reciprocal.

    ONNX writes it as a plain Div. The OpenVINO target has a lowering that corrects the quotient.
    """

    @property
    def name(self) -> str:
        return "Div"


def _division_for(op: ops.Resize) -> ops.Div:
    """Return an exact division if its last bit can decide which neighbor is nearest, or how a new size is rounded."""
    return ExactDiv() if op.mode == "nearest" or op.keep_aspect_ratio_policy != "stretch" else ops.Div()


def _scales_and_new_sizes(op: ops.Resize, x: Value, scales: Value | None, sizes: Value | None) -> tuple[Value, Value]:
    """Return the scale and the new size of each resized axis, from whichever of the two the node was given."""
    old_sizes = stack_sizes([size_of(x, axis) for axis in op.axes or range(len(x.shape))]).astype(_FLOAT32)
    if sizes is None:
        assert scales is not None
        return scales, (old_sizes * scales).astype("int64")
    ratios = ops.Where()(old_sizes > 0, _division_for(op)(sizes.astype(_FLOAT32), old_sizes), 1)
    if op.keep_aspect_ratio_policy == "stretch":
        return ratios, sizes
    choose = ops.ReduceMin() if op.keep_aspect_ratio_policy == "not_larger" else ops.ReduceMax()
    common_scale = choose(ratios)
    scales = ops.Expand()(common_scale, ops.Shape()(old_sizes))
    return scales, ops.Floor()(old_sizes * common_scale + 0.5).astype("int64")


def _is_sampled(op: ops.Resize, old_sizes: Value, scales: Value, new_sizes: Value) -> Value:
    """Return a boolean for each resized axis, which is true if the axis is sampled and false if it is copied.

    As in ONNX Runtime, an axis is copied if its scale is 1, or if no size changes at all. When interpolating with
    `antialias`, each axis whose own size stays is copied.
    """
    changes_size = ~ops.Equal()(new_sizes, old_sizes)
    if op.antialias and op.mode != "nearest":
        return changes_size
    return (scales != 1) & (ops.ReduceSum()(changes_size.astype("int64")) > 0)


def source_positions(
    op: ops.Resize,
    size: Value,
    new_size: Value,
    scale: Value,
    crop: tuple[Value, Value] | None = None,
    outputs: Value | None = None,
) -> Value:
    """Return the fractional position in the input of each output along one axis, as a float32 vector.

    Args:
        op: The Resize, whose `coordinate_transformation_mode` selects the formula.
        size: The input's size along the axis.
        new_size: The output's size along the axis.
        scale: The axis's scale.
        crop: For "tf_crop_and_resize", the start and the end of the region, as fractions of the axis.
        outputs: The indices of the outputs whose positions are wanted. The default is all of them.
    """
    index = (arange(new_size) if outputs is None else outputs).astype(_FLOAT32)
    old, new = size.astype(_FLOAT32), new_size.astype(_FLOAT32)
    divide = _division_for(op)
    match op.coordinate_transformation_mode:
        case "asymmetric":
            return divide(index, scale)
        case "align_corners":
            return divide(index * (old - 1), ops.Max()(new - 1, 1))
        case "tf_half_pixel_for_nn":
            return divide(index + 0.5, scale)
        case "pytorch_half_pixel":
            return ops.Where()(new_size > 1, divide(index + 0.5, scale) - 0.5, 0)
        case "half_pixel_symmetric":
            offset = old / 2 * (1 - divide(new, scale * old))
            offset, index, scale = (value.astype(ElementType.FLOAT64) for value in (offset, index, scale))
            return (offset + divide(index + 0.5, scale) - 0.5).astype(_FLOAT32)
    # Two modes are left: "half_pixel", and "tf_crop_and_resize", which is the one that has a `crop`.
    if crop is None:
        return divide(index + 0.5, scale) - 0.5
    start, end = crop
    # A single output lies in the middle of the region.
    distance = ops.Where()(new_size > 1, index, 0.5) * (end - start) * (old - 1)
    return start * (old - 1) + divide(distance, ops.Max()(new - 1, 1))


def sample_along_axis(op: ops.Resize, x: Value, axis: int, positions: Value, scale: Value) -> Value:
    """Return the values of `x` at a vector of fractional positions along one axis, in the op's `mode`."""
    if op.mode != "nearest":
        radius = ops.Ceil()(filter_radius(op) / _filter_scale(op, scale)).astype("int64")
        offsets = ops.Range()(1 - radius, radius + 1, 1).astype(_FLOAT32)
        return interpolate(op, x, axis, size_of(x, axis), positions, scale, offsets)
    indices = round_to_nearest(op, positions, scale).astype("int64")
    return ops.Gather(axis=axis)(x, clamp_to_axis(indices, size_of(x, axis)))


def round_to_nearest(op: ops.Resize, positions: Value, scale: Value) -> Value:
    """Return the positions rounded to whole numbers by the op's `nearest_mode`."""
    match op.nearest_mode:
        case "round_prefer_floor":
            return ops.Ceil()(positions - 0.5)
        case "round_prefer_ceil":
            return ops.Floor()(positions + 0.5)
        case "simple":
            return ops.Where()(scale < 1, ops.Ceil()(positions), ops.Floor()(positions))
        case "ceil":
            return ops.Ceil()(positions)
    return ops.Floor()(positions)


def filter_radius(op: ops.Resize) -> int:
    """Return how many taps an interpolation has on each side of a position, unless antialiasing adds more."""
    return 2 if op.mode == "cubic" else 1


def _filter_scale(op: ops.Resize, scale: Value) -> Value:
    """Return the factor for the distances to the taps. Antialiasing widens the filter as much as the axis shrinks."""
    return ops.Min()(scale, 1) if op.antialias else constant(1, _FLOAT32)


def interpolate(
    op: ops.Resize, x: Value, axis: int, size: Value, positions: Value, scale: Value, offsets: Value
) -> Value:
    """Return a linear or cubic interpolation along one axis, as a weighted sum of the taps around each position.

    Only the first `size` inputs are read. `offsets` is a float32 vector that says where the taps lie, relative to the
    input at or before a position. It must cover the filter, and any further taps get the weight 0.
    """
    # The taps and their weights have the shape [outputs, offsets].
    taps = unsqueeze_to_axis(ops.Floor()(positions), 0, 2) + offsets
    distance = (taps - unsqueeze_to_axis(positions, 0, 2)) * _filter_scale(op, scale)
    weights = cubic_weights(distance, op.cubic_coeff_a) if op.mode == "cubic" else ops.Relu()(1 - abs(distance))
    if op.exclude_outside:
        weights = ops.Where()(is_inside_axis(taps, size), weights, 0)
    weights = cast_to(weights / ops.ReduceSum()(weights, [1]), x.dtype)
    # The weights must broadcast over the axes of `x` that come after this one.
    trailing_count = len(x.shape) - 1 - axis
    trailing_axes = list(range(2, 2 + trailing_count))
    if trailing_axes:
        weights = ops.Unsqueeze()(weights, trailing_axes)
    neighbors = ops.Gather(axis=axis)(x, clamp_to_axis(taps.astype("int64"), size))
    return ops.ReduceSum(keepdims=False)(neighbors * weights, [axis + 1])


def cubic_weights(distance: Value, a: float) -> Value:
    """Return the weights of Keys' cubic convolution kernel with the coefficient `a`, which are 0 from distance 2 on."""
    d = ops.Abs()(distance)
    outer_weights = ops.Where()(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0)
    return ops.Where()(d > 1, outer_weights, (d * (a + 2) - (a + 3)) * d * d + 1)


def clamp_to_axis(positions: Value, size: Value) -> Value:
    """Return the positions limited to the range from 0 to `size - 1`."""
    return ops.Min()(ops.Max()(positions, 0), size.astype(positions.dtype) - 1)


def is_inside_axis(positions: Value, size: Value) -> Value:
    """Return a mask of the positions that are neither below 0 nor above `size - 1`."""
    return ~((positions < 0) | (positions > size.astype(positions.dtype) - 1))
