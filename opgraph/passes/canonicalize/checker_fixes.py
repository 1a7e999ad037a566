"""Nodes that run, but that `onnx`'s checker, and so a runtime, refuses once folding has made an input plain to see."""

from collections.abc import Callable

import numpy as np

from opgraph import ops
from opgraph.graph import Node, Value, constant
from opgraph.graph.editing.rewriting import modify_in_place
from opgraph.graph.op_table import OpTable
from opgraph.ops.building.constants import ints
from opgraph.passes.scope import Scope
from opgraph.types import ElementType
from opgraph.types.value_types import inner_tensor_type

_FIXES: OpTable[Callable[[Scope, Node], None]] = OpTable()


def may_need_respelling(node: Node) -> bool:
    return isinstance(node.op, _FIXES.op_classes)


def respell(scope: Scope, node: Node) -> None:
    for fix in _FIXES.matching(node.op):
        fix(scope, node)


def hides_its_length(value: Value) -> bool:
    """Whether it is a constant list of integers, and an output that is declared without its length.

    The checker believes the declaration, and refuses a Resize whose sizes are made from a list of unknown length.
    """
    if not value.is_output or value.tensor is None or value.hint is None:
        return False
    is_list = value.dtype.is_integer and len(value.tensor.shape) == 1
    return is_list and inner_tensor_type(value.hint).static_shape is None


def copy_outputs_that_hide_their_length(scope: Scope) -> None:
    """Give the nodes that read such an output a constant of their own."""
    for value in filter(hides_its_length, scope.graph.outputs):
        readers = [node for node in value.users if node not in scope.pinned and any(x is value for x in node.inputs)]
        if readers and value.tensor is not None:
            copy = constant(value.tensor)
            for node in readers:
                scope.restate(node, node.op, [copy if x is value else x for x in node.inputs])


@_FIXES.register(ops.Resize)
def _drop_empty_sizes(scope: Scope, node: Node) -> None:
    """The checker takes any `sizes` beside `scales` for a second answer."""
    sizes = node.input(3)
    if sizes is not None and sizes.tensor_type.static_shape == (0,):
        scope.restate(node, node.op, node.inputs[:3])


@_FIXES.register(ops.Pad)
def _widen_axes(scope: Scope, node: Node) -> None:
    """The spec allows int32, but the checker reads only int64."""
    axes = node.input(3)
    if axes is not None and axes.dtype is ElementType.INT32 and (values := axes.tensor_type.values) is not None:
        scope.restate(node, node.op, [*node.inputs[:3], ints(values)])


@_FIXES.register(ops.OneHot)
def _count_from_the_front(scope: Scope, node: Node) -> None:
    """ONNX Runtime counts a negative index from the end at every opset, but the checker refuses one before 11."""
    if scope.target.opsets.get("", 11) >= 11:
        return
    indices, depth, values = node.inputs
    if indices.tensor is None or depth.tensor is None or indices.tensor.numpy().min(initial=0) >= 0:
        return
    places, size = indices.tensor.numpy().astype(np.int64), int(depth.tensor.numpy().item())
    places = np.where(places < -size, size, np.where(places < 0, places + size, places))
    if np.array_equal(converted := places.astype(indices.dtype.numpy), places):
        scope.restate(node, node.op, [constant(converted), depth, values])


@_FIXES.register(ops.Split)
def _state_the_count(scope: Scope, node: Node) -> None:
    """The checker wants `num_outputs`, which a file may lack. An equal op is spelled anew, and that is no change."""
    if scope.target.opsets.get("", 0) < 18:
        return
    if node.op.field_values()["even"] and node.source is not None:
        modify_in_place(node, node.op.evolve(), node.inputs)


@_FIXES.register(ops.TopK)
def _take_nothing(scope: Scope, node: Node) -> None:
    """The checker wants a positive `k`."""
    assert isinstance(node.op, ops.TopK)
    x, k = node.inputs
    if k.tensor_type.values == (0,):
        nothing = ops.Gather(axis=node.op.axis)(x, ints([]))
        for old, new in zip(node.outputs, (nothing, ops.Cast(to=ElementType.INT64)(nothing))):
            if old.is_used:
                scope.replace(old, new)
