"""Collects what the shape rules of a model have assumed of its sizes. See "Assumptions" in docs/limits.md."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgraph.dims import Condition, at_least
from opgraph.dims.atoms import INF, Origin
from opgraph.dims.conditions import TRUE, ConditionKind, all_of, any_of, compare_to_zero
from opgraph.dims.expr import ZERO, fresh_symbol, replace_symbols
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.session import Requirement, SubgraphRuns, depends_only_on_inputs
from opgraph.graph.node import Node
from opgraph.graph.traits import is_data_input
from opgraph.graph.value import Value
from opgraph.types import TensorType


class RecordedAssumption(NamedTuple):
    """A condition that a node's formulas rest on. `outer_node` is that node, or the outermost one that holds it."""

    condition: Condition
    node: Node
    reason: str
    outer_node: Node


def gather_assumptions(
    types: Inference, further: Mapping[Inference, Sequence[tuple[Node, Requirement]]]
) -> list[RecordedAssumption]:
    """What an inference has assumed, in subgraphs too. `further` has what was assumed outside the shape rules."""
    found: dict[Inference, list[RecordedAssumption]] = {}

    def gather(result: Inference) -> list[RecordedAssumption]:
        if result not in found:  # equal calls of a function share one result
            own = [*_without_unread(result), *further.get(result, ())]
            recorded = [RecordedAssumption(each.condition, node, each.reason, node) for node, each in own]
            for node, body in result.bodies():
                runs = result.runs(node).get(body.graph, SubgraphRuns())
                for inner in dict.fromkeys(each._replace(outer_node=node) for each in gather(body)):
                    recorded.append(inner._replace(condition=_in_every_run(inner.condition, runs)))
            found[result] = [each for each in recorded if each.condition is not TRUE]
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
    op = node.op
    if node.subgraphs or not isinstance(kind, TensorType):
        return False
    if op.is_elementwise:
        return kind.dtype.is_float or is_data_input(op, at)
    # An input that may hold any number can still decide a size, as the limit of a Range does.
    return is_data_input(op, at) and (kind.elements is None or op.is_view or op.moved_inputs is not None)


def _in_every_run(condition: Condition, runs: SubgraphRuns) -> Condition:
    """A subgraph's condition as one of the node that runs it. What cannot be restated keeps its inner symbols."""
    trip = fresh_symbol("trip", 0, INF, Origin.DATA)
    (trip_symbol,) = trip.variables
    at_trip = {symbol: first + step * trip for symbol, (first, step) in runs.steps.items()}

    def throughout(part: Condition) -> Condition:
        if part.kind in (ConditionKind.ALL, ConditionKind.ANY):
            return (all_of if part.kind is ConditionKind.ALL else any_of)(map(throughout, part.parts))
        dim = replace_symbols(part.dim, at_trip)
        if trip_symbol not in dim.variables:
            return compare_to_zero(part.kind, dim)
        start = replace_symbols(dim, {trip_symbol: ZERO})
        slope = replace_symbols(dim, {trip_symbol: ZERO + 1}) - start
        if part.kind is not ConditionKind.GE or dim != start + slope * trip:
            return part
        # It is linear in the trip, so it holds in all trips if it holds in the first and the last.
        return at_least(start, 0) & at_least(start + slope * (runs.times - 1), 0)

    condition = throughout(condition) if at_trip else condition
    return condition | ~runs.when if depends_only_on_inputs(runs.when) else condition
