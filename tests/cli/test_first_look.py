"""These tests cover what `info` and `shapes` show a newcomer: short forms of shapes, legends, metadata and findings."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph.analysis.short_forms import ShortForms
from opgraph.cli.loading import LoadOptions
from opgraph.cli.shape_text import wrap_type
from tests.support import parse, run_ort

# Like a detector, this joins maps of strides 2, 4 and 8. It is meant for multiples of 8, but also runs at 7, 15, ...
DETECTOR = """(float[N,3,H,W] x) => (y) <float[4] twice={1,1,2,2}, int64[3] flat={0,0,-1}, int64[2] inner={1,2}> {
    a = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)
    b = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(a)
    c = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(b)
    c2 = Resize(c, , twice)  cb = Concat<axis=1>(c2, b)
    c4 = Resize(cb, , twice)  ca = Concat<axis=1>(c4, a)
    fa = Reshape(a, flat)  fb = Reshape(b, flat)  fc = Reshape(c, flat)
    joined = Concat<axis=2>(fa, fb, fc)
    fca = Reshape(ca, flat)  mean = ReduceMean(fca, inner)  y = Add(joined, mean) }"""
SHORT = "21*H*W//64"
PROVISO = "These shapes hold when H and W are multiples of 8"


def save(text=DETECTOR, **metadata):
    model = parse(text)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, "m.onnx")
    return model


def section(screen, title):
    return screen.partition(f"\n{title}\n")[2].partition("\n\n")[0].splitlines()


def test_info_leads_with_the_short_form(run):
    model = save()
    assert section(run("info m.onnx"), "Outputs") == [
        f"  y  float32[N, 3, {SHORT}]",
        f"  {PROVISO}; --json has them for all valid sizes.",
    ]
    (y,) = run_ort(model, {"x": np.zeros((1, 3, 24, 40), "f")})
    assert y.shape[2] == og.dim(SHORT).evaluate({"H": 24, "W": 40})


@pytest.mark.parametrize("command", ["shapes m.onnx", "cut m.onnx o.onnx --to y", "batch m.onnx o.onnx --set N=1"])
def test_other_commands_have_the_short_form_but_not_in_json(run, command):
    save()
    text = run(command)
    assert SHORT in text and PROVISO in text
    assert "(H + 7)//8" in str(run(f"{command} --json"))


def test_shapes_all_is_exact(run):
    save()
    text = run("shapes m.onnx --all")
    assert "(H + 7)//8" in text and "multiple" not in text


@pytest.mark.parametrize("stated", ["H % 8 == 7", "H=15", "(H + W) % 8 == 7", "H=15..16", "H=9..40", "H % 8 == 0"])
def test_a_short_form_is_right_wherever_it_claims_to_be(run, stated):
    save()
    graph = LoadOptions(sets=[stated]).load_model(Path("m.onnx"))
    valid, short_forms = og.valid_sizes(graph), ShortForms(graph)
    exact = graph.outputs[0].type
    short = short_forms.shorten(exact)
    restricted = [name for name in "HW" if name in (short_forms.proviso() or "")]
    grid = [{"N": 1, "H": h, "W": w} for h in range(1, 33) for w in (7, 8, 15, 16)]
    grid = [{name: sizes[name] for name in valid.symbols} for sizes in grid]
    claimed = [sizes for sizes in grid if all(sizes[name] % 8 == 0 for name in restricted) and valid.accepts(sizes)]
    assert claimed  # The user's own condition has not ruled the short form out.
    assert all(short.dims[2].evaluate(sizes) == exact.dims[2].evaluate(sizes) for sizes in claimed)


def test_a_long_shape_is_wrapped_between_dims_and_terms():
    long_sum = " + ".join(f"(a_long_name_{index} + 1)//2" for index in range(6))
    lines = wrap_type(og.TensorType("float32", ["N", long_sum, "min(H, W)"]), "  y  ", max_lines=3)
    assert len(lines) == 2 and all(line.count("(") == line.count(")") for line in lines)
    assert lines[1].lstrip().startswith("+ ")


@pytest.mark.parametrize(
    ("shape", "sentence"),
    [("?", "? is an unknown size."), ("6..", "6.. is an unknown size of at least 6."), ("1..8", "from 1 to 8.")],
)
def test_unknown_sizes_are_explained(run, shape, sentence):
    x = og.parameter("x", "float32", shape)
    og.save(og.Graph([x], [-x]), "m.xml")
    assert sentence in run("shapes m.xml")


def test_metadata_is_shortened_and_escaped(run):
    metadata = {"note": "one\ntwo\x1b[31m", "vocabulary": "word " * 10_000}
    save(**metadata)
    note, vocabulary = section(run("info m.onnx"), "Metadata")
    assert note == r"  note        one\ntwo\x1b[31m" and len(vocabulary) == 120 and vocabulary.endswith(" ...")
    assert run("info m.onnx --json")["metadata"] == metadata


def test_much_metadata_leaves_room_for_the_sizes_and_the_findings(run):
    save(DETECTOR.replace("x) =>", "x, float[1] w={1}) =>"), **{f"key{i}": "" for i in range(99)}, imgsz="64")
    text = run("info m.onnx")
    assert len(text.splitlines()) <= 60 and "--freeze-defaults" in text
    assert section(text, "Metadata")[0].split() == ["imgsz", "64"]


def test_saved_assumptions_are_explained_and_not_listed_as_metadata(run):
    run("infer unet.onnx m.onnx --set", "H % 32 == 0")
    text = run("info m.onnx")
    assert "warning: opgraph wrote this model on the assumption that H % 32 == 0" in text and "Metadata" not in text


@pytest.mark.parametrize("command", ["info", "cost", "sizes"])
def test_reports_say_that_their_sizes_are_from_the_metadata(run, command):
    save(imgsz="[320, 480]")
    assert "H=320, W=480 are from 'imgsz' in the model's metadata." in run(f"{command} m.onnx")
    save(imgsz="[320, 481]")
    assert "suggests H=320, W=481, but that breaks the model's size rules." in run(f"{command} m.onnx")


def test_the_command_of_a_finding_keeps_the_options_of_the_user(run):
    save("(float[N] x, float[3] z, float[M] u) => (y, v) { y = MatMul(x, z)  v = Neg(u) }")
    (finding,) = run("info m.onnx --json --set M=5")["attention"]
    assert finding["severity"] == "warning"
    run(*shlex.split(finding["command"])[1:])
    assert [str(value.shape) for value in og.load("out.onnx").inputs] == ["[3]", "[3]", "[5]"]
