"""The number of trips of a Loop whose condition compares counters with sizes that stay the same."""

from collections.abc import Callable

from opgraph.dims import Condition, Dim, at_least
from opgraph.dims.atoms import INF, Symbol
from opgraph.dims.conditions import ConditionKind
from opgraph.dims.expr import ONE, ZERO, from_atom, replace_symbols
from opgraph.dims.facts import Facts
from opgraph.dims.simplify import choose, simplify_dim
from opgraph.graph import Context
from opgraph.ops.tensors.slicing import END_OF_AXIS


def count_trips_exactly(
    ctx: Context,
    starts: Condition,
    goes_on: Condition,
    trip: Symbol,
    most: Dim | None,
    is_invariant: Callable[[Dim | Condition], bool],
) -> Dim | None:
    """The exact number of trips, or None if it has no formula.

    Args:
        starts: The condition before the first trip.
        goes_on: The condition that the body gives at the end of trip number `trip`, counted from 0.
        most: The trip limit, which is not negative.
        is_invariant: Whether a formula has the same value in every trip.
    """
    if not is_invariant(starts):
        return None
    facts, started = ctx.facts, ctx.facts.learn(starts)
    limits = []
    for part in goes_on.parts if goes_on.kind is ConditionKind.ALL else (goes_on,):
        if (limit := _trips_allowed(started, part, trip, is_invariant)) is None:
            return None
        limits.append(limit)
    if not limits:
        return None if most is None else choose(facts, starts, most, ZERO)
    allowed = _least(ctx, limits)
    is_entered = at_least(allowed, 1)
    if started.decide(is_entered) and facts.learn(is_entered).decide(starts):
        trips = facts.maximum(allowed, 0)  # the first test is the same as the others, as in any `while` loop
    else:
        trips = choose(facts, starts, started.maximum(allowed, 1), ZERO)
    return simplify_dim(facts, trips if most is None else _least(ctx, [trips, most]))


def _trips_allowed(
    facts: Facts, test: Condition, trip: Symbol, is_invariant: Callable[[Dim | Condition], bool]
) -> Dim | None:
    """How many trips a loop makes until this one test fails. A result below 1 means that it fails after the first."""
    if test.kind is ConditionKind.ANY:  # which includes False, with no parts
        if not all(part.kind is ConditionKind.GE for part in test.parts):
            return None  # only a test that stays false once it has failed can be taken apart
        options = [_trips_allowed(facts, part, trip, is_invariant) for part in test.parts]
        known = [option for option in options if option is not None]
        return facts.maximum(*known or [ONE]) if len(known) == len(options) else None
    first = replace_symbols(test.dim, {trip: ZERO})
    fall = first - replace_symbols(test.dim, {trip: ONE})
    if test.dim != first - fall * from_atom(trip) or not is_invariant(first) or not is_invariant(fall):
        return None
    if test.kind is ConditionKind.GE and facts.decide(at_least(fall, 1)):
        return first // fall + 2  # the test holds up to trip `first // fall`, and so one more follows that
    if test.kind is ConditionKind.NE and fall.value in (1, -1) and facts.decide(at_least(first * fall, 0)):
        return first * fall + 1
    return None


def _least(ctx: Context, limits: list[Dim]) -> Dim:
    """The least of some limits. Exporters write the greatest integer for no limit at all, so that is left out."""
    real = [limit for limit in limits if limit.value is None or limit.value < END_OF_AXIS]
    if not real:
        return ctx.minimum(*limits)
    least = ctx.minimum(*real)
    for limit in limits:
        if limit not in real:
            ctx.assume_range(least, -INF, int(limit), "the loop stops after that many trips")
    return least
