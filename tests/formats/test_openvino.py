import numpy as np
import openvino
import openvino.opset13 as theirs
import pytest

import opgraph as og
from opgraph import ops
from tests.support import assert_same, run_openvino

X = np.random.default_rng(0).standard_normal((2, 4, 6, 6), "f")
LAYERS = {
    "prelu": lambda x: theirs.prelu(x, np.float32([1, 2, 3, 4])),
    "strided_slice": lambda x: theirs.strided_slice(x, [0, 1, 5], [1, 3, 0], [1, 1, -2], [1, 0, 0], [1, 0, 1]),
    "variadic_split": lambda x: theirs.variadic_split(x, 2, [1, -1]).output(1),
    "floor_division": lambda x: theirs.divide(theirs.convert(theirs.multiply(x, np.float32(9)), "i64"), np.int64(-4)),
    "lrn": lambda x: theirs.lrn(x, [1], 0.1, 0.75, 1.0, 3),
    "depth_to_space": lambda x: theirs.depth_to_space(x, "depth_first", 2),
    "hsigmoid": theirs.hsigmoid,
    "mvn": lambda x: theirs.mvn(x, [2, 3], True, 0.1, "outside_sqrt"),
    "pad": lambda x: theirs.pad(x, [0, 0, 1, 2], [0, 0, 2, 0], "reflect"),
    "grouped_transpose": lambda x: theirs.group_convolution_backprop_data(x, X.reshape(2, 2, 8, 3, 3), [2, 2]),
    "adaptive": lambda x: theirs.adaptive_avg_pool(x, np.int32([4, 5])),
    "interpolate": lambda x: theirs.interpolate(x, [9, 4], "linear_onnx", "sizes", axes=[2, 3]),
}


def saved(path, make, shape=X.shape):
    x = theirs.parameter(openvino.PartialShape(shape), np.float32, name="x")
    x.output(0).set_names({"x", "alias,with comma"})
    made = make(x)
    model = openvino.Model([made if isinstance(made, openvino.Output) else made.output(0)], [x])
    model.set_rt_info("kept", ["notes", "author"])
    x.set_layout(openvino.Layout("NCHW"))
    openvino.save_model(model, path, compress_to_fp16=False)
    return path


@pytest.mark.parametrize("name", LAYERS)
def test_layers_in_and_out(name, tmp_path):
    graph = og.load(saved(tmp_path / "a.xml", LAYERS[name]))
    expected = run_openvino(tmp_path / "a.xml", {"x": X})
    assert_same(og.evaluate(graph, {"x": X}), expected)
    og.save(graph, tmp_path / "b.xml")
    assert_same(run_openvino(tmp_path / "b.xml", {"x": X}), expected)


def test_an_unknown_layer_survives_with_names_intervals_and_rt_info(tmp_path):
    path = saved(tmp_path / "a.xml", lambda x: theirs.relu(theirs.roll(x, [1], [2], name="spin")), "[1..8,4,?,6]")
    graph = og.load(path)
    assert (
        str(graph.value("alias,with comma").shape) == "[1..8, 4, ?, 6]"
        and str(graph.outputs[0].shape) == "[?, 4, ?, 6]"
    )
    expected = run_openvino(path, {"x": X})
    og.save(graph, path)
    assert_same(run_openvino(path, {"x": X}), expected)
    model = openvino.Core().read_model(path)
    assert (
        model.get_rt_info(["notes", "author"]).astype(str) == "kept"
        and str(model.get_parameters()[0].get_layout()) == "[N,C,H,W]"
    )
    assert model.input().names == {"x", "alias,with comma"} and str(model.input().partial_shape) == "[1..8,4,?,6]"
    with pytest.raises(og.errors.FormatError, match="Roll 'spin'"):
        og.to_onnx(graph)


def test_version_10(tmp_path):
    path = saved(tmp_path / "a.xml", lambda x: theirs.relu(x, name="out"))
    path.write_text(
        path.read_text()
        .replace('version="11"', 'version="10"')
        .replace(" names=", " unused=")
        .replace("output_names", "unused")
    )
    assert_same([og.evaluate(og.load(path), {"x": X})["out"]], [np.maximum(X, 0)])


def test_an_op_without_a_layer_is_named(tmp_path):
    x = og.parameter("x", "float32", [2, 2])
    with pytest.raises(og.errors.FormatError, match="Det 'volume'"):
        og.save(og.Graph([x], [ops.Det()(x, name="volume")]), tmp_path / "a.xml")
    assert not list(tmp_path.iterdir())
