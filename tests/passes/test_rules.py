"""Tests each built-in rewrite rule alone: where it fires and keeps the outputs, and where it must not fire."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest

import opgraph as og
from opgraph import passes
from opgraph.passes import Rewriter
from tests.support import assert_same, op_names, parse, run_ort

# These are all the rules that `simplify` applies.
RULES = [rule for step in passes.simplify_passes() if isinstance(step, Rewriter) for rule in step.rules]
# Every model here has these inputs and initializers.
INPUTS = "float[N, 2, 4] x, float[N, 4] r, bool[4] mask"
CONSTANTS = """<float half = {0.5}, float one = {1}, float two = {2}, float three = {3}, float zero = {0},
    float minus = {-1}, float tiny = {0.00001}, float root = {1.4142135}, float inverse = {0.70710678},
    float cubic = {0.044715}, float slope = {0.7978846}, float[2] gain = {2, -3}, float[2] spread = {0.5, 2},
    float[2, 1] column = {3, 4}, float[3] steps = {1, 2, 3}, float[4] g = {1, 2, 3, 4}, float[4] ones = {1, 1, 1, 1},
    float[2, 2, 2] w = {1, 2, 3, 4, 5, 6, 7, -8}, float[4, 2] m = {1, 2, 3, 4, 5, 6, 7, 8},
    float[2, 4] mt = {1, 2, 3, 4, 5, 6, 7, 8}, bool yes = {1}, bool no = {0}, int64 s0 = {0}, int64 s1 = {1},
    int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i3 = {3}, int64[1] i4 = {4},
    int64[1] last = {-1}, int64[1] far = {-9}, int64[6] pads = {0, 0, 1, 0, 0, 1}, int64[6] none = {0, 0, 0, 0, 0, 0},
    int64[6] shift = {0, 0, 1, 0, 0, -1}, int64[2] rows = {-1, 4}, int64[3] same = {0, 2, 4},
    int64[3] other = {0, 4, 2}, int64[3] cube = {-1, 2, 2}, int64[2] plane = {2, 4}, int64[3] deep = {3, 2, 4},
    int64[2] halves = {2, 2}>"""


class Case(NamedTuple):
    """A model that a rule rewrites, and a small change to it after which the rule must not fire.

    Attributes:
        nodes: The nodes of the model, in ONNX's text syntax.
        expected_ops: The names of the ops that remain after the rewrite.
        change: "old -> new" replaces text in `nodes`, and "opset -> 13" changes the opset instead.
        opset: The opset of the model.
    """

    nodes: str
    expected_ops: str
    change: str
    opset: int = 18

    def near_miss(self):
        """Return the nodes and the opset of the changed model, which the rule must leave alone."""
        old, new = self.change.split(" -> ")
        if old == "opset":
            return self.nodes, int(new)
        assert old in self.nodes
        return self.nodes.replace(old, new), self.opset


def norm(center, square):
    """Return the text of a normalization of `b`, given the nodes that compute `b` and the call that squares it."""
    return f"{center} c = {square} d = ReduceMean(c, last) e = Add(d, tiny) f = Sqrt(e) y = Div(b, f)"


# These nodes subtract the mean from `x`, as a layer normalization does first.
CENTERED = "a = ReduceMean(x, last) b = Sub(x, a)"
# Exporters write Gelu as one of these curves, plus 1, followed by one of the orders of products in GATES.
CURVES = [
    "a = Div(x, root) b = Erf(a)",
    "a = Mul(x, inverse) b = Erf(a)",
    "p = Pow(x, three) q = Mul(p, cubic) s = Add(x, q) a = Mul(s, slope) b = Tanh(a)",
]
GATES = ["d = Mul(x, c) y = Mul(d, half)", "d = Mul(x, half) y = Mul(d, c)", "d = Mul(c, half) y = Mul(d, x)"]
BATCH_NORM = "BatchNormalization({}, gain, gain, gain, spread)"
SWAP = "Transpose<perm=[0,2,1]>"
# These nodes make the weights `p` and `q` of an RNN, and an initial state `z` of zeros.
STATE = """p = Constant<value = float[1, 1, 4] {1, 2, 3, 4}>() q = Constant<value = float[1, 1, 1] {2}>()
    s = Constant<value = int64[3] {1, 2, 1}>() z = Expand(zero, s)"""
# The cases are listed under the name of the rule's function.
CASES = {
    "operand": [
        Case("a = Identity(x) y = Neg(a)", "Neg", "a = Identity(x) y = Neg(a) -> y = Identity(x)"),
        Case("a = Transpose<perm=[0,1,2]>(x) y = Neg(a)", "Neg", "1,2] -> 2,1]"),
        Case("a = Sum(x) y = Neg(a)", "Neg", "Sum(x) -> Sum(x, x)"),
    ],
    "dropout_in_inference": [Case("a = Dropout(x, half, no) y = Neg(a)", "Neg", "no) -> yes)")],
    "same_shape": [
        Case("a = Reshape(x, same) y = Neg(a)", "Neg", "same -> other"),
        Case("a = Expand(x, plane) y = Neg(a)", "Neg", "plane -> deep"),
    ],
    "whole_slice": [Case("a = Slice(x, i0, i4, i2, i1) y = Neg(a)", "Neg", "i0, i4, i2, i1 -> last, far, i2, last")],
    "empty_pad": [Case("a = Pad(x, none) y = Neg(a)", "Neg", "none -> shift")],
    "concat_of_empty_or_nested": [
        Case("a = Concat<axis=1>(x, x) y = Concat<axis=1>(a, x)", "Concat", "1>(a, x) -> 2>(a, a)"),
        Case("a = Slice(x, i0, i0, i1) y = Concat<axis=1>(a, x, x)", "Concat", "i0, i0 -> i0, i1"),
    ],
    "cast_like": [Case("y = CastLike(x, s0)", "Cast", "y = CastLike(x, s0) -> u = my.Op(x) y = CastLike(x, u)")],
    "cast_to_same": [Case("a = Cast<to=1>(x) y = Neg(a)", "Neg", "to=1 -> to=11")],
    "cast_through_wider": [Case("a = Cast<to=11>(x) y = Cast<to=6>(a)", "Cast", "to=11 -> to=10")],
    "neutral_operand": [
        Case("a = Mul(one, x) y = Neg(a)", "Neg", "Mul -> Div"),
        Case("a = Sub(x, zero) y = Neg(a)", "Neg", "Sub -> Add"),
        Case("a = Mul(g, ones) y = Neg(a)", "Neg", "Mul(g, -> Mul(two,"),
    ],
    "known_choice": [Case("a = Where(yes, x, g) y = Neg(a)", "Neg", "yes -> no")],
    "negated_choice": [
        Case("a = Not(mask) y = Where(a, x, g)", "Where", "y = Where(a, x, g) -> b = Where(a, x, g) y = Where(a, b, x)")
    ],
    "undone_twice": [Case("a = Neg(x) b = Neg(a) y = Abs(b)", "Abs", "a = Neg -> a = Relu")],
    "relu_twice": [Case("a = Relu(x) y = Relu(a)", "Relu", "a = Relu -> a = LeakyRelu")],
    "relu_before_clip": [Case("a = Relu(x) y = Clip(a, half, one)", "Clip", "half -> minus")],
    "gather_one_then_squeeze": [
        Case("b = Unsqueeze(x, i0) a = Gather<axis=2>(b, i1) y = Squeeze(a, i2)", "Unsqueeze Gather", "a, i2 -> a, i0")
    ],
    "reduce_then_reshape": [
        Case("a = ReduceMax<keepdims=0>(x, i1) y = Unsqueeze(a, i1)", "ReduceMax", "a, i1 -> a, i0"),
        Case("a = ReduceMax(x, i1) y = Squeeze(a, i1)", "ReduceMax", "Squeeze -> Unsqueeze"),
    ],
    "expand_that_broadcasting_does": [Case("a = Expand(g, plane) y = Add(x, a)", "Add", "Add(x, -> Add(g,")],
    "two_expands": [Case("a = Expand(g, plane) y = Expand(a, deep)", "Expand", "deep -> i4")],
    "two_transposes": [
        Case(
            "a = Transpose<perm=[1,0,2]>(x) y = Transpose<perm=[0,2,1]>(a)",
            "Transpose",
            "(x) y = -> (x) b = Softmax(a) y = Transpose(b) unused =",
        )
    ],
    "chain_of_views": [
        Case("a = Unsqueeze(x, i0) y = Flatten<axis=2>(a)", "Reshape", "Unsqueeze(x, i0) -> Transpose(x)"),
        Case(
            "n = Shape<end=1>(x) s = Concat<axis=0>(n, i4, i2) y = Reshape(x, s)",
            "Reshape",
            "Reshape(x, s) -> Reshape(x, other)",
        ),
    ],
    "two_slices": [Case("a = Slice(x, i1, i4, i2) y = Slice(a, i1, i2, i2)", "Slice", "i4, i2) -> i4, i2, i2)")],
    "slices_that_make_a_split": [
        Case("a = Slice(x, i0, i2, i2) b = Slice(x, i2, i4, i2) y = Sub(a, b)", "Split Sub", "i2, i4 -> i1, i3")
    ],
    "items_of_a_split": [
        Case(
            "s = SplitToSequence<axis=2>(x, halves) a = SequenceAt(s, s0) b = SequenceAt(s, s1) y = Sub(a, b)",
            "Split Sub",
            "SequenceAt(s, s1) -> ConcatFromSequence<axis=0>(s)",
        )
    ],
    "concat_of_a_split": [
        Case("a, b = Split<axis=2>(x, halves) c = Concat<axis=2>(a, b) y = Neg(c)", "Neg", "(a, b) -> (b, a)")
    ],
    "gemm_between_reshapes": [
        Case("a = Reshape(x, rows) b = Gemm(a, m, gain) y = Reshape(b, cube)", "MatMul Add", "Gemm -> Gemm<alpha=2.0>")
    ],
    "layer_norm": [
        Case(norm(CENTERED, "Pow(b, two)"), "LayerNormalization", "two -> three"),
        Case(norm(CENTERED, "Mul(b, b)"), "LayerNormalization", "x, last -> x, i1"),
    ],
    "rms_norm": [
        Case(norm("b = Neg(x)", "Pow(b, two)"), "Neg RMSNormalization", "c, last -> c, i1", 23),
        Case(norm("b = Neg(x)", "Mul(b, b)"), "Neg RMSNormalization", "opset -> 22", 23),
    ],
    "gelu": [
        Case(f"{curve} c = Add(b, one) {gate}", "Gelu", change, 20)
        for curve in CURVES
        for gate, change in zip(GATES, ["opset -> 19", "half -> two", "one -> two"])
    ],
    "scale_into_norm": [Case("a = LayerNormalization(x, ones) y = Mul(a, g)", "LayerNormalization", "ones -> g")],
    "bias_into_norm": [Case("a = LayerNormalization(x, g) y = Add(a, g)", "LayerNormalization", "x, g -> x, g, g")],
    "hard_swish": [
        Case("a = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, a)", "HardSwish", change)
        for change in ("0.16666667 -> 0.2", "opset -> 13")
    ],
    "times_reciprocal": [
        Case("e = Exp(x) s = Sqrt(e) a = Reciprocal(s) y = Mul(x, a)", "Exp Sqrt Div", "Sqrt -> Abs"),
        Case("e = Exp(x) s = Sqrt(e) a = Div(one, s) y = Mul(x, a)", "Exp Sqrt Div", "one -> two"),
    ],
    "batch_norm_into_weights": [
        Case(f"a = {op}(x, w) y = {BATCH_NORM.format('a')}", op, "spread -> gain") for op in ("Conv", "ConvTranspose")
    ],
    "arithmetic_into_weights": [
        *(Case(f"a = Conv(x, w) y = {op}(a, column)", "Conv", "column -> steps") for op in ("Add", "Sub")),
        Case("a = Conv(x, w, gain) y = Div(a, column)", "Conv", "a, column -> column, a"),
        Case("a = Gemm<transB=1, beta=2.0>(r, mt, gain) y = Div(a, spread)", "Gemm", "spread -> zero"),
    ],
    "arithmetic_into_batch_norm": [
        Case(f"a = {BATCH_NORM.format('x')} y = {op}(a, column)", "BatchNormalization", "column -> g")
        for op in ("Mul", "Add")
    ],
    "matmul_plus_add": [Case("a = MatMul(r, m) y = Add(a, gain)", "Gemm", "(r, -> (x,")],
    "transpose_into_gemm": [
        Case(
            "a = Transpose(r) y = Gemm(r, a)",
            "Gemm",
            "Transpose(r) y = Gemm -> Transpose<perm=[0,1]>(r) y = Gemm<transB=1>",
        )
    ],
    "scalar_into_weights": [
        Case("a = MatMul(x, m) b = Add(a, gain) y = Div(b, three)", "MatMul Add", "Add(a, gain) -> Relu(a)")
    ],
    "scalar_before_product": [
        Case("a = Mul(x, three) y = MatMul(a, m)", "MatMul", "three -> g"),
        Case("a = Mul(x, three) y = Conv<pads=[1,1]>(a, w, gain)", "Conv", "three -> g"),
    ],
    "limits_into_clip": [
        Case("a = Max(x, minus) y = Min(half, a)", "Clip", "minus -> two"),
        Case("a = Min(x, half) y = Max(a, minus)", "Clip", "half -> g", 10),
        Case("a = Max(minus, x) y = Min(a, half)", "Clip", "minus, x -> minus, x, g"),
    ],
    "hard_sigmoid": [
        Case("a = Add(x, one) b = Clip(a, zero, two) y = Div(b, two)", "HardSigmoid", "b, two -> b, three"),
        Case("a = Add(one, x) b = Clip(a, zero, two) y = Mul(half, b)", "HardSigmoid", "zero -> minus"),
        Case("a = Div(x, three) b = Add(a, half) y = Clip(b, zero, one)", "HardSigmoid", "half -> g"),
    ],
    "gated_by_hard_sigmoid": [
        Case(
            "a = Add(x, one) b = Clip(a, zero, two) c = Mul(x, b) y = Div(c, two)", "HardSigmoid Mul", "c, two -> c, g"
        )
    ],
    "transposes_around_elementwise": [
        Case(
            f"a = {SWAP}(x) b = Mul(a, gain) c = Relu(b) d = Add(c, b) y = {SWAP}(d)",
            "Mul Relu Add",
            f"{SWAP}(x) -> Reshape(x, other)",
        ),
        Case(f"a = {SWAP}(x) b = Clip(a, zero) y = Transpose(b)", "Transpose Clip", "Clip(a, zero) -> Softmax(a)"),
    ],
    "transposes_before_elementwise": [
        Case(f"a = {SWAP}(x) b = Exp(x) c = {SWAP}(b) y = Sub(a, c)", "Exp Sub Transpose", "a, c -> a, gain"),
    ],
    "zero_initial_states": [
        Case(f"{STATE} y, h = RNN<hidden_size=1>(x, p, q, , , z)", "RNN", "Expand(zero -> Expand(one"),
    ],
    "column_scale_into_matmul": [
        Case("a = MatMul(x, m) y = Mul(a, gain)", "MatMul", "gain -> column"),
        Case("a = MatMul(x, m) b = Add(a, spread) y = Mul(b, gain)", "MatMul Add", "gain -> column"),
    ],
    "pad_into_conv": [Case("a = Pad(x, pads, zero) y = Conv(a, w)", "Conv", "zero -> one")],
    "pad_into_lp_pool": [Case("a = Pad(x, pads) y = LpPool<kernel_shape=[2]>(a)", "LpPool", "pads -> shift")],
    "pad_into_average_pool": [
        Case("a = Pad(x, pads) y = AveragePool<kernel_shape=[3]>(a)", "AvgPool", "[3] -> [3], pads=[1, 0]")
    ],
    "pad_into_max_pool": [
        Case("b = Relu(x) a = Pad(b, pads) y = MaxPool<kernel_shape=[2]>(a)", "Relu MaxPool", "Relu -> Neg")
    ],
}
EACH_CASE = pytest.mark.parametrize(
    ("name", "case"), [pytest.param(name, case, id=name) for name, cases in CASES.items() for case in cases]
)


def model_of(body, opset):
    """Return an ONNX model of these nodes, with the shared inputs and initializers."""
    return parse(f"({INPUTS}) => (y) {CONSTANTS} {{ {body} }}", opset, domains=', "my": 1')


def apply_rules(rules, body, opset):
    """Apply rules to a model of these nodes, and return the graph and whether it changed."""
    graph = og.load(model_of(body, opset))
    passes.RemoveDeadNodes().run(graph)
    return graph, Rewriter(rules, verify=True).run(graph)


def rules_named(name):
    """Return the built-in rules whose function has this name. One function may serve several patterns."""
    return [rule for rule in RULES if rule.rewrite.__name__ == name]


@EACH_CASE
def test_a_rule_fires_and_keeps_the_outputs(name, case):
    graph, changed = apply_rules(rules_named(name), case.nodes, case.opset)
    assert changed and " ".join(op_names(graph)) == case.expected_ops
    rng = np.random.default_rng(0)
    for batch in 1, 3:
        feed = {"x": rng.standard_normal((batch, 2, 4), "f"), "r": rng.standard_normal((batch, 4), "f")}
        feed["mask"] = np.array([True, False, False, True])
        assert_same(run_ort(graph, feed), run_ort(model_of(case.nodes, case.opset), feed), atol=1e-4)


@EACH_CASE
def test_a_rule_leaves_a_near_miss_alone(name, case):
    _, changed = apply_rules(rules_named(name), *case.near_miss())
    assert not changed


def test_every_pattern_of_every_rule_has_a_case():
    for name, rules in itertools.groupby(RULES, lambda rule: rule.rewrite.__name__):
        for index, rule in enumerate(rules):
            assert any(apply_rules([rule], case.nodes, case.opset)[1] for case in CASES.get(name, ())), (name, index)
