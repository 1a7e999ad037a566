"""The conversion target for OpenVINO IR, which tells the legalizer what can be written.

A node is *legal* if one OpenVINO layer computes the same result. Before a graph is saved, the legalizer
(`opgraph.conversion`) asks `OpenVinoTarget.why_illegal` about each node. It replaces the illegal ones by applying
*lowerings*, which are rewrites into other ops, or by casting their inputs.
"""

from opgraph import ops
from opgraph.conversion.target import Illegality
from opgraph.errors import FormatError, ShapeError
from opgraph.formats.openvino.attributes import SUPPORTED_DTYPES
from opgraph.formats.openvino.layers.export_support import LOWERINGS, export_node, run_checks
from opgraph.formats.openvino.sources import LayerSource, UnknownLayer
from opgraph.graph import Node, Op
from opgraph.ops.foreign import Foreign
from opgraph.types import ElementType, TensorType

# On integers of 8 and 16 bits, OpenVINO computes these ops in floats and then rounds and saturates the result, whereas
# ONNX wraps around. The legalizer avoids that by casting the inputs to one of the wide types.
_SATURATING_OPS = (
    *(ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Neg, ops.Abs, ops.Pow),
    *(ops.MatMul, ops.Einsum, ops.CumSum, ops.ReduceSum),
)
_WIDE_DTYPES = frozenset([ElementType.INT32, ElementType.INT64, ElementType.FLOAT32, ElementType.FLOAT64])


class OpenVinoTarget:
    """The `ConversionTarget` for IR version 11."""

    lowerings = LOWERINGS

    def why_illegal(self, node: Node) -> Illegality | None:
        """Return the reason why the node cannot be written as one layer, or None if it can."""
        op = node.op
        for value in (*node.operands, *node.outputs):
            if value is None:
                continue
            if not isinstance(value.local_type, TensorType):
                return Illegality("OpenVINO has only tensors")
            if value.dtype not in SUPPORTED_DTYPES:
                return Illegality(f"OpenVINO has no {value.dtype}")
        if op.is_a(ops.Constant) and node.outputs[0].dtype is ElementType.STRING:
            return Illegality("constants of strings cannot be written")

        # A node that was read from IR is written back as it came, so it is spared the checks for OpenVINO's quirks.
        is_from_ir = isinstance(node.source, LayerSource)
        is_untyped = bool(node.inputs) and any(value.dtype is ElementType.DYNAMIC for value in node.outputs)
        # A foreign op, whose meaning is unknown, is refused below for the more useful reason that it has no layer.
        if not is_from_ir and is_untyped and not isinstance(op, Foreign):
            return Illegality("its element type is unknown")
        if _needs_no_exporter(op):
            return None
        if not is_from_ir:
            illegality = _check_input_dtypes(node) or run_checks(node)
            if illegality is not None:
                return illegality

        # The last test is a dry run of the op's exporter, which raises if it cannot express the node.
        try:
            export_node(node)
        except (FormatError, ShapeError) as error:  # A ShapeError means that the exporter needs a rank that is unknown.
            return Illegality(str(error))
        return None


def _needs_no_exporter(op: Op) -> bool:
    """Return whether the XML writer handles this op itself."""
    is_unknown_layer = isinstance(op, ops.Opaque) and isinstance(op.payload, UnknownLayer)
    return is_unknown_layer or op.is_a((ops.Constant, ops.Identity, ops.Parameter))


def _check_input_dtypes(node: Node) -> Illegality | None:
    """Return an illegality if OpenVINO cannot compute on the inputs' element types, or gets another result on them."""
    dtypes = [value.dtype for value in node.inputs if value is not None]
    if ElementType.STRING in dtypes:
        return Illegality("OpenVINO computes nothing on strings")
    if node.op.is_a(_SATURATING_OPS) and dtypes[0].is_integer and dtypes[0].bits < 32:
        narrow_inputs = tuple(
            index for index, value in enumerate(node.inputs) if value is not None and value.dtype is dtypes[0]
        )
        return Illegality(f"OpenVINO rounds and saturates {dtypes[0]}", narrow_inputs, _WIDE_DTYPES)
    return None
