"""Importers and exporters for OpenVINO's reductions, and for its layers that pick elements by their values.

The latter are NonZero, TopK and NonMaxSuppression. They can give their indices in int32, whereas ONNX's ops always give
int64, so their importers may end in a Cast.
"""

import numpy as np

from opgraph import ops
from opgraph.formats.openvino.attributes import AttributeReader
from opgraph.formats.openvino.layers.export_support import (
    LayerSpec,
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
from opgraph.graph import Op, Value, constant
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import (
    as_scalar,
    size_of,
)
from opgraph.ops.numerical.reductions import Reduction
from opgraph.types import ElementType

_NUMERIC_REDUCTIONS: dict[str, type[Reduction]] = {
    "ReduceSum": ops.ReduceSum,
    "ReduceMean": ops.ReduceMean,
    "ReduceMax": ops.ReduceMax,
    "ReduceMin": ops.ReduceMin,
    "ReduceProd": ops.ReduceProd,
    "ReduceL1": ops.ReduceL1,
    "ReduceL2": ops.ReduceL2,
}
# OpenVINO has separate layers for booleans, where ONNX takes their maximum or minimum.
_LOGICAL_REDUCTIONS: dict[str, type[Reduction]] = {"ReduceLogicalOr": ops.ReduceMax, "ReduceLogicalAnd": ops.ReduceMin}
_REDUCTIONS = _NUMERIC_REDUCTIONS | _LOGICAL_REDUCTIONS


@register_importer(*_REDUCTIONS)
def _import_reduction(layer: ParsedLayer) -> Outputs:
    """In OpenVINO an empty list of axes reduces nothing, whereas by default in ONNX it reduces all axes."""
    op_class = _REDUCTIONS[layer.type]
    op = op_class(keepdims=layer.attribute("keep_dims", "bool", False), noop_with_empty_axes=True)
    return apply_op(op, layer.inputs[0], layer.int64_vector(1))


@register_exporter(*_NUMERIC_REDUCTIONS.values())
def _export_reduction(op: Reduction, x: Value, axes: Value | None = None) -> LayerSpec:
    """OpenVINO has no way to say "all axes" but to list them. Constant axes are written sorted, positive and unique."""
    axis_count = 0 if axes is None else axes.tensor_type.size.value
    if axis_count is None and not op.noop_with_empty_axes:
        raise openvino_has_no("reduction that takes a list of axes for all if it turns out empty")
    if axis_count == 0 and op.noop_with_empty_axes:
        raise openvino_has_no("use for a reduction of no axes")
    if axes is None or axis_count == 0:
        axes = int64_constant(range(len(x.shape)))
    elif axes.tensor_type.values and x.shape.rank:
        axes = int64_constant(sorted({axis % x.shape.rank for axis in axes.tensor_type.values}))

    layer_type = op.name
    if x.dtype is ElementType.BOOL:
        if axes.tensor is None:
            raise openvino_has_no("reduction of booleans along axes that are not constant")
        layer_type = next(name for name, op_class in _LOGICAL_REDUCTIONS.items() if op_class is type(op))
    opset = 4 if layer_type in ("ReduceL1", "ReduceL2") else 1
    return LayerSpec(layer_type, opset, [x, axes], {"keep_dims": op.keepdims})


@register_importer("CumSum")
def _import_cumsum(layer: ParsedLayer) -> Outputs:
    """The axis is an optional input in OpenVINO, where it defaults to 0, and a required one in ONNX."""
    op = ops.CumSum.from_visitor(AttributeReader(layer.attributes, {"exclusive": "exclusive", "reverse": "reverse"}))
    axis = layer.scalar_input(1) if len(layer.inputs) > 1 else int64_constant(0)
    return apply_op(op, layer.inputs[0], axis)


@register_exporter(ops.CumSum)
def _export_cumsum(op: Op, x: Value, axis: Value) -> LayerSpec:
    """The layer needs the axis as a scalar, and not as a vector of one element."""
    return LayerSpec("CumSum", 3, [x, as_scalar(axis)], op.field_values())


@register_importer("NonZero")
def _import_non_zero(layer: ParsedLayer) -> Outputs:
    """The layer is ONNX's NonZero, but its result may be int32."""
    return layer.cast_to_output_type(apply_op(ops.NonZero(), *layer.inputs))


@register_exporter(ops.NonZero)
def _export_non_zero(op: Op, x: Value) -> LayerSpec:
    """The layer has to be told to give int64."""
    return LayerSpec("NonZero", 3, [x], {"output_type": ElementType.INT64})


@register_importer("TopK")
def _import_top_k(layer: ParsedLayer) -> Outputs:
    """Unlike ONNX's op, the layer limits `k` to the axis's size, and can sort its results by index."""
    x, axis, k = layer.inputs[0], layer.attribute("axis", "int"), layer.int64_vector(1)
    dims = layer.input_types[0].known_dims
    if k.constant is None or not dims or k.constant[0] > dims[axis].lower:
        axis_size = apply_op(ops.Gather(), apply_op(ops.Shape(), x), int64_constant([axis]))
        k = apply_op(ops.Min(), k, axis_size)
    values, indices = apply_op(ops.TopK(axis=axis, largest=layer.attribute("mode") == "max"), x, k, outputs=2)
    if layer.attribute("sort") == "index":  # A second TopK, of all the k indices, sorts them.
        indices, order = apply_op(ops.TopK(axis=axis, largest=False), indices, k, outputs=2)
        values = apply_op(ops.GatherElements(axis=axis), values, order)
    index_dtype = layer.attribute("index_element_type", default="i32")
    if index_dtype != "i64":
        indices = apply_op(ops.Cast(to=index_dtype), indices)
    return values, indices


@register_exporter(ops.TopK)
def _export_top_k(op: ops.TopK, x: Value, k: Value) -> LayerSpec:
    """The layer takes `k` as a scalar above 0. It needs `stable` to prefer the lower index in a tie, as ONNX does."""
    if k.tensor_type.values == (0,):
        raise openvino_has_no("TopK of no elements")
    attributes = {
        "axis": op.axis,
        "mode": "max" if op.largest else "min",
        "sort": "value",
        "stable": True,
        "index_element_type": ElementType.INT64,
    }
    return LayerSpec("TopK", 11, [x, as_scalar(k)], attributes)


# NonMaxSuppression. OpenVINO suppresses a box whose overlap equals the threshold, and ONNX only one whose overlap is
# above it. Multiplying or dividing the threshold by this factor moves it to the neighboring float32.
_JUST_BELOW_ONE = 1 - 2**-24


@register_importer("NonMaxSuppression")
def _import_non_max_suppression(layer: ParsedLayer) -> Outputs:
    """ONNX's op gives only the layer's first output, so the other two are computed from it.

    The layer gives rows of [batch, class, box], rows of [batch, class, score], and the number of rows. It can also sort
    the rows by score. Soft suppression, which a sixth input other than 0 turns on, is not supported.
    """
    require_supported(layer.opset >= 5)
    require_supported(len(layer.inputs) < 6 or layer.constant_list(5) == [0])

    def optional_scalar(index: int, dtype: ElementType) -> Value:
        return layer.scalar_input(index, dtype) if index < len(layer.inputs) else constant(0, dtype)

    boxes, scores = layer.input_as(0, ElementType.FLOAT32), layer.input_as(1, ElementType.FLOAT32)
    max_boxes = optional_scalar(2, ElementType.INT64)
    overlap_threshold = optional_scalar(3, ElementType.FLOAT32)
    score_threshold = optional_scalar(4, ElementType.FLOAT32)
    # At a threshold of 0 every pair of boxes overlaps enough for OpenVINO, even if they lie apart.
    keeps_one = apply_op(ops.LessOrEqual(), overlap_threshold, constant(0.0))
    max_boxes = apply_op(ops.Where(), keeps_one, apply_op(ops.Min(), max_boxes, int64_constant(1)), max_boxes)
    overlap_threshold = apply_op(ops.Mul(), overlap_threshold, constant(_JUST_BELOW_ONE))

    op = ops.NonMaxSuppression(center_point_box=layer.attribute("box_encoding", default="corner") == "center")
    selected = apply_op(op, boxes, scores, max_boxes, overlap_threshold, score_threshold)
    count = apply_op(ops.Shape(end=1), selected)
    if layer.attribute("sort_result_descending", "bool", True):
        _, order = apply_op(ops.TopK(), apply_op(ops.GatherND(), scores, selected), count, outputs=2)
        selected = apply_op(ops.Gather(), selected, order)

    batch_and_class = apply_op(ops.Cast(to="float32"), apply_op(ops.Gather(axis=1), selected, int64_constant([0, 1])))
    score_column = apply_op(ops.Unsqueeze(), apply_op(ops.GatherND(), scores, selected), int64_constant([1]))
    selected_scores = apply_op(ops.Concat(axis=1), batch_and_class, score_column)
    return layer.cast_to_output_type(selected), selected_scores, layer.cast_to_output_type(count)


@register_exporter(ops.NonMaxSuppression)
def _export_non_max_suppression(
    op: ops.NonMaxSuppression,
    boxes: Value,
    scores: Value,
    max_boxes: Value | None = None,
    overlap_threshold: Value | None = None,
    score_threshold: Value | None = None,
) -> LayerSpec:
    """The optional inputs are all written, as scalars with ONNX's defaults. The layer's two extra outputs go unused."""
    float32 = np.finfo(np.float32)
    max_boxes = _scalar_or_default(max_boxes, int64_constant(0))
    overlap_threshold = _scalar_or_default(overlap_threshold, constant(0.0))
    score_threshold = _scalar_or_default(score_threshold, constant(float32.min))
    max_boxes = ops.Min()(max_boxes, size_of(boxes, 1))  # Models write a huge number for "no limit".
    # The threshold must be above 0, or OpenVINO would suppress boxes that do not overlap at all.
    overlap_threshold = ops.Max()(overlap_threshold / _JUST_BELOW_ONE, float32.tiny)
    boxes = ops.Reshape()(boxes, [0, 0, 4])  # This makes the last size static.
    attributes = {
        "box_encoding": "center" if op.center_point_box else "corner",
        "sort_result_descending": False,
        "output_type": ElementType.INT64,
    }
    inputs = [boxes, scores, max_boxes, overlap_threshold, score_threshold]
    return LayerSpec("NonMaxSuppression", 9, inputs, attributes, unused_outputs=("FP32", "I64"))


def _scalar_or_default(setting: Value | None, default: Value) -> Value:
    """Return an optional input as ONNX Runtime reads it: its first element, or the default if it is absent or empty."""
    if setting is None or setting.tensor_type.size == 0:
        return default
    return as_scalar(setting) if setting.tensor_type.size == 1 else ops.Reshape()(setting, [-1])[0]
