"""Says why a node needs a condition, in terms of the model rather than of formulas.

A shape rule sees only types, so its reason reads like "sizes L and min(L, 512) must be equal, or one be 1". What a user
wants to know is that the model has a table of 512 positions. This module looks at the graph to find such a table.
"""

import re
from collections.abc import Iterator

from opgraph.analysis.sizes.constraints import Constraint
from opgraph.dims import Condition, Dim
from opgraph.dims.conditions import ConditionKind
from opgraph.graph import Node, Value
from opgraph.graph.traversal import nodes_upstream
from opgraph.ops import Gather, GatherElements, Slice
from opgraph.types.value_types import dims_in

_MAX_REASON_LENGTH = 90  # A longer reason is mostly formulas, and explains nothing.
# A reason is worded for an error message. Most state a demand, and can follow "as". These need other words.
_CLAUSES = {
    r"(indices) into (an axis of size .*) must be .*": r"as its \1 must fit \2",
    r"(sizes .*) must be equal, or one be 1": r"as \1 are broadcast together",
    r"cannot .*": r"or else it \g<0>",
    r".* does not fit .*": r"or else \g<0>",
}


def reason_clause(constraint: Constraint, condition: Condition) -> str:
    """Return the words that follow "the node needs the condition", such as "as ...", or "" if none would help.

    Args:
        constraint: What the node needs.
        condition: The form in which its condition is shown.
    """
    if _is_upper_limit(condition):
        table = _indexed_table(constraint) or _sliced_table(constraint)
        if table:
            return f"as {table}"
    reason = constraint.reason.partition(", found ")[0]  # What was found is in the condition.
    if len(reason) > _MAX_REASON_LENGTH:
        return ""
    for pattern, clause in _CLAUSES.items():
        if match := re.fullmatch(pattern, reason):
            return match.expand(clause)
    if reason.endswith("must be equal") and re.search(" [<>]= ", str(condition)):
        # It takes a word of explanation that a demand for equal sizes gives an inequality.
        for node, size, sliced in _slices_upstream(constraint):
            if size.symbols and size.symbols < sliced.symbols and sliced.is_clamped:
                return f"as {reason} once {node} has cut off any excess"
    return f"as {reason}"


def _is_upper_limit(condition: Condition) -> bool:
    """Return whether a condition is like `past + new <= 512`."""
    coefficients = [coefficient for atoms, coefficient in condition.dim.terms.items() if atoms]
    return condition.kind is ConditionKind.GE and max(coefficients, default=0) < 0


def _indexed_table(constraint: Constraint) -> str | None:
    """Describe the axis of fixed size in which the node looks up its indices, if that is what the constraint is for."""
    node = constraint.node
    if not isinstance(node.op, Gather | GatherElements):
        return None
    table, dims = node.inputs[0], _dims(node.inputs[0])
    if not dims or not constraint.reason.startswith(f"indices into an axis of size {dims[node.op.axis]} "):
        return None
    size = dims[node.op.axis].value
    return None if size is None else f"it indexes {table.name!r}, a table of only {size} entries"


def _sliced_table(constraint: Constraint) -> str | None:
    """Describe the axis of fixed size that a Slice upstream runs out of, if that is what the constraint is for."""
    for node, size, sliced in _slices_upstream(constraint):
        # The reason has the sizes that do not fit. One that this table limits is like `min(L, 512)`.
        if size.is_static and sliced.is_clamped and f", {size})" in constraint.reason:
            return f"it depends on a slice of {node.inputs[0].name!r}, a table of only {size} entries"
    return None


def _slices_upstream(constraint: Constraint) -> Iterator[tuple[Node, Dim, Dim]]:
    """Yield the Slices that the node's clamped sizes may come from, with the size of each axis before and after."""

    def has_clamped_size(value: Value) -> bool:
        sizes = [*_dims(value), *(item for item in value.tensor_type.elements or () if isinstance(item, Dim))]
        return any(size.is_clamped and size.symbols & constraint.condition.symbols for size in sizes)

    operands = [value for value in constraint.node.operands if value is not None and has_clamped_size(value)]
    for node in nodes_upstream(operands, has_clamped_size):
        for size, sliced in _sliced_axes(node):
            yield node, size, sliced


def _sliced_axes(node: Node) -> list[tuple[Dim, Dim]]:
    """Return the size of each axis before and after a Slice, or nothing for any other node."""
    return list(zip(_dims(node.inputs[0]), _dims(node.outputs[0]))) if node.op.is_a(Slice) else []


def _dims(value: Value) -> list[Dim]:
    return list(dims_in(value.local_type))
