"""An op's links and factors are completed to a description of all its axes."""

import opgraph as og
from opgraph import ops
from opgraph.graph.axes import FactorKind
from opgraph.graph.axis_map import axis_map


def described(value):
    node = value.node
    return axis_map(node.op, [x.tensor_type for x in node.inputs], [y.tensor_type for y in node.outputs])


def test_links_that_share_an_axis_are_one_factor():
    axes = described(og.parameter("a", "float32", ["N", 3]) + og.parameter("b", "float32", [3]))
    (factor,) = axes.factors_of_output(0, 1)
    assert factor.kind is FactorKind.POINTWISE
    assert [place[:2] for place in factor.inputs] == [(0, 1), (1, 0)]


def test_the_axes_of_a_reshape_are_products_of_factors():
    axes = described(ops.Reshape()(og.parameter("x", "float32", [5, 6, 4]), [10, 12]))
    assert [int(factor.size) for factor in axes.factors_of_input(0, 1)] == [2, 3]
    assert [int(factor.size) for factor in axes.factors_of_output(0, 1)] == [3, 4]


def test_shapes_without_a_common_factor_are_opaque():
    axes = described(ops.Reshape()(og.parameter("x", "float32", [2, 3, 7]), [3, 2, 7]))
    kinds = [factor.kind for axis in range(3) for factor in axes.factors_of_input(0, axis)]
    assert kinds == [FactorKind.OPAQUE, FactorKind.OPAQUE, FactorKind.POINTWISE]
