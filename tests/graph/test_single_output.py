"""A node of nGraph's with one output serves wherever that output does."""

import copy
import pickle

import numpy as np
import pytest

import opgraph as og
from opgraph import nn, ops
from tests.support import needs

DATA = np.array([[[1, 3, 8, 2]]], np.float32)
MAXIMA, MEANS = np.array([[[3, 8]]], np.float32), np.array([[[2, 5]]], np.float32)
CLASSES = [(ops.v1.MaxPool, MAXIMA), (ops.v1.AvgPool, MEANS), (ops.v14.AvgPool, MEANS), (ops.v16.AvgPool, MEANS)]


def pooled(node_class=ops.v1.MaxPool):
    x = og.parameter("x", "float32", ["N", 1, 4])
    return x, node_class(x, strides=[2], kernel=[2])


def run(graph):
    return list(og.evaluate(graph, {"x": DATA}).values())


@pytest.mark.parametrize(("node_class", "expected"), CLASSES)
@needs(np, "2.0", "`mT`")
def test_operators_and_methods_agree_with_numpy(node_class, expected):
    def expressions(y):
        ones = np.ones(2, np.float32)
        arithmetic = [y, y + 1, 2 - y, y * y, ones / y, -y, y**2, y @ ones, y // 2]
        comparisons = [y > 2, y == 3, y != 3, y == y, y != y + 1]
        reductions = [y.mT * y.ndim, y.sum(), y.mean(-1), np.max(y, axis=2, keepdims=True), y.min((0, 2))]
        return [*arithmetic, *comparisons, y.T, y[0, :, 1:], y.reshape(-1), y.astype("int32"), *reductions]

    x, pool = pooled(node_class)
    for found, wanted in zip(run(og.Graph([x], expressions(pool))), expressions(expected), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_it_has_the_attributes_of_its_output_and_stays_a_node():
    x, pool = pooled()
    graph = og.Graph([x], [ops.Relu()(pool)])
    assert pool.shape == ["N", 1, 2]
    assert (pool.dtype, pool.type, pool.users) == (x.dtype, pool.outputs[0].type, [graph.nodes[1]])
    assert graph.nodes.index(pool) == 0
    assert pool not in graph.nodes[1:]
    pool.set_strides([1])
    assert pool.shape == ["N", 1, 3]
    assert pickle.loads(pickle.dumps(pool)).shape == copy.deepcopy(graph).nodes[0].shape == pool.shape
    with pytest.raises(AttributeError, match="get_kernal"):
        pool.get_kernal()


def test_it_is_an_argument_of_ops_layers_and_graphs():
    x, pool = pooled()
    y = og.parameter("y", "float32", ["N", 1, 2])
    outputs = [ops.Concat(axis=2)(pool, pool), nn.AvgPool1D(2)(pool), og.Graph([y], [-y])(pool)]
    outputs.append(ops.v1.AvgPool(pool, kernel=[2]))
    assert [array.ravel().tolist() for array in run(og.Graph([x], outputs))] == [[3, 8, 3, 8], [5.5], [-3, -8], [5.5]]


def test_a_graph_is_edited_through_it():
    x, pool = pooled()
    graph = og.Graph([x], [-pool])
    graph.rename(pool, "pooled")
    assert og.evaluate(graph, {"x": DATA}, outputs=[pool])["pooled"].tolist() == MAXIMA.tolist()
    assert graph.extract([x], [pool]).outputs[0].name == graph.extract([pool], graph.outputs).inputs[0].name == "pooled"
    graph.add_output(pool)
    graph.remove_output(pool)
    graph.replace(pool, pool + 1)
    assert run(graph)[0].tolist() == (-MAXIMA - 1).tolist()
    graph.replace(pool, ops.v1.AvgPool(x, strides=[2], kernel=[2]))
    assert run(graph)[0].tolist() == (-MEANS - 1).tolist()


def test_a_decomposition_may_return_it():
    class Halve(og.Op):
        def decompose(self, x):
            return ops.v1.MaxPool(x, strides=[2], kernel=[2])

    x, _ = pooled()
    assert run(og.Graph([x], [Halve()(x)]))[0].tolist() == MAXIMA.tolist()


def test_it_is_found_among_values():
    x, pool = pooled()
    graph = og.Graph([x], [-pool, pool])
    assert pool in graph.outputs and pool in graph.outputs[0].node.inputs and graph.outputs[1] in [pool]
    assert graph.outputs.index(pool) == 1 and pool not in graph.inputs
    assert pool != graph.outputs[0] and bool(pool != graph.outputs[1]) is False
    assert ops.v1.MaxPool() not in [pool, x]


@pytest.mark.parametrize(
    "make",
    [
        lambda x: ops.v8.MaxPool(x, strides=[2], kernel=[2]),
        lambda x: ops.v14.MaxPool(x, strides=[2], kernel=[2]),
        lambda x: ops.v8.AdaptiveMaxPool(x, [2]),
    ],
)
def test_a_node_with_two_outputs_asks_for_one_of_them(make):
    x, _ = pooled()
    pool = make(x)
    operators = [lambda: pool + 1, lambda: 2 * pool, lambda: MAXIMA - pool, lambda: pool * pool, lambda: pool > 0]
    for mistake in (
        *operators,
        lambda: -pool,
        lambda: pool[1],
        lambda: list(pool),
        lambda: pool.shape,
        lambda: pool.sum(),
    ):
        with pytest.raises(og.errors.InputTypeError, match=r"has 2 outputs; choose one, as in node.outputs\[0\]"):
            mistake()
    assert not hasattr(pool, "shape") and len(copy.deepcopy(pool).outputs) == 2
    outputs = [ops.Neg()(pool), pool - 2 * pool.outputs[0]]
    assert [array.tolist() for array in run(og.Graph([x], outputs))] == [(-MAXIMA).tolist()] * 2


def test_a_pattern_takes_the_class_of_any_such_node():
    x, pool = pooled()
    nodes = [pool, ops.v8.AdaptiveAvgPool(x, [2]), ops.v8.AdaptiveMaxPool(x, [2])]
    graph = og.Graph([x], [node.outputs[0] for node in nodes])
    for node in nodes:
        (match,) = og.passes.find_matches(graph, og.passes.Pattern(type(node)))
        assert match.node is node
