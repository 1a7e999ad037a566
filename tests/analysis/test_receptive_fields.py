"""Tests receptive fields against calculations by hand, and that they name the node that makes them global."""

import json
from fractions import Fraction

import onnx
import pytest

import opgraph as og
from opgraph.cli import main
from tests.analysis.field_support import conv, gated_by_pooling, model_of, vocoder
from tests.support import light_model


@pytest.mark.parametrize(
    ("name", "size", "offset"),
    [
        # 7, then 3 at stride 2, then kernels of 3: three and one at stride 4, four at 8, six at 16, two at 32.
        ("resnet50", 7 + 2 * 2 + 2 * (4 * 4 + 4 * 8 + 6 * 16 + 2 * 32), -213),
        # Blocks of 2, 2, 4, 4 and 4 kernels of 3, each with a pooling of 2 behind it.
        ("vgg19", 1 + sum((2 * count + 1) * 2**block for block, count in enumerate([2, 2, 4, 4, 4])), -118),
        ("bvlc_alexnet", 11 + 2 * 4 + 4 * 8 + 2 * 8 + 3 * 2 * 16 + 2 * 16, -64),
    ],
)
def test_classic_networks(name, size, offset):
    graph = og.load(light_model(name))
    last = [node for node in graph.nodes if node.op.name in ("Relu", "MaxPool") and node.outputs[0].shape.rank == 4][-1]
    height = og.receptive_field(graph, last.outputs[0].name).axes[2]
    assert (height.size, height.stride, height.offset, height.grid) == (size, 32, offset, 32)
    assert og.receptive_field(graph).axes[1].cause is not None


def test_causality_and_look_ahead():
    def axis(pads):
        """Return the field along time of a dilated convolution with these pads."""
        return og.receptive_field(og.load(model_of(lambda x: conv(x, pads=pads, dilations=[2]), "T"))).axes[-1]

    assert axis([4, 0]).is_causal and "size 5, stride 1, offset -4, causal" in str(axis([4, 0]))
    assert axis([1, 3]).halo == (1, 3) and "look-ahead 3" in str(axis([1, 3]))
    assert og.receptive_field(og.load(model_of(vocoder, "T"))).axes[-1].stride == Fraction(1, 8)


def test_the_field_names_the_node_that_makes_it_cover_the_whole_input():
    axis = og.receptive_field(og.load(model_of(gated_by_pooling, "T"))).axes[-1]
    assert axis.cause.name == "culprit" and "all of x" in str(axis)


def test_a_node_that_reads_only_sizes_is_not_named_as_the_cause():
    x, gain = og.parameter("x", "float32", [2, 8]), og.parameter("gain", "float32", [1])
    scale = og.ops.Cast(to="float32")(og.ops.Shape(start=1)(x)) * gain
    field = og.receptive_field(og.Graph([x, gain], [og.ops.Add()(x, scale, name="sum")]))
    assert (field.axes[-1].input, field.axes[-1].cause.name) == ("gain", "sum")


def test_an_op_that_declares_no_field_depends_on_its_whole_input():
    class Quiet(og.Op):
        def infer(self, ctx, x):
            return x.like()

    x = og.parameter("x", "float32", [1, 2, "T"])
    field = og.receptive_field(og.Graph([x], [Quiet()(x)]))
    assert field.region({2: range(3, 4)}, {"T": 9}) == {"x": (range(1), range(2), range(9))}


def test_the_field_command(tmp_path, capsys):
    path = tmp_path / "m.onnx"
    onnx.save(model_of(lambda x: conv(conv(x, strides=[2, 2])), "H", "W"), path)
    tiles = ["--set", "H=99,W=99", "--tile", "H=40", "--draw", str(tmp_path / "tiles.svg")]
    assert main(["field", str(path), "--layers", "--json", *tiles]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [layer["axes"][2]["size"] for layer in report["layers"]] == [3, 7] and report["axes"][2]["grid"] == 2
    assert (tmp_path / "tiles.svg").read_text().count("<rect") == report["tiles"]["count"] + 1
