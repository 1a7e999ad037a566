"""A fused op's decomposition is traced only when its conditions or cost are asked for, and the order has no effect."""

import itertools

import pytest

import opgraph as og
from opgraph.errors import ShapeError
from opgraph.formats.onnx.contrib.activations import BiasAdd
from tests.support import parse

MODEL = """(float[N, T, 320] x, float[320] bias, float[N, S, 320] skip) => (float[?, ?, ?] y, int64[?, ?] z) {
    y = com.microsoft.BiasAdd(x, bias, skip)
    z = NonZero(y)
}"""
QUESTIONS = {
    "types": lambda graph: [str(value.type) for value in graph.outputs],
    "conditions": lambda graph: [str(node.conditions) for node in graph.nodes],
    "sizes": lambda graph: str(og.valid_sizes(graph)),
    "cost": lambda graph: str(og.cost(graph).macs),
}


def load(text=MODEL):
    return og.load(parse(text, domains=', "com.microsoft": 1'))


def test_shapes_and_rewrites_do_not_trace_the_decomposition(monkeypatch):
    calls = []
    decompose = BiasAdd.decompose
    monkeypatch.setattr(BiasAdd, "decompose", lambda op, *inputs: calls.append(op) or decompose(op, *inputs))
    graph = load(MODEL.replace("NonZero", "Shape").replace("int64[?, ?]", "int64[3]"))
    og.infer_shapes(graph)
    og.simplify(graph)
    og.to_onnx(graph)
    assert not calls
    assert og.valid_sizes(graph).accepts({"N": 1, "T": 2, "S": 3}) is not True
    assert calls


def test_answers_do_not_depend_on_the_order_of_the_questions():
    expected = {name: ask(load()) for name, ask in QUESTIONS.items()}
    for order in itertools.permutations(QUESTIONS, 2):
        graph = load()
        assert [QUESTIONS[name](graph) for name in order] == [expected[name] for name in order]


def test_what_the_runtime_checks_is_still_an_error_at_once():
    model = "(float[N, 3] a, float[4, 5] b) => (float[?, ?] y) { y = com.microsoft.FusedMatMul(a, b) }"
    with pytest.raises(ShapeError, match="FusedMatMul"):
        og.infer_shapes(load(model))
