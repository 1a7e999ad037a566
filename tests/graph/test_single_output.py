"""A node of nGraph's with one output serves wherever that output does."""

import copy
import pickle

import numpy as np
import pytest

import opgraph as og
from opgraph import nn, ops

DATA = np.array([[[1, 3, 8, 2]]], np.float32)
MAXIMA, MEANS = np.array([[[3, 8]]], np.float32), np.array([[[2, 5]]], np.float32)
CLASSES = [(ops.v1.MaxPool, MAXIMA), (ops.v1.AvgPool, MEANS), (ops.v14.AvgPool, MEANS), (ops.v16.AvgPool, MEANS)]


def pooled(node_class=ops.v1.MaxPool):
    x = og.parameter("x", "float32", ["N", 1, 4])
    return x, node_class(x, strides=[2], kernel=[2])


def run(graph):
    return list(og.evaluate(graph, {"x": DATA}).values())


@pytest.mark.parametrize(("node_class", "expected"), CLASSES)
def test_operators_and_methods_agree_with_numpy(node_class, expected):
    def expressions(y):
        ones = np.ones(2, np.float32)
        arithmetic = [y, y + 1, 2 - y, y * y, ones / y, -y, y**2, y @ ones, y // 2]
        comparisons = [y > 2, y == 3, y != 3, y == y, y != y + 1]
        return [*arithmetic, *comparisons, y.T, y[0, :, 1:], y.reshape(-1), y.astype("int32")]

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
