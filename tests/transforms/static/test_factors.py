"""The description of an op's axes is enough to run most ops on padded tensors."""

import numpy as np
import pytest

import opgraph as og
from opgraph.dims.facts import NO_FACTS
from opgraph.errors import AdaptationError
from opgraph.graph import Link, Reach
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.padded import Extent, Padded
from opgraph.transforms.static.reshaping import reshape
from opgraph.transforms.static.sizes import RealSizes
from tests.support import run_ort
from tests.transforms.static.support import check_static, count_masks


def test_pointwise_ops_need_no_mask():
    static = check_static("(float[N, T] x) => (float[N, T] y) { a = Exp(x) y = Add(a, x) }", {"N": 2, "T": (1, 5)})
    assert count_masks(static) == 0


def test_a_size_of_one_still_broadcasts():
    check_static("(float[A] a, float[B] b) => (float[?] y) { y = Add(a, b) }", {"A": (1, 3), "B": (1, 4)})


@pytest.mark.parametrize(("pads", "masks"), [("[0, 0]", 0), ("[2, 0]", 0), ("[1, 1]", 1)])
def test_a_window_is_masked_only_if_it_reaches_past_the_end(pads, masks):
    text = f"""(float[1, 2, T] x, float[3, 2, 3] w) => (float[1, 3, ?] y) {{
        y = Conv <pads = {pads}, strides = [2]> (x, w) }}"""
    assert count_masks(check_static(text, {"T": (1, 9)})) == masks


def test_known_padding_is_not_masked_again():
    text = """(float[T] x) => (float y, float z) <float two = {2}> {
        y = ReduceSum <keepdims = 0> (x)
        a = Mul(x, two) b = Tanh(a)
        z = ReduceSum <keepdims = 0> (b) }"""
    assert count_masks(check_static(text, {"T": (0, 4)})) == 1


def test_attention_with_merged_axes():
    text = """(float[N, T, 4] x) => (float[?, 4] y, float[N, 4] mean) <int64[2] rows = {-1, 4}, int64[1] time = {1}> {
        keys = Transpose <perm = [0, 2, 1]> (x)
        scores = MatMul(x, keys) weights = Softmax(scores) mixed = MatMul(weights, x)
        y = Reshape(mixed, rows)
        mean = ReduceMean <keepdims = 0> (mixed, time) }"""
    check_static(text, {"N": (1, 3), "T": (1, 4)})


@pytest.mark.parametrize("target", ["-1, 2, 3", "6, -1", "2, -1, 3", "-1"])
def test_reshapes(target):
    rank = target.count(",") + 1
    text = f"""(float[A, 6, B] x) => (float[{", ".join("?" * rank)}] y) <int64[{rank}] shape = {{{target}}}> {{
        y = Reshape(x, shape) }}"""
    check_static(text, {"A": (1, 3), "B": (1, 4)})


def test_concat_along_padded_axes():
    text = "(float[A, 2] a, float[B, 2] b) => (float[?, 2] y) { y = Concat <axis = 0> (a, b, a) }"
    check_static(text, {"A": (0, 3), "B": (0, 2)})


class ReflectedDelay(og.Op):
    """Output i is input i - 2, and the input is reflected at its start."""

    def infer(self, ctx, x):
        return x.like()

    def axis_links(self, inputs, outputs):
        return [Link(0, 0, 0, Reach(1, -2, -2, border="reflect"))]


def test_a_reflection_at_the_start_must_not_reach_the_padding():
    def delay():
        x = og.parameter("x", "float32", ["T"])
        return og.Graph([x], [ReflectedDelay()(x)])

    with pytest.raises(AdaptationError, match="would read the padding"):
        og.make_static(delay(), {"T": (2, 5)})
    graph = delay()
    og.make_static(graph, {"T": (3, 5)})
    assert graph.outputs[0].shape == [5]


def test_reshaping_a_padded_axis_of_one_real_position():
    x = og.parameter("x", "float32", [3, 2])
    padded = Padded(x, ((Extent(og.dim(3), 3),), (Extent(og.dim(1), 2),)))
    flat = reshape(Builder(RealSizes(NO_FACTS, {})), padded, [og.dim(3)])
    (result,) = run_ort(og.Graph([x], [flat.value]), {"x": np.float32([[1, -1], [2, -1], [3, -1]])})
    assert result.tolist() == [1, 2, 3]
