"""Tests that a `Cost` owns up to what it leaves out, and which sizes from the data it can follow."""

import numpy as np
import pytest

import opgraph as og
from opgraph.errors import ShapeError, UsageError
from tests.support import parse, run_ort

LOST = "s = Constant<value_floats=[1.0, 1.1]>()  r = Resize(x, , s)  t = Transpose(r)"


def frames(*scales):
    """Return a model that makes as many frames as its input says, and resizes them by each scale in turn."""
    nodes = " ".join(
        f"s{index} = Constant<value_floats=[1.0, {scale!r}]>()  r{index + 1} = Resize(r{index}, , s{index})"
        for index, scale in enumerate(scales)
    )
    return parse(f"""(int64[1] count) => (float[?, ?] y) <int64[1] one = {{1}}> {{
        shape = Concat<axis=0>(one, count)  r0 = ConstantOfShape(shape)  {nodes}  y = Relu(r{len(scales)}) }}""")


@pytest.mark.parametrize(
    "nodes",
    [
        f"{LOST}  y = MatMul(r, t)",
        f"""y = If(c) <then_branch = a () => (p) {{ {LOST}  p = MatMul(r, t) }},
                       else_branch = b () => (q) {{ q = Neg(x) }}>""",
        'y = Einsum<equation="ij,ij,ij->i">(x, x, x)',
    ],
)
def test_multiply_accumulates_that_are_left_out_make_a_lower_bound(nodes):
    cost = og.cost(og.load(parse(f"(float[2, L] x, bool c) => (y) {{ {nodes} }}")))
    assert "macs" in cost.lower_bounds and [node.op.name for node in cost.omitted_macs] in (["MatMul"], ["Einsum"])
    assert "multiply-accumulates: at least 0" in str(cost) and "at least" in cost._repr_latex_()
    assert not cost.summary({"L": 4})["macs"].is_complete


def test_an_op_without_products_leaves_the_count_exact():
    cost = og.cost(og.load(parse(f'(float[2, L] x) => (y) {{ {LOST}  y = Einsum<equation="ij->i">(t) }}')))
    assert cost.lower_bounds == ("activation_bytes", "peak_bytes")


def test_an_input_of_unknown_rank_makes_the_peak_a_lower_bound():
    x = og.parameter("x", "float32", None)
    assert og.cost(og.Graph([x], [og.ops.Size()(x)])).lower_bounds == ("peak_bytes",)


def test_an_empty_sequence_takes_no_memory():
    model = parse("(float[N] x) => (y) { empty = SequenceEmpty()  y = SequenceInsert(empty, x) }")
    assert og.cost(og.load(model)).lower_bounds == ()


def test_at_refuses_sizes_that_break_what_is_assumed():
    graph = og.load(parse("(float[N, L] x) => (y) { s = Constant<value_floats=[1.0, 0.5]>()  y = Resize(x, , s) }"))
    graph.assume("L % 4 == 0")
    graph.assume("N <= 8")
    cost = og.cost(graph)
    assert cost.at({"N": 2, "L": 8})["activation_bytes"] == 32
    for sizes in {"N": 2, "L": 7}, {"L": 7}, {"N": 9, "L": 8}, {"N": 1, "L": 2**26}:
        with pytest.raises(ShapeError, match="the cost is not known at"):
            cost.at(sizes)
    with pytest.raises(UsageError):
        cost.at({"N": -1})


@pytest.mark.parametrize("scales", [(2.0,), (0.5,), (1.5,), (2.0, 300.0, 1 / 300, 300.0)])
def test_a_size_from_the_data_keeps_its_formula_through_a_resize(scales):
    model = frames(*scales)
    graph = og.load(model)
    length = graph.outputs[0].shape[1]
    (name,) = length.symbols
    for count in 2, 7, 68, 1001:
        (expected,) = run_ort(model, {"count": np.array([count])})
        assert length.evaluate({name: count}) == expected.shape[1]
    # float32 rounds larger sizes, so the formula is not vouched for there.
    assert og.valid_sizes(graph).accepts({}) is None
    with pytest.raises(ShapeError, match="float32"):
        og.cost(graph).at({name: 2**24 + 1})


def test_a_formula_that_fails_for_ordinary_data_is_not_given():
    assert not og.load(frames(100_001.0)).outputs[0].shape[1].is_known


def test_a_rewrite_assumes_no_limit_on_a_size_from_the_data():
    model = parse("""(int64[1] count) => (int64[1] y) { zeros = ConstantOfShape(count)  size = Shape(zeros)
        rounded = Cast<to=1>(size)  back = Cast<to=7>(rounded)  y = Sub(back, size) }""")
    graph = og.load(model)
    og.simplify(graph)
    assert [node.op.name for node in graph.nodes].count("Cast") == 2
