"""Constant folding."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.errors import EvaluationError, KernelError, OpgraphError
from opgraph.graph import Graph, Node, Op, Value, constant
from opgraph.graph.attributes import largest_integer_attribute
from opgraph.graph.editing.rewriting import can_merge, substitute
from opgraph.graph.execution.kernels import folding, run_kernel
from opgraph.graph.inference.engine import Inference
from opgraph.passes.canonicalize.checker_fixes import copy_outputs_that_hide_their_length, may_need_respelling, respell
from opgraph.passes.scope import Scope, ScopedPass
from opgraph.types import Array, ElementType, Tensor, TensorType, ValueType
from opgraph.types.element_type import FLOATS, INTEGERS
from opgraph.types.value_types import UNKNOWN_TYPE, dims_in, fits_numpy, inner_tensor_type

MAX_GROWTH = 1 << 20
MAX_ALLOCATION = 1 << 31
MAX_STEPS = 20_000  # nodes run in order to fold one loop
_SMALL = 1024
_LARGE = 1 << 20
_MAX_DEFERRALS = 6
_MAX_ATTRIBUTE = 1 << 16  # a window, say, may cost time and memory however small the tensors are
_MAX_SETTINGS = 8  # elements of a vector that is not taken for weights
_COMPRESSED_TYPES = frozenset(dtype for dtype in FLOATS | INTEGERS if dtype.bits <= 16)


class Deferred(NamedTuple):
    """Marks a large result that is computed only when it is read, so that folding holds no weights in memory."""

    depth: int


class FoldConstants(ScopedPass):
    """Computes what does not depend on the inputs' values or unknown sizes.

    It leaves random ops, and nodes that add more than `max_growth` bytes. Unless `dequantize` is set, it also leaves
    weights compressed: it folds no DequantizeLinear or FakeQuantize, and no Cast of weights to a wider type.
    """

    def __init__(self, *, max_growth: int = MAX_GROWTH, dequantize: bool = False) -> None:
        self.max_growth, self.dequantize = max_growth, dequantize

    def _run(self, scope: Scope) -> None:
        captured = _captured_constants(scope.graph)
        for inner, tensor in captured.items():
            if tensor.nbytes <= _SMALL and inner.is_used and not inner.is_output and inner.node not in scope.pinned:
                scope.replace(inner, constant(tensor))
        computing = [node for node in scope.graph.nodes if type(node.op) is not ops.Constant]
        # Backward, so that a chain of shape arithmetic becomes one constant, not one for each of its nodes.
        for node in reversed([node for node in computing if _is_known(scope.types.result_for(node).types)]):
            self._visit(scope, node, captured)
        for node in computing:
            if node.graph is None:
                continue
            may_fold = _has_fixed_operands(node, captured) or _is_known(scope.types.result_for(node).types)
            if may_fold or may_need_respelling(node):
                self._visit(scope, node, captured)
        copy_outputs_that_hide_their_length(scope)

    def _visit(self, scope: Scope, node: Node, captured: dict[Value, Tensor]) -> None:
        if not any(value.is_used for value in node.outputs) or scope.types.result_for(node).is_disputed:
            return
        if node in scope.pinned or (not self.dequantize and _decompresses_weights(node)):
            return
        if results := self._fold(scope, node, captured):
            substitute(node.outputs, results)
            scope.changed = True
        else:
            respell(scope, node)

    def _fold(self, scope: Scope, node: Node, captured: dict[Value, Tensor]) -> list[Value] | None:
        types = [kind for kind in scope.types.result_for(node).types if isinstance(kind, TensorType)]
        if len(types) < len(node.outputs) or not all(fits_numpy(kind.static_shape or ()) for kind in types):
            return None
        if _is_known(types):
            return [constant(Tensor.of_type(kind)) for kind in types]
        if not _has_fixed_operands(node, captured):
            return None
        if node.op.is_a(ops.Identity) and can_merge(node.outputs[0], node.inputs[0]):
            return [node.inputs[0]]
        inputs = [value and (value.tensor or captured[value]) for value in node.operands]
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


def _decompresses_weights(node: Node) -> bool:
    """Whether the node is the first step from stored weights to the numbers that they stand for.

    What follows it, such as the subtraction of a zero point and the scaling, then has no constant to fold or fuse.
    """
    if node.op.dequantizes:
        return True
    if not node.op.is_a((ops.Cast, ops.CastLike)):
        return False
    stored = node.inputs[0].tensor_type
    if stored.dtype not in _COMPRESSED_TYPES or stored.dtype.bits >= node.outputs[0].dtype.bits:
        return False
    if stored.static_shape is None:
        return False
    # A single number or a short list is a setting, such as an epsilon or a Resize's scales, which rules need to see.
    count = math.prod(stored.static_shape)
    return count > (_MAX_SETTINGS if stored.rank <= 1 else 1)


def _is_known(types: Sequence[ValueType]) -> bool:
    """Whether inference has found every element."""
    for kind in types:
        if type(kind) is not TensorType or not kind.is_constant:
            return False
    return True


def _has_fixed_operands(node: Node, captured: dict[Value, Tensor]) -> bool:
    for value in node.operands:
        if value is not None and value.tensor is None and value not in captured:
            return False
    return True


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
            raise error.add_location(self.place) from None


def _deferred(node: Node, inputs: list[Tensor | None], types: list[TensorType]) -> Tensor | None:
    """The node's one result as a promise, if it comes from weights that are still in their file."""
    shape, given = types[0].static_shape, [x for x in inputs if x is not None]
    depth = max((x.source.depth for x in given if isinstance(x.source, Deferred)), default=0)
    if shape is None or len(types) > 1 or node.subgraphs or not node.op.is_registered or depth >= _MAX_DEFERRALS:
        return None
    if all(x.is_loaded or x.nbytes < _LARGE for x in given):
        return None
    job = _Job.of(node, inputs)
    return Tensor.lazy(types[0].dtype, shape, lambda: job.run()[0], Deferred(depth + 1))


def _most_bytes(kind: ValueType) -> float:
    item = inner_tensor_type(kind)
    if item.known_dims is None or item.dtype is ElementType.DYNAMIC:
        return math.inf
    return math.prod(max(min(dim.upper, 2**64), 0) for dim in dims_in(kind)) * item.dtype.bits / 8


def _steps(types: Inference, node: Node) -> float:
    """The most nodes that computing this one can run. Infinite if that is random, or may allocate too much."""
    if not node.op.is_deterministic_for(types.operand_types(node)):
        return math.inf
    if types.result_for(node).is_disputed or largest_integer_attribute(node.op) > _MAX_ATTRIBUTE:
        return math.inf
    trips: float = 1
    if (called := types.callee(node)) is not None:
        bodies = [called]
    else:
        bodies = list(filter(None, (types.body(node, inner) for inner in node.subgraphs)))
        if node.subgraphs:
            trips = node.op.max_trip_count(types.operand_types(node)[: len(node.inputs)])
    total = 1 if trips < math.inf else math.inf
    for body in bodies:
        for inner in (inner for inner in body.graph.nodes if not inner.op.is_a(ops.Constant)):
            size = sum(_most_bytes(kind) for kind in body.result_for(inner).types if kind is not UNKNOWN_TYPE)
            total += math.inf if size * max(trips, 1) > MAX_ALLOCATION else max(trips, 1) * _steps(body, inner)
            if total > MAX_STEPS:
                return total
    return total
