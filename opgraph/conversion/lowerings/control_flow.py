"""Lowerings of the ops with subgraphs, and of those on optionals."""

from collections.abc import Callable

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs
from opgraph.graph import Graph, Node, Op, Value, constant, parameter
from opgraph.graph.value import as_values
from opgraph.ops.building.helpers import size_of
from opgraph.ops.control_flow.loops import BatchedScan
from opgraph.types import ElementType, OptionalType, SequenceType, TensorType, ValueType
from opgraph.types.value_types import without_elements, without_sizes


@COMMON_LOWERINGS.register(ops.OptionalHasElement)
def has_no_optional(op: Op, x: Value | None = None) -> Value | None:
    if x is not None and x.made_by(ops.Optional):
        return constant(x.node.input(0) is not None)
    if x is not None and (isinstance(x.local_type, OptionalType) or x.dtype is ElementType.DYNAMIC):
        return None
    return constant(x is not None)


@COMMON_LOWERINGS.register(ops.OptionalGetElement)
def gets_from_no_optional(op: Op, x: Value) -> Value | None:
    if x.made_by(ops.Optional):
        return x.node.input(0)
    return None if isinstance(x.local_type, OptionalType) or x.dtype is ElementType.DYNAMIC else x


@COMMON_LOWERINGS.register(ops.Identity)
def no_node(op: Op, x: Value) -> Value | None:
    """An output needs a node of its own, which for a sequence may be one that puts an item in and takes it out."""
    if not isinstance(x.local_type, SequenceType):
        return None
    return ops.SequenceErase()(ops.SequenceInsert()(x, constant(0, x.dtype)))


def _like(name: str, kind: ValueType) -> Value:
    """A parameter of a body. Only its ranks are declared, as the sizes may change from trip to trip."""
    return parameter(name, without_sizes(without_elements(kind)))


def _counted_loop(
    count: Value,
    carried: list[Value],
    step: Callable[[Value, list[Value]], list[Value]],
    captures: list[Value],
    name: str,
) -> tuple[Value, ...]:
    trip, going = parameter("trip", "int64", []), parameter("going", "bool", [])
    states = [_like(f"state{at}", value.local_type) for at, value in enumerate(carried)]
    outputs = [ops.Identity()(going), *step(trip, states)]
    body = Graph([trip, going, *states], outputs, name, captures=dict.fromkeys(captures))
    return Node(ops.Loop(body=body), [count, constant(True), *carried]).outputs


@COMMON_LOWERINGS.register(BatchedScan)
def scan_each_sample(op: BatchedScan, lengths: Value | None, *operands: Value) -> Outputs | None:
    if lengths is not None:
        return None
    own = operands[: len(op.body.inputs)]
    samples = [_like(f"sample{at}", x.tensor_type.like(x.tensor_type.dims[1:])) for at, x in enumerate(own)]
    inner = Node(ops.Scan(**op.field_values()), samples).outputs
    body = Graph(samples, inner, "sample", captures=dict.fromkeys(op.body.captures))
    return Node(ops.Scan(body=body, num_scan_inputs=len(own)), own).outputs


@COMMON_LOWERINGS.register(ops.Scan)
def scan_in_a_loop(op: ops.Scan, *operands: Value) -> Outputs | None:
    if isinstance(op, BatchedScan):
        return None
    count = len(op.body.inputs) - op.num_scan_inputs
    initial, scanned = list(operands[:count]), list(operands[count : len(op.body.inputs)])
    axes = op.scan_input_axes or (0,) * len(scanned)

    def step(trip: Value, states: list[Value]) -> list[Value]:
        ways = zip(scanned, axes, op.scan_input_directions or (0,) * len(scanned))
        slices = [ops.Gather(axis=axis)(x, -1 - trip if back else trip) for x, axis, back in ways]
        return as_values(op.body(*states, *slices))

    results = list(_counted_loop(size_of(scanned[0], axes[0]), initial, step, [*scanned, *op.body.captures], "scan"))
    for at, back in enumerate(op.scan_output_directions, count):
        results[at] = results[at][::-1] if back else results[at]
    for at, axis in enumerate(op.scan_output_axes, count):
        order = list(range(1, len(results[at].shape)))
        order.insert(axis % (len(order) + 1), 0)
        results[at] = results[at].transpose(order)
    return results


@COMMON_LOWERINGS.register(ops.SequenceMap)
def map_in_a_loop(op: ops.SequenceMap, *operands: Value) -> Outputs:
    own = list(operands[: len(op.body.inputs)])

    def step(trip: Value, lists: list[Value]) -> list[Value]:
        items = [x if isinstance(x.local_type, TensorType) else ops.SequenceAt()(x, trip) for x in own]
        return list(map(ops.SequenceInsert(), lists, as_values(op.body(*items))))

    empty = [ops.SequenceEmpty(dtype=value.dtype)() for value in op.body.outputs]
    return _counted_loop(ops.SequenceLength()(own[0]), empty, step, [*own, *op.body.captures], "map")


@COMMON_LOWERINGS.register(ops.If)
def the_branch_that_is_taken(op: ops.If, condition: Value, *captured: Value) -> Outputs | None:
    known = condition.tensor_type.values
    if not known:
        return None
    return op.then_branch() if known[0] else op.else_branch()


def _is_only_appended_to(state: Value, updated: Value) -> bool:
    is_append = updated.made_by(ops.SequenceInsert) and updated.node.input(2) is None
    return bool(is_append) and updated.node.inputs[0] is state and state.use_count == updated.use_count == 1


@COMMON_LOWERINGS.register(ops.Loop)
def lists_as_stacks(op: ops.Loop, *operands: Value) -> Outputs | None:
    """A sequence that starts empty, and gains an item of one shape in each trip, is a stack that is split afterward."""
    body, inputs = op.body, operands[: len(op.body.inputs)]
    finals = Node(op, inputs).outputs
    lists = [at for at, value in enumerate(inputs[2:]) if isinstance(value.local_type, SequenceType)]
    for at in lists:
        is_even = all(dim.is_known for dim in finals[at].shape.dims)
        start = inputs[2 + at].local_type
        is_empty = isinstance(start, SequenceType) and start.length == 0
        if not (is_even and is_empty and _is_only_appended_to(body.inputs[2 + at], body.outputs[1 + at])):
            return None
    arguments = [parameter(value.name, without_elements(value.local_type)) for value in body.inputs[:2]]
    for at, value in enumerate(body.inputs[2:]):
        arguments.append(ops.SequenceEmpty(dtype=value.dtype)() if at in lists else _like(value.name, value.local_type))
    going, *results = as_values(body(*arguments))
    kept = [at for at in range(len(results)) if at not in lists]
    carried = [at for at in kept if at < len(inputs) - 2]
    outputs = [going, *(results[at] for at in kept), *(results[at].node.inputs[1] for at in lists)]
    parameters = [*arguments[:2], *(arguments[2 + at] for at in carried)]
    stacking = Graph(parameters, map(ops.Identity(), outputs), body.name, captures=dict.fromkeys(body.captures))
    made = Node(ops.Loop(body=stacking), [*inputs[:2], *(inputs[2 + at] for at in carried)]).outputs
    by_position = dict(zip([*kept, *lists], made))
    unstack = ops.SplitToSequence(keepdims=False)
    return [unstack(by_position[at]) if at in lists else by_position[at] for at in range(len(results))]
