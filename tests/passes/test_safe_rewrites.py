"""Tests, on awkward models, that rewrites change no result and add no way to fail, and that `simplify` ends.

`assert_sound` checks the inferred shapes, and compares the folded and the simplified model with the original in ONNX
Runtime.
"""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import passes
from opgraph.cli import main
from tests.analysis.support import assert_sound, load_and_apply, runs
from tests.support import op_names, parse, run_ort

# This imports the domain of a model's local functions.
LOCAL = ', "local": 1'


@pytest.mark.parametrize(
    ("body", "combine"),
    [("o = ArgMin(v)", "Sub(a, b)"), ("r = Relu(v)  at = NonZero(r)  o = Shape<start=1>(at)", "Equal(a, b)")],
)
def test_each_call_has_symbols_of_its_own(body, combine):
    text = f"""(float[4] x, float[4] z) => (y) {{ a = local.F(x)  b = local.F(z)  y = {combine} }}
        <domain: "local", opset_import: ["": 18]> F(v) => (o) {{ {body} }}"""
    assert_sound(parse(text, domains=LOCAL), values={"x": np.float32([0, 1, 2, 3]), "z": np.float32([1, 0, 0, -1])})


def test_each_branch_and_trip_has_symbols_of_its_own():
    text = """(float[4] x, float[4] z, bool c) => (y, steps) <int64 trips={2}, bool go={1}> {
        a = If(c) <then_branch = t () => (int64[1] p) { p = ArgMax(x) },
                   else_branch = e () => (int64[1] q) { q = ArgMax(z) }>
        b = If(c) <then_branch = t () => (int64[1] r) { r = ArgMax(z) },
                   else_branch = e () => (int64[1] s) { s = ArgMax(x) }>
        y = Sub(a, b)
        last, best, steps = Loop(trips, go, x, a) <body = l (int64 i, bool on, float[4] v, int64[1] old)
            => (bool still, float[4] next, int64[1] new, int64[1] step) {
            still = Identity(on)  next = Neg(v)  new = ArgMax(next)  step = Sub(new, old) }> }"""
    assert_sound(text, values={"x": np.float32([0, 1, 2, 3]), "z": np.float32([1, 0, 0, -1])})


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_a_division_stays_behind_its_guard(op):
    chain = "  ".join(f"k{index + 1} = Add(k{index}, one)" for index in range(12))
    text = f"""(float[N] x, float[M] z) => (float[?] y) <int64[1] one={{1}}> {{
        n = Shape(x)  m = Shape(z)  some = Greater(m, one)  d = Sub(m, one)
        k0 = If(some) <then_branch = t () => (int64[1] a) {{ a = {op}(n, d) }},
                       else_branch = e () => (int64[1] b) {{ b = Identity(one) }}>
        {chain}  y = ConstantOfShape(k12) }}"""
    assert_sound(text, {"N": 7, "M": 1}, {"N": 7, "M": 4})


@pytest.mark.parametrize(("first", "factor"), [("1e-30", "1e22"), ("1e35", "1e-25")])
def test_weights_are_not_merged_out_of_range(first, factor):
    text = f"""(float[1,1,N] x) => (y) <float t={{{first}}}, float[1,1,1] w={{{factor}}}, float k={{{factor}}}> {{
        r = Mul(x, t)  a = Abs(r)  c = Conv(a, w)  m = Mul(c, k)  y = Log(m) }}"""
    assert_sound(text, {"N": 3})


@pytest.mark.parametrize(
    "nodes", ["y = Mul(x, ones)", "y = Pow(x, ones)", "r = Exp(x)  i = Div(ones, r)  y = Mul(x, i)"]
)
def test_an_unknown_rank_is_no_scalar(nodes):
    text = f"""(float[N] x, float[K] z) => (y) {{
        k = Shape(z)  s = ConstantOfShape<value=int64[1]{{3}}>(k)
        ones = ConstantOfShape<value=float[1]{{1}}>(s)  {nodes} }}"""
    assert_sound(text, {"N": 3, "K": 2}, {"N": 3, "K": 0})


def test_a_faulty_branch_that_is_never_taken_still_loads():
    text = """(float[N,3] x, bool c) => (float[?] y) <int64[1] a={3}, int64[1] rest={-1}, int64[1] first={0}> {
        s = Concat<axis=0>(a, rest)  r = Reshape(x, s)
        y = If(c) <then_branch = t () => (float[?] p) { p = Squeeze(r, first) },
                   else_branch = e () => (float[?] q) { q = Reshape(r, rest) }> }"""
    assert_sound(text, {"N": 2}, values={"c": np.array(False)})


# Careless folding would turn each of these models into one that `onnx`'s checker refuses. An entry holds the text of
# the graph, the opset and the IR version.
CHECKED = {
    "axes in 32 bits": (
        """(float[N,2] x) => (float[N,?] y) <int64[2] pads={1,2}, int64[1] last={1}> {
            axes = Cast<to=6>(last)  y = Pad(x, pads, "", axes) }""",
        18,
        10,
    ),
    "a TopK of no elements": (
        """(float[N,2] x) => (float[N,?] y, int64[N,?] at) <int64[1] two={2}> {
            width = Shape<start=1>(x)  k = Sub(width, two)  y, at = TopK(x, k) }""",
        18,
        10,
    ),
    "integers in an old branch": (
        """(float[N] x, bool c) => (float[?] y) { y = If(c) <
            then_branch = t () => (float[?] a) { s = Shape(x)  rank = Shape(s)  a = Tile(x, rank) },
            else_branch = e () => (float[?] b) { b = Neg(x) }> }""",
        8,
        3,
    ),
    "unequal branches before opset 11": (
        """(float[N,1] x, bool c) => (float[?,?] y) <int64 once={1}, bool go={1}> { y = If(c) <
            then_branch = t () => (float[?,?] a) { a = Loop(once, go, x) <body = l (int64 i, bool on, float[] v)
                => (bool still, float[] next) { still = Identity(on)  next = Concat<axis=1>(v, x) }> },
            else_branch = e () => (float[?,?] b) { b = Neg(x) }> }""",
        10,
        10,
    ),
}


@pytest.mark.parametrize("name", CHECKED)
def test_the_checker_still_passes(name):
    model = parse(*CHECKED[name])
    onnx.checker.check_model(model, full_check=True)
    for result in assert_sound(model, {"N": 3})[1:]:
        onnx.checker.check_model(result, full_check=True)


@pytest.mark.parametrize("step", [og.fold_constants, og.simplify])
def test_a_resize_is_not_left_with_scales_and_empty_sizes(step):
    model = parse("""(float[1,N] x) => (float[1,?] y) <float[2] s={1,2}, int64[1] z={0}> {
        shape = Shape(x)  none = Slice(shape, z, z)  y = Resize(x, "", s, none) }""")
    onnx.checker.check_model(model, full_check=True)
    onnx.checker.check_model(og.to_onnx(load_and_apply(step, model)), full_check=True)
    assert not runs(model, {"N": 3}) and og.valid_sizes(og.load(model)).accepts({"N": 3}) is None


def test_a_clip_after_an_unknown_op():
    text = """(float[N] x) => (float[N] y) <float low={0}, float high={6}> {
        u = local.Unheard(x)  r = Relu(u)  y = Clip(r, low, high) }"""
    graph = load_and_apply(og.simplify, parse(text, domains=LOCAL))
    assert [node.op_type for node in og.to_onnx(graph).graph.node] == ["Unheard", "Clip"]


def test_a_model_may_leave_its_opset_to_its_functions():
    text = """<ir_version: 10, opset_import: ["local": 1]> g (float[2,3] x) => (float[2,3] y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 14]> F(v) => (o) { o = HardSwish(v) }"""
    assert_sound(onnx.parser.parse_model(text))


def test_a_chain_longer_than_the_limit_of_rounds_is_fused():
    chain = "  ".join(f"t{index + 1} = Mul(t{index}, k)" for index in range(150))
    model = parse(f"(float[N,1,2] x) => (t150) <float[1,1,1] w={{2}}, float k={{1.01}}> {{ t0 = Conv(x, w)  {chain} }}")
    assert_sound(model, {"N": 2})
    assert op_names(load_and_apply(og.simplify, model)) == ["Conv"]


def test_outputs_with_equal_contents_reach_a_fixed_point():
    model = parse("(float[N,3] x, float[N] z) => (a, b, c) { a = Shape<end=1>(x)  b = Shape(z)  c = Identity(b) }")
    assert_sound(model, {"N": 2})
    assert not og.simplify(load_and_apply(og.simplify, model))


def test_many_shapes_may_share_a_dim():
    chain = "  ".join(f"u{index} = Concat<axis=1>(t{index}, x)  t{index + 1} = Tanh(u{index})" for index in range(40))
    text = f"""(float[N,1] x, float[N,M] v) => (t40, y) <int64[1] one={{1}}> {{
        t0 = Neg(x)  {chain}  s = Shape(v)  m = Gather(s, one)  wider = Add(m, one)  y = ConstantOfShape(wider) }}"""
    assert_sound(parse(text, 13), {"N": 2, "M": 3})


def test_a_pass_that_fails_is_named_and_can_be_skipped(tmp_path, monkeypatch, capsys):
    model = parse("(float[N] x) => (float[N] y) { y = Neg(x) }")
    onnx.save(model, tmp_path / "m.onnx")
    monkeypatch.setattr(passes.MergeDuplicates, "run", lambda self, graph: 1 / 0)
    arguments = ["simplify", str(tmp_path / "m.onnx"), str(tmp_path / "out.onnx")]
    assert main(arguments) == 1
    message = capsys.readouterr().err
    assert "--skip merge-duplicates" in message and "Traceback" not in message
    assert main([*arguments, "--skip", "merge-duplicates"]) == 0 and runs(onnx.load(tmp_path / "out.onnx"), {"N": 1})


def test_an_empty_row_of_indices_addresses_everything():
    constants = "int32[2] table = {4, 5}, int64[3, 0] rows = {}, int64[1, 0] row = {}, int32[1, 2] new = {7, 8}"
    nodes = "y = GatherND(table, rows) z = ScatterND(table, row, new)"
    graph = og.load(parse(f"() => (int32[3, 2] y, int32[2] z) <{constants}> {{ {nodes} }}"))
    for _ in range(2):
        assert [result.tolist() for result in og.evaluate(graph).values()] == [[[4, 5]] * 3, [7, 8]]
        og.simplify(graph)


def test_negative_indices_of_an_old_one_hot_pass_the_checker_once_folded():
    constants = "float[3] k = {-1, -6, 2}, float depth = {5}"
    text = f"(float[2] x) => (float[3, 5] y) <{constants}> {{ at = Cast<to=7>(k) y = OneHot(at, depth, x) }}"
    for model in assert_sound(parse(text, 10)):
        onnx.checker.check_model(model, full_check=True)


def test_a_divisor_that_is_zero_where_the_other_branch_runs():
    text = """(float[N] x) => (y) <int64[1] one={1}, int64[1] zero={0}, int64[1] k={12}> {
        first = Gather(x, zero)  joined = Add(x, first)  n = Shape(joined)  many = Greater(n, one)
        y = If(many) <then_branch = a () => (float[?] p) { d = Sub(n, one)  e = Div(k, d)  p = Slice(joined, zero, e) },
                      else_branch = b () => (float[?] q) { q = Neg(joined) }> }"""
    assert_sound(text, {"N": 1}, {"N": 2}, {"N": 7})


def test_sizes_that_broadcast_only_in_the_branch_that_is_not_taken():
    text = """(float[C] x, float[B] other) => (y) <int64[1] one={1}> { n = Shape(x)  many = Greater(n, one)
        y = If(many) <then_branch = a () => (float[?] p) { p = Neg(x) },
                      else_branch = b () => (float[?] q) { q = Add(x, other) }> }"""
    assert_sound(text, {"C": 8, "B": 4}, {"C": 2, "B": 3}, {"C": 1, "B": 4}, {"C": 2, "B": 1})
    assert og.load(parse(text)).outputs[0].shape.evaluate({"C": 8, "B": 4}) == (8,)


def test_a_split_without_a_count_gets_one_before_its_size_shows():
    graph = og.load(parse("(float[N] x) => (a, b) { a, b = Split(x) }"))
    graph.assume({"N": 4})
    og.fold_constants(graph)
    assert [part.tolist() for part in run_ort(graph, {"x": np.arange(4, dtype="f")})] == [[0, 1], [2, 3]]


def test_a_cast_that_saturates_is_kept():
    text = """(float[3] x) => (float[3] y) { narrow = Cast<to=19, saturate=0>(x)  wide = Cast<to=1>(narrow)
        again = Cast<to=19>(wide)  y = Cast<to=1>(again) }"""
    assert_sound(parse(text, opset=21), values={"x": np.float32([np.inf, 1e9, 0.3])})


def test_an_empty_axis_is_not_fused_into_a_layer_normalization():
    text = """(float[N,0] x) => (float[N,0] y) <int64[1] last={-1}, float epsilon={0.1}> {
        mean = ReduceMean(x, last)  centred = Sub(x, mean)  square = Mul(centred, centred)
        variance = ReduceMean(square, last)  more = Add(variance, epsilon)  root = Sqrt(more)
        y = Div(centred, root) }"""
    model = parse(text)
    feed = {"x": np.zeros((2, 0), "f")}
    assert run_ort(og.to_onnx(load_and_apply(og.simplify, model)), feed)[0].shape == run_ort(model, feed)[0].shape


@pytest.mark.parametrize("step", [og.fold_constants, og.simplify])
def test_a_folded_output_of_undeclared_length_may_feed_the_sizes_of_a_resize(step):
    model = parse("""(float[4,N] x) => (float[?,?] y, int64[?] rows) <int64[1] two={2}> {
        rows = Shape<end=1>(x)  columns = Shape<start=1>(x)  more = Mul(columns, two)
        sizes = Concat<axis=0>(rows, more)  y = Resize(x, "", "", sizes) }""")
    graph = load_and_apply(step, model)
    onnx.checker.check_model(og.to_onnx(graph), full_check=True)
    assert not step(graph)
    assert_sound(model, {"N": 3})
