"""Interpolate, and ONNX's Resize.

The usual forms of the two are the same op. They differ in these corners:

- OpenVINO adds 1e-6 to a scale before it rounds the new size down.
- OpenVINO copies each axis that keeps its size. ONNX Runtime samples it, unless all the axes keep theirs.
- With `align_corners` they round the positions differently, which can change the nearest neighbour.
- The Pillow modes sample at the ratio of the two sizes, whatever the scale.
"""

import itertools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.resize import ExactDiv, may_keep_size, sample_along_axis, source_positions
from opgraph.dims import Dim, equal
from opgraph.formats.openvino.layers.export_support import LOWERINGS, Spec, exports, lacks, visited
from opgraph.formats.openvino.layers.import_support import Layer, Made, imports, make, need
from opgraph.formats.openvino.layers.integers import SaturatingCast
from opgraph.graph import Context, Op, Value, constant
from opgraph.ops.building.constants import int64_constant, spatial_axes
from opgraph.ops.building.helpers import arange, cast_to, size_of, stack_sizes, unsqueeze_to_axis, upcast_floats
from opgraph.types import ElementType, TensorType

_FLOAT32 = ElementType.FLOAT32
_MODES = {"nearest": "nearest", "linear_onnx": "linear", "linear": "linear", "cubic": "cubic"}
_PILLOW_MODES = {"bilinear_pillow": "linear", "bicubic_pillow": "cubic"}
_RESIZE = {
    "coordinate_transformation_mode": "coordinate_transformation_mode",
    "nearest_mode": "nearest_mode",
    "cubic_coeff_a": "cube_coeff",
}
_NUDGE = np.float32(1e-6)
_LONGEST_SIDE = 2**15  # assumed of an image or a volume whose size has no upper bound


def _scaled_size(size: int, scale: float) -> int:
    """The new size of an axis in OpenVINO."""
    return size if scale == 1 else int(np.float32(size) * (np.float32(scale) + _NUDGE))


def _longest_unnudged(scale: float) -> float:
    """A size up to which OpenVINO's nudge does not change the new size."""
    if scale == 1:
        return np.inf
    # A product that is not whole lies at least 1/denominator below the next integer. The nudged scale and the product
    # are both rounded to float32.
    error = float(_NUDGE) + scale * 2**-23
    return int(1 / (error * Fraction(scale).denominator)) if 0 < scale < 2**24 else -1


def _survives_the_nudge(scale: float, longest: float) -> bool:
    """Whether OpenVINO and ONNX round every size up to `longest` to the same new size."""
    return longest <= _longest_unnudged(scale)


class _ResizeByScales(ops.Resize):
    """A Resize that was read from an Interpolate by scales. It records the size past which OpenVINO departs."""

    @property
    def name(self) -> str:
        return "Resize"

    def infer(
        self,
        ctx: Context,
        x: TensorType,
        roi: TensorType | None = None,
        scales: TensorType | None = None,
        sizes: TensorType | None = None,
    ) -> TensorType:
        result = super().infer(ctx, x, roi, scales, sizes)
        for axis, scale in zip(self.axes or (), (scales and scales.values) or ()):
            ctx.assume_range(x.dims[axis], 0, _longest_unnudged(scale), "OpenVINO adds 1e-6 to the scale")
        return result


@exports(_ResizeByScales)
def _write_resize_by_scales(op: _ResizeByScales, x: Value, roi: Value | None, scales: Value) -> Spec:
    data = visited(op, _RESIZE, ("mode", "axes")) | _other_attributes(op, len(x.shape), "scales")
    return Spec("Interpolate", 11, [x, scales, int64_constant(op.axes or ())], data)


def _other_attributes(op: ops.Resize, rank: int, calculation: str) -> dict[str, object]:
    """The attributes of an Interpolate that have no field of the same meaning in Resize."""
    data = {"mode": op.mode.replace("linear", "linear_onnx"), "shape_calculation_mode": calculation}
    return {**data, "antialias": False, "pads_begin": (0,) * rank, "pads_end": (0,) * rank}


class Interpolate(Op):
    """OpenVINO's Interpolate, with the attributes of its opset 11. It pads with zeros and then resizes."""

    mode: str
    shape_calculation_mode: str
    axes: tuple[int, ...]
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cube_coeff: float = -0.75
    antialias: bool = False
    pads_begin: tuple[int, ...] = ()
    pads_end: tuple[int, ...] = ()

    def as_resize(self) -> ops.Resize:
        """The Resize that weighs the inputs in the same way."""
        if self.mode in _PILLOW_MODES:  # Pillow's coefficient holds, whatever the layer says
            mode = _PILLOW_MODES[self.mode]
            return ops.Resize(mode=mode, axes=self.axes, antialias=True, exclude_outside=True, cubic_coeff_a=-0.5)
        fields = {ours: getattr(self, theirs) for ours, theirs in _RESIZE.items()}
        return ops.Resize(mode=_MODES[self.mode], axes=self.axes, **fields)

    def filters_volumes(self, rank: int) -> bool:
        """Whether `antialias` has an effect. OpenVINO's CPU plugin heeds it only in linear mode, and only at rank 5."""
        return self.antialias and self.mode == "linear" and rank == 5

    def _changed_axes(self, dims: Sequence[Dim], given: Sequence[object] | None) -> set[int]:
        """The axes that are resized. Where all are named, only those that are known to change count."""
        if len(self.axes) < len(dims):
            return set(self.axes)
        kept = [dims[axis].value if self.shape_calculation_mode == "sizes" else 1 for axis in self.axes]
        return {axis for axis, old, new in zip(self.axes, kept, given or ()) if old is not None and old != new}

    def samples_as_resize(self, dims: Sequence[Dim], given: Sequence[object] | None) -> bool:
        """Whether a Resize reads the same positions, along axes for which ONNX Runtime has a kernel.

        `given` are the scales or sizes, if they are constant.
        """
        resize, rank, changed = self.as_resize(), len(dims), self._changed_axes(dims, given)
        if resize.mode == "nearest":
            return not _picks_by_corners(resize)
        if self.filters_volumes(rank):
            return False
        is_spatial = changed.isdisjoint((0, 1))
        if resize.mode == "cubic":
            return rank == 2 or (rank == 4 and is_spatial)
        return rank in (2, 3) or (rank in (4, 5) and is_spatial) or (rank == 4 and changed <= {1, 2})

    def decompose(self, x: Value, scales_or_sizes: Value) -> Value:
        pads = [*self.pads_begin, *self.pads_end]
        data = ops.Pad()(x, int64_constant(pads)) if any(pads) else x
        if self.mode == "nearest" or x.dtype.is_float:
            return self._resized(data, scales_or_sizes)
        if self.mode in _PILLOW_MODES and len(self.axes) > 1:  # it rounds after each axis, and begins with the last
            for axis, at in sorted(zip(self.axes, range(len(self.axes))), reverse=True):
                data = self.evolve(axes=[axis], pads_begin=(), pads_end=())(data, scales_or_sizes[at : at + 1])
            return data
        result = self._resized(data.astype(_FLOAT32), scales_or_sizes)
        return SaturatingCast(to=x.dtype)(result)

    def _resized(self, x: Value, given: Value) -> Value:
        resize, by_sizes = self.as_resize(), self.shape_calculation_mode == "sizes"
        lengths = given if by_sizes else self._scaled_sizes(x, given)
        uses_ratio = by_sizes or self.mode in _PILLOW_MODES or resize.coordinate_transformation_mode == "align_corners"
        if self.samples_as_resize(x.shape.dims, given.tensor_type.values):
            if uses_ratio:
                return resize(x, None, None, lengths)
            if (scales := self._scales_for_resize(x, given)) is not None:
                return resize(x, None, constant(scales, _FLOAT32))
        result = upcast_floats(x)
        for at, axis in enumerate(self.axes):
            size, length = size_of(x, axis), lengths[at]
            scale = length.astype(_FLOAT32) / size.astype(_FLOAT32) if uses_ratio else given[at]
            if not _is_kept(x, axis, given, by_sizes, at):
                result = self._along(result, axis, length, scale)
        return ops.Identity()(x) if result is x else cast_to(result, x.dtype)

    def _scaled_sizes(self, x: Value, scales: Value) -> Value:
        known = scales.tensor_type.values
        sizes: list[Value | int] = []
        for at, axis in enumerate(self.axes):
            size, static = size_of(x, axis), x.shape[axis].value
            if known and static is not None:
                sizes.append(_scaled_size(static, known[at]))
            elif known and _survives_the_nudge(known[at], min(x.shape[axis].upper, _longest_side(x))):
                top, bottom = float(known[at]).as_integer_ratio()
                sizes.append(size * top / bottom)
            else:
                scaled = (size.astype(_FLOAT32) * (scales[at] + _NUDGE)).astype("int64")
                sizes.append(ops.Where()(scales[at] != 1, scaled, size))
        return stack_sizes(sizes)

    def _scales_for_resize(self, x: Value, given: Value) -> list[float] | None:
        """Scales with which a Resize gives the same result, if there are such."""
        if not (known := given.tensor_type.values):
            return None
        dims = [x.shape[axis] for axis in self.axes]
        scales = [1.0 if dim.value and _scaled_size(dim.value, by) == dim else by for dim, by in zip(dims, known)]
        return scales if _scale_alike(dims, scales, _longest_side(x)) else None

    def _along(self, x: Value, axis: int, length: Value, scale: Value) -> Value:
        resize, size, outputs = self.as_resize(), size_of(x, axis), arange(length).astype(_FLOAT32)
        if resize.coordinate_transformation_mode == "align_corners":
            positions = outputs * ((size - 1).astype(_FLOAT32) / ops.Max()(length.astype(_FLOAT32) - 1, 1))
        else:
            positions = source_positions(resize, size, length, scale)
        positions = ops.Where()(ops.Equal()(length, size), outputs, positions)
        if self.filters_volumes(len(x.shape)):
            return _filtered(x, axis, positions, scale)
        return sample_along_axis(resize, x, axis, positions, scale)


def _filtered(x: Value, axis: int, positions: Value, scale: Value) -> Value:
    """Weighs the inputs with a triangle that reaches 1/scale to either side. Where it covers none, the result is 0."""
    inputs = arange(size_of(x, axis)).astype(_FLOAT32)
    weights = ops.Relu()(1 - abs((unsqueeze_to_axis(inputs, 0, 2) - positions) * scale))
    totals = ops.ReduceSum()(weights, [0])
    weights = cast_to(weights / ops.Where()(totals > 0, totals, 1), x.dtype)
    order = [*(other for other in range(len(x.shape)) if other != axis), axis]
    return (x.transpose(*order) @ weights).transpose(*np.argsort(order).tolist())


def _picks_by_corners(op: ops.Resize) -> bool:
    return op.mode == "nearest" and op.coordinate_transformation_mode == "align_corners"


def _scale_alike(dims: Sequence[Dim], scales: Sequence[float], longest: float) -> bool:
    """Whether Interpolate and Resize do the same with these scales. `longest` limits the sizes that have no bound."""
    for dim, scale in zip(dims, scales):
        if dim.value is None:
            is_alike = _survives_the_nudge(scale, min(dim.upper, longest))
        else:
            is_alike = 0 < scale < 2**24 and _scaled_size(dim.value, scale) == int(
                np.float32(scale) * np.float32(dim.value)
            )
        if not is_alike:
            return False
    return sum(scale != 1 for scale in scales) == 1 or not any(map(may_keep_size, dims, scales))


def _padding(layer: Layer, name: str) -> tuple[int, ...]:
    return (*layer.get(name, "ints", [0]), *[0] * layer.rank())[: layer.rank()]


def _of_opset_1(layer: Layer) -> Interpolate:
    """The later form that OpenVINO turns the layer into before it runs it."""
    mode, rank, axes = layer.get("mode"), layer.rank(), sorted(set(layer.get("axes", "ints")))
    need(mode in _MODES)  # its spec also names "area", which it does not define and OpenVINO does not run
    if layer.get("align_corners", "bool", True):
        coordinates = "align_corners"
    elif _MODES[mode] == "linear" and (rank, axes) != (4, [2, 3]):
        coordinates = "half_pixel"
    else:
        coordinates = "asymmetric"
    return Interpolate(
        mode=mode,
        shape_calculation_mode="sizes",
        axes=tuple(axes),
        coordinate_transformation_mode=coordinates,
        nearest_mode="simple",
        antialias=layer.get("antialias", "bool", False),
        pads_begin=_padding(layer, "pads_begin"),
        pads_end=_padding(layer, "pads_end"),
    )


def _of_later_opsets(layer: Layer) -> Interpolate:
    axes_at, rank = 2 if layer.opset >= 11 else 3, layer.rank()
    need(layer.get("mode") in _MODES | _PILLOW_MODES)
    axes = layer.numbers(axes_at) if len(layer.inputs) > axes_at else range(rank)
    need(axes and all(-rank <= axis < rank for axis in axes))
    return Interpolate(
        mode=layer.get("mode"),
        shape_calculation_mode=layer.get("shape_calculation_mode"),
        axes=tuple(axis % rank for axis in axes),
        coordinate_transformation_mode=layer.get("coordinate_transformation_mode", default="half_pixel"),
        nearest_mode=layer.get("nearest_mode", default="round_prefer_floor"),
        cube_coeff=layer.get("cube_coeff", "float", -0.75),
        antialias=layer.get("antialias", "bool", False),
        pads_begin=_padding(layer, "pads_begin"),
        pads_end=_padding(layer, "pads_end"),
    )


@imports("Interpolate")
def _read_interpolate(layer: Layer) -> Made:
    """It is read as a Resize where the two agree at every size, as the model's sizes may yet be changed."""
    op, x = _of_opset_1(layer) if layer.opset < 4 else _of_later_opsets(layer), layer.inputs[0]
    resize, scales_at = op.as_resize(), 1 if layer.opset >= 11 else 2
    given = layer.array(scales_at if op.shape_calculation_mode == "scales" else 1)
    is_resize = (
        op.mode in _MODES
        and not any((*op.pads_begin, *op.pads_end))
        and op.samples_as_resize(layer.shaped(0).dims, None if given is None else given.ravel().tolist())
        and (op.mode == "nearest" or layer.dtype().is_float)
    )
    if op.shape_calculation_mode != "scales":
        return make(resize, x, None, None, layer.vector(1)) if is_resize else make(op, x, layer.vector(1))
    if given is None:
        return make(op, x, layer.converted(scales_at, _FLOAT32))
    scales, dims = layer.numbers(scales_at), [layer.shaped(0).dims[axis] for axis in op.axes]
    is_resize &= all(_survives_the_nudge(scale, _LONGEST_SIDE) and not 1 < scale < 1.5 for scale in scales)
    if not is_resize or not _scale_alike(dims, scales, _LONGEST_SIDE):
        return make(op, x, constant(scales, _FLOAT32))
    return make(_ResizeByScales(**resize.field_values()), x, None, constant(scales, _FLOAT32))


@exports(Interpolate)
def _write_interpolate(op: Interpolate, x: Value, scales_or_sizes: Value) -> Spec:
    data = {name: value or (0,) * len(x.shape) for name, value in op.field_values().items() if "pads" in name}
    data = {name: value for name, value in op.field_values().items() if name != "axes"} | data
    return Spec("Interpolate", 11, [x, scales_or_sizes, int64_constant(op.axes)], data)


def _is_kept(x: Value, axis: int, given: Value, by_sizes: bool, at: int) -> bool:
    """Whether the scale or size at position `at` of `given` is known to leave an axis as it is."""
    elements = given.tensor_type.elements
    element = elements[at] if elements else None
    if element is None:
        return False
    return bool(x.facts.merge(given.facts).decide(equal(element, x.shape[axis])) if by_sizes else element == 1)


def _longest_side(x: Value) -> float:
    """A signal with one axis, such as audio, may have any length."""
    return _LONGEST_SIDE if len(x.shape) >= 4 else np.inf


@exports(ops.Resize)
def _write_resize(
    op: ops.Resize, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Spec:
    data, rank = visited(op, _RESIZE, ("mode",)), len(x.shape)
    by_sizes = sizes is not None and sizes.tensor_type.size != 0
    given = sizes if by_sizes else scales
    if op.coordinate_transformation_mode in ("tf_crop_and_resize", "half_pixel_symmetric"):
        raise lacks(op.coordinate_transformation_mode)
    if _picks_by_corners(op):
        raise lacks("Interpolate that picks the same nearest neighbours with align_corners")
    known = given and given.tensor_type.values
    if given is None or not (by_sizes or (known and _scale_alike(x.shape.dims, known, _longest_side(x)))):
        raise lacks("Interpolate that rounds sizes as ONNX does, for such scales")
    is_image = 3 <= rank <= 5 and (rank == 4 or op.mode != "cubic") and (op.mode == "nearest" or x.dtype.is_float)
    if not is_image or not all(_is_kept(x, axis, given, by_sizes, axis) for axis in range(2)):
        raise lacks("Interpolate but along the spatial axes of an image")
    if op.mode == "nearest" and not x.dtype.is_float and x.dtype not in ("int8", "uint8"):
        raise lacks(f"Interpolate that copies {x.dtype} exactly")
    data |= _other_attributes(op, rank, "sizes" if by_sizes else "scales")
    if rank == 3:  # OpenVINO cannot fold it with only the last axis named
        return Spec("Interpolate", 11, [x, given], data)
    return Spec("Interpolate", 11, [x, given[2:], spatial_axes(x)], data)


@LOWERINGS.register(ops.Resize)
def _whole_scales_as_sizes(
    op: ops.Resize, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value | None:
    """OpenVINO's nudge makes a signal of a million samples too long. Sizes are not nudged."""
    known = scales and scales.tensor_type.values
    if not known or op.axes is not None or op.coordinate_transformation_mode == "tf_crop_and_resize":
        return None
    if op.keep_aspect_ratio_policy != "stretch" or not all(float(scale).is_integer() for scale in known):
        return None
    return op(x, None, None, stack_sizes([size_of(x, axis) * int(scale) for axis, scale in enumerate(known)]))


@LOWERINGS.register(ExactDiv)
def _corrected_quotient(op: ExactDiv, a: Value, b: Value) -> Value:
    """OpenVINO multiplies by the reciprocal. Adding the remainder's share gives the correctly rounded quotient."""
    quotient, remainder = a / b, a
    for first, second in itertools.product(_halves(quotient), _halves(b)):
        remainder = remainder - first * second
    return quotient + remainder / b


def _halves(x: Value) -> tuple[Value, Value]:
    """Veltkamp's split of a float32 into two parts of 12 bits, whose products are not rounded."""
    scaled = x * (2**12 + 1)
    high = scaled - (scaled - x)
    return high, x - high
