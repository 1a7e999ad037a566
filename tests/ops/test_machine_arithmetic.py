"""Tests the inference of sizes that a model computes in floats or narrow integers.

Such a size may get a formula only where the machine's arithmetic gives the same, despite rounding and wrapping.
"""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from opgraph.dims.expr import evaluate_dim
from tests.analysis.support import assert_sound
from tests.support import parse

f32 = np.float32
# A formula is checked at every small size, and at random sizes up to 2**20.
SIZES = np.concatenate([np.arange(40_000), np.random.default_rng(0).integers(0, 2**20, 40_000)])


def size_through(dtype, function):
    """Return the dim that is inferred for `function` of the size `L`, when it is computed in this element type."""
    x = og.parameter("x", "float32", ["L"])
    result = function(ops.Cast(to=dtype)(ops.Shape()(x)))
    return og.Graph([x], [ops.ConstantOfShape()(ops.Cast(to="int64")(result))]).outputs[0].shape[0]


@pytest.mark.parametrize("rounding", ["floor", "ceil"])
@pytest.mark.parametrize("offset", [0, 0.5, 1, 100_000])
@pytest.mark.parametrize(
    ("factor", "divisor"),
    [(1023 / 1024, 1), (0.5, 1), (0.75, 1), (1 / 3, 1), (0.7, 1), (1, 3), (1, 160), (1, 1000), (3, 7)],
)
def test_a_formula_through_float32_is_what_numpy_computes(factor, divisor, offset, rounding):
    def scaled(size):
        return size * f32(factor) / f32(divisor) + f32(offset)

    dim = size_through("float32", lambda size: getattr(ops, rounding.title())()(scaled(size)))
    expected = getattr(np, rounding)(scaled(SIZES.astype(f32)))
    if dim.symbols == {"L"}:
        assert np.array_equal(evaluate_dim(dim, dict.fromkeys(dim.variables, SIZES)), expected)
    else:
        assert "L" not in dim.symbols


def test_usual_arithmetic_keeps_its_formula():
    assert size_through("float32", lambda size: ops.Ceil()(size / 2)) == og.dim("(L + 1)//2")
    assert size_through("int32", lambda size: size * 4 + 1) == og.dim("4*L + 1")


@pytest.mark.parametrize(
    ("dtype_code", "steps", "size"),  # ONNX's codes are 1 for float32, 2 for uint8, 6 for int32 and 7 for int64.
    [
        (1, "<float k={0.9990234375}> b = Mul(a, k)", 17_409),
        (1, "<float k={1000}, float more={200000}> q = Div(a, k)  s = Add(q, more)  b = Ceil(s)", 2001),
        (6, "<int32 k={7}> square = Mul(a, a)  b = Mod(square, k)", 50_000),
        (7, "<int64 k={4000000000000000000}, int64 m={10}> product = Mul(a, k)  b = Mod(product, m)", 4),
        (2, "<uint8 k={1}> b = Add(a, k)", 300),
    ],
)
def test_sizes_that_round_or_wrap(dtype_code, steps, size):
    constants, nodes = steps.split("> ", 1)
    body = f"n = Shape(x)  a = Cast<to={dtype_code}>(n)  {nodes}  c = Cast<to=7>(b)  y = ConstantOfShape(c)"
    assert_sound(f"(float[L] x) => (float[?] y) {constants}> {{ {body} }}", {"L": size})


def test_values_may_wrap():
    text = "(int64 v) => (int64 y) <int64 k={6000000000000000000}, int64 m={1000}> { a = Mul(v, k)  y = Mod(a, m) }"
    assert_sound(text, values={"v": np.array(5)})


def test_divisors_that_merge_past_int64_are_not_built():
    text = """(float[L] x) => (float[?] y) <int64 a={40000}, int64 two={2}, int64 b={1125899906842624}, int64 k={7}> {
        n = Shape(x)  q = Div(n, a)  s = Add(q, two)  r = Mod(s, b)  p = Mul(r, k)
        z = Abs(p)  y = ConstantOfShape(z) }"""
    assert_sound(text, {"L": 90_000})


def test_bounds_give_a_scaled_size_its_formula():
    graph = og.load(parse('(float[L] x) => (y) <float[1] s={1.5}> { y = Resize(x, "", s) }'))
    assert not graph.outputs[0].shape[0].is_known
    graph.reshape({"x": [og.symbol("L", 1, 4096)]})
    assert graph.outputs[0].shape[0].evaluate({"L": 4095}) == int(f32(4095) * f32(1.5))
