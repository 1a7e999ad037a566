"""Runs an op in another element type, where a format lacks it for the given one."""

from opgraph.conversion.target import Illegality
from opgraph.graph import Node, Value
from opgraph.ops.building.helpers import converted
from opgraph.types import ElementType

# For each type that may stand in for another, the widest integers that it holds exactly, sign included.
_HOLDERS = {ElementType.INT32: 32, ElementType.INT64: 64, ElementType.FLOAT32: 0, ElementType.FLOAT64: 0}


def _holds(holder: ElementType, dtype: ElementType) -> bool:
    if dtype.is_float:
        return holder.is_float and holder.bits >= dtype.bits
    return dtype.is_integer and _HOLDERS[holder] >= dtype.bits + dtype.startswith("u")


def _is_index(node: Node, at: int) -> bool:
    """Whether an input holds positions or sizes, which fit any type that a format has for them."""
    declared = node.op.input_dtypes
    entry = declared[min(at, len(declared) - 1)]
    entry = declared[entry] if isinstance(entry, int) else entry
    return entry in (ElementType.INT32, ElementType.INT64) and node.inputs[at].dtype.is_integer


def with_casts(node: Node, why_illegal: Illegality) -> list[Value] | None:
    """Floats stay floats and integers stay integers. So the op means the same, and casting back rounds or wraps."""
    if node.subgraphs and not all(_is_index(node, at) for at in why_illegal.inputs):
        return None
    usable = [dtype for dtype in _HOLDERS if dtype in why_illegal.allowed]
    holders = [dtype for dtype in usable if all(_holds(dtype, node.inputs[at].dtype) for at in why_illegal.inputs)]
    if all(_is_index(node, at) for at in why_illegal.inputs):
        holders += [dtype for dtype in reversed(usable) if dtype.is_integer]
    if not holders:
        return None
    inputs = [converted(x, holders[0]) if at in why_illegal.inputs else x for at, x in enumerate(node.inputs)]
    made = Node(node.op, inputs, outputs=len(node.outputs), lazy=True).outputs
    return [converted(new, old.dtype) for old, new in zip(node.outputs, made)]
