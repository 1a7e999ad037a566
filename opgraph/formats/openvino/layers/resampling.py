"""Layers that read an image at positions that another input gives."""

from opgraph import ops
from opgraph.conversion.target import Illegality
from opgraph.formats.openvino.attributes import FromXml
from opgraph.formats.openvino.layers.export_support import LOWERINGS, Spec, checks, exports, lacks, visited
from opgraph.formats.openvino.layers.import_support import Layer, Made, imports, make, need
from opgraph.graph import Node, Value
from opgraph.ops.building.helpers import unsqueeze_to_axis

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


class _RoiAlignOfFilledRegions(ops.RoiAlign):
    """A RoiAlign whose result for an empty region does not matter."""


@checks(ops.RoiAlign)
def _check_roi_align(node: Node) -> Illegality | None:
    op = node.op
    if type(op) is ops.RoiAlign and not op.sampling_ratio and op.coordinate_transformation_mode == "half_pixel":
        return Illegality("OpenVINO gives NaN for an empty region, in which it takes no samples")
    return None


@LOWERINGS.register(ops.RoiAlign)
def _zeros_for_empty_regions(op: ops.RoiAlign, x: Value, regions: Value, batch_indices: Value) -> Value | None:
    if op.mode != "avg":
        return None
    is_filled = (regions[:, 2] > regions[:, 0]) & (regions[:, 3] > regions[:, 1])
    pooled = _RoiAlignOfFilledRegions(**op.field_values())(x, regions, batch_indices)
    return ops.Where()(unsqueeze_to_axis(is_filled, 0, 4), pooled, 0)


@exports(ops.RoiAlign, _RoiAlignOfFilledRegions)
def _write_roi_align(op: ops.RoiAlign, *inputs: Value) -> Spec:
    if op.mode != "avg":
        raise lacks("ROIAlign that takes the greatest weighted corner; it takes the greatest sample")
    alignment = next(theirs for theirs, ours in _ALIGNMENTS.items() if ours == op.coordinate_transformation_mode)
    return Spec(
        "ROIAlign", 9, inputs, visited(op, _ROI, ("coordinate_transformation_mode",)) | {"aligned_mode": alignment}
    )
