"""Indices count from the real end of a padded axis, and their own padding neither stops a runtime nor is written."""

import numpy as np
import pytest

import opgraph as og
from tests.support import needs_opset, parse, run_ort, session
from tests.transforms.static.support import check_static, random_feeds


def feeds_with_indices(*limits):
    """Return a maker of feeds in which `i` indexes axes of these sizes from both ends. Several make index tuples."""

    def make_feeds(model, sizes, rng):
        feeds = random_feeds(model, sizes, rng)
        counts = np.array([og.dim(limit).evaluate(sizes) for limit in limits])
        feeds["i"] = rng.integers(-counts, counts, feeds["i"].shape).astype(feeds["i"].dtype)
        return feeds

    return make_feeds


BOUNDS = {"A": (1, 3), "B": (1, 3), "K": (0, 2)}


@pytest.mark.parametrize(
    ("indices", "body", "output", "limits"),
    [
        ("int32[K]", "y = Gather <axis = -1> (x, i)", "A, K", ["B"]),
        ("int64[K, 2]", "flat = Reshape(x, all) y = Gather(flat, i)", "K, 2", ["A*B"]),
        ("int64[A, K]", "y = GatherElements <axis = 1> (x, i)", "A, K", ["B"]),
        ("int64[K, 2]", "y = GatherND(x, i)", "K", ["A", "B"]),
        ("int64[K, 1]", "y = GatherND(x, i)", "K, B", ["A"]),
        ("int64[A, 2, 1]", "y = GatherND <batch_dims = 1> (x, i)", "A, 2", ["B"]),
    ],
)
def test_gathers(indices, body, output, limits):
    text = f"(float[A, B] x, {indices} i) => (float[{output}] y) <int64[1] all = {{-1}}> {{ {body} }}"
    bounds = {name: size for name, size in BOUNDS.items() if name in text.split("=>")[0]}
    check_static(text, bounds, make_feeds=feeds_with_indices(*limits), max_cases=10)


def test_constant_indices():
    text = """(float[T, 2] x) => (float[2] first, float[2] last) <int64 zero = {0}, int64 back = {-1}> {
        first = Gather(x, zero) last = Gather(x, back) }"""
    check_static(text, {"T": (1, 4)})


def test_indices_that_are_shorter_than_the_data():
    text = "(float[A, B] x, int64[K, 2] i) => (float[K, 2] y) { y = GatherElements <axis = 1> (x, i) }"
    check_static(text, {**BOUNDS, "K": (1, 4)}, make_feeds=feeds_with_indices("B"))


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize(
    ("indices", "updates", "op", "limits"),
    [
        ("A, K", "A, K", "ScatterElements <axis = 1, ", ["B"]),
        ("K, 1", "K, 1", "ScatterElements <axis = 1, ", ["B"]),
        ("K, 2", "K", "ScatterND <", ["A", "B"]),
        ("K, 1", "K, B", "ScatterND <", ["A"]),
    ],
)
def test_scatters(reduction, indices, updates, op, limits):
    text = f"""(float[A, B] x, int64[{indices}] i, float[{updates}] u) => (float[A, B] y) {{
        y = {op} reduction = "{reduction}"> (x, i, u) }}"""
    check_static(text, BOUNDS, make_feeds=feeds_with_indices(*limits), max_cases=10)


@pytest.mark.parametrize("mode", ["linear", "circular"])
@needs_opset(24)
def test_tensor_scatter(mode):
    text = f"""(float[N, S, 2] cache, float[N, T, 2] update, int64[N] at) => (float[N, S, 2] y) {{
        y = TensorScatter <mode = "{mode}"> (cache, update, at) }}"""
    check_static(text, {"N": (1, 2), "S": (4, 5), "T": (1, 3)}, opset=24)


@needs_opset(24)
def test_a_circular_cache_of_length_zero_is_no_divisor():
    text = """(float[1, S, 2] cache, float[1, T, 2] update, int64[1] at) => (float[1, S, 2] y) {
        y = TensorScatter <mode = "circular"> (cache, update, at) }"""
    check_static(text, {"S": (0, 2), "T": (0, 2)}, opset=24)


@pytest.mark.parametrize("op", ["Gather", "GatherElements"])
def test_the_padding_of_indices_is_not_looked_up_in_an_empty_table(op):
    graph = og.load(parse(f"(float[S] x, int64[T] i) => (float[?] y) {{ y = {op}(x, i) }}", 18))
    report = og.make_static(graph, {"S": 0, "T": (0, 2)})
    static = session(og.to_onnx(graph))
    (y,) = report.run(lambda feeds: static.run(None, feeds), {"x": np.zeros(0, "f"), "i": np.zeros(0, np.int64)})
    assert y.shape == (0,)


def test_a_decomposition_learns_the_shapes_that_only_later_nodes_settle(tmp_path):
    text = """(float[A, B] x, int64[K] i) => (float[K, 1] y) {
        flat = Flatten <axis = 2> (x) y = Gather(flat, i) }"""
    og.save(og.load(parse(text)), tmp_path / "model.xml")
    graph = og.load(tmp_path / "model.xml")
    og.make_static(graph, {"A": (1, 3), "B": (1, 3), "K": 2})
    x = np.arange(9, dtype=np.float32).reshape(3, 3)
    sizes = {name: np.array([2], np.int32) for name in "AB"}
    (y,) = run_ort(graph, {"x": x, "i": np.array([2, -1]), **sizes})
    assert y.tolist() == [[3], [4]]
