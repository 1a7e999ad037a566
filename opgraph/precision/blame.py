"""Finds a few nodes whose rounding causes most of the error, in a bounded number of runs.

The nodes are cut into *segments*, which are consecutive in running order. The *contribution* of a segment is the error
of the outputs when it alone is rounded. Rounding errors are nearly independent, so their squares add up, and one can
tell from the contributions which segments have to be kept. The costliest of those is halved, again and again:

    [0..63] 5%    [0..31] 0.1%    [32..47] 0.1%    [48..55] 5%    ...    [50] 3.5%, [51] 3.5%
                  [32..63] 5%     [48..63] 5%      [56..63] 0.1%

Unlike a bisection that keeps one half, this is not misled by several culprits, nor by an infinite error. The segments
are then ranked by contribution per cost, and further runs show how many of the first ones are needed.

The *cost* of keeping nodes is their share of what the conversion gains. The count of nodes, the multiply-accumulates
and the weights make up a third of it each, so a MatMul costs far more than an Add. All the runs here simulate float16
on the float32 model, which saves building a converted one for each.
"""

import bisect
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.graph import Graph, Node
from opgraph.precision.cases import Case
from opgraph.precision.choices import Choices
from opgraph.precision.forms import captured_value, float16_forms
from opgraph.precision.shares import macs_by_node
from opgraph.precision.trials import Decisions, Trial
from opgraph.precision.weights import is_large

# Halving may take as many runs as this much `Trial.work` pays for, within these bounds.
_MAX_WORK = 2 * 10**9
_MIN_RUNS, _MAX_RUNS = 24, 160
_PRUNING_SHARE = 0.15  # Dropping segments that prove unneeded may take this share of as many runs again.
_MINOR_SHARE = 0.3  # If one half contributes less than this share, the other is taken to contribute the rest.


class Segment(NamedTuple):
    """Some consecutive nodes, with the error that rounding them causes and the cost of keeping them."""

    nodes: Sequence[Node]
    contribution: float
    cost: float


def costs_of_keeping(graph: Graph, choices: Choices, sizes: Mapping[str, int]) -> dict[Node, float]:
    """Return the cost of each node that is still to be converted, in running order. The costs add up to 1."""
    forms = graph.cached(float16_forms)
    nodes = [node for node in _in_running_order(graph) if node not in choices.kept and node in forms]
    nodes = [node for node in nodes if not node.op.is_a((ops.Shape, ops.Size))]
    macs = macs_by_node(graph, sizes)
    measures = [[1] * len(nodes), [macs.get(node, 0) for node in nodes], [_weight_count(node) for node in nodes]]
    measures = [amounts for amounts in measures if any(amounts)]
    costs = dict.fromkeys(nodes, 0.0)
    for amounts in measures:
        total = sum(amounts) * len(measures)
        for node, amount in zip(nodes, amounts):
            costs[node] += amount / total
    return costs


def _in_running_order(graph: Graph) -> list[Node]:
    """Return all nodes, with those of a subgraph straight after the node that holds it."""
    ordered = []
    stack = list(reversed(graph.nodes))
    while stack:
        ordered.append(node := stack.pop())
        for subgraph in reversed(node.subgraphs):
            stack += reversed(subgraph.nodes)
    return ordered


def _weight_count(node: Node) -> int:
    tensors = [captured_value(value).tensor for value in node.inputs if value is not None]
    weights = [tensor for tensor in tensors if tensor is not None and tensor.dtype.is_float]
    return sum(tensor.size for tensor in weights if node.op.sums_products or is_large(tensor))


class Blame:
    """Attributes the error on one case to the nodes that are converted.

    Args:
        graph: The float32 model.
        case: The inputs on which the error is too large.
        decisions: The decisions to replay, if any.
        costs: The cost of keeping each node that is converted, in running order.
        aim: The error to get down to. Segments that need not be kept for that are not looked into.

    Attributes:
        segments: A partition of the nodes, with those that are most worth keeping first.
    """

    def __init__(self, graph: Graph, case: Case, decisions: Decisions, costs: Mapping[Node, float], aim: float) -> None:
        self._graph, self._case, self._decisions, self._costs = graph, case, decisions, costs
        self._errors: dict[frozenset[Node], float] = {}
        self._max_runs = _MIN_RUNS
        self.segments = [self._segment(list(costs), self._error_when_rounding(costs))]
        while len(self._errors) < self._max_runs:
            divisible = [segment for segment in self._predicted_culprits(aim) if len(segment.nodes) > 1]
            if not divisible:
                break
            self._halve(max(divisible, key=lambda segment: segment.cost))

    def culprits(self, target: float, max_cost: float) -> list[Segment] | None:
        """Return few segments whose keeping brings the error down to `target`, or None if that would cost too much."""
        affordable = self.affordable(max_cost)
        if self._error_when_keeping(affordable) > target:
            return None
        counts = range(len(affordable))
        count = bisect.bisect_left(counts, True, key=lambda n: self._error_when_keeping(affordable[:n]) <= target)
        needed = affordable[:count]
        max_tries = int(self._max_runs * _PRUNING_SHARE)
        for segment in sorted(needed[:-1], key=lambda segment: -segment.cost)[:max_tries]:
            others = [other for other in needed if other is not segment]
            if self._error_when_keeping(others) <= target:
                needed = others
        return needed

    def affordable(self, max_cost: float) -> list[Segment]:
        """Return the segments that are most worth keeping, up to a total cost."""
        chosen = []
        for segment in self.segments:
            if segment.contribution > 0 and segment.cost <= max_cost:
                chosen.append(segment)
                max_cost -= segment.cost
        return chosen

    def _predicted_culprits(self, aim: float) -> list[Segment]:
        """Return the first segments, as many as leave the others with contributions that add up to at most `aim`."""
        culprits = list(self.segments)
        remaining = 0.0
        while culprits and (remaining := math.hypot(remaining, culprits[-1].contribution)) <= aim:
            culprits.pop()
        return culprits

    def _halve(self, segment: Segment) -> None:
        nodes, whole = segment.nodes, segment.contribution
        first, second = nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]
        first_error = self._error_when_rounding(first)
        # A single node is always measured, as the report quotes its contribution.
        is_minor = first_error < _MINOR_SHARE * whole and len(second) > 1
        second_error = whole if is_minor else self._error_when_rounding(second)
        if max(first_error, second_error) < _MINOR_SHARE * whole:
            first_error = second_error = whole / 2  # The harm is done only by both together.
        self.segments.remove(segment)
        self.segments += [self._segment(first, first_error), self._segment(second, second_error)]
        self.segments.sort(key=lambda segment: (-segment.contribution / math.sqrt(segment.cost), segment.cost))

    def _segment(self, nodes: Sequence[Node], contribution: float) -> Segment:
        return Segment(nodes, contribution, sum(self._costs[node] for node in nodes))

    def _error_when_keeping(self, segments: Iterable[Segment]) -> float:
        kept = itertools.chain.from_iterable(segment.nodes for segment in segments)
        return self._error_when_rounding(self._costs.keys() - kept)

    def _error_when_rounding(self, nodes: Iterable[Node]) -> float:
        key = frozenset(nodes)
        if key not in self._errors:
            forms = self._graph.cached(float16_forms)
            rounding = {node: form for node in key if not isinstance(form := forms[node], str)}
            trial = Trial(self._graph, self._case, self._decisions, rounding)
            error = max(trial.errors().values(), default=0.0)
            if not self._errors:
                self._max_runs = min(max(_MAX_WORK // max(trial.work, 1), _MIN_RUNS), _MAX_RUNS)
            self._errors[key] = error
        return self._errors[key]
