"""Runs the float32 model, and keeps in float32 the nodes whose values float16 cannot hold.

Only a few numbers are recorded for each tensor. They show three kinds of trouble:

- Overflow. A tensor comes within a safety margin of 65504. Its producer and its users stay. For an exponential,
  the margin is that its argument may double.
- Underflow. A tensor has elements so small that float16 drops their digits. That is harmless if they are added to
  something larger, and fatal before a Log. So a suspect node runs again on inputs that have lost those digits. If its
  result moves, it stays, together with the nodes through which the small numbers reach it.
- Cancellation. A sum or a normalisation removes most of its input, as in `(x + 1000) - 1000`, and the rounding errors
  remain. It too is run again, on rounded inputs, and stays together with the nodes that carry the large numbers.

Whatever this misses shows in the error of the outputs, and is left to `search`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.graph import Graph, Node, Value
from opgraph.precision.cases import Case
from opgraph.precision.choices import Cause, Choices
from opgraph.precision.estimates import FLOAT16_MAX, FLOAT16_MIN_NORMAL
from opgraph.precision.forms import captured_value
from opgraph.precision.runs import Run, arrays_in, is_float32, relative_error, rounded
from opgraph.progress import track
from opgraph.types import Array
from opgraph.types.tensor import Datum

_MARGIN = 4  # Other inputs may give values this many times as large, or as small, as those that were seen.
_HARMFUL_ERROR = 4e-3  # This is about twenty times the error of rounding a tensor once.
_SUSPECT_SHRINKAGE = 8  # A sum is checked for cancellation if it is this many times smaller than a term.
_SUBNORMAL_SHARE = 0.01  # A tensor carries small numbers if this share of its nonzero elements is subnormal.
_SAMPLE_SIZE = 2048
_MAX_CARRIERS = 16  # The most nodes that stay for the sake of one cancellation.

_SUMS = (ops.Add, ops.Sub, ops.Sum)
_EXPONENTIALS = (ops.Exp, ops.Expm1, ops.Sinh, ops.Cosh)
_NORMS = (
    ops.BatchNormalization, ops.GroupNormalization, ops.InstanceNormalization, ops.LayerNormalization,
    ops.LpNormalization, ops.MeanVarianceNormalization, ops.RMSNormalization,
)  # fmt: skip
# A few small elements are enough to spoil the result of these.
_STEEP_NEAR_ZERO = (ops.Div, ops.Log, ops.Pow, ops.Reciprocal, ops.ReduceLogSum, ops.Sqrt)
_PASSES_ELEMENTS_ON = (ops.Abs, ops.Cast, ops.Clip, ops.Max, ops.Min, ops.Neg, ops.Relu, ops.Where)


class _Magnitudes(NamedTuple):
    """How large the finite elements of a float32 tensor are.

    Attributes:
        peak: The greatest absolute value.
        rms: The root mean square.
        subnormal_share: The share of the nonzero elements that are subnormal in float16, estimated from a sample.
    """

    peak: float = 0.0
    rms: float = 0.0
    subnormal_share: float = 0.0

    @property
    def is_tiny(self) -> bool:
        """Whether the tensor as a whole is at risk of underflow."""
        return 0 < self.rms < FLOAT16_MIN_NORMAL


def keep_by_measurement(graph: Graph, choices: Choices, cases: Sequence[Case]) -> None:
    """Keep the nodes at which a value overflows, underflows or cancels on any of these inputs."""
    for case in track(cases, "Measuring the range of each tensor"):
        run = _MeasuringRun(graph, choices)
        run.outputs(case.feed)
        run.keep_carriers()


class _MeasuringRun(Run):
    """A float32 run that checks each node as it goes."""

    def __init__(self, graph: Graph, choices: Choices) -> None:
        super().__init__(graph)
        self._choices = choices
        self._latest: dict[Value, _Magnitudes] = {}
        self._exponentials: set[Value] = set()  # These overflow if the argument of an exponential doubles.
        self._underflows: dict[Node, str] = {}  # Each node has a description of what was found.
        self._cancellations: dict[Node, str] = {}

    def run_node(self, node: Node, inputs: Sequence[Datum]) -> Sequence[Datum]:
        # A subgraph's nodes look up the values that it captures, so the operands are recorded first.
        operands = [self._operand(value, data) for value, data in zip(node.operands, inputs)][: len(node.inputs)]
        results = super().run_node(node, inputs)
        outputs = [_magnitudes(data) for data in results[: len(node.outputs)]]
        self._latest.update(zip(node.outputs, outputs))
        if node.op.is_a((ops.Shape, ops.Size)):
            return results
        self._check_overflow(node, [*operands, *outputs])
        self._check_exponential(node)
        if node.op.deterministic and not node.subgraphs:
            if node not in self._underflows:
                self._check_underflow(node, inputs, results, operands)
            if node not in self._cancellations:
                self._check_cancellation(node, inputs, results, operands)
        return results

    def _operand(self, value: Value | None, data: Datum) -> _Magnitudes:
        if value is None:
            return _Magnitudes()
        value = captured_value(value)
        # The input of a loop's body has other data in each trip.
        if value not in self._latest or (value.made_by(ops.Parameter) and value.node.graph is not self.graph):
            self._latest[value] = _magnitudes(data)
        return self._latest[value]

    def _check_overflow(self, node: Node, magnitudes: Sequence[_Magnitudes]) -> None:
        for value, (peak, _, _) in zip((*node.inputs, *node.outputs), magnitudes):
            if peak * _MARGIN**2 > FLOAT16_MAX and peak * _margin(captured_value(value)) > FLOAT16_MAX:
                self._choices.keep([node], Cause.OVERFLOW, f"{value.name!r} reaches {peak:.2g}")

    def _check_exponential(self, node: Node) -> None:
        """Keep an exponential whose square would overflow, and the nodes after it while they are that large."""
        carriers = [value for value in self._float32_inputs(node) if value in self._exponentials]
        if carriers or (node.op.is_a(_EXPONENTIALS) and node.inputs[0].tensor is None):
            large = [value for value in node.outputs if self._latest[value].peak ** 2 > FLOAT16_MAX]
            self._exponentials.update(large)
            for value in (*carriers, *large):
                self._choices.keep([node], Cause.OVERFLOW, f"{value.name!r} reaches {self._latest[value].peak:.2g}")

    def _check_underflow(
        self, node: Node, inputs: Sequence[Datum], results: Sequence[Datum], operands: Sequence[_Magnitudes]
    ) -> None:
        for value in node.outputs:
            if self._latest[value].is_tiny:
                if value.is_output:
                    self._underflows[node] = f"{value.name!r} is about {self._latest[value].rms:.1g}"
                return  # Otherwise, it depends on the users whether that matters.
        is_steep = node.op.is_a(_STEEP_NEAR_ZERO)
        is_norm = node.op.is_a(_NORMS)
        for index, (data, magnitudes) in enumerate(zip(inputs, operands)):
            is_suspect = is_steep or magnitudes.is_tiny or (is_norm and magnitudes.subnormal_share > 0)
            if not (is_suspect and is_float32(data)):
                continue
            is_small = (np.abs(data) < FLOAT16_MIN_NORMAL) & (data != 0)
            if not is_small.any():
                continue
            # A constant is the same for all inputs, and needs no margin.
            margin = 1 if node.inputs[index].tensor is not None else _MARGIN
            changed = list(inputs)
            changed[index] = np.where(is_small, np.asarray(rounded(np.asarray(data / margin))) * margin, data)
            if self._error_with(node, changed, results) > _HARMFUL_ERROR:
                self._underflows[node] = f"{node.inputs[index].name!r} falls to {np.abs(data[is_small]).min():.1g}"
                return

    def _check_cancellation(
        self, node: Node, inputs: Sequence[Datum], results: Sequence[Datum], operands: Sequence[_Magnitudes]
    ) -> None:
        largest = max((magnitudes.rms for magnitudes in operands), default=0)
        if not FLOAT16_MIN_NORMAL < largest < FLOAT16_MAX / _MARGIN:
            return  # The other checks deal with this.
        is_shrunk = node.op.is_a(_SUMS) and self._latest[node.outputs[0]].rms * _SUSPECT_SHRINKAGE < largest
        if is_shrunk or node.op.is_a(_NORMS):
            error = self._error_with(node, [rounded(data) for data in inputs], results)
            if _HARMFUL_ERROR < error < math.inf:
                name = node.outputs[0].name
                self._cancellations[node] = f"rounding would change {name!r} by {min(error, 1):.1%}"

    def _error_with(self, node: Node, inputs: Sequence[Datum], results: Sequence[Datum]) -> float:
        """Return how far the node's first output moves if it gets these inputs instead."""
        return relative_error(super().run_node(node, inputs)[0], results[0])

    def keep_carriers(self) -> None:
        """Keep each node at which an underflow or a cancellation does harm, and those that bring it its inputs."""
        visited: set[Node] = set()
        for node, detail in self._underflows.items():
            self._choices.keep(self._upstream(node, self._carries_small_numbers, visited), Cause.UNDERFLOW, detail)
        for node, detail in self._cancellations.items():
            self._choices.keep(self._carriers_of_large_numbers(node), Cause.CANCELLATION, detail)

    def _carries_small_numbers(self, user: Node, value: Value) -> bool:
        if self._latest[value].subnormal_share >= _SUBNORMAL_SHARE:
            return True
        # Even one small element counts here, but that is no reason to keep a matrix product.
        op = user.op
        passes_elements_on = op.is_view or op.moved_inputs is not None or op.is_a(_PASSES_ELEMENTS_ON)
        return (user in self._underflows or passes_elements_on) and not value.node.op.sums_products

    def _carriers_of_large_numbers(self, node: Node) -> list[Node]:
        largest = max(self._latest[value].rms for value in self._float32_inputs(node))

        def is_carrier(user: Node, value: Value) -> bool:
            is_large = self._latest[value].rms * _SUSPECT_SHRINKAGE > largest
            return is_large and not value.node.op.sums_products

        return self._upstream(node, is_carrier, set())[:_MAX_CARRIERS]

    def _upstream(self, start: Node, follows: Callable[[Node, Value], bool], visited: set[Node]) -> list[Node]:
        """Return a node and those that it is reached from through the inputs that `follows` accepts, nearest first."""
        nodes = [start]
        for node in nodes:  # The list grows while it is read.
            for value in self._float32_inputs(node):
                if value.node.operands and value.node not in visited and follows(node, value):
                    visited.add(value.node)
                    nodes.append(value.node)
        return nodes

    def _float32_inputs(self, node: Node) -> list[Value]:
        """Return the inputs that have held float32 data other than zeros, as values of the graphs that compute them."""
        values = [captured_value(value) for value in node.inputs if value is not None]
        return [value for value in values if value in self._latest and self._latest[value].peak > 0]


def _margin(value: Value) -> float:
    """Return how many times larger a tensor may be on other inputs."""
    if value.tensor is not None:
        return 1
    node = value.node
    is_square = node.op.is_a(ops.Mul) and node.inputs[0] is node.inputs[1]
    return _MARGIN**2 if is_square or node.op.is_a((ops.Exp, ops.Pow, ops.ReduceSumSquare)) else _MARGIN


def _magnitudes(data: Datum) -> _Magnitudes:
    """Measure a tensor, or all those in a sequence. Data that is not float32 counts as zeros."""
    arrays = [array.ravel(order="K") for array in arrays_in(data) if is_float32(array) and array.size]
    if not arrays:
        return _Magnitudes()
    flat: Array = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    peak = max(float(flat.max()), -float(flat.min()))
    if not math.isfinite(peak):
        flat = flat[np.isfinite(flat)]
        peak = float(np.abs(flat).max(initial=0))
    if peak == 0:
        return _Magnitudes()
    squares = float(flat @ flat)
    if not 0 < squares < math.inf:  # The squares are beyond the range of float32.
        squares = float(np.square(flat, dtype=np.float64).sum())
    sample = np.abs(flat[:: flat.size // _SAMPLE_SIZE | 1])  # An odd step is less likely to stay in one channel.
    subnormal_count = np.count_nonzero((sample > 0) & (sample < FLOAT16_MIN_NORMAL))
    return _Magnitudes(
        peak, math.sqrt(squares / flat.size), int(subnormal_count) / max(int(np.count_nonzero(sample)), 1)
    )
