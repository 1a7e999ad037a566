"""OpenVINO computes some layers on integers in float32, and then rounds and saturates the result."""

from collections.abc import Callable

import numpy as np

from opgraph import ops
from opgraph.formats.openvino.layers.import_support import Layer, Made, follows_from_shapes, make, need
from opgraph.graph import Op, Value
from opgraph.ops.common.arrays import finite_range
from opgraph.types import ElementType

_FLOAT32 = ElementType.FLOAT32
_ON_ANY_INTEGERS = frozenset([
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh", "Erf", "Exp", "Log",
    "Sqrt", "Sigmoid", "HSigmoid", "HardSigmoid", "HSwish", "Elu", "Selu", "SoftMax", "LogSoftmax", "MVN", "LRN",
    "AvgPool", "AdaptiveAvgPool",
])  # fmt: skip
_ON_BYTES = frozenset([
    "Add", "Subtract", "Multiply", "Power", "Negative", "Abs", "PReLU", "MatMul", "Einsum", "ReduceSum", "ReduceProd",
    "ReduceL1",
])  # fmt: skip
# OpenVINO's results for these follow no one rule: it saturates a sum half way, for instance. So they stay opaque.
_ERRATIC_ON_ANY_INTEGERS = frozenset([
    "NormalizeL2", "GridSample", "ROIAlign", "Convolution", "GroupConvolution", "ConvolutionBackpropData",
    "GroupConvolutionBackpropData", "BatchNormInference", "GroupNormalization",
])  # fmt: skip
_ERRATIC_ON_BYTES = frozenset(["SquaredDifference", "ReduceMean", "ReduceL2"])
_TRUNCATED_WHEN_FOLDED = frozenset(["Exp", "Log", "Sin"])


class SaturatingCast(Op):
    """Converts float32 values to the nearest integers that the type `to` holds, or with `truncates` toward zero."""

    is_elementwise = True
    to: ElementType
    truncates: bool = False

    def decompose(self, x: Value) -> Value:
        least, most = map(int, finite_range(self.to.numpy))
        highest = np.float32(most)
        if int(highest) > most:
            highest = np.nextafter(highest, np.float32(0))
        return ops.Clip()(x if self.truncates else ops.Round()(x), float(least), float(highest)).astype(self.to)


def read_integer_layer(layer: Layer, importer: Callable[[Layer], Made]) -> Made:
    """A layer whose first input holds integers."""
    is_bytes = layer.dtype().bits <= 8
    need(layer.type not in _ERRATIC_ON_ANY_INTEGERS and not (is_bytes and layer.type in _ERRATIC_ON_BYTES))
    if layer.type == "FakeQuantize":
        need(is_bytes)
        return _read_in_floats(layer, importer)
    # Where OpenVINO folds the arithmetic on bytes, it wraps around, as ONNX does.
    saturates = is_bytes and layer.type in _ON_BYTES and not all(map(follows_from_shapes, layer.inputs))
    return _read_in_floats(layer, importer) if saturates or layer.type in _ON_ANY_INTEGERS else importer(layer)


def _read_in_floats(layer: Layer, importer: Callable[[Layer], Made]) -> Value:
    """The layer between a conversion of its data to float32 and one back to integers."""
    takes_axes = layer.type.startswith("Reduce") or layer.type in ("MVN", "LRN", "AdaptiveAvgPool")
    count = 1 if takes_axes else len(layer.inputs)
    inputs = [layer.converted(at, _FLOAT32) for at in range(count)] + layer.inputs[count:]
    ports = [port.like(dtype=_FLOAT32) for port in layer.ports[:count]] + layer.ports[count:]
    result = importer(layer._replace(inputs=inputs, ports=ports))
    assert isinstance(result, Value)
    truncates = layer.type in _TRUNCATED_WHEN_FOLDED and layer.array(0) is not None
    return make(SaturatingCast(to=layer.dtype(), truncates=truncates), result)
