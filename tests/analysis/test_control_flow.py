"""Tests valid sizes and costs inside branches and loops, and `Graph.bind`, which gives inputs fixed values."""

import json

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph.cli import main
from tests.support import assert_same, parse, run_ort

# This model chooses between a wide and a narrow convolution by the value of its input `rate`.
RATES = """(float[N, 1, L] x, int64 rate, float[4, 1, 8] wide, float[4, 1, 4] narrow) => (float[?, ?, ?] y)
    <int64 high = {16000}> {
    is_high = Equal(rate, high)
    y = If(is_high) <then_branch = a () => (float[?, ?, ?] p) { p = Conv(x, wide) },
                     else_branch = b () => (float[?, ?, ?] q) { q = Conv(x, narrow) }> }"""


def loop(body, trips="n = Shape(steps)  trips = Squeeze(n)", extra=""):
    """Return a model with a Loop whose `body` computes the next state `d` from the state `c`.

    `trips` holds the nodes that compute the trip count, which is T by default. `extra` continues the list of inputs.
    """
    return parse(f"""(float[S, 4] x, float[4, 4] w, float[T] steps{extra}) => (float[?, 4] y) {{ {trips}
        y = Loop(trips, , x) <body = b (int64 i, bool go, float[?, 4] c) => (bool go, float[?, 4] d) {{
            {body} }}> }}""")


def test_rules_common_to_both_branches_are_listed_apart_from_those_of_one():
    sizes = og.valid_sizes(og.load(parse(RATES)))
    assert list(map(str, sizes.rules)) == ["L >= 4"]
    assert list(map(str, sizes.branches)) == ["when rate == 16000: L >= 8"]
    assert [sizes.accepts({"N": 1, "L": length}) for length in (3, 5)] == [False, None]


def test_a_choice_by_data_costs_its_more_expensive_branch():
    cost = og.cost(og.load(parse(RATES)))
    assert cost.at({"N": 2, "L": 100})["macs"] == 2 * 4 * 93 * 8
    assert cost.at({"N": 2, "L": 8})["macs"] == 2 * 4 * 5 * 4
    assert cost.at({"N": 2, "L": 100})["peak_bytes"] >= 4 * (200 + 2 * 4 * 97)
    assert [body.name for body in cost.nodes[-1].bodies] == ["then_branch", "else_branch"]


def test_a_choice_by_size_costs_the_branch_that_runs():
    text = """(float[N, 4] x, float[4, 4] w) => (y) <int64 eight = {8}> { n = Size(x)  big = Greater(n, eight)
        y = If(big) <then_branch = a () => (p) { p = MatMul(x, w) }, else_branch = b () => (q) { q = Neg(x) }> }"""
    assert [og.cost(og.load(parse(text))).at({"N": rows})["macs"] for rows in (2, 3)] == [0, 48]


def test_a_loop_costs_its_body_for_each_trip():
    assert og.cost(og.load(loop("d = MatMul(c, w)"))).at({"S": 3, "T": 5})["macs"] == 5 * 3 * 16


def test_a_body_that_grows_from_trip_to_trip():
    cost = og.cost(og.load(loop("t = Transpose(c)  a = MatMul(c, t)  m = MatMul(a, c)  d = Concat<axis=0>(m, x)")))
    totals = cost.at({"S": 3, "T": 5})
    assert totals["macs"] == sum(2 * 4 * rows * rows for rows in range(3, 18, 3))
    assert totals["peak_bytes"] >= 4 * 15 * 15


def test_a_body_that_changes_otherwise_is_not_counted():
    assert "Loop" in og.cost(og.load(loop("m = MatMul(c, w)  d = Concat<axis=0>(m, m)"))).uncounted


def test_a_scan_costs_its_body_for_each_step():
    text = """(float[2, 4] s, float[T, 4, 4] x) => (y) {
        y = Scan<num_scan_inputs=1, body = b (c, w) => (d) { d = MatMul(c, w) }>(s, x) }"""
    assert og.cost(og.load(parse(text))).at({"T": 7})["macs"] == 7 * 32


def test_dequantized_weights_are_not_counted_as_activations():
    text = """(float[1, 4] x) => (y) <int8[4, 2] q = {1, 2, 3, 4, 5, 6, 7, 8}, float s = {0.5}> {
        w = DequantizeLinear(q, s)  y = MatMul(x, w) }"""
    totals = og.cost(og.load(parse(text))).at({})
    assert (totals["activation_bytes"], totals["peak_bytes"], totals["parameters"]) == (8, 24, 8)


def test_binding_an_input_decides_the_branch():
    model = parse(RATES)
    graph, rng = og.load(model), np.random.default_rng(0)
    graph.bind({"rate": 8000})
    assert graph.outputs[0].shape == ["N", 4, "L - 3"] and og.valid_sizes(graph).accepts({"N": 1, "L": 5})
    feed = {value.name: rng.random(value.shape.evaluate({"N": 2, "L": 9}), "f") for value in graph.inputs}
    assert_same(run_ort(graph, feed), run_ort(model, feed | {"rate": np.array(8000)}))


def test_bind_fills_converts_and_settles_symbols():
    graph = og.load(parse("(bool[1] flag, float[N] a, float[N] b) => (y) { y = Where(flag, a, b) }"))
    graph.bind({"flag": 1, "a": [1, 2, 3]})
    assert [str(value.type) for value in (*graph.inputs, *graph.outputs)] == ["float32[3]"] * 2
    assert run_ort(graph, {"b": np.zeros(3, "f")})[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rat": 1}, "rate"),
        ({"rate": 0.5}, "cannot hold 0.5"),
        ({"rate": "x"}, "cannot hold"),
        ({"rate": 2**70}, "cannot hold"),
        ({"rate": [1, 2]}, "must have shape"),
        ({"rate": 1, "x": "text"}, "element type"),
    ],
)
def test_a_value_that_does_not_fit_changes_nothing(values, message):
    graph = og.load(parse(RATES))
    with pytest.raises(og.errors.UsageError, match=message):
        graph.bind(values)
    assert len(graph.inputs) == 4


def test_the_commands_report_on_branches_and_loops(tmp_path, monkeypatch, capsys):
    def run(line, status=0):
        """Run a command line, check its exit status, and return its JSON or its text."""
        assert main(line.split()) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in line else out + err

    monkeypatch.chdir(tmp_path)
    onnx.save(parse(RATES), "rates.onnx")
    onnx.save(loop("d = MatMul(c, w)", "", ", int64 trips"), "loop.onnx")
    onnx.save(parse("(float[N] x) => (y) { y = NonZero(x) }"), "nonzero.onnx")
    np.save("rate.npy", np.int64(16000))
    assert "When rate == 16000:\n  L >= 8" in run("sizes rates.onnx")
    assert run("sizes rates.onnx --value rate=rate.npy --json")["rules"][0]["rule"] == "L >= 8"
    assert "expected true, false" in run("sizes rates.onnx --value rate=high", status=2)
    inner = [tensor for tensor in run("shapes rates.onnx --json")["tensors"] if tensor["inside"] == "else_branch"]
    assert [tensor["shape"] for tensor in inner] == [["N", 4, "L - 3"]]
    assert run("shapes nonzero.onnx --set nonzero_0=5 --json")["tensors"][-1]["shape"] == [1, 5]
    assert "only a report" in run("simplify nonzero.onnx out.onnx --set nonzero_0=5", status=2)
    assert run("cost loop.onnx --value trips=3 --set S=2 --json")["macs"] == 3 * 32
    (name,) = og.cost(og.load("loop.onnx")).data_symbols
    assert run(f"cost loop.onnx --set {name}=3 --set S=2 --json")["macs"] == 3 * 32


@pytest.mark.parametrize(("shape", "axis"), [([5, 0], 0), ([0, 5], -1), ([5, 3], 0)])
def test_a_scan_runs_once_for_each_slice_even_if_that_is_empty(shape, axis):
    text = f"""(float{shape} x) => (float count) <float zero = {{0}}, float one = {{1}}> {{
        count = Scan<num_scan_inputs=1, scan_input_axes=[{axis}], body=body (float old, float[?] item) => (float new) {{
            new = Add(old, one)
        }}>(zero, x)
    }}"""
    model = parse(text)
    node = og.load(model).outputs[0].node
    (count,) = run_ort(model, {"x": np.zeros(shape, "f")})
    assert node.op.max_trip_count([value.type for value in node.inputs]) == count == 5


def test_a_batched_scan_runs_once_for_each_slice_of_each_sample():
    text = """(float[2, 1] zero, float[2, 5, 0] x) => (float[2, 1] count) {
        count = Scan<num_scan_inputs=1, body=body (float[1] old, float[0] item) => (float[1] new) {
            new = Neg(old)
        }>(, zero, x)
    }"""
    node = og.load(parse(text, opset=8)).outputs[0].node
    assert node.op.max_trip_count([None, *(value.type for value in node.inputs[1:])]) == 10
