"""DynamicQuantizeLSTM, which has 8-bit weights and quantises its input and its hidden state as it runs."""

import numpy as np

from opgraph import ops
from opgraph.dims import Dim
from opgraph.formats.onnx.contrib.common import MaybeType, MaybeValue, expect_shape
from opgraph.formats.onnx.contrib.registry import Attributes, approximate, body, kernel, optional, required, rule
from opgraph.graph import Context, Value
from opgraph.ops.common.checks import dims_from_rank
from opgraph.types import Array, TensorType

_NAME = "DynamicQuantizeLSTM"


def _float_lstm(a: Attributes) -> ops.LSTM:
    settings = "hidden_size", "direction", "clip", "input_forget", "activations", "activation_alpha", "activation_beta"
    return a.standard(ops.LSTM, *settings)


@rule(_NAME)
def _types(ctx: Context, a: Attributes, x: TensorType, w: TensorType, *rest: MaybeType) -> list[TensorType]:
    steps, batch, _features = ctx.dims(x, 3)
    directions, hidden = dims_from_rank(w, 1, "W")[0], a.count("hidden_size")
    for scale, zero in (rest[6:8], rest[8:10]) if len(rest) >= 10 else ():
        for each in scale, zero:
            expect_shape(ctx, each, directions, *[4 * hidden] * (scale is not None and scale.rank == 2))
        if zero is not None and zero.rank == 2 and not _suits_the_runtime(zero):
            ctx.doubt("zero points for each channel must be equal if they are unsigned, and 0 if they are signed")
    if a.number("clip", 1.0) <= 0:
        ctx.doubt("clip must be positive")
    state: list[Dim | int] = [directions, batch, hidden]
    return [x.like([steps, *state]), x.like(state), x.like(state)]


def _suits_the_runtime(zero_points: TensorType) -> bool:
    if zero_points.values is None:
        return False
    distinct = set(zero_points.values)
    return distinct == {0} or (zero_points.dtype == "uint8" and len(distinct) == 1)


@approximate(_NAME)
def _is_approximate(a: Attributes) -> bool:
    """No standard op quantises the hidden state between the steps of an LSTM."""
    return True


@body(_NAME)
def _without_quantised_activations(a: Attributes, x: Value, w: Value, r: Value, *rest: MaybeValue) -> tuple[Value, ...]:
    def real(weights: Value, at: int) -> Value:
        parameters = required(rest, at, "a scale"), required(rest, at + 1, "a zero point").astype("float32")
        scale, zero = (ops.Reshape()(each, [0, -1, 1]) for each in parameters)
        return (weights.transpose(0, 2, 1).astype("float32") - zero) * scale

    return _float_lstm(a)(x, real(w, 5), real(r, 7), *rest[:5], outputs=3)


def _rounded_to_8_bits(x: Array) -> Array:
    """The floats that a tensor stands for once it is quantised over its whole range."""
    steps, scale, zero = ops.DynamicQuantizeLinear().compute(x)
    return (steps.astype(np.float32) - zero) * scale


def _dequantised(weights: Array, scale: Array, zero: Array) -> Array:
    """The weights as floats, in the layout of a standard LSTM."""
    shape = len(weights), -1, 1
    return (weights.swapaxes(1, 2).astype(np.float32) - zero.reshape(shape)) * scale.reshape(shape)


@kernel(_NAME)
def _compute(a: Attributes, x: Array, w: Array, r: Array, *rest: Array | None) -> tuple[Array, ...]:
    """Runs a float LSTM one step at a time, and quantises the hidden state of the whole batch before each step.

    That is what ONNX Runtime computes on one thread. On several, each thread quantises its own part of the batch.
    """
    bias, lengths, first_hidden, first_cell, peepholes = (optional(rest, at) for at in range(5))
    w = _dequantised(w, required(rest, 5, "W's scale"), required(rest, 6, "W's zero point"))
    r = _dequantised(r, required(rest, 7, "R's scale"), required(rest, 8, "R's zero point"))
    lstm, (steps, batch, _), (directions, _, size) = _float_lstm(a), x.shape, r.shape
    if lengths is None:
        lengths = np.full(batch, steps)
    longest, state_shape = int(lengths.max(initial=0)), (directions, batch, size)
    hidden = np.zeros(state_shape, np.float32) if first_hidden is None else first_hidden.copy()
    cell = np.zeros(state_shape, np.float32) if first_cell is None else first_cell.copy()
    outputs, last_hidden = np.zeros((steps, *state_shape), np.float32), np.zeros(state_shape, np.float32)
    x = _rounded_to_8_bits(x[:longest]) if longest else x
    for direction in range(directions):
        is_reversed = direction == 1 or lstm.direction == "reverse"
        for step in range(longest):
            (live,) = np.nonzero(step < lengths)
            times = lengths[live] - 1 - step if is_reversed else step
            states = hidden[:, live], cell[:, live]
            states[0][direction] = _rounded_to_8_bits(hidden[direction])[live]
            _, new_hidden, new_cell = lstm.compute(x[times, live][None], w, r, bias, None, *states, peepholes)
            if a.wanted[0] or step == 0:  # the runtime reads the next state from Y, where ended samples are 0
                hidden[direction] = 0
            for kept in hidden, last_hidden:
                kept[direction, live] = new_hidden[direction]
            outputs[times, direction, live] = new_hidden[direction]
            cell[direction, live] = new_cell[direction]
    cell[:, lengths == 0] = 0
    return outputs, last_hidden, cell
