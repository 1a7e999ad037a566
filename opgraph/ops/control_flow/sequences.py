"""Sequences of tensors, and optionals."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from opgraph.dims import Dim, at_least, equal
from opgraph.dims.expr import ONE, ZERO, product, static_dim, total, unwrap_static
from opgraph.errors import ArityError, InputTypeError
from opgraph.graph import Context, Graph, Op
from opgraph.graph.execution.interpreter import run_graph
from opgraph.graph.inference.session import SubgraphRuns
from opgraph.ops.common.checks import ONE_OR_MORE, read_scalar
from opgraph.ops.control_flow.conditional import propagate_requirements
from opgraph.ops.control_flow.subgraphs import join_item_types
from opgraph.ops.tensors.slicing import Concat
from opgraph.types import Array, ElementType, OptionalType, SequenceType, TensorType, ValueType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import MAX_TRACKED_ELEMENTS, UNKNOWN_TYPE, dims_in, map_dims, tensor_type

_T = TypeVar("_T")
_Maybe = TensorType | None


class _OnEveryKind(Op):
    takes_non_tensors = True


def _sequence(ctx: Context, kind: ValueType) -> SequenceType:
    if kind == UNKNOWN_TYPE:
        return SequenceType(UNKNOWN_TYPE, ctx.unknown("the sequence is not known"))
    if not isinstance(kind, SequenceType):
        raise InputTypeError(f"expected a sequence, found {kind}")
    return kind


def _tensor(kind: ValueType) -> TensorType:
    if not isinstance(kind, TensorType):
        raise InputTypeError(f"expected a tensor, found {kind}")
    return kind


def _listed(ctx: Context, items: list[TensorType], empty: TensorType) -> SequenceType:
    element = join_item_types(ctx, items) if items else empty
    return SequenceType(element, static_dim(len(items)), tuple(items) if len(items) <= MAX_TRACKED_ELEMENTS else None)


def any_item(ctx: Context, sequence: SequenceType) -> TensorType:
    """The type of one item, with dims of its own where the items may differ."""
    dims = sequence.element.known_dims
    return sequence.element.like(dims and [d if d.is_known else ctx.unknown("the items may differ") for d in dims])


def _position(ctx: Context, sequence: SequenceType, position: _Maybe, default: int, spare: int = 0) -> int | None:
    at = static_dim(default) if position is None else read_scalar(ctx, _tensor(position), "the position")
    if at is not None:
        inside = at_least(at, -sequence.length) & at_least(sequence.length - 1 + spare, at)
        ctx.require(inside, f"position {at} is outside a sequence of length {sequence.length}")
    return None if at is None else at.value


class SequenceEmpty(_OnEveryKind):
    """A sequence of no tensors."""

    dtype: ElementType = ElementType.FLOAT32

    def infer(self, ctx: Context) -> SequenceType:
        return SequenceType(tensor_type(self.dtype, None), ZERO, ())

    def compute(self) -> list[Array]:
        return []


class SequenceConstruct(Op):
    """A sequence of the inputs."""

    input_dtypes = (0,)
    data_inputs = slice(None)

    def infer(self, ctx: Context, first: TensorType, *others: TensorType) -> SequenceType:
        return _listed(ctx, [first, *others], first)

    def compute(self, *inputs: Array) -> list[Array]:
        return list(inputs)


class SequenceAt(_OnEveryKind):
    """One item."""

    input_dtypes = (None, ElementType.INT64)

    def infer(self, ctx: Context, items: ValueType, position: TensorType) -> TensorType:
        sequence = _sequence(ctx, items)
        at = _position(ctx, sequence, position, 0)
        return sequence.items[at] if sequence.items and at is not None else any_item(ctx, sequence)

    def compute(self, items: list[Array], position: Array) -> Array:
        return items[position.item()]


class SequenceInsert(_OnEveryKind):
    """The sequence with one more item, by default at the end."""

    input_dtypes = (0, 0, ElementType.INT64)
    data_inputs = slice(1, 2)

    def infer(self, ctx: Context, items: ValueType, item: TensorType, position: _Maybe = None) -> SequenceType:
        sequence, item = _sequence(ctx, items), _tensor(item)
        at = _position(ctx, sequence, position, len(sequence.items or ()), spare=1)
        if sequence.items is not None and at is not None:
            return _listed(ctx, [*sequence.items[:at], item, *sequence.items[at:]], item)
        element = join_item_types(ctx, [item] if sequence.length == 0 else [sequence.element, item])
        return SequenceType(element, sequence.length + 1)

    def compute(self, items: list[Array], item: Array, position: Array | None = None) -> list[Array]:
        at = len(items) if position is None else position.item()
        if abs(at) > len(items):
            raise IndexError("the position is outside the sequence")
        return [*items[:at], item, *items[at:]]


class SequenceErase(_OnEveryKind):
    """The sequence without one item, by default the last."""

    input_dtypes = (None, ElementType.INT64)

    def infer(self, ctx: Context, items: ValueType, position: _Maybe = None) -> SequenceType:
        sequence = _sequence(ctx, items)
        at = _position(ctx, sequence, position, -1)
        ctx.require(at_least(sequence.length, 1), "the sequence is empty")
        if sequence.items and at is not None:
            return _listed(ctx, self.compute(list(sequence.items), np.array(at)), sequence.element)
        return SequenceType(sequence.element, sequence.length - 1)

    def compute(self, items: list[_T], position: Array | None = None) -> list[_T]:
        rest = list(items)
        del rest[-1 if position is None else position.item()]
        return rest


class SequenceLength(_OnEveryKind):
    """The number of items."""

    def infer(self, ctx: Context, items: ValueType) -> TensorType:
        length = _sequence(ctx, items).length
        return tensor_type(ElementType.INT64, [], unwrap_static([length]))

    def compute(self, items: list[Array]) -> Array:
        return np.array(len(items), np.int64)


class SplitToSequence(Op):
    """Cuts an axis into parts of the given sizes, of one size, or of size 1."""

    input_dtypes = (None, ElementType.INT64)
    data_inputs = slice(1)
    axis: int = 0
    keepdims: bool = True

    def infer(self, ctx: Context, x: TensorType, split: _Maybe = None) -> SequenceType:
        if x.known_dims is None or (split is not None and split.static_shape is None):
            return SequenceType(x.like(None), ctx.unknown("the parts are not known"))
        axis = ctx.axis(self.axis, x.rank)
        size = x.dims[axis]

        def part(*sizes: Dim) -> TensorType:
            return x.like([*x.dims[:axis], *sizes, *x.dims[axis + 1 :]])

        if split is None:
            return SequenceType(part(ONE) if self.keepdims else part(), size)
        if int(split.size) > MAX_TRACKED_ELEMENTS:
            return SequenceType(part(ctx.unknown("the sizes are not known")), split.size)
        sizes = ctx.sizes(split, "a part's size")
        if split.rank:
            ctx.same(total(sizes), size, "the sum of the parts and the axis")
            return _listed(ctx, [part(size) for size in sizes], x.like(None))
        (step,) = sizes
        if not self.keepdims:
            ctx.dispute("ONNX Runtime heeds keepdims beside a scalar split, which the spec says to ignore")
            return SequenceType(x.like(None), (size + step - 1) // ctx.maximum(step, 1))
        ctx.require(at_least(step, 1), "the size of a part must be positive")
        count = (size + step - 1) // step
        if count.value is not None and count.value <= MAX_TRACKED_ELEMENTS:
            return _listed(ctx, [part(ctx.minimum(step, size - at * step)) for at in range(count)], x.like(None))
        even = ctx.decide(at_least(size, product([count, step])))
        return SequenceType(part(step if even else ctx.unknown("the last part may be smaller")), count)

    def compute(self, x: Array, split: Array | None = None) -> list[Array]:
        size = x.shape[self.axis]
        if split is not None and split.ndim:
            return np.split(x, np.cumsum(split)[:-1], self.axis)
        step = 1 if split is None else split.item()
        parts = np.split(x, range(step, size, step), self.axis) if size else []
        return parts if self.keepdims or split is not None else [part.squeeze(self.axis) for part in parts]


class ConcatFromSequence(_OnEveryKind):
    """Joins the items along an axis or, with `new_axis`, stacks them."""

    axis: int
    new_axis: bool = False

    def infer(self, ctx: Context, items: ValueType) -> TensorType:
        sequence = _sequence(ctx, items)
        ctx.require(at_least(sequence.length, 1), "the sequence must not be empty")
        if sequence.items and not self.new_axis:
            return Concat(axis=self.axis).infer(ctx, *sequence.items)
        dims = list(any_item(ctx, sequence).dims)
        for item in sequence.items or ():
            dims = list(ctx.same_dims(dims, ctx.dims(item, len(dims)), "the items"))
        axis = ctx.axis(self.axis, len(dims) + 1 if self.new_axis else len(dims))
        if self.new_axis:
            dims.insert(axis, sequence.length)
        elif dims[axis].is_known:
            dims[axis] *= sequence.length
        return sequence.element.like(dims)

    def compute(self, items: list[Array]) -> Array:
        return np.stack(items, self.axis) if self.new_axis else np.concatenate(items, self.axis)


class Optional(_OnEveryKind):
    """Wraps its input or, with none, stands for an absent value of `type`."""

    data_inputs = slice(1)
    type: ValueType | None = None

    def infer(self, ctx: Context, x: ValueType | None = None) -> OptionalType:
        inner = x or self.type or UNKNOWN_TYPE
        return inner if isinstance(inner, OptionalType) else OptionalType(inner)

    def compute(self, x: Datum = None) -> Datum:
        return x


class OptionalHasElement(_OnEveryKind):
    """Whether the value is present."""

    data_inputs = slice(1)

    def infer(self, ctx: Context, x: ValueType | None = None) -> TensorType:
        known = not isinstance(x, OptionalType) and x != UNKNOWN_TYPE
        return tensor_type(ElementType.BOOL, [], (x is not None,) if known else None)

    def compute(self, x: Datum = None) -> Array:
        return np.array(x is not None)


class OptionalGetElement(_OnEveryKind):
    """The value, which must be present."""

    data_inputs = slice(1)

    def infer(self, ctx: Context, x: ValueType) -> ValueType:
        if isinstance(x, OptionalType):
            ctx.doubt("the optional may be empty")
        return x.element if isinstance(x, OptionalType) else x

    def compute(self, x: Datum) -> Datum:
        if x is None:
            raise ValueError("the optional is empty")
        return x


# SequenceMap.


class SequenceMap(Op):
    """Runs `body` on each item of a sequence, and of any further ones. A tensor among the inputs goes to every run."""

    outputs = ONE_OR_MORE
    takes_non_tensors = infers_subgraphs = True
    body: Graph

    def default_output_count(self) -> int:
        return len(self.body.outputs)

    def check_arity(self, inputs: Sequence[object], outputs: int) -> None:
        if not inputs or None in inputs or (len(inputs), outputs) != (len(self.body.inputs), len(self.body.outputs)):
            counts = f"{len(self.body.inputs)} inputs and {len(self.body.outputs)} outputs"
            raise ArityError(f"the body has {counts}, but the node has {len(inputs)} and {outputs}")

    def infer(self, ctx: Context, items: ValueType, *others: ValueType) -> list[SequenceType]:
        own, captured = (items, *others)[: len(self.body.inputs)], others[len(self.body.inputs) - 1 :]
        if UNKNOWN_TYPE in own:  # which may be a tensor or a sequence
            ctx.doubt("its inputs are not known")
            return [SequenceType(UNKNOWN_TYPE, ctx.unknown("the sequence is not known"))] * ctx.output_count
        if not isinstance(items, SequenceType):
            raise InputTypeError(f"expected a sequence, found {items}")
        length = items.length
        for other in own[1:]:
            if isinstance(other, SequenceType):
                length = ctx.same(length, other.length, "the lengths of the sequences")
        one_of_each = [any_item(ctx, kind) if isinstance(kind, SequenceType) else kind for kind in own]
        results, requirements = ctx.infer_graph(self.body, [*one_of_each, *captured])
        propagate_requirements(ctx, requirements, equal(length, 0))
        ctx.record_runs(self.body, SubgraphRuns(length))
        outside = {s for kind in (*own, *captured) for dim in dims_in(kind) if dim.is_known for s in dim.variables}

        def common(dim: Dim) -> Dim:
            return dim if dim.variables <= outside else ctx.unknown("the items may differ")

        for result in results:
            if not isinstance(result, TensorType):
                raise InputTypeError(f"the body must give tensors, found {result}")
        return [SequenceType(map_dims(result, common), length) for result in results if isinstance(result, TensorType)]

    def compute(self, *inputs: Datum) -> tuple[Datum, ...]:
        own, captured = inputs[: len(self.body.inputs)], inputs[len(self.body.inputs) :]
        count = len(own[0] or ())
        columns = [x if isinstance(x, list) else [x] * count for x in own]
        runs = [run_graph(self.body, [*row, *captured]) for row in zip(*columns, strict=True)]
        return tuple([run[at] for run in runs] for at in range(len(self.body.outputs)))
