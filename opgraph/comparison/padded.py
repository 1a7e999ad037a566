"""Checks that a static model gives, for padded inputs, what its original gives for the real ones.

The machinery of `compare` does the work, with a `ModelPair` whose second model has its inputs padded and its outputs
cropped. Each set of sizes is tried with two kinds of padding. NaN and huge integers show nearly every leak, but a
maximum or a comparison may swallow a NaN, so large ordinary numbers are tried as well.

The step of a stream is checked in the same way. Its padding is what fills the chunks after the input has ended.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opgraph.analysis import ValidSizes
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.comparison.comparator import Comparator, TrialInput
from opgraph.comparison.inputs.distributions import POSITIVE, STANDARD
from opgraph.comparison.inputs.generator import InputGenerator
from opgraph.comparison.model_pair import Feed, ModelPair, repeatable_runner
from opgraph.comparison.results import Comparison
from opgraph.comparison.seeding import without_randomness
from opgraph.dims import Dim
from opgraph.graph import Graph
from opgraph.passes.randomness import is_random
from opgraph.progress import track
from opgraph.types import Array
from opgraph.types.element_type import element_type_from_numpy

_SIZES_BETWEEN_BOUNDS = 3


def compare_with_padded_runs(
    original: Graph,
    static: Graph,
    run_padded: Callable[..., Sequence[Array]],
    sizes: Sequence[dict[str, int]],
    replaced: Mapping[str, Dim],
    runtime: str,
    tolerance: float | None,
) -> Comparison:
    """Compare runs of `static` on padded random inputs with runs of `original` on their real parts.

    Args:
        original: The model with symbolic sizes.
        static: The model with fixed shapes.
        run_padded: The method `run` of the report that `make_static` or `make_streaming` has returned.
        sizes: The sizes of the static model's symbols to try.
        replaced: The original's other symbols, as formulas of those.
        runtime: As for `compare`.
        tolerance: As for `compare`.

    Raises:
        EvaluationError: If the original cannot be run on random inputs.
    """
    original, static = without_randomness(with_named_dims(original)), without_randomness(static)
    pair = _RealAndPadded(original, static, runtime, run_padded)
    comparator = Comparator(pair, tolerance)
    rng = np.random.default_rng(0)
    for real in track(sizes, "Comparing"):
        others = {name: int(dim.substitute(real)) for name, dim in replaced.items()}
        generator = InputGenerator(original, others | real, (), rng)
        for padding in _harmful_padding, _ordinary_padding:
            pair.padding = padding
            if not comparator.has_failed:
                _run_trial(comparator, generator, real)
    comparator.require_trials()

    trials = tuple(comparator.trials)
    reasons = [f"output {name!r} {reason}" for name, reason in comparator.uninformative_outputs().items()]
    if comparator.has_failed:
        random_node = None if trials[-1].failure else next(filter(is_random, original.nodes), None)
        reasons = [] if random_node is None else [f"{random_node} gives other results in each run"]
        trials = trials[:-1] if reasons else trials
    return Comparison(interface=(), op_counts={}, trials=trials, first=None, inconclusive=tuple(reasons[:3]))


def sizes_to_try(valid: ValidSizes, bounds: Mapping[str, tuple[int, int]]) -> list[dict[str, int]]:
    """Return valid sizes near the lower bounds, near the upper ones, and at a few places in between."""
    found = []
    for target in _size_targets(bounds):
        wanted = {name: target[name] for name in valid.symbols}
        nearest = valid.nearest(wanted) if valid.violations(wanted) else wanted
        if nearest is not None and target | nearest not in found:
            found.append(target | nearest)
    return found


def _size_targets(bounds: Mapping[str, tuple[int, int]]) -> Iterator[dict[str, int]]:
    rng = np.random.default_rng(0)
    yield {name: low for name, (low, _) in bounds.items()}
    for _ in range(_SIZES_BETWEEN_BOUNDS):
        yield {name: int(rng.integers(low, high + 1)) for name, (low, high) in bounds.items()}
    yield {name: high for name, (_, high) in bounds.items()}


def _run_trial(comparator: Comparator, generator: InputGenerator, sizes: dict[str, int]) -> None:
    """Run one trial, on the first data that the original can run."""
    for distribution in STANDARD, POSITIVE:
        for feed in generator.candidate_feeds(distribution):
            if comparator.run_trial(TrialInput(sizes, {}, feed, distribution)) is not None:
                return


def _harmful_padding(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return NaN, True, or an integer that is no valid index."""
    element_type = element_type_from_numpy(dtype)
    filler = np.iinfo(dtype).max if dtype.kind in "iu" else np.nan if element_type.is_float else 1
    return np.full(shape, filler).astype(dtype)


def _ordinary_padding(shape: tuple[int, ...], dtype: Any) -> Array:
    rng = np.random.default_rng(0)
    is_float = element_type_from_numpy(dtype).is_float
    return np.asarray(100 * rng.standard_normal(shape) if is_float else rng.integers(0, 2, shape)).astype(dtype)


class _RealAndPadded(ModelPair):
    """A pair whose second model runs on padded inputs, and has its outputs cropped."""

    def __init__(self, first: Graph, second: Graph, runtime: str, run_padded: Callable[..., Sequence[Array]]) -> None:
        super().__init__(first, second, runtime)
        self.padding = _harmful_padding
        self._run_padded = run_padded
        self._load_second = functools.cache(lambda: repeatable_runner(second, runtime))

    def run_second(self, feed: Feed) -> Mapping[str, object]:
        with np.errstate(all="ignore"):
            results = self._run_padded(self._load_second(), feed, padding=self.padding)
        return {value.name: result for value, result in zip(self.first.outputs, results)}
