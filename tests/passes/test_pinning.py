"""Tests pinning, by which passes leave alone the nodes whose rewriting would stop ONNX Runtime loading a model.

The runtime checks a model with `onnx`'s shape inference, which misreads a few nodes: it infers a wrong size for them.
Such a model loads only while that inference knows too few sizes to find a contradiction, so folding must not reveal
more.
"""

import numpy as np
import pytest

import opgraph as og
from tests.analysis.support import assert_sound, load_and_apply
from tests.support import assert_same, op_names, parse, run_ort

# This is the greatest int64. As the end of a backward Slice, `onnx` and the runtime read it differently.
END = 2**63 - 1
# This template takes the nodes of an If's two branches, which compute `p` and `q`.
BRANCHES = "<then_branch = a () => (float[?] p) {{ {} }}, else_branch = b () => (float[?] q) {{ {} }}>"


def reshaped(source, *sizes):
    """Return the text of nodes that reshape `source` into `r`, whose shape `onnx` can see only after folding."""
    listed = ", ".join(map(str, sizes))
    return f"k = Constant<value = int64[{len(sizes)}] {{{listed}}}>()  shape = Abs(k)  r = Reshape({source}, shape)"


@pytest.mark.parametrize("taken", [True, False])
@pytest.mark.parametrize(
    ("outside", "then", "otherwise"),
    [
        ("two = Add(one, one)  three = Add(one, two)", "p = Tile(x, two)", "q = Tile(x, three)"),
        ("", "two = Add(one, one)  p = Tile(x, two)", "q = Neg(x)"),
        (reshaped("x", 2), "p = Concat<axis=0>(r, r)", "q = Neg(r)"),
    ],
)
def test_an_old_if_whose_branches_differ_in_shape(outside, then, otherwise, taken):
    text = f"""(float[2] x, bool c) => (float[?] y) <int64[1] one = {{1}}> {{
        {outside}  y = If(c) {BRANCHES.format(then, otherwise)} }}"""
    assert_sound(parse(text, opset=10), values={"c": np.array(taken)})


@pytest.mark.parametrize(
    "nodes",
    [
        "e = Add(end, zero)  s = Slice(x, back, e, zero, back)",
        "step = Neg(one)  s = Slice(x, back, end, zero, step)",
        "e = Abs(end)  step = Sign(back)  s = Slice(x, back, e, zero, step)",
        reshaped("x", 4) + "  s = Slice(r, back, end, zero, back)",
    ],
)
def test_a_backward_slice_to_the_greatest_integer(nodes):
    assert_sound(f"""(float[4] x) => (float[?] y)
        <int64[1] end = {{{END}}}, int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] back = {{-1}}>
        {{ {nodes}  y = Add(s, x) }}""")


def test_a_size_that_meets_a_misread_one_stays_hidden():
    assert_sound(f"""(float[4] x) => (float[?] y)
        <int64[1] end = {{{END}}}, int64[1] zero = {{0}}, int64[1] back = {{-1}}>
        {{ s = Slice(x, back, end, zero, back)  {reshaped("x", 4)}  y = Add(s, r) }}""")


def test_a_misread_node_in_a_function():
    text = f"""(float[4] x) => (float[?] y) <int64[1] end = {{{END}}}>
        {{ e = Abs(end)  s = local.f(x, e)  y = Add(s, x) }}
        <domain: "local", opset_import: ["": 18]> f (a, e) => (b) {{
            zero = Constant<value_ints = [0]>()  back = Constant<value_ints = [-1]>()
            b = Slice(a, back, e, zero, back) }}"""
    assert_sound(parse(text, domains=', "local": 1'))


def test_the_statistics_of_a_simplified_layer_normalization():
    assert_sound(f"""(float[24] x, float[3,4] scale, float[5] w) => (float[?,?,?] y, float[?,?,?] z) {{
        {reshaped("x", 2, 3, 4)}
        y, inverse = SimplifiedLayerNormalization<axis=1>(r, scale)  z = Add(inverse, w) }}""")


@pytest.mark.parametrize(
    ("values", "outputs", "other", "size"), [("1,3,W", "a", "1,1,3,8", 8), ("1,W,8", 'b, "", "", a', "1,2,3,3", 3)]
)
def test_an_attention_whose_values_have_a_symbolic_size(values, outputs, other, size):
    text = f"""(float[1,1,3,8] x, float[{values}] v, float[{other}] z) => (float[?,?,?,?] y) <int64[1] zero = {{0}}> {{
        axes = Abs(zero)  q = Squeeze(x, axes)
        {outputs} = Attention<q_num_heads=2, kv_num_heads=2>(q, q, v)  y = Add(a, z) }}"""
    assert_sound(parse(text, opset=23), {"W": size})


@pytest.mark.parametrize(
    ("node", "size", "result"),
    [
        ("s = MaxPool<kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1>(r)", 5, 3),
        ('s = Resize<mode="nearest">(r, "", scales)', 10, 7),
        ('s = ConvTranspose<auto_pad="SAME_UPPER", strides=[2], output_padding=[1]>(r, w)', 4, 8),
    ],
)
def test_other_sizes_that_onnx_gets_wrong(node, size, result):
    assert_sound(f"""(float[{size}] x, float[1,1,{result}] z) => (float[?,?,?] y)
        <float[3] scales = {{1, 1, 0.7}}, float[1,1,3] w = {{1, 2, 3}}>
        {{ {reshaped("x", 1, 1, size)}  {node}  y = Add(s, z) }}""")


def test_the_rest_of_the_model_is_still_folded():
    model = parse(f"""(float[4] x) => (float[?] y)
        <int64[1] end = {{{END}}}, int64[1] zero = {{0}}, int64[1] back = {{-1}}, float two = {{2}}>
        {{ e = Abs(end)  s = Slice(x, back, e, zero, back)  root = Sqrt(two)  m = Mul(x, root)  y = Add(s, m) }}""")
    assert sorted(op_names(load_and_apply(og.fold_constants, model))) == ["Abs", "Add", "Mul", "Slice"]


# The window is wider than the input of length 2. The spec forbids that, but ONNX Runtime runs it.
OVERHANGING = "p = MaxPool<kernel_shape=[3], strides=[2]>(x)"


@pytest.mark.parametrize(
    "node",
    [
        f"If(c) <then_branch = a () => (float[?,?,?] p) {{ {OVERHANGING} }}, "
        "else_branch = b () => (float[?,?,?] q) { q = Neg(x) }>",
        "Loop(trips, c, x) <body = b (int64 i, bool on, float[?,?,?] v) => (bool still, float[?,?,?] p) "
        f"{{ still = Identity(on)  {OVERHANGING} }}>",
    ],
    ids=["If", "Loop"],
)
@pytest.mark.parametrize("step", [og.fold_constants, og.simplify])
def test_a_body_that_only_the_runtime_can_run_is_kept(node, step):
    model = parse(f"""(float[1,1,2] x, bool c, int64 trips) => (float[?,?,?] y, int64[3] size)
        {{ y = {node}  size = Shape(y) }}""")
    result = og.to_onnx(load_and_apply(step, model))
    for taken in True, False:
        feed = {"x": np.float32([[[1, 2]]]), "c": np.array(taken), "trips": np.array(1)}
        assert_same(run_ort(result, feed), run_ort(model, feed))
