"""Nodes that run, but that `onnx`'s checker, and so a runtime, refuses once folding has made an input plain to see."""

from .. import ops
from ..graph import Node
from ..ops import ints
from ..types import ElementType
from ._support import Scope


def respell(scope: Scope, node: Node) -> None:
    if node.op.is_a(ops.Resize):
        _drop_empty_sizes(scope, node)
    elif node.op.is_a(ops.Pad):
        _widen_axes(scope, node)
    elif top_k := node.outputs[0].made_by(ops.TopK):
        _take_nothing(scope, node, top_k.axis)


def _drop_empty_sizes(scope: Scope, node: Node) -> None:
    """The checker takes any `sizes` beside `scales` for a second answer."""
    sizes = node.input(3)
    if sizes is not None and sizes.tensor_type.static_shape == (0,):
        scope.restate(node, node.op, node.inputs[:3])


def _widen_axes(scope: Scope, node: Node) -> None:
    """The spec allows int32, but the checker reads only int64."""
    axes = node.input(3)
    if axes is not None and axes.dtype is ElementType.INT32 and (values := axes.tensor_type.values) is not None:
        scope.restate(node, node.op, [*node.inputs[:3], ints(values)])


def _take_nothing(scope: Scope, node: Node, axis: int) -> None:
    """The checker wants a positive `k`."""
    x, k = node.inputs
    if k.tensor_type.values == (0,):
        nothing = ops.Gather(axis=axis)(x, ints([]))
        for old, new in zip(node.outputs, (nothing, ops.Cast(to=ElementType.INT64)(nothing))):
            if old.is_used:
                scope.replace(old, new)
