"""Rules for If, Loop, Scan and SequenceMap, which a static model must not have.

Both branches of an If are computed, and a Where picks the result. A loop is unrolled to the greatest number of trips
that the bounds allow. Each trip reads the results of the one before it, whether or not that one really runs, and the
results of the last real trip are picked at the end. With `n` up to 3:

    h1 = body(0, h0)    result = Where(0 < n, h1, h0)
    h2 = body(1, h1)    result = Where(1 < n, h2, result)
    h3 = body(2, h2)    result = Where(2 < n, h3, result)

So nodes are computed at sizes and on data for which the old model skips them. The converter is told when they really
run, and keeps their indices and divisors harmless at all other times.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.control_flow import batched_scan_as_nested_scans, scan_as_loop, sequence_map_as_loop
from opgraph.dims import at_least
from opgraph.errors import AdaptationError, InputTypeError, ShapeError
from opgraph.graph import Graph, Node, Value, constant
from opgraph.graph.clone import copy_nodes
from opgraph.graph.node import parameter_op
from opgraph.graph.traversal import nodes_between
from opgraph.graph.value import as_values
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.control_flow.scan import BatchedScan
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.by_factors import PaddingLeaks
from opgraph.transforms.static.containers import MAX_UNROLLED, StaticValue, choose, real_dims, with_layout, zeros
from opgraph.transforms.static.padded import Extent, Padded
from opgraph.transforms.static.reshaping import reshape_stored
from opgraph.transforms.static.rules.tables import FLOW_RULES, Conversion, Converted
from opgraph.types.value_types import inner_tensor_type


def _copy_body(body: Graph, arguments: Sequence[Value]) -> list[Value] | None:
    """Copy a subgraph onto old values and return its outputs, or None if it fails at all sizes within the bounds."""
    leaves = dict(zip(body.leaves, [*arguments, *body.captures], strict=True))
    outputs = copy_nodes(body.nodes, leaves, body.outputs)
    try:
        for node in nodes_between(set(leaves.values()), outputs):
            _ = [value.local_type for value in node.outputs]
    except (ShapeError, InputTypeError):
        return None
    return outputs


def _scalar(conversion: Conversion, old: Value) -> Value:
    """Return the new form of a tensor of one element, as a scalar."""
    x = conversion.padded(old)
    return reshape_stored(ops.Slice()(x.value, [0] * x.rank, [1] * x.rank) if x.padded_axes else x.value, [])


def _both(a: Value | None, b: Value | None) -> Value | None:
    """Return `a and b` for two bool scalars, where None stands for one that is always true."""
    if a is None or b is None:
        return b if a is None else a
    return ops.And()(a, b)


@FLOW_RULES.register(ops.If)
def _if(conversion: Conversion, node: Node) -> Sequence[Converted]:
    assert isinstance(node.op, ops.If)
    is_true = conversion.builder.sizes.truth_of(node.inputs[0])
    then_outputs = None if is_true is False else _copy_body(node.op.then_branch, [])
    else_outputs = None if is_true is True else _copy_body(node.op.else_branch, [])
    if then_outputs is None or else_outputs is None:
        outputs = then_outputs or else_outputs
        if outputs is None:
            raise AdaptationError("neither branch can run at sizes within the bounds")
        return conversion.convert(outputs)

    condition = _scalar(conversion, node.inputs[0])
    conversion.convert(then_outputs, only_if=condition)
    conversion.convert(else_outputs, only_if=ops.Not()(condition))
    results: list[Converted] = []
    for output, a, b in zip(node.outputs, then_outputs, else_outputs):
        try:
            results.append(choose(conversion.builder, condition, conversion.get(a), conversion.get(b), output.type))
        except AdaptationError as error:
            results.append(PaddingLeaks(f"its branches give {a.local_type} and {b.local_type}, and {error}"))
    return results


@FLOW_RULES.register(ops.Loop)
def _loop(conversion: Conversion, node: Node) -> Sequence[Converted]:
    initial = node.inputs[2:]
    trips = _unroll(conversion, node)
    results: list[Converted] = []
    for index, output in enumerate(node.outputs):
        try:
            if index >= len(initial):
                results.append(_stack(conversion.builder, [conversion.padded(new[index]) for _, new in trips], output))
                continue
            result: StaticValue = conversion.get(initial[index])
            for runs, new in trips:
                latest = conversion.get(new[index])
                result = latest if runs is None else choose(conversion.builder, runs, latest, result, output.type)
            results.append(result)
        except AdaptationError as error:
            results.append(PaddingLeaks(str(error)))
    return results


def _unroll(conversion: Conversion, node: Node) -> list[tuple[Value | None, list[Value]]]:
    """Convert each trip that a Loop may make.

    Returns:
        For each trip, a bool scalar that says whether it runs, or None if it always does, and the old values of the
        body's outputs after its condition.
    """
    assert isinstance(node.op, ops.Loop)
    body, sizes = node.op.body, conversion.builder.sizes
    limit, condition, carried = node.input(0), node.input(1), list(node.inputs[2:])
    limit_formulas = None if limit is None else sizes.elements_of(limit)
    # A runtime gives the trip's number and condition the ranks that the body declares.
    trip_shape, condition_shape = ([1] * len(_declared_dims(value)) for value in body.inputs[:2])

    trips: list[tuple[Value | None, list[Value]]] = []
    runs = None
    for trip in itertools.count():
        is_within_limit = True if limit is None else None
        if limit_formulas:
            is_within_limit = sizes.decide(at_least(limit_formulas[0], trip + 1))
        goes_on = True if condition is None else sizes.truth_of(condition)
        if is_within_limit is False or goes_on is False:
            break
        if trip == MAX_UNROLLED:
            raise AdaptationError(
                f"a loop is unrolled for at most {MAX_UNROLLED} trips, but the bounds on the sizes allow it more"
            )
        if is_within_limit is None:
            runs = _both(runs, ops.Less()(int64_constant(trip), _scalar(conversion, node.inputs[0])))
        if goes_on is None and condition is not None:
            runs = _both(runs, _scalar(conversion, condition))

        controls = constant(np.full(trip_shape, trip, np.int64)), constant(np.full(condition_shape, True))
        outputs = _copy_body(body, [*controls, *carried])
        if outputs is None:
            if runs is None:
                raise AdaptationError(f"its body cannot run in trip {trip} at any sizes within the bounds")
            break
        conversion.convert(outputs, only_if=runs)
        condition, carried = outputs[0], outputs[1 : 1 + len(carried)]
        trips.append((runs, outputs[1:]))
    return trips


def _declared_dims(body_input: Value) -> Sequence[object]:
    return inner_tensor_type(parameter_op(body_input).type).known_dims or ()


def _stack(builder: Builder, items: Sequence[Padded], output: Value) -> Padded:
    """Join the results of all trips along a new first axis. Those of the trips that do not run are its padding."""
    count, *item_dims = real_dims(builder.sizes, output.type)
    item_layout = tuple(map(builder.sizes.layout_for, item_dims))
    layout = ((Extent(count, len(items)),), *item_layout)
    if not items:
        return zeros(layout, output.dtype)
    rows = [ops.Unsqueeze()(with_layout(builder, item, item_layout).value, [0]) for item in items]
    return Padded(ops.Concat(axis=0)(*rows), layout)


@FLOW_RULES.register(ops.Scan, BatchedScan, ops.SequenceMap)
def _as_loop(conversion: Conversion, node: Node) -> Sequence[Converted]:
    op = node.op
    operands: Sequence[Any] = node.operands  # Only the lengths of a batched Scan may be left out.
    if isinstance(op, BatchedScan):
        outputs = batched_scan_as_nested_scans(op, *operands)
    elif isinstance(op, ops.Scan):
        outputs = scan_as_loop(op, *operands)
    else:
        assert isinstance(op, ops.SequenceMap)
        outputs = sequence_map_as_loop(op, *operands)
    if outputs is None:
        raise AdaptationError("a Scan whose samples have lengths of their own is not supported")
    return conversion.convert(as_values(outputs))
