"""These tests cover `cut`, `diff`, and the options that `--check` and `run` share with `diff`."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import opgraph as og
from tests.support import assert_same, parse, run_ort

# This template is a chain of three nodes. It takes the factor of the Mul in the middle.
CHAIN = "(float[N,3] x, float[N,3] z) => (float[N,3] y) <float c={%s}> { a = Tanh(x) b = Mul(a, c) y = Add(b, z) }"


@pytest.fixture
def chains(run):
    """Write `a.onnx` and `b.onnx`, two versions of CHAIN whose factors differ by 1%."""
    for name, factor in ("a", 2.0), ("b", 2.02):
        onnx.save(parse(CHAIN % factor), f"{name}.onnx")


def test_two_parts_make_the_whole(run):
    run("cut unet.onnx front.onnx --to joined4")
    interface = run("cut unet.onnx back.onnx --from joined4 --rename joined4=middle --rename mask=out --json")
    assert list(interface["inputs"]) == ["middle", "image"] and list(interface["outputs"]) == ["out"]
    feed = {"image": np.random.default_rng(0).standard_normal((2, 3, 32, 48), "f")}
    (middle,) = run_ort(onnx.load("front.onnx"), feed)
    onnx.checker.check_model("back.onnx", full_check=True)
    assert_same(run_ort(onnx.load("back.onnx"), feed | {"middle": middle}), run_ort(onnx.load("unet.onnx"), feed))


def test_a_node_stands_for_its_output(run):
    assert run("cut unet.onnx o.onnx --to pool1 --json")["outputs"] == {"maxpool_0": "float32[N, 4, H//2, W//2]"}


@pytest.mark.usefixtures("chains")
def test_cut_drops_inputs_that_it_does_not_need_and_swaps_names(run):
    assert run("cut a.onnx o.onnx --from a --to b --json") == {
        "inputs": {"a": "float32[N, 3]"},
        "outputs": {"b": "float32[N, 3]"},
    }
    assert list(run("cut a.onnx o.onnx --rename x=z --rename z=x --json")["inputs"]) == ["z", "x"]


@pytest.mark.usefixtures("chains")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--to bb", "did you mean 'b'"),
        ("--from b --to a", "no output needs it"),
        ("--rename x", "expected OLD=NEW"),
        ("--rename x=z", "'z'"),
        ("--rename x=p --rename x=q", "renamed twice"),
    ],
)
def test_a_cut_that_cannot_be_made(run, options, message):
    assert message in run(f"cut a.onnx o.onnx {options}", status=2) and not Path("o.onnx").exists()


@pytest.mark.usefixtures("chains")
@pytest.mark.parametrize("runtime", ["opgraph", "onnxruntime"])
def test_diff_names_the_first_tensor_and_the_size_of_the_error(run, runtime):
    assert "agree" in run(f"diff a.onnx a.onnx --runtime {runtime}")
    assert "begins where 'b' differs" in run(f"diff a.onnx b.onnx --runtime {runtime}", status=1)
    first = run(f"diff a.onnx b.onnx --runtime {runtime} --json", status=1)["first"]
    assert first["relative"] == pytest.approx(0.01, rel=1e-3)
    assert run(f"diff a.onnx b.onnx --runtime {runtime} --tolerance 0.02 --json")["same"]


@pytest.mark.usefixtures("chains")
def test_inputs_from_a_file(run):
    np.savez("zeros.npz", x=np.zeros((2, 3), "f"), z=np.ones((2, 3), "f"))
    assert "agree in 1 of 1" in run("diff a.onnx b.onnx --inputs zeros.npz")
    assert "the same on these inputs" in run("simplify a.onnx o.onnx --check --inputs zeros.npz")
    run("run a.onnx --inputs zeros.npz --runtime onnxruntime --output out.npz")
    assert (np.load("out.npz")["y"] == 1).all()
    np.savez("short.npz", x=np.zeros((2, 3), "f"))
    assert "z" in run("diff a.onnx b.onnx --inputs short.npz", status=1)
    assert "are for --check" in run("simplify a.onnx o.onnx --inputs zeros.npz", status=2)
    assert "did you mean 'onnxruntime'" in run("run a.onnx --runtime onnxrt", status=2)


def test_diff_across_formats(run):
    run("convert unet.onnx unet.xml")
    assert run("diff unet.onnx unet.xml --json")["same"]


def test_simplify_keeps_shapes_on_request(run):
    run("simplify unet.onnx shaped.onnx --shapes")
    graph = onnx.load("shaped.onnx").graph
    shaped = {info.name for info in (*graph.value_info, *graph.output) if info.type.tensor_type.shape.dim}
    assert shaped >= {name for node in graph.node for name in node.output}
    assert og.compare(og.load("unet.onnx"), og.load("shaped.onnx"))


def test_cut_reaches_into_a_branch(run):
    text = """(float[2] x, bool c) => (float[2] y) { y = If(c) <
        then_branch = t () => (float[2] out) { inner = Neg(x) out = Exp(inner) },
        else_branch = e () => (float[2] out) { out = Abs(x) }> }"""
    onnx.save(parse(text), "if.onnx")
    x = np.float32([1, -2])
    assert "--value" in run("cut if.onnx o.onnx --to out", status=2)
    for options, expected in ("inner", -x), ("out --value c=true", np.exp(-x)), ("out --value c=false", abs(x)):
        run(f"cut if.onnx o.onnx --to {options}")
        assert_same(run_ort(onnx.load("o.onnx"), {"x": x}), [expected])


def test_a_value_takes_the_place_of_an_array_of_its_name(run, chains):
    np.savez("in.npz", x=np.zeros((1, 3), "f"), z=np.ones((1, 3), "f"))
    options = "--inputs in.npz --value z=[[5,6,7]]"
    run(f"run a.onnx --output out.npy {options}")
    assert np.load("out.npy").tolist() == [[5, 6, 7]]
    assert "[1, 3]" in run(f"shapes a.onnx {options}")
    run(f"simplify a.onnx small.onnx --check {options}")
    run(f"diff a.onnx small.onnx {options}")


def test_the_layers_of_a_long_model_fit_one_screen(run):
    names = [f"{'block/' * 30}{index}" for index in range(60)]
    for path, factor in ("a.onnx", 1.0), ("b.onnx", 1.5):
        value = x = og.parameter("x", "float32", [4, 8])
        for index, name in enumerate(names):
            value = value * (factor if index == 37 else 1.0)
            value.name = name
        og.save(og.Graph([x], [value]), path)
    lines = run("diff a.onnx b.onnx --layers", status=1).splitlines()
    table = lines[lines.index("") :]
    assert len(lines) <= 60 and max(map(len, table)) <= 120
    assert [line.split()[0] for line in table if line.startswith("*")] == ["*39"]
    report = run("diff a.onnx b.onnx --layers --json", status=1)["layers"]
    assert report["jumps"] == [names[37]]
    assert [layer["created"] for layer in report["tensors"]] == pytest.approx([0] * 38 + [0.5] + [0] * 22)
