"""Checks that a batched model gives, for each sample, what its original gives for that sample alone.

The machinery of `compare` does the work, with a `ModelPair` whose first model is the original, run on one sample at a
time and with its results concatenated. A *trial* is one run of both models, and a *feed* is the data for it.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import attrs
import numpy as np

from opgraph.comparison.comparator import Comparator
from opgraph.comparison.inputs.repeated_labels import repeated_labels
from opgraph.comparison.model_pair import Feed, ModelPair
from opgraph.comparison.results import Comparison, Trial
from opgraph.comparison.schedule import inconclusive_reasons, run_at_unequal_sizes, run_on_random_inputs
from opgraph.comparison.seeding import without_randomness
from opgraph.graph import Graph
from opgraph.graph.node import parameter_op
from opgraph.passes.randomness import is_random
from opgraph.types import TensorType

_WHOLE_BATCH_TRIALS = 5
_MAX_EXTRA_TRIALS = 10  # These are few, as each runs the original once for every sample.


def compare_with_single_runs(
    original: Graph,
    batched: Graph,
    axes: Mapping[str, int],
    copies: int,
    runtime: str,
    tolerance: float | None,
    stated_labels: Collection[str] = (),
) -> Comparison:
    """Compare runs of `batched` on random batches with runs of `original` on each of their samples.

    If the original takes several samples already, its result for them must not change either. Random ops give fixed
    results in both models. If one cannot be made to, a disagreement is inconclusive.

    Args:
        original: The model before batching.
        batched: The model after batching.
        axes: The batch axis of each batched input and output, by name.
        copies: The original's own batch size. It gets this many copies of one sample.
        runtime: As for `compare`.
        tolerance: As for `compare`.
        stated_labels: Names of dims that the user has stated to mean one size everywhere. If an input has any other
            name on several axes, the models are also tried with those axes unequal.

    Raises:
        EvaluationError: If the original cannot be run on random inputs.
    """
    original, batched = without_randomness(original), without_randomness(batched)
    unbatched = {value.name for value in (*original.inputs, *original.outputs)} - axes.keys()
    pair = _SinglesAndBatch(original, batched, runtime, _BatchLayout(axes, unbatched, copies))
    comparator = Comparator(pair, tolerance, forgives_overflow=True)
    run_on_random_inputs(comparator, batched, _MAX_EXTRA_TRIALS)
    comparator.require_trials()

    trials = tuple(comparator.trials)
    if not comparator.has_failed:
        trials += _run_on_whole_batches(comparator, axes)
    elif not trials[-1].failure:  # Both models ran, but their outputs differ.
        random_node = next(filter(is_random, original.nodes), None)
        if random_node is not None:
            reason = f"{random_node} gives other results in each run"
            return Comparison(interface=(), op_counts={}, trials=trials[:-1], first=None, inconclusive=(reason,))

    batch_labels = {str(value.shape[axes[value.name]]) for value in original.required_inputs if value.name in axes}
    labels = [label for label in repeated_labels(original) if label not in (*stated_labels, *batch_labels)]
    if labels and trials[-1].passed:
        trials += run_at_unequal_sizes(comparator, batched, labels)
    reasons = inconclusive_reasons(comparator) if trials[-1].passed else ()
    return Comparison(interface=(), op_counts={}, trials=trials, first=None, inconclusive=reasons)


class _BatchLayout(NamedTuple):
    """Where the batch lies in a model's tensors.

    Attributes:
        axes: The batch axis of each batched input and output. An inner tensor is taken to have its batch on axis 0.
        unbatched: The inputs and outputs that all samples share.
        copies: How many copies of one sample fill the original's own batch.
    """

    axes: Mapping[str, int]
    unbatched: Collection[str]
    copies: int


class _SinglesAndBatch(ModelPair):
    """A pair whose first model runs on one sample at a time, and has its results concatenated."""

    def __init__(
        self, first: Graph, second: Graph, runtime: str, layout: _BatchLayout, outputs: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(first, second, runtime, outputs)
        self._layout = layout

    def with_graphs(self, first: Graph, second: Graph, outputs: Mapping[str, str] | None = None) -> ModelPair:
        return _SinglesAndBatch(first, second, self.runtime, self._layout, outputs)

    def run_first(self, feed: Feed) -> Mapping[str, object]:
        axes, unbatched, copies = self._layout
        batches = {name: np.asarray(data) for name, data in feed.items() if name in axes}
        batch_size = next(batch.shape[axes[name]] for name, batch in batches.items())
        runs = []
        for index in range(batch_size):
            sample = {name: batch.take([index] * copies, axes[name]) for name, batch in batches.items()}
            runs.append(super().run_first({**feed, **sample}))

        outputs = dict(runs[0])
        for name in outputs:
            if name not in unbatched:
                outputs[name] = _concatenate_samples([run[name] for run in runs], axes.get(name, 0), copies)
        return outputs


def _concatenate_samples(results: list[object], axis: int, copies: int) -> object:
    """Join one output's results from single runs. Each holds `copies` equal samples, of which the first is taken."""
    first = results[0]
    if isinstance(first, list):  # This is a sequence with an item for each sample, such as the maps of a classifier.
        items = []
        for result in results:
            if isinstance(result, list):
                items += result[: len(first) // copies]
        return items
    parts = [np.array_split(np.atleast_1d(np.asarray(result)), copies, axis)[0] for result in results]
    try:
        return np.concatenate(parts, axis)
    except ValueError:
        return parts  # Their shapes depend on the data. No batched tensor equals this list, so the trial will fail.


def _run_on_whole_batches(comparator: Comparator, axes: Mapping[str, int]) -> tuple[Trial, ...]:
    """If the original has a dynamic batch axis, check that it gives the same as the batched model on whole batches.

    If it does not, the axis is something else, such as time, and batching has changed the result for inputs that ran
    before. Only a trial that fails is returned.
    """
    original = comparator.pair.first
    batched_inputs = [value for value in original.inputs if value.name in axes]
    fixed_axes = {}
    for value in batched_inputs:
        input_type, axis = parameter_op(value).type, axes[value.name]
        if isinstance(input_type, TensorType) and input_type.dims[axis].is_static:
            fixed_axes[value.name] = axis
    if len(fixed_axes) == len(batched_inputs):
        return ()
    whole = comparator.for_pair(_WholeBatches(comparator.pair, fixed_axes))
    for inputs in comparator.trial_inputs[:_WHOLE_BATCH_TRIALS]:
        if not whole.has_failed:
            whole.run_trial(inputs)
    description = "inputs that the original takes as they are, so its dynamic axis is no batch axis"
    return tuple(attrs.evolve(trial, inputs=description) for trial in whole.trials if not trial.passed)


class _WholeBatches(ModelPair):
    """A pair in which the original, too, runs on a whole batch at once.

    Some of its inputs may have a fixed batch size, and `fixed_axes` has their batch axes. Such an input holds only the
    first sample, which goes with all the samples of the other inputs. The batched model gets that sample repeated.
    """

    def __init__(self, pair: ModelPair, fixed_axes: Mapping[str, int]) -> None:
        super().__init__(pair.first, pair.second, pair.runtime)
        self._fixed_axes = fixed_axes

    def run_first(self, feed: Feed) -> Mapping[str, object]:
        first_samples = {name: feed[name].take([0], axis) for name, axis in self._fixed_axes.items()}
        return super().run_first({**feed, **first_samples})

    def run_second(self, feed: Feed) -> Mapping[str, object]:
        repeated = {
            name: feed[name].take([0] * feed[name].shape[axis], axis) for name, axis in self._fixed_axes.items()
        }
        return super().run_second({**feed, **repeated})
