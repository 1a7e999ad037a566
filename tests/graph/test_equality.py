"""Tests that `==` on values and on dims never silently gives a wrong answer.

On values it is elementwise as in numpy, yet lists and dicts must still find a value by identity. On symbolic dims
inside a shape rule, it must raise unless the answer can be proved.
"""

import numpy as np
import onnxruntime
import pytest

import opgraph as og
from opgraph import ops
from tests.support import parse

# These are the arrays that the tests feed for `x` and `y`.
A, B = np.float32([0, 1, 2]), np.float32([0, 2, 2])


@pytest.mark.parametrize(
    "compare",
    [
        lambda x, y: x == 0,
        lambda x, y: 1 == x,  # noqa: SIM300
        lambda x, y: x == B,
        lambda x, y: B == x,  # noqa: SIM300
        lambda x, y: x == [0, 5, 2],
        lambda x, y: x == x.shape[0] - 1,
        lambda x, y: x.shape[0] - 1 == x,
        lambda x, y: x == y,
        lambda x, y: x != y,
        lambda x, y: x == x,
        lambda x, y: ~(x == y),
        lambda x, y: (x == 0) | (x != y),
        lambda x, y: (x == y) == (x == 0),
        lambda x, y: (x == y) & True,
        lambda x, y: (x == y) == False,  # noqa: E712
        lambda x, y: (x == y)[::-1].astype("int32").astype("bool"),
    ],
)
def test_comparisons_are_elementwise_as_in_numpy(compare):
    x, y = og.parameter("x", "float32", ["N"]), og.parameter("y", "float32", ["N"])
    graph = og.Graph([x, y], [compare(x, y), ops.Where()(compare(x, y), x + 10, y)])
    mask, chosen = og.evaluate(graph, {"x": A, "y": B}).values()
    assert mask.tolist() == compare(A, B).tolist()
    assert chosen.tolist() == np.where(compare(A, B), A + 10, B).tolist()


def test_containers_still_go_by_identity():
    x, y = og.parameter("x", "int64", [3]), og.parameter("y", "float32", [4])
    assert x in [y, 0, "x", None, x] and x not in [y, 0, "x", None] and [-1, y, x].index(x) == 2
    assert x == x and x != y and -1 not in [x, y]


def test_a_comparison_has_a_values_attributes_and_can_be_a_decomposition():
    class Same(og.Op):
        def decompose(self, a, b):
            return a == b, a == 0

    x, y = og.parameter("x", "float32", ["N"]), og.parameter("y", "float32", ["N"])
    mask = x == y
    mask.name = "mask"
    assert mask.shape == ["N"] and mask.dtype == "bool"
    results = og.evaluate(og.Graph([x, y], [mask, *Same()(x, y)]), {"x": A, "y": B})
    assert [array.tolist() for array in results.values()] == [(A == B).tolist(), (A == B).tolist(), (A == 0).tolist()]
    assert next(iter(results)) == "mask"


def branching_op(question):
    """Return an op whose shape rule gives length 1 if `question(input_type)` is true, and 2 otherwise.

    Its kernel gives length 1 exactly when the input has one row.
    """

    class Branching(og.Op):
        def infer(self, ctx, x):
            return x.like([1 if question(x) else 2])

        def compute(self, x):
            return np.zeros(1 if len(x) == 1 else 2, x.dtype)

    return Branching()


@pytest.mark.parametrize(
    "question",
    [
        lambda x: x.dims[0] == 1,
        lambda x: x.dims[0] - 1 != 0,
        lambda x: x.dims[0] == x.dims[1],
        lambda x: 1 in x.dims,
        lambda x: x.dims == (1, 1),
        lambda x: x.shape == [1, 1],
        lambda x: not x.dims[0] - 1,
    ],
)
def test_a_rule_cannot_branch_on_a_symbolic_size(question):
    with pytest.raises(og.OpgraphError, match="depends on the input sizes"):
        branching_op(question)(og.parameter("x", "float32", ["N", "M"]))
    assert og.symbol("N") != 1


def test_a_rule_gets_the_answers_that_can_be_proved():
    op = branching_op(lambda x: x.dims[0] == 1)
    for size, expected in (1, 1), (3, 2), (og.symbol("N", 2), 2), ("2*N", 2):
        assert op(og.parameter("x", "float32", [size])).shape == [expected]


def test_a_decomposition_cannot_branch_on_a_symbolic_size():
    class NegateOneRow(og.Op):
        def decompose(self, x):
            return -x if x.shape[0] == 1 else x + 0

    with pytest.raises(og.OpgraphError, match="depends on the input sizes"):
        NegateOneRow()(og.parameter("x", "float32", ["N"]))


def test_evaluate_notices_a_kernel_that_contradicts_the_inferred_shape():
    x, flag = og.parameter("x", "float32", ["N"]), og.parameter("flag", "bool", [])
    op = branching_op(lambda x: x.dims[0].value == 1)
    branches = {name: og.Graph([], [op(x)], captures=[x]) for name in ("then_branch", "else_branch")}
    for y in op(x), ops.If(**branches)(flag):
        graph = og.Graph([x, flag], [y])
        assert len(*og.evaluate(graph, {"x": A, "flag": True}).values()) == 2
        with pytest.raises(og.errors.KernelError, match=r"float32\[2\] was inferred \(at N=1\)"):
            og.evaluate(graph, {"x": A[:1], "flag": True})


@pytest.mark.parametrize(
    "label", ["dynamic", "Dynamic", "dyn", "unk", "*", "-", "_", "??", "none", "dynamic_axes", "-2"]
)
def test_placeholder_labels_are_separate_sizes(label):
    model = parse("(float[A,B] x) => (float[?,?] y) { t = Transpose(x) s = Shape(t) y = Reshape(x, s) }")
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = label
    graph = og.load(model)
    assert graph.symbols == ("x_0", "x_1")
    og.simplify(graph)
    session = onnxruntime.InferenceSession(og.to_onnx(graph).SerializeToString())
    assert session.run(None, {"x": np.zeros((2, 4), "f")})[0].shape == (4, 2)


@pytest.mark.parametrize("label", ["unk__12", "dynamic_batch", "N", "any_thing", "批"])
def test_other_labels_are_names(label):
    assert og.dim(label) == og.symbol(label)


@pytest.mark.parametrize("condition", [lambda x, n: n == 3, lambda x, n: n % 2 != 1, lambda x, n: not (x == 1)])  # noqa: SIM201
def test_a_python_bool_is_refused_as_a_condition(condition):
    x = og.parameter("x", "float32", ["N"])
    branches = {name: og.Graph([], [-x], captures=[x]) for name in ("then_branch", "else_branch")}
    with pytest.raises(og.errors.InputTypeError, match="the condition is Python's"):
        ops.Where()(condition(x, x.shape[0]), x, -x)
    with pytest.raises(og.errors.InputTypeError, match="the condition is Python's"):
        ops.If(**branches)(condition(x, x.shape[0]))


def test_dims_are_compared_at_run_time_by_equal():
    x = og.parameter("x", "float32", ["N"])
    graph = og.Graph([x], [ops.Where()(ops.Equal()(x.shape[0], 3), x, -x)])
    for size, expected in (2, -1), (3, 1):
        (result,) = og.evaluate(graph, {"x": np.ones(size, "f")}).values()
        assert result[0] == expected


@pytest.mark.parametrize("mistake", [lambda x: 0 < x < 2, lambda x: max(x, 0), lambda x: x >= 1 or x <= -1])
def test_an_ordering_has_no_truth_value(mistake):
    with pytest.raises(og.errors.InputTypeError, match="neither true nor false"):
        mistake(og.parameter("x", "float32", [3]))


def test_a_comparison_of_two_values_stands_for_its_node_in_edits():
    x, y = (og.parameter(name, "float32", [3]) for name in "xy")
    same = x == y
    assert og.Graph([], [~same], captures=[same]).captures[0].made_by(ops.Equal)
    graph = og.Graph([x, y], [same, ~same])
    assert same in graph.outputs
    (is_same,) = og.evaluate(graph, {"x": A, "y": B}, outputs=same).values()
    assert is_same.tolist() == (A == B).tolist()
    graph.replace(same, x < y)
    _, is_not_less = og.evaluate(graph, {"x": A, "y": B}).values()
    assert is_not_less.tolist() == (A >= B).tolist()


def test_the_node_of_a_comparison_can_be_an_input():
    x = og.parameter("x", "float32", [3])
    data = np.float32([-1, 0, 1])
    graph = og.Graph([x], [ops.Not()((x == 0).node), ops.Where()((x < 0).node, -x, x)])
    is_nonzero, magnitude = og.evaluate(graph, {"x": data}).values()
    np.testing.assert_array_equal(is_nonzero, data != 0)
    np.testing.assert_array_equal(magnitude, abs(data))
