"""An `AxisTracker` follows an axis forward through a graph, and says where it stops."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from opgraph.analysis.axis_flow import AxisFlow, AxisTracker
from opgraph.graph.axes import FactorKind
from opgraph.graph.sub_axes import SubAxis


def follow_columns(function):
    """Return the tracks that the 8 columns of a `[3, 8]` input have in a function's result, and the stops."""
    x = og.parameter("x", "float32", [3, 8])
    flow = AxisFlow(og.Graph([x], [function(x)]), {})
    tracker = AxisTracker(flow)
    tracker.seed(flow.inputs["x"], SubAxis(1, 1, 8), "T")
    tracker.run()
    tracks = [track for axis in tracker.tracks.get(flow.outputs[0], ()) for track in axis]
    return tracks, [(stop.step.op.name, stop.passage.kind) for stop in tracker.stops]


@pytest.mark.parametrize(
    "function, parts",
    [
        (lambda x: x.transpose(1, 0), [(0, 1, 8)]),
        (lambda x: x[:, ::2], [(1, 1, 4)]),
        (lambda x: ops.Reshape()(x[:, ::2], [6, 2]), [(0, 3, 2), (1, 1, 2)]),
        (lambda x: ops.Softmax(axis=1)(x) + x, [(1, 1, 8)]),
        (lambda x: ops.CumSum()(x, 1), [(1, 1, 8)]),
        (lambda x: x.transpose(1, 0) @ x, [(0, 1, 8), (1, 1, 8)]),
        (lambda x: x + ops.Reshape()(ops.Reshape()(x, [3, 2, 4]), [3, 8]), [(1, 1, 2), (1, 2, 4)]),
    ],
)
def test_a_track_keeps_its_payload(function, parts):
    assert follow_columns(function) == ([(part, "T") for part in parts], [])


def test_a_track_ends_in_a_reduction():
    assert follow_columns(lambda x: x @ np.ones((8, 5), "f")) == ([], [("MatMul", FactorKind.REDUCTION)])


def test_a_track_loses_its_order_where_a_reshape_cuts_it_unevenly():
    tracks, stops = follow_columns(lambda x: ops.Reshape()(x, [4, 6]))
    assert tracks == [((0, 1, 4), None), ((1, 1, 6), None)]
    assert stops == [("Reshape", FactorKind.OPAQUE)]


def test_positions_that_are_read_whole_may_turn_up_on_a_new_axis():
    tracks, stops = follow_columns(lambda x: ops.Gather(axis=1)(x, [5, 0, 2, 2]))
    assert tracks == [((1, 1, 4), None)]
    assert stops == [("Gather", FactorKind.OPAQUE)]
