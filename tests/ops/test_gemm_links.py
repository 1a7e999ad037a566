"""Gemm's axis links, for the ranks of `a` that ONNX does not have, against what its result really depends on."""

import itertools

import numpy as np
import pytest

import opgraph as og
from opgraph.graph.axis_map import axis_map


@pytest.mark.parametrize(("rank", "trans_a", "trans_b"), list(itertools.product([1, 2, 3, 4], [0, 1], [0, 1])))
def test_a_linked_position_changes_only_that_position_of_the_output(rank, trans_a, trans_b):
    op = og.ops.Gemm(trans_a=trans_a, trans_b=trans_b)
    arrays = [np.ones([3] * rank, np.float32), np.ones([3, 3], np.float32), np.ones([3], np.float32)]
    result = op.compute(*arrays)
    links = axis_map(op, [og.Tensor(array).type for array in arrays], [og.Tensor(result).type]).links
    assert {link.output_axis for link in links} == set(range(rank))
    for link in links:
        changed_arrays = [array.copy() for array in arrays]
        np.moveaxis(changed_arrays[link.input], link.axis, 0)[1] += 1
        changed_positions = np.nonzero(op.compute(*changed_arrays) != result)[link.output_axis]
        assert set(changed_positions) == {1}
