"""`valid_sizes` with a condition, against running the model at every size."""

import numpy as np
import pytest
import sympy

import opgraph as og
from opgraph import ops
from opgraph.errors import UsageError
from tests.support import parse, session


def pooling(name="y", shape=(1, 1, "H", "W")):
    x = og.parameter("x", "float32", shape)
    y = ops.MaxPool(kernel=[3, 3], strides=[4, 2])(ops.SpaceToDepth(blocksize=2)(x))
    y.name = name
    return og.Graph([x], [y])


@pytest.fixture(scope="module")
def output_shapes():
    """The shape that ONNX Runtime gives, for each size at which the model runs and its windows fit."""
    run = session(og.to_onnx(pooling())).run
    sizes = [(h, w) for h in range(6, 41, 2) for w in range(6, 21, 2)]
    return {size: run(None, {"x": np.zeros((1, 1, *size), np.float32)})[0].shape for size in sizes}


@pytest.mark.parametrize(
    ("where", "holds"),
    [
        ("y[2] == 3", lambda y, h, w: y[2] == 3),
        ("y[-1]*y[-2] == 6", lambda y, h, w: y[2] * y[3] == 6),
        (["y.shape[2] != 2", "x[3] < H//2"], lambda y, h, w: y[2] != 2 and w < h // 2),
        ("y[2] in (1, 4) or 'y'[3] > 3", lambda y, h, w: y[2] in (1, 4) or y[3] > 3),
        (sympy.Eq(sympy.Symbol("H"), 2 * sympy.Symbol("W")), lambda y, h, w: h == 2 * w),
    ],
)
def test_the_sizes_are_exactly_those_that_work(output_shapes, where, holds):
    graph = pooling()
    sizes = og.valid_sizes(graph, where=where)
    expected = {(h, w) for (h, w), shape in output_shapes.items() if holds(shape, h, w)}
    grid = [(h, w) for h in range(6, 41) for w in range(6, 21)]
    assert {(h, w) for h, w in grid if sizes.accepts({"H": h, "W": w})} == expected
    assert not sizes.is_empty and sizes.examples()
    for suggestion in (*sizes.examples(), sizes.nearest({"H": 9, "W": 9}), sizes.recommended({"H": 9, "W": 9})):
        assert sizes.accepts(suggestion)

    namespace = {}
    exec(og.analysis.shape_code(graph, "python", where), namespace)
    for h, w in output_shapes.keys() - expected:
        with pytest.raises(ValueError, match="needs"):
            namespace["output_shapes"](H=h, W=w)
    assert all(namespace["output_shapes"](H=h, W=w)["y"] == output_shapes[h, w] for h, w in expected)


@pytest.mark.parametrize("name", ["/a/b.c/Conv_output_0", "317", "out:0", "a-b", "x[0]", "a b", "H", "in"])
def test_a_tensor_may_have_any_name(name):
    rules = og.valid_sizes(pooling(name), where=f"2*{name}[2]==6").rules
    assert str(rules[0]) == "H % 2 == 0, 22 <= H <= 28"


def test_a_condition_on_the_shapes_of_a_model_without_names():
    graph = pooling(shape=(1, 1, None, None))
    sizes = og.valid_sizes(graph, where=og.dims.equal(graph.inputs[0].shape[2], 22))
    assert str(sizes.rules[0]) == "x_2 == 22"


def test_a_large_size_is_solved():
    assert str(og.valid_sizes(pooling(), where="y[2] == 1000000").rules[0]).endswith("7999998 <= H <= 8000004")


@pytest.mark.parametrize("where", ["H == 7", "y[1] == 5", "H > W and W > H", "H == W and H % 4 == 0 and W % 4 == 2"])
def test_no_such_size(where):
    sizes = og.valid_sizes(pooling(), where=where)
    assert sizes.is_empty and str(sizes) == f"there is no size at which the model runs and {where}"
    assert sizes.accepts({}) is False and sizes.accepts({"H": 8, "W": 8}) is False
    assert (sizes.examples(), sizes.nearest({"H": 8}), sizes.neighbours({"H": 8}, "H")) == ([], None, (None, None))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("found[1] == 2", "depends on the data"),
        ("declared[0] == 2", "not known"),
        ("x[2] == 2", "no such axis"),
        ("/found[0] == 2", "no tensor named '/found'"),
        ("K == 2", "depends on the data"),
        ("x == 2", r"as in x\[0\]"),
        ("Q == 2", "no symbol named 'Q'"),
        (False, "expected a condition"),
    ],
)
def test_what_the_sizes_cannot_decide_is_refused(where, message):
    text = "(float[N, 3] x) => (int64[2, K] found, float[N] declared) { found = NonZero(x) declared = my.Op(x) }"
    with pytest.raises(UsageError, match=message):
        og.valid_sizes(og.load(parse(text, domains=', "my" : 1')), where=where)
