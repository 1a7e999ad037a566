"""Reshapes, and tensors that are made from the recording's length, stream with the batch size left symbolic."""

import numpy as np
import pytest

import opgraph as og
from opgraph.errors import AdaptationError
from tests.support import parse, session
from tests.transforms.stream.support import check_stream, drive


def model(body, rank=3, inputs=""):
    """Return the text of a model in which `c` is `[N, 2, T]` with a delay of 1, and `n` and `t` are its sizes."""
    return f"""(float[N, 2, T] x, float[2, 2, 3] k{inputs}) => (float[{", ".join("?" * rank)}] y)
        <int64 zero = {{0}}, int64 unit = {{1}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] last = {{-1}}> {{
        c = Conv <pads = [1, 1]> (x, k) shape = Shape(c) n = Shape <end = 1> (c) t = Shape <start = 2> (c)
        length = Squeeze(t) {body} }}"""


def check(text):
    return check_stream(text, [2], [1, 2, 6, 7], {"N": 3})


def test_time_is_cut_into_frames_and_joined_again():
    body = "framed = Concat <axis = 0> (n, two, last, two) a = Reshape(c, framed) b = Softmax(a) y = Reshape(b, shape)"
    assert check(model(body)).outputs["y"].delay == 2


def test_a_bidirectional_layer_runs_along_another_axis_with_time_in_its_batch():
    body = """a = Transpose <perm = [1, 2, 0]> (c) merged = Concat <axis = 0> (two, last, one) b = Reshape(a, merged)
        merged_shape = Shape(b) h = ConstantOfShape <value = float[1] {0.5}> (merged_shape)
        g = GRU <hidden_size = 1, direction = "bidirectional"> (b, w, w, "", "", h)
        apart = Concat <axis = 0> (two, two, t, n) y = Reshape(g, apart)"""
    assert check(model(body, 4, ", float[2, 3, 1] w")).outputs["y"].delay == 1


def test_a_tensor_that_is_repeated_along_time_needs_no_state():
    body = """wide = Concat <axis = 0> (one, one, t) a = Expand(e, wide) b = Tile(e, wide)
        y = Concat <axis = 1> (a, b, c)"""
    assert len(check(model(body, inputs=", float[N, 3, 1] e")).states) == 3  # Two counters, and the convolution's.


def test_positions_are_counted_after_the_clock_has_stopped():
    body = """positions = Range(zero, length, unit) a = Cast <to = 1> (positions)
        first = Sub(one, one) b = Slice(table, first, t) sum = Add(a, b) y = Add(c, sum)"""
    check_stream(model(body, inputs=", float[40] table"), [2], [1, 40], {"N": 1})


def test_a_single_position_is_broadcast_as_in_a_whole_run():
    body = """half = Conv <pads = [1, 1], strides = [2]> (x, k) a = Unsqueeze(half, last) b = Concat <axis = 3> (a, a)
        flat = Concat <axis = 0> (n, two, last) doubled = Reshape(b, flat) y = Add(x, doubled)"""
    check(model(body))


def test_an_assignment_to_a_slice_streams():
    body = """grid = Concat <axis = 0> (n, one, t) batch = Squeeze(n) column = Concat <axis = 0> (last, one, one)
        samples = Range(zero, batch, unit) rows = Reshape(samples, column) positions = Range(zero, length, unit)
        i = Expand(rows, grid) j = Expand(one, grid) p = Expand(positions, grid)
        i1 = Unsqueeze(i, last) j1 = Unsqueeze(j, last) p1 = Unsqueeze(p, last)
        indices = Concat <axis = -1> (i1, j1, p1) mean = ReduceMean(c, one) y = ScatterND(x, indices, mean)"""
    check(model(body))


def test_noise_is_drawn_for_each_position_but_only_once_for_a_whole_recording():
    text = """(float[T] x) => (float[T] a, float[T] b) {
        a = RandomNormalLike(x) offset = RandomNormal <shape = [1]> () b = Add(x, offset) }"""
    graph = og.load(parse(text))
    stream = og.make_streaming(graph, "T", 2)
    results = drive(session(graph), stream, {"x": np.zeros(6, "float32")}, {"T": 6})
    assert (len(set(results["a"])), len(set(results["b"]))) == (6, 1)
    assert results["b"][0] != 0


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("count = Cast <to = 1> (t) y = Div(c, count)", "Shape.*reads the length"),
        ("halves = Concat <axis = 0> (n, two, two, last) a = Reshape(c, halves) y = ReduceSum <keepdims = 0> (a, two)",
         "Reshape.*spreads time"),
        ("y = RandomNormalLike <seed = 1.0> (c)", "has a seed"),
    ],
)  # fmt: skip
def test_what_depends_on_the_whole_length_is_refused(body, reason):
    with pytest.raises(AdaptationError, match=reason):
        og.make_streaming(og.load(parse(model(body))), "T", 2)
