"""Importers and exporters for OpenVINO's gathers, scatters and OneHot.

These layers differ from ONNX's ops mostly in what they do with an index that is negative or out of range. Where
inference can prove that no such index occurs, the code that would handle it is left out. Such proofs use a value's
`facts`, which are the conditions that its sizes are known to satisfy.
"""

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import wrap_negative
from opgraph.dims import Dim, at_least
from opgraph.formats.openvino.layers.casts import is_narrow
from opgraph.formats.openvino.layers.export_support import (
    LayerSpec,
    openvino_has_no,
    register_exporter,
)
from opgraph.formats.openvino.layers.import_support import (
    Outputs,
    ParsedLayer,
    apply_op,
    is_foldable,
    register_importer,
    require_supported,
)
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

# OpenVINO treats a vector of integers as a shape if it has at most this many elements.
_MAX_SHAPE_LENGTH = 64


def _index_range(indices: Value) -> tuple[Dim | int, Dim | int] | None:
    """Return the least and the greatest index, or None if they are not known."""
    known = indices.constant
    if known is not None and known.size:
        return int(known.min()), int(known.max())
    ranges = indices.tensor_type.value_ranges or ()
    return (ranges[0].low, ranges[0].high) if len(ranges) == 1 else None


class GatherOrZero(Op):
    """OpenVINO's Gather, which gives zeros for an index out of range, where ONNX's is an error.

    Attributes:
        axis: The axis of the data that is indexed.
        batch_dims: The number of leading axes that the data and the indices share. Each sample of that batch is
            gathered with its own indices.
        counts_from_the_end: Whether a negative index counts from the end. Before OpenVINO's opset 8 it is out of range.
    """

    input_dtypes = (None, ElementType.INT64)
    data_inputs = slice(None)
    axis: int = 0
    batch_dims: int = 0
    counts_from_the_end: bool = True

    def infer(self, ctx: Context, x: TensorType, indices: TensorType) -> TensorType:
        axis, batch_dims = ctx.axis(self.axis, x.rank), self.batch_dims
        ctx.require(batch_dims <= min(axis, indices.rank), f"{batch_dims} batch axes do not fit axis {axis}")
        batch = ctx.same_dims(x.dims[:batch_dims], indices.dims[:batch_dims], "the batch sizes")
        return x.like([*batch, *x.dims[batch_dims:axis], *indices.dims[batch_dims:], *x.dims[axis + 1 :]])

    def compute(self, x: Array, indices: Array) -> Array:
        axis, batch_dims = self.axis % x.ndim, self.batch_dims
        size, outer_shape, inner_shape = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
        indices = indices.astype(np.int64)
        is_in_range = (indices < size) & (indices >= (-size if self.counts_from_the_end else 0))
        # An index that is out of range is pointed at a slice of zeros, which is appended to the axis.
        indices = np.where(is_in_range, np.where(indices < 0, indices + size, indices), size)
        if not is_in_range.all():
            x = np.concatenate([x, np.zeros((*outer_shape, 1, *inner_shape), x.dtype)], axis)
        result = np.empty((*outer_shape, *indices.shape[batch_dims:], *inner_shape), x.dtype)
        for sample in np.ndindex(x.shape[:batch_dims]):
            result[sample] = np.take(x[sample], indices[sample], axis - batch_dims)
        return result

    def propagate_data(self, ctx: Context, x: TensorType, indices: TensorType) -> Array | None:
        return self.compute(x.to_objects(), indices.to_array()) if indices.is_constant else None

    def decompose(self, x: Value, indices: Value) -> Value:
        if x.shape.rank is not None and self._is_provably_in_range(x, indices):
            return self._gather_in_range(x, indices)
        size = size_of(x, self.axis)
        indices = cast_to(indices, ElementType.INT64)
        is_outside = (indices >= size) | (indices < (-size if self.counts_from_the_end else 0))

        if self.batch_dims or x.shape.rank is None or not x.facts.decide(at_least(x.shape[self.axis], 1)):
            # The general way appends a slice of zeros for the bad indices to read, at the price of copying the data.
            indices = ops.Where()(is_outside, size, ops.Where()(indices < 0, indices + size, indices))
            return self._gather_in_range(ops.Pad()(x, [0, 1], None, [self.axis]), indices)

        # The axis is not empty, so the bad indices can read its first slice, and their results are zeroed afterwards.
        gathered = self._gather_in_range(x, ops.Where()(is_outside, 0, indices))
        trailing_axes = len(x.shape) - 1 - self.axis % len(x.shape)
        mask = ops.Unsqueeze()(is_outside, list(range(-trailing_axes, 0))) if trailing_axes else is_outside
        if is_narrow(x.dtype):  # ONNX has no Where for these types.
            return ops.Where()(mask, 0, gathered.astype("float32")).astype(x.dtype)
        return ops.Where()(mask, constant(0, x.dtype), gathered)

    def _is_provably_in_range(self, x: Value, indices: Value) -> bool:
        size, index_range = x.shape[self.axis], _index_range(indices)
        if index_range is None or not size.is_known:
            return False
        least, greatest = index_range
        in_range = at_least(least, -size if self.counts_from_the_end else 0) & at_least(size - 1, greatest)
        return bool(x.facts.merge(indices.facts).decide(in_range))

    def _gather_in_range(self, x: Value, indices: Value) -> Value:
        """Return the result in ONNX's ops, for indices that are all in range."""
        if not self.batch_dims:
            return ops.Gather(axis=self.axis)(x, indices)
        # In ONNX only GatherND has batch axes, and it indexes the axis right after them. So `axis` moves there, past
        # the middle axes, and the axes of the indices move back past those in the result.
        axis, batch_dims = self.axis % len(x.shape), self.batch_dims
        batch_axes, middle_axes = range(batch_dims), range(batch_dims, axis)
        index_rank = len(indices.shape) - batch_dims
        moved = x.transpose(*batch_axes, axis, *middle_axes, *range(axis + 1, len(x.shape)))
        gathered = ops.GatherND(batch_dims=batch_dims)(moved, cast_to(indices, ElementType.INT64)[..., None])
        index_axes = range(batch_dims, batch_dims + index_rank)
        shifted_middle_axes = range(batch_dims + index_rank, axis + index_rank)
        trailing_axes = range(axis + index_rank, len(gathered.shape))
        return gathered.transpose(*batch_axes, *shifted_middle_axes, *index_axes, *trailing_axes)


def _counts_from_the_end(layer: ParsedLayer) -> bool:
    """Return whether a Gather layer's negative indices count from the end.

    Before opset 8 they do so only where OpenVINO folds the layer, or treats the data as a shape.
    """
    if layer.opset >= 8 or all(map(is_foldable, layer.inputs[:2])):
        return True
    data, indices = layer.input_types[:2]
    is_short_vector = data.shape.rank == 1 and data.dims[0].upper <= _MAX_SHAPE_LENGTH
    index_rank = len(indices.known_dims or ())
    return is_short_vector and index_rank <= 1 and data.dtype in (ElementType.INT32, ElementType.INT64)


@register_importer("Gather")
def _import_gather(layer: ParsedLayer) -> Outputs:
    """The layer becomes ONNX's Gather only if it has no batch axes, and its indices are constant and in range."""
    (axis,) = layer.constant_list(2)
    batch_dims = layer.attribute("batch_dims", "int", 0)
    indices, dims = layer.try_constant(1), layer.input_types[0].known_dims
    size = dims[axis].value if dims else None
    counts_from_the_end = _counts_from_the_end(layer)
    if not batch_dims and indices is not None and size:
        least_index = -size if counts_from_the_end else 0
        if np.all((indices < size) & (indices >= least_index)):
            return apply_op(ops.Gather(axis=axis), *layer.inputs[:2])
    if batch_dims < 0:
        batch_dims += layer.input_rank(1)
    op = GatherOrZero(axis=axis, batch_dims=batch_dims, counts_from_the_end=counts_from_the_end)
    return apply_op(op, *layer.inputs[:2])


@register_exporter(ops.Gather)
def _export_gather(op: ops.Gather, x: Value, indices: Value) -> LayerSpec:
    """The axis becomes an input. Opset 8 is the first to take negative indices as ONNX does."""
    return LayerSpec("Gather", 8, [x, indices, int64_constant(op.axis)], {"batch_dims": 0})


@register_exporter(GatherOrZero)
def _export_gather_or_zero(op: GatherOrZero, x: Value, indices: Value) -> LayerSpec:
    opset = 8 if op.counts_from_the_end else 7
    return LayerSpec("Gather", opset, [x, indices, int64_constant(op.axis)], {"batch_dims": op.batch_dims})


@register_importer("GatherElements")
def _import_gather_elements(layer: ParsedLayer) -> Outputs:
    """The layer is a special case of ONNX's op."""
    return apply_op(ops.GatherElements(axis=layer.attribute("axis", "int")), *layer.inputs)


@register_exporter(ops.GatherElements)
def _export_gather_elements(op: ops.GatherElements, x: Value, indices: Value) -> LayerSpec:
    """OpenVINO takes no negative indices, and needs the data's other axes to be as long as those of the indices."""
    axis, index_range = op.axis % len(x.shape), _index_range(indices)
    if index_range is None or not indices.facts.decide(at_least(index_range[0], 0)):
        indices = wrap_negative(indices, size_of(x, axis))
    for other_axis, (data_size, index_size) in enumerate(zip(x.shape, indices.shape)):
        if other_axis != axis and not (data_size.is_known and data_size == index_size):
            # This crops the axis. A Slice will not do, as OpenVINO would think it needless and remove it.
            x = ops.Gather(axis=other_axis)(x, arange(size_of(indices, other_axis)))
    return LayerSpec("GatherElements", 6, [x, indices], {"axis": axis})


@register_importer("GatherND")
def _import_gather_nd(layer: ParsedLayer) -> Outputs:
    """Before opset 8, the layer merges several batch axes into one, which ONNX's op does not."""
    batch_dims = layer.attribute("batch_dims", "int", 0)
    require_supported(layer.opset >= 8 or batch_dims <= 1)
    return apply_op(ops.GatherND(batch_dims=batch_dims), *layer.inputs)


@register_exporter(ops.GatherND)
def _export_gather_nd(op: ops.GatherND, x: Value, indices: Value) -> LayerSpec:
    """Each tuple of indices must have a static length above 0."""
    if not indices.shape[-1].value:
        raise openvino_has_no("GatherND with empty rows")
    return LayerSpec("GatherND", 8, [x, indices], {"batch_dims": op.batch_dims})


# Scatters.

_REDUCTIONS_FROM_IR = {"none": "none", "sum": "add", "prod": "mul", "min": "min", "max": "max", "mean": "mean"}
_REDUCTIONS_TO_IR = {op_name: ir_name for ir_name, op_name in _REDUCTIONS_FROM_IR.items()}


def _import_reduction(layer: ParsedLayer) -> str:
    """Return the op's `reduction` for a scatter layer, or raise if the two would combine the updates differently."""
    name = layer.attribute("reduction", default="none")
    require_supported(name in _REDUCTIONS_FROM_IR)
    if name != "none":
        require_supported(layer.attribute("use_init_val", "bool", True))  # ONNX always includes the old element.
        require_supported(layer.input_dtype() is not ElementType.BOOL)
    if name == "mean":
        require_supported(layer.input_dtype().is_float)  # OpenVINO rounds a mean of integers in another way.
    return _REDUCTIONS_FROM_IR[name]


@register_importer("ScatterElementsUpdate")
def _import_scatter_elements(layer: ParsedLayer) -> Outputs:
    """The layer is ONNX's ScatterElements with the axis as a fourth input, which must be constant."""
    op = ops.ScatterElements(axis=layer.constant_list(3)[0], reduction=_import_reduction(layer))
    return apply_op(op, *layer.inputs[:3])


@register_exporter(ops.ScatterElements)
def _export_scatter_elements(op: ops.ScatterElements, *inputs: Value) -> LayerSpec:
    """The axis becomes an input, and `use_init_val` makes a reduction include the old element."""
    if op.reduction == "mean" and not inputs[0].dtype.is_float:
        raise openvino_has_no("scatter that rounds a mean of integers as ONNX does")
    attributes = {"reduction": _REDUCTIONS_TO_IR[op.reduction], "use_init_val": True}
    return LayerSpec("ScatterElementsUpdate", 12, [*inputs, int64_constant(op.axis)], attributes)


@register_importer("ScatterNDUpdate")
def _import_scatter_nd(layer: ParsedLayer) -> Outputs:
    """The layer is ONNX's ScatterND, with a further reduction that subtracts."""
    x, indices, updates = layer.inputs
    if layer.attribute("reduction", default="none") == "sub":
        return apply_op(ops.ScatterND(reduction="add"), x, indices, apply_op(ops.Neg(), updates))
    return apply_op(ops.ScatterND(reduction=_import_reduction(layer)), x, indices, updates)


@register_exporter(ops.ScatterND)
def _export_scatter_nd(op: ops.ScatterND, *inputs: Value) -> LayerSpec:
    """The layer has no mean, and each tuple of indices must have a static length above 0."""
    indices = inputs[1]
    if op.reduction == "mean" or not indices.shape[-1].value:
        raise openvino_has_no("such ScatterNDUpdate")
    return LayerSpec("ScatterNDUpdate", 15, inputs, {"reduction": _REDUCTIONS_TO_IR[op.reduction]})


class ScatterUpdate(Op):
    """OpenVINO's inverse of Gather, which ONNX lacks. For `axis` 1, it gives `x` after `x[:, indices] = updates`."""

    axis: int = 0

    def decompose(self, x: Value, indices: Value, updates: Value) -> Value:
        sizes, axis = sizes_of(x), self.axis % len(x.shape)
        flat_indices = ops.Reshape()(cast_to(indices, ElementType.INT64), [-1])
        slices = reshape_to_sizes(updates, [*sizes[:axis], size_of(flat_indices, 0), *sizes[axis + 1 :]])
        # ScatterElements needs an index for each element of a slice.
        element_indices = ops.Expand()(unsqueeze_to_axis(flat_indices, axis, len(sizes)), ops.Shape()(slices))
        return ops.ScatterElements(axis=axis)(x, element_indices, slices)


@register_importer("ScatterUpdate")
def _import_scatter_update(layer: ParsedLayer) -> Outputs:
    """The axis is the layer's fourth input, which must be constant."""
    return apply_op(ScatterUpdate(axis=layer.constant_list(3)[0]), *layer.inputs[:3])


@register_exporter(ScatterUpdate)
def _export_scatter_update(op: ScatterUpdate, *inputs: Value) -> LayerSpec:
    return LayerSpec("ScatterUpdate", 3, [*inputs, int64_constant(op.axis)])


# OneHot. OpenVINO takes the "on" and "off" values as two inputs, and ONNX as one vector `[off, on]`.


@register_importer("OneHot")
def _import_one_hot(layer: ParsedLayer) -> Outputs:
    """By default a negative index gives a row that is all "off", whereas in ONNX it counts from the end."""
    indices, depth = layer.input_as(0, ElementType.INT64), layer.scalar_input(1, ElementType.INT64)
    if layer.attribute("negative_indices_mode", default="ignore_negative") != "normalize":
        # The depth itself is out of range, for which ONNX gives such a row too.
        indices = apply_op(ops.Where(), apply_op(ops.Less(), indices, int64_constant(0)), depth, indices)
    zeros_and_ones = apply_op(ops.OneHot(axis=layer.attribute("axis", "int")), indices, depth, int64_constant([0, 1]))
    is_on = apply_op(ops.Cast(to="bool"), zeros_and_ones)
    return apply_op(ops.Where(), is_on, layer.scalar_input(2), layer.scalar_input(3))


@register_exporter(ops.OneHot)
def _export_one_hot(op: ops.OneHot, indices: Value, depth: Value, values: Value) -> LayerSpec:
    """OpenVINO ignores negative indices, so they are made positive first."""
    depth = cast_to(as_scalar(depth), ElementType.INT64)
    indices = wrap_negative(indices, depth)
    on_value, off_value = values[1], values[0]
    return LayerSpec("OneHot", 1, [indices, depth, on_value, off_value], {"axis": op.axis})
