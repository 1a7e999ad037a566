"""Lowerings of RNN, GRU and LSTM.

Each registered function takes an op and its inputs, and returns equal outputs built from other nodes, or None if it
does not apply. The legalizer tries them from top to bottom on a node that a format cannot write.

The inputs are ONNX's: X, W and R, then the optional B, sequence_lens, initial_h and, for LSTM, initial_c and P. The
outputs are the hidden state of every step, the last hidden state and, for LSTM, the last cell state.
"""

from collections.abc import Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs
from opgraph.graph import Graph, Node, Op, Value, parameter
from opgraph.ops.building.helpers import arange, cast_to, full, size_of
from opgraph.ops.neural.recurrent import Recurrent, activation_ops
from opgraph.types import ElementType

_INITIAL_STATE_INPUTS = (5, 6)  # These are initial_h and initial_c.

# The order of an LSTM's gates in its weights. The peepholes have the first three, in the same order.
_INPUT_GATE, _OUTPUT_GATE, _FORGET_GATE, _CELL_GATE = range(4)


@COMMON_LOWERINGS.register(Recurrent)
def recurrent_with_time_first(op: Recurrent, x: Value, *others: Value | None) -> Outputs | None:
    """Replace a layer whose batch axis comes first (`layout=1`) with one in the default layout, between transposes."""
    if not op.layout:
        return None
    other_inputs = []
    for index, value in enumerate(others, 1):
        if value is not None and index in _INITIAL_STATE_INPUTS:
            value = value.transpose(1, 0, 2)
        other_inputs.append(value)
    all_hidden, *last_states = Node(op.evolve(layout=False), [x.transpose(1, 0, 2), *other_inputs]).outputs
    return [all_hidden.transpose(2, 0, 1, 3), *(state.transpose(1, 0, 2) for state in last_states)]


@COMMON_LOWERINGS.register(Recurrent)
def recurrent_as_scan(op: Recurrent, x: Value, w: Value, r: Value, *optional: Value | None) -> Outputs | None:
    """Replace a layer in the default layout with a Scan for each direction, whose body is the spec's equations.

    The input's share of the gates does not depend on the state, so one MatMul computes it for all steps at once.
    """
    if op.layout:
        return None
    bias, lengths, initial_h, initial_c, peepholes = (*optional, None, None, None, None, None)[:5]
    direction_count = 2 if op.direction == "bidirectional" else 1
    step_count, batch_size = size_of(x, 0), size_of(x, 1)
    if bias is None:
        bias = full([direction_count, size_of(r, 1) * 2], 0, x.dtype)
    input_bias, recurrent_bias = _split(bias, 2)

    state_count = op.outputs[1] - 1  # `op.outputs` is the least and the greatest number of outputs.
    initial_states = []
    for state in (initial_h, initial_c)[:state_count]:
        if state is None:
            state = full([direction_count, batch_size, size_of(r, 2)], 0, x.dtype)
        initial_states.append(state)

    if lengths is None:
        lengths = full([batch_size], 0, ElementType.INT64) + step_count
    else:
        lengths = cast_to(lengths, ElementType.INT64)
    lengths = lengths[:, None]
    is_active = arange(step_count)[:, None, None] < lengths  # The shape is [steps, batch, 1].

    activations = activation_ops(op)
    all_hidden, last_states = [], []
    for direction in range(direction_count):
        cell = _Cell(
            op,
            activations[direction * _activations_per_direction(op) :],
            r[direction].transpose(1, 0),
            recurrent_bias[direction],
            None if peepholes is None else peepholes[direction],
        )
        projected_input = x @ w[direction].transpose(1, 0) + input_bias[direction]
        is_reversed = direction == 1 or op.direction == "reverse"
        states = [state[direction] for state in initial_states]
        *states, hidden = _build_scan(cell, projected_input, states, is_active, is_reversed)
        all_hidden.append(hidden[:, None])
        # ONNX Runtime gives zeros, not the initial states, for a sequence of no steps.
        last_states.append([ops.Where()(lengths > 0, state, 0)[None] for state in states])
    return [ops.Concat(axis=1)(*all_hidden), *(ops.Concat(axis=0)(*states) for states in zip(*last_states))]


def _activations_per_direction(op: Recurrent) -> int:
    if isinstance(op, ops.LSTM):
        return 3
    return 2 if isinstance(op, ops.GRU) else 1


def _split(x: Value, count: int) -> Sequence[Value]:
    """Split the last axis into equal parts, such as one for each gate."""
    return ops.Split(axis=-1, num_outputs=count, even=True)(x)


class _Cell(NamedTuple):
    """One direction of a layer, which can build the nodes of a single time step.

    Attributes:
        op: The layer.
        activations: The functions that ONNX calls f, g and h, as far as the layer has them. Any others are ignored.
        weights: The recurrent weights, transposed to `[hidden, gates * hidden]`.
        bias: The recurrent bias, `[gates * hidden]`.
        peepholes: An LSTM's peephole weights, `[3 * hidden]`, if it has them.
    """

    op: Recurrent
    activations: Sequence[Op]
    weights: Value
    bias: Value
    peepholes: Value | None

    def step(self, projected_input: Value, states: Sequence[Value]) -> list[Value]:
        """Return the next states, hidden state first. `projected_input` is the input's share of the gates."""
        if isinstance(self.op, ops.GRU):
            return [self._gru_step(projected_input, states[0], self.op.linear_before_reset)]
        gates = projected_input + states[0] @ self.weights + self.bias
        if isinstance(self.op, ops.LSTM):
            return self._lstm_step(gates, states[1], self.op.input_forget)
        return [self._activate(0, gates)]

    def _activate(self, index: int, x: Value) -> Value:
        """Apply the activation with this index, after the layer's clipping if it has any."""
        limit = self.op.clip
        if limit is not None:
            x = ops.Clip()(x, -limit, limit)
        return self.activations[index](x)

    def _gru_step(self, projected_input: Value, hidden: Value, linear_before_reset: bool) -> Value:
        """Return a GRU's next hidden state. Its weights are in the order update gate, reset gate, candidate."""
        from_input = _split(projected_input, 3)
        from_hidden = _split(hidden @ self.weights + self.bias, 3)
        update = self._activate(0, from_input[0] + from_hidden[0])
        reset = self._activate(0, from_input[1] + from_hidden[1])
        if linear_before_reset:
            recurrent = reset * from_hidden[2]
        else:
            recurrent = (reset * hidden) @ _split(self.weights, 3)[2] + _split(self.bias, 3)[2]
        return (1 - update) * self._activate(1, from_input[2] + recurrent) + update * hidden

    def _lstm_step(self, gates: Value, cell_state: Value, couples_input_and_forget: bool) -> list[Value]:
        """Return an LSTM's next hidden state and cell state, from its gates before activation."""
        parts = _split(gates, 4)

        def gate(index: int, visible_state: Value) -> Value:
            if self.peepholes is None:
                return self._activate(0, parts[index])
            return self._activate(0, parts[index] + _split(self.peepholes, 3)[index] * visible_state)

        input_gate = gate(_INPUT_GATE, cell_state)
        forget_gate = 1 - input_gate if couples_input_and_forget else gate(_FORGET_GATE, cell_state)
        new_cell_state = forget_gate * cell_state + input_gate * self._activate(1, parts[_CELL_GATE])
        output_gate = gate(_OUTPUT_GATE, new_cell_state)
        return [output_gate * self.activations[2](new_cell_state), new_cell_state]


def _build_scan(
    cell: _Cell, projected_input: Value, initial_states: Sequence[Value], is_active: Value, is_reversed: bool
) -> Sequence[Value]:
    """Build a Scan that runs the cell over time, and return the last states followed by every step's hidden state.

    Where `is_active` is false, which is past a sample's length, the sample keeps its states and outputs zeros.
    """
    dtype = projected_input.dtype
    states = [parameter(f"state{index}", dtype, [None, None]) for index in range(len(initial_states))]
    step_input, step_is_active = parameter("fed", dtype, [None, None]), parameter("lives", "bool", [None, 1])
    new_states = cell.step(step_input, states)
    outputs = [ops.Where()(step_is_active, new, old) for new, old in zip(new_states, states)]
    outputs.append(ops.Where()(step_is_active, new_states[0], 0))
    captures = [value for value in (cell.weights, cell.bias, cell.peepholes) if value is not None]
    direction = 1 if is_reversed else 0
    scan = ops.Scan(
        body=Graph([*states, step_input, step_is_active], outputs, "step", captures=captures),
        num_scan_inputs=2,
        scan_input_directions=[direction, direction],
        scan_output_directions=[direction],
    )
    return Node(scan, [*initial_states, projected_input, is_active]).outputs
