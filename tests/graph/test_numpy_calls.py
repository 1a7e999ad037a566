"""numpy's functions on a value give what they give on an array, or are refused."""

import re

import numpy as np
import pytest

import opgraph as og
from opgraph import errors, ops
from tests.support import needs

needs_numpy_2 = needs(np, "2.1", "this call")
ARRAY = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture
def x():
    return og.parameter("x", "float32", ARRAY.shape)


@pytest.mark.parametrize(
    "call",
    [
        "np.reshape(x, (4, -1))",
        pytest.param("np.reshape(x, shape=24, order='C', copy=True)", marks=needs_numpy_2),
        "np.reshape(x, 24, order='C')",
        "np.transpose(x)",
        pytest.param("np.permute_dims(a=x, axes=(1, -1, 0))", marks=needs_numpy_2),
        pytest.param("np.matrix_transpose(x)", marks=needs_numpy_2),
        pytest.param("np.linalg.matrix_transpose(x)", marks=needs_numpy_2),
        pytest.param("np.astype(x, np.int32, copy=False)", marks=needs_numpy_2),
        "np.sum(x, 1, np.float64, None, True)",
        "np.mean(x, axis=(0, 2))",
        "np.amax(x, 0)",
        "np.min(x, keepdims=True)",
        "np.sum(x == x)",
        "np.reshape(x, (np.shape(x)[0], np.ndim(x), -1))",
    ],
)
def test_a_function_with_a_method_agrees_with_numpy(call, x):
    graph = og.Graph([x], [eval(call, {"np": np, "x": x})])
    (result,) = og.evaluate(graph, {"x": ARRAY}).values()
    np.testing.assert_array_equal(result, eval(call, {"np": np, "x": ARRAY}), strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("np.dot(x, x)", "numpy.dot cannot take <Value x"),
        ("np.size(x)", "numpy.size cannot take"),
        ("np.concatenate([np.ones(2), x])", "numpy.concatenate cannot take"),
        ("np.linalg.norm(x)", "numpy.linalg.norm cannot take"),
        ("np.sum(np.ones(2), out=x)", "only as its first argument"),
        ("np.asarray(x)", "not an array"),
        ("np.array([x, x], 'float32')", "not an array"),
        ("np.reshape(x, -1, order='F')", "reshape has no keyword 'order'"),
        ("np.max(x, initial=0)", "max has no keyword 'initial'"),
        ("np.size(ops.v8.MaxPool(x, [1], [1], kernel=[2]))", "has 2 outputs"),
        ("np.asarray(ops.v8.MaxPool(x, [1], [1], kernel=[2]))", "has 2 outputs"),
        ("x.sum(dim=1)", "sum has no keyword 'dim'; write x.sum(axis=1)"),
        ("x.mean(dim=(0, 1), keepdim=True)", "write x.mean(axis=(0, 1), keepdims=True)"),
        ("x.max(1, keepdim=True)", "write x.max(axis, keepdims=True)"),
        ("x.transpose(dim0=0, dim1=1)", "write x.transpose(axes)"),
    ],
)
def test_anything_else_is_refused(call, message, x):
    with pytest.raises(og.OpgraphError, match=re.escape(message)):
        eval(call, {"np": np, "ops": ops, "x": x})


def test_an_array_of_objects_holds_values(x):
    assert np.array([x, x + 1], dtype=object)[0] is x


def test_a_value_of_unknown_rank_is_not_taken_for_a_list():
    x = og.parameter("x")
    with pytest.raises(errors.ArgumentTypeError, match="inputs must be a list"):
        og.Graph(x, [x])
