"""Normal forms of attributes and axes, through which a pattern matches every way to write the same node.

Some attributes mean something only together with the node's inputs. On a matrix, `Transpose()` is
`Transpose(perm=[1, 0])`, and `Softmax(axis=-1)` is `Softmax(axis=1)`; at another rank neither is true. The *normal
form* of such a value spells out the default, and counts axes from the front. A pattern compares the normal forms of its
own value and of the node's. Where too little is known of the inputs, a value stays as it is, and equals only itself.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opgraph import ops
from opgraph.graph import Node, Op, Value
from opgraph.graph.op_table import OpTable
from opgraph.ops.common.attributes import Windowed
from opgraph.ops.neural.convolution import Convolution
from opgraph.ops.numerical.reductions import Reduction
from opgraph.types import ElementType
from opgraph.types.shape import UnknownRankError
from opgraph.types.value_types import inner_tensor_type

_Normalizer = Callable[[Any, Node], object]
"""Gives the normal form of a value on a node. It may raise `UnknownRankError`."""


class _Entry(NamedTuple):
    key: str | int  # The name of an attribute, or the position of an input.
    normalize: _Normalizer


_NORMALIZERS: OpTable[_Entry] = OpTable()


def normal_form(node: Node, key: str | int, value: object) -> object:
    """Return the normal form that a value would have on this node.

    Args:
        node: The node, whose inputs say what a default or a negative axis stands for.
        key: The name of an attribute, or the position of an input.
        value: A value for that attribute, or the elements of that input as a tuple.

    Example:
        >>> node = og.parameter("x", "float32", [2, 3, 4]).T.node
        >>> normal_form(node, "perm", None)
        (2, 1, 0)
    """
    for entry in _NORMALIZERS.matching(node.op):
        if entry.key == key:
            try:
                return entry.normalize(value, node)
            except UnknownRankError:
                break
    return value


def _add(op_classes: Sequence[type[Op]], key: str | int, normalize: _Normalizer) -> None:
    _NORMALIZERS.add(op_classes, _Entry(key, normalize))


def _rank(value: Value) -> int:
    """Return the rank of a tensor, or of the tensors in a sequence."""
    return inner_tensor_type(value.local_type).rank


# Axes.


def _from_front(axis: int, rank: int) -> int:
    """Count an axis from the front. One that is out of range stays as it is, and so equals no valid axis."""
    return axis + rank if -rank <= axis < 0 else axis


def _input_axis(axis: int | None, node: Node) -> int | None:
    """Normalize an axis of the first input. None flattens the input, which changes nothing about a vector."""
    rank = _rank(node.inputs[0])
    if axis is None:
        return 0 if rank == 1 else None
    return _from_front(axis, rank)


def _output_axis(axis: int, node: Node) -> int:
    return _from_front(axis, _rank(node.outputs[0]))


def _input_axes(axes: Sequence[int], node: Node) -> tuple[int, ...]:
    """Normalize axes of the first input whose order matters, since another input has an entry for each."""
    return tuple(_from_front(axis, _rank(node.inputs[0])) for axis in axes)


def _input_axes_or_all(axes: Sequence[int] | None, node: Node) -> tuple[int, ...]:
    return _input_axes(axes or range(_rank(node.inputs[0])), node)


def _shape_bound(bound: int | None, node: Node) -> int:
    """Normalize the start or the end of a Shape, which are clamped as the bounds of a Python slice are."""
    return slice(bound).indices(_rank(node.inputs[0]))[1]


def _scan_axes(axes: Sequence[int], scanned: Sequence[Value]) -> tuple[int, ...]:
    """Normalize one axis for each of the values that a Scan slices or stacks. The default is 0."""
    if len(axes) > len(scanned):
        return tuple(axes)
    padded = [*axes, *[0] * (len(scanned) - len(axes))]
    return tuple(_from_front(axis, _rank(value)) if axis < 0 else axis for axis, value in zip(padded, scanned))


def _scan_state_count(node: Node) -> int:
    return len(node.inputs) - int(node.attributes["num_scan_inputs"])


_OPS_WITH_AN_INPUT_AXIS = (
    *(ops.ArgMax, ops.ArgMin, ops.TopK, ops.Unique, ops.Compress, ops.Concat, ops.Split, ops.SplitToSequence),
    *(ops.Flatten, ops.Gather, ops.GatherElements, ops.Scatter, ops.ScatterElements, ops.TensorScatter),
    *(ops.Softmax, ops.LogSoftmax, ops.Hardmax, ops.LogCumSumExp, ops.MaxPool, ops.MaxUnpool, ops.Pack, ops.Unpack),
    *(ops.LayerNormalization, ops.RMSNormalization, ops.LpNormalization, ops.QuantizeLinear, ops.DequantizeLinear),
)
_add(_OPS_WITH_AN_INPUT_AXIS, "axis", _input_axis)
_add([ops.OneHot, ops.ConcatFromSequence], "axis", _output_axis)
_add([ops.Resize, ops.CenterCropPad], "axes", _input_axes_or_all)
_add([ops.MeanVarianceNormalization], "axes", lambda axes, node: sorted(_input_axes_or_all(axes, node)))
_add([ops.Transpose], "perm", lambda perm, node: tuple(range(_rank(node.inputs[0])))[::-1] if perm is None else perm)
_add([ops.Shape], "start", _shape_bound)
_add([ops.Shape], "end", _shape_bound)
_add([ops.Scan], "scan_input_axes", lambda axes, node: _scan_axes(axes, node.inputs[_scan_state_count(node) :]))
_add([ops.Scan], "scan_output_axes", lambda axes, node: _scan_axes(axes, node.outputs[_scan_state_count(node) :]))

# These ops take their axes as an input.
_add([Reduction, ops.Squeeze], 1, lambda axes, node: sorted(_input_axes(axes, node)))
_add([ops.Unsqueeze], 1, lambda axes, node: sorted(_output_axis(axis, node) for axis in axes))
_add([ops.CumSum, ops.CumProd], 1, _input_axes)
_add([ops.DFT], 2, _input_axes)
_add([ops.Slice, ops.Pad], 3, _input_axes)


# Sliding windows. An empty tuple or None stands for the default on each spatial axis.


def _spatial_rank(node: Node) -> int:
    """Return the number of axes over which a window slides. If the input's rank is unknown, the window may tell."""
    window = node.op.sliding_window([value.tensor_type for value in node.inputs if value is not None])
    return _rank(node.inputs[0]) - 2 if window is None else window.rank


def _on_each_axis(*defaults: int) -> _Normalizer:
    return lambda numbers, node: numbers or defaults * _spatial_rank(node)


def _kernel(kernel: Sequence[int] | None, node: Node) -> object:
    """Normalize the kernel of a convolution, which only repeats the spatial dims of the weights."""
    if kernel:
        return kernel
    weights = node.inputs[node.op.declared_inputs().names.index("w")]
    sizes = tuple(size.value for size in weights.tensor_type.dims[2:])
    return kernel if None in sizes else sizes


_add([Windowed, ops.DeformConv], "strides", _on_each_axis(1))
_add([Windowed, ops.DeformConv], "dilations", _on_each_axis(1))
_add([Windowed], "pads_begin", _on_each_axis(0))
_add([Windowed], "pads_end", _on_each_axis(0))
_add([ops.DeformConv], "pads", _on_each_axis(0, 0))
_add([ops.ConvTranspose], "output_padding", _on_each_axis(0))
_add([Convolution], "kernel", _kernel)
_add([ops.DeformConv], "kernel_shape", _kernel)


# Element types and sizes that an input gives, unless the attribute is set.


def _dtype_of_input(index: int, if_absent: ElementType | None = None) -> _Normalizer:
    def normalize(dtype: ElementType | None, node: Node) -> ElementType | None:
        value = node.input(index)
        return dtype or (if_absent if value is None else value.dtype)

    return normalize


def _size_of_input(index: int, rank: int, axis: int) -> _Normalizer:
    def normalize(size: int | None, node: Node) -> int | None:
        dims = node.inputs[index].tensor_type.dims
        return dims[axis].value if size is None and len(dims) == rank else size

    return normalize


def _division_type(precision: ElementType | None, node: Node) -> ElementType | None:
    """Normalize the `precision` of a QuantizeLinear, which by default follows from the element type of the scale."""
    op, scale_dtype = node.op, node.inputs[1].dtype
    assert isinstance(op, ops.QuantizeLinear)
    if precision is not None or scale_dtype is ElementType.DYNAMIC:
        return precision
    return op.evolve(precision=None).division_type(scale_dtype)


def _attention_scale(scale: float | None, node: Node) -> float | None:
    """Normalize the scale of an Attention, which by default is one over the square root of the size of a head."""
    if scale is not None:
        return scale
    dims = node.inputs[0].tensor_type.dims
    heads_in_last_axis = node.attributes["q_num_heads"] if len(dims) == 3 else 1
    last_size = dims[-1].value
    return (last_size // heads_in_last_axis) ** -0.5 if last_size and heads_in_last_axis else None


_add([ops.EyeLike, ops.Bernoulli, ops.RandomNormalLike, ops.RandomUniformLike], "dtype", _dtype_of_input(0))
_add([ops.DequantizeLinear], "output_dtype", _dtype_of_input(1))
_add([ops.QuantizeLinear], "output_dtype", _dtype_of_input(2, if_absent=ElementType.UINT8))
_add([ops.QuantizeLinear], "precision", _division_type)
_add([ops.RNN, ops.GRU, ops.LSTM], "hidden_size", _size_of_input(2, rank=3, axis=2))
_add([ops.Attention], "q_num_heads", _size_of_input(0, rank=4, axis=1))
_add([ops.Attention], "kv_num_heads", _size_of_input(1, rank=4, axis=1))
_add([ops.RotaryEmbedding], "num_heads", _size_of_input(0, rank=4, axis=1))
_add([ops.Attention], "scale", _attention_scale)
