"""Resizing by interpolation."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from opgraph.dims import Condition, Dim, at_least, equal
from opgraph.dims.atoms import INF
from opgraph.dims.conditions import FALSE, TRUE
from opgraph.dims.expr import as_dim
from opgraph.dims.ratio import Ratio
from opgraph.errors import ShapeError
from opgraph.graph import Context, Link, Op, Reach, Value
from opgraph.graph.axes import identity_links, identity_links_except
from opgraph.graph.inference.context import may_outgrow_float32
from opgraph.graph.inference.session import Strength, depends_only_on_inputs
from opgraph.ops.common.arrays import align_to_axis, cast_like, finite_range, widen_floats
from opgraph.ops.common.attributes import check_choice
from opgraph.ops.common.checks import expect_nonempty, unknown_dims
from opgraph.types import Array, ElementType, Tensor, TensorType

_COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
_MAX_PERIOD = 8  # a scale of larger numbers is a ratio of two sizes rather than a choice
_CROP = "tf_crop_and_resize"


def cubic_weights(distance: Array, a: float) -> Array:
    d = np.abs(distance)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0))


class Resize(Op):
    """Resizes by `scales` or to `sizes`. `nearest_mode="simple"` is the rule of ONNX's opset 10 and before.

    A scale just above 1 may leave a size as it is. As in ONNX Runtime, the input is copied if every size stays; with
    `antialias`, so is each axis whose size stays.
    """

    input_dtypes = (None, ElementType.FLOAT32, ElementType.FLOAT32, ElementType.INT64)
    data_inputs = slice(1)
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
        check_choice(self, "coordinate_transformation_mode", *_COORDINATES, "tf_half_pixel_for_nn", _CROP)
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
        given = [y for y in (sizes, scales) if y is not None and (y.known_dims is None or y.size != 0)]
        if not given:
            raise ShapeError("either scales or sizes must be given")
        if len(given) > 1 or (sizes is not None and given[0] is not sizes):
            ctx.doubt("scales and sizes must not both be given")
        dims = list(x.dims)
        axes = ctx.axes(self.axes or range(x.rank), x.rank)
        old, new = [dims[axis] for axis in axes], None
        if given[0].static_shape is not None:
            ctx.same(given[0].size, len(axes), "the number of scales or sizes and of axes")
            if given[0] is sizes:
                new = ctx.sizes(given[0], "a size")
                for before, after in zip(old, new):
                    expect_nonempty(ctx, [after], "a resized axis", unless=equal(before, 0))
                if self.keep_aspect_ratio_policy != "stretch":
                    static = all(size.value for size in (*old, *new))
                    new = (
                        list(map(as_dim, self._fitted(list(map(int, old)), list(map(int, new)))[0])) if static else None
                    )
            elif given[0].elements and self.coordinate_transformation_mode != _CROP:  # runtimes differ on a crop
                factors = dict(zip(axes, given[0].elements))
                has_batch = x.rank > 2 and any(scale != 1 for scale in factors.values())
                new = [_scaled(ctx, dims[axis], scale, has_batch and axis == 0) for axis, scale in factors.items()]
        for axis, size in zip(axes, new or unknown_dims(ctx, len(axes), "the scales or sizes are not known")):
            ctx.require(at_least(dims[axis], 1) | at_least(0, size), f"axis {axis} is empty, and cannot be enlarged")
            dims[axis] = size
        if self.coordinate_transformation_mode == _CROP:
            ctx.expect(equal(roi.size, 2 * len(axes)) if roi else FALSE, "a crop needs its region", Strength.MAYBE)
        if self.mode != "nearest":
            unscaled = [equal(a, b) for a, b in zip(x.dims, dims)]
            for axis, scale in zip(axes, (given[0] is not sizes and given[0].elements) or ()):
                unscaled[axis] = TRUE if scale == 1 else FALSE
            reason = f"ONNX Runtime does not interpolate along these axes in {self.mode} mode"
            ctx.expect(self._is_an_image(unscaled), reason, Strength.MAYBE)
        return x.like(dims)

    def _is_an_image(self, unscaled: list[Condition]) -> Condition:
        match len(unscaled), self.mode:
            case (2, _) | (3, "linear"):
                return TRUE
            case 4, "linear":
                return unscaled[0] & (unscaled[1] | unscaled[3])
            case (4, _) | (5, "linear"):
                return unscaled[0] & unscaled[1]
        return FALSE

    def can_fold(self, x: Tensor, *others: Tensor | None) -> bool:
        if self.coordinate_transformation_mode == _CROP:
            return False  # ONNX Runtime ignores the region on an axis that keeps its size
        if self.mode != "nearest" and not x.dtype.is_float:
            return False  # ONNX Runtime truncates integers that the spec rounds
        _, scales, sizes = (*(other and other.read() for other in others), None, None, None)[:3]
        old = [x.shape[axis] for axis in self.axes or range(len(x.shape))]
        new, factors = self._extents(old, scales, sizes)
        # The spec interpolates wherever the scale is not 1, even along an axis that ONNX Runtime copies.
        return self._copied(old, new, factors) == [factor == 1 for factor in factors]

    def _extents(self, old: list[int], scales: Array | None, sizes: Array | None) -> tuple[list[int], list[np.float32]]:
        """The new size and the scale of each resized axis."""
        if sizes is not None and sizes.size:
            return self._fitted(old, sizes.tolist())
        factors = list(np.asarray(scales, np.float32))
        return [int(factor * np.float32(size)) for factor, size in zip(factors, old, strict=True)], factors

    def _copied(self, old: list[int], new: list[int], factors: list[np.float32]) -> list[bool]:
        """For each resized axis, whether it is copied rather than sampled."""
        copies_kept_sizes = old == new or (self.antialias and self.mode != "nearest")
        return [size == length and (copies_kept_sizes or scale == 1) for size, length, scale in zip(old, new, factors)]

    def _fitted(self, old: list[int], wanted: list[int]) -> tuple[list[int], list[np.float32]]:
        scales = [np.float32(new) / np.float32(size) if size else np.float32(1) for size, new in zip(old, wanted)]
        if self.keep_aspect_ratio_policy == "stretch":
            return wanted, scales
        scale = min(scales) if self.keep_aspect_ratio_policy == "not_larger" else max(scales)
        return [math.floor(scale * np.float32(size) + 0.5) for size in old], [scale] * len(old)

    def compute(
        self, x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None
    ) -> Array:
        axes = self.axes or range(x.ndim)
        old = [x.shape[axis] for axis in axes]
        new, factors = self._extents(old, scales, sizes)
        copied = self._copied(old, new, factors)
        cropping = self.coordinate_transformation_mode == _CROP
        spans = widen_floats(roi).reshape(2, -1).T if cropping and roi is not None else [(0, 1)] * len(old)
        interpolates = self.mode != "nearest"
        result = x.astype(np.float32) if interpolates and x.dtype.kind in "iu" else widen_floats(x)
        outside: Array | bool = False
        for axis, size, length, scale, span, is_copied in zip(axes, old, new, factors, spans, copied):
            if is_copied and tuple(span) == (0, 1):
                continue
            at = self._coordinates(size, length, scale, span)
            if cropping:
                outside = outside | align_to_axis((at < 0) | (at > size - 1), axis, x.ndim)
            if interpolates and length:
                result = self._interpolate(result, axis, at, scale)
            else:
                result = result.take(np.clip(self._nearest(at, scale), 0, size - 1).astype(np.intp), axis)
        if cropping:
            result = np.where(outside, self.extrapolation_value, result)
        return cast_like(
            np.clip(np.rint(result), *finite_range(x.dtype)) if interpolates and x.dtype.kind in "iu" else result, x
        )

    def _coordinates(self, size: int, length: int, scale: np.float32, span: Array) -> Array:
        """Where each output lies in the input. In float32, since which neighbour is nearest can turn on rounding."""
        at = np.arange(length, dtype=np.float32)
        match self.coordinate_transformation_mode:
            case "asymmetric":
                return at / scale
            case "align_corners":
                return at * (size - 1) / max(length - 1, 1)
            case "tf_half_pixel_for_nn":
                return (at + 0.5) / scale
            case "pytorch_half_pixel" if length == 1:
                return at
            case "half_pixel_symmetric":
                offset = size / 2 * (1 - length / (scale * size))  # ONNX Runtime computes the rest in float64
                return (offset + (at.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
            case "tf_crop_and_resize":
                start, end = span
                return start * (size - 1) + (at if length > 1 else at + 0.5) * (end - start) * (size - 1) / max(
                    length - 1, 1
                )
        return (at + 0.5) / scale - 0.5

    def _nearest(self, at: Array, scale: np.float32) -> Array:
        if self.nearest_mode.startswith("round"):
            return np.ceil(at - 0.5) if self.nearest_mode == "round_prefer_floor" else np.floor(at + 0.5)
        return (
            np.ceil(at)
            if self.nearest_mode == "ceil" or (self.nearest_mode == "simple" and scale < 1)
            else np.floor(at)
        )

    def _interpolate(self, x: Array, axis: int, at: Array, scale: np.float32) -> Array:
        size = x.shape[axis]
        shrink = min(float(scale), 1) if self.antialias else 1
        reach = math.ceil((2 if self.mode == "cubic" else 1) / shrink)
        taps = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
        distance = (taps - at) * shrink
        weights = (
            cubic_weights(distance, self.cubic_coeff_a) if self.mode == "cubic" else np.maximum(1 - abs(distance), 0)
        )
        if self.exclude_outside:
            weights *= (taps >= 0) & (taps < size)
        weights = (weights / weights.sum(0)).astype(x.dtype)
        sources = np.clip(taps, 0, size - 1).astype(np.intp)
        return sum(
            x.take(source, axis) * align_to_axis(weight, axis, x.ndim) for source, weight in zip(sources, weights)
        )

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x, y = inputs[0], outputs[0]
        scales = inputs[2].elements if len(inputs) > 2 and inputs[2] and inputs[2].size != 0 else None
        by_sizes = len(inputs) > 3 and inputs[3] is not None and inputs[3].size != 0
        axes = [axis % x.rank for axis in self.axes or range(x.rank)]
        links = identity_links_except(x, *axes)
        if self.coordinate_transformation_mode == _CROP or self.keep_aspect_ratio_policy != "stretch":
            return links
        for axis, scale in zip(axes, [None] * len(axes) if by_sizes else scales or ()):
            old, new = x.dims[axis], y.dims[axis]
            if (old.is_known and old == new) if by_sizes else scale == 1:
                links += identity_links(0, [axis])
            elif old.value and new.value and (by_sizes or isinstance(scale, float)):
                factor = Fraction(new.value, old.value) if by_sizes else Fraction(float(scale or 0))
                if old != new:  # otherwise it depends on the other axes whether this one is copied
                    links.append(Link(0, axis, axis, self._reach(old.value, new.value, factor)))
        return links

    def _source(self, size: int, length: int, scale: Fraction) -> tuple[Fraction, Fraction]:
        """As `_coordinates`, exactly: the step from one output to the next, and where the first lies."""
        half = Fraction(1, 2)
        match self.coordinate_transformation_mode:
            case "asymmetric":
                return 1 / scale, Fraction(0)
            case "align_corners":
                return Fraction(size - 1, max(length - 1, 1)), Fraction(0)
            case "tf_half_pixel_for_nn":
                return 1 / scale, half / scale
            case "pytorch_half_pixel" if length == 1:
                return 1 / scale, Fraction(0)
            case "half_pixel_symmetric":
                return 1 / scale, (size - length / scale) / 2 + half / scale - half
        return 1 / scale, half / scale - half

    def _reach(self, size: int, length: int, scale: Fraction) -> Reach:
        step, start = self._source(size, length, scale)
        # It reads the integers strictly between these two, counted from the source.
        above = (2 if self.mode == "cubic" else 1) / (min(scale, Fraction(1)) if self.antialias else Fraction(1))
        below, is_regular = -above, step == 1 / scale and min(scale.as_integer_ratio()) <= _MAX_PERIOD
        if self.mode == "nearest":
            below = Fraction(-1, 2) if self.nearest_mode.startswith("round") else Fraction(-1)
            goes_up = self.nearest_mode == "ceil" or (self.nearest_mode == "simple" and scale < 1)
            below += goes_up
            above = below + 1
            is_regular &= Fraction(float(np.float32(scale))) == scale
        divisor = math.lcm(step.denominator, (start + below).denominator, (start + above).denominator)
        first, last = int((start + below + 1) * divisor), int((start + above) * divisor) - 1
        if self.mode == "nearest":  # one end belongs to it; both do where float32 may round a tie either way
            takes_lower = self.nearest_mode == "round_prefer_floor" or goes_up
            first, last = first - (takes_lower or not is_regular), last + (not takes_lower or not is_regular)
        if not is_regular:
            slack = divisor * size >> 22
            first, last = first - slack, last + slack
        return Reach(int(step * divisor), first, last, divisor, "edge", is_regular)


def _scaled(ctx: Context, size: Dim, scale: object, is_batch: bool) -> Dim:
    floats, ratio = ctx.float_format(ElementType.FLOAT32), None
    assert floats is not None
    if isinstance(scale, float):
        ctx.require(0 < scale < math.inf, f"a scale must be positive, found {scale}")
        if size.value is not None and size.value * scale < 2**63:
            return as_dim(int(np.float32(scale) * np.float32(size.value)))
        ratio = floats.scaled(size, scale)
    elif isinstance(scale, Ratio):
        ctx.require(at_least(scale.numerator, 1), "a scale must be positive")
        ratio = Ratio(size).times(scale)
    if scale == 1:
        reason = "ONNX Runtime rounds a size to float32 even for a scale of 1"
        if not is_batch and may_outgrow_float32(ctx, size):
            return ctx.unknown(reason)
        if depends_only_on_inputs(size):
            ctx.assume_range(size, -INF, 2**24, reason)
        return size
    if ratio is None or not floats.holds(ratio):
        return ctx.unknown("float32 rounds size times scale to no simple formula, unless the size has tighter bounds")
    return ratio.floor()


class Upsample(Op):
    """ONNX's old Resize, which takes each output from the input before it. A model's Upsample is read as a Resize."""

    input_dtypes = (None, ElementType.FLOAT32)
    mode: str = "nearest"

    def decompose(self, x: Value, scales: Value) -> Value:
        resize = Resize(mode=self.mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        return resize(x, None, scales)
