"""These tests cover whole IR files: round trips, unknown layers, version 10, and the metadata in `rt_info`."""

import numpy as np
import onnx
import openvino
import pytest
from openvino import opset13

import opgraph as og
from opgraph import ops
from tests.support import assert_same, parse, run_openvino, run_ort

X = np.random.default_rng(0).standard_normal((2, 4, 6, 6), "f")
# Each case is a function that builds an OpenVINO layer on an input like X.
LAYERS = {
    "prelu": lambda x: opset13.prelu(x, np.float32([1, 2, 3, 4])),
    "strided_slice": lambda x: opset13.strided_slice(x, [0, 1, 5], [1, 3, 0], [1, 1, -2], [1, 0, 0], [1, 0, 1]),
    "variadic_split": lambda x: opset13.variadic_split(x, 2, [1, -1]).output(1),
    "floor_division": lambda x: opset13.divide(
        opset13.convert(opset13.multiply(x, np.float32(9)), "i64"), np.int64(-4)
    ),
    "lrn": lambda x: opset13.lrn(x, [1], 0.1, 0.75, 1.0, 3),
    "depth_to_space": lambda x: opset13.depth_to_space(x, "depth_first", 2),
    "hsigmoid": opset13.hsigmoid,
    "mvn": lambda x: opset13.mvn(x, [2, 3], True, 0.1, "outside_sqrt"),
    "pad": lambda x: opset13.pad(x, [0, 0, 1, 2], [0, 0, 2, 0], "reflect"),
    "grouped_transpose": lambda x: opset13.group_convolution_backprop_data(x, X.reshape(2, 2, 8, 3, 3), [2, 2]),
    "adaptive": lambda x: opset13.adaptive_avg_pool(x, np.int32([4, 5])),
    "interpolate": lambda x: opset13.interpolate(x, [9, 4], "linear_onnx", "sizes", axes=[2, 3]),
}


def save_ir(path, make, shape=X.shape):
    """Save the layer that `make` builds, with a second input name, a layout and some `rt_info`. Return the path."""
    x = opset13.parameter(openvino.PartialShape(shape), np.float32, name="x")
    x.output(0).set_names({"x", "alias,with comma"})
    result = make(x)
    model = openvino.Model([result if isinstance(result, openvino.Output) else result.output(0)], [x])
    model.set_rt_info("kept", ["notes", "author"])
    x.set_layout(openvino.Layout("NCHW"))
    openvino.save_model(model, path, compress_to_fp16=False)
    return path


@pytest.mark.parametrize("name", LAYERS)
def test_layers_in_and_out(name, tmp_path):
    graph = og.load(save_ir(tmp_path / "a.xml", LAYERS[name]))
    expected = run_openvino(tmp_path / "a.xml", {"x": X})
    assert_same(og.evaluate(graph, {"x": X}), expected)
    og.save(graph, tmp_path / "b.xml")
    assert_same(run_openvino(tmp_path / "b.xml", {"x": X}), expected)


def test_an_unknown_layer_survives_with_names_intervals_and_rt_info(tmp_path):
    path = save_ir(tmp_path / "a.xml", lambda x: opset13.relu(opset13.roll(x, [1], [2], name="spin")), "[1..8,4,?,6]")
    graph = og.load(path)
    assert str(graph.value("alias,with comma").shape) == "[1..8, 4, ?, 6]"
    assert str(graph.outputs[0].shape) == "[?, 4, ?, 6]"
    expected = run_openvino(path, {"x": X})
    og.save(graph, path)
    assert_same(run_openvino(path, {"x": X}), expected)
    model = openvino.Core().read_model(path)
    assert model.get_rt_info(["notes", "author"]).astype(str) == "kept"
    assert str(model.get_parameters()[0].get_layout()) == "[N,C,H,W]"
    assert model.input().names == {"x", "alias,with comma"} and str(model.input().partial_shape) == "[1..8,4,?,6]"
    with pytest.raises(og.errors.FormatError, match="Roll 'spin'"):
        og.to_onnx(graph)


def test_version_10(tmp_path):
    path = save_ir(tmp_path / "a.xml", lambda x: opset13.relu(x, name="out"))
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


@pytest.mark.parametrize("has_names", [True, False])
def test_version_10_keeps_the_interface_that_openvino_gives_it(has_names, tmp_path):
    x = opset13.parameter([2, 3], np.float16, name="input")
    top = opset13.topk(x, 2, 1, "max", "value", "i64", name="top")
    flags = opset13.less(x, np.float16(1), name="less")
    outputs = [*top.outputs(), flags.output(0)]
    for index, port in enumerate([x.output(0), *outputs]):
        port.set_names({f"tensor{index}"} if has_names else set())
    old, new = tmp_path / "old.xml", tmp_path / "new.xml"
    openvino.save_model(openvino.Model(outputs, [x]), old, compress_to_fp16=False)
    old.write_text(old.read_text().replace('version="11"', 'version="10"').replace("output_names", "unused"))
    graph, array = og.load(old), np.float32([[0, 2, 1], [5, -3, 4]])
    og.save(graph, new)
    before, after = (openvino.Core().read_model(path) for path in (old, new))
    for old_port, port in zip([*before.inputs, *before.outputs], [*after.inputs, *after.outputs], strict=True):
        assert port.element_type == old_port.element_type and port.names >= old_port.names
    assert_same(og.evaluate(graph, {graph.inputs[0].name: array}), run_openvino(old, [array]))
    assert_same(run_openvino(new, [array]), run_openvino(old, [array]))


def test_metadata_and_the_defaults_of_inputs_come_back(tmp_path):
    model = parse("(float[N] w, float[2] x) => (float[2] y) <float[2] w = {3, 4}> { y = Mul(x, w) }")
    graph, feed = og.load(model), {"x": np.float32([1, 2])}
    graph.metadata = {"names": "cat\n<dog>", "a b/c": "", "info": "x"}
    path = tmp_path / "a.xml"
    og.save(graph, path)
    assert openvino.Core().read_model(path).get_rt_info(["framework"]).value == graph.metadata
    assert_same(run_openvino(path, feed), run_ort(model, feed))
    reloaded = og.load(path)
    assert reloaded.metadata == graph.metadata
    assert [(value.name, value.shape) for value in reloaded.inputs] == [("w", ["N"]), ("x", [2])]
    for inputs in feed, feed | {"w": np.float32([7])}:
        assert_same(run_ort(reloaded, inputs), run_ort(model, inputs))
    del reloaded.metadata["names"]
    reloaded.freeze_defaults()
    og.save(reloaded, path)
    assert og.load(path).metadata == reloaded.metadata and len(og.load(path).inputs) == 1


def test_denotations_and_quantization_annotations_come_back(tmp_path):
    model = parse("(float[2] x) => (float[2] y) <float scale = {0.5}> { a = Relu(x) b = Identity(a) y = Neg(b) }")
    model.graph.input[0].type.denotation = "AUDIO"
    model.graph.quantization_annotation.add(tensor_name="b").quant_parameter_tensor_names.add(key="S", value="scale")
    path = tmp_path / "a.xml"
    og.save(og.load(model), path)
    og.save(og.load(path), path)
    feed, reloaded = {"x": np.float32([1, -2])}, og.to_onnx(og.load(path)).graph
    assert_same(run_openvino(path, feed), run_ort(model, feed))
    assert reloaded.input[0].type.denotation == "AUDIO"
    assert reloaded.quantization_annotation == model.graph.quantization_annotation
    assert [(tensor.name, onnx.numpy_helper.to_array(tensor)) for tensor in reloaded.initializer] == [("scale", 0.5)]
