"""Importers and exporters for OpenVINO's layers that read shapes, rearrange a tensor's elements, or make ranges.

These layers take shapes and axes in any integer type, and often as scalars. The importers convert such inputs to the
int64 vectors that ONNX requires. The docstrings give the other differences.
"""

from opgraph import ops
from opgraph.dims import Dim, at_least
from opgraph.formats.openvino.layers.direct import map_directly
from opgraph.formats.openvino.layers.export_support import (
    LayerSpec,
    export_attributes,
    register_exporter,
)
from opgraph.formats.openvino.layers.import_support import (
    Outputs,
    ParsedLayer,
    apply_op,
    register_importer,
    require_supported,
)
from opgraph.graph import Op, Value
from opgraph.graph.inference.places import depends_on_data
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import (
    as_scalar,
    cast_to,
    reshape_to_sizes,
    sizes_of,
)
from opgraph.types import ElementType


@register_importer("ShapeOf")
def _import_shape_of(layer: ParsedLayer) -> Outputs:
    """The layer is ONNX's Shape, but its result may be int32."""
    (x,) = layer.inputs
    static_shape = layer.input_types[0].static_shape
    # The shape of a shape is a rank. Models often compute axes from it, and other importers need those as constants.
    if static_shape and x.made_by(ops.Shape):
        return layer.cast_to_output_type(int64_constant(static_shape))
    return layer.cast_to_output_type(apply_op(ops.Shape(), x))


@register_exporter(ops.Shape)
def _export_shape(op: Op, x: Value) -> LayerSpec:
    """ShapeOf has no `start` and `end`, so `export_attributes` refuses a node that sets them."""
    return LayerSpec("ShapeOf", 3, [x], export_attributes(op, {}) | {"output_type": ElementType.INT64})


@register_importer("Reshape")
def _import_reshape(layer: ParsedLayer) -> Outputs:
    """With `special_zero`, a 0 in the shape copies the input's size. That is the opposite of ONNX's `allowzero`."""
    op = ops.Reshape(allowzero=not layer.attribute("special_zero", "bool"))
    return apply_op(op, layer.inputs[0], layer.int64_vector(1))


@register_exporter(ops.Reshape)
def _export_reshape(op: ops.Reshape, x: Value, shape: Value) -> LayerSpec:
    """`special_zero` is the opposite of `allowzero`."""
    return LayerSpec("Reshape", 1, [x, shape], {"special_zero": not op.allowzero})


@register_importer("Squeeze")
def _import_squeeze(layer: ParsedLayer) -> Outputs:
    """OpenVINO skips an axis whose size is not 1, which is an error in ONNX. An empty list of axes means all axes."""
    x = layer.inputs[0]
    if len(layer.inputs) == 1 or layer.ranked_type(1).size == 0:
        return apply_op(ops.Squeeze(), x)
    if layer.try_constant(1) is None:
        # The axes are not known, so only the declared rank of the result can show that none is skipped.
        require_supported(layer.output_types[0].shape.rank == layer.input_rank(0) - layer.element_count(1))
        return apply_op(ops.Squeeze(), x, layer.int64_vector(1))

    dims, axes = layer.ranked_type(0).dims, layer.constant_list(1)
    # A dynamic axis is taken to have size 1, unless `allow_axis_skip` leaves that to be decided when the model runs.
    if layer.attribute("allow_axis_skip", "bool", False):
        require_supported(all(dims[axis].is_static for axis in axes))
    removed_axes = []
    if dims:
        removed_axes = [axis for axis in axes if not dims[axis].is_static or dims[axis].value == 1]
    if not removed_axes:
        return apply_op(ops.Identity(), x)
    return apply_op(ops.Squeeze(), x, int64_constant(removed_axes))


@register_exporter(ops.Squeeze)
def _export_squeeze(op: Op, x: Value, axes: Value | None = None) -> LayerSpec:
    """The layer takes the same inputs as the op."""
    return LayerSpec("Squeeze", 1, [x] if axes is None else [x, axes])


@register_importer("Unsqueeze")
def _import_unsqueeze(layer: ParsedLayer) -> Outputs:
    """The layer is ONNX's Unsqueeze."""
    return apply_op(ops.Unsqueeze(), layer.inputs[0], layer.int64_vector(1))


@register_exporter(ops.Unsqueeze)
def _export_unsqueeze(op: Op, x: Value, axes: Value) -> LayerSpec:
    """The layer takes the same inputs as the op."""
    return LayerSpec("Unsqueeze", 1, [x, axes])


@register_importer("Transpose")
def _import_transpose(layer: ParsedLayer) -> Outputs:
    """The permutation is an input, which must be constant. An empty one reverses the axes, as an absent `perm` does."""
    return apply_op(ops.Transpose(perm=tuple(layer.constant_list(1)) or None), layer.inputs[0])


@register_exporter(ops.Transpose)
def _export_transpose(op: ops.Transpose, x: Value) -> LayerSpec:
    """The attribute `perm` becomes an input."""
    permutation = op.perm or range(len(x.shape))[::-1]
    return LayerSpec("Transpose", 1, [x, int64_constant(permutation)])


@register_importer("Broadcast")
def _import_broadcast(layer: ParsedLayer) -> Outputs:
    """The layer is ONNX's Expand. In its explicit mode, a third input says which axes of the result the data has."""
    x, mode = layer.inputs[0], layer.attribute("mode", default="numpy")
    if mode in ("explicit", "none"):
        result_rank = layer.element_count(1)
        new_axes = [axis for axis in range(result_rank) if axis not in layer.constant_list(2)]
        if new_axes:
            x = apply_op(ops.Unsqueeze(), x, int64_constant(new_axes))
    else:
        require_supported(mode in ("numpy", "bidirectional"))
    return apply_op(ops.Expand(), x, layer.int64_vector(1))


@register_exporter(ops.Expand)
def _export_expand(op: Op, x: Value, shape: Value) -> LayerSpec:
    """Expand keeps the data's size where the shape has a 1, which Broadcast does only in its bidirectional mode."""
    return LayerSpec("Broadcast", 3, [x, shape], {"mode": "bidirectional"})


@register_importer("Tile")
def _import_tile(layer: ParsedLayer) -> Outputs:
    """ONNX needs one repeat count for each axis. OpenVINO puts ones in front of the shorter of shape and repeats."""
    x, repeats = layer.inputs[0], layer.int64_vector(1)
    extra_repeats = layer.element_count(1) - layer.input_rank(0)
    if extra_repeats > 0:
        x = apply_op(ops.Unsqueeze(), x, int64_constant(range(extra_repeats)))
    elif extra_repeats < 0:
        repeats = apply_op(ops.Concat(axis=0), int64_constant([1] * -extra_repeats), repeats)
    return apply_op(ops.Tile(), x, repeats)


@register_exporter(ops.Tile)
def _export_tile(op: Op, x: Value, repeats: Value) -> LayerSpec:
    """The layer takes the same inputs as the op."""
    return LayerSpec("Tile", 1, [x, repeats])


@register_importer("DepthToSpace", "SpaceToDepth")
def _import_depth_and_space(layer: ParsedLayer) -> Outputs:
    """OpenVINO takes any number of spatial axes, and ONNX only two."""
    require_supported(layer.input_rank() == 4)
    op_class = ops.DepthToSpace if layer.type == "DepthToSpace" else ops.SpaceToDepth
    mode = "DCR" if layer.attribute("mode") == "blocks_first" else "CRD"
    return apply_op(op_class(blocksize=layer.attribute("block_size", "int", 1), mode=mode), *layer.inputs)


@register_exporter(ops.DepthToSpace, ops.SpaceToDepth)
def _export_depth_and_space(op: ops.DepthToSpace | ops.SpaceToDepth, x: Value) -> LayerSpec:
    """Only the names of the attributes and the modes differ."""
    mode = "blocks_first" if op.mode == "DCR" else "depth_first"
    return LayerSpec(op.name, 1, [x], {"block_size": op.blocksize, "mode": mode})


class ShuffleChannels(Op):
    """OpenVINO's channel shuffle, which ONNX lacks. It views `axis` as `[group, size/group]`, and swaps those two."""

    axis: int = 1
    group: int = 1

    def decompose(self, x: Value) -> Value:
        sizes, axis = sizes_of(x), self.axis % len(x.shape)
        grouped = reshape_to_sizes(x, [*sizes[:axis], self.group, sizes[axis] / self.group, *sizes[axis + 1 :]])
        swapped = grouped.transpose(*range(axis), axis + 1, axis, *range(axis + 2, len(sizes) + 1))
        return reshape_to_sizes(swapped, sizes)


map_directly("ShuffleChannels", 3, ShuffleChannels, axis="axis", group="group")


# Ranges. Where the step points away from the stop, as in Range(5, 2, 1), ONNX gives an empty result, and so does
# OpenVINO's specification. But when OpenVINO runs the layer, it takes the distance regardless, and gives [5, 6, 7].


class RangeEitherWay(Op):
    """OpenVINO's Range. If its limits come from data, it covers the distance between them even against the step.

    Limits that follow from shapes may be folded before the model runs, and such a range is then empty, as in ONNX.
    """

    output_type: ElementType

    def decompose(self, *inputs: Value) -> Value:
        start, stop, step = inputs
        if _follows_from_shapes(start) and _follows_from_shapes(stop):
            return ops.Range()(*(cast_to(x, self.output_type) for x in inputs))
        # Integers from float inputs are counted in floats, and rounded afterwards.
        needs_rounding = self.output_type.is_integer and any(x.dtype.is_float for x in inputs)
        dtype = ElementType.FLOAT32 if needs_rounding else self.output_type
        start, stop, step = (cast_to(x, dtype) for x in inputs)
        is_against_step = (stop < start) ^ (step < 0)
        mirrored_stop = start + (start - stop)
        numbers = ops.Range()(start, ops.Where()(is_against_step, mirrored_stop, stop), step)
        return cast_to(ops.Round()(numbers), self.output_type) if needs_rounding else numbers


def _known_scalar(x: Value) -> Dim | float | None:
    """Return the number or formula that inference found for a scalar, or None."""
    elements = x.tensor_type.elements
    return elements[0] if elements else None


def _follows_from_shapes(x: Value) -> bool:
    """Return whether a scalar is a constant, or a formula in sizes that do not depend on any tensor's contents."""
    number = _known_scalar(x)
    if isinstance(number, Dim):
        return not any(map(depends_on_data, number.variables))
    return number is not None


@register_importer("Range")
def _import_range(layer: ParsedLayer) -> Outputs:
    """The layer becomes ONNX's Range if OpenVINO folds it, or if it counts integers up from 0."""
    dtype = ElementType(layer.attribute("output_type", default=layer.input_dtype()))
    input_indices = range(3)
    start, stop, step = (layer.try_constant(index) for index in input_indices)
    is_constant = start is not None and stop is not None and step is not None
    counts_up = start == 0 and step is not None and step > 0
    counts_integers_up = counts_up and not any(layer.input_dtype(index).is_float for index in input_indices)
    if is_constant or counts_integers_up:
        return apply_op(ops.Range(), *(layer.scalar_input(index, dtype) for index in input_indices))
    return apply_op(RangeEitherWay(output_type=dtype), *(layer.scalar_input(index) for index in input_indices))


@register_exporter(RangeEitherWay)
def _export_range_either_way(op: RangeEitherWay, *inputs: Value) -> LayerSpec:
    return LayerSpec("Range", 4, inputs, op.field_values())


@register_exporter(ops.Range)
def _export_range(op: Op, *inputs: Value) -> LayerSpec:
    """Where the step may point away from the stop, the stop is moved to the start, so that the result is empty."""
    start, stop, step = map(as_scalar, inputs)
    if not _range_agrees_with_onnx(start, stop, step):
        is_against_step = (stop < start) ^ (step < 0)
        stop = ops.Where()(is_against_step, start, stop)
    return LayerSpec("Range", 4, [start, stop, step], {"output_type": start.dtype})


def _range_agrees_with_onnx(start: Value, stop: Value, step: Value) -> bool:
    """Return whether the step provably points toward the stop or, for floats, whether OpenVINO will fold the range."""
    first, last, increment = map(_known_scalar, (start, stop, step))
    if first is None or last is None or increment is None:
        return False
    if isinstance(first, float) or isinstance(last, float):
        return start.tensor is not None and stop.tensor is not None and step.tensor is not None
    if type(increment) is not int:
        return False
    facts = start.facts.merge(stop.facts)  # These say what is known about the sizes in the two formulas.
    return bool(facts.decide(at_least((last - first) * increment, 0)))
