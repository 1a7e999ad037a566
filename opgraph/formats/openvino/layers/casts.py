"""Importers and exporters for OpenVINO's Convert and ConvertLike, the counterparts of ONNX's Cast and CastLike.

They agree except for *narrow* target types, by which this module means floats of 8 bits and any type of fewer bits.
A conversion to one of those is imported as the op `NarrowingConvert`, and a Cast to one cannot be written as a Convert.
"""

from opgraph import ops
from opgraph.formats.openvino.layers.export_support import (
    LayerSpec,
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
from opgraph.graph import Op, Value
from opgraph.ops.building.helpers import (
    cast_to,
)
from opgraph.types import ElementType
from opgraph.types.element_type import SHORT_NAMES


def is_narrow(dtype: ElementType) -> bool:
    """Return whether this is a float of 8 bits, or any type of fewer."""
    return dtype.bits < 8 or (dtype.is_float and dtype.bits == 8)


class NarrowingConvert(Op):
    """OpenVINO's conversion to a float of 8 bits, or to any type of fewer.

    Unlike ONNX's Cast, it rounds toward zero for integers. For 8-bit floats it rounds to float16 first, and it does
    not saturate.
    """

    is_elementwise = True
    to: ElementType

    def decompose(self, x: Value) -> Value:
        if self.to.is_integer:
            truncated = x.astype("int32") if x.dtype.is_float else x
            return truncated.astype(self.to)
        if self.to.bits < 8:
            return x.astype(self.to)
        return ops.Cast(to=self.to, saturate=False)(x.astype("float16"))


def _convert_first_input(layer: ParsedLayer, dtype: ElementType) -> Value:
    """Return the layer's first input converted to `dtype` as OpenVINO does it."""
    if dtype is layer.input_types[0].dtype or not is_narrow(dtype):
        return apply_op(ops.Cast(to=dtype), layer.inputs[0])
    # For this type, none of ONNX's rounding modes is OpenVINO's.
    require_supported(dtype is not ElementType.FLOAT8_E8M0FNU)
    return apply_op(NarrowingConvert(to=dtype), layer.inputs[0])


@register_importer("Convert")
def _import_convert(layer: ParsedLayer) -> Outputs:
    """A conversion to a type that only OpenVINO has, such as nf4, is not supported."""
    type_name = layer.attribute("destination_type")
    require_supported(type_name in SHORT_NAMES.values())
    return _convert_first_input(layer, ElementType(type_name))


@register_importer("ConvertLike")
def _import_convert_like(layer: ParsedLayer) -> Outputs:
    """The layer is ONNX's CastLike, unless the second input has a narrow type."""
    dtype = layer.input_types[1].dtype
    if dtype is not ElementType.DYNAMIC and is_narrow(dtype):
        return _convert_first_input(layer, dtype)
    return apply_op(ops.CastLike(), *layer.inputs)


@register_exporter(NarrowingConvert)
def _export_narrowing_convert(op: NarrowingConvert, x: Value) -> LayerSpec:
    return LayerSpec("Convert", 1, [x], {"destination_type": op.to})


@register_exporter(ops.Cast)
def _export_cast(op: ops.Cast, x: Value) -> LayerSpec:
    """Convert takes no strings, rounds to narrow types in another way, and does not wrap integers around at 16 bits."""
    if x.dtype is not op.to and ElementType.STRING in (x.dtype, op.to):
        raise openvino_has_no("conversion of strings")
    if x.dtype is not op.to and is_narrow(op.to):
        raise openvino_has_no(f"conversion to {op.to} that rounds and saturates as ONNX's does")
    if op.to.is_integer and op.to.bits == 16 and x.dtype.is_integer and x.dtype not in (op.to, ElementType.UINT8):
        # OpenVINO keeps 16-bit integers in 32 bits, so the upper bits have to be cleared explicitly.
        x = cast_to(x, ElementType.INT32) & 0xFFFF
        if op.to is not ElementType.UINT16:
            x = (x ^ 0x8000) - 0x8000  # This extends bit 15 as the sign.
    return LayerSpec("Convert", 1, [x], {"destination_type": op.to})
