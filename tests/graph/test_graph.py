"""Tests building, printing, copying and running a graph, including very large graphs and several threads."""

import copy
import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opgraph as og
from opgraph import errors, ops
from tests.support import assert_same, run_ort

ROW = np.float32([[1, -2, 3]])


def small_graph():
    """Return a graph of a few nodes from "x" to "y", with a value named "hidden" in the middle."""
    x = og.parameter("x", "float32", ["N", 3])
    hidden = ops.Relu()(x * 2 - 1)
    y = hidden @ np.ones((3, 2), "f") / 2
    hidden.name, y.name = "hidden", "y"
    return og.Graph([x], [y])


def test_operators_and_text():
    graph = small_graph()
    assert og.evaluate(graph, {"x": ROW})["y"].tolist() == [[3, 3]]
    assert "%hidden: float32[N, 3] = Relu(%sub_0)" in str(graph)
    with pytest.raises(errors.InputTypeError):
        og.parameter("n", "int64", [1]) * 0.5


def test_broadcasting_does_not_guess():
    y = og.parameter("a", "float32", ["N"]) + og.parameter("b", "float32", ["M"])
    assert [y.shape.evaluate({"N": n, "M": m}) for n, m in ((1, 5), (5, 1), (1, 0))] == [(5,), (5,), (0,)]
    assert y.node.conditions[0].evaluate({"N": 2, "M": 3}) is False


def test_replace_clone_and_extract():
    graph = small_graph()
    clone, hidden = graph.clone(), graph.value("hidden")
    graph.replace(hidden, ops.Concat(axis=0)(hidden, hidden))
    assert graph.outputs[0].shape == ["2*N", 2] and clone.outputs[0].shape == ["N", 2]
    graph.replace(graph.outputs[0].node, ops.Neg()(hidden).node)
    assert og.evaluate(graph, {"x": ROW})["y"].tolist() == [[-1, 0, -5]]
    assert [node.op.name for node, _ in hidden.uses] == ["Neg"]
    part = clone.extract(["hidden"], ["y"])
    assert part.inputs[0].shape == ["N", 3] and og.evaluate(part, {"hidden": ROW})["y"].tolist() == [[1, 1]]
    assert [value.name for value in clone.extract([], ["y"]).inputs] == ["x"]


def test_captures_are_uses():
    x, flag = og.parameter("x", "float32", ["N", 3]), og.parameter("flag", "bool", [])
    doubled = x * 2
    branches = og.Graph([], [doubled + 1], captures=[doubled]), og.Graph([], [-x], captures=[x])
    y = ops.If(then_branch=branches[0], else_branch=branches[1])(flag)
    graph = og.Graph([x, flag], [y])
    assert doubled.uses == [(y.node, 1)] and y.shape == ["N", 3]
    graph.replace(doubled, x * 3)
    for variant in graph, graph.clone(), pickle.loads(pickle.dumps(graph)):
        feed = {"x": ROW, "flag": np.array(True)}
        assert_same(og.evaluate(variant, feed), [ROW * 3 + 1])
        assert_same(run_ort(variant, feed), [ROW * 3 + 1])
    with pytest.raises(errors.GraphError, match="needs 'x'"):
        og.Graph([], [x + 1])


def test_a_visitor_reads_and_writes_attributes_by_their_type():
    class Doubler(og.AttributeVisitor):
        """Doubles the attributes that are lists of integers, and records the names of the others."""

        def __init__(self):
            self.others = []

        def on_ints(self, name, value):
            return [2 * item for item in value]

        def on_attribute(self, name, value):
            self.others.append(name)

    y, visitor = ops.AvgPool(kernel=[1], strides=[2])(og.parameter("x", "float32", [1, 1, 16])), Doubler()
    y.node.visit_attributes(visitor)
    assert y.node.op == ops.AvgPool(kernel=(2,), strides=(4,))
    assert y.shape == [1, 1, 4]
    assert "exclude_pad" in visitor.others
    with pytest.raises(AttributeError):
        y.node.op.kernel = (3,)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"a": ROW}, "'b' is missing"),
        ({"a": ROW, "b": ROW[0]}, "N is 1 in input 'a'"),
        ({"a": ROW[0], "b": ROW[0]}, r"must have shape \[N, 3\]"),
        ({"a": ROW.astype("d"), "b": [1.0]}, "float32, found float64"),
        ({"aa": ROW}, "did you mean 'a'"),
    ],
)
def test_the_evaluator_checks_its_inputs(feed, message):
    inputs = og.parameter("a", "float32", ["N", 3]), og.parameter("b", "float32", ["N"])
    with pytest.raises(og.OpgraphError, match=message):
        og.evaluate(og.Graph(inputs, inputs), feed)


def test_a_long_chain_survives_pickle_and_copy():
    y = x = og.parameter("x", "float32", ["N"])
    for op in [ops.Neg()] * 20_000:
        y = op(y)
    graph = copy.deepcopy(pickle.loads(pickle.dumps(og.Graph([x], [y]))))
    assert len(graph.nodes) == 20_000 and graph.outputs[0].shape == ["N"]


def valid_sizes_of_a_pooling(number):
    """Build, export, load and simplify a pooling of kernel size `number + 1`, and return its valid sizes as text."""
    x = og.parameter("x", "float32", [1, 1, f"L{number}"])
    y = ops.Identity()(ops.MaxPool(kernel=[number + 1], strides=[2])(x))
    graph = og.load(og.to_onnx(og.Graph([x], [y])))
    og.simplify(graph)
    return str(og.valid_sizes(graph))


def test_separate_graphs_work_from_separate_threads():
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(valid_sizes_of_a_pooling, range(200))) == [f"L{n} >= {n + 1}" for n in range(200)]


def test_caches_stay_bounded():
    def objects_after(numbers):
        for number in numbers:
            ops.Flatten()(og.parameter("x", "float32", [1, 2, f"S{number}"]))
        gc.collect()
        return len(gc.get_objects())

    full = objects_after(range(9000))
    assert objects_after(range(9000, 9000 + 8192)) < 1.1 * full


def test_peak_memory_is_what_the_evaluator_holds():
    x = og.parameter("x", "float32", ["N", 256])
    y = long_lived = ops.Tanh()(x)
    for _ in range(20):
        y = ops.Reshape()(ops.Neg()(y), [-1, 256])
    graph = og.Graph([x], [ops.ReduceSum()(ops.Concat(axis=1)(y, long_lived))])
    tracemalloc.start()
    og.evaluate(graph, {"x": np.ones((4096, 256), "f")})
    measured = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert og.cost(graph).at({"N": 4096})["peak_bytes"] == 5 * 2**22 == pytest.approx(measured, rel=0.02)


def test_a_wide_node_has_each_input_replaced():
    x = og.parameter("x", "float32", [1])
    parts = [-x if index % 2 else -og.constant([float(index)]) for index in range(8000)]
    graph = og.Graph([x], [ops.Concat(axis=0)(*parts)])
    og.simplify(graph)
    (result,) = og.evaluate(graph, {"x": [7]}).values()
    assert result.tolist() == [-7 if index % 2 else -index for index in range(8000)]


def test_nesting_is_limited():
    flag = y = og.parameter("flag", "bool", [])
    with pytest.raises(errors.LimitError, match="limit of 30"):
        for _ in range(40):
            branches = (og.Graph([], [value], captures=[flag]) for value in (y, ops.Not()(flag)))
            y = ops.If(then_branch=next(branches), else_branch=next(branches))(flag)


def test_uses_stay_right_as_they_grow_many_and_few_again():
    x = og.parameter("x", "float32", [2])
    results = [ops.LeakyRelu(alpha=alpha)(x) for alpha in range(20)]
    graph = og.Graph([x], results)
    for count in range(20, 1, -1):
        assert x.uses == [(result.node, 0) for result in results[:count]]
        assert not x.has_one_user
        graph.remove_output(results[count - 1])
    assert x.has_one_user


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_cycle_collector_is_left_as_it_was_found(is_enabled):
    x = og.parameter("x", "float32", [2])
    (gc.enable if is_enabled else gc.disable)()
    try:
        og.infer_shapes(og.load(og.to_onnx(og.Graph([x], [-x]))))
        with pytest.raises(og.OpgraphError):
            og.Graph([], [-x])
        assert gc.isenabled() is is_enabled
    finally:
        gc.enable()
