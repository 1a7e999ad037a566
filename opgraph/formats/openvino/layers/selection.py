"""Reductions, and layers that pick elements by their values."""

import numpy as np

from opgraph import ops
from opgraph.formats.openvino.attributes import FromXml
from opgraph.formats.openvino.layers.export_support import Spec, exports, lacks
from opgraph.formats.openvino.layers.import_support import Layer, Made, imports, make, need
from opgraph.graph import Op, Value, constant
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import as_scalar, size_of
from opgraph.ops.numerical.reductions import Reduction
from opgraph.types import ElementType

_REDUCTIONS = {
    f"Reduce{name}": getattr(ops, f"Reduce{name}") for name in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2")
}
_LOGICAL = {"ReduceLogicalOr": ops.ReduceMax, "ReduceLogicalAnd": ops.ReduceMin}


@imports(*_REDUCTIONS, *_LOGICAL)
def _read_reduction(layer: Layer) -> Made:
    op = (_REDUCTIONS | _LOGICAL)[layer.type](keepdims=layer.get("keep_dims", "bool", False), noop_with_empty_axes=True)
    return make(op, layer.inputs[0], layer.vector(1))


@exports(*_REDUCTIONS.values())
def _write_reduction(op: Reduction, x: Value, axes: Value | None = None) -> Spec:
    count = 0 if axes is None else axes.tensor_type.size.value
    if count is None and not op.noop_with_empty_axes:
        raise lacks("reduction that takes a list of axes for all if it turns out empty")
    if count == 0 and op.noop_with_empty_axes:
        raise lacks("use for a reduction of no axes")
    if axes is None or count == 0:
        axes = int64_constant(range(len(x.shape)))
    elif axes.tensor_type.values and x.shape.rank:
        axes = int64_constant(sorted({axis % x.shape.rank for axis in axes.tensor_type.values}))
    name = op.name
    if x.dtype is ElementType.BOOL:
        if axes.tensor is None:
            raise lacks("reduction of booleans along axes that are not constant")
        name = next(name for name, kind in _LOGICAL.items() if kind is type(op))
    return Spec(name, 4 if name in ("ReduceL1", "ReduceL2") else 1, [x, axes], {"keep_dims": op.keepdims})


@imports("CumSum")
def _read_cumsum(layer: Layer) -> Made:
    op = ops.CumSum.from_visitor(FromXml(layer.data, {"exclusive": "exclusive", "reverse": "reverse"}))
    return make(op, layer.inputs[0], layer.single(1) if len(layer.inputs) > 1 else int64_constant(0))


@exports(ops.CumSum)
def _write_cumsum(op: Op, x: Value, axis: Value) -> Spec:
    return Spec("CumSum", 3, [x, as_scalar(axis)], op.field_values())


@imports("NonZero")
def _read_non_zero(layer: Layer) -> Made:
    return layer.as_declared(make(ops.NonZero(), *layer.inputs))


@exports(ops.NonZero)
def _write_non_zero(op: Op, x: Value) -> Spec:
    return Spec("NonZero", 3, [x], {"output_type": ElementType.INT64})


@imports("TopK")
def _read_top_k(layer: Layer) -> Made:
    """OpenVINO takes a `k` above the axis's size for all of it."""
    x, axis, k = layer.inputs[0], layer.get("axis", "int"), layer.vector(1)
    dims = layer.ports[0].known_dims
    if k.constant is None or not dims or k.constant[0] > dims[axis].lower:
        k = make(ops.Min(), k, make(ops.Gather(), make(ops.Shape(), x), int64_constant([axis])))
    values, places = make(ops.TopK(axis=axis, largest=layer.get("mode") == "max"), x, k, outputs=2)
    if layer.get("sort") == "index":
        places, order = make(ops.TopK(axis=axis, largest=False), places, k, outputs=2)
        values = make(ops.GatherElements(axis=axis), values, order)
    dtype = layer.get("index_element_type", default="i32")
    return values, places if dtype == "i64" else make(ops.Cast(to=dtype), places)


@exports(ops.TopK)
def _write_top_k(op: ops.TopK, x: Value, k: Value) -> Spec:
    if k.tensor_type.values == (0,):
        raise lacks("TopK of no elements")
    data = {"axis": op.axis, "mode": "max" if op.largest else "min", "sort": "value", "stable": True}
    return Spec("TopK", 11, [x, as_scalar(k)], data | {"index_element_type": ElementType.INT64})


# OpenVINO suppresses at the threshold of overlap, and ONNX only above it. This factor leads to the neighbouring float.
_JUST_BELOW_ONE = 1 - 2**-24


@imports("NonMaxSuppression")
def _read_suppression(layer: Layer) -> Made:
    need(layer.opset >= 5 and (len(layer.inputs) < 6 or layer.numbers(5) == [0]))  # and not the soft kind
    boxes, scores = (layer.converted(at, ElementType.FLOAT32) for at in range(2))
    dtypes = {2: ElementType.INT64, 3: ElementType.FLOAT32, 4: ElementType.FLOAT32}
    settings = [
        layer.single(at, dtype) if at < len(layer.inputs) else constant(0, dtype) for at, dtype in dtypes.items()
    ]
    # At a threshold of 0 every pair of boxes overlaps enough, even if they lie apart.
    keeps_one = make(ops.LessOrEqual(), settings[1], constant(0.0))
    settings[0] = make(ops.Where(), keeps_one, make(ops.Min(), settings[0], int64_constant(1)), settings[0])
    settings[1] = make(ops.Mul(), settings[1], constant(_JUST_BELOW_ONE))
    op = ops.NonMaxSuppression(center_point_box=layer.get("box_encoding", default="corner") == "center")
    chosen = make(op, boxes, scores, *settings)
    count = make(ops.Shape(end=1), chosen)
    if layer.get("sort_result_descending", "bool", True):
        _, order = make(ops.TopK(), make(ops.GatherND(), scores, chosen), count, outputs=2)
        chosen = make(ops.Gather(), chosen, order)
    classes = make(ops.Cast(to="float32"), make(ops.Gather(axis=1), chosen, int64_constant([0, 1])))
    scored = make(
        ops.Concat(axis=1), classes, make(ops.Unsqueeze(), make(ops.GatherND(), scores, chosen), int64_constant([1]))
    )
    return layer.as_declared(chosen), scored, layer.as_declared(count)


def _first(setting: Value) -> Value:
    """ONNX Runtime reads the first element of a setting, however many it has."""
    return as_scalar(setting) if setting.tensor_type.size == 1 else ops.Reshape()(setting, [-1])[0]


@exports(ops.NonMaxSuppression)
def _write_suppression(op: ops.NonMaxSuppression, boxes: Value, scores: Value, *settings: Value | None) -> Spec:
    defaults = int64_constant(0), constant(0.0), constant(np.finfo(np.float32).min)
    pairs = zip((*settings, None, None, None), defaults)
    given = [default if x is None or x.tensor_type.size == 0 else _first(x) for x, default in pairs]
    given[0] = ops.Min()(given[0], size_of(boxes, 1))  # exporters write a huge limit for none
    given[1] = ops.Max()(given[1] / _JUST_BELOW_ONE, np.finfo(np.float32).tiny)
    data = {"box_encoding": "center" if op.center_point_box else "corner", "sort_result_descending": False}
    inputs = [ops.Reshape()(boxes, [0, 0, 4]), scores, *given]
    return Spec(
        "NonMaxSuppression", 9, inputs, data | {"output_type": ElementType.INT64}, spare_outputs=("FP32", "I64")
    )
