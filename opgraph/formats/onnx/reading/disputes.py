"""Finds the nodes whose attributes mean one thing in ONNX's spec and another in ONNX Runtime.

Such a disagreement is called a dispute; docs/limits.md lists them under "Disputed corners". opgraph takes neither side.
The importer wraps the node's op in `Disputed`, whose shape rule claims only what both readings allow. It also reports
the dispute to inference, so that the node is not folded and `accepts` does not vouch for the model.

For example, the spec counts the dilations of a pooling in its SAME padding, and the runtime does not. The two then give
different spatial sizes, so such a MaxPool is inferred with its batch and channels but with unknown spatial sizes.
"""

import enum
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.dims import Dim, at_least
from opgraph.errors import OpgraphError
from opgraph.formats.onnx.adapters import adapter_for
from opgraph.formats.onnx.op_mapping import boolean_attribute_names, find_op_class
from opgraph.formats.onnx.reading.functions import ForeignNode
from opgraph.formats.onnx.reading.node_importer import ImportedOp, import_op
from opgraph.formats.onnx.schemas import OpSpec, check_node
from opgraph.graph import Context, Op, Value, constant
from opgraph.graph.inference.rules import infer_output_types
from opgraph.ops import MaxPool
from opgraph.ops.common.attributes import Windowed
from opgraph.ops.foreign import Foreign
from opgraph.ops.neural.convolution import Convolution
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import Array, Tensor, TensorType, ValueType
from opgraph.types.value_types import inner_tensor_type, without_shape


class DisputeScope(enum.Enum):
    """The part of the outputs on which the spec and the runtime may disagree."""

    ELEMENTS = enum.auto()
    """They agree on the shapes."""
    ELEMENTS_IF_INPUT_LEFT_OVER = enum.auto()
    """They agree on the shapes, and also on the elements if the last window leaves none of the input over."""
    SPATIAL_SIZES = enum.auto()
    """They agree on the rank, the batch and the channels."""
    RANK = enum.auto()
    """They agree only on the element types."""


class Dispute(NamedTuple):
    """A disagreement about one node."""

    reason: str
    """The explanation that the user sees."""
    scope: DisputeScope = DisputeScope.ELEMENTS
    is_defined_by_spec: bool = True
    """False if the spec gives the node no meaning, so that there is none to convert it by."""


def find_dispute(op: Op, attributes: Mapping[str, object], opset: int) -> Dispute | None:
    """Return the dispute, if any, about a built-in op that was read from these ONNX attributes at this opset."""
    if not attributes:  # No op is disputed at its defaults.
        return None
    if (reason := describe_unclear_flag(op, attributes)) is not None:
        return Dispute(reason, DisputeScope.RANK, is_defined_by_spec=False)
    if name := adapter_for(type(op)).attribute_with_newer_value(op, opset):
        return Dispute(f"opset {opset} has no {name}={attributes[name]!r}", is_defined_by_spec=False)

    # The remaining disputes are all about SAME padding.
    if not isinstance(op, Windowed) or not op.auto_pad.name.startswith("SAME"):
        return None
    if isinstance(op, Convolution) and max(op.dilations, default=1) > 1:
        return Dispute("ONNX Runtime refuses dilations with SAME padding")
    if isinstance(op, Pool):
        if tuple(op.window.extents) != op.kernel:
            return Dispute("ONNX Runtime leaves dilations out of SAME padding", DisputeScope.SPATIAL_SIZES)
        if any(stride - size > _harmless_leftover(op, opset) for stride, size in zip(op.strides, op.kernel)):
            reason = "ONNX Runtime crops, or fails, where SAME padding meets a stride above the kernel"
            return Dispute(reason, DisputeScope.ELEMENTS_IF_INPUT_LEFT_OVER)
    return None


def describe_unclear_flag(op: Op, attributes: Mapping[str, object]) -> str | None:
    """Return a complaint about the first boolean attribute that is neither 0 nor 1, or None if there is none."""
    for name in boolean_attribute_names(type(op)):
        if attributes.get(name, 0) not in (0, 1):
            return f"runtimes differ on {name}={attributes[name]}, which is neither 0 nor 1"
    return None


def _harmless_leftover(op: Pool, opset: int) -> int:
    """Return how many elements of an axis may follow the last window before the runtime departs from the spec."""
    is_strict = isinstance(op, MaxPool) or (isinstance(op, ops.AvgPool) and opset < 19)
    return 0 if is_strict else 1


def _is_leftover_harmless(ctx: Context, op: Op, opset: int, x: ValueType | None, y: TensorType) -> bool:
    """Return whether the windows of a pooling from `x` to `y` provably reach close enough to the end of each axis."""
    if not isinstance(op, Pool) or not isinstance(x, TensorType) or x.known_dims is None or y.known_dims is None:
        return False
    axes = zip(y.dims[2:], op.window.strides, op.kernel)
    window_ends = [(count - 1) * stride + kernel for count, stride, kernel in axes]
    leftover = _harmless_leftover(op, opset)
    return all(ctx.decide(at_least(end + leftover, size)) for end, size in zip(window_ends, x.dims[2:]))


class Disputed(Foreign):
    """A node that is in dispute. Its outputs have only the types that both the spec and the runtime allow.

    It is evaluated and converted as the spec says, and it is written back to ONNX as it was read.
    """

    payload: ForeignNode
    by_spec: ImportedOp
    """The op that the node is according to the spec, with any constant inputs that its attributes stand for."""
    dispute: Dispute
    data_inputs = slice(None)

    @property
    def has_disputed_sizes(self) -> bool:
        """Whether the two readings give different sizes. The nodes downstream may then fit only one of them."""
        return self.dispute.scope is DisputeScope.SPATIAL_SIZES

    def infer(self, ctx: Context, *inputs: ValueType | None) -> list[ValueType]:
        """Infer the types by the spec, and then forget the part of them that is in dispute."""
        reason, scope = self.dispute.reason, self.dispute.scope
        operands = [*inputs, *(None if tensor is None else tensor.type for tensor in self.by_spec.constant_inputs)]
        if scope is DisputeScope.RANK:  # What one reading requires of the inputs' shapes, the other may not.
            operands = [None if operand is None else without_shape(operand) for operand in operands]
        outputs = list(infer_output_types(self.by_spec.op, operands, ctx))
        if scope is DisputeScope.ELEMENTS_IF_INPUT_LEFT_OVER:
            pooled = inner_tensor_type(outputs[0])
            if _is_leftover_harmless(ctx, self.by_spec.op, self.payload.opset, inputs[0], pooled):
                return outputs

        ctx.dispute(reason)
        if scope is DisputeScope.RANK:
            return [y.like(None) if isinstance(y, TensorType) else without_shape(y) for y in outputs]
        tensors = list(map(inner_tensor_type, outputs))
        if scope is DisputeScope.SPATIAL_SIZES:
            return [y.like([*y.dims[:2], *(ctx.unknown(reason) for _ in y.dims[2:])]) for y in tensors]
        return [y.like() for y in tensors]  # This keeps the shape, and drops what is known of the elements.

    def means_the_same_at(self, spec: OpSpec, opset: int) -> bool:
        """Return whether the node, written as it was, would be the same op in the same dispute at another opset."""
        node = self.payload.node
        if find_op_class(node.op_type, opset) is not find_op_class(node.op_type, self.payload.opset):
            return False  # This is so for DFT, whose default axis has changed.
        try:
            check_node(node, spec, opset)
            op = import_op(type(self.by_spec.op), node, self.undeclared_attributes(), spec, opset).op
        except OpgraphError:
            return False
        return op == self.by_spec.op and find_dispute(op, self.undeclared_attributes(), opset) == self.dispute

    def compute(self, *inputs: Array) -> Array:
        constants = (None if tensor is None else tensor.read() for tensor in self.by_spec.constant_inputs)
        return self.by_spec.op.compute(*inputs, *constants)

    def can_fold(self, *inputs: Tensor | None) -> bool:
        return self.dispute.is_defined_by_spec

    def decompose(self, *inputs: Value) -> Value | tuple[Value, ...] | None:
        if not self.dispute.is_defined_by_spec:
            return None
        constants = (None if tensor is None else constant(tensor) for tensor in self.by_spec.constant_inputs)
        return self.by_spec.op(*inputs, *constants)

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim | None:
        return self.by_spec.op.macs(inputs, outputs)
