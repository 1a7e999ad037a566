"""These tests cover the reports that `info`, `cost`, `shapes` and `sizes` print."""

import re
import shlex

import onnx
import pytest

import opgraph as og
from tests.support import needs_quoted_dims, parse

# This model has some shape arithmetic, and an If whose branches give different shapes.
BRANCHES = """(float[N,L] x, bool wide) => (y) <int64[1] one={1}, int64[1] rest={-1}> {
    size = Shape<start=1>(x)  target = Concat<axis=0>(one, rest, size)  z = Reshape(x, target)
    y = If(wide) <then_branch = a () => (p) { doubled = Concat<axis=2>(z, z)  p = Relu(doubled) },
                  else_branch = b () => (q) { q = Neg(z) }> }"""


def save_model(text, name="m.onnx", **options):
    """Save a model that is given in ONNX's text syntax."""
    onnx.save(parse(text, **options), name)


def save_layers(count, width=8):
    """Save `m.onnx` with `count` layers of two MatMuls each, named as PyTorch's exporter names them."""
    y = x = og.parameter("x", "float32", ["N", "T", width])
    for index in range(count):
        for part, size in ("up", 3 * width), ("down", width):
            weights = og.constant([[1.0] * size] * int(y.shape[-1]), "float32")
            y = og.ops.MatMul()(y, weights, name=f"/layers.{index}/{part}/MatMul")
    og.save(og.Graph([x], [y]), "m.onnx")


def test_info(run):
    text, report = run("info unet.onnx"), run("info unet.onnx --json")
    assert "float32[N, 3, H, W]" in text and "H % 16 == 0, H >= 16" in text and "Problems" not in text
    assert report["ops"]["MaxPool"] == 4 and report["macs"] == run("cost unet.onnx --json")["macs"]


@pytest.mark.parametrize(
    ("model", "finding"),
    [
        ("(float[N] x, float[3] z) => (y) { y = MatMul(x, z) }", "runs only at N=3"),
        ("(float[] x) => (y) { y = Relu(x) }", "has no shape"),
        ("(float[2] x, float[2] w={1,2}) => (y) { y = Add(x, w) }", "lists 1 weight among"),
        pytest.param(
            '(float[N] x, float["N + 1"] z) => (y) { y = Concat<axis=0>(x, z) }',
            "takes it as a plain name",
            marks=needs_quoted_dims,
        ),
        (BRANCHES, "depends on the input 'wide'"),
    ],
)
def test_each_finding_comes_with_a_command_that_works(run, model, finding):
    save_model(model, "my model.onnx")
    findings = run("info --json", "my model.onnx")["attention"]
    (match,) = (entry for entry in findings if finding in entry["text"])
    assert match["command"] in run("info", "my model.onnx")
    assert run(*shlex.split(match["command"])[1:])


def test_info_points_unknown_ops_to_a_file(run):
    save_model("(float[2] x) => (y) { y = my.Op(x) }", domains=', "my": 1')
    text = run("info m.onnx")
    assert "my.Op" in text and "--ops ops.py" in text


def test_info_shows_what_a_faulty_model_is(run):
    save_model("(float[2] x, float[3] z) => (y) { y = Add(x, z) }")
    assert "float32[3]" in run("info m.onnx", status=1)


def test_reports_fit_a_screen_whatever_the_names(run):
    names = [f"{chr(97 + index % 26) * (index + 150)}\n[bold]" for index in range(40)]
    inputs = [
        og.parameter(name, "float32", [f"size_{'x' * index}_of_it", 2 + index]) for index, name in enumerate(names)
    ]
    outputs = [og.ops.MatMul()(x, x.transpose(1, 0), name=f"/{x.name}/{x.name}/op") for x in inputs]
    og.save(og.Graph(inputs, outputs), "m.onnx")
    for command in "info", "cost":
        lines = run(f"{command} m.onnx").splitlines()
        assert len(lines) <= 60 and max(map(len, lines)) <= 120


def test_cost_leads_with_totals_and_then_modules(run):
    save_layers(2)
    lines = run("cost m.onnx").splitlines()
    assert lines[0].split()[:2] == ["parameters:", "768"] and lines[1].endswith("= 768*N*T")
    shares = [(line[:21].rstrip(), re.search(r"\S+%", line)[0]) for line in lines if "%" in line]
    assert shares == [("layers.0-1 (sum of 2)", "100.0%"), ("  up", "50.0%"), ("  down", "50.0%")]


def test_cost_gives_the_rest_on_request(run):
    save_layers(100)
    assert len(run("cost m.onnx").splitlines()) <= 60
    assert run("cost m.onnx --top 3").count("%") == 3 and run("cost m.onnx --all").count("/MatMul") == 200
    assert re.search(r"MatMul +200 .* 100.0%", run("cost m.onnx --by op"))


def test_a_long_formula_is_marked_and_stays_exact_in_json(run):
    y = x = og.parameter("x", "float32", ["N", 1, "H", "W"])
    for _ in range(5):
        y = og.ops.Conv(strides=(2, 2), pads=(1, 1, 1, 1))(y, og.constant([[[[1.0] * 3] * 3]], "float32"))
    og.save(og.Graph([x], [y]), "m.onnx")
    # The cost is 9 * (1/4 + 1/16 + ...) for each pixel, and 9 * (112**2 + 56**2 + ...) in all.
    text = run("cost m.onnx")
    assert re.search(r"accumulates: +150 k +~ 3\*N\*H\*W", text) and "leading terms" in text
    assert og.dim(run("cost m.onnx --json")["macs"]).evaluate({"N": 1, "H": 224, "W": 224}) == 150_381


def test_cost_reports_the_kv_cache_of_a_decoder(run):
    save_model("""(float[B,2,S,8] new, float[B,2,P,8] past_key, float[B,2,P,8] past_value)
        => (present_key, present_value) {
        present_key = Concat<axis=2>(past_key, new)  present_value = Concat<axis=2>(past_value, new) }""")
    assert re.search(r"cache bytes per token: +128 B", run("cost m.onnx"))
    assert "cache" not in run("cost unet.onnx")


def test_shapes_hides_shape_arithmetic_and_shows_subgraphs(run):
    save_model(BRANCHES)
    text = run("shapes m.onnx")
    assert "target" not in text and "2 tensors of shape arithmetic" in text
    assert re.search(r"then_branch:\n +doubled .*\[1, N, 2\*L\]", text)
    assert "[3] = [1, -1, L]" in run("shapes m.onnx --all")


def test_shapes_filters(run):
    def names(options):
        return [row["name"] for row in run(f"shapes m.onnx --json {options}")["tensors"]]

    save_model(BRANCHES)
    assert names("--op concat") == ["target", "doubled"] and names("--op Neg,Relu") == ["p", "q"]
    assert names("--match oub") == names("--match *bled") == names("--match ^d --op Concat") == ["doubled"]
    assert "No name has" in run("shapes m.onnx --match nothing")
    assert "did you mean 'Concat'" in run("shapes m.onnx --op Concta", status=2)


def test_sizes_leads_with_the_plain_rule(run):
    x = og.parameter("x", "float32", [1, 1, "H"])
    fine = og.ops.MaxPool(kernel=[1], strides=[4])(x)
    y = og.ops.Tile()(og.ops.MaxPool(kernel=[1], strides=[32])(x), [1, 1, 8])
    og.save(og.Graph([x], [og.ops.Concat(axis=0)(fine, y)]), "m.onnx")
    assert run("sizes m.onnx").startswith("H % 32 == 0, H >= 32\n    other sizes work too")
    report = run("sizes m.onnx --set H=720 --json", status=1)
    assert report["recommended"] == {"H": 736} and report["nearest"] == {"H": 733}
    assert all(example["H"] % 32 == 0 for example in report["examples"])
    assert "recommended H: 704 below, 736 above" in run("sizes m.onnx --set H=720", status=1)
