"""Ops as they are for inputs that have one more axis in front. These serve where no axis of an op can hold a batch.

A rule takes the op and its inputs, of which each is `Batched`, a shared `Value` or None. It gives the outputs with the
batch in front, or None where it does not apply.
"""

import string
from collections.abc import Callable, Sequence

from opgraph import ops
from opgraph.conversion.lowerings.common import Outputs
from opgraph.dims import Dim
from opgraph.dims.expr import ONE, as_dim, product
from opgraph.graph import Op, Value, constant
from opgraph.graph.op_table import OpTable
from opgraph.graph.value import as_values
from opgraph.ops.building.helpers import arange, converted, laid_along, size_of
from opgraph.ops.elementwise.activations import AlongAxis
from opgraph.ops.numerical.products import einsum_sides
from opgraph.ops.numerical.reductions import Reduction
from opgraph.transforms.batch.batch_dim import FRONT, Batched, Place, reshaped
from opgraph.types import ElementType

Operand = Batched | Value
LIFTS: OpTable[Callable[..., Outputs | None]] = OpTable()


def _rank(x: Operand) -> int:
    return len(x.dims if isinstance(x, Batched) else x.tensor_type.dims)


def _in_front(x: Operand, rank: int = 0) -> Value:
    """A batch gets axes of size 1 behind it, up to a rank for each sample. What is shared stays as it is."""
    return x.viewed((ONE,) * (rank - len(x.dims)) + x.dims, FRONT).value if isinstance(x, Batched) else x


def _all_in_front(inputs: Sequence[Operand]) -> list[Value]:
    size = next(x.size for x in inputs if isinstance(x, Batched))
    return [
        _in_front(x if isinstance(x, Batched) else Batched.spread(x, x.tensor_type.dims, FRONT, size)) for x in inputs
    ]


def _shifted(axis: int) -> int:
    return axis + (axis >= 0)


def _are_shared(*inputs: Operand | None) -> bool:
    return not any(isinstance(x, Batched) for x in inputs)


def _numbers(x: Operand) -> tuple[int, ...] | None:
    return None if isinstance(x, Batched) or x.tensor_type.values is None else tuple(map(int, x.tensor_type.values))


@LIFTS.register(Op)
def _by_broadcasting(op: Op, *inputs: Operand) -> Outputs | None:
    if not op.is_elementwise or not op.field_values().get("broadcasts", True):
        return None
    rank = max(map(_rank, inputs))
    return op(*(_in_front(x, rank) for x in inputs))


@LIFTS.register(
    ops.Clip, ops.Trilu, ops.Det, ops.Dropout, ops.RandomNormalLike, ops.RandomUniformLike, ops.Mish, ops.Celu
)
def _as_it_is(op: Op, x: Operand, *others: Operand | None) -> Outputs | None:
    return op(_in_front(x), *others, outputs=op.outputs[1]) if _are_shared(*others) else None


@LIFTS.register(AlongAxis, ops.LpNormalization, ops.ArgMax, ops.ArgMin, ops.TopK, ops.OneHot, ops.Split)
def _along_the_next_axis(op: AlongAxis, x: Operand, *others: Operand | None) -> Outputs | None:
    return op.evolve(axis=_shifted(op.axis))(_in_front(x), *others) if _are_shared(*others) else None


@LIFTS.register(ops.Concat, ops.GatherElements, ops.ScatterElements)
def _all_along_the_next_axis(op: ops.Concat, *inputs: Operand) -> Outputs:
    return op.evolve(axis=_shifted(op.axis))(*_all_in_front(inputs))


@LIFTS.register(Reduction)
def _reduction(op: Reduction, x: Operand, axes: Operand | None = None) -> Outputs | None:
    given = () if axes is None or (isinstance(axes, Value) and axes.tensor_type.size == 0) else _numbers(axes)
    if given is None:
        return None
    reduced = [_shifted(axis) for axis in given or (() if op.noop_with_empty_axes else range(_rank(x)))]
    if not reduced:  # such as ReduceL1, which still takes the magnitude
        return op.evolve(keepdims=False)(_in_front(x)[..., None], [-1])
    return op(_in_front(x), reduced)


@LIFTS.register(ops.CumSum, ops.CumProd)
def _cumulative(op: Op, x: Operand, axis: Operand) -> Outputs | None:
    given = _numbers(axis)
    return op(_in_front(x), _shifted(given[0])) if given else None


@LIFTS.register(ops.Transpose)
def _transpose(op: ops.Transpose, x: Operand) -> Outputs:
    return _in_front(x).transpose(0, *(axis % _rank(x) + 1 for axis in op.perm or range(_rank(x))[::-1]))


@LIFTS.register(ops.Slice)
def _slice(
    op: Op, x: Operand, starts: Operand, ends: Operand, axes: Operand | None = None, steps: Operand | None = None
) -> Outputs | None:
    if not isinstance(starts, Value) or not _are_shared(ends, steps):
        return None
    cut = range(starts.tensor_type.size.value or 0) if axes is None else _numbers(axes)
    return op(_in_front(x), starts, ends, list(map(_shifted, cut)), steps) if cut else None


@LIFTS.register(ops.Pad)
def _pad(
    op: Op, x: Operand, pads: Operand, value: Operand | None = None, axes: Operand | None = None
) -> Outputs | None:
    padded = range(_rank(x)) if axes is None else _numbers(axes)
    if padded is None or not _are_shared(pads, value):
        return None
    return op(_in_front(x), pads, value, list(map(_shifted, padded)))


@LIFTS.register(ops.Tile)
def _tile(op: Op, x: Operand, repeats: Operand) -> Outputs | None:
    return op(_in_front(x), ops.Concat(axis=0)([1], repeats)) if isinstance(repeats, Value) else None


@LIFTS.register(ops.Gather)
def _gather(op: ops.Gather, x: Operand, indices: Operand) -> Outputs:
    if isinstance(indices, Value):
        return op.evolve(axis=_shifted(op.axis))(_in_front(x), indices)
    axis, data, places = op.axis % _rank(x), _in_front(x), converted(_in_front(indices), ElementType.INT64)
    if isinstance(x, Batched):  # the samples lie end to end along the axis, and each takes from its own stretch
        data, length = x.moved(Place(axis)).value, x.dims[axis]
        places = ops.Where()(places < 0, places + length, places) + _starts(places, length)
    result = ops.Gather(axis=axis)(data, places)
    rank = len(result.tensor_type.dims)
    return result.transpose(axis, *range(axis), *range(axis + 1, rank)) if axis else result


@LIFTS.register(ops.GatherND)
def _gather_nd(op: ops.GatherND, *inputs: Operand) -> Outputs:
    return op.evolve(batch_dims=op.batch_dims + 1)(*_all_in_front(inputs))


@LIFTS.register(ops.ScatterND)
def _scatter_nd(op: Op, x: Operand, indices: Operand, updates: Operand) -> Outputs:
    if isinstance(indices, Value):  # the batch goes last, where each update is a slice along it
        data, new = (each.transpose(*range(1, len(each.tensor_type.dims)), 0) for each in _all_in_front([x, updates]))
        return op(data, indices, new).transpose(_rank(x), *range(_rank(x)))
    data, rows, new = _all_in_front([x, indices, updates])
    numbers = laid_along(arange(size_of(rows, 0)), 0, len(indices.dims) + 1)
    samples = ops.Expand()(numbers, [1, *indices.dims[:-1], 1])
    return op(data, ops.Concat(axis=-1)(samples, converted(rows, ElementType.INT64)), new)


def _by_sample(x: Value, batch: Batched, count: Dim | None = None) -> Value:
    """Takes the samples out of axis 0, in which each has `count` positions; by default, as many as in `batch`."""
    return reshaped(x, [batch.size, batch.dims[0] if count is None else count, *x.tensor_type.dims[1:]])


def _starts(indices: Value, length: Dim) -> Value:
    """For indices with the batch in front, where each sample begins if all lie end to end and have this length."""
    starts = laid_along(arange(size_of(indices, 0)) * length, 0, indices.tensor_type.rank)
    return converted(starts, indices.dtype)


@LIFTS.register(ops.MaxPool)
def _max_pool(op: ops.MaxPool, x: Batched) -> Outputs | None:
    """Indices that count through the whole batch are made to count through their own sample."""
    if not op.with_indices:
        return None
    values, indices = (_by_sample(each, x) for each in as_values(op(x.moved(Place(0)).value)))
    return [values, indices if op.axis % len(x.dims) else indices - _starts(indices, product(x.dims))]


@LIFTS.register(ops.MaxUnpool)
def _max_unpool(op: ops.MaxUnpool, x: Operand, indices: Operand, shape: Operand | None = None) -> Outputs | None:
    if not isinstance(x, Batched) or isinstance(shape, Batched):
        return None
    sizes = op.output_sizes(x.dims[2:]) if shape is None else _sizes_in(shape)[2:]
    if len(sizes) != len(op.kernel):
        return None
    _, places = _all_in_front([x, indices])
    if not op.axis:
        places = places + _starts(places, product([*x.dims[:2], *sizes]))
    data = x.moved(Place(0)).value
    whole = [] if shape is None else [[x.size * x.dims[0], x.dims[1], *sizes]]
    return _by_sample(op(data, reshaped(places, data.tensor_type.dims), *whole), x)


def _sizes_in(shape: Value) -> list[Dim]:
    """The elements of a shape; none unless each has a formula."""
    elements = shape.tensor_type.elements or ()
    return [] if any(item is None for item in elements) else [as_dim(item) for item in elements]


@LIFTS.register(ops.RoiAlign)
def _roi_align(op: Op, x: Operand, regions: Operand, images: Operand) -> Outputs | None:
    if not isinstance(x, Batched):
        return None
    _, boxes, numbers = _all_in_front([x, regions, images])
    count = numbers.tensor_type.dims[1]
    numbers = reshaped(numbers + _starts(numbers, x.dims[0]), [x.size * count])
    return _by_sample(op(x.moved(Place(0)).value, boxes.reshape(-1, 4), numbers), x, count)


@LIFTS.register(ops.MatMul)
def _matmul(op: Op, a: Operand, b: Operand) -> Outputs:
    """The caller's reshape removes the axes that vectors get here."""
    if _rank(b) == 1:
        b = b.viewed((*b.dims, ONE)) if isinstance(b, Batched) else reshaped(b, [*b.tensor_type.dims, ONE])
    rank = max(_rank(a), _rank(b))
    return op(_in_front(a, rank), _in_front(b, rank))


@LIFTS.register(ops.MatMulInteger)
def _matmul_integer(
    op: Op, a: Operand, b: Operand, a_zero: Operand | None = None, b_zero: Operand | None = None
) -> Outputs | None:
    """For a zero point of each sample's own, as dynamic quantisation gives. The weights stay 8 bits wide.

    The product of `a - zero` is that of `a`, less `zero` times that of a row of ones.
    """
    if not isinstance(a, Batched) or not isinstance(a_zero, Batched) or not _are_shared(b, b_zero):
        return None
    if _rank(a) < 2 or _rank(b) != 2 or any(dim != 1 for dim in a_zero.dims):
        return None
    ones = ops.Expand()(constant(1, a.value.dtype), [ONE, a.dims[-1]])
    zero = _in_front(a_zero, _rank(a)).astype(ElementType.INT32)
    return op(_in_front(a), b, None, b_zero) - zero * op(ones, b, None, b_zero)


@LIFTS.register(ops.ConvInteger)
def _conv_integer(
    op: Op, x: Operand, w: Operand, x_zero: Operand | None = None, w_zero: Operand | None = None
) -> Outputs | None:
    """As for MatMulInteger, with an image of ones. The sums stay exact, which they would not in float32."""
    if not isinstance(x, Batched) or not isinstance(x_zero, Batched) or not _are_shared(w, w_zero):
        return None
    ones = ops.Expand()(constant(1, x.value.dtype), [ONE, *x.dims[1:]])
    of_ones = op(ones, w, None, w_zero)
    sums = op(x.moved(Place(0)).value, w, None, w_zero)
    by_sample = reshaped(sums, [x.size, x.dims[0], *of_ones.tensor_type.dims[1:]])
    return by_sample - _in_front(x_zero, len(x.dims)).astype(ElementType.INT32) * of_ones


@LIFTS.register(ops.Einsum)
def _einsum(op: ops.Einsum, *inputs: Operand) -> Outputs | None:
    terms, result = einsum_sides(op.equation)
    letter = next((letter for letter in string.ascii_letters if letter not in op.equation), None)
    if letter is None:
        return None
    left = ",".join(letter + term if isinstance(x, Batched) else term for term, x in zip(terms, inputs))
    if "." not in left:
        result = result.replace(".", "")
    return op.evolve(equation=f"{left}->{letter}{result}".replace(".", "..."))(*map(_in_front, inputs))
