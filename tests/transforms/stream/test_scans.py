"""Recurrent layers and running totals carry their state from step to step, and add no delay."""

import pytest

import opgraph as og
from opgraph.errors import AdaptationError
from tests.support import needs_opset, parse
from tests.transforms.stream.support import check_stream

LENGTHS = [1, 2, 4, 9]


@pytest.mark.parametrize(("op", "gates", "delay", "initial"), [("LSTM", 4, 5, ', "", "", h'), ("GRU", 3, 0, "")])
def test_a_recurrent_layer_starts_at_the_first_real_position(op, gates, delay, initial):
    text = f"""(float[N, 2, T] x, float[2, 2, 6] k, float[1, {3 * gates}, 2] w, float[1, {3 * gates}, 3] r,
        float[1, N, 3] h) => (float[?, 1, N, 3] y) {{
        c = Conv <pads = [{5 - delay}, {delay}]> (x, k) steps = Transpose <perm = [2, 0, 1]> (c)
        y = {op} <hidden_size = 3> (steps, w, r{initial}) }}"""
    assert check_stream(text, [4], LENGTHS, {"N": 2}).outputs["y"].delay == delay


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ('y = GRU <hidden_size = 1, direction = "reverse"> (x, w, w)', "starts at the end"),
        ("all, last = GRU <hidden_size = 1> (x, w, w) y = Add(all, last)", "state after the last position"),
        ('y = GRU <hidden_size = 1> (x, w, w, "", lengths)', "sequence_lens"),
    ],
)
def test_a_layer_that_needs_the_end_is_refused(body, reason):
    graph = og.load(
        parse(f"(float[T, 1, 1] x, float[1, 3, 1] w, int32[1] lengths) => (float[T, 1, 1, 1] y) {{{body}}}")
    )
    with pytest.raises(AdaptationError, match=f"GRU.*{reason}"):
        og.make_streaming(graph, "T", 2)


@pytest.mark.parametrize(
    ("node", "delay"), [("CumSum", 2), pytest.param("CumProd <exclusive = 1>", 1, marks=needs_opset(26))]
)
def test_a_running_total_skips_what_lies_before_the_start(node, delay):
    text = f"""(float[1, 1, T] x, float[1, 1, 3] k) => (float[1, 1, T] y) <int64 axis = {{-1}}> {{
        c = Conv <pads = [0, 2]> (x, k) y = {node} (c, axis) }}"""
    assert check_stream(text, [3], LENGTHS, opset=26 if "Prod" in node else 18).outputs["y"].delay == delay


def test_a_total_of_narrow_floats_is_not_rounded_between_steps():
    check_stream("(float16[T] x) => (float16[T] y) <int64 axis = {0}> { y = CumSum(x, axis) }", [1], [20])
