"""Each imported layer computes what OpenVINO does: when it is evaluated, as ONNX, and as IR again."""

import onnx
import openvino
import pytest

import opgraph as og
from opgraph.formats.openvino.layers.import_support import supported_layer_types
from tests.formats.openvino.layers import CASES, build
from tests.support import assert_same, run_openvino, run_ort


@pytest.mark.parametrize("name", list(CASES)[::2])
def test_layer(name, tmp_path):
    """This runs every second case. `make real-models` runs them all."""
    check_layer(name, tmp_path)


def check_layer(name, tmp_path):
    """Check one case of `layers.py` against OpenVINO's results for the original model."""
    model, feed = build(name)
    path = tmp_path / "theirs.xml"
    openvino.save_model(model, path, compress_to_fp16=False)
    graph, expected = og.load(path), run_openvino(path, feed)
    for value, array in zip(graph.outputs, expected):
        assert value.shape.rank == array.ndim
        assert all(dim.value in (None, size) for dim, size in zip(value.shape, array.shape))
    assert_same(og.evaluate(graph, feed), expected, atol=1e-4)
    converted = og.to_onnx(graph)
    onnx.checker.check_model(converted, full_check=True)
    assert_same(run_ort(converted, feed), expected, atol=1e-4)
    og.simplify(graph)
    og.save(graph, path)
    assert_same(run_openvino(path, feed), expected, atol=1e-4)


def test_every_layer_that_is_read_has_a_case():
    covered = {node.get_type_name().lower() for name in CASES for node in build(name)[0].get_ops()}
    assert {name.lower() for name in supported_layer_types()} <= covered
