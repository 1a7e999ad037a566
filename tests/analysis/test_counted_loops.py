"""Tests loops that run while a counter is within a bound, and loops that make no trip, against ONNX Runtime."""

import numpy as np
import pytest

import opgraph as og
from tests.analysis.support import load_and_apply
from tests.support import assert_same, parse, run_ort


def while_loop(test="Less", first="zero", step="one", bound="n", dtype="int64", limit="most", row="float[L]", tail=""):
    """Return a model of `k = first; while test(k, bound): k += step`, as TensorFlow exports a map.

    Each trip stacks one row. `first`, `step`, `bound` and `limit` name values of the model, where `n` is the size N.

    Args:
        test: The op that compares the counter with the bound.
        first: The counter's initial value.
        step: What each trip adds to the counter.
        bound: What the counter is compared with.
        dtype: The counter's element type.
        limit: The Loop's greatest trip count.
        row: The declared type of a row.
        tail: The nodes that compute the output `y` from `stack`.
    """
    code = {"int32": 6, "int64": 7}[dtype]
    return parse(f"""(float[N, L] x, float[L] v) => (float[?, ?] y, {dtype} last)
        <int64 most = {{{2**63 - 1}}}, int64 few = {{3}}, int64 axis = {{0}},
         {dtype} zero = {{0}}, {dtype} one = {{1}}, {dtype} two = {{2}}, {dtype} back = {{-1}}> {{
        shape = Shape(x)  rows = Gather(shape, axis)  n = Cast<to={code}>(rows)  go = {test}({first}, {bound})
        last, stack = Loop({limit}, go, {first}) <body = b (int64 i, bool on, {dtype} k)
                => (bool again, {dtype} next, {row} row) {{
            row = Neg(v)  next = Add(k, {step})  again = {test}(next, {bound}) }}>
        {tail or "y = Neg(stack)"} }}""")


def feed(rows):
    """Return inputs for `while_loop` with N equal to `rows`, and L equal to 4."""
    return {"x": np.ones((rows, 4), "f"), "v": np.arange(4, dtype="f")}


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"dtype": "int32"},
        {"limit": '""'},
        {"limit": "few"},
        {"first": "two", "step": "two"},
        {"test": "LessOrEqual", "step": "two"},
        {"test": "Greater", "first": "n", "step": "back", "bound": "zero"},
    ],
    ids=str,
)
def test_the_number_of_trips_has_a_formula(form):
    model = while_loop(**form)
    graph = og.load(model)
    for rows in range(3, 9):
        stack, last = run_ort(model, feed(rows))
        assert graph.outputs[0].shape.evaluate({"N": rows, "L": 4}) == stack.shape
        assert og.dims.dim(graph.outputs[1].tensor_type.elements[0]).evaluate({"N": rows}) == last
        assert og.valid_sizes(graph).accepts({"N": rows, "L": 4}) is True


def test_a_counter_that_doubles_is_not_taken_for_one_with_a_fixed_step():
    graph = og.load(while_loop(first="one", step="k"))
    assert graph.outputs[0].shape.evaluate({"N": 9, "L": 4}) == (None, 4)


@pytest.mark.parametrize("row", ["float[L]", "float[?]"])
def test_nothing_rests_on_the_dims_of_an_empty_stack(row):
    model = while_loop(row=row, tail="dims = Shape(stack)  flat = Cast<to=1>(dims)  y = Unsqueeze(flat, axis)")
    assert og.valid_sizes(og.load(model)).accepts({"N": 0, "L": 4}) is None
    for step in og.fold_constants, og.simplify:
        written = og.to_onnx(load_and_apply(step, model))
        for rows in 0, 2:
            assert_same(run_ort(written, feed(rows)), run_ort(model, feed(rows)))
