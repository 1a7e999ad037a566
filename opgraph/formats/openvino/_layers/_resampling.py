"""Layers that read an image at computed positions."""

import math
from collections.abc import Sequence

import numpy as np

from .... import ops
from ....dims import equal, exact_ratio
from ....graph import Value, constant
from ....ops import arange, ints, size_of, spatial_axes
from .._attributes import FromXml
from ._exporting import LOWERINGS, Spec, exports, lacks, visited
from ._importing import Layer, Made, imports, make, need

_MODES = {"nearest": "nearest", "linear_onnx": "linear", "linear": "linear", "cubic": "cubic"}
_PILLOW_MODES = {"bilinear_pillow": "linear", "bicubic_pillow": "cubic"}
_RESIZE = {
    "coordinate_transformation_mode": "coordinate_transformation_mode",
    "nearest_mode": "nearest_mode",
    "cubic_coeff_a": "cube_coeff",
}


def _are_exact(scales: Sequence[float]) -> bool:
    """OpenVINO nudges a scale up before it rounds the size down, which matters only for scales that are not exact."""
    return all(exact_ratio(float(scale)) for scale in scales)


def _gives_the_same_sizes(layer: Layer, axes: Sequence[int], scales: Sequence[float]) -> bool:
    old, new = layer.ports[0].known_dims, layer.results[0].known_dims
    for axis, scale in zip(axes, scales):
        size = old[axis].value if old and new else None
        if not _are_exact([scale]) and (
            size is None or new is None or int(np.float32(scale) * np.float32(size)) != new[axis]
        ):
            return False
    return True


@imports("Interpolate")
def _read_interpolate(layer: Layer) -> Made:
    x, mode, last = layer.inputs[0], layer.get("mode"), 2 if layer.opset >= 11 else 3
    need(
        layer.opset >= 4
        and mode in _MODES | _PILLOW_MODES
        and (mode != "linear" or not layer.get("antialias", "bool", False))
    )
    axes = tuple(layer.numbers(last)) if len(layer.inputs) > last else None
    op = ops.Resize.from_visitor(FromXml({name: text.lower() for name, text in layer.data.items()}, _RESIZE))
    op = op.evolve(mode=(_MODES | _PILLOW_MODES)[mode], axes=axes)
    if mode in _PILLOW_MODES:
        op = op.evolve(coordinate_transformation_mode="half_pixel", antialias=True, exclude_outside=True)
        op = op.evolve(cubic_coeff_a=-0.5)  # Pillow's, whatever the layer says
    need(op.mode == "nearest" or layer.dtype().is_float)
    sides = [layer.get(name, "ints", [0]) for name in ("pads_begin", "pads_end")]
    if is_padded := any(map(any, sides)):
        x = make(ops.Pad(), x, ints([pad for side in sides for pad in [*side, *[0] * layer.rank()][: layer.rank()]]))
    if layer.get("shape_calculation_mode") != "scales":
        return make(op, x, None, None, layer.vector(1))
    scales = layer.numbers(last - 1)
    need(_are_exact(scales) or (not is_padded and _gives_the_same_sizes(layer, axes or range(len(scales)), scales)))
    return make(op, x, None, constant(scales, "float32"))


def _is_kept(x: Value, axis: int, given: Value, by_sizes: bool) -> bool:
    element = (given.tensor_type.elements or [None] * len(x.shape))[axis]
    return element is not None and bool(
        x.facts.merge(given.facts).decide(equal(element, x.shape[axis])) if by_sizes else element == 1
    )


@exports(ops.Resize)
def _write_resize(
    op: ops.Resize, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Spec:
    data, rank = visited(op, _RESIZE, ("mode",)), len(x.shape)
    by_sizes = sizes is not None and sizes.tensor_type.size != 0
    given = sizes if by_sizes else scales
    if op.coordinate_transformation_mode in ("tf_crop_and_resize", "half_pixel_symmetric"):
        raise lacks(op.coordinate_transformation_mode)
    if given is None or not (by_sizes or _are_exact(given.tensor_type.values or [math.inf])):
        raise lacks("Interpolate that rounds sizes as ONNX does, for such scales")
    is_image = 3 <= rank <= 5 and (rank == 4 or op.mode != "cubic") and (op.mode == "nearest" or x.dtype.is_float)
    if not is_image or not all(_is_kept(x, axis, given, by_sizes) for axis in range(2)):
        raise lacks("Interpolate but along the spatial axes of an image")
    data |= {
        "mode": op.mode.replace("linear", "linear_onnx"),
        "shape_calculation_mode": "sizes" if by_sizes else "scales",
    }
    data |= {"antialias": False, "pads_begin": (0,) * rank, "pads_end": (0,) * rank}
    if rank == 3:  # OpenVINO cannot fold it with only the last axis named
        return Spec("Interpolate", 11, [x, given], data)
    return Spec("Interpolate", 11, [x, given[2:], spatial_axes(x)], data)


@LOWERINGS.of(ops.Resize)
def _by_resized_positions(
    op: ops.Resize, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value | None:
    """The layer picks the nearest positions, as OpenVINO's arithmetic on them would round halves otherwise."""
    by_sizes = sizes is not None and sizes.tensor_type.size != 0
    given, rank = sizes if by_sizes else scales, len(x.shape)
    if op.mode != "nearest" or given is None or op.axes is not None or op.keep_aspect_ratio_policy != "stretch":
        return None
    axes = [axis for axis in range(rank) if not _is_kept(x, axis, given, by_sizes)]
    if op.coordinate_transformation_mode == "tf_crop_and_resize" or not axes or (3 <= rank <= 5 and axes[0] >= 2):
        return None
    result = x
    for axis in axes:
        row = arange(size_of(x, axis)).astype("float32")[None, None]
        wanted = ops.Concat(axis=0)(constant([1, 1], given.dtype), given[axis : axis + 1])
        picked = op(row, None, None, wanted) if by_sizes else op(row, None, wanted)
        result = ops.Gather(axis=axis)(result, picked[0, 0].astype("int64"))
    return result


_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic", "nearest": "nearest"}


@imports("GridSample")
def _read_grid_sample(layer: Layer) -> Made:
    mode = layer.get("mode", default="bilinear")
    need(mode in _GRID_MODES)
    op = ops.GridSample(
        mode=_GRID_MODES[mode],
        padding_mode=layer.get("padding_mode", default="zeros"),
        align_corners=layer.get("align_corners", "bool", False),
    )
    return make(op, *layer.inputs)


@exports(ops.GridSample)
def _write_grid_sample(op: ops.GridSample, x: Value, grid: Value) -> Spec:
    if len(grid.shape) != 4:
        raise lacks("GridSample but for images")
    mode = next(theirs for theirs, ours in _GRID_MODES.items() if ours == op.mode)
    return Spec("GridSample", 9, [x, grid], op.field_values() | {"mode": mode})


_ROI = {
    "output_height": "pooled_h",
    "output_width": "pooled_w",
    "sampling_ratio": "sampling_ratio",
    "spatial_scale": "spatial_scale",
    "mode": "mode",
}
_ALIGNMENTS = {"asymmetric": "output_half_pixel", "half_pixel_for_nn": "half_pixel"}


@imports("ROIAlign")
def _read_roi_align(layer: Layer) -> Made:
    alignment, (x, regions, _) = layer.get("aligned_mode", default="asymmetric"), layer.inputs
    need(layer.get("mode") == "avg")
    if alignment == "half_pixel":
        regions, alignment = make(ops.Add(), regions, layer.scalar(0.5)), "half_pixel_for_nn"
    need(alignment in _ALIGNMENTS)
    op = ops.RoiAlign.from_visitor(FromXml(layer.data | {"mode": "avg"}, _ROI))
    return make(op.evolve(coordinate_transformation_mode=_ALIGNMENTS[alignment]), x, regions, layer.integers(2))


@exports(ops.RoiAlign)
def _write_roi_align(op: ops.RoiAlign, *inputs: Value) -> Spec:
    if op.mode != "avg":
        raise lacks("ROIAlign that takes the greatest weighted corner; it takes the greatest sample")
    alignment = next(theirs for theirs, ours in _ALIGNMENTS.items() if ours == op.coordinate_transformation_mode)
    return Spec(
        "ROIAlign", 9, inputs, visited(op, _ROI, ("coordinate_transformation_mode",)) | {"aligned_mode": alignment}
    )
