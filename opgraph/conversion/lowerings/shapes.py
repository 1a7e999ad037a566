"""Lowerings that change how an op's axes are given, and lowerings of the ops that read or change shapes.

Each registered function takes an op and its inputs, and returns equal outputs built from other nodes, or None if it
does not apply. The legalizer tries them from top to bottom on a node that a format cannot write, and skips one that
asks for a rank that is unknown. Several exist because ONNX allows negative axes only from opset 11 on, and takes axes
as inputs, which may be computed at run time, only from opset 13 on.
"""

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs, axis_mask
from opgraph.graph import Node, Op, Value
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import reshape_to_sizes, sizes_of
from opgraph.ops.numerical.fourier import FixedAxisDFT
from opgraph.ops.numerical.reductions import Reduction
from opgraph.ops.numerical.softmax import SoftmaxLike

_OPS_WITH_AXIS_ATTRIBUTE = (
    SoftmaxLike,  # This is the base of Softmax, LogSoftmax and Hardmax.
    ops.ArgMax,
    ops.ArgMin,
    ops.Compress,
    ops.Concat,
    ops.Flatten,
    ops.Gather,
    ops.GatherElements,
    ops.LpNormalization,
    ops.OneHot,
    ops.ScatterElements,
    ops.Split,
    ops.TopK,
)
_DEFAULT_DFT_AXIS = -2


@COMMON_LOWERINGS.register(*_OPS_WITH_AXIS_ATTRIBUTE)
def nonnegative_axis(op: Op, x: Value, *others: Value | None) -> Outputs | None:
    """Replace a negative `axis` attribute with the same axis counted from the front."""
    axis = op.field_values()["axis"]
    if axis is None or axis >= 0:
        return None
    rank = len(x.shape)
    if isinstance(op, ops.OneHot):
        rank += 1  # Its axis is one of the output's.
    return Node(op.evolve(axis=axis + rank), [x, *others]).outputs


@COMMON_LOWERINGS.register(SoftmaxLike)
def softmax_in_other_form(op: SoftmaxLike, x: Value) -> Value | None:
    """Switch a Softmax or its like between the two meanings of `axis`, which agree if it is the last axis.

    Before opset 13 the op treats all axes from `axis` on as one (`flatten`). Later it works along that axis alone.
    """
    is_last = op.axis == -1 or op.axis + 1 == x.shape.rank
    return op.evolve(flatten=not op.flatten)(x) if is_last else None


@COMMON_LOWERINGS.register(SoftmaxLike)
def softmax_over_matrix_rows(op: SoftmaxLike, x: Value) -> Value | None:
    """Apply a Softmax or its like along the last axis of an unknown rank, by flattening the input to a matrix.

    That axis cannot be counted from the front, but in the matrix it is axis 1.
    """
    if op.axis != -1 or x.shape.rank is not None:
        return None
    rows = op.evolve(axis=1)(ops.Flatten(axis=-1)(x))
    return ops.Reshape(allowzero=True)(rows, ops.Shape()(x))


@COMMON_LOWERINGS.register(ops.Scan)
def nonnegative_scan_axes(op: ops.Scan, *operands: Value) -> Outputs | None:
    """Replace the negative input and output axes of a Scan with the same axes counted from the front."""
    if min((*op.scan_input_axes, *op.scan_output_axes), default=0) >= 0:
        return None
    inputs = operands[: len(op.body.inputs)]  # The other operands are the outer values that the body reads.
    state_count = len(op.body.inputs) - op.num_scan_inputs
    input_axes = [axis % len(x.shape) for axis, x in zip(op.scan_input_axes, operands[state_count:])]
    # An output of the Scan has one more axis than the body's output that it stacks.
    output_axes = [axis % (len(y.shape) + 1) for axis, y in zip(op.scan_output_axes, op.body.outputs[state_count:])]
    return Node(op.evolve(scan_input_axes=input_axes, scan_output_axes=output_axes), inputs).outputs


@COMMON_LOWERINGS.register(ops.Squeeze, ops.Unsqueeze, Reduction)
def nonnegative_axes_input(op: Op, x: Value, axes: Value | None = None) -> Value | None:
    """Replace a known `axes` input that has negative entries with the same axes counted from the front."""
    known_axes = None if axes is None else axes.tensor_type.values
    if not known_axes or min(known_axes) >= 0:
        return None
    rank = len(x.shape)
    if isinstance(op, ops.Unsqueeze):
        rank += len(known_axes)  # Its axes are the output's.
    return op(x, int64_constant([axis % rank for axis in known_axes]))


@COMMON_LOWERINGS.register(ops.MeanVarianceNormalization)
def nonnegative_axes_attribute(op: ops.MeanVarianceNormalization, x: Value) -> Value:
    """Replace the `axes` attribute with the same axes counted from the front."""
    return op.evolve(axes=[axis % len(x.shape) for axis in op.axes])(x)


@COMMON_LOWERINGS.register(ops.Squeeze)
def squeeze_as_reshape(op: ops.Squeeze, x: Value, axes: Value | None = None) -> Value | None:
    """Replace a Squeeze with a Reshape to the sizes of the other axes. Only the number of axes has to be known."""
    if axes is None:
        return None
    axis_count = axes.tensor_type.size.value
    if axis_count is None:
        return None
    if axis_count == 0:
        return op(x)  # ONNX Runtime treats an empty list like a missing one, and drops every axis of size 1.
    rank = len(x.shape)
    remaining_sizes = ops.Compress(axis=0)(ops.Shape()(x), ~axis_mask(axes, rank))
    if rank <= axis_count:
        return x.reshape(())
    # The inner Reshape gives the new shape a static length, so that the result has a known rank.
    return ops.Reshape(allowzero=True)(x, ops.Reshape()(remaining_sizes, [rank - axis_count]))


@COMMON_LOWERINGS.register(ops.Unsqueeze)
def unsqueeze_as_reshape(op: ops.Unsqueeze, x: Value, axes: Value) -> Value | None:
    """Replace an Unsqueeze with a Reshape to a shape computed at run time. Only the number of axes has to be known.

    The new shape is gathered from `[1, *shape]`. For the shape `[5, 7]` and the axes `[1]`, the old axes are marked
    `[1, 0, 1]`. The running sum times those marks is `[1, 0, 2]`, which picks `[5, 1, 7]` from `[1, 5, 7]`.
    """
    axis_count = axes.tensor_type.size.value
    if axis_count is None:
        return None
    output_rank = len(x.shape) + axis_count
    is_old_axis = (~axis_mask(axes, output_rank)).astype("int64")
    one_and_sizes = ops.Concat(axis=0)(int64_constant([1]), ops.Shape()(x))
    new_shape = ops.Gather()(one_and_sizes, ops.CumSum()(is_old_axis, 0) * is_old_axis)
    return ops.Reshape(allowzero=True)(x, new_shape)


@COMMON_LOWERINGS.register(ops.Shape)
def shape_without_range(op: ops.Shape, x: Value) -> Value | None:
    """Replace a Shape that has `start` or `end` with the whole shape, from which that part is then taken."""
    if op == ops.Shape():
        return None
    if x.shape.rank is None:
        return ops.Shape()(x)[op.start : op.end]
    axes = range(x.shape.rank)[op.start : op.end]
    return ops.Gather()(ops.Shape()(x), int64_constant(axes)) if axes else int64_constant([])


@COMMON_LOWERINGS.register(ops.DepthToSpace)
def depth_to_space_as_transpose(op: ops.DepthToSpace, x: Value) -> Value:
    """Replace DepthToSpace with the Reshape, Transpose and Reshape by which ONNX defines it."""
    batch, channels, height, width = sizes_of(x)
    block = op.blocksize
    depth = channels / (block * block)
    if op.mode == "DCR":
        blocks = reshape_to_sizes(x, [batch, block, block, depth, height, width]).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = reshape_to_sizes(x, [batch, depth, block, block, height, width]).transpose(0, 1, 4, 2, 5, 3)
    return reshape_to_sizes(blocks, [batch, depth, height * block, width * block])


@COMMON_LOWERINGS.register(ops.SpaceToDepth)
def space_to_depth_as_transpose(op: ops.SpaceToDepth, x: Value) -> Value:
    """Replace SpaceToDepth with a Reshape, a Transpose and a Reshape that undo those of DepthToSpace."""
    batch, channels, height, width = sizes_of(x)
    block = op.blocksize
    rows, columns = height / block, width / block
    blocks = reshape_to_sizes(x, [batch, channels, rows, block, columns, block])
    order = (0, 3, 5, 1, 2, 4) if op.mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return reshape_to_sizes(blocks.transpose(order), [batch, channels * (block * block), rows, columns])


@COMMON_LOWERINGS.register(ops.DFT)
def dft_in_other_form(op: ops.DFT, x: Value, length: Value | None = None, axis: Value | None = None) -> Value | None:
    """Switch a DFT between taking its axis as an attribute, as before opset 20, and taking it as an input.

    An input can become an attribute only if it is known.
    """
    if isinstance(op, FixedAxisDFT):
        return ops.DFT(inverse=op.inverse, onesided=op.onesided)(x, length, op.axis)
    known_axis = (_DEFAULT_DFT_AXIS,) if axis is None else axis.tensor_type.values
    if not known_axis:
        return None
    dft = FixedAxisDFT(inverse=op.inverse, onesided=op.onesided, axis=known_axis[0] % len(x.shape))
    return dft(x) if length is None else dft(x, length)


@COMMON_LOWERINGS.register(ops.StringNormalizer)
def normalize_strings_as_vector(op: ops.StringNormalizer, x: Value) -> Value | None:
    """Apply a StringNormalizer to the only row of a matrix. The Squeeze fails, as the op does, if there are more."""
    if x.shape.rank != 2:
        return None
    return ops.Unsqueeze()(op(ops.Squeeze()(x, [0])), [0])
