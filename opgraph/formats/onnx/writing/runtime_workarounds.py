"""Forms of standard ops that are valid, but that ONNX Runtime has no kernel for.

A conversion avoids them, so that a model which ran still runs. A node that the file had in such a form is left alone.
"""

import math
from collections.abc import Iterable

from opgraph import ops
from opgraph.conversion.lowerings.common import SizeFormulas
from opgraph.conversion.lowerings.pooling import may_overhang, overhang_as_pads, pool_with_explicit_pad
from opgraph.dims import minimum
from opgraph.dims.expr import product
from opgraph.formats.onnx.schemas import find_spec
from opgraph.graph import Node, Op, Value
from opgraph.graph.value import as_values
from opgraph.graph.window import RoundingType
from opgraph.ops.building.helpers import converted
from opgraph.ops.pooling.sliding import Pool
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


# Keeps ONNX Runtime's result through a change of opset, where a pooling's input may be too short for its window.


# Before this opset, ONNX Runtime counts an overhang along with the pads, in the divisor of a mean that rounds down.
OVERHANG_UNCOUNTED_SINCE = 19


def _counts_pads_of_a_short_input(op: Op, x: Value) -> bool:
    if not isinstance(op, ops.AvgPool) or op.exclude_pad or op.rounding_type is not RoundingType.FLOOR:
        return False
    return may_overhang(op, x)


def changed_divisor(node: Node, old_opsets: Iterable[int], opset: int) -> str | None:
    """Why ONNX Runtime may give the node other means at `opset` than at one of `old_opsets`, or else None."""
    crosses = any((old < OVERHANG_UNCOUNTED_SINCE) != (opset < OVERHANG_UNCOUNTED_SINCE) for old in old_opsets)
    if crosses and node.op.is_a(ops.AvgPool) and _counts_pads_of_a_short_input(node.op, node.inputs[0]):
        return f"ONNX Runtime counts a window that overhangs differently from opset {OVERHANG_UNCOUNTED_SINCE} on"
    return None


def with_the_overhang_counted(op: ops.AvgPool, x: Value) -> Value | None:
    """A mean at a later opset, scaled by the share of the window that lies within the padded input."""
    window = op.window
    if not _counts_pads_of_a_short_input(op, x) or max(window.dilations) > 1 or not x.dtype.is_float:
        return None
    sizes = SizeFormulas(x, window.rank + 2)
    axes = zip(sizes.dims[2:], window.pads_begin, window.pads_end, window.kernel)
    covered = product([minimum(size + begin + end, kernel) for size, begin, end, kernel in axes])
    return op(x) * (converted(sizes.scalar(covered), x.dtype) / math.prod(window.kernel))


def rounded_down_and_cropped(op: Pool, x: Value) -> list[Value] | None:
    """A pooling that rounds up, as one that rounds down and is cropped.

    Rounding up gives no window for an input that is far too short, but the other pooling would let one overhang.
    """
    if op.rounding_type is not RoundingType.CEIL_TORCH or not may_overhang(op, x):
        return None
    made = overhang_as_pads(op, x) or pool_with_explicit_pad(op, x)
    if made is None:
        return None
    rank = op.window.rank
    sizes = SizeFormulas(x, rank + 2)
    ends = sizes.vector(op.window.counts(sizes.dims[2:]))
    return [ops.Slice()(y, [0] * rank, ends, list(range(2, rank + 2))) for y in as_values(made)]
