"""Poolings, convolutions and matrix products."""

from collections.abc import Mapping
from typing import Any

from opgraph import ops
from opgraph.conversion.target import Illegality
from opgraph.dims import at_least
from opgraph.dims.conditions import all_of
from opgraph.formats.openvino.attributes import PRECISIONS, WINDOW, FromXml
from opgraph.formats.openvino.layers.export_support import LOWERINGS, Spec, checks, exports, lacks, visited
from opgraph.formats.openvino.layers.import_support import Layer, Made, imports, make, need
from opgraph.graph import Node, Op, Value
from opgraph.ops import PadType, RoundingType
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import reshape_to_sizes, size_of, sizes_of, stack_sizes
from opgraph.ops.neural.convolution import Convolution
from opgraph.ops.neural.normalization import align_to_channels
from opgraph.ops.pooling.adaptive import AdaptivePool
from opgraph.ops.pooling.ngraph import NODE_CLASSES, NGraphPool
from opgraph.ops.pooling.sliding import Pool

_CONVOLUTION = WINDOW | {"output_padding": "output_padding"}
# Given an output shape, OpenVINO cuts an odd element at the other end than ONNX does.
_OTHER_END = {PadType.SAME_UPPER: PadType.SAME_LOWER, PadType.SAME_LOWER: PadType.SAME_UPPER}
_CONVOLUTIONS = ("Convolution", "GroupConvolution", "ConvolutionBackpropData", "GroupConvolutionBackpropData")


def _pool_names(kind: type[Op]) -> dict[str, str]:
    return {a.name: "exclude-pad" if a.name == "exclude_pad" else a.name for a in kind.declared_attributes()}


def _filled(data: Mapping[str, object], rank: int) -> dict[str, object]:
    """OpenVINO wants every list of a window at full length."""
    return {name: value if value != () else (0 if "pad" in name else 1,) * rank for name, value in data.items()}


@imports("MaxPool", "AvgPool")
def _read_pool(layer: Layer) -> Made:
    node = NODE_CLASSES[
        layer.type, max(version for kind, version in NODE_CLASSES if kind == layer.type and version <= layer.opset)
    ]
    op = node.op_class.from_visitor(FromXml(layer.data, _pool_names(node.op_class)))
    return make(op, *layer.inputs, outputs=op.default_output_count(), kind=node)


@exports(*(node.op_class for node in NODE_CLASSES.values()))
def _write_pool(op: NGraphPool, x: Value) -> Spec:
    window = op.window
    if window.rank > 3:
        raise lacks("pooling over more than three axes")
    if _fits(op, x) is False:
        raise lacks("pooling whose kernel is longer than the padded input")
    pads = zip(window.extents, window.pads_begin, window.pads_end)
    if isinstance(op, ops.AvgPool) and op.exclude_pad and any(extent <= max(sides) for extent, *sides in pads):
        raise lacks("AvgPool that excludes pads which are as long as its kernel")
    return Spec(op.name, op.version, [x], _filled(visited(op, _pool_names(type(op))), len(op.kernel)))


def _fits(op: Pool, x: Value) -> bool | None:
    """Whether the kernel is no longer than the padded input, which OpenVINO requires however it rounds."""
    window, dims = op.window, x.shape.known_dims
    if window.is_same or window.rounding_type is RoundingType.FLOOR:
        return True
    if dims is None:
        return None
    least = [extent - a - b for extent, a, b in zip(window.extents, window.pads_begin, window.pads_end)]
    return x.facts.decide(all_of(at_least(size, bound) for size, bound in zip(dims[2:], least) if bound > 1))


@checks(NGraphPool)
def _check_pool(node: Node) -> Illegality | None:
    op, x = node.op, node.inputs[0]
    assert isinstance(op, NGraphPool)
    if not _fits(op, x):
        return Illegality("OpenVINO has no pooling whose kernel may be longer than the padded input")
    if len(node.outputs) > 1 and op.window.is_same and not x.shape.is_static:
        return Illegality("OpenVINO leaves out the SAME padding of a MaxPool with indices, unless the shape is static")
    return None


@LOWERINGS.register(ops.MaxPool, ops.AvgPool)
def _versioned_pool(op: ops.MaxPool | ops.AvgPool, x: Value) -> Made | None:
    window = op.window
    rounding = RoundingType.FLOOR if window.is_same else window.rounding_type
    is_dilated, is_torch = max(window.dilations) > 1, rounding is RoundingType.CEIL_TORCH
    if isinstance(op, NGraphPool) or rounding is RoundingType.TRUNCATE or not _fits(op, x):
        return None
    changes: dict[str, Any] = {"rounding_type": rounding}
    if isinstance(op, ops.MaxPool):
        if op.column_major:
            return None
        kind = NODE_CLASSES["MaxPool", 14 if is_torch else 8 if is_dilated or op.with_indices else 1].op_class
    else:
        is_padded = window.is_same or any((*window.pads_begin, *window.pads_end))
        if not op.exclude_pad:
            # OpenVINO counts the overhang in the divisor if there are pads, and not otherwise.
            differs = rounding is not RoundingType.FLOOR and op.counts_overhang != is_padded
            if differs or op.counted_end == "pads_begin":
                return None
        kind = NODE_CLASSES["AvgPool", 16 if is_dilated else 14 if is_torch else 1].op_class
        changes["exclude_pad"] = op.exclude_pad or not is_padded
    return kind(**{a.name: getattr(op, a.name) for a in kind.declared_attributes()} | changes)(x)


@imports("AdaptiveAvgPool", "AdaptiveMaxPool")
def _read_adaptive_pool(layer: Layer) -> Made:
    sizes = tuple(layer.numbers(1))
    if layer.type == "AdaptiveAvgPool":
        return make(ops.AdaptiveAvgPool(output_size=sizes), layer.inputs[0])
    dtype = layer.get("index_element_type", default="i64")
    return make(
        ops.AdaptiveMaxPool(output_size=sizes, with_indices=True, index_element_type=dtype), layer.inputs[0], outputs=2
    )


@exports(ops.AdaptiveAvgPool, ops.AdaptiveMaxPool)
def _write_adaptive_pool(op: AdaptivePool, x: Value) -> Spec:
    bins = stack_sizes([size_of(x, axis) if size == -1 else size for axis, size in enumerate(op.output_size, 2)])
    if not isinstance(op, ops.AdaptiveMaxPool):
        return Spec(op.name, 8, [x, bins])
    spare = [] if op.with_indices else [PRECISIONS[op.index_element_type]]
    return Spec(op.name, 8, [x, bins], {"index_element_type": op.index_element_type}, spare)


@imports(*_CONVOLUTIONS)
def _read_convolution(layer: Layer) -> Made:
    (x, w), is_backward = layer.inputs[:2], "Backprop" in layer.type
    op = (ops.ConvTranspose if is_backward else ops.Conv).from_visitor(FromXml(layer.data, _CONVOLUTION))
    if len(layer.inputs) > 2:
        need(op.auto_pad in _OTHER_END)
        op = op.evolve(output_shape=layer.numbers(2), auto_pad=_OTHER_END[op.auto_pad])
    elif is_backward and op.auto_pad is not PadType.EXPLICIT:  # without an output shape, OpenVINO then pads nothing
        op = op.evolve(auto_pad="valid")
    if layer.type.startswith("Group"):
        shape = layer.shaped(1).static_shape or ()
        need(shape)
        op, w = op.evolve(group=shape[0]), make(ops.Reshape(), w, int64_constant([shape[0] * shape[1], *shape[2:]]))
    return make(op, x, w)


@exports(ops.Conv, ops.ConvTranspose)
def _write_convolution(op: Convolution, x: Value, w: Value, bias: Value | None = None) -> Spec:
    is_backward = isinstance(op, ops.ConvTranspose)
    if bias is not None:
        raise lacks("convolution with a bias")
    if is_backward and op.auto_pad in (PadType.SAME_UPPER, PadType.SAME_LOWER):
        raise lacks("such SAME padding here")
    data = _filled(visited(op, _CONVOLUTION, ("kernel", "group")), len(w.shape) - 2)
    name = "ConvolutionBackpropData" if is_backward else "Convolution"
    if op.group == 1:
        return Spec(name, 1, [x, w], data)
    filters, *rest = sizes_of(w)
    return Spec(f"Group{name}", 1, [x, reshape_to_sizes(w, [op.group, filters / op.group, *rest])], data)


@LOWERINGS.register(ops.Conv, ops.ConvTranspose)
def _bias_apart(op: Convolution, x: Value, w: Value, bias: Value | None = None) -> Value | None:
    return None if bias is None else op(x, w) + align_to_channels(bias, w)


@imports("MatMul")
def _read_matmul(layer: Layer) -> Made:
    flags = [layer.get(f"transpose_{side}", "bool", False) for side in "ab"]
    if any(flags) and all(port.shape.rank == 2 and port.dtype.is_float for port in layer.ports):
        return make(ops.Gemm(trans_a=flags[0], trans_b=flags[1]), *layer.inputs)
    operands = list(layer.inputs)
    for at, is_transposed in enumerate(flags):
        if is_transposed and (rank := layer.rank(at)) > 1:
            operands[at] = make(ops.Transpose(perm=(*range(rank - 2), rank - 1, rank - 2)), operands[at])
    return make(ops.MatMul(), *operands)


@exports(ops.MatMul)
def _write_matmul(op: Op, a: Value, b: Value) -> Spec:
    return Spec("MatMul", 1, [a, b], {"transpose_a": False, "transpose_b": False})


@exports(ops.Gemm)
def _write_gemm(op: ops.Gemm, a: Value, b: Value, c: Value | None = None) -> Spec:
    if c is not None:
        raise lacks("matrix product with a bias")
    return Spec("MatMul", 1, [a, b], visited(op, {"trans_a": "transpose_a", "trans_b": "transpose_b"}, ("beta",)))


@LOWERINGS.register(ops.Gemm)
def _product_apart(op: ops.Gemm, a: Value, b: Value, c: Value | None = None) -> Value:
    product = op.evolve(alpha=1.0, beta=1.0)(a, b)
    if op.alpha != 1:
        product *= op.alpha
    return product if c is None or not op.beta else product + (c if op.beta == 1 else c * op.beta)


@imports("Einsum")
def _read_einsum(layer: Layer) -> Made:
    return make(ops.Einsum.from_visitor(FromXml(layer.data, {"equation": "equation"})), *layer.inputs)


@exports(ops.Einsum)
def _write_einsum(op: ops.Einsum, *inputs: Value) -> Spec:
    return Spec("Einsum", 7, inputs, {"equation": op.equation.replace(" ", "")})
