"""`to_float16` checks its arguments, reports truly, and changes nothing when it fails."""

import json

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph.errors import AdaptationError, EvaluationError, UsageError
from opgraph.precision import Cause, Float16Report
from opgraph.precision.report import KeptNode
from opgraph.precision.shares import Share
from tests.real_models import float16_support as support
from tests.support import op_names, parse, run_ort

TWO_LAYERS = """(float[T, 2] x) => (float[T, 3] y)
    <float[2, 2] w1 = {0.5, -0.3, 0.2, 0.7}, float[2, 3] w2 = {0.1, 0.9, -0.4, 0.3, 0.6, 0.2}> {
    ["/body/first"] h = MatMul(x, w1)
    ["/body/act[0]"] a = Tanh(h)
    ["/head/last"] y = MatMul(a, w2)
}"""
FEED = {"x": np.random.default_rng(0).standard_normal((5, 2), "f")}


def load(text=TWO_LAYERS, **options):
    return og.load(parse(text, **options))


def requested(report):
    return [node.name for node in report.kept if node.cause is Cause.REQUESTED]


@pytest.mark.parametrize("name", support.SMALL)
def test_a_model_that_float16_would_break_is_right_at_a_short_and_a_long_size(name):
    outcome = support.judge(support.shared_case(name))
    assert outcome.verdict == "right" and outcome.products == 1, str(outcome)


def test_the_report_has_the_true_error_and_shares():
    graph = load()
    (expected,) = og.evaluate(graph, FEED).values()
    report = og.to_float16(graph, inputs=FEED, keep=["w1"])
    (found,) = og.evaluate(graph, FEED).values()
    assert report.error == pytest.approx(np.linalg.norm(found - expected) / np.linalg.norm(expected), rel=1e-3)
    assert report.error > 0 and report.output_errors == {"y": report.error}
    assert (report.weights, report.macs, report.casts) == ((6, 10), (30, 50), 2)
    assert report.nodes == (3 - len(report.kept), 3)
    assert "1 run on the given inputs: x [5, 2]" in str(report) and "generated" not in str(report)
    assert json.loads(json.dumps(report.as_dict()))["kept"][0]["cause"] == "requested"


def test_generated_inputs_are_called_so_and_the_interface_stays():
    model = parse(TWO_LAYERS)
    graph = og.load(model)
    report = og.to_float16(graph)
    assert report.inputs_are_generated and "on generated inputs" in str(report)
    written = og.to_onnx(graph)
    assert written.graph.input == model.graph.input and written.graph.output == model.graph.output


@pytest.mark.parametrize(
    ("keep", "names"),
    [
        (["MatMul"], ["/body/first", "/head/last"]),
        (["/body/*"], ["/body/first", "/body/act[0]"]),
        (["*/act[?]", "y"], ["/body/act[0]", "/head/last"]),
        (["x"], ["/body/first"]),
    ],
)
def test_keep_names_ops_nodes_and_tensors(keep, names):
    assert requested(og.to_float16(load(), keep=keep, measure=False)) == names


def test_keeping_an_if_keeps_its_branches():
    graph = load("""(float[2] x, bool c) => (float[2] y) {
        y = If <then_branch = a () => (float[2] p) { p = Tanh(x) },
                else_branch = b () => (float[2] q) { q = Neg(x) }> (c)
    }""")
    assert sorted(requested(og.to_float16(graph, keep=["If"], measure=False))) == ["p", "q", "y"]


@pytest.mark.parametrize(("name", "ops"), [("call", "Abs Tanh Mul"), ("Outer", "Abs Tanh Mul"), ("Inner", "Abs Tanh")])
def test_keeping_a_function_keeps_its_body(name, ops):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "local": 1]>
        g (float[2] x) => (float[2] y) { ["call"] a = local.Outer(x)  y = Relu(a) }
        <domain: "local", opset_import: ["" : 17, "local": 1]> Outer (p) => (q) { t = local.Inner(p)  q = Mul(t, p) }
        <domain: "local", opset_import: ["" : 17]> Inner (p) => (q) { t = Abs(p)  q = Tanh(t) }""")
    report = og.to_float16(og.load(model), keep=[name], measure=False)
    assert [node.op for node in report.kept if node.cause is Cause.REQUESTED] == ops.split()


def test_a_branch_that_no_input_reaches_is_named():
    graph = load("""(float[2, 2] x, bool c) => (float[2, 2] y) {
        y = If <then_branch = a () => (float[2, 2] p) { p = MatMul(x, x) },
                else_branch = b () => (float[2, 2] q) { q = Gemm(x, x) }> (c)
    }""")
    feed = {"x": FEED["x"][:2], "c": np.array(True)}
    assert not og.to_float16(graph.clone(), inputs=[feed, feed | {"c": np.array(False)}]).notes
    assert "No input reached the else_branch of If" in og.to_float16(graph, inputs=feed).notes[0]


def test_weights_that_are_also_inputs_are_pointed_out():
    model = parse("(float[1, 8] x, float[8, 8] w) => (float[1, 8] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(8, dtype="f"), "w"))
    report = og.to_float16(og.load(model), measure=False)
    assert report.weights.fraction == 0 and "--freeze-defaults" in report.notes[0]


def test_an_if_with_a_constant_condition_gives_way_to_its_branch():
    model = parse("""(float[T] x) => (float[T] y) <bool c = {0}> {
        y = If(c) <then_branch = a () => (float[T] p) { p = Abs(x) }, else_branch = b () => (float[T] n) { n = Neg(x) }>
    }""")
    graph = og.load(model)
    assert [node.op for node in og.to_float16(graph, keep=["Neg"]).kept] == ["Neg"]
    assert not any(node.subgraphs for node in graph.nodes)


def test_sizes_that_go_through_floats_are_computed_in_integers():
    model = parse("""(float[T] x) => (float[?] y) <float two = {2}, int64[1] zero = {0}> {
        s = Shape(x)  f = Cast <to = 1> (s)  h = Div(f, two)  c = Ceil(h)  m = Mul(c, two)  d = Sub(m, c)
        end = Cast <to = 7> (d)  y = Slice(x, zero, end)
    }""")
    graph = og.load(model)
    og.to_float16(graph, sizes={"T": (1, 5000)})
    assert "Ceil" not in op_names(graph)
    assert run_ort(graph, {"x": np.ones(4099, "f")})[0].shape == (2050,)


def test_bounds_stay_with_the_model():
    graph = load()
    assert "holds only where T >= 1 and T <= 4" in str(og.to_float16(graph, sizes={"T": (1, 4)}))
    with pytest.raises(EvaluationError):
        og.evaluate(og.load(og.to_onnx(graph)), FEED)


def test_a_converted_model_is_left_alone_unless_its_interface_is_to_change():
    graph = load()
    og.to_float16(graph, inputs=FEED)
    revision, report = graph.revision, og.to_float16(graph)
    assert not report.changed and graph.revision == revision and "float16 already" in str(report)
    assert og.to_float16(graph, io="float16").casts == -2
    assert graph.inputs[0].dtype is graph.outputs[0].dtype is og.ElementType.FLOAT16


def test_a_model_without_float32_is_left_alone():
    report = og.to_float16(load("(double[2] x) => (double[2] y) { y = Neg(x) }"), io="float16")
    assert not report.changed and "Nothing was converted" in str(report) and "float64" in str(report)


def test_a_model_with_an_unknown_op_is_converted_only_without_measuring():
    text = TWO_LAYERS.replace("Tanh", "my.Mystery").replace("<float", "<float[T, 2] a, float")
    graph = load(text, domains=', "my": 1')
    with pytest.raises(EvaluationError, match="--no-measure"):
        og.to_float16(graph)
    report = og.to_float16(graph, measure=False)
    assert report.error is None and "not measured" in str(report) and report.weights.fraction == 1
    onnx.checker.check_model(og.to_onnx(graph), full_check=True)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"keep": ["Matmul"]}, UsageError, "did you mean 'MatMul'"),
        ({"keep": ["/tail/*"]}, UsageError, "no node, tensor or op named"),
        ({"keep": "MatMul"}, UsageError, "a list of names"),
        ({"io": "bfloat16"}, UsageError, "float32 or float16"),
        ({"tolerance": 0}, UsageError, "above 0"),
        ({"tolerance": float("nan")}, UsageError, "above 0"),
        ({"inputs": []}, UsageError, "at least one run"),
        ({"inputs": FEED, "measure": False}, UsageError, "turned off"),
        ({"sizes": {"t": 4}}, UsageError, "did you mean 'T'"),
        ({"inputs": FEED, "sizes": {"T": (1, 4)}}, EvaluationError, "T"),
        ({"inputs": {"x": np.ones(3, "f")}}, EvaluationError, "'x'"),
        ({"inputs": FEED, "io": "float16", "tolerance": 1e-7, "sizes": {"T": 5}}, AdaptationError, "tolerance"),
    ],
)
def test_an_error_leaves_the_graph_as_it_was(options, error, message):
    graph = load()
    before = og.to_onnx(graph)
    with pytest.raises(error, match=message):
        og.to_float16(graph, **options)
    assert og.to_onnx(graph) == before


def test_the_longest_report_fits_one_screen():
    kept = [KeptNode("layer/" * 40 + str(n), f"Op{n}", cause, "reaches 7e+04") for cause in Cause for n in range(30)]
    share = Share(9999, 10000)
    report = Float16Report(
        True, tuple(kept), share, share, share, 3, "float32", ("T <= 4",) * 50, 0.01, 0.002, notes=("A note.",) * 50
    )
    lines = str(report).splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 2 * 110
    assert "99.9% of 10.0 k weights" in lines[0]


@pytest.mark.parametrize("fill", [-1e4, -1e9])
def test_the_fill_value_of_a_mask_does_not_hide_the_error_of_an_output(fill):
    model = parse(f"""(float[T, 2] x) => (float[T, 2] y)
        <float[2, 2] w = {{0.5, -0.3, 0.2, 0.7}}, bool[2] mask = {{1, 0}}, float fill = {{{fill}}}> {{
        logits = MatMul(x, w)
        y = Where(mask, logits, fill)
    }}""")
    graph = og.load(model)
    report = og.to_float16(graph, inputs=FEED)
    expected, found = run_ort(model, FEED)[0][:, 0], og.evaluate(graph, FEED)["y"][:, 0]
    assert report.error == pytest.approx(np.linalg.norm(found - expected) / np.linalg.norm(expected), rel=0.01)
