"""Tests refinement, which simplifies shapes under the conditions of the whole model, against ONNX Runtime."""

import itertools

import pytest

import opgraph as og
from opgraph import ops
from tests.analysis.support import assert_sound, feed_for, runs
from tests.support import grade_shapes, parse, runtime_shapes


def assert_exact(model, *bindings, longest=40):
    """Assert that every inferred shape is fully known and right at each binding of the symbols, and return the graph.

    No dim's formula may be longer than `longest` characters.
    """
    graph = og.load(model)
    for sizes in bindings:
        assert grade_shapes(graph, runtime_shapes(model, feed_for(model, sizes)), sizes) == ([], [])
    for node in graph.nodes:
        for value in node.outputs:
            assert all(len(str(dim)) <= longest for dim in value.shape)
    return graph


def test_a_causal_mask_cut_from_a_buffer():
    x, past = og.parameter("x", "float32", ["B", "S", 8]), og.parameter("past", "float32", ["B", "P", 8])
    bias, y = og.parameter("bias", "float32", [16, 16]), x
    for _ in range(5):
        keys = ops.Concat(axis=1)(past, y)
        steps, total = (ops.Shape(start=1, end=2)(value) for value in (y, keys))
        mask = ops.Slice()(ops.Slice()(bias, total - steps, total, [0]), [0], total, [1])
        mixed = (y @ keys.transpose(0, 2, 1) + mask) @ keys
        y = y + ops.Reshape()(ops.Reshape()(mixed, [-1, 8]), ops.Shape()(mixed))
    model = og.to_onnx(og.Graph([x, past, bias], [y]))
    valid = og.valid_sizes(assert_exact(model, {"B": 2, "S": 3, "P": 4}, {"B": 1, "S": 1, "P": 15}))
    assert "P + S <= 16" in str(valid) and len(str(valid)) < 80
    for steps, past_steps in itertools.product([1, 2, 16, 17], [0, 14, 15, 16]):
        binding = {"B": 1, "S": steps, "P": past_steps}
        assert valid.accepts(binding) == runs(model, binding)


def test_a_split_into_windows_needs_multiples_of_the_window_size():
    model = parse("""(float[1, H, W] x) => (y) <int64[2] k = {4, 4}, int64[1] one = {1}, int64[1] four = {4}> {
        s = Shape<start=1>(x)  n = Div(s, k)  h, w = Split<num_outputs=2>(n)
        t = Concat<axis=0>(one, h, four, w, four)  y = Reshape(x, t) }""")
    graph = og.load(model)
    graph.assume({"H": "1..", "W": "1.."})
    assert str(og.valid_sizes(graph)) == "H % 4 == 0, H >= 4\nW % 4 == 0, W >= 4"
    assert graph.outputs[0].shape == [1, "H//4", 4, "W//4", 4]


def test_the_tail_of_a_concat_is_exact_where_it_is_empty_too():
    text = """(float[P, 2] past, float[S, 2] new) => (y) <int64[1] far = {9223372036854775807}> {
        all = Concat<axis=0>(past, new)  s = Shape<end=1>(new)  from = Neg(s)  y = Slice(all, from, far) }"""
    assert_exact(parse(text), {"P": 3, "S": 2}, {"P": 3, "S": 0}, {"P": 0, "S": 1})


def test_a_later_node_settles_an_earlier_rank():
    text = """(float[N, M] x, float[3, 2] w) => (y, z) {
        y = Squeeze(x)  u = MatMul(x, w)  t = Transpose(u)  z = MatMul(t, w) }"""
    graph = assert_exact(parse(text), {"N": 3, "M": 3})
    assert og.valid_sizes(graph).accepts({"N": 3, "M": 3})
    graph.remove_output("z")
    assert graph.value("y").shape.rank is None


@pytest.mark.parametrize(
    ("nodes", "count"),
    [
        ("f = ConstantOfShape<value = int64[1] {7}>(s)", "M*N"),
        ("f = ConstantOfShape<value = float[1] {1}>(s)", "M*N"),
        ("f = ConstantOfShape(s)", "0"),
        ("c = ConstantOfShape<value = float[1] {1}>(s)  b = Cast<to=9>(c)  f = Transpose(b)", "M*N"),
        ("c = Constant<value = float {1}>()  f = Expand(c, s)", "M*N"),
        ("c = ConstantOfShape<value = float[1] {1}>(s)  f = Sub(c, c)", "nonzero_0"),
        ("c = ConstantOfShape<value = int64[1] {256}>(s)  f = Cast<to=2>(c)", "nonzero_0"),
    ],
)
def test_nonzero_of_a_filled_tensor(nodes, count):
    model = parse(f"(float[N, M] x) => (y) {{ s = Shape(x)  {nodes}  y = NonZero(f) }}")
    assert str(og.load(model).outputs[0].shape[1]) == count
    assert_sound(model, {"N": 2, "M": 3}, {"N": 0, "M": 3})


@pytest.mark.parametrize("step", ["Add(p, q)", "Relu(q)"])
def test_the_states_of_a_scan_keep_their_shapes(step):
    model = parse(f"""(float[N, 2] s, float[T, M, 2] x) => (a, b) {{
        a, b = Scan<num_scan_inputs=1, body = f (float[?, ?] p, float[?, ?] q) => (float[?, ?] r, float[?, ?] y) {{
            r = {step}  y = Identity(r) }}>(s, x) }}""")
    valid = og.valid_sizes(assert_exact(model, {"N": 3, "T": 2, "M": 3}))
    for rows, others in itertools.product([1, 3], [1, 2, 3]):
        binding = {"N": rows, "T": 2, "M": others}
        assert valid.accepts(binding) == runs(model, binding)
