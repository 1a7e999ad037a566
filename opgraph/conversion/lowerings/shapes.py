"""Lowerings of the ops that read or change shapes, and of how axes are named."""

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs
from opgraph.graph import Node, Op, Value
from opgraph.ops.building.constants import ints
from opgraph.ops.building.helpers import arange, reshaped, sizes_of
from opgraph.ops.elementwise.activations import AlongAxis
from opgraph.ops.numerical.fourier import FixedAxisDFT
from opgraph.ops.numerical.reductions import Reduction

_WITH_AXIS = (ops.ArgMax, ops.ArgMin, ops.Compress, ops.Concat, ops.Flatten, ops.Gather, ops.GatherElements)
_MORE_WITH_AXIS = (ops.LpNormalization, ops.OneHot, ops.ScatterElements, ops.Split, ops.TopK, AlongAxis)


@COMMON_LOWERINGS.register(*_WITH_AXIS, *_MORE_WITH_AXIS)
def axis_from_the_front(op: Op, x: Value, *others: Value | None) -> Outputs | None:
    axis = op.field_values()["axis"]
    if axis is None or axis >= 0:
        return None
    rank = len(x.shape) + isinstance(op, ops.OneHot)
    return Node(op.evolve(axis=axis + rank), [x, *others]).outputs


@COMMON_LOWERINGS.register(AlongAxis)
def flattened_from_the_last_axis(op: AlongAxis, x: Value) -> Value | None:
    is_last = op.axis == -1 or op.axis + 1 == x.shape.rank
    return op.evolve(flatten=not op.flatten)(x) if is_last else None


@COMMON_LOWERINGS.register(AlongAxis)
def along_the_rows_of_a_matrix(op: AlongAxis, x: Value) -> Value | None:
    """For the last axis of an unknown rank, which has no number where axes cannot be negative."""
    if op.axis != -1 or x.shape.rank is not None:
        return None
    return ops.Reshape(allowzero=True)(op.evolve(axis=1)(ops.Flatten(axis=-1)(x)), ops.Shape()(x))


@COMMON_LOWERINGS.register(ops.Scan)
def scanned_axes_from_the_front(op: ops.Scan, *operands: Value) -> Outputs | None:
    if min((*op.scan_input_axes, *op.scan_output_axes), default=0) >= 0:
        return None
    states = len(op.body.inputs) - op.num_scan_inputs
    inward = [axis % len(x.shape) for axis, x in zip(op.scan_input_axes, operands[states:])]
    outward = [axis % (len(y.shape) + 1) for axis, y in zip(op.scan_output_axes, op.body.outputs[states:])]
    return Node(op.evolve(scan_input_axes=inward, scan_output_axes=outward), operands[: len(op.body.inputs)]).outputs


@COMMON_LOWERINGS.register(ops.Squeeze, ops.Unsqueeze, Reduction)
def axes_from_the_front(op: Op, x: Value, axes: Value | None = None) -> Value | None:
    given = axes and axes.tensor_type.values
    if not given or min(given) >= 0:
        return None
    rank = len(x.shape) + (len(given) if isinstance(op, ops.Unsqueeze) else 0)
    return op(x, ints([axis % rank for axis in given]))


@COMMON_LOWERINGS.register(ops.MeanVarianceNormalization)
def normalised_axes_from_the_front(op: ops.MeanVarianceNormalization, x: Value) -> Value:
    return op.evolve(axes=[axis % len(x.shape) for axis in op.axes])(x)


def axis_mask(axes: Value, rank: int) -> Value:
    """For each axis, whether it is among some that are known only at run time."""
    named = ops.Reshape()(axes, [-1, 1])
    matches = ops.Equal()(named, arange(ints(rank))) | ops.Equal()(named + rank, arange(ints(rank)))
    return ops.ReduceSum(keepdims=False)(matches.astype("int32"), [0]) > 0


@COMMON_LOWERINGS.register(ops.Squeeze)
def squeeze_by_reshaping(op: ops.Squeeze, x: Value, axes: Value | None = None) -> Value | None:
    count = None if axes is None else axes.tensor_type.size.value
    if count == 0:  # which ONNX Runtime takes for all
        return op(x)
    if axes is None or count is None:
        return None
    rank = len(x.shape)
    kept = ops.Compress(axis=0)(ops.Shape()(x), ~axis_mask(axes, rank))
    return ops.Reshape(allowzero=True)(x, ops.Reshape()(kept, [rank - count])) if rank > count else x.reshape(())


@COMMON_LOWERINGS.register(ops.Unsqueeze)
def unsqueeze_by_reshaping(op: ops.Unsqueeze, x: Value, axes: Value) -> Value | None:
    if (count := axes.tensor_type.size.value) is None:
        return None
    rank = len(x.shape) + count
    is_old = (~axis_mask(axes, rank)).astype("int64")
    sizes = ops.Concat(axis=0)(ints([1]), ops.Shape()(x))
    return ops.Reshape(allowzero=True)(x, ops.Gather()(sizes, ops.CumSum()(is_old, 0) * is_old))


@COMMON_LOWERINGS.register(ops.Shape)
def part_of_the_shape(op: ops.Shape, x: Value) -> Value | None:
    if op == ops.Shape():
        return None
    if x.shape.rank is None:
        return ops.Shape()(x)[op.start : op.end]
    axes = range(x.shape.rank)[op.start : op.end]
    return ops.Gather()(ops.Shape()(x), ints(axes)) if axes else ints([])


@COMMON_LOWERINGS.register(ops.DepthToSpace)
def depth_to_space(op: ops.DepthToSpace, x: Value) -> Value:
    (batch, channels, height, width), size = sizes_of(x), op.blocksize
    depth = channels / (size * size)
    if op.mode == "DCR":
        blocks = reshaped(x, [batch, size, size, depth, height, width]).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = reshaped(x, [batch, depth, size, size, height, width]).transpose(0, 1, 4, 2, 5, 3)
    return reshaped(blocks, [batch, depth, height * size, width * size])


@COMMON_LOWERINGS.register(ops.SpaceToDepth)
def space_to_depth(op: ops.SpaceToDepth, x: Value) -> Value:
    (batch, channels, height, width), size = sizes_of(x), op.blocksize
    rows, columns = height / size, width / size
    blocks = reshaped(x, [batch, channels, rows, size, columns, size])
    order = (0, 3, 5, 1, 2, 4) if op.mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return reshaped(blocks.transpose(order), [batch, channels * (size * size), rows, columns])


@COMMON_LOWERINGS.register(ops.DFT)
def other_form_of_dft(op: ops.DFT, x: Value, length: Value | None = None, axis: Value | None = None) -> Value | None:
    if isinstance(op, FixedAxisDFT):
        return ops.DFT(inverse=op.inverse, onesided=op.onesided)(x, length, op.axis)
    given = (-2,) if axis is None else axis.tensor_type.values
    if not given:
        return None
    fixed = FixedAxisDFT(inverse=op.inverse, onesided=op.onesided, axis=given[0] % len(x.shape))
    return fixed(x) if length is None else fixed(x, length)
