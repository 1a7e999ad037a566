"""Shape rules for ONNX Runtime's own ops, against what it computes."""

import random

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import opgraph as og
from opgraph.formats.onnx._microsoft import RULES
from tests.support import SHARED, corpus, feeds, needs_shared, parse, runtime_shapes, score


def optimise(source, target, truth):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def quantise(source, target, truth):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        remaining = iter(feeds(truth)[:1])

        def get_next(self):
            return next(self.remaining, None)

    quantization.quantize_static(
        source, target, Samples(), quantization.QuantFormat.QOperator, activation_type=quantization.QuantType.QUInt8
    )


def quantise_dynamically(source, target, truth):
    from onnxruntime import quantization

    quantization.quantize_dynamic(source, target, op_types_to_quantize=["MatMul", "LSTM"])
    optimise(target, target, truth)


@needs_shared
@pytest.mark.parametrize("transform", [optimise, quantise, quantise_dynamically])
@pytest.mark.parametrize("name", ["bert", "resnet", "yolo", "llama_kv", "crnn", "vit", "c3d"])
def test_optimised_and_quantised_models(name, transform, tmp_path):
    truth, source = corpus(f"{name}_trace")[1], tmp_path / "source.onnx"
    source.write_bytes((SHARED / f"models/{name}_trace.onnx").read_bytes())
    transform(source, tmp_path / "model.onnx", truth)
    model = onnx.load(tmp_path / "model.onnx")
    del model.graph.value_info[:]
    graph = og.load(model)
    for sizes, feed in list(zip(truth["bindings"], feeds(truth)))[:2]:
        assert score(graph, runtime_shapes(model, feed), sizes) == ([], [])


TOKENS, CACHE = ("f", "B", "S", 16), ("f", "B", 2, "P", 8)
CASES = [
    ("Attention", [TOKENS, ("f", 16, 48), ("f", 48), None, ("f", 2, "B", 2, "P", 8)], 2, {"num_heads": 2}),
    ("MultiHeadAttention", [TOKENS, TOKENS, TOKENS, None, None, None, CACHE, CACHE], 3, {"num_heads": 2}),
    (
        "GroupQueryAttention",
        [("f", "B", "S", 32), TOKENS, TOKENS, CACHE, CACHE, np.int32([7]), np.int32(8)],
        3,
        {"num_heads": 4, "kv_num_heads": 2},
    ),
    ("RotaryEmbedding", [TOKENS, ("q", "B", "S"), ("f", 9, 4), ("f", 9, 4)], 1, {}),
    ("MatMulNBits", [TOKENS, ("B", 5, 1, 8), ("f", 5)], 1, {"K": 16, "N": 5, "bits": 4, "block_size": 16}),
    ("SkipSimplifiedLayerNormalization", [TOKENS, TOKENS, ("f", 16)], 1, {}),
    ("EmbedLayerNormalization", [("i", "B", "S"), None, ("f", 9, 16), ("f", 9, 16), None, ("f", 16), ("f", 16)], 2, {}),
    ("FusedMatMul", [("f", "S", "B", 4), ("f", "S", 5, 4)], 1, {"transB": 1}),
]


@pytest.mark.parametrize(("op", "inputs", "outputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_single_ops(op, inputs, outputs, attributes):
    sizes, feed, infos, constants = {"B": 1, "S": 3, "P": 5}, {}, [], []
    for at, spec in enumerate(inputs):
        if isinstance(spec, tuple):
            feed[f"x{at}"] = array = np.zeros(
                [sizes.get(d, d) for d in spec[1:]], np.int64 if spec[0] == "q" else spec[0]
            )
            infos.append(
                helper.make_tensor_value_info(f"x{at}", helper.np_dtype_to_tensor_dtype(array.dtype), spec[1:])
            )
        elif spec is not None:
            constants.append(onnx.numpy_helper.from_array(np.asarray(spec), f"x{at}"))
    names = ["" if spec is None else f"x{at}" for at, spec in enumerate(inputs)]
    node = helper.make_node(op, names, [f"y{at}" for at in range(outputs)], domain="com.microsoft", **attributes)
    body = helper.make_graph([node], "g", infos, [onnx.ValueInfoProto(name="y0")], constants)
    model = helper.make_model(
        body, opset_imports=[helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)], ir_version=10
    )
    assert score(og.load(model), runtime_shapes(model, feed), sizes) == ([], [])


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


def test_no_rule_trips_over_wrong_inputs_or_attributes():
    rng = random.Random(0)
    names = "num_heads kv_num_heads K N axis axes keepdims hidden_size qkv_hidden_sizes kernel_shape pads channels_last"
    settings = [1, 1, 2, 2, 0, -1, 1.5, "text", [1], [2, 2], [2, 2, 2], [0.5]]
    infos = [helper.make_tensor_value_info(f"x{rank}", onnx.TensorProto.FLOAT, [2] * rank) for rank in range(6)]
    outcomes = set()
    for op in [*RULES] * 40:
        inputs = rng.choices(["", *(info.name for info in infos * 2)], k=rng.randrange(11))
        attributes = {name: rng.choice(settings[: rng.choice([4, 4, 12])]) for name in names.split()}
        node = helper.make_node(op, inputs, ["y"], domain="com.microsoft", **attributes)
        try:
            og.infer_shapes(og.load(helper.make_model(helper.make_graph([node], "g", infos, []))))
            outcomes.add("inferred")
        except og.OpgraphError:
            outcomes.add("refused")
    assert outcomes == {"inferred", "refused"}
