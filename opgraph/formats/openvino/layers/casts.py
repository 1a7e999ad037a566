"""Conversions between element types."""

from opgraph import ops
from opgraph.formats.openvino.layers.export_support import Spec, exports, lacks
from opgraph.formats.openvino.layers.import_support import Layer, Made, imports, make, need
from opgraph.graph import Op, Value
from opgraph.ops.building.helpers import cast_to
from opgraph.types import ElementType
from opgraph.types.element_type import SHORT_NAMES


def _is_narrow(dtype: ElementType) -> bool:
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
            return (x.astype("int32") if x.dtype.is_float else x).astype(self.to)
        if self.to.bits < 8:
            return x.astype(self.to)
        return ops.Cast(to=self.to, saturate=False)(x.astype("float16"))


def _converted(layer: Layer, dtype: ElementType) -> Value:
    if dtype is layer.ports[0].dtype or not _is_narrow(dtype):
        return make(ops.Cast(to=dtype), layer.inputs[0])
    need(dtype is not ElementType.FLOAT8_E8M0FNU)  # none of ONNX's rounding modes is OpenVINO's
    return make(NarrowingConvert(to=dtype), layer.inputs[0])


@imports("Convert")
def _read_convert(layer: Layer) -> Made:
    need(layer.get("destination_type") in SHORT_NAMES.values())
    return _converted(layer, ElementType(layer.get("destination_type")))


@imports("ConvertLike")
def _read_convert_like(layer: Layer) -> Made:
    dtype = layer.ports[1].dtype
    if dtype is not ElementType.DYNAMIC and _is_narrow(dtype):
        return _converted(layer, dtype)
    return make(ops.CastLike(), *layer.inputs)


@exports(NarrowingConvert)
def _write_narrowing_convert(op: NarrowingConvert, x: Value) -> Spec:
    return Spec("Convert", 1, [x], {"destination_type": op.to})


@exports(ops.Cast)
def _write_cast(op: ops.Cast, x: Value) -> Spec:
    if x.dtype is not op.to and ElementType.STRING in (x.dtype, op.to):
        raise lacks("conversion of strings")
    if x.dtype is not op.to and _is_narrow(op.to):
        raise lacks(f"conversion to {op.to} that rounds and saturates as ONNX's does")
    if op.to.is_integer and op.to.bits == 16 and x.dtype.is_integer and x.dtype not in (op.to, ElementType.UINT8):
        # OpenVINO keeps such integers in 32 bits, and so would not wrap them around.
        x = cast_to(x, ElementType.INT32) & 0xFFFF
        x = x if op.to is ElementType.UINT16 else (x ^ 0x8000) - 0x8000
    return Spec("Convert", 1, [x], {"destination_type": op.to})
