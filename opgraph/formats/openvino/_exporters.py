"""Our ops as OpenVINO layers: first the rewrites into ops that have a layer, then each such op's layer."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ... import ops
from ...errors import FormatError
from ...graph import Node, Value, constant
from ...ops import (
    NODES,
    AdaptivePool,
    AlongAxis,
    Convolution,
    PadType,
    Pool,
    Reduction,
    RoundingType,
    Versioned,
    by_channel,
    ints,
    spatial_axes,
)
from ...passes import lowering
from ...types import ElementType
from ._table import BY_OP, REDUCTIONS, WINDOW, ToXml, pool_names


class Spec(NamedTuple):
    type: str
    opset: int
    inputs: list[Value]
    data: Mapping[str, object] = {}


def _shape_part(op: ops.Shape, x: Value) -> Value:
    axes = range(len(x.shape))[op.start : op.end]
    return ops.Gather()(ops.Shape()(x), ints(axes)) if axes else ints([])


def _versioned_pool(node: Node) -> lowering.Made:
    op: Any = node.op
    window, is_max = op.window, isinstance(op, ops.MaxPool)
    if is_max and op.column_major:
        raise FormatError(f"{node}: OpenVINO has no column-major indices")
    rounding = RoundingType.FLOOR if window.is_same else window.rounding_type
    padded = window.is_same or any((*window.pads_begin, *window.pads_end))
    if (
        not is_max
        and not op.exclude_pad
        and (op.counted_end != "pads_end" or (padded and rounding is not RoundingType.FLOOR))
    ):
        return lowering.padded_pool(node)  # OpenVINO's plugin would count the overhang in the divisor
    name, dilated, torch = (
        "MaxPool" if is_max else "AvgPool",
        max(window.dilations) > 1,
        rounding is RoundingType.CEIL_TORCH,
    )
    version = (
        (14 if torch else 8 if dilated or op.with_indices else 1) if is_max else 16 if dilated else 14 if torch else 1
    )
    kind = NODES[name, version].op_class
    fields = {a.name: getattr(op, a.name) for a in kind.declared_attributes()}
    fields["rounding_type"] = rounding
    if not is_max and not padded:
        fields["exclude_pad"] = True
    return kind(**fields)(*node.inputs)


def lowering_for(node: Node) -> lowering.Lowering | None:
    op, inputs = node.op, node.inputs
    if not op.is_builtin or type(op) not in _HAVE_LAYERS:
        if op.has_decomposition:
            return lowering.decomposed
        if not op.is_builtin:
            return None
    if isinstance(op, Pool) and op.rounding_type is RoundingType.TRUNCATE:
        return lowering.overhanging_pool
    if isinstance(op, ops.LpPool):
        return lowering.lp_pool
    if type(op) in (ops.MaxPool, ops.AvgPool):
        return _versioned_pool
    if isinstance(op, AdaptivePool) and -1 in op.output_size and inputs[0].shape[2:].is_static:
        return lambda node: op.evolve(output_size=op.output_sizes(node.inputs[0].shape[2:]))(*node.inputs)
    if isinstance(op, ops.MaxUnpool):
        return lowering.unpool
    if isinstance(op, AlongAxis) and op.flatten:
        return lowering.decomposed
    if isinstance(op, ops.Gemm) and (op.alpha != 1 or node.input(2) is not None):
        return lowering.decomposed
    if isinstance(op, ops.Conv | ops.ConvTranspose) and node.input(2) is not None:
        return lambda node: (y := op(*node.inputs[:2])) + by_channel(node.inputs[2], y)
    if isinstance(op, ops.Shape) and op != ops.Shape():
        return lambda node: _shape_part(op, *node.inputs)
    if isinstance(op, ops.Max | ops.Min) and len(inputs) != 2:
        return lambda node: reduce(op, node.inputs[1:], ops.Identity()(node.inputs[0]))
    if isinstance(op, ops.Pow) and inputs[0].dtype is not inputs[1].dtype:
        return lambda node: op(node.inputs[0], ops.Cast(to=node.inputs[0].dtype)(node.inputs[1]))
    if isinstance(op, ops.Dropout) and not any(value.is_used for value in node.outputs[1:]):
        training = node.input(2)
        if training is None or training.tensor_type.values == (False,):
            return lambda node: ops.Identity()(node.inputs[0])
    return None


def _visited(node: Node, names: dict[str, str], also: tuple[str, ...] = ()) -> dict[str, object]:
    visitor = ToXml(names)
    node.visit_attributes(visitor)
    if unspoken := [name for name in visitor.unspoken if name not in also]:
        raise FormatError(f"OpenVINO has no counterpart of its attribute {unspoken[0]!r}")
    return visitor.data


def _filled(data: dict[str, object], rank: int) -> dict[str, object]:
    """OpenVINO wants every list of a window at full length."""
    return {name: value if value != () else (0 if "pad" in name else 1,) * rank for name, value in data.items()}


def _convolution(node: Node) -> Spec:
    op = lowering.op_of(node, Convolution)
    x, w = node.inputs[:2]
    data = _filled(_visited(node, WINDOW | {"output_padding": "output_padding"}, ("kernel", "group")), len(w.shape) - 2)
    backward = isinstance(op, ops.ConvTranspose)
    if backward and op.auto_pad in (PadType.SAME_UPPER, PadType.SAME_LOWER):
        raise FormatError("OpenVINO gives SAME padding another meaning here")
    if op.group > 1:
        w = ops.Reshape()(w, ints([op.group, -1, *map(int, w.shape[1:])]))
    name = "ConvolutionBackpropData" if backward else "Convolution"
    return Spec(f"Group{name}" if op.group > 1 else name, 1, [x, w], data)


def _split(node: Node) -> Spec:
    op = lowering.op_of(node, ops.Split)
    x, sizes = node.inputs[0], node.input(1)
    if sizes is None and not op.even:
        count = len(node.outputs)
        part = (ops.Gather()(ops.Shape()(x), ints([op.axis])) + (count - 1)) / count
        sizes = ops.Concat(axis=0)(*[part] * (count - 1), ints([-1]))
    if sizes is None:
        return Spec("Split", 1, [x, ints(op.axis)], {"num_splits": len(node.outputs)})
    return Spec("VariadicSplit", 1, [x, ints(op.axis), sizes])


def _pad(node: Node) -> Spec:
    op = lowering.op_of(node, ops.Pad)
    (x, pads), value, axes = node.inputs[:2], node.input(2), node.input(3)
    rank = len(x.shape)
    if op.mode == "wrap":
        raise FormatError("OpenVINO has no wrap padding")
    sides: Sequence[Value] = ops.Split(num_outputs=2, even=True)(pads, outputs=2)
    if axes is not None:
        sides = [
            ops.ScatterElements()(ints([0] * rank), ops.Mod()(axes, constant(rank, axes.dtype)), side) for side in sides
        ]
    fill = [] if value is None else [ops.Cast(to=x.dtype)(ops.Reshape()(value, ints([])))]
    return Spec("Pad", 12, [x, *sides, *fill], {"pad_mode": op.mode})


def _resize(node: Node) -> Spec:
    op = lowering.op_of(node, ops.Resize)
    x, sizes = node.inputs[0], node.input(3)
    names = {
        "coordinate_transformation_mode": "coordinate_transformation_mode",
        "nearest_mode": "nearest_mode",
        "cubic_coeff_a": "cube_coeff",
    }
    data = _visited(node, names, ("mode", "axes"))
    if op.coordinate_transformation_mode in ("tf_crop_and_resize", "half_pixel_symmetric"):
        raise FormatError(f"OpenVINO has no {op.coordinate_transformation_mode}")
    by_sizes = sizes is not None and sizes.tensor_type.size != 0
    data |= {
        "mode": op.mode.replace("linear", "linear_onnx"),
        "shape_calculation_mode": "sizes" if by_sizes else "scales",
    }
    data |= {"antialias": False, "pads_begin": (0,) * len(x.shape), "pads_end": (0,) * len(x.shape)}
    return Spec("Interpolate", 11, [x, node.inputs[3 if by_sizes else 2], *([ints(op.axes)] if op.axes else [])], data)


def _slice(node: Node) -> Spec:
    (x, starts, ends), axes, steps = node.inputs[:3], node.input(3), node.input(4)
    steps = steps or constant([1] * int(starts.tensor_type.size), starts.dtype)
    return Spec("Slice", 8, [x, starts, ends, steps, *([axes] if axes else [])])


def _reduction(op: Reduction, x: Value, axes: Value | None = None) -> Spec:
    if axes is None or axes.tensor_type.size == 0:
        axes = ints([] if op.noop_with_empty_axes else range(len(x.shape)))
    return Spec(op.name, 4 if op.name in ("ReduceL1", "ReduceL2") else 1, [x, axes], {"keep_dims": op.keepdims})


def _prelu(op: ops.PRelu, x: Value, slope: Value) -> Spec:
    along_last = len(slope.shape) == 1 and slope.shape[0] != 1 and len(x.shape) > 2  # OpenVINO would try the channels
    return Spec("PReLU", 1, [x, ops.Unsqueeze()(slope, ints([0])) if along_last else slope])


def _blocks(op: ops.DepthToSpace | ops.SpaceToDepth, x: Value) -> Spec:
    return Spec(
        op.name, 1, [x], {"block_size": op.blocksize, "mode": "blocks_first" if op.mode == "DCR" else "depth_first"}
    )


def _bins(op: AdaptivePool, x: Value) -> Value:
    sizes = np.array(op.output_size)
    if -1 not in sizes:
        return ints(sizes)
    return ops.Where()(sizes == -1, ops.Gather()(ops.Shape()(x), spatial_axes(x)), sizes)


def _scalars(*values: Value) -> list[Value]:
    return [value if value.shape.rank == 0 else ops.Reshape()(value, ints([])) for value in values]


_BY_NODE: dict[type, Callable[[Node], Spec]] = {
    ops.Conv: _convolution,
    ops.ConvTranspose: _convolution,
    ops.Split: _split,
    ops.Pad: _pad,
    ops.Resize: _resize,
    ops.Slice: _slice,
}
_BY_INPUTS: dict[type, Any] = {
    ops.AdaptiveAvgPool: lambda op, x: Spec(op.name, 8, [x, _bins(op, x)]),
    ops.AdaptiveMaxPool: lambda op, x: Spec(
        op.name, 8, [x, _bins(op, x)], {"index_element_type": op.index_element_type}
    ),
    ops.BatchNormalization: lambda op, *inputs: Spec("BatchNormInference", 5, list(inputs), {"epsilon": op.epsilon}),
    ops.DepthToSpace: _blocks,
    ops.SpaceToDepth: _blocks,
    ops.Div: lambda op, a, b: Spec("Divide", 1, [a, b], {"auto_broadcast": "numpy", "m_pythondiv": False}),
    ops.Expand: lambda op, x, shape: Spec("Broadcast", 3, [x, shape], {"mode": "bidirectional"}),
    ops.Gather: lambda op, x, indices: Spec("Gather", 8, [x, indices, ints(op.axis)], {"batch_dims": 0}),
    ops.Gelu: lambda op, x: Spec("Gelu", 7, [x], {"approximation_mode": "TANH" if op.approximate == "tanh" else "ERF"}),
    ops.Gemm: lambda op, a, b, *_: Spec("MatMul", 1, [a, b], {"transpose_a": op.trans_a, "transpose_b": op.trans_b}),
    ops.LRN: lambda op, x: Spec("LRN", 1, [x, ints([1])], op.field_values()),
    ops.MatMul: lambda op, a, b: Spec("MatMul", 1, [a, b], {"transpose_a": False, "transpose_b": False}),
    ops.Mod: lambda op, a, b: Spec("Mod" if op.fmod else "FloorMod", 1, [a, b], {"auto_broadcast": "numpy"}),
    ops.PRelu: _prelu,
    ops.Range: lambda op, *inputs: Spec("Range", 4, _scalars(*inputs), {"output_type": inputs[0].dtype}),
    ops.Reshape: lambda op, x, shape: Spec("Reshape", 1, [x, shape], {"special_zero": not op.allowzero}),
    ops.Round: lambda op, x: Spec("Round", 5, [x], {"mode": "half_to_even"}),
    ops.Shape: lambda op, x: Spec("ShapeOf", 3, [x], {"output_type": ElementType.INT64}),
    ops.Squeeze: lambda op, *inputs: Spec("Squeeze", 1, [value for value in inputs if value is not None]),
    ops.Tile: lambda op, x, repeats: Spec("Tile", 1, [x, repeats]),
    ops.Transpose: lambda op, x: Spec("Transpose", 1, [x, ints(op.perm or range(len(x.shape))[::-1])]),
    ops.Unsqueeze: lambda op, x, axes: Spec("Unsqueeze", 1, [x, axes]),
}
_BY_INPUTS.update(dict.fromkeys(REDUCTIONS.values(), _reduction))
_HAVE_LAYERS = {*_BY_NODE, *_BY_INPUTS, *BY_OP}


def spec_of(node: Node) -> Spec:
    op, inputs = node.op, list(node.inputs)
    if op.is_a(Versioned):
        return Spec(
            op.name, op.version, inputs, _filled(_visited(node, pool_names(type(op))), len(node.attributes["kernel"]))
        )
    if type(op) is ops.ScatterElements and op.reduction == "none":
        return Spec("ScatterElementsUpdate", 12, [*inputs, ints(op.axis)], {"reduction": "none", "use_init_val": True})
    if isinstance(op, ops.BatchNormalization) and op.training_mode:
        raise FormatError("OpenVINO has no training mode")
    if type(op) in _BY_NODE:
        return _BY_NODE[type(op)](node)
    if type(op) in _BY_INPUTS:
        return _BY_INPUTS[type(op)](op, *inputs)
    if (entry := BY_OP.get(type(op))) is None:
        raise FormatError(f"the op {op.name} cannot be converted to OpenVINO IR")
    broadcasts = op.is_elementwise and len(inputs) > 1
    return Spec(
        entry.layer,
        entry.opset,
        inputs,
        _visited(node, entry.names) | ({"auto_broadcast": "numpy"} if broadcasts else {}),
    )
