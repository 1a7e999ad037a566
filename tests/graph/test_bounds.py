"""The bounds that values report for their dims. `tests/fuzzing/test_intervals.py` compares them with OpenVINO's."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from opgraph.dims import at_least, prove


def vector(name, size):
    return og.parameter(name, "float32", [size])


def pooled(size):
    x = og.parameter("x", "float32", [1, 1, size])
    return x, ops.MaxPool(kernel=[3])(x)


@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize(
    ("size", "text", "bounds"),
    [
        ("2..13", "1..11", (1, 11)),
        ("?", "1..", (1, None)),
        ("0..3", "1", (1, 1)),
        ("H", "H - 2", (1, None)),
        (og.symbol("H", 2, 13), "H - 2", (1, 11)),
    ],
)
def test_bounds_use_the_nodes_conditions(in_graph, size, text, bounds):
    x, y = pooled(size)
    z = ops.Relu()(y)
    if in_graph:
        og.Graph([x], [z])
    for value in y, z:
        assert (str(value.shape[2]), value.shape[2].bounds) == (text, bounds)
        assert str(value.type) == f"float32[1, 1, {text}]"


def test_an_interval_with_one_possible_size_is_static(tmp_path):
    a, b = vector("a", "3..4"), vector("b", "4..5")
    total = a + b
    assert total.shape == [4] and total.shape.is_static
    og.save(og.Graph([a, b], [total]), tmp_path / "model.xml")
    port = ElementTree.parse(tmp_path / "model.xml").find(".//layer[@type='Add']/output/port")
    assert [dim.text for dim in port] == ["4"]


def test_an_input_keeps_its_declared_interval(tmp_path):
    x, y = pooled("2..13")
    og.save(og.Graph([x], [y]), tmp_path / "model.xml")
    loaded = og.load(tmp_path / "model.xml")
    assert (str(loaded.inputs[0].shape), str(loaded.outputs[0].shape)) == ("[1, 1, 2..13]", "[1, 1, 1..11]")


def test_tensors_still_share_an_unknown_size():
    size = og.interval(1, 8)
    a, b = vector("a", size), vector("b", size)
    total = (a + vector("c", "4..20")) + b
    assert total.shape[0].bounds == (4, 20)
    joined = ops.Concat(axis=1)(a[:, None], vector("d", "4..20")[:, None])
    assert joined.shape[0].bounds == (4, 8) and b.shape[0].bounds == (1, 8)
    assert joined.shape[0] == b.shape[0] == size and hash(joined.shape[0]) == hash(size)
    assert not (joined[:, 0] + b).node.conditions


def test_one_values_bounds_do_not_reach_an_equal_formula():
    H = og.symbol("height_of_this_test")
    x, y = pooled(H)
    size = y.shape[2]
    assert size == H - 2 and size.lower == 1
    # Each of these would be memoized for the formula `H - 2`, had it used the bounds.
    assert str(og.dims.maximum(size, 0)) == str(og.dims.maximum(H - 2, 0)) == f"max({H} - 2, 0)"
    assert prove(at_least(size, 1)) is None and (size * 1).lower == ((H - 2) * 1).lower == -2
    for declared in og.parameter("z", y.type), og.parameter("z", "float32", y.shape):
        assert declared.local_type.dims[2].lower == -2 and declared.shape[2].lower == 0
    assert x.shape[2].lower == 0


def test_a_narrowed_dim_works_as_an_operand():
    x, y = pooled("H")
    size = y.shape[2]
    graph = og.Graph([x], [y.reshape(size, 1), x[0, 0, size::-1], y * size])
    results = og.evaluate(graph, {"x": np.ones((1, 1, 5), np.float32)})
    assert [result.shape for result in results.values()] == [(3, 1), (4,), (1, 1, 3)]
    assert pickle.loads(pickle.dumps(size)).bounds == (1, None)


def test_shapes_are_compared_by_their_narrowed_bounds():
    _, y = pooled("2..13")
    assert y.shape == [1, 1, "1..11"] and y.shape.refines("[1, 1, 1..11]") and not y.shape.compatible([1, 1, 0])
    assert y.shape == y.local_type.shape and hash(y.shape) == hash(y.local_type.shape)


def test_a_simplified_formula_keeps_the_bounds_of_the_original():
    x = vector("x", "T")
    head = x[:64]
    og.Graph([x], [ops.Concat(axis=1)(head[:, None], x[:, None])])
    assert (str(head.shape[0]), head.shape[0].bounds) == ("T", (0, 64))


def test_bounds_follow_an_edit():
    x, y = pooled("2..13")
    graph = og.Graph([x], [ops.Relu()(y)])
    assert graph.outputs[0].shape[2].bounds == (1, 11)
    graph.replace(y, ops.Pad()(x, [0, 0, -2, 0, 0, 0]))
    assert graph.outputs[0].shape[2].bounds == (0, 11)


def test_a_resize_without_a_formula_has_bounds():
    x = og.parameter("x", "float32", [1, 1, 1, "4..1001"])
    assert ops.Resize()(x, None, [1.0, 1.0, 1.0, 1.3]).shape[3].bounds == (5, 1301)


def test_the_size_from_either_branch_has_the_bounds_of_both():
    a, b, flag = vector("a", "2..4"), vector("b", "3..9"), og.parameter("flag", "bool", [])
    branches = {"then_branch": og.Graph([], [-a], captures=[a]), "else_branch": og.Graph([], [-b], captures=[b])}
    assert ops.If(**branches)(flag).shape[0].bounds == (2, 9)


def test_a_cut_keeps_the_bounds_or_else_the_relation_between_its_inputs():
    x, y = pooled("2..13")
    z = ops.Relu()(y)
    graph = og.Graph([x], [y + z])
    assert str(graph.extract([y], [z]).inputs[0].shape) == "[1, 1, 1..11]"
    first, second = graph.extract([y, z], graph.outputs).inputs
    assert first.shape[2] == second.shape[2]


def test_the_items_of_a_sequence_keep_their_bounds():
    sequence = ops.SplitToSequence(keepdims=False)(og.parameter("x", "float32", ["N", "2..5"]))
    assert ops.SequenceAt()(sequence, og.parameter("index", "int64", [])).shape[0].bounds == (2, 5)


def test_a_formula_that_grows_too_long_keeps_its_bounds():
    total = sum(vector(f"x{index}", "1..4") for index in range(10))
    assert total.shape[0].bounds == (1, 4)
