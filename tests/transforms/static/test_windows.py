"""Convolutions and poolings see the real border at every size."""

import numpy as np
import pytest

import opgraph as og
from opgraph.errors import AdaptationError
from tests.support import op_counts, parse
from tests.transforms.static.support import check_static, count_masks

IMAGE_SIZES = {"N": (1, 2), "H": (1, 18), "W": (1, 19)}


def pooling(op, attributes):
    return f"(float[N, 2, H, W] x) => (float[?, ?, ?, ?] y) {{ y = {op} <kernel_shape = [3, 2], {attributes}> (x) }}"


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("AveragePool", "pads = [1, 1, 1, 0]"),
        ("AveragePool", "pads = [1, 0, 1, 1], strides = [2, 3], ceil_mode = 1, count_include_pad = 1"),
        ("AveragePool", "pads = [2, 1, 1, 1], dilations = [2, 2]"),
        ("AveragePool", 'auto_pad = "SAME_LOWER", strides = [2, 2]'),
        ("AveragePool", "strides = [3, 2]"),
        ("MaxPool", 'auto_pad = "SAME_UPPER", strides = [2, 1]'),
        ("MaxPool", "pads = [2, 1, 2, 1], dilations = [2, 2], strides = [2, 1], ceil_mode = 1"),
        ("LpPool", 'auto_pad = "SAME_UPPER", strides = [2, 2]'),
    ],
)
def test_poolings(op, attributes):
    sizes = IMAGE_SIZES | {"W": 5} if "SAME" in attributes else IMAGE_SIZES  # Those are slow to convert.
    check_static(pooling(op, attributes), sizes, opset=19, max_cases=12)


def test_windows_within_the_real_input_cost_nothing():
    static = check_static(pooling("AveragePool", "strides = [2, 2]"), {"N": 1, "H": (3, 6), "W": (2, 7)})
    assert op_counts(static.graph) == {"AveragePool": 1}


def test_same_padding_on_which_runtimes_disagree_is_refused():
    graph = og.load(parse(pooling("AveragePool", 'auto_pad = "SAME_UPPER", strides = [1, 4]'), 18))
    with pytest.raises(AdaptationError, match="runtimes disagree on SAME padding"):
        og.make_static(graph, IMAGE_SIZES)


@pytest.mark.parametrize("attributes", ["pads = [1, 1, 1, 1], storage_order = 1", 'auto_pad = "SAME_LOWER"'])
def test_the_indices_of_maxima_count_through_the_real_tensor(attributes):
    text = f"""(float[N, 2, H, W] x) => (float[?, ?, ?, ?] y, int64[?, ?, ?, ?] indices) {{
        y, indices = MaxPool <kernel_shape = [3, 2], strides = [2, 2], {attributes}> (x) }}"""
    check_static(text, IMAGE_SIZES | {"H": 4}, max_cases=8)


@pytest.mark.parametrize(
    ("op", "attributes", "least", "masks"),
    [
        ("Conv", 'auto_pad = "SAME_UPPER"', 1, 1),
        ("Conv", 'auto_pad = "SAME_LOWER"', 1, 1),
        ("ConvTranspose", "pads = [1, 0, 1, 1], output_padding = [1, 0]", 1, 1),
        ("ConvTranspose", 'auto_pad = "SAME_UPPER"', 1, 0),
        ("ConvTranspose", "output_shape = [8, 7]", 3, 1),
    ],
)
def test_convolutions(op, attributes, least, masks):
    text = f"""(float[N, 2, H, W] x, float[2, 2, 3, 4] w, float[2] b) => (float[?, ?, ?, ?] y) {{
        y = {op} <strides = [2, 3], {attributes}> (x, w, b) }}"""
    assert count_masks(check_static(text, {"N": (1, 2), "H": (least, 10), "W": (least, 11)}, max_cases=12)) == masks


def test_padding_is_masked_with_a_computed_zero_point():
    text = """(uint8[1, 1, T] x, uint8 zero) => (int32[1, 1, ?] y) <uint8[1, 1, 3] w = {1, 2, 3}> {
        y = ConvInteger <pads = [1, 1]> (x, w, zero) }"""

    def make_feeds(_model, sizes, rng):
        return {"x": rng.integers(0, 200, (1, 1, sizes["T"]), np.uint8), "zero": np.array(77, np.uint8)}

    check_static(text, {"T": (1, 5)}, make_feeds=make_feeds)


def test_inference_does_not_follow_clamped_indices_that_depend_on_data():
    """Simplifying the formula of each index would take most of the time that a strided network needs."""
    size = og.parameter("size", "int32", [1]).astype("int64")
    few, many = (og.ops.Min()(np.arange(count), size) for count in (2, 9))
    graph = og.Graph(size.node.inputs, [few, many])
    assert None not in graph.outputs[0].tensor_type.elements
    assert not any(isinstance(x, og.Dim) and x.is_clamped for x in graph.outputs[1].tensor_type.elements or ())


def test_same_padding_of_a_convolution_that_skips_inputs_is_refused():
    text = """(float[1, 1, T] x, float[1, 1, 2] w) => (float[1, 1, ?] y) {
        y = Conv <auto_pad = "SAME_UPPER", strides = [7]> (x, w) }"""
    with pytest.raises(AdaptationError, match="runtimes disagree on SAME padding"):
        check_static(text, {"T": (1, 14)})
    check_static(text.replace("[7]", "[3]"), {"T": (1, 6)})


def test_a_max_pool_tells_a_window_of_pads_from_one_of_minus_infinity():
    text = """(float[1, 8, T] x) => (float[?, ?, ?] y) { a = Relu(x) b = Log(a)
        y = MaxPool <kernel_shape = [2], pads = [1, 1], dilations = [2]> (b) }"""
    check_static(text, {"T": (1, 5)})
