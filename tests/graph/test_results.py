"""Tests that the results of inference and analysis do not depend on earlier queries, and leak no files or graphs.

A hint is a type that the file declares, as opposed to one that is inferred.
"""

import gc
import itertools
import os
import weakref

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import errors, ops, passes
from tests.support import parse

# Only a hint gives the shape of `a` in this model, since its op is unknown.
UNKNOWN = """(float[N, 3] x) => (float[N, 3] y, int64[2, count] where) <float[N, 3] a> {
    a = my.Op(x) y = Relu(a) where = NonZero(x) }"""
# This template takes the nodes of a graph, which may call the local function Square.
CALLS = """(float[100, 100] big, float[2, 2] small) => (y, z) {{ {} }}
    <domain: "my", opset_import: ["": 18]> Square (a) => (b) {{ b = MatMul(a, a) }}"""
# Each of these reads something from a graph, and must not change it.
QUERIES = [
    lambda graph: [str(value.type) for node in graph.nodes for value in node.outputs],
    lambda graph: [list(map(str, node.conditions)) for node in graph.nodes],
    lambda graph: (str(og.valid_sizes(graph)), og.valid_sizes(graph).unknowns),
    lambda graph: str(og.cost(graph)),
    lambda graph: str(og.explain(graph, "y")),
    og.to_onnx,
    og.formats.to_dot,
    str,
]


def graph_with_unknown_op():
    """Return a freshly loaded graph of the model with an unknown op."""
    return og.load(parse(UNKNOWN, domains=', "my": 1'))


def test_no_query_changes_what_another_reports():
    for first, second in itertools.permutations(QUERIES, 2):
        graph = graph_with_unknown_op()
        first(graph)
        assert second(graph) == second(graph_with_unknown_op()) and graph.revision == 0


def test_results_with_and_without_hints_stand_side_by_side():
    graph = graph_with_unknown_op()
    with_hints, without_hints, y = graph.infer(), graph.infer(hints=False), graph.value("y")
    og.valid_sizes(graph)
    assert with_hints.type(y).shape == y.shape == ["N", 3] and without_hints.type(y).shape.rank is None


def test_a_custom_rule_sees_no_hint():
    seen = []
    graph = graph_with_unknown_op()

    @passes.rule(passes.Pattern(ops.Relu, "x"))
    def record_shapes(match):
        seen.append((match["x"].shape, (-match["x"]).shape))

    passes.Rewriter([record_shapes]).run(graph)
    assert [shape.rank for shape in seen[0]] == [None, None] and graph.value("a").shape == ["N", 3]


def test_data_dependent_sizes_get_the_same_names_whatever_was_queried_before():
    def build_and_edit(with_queries):
        """Build and edit a graph, and return the shapes of detached values, those of its outputs, and its export."""
        x = og.parameter("x", "float32", ["N"])
        nonzeros = [ops.NonZero()(x), ops.NonZero()(-x)]
        detached = [str(value.shape) for value in nonzeros]
        graph = og.Graph([x], nonzeros)
        if with_queries:
            str(graph), ops.NonZero()(x), og.valid_sizes(graph)
        graph.replace(nonzeros[0], ops.NonZero()(x * x))
        detached.append(str((-graph.outputs[0]).shape))
        return detached, [str(value.shape) for value in graph.outputs], og.to_onnx(graph)

    detached, named, _ = first = build_and_edit(False)
    assert build_and_edit(True) == build_and_edit(False) == first
    assert detached[0] != detached[1] and detached[2] == named[0] and named == ["[1, nonzero_0]", "[1, nonzero_1]"]


@pytest.mark.parametrize("order", [1, -1])
def test_each_call_of_a_function_costs_its_own_sizes(order):
    body = " ".join(["y = my.Square(big)", "z = my.Square(small)"][::order])
    graph = og.load(parse(CALLS.format(body), domains=', "my": 1'))
    assert og.cost(graph).macs == og.cost(graph.clone()).macs == 1_000_008


def test_an_answer_stays_when_its_graph_is_edited_later():
    x = og.parameter("x", "float32", ["N", 4])
    graph = og.Graph([x], [-x])
    cost = og.cost(graph)
    graph.assume({"N": 1})
    assert cost.at({"N": 10})["peak_bytes"] == 320 and cost.fit(320) == {"N": 10}


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="open files cannot be counted here")
def test_a_dropped_model_keeps_no_file_open(tmp_path):
    model = parse(CALLS.format("y = my.Square(big) z = Add(y, w)"), domains=', "my": 1')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((100, 100), "f"), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(20):
        graph = og.load(tmp_path / "m.onnx")
        og.infer_shapes(graph), og.cost(graph), og.valid_sizes(graph), og.to_onnx(graph), og.simplify(graph)
    del graph
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) == before


def test_a_graph_keeps_alive_neither_its_copies_nor_what_they_came_from():
    for survivor in 0, 1:
        x = og.parameter("x", "float32", ["N"])
        y = -x
        graphs = [og.Graph([x], [y]), og.Graph([x], [y])]
        dropped = weakref.ref(graphs.pop(1 - survivor))
        del x, y
        gc.collect()
        assert dropped() is None and graphs[0].outputs[0].shape == ["N"]


@pytest.mark.parametrize("order", [1, -1])
def test_one_name_is_one_symbol_with_all_its_bounds(order):
    sizes = [og.symbol("N", 1, 8), "N"][::order]
    a, b = [og.parameter(name, "float32", [size]) for name, size in zip("ab", sizes)]
    outputs = [a + b, ops.Concat(axis=0)(a, b), ops.Slice()(b, [0], [8]), ops.Slice()(a, [0], [8])]
    assert [str(value.shape) for value in outputs[:2]] == ["[N]", "[2*N]"] and not outputs[0].node.conditions
    graph = og.Graph([a, b], outputs)
    assert [value.shape for value in graph.outputs] == [["N"], ["2*N"], ["N"], ["N"]]
    assert graph.symbols == ("N",) and a.shape[0].bounds == b.shape[0].bounds == (1, 8)
    assert [og.valid_sizes(graph).accepts({"N": size}) for size in (0, 8, 9)] == [False, True, False]


def test_bounds_that_exclude_each_other_are_an_error():
    a, b = og.parameter("a", "float32", [og.symbol("N", 1, 8)]), og.parameter("b", "float32", ["M"])
    graph = og.Graph([a, b], [a, b])
    with pytest.raises(errors.GraphError, match="N is declared to be at least 9, and also at most 8"):
        graph.reshape({"b": [og.symbol("N", 9)]})
    assert graph.symbols == ("N", "M")
