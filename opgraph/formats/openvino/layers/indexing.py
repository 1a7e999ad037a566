"""Gathers and scatters."""

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import wrap_negative
from opgraph.dims import Dim, at_least
from opgraph.formats.openvino.layers.export_support import Spec, exports, lacks
from opgraph.formats.openvino.layers.import_support import Layer, Made, follows_from_shapes, imports, make, need
from opgraph.graph import Context, Op, Value, constant
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import (
    arange,
    as_scalar,
    cast_to,
    reshape_to_sizes,
    size_of,
    sizes_of,
    unsqueeze_to_axis,
)
from opgraph.types import Array, ElementType, TensorType

_REDUCTIONS = {"none": "none", "sum": "add", "prod": "mul", "min": "min", "max": "max", "mean": "mean"}
_THEIR_REDUCTIONS = {ours: theirs for theirs, ours in _REDUCTIONS.items()}
_LONGEST_SHAPE = 64


def _span_of(indices: Value) -> tuple[Dim | int, Dim | int] | None:
    """The least and the greatest index, if they are known."""
    if (known := indices.constant) is not None and known.size:
        return int(known.min()), int(known.max())
    spans = indices.tensor_type.value_ranges or ()
    return (spans[0][0], spans[0][1]) if len(spans) == 1 else None


class GatherOrZero(Op):
    """OpenVINO's Gather, which gives zeros for an index out of range. The first `batch_dims` axes are shared."""

    input_dtypes = (None, ElementType.INT64)
    data_inputs = slice(None)
    axis: int = 0
    batch_dims: int = 0
    counts_from_the_end: bool = True  # before its opset 8, a negative index is out of range

    def infer(self, ctx: Context, x: TensorType, indices: TensorType) -> TensorType:
        axis, shared = ctx.axis(self.axis, x.rank), self.batch_dims
        ctx.require(shared <= min(axis, indices.rank), f"{shared} batch axes do not fit axis {axis}")
        batch = ctx.same_dims(x.dims[:shared], indices.dims[:shared], "the batch sizes")
        return x.like([*batch, *x.dims[shared:axis], *indices.dims[shared:], *x.dims[axis + 1 :]])

    def compute(self, x: Array, indices: Array) -> Array:
        axis, shared = self.axis % x.ndim, self.batch_dims
        size, places = x.shape[axis], indices.astype(np.int64)
        is_inside = (places < size) & (places >= (-size if self.counts_from_the_end else 0))
        places = np.where(is_inside, places + size * (places < 0), size)
        if not is_inside.all():
            x = np.concatenate([x, np.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)], axis)
        result = np.empty((*x.shape[:axis], *places.shape[shared:], *x.shape[axis + 1 :]), x.dtype)
        for sample in np.ndindex(x.shape[:shared]):
            result[sample] = np.take(x[sample], places[sample], axis - shared)
        return result

    def propagate_data(self, ctx: Context, x: TensorType, indices: TensorType) -> Array | None:
        return self.compute(x.to_objects(), indices.to_array()) if indices.is_constant else None

    def _stays_inside(self, x: Value, indices: Value) -> bool:
        size, span = x.shape[self.axis], _span_of(indices)
        if span is None or not size.is_known:
            return False
        low, high = span
        inside = at_least(low, -size if self.counts_from_the_end else 0) & at_least(size - 1, high)
        return bool(x.facts.merge(indices.facts).decide(inside))

    def _plainly(self, x: Value, indices: Value) -> Value:
        if not self.batch_dims:
            return ops.Gather(axis=self.axis)(x, indices)
        axis, shared = self.axis % len(x.shape), self.batch_dims
        between, count = range(shared, axis), len(indices.shape) - shared
        leading = x.transpose(*range(shared), axis, *between, *range(axis + 1, len(x.shape)))
        rows = ops.GatherND(batch_dims=shared)(leading, cast_to(indices, ElementType.INT64)[..., None])
        after = range(axis + count, len(rows.shape))
        return rows.transpose(*range(shared), *(at + count for at in between), *range(shared, shared + count), *after)

    def decompose(self, x: Value, indices: Value) -> Value:
        if x.shape.rank is not None and self._stays_inside(x, indices):
            return self._plainly(x, indices)
        size, places = size_of(x, self.axis), cast_to(indices, ElementType.INT64)
        is_outside = (places >= size) | (places < (-size if self.counts_from_the_end else 0))
        if self.batch_dims or x.shape.rank is None or not x.facts.decide(at_least(x.shape[self.axis], 1)):
            places = ops.Where()(is_outside, size, ops.Where()(places < 0, places + size, places))
            return self._plainly(ops.Pad()(x, [0, 1], None, [self.axis]), places)
        taken = self._plainly(x, ops.Where()(is_outside, 0, places))
        trailing = len(x.shape) - 1 - self.axis % len(x.shape)
        mask = ops.Unsqueeze()(is_outside, list(range(-trailing, 0))) if trailing else is_outside
        if x.dtype.bits < 8 or (x.dtype.is_float and x.dtype.bits == 8):  # ONNX has no Where for these
            return ops.Where()(mask, 0, taken.astype("float32")).astype(x.dtype)
        return ops.Where()(mask, constant(0, x.dtype), taken)


def _counts_from_the_end(layer: Layer) -> bool:
    """Before opset 8, a negative index does so only where OpenVINO folds the layer, or takes the data for a shape."""
    if layer.opset >= 8 or all(map(follows_from_shapes, layer.inputs[:2])):
        return True
    data, indices = layer.ports[:2]
    is_short = data.shape.rank == 1 and data.dims[0].upper <= _LONGEST_SHAPE and len(indices.known_dims or ()) <= 1
    return is_short and data.dtype in (ElementType.INT32, ElementType.INT64)


@imports("Gather")
def _read_gather(layer: Layer) -> Made:
    (axis,), shared = layer.numbers(2), layer.get("batch_dims", "int", 0)
    known, dims = layer.array(1), layer.ports[0].known_dims
    size = dims[axis].value if dims else None
    wraps = _counts_from_the_end(layer)
    if not shared and known is not None and size and np.all((known < size) & (known >= (-size if wraps else 0))):
        return make(ops.Gather(axis=axis), *layer.inputs[:2])
    shared += layer.rank(1) if shared < 0 else 0
    return make(GatherOrZero(axis=axis, batch_dims=shared, counts_from_the_end=wraps), *layer.inputs[:2])


@exports(ops.Gather)
def _write_gather(op: ops.Gather, x: Value, indices: Value) -> Spec:
    return Spec("Gather", 8, [x, indices, int64_constant(op.axis)], {"batch_dims": 0})


@exports(GatherOrZero)
def _write_gather_or_zero(op: GatherOrZero, x: Value, indices: Value) -> Spec:
    return Spec(
        "Gather",
        8 if op.counts_from_the_end else 7,
        [x, indices, int64_constant(op.axis)],
        {"batch_dims": op.batch_dims},
    )


@imports("GatherElements")
def _read_gather_elements(layer: Layer) -> Made:
    return make(ops.GatherElements(axis=layer.get("axis", "int")), *layer.inputs)


@exports(ops.GatherElements)
def _write_gather_elements(op: ops.GatherElements, x: Value, indices: Value) -> Spec:
    """OpenVINO takes no negative indices, and needs the other axes to be as long as those of the indices."""
    axis, span = op.axis % len(x.shape), _span_of(indices)
    if span is None or not indices.facts.decide(at_least(span[0], 0)):
        indices = wrap_negative(indices, size_of(x, axis))
    for at, (ours, theirs) in enumerate(zip(x.shape, indices.shape)):
        if at != axis and not (ours.is_known and ours == theirs):
            x = ops.Gather(axis=at)(x, arange(size_of(indices, at)))  # it would take a Slice here for needless
    return Spec("GatherElements", 6, [x, indices], {"axis": axis})


@imports("GatherND")
def _read_gather_nd(layer: Layer) -> Made:
    shared = layer.get("batch_dims", "int", 0)
    need(layer.opset >= 8 or shared <= 1)  # before, it merged the batch axes
    return make(ops.GatherND(batch_dims=shared), *layer.inputs)


@exports(ops.GatherND)
def _write_gather_nd(op: ops.GatherND, x: Value, indices: Value) -> Spec:
    if not indices.shape[-1].value:
        raise lacks("GatherND with empty rows")
    return Spec("GatherND", 8, [x, indices], {"batch_dims": op.batch_dims})


def _reduction(layer: Layer) -> str:
    name = layer.get("reduction", default="none")
    need(name in _REDUCTIONS and (name == "none" or layer.get("use_init_val", "bool", True)))
    need(name == "none" or layer.dtype() is not ElementType.BOOL)
    need(name != "mean" or layer.dtype().is_float)  # OpenVINO rounds a mean of integers in another way
    return _REDUCTIONS[name]


@imports("ScatterElementsUpdate")
def _read_scatter_elements(layer: Layer) -> Made:
    return make(ops.ScatterElements(axis=layer.numbers(3)[0], reduction=_reduction(layer)), *layer.inputs[:3])


@exports(ops.ScatterElements)
def _write_scatter_elements(op: ops.ScatterElements, *inputs: Value) -> Spec:
    if op.reduction == "mean" and not inputs[0].dtype.is_float:
        raise lacks("scatter that rounds a mean of integers as ONNX does")
    data = {"reduction": _THEIR_REDUCTIONS[op.reduction], "use_init_val": True}
    return Spec("ScatterElementsUpdate", 12, [*inputs, int64_constant(op.axis)], data)


@imports("ScatterNDUpdate")
def _read_scatter_nd(layer: Layer) -> Made:
    x, indices, updates = layer.inputs
    if layer.get("reduction", default="none") == "sub":
        return make(ops.ScatterND(reduction="add"), x, indices, make(ops.Neg(), updates))
    return make(ops.ScatterND(reduction=_reduction(layer)), x, indices, updates)


@exports(ops.ScatterND)
def _write_scatter_nd(op: ops.ScatterND, *inputs: Value) -> Spec:
    if op.reduction == "mean" or not inputs[1].shape[-1].value:
        raise lacks("such ScatterNDUpdate")
    return Spec("ScatterNDUpdate", 15, inputs, {"reduction": _THEIR_REDUCTIONS[op.reduction]})


class ScatterUpdate(Op):
    """Writes where Gather reads."""

    axis: int = 0

    def decompose(self, x: Value, indices: Value, updates: Value) -> Value:
        sizes, axis = sizes_of(x), self.axis % len(x.shape)
        places = ops.Reshape()(cast_to(indices, ElementType.INT64), [-1])
        slices = reshape_to_sizes(updates, [*sizes[:axis], size_of(places, 0), *sizes[axis + 1 :]])
        return ops.ScatterElements(axis=axis)(
            x, ops.Expand()(unsqueeze_to_axis(places, axis, len(sizes)), ops.Shape()(slices)), slices
        )


@imports("ScatterUpdate")
def _read_scatter_update(layer: Layer) -> Made:
    return make(ScatterUpdate(axis=layer.numbers(3)[0]), *layer.inputs[:3])


@exports(ScatterUpdate)
def _write_scatter_update(op: ScatterUpdate, *inputs: Value) -> Spec:
    return Spec("ScatterUpdate", 3, [*inputs, int64_constant(op.axis)])


@imports("OneHot")
def _read_one_hot(layer: Layer) -> Made:
    """A negative index is nowhere hot, unless the layer says otherwise."""
    indices, depth = layer.integers(0), layer.single(1, ElementType.INT64)
    if layer.get("negative_indices_mode", default="ignore_negative") != "normalize":
        indices = make(ops.Where(), make(ops.Less(), indices, int64_constant(0)), depth, indices)
    is_hot = make(ops.OneHot(axis=layer.get("axis", "int")), indices, depth, int64_constant([0, 1]))
    return make(ops.Where(), make(ops.Cast(to="bool"), is_hot), layer.single(2), layer.single(3))


@exports(ops.OneHot)
def _write_one_hot(op: ops.OneHot, indices: Value, depth: Value, values: Value) -> Spec:
    size = cast_to(as_scalar(depth), ElementType.INT64)
    return Spec("OneHot", 1, [wrap_negative(indices, size), size, values[1], values[0]], {"axis": op.axis})
