"""The inputs of a conversion to float16, the checks on each tensor's range, and the search for the nodes to keep.

Converted models are judged by `half.py`, which runs them in ONNX Runtime and rounds after each node. The stage that
reasons about the graph is left out, so that measurement has to find everything.
"""

import numpy as np
import pytest

import opgraph as og
from opgraph.errors import AdaptationError, EvaluationError
from opgraph.precision.cases import generate_cases, given_cases
from opgraph.precision.choices import Cause, Choices
from opgraph.precision.measuring import keep_by_measurement
from opgraph.precision.retyping import converted
from opgraph.precision.runs import Run, relative_error
from opgraph.precision.search import meet_tolerance
from opgraph.precision.trials import Trial
from opgraph.types import ElementType
from tests.support import parse, session, shared_tool

WEIGHTS = "float[4,4] w = {0.5,-0.3,0.2,0.7,0.1,0.9,-0.4,0.3,-0.6,0.2,0.8,0.1,0.3,0.4,-0.2,-0.5}"


def model_of(body, constants="", outputs="float[T,4] y"):
    """A model in which `h` is the product of the input and some weights."""
    constants = ", ".join([WEIGHTS, *(f"float {constant}" for constant in constants.split())])
    return parse(f"(float[T,4] x) => ({outputs}) <{constants}> {{ h = MatMul(x, w)  {body} }}", opset=17, ir_version=8)


def normal(rows, seed=1):
    return {"x": np.random.default_rng(seed).standard_normal((rows, 4), np.float32)}


def kept(choices, cause=None):
    """The first output of each node that is kept for this cause, or for any but the number of casts."""
    causes = {cause} if cause else set(Cause) - {Cause.FEWER_CASTS}
    return {node.outputs[0].name for node, why in choices.kept.items() if why.cause in causes}


def independent_error(model, graph, choices, feed):
    half = shared_tool("half")
    found = half.strict(og.to_onnx(converted(graph, choices))).run(None, feed)
    return half.error(found, session(model).run(None, feed))


def searched(model, feed, tolerance=0.01, **options):
    graph, choices = og.load(model), Choices()
    return graph, choices, meet_tolerance(graph, choices, given_cases(graph, [feed]), tolerance, **options)


# The range of each tensor.


@pytest.mark.parametrize(
    ("body", "constants", "cause", "expected"),
    [
        ("a = Relu(h)  y = Tanh(a)", "", None, ""),
        ("a = Mul(h, k)  b = Div(a, k)  y = Tanh(b)", "k={5e4}", Cause.OVERFLOW, "a b"),
        ("a = Mul(h, k)  b = Div(a, k)  y = Tanh(b)", "k={1e4}", Cause.OVERFLOW, "a b"),  # It fits, but barely.
        ("a = Mul(h, k)  e = Exp(a)  b = Add(e, k)  y = Log(b)", "k={2.5}", Cause.OVERFLOW, "e b y"),
        ("y = Min(h, k)", "k={6e4}", None, ""),  # A constant needs no margin.
        ("a = Mul(h, k)  b = Mul(a, a)  c = Add(b, e)  y = Log(c)", "k={1e-4} e={1e-10}", Cause.UNDERFLOW, "a b c y"),
        ("a = Mul(h, k)  b = Mul(a, k)  c = Div(b, k)  y = Div(c, k)", "k={3e-4}", Cause.UNDERFLOW, "a b c"),
        ("a = Mul(h, k)  y = Mul(a, k)", "k={1e-4}", Cause.UNDERFLOW, "a y"),
        ("a = Mul(h, k)  y = Add(a, h)", "k={1e-7}", None, ""),  # What underflows is negligible.
        ("a = Add(h, k)  b = Neg(a)  c = Add(b, k)  y = Tanh(c)", "k={500}", Cause.CANCELLATION, "a b c"),
        ("a = Sub(h, h)  y = Add(a, h)", "", None, ""),  # This cancels exactly in float16 too.
    ],
)
def test_what_float16_cannot_hold_is_kept(body, constants, cause, expected):
    model = model_of(body, constants)
    graph, choices = og.load(model), Choices()
    keep_by_measurement(graph, choices, given_cases(graph, [normal(64)]))
    assert kept(choices, cause) == kept(choices) == set(expected.split())
    assert independent_error(model, graph, choices, normal(300, seed=2)) < 0.005


def test_an_overflow_in_a_late_trip_of_a_loop_is_found():
    body = """
        n = Constant<value_int=6>()
        grown = Loop(n, , h) <body = trip (int64 i, bool go, float[T,4] s) => (bool more, float[T,4] t) {
            more = Identity(go)  t = Mul(s, k)
        }>
        y = Softsign(grown)"""
    model = model_of(body, "k={10}")
    graph, choices = og.load(model), Choices()
    keep_by_measurement(graph, choices, given_cases(graph, [normal(8)]))
    assert kept(choices, Cause.OVERFLOW) == {"t", "grown", "y"}
    assert independent_error(model, graph, choices, normal(50)) < 0.005


# The search.

CHAIN = " ".join(f"n{i + 1} = Neg(n{i})" for i in range(60))


def test_the_few_nodes_to_blame_are_found_in_few_runs(monkeypatch):
    runs = []
    errors = Trial.errors
    monkeypatch.setattr(Trial, "errors", lambda self: runs.append(self) or errors(self))
    # Each sine has a phase of about 300, which float16 holds to within 0.125.
    model = model_of(f"a = Add(h, k)  n0 = Sin(a)  {CHAIN}  b = Add(n60, k)  c = Sin(b)  y = Neg(c)", "k={300}")
    graph, choices, accuracy = searched(model, normal(64))
    assert kept(choices) == {"a", "n0", "b", "c"}
    assert len(runs) < 50
    assert accuracy.error == pytest.approx(independent_error(model, graph, choices, normal(64)), rel=0.1)
    assert independent_error(model, graph, choices, normal(500, seed=2)) < 0.005


def test_the_search_looks_into_subgraphs():
    body = """
        size = Size(x)  none = Constant<value_int=0>()  go = Greater(size, none)
        y = If(go) <then_branch = t () => (float[T,4] c) { a = Add(h, k)  b = Sin(a)  c = Neg(b) },
                    else_branch = e () => (float[T,4] d) { d = Neg(h) }>"""
    model = model_of(body, "k={300}")
    graph, choices, _ = searched(model, normal(64))
    assert kept(choices) == {"a", "b"}
    assert independent_error(model, graph, choices, normal(100)) < 0.005


def test_a_loop_that_would_round_its_state_in_every_trip_is_kept():
    body = """
        n = Constant<value_int=150>()
        y = Loop(n, , h) <body = trip (int64 i, bool go, float[T,4] s) => (bool more, float[T,4] t) {
            more = Identity(go)  t = Mul(s, k)
        }>"""
    model = model_of(body, "k={1.0002}")  # Each trip adds less than float16 can show.
    graph, choices, _ = searched(model, normal(8))
    assert kept(choices) == {"t", "y"}
    assert independent_error(model, graph, choices, normal(50)) < 0.005


def test_a_tolerance_that_needs_nearly_everything_is_refused():
    graph, choices = og.load(model_of("a = Mul(h, k)  y = Sin(a)", "k={300}")), Choices()
    with pytest.raises(
        AdaptationError, match=r"tolerance of 1%.* least error reached is [\d.]+%, in 'y'.* at .*MatMul"
    ):
        meet_tolerance(graph, choices, given_cases(graph, [normal(64)]), 0.01)
    assert not choices.kept


def test_an_output_that_float16_cannot_hold_is_named():
    graph = og.load(model_of("y = Mul(h, k)", "k={1e5}"))
    with pytest.raises(AdaptationError, match=r"'y' reaches [\d.]+e\+05, which float16 cannot hold"):
        meet_tolerance(graph, Choices(), given_cases(graph, [normal(8)]), 0.01, io=ElementType.FLOAT16)


def test_a_margin_is_not_worth_a_matrix_product():
    model = model_of("y = Neg(h)")
    error = searched(model, normal(64))[2].error
    _, choices, accuracy = searched(model, normal(64), tolerance=error * 1.01)
    assert (kept(choices), accuracy.error) == (set(), error)


def test_near_ties_are_refused_or_else_reported_with_the_true_error():
    model = model_of("y = ArgMax<axis=1, keepdims=0>(h)", outputs="int64[T] y")
    with pytest.raises(AdaptationError, match=r"near ties in 'y'.*apart from those ties.*--allow-ties"):
        searched(model, normal(20_000), tolerance=0.002)
    graph, choices, accuracy = searched(model, normal(20_000), tolerance=0.002, allow_ties=True)
    assert not choices.kept
    assert accuracy.error == pytest.approx(independent_error(model, graph, choices, normal(20_000)))
    assert accuracy.error_apart_from_ties < 0.002 < accuracy.error
    assert "near ties in 'y'" in accuracy.notes[0]


def test_ties_that_rounding_creates_are_no_excuse():
    model = model_of("a = Add(h, k)  y = ArgMax<axis=1, keepdims=0>(a)", "k={3000}", "int64[T] y")
    graph, choices, accuracy = searched(model, normal(100))
    assert kept(choices) == {"a", "y"}
    assert accuracy.error == independent_error(model, graph, choices, normal(100)) == 0


def test_a_threshold_is_kept_exact_where_that_is_cheap():
    model = model_of("above = Greater(x, k)  minus = Neg(h)  y = Where(above, h, minus)", "k={1}")
    feed = normal(16)
    feed["x"][0] = 1.0001
    graph, choices, accuracy = searched(model, feed)
    assert (kept(choices), accuracy.error_apart_from_ties) == ({"above"}, None)
    assert independent_error(model, graph, choices, feed) < 0.005


def test_random_ops_draw_the_same_numbers_in_both_models():
    graph, choices, accuracy = searched(model_of("a = RandomNormalLike(h)  y = Add(a, h)"), normal(64))
    assert 0 < accuracy.error < 0.001
    assert all(node.attributes.get("seed") is None for node in converted(graph, choices).nodes)


@pytest.mark.parametrize(
    ("found", "expected", "error"),
    [([3, 5], [3, 4], 0.2), ([3, np.inf], [3, 4], np.inf), ([3], [3, 3], np.inf), ([3, 0], [3, -np.inf], 0)],
)
def test_the_error_of_an_output(found, expected, error):
    assert relative_error(np.array(found), np.array(expected)) == pytest.approx(error)


# The inputs.


def test_generated_sizes_include_a_long_one_within_the_bounds():
    graph = og.load(model_of("y = Relu(h)"))
    lengths = [case.sizes["T"] for case in generate_cases(graph)]
    assert min(lengths) > 2  # A variance over one or two steps would say little about the model.
    assert max(lengths) > 100
    graph.assume({"T": (3, 40)})
    assert all(3 <= len(case.feed["x"]) <= 40 for case in generate_cases(graph))


def test_lengths_cover_the_data_and_factors_on_sizes_stay_small():
    text = """(float[1,T,4] x, int64[1] valid, float speed) => (bool[T] mask, float[?] frames)
        <int64 zero = {0}, int64 one = {1}, float start = {0}, float limit = {10}> {
        shape = Shape(x)  t = Gather(shape, one)  steps = Range(zero, t, one)  mask = Less(steps, valid)
        frames = Range(start, limit, speed)
    }"""
    for case in generate_cases(og.load(parse(text))):
        assert case.expected["mask"].all()
        assert 10 <= len(case.expected["frames"]) <= 20


def test_a_model_that_needs_positive_inputs_gets_them():
    graph = og.load(parse("(float[8] x) => (float[8] y) { y = Log(x) }"))
    assert all(np.isfinite(Run(graph).outputs(case.feed)["y"]).all() for case in generate_cases(graph))


def test_a_model_that_gives_nan_is_refused():
    graph = og.load(model_of("a = Sub(h, k)  y = Log(a)", "k={100}"))
    with pytest.raises(EvaluationError, match=r"NaN .* in output 'y'.*--inputs"):
        generate_cases(graph)
    with pytest.raises(EvaluationError, match="no finite number in output 'y'"):
        given_cases(graph, [normal(4)])


def test_a_model_with_an_unknown_op_is_refused():
    graph = og.load(parse("(float[8] x) => (float[8] y) { y = my.Op(x) }", domains=', "my" : 1'))
    with pytest.raises(EvaluationError, match=r"unknown op.*--ops"):
        generate_cases(graph)
