"""Checks `make_streaming` on a random model, against the original in ONNX Runtime.

Refusing a model is allowed, but a wrong result raises an AssertionError. The checks return counts of their outcomes.
"""

import random
import re
from collections import Counter

import numpy as np
import onnx

import opgraph as og
from tests.fuzzing import runtime, streams
from tests.fuzzing.conversions import is_runtime_limitation
from tests.fuzzing.differences import describe_difference
from tests.support import assert_close, session
from tests.transforms.static.support import with_hostile_padding

MAX_EXTRA_WORK = 1.3  # A step's multiply-accumulates may be so many times its share of a whole run's.
_MAX_STEPS = 100  # A run of a general model is repeated only if it takes no more steps than this.


def hostile_chunk(shape, dtype):
    """Return a chunk that shows in the results if a step reads more of it than is real."""
    return with_hostile_padding(np.zeros([0] * len(shape), dtype), shape)


def stream_nearby(model, symbol, chunk):
    """Return a model's step and its report, for this chunk or else for the next larger one that the refusal names."""
    graph = og.load(model)
    try:
        return graph, og.make_streaming(graph, symbol, chunk)
    except og.errors.AdaptationError as error:
        advice = re.search(r"the nearest that \w+ (?:is|are \d+ and) (\d+)", str(error))
        if not advice:
            raise
    try:
        return graph, og.make_streaming(graph, symbol, int(advice[1]))
    except og.errors.AdaptationError as error:
        raise AssertionError(f"the advised chunk is refused too: {error}") from error


def share_of_work(model, stream):
    """Return the multiply-accumulates that one more chunk adds to the run of a long recording."""
    graph = og.load(model)
    cost, valid = og.cost(graph), og.valid_sizes(graph)
    length = next(n for n in range(10_000, 20_000) if valid.accepts(stream.sizes | {stream.symbol: n}) is not False)
    less, more = (cost.at(stream.sizes | {stream.symbol: n}, check=False) for n in (length, length + stream.chunk))
    return more["macs"] - less["macs"]


def check_general_model(model, runs, seed):
    """Stream a model of any kind along one of its symbols, and repeat some runs.

    Args:
        model: The original model.
        runs: Triples of the symbols' sizes, a feed at those sizes, and the outputs that it gives.
        seed: Chooses the symbol and the chunk.
    """
    if not runs or not runs[0][0]:
        return Counter()
    rng = random.Random(seed)
    symbol = rng.choice(sorted(runs[0][0]))
    try:
        graph, stream = stream_nearby(model, symbol, rng.choice([1, 2, 5]))
    except og.errors.AdaptationError:
        return Counter(["stream: refused"])
    step = og.to_onnx(graph)

    def run_step(feed):
        outputs = runtime.run(step, feed)
        if isinstance(outputs, runtime.Failure):
            raise outputs
        return outputs

    for sizes, feed, expected in runs:
        is_covered = all(size.evaluate(sizes) == sizes[name] for name, size in stream.replaced.items())
        if not is_covered or sizes[symbol] > _MAX_STEPS * stream.chunk:
            continue
        where = f"streamed with a chunk of {symbol}={stream.chunk}, at {sizes}"
        try:
            outputs = stream.run(run_step, feed, padding=hostile_chunk)
        except runtime.Failure as failure:
            assert is_runtime_limitation(failure), f"{where} it fails: {failure}"
            return Counter(["stream: ONNX Runtime cannot run it"])
        difference = describe_difference(dict(zip(expected, outputs)), expected)
        assert not difference, f"{where} it differs: {difference}"
    return Counter(["stream: same"])


def check_chain_of_layers(seed):
    """Stream the model that `streams` draws for a seed, and check its results and its cost."""
    (builder, model), rng = streams.draw_model(seed), random.Random(seed)
    valid = og.valid_sizes(og.load(model))
    if valid.typical() is None:
        return Counter(["runs at no length"])
    try:
        graph, stream = stream_nearby(model, streams.SYMBOL, rng.choice([1, 1, 2, 3, 8]))
    except og.errors.AdaptationError:
        return Counter(["refused"])
    written = og.to_onnx(graph)
    onnx.checker.check_model(written, full_check=True)
    step, compared = session(written), 0
    for sizes in _sizes_to_try(valid, stream, rng):
        feed = builder.feed(sizes)
        expected = runtime.run(model, feed)
        if isinstance(expected, dict):
            outputs = stream.run(lambda step_feed: step.run(None, step_feed), feed, padding=hostile_chunk)
            for actual, (name, array) in zip(outputs, expected.items(), strict=True):
                message = f"{name} with a chunk of {stream.chunk}, at {sizes}"
                assert_close(actual, array, 1e-4, 1e-4, err_msg=message)
            compared += 1
    share = share_of_work(model, stream)
    assert stream.macs <= MAX_EXTRA_WORK * share, f"a chunk of {stream.chunk} costs {stream.macs}, not {share}"
    return Counter(["same" if compared else "ONNX Runtime cannot run it"])


def _sizes_to_try(valid, stream, rng):
    """Return the shortest accepted recordings, some others, and some that outlast the step's counters."""
    long = 3 * stream.delay + 8 * stream.chunk + 40
    cases = [{**dict.fromkeys(stream.sizes, 2), stream.symbol: length} for length in range(1, long)]
    cases = [sizes for sizes in cases if valid.accepts(sizes)]
    return [*cases[:3], *rng.sample(cases, min(len(cases), 4)), *cases[-2:]]
