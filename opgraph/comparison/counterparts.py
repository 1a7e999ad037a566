"""Finds the tensor of the second model that stands for each inner tensor of the first.

Usually that is the tensor of the same name. A quantised model needs more care. Take `y = Relu(c)` with `c = Conv(x)`:

- In QDQ form it may be `y = Conv(x)`, then QuantizeLinear and DequantizeLinear. The quantisation does the Relu's work,
  so `y` still has negative elements, and it is the quantised tensor that stands for the first model's `y`.
- In operator form it may be `c_quantized = QLinearConv(...)`. That is a tensor of integers, which stand for real
  numbers by the scale and zero point that its users are given. Despite its name, it too stands for `y`.
"""

from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.comparison.dependence import non_constant_values
from opgraph.graph import Graph, Node, Value
from opgraph.types import Array
from opgraph.types.tensor import Datum

_QUANTIZED_SUFFIX = "_quantized"  # ONNX Runtime's quantiser adds this to the name of a tensor.
_CLIPPING_OPS = (ops.Relu, ops.Clip)


class _Quantization(NamedTuple):
    """The op and the constants that turn a quantised tensor into real numbers."""

    op: ops.DequantizeLinear
    scale: Array
    zero_point: Array | None


class Counterpart(NamedTuple):
    """A tensor of the second model, and its quantisation if it has one."""

    value: Value
    quantization: _Quantization | None = None

    def real_numbers(self, data: Datum) -> Datum:
        """Return what the tensor's data stands for."""
        if self.quantization is None:
            return data
        op, scale, zero_point = self.quantization
        return op.compute(np.asarray(data), scale, zero_point)


def find_counterparts(first: Graph, second: Graph) -> dict[Value, Counterpart]:
    """Return the counterparts of the tensors that depend on an input. Subgraphs are not looked into."""
    by_name = {value.name: value for value in non_constant_values(second) if value.is_used}
    found: dict[Value, Counterpart] = {}
    for value in non_constant_values(first):
        other = by_name.get(value.name, by_name.get(value.name + _QUANTIZED_SUFFIX))
        counterpart = _as_counterpart(value, other) if other is not None and value.is_used else None
        if counterpart is not None:
            found[value] = counterpart

    for value, counterpart in list(found.items()):
        if counterpart.quantization is None or not value.has_one_user or value.is_output:
            continue
        (user,) = value.users
        if user.op.is_a(_CLIPPING_OPS) and user.outputs[0] not in found and not _is_clipped(counterpart.value):
            found[user.outputs[0]] = found.pop(value)
    return found


def quantized_names(graph: Graph) -> set[str]:
    """Return the names of the tensors that a QuantizeLinear or a DequantizeLinear reads."""
    nodes = (node for node in graph.nodes if node.op.is_a((ops.QuantizeLinear, ops.DequantizeLinear)))
    return {node.inputs[0].name for node in nodes}


def _as_counterpart(value: Value, other: Value) -> Counterpart | None:
    """Return how a tensor whose name fits stands for `value`, or None if its integers have no known meaning."""
    if not value.dtype.is_float:
        return Counterpart(other) if other.name == value.name and not other.dtype.is_float else None
    if other.dtype.is_integer or other.name != value.name:
        quantization = _quantization_of(other)
        return None if quantization is None else Counterpart(other, quantization)
    readers = [user for user in other.users if not user.op.is_a((ops.Shape, ops.Size))]
    if readers and not other.is_output and all(user.op.is_a(ops.QuantizeLinear) for user in readers):
        quantization = _quantization_at(readers[0], 0)
        if quantization is not None and readers[0].inputs[0] is other:
            return Counterpart(readers[0].outputs[0], quantization)
    return Counterpart(other)


def _quantization_of(value: Value) -> _Quantization | None:
    """Return the quantisation that a tensor's users assume, looking past ops such as MaxPool that leave it as it is."""
    pending, seen = [value], {value}
    while pending:
        for user, index in pending.pop().uses:
            if user.op.is_a(ops.DequantizeLinear) or user.op.name.startswith(("QLinear", "QGemm")):
                return _quantization_at(user, index)
            if index == 0 and user.outputs[0].dtype is value.dtype and user.outputs[0] not in seen:
                seen.add(user.outputs[0])
                pending.append(user.outputs[0])
    return None


def _quantization_at(node: Node, index: int) -> _Quantization | None:
    """Return the quantisation of a node's input, from the two inputs after it. Return None unless they are constant."""
    scale, zero_point = node.input(index + 1), node.input(index + 2)
    if scale is None or scale.constant is None or not scale.dtype.is_float:
        return None
    if zero_point is not None and zero_point.constant is None:
        return None
    if isinstance(node.op, ops.QuantizeLinear | ops.DequantizeLinear):
        op = ops.DequantizeLinear(axis=node.op.axis, block_size=node.op.block_size)
    elif scale.constant.size == 1:
        op = ops.DequantizeLinear()
    else:
        return None
    return _Quantization(op, scale.constant, None if zero_point is None else zero_point.constant)


def _is_clipped(quantized: Value) -> bool:
    """Return whether a Relu or a Clip reads a quantised tensor, directly or after a DequantizeLinear."""
    users = list(quantized.users)
    users += [later for user in users if user.op.is_a(ops.DequantizeLinear) for later in user.outputs[0].users]
    return any(user.op.is_a(_CLIPPING_OPS) for user in users)
