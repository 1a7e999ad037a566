"""Tests that `simplify` does not break up the patterns of nodes that ONNX Runtime fuses into one kernel."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from tests.support import ops_after_ort_fusion

rng = np.random.default_rng(0)


def weights(*shape):
    """Return random float32 weights of this shape."""
    return rng.standard_normal(shape, "f")


def gelu(x):
    """Return a feed-forward block whose Gelu is written out in elementary ops."""
    y = x @ weights(8, 8) + weights(8)
    return y * (ops.Erf()(y / 2**0.5) + 1) * 0.5 @ weights(8, 8)


def norm(x, is_centered):
    """Return a layer normalization in elementary ops, or an RMS normalization unless `is_centered`."""
    y = x - ops.ReduceMean()(x, [-1]) if is_centered else x
    scaled = y / ops.Sqrt()(ops.ReduceMean()(ops.Pow()(y, 2.0), [-1]) + 1e-5) * np.ones(8, "f")
    return scaled + np.zeros(8, "f") if is_centered else scaled


def quantized(x):
    """Return a dense layer between pairs of QuantizeLinear and DequantizeLinear."""

    def fake_quantize(y):
        return ops.DequantizeLinear()(ops.QuantizeLinear()(y, 0.1, np.uint8(9)), 0.1, np.uint8(9))

    matrix = ops.DequantizeLinear()(rng.integers(0, 9, (8, 8), np.uint8), 0.1, np.uint8(0))
    return fake_quantize(fake_quantize(x[0]) @ matrix + weights(8))


def before_and_after_simplify(inputs, output, opset):
    """Return the ONNX model of a graph at this opset, before and after `simplify`."""
    graph = og.Graph(inputs, [output])
    graph.opsets[""] = opset
    model = og.to_onnx(graph)
    graph = og.load(model)
    og.simplify(graph)
    return model, og.to_onnx(graph)


@pytest.mark.parametrize(
    ("build", "fused"),
    [
        (gelu, "BiasGelu"),
        (lambda x: norm(x, True), "LayerNormalization"),
        (lambda x: norm(x, False), "SimplifiedLayerNormalization"),
        (quantized, "QGemm"),
    ],
)
def test_the_optimizer_fuses_the_same_ops(build, fused):
    x = og.parameter("x", "float32", ["B", "S", 8])
    before, after = map(ops_after_ort_fusion, before_and_after_simplify([x], -build(x), 14))
    assert before[fused] == after[fused] == 1 and after.total() <= before.total()


def test_the_transformer_tools_find_attention_and_embeddings():
    """Build the embeddings and one attention layer of BERT, which the runtime's transformer optimizer must find."""
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    ids, segments, mask = (og.parameter(name, "int64", ["B", "S"]) for name in ("ids", "kinds", "mask"))
    length = ops.Unsqueeze()(ops.Gather()(ops.Shape()(ids), np.int64(1)), [0])
    positions = ops.Slice()(np.arange(16)[None], [0], length, [1], [1])
    rows = [ops.Gather()(weights(16, 8), indices) for indices in (ids, segments, positions)]
    x = ops.LayerNormalization()(rows[0] + rows[1] + rows[2], weights(8), weights(8))
    padding = ops.Sub()(1.0, ops.Unsqueeze()(ops.Unsqueeze()(mask, [1]), [2]).astype("float32")) * -1e4
    q, k, v = (ops.Reshape()(x @ weights(8, 8) + np.zeros(8, "f"), [0, 0, 2, 4]) for _ in range(3))
    attention = ops.Softmax(axis=3)(q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1) / 2.0 + padding)
    mixed = ops.Reshape()((attention @ v.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3), [0, 0, 8])
    y = ops.LayerNormalization()(mixed @ weights(8, 8) + weights(8) + x, weights(8), weights(8))
    for model in before_and_after_simplify([ids, segments, mask], y, 17):
        fused_counts = optimize_by_fusion(model, "bert", 2, 8).get_fused_operator_statistics()
        assert fused_counts["Attention"] == fused_counts["EmbedLayerNormalization"] == 1
