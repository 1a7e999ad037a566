"""Normalisations, and softmax."""

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS
from opgraph.conversion.target import Illegality
from opgraph.formats.openvino.attributes import FromXml
from opgraph.formats.openvino.layers.export_support import LOWERINGS, Spec, checks, exports, lacks, visited
from opgraph.formats.openvino.layers.import_support import Layer, Made, imports, make, need
from opgraph.graph import Context, Node, Op, Value
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import cast_to, full, sizes_of, upcast_floats
from opgraph.ops.neural.normalization import align_to_channels
from opgraph.types import ElementType, TensorType

_LEAST_FLOAT16_EPSILON = 9e-6  # float16 holds the usual 1e-5 to within 0.3%


@imports("SoftMax", "LogSoftmax")
def _read_softmax(layer: Layer) -> Made:
    kind = ops.Softmax if layer.type == "SoftMax" else ops.LogSoftmax
    return make(kind(axis=layer.get("axis", "int", 1)), *layer.inputs)


@exports(ops.Softmax, ops.LogSoftmax)
def _write_softmax(op: Op, x: Value) -> Spec:
    name, opset = ("SoftMax", 8) if isinstance(op, ops.Softmax) else ("LogSoftmax", 5)
    return Spec(name, opset, [x], visited(op, {"axis": "axis"}))


class MVN(Op):
    """Takes off the mean over some axes and, with `normalize_variance`, divides by the deviation."""

    axes: tuple[int, ...]
    eps: float
    normalize_variance: bool = True
    eps_mode: str = "inside_sqrt"

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        ctx.axes(self.axes, x.rank)
        return x.like()

    def decompose(self, x: Value) -> Value:
        data, mean = upcast_floats(x), ops.ReduceMean(noop_with_empty_axes=not self.axes)
        centred = data - mean(data, int64_constant(self.axes))
        if self.normalize_variance:
            variance = mean(centred * centred, int64_constant(self.axes))
            centred /= (
                ops.Sqrt()(variance + self.eps) if self.eps_mode == "inside_sqrt" else ops.Sqrt()(variance) + self.eps
            )
        return cast_to(centred, x.dtype)


@imports("MVN")
def _read_mvn(layer: Layer) -> Made:
    op = MVN(axes=(), eps=layer.get("eps", "float"), normalize_variance=layer.get("normalize_variance", "bool"))
    if layer.opset >= 6:
        return make(op.evolve(axes=layer.numbers(1), eps_mode=layer.get("eps_mode")), layer.inputs[0])
    first = 1 if layer.get("across_channels", "bool", False) else 2
    return make(op.evolve(axes=layer.get("reduction_axes", "ints", []) or range(first, layer.rank())), *layer.inputs)


@exports(MVN)
def _write_mvn(op: MVN, x: Value) -> Spec:
    if not op.axes:
        raise lacks("use for an MVN over no axes")
    data = {"eps": op.eps, "normalize_variance": op.normalize_variance, "eps_mode": op.eps_mode.upper()}
    return Spec("MVN", 6, [x, int64_constant(op.axes)], data)


@COMMON_LOWERINGS.register(MVN)
def _mvn_as_layer_norm(op: MVN, x: Value) -> Value | None:
    rank, count = len(x.shape), len(op.axes)
    is_last = count and sorted(axis % rank for axis in op.axes) == list(range(rank))[-count:]
    if not (is_last and op.normalize_variance and op.eps_mode == "inside_sqrt" and x.shape[-count:].is_static):
        return None
    ones = full(sizes_of(x)[-count:], 1, x.dtype)
    return ops.LayerNormalization(axis=-count, epsilon=op.eps)(x, ones)


@LOWERINGS.register(ops.LayerNormalization)
def _layer_norm(op: ops.LayerNormalization, x: Value, scale: Value, bias: Value | None = None) -> Value:
    rank = len(x.shape)
    scaled = MVN(axes=tuple(range(rank)[op.axis :]), eps=op.epsilon)(x) * scale
    return scaled if bias is None else scaled + bias


@LOWERINGS.register(ops.InstanceNormalization)
def _instance_norm(op: ops.InstanceNormalization, x: Value, scale: Value, bias: Value) -> Value:
    return MVN(axes=tuple(range(2, len(x.shape))), eps=op.epsilon)(x) * align_to_channels(scale, x) + align_to_channels(
        bias, x
    )


@imports("GroupNormalization")
def _read_group_norm(layer: Layer) -> Made:
    op = ops.GroupNormalization(num_groups=layer.get("num_groups", "int"), epsilon=layer.get("epsilon", "float"))
    return make(op, *layer.inputs)


@exports(ops.GroupNormalization)
def _write_group_norm(op: ops.GroupNormalization, x: Value, scale: Value, bias: Value) -> Spec:
    if not scale.shape[0] == bias.shape[0] == x.shape[1]:
        raise lacks("GroupNormalization but with parameters for each channel")
    return Spec("GroupNormalization", 12, [x, scale, bias], {"num_groups": op.num_groups, "epsilon": op.epsilon})


@imports("BatchNormInference")
def _read_batch_norm(layer: Layer) -> Made:
    need(layer.opset >= 5)
    return make(ops.BatchNormalization(epsilon=layer.get("epsilon", "float")), *layer.inputs)


@exports(ops.BatchNormalization)
def _write_batch_norm(op: ops.BatchNormalization, x: Value, *parameters: Value) -> Spec:
    if any(each.dtype is not x.dtype or len(each.shape) != 1 for each in parameters) or x.shape.rank == 1:
        raise lacks("BatchNormInference for such parameters")
    return Spec("BatchNormInference", 5, [x, *parameters], visited(op, {"epsilon": "epsilon"}, ("momentum",)))


@checks(MVN, ops.BatchNormalization)
def _check_epsilon(node: Node) -> Illegality | None:
    """OpenVINO rounds these layers' epsilon to the type of the data."""
    epsilon = node.op.eps if isinstance(node.op, MVN) else node.attributes["epsilon"]
    in_float16 = tuple(at for at, x in enumerate(node.inputs) if x.dtype is ElementType.FLOAT16)
    if 0 in in_float16 and 0 < epsilon < _LEAST_FLOAT16_EPSILON:
        return Illegality(f"float16 cannot hold {epsilon}", in_float16, frozenset([ElementType.FLOAT32]))
    return None


class NormalizeL2(Op):
    """Divides by the Euclidean norm over some axes. `eps` is added to the sum of squares, or is its least value."""

    axes: tuple[int, ...]
    eps: float
    eps_mode: str = "add"

    def decompose(self, x: Value) -> Value:
        if not self.axes:  # each element is then divided by itself, and zeros stay
            return (x != 0).astype(x.dtype)
        data = upcast_floats(x)
        squares = ops.ReduceSumSquare()(data, int64_constant(self.axes))
        norm = ops.Sqrt()(squares + self.eps if self.eps_mode == "add" else ops.Max()(squares, self.eps))
        return cast_to(data / norm, x.dtype)


@imports("NormalizeL2")
def _read_normalize(layer: Layer) -> Made:
    op = NormalizeL2(axes=tuple(layer.numbers(1)), eps=layer.get("eps", "float"), eps_mode=layer.get("eps_mode"))
    return make(op, layer.inputs[0])


@exports(NormalizeL2)
def _write_normalize(op: NormalizeL2, x: Value) -> Spec:
    return Spec("NormalizeL2", 1, [x, int64_constant(op.axes)], {"eps": op.eps, "eps_mode": op.eps_mode})


_LRN = {name: name for name in ("size", "alpha", "beta", "bias")}


@imports("LRN")
def _read_lrn(layer: Layer) -> Made:
    need(layer.numbers(1) == [1] and layer.get("size", "int") % 2)
    op, x = ops.LRN.from_visitor(FromXml(layer.data, _LRN)), layer.inputs[0]
    need(float(op.bias).is_integer())  # OpenVINO's CPU plugin cuts off a fraction, which its spec does not
    if layer.rank() >= 4:
        return make(op, x)
    added = int64_constant(range(layer.rank(), 4))  # ONNX Runtime takes only images
    return make(ops.Squeeze(), make(op, make(ops.Unsqueeze(), x, added)), added)


@exports(ops.LRN)
def _write_lrn(op: ops.LRN, x: Value) -> Spec:
    if op.size % 2 == 0:
        raise lacks("LRN whose window is lopsided")
    if not float(op.bias).is_integer():
        raise lacks("LRN with a fractional bias")
    return Spec("LRN", 1, [x, int64_constant([1])], visited(op, _LRN))
