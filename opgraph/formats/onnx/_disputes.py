"""Nodes whose attributes ONNX Runtime reads otherwise than ONNX's spec. See "Disputed corners" in docs/limits.md."""

from collections.abc import Sequence

from ...dims import Dim, at_least
from ...graph import Context, Op, Value, apply_rule
from ...ops import Convolution, Foreign, MaxPool, Pool, Windowed
from ...types import Array, TensorType, ValueType, tensor_inside
from ._functions import Definition


def dispute(op: Op) -> str | None:
    """What the two disagree on, for an op that was read from ONNX."""
    if not isinstance(op, Windowed) or not op.auto_pad.name.startswith("SAME"):
        return None
    if isinstance(op, Convolution) and max(op.dilations, default=1) > 1:
        return "ONNX Runtime refuses dilations with SAME padding"
    if isinstance(op, Pool) and _is_dilated(op):
        return "ONNX Runtime leaves dilations out of SAME padding"
    if isinstance(op, Pool) and any(stride - size > _harmless_gap(op) for stride, size in zip(op.strides, op.kernel)):
        return "ONNX Runtime crops, or fails, where SAME padding meets a stride above the kernel"
    return None


def _is_dilated(op: Pool) -> bool:
    return tuple(op.window.extents) != op.kernel


def _harmless_gap(op: Pool) -> int:
    """How many elements may be left after the last window."""
    return 0 if isinstance(op, MaxPool) else 1


def _leaves_no_gap(ctx: Context, op: Pool, x: TensorType, y: TensorType) -> bool:
    if x.known_dims is None or y.known_dims is None:
        return False
    ends = [(count - 1) * stride + size for count, stride, size in zip(y.dims[2:], op.window.strides, op.kernel)]
    return all(ctx.decide(at_least(end + _harmless_gap(op), size)) for end, size in zip(ends, x.dims[2:]))


class Disputed(Foreign):
    """Has only the types that both allow. It is evaluated and converted by the spec, and written back as it was."""

    payload: Definition
    by_spec: object
    data_inputs = slice(None)

    @property
    def _op(self) -> Op:
        assert isinstance(self.by_spec, Op)
        return self.by_spec

    def infer(self, ctx: Context, *inputs: ValueType | None) -> list[ValueType]:
        op, reason = self._op, str(dispute(self._op))
        found = [tensor_inside(y) for y in apply_rule(op, inputs, ctx)]
        if isinstance(op, Pool) and _is_dilated(op):
            ctx.dispute(reason)
            return [y.like([*y.dims[:2], *(ctx.unknown(reason) for _ in y.dims[2:])]) for y in found]
        if not (
            isinstance(op, Pool) and isinstance(inputs[0], TensorType) and _leaves_no_gap(ctx, op, inputs[0], found[0])
        ):
            ctx.dispute(reason)
        return [*found]

    def compute(self, *inputs: Array) -> Array:
        return self._op.compute(*inputs)

    def decompose(self, *inputs: Value) -> Value | tuple[Value, ...]:
        return self._op(*inputs)

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim | None:
        return self._op.macs(inputs, outputs)
