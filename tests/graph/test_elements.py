"""Tests the shortcuts by which inference finds the elements of small tensors without running a kernel."""

import itertools

import numpy as np
import pytest

import opgraph as og
from opgraph import ops

SIZES = {"A": 2, "B": 3, "C": 5}


def sizes_and_array():
    """Return a vector of four sizes, of which three are symbolic, and the array that it holds at `SIZES`."""
    return ops.Shape()(og.parameter("x", "float32", ["A", 7, "B", "C"])), np.array([2, 7, 3, 5])


def assert_elements(value, expected):
    assert value.type.static_shape == expected.shape
    assert [og.dim(item).evaluate(SIZES) if type(item) is not int else item for item in value.type.elements] == (
        expected.ravel().tolist()
    )


@pytest.mark.parametrize("indices", [0, -1, [3, -4, 3], [[1], [2]]])
def test_gather_from_a_vector(indices):
    sizes, array = sizes_and_array()
    assert_elements(ops.Gather()(sizes, indices), np.take(array, indices))


def test_slice_of_a_vector():
    sizes, array = sizes_and_array()
    for start, end, step in itertools.product([-4, -1, 0, 2, 9], [-9, -2, 0, 3, 9], [-2, -1, 1, 3]):
        assert_elements(ops.Slice()(sizes, [start], [end], [-1], [step]), array[start:end:step])


@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_matrices_are_joined_and_indexed_along_the_right_axis(axis):
    sizes, array = sizes_and_array()
    matrix, numbers = ops.Reshape()(sizes, [2, 2]), np.array([[10, 11], [12, 13]])
    assert_elements(ops.Concat(axis=axis)(matrix, numbers), np.concatenate([array.reshape(2, 2), numbers], axis))
    assert_elements(ops.Gather(axis=axis)(matrix, 1), np.take(array.reshape(2, 2), 1, axis))


@pytest.mark.parametrize("shape", [(), (1,), (4,), (1, 1), (2, 1), (2, 4), (0, 4)])
def test_elementwise_ops_broadcast_the_elements(shape):
    sizes, array = sizes_and_array()
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    assert_elements(sizes - numbers, array - numbers)


def test_a_custom_subclass_does_not_inherit_the_shortcut():
    class Reversing(ops.Concat):
        def compute(self, *inputs):
            return np.concatenate(inputs)[::-1]

    assert Reversing(axis=0)(np.array([1, 2]), np.array([3])).type.elements == (3, 2, 1)


def test_small_constants_share_a_type_only_if_they_are_equal():
    arrays = [np.zeros(2, "i4"), np.zeros(2, "f4"), np.zeros((), "i8"), np.zeros(1, "i8"), -np.zeros(2, "f4")]
    types = [og.Tensor(array).type for array in arrays]
    assert len(set(types)) == len(arrays)
    assert types == [og.Tensor(array).type for array in arrays]
    assert og.Tensor(np.arange(6).reshape(2, 3).T).type.elements == (0, 3, 1, 4, 2, 5)
