"""Tests the shapes inferred for single ops and for control flow, both as text and against ONNX Runtime."""

import itertools

import numpy as np
import pytest

import opgraph as og
from tests.support import assert_same, parse, session

# Every model in `test_formulas` has these initializers.
CONSTANTS = """<int64 zero = {0}, int64[1] one = {1}, int64[1] last = {-1}, int64[1] back = {-3},
    int64[1] end = {9223372036854775807}, int64[2] block = {2, 2}, float[2] thirds = {1, 0.6},
    float[2] halves = {1, 2}>"""
# This loop appends `x` to its state once for each element of `x`.
GROW = """n = Size(x) y = Loop(n, , x) <body = b (int64 i, bool c, float[?, ?] p) => (d, q) {
    d = Identity(c) q = Concat<axis=0>(p, x) }>"""
# This loop stacks the rows of `x`, one in each trip.
STACK = """s = Shape(x) n = Gather(s, zero) y = Loop(n, "") <body = b (int64 i, bool c) => (d, q) {
    d = Identity(c) q = Gather(x, i) }>"""
# This If drops the first row of `x` if there are several.
BRANCH = """n = Shape<end=1>(x) c = Greater(n, one)
    y = If(c) <then_branch = t () => (p) { p = Slice(x, one, end) }, else_branch = e () => (q) { q = Neg(x) }>"""
# This Scan runs along the columns of `x`, and stacks its states.
SCAN = """z = ReduceSum<keepdims=0>(x, one) a, y = Scan<num_scan_inputs=1, scan_input_axes=[1],
    body = b (float[?] p, float[?] q) => (r, w) { r = Add(p, q) w = Neg(r) }>(z, x)"""
# These nodes halve the width of `x` in float32, rounding up.
THROUGH_FLOATS = "s = Shape(x) f = Cast<to=1>(s) d = Div(f, halves) e = Ceil(d) i = Cast<to=7>(e) y = Resize(x, , , i)"


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = Slice(x, back, end)", "[min(A, 3), B]"),
        ("y = Slice(x, one, last, one)", "[A, max(B - 2, 0)]"),
        ("y = Resize(x, , thirds)", None),
        (THROUGH_FLOATS, "[A, (B + 1)//2]"),
        (GROW, "[A*A*B + A, B]"),
        (STACK, "[A, B]"),
        (BRANCH, "[A - min(max(A - 1, 0), 1), B]"),
        (SCAN, "[B, A]"),
        ("y = Mish(x)", "[A, B]"),
        ('y = Einsum<equation="ab,cb">(x, x)', "[A, A]"),
    ],
)
def test_formulas(body, shape):
    """Check the formula of an output's shape. A `shape` of None allows the second dim to be unknown."""
    model = parse(f"(float[A, B] x) => (y) {CONSTANTS} {{ {body} }}")
    graph, runner = og.load(model), session(model)
    assert shape is None or str(graph.outputs[0].shape) == shape
    for a, b in itertools.product([1, 2, 5], [2, 5, 15]):
        feed = {"x": np.random.default_rng(0).standard_normal((a, b), "f")}
        (expected,) = runner.run(None, feed)
        inferred = graph.outputs[0].shape.evaluate({"A": a, "B": b})
        assert inferred == expected.shape or (shape is None and inferred == (a, None))
        assert_same(og.evaluate(graph, feed), [expected])


@pytest.mark.parametrize(("op", "inputs"), [("DFT", [0]), ("STFT", [0, None, 4]), ("STFT", [2, None, 0])])
def test_a_fourier_transform_refuses_a_length_or_step_of_zero(op, inputs):
    with pytest.raises(og.errors.ShapeError, match="must be positive"):
        getattr(og.ops, op)()(og.parameter("x", "float32", [1, 8, 1]), *inputs)


def test_tensor_scatter_refuses_an_unknown_mode():
    cache, update = og.parameter("cache", "float32", [1, 8, 2]), og.parameter("update", "float32", [1, 1, 2])
    with pytest.raises(og.errors.InvalidAttributeError, match="circular"):
        og.ops.TensorScatter(mode="ring")(cache, update)


def test_the_indices_of_an_adaptive_pooling_must_be_integers():
    op = og.ops.AdaptiveMaxPool(output_size=[2], with_indices=True, index_element_type="float32")
    with pytest.raises(og.errors.InvalidAttributeError, match="index_element_type"):
        op(og.parameter("x", "float32", [1, 1, 4]))
