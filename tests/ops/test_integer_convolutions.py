"""Tests that integer convolutions stay exact when they are converted or batched, or else are refused.

A target that lacks these ops must compute them in float32, which holds integers exactly only up to 2**24.
"""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from tests.support import op_names, parse, run_openvino, run_ort


def large_sums(op_class, group=1, channels=256):
    """Return a graph of one integer convolution, and a feed. With 256 channels, its sums are about 2**26."""
    rng = np.random.default_rng(0)
    data = rng.integers(200, 256, (1, channels * group, 4, 4), np.uint8)
    w = rng.integers(200, 256, (4, channels, 3, 3), np.uint8)
    x = og.parameter("x", "uint8", data.shape)
    if op_class is ops.ConvInteger:
        y = op_class(group=group)(x, w, np.uint8(3), np.uint8(5))
    else:  # The bias cancels most of the first sum of each filter, so that an error of one unit shows.
        patches = data[0, :, :3, :3].reshape(group, -1).repeat(4 // group, 0).astype(np.int64)
        bias = (100 - (patches * w.reshape(4, -1)).sum(1)).astype(np.int32)
        one, zero = np.float32(1), np.uint8(0)
        y = op_class(group=group)(x, one, zero, w, one, zero, one, zero, bias)
    return og.Graph([x], [y]), {"x": data}


@pytest.mark.parametrize("op_class", [ops.ConvInteger, ops.QLinearConv])
@pytest.mark.parametrize("group", [1, 2])
def test_sums_past_float32_stay_exact_in_an_ir(op_class, group, tmp_path):
    graph, feed = large_sums(op_class, group)
    path = tmp_path / "model.xml"
    og.save(graph, path)
    np.testing.assert_array_equal(run_openvino(path, feed)[0], run_ort(graph, feed)[0])


def test_sums_past_float32_stay_exact_at_an_old_opset():
    graph, feed = large_sums(ops.ConvInteger)
    np.testing.assert_array_equal(run_ort(og.to_onnx(graph, opset=9), feed)[0], run_ort(graph, feed)[0])


def test_small_sums_need_one_convolution():
    graph, _ = large_sums(ops.ConvInteger, channels=16)
    assert [node.op_type for node in og.to_onnx(graph, opset=9).graph.node].count("Conv") == 1


def test_a_channel_that_is_too_much_for_float32_is_refused():
    x = og.parameter("x", "uint8", [1, 1, 400])
    graph = og.Graph([x], [ops.ConvInteger()(x, np.full((1, 1, 300), 255, np.uint8))])
    with pytest.raises(og.errors.FormatError, match="ConvInteger"):
        og.to_onnx(graph, opset=9)


@pytest.mark.parametrize(
    ("node", "by_sample"),
    [
        ("ConvInteger(x, w, zero, {})", "uint8[1] per_sample"),
        ("QLinearConv(x, {}, zero, w, one, zero, one, zero)", "float[1] per_sample"),
    ],
)
def test_a_batch_keeps_the_op_or_is_refused(node, by_sample):
    def batched(operand):
        """Return the batched model in which `operand` fills the gap in the node's inputs."""
        constants = "<uint8[1, 1, 2] w = {1, 2}, uint8 zero = {0}, float one = {1}>"
        text = f"(uint8[1, 1, 4] x, {by_sample}) => (y) {constants} {{ y = {node.format(operand)} }}"
        return og.make_batched(og.load(parse(text)))

    name = node.partition("(")[0]
    assert name in op_names(batched("zero" if name == "ConvInteger" else "one"))
    with pytest.raises(og.errors.AdaptationError, match=name):
        batched("per_sample")
