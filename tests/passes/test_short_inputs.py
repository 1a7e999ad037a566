"""Tests that rewrites keep ONNX Runtime's result at sizes where it departs from the spec.

The runtime pools an input that is shorter than the window, which the spec forbids, and rounds some lengths to float32.
"""

import numpy as np
import onnx
import pytest

import opgraph as og
from tests.analysis.support import load_and_apply
from tests.support import assert_same, needs, op_names, parse, run_ort, session

# These are the initializers of the models in BODIES.
NUMBERS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3},
    int64[6] pads = {0, 0, 1, 0, 0, 1}>"""
POOLED = "p = MaxPool<kernel_shape = [3], strides = [2]>(x)"
# Each of these could be simplified wrongly by assuming that the pooling's window fits its input.
BODIES = {
    "the input's size": f"{POOLED} c = Slice(x, zero, three, two) j = Concat<axis = 2>(p, c) y = Shape(j)",
    "a slice beside it": f"{POOLED} s = ReduceSum(p) a = Add(x, s) y = Slice(a, zero, three, two) z = Shape(y)",
    "the output's size": f"{POOLED} c = Slice(p, zero, one, two) y = Shape(c)",
    "a formula of the output's size": f"""{POOLED} n = Shape<start = 2>(x) m = Sub(n, one) h = Div(m, two)
        y = Slice(p, zero, h, two)""",
    "rounding up": """p = MaxPool<kernel_shape = [3], strides = [2], ceil_mode = 1>(x)
        c = Slice(p, zero, one, two) y = Shape(c)""",
    "pads before a mean": "r = Relu(x) p = Pad(r, pads) y = AveragePool<kernel_shape = [5], strides = [3]>(p)",
}


def assert_same_on_short_inputs(result, model, sizes=range(1, 7)):
    """Assert that two models compute the same in ONNX Runtime on a signal of each of these lengths."""
    new, old = session(result), session(model)
    for size in sizes:
        feed = {"x": np.arange(1, size + 1, dtype="f").reshape(1, 1, size)}
        assert_same(new.run(None, feed), old.run(None, feed))


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("step", [og.fold_constants, og.simplify])
def test_a_rewrite_does_not_assume_that_a_window_fits(name, step):
    outputs = "y, z" if "z =" in BODIES[name] else "y"
    model = parse(f"(float[1, 1, W] x) => ({outputs}) {NUMBERS} {{ {BODIES[name]} }}")
    assert_same_on_short_inputs(og.to_onnx(load_and_apply(step, model)), model)


def test_an_output_is_not_declared_with_a_size_that_needs_the_window_to_fit():
    model = parse(f"(float[N, 1, W] x) => (float[?, ?, ?] y, z) {NUMBERS} {{ {BODIES['a slice beside it']} }}")
    graph = og.load(model)
    graph.assume({"N": 1})
    assert og.to_onnx(graph).graph.output[0].type.tensor_type.shape.dim[2].dim_value == 0
    assert_same_on_short_inputs(og.to_onnx(graph), model)


@needs(onnx, "1.24", "a function body of Mish that opset 13 cannot express")
def test_a_conversion_does_not_drop_a_branch_whose_window_overhangs():
    model = parse(f"""(float[1, 1, 2] x, bool c) => (y) {{ y = If(c) <
        then_branch = a () => (m) {{ {POOLED} m = Mish(p) }}, else_branch = b () => (n) {{ n = Neg(x) }}> }}""")
    with pytest.raises(og.errors.FormatError, match="Mish"):
        og.to_onnx(og.load(model), opset=13)


def test_bounds_show_that_the_window_fits():
    body = BODIES["the output's size"]
    graph = og.load(parse(f"(float[1, 1, W] x) => (y) {NUMBERS} {{ {body} }}"))
    graph.assume({"W": "3.."})
    og.simplify(graph)
    assert "MaxPool" not in op_names(graph)


def test_reports_follow_the_spec_after_a_rewrite():
    graph = load_and_apply(og.simplify, parse(f"(float[1, 1, W] x) => (p) {{ {POOLED} }}"))
    assert graph.outputs[0].shape == [1, 1, "(W - 1)//2"]
    assert [og.valid_sizes(graph).accepts({"W": size}) for size in (2, 3)] == [False, True]


@pytest.mark.parametrize(
    ("pooling", "old", "new"),
    [
        ("MaxPool<dilations = [2]", 19, 9),
        ("AveragePool<dilations = [2]", 19, 13),
        ("LpPool<dilations = [2]", 19, 13),
        ("MaxPool<ceil_mode = 1", 19, 9),
        ("AveragePool<count_include_pad = 1", 19, 13),
        ("AveragePool<count_include_pad = 1", 13, 19),
    ],
)
def test_a_change_of_opset_keeps_a_window_that_overhangs(pooling, old, new):
    model = parse(f"(float[1, 1, W] x) => (y) {{ y = {pooling}, kernel_shape = [3], strides = [2]>(x) }}", opset=old)
    sizes = range(2 if "dilations" in pooling else 1, 9)
    assert_same_on_short_inputs(og.to_onnx(og.load(model), opset=new), model, sizes)


@pytest.mark.parametrize(
    ("node", "by_the_spec"),
    [
        ("Resize(x, , scales)", "Identity(n)"),
        ("MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)", "Sub(n, half)"),
    ],
)
def test_a_rewrite_keeps_a_length_that_the_runtime_rounds(node, by_the_spec):
    model = parse(f"""(int8[1, 1, L] x) => (y) <float[3] scales = {{1, 1, 1}}, int64 two = {{2}}> {{
        r = {node} found = Shape<start = 2>(r)
        n = Shape<start = 2>(x) half = Div(n, two) expected = {by_the_spec} y = Sub(found, expected) }}""")
    feed = {"x": np.zeros((1, 1, 2**24 + 3), np.int8)}
    assert run_ort(load_and_apply(og.simplify, model), feed) == run_ort(model, feed) != [0]


def test_a_rewrite_knows_the_batch_and_the_sides_of_a_resized_image():
    model = parse("""(float[N, 3, H, W] x) => (y) <float[4] s = {1, 1, 1, 2}>
        { r = Resize(x, , s) a = Shape<end = 3>(r) b = Shape<end = 3>(x) y = Sub(a, b) }""")
    assert "Resize" not in op_names(load_and_apply(og.simplify, model))
