"""Nodes whose attributes ONNX Runtime reads otherwise than ONNX's spec. See "Disputed corners" in docs/limits.md."""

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
from opgraph.formats.onnx.schemas import OpSpec
from opgraph.graph import Context, Op, Value, constant
from opgraph.graph.inference.rules import infer_output_types
from opgraph.ops import MaxPool
from opgraph.ops.common.windowed import Windowed
from opgraph.ops.foreign import Foreign
from opgraph.ops.neural.convolution import Convolution
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import Array, Tensor, TensorType, ValueType
from opgraph.types.value_types import inner_tensor_type, without_shape


class Extent(enum.Enum):
    """What the two disagree on."""

    ELEMENTS = enum.auto()
    LEFTOVERS = enum.auto()  # the elements, if the last window leaves some of the input over
    SPATIAL_SIZES = enum.auto()
    RANK = enum.auto()


class Dispute(NamedTuple):
    reason: str
    extent: Extent = Extent.ELEMENTS
    is_in_spec: bool = True  # otherwise the spec gives the node no meaning to convert it by


def find_dispute(op: Op, attributes: Mapping[str, object], opset: int) -> Dispute | None:
    """For an op that was read from these attributes."""
    if (unclear := describe_unclear_flag(op, attributes)) is not None:
        return Dispute(unclear, Extent.RANK, is_in_spec=False)
    if late := adapter_for(type(op)).too_early(op, opset):
        return Dispute(f"opset {opset} has no {late}={attributes[late]!r}", is_in_spec=False)
    if not isinstance(op, Windowed) or not op.auto_pad.name.startswith("SAME"):
        return None
    if isinstance(op, Convolution) and max(op.dilations, default=1) > 1:
        return Dispute("ONNX Runtime refuses dilations with SAME padding")
    if isinstance(op, Pool) and tuple(op.window.extents) != op.kernel:
        return Dispute("ONNX Runtime leaves dilations out of SAME padding", Extent.SPATIAL_SIZES)
    if isinstance(op, Pool) and any(
        stride - size > _harmless_gap(op, opset) for stride, size in zip(op.strides, op.kernel)
    ):
        reason = "ONNX Runtime crops, or fails, where SAME padding meets a stride above the kernel"
        return Dispute(reason, Extent.LEFTOVERS)
    return None


def describe_unclear_flag(op: Op, attributes: Mapping[str, object]) -> str | None:
    for name in boolean_attribute_names(op):
        if attributes.get(name, 0) not in (0, 1):
            return f"runtimes differ on {name}={attributes[name]}, which is neither 0 nor 1"
    return None


def _harmless_gap(op: Pool, opset: int) -> int:
    """How many elements may be left after the last window."""
    return 0 if isinstance(op, MaxPool) or (isinstance(op, ops.AvgPool) and opset < 19) else 1


def _leaves_no_gap(ctx: Context, op: Op, opset: int, x: ValueType | None, y: TensorType) -> bool:
    if not isinstance(op, Pool) or not isinstance(x, TensorType) or x.known_dims is None or y.known_dims is None:
        return False
    ends = [(count - 1) * stride + size for count, stride, size in zip(y.dims[2:], op.window.strides, op.kernel)]
    return all(ctx.decide(at_least(end + _harmless_gap(op, opset), size)) for end, size in zip(ends, x.dims[2:]))


class Disputed(Foreign):
    """Has only the types that both allow. It is evaluated and converted by the spec, and written back as it was."""

    payload: ForeignNode
    by_spec: object
    dispute: object
    data_inputs = slice(None)

    @property
    def _op(self) -> Op:
        assert isinstance(self.by_spec, ImportedOp)
        return self.by_spec.op

    @property
    def _moved(self) -> tuple[Tensor | None, ...]:
        assert isinstance(self.by_spec, ImportedOp)
        return self.by_spec.moved

    def infer(self, ctx: Context, *inputs: ValueType | None) -> list[ValueType]:
        assert isinstance(self.dispute, Dispute)
        reason, extent, opset = self.dispute.reason, self.dispute.extent, self.payload.opset
        operands = [*inputs, *(x and x.type for x in self._moved)]
        if extent is Extent.RANK:  # what one reading needs of the inputs, the other may not
            operands = [x and without_shape(x) for x in operands]
        found = list(infer_output_types(self._op, operands, ctx))
        if extent is Extent.LEFTOVERS and _leaves_no_gap(ctx, self._op, opset, inputs[0], inner_tensor_type(found[0])):
            return found
        ctx.dispute(reason)
        if extent is Extent.RANK:
            return [y.like(None) if isinstance(y, TensorType) else without_shape(y) for y in found]
        tensors = list(map(inner_tensor_type, found))
        if extent is Extent.SPATIAL_SIZES:
            return [y.like([*y.dims[:2], *(ctx.unknown(reason) for _ in y.dims[2:])]) for y in tensors]
        return [y.like() for y in tensors]

    @property
    def has_other_sizes_by_spec(self) -> bool:
        """Then the nodes after it, which were made for one reading, may not fit the other."""
        return isinstance(self.dispute, Dispute) and self.dispute.extent is Extent.SPATIAL_SIZES

    def reads_alike_at(self, spec: OpSpec, opset: int) -> bool:
        """Whether the node, as it was written, is the same op in the same dispute at another opset."""
        node = self.payload.node
        if find_op_class(node.op_type, opset) is not find_op_class(node.op_type, self.payload.opset):
            return False  # as for DFT, whose default axis has changed
        try:
            spec._check(node, opset)
            found = import_op(type(self._op), node, self.undeclared_attributes(), spec, opset)
        except OpgraphError:
            return False
        return found.op == self._op and find_dispute(found.op, self.undeclared_attributes(), opset) == self.dispute

    def compute(self, *inputs: Array) -> Array:
        return self._op.compute(*inputs, *(x and x.read() for x in self._moved))

    def can_fold(self, *inputs: Tensor | None) -> bool:
        assert isinstance(self.dispute, Dispute)
        return self.dispute.is_in_spec

    def decompose(self, *inputs: Value) -> Value | tuple[Value, ...] | None:
        assert isinstance(self.dispute, Dispute)
        if not self.dispute.is_in_spec:
            return None
        return self._op(*inputs, *(x and constant(x) for x in self._moved))

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim | None:
        return self._op.macs(inputs, outputs)
