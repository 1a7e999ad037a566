"""Reductions, normalisations and Softmax count only the real elements."""

import numpy as np
import pytest

from tests.transforms.static.support import check_static, count_masks

SIZES = {"N": (1, 2), "T": (1, 4)}


def check_body(body, outputs="float[?, ?, ?] y", constants="", dtype="float", sizes=SIZES, **options):
    return check_static(f"({dtype}[N, 4, T] x) => ({outputs}) <{constants}> {{ {body} }}", sizes, **options)


def feeds_from(make_array):
    return lambda model, sizes, rng: {"x": make_array(rng, (sizes["N"], 4, sizes["T"]))}


@pytest.mark.parametrize("kind", ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"])
def test_reductions(kind):
    body = f"a = Abs(x) y = Reduce{kind}(a, last) z = Reduce{kind} <keepdims = 0> (a)"
    check_body(body, "float[?, ?, ?] y, float z", "int64[1] last = {-1}")


def test_the_mean_of_no_elements():
    check_body("y = ReduceMean(x, last)", constants="int64[1] last = {2}", sizes={"N": 2, "T": (0, 2)})


def test_a_float16_mean_whose_sum_and_count_overflow():
    text = "(float16[T] x) => (float16[1] y) { y = ReduceMean(x) }"
    check_static(
        text, {"T": (70000, 70002)}, make_feeds=lambda model, sizes, rng: {"x": np.full(sizes["T"], 300, np.float16)}
    )


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_integer_mean_is_rounded_towards_zero(dtype):
    feeds = feeds_from(lambda rng, shape: rng.integers(-(2**28), 2**28, shape).astype(dtype) // 2**22)
    check_body("y = ReduceMean(x, last)", f"{dtype}[?, ?, ?] y", "int64[1] last = {2}", dtype, make_feeds=feeds)


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
def test_the_padding_wins_no_tie(op, last):
    feeds = feeds_from(lambda rng, shape: rng.choice(np.float32([-np.inf, 0, np.inf]), shape))
    check_body(f"y = {op} <axis = 2, select_last_index = {last}> (x)", "int64[?, ?, ?] y", make_feeds=feeds)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("count", ["Identity(two)", "Identity(size)", "Min(size, two)"])
def test_top_k(largest, count):
    body = f"size = Shape <start = 2> (x) k = {count} y, i = TopK <largest = {largest}> (x, k)"
    check_body(body, "float[?, ?, ?] y, int64[?, ?, ?] i", "int64[1] two = {2}")


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize(("opset", "axis"), [(11, 0), (11, 1), (13, 0), (13, 2)])
def test_softmax_family(op, opset, axis):
    check_body(f"y = {op} <axis = {axis}> (x)", opset=opset)


@pytest.mark.parametrize("cleaning", ["w = Identity(p)", "nan = IsNaN(p) w = Where(nan, zero, p)"])
def test_the_zeros_of_a_softmax_spare_the_product_a_mask(cleaning):
    text = f"""(float[T, T] x, float[T, 2] v) => (float[T, 2] y) <float zero = {{0}}> {{
        p = Softmax(x) {cleaning} y = MatMul(w, v) }}"""
    assert count_masks(check_static(text, {"T": (1, 4)})) == 2 + cleaning.count("Where")


def test_a_softmax_row_of_nans_has_no_zeros_in_its_padding():
    body = "p = Softmax(x) nan = IsNaN(p) counts = Cast <to = 1> (nan) y = ReduceSum(counts, last)"
    feeds = feeds_from(lambda rng, shape: np.full(shape, np.nan, np.float32))
    check_body(body, constants="int64[1] last = {2}", make_feeds=feeds)


def test_a_softmax_of_nothing_adds_nothing_to_a_product():
    text = "(float[2, T] x, float[T, 2] v) => (float[2, 2] y) { p = Softmax(x) y = MatMul(p, v) }"
    check_static(text, {"T": (0, 2)})


@pytest.mark.parametrize("attributes", ["reverse = 0", "reverse = 1", "reverse = 1, exclusive = 1"])
def test_running_sums(attributes):
    static = check_body(f"y = CumSum <{attributes}> (x, axis)", constants="int64 axis = {2}")
    assert count_masks(static) == ("reverse = 1" in attributes)


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = InstanceNormalization(x, scale, bias)", 9),
        ("y = InstanceNormalization(x, scale, bias)", 18),
        ("y = GroupNormalization <num_groups = 2> (x, scale, bias)", 21),
        ("y = LayerNormalization <axis = 1> (x, x)", 18),
        ("y = RMSNormalization(x, x)", 23),
        ("y = MeanVarianceNormalization <axes = [1, 2]> (x)", 18),
        ("y = LpNormalization <p = 1> (x)", 18),
        ("y, m, v = BatchNormalization <training_mode = 1> (x, scale, bias, mean, variance)", 18),
    ],
)
def test_normalizations(body, opset):
    constants = ", ".join(f"float[4] {name} = {{1, 2, 3, 4}}" for name in ("scale", "bias", "mean", "variance"))
    check_body(body, constants=constants, opset=opset)


@pytest.mark.parametrize("equation", ["bct,bcs->bts", "bct,bdt->bcd", "bct,aet->bce", "...t,...t->..."])
def test_einsum(equation):
    rank = 2 if "." in equation else 3
    check_body(f'y = Einsum <equation = "{equation}"> (x, x)', f"float[{', '.join('?' * rank)}] y")


def test_a_diagonal_and_a_trace():
    text = """(float[T, T] x) => (float[T] y, float z) {
        y = Einsum <equation = "ii->i"> (x) z = Einsum <equation = "ii->"> (x) }"""
    check_static(text, {"T": (1, 4)})


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_a_mean_loss(op):
    check_static(f"(float[N, 3] x, int64[N] target) => (float y) {{ y = {op}(x, target) }}", {"N": (1, 3)})


@pytest.mark.parametrize(("equation", "output"), [("i,i->", "float y"), ("i,i->i", "float[?] y")])
def test_an_einsum_operand_of_size_one_broadcasts(equation, output):
    text = f'(float[N] a, float[T] b) => ({output}) {{ y = Einsum <equation = "{equation}"> (a, b) }}'
    check_static(text, {"N": (1, 3), "T": (1, 3)})
