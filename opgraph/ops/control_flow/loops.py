"""Loop and Scan."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from opgraph.dims import Condition, Dim, at_least, equal
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.conditions import FALSE, ConditionKind, conjuncts, substitute
from opgraph.dims.expr import ONE, ZERO, as_dim, from_atom, product, replace_symbols, unwrap_static
from opgraph.errors import ArityError, InputTypeError, ShapeError
from opgraph.graph import Context, Graph, Op
from opgraph.graph.execution.interpreter import run_graph
from opgraph.graph.inference.context import is_for_rewrite, record_assumption
from opgraph.graph.inference.session import Requirement, Strength, SubgraphRuns, depends_only_on_inputs
from opgraph.graph.node import parameter_op
from opgraph.graph.signatures import UNLIMITED
from opgraph.graph.traits import Prefer
from opgraph.ops.common.checks import ONE_OR_MORE, expect_nonempty, read_scalar
from opgraph.ops.control_flow.conditional import propagate_requirements, read_condition
from opgraph.ops.control_flow.subgraphs import join_types
from opgraph.ops.control_flow.trip_count import count_trips_exactly
from opgraph.ops.elementwise.base import as_condition
from opgraph.types import Array, ElementType, OptionalType, SequenceType, TensorType, ValueType
from opgraph.types.element_type import INTEGERS
from opgraph.types.tensor import Datum
from opgraph.types.value_types import UNKNOWN_TYPE, dims_in, inner_tensor_type, map_dims, tensor_type, without_elements

_T = TypeVar("_T")
_EMPTY_STACK = "runtimes differ on the shape of a stack of no results"
_MAX_ROUNDS = 6
_MAX_EXACT_DEPTH = 3  # each level repeats those inside it, so deeper loops start from the widest types


class _Counter(NamedTuple):
    """A carried integer that starts at `first`, and to which each trip adds `step`. The step may be 0."""

    first: Dim
    step: Dim

    def after(self, trips: Dim) -> Dim:
        return self.first + self.step * trips


def _integer(kind: ValueType) -> Dim | None:
    """The formula for the only element of an integer tensor."""
    if not isinstance(kind, TensorType) or kind.dtype not in (ElementType.INT32, ElementType.INT64):
        return None
    return as_dim(kind.elements[0]) if kind.elements and len(kind.elements) == 1 and None not in kind.elements else None


def _holding(kind: ValueType, number: Dim) -> ValueType:
    """The type with this as its only element, if it is that of a tensor with one element."""
    return (
        kind.with_elements(unwrap_static([number])) if isinstance(kind, TensorType) and _has_one_element(kind) else kind
    )


def _has_one_element(kind: TensorType) -> bool:
    return kind.static_shape is not None and math.prod(kind.static_shape) == 1


class _Iteration:
    """Finds types for a body's carried values that hold in every trip, and what they are after the last."""

    def __init__(
        self, ctx: Context, body: Graph, initial: Sequence[ValueType], given: Sequence[ValueType | None]
    ) -> None:
        self.ctx, self.body, self.initial = ctx, body, initial
        self.carried: list[ValueType] = list(map(without_elements, initial))
        # Symbols that mean the same in every trip. All others are born in the body.
        elements = [item for x in given if isinstance(x, TensorType) for item in x.elements or ()]
        sizes = [dim for x in given if x is not None for dim in dims_in(x)]
        self.outer = {symbol for x in (*sizes, *elements) for symbol in getattr(x, "variables", ())}
        self.varying: dict[Dim, Dim] = {}  # each carried size that changes, with its first value
        self.numbers: dict[int, Dim] = {}  # what some carried integers hold as a trip begins, by their position

    def is_invariant(self, size: Dim | Condition) -> bool:
        """Whether a formula has the same value in every trip."""
        return all(symbol.origin is Origin.INPUT or symbol in self.outer for symbol in size.variables)

    def solve(
        self, before: Sequence[ValueType], after: Sequence[ValueType], known: Condition, skip: int
    ) -> Sequence[ValueType]:
        """The body's output types. Its carried outputs come after `skip` others."""
        ctx = self.ctx
        for attempt in itertools.count(_MAX_ROUNDS if ctx.depth >= _MAX_EXACT_DEPTH else 0):
            if attempt == _MAX_ROUNDS:
                self.carried = [self._widest(kind) for kind in self.carried]
            inputs = [*before, *self.carried, *after]
            for at, number in self.numbers.items():
                inputs[len(before) + at] = _holding(self.carried[at], number)
            outputs, self.requirements = ctx.infer_graph(self.body, inputs, known)
            self.updated = outputs[skip : skip + len(self.carried)]
            widened = [self._widen(old, new) for old, new in zip(self.carried, self.updated)]
            if attempt == _MAX_ROUNDS or widened == self.carried:
                break
            self.carried = widened
        return outputs

    def _widest(self, kind: ValueType) -> ValueType:
        inner = kind.element if isinstance(kind, OptionalType) else kind
        widest: TensorType | SequenceType = inner_tensor_type(kind).like(None)
        if isinstance(inner, SequenceType):
            widest = SequenceType(inner_tensor_type(widest), self._vary(inner.length))
        return OptionalType(widest) if isinstance(kind, OptionalType) else widest

    def _vary(self, old: Dim, new: Dim | None = None) -> Dim:
        if old not in self.varying:
            size = self.ctx.data_size("carried")
            self.varying[size] = old
            return size
        return old

    def _widen(self, old: ValueType, new: ValueType) -> ValueType:
        new = without_elements(new)
        if isinstance(old, SequenceType) and isinstance(new, SequenceType):
            # An item made in one trip keeps that trip's sizes.
            new = SequenceType(self.invariant(new.element), new.length)
            if old.length != 0 and old.element.shape.relaxes(new.element.shape):
                new = SequenceType(old.element, new.length)
        return join_types(self.ctx, old, new, self._vary)

    def invariant(self, kind: TensorType) -> TensorType:
        return map_dims(kind, lambda d: d if d.variables <= self.outer else self.ctx.unknown("it changes in a loop"))

    def steps(self) -> dict[Symbol, tuple[Dim, Dim]]:
        """The first value and the step of each carried size that grows evenly."""
        found = {}
        for size, updated in self._changing():
            if (updated - size).variables <= self.outer:
                (symbol,) = size.variables
                found[symbol] = self.varying[size], updated - size
        return found

    def _changing(self) -> Iterator[tuple[Dim, Dim]]:
        """Each carried size that changes, and what one trip makes of it."""
        for old, new in zip(self.carried, self.updated):
            if type(old) is type(new):
                yield from (pair for pair in zip(dims_in(old), dims_in(new)) if pair[0] in self.varying)

    def keeps_shapes(self, after: Sequence[ValueType]) -> Sequence[ValueType] | None:
        """The body's output types if no carried tensor changes its shape, which is then required; None if one must."""
        outputs, needs = self.ctx.infer_graph(self.body, [*self.carried, *after])
        self.updated, self.requirements = outputs[: len(self.carried)], needs
        for old, new in zip(self.carried, self.updated):
            if not isinstance(old, TensorType) or not isinstance(new, TensorType) or old.known_dims is None:
                return None
            if new.known_dims is not None and new.rank != old.rank:
                return None
            for size, updated in zip(old.dims, new.known_dims or ()):
                is_same = self.ctx.decide(equal(size, updated))
                if is_same is False or (not is_same and self.ctx.decide(at_least(updated, size))):
                    return None
                self.requirements += (Requirement(equal(size, updated), "a state must keep its shape"),)
        return outputs

    def final(self, trips: Dim) -> list[ValueType]:
        results = {from_atom(symbol): first + step * trips for symbol, (first, step) in self.steps().items()}
        for size, updated in self._changing():
            if size not in results and updated.variables <= self.outer and self.ctx.decide(at_least(trips, 1)):
                results[size] = updated

        def after(size: Dim) -> Dim:
            return results[size] if size in results else self.ctx.data_size("looped") if size in self.varying else size

        return [map_dims(kind, after) for kind in self.carried]

    def stacked(self, kind: ValueType, trips: Dim, axis: int = 0) -> TensorType:
        item = self.invariant(inner_tensor_type(kind))
        if item.known_dims is None:
            return item
        axis = self.ctx.axis(axis, item.rank + 1)
        return item.like([*item.dims[:axis], trips, *item.dims[axis:]])

    def pass_on(self, trips: Dim, counter: Dim | None = None) -> None:
        requirements = []
        for condition, reason, strength in self.requirements:
            for part in conjuncts(condition):
                if counter is not None and _is_linear(part, symbol := next(iter(counter.variables))):
                    part = substitute(part, {symbol: ZERO}) & substitute(part, {symbol: trips - 1})
                requirements.append(
                    Requirement(part, reason, strength if part.variables <= self.outer else Strength.MAYBE)
                )
        propagate_requirements(self.ctx, requirements, equal(trips, 0))


def _find_counters(
    initial: Sequence[ValueType],
    trip: Dim,
    solve: Callable[[Mapping[int, _Counter]], tuple[_Iteration, Sequence[ValueType]]],
) -> tuple[dict[int, _Counter], _Iteration, Sequence[ValueType]] | None:
    """The carried integers that are counters, by position, and what `solve` makes of the body when it knows them.

    Each step is guessed from the first trip, and then proved by induction: if all the counters hold `first + step*trip`
    as a trip begins, they must hold `first + step*(trip + 1)` as it ends. One that does not is dropped.
    """
    firsts = {at: first for at, kind in enumerate(initial) if (first := _integer(kind)) is not None}
    try:
        iteration, _ = solve({at: _Counter(first, ZERO) for at, first in firsts.items()})
        counters = {}
        for at, first in firsts.items():
            second = _integer(iteration.updated[at])
            step = None if second is None else replace_symbols(second, dict.fromkeys(trip.variables, ZERO)) - first
            if step is not None and iteration.is_invariant(step):
                counters[at] = _Counter(first, step)
        for _ in range(_MAX_ROUNDS):
            if not counters:
                break
            iteration, outputs = solve(counters)
            proved = {
                at: each
                for at, each in counters.items()
                if _integer(iteration.updated[at]) == each.after(trip + 1)
                and iteration.carried[at] == without_elements(initial[at])
            }
            if len(proved) == len(counters):
                return counters, iteration, outputs
            counters = proved
    except (ShapeError, InputTypeError):
        pass  # the body fails at such numbers, but the loop may never reach them
    return None


def _also_without_trips(ctx: Context, stack: TensorType, declared: TensorType, is_filled: Condition) -> TensorType:
    """The type of a stacked output of a Loop that may make no trip.

    ONNX Runtime then takes the shape of an item from the body's declaration, with 0 for each dim that is no number
    there, unless its own inference happens to know more. A report keeps the dims that a trip would give, if the inputs'
    sizes tell whether there is one. No rewrite may rest on them.
    """
    if stack.known_dims is None:
        return stack
    trips, *item = stack.dims
    if not item or (declared.static_shape is not None and declared.dims == tuple(item)):
        return stack
    if depends_only_on_inputs(is_filled) and not is_for_rewrite(ctx):
        record_assumption(ctx, is_filled, _EMPTY_STACK)
        return stack
    if declared.known_dims is not None and declared.rank != len(item):
        return stack.like(None)
    pairs = zip(item, declared.known_dims or item)  # a body that declares no shape is saved with the inferred one
    return stack.like([trips, *(a if a.is_static and a == b else ctx.data_size("stacked") for a, b in pairs)])


def _is_linear(condition: Condition, symbol: Symbol) -> bool:
    """Whether an inequality holds for a range of `symbol` as soon as it holds at both ends."""
    dim = condition.dim
    rest = dim - replace_symbols(dim, {symbol: ZERO})
    return condition.kind is ConditionKind.GE and rest.terms.keys() == {(symbol,)}


def _stack(items: list[Array], body: Graph, at: int, axis: int = 0) -> Array:
    if items:
        return np.stack(items, axis)
    value = body.outputs[at]
    kind = inner_tensor_type(value.hint or value.type)
    if kind.known_dims is None:  # ONNX Runtime falls back on inference too
        kind = inner_tensor_type(value.type)
    empty = np.zeros([0, *(dim.value or 0 for dim in kind.known_dims or ())], kind.dtype.numpy)
    return np.moveaxis(empty, 0, axis)


def _as_declared(body: Graph) -> list[Prefer]:
    return [Prefer(inner_tensor_type(parameter_op(value).type).dtype) for value in body.inputs]


class Loop(Op):
    """Runs `body(trip, condition, *carried)`, which gives the next condition, the carried values, and more to stack.

    Takes a trip limit and a first condition, either of which may be None, then the carried values.
    """

    element_types = INTEGERS
    outputs = ONE_OR_MORE
    takes_non_tensors = infers_subgraphs = True
    body: Graph

    @property
    def input_dtypes(self) -> tuple[ElementType | Prefer, ...]:  # type: ignore[override]
        return ElementType.INT64, ElementType.BOOL, *_as_declared(self.body)[2:]

    def default_output_count(self) -> int:
        return len(self.body.outputs) - 1

    def check_arity(self, inputs: Sequence[object], outputs: int) -> None:
        if not max(len(inputs), 2) == len(self.body.inputs) <= len(self.body.outputs) + 1 or None in inputs[2:]:
            raise ArityError(f"the body takes {len(self.body.inputs)} inputs, but the loop has {len(inputs)}")
        if len(inputs) < 2 and self.body.placeholders:
            raise ArityError("expected a trip limit and a condition, either of which may be absent")

    def _leading_shapes(self) -> list[list[int]]:
        """A runtime gives the trip number and the condition the ranks that the body declares."""
        return [
            [1] * len(inner_tensor_type(parameter_op(value).type).known_dims or ()) for value in self.body.inputs[:2]
        ]

    def max_trip_count(self, inputs: Sequence[ValueType | None]) -> float:
        limit = inner_tensor_type(inputs[0]).values if inputs and inputs[0] else None
        return max(limit[0], 0) if limit else math.inf

    def infer(
        self, ctx: Context, limit: ValueType | None = None, condition: ValueType | None = None, *rest: ValueType
    ) -> list[ValueType]:
        count = len(self.body.inputs) - 2
        most = limit and read_scalar(ctx, inner_tensor_type(limit), "the trip limit")
        most = None if most is None else ctx.maximum(most, 0)
        starts = ~FALSE if condition is None else read_condition(ctx, condition)
        enters = starts if most is None else starts & at_least(most, 1)
        declared = [inner_tensor_type(value.hint or UNKNOWN_TYPE) for value in self.body.outputs[1 + count :]]
        if most == 0 or ctx.decide(starts) is False:
            if any(item.static_shape is None for item in declared):
                ctx.dispute(_EMPTY_STACK)
            return [*rest[:count], *[UNKNOWN_TYPE] * (ctx.output_count - count)]
        counter = ctx.data_size("trip")
        (trip,) = counter.variables
        ones = self._leading_shapes()
        leading = [
            tensor_type(ElementType.INT64, ones[0], (counter,)),
            tensor_type(ElementType.BOOL, ones[1], (True,)),
        ]

        def solve(counters: Mapping[int, _Counter]) -> tuple[_Iteration, Sequence[ValueType]]:
            iteration = _Iteration(ctx, self.body, rest[:count], [limit, *rest])
            iteration.numbers = {at: each.after(counter) for at, each in counters.items()}
            known = ~FALSE if most is None else at_least(most - 1, counter)
            return iteration, iteration.solve(leading, rest[count:], known, 1)

        def count_trips(iteration: _Iteration, outputs: Sequence[ValueType]) -> Dim | None:
            flag = inner_tensor_type(outputs[0])
            if flag.dtype is not ElementType.BOOL or not flag.elements or flag.elements[0] is None:
                return None
            if condition is None and flag.values != (True,):
                return None  # the spec then ignores the body's condition, but runtimes do not
            return count_trips_exactly(ctx, starts, as_condition(flag.elements[0]), trip, most, iteration.is_invariant)

        try:
            iteration, outputs = solve({})
        except (ShapeError, InputTypeError) as error:
            if most is not None and ctx.decide(enters):
                raise
            ctx.forget_graph(self.body)
            ctx.expect(~enters, f"the body would fail: {error}", Strength.MAYBE)
            return [UNKNOWN_TYPE] * ctx.output_count

        trips = count_trips(iteration, outputs)
        counters: Mapping[int, _Counter] = {}
        may_count = condition is not None and ctx.depth < _MAX_EXACT_DEPTH
        if trips is None and may_count and any(_integer(kind) is not None for kind in rest[:count]):
            if found := _find_counters(rest[:count], counter, solve):
                trips = count_trips(*found[1:])
            if found and trips is not None:
                counters, iteration, outputs = found
            else:
                iteration, outputs = solve({})  # so that the body's values get back their types
        if trips is None:
            trips = ctx.data_size("trips", most)
        iteration.pass_on(trips, counter)
        ctx.record_runs(self.body, SubgraphRuns(trips, steps=iteration.steps() | {trip: (ZERO, ONE)}))
        finals = iteration.final(trips)
        for at, each in counters.items():
            if ctx.fits(last := each.after(trips), inner_tensor_type(finals[at]).dtype):
                finals[at] = _holding(finals[at], last)
        stacks = [iteration.stacked(kind, trips) for kind in outputs[1 + count :]]
        if stacks and not ctx.decide(enters):
            is_filled = (
                at_least(trips, 1) if depends_only_on_inputs(trips) or not depends_only_on_inputs(enters) else enters
            )
            ctx.expect(is_filled, _EMPTY_STACK, Strength.MAYBE)
            stacks = [_also_without_trips(ctx, stack, item, is_filled) for stack, item in zip(stacks, declared)]
        return [*finals, *stacks]

    def compute(self, limit: Array | None = None, condition: Array | None = None, *rest: Datum) -> tuple[Datum, ...]:
        count = len(self.body.inputs) - 2
        carried, captured = rest[:count], rest[count:]
        shapes = self._leading_shapes()
        going = np.full(shapes[1], True if condition is None else condition.item())
        stacks: list[list[Array]] = [[] for _ in self.body.outputs[1 + count :]]
        for trip in itertools.count() if limit is None else range(limit.item()):
            if not going.item():
                break
            going, *results = run_graph(self.body, [np.full(shapes[0], trip, np.int64), going, *carried, *captured])
            carried = tuple(results[:count])
            for stack, item in zip(stacks, results[count:]):
                stack.append(item)
        return *carried, *(_stack(stack, self.body, 1 + count + at) for at, stack in enumerate(stacks))


class Scan(Op):
    """Runs `body(*states, *slices)` along the last `num_scan_inputs` inputs; it gives new states, and more to stack."""

    outputs = (1, UNLIMITED)
    takes_non_tensors = infers_subgraphs = True
    body: Graph
    num_scan_inputs: int
    scan_input_axes: tuple[int, ...] = ()
    scan_input_directions: tuple[int, ...] = ()
    scan_output_axes: tuple[int, ...] = ()
    scan_output_directions: tuple[int, ...] = ()

    @property
    def input_dtypes(self) -> tuple[Prefer | None, ...]:  # type: ignore[override]
        return *_as_declared(self.body), None

    def default_output_count(self) -> int:
        return len(self.body.outputs)

    def check_arity(self, inputs: Sequence[object], outputs: int) -> None:
        states = len(inputs) - self.num_scan_inputs
        if len(inputs) != len(self.body.inputs) or None in inputs or not 0 <= states < len(inputs):
            raise ArityError(f"the body takes {len(self.body.inputs)} inputs, but the scan has {len(inputs)}")
        if states > len(self.body.outputs):
            raise ArityError(f"the body must give its {states} states")

    def max_trip_count(self, inputs: Sequence[ValueType | None]) -> float:
        scanned = inputs[-1] and inner_tensor_type(inputs[-1])
        return math.inf if scanned is None or scanned.known_dims is None else scanned.size.upper

    def _parts(self, inputs: Sequence[_T]) -> tuple[Sequence[_T], Sequence[_T], Sequence[_T]]:
        end = len(self.body.inputs)
        return inputs[: end - self.num_scan_inputs], inputs[end - self.num_scan_inputs : end], inputs[end:]

    def infer(self, ctx: Context, *inputs: ValueType) -> list[ValueType]:
        return self._infer_samples(ctx, inputs, ONE)

    def _infer_samples(self, ctx: Context, inputs: Sequence[ValueType], samples: Dim) -> list[ValueType]:
        states, scanned, captured = self._parts(inputs)
        trips, slices = ctx.unknown("the scanned inputs have unknown rank"), []
        for x, axis in zip(map(inner_tensor_type, scanned), _padded(self.scan_input_axes)):
            if x.known_dims is not None:
                axis = ctx.axis(axis, x.rank)
                trips = ctx.same(trips, x.dims[axis], "the scanned lengths") if trips.is_known else x.dims[axis]
            slices.append(x.like(None if x.known_dims is None else x.dims[:axis] + x.dims[axis + 1 :]))
        iteration = _Iteration(ctx, self.body, states, inputs)
        outputs = iteration.keeps_shapes([*slices, *captured]) if ctx.depth < _MAX_EXACT_DEPTH else None
        if outputs is None:
            outputs = iteration.solve([], [*slices, *captured], ~FALSE, 0)
            if iteration.carried != list(map(without_elements, states)):
                ctx.doubt("a state must keep its shape")
        outputs = outputs[len(states) :]
        iteration.pass_on(trips)
        ctx.record_runs(self.body, SubgraphRuns(trips * samples, steps=iteration.steps() if samples == 1 else {}))
        expect_nonempty(ctx, [trips], "the scanned axis")
        stacked = map(iteration.stacked, outputs, itertools.repeat(trips), _padded(self.scan_output_axes))
        return [*iteration.final(trips), *stacked]

    def compute(self, *inputs: Array) -> tuple[Datum, ...]:
        states, scanned, captured = self._parts(inputs)
        count = len(states)
        ways = zip(scanned, _padded(self.scan_input_axes), _padded(self.scan_input_directions))
        stacks: list[list[Array]] = [[] for _ in self.body.outputs[count:]]
        for slices in zip(*(np.moveaxis(x, axis, 0)[:: -1 if back else 1] for x, axis, back in ways), strict=True):
            results = run_graph(self.body, [*states, *map(np.asarray, slices), *captured])
            states = results[:count]
            for stack, item in zip(stacks, results[count:]):
                stack.append(item)
        ends = zip(stacks, _padded(self.scan_output_axes), _padded(self.scan_output_directions))
        return *states, *(
            _stack(stack[:: -1 if back else 1], self.body, count + at, axis)
            for at, (stack, axis, back) in enumerate(ends)
        )


def _padded(values: tuple[int, ...]) -> Iterator[int]:
    return itertools.chain(values, itertools.repeat(0))


class BatchedScan(Scan):
    """Scan as in ONNX's opset 8: an absent first input, and a batch axis in front of every other."""

    def check_arity(self, inputs: Sequence[object], outputs: int) -> None:
        super().check_arity(inputs[1:], outputs)

    def infer(self, ctx: Context, *inputs: ValueType) -> list[ValueType]:
        own, captured = inputs[1 : 1 + len(self.body.inputs)], inputs[1 + len(self.body.inputs) :]
        tensors = list(map(inner_tensor_type, own))
        batch = tensors[0].dims[:1]
        for x in tensors[1:]:
            batch = ctx.same_dims(batch, x.dims[:1], "the batch sizes")
        expect_nonempty(ctx, batch, "the batch")
        outputs = self._infer_samples(ctx, [*(x.like(x.dims[1:]) for x in tensors), *captured], product(batch))
        return [x if x.known_dims is None else x.like(batch + x.dims) for x in map(inner_tensor_type, outputs)]

    def compute(self, *inputs: Array) -> tuple[Datum, ...]:
        own, captured = inputs[1 : 1 + len(self.body.inputs)], inputs[1 + len(self.body.inputs) :]
        if inputs[0] is not None and np.any(inputs[0] != own[-1].shape[1]):
            raise ValueError("sequences shorter than the scanned axis are not supported")
        return tuple(map(np.stack, zip(*(Scan.compute(self, *sample, *captured) for sample in zip(*own)))))
