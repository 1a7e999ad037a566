"""ONNX Runtime's own ops at the ends of their attributes and types, against what it computes."""

import numpy as np
import onnx
import pytest
from onnx import helper

import opgraph as og
from tests.formats.test_runtime_ops import model_of
from tests.fuzzing.runtime_samples import Sample, f, q
from tests.support import run_ort

HEADS = {"num_heads": 2}
STEPS = [np.array(0.02, "f"), np.array(100, np.uint8)]


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        tolerance = {1: 1, 2: 5e-3}.get(theirs.itemsize, 1e-4)
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), 1e-3, tolerance)


def in_standard_ops(model):
    graph = og.load(model)
    (node,) = (node for node in graph.nodes if node.op.name == model.graph.node[0].op_type)
    results = node.op.decompose(*node.inputs)
    return og.Graph(graph.inputs, [results if isinstance(results, og.Value) else results[0]])


def attention(mask, **attributes):
    return Sample("Attention", [f(2, 3, 4), f(4, 12), f(12), np.int32(mask)], HEADS | attributes)


CORNERS = {
    "a mask of one column": attention([[0], [1]]),
    "a mask that float16 cannot add": Sample(
        "MultiHeadAttention",
        [*(f(2, 3, 4).astype("e") for _ in range(3)), None, np.int32([[0, 0, 0], [1, 0, 1]])],
        HEADS | {"mask_filter_value": -1e5},
    ),
    "rotary tables for a whole head": Sample(
        "RotaryEmbedding", [f(1, 2, 16), np.int64([[3, 1]]), f(8, 4), f(8, 4)], HEADS | {"rotary_embedding_dim": 4}
    ),
    "a window past the pads": Sample(
        "QLinearAveragePool",
        [*q(1, 2, 4, 4), *STEPS],
        {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
    ),
}


@pytest.mark.parametrize("sample", CORNERS.values(), ids=CORNERS)
def test_kernels(sample):
    model, feed = model_of(sample)
    graph = og.load(model)
    assert_close(og.evaluate(graph, feed).values(), run_ort(model, feed))
    assert og.valid_sizes(graph).accepts({}) is not False


@pytest.mark.parametrize("mask", [[3, 2], [3, 2, 1, 0], [[1], [0]], [[1, 1, 0], [0, 1, 1]]], ids=str)
def test_a_mask_of_symbolic_size_may_have_any_form(mask):
    model, feed = model_of(attention(mask))
    feed["x3"] = onnx.numpy_helper.to_array(model.graph.initializer.pop())
    model.graph.input.append(helper.make_tensor_value_info("x3", onnx.TensorProto.INT32, [*"BM"][-np.ndim(mask) :]))
    assert_close(run_ort(in_standard_ops(model), feed), run_ort(model, feed))


def test_a_flag_that_is_neither_0_nor_1_has_no_meaning():
    model, feed = model_of(attention([3, 3], unidirectional=2))
    graph = og.load(model)
    assert og.valid_sizes(graph).accepts({}) is None
    with pytest.raises(og.OpgraphError, match="must be 0 or 1"):
        og.evaluate(graph, feed)
