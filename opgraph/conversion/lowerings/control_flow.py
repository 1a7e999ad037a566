"""Lowerings of the ops with subgraphs (If, Loop, Scan and SequenceMap), and of the ops on optionals.

Each registered function takes an op and its operands, and returns equal outputs built from other nodes, or None if it
does not apply. The legalizer tries them from top to bottom on a node that a format cannot write.

The operands of a node with subgraphs are its inputs, followed by the *captures*: the outer values that the subgraphs
read. Calling a graph, as in `op.body(x, y)`, copies its nodes onto those arguments and returns its outputs.
"""

from collections.abc import Callable, Sequence

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs
from opgraph.graph import Graph, Node, Op, Value, constant, parameter
from opgraph.graph.clone import inline_graph
from opgraph.ops.building.helpers import size_of
from opgraph.ops.control_flow.scan import BatchedScan
from opgraph.types import ElementType, OptionalType, SequenceType, TensorType, ValueType
from opgraph.types.value_types import without_elements, without_sizes


def _may_be_optional(x: Value) -> bool:
    """Return whether the value is an optional, or has an unknown type and so might be one."""
    return isinstance(x.local_type, OptionalType) or x.dtype is ElementType.DYNAMIC


@COMMON_LOWERINGS.register(ops.OptionalHasElement)
def has_element_as_constant(op: Op, x: Value | None = None) -> Value | None:
    """Replace OptionalHasElement with a constant, if its input is absent, comes from Optional, or is not optional."""
    if x is None:
        return constant(False)
    if x.made_by(ops.Optional):
        return constant(x.node.input(0) is not None)
    return None if _may_be_optional(x) else constant(True)


@COMMON_LOWERINGS.register(ops.OptionalGetElement)
def bypass_get_element(op: Op, x: Value) -> Value | None:
    """Replace OptionalGetElement with the value that an Optional node wrapped, or with a non-optional input."""
    if x.made_by(ops.Optional):
        return x.node.input(0)
    return None if _may_be_optional(x) else x


@COMMON_LOWERINGS.register(ops.Identity)
def sequence_identity_by_insert_and_erase(op: Op, x: Value) -> Value | None:
    """Replace the Identity of a sequence with nodes that append an item and erase it again.

    The node cannot simply be dropped, because an output of a graph needs a node of its own.
    """
    if not isinstance(x.local_type, SequenceType):
        return None
    return ops.SequenceErase()(ops.SequenceInsert()(x, constant(0, x.dtype)))


def _body_parameter(name: str, value_type: ValueType) -> Value:
    """Return an input for a loop's body. It declares no sizes, because they may change between iterations."""
    return parameter(name, without_sizes(without_elements(value_type)))


def _distinct(values: Sequence[Value]) -> list[Value]:
    return list(dict.fromkeys(values))


def _build_for_loop(
    trip_count: Value,
    initial_states: list[Value],
    build_step: Callable[[Value, list[Value]], list[Value]],
    captures: list[Value],
    name: str,
) -> tuple[Value, ...]:
    """Build a Loop that runs exactly `trip_count` times, and return its outputs.

    Args:
        trip_count: The number of iterations.
        initial_states: The first values of what is carried from one iteration to the next.
        build_step: A function that builds the body from the iteration number and the states. It returns the new
            states, followed by any values that the Loop is to stack.
        captures: The outer values that the body reads. Duplicates are allowed.
        name: The name of the body.
    """
    iteration, condition = parameter("trip", "int64", []), parameter("going", "bool", [])
    states = [_body_parameter(f"state{index}", value.local_type) for index, value in enumerate(initial_states)]
    outputs = [ops.Identity()(condition), *build_step(iteration, states)]
    body = Graph([iteration, condition, *states], outputs, name, captures=_distinct(captures))
    return Node(ops.Loop(body=body), [trip_count, constant(True), *initial_states]).outputs


@COMMON_LOWERINGS.register(BatchedScan)
def batched_scan_as_nested_scans(op: BatchedScan, lengths: Value | None, *operands: Value) -> Outputs | None:
    """Replace the Scan of opset 8, whose inputs have a batch axis, with a Scan over the batch around a plain Scan.

    The samples are independent, so the outer Scan has no state. This does not apply if they have their own `lengths`.
    """
    if lengths is not None:
        return None
    inputs = operands[: len(op.body.inputs)]
    samples = []
    for index, x in enumerate(inputs):
        sample_type = x.tensor_type.like(x.tensor_type.dims[1:])
        samples.append(_body_parameter(f"sample{index}", sample_type))
    sample_outputs = Node(ops.Scan(**op.field_values()), samples).outputs
    body = Graph(samples, sample_outputs, "sample", captures=_distinct(op.body.captures))
    return Node(ops.Scan(body=body, num_scan_inputs=len(inputs)), inputs).outputs


@COMMON_LOWERINGS.register(ops.Scan)
def scan_as_loop(op: ops.Scan, *operands: Value) -> Outputs | None:
    """Replace a Scan with a Loop that gathers one slice of each scanned input in every iteration.

    A Loop always stacks its results forward along axis 0, so they are reversed and transposed afterward as needed.
    The batch transform also uses this, and relies on its being the first lowering of Scan.
    """
    if isinstance(op, BatchedScan):
        return None
    state_count = len(op.body.inputs) - op.num_scan_inputs
    initial_states = list(operands[:state_count])
    scanned = list(operands[state_count : len(op.body.inputs)])
    axes = op.scan_input_axes or (0,) * len(scanned)
    directions = op.scan_input_directions or (0,) * len(scanned)

    def build_step(iteration: Value, states: list[Value]) -> list[Value]:
        slices = []
        for x, axis, is_reversed in zip(scanned, axes, directions):
            index = -1 - iteration if is_reversed else iteration
            slices.append(ops.Gather(axis=axis)(x, index))
        return inline_graph(op.body, *states, *slices)

    trip_count = size_of(scanned[0], axes[0])
    results = list(_build_for_loop(trip_count, initial_states, build_step, [*scanned, *op.body.captures], "scan"))
    for index, is_reversed in enumerate(op.scan_output_directions, state_count):
        if is_reversed:
            results[index] = results[index][::-1]
    for index, axis in enumerate(op.scan_output_axes, state_count):
        rank = len(results[index].shape)
        order = list(range(1, rank))
        order.insert(axis % max(rank, 1), 0)  # Axis 0 moves to `axis`.
        results[index] = results[index].transpose(order)
    return results


@COMMON_LOWERINGS.register(ops.SequenceMap)
def sequence_map_as_loop(op: ops.SequenceMap, *operands: Value) -> Outputs:
    """Replace SequenceMap with a Loop that runs the body on each item, and appends the results to empty sequences."""
    inputs = list(operands[: len(op.body.inputs)])

    def build_step(iteration: Value, sequences: list[Value]) -> list[Value]:
        # An input that is a tensor is passed whole to every iteration.
        items = [x if isinstance(x.local_type, TensorType) else ops.SequenceAt()(x, iteration) for x in inputs]
        results = inline_graph(op.body, *items)
        return [ops.SequenceInsert()(sequence, result) for sequence, result in zip(sequences, results)]

    empty_sequences = [ops.SequenceEmpty(dtype=value.dtype)() for value in op.body.outputs]
    trip_count = ops.SequenceLength()(inputs[0])
    return _build_for_loop(trip_count, empty_sequences, build_step, [*inputs, *op.body.captures], "map")


@COMMON_LOWERINGS.register(ops.If)
def inline_taken_branch(op: ops.If, condition: Value, *captures: Value) -> Outputs | None:
    """Replace an If whose condition is known with the nodes of the branch that it takes."""
    known_condition = condition.tensor_type.values
    if not known_condition:
        return None
    return inline_graph(op.then_branch if known_condition[0] else op.else_branch)


@COMMON_LOWERINGS.register(ops.Loop)
def loop_sequences_as_stacks(op: ops.Loop, *operands: Value) -> Outputs | None:
    """Replace the sequences that a Loop carries with scan outputs, which are split into sequences afterward.

    This applies if each sequence starts empty, and the body only appends one item to it, always of the same shape.
    The Loop can then stack those items itself. The SplitToSequence that follows often cancels with its users.
    """
    # Before the states, a Loop's inputs have the trip count and the condition, its body's inputs the iteration number
    # and the condition, and its body's outputs the condition. Below, an index counts the Loop's outputs, which are the
    # final states and then the scan outputs.
    body, inputs = op.body, operands[: len(op.body.inputs)]
    controls, initial_states = inputs[:2], inputs[2:]
    states_in, states_out = body.inputs[2:], body.outputs[1:]
    old_outputs = Node(op, inputs).outputs
    sequence_indices = [index for index, x in enumerate(initial_states) if isinstance(x.local_type, SequenceType)]
    if not sequence_indices:
        return None  # The result would be the same Loop, which the legalizer would then try to lower again.
    for index in sequence_indices:
        # The shape of a sequence is that of its items, with an unknown dim wherever they may differ.
        has_uniform_items = all(dim.is_known for dim in old_outputs[index].shape.dims)
        if not has_uniform_items or not _is_empty_sequence(initial_states[index]):
            return None
        if not _is_only_appended_to(states_in[index], states_out[index]):
            return None

    stacking_body, output_order = _build_stacking_body(body, sequence_indices)
    tensor_states = [x for index, x in enumerate(initial_states) if index not in sequence_indices]
    outputs = dict(zip(output_order, Node(ops.Loop(body=stacking_body), [*controls, *tensor_states]).outputs))
    for index in sequence_indices:
        outputs[index] = ops.SplitToSequence(keepdims=False)(outputs[index])
    return [outputs[index] for index in range(len(output_order))]


def _is_empty_sequence(x: Value) -> bool:
    return isinstance(x.local_type, SequenceType) and x.local_type.length == 0


def _is_only_appended_to(state: Value, updated: Value) -> bool:
    """Return whether `updated` is the sequence `state` with one more item at its end, and neither has other users."""
    if not updated.made_by(ops.SequenceInsert) or updated.node.input(2) is not None:
        return False
    return updated.node.inputs[0] is state and state.use_count == updated.use_count == 1


def _build_stacking_body(body: Graph, sequence_indices: Sequence[int]) -> tuple[Graph, list[int]]:
    """Copy a Loop's body, so that it outputs each appended item in place of carrying the sequences at these indices.

    Returns:
        The new body, and for each output of the new Loop, the index of the old Loop's output that it stands for.
    """
    controls = [parameter(value.name, without_elements(value.local_type)) for value in body.inputs[:2]]
    states = []
    for index, value in enumerate(body.inputs[2:]):
        if index in sequence_indices:
            states.append(ops.SequenceEmpty(dtype=value.dtype)())  # This is a dummy, on which no output will depend.
        else:
            states.append(_body_parameter(value.name, value.local_type))
    condition, *results = inline_graph(body, *controls, *states)

    other_indices = [index for index in range(len(results)) if index not in sequence_indices]
    appended_items = [results[index].node.inputs[1] for index in sequence_indices]
    outputs = [condition, *(results[index] for index in other_indices), *appended_items]
    inputs = controls + [state for index, state in enumerate(states) if index not in sequence_indices]
    new_body = Graph(inputs, map(ops.Identity(), outputs), body.name, captures=_distinct(body.captures))
    return new_body, [*other_indices, *sequence_indices]
