"""Tests the built-in passes on small models, and the pass manager."""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import ops, passes
from opgraph.passes import Pattern, Rewriter, rule
from tests.support import assert_same, count_calls, op_names, parse, run_ort

# Every model in `test_simplify_leaves_the_expected_ops` has these initializers.
CONSTANTS = """<float half = {0.5}, float one = {1}, float two = {2}, float root = {1.4142135},
    float tiny = {0.00001}, float zero = {0}, float[2] gain = {2, -3}, float[2] spread = {0.5, 2},
    float[2, 1] column = {3, 4}, float[2, 2, 2] w = {1, 2, 3, 4, 5, 6, 7, -8},
    float[4] g = {1, 2, 3, 4}, float[4, 2] m = {1, 2, 3, 4, 5, 6, 7, 8}, int64[6] pads = {0, 0, 1, 0, 0, 1},
    int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i4 = {4}, int64[1] last = {-1}, bool yes = {1}>"""
# These are Gelu and LayerNormalization, written out in elementary ops.
GELU = "a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)"
NORM = """a = ReduceMean(x, last) b = Sub(x, a) c = Pow(b, two) d = ReduceMean(c, last) e = Add(d, tiny) f = Sqrt(e)
    h = Div(b, f) i = Mul(h, g) y = Add(i, g)"""


@pytest.mark.parametrize(
    ("body", "opset", "expected"),
    [
        ("a = Dropout(x) b = Identity(a) c = Cast<to=1>(b) s = Shape(x) d = Expand(c, s) y = Relu(d)", 18, "Relu"),
        ("y = Identity(x)", 18, "Identity"),
        ("a = Tanh(x) b = Tanh(x) y = Mul(a, b)", 18, "Tanh Mul"),
        ("a = Transpose<perm=[1,0,2]>(x) y = Transpose<perm=[0,2,1]>(a)", 18, "Transpose"),
        ("a = Unsqueeze(x, i0) b = Unsqueeze(a, last) y = Squeeze(b, i0)", 18, "Unsqueeze"),
        ("a = Slice(x, i1, i4, i2) b = Slice(a, i1, i2, i2) y = Slice(b, i0, i1, i1)", 18, "Slice"),
        ("s = Shape<end=1>(x) t = Concat<axis=0>(s, i4, i2) y = Reshape(x, t)", 18, "Reshape"),
        (
            "a = Conv(x, w) b = BatchNormalization(a, gain, gain, gain, spread) c = Mul(b, column) y = Add(c, column)",
            18,
            "Conv",
        ),
        ("a = ConvTranspose<group=2>(x, w) y = Mul(a, half)", 18, "ConvTranspose"),
        ("a = Conv(x, w) y = Add(a, a)", 18, "Conv Add"),
        ("a = ReduceSum<keepdims=0>(x, i1) b = MatMul(a, m) c = Add(b, gain) y = Mul(c, gain)", 18, "ReduceSum Gemm"),
        ("a = MatMul(x, m) b = Add(a, gain) y = Mul(gain, b)", 18, "MatMul Add"),
        ("a = MatMul(x, m) y = Add(a, zero)", 18, "MatMul"),
        ("a = Neg(x) y = Add(a, zero)", 18, "Neg Add"),
        ("a = Pad(x, pads) y = Conv(a, w)", 18, "Conv"),
        ("a = Pad(x, pads, one) y = Conv(a, w)", 18, "Pad Conv"),
        ("a = Pad(x, pads) y = AveragePool<kernel_shape=[3]>(a)", 18, "AveragePool"),
        ("a = Pad(x, pads) y = MaxPool<kernel_shape=[2]>(a)", 18, "Pad MaxPool"),
        ("r = Relu(x) a = Pad(r, pads) y = MaxPool<kernel_shape=[2]>(a)", 18, "Relu MaxPool"),
        ("a = Cast<to=7>(x) y = Cast<to=1>(a)", 18, "Cast Cast"),
        ("y = If(yes) <then_branch = t () => (p) { p = Neg(x) }, else_branch = e () => (q) { q = Abs(x) }>", 18, "Neg"),
        (GELU, 20, "Gelu"),
        (GELU, 18, "Div Erf Add Mul Mul"),
        (NORM, 18, "LayerNormalization"),
    ],
)
def test_simplify_leaves_the_expected_ops(body, opset, expected):
    model = parse(f"(float[N, 2, 4] x) => (y) {CONSTANTS} {{ {body} }}", opset)
    graph = og.load(model)
    og.simplify(graph)
    assert " ".join(node.op_type for node in og.to_onnx(graph).graph.node) == expected
    for batch in 1, 3:
        feed = {"x": np.random.default_rng(0).standard_normal((batch, 2, 4), "f")}
        assert_same(run_ort(graph, feed), run_ort(model, feed), atol=1e-4)


def test_a_reshape_that_took_an_empty_batch_still_does():
    model = parse("""(float[N, M, 4] x) => (y) <int64[1] k = {4}> {
        n = Shape<end=1>(x) m = Shape<start=1, end=2>(x) p = Mul(m, k) t = Concat<axis=0>(n, p) y = Reshape(x, t) }""")
    graph = og.load(model)
    og.simplify(graph)
    assert run_ort(graph, {"x": np.zeros((0, 3, 4), "f")})[0].shape == (0, 12)


def test_folding_leaves_random_ops_quantized_weights_and_large_results_alone():
    weights = ops.DequantizeLinear()(np.int8([1, 2]), np.float32(0.5))
    graph = og.Graph(
        [], [ops.RandomUniformLike()(weights), ops.RandomUniformLike()(weights), ops.ConstantOfShape()([1024, 1024])]
    )
    assert not og.simplify(graph)
    assert og.fold_constants(graph, max_growth=2**22, dequantize=True) and op_names(graph) == ["RandomUniformLike"] * 2


def test_folding_reaches_into_subgraphs():
    model = parse("""(float[N] x, bool c) => (float[N] y) <float w = {2}> {
        y = If(c) <then_branch = t () => (float[N] p) { p1 = Neg(w) p = Add(x, p1) },
                   else_branch = e () => (float[N] q) { q1 = Neg(w) q = Add(x, q1) }> }""")
    graph = og.load(model)
    og.fold_constants(graph)
    assert [op_names(inner) for inner in graph.nodes[-1].subgraphs] == [["Add"], ["Add"]]
    onnx.checker.check_model(og.to_onnx(graph), full_check=True)
    assert run_ort(graph, {"x": np.float32([5]), "c": np.array(True)})[0] == 3


def test_inlining_passes_the_metadata_of_a_call_on_to_the_inlined_nodes():
    text = """(float[2] x) => (float[2] y) { [call] y = local.F(x) }
        <domain: "local", opset_import: ["": 18]> F (a) => (b) { b = Neg(a) }"""
    model = parse(text, domains=', "local": 1')
    model.graph.node[0].doc_string = "the call"
    model.graph.node[0].metadata_props.add(key="scope", value="block1")
    model.functions[0].node[0].metadata_props.add(key="scope", value="body")
    graph = og.load(model)
    # A node that was read from the file keeps its own metadata. Only the two nodes added here inherit the call's.
    body = graph.nodes[0].op.body([graph.inputs[0].type])
    body.replace(body.outputs[0], ops.Relu()(ops.Exp()(body.outputs[0])))

    assert passes.InlineFunctions().run(graph)

    inlined = og.to_onnx(graph).graph.node
    assert [node.op_type for node in inlined] == ["Neg", "Exp", "Relu"]
    metadata = [{entry.key: entry.value for entry in node.metadata_props} for node in inlined]
    assert metadata == [{"scope": "body"}, {"scope": "block1"}, {"scope": "block1"}]
    assert [node.doc_string for node in inlined[1:]] == ["the call", "the call"]
    assert inlined[-1].name == "call"


def test_explicit_pads_where_sizes_allow():
    x = og.parameter("x", "float32", [1, 1, 8, "W"])
    outputs = [ops.MaxPool(kernel=[3, 3], strides=strides, auto_pad="same_upper")(x) for strides in ([2, 1], [2, 2])]
    assert passes.MakePadsExplicit().run(og.Graph([x], outputs))
    assert [(y.node.op.auto_pad.name, y.node.op.pads_begin, y.node.op.pads_end) for y in outputs] == [
        ("EXPLICIT", (0, 1), (1, 1)),
        ("SAME_UPPER", (), ()),
    ]


def test_the_manager_reports_and_finds_a_fixed_point():
    @rule(Pattern(ops.Abs, Pattern(ops.Neg, "x")))
    def abs_of_neg(match):
        return ops.Abs()(match["x"])

    x = og.parameter("x", "float32", [2])
    graph = og.Graph([x], [ops.Abs()(ops.Neg()(-x))])
    manager = og.PassManager([passes.RemoveDeadNodes(), Rewriter([abs_of_neg], "mine")], fixed_point=True)
    report = manager.run(graph)
    assert [run[:2] for run in report.runs] == [
        ("remove-dead-nodes", False),
        ("mine", True),
        ("remove-dead-nodes", False),
        ("mine", False),
    ]
    assert op_names(graph) == ["Abs"] and report.seconds["mine"] > 0
    # A rule that replaces a node by an equal one never reaches a fixed point.
    restless = Rewriter([rule(Pattern(ops.Abs, "x"))(lambda match: ops.Abs()(match["x"]))], "restless")
    with pytest.raises(og.errors.LimitError, match="restless"):
        og.PassManager([restless], fixed_point=True, max_rounds=3).run(graph)


def test_a_size_is_read_from_a_shape_whose_first_dim_many_others_have():
    # Before opset 15, a part of a shape is gathered from the whole of it.
    others = ", ".join(f"float[A, {index}] x{index}" for index in range(2, 22))
    model = parse(
        f"""({others}, float[A, B] z) => (y) <int64[1] i = {{1}}, int64[1] k = {{3}}> {{
            s = Shape(z) a = Gather(s, i) b = Add(a, a) c = Sub(b, a) d = Mul(c, k) y = ConstantOfShape(d) }}""",
        13,
    )
    graph = og.load(model)
    og.simplify(graph)
    feed = {f"x{index}": np.zeros((1, index), "f") for index in range(2, 22)} | {"z": np.zeros((1, 5), "f")}
    assert run_ort(graph, feed)[0].shape == (15,)


def test_rewriting_a_branch_takes_work_in_proportion_to_its_size():
    def work(layers):
        x, flag = og.parameter("x", "float32", ["N", "M"]), og.parameter("flag", "bool", [])
        y = x
        for index in range(layers):
            y = ops.Relu()(ops.Identity()(y)) + ops.Gather()(ops.LeakyRelu(alpha=index)(x), 0)
        branches = og.Graph([], [y], captures=[x]), og.Graph([], [-x], captures=[x])
        graph = og.Graph([x, flag], [ops.If(then_branch=branches[0], else_branch=branches[1])(flag)])
        calls = count_calls(lambda: og.simplify(graph))
        assert "Identity" not in op_names(graph.nodes[-1].subgraphs[0])
        return calls

    assert work(300) < 12 * work(25)
