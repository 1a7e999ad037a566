"""What a tensor may hold: limits of its integers, or its very elements at given sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from opgraph.dims import Condition, Dim
from opgraph.dims.atoms import Origin
from opgraph.dims.expr import ONE, ZERO, as_dim
from opgraph.dims.facts import NO_FACTS
from opgraph.errors import EvaluationError
from opgraph.graph import Context, Node, Value
from opgraph.graph.execution.interpreter import Interpreter
from opgraph.graph.inference.context import recorded_assumptions
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.session import Requirement
from opgraph.graph.leaves import Parameter
from opgraph.graph.traversal import nodes_upstream
from opgraph.ops import Cast, Concat, CumSum, Expand, ReduceSum
from opgraph.ops.common.arrays import finite_range
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import ValueRange, covering_range, inner_tensor_type, value_ranges_of

_T = TypeVar("_T")
MAX_ELEMENTS = 1 << 25  # that are computed in order to judge one set of sizes
_MASK = ValueRange(ZERO, ONE)


class Frame:
    """A graph as one node runs it. `sources` has the outer value behind each input or capture that has just one."""

    def __init__(
        self,
        types: Inference,
        outer: Frame | None = None,
        sources: Mapping[Value, Value] | None = None,
        always_runs: bool = True,
    ) -> None:
        self.inference, self.always_runs = types, always_runs
        self._outer, self._sources = outer, sources or {}
        self.assumptions: list[tuple[Node, Requirement]] = []
        """The limits on sizes that the answers of `bounds` have rested on so far."""
        self._from_caller: dict[Value, bool] = {}
        self._bounds: dict[Value, ValueRange | None] = {}
        self._counted: dict[Value, bool] = {}
        self._computable: dict[Value, bool] = {}

    def constant(self, value: Value) -> Tensor | None:
        if self._outer is not None and value in self._sources:
            return self._outer.constant(self._sources[value])
        return value.tensor

    def is_from_caller(self, value: Value) -> bool:
        """Whether the elements are those of the model's inputs, such as token ids, and have only been moved about."""
        return self._solve(value, self._from_caller, lambda _: None, self._is_from_caller)

    def _is_from_caller(self, value: Value) -> bool:
        node, op = value.node, value.node.op
        if self._outer is not None and value in self._sources:
            return self._outer.is_from_caller(self._sources[value])
        if isinstance(op, Parameter):
            return self._outer is None and op.default is None
        moved = slice(1) if op.is_view or op.is_a(Cast) else op.moved_inputs
        return moved is not None and all(x is None or self._from_caller[x] for x in node.inputs[moved])

    def is_counted(self, value: Value) -> bool:
        """Whether the elements come from adding up integers, such as a mask's, and have been joined with no others."""
        return self._solve(value, self._counted, self._is_plainly_counted, self._is_counted)

    def _is_plainly_counted(self, value: Value) -> bool | None:
        if not inner_tensor_type(self.inference.type(value)).dtype.is_integer or value.node.op.is_a(Concat):
            return False
        return value.node.op.is_a((CumSum, ReduceSum)) or None

    def _is_counted(self, value: Value) -> bool:
        if self._outer is not None and value in self._sources:
            return self._outer.is_counted(self._sources[value])
        return any(x is not None and self._counted[x] for x in value.node.operands)

    def exact_range(self, value: Value, column: int | None) -> ValueRange | None:
        """The least and the greatest element, or those at one place of the last axis, if they are known exactly."""
        if (tensor := self.constant(value)) is not None and tensor.size:
            return span_of_array(tensor.read() if column is None else tensor.read()[..., column])
        value_ranges = value_ranges_of(inner_tensor_type(self.inference.type(value)), column) or []
        return (
            covering_range(NO_FACTS, value_ranges)
            if all(_is_of_sizes(end) for span in value_ranges for end in span)
            else None
        )

    def bounds(self, value: Value) -> ValueRange | None:
        """Limits of the elements, given that the caller's integers are 0 or 1, as a mask's are.

        No element need reach them, and all columns share them.
        """
        return self._solve(value, self._bounds, self._plain_bounds, self._derived_bounds)

    def _plain_bounds(self, value: Value) -> ValueRange | None:
        kind = self.inference.type(value)
        if not isinstance(kind, TensorType) or not (kind.dtype.is_integer or kind.dtype is ElementType.BOOL):
            return None
        if kind.dtype is ElementType.BOOL or self.is_from_caller(value):
            return _MASK
        parameter = value.made_by(Parameter)
        if (tensor := self.constant(value) or (parameter and parameter.default)) and tensor.size:
            return span_of_array(tensor.read())
        value_ranges = value_ranges_of(kind) or []
        if any(symbol.origin is Origin.VALUE for span in value_ranges for end in span for symbol in end.variables):
            return None
        return covering_range(NO_FACTS, value_ranges)

    def _derived_bounds(self, value: Value) -> ValueRange | None:
        node, kind = value.node, self.inference.type(value)
        if not isinstance(kind, TensorType) or not kind.dtype.is_integer:
            return None
        if self._outer is not None and value in self._sources:
            return self._outer.bounds(self._sources[value])
        inputs: list[Any] = self.inference.operand_types(node)
        facts, found = self.inference.result_for(node).facts, None
        if inputs and all(x is None or (isinstance(x, TensorType) and x.known_dims is not None) for x in inputs):
            found = node.op.element_bounds(facts, inputs, [x and self._bounds[x] for x in node.operands], value.index)
        ctx = Context(facts, 1, None)
        if found is not None and all(ctx.fits(end, kind.dtype) for end in found):
            self.assumptions += [(node, assumption) for assumption in recorded_assumptions(ctx)]
            return found
        return ValueRange(*(as_dim(int(end)) for end in finite_range(kind.dtype.numpy)))

    def is_computable(self, value: Value) -> bool:
        """Whether the elements follow from the model's sizes and constants alone."""
        return self._solve(value, self._computable, lambda x: self._is_given(x) or None, self._is_computable)

    def _is_given(self, value: Value) -> bool:
        kind = self.inference.type(value)
        if value.tensor is not None or not isinstance(kind, TensorType) or kind.elements is None:
            return value.tensor is not None
        return all(type(item) in (int, float, bool) or _is_of_sizes(item) for item in kind.elements)

    def _is_computable(self, value: Value) -> bool:
        node, op = value.node, value.node.op
        if self._outer is not None and value in self._sources:
            return self._outer.is_computable(self._sources[value])
        if not (op.has_kernel and op.is_registered) or op.subgraphs or self.inference.result_for(node).is_disputed:
            return False
        if not op.is_deterministic_for(self.inference.operand_types(node)):
            return False
        for kind in self.inference.result_for(node).types:
            if not isinstance(kind, TensorType) or kind.known_dims is None or not all(map(_is_of_sizes, kind.dims)):
                return False
        return all(x is None or self._computable[x] for x in node.operands)

    def compute(self, value: Value, run: Evaluation) -> Array:
        """The elements of a computable value. An `EvaluationError` if a kernel fails, or they are too many."""
        if self not in run.interpreters:
            run.interpreters[self] = _FrameInterpreter(self, run)
        return run.interpreters[self].compute(value)

    @staticmethod
    def _solve(
        value: Value, known: dict[Value, _T], plain: Callable[[Value], _T | None], derived: Callable[[Value], _T]
    ) -> _T:
        """An answer that is `plain` to see, or else `derived` from those for a node's operands."""

        def is_open(x: Value) -> bool:
            if x not in known and (answer := plain(x)) is not None:
                known[x] = answer
            return x not in known

        for node in nodes_upstream([value], is_open):
            for output in filter(is_open, node.outputs):
                known[output] = derived(output)
        return known[value]


class Evaluation:
    """What has been computed at one set of sizes."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.sizes = sizes
        self.interpreters: dict[Frame, _FrameInterpreter] = {}
        self._left = MAX_ELEMENTS

    def spend(self, elements: int) -> None:
        self._left -= abs(elements)
        if self._left < 0:
            raise EvaluationError("there are too many elements to compute")


class _FrameInterpreter(Interpreter):
    """Computes the values of one frame on demand, at the sizes of one `Evaluation` and within its budget of elements."""

    def __init__(self, frame: Frame, run: Evaluation) -> None:
        super().__init__()
        self._frame, self._run = frame, run

    def compute(self, value: Value) -> Array:
        """Return a value's elements. Only the nodes whose outputs are neither computed nor inferred yet are run."""
        env, is_given = self.env, self._frame._is_given
        if value not in env and is_given(value):
            env[value] = self._inferred_elements(value)
        if value not in env:
            self.run(nodes_upstream([value], lambda x: x not in env and not is_given(x)))
        return env[value]

    def _inferred_elements(self, value: Value) -> Array:
        """Return the elements of a constant, or of a tensor that has a formula for each of them."""
        if value.tensor is not None:
            return value.tensor.read()
        tensor_type = self._frame.inference.type(value)
        assert isinstance(tensor_type, TensorType) and tensor_type.elements is not None
        sizes = self._run.sizes
        items = [item.evaluate(sizes) if isinstance(item, Dim | Condition) else item for item in tensor_type.elements]
        return np.array(items).astype(tensor_type.dtype.numpy).reshape(tensor_type.static_shape or ())

    def run_node(self, node: Node) -> Sequence[Datum]:
        frame = self._frame
        if frame._outer is not None and node.outputs[0] in frame._sources:
            return [frame._outer.compute(frame._sources[node.outputs[0]], self._run)]
        for output_type in frame.inference.result_for(node).types:
            assert isinstance(output_type, TensorType)
            self._run.spend(output_type.size.evaluate(self._run.sizes) or 0)
        return super().run_node(node)

    def fetch_inputs(self, node: Node) -> list[Datum]:
        return [None if value is None else self.compute(value) for value in node.operands]


def column_source(types: Inference, value: Value, column: int) -> tuple[Value, int]:
    """The furthest tensor upstream, and the place on its last axis, that has the same integers as this column."""
    while (earlier := _column_before(types, value, column)) is not None:
        value, column = earlier
    return value, column


def _column_before(types: Inference, value: Value, column: int) -> tuple[Value, int] | None:
    op, kind = value.node.op, inner_tensor_type(types.type(value))
    if isinstance(op, Concat) and kind.known_dims and op.axis % kind.rank == kind.rank - 1:
        for part in value.node.inputs:
            if (width := _width(types, part)) is None:
                return None
            if column < width:
                return part, column
            column -= width
    elif op.is_view or op.is_a(Expand) or (op.is_a(Cast) and kind.dtype is ElementType.INT64):
        source = value.node.inputs[0]
        width = _width(types, source)
        may_wrap = inner_tensor_type(types.type(source)).dtype is ElementType.UINT64
        if width is not None and width == _width(types, value) and not may_wrap:
            return source, column
    return None


def _width(types: Inference, value: Value) -> int | None:
    """The size of the last axis of a tensor of integers, if it is a known number."""
    kind = types.type(value)
    return kind.dims[-1].value if isinstance(kind, TensorType) and kind.dtype.is_integer and kind.known_dims else None


def span_of_array(array: Array) -> ValueRange:
    return ValueRange(as_dim(int(array.min())), as_dim(int(array.max())))


def _is_of_sizes(item: object) -> bool:
    return isinstance(item, Dim | Condition) and all(symbol.origin is Origin.INPUT for symbol in item.variables)
