"""Whether a batched model gives what its original gives for each sample."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import attrs
import numpy as np

from opgraph.comparison.comparator import Comparator
from opgraph.comparison.inputs.repeated_labels import repeated_labels
from opgraph.comparison.model_pair import Feed, ModelPair
from opgraph.comparison.results import Comparison, Trial
from opgraph.comparison.schedule import reasons_for_doubt, run_on_random_inputs, trials_at_unequal_sizes
from opgraph.comparison.seeding import without_draws
from opgraph.errors import EvaluationError
from opgraph.graph import Graph
from opgraph.graph.node import parameter_op
from opgraph.passes.randomness import is_random
from opgraph.types import TensorType

_WHOLE_BATCH_RUNS = 5
_MAX_EXTRA_RUNS = 10  # few, as each runs the original once for every sample


def compare_with_single_runs(
    original: Graph,
    batched: Graph,
    axes: Mapping[str, int],
    copies: int,
    runtime: str,
    tolerance: float | None,
    stated_labels: Collection[str] = (),
) -> Comparison:
    """Compare a run of `batched` with runs of `original` on each of its samples.

    `axes` has the batch axis of each batched input and output. The original gets `copies` of one sample, to fill its
    own batch. If it takes several samples already, its result for them must not change either. Axes that share
    a label are also tried at unequal sizes, unless it is one of the `stated_labels`.

    Random ops give fixed results in both models. If one cannot be made to, a disagreement is inconclusive.
    """
    original, batched = without_draws(original), without_draws(batched)
    shared = {value.name for value in (*original.inputs, *original.outputs)} - axes.keys()
    pair = _SinglesAndBatch(original, batched, runtime, _Batching(axes, shared, copies))
    examination = Comparator(pair, tolerance, forgives_overflow=True)
    run_on_random_inputs(examination, batched, _MAX_EXTRA_RUNS)
    for error in () if examination.trials else examination.errors:
        raise error.add_location("the original cannot be run on made-up inputs")
    if not examination.trials:
        raise EvaluationError("no input sizes were found to try it at")
    trials = tuple(examination.trials)
    if examination.has_failed and not trials[-1].failure and (node := next(filter(is_random, original.nodes), None)):
        return Comparison((), {}, trials[:-1], None, (f"{node} gives other results in each run",))
    if not examination.has_failed:
        trials += _trials_of_whole_batches(examination, pair.batching)
    batch_sizes = {str(value.shape[axes[value.name]]) for value in original.required_inputs if value.name in axes}
    labels = [label for label in repeated_labels(original) if label not in (*stated_labels, *batch_sizes)]
    if labels and trials[-1].passed:
        trials += trials_at_unequal_sizes(examination, batched, labels)
    return Comparison((), {}, trials, None, reasons_for_doubt(examination) if trials[-1].passed else ())


class _Batching(NamedTuple):
    """The batch axes of the inputs and outputs, and those that have none. An inner tensor is taken to have axis 0."""

    axes: Mapping[str, int]
    shared: Collection[str]
    copies: int


class _SinglesAndBatch(ModelPair):
    """The first model runs on one sample at a time, and its results are concatenated."""

    def __init__(
        self, first: Graph, second: Graph, runtime: str, batching: _Batching, outputs: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(first, second, runtime, outputs)
        self.batching = batching

    def with_graphs(self, first: Graph, second: Graph, outputs: Mapping[str, str] | None = None) -> ModelPair:
        return _SinglesAndBatch(first, second, self.runtime, self.batching, outputs)

    def run_first(self, feed: Feed) -> Mapping[str, object]:
        axes, shared, copies = self.batching
        arrays = {name: np.asarray(data) for name, data in feed.items() if name in axes}
        count = next(array.shape[axes[name]] for name, array in arrays.items())
        runs = []
        for sample in range(count):
            samples = {name: array.take([sample] * copies, axes[name]) for name, array in arrays.items()}
            runs.append(super().run_first({**feed, **samples}))

        def joined(name: str) -> object:
            results = [run[name] for run in runs]
            if isinstance(first := results[0], list):  # such as the maps of a classifier, one for each sample
                return [item for items in results if isinstance(items, list) for item in items[: len(first) // copies]]
            axis = axes.get(name, 0)
            parts = [np.array_split(np.atleast_1d(np.asarray(result)), copies, axis)[0] for result in results]
            try:
                return np.concatenate(parts, axis)
            except ValueError:  # their shapes depend on the data, so no batch can equal them
                return parts

        return {name: runs[0][name] if name in shared else joined(name) for name in runs[0]}


def _trials_of_whole_batches(examination: Comparator, batching: _Batching) -> tuple[Trial, ...]:
    """If the original has a symbol on a batch axis, check that it keeps the positions along that axis apart.

    Otherwise the axis is something else, such as time, and batching changes the result for inputs that ran before.
    """
    original, axes = examination.pair.first, batching.axes
    inputs = {value.name: parameter_op(value).type for value in original.inputs if value.name in axes}
    fixed = {name for name, kind in inputs.items() if isinstance(kind, TensorType) and kind.dims[axes[name]].is_static}
    if fixed == inputs.keys():
        return ()
    # An input of fixed size takes one sample, which goes with all those of the others.
    whole = examination.of(_WithOneSampleOf(fixed, examination.pair, axes))
    for run in examination.runs[:_WHOLE_BATCH_RUNS]:
        if not whole.has_failed:
            whole.attempt(run)
    description = "inputs that the original takes as they are, so its dynamic axis is no batch axis"
    return tuple(attrs.evolve(trial, inputs=description) for trial in whole.trials if not trial.passed)


class _WithOneSampleOf(ModelPair):
    """Some inputs hold only their first sample: once for the first model, and in every place for the second."""

    def __init__(self, names: Collection[str], pair: ModelPair, axes: Mapping[str, int]) -> None:
        super().__init__(pair.first, pair.second, pair.runtime)
        self._axes = {name: axes[name] for name in names}

    def run_first(self, feed: Feed) -> Mapping[str, object]:
        return super().run_first({**feed, **{name: feed[name].take([0], axis) for name, axis in self._axes.items()}})

    def run_second(self, feed: Feed) -> Mapping[str, object]:
        repeated = {name: feed[name].take([0] * feed[name].shape[axis], axis) for name, axis in self._axes.items()}
        return super().run_second({**feed, **repeated})
