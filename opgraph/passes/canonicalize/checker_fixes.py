"""Repairs for nodes that run well, but that `onnx`'s checker refuses once folding has made an input constant.

The checker can object only to the numbers that it sees. A TopK whose `k` is computed passes; with `k` folded to 0, it
does not, and a runtime then refuses to load the model. So constant folding calls `apply_checker_fixes` on the nodes
that it leaves, and each fix rewrites one op into a form that computes the same and that the checker accepts.
"""

from collections.abc import Callable

import numpy as np

from opgraph import ops
from opgraph.graph import Graph, Node, Value, constant
from opgraph.graph.editing.rewriting import modify_in_place
from opgraph.graph.graph import select_nodes
from opgraph.graph.op_table import OpClassCache, OpTable
from opgraph.ops.building.constants import int64_constant
from opgraph.passes.scope import Scope
from opgraph.types import ElementType
from opgraph.types.value_types import inner_tensor_type

_FIXES: OpTable[Callable[[Scope, Node], None]] = OpTable()
_HAS_FIX = OpClassCache(lambda op_class: issubclass(op_class, _FIXES.op_classes))


def nodes_that_may_need_a_fix(graph: Graph) -> list[Node]:
    """Return the nodes for whose op there is a fix. This is a quick search, which does not look at their inputs."""
    return select_nodes(graph, _HAS_FIX)


def apply_checker_fixes(scope: Scope, node: Node) -> None:
    """Rewrite the node if the checker would refuse it as it is."""
    for fix in _FIXES.matching(node.op):
        fix(scope, node)


@_FIXES.register(ops.Resize)
def _drop_empty_sizes(scope: Scope, node: Node) -> None:
    """Leave out an empty `sizes` input. The checker refuses `sizes` together with `scales`, even an empty one."""
    sizes = node.input(3)
    if sizes is not None and sizes.tensor_type.static_shape == (0,):
        scope.modify_in_place(node, node.op, node.inputs[:3])


@_FIXES.register(ops.Pad)
def _widen_axes(scope: Scope, node: Node) -> None:
    """Turn constant int32 `axes` into int64. The spec allows both, but the checker reads only int64."""
    axes = node.input(3)
    if axes is None or axes.dtype is not ElementType.INT32:
        return
    numbers = axes.tensor_type.values
    if numbers is not None:
        scope.modify_in_place(node, node.op, [*node.inputs[:3], int64_constant(numbers)])


@_FIXES.register(ops.OneHot)
def _wrap_negative_indices(scope: Scope, node: Node) -> None:
    """Replace negative constant indices by those that count from the front.

    ONNX Runtime counts a negative index from the end at every opset, but the checker refuses one before opset 11.
    """
    opset = scope.target.opsets.get("")
    if opset is None or opset >= 11:
        return
    indices, depth, values = node.inputs
    if indices.tensor is None or depth.tensor is None or indices.tensor.numpy().min(initial=0) >= 0:
        return
    class_count = int(depth.tensor.numpy().item())
    positions = indices.tensor.numpy().astype(np.int64)
    positions = np.where(positions < 0, positions + class_count, positions)
    # An index that is still negative was out of range. It selects nothing, and so does one just past the end.
    positions = np.where(positions < 0, class_count, positions)
    converted = positions.astype(indices.dtype.numpy)
    if np.array_equal(converted, positions):  # The new indices may not fit a narrow type.
        scope.modify_in_place(node, node.op, [constant(converted), depth, values])


@_FIXES.register(ops.Split)
def _write_num_outputs(scope: Scope, node: Node) -> None:
    """Make a Split into equal parts save `num_outputs`. The checker wants it from opset 18 on; a file may lack it."""
    if scope.target.opsets.get("", 0) < 18:
        return
    assert isinstance(node.op, ops.Split)
    was_loaded = node.source is not None
    if node.op.even and was_loaded:
        # A node that still has the op object that it was loaded with is saved as it was read. With an equal copy it is
        # written afresh. `scope.modify_in_place` would report a change, and so cause a needless round of passes.
        modify_in_place(node, node.op.evolve(), node.inputs)


@_FIXES.register(ops.TopK)
def _replace_empty_top_k(scope: Scope, node: Node) -> None:
    """Replace a TopK of 0 elements by a Gather of no indices. The checker wants a positive `k`."""
    assert isinstance(node.op, ops.TopK)
    x, k = node.inputs
    if k.tensor_type.values != (0,):
        return
    no_values = ops.Gather(axis=node.op.axis)(x, int64_constant([]))
    no_indices = ops.Cast(to=ElementType.INT64)(no_values)
    for old, new in zip(node.outputs, (no_values, no_indices)):
        if old.is_used:
            scope.replace(old, new)


def is_declared_without_length(value: Value) -> bool:
    """Return whether the value is a constant list of integers, and a graph output that is declared without its length.

    The checker believes the declaration, and refuses a Resize whose sizes are made from a list of unknown length. So no
    node should read such a value.
    """
    declared_type = value.hint
    if not value.is_output or value.tensor is None or declared_type is None:
        return False
    is_list = value.dtype.is_integer and len(value.tensor.shape) == 1
    return is_list and inner_tensor_type(declared_type).static_shape is None


def copy_outputs_declared_without_length(scope: Scope) -> None:
    """Make the users of each output that `is_declared_without_length` read a copy of it, which has no declaration."""
    for value in filter(is_declared_without_length, scope.graph.outputs):
        # A pinned node must not be edited. One that only captures the value for a subgraph has no input to change.
        users = [node for node in value.users if node not in scope.pinned and any(x is value for x in node.inputs)]
        if users and value.tensor is not None:
            copy = constant(value.tensor)
            for node in users:
                scope.modify_in_place(node, node.op, [copy if x is value else x for x in node.inputs])
