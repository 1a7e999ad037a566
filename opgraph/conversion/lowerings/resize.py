"""Lowerings of the ops that read an image at computed positions."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS
from opgraph.conversion.lowerings.indexing import multiply_sizes
from opgraph.dims import Dim
from opgraph.graph import Value, constant
from opgraph.ops.building.helpers import arange, converted, laid_along, reshaped, size_of, sizes_of, stacked, widened
from opgraph.types import ElementType

_FLOAT32 = ElementType.FLOAT32
_CROP = "tf_crop_and_resize"
_Tap = tuple[Value, Value]  # positions, and their weights


class ExactDiv(ops.Div):
    """A division of sizes whose last bit matters, so that a product with the reciprocal will not do."""

    @property
    def name(self) -> str:
        return "Div"


def _division(op: ops.Resize) -> ops.Div:
    """The last bit of a quotient can decide which neighbour is nearest, or how a new size is rounded."""
    return ExactDiv() if op.mode == "nearest" or op.keep_aspect_ratio_policy != "stretch" else ops.Div()


def _given(x: Value | None) -> Value | None:
    return None if x is None or x.tensor_type.static_shape == (0,) else x


def _extents(op: ops.Resize, x: Value, scales: Value | None, sizes: Value | None) -> tuple[Value, Value]:
    """The scale and the new size of each resized axis."""
    old = stacked([size_of(x, axis) for axis in op.axes or range(len(x.shape))]).astype(_FLOAT32)
    if sizes is None:
        assert scales is not None
        return scales, (old * scales).astype("int64")
    factors = ops.Where()(old > 0, _division(op)(sizes.astype(_FLOAT32), old), 1)
    if op.keep_aspect_ratio_policy == "stretch":
        return factors, sizes
    factor = (ops.ReduceMin() if op.keep_aspect_ratio_policy == "not_larger" else ops.ReduceMax())(factors)
    return ops.Expand()(factor, ops.Shape()(old)), ops.Floor()(old * factor + 0.5).astype("int64")


def may_keep_size(size: Dim, scale: float) -> bool:
    """Whether a scale other than 1 may leave this size as it is. A size of 1 does not count: any sampling copies it."""
    if not 1 < scale < 1.5 or size.upper <= 1:
        return False
    least = max(size.bounds[0] or 0, 2)
    return int(np.float32(scale) * np.float32(least)) == least


def _may_keep_size(op: ops.Resize, x: Value, scales: Sequence[float]) -> list[bool]:
    dims = x.shape.known_dims
    axes = op.axes or range(len(scales))
    return [may_keep_size(dims[axis], scale) if dims else 1 < scale < 1.5 for axis, scale in zip(axes, scales)]


@COMMON_LOWERINGS.register(ops.Resize)
def plain_resize(
    op: ops.Resize, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value | None:
    """Over every axis, and without the attributes and inputs that make no difference."""
    scales, sizes, plain = _given(scales), _given(sizes), ops.Resize()
    is_crop, factors = op.coordinate_transformation_mode == _CROP, scales and scales.tensor_type.values
    changes: dict[str, object] = {}
    if op.mode != "nearest":
        changes["nearest_mode"] = plain.nearest_mode
    elif op.nearest_mode == "simple" and factors and (min(factors) >= 1 or max(factors) <= 1):
        changes["nearest_mode"] = "floor" if min(factors) >= 1 else "ceil"
    elif (op.coordinate_transformation_mode, op.nearest_mode) == ("tf_half_pixel_for_nn", "floor"):
        changes |= {"coordinate_transformation_mode": "half_pixel", "nearest_mode": "round_prefer_ceil"}
    if op.mode != "cubic":
        changes["cubic_coeff_a"] = plain.cubic_coeff_a
    if op.mode == "nearest" or (factors and min(factors) >= 1 and not any(_may_keep_size(op, x, factors))):
        changes["antialias"] = False
    if not is_crop:
        roi, changes["extrapolation_value"] = None, 0.0
    if sizes is None:
        changes["keep_aspect_ratio_policy"] = "stretch"
    if op.axes and not is_crop and (sizes is None or op.keep_aspect_ratio_policy == "stretch"):
        rank = len(x.shape)
        spread, changes["axes"] = functools.partial(_spread, [axis % rank for axis in op.axes], rank), None
        scales = scales and spread(constant(np.ones(rank, np.float32)), scales)
        sizes = sizes and spread(ops.Shape()(x), sizes)
    return op.evolve(**changes)(x, roi, scales) if sizes is None else op.evolve(**changes)(x, roi, None, sizes)


def _spread(axes: list[int], rank: int, others: Value, given: Value) -> Value:
    places = [rank + axes.index(axis) if axis in axes else axis for axis in range(rank)]
    return ops.Gather()(ops.Concat(axis=0)(others, given), places)


@COMMON_LOWERINGS.register(ops.Resize)
def with_empty_inputs(
    op: ops.Resize, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value | None:
    """ONNX's opset 11 takes an empty tensor for one that is left out."""
    if roi is None and op.coordinate_transformation_mode == _CROP:  # which would read the empty one
        return None
    if roi is not None and scales is not None:
        return None
    empty = constant(np.zeros(0, np.float32))
    return op(x, roi or empty, scales or empty, *([sizes] if sizes else []))


@COMMON_LOWERINGS.register(ops.Resize)
def as_an_upsampling(
    op: ops.Resize, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value | None:
    """Whole factors in the oldest form, which takes each output from the input before it."""
    if op.axes or op.mode != "nearest" or not _given(scales) or _given(sizes):
        return None
    assert scales is not None
    factors, way = scales.tensor_type.values, (op.coordinate_transformation_mode, op.nearest_mode)
    if not factors or min(factors) < 1:
        return None
    is_centred = way[0] in ("half_pixel", "pytorch_half_pixel") and way[1].startswith("round")
    if way != ("asymmetric", "floor") and not (is_centred and all(factor.is_integer() for factor in factors)):
        return None
    return ops.Resize(coordinate_transformation_mode="asymmetric", nearest_mode="simple")(x, None, scales)


def source_positions(
    op: ops.Resize, size: Value, length: Value, scale: Value, span: tuple[Value, Value] | None = None
) -> Value:
    """Where each output lies in the input, with the roundings of Resize's own kernel."""
    at, old, new = (each.astype(_FLOAT32) for each in (arange(length), size, length))
    divide = _division(op)
    match op.coordinate_transformation_mode:
        case "asymmetric":
            return divide(at, scale)
        case "align_corners":
            return divide(at * (old - 1), ops.Max()(new - 1, 1))
        case "tf_half_pixel_for_nn":
            return divide(at + 0.5, scale)
        case "pytorch_half_pixel":
            return ops.Where()(length > 1, divide(at + 0.5, scale) - 0.5, 0)
        case "half_pixel_symmetric":
            offset = old / 2 * (1 - divide(new, scale * old))
            offset, at, scale = (each.astype(ElementType.FLOAT64) for each in (offset, at, scale))
            return (offset + divide(at + 0.5, scale) - 0.5).astype(_FLOAT32)
    if span is None:
        return divide(at + 0.5, scale) - 0.5
    start, end = span
    stretched = ops.Where()(length > 1, at, 0.5) * (end - start) * (old - 1)
    return start * (old - 1) + divide(stretched, ops.Max()(new - 1, 1))


def _nearest(op: ops.Resize, at: Value, scale: Value) -> Value:
    match op.nearest_mode:
        case "round_prefer_floor":
            return ops.Ceil()(at - 0.5)
        case "round_prefer_ceil":
            return ops.Floor()(at + 0.5)
        case "simple":
            return ops.Where()(scale < 1, ops.Ceil()(at), ops.Floor()(at))
    return ops.Ceil()(at) if op.nearest_mode == "ceil" else ops.Floor()(at)


def _cubic_weights(distance: Value, a: float) -> Value:
    d = ops.Abs()(distance)
    far = ops.Where()(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0)
    return ops.Where()(d > 1, far, (d * (a + 2) - (a + 3)) * d * d + 1)


def _clamped(at: Value, size: Value) -> Value:
    return ops.Min()(ops.Max()(at, 0), size.astype(at.dtype) - 1)


def _is_inside(at: Value, size: Value) -> Value:
    return ~((at < 0) | (at > size.astype(at.dtype) - 1))


def _interpolated(op: ops.Resize, x: Value, axis: int, at: Value, scale: Value) -> Value:
    size, shrink = size_of(x, axis), ops.Min()(scale, 1) if op.antialias else constant(1, _FLOAT32)
    reach = ops.Ceil()((2 if op.mode == "cubic" else 1) / shrink).astype("int64")
    taps = laid_along(ops.Floor()(at), 0, 2) + ops.Range()(1 - reach, reach + 1, 1).astype(_FLOAT32)
    distance = (taps - laid_along(at, 0, 2)) * shrink
    weights = _cubic_weights(distance, op.cubic_coeff_a) if op.mode == "cubic" else ops.Relu()(1 - abs(distance))
    if op.exclude_outside:
        weights = ops.Where()(_is_inside(taps, size), weights, 0)
    weights = converted(weights / ops.ReduceSum()(weights, [1]), x.dtype)
    if trailing := list(range(2, len(x.shape) + 1 - axis)):
        weights = ops.Unsqueeze()(weights, trailing)
    near = ops.Gather(axis=axis)(x, _clamped(taps.astype("int64"), size))
    return ops.ReduceSum(keepdims=False)(near * weights, [axis + 1])


def sample_along_axis(op: ops.Resize, x: Value, axis: int, positions: Value, scale: Value) -> Value:
    """The values of `x` at fractional positions along one axis, in the op's mode."""
    if op.mode != "nearest":
        return _interpolated(op, x, axis, positions, scale)
    return ops.Gather(axis=axis)(x, _clamped(_nearest(op, positions, scale).astype("int64"), size_of(x, axis)))


def _is_sampled(op: ops.Resize, old: Value, factors: Value, lengths: Value) -> Value:
    """For each resized axis, whether it is sampled rather than copied. See `Resize` for the rule."""
    changes = ~ops.Equal()(lengths, old)
    if op.antialias and op.mode != "nearest":
        return changes
    return (factors != 1) & (ops.ReduceSum()(changes.astype("int64")) > 0)


@COMMON_LOWERINGS.register(ops.Resize)
def resize_by_gathering(
    op: ops.Resize, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value | None:
    rank, is_crop = len(x.shape), op.coordinate_transformation_mode == _CROP
    scales, sizes = _given(scales), _given(sizes)
    if (op.mode != "nearest" and not x.dtype.is_float) or (is_crop and (roi is None or sizes is None)):
        return None  # runtimes differ on these
    axes = [axis % rank for axis in op.axes or range(rank)]
    factors, lengths = _extents(op, x, scales, sizes)
    wanted = sizes.tensor_type.elements if sizes and op.keep_aspect_ratio_policy == "stretch" else None
    is_sampled = _is_sampled(op, stacked([size_of(x, axis) for axis in axes]), factors, lengths)
    result, outside = widened(x), []
    for at, axis in enumerate(axes):
        size, scale, length = size_of(x, axis), factors[at], lengths[at]
        is_kept = scale.tensor_type.values == (1,) or (
            wanted and x.shape[axis].is_known and wanted[at] == x.shape[axis]
        )
        if is_kept:  # ONNX Runtime then ignores a crop too
            continue
        span = (converted(roi[at], _FLOAT32), converted(roi[len(axes) + at], _FLOAT32)) if roi and is_crop else None
        sources = source_positions(op, size, length, scale, span)
        sources = ops.Where()(is_sampled[at], sources, arange(length).astype(_FLOAT32))
        if is_crop:
            outside.append(laid_along(~_is_inside(sources, size), axis, rank))
        result = sample_along_axis(op, result, axis, sources, scale)
    for mask in outside:
        result = ops.Where()(mask, constant(op.extrapolation_value).astype(result.dtype), result)
    return converted(result, x.dtype)


def _brought_inside(op: ops.GridSample, at: Value, size: Value) -> Value:
    if op.padding_mode == "reflection":
        low, length = (0, size.astype(at.dtype) - 1) if op.align_corners else (-0.5, size.astype(at.dtype))
        period = ops.Max()(length * 2, 1)
        at = length + low - abs(at - low - ops.Floor()((at - low) / period) * period - length)
    return _clamped(at, size)


def _neighbours(op: ops.GridSample, position: Value, size: Value) -> list[_Tap]:
    extent = size.astype(position.dtype)
    at = (position + 1) / 2 * (extent - 1) if op.align_corners else ((position + 1) * extent - 1) / 2
    if op.padding_mode != "zeros" and op.mode != "cubic":
        at = _brought_inside(op, at, size)
    below = ops.Floor()(at)
    if op.mode == "nearest":
        taps = [(ops.Round()(at), constant(1, at.dtype))]
    elif op.mode == "linear":
        taps = [(below, 1 - (at - below)), (below + 1, at - below)]
    else:
        taps = [(below + offset, _cubic_weights(below + offset - at, -0.75)) for offset in range(-1, 3)]
    if op.padding_mode == "zeros":
        taps = [(tap, ops.Where()(_is_inside(tap, size), weight, 0)) for tap, weight in taps]
    return [(_brought_inside(op, tap, size).astype("int64"), weight) for tap, weight in taps]


@COMMON_LOWERINGS.register(ops.GridSample)
def sample_by_gathering(op: ops.GridSample, x: Value, grid: Value) -> Value | None:
    if not x.dtype.is_float:
        return None
    (batch, channels, *sizes), rank, data = sizes_of(x), len(x.shape), widened(x)
    points = converted(grid, data.dtype)
    pixels = reshaped(data.transpose(0, *range(2, rank), 1), [multiply_sizes([batch, *sizes]), channels])
    terms = []
    for corner in itertools.product(*(_neighbours(op, points[..., -1 - at], size) for at, size in enumerate(sizes))):
        index = laid_along(arange(batch), 0, rank - 1)
        for (tap, _), size in zip(corner, sizes):
            index = index * size + tap
        weight = functools.reduce(ops.Mul(), (weight for _, weight in corner))
        terms.append(ops.Gather()(pixels, index) * (weight[..., None] if len(weight.shape) else weight))
    return converted(functools.reduce(ops.Add(), terms).transpose(0, rank - 1, *range(1, rank - 1)), x.dtype)


@COMMON_LOWERINGS.register(ops.AffineGrid)
def affine_grid(op: ops.AffineGrid, theta: Value, size: Value) -> Value | None:
    if size.shape[0].value is None:
        return None
    matrices, rank = widened(theta), int(size.shape[0]) - 2
    result = ops.Unsqueeze()(matrices[:, :, rank], list(range(1, rank + 1)))
    for axis in range(rank):
        count = size[2 + axis].astype(matrices.dtype)
        at = arange(size[2 + axis]).astype(matrices.dtype)
        # Aligned points are counted from the end, where a single one lies.
        steps = 1 - (count - 1 - at) * 2 / ops.Max()(count - 1, 1) if op.align_corners else (at * 2 + 1) / count - 1
        column = ops.Unsqueeze()(matrices[:, :, rank - 1 - axis], list(range(1, rank + 1)))
        result += column * laid_along(steps, 1 + axis, rank + 2)
    return converted(result, theta.dtype)
