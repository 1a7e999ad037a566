"""`opgraph float16` writes a model that is within the tolerance, or nothing at all."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import opgraph as og
from tests.precision.test_driver import FEED, TWO_LAYERS
from tests.support import parse, run_openvino


@pytest.fixture(autouse=True)
def files(run):
    onnx.save(parse(TWO_LAYERS), "in.onnx")
    np.savez("a.npz", **FEED)
    np.save("b.npy", FEED["x"][:2])


def test_every_option(run):
    options = "--io float16 --keep Tanh,w1 --inputs a.npz --inputs x=b.npy --tolerance 0.005 --rename y=z --opset 13"
    report = run(f"float16 in.onnx out.onnx {options} --json")
    assert report["outputs"] == {"z": "float16[T, 3]"} and report["runs"] == ["x [5, 2]", "x [2, 2]"]
    assert [node["op"] for node in report["kept"]] == ["MatMul", "Tanh"] and 0 < report["error"] <= 0.005
    assert report["bytes"]["after"] == Path("out.onnx").stat().st_size
    onnx.checker.check_model("out.onnx", full_check=True)
    assert onnx.load("out.onnx").opset_import[0].version == 13


def test_ir_with_bounds(run):
    printed = run("float16 in.onnx out.xml --set T=1..8")
    assert "T <= 8" in printed and "generated inputs" in printed
    assert og.load("out.xml").inputs[0].shape[0].upper == 8
    (expected,) = og.evaluate(og.load("in.onnx"), FEED).values()
    assert np.allclose(run_openvino("out.xml", FEED)[0], expected, atol=0.005)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--io float16 --tolerance 1e-7", 1, "nothing was written"),
        ("--io half", 2, "float32 or float16"),
        ("--tolerance -1", 2, "above 0"),
        ("--keep tanh", 2, "did you mean 'Tanh'"),
        ("--no-measure --inputs a.npz", 2, "turns off"),
        ("--inputs missing.npz", 1, "missing.npz"),
    ],
)
def test_a_failure_writes_nothing(run, options, status, message):
    assert message in run(f"float16 in.onnx out.onnx {options}", status=status)
    assert not Path("out.onnx").exists()
