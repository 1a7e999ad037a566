"""Tests calling one graph inside another, and adding, removing and renaming a graph's inputs and outputs."""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import errors, ops
from tests.support import assert_same, op_names, parse, run_ort

FEED = {"x": np.float32([[1, -2, 3], [0, 5, -1]])}


def sample_model(opset=13):
    """Return an ONNX model with named nodes, a local function and metadata, all of which composition must preserve."""
    text = f"""(float[N, 3] x) => (float[N, 3] y) {{ [first] hidden = my.Twice(x) [second] y = Softmax(hidden) }}
        <domain: "my", opset_import: ["": {opset}]> Twice (a) => (b) {{ b = Add(a, a) }}"""
    model = parse(text, opset, 8, ', "my": 1')
    model.metadata_props.add(key="author", value="me")
    model.producer_name = "a tool"
    return model


def export_checked(graph):
    """Verify a graph, export it, run ONNX's checker on the result, and return that model."""
    graph.verify()
    model = og.to_onnx(graph)
    onnx.checker.check_model(model, full_check=True)
    return model


@pytest.mark.parametrize("opset", [9, 13, 22])
def test_models_compose(opset):
    inner, x = og.load(sample_model(opset)), og.parameter("x", "float32", ["B", 3])
    graph = og.Graph([x], [inner(inner(x, name="one") * 4), inner(x=x[:1], name="two")])
    assert graph.outputs[0].shape == ["B", 3] and graph.value("one/hidden").node.name == "one/first"
    (once,) = run_ort(sample_model(opset), FEED)
    assert_same(run_ort(export_checked(graph), FEED), [*run_ort(sample_model(opset), {"x": once * 4}), once[:1]])
    assert op_names(inner) == ["Twice", "Softmax"]


def test_a_call_takes_numbers_and_defaults_and_gives_every_output():
    graph = og.load(parse("(double a, double b) => (double s, double d) <double b = {5}> { s=Add(a,b) d=Sub(a,b) }"))
    assert_same(og.evaluate(og.Graph([], graph(1))), [np.float64(6), np.float64(-4)])


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda g, x: g(), "'x' is missing"),
        (lambda g, x: g(x, x), "expected 1 inputs"),
        (lambda g, x: g(z=x), "no input named 'z'"),
        (lambda g, x: g(x, x=x), "twice"),
        (lambda g, x: g(x[0]), r"must be float32\[N, 3\]"),
        (lambda g, x: g(x[:, :2]), r"found float32\[B, 2\]"),
        (lambda g, x: g(x.astype("int32")), "int32"),
    ],
)
def test_a_call_with_wrong_arguments_is_refused(call, text):
    with pytest.raises(og.OpgraphError, match=text):
        call(og.load(sample_model()), og.parameter("x", "float32", ["B", 3]))


@pytest.mark.parametrize("opset", [9, 13, 22])
def test_a_graph_on_a_models_inputs_keeps_the_model(opset):
    graph = og.load(sample_model(opset))
    model = export_checked(og.Graph(graph.inputs, [*graph.outputs, graph.value("hidden")]))
    assert {entry.domain: entry.version for entry in model.opset_import} == {"": opset, "my": 1}
    assert (model.producer_name, model.metadata_props[0].value, model.functions[0].name) == ("a tool", "me", "Twice")
    assert_same(run_ort(model, FEED), [*run_ort(sample_model(opset), FEED), 2 * FEED["x"]])


def test_an_inherited_opset_rises_only_for_an_op_that_needs_it():
    graph = og.load(sample_model())
    model = export_checked(og.Graph(graph.inputs, [ops.HardSwish()(graph.outputs[0])]))
    assert model.opset_import[0].version == 14 and run_ort(model, FEED)[0].shape == (2, 3)


def test_inputs_and_outputs_can_be_added_renamed_and_removed():
    graph = og.load(sample_model())
    gain = graph.add_input(og.parameter("gain", "float32", ["N", 1]))
    graph.rename(graph.add_output(graph.value("hidden") * gain), "scaled")
    graph.add_output("hidden")
    graph.remove_output("y")
    graph.rename("x", "pixels")
    model = export_checked(graph)
    assert [info.name for info in model.graph.input] == ["pixels", "gain"]
    assert [info.name for info in model.graph.output] == ["scaled", "hidden"]
    assert op_names(graph) == ["Twice", "Mul"] and model.opset_import[0].version == 13
    assert_same(run_ort(model, {"pixels": FEED["x"], "gain": np.full((2, 1), 3, "f")}), [6 * FEED["x"], 2 * FEED["x"]])
    with pytest.raises(errors.GraphError, match="needed by"):
        graph.remove_input("gain")
    graph.remove_output("scaled")
    graph.remove_input(gain)
    assert [info.name for info in export_checked(graph).graph.input] == ["pixels"]


def test_a_removed_input_leaves_its_default():
    graph = og.load(parse("(float a, float b) => (float s) <float b = {5}> { s = Add(a, b) }"))
    graph.remove_input("b")
    assert_same(run_ort(export_checked(graph), {"a": np.array(1, "f")}), [np.float32(6)])


@pytest.mark.parametrize(
    ("edit", "text"),
    [
        (lambda g: g.add_input(g.value("hidden")), "must be a parameter"),
        (lambda g: g.add_input(g.inputs[0]), "an input already"),
        (lambda g: g.add_input(og.parameter("hidden", "float32", [])), "named 'hidden' already"),
        (lambda g: g.add_output(g.inputs[0] + og.parameter("z", "float32", [])), "'z'"),
        (lambda g: g.add_output("hiden"), "did you mean 'hidden'"),
        (lambda g: g.remove_output("hidden"), "no output"),
        (lambda g: g.remove_input("y"), "no input"),
        (lambda g: g.rename("y", "x"), "already"),
        (lambda g: g.rename("y", ""), "some text"),
        (lambda g: og.Graph(g.inputs, ["y"]), "must be a value"),
    ],
)
def test_a_wrong_edit_changes_nothing(edit, text):
    graph = og.load(sample_model())
    with pytest.raises(og.OpgraphError, match=text):
        edit(graph)
    assert og.to_onnx(graph) == og.to_onnx(og.load(sample_model()))


def test_evaluating_other_tensors_runs_only_what_they_need():
    text = "(float[2] x, float[2] z) => (float[2] y) { hidden = Neg(x) y = my.Unknown(hidden, z) }"
    graph = og.load(parse(text, domains=', "my": 1'))
    results = og.evaluate(graph, {"x": [1.0, 2.0]}, outputs=["hidden", graph.inputs[0]])
    assert {name: array.tolist() for name, array in results.items()} == {"hidden": [-1, -2], "x": [1, 2]}


def test_printing_shortens_weights():
    x = og.parameter("x", "float32", [1000])
    text = str(og.Graph([x], [x * np.linspace(0, 1, 1000) + 0.1, og.constant(["long" * 1000])]))
    assert "float32[1000]\n" in text and " 0.1\n" in text and len(text) < 400


def test_a_called_model_keeps_its_opset_if_runtimes_lack_its_ops_at_the_default_one():
    model = parse("(float[1, 2, 3] x) => (float[1, 2, 1] y) { y = GlobalLpPool(x) }", 12)
    x, feed = og.parameter("x", "float32", [1, 2, 3]), {"x": FEED["x"][None]}
    assert_same(run_ort(og.Graph([x], [og.load(model)(-x)]), feed), run_ort(model, feed))


def test_an_output_of_unknown_type_is_left_for_the_runtime_to_infer():
    inner = og.load(parse("(float[2, 2] x) => (y) { y = com.microsoft.Inverse(x) }", domains=', "com.microsoft": 1'))
    x = og.parameter("x", "float32", [2, 2])
    assert_same(run_ort(og.Graph([x], [inner(x)]), {"x": 2 * np.eye(2, dtype="f")}), [np.eye(2, dtype="f") / 2])
