"""Resize and Upsample.

Resize works on one axis at a time. It maps each output index to a position in the input, which usually lies between two
elements, and then takes the nearest element or interpolates between the neighbours.

The class comes first, and is followed by three groups of functions:

- The first infers the new sizes. Runtimes compute `floor(size * scale)` in float32, so a symbolic size gets a formula
  only where that rounding makes no difference.
- The second is the kernel. Its positions are float32 too, since rounding can decide which neighbour is the nearest.
- The third serves `axis_links`. It repeats those positions in exact fractions, to tell which inputs an output reads.

The shape rule rejects a node that breaks what it *requires*. What it only *expects* or *doubts* leaves the node valid,
but keeps `valid_sizes` from promising that it runs.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import ClassVar

import numpy as np

from opgraph.dims import Condition, Dim, at_least, equal
from opgraph.dims.atoms import INF, Bound
from opgraph.dims.bounds import size_bounds
from opgraph.dims.conditions import FALSE, TRUE
from opgraph.dims.expr import as_dim
from opgraph.dims.ratio import Ratio
from opgraph.errors import ShapeError
from opgraph.graph import Context, Link, Op, Reach, Value
from opgraph.graph.axes import identity_links, identity_links_except
from opgraph.graph.inference.context import FLOAT32_EXACT_LIMIT, may_outgrow_float32
from opgraph.graph.inference.session import Strength, depends_only_on_inputs
from opgraph.ops.common.arrays import align_to_axis, cast_like, finite_range, widen_floats
from opgraph.ops.common.attributes import check_choice
from opgraph.ops.common.checks import expect_nonempty, unknown_dims
from opgraph.types import Array, ElementType, Tensor, TensorType

_WHOLE_AXIS = np.array([0, 1], np.float32)  # The default region of interest.
_CROP = "tf_crop_and_resize"
_COORDINATE_MODES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    _CROP,
)

# If both terms of a scale `p/q` are larger than this, it is the ratio of two particular sizes rather than a chosen
# factor such as 2 or 3/2, and its outputs are not taken to repeat with a period.
_MAX_PERIOD = 8

# A position that is computed in float32 is off by at most about `size / 2**22`.
_POSITION_PRECISION_BITS = 22


class Resize(Op):
    """Resizes a tensor by `scales` or to `sizes`, taking the nearest element or interpolating between neighbours.

    A scale just above 1 may leave a size as it is. As in ONNX Runtime, the input is copied if every size stays; with
    `antialias`, so is each axis whose size stays.

    Inputs:
        x: The tensor.
        roi: For `"tf_crop_and_resize"`, the region's start on each axis and then its ends, as fractions of the size.
        scales: The factor for each resized axis. The new size is `floor(size * scale)`.
        sizes: The new size of each resized axis. Give either this or `scales`; an empty tensor counts as absent.

    Attributes:
        mode: `"nearest"`, `"linear"` or `"cubic"`.
        coordinate_transformation_mode: How an output index maps to a position in the input, as in ONNX.
        nearest_mode: How that position is rounded. Besides ONNX's choices there is `"simple"`, the rule of opset 10 and
            before, which rounds up when shrinking and otherwise down.
        axes: The axes to resize. The default is all.
        keep_aspect_ratio_policy: Unless this is `"stretch"`, all resized axes share one scale, such that the result is
            `"not_larger"` or `"not_smaller"` than `sizes`.

    Example:
        >>> x = og.parameter("x", "float32", [1, 3, "H", "W"])
        >>> print(ops.Resize(mode="linear")(x, scales=[1.0, 1.0, 2.0, 0.5]).shape)
        [1, 3, 2*H, W//2]
    """

    input_dtypes = (None, ElementType.FLOAT32, ElementType.FLOAT32, ElementType.INT64)
    data_inputs = slice(1)
    axis_attributes = ("axes",)
    size_inputs = (1, 2, 3)
    tie_tolerance: ClassVar[float] = 1e-6
    """How near the middle of two inputs a position must be for the model's runtime to take it for a tie."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    extrapolation_value: float = 0.0
    antialias: bool = False
    axes: tuple[int, ...] | None = None
    keep_aspect_ratio_policy: str = "stretch"

    def validate(self) -> None:
        check_choice(self, "mode", "nearest", "linear", "cubic")
        check_choice(self, "coordinate_transformation_mode", *_COORDINATE_MODES)
        check_choice(self, "nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple")
        check_choice(self, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")

    def infer(
        self,
        ctx: Context,
        x: TensorType,
        roi: TensorType | None = None,
        scales: TensorType | None = None,
        sizes: TensorType | None = None,
    ) -> TensorType:
        scales_or_sizes = _choose_scales_or_sizes(ctx, scales, sizes)
        by_sizes = scales_or_sizes is sizes
        is_crop = self.coordinate_transformation_mode == _CROP
        dims = list(x.dims)
        axes = ctx.axes(self.axes or range(x.rank), x.rank)

        new_sizes = None
        if scales_or_sizes.static_shape is not None:
            ctx.same(scales_or_sizes.size, len(axes), "the number of scales or sizes and of axes")
            if by_sizes:
                new_sizes = _infer_from_sizes(self, ctx, [dims[axis] for axis in axes], scales_or_sizes)
            elif scales_or_sizes.elements and not is_crop:  # Runtimes differ on the size of a scaled crop.
                new_sizes = _infer_from_scales(ctx, dims, dict(zip(axes, scales_or_sizes.elements)))
        for axis, size in zip(axes, new_sizes or unknown_dims(ctx, len(axes), "the scales or sizes are not known")):
            becomes_empty = at_least(0, size)
            ctx.require(at_least(dims[axis], 1) | becomes_empty, f"axis {axis} is empty, and cannot be enlarged")
            dims[axis] = size

        if is_crop:
            has_region = FALSE if roi is None else equal(roi.size, 2 * len(axes))
            ctx.expect(has_region, "a crop needs its region", Strength.MAYBE)
        if self.mode != "nearest":
            is_unscaled = [equal(old, new) for old, new in zip(x.dims, dims)]
            if not by_sizes:
                for axis, scale in zip(axes, scales_or_sizes.elements or ()):
                    is_unscaled[axis] = TRUE if scale == 1 else FALSE
            reason = f"ONNX Runtime does not interpolate along these axes in {self.mode} mode"
            ctx.expect(_runtime_can_interpolate(self.mode, is_unscaled), reason, Strength.MAYBE)
        return x.like(dims)

    def compute(
        self, x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None
    ) -> Array:
        axes = self.axes or range(x.ndim)
        old_sizes = [x.shape[axis] for axis in axes]
        new_sizes, factors = _new_sizes_and_scales(self, old_sizes, scales, sizes)
        copied = _copied_axes(self, old_sizes, new_sizes, factors)
        is_crop = self.coordinate_transformation_mode == _CROP
        regions = widen_floats(roi).reshape(2, -1).T if is_crop and roi is not None else [_WHOLE_AXIS] * len(axes)
        interpolates = self.mode != "nearest"
        interpolates_integers = interpolates and x.dtype.kind in "iu"

        result = x.astype(np.float32) if interpolates_integers else widen_floats(x)
        is_outside: Array | bool = False
        for axis, size, new_size, scale, region, is_copied in zip(axes, old_sizes, new_sizes, factors, regions, copied):
            if is_copied and tuple(region) == (0, 1):
                continue
            positions = _input_positions(self, size, new_size, scale, region)
            if is_crop:
                is_outside = is_outside | align_to_axis((positions < 0) | (positions > size - 1), axis, x.ndim)
            if interpolates and new_size:
                result = _interpolate(self, result, axis, positions, scale)
            else:
                nearest = np.clip(_round_positions(self, positions, scale), 0, size - 1)
                result = result.take(nearest.astype(np.intp), axis)
        if is_crop:
            result = np.where(is_outside, self.extrapolation_value, result)
        if interpolates_integers:
            result = np.clip(np.rint(result), *finite_range(x.dtype))
        return cast_like(result, x)

    def can_fold(
        self, x: Tensor, roi: Tensor | None = None, scales: Tensor | None = None, sizes: Tensor | None = None
    ) -> bool:
        if self.coordinate_transformation_mode == _CROP:
            return False  # ONNX Runtime ignores the region on an axis that keeps its size.
        if self.mode != "nearest" and not x.dtype.is_float:
            return False  # ONNX Runtime truncates integers that the spec rounds.
        old_sizes = [x.shape[axis] for axis in self.axes or range(len(x.shape))]
        new_sizes, factors = _new_sizes_and_scales(
            self, old_sizes, None if scales is None else scales.read(), None if sizes is None else sizes.read()
        )
        # The spec interpolates wherever the scale is not 1, even along an axis that ONNX Runtime copies.
        return _copied_axes(self, old_sizes, new_sizes, factors) == [factor == 1 for factor in factors]

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x, y = inputs[0], outputs[0]
        axes = [axis % x.rank for axis in self.axes or range(x.rank)]
        links = identity_links_except(x, *axes)
        if self.coordinate_transformation_mode == _CROP or self.keep_aspect_ratio_policy != "stretch":
            return links
        scales = inputs[2] if len(inputs) > 2 else None
        sizes = inputs[3] if len(inputs) > 3 else None
        if sizes is not None and sizes.size != 0:
            for axis in axes:
                links += _links_for_size(self, axis, x.dims[axis], y.dims[axis])
        elif scales is not None:
            for axis, scale in zip(axes, scales.elements or ()):
                links += _links_for_scale(self, axis, x.dims[axis], y.dims[axis], scale)
        return links


class Upsample(Op):
    """Enlarges a tensor by `scales`, as ONNX's deprecated op does. Output `i` lies at `i / scale` in the input, which
    `"nearest"` mode rounds down.

    An Upsample in a model file is read as a Resize.
    """

    input_dtypes = (None, ElementType.FLOAT32)
    size_inputs = (1,)

    mode: str = "nearest"

    def decompose(self, x: Value, scales: Value) -> Value:
        resize = Resize(mode=self.mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        return resize(x, None, scales)


# The shape rule.


def _choose_scales_or_sizes(ctx: Context, scales: TensorType | None, sizes: TensorType | None) -> TensorType:
    """Return the input that determines the new sizes: `sizes` unless that is absent or empty, and else `scales`."""
    candidates = [x for x in (sizes, scales) if x is not None and (x.known_dims is None or x.size != 0)]
    if not candidates:
        raise ShapeError("either scales or sizes must be given")
    has_empty_sizes = sizes is not None and candidates[0] is not sizes
    if len(candidates) > 1 or has_empty_sizes:
        ctx.doubt("scales and sizes must not both be given")
    return candidates[0]


def _infer_from_sizes(op: Resize, ctx: Context, old_sizes: list[Dim], sizes: TensorType) -> list[Dim] | None:
    """Return the new size of each resized axis, or None if the aspect ratio is kept and a size is symbolic or 0."""
    requested = ctx.sizes(sizes, "a size")
    for old, new in zip(old_sizes, requested):
        expect_nonempty(ctx, [new], "a resized axis", unless=equal(old, 0))
    if op.keep_aspect_ratio_policy == "stretch":
        return requested
    if any(size.value in (None, 0) for size in (*old_sizes, *requested)):
        return None
    new_sizes, _ = _apply_aspect_ratio_policy(op, list(map(int, old_sizes)), list(map(int, requested)))
    return [as_dim(size) for size in new_sizes]


def _infer_from_scales(ctx: Context, dims: list[Dim], scales: dict[int, object]) -> list[Dim]:
    """Return the new size of each axis in `scales`, which maps an axis to what is known of its scale."""
    # Axis 0 is taken to be a batch if the node looks like one that resizes images, and does not just copy its input.
    has_batch_axis = len(dims) > 2 and any(scale != 1 for scale in scales.values())
    return [_scale_dim(ctx, dims[axis], scale, is_batch=has_batch_axis and axis == 0) for axis, scale in scales.items()]


def _scale_dim(ctx: Context, size: Dim, scale: object, is_batch: bool) -> Dim:
    """Return `floor(size * scale)` as float32 computes it, or an unknown dim if that has no formula.

    Args:
        ctx: The node's inference context.
        size: The size of the axis.
        scale: A float, a `Ratio` of dims if the model computes the scale from sizes, or None if it is unknown.
        is_batch: Whether this is the batch axis, which is always assumed to be small enough for float32.
    """
    float32 = ctx.float_format(ElementType.FLOAT32)
    assert float32 is not None
    scaled = None  # This becomes `size * scale` as an exact fraction of dims, if there is one.
    if isinstance(scale, float):
        ctx.require(0 < scale < math.inf, f"a scale must be positive, found {scale}")
        if size.value is not None and (new_size := _scale_number(size.value, scale)) is not None:
            return as_dim(new_size)
        scaled = float32.scaled(size, scale)
    elif isinstance(scale, Ratio):
        ctx.require(at_least(scale.numerator, 1), "a scale must be positive")
        scaled = Ratio(size).times(scale)
    if scale == 1:
        reason = "ONNX Runtime rounds a size to float32 even for a scale of 1"
        # A report may assume that the size is small enough. A pass that rewrites the model may assume less.
        if not is_batch and may_outgrow_float32(ctx, size):
            return ctx.unknown(reason)
        if depends_only_on_inputs(size):
            ctx.assume_range(size, -INF, FLOAT32_EXACT_LIMIT, reason)
        return size
    if scaled is None or not float32.holds(scaled):  # Rounding to float32 must not change the floor.
        if isinstance(scale, float) and scale.is_integer() and float32.holds_upsampled(size, int(scale)):
            return size * int(scale)
        reason = "float32 rounds size times scale to no simple formula, unless the size has tighter bounds"
        if not isinstance(scale, float):
            return ctx.unknown(reason)
        # However it is rounded, the result does not fall as the size grows.
        low, high = size_bounds(ctx.facts, size)
        return ctx.unknown(reason, _scale_number(low, scale) or 0, _scale_number(high, scale))
    return scaled.floor()


def _scale_number(size: Bound, scale: float) -> int | None:
    """Return `floor(size * scale)` as float32 computes it, or None if no tensor is that large."""
    return int(np.float32(scale) * np.float32(size)) if size < 2**63 and size * scale < 2**63 else None


def _runtime_can_interpolate(mode: str, is_unscaled: list[Condition]) -> Condition:
    """Return the condition under which ONNX Runtime has a kernel, given the one under which each axis is left alone.

    It interpolates only images and, in linear mode, volumes. Their batch and channel axes must not be scaled.
    """
    match len(is_unscaled), mode:
        case (2, _) | (3, "linear"):
            return TRUE
        case 4, "linear":  # The channels may come second or last.
            return is_unscaled[0] & (is_unscaled[1] | is_unscaled[3])
        case (4, _) | (5, "linear"):
            return is_unscaled[0] & is_unscaled[1]
    return FALSE


# The kernel.


def _new_sizes_and_scales(
    op: Resize, old_sizes: list[int], scales: Array | None, sizes: Array | None
) -> tuple[list[int], list[np.float32]]:
    """Return the new size and the scale of each resized axis, from whichever of the two inputs is given."""
    if sizes is not None and sizes.size:
        return _apply_aspect_ratio_policy(op, old_sizes, sizes.tolist())
    factors = list(np.asarray(scales, np.float32))
    return [int(factor * np.float32(size)) for factor, size in zip(factors, old_sizes, strict=True)], factors


def _apply_aspect_ratio_policy(
    op: Resize, old_sizes: list[int], requested: list[int]
) -> tuple[list[int], list[np.float32]]:
    """Return the new size and the scale of each resized axis, when these sizes are requested."""
    scales = [np.float32(new) / np.float32(old) if old else np.float32(1) for old, new in zip(old_sizes, requested)]
    if op.keep_aspect_ratio_policy == "stretch":
        return requested, scales
    scale = min(scales) if op.keep_aspect_ratio_policy == "not_larger" else max(scales)
    return [math.floor(scale * np.float32(size) + np.float32(0.5)) for size in old_sizes], [scale] * len(old_sizes)


def _copied_axes(op: Resize, old_sizes: list[int], new_sizes: list[int], scales: list[np.float32]) -> list[bool]:
    """Return for each resized axis whether ONNX Runtime copies it, rather than sampling it."""
    ignores_scales = old_sizes == new_sizes or (op.antialias and op.mode != "nearest")
    return [old == new and (ignores_scales or scale == 1) for old, new, scale in zip(old_sizes, new_sizes, scales)]


def _input_positions(op: Resize, size: int, new_size: int, scale: np.float32, region: Array) -> Array:
    """Return the position in the input of each output along one axis, in float32."""
    indices = np.arange(new_size, dtype=np.float32)
    match op.coordinate_transformation_mode:
        case "asymmetric":
            return indices / scale
        case "align_corners":
            return indices * (size - 1) / max(new_size - 1, 1)
        case "tf_half_pixel_for_nn":
            return (indices + 0.5) / scale
        case "pytorch_half_pixel" if new_size == 1:
            return indices
        case "half_pixel_symmetric":
            # ONNX Runtime computes the offset in float32, and the rest in float64.
            adjustment = np.float32(new_size) / (scale * np.float32(size))
            offset = np.float32(size / 2) * (np.float32(1) - adjustment)
            return (offset + (indices.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
        case "tf_crop_and_resize":
            start, end = np.reshape(region, (2, 1))  # numpy 1 would promote scalars in other ways than vectors.
            steps = indices if new_size > 1 else indices + 0.5  # A single output lies in the middle of the region.
            return start * (size - 1) + steps * (end - start) * (size - 1) / max(new_size - 1, 1)
    return (indices + 0.5) / scale - 0.5


def _always_rounds_up(op: Resize, scale: np.float32 | Fraction) -> bool:
    """Return whether `"nearest"` mode takes the ceiling of a position, at this scale."""
    return op.nearest_mode == "ceil" or (op.nearest_mode == "simple" and bool(scale < 1))


def _round_positions(op: Resize, positions: Array, scale: np.float32) -> Array:
    """Return the index that `"nearest"` mode reads for each position."""
    if op.nearest_mode == "round_prefer_floor":
        return np.ceil(positions - 0.5)
    if op.nearest_mode == "round_prefer_ceil":
        return np.floor(positions + 0.5)
    return np.ceil(positions) if _always_rounds_up(op, scale) else np.floor(positions)


def _interpolate(op: Resize, x: Array, axis: int, positions: Array, scale: np.float32) -> Array:
    """Sample `x` at these positions along one axis, each as a weighted sum of its neighbours."""
    size = x.shape[axis]
    # To antialias when shrinking, the filter is widened by the inverse of the scale.
    filter_scale = min(float(scale), 1) if op.antialias else 1
    radius = math.ceil((2 if op.mode == "cubic" else 1) / filter_scale)
    neighbors = np.floor(positions) + np.arange(1 - radius, radius + 1)[:, None]  # This is `[2*radius, positions]`.
    distances = (neighbors - positions) * filter_scale
    weights = cubic_weights(distances, op.cubic_coeff_a) if op.mode == "cubic" else np.maximum(1 - abs(distances), 0)
    if op.exclude_outside:
        weights *= (neighbors >= 0) & (neighbors < size)
    weights = (weights / weights.sum(0)).astype(x.dtype)
    indices = np.clip(neighbors, 0, size - 1).astype(np.intp)
    return sum(x.take(index, axis) * align_to_axis(weight, axis, x.ndim) for index, weight in zip(indices, weights))


def cubic_weights(distance: Array, a: float) -> Array:
    """Return the weights of cubic interpolation (Keys' filter, with coefficient `a`) for neighbours this far away."""
    d = np.abs(distance)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (((d - 5) * d + 8) * d - 4)
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


# The axis links. An axis gets none if a size is symbolic, or if its size stays although its scale is not 1. In the
# second case it depends on the other axes whether this one is copied.


def _links_for_size(op: Resize, axis: int, old: Dim, new: Dim) -> list[Link]:
    """Return the link, if any, for an axis whose new size is given by `sizes`."""
    if old.is_known and old == new:
        return identity_links(0, [axis])
    if old.value and new.value:
        reach = resize_reach(op, old.value, new.value, Fraction(new.value, old.value))
        return [Link(input=0, axis=axis, output_axis=axis, reach=reach)]
    factor = (new // old).value if old.is_known and new.is_known and not old.is_static else None
    if factor is not None and new == old * factor:
        return _links_at_any_size(op, axis, Fraction(factor))
    return []


def _links_for_scale(op: Resize, axis: int, old: Dim, new: Dim, scale: object) -> list[Link]:
    """Return the link, if any, for an axis whose new size follows from `scales`."""
    if scale == 1:
        return identity_links(0, [axis])
    if old.value and new.value and old != new and isinstance(scale, float):
        reach = resize_reach(op, old.value, new.value, Fraction(scale))
        return [Link(input=0, axis=axis, output_axis=axis, reach=reach)]
    if not old.is_static and isinstance(scale, float) and math.isfinite(scale):
        return _links_at_any_size(op, axis, Fraction(scale))
    return []


def _links_at_any_size(op: Resize, axis: int, scale: Fraction) -> list[Link]:
    """Return the link for an axis of symbolic size, if its window is the same at every size."""
    mode = op.coordinate_transformation_mode
    if scale >= 2 and scale.denominator == 1:
        is_same_at_every_size = mode != "align_corners"
    else:
        # The other modes depend on how the new size is rounded. A short axis that is enlarged by less than 2 may keep
        # its size, and is then only copied.
        is_same_at_every_size = 0 < scale < 1 and mode in ("asymmetric", "half_pixel", "tf_half_pixel_for_nn")
    if not is_same_at_every_size:
        return []
    reach = resize_reach(op, scale.denominator, scale.numerator, scale)
    return [Link(input=0, axis=axis, output_axis=axis, reach=reach)] if reach.is_regular else []


def _exact_step_and_start(op: Resize, size: int, new_size: int, scale: Fraction) -> tuple[Fraction, Fraction]:
    """Return `_input_positions` exactly: output `i` lies at `i*step + start`."""
    half = Fraction(1, 2)
    match op.coordinate_transformation_mode:
        case "asymmetric":
            return 1 / scale, Fraction(0)
        case "align_corners":
            return Fraction(size - 1, max(new_size - 1, 1)), Fraction(0)
        case "tf_half_pixel_for_nn":
            return 1 / scale, half / scale
        case "pytorch_half_pixel" if new_size == 1:
            return 1 / scale, Fraction(0)
        case "half_pixel_symmetric":
            return 1 / scale, (size - new_size / scale) / 2 + half / scale - half
    return 1 / scale, half / scale - half


def resize_reach(op: Resize, size: int, new_size: int, scale: Fraction) -> Reach:
    """Return the window of inputs that each output reads along one axis.

    An output at position `p` reads the integers strictly between `p + low` and `p + high`. Multiplying by a common
    denominator turns that into the integers of a `Reach`.

    For example, in linear mode with half-pixel coordinates and a scale of 2, output `i` lies at `i/2 - 1/4`, and `low`
    and `high` are -1 and 1. It therefore reads the inputs from `(2*i - 1) // 4` to `(2*i + 2) // 4`.

    The axis is *regular* if its rounding and its weights repeat with a short period, so that shifting the input only
    shifts the output. If it is not, the window is widened to cover float32's rounding of the positions.
    """
    step, start = _exact_step_and_start(op, size, new_size, scale)
    is_regular = step == 1 / scale and min(scale.as_integer_ratio()) <= _MAX_PERIOD
    rounds_up = _always_rounds_up(op, scale)
    if op.mode == "nearest":
        if op.nearest_mode.startswith("round"):
            low = Fraction(-1, 2)
        elif rounds_up:
            low = Fraction(0)
        else:
            low = Fraction(-1)
        high = low + 1
        is_exact_in_float32 = Fraction(float(np.float32(scale))) == scale
        is_regular &= is_exact_in_float32
    else:
        filter_scale = min(scale, Fraction(1)) if op.antialias else Fraction(1)
        high = (2 if op.mode == "cubic" else 1) / filter_scale
        low = -high

    divisor = math.lcm(step.denominator, (start + low).denominator, (start + high).denominator)
    # The least integer above `n/divisor` is `(n + divisor) // divisor`, and the greatest below is `(n - 1) // divisor`.
    first = int((start + low + 1) * divisor)
    last = int((start + high) * divisor) - 1
    if op.mode == "nearest":
        # One end of the interval belongs to it. Both do where float32 may round a tie either way.
        includes_low = op.nearest_mode == "round_prefer_floor" or rounds_up
        if includes_low or not is_regular:
            first -= 1
        if not includes_low or not is_regular:
            last += 1
    if not is_regular:
        rounding_error = (divisor * size) >> _POSITION_PRECISION_BITS
        first, last = first - rounding_error, last + rounding_error
    return Reach(int(step * divisor), first, last, divisor, border="edge", is_regular=is_regular)
