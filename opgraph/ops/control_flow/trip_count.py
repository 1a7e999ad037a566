"""Finds how often a Loop runs, if its condition compares counters with sizes that stay the same.

One run of the body is a *trip*, and a formula is *invariant* if it has the same value in every trip. A *counter* is an
integer that the loop carries from trip to trip, and to which each trip adds an invariant step. For example:

    k = 0
    while k < N:
        k += 2

1. `find_counters` infers the body with `k` as 0, and gets 2, so it guesses that `k` is `2*trip` as a trip begins. With
   that as its input, the body gives `2*trip + 2`, which proves the guess by induction.
2. The body's condition is now a formula in the number of the trip: `N - 3 - 2*trip >= 0`.
3. `count_trips_exactly` solves it. It holds up to trip `(N - 3)//2`, counted from 0, and one more trip follows that.
   The loop therefore makes `(N - 3)//2 + 2` trips, which is `(N + 1)//2`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from opgraph.dims import Condition, Dim, at_least
from opgraph.dims.atoms import INF, Symbol
from opgraph.dims.conditions import ConditionKind
from opgraph.dims.expr import ONE, ZERO, as_dim, from_atom, replace_symbols
from opgraph.dims.facts import Facts
from opgraph.dims.simplify import choose, simplify_dim
from opgraph.errors import InputTypeError, ShapeError
from opgraph.graph import Context
from opgraph.ops.control_flow.loop_body import MAX_ROUNDS, BodyInference
from opgraph.ops.tensors.slicing import END_OF_AXIS
from opgraph.types import ElementType, TensorType, ValueType
from opgraph.types.value_types import without_elements

IsInvariant = Callable[[Dim | Condition], bool]


class Counter(NamedTuple):
    """A carried integer that starts at `first`, and to which each trip adds `step`. The step may be 0."""

    first: Dim
    step: Dim

    def after(self, trips: Dim) -> Dim:
        """Return the counter's value after this many trips."""
        return self.first + self.step * trips


class InferredBody(NamedTuple):
    """The result of inferring a Loop's body with some of its carried values taken to be counters.

    Attributes:
        inference: The types of the carried values, and the body's requirements.
        outputs: The types of all the body's outputs, of which the first is the condition.
        counters: The counters, by their index among the carried values.
    """

    inference: BodyInference
    outputs: Sequence[ValueType]
    counters: Mapping[int, Counter]


def find_counters(
    initial: Sequence[ValueType], trip: Dim, infer_body: Callable[[Mapping[int, Counter]], InferredBody]
) -> InferredBody | None:
    """Find the carried integers that are counters, and return the body as inferred with them, or None if none is.

    Each step is guessed from the first trip, and then proved by induction: if all the counters hold `first + step*trip`
    as a trip begins, they must hold `first + step*(trip + 1)` as it ends. One that does not is dropped, and the proof
    is repeated for the others, which may have relied on it.

    Args:
        initial: The types of the carried values before the first trip.
        trip: The symbol for the number of the trip.
        infer_body: Infers the body on the assumption that some carried values are these counters.
    """
    try:
        candidates = _guess_counters(initial, trip, infer_body)
        for _ in range(MAX_ROUNDS):
            if not candidates:
                break
            body = infer_body(candidates)
            proved = {}
            for index, counter in candidates.items():
                advances = single_integer(body.inference.updated[index]) == counter.after(trip + 1)
                keeps_shape = body.inference.carried[index] == without_elements(initial[index])
                if advances and keeps_shape:
                    proved[index] = counter
            if len(proved) == len(candidates):
                return body
            candidates = proved
    except (ShapeError, InputTypeError):
        pass  # The body fails at the guessed numbers, but the loop may never reach them.
    return None


def _guess_counters(
    initial: Sequence[ValueType], trip: Dim, infer_body: Callable[[Mapping[int, Counter]], InferredBody]
) -> dict[int, Counter]:
    """Return a counter for each carried integer to which the first trip adds an invariant amount."""
    constants = {}
    for index, value_type in enumerate(initial):
        first = single_integer(value_type)
        if first is not None:
            constants[index] = Counter(first, step=ZERO)
    inference = infer_body(constants).inference

    guesses = {}
    in_first_trip = dict.fromkeys(trip.variables, ZERO)
    for index, (first, _) in constants.items():
        updated = single_integer(inference.updated[index])
        if updated is not None:
            step = replace_symbols(updated, in_first_trip) - first
            if inference.is_invariant(step):
                guesses[index] = Counter(first, step)
    return guesses


def single_integer(value_type: ValueType) -> Dim | None:
    """Return the formula for the only element of an int32 or int64 tensor, or None if the type has no such formula."""
    if not isinstance(value_type, TensorType) or value_type.dtype not in (ElementType.INT32, ElementType.INT64):
        return None
    elements = value_type.elements
    if not elements or len(elements) != 1 or elements[0] is None:
        return None
    return as_dim(elements[0])


def count_trips_exactly(
    ctx: Context, starts: Condition, continues: Condition, trip: Symbol, limit: Dim | None, is_invariant: IsInvariant
) -> Dim | None:
    """Return the exact number of trips, or None if it has no formula.

    Args:
        ctx: The Loop's inference context.
        starts: The condition before the first trip.
        continues: The condition that the body gives at the end of a trip.
        trip: The symbol in `continues` for the number of that trip, counted from 0.
        limit: The trip limit, which is not negative, or None if there is none or it is unknown.
        is_invariant: Tells whether a formula has the same value in every trip.
    """
    if not is_invariant(starts):
        return None
    facts = ctx.facts
    facts_if_started = facts.learn(starts)

    # The loop ends as soon as one of the tests that are joined by "and" fails.
    tests = continues.parts if continues.kind is ConditionKind.ALL else (continues,)
    counts = []
    for test in tests:
        count = _trips_until_false(facts_if_started, test, trip, is_invariant)
        if count is None:
            return None
        counts.append(count)
    if not counts:  # The body's condition is always true.
        return None if limit is None else choose(facts, starts, limit, ZERO)

    count = _least_count(ctx, counts)
    is_positive = at_least(count, 1)
    if facts_if_started.decide(is_positive) and facts.learn(is_positive).decide(starts):
        # The loop starts exactly if the count is positive, as any `while` loop does, so one formula covers both cases.
        trips = facts.maximum(count, 0)
    else:
        # A loop that starts makes at least one trip, and any other makes none.
        trips = choose(facts, starts, facts_if_started.maximum(count, 1), ZERO)
    return simplify_dim(facts, trips if limit is None else _least_count(ctx, [trips, limit]))


def _trips_until_false(facts: Facts, test: Condition, trip: Symbol, is_invariant: IsInvariant) -> Dim | None:
    """Return how many trips a loop makes until this one test fails, or None if that has no formula.

    A result below 1 means that the test fails after the first trip.
    """
    if test.kind is ConditionKind.ANY:  # This is an "or". It includes False, which has no parts.
        if not all(part.kind is ConditionKind.GE for part in test.parts):
            return None  # The parts can be counted apart only if each stays false once it has failed.
        counts = [_trips_until_false(facts, part, trip, is_invariant) for part in test.parts]
        known_counts = [count for count in counts if count is not None]
        if len(known_counts) < len(counts):
            return None
        return facts.maximum(*(known_counts or [ONE]))  # A test that is always false ends the loop after one trip.

    # Any other test compares `test.dim` with 0. That dim must have the form `first - decrease*trip`.
    first = replace_symbols(test.dim, {trip: ZERO})
    decrease = first - replace_symbols(test.dim, {trip: ONE})
    if test.dim != first - decrease * from_atom(trip) or not is_invariant(first) or not is_invariant(decrease):
        return None
    if test.kind is ConditionKind.GE and facts.decide(at_least(decrease, 1)):
        return first // decrease + 2  # The test holds up to trip `first // decrease`, and one more trip follows that.
    if test.kind is ConditionKind.NE and decrease.value in (1, -1) and facts.decide(at_least(first * decrease, 0)):
        return first * decrease + 1  # The dim moves towards 0 one by one, and is 0 in trip `abs(first)`.
    return None


def _least_count(ctx: Context, counts: list[Dim]) -> Dim:
    """Return the least of some numbers of trips.

    Exporters write a huge number for "no limit", as they do for "to the end" in a Slice. To keep the formula simple,
    such a number is left out of it, and the result is assumed not to exceed it.
    """
    ordinary_counts = [count for count in counts if count.value is None or count.value < END_OF_AXIS]
    if not ordinary_counts:
        return ctx.minimum(*counts)
    least = ctx.minimum(*ordinary_counts)
    for count in counts:
        if count not in ordinary_counts:
            ctx.assume_range(least, -INF, int(count), "the loop stops after that many trips")
    return least
