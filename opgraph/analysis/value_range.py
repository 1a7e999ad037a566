"""Works out what the elements of an integer tensor may be, without any input data.

`valid_sizes` needs this in order to decide whether an index stays in range. Like a stack frame, a `Frame` stands for
one run of a graph, subgraph or function, and knows the frame that runs it. It gives three kinds of answer:

- `exact_range` is the least and the greatest element, where those are known, such as 0 and `L - 1` for `Range(0, L)`.
- `bounds` are limits that no element exceeds, but that none need reach. They flow through each op's `element_bounds`.
  If `mask` has the shape `[N, L]`, then `CumSum(mask, axis=1)` lies between 0 and `L`.
- `compute` gives the elements themselves at concrete sizes, for a tensor that follows from sizes and constants alone.

The ends of a range are dims, that is, formulas of the input sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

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
from opgraph.ops import Cast, CastLike, Concat, CumSum, Expand, Gather, NonZero, ReduceSum, Split, Transpose
from opgraph.ops.common.arrays import finite_range
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import ValueRange, covering_range, inner_tensor_type, value_ranges_of

_T = TypeVar("_T")
_ELEMENT_BUDGET = 1 << 25  # At most this many elements are computed in order to judge one set of sizes.
_MASK_RANGE = ValueRange(ZERO, ONE)


class Frame:
    """Answers questions about the values of one graph: the main graph, or a subgraph or function as one node runs it.

    A question about a value that comes from outside is passed on to the outer frame. Answers are cached.

    Args:
        inference: The inferred types of the graph.
        outer: The frame of the node that runs this graph, or None for the main graph.
        sources: For inputs and placeholders of this graph, the values of the outer frame that they stand for. One that
            has no single such value, such as a loop's state, is left out.
        always_runs: Whether the graph runs whenever the model does, unlike a branch.

    Attributes:
        assumptions: The limits on sizes that the answers of `bounds` have rested on so far, each with its node. Such a
            limit says that an integer does not overflow.
    """

    def __init__(
        self,
        inference: Inference,
        outer: Frame | None = None,
        sources: Mapping[Value, Value] | None = None,
        always_runs: bool = True,
    ) -> None:
        self.inference = inference
        self.always_runs = always_runs
        self.assumptions: list[tuple[Node, Requirement]] = []
        self._outer = outer
        self._sources = sources or {}
        self._from_model_inputs: dict[Value, bool] = {}
        self._from_integer_sum: dict[Value, bool] = {}
        self._bounds: dict[Value, ValueRange | None] = {}
        self._computable: dict[Value, bool] = {}

    def _constant(self, value: Value) -> Tensor | None:
        """Return the data of a constant, which may be one of an outer frame."""
        if self._outer is not None and value in self._sources:
            return self._outer._constant(self._sources[value])
        return value.tensor

    # Where the elements come from.

    def is_from_model_inputs(self, value: Value) -> bool:
        """Return whether the elements are those of the model's inputs, such as token ids, only moved about or cast."""
        return _propagate(
            value, self._from_model_inputs, direct=lambda _: None, derive=self._derive_is_from_model_inputs
        )

    def _derive_is_from_model_inputs(self, value: Value) -> bool:
        node, op = value.node, value.node.op
        if self._outer is not None and value in self._sources:
            return self._outer.is_from_model_inputs(self._sources[value])
        if isinstance(op, Parameter):
            return self._outer is None and op.default is None
        # This selects the inputs whose elements the node only copies. For a view or a cast, that is the first.
        copied = slice(0, 1) if op.is_view or op.is_a((Cast, CastLike)) else op.moved_inputs
        if copied is None:
            return False
        return all(x is None or self._from_model_inputs[x] for x in node.inputs[copied])

    def is_from_integer_sum(self, value: Value) -> bool:
        """Return whether the elements are computed from a sum of integers, as position ids are from a mask's CumSum.

        Ordinary data, such as a mask of all ones, takes such a sum to its `bounds`. The result of a Concat does not
        count, as it may mix the sum with other numbers.
        """
        return _propagate(
            value, self._from_integer_sum, self._direct_is_from_integer_sum, self._derive_is_from_integer_sum
        )

    def _direct_is_from_integer_sum(self, value: Value) -> bool | None:
        op = value.node.op
        if not inner_tensor_type(self.inference.type(value)).dtype.is_integer or op.is_a(Concat):
            return False
        return True if op.is_a((CumSum, ReduceSum)) else None

    def _derive_is_from_integer_sum(self, value: Value) -> bool:
        if self._outer is not None and value in self._sources:
            return self._outer.is_from_integer_sum(self._sources[value])
        return any(x is not None and self._from_integer_sum[x] for x in value.node.operands)

    # Ranges.

    def exact_range(self, value: Value, column: int | None) -> ValueRange | None:
        """Return the least and the greatest element, or None unless they follow exactly from the input sizes.

        With a `column`, only the elements at that position of the last axis count.
        """
        tensor = self._constant(value)
        if tensor is not None and tensor.size:
            array = tensor.read()
            return _range_of_array(array if column is None else array[..., column])
        ranges = value_ranges_of(inner_tensor_type(self.inference.type(value)), column) or []
        if not all(_is_formula_of_input_sizes(end) for value_range in ranges for end in value_range):
            return None
        return covering_range(NO_FACTS, ranges)

    def bounds(self, value: Value, column: int | None = None) -> ValueRange | None:
        """Return limits that hold for all the elements, or None if the value is no tensor of integers or booleans.

        The integers in the model's inputs are taken to be 0 or 1, as a mask's are. No element need reach the limits.
        With a `column`, they need hold only for the elements at that position of the last axis.
        """
        coordinates = None if column is None else _coordinates(self.inference, value)
        if column is not None and coordinates is not None and coordinates.axis == 1:
            return ValueRange(ZERO, coordinates.sizes[column] - 1)
        return _propagate(value, self._bounds, self._direct_bounds, self._derive_bounds)

    def _direct_bounds(self, value: Value) -> ValueRange | None:
        """Return the bounds of a mask, of a constant, or of a tensor whose range inference knows."""
        value_type = self.inference.type(value)
        if not isinstance(value_type, TensorType):
            return None
        if value_type.dtype is ElementType.BOOL:
            return _MASK_RANGE
        if not value_type.dtype.is_integer:
            return None
        if self.is_from_model_inputs(value):
            return _MASK_RANGE

        tensor = self._constant(value)
        parameter = value.made_by(Parameter)
        if tensor is None and parameter is not None:
            tensor = parameter.default
        if tensor is not None and tensor.size:
            return _range_of_array(tensor.read())

        ranges = value_ranges_of(value_type) or []
        symbols = (symbol for value_range in ranges for end in value_range for symbol in end.variables)
        if any(symbol.origin is Origin.VALUE for symbol in symbols):
            return None  # Such a symbol stands for an unknown element, and so limits nothing.
        return covering_range(NO_FACTS, ranges)

    def _derive_bounds(self, value: Value) -> ValueRange | None:
        """Return the bounds that the op gives from those of its operands, or else the range of the element type."""
        node, value_type = value.node, self.inference.type(value)
        if not isinstance(value_type, TensorType) or not value_type.dtype.is_integer:
            return None
        if self._outer is not None and value in self._sources:
            return self._outer.bounds(self._sources[value])
        sizes = _sizes_of_coordinates(self.inference, value)
        if sizes:
            return ValueRange(ZERO, self.inference.result_for(node).facts.maximum(*sizes) - 1)

        input_types: list[Any] = self.inference.operand_types(node)
        facts = self.inference.result_for(node).facts  # These are the conditions on the sizes that hold at the node.
        has_ranks = all(x is None or (isinstance(x, TensorType) and x.known_dims is not None) for x in input_types)
        if input_types and has_ranks:
            input_bounds = [None if x is None else self._bounds[x] for x in node.operands]
            bounds: ValueRange | None = node.op.element_bounds(facts, input_types, input_bounds, value.index)
            # The bounds hold only if the arithmetic does not wrap around. If it would do so only at huge sizes, `fits`
            # says yes, and records in the context the assumption that the sizes are smaller.
            ctx = Context(facts, output_count=1, namer=None)
            if bounds is not None and all(ctx.fits(end, value_type.dtype) for end in bounds):
                self.assumptions += [(node, assumption) for assumption in recorded_assumptions(ctx)]
                return bounds
        least, greatest = finite_range(value_type.dtype.numpy)
        return ValueRange(as_dim(int(least)), as_dim(int(greatest)))

    # The elements themselves.

    def is_computable(self, value: Value) -> bool:
        """Return whether the elements follow from the input sizes and the model's constants alone."""

        def direct(x: Value) -> bool | None:
            return True if self._has_known_elements(x) else None

        return _propagate(value, self._computable, direct, self._derive_is_computable)

    def _has_known_elements(self, value: Value) -> bool:
        """Return whether a value is a constant, or inference has a formula of the input sizes for each element."""
        if value.tensor is not None:
            return True
        value_type = self.inference.type(value)
        if not isinstance(value_type, TensorType) or value_type.elements is None:
            return False
        return all(type(item) in (int, float, bool) or _is_formula_of_input_sizes(item) for item in value_type.elements)

    def _derive_is_computable(self, value: Value) -> bool:
        node, op = value.node, value.node.op
        if self._outer is not None and value in self._sources:
            return self._outer.is_computable(self._sources[value])
        # An op is not registered if its meaning comes from a model file or the `onnx` package, and not from its class.
        if not op.has_kernel or not op.is_registered or op.subgraphs:
            return False
        result = self.inference.result_for(node)
        # A node is disputed if runtimes and the spec may disagree on it. The kernel then cannot speak for all of them.
        if result.is_disputed or not op.is_deterministic_for(self.inference.operand_types(node)):
            return False
        # The sizes of the outputs must be known beforehand, so that they can be charged to the budget.
        for output_type in result.types:
            if not isinstance(output_type, TensorType) or output_type.known_dims is None:
                return False
            if not all(map(_is_formula_of_input_sizes, output_type.dims)):
                return False
        return all(x is None or self._computable[x] for x in node.operands)

    def compute(self, value: Value, evaluation: Evaluation) -> Array:
        """Return the elements of a value that `is_computable`, at the sizes of the evaluation.

        Raises:
            EvaluationError: If a kernel fails, or if too many elements would have to be computed.
        """
        if self not in evaluation.interpreters:
            evaluation.interpreters[self] = _FrameInterpreter(self, evaluation)
        return evaluation.interpreters[self].compute(value)


def _propagate(
    value: Value, answers: dict[Value, _T], direct: Callable[[Value], _T | None], derive: Callable[[Value], _T]
) -> _T:
    """Answer a question about a value, after answering it for as much upstream as is needed. This does not recurse.

    Args:
        value: The value in question.
        answers: The answers so far. New ones are added.
        direct: Returns the answer for a value if that does not depend on its node's operands, and otherwise None.
        derive: Returns the answer for any other value. Those for the operands are in `answers` by then.
    """

    def needs_operands(x: Value) -> bool:
        if x not in answers and (answer := direct(x)) is not None:
            answers[x] = answer
        return x not in answers

    for node in nodes_upstream([value], needs_operands):
        for output in filter(needs_operands, node.outputs):
            answers[output] = derive(output)
    return answers[value]


class Evaluation:
    """The state that calls of `Frame.compute` share at one set of input sizes: their results, and a budget of elements.

    Attributes:
        sizes: The size of each symbolic dim.
        interpreters: For each frame, the interpreter that holds the values that have been computed in it.
    """

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.sizes = sizes
        self.interpreters: dict[Frame, _FrameInterpreter] = {}
        self._budget = _ELEMENT_BUDGET

    def spend(self, element_count: int) -> None:
        """Charge elements to the budget, and raise `EvaluationError` if that is used up."""
        self._budget -= abs(element_count)  # At invalid sizes, a formula can give a negative count.
        if self._budget < 0:
            raise EvaluationError("there are too many elements to compute")


class _FrameInterpreter(Interpreter):
    """Computes the values of one frame on demand, at the sizes of one `Evaluation` and within its budget."""

    def __init__(self, frame: Frame, evaluation: Evaluation) -> None:
        super().__init__()
        self._frame, self._evaluation = frame, evaluation

    def compute(self, value: Value) -> Array:
        """Return a value's elements. Only the nodes whose outputs are neither computed nor inferred yet are run."""
        env, has_known_elements = self.env, self._frame._has_known_elements
        if value not in env and has_known_elements(value):
            env[value] = self._inferred_elements(value)
        if value not in env:
            self.run(nodes_upstream([value], lambda x: x not in env and not has_known_elements(x)))
        return env[value]

    def _inferred_elements(self, value: Value) -> Array:
        """Return the elements of a constant, or of a tensor that has a formula for each of them."""
        if value.tensor is not None:
            return value.tensor.read()
        tensor_type = self._frame.inference.type(value)
        assert isinstance(tensor_type, TensorType) and tensor_type.elements is not None
        sizes = self._evaluation.sizes
        items = [item.evaluate(sizes) if isinstance(item, Dim | Condition) else item for item in tensor_type.elements]
        return np.array(items).astype(tensor_type.dtype.numpy).reshape(tensor_type.static_shape or ())

    def run_node(self, node: Node) -> Sequence[Datum]:
        frame, evaluation = self._frame, self._evaluation
        if frame._outer is not None and node.outputs[0] in frame._sources:
            return [frame._outer.compute(frame._sources[node.outputs[0]], evaluation)]
        for output_type in frame.inference.result_for(node).types:
            assert isinstance(output_type, TensorType)
            evaluation.spend(output_type.size.evaluate(evaluation.sizes) or 0)
        return super().run_node(node)

    def fetch_inputs(self, node: Node) -> list[Datum]:
        return [None if value is None else self.compute(value) for value in node.operands]


class _Coordinates(NamedTuple):
    """The result of a NonZero, or its transpose: position `i` of `axis` has indices into an axis of size `sizes[i]`."""

    sizes: tuple[Dim, ...]
    axis: int


def _coordinates(inference: Inference, value: Value) -> _Coordinates | None:
    """Return what a matrix of coordinates refers to, or None if the value is no such matrix."""
    axis = 0
    while isinstance(op := value.node.op, Transpose):
        axis ^= op.perm is None or op.perm[0] not in (0, -2)
        value = value.node.inputs[0]
    sizes = inner_tensor_type(inference.type(value.node.inputs[0])).known_dims if value.made_by(NonZero) else None
    return _Coordinates(sizes, axis) if sizes else None


def _sizes_of_coordinates(inference: Inference, value: Value) -> Sequence[Dim]:
    """Return the sizes of the axes that the elements index, if they are all or some of a NonZero's coordinates."""
    node, op = value.node, value.node.op
    if not isinstance(op, Gather | Split):
        coordinates = _coordinates(inference, value)
        return () if coordinates is None else coordinates.sizes
    coordinates = _coordinates(inference, node.inputs[0])
    if coordinates is None or op.axis % 2 != coordinates.axis:
        return ()
    rank = len(coordinates.sizes)
    if isinstance(op, Gather):
        positions = inner_tensor_type(inference.type(node.inputs[1])).values or ()
        return [coordinates.sizes[position % rank] for position in positions]
    is_one_each = all(inner_tensor_type(inference.type(part)).shape[op.axis] == 1 for part in node.outputs)
    return [coordinates.sizes[value.index]] if is_one_each and len(node.outputs) == rank else ()


def column_source(inference: Inference, value: Value, column: int) -> tuple[Value, int]:
    """Follow one position of the last axis upstream, and return the furthest tensor and column with the same integers.

    The indices of a GatherND are often a Concat of one tensor for each axis of the data. Each has its own range, which
    the bounds of the whole would blur.
    """
    while (earlier := _previous_column(inference, value, column)) is not None:
        value, column = earlier
    return value, column


def _previous_column(inference: Inference, value: Value, column: int) -> tuple[Value, int] | None:
    """Return the operand and column that a column was copied from, or None if the value's node does anything else."""
    op, tensor_type = value.node.op, inner_tensor_type(inference.type(value))
    if isinstance(op, Concat) and tensor_type.known_dims and op.axis % tensor_type.rank == tensor_type.rank - 1:
        for part in value.node.inputs:
            width = _column_count(inference, part)
            if width is None:
                return None
            if column < width:
                return part, column
            column -= width
    elif op.is_view or op.is_a(Expand) or (op.is_a(Cast) and tensor_type.dtype is ElementType.INT64):
        source = value.node.inputs[0]
        width = _column_count(inference, source)
        may_wrap = inner_tensor_type(inference.type(source)).dtype is ElementType.UINT64
        if width is not None and width == _column_count(inference, value) and not may_wrap:
            return source, column
    return None


def _column_count(inference: Inference, value: Value) -> int | None:
    """Return the size of the last axis, if the value is a tensor of integers and that size is static."""
    value_type = inference.type(value)
    if isinstance(value_type, TensorType) and value_type.dtype.is_integer and value_type.known_dims:
        return value_type.dims[-1].value
    return None


def _range_of_array(array: Array) -> ValueRange:
    return ValueRange(as_dim(int(array.min())), as_dim(int(array.max())))


def _is_formula_of_input_sizes(item: object) -> bool:
    return isinstance(item, Dim | Condition) and all(symbol.origin is Origin.INPUT for symbol in item.variables)
