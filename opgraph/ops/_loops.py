"""Loop and Scan."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dims import FALSE, ZERO, Condition, Dim, Kind, Symbol, at_least, conjuncts, equal, replace, substitute
from ..errors import ArityError, InputTypeError, ShapeError
from ..graph import MANY, Context, Graph, Op, Requirement, Strength, infer_subgraph, run_graph
from ..types import (
    UNKNOWN_TYPE,
    Array,
    ElementType,
    SequenceType,
    TensorType,
    ValueType,
    dims_in,
    map_dims,
    tensor_inside,
    tensor_type,
)
from ._branching import blank, flag_of, pass_on
from ._checks import scalar
from ._elementwise import ONE_OR_MORE
from ._merging import either

_MAX_ROUNDS = 6
_MAX_EXACT_DEPTH = 3  # each level repeats those inside it, so deeper loops start from the widest types


class _Iteration:
    """Finds types for a body's carried values that hold in every trip, and what they are after the last."""

    def __init__(self, ctx: Context, body: Graph, initial: Sequence[ValueType], given: Sequence[Any]) -> None:
        self.ctx, self.body, self.initial = ctx, body, initial
        self.carried: list[Any] = [map_dims(kind, lambda dim: dim) for kind in initial]
        # Symbols that mean the same in every trip. All others are born in the body.
        elements = [item for x in given if isinstance(x, TensorType) for item in x.elements or ()]
        sizes = [dim for x in given if x is not None for dim in dims_in(x)]
        self.outer = {symbol for x in (*sizes, *elements) for symbol in getattr(x, "variables", ())}
        self.varying: dict[Dim, Dim] = {}  # each carried size that changes, with its first value

    def solve(self, before: list[ValueType], after: Sequence[ValueType], known: Condition, skip: int) -> list[Any]:
        """The body's output types. Its carried outputs come after `skip` others."""
        ctx = self.ctx
        for attempt in itertools.count(_MAX_ROUNDS if ctx.depth >= _MAX_EXACT_DEPTH else 0):
            if attempt == _MAX_ROUNDS:
                self.carried = [self._widest(kind) for kind in self.carried]
            inputs = [*before, *self.carried, *after]
            outputs, self.requirements = infer_subgraph(self.body, inputs, ctx, ctx.facts.learn(known))
            self.updated = outputs[skip : skip + len(self.carried)]
            widened = [self._widen(old, new) for old, new in zip(self.carried, self.updated)]
            if attempt == _MAX_ROUNDS or widened == self.carried:
                break
            self.carried = widened
        return outputs

    def _widest(self, kind: Any) -> Any:
        if isinstance(kind, TensorType):
            return kind.like(None)
        inner = self._widest(kind.element)
        return SequenceType(inner, self._vary(kind.length)) if isinstance(kind, SequenceType) else type(kind)(inner)

    def _vary(self, old: Dim, new: Dim | None = None) -> Dim:
        if old not in self.varying:
            size = self.ctx.data_size("carried")
            self.varying[size] = old
            return size
        return old

    def _widen(self, old: Any, new: Any) -> Any:
        new = map_dims(new, lambda dim: dim)
        if isinstance(old, SequenceType) and isinstance(new, SequenceType):
            # An item made in one trip keeps that trip's sizes.
            new = SequenceType(self.invariant(new.element), new.length)
            if old.length != 0 and old.element.shape.relaxes(new.element.shape):
                new = SequenceType(old.element, new.length)
        return either(self.ctx, old, new, self._vary)

    def invariant(self, kind: Any) -> Any:
        return map_dims(kind, lambda d: d if d.variables <= self.outer else self.ctx.unknown("it changes in a loop"))

    def final(self, trips: Dim) -> list[Any]:
        results: dict[Dim, Dim] = {}
        for old, new in zip(self.carried, self.updated):
            pairs = list(zip(dims_in(old), dims_in(new)))
            for size, updated in pairs if type(old) is type(new) else ():
                if size in self.varying and (updated - size).variables <= self.outer:
                    results[size] = self.varying[size] + (updated - size) * trips
                elif size in self.varying and updated.variables <= self.outer and self.ctx.decide(at_least(trips, 1)):
                    results[size] = updated

        def after(size: Dim) -> Dim:
            return results[size] if size in results else self.ctx.data_size("looped") if size in self.varying else size

        return [map_dims(kind, after) for kind in self.carried]

    def stacked(self, kind: ValueType, trips: Dim, axis: int = 0) -> TensorType:
        item = tensor_inside(self.invariant(kind))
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
        pass_on(self.ctx, requirements, equal(trips, 0))


def _is_linear(condition: Condition, symbol: Symbol) -> bool:
    """Whether an inequality holds for a range of `symbol` as soon as it holds at both ends."""
    dim = condition.dim
    rest = dim - replace(dim, {symbol: ZERO})
    return condition.kind is Kind.GE and rest.terms.keys() == {(symbol,)}


def _stack(items: list[Array], body: Graph, at: int, axis: int = 0) -> Array:
    if items:
        return np.stack(items, axis)
    kind = tensor_inside(body.outputs[at]._hint or body.outputs[at].type)
    empty = np.zeros([0, *(dim.value or 0 for dim in kind.known_dims or ())], kind.dtype.numpy)
    return np.moveaxis(empty, 0, axis)


class Loop(Op):
    """Runs `body(trip, condition, *carried)`, which gives the next condition, the carried values, and more to stack.

    Takes a trip limit and a first condition, either of which may be None, then the carried values.
    """

    outputs = ONE_OR_MORE
    takes_any_kind = True
    body: Graph

    def default_output_count(self) -> int:
        return len(self.body.outputs) - 1

    def check_arity(self, inputs: Sequence[Any], outputs: int) -> None:
        if not max(len(inputs), 2) == len(self.body.inputs) <= len(self.body.outputs) + 1 or None in inputs[2:]:
            raise ArityError(f"the body takes {len(self.body.inputs)} inputs, but the loop has {len(inputs)}")
        if len(inputs) < 2 and self.body._placeholders:
            raise ArityError("expected a trip limit and a condition, either of which may be absent")

    def infer(self, ctx: Context, limit: Any = None, condition: Any = None, *rest: ValueType) -> list[ValueType]:
        count = len(self.body.inputs) - 2
        most = limit and scalar(ctx, tensor_inside(limit), "the trip limit")
        most = None if most is None else ctx.maximum(most, 0)
        starts = ~FALSE if condition is None else flag_of(ctx, condition)
        if most == 0 or ctx.decide(starts) is False:
            blank(self.body)
            return [*rest[:count], *[UNKNOWN_TYPE] * (ctx.output_count - count)]
        counter = ctx.data_size("trip")
        # A runtime gives these two the rank that the body declares.
        ranks = [tensor_inside(value.node.op.type).known_dims or () for value in self.body.inputs[:2]]  # type: ignore[attr-defined]
        ones = [[1] * len(dims) for dims in ranks]
        leading: Any = [
            tensor_type(ElementType.INT64, ones[0], (counter,)),
            tensor_type(ElementType.BOOL, ones[1], (True,)),
        ]
        iteration = _Iteration(ctx, self.body, rest[:count], [limit, *rest])
        try:
            outputs = iteration.solve(leading, rest[count:], ~FALSE if most is None else at_least(most - 1, counter), 1)
        except (ShapeError, InputTypeError) as error:
            if most is not None and ctx.decide(starts & at_least(most, 1)):
                raise
            blank(self.body)
            ctx.expect(
                ~starts if most is None else ~starts | equal(most, 0), f"the body would fail: {error}", Strength.MAYBE
            )
            return [UNKNOWN_TYPE] * ctx.output_count
        runs_on = ctx.decide(starts) and tensor_inside(outputs[0]).values == (True,)
        trips = most if most is not None and runs_on else ctx.data_size("trips", most)
        iteration.pass_on(trips, counter)
        return [*iteration.final(trips), *(iteration.stacked(kind, trips) for kind in outputs[1 + count :])]

    def compute(self, limit: Array | None = None, condition: Array | None = None, *rest: Any) -> tuple[Any, ...]:
        count = len(self.body.inputs) - 2
        carried, captured = rest[:count], rest[count:]
        shapes = [[1] * len(tensor_inside(v.node.op.type).known_dims or ()) for v in self.body.inputs[:2]]  # type: ignore[attr-defined]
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

    outputs = (1, MANY)
    takes_any_kind = True
    body: Graph
    num_scan_inputs: int
    scan_input_axes: tuple[int, ...] = ()
    scan_input_directions: tuple[int, ...] = ()
    scan_output_axes: tuple[int, ...] = ()
    scan_output_directions: tuple[int, ...] = ()

    def default_output_count(self) -> int:
        return len(self.body.outputs)

    def check_arity(self, inputs: Sequence[Any], outputs: int) -> None:
        states = len(inputs) - self.num_scan_inputs
        if len(inputs) != len(self.body.inputs) or None in inputs or not 0 <= states < len(inputs):
            raise ArityError(f"the body takes {len(self.body.inputs)} inputs, but the scan has {len(inputs)}")
        if states > len(self.body.outputs):
            raise ArityError(f"the body must give its {states} states")

    def _parts(self, inputs: Sequence[Any]) -> tuple[Any, Any, Any]:
        end = len(self.body.inputs)
        return inputs[: end - self.num_scan_inputs], inputs[end - self.num_scan_inputs : end], inputs[end:]

    def infer(self, ctx: Context, *inputs: Any) -> list[Any]:
        states, scanned, captured = self._parts(inputs)
        trips, slices = ctx.unknown("the scanned inputs have unknown rank"), []
        for x, axis in zip(map(tensor_inside, scanned), _padded(self.scan_input_axes)):
            if x.known_dims is not None:
                axis = ctx.axis(axis, x.rank)
                trips = ctx.same(trips, x.dims[axis], "the scanned lengths") if trips.is_known else x.dims[axis]
            slices.append(x.like(None if x.known_dims is None else x.dims[:axis] + x.dims[axis + 1 :]))
        iteration = _Iteration(ctx, self.body, states, inputs)
        outputs = iteration.solve([], [*slices, *captured], ~FALSE, 0)[len(states) :]
        iteration.pass_on(trips)
        stacked = map(iteration.stacked, outputs, itertools.repeat(trips), _padded(self.scan_output_axes))
        return [*iteration.final(trips), *stacked]

    def compute(self, *inputs: Any) -> tuple[Any, ...]:
        states, scanned, captured = self._parts(inputs)
        count = len(states)
        ways = zip(scanned, _padded(self.scan_input_axes), _padded(self.scan_input_directions))
        stacks: list[list[Array]] = [[] for _ in self.body.outputs[count:]]
        for slices in zip(*(np.moveaxis(x, axis, 0)[:: -1 if back else 1] for x, axis, back in ways), strict=True):
            results = run_graph(self.body, [*states, *map(np.asarray, slices), *captured])
            states = results[:count]
            for stack, item in zip(stacks, results[count:]):
                stack.append(item)
        ways = zip(stacks, _padded(self.scan_output_axes), _padded(self.scan_output_directions))
        return *states, *(
            _stack(stack[:: -1 if back else 1], self.body, count + at, axis)
            for at, (stack, axis, back) in enumerate(ways)
        )


def _padded(values: tuple[int, ...]) -> Any:
    return itertools.chain(values, itertools.repeat(0))


class BatchedScan(Scan):
    """Scan as in ONNX's opset 8: an absent first input, and a batch axis in front of every other."""

    def check_arity(self, inputs: Sequence[Any], outputs: int) -> None:
        super().check_arity(inputs[1:], outputs)

    def infer(self, ctx: Context, *inputs: Any) -> list[Any]:
        own, captured = inputs[1 : 1 + len(self.body.inputs)], inputs[1 + len(self.body.inputs) :]
        batch = own[0].dims[:1]
        outputs = super().infer(ctx, *(x.like(x.dims[1:]) for x in own), *captured)
        return [x if x.known_dims is None else x.like(batch + x.dims) for x in outputs]

    def compute(self, *inputs: Any) -> tuple[Any, ...]:
        own, captured = inputs[1 : 1 + len(self.body.inputs)], inputs[1 + len(self.body.inputs) :]
        if inputs[0] is not None and np.any(inputs[0] != own[-1].shape[1]):
            raise ValueError("sequences shorter than the scanned axis are not supported")
        return tuple(map(np.stack, zip(*(Scan.compute(self, *sample, *captured) for sample in zip(*own)))))
