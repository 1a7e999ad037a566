"""These tests check what pictures of graphs show, and that names from a model stay plain text in them."""

import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from opgraph.formats import to_dot
from tests.support import parse

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="graphviz is not installed")
# These names have characters that are special in DOT, HTML or XML, or that are not ASCII.
AWKWARD_NAMES = ['say "hi"', "<b>bold</b>", "a & b &amp; c", "two\nlines", "池化, é", "back\\N\\"]


def graph_with_name(name):
    """Return a small graph that uses `name` for its input and in the name of its pooling node."""
    x = og.parameter(name, "float32", ["N", 1, "L"])
    pooled = ops.MaxPool(kernel=[3])(x, name=f"{name} pool")
    pooled.name = "pooled"
    return og.Graph([x], [ops.Reshape()(ops.Relu()(pooled * np.float32([[2]])), ops.Shape()(pooled))])


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_stay_text_in_xml(name, tmp_path):
    og.save(graph_with_name(name), tmp_path / "m.xml")
    graph = og.load(tmp_path / "m.xml")
    assert graph.inputs[0].name == name and graph.value("pooled").node.name == f"{name} pool"


@needs_dot
@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_stay_text_in_pictures(name, tmp_path):
    og.draw(graph_with_name(name), tmp_path / "m.svg")
    texts = [element.text for element in ElementTree.parse(tmp_path / "m.svg").iterfind(".//{*}text")]
    assert set(name.split("\n")) <= set(texts)


@pytest.mark.parametrize("modules", [0, 1])
def test_conditions_are_worded_as_by_the_sizes_command(modules):
    model = parse("""(float[sequence_length] x, float[512] table) => (y) <int64[1] zero = {0}> {
        length = Shape(x)
        positions = Slice(table, zero, length)
        y = Add(x, positions)
    }""")
    text = to_dot(og.load(model), modules=modules)
    assert text.count("needs") == 1 and 'needs sequence_length <= 512"' in text


def test_what_is_shown():
    graph = graph_with_name("x")
    text = to_dot(graph)
    assert "kernel=(3,)" in text and "needs L >= 3" in text and "[N, 1, L - 2]" in text and "Constant" not in text
    assert "color=red" in to_dot(graph, sizes={"L": 2}) and "color=red" not in to_dot(graph, sizes={"L": 3})
    assert "Shape" in text and "Shape" not in to_dot(graph, shape_ops=False)
    near = to_dot(graph, around="pooled", depth=1)
    assert "Mul" in near and "Relu" not in near


def test_without_graphviz(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    og.draw(graph_with_name("x"), tmp_path / "m.dot")
    with pytest.raises(og.errors.FormatError, match="apt install graphviz"):
        og.draw(graph_with_name("x"), tmp_path / "m.png")
    assert [path.name for path in tmp_path.iterdir()] == ["m.dot"] and graph_with_name("x")._repr_svg_() is None


@needs_dot
def test_notebooks():
    assert "<svg" in graph_with_name("x")._repr_svg_()
    assert r"\left\lfloor" in og.PartialShape(["H//2"])._repr_latex_()
    picture = ElementTree.fromstring(ops.Window([2], [2], (), [1], [1], rounding_type="ceil").draw(5))
    assert len(picture.findall("{*}rect")) == 1 + 7 + 4 * 2
