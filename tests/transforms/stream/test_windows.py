"""Ops that pad, crop, pool or resample along time stream exactly, and with the least delay."""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph.graph import Link, Reach
from tests.support import needs, parse
from tests.transforms.stream.support import check_stream

_CONSTANTS = """int64[1] zero = {0}, int64[1] one = {1}, int64[1] time = {2}, int64[1] three = {3},
    int64[1] back = {-2}, int64[1] end = {9223372036854775807}, int64[6] left = {0, 0, 2, 0, 0, 0},
    int64[6] both = {0, 0, 2, 0, 0, 2}, float[3] triple = {1, 1, 3}, float[1, 2, 2] prefix = {1, 2, 3, 4}"""


def _model(body):
    return f"(float[1, 2, T] x, float[2, 2, 5] w, float[2] b) => (float[?, ?, ?] y) <{_CONSTANTS}> {{ {body} }}"


@pytest.mark.parametrize(
    ("body", "chunk", "delay"),
    [
        ("y = ConvTranspose <strides = [2], pads = [2, 1], output_padding = [1]> (x, w, b)", 1, 2),
        ("a = Conv <pads = [2, 2]> (x, w) y = ConvTranspose <strides = [7]> (a, w, b)", 3, 14),
        ('p = Pad <mode = "reflect"> (x, both) y = Conv(p, w)', 1, 2),
        ("p = Pad(x, both) q = Cast <to = 11> (p) r = Cast <to = 1> (q) y = Conv(r, w)", 4, 2),
        ("y = Slice(x, one, back, time, three)", 3, 1),
        ("y = Concat <axis = 2> (prefix, x, prefix)", 3, 0),
        ("a = Slice(x, zero, one, time) p = Concat <axis = 2> (a, a, a, a, x) y = Conv(p, w)", 1, 0),
        ("y = AveragePool <kernel_shape = [4], strides = [2], pads = [1, 1], ceil_mode = 1> (x)", 2, 1),
        ("y = MaxPool <kernel_shape = [3], pads = [2, 0]> (x)", 2, 0),
        ('y = Resize <mode = "linear"> (x, , triple)', 2, 1),
    ],
)
def test_a_step_is_exact_and_waits_only_for_its_windows(body, chunk, delay):
    assert check_stream(_model(body), [chunk], range(1, 12)).outputs["y"].delay == delay


def test_a_causal_convolution_that_is_trimmed_needs_no_mask():
    text = _model("a = Conv <pads = [4, 2]> (x, w) y = Slice(a, zero, back, time)")
    check_stream(text, [2], range(1, 8))
    graph = og.load(parse(text, 18))
    og.make_streaming(graph, "T", 2)
    assert not any(node.op.is_a(og.ops.Where) and node.outputs[0].dtype.is_float for node in graph.nodes)


@needs(onnx, "1.24", "the right shape of an STFT")
def test_an_op_streams_by_the_window_that_it_describes():
    text = """(float[N, T, 1] x, float[6] window) => (float[N, ?, 4, 2] y) <int64 hop = {2}> {
        y = STFT(x, hop, window) }"""
    assert check_stream(text, [4], range(6, 13), others={"N": 2}).outputs["y"].delay == 2


class _Median(og.Op):
    """Takes the median of every second window of three, and repeats the edges."""

    def infer(self, ctx, x):
        return x.like([(x.dims[0] + 1) // 2])

    def compute(self, x):
        return np.median(np.lib.stride_tricks.sliding_window_view(np.pad(x, 1, "edge"), 3)[::2], -1)

    def axis_links(self, inputs, outputs):
        return [Link(0, 0, 0, Reach(2, -1, 1, border="edge"))]


def test_a_custom_op_with_pads_streams():
    x = og.parameter("x", "float32", ["T"])
    graph = og.Graph([x], [_Median()(x)])
    stream = og.make_streaming(graph, "T", 4)
    for length in range(1, 10):
        signal = np.random.default_rng(length).random(length, np.float32)
        (actual,) = stream.run(lambda feeds: og.evaluate(graph, feeds), {"x": signal})
        np.testing.assert_array_equal(actual, _Median().compute(signal))


def test_same_padding_may_depend_on_a_symbolic_frequency():
    text = """(float[1, 2, F, T] x, float[3, 2, 3, 2] w) => (float[1, 3, ?, ?] y) {
        y = Conv <auto_pad = "SAME_LOWER", strides = [2, 1]> (x, w) }"""
    check_stream(text, [2], range(1, 5), others={"F": 6})


def test_the_first_sample_may_bypass_a_filter():
    text = """(float[2, T] x) => (float[2, ?] y)
            <int64 first = {0}, int64[1] one = {1}, int64[1] end = {9223372036854775807}> {
        sample = Gather <axis = 1> (x, first) head = Unsqueeze(sample, one)
        rest = Slice(x, one, end, one) filtered = Neg(rest) y = Concat <axis = 1> (head, filtered) }"""
    assert check_stream(text, [1], range(1, 8)).outputs["y"].delay == 0


def test_shrinking_samples_between_the_inputs():
    text = """(float[1, 1, T] x, float[1, 1, 2] w) => (float[1, 1, ?] y) <float[3] scales = {1, 1, 0.25}> {
        a = Resize <mode = "linear", coordinate_transformation_mode = "pytorch_half_pixel"> (x, , scales)
        y = Conv(a, w) }"""
    check_stream(text, [4], range(8, 14))


def test_frames_can_be_gathered():
    text = """(float[2, T] x) => (float[2, ?, 3] y) <int64 zero = {0}, int64 hop = {2}, int64[1] last = {1},
            int64[3] offsets = {0, 1, 2}, int64 axis = {1}> {
        shape = Shape(x) length = Gather(shape, axis) limit = Sub(length, hop) starts = Range(zero, limit, hop)
        column = Unsqueeze(starts, last) indices = Add(column, offsets) y = Gather <axis = 1> (x, indices) }"""
    assert check_stream(text, [4], range(1, 12)).outputs["y"].delay == 1


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ('y = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, , triple)', "align_corn"),
        ('y = Conv <auto_pad = "SAME_LOWER", strides = [9]> (x, w)', "SAME padding"),
    ],
)
def test_what_depends_on_the_whole_length_is_refused(body, reason):
    with pytest.raises(og.OpgraphError, match=reason):
        og.make_streaming(og.load(parse(_model(body), 18)), "T", 2)


def test_frames_can_be_upsampled_by_a_hop_that_float32_rounds_in_long_recordings():
    text = """(float[1, 1, T] x) => (float[1, 1, ?] y) <float[3] scales = {1, 1, 300}> {
        y = Resize <mode = "linear"> (x, , scales) }"""
    stream = check_stream(text, [2], range(1, 5))
    last_exact = 2**24 // 75
    assert int(np.float32(last_exact + 1) * np.float32(300)) != (last_exact + 1) * 300
    assert stream.valid_sizes.accepts({"T": last_exact})
    assert stream.valid_sizes.accepts({"T": last_exact + 1}) is None


def test_a_disputed_op_is_refused_with_the_dispute():
    text = """(float[1, 1, T] x) => (float[1, 1, ?] y) {
        y = MaxPool <auto_pad = "SAME_UPPER", kernel_shape = [3], dilations = [2]> (x) }"""
    with pytest.raises(og.OpgraphError, match="ONNX Runtime leaves dilations out of SAME padding"):
        og.make_streaming(og.load(parse(text)), "T", 2)


def test_a_max_pool_tells_a_window_of_pads_from_one_of_minus_infinity():
    body = "a = Relu(x) c = Log(a) y = MaxPool <kernel_shape = [2], pads = [1, 1], dilations = [2]> (c)"
    check_stream(_model(body), [1, 2], range(1, 8))


def test_indices_that_wrap_around_in_a_narrow_type_are_not_taken_for_frames():
    text = """(float[T] x) => (float[?] y) <int64 zero = {0}, int64 one = {1}> {
        length = Size(x) all = Range(zero, length, one) bytes = Cast <to = 2> (all) indices = Cast <to = 7> (bytes)
        y = Gather(x, indices) }"""
    with pytest.raises(og.OpgraphError, match=r"Gather.*needs the whole input"):
        og.make_streaming(og.load(parse(text)), "T", 64)
