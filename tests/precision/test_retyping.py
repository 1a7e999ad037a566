"""The converted model is valid and loads whichever nodes stay, and has no more casts or constants than it needs."""

import random

import numpy as np
import onnx
import onnxruntime
import pytest

import opgraph as og
from opgraph.precision.choices import Cause, Choices
from opgraph.precision.forms import keep_unconvertible
from opgraph.precision.islands import keep_for_fewer_casts
from opgraph.precision.retyping import converted
from tests.precision.random_choices import convert_at_random
from tests.support import assert_same, op_counts, parse, run_openvino, run_ort

MICROSOFT = ', "com.microsoft": 1'
X = np.array([[0.5, -1], [2, 0.25]], np.float32)
FEED = {"x": X, "c": np.array(True)}


def model_of(body, constants="", **options):
    """Return a model from `x`, a float32 matrix, and the condition `c` to a matrix `y`."""
    constants = f"<{constants}>" if constants else ""
    return parse(f"(float[2, 2] x, bool c) => (float[?, ?] y) {constants} {{ {body} }}", **options)


def choices_for(graph, kept):
    choices = Choices()
    choices.keep([graph.value(name).node for name in kept], Cause.REQUESTED)
    return choices


def convert(model, kept=(), io="float32"):
    graph = og.load(model)
    return converted(graph, choices_for(graph, kept), io=og.ElementType(io))


def dtypes(graph, names):
    return [str(graph.value(name).dtype) for name in names]


def assert_runs_like(graph, original):
    """Assert that a graph passes ONNX's full check, and repeats the original with and without optimizations."""
    model = og.to_onnx(graph)
    onnx.checker.check_model(model, full_check=True)
    feed = {value.name: FEED[value.name].astype(value.dtype.numpy) for value in graph.required_inputs}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    optimized = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for outputs in run_ort(model, feed), optimized.run(None, feed):
        assert_same([y.astype(np.float32) for y in outputs], run_ort(original, FEED), rtol=0.01, atol=0.01)


MODELS = {
    "casts": model_of(
        "s = Shape(x) f = Cast <to = 1> (s) a = Mul(x, f) b = CastLike(k, a) d = Add(a, b) h = Cast <to = 10> (d)"
        " e = Neg(h) g = Cast <to = 1> (e) i = Cast <to = 1> (g) y = Cast <to = 1> (i)",
        "double k = {3}",
    ),
    "filled": model_of("s = Shape(x) z = ConstantOfShape(s) e = EyeLike(x) a = Add(z, e) b = Sub(x, z) y = Mul(a, b)"),
    "branches": model_of(
        "a = Exp(x) y = If(c) <then_branch = t () => (float[2, 2] p) { m = Mul(a, w) p = If(c) <"
        " then_branch = u () => (float[2, 2] r) { r = Add(m, a) }, else_branch = v () => (float[2, 2] s) {"
        " s = Identity(a) }> }, else_branch = e () => (float[2, 2] q) { q = Sub(x, w) }>",
        "float[2] w = {1, 2}",
    ),
    "loop": model_of(
        "a = Tanh(x) y, all = Loop(n, c, x) <body = b (int64 i, bool go, float[2, 2] s) => (bool on, float[2, 2] t,"
        " float[2, 2] u) { on = Identity(go) f = Cast <to = 1> (i) m = MatMul(s, a) t = Add(m, f) u = Neg(t) }>",
        "int64 n = {2}",
    ),
    "scan": model_of(
        "last, y = Scan(w, x) <num_scan_inputs = 1, body = b (float[2] s, float[2] row) => (float[2] t, float[2] u)"
        " { t = Add(s, row) u = Mul(t, w) }>",
        "float[2] w = {1, 2}",
    ),
    "sequence": model_of(
        "s = SplitToSequence(x) a = SequenceAt(s, zero) b = Neg(a) t = SequenceInsert(s, b) e = SequenceEmpty()"
        " f = SequenceInsert(e, a) g = ConcatFromSequence <axis = 0> (f) h = ConcatFromSequence <axis = 0> (t)"
        " y = Add(g, h)",
        "int64 zero = {0}",
    ),
    "sequence in a loop": model_of(
        "e = SequenceEmpty() s = Loop(n, c, e) <body = b (int64 i, bool go, seq(float) t) => (bool on, seq(float) u)"
        " { on = Identity(go) m = Relu(x) u = SequenceInsert(t, m) }> y = ConcatFromSequence <axis = 0> (s)",
        "int64 n = {2}",
    ),
    "sequence in a branch that never runs": model_of(
        "s = SplitToSequence(x) y = If(yes) <then_branch = t () => (float[?, ?] p) { p = Neg(x) },"
        " else_branch = e () => (float[?, ?] q) { q = ConcatFromSequence <axis = 0> (s) }>",
        "bool yes = {1}",
    ),
    "float32 scales": model_of("a = Neg(x) y = Resize(a, , scales)", "float[2] scales = {1, 2}"),
    "float32 statistics": model_of("a, mean = LayerNormalization(x, w) y = Add(a, mean)", "float[2] w = {1, 2}"),
    "old attributes": model_of(
        "a = Clip <min = 0.0> (x) b = Pad <pads = [0, 1, 0, 0], value = 2.0> (a) y = Relu(b)", opset=7, ir_version=3
    ),
    "contrib": model_of(
        "a = com.microsoft.BiasGelu(x, w) b = com.microsoft.FusedMatMul(a, x) y = Neg(b)",
        "float[2] w = {1, 2}",
        domains=MICROSOFT,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_result_runs_whichever_nodes_stay(name):
    graph = og.load(MODELS[name])
    assert_runs_like(convert(MODELS[name]), MODELS[name])
    for seed in range(6):
        assert_runs_like(convert_at_random(graph, random.Random(seed), ("float32", "float16")[seed % 2]), MODELS[name])
    assert og.to_onnx(graph) == MODELS[name]


def test_result_runs_in_openvino(tmp_path):
    og.save(convert(MODELS["branches"], kept="m"), tmp_path / "model.xml")
    assert_same(run_openvino(tmp_path / "model.xml", FEED), run_ort(MODELS["branches"], FEED), rtol=0.01)


def test_tensor_is_cast_once_and_keeps_its_name():
    graph = convert(model_of("a = Exp(x) b = Neg(a) d = Abs(a) e = Add(b, d) s = Shape(a) y = Expand(e, s)"), "bd")
    assert dtypes(graph, "xabdey") == ["float32", "float16", "float32", "float32", "float16", "float32"]
    assert [node.inputs[0].name for node in graph.nodes if node.op.name == "Cast"] == ["x", "a", "b", "d", "y_float16"]


def test_new_name_is_not_one_that_the_model_has():
    model = model_of("x_float16 = Exp(x) y = Add(x, x_float16)")
    graph = convert(model)
    assert graph.value("x_float16").node.op.name == "Exp"
    assert_runs_like(graph, model)


def test_float16_interface_needs_no_casts():
    graph = convert(model_of("a = Exp(x) y = Neg(a)"), io="float16")
    assert dtypes(graph, "xcy") == ["float16", "bool", "float16"]
    assert op_counts(og.to_onnx(graph).graph) == {"Exp": 1, "Neg": 1}


def test_cast_of_a_size_is_not_rounded_for_a_user_that_stays():
    x = og.parameter("x", "float32", [1])
    count = og.parameter("count", "int64", [1])
    number = og.ops.Cast(to="float32")(count)
    graph, choices = og.Graph([x, count], [-number, x * number]), Choices()
    choices.keep([graph.outputs[0].node], Cause.REQUESTED)
    results = og.evaluate(converted(graph, choices), {"x": np.ones(1, np.float32), "count": np.array([2049])})
    assert [y.item() for y in results.values()] == [-2049, 2048]


def test_captured_tensor_is_widened_inside_the_subgraph():
    """ONNX Runtime would drop a Cast outside, together with the one that it adds after Exp."""
    graph = convert(MODELS["branches"], kept="mr")
    assert [user.op.name for user in graph.value("a").users] == ["If"]
    assert_runs_like(graph, MODELS["branches"])


@pytest.mark.parametrize(("size", "stored"), [(2, ["float32", "float16"]), (2048, ["float32"])])
def test_only_a_small_constant_is_stored_in_both_types(size, stored):
    x, weights = og.parameter("x", "float32", [size]), og.constant(np.full(size, 0.1, np.float32))
    graph, choices = og.Graph([x], [x * weights, x + weights]), Choices()
    choices.keep([graph.outputs[0].node], Cause.REQUESTED)
    result = converted(graph, choices)
    assert [str(node.outputs[0].dtype) for node in result.nodes if node.op.name == "Constant"] == stored
    assert run_ort(result, {"x": np.ones(size, np.float32)})[0][0] == np.float32(0.1)


def test_finite_constants_stay_finite():
    x = og.parameter("x", "float32", [5])
    graph = converted(og.Graph([x], [x + np.array([-3.4e38, 7e4, -np.inf, np.nan, 0.1], np.float32)]), Choices())
    (constant,) = (node.outputs[0].constant for node in graph.nodes if node.op.name == "Constant")
    np.testing.assert_array_equal(constant, np.array([-65504, 65504, -np.inf, np.nan, 0.1], np.float16))


@pytest.mark.parametrize("io", ["float32", "float16"])
def test_input_with_a_default_follows_the_interface(io):
    model = parse("(float[2, 2] x, bool c, float[2] w) => (float[2, 2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }")
    graph = convert(model, io=io)
    assert [value.name for value in graph.inputs] == ["x", "c", "w"]
    assert dtypes(graph, "w") == [io]
    assert_runs_like(graph, model)
    assert dtypes(convert(model, "y", io), "w") == ["float32"]


def test_float64_is_left_alone():
    graph = convert(model_of("a = Cast <to = 11> (x) b = Pow(a, k) y = Cast <to = 1> (b)", "float k = {2}"))
    assert dtypes(graph, "abk") == ["float64", "float64", "float32"]


def test_onnx_can_infer_the_types_after_a_contrib_op():
    model = parse(
        "(float[N, 2] x) => (float[N, 2] y) { a = com.microsoft.Gelu(x) b = Neg(a) y = Abs(b) }", domains=MICROSOFT
    )
    inferred = onnx.shape_inference.infer_shapes(og.to_onnx(convert(model)))
    types = {info.name: info.type.tensor_type.elem_type for info in inferred.graph.value_info}
    assert types["a"] == types["b"] == onnx.TensorProto.FLOAT16


def test_names_and_metadata_survive():
    graph = og.load(model_of('["first"] a = Exp(x) y = Neg(a)'))
    graph.metadata["author"], graph.value("a").node.metadata["device"] = "someone", "npu"
    result = og.load(og.to_onnx(converted(graph, Choices())))
    node = result.value("a").node
    assert (result.metadata, node.name, node.metadata) == ({"author": "someone"}, "first", {"device": "npu"})


QUANTIZED = (
    "q = QuantizeLinear(x, s) a = DequantizeLinear(q, s) b = MatMul(a, a) d = Relu(b) r = QuantizeLinear(d, s)"
    " e = DequantizeLinear(r, s) y = Neg(e)"
)


@pytest.mark.parametrize(
    ("model", "kept"),
    [
        (model_of("a = RandomUniformLike(x) y = Add(a, x)"), "a"),
        (model_of("q, s, z = DynamicQuantizeLinear(x) y = Mul(x, s)"), "q"),
        (model_of("a = Range(k, m, k) y = Add(x, a)", "float k = {1}, float m = {3}"), "a"),
        (model_of("a = other.Unknown(x) b = Add(a, x) y = Cast <to = 1> (b)", domains=', "other": 1'), "aby"),
        (model_of(QUANTIZED, "float s = {0.1}"), "qabdre"),
        (MODELS["sequence in a loop"], "seuy"),
        (MODELS["float32 scales"], ""),
        (MODELS["contrib"], ""),
    ],
)
def test_nodes_without_a_float16_form_stay(model, kept):
    graph, choices = og.load(model), Choices()
    keep_unconvertible(graph, choices)
    assert {node.outputs[0].name for node in choices.kept} == set(kept)
    assert all(entry.cause is Cause.NO_FLOAT16_FORM and entry.detail for entry in choices.kept.values())


@pytest.mark.parametrize(
    ("body", "kept", "added"),
    [
        ("a = Exp(x) b = Neg(a) y = Abs(b)", "ay", "b"),
        ("a = Exp(x) y = Neg(a)", "a", "y"),
        ("a = Exp(x) b = MatMul(a, a) y = Abs(b)", "ay", ""),
        ("a = Exp(x) b = Neg(a) d = Relu(b) e = Tanh(d) y = Abs(e)", "ay", ""),
        ("y = Relu(x)", "", ""),
    ],
)
def test_small_islands_of_cheap_nodes_stay(body, kept, added):
    graph = og.load(model_of(body))
    choices = choices_for(graph, kept)
    keep_for_fewer_casts(graph, choices)
    assert [node.outputs[0].name for node, why in choices.kept.items() if why.cause is Cause.FEWER_CASTS] == list(added)


@pytest.mark.parametrize("io", ["float32", "float16"])
def test_declared_shapes_stay_as_they_are(io):
    """A runtime that learned the size of `y` would refuse the Squeeze, although its branch is never taken."""
    model = parse(
        "(float[2] x, float[?, N] w, bool c) => (float[?] y, float[?] z, float[rows, N] v) <int64[1] zero = {0}> {"
        " y = Neg(x) v = Neg(w) z = If(c) <then_branch = t () => (float[?] p) { p = Abs(y) },"
        " else_branch = e () => (float[?] q) { s = Squeeze(y, zero) q = Unsqueeze(s, zero) }> }"
    )
    graph = og.load(model)
    og.to_float16(graph, io=io, measure=False)
    result = og.to_onnx(graph).graph
    assert [info.type.tensor_type.shape for info in result.output] == [
        info.type.tensor_type.shape for info in model.graph.output
    ]
    assert {info.type.tensor_type.elem_type for info in result.output} == {
        onnx.helper.np_dtype_to_tensor_dtype(np.dtype(io))
    }


def test_loop_that_carries_an_optional_stays_valid_at_fixed_sizes():
    model = parse(
        "(float[N] x, int64 n, bool c, optional(seq(float)) start) => (seq(float[]) s, float[N] y) { y = Neg(x)"
        " s = Loop(n, c, start) <body = b (int64 i, bool go, optional(seq(float)) t) => (bool on, seq(float) u)"
        " { on = Identity(go) u = SequenceConstruct(y) }> }"
    )
    graph = og.load(model)
    og.to_float16(graph, sizes={"N": 2}, measure=False)
    onnx.checker.check_model(og.to_onnx(graph), full_check=True)
