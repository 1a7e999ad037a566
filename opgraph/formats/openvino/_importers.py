"""OpenVINO layers as our ops. Nothing here infers shapes: ranks come from the file's ports."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ... import ops
from ...dims import exact_ratio
from ...errors import MissingAttributeError
from ...graph import AttributeKind, Node, Op, Value, constant, raw_node
from ...ops import NODES, ints
from ...types import ElementType, TensorType
from ._table import BY_LAYER, REDUCTIONS, WINDOW, FromXml, parse, pool_names

Made = Value | tuple[Value, ...]


class UnsupportedError(Exception):
    """This form of a layer has no counterpart, so it stays opaque."""


class Layer(NamedTuple):
    type: str
    opset: int
    data: dict[str, str]
    inputs: list[Value]
    ports: list[TensorType]  # as the file declares the inputs
    outputs: int

    def get(self, name: str, kind: str = "string", default: Any = None) -> Any:
        if name in self.data:
            found = parse(AttributeKind(kind), name, self.data[name])
            return found.lower() if isinstance(found, str) else found
        if default is None:
            raise MissingAttributeError(f"the attribute {name!r} is required")
        return default

    def numbers(self, at: int) -> list[Any]:
        array = self.inputs[at].constant
        _need(array is not None and array.size <= 1024)
        return np.ravel(array).tolist()  # type: ignore[arg-type]

    def vector(self, at: int) -> Value:
        """An input as the 1-D int64 tensor that our ops take."""
        value, port = self.inputs[at], self.ports[at]
        if (array := value.constant) is not None:
            return value if array.ndim == 1 and array.dtype == np.int64 else ints(self.numbers(at))
        value = value if port.dtype is ElementType.INT64 else make(ops.Cast(to=ElementType.INT64), value)
        return value if port.rank == 1 else make(ops.Reshape(), value, ints([-1]))

    def scalar(self, number: float) -> Value:
        _need(self.ports[0].dtype is not ElementType.DYNAMIC)
        return constant(np.array(number).astype(self.ports[0].dtype.numpy))


def make(op: Op, *inputs: Value | None, outputs: int = 1, kind: type[Node] = Node) -> Any:
    node = raw_node(op, list(inputs), outputs, kind=kind)
    op.validate()
    op.check_arity(inputs, outputs)
    return node.outputs[0] if outputs == 1 else node.outputs


def _need(condition: object) -> None:
    if not condition:
        raise UnsupportedError


_Importer = Callable[[Layer], Made]
_IMPORTERS: dict[str, _Importer] = {}


def _imports(*names: str) -> Callable[[_Importer], _Importer]:
    def register(importer: _Importer) -> _Importer:
        _IMPORTERS.update(dict.fromkeys(map(str.lower, names), importer))
        return importer

    return register


def import_layer(layer: Layer) -> Made:
    _need(layer.opset and layer.get("auto_broadcast", default="numpy") in ("numpy", "none"))
    if importer := _IMPORTERS.get(layer.type.lower()):
        return importer(layer)
    entry = BY_LAYER.get(layer.type.lower())
    if entry is None or (entry.op is ops.GatherND and layer.opset < 8 and layer.get("batch_dims", "int", 0) > 1):
        raise UnsupportedError
    _need(layer.get("reduction", default="none") == "none")
    return make(entry.op.from_visitor(FromXml(layer.data, entry.names)), *layer.inputs)


@_imports("MaxPool", "AvgPool")
def _pool(layer: Layer) -> Made:
    name = "MaxPool" if layer.type.lower() == "maxpool" else "AvgPool"
    node = NODES[name, max(version for kind, version in NODES if kind == name and version <= layer.opset)]
    op = node.op_class.from_visitor(FromXml(layer.data, pool_names(node.op_class)))
    return make(op, *layer.inputs, outputs=op.default_output_count(), kind=node)


@_imports("AdaptiveAvgPool", "AdaptiveMaxPool")
def _adaptive_pool(layer: Layer) -> Made:
    sizes = tuple(layer.numbers(1))
    if "avg" in layer.type.lower():
        return make(ops.AdaptiveAvgPool(output_size=sizes), layer.inputs[0])
    op = ops.AdaptiveMaxPool(
        output_size=sizes, with_indices=True, index_element_type=layer.get("index_element_type", default="i64")
    )
    return make(op, layer.inputs[0], outputs=2)


@_imports("Convolution", "GroupConvolution", "ConvolutionBackpropData", "GroupConvolutionBackpropData")
def _convolution(layer: Layer) -> Made:
    _need(len(layer.inputs) == 2)
    (x, w), backward = layer.inputs, "backprop" in layer.type.lower()
    op = (ops.ConvTranspose if backward else ops.Conv).from_visitor(
        FromXml(layer.data, WINDOW | {"output_padding": "output_padding"})
    )
    if backward and op.auto_pad is not ops.PadType.EXPLICIT:  # without an output shape, OpenVINO then pads nothing
        op = op.evolve(auto_pad="valid")
    if layer.type.lower().startswith("group"):
        shape = layer.ports[1].static_shape or ()
        _need(shape)
        op, w = op.evolve(group=shape[0]), make(ops.Reshape(), w, ints([shape[0] * shape[1], *shape[2:]]))
    return make(op, x, w)


@_imports("MatMul")
def _matmul(layer: Layer) -> Made:
    flags = [layer.get(f"transpose_{side}", "bool", False) for side in "ab"]
    if any(flags) and all(port.rank == 2 and port.dtype.is_float for port in layer.ports):
        return make(ops.Gemm(trans_a=flags[0], trans_b=flags[1]), *layer.inputs)
    _need(not any(flag and not port.rank for flag, port in zip(flags, layer.ports)))
    operands = [
        make(ops.Transpose(perm=(*range(port.rank - 2), port.rank - 1, port.rank - 2)), x)
        if flag and port.rank > 1
        else x
        for x, port, flag in zip(layer.inputs, layer.ports, flags)
    ]
    return make(ops.MatMul(), *operands)


@_imports("Divide")
def _divide(layer: Layer) -> Made:
    a, b = layer.inputs
    if layer.ports[0].dtype.is_integer and layer.get("m_pythondiv", "bool", True):
        a = make(ops.Sub(), a, make(ops.Mod(), a, b))
    return make(ops.Div(), a, b)


@_imports("Mod", "FloorMod")
def _remainder(layer: Layer) -> Made:
    return make(ops.Mod(fmod=layer.type.lower() == "mod"), *layer.inputs)


@_imports("NotEqual")
def _not_equal(layer: Layer) -> Made:
    return make(ops.Not(), make(ops.Equal(), *layer.inputs))


@_imports("SquaredDifference")
def _squared_difference(layer: Layer) -> Made:
    difference = make(ops.Sub(), *layer.inputs)
    return make(ops.Mul(), difference, difference)


@_imports("Round")
def _round(layer: Layer) -> Made:
    _need(layer.get("mode", default="half_to_even") == "half_to_even")
    return make(ops.Round(), *layer.inputs)


@_imports("Clamp")
def _clamp(layer: Layer) -> Made:
    _need(layer.ports[0].dtype.is_float)
    with np.errstate(over="ignore"):
        return make(ops.Clip(), *layer.inputs, *(layer.scalar(layer.get(name, "float")) for name in ("min", "max")))


@_imports("Swish")
def _swish(layer: Layer) -> Made:
    x, *beta = layer.inputs
    return make(ops.Mul(), x, make(ops.Sigmoid(), make(ops.Mul(), x, *beta) if beta else x))


@_imports("HSigmoid", "HardSigmoid")
def _hard_sigmoid(layer: Layer) -> Made:
    alpha, beta = (layer.numbers(1)[0], layer.numbers(2)[0]) if len(layer.inputs) > 1 else (1 / 6, 0.5)
    return make(ops.HardSigmoid(alpha=alpha, beta=beta), layer.inputs[0])


@_imports("PReLU")
def _prelu(layer: Layer) -> Made:
    (x, slope), (data, slopes) = layer.inputs, layer.ports
    if slopes.rank == 1 and data.rank > 2 and slopes.size != 1:  # a vector goes along the channels if it fits them
        _need(data.dims[1].is_static and slopes.size.is_static)
        if data.dims[1] == slopes.size:
            slope = make(ops.Unsqueeze(), slope, ints(range(1, data.rank - 1)))
    return make(ops.PRelu(), x, slope)


@_imports("Gelu")
def _gelu(layer: Layer) -> Made:
    tanh = layer.get("approximation_mode", default="erf") == "tanh"
    return make(ops.Gelu(approximate="tanh" if tanh else "none"), *layer.inputs)


@_imports("MVN")
def _mvn(layer: Layer) -> Made:
    _need(layer.opset >= 6)
    x, axes, epsilon = layer.inputs[0], layer.vector(1), layer.scalar(layer.get("eps", "float"))
    centred = make(ops.Sub(), x, make(ops.ReduceMean(), x, axes))
    if not layer.get("normalize_variance", "bool"):
        return centred
    variance = make(ops.ReduceMean(), make(ops.Mul(), centred, centred), axes)
    if layer.get("eps_mode") == "inside_sqrt":
        return make(ops.Div(), centred, make(ops.Sqrt(), make(ops.Add(), variance, epsilon)))
    return make(ops.Div(), centred, make(ops.Add(), make(ops.Sqrt(), variance), epsilon))


@_imports("BatchNormInference")
def _batch_norm(layer: Layer) -> Made:
    _need(layer.opset >= 5)
    return make(ops.BatchNormalization(epsilon=layer.get("epsilon", "float")), *layer.inputs)


@_imports("LRN")
def _lrn(layer: Layer) -> Made:
    _need(layer.numbers(1) == [1] and layer.get("size", "int") % 2)
    return make(
        ops.LRN.from_visitor(FromXml(layer.data, {n: n for n in ("size", "alpha", "beta", "bias")})), layer.inputs[0]
    )


@_imports("ScaledDotProductAttention")
def _attention(layer: Layer) -> Made:
    (q, k, v, *rest), rank = layer.inputs, layer.ports[1].rank
    _need(
        not layer.get("causal", "bool")
        and len(rest) < 3
        and rank > 1
        and (len(rest) == 2 or layer.ports[0].dims[-1].value)
    )
    scale = rest[1] if len(rest) == 2 else layer.scalar(int(layer.ports[0].dims[-1]) ** -0.5)
    scores = make(
        ops.MatMul(), make(ops.Mul(), q, scale), make(ops.Transpose(perm=(*range(rank - 2), rank - 1, rank - 2)), k)
    )
    if rest and layer.ports[3].dtype is ElementType.BOOL:
        scores = make(ops.Where(), rest[0], scores, layer.scalar(-np.inf))
    elif rest:
        scores = make(ops.Add(), scores, rest[0])
    return make(ops.MatMul(), make(ops.Softmax(), scores), v)


@_imports(*REDUCTIONS)
def _reduction(layer: Layer) -> Made:
    kind = next(op for name, op in REDUCTIONS.items() if name.lower() == layer.type.lower())
    return make(
        kind(keepdims=layer.get("keep_dims", "bool", False), noop_with_empty_axes=True),
        layer.inputs[0],
        layer.vector(1),
    )


@_imports("ShapeOf")
def _shape_of(layer: Layer) -> Made:
    shape, dtype = make(ops.Shape(), *layer.inputs), layer.get("output_type", default="i64")
    return shape if dtype == "i64" else make(ops.Cast(to=dtype), shape)


@_imports("Reshape")
def _reshape(layer: Layer) -> Made:
    return make(ops.Reshape(allowzero=not layer.get("special_zero", "bool")), layer.inputs[0], layer.vector(1))


@_imports("Squeeze", "Unsqueeze", "Tile", "Broadcast")
def _with_vector(layer: Layer) -> Made:
    kind = {"squeeze": ops.Squeeze, "unsqueeze": ops.Unsqueeze, "tile": ops.Tile, "broadcast": ops.Expand}[
        layer.type.lower()
    ]
    _need(layer.get("mode", default="numpy") in ("numpy", "bidirectional"))
    _need(kind is not ops.Tile or layer.ports[1].size == layer.ports[0].rank)
    if kind is ops.Squeeze and len(layer.inputs) > 1 and layer.inputs[1].constant is not None:
        _need(
            all(layer.ports[0].dims[axis].value in (1, None) for axis in layer.numbers(1))
        )  # OpenVINO skips the others
    return make(kind(), layer.inputs[0], *[layer.vector(1) for _ in layer.inputs[1:2]])


@_imports("Transpose")
def _transpose(layer: Layer) -> Made:
    return make(ops.Transpose(perm=tuple(layer.numbers(1)) or None), layer.inputs[0])


@_imports("Gather")
def _gather(layer: Layer) -> Made:
    _need(not layer.get("batch_dims", "int", 0))
    return make(ops.Gather(axis=layer.numbers(2)[0]), *layer.inputs[:2])


@_imports("ScatterElementsUpdate")
def _scatter_elements(layer: Layer) -> Made:
    _need(layer.get("reduction", default="none") == "none")
    return make(ops.ScatterElements(axis=layer.numbers(3)[0]), *layer.inputs[:3])


@_imports("Slice")
def _slice(layer: Layer) -> Made:
    axes = layer.vector(4) if len(layer.inputs) > 4 else None
    return make(ops.Slice(), layer.inputs[0], layer.vector(1), layer.vector(2), axes, layer.vector(3))


@_imports("StridedSlice")
def _strided_slice(layer: Layer) -> Made:
    _need(not any(any(layer.get(f"{name}_mask", "ints", [0])) for name in ("new_axis", "shrink_axis", "ellipsis")))
    _need(layer.ports[1].size.value)
    count = int(layer.ports[1].size)
    steps = layer.numbers(3) if len(layer.inputs) > 3 else [1] * count
    bounds = []
    for at, name, sign in (1, "begin_mask", -1), (2, "end_mask", 1):
        mask = np.array([*layer.get(name, "ints", [0]), *[0] * count][:count], bool)
        whole = ints([(2**63 - 1) * sign * (1 if step > 0 else -1) for step in steps])
        bounds.append(make(ops.Where(), constant(mask), whole, layer.vector(at)) if mask.any() else layer.vector(at))
    return make(ops.Slice(), layer.inputs[0], *bounds, None, ints(steps))


@_imports("Split", "VariadicSplit")
def _split(layer: Layer) -> Made:
    (axis,), x = layer.numbers(1), layer.inputs[0]
    if len(layer.inputs) == 2:
        return make(ops.Split(axis=axis, num_outputs=layer.outputs, even=True), x, outputs=layer.outputs)
    sizes = layer.vector(2)
    if sizes.constant is None or -1 in sizes.constant:  # -1 takes what is left
        size = make(ops.Gather(), make(ops.Shape(), x), ints([axis]))
        rest = make(ops.Sub(), make(ops.Sub(), size, ints([1])), make(ops.ReduceSum(), sizes))
        sizes = make(ops.Where(), make(ops.Equal(), sizes, ints([-1])), rest, sizes)
    return make(ops.Split(axis=axis), x, sizes, outputs=layer.outputs)


@_imports("Pad")
def _pad(layer: Layer) -> Made:
    _need(layer.get("pad_mode") != "symmetric")
    pads = make(ops.Concat(axis=0), layer.vector(1), layer.vector(2))
    return make(ops.Pad(mode=layer.get("pad_mode")), layer.inputs[0], pads, *layer.inputs[3:])


@_imports("Range")
def _range(layer: Layer) -> Made:
    dtype = ElementType(layer.get("output_type", default=layer.ports[0].dtype))
    pairs = zip(layer.inputs, layer.ports)
    return make(ops.Range(), *(x if port.dtype is dtype else make(ops.Cast(to=dtype), x) for x, port in pairs))


@_imports("Interpolate")
def _interpolate(layer: Layer) -> Made:
    modes = {"nearest": "nearest", "linear_onnx": "linear", "linear": "linear", "cubic": "cubic"}
    padded = any((*layer.get("pads_begin", "ints", [0]), *layer.get("pads_end", "ints", [0])))
    _need(layer.opset >= 4 and layer.get("mode") in modes and not padded and not layer.get("antialias", "bool", False))
    by_scales, last = layer.get("shape_calculation_mode") == "scales", 2 if layer.opset >= 11 else 3
    op = ops.Resize(
        mode=modes[layer.get("mode")],
        coordinate_transformation_mode=layer.get("coordinate_transformation_mode", default="half_pixel"),
        nearest_mode=layer.get("nearest_mode", default="round_prefer_floor"),
        cubic_coeff_a=layer.get("cube_coeff", "float", -0.75),
        axes=tuple(layer.numbers(last)) if len(layer.inputs) > last else None,
    )
    if not by_scales:
        return make(op, layer.inputs[0], None, None, layer.vector(1))
    # OpenVINO nudges a scale up before it rounds the size down, which matters only for scales that are not exact.
    scales = layer.inputs[last - 1]
    known = scales.node.inputs[0].constant if isinstance(scales.node.op, ops.Cast) else scales.constant
    _need(known is not None and known.size <= 64 and all(exact_ratio(float(scale)) for scale in np.ravel(known)))
    return make(op, layer.inputs[0], None, scales)


@_imports("DepthToSpace", "SpaceToDepth")
def _blocks(layer: Layer) -> Made:
    _need(layer.ports[0].rank == 4)
    kind = ops.DepthToSpace if layer.type.lower() == "depthtospace" else ops.SpaceToDepth
    mode = "DCR" if layer.get("mode") == "blocks_first" else "CRD"
    return make(kind(blocksize=layer.get("block_size", "int", 1), mode=mode), *layer.inputs)
