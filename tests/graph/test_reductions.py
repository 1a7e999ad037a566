"""Tests the `sum`, `mean`, `max` and `min` of values against numpy."""

import random
import warnings

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import errors
from tests.support import assert_same, op_names, run_ort

DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "int64", "float16", "float32", "float64"]


@pytest.mark.parametrize("function", [np.sum, np.mean, np.max, np.min])
def test_reductions_give_what_numpy_gives(function):
    choices, rng = random.Random(0), np.random.default_rng(0)
    smallest_size = 0 if function in (np.sum, np.mean) else 1
    for dtype in DTYPES * 4:
        shape = [choices.randint(smallest_size, 4) for _ in range(choices.randint(0, 3))]
        array = np.asarray(rng.integers(-128, 128, shape) * rng.integers(0, 2, shape)).astype(dtype)
        axes = choices.sample(range(len(shape)), choices.randint(0, len(shape)))
        axes = tuple(axis - choices.choice([0, len(shape)]) for axis in axes)
        options = {"axis": choices.choice([None, axes, *axes[:1]]), "keepdims": choices.random() < 0.5}
        if function in (np.sum, np.mean) and choices.random() < 0.3:
            options["dtype"] = choices.choice(["int8", "bool", "float64"] if function is np.sum else ["float32"])
        with warnings.catch_warnings(action="ignore"):  # numpy warns about the mean of no elements.
            expected = function(array, **options)

        x = og.parameter("x", dtype, [choices.choice([size, f"d{axis}"]) for axis, size in enumerate(shape)])
        graph = og.Graph([x], [function(x, **options)])
        assert graph.outputs[0].dtype == expected.dtype
        assert_same(og.evaluate(graph, {"x": array}), [expected])
        model = og.to_onnx(graph, opset=choices.choice([9, 11, 13, 18, 21]))
        onnx.checker.check_model(model, full_check=True)
        assert_same(run_ort(model, {"x": array}), [expected])


@pytest.mark.parametrize("shape", [None, ["N", "S"], [None, None]])
def test_the_mean_of_no_elements_is_nan(shape):
    x = og.parameter("x", "float32", shape)
    graph = og.Graph([x], [x.mean(1)])
    assert_same(og.evaluate(graph, {"x": np.ones((2, 0), "f")}), [np.float32([np.nan, np.nan])])
    assert_same(og.evaluate(graph, {"x": np.ones((2, 3), "f")}), [np.float32([1, 1])])


def test_a_mean_is_one_node_once_its_axes_cannot_be_empty():
    x = og.parameter("x", "float32", ["N", og.symbol("S", 1), 4])
    assert op_names(og.Graph([x], [x.mean((1, 2))])) == ["ReduceMean"]
    graph = og.Graph([x], [x.mean(0)])
    graph.assume({"N": 2})
    og.simplify(graph)
    assert op_names(graph) == ["ReduceMean"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x.sum(2), "out of range"),
        (lambda x: x.sum((1, -1)), "twice"),
        (lambda x: x.sum(True), "must be None, an integer"),
        (lambda x: x.sum(0, True), "unknown element type"),
        (lambda x: x.max(0, True), "keepdims="),
        (lambda x: x.mean(dtype="int32"), "float type"),
        (lambda x: x.min(1), "no elements"),
        (lambda x: x.astype("string").max(0), "cannot reduce"),
        (lambda x: og.parameter("y", "dynamic").sum(), "astype"),
    ],
)
def test_mistakes_in_reductions(mistake, message):
    with pytest.raises(errors.OpgraphError, match=message):
        mistake(og.parameter("x", "float32", ["N", 0]))
