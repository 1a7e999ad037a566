"""These tests cover saving over symbolic links and leftover files, and the extensions of ONNX's text forms."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import opgraph as og
from tests.support import needs, needs_text_writer, parse

# This is a small model with one weight, in ONNX's text syntax.
MODEL_TEXT = "(float[N,2] x) => (float[N,2] y) <float[2] w={1,2}> { y = Mul(x, w) }"


@pytest.mark.parametrize(
    "suffix",
    [
        ".pbtxt",
        ".prototxt",
        pytest.param(".txtpb", marks=needs(onnx, "1.19", "this extension")),
        ".textproto",
        ".json",
        ".onnxjson",
        pytest.param(".onnxtext", marks=needs_text_writer),
        pytest.param(".onnxtxt", marks=needs_text_writer),
    ],
)
@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
def test_every_extension_that_onnx_writes(suffix, tmp_path):
    onnx.save(parse(MODEL_TEXT), tmp_path / f"theirs{suffix}")
    og.save(og.load(tmp_path / f"theirs{suffix}"), tmp_path / f"ours{suffix}")
    assert onnx.load(tmp_path / f"ours{suffix}").graph.node == parse(MODEL_TEXT).graph.node


@pytest.mark.parametrize(("name", "external"), [("m.onnx", False), ("m.onnx", True), ("m.xml", None)])
def test_saving_to_a_link_writes_its_target(name, external, tmp_path):
    (tmp_path / "store").mkdir()
    target, link = tmp_path / "store" / name, tmp_path / name
    og.save(og.load(parse(MODEL_TEXT)), target)
    link.symlink_to(target)
    x = og.parameter("x", "float32", [2000])
    og.save(og.Graph([x], [x + np.arange(2000, dtype="f")]), link, external_data=external)
    assert link.is_symlink()
    for path in link, target:
        (y,) = og.evaluate(og.load(path), {"x": np.ones(2000, "f")}).values()
        assert y.tolist() == list(range(1, 2001))


def test_the_next_save_removes_what_a_killed_one_left(tmp_path):
    onnx.save(parse(MODEL_TEXT), tmp_path / "m.onnx")
    script = "import os, opgraph as og; os.fsync = lambda _: os._exit(9); og.save(og.load('m.onnx'), 'm.onnx')"
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    (tmp_path / "download.part").touch()
    assert len(list(tmp_path.iterdir())) == 3
    og.save(og.load(tmp_path / "m.onnx"), tmp_path / "other.onnx")
    assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", "other.onnx", "download.part"}
