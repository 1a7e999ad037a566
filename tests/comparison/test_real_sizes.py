"""Generated inputs give a static model or a stream valid real sizes, so that its masks do not hide a difference."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from opgraph.cli import main
from opgraph.comparison.inputs.real_sizes import real_size_choices


def static_mean(scale):
    """Return a static model that averages all but the first eight rows, and needs a multiple of four."""
    x = og.parameter("x", "float32", ["T", 4])
    weights = np.random.default_rng(0).standard_normal((16, 3), np.float32) * np.float32(scale)
    graph = og.Graph([x], [ops.ReduceMean()(x[8:].reshape(-1, 16) @ weights, axes=[0])])
    og.make_static(graph, {"T": (12, 30)})
    return graph


def delayed_step(scale):
    """Return the step of a stream whose output lags by more than two chunks."""
    x = og.parameter("x", "float32", [1, 2, "T"])
    weights = np.random.default_rng(0).standard_normal((2, 2, 21), np.float32)
    hidden = ops.Conv(pads_begin=[10], pads_end=[10])(x, weights * np.float32(scale))
    graph = og.Graph([x], [ops.Conv(pads_begin=[1], pads_end=[1])(hidden, weights[..., :3])])
    og.make_streaming(graph, "T", 4)
    return graph


def test_the_sizes_meet_the_bounds_and_the_limits():
    sizes = [choice["T"] for choice in real_size_choices(static_mean(1))]
    assert sizes[0] == 28 and len(set(sizes)) > 1 and set(sizes) <= {12, 16, 20, 24, 28}


def test_the_first_choice_for_a_step_lies_past_the_delay():
    graph = delayed_step(1)
    feed = {value.name: np.zeros(value.tensor_type.static_shape, value.dtype.numpy) for value in graph.inputs}
    feed |= {name: np.int32([size]) for name, size in real_size_choices(graph)[0].items()}
    assert og.evaluate(graph, feed)[graph.outputs[1].name].tolist() == [0, 4]


def test_a_step_can_be_checked_after_it_is_made_static(tmp_path):
    og.save(delayed_step(1), tmp_path / "step.onnx")
    assert main(["static", str(tmp_path / "step.onnx"), str(tmp_path / "static.onnx"), "--check"]) == 0


@pytest.mark.parametrize("build", [static_mean, delayed_step])
def test_masks_hide_neither_a_difference_nor_the_error_of_float16(build):
    assert og.compare(build(1), build(1.1)).verdict == "different"
    half = build(1)
    assert 1e-5 < og.to_float16(half).error < 1e-2
    assert og.compare(build(1), half).verdict == "same"


@pytest.mark.parametrize("text", ["", "[]", '{"bounds": {"T": [9, 1]}, "limits": []}', '{"chunk": 0, "delay": 1}'])
@pytest.mark.parametrize("key", ["opgraph.static", "opgraph.stream"])
def test_a_damaged_record_is_ignored(key, text):
    x = og.parameter("x", "float32", [2])
    graph = og.Graph([x], [-x])
    graph.metadata[key] = text
    assert real_size_choices(graph) == [{}]
