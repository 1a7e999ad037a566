"""A padded model takes any size, and equals padding, running and cropping by hand."""

import json

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import ops
from opgraph.cli import main
from tests import adapting
from tests.support import assert_same, corpus, needs_shared, parse, run_ort


@needs_shared
@pytest.mark.parametrize("mode", ["edge", "reflect", "constant"])
def test_unet(mode):
    shapes = [(1, 3, 1, 2), (2, 3, 16, 32), (1, 3, 17, 31), (1, 3, 5, 50)]
    adapting.check_padding(corpus("unet_trace")[0], shapes, 16, mode)


def blocks():
    x, mask = (og.parameter(name, "float32", ["N", 1, "H", "W"]) for name in ("x", "mask"))
    small = ops.SpaceToDepth(blocksize=4)(x * mask)
    outputs = {"small": small, "large": ops.DepthToSpace(blocksize=4)(ops.Tile()(small, [1, 1, 2, 1]))}
    outputs |= {"flat": ops.Flatten()(small), "mean": ops.ReduceMean()(small, [2, 3])}
    for name, value in outputs.items():
        value.name = name
    return og.Graph([x, mask], outputs.values())


def test_multiples_and_fractions_are_cropped_and_the_rest_is_reported():
    report = og.accept_any_size(graph := blocks())
    assert report.cropped == {"small": (2, 3), "large": (2, 3)} and report.left == ("flat", "mean")
    x = np.random.default_rng(0).standard_normal((1, 1, 5, 10), "f")
    by_hand = np.pad(x, [(0, 0), (0, 0), (0, 3), (0, 2)], "edge")
    small, large, *rest = run_ort(blocks(), {"x": by_hand, "mask": by_hand})
    assert_same(run_ort(graph, {"x": x, "mask": x}), [small[:, :, :2, :3], large[:, :, :10, :10], *rest])


def test_a_least_size_and_a_remainder():
    x = og.parameter("x", "float32", [1, 1, "T"])
    y = ops.MaxPool(kernel=[9])(x)[:, :, 2:].reshape(1, -1, 4)
    valid = og.valid_sizes(graph := og.Graph([x], [y]))
    size = og.accept_any_size(graph).padded["T"]
    for length in range(1, 40):
        assert size.evaluate({"T": length}) == next(t for t in range(max(length, 10), 99) if valid.accepts({"T": t}))


def test_an_upper_limit_is_reported_and_nothing_changes():
    x = og.parameter("x", "float32", ["S", 2])
    graph = og.Graph([x], [x + ops.Gather()(np.ones((512, 2), "f"), ops.Range()(0, x.shape[0], 1))])
    before, report = graph.revision, og.accept_any_size(graph)
    assert report.limits == ("S <= 512",) and not report.padded and graph.revision == before
    assert "no matter of padding" in str(report)


def test_a_branch_that_would_fail_at_the_padded_size_goes():
    model = parse("""(float[N] x, float[3] three, float[2] two) => (float[?] y, float[?] z) <bool no = {0}> {
        y = Concat<axis = 0>(x, x)  both = Constant<value_ints = [2, 3]>()  rows = Reshape(y, both)
        z = If(no) <then_branch = a () => (float[?] p) { p = Add(x, two) },
                    else_branch = b () => (float[?] q) { q = Add(x, three) }> }""")
    og.accept_any_size(graph := og.load(model))
    feed = {"x": np.float32([1, 2]), "three": np.float32([1, 1, 1]), "two": np.float32([0, 0])}
    assert run_ort(graph, feed)[1].tolist() == [2, 3, 3] and not any(node.subgraphs for node in graph.nodes)


def test_the_command(tmp_path, capsys):
    og.save(blocks(), source := tmp_path / "in.onnx", opset=13)
    assert main(["pad", str(source), str(tmp_path / "out.onnx"), "--mode", "constant", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["left"] == ["flat", "mean"]
    onnx.checker.check_model(result := onnx.load(tmp_path / "out.onnx"), full_check=True)
    assert result.opset_import[0].version == 13
    assert main(["pad", str(source), str(tmp_path / "no.onnx"), "--mode", "wrap"]) == 2
