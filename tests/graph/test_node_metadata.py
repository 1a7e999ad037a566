"""Tests the metadata of nodes: its checks, its copies, and its way through files, passes and conversions."""

import copy
import pickle

import numpy as np
import onnx
import openvino
import pytest

import opgraph as og
from opgraph import errors, ops, passes
from tests.support import assert_same, parse, run_openvino, run_ort

NOTES = {"device": "npu", "a b/é": 'two\r\nlines <&> "', "empty": ""}
FEED = {"x": np.float32([1, -2])}
BRANCHES = """(float[2] x, bool c) => (float[2] y) { y = If(c) <
    then_branch = t () => (float[2] a) { a = Neg(x) }, else_branch = e () => (float[2] b) { b = Abs(x) }> }"""


def entries(proto):
    return {entry.key: entry.value for entry in proto.metadata_props}


def tagged_model(opset=18, ir_version=10):
    """Return a model whose input, initializer and first node have metadata."""
    model = parse("(float[2] x) => (float[2] y) <float w = {3}> { h = Mul(x, w) y = Relu(h) }", opset, ir_version)
    for kind in "input", "initializer", "node":
        getattr(model.graph, kind)[0].metadata_props.add(key="kind", value=kind)
    return model


def test_metadata_is_read_and_reading_it_changes_nothing():
    for model in tagged_model(), tagged_model(13, 7):
        graph = og.load(model)
        found = [graph.value(name).node.metadata for name in "xwhy"]
        assert found == [{"kind": "input"}, {"kind": "initializer"}, {"kind": "node"}, {}]
        assert og.to_onnx(graph) == model


@pytest.mark.parametrize("name", "xwhy")
@pytest.mark.parametrize("notes", [NOTES, {}])
def test_an_edit_of_metadata_alone_is_saved(name, notes):
    model = tagged_model()
    graph = og.load(model)
    graph.value(name).node.metadata = notes
    saved = og.to_onnx(graph).graph
    protos = dict(zip("xwhy", [*saved.input, *saved.initializer, *saved.node]))
    expected = {"x": {"kind": "input"}, "w": {"kind": "initializer"}, "h": {"kind": "node"}, "y": {}, name: notes}
    assert {key: entries(proto) for key, proto in protos.items()} == expected
    assert model == tagged_model()


@pytest.mark.parametrize(("opset", "ir_version"), [(8, 3), (13, 7)])
def test_new_metadata_gets_the_ir_version_that_has_it(opset, ir_version):
    graph = og.load(parse("(float[2] x) => (float[2] y) { y = Relu(x) }", opset, ir_version))
    graph.nodes[0].metadata.update(NOTES)
    for model in og.to_onnx(graph), og.to_onnx(graph, opset=11):
        onnx.checker.check_model(model, full_check=True)
        assert model.ir_version == 10 and entries(model.graph.node[0]) == NOTES
        assert_same(run_ort(model, FEED), [np.float32([1, 0])])


def test_the_metadata_of_a_file_does_not_keep_a_conversion_from_an_old_runtime():
    model = og.to_onnx(og.load(tagged_model()), opset=11)
    assert model.ir_version == 6 and entries(model.graph.node[0]) == {"kind": "node"}


@pytest.mark.parametrize("suffix", [".onnx", ".json", ".xml"])
def test_metadata_comes_back_from_a_subgraph(suffix, tmp_path):
    graph = og.load(parse(BRANCHES, 13, 7))
    graph.value("a").node.metadata = NOTES
    og.save(graph, tmp_path / f"m{suffix}")
    loaded = og.load(tmp_path / f"m{suffix}")
    assert [node.metadata for branch in loaded.walk() for node in branch.nodes if node.metadata] == [NOTES]
    assert og.to_onnx(loaded, opset=13).ir_version == 10 or suffix != ".xml"


def test_openvino_keeps_the_metadata_and_runs_the_model(tmp_path):
    graph, path, again = og.load(tagged_model()), tmp_path / "m.xml", tmp_path / "again.xml"
    graph.value("y").node.metadata = {"a b/é": "two\nlines <&>"}
    og.save(graph, path)
    assert_same(run_openvino(path, FEED), [np.float32([3, 0])])
    openvino.save_model(openvino.Core().read_model(path), again, compress_to_fp16=False)
    loaded = og.load(again)
    assert [loaded.value(name).node.metadata for name in "xhy"] == [graph.value(name).node.metadata for name in "xhy"]


@pytest.mark.parametrize("layer_type", ["ReLU", "Unheard"])
def test_an_edit_keeps_openvinos_own_attributes(layer_type, tmp_path):
    graph, path = og.load(tagged_model()), tmp_path / "m.xml"
    graph.value("y").node.metadata["old"] = "1"
    og.save(graph, path)
    own = '<attribute name="precise" version="0" />'
    text = path.read_text().replace('<user_data name="old"', f'{own}<user_data name="old"')
    path.write_text(text.replace('"ReLU"', f'"{layer_type}"'))
    graph = og.load(path)
    assert graph.value("y").node.metadata.pop("old") == "1"
    graph.value("y").node.metadata["new"] = "2"
    og.save(graph, path)
    assert og.load(path).value("y").node.metadata == {"new": "2"} and path.read_text().count(own) == 1


def test_ir_refuses_a_character_that_xml_lacks(tmp_path):
    graph = og.load(tagged_model())
    graph.value("y").node.metadata["bell"] = "\a"
    with pytest.raises(errors.FormatError, match=r"Relu.*which XML cannot"):
        og.save(graph, tmp_path / "m.xml")


@pytest.mark.parametrize(
    "make_copy",
    [
        og.Graph.clone,
        copy.deepcopy,
        lambda graph: pickle.loads(pickle.dumps(graph)),
        lambda graph: graph.extract(["x"], ["y"]),
        lambda graph: og.Graph(graph.inputs, graph.outputs),
    ],
)
def test_a_copy_has_metadata_of_its_own(make_copy):
    graph = og.load(tagged_model())
    graph.value("y").node.metadata = NOTES
    other = make_copy(graph)
    assert [other.value(name).node.metadata for name in "xhy"] == [{"kind": "input"}, {"kind": "node"}, NOTES]
    other.value("y").node.metadata.clear()
    assert graph.value("y").node.metadata == NOTES


def test_a_node_in_no_graph_is_pickled_with_its_metadata():
    node = og.Node(ops.Relu(), [og.parameter("x")])
    node.metadata |= NOTES
    assert pickle.loads(pickle.dumps(node)).metadata == NOTES


def test_the_nodes_that_replace_one_inherit_its_metadata():
    x = og.parameter("x", "float32", [1, 2])
    y = ops.HardSwish()(x)
    y.node.metadata = NOTES
    graph = og.Graph([x], [y])
    nodes = og.to_onnx(graph, opset=11).graph.node
    assert len(nodes) > 1 and all(entries(node) == NOTES for node in nodes)
    og.make_batched(graph)
    assert graph.outputs[0].node.metadata == NOTES


def test_a_deleted_entry_does_not_come_back_with_a_rewrite():
    model = parse("(float[2] x) => (float[2] y) { y = HardSwish(x) }")
    model.graph.node[0].metadata_props.add(key="secret", value="1")
    graph = og.load(model)
    del graph.nodes[0].metadata["secret"]
    assert b"secret" not in og.to_onnx(graph, opset=11).SerializeToString()


def test_inlined_nodes_have_their_own_metadata_and_the_calls():
    text = '(float[2] x) => (float[2] y) { y = my.F(x) } <domain: "my", opset_import: ["": 18]> F (a) => (b) {b=Neg(a)}'
    model = parse(text, domains=', "my": 1')
    model.functions[0].node[0].metadata_props.add(key="scope", value="body")
    graph = og.load(model)
    graph.nodes[0].metadata = {"scope": "call", "device": "npu"}
    assert og.to_onnx(graph).functions == model.functions
    passes.InlineFunctions().run(graph)
    assert entries(og.to_onnx(graph).graph.node[0]) == {"scope": "body", "device": "npu"}


@pytest.mark.parametrize(
    ("edit", "text"),
    [
        (lambda node: node.metadata.__setitem__("n", 3), "'n' must be text, found the int 3"),
        (lambda node: node.metadata.__setitem__(3, "n"), "a key .* must be text"),
        (lambda node: node.metadata.update(a="1", b=b"2"), "'b' must be text"),
        (lambda node: node.metadata.setdefault("a"), "found None"),
        (lambda node: node.metadata.__ior__({"a": 1.5}), "must be text"),
        (lambda node: node.metadata.update(a="\ud800"), "UTF-8"),
        (lambda node: setattr(node, "metadata", {"a": [1]}), "found a list"),
        (lambda node: setattr(node, "metadata", None), "must be a dict of strings"),
    ],
)
def test_anything_but_text_is_refused(edit, text):
    node = og.load(tagged_model()).value("h").node
    with pytest.raises(errors.UsageError, match=text):
        edit(node)
    assert node.metadata == {"kind": "node"}
