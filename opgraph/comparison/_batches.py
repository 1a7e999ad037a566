"""Whether a batched model gives what its original gives for each sample."""

from collections.abc import Mapping

import numpy as np

from ..errors import EvaluationError
from ..graph import Graph
from ..types import Array, Datum
from ._comparing import Trial
from ._differences import difference
from ._feeds import cases
from ._runtimes import Runner, runner


def compare_with_single_runs(
    original: Graph, batched: Graph, axes: Mapping[str, int], copies: int, runtime: str, tolerance: float | None
) -> list[Trial]:
    """`axes` has each batched input and output. The original gets `copies` of one sample, to fill its own batch."""
    run_one, run_all, trials = runner(original, runtime), runner(batched, runtime), []
    for sizes, flags, feeds in cases(batched, distinct=True):
        failure = None
        for feed in feeds:
            try:
                expected = _one_by_one(run_one, feed, axes, copies)
            except EvaluationError as error:
                failure = failure or error
                continue
            found = run_all(feed)
            trials.append(
                Trial(sizes, dict(flags), tuple(difference(x, y, found[x], tolerance) for x, y in expected.items()))
            )
            break
        else:
            assert failure is not None
            raise failure.at("the original cannot be run on made-up inputs")
    if not trials:
        raise EvaluationError("no input sizes were found to try it at")
    return trials


def _one_by_one(run: Runner, feed: Mapping[str, Datum], axes: Mapping[str, int], copies: int) -> dict[str, Datum]:
    arrays = {name: np.asarray(x) for name, x in feed.items() if name in axes}
    count = next(x.shape[axes[name]] for name, x in arrays.items())
    runs = [
        run({**feed, **{name: x.take([at] * copies, axes[name]) for name, x in arrays.items()}}) for at in range(count)
    ]

    def joined(name: str) -> Array:
        parts = (np.split(np.atleast_1d(np.asarray(each[name])), copies, axes[name])[0] for each in runs)
        return np.concatenate(list(parts), axes[name])

    return {name: joined(name) if name in axes else first for name, first in runs[0].items()}
