"""`og.compare` reports real differences between two models, and no others."""

import math
import sys

import numpy as np
import pytest

import opgraph as og
from tests.support import parse

# This mark runs a test with each runtime that can execute the compared models.
both_runtimes = pytest.mark.parametrize("runtime", ["opgraph", "onnxruntime"])


def load(text, **options):
    """Return the graph of a model that is given in ONNX's text syntax."""
    return og.load(parse(text, **options))


def compare_variants(template, a, b, **options):
    """Compare the two models that result from putting `a` and `b` in place of the `@` in a template."""
    first, second = (load(template.replace("@", part), domains=', "com.microsoft": 1') for part in (a, b))
    return og.compare(first, second, **options)


def test_sizes_are_typical_and_distinct():
    template = "(float[N,3,H,W] x) => (y) { y = @(x) }"
    trials = compare_variants(template, "Relu", "Relu").trials
    for name in "NHW":
        for divisor in 3, 4:
            remainders = {trial.sizes[name] % divisor for trial in trials}
            assert remainders == set(range(divisor))
    assert all(len(set(trial.sizes.values())) == 3 and trial.sizes["H"] > 50 for trial in trials)
    assert "not float32[" in str(compare_variants(template, "Identity", "Transpose<perm=[0,1,3,2]>"))


@both_runtimes
@pytest.mark.parametrize(
    ("flag", "condition", "value"),
    [("bool f", "Identity(f)", True), ("bool[1] f", "Not(f)", False), ("int64 f", "Equal(f, rate)", 16000)],
)
def test_every_branch_of_a_flag_is_tried(flag, condition, value, runtime):
    template = f"""(float[N] x, {flag}) => (y) <int64 rate={{16000}}> {{ c = {condition}
        y = If(c) <then_branch = t () => (float[] p) {{ p = @(x) }},
            else_branch = e () => (float[] q) {{ q = Neg(x) }}> }}"""
    same = compare_variants(template, "Abs", "Abs", runtime=runtime)
    assert same and len({trial.flags["f"] for trial in same.trials}) == 2
    other = compare_variants(template, "Abs", "Relu", runtime=runtime)
    assert not other and other.trials[-1].flags == {"f": value}


@both_runtimes
def test_random_ops_draw_the_same_numbers_in_both_models(runtime):
    template = "(float[N,4] x) => (y) { r = RandomNormalLike@(x)  y = Add(x, r) }"
    assert compare_variants(template, "", "", runtime=runtime)
    assert not compare_variants(template, "", "<scale=2.0>", runtime=runtime)


@both_runtimes
def test_contrib_ops(runtime):
    template = "(float[N,4] x) => (y) { y = @(x) }"
    assert not compare_variants(template, "com.microsoft.Gelu", "com.microsoft.QuickGelu", runtime=runtime)
    assert compare_variants(template, "com.microsoft.Gelu", "com.microsoft.FastGelu", runtime=runtime, tolerance=1e-2)


def test_a_tiny_model_gets_a_large_batch():
    trials = compare_variants("(float[N,2] x) => (y) { y = @(x) }", "Abs", "Abs").trials
    assert max(trial.sizes["N"] for trial in trials) > 100


def test_sizes_that_must_be_equal_for_a_hidden_reason():
    template = "(float[P] x, float[Q] z) => (y) { all = Equal(x, x)  u = Compress(x, all)  y = @(u, z) }"
    assert compare_variants(template, "Add", "Add") and not compare_variants(template, "Add", "Sub")


def test_a_model_that_is_costly_at_any_size_runs_at_its_smallest(monkeypatch):
    monkeypatch.setattr("opgraph.comparison.inputs.cases._MAX_BYTES", 1)
    trials = compare_variants("(float[N,1,H,W] x) => (y) { y = MaxPool<kernel_shape=[8,@]>(x) }", "8", "8").trials
    assert trials and all(math.prod(trial.sizes.values()) <= 3 * 8 * 8 for trial in trials)


def test_indices_range_over_their_table():
    ids = og.parameter("ids", "int64", ["N", "T"])
    tables = [np.arange(20, dtype="f") for _ in range(2)]
    tables[1][19] = 0
    assert not og.compare(*(og.Graph([ids], [og.ops.Gather()(table, ids)]) for table in tables))


@pytest.mark.parametrize(
    ("other", "message", "has_run"),
    [
        ("(float[B,2] x) => (y) { y = Relu(x) }", None, True),
        ("(float[N,2] z) => (y) { y = Relu(z) }", "input 'x' is called 'z' in the second", True),
        ("(float[4,2] x) => (y) { y = Relu(x) }", "but float32[4, 2] in the second", True),
        ("(float[N,2] x) => (y, w) { y = Relu(x) w = Neg(x) }", "output 'w' is only in the second", True),
        ("(float[N,3] x) => (y) { y = Relu(x) }", "but float32[N, 3] in the second", False),
    ],
)
def test_interfaces(other, message, has_run):
    comparison = og.compare(load("(float[N,2] x) => (y) { y = Relu(x) }"), load(other))
    assert comparison.same is (message is None) and (message or "") in str(comparison)
    assert bool(comparison.trials) is has_run and all(trial.passed for trial in comparison.trials)


def test_nans_must_lie_in_the_same_places():
    template = "(float[N] x) => (y) { a = @(x)  y = Sqrt(a) }"
    assert compare_variants(template, "Neg", "Neg")
    assert "NaNs" in compare_variants(template, "Identity", "Abs", tolerance=1e9).largest.mismatch


def test_a_second_model_that_fails_differs():
    template = "(float[N] x) => (y) <int64[1] s={@}> { y = Reshape(x, s) }"
    assert "only the first model runs" in str(compare_variants(template, "-1", "2"))


def test_the_graphs_are_left_as_they_were():
    graph = load("(float[?] x) => (y) { unused = Neg(x)  y = RandomUniformLike(x) }")
    before = og.to_onnx(graph)
    assert og.compare(graph, graph) and og.to_onnx(graph) == before


def test_what_cannot_be_compared(monkeypatch):
    graph = load("(float[2] x) => (y) { y = my.Op(x) }", domains=', "my": 1')
    with pytest.raises(og.errors.EvaluationError, match="unknown op"):
        og.compare(graph, graph)
    with pytest.raises(og.errors.UsageError, match="negative"):
        og.compare(graph, graph, tolerance=float("nan"))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(og.errors.UsageError, match=r"opgraph\[onnxruntime\]"):
        og.compare(graph, graph, runtime="onnxruntime")
