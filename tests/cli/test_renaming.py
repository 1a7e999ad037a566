"""`--rename` works in every command that writes a model."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import parse, run_ort

MODEL = """(float[1, 2] a, float[1, 2] b) => (float[1, 2] y) <bool yes = {1}> {
    same = Identity(a)
    y = If(yes) <then_branch = t () => (float[1, 2] d) { d = Sub(same, b) },
                 else_branch = e () => (float[1, 2] s) { s = Add(same, b) }>
}"""
ONES = np.ones((1, 2), "f")


@pytest.fixture(autouse=True)
def model(run):
    onnx.save(parse(MODEL), "in.onnx")


@pytest.mark.parametrize(
    "command", ["infer", "fold", "simplify --check", "convert --opset 13", "cut", "batch --check --axis a=0", "pad"]
)
def test_inputs_swap_names_and_other_options_take_the_old_ones(command, run):
    run(f"{command} in.onnx out.onnx --input a=1,2 --rename a=b --rename b=a,y=difference")
    written = onnx.load("out.onnx")
    assert [value.name for value in (*written.graph.input, *written.graph.output)] == ["b", "a", "difference"]
    assert run_ort(written, {"b": 5 * ONES, "a": ONES})[0].tolist() == [[4, 4]]


def test_the_inputs_of_a_check_have_the_old_names(run):
    np.savez("in.npz", a=np.float32([[1, 7]]), b=ONES)
    assert "the same" in run("simplify in.onnx out.onnx --check --inputs in.npz --rename a=first")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--rename c=d", "--rename c=d: "),
        ("--rename a", "expected OLD=NEW"),
        ("--rename a=b", "named 'b' already"),
        ("--rename a=c --rename b=c", "named 'c' already"),
        ("--rename a=c --rename a=d", "renamed twice"),
        ("--rename same=kept", "removes or replaces the tensor 'same'"),
    ],
)
def test_a_mistake_writes_nothing(options, message, run):
    assert message in run(f"simplify in.onnx out.onnx {options}", status=2) and not Path("out.onnx").exists()
