"""Importers, exporters and lowerings for OpenVINO's softmax and normalization layers.

OpenVINO has no LayerNormalization or InstanceNormalization. Both are lowered, that is rewritten on export, to its more
general layer MVN (mean-variance normalization) followed by a scale and a bias. MVN and NormalizeL2 have no exact
counterpart in ONNX, so they are ops of their own here.
"""

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS
from opgraph.conversion.target import Illegality
from opgraph.formats.openvino.attributes import AttributeReader
from opgraph.formats.openvino.layers.export_support import (
    LOWERINGS,
    LayerSpec,
    export_attributes,
    openvino_has_no,
    register_check,
    register_exporter,
)
from opgraph.formats.openvino.layers.import_support import (
    Outputs,
    ParsedLayer,
    apply_op,
    register_importer,
    require_supported,
)
from opgraph.graph import Context, Node, Op, Value
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import (
    cast_to,
    full,
    sizes_of,
    upcast_floats,
)
from opgraph.ops.neural.normalization import align_to_channels
from opgraph.types import ElementType, TensorType

# A smaller epsilon is too inexact in float16, which still holds the usual 1e-5 to within 0.3%.
_MIN_FLOAT16_EPSILON = 9e-6


@register_importer("SoftMax", "LogSoftmax")
def _import_softmax(layer: ParsedLayer) -> Outputs:
    """The layers are ONNX's ops, except that their default axis is 1."""
    op_class = ops.Softmax if layer.type == "SoftMax" else ops.LogSoftmax
    return apply_op(op_class(axis=layer.attribute("axis", "int", 1)), *layer.inputs)


@register_exporter(ops.Softmax, ops.LogSoftmax)
def _export_softmax(op: Op, x: Value) -> LayerSpec:
    """SoftMax is written in opset 8, the first that takes a negative axis."""
    layer_type, opset = ("SoftMax", 8) if isinstance(op, ops.Softmax) else ("LogSoftmax", 5)
    return LayerSpec(layer_type, opset, [x], export_attributes(op, {"axis": "axis"}))


class MVN(Op):
    """OpenVINO's mean-variance normalization.

    Attributes:
        axes: The axes over which the mean is taken, and then subtracted.
        eps: A small number that prevents a division by zero.
        normalize_variance: Whether the result is also divided by the standard deviation.
        eps_mode: Whether `eps` is added to the variance ("inside_sqrt") or to the deviation ("outside_sqrt").
    """

    axes: tuple[int, ...]
    eps: float
    normalize_variance: bool = True
    eps_mode: str = "inside_sqrt"

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        ctx.axes(self.axes, x.rank)
        return x.like()

    def decompose(self, x: Value) -> Value:
        data = upcast_floats(x)
        mean = ops.ReduceMean(noop_with_empty_axes=not self.axes)
        centered = data - mean(data, int64_constant(self.axes))
        if not self.normalize_variance:
            return cast_to(centered, x.dtype)
        variance = mean(centered * centered, int64_constant(self.axes))
        is_eps_inside = self.eps_mode == "inside_sqrt"
        deviation = ops.Sqrt()(variance + self.eps) if is_eps_inside else ops.Sqrt()(variance) + self.eps
        return cast_to(centered / deviation, x.dtype)


@register_importer("MVN")
def _import_mvn(layer: ParsedLayer) -> Outputs:
    """From opset 6 the axes are an input. Before, they default to the spatial axes, with or without the channels."""
    eps, normalize_variance = layer.attribute("eps", "float"), layer.attribute("normalize_variance", "bool")
    op = MVN(axes=(), eps=eps, normalize_variance=normalize_variance)
    if layer.opset >= 6:
        return apply_op(op.evolve(axes=layer.constant_list(1), eps_mode=layer.attribute("eps_mode")), layer.inputs[0])
    first_axis = 1 if layer.attribute("across_channels", "bool", False) else 2
    axes = layer.attribute("reduction_axes", "ints", []) or range(first_axis, layer.input_rank())
    return apply_op(op.evolve(axes=axes), *layer.inputs)


@register_exporter(MVN)
def _export_mvn(op: MVN, x: Value) -> LayerSpec:
    if not op.axes:
        raise openvino_has_no("use for an MVN over no axes")
    attributes = {"eps": op.eps, "normalize_variance": op.normalize_variance, "eps_mode": op.eps_mode.upper()}
    return LayerSpec("MVN", 6, [x, int64_constant(op.axes)], attributes)


@COMMON_LOWERINGS.register(MVN)
def _mvn_as_layer_normalization(op: MVN, x: Value) -> Value | None:
    """For export to ONNX, rewrite an MVN over the last axes, which must be static, as one LayerNormalization."""
    rank, axis_count = len(x.shape), len(op.axes)
    last_axes = list(range(rank))[-axis_count:]
    if not axis_count or sorted(axis % rank for axis in op.axes) != last_axes:
        return None
    if not op.normalize_variance or op.eps_mode != "inside_sqrt" or not x.shape[-axis_count:].is_static:
        return None
    scale = full(sizes_of(x)[-axis_count:], 1, x.dtype)
    return ops.LayerNormalization(axis=-axis_count, epsilon=op.eps)(x, scale)


@LOWERINGS.register(ops.LayerNormalization)
def _layer_normalization_as_mvn(op: ops.LayerNormalization, x: Value, scale: Value, bias: Value | None = None) -> Value:
    """Normalize over the axes from `axis` on, and then scale and shift, which MVN does not do."""
    axes = tuple(range(len(x.shape))[op.axis :])
    scaled = MVN(axes=axes, eps=op.epsilon)(x) * scale
    return scaled if bias is None else scaled + bias


@LOWERINGS.register(ops.InstanceNormalization)
def _instance_normalization_as_mvn(op: ops.InstanceNormalization, x: Value, scale: Value, bias: Value) -> Value:
    """Normalize over the spatial axes, and then scale and shift each channel."""
    normalized = MVN(axes=tuple(range(2, len(x.shape))), eps=op.epsilon)(x)
    return normalized * align_to_channels(scale, x) + align_to_channels(bias, x)


@register_importer("GroupNormalization")
def _import_group_normalization(layer: ParsedLayer) -> Outputs:
    """The layer is ONNX's op, with a scale and a bias for each channel."""
    op = ops.GroupNormalization(
        num_groups=layer.attribute("num_groups", "int"), epsilon=layer.attribute("epsilon", "float")
    )
    return apply_op(op, *layer.inputs)


@register_exporter(ops.GroupNormalization)
def _export_group_normalization(op: ops.GroupNormalization, x: Value, scale: Value, bias: Value) -> LayerSpec:
    """OpenVINO needs a scale and a bias for each channel, whereas ONNX's opset 18 has one for each group."""
    if not scale.shape[0] == bias.shape[0] == x.shape[1]:
        raise openvino_has_no("GroupNormalization but with parameters for each channel")
    return LayerSpec("GroupNormalization", 12, [x, scale, bias], {"num_groups": op.num_groups, "epsilon": op.epsilon})


@register_importer("BatchNormInference")
def _import_batch_normalization(layer: ParsedLayer) -> Outputs:
    """From opset 5 on, the layer takes its inputs in the order of ONNX's BatchNormalization."""
    require_supported(layer.opset >= 5)
    return apply_op(ops.BatchNormalization(epsilon=layer.attribute("epsilon", "float")), *layer.inputs)


@register_exporter(ops.BatchNormalization)
def _export_batch_normalization(op: ops.BatchNormalization, x: Value, *parameters: Value) -> LayerSpec:
    """The layer has no training mode. It needs a channel axis, and parameters that are vectors of the data's type."""
    are_plain_vectors = all(value.dtype is x.dtype and len(value.shape) == 1 for value in parameters)
    if not are_plain_vectors or x.shape.rank == 1:
        raise openvino_has_no("BatchNormInference for such parameters")
    attributes = export_attributes(op, {"epsilon": "epsilon"}, ignore=("momentum",))
    return LayerSpec("BatchNormInference", 5, [x, *parameters], attributes)


@register_check(MVN, ops.BatchNormalization)
def _check_epsilon(node: Node) -> Illegality | None:
    """Ask for float32 inputs if the epsilon is too small for float16, since OpenVINO rounds it to the data's type."""
    epsilon = node.op.eps if isinstance(node.op, MVN) else node.attributes["epsilon"]
    if node.inputs[0].dtype is not ElementType.FLOAT16 or not 0 < epsilon < _MIN_FLOAT16_EPSILON:
        return None
    float16_inputs = tuple(index for index, x in enumerate(node.inputs) if x.dtype is ElementType.FLOAT16)
    return Illegality(f"float16 cannot hold {epsilon}", inputs=float16_inputs, allowed=frozenset([ElementType.FLOAT32]))


class NormalizeL2(Op):
    """OpenVINO's division by the Euclidean norm. Unlike ONNX's LpNormalization, it has several axes and an epsilon.

    Attributes:
        axes: The axes over which the norm is taken.
        eps: A small number that prevents a division by zero.
        eps_mode: Whether `eps` is added to the sum of squares ("add") or is its least value ("max").
    """

    axes: tuple[int, ...]
    eps: float
    eps_mode: str = "add"

    def decompose(self, x: Value) -> Value:
        if not self.axes:  # OpenVINO then divides each element by itself, and leaves zeros as they are.
            return (x != 0).astype(x.dtype)
        data = upcast_floats(x)
        squares = ops.ReduceSumSquare()(data, int64_constant(self.axes))
        squares = squares + self.eps if self.eps_mode == "add" else ops.Max()(squares, self.eps)
        return cast_to(data / ops.Sqrt()(squares), x.dtype)


@register_importer("NormalizeL2")
def _import_normalize_l2(layer: ParsedLayer) -> Outputs:
    """The axes are the layer's second input, which must be constant."""
    op = NormalizeL2(
        axes=tuple(layer.constant_list(1)), eps=layer.attribute("eps", "float"), eps_mode=layer.attribute("eps_mode")
    )
    return apply_op(op, layer.inputs[0])


@register_exporter(NormalizeL2)
def _export_normalize_l2(op: NormalizeL2, x: Value) -> LayerSpec:
    return LayerSpec("NormalizeL2", 1, [x, int64_constant(op.axes)], {"eps": op.eps, "eps_mode": op.eps_mode})


# LRN (local response normalization). The layer and the op agree only if the window's size is odd, so that it has a
# center, and if the bias is whole: OpenVINO's CPU plugin cuts off a fraction, although its specification does not.

_LRN_XML_NAMES = {name: name for name in ("size", "alpha", "beta", "bias")}


@register_importer("LRN")
def _import_lrn(layer: ParsedLayer) -> Outputs:
    """The layer takes its axes as an input, whereas ONNX's op always works along the channels."""
    require_supported(layer.constant_list(1) == [1] and layer.attribute("size", "int") % 2 == 1)
    op, x = ops.LRN.from_visitor(AttributeReader(layer.attributes, _LRN_XML_NAMES)), layer.inputs[0]
    require_supported(float(op.bias).is_integer())
    if layer.input_rank() >= 4:
        return apply_op(op, x)
    # ONNX Runtime takes only images, so the data gets trailing axes of size 1 for the time being.
    extra_axes = int64_constant(range(layer.input_rank(), 4))
    image = apply_op(ops.Unsqueeze(), x, extra_axes)
    return apply_op(ops.Squeeze(), apply_op(op, image), extra_axes)


@register_exporter(ops.LRN)
def _export_lrn(op: ops.LRN, x: Value) -> LayerSpec:
    """The layer gets the channel axis as its second input."""
    if op.size % 2 == 0:
        raise openvino_has_no("LRN whose window is lopsided")
    if not float(op.bias).is_integer():
        raise openvino_has_no("LRN with a fractional bias")
    return LayerSpec("LRN", 1, [x, int64_constant([1])], export_attributes(op, _LRN_XML_NAMES))
