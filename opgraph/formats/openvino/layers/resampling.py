"""Importers and exporters for GridSample and ROIAlign, which read an image at positions that another input gives.

OpenVINO's layers are close to ONNX's ops, but name their attributes and modes differently.
"""

from opgraph import ops
from opgraph.conversion.target import Illegality
from opgraph.formats.openvino.attributes import AttributeReader
from opgraph.formats.openvino.layers.export_support import (
    LOWERINGS,
    LayerSpec,
    export_attributes,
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
from opgraph.graph import Node, Value
from opgraph.ops.building.helpers import (
    unsqueeze_to_axis,
)
from opgraph.types import ElementType

_GRID_MODES_FROM_IR = {"bilinear": "linear", "bicubic": "cubic", "nearest": "nearest"}
_GRID_MODES_TO_IR = {op_name: ir_name for ir_name, op_name in _GRID_MODES_FROM_IR.items()}


@register_importer("GridSample")
def _import_grid_sample(layer: ParsedLayer) -> Outputs:
    """Only the names of the modes differ."""
    mode = layer.attribute("mode", default="bilinear")
    require_supported(mode in _GRID_MODES_FROM_IR)
    op = ops.GridSample(
        mode=_GRID_MODES_FROM_IR[mode],
        padding_mode=layer.attribute("padding_mode", default="zeros"),
        align_corners=layer.attribute("align_corners", "bool", False),
    )
    return apply_op(op, *layer.inputs)


@register_exporter(ops.GridSample)
def _export_grid_sample(op: ops.GridSample, x: Value, grid: Value) -> LayerSpec:
    """ONNX takes any number of spatial axes, and OpenVINO only two."""
    if len(grid.shape) != 4:
        raise openvino_has_no("GridSample but for images")
    return LayerSpec("GridSample", 9, [x, grid], op.field_values() | {"mode": _GRID_MODES_TO_IR[op.mode]})


# ROIAlign pools each region of interest to a fixed size. Only its mode "avg" is translated: for "max", OpenVINO takes
# the greatest interpolated sample, whereas ONNX takes the greatest of the weighted corners of the samples.

_ROI_XML_NAMES = {
    "output_height": "pooled_h",
    "output_width": "pooled_w",
    "sampling_ratio": "sampling_ratio",
    "spatial_scale": "spatial_scale",
    "mode": "mode",
}
# These pair the layer's `aligned_mode` with the op's `coordinate_transformation_mode`.
_ALIGNMENTS_FROM_IR = {"asymmetric": "output_half_pixel", "half_pixel_for_nn": "half_pixel"}
_ALIGNMENTS_TO_IR = {op_name: ir_name for ir_name, op_name in _ALIGNMENTS_FROM_IR.items()}


@register_importer("ROIAlign")
def _import_roi_align(layer: ParsedLayer) -> Outputs:
    """OpenVINO's "half_pixel" is not ONNX's: it also adds 0.5 to the regions' coordinates before it scales them."""
    alignment = layer.attribute("aligned_mode", default="asymmetric")
    x, regions, _ = layer.inputs
    require_supported(layer.attribute("mode") == "avg")
    if alignment == "half_pixel":
        regions = apply_op(ops.Add(), regions, layer.make_scalar(0.5))
        alignment = "half_pixel_for_nn"
    require_supported(alignment in _ALIGNMENTS_FROM_IR)
    attributes = layer.attributes | {"mode": "avg"}  # The file may have the mode in capitals.
    op = ops.RoiAlign.from_visitor(AttributeReader(attributes, _ROI_XML_NAMES))
    op = op.evolve(coordinate_transformation_mode=_ALIGNMENTS_FROM_IR[alignment])
    return apply_op(op, x, regions, layer.input_as(2, ElementType.INT64))


class _RoiAlignOfFilledRegions(ops.RoiAlign):
    """A RoiAlign whose result for an empty region is discarded, so that `_check_roi_align` need not refuse it."""


@register_check(ops.RoiAlign)
def _check_roi_align(node: Node) -> Illegality | None:
    """Refuse a RoiAlign that may take no samples in a region, for which ONNX gives 0.

    Without a `sampling_ratio`, the number of samples follows the region's size, and "half_pixel" lets that size be 0.
    """
    op = node.op
    if type(op) is ops.RoiAlign and not op.sampling_ratio and op.coordinate_transformation_mode == "half_pixel":
        return Illegality("OpenVINO gives NaN for an empty region, in which it takes no samples")
    return None


@LOWERINGS.register(ops.RoiAlign)
def _roi_align_with_zeros_for_empty_regions(
    op: ops.RoiAlign, x: Value, regions: Value, batch_indices: Value
) -> Value | None:
    """Rewrite a RoiAlign that the check refused, by replacing its result for each empty region with zeros."""
    if op.mode != "avg":
        return None
    # A region is [x1, y1, x2, y2].
    is_filled = (regions[:, 2] > regions[:, 0]) & (regions[:, 3] > regions[:, 1])
    pooled = _RoiAlignOfFilledRegions(**op.field_values())(x, regions, batch_indices)
    return ops.Where()(unsqueeze_to_axis(is_filled, 0, 4), pooled, 0)


@register_exporter(ops.RoiAlign, _RoiAlignOfFilledRegions)
def _export_roi_align(op: ops.RoiAlign, *inputs: Value) -> LayerSpec:
    """In the mode "avg", only the names of the attributes and their values differ."""
    if op.mode != "avg":
        raise openvino_has_no("ROIAlign that takes the greatest weighted corner; it takes the greatest sample")
    attributes = export_attributes(op, _ROI_XML_NAMES, ignore=("coordinate_transformation_mode",))
    attributes["aligned_mode"] = _ALIGNMENTS_TO_IR[op.coordinate_transformation_mode]
    return LayerSpec("ROIAlign", 9, inputs, attributes)
