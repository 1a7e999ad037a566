"""Says which float32 inputs and outputs of an ONNX node may become float16, so that the model still loads.

For a standard op, ONNX's schema at the model's opset tells which tensors may be float16, and which must share a type.
The tables here add what the schemas leave out: the gaps in ONNX Runtime, and the types of its own ops.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opgraph import ops
from opgraph.formats.onnx.adapters import adapter_for
from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.ml.base import MlOp
from opgraph.formats.onnx.reading.disputes import Disputed
from opgraph.formats.onnx.schemas import OpSpec, formal_types
from opgraph.formats.onnx.writing.node_exporter import to_standard_form
from opgraph.formats.onnx.writing.runtime_workarounds import describe_missing_kernel
from opgraph.graph import Node, Value
from opgraph.types import ElementType

# The inputs that hold positions, counts or settings, and have a type of their own. They stay as they are.
_SETTINGS = {
    ("Dropout", "ratio"),
    ("GridSample", "grid"),
    ("OneHot", "depth"),
    ("OneHot", "indices"),
    ("Resize", "roi"),
}
# The ops whose output has the type of a float input, although the schema gives it a type parameter of its own.
_OUTPUT_FOLLOWS_INPUT = ("SequenceAt", "SequenceConstruct", "SplitToSequence", "ConcatFromSequence", "LinearAttention")
# The contrib ops in which all floats may be float16, each with the outputs that are float32 even then.
_CONTRIB_FLOAT32_OUTPUTS: dict[str, tuple[int, ...]] = {
    "Attention": (),
    "BiasAdd": (),
    "BiasGelu": (),
    "BiasSplitGelu": (),
    "EmbedLayerNormalization": (),
    "FastGelu": (),
    "FusedConv": (),
    "FusedGemm": (),
    "FusedMatMul": (),
    "GatherBlockQuantized": (),
    "Gelu": (),
    "GemmFastGelu": (),
    "GroupNorm": (),
    "GroupQueryAttention": (),
    "MatMulBnb4": (),
    "MatMulNBits": (),
    "MoE": (),
    "MultiHeadAttention": (),
    "NhwcConv": (),
    "QuickGelu": (),
    "RotaryEmbedding": (),
    "SimplifiedLayerNormalization": (1,),
    "SkipGroupNorm": (),
    "SkipLayerNormalization": (1, 2),
    "SkipSimplifiedLayerNormalization": (1, 2),
    "TransposeMatMul": (),
}


class Float16Form(NamedTuple):
    """The positions of a node's float32 inputs and outputs that are float16 when the node runs in float16."""

    inputs: frozenset[int]
    outputs: frozenset[int]


def whole_form(node: Node) -> Float16Form:
    """Return the form in which every float32 input and output of a node is float16."""
    return Float16Form(_float32_positions(node.inputs), _float32_positions(node.outputs))


def foreign_float16_form(node: Node) -> Float16Form | str:
    """Return the float16 form of a node whose op is not built in, or the reason why it has none."""
    if isinstance(node.op, Disputed):
        return "ONNX's spec and ONNX Runtime disagree on what it computes"
    if isinstance(node.op, MlOp):
        return "ONNX's machine learning ops take no float16"
    if not isinstance(node.op, ContribOp):
        return "the op is not known"
    form = whole_form(node)
    has_quantized_cache = node.op.name == "GroupQueryAttention" and not form.inputs.isdisjoint((12, 13))
    if node.op.name not in _CONTRIB_FLOAT32_OUTPUTS or has_quantized_cache:
        return "ONNX Runtime defines it for float32"
    return form._replace(outputs=form.outputs.difference(_CONTRIB_FLOAT32_OUTPUTS[node.op.name]))


def standard_float16_form(node: Node, opset: int) -> Float16Form | str:
    """Return the float16 form of a node of a built-in op, or the reason why it has none.

    Raises:
        FormatError: ONNX cannot write the node as one standard node at this opset.
    """
    spec, _, written_inputs = to_standard_form(node, opset, for_runtime=True)
    if reason := describe_missing_kernel(spec.name, opset, ElementType.FLOAT16):
        return reason
    if spec.name == "Pow" and node.inputs[0].dtype is not ElementType.FLOAT32:
        return "only its exponent is float32"
    if adapter_for(type(node.op)).lacks_second_input(opset):
        positions = [0, *range(2, len(node.inputs))]
    else:
        positions = list(range(len(node.inputs)))

    inputs, type_parameters = set(), set()
    for index in _float32_positions(written_inputs):
        formal = _formal_at(spec._schema.inputs, index)
        if _allows_float16(spec, formal) and (spec.name, formal.name) not in _SETTINGS:
            inputs.add(positions[index])
            type_parameters.add(formal.type_str)

    outputs = set()
    for index in _float32_positions(node.outputs):
        formal = _formal_at(spec._schema.outputs, index)
        if not _allows_float16(spec, formal):
            continue
        if formal.type_str in type_parameters or spec.name in _OUTPUT_FOLLOWS_INPUT or node.op.is_a(ops.SequenceEmpty):
            outputs.add(index)
        else:  # An attribute sets the type, as for the random ops and the windows.
            return "ONNX Runtime cannot give its output in float16"
    if not inputs and not outputs:
        has_settings = any(op_type == spec.name for op_type, _ in _SETTINGS)
        return "its floats are positions or settings" if has_settings else f"it takes no float16 at opset {opset}"
    return Float16Form(frozenset(inputs), frozenset(outputs))


def _float32_positions(values: Sequence[Value | None]) -> frozenset[int]:
    return frozenset(i for i, value in enumerate(values) if value is not None and value.dtype is ElementType.FLOAT32)


def _formal_at(formals: list[Any], index: int) -> Any:
    """Return a schema's input or output at a position. The last one, which may be variadic, takes all the rest."""
    return formals[min(index, len(formals) - 1)]


def _allows_float16(spec: OpSpec, formal: Any) -> bool:
    return not formal_types(spec, formal).isdisjoint(["tensor(float16)", "seq(tensor(float16))"])
