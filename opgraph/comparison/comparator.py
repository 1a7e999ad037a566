"""`Comparator`, which runs trials on a pair of models and tells rounding errors from real differences.

A *trial* runs both models on the same inputs and compares their outputs. An output that is off by more than the
tolerance is not yet a difference, because some computations magnify rounding: `sin(0.3 * x)` and `sin(x * 3 * 0.1)`
drift apart as `x` grows. So the first model runs again, on inputs that are changed by about a rounding error.
If its own output then moves about as far, the output is *ill-conditioned* on those inputs, and the error is tolerated.

For each output the comparator also gathers `Evidence`: whether the values on which the models agreed were varied enough
for the agreement to mean anything.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import attrs
import numpy as np

from opgraph.comparison.coverage.evidence import Evidence
from opgraph.comparison.dependence import data_dependent_values
from opgraph.comparison.differences import Difference, FlatResult, compare_results, element_errors, flatten_result
from opgraph.comparison.float_types import narrow_types_upstream, narrower_type, tolerance_for
from opgraph.comparison.inputs.distributions import STANDARD, Distribution, has_narrow_floats
from opgraph.comparison.inputs.tables import ChangedTable, find_changed_tables
from opgraph.comparison.model_pair import Feed, ModelPair
from opgraph.comparison.results import Trial
from opgraph.errors import EvaluationError, OpgraphError, ShapeError
from opgraph.types import Array, ElementType
from opgraph.types.element_type import element_type_from_numpy

# The relative change of the inputs that stands in for rounding. It is some tens of units in the last place of a
# float32, as errors add up inside a model, and a few of a float16.
_PERTURBATION = 1e-5
_NARROW_PERTURBATION = 4e-3
_PERTURBATION_COUNT = 3  # Each is tried in both directions.
_SENSITIVITY_FACTOR = 4  # The second model may be this many times as far off as the perturbed first one.
_NUDGE = 0.01  # A change of the inputs that is well beyond rounding, and so should show in the outputs.

_INTEGER_ROUNDING = 1e-6  # The relative error of a few float32 operations on an integer input.
_MAX_INTEGER = 1e4  # A larger integer input excuses no greater error than this one does.

_RUN_ERRORS = (EvaluationError, ShapeError)


class TrialInput(NamedTuple):
    """The inputs of one trial, and how they were chosen.

    Attributes:
        sizes: The size of each symbolic dim.
        flags: The value of each input that selects a branch of an If.
        feed: The data for all the inputs, by name.
        distribution: What the data was drawn from, or None if the caller gave it.
    """

    sizes: dict[str, int]
    flags: dict[str, float]
    feed: Feed
    distribution: Distribution | None


class _Excuse(NamedTuple):
    """The finding that rounding accounts for an error.

    Attributes:
        allowed: The error that rounding accounts for in each element, or None if it changes the output's very shape.
    """

    allowed: Array | None


class Comparator:
    """Runs trials on one pair of models, and keeps their results.

    Args:
        pair: The models.
        tolerance: As for `compare`.
        forgives_overflow: Whether the second model may give numbers where the first gives NaN or infinity on large
            inputs or on zeros.
        narrow_types: The outputs that only one model computes with a narrow float type, and that type. The default
            tolerance for these is wider.

    Attributes:
        trials: The outcome of each trial so far.
        trial_inputs: The inputs of those trials, in the same order.
        errors: The first model's errors on the inputs that it could not run. Those make no trial.
        evidence: For each output, a summary of the values on which the models have agreed.
    """

    def __init__(
        self,
        pair: ModelPair,
        tolerance: float | None,
        forgives_overflow: bool = False,
        narrow_types: Mapping[str, ElementType] | None = None,
    ) -> None:
        self.pair = pair
        self.narrow_types = narrow_types or {}
        self.tolerance = tolerance
        self._forgives_overflow = forgives_overflow
        self.trials: list[Trial] = []
        self.trial_inputs: list[TrialInput] = []
        self.errors: list[OpgraphError] = []
        self.evidence = {name: Evidence() for name in pair.outputs}

    def for_pair(self, pair: ModelPair) -> Comparator:
        """Return a new comparator for another pair of models, which is as strict as this one."""
        narrow_types = find_narrow_types(pair) if self.narrow_types else None
        return Comparator(pair, self.tolerance, self._forgives_overflow, narrow_types)

    def allowed_error(self, expected: FlatResult, narrow_type: ElementType | None) -> Array:
        """Return the tolerated error of each element, if one of the models computes it with `narrow_type`."""
        allowed = expected.allowed_error(self.tolerance)
        if self.tolerance is None and narrow_type is not None and expected.is_float:
            return np.asarray(np.maximum(allowed, expected.allowed_error(tolerance_for(narrow_type))))
        return allowed

    @property
    def has_failed(self) -> bool:
        """Whether the latest trial has shown a difference."""
        return bool(self.trials) and not self.trials[-1].passed

    @cached_property
    def data_dependent_outputs(self) -> set[str]:
        """The outputs that may change with the inputs' elements, in either model. Only these are expected to vary."""
        in_first = {value.name for value in data_dependent_values(self.pair.first)}
        in_second = {value.name for value in data_dependent_values(self.pair.second)}
        return {name for name, other in self.pair.outputs.items() if name in in_first or other in in_second}

    @cached_property
    def changed_tables(self) -> list[ChangedTable]:
        """The lookup tables, such as embeddings, in some rows of which the two models differ."""
        return find_changed_tables(self.pair.first, self.pair.second, self.tolerance)

    def representative_inputs(self) -> list[TrialInput]:
        """Return one of the `trial_inputs` for each combination of distribution, sizes and flags."""
        latest = {}
        for inputs in self.trial_inputs:
            latest[inputs.distribution, *inputs.sizes.items(), *inputs.flags.items()] = inputs
        return list(latest.values())

    # Running a trial.

    def run_trial(self, inputs: TrialInput) -> Trial | None:
        """Run both models, and record and return the outcome. Return None if the first model cannot run the inputs."""
        try:
            first_results = self.pair.run_first(inputs.feed)
        except _RUN_ERRORS as error:
            self.errors.append(error)
            return None
        description = inputs.distribution.description if inputs.distribution else ""
        try:
            second_results = self.pair.run_second(inputs.feed)
        except _RUN_ERRORS as error:
            trial = Trial(inputs.sizes, inputs.flags, outputs=(), failure=str(error), inputs=description)
        else:
            perturbed = _PerturbedRuns(self.pair, inputs)
            outputs = tuple(
                self._compare_output(name, inputs, first_results[name], second_results[name], perturbed)
                for name in self.pair.outputs
            )
            trial = Trial(inputs.sizes, inputs.flags, outputs, inputs=description)
        self.trial_inputs.append(inputs)
        self.trials.append(trial)
        return trial

    def _compare_output(
        self, name: str, inputs: TrialInput, first_result: object, second_result: object, perturbed: _PerturbedRuns
    ) -> Difference:
        """Compare the two models' results for one output. If they agree, add that to the output's evidence."""
        expected, actual = flatten_result(first_result), flatten_result(second_result)
        allowed = self.allowed_error(expected, self.narrow_types.get(name))
        difference = compare_results(name, expected, actual, allowed)
        if not difference.is_tolerated:
            if not self._may_excuse_rounding(inputs):
                return difference
            excuse = self._excuse_as_rounding(inputs.distribution, expected, actual, allowed, perturbed.results(name))
            if excuse is None:
                return difference
            difference = attrs.evolve(difference, is_tolerated=True, is_ill_conditioned=True)
            if excuse.allowed is None:
                return difference  # No elements were compared, so this is no evidence.
            allowed = excuse.allowed

        evidence = self.evidence[name]
        evidence.add(tuple(inputs.flags.items()), tuple(inputs.sizes.items()), expected, allowed)
        if inputs.distribution is None:
            evidence.has_varied |= _is_informative_alone(name, expected, allowed, perturbed)
        return difference

    def _may_excuse_rounding(self, inputs: TrialInput) -> bool:
        """Return whether an error beyond the tolerance may still be put down to rounding.

        A tolerance that the caller has stated is strict for the caller's own inputs and for standard normal ones. A
        tolerance of 0 is strict for all inputs.
        """
        if self.tolerance is None:
            return True
        return self.tolerance > 0 and inputs.distribution not in (None, STANDARD)

    def _excuse_as_rounding(
        self,
        distribution: Distribution | None,
        expected: FlatResult,
        actual: FlatResult,
        allowed: Array,
        perturbed_results: Iterator[FlatResult],
    ) -> _Excuse | None:
        """Return an excuse if the first model's own result changes as much under rounding, and otherwise None.

        Args:
            distribution: What the inputs were drawn from, or None if the caller gave them.
            expected: The first model's result.
            actual: The second model's result.
            allowed: The error that the tolerance allows in each element.
            perturbed_results: The first model's results on slightly changed inputs. Each costs a run.
        """
        # There are no errors of single elements if the results differ in type or shape.
        errors = element_errors(expected, actual) if expected.layout == actual.layout else None
        max_excused: Array | float = np.inf
        if distribution is None:
            if errors is None:
                return None
            # The caller's inputs are realistic. So no more is excused than the default tolerance would allow if the
            # result's outliers counted towards its scale.
            max_excused = expected.allowed_error(None, expected.largest_element())
        elif errors is not None and (distribution.is_large or distribution.has_zero_rows):
            allowed = self._allowed_on_extreme_inputs(distribution, expected, allowed)
            if (errors <= allowed).all():
                return _Excuse(allowed)
            if distribution.has_zero_rows and (np.isinf(errors) & np.isfinite(allowed)).any():
                return None  # 0/0 has no right result, but a model that gives a number differs from one that gives NaN.

        widened = allowed
        size_changes = []
        for perturbed in perturbed_results:
            if perturbed.type_text != expected.type_text:
                size_changes.append(abs(perturbed.elements.size - expected.elements.size))
            elif errors is not None:
                excused = allowed + _SENSITIVITY_FACTOR * element_errors(expected, perturbed)
                widened = np.maximum(widened, np.minimum(excused, max_excused))
                if (errors <= widened).all():
                    return _Excuse(widened)

        if not size_changes or distribution is None or actual.elements.dtype != expected.elements.dtype:
            return None
        # Rounding changes the result's size. Some element lies right at a threshold, such as a detector's least score,
        # and whether it is included shifts all those after it. So only the sizes can be compared.
        size_error = abs(actual.elements.size - expected.elements.size)
        return _Excuse(None) if size_error <= _SENSITIVITY_FACTOR * max(size_changes) else None

    def _allowed_on_extreme_inputs(self, distribution: Distribution, expected: FlatResult, allowed: Array) -> Array:
        """Return the allowed error, widened for inputs that are large or have rows of zeros."""
        if self._forgives_overflow:
            allowed = np.where(np.isfinite(expected.numbers()), allowed, np.inf)
        has_integer_inputs = any(value.dtype.is_integer for value in self.pair.first.required_inputs)
        if distribution.is_large and expected.is_float and has_integer_inputs:
            # Integers cannot be perturbed slightly. Yet an angle that comes from a large one has a large error.
            allowed = allowed + _INTEGER_ROUNDING * min(distribution.scale, _MAX_INTEGER) * expected.scales
        return allowed

    # What the trials have shown.

    def require_trials(self) -> None:
        """Raise an error that says why, if no trial could be run. The first model is called the original."""
        if self.trials:
            return
        if self.errors:
            raise self.errors[0].add_location("the original cannot be run on made-up inputs")
        raise EvaluationError("no input sizes were found to try it at")

    def uninformative_outputs(self) -> dict[str, str]:
        """Return the outputs on which agreement has shown nothing so far, with reasons like "was always empty"."""
        reasons = {
            name: evidence.why_uninformative()
            for name, evidence in self.evidence.items()
            if name in self.data_dependent_outputs
        }
        has_informative_output = None in reasons.values()
        if has_informative_output:
            # Two kinds of output are then excused. One real sample often has a single class throughout, and a decoder's
            # cache may be declared to be empty.
            has_only_callers_inputs = all(inputs.distribution is None for inputs in self.trial_inputs)
            for name, evidence in self.evidence.items():
                may_be_one_class = has_only_callers_inputs and evidence.is_discrete and evidence.element_count > 0
                if may_be_one_class or self._is_declared_empty(name):
                    reasons.pop(name, None)
        return {name: reason for name, reason in reasons.items() if reason is not None}

    def _is_declared_empty(self, name: str) -> bool:
        """Return whether an output has always been empty, and has a dim of 0 in both models."""
        values = self.pair.first.value(name), self.pair.second.value(self.pair.outputs[name])
        if self.evidence[name].element_count:
            return False
        return all(0 in (value.tensor_type.known_dims or ()) for value in values)


def find_narrow_types(pair: ModelPair) -> dict[str, ElementType]:
    """Return the outputs that only one of the models computes with float16 or bfloat16, and that type."""
    first, second = narrow_types_upstream(pair.first), narrow_types_upstream(pair.second)
    found = {name: narrower_type(first[name], second[other]) for name, other in pair.outputs.items()}
    return {name: dtype for name, dtype in found.items() if dtype is not None}


class _PerturbedRuns:
    """The first model's results on slightly changed copies of one trial's inputs.

    Each run is made only when it is first needed, and is then shared by all the outputs.
    """

    def __init__(self, pair: ModelPair, inputs: TrialInput) -> None:
        self._pair, self._inputs = pair, inputs
        self._runs: list[Mapping[str, object] | None] = []  # None stands for a run that failed.

    @property
    def has_float_inputs(self) -> bool:
        return any(map(_holds_floats, self._inputs.feed.values()))

    def results(self, name: str) -> Iterator[FlatResult]:
        """Yield an output after each of several changes of the size of a rounding error.

        Each change is made in both directions, so that a value that lies right at a threshold crosses it in one.
        """
        if not self.has_float_inputs:
            return
        for index in range(2 * _PERTURBATION_COUNT):
            if index == len(self._runs):
                seed, is_reversed = index // 2, index % 2 == 1
                magnitude = _NARROW_PERTURBATION if has_narrow_floats(self._pair.first) else _PERTURBATION
                change = -magnitude if is_reversed else magnitude
                # A relative change leaves zeros as they are. Yet a normalisation magnifies the rounding errors in what
                # is computed from zeros, so rows of zeros get an absolute change too.
                distribution = self._inputs.distribution
                has_zero_rows = distribution is not None and distribution.has_zero_rows
                self._runs.append(self._run_with_noise(seed, relative=change, absolute=change if has_zero_rows else 0))
            outputs = self._runs[index]
            if outputs is not None:
                yield flatten_result(outputs[name])

    @cached_property
    def nudged_outputs(self) -> Mapping[str, object] | None:
        """The outputs after the inputs change by about one percent, or None if the model then fails."""
        return self._run_with_noise(seed=0, relative=_NUDGE, absolute=_NUDGE)

    def _run_with_noise(self, seed: int, relative: float, absolute: float) -> Mapping[str, object] | None:
        """Run the first model with normal noise on its float inputs. Return None if it fails.

        Flags stay as they are, and so do elements that were deliberately put right at a threshold.
        """
        rng = np.random.default_rng(seed)
        inputs = self._inputs
        exact_values = inputs.distribution.exact_values if inputs.distribution else ()

        def add_noise(data: object) -> object:
            if isinstance(data, list):
                return [add_noise(item) for item in data]
            if not isinstance(data, np.ndarray) or not _holds_floats(data):
                return data
            with np.errstate(all="ignore"):
                noisy = data + (relative * data.astype(np.float64) + absolute) * rng.standard_normal(data.shape)
                is_exact = np.isin(data, np.array(exact_values, data.dtype))
                return np.where(is_exact, data, noisy).astype(data.dtype)

        feed = {name: data if name in inputs.flags else add_noise(data) for name, data in inputs.feed.items()}
        try:
            return self._pair.run_first(feed)
        except _RUN_ERRORS:
            return None


def _holds_floats(data: object) -> bool:
    """Return whether the data is an array of floats, or a sequence that has one."""
    if isinstance(data, list):
        return any(map(_holds_floats, data))
    return isinstance(data, np.ndarray) and element_type_from_numpy(data.dtype).is_float


def _is_informative_alone(name: str, result: FlatResult, allowed: Array, perturbed: _PerturbedRuns) -> bool:
    """Return whether agreement on an output shows something, if the caller's inputs make the only trial.

    An output cannot be seen to vary from trial to trial then. Instead its elements must differ from each other by more
    than the tolerance. If they are all equal, they must be neither zero nor saturated.
    """
    numbers = result.numbers()
    is_finite = np.isfinite(numbers)
    numbers, allowed = numbers[is_finite].real, allowed[is_finite]
    if not numbers.size:
        return False
    if numbers.min() != numbers.max():
        return bool((numbers - allowed).max() > (numbers + allowed).min())

    is_zero = not numbers[0]
    if not result.is_float:
        return numbers.size == 1 or not is_zero  # A single label may well be 0.
    if is_zero:
        return False
    if not perturbed.has_float_inputs:
        return True
    # A saturated output, such as a sigmoid's 1.0, stays exactly the same when the inputs change.
    nudged = perturbed.nudged_outputs
    return nudged is None or not np.array_equal(flatten_result(nudged[name]).elements, result.elements)
