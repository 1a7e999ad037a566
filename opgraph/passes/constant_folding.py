"""Constant folding: the `fold-constants` pass.

A node can be folded in two ways. Inference tracks the elements of small tensors, so it may already know the result, as
for the `Shape` of a tensor with static dims. Otherwise, if all the node's operands are constants, its kernel is run.

Running kernels is bounded in time and memory, because a model may come from anywhere. A large result of weights that
are still in their file is *deferred*: it becomes a lazy tensor, which is computed when it is saved or read.

A node's *operands* are its inputs and the outer values that its subgraphs capture. Two kinds of node are never folded:
*disputed* ones, on whose result the runtimes and the spec disagree, and *pinned* ones, which ONNX Runtime needs to stay
as they are (see `pinning`).

A newly visible constant can make `onnx`'s checker refuse a node that it accepted before. So this pass also applies the
repairs in `checker_fixes` to the nodes that it cannot fold.
"""

import math
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.arguments import check_kind
from opgraph.errors import EvaluationError, KernelError, OpgraphError
from opgraph.graph import Graph, Node, Op, Value, constant
from opgraph.graph.attributes import largest_integer_attribute
from opgraph.graph.editing.rewriting import can_merge, substitute
from opgraph.graph.execution.kernels import folding, run_kernel
from opgraph.graph.graph import non_constant_nodes
from opgraph.graph.inference.engine import Inference
from opgraph.passes.canonicalize.checker_fixes import (
    apply_checker_fixes,
    copy_outputs_declared_without_length,
    nodes_that_may_need_a_fix,
)
from opgraph.passes.scope import Scope, ScopedPass
from opgraph.types import Array, ElementType, Tensor, TensorType, ValueType
from opgraph.types.element_type import FLOATS, INTEGERS
from opgraph.types.value_types import UNKNOWN_TYPE, dims_in, fits_numpy, inner_tensor_type

MAX_GROWTH = 1 << 20  # By default, folding one node may add this many bytes to the model.
_MAX_ALLOCATION = 1 << 31  # No kernel is run if its results may take more bytes than this.
_MAX_STEPS = 20_000  # Folding one loop or call may run this many nodes.
_MAX_ATTRIBUTE = 1 << 16  # A greater attribute, such as a window's size, may be costly however small the tensors are.
_MAX_COPIED_BYTES = 1024  # An outer constant up to this size is copied into the subgraphs that capture it.
_MIN_DEFERRED_BYTES = 1 << 20  # A smaller result is computed at once.
_MAX_DEFERRAL_DEPTH = 6  # This many deferred results may be stacked on each other.
_MAX_NON_WEIGHT_LENGTH = 8  # A vector up to this long, such as a Resize's scales, does not count as weights.
_COMPRESSED_TYPES = frozenset(dtype for dtype in FLOATS | INTEGERS if dtype.bits <= 16)

# A subgraph sees each outer value through a placeholder. This maps those that stand for constants to their tensors.
_CapturedConstants = dict[Value, Tensor]


class FoldConstants(ScopedPass):
    """Replaces by constants the values that depend neither on the inputs' values nor on unknown sizes.

    Random nodes are never folded, and nor are nodes on whose result the runtimes and the spec disagree.

    Args:
        max_growth: The most bytes that folding one node may add to the model.
        dequantize: Also fold the nodes that decompress weights: DequantizeLinear, FakeQuantize, and a Cast of weights
            to a wider type.
    """

    def __init__(self, *, max_growth: int = MAX_GROWTH, dequantize: bool = False) -> None:
        check_kind(max_growth, Real, "max_growth", "a number of bytes", "max_growth=2**20")
        self.max_growth = max_growth
        self.dequantize = dequantize

    def _run(self, scope: Scope) -> None:
        captured = _captured_constants(scope.graph)
        for placeholder, tensor in captured.items():
            is_worth_copying = tensor.nbytes <= _MAX_COPIED_BYTES and placeholder.is_used and not placeholder.is_output
            if is_worth_copying and placeholder.node not in scope.pinned:
                scope.replace(placeholder, constant(tensor))

        nodes = scope.graph.cached(non_constant_nodes)
        may_need_fix = set(nodes_that_may_need_a_fix(scope.graph))
        # The results that inference knows are folded backward, so that a chain of shape arithmetic becomes one
        # constant and not one for each of its nodes.
        already_known = [node for node in nodes if _all_elements_known(scope.types.result_for(node).types)]
        for node in reversed(already_known):
            if node.graph is not None:
                self._fold_or_fix(scope, node, captured)

        # Kernels are run forward, so that each result can feed the next node.
        for node in nodes:
            if node.graph is None:  # An earlier fold has removed it.
                continue
            may_fold = _has_constant_operands(node, captured) or _all_elements_known(scope.types.result_for(node).types)
            if may_fold or node in may_need_fix:
                self._fold_or_fix(scope, node, captured)

        # This last checker fix concerns constants that are outputs of the graph and also inputs of nodes.
        copy_outputs_declared_without_length(scope)

    def _fold_or_fix(self, scope: Scope, node: Node, captured: _CapturedConstants) -> None:
        """Replace the node by constants or, if that is not possible, make it acceptable to `onnx`'s checker."""
        if not any(value.is_used for value in node.outputs) or scope.types.result_for(node).is_disputed:
            return
        if node in scope.pinned or (not self.dequantize and _decompresses_weights(node)):
            return
        results = self._folded_outputs(scope, node, captured)
        if results:
            substitute(node.outputs, results)
            scope.changed = True
        else:
            apply_checker_fixes(scope, node)

    def _folded_outputs(self, scope: Scope, node: Node, captured: _CapturedConstants) -> list[Value] | None:
        """Return a constant, or a placeholder for one, for each output. Return None if the node cannot be folded."""
        output_types = [output for output in scope.types.result_for(node).types if isinstance(output, TensorType)]
        if len(output_types) < len(node.outputs):  # There are no constant sequences or optionals.
            return None
        if not all(fits_numpy(output.static_shape or ()) for output in output_types):
            return None
        if _all_elements_known(output_types):
            return [constant(Tensor.of_type(output)) for output in output_types]
        if not _has_constant_operands(node, captured):
            return None
        if node.op.is_a(ops.Identity) and can_merge(node.outputs[0], node.inputs[0]):
            return [node.inputs[0]]  # Reusing the input spares the model a second copy of its data.
        inputs = [None if value is None else captured.get(value, value.tensor) for value in node.operands]
        tensors = self._compute(scope, node, inputs, output_types)
        return None if tensors is None else [constant(tensor) for tensor in tensors]

    def _compute(
        self, scope: Scope, node: Node, inputs: list[Tensor | None], output_types: list[TensorType]
    ) -> list[Tensor] | None:
        """Run the node's kernel, now or deferred. Return None if that fails, costs too much, or grows the model."""
        freed_bytes = _freed_bytes(node, inputs)
        max_bytes = sum(map(_max_bytes, output_types))
        is_static = all(output.static_shape is not None for output in output_types)
        if is_static and max_bytes - freed_bytes > self.max_growth:
            return None
        if not node.op.has_kernel or _max_steps(scope.types, node) > _MAX_STEPS:
            return None
        if is_static and max_bytes == 0:  # Even for an empty result, a kernel may work hard along the other axes.
            return [Tensor.sharing(np.empty(output.static_shape or (), output.dtype.numpy)) for output in output_types]
        if max_bytes >= _MIN_DEFERRED_BYTES:
            deferred = _deferred_result(node, inputs, output_types)
            if deferred is not None:
                return [deferred] if node.op.can_fold(*inputs) else None
        if max_bytes > _MAX_ALLOCATION:
            return None

        try:
            with folding():  # In this block, a kernel raises `EvaluationError` if its op's `can_fold` refuses.
                tensors = [Tensor.sharing(array) for array in _KernelCall.for_node(node, inputs).run()]
        except KernelError:  # The kernel itself is at fault, and not the model.
            raise
        except EvaluationError:
            return None  # The model need not be wrong, as the node may lie in a branch that is never taken.
        if any(output.static_shape not in (None, tensor.shape) for output, tensor in zip(output_types, tensors)):
            return None  # numpy has broadcast inputs that a runtime may refuse.
        growth = sum(tensor.nbytes for tensor in tensors) - freed_bytes
        return tensors if growth <= self.max_growth else None


# What can be folded.


def _all_elements_known(types: Sequence[ValueType]) -> bool:
    """Return whether inference has found a number for every element of every one of these types."""
    for value_type in types:
        if type(value_type) is not TensorType or not value_type.is_constant:
            return False
    return True


def _has_constant_operands(node: Node, captured: _CapturedConstants) -> bool:
    """Return whether each operand is left out, a constant, or a captured constant."""
    for value in node.operands:
        if value is not None and value.tensor is None and value not in captured:
            return False
    return True


def _captured_constants(graph: Graph) -> _CapturedConstants:
    """Return the tensor of each placeholder that stands for a constant, in whichever enclosing graph that lies."""
    captured_by_parent = {} if graph.parent is None else _captured_constants(graph.parent)
    captured = {}
    for placeholder, outer in zip(graph.placeholders, graph.captures):
        tensor = outer.tensor or captured_by_parent.get(outer)
        if tensor is not None:
            captured[placeholder] = tensor
    return captured


def _decompresses_weights(node: Node) -> bool:
    """Return whether the node is the first step from compressed weights to the numbers that they stand for.

    Leaving that step is enough to keep the weights compressed. What follows it, such as the subtraction of a zero point
    and the scaling, then has no constant to fold or fuse.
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
    # A single number or a short list, such as an epsilon or a Resize's scales, is folded so that rules can read it.
    max_non_weight_size = _MAX_NON_WEIGHT_LENGTH if stored.rank <= 1 else 1
    return math.prod(stored.static_shape) > max_non_weight_size


# What folding costs.


def _freed_bytes(node: Node, inputs: list[Tensor | None]) -> int:
    """Return the size of the constants that only this node uses, which go away when it is folded."""
    total = 0
    for value, tensor in dict(zip(node.operands, inputs)).items():  # An operand that appears twice counts once.
        if value is not None and tensor is not None and value.has_one_user:
            total += tensor.nbytes
    return total


def _max_bytes(value_type: ValueType) -> float:
    """Return an upper bound on the size of a value of this type, or infinity if its rank or element type is unknown."""
    tensor_type = inner_tensor_type(value_type)
    if tensor_type.known_dims is None or tensor_type.dtype is ElementType.DYNAMIC:
        return math.inf
    # An unbounded dim counts as 2**64 and not as infinity, so that a dim of 0 still makes the product 0.
    max_sizes = (max(min(dim.upper, 2**64), 0) for dim in dims_in(value_type))
    return math.prod(max_sizes) * tensor_type.dtype.bits / 8


def _max_steps(types: Inference, node: Node) -> float:
    """Return how many nodes computing this one may run, counting each trip through its subgraphs or function.

    The result is infinite if the node or one inside it must not be run: if it is random, if runtimes disagree on it, or
    if it may take too much time or memory. Counting stops early once it has passed `_MAX_STEPS`.
    """
    if not node.op.is_deterministic_for(types.operand_types(node)):
        return math.inf
    if types.result_for(node).is_disputed or largest_integer_attribute(node.op) > _MAX_ATTRIBUTE:
        return math.inf

    trips: float = 1
    callee = types.callee(node)
    if callee is not None:
        bodies = [callee]
    else:
        subgraph_types = [types.body(node, subgraph) for subgraph in node.subgraphs]
        bodies = [body for body in subgraph_types if body is not None]
        if node.subgraphs:
            trips = max(node.op.max_trip_count(types.operand_types(node)[: len(node.inputs)]), 1)
    if trips == math.inf:
        return math.inf

    total: float = 1
    for body in bodies:
        for inner in body.graph.nodes:
            if inner.op.is_a(ops.Constant):
                continue
            output_types = body.result_for(inner).types
            bytes_per_trip = sum(_max_bytes(output) for output in output_types if output is not UNKNOWN_TYPE)
            if bytes_per_trip * trips > _MAX_ALLOCATION:
                return math.inf
            total += trips * _max_steps(body, inner)
            if total > _MAX_STEPS:
                return total
    return total


# Running kernels, now or later.


class _KernelCall(NamedTuple):
    """All that is needed to compute a node's outputs. It does not refer to the node, which would keep its graph alive.

    Attributes:
        op: The op whose kernel is run.
        inputs: A tensor for each operand, or None for one that is left out.
        output_count: How many outputs the node has.
        location: The node's description, for error messages.
    """

    op: Op
    inputs: Sequence[Tensor | None]
    output_count: int
    location: str

    @classmethod
    def for_node(cls, node: Node, inputs: Sequence[Tensor | None]) -> "_KernelCall":
        return cls(node.op, inputs, len(node.outputs), str(node))

    def run(self) -> tuple[Array, ...]:
        """Read the inputs and run the kernel."""
        try:
            with np.errstate(all="ignore"):
                arrays = [None if tensor is None else tensor.read() for tensor in self.inputs]
                return run_kernel(self.op, arrays, self.output_count)
        except OpgraphError as error:
            raise error.add_location(self.location) from None


class Deferred(NamedTuple):
    """The `source` of a folded tensor that is computed only when it is read, so that folding holds no weights.

    Attributes:
        depth: The length of the longest chain of deferred tensors that reading this one computes, itself included.
    """

    depth: int


def _deferred_result(node: Node, inputs: list[Tensor | None], output_types: list[TensorType]) -> Tensor | None:
    """Return the node's only result as a lazy tensor if a large input is not in memory yet, and otherwise None."""
    shape = output_types[0].static_shape
    if shape is None or len(output_types) > 1 or node.subgraphs or not node.op.is_registered:
        return None
    tensors = [tensor for tensor in inputs if tensor is not None]
    depth = max((tensor.source.depth for tensor in tensors if isinstance(tensor.source, Deferred)), default=0)
    if depth >= _MAX_DEFERRAL_DEPTH:
        return None
    if all(tensor.is_loaded or tensor.nbytes < _MIN_DEFERRED_BYTES for tensor in tensors):
        return None
    call = _KernelCall.for_node(node, inputs)
    return Tensor.lazy(output_types[0].dtype, shape, lambda: call.run()[0], Deferred(depth + 1))
