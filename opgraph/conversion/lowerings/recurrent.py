"""Lowerings of the recurrent layers."""

from collections.abc import Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Outputs
from opgraph.graph import Graph, Node, Op, Value, parameter
from opgraph.ops.building.helpers import arange, converted, full, size_of
from opgraph.ops.neural.recurrent import Recurrent, activations_of
from opgraph.types import ElementType


@COMMON_LOWERINGS.register(Recurrent)
def time_first(op: Recurrent, x: Value, *others: Value | None) -> Outputs | None:
    if not op.layout:
        return None
    rest = [state.transpose(1, 0, 2) if state and at in (4, 5) else state for at, state in enumerate(others)]
    every, *last = Node(op.evolve(layout=False), [x.transpose(1, 0, 2), *rest]).outputs
    return [every.transpose(2, 0, 1, 3), *(state.transpose(1, 0, 2) for state in last)]


def _parts(x: Value, count: int) -> Sequence[Value]:
    return ops.Split(axis=-1, num_outputs=count, even=True)(x)


class _Cell(NamedTuple):
    """One direction of a layer."""

    op: Recurrent
    activations: Sequence[Op]
    weights: Value  # [hidden, gates*hidden]
    bias: Value
    peepholes: Value | None

    def step(self, fed: Value, states: Sequence[Value]) -> list[Value]:
        """`fed` is the input's share of the gates."""
        if isinstance(self.op, ops.GRU):
            return [self._gated(fed, states[0], self.op.linear_before_reset)]
        gates = fed + states[0] @ self.weights + self.bias
        if isinstance(self.op, ops.LSTM):
            return self._with_memory(gates, states[1], self.op.input_forget)
        return [self._activated(0, gates)]

    def _activated(self, at: int, x: Value) -> Value:
        limit = self.op.clip
        return self.activations[at](x if limit is None else ops.Clip()(x, -limit, limit))

    def _gated(self, fed: Value, state: Value, resets_late: bool) -> Value:
        inward, backward = _parts(fed, 3), _parts(state @ self.weights + self.bias, 3)
        update, reset = (self._activated(0, inward[at] + backward[at]) for at in range(2))
        if resets_late:
            recurrent = reset * backward[2]
        else:
            recurrent = (reset * state) @ _parts(self.weights, 3)[2] + _parts(self.bias, 3)[2]
        return (1 - update) * self._activated(1, inward[2] + recurrent) + update * state

    def _with_memory(self, gates: Value, cell: Value, couples_gates: bool) -> list[Value]:
        def gate(at: int, memory: Value) -> Value:
            if self.peepholes is None:
                return self._activated(0, parts[at])
            return self._activated(0, parts[at] + _parts(self.peepholes, 3)[at] * memory)

        parts = _parts(gates, 4)
        let_in = gate(0, cell)
        cell = (1 - let_in if couples_gates else gate(2, cell)) * cell + let_in * self._activated(1, parts[3])
        return [gate(1, cell) * self.activations[2](cell), cell]


def _scanned(cell: _Cell, fed: Value, initial: Sequence[Value], is_live: Value, is_backward: bool) -> Sequence[Value]:
    """The last states, then each step's hidden state. Past its length a sample keeps its states, and gives zeros."""
    states = [parameter(f"state{at}", fed.dtype, [None, None]) for at in range(len(initial))]
    gates, lives = parameter("fed", fed.dtype, [None, None]), parameter("lives", "bool", [None, 1])
    new = cell.step(gates, states)
    outputs = [*(ops.Where()(lives, *pair) for pair in zip(new, states)), ops.Where()(lives, new[0], 0)]
    captures = filter(None, [cell.weights, cell.bias, cell.peepholes])
    body, way = Graph([*states, gates, lives], outputs, "step", captures=captures), int(is_backward)
    scan = ops.Scan(body=body, num_scan_inputs=2, scan_input_directions=[way, way], scan_output_directions=[way])
    return Node(scan, [*initial, fed, is_live]).outputs


@COMMON_LOWERINGS.register(Recurrent)
def step_by_step(op: Recurrent, x: Value, w: Value, r: Value, *optional: Value | None) -> Outputs | None:
    if op.layout:
        return None
    bias, lengths, *initial, peepholes = (*optional, *[None] * 5)[:5]
    ways, steps, batch = 2 if op.direction == "bidirectional" else 1, size_of(x, 0), size_of(x, 1)
    biases = _parts(bias or full([ways, size_of(r, 1) * 2], 0, x.dtype), 2)
    starts = [state or full([ways, batch, size_of(r, 2)], 0, x.dtype) for state in initial[: op.outputs[1] - 1]]
    ends = (converted(lengths, ElementType.INT64) if lengths else full([batch], 0, ElementType.INT64) + steps)[:, None]
    is_live = arange(steps)[:, None, None] < ends
    activations = activations_of(op)
    each = 3 if isinstance(op, ops.LSTM) else 2 if isinstance(op, ops.GRU) else 1
    results = []
    for way in range(ways):
        cell = _Cell(
            op, activations[way * each :], r[way].transpose(1, 0), biases[1][way], peepholes and peepholes[way]
        )
        fed, is_backward = x @ w[way].transpose(1, 0) + biases[0][way], way == 1 or op.direction == "reverse"
        *last, every = _scanned(cell, fed, [state[way] for state in starts], is_live, is_backward)
        # ONNX Runtime gives zeros for a sequence of no steps.
        results.append([every[:, None], *(ops.Where()(ends > 0, state, 0)[None] for state in last)])
    return [ops.Concat(axis=0 if at else 1)(*parts) for at, parts in enumerate(zip(*results))]
