"""These tests cover the commands as a user calls them: their help, their output and their exit status."""

import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

import opgraph as og
from tests.support import parse

# These are all the subcommands of `opgraph`.
COMMANDS = [
    "info",
    "shapes",
    "sizes",
    "explain",
    "cost",
    "field",
    "infer",
    "fold",
    "simplify",
    "convert",
    "cut",
    "batch",
    "pad",
    "static",
    "stream",
    "float16",
    "diff",
    "run",
    "draw",
]


def test_shapes_are_aligned_in_a_pipe(run):
    lines = run("shapes unet.onnx").splitlines()
    assert {line.index("float32") for line in lines[1:]} == {lines[0].index("type")}
    assert run("shapes unet.onnx --json --set H=32,W=64 --set N=1")["tensors"][-1]["shape"] == [1, 4, 32, 64]


@pytest.mark.parametrize(
    "shape", ["1,3,32,32", "image=1x3x32x32", "[1, 3, ?, ?]", "-1,3,32,32", "1..8,3,32,32", "image:1,3,32,32"]
)
def test_shapes_as_typed(run, shape):
    assert run("shapes unet.onnx --json --input", shape)["tensors"][-1]["shape"][1] == 4


def test_sizes(run):
    assert "H % 16 == 0, H >= 16" in run("sizes unet.onnx")
    assert "yes" in run("sizes unet.onnx --set H=640 --set W=480")
    report = run("sizes unet.onnx --set H=600 --set W=800 --json", status=1)
    assert report["failure"]["node"] == "skip4" and report["neighbours"] == {"H": [592, 608]}
    assert report["failure"]["shapes"] == ["[N, 4, 75, 100]", "[N, 4, 74, 100]"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("shapes unet.onnx --input imgae=1,3,8,8", "did you mean 'image'"),
        ("sizes unet.onnx --set h=3", "did you mean 'H'"),
        ("sizes unet.onnx --set H=abc", "expected a size"),
        ("explain unet.onnx maks", "did you mean 'mask'"),
        ("simplify unet.onnx o.onnx --skip fold-constant", "did you mean 'fold-constants'"),
        ("cost unet.onnx --fit 1GiB", "--fit varies one input size"),
        ("convert unet.onnx out.pb", "must end in"),
        ("shapes", "Missing argument"),
    ],
)
def test_wrong_usage(run, words, message):
    assert message in run(words, status=2)


def test_every_command_takes_openvino_ir(run):
    run("convert unet.onnx unet.xml")
    np.savez("in.npz", image=np.ones((1, 3, 16, 16), "f"))
    for words in "shapes", "sizes", "cost", "run --inputs in.npz --output out.npz":
        assert run(f"{words} unet.xml --json")
    for words in (
        "explain unet.xml mask",
        "infer unet.xml a.xml",
        "fold unet.xml b.xml",
        "simplify unet.xml c.onnx --check",
        "draw unet.xml d.dot",
    ):
        run(words)
    expected = og.evaluate(og.load("unet.onnx"), dict(np.load("in.npz")))["mask"]
    np.testing.assert_allclose(np.load("out.npz")["mask"], expected, 1e-5)


def test_fit_finds_a_valid_size(run):
    size = run("cost unet.onnx --set N=1 --set W=64 --fit 1MiB --json")["fit"]["H"]
    reports = [run(f"cost unet.onnx --set N=1,W=64,H={height} --json") for height in (size, size + 16)]
    fits = [report["peak_bytes"] + report["parameter_bytes"] <= 2**20 for report in reports]
    assert fits == [True, False]
    assert size % 16 == 0


def test_check_writes_nothing_if_outputs_differ(run, monkeypatch, tmp_path):
    def faulty_simplify(graph, **_):
        return graph.replace(graph.outputs[0], graph.outputs[0] * 1.01)

    monkeypatch.setattr(og.passes, "simplify", faulty_simplify)
    assert "'mask' differs" in run("simplify unet.onnx out.onnx --check", status=1)
    assert not (tmp_path / "out.onnx").exists()


def test_names_with_colons_and_markup_stay_text(run):
    x = og.parameter("in:0", "float32", None)
    og.save(og.Graph([x], [og.ops.Relu()(x, name="[bold]\x1b[31m")]), "m.onnx")
    text = run("shapes m.onnx --input in:0=2,3")
    assert r"[bold]\x1b[31m" in text and "[2, 3]" in text


def test_unknown_ops_are_reported_once(run):
    onnx.save(parse("(float[2] x) => (y) { a = my.Op(x) y = my.Op(a) }", domains=', "my": 1'), "m.onnx")
    assert run("shapes m.onnx").count("unknown op my.Op") == 1
    assert "the op Op is unknown" in run("explain m.onnx y") and "no rule was found" in run("sizes m.onnx --input N")


def test_help_and_version(run):
    assert all(f"Example: opgraph {name}" in run(f"{name} --help") for name in COMMANDS)
    assert og.__version__ in run("--version") and "fold-constants" in run("simplify --list-passes")


@pytest.mark.parametrize("how", ["pipe", "interrupt"])
def test_a_closed_pipe_or_ctrl_c_ends_quietly(run, how):
    y = x = og.parameter("x", "float32", [1])
    for _ in range(3000):
        y = -y
    og.save(og.Graph([x], [y]), "long.onnx")
    with subprocess.Popen(
        [sys.executable, "-m", "opgraph", "shapes", "long.onnx", "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as child:
        child.stdout.readline()
        if how == "pipe":
            child.stdout.close()
            stderr = child.stderr.read()
        else:
            child.send_signal(signal.SIGINT)
            stderr = child.communicate()[1]
        assert not stderr.strip()
