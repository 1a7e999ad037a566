"""OpenVINO's Interpolate layer as an op, and its translation to and from ONNX's Resize.

The usual forms of the two are the same op. They differ in these corners:

- OpenVINO adds 1e-6 to a scale before it rounds the new size down. This module calls that the *nudge*. For a size of 3
  and a scale of 0.333333, ONNX gives a size of 0, and OpenVINO gives 1.
- OpenVINO copies each axis that keeps its size. ONNX Runtime samples it, unless all the axes keep theirs.
- With `align_corners` they round the positions differently, which can change the nearest neighbor.
- OpenVINO's Pillow modes, which imitate that imaging library, sample at the ratio of the two sizes, whatever the scale.

A layer is imported as a Resize where none of this can matter, and otherwise as the op `Interpolate`, whose `decompose`
computes OpenVINO's result with ONNX's ops. Likewise a Resize is exported as one layer only where the two agree. Any
other is left to *lowerings*, which rewrite it into other ops.
"""

import itertools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.resize import ExactDiv, may_keep_size, sample_along_axis, source_positions
from opgraph.dims import Dim, equal
from opgraph.formats.openvino.layers.export_support import (
    LOWERINGS,
    LayerSpec,
    export_attributes,
    openvino_has_no,
    register_exporter,
)
from opgraph.formats.openvino.layers.import_support import (
    Outputs,
    ParsedLayer,
    apply_op,
    register_importer,
    require_supported,
)
from opgraph.formats.openvino.layers.integers import SaturatingCast
from opgraph.graph import Context, Op, Value, constant
from opgraph.ops.building.constants import int64_constant, spatial_axes
from opgraph.ops.building.helpers import arange, cast_to, size_of, stack_sizes, unsqueeze_to_axis, upcast_floats
from opgraph.types import ElementType, TensorType

_FLOAT32 = ElementType.FLOAT32
# These give the mode of Resize for each mode of Interpolate.
_PLAIN_MODES = {"nearest": "nearest", "linear_onnx": "linear", "linear": "linear", "cubic": "cubic"}
_PILLOW_MODES = {"bilinear_pillow": "linear", "bicubic_pillow": "cubic"}
# These attributes of Resize have a counterpart in Interpolate that takes the same values.
_XML_NAMES = {
    "coordinate_transformation_mode": "coordinate_transformation_mode",
    "nearest_mode": "nearest_mode",
    "cubic_coeff_a": "cube_coeff",
}
_NUDGE = np.float32(1e-6)
_FLOAT32_EPSILON = 2**-23
_MAX_SCALE = 2**24  # Beyond this, float32 does not even hold every integer.
_MAX_IMAGE_SIDE = 2**15  # The sides of an image or a volume are assumed to be no longer than this.


# Where the two agree.


def _openvino_scaled_size(size: int, scale: float) -> int:
    """Return the new size of an axis in OpenVINO."""
    return size if scale == 1 else int(np.float32(size) * (np.float32(scale) + _NUDGE))


def _max_size_unaffected_by_nudge(scale: float) -> float:
    """Return a size up to which the nudge does not change the new size. It is -1 if there is none."""
    if scale == 1:
        return np.inf
    if not 0 < scale < _MAX_SCALE:
        return -1
    # A product of a size and the scale lies at least 1/denominator below the next integer. Each unit of size adds to it
    # the nudge, and the errors of rounding both the nudged scale and the product to float32.
    error_per_unit = float(_NUDGE) + scale * _FLOAT32_EPSILON
    return int(1 / (error_per_unit * Fraction(scale).denominator))


def _is_nudge_harmless(scale: float, max_size: float) -> bool:
    """Return whether OpenVINO and ONNX round every size up to `max_size` to the same new size."""
    return max_size <= _max_size_unaffected_by_nudge(scale)


def _assumed_max_size(x: Value) -> float:
    """Return the size that a dynamic axis is assumed not to exceed. A signal, such as audio, may have any length."""
    return _MAX_IMAGE_SIDE if len(x.shape) >= 4 else np.inf


def _scales_agree(dims: Sequence[Dim], scales: Sequence[float], max_size: float) -> bool:
    """Return whether Interpolate and Resize do the same with these scales, for dynamic dims up to `max_size`."""
    for dim, scale in zip(dims, scales):
        if not 0 < scale < _MAX_SCALE:
            return False
        if dim.value is None:
            sizes_agree = _is_nudge_harmless(scale, min(dim.upper, max_size))
        else:
            onnx_size = int(np.float32(scale) * np.float32(dim.value))
            sizes_agree = _openvino_scaled_size(dim.value, scale) == onnx_size
        if not sizes_agree:
            return False
    # A scaled axis that keeps its size is copied by OpenVINO, but by ONNX Runtime only if no other axis changes.
    scaled_axis_count = len([scale for scale in scales if scale != 1])
    return scaled_axis_count == 1 or not any(map(may_keep_size, dims, scales))


def _is_nearest_with_aligned_corners(op: ops.Resize) -> bool:
    return op.mode == "nearest" and op.coordinate_transformation_mode == "align_corners"


def _keeps_axis(x: Value, axis: int, scales_or_sizes: Value, index: int, by_sizes: bool) -> bool:
    """Return whether the scale or size at `index` is known to leave an axis of `x` as it is."""
    elements = scales_or_sizes.tensor_type.elements
    element = elements[index] if elements else None
    if element is None:
        return False
    if not by_sizes:
        return bool(element == 1)
    facts = x.facts.merge(scales_or_sizes.facts)  # These say what is known about the sizes in the two formulas.
    return bool(facts.decide(equal(element, x.shape[axis])))


# The ops.


class _ResizeWithExactTies(ops.Resize):
    """A Resize that was imported from an Interpolate, and is shown as a plain Resize.

    Unlike ONNX Runtime, OpenVINO takes a position for a tie only if it is exactly in the middle of two inputs.
    """

    tie_tolerance = 0.0

    @property
    def name(self) -> str:
        return "Resize"


class _ResizeByScales(_ResizeWithExactTies):
    """A Resize that was imported from an Interpolate with scales.

    It is shown as a plain Resize. But its shape rule records the size up to which its formulas hold in OpenVINO too,
    and it is always exported as the layer that it came from.
    """

    def infer(
        self,
        ctx: Context,
        x: TensorType,
        roi: TensorType | None = None,
        scales: TensorType | None = None,
        sizes: TensorType | None = None,
    ) -> TensorType:
        result = super().infer(ctx, x, roi, scales, sizes)
        known_scales = None if scales is None else scales.values
        for axis, scale in zip(self.axes or (), known_scales or ()):
            ctx.assume_range(x.dims[axis], 0, _max_size_unaffected_by_nudge(scale), "OpenVINO adds 1e-6 to the scale")
        return result


class Interpolate(Op):
    """OpenVINO's Interpolate, with the attributes of its opset 11. It pads with zeros and then resizes.

    Attributes:
        mode: "nearest", "linear", "linear_onnx", "cubic", "bilinear_pillow" or "bicubic_pillow".
        shape_calculation_mode: Whether the second input holds "sizes" or "scales".
        axes: The axes to which those apply, counted from the front.
        coordinate_transformation_mode: The same as in Resize.
        nearest_mode: The same as in Resize.
        cube_coeff: The same as Resize's `cubic_coeff_a`.
        antialias: Whether to filter when shrinking. See `applies_antialias`.
        pads_begin: The number of zeros to add before each axis of the input.
        pads_end: The number of zeros to add after each axis.
    """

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
        """Return the Resize that weighs the inputs in the same way, though perhaps at other positions."""
        if self.mode in _PILLOW_MODES:  # Pillow's cubic coefficient holds, whatever the layer says.
            mode = _PILLOW_MODES[self.mode]
            return ops.Resize(mode=mode, axes=self.axes, antialias=True, exclude_outside=True, cubic_coeff_a=-0.5)
        attributes = {resize_name: getattr(self, xml_name) for resize_name, xml_name in _XML_NAMES.items()}
        has_ties = self.mode == "nearest" and self.nearest_mode.startswith("round")
        resize_class = _ResizeWithExactTies if has_ties else ops.Resize
        return resize_class(mode=_PLAIN_MODES[self.mode], axes=self.axes, **attributes)

    def applies_antialias(self, rank: int) -> bool:
        """Return whether `antialias` has an effect. OpenVINO's CPU plugin heeds it only in linear mode, at rank 5."""
        return self.antialias and self.mode == "linear" and rank == 5

    def samples_like_resize(self, dims: Sequence[Dim], scales_or_sizes: Sequence[object] | None) -> bool:
        """Return whether a Resize reads the same positions, along axes for which ONNX Runtime has a kernel.

        Args:
            dims: The input's dims.
            scales_or_sizes: The contents of the second input, or None if it is not constant.
        """
        resize, rank = self.as_resize(), len(dims)
        resized_axes = self._resized_axes(dims, scales_or_sizes)
        if resize.mode == "nearest":
            return not _is_nearest_with_aligned_corners(resize)
        if self.applies_antialias(rank):
            return False
        is_spatial = resized_axes.isdisjoint((0, 1))
        if resize.mode == "cubic":
            return rank == 2 or (rank == 4 and is_spatial)
        is_channels_last_image = rank == 4 and resized_axes <= {1, 2}
        return rank in (2, 3) or (rank in (4, 5) and is_spatial) or is_channels_last_image

    def _resized_axes(self, dims: Sequence[Dim], scales_or_sizes: Sequence[object] | None) -> set[int]:
        """Return the axes that are resized. Where the op lists all axes, only those that are known to change count."""
        if len(self.axes) < len(dims):
            return set(self.axes)
        by_sizes = self.shape_calculation_mode == "sizes"
        neutral_values = [dims[axis].value if by_sizes else 1 for axis in self.axes]
        resized_axes = set()
        for axis, neutral, requested in zip(self.axes, neutral_values, scales_or_sizes or ()):
            if neutral is not None and neutral != requested:
                resized_axes.add(axis)
        return resized_axes

    def decompose(self, x: Value, scales_or_sizes: Value) -> Value:
        pads = [*self.pads_begin, *self.pads_end]
        data = ops.Pad()(x, int64_constant(pads)) if any(pads) else x
        if self.mode == "nearest" or x.dtype.is_float:
            return self._resize(data, scales_or_sizes)
        # Integers are interpolated in floats and then rounded. Pillow rounds after each axis, beginning with the last.
        if self.mode in _PILLOW_MODES and len(self.axes) > 1:
            axes_with_indices = [(axis, index) for index, axis in enumerate(self.axes)]
            for axis, index in sorted(axes_with_indices, reverse=True):
                along_one_axis = self.evolve(axes=[axis], pads_begin=(), pads_end=())
                data = along_one_axis(data, scales_or_sizes[index : index + 1])
            return data
        result = self._resize(data.astype(_FLOAT32), scales_or_sizes)
        return SaturatingCast(to=x.dtype)(result)

    def _resize(self, x: Value, scales_or_sizes: Value) -> Value:
        """Resize the padded data, with one Resize if that gives OpenVINO's result, and otherwise axis by axis."""
        resize, by_sizes = self.as_resize(), self.shape_calculation_mode == "sizes"
        new_sizes = scales_or_sizes if by_sizes else self._scaled_sizes(x, scales_or_sizes)
        # In these cases the positions depend only on the old and the new size, and not on the scale that led to it.
        uses_size_ratio = (
            by_sizes or self.mode in _PILLOW_MODES or resize.coordinate_transformation_mode == "align_corners"
        )
        if self.samples_like_resize(x.shape.dims, scales_or_sizes.tensor_type.values):
            if uses_size_ratio:
                return resize(x, None, None, new_sizes)
            scales = self._scales_for_resize(x, scales_or_sizes)
            if scales is not None:
                return resize(x, None, constant(scales, _FLOAT32))

        result = upcast_floats(x)
        for index, axis in enumerate(self.axes):
            size, new_size = size_of(x, axis), new_sizes[index]
            scale = new_size.astype(_FLOAT32) / size.astype(_FLOAT32) if uses_size_ratio else scales_or_sizes[index]
            if not _keeps_axis(x, axis, scales_or_sizes, index, by_sizes):
                result = self._resize_axis(result, axis, new_size, scale)
        return ops.Identity()(x) if result is x else cast_to(result, x.dtype)

    def _scaled_sizes(self, x: Value, scales: Value) -> Value:
        """Return the vector of the new sizes that OpenVINO computes from the scales."""
        known_scales = scales.tensor_type.values
        new_sizes: list[Value | int] = []
        for index, axis in enumerate(self.axes):
            size, dim = size_of(x, axis), x.shape[axis]
            if known_scales and dim.value is not None:
                new_sizes.append(_openvino_scaled_size(dim.value, known_scales[index]))
            elif known_scales and _is_nudge_harmless(known_scales[index], min(dim.upper, _assumed_max_size(x))):
                # Integer arithmetic lets inference find a formula for the new size.
                numerator, denominator = float(known_scales[index]).as_integer_ratio()
                new_sizes.append(size * numerator / denominator)
            else:
                nudged_size = (size.astype(_FLOAT32) * (scales[index] + _NUDGE)).astype("int64")
                new_sizes.append(ops.Where()(scales[index] != 1, nudged_size, size))
        return stack_sizes(new_sizes)

    def _scales_for_resize(self, x: Value, scales: Value) -> list[float] | None:
        """Return constant scales with which a Resize gives the same result, or None if there are none."""
        known_scales = scales.tensor_type.values
        if not known_scales:
            return None
        dims = [x.shape[axis] for axis in self.axes]
        resize_scales = []
        for dim, scale in zip(dims, known_scales):
            is_copied = dim.value and _openvino_scaled_size(dim.value, scale) == dim
            resize_scales.append(1.0 if is_copied else scale)
        return resize_scales if _scales_agree(dims, resize_scales, _assumed_max_size(x)) else None

    def _resize_axis(self, x: Value, axis: int, new_size: Value, scale: Value) -> Value:
        """Resize one axis by computing the position in the input that OpenVINO reads for each output element."""
        resize, size = self.as_resize(), size_of(x, axis)
        output_positions = arange(new_size).astype(_FLOAT32)
        if resize.coordinate_transformation_mode == "align_corners":
            # OpenVINO divides before it multiplies, which rounds otherwise than ONNX Runtime's order.
            spacing = (size - 1).astype(_FLOAT32) / ops.Max()(new_size.astype(_FLOAT32) - 1, 1)
            positions = output_positions * spacing
        else:
            positions = source_positions(resize, size, new_size, scale)
        # An axis that keeps its size is copied.
        positions = ops.Where()(ops.Equal()(new_size, size), output_positions, positions)
        if self.applies_antialias(len(x.shape)):
            return _sample_with_triangle_filter(x, axis, positions, scale)
        return sample_along_axis(resize, x, axis, positions, scale)


def _sample_with_triangle_filter(x: Value, axis: int, positions: Value, scale: Value) -> Value:
    """Return the weighted mean of the elements within 1/scale of each position, or 0 where there are none."""
    input_positions = arange(size_of(x, axis)).astype(_FLOAT32)
    # The weights form a matrix of [inputs, outputs], and fall off linearly with the distance.
    distances = unsqueeze_to_axis(input_positions, 0, 2) - positions
    weights = ops.Relu()(1 - abs(distances * scale))
    totals = ops.ReduceSum()(weights, [0])
    weights = cast_to(weights / ops.Where()(totals > 0, totals, 1), x.dtype)
    other_axes = [other for other in range(len(x.shape)) if other != axis]
    axis_last = [*other_axes, axis]
    return (x.transpose(*axis_last) @ weights).transpose(*np.argsort(axis_last).tolist())


# Import. The inputs after the data are the sizes in opset 1; the sizes, the scales and optional axes in opset 4; and
# the sizes or scales, and optional axes, in opset 11.


@register_importer("Interpolate")
def _import_interpolate(layer: ParsedLayer) -> Outputs:
    """The layer becomes a Resize only where the two agree at every size, as the model's sizes may yet be changed."""
    op = _read_opset_1_attributes(layer) if layer.opset < 4 else _read_attributes(layer)
    x, resize = layer.inputs[0], op.as_resize()
    by_scales = op.shape_calculation_mode == "scales"
    scales_index = 1 if layer.opset >= 11 else 2
    known = layer.try_constant(scales_index if by_scales else 1)
    is_resize = (
        op.mode in _PLAIN_MODES
        and not any((*op.pads_begin, *op.pads_end))
        and op.samples_like_resize(layer.ranked_type(0).dims, None if known is None else known.ravel().tolist())
        and (op.mode == "nearest" or layer.input_dtype().is_float)
    )
    if not by_scales:
        sizes = layer.int64_vector(1)
        return apply_op(resize, x, None, None, sizes) if is_resize else apply_op(op, x, sizes)
    if known is None:
        return apply_op(op, x, layer.input_as(scales_index, _FLOAT32))

    scales = layer.constant_list(scales_index)
    dims = [layer.ranked_type(0).dims[axis] for axis in op.axes]
    # A scale between 1 and 1.5 leaves a size of 2 as it is, and the two differ on axes that keep their size.
    agree_at_every_size = all(_is_nudge_harmless(scale, _MAX_IMAGE_SIDE) and not 1 < scale < 1.5 for scale in scales)
    if is_resize and agree_at_every_size and _scales_agree(dims, scales, _MAX_IMAGE_SIDE):
        return apply_op(_ResizeByScales(**resize.field_values()), x, None, constant(scales, _FLOAT32))
    return apply_op(op, x, constant(scales, _FLOAT32))


def _read_attributes(layer: ParsedLayer) -> Interpolate:
    """Return the op for a layer of opset 4 or later, whose axes must be constant."""
    axes_index = 2 if layer.opset >= 11 else 3
    rank = layer.input_rank()
    require_supported(layer.attribute("mode") in _PLAIN_MODES | _PILLOW_MODES)
    axes = layer.constant_list(axes_index) if len(layer.inputs) > axes_index else range(rank)
    require_supported(axes and all(-rank <= axis < rank for axis in axes))
    return Interpolate(
        mode=layer.attribute("mode"),
        shape_calculation_mode=layer.attribute("shape_calculation_mode"),
        axes=tuple(axis % rank for axis in axes),
        coordinate_transformation_mode=layer.attribute("coordinate_transformation_mode", default="half_pixel"),
        nearest_mode=layer.attribute("nearest_mode", default="round_prefer_floor"),
        cube_coeff=layer.attribute("cube_coeff", "float", -0.75),
        antialias=layer.attribute("antialias", "bool", False),
        pads_begin=_read_pads(layer, "pads_begin"),
        pads_end=_read_pads(layer, "pads_end"),
    )


def _read_opset_1_attributes(layer: ParsedLayer) -> Interpolate:
    """Return the op for a layer of opset 1, in the later form that OpenVINO turns it into before it runs it."""
    mode, rank = layer.attribute("mode"), layer.input_rank()
    axes = sorted(set(layer.attribute("axes", "ints")))
    # The specification also names a mode "area", which it does not define and OpenVINO does not run.
    require_supported(mode in _PLAIN_MODES)
    if layer.attribute("align_corners", "bool", True):
        coordinates = "align_corners"
    elif _PLAIN_MODES[mode] == "linear" and (rank, axes) != (4, [2, 3]):
        coordinates = "half_pixel"
    else:
        coordinates = "asymmetric"
    return Interpolate(
        mode=mode,
        shape_calculation_mode="sizes",
        axes=tuple(axes),
        coordinate_transformation_mode=coordinates,
        nearest_mode="simple",
        antialias=layer.attribute("antialias", "bool", False),
        pads_begin=_read_pads(layer, "pads_begin"),
        pads_end=_read_pads(layer, "pads_end"),
    )


def _read_pads(layer: ParsedLayer, name: str) -> tuple[int, ...]:
    """Return a list of pads with exactly one entry for each axis. Those that the layer leaves out are 0."""
    pads, rank = layer.attribute(name, "ints", [0]), layer.input_rank()
    return tuple(pads + [0] * rank)[:rank]


# Export.


@register_exporter(Interpolate)
def _export_interpolate(op: Interpolate, x: Value, scales_or_sizes: Value) -> LayerSpec:
    """The axes become an input, and empty lists of pads are written out as zeros."""
    attributes = dict(op.field_values())
    del attributes["axes"]
    for name in ("pads_begin", "pads_end"):
        attributes[name] = attributes[name] or (0,) * len(x.shape)
    return LayerSpec("Interpolate", 11, [x, scales_or_sizes, int64_constant(op.axes)], attributes)


@register_exporter(_ResizeByScales)
def _export_resize_by_scales(op: _ResizeByScales, x: Value, roi: Value | None, scales: Value) -> LayerSpec:
    """The op came from an Interpolate, so it needs none of the tests that another Resize does."""
    attributes = export_attributes(op, _XML_NAMES, ignore=("mode", "axes"))
    attributes |= _remaining_attributes(op, len(x.shape), "scales")
    return LayerSpec("Interpolate", 11, [x, scales, int64_constant(op.axes or ())], attributes)


@register_exporter(ops.Resize)
def _export_resize(
    op: ops.Resize, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> LayerSpec:
    """A Resize is one Interpolate if it changes only spatial axes, and avoids the corners where the two differ."""
    attributes, rank = export_attributes(op, _XML_NAMES, ignore=("mode",)), len(x.shape)
    by_sizes = sizes is not None and sizes.tensor_type.size != 0
    scales_or_sizes = sizes if by_sizes else scales
    if op.coordinate_transformation_mode in ("tf_crop_and_resize", "half_pixel_symmetric"):
        raise openvino_has_no(op.coordinate_transformation_mode)
    if _is_nearest_with_aligned_corners(op):
        raise openvino_has_no("Interpolate that picks the same nearest neighbours with align_corners")

    known = None if scales_or_sizes is None else scales_or_sizes.tensor_type.values
    sizes_agree = by_sizes or (known and _scales_agree(x.shape.dims, known, _assumed_max_size(x)))
    if scales_or_sizes is None or not sizes_agree:
        raise openvino_has_no("Interpolate that rounds sizes as ONNX does, for such scales")
    is_supported_rank = rank == 4 if op.mode == "cubic" else 3 <= rank <= 5
    is_image = is_supported_rank and (op.mode == "nearest" or x.dtype.is_float)
    if not is_image or not all(_keeps_axis(x, axis, scales_or_sizes, axis, by_sizes) for axis in (0, 1)):
        raise openvino_has_no("Interpolate but along the spatial axes of an image")
    if op.mode == "nearest" and not x.dtype.is_float and x.dtype not in ("int8", "uint8"):
        raise openvino_has_no(f"Interpolate that copies {x.dtype} exactly")

    attributes |= _remaining_attributes(op, rank, "sizes" if by_sizes else "scales")
    if rank == 3:  # OpenVINO cannot fold the layer if it lists only the last axis, so it is left to apply to all.
        return LayerSpec("Interpolate", 11, [x, scales_or_sizes], attributes)
    return LayerSpec("Interpolate", 11, [x, scales_or_sizes[2:], spatial_axes(x)], attributes)


def _remaining_attributes(op: ops.Resize, rank: int, shape_calculation_mode: str) -> dict[str, object]:
    """Return the attributes of an Interpolate that cannot simply be copied from the Resize."""
    return {
        "mode": "linear_onnx" if op.mode == "linear" else op.mode,
        "shape_calculation_mode": shape_calculation_mode,
        "antialias": False,
        "pads_begin": (0,) * rank,
        "pads_end": (0,) * rank,
    }


@LOWERINGS.register(ops.Resize)
def _whole_scales_as_sizes(
    op: ops.Resize, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value | None:
    """Replace whole scales by sizes, which are not nudged. The nudge makes a signal of a million samples too long."""
    known_scales = None if scales is None else scales.tensor_type.values
    if not known_scales or op.axes is not None or op.coordinate_transformation_mode == "tf_crop_and_resize":
        return None
    if op.keep_aspect_ratio_policy != "stretch" or not all(float(scale).is_integer() for scale in known_scales):
        return None
    new_sizes = [size_of(x, axis) * int(scale) for axis, scale in enumerate(known_scales)]
    return op(x, None, None, stack_sizes(new_sizes))


@LOWERINGS.register(ExactDiv)
def _exact_div_by_correction(op: ExactDiv, dividend: Value, divisor: Value) -> Value:
    """Compute the correctly rounded quotient that a lowered Resize needs to pick the same neighbors as ONNX Runtime.

    OpenVINO multiplies by the reciprocal, which may be off in the last bit. So the remainder
    `dividend - quotient * divisor` is computed without rounding errors, and its share is added to the quotient.
    """
    quotient, remainder = dividend / divisor, dividend
    for quotient_part, divisor_part in itertools.product(_split_float(quotient), _split_float(divisor)):
        remainder = remainder - quotient_part * divisor_part
    return quotient + remainder / divisor


def _split_float(x: Value) -> tuple[Value, Value]:
    """Return Veltkamp's split of a float32 into a sum of two parts of 12 bits, whose products are not rounded."""
    scaled = x * (2**12 + 1)
    high = scaled - (scaled - x)
    return high, x - high
