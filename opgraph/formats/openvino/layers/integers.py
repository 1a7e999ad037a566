"""Imports OpenVINO layers whose first input holds integers.

OpenVINO computes some layers in float32 even if their data are integers, and then rounds and saturates the result. So
in int8, 100 + 100 is 127, where ONNX wraps around to -56. And the Sqrt of the integer 3 is 2, where ONNX takes no
integers at all. `import_integer_layer` reproduces this by putting casts around what the layer's usual importer builds.

"Bytes" here means integers of at most 8 bits.
"""

import numpy as np

from opgraph import ops
from opgraph.formats.openvino.layers.import_support import (
    Importer,
    Outputs,
    ParsedLayer,
    UnsupportedLayerError,
    apply_op,
    is_foldable,
    require_supported,
)
from opgraph.graph import Op, Value
from opgraph.ops.common.arrays import finite_range
from opgraph.types import ElementType

# These layers are computed in floats, for integers of any width or only for bytes.
_IN_FLOATS_FOR_ALL_INTEGERS = frozenset([
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh", "Erf", "Exp", "Log",
    "Sqrt", "Sigmoid", "HSigmoid", "HardSigmoid", "HSwish", "Elu", "Selu", "SoftMax", "LogSoftmax", "MVN", "LRN",
    "AvgPool", "AdaptiveAvgPool",
])  # fmt: skip
_IN_FLOATS_FOR_BYTES = frozenset([
    "Add", "Subtract", "Multiply", "Power", "Negative", "Abs", "PReLU", "MatMul", "Einsum", "ReduceSum", "ReduceProd",
    "ReduceL1",
])  # fmt: skip

# OpenVINO's results for these follow no one rule: it saturates a sum halfway, for instance. So they are not translated.
_UNSUPPORTED_FOR_ALL_INTEGERS = frozenset([
    "NormalizeL2", "GridSample", "ROIAlign", "Convolution", "GroupConvolution", "ConvolutionBackpropData",
    "GroupConvolutionBackpropData", "BatchNormInference", "GroupNormalization",
])  # fmt: skip
_UNSUPPORTED_FOR_BYTES = frozenset(["SquaredDifference", "ReduceMean", "ReduceL2"])

# When OpenVINO folds these on a constant, it rounds toward zero instead of to the nearest integer.
_TRUNCATED_WHEN_FOLDED = frozenset(["Exp", "Log", "Sin"])


class SaturatingCast(Op):
    """Converts float32 values to the nearest integers that the type `to` holds, or with `truncates` toward zero."""

    is_elementwise = True
    to: ElementType
    truncates: bool = False

    def decompose(self, x: Value) -> Value:
        type_min, type_max = map(int, finite_range(self.to.numpy))
        # In float32, the maximum of a wide type rounds up to a number that the type cannot hold.
        upper_bound = np.float32(type_max)
        if int(upper_bound) > type_max:
            upper_bound = np.nextafter(upper_bound, np.float32(0))
        rounded = x if self.truncates else ops.Round()(x)
        return ops.Clip()(rounded, float(type_min), float(upper_bound)).astype(self.to)


def import_integer_layer(layer: ParsedLayer, importer: Importer) -> Outputs:
    """Import a layer whose first input holds integers, computing in floats where OpenVINO does.

    Args:
        layer: The layer.
        importer: The importer that is registered for its type.

    Raises:
        UnsupportedLayerError: If OpenVINO's result on such integers cannot be reproduced.
    """
    is_bytes = layer.input_dtype().bits <= 8
    if layer.type in _UNSUPPORTED_FOR_ALL_INTEGERS or (is_bytes and layer.type in _UNSUPPORTED_FOR_BYTES):
        raise UnsupportedLayerError
    if layer.type == "FakeQuantize":
        require_supported(is_bytes)
        return _import_in_floats(layer, importer)
    # Where OpenVINO folds the arithmetic on bytes, it wraps around, as ONNX does.
    saturates = is_bytes and layer.type in _IN_FLOATS_FOR_BYTES and not all(map(is_foldable, layer.inputs))
    if saturates or layer.type in _IN_FLOATS_FOR_ALL_INTEGERS:
        return _import_in_floats(layer, importer)
    return importer(layer)


def _import_in_floats(layer: ParsedLayer, importer: Importer) -> Value:
    """Import the layer between a conversion of its data to float32 and a saturating conversion back to integers."""
    # The further inputs of these layers are axes or sizes, which must stay integers.
    has_one_data_input = layer.type.startswith("Reduce") or layer.type in ("MVN", "LRN", "AdaptiveAvgPool")
    data_input_count = 1 if has_one_data_input else len(layer.inputs)
    inputs, input_types = list(layer.inputs), list(layer.input_types)
    for index in range(data_input_count):
        inputs[index] = layer.input_as(index, ElementType.FLOAT32)
        input_types[index] = input_types[index].like(dtype=ElementType.FLOAT32)
    result = importer(layer._replace(inputs=inputs, input_types=input_types))
    assert isinstance(result, Value)
    truncates = layer.type in _TRUNCATED_WHEN_FOLDED and layer.try_constant(0) is not None
    return apply_op(SaturatingCast(to=layer.input_dtype(), truncates=truncates), result)
