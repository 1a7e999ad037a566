"""A graph's opsets, metadata and functions are read, copied and written with it."""

import pickle

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import ops
from tests.support import assert_same, op_names, parse, run_ort

# This model calls a function that it defines itself.
WITH_FUNCTION = """(float[N] x) => (float[N] y) { y = my.Twice(x) }
    <domain: "my", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }"""


def test_a_graph_has_the_models_fields_and_copies_keep_their_own():
    model = parse(WITH_FUNCTION, 17, domains=', "my": 2')
    onnx.helper.set_model_props(model, {"author": "Zoë"})
    graph = og.load(model)
    for variant in graph.clone(), pickle.loads(pickle.dumps(graph)), graph.extract(["x"], ["y"]), graph:
        assert variant.opsets == {"": 17, "my": 2} and variant.metadata == {"author": "Zoë"}
        function = variant.functions["my", "Twice", ""]
        assert (function.inputs, function.outputs, function.opsets) == (("a",), ("b",), {"": 17})
        assert og.to_onnx(variant).functions == model.functions
        variant.metadata["licence"] = "none"
        del variant.metadata["author"]
        assert og.load(og.to_onnx(variant)).metadata == {"licence": "none"}


def test_a_graph_built_in_code_takes_the_opset_that_is_set():
    x = og.parameter("x", "float32", ["N", 2])
    gelu = x * 0.5 * (ops.Erf()(x / 2**0.5) + 1)
    old, new = (og.Graph([x], [ops.Unsqueeze()(gelu, [0])]) for _ in range(2))
    old.opsets[""] = 11
    old.metadata["note"] = "old"
    og.simplify(old)
    og.simplify(new)
    assert "Gelu" not in op_names(old) and "Gelu" in op_names(new) and new.opsets == {"": 22}
    model = og.to_onnx(old)
    onnx.checker.check_model(model, full_check=True)
    assert og.load(model).opsets == {"": 11} and og.load(model).metadata == {"note": "old"}
    feed = {"x": np.float32([[1, -2]])}
    assert_same(run_ort(model, feed), run_ort(new, feed))
    new.opsets[""] = 11
    assert og.to_onnx(new).opset_import[0].version == 11
    assert_same(run_ort(new, feed), run_ort(model, feed))


def test_another_opset_for_a_loaded_model_is_right_or_refused():
    model = parse("(float[2, 2, 2] x) => (float[2, 2, 2, 1] y) { a = Softmax(x) y = Unsqueeze<axes=[3]>(a) }", 11, 6)
    graph, feed = og.load(model), {"x": np.arange(8, dtype="f").reshape(2, 2, 2)}
    graph.opsets[""] = 21
    onnx.checker.check_model(og.to_onnx(graph), full_check=True)
    assert_same(run_ort(graph, feed), run_ort(model, feed))
    for text in WITH_FUNCTION, "(float[N] x) => (float[N] y) { y = Celu(x) }":
        model, feed = parse(text, 17, domains=', "my": 1'), {"x": np.float32([1, -2])}
        graph = og.load(model)
        graph.opsets[""] = 11
        assert_same(run_ort(graph, feed), run_ort(model, feed))
    graph = og.load(parse("(float[2, 2] x) => (float y) { y = Det(x) }", 17))
    graph.opsets[""] = 10
    with pytest.raises(og.errors.FormatError, match="opset 11 would do"):
        og.to_onnx(graph)
