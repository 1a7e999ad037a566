"""Runs an op in another element type, where a format has the op but not for the node's own types.

For example, a MaxPool of bfloat16 becomes a Cast to float32, the MaxPool, and a Cast back. Floats stay floats and
integers stay integers. So the op means the same, and the cast back rounds or wraps as the op itself would.
"""

from opgraph.conversion.target import Illegality
from opgraph.graph import Node, Value
from opgraph.ops.building.helpers import cast_to
from opgraph.types import ElementType

# The types that may stand in for another, with the narrower of each kind first.
_SUBSTITUTE_TYPES = (ElementType.INT32, ElementType.INT64, ElementType.FLOAT32, ElementType.FLOAT64)


def with_casts(node: Node, illegality: Illegality) -> list[Value] | None:
    """Return the node's outputs as computed in an element type that the target allows, or None if none will do.

    The inputs whose indices are in `illegality.inputs` are cast to that type, and each output is cast back to the
    type that it had.
    """
    dtype = _choose_substitute(node, illegality)
    if dtype is None:
        return None
    inputs = [cast_to(x, dtype) if index in illegality.inputs else x for index, x in enumerate(node.inputs)]
    new_outputs = Node(node.op, inputs, outputs=len(node.outputs), lazy=True).outputs
    return [cast_to(new, old.dtype) for old, new in zip(node.outputs, new_outputs)]


def _choose_substitute(node: Node, illegality: Illegality) -> ElementType | None:
    """Return the narrowest allowed type that holds all the offending inputs exactly, or None.

    Indices and sizes are assumed to fit in any integer type that a format has for them, so they may also be narrowed.
    """
    are_indices = all(_is_index_input(node, index) for index in illegality.inputs)
    if node.subgraphs and not are_indices:
        return None  # The subgraphs would still have the old types.
    allowed = [dtype for dtype in _SUBSTITUTE_TYPES if dtype in illegality.allowed]
    for dtype in allowed:
        if all(_can_hold(dtype, node.inputs[index].dtype) for index in illegality.inputs):
            return dtype
    allowed_integers = [dtype for dtype in allowed if dtype.is_integer]
    return allowed_integers[-1] if are_indices and allowed_integers else None


def _can_hold(substitute: ElementType, dtype: ElementType) -> bool:
    """Return whether the substitute is the same kind of number as `dtype`, and holds all its values exactly."""
    if dtype.is_float:
        return substitute.is_float and substitute.bits >= dtype.bits
    if not dtype.is_integer or not substitute.is_integer:
        return False
    is_unsigned = dtype.startswith("u")  # An element type is also its name, such as "uint8".
    bits_with_sign = dtype.bits + 1 if is_unsigned else dtype.bits
    return substitute.bits >= bits_with_sign


def _is_index_input(node: Node, index: int) -> bool:
    """Return whether this input holds indices or sizes: it is of integers, and the op declares it as int32 or int64."""
    # The last entry of `input_dtypes` also covers any further inputs. A number refers to another input's entry.
    input_dtypes = node.op.input_dtypes
    declared = input_dtypes[min(index, len(input_dtypes) - 1)]
    if isinstance(declared, int):
        declared = input_dtypes[declared]
    return declared in (ElementType.INT32, ElementType.INT64) and node.inputs[index].dtype.is_integer
