"""Recurrent layers."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from opgraph.dims import Dim
from opgraph.errors import InvalidAttributeError
from opgraph.graph import Context, Link, Op, Value
from opgraph.ops.common.arrays import cast_like, widen_floats
from opgraph.ops.common.attributes import check_choice
from opgraph.ops.common.checks import expect_nonempty, require_shape
from opgraph.ops.elementwise import activations as activations
from opgraph.ops.elementwise.base import Unary
from opgraph.ops.elementwise.unary import Tanh
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import FLOATS

_Maybe = TensorType | None
_Activation = Callable[[Array], Array]


class _Affine(Unary):
    alpha: float = 1.0
    beta: float = 0.0

    def _apply(self, x: Array) -> Array:
        return self.alpha * x + self.beta

    def decompose(self, x: Value) -> Value:
        return x * self.alpha + self.beta


class _ScaledTanh(_Affine):
    def _apply(self, x: Array) -> Array:
        return self.alpha * np.tanh(self.beta * x)

    def decompose(self, x: Value) -> Value:
        return Tanh()(x * self.beta) * self.alpha


_NAMED = ("Relu", "Sigmoid", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Elu", "Softsign", "Softplus")
_ACTIVATIONS: dict[str, type[Unary]] = {name.lower(): getattr(activations, name) for name in _NAMED}
_ACTIVATIONS |= {"tanh": Tanh, "affine": _Affine, "scaledtanh": _ScaledTanh}


class Recurrent(Op):
    """Gives every step's hidden state, then the last states. `layout` puts the batch axis first."""

    input_dtypes = (0, 0, 0, 0, ElementType.INT32, 0)
    element_types = FLOATS
    outputs = (0, 2)
    _gates: ClassVar[int]
    _default_activations: ClassVar[tuple[str, ...]]
    hidden_size: int | None = None
    direction: str = "forward"
    layout: bool = False
    clip: float | None = None
    activations: tuple[str, ...] = ()
    activation_alpha: tuple[float, ...] = ()
    activation_beta: tuple[float, ...] = ()

    def validate(self) -> None:
        check_choice(self, "direction", "forward", "reverse", "bidirectional")
        if unknown := [name for name in self.activations if name.lower() not in _ACTIVATIONS]:
            raise InvalidAttributeError(f"unknown activation {unknown[0]!r}")

    def default_output_count(self) -> int:
        return self.outputs[1]

    def infer(
        self,
        ctx: Context,
        x: TensorType,
        w: TensorType,
        r: TensorType,
        bias: _Maybe = None,
        lengths: _Maybe = None,
        initial: _Maybe = None,
    ) -> list[TensorType]:
        return self._types(ctx, x, w, r, bias, lengths, [initial])

    def _types(
        self,
        ctx: Context,
        x: TensorType,
        w: TensorType,
        r: TensorType,
        bias: _Maybe,
        lengths: _Maybe,
        initial: list[_Maybe],
    ) -> list[TensorType]:
        steps, batch, features = ctx.dims(x, 3)
        expect_nonempty(ctx, [features], "the features")
        if self.layout:
            steps, batch = batch, steps
        ways, hidden = 2 if self.direction == "bidirectional" else 1, ctx.dims(r, 3, "R")[2]
        if self.hidden_size is not None:
            hidden = ctx.same(hidden, self.hidden_size, "hidden_size and the last size of R")
        ctx.same_dims(ctx.dims(w, 3, "W"), [ways, hidden * self._gates, features], "W and what the input calls for")
        require_shape(ctx, r, [ways, hidden * self._gates, hidden], "R")
        require_shape(ctx, bias, [ways, hidden * self._gates * 2], "B")
        require_shape(ctx, lengths, [batch], "the lengths")
        if lengths is not None:
            ctx.require_range(lengths, 0, steps, "the lengths")
        state: Sequence[Dim | int] = [batch, ways, hidden] if self.layout else [ways, batch, hidden]
        for given in filter(None, initial):
            state = ctx.same_dims(state, ctx.dims(given, 3, "an initial state"), "the state and its initial value")
        every = [state[0], steps, *state[1:]] if self.layout else [steps, *state]
        return [x.like(every), x.like(state), x.like(state)]

    def _clipped(self, x: Array) -> Array:
        return x if self.clip is None else np.clip(x, -self.clip, self.clip)

    def _step(
        self, fed: Array, states: list[Array], r: Array, bias: Array, extra: Array | None, functions: list[_Activation]
    ) -> list[Array]:
        raise NotImplementedError

    def compute(self, x: Array, w: Array, r: Array, *optional: Array | None) -> tuple[Array, ...]:
        bias, lengths, *initial, peepholes = (*optional, *[None] * 5)[:5]
        data, w, r = widen_floats(x.swapaxes(0, 1) if self.layout else x), widen_floats(w), widen_floats(r)
        (steps, batch, _), (ways, width, hidden) = data.shape, r.shape
        biases = np.zeros((ways, 2 * width), data.dtype) if bias is None else widen_floats(bias)
        last = [
            np.zeros((ways, batch, hidden), data.dtype)
            if s is None
            else widen_floats(s.swapaxes(0, 1) if self.layout else s).copy()
            for s in initial[: self.outputs[1] - 1]
        ]
        every = np.zeros((steps, ways, batch, hidden), data.dtype)
        functions: list[_Activation] = [op._apply for op in activation_ops(self)]
        for way in range(ways):
            fed = data @ w[way].T + biases[way, :width]
            mine = functions[way * len(self._default_activations) :]
            extra = None if peepholes is None else widen_floats(peepholes[way])
            for step in range(steps)[:: -1 if way or self.direction == "reverse" else 1]:
                live = slice(None) if lengths is None else step < lengths
                states = self._step(fed[step], [s[way] for s in last], r[way], biases[way, width:], extra, mine)
                for kept, new in zip(last, states):
                    kept[way, live] = new[live]
                every[step, way, live] = states[0][live]
        for state in last if lengths is not None else ():
            state[:, lengths == 0] = 0  # as in ONNX Runtime; the spec does not say
        if self.layout:
            every, last = every.transpose(2, 0, 1, 3), [state.swapaxes(0, 1) for state in last]
        return tuple(cast_like(part, x) for part in (every, *last))

    def can_fold(self, x: Tensor, *others: Tensor | None) -> bool:
        lengths = others[3] if len(others) > 3 else None
        if self.clip is not None and self.clip <= 0:  # the spec gives such a threshold no meaning
            return False
        return x.size > 0 and (lengths is None or bool(lengths.read().all()))

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[0].dims[0] * inputs[0].dims[1] * (inputs[1].size + inputs[2].size)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        batch = int(not self.layout)
        axes = {0: batch, 4: 0, 5: batch, 6: batch}  # of the input, the lengths and the initial states
        given = [(at, axis) for at, axis in axes.items() if at < len(inputs) and inputs[at] is not None]
        places = (0, 0, 0) if self.layout else (2, 1, 1)
        return [Link(*each, places[output], output=output) for each in given for output in range(len(outputs))]


def activation_ops(op: Recurrent) -> list[Unary]:
    """Those of the first direction, then those of the second. Each takes the next alpha and beta if it has a use."""
    remaining: dict[str, list[Any]] = {"alpha": list(op.activation_alpha), "beta": list(op.activation_beta)}
    found = []
    for name in op.activations or op._default_activations * 2:
        kind = _ACTIVATIONS[name.lower()]
        taken = {a.name: remaining[a.name].pop(0) for a in kind.declared_attributes() if remaining[a.name]}
        found.append(kind(**taken))
    return found


class RNN(Recurrent):
    """A plain recurrent layer."""

    _gates, _default_activations = 1, ("tanh",)

    def _step(
        self, fed: Array, states: list[Array], r: Array, bias: Array, extra: Array | None, functions: list[_Activation]
    ) -> list[Array]:
        return [functions[0](self._clipped(fed + states[0] @ r.T + bias))]


class GRU(Recurrent):
    """A gated recurrent layer, with gates in the order update, reset, hidden."""

    _gates, _default_activations = 3, ("sigmoid", "tanh")
    linear_before_reset: bool = False

    def _step(
        self, fed: Array, states: list[Array], r: Array, bias: Array, extra: Array | None, functions: list[_Activation]
    ) -> list[Array]:
        (h,), cut = states, 2 * r.shape[1]
        update, reset = np.split(functions[0](self._clipped(fed[:, :cut] + h @ r[:cut].T + bias[:cut])), 2, 1)
        if self.linear_before_reset:
            recurrent = reset * (h @ r[cut:].T + bias[cut:])
        else:
            recurrent = (reset * h) @ r[cut:].T + bias[cut:]
        return [(1 - update) * functions[1](self._clipped(fed[:, cut:] + recurrent)) + update * h]


class LSTM(Recurrent):
    """A long short-term memory layer, with gates in the order input, output, forget, cell."""

    outputs = (0, 3)
    _gates, _default_activations = 4, ("sigmoid", "tanh", "tanh")
    input_forget: bool = False

    def infer(
        self,
        ctx: Context,
        x: TensorType,
        w: TensorType,
        r: TensorType,
        bias: _Maybe = None,
        lengths: _Maybe = None,
        initial: _Maybe = None,
        initial_cell: _Maybe = None,
        peepholes: _Maybe = None,
    ) -> list[TensorType]:
        ways, _, hidden = ctx.dims(r, 3, "R")
        require_shape(ctx, peepholes, [ways, hidden * 3], "P")
        return self._types(ctx, x, w, r, bias, lengths, [initial, initial_cell])

    def _step(
        self, fed: Array, states: list[Array], r: Array, bias: Array, extra: Array | None, functions: list[_Activation]
    ) -> list[Array]:
        (h, cell), (gate, squash, emit) = states, functions[:3]
        i, o, f, c = np.split(fed + h @ r.T + bias, 4, 1)
        peep_i, peep_o, peep_f = (0, 0, 0) if extra is None else np.split(extra, 3)
        let_in = gate(self._clipped(i + peep_i * cell))
        keep = 1 - let_in if self.input_forget else gate(self._clipped(f + peep_f * cell))
        cell = keep * cell + let_in * squash(self._clipped(c))
        return [gate(self._clipped(o + peep_o * cell)) * emit(cell), cell]
