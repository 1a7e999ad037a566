"""The counters of a step stop at a limit, which must change no result, however long the stream or its flush is."""

import functools

import numpy as np
import pytest

import opgraph as og
from tests.support import parse, session
from tests.transforms.stream.support import check_stream, drive

_TWO_WINDOWS = """(float[1, 1, T] x, float[1, 1, 7] w) => (float[1, 1, ?] y) {
    a = Conv <strides = [2]> (x, w) y = Conv <pads = [3, 3]> (a, w) }"""


@functools.cache
def _step():
    graph = og.load(parse(_TWO_WINDOWS))
    return graph, og.make_streaming(graph, "T", 2), session(graph)


def _run_steps(counts):
    """Run a step with these numbers of real positions. Return each step's range, and its counters."""
    graph, stream, step = _step()
    feeds = {value.name: np.zeros(value.tensor_type.static_shape, value.dtype.numpy) for value in graph.inputs}
    ranges, counters = [], []
    for count in counts:
        results = dict(zip([value.name for value in graph.outputs], step.run(None, feeds | {"T": np.int32([count])})))
        feeds |= {name: results[output] for name, output in stream.states.items()}
        ranges.append(range(*results["y_range"]))
        counters.append([feeds[name].item() for name in stream.states if feeds[name].dtype == np.int32])
    return ranges, counters


@pytest.mark.parametrize("opset", [9, 18])
def test_both_ends_are_exact_before_and_after_the_counters_stop(opset):
    check_stream(_TWO_WINDOWS, [2], [*range(7, 40), 201], opset=opset)


def test_the_counters_stop():
    _, counters = _run_steps([2] * 100 + [0] * 100)
    assert counters[50] == counters[99] != counters[150] == counters[199]


@pytest.mark.parametrize("length", [0, 1, 6, 7, 8, 9, 61])
def test_nothing_follows_the_end_however_long_the_step_is_run(length):
    ranges, _ = _run_steps([2] * (length // 2) + [length % 2] + [0, 2, 1, -5, 99] * 20)
    assert sum(each.stop - each.start for each in ranges) == max((length - 7) // 2 + 1, 0)


def test_the_length_so_far_may_be_less_than_the_symbol_allows():
    x = og.parameter("x", "float32", [1, 1, og.symbol("T", 40)])
    first = og.ops.Conv(strides=[3])(x, np.ones((1, 1, 8), "f"))
    graph = og.Graph([x], [og.ops.Conv(pads_begin=[1], pads_end=[1])(first, np.ones((1, 1, 3), "f"))])
    whole, stream = session(graph), og.make_streaming(graph, "T", 3)
    for length in range(40, 46):
        feeds = {"x": np.arange(length, dtype="f").reshape(1, 1, -1)}
        (actual,) = (drive(session(graph), stream, feeds, {"T": length})[name] for name in stream.outputs)
        np.testing.assert_array_equal(actual, whole.run(None, feeds)[0])


def test_positions_that_could_overflow_are_refused():
    text = """(float[1, 1, T] x, float[1, 1, 3] w) => (float[1, 1, ?] y) {
        y = Conv <pads = [1000000000, 1000000000]> (x, w) }"""
    with pytest.raises(og.errors.AdaptationError, match="a step would count up to"):
        og.make_streaming(og.load(parse(text)), "T", 2)
