"""Tests that passes respect Dropout and BatchNormalization in training mode, against ONNX Runtime."""

import numpy as np
import pytest

import opgraph as og
from opgraph.passes.randomness import is_random
from tests.support import assert_same, parse, run_ort, session

# This local function is random or not depending on its second argument.
FUNCTION = """<domain: "local", opset_import: ["": 18]> f (a, mode) => (b) {
    half = Constant<value_float = 0.5>() b = Dropout(a, half, mode) }"""


def branches(flag):
    """Return the text of an If with a Dropout in one branch, whose training mode is the value named `flag`."""
    return f"""y = If(flag) <then_branch = a () => (float[64] p) {{ p = Dropout(x, ratio, {flag}) }},
        else_branch = b () => (float[64] q) {{ q = Neg(x) }}>"""


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Dropout(x)",
        "y = Dropout(x, ratio, off)",
        "y = Dropout(x, ratio, on)",
        "y = Dropout(x, zero, on)",
        "y = Dropout(x, ratio, flag)",
        "y = Bernoulli(x)",
        "y = Softmax(x)",
        "y = local.f(x, on)",
        "y = local.f(x, off)",
        branches("on"),
        branches("off"),
    ],
)
def test_a_node_is_random_if_two_runs_differ(nodes):
    model = parse(
        f"""(float[64] x, bool flag) => (float[64] y) <float ratio = {{0.5}}, float zero = {{0}}, bool on = {{1}},
        bool off = {{0}}> {{ {nodes} }} {FUNCTION}""",
        domains=', "local": 1',
    )
    runner, feed = session(model), {"x": np.full(64, 0.5, "f"), "flag": np.array(True)}
    runs_differ = not np.array_equal(runner.run(None, feed), runner.run(None, feed))
    graph = og.load(model)
    assert is_random(graph.outputs[0].node) == runs_differ


def test_the_five_outputs_of_an_old_batch_normalization():
    model = parse(
        """(float[2,2,3] x) => (float[2,2,3] y, float[2] a, float[2] b, float[2] c, float[2] d)
        <float[2] scale = {1, 2}, float[2] bias = {0, 1}, float[2] mean = {3, 4}, float[2] var = {5, 6}>
        { y, a, b, c, d = BatchNormalization(x, scale, bias, mean, var) }""",
        opset=9,
    )
    feed, graph = {"x": np.arange(12, dtype="f").reshape(2, 2, 3) ** 2}, og.load(model)
    assert_same(og.evaluate(graph, feed), run_ort(model, feed))
    node = graph.outputs[0].node
    decomposed = og.Graph(graph.inputs, node.op.decompose(*node.inputs))
    assert_same(og.evaluate(decomposed, feed), run_ort(model, feed))


@pytest.mark.parametrize(
    "nodes",
    [
        "y, a, b = BatchNormalization<training_mode=1>(x, one, zero, mean, var)",
        "m = Neg(mean)  v = Abs(var)  y, a, b = BatchNormalization<training_mode=1>(x, one, zero, m, v)",
        "m = Mul(zero, one)  v = Mul(one, one)  y, a, b = BatchNormalization<training_mode=1>(x, one, zero, m, v)",
        """m = Neg(given)  n = Neg(given)  t, a, b = BatchNormalization<training_mode=1>(x, one, zero, m, var)
           y = Add(t, n)""",
        """m = Reshape(mean, flat)  t, a, b = BatchNormalization<training_mode=1>(x, one, zero, m, var)
           y = Add(t, zero)""",
    ],
)
def test_the_statistics_that_training_overwrites_keep_their_own_memory(nodes):
    model = parse(f"""(float[1,1,3] x, float[1] given) => (float[1,1,3] y) <float[1] one = {{1}}, float[1] zero = {{0}},
        float[1] mean = {{0}}, float[1] var = {{1}}, int64[1] flat = {{-1}}> {{ {nodes} }}""")
    feed, graph = {"x": np.float32([[[100, 101, 102]]]), "given": np.float32([3])}, og.load(model)
    og.simplify(graph)
    before, after = session(model), session(og.to_onnx(graph))
    for _ in range(2):
        assert_same(after.run(None, feed), before.run(None, feed))


@pytest.mark.parametrize("step", [og.fold_constants, og.simplify])
@pytest.mark.parametrize("mode", ["on", "flag"])
@pytest.mark.parametrize("data", ["x", "ones"])
def test_two_dropouts_that_train_stay_random_and_independent(step, mode, data):
    graph = og.load(
        parse(f"""(float[64] x, bool flag) => (float[64] a, float[64] b, bool[64] kept)
        <float ratio = {{0.5}}, bool on = {{1}}, int64[1] size = {{64}}> {{
            ones = ConstantOfShape<value = float[1] {{1}}>(size)
            a, kept = Dropout({data}, ratio, {mode})  b, unused = Dropout({data}, ratio, {mode}) }}""")
    )
    step(graph)
    a, b, mask = run_ort(og.to_onnx(graph), {"x": np.ones(64, "f"), "flag": np.array(True)})
    assert 0 < mask.sum() < 64
    assert np.array_equal(a != 0, mask)
    assert not np.array_equal(a, b)
