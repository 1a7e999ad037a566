"""The names of nodes and graphs that are not text, or not valid UTF-8."""

import onnx
import pytest

import opgraph as og
from opgraph import errors, ops


@pytest.fixture
def graph():
    x = og.parameter("x", "float32", [2])
    y = ops.Relu()(x, name="node@")
    y.name = "y"
    return og.Graph([x], [y], "graph@")


@pytest.fixture
def damaged(graph):
    return og.to_onnx(graph).SerializeToString().replace(b"node@", b"node\xff").replace(b"graph@", b"graph\xff")


@pytest.mark.parametrize("name", [3, 0, ["a"]])
@pytest.mark.parametrize("suffix", [".onnx", ".xml"])
def test_saving_names_the_node_whose_name_is_not_text(graph, name, suffix, tmp_path):
    graph.outputs[0].node.name = name
    with pytest.raises(og.OpgraphError, match=r"the name of the node Relu \(output 'y'\) must be text"):
        og.save(graph, tmp_path / f"model{suffix}")


def test_a_graph_refuses_a_name_that_is_not_text(graph):
    with pytest.raises(errors.ArgumentTypeError, match="a graph's name must be text, found the int 3"):
        graph.name = 3
    assert graph.name == "graph@"


def test_names_that_are_not_utf8_survive_an_unchanged_save(damaged):
    assert og.to_onnx(og.load(damaged)).SerializeToString() == damaged


@pytest.mark.parametrize("suffix", [".onnx", ".xml"])
def test_names_that_are_not_utf8_can_be_converted(damaged, suffix, tmp_path):
    path = tmp_path / f"model{suffix}"
    og.save(og.load(damaged), path, opset=11 if suffix == ".onnx" else None)
    assert og.evaluate(og.load(path), {"x": [-1.0, 2.0]})["y"].tolist() == [0, 2]


def test_names_that_are_not_utf8_can_be_wrapped(damaged):
    model, x = og.load(damaged), og.parameter("x", "float32", [2])
    saved = og.to_onnx(og.Graph([x], [model(model(model(x)), name="last")]))
    onnx.checker.check_model(saved)
    assert {node.name for node in saved.graph.node} == {"node\ufffd", "node\ufffd_0", "last/node\ufffd"}
