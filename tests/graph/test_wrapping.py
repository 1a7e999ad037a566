"""Tests what a graph keeps of the models that it calls: names, metadata, opsets and functions."""

import pickle

import numpy as np
import onnx
import openvino
import pytest

import opgraph as og
from opgraph import errors, ops
from tests.support import assert_same, parse, run_openvino, run_ort

X = np.float32([[1, -2, 3], [0, 5, -1]])


def classifier(label="cat", opset=13, op="Add", ir_version=8):
    """Return a model with a function, and with a name or a remark in each place that can have one."""
    text = f"""(float[N, 3] x) => (float[N, 3] logits) <float w = {{2}}, float scale = {{0.5}}> {{
            [scale] mul_0 = Mul(x, w) [twice] hidden = my.F(mul_0) [head] logits = Softmax(hidden) }}
        <domain: "my", opset_import: ["": {opset}]> F (a) => (b) {{ t = Tanh(a) r = Relu(a) b = {op}(t, r) }}"""
    model = parse(text, opset, ir_version, ', "my": 1')
    model.producer_name, model.doc_string, model.graph.doc_string = "a tool", f"finds a {label}", "the graph"
    onnx.helper.set_model_props(model, {"names": label, label: "yes"})
    model.graph.node[0].doc_string = "scales"
    model.graph.node[0].metadata_props.add(key="scope", value="stem")
    model.graph.input[0].doc_string, model.graph.output[0].doc_string = "normalized", f"scores for {label}"
    for name in "x", "hidden":
        annotation = model.graph.quantization_annotation.add(tensor_name=name)
        annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    return model


def new_input(name="image", dtype="float32"):
    return og.parameter(name, dtype, ["B", 3])


def saved(graph):
    """Return a graph's model after checking both."""
    graph.verify()
    model = og.to_onnx(graph)
    onnx.checker.check_model(model, full_check=True)
    return model


def run(model, x):
    return run_ort(model, {"x": x})[0]


def names(protos):
    return [proto.name for proto in protos]


@pytest.mark.parametrize("input_name", ["image", "x"])
def test_a_wrapper_keeps_all_that_the_model_says(input_name):
    original, image = classifier(), new_input(input_name, "uint8")
    graph = og.Graph([image], [og.load(original)(image.astype("float32") * 0.5)])
    for variant in graph, graph.clone(), pickle.loads(pickle.dumps(graph)):
        model = saved(variant)
        for field in "doc_string", "producer_name", "metadata_props", "functions", "opset_import", "ir_version":
            assert getattr(model, field) == getattr(original, field)
        assert (model.graph.name, model.graph.doc_string) == ("g", "the graph")
        assert [(info.name, info.doc_string) for info in model.graph.output] == [("logits", "scores for cat")]
        assert [(info.name, info.doc_string) for info in model.graph.input] == [(input_name, "")]
        original.graph.node[0].input[0] = "mul_1"  # The new Mul has had to leave `mul_0` to the model.
        assert model.graph.node[2:] == original.graph.node[:]
        original.graph.node[0].input[0] = "x"
        assert [entry.tensor_name for entry in model.graph.quantization_annotation] == ["mul_1", "hidden"]
    assert_same(run_ort(model, {input_name: np.uint8(abs(X))}), [run(original, abs(X) / 2)])


def test_a_name_from_the_user_wins():
    model, image = og.load(classifier()), new_input("hidden")
    scores = model(image)
    assert scores.name == "logits"
    result = ops.Neg()(scores, name="head")
    result.name = "logits"
    graph = og.Graph([image], [result, scores])
    written = saved(graph).graph
    assert [(info.name, info.doc_string) for info in written.output] == [("logits", ""), ("logits_0", "scores for cat")]
    assert [node.name for node in graph.nodes if node.name] == ["scale", "twice", "head_0", "head"]
    assert graph.value("hidden") is image and graph.value("hidden_0").node.name == "twice"


def test_a_model_is_called_twice():
    original, image = classifier(), new_input()
    model = og.load(original)
    chained = og.Graph([image], [model(model(image))])
    assert names(saved(chained).graph.node) == ["scale_0", "twice_0", "head_0", "scale", "twice", "head"]
    assert_same(run_ort(chained, {"image": X}), [run(original, run(original, X))])
    first, second = model(image), model(-image)
    side_by_side = og.Graph([image], [second, first])
    assert names(side_by_side.outputs) == ["logits", "logits_0"] and second.node.inputs[0].name == "hidden"
    assert_same(run_ort(saved(side_by_side), {"image": X}), [run(original, -X), run(original, X)])


@pytest.mark.parametrize(("cat_opset", "dog_opset"), [(13, 13), (11, 18), (18, 11)])
@pytest.mark.parametrize("dog_function", ["F", "G"])
def test_two_models_with_the_same_names_are_combined(cat_opset, dog_opset, dog_function):
    cat, dog, image = classifier("cat", cat_opset), classifier("dog", dog_opset, "Sub"), new_input()
    dog.functions[0].name = dog.graph.node[1].op_type = dog_function
    chained = og.Graph([image], [og.load(dog)(og.load(cat)(image))])
    assert chained.metadata == {"names": "dog", "dog": "yes", "cat": "yes"}
    assert chained.opsets[""] == max(cat_opset, dog_opset)
    assert_same(run_ort(saved(chained), {"image": X}), [run(dog, run(cat, X))])

    both = og.Graph([image], [og.load(cat)(image), og.load(dog)(image)])
    model = saved(both)
    assert both.metadata["names"] == "cat" and model.doc_string == "finds a cat"
    assert [info.doc_string for info in model.graph.output] == ["scores for cat", "scores for dog"]
    assert_same(run_ort(model, {"image": X}), [run(cat, X), run(dog, X)])


def test_one_parameter_wraps_several_models_in_turn():
    image = new_input()
    scaled = image / 255
    cat = og.Graph([image], [og.load(classifier("cat", 18))(scaled)])
    dog = og.Graph([image], [og.load(classifier("dog"))(scaled)])
    assert dog.metadata == {"names": "dog", "dog": "yes"} and dog.opsets[""] == 13
    assert og.Graph([image], [scaled]).metadata == {}
    cat.metadata["edited"] = "yes"
    assert og.Graph(cat.inputs, [-cat.value("hidden")]).metadata == cat.metadata
    assert og.Graph(dog.inputs, [-dog.outputs[0]]).metadata == dog.metadata
    clone = dog.clone()
    assert og.Graph(clone.inputs, [clone.value("hidden")]).metadata == dog.metadata


def test_the_model_that_owns_the_inputs_comes_first():
    cat, dog = og.load(classifier("cat")), og.load(classifier("dog"))
    graph = og.Graph(cat.inputs, [dog(cat.value("hidden"))])
    assert graph.metadata == {"names": "cat", "cat": "yes", "dog": "yes"}
    assert [(info.name, info.doc_string) for info in saved(graph).graph.output] == [("logits", "scores for dog")]


def test_a_wrapper_is_wrapped_and_a_graph_from_code_does_not_raise_the_opset():
    a, b, c = new_input("a"), new_input("b"), new_input("c")
    preprocess = og.Graph([a], [a * 2])
    preprocess.metadata["gain"] = "2"
    once = og.Graph([b], [og.load(classifier())(preprocess(b))])
    twice = og.Graph([c], [once(c / c.shape[0])], "outer")
    model = saved(twice)
    assert twice.value("mul_0").node.name == "scale" and names(model.graph.output) == ["logits"]
    assert (model.graph.name, model.opset_import[0].version, twice.metadata["names"]) == ("outer", 13, "cat")
    assert_same(run_ort(model, {"c": X}), [run(classifier(), X)])


def test_a_prefix_keeps_the_metadata_too():
    image = new_input()
    graph = og.Graph([image], [og.load(classifier())(image, name="net")])
    assert names(saved(graph).graph.output) == ["net/logits"] and graph.metadata["names"] == "cat"
    assert graph.value("net/mul_0").node.metadata == {"scope": "stem"}
    with pytest.raises(errors.UsageError, match=r'name must be a prefix.*graph\(x, name="encoder"\)'):
        graph(name=image)


def test_an_output_that_is_an_input_and_a_default_keep_their_names():
    model = og.load(parse("(float[N, 3] x, float b) => (float[N, 3] x, float[N, 3] y) <float b = {5}> { y=Add(x, b) }"))
    for name in "image", "x":
        image = new_input(name)
        graph = og.Graph([image], model(image))
        assert names(graph.outputs) == ["x", "y"] and graph.value("b").constant == 5
        assert_same(run_ort(saved(graph), {name: X}), [X, X + 5])


def test_models_in_the_branches_of_an_if():
    cat, dog, image, flag = classifier("cat"), classifier("dog"), new_input(), og.parameter("flag", "bool", [])
    dog.graph.initializer[0].float_data[0] = 3
    branches = [og.Graph([], [og.load(model)(image)], captures=[image]) for model in (cat, dog)]
    graph = og.Graph([image, flag], [ops.If(then_branch=branches[0], else_branch=branches[1])(flag)])
    assert {"cat", "dog"} < graph.metadata.keys()
    outer_image, outer_flag = new_input("mul_0"), og.parameter("hidden", "bool", [])
    outer = og.Graph([outer_image, outer_flag], [graph(graph(outer_image, outer_flag), outer_flag)])
    for choice, model in (True, cat), (False, dog):
        assert_same(run_ort(saved(graph), {"image": X, "flag": np.array(choice)}), [run(model, X)])
        assert_same(run_ort(saved(outer), {"mul_0": X, "hidden": np.array(choice)}), [run(model, run(model, X))])


def test_an_edit_that_calls_a_model_keeps_the_graphs_own_names_and_metadata():
    graph, other = og.load(classifier("cat")), og.load(classifier("dog"))
    graph.replace(graph.value("hidden"), other(graph.value("mul_0")))
    graph.add_output(other(graph.inputs[0]))
    written = saved(graph).graph
    assert names(written.output) == ["logits", "logits_0"] and graph.outputs[0].node.name == "head"
    assert graph.outputs[0].node.inputs[0].name == "hidden" and graph.metadata == {"names": "cat", "cat": "yes"}


def test_a_model_from_ir_keeps_its_names_and_rt_info(tmp_path):
    first, second = tmp_path / "first.xml", tmp_path / "second.xml"
    core = openvino.Core()
    original = core.read_model(
        parse("(float[N, 3] x) => (float[N, 3] y) { [act] h = Relu(x) y = Exp(h) }").SerializeToString()
    )
    original.output(0).get_tensor().add_names({"scores"})
    original.set_rt_info("cat dog", ["model_info", "labels"])
    openvino.save_model(original, first)
    model, image = og.load(first), new_input()
    og.save(og.Graph([image], [model(model(-image))]), second)
    wrapped = core.read_model(second)
    assert wrapped.output(0).get_names() == {"y", "scores"}
    assert wrapped.get_rt_info(["model_info", "labels"]).value == "cat dog"
    assert {"act", "act_0"} < {node.get_friendly_name() for node in wrapped.get_ops()}
    assert_same(run_openvino(second, {"image": X}), [np.exp(np.exp(np.maximum(-X, 0)))])


def test_an_output_of_unknown_rank_is_declared_as_the_model_declares_it():
    model, image = og.load(parse("(float[N, 3] x) => (float[3] y) { y = Squeeze(x) }")), new_input()
    assert_same(run_ort(saved(og.Graph([image], [model(image)])), {"image": X[:1]}), [X[0]])


@pytest.mark.parametrize(("opset", "ir_version"), [(6, 3), (8, 3)])
def test_an_old_model_is_wrapped(opset, ir_version):
    model, image = og.load(parse("(float[N, 3] x) => (float[N, 3] y) { y = Relu(x) }", opset, ir_version)), new_input()
    written = saved(og.Graph([image], [model(image * 2)]))
    assert names(written.graph.input) == ["image"]
    assert_same(run_ort(written, {"image": X}), [2 * np.maximum(X, 0)])


def test_models_that_need_different_versions_of_a_domain():
    def load(node, version):
        model = parse(f"(float[N, 3] x) => (float[N, 3] y) {{ y = {node}(x) }}", domains=f', "ai.onnx.ml": {version}')
        return og.load(model)

    image, binarize = new_input(), "ai.onnx.ml.Binarizer"
    graph = og.Graph([image], [load(binarize, 1)(load(binarize, 3)(image))])
    assert_same(run_ort(saved(graph), {"image": X}), [np.float32(X > 0)])
    graph = og.Graph([image], [load("ai.onnx.ml.Unknown", 1)(load(binarize, 3)(image))])
    with pytest.raises(errors.FormatError, match=r"needs version 1 of the domain 'ai\.onnx\.ml'"):
        og.to_onnx(graph)
