"""Quantised ops round as they did, and ONNX Runtime's fused ops on floats give way to standard ones."""

import numpy as np
import pytest

import opgraph as og
from opgraph.errors import AdaptationError
from tests.support import parse
from tests.transforms.static.support import check_static, count_masks, random_feeds

SIZES = {"N": (1, 2), "T": (1, 4)}
PARAMETERS = "<float s = {0.1}, float t = {0.07}, uint8 z = {131}>"


def model_of(text):
    return parse(text, 18, domains=', "com.microsoft": 1')


def full_range_feeds(model, sizes, rng):
    feeds = random_feeds(model, sizes, rng)
    for name, array in feeds.items():
        if array.dtype == np.uint8:
            feeds[name] = rng.integers(0, 256, array.shape).astype(np.uint8)
    return feeds


@pytest.mark.parametrize(
    "call",
    [
        "Gelu(x)",
        "QuickGelu(x)",
        "BiasGelu(x, v)",
        "FastGelu(x, v)",
        "SkipLayerNormalization(x, x, v, v)",
        "SkipSimplifiedLayerNormalization(x, x, v)",
        "FusedMatMul <transB = 1, alpha = 0.5> (x, x)",
    ],
)
def test_fused_ops_become_standard_ops(call):
    text = f"(float[N, T, 4] x, float[4] v) => (float[?, ?, ?] y) {{ y = com.microsoft.{call} }}"
    static = check_static(model_of(text), SIZES)
    assert {node.domain for node in static.graph.node} == {""}
    assert count_masks(static) == 0


@pytest.mark.parametrize(
    "call",
    [
        "FusedMatMul <transA = 1> (x, x)",
        "FusedMatMul <transBatchA = 1, transBatchB = 1, transA = 1> (x, x)",
        'FusedConv <activation = "Relu", pads = [1, 1]> (x, w)',
        "DynamicQuantizeMatMul(x, q, s, z)",
    ],
)
def test_fused_ops_that_need_masks(call):
    shape = "N, T, 4" if "MatMul" in call else "N, 4, T"
    text = f"""(float[{shape}] x, float[2, 4, 3] w, uint8[4, 2] q) => (float[?, ?, ?] y) {PARAMETERS} {{
        y = com.microsoft.{call} }}"""
    check_static(model_of(text), SIZES, make_feeds=full_range_feeds)


@pytest.mark.parametrize(
    "body",
    [
        "y = MatMulInteger(a, b, zero, zero)",
        "y = MatMulInteger(a, b, zero, z)",
        "p = QLinearMatMul(a, s, z, b, s, z, s, z) y = Cast <to = 6> (p)",
    ],
)
def test_quantized_products_over_a_padded_axis(body):
    text = f"""(float[N, T] x) => (int32[N, N] y) {PARAMETERS} {{
        a, scale, zero = DynamicQuantizeLinear(x) b = Transpose(a) {body} }}"""
    check_static(model_of(text), SIZES)


@pytest.mark.parametrize("attributes", ["channels_last = 0", "channels_last = 1"])
@pytest.mark.parametrize("scale", ["s", "t"])
def test_a_quantized_mean_is_rounded_as_before(attributes, scale):
    text = f"""(uint8[16, T, N, T] x) => (uint8[?, ?, ?, ?] y) {PARAMETERS} {{
        y = com.microsoft.QLinearGlobalAveragePool <{attributes}> (x, s, z, {scale}, z) }}"""
    check_static(model_of(text), SIZES, make_feeds=full_range_feeds)


@pytest.mark.parametrize(
    "call",
    [
        "QLinearAdd(x, s, z, x, t, z, s, z)",
        "QLinearConcat <axis = 1> (s, z, x, s, z, x, t, z)",
        'QGemm(x, s, z, w, s, z, "", s, z)',
    ],
)
def test_quantized_data_needs_no_mask(call):
    text = f"(uint8[T, 4] x, uint8[4, 2] w) => (uint8[?, ?] y) {PARAMETERS} {{ y = com.microsoft.{call} }}"
    assert count_masks(check_static(model_of(text), {"T": (1, 4)}, make_feeds=full_range_feeds)) == 0


def test_a_quantized_convolution_with_its_channels_last():
    text = """(uint8[N, T, T, 2] x, uint8[2, 2, 3, 3] w) => (uint8[?, ?, ?, ?] y) <float s = {0.01}, uint8 z = {131}> {
        y = com.microsoft.QLinearConv <channels_last = 1, pads = [1, 1, 1, 1]> (x, s, z, w, s, z, s, z) }"""
    check_static(model_of(text), SIZES, make_feeds=full_range_feeds)


QUANTIZED_LSTM = """(float[T, N, 3] x, uint8[2, 3, 8] w, uint8[2, 2, 8] r) => (float[?, ?, ?, ?] y, float[?, ?, ?] h)
    <float[2] s = {0.01, 0.01}, uint8[2] z = {128, 128}> {
    y, h = com.microsoft.DynamicQuantizeLSTM <hidden_size = 2, direction = "bidirectional">
        (x, w, r, "", "", "", "", "", s, z, s, z) }"""


def test_a_quantized_lstm():
    check_static(model_of(QUANTIZED_LSTM), {"N": 2, "T": (1, 4)}, make_feeds=full_range_feeds)


def test_a_quantized_lstm_is_refused_if_padded_samples_would_widen_its_range():
    with pytest.raises(AdaptationError, match=r"DynamicQuantizeLSTM.* give the batch size N a number"):
        og.make_static(og.load(model_of(QUANTIZED_LSTM)), SIZES)


def test_the_shape_after_a_quantized_op_is_declared():
    nodes = "a = com.microsoft.QLinearSigmoid(x, s, z, t, z) y = Cast <to = 1> (a)"
    static = check_static(model_of(f"(uint8[N, T] x) => (float[N, T] y) {PARAMETERS} {{ {nodes} }}"), SIZES)
    (info,) = [info for info in static.graph.value_info if info.name == "a"]
    assert [dim.dim_value for dim in info.type.tensor_type.shape.dim] == [2, 4]
