"""Tests `find_matches`, and that patterns match the different ways to write one node and nothing else."""

import itertools

import numpy as np
import pytest

import opgraph as og
from opgraph import errors, ops
from opgraph.passes import Const, Maybe, Pattern, Rule, find_matches

X = og.parameter("x", "float32", ["N", 4])


def matches(pattern, x, output):
    return bool(find_matches(og.Graph([x], [output]), pattern))


def test_a_search_gives_bindings_in_order_and_changes_nothing():
    x, flag = og.parameter("x", "float32", ["N"]), og.parameter("flag", "bool", [])
    first = ops.Relu()(x + 1, name="first")
    branches = [og.Graph([], [ops.Relu()(first + n, name=f"branch{n}")], captures=[first]) for n in (2, 3)]
    chosen = ops.If(then_branch=branches[0], else_branch=branches[1])(flag)
    graph = og.Graph([x, flag], [ops.Relu()(4 + chosen, name="last")])
    revision = graph.revision
    found = find_matches(graph, Pattern(ops.Relu, Pattern(ops.Add, "a", Const("c"))))
    assert [(match.node.name, match["c"].constant) for match in found] == [
        *[("first", 1), ("last", 4)],
        *[("branch2", 2), ("branch3", 3)],
    ]
    assert found[0].bindings == {"a": x, "c": first.node.inputs[0].node.inputs[1]}
    assert [node.op.name for node in found[0].nodes] == ["Relu", "Add"] and found[0].keeps_shape(x)
    assert len(find_matches(graph, lambda a, b: a + b)) == 4  # The two orders of an Add's inputs count once.
    assert len(find_matches(graph, Rule(Pattern(ops.Relu), lambda match: 1 / 0))) == 4
    assert graph.revision == revision
    with pytest.raises(errors.UsageError, match=r"graph\.replace"):
        found[0].replace(first, x)


def test_a_search_enters_a_branch_that_cannot_run():
    x = og.parameter("x", "float32", ["N", 4])
    live, dead = og.Graph([], [-x], captures=[x]), og.Graph([], [ops.Softmax(axis=1)(x)], captures=[x])
    graph = og.Graph([x], [ops.If(then_branch=live, else_branch=dead)(og.constant(True))])
    assert len(find_matches(graph, Pattern(ops.Softmax, axis=1))) == 1
    assert not find_matches(graph, Pattern(ops.Softmax, axis=-2))


def test_a_search_for_several_patterns():
    graph = og.Graph([X], [ops.Sin()(X), ops.Cos()(X), ops.Sin()(-X)])
    (match,) = find_matches(graph, Pattern(ops.Sin, "a"), Pattern(ops.Cos, "a"))
    assert list(match.outputs) == list(graph.outputs[:2])


def axes_of(rank):
    return range(-rank, rank)


def pairs_of_axes(rank):
    return [[a, b] for a, b in itertools.product([0, -1, rank - 1], [1, -2]) if a % rank != b % rank]


# For each op: the values of one setting at some rank, and a function that builds the op with that setting.
SPELLINGS = {
    "Transpose": (lambda rank: [None, *itertools.permutations(range(rank))], lambda s, x: ops.Transpose(perm=s)(x)),
    "Softmax": (axes_of, lambda s, x: ops.Softmax(axis=s)(x)),
    "Flatten": (lambda rank: range(-rank, rank + 1), lambda s, x: ops.Flatten(axis=s)(x)),
    "OneHot": (lambda rank: axes_of(rank + 1), lambda s, x: ops.OneHot(axis=s)(x, 9, [0, 1])),
    "Shape": (lambda rank: [None, -9, -1, 0, 1, 2, 9], lambda s, x: ops.Shape(end=s)(x)),
    "ReduceSum": (pairs_of_axes, lambda s, x: ops.ReduceSum()(x, s)),
    "Unsqueeze": (lambda rank: axes_of(rank + 1), lambda s, x: ops.Unsqueeze()(x, [s])),
    "Slice": (pairs_of_axes, lambda s, x: ops.Slice()(x, [0, 1], [1, 2], s)),
    "CumSum": (axes_of, lambda s, x: ops.CumSum()(x, s)),
}


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 4)])
def test_two_settings_match_just_if_they_compute_the_same(name, shape):
    settings_at, build = SPELLINGS[name]
    x = og.parameter("x", "float32", shape)
    array = np.random.default_rng(0).uniform(0, 9, shape).astype("f")
    settings = list(settings_at(len(shape)))
    graph = og.Graph([x], [build(setting, x) for setting in settings])
    results = list(og.evaluate(graph, {"x": array}).values())
    for setting, result in zip(settings, results):
        found = find_matches(graph, lambda a: build(setting, a))  # noqa: B023
        equal = [value for value, other in zip(graph.outputs, results) if np.array_equal(result, other)]
        assert [match.output for match in found] == equal


def test_a_default_is_not_guessed():
    swap = Pattern(ops.Transpose, "a", perm=[1, 0])
    assert matches(swap, X, X.T) and matches(Pattern(ops.Transpose(perm=[1, 0])), X, X.T)
    for shape in None, [2, 3, 4]:
        x = og.parameter("x", "float32", shape)
        assert not matches(swap, x, x.T)
        assert not matches(Pattern(ops.Softmax, axis=1), x, ops.Softmax(axis=-1)(x))
    assert not matches(Pattern(ops.Softmax, axis=-3), X, ops.Softmax(axis=1)(X))


def test_a_constant_counts_as_axes_only_where_it_is_used_as_such():
    one = og.constant([1])
    sliced = ops.Slice()(X, [0], one, one)
    assert matches(Pattern(ops.Slice, "a", [0], [1], Maybe([-1])), X, sliced)
    assert not matches(Pattern(ops.Slice, "a", [0], [-1], [1]), X, sliced)
    assert matches(lambda a: a - a.mean(-1, keepdims=True), X, X - X.mean(1, keepdims=True))


def test_defaults_that_come_from_the_inputs():
    image = og.parameter("image", "float32", [1, 2, 8, 8])
    conv = ops.Conv()(image, np.ones((2, 2, 3, 3), "f"))
    strided = ops.Conv(strides=[1, 1])(image, np.ones((2, 2, 3, 3), "f"))
    attention = ops.Attention()(image, image, image)
    for output, name, equal, unequal in [
        (conv, "kernel", [3, 3], [1, 1]),
        (conv, "strides", [1, 1], [1]),
        (strided, "strides", [], [1, 1, 1]),
        (conv, "pads", [0, 0, 0, 0], [0, 0]),
        (attention, "scale", 8**-0.5, 1.0),
        (attention, "q_num_heads", 2, 8),
        (ops.QuantizeLinear()(image, 0.5), "output_dtype", "uint8", "int8"),
        (ops.RandomNormalLike()(image), "dtype", "float32", "float16"),
        (ops.Resize()(image, scales=[1, 1, 2, 2]), "axes", [0, 1, -2, -1], [0, 1, 3, 2]),
    ]:
        op_class = type(output.node.op)
        assert matches(Pattern(op_class, **{name: equal}), image, output), name
        assert not matches(Pattern(op_class, **{name: unequal}), image, output), name


def test_the_repr_of_a_pattern_shows_output_0():
    assert repr(Pattern(ops.TopK, output=0)) == "Pattern(TopK, output=0)"
