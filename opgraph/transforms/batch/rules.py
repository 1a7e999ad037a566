"""Batching rules, which rewrite an op for inputs that have the batch on an extra axis in front.

These are like the rules of JAX's `vmap`: a Softmax over axis 1 of a sample becomes a Softmax over axis 2 of the batch.
The batcher turns to them when no existing axis of an op can carry the batch, or when that would cost more.

A rule takes the op and its inputs. Each input is either `Batched`, or a plain `Value` that all samples share, or None
if it is omitted. At least one is batched. The rule returns the outputs with the batch in front, or None if it does not
apply. The outputs may have extra axes of size 1, which the batcher removes. The rules that match an op are tried in
the order of this file.
"""

import string
from collections.abc import Callable, Sequence

from opgraph import ops
from opgraph.conversion.lowerings.common import Outputs
from opgraph.dims import Dim
from opgraph.dims.expr import ONE, product
from opgraph.graph import Op, Value, constant
from opgraph.graph.op_table import OpTable
from opgraph.graph.value import as_values
from opgraph.ops.building.helpers import arange, cast_to, size_of, stack_sizes, unsqueeze_to_axis
from opgraph.ops.numerical.products import parse_einsum
from opgraph.ops.numerical.reductions import Reduction
from opgraph.ops.numerical.softmax import SoftmaxLike
from opgraph.transforms.batch.batch_dim import FRONT, Batched, in_axis, reshape_to
from opgraph.types import ElementType

MaybeBatched = Batched | Value
"""A batch of samples, or a plain value that is the same for all of them."""

BATCHING_RULES: OpTable[Callable[..., Outputs | None]] = OpTable()


def _sample_rank(x: MaybeBatched) -> int:
    return len(x.sample_dims if isinstance(x, Batched) else x.tensor_type.dims)


def _batch_first(x: MaybeBatched, sample_rank: int = 0) -> Value:
    """Return a batch with its own axis in front, or a shared value as it is.

    Axes of size 1 are inserted after the batch axis until each sample has `sample_rank`. That keeps the batch axis
    clear of the axes of other inputs when they are broadcast together.
    """
    return x.pad_rank(sample_rank, FRONT).value if isinstance(x, Batched) else x


def _all_batch_first(inputs: Sequence[MaybeBatched]) -> list[Value]:
    """Return all inputs with a batch axis in front. A shared input is copied for each sample."""
    batch_size = next(x.batch_size for x in inputs if isinstance(x, Batched))
    values = []
    for x in inputs:
        batched = x if isinstance(x, Batched) else Batched.from_shared(x, x.tensor_type.dims, FRONT, batch_size)
        values.append(_batch_first(batched))
    return values


def _concatenate_samples(x: Batched, axis: int = 0) -> Value:
    """Return the samples laid end to end along one of their axes."""
    return x.move_batch(in_axis(axis)).value


def _split_samples(x: Value, batch_size: Dim, length: Dim) -> Value:
    """Give the batch its own axis in front, where the samples lie end to end along axis 0 and each has this length."""
    return reshape_to(x, [batch_size, length, *x.tensor_type.dims[1:]])


def _sample_offsets(indices: Value, length: Dim | Value) -> Value:
    """Return where each sample begins if all have this length and lie end to end.

    The result can be added to `indices`, which must have the batch in front.
    """
    offsets = unsqueeze_to_axis(arange(size_of(indices, 0)) * length, 0, indices.tensor_type.rank)
    return cast_to(offsets, indices.dtype)


def _shift_axis(axis: int) -> int:
    """Return the number of a sample's axis once the batch is in front. One that counts from the end is unchanged."""
    return axis + 1 if axis >= 0 else axis


def _shift_attributes(op: Op) -> Op:
    """Return the op with `_shift_axis` applied to its `axis_attributes`, each of which must hold a single axis."""
    return op.evolve(**{name: _shift_axis(getattr(op, name)) for name in op.axis_attributes})


def _are_shared(*inputs: MaybeBatched | None) -> bool:
    return not any(isinstance(x, Batched) for x in inputs)


def _constant_ints(x: MaybeBatched | None) -> tuple[int, ...] | None:
    """Return the elements of a shared input, or None if it is batched or they are not known."""
    if not isinstance(x, Value) or x.tensor_type.values is None:
        return None
    return tuple(map(int, x.tensor_type.values))


# Ops that need no more than other axis numbers.


@BATCHING_RULES.register(Op)
def _elementwise(op: Op, *inputs: MaybeBatched) -> Outputs | None:
    """Let an elementwise op broadcast its shared inputs over the batch."""
    broadcasts = op.field_values().get("broadcasts", True)  # Ops such as Sum do not before opset 8.
    if not op.is_elementwise or not broadcasts:
        return None
    rank = max(map(_sample_rank, inputs))
    return op(*(_batch_first(x, rank) for x in inputs))


@BATCHING_RULES.register(
    ops.Clip, ops.Trilu, ops.Det, ops.Dropout, ops.RandomNormalLike, ops.RandomUniformLike, ops.Mish, ops.Celu
)
def _any_leading_axes(op: Op, x: MaybeBatched, *others: MaybeBatched | None) -> Outputs | None:
    """Keep an op whose first input may have any number of leading axes."""
    if not _are_shared(*others):
        return None
    _, max_outputs = op.outputs  # Optional outputs, such as Dropout's mask, are built in case they are used.
    return op(_batch_first(x), *others, outputs=max_outputs)


@BATCHING_RULES.register(
    SoftmaxLike, ops.LpNormalization, ops.ArgMax, ops.ArgMin, ops.TopK, ops.OneHot, ops.Split, ops.CumSum, ops.CumProd
)
def _along_axis(op: Op, x: MaybeBatched, *others: MaybeBatched | None) -> Outputs | None:
    """Shift the one axis along which an op works, be it an attribute or an input. Its other inputs are settings."""
    if not _are_shared(*others):
        return None
    settings: list[MaybeBatched | int | None] = list(others)
    for index in op.axis_inputs:
        axes = _constant_ints(others[index - 1])
        if not axes:
            return None
        settings[index - 1] = _shift_axis(axes[0])
    return _shift_attributes(op)(_batch_first(x), *settings)


@BATCHING_RULES.register(ops.Concat, ops.GatherElements, ops.ScatterElements)
def _all_inputs_along_axis(op: Op, *inputs: MaybeBatched) -> Outputs:
    """Shift the `axis` attribute of an op whose inputs all have the same rank, so that all need the batch axis."""
    return _shift_attributes(op)(*_all_batch_first(inputs))


@BATCHING_RULES.register(Reduction)
def _reduction(op: Reduction, x: MaybeBatched, axes: MaybeBatched | None = None) -> Outputs | None:
    """List the reduced axes explicitly, because the default of all axes would include the batch."""
    has_no_axes = axes is None or (isinstance(axes, Value) and axes.tensor_type.size == 0)
    sample_axes: Sequence[int] | None = () if has_no_axes else _constant_ints(axes)
    if sample_axes is None:
        return None
    if not sample_axes and not op.noop_with_empty_axes:
        sample_axes = range(_sample_rank(x))
    if not sample_axes:
        # Even over no axes the op may have an effect: ReduceL1 takes the magnitude. A new axis of size 1 keeps that.
        return op.evolve(keepdims=False)(_batch_first(x)[..., None], [-1])
    return op(_batch_first(x), [_shift_axis(axis) for axis in sample_axes])


@BATCHING_RULES.register(ops.Transpose)
def _transpose(op: ops.Transpose, x: MaybeBatched) -> Outputs:
    rank = _sample_rank(x)
    order = op.perm or range(rank)[::-1]
    return _batch_first(x).transpose(0, *(axis % rank + 1 for axis in order))


@BATCHING_RULES.register(ops.Slice)
def _slice(
    op: Op,
    x: MaybeBatched,
    starts: MaybeBatched,
    ends: MaybeBatched,
    axes: MaybeBatched | None = None,
    steps: MaybeBatched | None = None,
) -> Outputs | None:
    if not isinstance(starts, Value) or not _are_shared(ends, steps):
        return None
    start_count = starts.tensor_type.size.value or 0  # An unknown count gives no axes, so the rule does not apply.
    sliced_axes = range(start_count) if axes is None else _constant_ints(axes)
    if not sliced_axes:
        return None
    return op(_batch_first(x), starts, ends, [_shift_axis(axis) for axis in sliced_axes], steps)


@BATCHING_RULES.register(ops.Pad)
def _pad(
    op: Op, x: MaybeBatched, pads: MaybeBatched, value: MaybeBatched | None = None, axes: MaybeBatched | None = None
) -> Outputs | None:
    padded_axes = range(_sample_rank(x)) if axes is None else _constant_ints(axes)
    if padded_axes is None or not _are_shared(pads, value):
        return None
    return op(_batch_first(x), pads, value, [_shift_axis(axis) for axis in padded_axes])


@BATCHING_RULES.register(ops.Tile)
def _tile(op: Op, x: MaybeBatched, repeats: MaybeBatched) -> Outputs | None:
    if not isinstance(repeats, Value):
        return None
    return op(_batch_first(x), ops.Concat(axis=0)([1], repeats))


# Ops that take or give indices, which must keep pointing into their own sample.


@BATCHING_RULES.register(ops.Gather)
def _gather(op: ops.Gather, x: MaybeBatched, indices: MaybeBatched) -> Outputs:
    if isinstance(indices, Value):
        return _shift_attributes(op)(_batch_first(x), indices)
    axis = op.axis % _sample_rank(x)
    data = _batch_first(x)
    positions = cast_to(_batch_first(indices), ElementType.INT64)
    if isinstance(x, Batched):
        # The samples are laid end to end along the axis, and the indices of each are offset to its own part.
        data, length = _concatenate_samples(x, axis), x.sample_dims[axis]
        positions = ops.Where()(positions < 0, positions + length, positions) + _sample_offsets(positions, length)
    result = ops.Gather(axis=axis)(data, positions)
    if axis == 0:
        return result
    # Gather has put the axes of the indices, of which the batch is the first, in the place of `axis`.
    rank = len(result.tensor_type.dims)
    return result.transpose(axis, *range(axis), *range(axis + 1, rank))


@BATCHING_RULES.register(ops.GatherND)
def _gather_nd(op: ops.GatherND, *inputs: MaybeBatched) -> Outputs:
    return op.evolve(batch_dims=op.batch_dims + 1)(*_all_batch_first(inputs))


@BATCHING_RULES.register(ops.ScatterND)
def _scatter_nd(op: Op, x: MaybeBatched, indices: MaybeBatched, updates: MaybeBatched) -> Outputs:
    if isinstance(indices, Value):
        # With the batch as the last axis, each shared index writes a slice that covers all samples.
        data, new_values = (
            value.transpose(*range(1, len(value.tensor_type.dims)), 0) for value in _all_batch_first([x, updates])
        )
        rank = _sample_rank(x)
        return op(data, indices, new_values).transpose(rank, *range(rank))
    # Each index tuple gets the number of its sample as a new first coordinate.
    data, coordinates, new_values = _all_batch_first([x, indices, updates])
    sample_numbers = unsqueeze_to_axis(arange(size_of(coordinates, 0)), 0, len(indices.sample_dims) + 1)
    first_coordinate = ops.Expand()(sample_numbers, [1, *indices.sample_dims[:-1], 1])
    return op(data, ops.Concat(axis=-1)(first_coordinate, cast_to(coordinates, ElementType.INT64)), new_values)


@BATCHING_RULES.register(ops.MaxPool)
def _max_pool(op: ops.MaxPool, x: Batched) -> Outputs | None:
    """Pool all samples at once, and make the indices count from the start of their own sample."""
    if not op.with_indices:
        return None  # No rule is needed, as the op's own axis 0 can carry the batch.
    pooled = as_values(op(_concatenate_samples(x)))
    values, indices = (_split_samples(output, x.batch_size, x.sample_dims[0]) for output in pooled)
    # The indices count through the input flattened from `op.axis` on, which is always 0 in ONNX. Only then do they
    # run on from one sample to the next.
    if op.axis % len(x.sample_dims) == 0:
        indices = indices - _sample_offsets(indices, product(x.sample_dims))
    return [values, indices]


@BATCHING_RULES.register(ops.MaxUnpool)
def _max_unpool(
    op: ops.MaxUnpool, x: MaybeBatched, indices: MaybeBatched, shape: MaybeBatched | None = None
) -> Outputs | None:
    """Unpool all samples at once. Indices that count from axis 0 are offset to their own sample's output."""
    if not isinstance(x, Batched) or isinstance(shape, Batched):
        return None
    image_count, channels = x.sample_dims[:2]
    data = _concatenate_samples(x)
    if shape is None:
        shape_inputs = []
        sample_size: Dim | Value = product([image_count, channels, *op.output_sizes(x.sample_dims[2:])])
    else:  # The sizes are read from the tensor, because they have no formula if the model is fed them.
        sizes = cast_to(shape, ElementType.INT64)
        shape_inputs = [ops.Concat(axis=0)(stack_sizes([size_of(data, 0)]), sizes[1:])]
        sample_size = ops.ReduceProd(keepdims=False)(sizes)
    _, positions = _all_batch_first([x, indices])
    if op.axis == 0:
        positions = positions + _sample_offsets(positions, sample_size)
    unpooled = op(data, reshape_to(positions, data.tensor_type.dims), *shape_inputs)
    return _split_samples(unpooled, x.batch_size, image_count)


@BATCHING_RULES.register(ops.RoiAlign)
def _roi_align(op: Op, x: MaybeBatched, regions: MaybeBatched, image_indices: MaybeBatched) -> Outputs | None:
    """Join the images and the regions of all samples, and offset each region's image index to its own sample."""
    if not isinstance(x, Batched):
        return None
    _, boxes, indices = _all_batch_first([x, regions, image_indices])
    region_count = indices.tensor_type.dims[1]
    indices = reshape_to(indices + _sample_offsets(indices, x.sample_dims[0]), [x.batch_size * region_count])
    result = op(_concatenate_samples(x), boxes.reshape(-1, 4), indices)
    return _split_samples(result, x.batch_size, region_count)


# Products.


@BATCHING_RULES.register(ops.MatMul)
def _matmul(op: Op, a: MaybeBatched, b: MaybeBatched) -> Outputs:
    """Broadcast over the batch. A vector becomes a matrix, which leaves an extra axis of size 1 in the result."""
    if _sample_rank(b) == 1:
        b = b.reshape((*b.sample_dims, ONE)) if isinstance(b, Batched) else reshape_to(b, [*b.tensor_type.dims, ONE])
    rank = max(_sample_rank(a), _sample_rank(b))
    return op(_batch_first(a, rank), _batch_first(b, rank))


@BATCHING_RULES.register(ops.MatMulInteger)
def _matmul_integer(
    op: Op, a: MaybeBatched, b: MaybeBatched, a_zero: MaybeBatched | None = None, b_zero: MaybeBatched | None = None
) -> Outputs | None:
    """Handle a zero point that differs between samples, as dynamic quantization gives.

    The rule uses `(a - zero) @ b == a @ b - zero * (ones @ b)`, so that the weights stay 8 bits wide.
    """
    if not isinstance(a, Batched) or not isinstance(a_zero, Batched) or not _are_shared(b, b_zero):
        return None
    if _sample_rank(a) < 2 or _sample_rank(b) != 2 or any(dim != 1 for dim in a_zero.sample_dims):
        return None
    ones = ops.Expand()(constant(1, a.value.dtype), [ONE, a.sample_dims[-1]])
    zero = _batch_first(a_zero, _sample_rank(a)).astype(ElementType.INT32)
    return op(_batch_first(a), b, None, b_zero) - zero * op(ones, b, None, b_zero)


@BATCHING_RULES.register(ops.ConvInteger)
def _conv_integer(
    op: Op, x: MaybeBatched, w: MaybeBatched, x_zero: MaybeBatched | None = None, w_zero: MaybeBatched | None = None
) -> Outputs | None:
    """Handle a zero point that differs between samples, by `conv(x - zero) == conv(x) - zero * conv(ones)`.

    The sums stay exact, which they would not in a float32 convolution.
    """
    if not isinstance(x, Batched) or not isinstance(x_zero, Batched) or not _are_shared(w, w_zero):
        return None
    ones = ops.Expand()(constant(1, x.value.dtype), [ONE, *x.sample_dims[1:]])
    conv_of_ones = op(ones, w, None, w_zero)
    conv_of_x = op(_concatenate_samples(x), w, None, w_zero)
    conv_of_x = reshape_to(conv_of_x, [x.batch_size, x.sample_dims[0], *conv_of_ones.tensor_type.dims[1:]])
    zero = _batch_first(x_zero, len(x.sample_dims)).astype(ElementType.INT32)
    return conv_of_x - zero * conv_of_ones


@BATCHING_RULES.register(ops.Einsum)
def _einsum(op: ops.Einsum, *inputs: MaybeBatched) -> Outputs | None:
    """Put an unused letter for the batch before the term of each batched input, and before that of the output."""
    input_terms, output_term = parse_einsum(op.equation)  # These write an ellipsis as a single dot.
    letter = next((letter for letter in string.ascii_letters if letter not in op.equation), None)
    if letter is None:
        return None
    left_side = ",".join(letter + term if isinstance(x, Batched) else term for term, x in zip(input_terms, inputs))
    if "." not in left_side:
        output_term = output_term.replace(".", "")
    equation = f"{left_side}->{letter}{output_term}".replace(".", "...")
    return op.evolve(equation=equation)(*map(_batch_first, inputs))
