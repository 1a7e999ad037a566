"""Collects the assumptions that the shape rules of a model have made. See "Assumptions" in docs/limits.md.

An *assumption* is a limit on the sizes within which a node's formulas hold, such as `H <= 2**24` where `H` passes
through float32. Past it the model may well run, but the inferred shapes may be wrong. This module drops the assumptions
that affect no shape, and restates those of subgraphs in terms of the enclosing graph.
"""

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
    """A limit on the sizes that a node's formulas rest on.

    Attributes:
        condition: The limit, in terms of the outermost graph as far as that is possible.
        node: The node whose shape rule assumed it.
        reason: What goes wrong past the limit.
        outer_node: The node of the outermost graph that is `node`, or has it in a subgraph or a function body.
    """

    condition: Condition
    node: Node
    reason: str
    outer_node: Node


def gather_assumptions(
    root: Inference, extra_assumptions: Mapping[Inference, Sequence[tuple[Node, Requirement]]]
) -> list[RecordedAssumption]:
    """Return what an inference has assumed, in its subgraphs and function bodies too.

    Args:
        root: The inference of a model.
        extra_assumptions: For that inference or a nested one, the assumptions that were made outside the shape rules.
    """
    cache: dict[Inference, list[RecordedAssumption]] = {}  # Equal calls of a function share one inference.

    def gather(inference: Inference) -> list[RecordedAssumption]:
        if inference in cache:
            return cache[inference]
        own = [*_relevant_assumptions(inference), *extra_assumptions.get(inference, ())]
        assumptions = [RecordedAssumption(item.condition, node, item.reason, node) for node, item in own]
        for node, body in inference.bodies():
            runs = inference.runs(node).get(body.graph, SubgraphRuns())
            inner_assumptions = dict.fromkeys(inner._replace(outer_node=node) for inner in gather(body))
            for inner in inner_assumptions:
                assumptions.append(inner._replace(condition=_for_every_run(inner.condition, runs)))
        cache[inference] = [assumption for assumption in assumptions if assumption.condition is not TRUE]
        return cache[inference]

    return gather(root)


def _relevant_assumptions(inference: Inference) -> list[tuple[Node, Requirement]]:
    """Return a graph's own assumptions, less those about elements that reach no shape and no condition.

    A model that divides its data by its length as a float, for instance, has the same shapes however that is rounded.
    """
    assumptions = inference.assumptions()
    if not any(node.op.is_elementwise for node, _ in assumptions):
        return assumptions
    # Walk backwards to find the values whose elements matter. Those of a subgraph's outputs may matter outside it.
    relevant: set[Value] = set() if inference.depth == 0 else set(inference.graph.outputs)
    for node in reversed(inference.graph.nodes):
        passes_elements_on = any(
            value in relevant and _may_have_known_elements(inference, value) for value in node.outputs
        )
        for index, value in enumerate(node.operands):
            if value is not None and (passes_elements_on or not _is_only_data(inference, node, index, value)):
                relevant.add(value)
    # An elementwise op assumes things only for the sake of its output's elements. Any other may do so for its shape.
    return [
        (node, assumption)
        for node, assumption in assumptions
        if not node.op.is_elementwise or not relevant.isdisjoint(node.outputs)
    ]


def _may_have_known_elements(inference: Inference, value: Value) -> bool:
    """Return whether anything may be inferred of a value's elements. Integers have bounds even without formulas."""
    value_type = inference.known_type(value)
    return not isinstance(value_type, TensorType) or value_type.elements is not None or not value_type.dtype.is_float


def _is_only_data(inference: Inference, node: Node, index: int, value: Value) -> bool:
    """Return whether the node's shapes and conditions are the same whatever elements this operand has."""
    value_type = inference.known_type(value)
    op = node.op
    if node.subgraphs or not isinstance(value_type, TensorType):
        return False
    if op.is_elementwise:
        return value_type.dtype.is_float or is_data_input(op, index)
    # An input that may hold any number can still decide a size, as the limit of a Range does.
    return is_data_input(op, index) and (value_type.elements is None or op.is_view or op.moved_inputs is not None)


def _for_every_run(condition: Condition, runs: SubgraphRuns) -> Condition:
    """Restate a subgraph's condition as one of the node that runs it, which says that it holds in every run.

    Suppose that a Loop makes `T` trips, and that a size `n` in its body starts at 1 and grows by 2. Then `n <= 99`
    becomes `1 + 2*(T - 1) <= 99`. A part that cannot be restated keeps the symbols of the subgraph.
    """
    trip = fresh_symbol("trip", 0, INF, Origin.DATA)
    (trip_symbol,) = trip.variables
    in_terms_of_trip = {symbol: first + step * trip for symbol, (first, step) in runs.steps.items()}

    def in_all_trips(part: Condition) -> Condition:
        if part.kind is ConditionKind.ALL:
            return all_of(map(in_all_trips, part.parts))
        if part.kind is ConditionKind.ANY:
            return any_of(map(in_all_trips, part.parts))
        dim = replace_symbols(part.dim, in_terms_of_trip)  # The part compares this dim with 0.
        if trip_symbol not in dim.variables:
            return compare_to_zero(part.kind, dim)
        start = replace_symbols(dim, {trip_symbol: ZERO})
        slope = replace_symbols(dim, {trip_symbol: ZERO + 1}) - start
        if part.kind is not ConditionKind.GE or dim != start + slope * trip:
            return part
        # The dim is linear in the trip, so the part holds in all trips if it holds in the first and the last.
        return at_least(start, 0) & at_least(start + slope * (runs.times - 1), 0)

    if in_terms_of_trip:
        condition = in_all_trips(condition)
    if depends_only_on_inputs(runs.when):
        return condition | ~runs.when  # It need not hold at sizes where the subgraph does not run.
    return condition
