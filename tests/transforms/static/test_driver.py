"""`make_static` checks its arguments, fits caches, and reports on the result."""

import json
import re
import shlex

import numpy as np
import onnx
import pytest
import sympy

import opgraph as og
from opgraph.errors import AdaptationError, ArgumentTypeError, EvaluationError, ShapeError, UsageError
from tests.support import parse, session
from tests.transforms.static.support import assert_fixed_shapes, with_hostile_padding

SOFTMAX = "(float[N, T] x) => (y) { y = Softmax <axis = 1> (x) }"
DECODER = """(float[N, seq, 2] x, float[N, past, 2] past_key, float[N, 1, total] mask) => (y, present_key) {
    present_key = Concat <axis = 1> (past_key, x)
    keys = Transpose <perm = [0, 2, 1]> (present_key)
    scores = MatMul(x, keys)
    masked = Add(scores, mask)
    weights = Softmax(masked)
    y = MatMul(weights, present_key)
}"""


def made_static(text, sizes, **options):
    """Return the report, the static model, and a function that checks `run` against the original in ONNX Runtime."""
    model = parse(text, 18) if isinstance(text, str) else text
    graph = og.load(model)
    report = og.make_static(graph, sizes, **options)
    static = og.to_onnx(graph)
    assert_fixed_shapes(static)

    def check(**shapes):
        rng, runner = np.random.default_rng(0), session(static)
        feeds = {name: rng.standard_normal(shape, "f") for name, shape in shapes.items()}
        results = report.run(lambda padded: runner.run(None, padded), feeds, padding=nans)
        for actual, expected in zip(results, session(model).run(None, feeds), strict=True):
            assert actual.shape == expected.shape
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-5)

    return report, static, check


def nans(shape, dtype):
    return np.full(shape, np.nan, dtype)


def input_shapes(model):
    return {info.name: [dim.dim_value for dim in info.type.tensor_type.shape.dim] for info in model.graph.input}


@pytest.mark.parametrize(
    "sizes",
    [
        {"N": 2, "T": (1, 5)},
        {"N": "2", "T": [1, 5]},
        {"N": np.int64(2), "T": "1..5"},
        {sympy.Symbol("N"): sympy.Integer(2), og.symbol("T"): og.symbol("T", 1, 5)},
    ],
)
def test_the_forms_of_a_size(sizes):
    report, static, _ = made_static(SOFTMAX, sizes)
    assert report.bounds == {"T": (1, 5)} and input_shapes(static) == {"x": [2, 5], "T": [1]}


@pytest.mark.parametrize(
    ("sizes", "error", "message"),
    [
        ({"N": 1}, UsageError, "no size is given for T"),
        ({"N": 1, "t": 2}, UsageError, "did you mean 'T'"),
        ({"N": 1, "T": (5, 1)}, UsageError, "lesser one first"),
        ({"N": -1, "T": 2}, UsageError, "N must be from 0"),
        ({"N": True, "T": 2}, ArgumentTypeError, "the size of N must be"),
        ({"N": 1, "T": (1, 2.5)}, ArgumentTypeError, "the size of T must be"),
        ({"N": 1, "T": "1.."}, UsageError, "T needs an upper bound"),
        ({"N": 1, "T": "2*K"}, UsageError, "no symbol named 'K'"),
        ({"N": "T", "T": "N + 1"}, UsageError, "refers to T itself"),
        ({"N": 1, "T": (1, 2**31)}, UsageError, "int32"),
        ({"N": 1, "T": (1, 2**30)}, UsageError, "too great"),
        ({"N": (1, 2**25), "T": (1, 2**25)}, UsageError, "too great"),
    ],
)
def test_wrong_sizes_change_nothing(sizes, error, message):
    model = parse(SOFTMAX, 18)
    graph = og.load(model)
    with pytest.raises(error, match=message):
        og.make_static(graph, sizes)
    assert og.to_onnx(graph) == model


def test_bounds_without_a_valid_size():
    with pytest.raises(ShapeError, match=r"none of these sizes.*MaxPool"):
        made_static("(float[1, 1, T] x) => (y) { y = MaxPool <kernel_shape = [8]> (x) }", {"T": (1, 7)})


def test_the_limits_do_not_repeat_the_bounds():
    report, _, _ = made_static("(float[1, 1, T] x) => (y) { y = MaxPool <kernel_shape = [3]> (x) }", {"T": (1, 7)})
    assert report.limits == ("T >= 3",)


def test_bounds_past_the_limit_of_a_formula():
    text = """(float[T] x) => (y) {
        size = Shape(x)
        rounded = Cast <to = 1> (size)
        again = Cast <to = 7> (rounded)
        y = ConstantOfShape(again)
    }"""
    with pytest.raises(UsageError, match=r"too great.*16777216"):
        made_static(text, {"T": (1, 2**25)})


def test_equal_bounds_still_give_an_input():
    _, static, check = made_static(SOFTMAX, {"N": (2, 2), "T": "3..3"})
    assert input_shapes(static) == {"x": [2, 3], "N": [1], "T": [1]}
    check(x=(2, 3))


def test_a_formula_of_a_new_symbol():
    _, static, check = made_static(SOFTMAX, {"N": 1, "T": "3*K + 1", "K": (0, 4)})
    assert input_shapes(static) == {"x": [1, 13], "K": [1]}
    check(x=(1, 1))
    check(x=(1, 7))
    with pytest.raises(EvaluationError, match="no sizes within the bounds"):
        check(x=(1, 6))


def test_what_the_graph_assumes_still_holds():
    graph = og.load(parse(SOFTMAX, 18))
    graph.assume({"N": "1..2", "T": "1..8"})
    graph.assume("T % 2 == 0")
    with pytest.raises(UsageError, match="rules out N=3"):
        og.make_static(graph, {"N": 3})
    report, static, check = made_static(og.to_onnx(graph), {"T": (1, 11)})
    assert input_shapes(static) == {"x": [2, 11], "T": [1], "N": [1]} and len(report.limits) == 1
    check(x=(1, 4))
    for length in 3, 10:
        with pytest.raises(EvaluationError, match="does not accept"):
            check(x=(1, length))


def test_anonymous_dims_and_sizes_that_follow():
    text = "(float[?, ?] a, float[?, 2] b, float[2, ?] c) => (y, z) { y = MatMul(a, b) z = MatMul(c, y) }"
    report, static, check = made_static(text, {"a_0": 3, "a_1": (1, 4)})
    assert {name: str(report.replaced[name]) for name in report.derived} == {"b_0": "a_1", "c_1": "3"}
    assert input_shapes(static) == {"a": [3, 4], "b": [4, 2], "c": [2, 3], "a_1": [1]}
    check(a=(3, 2), b=(2, 2), c=(2, 3))


def test_a_size_that_may_be_broadcast_is_not_guessed():
    with pytest.raises(UsageError, match="no size is given for M"):
        made_static("(float[N] a, float[M] b) => (y) { y = Add(a, b) }", {"N": (1, 4)})


def test_a_name_that_a_tensor_has():
    made_static("(float[T] x) => (y) { T = Relu(x) y = Softmax(T) }", {"T": (1, 4)})[2](x=(3,))
    text = "(float[T] T) => (y) { y = Softmax(T) }"
    with pytest.raises(UsageError, match=r"T=T_size and T_size=1\.\.4"):
        made_static(text, {"T": (1, 4)})
    made_static(text, {"T": "T_size", "T_size": (1, 4)})[2](T=(3,))


def test_defaults_and_outputs_that_are_inputs():
    model = parse(
        "(float[T] x, float[K] tail) => (y, float[T] x) { c = Concat <axis = 0> (x, tail) y = Softmax(c) }", 18
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2]), "tail"))
    _, _, check = made_static(model, {"T": (1, 4), "K": (1, 3)})
    check(x=(2,))
    check(x=(2,), tail=(3,))
    assert made_static(model, {"T": (1, 4)})[0].replaced == {"K": 2}
    assert "tail" not in [tensor.name for tensor in made_static(model, {"T": (1, 4), "K": 3})[1].graph.initializer]


def test_a_cache_goes_straight_back():
    sizes = {"N": (1, 3), "seq": (1, 3), "past": (0, 5)}
    report, static, check = made_static(DECODER, sizes, cache={"past_*": "present_*"})
    assert "'total' is taken to be past + seq" in str(report) and "past + seq <= 5" in report.limits
    original, runner, rng = session(parse(DECODER, 18)), session(static), np.random.default_rng(0)
    real_cache, cache = np.zeros((2, 0, 2), "f"), nans((3, 5, 2), "f")
    for seq in 3, 1, 1:
        past = real_cache.shape[1]
        feeds = {"x": rng.standard_normal((2, seq, 2), "f"), "mask": rng.standard_normal((2, 1, past + seq), "f")}
        expected, real_cache = original.run(None, {**feeds, "past_key": real_cache})
        padded = {name: with_hostile_padding(array, input_shapes(static)[name]) for name, array in feeds.items()}
        real = {"N": np.int32([2]), "seq": np.int32([seq]), "past": np.int32([past])}
        actual, cache = runner.run(None, {**padded, **real, "past_key": cache})
        np.testing.assert_allclose(actual[:2, :seq], expected, 1e-4, 1e-5)
    np.testing.assert_array_equal(cache[:2], real_cache)
    check(x=(1, 2, 2), past_key=(1, 0, 2), mask=(1, 1, 2))
    with pytest.raises(EvaluationError, match=r"room for 5 positions, but needs past \+ seq = 6"):
        check(x=(1, 2, 2), past_key=(1, 4, 2), mask=(1, 1, 6))


def test_the_limits_allow_an_empty_past():
    report, _, check = made_static(DECODER, {"N": 1, "seq": 1, "past": (0, 4), "total": (1, 5)})
    assert [limit for limit in report.limits if "total" not in limit] == []
    check(x=(1, 1, 2), past_key=(1, 0, 2), mask=(1, 1, 1))


@pytest.mark.parametrize(
    ("past", "cache", "message"),
    [
        ((0, 4), {"pest_*": "present_*"}, "no input named"),
        ((0, 4), {"past_*": "next_*"}, "no output named 'next_key'"),
        ((0, 4), {"past_*": "present_key"}, "same number of wildcards"),
        ((0, 4), {"mask": "present_key"}, "in the output, but always"),
        (4, {"past_key": "present_key"}, "needs bounds"),
        ((3, 4), {"past_key": "present_key"}, "never fits"),
    ],
)
def test_wrong_caches(past, cache, message):
    with pytest.raises(UsageError, match=message):
        made_static(DECODER, {"N": 1, "seq": 2, "past": past}, cache=cache)


def test_the_report_and_the_metadata():
    model = parse(SOFTMAX, 18)
    model.doc_string, model.graph.doc_string, model.graph.input[0].doc_string = "A model", "A graph", "An input"
    model.metadata_props.add(key="author", value="someone")
    report, static, check = made_static(model, {"N": 1, "T": (2, 4)})
    assert (static.doc_string, static.graph.doc_string) == ("A model", "A graph")
    assert static.graph.input[0].doc_string == "An input" and static.graph.name == model.graph.name
    metadata = {entry.key: entry.value for entry in static.metadata_props}
    record = json.loads(metadata.pop("opgraph.static"))
    assert metadata == {"author": "someone"}
    assert record["bounds"] == {"T": [2, 4]} and record["output_shapes"] == {"y": [1, "T"]} and not record["limits"]
    nodes = [node.op_type for node in static.graph.node if node.op_type != "Constant"]
    assert (report.overhead.nodes, report.overhead.masks, report.overhead.gathers) == ((1, len(nodes)), 1, 0)
    assert report.overhead.activation_bytes[0] == 16

    for shape, message in [((1, 5), "T must be from 2 to 4"), ((1, 1), "T must be from"), ((2, 3), "must have shape")]:
        with pytest.raises(EvaluationError, match=message):
            check(x=shape)
    with pytest.raises(EvaluationError, match="input 'x' is missing"):
        check()
    with pytest.raises(EvaluationError, match=r"output 'y' must have the shape \[1, 4\]"):
        report.run(lambda feeds: [np.zeros((1, 3))], {"x": np.zeros((1, 3), "f")})


def test_a_refusal_says_where_to_cut():
    text = """(float[T] x) => (y) {
        scores = Relu(x)
        same = Identity(scores)
        found = NonZero(same)
        y = Neg(found)
    }"""
    model = parse(text, 18)
    graph = og.load(model)
    with pytest.raises(AdaptationError, match="NonZero") as refusal:
        og.make_static(graph, {"T": (1, 4)})
    assert og.to_onnx(graph) == model and refusal.value.node is graph.value("found").node
    options = dict(shlex.split(option) for option in re.findall(r"--(?:to|from) \S+", str(refusal.value)))
    assert options == {"--to": "scores", "--from": "found"}
    og.make_static(graph.extract(outputs=options["--to"]), {"T": (1, 4)})
