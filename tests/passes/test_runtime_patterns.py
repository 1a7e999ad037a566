"""What ONNX Runtime can fuse in a model, it can fuse after `simplify`."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from tests.support import ops_after_ort_fusion

rng = np.random.default_rng(0)


def weights(*shape):
    return rng.standard_normal(shape, "f")


def gelu(x):
    y = x @ weights(8, 8) + weights(8)
    return y * (ops.Erf()(y / 2**0.5) + 1) * 0.5 @ weights(8, 8)


def norm(x, is_centered):
    y = x - ops.ReduceMean()(x, [-1]) if is_centered else x
    scaled = y / ops.Sqrt()(ops.ReduceMean()(ops.Pow()(y, 2.0), [-1]) + 1e-5) * np.ones(8, "f")
    return scaled + np.zeros(8, "f") if is_centered else scaled


def quantized(x):
    def stepped(y):
        return ops.DequantizeLinear()(ops.QuantizeLinear()(y, 0.1, np.uint8(9)), 0.1, np.uint8(9))

    table = ops.DequantizeLinear()(rng.integers(0, 9, (8, 8), np.uint8), 0.1, np.uint8(0))
    return stepped(stepped(x[0]) @ table + weights(8))


def simplified(inputs, output, opset):
    graph = og.Graph(inputs, [output])
    graph.opsets[""] = opset
    model = og.to_onnx(graph)
    og.simplify(graph := og.load(model))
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
    before, after = map(ops_after_ort_fusion, simplified([x], -build(x), 14))
    assert before[fused] == after[fused] == 1 and after.total() <= before.total()


def test_the_transformer_tools_find_attention_and_embeddings():
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    ids, kinds, mask = (og.parameter(name, "int64", ["B", "S"]) for name in ("ids", "kinds", "mask"))
    length = ops.Unsqueeze()(ops.Gather()(ops.Shape()(ids), np.int64(1)), [0])
    places = ops.Slice()(np.arange(16)[None], [0], length, [1], [1])
    rows = [ops.Gather()(weights(16, 8), indices) for indices in (ids, kinds, places)]
    x = ops.LayerNormalization()(rows[0] + rows[1] + rows[2], weights(8), weights(8))
    padding = ops.Sub()(1.0, ops.Unsqueeze()(ops.Unsqueeze()(mask, [1]), [2]).astype("float32")) * -1e4
    q, k, v = (ops.Reshape()(x @ weights(8, 8) + np.zeros(8, "f"), [0, 0, 2, 4]) for _ in range(3))
    shares = ops.Softmax(axis=3)(q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1) / 2.0 + padding)
    mixed = ops.Reshape()((shares @ v.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3), [0, 0, 8])
    y = ops.LayerNormalization()(mixed @ weights(8, 8) + weights(8) + x, weights(8), weights(8))
    for model in simplified([ids, kinds, mask], y, 17):
        fused_counts = optimize_by_fusion(model, "bert", 2, 8).get_fused_operator_statistics()
        assert fused_counts["Attention"] == fused_counts["EmbedLayerNormalization"] == 1
