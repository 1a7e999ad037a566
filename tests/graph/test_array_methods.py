"""Tests the numpy-style operators, indexing and methods of values against numpy itself."""

import operator
import random

import numpy as np
import onnx
import pytest
import sympy

import opgraph as og
from opgraph import errors, ops
from tests.support import assert_same, needs, op_names, run_ort


def assert_as_numpy(function, *arrays, shapes=None):
    """Assert that `function` gives the same on graph values as on arrays, and return the graph that it builds.

    The evaluator, ONNX Runtime and the inferred shape are all checked. Axis `i` of every input is the symbol `d{i}`,
    unless `shapes` declares the inputs otherwise.
    """
    shapes = shapes or [[f"d{axis}" for axis in range(array.ndim)] for array in arrays]
    inputs = [og.parameter(f"x{index}", x.dtype, shape) for index, (x, shape) in enumerate(zip(arrays, shapes))]
    graph = og.Graph(inputs, [function(*inputs)])
    feed = {value.name: x for value, x in zip(inputs, arrays)}
    expected = np.asarray(function(*arrays))
    assert_same(og.evaluate(graph, feed), [expected])
    assert_same(run_ort(graph, feed), [expected])
    if None not in shapes:
        onnx.checker.check_model(og.to_onnx(graph), full_check=True)
        sizes = {}
        for x, shape in zip(arrays, shapes):
            sizes.update(zip(shape, x.shape))
        assert graph.outputs[0].shape.evaluate({name: sizes[name] for name in graph.symbols}) == expected.shape
    return graph


def numbers(*shape):
    """Return a float32 array of this shape that counts up from -3."""
    return np.arange(np.prod(shape), dtype="f").reshape(shape) - 3


def random_index(rng, shape):
    """Return a random index for an array of this shape, made of integers, slices, an ellipsis and new axes."""

    def random_bound():
        return rng.choice([None, None, rng.randint(-7, 7), 2**63, -(2**70)])

    def random_item(size):
        if size and rng.random() < 0.3:
            return rng.randrange(-size, size)
        return slice(random_bound(), random_bound(), rng.choice([None, 1, 2, -1, -2, -3]))

    items = list(map(random_item, shape))
    first, last = sorted(rng.choices(range(len(shape) + 1), k=2))
    if rng.random() < 0.5:
        items[first:last] = [...]
    for _ in range(rng.randrange(3)):
        items.insert(rng.randint(0, len(items)), None)
    return tuple(items)


@pytest.mark.parametrize(
    "declared",
    [
        "symbolic",
        pytest.param("static", marks=needs(onnx, "1.21", "a checker that infers reverse slices right")),
        "no rank",
    ],
)
def test_basic_indexing(declared):
    rng = random.Random(declared)
    for _ in range(120):
        shape = rng.choices([0, 1, 2, 3, 5, 5], k=rng.randint(1, 3))
        shapes = {"symbolic": None, "static": [shape], "no rank": [None]}[declared]
        assert_as_numpy(operator.itemgetter(random_index(rng, shape)), numbers(*shape), shapes=shapes)


@pytest.mark.parametrize("shape", [(5, 2), (3, 3), (2, 6), (1, 1)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[: x.shape[1]],
        lambda x: x[x.shape[0] // 2 :, -x.shape[0] :],
        lambda x: x[x.shape[0] - 1],
        lambda x: x[x.shape[1] - 3 :: -1],
        lambda x: x[: x.shape[1] - 3 : -2],
        lambda x: x.reshape(x.shape[1], -1).T,
        lambda x: x.reshape((1, *x.shape)).transpose(2, 0, -2),
        lambda x: x.reshape(-1) / x.shape[0] + x.shape[0] * x.shape[1],
        lambda x: x.shape[0] - x**2,
        lambda x: x.shape[0] < x,
    ],
)
def test_dims_go_wherever_numbers_do(function, shape):
    assert_as_numpy(function, numbers(*shape))


def test_a_size_of_zero_means_zero():
    assert_as_numpy(lambda x: x.reshape(x.shape[1], x.shape[0]), numbers(0, 3))
    assert_as_numpy(lambda x: x.reshape(3, 0), numbers(0, 3), shapes=[[0, 3]])


# These are the names, in the `operator` module, of the binary operators that apply to both floats and integers.
OPERATORS = "add sub mul floordiv mod lt le gt ge"


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("function", [getattr(operator, name) for name in OPERATORS.split()])
def test_operators(function, dtype):
    a, b = np.array([7, -7, 7, -7, 6, 3], dtype), np.array([2, 2, -2, -2, -3, 3], dtype)
    assert_as_numpy(function, a, b)
    assert_as_numpy(lambda x: function(x, -2), a)
    assert_as_numpy(lambda x: function(5, x), a)
    assert_as_numpy(lambda x: function(a, x), b)


def test_other_operators():
    x = np.float32([1, 0.5, 2])
    assert_as_numpy(lambda x: 2**x - x**0.5 + abs(-x) // 0.1, x)
    assert_as_numpy(lambda x: ((x > 1) | ~(x != 1)) ^ (x < 2) & True, x)
    assert_as_numpy(lambda n: (n & 6 | 1) ^ ~n, np.int32([5, -3]))
    assert_as_numpy(lambda x: x.astype("int64") ** 2, x)


def test_the_truth_of_an_equality_is_identity():
    x, y = og.parameter("x", "float32", [2]), og.parameter("y", "float32", [2])
    assert [x == x, x == y, x != y, x in [y, x], {x: 1}[x]] == [True, False, True, True, 1]


@pytest.mark.parametrize(
    ("mistake", "error", "text"),
    [
        (lambda x: x[0, 0, 0], errors.ShapeError, "too many"),
        (lambda x: x[:, 4], errors.ShapeError, "from -4 to 3"),
        (lambda x: x[[0, 1]], errors.UsageError, "Gather"),
        (lambda x: x[x > 0], errors.UsageError, "Compress"),
        (lambda x: x[1.5], errors.UsageError, "1.5"),
        (lambda x: x[::0], errors.UsageError, "step"),
        (lambda x: x[..., ...], errors.UsageError, "ellipsis"),
        (lambda x: list(x), errors.InputTypeError, "one value"),
        (lambda x: x.astype("int32") * 0.5, errors.InputTypeError, "0.5 cannot be held by int32"),
        (lambda x: x.astype("uint8") + 256, errors.InputTypeError, "256"),
        (lambda x: x + x.astype("int64"), errors.InputTypeError, "float32 and int64"),
    ],
)
def test_a_mistake_raises_a_clear_error(mistake, error, text):
    with pytest.raises(error, match=text):
        mistake(og.parameter("x", "float32", ["N", 4]))


def test_a_dim_is_computed_once():
    x = og.parameter("x", "float32", ["B", "S", 8])
    b, s, d = x.shape
    y = ops.Reshape()(x, [b * s, 2, d // 2])[:, 1:, ::2] / s
    y = y + ops.Range()(0, 2, 1).astype("float32")
    graph = og.Graph([x], [y, x.reshape(b * s, d), x / s])
    assert y.shape == ["B*S", 1, 2]
    assert [op_names(graph).count(name) for name in ("Shape", "Mul", "Cast")] == [1, 1, 2]
    array = numbers(2, 3, 8)
    expected = array.reshape(6, 2, 4)[:, 1:, ::2] / 3 + np.float32([0, 1])
    assert_same(run_ort(graph, {"x": array}), [expected, array.reshape(6, 8), array / 3])


def test_dims_that_depend_on_data_or_come_from_outside_a_subgraph():
    x, flag = og.parameter("x", "float32", ["N"]), og.parameter("flag", "bool", [])
    count = ops.NonZero()(x).shape[1]
    branches = [og.Graph([], [x * factor], captures=[x]) for factor in (x.shape[0], 1)]
    graph = og.Graph([x, flag], [x[:count], ops.If(then_branch=branches[0], else_branch=branches[1])(flag)])
    feed = {"x": np.float32([1, 0, 2]), "flag": np.array(True)}
    assert_same(run_ort(graph, feed), [np.float32([1, 0]), np.float32([3, 0, 6])])


def test_dims_in_an_edit():
    x = og.parameter("x", "float32", ["N", "M"])
    hidden = ops.Relu()(x)
    graph = og.Graph([x], [-hidden])
    graph.replace(hidden, hidden * x.shape[0])
    graph.add_output(hidden.shape[1] + 1)
    assert_same(run_ort(graph, {"x": np.ones((2, 3), "f")}), [np.full((2, 3), -2, "f"), np.int64(4)])


def test_a_dim_that_no_tensor_has_is_an_error():
    x = og.parameter("x", "float32", ["N"])
    with pytest.raises(errors.GraphError, match="K"):
        og.Graph([x], [x * og.dim("K")])


@pytest.mark.parametrize(
    "target",
    [
        lambda shape: shape[:2] + (-1,),  # noqa: RUF005
        lambda shape: (-1,) + shape[2:],  # noqa: RUF005
        lambda shape: shape[:1] + (-1, 2) + shape[3:],  # noqa: RUF005
        lambda shape: shape[2:] + shape[:2],
        lambda shape: shape[:0] + (-1,),  # noqa: RUF005
    ],
)
def test_shapes_concatenate_as_tuples_do(target):
    assert_as_numpy(lambda x: x.reshape(target(x.shape)), numbers(2, 3, 4, 5))


def test_minus_one_in_a_concatenated_shape_means_what_its_place_says():
    x = og.parameter("x", "float32", ["N", 3, "H", 4])
    flat, rows = x.shape[:2] + [-1], [-1] + x.shape[2:]  # noqa: RUF005
    assert ops.Reshape()(x, flat).shape == x.reshape(flat).shape == ["N", 3, "4*H"]
    assert ops.Reshape()(x, rows).shape == ["3*N", "H", 4]
    assert og.PartialShape(flat) == ["N", 3, None]
    with pytest.raises(errors.ShapeError, match="rank is unknown"):
        og.PartialShape() + [1]  # noqa: RUF005


@needs(np, "2.0", "`mT`")
def test_ndim_and_mT():
    assert_as_numpy(lambda x: x.mT * x.ndim, numbers(2, 3, 4))
    assert_as_numpy(lambda x: x.mT @ x, numbers(2, 3))
    with pytest.raises(errors.ShapeError, match="at least two axes"):
        _ = og.parameter("x", "float32", [3]).mT
    with pytest.raises(errors.ShapeError, match="rank is unknown"):
        _ = og.parameter("x").ndim


def test_an_element_type_equals_numpys_type_and_no_other():
    for dtype in og.ElementType:
        for other in set(og.ElementType) - {og.ElementType.DYNAMIC}:
            for spelling in other, other.value, other.numpy, str if other == "string" else other.numpy.type:
                expected = dtype is other
                assert (dtype == spelling, spelling == dtype, dtype in [spelling]) == (expected,) * 3
                assert (dtype != spelling, spelling != dtype) == (not expected,) * 2
    assert bool == og.ElementType.BOOL and float != og.ElementType.FLOAT32  # noqa: E721
    assert not any(dtype == other for dtype in og.ElementType for other in (None, 1, np.floating, og.Graph))
    assert {"float32": 1}[og.ElementType.FLOAT32] == {og.ElementType.FLOAT32: 1}["float32"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n, h: x.reshape(n * h, -1),
        lambda x, n, h: x.reshape((h, n, 4)),
        lambda x, n, h: x[:, :, 0].reshape(n * h),
        lambda x, n, h: x[n - 1, h // 2 : h, :: -(n - n + 1)],
        lambda x, n, h: x[:, h - 2 :: -1],
        lambda x, n, h: (h * x + n) / (h + 1) - (n - x) + h**x + x**n + x % h + h // (abs(x) + 1),
        lambda x, n, h: (h < x) ^ (x >= n) ^ (x == h) ^ (n == x) ^ (x != h),
    ],
)
@pytest.mark.parametrize("assumptions", [{}, {"integer": True, "positive": True}])
@pytest.mark.parametrize("declares_symbols", [True, False])
def test_sympy_expressions_are_operands(function, assumptions, declares_symbols):
    n, h = sympy.symbols("N H", **assumptions)
    x = og.parameter("x", "float32", [n, h, 4] if declares_symbols else ["N", "H", 4])
    array = numbers(2, 3, 4) / 4
    graph = og.Graph([x], [function(x, n, h)])
    expected = function(array, 2, 3)
    assert_same(og.evaluate(graph, {"x": array}), [expected])
    assert graph.outputs[0].shape.evaluate({"N": 2, "H": 3}) == expected.shape


def test_sympy_expressions_are_inputs_of_ops_and_sizes_of_types():
    n, h = sympy.symbols("N H", integer=True, positive=True)
    x = og.parameter("x", "float32", [n, h])
    outputs = [
        ops.Reshape()(x, [h, sympy.Integer(-1)]),
        ops.Range()(0, 2 * h, 1),
        ops.Expand()(x, [og.constant(2), n, x.shape[1]]),
        ops.Mul()(x[0, :2], [h, 0.5]) * sympy.Rational(1, 2),
    ]
    array = numbers(2, 3)
    expected = [array.reshape(3, 2), np.arange(6), np.stack([array, array]), np.float32([-4.5, -0.5])]
    assert_same(run_ort(og.Graph([x], outputs), {"x": array}), expected)
    assert x.type.like([n, h // 2, sympy.Integer(3)]).shape == ["N", "H//2", 3]
    for mistake in lambda: x / sympy.sqrt(h), lambda: x.reshape(h / 2, -1), lambda: x[sympy.Rational(1, 2)]:
        with pytest.raises(errors.UsageError):
            mistake()
    with pytest.raises(errors.InputTypeError, match="write `x != H`"):
        _ = h != x  # sympy negates the result of `==` with `not`.
