"""Tests the screens of `opgraph field`, and that what they suggest works."""

import json
import re
import shlex

import onnx
import pytest

import opgraph as og
from opgraph import ops
from opgraph.cli import main
from tests.analysis.field_support import conv, detector, model_of
from tests.support import parse

DETECTOR_SCREEN = """\
What each position of the tensor 'cells' [1, 2, 240] reads of the inputs
  at H=24, W=32 (--set chooses other sizes)

axis 0: reads only the same position on axis 0 of x
axis 1: may read all of x that the other axes allow, because of Conv (output 'coarse')
axis 2: has no single field in x, because of Concat 'all'. It has 2 parts:
        positions 0 to 191, a flattened 12 x 16 map, from fine
          rows:    size 3, stride 2, offset -1, along axis 2 of x
                   halo 1 before and 0 after; grid 2
          columns: size 3, stride 2, offset -1, along axis 3 of x
                   halo 1 before and 0 after; grid 2
        positions 192 to 239, a flattened 6 x 8 map, from coarse
          rows:    size 7, stride 4, offset -3, along axis 2 of x
                   halo 3 before and 0 after; grid 4
          columns: size 7, stride 4, offset -3, along axis 3 of x
                   halo 3 before and 0 after; grid 4

size, stride, offset  Position i reads at most `size` inputs, none before offset + i*stride.
halo                  How far it reads beyond its own `stride` inputs: the margin that a tile needs.
grid                  Shifting the input by a multiple of this only shifts the result, so tiles start there.
"""

BRANCHES = """
<ir_version: 8, opset_import: ["" : 17]>
rates (float[1, 1, T] x, int64 sr) => (float[1, 1, ?] y) <int64 high = {16000}> {
    is_high = Equal(sr, high)
    y = If(is_high) <
        then_branch = wide () => (float[1, 1, ?] a) {
            inner = MaxPool <kernel_shape = [5]> (x)
            a = MaxPool <kernel_shape = [3]> (inner)
        },
        else_branch = narrow () => (float[1, 1, ?] b) { b = MaxPool <kernel_shape = [3], pads = [0, 0]> (x) }
    >
}"""


@pytest.fixture
def field(tmp_path, capsys, monkeypatch):
    """A function that runs the command on a model, and returns what it prints on stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(model, options=""):
        onnx.save(model, "m.onnx")
        main(["field", "m.onnx", *shlex.split(options)])
        return "".join(capsys.readouterr())

    return run


def test_the_screen_and_the_json_of_a_detector(field):
    model = model_of(detector, "H", "W")
    assert field(model, "--set H=24,W=32") == DETECTOR_SCREEN
    axis = json.loads(field(model, "--set H=24,W=32 --json"))["axes"][2]
    assert axis["size"] is None and len(axis["tensors"]) == 2
    part = axis["parts"][1]
    assert (part["start"], part["stop"], part["shape"], part["tensors"]) == (192, 240, [6, 8], ["coarse"])
    assert [(x["input_axis"], x["size"], x["stride"]) for x in part["axes"]] == [(2, 7, [4, 1]), (3, 7, [4, 1])]


def test_a_value_selects_the_branch_of_an_if(field):
    model = onnx.parser.parse_model(BRANCHES)
    assert "add --value sr=VALUE" in field(model)
    assert "axis 2: size 7," in field(model, "--value sr=16000")
    assert "axis 2: size 3," in field(model, "--value sr=8000")
    assert "axis 2: size 5," in field(model, "inner --value sr=16000")
    assert "a branch that does not run" in field(model, "inner --value sr=8000")
    assert "3 tiles" in field(model, "--value sr=16000 --set T=100 --tile T=50")


def test_the_cut_that_is_suggested_for_a_data_dependent_length_works(field, capsys):
    x, keep = og.parameter("x", "float32", [1, 2, "T"]), og.parameter("keep", "bool", ["T"])
    selected = ops.Compress(axis=2)(conv(x, pads=[1, 1]), keep)
    model = og.to_onnx(og.Graph([x, keep], [conv(conv(selected), 5)]))
    message = field(model)
    earlier, cut, part = map(shlex.split, re.findall("^ +opgraph (.*)", message, re.MULTILINE))
    assert main(earlier) == 0 and "axis 2: size 3," in capsys.readouterr().out
    assert main(cut) == 0 and main(part) == 0
    assert "axis 2: size 7," in capsys.readouterr().out


def test_the_sizes_that_are_suggested_for_a_plan_of_tiles_work(field):
    model = model_of(conv, "H", "W")
    options = re.search("whole input, as in (.*)", field(model, "--tile H=512"))[1]
    assert "tiles of H=" in field(model, f"--tile H=512 {options}")


def test_dynamic_quantisation_is_named_as_what_mixes_the_samples(field):
    text = """(float[N, 2] x) => (int32[N, 1] y) <uint8[2, 1] w = {1, 2}> {
        q, scale, zero = DynamicQuantizeLinear(x)  y = MatMulInteger(q, w, zero) }"""
    model = parse(text, opset=17, ir_version=8)
    assert "axis 0: may read all of x, because of DynamicQuantizeLinear" in field(model)


def test_axes_that_are_read_alike_share_a_line(field):
    x = og.parameter("x", "float32", [2, 3])
    model = og.to_onnx(og.Graph([x], [ops.Add()(x, ops.ReduceMax(keepdims=0)(x))]))
    assert "each of axes 0, 1: may read all of x, because of ReduceMax" in field(model)


def test_only_an_axis_of_a_sequence_is_called_causal(field):
    assert "0 after (causal)" in field(model_of(lambda x: conv(x, pads=[2, 0]), "T"))
    assert "causal" not in field(model_of(lambda x: conv(x, pads=[2, 2, 0, 0]), "H", "W"))
