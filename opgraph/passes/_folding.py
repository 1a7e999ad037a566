"""Constant folding."""

import math
from typing import Any, NamedTuple

import numpy as np

from .. import ops
from ..errors import EvaluationError
from ..graph import (
    Constant,
    Graph,
    Node,
    Value,
    can_merge,
    constant_of,
    copy_nodes,
    discard,
    infer_ancestors,
    infer_node,
    run,
)
from ..ops import Call
from ..types import UNKNOWN_TYPE, ElementType, Tensor, TensorType, dims_in, tensor_inside
from ._support import Scope, ScopedPass, tensor_of

MAX_GROWTH = 1 << 20
MAX_ALLOCATION = 1 << 31
MAX_STEPS = 20_000  # nodes run in order to fold one loop
_SMALL = 1024
_LARGE = 1 << 20
_MAX_DEFERRALS = 6


class Deferred(NamedTuple):
    """Marks a large result that is computed only when it is read, so that folding holds no weights in memory."""

    depth: int


class FoldConstants(ScopedPass):
    """Computes what does not depend on the inputs' values or unknown sizes.

    It leaves random ops, DequantizeLinear unless `dequantize`, and nodes that add more than `max_growth` bytes.
    """

    def __init__(self, *, max_growth: int = MAX_GROWTH, dequantize: bool = False) -> None:
        self.max_growth, self.dequantize = max_growth, dequantize

    def run(self, graph: Graph) -> bool:
        self._outer: dict[Value, Tensor] = {}
        try:
            return super().run(graph)
        finally:
            del self._outer

    def _run(self, scope: Scope) -> None:
        graph = scope.graph
        for inner, outer in zip(graph._placeholders, graph._captured):
            if (tensor := self._tensor(outer)) is not None:
                self._outer[inner] = tensor
                if tensor.nbytes <= _SMALL and inner._uses and graph._sink not in inner._uses:
                    scope.replace(inner, constant_of(tensor))
        for node in graph.nodes:
            if type(node._op) is not Constant and not node._removed and (results := self._fold(node)):
                for value, result in zip(node.outputs, results):
                    if value._uses:
                        scope.replace(value, result if isinstance(result, Value) else constant_of(result))
                discard([node])

    def _tensor(self, value: Value | None) -> Tensor | None:
        return tensor_of(value) or self._outer.get(value)  # type: ignore[arg-type]

    def _fold(self, node: Node) -> list[Any] | None:
        op = node._op
        if (type(op) is ops.DequantizeLinear and not self.dequantize) or not any(v._uses for v in node.outputs):
            return None
        types = [value._type for value in node.outputs]
        if any(type(kind) is not TensorType for kind in types):
            return None
        if all(kind.is_constant for kind in types):
            tensors = [Tensor.sharing(kind.to_array()) for kind in types]
            for tensor, kind in zip(tensors, types):
                tensor._type = kind
            return tensors
        inputs = [self._tensor(value) for value in node._inputs]
        if any(x is None and value is not None for x, value in zip(inputs, node._inputs)):
            return None
        if type(op) is ops.Identity and can_merge(node.outputs[0], node.inputs[0]):
            return [node.inputs[0]]
        freed = sum(
            x.nbytes for value, x in dict(zip(node._inputs, inputs)).items() if x and value and len(value._uses) == 1
        )
        size = sum(map(_most_bytes, types))
        exact = all(kind.static_shape is not None for kind in types)
        if (exact and size - freed > self.max_growth) or not op.has_kernel or _steps(node) > MAX_STEPS:
            return None
        depth = max((x.source.depth for x in inputs if x and type(x.source) is Deferred), default=0)
        unread = any(x and x._array is None and x.nbytes >= _LARGE for x in inputs)
        if unread and exact and size >= _LARGE and len(types) == 1 and depth < _MAX_DEFERRALS and not op.subgraphs:
            return [
                Tensor.lazy(
                    types[0].dtype, types[0].static_shape, lambda: _compute(node, inputs)[0], Deferred(depth + 1)
                )
            ]
        if size > MAX_ALLOCATION:
            return None
        try:
            tensors = [Tensor.sharing(array) for array in _compute(node, inputs)]
        except EvaluationError:
            return None  # it may lie in a branch that is never taken
        return tensors if sum(tensor.nbytes for tensor in tensors) - freed <= self.max_growth else None


def _compute(node: Node, inputs: list[Any]) -> tuple[Any, ...]:
    with np.errstate(all="ignore"):
        return run(node, [x and x.read() for x in inputs])


def _most_bytes(kind: Any) -> float:
    item = tensor_inside(kind)
    if item.known_dims is None or item.dtype is ElementType.DYNAMIC:
        return math.inf
    return math.prod(max(min(dim.upper, 2**64), 0) for dim in dims_in(kind)) * item.dtype.bits / 8


def _steps(node: Node) -> float:
    """The most nodes that computing this one can run. Infinite if that is random, or may allocate too much."""
    op = node._op
    if not op.deterministic:
        return math.inf
    bodies = list(op.subgraphs)
    if isinstance(op, Call):
        bodies = [body] if (body := op.body(node._input_types())) else []
        infer_node(node)  # calls share a body, which must hold this one's types
    trips: float = 1
    if isinstance(op, ops.Loop):
        limit = node.inputs[0] and node.inputs[0]._type.values
        trips = max(limit[0], 1) if limit else math.inf
    elif isinstance(op, ops.Scan):
        trips = max(node.inputs[-1]._type.size.upper, 1)
    total: float = 1
    for inner in (inner for body in bodies for inner in body.nodes if type(inner._op) is not Constant):
        kinds = [value._type for value in inner.outputs if value._type is not UNKNOWN_TYPE]
        total += math.inf if sum(map(_most_bytes, kinds)) * trips > MAX_ALLOCATION else trips * _steps(inner)
        if total > MAX_STEPS:
            break
    return total


def inline(scope: Scope, node: Node, body: Graph, arguments: list[Value]) -> None:
    """Replace a node by a copy of a graph, whose inputs and captures get these values."""
    results = copy_nodes(body.nodes, dict(zip(body._leaves(), arguments, strict=True)), body.outputs)
    for new in results:
        infer_ancestors(new.node)
    for old, new in zip(node.outputs, results):
        if old._uses:
            scope.replace(old, new)
    discard([node, *(new.node for new in results)])


class InlineFunctions(ScopedPass):
    """Replaces calls of a model's own functions by their bodies; with `only_foldable`, where that helps folding."""

    def __init__(self, *, only_foldable: bool = False) -> None:
        self.only_foldable = only_foldable

    def _run(self, scope: Scope) -> None:
        for node in scope.graph.nodes:
            op = node._op
            if isinstance(op, Call) and op.is_local and not op.graphs and not node._removed:
                body = op.body(node._input_types())
                infer_node(node)
                if (
                    body
                    and any(v._uses for v in node.outputs)
                    and (not self.only_foldable or _has_foldable(node, body))
                ):
                    inline(scope, node, body, [value for value in node._inputs if value is not None])


def _has_foldable(call: Node, body: Graph) -> bool:
    fixed = {inner for inner, outer in zip(body.inputs, filter(None, call._inputs)) if tensor_of(outer)}
    return any(
        isinstance(node._op, Call)
        or node.subgraphs
        or all(value is None or value in fixed or tensor_of(value) for value in node._inputs)
        or all(getattr(value._type, "is_constant", False) for value in node.outputs)
        for node in body.nodes
        if type(node._op) is not Constant and node._op.deterministic
    )


class TakeKnownBranches(ScopedPass):
    """Replaces an If whose condition is known by the branch that it takes."""

    def _run(self, scope: Scope) -> None:
        for node in scope.graph.nodes:
            op = node._op
            if type(op) is ops.If and not node._removed and (known := getattr(node.inputs[0]._type, "values", None)):
                branch = op.then_branch if known[0] else op.else_branch
                inline(scope, node, branch, list(branch._captured))
                scope.changed = True
