"""Rules for those of ONNX Runtime's contrib ops that neither their axes nor their decompositions cover.

The classes of these ops need the `onnx` package, so this module and `group_query` are imported only when a model has
such an op.
"""

from opgraph import ops
from opgraph.dims import maximum
from opgraph.dims.expr import product
from opgraph.errors import AdaptationError
from opgraph.formats.onnx.contrib.quantized import QLinearConv, QLinearGlobalAveragePool
from opgraph.formats.onnx.contrib.recurrent import DynamicQuantizeLSTM
from opgraph.graph import Node, Value
from opgraph.ops.building.helpers import as_scalar
from opgraph.ops.neural.quantization import round_and_saturate
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.padded import Padded, unpadded_axis
from opgraph.transforms.static.rules.recurrent import run_to_real_length
from opgraph.transforms.static.rules.tables import REWRITES, RULES
from opgraph.transforms.static.sizes import RealSizes
from opgraph.types import ElementType


@RULES.register(DynamicQuantizeLSTM)
def _quantized_lstm(builder: Builder, node: Node, x: Padded, *others: Padded | None) -> list[Padded] | None:
    """The op takes its range from the steps up to the longest length, but from all samples, so none may be padding."""
    if 1 in x.padded_axes:
        reason = "it quantises all samples with one range, which padded samples would change"
        raise AdaptationError(f"{reason}; give the batch size {x.dims[1]} a number instead of bounds")
    return run_to_real_length(builder, node, (x, *others), time_axis=0) if x.padded_axes == {0} else None


@RULES.register(QLinearGlobalAveragePool)
def _quantized_mean(builder: Builder, node: Node, x: Padded, *parameters: Padded | None) -> Padded | None:
    """Sum in integers and scale once, in the order of ONNX Runtime's kernel, so that the result is rounded alike."""
    assert isinstance(node.op, QLinearGlobalAveragePool)
    axes = list(range(1, x.rank - 1) if node.op.is_channels_last else range(2, x.rank))
    scalars = [as_scalar(parameter.value) for parameter in parameters if parameter is not None]
    if x.padded_axes.isdisjoint(axes) or len(scalars) != 4:
        return None
    x_scale, x_zero, y_scale, y_zero = scalars
    centered = Padded(x.value.astype("int32") - x_zero.astype("int32"), x.layout)
    sums = ops.ReduceSum()(builder.mask(centered, axes, 0).value, axes)
    count = builder.real_count(maximum(product(x.dims[axis] for axis in axes), 1), ElementType.FLOAT32)
    means = round_and_saturate(sums.astype("float32") * (x_scale / (y_scale * count)), y_zero, x.value.dtype)
    return Padded(means, tuple(unpadded_axis(1) if axis in axes else own for axis, own in enumerate(x.layout)))


@REWRITES.register(QLinearConv)
def _standard_quantized_conv(_sizes: RealSizes, node: Node) -> Value:
    """Use the standard op of the same name, for which ONNX Runtime has the same kernel."""
    assert isinstance(node.op, QLinearConv)
    return node.op.decompose(*node.inputs)
