"""The poolings of opset 1 of nGraph, the graph library of OpenVINO, with its constructors, getters and setters.

`MaxPool` has one output, and neither pooling has dilations.

Unlike `ops.MaxPool`, these are classes of nodes, so the constructor takes the input. `opgraph.ops.pooling.ngraph`
defines them.
"""

from opgraph.ops.pooling import PadType, RoundingType
from opgraph.ops.pooling.ngraph import AvgPoolV1, MaxPoolV1

__all__ = ["AvgPool", "MaxPool", "PadType", "RoundingType"]

AvgPool = AvgPoolV1
MaxPool = MaxPoolV1
