"""Tests what `cost` and `info` say of partial totals, and the table of modules."""

import re
import shlex

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph.analysis.costs.module_tree import Figures, build_tree
from opgraph.cli.module_table import fold_repeats, visible_modules
from tests.support import parse

# The second Conv follows a Resize whose size has no formula.
UNKNOWN_SIZE = """(float[1, 4, L] x, float[4, 4, 1] w) => (y) <float[3] scales = {1, 1, 1.1}> {
    a = Conv(x, w)  b = Resize(a, , scales)  y = Conv(b, w) }"""
# The second MatMul has as many rows as the input `count` says.
DATA_SIZE = """(float[N, 4] x, float[4, 4] w, int64[1] count) => (a, y) <int64[1] four = {4}> {
    a = MatMul(x, w)  shape = Concat<axis=0>(count, four)  b = ConstantOfShape(shape)  y = MatMul(b, w) }"""


def save_model(text, **options):
    onnx.save(parse(text, **options), "m.onnx")


def layers(names, width=8):
    """Return a chain of MatMuls, one in each of the named modules."""
    y = x = og.parameter("x", "float32", [2, width])
    for index, name in enumerate(names):
        y = og.ops.MatMul()(y, np.full((width, width), index, np.float32), name=f"/{name}/MatMul")
    return og.Graph([x], [y])


def table(graph, max_lines=38, sizes=None):
    root = build_tree(og.cost(graph).nodes, sizes or {})
    return root, list(visible_modules(root, max_lines))


def assert_rows_add_up(root, rows):
    rows = [(-1, root), *rows]
    for index, (depth, module) in enumerate(rows):
        children = []
        for inner_depth, inner in rows[index + 1 :]:
            if inner_depth <= depth:
                break
            if inner_depth == depth + 1:
                children.append(inner.figures)
        assert not children or Figures.total(children)[:4] == module.figures[:4]


@pytest.mark.parametrize("command", ["cost", "info"])
def test_a_total_without_some_nodes_says_at_least_and_what_to_do(run, command):
    save_model(UNKNOWN_SIZE)
    text = run(f"{command} m.onnx --set L=1..")
    assert re.search(r"accumulates: +at least \S+ k += 16\*L \+ what is left out", text)
    assert "any multiply-accumulates of 1 node (1 Conv), and the bytes of 2 nodes of unknown size" in text
    suggested = re.search(r"opgraph (explain .*)", text)[1]
    assert "--set" in suggested and "Resize" in run(*shlex.split(suggested))
    assert run(f"{command} m.onnx --json")["at_least"] == ["macs", "activation_bytes", "peak_bytes"]

    assert "at least" not in run(f"{command} m.onnx --set L=10")
    report = run(f"{command} m.onnx --set L=10 --json")
    assert (report["macs"], report["at_least"]) == (16 * (10 + 11), [])


@pytest.mark.parametrize("options", ["", "--by op", "--top 2", "--all"])
def test_no_share_is_given_of_a_partial_total(run, options):
    save_model(UNKNOWN_SIZE)
    rows = [line for line in run(f"cost m.onnx {options}").splitlines() if re.match(r"\(?Conv|y ", line)]
    assert rows and all("%" not in row for row in rows)
    assert any("unknown" in row or "at least" in row for row in rows)


def test_every_size_that_was_set_is_named(run):
    save_model(DATA_SIZE)
    assert "Figures assume N=1. --set chooses" in run("cost m.onnx")
    assert "Figures are at N=3.\n" in run("cost m.onnx --set N=3")


def test_the_options_that_are_suggested_for_fit_work(run):
    save_model("(float[N, 3, H, W] x) => (y) { y = Relu(x) }")
    options = re.search("as in (.*)", run("cost m.onnx --fit 1MiB", status=2))[1]
    assert "fits up to H=195" in run(f"cost m.onnx --fit 1MiB {options}")  # 2**20 // (2 * 4 * 3 * 224)


def test_run_names_the_missing_inputs_and_how_to_give_them(run):
    save_model("(float[2] x, float[2] z) => (y) { y = Add(x, z) }")
    text = run("run m.onnx", status=1)
    assert "'x' is missing" in text and "Also missing: 'z' float32[2]" in text and "--inputs in.npz" in text


def test_a_size_from_the_data_is_left_out_until_it_is_given(run):
    save_model(DATA_SIZE)
    text = run("cost m.onnx")
    assert re.search(r"accumulates: +at least 16 ", text)
    option = re.search(r"as in (--set \S+=100)", text)[1]
    assert "at least" not in run(f"cost m.onnx {option}")
    assert run(f"cost m.onnx {option} --set N=1 --json")["macs"] == 16 * 101
    assert "depend on the data" in run("cost m.onnx --fit 1MB", status=1)
    assert re.search(r"fits up to N=\d+, as long as \S+=100", run(f"cost m.onnx --fit 1MB {option}"))


def test_fit_promises_nothing_if_a_size_is_unknown(run):
    save_model(UNKNOWN_SIZE)
    text = run("cost m.onnx --fit 1GB", status=1)
    assert "Resize" in text and "fits" not in text


def test_an_unknown_op_may_do_arithmetic(run):
    save_model("(float[2] x) => (float[2] y) { y = my.Op(x) }", domains=', "my": 1')
    assert run("cost m.onnx --json")["at_least"] == ["macs"]
    assert "--ops" in run("cost m.onnx")


def test_long_names_of_symbols_are_written_out(run):
    model = """(float[batch_size, sequence_length, 64] q, float[batch_size, 64, past_sequence_length] k,
        float[batch_size, 64, sequence_length] new) => (y) { all = Concat<axis=2>(k, new)  y = MatMul(q, all) }"""
    save_model(model.replace("sequence_length", "sequence_length_of_decoder"))
    totals = run("cost m.onnx").split("\n\n")[0]
    assert "past_sequence_length" in totals.splitlines()[1] + totals.splitlines()[2]
    assert not re.search(r"\b(BS|SL|PSL)\b| \.\.\.", totals) and max(map(len, totals.splitlines())) <= 120


def test_the_top_levels_come_before_the_inside_of_the_dearest_module():
    names = [f"big/{a}/{b}/{c}" for a in "ab" for b in "ab" for c in "ab"] + ["small/a", "small/b"]
    root, rows = table(layers(names), max_lines=6)
    assert [(depth, module.name) for depth, module in rows] == [
        (0, "big"), (1, "a"), (1, "b"), (0, "small"), (1, "a"), (1, "b"),
    ]  # fmt: skip
    assert_rows_add_up(root, rows)


@pytest.mark.parametrize(
    ("names", "folded"),
    [
        ([f"layer.{index}" for index in range(12)], ["layer.0-11 (sum of 12)"]),
        (["flow.3", "head", "flow.5"], ["flow.3,5 (sum of 2)", "head"]),
        (["ffn", "ffn_1", "ffn_2"], ["ffn* (sum of 3)"]),
        (["block.0", "block.1/a", "block.1/b"], ["block.0", "block.1"]),
        (["a" + "9" * 5000, "a1"], None),
    ],
)
def test_only_layers_that_cost_the_same_are_folded(names, folded):
    root, rows = table(layers(names))
    assert folded is None or [module.name for module in fold_repeats(root.children)] == folded
    assert_rows_add_up(root, rows)


def test_the_rows_of_a_loop_count_every_trip():
    graph = og.load(
        parse("""(float[3, 4] x, float[4, 4] w) => (float[3, 4] y) <int64 trips = {5}> {
        y = Loop(trips, , x) <body = b (int64 i, bool go, float[3, 4] c) => (bool go, float[3, 4] d) {
            e = MatMul(c, w)  d = MatMul(e, w) }> }""")
    )
    root, rows = table(graph)
    assert (rows[1][1].name, rows[1][1].figures.macs) == ("body (5 runs)", 5 * 2 * 48)
    assert root.figures.activation_bytes == og.cost(graph).at({})["activation_bytes"]
    assert_rows_add_up(root, rows)
