"""Layers that read, change or make shapes."""

from opgraph import ops
from opgraph.dims import Dim, at_least
from opgraph.formats.openvino.layers.elementwise import same
from opgraph.formats.openvino.layers.export_support import Spec, exports, visited
from opgraph.formats.openvino.layers.import_support import Layer, Made, UnsupportedError, imports, make, need
from opgraph.graph import Op, Value
from opgraph.graph.inference.model import depends_on_data
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import as_scalar, cast_to, reshape_to_sizes, sizes_of
from opgraph.types import ElementType

same("Concat", 1, ops.Concat, axis="axis")


@imports("ShapeOf")
def _read_shape(layer: Layer) -> Made:
    (x,), shape = layer.inputs, layer.ports[0].static_shape
    if shape and x.made_by(ops.Shape):  # axes are often computed from a rank
        return layer.as_declared(int64_constant(shape))
    return layer.as_declared(make(ops.Shape(), x))


@exports(ops.Shape)
def _write_shape(op: Op, x: Value) -> Spec:
    return Spec("ShapeOf", 3, [x], visited(op, {}) | {"output_type": ElementType.INT64})


@imports("Reshape")
def _read_reshape(layer: Layer) -> Made:
    return make(ops.Reshape(allowzero=not layer.get("special_zero", "bool")), layer.inputs[0], layer.vector(1))


@exports(ops.Reshape)
def _write_reshape(op: ops.Reshape, x: Value, shape: Value) -> Spec:
    return Spec("Reshape", 1, [x, shape], {"special_zero": not op.allowzero})


@imports("Squeeze")
def _read_squeeze(layer: Layer) -> Made:
    """OpenVINO skips an axis whose size is not 1, and takes no axes for all."""
    x = layer.inputs[0]
    if len(layer.inputs) == 1 or layer.shaped(1).size == 0:
        return make(ops.Squeeze(), x)
    if layer.array(1) is None:
        need(layer.results[0].shape.rank == layer.rank(0) - _length(layer, 1))  # so it skips none
        return make(ops.Squeeze(), x, layer.vector(1))
    dims, axes = layer.shaped(0).dims, layer.numbers(1)
    need(not layer.get("allow_axis_skip", "bool", False) or all(dims[axis].is_static for axis in axes))
    ones = [axis for axis in axes if dims and dims[axis].value in (1, None)]
    return make(ops.Squeeze(), x, int64_constant(ones)) if ones else make(ops.Identity(), x)


@exports(ops.Squeeze)
def _write_squeeze(op: Op, x: Value, axes: Value | None = None) -> Spec:
    return Spec("Squeeze", 1, [x] if axes is None else [x, axes])


@imports("Unsqueeze")
def _read_unsqueeze(layer: Layer) -> Made:
    return make(ops.Unsqueeze(), layer.inputs[0], layer.vector(1))


@exports(ops.Unsqueeze)
def _write_unsqueeze(op: Op, x: Value, axes: Value) -> Spec:
    return Spec("Unsqueeze", 1, [x, axes])


@imports("Transpose")
def _read_transpose(layer: Layer) -> Made:
    return make(ops.Transpose(perm=tuple(layer.numbers(1)) or None), layer.inputs[0])


@exports(ops.Transpose)
def _write_transpose(op: ops.Transpose, x: Value) -> Spec:
    return Spec("Transpose", 1, [x, int64_constant(op.perm or range(len(x.shape))[::-1])])


def _length(layer: Layer, at: int) -> int:
    length = layer.shaped(at).size.value
    if length is None:
        raise UnsupportedError
    return length


@imports("Broadcast")
def _read_broadcast(layer: Layer) -> Made:
    x, mode = layer.inputs[0], layer.get("mode", default="numpy")
    if mode in ("explicit", "none"):
        added = [axis for axis in range(_length(layer, 1)) if axis not in layer.numbers(2)]
        x = make(ops.Unsqueeze(), x, int64_constant(added)) if added else x
    else:
        need(mode in ("numpy", "bidirectional"))
    return make(ops.Expand(), x, layer.vector(1))


@exports(ops.Expand)
def _write_expand(op: Op, x: Value, shape: Value) -> Spec:
    return Spec("Broadcast", 3, [x, shape], {"mode": "bidirectional"})


@imports("Tile")
def _read_tile(layer: Layer) -> Made:
    """The shorter of the shape and the repeats gets ones in front."""
    x, repeats, spare = layer.inputs[0], layer.vector(1), _length(layer, 1) - layer.rank(0)
    if spare > 0:
        x = make(ops.Unsqueeze(), x, int64_constant(range(spare)))
    elif spare < 0:
        repeats = make(ops.Concat(axis=0), int64_constant([1] * -spare), repeats)
    return make(ops.Tile(), x, repeats)


@exports(ops.Tile)
def _write_tile(op: Op, x: Value, repeats: Value) -> Spec:
    return Spec("Tile", 1, [x, repeats])


@imports("DepthToSpace", "SpaceToDepth")
def _read_blocks(layer: Layer) -> Made:
    need(layer.rank() == 4)
    mode = "DCR" if layer.get("mode") == "blocks_first" else "CRD"
    return make(getattr(ops, layer.type)(blocksize=layer.get("block_size", "int", 1), mode=mode), *layer.inputs)


@exports(ops.DepthToSpace, ops.SpaceToDepth)
def _write_blocks(op: ops.DepthToSpace | ops.SpaceToDepth, x: Value) -> Spec:
    return Spec(
        op.name, 1, [x], {"block_size": op.blocksize, "mode": "blocks_first" if op.mode == "DCR" else "depth_first"}
    )


class ShuffleChannels(Op):
    """Sees an axis as `[group, size/group]`, and swaps those two."""

    axis: int = 1
    group: int = 1

    def decompose(self, x: Value) -> Value:
        sizes, axis = sizes_of(x), self.axis % len(x.shape)
        split = reshape_to_sizes(x, [*sizes[:axis], self.group, sizes[axis] / self.group, *sizes[axis + 1 :]])
        return reshape_to_sizes(split.transpose(*range(axis), axis + 1, axis, *range(axis + 2, len(sizes) + 1)), sizes)


same("ShuffleChannels", 3, ShuffleChannels, axis="axis", group="group")


def _number(x: Value) -> Dim | float | None:
    return (x.tensor_type.elements or [None])[0]


def _follows_from_shapes(x: Value) -> bool:
    number = _number(x)
    return not any(map(depends_on_data, number.variables)) if isinstance(number, Dim) else number is not None


class RangeEitherWay(Op):
    """OpenVINO's Range. If its limits come from data, it counts the distance between them even against the step.

    Limits that follow from shapes may be folded first, and then give nothing, as its spec says.
    """

    output_type: ElementType

    def decompose(self, *inputs: Value) -> Value:
        start, stop, step = inputs
        if _follows_from_shapes(start) and _follows_from_shapes(stop):
            return ops.Range()(*(cast_to(x, self.output_type) for x in inputs))
        has_fractions = self.output_type.is_integer and any(x.dtype.is_float for x in inputs)
        start, stop, step = (cast_to(x, ElementType.FLOAT32 if has_fractions else self.output_type) for x in inputs)
        is_against = (stop < start) ^ (step < 0)
        numbers = ops.Range()(start, ops.Where()(is_against, start + (start - stop), stop), step)
        return cast_to(ops.Round()(numbers), self.output_type) if has_fractions else numbers


@imports("Range")
def _read_range(layer: Layer) -> Made:
    dtype = ElementType(layer.get("output_type", default=layer.dtype()))
    start, stop, step = map(layer.array, range(3))
    is_constant = start is not None and stop is not None and step is not None
    counts_up = start == 0 and step is not None and step > 0 and not any(layer.dtype(at).is_float for at in range(3))
    if is_constant or counts_up:
        return make(ops.Range(), *(layer.single(at, dtype) for at in range(3)))
    return make(RangeEitherWay(output_type=dtype), *map(layer.single, range(3)))


@exports(RangeEitherWay)
def _write_range_either_way(op: RangeEitherWay, *inputs: Value) -> Spec:
    return Spec("Range", 4, inputs, op.field_values())


def _is_in_order(start: Value, stop: Value, step: Value) -> bool:
    """Whether the stop is known not to lie behind the start."""
    first, last, by = map(_number, (start, stop, step))
    if first is None or last is None or by is None:
        return False
    if isinstance(first, float) or isinstance(last, float):
        return start.tensor is not None and stop.tensor is not None and step.tensor is not None
    return bool(start.facts.merge(stop.facts).decide(at_least((last - first) * by, 0))) if type(by) is int else False


@exports(ops.Range)
def _write_range(op: Op, *inputs: Value) -> Spec:
    start, stop, step = map(as_scalar, inputs)
    if not _is_in_order(start, stop, step):
        stop = ops.Where()((stop < start) ^ (step < 0), start, stop)
    return Spec("Range", 4, [start, stop, step], {"output_type": start.dtype})
