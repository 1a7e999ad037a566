"""Runs a pair of models on one feed after another, tells rounding from real differences, and keeps the evidence."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import attrs
import numpy as np

from opgraph.comparison.coverage.evidence import Evidence
from opgraph.comparison.dependence import dependent_on_data
from opgraph.comparison.differences import Difference, Result, difference, distances, result_of
from opgraph.comparison.inputs.generator import STANDARD, Distribution, has_narrow_floats
from opgraph.comparison.model_pair import Feed, ModelPair
from opgraph.comparison.results import Trial
from opgraph.errors import EvaluationError, OpgraphError, ShapeError
from opgraph.types import Array
from opgraph.types.element_type import element_type_from_numpy

# The relative change of the inputs that stands in for rounding: some tens of units in the last place of a float32,
# as errors add up inside a model, and a few of a float16.
_PERTURBATION = 1e-5
_NARROW_PERTURBATION = 4e-3
_PERTURBATION_COUNT = 3
_SENSITIVITY_FACTOR = 4
_INTEGER_ROUNDING = 1e-6  # the relative error of a few float32 operations on an integer input
_MAX_INTEGER = 1e4  # a larger one excuses no more than this does
_FAILED_RUN = (EvaluationError, ShapeError)


class Run(NamedTuple):
    """The inputs of one trial. `distribution` is what they were drawn from, or None if the caller gave them."""

    sizes: dict[str, int]
    flags: dict[str, float]
    feed: Feed
    distribution: Distribution | None


class Comparator:
    """The trials of one pair of models so far.

    With `forgives_overflow`, the second model may give numbers where the first gives NaN or infinity on large inputs
    or on zeros.
    """

    def __init__(self, pair: ModelPair, tolerance: float | None, forgives_overflow: bool = False) -> None:
        self.pair, self.tolerance, self._forgives_overflow = pair, tolerance, forgives_overflow
        self.runs: list[Run] = []
        self.trials: list[Trial] = []
        self.errors: list[OpgraphError] = []
        """The first model's errors, on the feeds that it could not run."""
        self.evidence = {name: Evidence() for name in pair.outputs}

    def of(self, pair: ModelPair) -> "Comparator":
        """A new examination of another pair, by the same standards."""
        return Comparator(pair, self.tolerance, self._forgives_overflow)

    @property
    def has_failed(self) -> bool:
        return bool(self.trials) and not self.trials[-1].passed

    def runs_of_each_kind(self) -> list[Run]:
        """One of the runs so far for each distribution, set of sizes and setting of the flags."""
        return list({(run.distribution, *run.sizes.items(), *run.flags.items()): run for run in self.runs}.values())

    def attempt(self, run: Run) -> Trial | None:
        """Compare the models on one feed. Returns None if the first model cannot run it."""
        try:
            results = self.pair.run_first(run.feed)
        except _FAILED_RUN as error:
            self.errors.append(error)
            return None
        description = run.distribution.description if run.distribution else ""
        try:
            found = self.pair.run_second(run.feed)
        except _FAILED_RUN as error:
            trial = Trial(run.sizes, run.flags, (), str(error), description)
        else:
            expected = {name: result_of(results[name]) for name in self.pair.outputs}
            outputs = self._compare(run, expected, {name: result_of(data) for name, data in found.items()})
            trial = Trial(run.sizes, run.flags, tuple(outputs), "", description)
        self.runs.append(run)
        self.trials.append(trial)
        return trial

    def _compare(self, run: Run, expected: Mapping[str, Result], found: Mapping[str, Result]) -> Iterator[Difference]:
        sensitivity = _Sensitivity(self.pair, run)
        for name, result in expected.items():
            allowed: Array | None = result.allowed_error(self.tolerance)
            assert allowed is not None
            outcome = difference(name, result, found[name], allowed)
            if not outcome.is_tolerated and self._may_be_rounding(run):
                is_explained, allowed = self._explain(run, sensitivity.results(name), result, found[name], allowed)
                if is_explained:
                    outcome = attrs.evolve(outcome, is_tolerated=True, is_ill_conditioned=True)
            if outcome.is_tolerated and allowed is not None:
                self.evidence[name].add(tuple(run.flags.items()), tuple(run.sizes.items()), result, allowed)
                if run.distribution is None:
                    self.evidence[name].has_varied |= _is_informative_alone(name, result, allowed, sensitivity)
            yield outcome

    def _may_be_rounding(self, run: Run) -> bool:
        """A tolerance that the caller has stated is exact for ordinary inputs, and one of 0 for all."""
        return self.tolerance is None or (self.tolerance > 0 and run.distribution not in (None, STANDARD))

    def _explain(
        self, run: Run, perturbed: Iterator[Result], expected: Result, found: Result, allowed: Array
    ) -> tuple[bool, Array | None]:
        """Whether the first model's own result changes as much when its inputs change by a rounding error.

        Also returns the error that this allows in each element, or None if rounding changes the result's very shape.
        """
        apart = distances(expected, found) if expected.form == found.form else None
        limit: Array | float = np.inf
        if run.distribution is None:  # the caller's inputs are realistic, so only outliers may excuse an error
            if apart is None:
                return False, None
            limit = expected.allowed_error(None, expected.largest_element())
        elif run.distribution.is_large and apart is not None:
            if self._forgives_overflow:
                allowed = np.where(np.isfinite(expected.numbers()), allowed, np.inf)
            if expected.is_float and any(x.dtype.is_integer for x in self.pair.first.required_inputs):
                # Integers cannot be changed slightly. Yet an angle that comes from a large one has a large error.
                allowed = allowed + _INTEGER_ROUNDING * min(run.distribution.scale, _MAX_INTEGER) * expected.scales
            if (apart <= allowed).all():
                return True, allowed
        elif run.distribution.has_zero_rows and apart is not None:
            # 0/0 has no right result, but a model that gives a number for it is not one that gives NaN.
            if self._forgives_overflow:
                allowed = np.where(np.isfinite(expected.numbers()), allowed, np.inf)
            if (apart <= allowed).all():
                return True, allowed
            if (np.isinf(apart) & np.isfinite(allowed)).any():
                return False, None
        widened, size_changes = allowed, []
        for other in perturbed:
            if other.form != expected.form:
                size_changes.append(abs(other.elements.size - expected.elements.size))
            elif apart is not None:
                moved = np.minimum(allowed + _SENSITIVITY_FACTOR * distances(expected, other), limit)
                widened = np.maximum(widened, moved)
                if (apart <= widened).all():
                    return True, widened
        if not size_changes or run.distribution is None or found.elements.dtype != expected.elements.dtype:
            return False, None
        # Some element lies right at a threshold, such as a detector's least score, and shifts those after it.
        return abs(found.elements.size - expected.elements.size) <= _SENSITIVITY_FACTOR * max(size_changes), None

    def shortcomings(self) -> dict[str, str]:
        """For each output on which agreement shows nothing so far, the reason."""
        reasons = {name: each.shortcoming() for name, each in self.evidence.items() if name in self.depends_on_data}
        if None in reasons.values():
            is_given = all(run.distribution is None for run in self.runs)
            for name, evidence in self.evidence.items():
                # One real sample often has a single class, and a cache may be declared to be empty.
                is_one_class = is_given and evidence.is_discrete and evidence.element_count > 0
                if is_one_class or self._is_declared_empty(name):
                    reasons.pop(name, None)
        return {name: reason for name, reason in reasons.items() if reason is not None}

    def _is_declared_empty(self, name: str) -> bool:
        values = self.pair.first.value(name), self.pair.second.value(self.pair.outputs[name])
        return not self.evidence[name].element_count and all(0 in (x.tensor_type.known_dims or ()) for x in values)

    @cached_property
    def depends_on_data(self) -> set[str]:
        """The outputs that may change with the inputs' elements, in either model. One run settles any other."""
        ours, theirs = ({x.name for x in dependent_on_data(graph)} for graph in (self.pair.first, self.pair.second))
        return {name for name, other in self.pair.outputs.items() if name in ours or other in theirs}


class _Sensitivity:
    """The first model's results on slightly changed inputs. They are computed only when they are needed."""

    def __init__(self, pair: ModelPair, run: Run) -> None:
        self._pair, self._run = pair, run
        self._perturbed: list[Mapping[str, object] | None] = []

    @property
    def has_float_inputs(self) -> bool:
        return any(map(_is_float_array, self._run.feed.values()))

    def results(self, name: str) -> Iterator[Result]:
        """An output after changes of the size of a rounding error.

        Each change is made in both directions, so that a value that lies right at a threshold crosses it in one.
        """
        for number in range(2 * _PERTURBATION_COUNT if self.has_float_inputs else 0):
            if number == len(self._perturbed):
                size = _NARROW_PERTURBATION if has_narrow_floats(self._pair.first) else _PERTURBATION
                size *= (-1) ** number
                # No factor changes a zero, yet a normalisation magnifies the rounding errors in what is made of zeros.
                has_zero_rows = self._run.distribution is not None and self._run.distribution.has_zero_rows
                self._perturbed.append(self._run_changed(number // 2, size, absolute=size if has_zero_rows else 0))
            if (results := self._perturbed[number]) is not None:
                yield result_of(results[name])

    @cached_property
    def nudged(self) -> Mapping[str, object] | None:
        """The outputs after a change of about one percent."""
        return self._run_changed(0, 0.01, absolute=0.01)

    def _run_changed(self, seed: int, relative: float, absolute: float) -> Mapping[str, object] | None:
        rng = np.random.default_rng(seed)
        exact = self._run.distribution.exact_values if self._run.distribution else ()

        def changed(data: object) -> object:
            if isinstance(data, list):
                return [changed(item) for item in data]
            if not isinstance(data, np.ndarray) or not _is_float_array(data):
                return data
            with np.errstate(all="ignore"):
                moved = data + (relative * data.astype(np.float64) + absolute) * rng.standard_normal(data.shape)
                return np.where(np.isin(data, np.array(exact, data.dtype)), data, moved).astype(data.dtype)

        feed = {name: data if name in self._run.flags else changed(data) for name, data in self._run.feed.items()}
        try:
            return self._pair.run_first(feed)
        except _FAILED_RUN:
            return None


def _is_float_array(data: object) -> bool:
    if isinstance(data, list):
        return any(map(_is_float_array, data))
    return isinstance(data, np.ndarray) and element_type_from_numpy(data.dtype).is_float


def _is_informative_alone(name: str, result: Result, allowed: Array, sensitivity: _Sensitivity) -> bool:
    """Whether an output shows something in the only run that there is, on the caller's inputs.

    Its elements must differ by more than the tolerance. If they are all equal, they must not be zero or saturated.
    """
    numbers = result.numbers()
    is_finite = np.isfinite(numbers)
    numbers, allowed = numbers[is_finite].real, allowed[is_finite]
    if not numbers.size:
        return False
    if numbers.min() != numbers.max():
        return bool((numbers - allowed).max() > (numbers + allowed).min())
    if not result.is_float:
        return bool(numbers.size == 1 or numbers[0])
    if not numbers[0] or not sensitivity.has_float_inputs:
        return bool(numbers[0])
    nudged = sensitivity.nudged
    return nudged is None or not np.array_equal(result_of(nudged[name]).elements, result.elements)
