"""A user's sympy symbols come back from every result, and what they assume is either used or refused."""

import copy
import itertools
import pickle
import random

import numpy as np
import pytest
import sympy

import opgraph as og
from opgraph import ops
from opgraph.dims import at_least, broadcast, divisible, maximum, minimum, prove
from opgraph.dims.keys import symbol_name
from opgraph.errors import EvaluationError, GraphError, LimitError, ShapeError, UsageError

H, W, N = sympy.symbols("H W N", integer=True, positive=True)
EVEN, ODD = sympy.Symbol("E", even=True), sympy.Symbol("D", odd=True)


def pooled(length, kernel=3):
    x = og.parameter("x", "float32", [1, 1, length])
    return og.Graph([x], [ops.MaxPool(kernel=[kernel], strides=[2])(x)])


def output_length(graph):
    return graph.outputs[0].shape[2]


def test_shapes_conditions_and_costs_have_the_users_symbol():
    graph = pooled(og.symbol(H, upper=64))
    length = output_length(graph)
    assert length.to_sympy().subs(H, 9) == 4
    assert (H + length).free_symbols == (length * H).free_symbols == {H}
    assert og.cost(graph).peak_bytes.subs(H, 9) == 4 * (9 + 4)
    conditions = [constraint.condition.to_sympy() for constraint in og.valid_sizes(graph).constraints]
    assert conditions == [H <= 64, H >= 3]


def simplified(graph):
    og.simplify(graph)
    return graph


def bounded(graph):
    graph.assume({H: "4..32"})
    return graph


def padded(graph):
    og.accept_any_size(graph)
    return graph


def unpickled(graph):
    return pickle.loads(pickle.dumps(graph))


@pytest.mark.parametrize(
    "change", [og.Graph.clone, copy.deepcopy, unpickled, simplified, bounded, padded, og.make_batched]
)
def test_the_symbol_survives(change):
    assert output_length(change(pooled(H))).to_sympy().free_symbols == {H}


def test_a_name_does_not_take_on_a_symbol_that_was_used_before():
    assert og.dim(H).to_sympy() == H
    assert og.dim("H").to_sympy() == sympy.Symbol("H")
    assert og.dim(sympy.Symbol("H", integer=True)).to_sympy() == sympy.Symbol("H", integer=True)


def test_a_name_and_a_sympy_symbol_of_that_name_are_one_size():
    x, y = og.parameter("x", "float32", [og.symbol("E", 3, 9)]), og.parameter("y", "float32", [EVEN])
    graph = og.Graph([x, y], [ops.Relu()(x), x + y])
    for output in graph.outputs:
        assert output.shape[0].to_sympy() == EVEN and output.shape[0].bounds == (4, 8)
        assert output.shape == ["E"] and output.shape == [EVEN] and output.shape[0] == EVEN
    assert prove(at_least(H, 4), given=[at_least(og.symbol("H"), 8)]) is True


def test_two_sympy_symbols_of_one_name_are_refused():
    other = sympy.Symbol("H", even=True)
    with pytest.raises(UsageError, match="different sympy symbols"):
        og.dim(H + other)
    x, y = og.parameter("x", "float32", [H]), og.parameter("y", "float32", [other])
    with pytest.raises(GraphError, match=r"Symbol\('H', even=True\) and Symbol\('H', integer=True, positive=True\)"):
        og.Graph([x, y], [x, y]).verify()


@pytest.mark.parametrize("suffix", [".onnx", ".xml"])
def test_two_dummies_are_two_sizes(tmp_path, suffix):
    a, b = sympy.Dummy("n"), sympy.Dummy("n")
    x, y = og.parameter("x", "float32", [a]), og.parameter("y", "float32", [b])
    graph = og.Graph([x, y], [ops.Concat(axis=0)(x, y)])
    assert unpickled(graph).outputs[0].shape[0].to_sympy() == a + b
    og.save(graph, tmp_path / f"model{suffix}")
    assert og.load(tmp_path / f"model{suffix}").outputs[0].shape.evaluate({"n": 2, "n_1": 5}) == (7,)


def test_files_and_code_do_not_depend_on_the_index_of_a_dummy():
    def written():
        a, b = sympy.Dummy("n", even=True), sympy.Dummy("n")
        x = og.parameter("x", "float32", [b, "n", a])
        graph = og.Graph([x], [x.reshape(a * b, -1)])
        graph.assume(b <= a)
        model, code = og.to_onnx(graph), og.analysis.shape_code(graph, "c", where=[b >= 2])
        assert graph.inputs[0].shape[0].to_sympy() == b
        return model.SerializeToString(), code

    assert written() == written()
    sizes = og.valid_sizes(og.load(written()[0]))
    assert [sizes.accepts({"n_1": 3, "n": 1, "n_2": size}) for size in (2, 4, 5)] == [False, True, False]


def test_a_size_that_depends_on_data_comes_back_from_sympy():
    x = og.parameter("x", "float32", [N])
    found = ops.NonZero()(x)
    count = found.shape[1]
    assert og.dim(N + count) == count + og.dim(N) == og.dim(unpickled(count + N))
    assert (N + count).subs(count, 3) == (N + count).subs(str(count), 3) == N + 3
    graph = og.Graph([x], [ops.ConstantOfShape()([count + N]), found])
    assert og.evaluate(graph, {"x": np.float32([1, 0, 2])})[graph.outputs[0].name].shape == (5,)


def test_a_saved_model_still_refuses_the_sizes_that_its_symbols_rule_out(tmp_path):
    og.save(pooled(EVEN), tmp_path / "model.onnx")
    graph = og.load(tmp_path / "model.onnx")
    assert [og.valid_sizes(graph).accepts({EVEN: size}) for size in (7, 8)] == [False, True]
    graph.assume({"E": EVEN})
    assert output_length(graph).to_sympy() == EVEN / 2 - 1


def test_anonymous_dims_come_back_from_sympy():
    a, b = og.interval(1, 8), og.interval(1, 8)
    assert og.dim(a * H - b * H) != 0
    assert og.dim(unpickled(a + H)) == a + og.dim(H)


@pytest.mark.parametrize(
    ("assumptions", "sizes"),
    [
        ({"integer": True}, [0, 1, 2, 3, 4]),
        ({"real": True, "nonnegative": True}, [0, 1, 2, 3, 4]),
        ({"positive": True}, [1, 2, 3, 4]),
        ({"nonzero": True}, [1, 2, 3, 4]),
        ({"zero": False}, [1, 2, 3, 4]),
        ({"even": True}, [0, 2, 4]),
        ({"even": True, "positive": True}, [2, 4]),
        ({"odd": False}, [0, 2, 4]),
        ({"odd": True}, [1, 3]),
        ({"even": False}, [1, 3]),
    ],
    ids=str,
)
def test_assumptions_decide_which_sizes_are_valid(assumptions, sizes):
    size = sympy.Symbol("S", **assumptions)
    x = og.parameter("x", "float32", [size])
    graph = og.Graph([x], [-x])
    valid = og.valid_sizes(graph)
    emitted = {}
    exec(og.analysis.shape_code(graph, "python"), emitted)
    for length in range(5):
        assert valid.accepts({size: length}) is (length in sizes)
        data = {"x": np.zeros(length, np.float32)}
        if length in sizes:
            assert og.evaluate(graph, data) is not None and emitted["output_shapes"](length)
        else:
            with pytest.raises(EvaluationError):
                og.evaluate(graph, data)
            with pytest.raises(ValueError):
                emitted["output_shapes"](length)
            with pytest.raises(ShapeError):
                graph(og.parameter("y", "float32", [length]))


@pytest.mark.parametrize(
    "assumption",
    ["prime=True", "prime=False", "composite=True", "negative=True", "nonpositive=True", "zero=True", "positive=False",
     "integer=False", "noninteger=True", "irrational=True", "imaginary=True", "infinite=True", "commutative=False"],
)  # fmt: skip
def test_other_assumptions_are_refused_by_name(assumption):
    name, truth = assumption.split("=")
    with pytest.raises(UsageError, match=assumption):
        og.dim(sympy.Symbol("S", **{name: truth == "True"}))


def test_parity_is_used_in_proofs_and_shapes():
    assert prove(divisible(EVEN, 2)) is True and prove(divisible(ODD, 2)) is False
    assert prove(divisible(EVEN, 4)) is None
    assert [og.dim(size) % 2 for size in (EVEN, ODD, EVEN * W + ODD)] == [0, 1, 1]
    assert prove(divisible(EVEN * W, 2)) is True and prove(divisible(EVEN + ODD, 2)) is False
    half = pooled(EVEN, kernel=2).outputs[0]
    assert ops.Concat(axis=2)(half, half).shape[2] == EVEN
    x = og.parameter("x", "float32", [EVEN])
    assert str(og.valid_sizes(og.Graph([x], [-x]))) == "E % 2 == 0"
    assert og.valid_sizes(pooled(ODD)).neighbours({ODD: 7}, ODD) == (5, 9)
    with pytest.raises(ShapeError):
        og.parameter("x", "float32", [ODD]).reshape(-1, 2)
    with pytest.raises(ShapeError, match="no size from 3 to 3"):
        og.symbol(EVEN, 3, 3)


def test_padding_lifts_parity():
    graph = padded(pooled(EVEN))
    assert og.valid_sizes(graph).accepts({EVEN: 7}) is True
    assert og.evaluate(graph, {"x": np.ones((1, 1, 7), np.float32)})[graph.outputs[0].name].shape == (1, 1, 3)


@pytest.mark.parametrize("batch", [N, EVEN, sympy.Dummy("n"), og.symbol("B")], ids=str)
def test_a_batch_may_be_any_symbol(batch):
    graph = og.make_batched(pooled(8), batch)
    assert graph.outputs[0].shape[0].to_sympy() == sympy.sympify(batch)
    assert og.make_batched(graph, symbol_name(batch)).outputs[0].shape[0].to_sympy() == sympy.sympify(batch)
    assert og.make_batched(graph, 3).outputs[0].shape[0] == 3


def test_the_functions_of_dims_take_sympy_operands():
    h, w = og.dim(H), og.dim(W)
    assert minimum(H, w + 1, 8) == minimum(h, w + 1, 8) and maximum(H - 4, 0) == maximum(h - 4, 0)
    assert broadcast(H, W) == broadcast(h, w) and divisible(h, W) == divisible(H, w) == divisible(h, w)
    assert h.substitute({H: 2 * W}) == 2 * w and h ** sympy.Integer(2) == h * h and og.dim(3) == sympy.Integer(3)
    assert at_least(H, 2) & (W < 5) == at_least(h, 2) & at_least(4, w)
    assert prove(H * W >= 4, given=[H > 1, sympy.Eq(H, W)]) is True
    assert h != H / 2
    with pytest.raises(UsageError, match="must be an integer"):
        h.evaluate({H: W})
    with pytest.raises(UsageError, match="found False"):
        prove(h == w)


@pytest.mark.parametrize(
    "formula",
    [
        H / 2,
        EVEN / 4,
        2.0 * H,
        sympy.floor(0.1 * H),
        2**H,
        sympy.sqrt(H),
        sympy.log(H),
        sympy.Function("f")(H),
        sympy.Piecewise((H, H > 3)),
        sympy.Integer(-2),
        sympy.oo,
        sympy.pi,
        H > 3,
        sympy.Tuple(H, W),
    ],
    ids=str,
)
def test_what_no_dim_can_express_is_refused(formula):
    with pytest.raises(UsageError):
        og.dim(formula)


def test_deep_nesting_is_refused():
    formula = H
    for _ in range(2000):
        formula = sympy.Add(formula, 1, evaluate=False)
    with pytest.raises(LimitError):
        og.dim(formula)


POINTS = [{H: h, EVEN: even, ODD: odd} for h, even, odd in itertools.product([1, 2, 5], [0, 2, 6], [1, 3])]


@pytest.mark.parametrize(
    "relation",
    [
        H / 2 > ODD,
        EVEN / (H - 3) <= 1,
        sympy.Ne(EVEN / H, 2),
        H < 2.5,
        sympy.Xor(H > 1, ODD > 1),
        sympy.Implies(H > 1, sympy.Eq(EVEN, 2)),
        ~((H > 1) & (EVEN > 1)),
        sympy.Abs(H - ODD) >= 2,
        sympy.floor(sympy.Min(H / 2, ODD / 3)) >= 1,
    ],
    ids=str,
)
def test_a_relation_means_the_same_as_a_condition(relation):
    condition = at_least(H, 0) & relation
    assert [condition.evaluate(point) for point in POINTS] == [bool(relation.xreplace(point)) for point in POINTS]


def test_random_formulas_keep_their_values_through_sympy_and_simplification():
    rng = random.Random(0)

    def formula(depth):
        if not depth:
            return og.dim(rng.choice([H, EVEN, ODD, 1, 3]))
        a, b = formula(depth - 1), formula(depth - 1)
        return rng.choice([a + b, a - b, a * b, a // 2, (a + b) // 4, a % 2, a % 3, minimum(a, b), broadcast(a, b)])

    for _ in range(40):
        size = formula(2)
        expression = size.to_sympy()
        is_even = prove(divisible(size, 2))
        for point in POINTS:
            expected = size.evaluate(point)
            assert is_even in (None, expected % 2 == 0)
            if expected >= 0:
                assert og.dim(expression + 100).evaluate(point) == expected + 100
