"""The Loop op.

One run of the body is a *trip*. A *carried* value is an output of one trip and an input of the next, and a *stacked*
output is collected from every trip along a new first axis. The shape rule has three steps:

1. Find types for the carried values that hold in every trip (`loop_body`, which has a worked example).
2. Find the number of trips: a formula if there is one (`trip_count`), and otherwise a new symbol.
3. Put the two together. A size that grows by `step` in each trip ends as `first + step*trips`, and a stacked output is
   `[trips, *item]`.

A loop that makes no trip needs care, since runtimes differ on the shape of its stacked outputs.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from opgraph.dims import Condition, Dim, at_least
from opgraph.dims.conditions import TRUE
from opgraph.dims.expr import ONE, ZERO
from opgraph.errors import ArityError, InputTypeError, ShapeError
from opgraph.graph import Context, Graph, Op
from opgraph.graph.execution.interpreter import run_graph
from opgraph.graph.inference.context import is_for_rewrite, record_assumption
from opgraph.graph.inference.session import Strength, SubgraphRuns, depends_only_on_inputs
from opgraph.graph.node import parameter_op
from opgraph.graph.traits import Prefer
from opgraph.ops.common.checks import ONE_OR_MORE, read_scalar
from opgraph.ops.control_flow.loop_body import (
    MAX_EXACT_DEPTH,
    BodyInference,
    preferred_input_dtypes,
    stack_arrays,
    with_single_element,
)
from opgraph.ops.control_flow.subgraphs import read_condition
from opgraph.ops.control_flow.trip_count import (
    Counter,
    InferredBody,
    count_trips_exactly,
    find_counters,
    single_integer,
)
from opgraph.ops.elementwise.base import as_condition
from opgraph.types import Array, ElementType, TensorType, ValueType
from opgraph.types.element_type import INTEGERS
from opgraph.types.tensor import Datum
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type, tensor_type

_CONTROL_INPUTS = 2  # The node's inputs start with `(limit, condition)`, and the body's with `(trip, condition)`.
_EMPTY_STACK = "runtimes differ on the shape of a stack of no results"


class Loop(Op):
    """Runs `body` up to `limit` times, for as long as a condition holds. The outputs are the final carried values,
    followed by the body's further outputs, each stacked over all trips.

    The body takes `(trip, condition, *carried)`, where `trip` counts from 0. It gives the next condition, the next
    carried values, and any number of outputs to stack.

    Inputs:
        limit: The greatest number of trips, or None for no limit. ONNX calls it `M`.
        condition: Whether to make the first trip, or None for True.
        rest: The initial carried values.

    Example:
        >>> trip, go_on = og.parameter("trip", "int64", []), og.parameter("go_on", "bool", [])
        >>> rows = og.parameter("rows", "float32", [None, 8])
        >>> body = og.Graph([trip, go_on, rows], [go_on, ops.Concat(axis=0)(rows, np.ones((1, 8), "float32"))])
        >>> print(ops.Loop(body=body)(5, None, og.parameter("cache", "float32", ["P", 8])).shape)
        [P + 5, 8]
    """

    element_types = INTEGERS
    outputs = ONE_OR_MORE
    takes_non_tensors = True
    infers_subgraphs = True

    body: Graph

    @property
    def input_dtypes(self) -> tuple[ElementType | Prefer, ...]:  # type: ignore[override]
        return ElementType.INT64, ElementType.BOOL, *preferred_input_dtypes(self.body)[_CONTROL_INPUTS:]

    def default_output_count(self) -> int:
        return len(self.body.outputs) - 1  # The body's condition is not an output of the node.

    def check_arity(self, inputs: Sequence[object], outputs: int) -> None:
        inputs_match = max(len(inputs), _CONTROL_INPUTS) == len(self.body.inputs)
        body_gives_all_carried = len(self.body.outputs) >= 1 + _carried_count(self.body)
        if not inputs_match or not body_gives_all_carried or None in inputs[_CONTROL_INPUTS:]:
            raise ArityError(f"the body takes {len(self.body.inputs)} inputs, but the loop has {len(inputs)}")
        if len(inputs) < _CONTROL_INPUTS and self.body.placeholders:  # The captured values would take their places.
            raise ArityError("expected a trip limit and a condition, either of which may be absent")

    def infer(
        self, ctx: Context, limit: ValueType | None = None, condition: ValueType | None = None, *rest: ValueType
    ) -> list[ValueType]:
        return _LoopInference(ctx, self.body, limit, condition, rest).output_types()

    def compute(self, limit: Array | None = None, condition: Array | None = None, *rest: Datum) -> tuple[Datum, ...]:
        carried_count = _carried_count(self.body)
        carried, captured = rest[:carried_count], rest[carried_count:]
        stacked_outputs = self.body.outputs[1 + carried_count :]
        stacks: list[list[Array]] = [[] for _ in stacked_outputs]
        trip_shape, condition_shape = _control_input_shapes(self.body)
        continues = np.full(condition_shape, True if condition is None else condition.item())
        for trip in itertools.count() if limit is None else range(limit.item()):
            if not continues.item():
                break
            inputs = [np.full(trip_shape, trip, np.int64), continues, *carried, *captured]
            continues, *results = run_graph(self.body, inputs)
            carried = tuple(results[:carried_count])
            for stack, item in zip(stacks, results[carried_count:]):
                stack.append(item)
        return *carried, *(stack_arrays(stack, output) for stack, output in zip(stacks, stacked_outputs))

    def max_trip_count(self, inputs: Sequence[ValueType | None]) -> float:
        if not inputs or inputs[0] is None:
            return math.inf
        limit = inner_tensor_type(inputs[0]).values
        return max(limit[0], 0) if limit else math.inf


def _carried_count(body: Graph) -> int:
    return len(body.inputs) - _CONTROL_INPUTS


def _control_input_shapes(body: Graph) -> list[list[int]]:
    """Return the shapes of the trip number and the condition. A runtime gives them the ranks that the body declares."""
    declared_types = [inner_tensor_type(parameter_op(value).type) for value in body.inputs[:_CONTROL_INPUTS]]
    return [[1] * len(declared.known_dims or ()) for declared in declared_types]


class _LoopInference:
    """The shape rule of one Loop node. The arguments are those of `Loop.infer`.

    Attributes:
        initial: The types of the carried values before the first trip.
        captured: The types of the outer values that the body uses.
        declared_items: The type that the model file declares for each of the body's stacked outputs.
        limit: The greatest number of trips, or None if there is no limit or it is unknown.
        starts: The condition under which the node's `condition` input is true.
        is_entered: The condition under which both `starts` and `limit` allow a first trip.
    """

    def __init__(
        self, ctx: Context, body: Graph, limit: ValueType | None, condition: ValueType | None, rest: Sequence[ValueType]
    ) -> None:
        self.ctx = ctx
        self.body = body
        self.node_inputs = [limit, *rest]
        self.has_condition = condition is not None
        carried_count = _carried_count(body)
        self.initial, self.captured = rest[:carried_count], rest[carried_count:]

        signed_limit = None if limit is None else read_scalar(ctx, inner_tensor_type(limit), "the trip limit")
        self.limit = None if signed_limit is None else ctx.maximum(signed_limit, 0)
        self.starts = TRUE if condition is None else read_condition(ctx, condition)
        self.is_entered = self.starts if self.limit is None else self.starts & at_least(self.limit, 1)
        stacked_outputs = body.outputs[1 + carried_count :]
        self.declared_items = [inner_tensor_type(value.hint or UNKNOWN_TYPE) for value in stacked_outputs]

    def output_types(self) -> list[ValueType]:
        """Return the types of the node's outputs, and record what it requires."""
        ctx = self.ctx
        if self.limit == 0 or ctx.decide(self.starts) is False:
            if any(item.static_shape is None for item in self.declared_items):
                ctx.dispute(_EMPTY_STACK)
            return [*self.initial, *[UNKNOWN_TYPE] * (ctx.output_count - len(self.initial))]

        trip = ctx.data_size("trip")
        try:
            body = self._infer_body(trip, {})
        except (ShapeError, InputTypeError) as error:
            if self.limit is not None and ctx.decide(self.is_entered):
                raise
            # The node can still run if it makes no trip.
            ctx.forget_graph(self.body)
            ctx.expect(~self.is_entered, f"the body would fail: {error}", Strength.MAYBE)
            return [UNKNOWN_TYPE] * ctx.output_count

        body, trips = self._find_trip_count(body, trip)
        (trip_symbol,) = trip.variables
        body.inference.require_for_all_trips(trips, trip_symbol)
        steps = body.inference.linear_sizes() | {trip_symbol: (ZERO, ONE)}
        ctx.record_runs(self.body, SubgraphRuns(trips, steps=steps))
        return [*self._final_types(body, trips), *self._stacked_types(body, trips)]

    def _infer_body(self, trip: Dim, counters: Mapping[int, Counter]) -> InferredBody:
        """Infer the body in the trip whose number is the symbol `trip`, taking some carried values to be counters."""
        trip_shape, condition_shape = _control_input_shapes(self.body)
        control_inputs = [
            tensor_type(ElementType.INT64, trip_shape, (trip,)),
            tensor_type(ElementType.BOOL, condition_shape, (True,)),  # Otherwise the body would not be running.
        ]
        inference = BodyInference(self.ctx, self.body, self.initial, self.node_inputs)
        outputs = inference.widen_to_fixed_point(
            control_inputs,
            self.captured,
            leading_outputs=1,
            given=TRUE if self.limit is None else at_least(self.limit - 1, trip),
            counter_values={index: counter.after(trip) for index, counter in counters.items()},
        )
        return InferredBody(inference, outputs, counters)

    def _find_trip_count(self, body: InferredBody, trip: Dim) -> tuple[InferredBody, Dim]:
        """Return the final inference of the body, and the number of trips.

        `body` was inferred without counters. They are looked for only if the number has no formula without them.
        """
        trips = self._trip_count_formula(body, trip)
        may_have_counters = self.has_condition and self.ctx.depth < MAX_EXACT_DEPTH
        if trips is None and may_have_counters and any(single_integer(x) is not None for x in self.initial):
            body_with_counters = find_counters(self.initial, trip, functools.partial(self._infer_body, trip))
            if body_with_counters is not None:
                trips = self._trip_count_formula(body_with_counters, trip)
                if trips is not None:
                    return body_with_counters, trips
            # The context keeps the body's latest types, which rest on guesses, so infer it once more without any.
            body = self._infer_body(trip, {})
        if trips is None:
            trips = self.ctx.data_size("trips", self.limit)
        return body, trips

    def _trip_count_formula(self, body: InferredBody, trip: Dim) -> Dim | None:
        """Return the exact number of trips, if the body's condition is a formula that can be solved for it."""
        condition = inner_tensor_type(body.outputs[0])
        if condition.dtype is not ElementType.BOOL or not condition.elements or condition.elements[0] is None:
            return None
        if not self.has_condition and condition.values != (True,):
            return None  # The spec then ignores the body's condition, but runtimes do not.
        continues = as_condition(condition.elements[0])
        (trip_symbol,) = trip.variables
        return count_trips_exactly(
            self.ctx, self.starts, continues, trip_symbol, self.limit, body.inference.is_invariant
        )

    def _final_types(self, body: InferredBody, trips: Dim) -> list[ValueType]:
        """Return the carried types after the loop, with the value of each counter that cannot overflow."""
        types = body.inference.final_types(trips)
        for index, counter in body.counters.items():
            final_value = counter.after(trips)
            if self.ctx.fits(final_value, inner_tensor_type(types[index]).dtype):
                types[index] = with_single_element(types[index], final_value)
        return types

    def _stacked_types(self, body: InferredBody, trips: Dim) -> list[TensorType]:
        """Return the types of the stacked outputs."""
        stacks = [body.inference.stacked_type(output, trips) for output in body.outputs[1 + len(self.initial) :]]
        if not stacks or self.ctx.decide(self.is_entered):
            return stacks
        # Two conditions say that there is a trip. Prefer one that can be checked from the sizes of the model's inputs.
        if depends_only_on_inputs(self.is_entered) and not depends_only_on_inputs(trips):
            has_trip = self.is_entered
        else:
            has_trip = at_least(trips, 1)
        self.ctx.expect(has_trip, _EMPTY_STACK, Strength.MAYBE)
        return [
            _allow_for_no_trips(self.ctx, stack, item, has_trip) for stack, item in zip(stacks, self.declared_items)
        ]


def _allow_for_no_trips(ctx: Context, stack: TensorType, declared_item: TensorType, has_trip: Condition) -> TensorType:
    """Return the type of a stacked output of a Loop that may make no trip. `stack` is its type if there is one.

    Without a trip, ONNX Runtime takes the shape of an item from the body's declaration, with 0 for each dim that is no
    number there, unless its own inference happens to know more. So only the dims that are declared as numbers are sure.

    Types that are only reported to the user keep the other dims too, under the recorded assumption `has_trip`, provided
    that the sizes of the model's inputs decide it. Types on which a rewrite of the model will rest do not.
    """
    if stack.known_dims is None:
        return stack
    trips, *item_dims = stack.dims
    if not item_dims or (declared_item.static_shape is not None and declared_item.dims == tuple(item_dims)):
        return stack
    if depends_only_on_inputs(has_trip) and not is_for_rewrite(ctx):
        record_assumption(ctx, has_trip, _EMPTY_STACK)
        return stack
    if declared_item.known_dims is not None and declared_item.rank != len(item_dims):
        return stack.like(None)
    # A body that declares no shape is saved with the inferred one.
    declared_dims = declared_item.known_dims or item_dims
    dims = [trips]
    for dim, declared in zip(item_dims, declared_dims):
        dims.append(dim if dim.is_static and dim == declared else ctx.data_size("stacked"))
    return stack.like(dims)
