"""The description of an op's axes is enough to run most ops on padded tensors."""

import pytest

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
