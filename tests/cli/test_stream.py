"""`opgraph stream` writes one step of a stream, or nothing at all."""

import json
from pathlib import Path

import onnx
import pytest

import opgraph as og
from tests.support import parse
from tests.transforms.stream.test_driver import CONV, NORM_BETWEEN


def test_ir_with_new_names(run):
    onnx.save(parse(CONV, 18), "in.onnx")
    report = run("stream in.onnx out.xml --chunk T=4 --set N=2 --rename y=clean --runtime onnxruntime --check --json")
    assert {"T": 1} in report["checked"] and len(report["checked"]) > 4
    written = og.load("out.xml")
    record = json.loads(written.metadata["opgraph.stream"])
    assert record["outputs"]["clean"]["range_output"] == written.outputs[1].name == "clean_range"
    assert [state["input"] for state in record["states"]] == [value.name for value in written.inputs[2:]]


def test_a_check_that_finds_a_leak_writes_nothing(run, monkeypatch):
    onnx.save(parse(CONV, 18), "in.onnx")
    monkeypatch.setattr("opgraph.transforms.stream.builder.select", lambda condition, x, otherwise: x)
    assert "nothing was written" in run("stream in.onnx out.onnx --chunk T=4 --check", status=1)
    assert not Path("out.onnx").exists()


def test_the_suggested_cut_streams(run):
    onnx.save(parse(NORM_BETWEEN, 18), "in.onnx")
    command = run("stream in.onnx out.onnx --chunk T=4", status=1).splitlines()[-1]
    run(command.strip().removeprefix("opgraph "))
    assert "delay: 10 positions" in run("stream in_part.onnx out.onnx --chunk T=4")


@pytest.mark.parametrize(
    ("options", "message"),
    [("--chunk 8", "expected SYMBOL=SIZE"), ("--chunk H=16 --set H=32", "gives H a fixed size")],
)
def test_wrong_options(run, options, message):
    assert message in run(f"stream unet.onnx out.onnx {options}", status=2)


def test_later_commands_update_the_record_or_say_that_it_is_lost(run):
    onnx.save(parse(CONV, 18), "in.onnx")
    run("stream in.onnx step.onnx --chunk T=4")
    run("convert step.onnx swapped.onnx --rename x=y --rename y=x")
    record = json.loads(og.load("swapped.onnx").metadata["opgraph.stream"])
    assert (list(record["inputs"]), list(record["outputs"])) == (["y"], ["x"])
    assert "'opgraph.stream' is left out of part.onnx" in run("cut step.onnx part.onnx --to y")
