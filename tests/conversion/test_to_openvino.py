"""Ops that OpenVINO lacks, or defines differently, give the same results there as in ONNX Runtime."""

import numpy as np
import onnx
import pytest

import opgraph as og
from tests.conversion import support
from tests.support import assert_same, corpus, corpus_feeds, needs_shared, parse, run_openvino, run_ort

_RNG = np.random.default_rng(0)
# Every case has all these inputs. Each has its type in ONNX's text syntax, and the array to feed.
INPUTS = {
    "x": ("float[N, 3]", _RNG.standard_normal((4, 3), "f")),
    "image": ("float[N, 4, 3, W]", _RNG.standard_normal((4, 4, 3, 3), "f")),
    "steps": ("float[T, 2, 3]", _RNG.standard_normal((5, 2, 3), "f")),
    "whole": ("int32[N]", np.int32([9, 4, 0, 7])),
    "n": ("int64", np.array(2)),
    "lengths": ("int32[2]", np.int32([5, 2])),
}


def random_tensor_text(*shape):
    """Return a float tensor of random numbers in ONNX's text syntax."""
    return f"float{list(shape)} {{{', '.join(map(str, _RNG.standard_normal(np.prod(shape)).round(2)))}}}"


def constant_ints(*values):
    """Return the text of a Constant node that holds the integers."""
    return f"Constant<value_ints = {list(values)}>()"


# This opens the body of a Loop that carries `c` and has the scan output `s`.
LOOP_SIGNATURE = "<body = b (int64 i, bool g, float[?, 3] c) => (bool h, float[?, 3] d, float[?, 3] s)"
# Each case is the body of a model that computes `y` from some of the INPUTS.
CASES = {
    "an output that is an input": "y = Identity(x)",
    "an integer to a fraction": "e = Constant<value_float = 0.5>() y = Pow(whole, e)",
    "Resize by 7/3": "s = Constant<value_floats = [1.0, 1.0, 2.3333333, 2.3333333]>() y = Resize(image, , s)",
    "Resize of a matrix to halves": "s = Constant<value_floats = [1.5, 1.5]>() y = Resize(x, , s)",
    "Resize along the batch": f"s = {constant_ints(1, 1, 7, 2)} y = Resize(image, , , s)",
    "Div of bytes": "a = Cast<to = 3>(whole) b = Constant<value = int8 {5}>() y = Div(a, b)",
    "Range against its step": "a = Constant<value_int = 5>() b = Constant<value_int = 1>() y = Range(a, n, b)",
    "a corner of elements": "i = Constant<value = int64[2, 2] {-1, 0, 1, -3}>() y = GatherElements<axis = 1>(x, i)",
    "shifts past the width": (
        'u = Cast<to = 2>(whole) k = Constant<value = uint8[4] {1, 9, 8, 7}>() y = BitShift<direction = "LEFT">(u, k)'
    ),
    "Pad that crops what it adds": f"p = {constant_ints(0, -4, 0, 2)} y = Pad(x, p)",
    "Pad with a computed fill": f"p = {constant_ints(1, -1, 0, 2)} v = Cast<to = 1>(n) y = Pad(x, p, v)",
    "more flags than slices": "c = Constant<value = bool[6] {0, 1, 1, 0, 0, 1}>() y = Compress<axis = 0>(x, c)",
    "Einsum with spaces": 'y = Einsum<equation = "ab, cb -> ac">(x, x)',
    "Trilu": "y = Trilu<upper = 0>(x, n)",
    "ArgMax of the last": "r = Round(x) y = ArgMax<axis = 1, select_last_index = 1>(r)",
    "suppression at the threshold": """b = Constant<value = float[1, 2, 4] {0, 0, 1, 1, 0, 0, 1, 2}>()
        s = Constant<value = float[1, 1, 2] {2, 1}>() t = Constant<value_float = 0.5>()
        y = NonMaxSuppression(b, s, n, t)""",
    "a Loop that stacks": f"""k = Constant<value = bool {{1}}>() z, y = Loop(n, k, x) {LOOP_SIGNATURE}
        {{ h = Identity(g) f = Cast<to = 1>(i) d = Add(c, f) s = Neg(d) }}>""",
    "a Loop without a real limit": f"""k = Constant<value = bool {{1}}>() m = Constant<value_int = {2**63 - 1}>()
        z, y = Loop(m, k, x) {LOOP_SIGNATURE} {{ h = Less(i, n) d = Add(c, c) s = Neg(d) }}>""",
    "a branch that would fail": f"""s = Shape<end = 1>(x) z = {constant_ints(0)} k = Greater(s, z)
        e = {constant_ints(1, 0, 1, 0)}
        y = If(k) <then_branch = a () => (float[?, 3] p) {{ p = Neg(x) }},
        else_branch = b () => (float[?, 3] q) {{ t = Pad<mode = "edge">(x, e) q = Softplus(t) }}>""",
    **{
        f"{op} {direction} with lengths": f"""w = Constant<value = {random_tensor_text(directions, 2 * gates, 3)}>()
            r = Constant<value = {random_tensor_text(directions, 2 * gates, 2)}>()
            b = Constant<value = {random_tensor_text(directions, 4 * gates)}>()
            y = {op}<hidden_size = 2, direction = "{direction}"{attributes}>(steps, w, r, b, lengths)"""
        for op, gates, attributes in (("RNN", 1, ", clip = 0.5"), ("GRU", 3, ""), ("LSTM", 4, ", input_forget = 1"))
        for direction, directions in (("forward", 1), ("bidirectional", 2))
    },
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, tmp_path):
    declared = ", ".join(f"{type_text} {key}" for key, (type_text, _) in INPUTS.items())
    model = parse(f"({declared}) => (y) {{ {CASES[name]} }}")
    feed = {key: array for key, (_, array) in INPUTS.items()}
    path = tmp_path / "model.xml"
    og.save(og.load(model), path)
    expected = run_ort(model, feed)
    assert_same(run_openvino(path, feed), expected)
    reimported = og.to_onnx(og.load(path))
    onnx.checker.check_model(reimported, full_check=True)
    assert_same(run_ort(reimported, feed), expected)


def test_lrn_of_even_size_looks_further_ahead_than_back(tmp_path):
    """ONNX Runtime refuses it, so the expected values come from the spec's formula."""
    model = parse("(float[1, 3, 1, 1] x) => (y) { y = LRN<size = 2, alpha = 2.0, beta = 1.0>(x) }")
    path = tmp_path / "model.xml"
    og.save(og.load(model), path)
    (actual,) = run_openvino(path, {"x": np.float32([1, 2, 3]).reshape(1, 3, 1, 1)})
    np.testing.assert_allclose(actual.ravel(), [1 / (1 + 1 + 4), 2 / (1 + 4 + 9), 3 / (1 + 9)], 1e-5)


def test_an_output_that_is_an_input_is_right_in_every_run(tmp_path):
    model = parse("(float[N] x) => (float[N] y) { y = Identity(x) }")
    support.check_to_ir(model, [{"x": np.arange(1, size, dtype="f")} for size in (4, 3, 6)], tmp_path)


@needs_shared
@pytest.mark.parametrize("check", [support.check_to_ir, support.check_from_ir])
@pytest.mark.parametrize("name", ["bert_trace", "crnn_trace", "detection_filter_trace", "loop_and_if_trace"])
def test_models_with_attention_recurrence_selection_and_loops(name, check, tmp_path):
    model, truth = corpus(name)
    check(model, corpus_feeds(truth)[:2], tmp_path)


def test_names_and_bounds_of_dims_come_back(tmp_path):
    batch = og.symbol("batch size", 1, 8)
    x, mask = og.parameter("x", "float32", [batch, "T", 3]), og.parameter("mask", "bool", [batch, og.dim("2*T + 1")])
    path = tmp_path / "model.xml"
    og.save(og.Graph([x, mask], [-x, ~mask]), path)
    assert [value.shape for value in og.load(path).outputs] == [x.shape, mask.shape]
