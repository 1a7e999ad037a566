"""An op's links and factors are completed to a description of all its axes."""

import opgraph as og
from opgraph import ops
from opgraph.graph.axes import FactorKind
from opgraph.graph.axis_map import axis_map
from opgraph.graph.sub_axes import SubAxis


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


def test_a_reshape_splits_a_part_in_both_directions():
    axes = described(ops.Reshape()(og.parameter("x", "float32", [5, 6, 4]), [10, 12]))
    assert [way.end for way in axes.forward(0, SubAxis(1, 1, 6))] == [(0, 5, 2), (1, 1, 3)]
    assert [way.end for way in axes.backward(0, SubAxis(1, 1, 12))] == [(1, 2, 3), (2, 1, 4)]


def test_a_symbolic_part_passes_a_reshape():
    n, t = og.dim("N"), og.dim("T")
    axes = described(ops.Reshape()(og.parameter("x", "float32", [n, t, 4]), [-1, 4]))
    (way,) = axes.forward(0, SubAxis(1, og.dim(1), t))
    assert (way.kind, way.end) == (FactorKind.POINTWISE, (0, n, t))


def test_a_window_takes_a_whole_axis_but_no_part_of_one():
    axes = described(ops.MaxPool(kernel=[2], strides=[2])(og.parameter("x", "float32", [1, 3, 8])))
    (whole,), (half,) = axes.forward(0, SubAxis(2, 1, 8)), axes.forward(0, SubAxis(2, 2, 4))
    assert (whole.kind, whole.end, whole.link.reach.stride) == (FactorKind.WINDOW, (2, 1, 4), 2)
    assert (half.tensor, half.end) == (0, None)


def test_an_axis_does_not_come_from_an_input_that_is_broadcast():
    axes = described(og.parameter("a", "float32", [2, 3]) + og.parameter("b", "float32", [1]))
    assert [(way.tensor, way.end) for way in axes.backward(0, SubAxis(1, 1, 3))] == [(0, (1, 1, 3)), (1, None)]


def test_the_outer_piece_of_a_part_passes_a_reshape_that_cuts_the_rest_unevenly():
    axes = described(ops.Reshape()(og.parameter("x", "float32", [12, 2]), [2, 4, 3]))
    ways = [(way.kind, way.start, way.end) for way in axes.forward(0, SubAxis(0, 1, 12))]
    assert ways == [(FactorKind.POINTWISE, (0, 1, 2), (0, 1, 2)), (FactorKind.OPAQUE, (0, 2, 6), None)]


def test_a_part_of_size_one_goes_to_an_axis_of_size_one():
    axes = described(ops.Reshape()(og.parameter("x", "float32", [2, 2, 1, 3]), [4, 1, 3]))
    assert [way.end for way in axes.forward(0, SubAxis(2, 1, 1))] == [(1, 1, 1)]
