"""Forms of standard ops that are valid, but that ONNX Runtime has no kernel for.

A conversion avoids them, so that a model which ran still runs. A node that the file had in such a form is left alone.
"""

from collections.abc import Iterable

from opgraph.formats.onnx.schemas import find_spec
from opgraph.types import ElementType

_INTEGERS = ("int32", "int64")
# Where the runtime runs these in float64 at all, it does so through ONNX's function body, and only at some opsets.
_FLOAT32_ACTIVATIONS = {
    "Elu": (6, 22),
    "HardSigmoid": (6, 22),
    "HardSwish": (14, 22),
    "LeakyRelu": (6, 16),
    "Mish": (18, 22),
    "Selu": (6, 22),
    "Softplus": (1, 22),
    "Softsign": (1, 22),
    "ThresholdedRelu": (10, 22),
}
# By op and version, the element types of the output that have no kernel.
_MISSING_TYPES = {
    **{(name, version): ("float64",) for name, versions in _FLOAT32_ACTIVATIONS.items() for version in versions},
    **{("Where", version): ("bool", "int16", "uint16", "uint64") for version in (9, 16)},
    **{("Clip", version): ("float64",) for version in (6, 11)},
    **{("Gemm", version): _INTEGERS for version in (9, 11, 13)},
    **{("PRelu", version): (*_INTEGERS, "uint32", "float64") for version in (9, 16)},
    **{("MeanVarianceNormalization", version): ("float16", "float64") for version in (9, 13)},
    ("DepthToSpace", 1): ("int8", "uint8"),
    ("GlobalLpPool", 22): ("float16", "float32"),
    ("GridSample", 16): ("float64",),
    ("ReduceLogSumExp", 18): ("float16",),  # at opset 18 it runs ONNX's function body instead, which overflows
    ("Relu", 14): ("int64",),
}
_OPS_WITH_MISSING_TYPES = frozenset(name for name, _ in _MISSING_TYPES)

# Opset 22 has only added bfloat16 to these ops, and ONNX Runtime has no kernels for that version of them.
LAST_OPSET_WITH_KERNELS = 21
OPS_WITHOUT_LATER_KERNELS = frozenset(
    [
        "Bernoulli",
        "GlobalLpPool",
        "MaxRoiPool",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
        "RoiAlign",
    ]
)


def missing_kernel(op_type: str, opset: int, dtype: ElementType) -> str | None:
    """Why ONNX Runtime cannot run this op for an output of this element type, or None if it is not known to fail."""
    spec = find_spec(op_type, opset) if op_type in _OPS_WITH_MISSING_TYPES else None
    if spec is not None and dtype in _MISSING_TYPES.get((op_type, spec.opsets[0]), ()):
        return f"ONNX Runtime lacks it for {dtype} at opset {opset}"
    return None


def lost_kernel(op_type: str, old_opsets: Iterable[int], opset: int) -> str | None:
    """Why ONNX Runtime cannot run this op at `opset` although it could at one of `old_opsets`, or else None."""
    if op_type in OPS_WITHOUT_LATER_KERNELS and any(old <= LAST_OPSET_WITH_KERNELS < opset for old in old_opsets):
        return f"ONNX Runtime has no kernel for it after opset {LAST_OPSET_WITH_KERNELS}"
    return None
