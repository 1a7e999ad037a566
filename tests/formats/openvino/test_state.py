"""The variables of stateful IR, which is how OpenVINO stores decoders, survive every pass."""

import numpy as np
import openvino
import pytest
from openvino import opset13
from openvino._offline_transformations import apply_make_stateful_transformation

import opgraph as og
from opgraph.cli import main


@pytest.fixture
def path(tmp_path):
    """Save a model that gives twice the sum of all earlier inputs, and adds its input to that sum."""
    x, total = (opset13.parameter([2], np.float32, name=name) for name in ("x", "total"))
    outputs = {"y": opset13.multiply(total, opset13.add(np.float32(1), np.float32(1))), "new": opset13.add(total, x)}
    for name, node in {"x": x, "total": total, **outputs}.items():
        node.output(0).set_names({name})
    model = openvino.Model(list(outputs.values()), [x, total])
    apply_make_stateful_transformation(model, {"total": "new"})
    openvino.save_model(model, tmp_path / "stateful.xml", compress_to_fp16=False)
    return tmp_path / "stateful.xml"


def run_three_times(path):
    """Return the outputs of three runs in OpenVINO on the same input, with the state kept between them."""
    request = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return [request.infer({"x": np.float32([1, 2])})[0].tolist() for _ in range(3)]


@pytest.mark.parametrize("command", ["convert", "infer", "fold", "simplify", "cut"])
def test_the_state_is_kept(command, path):
    target = path.with_name("out.xml")
    assert main([command, str(path), str(target)]) == 0
    assert run_three_times(target) == run_three_times(path) == [[0, 0], [2, 4], [4, 8]]


def test_each_pass_and_each_copy_keeps_the_state(path):
    for step in og.passes.simplify_passes():
        graph = og.load(path).clone()
        step.run(graph)
        target = path.with_name("out.xml")
        og.save(graph, target)
        assert run_three_times(target)[2] == [4, 8]


def test_what_would_lose_the_state_is_refused(path):
    graph = og.load(path)
    with pytest.raises(og.errors.FormatError, match="ReadValue"):
        og.to_onnx(graph)
    with pytest.raises(og.errors.AdaptationError, match="keeps a state"):
        og.make_batched(graph)
    with pytest.raises(og.errors.FormatError, match="no Assign writes it"):
        og.save(graph.extract([], ["y"]), path.with_name("part.xml"))
