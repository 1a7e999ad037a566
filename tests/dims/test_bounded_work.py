"""Tests that the time and memory spent on a node do not grow with its attributes' values or its tensors' sizes."""

import functools
import operator
import tracemalloc

import pytest

import opgraph as og
from opgraph import ops
from tests.support import count_calls, parse

LAYER_NORM = """(float[2,500000000] x) => (y) <float two={2}, float e={0.001}> {
    m = ReduceMean<axes=[-1]>(x)  c = Sub(x, m)  p = Pow(c, two)  v = ReduceMean<axes=[-1]>(p)
    s = Add(v, e)  d = Sqrt(s)  y = Div(c, d) }"""
# Each model is tiny, but a careless kernel or rewrite would allocate gigabytes for it.
HUGE = {
    "pads that cancel": "() => (y) <int64[2] k={1,2}, int64[2] p={-900000000,900000000}> { y = Pad(k, p) }",
    "a window": """() => (y) <float[1,1,2] k={1,2}> {
        y = MaxPool<kernel_shape=[900000000], pads=[899999998,0]>(k) }""",
    "a neighbourhood": "() => (y) <float[1,2,1,1] k={1,2}> { y = LRN<size=900000001>(k) }",
    "an empty result": '() => (y) <float[1,1] k={1}, int64[2] n={900000000,0}> { y = Resize(k, "", "", n) }',
    "a normalised axis": LAYER_NORM,
}


@pytest.mark.parametrize("name", HUGE)
def test_memory_stays_small(name):
    graph = og.load(parse(HUGE[name], 17))
    tracemalloc.start()
    try:
        og.simplify(graph)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50 << 20 and graph.outputs[0].shape.is_static


@pytest.mark.parametrize("ask", [og.infer_shapes, lambda graph: og.cost(graph).activation_bytes])
def test_work_grows_no_faster_than_the_symbols(ask, request):
    def calls(count):
        """Return the work of the query on a sum of `count` inputs, each with a symbol of its own."""
        # The end of the test's id keeps the symbols of the two cases apart, so that neither finds cached results.
        prefix = request.node.name[-3:-1]
        inputs = [og.parameter(f"x{index}", "float32", [f"{prefix}{count}_{index}"]) for index in range(count)]
        return count_calls(lambda: ask(og.Graph(inputs, [functools.reduce(operator.add, inputs)])))

    calls(3)  # The first call also counts the lazy imports.
    assert calls(60) < 6 * calls(20)


@pytest.mark.parametrize("op", [ops.Min(), ops.Max()])
def test_an_extreme_of_many_sizes_is_unknown(op):
    inputs = [og.parameter(f"x{index}", "float32", [f"S{index}"]) for index in range(40)]
    sizes = [ops.Shape()(x) for x in inputs]
    few, many = (ops.ConstantOfShape()(functools.reduce(op, sizes[:count])).shape[0] for count in (16, 40))
    assert few.is_known and not many.is_known


def test_an_empty_tensor_that_numpy_cannot_hold():
    graph = og.load(parse(f"() => (y) <int64[2] s = {{0, {2**62}}}> {{ z = ConstantOfShape(s) y = Neg(z) }}"))
    og.simplify(graph)
    assert graph.outputs[0].shape == [0, 2**62]
