"""The recurrent layers RNN, GRU and LSTM.

`Recurrent` has the shape rule and the loop over directions and time steps. Each layer adds only its number of gates,
its default activations, and `_step`, the formula for one time step.

A number in `input_dtypes` stands for the element type of the input with that index; see `opgraph.graph.traits`.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from opgraph.dims import Dim
from opgraph.errors import InvalidAttributeError
from opgraph.graph import Context, Link, Op, Value
from opgraph.graph.axes import AxisLinks, reduction, scan
from opgraph.ops.common.arrays import cast_like, widen_floats
from opgraph.ops.common.attributes import check_choice
from opgraph.ops.common.checks import expect_nonempty, require_shape
from opgraph.ops.elementwise.activations import (
    Elu,
    HardSigmoid,
    LeakyRelu,
    Relu,
    Sigmoid,
    Softplus,
    Softsign,
    ThresholdedRelu,
)
from opgraph.ops.elementwise.base import Unary
from opgraph.ops.elementwise.unary import Tanh
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import FLOATS

_Activation = Callable[[Array], Array]
_LENGTHS_INDEX = 4  # The position of `lengths` among the inputs. The initial states follow it.


class _Cell(NamedTuple):
    """What a layer uses in every time step of one direction.

    Attributes:
        r: The weights for the hidden state, `[gates*hidden_size, hidden_size]`.
        bias: The bias that goes with `r`, `[gates*hidden_size]`.
        peepholes: An LSTM's weights for the cell state, `[3*hidden_size]`, or None.
        activations: The activation functions, starting with the first one of this direction.
    """

    r: Array
    bias: Array
    peepholes: Array | None
    activations: list[_Activation]


class Recurrent(Op):
    """The base class of RNN, GRU and LSTM.

    The first output has the hidden state after every step, `[steps, directions, batch, hidden_size]`. The others are
    the states after the last step, each `[directions, batch, hidden_size]`.

    Inputs:
        x: The sequences, `[steps, batch, features]`.
        w: The weights for the input, `[directions, gates*hidden_size, features]`.
        r: The weights for the hidden state, `[directions, gates*hidden_size, hidden_size]`.
        bias: The biases for `w` followed by those for `r`, `[directions, 2*gates*hidden_size]`.
        lengths: The number of steps of each sample, ONNX's `sequence_lens`.
        initial: The hidden state before the first step, ONNX's `initial_h`. The default is zeros.

    Attributes:
        hidden_size: The size of a state. It is optional, as `r` tells it.
        direction: `"forward"`, `"reverse"` or `"bidirectional"`.
        layout: Whether the batch axis comes first in `x`, in the initial states and in the outputs.
        clip: If given, the inputs of the gates' activations are clipped to the range from `-clip` to `clip`.
        activations: The names of the activation functions, those of the forward direction first.
        activation_alpha, activation_beta: The parameters of those activations that have any, in the same order.
    """

    input_dtypes = (0, 0, 0, 0, ElementType.INT32, 0)
    element_types = FLOATS
    outputs = (0, 2)
    _gate_count: ClassVar[int]
    _default_activations: ClassVar[tuple[str, ...]]  # These are for one direction.

    hidden_size: int | None = None
    direction: str = "forward"
    layout: bool = False
    clip: float | None = None
    activations: tuple[str, ...] = ()
    activation_alpha: tuple[float, ...] = ()
    activation_beta: tuple[float, ...] = ()

    def validate(self) -> None:
        check_choice(self, "direction", "forward", "reverse", "bidirectional")
        for name in self.activations:
            if name.lower() not in _ACTIVATION_CLASSES:
                raise InvalidAttributeError(f"unknown activation {name!r}")

    def default_output_count(self) -> int:
        _, max_outputs = self.outputs
        return max_outputs

    def infer(
        self,
        ctx: Context,
        x: TensorType,
        w: TensorType,
        r: TensorType,
        bias: TensorType | None = None,
        lengths: TensorType | None = None,
        initial: TensorType | None = None,
    ) -> list[TensorType]:
        return self._infer_with_states(ctx, x, w, r, bias, lengths, [initial])

    def _infer_with_states(
        self,
        ctx: Context,
        x: TensorType,
        w: TensorType,
        r: TensorType,
        bias: TensorType | None,
        lengths: TensorType | None,
        initial_states: list[TensorType | None],
    ) -> list[TensorType]:
        """Check the inputs, and return the types of an LSTM's three outputs. The other layers use the first two."""
        steps, batch, features = ctx.dims(x, 3)
        expect_nonempty(ctx, [features], "the features")
        if self.layout:
            steps, batch = batch, steps
        directions = 2 if self.direction == "bidirectional" else 1
        hidden_size = ctx.dims(r, 3, "R")[2]
        if self.hidden_size is not None:
            hidden_size = ctx.same(hidden_size, self.hidden_size, "hidden_size and the last size of R")

        gates_size = hidden_size * self._gate_count
        ctx.same_dims(ctx.dims(w, 3, "W"), [directions, gates_size, features], "W and what the input calls for")
        require_shape(ctx, r, [directions, gates_size, hidden_size], "R")
        require_shape(ctx, bias, [directions, gates_size * 2], "B")
        require_shape(ctx, lengths, [batch], "the lengths")
        if lengths is not None:
            ctx.require_range(lengths, 0, steps, "the lengths")

        state_dims: Sequence[Dim | int]
        state_dims = [batch, directions, hidden_size] if self.layout else [directions, batch, hidden_size]
        for initial in initial_states:
            if initial is not None:
                initial_dims = ctx.dims(initial, 3, "an initial state")
                state_dims = ctx.same_dims(state_dims, initial_dims, "the state and its initial value")
        history_dims = [state_dims[0], steps, *state_dims[1:]] if self.layout else [steps, *state_dims]
        return [x.like(history_dims), x.like(state_dims), x.like(state_dims)]

    def compute(
        self,
        x: Array,
        w: Array,
        r: Array,
        bias: Array | None = None,
        lengths: Array | None = None,
        initial: Array | None = None,
        initial_cell: Array | None = None,
        peepholes: Array | None = None,
    ) -> tuple[Array, ...]:
        """Run the layer over every step in each direction. Only an LSTM has the last two inputs."""
        data, w, r = widen_floats(self._swap_batch_axis(x)), widen_floats(w), widen_floats(r)
        steps, batch, _ = data.shape
        directions, gates_size, hidden_size = r.shape
        biases = np.zeros((directions, 2 * gates_size), data.dtype) if bias is None else widen_floats(bias)
        activations: list[_Activation] = [op._apply for op in activation_ops(self)]

        states = []
        state_count = self.default_output_count() - 1  # Every output but the first is a state.
        for initial_state in (initial, initial_cell)[:state_count]:
            if initial_state is None:
                states.append(np.zeros((directions, batch, hidden_size), data.dtype))
            else:
                states.append(widen_floats(self._swap_batch_axis(initial_state)).copy())
        history = np.zeros((steps, directions, batch, hidden_size), data.dtype)

        for direction in range(directions):
            projected = data @ w[direction].T + biases[direction, :gates_size]  # This covers all steps at once.
            cell = _Cell(
                r=r[direction],
                bias=biases[direction, gates_size:],
                peepholes=None if peepholes is None else widen_floats(peepholes[direction]),
                activations=activations[direction * len(self._default_activations) :],
            )
            is_reversed = direction == 1 or self.direction == "reverse"
            for step in reversed(range(steps)) if is_reversed else range(steps):
                # Past its length, a sample keeps its states, and its history stays 0.
                active = slice(None) if lengths is None else step < lengths
                new_states = self._step(projected[step], [state[direction] for state in states], cell)
                for state, new_state in zip(states, new_states):
                    state[direction, active] = new_state[active]
                history[step, direction, active] = new_states[0][active]

        if lengths is not None:
            for state in states:
                state[:, lengths == 0] = 0  # The spec is silent on empty sequences, so this follows ONNX Runtime.
        if self.layout:
            history = history.transpose(2, 0, 1, 3)
        return cast_like(history, x), *(cast_like(self._swap_batch_axis(state), x) for state in states)

    def _step(self, projected: Array, states: list[Array], cell: _Cell) -> list[Array]:
        """Return the states after one time step.

        Args:
            projected: The step's input times `w`, plus the bias for `w`, as `[batch, gates*hidden_size]`.
            states: The hidden state and, for an LSTM, the cell state, each `[batch, hidden_size]`.
            cell: The other weights and the activations.
        """
        raise NotImplementedError

    def _swap_batch_axis(self, x: Array) -> Array:
        """Convert the input or a state between the op's `layout` and the one that has the batch axis second."""
        return x.swapaxes(0, 1) if self.layout else x

    def _clip(self, x: Array) -> Array:
        return x if self.clip is None else np.clip(x, -self.clip, self.clip)

    def can_fold(self, x: Tensor, *others: Tensor | None) -> bool:
        """Refuse what the spec gives no meaning: a `clip` that is not positive, and empty sequences."""
        if self.clip is not None and self.clip <= 0:
            return False
        inputs = (x, *others)
        lengths = inputs[_LENGTHS_INDEX] if len(inputs) > _LENGTHS_INDEX else None
        return x.size > 0 and (lengths is None or bool(lengths.read().all()))

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        x, w, r = inputs[:3]
        return x.dims[0] * x.dims[1] * (w.size + r.size)  # Each step of each sample uses every weight once.

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        """Link the batch axis of `x`, of the lengths and of the initial states to each output, and scan the steps."""
        batch_axis, time_axis = (0, 1) if self.layout else (1, 0)
        input_axes = {0: batch_axis, _LENGTHS_INDEX: 0, _LENGTHS_INDEX + 1: batch_axis, _LENGTHS_INDEX + 2: batch_axis}
        output_axes = (0, 0, 0) if self.layout else (2, 1, 1)
        links = []
        for index, axis in input_axes.items():
            if index < len(inputs) and inputs[index] is not None:
                links += [Link(index, axis, output_axes[output], output=output) for output in range(len(outputs))]
        steps = scan([(0, time_axis)], [(0, time_axis)] if outputs else [], is_reversed=self.direction != "forward")
        return [*links, steps, reduction([(0, 2), (1, 2)], neutral=0)]


class RNN(Recurrent):
    """Runs a plain recurrent layer, `h = tanh(x @ w.T + h @ r.T + bias)`, over sequences. The outputs are the hidden
    state after every step, and the last one.

    `Recurrent` explains the inputs and the attributes.
    """

    _gate_count = 1
    _default_activations = ("tanh",)

    def _step(self, projected: Array, states: list[Array], cell: _Cell) -> list[Array]:
        (hidden,) = states
        activation = cell.activations[0]
        return [activation(self._clip(projected + hidden @ cell.r.T + cell.bias))]


class GRU(Recurrent):
    """Runs a gated recurrent layer over sequences. The outputs are the hidden state after every step, and the last one.

    The weights list the gates in the order update, reset, hidden. `Recurrent` explains the inputs and the attributes.

    Attributes:
        linear_before_reset: Whether the reset gate applies after the hidden state is multiplied by `r`, not before.
    """

    _gate_count = 3
    _default_activations = ("sigmoid", "tanh")

    linear_before_reset: bool = False

    def _step(self, projected: Array, states: list[Array], cell: _Cell) -> list[Array]:
        (hidden,) = states
        r, bias, _, activations = cell
        split = 2 * r.shape[1]  # The update and reset gates lie before this row, and the hidden gate after it.
        gates = activations[0](self._clip(projected[:, :split] + hidden @ r[:split].T + bias[:split]))
        update, reset = np.split(gates, 2, 1)
        if self.linear_before_reset:
            recurrence = reset * (hidden @ r[split:].T + bias[split:])
        else:
            recurrence = (reset * hidden) @ r[split:].T + bias[split:]
        candidate = activations[1](self._clip(projected[:, split:] + recurrence))
        return [(1 - update) * candidate + update * hidden]


class LSTM(Recurrent):
    """Runs a long short-term memory layer over sequences. The outputs are the hidden state after every step, the last
    hidden state, and the last cell state.

    The weights list the gates in the order input, output, forget, cell. `Recurrent` explains the other inputs and
    attributes.

    Inputs:
        initial_cell: The cell state before the first step, ONNX's `initial_c`.
        peepholes: The weights with which the first three gates see the cell state, `[directions, 3*hidden_size]`.

    Attributes:
        input_forget: Whether the forget gate is 1 minus the input gate.

    Example:
        >>> x = og.parameter("x", "float32", ["T", "B", 10])
        >>> w, r = np.zeros((1, 4 * 8, 10), "float32"), np.zeros((1, 4 * 8, 8), "float32")
        >>> history, hidden, cell = ops.LSTM()(x, w, r)
        >>> print(history.shape, hidden.shape)
        [T, 1, B, 8] [1, B, 8]
    """

    outputs = (0, 3)
    _gate_count = 4
    _default_activations = ("sigmoid", "tanh", "tanh")

    input_forget: bool = False

    def infer(
        self,
        ctx: Context,
        x: TensorType,
        w: TensorType,
        r: TensorType,
        bias: TensorType | None = None,
        lengths: TensorType | None = None,
        initial: TensorType | None = None,
        initial_cell: TensorType | None = None,
        peepholes: TensorType | None = None,
    ) -> list[TensorType]:
        directions, _, hidden_size = ctx.dims(r, 3, "R")
        require_shape(ctx, peepholes, [directions, hidden_size * 3], "P")
        return self._infer_with_states(ctx, x, w, r, bias, lengths, [initial, initial_cell])

    def _step(self, projected: Array, states: list[Array], cell: _Cell) -> list[Array]:
        hidden, memory = states
        gate_activation, candidate_activation, output_activation = cell.activations[:3]
        input_sum, output_sum, forget_sum, candidate_sum = np.split(projected + hidden @ cell.r.T + cell.bias, 4, 1)
        input_peep, output_peep, forget_peep = (0, 0, 0) if cell.peepholes is None else np.split(cell.peepholes, 3)

        input_gate = gate_activation(self._clip(input_sum + input_peep * memory))
        if self.input_forget:
            forget_gate = 1 - input_gate
        else:
            forget_gate = gate_activation(self._clip(forget_sum + forget_peep * memory))
        memory = forget_gate * memory + input_gate * candidate_activation(self._clip(candidate_sum))
        output_gate = gate_activation(self._clip(output_sum + output_peep * memory))
        return [output_gate * output_activation(memory), memory]


# The activations that a layer can name. Two of them are not ops of their own in ONNX.


class _Affine(Unary):
    """Computes `alpha*x + beta`."""

    alpha: float = 1.0
    beta: float = 0.0

    def _apply(self, x: Array) -> Array:
        return self.alpha * x + self.beta

    def decompose(self, x: Value) -> Value:
        return x * self.alpha + self.beta


class _ScaledTanh(_Affine):
    """Computes `alpha * tanh(beta*x)`."""

    def _apply(self, x: Array) -> Array:
        return self.alpha * np.tanh(self.beta * x)

    def decompose(self, x: Value) -> Value:
        return Tanh()(x * self.beta) * self.alpha


_ACTIVATION_CLASSES: dict[str, type[Unary]] = {
    "relu": Relu,
    "sigmoid": Sigmoid,
    "leakyrelu": LeakyRelu,
    "thresholdedrelu": ThresholdedRelu,
    "hardsigmoid": HardSigmoid,
    "elu": Elu,
    "softsign": Softsign,
    "softplus": Softplus,
    "tanh": Tanh,
    "affine": _Affine,
    "scaledtanh": _ScaledTanh,
}


def activation_ops(op: Recurrent) -> list[Unary]:
    """Return a layer's activations as ops: those of the first direction, then those of the second.

    An activation that has an `alpha` or a `beta` takes the next one from the layer's list, for as long as that lasts.
    """
    unused: dict[str, list[Any]] = {"alpha": list(op.activation_alpha), "beta": list(op.activation_beta)}
    result = []
    for name in op.activations or op._default_activations * 2:
        op_class = _ACTIVATION_CLASSES[name.lower()]
        attributes = {}
        for attribute in op_class.declared_attributes():
            if unused[attribute.name]:
                attributes[attribute.name] = unused[attribute.name].pop(0)
        result.append(op_class(**attributes))
    return result
