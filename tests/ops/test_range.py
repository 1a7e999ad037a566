"""Tests the `stash_type` of Range against the spec's formula and ONNX Runtime."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from tests.support import needs_opset, op_names, run_ort


def range_graph(dtype, stash_type):
    inputs = [og.parameter(name, dtype, []) for name in ("start", "limit", "delta")]
    return og.Graph(inputs, [ops.Range(stash_type=stash_type)(*inputs)])


def feed(dtype, start, limit, delta):
    return {"start": np.array(start, dtype), "limit": np.array(limit, dtype), "delta": np.array(delta, dtype)}


@pytest.mark.parametrize(("stash_type", "expected"), [("float32", 2048), ("float64", 2050)])
def test_float16_is_computed_in_the_stash_type(stash_type, expected):
    # 2049 lies halfway between two float16 numbers. Only float64 keeps the small start, which breaks the tie.
    (result,) = og.evaluate(range_graph("float16", stash_type), feed("float16", 2**-14, 2052, 1)).values()
    assert result.dtype == np.float16 and result[2049] == expected


@pytest.mark.parametrize("opset", [9, 22, pytest.param(27, marks=needs_opset(27))])
@pytest.mark.parametrize("stash_type", ["float32", "float64"])
def test_every_opset_computes_in_the_stash_type(stash_type, opset):
    model = og.to_onnx(range_graph("float16", stash_type), opset=opset)
    (result,) = run_ort(model, feed("float16", -3000, 3000, 1))
    assert np.array_equal(result, np.arange(-3000, 3000).astype(np.float16))


def test_a_range_that_onnx_runtime_would_round_twice_is_not_folded():
    graph = og.Graph([], [ops.Range(stash_type="float64")(*map(og.constant, np.float16([0.5, 9, 1])))])
    og.fold_constants(graph)
    assert op_names(graph) == ["Range"]


def test_the_stash_type_matters_only_to_narrow_floats():
    assert [node.op_type for node in og.to_onnx(range_graph("int64", "float16"), opset=22).graph.node] == ["Range"]
    with pytest.raises(og.errors.InvalidAttributeError, match="stash_type"):
        range_graph("float16", "int32")
