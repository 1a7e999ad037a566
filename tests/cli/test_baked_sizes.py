"""The commands say which sizes are baked into a model, where, and what to do."""

import re

import onnx
import pytest

from tests.support import parse

MODEL = """(float[1, 2, 4, 4] x) => (y) <int64[3] t = {1, 2, 16}, float[16] table = {0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}> {
    rows = Reshape(x, t)
    sum = Add(rows, table)
    y = Softmax(sum)
}"""


@pytest.fixture(autouse=True)
def model(run):
    onnx.save(parse(MODEL), "in.onnx")


@pytest.mark.parametrize("command", ["infer", "fold", "simplify", "convert", "cut"])
def test_a_batch_that_is_freed_in_vain(command, run):
    text = run(f"{command} in.onnx out.onnx --input N,2,4,4")
    assert text.endswith("""\
opgraph: warning: out.onnx declares sizes that it cannot take
  N can only be 1.
  N is baked into the original model in 1 place:
    Reshape (output 'rows'): the target [1, 2, 16]
  To make the model take any batch size, run: opgraph batch in.onnx batched.onnx
""")


def test_the_suggested_command_frees_the_batch(run):
    run(re.search("run: opgraph (.*)", run("convert in.onnx in.onnx --input=-1,2,4,4"))[1])
    assert run("sizes batched.onnx --set N=3 --json")["accepts"]


def test_other_values_only_mix_samples(run):
    text = run("simplify in.onnx out.onnx --input N,2,H,W")
    assert "N can only be 1: at other values the model fails, or runs but mixes samples." in text
    assert "H can only be 4 while the other sizes" in text and "To change H and W, export the model again" in text


def test_batch_is_no_advice_for_another_axis(run):
    text = run("batch in.onnx out.onnx --input 1,2,2*K,4")
    assert "K can only be 2" in text and "opgraph batch" not in text


def test_a_size_that_is_really_free_gets_no_warning(run):
    assert (
        run("convert unet.onnx fixed.onnx --input 1,3,64,64")
        == run("convert fixed.onnx out.onnx --input N,3,H,W")
        == ""
    )


def test_an_error_lists_every_place(run):
    assert run("convert in.onnx out.onnx --input 1,2,4,5", status=1).splitlines()[1:4] == [
        "  x[3] is baked into the model in 2 places:",
        "    Reshape (output 'rows'): the target [1, 2, 16]",
        "    Add (output 'sum'): the constant 'table' of shape [16] (axis 0)",
    ]


def test_a_long_list_is_whole_in_json(run):
    body = " ".join(f"v{index + 1} = Reshape(v{index}, t)" for index in range(20))
    onnx.save(parse(f"(float[1, 6] v0) => (v20) <int64[2] t = {{1, 6}}> {{ {body} }}"), "long.onnx")
    text = run("simplify long.onnx out.onnx --input 1,7", status=1)
    assert "and 12 more" in text
    assert len(run(re.search("opgraph (sizes .*)", text)[1], status=1)["baked"]) == 20


def test_a_table_that_is_too_short(run):
    text = """(float[S] x) => (y) <float[3] k={1,2,3}, int64 zero={0}, int64 one={1}>
        { n = Size(x)  at = Range(zero, n, one)  p = Gather(k, at)  y = Add(x, p) }"""
    onnx.save(parse(text), "table.onnx")
    assert "The model needs S <= 3." in run("convert table.onnx out.onnx --set S=4", status=1)
    assert "'k'" in run("sizes table.onnx --set S=4", status=1)
    assert "baked" not in run("sizes table.onnx")


def test_sizes_that_mix_samples(run):
    assert run("sizes in.onnx --input N,2,H,W --json")["examples"] == [{"N": 1, "H": 4, "W": 4}]
    assert "N=4, H=2, W=2: the model runs, but mixes" in run("sizes in.onnx --input N,2,H,W --set N=4,H=2,W=2")
    for command in "convert in.onnx out.onnx", "shapes in.onnx", "sizes in.onnx":
        assert run(f"{command} --input 4,2,2,2").count("the model runs, but mixes samples") == 1
