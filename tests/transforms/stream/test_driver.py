"""`make_streaming` gives the step a plain interface, or refuses the model with advice that works."""

import json
import shlex
from fractions import Fraction

import numpy as np
import pytest

import opgraph as og
from opgraph.errors import AdaptationError, EvaluationError, UsageError
from tests.support import assert_close, parse, run_ort, session

WEIGHTS = "<float[1, 1, 3] w = {1, -2, 3}, float[1, 1, 5] v = {1, 2, 3, 4, 5}>"
CONV = f"(float[N, 1, T] x) => (y) {WEIGHTS} {{ [smooth] y = Conv <pads = [1, 1]> (x, w) }}"
TWO_RATES = f"""(float[1, 1, T] x, float[1, 1, L] fast, float[1] gain) => (y, twice) {WEIGHTS} {{
    slow = Conv <strides = [2], pads = [1, 0]> (fast, w) sum = Add(slow, x)
    y = Mul(sum, gain) twice = Add(gain, gain) }}"""
NORM_BETWEEN = f"""(float[1, 1, T] x) => (y) {WEIGHTS} {{
    a = Conv(x, w) [norm] b = Softmax(a) c = Conv(b, v) d = Conv(c, v) y = Softmax(d) }}"""


def streamed(text, chunk, symbol="T", prepare=lambda graph: None):
    """Return the model, its step, the report, and a function that runs the step in ONNX Runtime."""
    model = parse(text, 18)
    graph = og.load(model)
    prepare(graph)
    stream = og.make_streaming(graph, symbol, chunk)
    runner = session(og.to_onnx(graph))
    return model, graph, stream, lambda feeds: runner.run(None, feeds)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def assert_runs_as_whole(model, stream, step, feeds):
    actual = stream.run(step, feeds, padding=lambda shape, dtype: np.full(shape, np.nan, dtype))
    for found, expected in zip(actual, run_ort(model, feeds), strict=True):
        assert_close(found, expected, 1e-4, 1e-4)


def test_the_interface_and_its_record():
    _, graph, stream, _ = streamed(CONV, 4, prepare=lambda graph: graph.metadata.update(author="me"))
    states = ["state_steps", "state_missing", "state_smooth_history"]
    assert [value.name for value in graph.inputs] == ["x", "T", *states]
    assert [value.name for value in graph.outputs] == ["y", "y_range", *(f"next_{name}" for name in states)]
    assert (stream.delay, stream.state_bytes, stream.macs, stream.sizes) == (1, 4 + 4 + 2 * 4, 4 * 3, {"N": 1})
    record = json.loads(graph.metadata["opgraph.stream"])
    assert record["states"][2]["shape"] == ["N", 1, 2] and graph.metadata["author"] == "me"
    assert record["outputs"]["y"] == {"axis": 2, "per_step": 4, "delay": 1, "length": "T", "range_output": "y_range"}


def test_new_names_give_way_to_the_models_own():
    text = f"""(float[1, 1, T] T, float[1] next_state_steps) => (y, y_range) {WEIGHTS} {{
        state_missing = Conv(T, w) y = Add(state_missing, next_state_steps) y_range = Neg(y) }}"""
    model, _, stream, step = streamed(text, 2)
    assert (stream.count_input, stream.outputs["y"].range_output) == ("T_2", "y_range_2")
    assert list(stream.states)[:2] == ["state_steps_2", "state_missing"]
    assert_runs_as_whole(model, stream, step, {"T": noise(1, 1, 7), "next_state_steps": noise(1)})


def test_inputs_at_two_rates_and_an_output_without_time():
    model, _, stream, step = streamed(TWO_RATES, 4, symbol="L")
    assert str(stream.replaced["T"]) == "L//2" and stream.outputs["y"].rate == Fraction(1, 2)
    for length in 2, 7, 8:
        feeds = {"x": noise(1, 1, length // 2), "fast": noise(1, 1, length), "gain": noise(1)}
        assert_runs_as_whole(model, stream, step, feeds)


def test_lengths_that_broadcast_are_taken_to_be_equal():
    text = "(float[T] x, float[L] a, float[M] b) => (y) { sum = Add(a, b) y = Mul(x, sum) }"
    model, _, stream, step = streamed(text, 4)
    assert {name: str(size) for name, size in stream.replaced.items()} == {"L": "T", "M": "T"}
    assert_runs_as_whole(model, stream, step, dict(zip("xab", noise(3, 6))))


@pytest.mark.parametrize("formula", ["T + 3", "(T - 3)//2"])
def test_an_input_whose_length_is_a_formula(formula):
    model, _, stream, step = streamed(CONV, 2, prepare=lambda graph: graph.reshape({"x": ["N", 1, og.dim(formula)]}))
    for length in 5, 8, 13:
        assert_runs_as_whole(model, stream, step, {"x": noise(2, 1, og.dim(formula).evaluate({"T": length}))})


def test_bounds_and_assumed_conditions_are_kept():
    def restrict(graph):
        graph.assume({"T": "1..9"})
        graph.assume("T % 3 == 0 and N % 2 == 0")

    model, graph, stream, step = streamed(CONV, 4, prepare=restrict)
    assert list(map(str, graph.assumed)) == ["N % 2 == 0"] and stream.limits
    assert_runs_as_whole(model, stream, step, {"x": noise(2, 1, 9)})
    for shape, message in ((2, 1, 12), "at most T=9"), ((2, 1, 8), "T % 3 == 0"), ((1, 1, 9), "N % 2 == 0"):
        with pytest.raises(EvaluationError, match=message):
            stream.run(step, {"x": noise(*shape)})


STRIDED = f"(float[1, 1, T] x) => (y) {WEIGHTS} {{ a = Conv <strides = [2]> (x, w) y = Conv <strides = [3]> (a, w) }}"


@pytest.mark.parametrize(
    ("text", "symbol", "chunk", "error", "message"),
    [
        (CONV, "t", 4, UsageError, "did you mean 'T'"),
        (CONV, "T", 0, UsageError, "must be from 1 to"),
        (STRIDED, "T", 8, AdaptationError, "multiple of 6; the nearest that do are 6 and 12"),
        (STRIDED, "T", 1, AdaptationError, "the nearest that does is 6"),
        (TWO_RATES, "T", 4, AdaptationError, "if L runs along time too, stream along it"),
        ("(float[T, T] x) => (y) { y = Relu(x) }", "T", 4, AdaptationError, "input 'x': it has T on 2 axes"),
        ("(float[T] x, float[2] z) => (y) { y = Relu(z) }", "T", 4, AdaptationError, "no output runs along T"),
        ("(float[N, T] x) => (y) { y = Flatten <axis = 0> (x) }", "T", 4, AdaptationError, r"merges \[N, T\]"),
        ("(float[T] x) => (y) { y = Softmax(x) }", "T", 4, AdaptationError, "whole input; no part that could stream"),
    ],
)
def test_a_refusal_changes_nothing(text, symbol, chunk, error, message):
    graph = og.load(parse(text, 18))
    before = og.to_onnx(graph)
    with pytest.raises(error, match=message):
        og.make_streaming(graph, symbol, chunk)
    assert og.to_onnx(graph) == before


def test_the_largest_part_may_lie_between_two_obstacles():
    graph = og.load(parse(NORM_BETWEEN, 18))
    with pytest.raises(AdaptationError, match=r"Softmax 'norm'.* 7\d% of the multiply-accumulates") as caught:
        og.make_streaming(graph, "T", 4)
    assert shlex.split(str(caught.value))[-4:] == ["--from", "b", "--to", "d"]
    assert caught.value.node is graph.value("b").node


def test_the_part_behind_a_group_norm_does_not_need_the_models_input():
    text = f"""(float[1, 1, T] x) => (y) {WEIGHTS[:-1]}, int64[2] flat = {{1, -1}}> {{
        a = Reshape(x, flat) b = Softmax(a) shape = Shape(x) c = Reshape(b, shape) y = Conv(c, w) }}"""
    with pytest.raises(AdaptationError, match=r"--from c --to y$"):
        og.make_streaming(og.load(parse(text, 18)), "T", 4)


def test_no_share_is_claimed_if_the_cost_of_the_rest_is_unknown():
    text = f"""(float[1, 1, T] x, int64[3] shape) => (y) {WEIGHTS} {{
        a = Conv(x, w) b = Softmax(a) c = Reshape(b, shape) y = Conv(c, v) }}"""
    with pytest.raises(AdaptationError, match=r"the largest part that could stream is .* --to a"):
        og.make_streaming(og.load(parse(text, 18)), "T", 4)


def test_limits_that_only_rule_out_empty_inputs_are_left_out():
    graph = og.load(parse(CONV, 18))
    graph.assume("(N >= 1 and T >= 1) or N == 0 or T == 1")
    assert og.make_streaming(graph, "T", 4).limits in ((), ("T >= 1",))
