"""Decides which trials a comparison runs, and whether they were enough.

A *trial* runs both models on the same inputs. A *case* fixes the input sizes and the *flags*, which are inputs that
select a branch of an If. A *distribution* says how the elements are drawn. There are three phases of trials, which end
at the first difference:

1. Every case, on standard normal data.
2. For each combination of flags, one cheap case on every other distribution.
3. Extra trials of those cases, for as long as an output has shown too little or a lookup table is partly unread.

The *load* of a case is the estimated cost of one run, as a share of the most that a trial should take.
"""

from collections.abc import Sequence

import attrs

from opgraph.comparison.comparator import Comparator, TrialInput
from opgraph.comparison.coverage.branches import describe_untested_branch
from opgraph.comparison.coverage.structure import describe_unseen_difference
from opgraph.comparison.coverage.upstream import outputs_settled_upstream
from opgraph.comparison.inputs.cases import Case, generate_cases
from opgraph.comparison.inputs.distributions import POSITIVE, STANDARD, Distribution, choose_distributions
from opgraph.comparison.inputs.repeated_labels import with_separate_axes
from opgraph.comparison.inputs.sizes import unequal_shape_goals
from opgraph.comparison.inputs.tables import describe_unread_tables
from opgraph.comparison.results import Trial
from opgraph.graph import Graph
from opgraph.progress import track

_CHEAP_LOAD = 0.005
_MIN_LOAD = _CHEAP_LOAD / 10  # Even the smallest run is taken to cost this much.
_EXTRA_LOAD = 0.5  # The load of one case's extra trials together.
_MAX_EXTRA_TRIALS = 200
_MAX_LISTED_OUTPUTS = 4

# How many elements of an output should have been compared. In labels or booleans a difference shows only now and then.
_MIN_FLOAT_SAMPLES = 100
_MIN_DISCRETE_SAMPLES = 1000


def run_on_random_inputs(comparator: Comparator, graph: Graph, max_extra_trials: int = _MAX_EXTRA_TRIALS) -> None:
    """Run the three phases of trials. The comparator keeps their results.

    Args:
        comparator: Runs the trials.
        graph: The model whose inputs give the types and the valid sizes of the data.
        max_extra_trials: The limit on the third phase, for each case.
    """
    cases = _run_all_cases(comparator, graph, distinct=True)
    if not cases:
        # Sizes may have to be equal for a reason that inference cannot see.
        cases = _run_all_cases(comparator, graph, distinct=False)

    distributions = choose_distributions(comparator.pair.first, comparator.pair.second)
    cases_by_flags: dict[tuple[object, ...], list[Case]] = {}
    for case in cases:
        cases_by_flags.setdefault(tuple(case.flags.items()), []).append(case)
    cheap_cases = [_pick_cheap_case(options) for options in cases_by_flags.values()]
    combinations = [(case, distribution) for case in cheap_cases for distribution in distributions]
    for case, distribution in track(combinations, "Comparing"):
        if comparator.has_failed:
            return
        _run_case(comparator, case, distribution)

    cycle = [STANDARD, *distributions]
    for case in cheap_cases:
        affordable_trials = int(_EXTRA_LOAD / max(case.load, _MIN_LOAD))
        for index in range(min(affordable_trials, max_extra_trials)):
            if comparator.has_failed or (case.generator.has_covered_tables and _has_enough_samples(comparator)):
                break
            _run_case(comparator, case, cycle[index % len(cycle)])


def run_at_unequal_sizes(comparator: Comparator, graph: Graph, labels: Sequence[str]) -> tuple[Trial, ...]:
    """Run and return trials in which axes that share a label, as in `[1, 3, size, size]`, have different sizes.

    There are none if the first model cannot run at any such sizes. The comparator's own trials stay as they are.
    """
    pair = comparator.pair
    separate = comparator.for_pair(pair.with_graphs(*with_separate_axes(pair.first, pair.second, labels)))
    separate_graph, _ = with_separate_axes(graph, graph, labels)
    _run_all_cases(separate, separate_graph, distinct=True)
    description = f"inputs whose axes labelled {' or '.join(map(repr, labels))} may differ in size"
    return tuple(attrs.evolve(trial, inputs=description, unequal_labels=tuple(labels)) for trial in separate.trials)


def _run_all_cases(comparator: Comparator, graph: Graph, *, distinct: bool) -> list[Case]:
    """Run the first phase, and return the cases that the first model could run.

    With `distinct`, different symbols get different sizes where the model allows, which reveals swapped axes.
    """
    tables = comparator.changed_tables
    goals = unequal_shape_goals(graph, comparator.pair.second)
    runnable = []
    for case in track(list(generate_cases(graph, tables, goals, distinct=distinct)), "Comparing"):
        if comparator.has_failed:
            continue
        # Some models, such as one that takes the scales of a Resize, fail on negative numbers.
        if _run_case(comparator, case, STANDARD) or _run_case(comparator, case, POSITIVE):
            runnable.append(case)
    return runnable


def _run_case(comparator: Comparator, case: Case, distribution: Distribution) -> bool:
    """Run one trial, on the first data for the case that the first model can run. Return False if there is none."""
    for feed in case.candidate_feeds(distribution):
        if comparator.run_trial(TrialInput(case.sizes, case.flags, feed, distribution)) is not None:
            return True
    return False


def _pick_cheap_case(options: Sequence[Case]) -> Case:
    """Return the largest of the cheap cases, or else the cheapest. One that has a size of 0 is the last resort."""
    nonempty = [case for case in options if 0 not in case.sizes.values()] or options
    cheap = [case for case in nonempty if case.load <= _CHEAP_LOAD]
    if cheap:
        return max(cheap, key=lambda case: case.load)
    return min(nonempty, key=lambda case: case.load)


def _has_enough_samples(comparator: Comparator) -> bool:
    """Return whether enough elements of every output have been compared, and those were informative."""
    for name in comparator.data_dependent_outputs:
        evidence = comparator.evidence[name]
        min_samples = _MIN_DISCRETE_SAMPLES if evidence.is_discrete else _MIN_FLOAT_SAMPLES
        if evidence.element_count < min_samples:
            return False
    return not comparator.uninformative_outputs()


def inconclusive_reasons(comparator: Comparator) -> tuple[str, ...]:
    """Return the reasons why trials that have all passed could have missed a difference. With none, they are enough."""
    reasons = _describe_uninformative_outputs(comparator)
    if all(inputs.distribution is None for inputs in comparator.trial_inputs):
        return tuple(reasons)  # The caller's own inputs are not expected to reach every part of the models.

    pair = comparator.pair
    feeds = [inputs.feed for inputs in comparator.trial_inputs]
    reasons += describe_unread_tables(pair.first, comparator.changed_tables, feeds, pair.runtime)
    if branch := describe_untested_branch(comparator):
        reasons.append(branch)
    if not reasons and (difference := describe_unseen_difference(comparator)):
        reasons.append(difference)
    return tuple(reasons)


def _describe_uninformative_outputs(comparator: Comparator) -> list[str]:
    """Describe the outputs on which agreement shows nothing, unless the tensors upstream of them make up for that."""
    uninformative = comparator.uninformative_outputs()
    # An output that has elements, but not one finite number, suggests that the inputs do not suit the model at all.
    # Agreement further upstream would not make up for that.
    candidates = []
    for name in uninformative:
        evidence = comparator.evidence[name]
        if evidence.has_finite_elements or not evidence.element_count:
            candidates.append(name)
    settled = outputs_settled_upstream(comparator, candidates) if candidates else set()

    reasons = [f"output {name!r} {reason}" for name, reason in uninformative.items() if name not in settled]
    if len(reasons) > _MAX_LISTED_OUTPUTS:
        listed = _MAX_LISTED_OUTPUTS - 1
        reasons[listed:] = [f"{len(reasons) - listed} more outputs showed nothing"]
    return reasons
