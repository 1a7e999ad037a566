"""Measures the error of the converted model, and keeps more nodes in float32 until it is within the tolerance.

The user's inputs will differ from those that are measured, so the search aims well below the tolerance. It gives up
that margin rather than much of the conversion, and it fails rather than return a model that is float16 in name only.
`blame` finds the nodes to keep. Each result is then measured on the real converted model, on all the cases.

A near tie may flip a discrete result, such as an ArgMax, however precise the rest is (see `trials`). If that is all
that misses the tolerance, everything before the flipped decisions is kept, provided that a real conversion is left.
If none is, as in a classifier, the conversion fails, unless the caller allows ties. Its true error is then reported,
with a note that explains it.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.errors import AdaptationError
from opgraph.graph import Graph, Node
from opgraph.graph.traversal import ancestors
from opgraph.precision.blame import Blame, Segment, costs_of_keeping
from opgraph.precision.cases import Case
from opgraph.precision.choices import Cause, Choices, holds_float32
from opgraph.precision.estimates import FLOAT16_MAX
from opgraph.precision.islands import keep_for_fewer_casts
from opgraph.precision.retyping import converted
from opgraph.precision.runs import arrays_in, is_float32
from opgraph.precision.shares import all_nodes
from opgraph.precision.trials import SELECTIONS, Decisions, Trial, is_decision, record_decisions
from opgraph.progress import track
from opgraph.types import ElementType
from opgraph.wording import join_first


class _Goal(NamedTuple):
    """An error to reach, as a share of the tolerance, and the greatest cost (see `blame`) that it is worth."""

    share: float
    max_cost: float


_AIM = 0.6  # An error below this share of the tolerance needs no search.
_MAX_COST = 0.75  # Keeping more than this counts as keeping nearly everything.
# The first goal that can be reached is taken. A model that has missed the tolerance is sensitive to rounding, and its
# error varies more from input to input, so there a margin is worth more.
_GOALS_WITHIN_TOLERANCE = (_Goal(_AIM, 0.12), _Goal(0.8, 0.25))
_GOALS_BEYOND_TOLERANCE = (_Goal(0.4, 0.35), _Goal(_AIM, 0.45), _Goal(0.8, 0.55), _Goal(0.97, _MAX_COST))
_MAX_ROUNDS = 3  # Each round deals with one case.
_MAX_NAMES = 3


class Accuracy(NamedTuple):
    """How close the converted model is to the original.

    Attributes:
        error: The error of the worst output on the worst case. It is above the tolerance only if ties are allowed.
        outputs: The worst error of each output, by name.
        notes: Sentences on what the error does not tell.
        error_apart_from_ties: If near ties flip, the error when they are decided as in float32. Otherwise None.
    """

    error: float
    outputs: dict[str, float]
    notes: tuple[str, ...] = ()
    error_apart_from_ties: float | None = None


class _Measurement(NamedTuple):
    """Some choices, with the errors that they give on each case and the replayed decisions that they would flip."""

    choices: Choices
    errors: list[dict[str, float]]
    flipped: set[str]

    @property
    def by_case(self) -> list[float]:
        return [max(errors.values(), default=0.0) for errors in self.errors]

    @property
    def by_name(self) -> dict[str, float]:
        names = dict.fromkeys(name for errors in self.errors for name in errors)
        return {name: max(errors.get(name, 0.0) for errors in self.errors) for name in names}

    @property
    def error(self) -> float:
        return max(self.by_case)


def meet_tolerance(
    graph: Graph,
    choices: Choices,
    cases: Sequence[Case],
    tolerance: float,
    *,
    io: ElementType = ElementType.FLOAT32,
    allow_ties: bool = False,
) -> Accuracy:
    """Extend the choices until the converted model is within the tolerance, and apply `keep_for_fewer_casts` to them.

    Raises:
        AdaptationError: If the tolerance is missed unless nearly everything is kept. The choices are then unchanged.
    """
    if io is ElementType.FLOAT16:
        _check_interface_fits(cases)
    search = _Search(graph, choices, cases, tolerance, io)
    result, replayed = search.run()
    if replayed is not None and not allow_ties:
        raise AdaptationError(
            f"cannot meet the tolerance of {_percent(tolerance)} without keeping nearly everything in float32: "
            f"rounding flips near ties in {_quoted(sorted(replayed.flipped))}, which gives an error of "
            f"{_percent(result.error)}; apart from those ties, the error is {_percent(replayed.error)}; if some "
            "results may differ, or come in another order, add --allow-ties (in Python, `allow_ties=True`)"
        )
    choices.kept = search.with_fewer_casts(result.choices).kept
    notes = _notes_on_empty_outputs(cases)
    if replayed is None:
        return Accuracy(result.error, result.by_name, (*notes, *_notes_on_selections(graph)))
    note = (
        f"Rounding flips near ties in {_quoted(sorted(replayed.flipped))}, so the outputs are not within the tolerance "
        "as they stand: some results differ, or come in another order. Only keeping nearly everything in float32 would "
        "prevent that. With those ties decided as in float32, the outputs and the scores behind the decisions have an "
        f"error of {_percent(replayed.error)}."
    )
    return Accuracy(result.error, result.by_name, (note, *notes), replayed.error)


def _check_interface_fits(cases: Sequence[Case]) -> None:
    """Raise `AdaptationError` if an input or output would overflow as float16, which keeping nodes cannot mend."""
    for case in cases:
        for name, data in (*case.feed.items(), *case.expected.items()):
            if is_float32(data):
                peak = np.abs(data[np.isfinite(data)]).max(initial=0)
                if peak > FLOAT16_MAX:
                    raise AdaptationError(
                        f"{name!r} reaches {peak:.3g}, which float16 cannot hold; leave the inputs and outputs float32"
                    )


class _Search:
    """The state of one call of `meet_tolerance`."""

    def __init__(
        self, graph: Graph, choices: Choices, cases: Sequence[Case], tolerance: float, io: ElementType
    ) -> None:
        self._graph, self._initial, self._cases, self._tolerance, self._io = graph, choices, cases, tolerance, io
        self._no_decisions: Sequence[Decisions] = [{}] * len(cases)

    @cached_property
    def _costs(self) -> dict[Node, float]:
        return costs_of_keeping(self._graph, self._initial, self._cases[-1].sizes)

    def run(self) -> tuple[_Measurement, _Measurement | None]:
        """Return the final measurement. If near ties put it beyond the tolerance, add the one that replays them."""
        plain = self._measure(self._initial, self._no_decisions)
        if plain.error > self._tolerance and self._has_decisions_on_rounded_data():
            decisions = [record_decisions(self._graph, case) for case in self._cases]
            replayed = self._measure(self._initial, decisions)
            if replayed.flipped:
                return self._deal_with_ties(plain, self._improve(replayed, decisions))
        return self._improve(plain, self._no_decisions), None

    def _has_decisions_on_rounded_data(self) -> bool:
        names = {node.outputs[-1].name for node in all_nodes(self._graph) if is_decision(node)}
        return any(node in self._costs for node in _nodes_before(self._graph, names))

    def _deal_with_ties(self, plain: _Measurement, replayed: _Measurement) -> tuple[_Measurement, _Measurement | None]:
        if replayed.choices is not plain.choices:
            plain = self._measure(replayed.choices, self._no_decisions)
        if plain.error <= self._tolerance:
            return plain, None
        choices = replayed.choices.copy()
        detail = f"rounding would flip a near tie in {_quoted(sorted(replayed.flipped))}"
        choices.keep(_nodes_before(self._graph, replayed.flipped), Cause.TOLERANCE, detail)
        if self._cost_of(choices) <= _MAX_COST:
            exact = self._measure(choices, self._no_decisions)
            if exact.error <= self._tolerance:
                return exact, None
        return plain, replayed

    def _improve(self, best: _Measurement, decisions: Sequence[Decisions]) -> _Measurement:
        """Keep more nodes, and return a measurement that is within the tolerance."""
        blame = None
        for round_number in range(_MAX_ROUNDS):
            # Only the first round is spent on a margin.
            limit = self._tolerance * (_AIM if round_number == 0 else 1)
            if best.error <= limit:
                break
            costs = {node: cost for node, cost in self._costs.items() if node not in best.choices.kept}
            if not costs:
                break
            index = best.by_case.index(best.error)
            aim = self._goals(best)[0].share * self._tolerance
            blame = Blame(self._graph, self._cases[index], decisions[index], costs, aim)
            culprits = self._culprits(blame, best)
            if not culprits:
                break
            result = self._measure(_keeping(best.choices, culprits), decisions)
            if result.by_case[index] >= best.error or best.error <= min(self._tolerance, result.error):
                break
            best = result
        if best.error > self._tolerance:
            raise self._failure(best, blame, decisions)
        return best

    def _goals(self, best: _Measurement) -> Sequence[_Goal]:
        return _GOALS_WITHIN_TOLERANCE if best.error <= self._tolerance else _GOALS_BEYOND_TOLERANCE

    def _culprits(self, blame: Blame, best: _Measurement) -> list[Segment] | None:
        """Return the segments to keep for the most ambitious goal that is worth its cost."""
        spent = self._cost_of(best.choices)
        for goal in self._goals(best):
            if culprits := blame.culprits(goal.share * self._tolerance, goal.max_cost - spent):
                return culprits
        return None

    def _failure(self, best: _Measurement, blame: Blame | None, decisions: Sequence[Decisions]) -> AdaptationError:
        where = ""
        if blame is not None:
            affordable = blame.affordable(_MAX_COST - self._cost_of(best.choices))
            best = min(best, self._measure(_keeping(best.choices, affordable), decisions), key=lambda x: x.error)
            left = [segment for segment in blame.segments if segment.nodes[0] not in best.choices.kept]
            if left and (worst := max(left, key=lambda segment: segment.contribution)).contribution > 0:
                first, last = worst.nodes[0], worst.nodes[-1]
                place = f"at {first}" if first is last else f"between {first} and {last}"
                where = f"; the largest part of it arises {place}"
        errors = best.by_name
        case = self._cases[best.by_case.index(best.error)]
        inputs = f"{'generated' if case.is_generated else 'the given'} inputs ({case.description})"
        advice = "give real inputs with --inputs, or raise --tolerance" if case.is_generated else "raise --tolerance"
        return AdaptationError(
            f"cannot meet the tolerance of {_percent(self._tolerance)} without keeping nearly everything in float32: "
            f"the least error reached is {_percent(best.error)}, in {max(errors, key=errors.__getitem__)!r} on "
            f"{inputs}{where}; {advice}"
        )

    def with_fewer_casts(self, choices: Choices) -> Choices:
        choices = choices.copy()
        keep_for_fewer_casts(self._graph, choices, io=self._io)
        return choices

    def _measure(self, choices: Choices, decisions: Sequence[Decisions]) -> _Measurement:
        model = converted(self._graph, self.with_fewer_casts(choices), io=self._io)
        trials = [Trial(model, case, replay) for case, replay in zip(self._cases, decisions)]
        errors = [trial.errors() for trial in track(trials, "Measuring the error")]
        return _Measurement(choices, errors, {name for trial in trials for name in trial.flipped})

    def _cost_of(self, choices: Choices) -> float:
        return sum(self._costs.get(node, 0.0) for node in choices.kept)


def _keeping(choices: Choices, segments: Sequence[Segment]) -> Choices:
    """Return a copy of the choices in which these segments are kept too."""
    choices = choices.copy()
    for nodes, contribution, _ in segments:
        rounded = repr(nodes[0].outputs[0].name) if len(nodes) == 1 else f"{len(nodes)} consecutive nodes"
        detail = f"converting {rounded} gives an error of {_percent(contribution)}"
        choices.keep([*nodes, *_holders(nodes)], Cause.TOLERANCE, detail)
    return choices


def _holders(nodes: Sequence[Node]) -> list[Node]:
    """Return the nodes, such as Loops, that would round what these nodes pass into or out of a subgraph."""
    holders = []
    for node in nodes:
        scope = node.graph
        if scope.parent is None:
            continue
        interface = {value for value in (*scope.inputs, *scope.outputs) if holds_float32(value.local_type)}
        if not interface.isdisjoint((*node.inputs, *node.outputs)):
            holders += [outer for outer in scope.parent.nodes if scope in outer.subgraphs]
    return holders


def _nodes_before(graph: Graph, names: set[str]) -> list[Node]:
    """Return the nodes whose data the named tensors depend on. A node with subgraphs counts as a whole."""

    def with_nested(node: Node) -> list[Node]:
        return [node, *(inner for subgraph in node.subgraphs for inner in all_nodes(subgraph))]

    roots = [node for node in graph.nodes if any(x.outputs[-1].name in names for x in with_nested(node))]
    outermost = ancestors(roots, lambda value: not value.made_by((ops.Shape, ops.Size)))
    return [inner for node in outermost for inner in with_nested(node) if inner.operands]


def _notes_on_empty_outputs(cases: Sequence[Case]) -> tuple[str, ...]:
    def has_elements(name: str) -> bool:
        return any(array.size for case in cases for array in arrays_in(case.expected[name]))

    empty = [name for name in cases[0].expected if not has_elements(name)]
    return (f"No error could be measured in {_quoted(empty)}, which came out empty on all inputs.",) if empty else ()


def _notes_on_selections(graph: Graph) -> tuple[str, ...]:
    decisions = [node for node in all_nodes(graph) if is_decision(node)]
    names = [
        node.outputs[-1].name for node in decisions if node.op.is_a(SELECTIONS) or node.outputs[0] in graph.outputs
    ]
    return (f"On other inputs, rounding may flip a near tie in {_quoted(names)}.",) if names else ()


def _quoted(names: Sequence[str]) -> str:
    return join_first([repr(name) for name in names], _MAX_NAMES)


def _percent(error: float) -> str:
    if error == math.inf:
        return "infinity (a shape differs, or a finite value is lost)"
    return f"{100 * error:.2g}%" if error < 0.1 else f"{error:.0%}"
