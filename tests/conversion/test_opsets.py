"""A model at another opset is valid and gives the same outputs, or the error says what blocks it."""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import ops
from opgraph.cli import main
from opgraph.conversion.lowerings.control_flow import loop_sequences_as_stacks
from tests.conversion import support
from tests.support import MODELS, assert_same, corpus, corpus_feeds, needs_shared, op_counts, parse, run_ort

FEED = {"x": np.random.default_rng(0).standard_normal((2, 3, 4), "f")}
# This model is Gelu written out in elementary ops. ONNX has it as one op from opset 20.
GELU = """(float[N, 3, 4] x) => (float[N, 3, 4] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
    a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half) }"""
# The next two models hold ops that need converting inside an If and inside a function.
IN_A_BRANCH = """(float[N, 3, 4] x) => (float[N, 3, 4] y) <float zero = {0}> {
    sum = ReduceSum<keepdims = 0>(x) flag = Greater(sum, zero)
    y = If(flag) <then_branch = a () => (float[N, 3, 4] p) { p = Mish(x) },
                  else_branch = b () => (float[N, 3, 4] q) { q = Softmax<axis = 1>(x) }> }"""
IN_A_FUNCTION = """(float[N, 3, 4] x) => (float[N, 3, 4] y) { y = my.Upper(x) }
    <domain: "my", opset_import: ["": 18]> Upper (a) => (b) { b = Trilu(a) }"""


@needs_shared
@pytest.mark.parametrize("name", MODELS[::3])
def test_the_corpus(name):
    """Convert every third model, each to one opset. `make real-models` converts every model to every opset."""
    model, truth = corpus(name)
    position = MODELS.index(name) // 3
    opset = support.OPSETS[position % len(support.OPSETS)]
    support.check_opset(model, corpus_feeds(truth)[:2], opset)


def test_a_sample_of_the_node_tests():
    outcomes = support.convert_node_tests(13, every=24)
    assert outcomes["same"] > 0.85 * outcomes.total() > 40


@pytest.mark.parametrize("text", [IN_A_BRANCH, IN_A_FUNCTION])
@pytest.mark.parametrize("opset", [9, 12, 21])
def test_through_subgraphs_and_functions(text, opset):
    support.check_opset(parse(text, domains=', "my": 1'), [FEED, {"x": -FEED["x"]}], opset)


def test_a_default_that_the_checker_cannot_do_without_is_written():
    model = parse("(float[2, 3, 4, 1] x) => (float[2, 3, 4, 1] y) { y = MeanVarianceNormalization(x) }", 10)
    support.check_opset(model, [{"x": FEED["x"][..., None]}], 20)


@pytest.mark.parametrize("opset", [10, 13])
def test_a_float16_normalization_that_the_runtime_has_only_at_later_opsets(opset):
    model = parse("(float16[2, 3, 4, 1] x) => (float16[2, 3, 4, 1] y) { y = MeanVarianceNormalization(x) }", 23)
    feed = {"x": FEED["x"][..., None].astype(np.float16)}
    assert_same(run_ort(og.to_onnx(og.load(model), opset=opset), feed), run_ort(model, feed), 1e-2, 1e-2)


def test_a_range_of_vectors_stays_valid_once_they_are_constants():
    text = """(float[3] x) => (int64[?] y) <int64 zero = {0}, int64 one = {1}> {
        size = Shape<end = 1>(x) y = Range(zero, size, one) }"""
    converted = og.to_onnx(og.load(parse(text)), opset=13)
    onnx.checker.check_model(converted, full_check=True)
    assert_same(run_ort(converted, {"x": np.zeros(3, "f")}), [np.arange(3)])


def test_conversion_does_not_change_the_graph():
    model = parse(IN_A_BRANCH)
    graph = og.load(model)
    og.to_onnx(graph, opset=9)
    assert og.to_onnx(graph) == model


@pytest.mark.parametrize(("opset", "ir_version"), [(9, 4), (11, 6), (13, 7), (18, 8), (21, 10)])
def test_the_ir_version_is_that_of_the_opset(opset, ir_version):
    assert og.to_onnx(og.load(parse(GELU)), opset=opset).ir_version == ir_version


def test_the_error_lists_every_op_with_an_opset_that_would_do(tmp_path):
    text = "(float[3, 3] x, float[9] v) => (float d, float[?] u) { [volume] d = Det(x) [once] u = Unique(v) }"
    path = tmp_path / "out.onnx"
    path.write_bytes(b"old")
    with pytest.raises(og.errors.FormatError) as caught:
        og.save(og.load(parse(text)), path, opset=10)
    _, first, second = str(caught.value).splitlines()
    assert "Det 'volume'" in first and "Unique 'once'" in second
    assert first.endswith("opset 11 would do") and second.endswith("opset 11 would do")
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize("opset", [8, 1000, "13", 13.0, True])
def test_an_invalid_opset_is_refused(opset):
    with pytest.raises(og.errors.UsageError, match="must be from 9 to"):
        og.to_onnx(og.load(parse(GELU)), opset=opset)


@pytest.mark.parametrize(
    ("text", "opset"),
    [
        ("(float[2, 3] x, int64[1] a) => (float[?] y) { y = ReduceSum<keepdims = 2>(x, a) }", 12),
        (
            """(float[1, 1, 9] x) => (float[1, 1, ?] y) {
                y = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [3], dilations = [2]>(x) }""",
            9,
        ),
        (
            """(float[0] x, int64 n, bool k) => (float[?] y) { y = Loop(n, k, x)
                <body = b (int64 i, bool g, float[?] c) => (bool h, float[?] d) {
                    h = Identity(g) j = Min(i, n) e = Gather(x, j) z = Constant<value_ints = [0]>()
                    f = Gather(x, z) d = Add(e, f) }> }""",
            11,
        ),
        ("(float[2] x, int64[K] a) => (float[?, ?] y) { y = Unsqueeze(x, a) }", 12),
    ],
)
def test_what_has_no_certain_meaning_or_rank_is_refused(text, opset):
    with pytest.raises(og.errors.FormatError, match=f"cannot be written at opset {opset}"):
        og.to_onnx(og.load(parse(text)), opset=opset)


def test_a_graph_from_code_stays_where_the_runtime_has_its_ops():
    x = og.parameter("x", "float32", [3])
    (noise,) = run_ort(og.Graph([x], [ops.RandomUniformLike(low=2, high=3)(x)]), {"x": np.zeros(3, "f")})
    assert np.all((noise >= 2) & (noise <= 3))


@pytest.mark.parametrize("command", ["convert", "infer", "fold", "simplify", "cut"])
def test_each_command_that_writes(command, tmp_path):
    model = parse(IN_A_BRANCH)
    source = tmp_path / "in.onnx"
    onnx.save(model, source)
    target = tmp_path / "out.onnx"
    assert main([command, str(source), str(target), "--opset", "11"]) == 0
    result = onnx.load(target)
    onnx.checker.check_model(result, full_check=True)
    assert result.opset_import[0].version == 11
    assert_same(run_ort(result, FEED), run_ort(model, FEED))


def test_simplify_fuses_what_the_opset_has(tmp_path):
    model = parse(GELU, 13)
    source = tmp_path / "in.onnx"
    onnx.save(model, source)
    target = tmp_path / "out.onnx"
    for opset, fused in (20, 1), (19, 0):
        assert main(["simplify", str(source), str(target), f"--opset={opset}", "--check"]) == 0
        assert op_counts(onnx.load(target).graph)["Gelu"] == fused
        assert_same(run_ort(onnx.load(target), FEED), run_ort(model, FEED))


def test_an_opset_for_ir_is_refused_before_any_work(tmp_path, capsys):
    assert main(["simplify", str(tmp_path / "absent.onnx"), str(tmp_path / "out.xml"), "--opset", "13"]) != 0
    assert "only for ONNX" in capsys.readouterr().err


def test_a_loop_without_sequences_is_not_lowered_to_itself():
    """The legalizer would try the new Loop in turn, down to its depth limit, before it refused the model."""
    text = """(int64 n, bool c, float[2] x) => (float[2] y) {
        y = Loop <body = b (int64 i, bool c0, float[2] x0) => (bool c1, float[2] x1) {
            c1 = Identity(c0)  x1 = Neg(x0) }> (n, c, x) }"""
    loop = og.load(parse(text)).outputs[0].node
    assert loop_sequences_as_stacks(loop.op, *loop.operands) is None
