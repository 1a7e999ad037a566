"""Measures the error of a conversion on one case, with or without the effect of near ties.

A *decision* is a node that turns floats into a discrete result: a comparison, ArgMax, ArgMin, TopK or
NonMaxSuppression. If two scores are nearly equal, the least rounding can flip it, and a detector then lists its boxes
in another order, or has one more. The error of the outputs is then huge, and says nothing about where precision is
lost. So a trial can *replay* the decisions of the float32 model. To hide nothing by that, the numbers on which each
decision is made count as further outputs.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from opgraph import ops
from opgraph.errors import EvaluationError
from opgraph.graph import Graph, Node
from opgraph.precision.cases import Case
from opgraph.precision.runs import Run, arrays_in, relative_error, rounded
from opgraph.types import Array
from opgraph.types.tensor import Datum

if TYPE_CHECKING:
    from opgraph.formats.onnx.float16_forms import Float16Form

SELECTIONS = (ops.ArgMax, ops.ArgMin, ops.NonMaxSuppression, ops.TopK)
_COMPARISONS = (ops.Equal, ops.Greater, ops.GreaterOrEqual, ops.Less, ops.LessOrEqual)
_MASK_SIZE = 1e4  # A score that is this far below zero is taken to be masked out.
_NODE_WORK = 10_000  # Calling a kernel takes about as long as reading this many elements.

Decisions = Mapping[str, Sequence[tuple[Array, list[Array]]]]
"""By the name of a decision's result: for each time that it was made, that result and the numbers behind it."""


def is_decision(node: Node) -> bool:
    """Return whether a node compares floats, or selects among them."""
    return node.op.is_a((*SELECTIONS, *_COMPARISONS)) and node.inputs[0].dtype.is_float


def record_decisions(graph: Graph, case: Case) -> Decisions:
    """Run the float32 model, and return its decisions."""
    decisions = defaultdict(list)

    class RecordingRun(Run):
        def run_node(self, node: Node, inputs: Sequence[Datum]) -> Sequence[Datum]:
            results = super().run_node(node, inputs)
            if is_decision(node):
                decisions[node.outputs[-1].name].append((np.asarray(results[-1]), _evidence(node, inputs)))
            return results

    RecordingRun(graph).outputs(case.feed)
    return dict(decisions)


def _evidence(node: Node, inputs: Sequence[Datum]) -> list[Array]:
    """Return the numbers that a decision rests on, without any offset that they share, since that decides nothing."""
    arrays = [np.asarray(data, np.float64) for data in inputs[:2]]
    if node.op.is_a(_COMPARISONS):
        return [np.asarray(arrays[0] - arrays[1])]
    if node.op.is_a(ops.NonMaxSuppression):
        return arrays
    scores = arrays[0]
    if not scores.size:
        return [scores]
    best = np.max if node.op.is_a(ops.ArgMax) or node.attributes.get("largest") else np.min
    gaps = scores - best(scores, axis=node.attributes["axis"], keepdims=True)
    # Masked scores would dwarf the others. They are set aside only where most candidates are far nearer.
    is_masked = (np.abs(gaps) > _MASK_SIZE) & (scores < -_MASK_SIZE) & (np.abs(scores - gaps) < _MASK_SIZE / 100)
    return [np.where(is_masked, 0, gaps)]


class Trial(Run):
    """One run whose outputs are compared with those of the float32 model.

    Args:
        graph: A converted model, or the float32 model if its conversion is simulated.
        case: The inputs, and the expected outputs.
        decisions: The decisions to replay, if any.
        rounding: The nodes that are to act as if they were converted, each with its float16 inputs and outputs.

    Attributes:
        flipped: The names of the replayed decisions that would have had another result.
        work: The number of elements that the nodes have read, as a measure of the time taken.
    """

    def __init__(
        self, graph: Graph, case: Case, decisions: Decisions, rounding: Mapping[Node, Float16Form] | None = None
    ) -> None:
        super().__init__(graph)
        self._case, self._decisions, self._rounding = case, decisions, rounding or {}
        self._times_made = Counter[str]()
        self._evidence_errors: dict[str, float] = {}
        self.flipped: set[str] = set()
        self.work = 0

    def errors(self) -> dict[str, float]:
        """Run the model. Return the error of each output, and that of the numbers behind each replayed decision."""
        try:
            found = self.outputs(self._case.feed)
        except EvaluationError:  # The float32 model has run, so rounding must have spoilt a size or an index.
            return dict.fromkeys(self._case.expected, math.inf)
        errors = dict(self._evidence_errors)
        for name, expected in self._case.expected.items():
            errors[name] = max(relative_error(found[name], expected), errors.get(name, 0.0))
        return errors

    def run_node(self, node: Node, inputs: Sequence[Datum]) -> Sequence[Datum]:
        self.work += _NODE_WORK + sum(array.size for array in arrays_in(inputs))
        form = self._rounding.get(node)
        if form is not None:
            inputs = [rounded(data) if index in form.inputs else data for index, data in enumerate(inputs)]
        results = super().run_node(node, inputs)
        if self._decisions and is_decision(node):
            results = self._replay(node, inputs, results)
        if form is not None:
            results = [rounded(data) if index in form.outputs else data for index, data in enumerate(results)]
        return results

    def _replay(self, node: Node, inputs: Sequence[Datum], results: Sequence[Datum]) -> Sequence[Datum]:
        name = node.outputs[-1].name
        recorded, time = self._decisions.get(name, ()), self._times_made[name]
        self._times_made[name] += 1
        if time >= len(recorded):
            return results
        decision, evidence = recorded[time]
        if np.array_equal(np.asarray(results[-1]), decision):
            return results
        self.flipped.add(name)
        error = relative_error(_evidence(node, inputs), evidence)
        self._evidence_errors[name] = max(error, self._evidence_errors.get(name, 0.0))
        if error == math.inf:
            return results  # The shapes may differ, and the trial has failed in any case.
        if isinstance(node.op, ops.TopK):
            return np.take_along_axis(np.asarray(inputs[0]), decision, node.op.axis), decision
        return (decision,)
