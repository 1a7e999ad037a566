"""These tests keep the lines of several commands that a first-time reader could take the wrong way."""

import numpy as np
import onnx
import pytest

from tests.support import parse, run_ort

BATCH_OF_TWO = """(float[N, 4, 6] x) => (y) <int64[3] t = {2, 4, -1}> {
    rows = Reshape(x, t)  soft = Softmax(rows)  s = Shape(x)  y = Reshape(soft, s) }"""


def save(text):
    onnx.save(parse(text), "m.onnx")


@pytest.mark.parametrize(("command", "status"), [("sizes", 0), ("info", 0), ("info --set L=9", 1)])
def test_a_range_reads_from_low_to_high(run, command, status):
    save("""(float[1, 1, L] x) => (y, z) <int64[1] zero = {0}, float[6] table = {1, 2, 3, 4, 5, 6}> {
        length = Shape<start = 2>(x)  used = Slice(table, zero, length)  y = Add(x, used)
        z = MaxPool<kernel_shape = [3]>(x) }""")
    assert "3 <= L <= 6" in run(f"{command} m.onnx", status=status)


@pytest.mark.parametrize("command", ["info", "cost"])
def test_the_name_of_an_anonymous_axis_is_explained(run, command):
    save("(float[N, ?] audio) => (y) { y = Relu(audio) }")
    assert "Here audio_1 is axis 1 of 'audio'." in run(f"{command} m.onnx")


def test_cost_tells_given_sizes_from_assumed_ones_and_quotes_a_name_once(run):
    model = parse("(float[N, L] x) => (y) { y = Relu(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "frames / 2"
    onnx.save(model, "m.onnx")
    assert "Figures are at N=3 and assume 'frames / 2'=" in run("cost m.onnx --set N=3")


def test_cost_says_once_how_to_get_a_size_that_depends_on_the_data(run):
    save("(float[N] x) => (y) { y = NonZero(x) }")
    assert run("cost m.onnx").count("--inputs") == 1


def test_a_sum_that_a_gather_gives_is_explained(run):
    save("""(int64[N] x) => (y) <int64 zero = {0}, int64 one = {1}, int64 last = {-1}> {
        sums = CumSum(x, zero)  total = Gather(sums, last)  y = Range(zero, total, one) }""")
    assert "the sum of the elements of 'x' (the last element of its CumSum), from Gather" in run("info m.onnx")


def test_the_data_is_not_offered_as_the_switch_of_an_if(run):
    save("""(float[1, 3, H, W] image) => (y) <float zero = {0}> {
        top = ReduceMax<keepdims = 0>(image)  is_lit = Greater(top, zero)
        y = If(is_lit) <then_branch = a () => (p) { p = Relu(image) },
            else_branch = b () => (q) { q = Neg(image) }> }""")
    text = run("cost m.onnx")
    assert "costlier branch" in text and "--value" not in text + run("field m.onnx")


def test_a_reshape_for_a_batch_of_two_is_a_warning_at_a_batch_of_one(run):
    save(BATCH_OF_TWO)
    x = np.arange(48, dtype=np.float32).reshape(2, 4, 6)
    (pair,), (single,) = run_ort(parse(BATCH_OF_TWO), {"x": x}), run_ort(parse(BATCH_OF_TWO), {"x": x[:1]})
    assert not np.allclose(pair[:1], single)
    assert "only at N=2" in run("sizes m.onnx --set N=1")
    assert "only at N=2" in run("info m.onnx")
    assert run("sizes m.onnx --set N=2") == "N=2: yes\n"


def test_an_inequality_that_comes_from_equal_sizes_names_the_slice(run):
    save("""(float[1, M] mask, float[L, 2] x) => (y) <int64[1] zero = {0}, int64[1] one = {1}> {
        length = Shape<end = 1>(x)  used = Slice(mask, zero, length, one)  y = MatMul(used, x) }""")
    assert "must be equal once Slice (output 'used') has cut off any excess" in run("sizes m.onnx")


def test_halos_that_are_wider_than_the_field_are_explained(run):
    assert "The two halos add up to" in run("field unet.onnx")
    save("(float[1, 1, L] x) => (y) { y = MaxPool<kernel_shape = [3], pads = [1, 1]>(x) }")
    assert "The two halos" not in run("field m.onnx")


def test_diff_says_what_inputs_it_used(run):
    save("(float[N, 2] x) => (y) { y = Relu(x) }")
    tried = [trial["sizes"]["N"] for trial in run("diff m.onnx m.onnx --json")["trials"]]
    assert f"The inputs were random, with N from {min(tried)} to {max(tried)}." in run("diff m.onnx m.onnx")
    np.savez("in.npz", x=np.eye(2, dtype=np.float32))
    assert "random" not in run("diff m.onnx m.onnx --inputs in.npz")
