"""Tests `Graph.extract`: what it works out by itself, and cuts inside branches and bodies."""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import errors
from tests.support import assert_same, parse, run_ort

CHAIN = """(float[2] x, float[2] z, float[2] d) => (float[2] y) <float[2] d = {1, 2}> {
    [act] a = Tanh(x) [parts] p, q = Split <num_outputs = 2> (a) b = Mul(a, d) y = Add(b, z) }"""
NESTED = """(float[2] x, bool c, bool k, int64 n) => (float[2] y, float[2] total) {
    h = Exp(x)
    y = If(c) <
        then_branch = t () => (float[2] out) {
            t = Neg(h)
            out = If(k) <then_branch = u () => (float[2] deep) { deep = Add(t, h) },
                         else_branch = v () => (float[2] other) { other = Abs(t) }> },
        else_branch = e () => (float[2] out) { out = Sqrt(h) }>
    total = Loop(n, , x) <body = b (int64 i, bool go, float[2] s) => (bool more, float[2] sum) {
        more = Identity(go) step = Mul(h, h) sum = Add(s, step) }> }"""
X = np.float32([0.5, -1])


def interface(graph):
    return "".join(value.name for value in graph.inputs), "".join(value.name for value in graph.outputs)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ("xzd", "y")),
        ({"outputs": "a"}, ("x", "a")),
        ({"outputs": ["act", "a"]}, ("x", "a")),
        ({"inputs": "b"}, ("bz", "y")),
        ({"inputs": ["z", "act"]}, ("zad", "y")),
        ({"inputs": ["x", "z"], "outputs": ["a"]}, ("xz", "a")),
        ({"inputs": "a", "outputs": "a"}, ("a", "a")),
        ({"inputs": "p", "outputs": ["p", "q"]}, ("px", "pq")),
    ],
)
def test_the_interface_is_completed(arguments, expected):
    part = og.load(parse(CHAIN)).extract(**arguments)
    assert interface(part) == expected
    onnx.checker.check_model(og.to_onnx(part), full_check=True)


def test_values_and_nodes_stand_for_tensors():
    graph = og.load(parse(CHAIN))
    assert interface(graph.extract(graph.value("a"), graph.value("p").node)) == ("a", "pq")
    assert_same(run_ort(graph.extract(graph.value("a")), {"a": X, "z": X}), [X * np.float32([1, 2]) + X])


@pytest.mark.parametrize(
    ("inputs", "outputs", "feed", "expected"),
    [
        ([], "deep", {"x": X}, 0 * X),
        ([], "other", {"x": X}, np.exp(X)),
        (["t"], "deep", {"t": X, "x": X}, X + np.exp(X)),
        (["h"], "t", {"h": X}, -X),
        ([], "step", {"x": X}, np.exp(2 * X)),
        (["s"], "sum", {"s": X, "x": X}, X + np.exp(2 * X)),
    ],
)
def test_a_tensor_in_a_subgraph_can_be_an_output(inputs, outputs, feed, expected):
    part = og.load(parse(NESTED)).extract(inputs, outputs)
    part.verify()
    assert interface(part) == ("".join(feed), outputs)
    assert_same(run_ort(part, feed), [expected])


def test_a_name_that_both_branches_have_means_the_one_that_runs():
    graph = og.load(parse(NESTED))
    graph.bind({"c": False})
    assert_same(run_ort(graph.extract(outputs="out"), {"x": X}), [np.exp(X / 2)])


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (CHAIN, ("b", "a"), "cannot cut at 'b': no output needs it"),
        (CHAIN, (["a", "b"],), "cannot cut at 'a'"),
        (CHAIN, ([], "parts"), "choose among 'p', 'q'"),
        (CHAIN, ([], "bb"), "did you mean 'b'"),
        (CHAIN, ([], ""), "no tensor named ''"),
        (CHAIN, ([], 3), r"outputs must be .*found the int 3; write graph.extract\("),
        (CHAIN, ([["a"]],), "found a list in it"),
        (CHAIN, (og.parameter("w"),), "not part of the graph"),
        (NESTED, ("t",), "'t' lies inside If"),
        (NESTED, ("t", ["deep", "y"]), "'t' lies inside If"),
        (NESTED, ([], "sum"), "need 's', which Loop"),
        (NESTED, ([], "out"), "2 tensors in branches"),
    ],
)
def test_a_cut_that_cannot_be_made(text, arguments, message):
    with pytest.raises((errors.UsageError, errors.GraphError), match=message):
        og.load(parse(text)).extract(*arguments)
