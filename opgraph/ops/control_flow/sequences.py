"""Ops on sequences of tensors, and on optionals.

At run time a sequence is a list of arrays, and an empty optional is None. In inference a `SequenceType` has a symbolic
`length`, and an `element` type that covers every item, with an unknown dim wherever they may differ. A short sequence
whose items are all known also lists their types in `items`, and the shape rules keep that list for as long as they can.

A number in `input_dtypes` stands for the element type of the input with that index; see `opgraph.graph.traits`.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from opgraph.dims import Dim, at_least, equal
from opgraph.dims.atoms import Symbol
from opgraph.dims.expr import ONE, ZERO, product, static_dim, total, unwrap_static
from opgraph.errors import ArityError, InputTypeError
from opgraph.graph import Context, Graph, Op
from opgraph.graph.execution.interpreter import run_graph
from opgraph.graph.inference.session import SubgraphRuns
from opgraph.ops.common.checks import ONE_OR_MORE, read_scalar
from opgraph.ops.control_flow.subgraphs import join_item_types, propagate_requirements
from opgraph.ops.tensors.slicing import Concat
from opgraph.types import Array, ElementType, OptionalType, SequenceType, TensorType, ValueType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import MAX_TRACKED_ELEMENTS, UNKNOWN_TYPE, dims_in, map_dims, tensor_type

_T = TypeVar("_T")


class _NonTensorOp(Op):
    """The base class of the ops that take sequences or optionals."""

    takes_non_tensors = True


# Making sequences.


class SequenceEmpty(_NonTensorOp):
    """Makes an empty sequence for tensors of the element type `dtype`."""

    dtype: ElementType = ElementType.FLOAT32

    def infer(self, ctx: Context) -> SequenceType:
        return SequenceType(tensor_type(self.dtype, None), ZERO, ())

    def compute(self) -> list[Array]:
        return []


class SequenceConstruct(Op):
    """Makes a sequence of its inputs, which have one element type but may differ in shape.

    Example:
        >>> items = ops.SequenceConstruct()(og.parameter("a", "float32", [2]), og.parameter("b", "float32", ["N"]))
        >>> print(ops.SequenceAt()(items, 1).shape)
        [N]
    """

    input_dtypes = (0,)
    data_inputs = slice(None)

    def infer(self, ctx: Context, first: TensorType, *others: TensorType) -> SequenceType:
        return _sequence_of(ctx, [first, *others], first)

    def compute(self, *inputs: Array) -> list[Array]:
        return list(inputs)


class SplitToSequence(Op):
    """Cuts a tensor along an axis into a sequence of parts.

    Inputs:
        x: The tensor.
        split: A vector with the size of each part, or a scalar with the size of all but a smaller last one. Without it,
            each part has size 1.

    Attributes:
        keepdims: Whether the parts keep the axis. By the spec, this matters only if there is no `split`.
    """

    input_dtypes = (None, ElementType.INT64)
    data_inputs = slice(1)
    axis_attributes = ("axis",)
    size_inputs = (1,)

    axis: int = 0
    keepdims: bool = True

    def infer(self, ctx: Context, x: TensorType, split: TensorType | None = None) -> SequenceType:
        if x.known_dims is None or (split is not None and split.static_shape is None):
            return SequenceType(x.like(None), ctx.unknown("the parts are not known"))
        axis = ctx.axis(self.axis, x.rank)
        size = x.dims[axis]
        dims_before, dims_after = x.dims[:axis], x.dims[axis + 1 :]

        def part_type(part_size: Dim) -> TensorType:
            return x.like([*dims_before, part_size, *dims_after])

        if split is None:
            return SequenceType(part_type(ONE) if self.keepdims else x.like([*dims_before, *dims_after]), size)
        if int(split.size) > MAX_TRACKED_ELEMENTS:
            return SequenceType(part_type(ctx.unknown("the sizes are not known")), split.size)
        part_sizes = ctx.sizes(split, "a part's size")
        if split.rank > 0:
            ctx.same(total(part_sizes), size, "the sum of the parts and the axis")
            return _sequence_of(ctx, [part_type(part_size) for part_size in part_sizes], x.like(None))

        (step,) = part_sizes
        if not self.keepdims:
            ctx.dispute("ONNX Runtime heeds keepdims beside a scalar split, which the spec says to ignore")
            return SequenceType(x.like(None), (size + step - 1) // ctx.maximum(step, 1))
        ctx.require(at_least(step, 1), "the size of a part must be positive")
        count = (size + step - 1) // step
        if count.value is not None and count.value <= MAX_TRACKED_ELEMENTS:
            parts = [part_type(ctx.minimum(step, size - index * step)) for index in range(count)]
            return _sequence_of(ctx, parts, x.like(None))
        divides_evenly = ctx.decide(at_least(size, product([count, step])))
        return SequenceType(part_type(step if divides_evenly else ctx.unknown("the last part may be smaller")), count)

    def compute(self, x: Array, split: Array | None = None) -> list[Array]:
        size = x.shape[self.axis]
        if split is not None and split.ndim:
            return np.split(x, np.cumsum(split)[:-1], self.axis)
        step = 1 if split is None else split.item()
        parts = np.split(x, range(step, size, step), self.axis) if size else []
        if split is None and not self.keepdims:
            return [part.squeeze(self.axis) for part in parts]
        return parts


# Changing sequences.


class SequenceInsert(_NonTensorOp):
    """Gives a sequence with one more item, at `position` or by default at the end."""

    input_dtypes = (0, 0, ElementType.INT64)
    data_inputs = slice(1, 2)

    def infer(
        self, ctx: Context, items: ValueType, item: TensorType, position: TensorType | None = None
    ) -> SequenceType:
        sequence, item = _require_sequence(ctx, items), _require_tensor(item)
        # Unless the items are listed, the index is not used, and the default of 0 is valid for any length.
        index = _read_position(ctx, sequence, position, default=len(sequence.items or ()), may_be_end=True)
        if sequence.items is not None and index is not None:
            return _sequence_of(ctx, [*sequence.items[:index], item, *sequence.items[index:]], item)
        element = join_item_types(ctx, [item] if sequence.length == 0 else [sequence.element, item])
        return SequenceType(element, sequence.length + 1)

    def compute(self, items: list[Array], item: Array, position: Array | None = None) -> list[Array]:
        index = len(items) if position is None else position.item()
        if abs(index) > len(items):
            raise IndexError("the position is outside the sequence")
        return [*items[:index], item, *items[index:]]


class SequenceErase(_NonTensorOp):
    """Gives a sequence without the item at `position`, which by default is the last."""

    input_dtypes = (None, ElementType.INT64)

    def infer(self, ctx: Context, items: ValueType, position: TensorType | None = None) -> SequenceType:
        sequence = _require_sequence(ctx, items)
        index = _read_position(ctx, sequence, position, default=-1)
        ctx.require(at_least(sequence.length, 1), "the sequence is empty")
        if sequence.items and index is not None:
            remaining = self.compute(list(sequence.items), np.array(index))  # The kernel works on types as well.
            return _sequence_of(ctx, remaining, sequence.element)
        return SequenceType(sequence.element, sequence.length - 1)

    def compute(self, items: list[_T], position: Array | None = None) -> list[_T]:
        remaining = list(items)
        del remaining[-1 if position is None else position.item()]
        return remaining


class SequenceMap(Op):
    """Runs `body` on each item of a sequence, and collects each of its outputs in a sequence.

    The body has an input for each of the node's. A further sequence must have the same length, and gives its item at
    the same position. A tensor goes to every run as it is.
    """

    outputs = ONE_OR_MORE
    takes_non_tensors = True
    infers_subgraphs = True

    body: Graph

    def default_output_count(self) -> int:
        return len(self.body.outputs)

    def check_arity(self, inputs: Sequence[object], outputs: int) -> None:
        if not inputs or None in inputs or (len(inputs), outputs) != (len(self.body.inputs), len(self.body.outputs)):
            counts = f"{len(self.body.inputs)} inputs and {len(self.body.outputs)} outputs"
            raise ArityError(f"the body has {counts}, but the node has {len(inputs)} and {outputs}")

    def infer(self, ctx: Context, items: ValueType, *others: ValueType) -> list[SequenceType]:
        inputs, captured = self._split_inputs((items, *others))
        if UNKNOWN_TYPE in inputs:  # Such an input may be a tensor or a sequence.
            ctx.doubt("its inputs are not known")
            return [SequenceType(UNKNOWN_TYPE, ctx.unknown("the sequence is not known"))] * ctx.output_count
        length = _require_sequence(ctx, items).length
        for other in inputs[1:]:
            if isinstance(other, SequenceType):
                length = ctx.same(length, other.length, "the lengths of the sequences")

        body_inputs = [_any_item_type(ctx, x) if isinstance(x, SequenceType) else x for x in inputs]
        results, requirements = ctx.infer_graph(self.body, [*body_inputs, *captured])
        propagate_requirements(ctx, requirements, unless=equal(length, 0))
        ctx.record_runs(self.body, SubgraphRuns(length))

        # A size of a result is the same in every run only if it is made of known sizes of the node's inputs.
        outer_symbols: set[Symbol] = set()
        for value_type in (*inputs, *captured):
            for dim in dims_in(value_type):
                if dim.is_known:
                    outer_symbols.update(dim.variables)

        def keep_if_shared(dim: Dim) -> Dim:
            return dim if dim.variables <= outer_symbols else ctx.unknown("the items may differ")

        tensors = []
        for result in results:
            if not isinstance(result, TensorType):
                raise InputTypeError(f"the body must give tensors, found {result}")
            tensors.append(result)
        return [SequenceType(map_dims(tensor, keep_if_shared), length) for tensor in tensors]

    def compute(self, *operands: Datum) -> tuple[Datum, ...]:
        inputs, captured = self._split_inputs(operands)
        length = len(inputs[0] or ())
        sequences = [x if isinstance(x, list) else [x] * length for x in inputs]
        runs = [run_graph(self.body, [*items, *captured]) for items in zip(*sequences, strict=True)]
        return tuple([run[index] for run in runs] for index in range(len(self.body.outputs)))

    def _split_inputs(self, operands: Sequence[_T]) -> tuple[Sequence[_T], Sequence[_T]]:
        """Split a node's inputs into its own and the outer values that the body captures."""
        return operands[: len(self.body.inputs)], operands[len(self.body.inputs) :]


# Reading sequences.


class SequenceAt(_NonTensorOp):
    """Gives the item of a sequence at `position`, which counts from the end if it is negative."""

    input_dtypes = (None, ElementType.INT64)

    def infer(self, ctx: Context, items: ValueType, position: TensorType) -> TensorType:
        sequence = _require_sequence(ctx, items)
        index = _read_position(ctx, sequence, position, default=0)
        if sequence.items and index is not None:
            return sequence.items[index]
        return _any_item_type(ctx, sequence)

    def compute(self, items: list[Array], position: Array) -> Array:
        return items[position.item()]


class SequenceLength(_NonTensorOp):
    """Gives the number of items in a sequence, as an int64 scalar."""

    def infer(self, ctx: Context, items: ValueType) -> TensorType:
        length = _require_sequence(ctx, items).length
        return tensor_type(ElementType.INT64, [], unwrap_static([length]))

    def compute(self, items: list[Array]) -> Array:
        return np.array(len(items), np.int64)


class ConcatFromSequence(_NonTensorOp):
    """Joins the items of a sequence along an axis or, with `new_axis`, stacks them along a new one."""

    axis_attributes = ("axis",)
    axis: int
    new_axis: bool = False

    def infer(self, ctx: Context, items: ValueType) -> TensorType:
        sequence = _require_sequence(ctx, items)
        ctx.require(at_least(sequence.length, 1), "the sequence must not be empty")
        if sequence.items and not self.new_axis:
            return Concat(axis=self.axis).infer(ctx, *sequence.items)
        dims = list(_any_item_type(ctx, sequence).dims)
        for item in sequence.items or ():  # Items that are stacked must all have one shape.
            dims = list(ctx.same_dims(dims, ctx.dims(item, len(dims)), "the items"))
        axis = ctx.axis(self.axis, len(dims) + 1 if self.new_axis else len(dims))
        if self.new_axis:
            dims.insert(axis, sequence.length)
        elif dims[axis].is_known:  # An unknown size may differ from item to item, so their sum is unknown too.
            dims[axis] *= sequence.length
        return sequence.element.like(dims)

    def compute(self, items: list[Array]) -> Array:
        return np.stack(items, self.axis) if self.new_axis else np.concatenate(items, self.axis)


# Optionals.


class Optional(_NonTensorOp):
    """Wraps its input in an optional. Without an input, it gives an empty optional of the given `type`."""

    data_inputs = slice(1)

    type: ValueType | None = None

    def infer(self, ctx: Context, x: ValueType | None = None) -> OptionalType:
        inner = x or self.type or UNKNOWN_TYPE
        return inner if isinstance(inner, OptionalType) else OptionalType(inner)

    def compute(self, x: Datum = None) -> Datum:
        return x


class OptionalHasElement(_NonTensorOp):
    """Tells whether an optional holds a value. The answer is True for a plain tensor or sequence, and False if the
    input is left out.
    """

    data_inputs = slice(1)

    def infer(self, ctx: Context, x: ValueType | None = None) -> TensorType:
        may_be_optional = isinstance(x, OptionalType) or x == UNKNOWN_TYPE
        elements = None if may_be_optional else (x is not None,)
        return tensor_type(ElementType.BOOL, [], elements)

    def compute(self, x: Datum = None) -> Array:
        return np.array(x is not None)


class OptionalGetElement(_NonTensorOp):
    """Gives the value in an optional, which must not be empty. A plain tensor or sequence is passed through."""

    data_inputs = slice(1)

    def infer(self, ctx: Context, x: ValueType) -> ValueType:
        if isinstance(x, OptionalType):
            ctx.doubt("the optional may be empty")  # No condition on sizes can rule that out.
            return x.element
        return x

    def compute(self, x: Datum) -> Datum:
        if x is None:
            raise ValueError("the optional is empty")
        return x


# Helpers for the shape rules.


def _require_sequence(ctx: Context, value_type: ValueType) -> SequenceType:
    """Return the type of an input that must be a sequence. A wholly unknown type is taken to be one."""
    if value_type == UNKNOWN_TYPE:
        return SequenceType(UNKNOWN_TYPE, ctx.unknown("the sequence is not known"))
    if not isinstance(value_type, SequenceType):
        raise InputTypeError(f"expected a sequence, found {value_type}")
    return value_type


def _require_tensor(value_type: ValueType) -> TensorType:
    if not isinstance(value_type, TensorType):
        raise InputTypeError(f"expected a tensor, found {value_type}")
    return value_type


def _sequence_of(ctx: Context, items: list[TensorType], element_if_empty: TensorType) -> SequenceType:
    """Return the type of a sequence of exactly these items. It lists them unless there are too many."""
    element = join_item_types(ctx, items) if items else element_if_empty
    listed_items = tuple(items) if len(items) <= MAX_TRACKED_ELEMENTS else None
    return SequenceType(element, static_dim(len(items)), listed_items)


def _any_item_type(ctx: Context, sequence: SequenceType) -> TensorType:
    """Return the type of an item at an unknown position.

    Each unknown dim is replaced by a new one, so that two items are never taken to have the same unknown size.
    """
    element = sequence.element
    if element.known_dims is None:
        return element.like(None)
    return element.like(
        dim if dim.is_known else ctx.unknown("the items may differ", int(max(dim.lower, 0)), dim.bounds[1])
        for dim in element.dims
    )


def _read_position(
    ctx: Context, sequence: SequenceType, position: TensorType | None, default: int, may_be_end: bool = False
) -> int | None:
    """Require a position to lie inside a sequence, and return it if it is a plain number.

    Args:
        ctx: The node's inference context.
        sequence: The type of the sequence.
        position: The type of the input that holds the position, or None if that is left out.
        default: The position in that case.
        may_be_end: Whether it may also be the position after the last item.
    """
    index = static_dim(default) if position is None else read_scalar(ctx, _require_tensor(position), "the position")
    if index is None:
        return None
    last = sequence.length if may_be_end else sequence.length - 1
    is_inside = at_least(index, -sequence.length) & at_least(last, index)
    ctx.require(is_inside, f"position {index} is outside a sequence of length {sequence.length}")
    return index.value
