"""ONNX Runtime's DynamicQuantizeLSTM, which has 8-bit weights and quantises its input and hidden state as it runs."""

import numpy as np

from opgraph import ops
from opgraph.dims import Dim
from opgraph.formats.onnx.contrib.attributes import Float, PositiveInt
from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.contrib.common import (
    MaybeArray,
    MaybeType,
    MaybeValue,
    expect_shape,
    pad_inputs,
    require_input,
)
from opgraph.graph import Context, Value
from opgraph.ops.common.checks import require_min_rank
from opgraph.types import Array, TensorType

_GATES = 4
_LSTM_ATTRIBUTES = (
    *("hidden_size", "direction", "clip", "input_forget"),
    *("activations", "activation_alpha", "activation_beta"),
)


class DynamicQuantizeLSTM(ContribOp):
    """An LSTM with 8-bit weights.

    The inputs are those of the standard LSTM (x, w, r, bias, lengths, initial hidden state, initial cell state and
    peepholes), followed by w_scale, w_zero, r_scale and r_zero. The weights `w` and `r` are transposed, to
    `[directions, inputs, 4*hidden_size]`. The outputs are those of the standard LSTM.
    """

    hidden_size = PositiveInt()
    # Only the sign of `clip` is checked here. An absent one means no clipping, so any positive default will do.
    clip = Float(1.0)

    def infer_outputs(self, ctx: Context, x: TensorType, w: TensorType, *others: MaybeType) -> list[TensorType]:
        steps, batch, _ = ctx.dims(x, rank=3)
        directions, hidden_size = require_min_rank(w, 1, "W")[0], self.hidden_size
        quantization = others[6:10]
        if len(quantization) == 4:
            w_scale, w_zero, r_scale, r_zero = quantization
            self._expect_quantization(ctx, directions, w_scale, w_zero)
            self._expect_quantization(ctx, directions, r_scale, r_zero)
        if self.clip <= 0:
            ctx.doubt("clip must be positive")
        state_dims: list[Dim | int] = [directions, batch, hidden_size]
        return [x.like([steps, *state_dims]), x.like(state_dims), x.like(state_dims)]

    def decompose(self, *inputs: MaybeValue) -> None:
        """Return None, as no standard op quantises the hidden state between the steps of an LSTM."""
        return None

    def decompose_approximately(
        self, x: Value, w: Value, r: MaybeValue = None, *others: MaybeValue
    ) -> tuple[Value, ...]:
        """Build a float LSTM with the dequantised weights. It has the op's shapes and cost, but not its rounding."""
        r = require_input(r, "input 2")
        w_scale, w_zero, r_scale, r_zero = pad_inputs(others[5:], 4)
        lstm = self._float_lstm()
        w, r = _build_float_weights(w, w_scale, w_zero), _build_float_weights(r, r_scale, r_zero)
        return lstm(x, w, r, *others[:5], outputs=3)

    def compute_outputs(self, x: Array, w: Array, r: MaybeArray = None, *others: MaybeArray) -> tuple[Array, ...]:
        """Run a float LSTM one step at a time, and quantise the hidden state of the whole batch before each step.

        That is what ONNX Runtime computes on one thread. On several, each thread quantises its own part of the batch.
        """
        r = require_input(r, "input 2")
        bias, lengths, first_hidden, first_cell, peepholes, w_scale, w_zero, r_scale, r_zero = pad_inputs(others, 9)
        w = _float_weights(w, require_input(w_scale, "W's scale"), require_input(w_zero, "W's zero point"))
        r = _float_weights(r, require_input(r_scale, "R's scale"), require_input(r_zero, "R's zero point"))
        lstm = self._float_lstm()
        steps, batch, _ = x.shape
        directions, _, hidden_size = r.shape
        if lengths is None:
            lengths = np.full(batch, steps)
        longest = int(lengths.max(initial=0))
        if longest:
            x = _round_to_8_bits(x[:longest])

        state_shape = (directions, batch, hidden_size)
        hidden = np.zeros(state_shape, np.float32) if first_hidden is None else first_hidden.copy()
        cell = np.zeros(state_shape, np.float32) if first_cell is None else first_cell.copy()
        y = np.zeros((steps, *state_shape), np.float32)
        last_hidden = np.zeros(state_shape, np.float32)
        for direction in range(directions):
            is_reversed = direction == 1 or lstm.direction == "reverse"
            for step in range(longest):
                (active,) = np.nonzero(step < lengths)  # These are the samples that have not ended yet.
                times = lengths[active] - 1 - step if is_reversed else step
                old_hidden, old_cell = hidden[:, active], cell[:, active]
                old_hidden[direction] = _round_to_8_bits(hidden[direction])[active]
                # The float kernel takes a step in every direction, of which only the current one is kept.
                tokens = x[times, active][None]
                _, new_hidden, new_cell = lstm.compute(tokens, w, r, bias, None, old_hidden, old_cell, peepholes)
                if self.present_outputs[0] or step == 0:
                    # The runtime reads the next state from Y, where samples that have ended are 0. That matters,
                    # because they count towards the range over which the state is quantised.
                    hidden[direction] = 0
                hidden[direction, active] = new_hidden[direction]
                last_hidden[direction, active] = new_hidden[direction]
                y[times, direction, active] = new_hidden[direction]
                cell[direction, active] = new_cell[direction]
        cell[:, lengths == 0] = 0
        return y, last_hidden, cell

    def _float_lstm(self) -> ops.LSTM:
        return self.node_attributes.to_standard_op(ops.LSTM, *_LSTM_ATTRIBUTES)

    def _expect_quantization(self, ctx: Context, directions: Dim, scale: MaybeType, zero_point: MaybeType) -> None:
        """Expect a scale and a zero point for each direction, or for each direction and output channel."""
        dims: list[Dim | int] = [directions]
        if scale is not None and scale.rank == 2:
            dims.append(_GATES * self.hidden_size)
        expect_shape(ctx, scale, *dims)
        expect_shape(ctx, zero_point, *dims)
        if zero_point is not None and zero_point.rank == 2 and not _are_uniform_zero_points(zero_point):
            ctx.doubt("zero points for each channel must be equal if they are unsigned, and 0 if they are signed")


def _are_uniform_zero_points(zero_points: TensorType) -> bool:
    """Return True if the zero points are known to be all 0, or unsigned and all equal, as the runtime needs."""
    if zero_points.values is None:
        return False
    distinct = set(zero_points.values)
    return distinct == {0} or (zero_points.dtype == "uint8" and len(distinct) == 1)


def _build_float_weights(weights: Value, scale: MaybeValue, zero_point: MaybeValue) -> Value:
    """Build the nodes that compute `_float_weights`."""
    scale = require_input(scale, "a scale")
    zero_point = require_input(zero_point, "a zero point").astype("float32")
    scale, zero_point = ops.Reshape()(scale, [0, -1, 1]), ops.Reshape()(zero_point, [0, -1, 1])
    return (weights.transpose(0, 2, 1).astype("float32") - zero_point) * scale


def _float_weights(weights: Array, scale: Array, zero_point: Array) -> Array:
    """Return 8-bit weights as floats, in the layout of the standard LSTM."""
    per_channel = len(weights), -1, 1
    return (weights.swapaxes(1, 2).astype(np.float32) - zero_point.reshape(per_channel)) * scale.reshape(per_channel)


def _round_to_8_bits(x: Array) -> Array:
    """Return the floats that `x` stands for once it is quantised over its whole range."""
    quantized, scale, zero_point = ops.DynamicQuantizeLinear().compute(x)
    return (quantized.astype(np.float32) - zero_point) * scale
