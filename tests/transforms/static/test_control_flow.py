"""Branches, loops, sequences and optionals give way to plain nodes that are exact at every size."""

import numpy as np
import pytest

import opgraph as og
from tests.support import parse
from tests.transforms.static.support import check_static, random_feeds

LENGTH = "shape = Shape <end = 1> (x) n = Squeeze(shape)"
CONSTANTS = (
    "<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] first = {0}, bool yes = {1}, float nought = {0}>"
)
IS_POSITIVE = "total = ReduceSum <keepdims = 0> (x) positive = Greater(total, nought)"


def model(nodes, outputs="float[?, ?] y", inputs="float[T, 2] x"):
    return f"({inputs}) => ({outputs}) {CONSTANTS} {{ {nodes} }}"


def branches(condition, then, otherwise, result="y", kind="float[?, ?]"):
    """Return an If whose branches have these nodes, which compute `a` and `b`."""
    graphs = f"then_branch = t () => ({kind} a) {{ {then} }}, else_branch = e () => ({kind} b) {{ {otherwise} }}"
    return f"{result} = If({condition}) <{graphs}>"


def refusal(text, bounds):
    with pytest.raises(og.errors.AdaptationError) as caught:
        og.make_static(og.load(parse(text, 18)), bounds)
    return str(caught.value)


def test_branches_on_a_size_may_differ_in_shape():
    choice = branches("long", "a = ReduceMean(x, first)", "b = Concat <axis = 0> (x, x)")
    check_static(model(f"{LENGTH} long = Greater(n, two) {choice}"), {"T": (1, 5)})


@pytest.mark.parametrize("size", [(1, 5), 3])
def test_branches_on_data(size):
    choice = branches("positive", "a = Softmax <axis = 0> (x)", "b = Neg(x)")
    check_static(model(f"{IS_POSITIVE} {choice}"), {"T": size})


def test_a_branch_that_is_not_taken_does_not_divide_by_zero_or_index_out_of_range():
    then = "spare = Sub(n, two) q = Div(two, spare) a = Gather(table, q)"
    choice = branches("long", then, "far = Mul(n, n) back = Div(far, two) b = Gather(table, back)", kind="float[?]")
    nodes = f"{LENGTH} long = Greater(n, two) {choice}"
    check_static(model(nodes, "float[?] y", "float[T, 2] x, float[3, 2] table"), {"T": (0, 5)})


def test_branches_on_data_that_differ_in_shape_are_refused():
    choice = branches("positive", "a = Neg(x)", "b = Concat <axis = 0> (x, x)")
    assert "If (output 'y'): its branches give float32[T, 2] and float32[2*T, 2]" in refusal(
        model(f"{IS_POSITIVE} {choice}"), {"T": (1, 5)}
    )


def test_a_refusal_names_the_node_within_a_branch():
    then = "[inner] where = NonZero(x) count = Cast <to = 1> (where) sum = ReduceSum(count) a = Mul(x, sum)"
    message = refusal(model(f"{IS_POSITIVE} {branches('positive', then, 'b = Neg(x)')}"), {"T": (1, 5)})
    assert message.startswith("If (output 'y'): in its NonZero 'inner', the shape")


def loop(controls, step, results="y", stacked=""):
    """Return a Loop that carries `x` as `h`. Its body has these nodes, which compute `again` and `next`."""
    body = f"b (int64 i, bool go, float[?, ?] h) => (bool again, float[?, ?] next{stacked}) {{ {step} }}"
    return f"{results} = Loop({controls}, x) <body = {body}>"


@pytest.mark.parametrize("trips", ["n", "two"])
def test_a_loop_with_a_value_that_grows_and_a_stacked_output(trips):
    step = "again = Identity(go) mean = ReduceMean(h, first) next = Concat <axis = 0> (h, mean) item = Mul(x, mean)"
    nodes = f"{LENGTH} {loop(f'{trips}, yes', step, 'y, z', ', float[?, ?] item')}"
    check_static(model(nodes, "float[?, ?] y, float[?, ?, ?] z"), {"T": (1, 3)})


def test_a_loop_that_may_make_no_trip():
    step = "again = Identity(go) row = Gather(x, i) next = Add(h, row)"
    check_static(model(f"{LENGTH} fewer = Sub(n, two) {loop('fewer, yes', step)}"), {"T": (0, 4)})


def test_a_loop_that_its_condition_on_sizes_ends():
    step = "count = Add(i, one) again = Less(count, n) next = Softmax <axis = 0> (h)"
    check_static(model(f"""{LENGTH} {loop('"", yes', step)}"""), {"T": (1, 4)})


def test_a_loop_that_the_data_ends_early():
    step = "next = Sub(h, x) total = ReduceSum <keepdims = 0> (h) again = Greater(total, nought)"
    check_static(model(f"{LENGTH} {loop('n, yes', step)}"), {"T": (1, 5)})


def test_a_loop_without_a_bound_is_refused(monkeypatch):
    monkeypatch.setattr("opgraph.transforms.static.rules.control_flow.MAX_UNROLLED", 4)
    step = "next = Sub(h, x) total = ReduceSum <keepdims = 0> (h) again = Greater(total, nought)"
    assert "unrolled for at most 4 trips" in refusal(model(loop('"", yes', step)), {"T": (1, 5)})


@pytest.mark.parametrize("direction", [0, 1])
def test_scan(direction):
    body = "b (float[2] s, float[2] row) => (float[2] next, float[2] item) { next = Sub(row, s) item = Neg(next) }"
    layout = f"scan_input_directions = [{direction}], scan_output_directions = [{direction}], scan_output_axes = [1]"
    nodes = f"z, y = Scan(state, x) <body = {body}, num_scan_inputs = 1, {layout}>"
    check_static(model(nodes, "float[?, ?] y, float[?] z", "float[T, 2] x, float[2] state"), {"T": (1, 4)})


def test_a_loop_that_appends_to_a_sequence():
    step = "again = Identity(go) row = Gather(x, i) scaled = Mul(x, row) longer = SequenceInsert(items, scaled)"
    body = f"b (int64 i, bool go, seq(float[?, ?]) items) => (bool again, seq(float[?, ?]) longer) {{ {step} }}"
    nodes = f"{LENGTH} empty = SequenceEmpty() all = Loop(n, yes, empty) <body = {body}>"
    check_static(model(f"{nodes} y = ConcatFromSequence <axis = 0> (all)"), {"T": (1, 3)})


@pytest.mark.parametrize(
    "nodes",
    [
        "back = Neg(one) y = SequenceAt(rows, back)",
        "y = SequenceAt(rows, position)",
        "row = ReduceMax(x, first) more = SequenceInsert(rows, row) y = ConcatFromSequence <axis = 1> (more)",
        "row = ReduceMax(x, first) more = SequenceInsert(rows, row, position) y = ConcatFromSequence <axis = 0> (more)",
        "fewer = SequenceErase(rows, position) y = ConcatFromSequence <axis = 0> (fewer)",
        "fewer = SequenceErase(rows) count = SequenceLength(fewer) scale = Cast <to = 1> (count) y = Mul(x, scale)",
        "doubled = Concat <axis = 0> (x, x) pairs = SplitToSequence(doubled, two) y = SequenceAt(pairs, position)",
        "each = SequenceMap(rows) <body = b (float[1, 2] r) => (float[1, 2] s) { s = Softmax(r) }>"
        " y = ConcatFromSequence <axis = 0> (each)",
    ],
)
def test_a_sequence_whose_length_is_a_size(nodes):
    def make_feeds(proto, sizes, rng):
        return random_feeds(proto, sizes, rng) | {"position": np.array(rng.integers(-sizes["T"], sizes["T"]))}

    text = model(f"rows = SplitToSequence(x) {nodes}", inputs="float[T, 2] x, int64 position")
    check_static(text, {"T": (2, 4)}, make_feeds=make_feeds)


def test_an_optional_that_a_branch_fills():
    then, otherwise = "mean = ReduceMean(x, first) a = Optional(mean)", "b = Optional <type = float[1, 2]> ()"
    made = branches("positive", then, otherwise, "maybe", "optional(float[1, 2])")
    used = branches("has", "got = OptionalGetElement(maybe) a = ReduceMax(got)", "b = ReduceMin(x)")
    check_static(model(f"{IS_POSITIVE} {made} has = OptionalHasElement(maybe) {used}"), {"T": (1, 5)})


def test_a_sequence_as_an_output_is_refused():
    assert "only tensors" in refusal(model("y = SplitToSequence(x)", "seq(float[?, ?]) y"), {"T": (1, 3)})
