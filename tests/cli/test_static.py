"""`opgraph static` writes a model with fixed shapes, or nothing at all."""

import json
from pathlib import Path

import onnx
import pytest

import opgraph as og
from tests.support import parse
from tests.transforms.static.test_driver import DECODER, SOFTMAX


def test_a_decoder_with_every_option(run):
    onnx.save(parse(DECODER, 18), "in.onnx")
    options = "--set N=1..1,seq=1..2 --set past=0..4 --cache past_*=present_* --rename present_key=next --check --json"
    report = run(f"static in.onnx out.onnx {options}")
    assert report["replaced"] == {"total": "past + seq"} and report["cache"] == {"past_key": "next"}
    assert {"N": 1, "seq": 1, "past": 0} in report["checked"] and len(report["checked"]) > 2
    written = onnx.load("out.onnx")
    assert [info.name for info in written.graph.input] == ["x", "past_key", "mask", "N", "seq", "past"]
    assert json.loads(written.metadata_props[0].value)["output_shapes"]["next"] == [1, "past + seq", 2]


def test_ir_and_a_condition(run):
    onnx.save(parse(SOFTMAX, 18), "in.onnx")
    assert "must also meet T % 2 == 0" in run("static in.onnx out.xml --set N=1 --set T=2..6 --set T%2==0")
    written = og.load("out.xml")
    assert written.outputs[0].shape == [1, 6] and json.loads(written.metadata["opgraph.static"])["bounds"] == {
        "T": [2, 6]
    }


def test_a_check_that_finds_a_leak_writes_nothing(run, monkeypatch):
    onnx.save(parse(SOFTMAX, 18), "in.onnx")
    monkeypatch.setattr("opgraph.transforms.static.builder.select", lambda condition, x, otherwise: x)
    assert "nothing was written" in run("static in.onnx out.onnx --set N=2,T=1..6 --check", status=1)
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--set N=1", 2, "no size is given for H and W"),
        ("--set N=1,H=16,W=16 --cache image", 2, "expected INPUT=OUTPUT"),
        ("--set N=1,H=16,W=16 --tolerance 1", 2, "are for --check"),
        ("--set N=1,H=16-64,W=16", 2, "two dots, as in H=16..64"),
        ("--set N=1,H=16:64,W=16", 2, "two dots, as in H=16..64"),
        ("--set N=1,H=17..20,W=16", 1, "none of these sizes"),
        ("--set N=1,H=2*K+1,K=9..10,W=16", 1, "none of these sizes"),
    ],
)
def test_wrong_options(run, options, status, message):
    assert message in run(f"static unet.onnx out.onnx {options}", status=status)
    assert not Path("out.onnx").exists()


def test_pad_points_to_static(run):
    onnx.save(parse(SOFTMAX, 18), "in.onnx")
    assert "opgraph static" in run("pad in.onnx out.onnx") and "opgraph static" in run("pad --help")
