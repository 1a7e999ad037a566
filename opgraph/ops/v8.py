"""The poolings of opset 8 of nGraph, the graph library of OpenVINO, with its constructors, getters and setters.

`MaxPool` gains dilations and a second output of indices. `AvgPool` is that of opset 1.

Unlike `ops.MaxPool`, these are classes of nodes, so the constructor takes the input. `opgraph.ops.pooling.ngraph`
defines them.
"""

from opgraph.ops.pooling import PadType, RoundingType
from opgraph.ops.pooling.ngraph import AvgPoolV1, MaxPoolV8

__all__ = ["AvgPool", "MaxPool", "PadType", "RoundingType"]

AvgPool = AvgPoolV1
MaxPool = MaxPoolV8
