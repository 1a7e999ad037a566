"""Constant folding."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import ops
from ..errors import EvaluationError, KernelError, OpgraphError
from ..graph import Graph, Inference, Node, Op, Value, can_merge, constant, folding, inline, run_kernel, substitute
from ..ops import Call
from ..types import UNKNOWN_TYPE, Array, ElementType, Tensor, TensorType, ValueType, dims_in, fits_numpy, tensor_inside
from ._respelling import respell
from ._support import Scope, ScopedPass

MAX_GROWTH = 1 << 20
MAX_ALLOCATION = 1 << 31
MAX_STEPS = 20_000  # nodes run in order to fold one loop
_SMALL = 1024
_LARGE = 1 << 20
_MAX_DEFERRALS = 6
_MAX_ATTRIBUTE = 1 << 16  # a window, say, may cost time and memory however small the tensors are


class Deferred(NamedTuple):
    """Marks a large result that is computed only when it is read, so that folding holds no weights in memory."""

    depth: int


class FoldConstants(ScopedPass):
    """Computes what does not depend on the inputs' values or unknown sizes.

    It leaves random ops, DequantizeLinear unless `dequantize`, and nodes that add more than `max_growth` bytes.
    """

    def __init__(self, *, max_growth: int = MAX_GROWTH, dequantize: bool = False) -> None:
        self.max_growth, self.dequantize = max_growth, dequantize

    def _run(self, scope: Scope) -> None:
        captured = _captured_constants(scope.graph)
        for inner, tensor in captured.items():
            if tensor.nbytes <= _SMALL and inner.is_used and not inner.is_output:
                scope.replace(inner, constant(tensor))
        for node in scope.graph.nodes:
            if not any(value.is_used and value.tensor is None for value in node.outputs):
                continue
            if node.op.is_a(ops.DequantizeLinear) and not self.dequantize:
                continue
            if scope.types.of(node).is_disputed:
                continue
            if results := self._fold(scope, node, captured):
                substitute(node.outputs, results)
                scope.changed = True
            else:
                respell(scope, node)

    def _fold(self, scope: Scope, node: Node, captured: dict[Value, Tensor]) -> list[Value] | None:
        types = [kind for value in node.outputs if isinstance(kind := value.local_type, TensorType)]
        if len(types) < len(node.outputs) or not all(fits_numpy(kind.static_shape or ()) for kind in types):
            return None
        if all(kind.is_constant for kind in types):
            return [constant(Tensor.of_type(kind)) for kind in types]
        inputs = [value and (value.tensor or captured.get(value)) for value in node.operands]
        if any(x is None and value is not None for x, value in zip(inputs, node.operands)):
            return None
        if node.op.is_a(ops.Identity) and can_merge(node.outputs[0], node.inputs[0]):
            return [node.inputs[0]]
        tensors = self._results(scope, node, inputs, types)
        return None if tensors is None else list(map(constant, tensors))

    def _results(
        self, scope: Scope, node: Node, inputs: list[Tensor | None], types: list[TensorType]
    ) -> list[Tensor] | None:
        by_value = dict(zip(node.operands, inputs))
        freed = sum(tensor.nbytes for value, tensor in by_value.items() if tensor and value and value.has_one_user)
        size = sum(map(_most_bytes, types))
        is_static = all(kind.static_shape is not None for kind in types)
        if is_static and size - freed > self.max_growth:
            return None
        if not node.op.has_kernel or _steps(scope.types, node) > MAX_STEPS:
            return None
        if is_static and not size:  # a kernel may work hard along the other axes
            return [Tensor.sharing(np.empty(kind.static_shape or (), kind.dtype.numpy)) for kind in types]
        if size >= _LARGE and (deferred := _deferred(node, inputs, types)) is not None:
            return [deferred] if node.op.can_fold(*inputs) else None
        if size > MAX_ALLOCATION:
            return None
        try:
            with folding():
                tensors = [Tensor.sharing(array) for array in _Job.of(node, inputs).run()]
        except KernelError:
            raise
        except EvaluationError:
            return None  # it may lie in a branch that is never taken
        if any(kind.static_shape not in (None, tensor.shape) for kind, tensor in zip(types, tensors)):
            return None  # numpy has broadcast inputs that a runtime may refuse
        return tensors if sum(tensor.nbytes for tensor in tensors) - freed <= self.max_growth else None


def _captured_constants(graph: Graph) -> dict[Value, Tensor]:
    """The placeholders that stand for constants, however far out those are."""
    further = {} if graph.parent is None else _captured_constants(graph.parent)
    found = ((inner, outer.tensor or further.get(outer)) for inner, outer in zip(graph.placeholders, graph.captures))
    return {inner: tensor for inner, tensor in found if tensor is not None}


class _Job(NamedTuple):
    """A node's computation, apart from the node, which would keep its graph alive."""

    op: Op
    inputs: Sequence[Tensor | None]
    outputs: int
    place: str

    @classmethod
    def of(cls, node: Node, inputs: Sequence[Tensor | None]) -> "_Job":
        return cls(node.op, inputs, len(node.outputs), str(node))

    def run(self) -> tuple[Array, ...]:
        try:
            with np.errstate(all="ignore"):
                return run_kernel(self.op, [x and x.read() for x in self.inputs], self.outputs)
        except OpgraphError as error:
            raise error.at(self.place) from None


def _deferred(node: Node, inputs: list[Tensor | None], types: list[TensorType]) -> Tensor | None:
    """The node's one result as a promise, if it comes from weights that are still in their file."""
    shape, given = types[0].static_shape, [x for x in inputs if x is not None]
    depth = max((x.source.depth for x in given if isinstance(x.source, Deferred)), default=0)
    if shape is None or len(types) > 1 or node.subgraphs or not node.op.is_understood or depth >= _MAX_DEFERRALS:
        return None
    if all(x.is_loaded or x.nbytes < _LARGE for x in given):
        return None
    job = _Job.of(node, inputs)
    return Tensor.lazy(types[0].dtype, shape, lambda: job.run()[0], Deferred(depth + 1))


def _most_bytes(kind: ValueType) -> float:
    item = tensor_inside(kind)
    if item.known_dims is None or item.dtype is ElementType.DYNAMIC:
        return math.inf
    return math.prod(max(min(dim.upper, 2**64), 0) for dim in dims_in(kind)) * item.dtype.bits / 8


def _steps(types: Inference, node: Node) -> float:
    """The most nodes that computing this one can run. Infinite if that is random, or may allocate too much."""
    if not node.op.deterministic or types.of(node).is_disputed or node.op.greatest_attribute() > _MAX_ATTRIBUTE:
        return math.inf
    trips: float = 1
    if (called := types.called(node)) is not None:
        bodies = [called]
    else:
        bodies = list(filter(None, (types.body(node, inner) for inner in node.subgraphs)))
        if node.subgraphs:
            trips = node.op.most_trips(types.operand_types(node)[: len(node.inputs)])
    total = 1 if trips < math.inf else math.inf
    for body in bodies:
        for inner in (inner for inner in body.graph.nodes if not inner.op.is_a(ops.Constant)):
            size = sum(_most_bytes(kind) for kind in body.of(inner).types if kind is not UNKNOWN_TYPE)
            total += math.inf if size * max(trips, 1) > MAX_ALLOCATION else max(trips, 1) * _steps(body, inner)
            if total > MAX_STEPS:
                return total
    return total


class InlineFunctions(ScopedPass):
    """Replaces calls of a model's own functions by their bodies; with `only_foldable`, where that helps folding."""

    def __init__(self, *, only_foldable: bool = False) -> None:
        self.only_foldable = only_foldable

    def _run(self, scope: Scope) -> None:
        for node in scope.graph.nodes:
            op = node.op
            if not isinstance(op, Call) or not op.is_local or op.graphs or not any(v.is_used for v in node.outputs):
                continue
            body, arguments = scope.types.called(node), [value for value in node.inputs if value is not None]
            if body is not None and (not self.only_foldable or _has_foldable(body, arguments)):
                _import_opsets(scope.graph, body.graph)
                inline(node, body.graph, arguments)
                scope.changed = True


def _import_opsets(graph: Graph, body: Graph) -> None:
    """A model need not import a domain that only its functions use."""
    while graph.parent is not None:
        graph = graph.parent
    for domain, version in body.opsets.items():
        graph.opsets.setdefault(domain, version)


def _has_foldable(body: Inference, arguments: list[Value]) -> bool:
    fixed = {inner for inner, outer in zip(body.graph.inputs, arguments) if outer.tensor}
    return any(
        body.called(node)
        or node.subgraphs
        or all(value is None or value in fixed or value.tensor for value in node.operands)
        or all(isinstance(kind, TensorType) and kind.is_constant for kind in body.of(node).types)
        for node in body.graph.nodes
        if not node.op.is_a(ops.Constant) and node.op.deterministic
    )


class TakeKnownBranches(ScopedPass):
    """Replaces an If by the branch that it is known to take, and a Loop that can make no trip by what it is given.

    A body that cannot run must go: once its fault is plain to see, a runtime refuses to load the model.
    """

    def _run(self, scope: Scope) -> None:
        for node in scope.graph.nodes:
            if not node.subgraphs or node.graph is None or not node.outputs:
                continue
            runnable = [inner for inner in node.subgraphs if scope.types.body(node, inner) is not None]
            if node.op.is_a(ops.If) and len(runnable) == 1:
                inline(node, runnable[0], runnable[0].captures)
                scope.changed = True
            elif node.op.is_a(ops.Loop) and not runnable:
                carried = node.inputs[2:]
                if not any(value.is_used for value in node.outputs[len(carried) :]) and carried:
                    substitute(node.outputs, carried)
                    scope.changed = True
