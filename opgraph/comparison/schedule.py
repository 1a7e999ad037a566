"""Which runs a comparison makes, and whether they are enough."""

from collections.abc import Sequence

import attrs

from opgraph.comparison.comparator import Comparator, Run
from opgraph.comparison.coverage.branches import untested_branches
from opgraph.comparison.coverage.structure import unseen_differences
from opgraph.comparison.coverage.upstream import settled_upstream
from opgraph.comparison.inputs.cases import Case, cases
from opgraph.comparison.inputs.generator import POSITIVE, STANDARD, Distribution, distributions
from opgraph.comparison.inputs.repeated_labels import with_separate_axes
from opgraph.comparison.inputs.sizes import unequal_shapes
from opgraph.comparison.inputs.tables import changed_tables, unread_tables
from opgraph.comparison.results import Trial
from opgraph.graph import Graph
from opgraph.progress import track

_CHEAP_LOAD = 0.005  # as a share of what one trial may take
_EXTRA_LOAD = 0.5  # that the runs which only add samples may take together
_MAX_EXTRA_RUNS = 200
_MAX_REASONS = 4
_MIN_SAMPLES = 100  # elements of a float output
_MIN_DISCRETE_SAMPLES = 1000  # of labels or booleans, in which a difference shows only now and then


def run_on_random_inputs(examination: Comparator, graph: Graph, max_extra_runs: int = _MAX_EXTRA_RUNS) -> None:
    """Run the models until they differ, or the runs are enough. `graph` gives the types and sizes of the inputs.

    After one run for each distribution, extra runs follow while outputs have shown little or tables are partly unread.
    """
    # Sizes may have to be equal for a reason that inference cannot see.
    usable = _run_typical_sizes(examination, graph, distinct=True)
    usable = usable or _run_typical_sizes(examination, graph, distinct=False)
    others = distributions(examination.pair.first, examination.pair.second)
    by_flags: dict[tuple[object, ...], list[Case]] = {}
    for case in usable:
        by_flags.setdefault(tuple(case.flags.items()), []).append(case)
    chosen = [_for_many_runs(options) for options in by_flags.values()]
    for case, distribution in track([(case, each) for case in chosen for each in others], "Comparing"):
        if examination.has_failed:
            return
        _run(examination, case, distribution)
    cycle = [STANDARD, *others]
    for case in chosen:
        for number in range(min(int(_EXTRA_LOAD / max(case.load, _CHEAP_LOAD / 10)), max_extra_runs)):
            if examination.has_failed or (case.maker.has_covered_tables and _has_enough_samples(examination)):
                break
            _run(examination, case, cycle[number % len(cycle)])


def _run_typical_sizes(examination: Comparator, graph: Graph, *, distinct: bool) -> list[Case]:
    """Run the models on inputs of size about 1 until they differ. Returns the cases that the first model can run."""
    tables = changed_tables(examination.pair.first, examination.pair.second, examination.tolerance)
    wishes = unequal_shapes(graph, examination.pair.second)
    usable = []
    for case in track(list(cases(graph, tables, wishes, distinct=distinct)), "Comparing"):
        if not examination.has_failed and (_run(examination, case, STANDARD) or _run(examination, case, POSITIVE)):
            usable.append(case)
    return usable


def trials_at_unequal_sizes(examination: Comparator, graph: Graph, labels: Sequence[str]) -> tuple[Trial, ...]:
    """Try the axes that share a label at different sizes. There are no trials if the first model cannot run at any."""
    pair = examination.pair
    separate = examination.of(pair.with_graphs(*with_separate_axes(pair.first, pair.second, labels)))
    _run_typical_sizes(separate, with_separate_axes(graph, graph, labels)[0], distinct=True)
    description = f"inputs whose axes labelled {' or '.join(map(repr, labels))} may differ in size"
    return tuple(attrs.evolve(trial, inputs=description, unequal_labels=tuple(labels)) for trial in separate.trials)


def _run(examination: Comparator, case: Case, distribution: Distribution) -> bool:
    """Returns whether the first model could run any of the feeds."""
    runs = (Run(case.sizes, case.flags, feed, distribution) for feed in case.feeds(distribution))
    return any(examination.attempt(run) is not None for run in runs)


def _for_many_runs(options: Sequence[Case]) -> Case:
    """The largest of the cases that are cheap, or else the cheapest. One that has an empty axis comes last."""
    filled = [case for case in options if 0 not in case.sizes.values()] or options
    cheap = [case for case in filled if case.load <= _CHEAP_LOAD]
    return max(cheap, key=lambda case: case.load) if cheap else min(filled, key=lambda case: case.load)


def _has_enough_samples(examination: Comparator) -> bool:
    for name in examination.depends_on_data:
        evidence = examination.evidence[name]
        if evidence.element_count < (_MIN_DISCRETE_SAMPLES if evidence.is_discrete else _MIN_SAMPLES):
            return False
    return not examination.shortcomings()


def reasons_for_doubt(examination: Comparator) -> tuple[str, ...]:
    """Why trials that have all passed could have missed a difference. There are none if they are conclusive."""
    shortcomings = examination.shortcomings()
    evidence = examination.evidence
    # An output without one finite number suggests that the inputs do not suit the model at all.
    hopeful = [name for name in shortcomings if evidence[name].has_finite_elements or not evidence[name].element_count]
    settled = settled_upstream(examination, hopeful) if hopeful else set()
    reasons = [f"output {name!r} {reason}" for name, reason in shortcomings.items() if name not in settled]
    if len(reasons) > _MAX_REASONS:
        reasons[_MAX_REASONS - 1 :] = [f"{len(reasons) - _MAX_REASONS + 1} more outputs showed nothing"]
    if any(run.distribution is not None for run in examination.runs):  # the caller's inputs need not reach everything
        pair, feeds = examination.pair, [run.feed for run in examination.runs]
        tables = changed_tables(pair.first, pair.second, examination.tolerance)
        reasons += unread_tables(pair.first, tables, feeds, pair.runtime)
        reasons += untested_branches(examination)
        reasons = reasons or list(unseen_differences(examination))
    return tuple(reasons)
