"""Recurrent layers. OpenVINO puts the batch first, has one bias for both products, and orders the gates otherwise."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from opgraph import ops
from opgraph.formats.openvino.layers.export_support import LOWERINGS, Spec, exports
from opgraph.formats.openvino.layers.import_support import Layer, Made, imports, make, need
from opgraph.graph import Node, Op, Value
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import cast_to, full, size_of, stack_sizes, unsqueeze_to_axis
from opgraph.ops.neural.recurrent import Recurrent
from opgraph.types import ElementType

_ACTIVATIONS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}


def _reordered(weights: Value, order: Sequence[int]) -> Value:
    """With the gates, which lie along axis 1, in another order."""
    if list(order) == sorted(order):
        return weights
    gates = ops.Split(axis=1, num_outputs=len(order), even=True)(weights)
    return ops.Concat(axis=1)(*(gates[at] for at in order))


class _Sequence(Op):
    _onnx: ClassVar[type[Recurrent]]
    _usual: ClassVar[tuple[str, ...]]  # activations
    _gates: ClassVar[tuple[int, ...]]  # for each of ONNX's gates, its place here

    hidden_size: int
    direction: str = "forward"
    activations: tuple[str, ...] = ()
    clip: float = 0.0
    linear_before_reset: bool = False

    def _through_onnx(self, x: Value, states: Sequence[Value], lengths: Value, *weights: Value) -> tuple[Value, ...]:
        w, r, bias = (_reordered(each, self._gates) for each in weights)
        ways, size = 2 if self.direction == "bidirectional" else 1, self.hidden_size
        if self.linear_before_reset:  # the fourth part is the one recurrent bias that stays apart
            biases = ops.Concat(axis=1)(bias[:, : 3 * size], full([ways, 2 * size], 0, x.dtype), bias[:, 3 * size :])
        else:
            biases = ops.Concat(axis=1)(bias, full([ways, len(self._gates) * size], 0, x.dtype))
        op = self._onnx(hidden_size=size, direction=self.direction, clip=self.clip or None)
        if self.activations not in ((), self._usual):
            op = op.evolve(activations=[_ACTIVATIONS[name] for name in self.activations] * ways)
        if self.linear_before_reset:
            op = op.evolve(linear_before_reset=True)
        given = [x.transpose(1, 0, 2), w, r, biases, cast_to(lengths, ElementType.INT32)]
        every, *last = Node(op, [*given, *(state.transpose(1, 0, 2) for state in states)]).outputs
        return every.transpose(2, 1, 0, 3), *(state.transpose(1, 0, 2) for state in last)

    def decompose(self, x: Value, state: Value, lengths: Value, w: Value, r: Value, bias: Value) -> tuple[Value, ...]:
        return self._through_onnx(x, [state], lengths, w, r, bias)


class RNNSequence(_Sequence):
    """A plain recurrent layer."""

    _onnx, _usual, _gates = ops.RNN, ("tanh",), (0,)


class GRUSequence(_Sequence):
    """A gated recurrent layer."""

    _onnx, _usual, _gates = ops.GRU, ("sigmoid", "tanh"), (0, 1, 2)


class LSTMSequence(_Sequence):
    """A long short-term memory layer, with gates in the order forget, input, cell, output."""

    _onnx, _usual, _gates = ops.LSTM, ("sigmoid", "tanh", "tanh"), (1, 3, 0, 2)

    def decompose(  # type: ignore[override]
        self, x: Value, state: Value, cell: Value, lengths: Value, w: Value, r: Value, bias: Value
    ) -> tuple[Value, ...]:
        return self._through_onnx(x, [state, cell], lengths, w, r, bias)


_KINDS: dict[str, type[_Sequence]] = {"RNN": RNNSequence, "GRU": GRUSequence, "LSTM": LSTMSequence}


def _op_of(layer: Layer) -> _Sequence:
    kind = _KINDS[layer.type.removesuffix("Sequence").removesuffix("Cell")]
    names = tuple(name.strip() for name in layer.get("activations", default="").split(",") if name.strip())
    need(all(name in _ACTIVATIONS for name in names) and (kind is not LSTMSequence or layer.opset >= 4))
    return kind(
        hidden_size=layer.get("hidden_size", "int"),
        direction=layer.get("direction", default="forward"),
        activations=names[: len(kind._usual)],
        clip=layer.get("clip", "float", 0.0),
        linear_before_reset=layer.get("linear_before_reset", "bool", False),
    )


@imports(*(f"{name}Sequence" for name in _KINDS))
def _read_sequence(layer: Layer) -> Made:
    op = _op_of(layer)
    return make(op, *layer.inputs, outputs=op._onnx.outputs[1])


@imports(*(f"{name}Cell" for name in _KINDS))
def _read_cell(layer: Layer) -> Made:
    """A sequence of one step."""
    op = _op_of(layer)
    count = op._onnx.outputs[1]
    need(len(layer.inputs) == count + 3)
    inputs = [make(ops.Unsqueeze(), x, int64_constant([1 if at < count else 0])) for at, x in enumerate(layer.inputs)]
    lengths = make(ops.Expand(), int64_constant(1), make(ops.Shape(end=1), layer.inputs[0]))
    _, *last = make(op, *inputs[:count], lengths, *inputs[count:], outputs=count)
    return tuple(make(ops.Squeeze(), state, int64_constant([1])) for state in last)


@exports(*_KINDS.values())
def _write_sequence(op: _Sequence, *inputs: Value) -> Spec:
    data = op.field_values() | {
        "activations": op.activations or op._usual,
        "activations_alpha": (),
        "activations_beta": (),
    }
    if not isinstance(op, GRUSequence):
        del data["linear_before_reset"]
    return Spec(op.name, 5, inputs, data)


def _one_bias(op: Recurrent, bias: Value, size: int) -> Value:
    ours, theirs = ops.Split(axis=1, num_outputs=2, even=True)(bias)
    if not (isinstance(op, ops.GRU) and op.linear_before_reset):
        return ours + theirs
    return ops.Concat(axis=1)((ours + theirs)[:, : 2 * size], ours[:, 2 * size :], theirs[:, 2 * size :])


def _heeds(lengths: Value | None, x: Value) -> bool:
    """Unless the shape is static, OpenVINO runs every sample to the end, whatever its length."""
    if lengths is None or x.shape.is_static:
        return True
    spans = lengths.tensor_type.value_ranges or ()
    known = lengths.tensor_type.elements or (spans[0] if len(spans) == 1 else [None])
    return x.shape[0].is_known and all(length == x.shape[0] for length in known)


@LOWERINGS.register(Recurrent)
def _batch_first(op: Recurrent, x: Value, w: Value, r: Value, *optional: Value | None) -> Made | None:
    bias, lengths, *initial, peepholes = (*optional, *[None] * 5)[:5]
    kind, size, ways = _KINDS[op.name], r.shape[2].value, 2 if op.direction == "bidirectional" else 1
    names, count = tuple(name.lower() for name in op.activations), len(kind._usual)
    is_plain = all(name in _ACTIVATIONS for name in names) and names[: count * ways] == names[:count] * ways
    is_plain &= op.clip is None and peepholes is None and not (isinstance(op, ops.LSTM) and op.input_forget)
    if op.layout or not size or not is_plain or not _heeds(lengths, x):
        return None
    layer = kind(hidden_size=size, direction=op.direction, activations=names[:count])
    if isinstance(op, ops.GRU):
        layer = layer.evolve(linear_before_reset=op.linear_before_reset)
    order, batch = np.argsort(kind._gates).tolist(), size_of(x, 1)
    biases = _one_bias(op, bias or full([ways, 2 * len(order) * size], 0, x.dtype), size)
    states = [
        state.transpose(1, 0, 2) if state else full([batch, ways, size], 0, x.dtype)
        for state in initial[: op.outputs[1] - 1]
    ]
    steps = lengths or ops.Expand()(size_of(x, 0), stack_sizes([batch]))
    weights = [_reordered(each, order) for each in (w, r, biases)]
    every, *last = Node(layer, [x.transpose(1, 0, 2), *states, steps, *weights]).outputs
    if lengths is not None:  # ONNX Runtime gives zeros for a sequence of no steps
        last = [ops.Where()(unsqueeze_to_axis(lengths, 0, 3) > 0, state, 0) for state in last]
    return every.transpose(2, 1, 0, 3), *(state.transpose(1, 0, 2) for state in last)
