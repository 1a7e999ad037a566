"""OpenVINO's recurrent layers as ops, and their translation to and from ONNX's RNN, GRU and LSTM.

The layers RNNSequence, GRUSequence and LSTMSequence compute the same as those ops, but arrange their tensors otherwise:

                        OpenVINO                            ONNX
    input               [batch, steps, features]            [steps, batch, features]
    states              [batch, directions, hidden]         [directions, batch, hidden]
    output of all steps [batch, directions, steps, hidden]  [steps, directions, batch, hidden]
    an LSTM's gates     forget, input, cell, output         input, output, forget, cell
    bias                one, the sum of ONNX's two          one for the input weights `w`, one for the recurrent `r`

A GRU with `linear_before_reset` applies the recurrent bias of its last gate before the reset, so that bias cannot join
the sum. OpenVINO appends it as a fourth part.

Each layer is imported as an op of the same name, whose `decompose` rearranges the tensors for ONNX. In the other
direction, a lowering (a rewrite that is applied on export) rearranges them for OpenVINO.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from opgraph import ops
from opgraph.formats.openvino.layers.export_support import (
    LOWERINGS,
    LayerSpec,
    register_exporter,
)
from opgraph.formats.openvino.layers.import_support import (
    Outputs,
    ParsedLayer,
    apply_op,
    register_importer,
    require_supported,
)
from opgraph.graph import Node, Op, Value
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import (
    cast_to,
    full,
    size_of,
    stack_sizes,
    unsqueeze_to_axis,
)
from opgraph.ops.neural.recurrent import Recurrent
from opgraph.types import ElementType

# These are all the activations that OpenVINO has, with ONNX's names for them.
_ACTIVATIONS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}


def _reorder_gates(weights: Value, order: Sequence[int]) -> Value:
    """Return weights or biases with their gates, which are equal parts of axis 1, taken in the given order."""
    if list(order) == sorted(order):
        return weights
    gates = ops.Split(axis=1, num_outputs=len(order), even=True)(weights)
    return ops.Concat(axis=1)(*(gates[index] for index in order))


def _swap_batch_axis(x: Value) -> Value:
    """Convert an input or a state from ONNX's layout to OpenVINO's, or back."""
    return x.transpose(1, 0, 2)


def _swap_output_layouts(all_steps: Value, final_states: Sequence[Value]) -> tuple[Value, ...]:
    """Convert the outputs from ONNX's layout to OpenVINO's, or back."""
    return all_steps.transpose(2, 1, 0, 3), *map(_swap_batch_axis, final_states)


class _Sequence(Op):
    """The base of OpenVINO's layers that run over a whole sequence.

    Attributes:
        hidden_size: The number of features in a state.
        direction: "forward", "reverse" or "bidirectional".
        activations: The names of the activations, which both directions share. If empty, the defaults apply.
        clip: The bound on the magnitude of the activations' inputs, or 0 for no bound.
        linear_before_reset: For a GRU, the same as in ONNX.
    """

    _onnx_class: ClassVar[type[Recurrent]]
    _default_activations: ClassVar[tuple[str, ...]]
    _gate_positions: ClassVar[tuple[int, ...]]  # This gives the position in OpenVINO of each of ONNX's gates.

    hidden_size: int
    direction: str = "forward"
    activations: tuple[str, ...] = ()
    clip: float = 0.0
    linear_before_reset: bool = False

    def decompose(self, x: Value, state: Value, lengths: Value, w: Value, r: Value, bias: Value) -> tuple[Value, ...]:
        return self._apply_onnx_op(x, [state], lengths, w, r, bias)

    def _apply_onnx_op(
        self, x: Value, states: Sequence[Value], lengths: Value, w: Value, r: Value, bias: Value
    ) -> tuple[Value, ...]:
        """Compute the layer's outputs with ONNX's op."""
        w, r, bias = (_reorder_gates(weights, self._gate_positions) for weights in (w, r, bias))
        directions, size = _direction_count(self.direction), self.hidden_size
        # The summed bias serves as ONNX's input bias, and zeros as its recurrent bias.
        if self.linear_before_reset:
            summed = bias[:, : 3 * size]
            zeros = full([directions, 2 * size], 0, x.dtype)
            onnx_bias = ops.Concat(axis=1)(summed, zeros, bias[:, 3 * size :])
        else:
            zeros = full([directions, len(self._gate_positions) * size], 0, x.dtype)
            onnx_bias = ops.Concat(axis=1)(bias, zeros)

        op = self._onnx_class(hidden_size=size, direction=self.direction, clip=self.clip or None)
        if self.activations not in ((), self._default_activations):
            op = op.evolve(activations=[_ACTIVATIONS[name] for name in self.activations] * directions)
        if self.linear_before_reset:
            op = op.evolve(linear_before_reset=True)
        inputs = [_swap_batch_axis(x), w, r, onnx_bias, cast_to(lengths, ElementType.INT32)]
        inputs += map(_swap_batch_axis, states)
        all_steps, *final_states = Node(op, inputs).outputs
        return _swap_output_layouts(all_steps, final_states)


class RNNSequence(_Sequence):
    """OpenVINO's plain recurrent layer."""

    _onnx_class = ops.RNN
    _default_activations = ("tanh",)
    _gate_positions = (0,)


class GRUSequence(_Sequence):
    """OpenVINO's layer of gated recurrent units."""

    _onnx_class = ops.GRU
    _default_activations = ("sigmoid", "tanh")
    _gate_positions = (0, 1, 2)


class LSTMSequence(_Sequence):
    """OpenVINO's long short-term memory layer, with gates in the order forget, input, cell, output."""

    _onnx_class = ops.LSTM
    _default_activations = ("sigmoid", "tanh", "tanh")
    _gate_positions = (1, 3, 0, 2)

    def decompose(  # type: ignore[override]
        self, x: Value, state: Value, cell: Value, lengths: Value, w: Value, r: Value, bias: Value
    ) -> tuple[Value, ...]:
        return self._apply_onnx_op(x, [state, cell], lengths, w, r, bias)


_SEQUENCE_CLASSES: dict[str, type[_Sequence]] = {"RNN": RNNSequence, "GRU": GRUSequence, "LSTM": LSTMSequence}


def _direction_count(direction: str) -> int:
    return 2 if direction == "bidirectional" else 1


def _state_count(op: _Sequence) -> int:
    """Return the number of states that the op carries from step to step."""
    return 2 if isinstance(op, LSTMSequence) else 1


def _read_sequence_op(layer: ParsedLayer) -> _Sequence:
    """Return the op with the attributes of a Sequence or Cell layer."""
    op_class = _SEQUENCE_CLASSES[layer.type.removesuffix("Sequence").removesuffix("Cell")]
    listed_names = layer.attribute("activations", default="").split(",")
    activations = tuple(name.strip() for name in listed_names if name.strip())
    require_supported(all(name in _ACTIVATIONS for name in activations))
    require_supported(op_class is not LSTMSequence or layer.opset >= 4)  # The older LSTM layers also have peepholes.
    return op_class(
        hidden_size=layer.attribute("hidden_size", "int"),
        direction=layer.attribute("direction", default="forward"),
        activations=activations[: len(op_class._default_activations)],
        clip=layer.attribute("clip", "float", 0.0),
        linear_before_reset=layer.attribute("linear_before_reset", "bool", False),
    )


@register_importer("RNNSequence", "GRUSequence", "LSTMSequence")
def _import_sequence(layer: ParsedLayer) -> Outputs:
    """The first output has the hidden state of every step. The final states follow it."""
    op = _read_sequence_op(layer)
    return apply_op(op, *layer.inputs, outputs=1 + _state_count(op))


@register_importer("RNNCell", "GRUCell", "LSTMCell")
def _import_cell(layer: ParsedLayer) -> Outputs:
    """A cell, which ONNX lacks, computes one step. It becomes a sequence of one step in one direction."""
    op = _read_sequence_op(layer)
    # The inputs are the data, the states, and then `w`, `r` and the bias.
    first_weight = 1 + _state_count(op)
    require_supported(len(layer.inputs) == first_weight + 3)
    # The data gets an axis for the steps, and the states and the weights get one for the direction.
    data_and_states = [apply_op(ops.Unsqueeze(), x, int64_constant([1])) for x in layer.inputs[:first_weight]]
    weights = [apply_op(ops.Unsqueeze(), x, int64_constant([0])) for x in layer.inputs[first_weight:]]
    lengths = apply_op(ops.Expand(), int64_constant(1), apply_op(ops.Shape(end=1), layer.inputs[0]))
    _, *final_states = apply_op(op, *data_and_states, lengths, *weights, outputs=1 + _state_count(op))
    return tuple(apply_op(ops.Squeeze(), state, int64_constant([1])) for state in final_states)


@register_exporter(*_SEQUENCE_CLASSES.values())
def _export_sequence(op: _Sequence, *inputs: Value) -> LayerSpec:
    """The activations are always written out. None of OpenVINO's has a parameter, so those lists are empty."""
    attributes = op.field_values() | {
        "activations": op.activations or op._default_activations,
        "activations_alpha": (),
        "activations_beta": (),
    }
    if not isinstance(op, GRUSequence):
        del attributes["linear_before_reset"]
    return LayerSpec(op.name, 5, inputs, attributes)


@LOWERINGS.register(Recurrent)
def _recurrent_as_sequence(
    op: Recurrent,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_hidden: Value | None = None,
    initial_cell: Value | None = None,
    peepholes: Value | None = None,
) -> Outputs | None:
    """Rewrite ONNX's RNN, GRU or LSTM as OpenVINO's layer, or return None if that would compute something else."""
    op_class, size, directions = _SEQUENCE_CLASSES[op.name], r.shape[2].value, _direction_count(op.direction)
    # ONNX lists the activations of each direction in turn. OpenVINO has one list for both.
    names = tuple(name.lower() for name in op.activations)
    per_direction = len(op_class._default_activations)
    activations = names[:per_direction]
    are_shared = names[: per_direction * directions] == activations * directions
    if not are_shared or not all(name in _ACTIVATIONS for name in names):
        return None
    couples_gates = isinstance(op, ops.LSTM) and op.input_forget
    if op.layout or op.clip is not None or peepholes is not None or couples_gates:
        return None
    if not size or not _openvino_respects_lengths(lengths, x):
        return None

    sequence_op = op_class(hidden_size=size, direction=op.direction, activations=activations)
    if isinstance(op, ops.GRU):
        sequence_op = sequence_op.evolve(linear_before_reset=op.linear_before_reset)
    gate_order = np.argsort(op_class._gate_positions).tolist()
    batch = size_of(x, 1)

    # OpenVINO has no optional inputs, so ONNX's defaults are written out.
    if bias is None:
        bias = full([directions, 2 * len(gate_order) * size], 0, x.dtype)
    summed_bias = _sum_biases(op, bias, size)
    states = []
    for state in (initial_hidden, initial_cell)[: _state_count(sequence_op)]:
        states.append(full([batch, directions, size], 0, x.dtype) if state is None else _swap_batch_axis(state))
    step_counts = ops.Expand()(size_of(x, 0), stack_sizes([batch])) if lengths is None else lengths

    weights = [_reorder_gates(tensor, gate_order) for tensor in (w, r, summed_bias)]
    all_steps, *final_states = Node(sequence_op, [_swap_batch_axis(x), *states, step_counts, *weights]).outputs
    if lengths is not None:  # ONNX Runtime gives zeros for a sequence of no steps.
        final_states = [ops.Where()(unsqueeze_to_axis(lengths, 0, 3) > 0, state, 0) for state in final_states]
    return _swap_output_layouts(all_steps, final_states)


def _sum_biases(op: Recurrent, bias: Value, hidden_size: int) -> Value:
    """Return OpenVINO's bias for ONNX's, with the gates still in ONNX's order."""
    input_bias, recurrent_bias = ops.Split(axis=1, num_outputs=2, even=True)(bias)
    summed = input_bias + recurrent_bias
    if not (isinstance(op, ops.GRU) and op.linear_before_reset):
        return summed
    last_gate = 2 * hidden_size
    return ops.Concat(axis=1)(summed[:, :last_gate], input_bias[:, last_gate:], recurrent_bias[:, last_gate:])


def _openvino_respects_lengths(lengths: Value | None, x: Value) -> bool:
    """Return whether OpenVINO will stop each sample at its length.

    Unless the input's shape is static, it runs every sample to the end. That is right only if all have the full length.
    """
    if lengths is None or x.shape.is_static:
        return True
    # It is enough to know either each length, or the least and the greatest.
    ranges = lengths.tensor_type.value_ranges or ()
    known_lengths = lengths.tensor_type.elements or (ranges[0] if len(ranges) == 1 else ())
    steps = x.shape[0]
    return bool(known_lengths) and steps.is_known and all(length == steps for length in known_lengths)
