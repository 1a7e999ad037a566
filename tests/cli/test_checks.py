"""These tests cover the verdicts of `diff` and `--check`, also when one input uses a dim's label twice."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph.passes.randomness import is_random
from tests.support import assert_same, parse, run_ort

# This model transposes its input and reshapes it to the transposed shape. If the two sizes labeled S are equal, the
# Reshape does nothing, so `simplify` removes it.
SWAP = "(float[1,S,S] x) => (float[?,?,?] y) { t = Transpose<perm=[0,2,1]>(x)  s = Shape(t)  y = Reshape(x, s) }"
# This template applies an op to negative numbers only, so that Sqrt and Log both give NaN for every input.
ALL_NAN = "(float[1,4] x) => (float[1,4] y) <float c={-1}> { a = Abs(x)  b = Sub(c, a)  y = %s(b) }"


def test_an_inconclusive_diff_fails_and_says_why(run):
    onnx.save(parse(ALL_NAN % "Sqrt"), "a.onnx")
    onnx.save(parse(ALL_NAN % "Log"), "b.onnx")
    assert "inconclusive: output 'y' was always NaN" in run("diff a.onnx b.onnx", status=1)
    report = run("diff a.onnx b.onnx --json", status=1)
    assert report["verdict"] == "inconclusive" and not report["same"] and len(report["inconclusive"]) == 1


@pytest.mark.parametrize("command", ["simplify", "batch"])
def test_an_inconclusive_check_writes_nothing(run, command):
    onnx.save(parse(ALL_NAN % "Sqrt"), "a.onnx")
    assert "inconclusive" in run(f"{command} a.onnx b.onnx --check", status=1)
    assert not Path("b.onnx").exists()


def test_info_points_out_a_repeated_label_and_its_advice_works(run):
    model = parse(SWAP)
    onnx.save(model, "a.onnx")
    (finding,) = run("info a.onnx --json")["attention"]
    assert "'x' has the name 'S' on more than one axis" in finding["text"]
    options = finding["command"].removeprefix("opgraph info a.onnx ")
    run(f"simplify a.onnx b.onnx --check {options}")
    feed = {"x": np.arange(6, dtype="f").reshape(1, 2, 3)}
    assert_same(run_ort(onnx.load("b.onnx"), feed), run_ort(model, feed))


@pytest.mark.parametrize("runtime", ["opgraph", "onnxruntime"])
def test_a_check_tries_a_repeated_label_at_unequal_sizes(run, runtime):
    onnx.save(parse(SWAP), "a.onnx")
    assert "labelled 'S'" in run(f"simplify a.onnx b.onnx --check --runtime {runtime}", status=1)
    assert not Path("b.onnx").exists()


def test_sizes_stay_equal_if_the_user_or_the_model_needs_that(run):
    onnx.save(parse(SWAP), "a.onnx")
    run("simplify a.onnx b.onnx --check --input x=1,S,S")
    onnx.save(parse("(float[S,S] x) => (float[S,S] y) { y = MatMul(x, x) }"), "square.onnx")
    run("simplify square.onnx b.onnx --check")


def test_a_batch_is_tried_at_unequal_sizes(run):
    onnx.save(parse("(float[1,S,S] x) => (float[1,S,S] y) { y = Softmax(x) }"), "a.onnx")
    checked = run("batch a.onnx b.onnx --check --json")["checked"]
    assert any(sizes.get("x_1") != sizes.get("x_2") for sizes in checked)


def test_the_check_of_a_batch_catches_an_axis_that_is_no_batch(run, monkeypatch):
    """`batch` refuses this model itself, so a faulty transform stands in for it."""
    text = "(float[T,2] x) => (float[T,2] y) <int64 axis={0}> { y = %s }"
    onnx.save(parse(text % "CumSum(x, axis)"), "a.onnx")
    each_step_alone = og.load(parse(text % "Identity(x)"))
    monkeypatch.setattr("opgraph.cli.commands.adapt.make_batched", lambda *_, **__: each_step_alone)
    assert "no batch axis" in run("batch a.onnx b.onnx --check", status=1)
    assert not Path("b.onnx").exists()


# This template takes a body with a random op, and has the constants that a Dropout in training mode needs.
RANDOM = "(float[1,8] x) => (y) <float ratio={0.5}, bool training={1}> { %s }"


@pytest.mark.parametrize(
    "body",
    [
        "y = Dropout(x, ratio, training)",
        "r = RandomNormalLike(x)  y = Mul(x, r)",
        "r = RandomUniform<shape=[1, 8], seed=3.0>()  y = Add(x, r)",
        "p = Sigmoid(x)  y = Bernoulli(p)",
        "y = Multinomial<sample_size=2>(x)",
    ],
)
def test_random_ops_are_no_difference_in_a_batch(run, body):
    onnx.save(parse(RANDOM % body), "a.onnx")
    assert "held fixed" in run("batch a.onnx b.onnx --check")
    assert any(map(is_random, og.load("b.onnx").nodes))


def test_a_faulty_batch_is_caught_beside_a_random_op(run, monkeypatch):
    text = RANDOM % "d = Dropout(x, ratio, training)  y = Softmax<axis=@>(d)"
    onnx.save(parse(text.replace("@", "1")), "a.onnx")
    across_samples = og.load(parse(text.replace("@", "0").replace("[1,8]", "[N,8]")))
    monkeypatch.setattr("opgraph.cli.commands.adapt.make_batched", lambda *_, **__: across_samples)
    assert "differs" in run("batch a.onnx b.onnx --check", status=1)


def test_the_check_of_a_batch_with_a_branch(run):
    text = """(float[1,8] x, bool c) => (float[1,8] y) {
        y = If(c) <then_branch = t () => (float[1,8] p) { r = RandomNormalLike(x)  p = Add(x, r) },
                   else_branch = e () => (float[1,8] q) { q = Neg(x) }> }"""
    onnx.save(parse(text), "a.onnx")
    assert "the same" in run("batch a.onnx b.onnx --check --shared c")
