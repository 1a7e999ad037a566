"""These tests keep typical screens of `sizes` and `explain`."""

import re
import shlex

import numpy as np
import onnx
import pytest

import opgraph as og
from tests.support import parse, run_ort

POSITIONS = """(float[N, L] x) => (y) <int64[1] zero = {0}, int64[1] one = {1}, float[1, 4] positions = {1, 2, 3, 4}> {
    length = Shape<start = 1>(x)  used = Slice(positions, zero, length, one)  y = Add(x, used) }"""
# This has a slice "to the end", a size that passes through int32, and one that is clipped at the greatest int32.
SENTINELS = """(float[N, L] x) => (y, z) <int64[1] one = {1}, int64[1] three = {3},
        int64[1] end = {9223372036854775807}, int64[1] top = {2147483647}> {
    stop = Identity(end)  rest = Slice(x, one, stop, one)  shape = Shape(rest)  tripled = Mul(shape, three)
    narrow = Cast<to = 6>(tripled)  wide = Cast<to = 7>(narrow)  y = ConstantOfShape(wide)
    clipped = Min(shape, top)  z = ConstantOfShape(clipped) }"""
MASKED = """(float[A, B] x, float[{}] table) => (y) <int64 row = {{1}}, int64[2] halves = {{1, 1}}> {{
    found = NonZero(x)  pairs = Transpose(found)  {} }}"""


def save(text):
    onnx.save(parse(text), "m.onnx")


def test_a_sliced_table_is_a_plain_limit_with_its_reason(run):
    save(POSITIONS)
    need = "needs L <= 4, as it depends on a slice of 'positions', a table of only 4 entries"
    assert run("sizes m.onnx").splitlines()[:3] == ["L <= 4", f"    Add (output 'y') {need}", "N: any size"]
    assert run("sizes m.onnx --set L=5", status=1).splitlines()[:2] == ["L=5: no", f"  Add (output 'y') {need}"]
    assert run("sizes m.onnx --set L=5 --json", status=1)["failure"]["condition"] == "L <= 4"


@pytest.mark.parametrize(
    "command", ["sizes", "sizes --json", "sizes --set N=1,L=900000000", "info", "shapes --all", "cost", "explain z"]
)
def test_no_report_has_a_sentinel(run, command):
    save(SENTINELS)
    name, _, options = command.partition(" ")
    report = str(run(f"{name} m.onnx {options}"))
    assert not re.search(r"\d{9}", report.replace("900000000", ""))
    if "--set" in options:
        assert "L is at most about 716 million, as larger numbers overflow int32" in report


@pytest.mark.parametrize(
    ("table", "nodes", "is_proved"),
    [
        ("A, B", "y = GatherND(table, pairs)", True),
        ("B, A", "y = GatherND(table, pairs)", False),
        ("B", "i = Gather(found, row) y = Gather(table, i)", True),
        ("A", "i = Gather(found, row) y = Gather(table, i)", False),
        ("B", "i = Gather(pairs, row) y = Gather(table, i)", False),
        ("A", "i, j = Split<axis = 1>(pairs, halves) y = Gather(table, i)", True),
        ("A", "i, j = Split<axis = 1>(pairs, halves) y = Gather(table, j)", False),
    ],
)
def test_the_coordinates_from_nonzero_fit_their_own_axes_only(run, table, nodes, is_proved):
    text = MASKED.format(table, nodes)
    save(text)
    doubts = [line for line in run("sizes m.onnx --json")["unknowns"] if "indices" in line]
    assert bool(doubts) != is_proved

    def runs(sizes):
        x = np.zeros([sizes["A"], sizes["B"]], np.float32)
        x[-1, -2:] = x[-2:, -1] = 1
        try:
            run_ort(parse(text), {"x": x, "table": np.ones([sizes[name] for name in table.split(", ")], np.float32)})
        except Exception:
            return False
        return True

    assert (runs({"A": 2, "B": 5}) and runs({"A": 5, "B": 2})) == is_proved


def test_what_is_not_checked_is_grouped(run):
    save("""(float[N] x) => (y) { root = Sqrt(x)  i = Cast<to = 7>(root)
        a = Gather(x, i)  b = Gather(a, i)  y = Gather(b, i) }""")
    assert run("sizes m.onnx --set N=3").splitlines() == [
        "N=3: no rule is broken",
        "opgraph could not check the following, which is no sign of a fault in the model:",
        "  - whether indices or other integers that come from the data are in range, at Gather (output 'a') and 2 more",
        "  To be sure, run the model on real inputs of the sizes that you need. --json lists each node.",
    ]


def test_the_command_that_settles_a_doubt_can_be_pasted(run):
    save("""(float[N] x) => (y) <int64 zero = {0}, int64 one = {1}> { n = Size(x)  k = Range(zero, n, one)
        f = Cast<to = 1>(k)  root = Sqrt(f)  i = Cast<to = 7>(root)  y = Gather(x, i) }""")
    command = shlex.split(run("sizes m.onnx").splitlines()[-1])
    assert command[0] == "opgraph" and run(*command[1:]).splitlines()[0].endswith(": yes")


def test_a_verdict_names_the_branch_that_would_fail(run):
    save("""(float[1, 1, ?] audio, bool wide) => (y) { y = If(wide) <
        then_branch = a () => (p) { p = MaxPool<kernel_shape = [8]>(audio) },
        else_branch = b () => (q) { q = MaxPool<kernel_shape = [4]>(audio) }> }""")
    assert "Here audio_2 is axis 2 of 'audio'." in run("sizes m.onnx")
    answer, reason = run("sizes m.onnx --set audio_2=5").splitlines()[:2]
    assert answer == "audio_2=5: not guaranteed"
    assert reason.startswith("  when wide is true, MaxPool (output 'p') needs audio_2 >= 8, or else a window of 8")


def test_nearest_sizes_meet_a_rule_that_has_an_exception_for_an_empty_batch(run):
    save("""(float[N, L] x, float[T] table) => (y) <int64 zero = {0}, int64 one = {1}, int64[2] rows = {0, -1}> {
        flat = Reshape(x, rows)  shape = Shape(flat)  length = Gather(shape, one)  k = Range(zero, length, one)
        i = Expand(k, shape)  y = Gather(table, i) }""")
    assert run("sizes m.onnx --set L=9,T=4 --json", status=1)["neighbours"] == {"L": [4, None], "T": [None, 9]}


def test_explain_tells_axes_of_the_same_size_apart(run):
    save("(float[1, 1, L] x) => (y) <int64[1] axes = {1}> { wide = Unsqueeze(x, axes)  y = Relu(wide) }")
    assert run("explain m.onnx y").splitlines()[1:7] == [
        "  axis 0 = 1",
        "    input 'x': 1 (axis 0)",
        "  axis 1 = 1",
        "    Unsqueeze (output 'wide'): sets it to 1",
        "  axis 2 = 1",
        "    input 'x': 1 (axis 1)",
    ]


def test_a_size_that_is_not_given_leaves_no_corner_in_the_reason(run):
    save("(float[N, H] x) => (y) <int64[1] two = {2}> { s = Shape(x)  n = Shape<end = 1>(x)  h = Shape<start = 1>(x)"
         "  half = Div(h, two)  t = Concat<axis = 0>(n, half, two)  y = Reshape<allowzero = 1>(x, t) }")  # fmt: skip
    answer, need, shapes = run("sizes m.onnx --set H=5").splitlines()[:3]
    assert answer == "H=5: no, unless N is 0"
    assert "N == 0" not in need and shapes == "  its input would be [N, 5]"


def test_only_the_size_at_fault_gets_neighbours(run):
    save("""(float[H, W] x) => (y) <int64[2] two = {2, 2}> {
        s = Shape(x)  half = Div(s, two)  t = Concat<axis = 0>(half, two)  y = Reshape(x, t) }""")
    text = run("sizes m.onnx --set H=5,W=8", status=1)
    assert "nearest valid H: 4 below, 6 above" in text and "valid W" not in text


def test_the_rules_warn_of_a_batch_that_is_written_into_a_reshape(run):
    save("""(float[N, 4, 6] x) => (y) <int64[3] t = {2, 4, -1}> {
        rows = Reshape(x, t)  soft = Softmax(rows)  s = Shape(x)  y = Reshape(soft, s) }""")
    text = run("sizes m.onnx")
    assert "mixes samples, as at N=3" in text and "only at N=2" in text and text.endswith("Examples:\n  N=2\n")
    assert "only at N=2" in run("sizes m.onnx --set N=3")


def test_a_short_table_is_called_a_limit(run):
    save(POSITIONS.replace("[1, 4] positions = {1, 2, 3, 4}", "[1, 8] positions = {1, 2, 3, 4, 5, 6, 7, 8}"))
    text = run("sizes m.onnx --set L=9", status=1)
    assert "Shorten or split the input so that L <= 8" in text and "dynamic axes" not in text


def test_a_fixed_model_suggests_an_option_that_works(run):
    save("(float[1, 3] x) => (y) { y = Relu(x) }")
    assert run("sizes m.onnx", *shlex.split(run("sizes m.onnx").partition("as in: ")[2])).startswith("N: any size")


def test_a_rule_leaves_out_the_nodes_that_only_need_a_size_of_1(run):
    save("(float[1, 1, L] x, float[1, 1, 1] w) => (y) { c = Conv(x, w)  y = MaxPool<kernel_shape = [4]>(c) }")
    text = run("sizes m.onnx")
    assert text.startswith("L >= 4\n    MaxPool") and "Conv" not in text


def test_examples_keep_a_sum_that_has_an_upper_limit():
    past, new, total = map(og.symbol, ["past", "new", "total"])
    graph = og.Graph(inputs := [og.parameter(f"x_{dim}", "int64", [1, dim]) for dim in (past, new, total)], inputs)
    graph.assume("total <= 64 and (total == past + new or past >= total)")
    sizes = og.valid_sizes(graph).typical()
    assert sizes["total"] == sizes["past"] + sizes["new"]


def test_simplify_lists_only_the_ops_that_changed(run):
    save("(float[3] x) => (y) { same = Identity(x)  y = Relu(same) }")
    text = run("simplify m.onnx out.onnx")
    assert "Identity" in text and "Relu" not in text
