"""Tests pictures of modules: what the boxes say, how they are connected, and when the command draws them."""

import re
import shutil
import xml.etree.ElementTree as ET

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import ops
from opgraph.cli import main
from opgraph.formats import to_dot
from tests.cli.test_field import BRANCHES
from tests.support import parse


def picture(graph, **options):
    """Return the lines of each box by its first line, and the edges as pairs of first lines."""
    source = to_dot(graph, **options)
    labels = {key: text.split(r"\n") for key, text in re.findall(r'(m\d+) \[label="(.*?)" ', source)}
    edges = {(labels[a][0], labels[b][0]) for a, b in re.findall(r"(m\d+) -> (m\d+)", source)}
    return {lines[0]: lines[1:] for lines in labels.values()}, edges


def layers(*names, rows="N"):
    """Return a chain of MatMuls of these names, each with 16 weights."""
    y = x = og.parameter("x", "float32", [rows, 4])
    for index, name in enumerate(names):
        y = ops.MatMul()(y, np.full((4, 4), index, "f"), name=name)
        y.name = f"t{index}"
    return og.Graph([x], [y])


NETWORK = "/enc/a/MatMul", "/enc/b/MatMul", "/dec/a/MatMul", "/dec/b/MatMul"


def test_a_box_has_its_shapes_and_its_cost():
    boxes, edges = picture(layers(*NETWORK), modules=1, sizes={"N": 3})
    assert boxes["enc"] == ["in [3, 4]", "out [3, 4]", "2 nodes, 32 parameters", f"multiply-accumulates: {2 * 3 * 16}"]
    assert edges == {("x", "enc"), ("enc", "dec"), ("dec", "t3")}
    assert picture(layers(*NETWORK), modules=10**9)[0].keys() == {"x", "enc/a", "enc/b", "dec/a", "dec/b", "t3"}


def test_around_counts_boxes():
    assert picture(layers(*NETWORK), modules=2, around="t1", depth=1)[0].keys() == {"enc/a", "enc/b", "dec/a"}


def test_unnamed_nodes_inside_a_module_are_drawn_as_part_of_it():
    boxes, edges = picture(layers("/enc/MatMul", "", "/enc/MatMul_1", "", "/dec/MatMul", rows=None), modules=1)
    assert "3 nodes, 48 parameters" in boxes["enc"]
    assert edges == {("x", "enc"), ("enc", "MatMul"), ("MatMul", "dec"), ("dec", "t4")}


def test_a_model_without_modules_is_cut_into_runs():
    for depth, length in (1, 8), (2, 4):
        source = to_dot(layers(*[""] * 64), modules=depth)
        assert source.count(f'"{length} MatMul') == 64 // length == source.count("->") - 1


def test_a_subgraph_takes_one_level():
    graph = og.load(onnx.parser.parse_model(BRANCHES))
    assert "cluster" not in to_dot(graph, modules=1) and "4 nodes" in picture(graph, modules=1)[0]["If"]
    assert {("x", "MaxPool"), ("MaxPool", "If")} <= picture(graph, modules=2)[1]
    assert "then_branch of If" in to_dot(graph, modules=2)


def test_a_faulty_model_is_drawn_without_costs():
    graph = og.load(parse("(float[2, 3] x) => (float[?, ?] y) { y = MatMul(x, x) }", opset=17, ir_version=8))
    source = to_dot(graph, modules=1)
    assert "fails at MatMul" in source and "Costs are not shown" in source and "multiply" not in source


def test_sizes_that_fail_mark_their_box_and_give_no_costs():
    x = og.parameter("x", "float32", [1, 1, "T"])
    graph = og.Graph([x], [ops.Conv()(x, np.ones((1, 1, 5), "f"), name="/stem/Conv")])
    assert picture(graph, modules=1)[0]["Conv"][-1] == "needs T >= 5"
    source = to_dot(graph, modules=1, sizes={"T": 3})
    assert "fails at Conv '/stem/Conv'" in source and "multiply" not in source


def test_a_negative_depth_is_refused():
    with pytest.raises(og.errors.UsageError, match="0 for every node"):
        to_dot(layers(*NETWORK), modules=-1)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs graphviz")
def test_names_stay_text(tmp_path):
    names = ["<b>&amp;", 'a"];\\N\\']
    og.draw(layers(*(f"/{name}/MatMul" for name in names)), tmp_path / "m.svg", modules=1)
    assert set(names) <= {element.text for element in ET.parse(tmp_path / "m.svg").iter()}


def test_a_large_model_is_drawn_by_module_unless_told_otherwise(tmp_path, capsys):
    model, out = tmp_path / "m.onnx", tmp_path / "m.dot"
    og.save(layers(*(f"/block.{index // 100}/fc.{index}/MatMul" for index in range(301))), model)

    def draw(*options):
        assert main(["draw", str(model), str(out), *options]) == 0
        return out.read_text().count("->"), capsys.readouterr().out

    edges, note = draw()
    assert edges == 5 and "301 nodes" in note and "--modules 1" in note and "--modules 0 draws every node" in note
    assert draw("--modules", "0") == (302, f"Wrote {out}.\n")
    assert draw("--around", "t9", "--depth", "1") == (2, f"Wrote {out}.\n")
