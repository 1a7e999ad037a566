"""What OpenVINO IR can write."""

from opgraph import ops
from opgraph.conversion.target import Illegality
from opgraph.errors import FormatError, ShapeError
from opgraph.formats.openvino.attributes import DTYPES
from opgraph.formats.openvino.layers.export_support import LOWERINGS, objection_to_new, spec_of
from opgraph.formats.openvino.sources import LayerSource, UnknownLayer
from opgraph.graph import Node, Op
from opgraph.ops.foreign import Foreign
from opgraph.types import ElementType, TensorType

_WIDE = frozenset([ElementType.INT32, ElementType.INT64, ElementType.FLOAT32, ElementType.FLOAT64])
# On integers of 8 and 16 bits these go through floats, and then round and saturate.
_THROUGH_FLOATS = (
    *(ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Neg, ops.Abs, ops.Pow),
    *(ops.MatMul, ops.Einsum, ops.CumSum, ops.ReduceSum),
)


def needs_no_exporter(op: Op) -> bool:
    is_unknown_layer = isinstance(op, ops.Opaque) and isinstance(op.payload, UnknownLayer)
    return is_unknown_layer or op.is_a((ops.Constant, ops.Identity, ops.Parameter))


class IrDialect:
    lowerings = LOWERINGS

    def why_illegal(self, node: Node) -> Illegality | None:
        op = node.op
        for value in (*node.operands, *node.outputs):
            if value is not None and not isinstance(value.local_type, TensorType):
                return Illegality("OpenVINO has only tensors")
            if value is not None and value.dtype not in DTYPES:
                return Illegality(f"OpenVINO has no {value.dtype}")
        if op.is_a(ops.Constant) and node.outputs[0].dtype is ElementType.STRING:
            return Illegality("constants of strings cannot be written")
        is_new = not isinstance(node.source, LayerSource)
        is_untyped = node.inputs and any(value.dtype is ElementType.DYNAMIC for value in node.outputs)
        if is_new and is_untyped and not isinstance(op, Foreign):
            return Illegality("its element type is unknown")
        if needs_no_exporter(op):
            return None
        if is_new and (found := self._to_element_types(node) or objection_to_new(node)) is not None:
            return found
        try:
            spec_of(node)
        except (FormatError, ShapeError) as error:  # the second for an unknown rank
            return Illegality(str(error))
        return None

    @staticmethod
    def _to_element_types(node: Node) -> Illegality | None:
        dtypes = [value.dtype for value in node.inputs if value is not None]
        if ElementType.STRING in dtypes:
            return Illegality("OpenVINO computes nothing on strings")
        if node.op.is_a(_THROUGH_FLOATS) and dtypes[0].is_integer and dtypes[0].bits < 32:
            same = tuple(at for at, value in enumerate(node.inputs) if value is not None and value.dtype is dtypes[0])
            return Illegality(f"OpenVINO rounds and saturates {dtypes[0]}", same, _WIDE)
        return None
