"""Knows what the older supported releases of the `onnx` package lack, so that an error can name the one to install.

Schemas, function bodies and the text syntax all come from the installed `onnx`. A model that needs more than it has is
refused, with a message that ends as in "needs onnx 1.19 or later, but onnx 1.18.0 is installed".
"""

import onnx

from opgraph.types import ElementType

# The release that introduced each opset and IR version that the oldest supported release lacks.
RELEASE_BY_OPSET = {24: "1.19", 25: "1.20", 26: "1.21", 27: "1.22", 28: "1.23", 29: "1.24"}
RELEASE_BY_IR_VERSION = {12: "1.19", 13: "1.20", 14: "1.23"}

# The opset that introduced each op of those opsets.
OPSET_BY_LATER_OP = {
    "Swish": 24,
    "TensorScatter": 24,
    "BitCast": 26,
    "CumProd": 26,
    "CausalConvWithState": 27,
    "LinearAttention": 27,
    "SwiGLU": 28,
    "DequantizePacked": 29,
    "Expm1": 29,
    "GeGLU": 29,
    "GroupedMatMul": 29,
    "Log1p": 29,
    "LogCumSumExp": 29,
    "Pack": 29,
    "Unpack": 29,
}

# The opset at which each attribute of those opsets was added to an op that already existed.
OPSET_BY_LATER_ATTRIBUTE = {
    ("Cast", "round_mode"): 24,
    ("CastLike", "round_mode"): 24,
    ("Attention", "left_window_size"): 25,
    ("Attention", "right_window_size"): 25,
    ("Range", "stash_type"): 27,
    ("SpaceToDepth", "mode"): 28,
    ("CausalConvWithState", "dilation"): 29,
    ("HammingWindow", "alpha"): 29,
    ("HammingWindow", "beta"): 29,
    ("LinearAttention", "v_num_heads"): 29,
    ("MeanVarianceNormalization", "epsilon"): 29,
}

# The IR version that introduced each element type that IR version 4 lacks.
IR_VERSION_BY_DTYPE = {
    ElementType.FLOAT8_E4M3FN: 9,
    ElementType.FLOAT8_E4M3FNUZ: 9,
    ElementType.FLOAT8_E5M2: 9,
    ElementType.FLOAT8_E5M2FNUZ: 9,
    ElementType.INT4: 10,
    ElementType.UINT4: 10,
    ElementType.FLOAT4_E2M1FN: 11,
    ElementType.FLOAT8_E8M0FNU: 12,
    ElementType.INT2: 13,
    ElementType.UINT2: 13,
    ElementType.FLOAT6_E2M3FN: 14,
    ElementType.FLOAT6_E3M2FN: 14,
}
MISSING_DTYPES = frozenset(dtype for dtype, since in IR_VERSION_BY_DTYPE.items() if since > onnx.IR_VERSION)
"""The element types that the installed `onnx` does not have."""

HAS_ML_DTYPES = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16).name == "bfloat16"
"""Whether `onnx` holds types such as bfloat16 as opgraph does. Release 1.18 uses float32 or integers in their place."""

TEXT_SYNTAX_RELEASE = "1.23"
HAS_EXACT_TEXT_SYNTAX = onnx.IR_VERSION >= 14  # These came with the same release.
"""Whether `onnx` prints a model without loss. Earlier releases round floats to six digits, in attributes too."""


def needs_release(release: str | None) -> str:
    """Return the end of a sentence about something that the installed `onnx` lacks.

    `release` is the first release that has it, or None if that is not known.
    """
    needed = "a later onnx" if release is None else f"onnx {release} or later"
    return f"needs {needed}, but onnx {onnx.__version__} is installed"


def needs_opset(opset: int) -> str:
    """Return the end of a sentence about an op or an attribute of an opset that the installed `onnx` lacks."""
    return f"came with opset {opset}, which {needs_release(RELEASE_BY_OPSET[opset])}"


def describe_missing_dtype(dtype: ElementType) -> str:
    """Return why one of the `MISSING_DTYPES` cannot be read or written."""
    return f"the element type {dtype} {needs_release(RELEASE_BY_IR_VERSION[IR_VERSION_BY_DTYPE[dtype]])}"
