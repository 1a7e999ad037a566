"""A command writes nothing if --input, --set or --value leaves the model unable to run."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from opgraph.cli import main
from tests.support import parse, run_ort

# This model runs only if W is 1 or 3.
ADD = "(float[N,W] x) => (float[N,3] y) <float[3] k={1,2,3}> { y = Add(x, k) }"
# This model looks up each position in a table of three entries, so it runs only if S <= 3.
POSITIONS = """(float[S] x) => (float[S] y) <float[3] k={1,2,3}, int64 zero={0}, int64 one={1}>
    { n = Size(x)  at = Range(zero, n, one)  p = Gather(k, at)  y = Add(x, p) }"""
# This model runs only if the input `at` is a valid index into three elements.
INDEX = "(float[3] x, int64 at) => (float y) { y = Gather(x, at) }"


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    """Run each test in an empty folder."""
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", ["convert", "infer", "fold", "simplify"])
@pytest.mark.parametrize(
    ("text", "options", "feed"),
    [
        (ADD, "--input x=1,2", {"x": np.ones((1, 2), "f")}),
        (ADD, "--set W=4..8", {"x": np.ones((1, 4), "f")}),
        (POSITIONS, "--set S=4", {"x": np.ones(4, "f")}),
        (INDEX, "--value at=3", {"x": np.ones(3, "f"), "at": np.array(3)}),
    ],
)
def test_nothing_is_written(command, text, options, feed, capsys):
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run_ort(parse(text), feed)
    onnx.save(parse(text), "in.onnx")
    assert main([command, "in.onnx", "out.onnx", *options.split()]) == 1
    assert f"cannot run with {options}" in capsys.readouterr().err and not Path("out.onnx").exists()


def test_outputs_are_declared_at_the_new_sizes():
    onnx.save(parse("(float[1,4] x) => (float[1,8] y) { y = Concat<axis=1>(x, x) }"), "in.onnx")
    assert main(["convert", "in.onnx", "out.onnx", "--input", "x=2,3"]) == 0
    model = onnx.load("out.onnx")
    (y,) = run_ort(model, {"x": np.ones((2, 3), "f")})
    assert tuple(dim.dim_value for dim in model.graph.output[0].type.tensor_type.shape.dim) == y.shape


def test_a_model_with_a_fault_of_its_own_still_converts():
    onnx.save(parse(ADD.replace("N,W", "1,2")), "in.onnx")
    assert main(["convert", "in.onnx", "out.textproto"]) == 0
