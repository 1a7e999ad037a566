"""Rules for the ops on sequences and optionals. Most only arrange tensors while the model is built, and add no node."""

import itertools
from collections.abc import Sequence

from opgraph import ops
from opgraph.dims import Dim, at_least, maximum, minimum
from opgraph.dims.expr import as_dim
from opgraph.errors import AdaptationError
from opgraph.graph import Node, Value, constant
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import cast_to
from opgraph.transforms.static.containers import (
    MAX_UNROLLED,
    PaddedOptional,
    PaddedSequence,
    StaticValue,
    as_optional,
    choose_tensor,
    real_dims,
    real_length,
    with_layout,
)
from opgraph.transforms.static.padded import Extent, Padded
from opgraph.transforms.static.reshaping import reshape_stored
from opgraph.transforms.static.rules.tables import FLOW_RULES, Conversion
from opgraph.types import ElementType


def _sequence(conversion: Conversion, node: Node) -> PaddedSequence:
    """Return the new form of a node's first input."""
    sequence = conversion.get(node.inputs[0])
    if not isinstance(sequence, PaddedSequence):
        raise AdaptationError(f"expected a sequence, found {node.inputs[0].local_type}")
    return sequence


def _fixed_position(
    conversion: Conversion, sequence: PaddedSequence, position: Value | None, default: Dim
) -> int | None:
    """Return a position counted from the start of a sequence, or None unless it is the same in every run."""
    sizes = conversion.builder.sizes
    formulas = (default,) if position is None else sizes.elements_of(position)
    if not formulas:
        return None
    is_from_start = True if position is None else sizes.decide(at_least(formulas[0], 0))
    if is_from_start is None:
        return None
    return sizes.simplify(formulas[0] if is_from_start else formulas[0] + sequence.length).value


def _position(conversion: Conversion, sequence: PaddedSequence, position: Value | None, default: Dim) -> Value:
    """Return an int64 scalar with a position counted from the start of a sequence."""
    sizes = conversion.builder.sizes
    if position is None:
        return sizes.tensor([default], ())
    index = cast_to(reshape_stored(conversion.padded(position).value, []), ElementType.INT64)
    return ops.Where()(ops.Less()(index, int64_constant(0)), index + sizes.tensor([sequence.length], ()), index)


# Making and changing sequences.


@FLOW_RULES.register(ops.SequenceEmpty, ops.SequenceConstruct)
def _construct(conversion: Conversion, node: Node) -> list[StaticValue]:
    return [PaddedSequence(tuple(map(conversion.padded, node.inputs)), as_dim(len(node.inputs)))]


@FLOW_RULES.register(ops.SplitToSequence)
def _split(conversion: Conversion, node: Node) -> list[StaticValue]:
    assert isinstance(node.op, ops.SplitToSequence)
    sizes, x, split = conversion.builder.sizes, node.inputs[0], node.input(1)
    length = real_length(sizes, node.outputs[0].type)
    count = sizes.greatest(length)
    if count > MAX_UNROLLED:
        raise AdaptationError(f"a sequence may have at most {MAX_UNROLLED} items, but the bounds allow it {count}")
    dims = conversion.padded(x).dims
    axis = node.op.axis % len(dims)
    if split is None:
        stored = conversion.builder.compact(conversion.padded(x), [axis])
        items = [_slice_at(stored, axis, index, node.op.keepdims) for index in range(min(count, stored.shape[axis]))]
        return [PaddedSequence(tuple(items), length)]

    part_sizes = sizes.elements_of(split)
    if part_sizes is None:
        raise AdaptationError("the sizes of the parts do not follow from the sizes of the inputs alone")
    if not split.ndim:
        if not node.op.keepdims:
            raise AdaptationError("runtimes differ on what keepdims=0 means if the size of the parts is given")
        part_sizes *= count
    limits = [minimum(maximum(end, 0), dims[axis]) for end in itertools.accumulate(part_sizes, initial=as_dim(0))]
    parts = [ops.Slice()(x, [start], [end], [axis]) for start, end in itertools.pairwise(map(sizes.simplify, limits))]
    conversion.convert(parts)
    return [PaddedSequence(tuple(map(conversion.padded, parts)), length)]


def _slice_at(x: Padded, axis: int, index: int, keepdims: bool) -> Padded:
    """Return the slice at one stored position of an axis."""
    value = ops.Gather(axis=axis)(x.value, int64_constant([index] if keepdims else index))
    kept = [(Extent(as_dim(1), 1),)] if keepdims else []
    return Padded(value, (*x.layout[:axis], *kept, *x.layout[axis + 1 :]))


@FLOW_RULES.register(ops.SequenceInsert)
def _insert(conversion: Conversion, node: Node) -> list[StaticValue]:
    builder, sequence, item = conversion.builder, _sequence(conversion, node), conversion.padded(node.inputs[1])
    items, length = sequence.items, builder.sizes.simplify(sequence.length + 1)
    index = _fixed_position(conversion, sequence, node.input(2), sequence.length)
    if index is not None:
        return [PaddedSequence((*items[:index], item, *items[index:]), length)]
    position = _position(conversion, sequence, node.input(2), sequence.length)
    dims, results = real_dims(builder.sizes, node.outputs[0].type), []
    for index, (previous, same) in enumerate(zip([item, *items], [*items, item])):
        other = choose_tensor(builder, ops.Less()(int64_constant(index), position), same, previous, dims)
        results.append(choose_tensor(builder, ops.Equal()(int64_constant(index), position), item, other, dims))
    return [PaddedSequence(tuple(results), length)]


@FLOW_RULES.register(ops.SequenceErase)
def _erase(conversion: Conversion, node: Node) -> list[StaticValue]:
    builder, sequence = conversion.builder, _sequence(conversion, node)
    items, length = sequence.items, builder.sizes.simplify(sequence.length - 1)
    if node.input(1) is None:
        return [PaddedSequence(items[:-1], length)]
    index = _fixed_position(conversion, sequence, node.input(1), length)
    if index is not None:
        return [PaddedSequence((*items[:index], *items[index + 1 :]), length)]
    position = _position(conversion, sequence, node.input(1), length)
    dims, results = real_dims(builder.sizes, node.outputs[0].type), []
    for index, (same, following) in enumerate(itertools.pairwise(items)):
        results.append(choose_tensor(builder, ops.Less()(int64_constant(index), position), same, following, dims))
    return [PaddedSequence(tuple(results), length)]


# Reading sequences.


def _items(sequence: PaddedSequence) -> Sequence[Padded]:
    if not sequence.items:
        raise AdaptationError("the sequence is empty at all sizes within the bounds")
    return sequence.items


@FLOW_RULES.register(ops.SequenceAt)
def _at(conversion: Conversion, node: Node) -> list[StaticValue]:
    builder, sequence = conversion.builder, _sequence(conversion, node)
    items, dims = _items(sequence), real_dims(builder.sizes, node.outputs[0].type)
    index = _fixed_position(conversion, sequence, node.inputs[1], sequence.length)
    if index is not None and 0 <= index < len(items):
        return [items[index]]
    position, result = _position(conversion, sequence, node.inputs[1], sequence.length), items[0]
    for index, item in enumerate(items):
        result = choose_tensor(builder, ops.Equal()(int64_constant(index), position), item, result, dims)
    return [result]


@FLOW_RULES.register(ops.SequenceLength)
def _length(conversion: Conversion, node: Node) -> list[StaticValue]:
    return [Padded.whole(conversion.builder.sizes.tensor([_sequence(conversion, node).length], ()))]


@FLOW_RULES.register(ops.ConcatFromSequence)
def _concat(conversion: Conversion, node: Node) -> list[StaticValue]:
    assert isinstance(node.op, ops.ConcatFromSequence)
    builder, sequence = conversion.builder, _sequence(conversion, node)
    dims = real_dims(builder.sizes, node.outputs[0].type)
    axis, items = node.op.axis % len(dims), _items(sequence)
    if sequence.length != len(items):
        # The items that are not real come last, and so become padding. Their formulas need not be those of the others.
        layout = tuple(map(builder.sizes.layout_for, real_dims(builder.sizes, node.inputs[0].type)))
        items = [with_layout(builder, item, layout) for item in items]
    parts = list(map(conversion.stand_in, items))
    if node.op.new_axis:
        parts = [ops.Unsqueeze()(part, [axis]) for part in parts]
    joined = ops.Concat(axis=axis)(*parts)
    conversion.convert([joined])
    x = builder.compact(conversion.padded(joined), [axis])
    return [x.with_axis(x.value, axis, (Extent(dims[axis], x.shape[axis]),))]


# Optionals.


@FLOW_RULES.register(ops.Optional)
def _optional(conversion: Conversion, node: Node) -> list[StaticValue]:
    content = node.input(0)
    return [PaddedOptional(None, constant(False)) if content is None else as_optional(conversion.get(content))]


@FLOW_RULES.register(ops.OptionalHasElement)
def _has_element(conversion: Conversion, node: Node) -> list[StaticValue]:
    optional = node.input(0)
    return [Padded.whole(constant(False) if optional is None else as_optional(conversion.get(optional)).is_present)]


@FLOW_RULES.register(ops.OptionalGetElement)
def _get_element(conversion: Conversion, node: Node) -> list[StaticValue]:
    content = as_optional(conversion.get(node.inputs[0])).content
    if content is None:
        raise AdaptationError("the optional is always empty")
    return [content]


@FLOW_RULES.register(ops.Identity)
def _identity(conversion: Conversion, node: Node) -> list[StaticValue] | None:
    x = conversion.get(node.inputs[0])
    return None if isinstance(x, Padded) else [x]
