"""What stays in float32 by reasoning alone, and whether that is enough at sizes and inputs that break float16."""

import numpy as np
import pytest

import opgraph as og
from opgraph.precision.choices import Cause, Choices
from opgraph.precision.reasoning import keep_by_reasoning
from opgraph.precision.retyping import converted
from opgraph.types import ElementType
from tests.support import parse, run_ort

CONSTANTS = """
    float[4, 4] w = {0.5, -0.3, 0.2, 0.7, 0.1, 0.9, -0.4, 0.3, -0.6, 0.2, 0.8, 0.1, 0.3, 0.4, -0.2, -0.5},
    float[1, 4] speeds = {1, 0.1, 0.01, 0.001}, int64[1] first = {0}, int64[1] last = {1},
    int64 i0 = {0}, int64 i1 = {1},
    float zero = {0}, float one = {1}, float tenth = {0.1}, float eps = {1e-12}, float least = {-3.4e38}
"""
POSITIONS = "s = Shape(x)  t = Gather(s, i0)  r = Range(i0, t, i1)  ids = Unsqueeze(r, last)  p = Cast<to=1>(ids)"
COUNT = "size = Shape<end=1>(x)  n = Cast<to=1>(size)"


def model_of(body, inputs="", length="T"):
    """A model in which `h` is the result of a layer."""
    return parse(f"(float[{length}, 4] x {inputs}) => (float[] y) <{CONSTANTS}> {{ h = MatMul(x, w)  {body} }}")


def reasoned(model, bounds=None):
    graph, choices = og.load(model), Choices()
    if bounds:
        graph.assume(bounds)
    keep_by_reasoning(graph, choices)
    return graph, choices


def kept_names(choices):
    return {node.outputs[0].name for node in choices.kept}


def error_of(graph, choices, feed, expected):
    with np.errstate(all="ignore"):
        found = og.evaluate(converted(graph, choices, io=ElementType.FLOAT32), feed)["y"]
    if found.shape != expected.shape or not np.isfinite(found).all():
        return np.inf
    return np.linalg.norm(found - expected) / max(np.linalg.norm(expected), 1e-30)


def noise(length):
    return np.random.default_rng(0).standard_normal((length, 4), np.float32)


ZEROS = np.zeros((3, 4), np.float32)
BROKEN_BY_FLOAT16 = {
    "positions times frequencies": (f"{POSITIONS}  a = MatMul(p, speeds)  c = Cos(a)  y = Mul(h, c)", "p a c", 5000),
    "positions over the size": (f"{POSITIONS}  {COUNT}  u = Div(p, n)  y = Add(h, u)", "p n u", 70000),
    "positions as a bias": (
        f"{POSITIONS}  b = Mul(p, tenth)  a = Add(h, b)  y = Softmax<axis=0>(a)",
        "p b a y",
        5000,
    ),
    "accumulated phase": ("f = Sigmoid(h)  a = CumSum(f, i0)  c = Sin(a)  y = Mul(c, h)", "h f a c", 2000),
    "decay that is divided out": (
        f"{POSITIONS}  a = Mul(p, tenth)  n = Neg(a)  e = Exp(n)  q = Div(h, e)  y = Mul(q, e)",
        "p a n e q y",
        300,
    ),
    "decay that a matrix product divides out": (
        f"""{POSITIONS}  a = Mul(p, tenth)  e = Exp(a)  q = Div(h, e)  k = Mul(h, e)  kt = Transpose(k)
        scores = MatMul(q, kt)  causal = Trilu<upper=0>(scores)  y = MatMul(causal, h)""",
        "p a e q k kt scores causal y",
        300,
    ),
    "mean by hand": (f"{COUNT}  a = Exp(h)  u = ReduceSum(a, first)  m = Div(u, n)  y = Tanh(m)", "n u m", 70000),
    "mean by a reciprocal": (
        f"{COUNT}  k = Reciprocal(n)  u = ReduceSumSquare(h, first)  m = Mul(u, k)  y = Sqrt(m)",
        "n k u m",
        70000,
    ),
    "masked mean": (
        """b = Greater(x, least)  m = Cast<to=1>(b)  a = Abs(h)  v = Mul(a, m)  u = ReduceSum(v, first)
        n = ReduceSum(m, first)  c = Clip(n, eps)  q = Div(u, c)  y = MatMul(q, w)""",
        "b u n c q",
        70000,
    ),
    "Gram matrix": (
        f'{COUNT}  u = Einsum<equation="ti,tj->ij">(h, h)  m = Div(u, n)  y = MatMul(m, w)',
        "n u m",
        70000,
    ),
    "linear attention": (
        """k = Exp(h)  kt = Transpose(k)  kv = MatMul(kt, k)  top = MatMul(k, kv)  z = ReduceSum(kt, last)
        bottom = MatMul(k, z)  q = Div(top, bottom)  y = MatMul(q, w)""",
        "kv top z bottom q",
        20000,
    ),
    "sum into a layer": (
        "a = Exp(h)  u = ReduceSum(a, first)  v = MatMul(u, w)  l = LpNormalization(v)  y = Relu(l)",
        "u v l",
        70000,
    ),
    "durations": (
        """e = Exp(h)  d = Ceil(e)  u = ReduceSum<keepdims=0>(d)  n = Cast<to=7>(u)  r = Range(i0, n, i1)
        s = Shape(r)  o = ConstantOfShape(s)  y = Relu(o)""",
        "h e d u n",
        5000,
    ),
    "rows that are masked entirely": (
        """b = Equal(x, zero)  s = Shape(x)  c = ConstantOfShape<value=float[1] {-1e9}>(s)  m = Where(b, c, zero)
        a = Add(h, m)  a2 = Add(a, m)  p = Softmax(a2)  y = MatMul(p, w)""",
        "c m a a2 p",
        ZEROS,
    ),
    "norm with a floor": (
        "n = ReduceL2(h, last)  c = Clip(n, eps)  s = Shape(h)  e = Expand(c, s)  y = Div(h, e)",
        "c e y",
        ZEROS,
    ),
    "reciprocal root": (
        "q = Mul(h, h)  a = Add(q, eps)  r = Sqrt(a)  k = Div(one, r)  m = Mul(h, k)  y = Add(m, one)",
        "a r k m",
        ZEROS,
    ),
    "computed epsilon": ("k = Constant<value_float=1e-5>()  e = Mul(k, k)  a = Max(h, e)  y = Log(a)", "e a y", ZEROS),
    "one less an epsilon": (
        "k = Constant<value_float=0.9999>()  e = Exp(h)  c = Min(e, k)  d = Sub(one, c)  y = Log(d)",
        "c d y",
        ZEROS,
    ),
    "sum in a branch": (
        f"""{COUNT}  b = Greater(n, one)  a = Exp(h)  u = If(b) <
            then_branch = yes () => (float[1, 4] total) {{ total = ReduceSum(a, first) }},
            else_branch = no () => (float[1, 4] top) {{ top = ReduceMax(a, first) }}>
        y = Div(u, n)""",
        "n b u total y",
        70000,
    ),
    "sum in a scan": (
        f"""{COUNT}  start = Constant<value_floats=[2000.0, 2000.0, 2000.0, 2000.0]>()
        u = Scan(start, h) <num_scan_inputs = 1, body = step (float[4] old, float[4] row) => (float[4] new) {{
            a = Sigmoid(row)  new = Add(old, a) }}>
        m = Div(u, n)  y = Neg(m)""",
        "n u new m",
        200,
    ),
}


@pytest.mark.parametrize("name", BROKEN_BY_FLOAT16)
def test_the_nodes_that_stay_are_few_and_suffice(name):
    body, expected_names, x = BROKEN_BY_FLOAT16[name]
    model, feed = model_of(body), {"x": noise(x) if isinstance(x, int) else x}
    graph, choices = reasoned(model)
    assert kept_names(choices) == set(expected_names.split())
    (expected,) = run_ort(model, feed)
    assert error_of(graph, choices, feed, expected) < 0.01 < error_of(graph, Choices(), feed, expected)


@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceMean(h, first)",
        "y = ReduceSum(h, last)",
        "t = Transpose(h)  s = MatMul(h, t)  p = Softmax(s)  a = MatMul(p, h)  y = MatMul(a, w)",
        "t = Transpose(h)  s = MatMul(h, t)  b = Greater(s, one)  m = Cast<to=1>(b)  a = MatMul(m, h)  y = Gemm(a, w)",
        "y = Sin(h)",
        "i = ArgMax<axis=1>(h)  y = GatherElements<axis=1>(h, i)",
        "v, i = TopK(h, last)  y = Relu(v)",
        "b = Greater(h, one)  i = NonZero(b)  j = Transpose(i)  y = GatherND(h, j)",
        "q = QuantizeLinear(h, tenth)  y = DequantizeLinear(q, tenth)",
        "k = Constant<value_floats=[1.0, 1.0, 1.0, 1.0]>()  y = LayerNormalization<epsilon=1e-12>(h, k)",
    ],
)
def test_nothing_stays_without_a_reason(body):
    assert not reasoned(model_of(body))[1].kept


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("p = Softmax<axis=0>(h)  v = Mul(p, h)  u = ReduceSum(v, first)  y = MatMul(u, w)", "p v u"),
        ("l = LogSoftmax<axis=0>(h)  y = Exp(l)", "y"),
        ("a = Mul(h, tenth)  r = Round(a)  y = MatMul(r, w)", "a r"),
        ("a = Abs(h)  i = Cast<to=7>(a)  y = Gather(w, i)", "h a i"),
        ("a = Mul(x, speeds)  c = Sin(a)  y = Add(c, h)", "a c"),
        ("f = Cast<to=1>(ids)  a = Mul(f, speeds)  c = Sin(a)  y = Add(c, h)", "f a c"),
        ("f = Cast<to=1>(ids)  m = Mul(h, f)  y = MatMul(m, w)", "f"),
        ("n = Cast<to=1>(ids)  u = ReduceSum(h, first)  m = Div(u, n)  y = MatMul(m, w)", "n u m"),
        (
            "t = Transpose(h)  s = MatMul(h, t)  e = Exp(s)  u = ReduceSum(e, last)  p = Div(e, u)  y = MatMul(p, h)",
            "u p",
        ),
        (
            """k = Constant<value_ints=[1, -1, 2, 2]>()  m = Reshape(h, k)  grid = Tanh(m)  v = GridSample(m, grid)
            y = Relu(v)""",
            "m grid v",
        ),
        (
            """k = Constant<value_floats=[1.0, 1.0, 1.0, 1.0]>()  m = Unsqueeze(h, first)
            t = Transpose<perm=[0, 2, 1]>(m)  y = InstanceNormalization<epsilon=1e-12>(t, k, k)""",
            "y",
        ),
        ("m = Unsqueeze(h, first)  t = Transpose<perm=[0, 2, 1]>(m)  y = GlobalLpPool(t)", "y"),
    ],
)
def test_where_a_reason_ends(body, names):
    _, choices = reasoned(model_of(body, ", int64[T, 1] ids"))
    assert kept_names(choices) == set(names.split())


@pytest.mark.parametrize(
    ("name", "limit"), [("positions times frequencies", 12), ("mean by hand", 1000), ("Gram matrix", 1000)]
)
def test_nothing_stays_within_bounds_that_float16_can_bear(name, limit):
    model, feed = model_of(BROKEN_BY_FLOAT16[name][0]), {"x": noise(limit)}
    graph, choices = reasoned(model, {"T": f"1..{limit}"})
    assert not choices.kept
    assert error_of(graph, choices, feed, *run_ort(model, feed)) < 0.01


def test_durations_that_are_aligned_with_positions_keep_their_layer():
    body = f"{POSITIONS}  f = Sigmoid(h)  ends = CumSum(f, i0)  d = Sub(ends, p)  y = Tanh(d)"
    assert kept_names(reasoned(model_of(body))[1]) == {"h", "p", "f", "ends", "d", "y"}


def test_an_offset_in_units_of_a_size_does_not_keep_its_layer():
    body = f"{POSITIONS}  {COUNT}  offset = Mul(h, n)  y = Sub(p, offset)"
    assert "h" not in kept_names(reasoned(model_of(body))[1])


def test_a_phase_that_a_loop_wraps_keeps_the_layer_that_predicts_it():
    body = """start = ReduceMax<keepdims=0>(w, first)  end, y = Scan(start, h) <num_scan_inputs = 1, body = step (
        float[4] old, float[4] f) => (float[4] new, float[4] c) {
        a = Add(old, f)  new = Mod<fmod=1>(a, one)  c = Sin(new)
    }>"""
    assert "h" in kept_names(reasoned(model_of(body))[1])
    assert "h" not in kept_names(reasoned(model_of(body), {"T": "1..10"})[1])


@pytest.mark.parametrize(
    ("grid", "bounds", "keeps_layer"),
    [("Tanh(h)", None, True), ("Tanh(h)", {"W": "1..200"}, False), ("Div(h, n)", None, False)],
)
def test_a_predicted_grid_keeps_its_layer_on_a_large_image(grid, bounds, keeps_layer):
    model = parse(f"""(float[1, 1, 8, W] image, float[1, 8, 8, 4] x, float[4, 2] w) => (float[1, 1, 8, 8] y) {{
        h = MatMul(x, w)  width = Shape<start=3>(image)  n = Cast<to=1>(width)  g = {grid}  y = GridSample(image, g)
    }}""")
    assert ("h" in kept_names(reasoned(model, bounds)[1])) == keeps_layer


def test_a_large_static_size_counts_too():
    _, choices = reasoned(model_of(BROKEN_BY_FLOAT16["mean by hand"][0], length=70000))
    assert kept_names(choices) == {"n", "u", "m"}


def test_a_constant_table_of_positions():
    table = ", ".join(f"{position}.0" for position in range(3000))
    body = f"""table = Constant<value_floats=[{table}]>()  s = Shape<end=1>(x)  p = Slice(table, first, s)
        u = Unsqueeze(p, last)  a = Mul(u, speeds)  c = Sin(a)  y = Add(h, c)"""
    _, choices = reasoned(model_of(body))
    assert kept_names(choices) == {"p", "u", "a", "c"}
    assert {kept.cause for kept in choices.kept.values()} == {Cause.SIZES}


@pytest.mark.parametrize("op", ["MaxPool<kernel_shape=[1]>", "Unique"])
def test_indices_into_a_flattened_tensor_stay_exact(op):
    model = parse(f"(float[1, C, T] x) => (float[] y) {{ v, i = {op}(x)  f = Cast<to=1>(i)  y = Neg(f) }}")
    graph, choices = reasoned(model, {"C": (1, 64), "T": (1, 64)})
    feed = {"x": np.arange(64 * 64, dtype=np.float32).reshape(1, 64, 64) // 7}
    assert error_of(graph, choices, feed, run_ort(model, feed)[0]) == 0
