"""Makes sure that ONNX Runtime still runs a model, with the same results, after a change of opset.

ONNX's schemas do not tell the whole story. This module records two kinds of exception, which `OpsetTarget` consults:

- Forms of standard ops that are valid, but for which the runtime has no kernel. A conversion avoids them. A node that
  the file already had in such a form is left alone.
- Poolings whose window may "overhang", because the input may be shorter than the window even with its pads. The spec
  gives no output for that, but the runtime computes a partial window, in a way that depends on the op's form.

A pooling is in *floor mode* or *ceil mode* according to how it rounds its output size, as ONNX's `ceil_mode` says.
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
from opgraph.ops.building.helpers import cast_to
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import ElementType

_INT32_AND_INT64 = ("int32", "int64")
# The activations that have no float64 kernel, each with the opsets that introduced its versions. Where the runtime runs
# them in float64 at all, it does so through ONNX's function body, and only at some opsets.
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
# The element types of the output that have no kernel, by op type and by the opset that introduced the op's version.
_MISSING_DTYPES = {
    **{(name, version): ("float64",) for name, versions in _FLOAT32_ACTIVATIONS.items() for version in versions},
    **{("Where", version): ("bool", "int16", "uint16", "uint64") for version in (9, 16)},
    **{("Clip", version): ("float64",) for version in (6, 11)},
    **{("Gemm", version): _INT32_AND_INT64 for version in (9, 11, 13)},
    **{("PRelu", version): (*_INT32_AND_INT64, "uint32", "float64") for version in (9, 16)},
    **{("MeanVarianceNormalization", version): ("float16", "float64") for version in (9, 13)},
    ("DepthToSpace", 1): ("int8", "uint8"),
    ("GlobalLpPool", 22): ("float16", "float32"),
    ("GridSample", 16): ("float64",),
    ("ReduceLogSumExp", 18): ("float16",),  # At opset 18 the runtime runs ONNX's function body, which overflows.
    ("Relu", 14): ("int64",),
}
_OPS_WITH_MISSING_DTYPES = frozenset(op_type for op_type, _ in _MISSING_DTYPES)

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

# Before this opset, if an AvgPool in floor mode counts its pads in the divisor, ONNX Runtime counts an overhang too.
OVERHANG_UNCOUNTED_SINCE = 19


def describe_missing_kernel(op_type: str, opset: int, dtype: ElementType) -> str | None:
    """Return why ONNX Runtime cannot run this op for an output of this element type, or None if no gap is known."""
    if op_type not in _OPS_WITH_MISSING_DTYPES:
        return None
    spec = find_spec(op_type, opset)
    if spec is None:
        return None
    since_version, _ = spec.opsets
    if dtype in _MISSING_DTYPES.get((op_type, since_version), ()):
        return f"ONNX Runtime lacks it for {dtype} at opset {opset}"
    return None


def describe_lost_kernel(op_type: str, old_opsets: Iterable[int], opset: int) -> str | None:
    """Return why ONNX Runtime cannot run this op at `opset` although it could at one of `old_opsets`, or else None."""
    if op_type in OPS_WITHOUT_LATER_KERNELS and any(old <= LAST_OPSET_WITH_KERNELS < opset for old in old_opsets):
        return f"ONNX Runtime has no kernel for it after opset {LAST_OPSET_WITH_KERNELS}"
    return None


def describe_changed_divisor(node: Node, old_opsets: Iterable[int], opset: int) -> str | None:
    """Return why ONNX Runtime may give an AvgPool other means at `opset` than at one of `old_opsets`, or else None."""
    counts_overhang = opset < OVERHANG_UNCOUNTED_SINCE
    counting_changes = any((old < OVERHANG_UNCOUNTED_SINCE) != counts_overhang for old in old_opsets)
    if counting_changes and node.op.is_a(ops.AvgPool) and _divisor_depends_on_overhang(node.op, node.inputs[0]):
        return f"ONNX Runtime counts a window that overhangs differently from opset {OVERHANG_UNCOUNTED_SINCE} on"
    return None


def _divisor_depends_on_overhang(op: Op, x: Value) -> bool:
    """Return whether the op is an AvgPool in floor mode that counts its pads, on an input that may be too short."""
    if not isinstance(op, ops.AvgPool) or op.exclude_pad or op.rounding_type is not RoundingType.FLOOR:
        return False
    return may_overhang(op, x)


def avg_pool_counting_overhang(op: ops.AvgPool, x: Value) -> Value | None:
    """Lower an AvgPool from before opset 19 to a later one, scaled so that an overhang still counts in the divisor.

    The scale is the share of the window that lies within the padded input. For example, take a kernel of 3 on an
    unpadded input of 2. The old op divides the sum by 3 and the new one by 2, so the result is multiplied by 2/3.
    """
    window = op.window
    if not _divisor_depends_on_overhang(op, x) or max(window.dilations) > 1 or not x.dtype.is_float:
        return None
    sizes = SizeFormulas(x, window.rank + 2)  # This builds the nodes that compute a formula from the shape of `x`.
    axes = zip(sizes.dims[2:], window.pads_begin, window.pads_end, window.kernel)
    covered = product([minimum(size + begin + end, kernel) for size, begin, end, kernel in axes])
    return op(x) * (cast_to(sizes.scalar(covered), x.dtype) / math.prod(window.kernel))


def ceil_pool_as_cropped_floor_pool(op: Pool, x: Value) -> list[Value] | None:
    """Lower a pooling in ceil mode to one in floor mode, followed by a Slice to the original's output size.

    The Slice matters for an input that is far too short. Ceil mode then gives no window, whereas floor mode would let
    one overhang.
    """
    # `CEIL_TORCH` is the ceil mode that drops a window which starts in the end padding, as ONNX does from opset 22 on.
    if op.rounding_type is not RoundingType.CEIL_TORCH or not may_overhang(op, x):
        return None
    pooled = overhang_as_pads(op, x) or pool_with_explicit_pad(op, x)
    if pooled is None:
        return None
    rank = op.window.rank
    sizes = SizeFormulas(x, rank + 2)
    output_sizes = sizes.vector(op.window.counts(sizes.dims[2:]))
    spatial_axes = list(range(2, rank + 2))
    return [ops.Slice()(output, [0] * rank, output_sizes, spatial_axes) for output in as_values(pooled)]
