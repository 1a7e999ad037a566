"""These tests cover models that ONNX Runtime's tools have optimized or quantized, and invalid uses of its contrib ops.

The first four functions each transform the file `source` into the file `target`. Their argument `truth` holds the
facts recorded for a model of the corpus, from which calibration inputs can be made.
"""

import random

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import opgraph as og
from opgraph.formats.onnx.contrib.table import CONTRIB_OPS
from tests.support import (
    IS_LONG_RUN,
    SHARED,
    corpus,
    corpus_feeds,
    grade_shapes,
    needs_shared,
    parse,
    run_ort,
    runtime_shapes,
)


def optimize(source, target, truth, level="EXTENDED"):
    """Apply ONNX Runtime's graph optimizer, which fuses nodes into contrib ops."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def optimize_layout(source, target, truth):
    """Optimize a model for this processor, which brings in the ops of the blocked NCHWc layout."""
    optimize(source, target, truth, "ALL")


def quantize(source, target, truth):
    """Quantize a model statically into QLinear ops, calibrating it on one feed."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        remaining = iter(corpus_feeds(truth)[:1])

        def get_next(self):
            return next(self.remaining, None)

    quantization.quantize_static(
        source, target, Samples(), quantization.QuantFormat.QOperator, activation_type=quantization.QuantType.QUInt8
    )


def quantize_dynamically(source, target, truth):
    """Quantize the weights of MatMul and LSTM, then optimize the result."""
    from onnxruntime import quantization

    quantization.quantize_dynamic(source, target, op_types_to_quantize=["MatMul", "LSTM"])
    optimize(target, target, truth)


@needs_shared
@pytest.mark.parametrize("transform", [optimize, optimize_layout, quantize, quantize_dynamically])
@pytest.mark.parametrize("name", ["bert", "resnet", "yolo", "llama_kv", "crnn", "vit", "c3d"])
def test_optimized_and_quantized_models(name, transform, tmp_path):
    truth, source = corpus(f"{name}_trace")[1], tmp_path / "source.onnx"
    source.write_bytes((SHARED / f"models/{name}_trace.onnx").read_bytes())
    transform(source, tmp_path / "model.onnx", truth)
    model = onnx.load(tmp_path / "model.onnx")
    del model.graph.value_info[:]
    graph = og.load(model)
    for sizes, feed in list(zip(truth["bindings"], corpus_feeds(truth)))[:2]:
        assert grade_shapes(graph, runtime_shapes(model, feed), sizes) == ([], [])
        for actual, expected in zip(og.evaluate(graph, feed).values(), run_ort(model, feed), strict=True):
            tolerance = 1e-3 if transform in (optimize, optimize_layout) else 0.1
            np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max())
    if transform is not optimize_layout:  # The NCHWc layout pads the channels, which adds to the cost.
        assert og.cost(graph).at(sizes)["macs"] == og.cost(og.load(source)).at(sizes)["macs"]


@pytest.mark.parametrize(
    ("node", "error", "message"),
    [
        ("FusedMatMul(x)", og.errors.ArityError, "input 1 is required"),
        ("MatMulNBits<N=2>(x, x, x)", og.errors.MissingAttributeError, "'K' is required"),
        ('MatMulNBits<K="4", N=2>(x, x, x)', og.errors.InvalidAttributeError, "'K' must be of type int"),
        ("Attention<num_heads=0>(x, x)", og.errors.InvalidAttributeError, "num_heads must be positive"),
        ("MatMulNBits<K=4, N=2>(s, x, x)", og.errors.ShapeError, "rank 1 or more"),
    ],
)
def test_each_fault_has_its_own_error(node, error, message):
    text = f"(float[1, 2, 4] x, float s) => (y) {{ y = com.microsoft.{node} }}"
    with pytest.raises(error, match=message):
        og.infer_shapes(og.load(parse(text, domains=', "com.microsoft": 1')))


def test_evaluating_reports_an_absent_input_without_inference():
    graph = og.load(
        parse("(float[2, 2] x) => (y) { y = com.microsoft.FusedMatMul(x) }", domains=', "com.microsoft": 1')
    )
    with pytest.raises(og.errors.ArityError, match="input 1 is required"):
        og.evaluate(graph, {"x": np.ones((2, 2), "f")})


def test_unknown_attributes_and_extra_inputs_are_ignored_and_kept():
    text = "(float[2] x) => (float[2] y) { y = com.microsoft.QuickGelu<alpha=0.0, novel=7>(x, x, x) }"
    model = parse(text, domains=', "com.microsoft": 1')
    graph = og.load(model)
    assert og.evaluate(graph, {"x": np.float32([2, 6])})["y"].tolist() == [1, 3]
    assert graph.nodes[0].op.undeclared_attributes() == {"alpha": 0.0, "novel": 7}
    assert og.to_onnx(graph).graph.node == model.graph.node


@pytest.mark.parametrize(("total", "macs"), [("six", 2 * 3 * 32 * 6), ("fed", 0)])
def test_cost_of_group_query_attention_without_its_caches(total, macs):
    """Without the present keys, only a constant total length tells how many keys there are."""
    text = f"""(float[1, 3, 64] qkv, int32[1] last, int32 fed) => (y) <int32 six = {{6}}> {{
        y = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(qkv, "", "", "", "", last, {total}) }}"""
    assert og.cost(og.load(parse(text, domains=', "com.microsoft": 1'))).macs == macs


def test_gathering_with_scales_of_too_low_a_rank():
    text = "(uint8[4, 8] table, float scale) => (y) <int64[1] row = {0}> { y = com.microsoft.GatherBlockQuantized"
    graph = og.load(parse(text + "(table, row, scale) }", domains=', "com.microsoft": 1'))
    assert graph.outputs[0].shape == [1, 16]
    assert og.valid_sizes(graph).accepts({}) is None
    with pytest.raises(og.errors.EvaluationError, match="cannot be decomposed"):
        og.evaluate(graph, {"table": np.zeros((4, 8), np.uint8), "scale": np.float32(1)})


def test_random_inputs_and_attributes_raise_only_opgraph_errors():
    rng = random.Random(0)
    names = "num_heads kv_num_heads K N axis axes keepdims hidden_size qkv_hidden_sizes kernel_shape pads channels_last"
    names += " block_size groups opset quant_type channels scales"
    attribute_values = [1, 1, 2, 2, 0, -1, 1.5, "text", [1], [2, 2], [2, 2, 2], [0.5]]
    infos = [helper.make_tensor_value_info(f"x{rank}", onnx.TensorProto.FLOAT, [2] * rank) for rank in range(6)]
    outcomes = set()
    for domain, op in [*CONTRIB_OPS] * (25 if IS_LONG_RUN else 8):
        inputs = rng.choices(["", *(info.name for info in infos * 2)], k=rng.randrange(11))
        attributes = {}
        for name in names.split():
            # Two times in three, the choice is among the first four values, which are the most likely to be valid.
            candidates = attribute_values[: rng.choice([4, 4, 12])]
            attributes[name] = rng.choice(candidates)
        node = helper.make_node(op, inputs, ["y"], domain=domain, **attributes)
        try:
            graph = og.load(helper.make_model(helper.make_graph([node], "g", infos, [onnx.ValueInfoProto(name="y")])))
            og.cost(graph)
            og.evaluate(graph, {value.name: np.ones(value.shape.evaluate({}), "f") for value in graph.inputs})
            outcomes.add("inferred")
        except og.OpgraphError:
            outcomes.add("refused")
    assert outcomes == {"inferred", "refused"}
