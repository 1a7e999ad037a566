"""The limits on the inputs' sizes that a model's formulas rest on. See "Assumptions" in docs/limits.md."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs

from ..dims import (
    INF,
    NO_FACTS,
    TRUE,
    ZERO,
    Assumed,
    Condition,
    Dim,
    Kind,
    Origin,
    all_of,
    any_of,
    at_least,
    compared,
    conjuncts,
    fresh,
    product,
    replace,
    stays_within,
)
from ..graph import Inference, Node, Requirement, Runs, Value, is_of_inputs
from ..types import TensorType, tensor_inside
from ._rules import Constraint

MAX_INT64 = 2**63 - 1
Recorded = Mapping[Inference, Sequence[tuple[Node, Requirement]]]


@attrs.frozen
class Assumption(Constraint):
    """A limit on the input sizes past which a node may still run, but its formulas no longer hold."""

    def __str__(self) -> str:
        return f"the formulas for {self.node} assume {self.condition}, as {self.reason}"


class Placed(NamedTuple):
    """An assumption, and the node of the outermost graph that makes it, or whose subgraph does."""

    assumption: Assumption
    outer_node: Node


def gather_assumptions(types: Inference, further: Recorded) -> list[Placed]:
    """What an inference has assumed, in subgraphs too. `further` has what was assumed outside the shape rules."""
    found: dict[Inference, list[Placed]] = {}

    def gather(result: Inference) -> list[Placed]:
        if result not in found:  # equal calls of a function share one result
            own = [*_without_unread(result), *further.get(result, ())]
            placed = [Placed(Assumption(each.condition, node, each.reason), node) for node, each in own]
            for node, body in result.bodies():
                runs = result.runs(node).get(body.graph, Runs())
                for inner in dict.fromkeys(each.assumption for each in gather(body)):
                    placed.append(Placed(attrs.evolve(inner, condition=_in_every_run(inner.condition, runs)), node))
            found[result] = [each for each in placed if each.assumption.condition is not TRUE]
        return found[result]

    return gather(types)


def _without_unread(types: Inference) -> list[tuple[Node, Requirement]]:
    """A graph's own assumptions, less those about elements that reach no shape and no condition.

    A model that divides by its length as a float, for instance, has the same shapes however that is rounded.
    """
    recorded = types.assumptions()
    if not any(node.op.is_elementwise for node, _ in recorded):
        return recorded
    is_outermost = types.depth == 0
    read: set[Value] = set() if is_outermost else set(types.graph.outputs)
    for node in reversed(types.graph.nodes):
        passes_on = any(value in read and _may_be_known(types, value) for value in node.outputs)
        for at, value in enumerate(node.operands):
            if value is not None and (passes_on or not _is_only_data(types, node, at, value)):
                read.add(value)
    return [(node, each) for node, each in recorded if not node.op.is_elementwise or not read.isdisjoint(node.outputs)]


def _may_be_known(types: Inference, value: Value) -> bool:
    """Whether anything may be inferred of a value's elements. Integers have bounds even where they have no formulas."""
    kind = types.known_type(value)
    return not isinstance(kind, TensorType) or kind.elements is not None or not kind.dtype.is_float


def _is_only_data(types: Inference, node: Node, at: int, value: Value) -> bool:
    """Whether the node's shapes and conditions are the same whatever the elements of this operand are."""
    kind = types.known_type(value)
    is_float = isinstance(kind, TensorType) and kind.dtype.is_float
    return not node.subgraphs and (node.op.is_data_input(at) or (is_float and node.op.is_elementwise))


def _in_every_run(condition: Condition, runs: Runs) -> Condition:
    """A subgraph's condition as one of the node that runs it. What cannot be restated keeps its inner symbols."""
    trip = fresh("trip", 0, INF, Origin.DATA)
    (trip_symbol,) = trip.variables
    at_trip = {symbol: first + step * trip for symbol, (first, step) in runs.steps.items()}

    def throughout(part: Condition) -> Condition:
        if part.kind in (Kind.ALL, Kind.ANY):
            return (all_of if part.kind is Kind.ALL else any_of)(map(throughout, part.parts))
        dim = replace(part.dim, at_trip)
        if trip_symbol not in dim.variables:
            return compared(part.kind, dim)
        start = replace(dim, {trip_symbol: ZERO})
        slope = replace(dim, {trip_symbol: ZERO + 1}) - start
        if part.kind is not Kind.GE or dim != start + slope * trip:
            return part
        # It is linear in the trip, so it holds in all trips if it holds in the first and the last.
        return at_least(start, 0) & at_least(start + slope * (runs.times - 1), 0)

    condition = throughout(condition) if at_trip else condition
    return condition | ~runs.when if is_of_inputs(runs.when) else condition


def tightest(assumptions: Iterable[Assumption]) -> tuple[Assumption, ...]:
    """The simplest and lowest limits first, and only those that the earlier ones do not imply."""
    parts: dict[Condition, Assumption] = {}
    for assumption in assumptions:
        for part in conjuncts(assumption.condition):
            parts.setdefault(part, attrs.evolve(assumption, condition=part))
    kept, facts = [], NO_FACTS
    for part in sorted(parts, key=lambda part: (len(part.parts), part.dim.complexity, _constant(part))):
        if not facts.decide(part):
            kept.append(parts[part])
            facts = facts.learn(part)
    return tuple(kept)


def _constant(condition: Condition) -> int:
    return condition.dim.terms.get((), 0)


def follows_from(condition: Condition, assumed: Assumed) -> bool:
    """Whether a limit is met by all sizes within `assumed`."""
    if condition.kind in (Kind.ALL, Kind.ANY):
        return (all if condition.kind is Kind.ALL else any)(follows_from(part, assumed) for part in condition.parts)
    limit = _constant(condition)
    return condition.kind is Kind.GE and stays_within(condition.dim - limit, -limit, INF, assumed)


def symbolic_shapes(types: Inference) -> dict[tuple[Dim, ...], Node]:
    """Each shape that follows from the inputs' sizes and is not static, with the first node that gives it."""
    shapes: dict[tuple[Dim, ...], Node] = {}
    for result in types.with_bodies():
        for value in (*result.graph.leaves, *(value for node in result.graph.nodes for value in node.outputs)):
            kind = result.known_type(value)
            tensor = kind and tensor_inside(kind)
            if tensor and tensor.static_shape is None and tensor.known_dims and all(map(is_of_inputs, tensor.dims)):
                shapes.setdefault(tensor.dims, value.node)
    return shapes


def too_large(shapes: Mapping[tuple[Dim, ...], Node], sizes: Mapping[str, int]) -> list[Placed]:
    """The tensors that would have 2**63 elements or more at these sizes, or an axis as long."""
    lengths = {dim: dim.evaluate(sizes) or 0 for dim in {dim for dims in shapes for dim in dims}}
    found = []
    for dims, node in shapes.items():
        longest = max(dims, key=lengths.__getitem__)
        if max(lengths[longest], math.prod(lengths[dim] for dim in dims)) > MAX_INT64:
            count = longest if lengths[longest] > MAX_INT64 else product(dims)
            found.append(Placed(Assumption(at_least(MAX_INT64, count), node, "no tensor has more elements"), node))
    return found
