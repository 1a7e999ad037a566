"""Ops that read an image at computed positions, and Fourier transforms, at every real size."""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import ops
from opgraph.errors import AdaptationError
from tests.support import needs, op_counts, parse, run_ort
from tests.transforms.static.support import check_static, random_feeds

SIZES = {"N": (1, 2), "H": (2, 5), "W": (2, 4)}


@pytest.mark.parametrize(
    ("image", "attributes"),
    [
        ("H, W", 'mode = "linear"'),
        ("H, W", 'mode = "nearest", padding_mode = "reflection", align_corners = 1'),
        ("4, 3", 'mode = "cubic", padding_mode = "border"'),
    ],
)
def test_grid_sample(image, attributes):
    text = f"""(float[N, 2, {image}] x, float[N, W, H, 2] grid) => (float[?, ?, ?, ?] y) {{
        y = GridSample <{attributes}> (x, grid) }}"""
    static = check_static(text, SIZES, opset=20)
    assert ("GridSample" in op_counts(static.graph)) == (image == "4, 3")


def test_affine_grid():
    text = """(float[N, 2, H, W] x, float[N, 2, 3] theta) => (float[?, ?, ?, ?] y) {
        size = Shape(x) y = AffineGrid(theta, size) }"""
    check_static(text, SIZES, opset=20)


def roi_align(image, attributes):
    return f"""(float[N, 2, {image}] x, float[R, 4] boxes, int64[R] images) => (float[?, ?, ?, ?] y) {{
        y = RoiAlign <output_height = 2, output_width = 3, spatial_scale = 0.5, {attributes}> (x, boxes, images) }}"""


def region_feeds(model, sizes, rng):
    boxes = np.sort(rng.uniform(-3, 14, (sizes["R"], 2, 2)), axis=1).reshape(-1, 4).astype(np.float32)
    return random_feeds(model, sizes, rng) | {"boxes": boxes, "images": rng.integers(0, sizes["N"], sizes["R"])}


@pytest.mark.parametrize(
    "attributes",
    ["sampling_ratio = 2", 'sampling_ratio = 1, mode = "max", coordinate_transformation_mode = "output_half_pixel"'],
)
def test_roi_align(attributes):
    check_static(roi_align("H, W", attributes), SIZES | {"R": (1, 3)}, make_feeds=region_feeds)


def test_roi_align_without_a_sampling_ratio_needs_an_image_of_fixed_size():
    check_static(roi_align("4, 5", "sampling_ratio = 0"), {"N": (1, 2), "R": (1, 3)}, make_feeds=region_feeds)
    with pytest.raises(AdaptationError, match="needs a sampling_ratio"):
        og.make_static(og.load(parse(roi_align("H, W", "sampling_ratio = 0"), 18)), SIZES | {"R": 2})


def test_deformable_convolution():
    text = """(float[N, 2, H, W] x, float[3, 2, 3, 1] w, float[N, 6, H, W] offset) => (float[?, ?, ?, ?] y) {
        y = DeformConv <pads = [1, 0, 1, 0]> (x, w, offset) }"""
    check_static(text, SIZES, opset=19)


def test_col2im():
    text = """(float[N, 4, H, W] x) => (float[?, ?, ?, ?] y) <int64[3] flat = {0, 0, -1}, int64[2] block = {2, 2}> {
        columns = Reshape(x, flat) windows = Shape <start = 2> (x) image = Add(windows, windows)
        y = Col2Im <strides = [2, 2]> (columns, image, block) }"""
    check_static(text, SIZES)


def test_max_unpool():
    text = """(float[N, 2, H, W] x) => (float[?, ?, ?, ?] y) {
        maxima, indices = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
        shape = Shape(x) y = MaxUnpool <kernel_shape = [2, 2], strides = [2, 2]> (maxima, indices, shape) }"""
    check_static(text, SIZES)


@pytest.mark.parametrize("op", [ops.AdaptiveAvgPool(output_size=[3, 2]), ops.AdaptiveMaxPool(output_size=[-1, 4])])
def test_adaptive_poolings(op):
    x = og.parameter("x", "float32", [1, 2, "H", "W"])
    graph = og.Graph([x], [op(x)])
    original = og.to_onnx(graph)
    report = og.make_static(graph, {"H": (1, 15), "W": (1, 17)})
    for shape in (1, 1), (2, 7), (4, 3), (15, 17):
        feeds = {"x": -np.random.default_rng(0).random((1, 2, *shape), np.float32)}
        (actual,) = report.run(lambda padded: run_ort(graph, padded), feeds)
        np.testing.assert_allclose(actual, run_ort(original, feeds)[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("parts", "attributes", "length"),
    [
        (1, "onesided = 1", ""),
        (2, "inverse = 1", ""),
        (2, "inverse = 1, onesided = 1", ""),
        (1, "onesided = 1", "six"),
        (2, "inverse = 0", "computed"),
    ],
)
def test_dft(parts, attributes, length):
    text = f"""(float[N, T, 2, {parts}] x) => (float[?, ?, ?, ?] y) <int64 six = {{6}}, int64 zero = {{0}}> {{
        shape = Shape(x) batch = Gather(shape, zero) computed = Add(batch, six)
        y = DFT <axis = 1, {attributes}> (x, {length}) }}"""
    check_static(text.replace("(x, )", "(x)"), {"N": (1, 2), "T": (2, 9)})


@needs(onnx, "1.24", "the right shape of an STFT")
def test_stft_of_a_signal_without_a_third_axis():
    text = "(float[N, T] x, float[4] window) => (float[?, ?, ?, ?] y) <int64 step = {3}> { y = STFT(x, step, window) }"
    check_static(text, {"N": (1, 2), "T": (4, 7)})


@needs(onnx, "1.24", "the right shape of an STFT")
def test_stft():
    text = """(float[N, T, 1] x, float[4] window) => (float[?, ?, ?, ?] y) <int64 step = {3}> {
        y = STFT(x, step, window) }"""
    assert op_counts(check_static(text, {"N": (1, 2), "T": (4, 12)}).graph) == {"STFT": 1}
