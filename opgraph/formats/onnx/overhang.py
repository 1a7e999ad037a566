"""Keeps ONNX Runtime's result through a change of opset, where a pooling's input may be too short for its window."""

import math
from collections.abc import Iterable

from opgraph import ops
from opgraph.conversion.lowerings.pooling import may_overhang, overhang_as_pads, padded_pool
from opgraph.conversion.lowerings.sizes import Measures
from opgraph.dims import minimum
from opgraph.dims.expr import product
from opgraph.graph import Node, Op, Value
from opgraph.graph.value import as_values
from opgraph.graph.window import RoundingType
from opgraph.ops.building.helpers import converted
from opgraph.ops.pooling.sliding import Pool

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
    sizes = Measures(x, window.rank + 2)
    axes = zip(sizes.dims[2:], window.pads_begin, window.pads_end, window.kernel)
    covered = product([minimum(size + begin + end, kernel) for size, begin, end, kernel in axes])
    return op(x) * (converted(sizes.scalar(covered), x.dtype) / math.prod(window.kernel))


def rounded_down_and_cropped(op: Pool, x: Value) -> list[Value] | None:
    """A pooling that rounds up, as one that rounds down and is cropped.

    Rounding up gives no window for an input that is far too short, but the other pooling would let one overhang.
    """
    if op.rounding_type is not RoundingType.CEIL_TORCH or not may_overhang(op, x):
        return None
    made = overhang_as_pads(op, x) or padded_pool(op, x)
    if made is None:
        return None
    rank = op.window.rank
    sizes = Measures(x, rank + 2)
    ends = sizes.vector(op.window.counts(sizes.dims[2:]))
    return [ops.Slice()(y, [0] * rank, ends, list(range(2, rank + 2))) for y in as_values(made)]
