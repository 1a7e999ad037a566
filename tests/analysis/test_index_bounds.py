"""Tests that each column of indices is checked against its own axis, and that a loose bound is not made a rule."""

import numpy as np
import pytest

import opgraph as og
from tests.analysis.support import runs
from tests.support import assert_same, parse, run_ort

CONSTANTS = "<int64 zero = {0}, int64 one = {1}, int64[1] last = {-1}, int64[3] cube = {1, -1, 2}>"
# These nodes build `both`, a matrix of indices with two columns: each row's number, and the position of its maximum.
COLUMNS = """s = Shape(x) n = Gather(s, zero) k = Range(zero, n, one) rows = Unsqueeze(k, last)
    best = ArgMax<axis = 1>(x) both = Concat<axis = 1>(rows, best)"""


def model_of(nodes, inputs=""):
    """Return a model of the nodes in COLUMNS followed by `nodes`. `inputs` continues its list of inputs."""
    return parse(f"(float[N, 7] x{inputs}) => (y) {CONSTANTS} {{ {COLUMNS} {nodes} }}")


# These uses of the indices run at any N, and the analysis must prove that.
ANY_SIZE = {
    "gathered": "y = GatherND(x, both)",
    "scattered": "v = ReduceMin<keepdims = 0>(x, last) y = ScatterND(x, both, v)",
    "in the other order": "t = Transpose(x) i = Concat<axis = -1>(best, rows) y = GatherND(t, i)",
    "reshaped": "i = Reshape(both, cube) y = GatherND(x, i)",
    "joined twice": "e = Unsqueeze(x, last) z = Mul(best, zero) i = Concat<axis = 1>(both, z) y = GatherND(e, i)",
}
# These also run at any N, but the analysis may give no verdict.
HARD_TO_FOLLOW = {
    "one column taken out again": "i = Gather<axis = 1>(both, one) y = Gather<axis = 1>(x, i)",
    "stacked": "i = Concat<axis = 0>(both, both) y = GatherND(x, i)",
    "transposed twice": "t = Transpose(both) i = Transpose(t) y = GatherND(x, i)",
}


@pytest.mark.parametrize("name", ANY_SIZE | HARD_TO_FOLLOW)
def test_no_column_limits_the_axis_of_another(name):
    model = model_of((ANY_SIZE | HARD_TO_FOLLOW)[name])
    graph = og.load(model)
    valid = og.valid_sizes(graph)
    assert not valid.rules and not og.accept_any_size(graph).padded
    for size in 2, 9:
        assert runs(model, {"N": size})
        assert valid.accepts({"N": size}) in ((True,) if name in ANY_SIZE else (True, None))


def test_a_column_from_the_caller_sets_no_rule():
    model = model_of("i = Concat<axis = 1>(rows, picks) y = GatherND(x, i)", ", int64[N, 1] picks")
    valid = og.valid_sizes(og.load(model))
    assert not valid.rules and valid.accepts({"N": 1}) is True
    assert run_ort(model, {"x": np.eye(1, 7, 6, "f"), "picks": np.int64([[6]])})[0].tolist() == [1]


def test_a_column_of_positions_still_limits_its_own_axis():
    model = model_of("y = GatherND(table, both)", ", float[5, 7] table")
    valid = og.valid_sizes(og.load(model))
    assert [valid.accepts({"N": n}) for n in (5, 6)] == [runs(model, {"N": n}) for n in (5, 6)] == [True, False]


def test_a_bound_that_the_data_need_not_reach_is_no_rule():
    model = parse("(float[L] x, float[300] scores) => (y) { i = ArgMax(scores) y = Gather(x, i) }")
    graph = og.load(model)
    valid = og.valid_sizes(graph)
    assert str(valid) == "L >= 1" and "unless L >= 300" in valid.unknowns[0]
    assert [valid.accepts({"L": size}) for size in (3, 300)] == [None, True]
    assert all(sizes["L"] >= 300 for sizes in valid.examples()) and valid.examples()
    og.accept_any_size(graph)
    feed = {"x": np.float32([1, 2, 3]), "scores": -np.arange(300, dtype="f")}
    assert_same(run_ort(graph, feed), run_ort(model, feed))
