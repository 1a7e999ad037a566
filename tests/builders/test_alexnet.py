"""Tests Inference Engine's AlexNet and the layers that it needs, against OpenVINO's own ops."""

import runpy

import numpy as np
import onnx
import openvino
import pytest
from openvino import opset13 as ov

import opgraph as og
from opgraph import builders as b
from tests.support import ROOT, assert_same, op_names, run_openvino, run_ort


def random(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def in_openvino(function, x):
    parameter = ov.parameter(list(x.shape), np.float32)
    return run_openvino(openvino.Model([function(parameter)], [parameter]), [x])


def single(layer, shape, *blobs):
    """Return the graph of one layer on an input `x`. A blob of None leaves its port unconnected."""
    network = b.Network()
    layer_id = network.add_layer(layer, [network.add_layer(b.InputLayer("x").set_port(b.Port(shape)))])
    for port, blob in enumerate(blobs, 1):
        if blob is not None:
            network.connect(network.add_layer(b.ConstLayer("blob").set_data(blob)), layer_id, port)
    network.add_layer(b.OutputLayer("y"), [b.PortInfo(layer_id)])
    return network.build()


def assert_computes(graph, x, expected, folder):
    """Check the graph in the evaluator, as ONNX in ONNX Runtime, and as IR in OpenVINO."""
    feed = {graph.inputs[0].name: x}
    assert_same(og.evaluate(graph, feed), expected, atol=1e-6)
    onnx.checker.check_model(model := og.to_onnx(graph), full_check=True)
    assert_same(run_ort(model, feed), expected, atol=1e-6)
    og.save(graph, folder / "model.xml")
    assert_same(run_openvino(folder / "model.xml", feed), expected, atol=1e-6)


def reference_alexnet(x, blobs):
    def convolution(x, stride=1, pad=0, group=1):
        weights, biases = next(blobs), next(blobs)
        grouped = weights.reshape(group, -1, *weights.shape[1:])
        y = ov.group_convolution(x, grouped, [stride] * 2, [pad] * 2, [pad] * 2, [1, 1])
        return ov.relu(ov.add(y, biases[:, None, None]))

    def norm(x):
        return ov.lrn(x, np.int64([1]), 1e-4, 0.75, 1.0, 5)

    def pool(x):
        return ov.max_pool(x, [2, 2], [1, 1], [0, 0], [0, 0], [3, 3], "ceil").output(0)

    def dense(x):
        weights, biases = next(blobs), next(blobs)
        return ov.add(ov.matmul(ov.reshape(x, [1, -1], False), weights.reshape(len(biases), -1), False, True), biases)

    x = pool(norm(convolution(ov.add(x, next(blobs)[:, None, None]), stride=4)))
    x = pool(norm(convolution(x, pad=2, group=2)))
    x = pool(convolution(convolution(convolution(x, pad=1), pad=1, group=2), pad=1, group=2))
    return ov.softmax(dense(ov.relu(dense(ov.relu(dense(x))))), 1)


def test_alexnet(tmp_path):
    network = runpy.run_path(ROOT / "examples/alexnet.py")["network"]
    layers = network.get_layers()
    assert len(layers) == 41  # This and the sizes below are those that Inference Engine's tests expect.
    sizes = {layer.name: layer.output_ports[0].shape[2:] for layer in layers}
    names = ["conv1", "pool1", "conv2", "pool2", "conv5", "pool5"]
    assert [sizes[name] for name in names] == [[size, size] for size in (55, 27, 27, 13, 13, 6)]
    blobs = (layer.parameters["data"] for layer in layers if layer.type == "Const")
    x = 20 * random(1, 3, 227, 227)
    expected = in_openvino(lambda image: reference_alexnet(image, blobs), x)
    assert 10 < (expected[0] > 1e-4).sum() < 900  # Scores that are all equal, or saturated, would hide a fault.
    assert_computes(network.build(), x, expected, tmp_path)


@pytest.mark.parametrize(("region", "axes"), [("across_channels", [1]), (b.NormLayer.WITHIN_CHANNEL, [2, 3])])
@pytest.mark.parametrize("size", [3, 5])
def test_norm_is_the_lrn_of_openvino(region, axes, size, tmp_path):
    x = random(2, 7, 4, 6)
    layer = b.NormLayer("norm").set_size(size).set_alpha(2).set_beta(0.6).set_region(region)
    b.NormLayer.validate(layer)
    expected = in_openvino(lambda x: ov.lrn(x, np.int64(axes), 2.0, 0.6, 1.0, size), x)
    assert_computes(single(layer, ["N", 7, "H", "W"]), x, expected, tmp_path)


@pytest.mark.parametrize("shape", [[2, 3], [2, 3, 3], ["N", "C", 4, 3], None])
def test_scale_shift_works_along_the_channels(shape):
    x = random(2, 3, 4, 3) if shape is None or len(shape) == 4 else random(*shape)
    weights, biases = np.float32([2, 3, 5]), np.float32([[[10]], [[20]], [[30]]])
    last = np.moveaxis(x, 1, -1)
    cases = [((), last), ((weights,), last * weights), ((None, biases), last + biases.ravel())]
    cases += [((weights, biases), last * weights + biases.ravel()), ((weights[:1], biases[0]), last * 2 + 10)]
    for blobs, expected in cases:
        graph = single(b.ScaleShiftLayer("scale"), shape, *blobs)
        assert_same(og.evaluate(graph, {"x": x}), [np.moveaxis(expected, -1, 1)])


def test_scale_shift_does_not_broadcast_the_data():
    with pytest.raises(og.errors.ShapeError, match="the weights must have 1 element"):
        single(b.ScaleShiftLayer(), [2, 1, 4], random(3))
    with pytest.raises(og.OpgraphError):
        og.evaluate(single(b.ScaleShiftLayer(), [2, "C", 4], random(3)), {"x": random(2, 1, 4)})


def convolution():
    return b.ConvolutionLayer("conv").set_kernel([3, 2]).set_group(2).set_out_depth(6)


@pytest.mark.parametrize("blob_shape", [[6, 2, 3, 2], [72], [2, 6, 3, 2], [2, 3, 2, 3, 2]])
def test_a_convolution_reads_its_blob_in_order(blob_shape):
    x, weights, biases = random(1, 4, 5, 5), random(2, 3, 2, 3, 2), random(1, 6, 1, 1)
    (expected,) = in_openvino(lambda x: ov.group_convolution(x, weights, [1, 1], [0, 0], [0, 0], [1, 1]), x)
    for channels in 4, "C":
        graph = single(convolution(), [1, channels, 5, 5], weights.reshape(blob_shape), biases)
        assert_same(og.evaluate(graph, {"x": x}), [expected + biases])
        assert "Reshape" not in op_names(graph)


@pytest.mark.parametrize(("outputs", "blob_shape"), [(5, [60]), (5, [5, 12]), (5, [5, 3, 2, 2]), (0, [5, 3, 2, 2])])
def test_a_dense_layer_reads_its_blob_in_order(outputs, blob_shape):
    x, weights = random(2, 3, 2, 2), random(5, 12)
    for shape in ["N", 3, 2, 2], ["N", 3, "H", "W"]:
        graph = single(b.FullyConnectedLayer().set_output_num(outputs), shape, weights.reshape(blob_shape))
        assert_same(og.evaluate(graph, {"x": x}), [x.reshape(2, 12) @ weights.T])


@pytest.mark.parametrize(
    ("layer", "blobs", "message"),
    [
        (convolution(), [random(144)], "the weights must have 72 elements, found 144"),
        (convolution(), [random(72), random(5)], "the biases must have 6 elements"),
        (convolution(), [random(3, 2, 2, 6)], "transpose them"),
        (convolution(), [None, random(6)], "input port 1 is not connected"),
        (convolution().set_group(3), [random(72)], "4 channels cannot be divided into 3 groups"),
        (convolution().set_group(0), [random(72)], "group"),
        (convolution().set_out_depth(0), [random(72)], "set_out_depth"),
        (convolution().set_kernel([]), [random(8, 2, 3, 2)], "the output depth is 6"),
        (b.FullyConnectedLayer(), [random(300)], "set_output_num"),
        (b.FullyConnectedLayer().set_output_num(3), [random(100, 3)], "transpose them"),
        (b.FullyConnectedLayer().set_output_num(3), [random(600)], "must have 300 elements"),
    ],
)
def test_blobs_that_do_not_fit_are_refused(layer, blobs, message):
    with pytest.raises(og.OpgraphError, match=message):
        single(layer, [1, 4, 5, 5], *blobs)


def test_a_layer_is_validated_without_its_weights():
    image = b.Port([1, 4, 5, 5])
    for layer, shape in (convolution(), [1, 6, 3, 4]), (b.FullyConnectedLayer().set_output_num(7), [1, 7]):
        layer.validate(layer)
        layer.validate(layer.set_input_port(image).set_output_port(b.Port(shape)))
        with pytest.raises(og.errors.ShapeError, match="the output port declares"):
            layer.validate(layer.set_output_port(b.Port([1, 9, *shape[2:]])))
    b.FullyConnectedLayer.validate(b.FullyConnectedLayer())
