"""These tests infer, fold and run the nine classic image networks that ship with the `onnx` package."""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph.cli import main
from tests.support import LIGHT, assert_same, grade_shapes, light_model, run_ort, runtime_shapes

# The file of each network is `light_NAME.onnx`. It fills its weights with a constant rather than storing them.
NAMES = [
    "bvlc_alexnet",
    "densenet121",
    "inception_v1",
    "inception_v2",
    "resnet50",
    "shufflenet",
    "squeezenet",
    "vgg19",
    "zfnet512",
]
# These networks are slow, so only `make real-models` checks them.
HEAVY = ["bvlc_alexnet", "vgg19", "zfnet512"]
# This is the input for which the `onnx` package stores the expected outputs.
IMAGE = (np.arange(3 * 224 * 224) / (3 * 224 * 224)).astype("f").reshape(1, 3, 224, 224)


def without_softmax(model):
    """Turn the model's final Softmax, if it has one, into an Identity, and return the model."""
    if model.graph.node[-1].op_type == "Softmax":
        model.graph.node[-1].op_type = "Identity"
    return model


@pytest.mark.parametrize("name", [name for name in NAMES if name not in HEAVY])
def test_network(name, tmp_path):
    check_infer_fold_and_run(name, tmp_path)
    check_random_weights(name)


def check_infer_fold_and_run(name, tmp_path):
    """Check the commands `infer`, `fold` and `run` on one network."""
    path, out = str(LIGHT / f"light_{name}.onnx"), str(tmp_path / "out.onnx")
    feed = {og.load(path).inputs[0].name: IMAGE}
    expected = [onnx.numpy_helper.to_array(onnx.load_tensor(LIGHT / f"light_{name}_output_0.pb"))]
    assert main(["infer", path, out]) == 0
    inferred = onnx.load(out).graph
    declared = {
        info.name: tuple(dim.dim_value for dim in info.type.tensor_type.shape.dim)
        for info in (*inferred.value_info, *inferred.output)
    }
    assert declared == runtime_shapes(onnx.load(path), feed)
    assert main(["fold", path, out]) == 0
    onnx.checker.check_model(out, full_check=True)
    assert_same(run_ort(onnx.load(out), feed), expected)
    np.savez(tmp_path / "in.npz", **feed)
    # Equal weights give equal, huge scores, whose last bits would decide a Softmax.
    score_model = without_softmax(onnx.load(path))
    onnx.save(score_model, out)
    assert main(["run", out, "--inputs", str(tmp_path / "in.npz"), "--output", str(tmp_path / "out.npz")]) == 0
    assert_same(dict(np.load(tmp_path / "out.npz")), run_ort(score_model, feed))


def check_random_weights(name):
    """Check that opgraph evaluates the network with random weights as ONNX Runtime does."""
    # A Softmax would hide the scores of all but the top class.
    model = without_softmax(light_model(name, random_weights=True))
    graph = og.load(model)
    feed = {graph.inputs[0].name: np.random.default_rng(0).standard_normal(IMAGE.shape, "f")}
    expected = run_ort(model, feed)
    assert_same(og.evaluate(graph, feed), expected, atol=1e-4 * np.abs(expected[0]).max())


def test_squeezenet_with_symbolic_sizes():
    graph = og.load(LIGHT / "light_squeezenet.onnx")
    graph.reshape({"data_0": ["N", 3, "H", "W"]})
    for n, h, w in (1, 224, 224), (2, 67, 45), (3, 31, 101):
        shapes = runtime_shapes(og.to_onnx(graph), {"data_0": np.zeros((n, 3, h, w), "f")})
        assert grade_shapes(graph, shapes, {"N": n, "H": h, "W": w}) == ([], [])
