"""The ops that make, repeat or reorder elements give the same real elements at every size."""

import numpy as np
import pytest

import opgraph as og
from tests.support import parse, run_ort
from tests.transforms.static.support import assert_fixed_shapes, check_static, count_masks

_CONSTANTS = "<int64[2] twice = {2, 3}, int64 one = {1}, int64[1] all = {-1}, float[2] values = {-1, 5}>"


@pytest.mark.parametrize(
    "body",
    [
        "y = Tile(x, twice)",
        "shape = Shape(x) y = Tile(x, shape)",
        "y = Trilu <upper = 0> (x)",
        "tiled = Tile(x, twice) y = Trilu(tiled, one)",
        "tiled = Tile(x, twice) y = EyeLike <k = 1> (tiled)",
        "shape = Shape(x) y = ConstantOfShape <value = float[1] {2}> (shape)",
        "shape = Shape(x) column = ReduceSum(x, all) y = Expand(column, shape)",
        """shape = Shape(x) depth = Gather(shape, one) low = Neg(depth) indices = Range(low, depth, one)
           y = OneHot(indices, depth, values)""",
    ],
)
def test_matrices(body):
    text = f"(float[A, B] x) => (float[?, ?] y, float[1, 1] sum) {_CONSTANTS} {{ {body} sum = ReduceSum(y) }}"
    check_static(text, {"A": (1, 3), "B": (1, 3)})


def test_zeros_of_a_computed_shape_need_no_mask():
    text = """(float[T] x) => (float[1] y) <int64[2] pads = {0, 1}> {
        shape = Shape(x) zeros = ConstantOfShape(shape) longer = Pad(zeros, pads) y = ReduceSum(longer) }"""
    assert count_masks(check_static(text, {"T": (0, 3)})) == 0


@pytest.mark.parametrize(("name", "code"), [("int64", 7), ("int32", 6), ("float", 1)])
def test_range(name, code):
    text = f"""(float[T] x) => ({name}[?] down, {name}[?] up) <{name} zero = {{0}}, {name} step = {{-2}}> {{
        size = Size(x) start = Cast <to = {code}> (size) down = Range(start, zero, step)
        negative = Neg(size) low = Cast <to = {code}> (negative) up = Range(zero, low, step) }}"""
    check_static(text, {"T": (0, 5)})


@pytest.mark.parametrize("op", ["DepthToSpace <", 'DepthToSpace <mode = "CRD", ', "SpaceToDepth <"])
def test_block_moves(op):
    text = f"(float[1, C, H, 2] x) => (float[1, ?, ?, ?] y) {{ y = {op} blocksize = 2> (x) }}"
    check_static(text, {"C": (1, 8), "H": (1, 4)}, max_cases=8)


def test_reverse_sequence():
    def make_feeds(_model, sizes, rng):
        x = rng.standard_normal((sizes["T"], sizes["N"]), np.float32)
        return {"x": x, "lengths": rng.integers(1, sizes["T"] + 1, sizes["N"])}

    text = "(float[T, N] x, int64[N] lengths) => (float[T, N] y) { y = ReverseSequence(x, lengths) }"
    check_static(text, {"T": (1, 4), "N": (1, 3)}, make_feeds=make_feeds)


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow <periodic = 0>", "BlackmanWindow"])
def test_window_functions(op):
    check_static(f"(float[T] x) => (float[?] y) {{ size = Size(x) y = {op} (size) }}", {"T": (2, 6)})


def test_random_ops_draw_only_from_real_elements():
    graph = og.load(
        parse("""(float[1, C] x) => (int32[1, 50] classes, float[1, C] noise, float[1, C] coins) {
            classes = Multinomial <sample_size = 50> (x)
            noise = RandomUniformLike <low = 2.0, high = 3.0> (x)
            coins = Bernoulli(x) }""")
    )
    og.make_static(graph, {"C": (1, 4)})
    assert_fixed_shapes(og.to_onnx(graph))
    feeds = {"x": np.array([[0.5, 0.5, 99, 99]], np.float32), "C": np.array([2], np.int32)}
    classes, noise, coins = run_ort(graph, feeds)
    assert set(classes.flat) == {0, 1}
    assert ((noise[0, :2] >= 2) & (noise[0, :2] <= 3)).all()
    assert set(coins[0, :2]) <= {0, 1}
