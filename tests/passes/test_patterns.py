"""Tests the pattern rewriter: what patterns match, and which checks guard the rewrite of a custom rule."""

import numpy as np
import pytest

import opgraph as og
from opgraph import errors, ops, passes
from opgraph.passes import AnyOf, Const, Maybe, Pattern, Rewriter, Rule, rule
from tests.support import assert_same, op_names, parse, run_ort

# Most graphs here are built on the input X, and some also on the input Y and the weights W.
X = og.parameter("x", "float32", ["N", 4])
Y = og.parameter("y", "float32", ["N", 4])
W = np.arange(16, dtype="f").reshape(4, 4) / 7


def feed_for(graph):
    """Return random inputs for a graph, with 3 for each symbolic size."""
    rng = np.random.default_rng(0)
    shapes = {value.name: [dim.value or 3 for dim in value.shape] for value in graph.inputs}
    return {x.name: (rng.standard_normal(shapes[x.name]) * 9).astype(x.dtype.numpy) for x in graph.inputs}


def ops_after_rewrite(rules, outputs, inputs=None, **options):
    """Apply rules to a graph of these outputs until nothing changes, and return the names of its ops.

    ONNX Runtime must compute the same before and after. `options` go to the `Rewriter`.
    """
    outputs = outputs if isinstance(outputs, list) else [outputs]
    graph = og.Graph(inputs or [X], outputs)
    feed = feed_for(graph)
    before = run_ort(graph, feed)
    rewriter = Rewriter(rules if isinstance(rules, list) else [rules], **options)
    og.PassManager([rewriter], fixed_point=True).run(graph)
    graph.verify()
    assert_same(run_ort(graph, feed), before, 1e-4, 1e-4)
    return op_names(graph)


def count_matches(pattern, *outputs, inputs=None):
    """Return the number of nodes at which a pattern matches in a graph of these outputs."""
    matched = set()
    Rewriter([Rule(pattern, lambda match: matched.add(match.node))]).run(og.Graph(inputs or [X], outputs))
    return len(matched)


@pytest.mark.parametrize(
    ("operand", "matches"),
    [(0.0, 1), (0, 1), (5, 0), (1e-30, 0), ([0.0] * 4, 1), ([[0.0]], 1), ([0, 0, 0, 1], 0), ([[[0.0]]], 0)],
)
def test_a_number_matches_that_number(operand, matches):
    assert count_matches(Pattern(ops.Add, "a", 0.0), X + operand, operand + X) == 2 * matches


def test_numbers_are_compared_in_the_type_of_the_constant():
    for dtype in "float16", "float32", "float64":
        x = og.parameter("x", dtype, [2])
        assert count_matches(Pattern(ops.Mul, "a", 0.1), x * 0.1, x * 0.11, inputs=[x]) == 1
        assert count_matches(lambda a: a * 0.1, x * 0.1, x * 0.11, inputs=[x]) == 1
    n = og.parameter("n", "int64", [2])
    assert count_matches(Pattern(ops.Add, "a", 0.5), n + 0, n + 1, inputs=[n]) == 0
    assert count_matches(Pattern(ops.Add, "a", 0.0), X + Y, inputs=[X, Y]) == 0


def test_a_list_matches_that_tensor_and_none_an_absent_input():
    sums = [ops.ReduceSum()(X, axes) for axes in ([1], [0], [0, 1], None)]
    assert count_matches(Pattern(ops.ReduceSum, "a", [1]), *sums) == 1
    assert count_matches(Pattern(ops.ReduceSum, "a", None), *sums) == 1
    assert count_matches(Pattern(ops.ReduceSum, "a", Maybe([0])), *sums) == 2


@pytest.mark.parametrize("bias", [np.ones(4, "f"), np.full(4, 1e-9, "f"), Y])
@pytest.mark.parametrize(
    "rewrite", [lambda match: match["a"] @ match["b"], lambda match: match.node.inputs[0] @ match.node.inputs[1]]
)
def test_a_bias_that_the_pattern_does_not_mention_is_not_dropped(bias, rewrite):
    unfuse = Rule(Pattern(ops.Gemm, "a", "b"), rewrite)
    assert ops_after_rewrite(unfuse, [ops.Gemm()(X, W, bias), ops.Gemm()(X, W)], [X, Y]) == ["Gemm", "MatMul"]


def test_an_unmentioned_bound_or_bias_of_an_inner_node_is_not_dropped():
    to_relu = Rule(Pattern(ops.Clip, "a", 0), lambda match: ops.Relu()(match["a"]))
    assert ops_after_rewrite(to_relu, [ops.Clip()(X, 0, 6000), ops.Clip()(X, 0)]) == ["Clip", "Relu"]
    inner = Rule(Pattern(ops.Neg, Pattern(ops.Gemm, "a", "b")), lambda match: -match["a"] @ match["b"])
    assert ops_after_rewrite(inner, -ops.Gemm()(X, W, [1, 2, 3, 4])) == ["Gemm", "Neg"]
    x = og.parameter("x", "float32", None)
    assert not Rewriter([to_relu]).run(og.Graph([x], [ops.Clip()(x, 0, 6)]))


def test_patterns_that_leave_inputs_to_their_rule_still_work():
    keeps_bias = Rule(Pattern(ops.Gemm, "a", "b"), lambda match: match["a"] @ match["b"] + match.node.inputs[2])
    assert ops_after_rewrite(keeps_bias, ops.Gemm()(X, W, [1, 2, 3, 4])) == ["MatMul", "Add"]
    drops_no_op = Rule(
        Pattern((ops.Reshape, ops.Dropout), "a"), lambda match: match["a"] if match.keeps_shape(match["a"]) else None
    )
    assert ops_after_rewrite(drops_no_op, -ops.Dropout()(ops.Reshape()(X, [-1, 4]), 0.5)) == ["Neg"]
    rounds_weights = Rule(Pattern(ops.Gemm, "a"), lambda match: match["a"] @ match.node.inputs[1].constant.round(1))
    assert Rewriter([rounds_weights]).run(og.Graph([X], [ops.Gemm()(X, W)]))
    drops_bias_on_purpose = Rule(Pattern(ops.Gemm, "a", "b", ...), lambda match: match["a"] @ match["b"])
    assert Rewriter([drops_bias_on_purpose]).run(og.Graph([X], [ops.Gemm()(X, W, [1, 2, 3, 4])]))


def test_alternatives():
    even = Pattern(ops.Abs, Pattern(ops.Neg, "a") | Pattern(ops.Mul, "a", AnyOf(1, -1)))
    outputs = [abs(-X), abs(X * -1), abs(X * 2)]
    assert ops_after_rewrite(Rule(even, lambda match: abs(match["a"])), outputs) == ["Abs", "Abs", "Mul", "Abs"]
    assert count_matches(Pattern(ops.Relu) | Pattern(ops.Tanh), ops.Relu()(X), ops.Tanh()(X), -X) == 2


def test_optional_nodes_match_the_longest_first():
    seen = []

    @rule(Pattern(ops.Relu, Pattern(ops.Add, Pattern(ops.MatMul, "a", "b"), "c", optional=True), optional=True))
    def dense(match):
        seen.append((match.op.name, match.get("c") is not None))
        product = ops.Gemm()(match["a"], match["b"], match.get("c"))
        return ops.Max()(product, 0) if match.op.is_a(ops.Relu) else product

    ops_after_rewrite(dense, [ops.Relu()(X @ W + 1), ops.Relu()(X @ W), X @ W + 1, X @ W])
    assert sorted(seen) == [("Add", True), ("MatMul", False), ("Relu", False), ("Relu", True)]


def test_attributes_match_by_value_or_by_predicate():
    outputs = [ops.LeakyRelu(alpha=alpha)(X) for alpha in (0.1, float(np.float32(0.1)), 0.5)]
    assert count_matches(Pattern(ops.LeakyRelu, alpha=0.1), *outputs) == 2
    assert count_matches(Pattern(ops.LeakyRelu, alpha=lambda alpha: alpha > 0.3), *outputs) == 1
    assert count_matches(Pattern(ops.LeakyRelu, where=lambda op: op.alpha < 0.3), *outputs) == 2
    assert count_matches(Pattern(ops.LeakyRelu(alpha=0.5)), *outputs) == 1
    assert count_matches(Pattern(ops.Gemm, transB=1), ops.Gemm(trans_b=True)(X, W), ops.Gemm()(X, W)) == 1
    assert count_matches(Pattern(ops.Transpose, perm=[1, 0]), X.transpose(1, 0)) == 1
    with pytest.raises(errors.UnexpectedAttributeError, match="did you mean 'alpha'"):
        Pattern(ops.LeakyRelu, alhpa=1)


def test_attributes_match_however_a_file_writes_them():
    conv = "Conv<kernel_shape=[3], strides=[1], dilations=[1], pads=[0, 0]>(x, w)"
    graph = og.load(parse(f"(float[1, 1, 4] x, float[1, 1, 3] w) => (y) {{ c = {conv} y = LeakyRelu<alpha=0.1>(c) }}"))
    for pattern, count in [
        (lambda a, w: ops.LeakyRelu(alpha=0.1)(ops.Conv()(a, w)), 1),
        (lambda a, w: ops.Conv(strides=[2])(a, w), 0),
        (Pattern(ops.Conv, kernel_shape=[1]), 0),
        (Pattern((ops.Relu, ops.LeakyRelu), alpha=0.1), 1),
    ]:
        assert count_matches(pattern, *graph.outputs, inputs=graph.inputs) == count


def test_a_diamond_matches_only_if_its_inner_values_have_no_other_users():
    gate = Pattern(ops.Tanh, "a", bind="t")
    diamond = Pattern(ops.Mul, gate, Pattern(ops.Sigmoid, gate))
    t = ops.Tanh()(X)
    y = t * ops.Sigmoid()(t)
    assert count_matches(diamond, y) == 1
    assert count_matches(diamond, y, t) == count_matches(diamond, y, -t) == 0
    assert count_matches(diamond, ops.Tanh()(X) * ops.Sigmoid()(ops.Tanh()(X))) == 0


def test_all_outputs_of_a_node():
    @rule(Pattern(ops.TopK, "a", [1], bind=("best", "place"), largest=True))
    def top_one(match):
        return ops.ReduceMax()(match["a"], [match.op.axis]), ops.ArgMax(axis=match.op.axis)(match["a"])

    assert sorted(ops_after_rewrite(top_one, list(ops.TopK()(X, [1])), verify=True)) == ["ArgMax", "ReduceMax"]
    assert ops_after_rewrite(top_one, ops.TopK()(X, [1])[1]) == ["ArgMax"]
    best, indices = ops.TopK()(X, [1])
    assert count_matches(Pattern(ops.Neg, Pattern(ops.TopK, output=1)), -indices) == 1
    assert count_matches(Pattern(ops.Neg, Pattern(ops.TopK, output=1)), -best) == 0
    assert count_matches(Pattern(ops.TopK), best, indices) == 0


def test_several_patterns_match_together():
    @rule(Pattern(ops.MatMul, "a", Const("q")), Pattern(ops.MatMul, "a", Const("k")))
    def side_by_side(match):
        sizes = [match[name].shape[1] for name in "qk"]
        return ops.Split(axis=-1)(match["a"] @ np.hstack([match["q"].constant, match["k"].constant]), sizes)

    names = ops_after_rewrite(side_by_side, [X @ W, -(X @ W[:, :2]), Y @ W], [X, Y], verify=True)
    assert sorted(names) == ["MatMul", "MatMul", "Neg", "Split"]
    with pytest.raises(errors.UsageError, match="shares no name"):
        Rule([Pattern(ops.Sin, "a"), Pattern(ops.Cos, "b")], print)


def test_a_replacement_wraps_its_match_once():
    wrap_output = Rule(Pattern(ops.Relu, "a"), lambda match: ops.Relu()(ops.Identity()(match.output)))
    assert ops_after_rewrite(wrap_output, -ops.Relu()(X, name="relu")) == ["Relu", "Identity", "Relu", "Neg"]
    assert ops_after_rewrite(wrap_output, ops.Relu()(X, name="relu")) == ["Relu", "Identity", "Relu"]


def test_a_replacement_wraps_a_copy_of_its_match_once():
    wrap_input = Rule(Pattern(ops.Relu, "a"), lambda match: ops.Relu()(ops.Identity()(match["a"])))
    assert ops_after_rewrite(wrap_input, ops.Relu()(X)) == ["Identity", "Relu"]
    widen = Rule(lambda a: ops.Relu()(a), lambda a: ops.Relu()(a.astype("float64")).astype("float32"))
    assert ops_after_rewrite(widen, ops.Relu()(X)) == ["Cast", "Relu", "Cast"]
    distribute = Rule(lambda a, b, c: (a + b) * c, lambda a, b, c: a * c + b * c)
    assert ops_after_rewrite(distribute, (X + Y + X) * Y, [X, Y]).count("Mul") == 3


def test_functions_are_patterns():
    def softplus_gate(x):
        return x * ops.Tanh()(ops.Softplus()(x))

    @rule(softplus_gate)
    def mish(x):
        return ops.Mish()(x)

    assert ops_after_rewrite(mish, ops.Tanh()(ops.Softplus()(X)) * X, verify=True) == ["Mish"]
    assert "Mish" not in ops_after_rewrite(mish, ops.Tanh()(ops.Softplus()(X)) * Y, [X, Y])
    with_match = Rule(lambda a, b: a + -b, lambda match, b, a: a - b if match.keeps_shape(a) else None)
    assert ops_after_rewrite(with_match, -Y + X, [X, Y]) == ["Sub"]


def test_a_traced_pattern_matches_exactly_what_the_function_builds():
    assert count_matches(lambda a, b: ops.Gemm()(a, b), ops.Gemm()(X, W, 1), ops.Gemm(alpha=2)(X, W)) == 0
    assert count_matches(lambda a: ops.Clip()(a, 0), ops.Clip()(X, 0), ops.Clip()(X, 0, 6), ops.Clip()(X, 1)) == 1
    assert count_matches(lambda a: ops.TopK()(a, [1]), *ops.TopK()(X, [1])) == 1
    assert count_matches(lambda a: (ops.Sin()(a), ops.Cos()(a)), ops.Cos()(X), ops.Sin()(X), ops.Sin()(-X)) == 1

    def doubled_often(a):
        for _ in range(40):
            a = a + a
        return a

    assert count_matches(doubled_often, doubled_often(X)) == 1
    with pytest.raises(errors.UsageError, match="before any shape is known"):
        Rule(lambda a: a.reshape(a.shape[0], -1), print)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda a: a.astype("float64"),
        lambda a: a[None],
        lambda a: a[:, :2],
        lambda a: a[:1],
        lambda a: a[::2],
        lambda a: ops.SequenceConstruct()(a),
        lambda a: 0.0,
    ],
)
def test_a_replacement_of_another_type_is_an_error(wrong):
    graph = og.Graph([X], [-ops.Relu()(X, name="act")])
    with pytest.raises(errors.RewriteError, match=r"'act'.*the rule <lambda>"):
        Rewriter([Rule(Pattern(ops.Relu, "a"), lambda match: wrong(match["a"]))]).run(graph)
    assert op_names(graph) == ["Relu", "Neg"]


def test_a_replacement_may_have_a_size_that_the_model_requires_to_be_equal():
    z = og.parameter("z", "float32", ["M", 4])
    graph = og.Graph([X, z], [ops.Concat(axis=1)(X, z), -ops.Relu()(X)])
    assert Rewriter([Rule(Pattern(ops.Relu, "a"), lambda match: abs(z))]).run(graph)


@pytest.mark.parametrize("shape", [[], ["N", 4], None])
@pytest.mark.parametrize("wrong", [lambda a: a, lambda a: ops.Clip()(a, 0, 0.01), lambda a: ops.Relu()(a) * 1.01])
def test_verify_finds_a_wrong_rule(wrong, shape):
    x = og.parameter("x", "float32", shape)
    graph = og.Graph([x], [-ops.Relu()(x + 0)])
    with pytest.raises(errors.RewriteError, match=r"Relu.*differ on random data: .* becomes"):
        Rewriter([Rule(Pattern(ops.Relu, "a"), lambda match: wrong(match["a"]))], verify=True).run(graph)
    assert op_names(graph) == ["Add", "Relu", "Neg"]


def test_verify_allows_for_where_an_input_comes_from_and_for_the_sizes_that_fit():
    no_abs = Rule(Pattern(ops.Abs, "a"), lambda match: match["a"] if match["a"].made_by(ops.Relu) else None)
    assert ops_after_rewrite(no_abs, -abs(ops.Relu()(X)), verify=True) == ["Relu", "Neg"]
    by_dims = Rule(Pattern(ops.Flatten, "a"), lambda match: match["a"].reshape(match.dims(match.output)))
    graph = og.Graph([X], [ops.Flatten(axis=0)(X.reshape(7, -1))])
    assert Rewriter([by_dims], verify=True).run(graph)
    assert og.evaluate(graph, {"x": np.ones((14, 4), "f")})[graph.outputs[0].name].shape == (1, 56)


def test_verify_raises_if_it_cannot_run_the_match():
    graph = og.load(parse("(float[2] x) => (float[2] y) { a = my.Odd(x) y = Neg(a) }", domains=', "my": 1'))
    with pytest.raises(errors.RewriteError, match="cannot be verified"):
        Rewriter([Rule(Pattern(ops.Opaque, "a"), lambda match: match["a"])], verify=True).run(graph)


def test_rewrites_keep_node_metadata():
    model = parse("(float[2] x) => (float[2] y) { a = Neg(x) y = Add(x, a) }", 21, 10)
    for node, key in zip(model.graph.node, ["inner", "outer"]):
        node.name, node.doc_string = key, f"the {key} node"
        node.metadata_props.add(key=key, value="1")
        node.metadata_props.add(key="scope", value=key)
    graph = og.load(model)
    Rewriter([Rule(lambda a, b: a + -b, lambda a, b: a - b)]).run(graph)
    (node,) = og.to_onnx(graph).graph.node
    assert (node.op_type, node.name, node.doc_string) == ("Sub", "outer", "the outer node")
    assert {entry.key: entry.value for entry in node.metadata_props} == {"inner": "1", "outer": "1", "scope": "outer"}


def test_ngraphs_classes_match_their_own_version():
    x = og.parameter("x", "float32", [1, 1, 4])
    pools = [node_class(x, kernel=[2]).outputs[0] for node_class in (ops.v1.MaxPool, ops.v8.MaxPool, ops.v14.MaxPool)]
    for node_class, count in (ops.v1.MaxPool, 1), (ops.v8.MaxPool, 1), (ops.v1.AvgPool, 0), (ops.MaxPool, 3):
        assert count_matches(Pattern(node_class, "a", kernel=[2]), *pools, inputs=[x]) == count


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Pattern("Relu"),
        lambda: Pattern(ops.Add, "a", X),
        lambda: Pattern(ops.Add, ..., "a"),
        lambda: Pattern(ops.Relu, optional=True),
        lambda: Rule(ops.Relu, print),
        lambda: Rule(lambda a: a, abs),
        lambda: Rule(lambda a: -a, lambda match, b: b),
        lambda: Rewriter([print]),
        lambda: og.PassManager([passes.RemoveDeadNodes]),
    ],
)
def test_mistakes_are_refused_at_once(mistake):
    with pytest.raises(errors.UsageError):
        mistake()


def test_a_manager_takes_functions():
    def drop_a_neg(graph):
        for node in graph.nodes:
            if node.op.is_a(ops.Neg):
                return graph.replace(node.outputs[0], node.inputs[0])

    graph = og.Graph([X], [abs(ops.Neg()(-X))])
    report = og.PassManager([drop_a_neg, og.simplify], fixed_point=True).run(graph)
    assert op_names(graph) == ["Abs"] and list(report.seconds) == ["drop-a-neg", "simplify"]
    assert [run.changed for run in report.runs[::2]] == [True, True, False]
    with pytest.raises(errors.UsageError, match="another graph"):
        og.PassManager([og.Graph.clone]).run(graph)


def test_reprs():
    pattern = Pattern(ops.Add, Pattern(ops.Neg, "a", shared=True) | Const("c"), 0.5, ..., bind="y")
    assert repr(pattern) == "Pattern(Add, Pattern(Neg, 'a', shared=True) | Const('c'), 0.5, ..., bind='y')"
    assert repr(Rule(lambda a: ops.Elu(alpha=2)(a * 3), abs)) == "<Rule abs: Elu(alpha=2.0)(Mul()('a', 3))>"
    assert repr(Rewriter([Rule(pattern, print)], "mine")) == "<Rewriter mine: print>"
    assert repr(og.PassManager([passes.RemoveDeadNodes(), print])) == "<PassManager remove-dead-nodes, print>"
    assert repr(passes.FoldConstants(max_growth=5)) == "FoldConstants(max_growth=5, dequantize=False)"
