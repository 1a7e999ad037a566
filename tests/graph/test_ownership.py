"""Tests that a node belongs to one graph, and that nothing done to another graph affects it.

A new node is detached until a graph adopts it. A second graph that is built on the same node gets a copy.
"""

import copy
import pickle

import numpy as np
import pytest

import opgraph as og
from opgraph import errors, ops
from tests.support import assert_same, op_names, run_ort

ROW = np.float32([1, -2, 3])


def run(graph, **feed):
    """Evaluate a graph, by default with `ROW` for "x", and return its outputs as lists."""
    return [array.tolist() for array in og.evaluate(graph, feed or {"x": ROW}).values()]


def saved_shape(graph):
    """Return the shape that the exported ONNX model declares for its first output."""
    output = og.to_onnx(graph).graph.output[0]
    return [dim.dim_param or dim.dim_value for dim in output.type.tensor_type.shape.dim]


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_detached_user_does_not_block_a_fusion(when):
    x, ones = og.parameter("x", "float32", [1, 2, 5]), np.ones(2, "f")
    conv = ops.Conv()(x, np.ones((2, 2, 3), "f"))
    detached_users = [ops.Shape()(conv)] if when == "before" else []
    graph = og.Graph([x], [ops.BatchNormalization()(conv, ones, ones, ones, ones)])
    detached_users.append(ops.Shape()(conv))
    assert [node.op.name for node, _ in conv.uses] == ["BatchNormalization"]
    og.simplify(graph)
    assert op_names(graph) == ["Conv"] and detached_users[0].type.values == (1, 2, 3)


@pytest.mark.parametrize("order", [1, -1])
def test_a_shared_slice_keeps_its_own_shape_in_each_graph(order):
    x = og.parameter("x", "float32", ["S"])
    y = ops.Slice()(x, [0], [64])
    positions = ops.Range()(0, ops.Size()(x), 1)
    # The Gather limits S to 64 in the second graph only. `order` decides which graph adopts the Slice first.
    outputs = [[y], [y, ops.Gather()(np.zeros(64, "f"), positions)]]
    unbounded, bounded = [og.Graph([x], values) for values in outputs[::order]][::order]
    og.infer_shapes(bounded)
    assert saved_shape(bounded) == ["S"] and saved_shape(unbounded) == ["min(S, 64)"]
    og.infer_shapes(unbounded)
    assert saved_shape(bounded) == ["S"] and unbounded.outputs[0].shape == ["min(S, 64)"]


@pytest.mark.parametrize("edited", [0, 1])
def test_an_edit_to_one_graph_leaves_the_other(edited):
    x = og.parameter("x", "float32", [3])
    hidden = ops.Relu()(x)
    graphs = og.Graph([x], [hidden + 1]), og.Graph([x], [hidden * 2])
    expected, other = [run(graph) for graph in graphs], graphs[1 - edited]
    revision = other.revision
    graphs[edited].replace(hidden, -hidden + x)
    assert run(graphs[edited]) == [[[1, -1, 1]], [[0, -4, 0]]][edited]
    assert run(other) == expected[1 - edited] and other.revision == revision
    other.replace(hidden, x)  # The original values stand for their copies in that graph.
    assert run(other) == [[[2, -4, 6]], [[2, -1, 4]]][edited]
    for graph in graphs:
        graph.verify()
        assert all(node.graph is graph for node in graph.nodes)


def test_one_new_value_serves_both_graphs():
    x = og.parameter("x", "float32", [3])
    y = ops.Relu()(x)
    first, second, new = og.Graph([x], [y]), og.Graph([x], [y]), -x
    second.replace(y, new)
    first.replace(y, new)
    assert run(first) == run(second) == [[-1, 2, -3]]
    assert run(second.extract([x], [new])) == [[-1, 2, -3]]


def test_copies_of_one_node_are_merged_in_a_graph_that_uses_both():
    x = og.parameter("x", "float32", [3])
    noise = ops.RandomUniformLike()(x)
    og.Graph([x], [noise])
    negated = -noise
    og.Graph([x], [negated])
    assert run(og.Graph([x], [negated + noise])) == [[0, 0, 0]]


def test_a_node_can_serve_two_branches_and_the_graph_outside():
    x, flag = og.parameter("x", "float32", [3]), og.parameter("flag", "bool", [])
    shared = ops.Relu()(x) * np.float32([1, 2, 3])
    op = ops.If(then_branch=og.Graph([], [shared], captures=[x]), else_branch=og.Graph([], [-shared], captures=[x]))
    graph = og.Graph([x, flag], [op(flag), op(ops.Not()(flag)), shared + 1])
    graph.verify()
    feed = {"x": ROW, "flag": np.array(True)}
    assert run(graph, **feed) == [[1, 0, 9], [-1, 0, -9], [2, 1, 10]]
    assert_same(og.evaluate(graph, feed), run_ort(graph, feed))


def test_a_graph_that_cannot_be_built_adopts_nothing():
    x, z = og.parameter("x", "float32", [3]), og.parameter("z", "float32", [3])
    y = -x + z
    with pytest.raises(errors.GraphError, match="needs 'z'"):
        og.Graph([x], [y])
    assert y.node.graph is None and x.node.graph is None and not y.name
    assert og.Graph([x, z], [y]).outputs == (y,)


def test_a_value_of_no_graph_or_of_another_is_refused():
    x = og.parameter("x", "float32", [3])
    graph = og.Graph([x], [-x])
    for outside_value in ops.Relu()(x), graph.clone().outputs[0]:
        with pytest.raises(errors.GraphError, match="not part of the graph"):
            graph.replace(outside_value, x)


def test_a_detached_node_follows_the_graph_that_it_reads():
    x = og.parameter("x", "float32", ["N"])
    y = -x
    graph = og.Graph([x], [y])
    doubled = ops.Relu()(ops.Concat(axis=0)(y, y))
    graph.assume({"N": 4})
    assert doubled.shape == [8]
    y.node.rebuild(ops.Concat(axis=0), [x, x])
    assert doubled.shape == [16]


def test_a_node_pickles_and_copies_with_its_graph():
    x = og.parameter("x", "float32", ["N"])
    y = -x
    graph = og.Graph([x], [y])
    for restored, value in pickle.loads(pickle.dumps((graph, y))), copy.deepcopy((graph, y)):
        assert restored.outputs == (value,) and value is not y and value.shape == ["N"]
    assert pickle.loads(pickle.dumps(ops.Relu()(y))).shape == ["N"]


def test_verify_finds_a_wrong_element_type_a_shape_error_and_a_broken_link():
    x = og.parameter("x", "int64", [3])
    with pytest.raises(errors.InputTypeError, match=r"Sigmoid.*must hold floats, found int64"):
        og.Graph([x], [ops.Sigmoid()(x)]).verify()
    graph = og.Graph([x], [x + x])
    node = graph.outputs[0].node
    node.set_argument(1, [1, 2])
    with pytest.raises(errors.ShapeError):
        graph.verify()
    node.set_argument(1, [1])
    graph.verify()
    node._operands[1] = x
    with pytest.raises(errors.GraphError, match=r"another graph|wrongly listed"):
        graph.verify()
