"""`og.compare` chooses inputs that can tell models apart, and says when its runs show nothing."""

import numpy as np
import onnx
import pytest

import opgraph as og
from tests.support import parse


def make_graph(body, inputs="float[N,16] x", outputs="y", **weights):
    """Return a graph from a body in ONNX's text syntax. Keywords become initializers, with floats as float32."""
    proto = parse(f"({inputs}) => ({outputs}) {{ {body} }}", domains=', "ai.onnx.ml": 3')
    for name, data in weights.items():
        array = np.asarray(data)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return og.load(proto)


# This additive mask has one huge element, which must not hide differences in the others.
MASK = [0.0] * 15 + [-1e9]
# Each case is two bodies whose difference is easy to miss on normally distributed inputs, and their weights.
PAIRS = {
    "NaN on negative inputs": (
        "l = Log(x)  y = ReduceSum(l, axes)",
        "l = Log(x)  y = ReduceMean(l, axes)",
        {"axes": [1]},
    ),
    "empty on ordinary inputs": (
        "c = Greater(x, a)  y = NonZero(c)",
        "c = Greater(x, b)  y = NonZero(c)",
        {"a": 1e6, "b": 2e6},
    ),
    "one huge element": ("y = Add(x, mask)", "y = Sub(mask, x)", {"mask": MASK}),
    "Relu6": ("y = Relu(x)", "y = Clip(x, a, b)", {"a": 0.0, "b": 6.0}),
    "a lower bound": ("y = Neg(x)", "c = Max(x, a)  y = Neg(c)", {"a": -50000.0}),
    "a tie": ("y = Greater(x, a)", "y = GreaterOrEqual(x, a)", {"a": 0.3}),
    "halves": ("y = Round(x)", "h = Add(x, a)  y = Floor(h)", {"a": 0.5}),
    "an epsilon": (
        "y = LayerNormalization<epsilon=1e-5>(x, w)",
        "y = LayerNormalization<epsilon=1e-12>(x, w)",
        {"w": [1.0] * 16},
    ),
    "a saturated output": (
        "s = Mul(x, a)  y = Tanh(s)",
        "s = Mul(x, b)  y = Tanh(s)",
        {"a": 1e4, "b": 2e4},
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_difference_that_ordinary_inputs_hide(name):
    first, second, weights = PAIRS[name]
    a, b = make_graph(first, **weights), make_graph(second, **weights)
    assert og.compare(a, b).verdict == "different"
    assert og.compare(a, a).verdict == "same"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("a = Abs(x)  b = Sub(minus, a)  y = Sqrt(b)", "always NaN"),
        ("a = Abs(x)  c = Less(a, minus)  y = NonZero(c)", "always empty"),
        ("a = Abs(x)  y = Less(a, minus)", "did not vary"),
    ],
)
def test_runs_that_show_nothing_are_inconclusive(body, reason):
    comparison = og.compare(make_graph(body, minus=-1.0), make_graph(body, minus=-2.0))
    assert comparison.verdict == "inconclusive" and not comparison and reason in str(comparison)


def test_an_empty_output_is_settled_by_the_scores_that_it_comes_from():
    tail = "c = Less(a, minus)  y = NonZero(c)"
    a, b = make_graph(f"a = Abs(x)  {tail}", minus=-1.0), make_graph(f"n = Neg(x)  a = Max(x, n)  {tail}", minus=-1.0)
    assert og.compare(a, b).verdict == "same"


def test_supplied_inputs_that_show_nothing_are_inconclusive():
    a, b = make_graph("y = Sqrt(x)"), make_graph("y = Log(x)")
    assert og.compare(a, b, {"x": -np.ones((2, 16), "f")}).verdict == "inconclusive"
    assert og.compare(a, a, {"x": np.arange(32, dtype="f").reshape(2, 16)}).verdict == "same"


@pytest.mark.parametrize("body", ["y = Gather(table, x)", "i = Add(x, one)  y = Gather(table, i)"])
def test_one_changed_row_of_a_large_table(body):
    table = np.random.default_rng(0).normal(size=(50_000, 2))
    changed = table.copy()
    changed[31_415] += 1
    a, b = (make_graph(body, "int64[1,4] x", table=data, one=1) for data in (table, changed))
    assert og.compare(a, b).verdict == "different"


def test_integers_are_not_only_zeros_and_ones():
    a, b = (make_graph(body, "int32[N,16] x") for body in ("y = Identity(x)", "y = Mul(x, x)"))
    assert og.compare(a, b).verdict == "different"


@pytest.mark.parametrize("runtime", ["opgraph", "onnxruntime"])
def test_maps_are_compared_by_their_values(runtime):
    template = "p = {}(x)  y = ai.onnx.ml.ZipMap<classlabels_int64s=[3, 5]>(p)"
    a, b = (make_graph(template.format(op), "float[N,2] x") for op in ("Softmax", "Sigmoid"))
    assert og.compare(a, b, runtime=runtime).verdict == "different"
    assert og.compare(a, a, runtime=runtime).verdict == "same"


def test_rounding_that_large_inputs_magnify_is_no_difference():
    a = make_graph("t = Mul(x, three)  s = Mul(t, tenth)  y = Sin(s)", three=3.0, tenth=0.1)
    assert og.compare(a, make_graph("s = Mul(x, both)  y = Sin(s)", both=0.3)).verdict == "same"


def test_a_branch_that_no_run_takes_is_still_compared():
    template = """a = Abs(x)  m = ReduceMax<keepdims=0>(a)  s = Sin(m)  c = Equal(s, rare)
        y = If(c) <then_branch = t () => (float[N,16] p) {{ p = {}(x) }},
                   else_branch = e () => (float[N,16] q) {{ q = Neg(x) }}>"""
    a, b = (make_graph(template.format(op), rare=0.123) for op in ("Relu", "Abs"))
    assert "then branch" in str(og.compare(a, b)) and og.compare(a, a).verdict == "same"


# These two tables differ in row 12,345 alone.
TABLE = np.random.default_rng(0).integers(-100, 100, (20_000, 2), np.int8)
OTHER_TABLE = TABLE + (np.arange(20_000) == 12_345)[:, None].astype(np.int8)
# This template takes the value for a key that random inputs are unlikely to hit.
ENCODER = "y = ai.onnx.ml.LabelEncoder<keys_int64s=[0, 1, 77777], values_int64s=[1, 2, {}]>(x)"


def test_an_unread_row_of_a_quantized_table():
    body = "t = DequantizeLinear(table, scale)  y = Gather(t, x)"
    a, b = (make_graph(body, "int64[1,2] x", table=data, scale=0.1) for data in (TABLE, OTHER_TABLE))
    assert "element [12345, 0]" in str(og.compare(a, b))


def test_an_unreached_key_of_an_encoder():
    a, b = (make_graph(ENCODER.format(last), "int64[N] x") for last in (3, 4))
    assert "'values_int64s'" in str(og.compare(a, b))


@pytest.mark.parametrize("relu6", ["y = Clip(n, zero, six)", "r = Relu(n)  y = Min(r, six)"])
def test_an_activation_whose_bound_no_input_reaches(relu6):
    head, weights = "n = LayerNormalization(x, w)", {"w": [1.0] * 16, "zero": 0.0, "six": 6.0}
    comparison = og.compare(make_graph(f"{head}  y = Relu(n)", **weights), make_graph(f"{head}  {relu6}", **weights))
    assert comparison.verdict == "inconclusive" and "operand of 8" in str(comparison)


def test_a_factor_that_has_moved_into_the_weights_is_no_difference():
    w = np.random.default_rng(0).normal(size=(16, 4))
    a = make_graph("p = MatMul(x, w)  s = Mul(p, two)  y = Relu(s)", w=w, two=2.0)
    assert og.compare(a, make_graph("p = MatMul(x, w)  y = Relu(p)", w=2 * w)).verdict == "same"


@pytest.mark.parametrize(
    ("inputs", "body", "weights"),
    [
        ("int64[N,4] x", "narrow = Cast<to=6>(x)  y = Cast<to=7>(narrow)", {}),
        ("float[N,4] x", "missing = IsNaN(x)  y = Where(missing, zero, x)", {"zero": 0.0}),
        ("float16[N,4] x", "y = Mul(x, factor)", {"factor": np.float16(1.05)}),
    ],
)
def test_what_is_nearly_an_identity(inputs, body, weights):
    assert og.compare(make_graph("y = Identity(x)", inputs), make_graph(body, inputs, **weights)).verdict == "different"


def test_an_input_that_is_a_map():
    template = "y = ai.onnx.ml.DictVectorizer<string_vocabulary={}>(x)"
    a, b = (make_graph(template.format(keys), "map(string, float) x") for keys in ('["a", "b"]', '["b", "a"]'))
    assert og.compare(a, b).verdict == "different" and og.compare(a, a).verdict == "same"


def test_an_input_that_sets_sizes_stays_small():
    graph = make_graph('y = Resize(x, "", scales)', "float[1,1,8,8] x, float[4] scales")
    assert og.compare(graph, graph).verdict == "same"


def test_an_output_that_is_constant_by_definition_need_not_vary():
    a = make_graph("y, mask = Dropout(x)", outputs="y, mask")
    b = make_graph("y = Identity(x)  s = Shape(x)  mask = Expand(yes, s)", outputs="y, mask", yes=True)
    assert og.compare(a, b).verdict == "same"


@pytest.mark.parametrize(
    ("template", "first", "second"),
    [
        ("y = MaxPool<kernel_shape=[2], strides=[2], ceil_mode={}>(x)", 0, 1),
        ("y = Conv<strides=[2], {}>(x, w)", 'auto_pad="SAME_UPPER"', "pads=[0, 1]"),
        ("c = Conv<strides=[4], {}>(x, w)  y = ReduceMax(c, last)", 'auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"'),
        ("y = MaxPool<kernel_shape=[1], strides=[29], pads=[0, 0]>(x{})", "", "_but_last"),
        ("s = Slice(x, zero, {}, last)  y = ReduceSum(s, last)", "long", "longer"),
    ],
)
def test_a_difference_at_some_lengths_only(template, first, second):
    weights = {"w": np.ones((3, 3, 3)), "zero": [0], "last": [-1], "long": [3000], "longer": [4000]}
    bodies = (f"x_but_last = Slice(x, zero, last, last)  {template.format(variant)}" for variant in (first, second))
    a, b = (make_graph(body, "float[N,3,L] x", **weights) for body in bodies)
    assert og.compare(a, b).verdict == "different"


def test_strings_come_in_mixed_case():
    template = 'y = StringNormalizer<case_change_action="{}", locale="C">(x)'
    a, b = (make_graph(template.format(action), "string[N] x") for action in ("LOWER", "NONE"))
    assert og.compare(a, b).verdict == "different" and og.compare(a, a).verdict == "same"


def test_a_row_of_zeros():
    template = "n = ReduceL2(x, axes)  d = {}  y = Div(x, d)"
    a, b = (make_graph(template.format(variant), axes=[1], eps=1e-8) for variant in ("Add(n, eps)", "Identity(n)"))
    assert og.compare(a, b).verdict == og.compare(b, a).verdict == "different"


# In the next three bodies, the constant `k` is a limit on iterations, a fill value and a threshold.
LOOP = """m = Min(n, k)  y = Loop(m, "", x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
    d = Identity(c)  w = Add(v, x) }>"""
MASKED = "b = Cast<to=9>({})  t = Where(b, x, k)  y = Softmax(t)"
IN_A_BRANCH = """y = If(c) <then_branch = t () => (float[N,16] p) { s = Sin(x)  b = Greater(s, k)  p = Where(b, s, x) },
    else_branch = e () => (float[N,16] q) { q = Neg(x) }>"""


@pytest.mark.parametrize(
    ("inputs", "body", "first", "second", "verdict"),
    [
        ("float[2] x, int64 n", LOOP, 50, 100, "different"),
        ("float[2] x, int64 n", LOOP, 50_000, 100_000, "inconclusive"),
        ("float[N,16] x, int64[N,16] m", MASKED.format("m"), -1e30, -np.inf, "different"),
        ("float[N,16] x, int64[N,16] mask", MASKED.format("mask"), -1e30, -np.inf, "inconclusive"),
        ("float[1,9,4] x, float[1,1,9] s", "y = NonMaxSuppression(x, s, k)", [300], [1000], "inconclusive"),
        ("float[N,16] x, bool c", IN_A_BRANCH, 2.0, 3.0, "inconclusive"),
        ("float[N,16] x", "y = ReduceSum(x, k)", [1], [-1], "same"),
        ("float[N,16] x", "y = Reshape(x, k)", [-1, 4, 4], [0, 4, 4], "same"),
        ("float[N,16] x", 'y = Clip(x, "", k)', np.inf, float(np.finfo(np.float32).max), "same"),
    ],
)
def test_a_constant_that_differs(inputs, body, first, second, verdict):
    assert og.compare(make_graph(body, inputs, k=first), make_graph(body, inputs, k=second)).verdict == verdict


def test_an_attribute_whose_effect_no_run_shows():
    template = 'y = RegexFullMatch<pattern="[0-4]|{}">(x)'
    bodies = [template.format(pattern) for pattern in ("cat+", "dog+")]
    a, b = (og.load(parse(f"(string[N] x) => (y) {{ {body} }}", opset=20)) for body in bodies)
    comparison = og.compare(a, b)
    assert comparison.verdict == "inconclusive" and "'pattern'" in str(comparison)


def test_the_length_of_a_window_is_no_index_into_a_table():
    a, b = (make_graph(f"y = {window}(n)", "int64 n") for window in ("HannWindow", "HammingWindow"))
    assert og.compare(a, b).verdict == "different"
