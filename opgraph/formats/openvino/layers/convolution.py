"""Importers, exporters and lowerings for OpenVINO's convolutions and matrix products.

None of these layers has a bias, so lowerings (rewrites that are applied on export) move ONNX's into a separate Add.
Convolutions differ in two more ways. What ONNX calls ConvTranspose is ConvolutionBackpropData. And groups have layers
of their own, whose weights have a leading axis for the group: ONNX's `[G*M, C, 3, 3]` is `[G, M, C, 3, 3]` there.
"""

from opgraph import ops
from opgraph.formats.openvino.attributes import AttributeReader
from opgraph.formats.openvino.layers.export_support import (
    LOWERINGS,
    LayerSpec,
    export_attributes,
    openvino_has_no,
    register_exporter,
)
from opgraph.formats.openvino.layers.import_support import (
    Outputs,
    ParsedLayer,
    apply_op,
    register_importer,
    require_supported,
)
from opgraph.formats.openvino.layers.pooling import fill_window_defaults
from opgraph.graph import Op, Value
from opgraph.ops import PadType
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import (
    reshape_to_sizes,
    sizes_of,
)
from opgraph.ops.neural.convolution import Convolution
from opgraph.ops.neural.normalization import align_to_channels

# These attributes of the ops have the same names in IR.
_XML_NAMES = {name: name for name in ("strides", "dilations", "pads_begin", "pads_end", "auto_pad", "output_padding")}
# Given an output shape, OpenVINO cuts an odd element off at the other end than ONNX does.
_OPPOSITE_PADDING = {PadType.SAME_UPPER: PadType.SAME_LOWER, PadType.SAME_LOWER: PadType.SAME_UPPER}


@register_importer("Convolution", "GroupConvolution", "ConvolutionBackpropData", "GroupConvolutionBackpropData")
def _import_convolution(layer: ParsedLayer) -> Outputs:
    """A transposed layer may have a third input, which is its output shape. Grouped weights need a static shape."""
    x, weights = layer.inputs[:2]
    is_transposed = "Backprop" in layer.type
    op_class = ops.ConvTranspose if is_transposed else ops.Conv
    op = op_class.from_visitor(AttributeReader(layer.attributes, _XML_NAMES))
    if len(layer.inputs) > 2:
        require_supported(op.auto_pad in _OPPOSITE_PADDING)
        op = op.evolve(output_shape=layer.constant_list(2), auto_pad=_OPPOSITE_PADDING[op.auto_pad])
    elif is_transposed and op.auto_pad is not PadType.EXPLICIT:
        op = op.evolve(auto_pad="valid")  # Without an output shape, OpenVINO's automatic padding is none at all.
    if layer.type.startswith("Group"):
        shape = layer.ranked_type(1).static_shape or ()
        require_supported(shape)
        op = op.evolve(group=shape[0])
        weights = apply_op(ops.Reshape(), weights, int64_constant([shape[0] * shape[1], *shape[2:]]))
    return apply_op(op, x, weights)


@register_exporter(ops.Conv, ops.ConvTranspose)
def _export_convolution(op: Convolution, x: Value, weights: Value, bias: Value | None = None) -> LayerSpec:
    """The layer has no attributes for the kernel's size and the number of groups. It reads both from the weights."""
    is_transposed = isinstance(op, ops.ConvTranspose)
    if bias is not None:
        raise openvino_has_no("convolution with a bias")
    if is_transposed and op.auto_pad in (PadType.SAME_UPPER, PadType.SAME_LOWER):
        raise openvino_has_no("such SAME padding here")
    attributes = export_attributes(op, _XML_NAMES, ignore=("kernel", "group"))
    attributes = fill_window_defaults(attributes, len(weights.shape) - 2)
    layer_type = "ConvolutionBackpropData" if is_transposed else "Convolution"
    if op.group == 1:
        return LayerSpec(layer_type, 1, [x, weights], attributes)
    leading_size, *other_sizes = sizes_of(weights)
    grouped_weights = reshape_to_sizes(weights, [op.group, leading_size / op.group, *other_sizes])
    return LayerSpec(f"Group{layer_type}", 1, [x, grouped_weights], attributes)


@LOWERINGS.register(ops.Conv, ops.ConvTranspose)
def _convolution_with_separate_bias(
    op: Convolution, x: Value, weights: Value, bias: Value | None = None
) -> Value | None:
    """Convolve without the bias, and add it afterwards."""
    if bias is None:
        return None
    return op(x, weights) + align_to_channels(bias, weights)


@register_importer("MatMul")
def _import_matmul(layer: ParsedLayer) -> Outputs:
    """The layer can transpose either operand. ONNX needs a Transpose for that, except in a Gemm of float matrices."""
    transpose_a = layer.attribute("transpose_a", "bool", False)
    transpose_b = layer.attribute("transpose_b", "bool", False)
    are_float_matrices = all(operand.shape.rank == 2 and operand.dtype.is_float for operand in layer.input_types)
    if (transpose_a or transpose_b) and are_float_matrices:
        return apply_op(ops.Gemm(trans_a=transpose_a, trans_b=transpose_b), *layer.inputs)
    operands = list(layer.inputs)
    for index, is_transposed in enumerate((transpose_a, transpose_b)):
        if not is_transposed:
            continue
        rank = layer.input_rank(index)
        if rank > 1:  # OpenVINO ignores the flag for a vector.
            operands[index] = apply_op(ops.Transpose(perm=(*range(rank - 2), rank - 1, rank - 2)), operands[index])
    return apply_op(ops.MatMul(), *operands)


@register_exporter(ops.MatMul)
def _export_matmul(op: Op, a: Value, b: Value) -> LayerSpec:
    """Without its transposes, the layer is ONNX's MatMul."""
    return LayerSpec("MatMul", 1, [a, b], {"transpose_a": False, "transpose_b": False})


@register_exporter(ops.Gemm)
def _export_gemm(op: ops.Gemm, a: Value, b: Value, c: Value | None = None) -> LayerSpec:
    """A Gemm is a MatMul layer if it has no bias `c` and its `alpha` is 1. Without a bias, `beta` has no effect."""
    if c is not None:
        raise openvino_has_no("matrix product with a bias")
    attributes = export_attributes(op, {"trans_a": "transpose_a", "trans_b": "transpose_b"}, ignore=("beta",))
    return LayerSpec("MatMul", 1, [a, b], attributes)


@LOWERINGS.register(ops.Gemm)
def _gemm_as_separate_steps(op: ops.Gemm, a: Value, b: Value, c: Value | None = None) -> Value:
    """Compute `alpha * (a @ b) + beta * c` step by step. The product stays a Gemm, which keeps its transposes."""
    product = op.evolve(alpha=1.0, beta=1.0)(a, b)
    if op.alpha != 1:
        product *= op.alpha
    if c is None or op.beta == 0:
        return product
    return product + (c if op.beta == 1 else c * op.beta)


@register_importer("Einsum")
def _import_einsum(layer: ParsedLayer) -> Outputs:
    """The layer is ONNX's Einsum. `layer.attribute` cannot read the equation, whose letter case matters."""
    op = ops.Einsum.from_visitor(AttributeReader(layer.attributes, {"equation": "equation"}))
    return apply_op(op, *layer.inputs)


@register_exporter(ops.Einsum)
def _export_einsum(op: ops.Einsum, *inputs: Value) -> LayerSpec:
    """The equation is written without the spaces that ONNX allows."""
    return LayerSpec("Einsum", 7, inputs, {"equation": op.equation.replace(" ", "")})
