"""The types that are read in bulk, as for saving, are those that each value reports by itself."""

import pytest

import opgraph as og
from opgraph.graph.inference.reporting import reported_types
from opgraph.graph.value import type_or_none
from tests.support import parse

MODELS = {
    "a later node settles a broadcast": """(float[N] x, float[M] y) => (float[?, ?] z) <int64[1] zero = {0}> {
        a = Add(x, y)  b = Relu(a)  s = Shape(b)  u = Unsqueeze(x, zero)  v = Unsqueeze(y, zero)
        z = Concat <axis = 0> (u, v) }""",
    "one user fixes an anonymous size": """(float[N] x, int64[1] n, float[3, 2] w) => (float[?] z, float[?] r) {
        a = ConstantOfShape(n)  b = Relu(a)  z = MatMul(b, w)  r = Neg(a) }""",
    "sizes depend on data": """(float[N] x) => (int64[1, found] z) {
        a = NonZero(x)  b = Neg(x)  c = NonZero(b)  d = Abs(a)  z = Abs(c) }""",
    "a branch fails": """(float[2] x, float[3] y, bool c) => (float[?] z) {
        z = If <then_branch = t () => (float[?] p) { q = Add(x, y)  p = Neg(q) },
                else_branch = e () => (float[?] r) { s = Neg(x)  r = Neg(s) }> (c) }""",
    "a node fails": "(float[2] x, float[3] y) => (float[?] z) { a = Neg(x)  b = Add(a, y)  z = Neg(b) }",
}


def values_of(graph):
    return [value for node in graph.nodes for value in node.outputs]


def as_saved(value_type):
    if value_type is None:
        return None
    dims = value_type.known_dims
    return value_type.dtype, None if dims is None else [str(dim) if dim.is_known else "?" for dim in dims]


@pytest.mark.parametrize("name", MODELS)
def test_types_in_bulk_are_those_of_the_values(name):
    model = parse(MODELS[name])
    for first, second in zip(og.load(model).walk(), og.load(model).walk(), strict=True):
        in_bulk = reported_types(first, values_of(first))
        assert list(map(as_saved, in_bulk)) == [as_saved(type_or_none(value)) for value in values_of(second)]
