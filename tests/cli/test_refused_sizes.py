"""What `info` and `shapes` say of sizes that a model does not take, and how they keep within the screen."""

import shlex

import onnx
import pytest

from opgraph.cli.app import main
from tests.support import parse

FOLD = """(float[N, H, W] x) => (float[?, ?, ?] y) <int64[3] target = {0, -1, 8}> {
    rows = ReduceMax <axes = [2], keepdims = 0> (x)
    columns = ReduceMax <axes = [1], keepdims = 0> (x)
    a = Reshape(rows, target)
    b = Reshape(columns, target)
    y = Concat <axis = 1> (a, b)
}"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(model, command, status=0):
        onnx.save(model, "m.onnx")
        assert main(shlex.split(command)) == status
        printed = capsys.readouterr()
        return (printed.out + printed.err).splitlines()

    return run


@pytest.mark.parametrize("options", ["--set N=1,H=20,W=30", "--input x=1,20,30"])
@pytest.mark.parametrize("command", ["info", "shapes"])
def test_the_error_gives_each_broken_rule_and_sizes_that_work(run, command, options):
    model = parse(FOLD, opset=17, ir_version=8)
    *_, h_rule, h_advice, w_rule, w_advice, why = run(model, f"{command} m.onnx {options}", status=1)
    assert "H % 8 == 0" in h_rule and h_advice == "  Try H=16 or H=24."
    assert "W % 8 == 0" in w_rule and w_advice == "  Try W=24 or W=32."
    assert run(model, why.removeprefix("  To see why, run: opgraph "), status=1)[0] == "N=1, H=20, W=30: no"
    run(model, f"{command} m.onnx --set N=1,H=24,W=32")


def test_long_node_names_do_not_push_the_shapes_off_the_screen(run):
    model = parse("(float[N] x) => (float[N] y) { t = Relu(x) y = Neg(t) }", opset=17, ir_version=8)
    model.graph.node[0].name = "layer/" * 20
    assert run(model, "shapes m.onnx")[0].split() == ["tensor", "op", "type", "shape"]
    assert run(model, "shapes m.onnx --all")[0].split()[0] == "node"


def test_info_warns_of_a_size_at_which_a_node_may_fail(run):
    text = """(float[1, 1, 32] q, float[1, 1, 16] k, float[1, 1, P, D] past, int32[1] n, int32 total) => (y) {
        y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1> (
            q, k, k, past, past, n, total)
    }"""
    model = parse(text, opset=17, ir_version=8, domains=', "com.microsoft": 1')
    assert any("not certain to run at these sizes" in line for line in run(model, "info m.onnx --set D=8"))
    assert not any("not certain" in line for line in run(model, "info m.onnx --set D=16"))
