"""These tests compare contrib ops with ONNX Runtime at extreme attributes, shapes and types.

A `Sample` describes one node: its op, input arrays, attributes and outputs. Where `valid_sizes(...).accepts` returns
None, opgraph claims neither that the model runs nor that it fails.
"""

import numpy as np
import onnx
import pytest
from onnx import helper

import opgraph as og
from tests.formats.onnx.test_contrib_kernels import model_of
from tests.fuzzing.runtime_samples import SAMPLES, Sample, floats, quantized, scale, uint8s
from tests.support import op_names, run_ort

# Every attention op here has two heads.
HEADS = {"num_heads": 2}
# These are the scale and the zero point of a quantized output.
OUTPUT_QUANTIZATION = [np.array(0.02, "f"), np.array(100, np.uint8)]


def assert_close(actual_outputs, expected_outputs):
    """Assert that outputs agree in type and shape, and in value to a tolerance that suits their element size."""
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        tolerance = {1: 1, 2: 5e-3}.get(expected.itemsize, 1e-4)
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), 1e-3, tolerance)


def in_standard_ops(model):
    """Return a graph that computes the first output of a one-node model through the node's decomposition."""
    graph = og.load(model)
    (node,) = (node for node in graph.nodes if node.op.name == model.graph.node[0].op_type)
    results = node.op.decompose(*node.inputs)
    return og.Graph(graph.inputs, [results if isinstance(results, og.Value) else results[0]])


def attention(mask, **attributes):
    """Return a sample of Attention on two sequences of three tokens, with the given mask."""
    return Sample("Attention", [floats(2, 3, 4), floats(4, 12), floats(12), np.int32(mask)], HEADS | attributes)


def with_changed_input(op, index, change):
    """Return the op's first sample, with `change` applied to the input at `index`."""
    sample = next(sample for sample in SAMPLES if sample.op == op)
    return sample._replace(inputs=[change(x) if position == index else x for position, x in enumerate(sample.inputs)])


def group_query_attention(past, last, outputs=3, **attributes):
    """Return a sample with three new tokens and `past` cached ones. `last` is its `seqlens_k` input."""
    tensors = [floats(1, 3, 32), floats(1, 3, 16), floats(1, 3, 16), floats(1, 1, past, 16), floats(1, 1, past, 16)]
    lengths = [np.int32([last]), np.array(past + 3, np.int32)]
    return Sample("GroupQueryAttention", [*tensors, *lengths], HEADS | {"kv_num_heads": 1} | attributes, outputs)


# On these unusual samples, opgraph must compute what ONNX Runtime does.
CORNERS = {
    "a causal query with all its keys masked": attention(
        [[0, 0, 1], [1, 1, 1]], unidirectional=1, mask_filter_value=float(np.finfo("f").min)
    ),
    "integer sums that overflow float16": Sample(
        "QAttention",
        [uint8s(1, 3, 16), uint8s(16, 12), *(x.astype("e") for x in (floats(12), scale() / 8, scale() / 8))],
        HEADS,
    ),
    "a skip input of more samples": Sample(
        "SkipLayerNormalization", [floats(1, 3, 4), floats(2, 3, 4), floats(4), floats(4)]
    ),
    "a mean that is not subtracted": Sample(
        "SkipSimplifiedLayerNormalization", [floats(2, 3, 4), floats(3, 4), floats(4)], {}, 3
    ),
    "experts with equal scores": with_changed_input("MoE", 1, np.zeros_like),
    "quantized experts with equal scores": with_changed_input("QMoE", 1, np.zeros_like),
    "scales in the other order": Sample(
        "MatMulIntegerToFloat", [uint8s(3, 5), uint8s(5, 4), scale(4), scale(), uint8s(), uint8s(), floats(4)]
    ),
    "a mask of one column": attention([[0], [1]]),
    "a mask that float16 cannot add": Sample(
        "MultiHeadAttention",
        [*(floats(2, 3, 4).astype("e") for _ in range(3)), None, np.int32([[0, 0, 0], [1, 0, 1]])],
        HEADS | {"mask_filter_value": -1e5},
    ),
    "rotary tables for a whole head": Sample(
        "RotaryEmbedding",
        [floats(1, 2, 16), np.int64([[3, 1]]), floats(8, 4), floats(8, 4)],
        HEADS | {"rotary_embedding_dim": 4},
    ),
    "a window past the pads": Sample(
        "QLinearAveragePool",
        [*quantized(1, 2, 4, 4), *OUTPUT_QUANTIZATION],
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
    mask_dims = ["B", "M"][-np.ndim(mask) :]
    model.graph.input.append(helper.make_tensor_value_info("x3", onnx.TensorProto.INT32, mask_dims))
    assert_close(run_ort(in_standard_ops(model), feed), run_ort(model, feed))


def test_a_flag_that_is_neither_0_nor_1_has_no_meaning():
    model, feed = model_of(attention([3, 3], unidirectional=2))
    graph = og.load(model)
    assert og.valid_sizes(graph).accepts({}) is None
    with pytest.raises(og.OpgraphError, match="must be 0 or 1"):
        og.evaluate(graph, feed)


SAME_WINDOW = {"auto_pad": "SAME_UPPER", "kernel_shape": [3]}
# ONNX Runtime runs these samples, but not as its documentation says, so opgraph refuses to evaluate them.
UNDOCUMENTED_RESULTS = {
    "a transposed matrix by a vector": Sample("FusedMatMul", [floats(2, 2), floats(2)], {"transA": 1}),
    "a scale after the bias": Sample(
        "DynamicQuantizeMatMul", [floats(2, 3, 5), uint8s(1, 5, 4), scale(4), None, floats(4)]
    ),
    "an output scale without a zero point": Sample("QGemm", [*quantized(3, 5), *quantized(5, 4), None, scale()]),
    "packed zero points with g_idx": Sample(
        "MatMulNBits",
        [floats(2, 32), uint8s(3, 2, 8), scale(3, 2), uint8s(3, 1), np.int32([0, 1] * 16)],
        {"K": 32, "N": 3, "block_size": 16},
    ),
    "SAME padding with dilations": Sample(
        "NhwcMaxPool", [uint8s(1, 4, 3)], SAME_WINDOW | {"strides": [3], "dilations": [2]}
    ),
    "SAME padding with gaps": Sample(
        "QLinearAveragePool", [*quantized(1, 2, 6), *OUTPUT_QUANTIZATION], SAME_WINDOW | {"strides": [6]}
    ),
    "a past without presents": group_query_attention(2, 4, outputs=1),
    "a padded prompt past its window": group_query_attention(0, 0, local_window_size=2),
}


@pytest.mark.parametrize("sample", UNDOCUMENTED_RESULTS.values(), ids=UNDOCUMENTED_RESULTS)
def test_what_the_runtime_computes_contrary_to_its_documentation_is_refused(sample):
    model, feed = model_of(sample)
    graph = og.load(model)
    actual_shape = run_ort(model, feed)[0].shape
    assert all(dim.value in (None, size) for dim, size in zip(graph.outputs[0].shape, actual_shape))
    assert og.valid_sizes(graph).accepts({}) is None
    with pytest.raises(og.errors.EvaluationError):
        og.evaluate(graph, feed)


@pytest.mark.parametrize(
    "sample",
    [
        Sample(
            "Attention",
            [floats(2, 3, 4), floats(4, 12), floats(12), None, floats(2, 2, 2, 1, 2), floats(2, 2, 3, 4)],
            HEADS,
            2,
        ),
        Sample("FusedConv", [floats(1, 2, 4), floats(2, 2, 1)], {"activation": "LeakyRelu"}),
        Sample("FusedGemm", [floats(3, 4), floats(4, 4)]),
        Sample("SkipLayerNormalization", [floats(3, 4), floats(3, 4), floats(4)], {"epsilon": -1.0}),
        Sample("QLinearGlobalAveragePool", [*quantized(1, 2, 3), OUTPUT_QUANTIZATION[0], None]),
        Sample(
            "QGemm", [*quantized(5), *quantized(5, 4), None, OUTPUT_QUANTIZATION[0], OUTPUT_QUANTIZATION[1].view("i1")]
        ),
        group_query_attention(0, 2, qk_output=1),
    ],
    ids=lambda sample: sample.op,
)
def test_what_the_runtime_refuses_is_not_accepted(sample):
    model, feed = model_of(sample)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run_ort(model, feed)
    assert og.valid_sizes(og.load(model)).accepts({}) is None


def test_a_window_may_overhang_on_request():
    model, feed = model_of(Sample("NhwcMaxPool", [uint8s(1, 2, 3)], {"kernel_shape": [3], "strides": [2]}))
    assert_close(og.evaluate(og.load(model, overhang=True), feed).values(), run_ort(model, feed))


def test_a_packed_table_stays_packed_in_a_batch():
    model, feed = model_of(
        Sample("GatherBlockQuantized", [uint8s(5, 16), np.int64(0), scale(5, 2)], {"block_size": 16})
    )
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(feed["x0"], "x0"))
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x1", onnx.TensorProto.INT64, [1, 3]))
    batched, ids = og.make_batched(og.load(model)), np.int64([[0, 4, 2], [1, 1, 3]])
    assert op_names(batched) == ["GatherBlockQuantized"]
    expected = np.concatenate([run_ort(model, {"x1": row[None]})[0] for row in ids])
    assert_close(run_ort(batched, {"x1": ids}), [expected])
