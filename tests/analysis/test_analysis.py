"""Tests the basic analyses of a model: valid sizes, explanations and costs."""

import numpy as np
import pytest
import sympy

import opgraph as og
from opgraph import ops
from tests.support import parse


def sizes_of(body, inputs="float[A, B] x", constants=""):
    """Return the valid sizes of a model of these nodes. `constants` continues its list of initializers."""
    return og.valid_sizes(og.load(parse(f"({inputs}) => (y) <int64[1] one = {{1}}{constants}> {{ {body} }}")))


@pytest.mark.parametrize(
    ("body", "inputs", "constants", "rules"),
    [
        ("y = Squeeze(x, one)", "float[A, B] x", "", "B == 1 (declared dynamic, but only 1 works)"),
        ("y, i = TopK(x, k)", "float[A, B] x", ", int64[1] k = {5}", "B >= 5"),
        ('y = Pad<mode="reflect">(x, p)', "float[B] x", ", int64[2] p = {3, 0}", "B >= 4"),
        ("y = DepthToSpace<blocksize=3>(x)", "float[1, C, 2, 2] x", "", "C % 9 == 0"),
        ("y = Add(x, w)", "float[B] x", ", float[3] w = {1, 2, 3}", "B in {1, 3}"),
        (
            "z = Concat<axis=0>(p, s) y = MatMul(x, z)",
            "float[total] x, float[past] p, float[seq] s",
            "",
            "total == past + seq",
        ),
        ("y = Reshape(x, s)", "float[A, B] x", ", int64[1] s = {12}", "A*B == 12"),
    ],
)
def test_valid_sizes_are_worded_as_rules(body, inputs, constants, rules):
    assert str(sizes_of(body, inputs, constants)) == rules


def test_a_rule_that_relates_two_sizes_is_checked_and_the_nearest_fit_is_found():
    valid = sizes_of("y = Reshape(x, s)", constants=", int64[1] s = {12}")
    assert valid.accepts({"A": 3, "B": 4}) is True
    assert valid.accepts({"A": 5, "B": 4}) is False
    assert valid.accepts({"A": 6}) is True
    assert valid.accepts({"A": 5}) is False
    assert valid.nearest({"A": 5, "B": 4}) == {"A": 3, "B": 4}
    assert valid.violations({"A": 5, "B": 4})[0].node.op.name == "Reshape"


def test_declared_bounds_are_checked():
    x = og.parameter("x", "float32", [og.symbol("N", 2, 8), "1..3"])
    valid = og.valid_sizes(og.Graph([x], [x + 1]))
    assert [valid.accepts({"N": n}) for n in (1, 2, 9)] == [False, True, False]
    assert valid.nearest({"N": 20, "x_1": 0}) == {"N": 8, "x_1": 1}


@pytest.mark.parametrize(
    ("test", "answers"),
    [
        ("n = Size(x) c = Greater(n, four)", [True, False, True]),
        ("m = ReduceSum<keepdims=0>(x) c = Cast<to=9>(m)", [None] * 3),
    ],
)
def test_a_branch_restricts_only_when_taken(test, answers):
    branches = "then_branch = t () => (p) { p = Reshape(x, s) }, else_branch = e () => (q) { q = Reshape(x, r) }"
    valid = sizes_of(
        f"{test} y = If(c) <{branches}>", "float[B] x", ", int64 four = {4}, int64[2] s = {-1, 2}, int64[2] r = {-1, 1}"
    )
    assert [valid.accepts({"B": size}) for size in (3, 5, 6)] == answers


def test_explain_shows_only_what_changed_a_dim():
    x = og.parameter("x", "float32", ["N", 3, "H"])
    y = ops.Relu()(ops.MaxPool(kernel=[2], strides=[2])(ops.Neg()(x), name="halve"))
    lost = ops.Transpose()(ops.NonZero()(y, name="find"))
    vague = -ops.Squeeze()(x, name="drop")
    y.name, lost.name, vague.name = "y", "lost", "vague"
    graph = og.Graph([x], [lost, vague])
    assert [str(step) for step in og.explain(graph, "y").steps[2]] == [
        "input 'x': H (axis 2)",
        "MaxPool 'halve': H -> H//2",
    ]
    assert "NonZero 'find': nonzero_0 (it depends on the values" in str(og.explain(graph, "lost"))
    assert "Squeeze 'drop': unknown rank" in str(og.explain(graph, "vague"))


def test_the_cost_of_a_small_convolutional_network():
    x = og.parameter("x", "float32", ["N", 3, 8, 8])
    y = ops.Flatten()(ops.Relu()(ops.Conv()(x, np.ones((4, 3, 3, 3), "f")))) @ np.ones((144, 10), "f")
    cost, n = og.cost(og.Graph([x], [y])), sympy.Symbol("N")
    assert (cost.parameters, cost.macs, cost.uncounted) == (108 + 1440, (144 * 27 + 1440) * n, ("Flatten", "Relu"))
    assert cost.peak_bytes == 4 * (192 + 2 * 144) * n and "array" in cost._repr_latex_()
    assert cost.fit(4 * 1548 + 1920 * 7 + 5) == {"N": 7} and cost.fit(100) is None


@pytest.mark.parametrize("cast", ["Identity(c)", "Cast<to = 7>(c)", "CastLike(c, mask)"])
def test_positions_counted_along_a_mask_get_no_verdict_past_the_table(cast):
    body = f"c = CumSum(mask, zero) d = {cast} p = Mul(d, mask) y = Gather(table, p)"
    valid = sizes_of(body, "int64[seq] mask, float[9] table", ", int64 zero = {0}")
    assert (str(valid), valid.accepts({"seq": 8}), valid.accepts({"seq": 9})) == ("seq <= 8", True, None)


def test_a_size_computed_beside_a_pooling_is_settled_by_it():
    x = og.parameter("x", "float32", [1, 1, "L"])
    pooled = ops.MaxPool(kernel=[5], strides=[2])(x)
    length = (ops.Shape(start=2)(x) - 5) / 2 + 1  # Div rounds toward zero, so alone this has no simple form.
    y = ops.Reshape()(pooled, length)
    assert y.shape == ["(L - 3)//2"] and str(og.valid_sizes(og.Graph([x], [y]))) == "L >= 5"
