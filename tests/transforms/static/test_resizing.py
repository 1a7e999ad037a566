"""A static Resize samples the places that ONNX Runtime samples at the real sizes."""

import numpy as np
import pytest

import opgraph as og
from tests.support import op_counts, parse, run_openvino, run_ort
from tests.transforms.static.support import check_static


def attributes(mode, coordinates, others=""):
    return f'mode = "{mode}", coordinate_transformation_mode = "{coordinates}"' + (f", {others}" if others else "")


def by_scales(attributes, height, width):
    return f"""(float[N, 2, H, W] x) => (float[?, ?, ?, ?] y) <float[4] scales = {{1, 1, {height}, {width}}}> {{
        y = Resize <{attributes}> (x, , scales) }}"""


SIZES = {"N": (1, 2), "H": (2, 5), "W": (2, 9)}


def test_doubling_by_the_nearest_input_costs_nothing():
    static = check_static(by_scales(attributes("nearest", "asymmetric", 'nearest_mode = "floor"'), 2, 2), SIZES)
    assert op_counts(static.graph) == {"Resize": 1}


@pytest.mark.parametrize(
    ("attributes", "height", "width", "is_kept"),
    [
        (attributes("linear", "pytorch_half_pixel"), 2, 1.5, True),
        (attributes("linear", "half_pixel"), 1, 0.5, True),
        (attributes("cubic", "half_pixel"), 0.75, 3, True),
        (attributes("nearest", "asymmetric", 'nearest_mode = "ceil"'), 2, 3, True),
        (attributes("linear", "align_corners"), 2, 2, False),
        (attributes("linear", "half_pixel"), 1.25, 1.25, False),
        (attributes("cubic", "half_pixel_symmetric", "exclude_outside = 1"), 1.5, 0.75, False),
        (attributes("linear", "half_pixel", "antialias = 1"), 0.5, 0.75, False),
    ],
)
def test_by_scales(attributes, height, width, is_kept):
    static = check_static(by_scales(attributes, height, width), SIZES, opset=19)
    assert ("Resize" in op_counts(static.graph)) == is_kept


@pytest.mark.parametrize(
    "attributes",
    [
        attributes("linear", "pytorch_half_pixel"),
        attributes("cubic", "half_pixel", "antialias = 1, exclude_outside = 1"),
        attributes("linear", "tf_crop_and_resize", "extrapolation_value = 9.0"),
    ],
)
def test_to_the_size_of_another_tensor(attributes):
    text = f"""(float[1, 2, H, W] x, float[1, 2, A, B] like) => (float[?, ?, ?, ?] y)
        <float[8] roi = {{0, 0, 0.1, -0.2, 1, 1, 0.83, 1.1}}> {{
        sizes = Shape(like) y = Resize <{attributes}> (x, roi, , sizes) }}"""
    check_static(text, {"H": (1, 4), "W": (1, 9), "A": (1, 3), "B": (1, 12)})


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_positions_are_rounded_as_in_float32(rounding):
    """From 14 inputs, several new sizes put an output within a rounding error of a tie."""
    text = f"""(float[A] x, float[B] like) => (float[?] y) {{
        sizes = Shape(like) y = Resize <nearest_mode = "{rounding}"> (x, , , sizes) }}"""
    check_static(text, {"A": (13, 14), "B": (1, 46)}, max_cases=92)


def test_a_padded_batch_is_not_interpolated_into_the_last_real_sample():
    text = """(float[N, 2, T] x) => (float[?, ?, ?] y) <float[3] scales = {1, 1, 2}> {
        y = Resize <mode = "linear"> (x, , scales) }"""
    check_static(text, {"N": (1, 3), "T": (1, 4)})


def test_the_rounding_of_old_opsets():
    text = """(float[1, 1, T] x) => (float[?, ?, ?] y) <float[3] scales = {1, 1, 0.75}> { y = Resize(x, scales) }"""
    check_static(text, {"T": (2, 12)}, opset=10)


def test_a_model_from_openvino_keeps_its_own_rounding_of_ties(tmp_path):
    """The only output lies at 6.4999995, which is a tie for ONNX Runtime alone."""
    text = """(float[1, 1, T] x) => (float[1, 1, 1] y) <int64[3] sizes = {1, 1, 1}> {
        y = Resize <nearest_mode = "round_prefer_ceil"> (x, , , sizes) }"""
    og.save(og.load(parse(text, 18)), tmp_path / "model.xml")
    graph = og.load(tmp_path / "model.xml")
    report = og.make_static(graph, {"T": (1, 16)})
    feeds = {"x": np.arange(14, dtype=np.float32).reshape(1, 1, 14)}
    assert report.run(lambda padded: run_ort(graph, padded), feeds) == run_openvino(tmp_path / "model.xml", feeds)
